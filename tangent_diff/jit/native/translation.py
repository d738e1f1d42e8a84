"""Translates a kernel's branches and loops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import UNSET, Carry, If, Loop, Node, Op, Var, operations, variables, walk
from ..instructions import BOOL, FLOAT, INT, Schedule, dtype_of, neutral
from ..records import Layout, columns, common_layout
from . import accesses, numbers, threads
from .arrays import from_fields, layout_of, placeholder, to_fields, trip_count
from .assembly import Value
from .linking import Processor
from .operations import Lanes, Operations, Ramp, usual_layout
from .tapes import Recorder, read_tapes, tape_count

_MOST_UNROLLED = 48  # operations, in all the copies of the body of a loop over a few elements
_LONG, _SIMPLE = 64, 8  # a long loop with a simple body takes two vectors at a time


class Translator:
    def __init__(self, steps: Operations, target: Processor, thread_count: int, layouts: dict[Carry, Layout]) -> None:
        """`layouts` has what earlier attempts have found out about carried arrays. It gains what this one finds."""
        self._steps, self._code, self._program = steps, steps.code, steps.program
        self._target, self._thread_count, self._layouts = target, thread_count, layouts
        self.is_consistent = True  # if not, a loop's first array had a layout that later ones lack

    def block(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node, Op):
                self._steps.run(node)
            elif isinstance(node, Loop):
                self._loop(node)
            elif self._steps.lanes.count > 1:
                self._masked_branch(node)
            else:
                self._branch(node)

    @contextlib.contextmanager
    def _in_lanes(self, lanes: Lanes) -> Iterator[None]:
        outer, self._steps.lanes = self._steps.lanes, lanes
        yield
        self._steps.lanes = outer

    def _handed(self, source: Any, target: Var) -> Any:
        """A value that goes to a merge or a carry, or None if it is unset. In a vector loop every lane gets its own."""
        if source is UNSET:
            return None
        value, lanes = self._steps.number(source, target), self._steps.lanes.count
        return numbers.each_part(lambda part: self._code.widened(part, lanes), value) if lanes > 1 else value

    def _fields(self, value: Any, layout: Layout) -> list[Value]:
        fields = to_fields(placeholder(self._code, layout) if value is None else value, layout)
        return [self._code.widened(each, self._steps.lanes.count) for each in fields]

    # Branches

    def _branch(self, node: If) -> None:
        code, scopes, sides = self._code, [self._code.nested(), self._code.nested()], []
        for scope, block, sources in zip(scopes, node.blocks, node.exit_operands, strict=True):
            with code.inside(scope):
                self.block(block)
                sides.append([self._handed(*pair) for pair in zip(sources, node.results, strict=True)])
        layouts = tuple(
            _first(common_layout(*(None if each is None else layout_of(each) for each in pair)), usual_layout(var.type))
            for var, *pair in zip(node.results, *sides, strict=True)
        )
        fields = [[f for pair in zip(side, layouts, strict=True) for f in self._fields(*pair)] for side in sides]
        merged = from_fields(code, iter(code.join(self._steps.number(node.condition), scopes, fields)), layouts)
        for var, value in zip(node.results, merged, strict=True):
            self._steps.define(var, value)

    def _masked_branch(self, node: If) -> None:
        """Each side runs on the lanes that take it, if there are any."""
        code, lanes, layouts = self._code, self._steps.lanes, tuple(map(dtype_of, node.results))
        test = code.widened(self._steps.number(node.condition), lanes.count)

        def side(block: list[Node], sources: list, mask: Value) -> list[Value]:
            with self._in_lanes(replace(lanes, mask=mask)):
                self.block(block)
                values = [self._handed(*pair) for pair in zip(sources, node.results, strict=True)]
            return [field for pair in zip(values, layouts, strict=True) for field in self._fields(*pair)]

        sides = []
        for block, sources, taken in zip(node.blocks, node.exit_operands, (test, ~test), strict=True):
            mask = taken if lanes.mask is None else taken & lanes.mask
            run = functools.partial(side, block, sources, mask)
            sides.append(code.branch(code.any(mask), run, lambda: self._fields(None, layouts)) if block else run())
        merged = (code.where(test, *pair) for pair in zip(*sides, strict=True))
        self._steps.values.update(zip(node.results, from_fields(code, merged, layouts), strict=True))

    # Loops

    def _loop(self, loop: Loop) -> None:
        code, steps = self._code, self._steps
        count = trip_count(code, *map(steps.get, loop.bounds)) if loop.bounds else None
        if loop.reads:
            count = tape_count(steps, loop) if count is None else count
            for read in loop.reads:
                code.require(count <= steps.values[read.tape].table.shape[1])
                code.require(tape_count(steps, loop) == steps.values[read.tape].table.shape[1])
        is_counted = count is not None and loop.enter is True and loop.go_on is True
        recorder = Recorder(steps, loop, count if is_counted else None)
        values = [self._handed(carry.initial, carry.param) for carry in loop.carries]
        was_on_arrays = steps.numbers.on_arrays
        steps.numbers.on_arrays |= loop in self._program.nests
        run = functools.partial(self._stretch, loop, count, recorder)
        if count is not None and loop in self._program.outlined and steps.lanes.count == 1:
            schedule = self._program.schedules[loop]
            values = threads.outlined(steps, loop, schedule, count, values, run, self._thread_count)
        else:
            values, turns = run(code.value(0), count, values)
            count = count if is_counted else turns
        steps.numbers.on_arrays = was_on_arrays
        recorder.finish(count)  # type: ignore[arg-type]
        for carry, value in zip(loop.carries, values, strict=True):
            steps.define(carry.result, value)

    def _stretch(self, loop: Loop, count: Any, recorder: Recorder, start: Value, stop: Any, values: list) -> tuple:
        """Run the iterations from `start` to `stop`. Returns the carried values, and the number of the next one."""
        iterate = functools.partial(self._iteration, loop, count, recorder)
        schedule = self._program.schedules.get(loop)
        if loop in self._program.nests and None not in (start.number, stop.number):
            if 0 < (stop.number - start.number) * len(walk(loop.body)) <= _MOST_UNROLLED and stop.number < 5:
                for turn in range(start.number, stop.number):
                    values = iterate(self._code.value(turn), values)
                return values, stop
        if schedule is not None and schedule.lanes:
            values, rest = self._in_vectors(loop, schedule, iterate, start, stop, values)
            if rest is None:
                return values, stop
            start, stop = rest
        return self._in_turn(loop, iterate, start, stop, values)

    def _iteration(self, loop: Loop, count: Any, recorder: Recorder, turn: Any, values: list) -> list:
        steps = self._steps

        def apply(name: str, *operands: Any) -> Any:
            is_ramp = Ramp in map(type, operands)
            return steps.on_ramps(name, *operands) if is_ramp else steps.numbers.apply(name, *operands)

        if loop.bounds is not None and loop.index is not None:
            start, _, step = map(steps.get, loop.bounds)
            place = apply("subtract", count - 1, turn) if loop.backward else turn
            index = steps.values[loop.index] = apply("add", apply("multiply", place, step), start)
            if type(index) is Value and step.number is not None:
                stop = steps.get(loop.bounds[1])
                index.at_least(start.low if step.number > 0 else None if stop.low is None else stop.low + 1)
        if loop.reads:
            read_tapes(steps, loop, apply("subtract", tape_count(steps, loop) - 1, turn))
        for carry, value in zip(loop.carries, values, strict=True):
            steps.define(carry.param, value)
        self.block(loop.body)
        recorder.record(turn)
        following = [self._handed(carry.next, carry.param) for carry in loop.carries]
        return [old if new is None else new for old, new in zip(values, following, strict=True)]

    def _in_turn(self, loop: Loop, iterate: Callable[..., list], start: Value, stop: Any, values: list) -> tuple:
        code, steps = self._code, self._steps
        layouts = tuple(
            common_layout(
                usual_layout(carry.param.type) if value is None else layout_of(value), self._layouts.get(carry)
            )
            for carry, value in zip(loop.carries, values, strict=True)
        )
        owners = [k for k, column in enumerate(columns(layouts)) if column.is_owner]
        slots = [code.slots(1) for _ in owners]

        def flattened(values: list) -> list[Value]:
            return [field for pair in zip(values, layouts, strict=True) for field in self._fields(*pair)]

        def body(params: list[Value]) -> tuple:
            turn = params[0].at_least(0)
            following = iterate(turn, list(from_fields(code, iter(params[1:]), layouts)))
            for carry, value, layout in zip(loop.carries, following, layouts, strict=True):
                if (both := common_layout(layout, layout_of(value))) != layout:
                    self._layouts[carry], self.is_consistent = both, False
            fields = flattened(following)
            for k in owners:  # all are held first, since one may be the only reference to another
                code.call("td_hold", None, fields[k])
            for k, slot in zip(owners, slots, strict=True):
                code.call("td_replace", None, slot, fields[k])
            return steps.number(loop.go_on) & (stop is None or turn + 1 < stop), [turn + 1, *fields]

        runs = steps.number(loop.enter) & (stop is None or start < stop)
        turns, *fields = code.repeat(runs, [start, *flattened(values)], body)
        return list(from_fields(code, iter(fields), layouts)), turns.at_least(0)

    def _width(self, loop: Loop, schedule: Schedule) -> int:
        ops = operations(loop.body)
        dtypes = {dtype_of(var) for op in ops for var in variables(op.results)} - {INT, BOOL}
        lanes = self._target.lanes * (2 if dtypes and dtypes <= {np.dtype(np.float32)} else 1)
        waits = loop.carries or any(isinstance(node, Loop) for node in loop.body)  # for its own last sum
        if waits and schedule.lanes >= _LONG and len(ops) <= _SIMPLE:
            lanes = 2 * self._target.lanes
        return max(min(lanes, 2 * schedule.lanes), 4) if FLOAT in dtypes or lanes > self._target.lanes else lanes

    def _in_vectors(
        self, loop: Loop, schedule: Schedule, iterate: Callable[..., list], start: Value, stop: Value, values: list
    ) -> tuple[list, tuple | None]:
        """Returns the carried values, and the iterations that may be left: all of them if a guard fails."""
        code, steps, width = self._code, self._steps, self._width(loop, schedule)
        total = stop - start if self._target.has_masks else (stop - start) & -width
        lanes = Lanes(width, None, code.scope, [steps.number(schedule.guard)])
        is_flipped = loop.backward and not loop.records  # so that addresses rise
        first, last, step = (stop - 1, stop - total, -1) if is_flipped else (start, start + total - 1, 1)
        combiners = [functools.partial(steps.numbers.apply, schedule.reductions[carry]) for carry in loop.carries]
        layouts = tuple(dtype_of(carry.param) for carry in loop.carries)

        def body(params: list[Value]) -> tuple:
            done, totals = params[0], from_fields(code, iter(params[1:]), layouts)
            if self._target.has_masks:
                bits = (code.value(1) << code.smaller(total - done, width)) - 1
                narrow = code.pure(INT, f"trunc {{0.typed}} to i{width}", bits)
                lanes.mask = code.pure(BOOL, f"bitcast i{width} {{0.text}} to <{width} x i1>", narrow, lanes=width)
            following = iterate(Ramp(first + done * step, code.value(step), first, last), list(totals))
            fields = to_fields(tuple(following), layouts)
            if lanes.mask is not None:
                fields = [code.where(lanes.mask, *pair) for pair in zip(fields, params[1:], strict=True)]
            return done + width < total, [done + width, *fields]

        starts = [
            numbers.constant(code, neutral(schedule.reductions[c], dtype_of(c.param)), dtype_of(c.param))
            for c in loop.carries
        ]
        with self._in_lanes(lanes):
            done, *fields = code.repeat(total > 0, [0, *self._fields(tuple(starts), layouts)], body, lanes.guards)
        totals = from_fields(code, iter(fields), layouts)
        code.may_fuse = False
        values = [
            each(value, accesses.folded(sums, each))
            for each, value, sums in zip(combiners, values, totals, strict=True)
        ]
        if self._target.has_masks and all(guard.number for guard in lanes.guards):
            return values, None
        done = code.smaller(done, total).at_least(0)
        return values, (start, stop - done) if is_flipped else (start + done, stop)


def _first(one: Any, other: Any) -> Any:
    return other if one is None else one
