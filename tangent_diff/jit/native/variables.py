"""A kernel's variables, and the memory that they keep alive."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba.core import cgutils

from ..layout import TAPE_HEADER, ArrayOf, Layout, ListOf
from . import memory
from .memory import NULL, POINTER, Array, NativeTape
from .scalars import I64, INT, Scalar, Writer, machine_type


@dataclass
class _Slot:
    """A variable that is assigned in several places. It owns a reference; other variables only borrow one."""

    layout: Layout
    fields: list


@dataclass
class _Growing:
    """A tape that is being appended to. Its entry type is known from the first `append`."""

    owner: Any
    data: Any
    count: Any
    capacity: Any
    entry: Layout | None = None


def _holds_arrays(layout: Any) -> bool:
    if isinstance(layout, ListOf):
        return _holds_arrays(layout.entry)
    return any(map(_holds_arrays, layout)) if type(layout) is tuple else isinstance(layout, ArrayOf)


class Variables:
    def __init__(self, writer: Writer, changing: set[str]) -> None:
        self._writer, self._changing = writer, changing
        self.values: dict[str, Any] = {}
        # Owned references live in one array on the stack. In registers, each would have to be merged at every
        # check that can fail, and compile time would grow with the square of a kernel's length.
        with writer.builder.goto_entry_block():
            self._owners, self._count = writer.builder.alloca(POINTER, I64(0)), 0

    def _place(self, kind: Any, is_owner: bool = False) -> Any:
        builder = self._writer.builder
        with builder.goto_entry_block():
            place = builder.gep(self._owners, [I64(self._count)]) if is_owner else builder.alloca(kind)
            builder.store(kind(None), place)
        self._count += is_owner
        return place

    def _replace_owner(self, place: Any, owner: Any) -> None:
        memory.release(self._writer, self._writer.builder.load(place))
        self._writer.builder.store(owner, place)

    def release_all(self) -> None:
        self._owners.operands = [I64(self._count)]
        memory.release_each(self._writer, self._owners, self._count)

    def read(self, name: str) -> Any:
        found, load = self.values[name], self._writer.builder.load
        if isinstance(found, _Growing):
            assert found.entry is not None
            return NativeTape(
                load(found.owner), load(found.data), Scalar(self._writer, load(found.count), INT), found.entry
            )
        if isinstance(found, _Slot):
            return memory.from_fields(self._writer, map(load, found.fields), found.layout)
        return found

    def origins(self, names: set[str]) -> set[str | None]:
        """The origins of the arrays that these names can reach. None means any origin."""
        found: set[str | None] = set()
        for value in map(self.values.get, names):
            if isinstance(value, Array):
                found.add(value.origin)
            elif isinstance(value, (_Slot, _Growing, NativeTape)):
                layout = value.layout if isinstance(value, _Slot) else value.entry
                found |= {None} if _holds_arrays(layout) else set()
        return found

    def new_sum(self, dtype: np.dtype) -> Any:
        return self._place(machine_type(dtype))

    def assign(self, pairs: list[tuple[str, Any]]) -> None:
        """Assign in parallel, so that no old value is freed before a new one that views it is retained."""
        writer, stores = self._writer, []
        for name, value in pairs:
            if value is None:
                continue
            if name not in self._changing:
                self.values[name] = value if isinstance(value, (Array, NativeTape)) else writer.number(value)
                continue
            if name not in self.values:
                layout = memory.layout_of(value)
                kinds, owners = memory.field_types(layout), memory.owner_fields(layout)
                self.values[name] = _Slot(layout, [self._place(kind, k in owners) for k, kind in enumerate(kinds)])
            slot = self.values[name]
            stores.append((slot, fields := memory.to_fields(writer, value, slot.layout)))
            for k in memory.owner_fields(slot.layout):
                memory.hold(writer, fields[k])
        for slot, fields in stores:
            for k, (field, place) in enumerate(zip(fields, slot.fields, strict=True)):
                if k in memory.owner_fields(slot.layout):
                    self._replace_owner(place, field)
                else:
                    writer.builder.store(field, place)

    # Arrays

    def new_array(self, shape: list, dtype: np.dtype, is_zeroed: bool, may_reuse: bool) -> Array:
        writer, builder = self._writer, self._writer.builder
        size = memory.count_of(writer, shape) * dtype.itemsize
        owner, data, capacity = self._place(POINTER, True), self._place(POINTER), self._place(I64)
        with builder.if_then(writer.number(not may_reuse or Scalar(writer, builder.load(capacity), INT) <= size).code):
            self._replace_owner(owner, NULL)
            for value, place in zip(
                (*memory.allocate(writer, size + 1), (size + 1).code), (owner, data, capacity), strict=True
            ):
                builder.store(value, place)
        if is_zeroed:
            cgutils.memset(builder, builder.load(data), size.code, 0)
        return Array(
            builder.load(owner),
            builder.load(data),
            shape,
            memory.packed_strides(shape),
            dtype,
            f"site {self._count}",
        )

    def reshaped(self, array: Array, shape: list) -> Array:
        """A view if the array is in C order, and else a copy."""
        writer, builder = self._writer, self._writer.builder
        count = memory.count_of(writer, array.shape)
        given = [length for length in shape if type(length) is not int or length != -1]
        known = memory.count_of(writer, given)
        if len(given) < len(shape):
            writer.require(known != 0)
            shape = [count // known if type(length) is int and length == -1 else length for length in shape]
        writer.require(memory.count_of(writer, shape) == count)
        owner, data = self._place(POINTER), self._place(POINTER)
        builder.store(array.owner, owner)
        builder.store(array.data, data)
        with builder.if_then((~array.is_packed(writer)).code):
            copy = self.new_array(array.shape, array.dtype, False, False)
            array.copy_into(writer, copy.data)
            builder.store(copy.owner, owner)
            builder.store(copy.data, data)
        strides = memory.packed_strides(shape)
        return replace(
            array, owner=builder.load(owner), data=builder.load(data), shape=shape, strides=strides
        )  # a copy is never written

    # Tapes

    def new_tape(self, name: str) -> None:
        tape = self.values[name] = _Growing(self._place(POINTER, True), *map(self._place, (POINTER, I64, I64)))
        self._replace_owner(tape.owner, NULL)
        for place in (tape.count, tape.capacity):
            self._writer.builder.store(I64(0), place)

    def reserve(self, name: str, value: Any, capacity: Any) -> None:
        """Give a tape room for this many entries like `value`."""
        writer, builder, tape = self._writer, self._writer.builder, self.values[name]
        entry = tape.entry = memory.layout_of(value)
        width = writer.context.get_abi_sizeof(memory.entry_type(entry))
        size = memory.count_of(writer, [capacity, width]) + TAPE_HEADER
        owner, data = memory.allocate(writer, size, memory.destructor(writer, entry))
        count = Scalar(writer, builder.load(tape.count), INT)
        with builder.if_then((count > 0).code):
            cgutils.memcpy(builder, data, builder.load(tape.data), (count * width + TAPE_HEADER).code)
            builder.store(I64(0), memory.header(writer, builder.load(tape.data)))  # the references have moved
        builder.store(count.code, memory.header(writer, data))
        self._replace_owner(tape.owner, owner)
        builder.store(data, tape.data)
        builder.store(capacity.code, tape.capacity)

    def append(self, name: str, value: Any, has_room: bool) -> None:
        writer, builder, tape = self._writer, self._writer.builder, self.values[name]
        count = Scalar(writer, builder.load(tape.count), INT)
        if not has_room:
            with builder.if_then(builder.icmp_signed("==", count.code, builder.load(tape.capacity)), likely=False):
                self.reserve(name, value, 2 * count + 16)
        data, fields = builder.load(tape.data), memory.to_fields(writer, value, tape.entry)
        for field, place in zip(fields, memory.entry_fields(writer, data, count, tape.entry), strict=True):
            memory.marked(builder.store(field, place), "tapes")
        for k in memory.owner_fields(tape.entry):
            memory.hold(writer, fields[k])
        builder.store((count + 1).code, tape.count)
        if memory.owner_fields(tape.entry):
            builder.store((count + 1).code, memory.header(writer, data))

    def entry(self, tape: NativeTape, position: Scalar) -> Any:
        places = memory.entry_fields(self._writer, tape.data, position, tape.entry)
        fields = (memory.marked(self._writer.builder.load(place), "tapes") for place in places)
        return memory.from_fields(self._writer, fields, tape.entry)
