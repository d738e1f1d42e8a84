"""Chooses what to compile: loops, runs of work on small arrays, and nests over large ones."""

from __future__ import annotations

import copy
import math
import os
from collections import Counter
from dataclasses import dataclass, field

from ..analysis.aliases import item_type
from ..analysis.fusion import REDUCTIONS, Nest, fuse, require
from ..analysis.sizes import LARGE, shape_of
from ..ir.nodes import UNSET, Attempt, If, Loop, Node, Op, Var, is_op, operations, uses, variables, walk
from ..ir.primitive import Aliasing, Effect
from ..rules.core import indexing, objects, shapes
from ..rules.core.selection import select
from ..transforms.rewriter import Rewriter
from ..transforms.tune.buffers import measure_earlier
from .expansion import Expander, StaysInNumPy, is_pointwise, is_silencer
from .formulas import is_plain, is_plain_operand

_HUGE = 1 << 19  # elements from which threads gain more than compiling the enclosing loop
# Counts of array operations. Each costs about 40 ms to compile, and more in a long kernel.
_MOST_IN_A_KERNEL, _MOST_IN_A_PIECE, _MOST_IN_A_LOOP = 60, 25, 120
_MOST_IN_ALL_LOOPS, _MOST_OUTSIDE_LOOPS = 300, 200
_CALL_COST, _ARGUMENT_COST, _COPIED_PER_OPERATION = 3.0, 0.25, 2000  # in operations on small arrays
_TOO_LONG = "Some code outside loops was not compiled, because there is so much that it would take too long."


@dataclass
class Region:
    nodes: list[Node]
    nest: Nest | None = None  # if it is one pass over large arrays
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


