"""How kernels store values on tapes, and how NumPy's code reads such a tape."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ir.types import Kind, Tape, Type
from ..runtime.arrays import address

_WORD, _POINTER = np.dtype(np.int64), np.dtype(object)


@dataclass(frozen=True)
class ArrayOf:
    """A length or a stride is None unless it is the same in every run."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]


@dataclass(frozen=True)
class TapeOf:
    entry: tuple

    @functools.cached_property
    def rows(self) -> list[int]:
        """The row of each column of an entry. References come first, which is where a block releases them."""
        found = columns(self.entry)
        order = sorted(range(len(found)), key=lambda k: not found[k].is_owner)
        return [order.index(k) for k in range(len(found))]

    @property
    def table(self) -> ArrayOf:
        return ArrayOf(_WORD, (len(self.rows), None), (None, _WORD.itemsize))


Layout = np.dtype | ArrayOf | TapeOf | tuple


class Column(NamedTuple):
    dtype: np.dtype
    is_owner: bool = False


def columns(layout: Layout) -> list[Column]:
    """The numbers and pointers that a value consists of."""
    if isinstance(layout, tuple):
        return [column for part in layout for column in columns(part)]
    if isinstance(layout, TapeOf):
        return columns(layout.table)
    if isinstance(layout, ArrayOf):
        return [
            Column(_POINTER, True),
            Column(_POINTER),
            *[Column(_WORD)] * (*layout.shape, *layout.strides).count(None),
        ]
    return [Column(np.finfo(layout).dtype)] * 2 if layout.kind == "c" else [Column(layout)]


def common_layout(one: Any, other: Any) -> Any:
    if one is None or other is None or not isinstance(one, ArrayOf):
        return other if one is None else one
    shape, strides = (
        tuple(a if a == b else None for a, b in zip(*pair, strict=True))
        for pair in ((one.shape, other.shape), (one.strides, other.strides))
    )
    return ArrayOf(one.dtype, shape, strides)


class _Window:
    """Exposes raw memory to NumPy, and keeps its owner alive."""

    def __init__(self, interface: dict, held: Any) -> None:
        self.__array_interface__, self.held = interface, held


def _arrays(layout: ArrayOf, fields: list[np.ndarray], held: Any) -> Iterator[np.ndarray]:
    for _, data, *numbers in zip(*(field.tolist() for field in fields), strict=True):
        given = iter(numbers)
        shape, strides = (
            tuple(next(given) if n is None else n for n in part) for part in (layout.shape, layout.strides)
        )
        interface = {"data": (data, False), "shape": shape, "strides": strides, "typestr": layout.dtype.str}
        yield np.asarray(_Window(interface, held)) if data and 0 not in shape else np.empty(shape, layout.dtype)


@dataclass(eq=False)
class Recorded(Sequence):
    """A tape of single values, as a kernel wrote it. To NumPy's code it is a list."""

    table: np.ndarray
    layout: TapeOf
    type: Tape

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, place: Any) -> Any:
        return self.items[place]

    def _column(self, row: int, dtype: np.dtype) -> np.ndarray:
        start, dtype = address(self.table) + row * self.table.strides[0], _WORD if dtype == _POINTER else dtype
        return np.frombuffer(ctypes.string_at(start, len(self) * dtype.itemsize), dtype)

    @functools.cached_property
    def items(self) -> list:
        if not len(self):
            return []
        (entry,), item = self.layout.entry, self.type.item
        fields = [self._column(row, each.dtype) for row, each in zip(self.layout.rows, columns(entry), strict=True)]
        if isinstance(entry, TapeOf):
            assert isinstance(item, Tape)
            return [Recorded(table, entry, item).items for table in _arrays(entry.table, fields, self.table)]
        if isinstance(entry, ArrayOf):
            return list(_arrays(entry, fields, self.table))
        values = np.stack(fields, 1).view(entry)[:, 0]
        return values.tolist() if _is_python(item) else list(values)


def _is_python(found: Type) -> bool:
    return getattr(found, "kind", None) is Kind.PYTHON
