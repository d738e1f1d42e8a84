"""Intrinsics for the runtime's helpers, so that emitted source can be differentiated like any other."""

from __future__ import annotations

import operator
import types
from collections import deque
from typing import Any

from ... import runtime
from ...ir.nodes import Var, numeric_type, type_of
from ...ir.types import BOOL, INT, UNKNOWN, Numeric, Object
from ...rules.core import creation, flags, indexing, objects, shapes
from ...runtime.iterators import Stream
from ...runtime.shadows import Slots
from ..context import Context
from ..flow import iteration
from ..flow.generators import is_generator
from ..objects import heap
from ..objects.classes import class_of
from ..objects.subscripts import array_index
from ..signals import Restart
from ..values import Access, Bound, DictView, Lazy, Partial, Ref, is_constant, is_numeric, is_unknown
from . import foreign, numerics
from .operators import INTRINSICS, intrinsic, settled


def _typed(function: Any) -> Any:

    def register(handler: Any) -> Any:
        def checked(cx: Context, *args: Any) -> Any:
            return (
                foreign.at_runtime(cx, function, args, {}) if numerics.holds_unknown(cx, args) else handler(cx, *args)
            )

        INTRINSICS[function] = checked
        return handler

    return register


def _observer(function: Any, result: Any) -> None:
    @intrinsic(function)
    def observe(cx: Context, *args: Any) -> Any:
        spell = heap.box if function is runtime.require_held else heap.literal
        return cx.emit(objects.observe, function, tuple(spell(cx, arg) for arg in args), {}, type_=result) or None


for _function, _result in (
    (runtime.require_separate, ()),
    (runtime.require_unrelated, ()),
    (runtime.check_length, ()),
    (runtime.require_current, ()),
    (runtime.require_rows, ()),
    (runtime.require_distinct, ()),
    (runtime.require_cached, ()),
    (runtime.refuse_complex_power, ()),
    (runtime.refuse_wide_integer, ()),
    (runtime.shares_memory, BOOL),
    (runtime.require_alike, ()),
    (runtime.require_held, ()),
    (runtime.check_ties, ()),
    (runtime.Copies, Object(runtime.Copies)),
):
    _observer(_function, _result)

_typed(runtime.unbroadcast)(lambda cx, x, shape: numerics.emit(cx, shapes.unbroadcast, (x, shape)))
_typed(runtime.stretch)(lambda cx, x, shape: numerics.emit(cx, shapes.broadcast, (x, shape, True)))
_typed(runtime.floats_if_empty)(lambda cx, x: cx.emit(creation.unless_empty, x))
_typed(runtime.detach)(lambda cx, x: cx.emit(objects.detach, x))
_typed(runtime.zeros_if_bound)(lambda cx, x: cx.emit(objects.zeros_if_bound, x) if is_numeric(x) else 0.0)
_typed(runtime.add_into)(
    lambda cx, x, index, value: cx.emit(indexing.accumulate, x, array_index(cx, index), value, True)
)
_typed(runtime.assign_in_order)(lambda cx, x, index, value: cx.emit(indexing.assign, x, array_index(cx, index), value))
_typed(runtime.write_back)(lambda cx, x, *rest: cx.emit(objects.write_back, x, indexing.WHOLE, *rest))
INTRINSICS[runtime.Shadows] = lambda cx, *options: cx.emit(objects.new_shadows, *options)
INTRINSICS[runtime.DeviceShadows] = INTRINSICS[runtime.Shadows]
INTRINSICS[runtime.flags_of] = lambda cx, shadow: cx.emit(flags.flags_of, shadow)
INTRINSICS[runtime.ends_finite] = lambda cx, shadow: cx.emit(flags.ends_finite, shadow)
INTRINSICS[runtime.varying_pins] = lambda cx, shadow: cx.emit(flags.varying_pins, shadow)
INTRINSICS[runtime.note_type] = lambda cx, value, *site: None
INTRINSICS[runtime.expect] = lambda cx, value, pattern, *site: value
INTRINSICS[runtime.if_pure] = lambda cx, callee, /, *args, **kwargs: cx.apply(callee, args, kwargs)
INTRINSICS[runtime.require_finite] = lambda cx, *values: None


@_typed(runtime.last_writes)
def last_writes(cx: Context, shape: tuple, index: Any) -> Any:
    return cx.emit(indexing.last_writes, numerics.operand(cx, shape), array_index(cx, index))


