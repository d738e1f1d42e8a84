"""Runs the lean form of a derivative so that the careful one can take its place.

The lean form goes first. If its result is not finite, what it has changed is undone, and the careful form runs.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import math
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import INEXACT, is_array, namespace
from .errors import DifferentiationError
from .objects import entries

FAILED: Any = object()
MISSED: Any = object()  # it has failed ahead of its prints, because a speculation did
_ABSENT = object()
LEAN, CAREFUL = "lean", "careful"
_SMALL = 8192  # elements up to which a sum of squares is the quickest test; BLAS starts threads for more
sum_of_products = inspect.unwrap(np.vdot)  # it never warns, and is twice as fast without the dispatch
Undo = Callable[[], Any]


class _GiveUp(BaseException):
    """Ends a lean run early. Like an interrupt, it passes the handlers of the user's function."""


class _Attempt:
    tier = LEAN
    has_failed = has_missed = is_hopeless = False


_CAREFUL = _Attempt()
_CAREFUL.tier = CAREFUL
_running = contextvars.ContextVar[_Attempt | None]("tier", default=None)


def is_careful() -> bool:
    """Whether the calls that are resolved now belong to a careful derivative."""
    return _running.get() is _CAREFUL


def running_tier() -> str | None:
    """LEAN during a run that can end early, CAREFUL during a careful one, and otherwise None."""
    attempt = _running.get()
    return None if attempt is None else attempt.tier


def run_carefully(function: Callable[..., Any], /, *args: Any) -> Any:
    token = _running.set(_CAREFUL)
    try:
        return function(*args)
    finally:
        _running.reset(token)


class LeanRun:
    """Runs a lean function that may give up halfway, and then returns FAILED or MISSED."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._is_hopeless = function, False

    def __call__(self, *args: Any) -> Any:
        if self._is_hopeless:
            return MISSED
        token = _running.set(attempt := _Attempt())
        try:
            result = self._function(*args)
        except DifferentiationError:  # a NaN from a dropped element may have been taken for a refusal
            attempt.has_failed = True
        except (_GiveUp, Exception):
            if not attempt.has_failed:
                raise
        finally:
            _running.reset(token)
        self._is_hopeless = attempt.is_hopeless
        return MISSED if attempt.has_missed else FAILED if attempt.has_failed else result


def give_up(is_hopeless: bool = False, has_missed: bool = False) -> None:
    """End the lean run, if there is one. With `is_hopeless`, later calls start with the careful form."""
    if (attempt := _running.get()) is not None and attempt is not _CAREFUL:
        attempt.has_failed, attempt.is_hopeless, attempt.has_missed = True, is_hopeless, is_hopeless or has_missed
        raise _GiveUp


def is_finite(tree: Any) -> bool:
    """Whether all floats are. A small array with huge elements can fail too, which costs only time."""
    if type(tree) is np.ndarray:
        if tree.size > _SMALL or tree.dtype.char not in "fd":
            return tree.dtype.kind not in "fc" or bool(np.isfinite(tree).all())
        return math.isfinite(sum_of_products(tree, tree))
    pending, seen, on_device = [tree], set(), []
    for each in pending:
        if (cls := type(each)) is np.ndarray:
            if not is_finite(each):
                return False
        elif cls is tuple:
            pending += each
        elif cls is not list and (isinstance(each, INEXACT) or is_array(each)):
            if namespace(each) is np:
                pending.append(np.asarray(each))
            elif each.dtype.kind in "fc":
                on_device.append(each)
        elif each is not None and id(each) not in seen:
            seen.add(id(each))
            pending += each if cls is list else entries(each).values()
    return not on_device or _on_device_are_finite(on_device)


def _on_device_are_finite(arrays: list) -> bool:
    """Waits for the device once."""
    return bool(functools.reduce(operator.and_, [namespace(each).isfinite(each).all() for each in arrays]))


def require_finite(*values: Any) -> None:
    if not is_finite(values):
        give_up()


# Each of these is called before a lean run, and gives the function that undoes one kind of change.


def keep_each(keeper: Callable[..., Undo], holders: list, *key: Any) -> Undo:
    steps = [keeper(holder, *key) for holder in holders]
    return lambda: [step() for step in steps]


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
