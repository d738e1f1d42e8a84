"""Arrays and tapes in LLVM code. Their memory is reference-counted by Numba's runtime."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..layout import TAPE_HEADER, ArrayOf, Layout, ListOf
from .scalars import I64, INT, Scalar, Writer, machine_type

POINTER = cgutils.voidptr_t
NULL = POINTER(None)
_OWNER = types.MemInfoPointer(types.voidptr)


def hold(writer: Writer, owner: Any) -> None:
    writer.context.nrt.incref(writer.builder, _OWNER, owner)


def release(writer: Writer, owner: Any) -> None:
    writer.context.nrt.decref(writer.builder, _OWNER, owner)


def _subroutine(writer: Writer, name: str, *parameters: Any) -> tuple[Any, Writer]:
    module = writer.builder.module
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function, Writer(writer.context, ir.IRBuilder(function.append_basic_block()), None)


def release_each(writer: Writer, owners: Any, count: int) -> None:
    function, inner = _subroutine(writer, "release", owners.type)
    with cgutils.for_range(inner.builder, I64(count)) as loop:
        release(inner, inner.builder.load(inner.builder.gep(function.args[0], [loop.index])))
    inner.builder.ret_void()
    writer.builder.call(function, [owners])


def allocate(writer: Writer, size: Scalar, destructor: Any = None) -> tuple[Any, Any]:
    """(owner, address) of `size` new bytes."""
    nrt, builder = writer.context.nrt, writer.builder
    if destructor is None:
        owner = nrt.meminfo_alloc_aligned_unchecked(builder, size.code, 64)
    else:
        owner = nrt.meminfo_alloc_dtor_unchecked(builder, size.code, destructor)
    writer.require(Scalar(writer, cgutils.is_not_null(builder, owner), np.dtype(bool)))
    return owner, nrt.meminfo_data(builder, owner)


def marked(access: Any, *place: str | None) -> Any:
    """Add alias (TBAA) metadata to a load or store. A path in `place` aliases the paths that it is a prefix of."""
    module = access.module
    node = module.add_metadata(["memory"])
    for name in filter(None, place):
        node = module.add_metadata([name, node, I64(0)])
    access.set_metadata("tbaa", module.add_metadata([node, node, I64(0)]))
    return access


def count_of(writer: Writer, shape: list) -> Scalar:
    """The number of elements. The kernel bails out if a length is negative or the count reaches 2**56."""
    count: Any = 1
    for length in shape:
        length = writer.number(length, INT)
        writer.require(length.is_below(1 << 56) & (length.cast(np.dtype(float)) * count < 2.0**56))
        count = length * count
    return writer.number(count, INT)


def packed_strides(shape: list) -> list:
    strides: list = [1]
    for length in shape[:0:-1]:
        strides.insert(0, length * strides[0])
    return strides[: len(shape)]


@dataclass(eq=False)
class Array:
    owner: Any
    data: Any
    shape: list
    strides: list  # in elements
    dtype: np.dtype
    origin: str | None = None  # arrays of different origins share no memory

    def address(self, writer: Writer, index: list) -> Any:
        offset = sum(k * stride for k, stride in zip(index, self.strides, strict=True))
        stored = ir.IntType(8) if self.dtype.kind == "b" else machine_type(self.dtype)
        start = writer.builder.bitcast(self.data, stored.as_pointer())
        return writer.builder.gep(start, [writer.number(offset, INT).code], inbounds=True)

    def view(self, writer: Writer, parts: list) -> Array:
        """Each part is None, a slice with a constant step, or an index that is known to be in range."""
        axes, first, shape, strides = iter(zip(self.shape, self.strides, strict=True)), [], [], []
        for part in parts:
            length, stride = (1, 0) if part is None else next(axes)
            if isinstance(part, slice):
                start, length = _sliced(writer, part, length)
                stride = stride * (part.step or 1)
            if part is not None:
                first.append(start if isinstance(part, slice) else part)
            if part is None or isinstance(part, slice):
                shape.append(length)
                strides.append(stride)
        return Array(
            self.owner,
            writer.builder.bitcast(self.address(writer, first), POINTER),
            shape,
            strides,
            self.dtype,
            self.origin,
        )

    def is_packed(self, writer: Writer) -> Scalar:
        found = writer.number(True)
        for length, stride, wanted in zip(self.shape, self.strides, packed_strides(self.shape), strict=True):
            found = found & ((writer.number(length) == 1) | (writer.number(stride) == wanted))
        return found

    def copy_into(self, writer: Writer, data: Any) -> None:
        target = replace(self, data=data, strides=packed_strides(self.shape))
        lengths = [writer.number(length, INT).code for length in self.shape]
        with cgutils.loop_nest(writer.builder, lengths, I64) as counters:
            index = [Scalar(writer, counter, INT) for counter in counters]
            writer.builder.store(writer.builder.load(self.address(writer, index)), target.address(writer, index))


def _sliced(writer: Writer, part: slice, length: Any) -> tuple[Any, Any]:
    """(first index, count), as `slice.indices` has them."""
    step = part.step or 1
    if part.start is None and part.stop is None and step == 1:
        return 0, length
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        given = writer.number(given, INT)
        return writer.where(given < 0, writer.larger(given + length, low), writer.smaller(given, high))

    start, stop = bound(part.start, low if step > 0 else high), bound(part.stop, high if step > 0 else low)
    return start, trip_count(writer, start, stop, step)


def trip_count(writer: Writer, start: Any, stop: Any, step: Any) -> Scalar:
    """`len(range(start, stop, step))`"""
    span = writer.number(stop - start, INT)
    if isinstance(step, int) and abs(step) == 1:
        return writer.larger(span * step, 0)
    writer.require(step != 0)
    return writer.larger(-(-span // step), 0)


@dataclass(eq=False)
class NativeTape:
    """A list that only grows. Its entries follow a header that says how many its destructor must release."""

    owner: Any
    data: Any
    count: Any
    entry: Layout


def layout_of(value: Any) -> Layout:
    if isinstance(value, Array):
        return ArrayOf(value.dtype, len(value.shape))
    if isinstance(value, NativeTape):
        return ListOf(value.entry)
    if isinstance(value, tuple):
        return tuple(map(layout_of, value))
    return value.dtype if isinstance(value, Scalar) else np.dtype(type(value))


def field_types(layout: Layout) -> list:
    if isinstance(layout, ArrayOf):
        return [POINTER, POINTER, *[I64] * (2 * layout.ndim)]
    if isinstance(layout, ListOf):
        return [POINTER, POINTER, I64]
    return [kind for part in layout for kind in field_types(part)] if type(layout) is tuple else [machine_type(layout)]  # type: ignore[arg-type]


def owner_fields(layout: Layout) -> list[int]:
    """The positions of the fields that hold counted references."""
    if type(layout) is not tuple:
        return [0] if isinstance(layout, (ArrayOf, ListOf)) else []
    found, start = [], 0
    for part in layout:
        found += [start + k for k in owner_fields(part)]
        start += len(field_types(part))
    return found


def to_fields(writer: Writer, value: Any, layout: Layout) -> list:
    if type(layout) is tuple:
        return [field for pair in zip(value, layout, strict=True) for field in to_fields(writer, *pair)]
    if isinstance(layout, np.dtype):
        return [writer.number(value, layout).code]
    assert layout_of(value) == layout, (layout_of(value), layout)
    numbers = [*value.shape, *value.strides] if isinstance(value, Array) else [value.count]
    return [value.owner, value.data, *(writer.number(each, INT).code for each in numbers)]


def from_fields(writer: Writer, fields: Any, layout: Layout) -> Any:
    """Rebuild a value from the iterator `fields`, consuming as many as its layout has."""
    if type(layout) is tuple:
        return tuple(from_fields(writer, fields, part) for part in layout)
    if isinstance(layout, np.dtype):
        return Scalar(writer, next(fields), layout)
    owner, data = next(fields), next(fields)
    numbers = [Scalar(writer, next(fields), INT) for _ in field_types(layout)[2:]]
    if isinstance(layout, ListOf):
        return NativeTape(owner, data, numbers[0], layout.entry)
    assert isinstance(layout, ArrayOf)
    return Array(owner, data, numbers[: layout.ndim], numbers[layout.ndim :], layout.dtype)


def entry_type(layout: Layout) -> Any:
    return ir.LiteralStructType(field_types(layout))


def entry_fields(writer: Writer, data: Any, position: Any, layout: Layout) -> list:
    """The addresses of the fields of one entry of a tape."""
    builder = writer.builder
    entries = builder.bitcast(builder.gep(data, [I64(TAPE_HEADER)]), entry_type(layout).as_pointer())
    return [
        builder.gep(entries, [position.code, ir.IntType(32)(k)], inbounds=True) for k in range(len(field_types(layout)))
    ]


def header(writer: Writer, data: Any) -> Any:
    return writer.builder.bitcast(data, I64.as_pointer())


def destructor(writer: Writer, layout: Layout) -> Any:
    """The function that releases what the entries of a tape hold, if they hold anything."""
    if not owner_fields(layout):
        return None
    function, inner = _subroutine(writer, "drop", POINTER, I64, POINTER)
    with cgutils.for_range(inner.builder, inner.builder.load(header(inner, function.args[0]))) as loop:
        fields = entry_fields(inner, function.args[0], Scalar(inner, loop.index, INT), layout)
        for k in owner_fields(layout):
            release(inner, inner.builder.load(fields[k]))
    inner.builder.ret_void()
    return function
