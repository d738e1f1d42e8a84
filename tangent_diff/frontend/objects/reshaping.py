"""Assignment to an array's `shape`. A variable's type is fixed, so each name of the array gets a view in its place."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.nodes import Op, Var, variables, walk
from ...ir.primitive import Aliasing
from ...rules.core import shapes
from ...runtime.errors import DifferentiationError
from ..context import Context
from ..values import parts_of, rebuild, variables_in

_NEW_VIEWS = (shapes.reshaped, shapes.raveled, shapes.reshaped_in_place)


def _may_hand_on(op: Op) -> bool:
    """Whether the result may be the same object as an operand, or keep one."""
    return op.primitive.aliasing not in (Aliasing.FRESH, Aliasing.VIEW) and op.primitive not in _NEW_VIEWS


def _has_only_known_names(cx: Context, array: Var) -> bool:
    """Whether this call made the array in this block, and no container, branch or loop has taken it since."""
    made, nodes = cx.builder.definitions.get(array), cx.builder.nodes
    if made is None or made.location is None or not cx.stack or _may_hand_on(made) or made not in nodes:
        return False
    if cx.frame.caller is not None and not any(each is cx.frame.caller for each in made.location.chain()):
        return False
    return not any(
        array in variables(node.args if _may_hand_on(node) else ())
        if isinstance(node, Op)
        else array in variables([sources for sources, _ in node.transfers])
        for node in walk(nodes[nodes.index(made) :])
    )


def assign_shape(cx: Context, array: Var, shape: Any) -> None:
    if not _has_only_known_names(cx, array):
        problem = "assigning to the shape of an array that other code may hold cannot be differentiated"
        raise DifferentiationError(problem, cx.chain(), remedy="Write `x = x.reshape(shape)`.")
    view = cx.call(shapes.reshaped_in_place, array, cx.call(shapes.as_shape, shape))

    def renamed(value: Any) -> Any:
        if array not in variables_in(value):
            return value
        return view if value is array else rebuild(value, [renamed(part) for part in parts_of(value) or ()])

    cx.state.slots.update({slot: renamed(value) for slot, value in cx.state.slots.items()})
    for ref, held in cx.state.heap.items():
        if array in variables_in((*held.items.values(),)):
            cx.state.heap[ref] = replace(held, items={key: renamed(item) for key, item in held.items.items()})
