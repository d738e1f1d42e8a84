"""Intrinsics for the functions of `trees` that the interpreter cannot simply inline."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ... import runtime
from ...frontend.calls import foreign, functions
from ...frontend.calls.operators import INTRINSICS, intrinsic, settled
from ...frontend.context import Context
from ...frontend.objects import heap
from ...frontend.objects.classes import class_of
from ...frontend.signals import NeedsRuntime
from ...frontend.values import Ref
from ...ir.types import BOOL
from ...rules.core import objects
from ...runtime import tiers
from ...runtime.arrays import namespace
from ...runtime.errors import BadArgument
from ...runtime.objects import entries
from . import assembly, trees

INTRINSICS[namespace] = lambda cx, value: np  # new arrays go on the device in a device program anyway


@intrinsic(trees.form)
def _form(cx: Context, tree: Any) -> Any:
    if (cls := class_of(tree)) is None:
        raise NeedsRuntime
    return trees._form(cls)


@intrinsic(entries)
def _entries(cx: Context, tree: Any) -> Any:
    tree = heap.opened(cx, tree)
    keys = heap.keys(cx, tree, None) if isinstance(tree, Ref) else None
    if keys is None and not isinstance(tree, tuple):
        raise NeedsRuntime
    return heap.new(cx, dict, enumerate(tree) if keys is None else {key: heap.read(cx, tree, key) for key in keys})


@intrinsic(trees.rebuilt)
def _rebuilt(cx: Context, like: Any, values: Ref) -> Any:
    items = heap.contents(cx, values).items
    if issubclass(class_of(like) or object, tuple):
        return tuple.__new__(class_of(like) or tuple, items.values())
    return heap.new(cx, like.cls, items.values() if like.is_sequence else items, like.option)


@intrinsic(trees.mismatch)
def _mismatch(cx: Context, problem: Any) -> None:
    try:
        trees.mismatch(problem)
    except BadArgument as error:
        error._chain = cx.chain() or error._chain
        raise


@intrinsic(runtime.check_shape)
def _check_shape(cx: Context, what: Any, shape: Any, wanted: Any) -> None:
    if not (isinstance(shape, tuple) and isinstance(wanted, tuple)):
        shape, wanted = heap.box(cx, shape), heap.box(cx, wanted)
    elif len(shape) == len(wanted):
        pairs = [(a, b) for a, b in zip(shape, wanted, strict=True) if _length(a) is None or _length(a) != _length(b)]
        if all(cx.specialise(cx.call(operator.eq, a, b)) is True for a, b in pairs):
            return
    with cx.uncaught():
        cx.emit(objects.observe, runtime.check_shape, (what, shape, wanted), {}, type_=())
        if isinstance(shape, tuple) and len(shape) != len(wanted):
            cx.throw(AssertionError)  # not reached: the check has raised


def _length(value: Any) -> Any:
    return value if isinstance(value, int) else value.type.length


def _on_known_types(function: Any) -> None:
    @intrinsic(function)
    def call(cx: Context, *args: Any) -> Any:
        args, mark = tuple(settled(cx, arg) for arg in args), cx.mark()
        is_outermost = not (cx.stack and cx.frame.scope is vars(trees) and cx.frame.code is not trees.pull.__code__)
        try:
            return functions.inline(cx, functions.own_closure(cx, function), args, {})
        except NeedsRuntime:
            if not is_outermost:
                raise
            cx.rollback(mark)
            return foreign.at_runtime(cx, function, args, {}, writes=False)


for _name in "matched cotangents_by_rule real_result total joined unflattened filled".split():
    _on_known_types(getattr(trees, _name))
_on_known_types(assembly.trace_of)


def known_floats(cx: Context, tree: Any) -> tuple | None:
    """The floats of a tree, or None if only run time knows its structure."""
    mark = cx.mark()
    try:
        return cx.call(trees.floats, tree)
    except NeedsRuntime:
        cx.rollback(mark)
        return None


@intrinsic(tiers.is_finite)
def _is_finite(cx: Context, tree: Any) -> Any:
    if known_floats(cx, tree) is None:
        return cx.emit(objects.observe, tiers.is_finite, (heap.box(cx, tree),), {}, type_=BOOL)
    return cx.call(trees.all_finite, tree)
