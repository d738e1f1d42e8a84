"""Activations at their kinks, at large inputs and in their tails."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import grad, nn, runtime

pytestmark = pytest.mark.usefixtures("no_runtime_warnings")

X = np.array([-1000.0, 0.0, 1000.0])


def test_relu_takes_every_order_at_zero_from_the_flat_side():
    assert_array_equal(nn.relu(X), [0.0, 0.0, 1000.0])
    assert_array_equal(grad(lambda x: np.sum(nn.relu(x)))(X), [0.0, 0.0, 1.0])
    assert [grad(grad(lambda x: nn.relu(x) ** 2))(x) for x in (0.0, 1.0)] == [0.0, 2.0]


def test_relu_keeps_nan():
    assert np.isnan(nn.relu(np.nan))


def test_prelu_has_the_weight_for_its_slope_at_zero():
    d_x, d_weight = grad(lambda x, weight: np.sum(nn.prelu(x, weight)), (0, 1))(X, 0.25)
    assert (d_x.tolist(), d_weight) == ([0.25, 0.25, 1.0], -1000.0)


@pytest.mark.parametrize(("dim", "channels"), [(0, 2), (1, 3), (2, 4), (-1, 4), (-3, 2), (1, 1)])
def test_prelu_along_each_axis(dim, channels):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(2, 3, 4)), rng.normal(size=channels)
    last = np.moveaxis(x, dim, -1)
    assert_array_equal(np.moveaxis(nn.prelu(x, weight, dim), dim, -1), np.where(last > 0, last, weight * last))
    assert_gradient(lambda x, weight: np.sum(np.sin(nn.prelu(x, weight, dim))), x, weight, argnums=(0, 1))


@pytest.mark.parametrize(("weight", "dim"), [(np.ones(4), 1), (np.ones((3, 1)), 1), (np.ones(3), 2)])
def test_prelu_rejects_a_weight_that_does_not_fit(weight, dim):
    def total(x):
        return np.sum(nn.prelu(x, weight, dim))

    for function in (total, grad(total)):
        with pytest.raises(ValueError, match="prelu: weight must"):
            function(np.ones((2, 3)))


SMOOTH = "elu celu hardsigmoid sigmoid logsigmoid silu softplus gelu softmax log_softmax".split()


@pytest.mark.parametrize("name", SMOOTH)
def test_large_inputs_give_finite_derivatives_in_float32(name):
    function, x = getattr(nn, name), X.astype(np.float32)
    first = grad(lambda x: np.sum(function(x) * np.arange(3, dtype=np.float32)))
    for found in (function(x), first(x), grad(lambda x: np.sum(first(x)))(x)):
        assert found.dtype == np.float32 and np.isfinite(found).all()


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float64, -37), (np.float32, -12)])
def test_the_error_of_gelu_is_relative_far_into_the_tail(dtype, lowest):
    x = (np.arange(lowest * 1024, 10 * 1024) / 1024).astype(dtype)  # exact squares, and several blocks
    wanted = np.array([0.5 * v * math.erfc(-v / math.sqrt(2)) for v in x.tolist()])
    rounding = np.finfo(dtype).eps * (8 + x * x)  # erfc's argument, or the exponent, is rounded
    assert (np.abs(nn.gelu(x) - wanted) <= rounding * np.abs(wanted)).all()


def test_gelu_needs_no_scipy():
    program = "import sys, tangent_diff as td; print(td.grad(td.nn.gelu)(0.0), 'scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "0.5 False\n"


def test_sigmoid_keeps_small_values():
    assert_allclose([nn.sigmoid(-50.0), nn.softplus(-50.0), -nn.logsigmoid(50.0)], math.exp(-50), rtol=1e-14)


def test_a_lane_of_minus_infinity_has_no_weight():
    x = np.array([[-np.inf, -np.inf], [0.0, -np.inf]])
    assert nn.softmax(x).tolist() == [[0.0, 0.0], [1.0, 0.0]]
    assert_array_equal(grad(lambda x: nn.softmax(x)[:, 0].sum())(x), np.zeros((2, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int64])
def test_select_is_where_bit_for_bit(dtype):
    rng = np.random.default_rng(0)
    values = [-0.0, 1.5, np.nan, -np.inf] if np.dtype(dtype).kind == "f" else [0, 1, -7]
    mask, (x, y) = rng.random((60, 50)) < 0.5, rng.choice(values, (2, 60, 50)).astype(dtype)
    sides = [x, y.T.copy().T, y[0], y[:, :1], np.stack([x, y]), 0, -0.0, 2.5, np.float64(0), -np.inf]
    for then, otherwise in itertools.product(sides, repeat=2):
        found, wanted = runtime.select(mask, then, otherwise), np.where(mask, then, otherwise)
        assert (found.dtype, found.shape, found.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
