"""Integrates a vector of derivatives, each to the tolerances that the user gave."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import quad, quad_vec

from ..errors import DifferentiationError, running_chain
from .switches import require_continuous as require_no_jump

_MOST_APART = 64  # elements that each get a quadrature of their own, which extrapolates at a singular end
_SPLIT = "Split the integral at the switch, so that it becomes a limit."


def _on_a_finite_range(function: Callable[[float], Any], a: float, b: float, points: Any) -> tuple:
    """(function, a, b, points) for the same integral, by the substitution that QUADPACK makes."""
    if np.isfinite(a) and np.isfinite(b):
        return function, a, b, [point for point in points if a < point < b]
    start = a if np.isfinite(a) else b if np.isfinite(b) else 0.0
    signs = [-1] * bool(np.isinf(a)) + [1] * bool(np.isinf(b))

    def mapped(s: float) -> Any:
        return sum(function(start + sign * (1 - s) / s) for sign in signs) / s / s

    return mapped, 0.0, 1.0, [1 / (1 + abs(point - start)) for point in points if a < point < b and point != start]


def of_elements(
    function: Callable[[float], Any],
    a: float,
    b: float,
    guides: int,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = (),
    **weight: Any,
) -> np.ndarray:
    """NaN where an element does not converge. The first `guides` divide the range for all that follow."""
    sign, a, b = 1.0 if a <= b else -1.0, float(min(a, b)), float(max(a, b))
    if not weight:
        function, a, b, points = _on_a_finite_range(function, a, b, list(points))
    first = next(x for x in ((0.618 * a + 0.382 * b), a + 1, 1.0) if np.isfinite(x))
    values = np.zeros(np.size(function(first)))
    if a == b:
        return values
    if len(values) > _MOST_APART and not weight:
        values, error = quad_vec(function, a, b, epsabs, epsrel, "max", limit=max(limit, 1000), points=points)
        return sign * values if error <= 100 * max(epsabs, epsrel * np.abs(values).max()) else values * np.nan
    function, points, errors = functools.cache(function), set(points), np.zeros(len(values))
    for k in range(len(values)):
        options = weight or {"points": sorted(points) or None}
        room = max(limit, 200) + len(points)
        values[k], errors[k], info, *trouble = quad(
            lambda x, k: function(x)[k], a, b, k, 1, epsabs, max(epsrel, 1e-13), room, **options
        )
        errors[k] = np.inf if trouble and "divergent" in trouble[0] else errors[k] if trouble else 0.0
        if k < guides and not weight:
            points.update(x for x in info["alist"][: info["last"]] if a < x < b)
    # An element that cancels to zero cannot meet a relative tolerance.
    least = 100 * epsabs + 1e-12 * np.abs(values[errors == 0]).max(initial=0)
    return np.where(errors <= least + max(100 * epsrel, 1e-7) * np.abs(values), sign * values, np.nan)


def way_in(function: Callable[[float], Any], limit: float, other: float) -> float:
    """How far from a limit the integrand has the value that it tends to: 0, unless it jumps at that very point."""
    width = abs(other - limit) if np.isfinite(other) else max(abs(limit), 1.0)
    step = float(np.sign(other - limit) * min(max(1e-9 * width, 1e-14 * abs(limit)), width / 4))
    try:
        with np.errstate(all="ignore"):
            steps = 0.0, step, 2 * step, float(np.sign(step)) * width / 1000
            at, near, further, inside = (np.array(function(float(limit) + each)) for each in steps)
            change = np.abs(near - further)
            grows = (np.abs(near) > np.maximum(np.abs(further), np.abs(inside))) & (change > 1e-3 * np.abs(near))
        if np.isfinite([at, near, further]).all() and not grows.any():
            return step if np.any(np.abs(at - near) > 100 * change + 1e-9 * np.abs(near)) else 0.0
    except (ArithmeticError, ValueError):
        pass
    problem = "the integrand is singular at a limit that moves"
    raise DifferentiationError(problem, running_chain(), remedy="Substitute a variable whose limits are fixed.")


def require_continuous(function: Callable[[float, list], Any], a: float, b: float, **options: Any) -> None:
    """Look for a jump between the nodes that the quadrature takes, and between those and the limits."""
    nodes: set[float] = set()

    def noted(x: float) -> np.ndarray:
        nodes.add(x)
        return np.ravel(function(x, []))

    if a != b:
        of_elements(noted, a, b, 0, **options)
        inner = min(nodes), max(nodes)
        nodes.update(
            end + 1e-6 * (near - end) for end, near in zip(sorted((a, b)), inner, strict=True) if np.isfinite(end)
        )
        require_no_jump(function, sorted(nodes), _SPLIT)
