"""The one type that stands for all the items of a list or dict whose size only run time knows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.nodes import type_of
from ...ir.types import UNKNOWN, Kind, Numeric, Object, Speculation, Type, fresh_length, is_fixed, join, maybe_one
from ..context import Context
from ..inputs import ANY_LENGTH
from ..values import Family, Ref, TupleType, is_text

_LONGEST_RECORD, _DEEPEST_RECORD = 16, 4
_MIXED_ITEMS = Speculation("the program does not tell apart the classes of the numbers in a list")


def is_discrete(found: Any, with_text: bool = True) -> bool:
    """Whether no value of this type has a derivative."""
    if isinstance(found, TupleType):
        return all(is_discrete(part, with_text) for part in found.parts)
    return not found.inexact if isinstance(found, Numeric) else found is None or (with_text and found == Object(str))


def is_vague(cx: Context, found: Type | TupleType | None) -> bool:
    if isinstance(found, Numeric):
        return found.guess is not None and not found.guess.speculations.isdisjoint(cx.failed)
    if isinstance(found, TupleType):
        return any(is_vague(cx, part) for part in found.parts)
    return found == UNKNOWN or isinstance(found, Family)


def generalise(found: Type) -> Type:
    """Forget the lengths that differ from one iteration of a loop to the next."""
    if not isinstance(found, Numeric):
        return found
    dims = tuple(dim if is_fixed(dim) else ANY_LENGTH[maybe_one(dim)] for dim in found.shape)
    return replace(found, shape=dims, length=None)


def with_fresh_lengths(found: Type) -> Type:
    if not isinstance(found, Numeric):
        return found
    return replace(
        found, shape=tuple(fresh_length(maybe_one(d)) if d in ANY_LENGTH.values() else d for d in found.shape)
    )


def join_elements(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return first or second
    if not (isinstance(first, TupleType) and isinstance(second, TupleType)):
        return generalise(join(first, second, _MIXED_ITEMS))
    is_alike = first.cls is second.cls and len(first.parts) == len(second.parts)
    return TupleType(first.cls, tuple(map(_join_parts, first.parts, second.parts))) if is_alike else UNKNOWN


def _join_parts(first: Any, second: Any) -> Any:
    """Different dtypes join to UNKNOWN: tuples and dicts mix integers and floats that the program may tell apart."""
    is_mixed = isinstance(first, Numeric) and isinstance(second, Numeric) and first.dtype != second.dtype
    return UNKNOWN if is_mixed else join_elements(first, second)


def stored_type(cx: Context, value: Any, depth: int = 0) -> Any:
    if isinstance(value, tuple) and len(value) <= _LONGEST_RECORD and depth < _DEEPEST_RECORD:
        return TupleType(type(value), tuple(stored_type(cx, part, depth + 1) for part in value))
    if isinstance(value, Ref):
        return cx.layouts.type_of(value)
    found = type_of(value)
    if not isinstance(found, Numeric):
        return found if is_text(value) else UNKNOWN
    return generalise(replace(found, kind=Kind.ARRAY) if found.device else found)
