"""Collects like terms in the sums of a backward pass, where each order of differentiation repeats them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..ir.builder import Builder
from ..ir.nodes import Function, Node, Op, Var, blocks, operations, substitute, uses, variables
from ..rules.arithmetic import add, multiply, negative, subtract
from .aliases import Aliases

_LONGEST = 24  # keeps the pass linear
Terms = list[tuple[Var, float]]


class _Collector:
    def __init__(self, function: Function) -> None:
        self._counts = Counter(uses(function.body) + variables(function.result))
        self._aliases = Aliases(function)
        self.replaced: dict[Var, Any] = {}

    def _parts(self, op: Op) -> Terms | None:
        """The operands of a linear operation, with their factors."""
        if not op.derived or op.tried or op.primitive not in (add, subtract, negative, multiply):
            return None
        if op.primitive is multiply:
            found = [(op.args[1], op.args[0])] if type(op.args[0]) is float else []
        else:
            found = list(
                zip(op.args, {add: (1.0, 1.0), subtract: (1.0, -1.0), negative: (-1.0,)}[op.primitive], strict=True)
            )
        alike = all(
            isinstance(v, Var) and v.type == op.result.type and not self._aliases.is_mutable(v) for v, _ in found
        )
        return found if found and alike else None

    def block(self, nodes: list[Node]) -> None:
        sums: dict[Var, dict[Var, float]] = {}
        repeats: set[Var] = set()
        builder = Builder()
        for node in nodes:
            for inner in blocks(node):
                self.block(inner)
            parts = self._parts(node) if isinstance(node, Op) else None
            if parts is None or not isinstance(node, Op):
                builder.nodes.append(node)
                continue
            total: dict[Var, float] = {}
            for var, factor in parts:
                is_open = var in sums and not var.named and (self._counts[var] == 1 or len(sums[var]) == 1)
                for atom, weight in (sums[var] if is_open else {var: 1.0}).items():
                    if atom in total or (is_open and var in repeats):
                        repeats.add(node.result)
                    total[atom] = total.get(atom, 0.0) + factor * weight
            if len(total) <= _LONGEST:
                sums[node.result] = total
            # Terms that cancel stay, since they may be infinite. The result must be a new array.
            if node.result in repeats and all(total.values()) and list(total.values()) != [1.0]:
                builder.location, builder.derived = node.location, node.derived
                made = self.replaced[node.result] = _emit(builder, total)
                made.name, made.named = node.result.name, node.result.named
            else:
                builder.nodes.append(node)
        nodes[:] = builder.nodes


def _emit(builder: Builder, terms: dict[Var, float]) -> Any:
    total = None
    for var, weight in sorted(terms.items(), key=lambda term: term[1] < 0):
        factor = weight if total is None else abs(weight)
        term = var if factor == 1 else builder.emit(multiply, factor, var)
        total = term if total is None else builder.emit(add if weight > 0 else subtract, total, term)
    return total


def collect_like_terms(function: Function) -> None:
    if all(op.derived < 2 for op in operations(function.body)):
        return
    collector = _Collector(function)
    collector.block(function.body)
    substitute(function, collector.replaced)
