"""Relinks trees of Python objects, by rebuilding the closures, methods and containers that refer to the tree."""

from __future__ import annotations

import collections
import copy
import enum
import functools
import gc
import types
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..driver.modes.trees import is_branch
from ..frontend.inputs import CACHED
from ..frontend.parsing.origins import rule_for
from ..frontend.values import Transformed
from ..runtime.arrays import is_array, shares_memory
from ..runtime.objects import entries, instance, make_function
from .links import REMEDY, Linker, Place

_SCALARS = (bool, int, float, complex)
_VALUES = (*_SCALARS, str, bytes, type(None))
_INERT = (*_VALUES, np.generic, np.dtype, np.ufunc, type, types.ModuleType, types.CodeType, types.FrameType, enum.Enum)
_DATA = (np.ndarray, *_INERT)
_BUILT_IN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
WEAK: tuple[type, ...] = (weakref.ref, *weakref.ProxyTypes)
_KEYS = {str, int}


def may_refer(leaf: Any) -> bool:
    if type(leaf) is types.FunctionType:
        return bool(leaf.__closure__ or leaf.__defaults__ or leaf.__kwdefaults__ or vars(leaf))
    return not issubclass(type(leaf), _INERT) and not is_array(leaf)


def _target(weak: Any) -> Any:
    try:
        return getattr(weak.__repr__, "__self__", None) if type(weak) in weakref.ProxyTypes else weak()
    except ReferenceError:
        return None


def _with_cells(function: Any, cells: Any, defaults: Any, keyword_defaults: Any, attributes: dict) -> Any:
    made = make_function(function.__code__, function.__globals__, tuple(cells), defaults, keyword_defaults)
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(made, name, getattr(function, name))
    vars(made).update(attributes)
    return made


def _partial(like: Any, function: Any, args: tuple, keywords: dict, attributes: dict) -> Any:
    made: Any = functools.partial.__new__(type(like), function)
    made.__setstate__((function, args, dict(keywords), dict(attributes)))
    return made


