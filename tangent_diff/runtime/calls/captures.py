"""Refuses if what a called hook or rule reads has changed since the forward pass, whose values an inlined one sees."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import types
import weakref
import zlib
from collections import deque
from typing import Any

import numpy as np

from ..arrays import is_array, on_device
from ..errors import DifferentiationError, running_chain
from ..objects import entries
from .bytecode import changed_by, names_in, rebound_by, text_in
from .channels import is_installed
from .reach import Bookkeeping

_SCALARS = (int, float, complex, str, bytes, np.generic)
_ABSENT = object()


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.watches: weakref.WeakSet[Watch] = weakref.WeakSet()


_waiting = _Waiting()


def _digest(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array.get() if on_device(array) else array).reshape(-1).view(np.uint8).data)


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (type(now) is type(then) and isinstance(now, _SCALARS) and bool(now == then))


def _is_open(value: Any) -> bool:
    """Whether to watch an object's attributes: true for those that the compiler would have read when inlining."""
    if isinstance(value, types.ModuleType):
        return not is_installed(vars(value).get("__file__"))
    cls: Any = type(value)
    module = str(cls.__module__)
    return module in ("types", "argparse") or module.startswith("scipy.sparse") or _is_users(cls)


@functools.lru_cache(1024)
def _is_users(cls: type) -> bool:
    return cls.__module__ == "__main__" or not is_installed(getattr(sys.modules.get(cls.__module__), "__file__", None))


class Watch(Bookkeeping):
    """A snapshot of what a function visibly reads, except what it mutates itself."""

    def __init__(self, function: Any, what: str) -> None:
        self._what, self._changed = what, ""
        self._arrays: list[tuple[str, Any, int]] = []
        self._entries: list[tuple[str, Any, dict, bool]] = []  # (name, container, entries, whether those are all)
        self._names: set[str] = {"__call__"}
        self._text: set[str] = set()
        self._own: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[str, Any]] = []
        self._pending = deque([(what, function)])
        count = -1
        while self._pending or count < len(self._names):  # a method may name more attributes
            while self._pending:
                self._visit(*self._pending.popleft())
            count = len(self._names)
            for name, value in self._objects:
                self._visit_attributes(name, value)
        _waiting.watches.add(self)

    def _note(self, name: str, container: Any, held: dict, is_whole: bool = False) -> None:
        self._entries.append((name, container, held, is_whole))
        for key, item in held.items():
            if not isinstance(item, _SCALARS):
                self._pending.append((key if isinstance(key, str) and not name else name, item))

    def _visit(self, name: str, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, _SCALARS):
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [(name, value.__func__), ("self", value.__self__)]
        elif isinstance(value, functools.partial):
            self._pending += [(name, each) for each in (value.func, *value.args, *value.keywords.values())]
        elif is_array(value):
            if name not in self._own and value.dtype.kind in "biufc":
                self._arrays.append((name, value, _digest(value)))
        elif isinstance(value, dict) and (named := self._text.intersection(value)):
            self._note(name, value, {key: value[key] for key in named})
        elif isinstance(value, (list, tuple, dict, deque)):
            if name not in self._own:
                self._note(name, value, entries(value), True)
        elif _is_open(value):
            self._objects.append((name, value))

    def _visit_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        if is_installed(code.co_filename):
            return
        self._names.update(names_in(code))
        self._text |= text_in(code)
        self._own |= changed_by(code)
        own = rebound_by(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name not in own:
                self._note(name, cell, entries(cell))
        self._note("", scope, {name: scope[name] for name in names_in(code) if name in scope and name not in own})
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        self._pending += itertools.chain(defaults, (function.__kwdefaults__ or {}).items())

    def _visit_attributes(self, name: str, value: Any) -> None:
        held = entries(value)
        names = held.keys() & ({"data"} if hasattr(value, "tocsr") else self._names)
        fresh = {key: held[key] for key in names if (id(value), key) not in self._seen}
        self._seen.update({(id(value), key): None for key in fresh})  # type: ignore[misc]
        self._note("", value, fresh)
        for cls in type(value).__mro__:
            members = [getattr(vars(cls)[key], "fget", vars(cls)[key]) for key in self._names.intersection(vars(cls))]
            self._pending += [(name, each) for each in members if id(each) not in self._seen and callable(each)]

    def _first_change(self) -> str:
        for name, array, digest in self._arrays:
            if _digest(array) != digest:
                return name
        for name, container, held, is_whole in self._entries:
            now = container if isinstance(container, dict) else entries(container)
            if is_whole and len(now) != len(held):
                return name
            for key, item in held.items():
                if not _is_same(now.get(key, _ABSENT), item):
                    return name or key
        return ""

    def check(self) -> None:
        """Call just before the function runs. It compares every waiting watch, so hooks may share objects."""
        for watch in [self] * bool(self._entries or self._arrays) + list(_waiting.watches):
            watch._changed = watch._changed or watch._first_change()
            watch._entries, watch._arrays = [], []
        _waiting.watches.clear()
        if self._changed:
            problem = f"{self._what} reads `{self._changed}`, which has changed before the backward pass could call it"
            remedy = "Put the value, or a copy of it, in a variable of its own, and let it read that."
            raise DifferentiationError(problem, running_chain(), remedy=remedy)
