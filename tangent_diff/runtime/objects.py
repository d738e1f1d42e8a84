"""Python objects that emitted code builds, calls or walks."""

from __future__ import annotations

import contextlib
import copy
import functools
import types
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from .arrays import is_array, namespace
from .calls.numba_functions import dispatcher_of
from .errors import DifferentiationError

_SCALARS = {type(None), bool, int, float, complex, str, np.bool_, np.int64, np.float32, np.float64}


def call_method(receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def apply(callee: Any, groups: tuple, mappings: tuple) -> Any:
    """A call whose `*` and `**` arguments have lengths known only at run time."""
    keywords: dict[str, Any] = {}
    for mapping in mappings:
        keywords = dict(**keywords, **mapping)
    args: tuple = ()
    for group in groups:
        args = (*args, *group)  # the compiler specialises on the length of what is starred
    return callee(*args, **keywords)


def attempt(classes: tuple, callee: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """(result, None), or (None, exception). Catching here lets the work before the exception be reversed."""
    try:
        return callee(*args, **kwargs), None
    except (*classes,) as error:  # starred, so that the compiler takes them for constants
        # The function's own handlers must not swallow a refusal, but a `finally` or a `with` still has to run.
        if isinstance(error, DifferentiationError) and not (
            DifferentiationError in classes or BaseException in classes
        ):
            raise
        return None, error


def with_constants(roles: str, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call with an estimate for the callee and each operand: `c` if it has no derivative, and `v` if it may."""
    return callee(*args, **kwargs)


def unwrapped(callee: Any, args: tuple) -> tuple[Any, tuple]:
    """The call inside those of `attempt` and `with_constants`."""
    return unwrapped(args[1], args[2:]) if callee is attempt or callee is with_constants else (callee, args)


def in_context(error: BaseException) -> None:
    """Give an exception the context that raising it here would."""
    before = error.__traceback__
    with contextlib.suppress(BaseException):
        raise error
    error.__traceback__ = before


def manage(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return contextlib.contextmanager(generator)(*args, **kwargs)


def make_function(code: Any, scope: dict, cells: tuple, defaults: Any, keyword_defaults: Any) -> Any:
    function = types.FunctionType(code, scope, None, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    return function


class Pullback(functools.partial):
    """Maps a cotangent of a function's output to a tuple with one for each argument."""

    def __repr__(self) -> str:
        return "<pullback>"


def make_partial(function: Any, args: tuple, keywords: dict) -> Any:
    """A `functools.partial` that holds this tuple and dict, not copies."""
    made: Any = getattr(function, "partial_class", functools.partial)(function)
    made.__setstate__((function, args, keywords, None))
    return made


def instance(cls: Any, values: dict[str, Any]) -> Any:
    """An object with these attributes or items, made without running its `__init__`."""
    made: Any
    if issubclass(cls, (list, dict)):
        base: Any = list if issubclass(cls, list) else dict
        made = base.__new__(cls)
        made.extend(values.values()) if issubclass(cls, list) else made.update(values)
        return made
    if issubclass(cls, BaseException):
        made = cls(*values["args"])
    else:
        made = cls.__new__(cls) if cls is types.SimpleNamespace else object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(made, name, value)
    return made


def ranking(keys: list, reverse: bool) -> list[int]:
    """The positions of `keys` in sorted order."""
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def check_length(length: int, wanted: int, starred: bool = False) -> None:
    """Raise what unpacking `length` items into `wanted` targets raises."""
    if length < wanted:
        raise ValueError(f"not enough values to unpack (expected {'at least ' * starred}{wanted}, got {length})")
    if length > wanted and not starred:
        raise ValueError(f"too many values to unpack (expected {wanted})")


def attributes(value: Any) -> dict[str, Any]:
    """The attributes that an instance holds itself, in `__dict__` or in `__slots__`."""
    found = {"args": value.args} if isinstance(value, BaseException) else {}
    for cls in type(value).__mro__[-2::-1]:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    own = getattr(value, "__dict__", None)  # under `__slots__`, a `__getattr__` may answer with anything
    return found | dict(own) if isinstance(own, Mapping) else found


def flags_on(function: Any) -> tuple:
    """The attributes of a function that are numbers, such as `terminal` on an event of `solve_ivp`."""
    return tuple([pair for pair in vars(function).items() if type(pair[1]) in _SCALARS - {str, type(None)}])


def with_flags(function: Any, flags: tuple) -> Any:
    made = copy.copy(function) if isinstance(function, functools.partial) else function
    made.__dict__ = dict(flags)
    return made


def entries(container: Any) -> dict[Any, Any]:
    """What a container holds, by index, key or attribute name."""
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, (list, tuple, deque)):
        return dict(enumerate(container))
    if isinstance(container, slice):
        return {"start": container.start, "stop": container.stop, "step": container.step}
    if isinstance(container, types.CellType):
        try:
            return {"cell_contents": container.cell_contents}
        except ValueError:
            return {}
    if dispatcher := dispatcher_of(container, any_kind=True):  # its other attributes lead to the whole of Numba
        return {"py_func": dispatcher.py_func}
    return attributes(container)


def add_trees(first: Any, second: Any) -> Any:
    """The sum of two gradients with the same structure."""
    if is_array(first):
        return namespace(first).asarray(first + second)  # the sum of two 0-d arrays is a scalar
    if first is None or isinstance(first, (float, complex, np.generic)):
        return first if first is None else first + second
    others = entries(second)
    sums = {key: add_trees(item, others[key]) for key, item in entries(first).items()}
    return tuple.__new__(type(first), sums.values()) if isinstance(first, tuple) else instance(type(first), sums)


def zeros_for(tree: Any) -> Any:
    """The gradient of a tree that the result does not depend on."""
    if isinstance(tree, (float, complex, np.inexact)):
        return type(tree)(0)
    if is_array(tree):
        return namespace(tree).zeros_like(tree) if tree.dtype.kind in "fc" else None
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), map(zeros_for, tree))
    if type(tree) is list:
        return list(map(zeros_for, tree))
    return {key: zeros_for(item) for key, item in tree.items()} if type(tree) is dict else None


def is_plain_data(tree: Any) -> bool:
    """Whether `zeros_for` can mirror it."""
    if isinstance(tree, tuple) or type(tree) in (list, dict):
        items = tree.values() if type(tree) is dict else tree
        return _SCALARS.issuperset(map(type, items)) or all(map(is_plain_data, items))
    return type(tree) in _SCALARS or (is_array(tree) and tree.dtype.kind in "biufc")
