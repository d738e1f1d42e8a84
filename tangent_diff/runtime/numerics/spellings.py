"""Quicker forms of NumPy expressions, for large arrays and long loops."""

from __future__ import annotations

from typing import Any

import numpy as np


def halved_where(ties: Any, value: Any) -> Any:
    """`np.where(ties, value / 2, value)`. Without ties, which is usual, it is `value` itself."""
    return np.where(ties, value / 2, value) if ties.any() or ties.shape != value.shape else value


def clipped(r: Any, bound: Any) -> Any:
    """`np.where(abs(r) < bound, r, bound * np.sign(r))`, in one pass for the usual positive bound."""
    is_usual = not (np.iscomplexobj(r) or np.iscomplexobj(bound)) and bound > 0
    return np.clip(r, -bound, bound) if is_usual else np.where(abs(r) < bound, r, bound * np.sign(r))


def rows_times(stack: Any, matrix: Any) -> Any:
    """`stack @ matrix`, as one product of two matrices."""
    if not stack.size:
        return stack @ matrix
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])


def outer_sum(columns: Any, rows: Any, shape: Any = (), dtype: Any = float) -> Any:
    """The sum of the outer products of these pairs of vectors, or zeros of `shape` if there are none."""
    return np.array(columns).T @ np.array(rows) if columns else np.zeros(shape, dtype)


def chained(*parts: Any) -> list:
    return [item for part in parts for item in part]


def floats_if_empty(vector: Any) -> Any:
    """What `np.array` gives for a list of these items."""
    return vector.copy() if len(vector) else np.empty(0)


def floats(array: Any) -> Any:
    """The same memory, with Python floats for its elements. Their arithmetic is three times as fast."""
    return memoryview(array) if array.flags.aligned and array.flags.writeable else array
