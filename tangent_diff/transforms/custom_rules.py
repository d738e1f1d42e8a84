"""The adjoint of a value that has a rule or a hook attached."""

from __future__ import annotations

from typing import Any

from ..ir.cloning import instantiate
from ..ir.nodes import Function, If, Merge, Op, Var, operations, variables
from ..ir.primitive import Effect
from ..rules import arithmetic, objects, steering
from ..runtime.errors import DifferentiationError
from .adjoints import Adjoints
from .aliases import Aliases, closure, holds_array
from .terms import term_of


def pull_back_by_rule(op: Op, adjoints: Adjoints) -> None:
    _, inputs, others, saved, rule = op.args
    builder, cotangents, is_active = adjoints.builder, adjoints.cotangents, adjoints.activity.is_active
    terms = [cotangents.take(result) if is_active(result) else None for result in op.results]
    if not any(terms) and not steering.is_collective(op):
        return
    if unexplained := list(filter(is_active, others)):
        problem = f"the rule for {rule.name} gives no derivative for a keyword or a captured value that needs one"
        remedy = "Pass that value as a positional argument, and return its cotangent."
        adjoints.refuse(op, problem, remedy, list(zip(op.results, terms, strict=True)), unexplained)
    if not (rule.is_linear or rule.is_hook or adjoints.runs_hooks is True):
        _refuse_forward_mode(op, adjoints)
    if rule.is_hook and adjoints.runs_hooks is False:
        for operand, term in zip(inputs, terms, strict=True):
            cotangents.add(operand, term)
        return
    given = [cotangents.label(adjoints.algebra.full(*pair), pair[1]) for pair in zip(terms, op.results, strict=True)]
    code = instantiate(rule.pullback, [*given, *adjoints.saver.value((*op.results, *saved), op)])
    for inner in operations(code.body):
        inner.derived, inner.may_fail = builder.derived, False
    found: Any = code.result
    if rule.is_hook and adjoints.runs_hooks is not True:
        found = [Var(result.type) for result in rule.pullback.params[: len(given)]]
        merges = [Merge(*parts) for parts in zip(code.result, given, found, strict=True)]
        code.body = [If(adjoints.runs_hooks, code.body, [], merges, op.location)]
    builder.nodes += code.body
    for operand, value in zip(inputs, found, strict=True):
        cotangents.add(operand, None if value is None else term_of(value))


def _refuse_forward_mode(op: Op, adjoints: Adjoints) -> None:
    problem = (
        f"forward mode transposes the rule for {op.args[-1].name}, which tests its cotangent or is not linear in it"
    )
    remedy = "Use reverse mode, or compute the cotangent with linear steps only, such as np.linalg.solve."
    if adjoints.runs_hooks is False:
        raise DifferentiationError(problem, op.location.chain() if op.location else [], remedy=remedy)
    refusal = Op(objects.throw, (DifferentiationError, None, (problem, None, "", remedy)), [], op.location)
    adjoints.builder.nodes.append(If(adjoints.runs_hooks, [], [refusal], [], op.location))


def check_copies(function: Function, aliases: Aliases) -> None:
    """`stop_gradient` and `on_grad` give their argument itself, but a copy here. Refuse where that would show."""
    writes = [op for op in aliases.writes if op.primitive.effect is Effect.WRITE and not op.derived]
    targets = {op: closure([op.args[0]], aliases.parents) for op in writes if op.primitive is not objects.write_back}
    for op in operations(function.body) if targets else ():
        if op.derived or op.primitive not in (arithmetic.constant_copy, steering.attach):
            continue
        for source, copy in zip(variables(op.args[0]), op.results, strict=False):
            if holds_array(source) and (write := _write_that_shows(op, source, copy, targets, aliases)):
                raise DifferentiationError(
                    "an array is written while it is also in use through stop_gradient, on_grad or a custom rule",
                    write.location.chain() if write.location else [],
                    remedy="Pass a .copy() of the array there.",
                )


def _write_that_shows(op: Op, source: Var, copy: Var, targets: dict[Op, set], aliases: Aliases) -> Op | None:
    owners = closure([source], aliases.parents)

    def last_use(roots: Any) -> int:
        return max(aliases.last_use.get(var, -1) for var in closure(roots, aliases.children))

    for write, written in targets.items():
        at = aliases.position[write]
        if at > aliases.position[op]:
            if copy in written and copy not in owners and (last_use(owners) > at or aliases.is_exposed(source)):
                return write
            if copy not in written and not owners.isdisjoint(written) and last_use([copy]) > at:
                return write
    return None
