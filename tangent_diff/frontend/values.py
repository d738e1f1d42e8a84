"""What the interpreter knows about a Python value.

A value is a `Var` (known only at run time), a `Ref` (a mutable object), a `Compound`, a tuple or
slice of values, or any other Python object standing for itself.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from types import CellType, CodeType
from typing import Any

from ..ir.nodes import Function, Var, type_of
from ..ir.types import UNKNOWN, Numeric, Object, Speculation, Type
from ..rules.core.objects import StandIn


class _Missing:
    def __repr__(self) -> str:
        return "missing"


MISSING: Any = _Missing()
CELL = "cell_contents"


class Transformed:
    """Base of the callables that `grad` and its siblings return."""

    primal: Any
    _options: Any


class Compiled:
    """Base of the callables that are IR already, and so are differentiated at run time without source."""


def key_name(cls: type, key: Any) -> Any:
    """A key, or for a named tuple the field at that position."""
    return cls._fields[key] if issubclass(cls, tuple) and hasattr(cls, "_fields") else key


@dataclass(eq=False)
class Access:
    """A way to reach an object from the call: through an argument, a global, a cell or a field."""

    expression: str  # names it in the guard
    example: Any
    label: str
    fetch: Callable[[Type], Var]
    type: Type = UNKNOWN
    parent: Access | None = None  # the container that holds it
    place: tuple[Any, bool] = (None, False)  # its key there, and whether that is an attribute
    holder: Access | None = None  # the same, or the function, class or module that it is a part of
    children: dict[Any, Any] = field(default_factory=dict)

    @functools.cached_property
    def var(self) -> Var:
        return self.fetch(self.type)

    @property
    def path(self) -> tuple:
        if self.parent is None:
            return (self.label,)
        return *self.parent.path, key_name(type(self.parent.example), self.place[0])

    @property
    def is_fetched(self) -> bool:
        return "var" in vars(self)


@dataclass(frozen=True)
class Family:
    """The type of the objects in a list whose length only run time knows. See `layouts`."""

    cls: type
    mark: Any  # the keys of a dict, or where a list was made


@dataclass(eq=False)
class Ref:
    """The identity of a list, dict, cell or instance. Its contents are part of the `State`."""

    cls: type
    source: Access | None = None
    label: str | None = None
    rebindable: Collection[str] | None = None  # for globals and cells: the keys that unknown code can change
    merged_at: Any = None  # the join that merged it with another object, speculating that neither changes
    twins: list[Ref] = field(default_factory=list)  # copies that are the same object in uncompiled code
    cached: dict[str, Any] = field(default_factory=dict)  # the old values of cached properties, which are recomputed
    is_changed: bool = False  # on any path
    owner: Ref | None = None  # the twin that this one was copied from
    option: Any = None  # a deque's `maxlen`, or a defaultdict's factory
    origin: Any = None  # where it was made
    family: Family | None = None
    is_loaded: bool = False  # it may be the same object as any other of its family
    original: Ref | None = None  # for a seeded container: the one whose leaves its seeds replace
    copies: Var | None = None  # the `Copies` that syncs it with the original, if run time gets a copy
    is_ahead: bool = False  # that copy has changed, on some path
    is_row: bool = False  # it is in a run (see `layers`), and so may be the same object as another of that run
    run: Any = None  # for a placeholder, which has no contents
    is_needed: bool = False  # it is materialised on some path

    @property
    def is_sequence(self) -> bool:
        return issubclass(self.cls, (list, tuple, deque))

    @property
    def has_attributes(self) -> bool:
        return not issubclass(self.cls, (list, tuple, deque, dict))

    def volatile(self, key: Any) -> bool:
        return not issubclass(self.cls, tuple) and (self.rebindable is None or key in self.rebindable)


def new_cell(name: str, rebound: Collection[str], source: Access | None = None) -> Ref:
    return Ref(CellType, source, name, (CELL,) if name in rebound else ())


@dataclass(frozen=True)
class TupleType:
    """The type of the tuples in a list whose length only run time knows."""

    cls: type
    parts: tuple[Any, ...]


@dataclass(frozen=True)
class Contents:
    items: dict[Any, Any]  # the entries that are known
    complete: bool = True  # there are no others
    real: Var | None = None  # the object at run time, once it exists; stores are written through
    exposed: bool = False  # unknown code can reach it
    stale: bool = False  # the example no longer tells what an input holds
    element: Type | TupleType | None = None  # for an incomplete list or dict: see `heap.element_type`
    outdated: bool = False  # its twin has changed
    doubted: frozenset = frozenset()  # keys that unknown code may have changed through an alias


EVERYTHING = "everything"


@dataclass
class State:
    slots: dict[tuple[Any, str], Any] = field(default_factory=dict)
    heap: dict[Ref, Contents] = field(default_factory=dict)
    changed: frozenset = frozenset()  # (kind, key) of input entries that may have been written, or EVERYTHING

    def copy(self) -> State:
        return State(dict(self.slots), dict(self.heap), self.changed)


@dataclass(frozen=True, eq=False)
class Compound:
    """An immutable value made of others."""

    def parts(self) -> tuple:
        return tuple(getattr(self, each.name) for each in fields(self))


@dataclass(frozen=True, eq=False)
class Closure(Compound):
    code: CodeType
    scope: Any  # a Ref to the globals; the dict itself for this package's own code
    cells: tuple
    defaults: tuple = ()
    keyword_defaults: tuple = ()  # (name, value) pairs
    source: Access | None = None
    attributes: tuple = ()  # (name, constant) pairs that a local function has been given


@dataclass(frozen=True, eq=False)
class Bound(Compound):
    function: Any
    receiver: Any


@dataclass(frozen=True, eq=False)
class Method(Compound):
    """A method that is not written in Python."""

    receiver: Any
    name: str


@dataclass(frozen=True, eq=False)
class Partial(Compound):
    function: Any
    args: tuple
    keywords: tuple
    attributes: tuple = ()  # (name, constant) pairs


@dataclass(frozen=True, eq=False)
class Derived(Compound):
    cls: type
    primal: Any
    options: Any


@dataclass(frozen=True, eq=False)
class Super(Compound):
    cls: type
    receiver: Any


@dataclass(frozen=True, eq=False)
class Range(Compound):
    start: Any
    stop: Any
    step: Any


@dataclass(frozen=True, eq=False)
class DictView(Compound):
    mapping: Ref
    kind: str


@dataclass(frozen=True, eq=False)
class Lazy(Compound):
    """An iterator, fused into its consumer's loop on the speculation that it has only one. `used` is a cell."""

    kind: Any
    operands: tuple
    used: Ref
    speculation: Speculation


