"""The adjoint of a value that has a rule or a hook attached."""

from __future__ import annotations

from typing import Any

from ... import runtime
from ...ir.cloning import instantiate
from ...ir.nodes import Function, If, Merge, Node, Op, Var, free_variables, operations, variables
from ...rules.core import custom_rules, flags, logic, objects
from ...runtime.errors import DifferentiationError
from .adjoints import Adjoints
from .terms import term_of


def pull_back_by_rule(op: Op, adjoints: Adjoints) -> None:
    _, inputs, others, saved, rule = op.args
    builder, cotangents, is_active = adjoints.builder, adjoints.cotangents, adjoints.activity.is_active
    terms = [cotangents.take(result) if is_active(result) else None for result in op.results]
    if not any(terms) and not custom_rules.is_collective(op):
        return
    if unexplained := list(filter(is_active, others)):
        problem = (
            f"{rule.name} has a custom rule, but reads a keyword, a global or a captured value that needs a derivative"
        )
        remedy = "Pass that value as a positional argument, and return its cotangent."
        adjoints.refuse(op, problem, remedy, list(zip(op.results, terms, strict=True)), unexplained)
    if not (rule.is_linear or rule.is_hook or adjoints.runs_hooks is True):
        _refuse_forward_mode(op, adjoints)
    if rule.is_hook and adjoints.runs_hooks is False:
        for operand, term in zip(inputs, terms, strict=True):
            cotangents.add(operand, term)
        return
    given = [cotangents.label(adjoints.algebra.full(*pair), pair[1]) for pair in zip(terms, op.results, strict=True)]
    if (
        not (adjoints.care or adjoints.is_exact)
        and adjoints.runs_hooks is not False
        and (rule.is_hook or not rule.is_linear)
    ):
        builder.emit(flags.require_finite, *variables(given))
    if rule.derive is None:
        code = instantiate(rule.pullback, [*given, *adjoints.saver.value((*op.results, *saved), op)])
    else:
        code = _deferred(op, adjoints, given)
    for inner in operations(code.body):
        inner.derived, inner.may_fail = builder.derived, False
    found: Any = code.result
    if rule.is_hook and adjoints.runs_hooks is not True:
        found = [Var(result.type) for result in rule.pullback.params[: len(given)]]
        merges = [Merge(*parts) for parts in zip(code.result, given, found, strict=True)]
        code.body = [If(adjoints.runs_hooks, code.body, [], merges, op.location)]
    builder.nodes += code.body
    for k, (operand, value) in enumerate(zip(inputs, found[: len(inputs)], strict=True)):
        reached = True
        if (
            adjoints.care and rule.is_hook and value is not None
        ):  # unless the hook adds to it, what is left out stays so
            reached = builder.emit(
                logic.either, adjoints.algebra.flags(terms[k], op.results[k]), builder.emit(logic.not_equal, value, 0)
            )
        cotangents.add(operand, None if value is None else adjoints.algebra.flagged(value, reached))
    for values, is_unanswered in zip(inputs[len(inputs) - rule.matrices :], found[len(inputs) :], strict=False):
        if is_active(values) and is_unanswered is not False:
            _refuse_matrix(op, adjoints, values, given, is_unanswered)


def _deferred(op: Op, adjoints: Adjoints, given: list) -> Function:
    """The pullback of a deferred rule. What it needs for any cotangent is computed once, in the forward pass."""
    saver, cotangents = adjoints.saver, [Var(result.type, "d_out") for result in op.results]
    ahead, pullback = op.args[-1].derive(op, cotangents, adjoints.activity.is_active, adjoints.care is not None)
    for inner in operations(ahead):
        inner.derived, inner.may_fail = adjoints.builder.derived, False
    made = saver.insert_after(op, ahead)
    read = free_variables(pullback.body, pullback.result, cotangents)
    pullback.params = cotangents + read
    return instantiate(pullback, [*given, *(saver.fetch(v) if v in made else saver.value(v, op) for v in read)])


def _refuse_matrix(op: Op, adjoints: Adjoints, values: Var, given: list, is_unanswered: Any) -> None:
    problem = (
        f"the rule for {op.args[-1].name} gives no cotangent for a sparse matrix, or one that can be read two ways"
    )
    remedy = "Return one for it. If it has duplicate or unsorted entries, or diagonal format, pass it as sorted CSR."
    for cotangent in given:
        node = If(is_unanswered, [], [], [], op.location)
        with adjoints.builder.into(node.then):
            poison = adjoints.emit(objects.refuse, adjoints.cotangents.shadow, cotangent, problem, remedy)
        node.merges.append(Merge(poison, 0.0, merged := Var(poison.type, "refused")))
        adjoints.builder.nodes += [node] if isinstance(is_unanswered, Var) else node.then
        adjoints.cotangents.add(values, term_of(merged if isinstance(is_unanswered, Var) else poison))
    adjoints.may_refuse = True


def needs_rows(nodes: list[Node]) -> bool:
    """Whether these nodes hold a hook, which forward mode skips, or a nonlinear rule, which it refuses."""
    rules = [op.args[-1] for op in operations(nodes) if op.primitive is custom_rules.attach]
    return any(rule.is_hook or not rule.is_linear for rule in rules)


def _refuse_forward_mode(op: Op, adjoints: Adjoints) -> None:
    problem = (
        f"forward mode transposes the rule for {op.args[-1].name}, which tests its cotangent or is not linear in it"
    )
    remedy = "Use reverse mode, or compute the cotangent with linear steps only, such as np.linalg.solve."
    if adjoints.runs_hooks is False:
        raise DifferentiationError(problem, op.chain, remedy=remedy)
    refusal = Op(objects.observe, (runtime.refuse, (problem, remedy), {}), [], op.location)
    adjoints.builder.nodes.append(If(adjoints.runs_hooks, [], [refusal], [], op.location))
