"""Run-time checks for ties: branches decided by differentiated floats that are exactly equal."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .arrays import is_array, namespace
from .errors import DifferentiationError, Location, running_chain
from .libraries import is_scipys
from .shadows import Shadows

_ROUNDING = 4096  # slopes below this many units in the last place are taken to have cancelled


class Undetermined(DifferentiationError):
    """The branch taken at a tie does not determine the derivative."""


class Digest(int):
    """The hash of what may have a derivative. Unlike an `int` it has a shadow, so finding it in a dict is a tie."""

    def __reduce__(self) -> tuple:
        return int, (int(self),)


def digest(value: Any) -> Digest:
    return Digest(hash(value))


def unreadable(key: Any) -> Any:
    """Zero. It has no rule, so the slope of a number that was turned into text or bytes counts as unknown."""
    return np.float64(0.0)


def _refusal(tied: int, places: tuple, argument: str = "") -> Undetermined:
    found = [place for k, place in enumerate(places) if tied >> k & 1]
    lines = [Location.of_line(*place[k : k + 3]) for place in found for k in range(0, len(place), 3)]
    lines = running_chain() + lines if lines and is_scipys(lines[0].file) else lines
    moved = f"They part as `{argument}` changes" if argument else "They may part as the arguments change"
    return Undetermined(
        "a branch is taken because differentiated floats are exactly equal, and it does not tell the derivative",
        [each for each in running_chain() if not lines or each.line != lines[0].line] + lines,
        f"{moved}, and the other side of the branch then uses what this one leaves out.",
        "Write the special case so that it has the right slope, or remove it. If the slope of the path taken is "
        "what you mean, test stop_gradient(value).",
    )


def _has_slope(slope: Any, value: Any = 1.0) -> Any:
    xp = namespace(slope)
    return xp.abs(slope) * xp.maximum(abs(value), 1.0) > _ROUNDING * np.finfo(getattr(slope, "dtype", float)).eps


def _may_have_slope(slope: Any, shadow: Shadows | None, value: Any = 1.0) -> Any:
    """A NaN is a kink, unless a refusal has made it."""
    return _has_slope(slope, value) | (namespace(slope).isnan(slope) & bool(shadow and shadow.has_refusals))


def check_ties(tied: int, places: tuple, shadow: Shadows | None, *slopes: tuple[str, Any, Any]) -> None:
    """Each of `slopes` is (name, value, slope of the ties)."""
    for name, value, slope in slopes:
        if slope is None or _may_have_slope(slope, shadow, value).any():
            raise _refusal(tied, places, name)


def pass_on_ties(tied: int, places: tuple, shadow: Shadows, probed: Shadows | None, *slopes: Any) -> tuple:
    """The tie check of a run-time call. Only the caller knows which inputs are active, so sloped ones get a NaN."""
    if probed is None:
        raise _refusal(tied, places)

    poison = functools.cache(lambda: shadow.poison(_refusal(tied, places)))

    def marked(slope: Any) -> Any:
        return poison() if _may_have_slope(slope, probed) else 0.0

    for value, slope in probed.items():
        if not is_array(slope):
            for key, each in slope.items():
                if each != 0:
                    shadow(value)[key] += marked(each)
        elif slope.dtype.kind in "fc" and (sloped := _may_have_slope(slope, probed)).any():
            shadow(value)[sloped] = poison()
    return tuple(map(marked, slopes))


def unless_tied(gradient: Any, slope: Any, shadow: Shadows | None) -> Any:
    """The gradient of a model's setting, or None if a tie on that setting leaves it undetermined."""
    if shadow is not None and gradient != gradient:
        try:
            shadow.check(("setting", gradient))
        except Undetermined:
            return None
    return None if _has_slope(slope) else gradient
