"""Arrays and tapes in machine code. A length or a stride that is known is a constant, and strides are in bytes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..instructions import FLOAT, INT
from ..records import ArrayOf, Layout, TapeOf, columns
from .assembly import POINTER, Assembly, Value
from .numbers import Complex, from_parts, parts
from .support import DATA


@dataclass(eq=False)
class Array:
    owner: Value  # the block of memory, or null if the kernel's caller keeps it alive
    data: Value
    shape: list[Value]
    strides: list[Value]
    dtype: np.dtype

    @property
    def code(self) -> Assembly:
        return self.data.code

    def address(self, index: list) -> Value:
        """The terms that change the least are added first, so that their sum leaves the loops."""
        terms = [stride * k for k, stride in zip(index, self.strides, strict=True)]
        return sum(sorted(terms, key=lambda term: self.code.home(term).depth), self.data)

    def view(self, index: list) -> Array:
        """Each part is None, a slice with a constant step, or an index that is known to be in range."""
        code, axes = self.code, iter(zip(self.shape, self.strides, strict=True))
        first, shape, strides = [], [], []
        for part in index:
            length, stride = (code.value(1), code.value(0)) if part is None else next(axes)
            if isinstance(part, slice):
                start, length = _sliced(part, length)
                stride = stride * (part.step or 1)
            if part is not None:
                first.append(start if isinstance(part, slice) else part)
            if part is None or isinstance(part, slice):
                shape.append(length)
                strides.append(stride)
        return Array(self.owner, self.address(first), shape, strides, self.dtype)

    def transposed(self, axes: Any) -> Array:
        return replace(self, shape=[self.shape[k] for k in axes], strides=[self.strides[k] for k in axes])

    @property
    def size(self) -> Value:
        return functools.reduce(lambda one, other: one * other, self.shape).at_least(0)

    @property
    def is_in_c_order(self) -> Value:
        wanted = packed_strides(self.shape, self.dtype, len(self.shape) - 1)
        tests = [(n == 1) | (have == want) for n, have, want in zip(self.shape, self.strides, wanted, strict=True)]
        return functools.reduce(lambda one, other: one & other, tests)

    @property
    def extent(self) -> tuple[Value, Value]:
        """The addresses of its lowest byte and of one past its highest."""
        code = self.code
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low, high = (sum(pick(each, 0) for each in reaches) for pick in (code.smaller, code.larger))
        return self.data + low, self.data + high + self.dtype.itemsize


def _sliced(part: slice, length: Value) -> tuple[Any, Value]:
    """(first index, count), as `slice.indices` has them."""
    code, step = length.code, part.step or 1
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        is_negative = (given := code.value(given, INT)) < 0
        if is_negative.number is False:
            return code.smaller(given, high)
        return code.where(is_negative, code.larger(given + length, low), code.smaller(given, high))

    start, stop = bound(part.start, low if step > 0 else high), bound(part.stop, high if step > 0 else low)
    return start, trip_count(code, start, stop, step)


def trip_count(code: Assembly, start: Any, stop: Any, step: Any) -> Value:
    """`len(range(start, stop, step))`"""
    start, stop, step = (code.value(each, INT) for each in (start, stop, step))
    code.require(step != 0)
    span = code.larger(code.where(step > 0, stop - start, start - stop), 0)
    if step.number in (1, -1):
        return span
    size = abs(step.number) if step.number else code.larger(abs(step), 1)
    if span.number is not None and step.number:
        return code.value(-(-span.number // size))
    return code.pure(INT, "udiv {0.typed}, {1.text}", span + (size - 1), size).at_least(0)


def checked_size(shape: list[Value], itemsize: int) -> Value:
    """The bytes of a new array. The kernel bails out if a length is negative or they reach 2**56."""
    code, size = shape[0].code, shape[0].code.value(itemsize)
    for length in shape:
        if length.number is None or size.number is None or not 0 <= length.number * size.number < 1 << 56:
            code.require((length >= 0) & (length.cast(FLOAT) * size.cast(FLOAT) < 2.0**56))
        size = length * size
    return size


def packed_strides(shape: list[Value], dtype: np.dtype, contiguous: int) -> list[Value]:
    strides, stride = list(shape), shape[0].code.value(dtype.itemsize)
    for axis in [contiguous, *(k for k in reversed(range(len(shape))) if k != contiguous)]:
        strides[axis], stride = stride, stride * shape[axis]
    return strides


def new_array(
    slot: Value, shape: list[Value], dtype: np.dtype, contiguous: int, size: Any = None, is_zeroed: bool = False
) -> Array:
    """`slot` is a pair of references, whose blocks are used again once nothing else holds them."""
    code, size = slot.code, checked_size(shape, dtype.itemsize) if size is None else size
    owner = code.call("td_renew", POINTER, slot, code.larger(size, 0), is_zeroed)
    code.require(owner != 0, is_allocation=True)
    return Array(owner, owner + DATA, shape, packed_strides(shape, dtype, contiguous), dtype)


@dataclass(eq=False)
class Tape:
    """A table with a row for each column of `columns(layout.entry)`, in which an entry has at most 8 bytes."""

    table: Array
    layout: TapeOf

    def column(self, row: int, dtype: np.dtype) -> Array:
        table = self.table
        stride = table.code.value(dtype.itemsize)
        return Array(table.owner, table.data + table.strides[0] * row, table.shape[1:], [stride], dtype)


def layout_of(value: Any) -> Layout:
    if isinstance(value, Array):
        shape, strides = (tuple(each.number for each in part) for part in (value.shape, value.strides))
        return ArrayOf(value.dtype, shape, strides)
    if isinstance(value, Tape):
        return value.layout
    if type(value) is tuple:
        return tuple(map(layout_of, value))
    return np.result_type(value.real.dtype, np.complex64) if type(value) is Complex else value.dtype


def to_fields(value: Any, layout: Layout) -> list[Value]:
    """The numbers that make up a value, but for those that its layout has."""
    if type(layout) is tuple:
        return [field for pair in zip(value, layout, strict=True) for field in to_fields(*pair)]
    if isinstance(layout, TapeOf):
        return to_fields(value.table, layout.table)
    if not isinstance(layout, ArrayOf):
        return parts(value)
    pairs = zip((*value.shape, *value.strides), (*layout.shape, *layout.strides), strict=True)
    return [value.owner, value.data, *(number for number, known in pairs if known is None)]


def from_fields(code: Assembly, fields: Iterator[Value], layout: Layout) -> Any:
    if type(layout) is tuple:
        return tuple(from_fields(code, fields, part) for part in layout)
    if isinstance(layout, TapeOf):
        return Tape(from_fields(code, fields, layout.table), layout)
    if not isinstance(layout, ArrayOf):
        return from_parts([next(fields) for _ in columns(layout)])
    owner, data = next(fields), next(fields)
    shape = [next(fields).at_least(0) if known is None else code.value(known) for known in layout.shape]
    strides = [next(fields) if known is None else code.value(known) for known in layout.strides]
    return Array(owner, data, shape, strides, layout.dtype)


def placeholder(code: Assembly, layout: Layout) -> Any:
    """A value for a variable that is unset, and so is never read."""
    return from_fields(code, iter([code.constant(0, column.dtype) for column in columns(layout)]), layout)
