"""The abstract heap: lists, dicts, cells and instances.

An object is virtual until something needs it at run time and `real` materialises it. From then on stores are written
through, and what is known of its contents holds until unknown code runs.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...ir.nodes import UNSET, Var
from ...ir.types import UNKNOWN, Kind, Numeric, Object, Type
from ...rules.core import objects
from ...rules.core.creation import assembled
from ...runtime import call_method, make_partial, with_flags
from ...runtime.calls.reach import is_measured
from ...runtime.errors import DifferentiationError
from ..context import Context
from ..signals import Restart
from ..values import (
    CELL,
    EVERYTHING,
    MISSING,
    Bound,
    Closure,
    Compound,
    Contents,
    Derived,
    DictView,
    Family,
    Flat,
    Lazy,
    Manager,
    Method,
    Partial,
    Progress,
    Range,
    Ref,
    Template,
    Thrown,
    TupleType,
    is_constant,
    is_numeric,
    is_stand_in,
    is_struct,
    is_text,
    parts_of,
    rebuild,
)
from .aliasing import (
    LIST_SHAPE,
    about_to_change,
    as_on_entry,
    confirm,
    contents,
    exists,
    first_copy,
    is_copied,
    resolved,
)
from .elements import is_vague, join_elements, stored_type, with_fresh_lengths
from .identity import origin

LONG = 64  # a longer input list is tracked by its element type only
_MOST_KEYS = 256  # the keys of a larger input dict are left to run time


def new(cx: Context, cls: type, items: Any, option: Any = None) -> Ref:
    ref = Ref(cls, option=option, origin=(cx.builder.location, len(cx.stack)))
    cx.state.heap[ref] = Contents(dict(enumerate(items)) if ref.is_sequence else dict(items))
    return ref


def pair(original: Ref, copy: Ref) -> None:
    """Make `copy` a twin of `original`. Stores into it are written through; other changes outdate the other twin."""
    copy.owner = original
    original.twins.append(copy)
    copy.twins.append(original)


def require_inputs_current(cx: Context) -> None:
    """Refuse if an input is outdated by a change to its twin, since the caller could read it."""
    for ref, held in cx.state.heap.items():
        if ref.source is not None:
            _require_current(cx, held)


def _require_current(cx: Context, held: Contents) -> None:
    if held.outdated:
        raise DifferentiationError(
            "a container has changed, and is read here by another name that it has",
            cx.chain(),
            "It went through stop_gradient or vars(), or is differentiated, so the two are kept apart.",
            remedy="Take a copy there with copy.deepcopy, or make the call again after the change.",
        )


def keys(cx: Context, ref: Ref, limit: int | None = LONG) -> list | None:
    """All the keys, or None if only run time knows them."""
    held = contents(cx, ref := resolved(cx, ref))
    if held.complete:
        confirm(cx, ref, None)
        return list(held.items)
    if not as_on_entry(cx, ref, None):
        alike = [each for each in cx.identities.others(ref) if not (cx.is_own_work or exists(cx, each))]
        return keys(cx, alike[0]) if alike and alike[0] in cx.state.heap else None
    assert ref.source is not None
    if limit is not None and not ref.has_attributes and ref.rebindable is None:
        example = ref.source.example
        if cx.inputs.is_generic(ref.source, "keys", min(len(example), limit) if ref.is_sequence else [*example]):
            return None
    limit = limit if ref.is_sequence or limit is None else None if ref.has_attributes else _MOST_KEYS
    if limit is not None and ref.rebindable is None and len(ref.source.example) > limit:
        cx.inputs.guard.require(f"len({ref.source.expression}) > {limit}")
        return None
    if cx.inputs.shared and issubclass(ref.cls, dict) and any(map(is_measured, ref.source.example)):
        cx.inputs.guard.require(f"any(map({cx.inputs.guard.constant(is_measured)}, {ref.source.expression}))")
        return None
    return list(dict.fromkeys([*cx.inputs.keys(ref), *held.items]))


def items(cx: Context, value: Any, limit: int | None = LONG) -> list | None:
    """The items of a tuple or list, or None if it is not one or only run time knows how many."""
    if isinstance(value, tuple):
        return list(value)
    found = keys(cx, value, limit) if isinstance(value, Ref) and value.is_sequence else None
    return None if found is None else [read(cx, value, key) for key in found]


def opened(cx: Context, value: Any) -> Any:
    """An input tuple as a tuple of its items. Nested tuples are opened only when they are used."""
    if isinstance(value, Ref) and issubclass(value.cls, tuple) and (found := items(cx, value)) is not None:
        result = tuple.__new__(value.cls, found)
        if found:
            cx.opened[id(result)] = result, value
        return result
    return value


def read(cx: Context, ref: Ref, key: Any) -> Any:
    """What `ref` holds at a constant key, or MISSING. The key of a list must be in range."""
    held = contents(cx, ref := resolved(cx, ref))
    if held.outdated and ref.owner is not None and ref.merged_at is not None:  # a copy that `vars` made
        raise Restart(ref.merged_at)
    _require_current(cx, held)
    if key in held.items or held.complete:
        confirm(cx, ref, key if key in held.items else None)
        return contents(cx, ref).items.get(key, MISSING)
    return cx.inputs.entry(ref, key) if as_on_entry(cx, ref, key) else load(cx, ref, key)


def is_known(cx: Context, ref: Ref, key: Any) -> bool:
    held = contents(cx, ref := resolved(cx, ref))
    return key in held.items or held.complete or as_on_entry(cx, ref, key)


def is_pristine(cx: Context, ref: Ref) -> bool:
    """Whether an input sequence is as it was on entry, also if another list is the same object."""
    return ref.is_sequence and as_on_entry(cx, ref, None) and not any(kind is ref.cls for kind, *_ in cx.state.changed)


def load(cx: Context, ref: Ref, key: Any) -> Any:
    ref = resolved(cx, ref)
    if type(key) is int and is_pristine(cx, ref) and -len(ref.source.example) <= key < len(ref.source.example):  # type: ignore[union-attr]
        return cx.inputs.entry(ref, key)  # the guard need not look at the other items
    found = element_type(cx, ref) if has_element_type(ref) else UNKNOWN
    if found is None:
        cx.throw(*((IndexError, "list index out of range") if ref.is_sequence else (KeyError, key)))
    found = found.parts[1] if isinstance(found, TupleType) and not ref.is_sequence else found
    return loaded(cx, real(cx, ref), box(cx, key), ref.has_attributes, found)


def loaded(cx: Context, container: Var, key: Any, is_attribute: bool, found: Any) -> Any:
    if isinstance(found, Family):
        return cx.layouts.load(container, key, is_attribute, found)
    if isinstance(found, Numeric) and is_vague(cx, found):
        found = UNKNOWN
    if not isinstance(found, TupleType):
        item = cx.emit(objects.load, container, key, is_attribute, type_=with_fresh_lengths(found))
        return (
            cx.feedback.typed(item, cx.feedback.site(key if type(key) in (str, int) else load))
            if found == UNKNOWN
            else item
        )
    whole = cx.emit(objects.load, container, key, is_attribute, type_=Object(found.cls))
    with cx.uncaught():
        return tuple.__new__(found.cls, [loaded(cx, whole, k, False, part) for k, part in enumerate(found.parts)])


def listed(cx: Context, items: Var, element: Type | TupleType | None, cls: type = list) -> Ref:
    """A new list that exists at run time."""
    ref = Ref(cls)
    cx.state.heap[ref] = Contents({}, complete=False, real=items, element=element)
    return ref


def has_element_type(ref: Ref) -> bool:
    return ref.is_sequence or (ref.source is None and not ref.has_attributes)


def element_type(cx: Context, ref: Ref) -> Type | TupleType | None:
    """The type of a list's items, or of a dict's (key, value) pairs. None if there are none."""
    held = contents(cx, ref)
    places = keys(cx, ref)
    if places is not None and all(is_known(cx, ref, place) for place in places):
        found = [read(cx, ref, place) if ref.is_sequence else (place, read(cx, ref, place)) for place in places]
        return functools.reduce(join_elements, [stored_type(cx, each) for each in found], None)
    if is_pristine(cx, ref):
        return cx.inputs.element_type(ref)
    return UNKNOWN if ref.source is not None else held.element


def _change(cx: Context, ref: Ref, change: Callable[[Ref, Callable[[Any], Any]], Any] | None) -> Ref:
    """Apply `change(alias, convert)` to every alias of an object. `convert` maps a value to that alias's view of it.

    Without `change`, the change happens at run time only, so the other aliases forget their contents.
    """
    ref = resolved(cx, ref)
    seeded, top = cx.identities.seeded_as(ref), ref
    ref.is_ahead |= is_copied(cx, ref)
    while top.original is not None and top in seeded and not is_copied(cx, top):
        top = top.original
    # A run-time copy, and the aliases derived from it, are independent until the copy is written back.
    names = [each for each in seeded if each is not top and first_copy(cx, each) is first_copy(cx, top)]
    names = [each for each in names if each in cx.state.heap]
    if change is not None and not any(exists(cx, each) for each in names):
        change(top, cx.identities.outward if names and top.original is None else _as_it_is)
        for each in names:
            change(each, _as_it_is)
        return ref
    if change is not None:
        real(cx, ref) if ref.original is not None else None
        if not is_copied(cx, ref):
            change(ref, _as_it_is)
        else:
            return _change(cx, ref, change)
    for each in (top, *names) if names else ():
        if each is not ref and each.copies is not None and not exists(cx, each):
            cx.state.heap[each] = replace(contents(cx, each), outdated=True)
        elif each is not ref:
            real(cx, each)
            about_to_change(cx, each, LIST_SHAPE)
            cx.state.heap[each] = replace(contents(cx, each), items={}, complete=False, stale=True, element=UNKNOWN)
    return ref


def _as_it_is(value: Any) -> Any:
    return value


def write(cx: Context, ref: Ref, key: Any, value: Any) -> None:
    """Store at a constant key. The key of a list must be in range."""
    if ref.original is None or contents(cx, ref).items.get(key, MISSING) is not value or contents(cx, ref).doubted:
        _change(cx, ref, lambda each, seen: _write(cx, each, key, seen(value)))


def is_intercepted(cls: type, key: Any) -> bool:
    """Whether this item of an instance's `__dict__` is not simply its attribute."""
    member = next((vars(base)[key] for base in cls.__mro__ if key in vars(base)), None)
    return type(key) is not str or hasattr(type(member), "__set__") and type(member) is not types.MemberDescriptorType


