"""Finds the switches of an integrand or a right-hand side that move with a differentiated value.

Where the function jumps at such a switch, differentiating under the integral sign loses a term.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..frontend.values import Partial
from ..ir.cloning import clone
from ..ir.nodes import Op, Var, variables, walk
from ..ir.primitive import RuleKind
from ..ir.types import Numeric, Object
from ..rules.core import arithmetic, objects
from ..rules.core.custom_rules import Callback
from ..runtime.solvers import switches
from ..transforms.autodiff.activity import Activity, is_inexact
from .callbacks import of_compiler


def _note(op: Any, activity: Activity) -> tuple | None:
    """What to record of an operation that can switch: a kind from `switches.SIDES`, and values."""
    if not isinstance(op, Op) or not any(is_inexact(var) and activity.is_varied(var) for var in variables(op.args)):
        return None
    primitive = op.primitive
    if primitive.name in switches.SIDES:
        return primitive.name, *op.args
    if primitive.reads_shape or primitive is arithmetic.constant_copy or not op.results:
        return None
    rounds = primitive.derivative is RuleKind.ZERO and (primitive.evaluate is not None or primitive is objects.discrete)
    found = [var for var in op.results if isinstance(var.type, Numeric) and (rounds or not is_inexact(var))]
    return ("", *found) if found and primitive.name != "solve" else None


@of_compiler
def probe(cx: Any, callback: Partial) -> Partial | None:
    """The callback with a last parameter, a list in which it notes the side of each switch. None if it has none.

    Every argument but the first, which is the variable of integration, counts as moving.
    """
    code, captured = clone(callback.args[0].function), callback.args[1]
    seeds = [var for var, value in zip(code.params, captured, strict=False) if cx.is_active(value)]
    activity, sides = Activity(code, seeds + code.params[len(captured) + 1 :]), Var(Object(list), "sides", True)
    notes = {node: note for node in walk(code.body) if (note := _note(node, activity))}
    for block in (code.body, *(block for node in walk(code.body) for block in node.blocks)):
        for node in [node for node in block if node in notes]:
            noting = Op(objects.observe, (switches.note, (sides, *notes[node]), {}), [], node.location)
            block.insert(block.index(node) + 1, noting)
    code.params, code.name = [*code.params, sides], f"{code.name}_with_sides"
    return replace(callback, args=(Callback(code), captured)) if notes else None
