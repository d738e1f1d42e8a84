"""Runs the lean form of a derivative so that the careful one can take its place.

The lean form goes first. If its result is not finite, what it has changed is undone, and the careful form runs.
"""

from __future__ import annotations

import cmath
import contextvars
import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import INEXACT, is_array, namespace
from .errors import DifferentiationError
from .objects import entries

FAILED: Any = object()
_ABSENT = object()
Undo = Callable[[], Any]


class _GiveUp(BaseException):
    """Ends a lean run early. Like an interrupt, it passes the handlers of the user's function."""


class _Attempt:
    has_failed = is_hopeless = False


_CAREFUL = _Attempt()
_running = contextvars.ContextVar[_Attempt | None]("tier", default=None)


def is_careful() -> bool:
    """Whether the calls that are resolved now belong to a careful derivative."""
    return _running.get() is _CAREFUL


def run_carefully(function: Callable[..., Any], /, *args: Any) -> Any:
    token = _running.set(_CAREFUL)
    try:
        return function(*args)
    finally:
        _running.reset(token)


class LeanRun:
    """Runs a lean function that may give up halfway, and then returns FAILED."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._is_hopeless = function, False

    def __call__(self, *args: Any) -> Any:
        if self._is_hopeless:
            return FAILED
        token = _running.set(attempt := _Attempt())
        try:
            result = self._function(*args)
        except DifferentiationError:  # a NaN from a dropped element may have been taken for a refusal
            return FAILED
        except (_GiveUp, Exception):
            if not attempt.has_failed:
                raise
        finally:
            _running.reset(token)
        self._is_hopeless = attempt.is_hopeless
        return FAILED if attempt.has_failed else result


def give_up(is_hopeless: bool = False) -> None:
    """End the lean run, if there is one. With `is_hopeless`, later calls start with the careful form."""
    if (attempt := _running.get()) is not None and attempt is not _CAREFUL:
        attempt.has_failed, attempt.is_hopeless = True, is_hopeless
        raise _GiveUp


def is_finite(tree: Any, seen: set[int] | None = None) -> bool:
    """Whether all floats are. A sum of squares is the quickest test, and its overflow is only a false alarm."""
    if isinstance(tree, INEXACT):
        return cmath.isfinite(tree)
    if is_array(tree):
        return tree.dtype.kind not in "fc" or cmath.isfinite(complex(sum_of_squares(tree)))
    seen = set() if seen is None else seen
    if tree is None or id(tree) in seen:
        return True
    seen.add(id(tree))
    items = list(entries(tree).values())
    on_device = [each for each in items if is_array(each) and namespace(each) is not np and each.dtype.kind in "fc"]
    seen.update(map(id, on_device))  # one test for them all waits only once
    rest = [each for each in items if not is_array(each) or id(each) not in seen]
    return cmath.isfinite(complex(sum(map(sum_of_squares, on_device)))) and all(is_finite(each, seen) for each in rest)


def sum_of_squares(array: Any) -> Any:
    flat = array.T if array.flags.f_contiguous else array
    flat = flat.astype(np.float32) if flat.dtype == np.float16 else flat
    return namespace(array).vdot(flat, flat)


def require_finite(*values: Any) -> None:
    if not is_finite(values):
        give_up()


# Each of these is called before a lean run, and gives the function that undoes one kind of change.


def keep_elements(array: Any) -> Undo:
    before = array.copy()
    return lambda: namespace(array).array_equal(array, before) or array.__setitem__(..., before)


def keep_state(generator: Any) -> Undo:
    if isinstance(generator, random.Random):
        return functools.partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return functools.partial(generator.set_state, generator.get_state(legacy=False))
    return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)


def keep_length(items: list) -> Undo:
    return functools.partial(items.__delitem__, slice(len(items), None))


def keep_contents(container: Any) -> Undo:
    before = container.copy()
    return lambda: (container.clear(), (container.update if isinstance(container, dict) else container.extend)(before))


def keep_entry(mapping: dict, key: Any) -> Undo:
    before = mapping.get(key, _ABSENT)
    return lambda: mapping.pop(key, None) if before is _ABSENT else mapping.__setitem__(key, before)


def keep_attribute(holder: Any, name: str) -> Undo:
    before, owner = entries(holder).get(name, _ABSENT), type if isinstance(holder, type) else object

    def undo() -> None:
        if before is not _ABSENT:
            owner.__setattr__(holder, name, before)  # type: ignore[call-arg]
        elif name in entries(holder):
            owner.__delattr__(holder, name)  # type: ignore[call-arg]

    return undo
