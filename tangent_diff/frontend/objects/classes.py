"""Attributes, and the instances of users' classes."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections import deque
from typing import Any

import numpy as np

from ...ir.nodes import UNSET, Var, type_of
from ...ir.types import INT, Kind, Numeric, is_array_type
from ...rules.core import objects
from ...rules.python import builtin, instances, stdlib
from ...rules.table import ATTRIBUTES
from ...runtime import Generator, require_current
from ...runtime.errors import DifferentiationError
from ...runtime.roles import Role
from ..calls import foreign
from ..context import Context
from ..flow.guesses import guess_of
from ..parsing.origins import ADJOINTS, is_library, is_plain_collection, package, rule_for
from ..signals import Declined, Restart
from ..values import (
    MISSING,
    Bound,
    Closure,
    Compound,
    Derived,
    DictView,
    Flat,
    Lazy,
    Method,
    Partial,
    Progress,
    Range,
    Ref,
    Super,
    Thrown,
    Transformed,
    is_constant,
    is_numeric,
    is_stand_in,
    is_struct,
    is_unknown,
)
from . import function_flags, heap, reshaping, stand_ins

_COMPARISONS = ("__eq__", "__lt__", "__le__", "__gt__", "__ge__")
_WRITABLE = ("flat", "shape", "real", "imag", "dtype", "strides")  # the attributes of an array
_STABLE = (
    int,
    float,
    complex,
    str,
    bytes,
    type(None),
    type(...),
    np.generic,
    np.dtype,
    types.ModuleType,
    tuple,
    frozenset,
)


def class_of(value: Any) -> type | None:
    """The class of a value, or None if only run time knows it."""
    if isinstance(value, (Ref, Derived, Thrown)):
        return value.cls
    if isinstance(value, Compound):
        known = {Range: range, Closure: types.FunctionType, Bound: types.MethodType, DictView: type({}.keys())}
        return known.get(type(value), object)
    if not isinstance(value, Var):
        return type(value)
    if not isinstance(value.type, Numeric):
        return getattr(value.type, "cls", None)
    if value.type.kind is Kind.ARRAY:
        return np.ndarray
    return value.type.dtype.type if value.type.kind is Kind.SCALAR else type(value.type.dtype.type(0).item())


def class_member(cx: Context, cls: type, name: str, after: type | None = None) -> tuple[Any, Any]:
    """(the member that a class or one of its bases defines under `name`, its `Access`), or (MISSING, None)."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    guard = cx.inputs.guard
    cx.inputs.watch_class(cls)
    for base in bases:
        if is_library(base):
            if name in vars(base):
                return vars(base)[name], None
            continue
        root = cx.inputs.root(base, base.__name__)
        if name in vars(base):
            suffix = f".__dict__[{guard.literal(name)}]"
            source = cx.inputs.part(root, suffix, vars(base)[name], name, "class attribute")
            if isinstance(source.example, (property, staticmethod, classmethod, functools.cached_property)):
                guard.require(f"type({source.expression}) is {guard.constant(type(source.example))}")
            return source.example, source
    return MISSING, None


def _function(cx: Context, member: Any, source: Any, attribute: str) -> Any:
    held = getattr(member, attribute)
    return held if source is None else cx.inputs.value(cx.inputs.part(source, f".{attribute}", held, source.label))


def _holder(cx: Context, owner: Any) -> Ref:
    """The attributes of a class, or of a function that came from outside."""
    source = owner.source if isinstance(owner, Closure) else None
    return cx.inputs.attributes_of(source or cx.inputs.root(owner, owner.__name__))


def _is_counter(owner: Any, name: str) -> bool:
    example = getattr(owner.source, "example", None) if isinstance(owner, Closure) else owner
    return isinstance(example, (type, types.FunctionType)) and type(vars(example).get(name)) is int


