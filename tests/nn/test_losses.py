"""Losses at their kinks and ends."""

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import elementwise_grad, grad, nn, value_and_grad

pytestmark = pytest.mark.usefixtures("no_runtime_warnings")


def loss(x):
    return nn.huber(x, 1.0, delta=0.5, scale=2.0)


@pytest.mark.parametrize(
    ("error", "value", "slope", "curvature"),
    [
        (0.0, 0.0, 0.0, 2.0),
        (0.25, 0.0625, 0.5, 2.0),
        (0.5, 0.25, 1.0, 0.0),
        (-0.5, 0.25, -1.0, 0.0),
        (1000.0, 999.75, 1.0, 0.0),
        (-1000.0, 999.75, -1.0, 0.0),
    ],
)
def test_huber_and_two_derivatives(error, value, slope, curvature):
    assert [f(1.0 + error) for f in (loss, grad(loss), grad(grad(loss)))] == [value, slope, curvature]


def test_huber_is_differentiable_in_every_argument():
    x, target = np.array([[0.3, -2.0, 1.9], [0.1, 0.8, -0.4]]), np.array([0.2, 0.5, -0.1])
    assert_gradient(lambda *args: np.sum(nn.huber(*args)), x, target, 0.7, 1.5, argnums=(0, 1, 2, 3))


def test_a_class_that_is_ruled_out_costs_nothing_unless_it_has_a_share():
    x = np.array([[0.0, -np.inf, 0.0]])
    for target in (np.array([0]), np.array([[1.0, 0.0, 0.0]])):
        value, gradient = value_and_grad(lambda x, target: nn.cross_entropy(x, target).sum())(x, target)
        assert (value, gradient.tolist()) == (np.log(2), [[-0.5, 0.0, 0.5]])
    assert nn.cross_entropy(x, [0], label_smoothing=0.1) == np.inf


def test_label_smoothing_has_its_slope_at_zero():
    x, labels = np.array([[1.0, 2.0, 4.0]]), np.array([2])
    assert_allclose(grad(lambda s: nn.cross_entropy(x, labels, label_smoothing=s).sum())(0.0), 4 - x.mean())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_cross_entropy_is_finite_at_the_ends(dtype):
    x, target = np.array([0, 0, 1, 1], dtype), np.array([0, 1, 0, 1])
    slopes = elementwise_grad(nn.binary_cross_entropy)
    assert_array_equal(nn.binary_cross_entropy(x, target), np.array([0, 100, 100, 0], dtype), strict=True)
    assert slopes(x, target).tolist() == [1, 0, 0, -1]
    assert elementwise_grad(slopes)(x, target).tolist() == [1, 0, 0, 1]


def test_a_score_of_nan_counts_as_an_error():
    assert nn.top_n_error(np.array([[np.nan, 0.0], [1.0, 0.0]]), [0, 0]).tolist() == [1.0, 0.0]
