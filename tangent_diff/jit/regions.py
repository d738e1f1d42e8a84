"""Chooses what to compile: loops, and runs of work on arrays."""

from __future__ import annotations

import copy
import math
import os
from collections import Counter
from dataclasses import dataclass, field

from ..analysis.aliases import item_type
from ..analysis.fusion import REDUCTIONS, require
from ..analysis.sizes import shape_of
from ..ir.nodes import UNSET, Attempt, If, Loop, Node, Op, Var, is_op, operations, uses, variables, walk
from ..ir.primitive import Aliasing, Effect
from ..rules.core import indexing, objects, shapes
from ..rules.core.selection import select
from ..transforms.rewriter import Rewriter
from ..transforms.tune.buffers import measure_earlier
from .expansion import Expander, StaysInNumPy, is_silencer
from .formulas import is_plain, is_plain_operand
from .instructions import CALLBACKS

_MOST_IN_ALL_LOOPS, _MOST_OUTSIDE_LOOPS = 1200, 500  # array operations, each of which takes a few ms to compile
_CALL_COST, _ARGUMENT_COST, _COPIED_PER_OPERATION = 3.0, 0.25, 2000  # in operations on small arrays
_FUSED_PER_OPERATION = 4000  # elements that need not go through memory
_TOO_LONG = "Some code outside loops was not compiled, because there is so much that it would take too long."
_ONLY_INSIDE = objects.enter, objects.leave, objects.throw, objects.unset


@dataclass
class Region:
    nodes: list[Node]
    copy_limit: float = math.inf


