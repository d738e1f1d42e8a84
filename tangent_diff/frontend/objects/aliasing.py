"""Tracks what stays known about an object that an alias or unknown code may change."""

from __future__ import annotations

import types
from dataclasses import replace
from typing import Any

from ...ir.nodes import Var, numeric_type
from ...ir.types import BOOL, UNKNOWN
from ...rules.core import objects
from ...runtime import require_alike, require_held
from ...runtime.errors import DifferentiationError
from ..context import Context
from ..signals import Restart
from ..values import EVERYTHING, Access, Contents, Ref, is_numeric, parts_of
from .identity import origin

LIST_SHAPE = "the length of a list"
_UNTOUCHED = Contents({}, complete=False, exposed=True)


def contents(cx: Context, ref: Ref) -> Contents:
    return cx.state.heap.get(ref, _UNTOUCHED) if ref.run is None else ref.run.separate(ref)


def exists(cx: Context, ref: Ref) -> bool:
    return ref.source is not None or contents(cx, ref).real is not None


def as_on_entry(cx: Context, ref: Ref, key: Any) -> bool:
    """Whether an input is unchanged at `key` since entry. The key None means the set of keys."""
    if ref.source is None or not ref.volatile(key):
        return ref.source is not None
    changed = cx.state.changed
    if contents(cx, ref).stale or EVERYTHING in changed:
        return False
    kind = _kind(ref)
    return (kind, LIST_SHAPE) not in changed and (kind, _shared_key(ref, key)) not in changed


def _kind(ref: Ref) -> Any:
    return "scope" if ref.rebindable is not None and ref.cls is dict else ref.cls


def _shared_key(ref: Ref, key: Any) -> Any:
    return ref.label if ref.cls is types.CellType else key


def about_to_change(cx: Context, ref: Ref, *changed: Any) -> None:
    if ref.merged_at is not None:
        raise Restart(ref.merged_at)
    ref.is_changed = True
    for twin in ref.twins:
        if twin in cx.state.heap or twin.source is not None:
            cx.state.heap[twin] = replace(contents(cx, twin), outdated=True)
    for other in cx.observed if contents(cx, ref).exposed else ():
        if other.cls is ref.cls and other in cx.state.heap:  # it may be this same object
            cx.state.heap[other] = replace(cx.state.heap[other], items={}, complete=False, stale=True, element=UNKNOWN)
    if ref.source is None:
        return
    # Another input may be this same object.
    marks = {(_kind(ref), _shared_key(ref, key)) for key in changed}
    cx.state.changed |= marks
    for other, held in cx.state.heap.items():
        if other is not ref and other.source is not None and _kind(other) == _kind(ref):
            if changed[0] in (LIST_SHAPE, None) or any(
                (_kind(other), _shared_key(other, k)) in marks for k in held.items
            ):
                cx.state.heap[other] = replace(held, items={}, complete=False, stale=True)


def resolved(cx: Context, ref: Ref, is_read: bool = True) -> Ref:
    """The seeded `Ref` if `ref` is an alias of a differentiated model, and otherwise `ref`."""
    seeded = cx.identities.others(ref) if not cx.is_own_work else []
    for each in seeded:
        if is_read and is_copied(cx, each) and each.is_ahead:
            raise DifferentiationError(
                "a differentiated argument has changed, and is read here through a second reference",
                cx.chain(),
                "Only run time could place that change, so it was made to a copy.",
                "Use one name for it throughout the function, or pass a copy.deepcopy of it.",
            )
    is_itself = seeded and seeded[-1] in cx.identities.models and ref not in cx.identities.held_fixed
    return seeded[-1] if is_itself else ref


def is_copied(cx: Context, ref: Ref) -> bool:
    return ref.copies is not None and contents(cx, ref).real is not None


def first_copy(cx: Context, ref: Ref | None) -> Ref | None:
    while ref is not None and not is_copied(cx, ref):
        ref = ref.original
    return ref


def confirm(cx: Context, ref: Ref, key: Any) -> None:
    """Check at run time that unknown code has not changed an entry of a differentiated argument."""
    held, source = contents(cx, ref), origin(ref).source
    if key not in held.doubted or cx.is_own_work or source is None:
        return
    cx.state.heap[ref] = replace(held, doubted=held.doubted - {key})
    expected = list(held.items) if key is None else cx.identities.outward(held.items[key])
    if ref.copies is None and isinstance(expected, Var) and is_numeric(expected) and expected.type != BOOL:
        # That code had the model itself, so reload the entry and require the same type.
        found = replace(numeric_type(expected), length=None)
        now = cx.builder.emit(objects.load, source.var, key, ref.has_attributes, type_=found)
        cx.builder.emit(objects.observe, require_alike, (now, expected), {}, type_=())
        now.name = expected.name
        cx.state.heap[ref] = replace(contents(cx, ref), items={**held.items, key: now})
        return
    is_rewritten = not cx.state.changed.isdisjoint((_kind(origin(ref)), each) for each in (key, None, LIST_SHAPE))
    if isinstance(expected, Var) and key is not None and not is_rewritten:
        expected = cx.identities.outward(expected, with_leaves=True)
    if isinstance(expected, Ref):
        expected = expected.source.var if expected.source else contents(cx, expected).real
        if expected is None:
            return
    elif parts_of(expected) is not None:
        first = None if is_rewritten else source.children.get((type(key), key))
        if not isinstance(first, Access):
            return
        expected = first.var
    cx.builder.emit(objects.observe, require_held, (source.var, key, expected), {}, type_=())
