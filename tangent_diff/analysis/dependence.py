"""Forward data and control dependence between variables. Unlike activity analysis, it ignores aliasing."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..ir.nodes import Function, If, Loop, Node, Op, Var, operations, variables, walk
from ..ir.primitive import Effect, RuleKind
from ..ir.types import Numeric
from ..rules.core import arithmetic, complex_numbers, custom_rules, objects, shapes
from ..rules.core.selection import select
from ..rules.table import has_unit_slope
from ..runtime import call_untouched

_MEASURES = (shapes.dimension, shapes.size, objects.length)
_LINEAR_ELEMENTWISE = (arithmetic.add, arithmetic.subtract, arithmetic.negative, complex_numbers.imaginary_part)


def _written(op: Op) -> list[Var]:
    return variables(op.args[0]) if op.primitive.effect in (Effect.WRITE, Effect.STORE) else []


def _read(op: Op, by_shape: bool) -> list[Var]:
    if op.primitive is custom_rules.attach:  # the result depends on the call's inputs, not on its value operands
        return variables(op.args[1:3])
    return variables(op.args) if by_shape or op.primitive not in _MEASURES else []


def reached_from(
    nodes: list[Node], start: Iterable[Var], passes: Callable[[Var], bool] = lambda var: True, by_shape: bool = False
) -> set[Var]:
    """The variables whose values depend on those in `start`, by way of variables that `passes` accepts."""
    found, count = set(start), 0
    while count < len(found):
        count = len(found)
        for node in walk(nodes):
            found.update(target for source, target in node.transfers if not found.isdisjoint(variables(source)))
            if isinstance(node, Op) and not found.isdisjoint(_read(node, by_shape)):
                found.update(filter(passes, (*node.results, *_written(node))))
    return found


def decided_by(nodes: list[Node], start: Iterable[Var]) -> set[Var]:
    """As `reached_from`, but also through shapes and control dependence."""
    found, count = set(start), 0
    while count < len(found):
        found = reached_from(nodes, found, by_shape=True)
        count = len(found)
        found.update(_steered(nodes, found))
    return found


def _steered(nodes: list[Node], tested: set[Var]) -> list[Var]:
    found: list[Var] = []
    for node in walk(nodes):
        tests = (
            node.condition
            if isinstance(node, If)
            else (node.enter, node.go_on, node.bounds)
            if isinstance(node, Loop)
            else ()
        )
        if not tested.isdisjoint(variables(tests)):
            found += [
                *node.results,
                *(var for block in node.blocks for op in operations(block) for var in _written(op)),
            ]
    return found


def _is_linear(op: Op, varying: set[Var]) -> bool:
    primitive = op.primitive
    places = [k for k, arg in enumerate(op.args) if not varying.isdisjoint(variables(arg))]
    if primitive is arithmetic.multiply or primitive.derivative is RuleKind.GENERAL:
        return len(places) == 1
    if primitive in _MEASURES or (primitive is objects.observe and op.args[0] is call_untouched):
        return True
    if any(isinstance(var.type, Numeric) and not var.type.inexact for var in op.results):
        return False
    if primitive in (arithmetic.divide, select):
        return (1 if primitive is arithmetic.divide else 0) not in places
    if primitive.derivative is RuleKind.ELEMENTWISE:
        return has_unit_slope(primitive) or primitive in _LINEAR_ELEMENTWISE
    return primitive.derivative is not RuleKind.ZERO


def may_be_linear(function: Function, inputs: Iterable[Var]) -> bool:
    """False if the result is known to depend on the inputs through a test or a nonlinear operation."""
    prepared = {op.result for op in operations(function.body) if op.primitive.prepares}
    varying = reached_from(function.body, inputs, lambda var: var not in prepared)
    ops = [op for op in operations(function.body) if not varying.isdisjoint(variables(op.args))]
    ops = [op for op in ops if not op.primitive.prepares]
    bent = reached_from(
        function.body, [var for op in ops if not _is_linear(op, varying) for var in op.results], by_shape=True
    )
    bent.update(_steered(function.body, bent))
    return reached_from(function.body, bent).isdisjoint(variables(function.result))
