"""Finishes a function that has loops over runs (see `frontend.layers`), and builds the gradients of those runs.

Such a loop has its seeds at its head. That holds only if the compiler sees all that the function does with them, so
anything else restarts the compilation with the loop unrolled.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ...analysis.aliases import closure, is_load
from ...frontend.context import Context
from ...frontend.layers.runs import ROLLING, Run, Visit
from ...frontend.objects import heap
from ...frontend.signals import Restart
from ...frontend.values import Ref
from ...ir.nodes import DerivativeName, Loop, Node, Op, Record, Var, free_variables, is_op, numeric_type, walk
from ...ir.primitive import Aliasing, Effect
from ...ir.types import UNKNOWN, Tape, fresh_length, maybe_one
from ...rules.core import creation, joining, objects, rows
from ...rules.core.custom_rules import is_marker
from ...transforms.autodiff.reverse import Backward
from ...transforms.rewriter import Rewriter
from .arguments import Seeds


class Layers:
    def __init__(self, cx: Context, arguments: Seeds) -> None:
        self._cx, self._rolling, self._arguments = cx, cx.rolling, arguments
        self._visits: dict[Run, list[Visit]] = defaultdict(list)

    @property
    def seeds(self) -> list[Var]:
        return [seed for visits in self._visits.values() for visit in visits for seed in visit.seeds]

    def finish(self, rw: Rewriter) -> None:
        """Check what the loops rely on, and join what they have appended."""
        self._join_tapes(rw)
        if any(op.derived or op.primitive in (objects.call, objects.query) or _reads_heap(op) for op in rw.ops):
            raise Restart(ROLLING)
        visited = {self._rolling.visits[op.result].run for op in rw.ops if op.primitive is rows.row}
        if unvisited := [run for run in self._rolling.runs if run not in visited]:
            self._rolling.give_up(unvisited)
        for var in free_variables(rw.function.body, rw.function.result):
            if run := self._rolling.run_of(var):
                run.separate(var)
        aliases = rw.aliases
        written = closure([op.args[0] for op in aliases.writes], aliases.parents)
        if not written.isdisjoint(aliases.inputs):
            raise Restart(ROLLING)
        for loop, speculation in self._rolling.loops.items():
            views = [op.args[0] for op in loop.body if is_op(op, rows.piece)] + [r.tape for r in loop.records]
            if loop in aliases.position and any(map(aliases.is_mutable, views)):
                raise Restart(speculation)
        found = self._find_visits(rw.function.body, self._rolling.runs, self._arguments.initial)
        for op in rw.ops:
            if op.primitive is rows.row and op.result not in found:
                self._rolling.visits[op.result].run.give_up()
        for run, visits in self._visits.items():
            containers = {var for visit in visits for each in self._within(visit) for var in each.containers}
            if visits[1:] and any(op.primitive.effect is Effect.STORE and op.args[0] in containers for op in rw.ops):
                run.give_up()

    def _find_visits(self, block: list[Node], runs: list[Run], initial: dict[Ref, dict]) -> set[Var]:
        """The rows of the loops that stand in the block in which their runs were made, and so run exactly once."""
        found: set[Var] = set()
        for loop in () if any(isinstance(node, Op) and is_marker(node) for node in block) else block:
            heads = [op.result for op in loop.body if is_op(op, rows.row)] if isinstance(loop, Loop) else []
            own = [(var, visit) for var in heads if (visit := self._rolling.visits[var]).run in runs or not visit.seeds]
            for var, visit in own:
                self._visits[visit.run].append(visit)
                found.add(var)
            if own:
                inner = [run for _, visit in own for run in visit.inner]
                held = {ref: items for _, visit in own for ref, items in visit.initial.items()}
                found |= self._find_visits(loop.blocks[0], inner, held)
        changed = [
            item for ref, items in initial.items() if ref.is_changed and ref.is_sequence for item in items.values()
        ]
        for run in [
            *(run for run in runs if run.is_seeded and run not in self._visits),
            *map(self._rolling.run_of, changed),
        ]:
            if run is not None:
                run.give_up()
        return found

    def _join_tapes(self, rw: Rewriter) -> None:
        if not self._rolling.tapes:
            return
        # A tape takes a cotangent only in the block of its loop.
        homes = {each: id(block) for block in rw.blocks() for node in block for each in (node, *node.results)}
        for op in rw.find(joining.joined, creation.assembled):
            given, axis = op.args if op.primitive is joining.joined else (op.args[0], None)
            groups = itertools.groupby(given if type(given) in (list, tuple) else (), self._rolling.run_of)
            parts = [(run, list(group)) for run, group in groups]
            whole = [run for run, group in parts if run in self._rolling.tapes and group == run.members]
            if op.tried or not whole or any(homes.get(self._tape(run)) != homes[op] for run in whole):
                continue
            if len(parts) == 1 and numeric_type(given[0]).dtype == numeric_type(op.result).dtype:
                rw.become(op, rows.join, self._tape(whole[0]), axis)
            elif axis is not None:
                joined = [[self._joined(rw, run, axis)] if run in whole else group for run, group in parts]
                rw.become(op, op.primitive, [each for group in joined for each in group], axis)
        rw.commit()

    def _tape(self, run: Any) -> Var:
        tape, items = self._rolling.tapes[run]
        tape.name = items.label or tape.name
        return tape

    def _joined(self, rw: Rewriter, run: Any, axis: int) -> Var:
        found = numeric_type(run.members[0])
        shape = *found.shape[:axis], fresh_length(maybe_one(found.shape[axis])), *found.shape[axis + 1 :]
        return rw.emit(rows.join, self._tape(run), axis, type_=found.array(shape))

    def gradients(self, found: Backward, fresh: Callable[[Any, Var], Any], runs: list[Run]) -> dict[Any, Any]:
        """Emit the list of the gradients of each run, at the end of the block that reverses the loops over it."""
        cx, lists = self._cx, dict[Any, Any]()
        for run in runs:
            for visit in self._visits[run]:
                seeds = [seed for each in self._within(visit) for seed in each.seeds]  # its own may be none
                inner = found.in_loops[seeds[0]][1]
                mirror = next(node for node in cx.builder.nodes if isinstance(node, Loop) and inner in walk([node]))
                with cx.builder.into(mirror.body):
                    leaves = {seed: fresh(found.in_loops[seed][0], seed) for seed in visit.seeds}
                    leaves |= self.gradients(found, fresh, visit.inner)
                    item = heap.box(cx, self._arguments.mirrored(visit.value, leaves, {}, visit.initial))
                tape = Var(
                    Tape(item.type if isinstance(item, Var) else UNKNOWN),
                    DerivativeName("d_", visit.items.name or "", [visit.items]),
                    True,
                )
                mirror.records.append(Record(item, tape))
                ordered = cx.builder.emit(rows.listed, tape, not visit.is_reversed)
                lists[run] = cx.builder.emit(rows.add_trees, lists[run], ordered) if run in lists else ordered
        return lists

    def _within(self, visit: Visit) -> list[Visit]:
        """A visit, and those to the runs that its item holds."""
        inner = [each for run in visit.inner for each in self._visits.get(run, ())]
        return [visit, *itertools.chain.from_iterable(map(self._within, inner))]


def _reads_heap(op: Op) -> bool:
    return op.primitive.effect is Effect.CALL or (op.primitive.aliasing is Aliasing.ESCAPE and is_load(op))
