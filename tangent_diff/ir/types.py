"""Types of IR values. Lengths are symbols, except that each is known to be 1, not 1, or either.

A type is never changed. The classes are not frozen only because that makes them three times as slow to build.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..runtime.arrays import on_device


@dataclass(unsafe_hash=True, slots=True)
class Length:
    """The length of an axis. Equal keys mean equal lengths."""

    key: Hashable
    maybe_one: bool = field(default=True, compare=False)  # the guard may settle this for a length that is in use
    fixed: bool = False  # the same throughout a call, however often a loop runs


Dim = int | Length
Shape = tuple[Dim, ...]


class Kind(enum.Enum):
    PYTHON = "Python scalar"
    SCALAR = "NumPy scalar"  # may be a Python scalar at run time, so emitted code calls no method on it
    ARRAY = "array"


@dataclass(unsafe_hash=True)
class Speculation:
    """A site where the interpreter assumes the usual case. If that is wrong, compilation restarts without it."""

    site: Any
    is_refuted: bool = field(default=False, compare=False)  # set by a rule, which cannot restart compilation itself


@dataclass(unsafe_hash=True, slots=True)
class Guess:
    """A number's types on other paths, and the speculations that fail if the program can tell them apart."""

    others: frozenset[Numeric]
    speculations: frozenset