def _write(cx: Context, ref: Ref, key: Any, value: Any) -> None:
    if ref.owner is not None and not exists(cx, ref):
        if ref.merged_at is not None and is_intercepted(ref.owner.cls, key):  # `ref` is a copy that `vars` made
            raise Restart(ref.merged_at)
        held = contents(cx, ref)
        write(cx, ref.owner, key, value)
        cx.state.heap[ref] = replace(held, items={**held.items, key: value})
        return
    with cx.uncaught():
        known = keys(cx, ref) if ref.source is not None and ref.rebindable is None else None
        is_reshaped = known is not None and (ref.is_sequence or key not in known)
        if is_reshaped:  # fetch the other entries before the change invalidates them
            fetched = {k: read(cx, ref, k) for k in known or ()}
            cx.state.heap[ref] = replace(contents(cx, ref), items=fetched, complete=True)
    if is_reshaped:
        about_to_change(cx, ref, *(() if ref.is_sequence else (None,)), key)
    else:
        about_to_change(cx, ref, key)
    if exists(cx, ref):
        cx.emit(objects.store, real(cx, ref), key, ref.has_attributes, box(cx, value))
    held = contents(cx, ref)
    if not held.complete and not ref.is_sequence and has_element_type(ref):
        held = replace(held, element=join_elements(held.element, stored_type(cx, (key, value))))
    cx.state.heap[ref] = replace(held, items={**held.items, key: value}, doubted=held.doubted - {key})
    cx.layouts.stored(ref, key, value)