def _counter(cx: Context, owner: Any, name: str) -> Any:
    """An integer attribute of a class or function. It is read as a variable, since calls may update it."""
    holder = _holder(cx, owner)
    if heap.is_known(cx, holder, name):
        return heap.read(cx, holder, name)
    return cx.emit(objects.load, heap.real(cx, holder), name, True, type_=INT)


def _bind(cx: Context, member: Any, source: Any, receiver: Any, cls: type, name: str) -> Any:
    """Apply the descriptor protocol. `receiver` is None for a look-up on the class itself."""
    if name in ("__init__", "__new__") and (owner := _generator_of(cls, member)) is not None:
        if source is not None:
            cx.inputs.guard.require(f"{source.expression} is {cx.inputs.guard.constant(member)}")
        return Partial(
            stdlib.generated_method, (owner, name, *[receiver] * (name == "__init__" and receiver is not None)), ()
        )
    if name == "_make" and issubclass(cls, tuple) and is_library(getattr(member, "__func__", None)):
        return Partial(tuple.__new__, (cls,), ())
    if name == "__new__" and source is None:
        return member
    if isinstance(member, staticmethod):
        return _function(cx, member, source, "__func__")
    if isinstance(member, classmethod):
        return Bound(_function(cx, member, source, "__func__"), cls)
    if isinstance(member, property) and receiver is not None:
        return cx.call(_function(cx, member, source, "fget"), receiver)
    if isinstance(member, functools.cached_property) and receiver is not None:
        value = cx.call(_function(cx, member, source, "func"), receiver)
        if name in receiver.cached:
            pair = heap.literal(cx, receiver.cached[name]), heap.literal(cx, value)
            cx.emit(objects.observe, require_current, (name, *pair), {}, type_=())
        heap.write(cx, receiver, name, value)
        return value
    if source is None:
        if receiver is None or not hasattr(member, "__get__"):
            return getattr(cls, name)
        return Bound(member, receiver) if callable(member) else foreign.as_written(cx, getattr, (receiver, name), {})
    if type(member) is int:
        return _counter(cx, next(base for base in cls.__mro__ if name in vars(base)), name)
    value = cx.inputs.value(source)
    if isinstance(member, (types.FunctionType, Transformed, types.MethodDescriptorType, types.WrapperDescriptorType)):
        return value if receiver is None else Bound(value, receiver)
    if (get := special_method(cx, value, "__get__")) is not MISSING:
        return cx.call(get, receiver, cls)
    if hasattr(type(member), "__get__"):
        return foreign.as_written(cx, getattr, (cls if receiver is None else receiver, name), {})
    return value


def bound_member(cx: Context, instance: Any, name: str) -> Any:
    """What an instance gets from its class, or MISSING."""
    cls = class_of(instance) or object
    member, source = class_member(cx, cls, name)
    return member if member is MISSING else _bind(cx, member, source, instance, cls, name)


def intercepts(cls: Any) -> bool:
    """Whether this class is written in Python throughout, and has a `__getattribute__` of its own."""
    has_hook = cls is not None and isinstance(static_member(cls, "__getattribute__"), types.FunctionType)
    return has_hook and cls.__dictoffset__ != 0 and not any(map(is_library, cls.__mro__[:-1]))


def special_method(cx: Context, value: Any, name: str) -> Any:
    """A method such as `__add__` of an instance of the user's, or MISSING."""
    cls = class_of(value)
    if cls is None or is_library(cls) or not isinstance(value, (Ref, tuple, enum.Enum)):
        return MISSING
    member, source = class_member(cx, cls, name)
    if name in _COMPARISONS and _is_generated(cls, member):
        compared = tuple(each.name for each in dataclasses.fields(cls) if each.compare)
        return Partial(stdlib.compare_fields, (getattr(operator, name), compared, value), ())
    is_inherited = isinstance(value, Ref) and isinstance(member, types.FunctionType) and package(member) != "typing"
    if member is None or (source is None and not is_inherited):
        return MISSING
    return _bind(cx, member, source, value, cls, name)


