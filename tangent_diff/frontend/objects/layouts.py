"""Tracks the types of the objects in a list or dict whose size only run time knows.

Such objects fall into families, and all values stored at one key of a family's members share one type. A loaded member
may alias any other, so a store into one refreshes the rest. If a store widens a type that was relied on, the
compilation restarts with the wider one.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from ...ir.nodes import UNSET, Var, type_of
from ...ir.types import FLOAT, FLOAT64, UNKNOWN, Object, Speculation
from ...rules.core import objects
from ..context import Context
from ..flow.guesses import guesses_in
from ..parsing.origins import is_plain_class
from ..signals import Restart
from ..values import EVERYTHING, Contents, Family, Ref, is_stand_in
from . import elements, heap

ITEMS = "<items>"  # the one key of a family of lists
_MOST_KEYS, _DEEPEST, _TABLE = 32, 2, 8
LearnedTypes = dict[tuple[Family, Any], list[tuple[Any, Any]]]  # what earlier attempts found stored at each key


class Layouts:
    def __init__(self, cx: Context, learned: LearnedTypes) -> None:
        self._cx, self._learned = cx, learned
        self._types: dict[tuple[Family, Any], Any] = {}
        self._used: set[tuple[Family, Any]] = set()
        self._keys: dict[Family, list] = {}
        self._joining: set[Ref] = set()
        self._depth = 0
        self.sets: dict[Var, Family] = {}
        for place, found in learned.items():
            self._types[place] = functools.reduce(elements.join_elements, (each for each, _ in found), None)

    def type_of(self, ref: Ref) -> Family | Object:
        """Make an object a member of its family, if it can be one."""
        cx = self._cx
        if ref in self._joining:
            return ref.family or UNKNOWN
        family = self._family(ref)
        if family is None or Speculation(family) in cx.failed or EVERYTHING in cx.state.changed:
            return UNKNOWN
        ref.family = family
        self._joining.add(ref)
        try:
            if ref.cls is list:
                self._widen(family, ITEMS, heap.element_type(cx, ref))
                return family
            items = heap.contents(cx, ref).items
            if self._keys.setdefault(family, list(items)) != list(items):
                raise Restart(Speculation(family))
            for key, item in items.items():
                self._widen(family, key, elements.stored_type(cx, item))
            return family
        finally:
            self._joining.remove(ref)

    def _family(self, ref: Ref) -> Family | None:
        cx, held = self._cx, heap.contents(self._cx, ref)
        if ref.source is not None or ref.rebindable is not None or ref not in cx.state.heap:
            return None
        if ref.twins or ref.merged_at is not None:  # every change to it must be tracked
            return None
        if ref.family is not None or ref.cls is list:
            return ref.family or Family(list, ref.origin or cx.site())
        if not held.complete or len(held.items) > _MOST_KEYS or any(item is UNSET for item in held.items.values()):
            return None
        if ref.cls is dict:
            return Family(dict, (*held.items,)) if held.items and all(type(k) is str for k in held.items) else None
        is_plain = is_plain_class(ref.cls) and not is_stand_in(ref) and ref.cls not in cx.inputs.local_classes
        return Family(ref.cls, None) if is_plain and not ref.cached else None

    def _widen(self, family: Family, key: Any, found: Any) -> None:
        old = self._types.get((family, key))
        new = self._types[family, key] = elements.join_elements(old, found)
        if (new, guesses_in(new)) != (old, guesses_in(old)) and (family, key) in self._used:
            known = self._learned.setdefault((family, key), [])
            if (new, guesses_in(new)) in known:  # learning it did not help
                raise Restart(Speculation(family))
            known.append((new, guesses_in(new)))
            raise Restart

    def _type(self, family: Family, key: Any) -> Any:
        self._used.add((family, key))
        return self._types.get((family, key))

    def is_table(self, ref: Any) -> bool:
        """Whether `ref` is a local list of many floats. Loops that index it are not unrolled."""
        if not (isinstance(ref, Ref) and ref.cls is list and ref.source is None):
            return False
        items = heap.contents(self._cx, ref).items.values()
        return len(heap.keys(self._cx, ref) or ()) >= _TABLE and all(
            type_of(item) in (FLOAT, FLOAT64) for item in items
        )

    def add_to_set(self, members: Var, element: Any, is_new: bool = False) -> None:
        """Record the element type of a set. Sets of discrete values exist only at run time, each as its own family."""
        if is_new:
            self.sets[members] = Family(set, self._cx.site())
        self._widen(self.sets[members], ITEMS, element)

    def element_of(self, family: Family) -> Any:
        return self._type(family, ITEMS)

    def load(self, container: Var, key: Any, is_attribute: bool, family: Family) -> Any:
        """Load a member of `family` from a run-time container."""
        cx = self._cx
        if EVERYTHING in cx.state.changed or self._depth >= _DEEPEST:
            return cx.emit(objects.load, container, key, is_attribute)
        var = cx.emit(objects.load, container, key, is_attribute, type_=Object(family.cls))
        ref = Ref(family.cls, family=family, is_loaded=True)
        if family.cls is list:
            cx.state.heap[ref] = Contents({}, False, var, True, element=self._type(family, ITEMS))
        else:
            items = {name: self._field(ref, var, name) for name in self._keys[family]}
            cx.state.heap[ref] = Contents(items, True, var, True)
        return ref

    def _field(self, ref: Ref, var: Var, key: Any) -> Any:
        assert ref.family is not None
        self._depth += 1
        try:
            with self._cx.uncaught():
                return heap.loaded(self._cx, var, key, ref.has_attributes, self._type(ref.family, key))
        finally:
            self._depth -= 1

    def stored(self, ref: Ref, key: Any, *values: Any) -> None:
        """Record a store into a member: at `key`, or with None at a key that only run time knows."""
        cx, family = self._cx, ref.family
        if family is None:
            return
        is_typed = EVERYTHING not in cx.state.changed
        if is_typed and ref.cls is not list and key not in self._keys[family]:
            raise Restart(Speculation(family))
        key = ITEMS if ref.cls is list else key
        for value in values if is_typed else ():
            self._widen(family, key, elements.stored_type(cx, value))
        for other, held in list(cx.state.heap.items()):
            if other.family == family and other is not ref and held.exposed and (ref.is_loaded or other.is_loaded):
                other.is_changed = True
                forgotten = replace(held, items={}, complete=False, stale=True, element=UNKNOWN)
                cx.state.heap[other] = self._refreshed(other, held, key) if is_typed else forgotten

    def _refreshed(self, ref: Ref, held: Contents, key: Any) -> Contents:
        assert ref.family is not None and held.real is not None
        if ref.cls is list:
            return replace(held, items={}, complete=False, element=self.element_of(ref.family))
        return replace(held, items={**held.items, key: self._field(ref, held.real, key)})
