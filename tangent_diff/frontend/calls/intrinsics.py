"""Builtins that the interpreter carries out itself."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import operator
import typing
from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type, type_of
from ...ir.types import BOOL, INT, Guess, Numeric, Object, Speculation, is_array_type
from ...rules.core import indexing, logic, objects
from ...rules.core.arithmetic import constant_copy, identity
from ...rules.python import builtin, instances
from ...runtime import Generator, as_sequence, call_method, digest
from ..context import Context
from ..flow import control, generators, iteration
from ..flow.variation import may_vary
from ..objects import classes, heap, stand_ins, subscripts
from ..objects.classes import class_of, special_method
from ..parsing.origins import is_library
from ..signals import Declined, NeedsRuntime
from ..values import (
    CELL,
    MISSING,
    Bound,
    Closure,
    Contents,
    DictView,
    Lazy,
    Method,
    Partial,
    Progress,
    Range,
    Ref,
    Super,
    is_constant,
    is_numeric,
    is_text,
    is_unknown,
    rebuild,
)
from . import foreign, numerics
from .operators import INTRINSICS, intrinsic, settled

INTRINSICS.update({getattr: classes.get_attribute, setattr: classes.set_attribute})
INTRINSICS[object.__setattr__] = functools.partial(classes.set_attribute, plain=True)
INTRINSICS[typing.cast] = lambda cx, kind, value: value
INTRINSICS[object.__init__] = lambda cx, instance: None
INTRINSICS[operator.not_] = lambda cx, value: control.negate(cx, control.truth(cx, value))
INTRINSICS[functools.partial] = lambda cx, function, /, *args, **named: Partial(function, args, tuple(named.items()))
INTRINSICS[slice] = lambda cx, *parts: slice(*parts)


def ask(cx: Context, function: Any, args: tuple, result: Any) -> Any:
    """Emit a run-time query about objects, whose result has no derivative."""
    return cx.emit(objects.observe, function, tuple(heap.box(cx, arg) for arg in args), {}, type_=result)


@intrinsic(bool, operator.truth)
def as_bool(cx: Context, value: Any = False, /) -> Any:
    found = control.truth(cx, value)
    return found if type_of(found) == BOOL else cx.emit(logic.truth, found)


@intrinsic(len)
def length(cx: Context, value: Any, /) -> Any:
    value = value.iterable if isinstance(value, Progress) else value
    value = value.mapping if isinstance(value, DictView) else settled(cx, value)
    if isinstance(value, Var) and isinstance(value.type, Numeric) and value.type.ndim:
        return cx.length(value, 0)
    if isinstance(value, Range):
        return iteration.range_length(cx, value)
    if (method := special_method(cx, value, "__len__")) is not MISSING:
        return cx.call(method)
    if isinstance(value, Ref) and not value.has_attributes:
        keys = heap.keys(cx, value)
        return cx.emit(objects.length, heap.real(cx, value)) if keys is None else len(keys)
    is_fixed = isinstance(value, (tuple, str, frozenset, range, enum.EnumMeta))
    return len(value) if is_fixed else ask(cx, len, (value,), INT)


def _as_index(cx: Context, value: Any) -> Any:
    value = numerics.plain_number(value)
    found = type_of(value)
    if isinstance(found, Numeric) and found.dtype.kind in "iu" and not found.ndim:
        return cx.call(int, value) if found.device or is_array_type(found) or is_constant(value) else value
    cx.exactly(value)
    return ask(cx, operator.index, (value,), INT)


@intrinsic(range)
def make_range(cx: Context, first: Any, stop: Any = MISSING, step: Any = 1, /) -> Any:
    bounds = (0, first, 1) if stop is MISSING else (first, stop, step)
    if bounds[2] == 0:
        cx.throw(ValueError, "range() arg 3 must not be zero")
    return Range(*(_as_index(cx, bound) for bound in bounds))


def _iterator(cx: Context, kind: type, *operands: Any) -> Any:
    if kind is reversed and (method := special_method(cx, operands[0], "__reversed__")) is not MISSING:
        return cx.call(method)
    if kind is reversed and isinstance(operands[0], Ref) and operands[0].has_attributes:
        return cx.call(builtin.backwards, operands[0])
    if kind is reversed and isinstance(operands[0], Var) and not (is_numeric(operands[0]) or is_text(operands[0])):
        operands = (cx.call(as_sequence, operands[0]),)
    operands = (operands[0], *(iteration.delegate(cx, each) for each in operands[1:]))
    fused = None if iteration.share_an_iterator(operands[1:]) else iteration.lazy(cx, kind, *operands)
    made = fused or cx.call(builtin.ITERATORS[kind], *operands)
    if isinstance(made, Ref):
        made.origin = kind
    return made


INTRINSICS[zip] = lambda cx, *iterables, strict=False: _iterator(cx, zip, strict, *iterables)
INTRINSICS[enumerate] = lambda cx, iterable, start=0: _iterator(cx, enumerate, start, iterable)
INTRINSICS[map] = lambda cx, function, *iterables: _iterator(cx, map, function, *iterables)
INTRINSICS[reversed] = lambda cx, sequence: _iterator(cx, reversed, sequence)
INTRINSICS[Generator] = generators.make


@intrinsic(iter)
def make_iterator(cx: Context, iterable: Any, /) -> Any:
    if isinstance(iterable, Lazy) or generators.is_generator(iterable):
        return iterable
    if (method := special_method(cx, iterable, "__iter__")) is not MISSING:
        return cx.call(method)
    if isinstance(iterable, Var) and not is_numeric(iterable):
        return (foreign.at_runtime if is_unknown(iterable) else foreign.as_written)(cx, iter, (iterable,), {})
    return cx.call(builtin.each, iterable)


@intrinsic(next)
def next_item(cx: Context, iterator: Any, /, *default: Any) -> Any:
    if isinstance(iterator, Lazy):
        return cx.call(builtin.first, iterator, *default)
    if generators.is_generator(iterator):
        return cx.call(builtin.send, iterator, None, *default)
    if (method := special_method(cx, iterator, "__next__")) is not MISSING:
        return cx.call(builtin.next_or, method, *default) if default else cx.call(method)
    return (foreign.at_runtime if is_unknown(iterator) else foreign.as_written)(cx, next, (iterator, *default), {})


@intrinsic(tuple)
def make_tuple(cx: Context, iterable: Any = (), /) -> Any:
    if type(iterable) is tuple:
        return iterable
    if not isinstance(iterable, (Var, tuple, str, Range, range)) and not getattr(iterable, "is_sequence", False):
        iterable = cx.call(list, iterable)
    items = iteration.known_items(cx, iterable)
    if items is not None:
        return tuple(items)
    if isinstance(iterable, Ref) and cx.stack and not cx.frame.internal:
        return freeze(cx, cx.call(list, iterable))
    return foreign.at_runtime(cx, tuple, (iterable,), {})


@intrinsic(builtin.frozen)
def freeze(cx: Context, items: Ref, /) -> Any:
    """A tuple of `items`. If only run time knows its length, it is held as a list until other code needs it."""
    if (known := heap.items(cx, items)) is not None:
        return tuple(known)
    return heap.listed(cx, heap.real(cx, items), heap.element_type(cx, items), tuple)


@intrinsic(dict)
def make_dict(cx: Context, source: Any = (), /, **named: Any) -> Any:
    if is_unknown(source):
        return foreign.at_runtime(cx, dict, (source,), named)
    result = heap.new(cx, dict, {})
    cx.apply(builtin.update, (result, source), named)
    return result


@intrinsic(super)
def make_super(cx: Context, *args: Any) -> Any:
    frame = cx.frame
    cls, receiver = args or (heap.read(cx, frame.cells["__class__"], CELL), frame.first_argument)
    if not isinstance(cls, type) or class_of(receiver) is None:
        cx.unsupported("super() on an object of unknown class", "Call the base class's method by name.")
    return Super(cls, receiver)


def _formatter(function: Any) -> None:
    @intrinsic(function)
    def format_value(cx: Context, *args: Any) -> Any:
        if is_constant(args):
            return foreign.as_written(cx, function, args, {})
        return cx.emit(objects.format_call, function, tuple(heap.literal(cx, arg) for arg in args), {})


for _function in (str, repr, format):
    _formatter(_function)


@intrinsic(round)
def round_number(cx: Context, number: Any, ndigits: Any = None) -> Any:
    if is_constant((number, ndigits)) or not is_numeric(number) or not (ndigits is None or is_numeric(ndigits)):
        return (foreign.at_runtime if is_unknown(number) else foreign.as_written)(cx, round, (number, ndigits), {})
    operands = (number,) if ndigits is None else (number, ndigits)
    return cx.emit(
        objects.discrete,
        round,
        operands,
        {},
        type_=INT if ndigits is None else dataclasses.replace(numeric_type(number), length=None),
    )


@intrinsic(hash)
def hash_of(cx: Context, value: Any, /) -> Any:
    is_discrete = is_numeric(value) and not numeric_type(value).inexact
    return foreign.as_written(cx, digest if may_vary(cx, (value,)) and not is_discrete else hash, (value,), {})


def _introspects(function: Any) -> None:
    @intrinsic(function)
    def refuse(cx: Context, *args: Any, **kwargs: Any) -> Any:
        cx.unsupported(f"{function.__name__}()", "Write the expression, or name the variables, in the function itself.")


for _builtin in (eval, exec, locals, globals):
    _introspects(_builtin)


@intrinsic(call_method)
def call_by_name(cx: Context, receiver: Any, name: Any, /, *args: Any, **kwargs: Any) -> Any:
    known = cx.specialise(name)
    method = Method(receiver, known) if is_unknown(receiver) else classes.get_attribute(cx, receiver, known)
    return cx.apply(method, args, kwargs)


@intrinsic(np.add.at)
def add_at(cx: Context, target: Any, index: Any, value: Any, /) -> Any:
    try:
        operands = numerics.as_number(cx, target), subscripts.array_index(cx, index), numerics.as_number(cx, value)
        return cx.emit(indexing.accumulate, *operands)
    except NeedsRuntime:
        return foreign.at_runtime(cx, np.add.at, (target, index, value), {})
    except Declined as reason:
        return foreign.as_written(cx, np.add.at, (target, index, value), {}, str(reason))


@intrinsic(np.where)
def where(cx: Context, /, *args: Any) -> Any:
    """Scalars give an array without axes. A scalar is faster, and serves until the program could tell them apart."""
    result = numerics.call_rule(cx, np.where, args, {})
    if not is_numeric(result) or is_array_type(found := numeric_type(result)):
        return result
    if cx.stack and cx.frame.internal or cx.is_alone:
        return result
    if cx.inputs.shared or (speculation := Speculation(np.where)) in cx.failed:
        return cx.call(np.array, result)
    guess = found.guess or Guess(frozenset(), frozenset())
    guess = Guess(guess.others | {found.array(())}, guess.speculations | {speculation})
    result = result if isinstance(result, Var) else cx.emit(identity, result)
    result.type = dataclasses.replace(found, guess=guess)
    return result


def map_tree(
    cx: Context, leaf: Any, value: Any, memo: dict[Ref, Ref], is_leaf: Any = None, read: Any = heap.read
) -> Any:
    """A copy of a tree's containers, with `leaf` applied to its leaves. MISSING if its structure is unknown.

    A `read` of the caller's own may give the members of runs, which are kept as they are.
    """
    if isinstance(value, Ref) and value.run is not None and read is not heap.read:
        return value
    if isinstance(value, Ref) and issubclass(value.cls, tuple) and (keys := heap.keys(cx, value)) is not None:
        value = (
            tuple.__new__(value.cls, [read(cx, value, key) for key in keys])
            if read is not heap.read
            else heap.opened(cx, value)
        )
    if isinstance(value, Ref) and value in memo:
        return memo[value]
    if is_leaf is not None and is_leaf(value):
        return leaf(value)
    if isinstance(value, tuple):
        parts = [map_tree(cx, leaf, part, memo, is_leaf, read) for part in value]
        return MISSING if any(part is MISSING for part in parts) else rebuild(value, parts)
    try:
        original, value = stand_ins.as_branch(cx, value) or (value, value)
    except NeedsRuntime:
        return MISSING
    if not isinstance(value, Ref):
        return MISSING if is_unknown(value) else leaf(value)
    if original in memo:
        return memo[original]
    keys = heap.keys(cx, value, None)
    if keys is None:
        return MISSING
    cx.check_limits(len(keys))
    result = memo[original] = heap.new(cx, value.cls, {}, value.option)
    entries = {key: map_tree(cx, leaf, read(cx, value, key), memo, is_leaf, read) for key in keys}
    heap.replace_all(cx, result, entries.values() if value.is_sequence else entries)
    return MISSING if any(entry is MISSING for entry in entries.values()) else result


def hold_constant(cx: Context, tree: Any) -> Any:
    """`stop_gradient`. MISSING if the tree's structure is not known yet."""

    memo: dict[Ref, Ref] = {}

    def leaf(value: Any) -> Any:
        if isinstance(value, Closure):
            return dataclasses.replace(value, cells=tuple(map(cell, value.cells)))
        if isinstance(value, (Bound, Partial)):
            parts = [map_tree(cx, leaf, part, memo) for part in value.parts()]
            return MISSING if any(part is MISSING for part in parts) else rebuild(value, parts)
        if numerics.is_labelled(value):
            return ask(cx, copy.deepcopy, (value,), Object(class_of(value)))
        return cx.emit(constant_copy, value) if isinstance(value, Var) and is_numeric(value) else value

    def cell(original: Ref) -> Ref:
        if original not in memo:
            memo[original] = made = Ref(original.cls, None, original.label, original.rebindable)
            held = map_tree(cx, leaf, heap.read(cx, original, CELL), memo)
            if held is MISSING:
                cx.unsupported("stop_gradient of this function", "Apply stop_gradient to the values that it captures.")
            cx.state.heap[made] = Contents({CELL: held})
        return memo[original]

    found = map_tree(cx, leaf, tree, memo)
    for original, made in memo.items():
        heap.pair(original, made)
    return found


