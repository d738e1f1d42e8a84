"""Turns the reversal of a stencil, which adds to shifted slices of one array, into one pass that reads them."""

from __future__ import annotations

from typing import Any

from ..analysis.fusion import aligned, inside, is_mapped, padded, require
from ..analysis.sizes import Sizes, shape_of
from ..ir.nodes import Node, Op, Var, is_op, map_operand, numeric_type, operations, uses, variables
from ..ir.primitive import Aliasing, Effect
from ..ir.types import Length
from ..rules.core import arithmetic, indexing, logic, shapes
from ..rules.core.selection import select
from ..transforms.rewriter import Rewriter
from .instructions import BOOL

_CHEAP = arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative
_MOST_STEPS = 2  # of arithmetic that is done at the shifted place


class _Gatherer:
    def __init__(self, rw: Rewriter, sizes: Sizes) -> None:
        self._rw, self._sizes, self._aliases = rw, sizes, rw.aliases

    def _whole(self, node: Node) -> Var | None:
        """The array of which the node adds to most."""
        if not (is_op(node, indexing.accumulate) and node.derived and node.args[1:2] == (indexing.WHOLE,)):
            return None
        sizes, (target, _, value, *options) = self._sizes, node.args
        view = self._rw.definition.get(target)
        if options or not is_op(view, indexing.view) or numeric_type(value).dtype != numeric_type(target).dtype:
            return None
        if not all(type(part) is slice and part.step is None for part in view.args[1]):
            return None
        is_forward = all(isinstance(part.start, Var) or (part.start or 0) >= 0 for part in view.args[1])
        are_full = len(shape_of(value)) == len(shape_of(target)) and self._is_full(value) and self._is_full(target)
        is_most = 2 * sizes.elements(target) >= sizes.elements(view.args[0])
        return view.args[0] if is_forward and are_full and is_most and numeric_type(target).inexact else None

    def _is_full(self, array: Any) -> bool:
        return not any(map(self._sizes.is_unit, shape_of(array)))

    def _made_here(self, var: Var, block: list[Node], steps: int) -> Op | None:
        """The operation that gives `var`, if that can be done at the shifted place instead."""
        op = self._rw.definition.get(var)
        if not (steps and op and op.primitive in _CHEAP and is_mapped(op) and self._rw.counts[var] == 1):
            return None
        are_alike = all(len(shape_of(each)) == len(shape_of(var)) and self._is_full(each) for each in aligned(op))
        return op if are_alike and op in block and not self._rw.is_mutable(var, op.args) else None

    def _shifted(self, var: Var, place: tuple, block: list[Node], steps: int) -> Any:
        rw, (target, starts, mask) = self._rw, place
        if not shape_of(var):
            return var
        if op := self._made_here(var, block, steps):
            return rw.emit(
                op.primitive, *map_operand(lambda each: self._shifted(each, place, block, steps - 1), op.args)
            )
        for axis in range(len(starts)):
            rw.emit(require, *(rw.emit(shapes.dimension, each, axis) for each in (var, target)))
        return rw.emit(padded, var, starts, mask, type_=numeric_type(var).array(shape_of(mask)))

    def _term(self, write: Op, whole: Var, block: list[Node]) -> Var:
        rw, target, value = self._rw, write.args[0], write.args[2]
        index = rw.definition[target].args[1]
        starts = tuple(part.start or 0 for part in index)
        for start in variables(starts):
            rw.emit(require, rw.emit(logic.greater_equal, start, 0))
        counts = tuple(
            None if part == slice(None) else rw.emit(shapes.dimension, target, k) for k, part in enumerate(index)
        )
        lengths = tuple(rw.emit(shapes.dimension, whole, k) for k in range(len(index)))
        shape = [Length(dim.key, False, dim.fixed) if isinstance(dim, Length) else dim for dim in shape_of(whole)]
        mask = rw.emit(inside, lengths, starts, counts, type_=numeric_type(whole).shaped(shape, BOOL))
        term = self._shifted(value, (target, starts, mask), block, _MOST_STEPS)
        return term if rw.definitions[term].primitive is padded else rw.emit(select, mask, term, 0.0)

    def _groups(self, block: list[Node]) -> list[list[Op]]:
        """Runs of such additions that can all wait for the last."""
        aliases, pending, found = self._aliases, dict[Var, list[Op]](), []
        for node in block:
            whole = self._whole(node)
            is_blind = isinstance(node, Op) and (
                node.primitive in shapes.MEASURES or node.primitive.aliasing is Aliasing.VIEW
            )
            touched = set().union(*map(aliases.storage, () if is_blind or not pending else uses([node])))
            hit = set().union(*(aliases.hit_by(op) for op in operations([node]) if op.primitive.effect is Effect.WRITE))
            for array, writes in list(pending.items()):
                is_stale = any(not hit.isdisjoint(aliases.storage(op.args[2])) for op in writes)
                is_added = is_op(node, indexing.accumulate) and not aliases.may_overlap(
                    array, *variables(node.args[2]) or [array]
                )
                if is_stale or not (array is whole or is_added or touched.isdisjoint(aliases.storage(array))):
                    found.append(pending.pop(array))
            if whole is not None and isinstance(node, Op):
                pending.setdefault(whole, []).append(node)
        return [writes for writes in (*found, *pending.values()) if len(writes) > 1]

    def run(self, block: list[Node]) -> None:
        rw, original = self._rw, list(block)
        groups = {write: writes for writes in self._groups(block) for write in writes}
        for node in rw.walk(block, descends=False) if groups else ():
            if isinstance(node, Op) and node in groups:
                rw.put(node)
                if node is groups[node][-1]:
                    whole: Any = self._whole(node)
                    total, *terms = (self._term(write, whole, original) for write in groups[node])
                    for term in terms:
                        total = rw.emit(arithmetic.add, total, term)
                    rw.emit(indexing.accumulate, whole, indexing.WHOLE, total)


def gather_stencils(rw: Rewriter, sizes: Sizes) -> None:
    if rw.has(indexing.accumulate):
        gatherer = _Gatherer(rw, sizes)
        for block in rw.blocks():
            gatherer.run(block)
        rw.commit()