@dataclass(frozen=True, eq=False)
class Template(Compound):
    """A backward pass, which is inlined wherever it is called as `code(saved, cotangents)`."""

    template: Function  # takes the saved values, then the cotangents
    compiled: Callable[[], Any]  # returns it as a run-time callable, for calls that are not inlined


@dataclass(frozen=True, eq=False)
class Flat(Compound):
    """`array.flat`"""

    array: Any


@dataclass(frozen=True, eq=False)
class Thrown(Compound):
    """An exception that is nothing but its class and its arguments."""

    cls: type
    args: tuple


@dataclass(frozen=True, eq=False)
class Manager(Compound):
    """A deferred call that makes a context manager. The `with` that enters it makes the call."""

    maker: Any
    args: tuple
    keywords: tuple


@dataclass(frozen=True, eq=False)
class Progress(Compound):
    """A progress bar over an iterable."""

    bar: Var
    iterable: Any
    speculation: Speculation


def parts_of(value: Any) -> tuple | None:
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value.parts() if isinstance(value, Compound) else None


def is_struct(value: Any) -> bool:
    """Whether this is a constant record of Python's own, such as `sys.float_info`. It cannot be rebuilt."""
    return isinstance(value, tuple) and hasattr(value, "n_sequence_fields")


def rebuild(like: Any, parts: Any) -> Any:
    if is_struct(like):
        return like
    return tuple.__new__(type(like), parts) if isinstance(like, tuple) else type(like)(*parts)


def is_constant(value: Any) -> bool:
    if isinstance(value, (tuple, slice)):
        return all(map(is_constant, parts_of(value) or ()))
    return not isinstance(value, (Var, Ref, Compound))


def is_numeric(value: Any) -> bool:
    return type(value.type if type(value) is Var else type_of(value)) is Numeric


def is_unknown(value: Any) -> bool:
    return type(value) is Var and type(value.type) is Object and value.type.cls is None


def class_in_sight(value: Any) -> Any:
    """The class of an object that is not a number or a constant, if it is known."""
    return value.cls if type(value) is Ref else getattr(value.type, "cls", None) if type(value) is Var else None


def is_stand_in(value: Any) -> bool:
    return type(value) is Ref and issubclass(value.cls, StandIn)


def is_text(value: Any) -> bool:
    return type(value) is str or (type(value) is Var and type(value.type) is Object and value.type.cls is str)


def variables_in(value: Any) -> list[Var]:
    return [value] if isinstance(value, Var) else [var for part in parts_of(value) or () for var in variables_in(part)]
