"""Calls that only run time can resolve. They re-enter the compiler with the actual types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# The driver sets this, so that the runtime need not import the compiler.
run_forward: Callable[[Any, tuple, dict], tuple[Any, tuple]]


def forward(callee: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple]:
    """Call `callee`. Return its result, and the plain data that `backward` needs."""
    return run_forward(callee, args, kwargs)  # noqa: F821


def backward(shadow: Any, saved: tuple, d_out: Any) -> tuple:
    """Return the cotangents of the callee and its arguments, where they are scalars.

    The cotangents of arrays and containers are added to their shadows.
    """
    return saved[0](shadow, saved, d_out)
