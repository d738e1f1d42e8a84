"""Loads and stores of elements, one at a time or in vectors."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ..instructions import BOOL, INT
from .assembly import BYTE, Value
from .numbers import Complex, each_part, parts


class Place(NamedTuple):
    """Lane `k` is at `start + k * step + offsets[k]`, and is in use where `mask` holds."""

    start: Value
    lanes: int = 1
    step: Any = 0
    offsets: Any = None
    mask: Any = None

    @property
    def is_single(self) -> bool:
        return self.offsets is None and self.start.code.value(self.step).number == 0

    @property
    def addresses(self) -> Value:
        code = self.start.code
        steps = code.numbers(range(self.lanes)) * self.step
        # With a step of 0, as in the rows of an empty array, the sum alone would be a single address.
        return code.widened(self.start + (steps if self.offsets is None else steps + self.offsets), self.lanes)

    @property
    def flags(self) -> Value:
        return self.start.code.constant(True, BOOL, self.lanes) if self.mask is None else self.mask


def _stored(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype == BOOL else np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def read(address: Value, dtype: np.dtype) -> Any:
    code, kept = address.code, _stored(dtype)
    if dtype.kind == "c":
        return Complex(code.load(address, kept), code.load(address + kept.itemsize, kept))
    return code.load(address, kept).cast(dtype)


def write(address: Value, number: Any) -> None:
    for k, part in enumerate(parts(number)):
        address.code.store(address + k * part.dtype.itemsize, part.cast(_stored(part.dtype)))


def _masked(name: str, dtype: Any, place: Place, address: Value, value: Value) -> Any:
    """One of LLVM's masked intrinsics. It upgrades this spelling to that of its own release."""
    code, suffix = address.code, f"{value.suffix}.{address.suffix}"
    if dtype is None:
        return code.call(f"llvm.masked.{name}.{suffix}", None, value, address, np.int32(1), place.flags)
    return code.call(f"llvm.masked.{name}.{suffix}", dtype, address, np.int32(1), place.flags, value, lanes=value.lanes)


def _row(place: Place, dtype: np.dtype, is_reversed: bool) -> tuple[Place, list[int]]:
    """For contiguous elements: the place of their parts in rising order, and the lane that each belongs to."""
    code, width = place.start.code, 2 if dtype.kind == "c" else 1
    order = [k for k in range(place.lanes)[:: -1 if is_reversed else 1] for _ in range(width)]
    mask = place.mask if place.mask is None or order == [*range(place.lanes)] else code.shuffle(order, place.mask)
    return Place(place.start + -dtype.itemsize * order[0], len(order), mask=mask), order


def _load_row(place: Place, dtype: np.dtype, is_reversed: bool) -> list[Value]:
    code, kept, (row, order) = place.start.code, _stored(dtype), _row(place, dtype, is_reversed)
    if row.mask is None:
        whole = code.load(row.start, kept, row.lanes)
    else:
        whole = _masked("load", kept, row, row.start, code.constant(0, kept, row.lanes))
    if order == [*range(place.lanes)]:
        return [whole]
    return [code.shuffle([order.index(k) + part for k in range(place.lanes)], whole) for part in range(order.count(0))]


def _store_row(place: Place, dtype: np.dtype, values: list[Value], is_reversed: bool) -> list:
    code, (row, order) = place.start.code, _row(place, dtype, is_reversed)
    sources = [lane + place.lanes * (k % len(values)) for k, lane in enumerate(order)]
    whole = values[0] if sources == [*range(place.lanes)] else code.shuffle(sources, *values)
    if row.mask is None:
        code.store(row.start, whole)
    else:
        _masked("store", None, row, row.start, whole)
    return []


def _by_step(place: Place, dtype: np.dtype, in_a_row: Any, apart: Any) -> list:
    code = place.start.code
    step = code.value(place.step)
    if place.offsets is not None or (step.number is not None and abs(step.number) != dtype.itemsize):
        return apart()
    if step.number is not None:
        return in_a_row(step.number < 0)
    return code.branch(step == dtype.itemsize, lambda: in_a_row(False), apart)


def load(place: Place, dtype: np.dtype) -> Any:
    if place.is_single:
        return read(place.start, dtype)
    kept = _stored(dtype)

    def gather() -> list[Value]:
        zeros, offsets = place.start.code.constant(0, kept, place.lanes), range(0, dtype.itemsize, kept.itemsize)
        return [_masked("gather", kept, place, place._replace(start=place.start + k).addresses, zeros) for k in offsets]

    found = _by_step(place, dtype, functools.partial(_load_row, place, dtype), gather)
    return Complex(*found) if found[1:] else found[0].cast(dtype)


def store(place: Place, dtype: np.dtype, number: Any) -> None:
    """Of lanes that have one address, the last wins."""
    if place.lanes == 1:
        return write(place.start, number)
    code, kept = place.start.code, _stored(dtype)
    values = [code.widened(part.cast(kept), place.lanes) for part in parts(number)]

    def scatter() -> list:
        for k, value in enumerate(values):
            _masked("scatter", None, place, place._replace(start=place.start + k * kept.itemsize).addresses, value)
        return []

    _by_step(place, dtype, functools.partial(_store_row, place, dtype, values), scatter)
    return None


def _sum(one: Any, other: Any) -> Any:
    return each_part(lambda a, b: a | b if a.dtype == BOOL else a + b, one, other)


def folded(number: Any, combine: Any) -> Any:
    """Combine the lanes of a vector, by halves."""
    code, lanes = parts(number)[0].code, parts(number)[0].lanes
    while lanes > 2:
        lanes //= 2
        halves = (range(start, start + lanes) for start in (0, lanes))
        number = combine(*(each_part(functools.partial(code.shuffle, half), number) for half in halves))
    return combine(*(each_part(functools.partial(code.lane, place=k), number) for k in range(2)))


def add(place: Place, dtype: np.dtype, number: Any, are_distinct: bool) -> None:
    code = place.start.code
    if place.lanes == 1 or are_distinct:
        return store(place, dtype, _sum(load(place, dtype), number))
    number = each_part(lambda part: code.where(place.flags, code.widened(part, place.lanes), 0), number)
    if place.is_single:
        return write(place.start, _sum(read(place.start, dtype), folded(number, _sum)))
    # Lanes may share an address, so each adds in turn. One that is not in use adds to a spare word.
    rooms = [code.stack(8 * place.lanes) for _ in range(1 + len(parts(number)))]
    code.store(rooms[0], code.where(place.flags, place.addresses.cast(INT), code.stack(16).cast(INT)))
    for room, part in zip(rooms[1:], parts(number), strict=True):
        code.store(room, part.cast(_stored(dtype)))
    kind, size = dtype if dtype.kind != "c" else _stored(dtype), _stored(dtype).itemsize
    for lane in range(place.lanes):
        address = code.load(rooms[0] + 8 * lane, np.dtype(object))
        for k, room in enumerate(rooms[1:]):
            write(address + k * size, _sum(read(address + k * size, kind), read(room + lane * size, kind)))
    return None
