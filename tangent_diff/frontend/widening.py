"""Leaves out of a signature the lengths and the nesting of constant data that keep changing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from .signals import Widened
from .values import Access

_CHANGES_KEPT = 1  # the next change makes it generic


@dataclass
class History:
    """What the compilations of one function have specialised on."""

    latest: dict[Hashable, Any] = field(default_factory=dict)  # by path
    changes: Counter = field(default_factory=Counter)  # by role
    generic: set = field(default_factory=set)  # roles


def _role(source: Access) -> tuple:
    """What the like parts of a batch or a tree share, however deep they lie."""
    if source.parent is None:
        return (source.label,)
    cls, key = type(source.parent.example), source.place[0]
    return source.path[0], cls, key if isinstance(key, str) or issubclass(cls, tuple) else None


class Widening:
    """The facts of one trace. They join the history once it has succeeded."""

    def __init__(self, history: History) -> None:
        self._history, self._facts, self._changed = history, dict[Hashable, Any](), set[Hashable]()

    def is_generic(self, source: Access, what: str, fact: Any) -> bool:
        """Whether to do without this fact about an input. If not, it is taken to be in the guard."""
        history, role, path = self._history, (what, _role(source)), (what, source.path)
        if role in history.generic:
            return True
        self._facts[path] = fact
        if history.latest.get(path, fact) != fact:
            if history.changes[role] >= _CHANGES_KEPT:
                history.generic.add(role)
                raise Widened
            self._changed.add(role)
        return False

    def commit(self) -> None:
        self._history.latest.update(self._facts)
        self._history.changes.update(self._changed)