def _copies_itself(cls: type) -> bool:
    hooks = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
    is_record = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")  # slots add generated hooks
    return any(
        name in vars(base)
        for base in cls.__mro__
        if not is_library(base)
        for name in hooks[: 1 if is_record and hasattr(cls, "__slots__") else None]
    )


def _is_array_of_objects(cx: Context, value: Any) -> bool:
    source = cx.inputs.source_of(value)  # the guard checks the kind of its dtype
    return source is not None and type(source.example) is np.ndarray and source.example.dtype.kind == "O"


@intrinsic(copy.deepcopy)
def deep_copy(cx: Context, tree: Any, /) -> Any:
    copies: dict[Var, Any] = {}

    def leaf(value: Any) -> Any:
        if isinstance(value, Var) and is_array_type(value.type):
            return copies.setdefault(value, cx.call(np.copy, value))
        if _is_array_of_objects(cx, value):
            return (
                copies[value] if value in copies else copies.setdefault(value, cx.call(instances.copy_of_table, value))
            )
        return MISSING if isinstance(value, Var) and not is_numeric(value) and value.type != Object(str) else value

    memo: dict[Ref, Ref] = {}
    result = map_tree(cx, leaf, tree, memo)
    if result is MISSING or any(_copies_itself(ref.cls) for ref in memo):
        return (foreign.at_runtime if is_unknown(tree) else foreign.as_written)(cx, copy.deepcopy, (tree,), {})
    return result


