"""Iterables. Where it can be, each is fused into the loop that consumes it."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...ir.nodes import Var
from ...ir.types import UNKNOWN, Numeric, Object, Speculation
from ...rules.core import objects
from ...rules.python import builtin
from ...runtime import Generator, as_sequence, check_length, has_item, indexable, keys_of
from ..context import Context
from ..objects import elements, heap, stand_ins
from ..signals import Restart, Retrace, Unroll
from ..values import (
    CELL,
    EVERYTHING,
    MISSING,
    Contents,
    DictView,
    Flat,
    Lazy,
    Progress,
    Range,
    Ref,
    TupleType,
    is_constant,
    is_numeric,
    is_stand_in,
    is_text,
    is_unknown,
    new_cell,
)
from . import control
from .control import Body, both, branch

_CHANGED_SIZE = "the dictionary or set changed size during iteration"


@dataclass
class Sequence:
    get: Callable[[Any], Any]
    length: Any = None  # None if it may change during iteration
    has: Callable[[Any], Any] | None = None
    unroll: bool = False  # its items differ in type, so `get` needs a constant


def lazy(cx: Context, kind: Any, *operands: Any, token: Any = None) -> Lazy | None:
    """None if an earlier attempt has found that this iterator cannot be fused."""
    speculation = Speculation(cx.site(token or kind))
    if speculation in cx.failed:
        return None
    cx.speculated.setdefault(speculation, cx.inlined)
    used = new_cell("used", ())
    cx.state.heap[used] = Contents({CELL: False})
    return Lazy(kind, operands, used, speculation)


def _use_up(cx: Context, iterator: Lazy) -> None:
    if heap.read(cx, iterator.used, CELL) is not False:
        raise Restart(iterator.speculation)
    heap.write(cx, iterator.used, CELL, True)


def has(cx: Context, sequence: Sequence, position: Any) -> Any:
    return sequence.has(position) if sequence.has else cx.call(operator.lt, position, sequence.length)


def range_length(cx: Context, bounds: Range) -> Any:
    start, stop, step = bounds.parts()
    if is_constant(bounds.parts()):
        return len(range(start, stop, step))
    if (start, step) == (0, 1) and stop.type.length is not None:
        return stop
    if step == 1:
        return cx.call(max, cx.call(operator.sub, stop, start) if start != 0 else stop, 0)
    return cx.emit(objects.length, heap.box(cx, bounds))


def range_item(cx: Context, bounds: Range, position: Any) -> Any:
    offset = position if bounds.step == 1 else cx.call(operator.mul, position, bounds.step)
    return offset if bounds.start == 0 else cx.call(operator.add, bounds.start, offset)


def _of_items(items: list) -> Sequence:
    def get(position: Any) -> Any:
        if isinstance(position, Var):
            raise _NeedsConstant
        return items[position]

    return Sequence(get, len(items), unroll=True)


def _is_pushed(value: Any) -> bool:
    """Whether an iterable runs the loop's body itself, rather than giving items by position."""
    if not isinstance(value, Lazy):
        return False
    return not isinstance(value.kind, type) or any(map(_is_pushed, value.operands))


def share_an_iterator(iterables: tuple) -> bool:
    """Whether one iterator is drawn from twice, as in `zip(it, it)`."""
    pending, seen = list(iterables), set()
    while pending:
        value = pending.pop()
        if isinstance(value, Lazy) and isinstance(value.kind, type):
            pending += value.operands
        elif is_unknown(value) or (isinstance(value, Ref) and value.cls is Generator):
            if value in seen:
                return True
            seen.add(value)
    return False


def is_indexed(value: Any) -> bool:
    """Whether an iterable has a length, and gives any item by its position."""
    if isinstance(value, Lazy):
        sources = value.operands if value.kind is reversed else value.operands[1:]
        return isinstance(value.kind, type) and all(is_numeric(each) or isinstance(each, Range) for each in sources)
    return isinstance(value, (tuple, Range, range)) or is_numeric(value) or getattr(value, "is_sequence", False)


def is_fixed_in_advance(value: Any) -> bool:
    """Whether listing an iterable's items runs no code of the user's."""
    if isinstance(value, Lazy):
        return value.kind in (zip, enumerate, reversed) and all(
            map(is_fixed_in_advance, value.operands[value.kind is not reversed :])
        )
    return is_indexed(value) or isinstance(value, DictView) or issubclass(getattr(value, "cls", object), dict)


