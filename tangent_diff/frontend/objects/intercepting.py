"""Classes that define `__getattribute__`. Their instances exist only at run time, with all state in `__dict__`."""

from __future__ import annotations

import inspect
import types
from typing import Any

from ...ir.nodes import Var
from ...rules.core import objects
from ...rules.python import instances
from ..calls import foreign
from ..calls.operators import intrinsic
from ..context import Context
from ..parsing.origins import is_library
from ..values import MISSING, Ref
from . import heap
from .classes import bound_member, class_of, get_attribute, intercepts, static_member


@intrinsic(object.__getattribute__)
def plain_attribute(cx: Context, instance: Any, name: Any, /) -> Any:
    cls, known = class_of(instance), cx.wish_constant(name)
    if cls is None or known is MISSING:
        return foreign.at_runtime(cx, object.__getattribute__, (instance, name), {})
    if isinstance(instance, Ref) and not (is_library(cls) or hasattr(cls, "__getattr__")):
        return get_attribute(cx, instance, known)
    static = static_member(cls, known)
    has_dict = isinstance(instance, Ref) and instance.has_attributes or isinstance(instance, Var) and intercepts(cls)
    if not (has_dict and cls.__dictoffset__) or isinstance(static, types.MemberDescriptorType):
        return foreign.as_written(cx, object.__getattribute__, (instance, name), {})
    if known == "__class__":
        return cls
    if known != "__dict__" and inspect.isdatadescriptor(static):
        return bound_member(cx, instance, known)
    held = cx.emit(objects.wrap, object.__getattribute__, heap.box(cx, instance), "__dict__")
    return held if known == "__dict__" else cx.call(instances.own_or_inherited, instance, held, known)


@intrinsic(instances.inherited)
def _inherited(cx: Context, instance: Any, name: str, /) -> Any:
    found = bound_member(cx, instance, name)
    if found is MISSING:
        cx.throw(AttributeError, f"{(class_of(instance) or object).__name__!r} object has no attribute {name!r}")
    return found