@intrinsic(copy.copy)
def shallow_copy(cx: Context, value: Any, /) -> Any:
    if is_numeric(value) or isinstance(value, tuple):
        return cx.call(np.copy, value) if is_array_type(type_of(value)) else value
    if _is_array_of_objects(cx, value):
        return foreign.at_runtime(cx, call_method, (value, "copy", "K"), {})
    if isinstance(value, Ref) and not value.has_attributes and not issubclass(value.cls, tuple):
        result = heap.new(cx, value.cls, {}, value.option)
        cx.call(builtin.extend if value.is_sequence else builtin.update, result, value)
        return result
    if (method := special_method(cx, value, "__copy__")) is not MISSING:
        return cx.call(method)
    keys = heap.keys(cx, value) if isinstance(value, Ref) and value.has_attributes else None
    if keys is not None and _copies_itself(value.cls):
        return foreign.as_written(cx, copy.copy, (value,), {})
    if keys is None:
        return foreign.at_runtime(cx, copy.copy, (value,), {})
    return heap.new(cx, value.cls, {key: heap.read(cx, value, key) for key in keys})


@intrinsic(dataclasses.replace)
def replace_fields(cx: Context, instance: Any, /, **changes: Any) -> Any:
    if not (isinstance(instance, Ref) and dataclasses.is_dataclass(instance.cls)):
        return foreign.at_runtime(cx, dataclasses.replace, (instance,), changes)
    kept = [each.name for each in dataclasses.fields(instance.cls) if each.init and each.name not in changes]
    return cx.apply(instance.cls, (), {name: cx.call(getattr, instance, name) for name in kept} | changes)
