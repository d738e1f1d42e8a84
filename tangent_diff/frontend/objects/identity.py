"""Tracks which references are aliases of one object.

A differentiated container is traced as a *seeded* `Ref`: it holds the seeds where its original holds the leaves. The
two are one object, so a change to either is made to both.
"""

from __future__ import annotations

import dataclasses
import types
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from ...ir.nodes import Var
from ..inputs import Inputs
from ..values import Ref, rebuild


def is_model(cls: type) -> bool:
    """Whether instances have identity. Containers, dataclasses and namespaces are treated as plain values."""
    is_record = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__") or cls is types.SimpleNamespace
    return Ref(cls).has_attributes and not is_record and not cls.__module__.startswith(("argparse", "tangent_diff"))


def origin(ref: Ref) -> Ref:
    while ref.original is not None:
        ref = ref.original
    return ref


def object_key(ref: Ref) -> Hashable:
    """A key that is equal for references to the same object in the example call."""
    ref = origin(ref)
    return ref if ref.source is None else id(ref.source.example)


class Identities:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._seeded: dict[Hashable, list[Ref]] = defaultdict(list)
        self._origins: dict[type, list[Ref]] = defaultdict(list)  # by class, the inputs that were seeded
        self._compared: dict[type, int] = {}  # by class, how many of those the guard compares
        self.leaves: dict[Var, Any] = {}  # {seed: the original leaf}
        self.models: set[Ref] = set()  # seeded references that all aliases of their object resolve to
        self.held_fixed: set[Ref] = set()  # passed as other arguments, so their initial contents are constant

    def add(self, seeded: Ref) -> None:
        self._seeded[object_key(seeded)].append(seeded)
        if origin(seeded).source is not None:
            self._origins[seeded.cls].append(origin(seeded))

    def remove(self, seeded: Ref) -> None:
        self._seeded[object_key(seeded)].remove(seeded)

    @property
    def all_seeded(self) -> list[Ref]:
        return [ref for each in self._seeded.values() for ref in each]

    def seeded_sources(self, cls: type) -> list:
        """The inputs of this class that are parts of a differentiated argument."""
        return [ref.source for ref in self._origins.get(cls, ())]

    def seeded_as(self, ref: Ref) -> list[Ref]:
        """The seeded aliases of this object. The guard checks that the aliasing is the same at each call."""
        if (first := origin(ref)).source is not None and ref.cls in self._origins and ref.rebindable is None:
            others = self._origins[ref.cls][self._compared.get(ref.cls, 0) :]
            self._compared[ref.cls] = len(self._origins[ref.cls])
            self._inputs.compare(first.source, *(other.source for other in others))  # type: ignore[arg-type]
        return self._seeded.get(object_key(ref), [])

    def others(self, ref: Ref) -> list[Ref]:
        """The seeded aliases of an input that was not reached through the differentiated argument."""
        if ref.source is None or ref.cls not in self._origins:
            return []
        return self.seeded_as(ref)

    def outward(self, value: Any, with_leaves: bool = False) -> Any:
        """`value` with seeded containers, and with `with_leaves` also seeds, replaced by their originals."""
        if isinstance(value, tuple):
            parts = [self.outward(part, with_leaves) for part in value]
            return value if all(a is b for a, b in zip(parts, value, strict=True)) else rebuild(value, parts)
        while with_leaves and isinstance(value, Var) and value in self.leaves:
            value = self.leaves[value]
        return origin(value) if isinstance(value, Ref) else value
