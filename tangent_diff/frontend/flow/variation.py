"""Estimates, while tracing, whether a value depends on a differentiated argument.

The estimate only decides what is worth compiling. A call that is left to run time gets its derivative if it needs one.
"""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Var, variables
from ...ir.primitive import Aliasing, RuleKind
from ...ir.types import Numeric, Object
from ...rules.core import objects
from ..context import Context
from ..values import Ref, parts_of

_MOST_VISITED = 400  # past this, a value is taken to vary


def _sources(cx: Context, var: Var) -> list | None:
    """The values that `var` is made from, or None if it varies for all that is known."""
    if var.type == Object(str) or (isinstance(var.type, Numeric) and not var.type.inexact):
        return []
    if var in cx.identities.leaves or var in cx.written:
        return None
    if var in cx.inputs.sources:
        return None if cx.inputs.shared else []
    if var in cx.joins:
        return next([merge.then, merge.otherwise] for merge in cx.joins[var].merges if merge.result is var)
    if (op := cx.builder.definitions.get(var)) is None:
        return [] if var in cx.inputs.guard.captures and not cx.inputs.shared else None
    if op.primitive is objects.new:
        return None  # it may have been filled since
    is_constant = op.primitive.derivative is RuleKind.ZERO and op.primitive.aliasing is not Aliasing.INPUT
    return [] if is_constant else variables(op.args)


def _held(cx: Context, ref: Ref) -> list | None:
    held = cx.state.heap.get(ref)
    if ref.rebindable is not None and ref.cls is dict:  # a module's globals
        return []
    if ref.source is not None:
        return None if cx.inputs.shared or cx.identities.others(ref) else [*(held.items.values() if held else ())]
    if held is None or not held.complete:
        return [] if held and isinstance(held.element, Numeric) and not held.element.inexact else None
    return list(held.items.values())


def may_vary(cx: Context, value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if not isinstance(value, (Var, Ref)):
            pending += parts_of(value) or ()
        elif value not in seen:
            seen.add(value)
            found = _sources(cx, value) if isinstance(value, Var) else _held(cx, value)
            if found is None or len(seen) > _MOST_VISITED:
                return True
            pending += found
    return False
