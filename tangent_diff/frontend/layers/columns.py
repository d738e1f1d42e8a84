"""Finds the runs in an input list, guards that their items are alike, and opens the item that stands for them all.

A *column* is the list of what the items hold at one path. The guard tests whole columns, so it does not grow with them.
"""

from __future__ import annotations

import enum
import functools
import itertools
import types
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...analysis.sizes import LARGE
from ...ir.nodes import Var, operations, type_of
from ...ir.primitive import Effect
from ...ir.types import (
    Dim,
    Length,
    Numeric,
    Object,
    Speculation,
    Type,
    fresh_length,
    is_array_type,
    is_fixed,
    type_of_value,
)
from ...rules.core import arithmetic, objects, rows
from ...runtime.objects import attributes, entries
from ..context import Context
from ..inputs import is_library_function
from ..objects.identity import is_model
from ..parsing.origins import ADJOINTS, is_plain_class
from ..signals import NeedsDevice, Restart
from ..values import Access, Contents, Ref, key_name
from .runs import ROLLING, Run, Visit

_SHARED = (type(None), type, types.ModuleType, np.ufunc, np.dtype, enum.Enum)
_OPAQUE = (str, np.random.Generator, np.random.RandomState)
_DEEPEST = 12
_MOST_IN_A_KERNEL = 8  # items of small arrays that `jit=True` unrolls, to compile them all as one


class _Unlike(Exception):
    """It cannot be part of a run."""


def _is_shared(value: Any) -> bool:
    if type(value) is types.FunctionType and value.__closure__ is None and not value.__kwdefaults__:
        return all(each is None or type(each) in (bool, int, float, str) for each in value.__defaults__ or ())
    return isinstance(value, _SHARED) or is_library_function(value)


@functools.lru_cache(maxsize=256)
def _is_branch(cls: Any) -> bool:
    if issubclass(cls, tuple):
        return cls is tuple or hasattr(cls, "_fields")
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    caches = any(isinstance(member, functools.cached_property) for member in members)
    return cls in (list, dict) or (is_plain_class(cls) and not caches and not issubclass(cls, BaseException))


def _outline(value: Any, sizes: list[int], depth: int = 0) -> Any:
    """Equal for values that are alike. Adds the sizes of their float arrays to `sizes`."""
    cls: Any = type(value)
    found = type_of_value(value)
    if isinstance(found, Numeric) and 0 not in found.shape:
        sizes += [value.size] if found.ndim and found.inexact else []
        return cls, found.dtype, tuple(length == 1 for length in found.shape), str(getattr(value, "device", ""))
    if _is_shared(value) or cls in _OPAQUE:
        return cls if cls in _OPAQUE else id(value)
    if depth > _DEEPEST or not _is_branch(cls) or any(type(other) is cls for other, _ in ADJOINTS.values()):
        raise _Unlike
    items = entries(value)
    if not all(type(key) in (str, int) for key in items):
        raise _Unlike
    return cls, *[(key, _outline(item, sizes, depth + 1)) for key, item in items.items()]


def find_runs(cx: Context, key: Hashable, example: Any) -> list[range]:
    is_record = isinstance(example, tuple) and any(is_array_type(type_of_value(item)) for item in example)
    if is_record or Speculation(key) in cx.failed:
        return []
    outlines, sizes = list[Any](), list[list[int]]()
    for item in example:
        sizes.append([])
        try:
            outlines.append(_outline(item, sizes[-1]))
        except _Unlike:
            outlines.append(object())
    cuts = {0, len(example)}.union(*cx.rolling.cuts.get(key, ()))
    cuts.update(k for k in range(1, len(example)) if outlines[k] != outlines[k - 1])
    found = [range(*ends) for ends in itertools.pairwise(sorted(cuts)) if ends[1] - ends[0] > 1 and sizes[ends[0]]]
    return [span for span in found if not cx.jit or len(span) > _MOST_IN_A_KERNEL or max(sizes[span.start]) >= LARGE]


def _common(column: list) -> Any:
    """The value that all the items have. The guard fails if they differ."""
    (value,) = set(column)
    return value


