"""Moves the use of a cotangent into the side of a branch that has one, so that the other side does not add zeros."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import Function, If, Merge, Node, Op, Var, substitute, uses, variables
from ...ir.primitive import Effect
from ...rules.core import indexing
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ..rewriter import Rewriter

_LONGEST = 32


def _is_zero(operand: Any) -> bool:
    return isinstance(operand, float) and operand == 0


def _run(rw: Rewriter, following: list[Node], zeros: set[Var]) -> tuple[list[Op], dict[Var, Any]] | None:
    """The next operations, up to the last use of the zeros, and what each sum among them is without those."""
    sums: dict[Var, Any] = {}
    run: list[Op] = []
    inner, used = set(zeros), Counter[Var]()
    for op in following[:_LONGEST]:
        if not (isinstance(op, Op) and op.derived) or op.tried or op.may_fail:
            return None
        is_zero = [type(each) is Var and each in zeros for each in op.args]
        if op.primitive is indexing.accumulate:
            if not is_zero[2]:
                return None
        elif op.primitive.effect is not Effect.PURE or len(op.results) != 1:
            return None
        elif (op.primitive in (multiply, negative) and any(is_zero)) or (op.primitive is divide and is_zero[0]):
            zeros.add(op.result)
        elif op.primitive in (add, subtract) and all(is_zero):
            zeros.add(op.result)
        elif (op.primitive is add and any(is_zero)) or (op.primitive is subtract and is_zero[1]):
            rest = op.args[is_zero[0]]
            if type(rest) is not Var or rest in inner or rest.type != op.result.type or shape_of(rest):
                return None
            sums[op.result] = rest
        elif any(is_zero):
            return None
        if not sums.keys().isdisjoint(variables(op.args)):
            return None
        run.append(op)
        inner.update(op.results)
        used.update(variables(op.args))
        if all(used[var] == rw.counts[var] for var in inner if var not in sums):
            return run, sums
    return None


def _sink(rw: Rewriter, block: list[Node], place: int, node: If, is_then: bool) -> None:
    sides = [(m, m.then, m.otherwise) if is_then else (m, m.otherwise, m.then) for m in node.merges]
    values = {merge.result: value for merge, value, other in sides if _is_zero(other) and type(value) is Var}
    if not values or any(var.type != value.type for var, value in values.items()):
        return
    if (found := _run(rw, block[place + 1 :], set(values))) is None:
        return
    run, sums = found
    kept = [merge for merge in node.merges if merge.result not in values]
    if not {merge.result for merge in kept}.isdisjoint(uses(list(run))):
        return
    substitute(Function(list(run), None), values)
    for op in run:
        if op.results and (result := op.result) in sums:
            op.results = [Var(result.type, result.name, result.named)]
            then, otherwise = (op.result, sums[result])[:: 1 if is_then else -1]
            kept.append(Merge(then, otherwise, result))
    node.merges = kept
    (node.then if is_then else node.otherwise).extend(run)
    del block[place + 1 : place + 1 + len(run)]
    rw.changed()


def skip_zeros(rw: Rewriter) -> None:
    for block in rw.blocks():
        for node in [node for node in block if isinstance(node, If) and node.merges]:
            if not any(isinstance(each, Op) and each.tried for each in node.then):
                for is_then in (True, False):
                    _sink(rw, block, block.index(node), node, is_then)
