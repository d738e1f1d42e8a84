"""Relinks trees inside differentiated code, where the compiler's values stand for the objects."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Hashable
from types import CellType
from typing import Any

from ..frontend.calls import functions
from ..frontend.context import Context
from ..frontend.objects import classes, heap
from ..frontend.values import (
    CELL,
    MISSING,
    Access,
    Closure,
    Compound,
    Contents,
    Ref,
    class_in_sight,
    is_numeric,
    is_text,
    parts_of,
    rebuild,
)
from ..ir.nodes import Var
from .linking_objects import WEAK, ObjectLinker, may_refer
from .links import REMEDY, Linker, Place


class _Values(Linker):
    def __init__(self, cx: Context) -> None:
        super().__init__()
        self._cx = cx
        self._first: dict[Hashable, Access] = {}  # {id of an input object: the first access path to it}

    def _source(self, value: Any) -> Access | None:
        """The access path of an object that is an input, or None."""
        if id(value) in self._cx.opened:
            value = self._cx.opened[id(value)][1]
        source = self._cx.inputs.source_of(value) if isinstance(value, Var) else None
        source = value.source if isinstance(value, Ref) else source
        return None if source is None or type(source.example) in (bool, int, float, complex, str) else source

    def key(self, value: Any) -> Hashable:
        """One input may be reached in several ways. The guard then tests that they still lead to one object."""
        if (source := self._source(value)) is None:
            return id(value)
        if (first := self._first.setdefault(id(source.example), source)) is not source:
            self._cx.inputs.guard.require(f"{source.expression} is {first.expression}")
        return id(source.example)

    def class_of(self, value: Any) -> Any:
        return classes.class_of(value)

    def is_branch(self, value: Any) -> bool:
        return isinstance(value, (Ref, tuple))

    def has_identity(self, leaf: Any) -> bool:
        return isinstance(leaf, Var)

    def may_refer(self, leaf: Any) -> bool:
        if isinstance(leaf, Var):
            return not (is_numeric(leaf) or is_text(leaf))
        return isinstance(leaf, Compound) or (not self.is_branch(leaf) and may_refer(leaf))

    def entries(self, branch: Any) -> dict:
        return {key: heap.read(self._cx, branch, key) for key in heap.keys(self._cx, branch) or ()}

    def store(self, branch: Any, key: Any, value: Any) -> None:
        heap.write(self._cx, branch, key, value)

    def _defaults(self, closure: Closure) -> tuple[tuple, tuple]:
        code, count = closure.code, closure.code.co_argcount
        names = enumerate(code.co_varnames[: count + code.co_kwonlyargcount])
        found = [
            (name, functions._default(self._cx, closure, name, k - count if k < count else None)) for k, name in names
        ]
        positional = tuple(value for _, value in found[:count] if value is not MISSING)
        return positional, tuple(pair for pair in found[count:] if pair[1] is not MISSING)

    @functools.cached_property
    def _given(self) -> list[Access]:
        return [self._first[key] for key in self.nodes if key in self._first]

    @functools.cached_property
    def _examples(self) -> ObjectLinker:
        linker = ObjectLinker()
        linker.nodes = {id(each.example): [Place("", each.example, None)] for each in self._given}
        return linker

    def require_apart(self, opaque: Any, source: Access | None) -> None:
        """Refuse an opaque value if its example object in this call refers to the tree."""
        with contextlib.suppress(ValueError):
            is_weak = issubclass(class_in_sight(opaque) or object, WEAK)
            if not is_weak and not self._examples.reaching(source.example if source else opaque):
                return
        self._cx.unsupported(f"rebuilding a tree whose {self.path} refers to it in this way", REMEDY)

    def parts(self, value: Any) -> list:
        if source := self._source(value):
            alike = [each.expression for each in self._given if type(each.example) is type(source.example)]
            self._cx.inputs.guard.require(*(f"{source.expression} is not {other}" for other in alike))
        if isinstance(value, Closure):
            return [value.cells, *self._defaults(value)]
        if isinstance(value, Ref) and value.cls is CellType:
            return [heap.read(self._cx, value, CELL)]
        if isinstance(value, Ref) and heap.keys(self._cx, value) is not None:
            return [*self.entries(value).values()]
        if (parts := parts_of(value)) is None:
            self.require_apart(value, source)
        return list(parts or ())

    def blank(self, value: Any) -> Any:
        if not isinstance(value, Ref) or issubclass(value.cls, tuple):
            return None
        made = Ref(value.cls, None, value.label, value.rebindable, option=value.option)
        self._cx.state.heap[made] = Contents({})
        return made

    def made(self, value: Any, parts: list, blank: Any) -> Any:
        if isinstance(value, Closure):
            return dataclasses.replace(value, cells=parts[0], defaults=parts[1], keyword_defaults=parts[2], source=None)
        if blank is None:
            return tuple.__new__(value.cls, parts) if isinstance(value, Ref) else rebuild(value, parts)
        keys = [CELL] if value.cls is CellType else self.entries(value)
        self._cx.state.heap[blank] = Contents(dict(zip(keys, parts, strict=True)))
        return blank


def _object_keys(cx: Context, value: Any) -> list:
    is_dict = isinstance(value, Ref) and issubclass(value.cls, dict)
    return [key for key in heap.contents(cx, value).items if may_refer(key)] if is_dict else []


def relinked(cx: Context, passed: Any) -> Any:
    linker, places = _Values(cx), [Place(*each) for each in heap.contents(cx, passed).items.values()]
    keys = [(path, key) for path, _, new in places for key in _object_keys(cx, new)]
    if not (keys or any(linker.may_refer(new) or (new is old and isinstance(old, Ref)) for _, old, new in places)):
        return places[-1].new
    root = linker.relinked(places)
    for linker.path, key in keys:
        linker.require_apart((key,), None)
    return root
