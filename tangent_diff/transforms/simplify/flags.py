"""Removes the flags that tell which elements have a cotangent, where all are provably set."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ...analysis.aliases import Aliases, closure
from ...ir.nodes import If, Loop, Node, Op, Var, is_op, numeric_type, operations, type_of, variables
from ...ir.primitive import Aliasing, Effect
from ...ir.types import Dim, is_array_type, is_fixed, maybe_one, spans
from ...rules.core import arithmetic, creation, indexing, logic, reductions, shapes
from ...rules.core.selection import select
from ..rewriter import Rewriter
from .folding import key_of

_READS = (arithmetic.snapshot, indexing.gather)


def _is_not_empty(dim: Dim | None) -> bool:
    return dim > 0 if isinstance(dim, int) else dim is not None and is_fixed(dim) and not maybe_one(dim)


def _surely_runs(loop: Loop) -> bool:
    if loop.bounds is None or loop.enter is not True:
        return False
    start, stop, step = loop.bounds
    if not (type(start) is int and type(step) is int):
        return False
    if isinstance(stop, Var):
        return step > 0 and start <= 0 and _is_not_empty(numeric_type(stop).length)
    return bool(range(start, stop, step))


def _stands_for(operand: Any, result: Var) -> bool:
    have, want = numeric_type(operand), numeric_type(result)
    is_alike = (have.dtype, have.ndim, have.kind, have.device) == (want.dtype, want.ndim, want.kind, want.device)
    return is_alike and all(w == 1 or spans(h, w) for h, w in zip(have.shape, want.shape, strict=True))


class _Flags:
    """A forward dataflow analysis. `full` is the set of flag arrays that are all true at the current point."""

    def __init__(self, aliases: Aliases, arrays: list[Var]) -> None:
        self._aliases = aliases
        self._owner: dict[Var, Var] = {}
        for array in arrays:
            family = closure([array], aliases.children)
            if not aliases.is_exposed(array) and all(self._is_view(var) for var in family - {array}):
                self._owner.update(dict.fromkeys(family, array))
        self._true: set[Var] = set()  # immutable values that are all true

    def _is_view(self, var: Var) -> bool:
        op = self._aliases.definition.get(var)
        return op is not None and op.primitive.aliasing is Aliasing.VIEW

    def _is_true(self, operand: Any, full: set[Var]) -> bool:
        return (
            operand is True or isinstance(operand, Var) and (operand in self._true or self._owner.get(operand) in full)
        )

    def _is_whole(self, target: Var) -> bool:
        while (op := self._aliases.definition[target]).primitive is shapes.transposed:
            target = op.args[0]
        return self._owner[target] is target

    def _may_clear(self, op: Op) -> bool:
        is_write = op.primitive.effect is Effect.WRITE and op.primitive is not indexing.accumulate
        return is_write and op.args[0] in self._owner and op.args[2] is not True

    def _write(self, op: Op, full: set[Var]) -> bool:
        """Update `full` for a write, and return whether the write is still needed."""
        target, index, value = op.args[:3]
        if op.primitive is indexing.accumulate and self._is_true(value, full):
            op.primitive, op.args = indexing.assign, (target, index, value := True)
        if self._may_clear(op):
            full.discard(self._owner[target])
        elif self._owner[target] in full:
            return False
        elif value is True and index == indexing.WHOLE and self._is_whole(target):
            full.add(self._owner[target])
        return True

    def _read(self, op: Op, full: set[Var]) -> None:
        primitive, args = op.primitive, op.args
        known = [self._is_true(operand, full) for operand in args]
        kept = args[1] if primitive is select and known[0] else None
        if primitive is logic.both and any(known) and not all(known):
            kept = args[known.index(False)]
        if kept is not None and _stands_for(kept, op.result):
            op.primitive = arithmetic.snapshot if is_array_type(type_of(kept)) else arithmetic.identity
            op.args = (kept,)
        elif not self._aliases.is_mutable(op.result) and op.result not in self._owner:
            if (
                (known[0] and (primitive in _READS or primitive.aliasing is Aliasing.VIEW))
                or (primitive is logic.either and any(known))
                or (primitive is logic.both and all(known))
                or (primitive is reductions.any_of and known[0] and all(map(_is_not_empty, args[0].type.shape)))
            ):
                self._true.add(op.result)

    def _copied_place(self, value: Any) -> Hashable:
        """A key for the flag array and index that `value` is a snapshot of, or None."""
        op = self._aliases.definition.get(value) if isinstance(value, Var) else None
        if op is None or op.primitive is not arithmetic.snapshot or self._aliases.is_mutable(value):
            return None
        part = self._aliases.definition.get(op.args[0])
        return key_of(part.args if part and part.primitive is indexing.view else (op.args[0], indexing.WHOLE))

    def drop_restored(self, nodes: list[Node]) -> None:
        """Drop the clear-and-restore of flags that the adjoint of `x[part] *= y` emits."""
        touches: dict[Var, list[Op]] = {}  # each array's uses since the last branch or loop
        dropped = set()
        for node in nodes:
            for inner in node.blocks:
                self.drop_restored(inner)
                touches.clear()
            if not isinstance(node, Op) or node.primitive.aliasing is Aliasing.VIEW:
                continue
            for owner in {self._owner[var] for var in variables(node.args) if var in self._owner}:
                (seen := touches.setdefault(owner, [])).append(node)
                if node.primitive is indexing.accumulate and len(seen) > 2 and self._may_clear(clear := seen[-2]):
                    places = {key_of(node.args[:2]), key_of(clear.args[:2]), self._copied_place(node.args[2])}
                    if len(places) == 1 and clear.args[2] is False and any(r is node.args[2] for r in seen[-3].results):
                        dropped |= {clear, node}
        nodes[:] = [node for node in nodes if node not in dropped]

    def block(self, nodes: list[Node], full: set[Var]) -> set[Var]:
        kept: list[Node] = []
        for node in nodes:
            if isinstance(node, If):
                node.condition = True if self._is_true(node.condition, full) else node.condition
                then, otherwise = self.block(node.then, set(full)), self.block(node.otherwise, set(full))
                full = then & otherwise
            elif isinstance(node, Loop):
                full -= {self._owner[op.args[0]] for op in operations(node.body) if self._may_clear(op)}
                after = self.block(node.body, set(full))
                full = after if _surely_runs(node) else full
            elif node.primitive.effect is Effect.WRITE and node.args[0] in self._owner:
                if not self._write(node, full):
                    continue
                if kept and self._fills(kept[-1], node):
                    continue
            elif node.args and len(node.results) == 1 and node.derived and not node.tried:
                self._read(node, full)
            kept.append(node)
        nodes[:] = kept
        return full

    @staticmethod
    def _fills(made: Node, write: Op) -> bool:
        is_new = is_op(made, creation.zeros) and made.result is write.args[0]
        if is_new and write.args[2] is True and write.args[1] == indexing.WHOLE:
            made.primitive = creation.ones  # type: ignore[union-attr]
            return True
        return False


def settle_flags(rw: Rewriter) -> None:
    made = [op.result for op in rw.ops if op.primitive is creation.zeros and op.derived]
    if arrays := [var for var in made if numeric_type(var).dtype.kind == "b"]:
        flags = _Flags(rw.aliases, arrays)
        flags.drop_restored(rw.function.body)
        flags.block(rw.function.body, set())
        rw.changed()
