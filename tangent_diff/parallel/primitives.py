"""The operations behind the collectives. Each takes a tuple of values, the communicator and a dict of options."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.primitive import Effect, Primitive, RuleKind
from ..ir.types import PYTHON_TYPES, UNKNOWN, Kind, Numeric, fresh_length
from ..rules.core.shapes import dimension
from ..rules.table import same_type
from . import exchange


def _summed(value: Any, options: dict) -> Numeric:
    found = same_type(value)
    return replace(found, dtype=exchange.summed_dtype(found.dtype, options.get("mean", False)))


def _with_other_rows(found: Numeric) -> Numeric:
    return found.array((fresh_length(), *found.shape[1:]))


def _exact(py: Any, value: Any) -> Any:
    """A scalar may have a narrower class than its type on some paths, but the ranks must agree on its dtype."""
    found = py.type(value)
    if found.kind is Kind.ARRAY or isinstance(value, (int, float, complex, np.generic)):
        return value
    if found.kind is Kind.PYTHON:
        return py.value(next(cls for cls, each in PYTHON_TYPES.items() if each.dtype == found.dtype))(value)
    return py.cupy.asarray(value, found.dtype) if found.device else py.value(np.dtype(found.dtype).type)(value)


def _collective(name: str, result: Callable[[Any, dict], Numeric], transpose: Callable[..., Any]) -> Primitive:
    def infer(values: tuple, comm: Any, options: dict) -> Any:
        return result(values[0], options) if len(values) == 1 else tuple(result(value, options) for value in values)

    def spell(py: Any, values: tuple, comm: Any, options: dict) -> Any:
        keywords = ({} if comm is None else {"comm": comm}) | options
        return py.module(exchange).member(name)(*(_exact(py, value) for value in values), **keywords)

    def rule(emit: Callable[..., Any], cotangents: tuple, values: tuple, comm: Any, options: dict) -> tuple:
        primitive, extra = transpose(emit, values)
        kept = {key: option for key, option in options.items() if key in ("mean", "root")}
        found = emit(primitive, cotangents, comm, kept | extra | {"backward": True})
        return found if len(cotangents) > 1 else (found,)

    return Primitive(name, infer, spell, RuleKind.COLLECTIVE, rule, Effect.OBSERVE, hint="shared")


all_reduce: Primitive = _collective("all_reduce", _summed, lambda emit, values: (all_reduce, {}))
broadcast: Primitive = _collective("broadcast", same_type, lambda emit, values: (reduce, {}))
reduce: Primitive = _collective("reduce", same_type, lambda emit, values: (broadcast, {}))
all_gather: Primitive = _collective(
    "all_gather",
    lambda x, options: _with_other_rows(numeric_type(x)),
    lambda emit, values: (reduce_scatter, {"rows": emit(dimension, values[0], 0)}),
)
reduce_scatter: Primitive = _collective(
    "reduce_scatter", lambda x, options: _with_other_rows(_summed(x, options)), lambda emit, values: (all_gather, {})
)

# The result of a collective that is left to run time. This keeps the backward pass of that call on every rank.
received = Primitive(
    "received",
    lambda values: UNKNOWN,
    lambda py, values: values[0],
    RuleKind.COLLECTIVE,
    effect=Effect.OBSERVE,
    hint="shared",
)