def forget(cx: Context, ref: Ref, *added: Any) -> Var:
    """Materialise `ref` and stop tracking its entries, before a change at a key that only run time knows."""
    real(cx, resolved(cx, ref))
    return _forget(cx, _change(cx, ref, None), *added)


def _forget(cx: Context, ref: Ref, *added: Any) -> Var:
    with cx.uncaught():
        # What an input holds is not looked at, so a log that only grows is no part of the signature.
        element = None if not has_element_type(ref) else UNKNOWN if ref.source else element_type(cx, ref)
    var = real(cx, ref)
    about_to_change(cx, ref, LIST_SHAPE)
    element = functools.reduce(join_elements, [stored_type(cx, each) for each in added], element)
    cx.state.heap[ref] = replace(contents(cx, ref), items={}, complete=False, stale=True, element=element)
    cx.layouts.stored(ref, None, *added)
    return var


def append(cx: Context, ref: Ref, value: Any) -> None:
    _change(cx, ref, lambda each, seen: _append(cx, each, seen(value)))


def _append(cx: Context, ref: Ref, value: Any) -> None:
    held = contents(cx, ref)
    if ref.source is not None or not held.complete:
        boxed = box(cx, value)
        cx.emit(objects.append, _forget(cx, ref, value), boxed)
        return
    about_to_change(cx, ref)
    if held.real is not None:
        cx.emit(objects.append, held.real, box(cx, value))
    cx.state.heap[ref] = replace(contents(cx, ref), items={**held.items, len(held.items): value})
    cx.layouts.stored(ref, None, value)


