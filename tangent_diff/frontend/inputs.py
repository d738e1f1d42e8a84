"""What a compilation reads from outside, and the guard under which the result stays valid.

The signature is whatever the interpreter inspected: each inspection adds a step to the guard.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import math
import operator
import re
import types
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.guard import Guard
from ..ir.nodes import Var
from ..ir.types import Dim, Kind, Length, Numeric, Object, Type, type_of_value
from ..rules.core import objects
from ..rules.python import builtin, stdlib
from ..runtime import manage
from ..runtime.calls.numba_functions import dispatcher_of
from ..runtime.errors import DifferentiationError, running_chain
from ..runtime.objects import Pullback, attributes, entries, flags_on
from .parsing import bytecode
from .parsing import source as source_text
from .parsing.followed import is_followed_closure
from .parsing.origins import (
    ADJOINTS,
    is_internal,
    is_library,
    is_plain_class,
    is_plain_collection,
    module_name,
    rule_for,
)
from .signals import NeedsDevice
from .values import MISSING, Access, Bound, Closure, Derived, Method, Partial, Range, Ref, Transformed, new_cell

CONTAINERS = (
    list,
    tuple,
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
    collections.Counter,
)
ANY_LENGTH = {True: Length("any", True), False: Length("any but 1", False)}
_NUMBER_IN_TEXT = re.compile(r"\b\d|\d\.\d")
CACHED: Any = type(functools.cache(id))
_BY_IDENTITY = (CACHED, type(None), type(...), type, types.ModuleType, np.ufunc, enum.Enum, types.CodeType)


_MANAGER = contextlib.contextmanager(iter).__code__  # type: ignore[arg-type, attr-defined]
_UNDER_ERRSTATE = np.errstate()(id).__code__
_GETTERS = {operator.itemgetter: stdlib.get_items, operator.attrgetter: stdlib.get_attributes}


def is_container(cls: type) -> bool:
    is_record = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return (
        cls in CONTAINERS
        or is_record
        or is_plain_collection(cls)
        or issubclass(cls, BaseException)
        or is_plain_class(cls)
    )


class Inputs:
    def __init__(self, prologue: Builder, shared: bool) -> None:
        self.guard = Guard()
        self.prologue = prologue
        self.shared = shared  # compiling a run-time call, so scalars held by inputs may have derivatives
        self.known: dict[Var | Dim, tuple[str, Any]] = {}  # (expression in the guard, value in the example)
        self.estimates: dict[Dim, int] = {}  # the most that a length comes to, if it differs between layers
        self.columns: dict[Var, Access] = {}  # {part of the item that stands for a run: the list of all such parts}
        self.local_classes: dict[Any, bool] = {}  # {class made while compiling: whether it uses local variables}
        self.local_cells: dict[int, tuple[Any, Ref]] = {}  # {id of a local class's cell: (the cell, the traced one)}
        self._values: dict[Access, Any] = {}
        self._roots: dict[int, Any] = {}
        self.sources: dict[Var, Access] = {}
        self.fetched: dict[Var, Access] = {}  # containers and functions too
        self._compared: dict[type, dict[Access, None]] = collections.defaultdict(dict)
        self._watched: set[type] = set()
        self.is_generic: Callable[[Access, str, Any], bool] = lambda *fact: False
        self.keeps_changing = self.is_generic  # the same question, wherever it is asked
        self.on_entry: Callable[[Any], tuple[str, Any] | None] = lambda value: None  # as the interpreter's
        self._gpus: dict[int, str] = {}  # {GPU: the first input on it}

    # Sources

    def _access(self, local: str, example: Any, name: str, fetch: Callable[[Type], Var], **place: Any) -> Access:
        def fetch_and_note(type_: Type) -> Var:
            self.fetched[var := fetch(type_)] = source
            return var

        source = Access(local, example, name, fetch_and_note, **place)
        return source

    def parameter(self, expression: str, example: Any, name: str) -> Access:
        return self._access(self.guard.bind(expression), example, name, lambda type_: Var(type_, name, True))

    def capture(self, expression: str, example: Any, name: str, what: str) -> Access:
        local = self.guard.bind(expression)

        def fetch(type_: Type) -> Var:
            var = Var(type_, name, True)
            self.guard.captures[var] = local, what
            return var

        return self._access(local, example, name, fetch)

    def root(self, value: Any, name: str) -> Access:
        """An object that is known by identity."""
        if id(value) not in self._roots:
            self._roots[id(value)] = self.capture(self.guard.constant(value), value, name, "object")
        return self._roots[id(value)]

    def part(self, parent: Access, suffix: str, example: Any, name: str, what: str = "capture") -> Access:
        """A part of `parent` that the guard fetches and passes to the emitted code."""
        if suffix not in parent.children:
            parent.children[suffix] = self.capture(parent.expression + suffix, example, name, what)
            parent.children[suffix].holder = parent
        return parent.children[suffix]

    def entry(self, ref: Ref, key: Any) -> Any:
        """The value that an input container holds on entry, or MISSING."""
        return found if (found := self.entry_source(ref, key)) is MISSING else self.value(found)

    def entry_source(self, ref: Ref, key: Any) -> Any:
        parent = ref.source
        assert parent is not None
        if (type(key), key) not in parent.children:
            parent.children[type(key), key] = self._entry(ref, parent, key)
        found = parent.children[type(key), key]
        if found is not MISSING:
            found.holder = parent
        return found

    def _entry(self, ref: Ref, parent: Access, key: Any) -> Any:
        example, guard = parent.example, self.guard
        if ref.cls is types.CellType:
            try:
                held = example.cell_contents
            except ValueError:
                guard.require(f"not {guard.constant(entries)}({parent.expression})")
                return MISSING
        elif ref.is_sequence:
            held = example[key]
        else:
            held = (attributes(example) if ref.has_attributes else example).get(key, MISSING)
            if held is MISSING:
                holder = parent.expression
                if ref.has_attributes:
                    holder = (
                        f"{holder}.__dict__"
                        if hasattr(example, "__dict__")
                        else f"{guard.constant(attributes)}({holder})"
                    )
                guard.require(f"{guard.literal(key)} not in {holder}")
                return MISSING
            if ref.cls is collections.defaultdict:
                guard.require(f"{guard.literal(key)} in {parent.expression}")
            elif ref.has_attributes and key in getattr(example, "__dict__", ()) and _may_compute(type(example), key):
                guard.require(f"{guard.literal(key)} in {parent.expression}.__dict__")
        expression = guard.access(parent.expression, key, ref.has_attributes)
        name = parent.label if ref.cls is types.CellType else key if isinstance(key, str) else f"{parent.label}_{key}"
        may_be_active = self.shared and isinstance(held, (float, complex, np.inexact, str))
        if ref.rebindable is not None and not (may_be_active and (ref.cls is types.CellType or ref.volatile(key))):
            return self.capture(expression, held, name, "capture" if ref.cls is types.CellType else "global")
        is_generic = False

        def fetch(type_: Type) -> Var:
            primitive = objects.load if may_be_active or (is_generic and self.shared) else objects.field
            var = self.prologue.emit(primitive, parent.var, key, ref.has_attributes, type_=type_)
            var.name, var.path = name, found.path
            return var

        found = self._access(guard.bind(expression), held, name, fetch, parent=parent, place=(key, ref.has_attributes))
        nesting = type(held) if is_container(type(held)) else None
        if is_generic := ref.rebindable is None and self.is_generic(found, "nesting", nesting):
            self._values[found] = found.var
            self.sources[found.var] = found
        return found

    def keys(self, ref: Ref) -> list:
        assert ref.source is not None
        example, name = ref.source.example, ref.source.expression
        if ref.is_sequence:
            self.guard.require(f"len({name}) == {len(example)}")
            ref.source.type = Object(ref.cls, len(example))
            if ref.source.is_fetched:
                ref.source.var.type = ref.source.type
            return list(range(len(example)))
        if ref.has_attributes:
            example, name = attributes(example), f"{self.guard.constant(attributes)}({name})"
        self.guard.require(f"[*{name}] == {self.guard.constant(list(example))}")
        return list(example)

    def element_type(self, ref: Ref) -> Type:
        """The one type of the items of a long list."""
        assert ref.source is not None
        found = {_outline(type_of_value(item)) for item in ref.source.example}
        only = found.pop() if len(found) == 1 else None
        if not isinstance(only, Numeric):
            return Object()
        tests = self._tests("item", ref.source.example[0], only)
        for item in ref.source.example if only.device else ():
            self.note_gpu(ref.source.label, item)
        if only.kind is Kind.ARRAY:
            tests += [f"item.ndim == {only.ndim}", *(_is_one(f"item.shape[{k}]", n) for k, n in enumerate(only.shape))]
        test = " and ".join(tests)
        self.guard.require(f"all([{test} for item in {ref.source.expression}])")
        return only

    # Values

    def value(self, source: Access) -> Any:
        if source not in self._values:
            self.guard.labels.setdefault(source.expression, source.label)
            if ADJOINTS and rule_for(source.example) is not None:
                test = "==" if isinstance(source.example, (types.MethodType, types.BuiltinMethodType)) else "is"
                self.guard.require(f"{source.expression} {test} {self.guard.constant(source.example)}")
                self._values[source] = source.example
            else:
                self._values[source] = found = self._interpret(source)
                if isinstance(found, Var):
                    self.sources.setdefault(found, source)
        return self._values[source]

    def attributes_of(self, source: Access) -> Ref:
        if "attributes" not in source.children:
            source.type = Object(type(source.example))
            source.children["attributes"] = Ref(types.SimpleNamespace, source, source.label)
        return source.children["attributes"]

    def source_of(self, value: Any) -> Access | None:
        return self.sources.get(value) if isinstance(value, Var) else None

    def gives(self, value: Any) -> bool:
        """Whether this is the value of an input."""
        return any(each is value for each in self._values.values())

    @property
    def accesses(self) -> list[Access]:
        return list(self._values)

    def compare(self, *sources: Access) -> None:
        """Have the guard check which of these inputs, and earlier ones of their class, are the same object."""
        self._compared[type(sources[0].example)].update(dict.fromkeys(sources))

    def guard_identities(self) -> None:
        for sources in self._compared.values():
            firsts: dict[int, str] = {}
            for source in sources:
                if (first := firsts.setdefault(id(source.example), source.expression)) != source.expression:
                    self.guard.require(f"{source.expression} is {first}")
            names = list(firsts.values())
            if len(names) == 2:
                self.guard.require(f"{names[0]} is not {names[1]}")
            elif len(names) > 2:
                self.guard.require(f"len({{*map(id, [{', '.join(names)}])}}) == {len(names)}")

    def without_rule(self, callee: Any) -> Any:
        """The value of a callable that has a custom rule, ignoring that rule."""
        source = self.root(callee, getattr(callee, "__name__", "function"))
        if "plain" not in source.children:
            source.children["plain"] = self._interpret(source)
        return source.children["plain"]

    def _interpret(self, source: Access) -> Any:
        example, name, guard = source.example, source.expression, self.guard
        cls = type(example)
        source.type = type_of_value(example)
        if isinstance(source.type, Numeric):
            return self._number(source, source.type)
        if isinstance(example, np.dtype):
            guard.require(f"isinstance({name}, {guard.constant(np.dtype)}) and {name} == {guard.constant(example)}")
            return example
        if cls is types.FunctionType and (settings := _error_settings(example)) is not None:
            guard.require(f"{name} is {guard.constant(example)}")
            wrapped = self.value(self.part(source, ".__wrapped__", example.__wrapped__, source.label))
            return Partial(builtin.under_errstate, (settings, wrapped), ())
        is_manager = (
            getattr(example, "__code__", None) is _MANAGER and not is_library(example.__wrapped__)
            if cls is types.FunctionType
            else False
        )
        if not is_manager and (isinstance(example, _BY_IDENTITY) or is_library_function(example)):
            guard.require(f"{name} is {guard.literal(example)}")
            return example
        guard.require(f"type({name}) is {guard.constant(cls)}")
        if isinstance(example, np.ndarray):  # of objects, text or records
            guard.require(f"{name}.dtype.kind == {example.dtype.kind!r}")

        def part(attribute: str, label: str = source.label) -> Any:
            return self.value(self.part(source, f".{attribute}", getattr(example, attribute), label))

        if any(_may_pass_for(example, other) for other, _ in ADJOINTS.values()) and rule_for(example) is None:
            guard.require(f"{guard.constant(rule_for)}({name}) is None")
        if is_manager:
            guard.require(f"{name}.__code__ is {guard.constant(_MANAGER)}")
            return Partial(manage, (part("__wrapped__"),), ())
        if cls is types.FunctionType and (
            not is_library(example) or is_internal(example) or is_followed_closure(example)
        ):
            return self._closure(source)
        if cls in _GETTERS:
            maker, arguments = self.part(source, ".__reduce__()", reduced := example.__reduce__(), "getter"), reduced[1]
            if reduced[0] is cls and all(type(each) in (int, str) for each in arguments):
                guard.require(f"{maker.expression} == {guard.constant(reduced)}")
                return Partial(_GETTERS[cls], (arguments,), ())
        if cls is types.MethodType and not is_library(getattr(example.__func__, "__wrapped__", example.__func__)):
            return Bound(part("__func__"), part("__self__", "self"))
        if cls in (types.MethodDescriptorType, types.WrapperDescriptorType):
            guard.require(f"{name} is {guard.constant(example)}")
            return example
        if cls is types.MethodWrapperType and example == object.__setattr__.__get__:  # as attrs binds it
            guard.require(f"{name} == {guard.constant(example)}")
            return Partial(types.MethodType, (object.__setattr__,), ())
        if cls in (types.MethodType, types.BuiltinMethodType) and hasattr(type(example.__self__), example.__name__):
            if self.shared and isinstance(example.__self__, (float, complex, np.inexact)):
                return source.var  # no slot holds the scalar's cotangent, so the call stays opaque
            guard.require(f"{name}.__name__ == {example.__name__!r}")
            return Method(part("__self__", "self"), example.__name__)
        if isinstance(example, Transformed):
            guard.require(f"{name}._options == {guard.constant(example._options)}")
            return Derived(cls, part("primal"), example._options)
        if cls in (functools.partial, Pullback):
            args, keywords = part("args", "args"), part("keywords", "keywords")
            pairs = tuple((key, self.entry(keywords, key)) for key in self.keys(keywords))
            guard.require(f"{guard.constant(flags_on)}({name}) == {guard.literal(flags := flags_on(example))}")
            return Partial(part("func"), tuple(self.entry(args, key) for key in self.keys(args)), pairs, flags)
        if cls in (range, slice):
            return (Range if cls is range else slice)(*(part(each, each) for each in ("start", "stop", "step")))
        if is_plain_collection(cls) and hasattr(example, "__dict__"):
            guard.require(f"bool({name}.__dict__) is {bool(vars(example))}")
            if vars(example):  # it has attributes beside its items
                return source.var
        if is_container(cls):
            self.watch_class(cls)
            holder = source.parent
            while holder is not None and holder.example is not example:
                holder = holder.parent
            if holder is not None:  # it holds itself
                guard.require(f"{name} is {holder.expression}")
                return self.value(holder)
            option = part("default_factory") if cls is collections.defaultdict else None
            if cls is collections.deque:
                self.pin(f"{name}.maxlen", option := example.maxlen)
            return Ref(cls, source, source.label, option=option)
        if cls is str and not (self.shared and _NUMBER_IN_TEXT.search(example)):  # a number in it may have a derivative
            self.known[source.var] = name, example
        return source.var

    def _tests(self, name: str, example: Any, found: Numeric) -> list[str]:
        if found.device and not self.prologue.device:
            raise NeedsDevice
        tests = [f"type({name}) is {self.guard.constant(type(example))}"]
        if found.kind is Kind.ARRAY:
            dtype = self.guard.constant(found.dtype)
            tests.append(f"({name}.dtype is {dtype} or {name}.dtype == {dtype})")
        return tests + ([f"{name}.data.device_id == {example.data.device_id}"] if found.device else [])

    def note_gpu(self, label: str, array: Any) -> None:
        self._gpus.setdefault(array.data.device_id, label)
        if len(self._gpus) > 1:
            places = " and ".join(f"`{name}` is on GPU {gpu}" for gpu, name in self._gpus.items())
            remedy = "Move them to one, with `with cupy.cuda.Device(k): x = cupy.asarray(x)`."
            raise DifferentiationError(f"the arrays are on different GPUs: {places}", running_chain(), remedy=remedy)

    def _number(self, source: Access, found: Numeric) -> Var:
        name = source.expression
        self.guard.require(*self._tests(name, source.example, found))
        if found.device:
            self.note_gpu(source.label, source.example)
        # An empty axis gets its own signature, in which division by the length is protected.
        dims = [1 if n == 1 else Length((name, axis), False, n != 0) for axis, n in enumerate(found.shape)]
        source.type = replace(found, shape=tuple(dims))
        lengths = self.guard.unpack(f"{name}.shape", found.ndim) if found.kind is Kind.ARRAY else []
        for local, dim, length in zip(lengths, dims, found.shape, strict=True):
            self.guard.require(f"{local} == {length}" if length in (0, 1) else f"{local} > 1")
            if dim != 1:
                self.known[dim] = local, length
        if found.kind is not Kind.ARRAY:
            self.known[source.var] = name, source.example
        return source.var

    def _closure(self, source: Access) -> Closure:
        function, name = source.example, source.expression
        code, scope = function.__code__, function.__globals__
        self.guard.require(f"{name}.__code__ is {self.guard.constant(code)}")
        self.guard.require(f"{name}.__globals__ is {self.guard.constant(scope)}")
        rebound = _rebound_names(code, scope)
        cells = tuple(
            self.local_cells[id(cell)][1]
            if id(cell) in self.local_cells
            else new_cell(free, rebound, self._typed(self.part(source, f".__closure__[{k}]", cell, free)))
            for k, (free, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=True))
        )
        return Closure(code, scope if is_internal(function) else self.scope(scope, rebound), cells, source=source)

    def _typed(self, source: Access) -> Access:
        source.type = Object(type(source.example))
        return source

    def scope(self, scope: dict, rebound: Collection[str] = ()) -> Ref:
        source = self._typed(self.root(scope, "scope"))
        ref = self._values.setdefault(source, Ref(dict, source, "scope", set()))
        ref.rebindable.update(rebound)
        return ref

    def module(self, module: types.ModuleType) -> Ref:
        functions = [each for each in vars(module).values() if getattr(each, "__globals__", None) is vars(module)]
        is_function = functions and isinstance(functions[0], types.FunctionType)
        return self.scope(vars(module), _rebound_names(functions[0].__code__, vars(module)) if is_function else ())

    def default(self, function: Access, name: str, position: int | None) -> Any:
        """The default of a parameter, counted from the last positional one; keyword-only if None."""
        attribute = "__defaults__" if position is not None else "__kwdefaults__"
        held: Any = getattr(function.example, attribute) or ({} if position is None else ())
        key = name if position is None else len(held) + position
        if key not in (held if position is None else range(len(held))):
            self.guard.require(
                f"{function.expression}.{attribute} is {self.guard.literal(getattr(function.example, attribute))}"
            )
            return MISSING
        if self.shared:
            holder = self.value(self.part(function, f".{attribute}", held, "defaults"))
            self.keys(holder)
            return self.entry(holder, key)
        source = self.part(
            function, f".{attribute}[{name if position is None else position!r}]", held[key], name, "default"
        )
        if type(source.example) in (bool, int, float, str) and source.example == source.example:
            self.pin(source.expression, source.example)  # reads better as a literal
            return source.example
        return self.value(source)

    def watch_class(self, cls: type) -> None:
        """Guard that a user class keeps its bases and the names of its members."""
        if cls in self._watched or cls in self.local_classes:
            return
        self._watched.add(cls)
        guard = self.guard
        for base in cls.__mro__:
            if not is_library(base):
                guard.require(f"[*{guard.constant(vars(base))}] == {guard.constant([*vars(base)])}")
        if not is_library(cls):
            guard.require(f"{guard.constant(cls)}.__mro__ is {guard.constant(cls.__mro__)}")

    def pin(self, expression: str, value: Any) -> None:
        """Specialise on a value."""
        self.guard.require(f"type({expression}) is {self.guard.constant(type(value))}")
        self.guard.require(f"{expression} == {self.guard.literal(value)}")

    def is_between(self, dim: Dim, least: int, most: int | None) -> bool:
        """Whether a length is within these bounds, adding a guard if so. False if it is not known on entry."""
        if (found := self.length(dim)) is None or not least <= found[1] <= (found[1] if most is None else most):
            return False
        if not isinstance(dim, int) and (most is not None or least > 2 or dim not in self.known):
            self.guard.require(f"{found[0]} >= {least}" if most is None else f"{least} <= {found[0]} <= {most}")
        return True

    def are_equal(self, one: Dim, other: Dim) -> bool:
        """Whether two lengths are equal, adding a guard if so. False if one is not known on entry."""
        if one == other:
            return True
        first, second = self.length(one), self.length(other)
        if not (first and second and first[1] == second[1]):
            return False
        self.guard.require(f"{first[0]} == {second[0]}")
        return True

    def example(self, key: Var | Dim) -> Any:
        """The value of an input or a length in the example call, or None."""
        if isinstance(key, Var):
            return self.known.get(key, ("", None))[1]
        return (self.length(key) or ("", self.estimates.get(key)))[1]

    def length(self, dim: Dim) -> tuple[str, Any] | None:
        """(the guard's expression for a length, its example), or None if the guard cannot compute it."""
        if isinstance(dim, int):
            return str(dim), dim
        if dim in self.known or not isinstance(dim.key, tuple):
            return self.known.get(dim)
        operation, *operands = dim.key
        combine = _LENGTHS.get(operation)
        parts = [self.length(p) if isinstance(p, (int, Length)) else self.on_entry(p) for p in operands if combine]
        known = [part for part in parts if part]
        if combine is None or len(known) < len(parts):
            return None
        return f"{self.guard.constant(combine)}({', '.join(text for text, _ in known)})", combine(
            *(n for _, n in known)
        )


_LENGTHS: dict[Any, Any] = {
    "less": lambda length, lost: max(length - lost, 0),
    "share": lambda length, count: length // count,
    "least": min,
    "slice": lambda length, *bounds: len(range(length)[slice(*bounds)]) if bounds[2] != 0 else 0,
    "value": int,
    "sum": lambda *lengths: sum(lengths),
    "product": lambda *lengths: math.prod(lengths),
}


def _may_compute(cls: type, name: str) -> bool:
    """Whether reading an attribute that an instance lacks would run code, as that of a `cached_property`."""
    return any("__getattr__" in vars(base) or hasattr(vars(base).get(name), "__get__") for base in cls.__mro__)


def _may_pass_for(example: Any, other: Any) -> bool:
    """Whether a guard made for one of these callables could also accept the other."""
    return type(example) is type(other) and getattr(example, "__code__", None) is getattr(other, "__code__", None)


def _error_settings(function: types.FunctionType) -> tuple | None:
    if function.__code__ is not _UNDER_ERRSTATE:
        return None
    state = next(cell.cell_contents for cell in function.__closure__ or () if type(cell.cell_contents) is np.errstate)
    found = {name: getattr(state, f"_{name}", MISSING) for name in ("all", "divide", "over", "under", "invalid")}
    is_plain = all(how in (None, "ignore", "warn", "raise") for how in found.values())
    return tuple((name, how) for name, how in found.items() if how) if is_plain else None


def _is_one(expression: str, length: Dim) -> str:
    return f"{expression} {'==' if length == 1 else '!='} 1"


def _outline(found: Type) -> Type:
    if not isinstance(found, Numeric):
        return found
    return replace(found, shape=tuple(1 if length == 1 else ANY_LENGTH[False] for length in found.shape))


def is_library_function(value: Any) -> bool:
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, (types.ModuleType, type, type(None))) or module_name(value).startswith(
            "numpy.random"
        )
    if isinstance(value, types.FunctionType):
        name = value.__code__.co_qualname if is_internal(value) else value.__qualname__
        return is_library(value) and "<locals>" not in name and not is_followed_closure(value)
    if isinstance(value, (types.MethodType, functools.partial, Transformed, np.vectorize)):
        return False
    if dispatcher_of(value) or module_name(type(value)) == "numba.core.types.scalars":
        return True
    return (
        callable(value) and module_name(value).startswith(("numpy", "cupy", "scipy.fft")) and hasattr(value, "__name__")
    )


def _rebound_names(code: types.CodeType, scope: dict) -> Collection[str]:
    try:
        return source_text.find(code, scope).unit.rebound
    except source_text.NoSource:
        return bytecode.rebound_names(code, scope)
