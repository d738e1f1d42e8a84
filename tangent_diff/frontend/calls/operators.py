"""Operators, resolved by the types of their operands."""

from __future__ import annotations

import abc
import collections
import enum
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type, type_of
from ...ir.types import BOOL, Kind, Numeric, is_array_type, maybe_one
from ...rules.core import indexing, logic, objects
from ...rules.core.arithmetic import negative
from ...rules.python import builtin, stdlib
from ..context import Context
from ..flow.control import branch, negate, truth
from ..objects import heap, stand_ins
from ..objects.classes import class_of, special_method
from ..values import MISSING, Compound, DictView, Ref, is_constant, is_numeric, is_stand_in, is_text, is_unknown
from . import foreign, numerics, powers

Intrinsic = Callable[..., Any]
INTRINSICS: dict[Any, Intrinsic] = {}

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift".split()
_IN_UNIONS = type, abc.ABCMeta, types.UnionType, types.NoneType
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def intrinsic(*functions: Any) -> Callable[[Intrinsic], Intrinsic]:
    """Register how the interpreter itself carries out a call."""

    def register(handler: Intrinsic) -> Intrinsic:
        INTRINSICS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def settled(cx: Context, value: Any) -> Any:
    """`value` with an input tuple opened, or an input string specialised to a constant."""
    value = heap.opened(cx, value)
    known = cx.specialise(value) if is_text(value) else MISSING
    return value if known is MISSING else known


def _numpy_defers_to(cls: type) -> bool:
    if hasattr(cls, "__array_ufunc__"):
        return cls.__array_ufunc__ is None
    return isinstance(priority := getattr(cls, "__array_priority__", 0), (int, float)) and priority > 0


def _overloaded(cx: Context, name: str, left: Any, right: Any) -> Any:
    reflected = f"__{_MIRRORED[name]}__" if name in _MIRRORED else f"__r{name}__"
    attempts = [(left, f"__{name}__", right), (right, reflected, left)]
    first, second = class_of(left) or object, class_of(right) or object
    if (
        first is not second
        and issubclass(second, first)
        and getattr(second, reflected, None) is not getattr(first, reflected, None)
    ):
        attempts.reverse()

    def first_of(attempts: list, otherwise: Callable[[], Any]) -> Any:
        for k, (receiver, method_name, other) in enumerate(attempts):
            if is_array_type(type_of(other)) and other is left and not _numpy_defers_to(second):
                break  # NumPy goes first, and applies the method element by element
            method = special_method(cx, receiver, method_name)
            if method is MISSING or (result := cx.call(method, other)) is NotImplemented:
                continue
            if not is_unknown(result):
                return result
            declined = cx.emit(logic.same_object, result, NotImplemented)
            return branch(cx, declined, functools.partial(first_of, attempts[k + 1 :], give_up), lambda r=result: r)  # type: ignore[misc]
        return otherwise()

    def give_up() -> Any:
        if name not in ("eq", "ne"):
            cx.throw(TypeError, f"unsupported operand types for {name}: {first.__name__!r} and {second.__name__!r}")
        same = is_same(cx, left, right)
        return same if name == "eq" else negate(cx, same)

    return first_of(attempts, lambda: MISSING)


def _of_sequences(cx: Context, name: str, left: Any, right: Any) -> Any:
    if name == "mul" and is_numeric(left):
        left, right = right, left
    cls = list if isinstance(left, Ref) and left.cls is list else tuple if isinstance(left, tuple) else None
    same_kind = cls is not None and issubclass(class_of(right) or object, cls)
    items = heap.items(cx, left)
    if name == "add" and same_kind:
        more = heap.items(cx, right)
        if items is not None and more is not None:
            return heap.new(cx, list, items + more) if cls is list else tuple(items + more)
        result = cx.call(list, left)
        cx.call(builtin.extend, result, right)
        return result if cls is list else cx.call(tuple, result)
    if name == "mul" and items is not None and is_numeric(right) and numeric_type(right).kind is not Kind.ARRAY:
        if cls is tuple and (count := cx.wish_constant(right)) is not MISSING:
            return tuple(items) * count
        if cls is list:
            return (
                heap.new(cx, list, items * right) if is_constant(right) else cx.call(builtin.repeat_list, left, right)
            )
    if name in ("eq", "ne") and same_kind:
        equal = cx.call(builtin.equal_sequences, left, right)
        return equal if name == "eq" else negate(cx, equal)
    if name in _MIRRORED and same_kind:
        return cx.call(builtin.precedes, left, right, getattr(operator, name))
    return MISSING


