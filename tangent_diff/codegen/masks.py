"""Spells the masks of large cotangents without branches. On a random mask, `np.where` is eight times slower."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ir.nodes import Function, numeric_type, operations, type_of
from ..ir.primitive import Primitive
from ..ir.types import Dim, is_array_type
from ..rules.selection import select

_LARGE = 8192  # elements
_ZERO_WHERE = Primitive("zero_where", select.infer, lambda py, mask, x: py.runtime.zero_where(mask, x))
_ZERO_UNLESS = Primitive("zero_unless", select.infer, lambda py, mask, x: py.runtime.zero_unless(mask, x))


def spell_large_masks(function: Function, example_length: Callable[[Dim], int]) -> None:
    """The example's sizes are only a hint, since both spellings are right for any size."""
    for op in operations(function.body):
        if op.primitive is not select or not op.derived or op.tried:
            continue
        mask, then, otherwise = op.args
        found = numeric_type(op.result)
        if (
            found.device
            or found.dtype.name not in ("float32", "float64")
            or math.prod(map(example_length, found.shape)) < _LARGE
        ):
            continue
        for primitive, zero, value in ((_ZERO_WHERE, then, otherwise), (_ZERO_UNLESS, otherwise, then)):
            is_whole = all(is_array_type(type_of(x)) and x.type.ndim for x in (mask, value))
            if repr(zero) == "0.0" and is_whole and value.type.dtype == found.dtype:
                op.primitive, op.args = primitive, (mask, value)
