"""Calls to functions that have a rule."""

from __future__ import annotations

import enum
import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type, type_of
from ...ir.primitive import Primitive
from ...ir.types import Guess, Kind, Numeric, Object, class_only, is_array_type, possible_types
from ...rules.core.arithmetic import cast
from ...rules.core.objects import IN_NUMPY, MEMBERS
from ...rules.labelled.kinds import kind_of_class
from ...rules.optional import load_optional_rules
from ...rules.signatures import UFUNC_OPTIONS, standard_form, with_options
from ...rules.table import AT_COMPILE_TIME, RULES, Composite
from ..context import Context
from ..flow.guesses import guess_of
from ..objects import elements, heap
from ..parsing.origins import package
from ..signals import Declined, NeedsRuntime, Unreachable
from ..values import (
    EVERYTHING,
    MISSING,
    Compound,
    Contents,
    Family,
    Flat,
    Range,
    Ref,
    class_in_sight,
    is_numeric,
    is_unknown,
    parts_of,
)
from . import finite, foreign

_CONVERSIONS = ("array", "asarray", "ravel")  # these give a plain array for anything that has `__array__`
_FORWARDED = """all any choose clip compress cumprod cumsum imag max mean min ndim prod put real repeat reshape
    searchsorted shape size squeeze std sum swapaxes take transpose var"""
_FORWARDING = {name: name for name in _FORWARDED.split()} | {"amax": "max", "amin": "min", "moveaxis": "transpose"}


def _converts(rule: Any) -> bool:
    return isinstance(rule, Composite) and rule.body.__name__ in _CONVERSIONS


def _has_array(value: Any) -> bool:
    return isinstance(value, Ref) and ("__array__" in MEMBERS.get(value.cls, ()) or hasattr(value.cls, "__array__"))


def passes_for_array(value: Any) -> bool:
    """Whether NumPy takes this instance as whatever its `__array__` returns."""
    is_instance = isinstance(value, Ref) and value.has_attributes and hasattr(value.cls, "__array__")
    return is_instance and not any(hasattr(value.cls, f"__array_{hook}__") for hook in ("ufunc", "function", "wrap"))


def as_array(cx: Context, value: Any) -> Any:
    return cx.call(cx.call(getattr, value, "__array__")) if passes_for_array(value) else value


def _with_arrays(cx: Context, callee: Any, args: tuple) -> tuple:
    """Arguments as their `__array__` gives them, unless the function would call a method of the first."""
    name = getattr(callee, "__name__", "")
    kept = int(name in _FORWARDING and passes_for_array(args[0]) and hasattr(args[0].cls, _FORWARDING[name]))
    return (*args[:kept], *(as_array(cx, each) for each in args[kept:]))


def holds_unknown(cx: Context, value: Any, depth: int = 0) -> bool:
    if isinstance(value, Ref) and value.is_sequence and depth < 8:
        known = heap.items(cx, value)
        if known is not None:
            return holds_unknown(cx, tuple(known), depth + 1)
        element = heap.element_type(cx, value)
        is_row = isinstance(element, Family) and element.cls is list and EVERYTHING not in cx.state.changed
        return not isinstance(cx.layouts.element_of(element), Numeric) if is_row else elements.is_vague(cx, element)  # type: ignore[arg-type]
    if isinstance(value, (tuple, slice)):
        return any(holds_unknown(cx, part, depth) for part in parts_of(value) or ())
    return is_unknown(value)


def is_labelled(value: Any) -> bool:
    """Whether this is an object such as a Series, with which only run time can compute."""
    return (cls := class_in_sight(value)) is not None and kind_of_class(cls) is not None


def _holds_labelled(cx: Context, value: Any, depth: int = 0) -> bool:
    if isinstance(value, tuple) or (isinstance(value, Ref) and value.is_sequence):
        return depth < 3 and any(_holds_labelled(cx, item, depth + 1) for item in heap.items(cx, value) or ())
    return is_labelled(value)


def operand(cx: Context, value: Any) -> Any:
    """A value in the form that primitives take: known sequences become literal lists and tuples."""
    if isinstance(value, Ref) and value.is_sequence:
        known = heap.items(cx, value, None)
        if known is None:
            raise NeedsRuntime
        return (
            [operand(cx, item) for item in known] if value.cls is list else tuple(operand(cx, item) for item in known)
        )
    if isinstance(value, (tuple, slice)):
        parts = [operand(cx, part) for part in parts_of(value) or ()]
        return slice(*parts) if isinstance(value, slice) else tuple(parts)
    if isinstance(value, Range) and (bounds := cx.specialise(value)) is not MISSING:
        return list(bounds)
    if isinstance(value, Ref) and hasattr(value.cls, "__index__"):
        return operand(cx, cx.call(cx.call(getattr, value, "__index__")))
    if isinstance(value, (Ref, Compound)):
        raise Declined("an argument is not numeric")
    if is_unknown(value):
        raise NeedsRuntime
    return plain_number(value)