def _of_instance(cx: Context, instance: Any, name: str) -> Any:
    cls = instance.cls if isinstance(instance, Ref) else type(instance)
    if name in getattr(cls, "_fields", ()) and issubclass(cls, tuple):
        return heap.opened(cx, instance)[cls._fields.index(name)]  # type: ignore[attr-defined]
    if name == "__dict__":
        return cx.call(vars, instance)
    static = static_member(cls, name)
    if issubclass(cls, tuple) and hasattr(cls, "_extra_fields") and not callable(static) and name[0] != "_":
        if name not in cls._extra_fields:  # a result of SciPy's, which has attributes beside its items
            return foreign.as_written(cx, getattr, (instance, name), {})
        return cx.emit(objects.load, cx.emit(objects.load, heap.box(cx, instance), "__dict__", True), name, False)
    if issubclass(cls, BaseException) and isinstance(static, types.MemberDescriptorType):  # such as OSError.errno
        return foreign.as_written(cx, getattr, (instance, name), {})
    is_slot = isinstance(static, types.MemberDescriptorType) or static is vars(BaseException)["args"]
    if isinstance(instance, Ref) and instance.has_attributes and (is_slot or not inspect.isdatadescriptor(static)):
        if heap.is_known(cx, instance, name):
            held = heap.read(cx, instance, name)
            if held is not MISSING and held is not UNSET:
                return held
        elif not (callable(static) or isinstance(static, (classmethod, staticmethod))):
            return foreign.at_runtime(cx, getattr, (instance, name), {}, writes=hasattr(cls, "__getattr__"))
    if is_library(cls) and name in ("maxlen", "default_factory") and hasattr(cls, name):
        return instance.option
    is_builtin = issubclass(cls, (list, dict, tuple, deque, Generator))
    is_inherited = isinstance(static, (types.MethodDescriptorType, types.WrapperDescriptorType))
    if is_builtin and (is_library(cls) or is_inherited or name in ("_replace", "_asdict", "index", "count")):
        return Method(instance, name) if has_member(cls, name) else MISSING
    member, source = class_member(cx, cls, name)
    if member is not MISSING and not is_slot:
        return _bind(cx, member, source, instance, cls, name)
    fallback = special_method(cx, instance, "__getattr__")
    return MISSING if fallback is MISSING else cx.call(fallback, name)


def static_member(cls: Any, name: str) -> Any:
    """What instances get from `cls`, or MISSING. `getattr_static` would also find the metaclass's `__name__`."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def has_member(cls: type, name: str) -> bool:
    return static_member(cls, name) is not MISSING


def _of_number(cx: Context, value: Any, found: Numeric, name: str) -> Any:
    in_rule = bool(cx.stack) and cx.frame.internal
    if not in_rule and name in ("dtype", "itemsize", "nbytes"):
        cx.exactly(value)
    if not (has_member(class_of(value) or object, name) or (in_rule and has_member(np.ndarray, name))):
        return MISSING
    if name == "shape":
        return tuple(cx.length(value, axis) for axis in range(found.ndim))
    if name == "size":
        return cx.length(value, None) if found.ndim else 1
    facts = {"ndim": found.ndim, "dtype": found.dtype, "itemsize": found.dtype.itemsize}
    if name in facts:
        return facts[name]
    if name in ATTRIBUTES:
        return cx.call(ATTRIBUTES[name], value)
    if callable(getattr(np.ndarray, name, None) or getattr(class_of(value), name)):
        return Method(value, name)
    if name == "flat":
        return Flat(value)
    if name in ("data", "ctypes", "base"):
        cx.unsupported(f"ndarray.{name}", "Index the array itself, or use ravel().")
    return foreign.as_written(cx, getattr, (value, name), {})


def _is_settled(cx: Context, module: types.ModuleType) -> bool:
    """Whether a module's members need no guard. Mocks may replace clocks and generators, but not mathematics."""
    is_mathematics = package(module) in ("numpy", "scipy", "math", "cmath", "operator", "cupy", "cupyx", "tangent_diff")
    is_ours = not cx.stack or cx.frame.internal
    return is_ours or (is_mathematics and "random" not in module.__name__)