@dataclass
class Choice:
    """`plans` has the steps of each block that stays in Python."""

    plans: list[tuple[list[Node], list[Node | Region]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _is_trivial(op: Op) -> bool:
    return op.primitive.aliasing is Aliasing.VIEW or op.primitive in shapes.MEASURES


def _array_operations(nodes: list[Node]) -> int:
    return sum(not _is_trivial(op) and any(map(shape_of, op.results)) for op in operations(nodes))


def _only_raises(node: Node, block: list[Node]) -> bool:
    """Whether this side of a branch only raises. The kernel then bails out, and NumPy builds the error."""
    if not isinstance(node, If) or not any(is_op(op, objects.throw) and not op.tried for op in block):
        return False
    defined = {var for each in block for var in each.results}
    return defined.isdisjoint(variables(node.exit_operands))


def _tape_groups(nodes: list[Node]) -> list[list[Loop]]:
    """Groups of a loop that writes a tape and the loops that read it."""
    writers: dict[Var, list[Loop]] = {}  # the loop that wrote a tape, then those that wrote its entries
    groups: dict[Loop, list[Loop]] = {}

    def visit(block: list[Node]) -> None:
        for node in block:
            for read in node.reads if isinstance(node, Loop) else ():
                first, *writers[read.param] = writers.get(read.tape) or [node]  # type: ignore[list-item]
                groups.setdefault(first, [first]).append(node)  # type: ignore[arg-type]
            for inner in node.blocks:
                visit(inner)
            if isinstance(node, Loop):
                writers.update({r.tape: [node, *writers.get(r.value, ())] for r in node.records})
            elif isinstance(node, If):
                writers.update({t: writers[s] for s, t in node.transfers if isinstance(s, Var) and s in writers})

    visit(nodes)
    return list(groups.values())


class Chooser:
    def __init__(self, rw: Rewriter) -> None:
        measure_earlier(rw)
        rw.commit()
        function, self.aliases, self._sizes, self.counts = rw.function, rw.aliases, rw.sizes, rw.counts
        self._expander = Expander(self.aliases, rw.sizes)
        self._expansions: dict[Op, list[Node]] = {}
        self._obstacles: dict[Node, tuple[str, Node]] = {}  # why it is not compiled, and the node that is to blame
        self.choice, self._budget = Choice(), _MOST_OUTSIDE_LOOPS
        self._urgency = 3 if rw.first_call and rw.first_call.is_callback else 1
        self._examine(function.body)
        groups = self._groups = _tape_groups(function.body)
        self._ration(function.body, groups)
        while mixed := [group for group in groups if len({loop in self._obstacles for loop in group}) > 1]:
            for group in mixed:
                cause = next(self._obstacles[loop] for loop in group if loop in self._obstacles)
                self._obstacles = dict.fromkeys(group, cause) | self._obstacles
            self._spread(function.body)
        self._plan(function.body, False)

    def compiles(self, node: Node) -> bool:
        return node not in self._obstacles

    def expanded(self, nodes: list[Node]) -> list[Node]:
        """Copies of the nodes, with each operation expanded into kernel primitives. The variables are shared."""
        found: list[Node] = []
        for node in nodes:
            if isinstance(node, Op):
                found += self._expansions[node]
            elif isinstance(node, If):
                sides: list[list[Node]] = [
                    [Op(require, (False,), [])] if _only_raises(node, block) else self.expanded(block)
                    for block in node.blocks
                ]
                found.append(If(node.condition, sides[0], sides[1], node.merges))
            else:
                found.append(again := copy.copy(node))
                again.body = self.expanded(node.body)
        return found

    # What can be compiled

    def _examine(self, nodes: list[Node], is_watched: bool = False, in_loop: bool = False) -> None:
        managers: list[bool] = []
        for node in nodes:
            if is_op(node, objects.enter):
                managers.append(
                    getattr(node.args[0], "__name__", "") in ("errstate", "catch_warnings") and not is_silencer(node)
                )
            for block in node.blocks:
                self._examine(block, is_watched or any(managers), in_loop or isinstance(node, Loop))
            try:
                if is_watched or any(managers):
                    raise StaysInNumPy("floating-point errors are watched there")
                self._examine_one(node, in_loop)
            except StaysInNumPy as reason:
                self._obstacles[node] = str(reason), node
            if is_op(node, objects.leave):
                managers.pop()
        self._spread(nodes, False)

    def _examine_one(self, node: Node, in_loop: bool) -> None:
        if isinstance(node, Op):
            self._expansions[node] = self._expander.expand(node, in_loop)
            return
        if isinstance(node, If) and isinstance(node.condition, Attempt):
            raise StaysInNumPy("it catches exceptions")
        tests = [node.condition] if isinstance(node, If) else [node.enter, node.go_on, *(node.bounds or ())]
        handed = [source for source, _ in node.transfers if source is not UNSET and not isinstance(source, Var)]
        own = variables((node.transfers, node.results, node.params))
        are_plain = all(map(is_plain_operand, tests + handed)) and all(is_plain(item_type(var.type)) for var in own)
        if not are_plain or any(map(shape_of, tests)):
            raise StaysInNumPy("it hands on values that are not numbers or arrays")
        if isinstance(node, Loop) and any(read.is_forward for read in node.reads):
            raise StaysInNumPy("it handles Python objects")

    def _spread(self, nodes: list[Node], is_deep: bool = True) -> None:
        for node in nodes:
            for block in node.blocks:
                if is_deep:
                    self._spread(block)
                if _only_raises(node, block):
                    continue
                if cause := next((self._obstacles[each] for each in block if each in self._obstacles), None):
                    self._obstacles.setdefault(node, cause)

    # What is worth compiling

    def _ration(self, nodes: list[Node], groups: list[list[Loop]]) -> None:
        """Spend the compile-time budget on the loops that save the most time for their length."""
        compiled = [node for node in walk(nodes) if isinstance(node, Loop) and node not in self._obstacles]
        inner = {each for loop in compiled for each in walk(loop.body)}
        outer = [loop for loop in compiled if loop not in inner]
        costs = {loop: _array_operations([loop]) for loop in outer}
        left = _MOST_IN_ALL_LOOPS
        for loop in sorted(outer, key=lambda loop: -self._weight([loop]) / (1 + costs[loop])):
            partners = {loop}.union(*(group for group in groups if loop in group))
            if (cost := sum(costs.pop(each, 0) for each in partners)) <= left:
                left -= cost
            else:
                reason = "there are so many loops that compiling them all would take too long"
                self._obstacles.update({each: (reason, each) for each in walk([loop]) if isinstance(each, Loop)})
        self._spread(nodes)

    def _calls_numpy(self, node: Node) -> bool:
        return isinstance(node, Op) and any(is_op(each, *CALLBACKS) for each in self._expansions.get(node, ()))

    def _elements(self, op: Op) -> int:
        moved = op.args[2:3] if op.primitive.effect is Effect.WRITE else (op.args, op.results)
        return max(
            map(self._sizes.elements, variables(op.results if op.primitive is indexing.gather else moved)), default=1
        )

    def _weight(self, nodes: list[Node]) -> float:
        """The estimated cost of interpreting the nodes, in operations on small arrays."""
        total = 0.0
        for node in nodes:
            if isinstance(node, Op):
                is_array = node.primitive in REDUCTIONS or any(map(shape_of, variables((node.args[1:], node.results))))
                total += (
                    -0.5 if self._calls_numpy(node) else 0.05 if not is_array else 0.2 if _is_trivial(node) else 1.0
                )
            else:
                trips = self._sizes.trips(node) if isinstance(node, Loop) else 1
                total += trips * sum(map(self._weight, node.blocks))
        return total

    def _passes_saved(self, nodes: list[Node]) -> float:
        """What a kernel gains on large arrays, where NumPy's own loops are as good: fewer passes over memory."""
        inside, saved = Counter(uses(nodes)), 0
        for op in operations(nodes):
            is_stored = any(self.counts[var] > inside[var] for var in op.results) or not op.results
            is_slow = op.primitive is select or (op.primitive in REDUCTIONS and op.args[0].type.ndim > 1)
            if not (_is_trivial(op) or op.primitive in REDUCTIONS and not is_slow):
                saved += self._elements(op) * (3 * is_slow + (not is_stored))
        return saved / _FUSED_PER_OPERATION

    def _runs(self, run: list[Node], in_loop: bool) -> list[Node | Region]:
        end = len(run)
        while end and isinstance(last := run[end - 1], Op) and self._weight([last]) < 1 and last.results:
            end -= 1
        nodes = run[:end]
        inside, defined = Counter(uses(nodes)), {var for node in walk(nodes) for var in node.results}
        crossing = sum(var not in defined for var in inside) + sum(self.counts[var] > inside[var] for var in defined)
        targets = {op.args[0] for op in operations(nodes) if op.primitive.effect is Effect.WRITE} - defined
        weight = self._weight(nodes) + self._passes_saved(nodes)
        if not any(isinstance(node, Loop) for node in walk(nodes)):
            if weight * self._urgency <= _CALL_COST + _ARGUMENT_COST * crossing + 3 * len(targets):
                return list(run)
            if _array_operations(nodes) > self._budget:
                self.choice.notes += [_TOO_LONG] * (_TOO_LONG not in self.choice.notes)
                return list(run)
            self._budget -= _array_operations(nodes)
        return [Region(nodes, _COPIED_PER_OPERATION * (max(weight, 0) + 8) if in_loop else math.inf), *run[end:]]

    def _plan(self, nodes: list[Node], in_loop: bool) -> None:
        # A call of NumPy costs less outside a kernel, unless it would part a tape's loops.
        places = [[k for k, node in enumerate(nodes) if node in group] for group in self._groups]
        spans = [range(each[0], each[-1]) for each in places if each and nodes[each[0]] not in self._obstacles]
        steps: list[Node | Region] = []
        run: list[Node] = []
        for place, node in enumerate(nodes):
            is_apart = self._calls_numpy(node) and not any(place in span for span in spans)
            if not (is_apart or node in self._obstacles or is_op(node, *_ONLY_INSIDE)):
                run.append(node)
                continue
            steps, run = [*steps, *self._runs(run, in_loop), node], []
            if isinstance(node, Loop):
                self._note(node)
            for block in node.blocks:
                self._plan(block, in_loop or isinstance(node, Loop))
        self.choice.plans.append((nodes, [*steps, *self._runs(run, in_loop)]))

    def _note(self, loop: Loop) -> None:
        reason, culprit = self._obstacles[loop]
        where = f" at line {loop.location.line} of {os.path.basename(loop.location.file)}" if loop.location else ""
        line = f" (line {culprit.location.line})" if culprit.location and culprit is not loop else ""
        if not any(note.startswith(f"The loop{where} ") for note in self.choice.notes):
            self.choice.notes.append(f"The loop{where} was not compiled, because {reason}{line}.")
