"""What the derivatives of solvers need at run time. The tests of a root are here; the modules beside it need SciPy."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ..errors import DifferentiationError, running_chain

ROUNDING = 1e-15  # a few units in the last place, so that a step always leaves its start
MOST_CHANGE = 0.1  # of a regular Jacobian in one step of Newton's method
_MOST_CONDITION = 1e13


def checked(values: Any, is_doubtful: Any, problem: str, remedy: str) -> Any:
    if np.any(is_doubtful) and np.any(is_doubtful & (values != 0)):
        raise DifferentiationError(problem, running_chain(), remedy=remedy)
    return copy.copy(values)


def newton_step(matrix: np.ndarray, values: np.ndarray, x: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """The step, and a point just past its end. That is `x` if the step is longer than `limit`."""
    try:
        step = np.linalg.solve(matrix, values)
    except np.linalg.LinAlgError:
        step = np.full(len(x), np.inf)
    return step, x - step - np.copysign(ROUNDING * x, step) if np.all(np.abs(step) <= limit) else x.copy()


def is_irregular(matrix: np.ndarray, nearby: np.ndarray, step: np.ndarray, limit: float, is_final: bool) -> bool:
    """Both measures are the same in any units of the equations and of the unknowns."""
    if np.isnan(matrix).any():
        return is_final
    if not np.all(np.abs(step) <= limit):
        return True
    with np.errstate(all="ignore"):
        inverse = np.linalg.inv(matrix)
        change = np.abs(inverse @ (nearby - matrix))
        condition = np.sum(np.abs(inverse * matrix.T), 1).max(initial=0)
        return bool(not condition < _MOST_CONDITION or np.sum(change * change.T, 1).max(initial=0) > MOST_CHANGE**2)


def is_saddle(hessian: np.ndarray, is_free: np.ndarray) -> bool:
    block = hessian[np.ix_(is_free, is_free)]
    try:
        np.linalg.cholesky((block + block.T) / 2)
    except np.linalg.LinAlgError:
        return not np.isnan(block).any()
    return False


def copy_of_result(result: Any, *operands: Any) -> Any:
    """The operands only record what the result depends on."""
    return copy.deepcopy(result)
