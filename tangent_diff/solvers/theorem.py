"""The implicit function theorem: if `residual(x)` stays zero, then `dx = -inverse(Jacobian) @ d_residual`.

That needs a regular root, which one step of Newton's method tests. The step must be short, and must leave the Jacobian
much as it is. At a pole or a multiple root it changes the Jacobian by half or more, however close the solver came.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..api import grad, jacobian, stop_gradient
from ..driver.modes import trees
from ..ir.types import BOOL
from ..runtime import solvers
from .callbacks import as_floats, fail, is_careful, run, solver, traced, type_like
from .deferred import cotangents, joined, parted, unless, with_rule

T = TypeVar("T")
_DOUBTFUL = "the solver has not found a regular root: it stopped early, or at a pole, a jump or a singular solution"
_REMEDY = "Tighten its tolerances, or start it elsewhere. At a multiple root there is no derivative."


def reach(x: Any, tolerance: Any) -> Any:
    """How far from the solution a solver's result may be, if the solver does not promise more."""
    return tolerance * (np.max(np.abs(x), initial=0.0) + 0.1)


def _slopes(residual: Any, x: Any, weights: Any = 1.0) -> tuple:
    def total(x: Any) -> tuple:
        values = residual(x)
        return np.sum(weights * values) if np.ndim(x) else values, values

    return grad(total, has_aux=True)(x)


def scalar_root(x: Any, residual: Any, limit: Any, raises: bool) -> Any:
    """The rule for one equation, or an array of separate ones. If the solver `raises` when it fails, so does this."""
    slope, values = _slopes(residual, x)
    held, start, before, values = stop_gradient((residual, x, slope, values))
    is_flat = before == 0
    step = values / np.where(is_flat, 1.0, before)
    is_doubtful = is_flat | np.logical_not(np.abs(step) <= limit)
    nearby = start - np.where(is_doubtful, 0.0, step + np.copysign(solvers.ROUNDING * start, step))
    is_doubtful = is_doubtful | (np.abs(_slopes(held, nearby)[0] - before) > solvers.MOST_CHANGE * np.abs(before))
    if not is_careful():  # a careful pass may find the slope
        is_doubtful = is_doubtful & np.logical_not(np.isnan(before))
    if np.ndim(x):
        weights = 2 + np.cos(np.arange(np.size(x))).reshape(np.shape(x))
        if np.any(np.abs(_slopes(held, start, weights)[0] - weights * before) > 1e-6 * np.abs(before)):
            fail("the solver takes the equations to be separate, but they are coupled", "Use fsolve or root.")
    if raises:
        if is_doubtful:
            fail(_DOUBTFUL, _REMEDY)
        return lambda d_x: cotangents(_at, (residual,), -d_x / slope, x)
    slope = np.where(is_doubtful, 1.0, slope)
    return unless(is_doubtful, _DOUBTFUL, _REMEDY, lambda d_x: cotangents(_at, (residual,), -d_x / slope, x))


def _at(residual: Any, x: Any) -> Any:
    return residual(x)


def regular_inverse(matrix: Any, values: Any, matrix_at: Any, x: Any, limit: Any) -> tuple:
    """The inverse of the Jacobian `matrix`, and whether the root is in doubt. `matrix_at` gives it elsewhere."""
    step, nearby = run((type_like(x), type_like(x)), solvers.newton_step, matrix, values, x, limit)
    is_doubtful = run(BOOL, solvers.is_irregular, matrix, matrix_at(nearby), step, limit, is_careful())
    return np.linalg.inv(np.where(is_doubtful, np.eye(len(x)), matrix)), is_doubtful


def root(x: Any, residual: Any, limit: Any) -> Any:
    """The rule for a vector of equations."""
    values = residual(x)
    if len(values) != len(x):
        fail("there are not as many equations as unknowns", "Use least_squares.")
    matrix = jacobian(residual, mode="reverse")(x)
    matrix_at = jacobian(stop_gradient(residual), mode="reverse")
    inverse, is_doubtful = regular_inverse(matrix, values, matrix_at, x, limit)
    return unless(is_doubtful, _DOUBTFUL, _REMEDY, lambda d_x: cotangents(_at, (residual,), -(d_x @ inverse), x))


def implicit(residual: Callable[[T], Any], x: T) -> T:
    """Return `x`, which the caller has found so that `residual(x)` is zero.

    Its derivative comes from what `residual` captures, by the implicit function theorem, and none from how `x` was
    found. `x` is a number, an array or a tree of them, and the residual has as many elements. If `x` is not close to a
    regular root, the derivative is refused.
    """
    return x


@solver(implicit)
def _implicit(function: Any, residual: Any, x: Any) -> Any:
    x = stop_gradient(x)
    leaves = trees.floats(x)
    if not leaves:
        raise NotImplementedError("the solution holds no float")

    def rebuilt(vector: Any) -> Any:
        left = list(parted(vector, leaves))[::-1]
        return trees.mapped(lambda leaf: left.pop() if trees.is_float(leaf) else leaf, x)

    def flat(vector: Any) -> Any:
        values = trees.floats(residual(rebuilt(vector)))
        return joined(values, values, ())

    if isinstance(x, float):
        scalar = traced("residual", lambda x: as_floats(residual(x)).reshape(())[()], x)
        return with_rule(scalar_root, x, scalar, 1e-4 * (abs(x) + 0.1), True)
    found = joined(leaves, leaves, ())
    return rebuilt(with_rule(root, found, traced("residual", flat, found), reach(found, 1e-4)))
