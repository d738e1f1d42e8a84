"""Making instances of users' classes."""

from __future__ import annotations

import dataclasses
import inspect
import types
import typing
from typing import Any

import numpy as np

from ...rules.core import objects
from ...rules.python import builtin, stdlib
from ..calls import foreign
from ..calls.operators import intrinsic
from ..context import Context
from ..flow import iteration
from ..parsing.origins import is_library, is_plain_class, is_plain_collection
from ..values import MISSING, Ref, is_unknown
from . import heap
from .classes import bound_member, class_member, class_of, get_attribute, intercepts, special_method


def _is_record(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def _can_follow(cls: Any) -> bool:
    return isinstance(cls, type) and is_plain_class(cls) and not hasattr(cls, "__del__") and not inspect.isabstract(cls)


def _is_own_array(cls: type) -> bool:
    """Whether this is a subclass of `ndarray` that makes its instances in Python, as views."""
    return issubclass(cls, np.ndarray) and not is_library(cls.__new__) and cls.__init__ is np.ndarray.__init__


@intrinsic(object.__new__)
def _allocate(cx: Context, cls: Any, /) -> Any:
    if _can_follow(cls):
        return heap.new(cx, cls, {})
    return (foreign.at_runtime if is_unknown(cls) else foreign.as_written)(cx, object.__new__, (cls,), {})


@intrinsic(tuple.__new__)
def _allocate_tuple(cx: Context, cls: Any, iterable: Any = (), /) -> Any:
    if not _is_record(cls):
        return foreign.as_written(cx, tuple.__new__, (cls, iterable), {})
    return tuple.__new__(cls, iteration.unpack(cx, iterable, len(cls._fields), None))


def _held_by(cx: Context, value: Any, name: str) -> Any:
    return value if isinstance(value, (int, float, str, type(None))) else cx.inputs.value(cx.inputs.root(value, name))


@intrinsic(stdlib.generated_method)
def _call_generated(cx: Context, cls: Any, name: str, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    signature = inspect.signature(getattr(cls, name))
    try:
        given = dict(signature.bind(first, *args, **kwargs).arguments)
    except TypeError as error:
        cx.throw(TypeError, f"{cls.__name__}(): {error}")

    def value_of(key: str) -> Any:
        return given[key] if key in given else _held_by(cx, signature.parameters[key].default, key)

    if name == "__new__":
        return tuple.__new__(first, [value_of(key) for key in cls._fields])
    if not isinstance(first, Ref):
        return foreign.at_runtime(cx, stdlib.generated_method, (cls, name, first, *args), kwargs)
    fields = {each.name: each for each in dataclasses.fields(cls)}
    for key, each in fields.items():
        if key not in given and each.default_factory is not dataclasses.MISSING:
            value = cx.call(_held_by(cx, each.default_factory, key))
        elif key in given or each.default is not dataclasses.MISSING:
            value = given[key] if key in given else _held_by(cx, each.default, key)
        else:
            continue
        cx.call(object.__setattr__ if cls.__dataclass_params__.frozen else setattr, first, key, value)
    if hasattr(cls, "__post_init__"):
        extras = [key for key in cls.__dataclass_fields__ if key in signature.parameters and key not in fields]
        cx.call(special_method(cx, first, "__post_init__"), *map(value_of, extras))
    return None


def construct(cx: Context, cls: type, args: tuple, kwargs: dict) -> Any:
    """A new instance, or MISSING if the class is not one whose instances can be followed."""
    if (cls is types.SimpleNamespace or issubclass(cls, objects.StandIn)) and not args:
        return heap.new(cx, cls, kwargs)
    cx.inputs.watch_class(cls)
    if typing.is_typeddict(cls):
        return cx.apply(dict, args, kwargs)
    if is_plain_collection(cls) and isinstance(inspect.getattr_static(cls, "__init__"), types.WrapperDescriptorType):
        made = heap.new(cx, cls, ())
        cx.apply(builtin.extend if made.is_sequence else builtin.update, (made, *(args or [()])), kwargs)
        return made
    if intercepts(cls) and type(cls) is type and cls.__new__ is object.__new__ and not hasattr(cls, "__del__"):
        instance = cx.emit(objects.new, cls, {})
        cx.apply(bound_member(cx, instance, "__init__"), args, kwargs)
        return instance
    if type(cls).__call__ is not type.__call__ or not (_is_record(cls) or _can_follow(cls) or _is_own_array(cls)):
        return MISSING
    if cls.__new__ is object.__new__:
        instance = heap.new(cx, cls, {})
    elif _is_record(cls) and cls.__new__.__code__.co_filename == "<string>" and is_library(cls):
        return _call_generated(cx, cls, "__new__", cls, *args, **kwargs)
    elif class_member(cx, cls, "__new__")[1] is None:  # a library's own
        return MISSING
    else:
        instance = cx.apply(get_attribute(cx, cls, "__new__"), (cls, *args), kwargs)
    if is_unknown(instance):
        cx.apply(builtin.initialise, (cls, instance, *args), kwargs)
    elif not issubclass(class_of(instance) or object, cls):
        return instance
    elif (initialise := special_method(cx, instance, "__init__")) is not MISSING:
        cx.apply(initialise, args, kwargs)
    elif (args or kwargs) and cls.__new__ is object.__new__:
        cx.throw(TypeError, f"{cls.__name__}() takes no arguments")
    return instance
