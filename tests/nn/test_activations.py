"""`relu` and `prelu` at their kinks, at large inputs and with bad arguments."""

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_array_equal

from tangent_diff import grad, nn

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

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
