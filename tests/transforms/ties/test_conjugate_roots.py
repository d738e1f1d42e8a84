"""A special case for values that are exactly real must not lose the slope of their imaginary part."""

import numpy as np
import pytest

from tangent_diff import DifferentiationError, grad


def test_roots_that_stay_conjugate_have_their_slope():
    assert grad(lambda t: np.poly(np.array([1 + 1j * t, 1 - 1j * t]))[2].real)(0.5) == pytest.approx(1.0)


def test_roots_that_are_conjugate_at_one_point_are_refused_there():
    derivative = grad(lambda t: np.poly(np.array([1 + 0j]) + 1j * t)[1].imag)
    assert derivative(0.5) == pytest.approx(-1.0)
    with pytest.raises(DifferentiationError, match="exactly equal"):
        derivative(0.0)
