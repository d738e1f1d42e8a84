"""The parts of the standard library that make or inspect objects, and progress bars."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import operator
from typing import Any

from ...ir.nodes import Var, operations
from ...ir.types import Object, Speculation
from ...rules.core import objects
from ...rules.python import builtin, stdlib
from ...runtime import require_cached
from ..context import Context
from ..inputs import CACHED
from ..objects import elements, heap
from ..objects.classes import class_member, class_of
from ..objects.identity import origin
from ..parsing.origins import package
from ..values import (
    EVERYTHING,
    MISSING,
    Closure,
    Partial,
    Progress,
    Range,
    Ref,
    is_constant,
    is_numeric,
    is_stand_in,
    is_unknown,
    rebuild,
)
from . import foreign, numerics
from .operators import INTRINSICS, intrinsic

_DISPATCHER = functools.singledispatch(id).__code__  # type: ignore[attr-defined]

INTRINSICS[operator.itemgetter] = lambda cx, *keys: Partial(stdlib.get_items, (keys,), ())
INTRINSICS[operator.attrgetter] = lambda cx, *paths: Partial(stdlib.get_attributes, (paths,), ())
INTRINSICS[operator.methodcaller] = lambda cx, name, /, *args, **keywords: Partial(
    stdlib.call_named, ((name, args, tuple(keywords.items())),), ()
)
INTRINSICS[operator.call] = lambda cx, function, /, *args, **keywords: cx.apply(function, args, keywords)
INTRINSICS[functools.update_wrapper] = lambda cx, wrapper, wrapped: wrapper  # does not copy the name or docstring
INTRINSICS[functools.wraps] = lambda cx, wrapped: Partial(functools.update_wrapper, (), (("wrapped", wrapped),))


@intrinsic(functools.lru_cache, functools.cache)
def make_cache(cx: Context, maxsize: Any = None, typed: Any = False) -> Any:
    return cx.call(stdlib.memoised, maxsize) if isinstance(maxsize, (Closure, Partial)) else stdlib.memoised


def call_wrapped(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    """Call a user function under `singledispatch` or `lru_cache`. MISSING if the call can run as written."""
    guard = cx.inputs.guard
    if getattr(callee, "__code__", None) is _DISPATCHER and args:
        if not isinstance(cls := cx.call(type, args[0]), type):
            return foreign.at_runtime(cx, callee, args, kwargs)
        suffix, chosen = f".dispatch({guard.constant(cls)})", callee.dispatch(cls)
    elif isinstance(callee, CACHED):
        if numerics.holds_unknown(cx, (*args, *kwargs.values())):
            return foreign.at_runtime(cx, callee, args, kwargs)
        return _past_the_cache(cx, callee, args, kwargs) if _may_vary(cx, (*args, *kwargs.values())) else MISSING
    else:
        return MISSING
    return cx.apply(_held(cx, callee, suffix, chosen), args, kwargs)


def _held(cx: Context, wrapper: Any, suffix: str, function: Any) -> Any:
    return cx.inputs.value(cx.inputs.part(cx.inputs.root(wrapper, "wrapper"), suffix, function, "wrapped"))


@intrinsic(stdlib.may_vary)
def _may_vary(cx: Context, value: Any) -> bool:
    """Whether a key of a cache holds a float that may have a derivative."""
    if isinstance(value := heap.opened(cx, value), tuple):
        return any(_may_vary(cx, part) for part in value)
    if not (isinstance(value, Var) and (is_unknown(value) or getattr(value.type, "inexact", False))):
        return False
    return cx.inputs.shared or cx.on_entry(value) is None


def _past_the_cache(cx: Context, cached: Any, args: tuple, kwargs: dict) -> Any:
    """Inline a cached function, as equal floats may differ in derivative. A run-time check compares with the cache."""
    mark = cx.mark()
    result = cx.apply(_held(cx, cached, ".__wrapped__", cached.__wrapped__), args, kwargs)
    made = operations(mark.nodes[mark.length :])
    acts = any(
        op.primitive in (objects.draw, objects.observe, objects.report) and package(op.args[0]) != "tangent_diff"
        for op in made
    )
    if (
        acts
        or cx.state.changed - {EVERYTHING} != mark.state.changed - {EVERYTHING}
        or cx.builder.nodes is not mark.nodes
    ):
        cx.rollback(mark)
        return foreign.as_written(cx, cached, args, kwargs, "it is cached, and has side effects")
    if cx.inputs.shared and not cx.stack and any(op.primitive in (objects.call, objects.query) for op in made):
        return result  # a recursion is checked once, where it starts
    given = tuple(heap.literal(cx, arg) for arg in (cached, result, *args))
    cx.emit(objects.observe, require_cached, given, {k: heap.literal(cx, v) for k, v in kwargs.items()}, type_=())
    return result


@intrinsic(collections.deque)
def make_deque(cx: Context, iterable: Any = (), maxlen: Any = None) -> Any:
    limit = cx.wish_constant(maxlen)
    if limit is MISSING:
        return foreign.at_runtime(cx, collections.deque, (iterable, maxlen), {})
    queue = heap.new(cx, collections.deque, (), limit)
    cx.call(builtin.extend, queue, iterable)
    return queue


def _mapping(cx: Context, cls: type, factory: Any, args: tuple, named: dict) -> Any:
    if any(map(is_unknown, args)):
        return foreign.at_runtime(cx, cls, (factory, *args) if cls is collections.defaultdict else args, named)
    made = heap.new(cx, cls, {}, factory)
    cx.apply(builtin.update, (made, *args), named)
    return made


INTRINSICS[collections.defaultdict] = lambda cx, factory=None, /, *args, **named: _mapping(
    cx, collections.defaultdict, factory, args, named
)
INTRINSICS[collections.OrderedDict] = lambda cx, /, *args, **named: _mapping(
    cx, collections.OrderedDict, None, args, named
)


@intrinsic(collections.Counter)
def make_counter(cx: Context, /, *args: Any, **named: Any) -> Any:
    counter = heap.new(cx, collections.Counter, {})
    cx.apply(stdlib.count_into, (counter, *args), named)
    return counter


@intrinsic(set)
def make_set(cx: Context, iterable: Any = (), /) -> Any:
    if is_unknown(iterable) or (isinstance(iterable, Var) and not is_numeric(iterable)):
        return foreign.as_written(cx, set, (iterable,), {})
    items = cx.call(list, iterable)
    is_literal = (known := heap.items(cx, items)) is not None and is_constant((*known,))  # text may hide a number
    if not elements.is_discrete(element := heap.element_type(cx, items), is_literal):
        return foreign.as_written(cx, set, (items,), {})
    members = cx.emit(objects.observe, set, (heap.literal(cx, items),), {}, type_=Object(set))
    cx.layouts.add_to_set(members, element, is_new=True)
    return members


@intrinsic(vars)
def attributes_of(cx: Context, instance: Any = MISSING, /) -> Any:
    if is_unknown(instance):
        return foreign.at_runtime(cx, vars, (instance,), {})
    if not (isinstance(instance, Ref) and instance.has_attributes) or is_stand_in(instance):
        cx.unsupported("vars() or __dict__ of this object", "Name the attributes, or keep them in a dict.")
    speculation = Speculation(cx.site(vars))  # that a copy will do: it changes only by stores at known keys
    keys = heap.keys(cx, instance) if cx.stack and speculation not in cx.failed else None
    if keys is None or any(heap.is_intercepted(instance.cls, key) for key in keys):
        # The dict itself shares the instance's shadow.
        return cx.emit(objects.load, heap.box(cx, instance), "__dict__", True)
    found = heap.new(cx, dict, {key: heap.read(cx, instance, key) for key in keys})
    heap.pair(instance, found)
    found.merged_at = speculation
    return found


@intrinsic(dataclasses.fields)
def fields_of(cx: Context, instance: Any, /) -> Any:
    cls = instance if isinstance(instance, type) else class_of(instance)
    if cls is None or not dataclasses.is_dataclass(cls):
        return (foreign.as_written if cls else foreign.at_runtime)(cx, dataclasses.fields, (instance,), {})
    return dataclasses.fields(cls)


def _converter(function: Any) -> None:
    def convert(cx: Context, value: Any) -> Any:
        value = heap.opened(cx, value)
        if isinstance(value, tuple):
            return rebuild(value, [convert(cx, part) for part in value])
        if not isinstance(value, Ref) or (value.has_attributes and not dataclasses.is_dataclass(value.cls)):
            return cx.call(copy.deepcopy, value)
        keys = [each.name for each in fields_of(cx, value)] if value.has_attributes else heap.keys(cx, value, None)
        if keys is None:
            raise _Unknown
        get = getattr if value.has_attributes else operator.getitem
        entries = {key: convert(cx, cx.call(get, value, key)) for key in keys}
        if value.has_attributes:
            return heap.new(cx, dict, entries) if function is dataclasses.asdict else tuple(entries.values())
        return heap.new(cx, value.cls, entries.values() if value.is_sequence else entries, value.option)

    @intrinsic(function)
    def whole(cx: Context, instance: Any, /) -> Any:
        if isinstance(instance, Ref) and dataclasses.is_dataclass(instance.cls):
            with contextlib.suppress(_Unknown):
                return convert(cx, instance)
        return foreign.at_runtime(cx, function, (instance,), {})


class _Unknown(Exception):
    """Only run time knows what a container holds."""


_converter(dataclasses.asdict)
_converter(dataclasses.astuple)


@intrinsic(delattr)
def delete_attribute(cx: Context, instance: Any, name: Any, /) -> Any:
    if isinstance(instance, Ref) and isinstance(name, str):
        member, source = class_member(cx, instance.cls, name)
        if isinstance(member, property) and member.fdel is not None and source is not None:
            return cx.call(cx.inputs.value(cx.inputs.part(source, ".fdel", member.fdel, name)), instance)
    keys = heap.keys(cx, instance) if isinstance(instance, Ref) and not heap.exists(cx, origin(instance)) else None
    if keys is None or name not in keys or instance.cls.__delattr__ is not object.__delattr__:
        return foreign.at_runtime(cx, delattr, (instance, name), {})
    return heap.replace_all(cx, instance, {key: heap.read(cx, instance, key) for key in keys if key != name})


def progress_bar(cx: Context, maker: Any, args: tuple, kwargs: dict) -> Any:
    """A tqdm bar, kept apart from its iterable so that the items stay traceable. MISSING for any other call."""
    if getattr(maker, "__name__", None) == "trange" and foreign.is_progress_bar(cls := maker.__globals__.get("tqdm")):
        maker, args = cls, (cx.call(range, *args),)
    if not foreign.is_progress_bar(maker) or (speculation := Speculation(cx.site(maker))) in cx.failed:
        return MISSING
    options = dict(kwargs)
    iterable = args[0] if args else options.pop("iterable", None)
    is_sized = isinstance(iterable, (Range, range, tuple)) or (
        isinstance(iterable, Ref) and hasattr(iterable.cls, "__len__")
    )
    if len(args) < 3 and "total" not in options and (is_sized or is_numeric(iterable)):
        options["total"] = cx.call(len, iterable)
    literals = tuple(heap.literal(cx, arg) for arg in args[1:]), {k: heap.literal(cx, v) for k, v in options.items()}
    bar = cx.emit(objects.observe, maker, (None, *literals[0]) if args[1:] else (), literals[1], type_=Object(maker))
    bar.name = "bar"
    return bar if iterable is None else Progress(bar, iterable, speculation)