def replace_all(cx: Context, ref: Ref, entries: Any) -> None:
    """Give a list or dict new contents."""
    entries = dict(enumerate(entries)) if ref.is_sequence else dict(entries)
    _change(cx, ref, lambda each, seen: _replace_all(cx, each, {key: seen(item) for key, item in entries.items()}))


def _replace_all(cx: Context, ref: Ref, entries: dict) -> None:
    is_vars = ref.owner and ref.owner.has_attributes and ref.cls is dict
    if ref.owner and is_vars and not (exists(cx, ref) or exists(cx, origin(ref.owner))):
        held = contents(cx, ref)
        replace_all(cx, ref.owner, entries)
        cx.state.heap[ref] = replace(held, items=entries)
        return
    about_to_change(cx, ref, LIST_SHAPE)
    if exists(cx, ref):
        var = real(cx, ref)
        cx.emit(objects.clear, var)
        for key, value in entries.items():
            boxed = box(cx, value)
            cx.emit(objects.append, var, boxed) if ref.is_sequence else cx.emit(objects.store, var, key, False, boxed)
    cx.state.heap[ref] = replace(contents(cx, ref), items=entries, complete=True)
    cx.layouts.stored(ref, None, *entries.values())


def _reaches(cx: Context, value: Any, target: Ref, seen: set[Ref]) -> bool:
    if not isinstance(value, Ref):
        return any(_reaches(cx, part, target, seen) for part in parts_of(value) or ())
    if value is target or value in seen or exists(cx, value):
        return value is target
    seen.add(value)
    return any(_reaches(cx, item, target, seen) for item in contents(cx, value).items.values())


