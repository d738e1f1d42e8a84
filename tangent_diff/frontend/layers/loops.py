"""Traces a loop over a run once, where it would otherwise be unrolled."""

from __future__ import annotations

import itertools
import operator
from dataclasses import replace
from typing import Any

from ...ir.nodes import Loop, Record, Var, is_op, type_of, uses
from ...ir.types import INT, Speculation, Tape, is_array_type
from ...rules.core import arithmetic, objects, rows
from ..context import ActiveLoop, Context, Mark
from ..flow import control
from ..flow.control import Body
from ..flow.merging import Join
from ..objects import elements, heap
from ..signals import Retrace, Roll, Unroll
from ..values import MISSING, Contents, Ref
from .columns import find_runs, input_runs
from .runs import Run

_MOST_PIECES_IN_A_KERNEL = 4


class _Split(Retrace):
    """Trace the loop in `args` as several, which start at the iterations that follow it there."""


class _Open(Retrace):
    """Trace the loop in `args` again, now that it is known to visit another run."""


def note_pieces(cx: Context, parts: Any, share: Any, whole: Var, count: int, axis: int) -> Any:
    """Give the equal parts of an array one type, and make them a run."""
    found = heap.items(cx, parts) or []
    for part in found:
        part.type = replace(share)
    if cx.transforming == [cx.rolling.owner] and count > (_MOST_PIECES_IN_A_KERNEL if cx.jit else 1):

        def open_piece(index: Var, is_reversed: bool) -> Any:
            if is_reversed:
                raise Unroll(cx.loops[-1])
            return cx.builder.emit(rows.piece, whole, count, axis, index, type_=replace(share))

        cx.rolling.add(Run(cx.rolling, None, 0, open=open_piece, is_optional=True), found)
    return parts


def _affine(cx: Context, key: Any) -> tuple[Any, int, int] | None:
    """(variable, factor, offset), for an integer that is made from one variable by exact steps."""
    op = cx.builder.definitions.get(key)
    if op is None:
        return key, 1, 0
    unknown = [arg for arg in op.args if type(arg) is not int]
    is_step = op.primitive in (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative)
    if not (is_step and len(unknown) == 1 and isinstance(unknown[0], Var)) or not (inner := _affine(cx, unknown[0])):
        return None
    assert op.primitive.evaluate is not None
    first, second = (
        op.primitive.evaluate(*(value if arg is unknown[0] else arg for arg in op.args))
        for value in (inner[2], inner[1] + inner[2])
    )
    return inner[0], second - first, first


def _frozen_run(cx: Context, sequence: Ref, places: list[int]) -> Run | list[int] | None:
    """The run at these places of an input that is not differentiated, or the iterations at which others start."""
    source = sequence.source
    if source is None or not heap.is_pristine(cx, sequence) or cx.identities.others(sequence):
        return None
    spans = find_runs(cx, source.path, source.example)
    starts = _starts([next((span for span in spans if place in span), None) for place in places])
    if starts or not any(places[0] in span for span in spans):
        return starts or None
    span = range(min(places), max(places) + 1)
    if ("run", span) not in source.children:
        source.children["run", span] = next(input_runs(cx, source, [span], is_seeded=False))[1]
    return source.children["run", span]


def _starts(runs: list) -> list[int]:
    return [k for k in range(1, len(runs)) if runs[k] != runs[k - 1] or (runs[k] is None and any(runs))]


def item(cx: Context, sequence: Any, count: int, key: Any) -> Any:
    """`sequence[key]`, if `key` steps through a run with the index of a loop. Otherwise MISSING."""
    if not (cx.loops and isinstance(key, Var) and key.type == INT and cx.transforming == [cx.rolling.owner]):
        return MISSING
    index, step, offset = _affine(cx, key) or (None, 0, 0)
    active = next((each for each in cx.loops if each.index is index), None)
    if index is None or active is None or abs(step) != 1:
        return MISSING
    if not active.trips:
        if active.may_roll and cx.rolling.holds_a_run(cx.state, sequence):
            raise Roll(active)
        return MISSING
    places = [step * k + offset for k in range(active.trips)]
    if not (0 <= min(places) <= max(places) < count or -count <= min(places) <= max(places) < 0):
        return MISSING
    places = [place % count for place in places]
    run: Any = _frozen_run(cx, sequence, places) if isinstance(sequence, Ref) and sequence.source else None
    if run is None and cx.rolling.holds_a_run(cx.state, sequence):
        items = [sequence[place] if type(sequence) is tuple else heap.read(cx, sequence, place) for place in places]
        run = _starts(list(map(cx.rolling.run_of, items))) or cx.rolling.run_of(items[0])
        if isinstance(run, Run):
            own = [cx.rolling.members[each][1] for each in items]
            step = 1 if own == sorted(own) else -1
            if own[::step] != list(range(len(run.members))) or run.open is None:
                return MISSING if run.is_optional else run.cut(min(own), max(own) + 1)
    if isinstance(run, list):
        raise _Split(active, *run)
    if run is not None and (run, step < 0) not in active.items:
        if run not in active.known and not (isinstance(sequence, Ref) and sequence.source):  # the body has made it
            return MISSING
        active.items[run, step < 0] = MISSING
        raise _Open(active)
    return MISSING if run is None else active.items[run, step < 0]