def _pieces(run: list[Node]) -> list[list[Node]]:
    if _array_operations(run) <= _MOST_IN_A_KERNEL:
        return [run]
    pieces: list[list[Node]] = [[]]
    length = 0
    for node in run:
        added = _array_operations([node])
        if added and length and length + added > _MOST_IN_A_PIECE:
            pieces.append([])
            length = 0
        pieces[-1].append(node)
        length += added
    return pieces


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
        self._examine(function.body)
        groups = _tape_groups(function.body)
        self._ration(function.body, groups)
        while mixed := [group for group in groups if len({loop in self._obstacles for loop in group}) > 1]:
            for group in mixed:
                cause = next(self._obstacles[loop] for loop in group if loop in self._obstacles)
                self._obstacles = dict.fromkeys(group, cause) | self._obstacles
            self._spread(function.body)
        self._plan(function.body, False)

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
            raise StaysInNumPy("it hands on values that are not real numbers or arrays")
        inner = [each for block in node.blocks for each in block]
        if isinstance(node, Loop) and _array_operations(inner) > _MOST_IN_A_LOOP:
            raise StaysInNumPy("it is so long that compiling it would take too long")
        if not any(isinstance(each, Loop) for each in walk(inner)):
            if isinstance(node, Loop) and any(self._is_over(op, _HUGE) for op in operations(inner)):
                raise StaysInNumPy("its arrays are so large that threads gain more")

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

    def _is_over(self, op: Op, elements: int) -> bool:
        read = op.results if op.primitive is indexing.gather else (op.args, op.results)
        moved = op.args[2:3] if op.primitive.effect is Effect.WRITE else read
        return not _is_trivial(op) and any(self._sizes.elements(var) >= elements for var in variables(moved))

    def _weight(self, nodes: list[Node]) -> float:
        """The estimated cost of interpreting the nodes, in operations on small arrays."""
        total = 0.0
        for node in nodes:
            if isinstance(node, Op):
                is_array = node.primitive in REDUCTIONS or any(map(shape_of, variables((node.args[1:], node.results))))
                total += 0.05 if not is_array else 0.2 if _is_trivial(node) else 1.0
            else:
                trips = self._sizes.trips(node) if isinstance(node, Loop) else 1
                total += trips * sum(map(self._weight, node.blocks))
        return total

    def _joins_a_run(self, node: Node) -> bool:
        if node in self._obstacles or is_op(node, objects.enter, objects.leave, objects.throw, objects.unset):
            return False
        steps = [*node.then, *node.otherwise] if isinstance(node, If) else [node]
        return not any(isinstance(step, Op) and self._is_over(step, LARGE) for step in steps)

    def _runs(self, run: list[Node], in_loop: bool) -> list[Node | Region]:
        end = len(run)
        while end and isinstance(last := run[end - 1], Op) and self._weight([last]) < 1 and last.results:
            end -= 1
        nodes, weight = run[:end], self._weight(run[:end])
        inside, defined = Counter(uses(nodes)), {var for node in walk(nodes) for var in node.results}
        crossing = sum(var not in defined for var in inside) + sum(self.counts[var] > inside[var] for var in defined)
        targets = {op.args[0] for op in operations(nodes) if op.primitive.effect is Effect.WRITE} - defined
        copying = sum(2 + self._sizes.elements(var) / _COPIED_PER_OPERATION for var in targets)
        cost = _CALL_COST + _ARGUMENT_COST * crossing + copying
        if not any(isinstance(node, Loop) for node in walk(nodes)):
            if weight <= cost:
                return list(run)
            if _array_operations(nodes) > self._budget:
                self.choice.notes += [_TOO_LONG] * (_TOO_LONG not in self.choice.notes)
                return list(run)
            self._budget -= _array_operations(nodes)
        return [Region(nodes, None, _COPIED_PER_OPERATION * (weight + 8) if in_loop else math.inf), *run[end:]]

    def _is_worth_fusing(self, nest: Nest) -> bool:
        """NumPy's loops are as good as a kernel's, so a nest has to save passes over memory."""
        inside = Counter(variables([op.args for op in nest.ops]))
        stored = sum(self.counts[op.result] > inside[op.result] for op in nest.ops)
        saved = len(nest.ops) - max(stored, 1) + 3 * sum(op.primitive is select for op in nest.ops)
        return saved * self._sizes.largest(nest.ops[0]) >= _HUGE

    def _plan(self, nodes: list[Node], in_loop: bool) -> None:
        def is_large(op: Op) -> bool:
            expansion = self._expansions.get(op, ())
            is_own = len(expansion) == 1 and expansion[0].primitive is op.primitive and op not in self._obstacles  # type: ignore[union-attr]
            return is_own and (op.primitive in REDUCTIONS or is_pointwise(op)) and self._is_over(op, LARGE)

        has_attempt = any(isinstance(node, Op) and node.tried for node in nodes)
        steps: list[Node | Region] = []
        run: list[Node] = []
        for step in [*(nodes if has_attempt else fuse(nodes, self.aliases, self._sizes, is_large)), None]:
            if step is not None and not isinstance(step, Nest) and self._joins_a_run(step):
                run.append(step)
                continue
            steps += [each for piece in _pieces(run) for each in self._runs(piece, in_loop)]
            run = []
            if isinstance(step, Nest):
                steps += [Region(list(step.ops), step)] if self._is_worth_fusing(step) else step.ops
            elif step is not None:
                steps.append(step)
                if isinstance(step, Loop):
                    self._note(step)
                for block in step.blocks:
                    self._plan(block, in_loop or isinstance(step, Loop))
        self.choice.plans.append((nodes, steps))

    def _note(self, loop: Loop) -> None:
        reason, culprit = self._obstacles[loop]
        where = f" at line {loop.location.line} of {os.path.basename(loop.location.file)}" if loop.location else ""
        line = f" (line {culprit.location.line})" if culprit.location and culprit is not loop else ""
        if not any(note.startswith(f"The loop{where} ") for note in self.choice.notes):
            self.choice.notes.append(f"The loop{where} was not compiled, because {reason}{line}.")
