"""`huber` at its kinks and at large errors."""

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import grad, nn

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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