@dataclass(eq=False)
class _Column:
    """`examples` is what the guard's `local` holds in the example call."""

    local: str
    examples: list
    key: Hashable
    label: str
    is_seeded: bool
    type: Type = field(init=False)
    shared: Access | None = None
    parts: dict[Any, _Column] = field(default_factory=dict)
    runs: dict[range, _Column] = field(default_factory=dict)

    def guard(self, cx: Context) -> _Column:
        guard, first, local = cx.inputs.guard, self.examples[0], self.local
        cls, self.type = type(first), type_of_value(first)
        if _is_shared(first):
            guard.require(f"len({{*map(id, {local})}}) == 1")
            self.shared = cx.inputs.capture(f"{local}[0]", first, self.label, "object")
            if getattr(first, "__defaults__", None):
                guard.require(f"{local}[0].__defaults__ is {guard.constant(first.__defaults__)}")
            cx.inputs.value(self.shared)
            return self
        guard.require(f"{{*map(type, {local})}} == {guard.constant({cls})}")
        if isinstance(self.type, Numeric):
            self.type = self._array(cx, self.type) if is_array_type(self.type) else self.type
        elif cls not in _OPAQUE:
            self._branch(cx, cls)
        return self

    def _array(self, cx: Context, found: Numeric) -> Numeric:
        inputs, guard, local = cx.inputs, cx.inputs.guard, self.local
        if found.device:
            if not inputs.prologue.device:
                raise NeedsDevice
            inputs.note_gpu(self.label, self.examples[0])
            guard.require(f"{{each.data.device_id for each in {local}}} == {{{self.examples[0].data.device_id}}}")
        guard.require(f"{{each.dtype for each in {local}}} == {guard.constant({found.dtype})}")
        shapes = guard.bind(f"{{each.shape for each in {local}}}")
        guard.require(f"{{*map(len, {shapes})}} == {{{found.ndim}}}")
        dims: list[Dim] = []
        for axis, name in enumerate(guard.unpack(f"map(set, zip(*{shapes}))", found.ndim)):
            lengths = {each.shape[axis] for each in self.examples}
            guard.require(f"{name} == {{1}}" if lengths == {1} else f"min({name}) > 1")
            dims.append(dim := 1 if lengths == {1} else Length((local, axis), False, len(lengths) == 1))
            if dim != 1 and len(lengths) == 1:
                inputs.known[dim] = guard.unpack(name, 1)[0], min(lengths)
            elif dim != 1:
                inputs.estimates[dim] = max(lengths)
        return replace(found, shape=tuple(dims))

    def _branch(self, cx: Context, cls: Any) -> None:
        guard, first, local = cx.inputs.guard, self.examples[0], self.local
        ref, held, spans = Ref(cls), local, list[range]()
        cx.inputs.watch_class(cls)
        if not issubclass(cls, tuple):
            cx.rolling.containers.append(self)
        if ref.has_attributes:
            has_slots = any(vars(base).get("__slots__") for base in cls.__mro__) or not hasattr(first, "__dict__")
            held = guard.bind(f"[*map({guard.constant(attributes if has_slots else vars)}, {local})]")
        if ref.is_sequence:
            guard.require(f"{{*map(len, {local})}} == {{{len(first)}}}")
            self.type = Object(cls, len(first))
            spans = find_runs(cx, self.key, first) if cls is list else []
        else:
            guard.require(f"{{*map(tuple, {held})}} == {guard.constant({tuple(entries(first))})}")
        source = Access(local, first, repr(self.key), Var)
        if cls in (list, dict) and not spans and cx.inputs.keeps_changing(source, "column", len(first)):
            raise Restart(ROLLING)  # a history, for whose every length the guard would ask for new code
        for span in spans:
            inner = guard.bind(f"[item for each in {local} for item in each[{span.start}:{span.stop}]]")
            examples = [item for each in self.examples for item in each[span.start : span.stop]]
            self.runs[span] = _Column(inner, examples, (self.key, span.start), self.label, self.is_seeded).guard(cx)
        tables = list(map(entries, self.examples))
        for key in tables[0]:
            if not any(key in span for span in spans):
                inner = guard.bind(f"[each[{guard.literal(key)}] for each in {held}]")
                label = key if isinstance(key, str) else f"{self.label}_{key}"
                self.parts[key] = _Column(
                    inner, [table[key] for table in tables], (self.key, key), label, self.is_seeded
                ).guard(cx)

    def fresh_type(self, cx: Context) -> Type:
        """The type of one entry. Lengths that differ between the items are its own."""
        if not isinstance(self.type, Numeric):
            return self.type
        dims = {dim: dim if is_fixed(dim) else fresh_length(False) for dim in self.type.shape}
        cx.inputs.estimates |= {new: cx.inputs.estimates[old] for old, new in dims.items() if new is not old}
        return replace(self.type, shape=tuple(map(dims.__getitem__, self.type.shape)))

    def opened(self, cx: Context, var: Var, visit: Visit) -> Any:
        """The value of this column's entry, which `var` holds at run time."""
        inputs, first = cx.inputs, self.examples[0]
        if self.shared is not None:
            return inputs.value(self.shared)
        inputs.columns[var] = Access(self.local, first, self.label, Var)
        if type(first) in (bool, int, str) and len(set(self.examples)) == 1:
            inputs.known[var] = f"{inputs.guard.constant(_common)}({self.local})", first
        if isinstance(self.type, Numeric) and self.type.inexact and self.is_seeded:
            visit.seeds.append(seed := cx.builder.emit(arithmetic.identity, var))
            seed.name, seed.path = var.name, var.path
            return seed
        if isinstance(self.type, Numeric) or type(first) in _OPAQUE:
            return var
        ref, items = Ref(type(first), label=self.label, is_row=True), dict[Any, Any]()
        for key, column in self.parts.items():
            part = cx.builder.emit(objects.field, var, key, ref.has_attributes, type_=column.fresh_type(cx))
            part.name, part.path = column.label, (*var.path, key_name(ref.cls, key))
            items[key] = column.opened(cx, part, visit)
        for span, column in self.runs.items():
            visit.inner.append(run := _make_run(cx, self.key, column, var, span, len(first)))
            items.update(zip(span, run.members, strict=True))
        items = dict(sorted(items.items())) if ref.is_sequence else items
        cx.state.heap[ref], visit.initial[ref] = Contents(items, True, var, True), items
        visit.containers.add(var)
        if not issubclass(ref.cls, tuple):
            return ref
        whole = tuple.__new__(ref.cls, items.values())
        cx.opened[id(whole)] = whole, ref
        return whole


