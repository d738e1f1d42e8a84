"""Calls that only run time can resolve. They re-enter the compiler with the actual types."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..shadows import DeviceShadows

MAX_DEPTH = 10_000  # of such calls within each other; past it the C stack could overflow
_LEVELS_PER_GRANT, _FRAMES_PER_LEVEL = 16, 6
_ZERO = np.float64(0)

# The driver sets these, so that the runtime need not import the compiler.
run_forward: Callable[[Any, tuple, dict], tuple[Any, tuple]]
run_if_pure: Callable[[Any, tuple, dict], Any]


class _Depth(threading.local):
    def __init__(self) -> None:
        self.levels = [0]  # in a list, since each use of a thread's own attribute is slow


_depth, _limit_lock = _Depth(), threading.Lock()


@contextlib.contextmanager
def stack_room(frames: int) -> Iterator[None]:
    """Raise the recursion limit by `frames`, so that this package's frames do not count against the user's."""
    with _limit_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)
    try:
        yield
    finally:
        with _limit_lock:
            sys.setrecursionlimit(sys.getrecursionlimit() - frames)


def _with_room(level: int, function: Callable[..., Any], *args: Any) -> Any:
    if level >= MAX_DEPTH:
        raise RecursionError("maximum recursion depth exceeded")
    with stack_room(_LEVELS_PER_GRANT * _FRAMES_PER_LEVEL):
        return function(*args)


def forward(callee: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple]:
    """Call `callee`. Return its result, and the plain data that `backward` needs."""
    depth = _depth.levels
    level = depth[0] = depth[0] + 1
    try:
        if level % _LEVELS_PER_GRANT:
            return run_forward(callee, args, kwargs)  # noqa: F821
        return _with_room(level, run_forward, callee, args, kwargs)  # noqa: F821
    finally:
        depth[0] = level - 1


def if_pure(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make a call that needs no derivative. A lean run ends first, unless the call is known to change nothing."""
    return run_if_pure(callee, args, kwargs)  # noqa: F821


def backward(shadow: Any, saved: tuple, d_out: Any) -> tuple:
    """Return the cotangents of the callee and its arguments, where they are scalars.

    The cotangents of arrays and containers are added to their shadows.
    """
    # A Python float would raise where the forward pass only warned, as in the mean of no elements.
    if type(d_out) is float:
        d_out = np.float64(d_out) if d_out else _ZERO
    if type(shadow) is DeviceShadows:
        d_out = shadow.prepare(saved[0], d_out)
    depth = _depth.levels
    level = depth[0] = depth[0] + 1
    try:
        if level % _LEVELS_PER_GRANT:
            return saved[0](shadow, saved, d_out)
        return _with_room(level, saved[0], shadow, saved, d_out)
    finally:
        depth[0] = level - 1
