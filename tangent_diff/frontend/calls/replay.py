"""Interprets a rule once for each combination of operand types, and after that replays its operations.

The rule is traced in isolation, on fresh variables, so the trace holds for any values of those types.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...ir.nodes import Op, Var, map_operand
from ...ir.types import Dim, Length, Numeric
from ..context import Context, Frame
from ..parsing.origins import ADJOINTS
from ..values import MISSING

_EXACT = (type(None), type(...), bool, int, str, type)


class NotReplayable(Exception):
    """The rule needs more than the types of its operands, or emits more than straight-line code."""


class _Operand(NamedTuple):
    """A variable, with its lengths numbered in the order in which they appear."""

    number: int
    dtype: np.dtype
    kind: Any
    shape: tuple
    length: Any


@dataclass
class Recording:
    params: list[Var]
    frame: Frame
    steps: list[tuple[Op, Any]]  # each with the type that it was given, if any
    result: Any


def _key(value: Any, seen: dict[Var, _Operand], lengths: dict[Length, tuple]) -> Any:
    def numbered(dim: Dim | None) -> Any:
        return lengths.setdefault(dim, (len(lengths), dim.maybe_one, dim.fixed)) if isinstance(dim, Length) else dim

    kind = type(value)
    if kind is Var:
        found = value.type
        if not isinstance(found, Numeric) or found.guess or found.device:
            raise NotReplayable
        if value not in seen:
            shape = tuple(map(numbered, found.shape))
            seen[value] = _Operand(len(seen), found.dtype, found.kind, shape, numbered(found.length))
        return seen[value]
    if kind is tuple or kind is slice:
        parts = value if kind is tuple else (value.start, value.stop, value.step)
        return kind, *[_key(part, seen, lengths) for part in parts]
    if kind in _EXACT:
        return kind, value
    if isinstance(value, (float, complex, np.number, np.bool_, np.dtype)):
        return kind, repr(value)
    raise NotReplayable


def holds_lengths(value: Any) -> bool:
    """Whether a constant or a type may name lengths of the fresh variables, which mean nothing elsewhere."""
    if isinstance(value, (tuple, list, dict)):
        return any(map(holds_lengths, value.values() if isinstance(value, dict) else value))
    return bool(value.shape) or value.length is not None if isinstance(value, Numeric) else isinstance(value, Length)


@functools.lru_cache(maxsize=8192)
def _slot(key: tuple) -> list[Recording | None]:
    return []


def _mapped(value: Any, values: dict[Var, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_mapped(part, values) for part in value])
    return values[value] if type(value) is Var else value


def _fresh(operand: _Operand) -> Var:
    *shape, length = [Length(*dim) if type(dim) is tuple else dim for dim in (*operand.shape, operand.length)]
    return Var(Numeric(operand.dtype, tuple(shape), operand.kind, False, length))


def call(cx: Context, rule: Callable, args: tuple, kwargs: dict, record: Callable[..., Recording]) -> Any:
    """The rule's result, or MISSING if it must be interpreted in place. `record` traces it in isolation."""
    if ADJOINTS or cx.regions or cx.builder.device:
        return MISSING
    seen: dict[Var, _Operand] = {}
    try:
        operands = _key((args, *kwargs.items()), seen, {})
    except NotReplayable:
        return MISSING
    known = _slot((rule, operands, cx.python_scalars, cx.is_alone, bool(cx.builder.derived)))
    if not known:
        fresh = {var: _fresh(operand) for var, operand in seen.items()}
        try:
            known.append(record(rule, *map_operand(fresh.__getitem__, (args, kwargs)), list(fresh.values())))
        except NotReplayable:
            known.append(None)
    if (trace := known[0]) is None:
        return MISSING
    values: dict[Var, Any] = dict(zip(trace.params, seen, strict=True))
    with cx.entered(trace.frame):
        for op, type_ in trace.steps:
            found = cx.emit(op.primitive, *map_operand(values.__getitem__, op.args), type_=type_)
            for old, new in zip(op.results, found if op.unpacks else (found,), strict=False):
                values[old], new.name = new, old.name
    return _mapped(trace.result, values)