def _make_run(cx: Context, key: Hashable, column: _Column, items: Var, span: range, count: int) -> Run:
    def open_item(index: Var, is_reversed: bool) -> Any:
        """Only the two ends of the list are counted from, so that the code is the same for any depth."""
        ends = slice(span.start or None, span.stop - count or None)
        with cx.builder.into(cx.loops[-1].ahead):
            listed = items if len(span) == count else cx.builder.emit(rows.part, items, ends)
            listed = cx.builder.emit(rows.part, listed, slice(None, None, -1)) if is_reversed else listed
        row = cx.builder.emit(rows.row, listed, index, type_=column.fresh_type(cx))
        row.name = _singular(column.label)
        row.path = *items.path[:-1], row.name
        visit = cx.rolling.visits[row] = Visit(run, is_reversed, items)
        visit.value = column.opened(cx, row, visit)
        return visit.value

    run = Run(cx.rolling, key, span.start, open=open_item, is_seeded=column.is_seeded)
    cls, is_array = type(column.examples[0]), isinstance(column.type, Numeric)
    cx.rolling.add(run, [Var(column.type) if is_array else Ref(cls, run=run, is_row=True) for _ in span])
    cx.rolling.is_pending = True
    return run


def _singular(label: str) -> str:
    return label[:-1] if label.endswith("s") and not label.endswith("ss") and len(label) > 1 else f"{label}_k"


def input_runs(cx: Context, source: Access, spans: list[range], is_seeded: bool) -> Iterator[tuple[range, Run]]:
    guard, key, example = cx.inputs.guard, source.path, source.example
    guard.require(f"len({source.expression}) == {len(example)}")
    for span in spans:
        local = guard.bind(f"{source.expression}[{span.start}:{span.stop}]")
        guard.labels[local] = source.label
        column = _Column(
            local, list(example[span.start : span.stop]), (key, span.start), source.label, is_seeded
        ).guard(cx)
        yield span, _make_run(cx, key, column, source.var, span, len(example))


def _may_be_shared(cx: Context, cls: type, stored: list) -> bool:
    """Whether several layers may hold one object of this class, as they do a configuration.

    Each place then has a gradient of its own. That is right unless the object changes, or is a model that is also
    read from outside the differentiated arguments.
    """
    if any(other is None or issubclass(cls, other) for other in stored):
        return False
    is_seeded = all(each.is_seeded for each in cx.rolling.containers if type(each.examples[0]) is cls)
    own = cx.identities.seeded_sources(cls)
    return (
        not is_model(cls) or is_seeded and all(each in own for each in cx.inputs.accesses if type(each.example) is cls)
    )


def guard_identities(cx: Context) -> None:
    """Guard that each container in a run is met only there, if another name could see it change or hold it constant."""
    ops, guard = operations(cx.builder.nodes), cx.inputs.guard
    stored = [getattr(type_of(op.args[0]), "cls", None) for op in ops if op.primitive.effect is Effect.STORE]
    classes = {type(each.examples[0]) for each in cx.rolling.containers}
    classes = {cls for cls in classes if not _may_be_shared(cx, cls, stored)}
    columns = [(each.local, each.examples) for each in cx.rolling.containers if type(each.examples[0]) in classes]
    others = {id(each.example): each.expression for each in cx.inputs.accesses if type(each.example) in classes}
    own = [id(each) for _, examples in columns for each in examples]
    if len({*own, *others}) < len(own) + len(others):
        raise Restart(ROLLING)
    if columns:
        ids = guard.bind(f"{{*map(id, [{', '.join(f'*{local}' for local, _ in columns)}])}}")
        guard.require(f"len({ids}) == {len(own)}")
        named = [each.expression for each in cx.inputs.accesses if type(each.example) in classes]
        guard.require(f"{ids}.isdisjoint(map(id, [{', '.join(named)}]))")