def _of_constant(cx: Context, owner: Any, name: str) -> Any:
    if isinstance(owner, types.ModuleType) and not is_library(owner):
        found = heap.read(cx, scope := cx.inputs.module(owner), name)
        if found is MISSING and (fallback := heap.read(cx, scope, "__getattr__")) is not MISSING:
            return cx.call(fallback, name)
        return found
    if isinstance(owner, type) and not is_library(owner):
        member, source = class_member(cx, owner, name)
        if source is not None:
            return _bind(cx, member, source, None, owner, name)
    if isinstance(owner, enum.Enum) and isinstance(
        inspect.getattr_static(type(owner), name, None), (types.FunctionType, property)
    ):
        if (method := special_method(cx, owner, name)) is not MISSING:
            return method
    held = getattr(owner, name, MISSING)
    if callable(held) and isinstance(owner, (str, bytes, tuple, frozenset, range)):
        return Method(owner, name)
    is_replaced = isinstance(owner, types.ModuleType) and callable(held) and not is_library(held)
    if (held is MISSING or callable(held) or isinstance(held, _STABLE)) and not is_replaced:
        if isinstance(owner, types.ModuleType) and name in vars(owner) and not _is_settled(cx, owner):
            guard = cx.inputs.guard
            guard.require(f"{guard.constant(vars(owner))}[{guard.literal(name)}] is {guard.constant(held)}")
        return held
    root = cx.inputs.root(owner, getattr(owner, "__name__", "owner"))
    return cx.inputs.value(cx.inputs.part(root, cx.inputs.guard.access("", name, True), held, name, "global"))


def _method_with_rule(cx: Context, value: Any, name: str) -> Any:
    """A bound method that has a custom rule, or a compiled method that has one for its whole class."""
    cls = value if isinstance(value, type) else class_of(value)
    if cls is None or all(getattr(callee, "__name__", None) != name for callee, _ in ADJOINTS.values()):
        return MISSING
    source = value.source if isinstance(value, Ref) else cx.inputs.source_of(value)
    if source is not None:
        guard = cx.inputs.guard
        known = ADJOINTS.get((id(source.example), name))
        key = f"(id({source.expression}), {guard.literal(name)})"
        guard.require(f"{guard.constant(ADJOINTS)}.get({key}) is {guard.literal(known)}")
        if known is not None:
            return known[0]
    member = static_member(cls, name)
    if isinstance(member, classmethod) and rule_for(getattr(cls, name)) is not None:
        return getattr(cls, name)
    is_compiled = isinstance(member, types.MethodDescriptorType) and cls is not value
    return Bound(member, value) if is_compiled and rule_for(member) is not None else MISSING


def _of_library_object(cx: Context, value: Any, name: str) -> Any:
    if stand_ins.has_property(value, name):
        return stand_ins.call(cx, name, (value,), {}, (getattr, (value, name)))
    if stand_ins.has_method(value, name):
        return Method(value, name)
    if not is_stand_in(value):
        return MISSING
    if Role.STAND_INS in cx.role:
        if (found := stand_ins.read(cx, value, name)) is not MISSING:
            return found
    return foreign.at_runtime(cx, getattr, (value, name), {}, writes=False)


