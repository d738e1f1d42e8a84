"""Inlines code that is already IR at a call site."""

from __future__ import annotations

from typing import Any

from ...ir.cloning import instantiate
from ...ir.nodes import Var, operations, type_of
from ...ir.primitive import Effect
from ...ir.types import Numeric, Type
from ...rules.core import arithmetic, objects
from ..context import Context
from ..objects import heap
from ..values import Ref, Template, is_unknown


def as_type(cx: Context, value: Any, wanted: Type) -> Any:
    """Give `value` a type that it is known to have, but that the interpreter has not inferred."""
    if not isinstance(wanted, Numeric) or type_of(value) == wanted or not isinstance(value, Var):
        return value
    if is_unknown(value):
        return cx.emit(objects.load, heap.box(cx, (value,)), 0, False, type_=wanted)
    return cx.emit(arithmetic.identity, value, type_=wanted)


def typed_items(cx: Context, values: Any, params: list[Var]) -> list:
    """The items of a tuple that has one for each of these variables."""
    items = heap.items(cx, values, None)
    if items is None:
        return [cx.emit(objects.load, heap.box(cx, values), k, False, type_=var.type) for k, var in enumerate(params)]
    return [as_type(cx, item, var.type) for item, var in zip(items, params, strict=True)]


def call(cx: Context, code: Template, saved: tuple, cotangents: Any) -> Any:
    params = code.template.params
    with cx.uncaught():
        operands = [heap.box(cx, value) if isinstance(value, Ref) else value for value in saved]
        copy = instantiate(code.template, operands + typed_items(cx, cotangents, params[len(saved) :]))
    cx.builder.nodes += copy.body
    cx.effects += 1
    if any(op.primitive.effect is Effect.CALL for op in operations(copy.body)):
        heap.unknown_code_ran(cx)
    return tuple(copy.result)
