"""Tracks NaNs and infinities for `debug_nans`. Only one that reaches the result is an error: masks drop many."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from .arrays import INEXACT, is_array, namespace
from .errors import LOCATIONS, Location, render, running_chain
from .objects import entries


@dataclass(frozen=True)
class _Cause:
    time: int
    what: str
    chain: list[Location]
    is_derivative: bool  # it has passed through a backward pass since


class _Followed(threading.local):
    def __init__(self) -> None:
        self.causes: dict[int, tuple[_Cause, Any]] = {}  # holding the value keeps its identity from being reused
        self.time = 0


_followed = _Followed()


def _owner(value: Any) -> Any:
    return _owner(value.base) if is_array(getattr(value, "base", None)) else value


def _leaves(tree: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(tree, INEXACT) or (is_array(tree) and tree.dtype.kind in "fc"):
        yield tree
    elif id(tree) not in seen and not callable(tree):
        seen.add(id(tree))
        for item in entries(tree).values():
            yield from _leaves(item, seen)


def _is_finite(value: Any) -> bool:
    return bool(namespace(value).isfinite(value).all())


def _cause(value: Any) -> _Cause | None:
    return _followed.causes.get(id(_owner(value)), (None,))[0]


def follow(results: tuple, operands: tuple, is_derivative: bool) -> None:
    """Record the cause of any non-finite value in `results`, which an operation has just made or written."""
    for value in results:
        if not (isinstance(value, INEXACT) or (is_array(value) and value.dtype.kind in "fc")):
            continue
        if _is_finite(value):
            if _owner(value) is value:
                _followed.causes.pop(id(value), None)
            continue
        given = [each for operand in operands for each in _leaves(operand, set()) if not _is_finite(each)]
        cause = min(filter(None, map(_cause, given)), key=lambda each: each.time, default=None)
        if (
            cause is None
            and not is_derivative
            and sys._getframe(1).f_lineno not in sys._getframe(1).f_globals[LOCATIONS]
        ):
            continue  # a non-finite input: blame the first statement that uses it
        if cause is None:
            _followed.time += 1
            kind = "nan" if namespace(value).isnan(value).any() else "inf"
            what = f"The first {kind} is in the {'derivative' if is_derivative else 'value'} of this statement:"
            if any(each is not value for each in given):
                what = f"This statement was given {'a nan' if kind == 'nan' else 'an inf'}:"
            cause = _Cause(_followed.time, what, running_chain(), False)
        cause = replace(cause, is_derivative=cause.is_derivative or is_derivative)
        _followed.causes[id(_owner(value))] = cause, value


def require_finite(result: Any) -> None:
    causes = [_cause(leaf) for leaf in _leaves(result, set()) if not _is_finite(leaf)]
    _followed.causes.clear()
    first = min((cause for cause in causes if cause and cause.is_derivative), key=lambda each: each.time, default=None)
    if first is not None:
        raise FloatingPointError(f"the derivative is not finite. {first.what}\n{render(first.chain)}")
