"""With CuPy arguments, the derivative stays on the device. These run on the stand-in too."""

import cupy
import numpy as np
import pytest
import showcase
from numpy.testing import assert_allclose

from tangent_diff import grad, nn, value_and_grad

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])
LUMA = np.array([0.299, 0.587, 0.114])


def assert_on_device(found, wanted):
    assert isinstance(found, cupy.ndarray)
    assert_allclose(cupy.asnumpy(found), wanted, rtol=1e-12, strict=True)


def assert_same_as_on_the_host(function):
    assert_on_device(grad(function)(cupy.asarray(X)), grad(function)(X.copy()))


@pytest.mark.parametrize("function", showcase.FUNCTIONS)
def test_the_showcase(function):
    args = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in showcase.arguments(function)]
    found, wanted = grad(function, (0, 1))(*args), grad(function, (0, 1))(*showcase.arguments(function))
    assert_on_device(found[0], wanted[0])
    assert_allclose(cupy.asnumpy(found[1]), wanted[1], rtol=1e-12)


def test_a_training_step_waits_only_for_the_test_of_its_gradient():
    counters = pytest.importorskip("cupy._standin").counters

    def loss(params, x, y):
        h = nn.prelu(nn.relu(x @ params["W"]) - 0.5, params["slope"])
        return np.mean(nn.huber(h.sum(axis=1), y))

    params, y = {"W": X.T @ X, "slope": LUMA}, np.array([0.3, -0.2])
    on_device = {name: cupy.asarray(x) for name, x in params.items()}, cupy.asarray(X), cupy.asarray(y)
    counters.reset()
    value, gradient = value_and_grad(loss)(*on_device)
    assert counters.snapshot() == (0, 1, 1)
    assert_on_device(value, loss(params, X, y))
    for name, wanted in grad(loss)(params, X, y).items():
        assert_on_device(gradient[name], wanted)


def test_arrays_that_the_function_creates_follow_the_arguments():
    def f(x):
        y = np.zeros(x.shape)
        y[:, 1:] = x[:, :-1] * np.arange(2) + np.ones(2)
        return np.sum(np.sin(y * np.array([1.0, 2.0, 3.0]) + np.linspace(0, 1, 3)))

    assert_same_as_on_the_host(f)


def test_globals_follow_the_arguments():
    assert_same_as_on_the_host(lambda x: np.sum(np.tanh(x @ LUMA)))


def test_repeated_indices():
    def f(x):
        y = x[np.array([0, 0, 1])] * 2
        y[np.array([1, 1])] = x**2
        return np.sum(np.sin(y))

    assert_same_as_on_the_host(f)


def test_second_order():
    first = grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), x**3)))
    assert_same_as_on_the_host(lambda x: np.sum(first(x) ** 2))


def test_a_function_written_with_cupy():
    gradient = grad(lambda x: cupy.sum(cupy.sin(x) * cupy.ones(3)))(cupy.asarray(X))
    assert_on_device(gradient, np.cos(X))


def test_float32_and_unused_arguments():
    x = X.astype(np.float32)
    used, unused = grad(lambda x, y: np.sum(0.5 * x * x), (0, 1))(cupy.asarray(x), cupy.asarray(x))
    assert_on_device(used, x)
    assert_on_device(unused, np.zeros_like(x))


def test_one_derivative_serves_host_and_device_in_turn():
    derivative = grad(lambda x: np.sum(x * x))
    for _ in range(2):
        assert type(derivative(X)) is np.ndarray
        assert_on_device(derivative(cupy.asarray(X)), 2 * X)
