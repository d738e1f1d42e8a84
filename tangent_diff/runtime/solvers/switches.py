"""Follows a function along a path, and refuses if it jumps where one of its switches turns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import DifferentiationError, running_chain

_LEAST_JUMP, _ROUNDING = 1e-6, 1e-12  # as shares of an element's values nearby, and of its large values


def _turns(a: Any, b: Any) -> Any:
    return np.floor(np.divide(a, b))


# For the elementwise functions that jump: the side that their operands are on.
SIDES: dict[str, Callable[..., Any]] = {
    "remainder": _turns,
    "fmod": _turns,
    "math.fmod": _turns,
    "math.remainder": lambda a, b: np.rint(np.divide(a, b)),
    "heaviside": lambda a, b: np.sign(a),
    "copysign": lambda a, b: np.signbit(b),
    "math.copysign": lambda a, b: np.signbit(b),
    "arctan2": lambda a, b: np.signbit(a),
    "math.atan2": lambda a, b: np.signbit(a),
}


def note(sides: list, kind: str, *values: Any) -> None:
    sides.append(b"".join(np.asarray(each).tobytes() for each in ([SIDES[kind](*values)] if kind else values)))


class _Tripwire(list):
    """Refuses, from the line of the switch, as soon as one is on another side than `expected`."""

    def __init__(self, expected: list, remedy: str) -> None:
        self._expected, self._remedy = iter(expected), remedy

    def append(self, side: bytes) -> None:
        if side != next(self._expected, None):
            raise self.refusal()

    def refusal(self) -> DifferentiationError:
        problem = "the solver's function jumps at a switch that moves with a differentiated value"
        return DifferentiationError(problem, list(dict.fromkeys(running_chain())), remedy=self._remedy)


def require_continuous(function: Callable[[float, list], Any], points: Any, remedy: str, usual: Any = 0.0) -> Any:
    """`function(t, sides)` notes its switches. Each turn between two of the sorted `points` is found by bisection.

    Returns the sizes of the function's elements, which a shorter path can be given as `usual`.
    """

    def sampled(t: float) -> tuple[float, np.ndarray, list]:
        sides: list = []
        return t, np.array(function(t, sides), float), sides

    samples = [sampled(float(t)) for t in points]
    sizes = np.nan_to_num(np.abs([values for _, values, _ in samples]), posinf=0)
    large = np.quantile(sizes, 0.9, 0)  # not the largest value, which may be next to a pole
    least = _LEAST_JUMP * (np.maximum(sizes[:-1], sizes[1:]) + usual) + _ROUNDING * large
    pending = list(zip(samples, samples[1:], least, strict=False))
    while pending:
        left, right, jump = pending.pop()
        if left[2] != right[2] and np.any(np.abs(left[1] - right[1]) > jump):
            middle = left[0] + (right[0] - left[0]) / 2
            if abs(right[0] - left[0]) <= 1e-15 * abs(middle) + 1e-30 * abs(samples[-1][0] - samples[0][0]):
                function(right[0], tripwire := _Tripwire(left[2], remedy))
                raise tripwire.refusal()
            pending += [(left, sample := sampled(middle), jump), (sample, right, jump)]
    return large
