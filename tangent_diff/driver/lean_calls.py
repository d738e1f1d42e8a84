"""The lines with which an entry point runs a lean derivative, tests its result, and falls back on the careful one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..analysis.dependence import reached_from
from ..ir.nodes import Op, Var, is_op, type_of, variables
from ..ir.primitive import Effect, RuleKind
from ..ir.types import Numeric
from ..rules.core import custom_rules, flags, objects, shapes
from ..runtime import floating_point, tiers
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from .changes import Changes
from .options import Options
from .tracing import Trace

_SHORT = 1024  # elements of a vector whose test is cheaper than a call


def _may_hide_a_nan(op: Op) -> bool:
    primitive = op.primitive
    if primitive is flags.require_finite or primitive.reads_shape or primitive in shapes.MEASURES:
        return False
    is_plain = primitive.effect is Effect.PURE or (op.derived and primitive.effect is Effect.WRITE)
    return op.may_fail or primitive.derivative is RuleKind.ZERO or not is_plain


def drop_needless_checks(rw: Rewriter) -> None:
    """An inner gradient needs no check if only arithmetic follows, which takes its NaN on to the result."""
    if rw.has(custom_rules.attach):
        return
    for check in rw.find(flags.require_finite):
        reached = reached_from(rw.function.body, variables(check.args))
        if not any(_may_hide_a_nan(op) and not reached.isdisjoint(variables(op.args)) for op in rw.ops):
            rw.put(check)
    pipeline.tidy(rw, "dead_code" * rw.has_changed)


def may_give_up(rw: Rewriter) -> bool:
    return rw.has(flags.require_finite, objects.call, objects.query)


def _tests(rw: Rewriter, traced: Trace, value: Any, place: str) -> list[str]:
    """Expressions that hold if the floats in a result are finite. They are spelled out, since calls are slow."""
    guard, is_watched = traced.inputs.guard, traced.watches_errors
    found, made = type_of(value), rw.definition.get(value) if isinstance(value, Var) else None
    if is_op(made, objects.new) and made.args[0] in (tuple, list, dict) and not rw.first_call.device:  # type: ignore[union-attr]
        if not rw.has(objects.store, objects.append) or made.args[0] is tuple:
            parts = made.args[1].items()
            return [test for key, part in parts for test in _tests(rw, traced, part, guard.access(place, key, False))]
    if not isinstance(value, Var) or (isinstance(found, Numeric) and not found.inexact):
        return []
    if isinstance(found, Numeric) and found.dtype.char in "fd" and not found.device:
        if not found.ndim:
            return [f"{guard.constant(math.isfinite)}({place})"]
        if found.ndim == 1 and rw.sizes.elements(value) < _SHORT and not is_watched:
            return [f"{guard.constant(math.isfinite)}({place}.dot({place}))"]
    return [f"{guard.constant(tiers.is_finite)}({place})"]


def result_test(rw: Rewriter, traced: Trace, options: Options) -> str:
    """The test of the derivatives in `result`. A value that is not finite is the function's own affair."""
    value, place = rw.function.result, "result"
    position = 1 if options.kind in ("value_and_grad", "jvp") else 0 if options.has_aux else None
    made = rw.definition.get(value) if isinstance(value, Var) else None
    if position is not None and not traced.has_inner_results and is_op(made, objects.new):
        value, place = made.args[1][position], f"result[{position}]"
    return " and ".join(_tests(rw, traced, value, place)) or "True"


def lean_call(
    traced: Trace, inputs: list[str], changes: Changes, test: str, gives_up: bool, again: Callable
) -> list[str]:
    guard = traced.inputs.guard
    lines = [f"result = run({', '.join(inputs)})"]
    lines += [f"if {f'result is not {guard.constant(tiers.FAILED)} and ' * gives_up}{test}: return result"]
    if not traced.watches_errors:
        variable, last = floating_point.settings_variable, guard.constant(floating_point.last_unwatched)
        lines = [
            f"token = {guard.constant(variable.set)}({last}[2])",
            "try:",
            *(f"    {line}" for line in lines),
            "finally:",
            f"    {guard.constant(variable.reset)}(token)",
        ]
    undo = f"undo = {', '.join(changes.keepers)},"
    fallback = f"return {guard.constant(again)}(callee, args, kwargs, {'undo' if changes.keepers else '()'}, result)"
    return [*[undo] * bool(changes.keepers), *lines, fallback]
