"""Compares a function that calls a solver with a formula for the same function, in each mode."""

import inspect
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad, hessian, jvp, value_and_grad

P = np.array([0.5, 2.0])
V = np.array([1.0, -0.6])
MODES = {
    "grad": lambda f, p: grad(f)(p),
    "jit": lambda f, p: grad(f, jit=True)(p),
    "jvp": lambda f, p: jvp(f, (p,), (V,))[1],
    "hessian": lambda f, p: hessian(f)(p),
    "second": lambda f, p: grad(lambda p: grad(f)(p) @ V)(p),
}


def in_modes(cases, modes="grad jvp hessian", quick=()):
    """Crosses {name: case} with the modes. Only the gradients of the cases in `quick` are in every run."""
    params = [
        pytest.param(
            case, mode, id=f"{name}-{mode}", marks=() if mode == "grad" and name in quick else pytest.mark.thorough
        )
        for name, case in cases.items()
        for mode in modes.split()
    ]
    assert set(quick) <= set(cases)
    return pytest.mark.parametrize(("case", "mode"), params)


def assert_same_derivative(solved, formula, mode, rtol):
    """The value must also be that of the plain call."""
    if mode in ("grad", "jit"):
        value, found = value_and_grad(solved, jit=mode == "jit")(P)
        assert_allclose(value, solved(P), 1e-11 if mode == "jit" else 1e-14)
    else:
        found = MODES[mode](solved, P)
    expected = MODES["grad" if mode == "jit" else mode](formula, P)
    assert_allclose(found, expected, rtol, rtol * np.abs(expected).max())


def assert_refused(f, problem, mode="grad"):
    with pytest.raises(DifferentiationError) as refusal:
        MODES[mode](f, P)
    assert re.search(problem, str(refusal.value).partition("\n")[0])  # the quoted lines may hold the pattern itself
    lines, first = inspect.getsourcelines(f)
    places = [f'"{inspect.getsourcefile(f)}", line {first + k},' for k in range(len(lines))]
    assert any(place in str(refusal.value) for place in places)
    return str(refusal.value)
