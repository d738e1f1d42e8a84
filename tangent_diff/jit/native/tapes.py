"""Writes and reads the tapes of a loop."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import UNSET, Loop, Var
from ..instructions import INT
from ..records import TapeOf, columns
from . import accesses
from .arrays import Array, Tape, checked_size, from_fields, layout_of, to_fields
from .assembly import POINTER, Scope, Value
from .operations import Operations
from .support import CHILDREN, DATA, fill

_FIRST_ENTRIES = 24


def _fields(value: Any) -> tuple:
    return value if type(value) is tuple else (value,)


def tape_count(operations: Operations, loop: Loop) -> Value:
    return operations.values[loop.reads[0].tape].table.shape[1]


def read_tapes(operations: Operations, loop: Loop, position: Any) -> None:
    for read in loop.reads:
        tape = operations.values[read.tape]
        rows = iter(tape.layout.rows)
        for var, layout in zip(_fields(read.param), tape.layout.entry, strict=True):
            held = [tape.column(next(rows), each.dtype) for each in columns(layout)]
            if var is not None:
                fields = (accesses.load(operations.place(each, [position]), each.dtype) for each in held)
                operations.define(var, from_fields(operations.code, fields, layout))


class Recorder:
    """A tape is made when its first entry is translated, since only that tells its layout."""

    def __init__(self, operations: Operations, loop: Loop, capacity: Value | None) -> None:
        """`capacity` is the number of iterations, if that is known when the loop starts."""
        self._operations, self._code, self._loop, self._capacity = operations, operations.code, loop, capacity
        self._outside: Scope = self._code.scope
        self._tapes: dict[Var, Tape] = {}
        self._growing: dict[Var, tuple[Value, Value]] = {}  # {tape: (its slot, the place of its rows' stride)}

    def _table(self, owner: Value, stride: Value, count: Any, layout: TapeOf) -> Tape:
        shape = [self._code.value(len(layout.rows)), count]
        return Tape(Array(owner, owner + DATA, shape, [stride, self._code.value(8)], INT), layout)

    def _make(self, var: Var, layout: TapeOf) -> None:
        code, capacity = self._code, self._capacity
        if capacity is None:
            slot, stride = self._growing[var] = code.slots(1), code.stack(8)
            code.call("td_replace", None, slot, nothing := code.constant(0, POINTER))
            code.store(stride, 0)
            self._tapes[var] = self._table(nothing, code.value(0), code.value(0), layout)
            return
        # An odd number of cache lines keeps long rows from evicting each other.
        stride = code.where(capacity < 64, capacity, (capacity + 7 & -8) | 8) * 8
        size = checked_size([code.value(len(layout.rows)), code.larger(capacity, 0) + 16], 8)
        owner = code.call("td_renew", POINTER, code.slots(2), code.smaller(size, stride * len(layout.rows)), False)
        code.require(owner != 0)
        if owners := sum(each.is_owner for each in columns(layout.entry)):
            fill(owner + DATA, stride * owners)
            code.store(owner + CHILDREN, stride * owners >> 3)
        self._tapes[var] = self._table(owner, stride, capacity, layout)

    def _current(self, var: Var, count: Any) -> Tape:
        if var not in self._growing:
            return self._tapes[var]
        code, (slot, stride) = self._code, self._growing[var]
        return self._table(code.load(slot, POINTER), code.load(stride, INT), count, self._tapes[var].layout)

    def _make_room(self, var: Var, position: Value) -> None:
        code, (slot, stride), layout = self._code, self._growing[var], self._tapes[var].layout
        with code.when(position * 8 == code.load(stride, INT)):
            code.store(stride, wider := (position * 2 + _FIRST_ENTRIES) * 8)
            owners = sum(each.is_owner for each in columns(layout.entry))
            code.require(code.call("td_grow", POINTER, slot, len(layout.rows), owners, wider) != 0)

    def record(self, position: Any) -> None:
        operations, code = self._operations, self._code
        for record in self._loop.records:
            entry = tuple(operations.number(False if each is UNSET else each) for each in _fields(record.value))
            if record.tape not in self._tapes:
                with code.inside(self._outside):
                    self._make(record.tape, TapeOf(tuple(map(layout_of, entry))))
            if record.tape in self._growing:
                self._make_room(record.tape, position)
            tape = self._current(record.tape, position)
            fields = to_fields(entry, tape.layout.entry)
            for field, row, column in zip(fields, tape.layout.rows, columns(tape.layout.entry), strict=True):
                accesses.store(operations.place(tape.column(row, column.dtype), [position]), column.dtype, field)
                if column.is_owner:
                    code.call("td_hold", None, field)

    def finish(self, count: Value) -> None:
        for record in self._loop.records:
            self._operations.values[record.tape] = self._current(record.tape, count)