class ObjectLinker(Linker):
    def key(self, value: Any) -> int:
        return id(value)

    def class_of(self, value: Any) -> type:
        return type(value)

    def is_branch(self, value: Any) -> bool:
        return is_branch(value)

    def may_refer(self, leaf: Any) -> bool:
        return may_refer(leaf)

    def entries(self, branch: Any) -> dict:
        return entries(branch)

    def has_identity(self, leaf: Any) -> bool:
        return type(leaf) not in (*_VALUES, np.bool_) and not isinstance(leaf, (type, np.ufunc, np.dtype, enum.Enum))

    def store(self, branch: Any, key: Any, value: Any) -> None:
        if isinstance(branch, (list, dict, collections.deque)):
            branch[key] = value
        else:
            object.__setattr__(branch, key, value)

    def _error(self, problem: str, remedy: str = REMEDY) -> ValueError:
        return ValueError(f"{self.path or 'the tree'} {problem}, so it would keep the old tree's values. {remedy}")

    @functools.cached_property
    def _replaced_arrays(self) -> list[Place]:
        return [
            each for places in self.nodes.values() for each in places if is_array(each.old) and each.new is not each.old
        ]

    def parts(self, value: Any) -> list:
        cls = type(value)
        if issubclass(cls, WEAK):  # follow a weak reference only to a node of the tree
            target = _target(value)
            target = target.__self__ if cls is weakref.WeakMethod and target is not None else target
            return [target] * (id(target) in self.nodes)
        if is_array(value):
            for place in self._replaced_arrays:
                if shares_memory(value, place.old):
                    remedy = "Take the view where it is used, or keep a .copy()."
                    raise self._error(f"holds an array that shares memory with {place.path}", remedy)
        if not may_refer(value):
            return []
        if cls is types.FunctionType:
            return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value)]
        if cls is types.MethodType:
            return [value.__func__, value.__self__]
        if cls in _BUILT_IN_METHODS:
            return [value.__self__]
        if issubclass(cls, functools.partial):
            return [value.func, value.args, value.keywords, vars(value)]
        if issubclass(cls, Transformed) or cls is CACHED:
            return [value.__wrapped__ if cls is CACHED else value.primal]
        if issubclass(cls, dict) and dict.__contains__(value, "__builtins__"):  # globals are found by name
            return []
        if issubclass(cls, dict) and is_branch(value):
            return [*value, *value.values(), *[value.default_factory for _ in range(cls is collections.defaultdict)]]
        if cls is types.CellType or is_branch(value):
            return list(entries(value).values())
        if callable(value) or issubclass(cls, (Iterator, Collection)):
            return gc.get_referents(value)
        # A library's object, such as a logger or a figure, may lead to the whole heap.
        return [each for each in getattr(value, "__dict__", {}).values() if id(each) in self.nodes and is_branch(each)]

    def blank(self, value: Any) -> Any:
        cls = type(value)
        if cls is types.CellType:
            return types.CellType()
        if issubclass(cls, tuple) or not is_branch(value):
            return None
        if cls.__module__ in ("builtins", "collections") and issubclass(cls, (list, dict, collections.deque)):
            (made := copy.copy(value)).clear()
            return made
        return instance(cls, {})

    def made(self, value: Any, parts: list, blank: Any) -> Any:
        cls: Any = type(value)
        if blank is not None:
            return self._filled(value, parts, blank)
        self._require_no_rule(value)
        if cls is types.FunctionType:
            return _with_cells(value, parts[:-3], *parts[-3:])
        if cls is types.MethodType:
            return types.MethodType(*parts)
        if cls in _BUILT_IN_METHODS and hasattr(parts[0], value.__name__):
            return getattr(parts[0], value.__name__)
        if issubclass(cls, functools.partial):
            return _partial(value, *parts)
        if isinstance(value, Transformed):
            return cls(parts[0], value._options)
        if cls is CACHED:
            return functools.lru_cache(**value.cache_parameters())(parts[0])
        if issubclass(cls, tuple) and is_branch(value):
            return tuple.__new__(cls, parts)
        if cls is weakref.WeakMethod:
            return cls(types.MethodType(value().__func__, parts[0]))
        if cls in WEAK and type(parts[0]).__weakrefoffset__:
            return weakref.ref(parts[0], value.__callback__) if cls is weakref.ref else weakref.proxy(parts[0])
        raise self._error(f"refers to the tree through a {cls.__name__}, which cannot be made anew")

    def _require_no_rule(self, function: Any) -> None:
        if rule_for(function) is not None:
            remedy = "Give the rule to a function that takes the weights as arguments."
            raise self._error("refers to the tree through a function with a custom rule, which a copy lacks", remedy)

    def _filled(self, value: Any, parts: list, blank: Any) -> Any:
        if isinstance(value, dict):
            if isinstance(value, collections.defaultdict):
                blank.default_factory = parts.pop()
            for key, item in zip(parts[: len(value)], parts[len(value) :], strict=True):
                blank[key] = item
        elif isinstance(value, (list, collections.deque)):
            blank.extend(parts)
        else:
            for name, part in zip(entries(value), parts, strict=True):
                object.__setattr__(blank, name, part)
        return blank

    def with_siblings(self, leaf: Any, holder: Place) -> Any:
        """Update a captured number if the container had the same object under the same name, and it has changed."""
        is_local = type(leaf) is types.FunctionType and "<l" in leaf.__code__.co_qualname  # <locals> or <lambda>
        if holder.old is None or not (is_local or isinstance(leaf, functools.partial)):
            return leaf
        old, new = entries(holder.old), entries(holder.new)
        changed = {key: old[key] for key in new if type(old[key]) in _SCALARS and repr(old[key]) != repr(new[key])}

        followed, self.path = [], holder.path

        def current(name: str, value: Any) -> Any:
            if name not in changed or changed[name] is not value:
                return value
            followed.append(name)
            return new[name]

        def cell(name: str, given: types.CellType) -> types.CellType:
            value = entries(given).get("cell_contents")
            if current(name, value) is not value:
                return types.CellType(current(name, value))
            for key in changed if isinstance(value, (float, complex)) else ():
                if changed[key] is value:
                    remedy = f"Read `{key}` from the object inside the function, or give both the same name."
                    raise self._error(f"holds a function whose `{name}` may be its `{key}`", remedy)
            return given

        if not is_local:
            keywords = {name: current(name, value) for name, value in leaf.keywords.items()}
            made = _partial(leaf, leaf.func, leaf.args, keywords, vars(leaf))
        else:
            code, given = leaf.__code__, leaf.__defaults__ or ()
            defaults = tuple(map(current, code.co_varnames[code.co_argcount - len(given) : code.co_argcount], given))
            keywords = {name: current(name, value) for name, value in (leaf.__kwdefaults__ or {}).items()}
            cells = map(cell, code.co_freevars, leaf.__closure__ or ())
            made = _with_cells(leaf, cells, defaults or None, keywords or None, vars(leaf))
        if not followed:
            return leaf
        self._require_no_rule(leaf)
        return made

    def relinked(self, places: list[Place]) -> Any:
        root = super().relinked(places)
        for self.path, old, new in places:
            if isinstance(old, dict) and is_branch(old) and old is not new:
                if any(self.linked(key, self.path) is not key for key in old if is_branch(key) or callable(key)):
                    raise self._error("has a part of the tree for a key", "Use names or positions as its keys.")
                if isinstance(new, collections.defaultdict):
                    new.default_factory = self.linked(new.default_factory, self.path)
        return root


def _is_loose(old: Any, new: Any) -> bool:
    """Whether the new value at a place may still refer to the old tree."""
    if issubclass(cls := type(old), _DATA):
        return False
    if old is new or (not issubclass(cls, (list, tuple, dict)) and not is_branch(old)):
        return type(new) is cls and may_refer(new)
    return issubclass(cls, dict) and (cls is collections.defaultdict or not _KEYS.issuperset(map(type, old)))


def relinked(places: list[tuple[str, Any, Any]]) -> Any:
    """The new tree, given (path, old, new) for each node that `walk` has passed, children first."""
    if any(_is_loose(old, new) for _, old, new in places):
        return ObjectLinker().relinked([Place(*each) for each in places])
    return places[-1][2]
