"""Equal bins are found by a division, which must agree with NumPy at the edges."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tangent_diff import value_and_grad


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
@pytest.mark.parametrize("limits", [None, (-70.1, 99.3)])
def test_values_on_and_beside_the_edges(limits, dtype):
    def f(weights, x, bins):
        return np.sum(np.histogram(x, bins, limits, weights=weights)[0] * np.arange(1, bins + 1))

    derivative = value_and_grad(f)
    for bins in (1, 7, 49, 300):
        edges = np.histogram_bin_edges(ends := np.array([-100.3, 120.7]).astype(dtype), bins, limits)
        x = np.concatenate([ends, edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[:-1], np.inf)])
        x = x.astype(dtype)
        expected = [f(one, x, bins) for one in np.eye(len(x))]
        value, gradient = derivative(np.ones(len(x)), x, bins)
        assert_array_equal(gradient, expected)
        assert value == sum(expected)
