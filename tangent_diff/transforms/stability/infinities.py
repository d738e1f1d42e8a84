"""Follows the infinities that a program uses to rule elements out, as in `np.where(allowed, scores, -np.inf)`."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from ...analysis.aliases import Aliases, closure
from ...analysis.dependence import reached_from
from ...ir.nodes import Function, Op, Var, operations, uses, variables, walk
from ...ir.primitive import Effect, RuleKind
from ...rules.core import arithmetic, products, transcendental
from ...rules.core.selection import select
from ..rewriter import Rewriter

_KEEPING = (
    select,
    arithmetic.add,
    arithmetic.subtract,
    arithmetic.negative,
    arithmetic.multiply,
    arithmetic.square,
    arithmetic.sqrt,
    arithmetic.absolute,
    arithmetic.cast,
    arithmetic.copy,
    arithmetic.identity,
    arithmetic.snapshot,
)


def _is_infinite(operand: Any) -> bool:
    if type(operand) in (tuple, list):
        return any(map(_is_infinite, operand))
    if isinstance(operand, Var):
        return operand.infinite
    return isinstance(operand, float) and math.isinf(operand)


def _carried(op: Op) -> Any:
    """The operands whose infinities stay infinite in the result."""
    if op.primitive in (arithmetic.divide, arithmetic.power):
        return op.args[0]
    is_kept = op.primitive in _KEEPING or op.primitive.derivative in (RuleKind.LINEAR, RuleKind.MEMORY)
    return op.args if is_kept else ()


# These never map an infinity to a finite number, so they cannot be how a program masks elements out.
_SPOILING = (products.matmul, transcendental.sin, transcendental.cos)


class _Flow:
    """The graph along which infinities propagate. `consumed` variables reach an operation that may make one finite."""

    def __init__(self, function: Function, aliases: Aliases) -> None:
        self.forward, self.backward = defaultdict[Var, list](list), defaultdict[Var, list](list)
        self.written: list[Var] = []
        consumed: list[Var] = []
        for node in walk(function.body):
            for operand, target in node.transfers:
                self._link(operand, variables(target))
            if not isinstance(node, Op) or node.primitive.derivative is RuleKind.ZERO:
                continue
            self.written += [var for var in variables(node.args) if var.infinite]
            if node.primitive.effect is Effect.WRITE:
                self._link(node.args[2], closure([node.args[0]], aliases.parents))
            else:
                self._link(carried := _carried(node), node.results)
                if node.primitive not in _SPOILING:
                    consumed += set(variables(node.args)).difference(variables(carried))
        self.consumed = closure(consumed, self.backward)

    def _link(self, operand: Any, targets: Collection[Var]) -> None:
        self.written.extend(targets if _is_infinite(operand) else ())
        for source, target in itertools.product(variables(operand), targets):
            self.forward[source].append(target)
            self.backward[target].append(source)


def passing_infinities(rw: Rewriter) -> set[Var]:
    """The variables that may carry an infinity to an operation that can make it finite again, such as `exp`."""
    if not any(_is_infinite(op.args) for op in rw.ops):
        return set()
    flow = _Flow(rw.function, rw.aliases)
    return closure(flow.written, flow.forward) & flow.consumed


def scaled_before_use(function: Function, seeds: Iterable[Var] | None) -> list[Var]:
    """The variables whose infinities would be scaled by a differentiated value before they become finite again."""
    scalings = [
        (op, op.args[k], op.args[1 - k])
        for op in operations(function.body)
        if op.primitive in (arithmetic.multiply, arithmetic.divide) and op.args[0] is not op.args[1]
        for k in range(1 + (op.primitive is arithmetic.multiply))
        if all(isinstance(each, Var) for each in op.args)
    ]
    if not scalings:
        return []
    flow = _Flow(function, Aliases(function))
    scalings = [each for each in scalings if each[0].result in flow.consumed]
    varied = None if seeds is None or not scalings else reached_from(function.body, seeds)
    found = closure([scaled for _, scaled, scale in scalings if varied is None or scale in varied], flow.backward)
    return [var for var in dict.fromkeys(uses(function.body)) if var in found]