def plain_number(value: Any) -> Any:
    """A member of a numeric enum as a plain int or float. Other values are unchanged."""
    is_member = isinstance(value, enum.Enum) and isinstance(value, (int, float))
    return value if not is_member else int(value) if isinstance(value, int) else float(value)


def is_array_like(value: Any) -> bool:
    return isinstance(value, (tuple, Range, range)) or (isinstance(value, Ref) and value.is_sequence)


def as_number(cx: Context, value: Any) -> Any:
    value = cx.call(np.array, value) if is_array_like(value) or isinstance(value, Flat) else plain_number(value)
    if is_unknown(value):
        raise NeedsRuntime
    if not is_numeric(value):
        raise Declined("an argument is not numeric")
    return value


def constant(cx: Context, value: Any) -> Any:
    found = cx.wish_constant(operand(cx, value) if isinstance(value, (Ref, tuple)) else value)
    if found is MISSING:
        raise NeedsRuntime
    return found


def emit(cx: Context, primitive: Primitive, args: tuple) -> Any:
    operands = [
        constant(cx, arg)
        if k in primitive.static
        else as_number(cx, arg)
        if k in primitive.numeric and arg is not None
        else operand(cx, arg)
        for k, arg in enumerate(args)
    ]
    if cx.python_scalars and primitive.math_twin and not primitive.operator:
        primitive = primitive.math_twin
    return cx.emit(primitive, *operands)


def _ufunc(cx: Context, callee: Any, primitive: Primitive, args: tuple, kwargs: dict) -> Any:
    if kwargs:
        raise Declined(f"its rule does not know the keyword {next(iter(kwargs))!r}")
    if len(args) != len(primitive.numeric):
        raise Declined(f"its rule takes {len(primitive.numeric)} arguments")
    numbers = [as_number(cx, arg) for arg in args]
    is_ufunc = isinstance(callee, np.ufunc)
    if is_ufunc and primitive.operator and all(numeric_type(n).kind is Kind.PYTHON for n in numbers):
        numbers[0] = cx.emit(cast, numbers[0], numeric_type(numbers[0]).dtype)
    return emit(cx, primitive, tuple(numbers))


def _composite(cx: Context, rule: Composite, args: tuple, kwargs: dict) -> Any:
    kwargs = dict(kwargs)
    code = rule.body.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    out = kwargs.pop("out", None) if rule.arrays >= 0 and "out" not in names else None
    unknown = [key for key in kwargs if key not in names[code.co_posonlyargcount :]]
    if unknown and not code.co_flags & inspect.CO_VARKEYWORDS:
        raise Declined(f"its rule does not know the keyword {unknown[0]!r}")
    if args and _converts(rule) and _has_array(args[0]):
        args = (cx.call(cx.call(getattr, args[0], "__array__")), *args[1:])
    if rule.arrays >= 0:
        args = tuple(cx.call(np.ndarray.flatten, arg.array) if isinstance(arg, Flat) else arg for arg in args)
    args = tuple(as_number(cx, arg) if k < rule.arrays else arg for k, arg in enumerate(args))
    kwargs = {key: as_number(cx, arg) if key in names[: max(rule.arrays, 0)] else arg for key, arg in kwargs.items()}
    result = cx.apply_body(rule.body, args, kwargs)
    if is_array_type(type_of(result)) and not (guess_of(result) or (cx.stack and cx.frame.internal)):
        _guess_as_operands(cx, rule, args, kwargs, result)
    if out is None:
        return result
    cx.call(np.copyto, out, result)
    return out


