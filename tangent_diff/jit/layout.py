"""The types of a kernel's values, as its annotations spell them and as its tapes store them."""

from __future__ import annotations

import ast
import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.types import Numeric, Tape, Type
from .formulas import is_plain

# Marker comments that the native compiler reads. The user's own arithmetic keeps its order and its rounding.
RELAXED, STRICT = "# Backward pass: its arithmetic may be reordered.", "# Forward pass."
TAPE_HEADER = 16  # bytes before the first entry


@dataclass(frozen=True)
class ArrayOf:
    dtype: np.dtype
    ndim: int


@dataclass(frozen=True)
class ListOf:
    entry: Layout


Layout = np.dtype | ArrayOf | ListOf | tuple


def annotation(found: Type) -> str:
    if isinstance(found, Tape):
        return f"list[{annotation(found.item)}]"
    if not (isinstance(found, Numeric) and is_plain(found)):
        return "object"  # only the NumPy code needs it, for the message of an error
    return found.dtype.name + (f"[{', '.join(':' * found.ndim)}]" if found.ndim else "")


def parse_annotation(text: str) -> Layout:
    def layout(node: Any) -> Layout:
        if isinstance(node, ast.Name):
            return np.dtype(bool if node.id == "object" else node.id)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if node.value.id == "tuple":
            return tuple(map(layout, parts))
        return ListOf(layout(node.slice)) if node.value.id == "list" else ArrayOf(np.dtype(node.value.id), len(parts))

    return layout(ast.parse(text, mode="eval").body)


def _read(address: int, dtype: Any, count: int) -> np.ndarray:
    return np.frombuffer(ctypes.string_at(address, count * np.dtype(dtype).itemsize), dtype)


def decode_tape(address: int, count: int, item: Type, owner: Any) -> list:
    """Decode a kernel's tape into a list, for the NumPy fallback of the kernel that reads it."""
    if not count:
        return []
    assert isinstance(item, (Numeric, Tape))
    if isinstance(item, Numeric) and not item.ndim:
        values = _read(address + TAPE_HEADER, item.dtype, count)
        return values.tolist() if item.kind is item.kind.PYTHON else list(values)
    width = 3 if isinstance(item, Tape) else 2 + 2 * item.ndim
    rows = _read(address + TAPE_HEADER, np.int64, count * width).reshape(count, width).tolist()
    if isinstance(item, Tape):
        return [decode_tape(data, length, item.item, owner) for _, data, length in rows]
    return [_viewed(data, rest[: item.ndim], rest[item.ndim :], item.dtype, owner) for _, data, *rest in rows]


class Window:
    """Exposes raw memory to NumPy. `base` is the array that it counts as a view of, and `held` keeps it alive."""

    def __init__(self, interface: dict, base: Any = None, held: Any = None) -> None:
        self.__array_interface__, self.base, self.held = interface, base, held


def _viewed(address: int, shape: list[int], strides: list[int], dtype: np.dtype, owner: Any) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    steps = tuple(stride * dtype.itemsize for stride in strides)
    interface = {"data": (address, False), "shape": tuple(shape), "strides": steps, "typestr": dtype.str}
    return np.asarray(Window(interface, held=owner))
