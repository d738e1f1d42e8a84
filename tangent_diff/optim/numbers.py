"""The forms in which updates take their leaves and settings."""

from typing import Any

import numpy as np

from ..driver.modes.trees import dtype_of, is_complex
from ..frontend.calls.operators import INTRINSICS
from ..runtime.arrays import namespace
from ..tree.mapping import is_number, is_scalar


def root(square: Any) -> Any:
    return np.sqrt(square)


def _root_with_finite_slope(square: Any) -> Any:
    """A gradient that is exactly zero must not turn the derivative of a step into NaN."""
    return np.where(square == 0, 0, np.sqrt(np.where(square == 0, 1, square)))


INTRINSICS[root] = lambda cx, square: cx.call(_root_with_finite_slope, square)


def working(leaf: Any) -> Any:
    """A leaf in the form that updates work on: real, and at least float32 so that squares and `eps` fit."""
    if is_complex(leaf):
        return namespace(leaf).stack([leaf.real, leaf.imag])
    return leaf.astype(np.float32) if dtype_of(leaf) == np.float16 else leaf


def zeros(leaf: Any) -> Any:
    return type(leaf)(0) if is_scalar(leaf) else np.zeros_like(leaf)


def setting(name: str, value: Any, limit: Any = None) -> Any:
    if not is_number(value) or np.ndim(value) != 0 or is_complex(value):
        raise TypeError(f"{name} must be a real number, not a {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}")
    if limit is not None and not value < limit:
        raise ValueError(f"{name} must be below {limit}, not {value}")
    return float(value)  # a Python float does not promote float32
