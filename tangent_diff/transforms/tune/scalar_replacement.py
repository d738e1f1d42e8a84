"""Scalar replacement: in a loop, splits a short vector that is built from scalars. An array costs ten times as much.

Each vector keeps its variable, defined anew from the scalars, which is dead code unless something needs the array.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...analysis.sizes import shape_of
from ...ir.nodes import Carry, If, Loop, Node, Op, Var, numeric_type, operations, type_of, variables
from ...ir.types import FLOAT64, Kind, Numeric, maybe_one
from ...rules.core import arithmetic, creation, indexing, logic, products, reductions, shapes
from ..rewriter import Rewriter

LONGEST = 6


def is_vector(operand: Any) -> bool:
    found = type_of(operand)
    return isinstance(found, Numeric) and (found.dtype, found.ndim, found.device) == (np.float64, 1, False)


def is_seed(op: Op) -> bool:
    is_flat = op.primitive is creation.assembled and is_vector(op.result) and type(op.args[0]) in (list, tuple)
    return is_flat and 1 < len(op.args[0]) <= LONGEST


class _Splitter:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self._emit, self._aliases = rw, rw.emit, rw.aliases
        self._items: dict[Var, list] = {}

    def block(self, nodes: list[Node], in_loop: bool) -> None:
        for node in self._rw.walk(nodes, descends=False):
            if isinstance(node, Loop):
                self._loop(node)
            elif isinstance(node, Op) and in_loop and self._operation(node):
                self._rw.put(node)
            for block in node.blocks if isinstance(node, If) else ():
                self.block(block, in_loop)

    def _define(self, var: Var, items: list) -> bool:
        for k, item in enumerate(items):
            if isinstance(item, Var) and var.named and not item.named:
                item.name, item.named = f"{var.name}_{k}", True
        self._items[var] = items
        self._rw.nodes.append(Op(creation.assembled, (items, None), [var], self._rw.location))
        return True

    def _stand_for(self, op: Op, value: Any) -> bool:
        self._rw.nodes.append(Op(arithmetic.identity, (value,), op.results, op.location, op.derived))
        return True

    def _may_split(self, operand: Any, count: int) -> bool:
        if not shape_of(operand):
            return isinstance(type_of(operand), Numeric) and numeric_type(operand).kind is not Kind.ARRAY
        dim = len(self._items[operand]) if operand in self._items else shape_of(operand)[0]
        fits = dim == count or not (isinstance(dim, int) or maybe_one(dim))
        return is_vector(operand) and fits

    def _split(self, operand: Any, count: int) -> list:
        if not shape_of(operand) or operand in self._items:
            return self._items[operand] if shape_of(operand) else [operand] * count
        if shape_of(operand) != (count,):
            differs = self._emit(logic.not_equal, self._emit(shapes.dimension, operand, 0), count)
            self._rw.raise_if(differs, ValueError, f"operands could not be broadcast together: one has length {count}")
        row, index = self._aliases.definition.get(operand), ()
        if row and row.primitive is indexing.view and all(isinstance(type_of(part), Numeric) for part in row.args[1]):
            operand, index = row.args
            row.may_fail = False  # its elements are read in its place
        return [self._emit(indexing.gather, operand, (*index, k)) for k in range(count)]

    def _operation(self, op: Op) -> bool:
        """Tells whether it has replaced the operation."""
        primitive = op.primitive
        known = [self._items[var] for var in variables(op.args) if var in self._items]
        if op.tried or not (known or is_seed(op)) or any(map(self._aliases.is_mutable, op.results)):
            return False
        if is_seed(op):
            items = [x if type_of(x) == FLOAT64 else self._scalar(x) for x in op.args[0]]
            return self._define(op.result, items)
        count = len(known[0])
        if primitive is indexing.gather and len(op.args[1]) == 1 and type(op.args[1][0]) is int:
            return -count <= op.args[1][0] < count and self._stand_for(op, known[0][op.args[1][0]])
        if primitive in shapes.MEASURES:
            return self._stand_for(op, count)
        if primitive is reductions.summed and not shape_of(op.result):
            return self._stand_for(op, self._total(known[0]))
        operands = op.args[:1] if primitive is arithmetic.copy else op.args
        is_cheap = primitive.operator is not None or primitive in (arithmetic.copy, arithmetic.square, products.matmul)
        if not is_cheap or numeric_type(op.result).dtype != np.float64:
            return False
        if not all(self._may_split(operand, count) for operand in operands):
            return False
        columns = list(zip(*(self._split(operand, count) for operand in operands), strict=True))
        if primitive is products.matmul:
            return self._stand_for(op, self._total([self._emit(arithmetic.multiply, *pair) for pair in columns]))
        return self._define(
            op.result, [c[0] if primitive is arithmetic.copy else self._emit(primitive, *c) for c in columns]
        )

    def _scalar(self, value: Any) -> Any:
        is_array = numeric_type(value).kind is Kind.ARRAY
        return self._emit(arithmetic.cast, self._emit(indexing.gather, value, ()) if is_array else value, FLOAT64.dtype)

    def _total(self, items: list) -> Any:
        return functools.reduce(functools.partial(self._emit, arithmetic.add), items)

    def _length(self, loop: Loop, carry: Carry, seeded: set[int]) -> int:
        """The length of a carried vector, if it is short and certain, or else 0."""
        count = shape_of(carry.next)[0] if is_vector(carry.next) and is_vector(carry.initial) else 0
        if count not in seeded or any(map(self._aliases.is_mutable, (carry.param, carry.result))):
            return 0
        ops = [
            op for op in loop.body if isinstance(op, Op) and op.primitive.operator and carry.param in variables(op.args)
        ]
        is_sure = (count,) in map(shape_of, (carry.initial, *(op.result for op in ops)))
        return int(count) if is_sure and self._may_split(carry.initial, int(count)) else 0  # type: ignore[arg-type]

    def _loop(self, loop: Loop) -> None:
        seeded = {len(op.args[0]) for op in operations(loop.body) if is_seed(op)}
        split: dict[Carry, list[Carry]] = {}
        for carry in loop.carries:
            if count := self._length(loop, carry, seeded):
                split[carry] = [Carry(x, Var(FLOAT64), None, Var(FLOAT64)) for x in self._split(carry.initial, count)]
        with self._rw.into([]) as head:
            for carry, parts in split.items():
                self._define(carry.param, [part.param for part in parts])
        self.block(loop.body, True)
        loop.body[:0] = head
        with self._rw.into(loop.body):
            for carry, parts in split.items():
                for part, item in zip(parts, self._split(carry.next, len(parts)), strict=True):
                    part.next = item
        loop.carries = [part for carry in loop.carries for part in split.get(carry, [carry])]
        with self._rw.into([]) as tail:
            for carry, parts in split.items():
                self._define(carry.result, [part.result for part in parts])
        self._rw.put(loop, loop, *tail)


def split_short_vectors(rw: Rewriter) -> None:
    if rw.has(creation.assembled) and any(is_seed(op) for op in operations([n for n in rw.function.body if n.blocks])):
        _Splitter(rw).block(rw.function.body, False)
