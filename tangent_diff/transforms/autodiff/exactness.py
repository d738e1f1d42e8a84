"""Proves that a careful pass would give what the lean one does, so that its result need not be tested."""

from __future__ import annotations

import enum

from ...analysis.sizes import shape_of
from ...ir.nodes import Function, Op, Var, variables
from ...ir.primitive import RuleKind
from ...rules.core import arithmetic, custom_rules, indexing, selection
from ...rules.table import has_unit_slope
from .activity import Activity

_SELECTING = (selection.select, selection.maximum, selection.minimum, selection.clamp)
_ADDING = (arithmetic.add, arithmetic.subtract, arithmetic.negative, *_SELECTING)


class _Behind(enum.IntEnum):
    """What the cotangent of a variable will meet on its way to the arguments."""

    CONSTANTS = 0  # no partial that can be a NaN
    MASKED = 1  # such partials, but only in elementwise steps, through which a lean pass keeps a mask
    ANYTHING = 2


def _is_polynomial(op: Op, activity: Activity) -> bool:
    if op.primitive is arithmetic.power:
        return type(op.args[1]) in (int, float) and op.args[1] >= 1 and op.args[1] % 1 == 0
    return op.primitive.piecewise_polynomial or (
        op.primitive is arithmetic.divide and not activity.is_active(op.args[1])
    )


def is_exact(function: Function, activity: Activity) -> bool:
    """True for straight-line code with no pole, in which no element is dropped ahead of a step that loses the mask."""
    behind: dict[Var, _Behind] = {}
    if activity.heap_is_active or any(map(activity.is_active, activity.region)):
        return False
    for op in function.body:
        if not any(map(activity.is_active, op.results)):
            continue
        if not isinstance(op, Op):
            return False
        primitive, found = op.primitive, {var: behind.get(var, _Behind.CONSTANTS) for var in variables(op.args)}
        worst = max(found.values(), default=_Behind.CONSTANTS)
        if primitive.derivative is RuleKind.ELEMENTWISE and _is_polynomial(op, activity):
            if any(each and shape_of(var) != shape_of(op.result) for var, each in found.items()):
                worst = _Behind.ANYTHING
            if primitive in _SELECTING and worst is _Behind.ANYTHING:
                return False
            behind[op.result] = (
                worst if primitive in _ADDING or has_unit_slope(primitive) else max(worst, _Behind.MASKED)
            )
        elif primitive.moves and primitive.spreads:
            behind[op.result] = _Behind.ANYTHING if worst else worst
        elif primitive.multilinear or (primitive is custom_rules.attach and op.args[-1].is_hook):
            behind.update(dict.fromkeys(op.results, _Behind.ANYTHING))
        elif worst or not (primitive.derivative is RuleKind.LINEAR or primitive in (indexing.view, indexing.gather)):
            return False
    return True
