"""Joins the interpreter's states where two paths meet."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...ir.nodes import UNSET, Node, Var, type_of
from ...ir.types import UNKNOWN, Dim, Guess, Kind, Numeric, Object, Speculation, Type, join, maybe_one
from ...rules.core.arithmetic import cast
from ..context import Context
from ..inputs import ANY_LENGTH
from ..objects import elements, heap
from ..values import (
    MISSING,
    Access,
    Closure,
    Contents,
    Family,
    Ref,
    State,
    is_constant,
    is_numeric,
    is_text,
    parts_of,
    rebuild,
)
from .guesses import guesses_in

_DEEPEST = 8  # past this, as along a linked list, objects are left to run time
_SHORT = 4  # the longest axis to specialise on: a 3-vector or a quaternion
_NOTHING = Contents({}, real=UNSET)


@dataclass
class Side:
    state: State
    nodes: list[Node]


class Phi(NamedTuple):
    left: Any
    right: Any
    var: Var


@dataclass
class Widening:
    """What earlier passes over a loop have found, so that its types only ever grow."""

    types: dict[tuple, Type] = field(default_factory=dict)
    prefixes: set[tuple] = field(default_factory=set)


class _Again(Exception):
    """An object was materialised on one side, so the join must start again."""


def _same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    simple = type(left) is type(right) and isinstance(
        left, (int, float, complex, str, bytes, np.generic, np.dtype, range)
    )
    return simple and repr(left) == repr(right)


class Join:
    """For a loop, `left` is the state on entry and `right` the state after one iteration."""

    def __init__(self, cx: Context, left: Side, right: Side, site: Any, widening: Widening | None = None) -> None:
        self.cx, self.left, self.right, self.site, self.widening = cx, left, right, site, widening
        self.before = left.state  # the state ahead of the branch or loop
        self.lost_type = False  # a value is now of unknown type
        self.lost_shape = False  # a container's keys are now unknown
        self.made_real = False
        self.phis: list[Phi] = []
        self.outline: list = []  # equal outlines mean that a loop has reached its fixed point
        self.state = State()
        self._pairs: dict[tuple[Any, Any], Ref] = {}
        self._loaded: dict[tuple[Any, Any], Ref] = {}

    def run(self) -> State:
        while True:
            before = dict(self.left.state.heap)
            with contextlib.suppress(_Again):
                return self._run()
            self.made_real |= any(self.left.state.heap[ref] is not held for ref, held in before.items())

    def _run(self) -> State:
        left, right = self.left.state, self.right.state
        self.phis, self._pairs, self._loaded, self.outline = [], {}, {}, []
        self.state = State({}, {}, left.changed | right.changed)
        if self.state.changed != left.changed:
            self.outline.append(self.state.changed)
        for slot in {**left.slots, **right.slots}:
            first, second = left.slots.get(slot, UNSET), right.slots.get(slot, UNSET)
            if any(value is UNSET for value in (first, second)):
                # One side has dropped a dead variable, and the other has not changed it.
                kept = self.before.slots.get(slot, UNSET)
                if kept is (second if first is UNSET else first) and (
                    slot not in left.slots or slot not in right.slots
                ):
                    first = second = kept
            self.state.slots[slot] = self._value(first, second, (slot,), slot[1])
        for ref in {**left.heap, **right.heap}:
            if ref.source is not None or (ref in left.heap and ref in right.heap):
                self.state.heap[ref] = self._contents(ref, (ref,))
        self._place_speculations()
        return self.state

    @contextlib.contextmanager
    def _on(self, side: Side) -> Iterator[None]:
        outer, self.cx.state = self.cx.state, side.state
        try:
            with self.cx.builder.into(side.nodes), self.cx.uncaught():
                yield
        finally:
            side.state, self.cx.state = self.cx.state, outer

    def _is_forced(self, path: tuple) -> bool:
        return self.widening is not None and path in self.widening.prefixes

    def _value(self, left: Any, right: Any, path: tuple, name: str | None) -> Any:
        if _same(left, right) and not self._is_forced(path):
            return left
        if self.widening is None or self.widening.types.get(path) != UNKNOWN:
            for side, value in ((self.left, left), (self.right, right)):
                if isinstance(value, Ref) and issubclass(value.cls, tuple) and not isinstance(left, type(right)):
                    with self._on(side):
                        as_tuple = heap.opened(self.cx, value)
                    left, right = (as_tuple, right) if side is self.left else (left, as_tuple)
            found = self._alike(left, right, path, name)
            if found is not MISSING:
                return found
        self.lost_type |= not any(type_of(value) == UNKNOWN for value in (left, right))
        return self._phi(self._box(self.left, left), self._box(self.right, right), UNKNOWN, path, name)

    def _alike(self, left: Any, right: Any, path: tuple, name: str | None) -> Any:
        """The join of two values of the same structure, or MISSING."""
        present = [value for value in (left, right) if value is not UNSET]
        if not present:
            return UNSET
        if all(isinstance(value, Ref) for value in present):
            return self._refs(left, right, path)
        shapes = [parts_of(value) for value in present]
        if shapes[0] is not None:
            if any(
                type(v) is not type(present[0]) or len(s or ()) != len(shapes[0])
                for v, s in zip(present, shapes, strict=True)
            ):
                return MISSING
            firsts, seconds = (parts_of(value) or (UNSET,) * len(shapes[0]) for value in (left, right))
            if not isinstance(present[0], (tuple, slice)) and len(present) == 2:
                fixed = [(a, b) for a, b in zip(firsts, seconds, strict=True) if _is_label(a) or _is_label(b)]
                if not all(_same(a, b) or a == b for a, b in fixed) or (
                    isinstance(left, Closure) and left.scope is not right.scope
                ):
                    return MISSING
            pairs = enumerate(zip(firsts, seconds, strict=True))
            return rebuild(present[0], [self._part(a, b, (*path, k), name) for k, (a, b) in pairs])
        if len(present) == 1 and is_constant(present[0]) and not (self.widening and is_numeric(present[0])):
            self.outline.append((path, repr(present[0])))
            return present[0]
        if not all(isinstance(value, Var) or is_numeric(value) or is_text(value) for value in present):
            return MISSING
        found = self._type([type_of(value) for value in present], path)
        if found == UNKNOWN or not all(self._survives(value, found) for value in present):
            return MISSING
        self.cx.may_widen |= any(_is_narrowed(value, found) for value in present)
        return self._phi(
            self._convert(self.left, left, found), self._convert(self.right, right, found), found, path, name
        )

    def _part(self, left: Any, right: Any, path: tuple, name: str | None) -> Any:
        equal_labels = _is_label(left) and _is_label(right) and type(left) is type(right) and not self._is_forced(path)
        return left if equal_labels and left == right else self._value(left, right, path, name)

    def _type(self, types: list[Type], path: tuple) -> Type:
        if self.widening is None:
            return self._join(types[0], types[-1])
        found = self.widening.types.get(path) or (types[0] if len(types) == 2 else elements.generalise(types[0]))
        for each in types:
            wider = self._join(found, each)
            if isinstance(wider, Numeric) and isinstance(found, Numeric):
                dims = [
                    new if new == old or isinstance(new, int) else ANY_LENGTH[maybe_one(new)]
                    for new, old in zip(wider.shape, found.shape, strict=True)
                ]
                wider = replace(wider, shape=tuple(dims))
            found = wider
        return found

    def _join(self, first: Any, second: Any) -> Type:
        found = join(first, second, speculation := Speculation((self.site, Guess)))
        if isinstance(found, Numeric) and found.guess and speculation in found.guess.speculations & self.cx.failed:
            return UNKNOWN
        if first == second or not isinstance(found, Numeric):
            return found
        dims = zip(found.shape, first.shape, second.shape, strict=True)
        return replace(found, shape=tuple(dim if a == b else self._short_length(a, b) or dim for dim, a, b in dims))

    def _short_length(self, *dims: Dim) -> int | None:
        """Specialise an input's axis that is joined with a short constant axis of the same length."""
        exact = [dim for dim in dims if isinstance(dim, int) and 1 < dim <= _SHORT]
        known = [self.cx.inputs.length(dim) for dim in dims] if exact else [None]
        if not all(each and each[1] == exact[0] for each in known):
            return None
        for dim, each in zip(dims, known, strict=True):
            if each and not isinstance(dim, int):
                self.cx.inputs.guard.require(f"{each[0]} == {exact[0]}")
        return exact[0]

    def _survives(self, value: Any, wanted: Any) -> bool:
        """Whether a number is known to fit the range of the narrow float type that a kernel would keep it in."""
        if not _is_narrowed(value, wanted) or (isinstance(value, Var) and not value.type.inexact):  # type: ignore[union-attr]
            return True
        if (found := self.cx.on_entry(value)) is None:
            return False
        low, high = float(np.finfo(wanted.dtype).tiny), float(np.finfo(wanted.dtype).max)
        text, size = f"abs({found[0]})", abs(found[1])
        fits = not (0 < size < low or high < size < math.inf)
        if fits and isinstance(value, Var):
            self.cx.inputs.guard.require(f"not (0 < {text} < {low} or {high} < {text} < 1e999)")
        return fits

    def _convert(self, side: Side, value: Any, wanted: Any) -> Any:
        """Cast a number only if it is joined with a narrow float on the device."""
        if not (_is_narrowed(value, wanted) and wanted.device):
            return value
        with self._on(side):
            return self.cx.emit(cast, value, wanted.dtype)

    def _box(self, side: Side, value: Any) -> Any:
        before = dict(side.state.heap)
        with self._on(side):
            boxed = heap.box(self.cx, value)
        if any(side.state.heap[ref] is not held for ref, held in before.items()):
            raise _Again
        return boxed

    def _phi(self, left: Any, right: Any, found: Type, path: tuple, name: str | None) -> Var:
        optional = any(value is UNSET or getattr(value, "optional", False) for value in (left, right))
        if self.widening is not None:
            self.widening.types[path] = found
            self.widening.prefixes.update(path[:k] for k in range(1, len(path) + 1))
        self.outline.append((path, found, guesses_in(found), optional))
        hidden = name is None or name.startswith("<")
        var = Var(elements.with_fresh_lengths(found), name and name.strip("<>"), not hidden, optional)
        self.phis.append(Phi(left, right, var))
        is_settled = self.widening is None or not (guesses_in(type_of(right)) or _is_python(right))
        if guesses_in(found) and is_settled:  # otherwise each iteration may give another Python number
            self.cx.sources[var] = tuple(value for value in (left, right) if value is not UNSET)
        return var

    # Objects

    def _refs(self, left: Any, right: Any, path: tuple) -> Any:
        present = [(side, ref) for side, ref in ((self.left, left), (self.right, right)) if ref is not UNSET]
        first = present[0][1]
        is_old = first.source is not None or (first in self.left.state.heap and first in self.right.state.heap)
        if (left is right or len(present) == 1) and is_old and not self._is_forced(path):
            self.outline.append((path, first))
            return first
        if (known := self._pairs.get((left, right)) or self._loaded.get((left, right))) is not None:
            return known
        if len(path) > _DEEPEST:
            return MISSING
        if any(ref.is_loaded for _, ref in present):
            return self._members(present, left, right, path)
        entries = []
        for side, ref in present:
            with self._on(side):
                found = heap.keys(self.cx, ref) if ref.rebindable is None or ref.source is None else None
                if found is None or heap.contents(self.cx, ref).real is not None or ref.cls is not first.cls:
                    return MISSING
                if ref.option is not first.option:
                    return MISSING
                entries.append({key: heap.read(self.cx, ref, key) for key in found})
        if list(entries[0]) != list(entries[-1]) or self.site in self.cx.failed:
            return MISSING
        merged = self._pairs[left, right] = Ref(first.cls, None, first.label, first.rebindable, option=first.option)
        self.outline.append((path, first.cls, list(entries[0])))
        firsts, seconds = (entries[0] if left is not UNSET else {}), (entries[-1] if right is not UNSET else {})
        self.state.heap[merged] = Contents(self._entries(merged, firsts, seconds, path))
        return merged

    def _members(self, present: list[tuple[Side, Ref]], left: Any, right: Any, path: tuple) -> Any:
        """Join objects of one family, at least one loaded at run time. It may alias any member, so no speculation."""
        first, held = present[0][1], []
        for side, ref in present:
            with self._on(side):
                if ref.cls is not first.cls or (family := self.cx.layouts.type_of(ref)) != (first.family or family):
                    return MISSING
            self._box(side, ref)
            held.append(side.state.heap[ref])
        if not isinstance(family, Family) or (first.cls is not list and not all(each.complete for each in held)):
            return MISSING
        merged = self._loaded[left, right] = Ref(first.cls, None, first.label, family=family, is_loaded=True)
        self.outline.append((path, family))
        firsts, seconds = (held[0] if left is not UNSET else _NOTHING), (held[-1] if right is not UNSET else _NOTHING)
        real = self._value(firsts.real, seconds.real, (*path, Object), first.label)
        if first.cls is list:
            self.state.heap[merged] = Contents({}, False, real, True, element=self.cx.layouts.element_of(family))
        else:
            self.state.heap[merged] = Contents(
                self._entries(merged, firsts.items, seconds.items, path), True, real, True
            )
        return merged

    def _entries(self, ref: Ref, left: dict, right: dict, path: tuple) -> dict:
        return {
            key: self._value(left.get(key, UNSET), right.get(key, UNSET), (*path, key), _entry_name(ref, key))
            for key in left or right
        }

    def _place_speculations(self) -> None:
        """Speculate that two merged objects and their merge never change. A change restarts the compilation."""
        members = [ref for pair in self._pairs for ref in pair if ref is not UNSET]
        for pair, merged in self._pairs.items():
            refs = [ref for ref in pair if ref is not UNSET]
            is_private = all(members.count(r) == 1 and r not in self.state.heap and r.source is None for r in refs)
            inherited = next((ref.merged_at for ref in refs if ref.merged_at is not None), None)
            if self.widening is None and is_private:
                merged.merged_at = inherited
            else:
                for ref in (*refs, merged):
                    ref.merged_at = self.site

    def _contents(self, ref: Ref, path: tuple) -> Contents:
        sides = self.left, self.right
        left, right = (side.state.heap.get(ref) for side in sides)
        if left is not None and left is right and not self._is_forced(path):
            return left
        if any(each is not None and each.outdated for each in (left, right)):
            self.outline += [] if left is not None and left.outdated else [(path, "outdated")]
            return replace(left or right or Contents({}), outdated=True)
        held, entries = [], []
        for side in sides:
            with self._on(side):
                held.append(heap.contents(self.cx, ref))
        left, right = held
        same_keys = left.complete and right.complete and list(left.items) == list(right.items)
        if ref.source is None and (
            (left.real is None) != (right.real is None) or (left.real is None and not same_keys)
        ):
            with self._on(self.left):
                is_table = self.cx.layouts.is_table(ref)
            # Unknown code hides the shape anyway.
            self.lost_shape |= not (same_keys or is_table or (right.exposed and right.stale))
            for side in sides:
                with self._on(side):
                    heap.real(self.cx, ref)
            raise _Again
        element = None
        wanted = [] if ref.is_sequence and not same_keys else list({**left.items, **right.items})
        for side in sides:
            with self._on(side):
                known = [key for key in wanted if heap.is_known(self.cx, ref, key)]
                entries.append({key: value for key in known if (value := heap.read(self.cx, ref, key)) is not MISSING})
                if heap.has_element_type(ref) and not same_keys and ref.source is None:
                    element = elements.join_elements(element, heap.element_type(self.cx, ref))
        common = [key for key in wanted if key in entries[0] and key in entries[1]]
        firsts, seconds = ({key: each[key] for key in common} for each in entries)
        items = self._entries(ref, firsts, seconds, path)
        real = self._value(left.real, right.real, (*path, Object), ref.label)
        stale = left.stale or right.stale or len(common) < len({**left.items, **right.items})
        joined = Contents(items, same_keys, real, left.exposed or right.exposed, stale, element)
        joined = replace(joined, doubted=left.doubted | right.doubted)
        if replace(joined, items=dict.fromkeys(items), real=None) != replace(
            left, items=dict.fromkeys(left.items), real=None
        ):
            self.outline.append((path, common, same_keys, joined.exposed, stale, element, joined.doubted))
        if guesses_in(element) != guesses_in(left.element):
            self.outline.append((path, guesses_in(element)))
        return joined


def _is_python(value: Any) -> bool:
    return getattr(type_of(value), "kind", None) is Kind.PYTHON


def _is_narrowed(value: Any, wanted: Type) -> bool:
    found = type_of(value)
    if not (isinstance(wanted, Numeric) and isinstance(found, Numeric)) or wanted.kind is Kind.ARRAY:
        return False
    return wanted.inexact and wanted.dtype not in (found.dtype, np.float64)


def _is_label(part: Any) -> bool:
    """Whether a part of a compound identifies it, as its code or name does, rather than being data."""
    return isinstance(part, Access) or (
        is_constant(part) and not is_numeric(part) and parts_of(part) is None and part is not UNSET
    )


def _entry_name(ref: Ref, key: Any) -> str | None:
    return key if isinstance(key, str) and ref.rebindable is None else ref.label
