"""Makes a loop a procedure of its own, which threads can share.

The iterations are cut into one chunk for each thread. Each chunk has its own totals and its own copy of the arrays that
several iterations add to. Those are combined in order, so the results do not depend on which thread takes which chunk.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...ir.nodes import Loop
from ..instructions import BOOL, INT, Schedule, dtype_of, neutral
from ..records import columns
from ..scheduling import SHARED
from . import accesses, numbers
from .arrays import Array, from_fields, to_fields
from .assembly import POINTER, Assembly, Procedure, Scope, Value
from .operations import Operations, each_element
from .support import DATA

_PIECES, _GRAIN = 8, 16  # pieces of uneven work for each thread; iterations that stay together in a vector loop


def finish(code: Assembly, procedure: Procedure, label: str, ending: Callable[[], Any]) -> list[str]:
    """The lines of one way out of a procedure."""
    with code.inside(Scope(procedure, None)) as scope:
        result = ending()
        if procedure.slot_count:
            code.call("td_release_each", None, procedure.slots, procedure.slot_count)
        code.leave(result)
    return [f"br label %{label}", f"{label}:", *scope.lines, "unreachable", f"after_{label}:"]


def _quotient(number: Value, divisor: Any) -> Value:
    code = number.code
    return code.pure(INT, "udiv {0.typed}, {1.text}", number, code.larger(divisor, 1)).at_least(0)


def _chunks(steps: Operations, schedule: Schedule, count: Value, sums: list[Array], most: int) -> Value:
    code, work = steps.code, steps.code.smaller(count, 1 << 30) * min(schedule.work, 1 << 30) >> 4
    may_share = steps.number(schedule.guard)
    for array in sums:
        low, high = array.extent
        is_dense = high.cast(INT) - low.cast(INT) == array.size * array.dtype.itemsize
        may_share, work = may_share & is_dense, work - 8 * array.size
    wanted = code.smaller(_quotient(code.larger(work, 0), SHARED // 2), code.smaller(count, most))
    return code.where(may_share, code.larger(wanted, 1), 1)


def _copy_for(array: Array, room: Value, chunk: Value) -> Array:
    """The array that a chunk adds to. The first has the array itself."""
    code, size = array.code, array.size * array.dtype.itemsize
    own = room + (array.data.cast(INT) - array.extent[0].cast(INT)) + (chunk - 1) * (size + DATA)
    return replace(array, data=code.where(chunk == 0, array.data, own))


def _in_pieces(
    code: Assembly, schedule: Schedule, count: Value, chunk: Value, chunks: Value, run: Any, fields: list
) -> list:
    size = _quotient(count + (pieces := chunks * (_PIECES if schedule.is_uneven else 1)) - 1, pieces)
    size = code.where(chunks == 1, count, size + (_GRAIN - 1) & -_GRAIN if schedule.lanes else size)

    def piece(params: list[Value]) -> tuple:
        start = params[0].at_least(0)
        following = run(start, code.smaller(start + size, count), params[1:])
        return start + size * chunks < count, [start + size * chunks, *following]

    return code.repeat(chunk * size < count, [chunk * size, *fields], piece)[1:]


def outlined(
    steps: Operations, loop: Loop, schedule: Schedule, count: Value, values: list, run: Any, thread_count: int
) -> list:
    """`run(start, stop, values)` translates a stretch of the iterations. Returns the carried values."""
    code, is_shared = steps.code, schedule.work > 0 and thread_count > 1
    layouts = tuple(dtype_of(carry.param) for carry in loop.carries)
    width, sums = 8 * len(columns(layouts)), {var: steps.values[var] for var in schedule.sums if is_shared}
    chunks = _chunks(steps, schedule, count, list(sums.values()), thread_count) if is_shared else code.value(1)
    totals, rooms = code.stack(width * (thread_count if is_shared else 1)), {}
    for var, array in sums.items():
        room = code.call(
            "td_renew", POINTER, code.slots(2), (chunks - 1) * (array.size * array.dtype.itemsize + DATA), True
        )
        code.require(room != 0, is_allocation=True)
        rooms[var] = room + DATA

    def on_fields(start: Value, stop: Value, fields: list) -> list:
        return to_fields(tuple(run(start, stop, list(from_fields(code, iter(fields), layouts)))[0]), layouts)

    procedure, params = code.begin(POINTER, INT, INT)
    procedure.environment, chunk = params[0], params[1].at_least(0) if is_shared else code.value(0)
    with code.inside(procedure.prologue):
        steps.values |= {var: _copy_for(array, rooms[var], chunk) for var, array in sums.items()}
        starts = [
            neutral(schedule.reductions[carry], dtype) for carry, dtype in zip(loop.carries, layouts, strict=True)
        ]
        fields = to_fields(tuple(numbers.constant(code, *pair) for pair in zip(starts, layouts, strict=True)), layouts)
        with code.inside(code.nested(True)) as body:
            if is_shared:
                fields = _in_pieces(code, schedule, code.value(count), chunk, params[2], on_fields, fields)
            else:
                fields = on_fields(code.value(0), code.value(count), fields)
            for k, field in enumerate(fields):
                accesses.write(totals + chunk * width + 8 * k, field)
    steps.values |= sums
    lines = [*code.lines(procedure.prologue), *code.lines(body), *finish(code, procedure, "done", lambda: True)]
    may_fail = any("label %failed" in line or "label %refused" in line for line in lines)
    if may_fail:
        lines += ["br label %refused", "refused:", *finish(code, procedure, "failed", lambda: False)]
    name, environment = code.define("", BOOL, params, procedure, lines), code.stack(8 * len(procedure.captured))
    for k, value in enumerate(procedure.captured):
        code.store(environment + 8 * k, value)
    if is_shared:
        has_run = code.call("td_share", BOOL, Value(code, f"@{name}", POINTER, 1, None), environment, chunks)
    else:
        has_run = code.call(name, BOOL, environment, 0, 1)
    code.require(has_run if may_fail else True, is_allocation=True)  # its own checks have been counted
    for var, array in sums.items():
        code.count(chunks, functools.partial(_add_copy, array, rooms[var]), 1)

    def combine(params: list[Value]) -> tuple:
        places = (
            accesses.read(totals + params[0] * width + 8 * k, each.dtype) for k, each in enumerate(columns(layouts))
        )
        pairs = zip(from_fields(code, iter(params[1:]), layouts), from_fields(code, places, layouts), strict=True)
        found = [
            steps.numbers.apply(schedule.reductions[c], *pair) for c, pair in zip(loop.carries, pairs, strict=True)
        ]
        return params[0] + 1 < chunks, [params[0] + 1, *to_fields(tuple(found), layouts)]

    first = [code.value(0), *to_fields(tuple(values), layouts)]
    fields = code.repeat(True, first, combine) if is_shared and layouts else combine(first)[1]
    return list(from_fields(code, iter(fields[1:]), layouts))


def _add_copy(array: Array, room: Value, chunk: Value) -> None:
    copy = _copy_for(array, room, chunk)

    def add(index: list[Value]) -> None:
        accesses.add(
            accesses.Place(array.address(index)), array.dtype, accesses.read(copy.address(index), array.dtype), True
        )

    each_element(array, add)
