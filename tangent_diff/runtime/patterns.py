"""Type feedback: patterns describe the values that calls at run time have given, and later code expects the same.

A pattern is a class; `object` for anything; a string such as `"float64[:, 1]"` for an array; a tuple or dict of
patterns; a list with the pattern of all its items; or a `Same`.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .errors import DifferentiationError
from .tiers import give_up

_NUMBERS = (bool, int, float, complex, np.bool_, np.number)
_BY_IDENTITY = (type, types.ModuleType, np.ufunc, np.dtype, enum.Enum)
_HEAP_TYPE = 1 << 9  # such a class may be made anew by each call, unless its module holds it
_MOST_ITEMS, _MOST_FIELDS, _DEEPEST = 64, 32, 3  # these bound the cost of a test
_SAMPLES = 64  # of one site in one run; a later value that differs is found by its test


@dataclass(eq=False)
class Same:
    """The pattern of one module, class, ufunc, dtype or member of an enum."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


@functools.lru_cache(1024)
def array_of(pattern: str) -> tuple[np.dtype, tuple[str, ...]]:
    """The dtype and the axes: `1`, `:` for a length above 1, or `?` for any."""
    dtype, _, axes = pattern[:-1].partition("[")
    return np.dtype(dtype), tuple(filter(None, axes.split(", ")))


def _axis(length: int) -> str:
    return ":" if length > 1 else "1" if length else "?"


def pattern_of(value: Any, depth: int = 0) -> Any:
    cls = type(value)
    if cls is np.ndarray and value.dtype.kind in "biufc":
        return f"{value.dtype}[{', '.join(map(_axis, value.shape))}]"
    if issubclass(cls, _BY_IDENTITY):
        return Same(value)
    if cls is list and len(value) <= _MOST_ITEMS and all(isinstance(each, (*_NUMBERS, np.ndarray)) for each in value):
        return functools.reduce(widen, ([pattern_of(each)] for each in value), [])
    if cls in (tuple, dict) and depth < _DEEPEST and len(value) <= _MOST_FIELDS:
        if cls is tuple:
            return tuple(pattern_of(each, depth + 1) for each in value)
        if all(type(key) is str for key in value):
            return {key: pattern_of(each, depth + 1) for key, each in value.items()}
    is_array = cls in (np.ndarray, np.memmap) or hasattr(cls, "__cuda_array_interface__")  # its class tells too little
    is_passing = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls and cls.__flags__ & _HEAP_TYPE
    return object if is_array or is_passing else cls


def widen(first: Any, second: Any) -> Any:
    """The pattern that both fit."""
    if type(first) is type(second):
        if first == second and (type(first) is not dict or list(first) == list(second)):
            return first
        if type(first) is str:
            (dtype, axes), (other, others) = array_of(first), array_of(second)
            if dtype == other and len(axes) == len(others):
                return f"{dtype}[{', '.join(a if a == b else '?' for a, b in zip(axes, others, strict=True))}]"
        elif type(first) is tuple and len(first) == len(second):
            return tuple(map(widen, first, second))
        elif type(first) is dict and list(first) == list(second):
            return {key: widen(first[key], second[key]) for key in first}
        elif type(first) is list and (item := functools.reduce(widen, first + second)) is not object:
            return [item]
    classes = {type(each) if type(each) in (tuple, dict, list) else each for each in (first, second)}
    return classes.pop() if len(classes) == 1 else object


@functools.lru_cache(4096)
def _array_fits(dtype: np.dtype, shape: tuple[int, ...], pattern: str) -> bool:
    wanted, axes = array_of(pattern)
    is_alike = dtype == wanted and len(shape) == len(axes)
    return is_alike and all(axis in ("?", _axis(length)) for axis, length in zip(axes, shape, strict=True))


def fits(value: Any, pattern: Any) -> bool:
    cls, kind = type(value), type(pattern)
    if cls is pattern or pattern is object:
        return True
    if kind is str:
        return cls is np.ndarray and _array_fits(value.dtype, value.shape, pattern)
    if kind is Same or cls is not kind:
        return kind is Same and value is pattern.value
    if kind is list:
        if len(value) > _MOST_ITEMS * len(pattern):
            return False
        return not value or {*map(type, value)} == {pattern[0]} or all(fits(v, *pattern) for v in value)
    if kind is dict:
        return list(value) == list(pattern) and all(map(fits, value.values(), pattern.values()))
    return kind is tuple and len(value) == len(pattern) and all(map(fits, value, pattern))


@dataclass
class Notes:
    """What a run has seen, by the numbers of the sites."""

    is_sampling: bool
    patterns: dict[int, Any] = field(default_factory=dict)
    counts: dict[int, int] = field(default_factory=dict)
    missed: int | None = None
    on_news: Callable[[], None] | None = None  # for a call at run time, whose notes outlast a run

    def add(self, site: int, value: Any) -> None:
        found = pattern_of(value)
        self.patterns[site] = widen(self.patterns.get(site, found), found)
        self.counts[site] = self.counts.get(site, 0) + 1
        if self.on_news and self.counts[site] == _SAMPLES:
            self.on_news()


running = contextvars.ContextVar[Notes | None]("notes", default=None)


def note_type(value: Any, site: int, notes: Notes | None = None) -> None:
    if (notes := notes or running.get()) is not None and notes.is_sampling and notes.counts.get(site, 0) < _SAMPLES:
        notes.add(site, value)


def expect(value: Any, pattern: Any, site: int, notes: Notes | None = None) -> Any:
    """`value`, if it fits the pattern that the code was compiled for. If not, the general program takes over."""
    if type(value) is pattern or fits(value, pattern):
        return value
    if (notes := notes or running.get()) is not None:
        notes.add(site, value)
    raise not_compiled(site, notes)


def not_compiled(site: int, notes: Notes | None = None) -> DifferentiationError:
    """End a run that has reached code which was left out. Only a second run, which cannot end early, gets the error."""
    if (notes := notes or running.get()) is not None:
        notes.missed = site
        if notes.on_news:
            notes.on_news()
    give_up(has_missed=True)
    problem = "a call gave another result when it was repeated with the same arguments"
    return DifferentiationError(problem, remedy="Make that call outside the function, and pass its result.")