def find_attribute(cx: Context, value: Any, name: str) -> Any:
    """`getattr(value, name)`, or MISSING."""
    found = type_of(value)
    if stand_ins.is_known_to_rules(value) and (member := _of_library_object(cx, value, name)) is not MISSING:
        return member
    if name == "__class__" and class_of(value):
        return cx.call(type, value)
    if ADJOINTS and (method := _method_with_rule(cx, value, name)) is not MISSING:
        return method
    if isinstance(found, Numeric):
        return _of_number(cx, value, found, name)
    if isinstance(value, Var):
        if intercepts(cls := class_of(value)):
            hook = Partial(instances.intercepted, (value,), ()) if hasattr(cls, "__getattr__") else None
            return cx.call(hook or bound_member(cx, value, "__getattribute__"), name)
        if cls is not None and callable(static_member(cls, name)):
            return Method(value, name)
        source = cx.inputs.source_of(value) if cls is not None and cls.__module__.startswith("scipy.stats") else None
        if source is not None and name in vars(source.example):  # the parameters of a frozen distribution
            return heap.read(cx, cx.inputs.attributes_of(source), name)
        return (
            foreign.as_written(cx, getattr, (value, name), {})
            if cls
            else foreign.at_runtime(cx, getattr, (value, name), {})
        )
    if isinstance(value, (Ref, tuple)):
        return getattr(value, name, MISSING) if is_struct(value) else _of_instance(cx, value, name)
    if isinstance(value, Super):
        cls = value.receiver if isinstance(value.receiver, type) else class_of(value.receiver)
        member, source = class_member(cx, cls or object, name, after=value.cls)
        return member if member is MISSING else _bind(cx, member, source, value.receiver, cls or object, name)
    if isinstance(value, (Range, slice, Derived)) and name in ("start", "stop", "step", "primal"):
        return getattr(value, name, MISSING)
    if isinstance(value, Closure) and _is_counter(value, name):
        return _counter(cx, value, name)
    if isinstance(value, Thrown) and name == "args":
        return value.args
    if isinstance(value, Progress):
        return find_attribute(cx, value.bar, name)
    if isinstance(value, Lazy):
        raise Restart(value.speculation)
    if isinstance(value, Closure) and name == "__name__" and value.source is None:
        return value.code.co_name
    if is_constant(value):
        return _of_constant(cx, value, name)
    return foreign.as_written(cx, getattr, (value, name), {})


def may_raise_on_read(value: Any, name: str) -> bool:
    """Whether user code decides if an instance has this attribute."""
    if isinstance(value, types.ModuleType) and not is_library(value):
        return "__getattr__" in vars(value)
    if not isinstance(value, (Ref, tuple)) or is_library(cls := class_of(value)):
        return False
    return hasattr(cls, "__getattr__") or isinstance(static_member(cls, name), property)


def get_attribute(cx: Context, value: Any, name: Any, default: Any = MISSING, /) -> Any:
    known = cx.wish_constant(name)
    cannot_tell = (isinstance(value, Var) and not isinstance(value.type, Numeric)) or is_stand_in(value)
    cannot_tell |= isinstance(value, Ref) and known is not MISSING and not heap.is_known(cx, value, known)
    if known is MISSING or (default is not MISSING and cannot_tell):
        return foreign.at_runtime(cx, getattr, (value, name, *([] if default is MISSING else [default])), {})
    if default is not MISSING and (isinstance(value, Compound) or guess_of(value)):
        if isinstance(has_it := cx.call(hasattr, value, known), Var):
            return foreign.at_runtime(cx, getattr, (value, name, default), {}, writes=False)
        return get_attribute(cx, value, known) if has_it else default
    if default is not MISSING and may_raise_on_read(value, known):
        return cx.call(builtin.attribute_or, value, known, default)
    found = find_attribute(cx, value, known)
    if found is MISSING and default is MISSING:
        owner = getattr(value, "__name__", None) if is_constant(value) else None
        if cx.stack and cx.frame.internal and cx.frame.code is not builtin.attribute_or.__code__:
            raise Declined("an argument is not numeric")
        cx.throw(AttributeError, f"{owner or (class_of(value) or object).__name__!r} object has no attribute {known!r}")
    return default if found is MISSING else found


def _is_local(cx: Context, owner: Any) -> bool:
    """Whether `owner` is a local class, which Python makes at each call but the compiler only once."""
    return isinstance(owner, type) and owner in cx.inputs.local_classes


def _sets_attributes(cls: type, plain: bool) -> bool:
    return (
        not plain and is_plain_collection(cls) and inspect.getattr_static(cls, "__setattr__") is not object.__setattr__
    )


