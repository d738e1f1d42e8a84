"""The checker is only useful while it catches wrong derivatives."""

import dataclasses

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import stop_gradient


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float


def test_accepts_containers_and_writes_to_arguments():
    def f(params, x):
        x[0] *= params["scale"][0]
        return np.sum(np.sin(params["layer"].weight @ x + params["layer"].bias))

    params = {"layer": Layer(np.array([[0.5, -1.0], [0.3, 0.8]]), 0.2), "scale": (1.5, "unused")}
    x = np.array([0.4, -0.7])
    assert_gradient(f, params, x, argnums=(0, 1), order=3)
    assert x.tolist() == [0.4, -0.7]


@pytest.mark.parametrize("size", [3, 100])
def test_catches_a_wrong_slope(size):
    with pytest.raises(AssertionError, match="order 1"):
        assert_gradient(lambda x: np.sum(x * stop_gradient(x)), np.linspace(1, 2, size))


def test_catches_a_wrong_curvature():
    def tangent_line(x):
        held = stop_gradient(x)
        return held**2 + 2 * held * (x - held)

    assert_gradient(tangent_line, 1.5, order=1)
    with pytest.raises(AssertionError, match="order 2"):
        assert_gradient(tangent_line, 1.5)
