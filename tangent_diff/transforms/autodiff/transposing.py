"""Tangents from a pullback. It is linear in its cotangents, so reversing it gives the forward-mode map."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.builder import Builder
from ...ir.cloning import instantiate
from ...ir.nodes import Function, Op, Var, numeric_type, operations
from ...rules.core import arithmetic, objects
from .. import pipeline
from ..rewriter import Rewriter
from .activity import is_inexact
from .reverse import reverse
from .terms import Algebra


def variable_like(value: Any, name: str) -> Var:
    return Var(replace(numeric_type(value), length=None), name, True)


def tangents_by_transposing(op: Op, operands: list[Var], directions: list[list], builder: Builder) -> list[list] | None:
    """Emit the tangents of one operation's results, for each list of tangents of its `operands`.

    None if its rule may refuse at run time.
    """
    seeds, outs = [Var(var.type, var.name) for var in operands], list(filter(is_inexact, op.results))
    again = instantiate(Function([op], tuple(outs), operands), seeds)
    for each in operations(again.body):
        each.may_fail = False
    again.body[:0] = [Op(arithmetic.identity, (var,), [seed]) for var, seed in zip(operands, seeds, strict=True)]
    cotangents, tangents = ([Var(variable_like(var, "").type) for var in side] for side in (outs, operands))
    back = reverse(again, seeds, tuple(cotangents), builder.device, runs_hooks=False)
    pullback = Function(back.nodes, tuple(back.gradients))
    pipeline.tidy(Rewriter(pullback), "dead_code folding dead_code")
    pushed = reverse(pullback, cotangents, tuple(tangents), builder.device, runs_hooks=False, is_transposing=True)
    if back.may_refuse or pushed.may_refuse:
        return None
    builder.nodes += again.body
    for var, out in zip(cotangents, outs, strict=True):
        builder.nodes.append(Op(objects.recall, (Algebra(builder, lambda var: var, False).zeros(out),), [var]))
    builder.nodes += pullback.body
    found = []
    for given in directions:
        code = instantiate(Function(pushed.nodes, pushed.gradients, tangents), given)
        builder.nodes += code.body
        by_result = dict(zip(outs, code.result, strict=True))
        found.append([by_result.get(var) for var in op.results])
    return found