def _is_not_one(length: Any, one: Any) -> bool:
    """Whether `length == one` compares with 1 a length that the signature says is not 1."""
    known = numeric_type(length).length
    return type(one) is int and one == 1 and known not in (None, 1) and not maybe_one(known)


def binary(function: Any, cx: Context, left: Any, right: Any, /) -> Any:
    if is_numeric(left) and is_numeric(right):
        if function in (operator.eq, operator.ne) and (_is_not_one(left, right) or _is_not_one(right, left)):
            return function is operator.ne
        if (
            function is operator.pow
            and not cx.builder.derived
            and (result := powers.power(cx, left, right)) is not None
        ):
            return result
        if function is operator.truediv and not (cx.stack and cx.frame.internal):
            powers.note_divisor(cx, left, right)
        return numerics.call_rule(cx, function, (left, right), {})
    if is_unknown(left) or is_unknown(right):
        return foreign.at_runtime(cx, function, (left, right), {})
    if isinstance(left, enum.Enum) != isinstance(right, enum.Enum):
        numbers = numerics.plain_number(left), numerics.plain_number(right)
        if all(map(is_numeric, numbers)) and not is_constant(numbers):
            return binary(function, cx, *numbers)
    if (result := stand_ins.operate(cx, function, left, right)) is not MISSING:
        return result
    name = function.__name__.rstrip("_")
    if (
        name == "ne"
        and special_method(cx, left, "__ne__") is MISSING
        and special_method(cx, left, "__eq__") is not MISSING
    ):
        return negate(cx, truth(cx, binary(operator.eq, cx, left, right)))
    if name in _MIRRORED:
        left, right = settled(cx, left), settled(cx, right)
    left, right = heap.opened(cx, left), heap.opened(cx, right)
    result = _overloaded(cx, name, left, right)
    if result is MISSING and not is_constant((left, right)):
        result = _of_sequences(cx, name, left, right)
    if result is not MISSING:
        return result
    if numerics.is_labelled(left) or numerics.is_labelled(right):
        return foreign.at_runtime(cx, function, (left, right), {})
    is_numpy = [isinstance(found := type_of(each), Numeric) and found.kind is not Kind.PYTHON for each in (left, right)]
    if any(is_numpy) and any(numerics.is_array_like(x) or numerics.passes_for_array(x) for x in (left, right)):
        return numerics.call_rule(cx, function, (left, right), {})
    if name in ("eq", "ne") and _never_equal(left, right):
        return name == "ne"
    if name in ("eq", "ne") and type(left) is type(right) is types.FunctionType:
        return function(left, right)
    if name == "or" and left is not right and all(type(each) in _IN_UNIONS for each in (left, right)):
        return left | right
    if name in _MIRRORED and is_text(left) and is_text(right) and not is_constant((left, right)):
        return cx.emit(objects.discrete, function, (left, right), {}, type_=BOOL)
    if name in ("eq", "ne") and all(isinstance(x, Ref) and x.cls.__eq__ is object.__eq__ for x in (left, right)):
        if not any(map(is_stand_in, (left, right))):
            return is_same(cx, left, right) if name == "eq" else negate(cx, is_same(cx, left, right))
    if name == "or" and all(isinstance(each, Ref) and each.cls is dict for each in (left, right)):
        return cx.call(builtin.merge_dicts, left, right)
    if name in stdlib.COUNTER_OPERATORS and all(class_of(each) is collections.Counter for each in (left, right)):
        return cx.call(stdlib.combine_counters, stdlib.COUNTER_OPERATORS[name], left, right)
    if name in ("mod", "add") and is_text(left) and not is_constant((left, right)):
        return cx.emit(objects.format_call, function, (left, heap.literal(cx, right)), {})
    return foreign.as_written(cx, function, (left, right), {})


