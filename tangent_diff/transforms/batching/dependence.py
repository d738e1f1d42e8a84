"""Decides whether the iterations of a loop can all run at once, one statement after another."""

from __future__ import annotations

from typing import Any

from ...analysis.aliases import Aliases, closure, holds_array
from ...analysis.ranges import Bounds
from ...ir.nodes import Carry, If, Loop, Op, Var, free_variables, is_op, operations, type_of, uses, variables, walk
from ...ir.primitive import Effect
from ...ir.types import INT, Numeric, is_array_type
from ...rules.core import indexing
from ...rules.core.arithmetic import add, identity, subtract
from .varying import control, require

ACCESSES = (indexing.gather, indexing.view, indexing.assign, indexing.accumulate)


def is_sum(loop: Loop, carry: Carry) -> bool:
    """Whether each iteration only adds to what is carried, and nothing else reads it."""
    nodes, totals, count = walk(loop.body), {carry.param}, 0
    while count < len(totals):
        count = len(totals)
        for node in nodes:
            if isinstance(node, Op) and not totals.isdisjoint(variables(node.args)):
                totals.update(node.results)
            totals.update(target for source, target in node.transfers if not totals.isdisjoint(variables(source)))

    def is_total(operand: Any) -> bool:
        return isinstance(operand, Var) and operand in totals

    for node in nodes:
        if is_op(node, identity):
            continue
        if isinstance(node, Op) and not totals.isdisjoint(variables(node.args)):
            if (
                node.primitive not in (add, subtract)
                or is_total(node.args[1])
                and (node.primitive is subtract or is_total(node.args[0]))
            ):
                return False
        elif not totals.isdisjoint(variables(control(node))):
            return False
        elif any(is_total(source) != is_total(target) for source, target in node.transfers):
            return False
    others = [each.next for each in loop.carries if each is not carry]
    is_scalar = all(isinstance(var.type, Numeric) and not is_array_type(var.type) for var in totals)
    return is_scalar and is_total(carry.next) and not any(map(is_total, others))


def is_integer(part: Any) -> bool:
    found = type_of(part)
    return isinstance(found, Numeric) and found.dtype == INT.dtype and not is_array_type(found)


def _leading_integers(index: tuple) -> dict[int, Any]:
    """By axis, as far as the position in the index is the axis."""
    found = {}
    for axis, part in enumerate(index):
        if is_integer(part):
            found[axis] = part
        elif type(part) is not slice:
            break
    return found


class Dependence:
    def __init__(self, loop: Loop, aliases: Aliases, bounds: Bounds) -> None:
        self._loop, self._aliases, self._bounds = loop, aliases, bounds
        self._inside = {var for node in walk([loop]) for var in (*node.results, *node.params)}
        self._read = set(uses([loop]))
        # `x[i] += y` leaves a read that nothing uses.
        self.unused = {op for op in operations(loop.body) if is_op(op, indexing.gather) and op.result not in self._read}
        self._ops = [op for op in operations(loop.body) if op not in self.unused]
        targets = [op.args[0] for op in self._ops if op.primitive.effect is Effect.WRITE]
        self._written = closure(targets, aliases.parents)
        self.arrays = [var for var in free_variables(loop.body) if var in self._written]  # made outside, and written

    def _writes(self, op: Op) -> bool:
        return op.primitive.effect is Effect.WRITE or (op.primitive is indexing.view and op.result in self._written)

    def _are_apart(self, one: Op, other: Op) -> bool:
        """Whether what two accesses touch in different iterations has no element in common."""
        first, second = (_leading_integers(op.args[1]) for op in (one, other))
        for axis in first.keys() & second.keys() if one.args[0] is other.args[0] else ():
            (base, offset), (other_base, other_offset) = (self._bounds.split(each[axis]) for each in (first, second))
            if base is other_base and min(self._bounds.floor(each[axis]) for each in (first, second)) >= 0:
                if (
                    offset == other_offset
                    if base is self._loop.index
                    else base not in self._inside and offset != other_offset
                ):
                    return True
        return False

    def check(self) -> None:
        """Require that an outer array is only added to, or that each iteration touches its own part of it."""
        outer = [var for var in free_variables(self._loop.body) if holds_array(var)]
        for array in self.arrays:
            made = map(self._aliases.definition.get, closure([array], self._aliases.parents))
            require(not any(op and op.primitive.overlaps for op in made) and getattr(array.type, "inexact", False))
            rivals = {var for var in outer if self._aliases.may_overlap(array, var)}
            handed = [
                source for node in walk(self._loop.body) if isinstance(node, (If, Loop)) for source, _ in node.transfers
            ]
            require(rivals.isdisjoint(variables(handed)))
            users = [op for op in self._ops if not rivals.isdisjoint(variables(op.args[op.primitive.reads_shape :]))]
            require(
                all(
                    op.primitive in ACCESSES and rivals.isdisjoint(variables(op.args[1:])) and not op.args[3:]
                    for op in users
                )
            )
            for write in [op for op in users if op.args[0] is array and self._writes(op)]:
                for other in users:
                    both_add = write.primitive is other.primitive is indexing.accumulate
                    require(both_add or self._are_apart(write, other))

    @property
    def writes_only_locals(self) -> bool:
        """If so, nobody can tell how far the loop had got when it raised."""
        return all(isinstance(root, Var) for array in self.arrays for root in self._aliases.roots(array))
