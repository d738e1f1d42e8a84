"""Collects like terms in the sums of a backward pass, where each order of differentiation repeats them."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Op, Var
from ...rules.core.arithmetic import add, multiply, negative, subtract
from ..rewriter import Rewriter

_LONGEST = 24  # keeps the pass linear
_FACTORS = {add: (1.0, 1.0), subtract: (1.0, -1.0), negative: (-1.0,)}
Terms = list[tuple[Var, float]]


def _parts(rw: Rewriter, op: Op) -> Terms:
    if op.primitive is multiply:
        found = [(op.args[1], op.args[0])] if type(op.args[0]) is float else []
    else:
        found = list(zip(op.args, _FACTORS[op.primitive], strict=True))
    is_alike = all(isinstance(var, Var) and var.type == op.result.type for var, _ in found)
    return found if op.derived and is_alike and not rw.is_mutable(op.args) else []


def _emit(rw: Rewriter, terms: dict[Var, float]) -> Any:
    total = None
    for var, weight in sorted(terms.items(), key=lambda term: term[1] < 0):
        factor = weight if total is None else abs(weight)
        term = var if factor == 1 else rw.emit(multiply, factor, var)
        total = term if total is None else rw.emit(add if weight > 0 else subtract, total, term)
    return total


def collect_like_terms(rw: Rewriter) -> None:
    repeats: set[Var] = set()
    for op in rw.find(multiply, *_FACTORS) if any(op.derived > 1 for op in rw.ops) else ():
        sums, total = rw.notes, dict[Var, float]()
        for var, factor in _parts(rw, op):
            is_open = var in sums and not var.named and (rw.counts[var] == 1 or len(sums[var]) == 1)
            for atom, weight in (sums[var] if is_open else {var: 1.0}).items():
                if atom in total or (is_open and var in repeats):
                    repeats.add(op.result)
                total[atom] = total.get(atom, 0.0) + factor * weight
        if 0 < len(total) <= _LONGEST:
            sums[op.result] = total
        # Terms that cancel stay, since they may be infinite. The result must be a new array.
        if op.result in repeats and all(total.values()) and list(total.values()) != [1.0]:
            rw.replace(op.result, made := _emit(rw, total))
            rw.put(op)
            made.name, made.named = op.result.name, op.result.named