def real(cx: Context, ref: Ref) -> Var:
    """The object at run time, built now if it does not exist yet."""
    held = contents(cx, ref)
    if ref.source is not None or held.real is not None:
        return ref.source.var if ref.source is not None else held.real  # type: ignore[return-value]
    _require_free_to_leave(cx, ref.cls)
    ref.is_needed = True
    if ref.original is not None and ref.copies is None:
        cx.state.heap[ref] = replace(held, real=(var := real(cx, ref.original)), doubted=frozenset())
        _expose_seeded(cx, tuple(held.items.values()))
        return var
    if is_stand_in(ref):
        with cx.uncaught():
            var = cx.call(ref.cls.realised, ref)  # type: ignore[attr-defined]
        cx.state.heap[ref] = replace(held, real=var)
        return var
    entries = {key: value for key, value in held.items.items() if value is not UNSET}
    circular = _reaches(cx, tuple(entries.values()), ref, set())
    boxed = {} if circular else {key: box(cx, value) for key, value in entries.items()}
    var = cx.emit(objects.new, ref.cls, boxed, *([] if ref.option is None else [box(cx, ref.option)]))
    var.name, var.named = ref.label, ref.label is not None and ref.cls is list
    cx.state.heap[ref] = replace(held, real=var)
    for key, value in entries.items() if circular else ():
        boxed = box(cx, value)
        cx.emit(objects.append, var, boxed) if ref.is_sequence else cx.emit(
            objects.store, var, key, ref.has_attributes, boxed
        )
    if ref.original is not None:
        original = real(cx, ref.original)
        if ref.original.source is None:  # run time writes the copy's changes back to it
            cx.state.heap[ref.original] = replace(contents(cx, ref.original), exposed=True)
        cx.builder.emit(objects.observe, call_method, (ref.copies, "add", original, var), {}, type_=())
    return var


def _expose_seeded(cx: Context, value: Any) -> None:
    """Mark the lent containers in `value` as escaped, along with the object that holds them."""
    if isinstance(value, Ref) and value.original is not None and value.copies is None:
        box(cx, value)
    for part in parts_of(value) or ():
        _expose_seeded(cx, part)


def box(cx: Context, value: Any) -> Any:
    """A run-time operand for the value itself, for code that the interpreter cannot follow. Objects escape."""
    if isinstance(value, Var):
        # A device scalar is a 0-d array at run time, and is typed as one when it comes back.
        is_device_scalar = is_numeric(value) and value.type.device and value.type.kind is not Kind.ARRAY  # type: ignore[union-attr]
        if not is_device_scalar:
            return value
        is_merged = value not in cx.builder.definitions  # one of its branches may give a Python int
        return cx.emit(assembled, value, value.type.dtype if is_merged else None)  # type: ignore[union-attr]
    if isinstance(value, Ref):
        var = real(cx, value := resolved(cx, value, is_read=False))
        if value.cls is tuple and var.type == Object(list):
            return cx.emit(objects.query, tuple, (var,), {})
        if not contents(cx, value).exposed:
            cx.state.heap[value] = replace(contents(cx, value), exposed=True)
        return var
    if id(value) in cx.opened:
        return real(cx, cx.opened[id(value)][1])
    if isinstance(value, tuple) and not ((type(value) is tuple or is_struct(value)) and is_constant(value)):
        _require_free_to_leave(cx, type(value))
        return cx.emit(objects.new, type(value), {k: box(cx, part) for k, part in enumerate(value)})
    if isinstance(value, (slice, Range)) and not is_constant(value):
        cls = slice if isinstance(value, slice) else range
        return cx.emit(objects.discrete, cls, parts_of(value), {}, type_=Object(cls))
    for part in (value if isinstance(value, tuple) else (value,)) if cx.inputs.local_classes else ():
        _require_free_to_leave(cx, part)
    return _box_compound(cx, value) if isinstance(value, Compound) else value


def _require_free_to_leave(cx: Context, value: Any) -> None:
    """Refuse to let a local class escape if it captures variables: its cells are empty outside compiled code."""
    if isinstance(value, type):
        is_bound = cx.inputs.local_classes.get(value)
    else:
        cells = (
            getattr(value.source.example, "__closure__", None) if isinstance(value, Closure) and value.source else ()
        )
        is_bound = any(id(cell) in cx.inputs.local_cells for cell in cells or ())
    if is_bound:
        what = "storing or passing on an instance of a class that uses the variables of the function around it"
        cx.unsupported(what, "Define the class outside the function, and give it those values as attributes.")


