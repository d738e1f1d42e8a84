"""Converts between a kernel's values and Python's objects. All of this needs the GIL."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.types import Kind, Type
from ..instructions import FLOAT, INT
from ..records import ArrayOf, Layout, TapeOf
from .accesses import read, write
from .arrays import Array, Tape
from .assembly import INT32, POINTER, Assembly, Value
from .numbers import cast, parts
from .support import ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES

_FROM_PYTHON = {
    "b": "PyBool_FromLong",
    "i": "PyLong_FromLongLong",
    "f": "PyFloat_FromDouble",
    "c": "PyComplex_FromDoubles",
}


def item(holder: Value, place: int) -> Value:
    """An item of a tuple."""
    return holder.code.load(holder + (tuple.__basicsize__ + 8 * place), POINTER)


class Boxing:
    """`constants` will be the items of the tuple `holder`, so that the code has no address in it and can be cached."""

    def __init__(self, code: Assembly, holder: Value) -> None:
        self._code, self._holder = code, holder
        self.constants: list[Any] = []

    def constant(self, value: Any) -> Value:
        if not any(each is value for each in self.constants):
            self.constants.append(value)
        return item(self._holder, next(k for k, each in enumerate(self.constants) if each is value))

    def take(self, given: Value, layout: Layout, is_kept: bool, require: Callable[[Any], None]) -> Any:
        """With `is_kept`, an array may outlive its Python object's other references."""
        code = self._code
        if isinstance(layout, TapeOf):
            return Tape(self.take(given, layout.table, is_kept, require), layout)
        if isinstance(layout, np.dtype):
            if layout == POINTER:
                return given
            require(code.call("PyArray_Pack", INT32, self.constant(layout), place := code.stack(16), given) == 0)
            return read(place, layout)
        assert isinstance(layout, ArrayOf)
        require(
            code.call("td_is_array", np.dtype(bool), given, self.constant(layout.dtype), np.int32(len(layout.shape)))
        )
        shape, strides = (
            [code.load(start + 8 * k, INT) for k in range(len(layout.shape))]
            for start in (code.load(given + offset, POINTER) for offset in (ARRAY_SHAPE, ARRAY_STRIDES))
        )
        data, owner = code.load(given + ARRAY_DATA, POINTER), code.constant(0, POINTER)
        if is_kept:
            require((owner := code.call("td_borrow", POINTER, code.slots(1), given)) != 0)
        is_empty = Array(owner, data, shape, strides, layout.dtype).size == 0
        for axis, (length, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
            if stride is not None:
                require((strides[axis] == stride) | (shape[axis] == 1) | is_empty)
                strides[axis] = code.value(stride)
            if length is not None:
                require(shape[axis] == length)
            shape[axis] = shape[axis].at_least(0) if length is None else code.value(length)
        return Array(owner, data, shape, strides, layout.dtype)

    def give(self, value: Any, found: Type) -> Value:
        """A new reference, or null if memory has run out."""
        code = self._code
        if isinstance(value, Tape):
            value = value.table
        if isinstance(value, Array):
            ndim = len(value.shape)
            numbers = code.stack(16 * ndim)
            for k, number in enumerate((*value.shape, *value.strides)):
                code.store(numbers + 8 * k, number)
            operands = value.owner, value.data, self.constant(value.dtype), np.int32(ndim), numbers, numbers + 8 * ndim
            return code.call("td_as_array", POINTER, *operands)
        if parts(value)[0].dtype == POINTER:
            code.call("Py_IncRef", None, value)
            return value
        dtype = found.dtype  # type: ignore[union-attr]
        if found.kind is Kind.PYTHON:  # type: ignore[union-attr]
            wanted = {"b": INT, "i": INT, "f": FLOAT}.get(dtype.kind, dtype)
            return code.call(_FROM_PYTHON[dtype.kind], POINTER, *parts(cast(code, value, wanted)))
        write(place := code.stack(16), cast(code, value, dtype))
        return code.call("PyArray_Scalar", POINTER, place, self.constant(dtype), code.constant(0, POINTER))

    def pack(self, values: list, types: list[Type]) -> Value:
        """A new tuple, or null."""
        code = self._code
        with code.when((packed := code.call("PyTuple_New", POINTER, len(values))) != 0):
            for k, pair in enumerate(zip(values, types, strict=True)):
                code.store(packed + (tuple.__basicsize__ + 8 * k), self.give(*pair))

        def drop() -> list[Value]:
            code.call("Py_DecRef", None, packed)
            return [code.constant(0, POINTER)]

        return code.branch(code.call("PyErr_Occurred", POINTER) != 0, drop, lambda: [packed])[0]

    def call(self, function: Any, values: list, types: list[Type], wanted: list[Layout]) -> list:
        """Call back into Python, from code that does not hold the GIL. The function gives a tuple, or None to fail."""
        code = self._code
        state = code.call("PyGILState_Ensure", INT32)

        def give_up_unless(holds: Value, *held: Value) -> None:
            with code.when(~holds):
                for each in held:
                    code.call("Py_DecRef", None, each)
                code.call("PyGILState_Release", None, state)
                code.require(False)

        give_up_unless((args := self.pack(values, types)) != 0)
        result = code.call("PyObject_CallObject", POINTER, self.constant(function), args)
        code.call("Py_DecRef", None, args)
        give_up_unless((result != 0) & (result != code.symbol("_Py_NoneStruct")), result)
        found = [
            self.take(item(result, k), layout, True, lambda holds: give_up_unless(holds, result))
            for k, layout in enumerate(wanted)
        ]
        code.call("Py_DecRef", None, result)
        code.call("PyGILState_Release", None, state)
        return found