def delegate(cx: Context, value: Any) -> Any:
    """The iterable that an object delegates its iteration to, or `value` itself."""
    if isinstance(value, Flat):
        return cx.call(builtin.elements, value.array)
    if stand_ins.has_method(value, "__iter__"):
        return stand_ins.call(cx, "__iter__", (value,), {}, (iter, (value,)))
    if is_stand_in(value):
        return heap.box(cx, value)
    if isinstance(value, Progress):
        return cx.call(builtin.ticking, value.bar, value.iterable)
    if not (isinstance(value, Ref) and value.has_attributes) or value.cls is Generator:
        return value
    if not hasattr(value.cls, "__iter__"):
        return cx.call(builtin.by_position, value) if hasattr(value.cls, "__getitem__") else value
    iterator = cx.call(cx.call(getattr, value, "__iter__"))
    is_users = isinstance(iterator, Ref) and iterator.cls is not Generator
    return cx.call(builtin.by_next, iterator) if is_users else iterator


def sequence(cx: Context, value: Any) -> Sequence:
    value = heap.opened(cx, value)
    if is_text(value) and (known := cx.specialise(value)) is not MISSING:
        value = known
    if type(value) is tuple and cx.rolling.holds_a_run(cx.state, value):
        return Sequence(lambda k: cx.call(operator.getitem, value, k), len(value), unroll=True)
    if isinstance(value, (tuple, str, frozenset, enum.EnumMeta)):
        return _of_items(list(value))
    if isinstance(value, (Range, range)):
        bounds = Range(value.start, value.stop, value.step)
        return Sequence(lambda k: range_item(cx, bounds, k), range_length(cx, bounds))
    if isinstance(value, Var) and isinstance(value.type, Numeric) and value.type.ndim:
        return Sequence(lambda k: cx.cannot_fail(cx.call(operator.getitem, value, k)), cx.length(value, 0))
    if is_numeric(value) or value is None:
        cx.throw(TypeError, "a scalar is not iterable")
    if isinstance(value, Ref) and value.is_sequence:
        get = lambda k: cx.cannot_fail(cx.call(operator.getitem, value, k))  # noqa: E731
        return Sequence(
            get, None, lambda k: cx.call(operator.lt, k, cx.call(len, value)), heap.keys(cx, value) is not None
        )
    if isinstance(value, Ref) and issubclass(value.cls, dict):
        value = DictView(value, "keys")
    if isinstance(value, DictView):
        return _of_keys(cx, value.mapping, value.kind, _keys_of(cx, value.mapping))
    if isinstance(value, Var) and value in cx.layouts.sets and EVERYTHING not in cx.state.changed:
        items = cx.emit(objects.observe, list, (value,), {}, type_=Object(list))
        members = heap.listed(cx, items, cx.layouts.element_of(cx.layouts.sets[value]))
        return _of_keys(cx, value, "keys", Sequence(lambda k: heap.load(cx, members, k), cx.call(len, members)))
    if isinstance(value, Lazy):
        if _is_pushed(value):
            raise Restart(value.speculation)
        return _of_iterator(cx, value)
    if (inner := delegate(cx, value)) is not value:
        return sequence(cx, inner)
    stream = cx.call(indexable, value)
    return Sequence(
        lambda k: cx.call(operator.getitem, stream, k), None, lambda k: control.truth(cx, cx.call(has_item, stream, k))
    )


def _keys_of(cx: Context, mapping: Ref) -> Sequence:
    """A snapshot of the keys."""
    if (known := heap.keys(cx, mapping)) is not None:
        return _of_items(known)
    pair = heap.element_type(cx, mapping) if heap.has_element_type(mapping) else None
    element = pair.parts[0] if isinstance(pair, TupleType) else UNKNOWN
    if elements.is_discrete(element):
        items = cx.emit(objects.observe, list, (heap.real(cx, mapping),), {}, type_=Object(list))
    else:  # a key that has a derivative is refused, if that reaches the result
        items = cx.emit(objects.query, keys_of, (heap.box(cx, mapping),), {}, type_=Object(list))
    keys = heap.listed(cx, items, element)
    return Sequence(lambda k: heap.load(cx, keys, k), cx.call(len, keys))


def _of_keys(cx: Context, holder: Any, kind: str, keys: Sequence) -> Sequence:
    """The keys, values or items of a dict, or the members of a set."""

    def get(position: Any) -> Any:
        key = cx.cannot_fail(keys.get(position))
        found = key if kind == "keys" else cx.cannot_fail(cx.call(operator.getitem, holder, key))
        return (key, found) if kind == "items" else found

    def has_entry(position: Any) -> Any:
        has_changed = control.truth(cx, cx.call(operator.ne, cx.call(len, holder), keys.length))
        branch(cx, has_changed, lambda: cx.throw(RuntimeError, _CHANGED_SIZE), lambda: None)
        return cx.call(operator.lt, position, keys.length)

    return Sequence(get, keys.length if keys.unroll else None, has_entry, keys.unroll)