def _collect(cx: Context, loop: Loop, mark: Mark, count: int, speculation: Speculation) -> bool:
    """Make a run of what the loop appends to each list. False if it has lost track of a container in another way."""
    for ref, before in mark.state.heap.items():
        after = cx.state.heap.get(ref, before)
        if not before.complete or after.complete:
            continue
        carry = next((each for each in loop.carries if each.result is after.real and each.next is each.param), None)
        appends = [op for op in loop.body if carry and is_op(op, objects.append) and op.args[0] is carry.param]
        is_own = ref.cls is list and before.real is None and not (after.exposed or ref.original or ref.twins)
        if not (is_own and carry and len(appends) == 1 and uses([loop]).count(carry.param) == 2):
            return False
        if not is_array_type(type_of(value := appends[0].args[1])):
            return False
        loop.body.remove(appends[0])
        loop.carries.remove(carry)
        loop.records.append(Record(value, tape := Var(Tape(value.type), ref.label or "outputs", True)))
        found = elements.generalise(value.type)
        members = [Var(elements.with_fresh_lengths(found)) for _ in range(count)]
        cx.rolling.add(run := Run(cx.rolling, speculation.site, 0), members)
        cx.rolling.tapes[run] = tape, ref
        cx.state.heap[ref] = Contents(dict(enumerate([*before.items.values(), *members])))
    return True


def _attempt(cx: Context, indices: range, body: Body, speculation: Speculation, may_peel: bool) -> None:
    mark, active = cx.mark(), ActiveLoop(lambda: True, trips=len(indices))
    active.known = {run for run, _ in cx.rolling.members.values()}

    def iterate(index: Var) -> Any:
        active.ahead = []
        for run, is_reversed in active.items:
            active.items[run, is_reversed] = run.open(index, is_reversed)
        offset = index if indices.step == 1 else cx.call(operator.mul, index, indices.step)
        return body(offset if indices.start == 0 else cx.call(operator.add, indices.start, offset))

    def on_loss(join: Join) -> None:
        if join.lost_type:
            raise _Split(active, 1) if may_peel else Unroll(active)

    cx.loops.append(active)
    cx.rolling.is_pending = True
    try:
        while True:
            try:
                loop = Loop(bounds=(0, len(indices), 1), location=cx.builder.location, is_rolled=True)
                control.trace_loop(cx, loop, iterate, speculation.site, on_loss)
                break
            except _Open as signal:
                if signal.args[0] is not active:
                    raise
                cx.rollback(mark)
    except Retrace as signal:
        if signal.args[:1] != (active,):
            raise
        cx.rollback(mark)
        raise (_Split(None, *signal.args[1:]) if isinstance(signal, _Split) else Unroll(None)) from None
    finally:
        cx.loops.pop()
    if loop.go_on is not True or not _collect(cx, loop, mark, len(indices), speculation):
        raise Unroll(None)
    cx.builder.nodes[-1:-1] = active.ahead
    cx.rolling.loops[loop] = speculation


def _roll(cx: Context, indices: range, body: Body, speculation: Speculation, may_peel: bool) -> Any:
    if len(indices) == 1:
        return body(indices[0])
    try:
        _attempt(cx, indices, body, speculation, may_peel)
    except _Split as signal:
        if signal.args[0] is not None:
            raise
        parts = [indices[start:stop] for start, stop in itertools.pairwise([0, *signal.args[1:], len(indices)])]
        if not all(_roll(cx, part, body, speculation, len(parts) > 2) is True for part in parts):
            raise Unroll(None) from None
    return True


def roll(cx: Context, indices: range, body: Body, token: Any, sequences: tuple = ()) -> bool:
    """Trace a loop so that it stays one over the runs that it visits. False, with nothing traced, if it cannot."""
    speculation, mark = Speculation((cx.site(token), Roll)), cx.mark()
    if speculation in cx.failed or len(indices) < 2 or cx.regions:
        return False
    lists = [each for each in sequences if isinstance(each, Ref)]
    try:
        _roll(cx, indices, body, speculation, may_peel=True)
        if all(cx.state.heap.get(each) is mark.state.heap.get(each) for each in lists):
            return True
    except Unroll as signal:
        if signal.args[0] is not None:
            raise
    cx.rollback(mark)
    cx.failed.add(speculation)
    return False