@intrinsic(runtime.with_constants)
def with_constants(cx: Context, roles: Any, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    if cx.inputs.shared and all(frame.internal for frame in cx.stack):  # it is the call being compiled
        given = [cx.opened.get(id(each), (0, each))[1] for each in (callee, *args, *kwargs.values())]
        for role, value in zip(cx.specialise(roles), given, strict=True):
            source = cx.inputs.fetched.get(value) if isinstance(value, Var) else getattr(value, "source", None)
            cx.constant_inputs.update([source] if role == "c" and isinstance(source, Access) else ())
    return cx.apply(callee, args, kwargs)


@intrinsic(runtime.slot_key)
def slot_key(cx: Context, container: Any, key: Any) -> Any:
    result = INT if type_of(key) == INT else UNKNOWN
    return cx.emit(objects.slot_key, heap.box(cx, container), heap.box(cx, key), type_=result)


@intrinsic(runtime.ranking)
def ranking(cx: Context, keys: Any, reverse: Any) -> Any:
    known = heap.items(cx, keys)
    known = known and [settled(cx, key) for key in known]
    if known is not None and is_constant((*known, reverse)):
        return tuple(runtime.ranking(known, reverse))
    order = cx.emit(objects.observe, runtime.ranking, (heap.literal(cx, keys), reverse), {}, type_=Object(list))
    return heap.listed(cx, order, INT)


INTRINSICS[types.MethodType] = lambda cx, function, receiver: Bound(function, receiver)


@intrinsic(runtime.make_partial)
def make_partial(cx: Context, function: Any, args: Any, keywords: Any) -> Any:
    items, names = heap.items(cx, args, None), heap.keys(cx, keywords) if isinstance(keywords, Ref) else None
    if items is None or names is None:
        return foreign.at_runtime(cx, runtime.make_partial, (function, args, keywords), {})
    return Partial(function, tuple(items), tuple((name, heap.read(cx, keywords, name)) for name in names))


def call_shadows(cx: Context, shadow: Var, value: Any) -> Any:
    if is_unknown(value):
        return foreign.at_runtime(cx, shadow, (value,), {})
    result = numeric_type(value) if isinstance(type_of(value), Numeric) else Object(Slots)
    return cx.emit(objects.shadow_of, shadow, heap.box(cx, value), type_=result)


@intrinsic(runtime.instance)
def instance(cx: Context, cls: Any, values: Any) -> Any:
    keys = heap.keys(cx, values) if isinstance(values, Ref) and isinstance(cls, type) else None
    if keys is None:
        return foreign.at_runtime(cx, runtime.instance, (cls, values), {})
    entries = {key: heap.read(cx, values, key) for key in keys}
    return heap.new(cx, cls, entries.values() if issubclass(cls, list) else entries)


def _sequence_helper(function: Any) -> None:
    @intrinsic(function)
    def convert(cx: Context, value: Any) -> Any:
        if is_unknown(value):
            return foreign.at_runtime(cx, function, (value,), {})
        if is_numeric(value) or issubclass(class_of(value) or object, (list, tuple, deque, range, str)):
            return value
        value = iteration.delegate(cx, value)
        if isinstance(value, Lazy) and function is runtime.indexable:
            raise Restart(value.speculation)
        if is_generator(value) and function is runtime.indexable:
            return value
        mapping = value.mapping if isinstance(value, DictView) else value
        if (
            isinstance(value, Lazy)
            or is_generator(value)
            or (isinstance(mapping, Ref) and not mapping.has_attributes and heap.keys(cx, mapping) is not None)
        ):
            return cx.call(list, value)
        return (foreign.at_runtime if is_unknown(value) else foreign.as_written)(cx, function, (value,), {})


_sequence_helper(runtime.indexable)
_sequence_helper(runtime.as_sequence)


@intrinsic(runtime.has_item)
def has_item(cx: Context, sequence: Any, index: Any) -> Any:
    if is_unknown(sequence):
        return foreign.at_runtime(cx, runtime.has_item, (sequence, index), {})
    if class_of(sequence) is Stream:
        return foreign.as_written(cx, runtime.has_item, (sequence, index), {})
    if is_generator(sequence):
        return cx.call(cx.call(getattr, sequence, "advance"), None)
    return cx.call(operator.lt, index, cx.call(len, sequence))
