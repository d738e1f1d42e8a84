"""Subscripts, resolved by the type of what is indexed."""

from __future__ import annotations

import collections
import enum
import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type, type_of
from ...ir.types import FLOAT64, INT, Numeric, Object, is_array_type
from ...rules.core import indexing, objects
from ...rules.python import builtin
from ...runtime import Generator
from ...runtime.shadows import Slots
from ..calls import foreign, numerics
from ..calls.operators import intrinsic, settled
from ..context import Context
from ..flow import iteration
from ..flow.variation import may_vary
from ..layers import loops
from ..signals import Declined, NeedsRuntime
from ..values import MISSING, Flat, Range, Ref, is_constant, is_numeric, is_unknown
from . import heap, stand_ins
from .classes import class_of, special_method


def array_index(cx: Context, key: Any) -> tuple:
    def part(value: Any) -> Any:
        if numerics.is_array_like(value):
            is_empty = heap.items(cx, value) == []
            return cx.call(np.zeros, 0, int) if is_empty else numerics.as_number(cx, value)
        return numerics.operand(cx, value)

    key = heap.opened(cx, key)
    if isinstance(key, Ref) and issubclass(key.cls, tuple):
        raise NeedsRuntime
    return tuple(map(part, key)) if isinstance(key, tuple) else (part(key),)


def _without_scalar_masks(cx: Context, array: Any, index: tuple) -> tuple[Any, tuple]:
    """A mask without axes adds an axis of length 1, and then masks that."""
    is_flag = [indexing.is_mask(part) and not numeric_type(part).ndim for part in index]
    if not any(is_flag):
        return array, index
    widened: list[Any] = []
    for part, flag in zip(index, is_flag, strict=True):
        width = 0 if part is None else numeric_type(part).ndim if indexing.is_mask(part) else 1
        widened += [None] if flag else [...] if part is ... else [slice(None)] * width
    masks = [cx.call(np.atleast_1d, part) if flag else part for part, flag in zip(index, is_flag, strict=True)]
    return cx.emit(indexing.read((*widened,), array), array, (*widened,)), (*masks,)


def _on_array(cx: Context, function: Any, args: tuple, action: Callable[[Any, tuple], Any]) -> Any:
    mark = cx.mark()
    try:
        return action(*_without_scalar_masks(cx, args[0], array_index(cx, args[1])))
    except NeedsRuntime:
        cx.rollback(mark)
        return foreign.at_runtime(cx, function, args, {})
    except (Declined, TypeError, ValueError, IndexError) as reason:
        cx.rollback(mark)
        return foreign.as_written(cx, function, args, {}, str(reason))


def position(cx: Context, count: int, key: Any) -> Any:
    """A constant index or slice of a sequence of `count` items, or MISSING."""
    key = cx.wish_constant(key)
    if key is MISSING or isinstance(key, slice):
        return key
    if not isinstance(key, (int, np.integer)):
        cx.throw(TypeError, f"indices must be integers or slices, not {type(key).__name__}")
    if not -count <= key < count:
        cx.throw(IndexError, "index out of range")
    return int(key) % count


def _is_integer(value: Any) -> bool:
    found = type_of(value)
    return isinstance(found, Numeric) and found.dtype.kind in "iub" and not found.ndim


def _varies_over_a_table(cx: Context, sequence: Any, key: Any) -> bool:
    return isinstance(key, Var) and _is_integer(key) and cx.layouts.is_table(sequence) and cx.peek(key) is MISSING


def _item_of_sequence(cx: Context, sequence: Any, key: Any) -> Any:
    keys = list(range(len(sequence))) if isinstance(sequence, tuple) else heap.keys(cx, sequence)
    if keys is not None and (found := loops.item(cx, sequence, len(keys), key)) is not MISSING:
        return found
    place = MISSING if keys is None or _varies_over_a_table(cx, sequence, key) else position(cx, len(keys), key)
    if place is not MISSING and keys is not None:
        if isinstance(sequence, tuple):
            return tuple(sequence)[place]
        found = [heap.read(cx, sequence, k) for k in keys[place]] if isinstance(place, slice) else None
        return heap.read(cx, sequence, place) if found is None else heap.new(cx, list, found)
    if isinstance(key, slice):
        part = cx.call(builtin.slice_of_list, sequence, key)
        return part if class_of(sequence) is list else cx.call(tuple, part)
    if not _is_integer(key):
        return foreign.at_runtime(cx, operator.getitem, (sequence, key), {})
    key = key if not getattr(type_of(key), "device", False) else cx.call(int, key)
    return heap.load(cx, heap.new(cx, list, sequence) if isinstance(sequence, tuple) else sequence, key)


def _is_asked_forgiveness(cx: Context, key: Any) -> bool:
    """Whether a handler may make up for a missing key that has a derivative. Finding that key is then a tie."""
    is_caught = bool(cx.regions) and cx.regions[-1].recovers and issubclass(KeyError, cx.regions[-1].classes)
    return is_caught and not _is_integer(key) and may_vary(cx, key)


