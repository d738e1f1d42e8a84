"""Finds the memory that uncompiled code can reach."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import logging
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import is_array
from ..objects import entries
from ..shadows import KEYS, Shadows
from ..ties import Digest
from .bytecode import names_in
from .numba_functions import dispatcher_of

HIDDEN = "<hidden state>"
_INERT = (type(None), bool, int, range, type, types.ModuleType, np.dtype, np.ufunc, np.integer, np.bool_)
_SCALARS = (float, complex, str, bytes, np.generic)
_TRANSPARENT = (list, tuple, dict, types.CellType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_SEE_GLOBALS = {"globals", "eval", "exec"}
_FLOAT_IN_TEXT = re.compile(r"(?<![\d.])\d+\.\d+(?![\d.])|\de[-+]\d")  # but not `layers.0.1.weight`


class Bookkeeping:
    """Base class of this package's own records, which `explore` skips although they hold the program's objects."""


_SKIPPED = (*_INERT, *_SCALARS, logging.Logger, Shadows, Bookkeeping)
_ATOMS = frozenset((type(None), bool, int, float, str, np.float64))


@dataclass
class Reach:
    memory: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # {id: (array or container, its contents)}
    loggers: list[logging.Logger] = field(default_factory=list)
    pointers: set[int] = field(default_factory=set)  # words in compiled objects, some of which address arrays


@dataclass
class _Packages:
    may_hold_derivatives: bool = False  # in their globals. Until one may, a call on constants need not search those
    written: set[str] = field(default_factory=set)  # those in whose globals compiled code stores a derivative


packages = _Packages()


def is_measured(key: Any) -> bool:
    """Whether the key of a dict may be, hold or spell a number that has a derivative."""
    if isinstance(key, tuple):
        return any(map(is_measured, key))
    if isinstance(key, str):
        return _FLOAT_IN_TEXT.search(key) is not None
    return isinstance(key, (float, complex, np.inexact, bytes))


def _is_namespace(value: Any) -> bool:
    return isinstance(value, (types.FrameType, types.CodeType)) or (isinstance(value, dict) and "__name__" in value)


@functools.lru_cache(1024)
def _struct_size(cls: Any) -> int:
    """How many bytes of an extension type's instance to scan for addresses of arrays."""
    package = str(cls.__module__).partition(".")[0]
    if sys.implementation.name != "cpython" or (package in sys.stdlib_module_names and package != "ctypes"):
        return 0
    return cls.__basicsize__ // 8 * 8 if cls.__basicsize__ > type("Plain", (), {}).__basicsize__ else 0


def _scopes(function: types.FunctionType, home: Callable[[Any], bool]) -> Iterable[tuple[dict, dict]]:
    """(namespace, the entries that the function names) for its own module, and the user's modules that it names."""
    names, scopes = names_in(function.__code__), [function.__globals__]
    for scope in scopes:
        sees_all = scope is function.__globals__ and not _SEE_GLOBALS.isdisjoint(names)
        wanted = [name for name in scope if not name.startswith("__")] if sees_all else names
        used = {name: scope[name] for name in wanted if name in scope}
        modules = [vars(each) for each in used.values() if isinstance(each, types.ModuleType) and home(each)]
        scopes += [each for each in modules if not any(each is known for known in scopes)]
        yield scope, used


def explore(roots: Iterable[Any], home: Callable[[Any], bool], copies: bool = True) -> Reach:
    """Find what `roots` can reach. `home` recognises the user's code. With `copies`, arrays are snapshotted."""
    reach = Reach()
    found, pending = reach.memory, deque(roots)
    while pending:
        value = pending.popleft()
        if type(value) in _ATOMS or id(value) in found:
            continue
        if issubclass(type(value), _SKIPPED) and type(value) is not Digest:
            if isinstance(value, type) and home(value):
                found[id(value)] = value, {}
                pending.extend(vars(value).values())
            elif isinstance(value, logging.Logger):
                reach.loggers.append(value)
            continue
        if is_array(value):
            if value.dtype.kind in "fc":
                found[id(value)] = value, value.copy() if copies else value
            elif value.dtype.kind == "O":
                found[id(value)] = value, {HIDDEN: None}
                pending.extend([*value.flat, value.base])  # a write through a view shows in its base
            elif value.dtype.names:
                found[id(value)] = value, {}
                pending.extend(value[name] for name in value.dtype.names)
            continue
        contents = entries(value)
        pending.extend(contents.values())
        if isinstance(value, dict) and any(not isinstance(key, (int, str)) or is_measured(key) for key in contents):
            pending.extend(contents)
            contents[KEYS] = None
        if isinstance(value, (tuple, list, dict)) and hasattr(value, "__dict__"):  # attributes beside its items
            pending.append(vars(value))
        if isinstance(value, types.FunctionType):
            is_users = home(value)
            pending.extend(value.__closure__ or ())
            pending.extend((value.__defaults__, value.__kwdefaults__) if is_users else ())
            for scope, used in _scopes(value, home) if is_users else ():
                pending.extend(used.values())
                found[id(scope)] = scope, found.get(id(scope), (None, {}))[1] | used
        if isinstance(value, (types.MethodType, types.BuiltinFunctionType, property, staticmethod, classmethod)):
            pending.extend(getattr(value, name, None) for name in ("__self__", "__func__", "fget", "fset"))
        if isinstance(value, (np.nditer, np.flatiter)):
            with contextlib.suppress(ValueError):  # it may be closed
                pending.extend(value.operands if isinstance(value, np.nditer) else [value.base])
        if not (isinstance(value, _TRANSPARENT) or dispatcher_of(value, any_kind=True)):
            held = gc.get_referents(value)  # also sees into extension types, except Cython's typed views
            pending.extend(each for each in (type(value), *held) if not _is_namespace(each))
            if size := _struct_size(type(value)):  # type: ignore[arg-type]
                reach.pointers.update(memoryview(ctypes.string_at(id(value), size)).cast("P"))
            contents[HIDDEN] = None
        found[id(value)] = value, contents
    return reach