def _of_iterator(cx: Context, iterator: Lazy) -> Sequence:
    _use_up(cx, iterator)
    kind, operands = iterator.kind, iterator.operands
    if kind is reversed:
        is_mapping = isinstance(operands[0], DictView) or issubclass(getattr(operands[0], "cls", object), dict)
        inner = sequence(cx, cx.call(list, operands[0]) if is_mapping else operands[0])
        length = cx.call(len, operands[0]) if inner.length is None else inner.length
        last = cx.call(operator.sub, length, 1)
        return Sequence(lambda k: inner.get(cx.call(operator.sub, last, k)), length, unroll=inner.unroll)
    inners = [sequence(cx, each) for each in operands[1:]]

    def get(position: Any) -> Any:
        return _combine(cx, iterator, position, [inner.get(position) for inner in inners])

    if kind is zip and operands[0]:
        if any(isinstance(each, Lazy) or getattr(each, "cls", None) is Generator for each in operands[1:]):
            raise Restart(iterator.speculation)
        _require_equal(cx, operands[1:], inners)
    unroll = any(inner.unroll for inner in inners)
    if not unroll and all(inner.length is not None for inner in inners):
        lengths = [inner.length for inner in inners]
        return Sequence(get, lengths[0] if len(lengths) == 1 else cx.call(min, *lengths) if lengths else 0)

    def all_have(position: Any) -> Any:
        found: Any = True
        for inner in sorted(inners, key=lambda inner: not inner.unroll):
            found = both(cx, found, lambda inner=inner: _settled(cx, has(cx, inner, position), unroll))  # type: ignore[misc]
        return found

    return Sequence(get, None, all_have, unroll)


def _settled(cx: Context, condition: Any, specialise: bool) -> Any:
    known = cx.specialise(condition) if specialise else MISSING
    return condition if known is MISSING else bool(known)


def _require_equal(cx: Context, iterables: tuple, inners: list[Sequence]) -> None:
    lengths = [
        cx.call(len, each) if inner.length is None else inner.length
        for each, inner in zip(iterables, inners, strict=True)
    ]
    for length in lengths[1:]:
        differ = control.truth(cx, cx.call(operator.ne, length, lengths[0]))
        branch(cx, differ, lambda: cx.throw(ValueError, "zip() arguments differ in length"), lambda: None)


def _combine(cx: Context, iterator: Lazy, position: Any, items: list) -> Any:
    option = iterator.operands[0]
    if iterator.kind is enumerate:
        return position if option == 0 else cx.call(operator.add, option, position), items[0]
    return tuple(items) if iterator.kind is zip else cx.call(option, *items)


def for_each(cx: Context, iterable: Any, body: Body, token: Any) -> None:
    """Trace a loop over `iterable`. The body is given each item, and tells whether to go on."""
    iterable = delegate(cx, iterable)
    if isinstance(iterable, range):
        iterable = Range(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, Lazy) and iterable.kind is reversed and isinstance(bounds := iterable.operands[0], Range):
        if bounds.step == 1:
            _use_up(cx, iterable)
            iterable = Range(cx.call(operator.sub, bounds.stop, 1), cx.call(operator.sub, bounds.start, 1), -1)
    if isinstance(iterable, Range):
        return control.counted(cx, iterable, body, token)
    if _is_pushed(iterable):
        return _push(cx, iterable, body, token)
    items = sequence(cx, iterable)
    if items.unroll and _rolled(cx, iterable, items, body, token):
        return None
    if items.unroll:
        mark = cx.mark()
        try:
            return control.unrolled(cx, lambda k: _bounded(cx, iterable, items, k), lambda k: body(items.get(k)))
        except _LostTrack as signal:
            if signal.args[0] is not items:
                raise
            cx.rollback(mark)
    if items.length is not None:
        return control.counted(cx, Range(0, items.length, 1), lambda k: body(items.get(k)), token)
    with control.variable(cx, "k", 0) as counter:

        def step() -> Any:
            go_on = body(items.get(cx.state.slots[counter]))
            cx.state.slots[counter] = cx.call(operator.add, cx.state.slots[counter], 1)
            return both(cx, go_on, lambda: has(cx, items, cx.state.slots[counter]))

        control.repeat(cx, has(cx, items, 0), step, token)


def _sources(iterable: Any) -> tuple:
    if not isinstance(iterable, Lazy):
        return (iterable,)
    return tuple(source for each in iterable.operands[iterable.kind is not reversed :] for source in _sources(each))


