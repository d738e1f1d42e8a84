"""Removes needless snapshots, and zeroed buffers whose first write fills them."""

from __future__ import annotations

import functools
from typing import Any

from ...analysis.aliases import END, closure
from ...analysis.ownership import Ownership
from ...ir.nodes import Node, Op, Var, is_op, numeric_type, type_of, uses
from ...ir.primitive import Aliasing
from ...ir.types import is_array_type, spans
from ...rules.core import arithmetic, creation, indexing, shapes
from ..rewriter import Rewriter

_KEEPS_ELEMENTS = (shapes.reshaped, shapes.raveled, shapes.transposed, shapes.unbroadcast)
_MOST_ROUNDS = 4


class _Elider:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self._aliases = rw, rw.aliases
        self.first_writes: list[tuple[list[Node], Op, Op]] = []  # (block, zeros, the sum that could be a copy)
        self._starts: list[int] = []  # the start positions of the enclosing blocks
        self._blocks: list[list[Node]] = []
        self._touched: set[Var] = set()  # variables whose alias analysis this round has invalidated

    def _family(self, var: Var) -> set[Var]:
        return closure([var], self._aliases.children)

    def _is_spent(self, value: Any, op: Op) -> bool:
        """Whether an array spans a whole fresh allocation that is dead after `op`. If so, marks it as touched."""
        aliases = self._aliases
        if not is_array_type(type_of(value)) or value.optional:
            return False
        if value not in aliases.definition and self._is_owned(value, op):
            return True
        sources = closure([value], aliases.parents)
        start = self._starts[-1]
        for var in sources:
            made = aliases.definition.get(var)
            is_handed_on = made is None and var in aliases.parents  # by a branch or a loop
            is_whole = made and (made.primitive in _KEEPS_ELEMENTS or made.primitive.aliasing is Aliasing.FRESH)
            if aliases.born[var] < start or not (is_handed_on or is_whole):
                return False
        family = closure(sources, aliases.children)
        if aliases.is_exposed(value) or not family.isdisjoint(self._touched):
            return False
        if any(aliases.last_use.get(var, -1) > aliases.position[op] for var in family):
            return False
        self._touched |= family
        return True

    @functools.cached_property
    def _ownership(self) -> Ownership:
        return Ownership(self._rw.function, self._aliases, set())

    def _is_owned(self, value: Var, op: Op) -> bool:
        """Whether it is an array that a loop carries under no other name, and is dead after `op`."""
        if value not in self._aliases.parents or value in self._touched or value not in self._ownership.owners:
            return False
        if is_owned := self._ownership.is_last_use(value, self._blocks[-1], self._aliases.position[op]):
            self._touched |= closure(
                closure([value], self._aliases.parents), self._aliases.children
            ) - self._ownership.owners | {value}
        return is_owned

    def _is_needless(self, op: Op) -> bool:
        aliases, source, family = self._aliases, op.args[0], self._family(op.result)
        if aliases.has_identity(op.result):
            return False
        if source in self._touched or not family.isdisjoint(self._touched):
            return False
        start = min(aliases.born[var] for var in family)  # a tape, or a carried value, reaches back
        if aliases.written_between(source, start, max(aliases.last_use.get(var, -1) for var in family)):
            return False
        self._touched |= closure([source], aliases.parents) | family
        return True

    def _is_never_read(self, write: Op) -> bool:
        """Whether the write clears part of a cotangent that is never read afterwards."""
        aliases, target = self._aliases, write.args[0]
        if not write.derived or write.tried or isinstance(write.args[2], Var) or aliases.is_exposed(target):
            return False
        family = closure(closure([target], aliases.parents), aliases.children)
        is_local = all(var in aliases.definition for var in family) and family.isdisjoint(self._touched)
        return is_local and all(aliases.last_use.get(var, -1) <= aliases.position[write] for var in family)

    def _is_first_write(self, op: Op, block: set[Node], used: set[Var]) -> bool:
        """Whether the operation adds an array of the same shape and dtype to zeros that nothing has used yet."""
        target, index, value = op.args[:3]
        made = self._aliases.definition.get(target)
        is_new = made in block and is_op(made, creation.zeros) and target not in used and value is not target
        if not (is_new and op.derived and index == indexing.WHOLE and is_array_type(type_of(value))):
            return False
        have, want = numeric_type(value), numeric_type(target)
        is_alike = (have.dtype, have.ndim, have.device) == (want.dtype, want.ndim, want.device)
        return is_alike and all(map(spans, have.shape, want.shape))

    def _serves_as_buffer(self, op: Op) -> bool:
        target, _, value = op.args[:3]
        is_own = (
            value not in self._aliases.parents or value not in self._aliases.definition
        )  # the buffer's layout may matter
        if target in self._touched:
            return False
        return self._is_only_read(target, value, op) or (is_own and self._is_spent(value, op))

    def _is_only_read(self, target: Var, value: Var, op: Op) -> bool:
        """Whether neither array is written again, so that `value` can replace `target`."""
        aliases, family = self._aliases, self._family(target)
        if aliases.is_exposed(target) or aliases.is_mutable(value) or value in self._touched:
            return False
        if aliases.written_between(target, aliases.position[op], END) or not family.isdisjoint(self._touched):
            return False
        self._touched |= family | closure([value], aliases.parents)
        return True

    def block(self, nodes: list[Node]) -> None:
        members, used, kept = set(nodes), set[Var](), list[Node]()
        self._starts.append(self._aliases.position[nodes[0]] if nodes else 0)
        self._blocks.append(nodes)
        for node in nodes:
            for inner in node.blocks:
                self.block(inner)
            if is_op(node, arithmetic.snapshot):
                source = node.args[0]
                if not is_array_type(type_of(source)) or self._is_needless(node) or self._is_spent(source, node):
                    self._stand_in(node.result, source)
                    continue
            elif is_op(node, indexing.assign) and self._is_never_read(node):
                continue
            elif is_op(node, indexing.accumulate):
                target, value = node.args[0], node.args[2]
                if self._is_first_write(node, members, used):
                    if self._serves_as_buffer(node):
                        self._stand_in(target, value)
                        kept.remove(self._aliases.definition[target])
                        continue
                    self.first_writes.append((nodes, self._aliases.definition[target], node))
            used.update(uses([node]) if self._rw.has(indexing.accumulate) else ())
            kept.append(node)
        self._rw.update(nodes, kept)
        self._starts.pop()
        self._blocks.pop()

    def _stand_in(self, var: Var, value: Any) -> None:
        self._rw.replace(var, value)
        self._touched.add(var)
        if isinstance(value, Var) and not value.named and var.named:
            value.name, value.named = var.name, True


def elide_copies(rw: Rewriter) -> None:
    for _ in range(_MOST_ROUNDS):
        if not rw.has(arithmetic.snapshot, indexing.accumulate):
            return
        (elider := _Elider(rw)).block(rw.function.body)
        if not rw.has_changed:
            for nodes, zeros, write in elider.first_writes:
                nodes.remove(zeros)
                rw.become(write, arithmetic.copy, write.args[2], "C")
                write.results = zeros.results
            return
        rw.commit()
