"""The cache of compiled code, keyed by code object rather than by function object."""

from __future__ import annotations

import functools
import types
import weakref
from collections import Counter
from collections.abc import Hashable
from typing import Any, Generic, Protocol, TypeVar

from ..frontend.values import Transformed
from ..frontend.widening import History

MAX_VARIANTS = 128


class Variant(Protocol):
    def retire(self) -> None:
        """Invalidate cached entry points."""


T = TypeVar("T", bound=Variant)
_EVERY: weakref.WeakSet = weakref.WeakSet()


class Variants(Generic[T]):
    """The compilations of one function, newest first. The tuple is replaced, so readers need no lock."""

    def __init__(self) -> None:
        self.all: tuple[T, ...] = ()
        self.has_warned = False
        self.history = History()
        self.causes = Counter[str]()  # of its compilations: what had changed
        _EVERY.add(self)

    def add(self, variant: T, instead_of: T | None = None) -> None:
        self.all = tuple(each for each in self.all if each is not instead_of) if instead_of else self.all
        for evicted in self.all[MAX_VARIANTS - 1 :]:
            evicted.retire()
        self.all = (variant, *self.all[: MAX_VARIANTS - 1])


def forget_all() -> None:
    for each in list(_EVERY):
        for variant in each.all:
            variant.retire()
        each.all, each.history, each.causes = (), History(), Counter()


def callee_key(callee: Any) -> Hashable:
    """Callees with the same key may share compiled code. The guards decide whether they do."""
    if isinstance(callee, types.FunctionType):
        return callee.__code__
    if isinstance(callee, Transformed):
        return callee_key(callee.primal), callee._options
    if isinstance(callee, (types.MethodType, functools.partial)):
        inner: Any = callee.__func__ if isinstance(callee, types.MethodType) else callee.func
        return type(callee).__name__, callee_key(inner)
    cls: Any = type(callee)
    return cls, str(getattr(callee, "__name__", ""))


@functools.lru_cache(maxsize=2048)
def variants(key: Hashable) -> Variants:
    return Variants()
