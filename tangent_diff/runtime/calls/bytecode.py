"""Bytecode inspection of functions that run uncompiled."""

from __future__ import annotations

import dis
import functools
import itertools
import types
from collections.abc import Iterator

_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_NAME")
_FILLERS = {"fill", "put", "sort"}
_COLLECTORS = {"append", "appendleft", "extend", "insert", "add", "setdefault", "update"}


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@functools.lru_cache(8192)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The names of the globals and attributes that the code uses."""
    return tuple(dict.fromkeys(name for each in _codes(code) for name in each.co_names))


@functools.lru_cache(1024)
def text_in(code: types.CodeType) -> frozenset[str]:
    return frozenset(text for each in _codes(code) for text in each.co_consts if isinstance(text, str))


@functools.lru_cache(1024)
def rebound_by(code: types.CodeType) -> frozenset[str]:
    """The captured variables and globals that the code assigns to."""
    steps = [step for each in _codes(code) for step in dis.get_instructions(each)]
    return frozenset(step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL"))


def _start(step: dis.Instruction) -> tuple | None:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


@functools.lru_cache(1024)
def changed_by(code: types.CodeType) -> frozenset[str]:
    """The globals, captured variables and attributes whose objects the code visibly mutates."""
    found: set[str] = set()
    for each in _codes(code):
        steps = list(dis.get_instructions(each))
        # The last name of `a.b.c`, by the place where that expression starts.
        last = {_start(step): step.argval for step in steps if step.opname in _LOADS}
        for before, step in itertools.pairwise(steps):
            is_named = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            keywords = each.co_consts[step.arg or 0] if step.opname in ("KW_NAMES", "LOAD_CONST") else None
            if step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
                found.add(last.get(_start(step), ""))
            elif step.opname == "BINARY_OP" and step.argrepr.endswith("="):
                found.add(last.get(_start(step), ""))
            elif before.opname in _LOADS and is_named and step.argval in _FILLERS | _COLLECTORS:
                found.add(before.argval)
            elif before.opname in _LOADS and isinstance(keywords, tuple) and keywords[-1:] == ("out",):
                found.add(before.argval)
            elif before.argval == "copyto":
                found.add(last.get(_start(step), ""))
    return frozenset(found - {""})
