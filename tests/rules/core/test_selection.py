"""Masks: what a selection leaves out contributes nothing, not even a NaN."""

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import grad

# The functions themselves compute the branch that they drop, and NumPy warns of it.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-1.0, 0.0, 4.0])


def overwritten(x):
    y = np.sqrt(x)
    y[x <= 0] = 0.0
    return np.sum(y)


def through_a_helper_and_a_chain(x):
    def root(y):
        return np.exp(0.5 * np.log(y))

    return np.sum(np.where(x <= 0, 0.0, root(x)))


def in_a_loop(x):
    total = 0.0
    for _ in range(2):
        total += np.sum(np.where(x > 0, np.sqrt(x), 0.0)) / 2
    return total


def element_by_element(x):
    roots, total = np.sqrt(x), 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += roots[i]
    return total


# Each is the sum of the square roots of the positive elements.
ROOTS = [
    pytest.param(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), id="where"),
    pytest.param(lambda x: np.sum(np.where(x > 0, x / x**0.5, 0)), id="fan-in"),
    pytest.param(lambda x: np.sum(np.where(x >= 0, np.where(x != 0, np.sqrt(x), 0), 0)), id="nested"),
    pytest.param(lambda x: np.sum(np.where(x * np.ones((2, 1)) > 0, np.sqrt(x), 0)) / 2, id="broadcast"),
    pytest.param(lambda x: np.sum(np.where(x[:, None] > 0, np.sqrt(x).reshape(-1, 1), 0)), id="reshaped"),
    pytest.param(lambda x: np.sum(np.sqrt(x)[x > 0]), id="boolean index"),
    pytest.param(lambda x: np.sum(np.sqrt(x)[2:]), id="slice"),
    pytest.param(lambda x: np.sqrt(x)[2], id="element"),
    pytest.param(lambda x: np.sum(np.sqrt(x), where=x > 0), id="where="),
    pytest.param(lambda x: np.sum(np.sqrt(np.maximum(x, 0))[2:]), id="maximum"),
    overwritten,
    through_a_helper_and_a_chain,
    in_a_loop,
    element_by_element,
]


@pytest.mark.parametrize("function", ROOTS)
def test_the_dropped_branch_gives_no_nan(function):
    assert_allclose(grad(function)(X), [0.0, 0.0, 0.25])


@pytest.mark.parametrize("function", ROOTS)
def test_the_dropped_branch_gives_no_nan_at_second_order(function):
    assert_allclose(grad(lambda x: np.sum(grad(function)(x)))(X), [0.0, 0.0, -1 / 32])


def test_a_shared_weight_sums_only_the_selected_elements():
    def f(x, w):
        return np.sum(np.where(x > 0, np.log(w * x), x * x))

    assert grad(f, 1)(X, 2.0) == 0.5
    assert_gradient(f, np.array([-1.0, 0.5, 4.0]), 2.0, argnums=(0, 1))


def test_an_overflow_in_the_dropped_branch():
    slopes = grad(lambda x: np.sum(np.where(x > 20, x, np.log1p(np.exp(x)))))(np.array([0.0, 1000.0]))
    assert_array_equal(slopes, [0.5, 1.0])


def test_a_python_scalar_at_a_singularity_of_the_dropped_branch():
    sinc = grad(lambda x: np.where(x == 0, 1.0, np.sin(x) / x))
    assert sinc(0.0) == 0.0


def test_the_selected_branch_keeps_its_nan_and_infinity():
    assert_array_equal(grad(lambda x: np.sum(np.where(x < 1, np.sqrt(x), 0)))(X), [np.nan, np.inf, 0.0])


def test_a_product_with_zero_pins_a_number_but_keeps_a_nan():
    assert_array_equal(grad(lambda x: np.sum((x > 0) * np.sqrt(x)))(X), [np.nan, 0.0, 0.25])


def test_a_zero_cotangent_keeps_its_second_derivative():
    assert grad(grad(lambda x: np.where(x > -1, np.sqrt(x + 1) - 1, 0.0) ** 2))(0.0) == 0.5


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        pytest.param(np.abs, [-1.0, 0.0, 1.0], id="abs"),
        pytest.param(lambda x: np.maximum(x, 0), [0.0, 0.5, 1.0], id="maximum"),
        pytest.param(lambda x: np.minimum(x, 0), [1.0, 0.5, 0.0], id="minimum"),
        pytest.param(lambda x: np.clip(x, 0, 4), [0.0, 1.0, 1.0], id="clip"),
        pytest.param(lambda x: np.max(x - X), [1 / 3] * 3, id="max"),
    ],
)
def test_slopes_at_kinks_are_pytorchs(function, slopes):
    assert_allclose(grad(lambda x: np.sum(function(x)))(X), slopes)
