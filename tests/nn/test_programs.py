"""The operations inside whole programs: what is emitted, what is compiled again, and options that vary."""

import cupy
import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, checkpoint, grad, nn, source, value_and_grad

pytestmark = pytest.mark.usefixtures("no_runtime_warnings")


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def classifier(params, x, labels):
    w1, gain, w2, head = params
    h = nn.relu(nn.batch_norm(nn.conv2d(x, w1, padding=1), None, None, gain, training=True)[0])
    h = nn.avg_pool2d(nn.gelu(nn.conv2d(nn.max_pool2d(h + x, 2), w2, stride=2, padding=1)), 2)
    return np.mean(nn.cross_entropy(nn.linear(h.reshape(len(h), -1), head), labels))


def classifier_arguments(batch=2, size=16):
    params = [normal(2, 2, 3, 3), normal(2), normal(3, 2, 3, 3), normal(4, 3 * (size // 8) ** 2)]
    return params, normal(batch, 2, size, size), np.arange(batch) % 4


def test_the_source_names_each_adjoint_once_and_holds_no_shape_check():
    text = source(grad(classifier), *classifier_arguments())
    assert (text.count("runtime.conv_weight_grad("), text.count("runtime.conv_input_grad(")) == (2, 1)
    assert [word for word in ("check_shapes", "raise", "unbroadcast", "runtime.forward", " if ") if word in text] == []


@pytest.mark.parametrize("function", [nn.relu, lambda x: nn.prelu(x, 0.25), lambda x: nn.huber(x, 1.0)])
def test_a_masked_operation_shows_as_its_mask(function):
    text = source(grad(lambda x: np.sum(function(x))), normal(3))
    assert "np.where(" in text and "runtime" not in text


def test_new_sizes_compile_nothing():
    derivative = grad(classifier)
    derivative(*classifier_arguments())
    derivative(*classifier_arguments(batch=5, size=24))
    assert len(derivative._programs.all) == 1


def test_a_length_that_shrinks_to_one_is_broadcast():
    def f(x, y):
        return np.sum(np.sin(nn.avg_pool1d(x, 2) + y))

    for length in (6, 2, 6):
        assert_gradient(f, normal(2, 2, length), normal(2, 2, 3), argnums=(0, 1), order=1)


def test_the_source_can_be_differentiated_again(write_module):
    params, x, labels = classifier_arguments(size=8)
    emitted = write_module(source(grad(classifier), params, x, labels)).d_classifier
    found, wanted = (grad(lambda x, d: np.sum(d(params, x, labels)[0] ** 2))(x, d) for d in (emitted, grad(classifier)))
    assert_allclose(found, wanted, atol=1e-10)


def test_lengths_and_options_that_only_run_time_knows():
    def unet(x, w, depth):
        if depth <= 0:
            return x
        skip = nn.conv1d(x, w, padding="same", dilation=depth)
        return skip + nn.interpolate(unet(nn.max_pool1d(skip, 2), w, depth - 1), skip.shape[2:], mode="linear")

    def f(x, w, depths):
        return np.sum(np.sin(nn.layer_norm(unet(x, w, int(depths[0])), x.shape[2:])))

    assert_gradient(f, normal(2, 2, 9), normal(2, 2, 3), np.array([2]), argnums=(0, 1), order=1)


def test_a_loop_that_changes_the_lengths():
    def f(x, w):
        while x.shape[2] > 2:
            x = nn.avg_pool1d(nn.conv1d(x, w, padding=1), 2)
        return np.sum(x * x)

    assert_gradient(f, normal(2, 2, 17), normal(2, 2, 3), argnums=(0, 1))


def test_writes_into_inputs_and_results():
    def f(x, w):
        y = nn.conv1d(x, w)
        x *= 2
        y *= y
        h = nn.batch_norm(y, None, None, training=True)[0]
        h[0] *= 3
        shares = nn.softmax(h)
        shares *= shares
        pooled = nn.max_pool1d(shares, 2)
        shares[...] = 0
        return np.sum(np.sin(pooled))

    assert_gradient(f, normal(2, 2, 5), normal(2, 2, 2), argnums=(0, 1))


def test_a_checkpoint_replays_dropout():
    def f(x, rng):
        return np.sum(checkpoint(lambda x: nn.dropout(nn.silu(x), 0.3, rng=rng))(x) ** 2)

    assert_gradient(f, normal(3, 4), np.random.default_rng(0))


def test_options_that_are_numbers_have_derivatives():
    def f(x, eps, p, slope, rng):
        h = nn.batch_norm(nn.layer_norm(x, 4, eps=eps), None, None, x[0], training=True, eps=eps)[0]
        return np.sum(np.sin(nn.leaky_relu(nn.dropout(h, p, rng=rng), slope)))

    assert_gradient(f, normal(3, 4), 0.3, 0.2, 0.1, np.random.default_rng(0), argnums=(0, 1, 2, 3))
    assert grad(lambda p: np.sum(nn.dropout(np.ones(3), p)))(0.0) == 3


@pytest.mark.parametrize(
    "function", [lambda x, p: nn.normalize(x, p), lambda x, factor: nn.interpolate(x, None, factor, "linear")]
)
def test_an_option_that_decides_a_formula_may_vary_but_has_no_derivative(function):
    def f(x, option):
        return np.sum(np.sin(function(x, option)))

    for option in (1.5, 3.0):
        assert_gradient(f, normal(1, 2, 3), option, order=1)
    with pytest.raises(DifferentiationError, match="no derivative is known in the"):
        grad(f, 1)(normal(1, 2, 3), 1.5)


def test_numpy_scalars_and_wide_masks_leave_float32_as_it_is():
    def f(x, number, mask):
        h = nn.scaled_dot_product_attention(x, x, x, mask, scale=number)
        return np.sum(nn.mse_loss(nn.layer_norm(nn.elu(h, number), 3, eps=number), np.arange(3)))

    arguments = normal(2, 3).astype(np.float32), 1 / np.sqrt(3), np.zeros((2, 2))
    assert f(*arguments).dtype == value_and_grad(f)(*arguments)[0].dtype == np.float32


@pytest.mark.parametrize(("p", "mode"), [(1.5, "max"), (20.0, "add"), (3.0, "inside"), (np.inf, "max")])
def test_normalize_by_any_norm(p, mode):
    x = np.array([[1000.0, -900.0, 0.0], [0.0, 0.0, 0.0]])
    norm = np.linalg.norm(x[0], p)
    assert_allclose(nn.normalize(x.astype(np.float32), p, eps=1e-6, eps_mode=mode), x / norm, rtol=1e-6)
    first = grad(lambda x: np.sum(nn.normalize(x, p, eps=0.5, eps_mode=mode)))
    assert_allclose(first(x)[1], 0.5 ** (-1 / p) if mode == "inside" else 2.0)
    assert np.isfinite(grad(lambda x: np.sum(first(x) ** 2))(x.astype(np.float32))).all()
    assert_gradient(lambda x: np.sum(np.sin(nn.normalize(x, p, eps=0.1, eps_mode=mode))), normal(2, 3), order=1)


def test_a_device_generator():
    def f(x, rng):
        return np.sum(nn.dropout(nn.random_erase(nn.random_shift(x, (1, 1), rng=rng), rng=rng), 0.3, rng=rng))

    x, derivative = cupy.asarray(normal(2, 1, 4, 4)), value_and_grad(f)
    value, gradient = derivative(x, cupy.random.default_rng(0))
    assert_allclose(value.get(), f(x, cupy.random.default_rng(0)).get())
    assert_allclose((gradient * x).sum().get(), (value - f(0 * x, cupy.random.default_rng(0))).get())
    assert "runtime.forward" not in source(derivative)


def test_the_linear_operations_take_complex_arrays():
    def f(x, w):
        h = nn.interpolate(nn.avg_pool1d(nn.conv1d(x, w), 2), 3, mode="linear")
        return np.sum(np.abs(nn.sigmoid(nn.linear(nn.conv_transpose1d(h, w), x[0, :, :4]) / 20)))

    assert_gradient(f, normal(1, 2, 5) + 1j * normal(2, 5), normal(2, 2, 2) * (1 - 2j), argnums=(0, 1), order=1)
