"""Makes a rebuilt tree refer to its own nodes wherever the old tree referred to its own.

The algorithm is the same for Python objects and for the compiler's values. Each has a subclass of `Linker`.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

from .paths import extended

REMEDY = "Write it as a method that reads `self`, or keep it outside the tree."


class Place(NamedTuple):
    """A path, and the old and new trees' values there. At a back reference, both are the old container."""

    path: str
    old: Any
    new: Any


class Linker(ABC):
    def __init__(self) -> None:
        self.path = ""  # of the leaf being relinked
        self.nodes: dict[Hashable, list[Place]] = {}
        self._loose: set[Hashable] = set()  # leaves of the new tree that may lead to the old one
        self._tuples: set[Hashable] = set()  # of the new tree
        self._copies: dict[Hashable, tuple[Any, Any]] = {}  # holding the original keeps its key from being reused
        self._has_chosen = False

    @abstractmethod
    def key(self, value: Any) -> Hashable:
        """A key for the identity of `value`."""

    @abstractmethod
    def class_of(self, value: Any) -> Any: ...

    @abstractmethod
    def is_branch(self, value: Any) -> bool: ...

    @abstractmethod
    def has_identity(self, leaf: Any) -> bool:
        """Whether identity is meaningful. It is not for numbers and strings, which Python may intern."""

    @abstractmethod
    def may_refer(self, leaf: Any) -> bool: ...

    @abstractmethod
    def entries(self, branch: Any) -> dict: ...

    @abstractmethod
    def store(self, branch: Any, key: Any, value: Any) -> None: ...

    @abstractmethod
    def parts(self, value: Any) -> list:
        """The values that `value`, which is not a node of the tree, refers to."""

    @abstractmethod
    def blank(self, value: Any) -> Any:
        """An empty copy of a mutable value for `made` to fill, or else None. Creating it first allows cycles."""

    @abstractmethod
    def made(self, value: Any, parts: list, blank: Any) -> Any:
        """Rebuild `value` from new parts, into `blank` if there is one."""

    def with_siblings(self, leaf: Any, holder: Place) -> Any:
        """Update the copies that a leaf has captured of other entries of its container."""
        return leaf

    def relinked(self, places: list[Place]) -> Any:
        """The new tree. The last place is the root's."""
        branches = []
        for place in places:
            _, old, new = place
            if self.is_branch(old) and old is not new:
                branches.append(place)
                self._tuples.update([self.key(new)] * isinstance(new, tuple))
            elif self.is_branch(old) or (self.class_of(new) is self.class_of(old) and self.may_refer(new)):
                self._loose.add(self.key(new))
                if old is new:
                    continue
            elif not self.has_identity(old):
                continue
            self.nodes.setdefault(self.key(old), []).append(place)
        for place in branches:
            for key, entry in () if isinstance(place.new, tuple) else self.entries(place.new).items():
                if (settled := self._entry(place, key, entry)) is not entry:
                    self.store(place.new, key, settled)
        return self._settled(places[-1])

    def _entry(self, holder: Place, key: Any, entry: Any) -> Any:
        if self.key(entry) not in self._loose and self.key(entry) not in self._tuples:
            return entry
        place = Place(extended(holder.path, self.class_of(holder.new), key), None, entry)
        return self.with_siblings(self._settled(place), holder)

    def _settled(self, place: Place) -> Any:
        """The final value at a place of the new tree. Only leaves and tuples are replaced."""
        if (key := self.key(new := place.new)) in self._loose:
            return self.linked(new, place.path)
        if key in self._tuples and key not in self._copies:
            items = [self._entry(place, k, item) for k, item in enumerate(new)]
            is_same = all(item is old for item, old in zip(items, new, strict=True))
            self._copies.setdefault(key, (new, new if is_same else tuple.__new__(type(new), items)))
        return self._copies[key][1] if key in self._tuples else new

    def linked(self, leaf: Any, path: str) -> Any:
        """Copy as much of a leaf as leads to a replaced node, and share the rest. If nothing does, return the leaf."""
        outer, count = (self.path, self._has_chosen), len(self._copies)
        self.path, self._has_chosen = path, False
        result = self._copy(leaf, self.reaching(leaf))
        while self._has_chosen and len(self._copies) > count:  # another leaf may resolve a duplicate differently
            self._copies.popitem()
        self.path, self._has_chosen = outer
        return result

    def reaching(self, leaf: Any) -> dict[Hashable, list]:
        """The parts of each value on the way from a leaf to a node that has been replaced."""
        holders: dict[Hashable, list[Hashable]] = {self.key(leaf): []}
        parts: dict[Hashable, list] = {}
        pending, hits = [leaf], list[Hashable]()
        while pending:
            if (key := self.key(value := pending.pop())) in self.nodes:
                hits += [key] * any(place.new is not place.old for place in self.nodes[key])
                continue
            parts[key] = self.parts(value)
            for part in parts[key]:
                if (inner := self.key(part)) not in holders:
                    pending.append(part)
                holders.setdefault(inner, []).append(key)
        reaching: dict[Hashable, list] = {}
        while hits:
            found = [holder for holder in holders[hits.pop()] if holder not in reaching]
            reaching |= {holder: parts[holder] for holder in found}
            hits += found
        return reaching

    def _copy(self, value: Any, reaching: dict[Hashable, list]) -> Any:
        if places := self.nodes.get(key := self.key(value)):
            self._has_chosen |= len(places) > 1  # a shared node was duplicated: take the copy with the closest path
            return self._settled(max(places, key=lambda place: len(os.path.commonprefix([place.path, self.path]))))
        if key in reaching and key not in self._copies:
            if (blank := self.blank(value)) is not None:
                self._copies[key] = value, blank
            parts = [self._copy(part, reaching) for part in reaching[key]]
            if blank is not None or key not in self._copies:
                self._copies[key] = value, self.made(value, parts, blank)
        return self._copies[key][1] if key in reaching else value