@intrinsic(operator.getitem)
def get_item(cx: Context, container: Any, key: Any, /) -> Any:
    container = settled(cx, container)
    if is_numeric(container):
        return _on_array(
            cx,
            operator.getitem,
            (container, key),
            lambda array, index: cx.emit(indexing.read(index, array), array, index),
        )
    if stand_ins.has_method(container, "__getitem__"):
        return stand_ins.operate(cx, operator.getitem, container, heap.opened(cx, key))
    if (method := special_method(cx, container, "__getitem__")) is not MISSING:
        return cx.call(method, key)
    if type(container) is list and cx.role:  # a constant that a rule has asked for
        container = tuple(container)
    if isinstance(container, tuple) or (isinstance(container, Ref) and container.is_sequence):
        return _item_of_sequence(cx, container, key)
    if isinstance(container, Ref) and issubclass(container.cls, dict):
        known = cx.wish_constant(heap.opened(cx, key))
        is_present = bool(cx.stack) and cx.frame.code in (builtin.present.__code__, builtin.get.__code__)
        if container.cls is collections.Counter and not is_present:
            return cx.call(builtin.get, container, key if known is MISSING else known, 0)
        if container.option is not None and not is_present:
            return cx.call(builtin.get_or_make, container, key if known is MISSING else known, container.option)
        if known is MISSING and not is_present and _is_asked_forgiveness(cx, key):
            return cx.call(builtin.get_or_raise, container, key)
        found = heap.load(cx, container, key) if known is MISSING else heap.read(cx, container, known)
        return cx.throw(KeyError, known) if found is MISSING else found
    if isinstance(container, Ref) and container.cls is Generator:
        return cx.call(cx.call(getattr, container, "current"))
    if type_of(container) == Object(Slots):
        return cx.emit(objects.load, container, heap.box(cx, key), False, type_=FLOAT64)
    if isinstance(container, Range) and _is_integer(key):
        if is_constant((*container.parts(), key)):
            container = range(*container.parts())
        else:
            return cx.emit(objects.discrete, operator.getitem, (heap.box(cx, container), key), {}, type_=INT)
    if (member := numerics.method_rule(container, "__getitem__")) is not None:
        return numerics.call_rule(cx, member, (container, key), {}, (operator.getitem, (container, key)))
    if isinstance(container, type) and is_constant(key := settled(cx, key)):
        if issubclass(container, typing.Generic):  # type: ignore[arg-type]
            return container
        if issubclass(container, enum.Enum) and key in container.__members__:
            return container[key]
    if isinstance(container, Flat):
        return (
            cx.call(np.copy, found)
            if is_array_type(type_of(found := get_item(cx, cx.call(np.ravel, container.array), key)))
            else found
        )
    if is_unknown(container):
        return foreign.at_runtime(cx, operator.getitem, (container, key), {})
    return foreign.as_written(cx, operator.getitem, (container, key), {})


@intrinsic(operator.setitem)
def set_item(cx: Context, container: Any, key: Any, value: Any, /) -> None:
    value = numerics.as_array(cx, value) if is_numeric(container) else value
    args = container, key, value
    if is_numeric(container) and not is_array_type(type_of(container)):
        cx.exactly(container)
        cx.throw(TypeError, f"{(class_of(container) or object).__name__!r} object does not support item assignment")
    if is_numeric(container):
        _on_array(
            cx,
            operator.setitem,
            args,
            lambda array, index: cx.emit(indexing.assign, array, index, numerics.as_number(cx, value)),
        )
    elif stand_ins.has_method(container, "__setitem__"):
        stand_ins.operate(cx, operator.setitem, container, heap.opened(cx, key), value)
    elif (method := special_method(cx, container, "__setitem__")) is not MISSING:
        cx.call(method, key, value)
    elif isinstance(container, Flat):
        cx.call(builtin.store_flat, container.array, key, value)
    elif type_of(container) == Object(Slots):
        cx.emit(objects.store, container, heap.box(cx, key), False, heap.box(cx, value))
    elif isinstance(container, Ref) and issubclass(container.cls, (list, dict, collections.deque)):
        _store(cx, container, key, value)
    else:
        (foreign.at_runtime if is_unknown(container) else foreign.as_written)(cx, operator.setitem, args, {})


def _store(cx: Context, container: Ref, key: Any, value: Any) -> None:
    keys = heap.keys(cx, container) if container.is_sequence else None
    place = (
        cx.wish_constant(heap.opened(cx, key))
        if not container.is_sequence
        else MISSING
        if keys is None or _varies_over_a_table(cx, container, key)
        else position(cx, len(keys), key)
    )
    if isinstance(place, slice) and (new := iteration.known_items(cx, value)) is not None:
        items = heap.items(cx, container) or []
        items[place] = new
        heap.replace_all(cx, container, items)
    elif place is not MISSING and not isinstance(place, slice):
        heap.write(cx, container, place, value)
    elif container.is_sequence and not _is_integer(key):
        (foreign.at_runtime if is_unknown(key) else foreign.as_written)(
            cx, operator.setitem, (container, key, value), {}
        )
    else:
        boxed = heap.box(cx, key), False, heap.box(cx, value)
        added = value if container.is_sequence else (key, value)
        cx.emit(objects.store, heap.forget(cx, container, added), *boxed)


@intrinsic(operator.delitem)
def delete_item(cx: Context, container: Any, key: Any, /) -> None:
    if isinstance(container, Ref) and issubclass(container.cls, (list, dict)) and not isinstance(key, slice):
        cx.call(cx.call(getattr, container, "pop"), key, *[None] * (container.cls is collections.Counter))
    elif isinstance(container, Ref) and container.cls is collections.deque:
        cx.call(builtin.pop_at, container, key)
    elif (method := special_method(cx, container, "__delitem__")) is not MISSING:
        cx.call(method, key)
    elif isinstance(container, Ref) and container.cls is list and key.step is None:
        set_item(cx, container, key, ())
    else:
        (foreign.at_runtime if is_unknown(container) else foreign.as_written)(
            cx, operator.delitem, (container, key), {}
        )