def _never_equal(left: Any, right: Any) -> bool:
    def is_word(value: Any) -> bool:
        return value is None or isinstance(value, str)

    def is_other(value: Any) -> bool:
        return isinstance(value, (tuple, Compound)) or (is_numeric(value) and not is_array_type(type_of(value)))

    def is_apart(value: Any, other: Any) -> bool:
        is_label = isinstance(value, enum.Enum) and not isinstance(value, (int, float, str))
        return (is_word(value) or is_label) and (is_other(other) or isinstance(other, Ref))

    return is_apart(left, right) or is_apart(right, left)


def unary(function: Any, cx: Context, value: Any, /) -> Any:
    method = special_method(cx, value, f"__{function.__name__}__")
    if method is not MISSING:
        return cx.call(method)
    if is_numeric(value) or is_unknown(value) or numerics.is_labelled(value):
        return numerics.call_rule(cx, function, (value,), {})
    if (result := stand_ins.operate(cx, function, value)) is not MISSING:
        return result
    return foreign.as_written(cx, function, (value,), {})


def in_place(function: Any, plain: Any, cx: Context, target: Any, value: Any, /) -> Any:
    """`target += value`: arrays are written, lists extended, and all else rebound."""
    if numerics.is_labelled(target) or (is_array_type(type_of(target)) and numerics.is_labelled(value)):
        return foreign.at_runtime(cx, function, (target, value), {})
    value = numerics.as_array(cx, value) if is_array_type(type_of(target)) else value
    if is_unknown(target) or (is_array_type(type_of(target)) and numerics.holds_unknown(cx, value)):
        return foreign.at_runtime(cx, function, (target, value), {})
    if is_array_type(type_of(target)):
        if not (is_numeric(numerics.plain_number(value)) or numerics.is_array_like(value)):
            return foreign.as_written(cx, function, (target, value), {})
        value = numerics.as_number(cx, value)
        if not add_in_place(cx, plain, target, indexing.WHOLE, value):
            result = cx.call(plain, target, value)
            fits = is_numeric(result) and result.type.ndim == target.type.ndim
            if not (fits and np.can_cast(result.type.dtype, target.type.dtype, "same_kind")):
                return foreign.as_written(cx, function, (target, value), {})  # NumPy raises
            cx.emit(indexing.assign, target, indexing.WHOLE, result)
        return target
    if stand_ins.is_known_to_rules(target):
        result = stand_ins.operate(cx, function, target, value)
        return foreign.as_written(cx, function, (target, value), {}) if result is MISSING else result
    if isinstance(target, Ref) and not target.has_attributes and not issubclass(target.cls, tuple):
        if plain in (operator.add, operator.or_) and target.cls is not collections.Counter:
            cx.call(cx.call(getattr, target, "extend" if plain is operator.add else "update"), value)
            return target
        return foreign.as_written(cx, function, (target, value), {})
    method = special_method(cx, target, f"__{function.__name__}__")
    if method is not MISSING and (result := cx.call(method, value)) is not NotImplemented:
        return result
    is_foreign = isinstance(target, Var) and not (is_numeric(target) or is_text(target))
    return foreign.as_written(cx, function, (target, value), {}) if is_foreign else cx.call(plain, target, value)


def add_in_place(cx: Context, function: Any, target: Any, index: tuple, value: Any) -> bool:
    """Emit `target[index] += value` as one accumulation, if it is one."""
    found = type_of(value)
    if function not in (operator.add, operator.sub) or not isinstance(found, Numeric) or not found.inexact:
        return False
    if (
        target.type.dtype.kind not in ("c", found.dtype.kind)
        or not indexing.is_basic(index)
        or found.ndim > indexing.infer_index(target, index).ndim
    ):
        return False
    cx.emit(indexing.accumulate, target, index, value if function is operator.add else cx.emit(negative, value))
    return True


