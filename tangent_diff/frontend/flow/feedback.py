"""Gives the results of calls and loads at run time the types that earlier runs have seen there.

A *speculative* trace tests those types, leaves out code that has never run, and takes calls at run time to change
nothing. If any of that fails, the run ends before it has an effect that cannot be undone, and a general program runs.
"""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from ... import runtime
from ...ir.nodes import Var
from ...ir.types import PYTHON_TYPES, UNKNOWN, Length, Numeric, Object, Speculation, Type, type_of_value
from ...rules.core import objects
from ...runtime.patterns import Notes, Same, array_of
from ..context import Context
from ..inputs import is_container
from ..objects import elements
from ..objects.classes import has_member
from ..signals import Retrace, Unreachable
from ..values import Contents, Ref
from .variation import may_be_at_a_tie


class NeedsGeneral(Retrace):
    """A speculative program is not worth compiling."""


@dataclass
class Profile:
    """What the runs of one signature have shown, by site."""

    patterns: dict[Any, Any] = field(default_factory=dict)
    passed_over: set = field(default_factory=set)  # in a program that ran to its end
    reached: set = field(default_factory=set)  # though it was left out

    def has_run(self, site: Any) -> bool:
        return site in self.patterns or site in self.reached


class Feedback:
    def __init__(self, cx: Context, profile: Profile | None = None, speculates: bool = False) -> None:
        self._cx, self.profile, self._speculates = cx, profile, speculates and profile is not None
        self.sites: dict[Any, int] = {}  # with the numbers that emitted code knows them by
        self.noted: set = set()
        self.notes = Notes(True) if cx.inputs.shared else None  # a derivative's are made for each run
        self.tested: set[Var] = set()
        self.has_speculated = self.has_left_out = False
        self.has_lazy_side = False  # calls at run time may then be of plain arithmetic, which is long

    @property
    def _is_on(self) -> bool:
        """Off in custom rules and hooks, which may run after the derivative has returned."""
        cx = self._cx
        is_forward = all(getattr(each, "runs_once", False) for each in cx.transforming)
        return self.profile is not None and is_forward and cx.builder.location is not None and not cx.is_own_work

    @property
    def speculates(self) -> bool:
        return self._speculates and self._is_on

    def site(self, token: Any) -> tuple:
        return *self._cx.site(token), *self._cx.turns

    def _number(self, site: Any) -> tuple:
        return self.sites.setdefault(site, len(self.sites)), *[self.notes] * (self.notes is not None)

    def assume_pure(self) -> bool:
        """Speculate, if this trace may, that a call at run time changes nothing."""
        self.has_speculated |= self.speculates
        return self.speculates

    def require_hope(self, is_followed: bool) -> None:
        """Turn to the general program at once, if a call at run time is all but sure to end a lean run."""
        cx = self._cx
        if self.profile is not None and self.speculates and self.notes is None and cx.depth <= len(cx.loops):
            is_blind = not (self.profile.passed_over or self.has_lazy_side) and any(
                frame.is_installed for frame in cx.stack
            )
            if is_blind or not is_followed:
                raise NeedsGeneral

    def has_run(self, site: Any) -> bool:
        return self.profile is not None and self.speculates and self.profile.has_run(site)

    def skip_if_cold(self, site: Any, is_unlikely: bool = False) -> None:
        """Leave out the rest of this path if runs have passed it over, or if it `is_unlikely` and has not run."""
        if self.profile is not None and self.speculates and not self.profile.has_run(site):
            if (is_unlikely and self.notes is None) or site in self.profile.passed_over:
                if not may_be_at_a_tie(self._cx):
                    self._leave_out(site)

    def _leave_out(self, site: Any) -> NoReturn:
        self.has_speculated = self.has_left_out = True
        self._cx.builder.emit(objects.throw, runtime.not_compiled, None, self._number(site))
        raise Unreachable

    def typed(self, value: Var, site: Any) -> Any:
        """A value of unknown type, as what it has been in earlier runs."""
        cx, profile = self._cx, self.profile
        if profile is None or not self._is_on:
            return value
        self.skip_if_cold(site)
        if not (self.speculates and site in profile.patterns):
            self.noted.add(site)
            cx.builder.emit(objects.observe, runtime.note_type, (value, *self._number(site)), {}, type_=())
            return value
        pattern, unchanged = profile.patterns[site], Speculation((site, Ref))
        if not _is_useful(pattern) or unchanged in cx.failed:
            return value
        self.has_speculated = True
        tested = cx.builder.emit(objects.expect, value, pattern, *self._number(site), type_=self._type(pattern))
        return self._opened(tested, pattern, unchanged)

    def as_at_run_time(self, value: Any) -> Var | None:
        """The variable of a value that run time has given, and whose identity the interpreter so cannot know."""
        value = self._cx.opened[id(value)][1] if id(value) in self._cx.opened else value
        if isinstance(value, Ref) and value in self._cx.observed and value in self._cx.state.heap:
            return self._cx.state.heap[value].real
        return value if isinstance(value, Var) and (value.type == UNKNOWN or value in self.tested) else None

    def _type(self, pattern: Any) -> Type:
        if type(pattern) is str:
            dtype, axes = array_of(pattern)
            is_fixed = not self._cx.loops
            shape = [1 if axis == "1" else Length(object(), axis == "?", is_fixed and axis == ":") for axis in axes]
            return Numeric(dtype, tuple(shape))
        if type(pattern) in (tuple, list, dict):
            return Object(type(pattern))
        if type(pattern) is Same or not _is_useful(pattern):
            return UNKNOWN
        return type_of_value(pattern(0)) if _is_number(pattern) else Object(pattern)

    def _opened(self, var: Var, pattern: Any, unchanged: Speculation) -> Any:
        """What the interpreter knows of a tested value. It speculates that the containers in it never change."""
        cx = self._cx

        def part(key: Any) -> Any:
            item = cx.builder.emit(objects.load, var, key, False, type_=self._type(pattern[key]))
            return self._opened(item, pattern[key], unchanged)

        if pattern is type(None):
            return None
        if type(pattern) is Same:
            return pattern.value
        cls = getattr(var.type, "cls", None)
        self.tested.add(var)
        if cls is None or not is_container(cls):
            return var
        held = Contents({}, False, var, True, element=UNKNOWN)
        if type(pattern) in (tuple, dict):
            keys = pattern if type(pattern) is dict else range(len(pattern))
            held = Contents({key: part(key) for key in keys}, True, var, True)
        elif type(pattern) is list:
            element = self._type(pattern[0]) if pattern else None
            held = replace(held, complete=not pattern, element=element and elements.generalise(_unfixed(element)))
        elif hasattr(cls, "_fields"):
            fields = [cx.builder.emit(objects.load, var, k, False) for k in range(len(cls._fields))]
            typed = [self.typed(field, (unchanged, k)) for k, field in enumerate(fields)]
            held = Contents(dict(enumerate(typed)), True, var, True)
        cx.inputs.watch_class(cls)
        ref = Ref(cls, merged_at=unchanged, is_loaded=True)
        cx.state.heap[ref] = held
        cx.observed.append(ref)
        return ref


def _is_useful(pattern: Any) -> bool:
    """Whether the interpreter can make use of a pattern. Of some classes it would need the parts too."""
    if not isinstance(pattern, type):
        return True
    has_parts = issubclass(pattern, (range, slice, deque, defaultdict, runtime.Generator, BaseException))
    is_code = has_member(pattern, "__call__") and pattern.__module__.startswith(
        ("builtins", "functools", "tangent_diff")
    )
    is_hybrid = issubclass(pattern, (list, dict)) and pattern not in (list, dict)
    # Only a value of unknown type, a number or a string can pass a refusal on without memory of its own.
    is_scalar = issubclass(pattern, (float, complex, str, bytes, np.generic)) and not (
        pattern is str or _is_number(pattern)
    )
    return not (pattern is object or has_parts or is_code or is_hybrid or is_scalar)


def _is_number(cls: type) -> bool:
    return cls in PYTHON_TYPES or (cls in np.sctypeDict.values() and np.dtype(cls).kind in "biufc")


def _unfixed(found: Type) -> Type:
    """The items of a list need not be equally long."""
    if not isinstance(found, Numeric):
        return found
    return replace(
        found, shape=tuple(dim if isinstance(dim, int) else replace(dim, fixed=False) for dim in found.shape)
    )
