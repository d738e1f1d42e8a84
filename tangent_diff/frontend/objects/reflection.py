"""Questions about what an object is: `type`, `isinstance`, `hasattr` and their like."""

from __future__ import annotations

import abc
import collections
import enum
import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.nodes import Var, type_of
from ...ir.types import BOOL, INT, UNKNOWN, Numeric, is_array_type, possible_types
from ...rules.core import objects
from ...rules.python import builtin, stdlib
from ...runtime.roles import Role
from ..calls import numerics
from ..calls.intrinsics import ask
from ..calls.operators import intrinsic
from ..context import Context
from ..flow import generators
from ..flow.guesses import guess_of
from ..parsing.origins import is_internal, is_library
from ..values import (
    MISSING,
    Compound,
    DictView,
    Flat,
    Lazy,
    Manager,
    Method,
    Partial,
    Progress,
    Ref,
    Super,
    is_constant,
    is_numeric,
    is_stand_in,
)
from . import classes, heap
from .classes import class_of, has_member

_GETTERS: dict[Any, type] = {
    stdlib.get_items: operator.itemgetter,
    stdlib.get_attributes: operator.attrgetter,
    stdlib.call_named: operator.methodcaller,
}


def _true_class(cx: Context, value: Any) -> type | None:
    """The class that uncompiled code would see for `value`, or None if only run time knows it."""
    if cx.stack and cx.frame.internal and not is_stand_in(value):
        return class_of(value)
    if is_stand_in(value) and Role.STAND_INS not in cx.role:
        return None
    if generators.is_generator(value):
        return value.origin if isinstance(value.origin, type) else types.GeneratorType
    if isinstance(value, Lazy):
        return value.kind if isinstance(value.kind, type) else types.GeneratorType
    if isinstance(value, DictView):
        is_ordered = issubclass(value.mapping.cls, collections.OrderedDict)
        return type(getattr(collections.OrderedDict() if is_ordered else {}, value.kind)())
    if isinstance(value, Flat):
        return np.flatiter
    if isinstance(value, Partial):
        is_own = isinstance(value.function, types.FunctionType) and is_internal(value.function)
        return _GETTERS.get(value.function, types.FunctionType) if is_own else functools.partial
    if isinstance(value, Method) and (owner := class_of(value.receiver)) is not None:
        is_written = isinstance(inspect.getattr_static(owner, value.name, None), types.FunctionType)
        return types.MethodType if is_written else types.BuiltinMethodType
    cls = class_of(value)
    if cls is not None and not is_library(cls):
        cx.inputs.watch_class(cls)
    return None if isinstance(value, Compound) and cls is object else cls


def _by_class(cx: Context, value: Any, answer: Callable[[Any], Any]) -> Any:
    """`answer(class of value)`, or MISSING if only run time knows the class."""
    cls = _true_class(cx, value)
    if cls is None:
        return MISSING
    if guess_of(value) and not (cx.stack and cx.frame.internal):
        if len({answer(class_of(Var(each))) for each in possible_types(value.type)}) > 1:
            cx.exactly(value)
    return answer(cls)


@intrinsic(type)
def type_of_object(cx: Context, value: Any, /) -> Any:
    found = _by_class(cx, value, lambda cls: cls)
    return ask(cx, type, (value,), UNKNOWN) if found is MISSING else found


def _flattened(wanted: Any) -> tuple:
    if type(wanted) is tuple or isinstance(wanted, types.UnionType):
        return tuple(cls for part in typing.get_args(wanted) or wanted for cls in _flattened(part))  # type: ignore[union-attr]
    return (wanted,)


def _looks_at_instances(cls: Any) -> bool:
    """Whether `isinstance` with this class may depend on more than the class of the object."""
    if getattr(cls, "_is_protocol", False):
        return True
    return isinstance(cls, type) and type(cls).__instancecheck__ not in _BY_CLASS


_BY_CLASS = type.__instancecheck__, abc.ABCMeta.__instancecheck__, enum.EnumMeta.__instancecheck__


@intrinsic(isinstance)
def is_instance(cx: Context, value: Any, classinfo: Any, /) -> Any:
    is_listed = isinstance(classinfo, (tuple, Ref)) and not numerics.holds_unknown(cx, classinfo)
    wanted = numerics.operand(cx, classinfo) if is_listed else classinfo
    if not is_constant(wanted) or any(map(_looks_at_instances, _flattened(wanted))):
        cx.exactly(value)
        return ask(cx, isinstance, (value, classinfo), BOOL)
    if is_stand_in(value) and _true_class(cx, value) is None and not any(map(value.cls.may_be, _flattened(wanted))):
        return False
    found = _by_class(cx, value, lambda cls: issubclass(cls, wanted))
    if found is MISSING:
        return cx.emit(objects.is_instance, heap.box(cx, value), wanted if type(wanted) is tuple else (wanted,))
    if not found and any(isinstance(cls, abc.ABCMeta) and not is_library(cls) for cls in _flattened(wanted)):
        guard = cx.inputs.guard  # the class may be registered with the ABC later
        guard.require(f"not issubclass({guard.constant(_true_class(cx, value))}, {guard.constant(wanted)})")
    if isinstance(numeric := type_of(value), Numeric) and numeric.device and is_array_type(numeric):
        # One function serves both host and device, so a device array counts as an ndarray.
        return found or any(getattr(cls, "__name__", "") == "ndarray" for cls in _flattened(wanted))
    return found


@intrinsic(hasattr)
def has_attribute(cx: Context, value: Any, name: Any, /) -> Any:
    cls, known = _true_class(cx, value), cx.specialise(name)
    if cls is not None and known is not MISSING and not is_stand_in(value):
        if classes.may_raise_on_read(value, known):
            return cx.call(builtin.has_attribute, value, known)
        is_bare = cls.__module__ == "builtins" and cls.__dictoffset__ == 0 and cls is not types.MethodType
        if is_numeric(value) or (is_bare and not isinstance(value, type)):
            return _by_class(cx, value, lambda each: has_member(each, known))
        if known == "__dict__" and isinstance(value, (Ref, tuple)):
            return cls.__dictoffset__ != 0
        if is_constant(value) or (isinstance(value, Ref) and heap.is_known(cx, value, known)):
            return classes.find_attribute(cx, value, known) is not MISSING
        if not isinstance(value, Ref) and callable(classes.static_member(cls, known)):
            return True
    return ask(cx, hasattr, (value, name), BOOL)


@intrinsic(id)
def identity_of(cx: Context, value: Any, /) -> Any:
    given = cx.identities.outward(cx.opened[id(value)][1] if id(value) in cx.opened else value, with_leaves=True)
    operand = given.source.var if isinstance(given, Ref) and given.source else heap.box(cx, given)
    return cx.emit(objects.about_memory, id, (operand,), {}, type_=INT)


@intrinsic(callable)
def is_callable(cx: Context, value: Any, /) -> Any:
    if isinstance(value, Compound) and _true_class(cx, value) in (None, object):
        return not isinstance(value, (DictView, Lazy, Flat, Manager, Progress, Super))
    found = _by_class(cx, value, lambda cls: has_member(cls, "__call__"))
    return ask(cx, callable, (value,), BOOL) if found is MISSING else found


@intrinsic(np.isscalar)
def is_scalar(cx: Context, value: Any, /) -> Any:
    cls = class_of(value)
    if cls is None or (not is_numeric(value) and hasattr(cls, "__float__")):  # such as a fraction
        return ask(cx, np.isscalar, (value,), BOOL)
    return issubclass(cls, (int, float, complex, str, bytes, np.generic))