def _guess_as_operands(cx: Context, rule: Composite, args: tuple, kwargs: dict, result: Var) -> None:
    """Give the result a guess if its dtype would differ for integer operands, as that of `np.full` would."""
    given = [*args, *kwargs.values()]
    guesses = {each: guess for each in given if isinstance(each, Var) and (guess := guess_of(each))}
    whole = {var: Var(t) for var in guesses for t in possible_types(numeric_type(var))[1:] if not t.inexact}
    if not whole or any(result is each for each in given):
        return
    given, mark = [whole.get(each, each) if isinstance(each, Var) else each for each in given], cx.mark()
    try:
        with cx.uncaught():
            other = type_of(
                cx.apply(rule.body, tuple(given[: len(args)]), dict(zip(kwargs, given[len(args) :], strict=True)))
            )
    except (Declined, NeedsRuntime, Unreachable):
        return
    finally:
        cx.rollback(mark)
    if isinstance(other, Numeric) and other.dtype != numeric_type(result).dtype:
        speculations = frozenset().union(*(guess.speculations for guess in guesses.values()))
        result.type = replace(numeric_type(result), guess=Guess(frozenset([class_only(other)]), speculations))


def method_rule(receiver: Any, name: str) -> Any:
    """The method of a library's object, if it has a rule."""
    load_optional_rules()
    member = getattr(getattr(type_of(receiver), "cls", None), name, None) if isinstance(receiver, Var) else None
    return member if callable(member) and type(member).__hash__ is not None and member in RULES else None


def call_rule(cx: Context, callee: Any, args: tuple, kwargs: dict, spelled: tuple | None = None) -> Any:
    """Apply the rule for `callee`. `spelled` is the (callee, args) that the user wrote, if different."""
    return apply_rule(cx, RULES[callee], callee, args, kwargs, spelled or (callee, args))


def apply_rule(cx: Context, rule: Any, callee: Any, args: tuple, kwargs: dict, spelled: tuple) -> Any:
    written, written_args = spelled
    takes_objects = isinstance(rule, Composite) and rule.arrays < 0
    if callee is not None and not takes_objects and any(map(passes_for_array, args)):
        args = _with_arrays(cx, callee, args)
        written_args = args if written is callee else (args[0], written_args[1], *args[1:])  # or a method
    if not takes_objects and holds_unknown(cx, (*args, *kwargs.values())) and not _spell_out_inputs(cx, args):
        return foreign.at_runtime(cx, written, written_args, kwargs)
    if not takes_objects and _holds_labelled(cx, (*args, *kwargs.values())):  # a rule's steps would align it
        return foreign.at_runtime(cx, written, written_args, kwargs)
    mark = cx.mark()
    try:
        if (stand_in := _for_numpy(callee, rule, args)) is not None:
            return cx.apply(stand_in, (callee, *args), kwargs)
        given, named = (args, kwargs) if callee is None else standard_form(callee, args, kwargs)
        if isinstance(callee, np.ufunc) and not UFUNC_OPTIONS.isdisjoint(named):
            return cx.apply(with_options, (callee, *[as_number(cx, each) for each in given]), named)
        if isinstance(rule, Composite):
            if rule.finite:
                finite.check_arguments(cx, callee, rule.finite, args, kwargs)
            return _composite(cx, rule, given, named)
        return _ufunc(cx, callee, rule, given, named)
    except NeedsRuntime:
        cx.rollback(mark)
        return foreign.at_runtime(cx, written, written_args, kwargs)
    except Declined as reason:
        cx.rollback(mark)
        return foreign.as_written(cx, written, written_args, kwargs, str(reason))


def _for_numpy(callee: Any, rule: Any, args: tuple) -> Any:
    """The handler of a NumPy function for a library object among its arguments, or None."""
    found = [IN_NUMPY[cls] for arg in args if (cls := class_in_sight(arg)) in IN_NUMPY]
    if not found or package(callee) != "numpy" or (_converts(rule) and _has_array(args[0])):
        return None
    return found[0]


def _spell_out_inputs(cx: Context, args: tuple) -> bool:
    """Expand long input lists into their items, which is all that run time could do. True if types are then known."""
    for arg in args:
        if isinstance(arg, Ref) and arg.source is not None and arg.is_sequence and (known := heap.items(cx, arg, None)):
            cx.state.heap[arg] = Contents(dict(enumerate(known)), exposed=True)
    return not holds_unknown(cx, args)


def call_helper(cx: Context, function: Any, args: tuple, kwargs: dict) -> Any:
    """Run one of the rules' compile-time helpers."""
    if AT_COMPILE_TIME[function]:
        args = tuple(constant(cx, arg) for arg in args)
    else:
        is_long = [isinstance(arg, Ref) and arg.is_sequence and heap.keys(cx, arg) is None for arg in args]
        args = tuple(Var(Object(list)) if long else arg for arg, long in zip(args, is_long, strict=True))
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise Declined(str(error)) from error