@dataclass(unsafe_hash=True, slots=True)
class Numeric:
    dtype: np.dtype
    shape: Shape = ()
    kind: Kind = Kind.ARRAY
    device: bool = False
    length: Dim | None = None  # for an integer: the length that it is known to equal
    guess: Guess | None = field(default=None, compare=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def inexact(self) -> bool:
        return self.dtype.kind in "fc"

    def shaped(self, shape: Iterable[Dim], dtype: Any = None) -> Numeric:
        """The type of a computed result: with no axes, NumPy returns a scalar."""
        shape = tuple(shape)
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Numeric(dtype, shape, Kind.ARRAY if shape else Kind.SCALAR, self.device)

    def array(self, shape: Iterable[Dim]) -> Numeric:
        return Numeric(self.dtype, tuple(shape), Kind.ARRAY, self.device)


@dataclass(unsafe_hash=True, slots=True)
class Object:
    """Any other Python object, of class `cls` if that is known."""

    cls: type | None = None
    count: int | None = field(default=None, compare=False)  # of an input's items on entry, if the guard tests that


@dataclass(unsafe_hash=True, slots=True)
class Tape:
    """One value for each iteration of a loop."""

    item: Type


Type = Numeric | Object | Tape

UNKNOWN = Object()
BOOL = Numeric(np.dtype(bool), (), Kind.PYTHON)
INT = Numeric(np.dtype(int), (), Kind.PYTHON)
FLOAT = Numeric(np.dtype(float), (), Kind.PYTHON)
FLOAT64 = Numeric(np.dtype(float), (), Kind.SCALAR)
PYTHON_TYPES = {bool: BOOL, int: INT, float: FLOAT, complex: Numeric(np.dtype(complex), (), Kind.PYTHON)}


def type_of_value(value: Any) -> Type:
    """The type of an actual Python object, with its exact shape."""
    if type(value) in PYTHON_TYPES:
        return PYTHON_TYPES[type(value)]
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return Numeric(value.dtype, (), Kind.SCALAR)
    if (type(value) in (np.ndarray, np.memmap) or on_device(value)) and value.dtype.kind in "biufc":
        return Numeric(value.dtype, value.shape, Kind.ARRAY, on_device(value))
    return Object(type(value))


def is_array_type(type_: Type) -> bool:
    return isinstance(type_, Numeric) and type_.kind is Kind.ARRAY


def maybe_one(dim: Dim) -> bool:
    """Whether only run time can tell if the length is 1."""
    return isinstance(dim, Length) and dim.maybe_one


def spans(have: Dim, want: Dim) -> bool:
    """Whether an axis that broadcasts to `want` is sure to have that length already."""
    return have == want or (have != 1 and not maybe_one(have))


def is_fixed(dim: Dim) -> bool:
    return isinstance(dim, int) or dim.fixed


def fresh_length(maybe_one: bool = True) -> Length:
    return Length(object(), maybe_one)


def _meet(dims: list[Dim]) -> Dim:
    dims = [dim for dim in dims if dim != 1]
    exact = {dim for dim in dims if isinstance(dim, int)}
    if len(exact) > 1:
        raise ValueError(f"operands could not be broadcast together: lengths {sorted(exact)} differ")
    certain = [dim for dim in dims if not maybe_one(dim)]
    if certain or not dims:
        return next(iter(exact or certain), 1)
    parts: set[Dim] = set()
    for dim in dims:
        assert isinstance(dim, Length)
        parts |= dim.key if isinstance(dim.key, frozenset) else {dim}
    return dims[0] if len(parts) == 1 else Length(frozenset(parts), True, all(map(is_fixed, parts)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    return tuple(_meet([shape[axis] for shape in shapes if len(shape) >= -axis]) for axis in range(-rank, 0))


def product(dims: Iterable[Dim]) -> Dim:
    factors = [dim for dim in dims if dim != 1]
    if all(isinstance(dim, int) for dim in factors):
        return int(np.prod(np.array(factors), dtype=int))
    if len(factors) == 1:
        return factors[0]
    return Length(("product", *factors), all(map(maybe_one, factors)), all(map(is_fixed, factors)))


def sample(type_: Numeric, shape: tuple[int, ...] | None = None) -> Any:
    """A host value of this type, for asking NumPy about result types."""
    if type_.kind is Kind.ARRAY:
        return np.ones((1,) * type_.ndim if shape is None else shape, type_.dtype)
    one = type_.dtype.type(1)
    return one.item() if type_.kind is Kind.PYTHON else one


def class_only(found: Numeric) -> Numeric:
    return Numeric(found.dtype, (), found.kind)


def possible_types(found: Numeric) -> list[Numeric]:
    others = found.guess.others if found.guess else ()
    return [found, *(replace(found, dtype=each.dtype, kind=each.kind, guess=None) for each in others)]


def join(first: Type, second: Type, speculation: Hashable = None) -> Type:
    """The type of a value that has one type or the other. Lengths that differ become new symbols.

    Numbers of two classes get the wider one, and its `guess` records that this relies on `speculation`.
    """
    found = _widest(first, second)
    if not (isinstance(found, Numeric) and isinstance(first, Numeric) and isinstance(second, Numeric)):
        return found
    if first == second and first.guess == second.guess:
        return found
    others = {class_only(each) for side in (first, second) for each in possible_types(side)} - {class_only(found)}
    speculations = {each for side in (first, second) if side.guess for each in side.guess.speculations}
    speculations.update([speculation] * (speculation is not None and class_only(first) != class_only(second)))
    return replace(found, guess=Guess(frozenset(others), frozenset(speculations)) if others else None)


def _widest(first: Type, second: Type) -> Type:
    if first == second:
        return first
    if not (isinstance(first, Numeric) and isinstance(second, Numeric)):
        return UNKNOWN
    if Kind.ARRAY in (first.kind, second.kind):
        if replace(first, shape=()) != replace(second, shape=()) or first.ndim != second.ndim:
            return UNKNOWN
        pairs = zip(first.shape, second.shape, strict=True)
        return first.array(a if a == b else fresh_length(any(d == 1 or maybe_one(d) for d in (a, b))) for a, b in pairs)
    dtype = np.result_type(sample(first), sample(second))
    is_narrow = dtype.char in "efF"  # times a Python float, NumPy's integers would give a double
    if any(t.kind is Kind.SCALAR and (t.inexact or is_narrow) and t.dtype != dtype for t in (first, second)):
        return UNKNOWN
    kind = Kind.PYTHON if first.kind is second.kind is Kind.PYTHON else Kind.SCALAR
    return Numeric(dtype, (), kind, first.device or second.device)


def describe(type_: Type) -> str:
    if isinstance(type_, Tape):
        return f"tape of {describe(type_.item)}"
    if isinstance(type_, Object):
        return "object" if type_.cls is None else type_.cls.__name__
    if type_.kind is Kind.PYTHON:
        return type(sample(type_)).__name__
    axes = ", ".join(str(dim) if isinstance(dim, int) else ":" for dim in type_.shape)
    return f"{'cupy ' * type_.device}{type_.dtype}" + (f"[{axes or '()'}]" if type_.kind is Kind.ARRAY else "")
