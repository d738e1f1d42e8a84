"""The lines with which an entry point runs a lean derivative, tests its result, and falls back on the careful one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import runtime
from ..analysis.dependence import reached_from
from ..ir.nodes import Loop, Op, Var, is_op, operations, type_of, variables
from ..ir.primitive import Effect, RuleKind
from ..ir.types import Numeric
from ..rules.core import custom_rules, flags, objects, shapes
from ..runtime import floating_point, tiers
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from .changes import Changes, find_changes
from .options import Options
from .tracing import Tier, Trace

_TINY, _SMALL = 8, 1024  # elements up to which the quickest test is a sum of floats, and a sum of squares


def _may_hide_a_nan(op: Op) -> bool:
    primitive = op.primitive
    if primitive is flags.require_finite or primitive.reads_shape or primitive in shapes.MEASURES:
        return False
    is_plain = primitive.effect is Effect.PURE or (op.derived and primitive.effect is Effect.WRITE)
    return op.may_fail or primitive.derivative is RuleKind.ZERO or not is_plain


def _drop_needless_checks(rw: Rewriter) -> None:
    """An inner gradient needs no check if only arithmetic follows, which takes its NaN on to the result."""
    if rw.has(custom_rules.attach):
        return
    for check in rw.find(flags.require_finite):
        reached = reached_from(rw.function.body, variables(check.args))
        if not any(_may_hide_a_nan(op) and not reached.isdisjoint(variables(op.args)) for op in rw.ops):
            rw.put(check)
    pipeline.tidy(rw, "dead_code" * rw.has_changed)


def _tests(rw: Rewriter, traced: Trace, value: Any, place: str) -> list[str]:
    """Expressions that hold if the floats in a result are finite. They are spelled out, since calls are slow."""
    guard = traced.inputs.guard
    found, made = type_of(value), rw.definition.get(value) if isinstance(value, Var) else None
    if is_op(made, objects.new) and made.args[0] in (tuple, list, dict) and not rw.first_call.device:  # type: ignore[union-attr]
        if not rw.has(objects.store, objects.append) or made.args[0] is tuple:
            parts = made.args[1].items()
            return [test for key, part in parts for test in _tests(rw, traced, part, guard.access(place, key, False))]
    if made is not None and made.primitive.wraps:
        return _tests(rw, traced, made.args[-1], guard.access(place, made.primitive.wraps, True))
    if not isinstance(value, Var) or (isinstance(found, Numeric) and not found.inexact):
        return []
    if isinstance(found, Numeric) and found.dtype.char in "fd" and not found.device:
        if not found.ndim:
            return [f"{guard.constant(math.isfinite)}({place})"]
        if (count := rw.sizes.elements(value)) < _SMALL:
            is_tiny = found.ndim == 1 and count <= _TINY
            total = (
                f"sum({place}.tolist())" if is_tiny else f"{guard.constant(tiers.sum_of_products)}({place}, {place})"
            )
            return [f"{guard.constant(math.isfinite)}({total})"]
    return [f"{guard.constant(tiers.is_finite)}({place})"]


def _result_test(rw: Rewriter, traced: Trace, options: Options) -> str:
    """The test of the derivatives in `result`. A value that is not finite is the function's own affair."""
    value, place = rw.function.result, "result"
    position = 1 if options.kind in ("value_and_grad", "jvp") else 0 if options.has_aux else None
    made = rw.definition.get(value) if isinstance(value, Var) else None
    if position is not None and not traced.has_inner_results and is_op(made, objects.new):
        value, place = made.args[1][position], f"result[{position}]"
    return " and ".join(_tests(rw, traced, value, place)) or "True"


@dataclass
class LeanCall:
    traced: Trace
    changes: Changes
    test: str
    gives_up: bool  # it may end before it has a result

    @property
    def whole(self) -> Tier:
        is_plain = self.changes.is_of_arguments and not (self.changes.reports or self.gives_up)
        if self.traced.is_exact and not self.traced.feedback.sites:
            return Tier.LEAN
        return Tier.BOTH if is_plain and not self.traced.feedback.has_speculated else Tier.CAREFUL

    def lines(self, inputs: list[str], careful: Callable[..., Any]) -> list[str]:
        constant, keepers = self.traced.inputs.guard.constant, self.changes.keepers
        has_ended = f"result is not {constant(tiers.FAILED)} and result is not {constant(tiers.MISSED)}"
        test = f"{has_ended} and {self.test}" if self.gives_up else self.test
        lines = [f"result = run({', '.join(inputs)})", f"if {test}: return result"]
        if not self.traced.watches_errors:  # `np.errstate` would take ten times as long
            variable = floating_point.settings_variable
            start = f"token = {constant(variable.set)}({constant(floating_point.last_unwatched)}[2])"
            lines = [
                start,
                "try:",
                *(f"    {line}" for line in lines),
                "finally:",
                f"    {constant(variable.reset)}(token)",
            ]
        fallback = f"return {constant(careful)}(callee, args, kwargs, {'undo' if keepers else '()'}, result)"
        return [*[f"undo = {', '.join(keepers)},"] * bool(keepers), *lines, fallback]


def _exits(rw: Rewriter, changes: Changes) -> list[Op]:
    """The operations at which a lean run may end early."""
    halves = runtime.forward, runtime.backward, runtime.keys_of
    return [
        op
        for op in rw.ops
        if op.primitive in (flags.require_finite, objects.expect)
        or (is_op(op, objects.throw) and op.args[0] is runtime.not_compiled)
        or (is_op(op, objects.call, objects.query) and any(op.args[0] is half for half in halves))
    ] + changes.doubtful


def _prints_come_last(rw: Rewriter, exits: list[Op]) -> bool:
    """Whether a run that misses has printed nothing, so that the general program can do all of it."""
    first = next(op for op in rw.ops if op.primitive is objects.report)
    loops = [node for node in rw.every_node if isinstance(node, Loop) and first in operations(node.body)]
    position = rw.aliases.position
    start = position[loops[0] if loops else first]
    return all(op.primitive is not flags.require_finite and position[op] < start for op in exits)


def plan_lean_call(rw: Rewriter, traced: Trace, options: Options) -> LeanCall | None:
    """None if the function could not be run a second time."""
    _drop_needless_checks(rw)
    if (changes := find_changes(rw, traced.inputs)) is None:
        return None
    exits = _exits(rw, changes)
    if changes.reports and not _prints_come_last(rw, exits):
        return None
    for op in changes.doubtful:
        rw.become(op, op.primitive, runtime.if_pure, (op.args[0], *op.args[1]), op.args[2])
    rw.commit()
    gives_up = bool(exits) or rw.has(objects.check_gradients) and not (changes.reports and traced.has_inner_results)
    return LeanCall(traced, changes, "True" if traced.is_exact else _result_test(rw, traced, options), gives_up)