def _box_compound(cx: Context, value: Compound) -> Any:
    def build(maker: Any, *args: Any, **kwargs: Any) -> Any:
        return cx.emit(
            objects.query, maker, tuple(box(cx, a) for a in args), {k: box(cx, v) for k, v in kwargs.items()}
        )

    def wrap(maker: Any, *parts: Any) -> Any:
        return cx.emit(objects.wrap, maker, *(box(cx, part) for part in parts))

    if isinstance(value, (Closure, Partial)) and value.attributes:
        return cx.emit(objects.wrap, with_flags, box(cx, replace(value, attributes=())), value.attributes)
    if isinstance(value, Closure):
        if value.source is not None:
            return value.source.var
        scope = value.scope if isinstance(value.scope, dict) else value.scope.source.example
        cells = tuple(box(cx, cell) for cell in value.cells)
        keywords = box(cx, new(cx, dict, value.keyword_defaults)) if value.keyword_defaults else None
        defaults = box(cx, value.defaults) if value.defaults else None
        return cx.emit(objects.make_function, value.code, cx.inputs.root(scope, "scope").var, cells, defaults, keywords)
    if isinstance(value, Bound):
        return wrap(types.MethodType, value.function, value.receiver)
    if isinstance(value, Derived):
        return cx.emit(objects.wrap, value.cls, box(cx, value.primal), value.options)
    if isinstance(value, Partial):
        return wrap(make_partial, value.function, value.args, new(cx, dict, value.keywords))
    if isinstance(value, Method):
        return (build if is_numeric(value.receiver) else wrap)(getattr, value.receiver, value.name)
    if isinstance(value, DictView) and keys(cx, value.mapping) is None:
        return build(call_method, value.mapping, value.kind)
    if isinstance(value, DictView) and value.kind == "keys":
        return dict.fromkeys(keys(cx, value.mapping) or ()).keys()
    if isinstance(value, DictView):
        return box(cx, cx.call(list, value))
    if isinstance(value, (Lazy, Progress)):
        raise Restart(value.speculation)
    if isinstance(value, Flat):
        cx.unsupported("ndarray.flat, other than indexed or looped over,", "Use ravel().")
    if isinstance(value, Template):
        return value.compiled()
    if isinstance(value, Manager):
        return build(value.maker, *value.args, **dict(value.keywords))
    if isinstance(value, Thrown):
        if all(is_constant(arg) or is_text(arg) for arg in value.args):  # a message carries no derivative
            return cx.emit(objects.format_call, value.cls, value.args, {}, type_=UNKNOWN)
        return box(cx, new(cx, value.cls, {"args": value.args}))
    raise DifferentiationError("super() cannot be stored or passed on", cx.chain(), remedy="Call its method directly.")


def literal(cx: Context, value: Any, limit: int | None = LONG) -> Any:
    """An operand that has the value's contents, for code that only reads it."""
    if isinstance(value, Ref) and value.cls in (list, tuple, dict) and value.rebindable is None:
        found = keys(cx, value, limit)
        if found is not None and not _reaches(cx, tuple(contents(cx, value).items.values()), value, set()):
            parts = [literal(cx, read(cx, value, key), limit) for key in found]
            return dict(zip(found, parts, strict=True)) if value.cls is dict else value.cls(parts)
    if type(value) in (tuple, slice):
        return rebuild(value, [literal(cx, part, limit) for part in parts_of(value) or ()])
    if isinstance(value, Range) and is_constant(value.parts()):
        return range(*value.parts())
    return value if isinstance(value, Var) else box(cx, value)


def unknown_code_ran(cx: Context) -> None:
    cx.state.changed |= {EVERYTHING}
    for ref in cx.identities.all_seeded:
        if (held := cx.state.heap.get(ref)) is not None and not is_copied(cx, ref):
            cx.state.heap[ref] = replace(held, doubted=frozenset([None, *held.items]))
    for ref, held in cx.state.heap.items():
        if held.exposed and (ref.volatile(CELL) or ref.cls is dict):
            if ref.merged_at is not None and ref not in cx.observed:
                raise Restart(ref.merged_at)
            cx.state.heap[ref] = replace(held, items={}, complete=False, stale=True, element=UNKNOWN)