def _rolled(cx: Context, iterable: Any, items: Sequence, body: Body, token: Any) -> bool:
    """Trace a loop over layers or heads that are alike as a loop, if it can be one."""
    sources = _sources(iterable) if cx.may_roll and is_fixed_in_advance(iterable) else ()
    if not any(cx.rolling.holds_a_run(cx.state, each) for each in sources):
        return False
    if not all(map(is_indexed, sources)):
        return False
    count = 0
    while (present := has(cx, items, count)) is True:
        count += 1

    def get(position: Any) -> Any:
        try:
            return items.get(position)
        except _NeedsConstant:
            raise Unroll(cx.loops[-1]) from None

    return present is False and cx.roll(range(count), lambda k: body(get(k)), token, sources)


class _NeedsConstant(Exception):
    pass


class _LostTrack(Retrace):
    """The body of an unrolled loop has left the length of its list to run time."""


def _bounded(cx: Context, iterable: Any, items: Sequence, position: int) -> Any:
    present = has(cx, items, position)
    listed = iterable.operands[1:] if isinstance(iterable, Lazy) and iterable.kind in (enumerate, zip) else [iterable]
    if isinstance(present, Var) and all(isinstance(each, Ref) and each.cls is list for each in listed):
        raise _LostTrack(items)
    if isinstance(present, Var) and position > 4 * heap.LONG:
        cx.unsupported("a loop over a list whose length changes at run time", "Loop with `while` and an index.")
    return present


def _push(cx: Context, iterator: Lazy, body: Body, token: Any) -> None:
    _use_up(cx, iterator)
    if not isinstance(iterator.kind, type):
        return iterator.kind(cx, body, *iterator.operands)
    if iterator.kind is reversed:
        cx.throw(TypeError, "a generator is not reversible")
    sources = iterator.operands[1:]
    leader = next(k for k, source in enumerate(sources) if _is_pushed(source))
    others = [sequence(cx, source) for k, source in enumerate(sources) if k != leader]
    if any(other.unroll for other in others) or (iterator.kind is zip and iterator.operands[0]):
        raise Restart(sources[leader].speculation)

    def have(some: list[Sequence], position: Any) -> Any:
        return both(cx, has(cx, some[0], position), lambda: have(some[1:], position)) if some else True

    with control.variable(cx, "k", 0) as counter:

        def step(item: Any) -> Any:
            position = cx.state.slots[counter]
            following = cx.state.slots[counter] = cx.call(operator.add, position, 1)

            def run() -> Any:
                items = [other.get(position) for other in others]
                go_on = body(_combine(cx, iterator, position, [*items[:leader], item, *items[leader:]]))
                return both(cx, go_on, lambda: have(others[:leader], following))

            return both(cx, have(others[leader:], position), run)

        # Python stops at the first operand that has run out, and asks none after it.
        branch(cx, have(others[:leader], 0), lambda: for_each(cx, sources[leader], step, token), lambda: None)


def known_items(cx: Context, value: Any) -> list | None:
    """The items of an iterable, if their number is known or can be specialised on."""
    if not isinstance(value, (tuple, Ref, Var, Range, range, str)) or (
        isinstance(value, Ref) and not value.is_sequence
    ):
        value = cx.call(list, value)
    found = heap.items(cx, value, None)
    if found is not None or isinstance(value, Ref) or (isinstance(value, Var) and not is_numeric(value)):
        return found
    items = sequence(cx, value)
    length = cx.wish_constant(items.length)
    return None if length is MISSING else [items.get(k) for k in range(length)]


def unpack(cx: Context, value: Any, count: int, star: int | None) -> list:
    """The values for `count` targets, of which the one at `star` takes what is left over."""
    if not isinstance(value, (tuple, Var)) and not (isinstance(value, Ref) and value.is_sequence):
        value = cx.call(list, value)
    elif isinstance(value, Var) and not is_numeric(value):
        value = cx.call(as_sequence, value)
    items = heap.items(cx, value) if star is None else known_items(cx, value)
    length = cx.call(len, value) if items is None else len(items)
    wanted = count - (star is not None)
    if is_constant(length):
        try:
            check_length(length, wanted, star is not None)
        except ValueError as error:
            cx.throw(ValueError, *error.args)
    elif star is not None or cx.peek(length) != wanted or cx.specialise(length) is MISSING:
        cx.emit(objects.observe, check_length, (length, wanted, *([True] * (star is not None))), {}, type_=())
    get = items.__getitem__ if items is not None else lambda k: cx.cannot_fail(cx.call(operator.getitem, value, k))
    if star is None:
        return [get(k) for k in range(count)]
    after = count - star - 1
    middle = get(slice(star, -after or None))
    rest = heap.new(cx, list, middle) if items is not None else cx.call(list, middle)
    return [*map(get, range(star)), rest, *map(get, range(-after, 0))]