def _stores_plainly(cls: Any, name: str, plain: bool) -> bool:
    is_stored = intercepts(cls) and (plain or cls.__setattr__ is object.__setattr__)
    return is_stored and not inspect.isdatadescriptor(static_member(cls, name))


def _set_on_number(cx: Context, target: Any, name: str, value: Any) -> None:
    if name in _WRITABLE:
        cx.exactly(target)
    if name not in _WRITABLE or not is_array_type(type_of(target)):
        cx.throw(AttributeError, f"cannot set attribute {name!r} of {(class_of(target) or object).__name__!r} objects")
    if name == "flat":
        cx.call(builtin.store_flat, target, slice(None), value)
    elif name == "shape":
        reshaping.assign_shape(cx, target, value)
    elif name == "imag" and target.type.dtype.kind != "c":
        cx.throw(TypeError, "array does not have imaginary part to set")
    elif name in ("real", "imag"):
        cx.call(operator.setitem, cx.call(getattr, target, name), ..., value)
    else:
        problem = f"assigning to an array's {name} cannot be differentiated"
        raise DifferentiationError(problem, cx.chain(), remedy="Make a new array with astype, view or as_strided.")


def set_attribute(cx: Context, target: Any, name: Any, value: Any, /, plain: bool = False) -> None:
    known = cx.wish_constant(name)
    if known is MISSING or is_unknown(target):
        foreign.at_runtime(cx, setattr, (target, name, value), {})
    elif stand_ins.has_method(target, f"{known}="):
        stand_ins.call(cx, f"{known}=", (target, value), {}, (setattr, (target, name, value)))
    elif is_numeric(target):
        _set_on_number(cx, target, known, value)
    elif is_stand_in(target):
        foreign.at_runtime(cx, setattr, (target, name, value), {})
    elif _is_counter(target, known) and type_of(value) == INT and not _is_local(cx, target):
        heap.write(cx, _holder(cx, target), known, value)
    elif function_flags.assign(cx, target, known, value):
        pass
    elif isinstance(target, (type, types.ModuleType, Closure, Partial)):
        raise DifferentiationError(
            f"assigning to an attribute of a {(class_of(target) or object).__name__} cannot be differentiated",
            cx.chain(),
            remedy="Keep what changes in a dict or an instance.",
        )
    elif isinstance(target, Var) and _stores_plainly(class_of(target), known, plain):
        cx.emit(objects.store, target, known, True, heap.box(cx, value))
    elif not (isinstance(target, Ref) and (target.has_attributes or _sets_attributes(target.cls, plain))):
        foreign.as_written(cx, setattr, (target, name, value), {})
    elif not plain and (custom := special_method(cx, target, "__setattr__")) is not MISSING:
        if dataclasses.is_dataclass(target.cls) and target.cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            cx.throw(dataclasses.FrozenInstanceError, f"cannot assign to field {known!r}")
        cx.call(custom, known, value)
    else:
        member = static_member(target.cls, known)
        if isinstance(member, property) and member.fset is not None:
            cx.call(_function(cx, *class_member(cx, target.cls, known), "fset"), target, value)
        elif inspect.isdatadescriptor(member) and not isinstance(member, types.MemberDescriptorType):
            source = class_member(cx, target.cls, known)[1]
            store = MISSING if source is None else special_method(cx, cx.inputs.value(source), "__set__")
            foreign.as_written(cx, setattr, (target, name, value), {}) if store is MISSING else cx.call(
                store, target, value
            )
        else:
            heap.write(cx, target, known, value)


def _is_generated(cls: type, method: Any) -> bool:
    code = getattr(getattr(method, "__func__", method), "__code__", None)
    is_record = dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
    return is_record and code is not None and code.co_filename == "<string>"


def _generator_of(cls: type, method: Any) -> type | None:
    if not _is_generated(cls, method):
        return None
    return next(base for base in cls.__mro__ if any(method is member for member in vars(base).values()))
