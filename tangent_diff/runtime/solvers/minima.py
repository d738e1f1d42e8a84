"""Minima within bounds."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import optimize


def box(lower: np.ndarray, upper: np.ndarray) -> optimize.Bounds:
    return optimize.Bounds(lower.copy(), upper.copy())


def active(x: np.ndarray, slopes: np.ndarray, hessian: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple:
    """Which unknowns are held by their lower bound, which by their upper one, and which are free."""
    with np.errstate(all="ignore"):
        target = x - slopes / np.maximum(np.diag(hessian), 0)
    is_low = (target < lower) | (lower == upper)
    is_high = (target > upper) & ~is_low
    return is_low, is_high, ~(is_low | is_high)


def curve_fit(model: Any, xdata: Any, ydata: Any, p0: Any, count: int, jac: Any = None, **options: Any) -> tuple:
    """`optimize.curve_fit`, for functions that take their `count` parameters as a vector."""

    def spread(function: Any) -> Any:
        def call(x: Any, *parameters: Any) -> Any:
            return function(x, np.array(parameters, float))

        names = [inspect.Parameter(f"p{k}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for k in range(count + 1)]
        call.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
        return call

    return optimize.curve_fit(spread(model), xdata, ydata, p0, jac=spread(jac) if callable(jac) else jac, **options)