for _name in (*_ARITHMETIC, *_MIRRORED):
    INTRINSICS[getattr(operator, _name)] = functools.partial(binary, getattr(operator, _name))
for _name in _ARITHMETIC:
    _function = getattr(operator, f"i{_name.rstrip('_')}")
    INTRINSICS[_function] = functools.partial(in_place, _function, getattr(operator, _name))
for _function in (operator.neg, operator.pos, operator.invert, operator.abs, abs):
    INTRINSICS[_function] = functools.partial(unary, _function)


@intrinsic(operator.is_)
def is_same(cx: Context, left: Any, right: Any, /) -> Any:
    found = [cx.feedback.as_at_run_time(each) for each in (left, right)]
    if found != [None, None]:  # that value may be a differentiated argument or its original
        known, unknown = (right, found[0]) if found[0] else (left, found[1])
        if (given := cx.identities.outward(known, with_leaves=True)) is not known and not isinstance(known, tuple):
            names = [
                heap.real(cx, each) if isinstance(each, Ref) else each
                for each in (given, known)
                if not isinstance(each, Ref) or each is given or heap.exists(cx, each)
            ]
            tests = [cx.emit(logic.same_object, unknown, name) for name in names]
            return tests[0] if len(tests) == 1 else cx.emit(logic.either, *tests)
    left, right = (cx.opened[id(each)][1] if id(each) in cx.opened else each for each in (left, right))
    left, right = cx.identities.outward((left, right), with_leaves=True)
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        if isinstance(other, int):
            cx.exactly(one)
        if isinstance(other, bool) and logic.is_boolean(one):
            if type_of(one) != BOOL and isinstance(one, Var):  # a NumPy bool may be a Python bool on some paths
                return cx.emit(logic.same_object, one, other)
            return type_of(one) == BOOL and cx.call(operator.eq, truth(cx, one), other)
    classes = class_of(left), class_of(right)
    if None not in classes:
        if classes[0] is not classes[1] or is_constant(left) or is_constant(right):
            return (
                is_constant((left, right))
                and isinstance(left, (int, str))
                and classes[0] is classes[1]
                and left == right
            )
        is_new = any(isinstance(each, Ref) and each.source is None for each in (left, right))
        if all(isinstance(each, Ref) and each.source is not None for each in (left, right)):
            return cx.emit(logic.same_object, left.source.var, right.source.var)
        may_be_any = any(isinstance(each, Ref) and (each.is_loaded or each.is_row) for each in (left, right))
        if (is_new or cx.frame.internal) and not may_be_any:
            return False
    return cx.emit(logic.same_object, heap.box(cx, left), heap.box(cx, right))


@intrinsic(operator.contains)
def contains(cx: Context, container: Any, item: Any, /) -> Any:
    container, item = settled(cx, container), settled(cx, item)
    if isinstance(container, DictView) and container.kind == "keys":
        container = container.mapping
    if isinstance(container, Ref) and issubclass(container.cls, dict):
        key = cx.wish_constant(item)
        if key is not MISSING and heap.is_known(cx, container, key):
            return heap.read(cx, container, key) is not MISSING
        return cx.emit(objects.has_key, heap.box(cx, item), heap.real(cx, container))
    if (method := special_method(cx, container, "__contains__")) is not MISSING:
        return truth(cx, cx.call(method, item))
    if is_constant((container, item)):
        return foreign.as_written(cx, operator.contains, (container, item), {})
    if isinstance(container, (tuple, frozenset, Compound)) or (isinstance(container, Ref) and container.is_sequence):
        return cx.call(builtin.contains, container, item)
    return cx.emit(objects.observe, operator.contains, (heap.box(cx, container), heap.box(cx, item)), {}, type_=BOOL)
