"""Python arithmetic whose result type depends on values: `2 ** -1` is a float, and `(-1.0) ** 0.5` is complex."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from ...ir.nodes import Var, numeric_type
from ...ir.types import FLOAT, INT, Guess, Kind, Speculation, possible_types
from ...rules.core import arithmetic
from ...rules.core.signs import is_nonnegative
from ...rules.python import builtin
from ..context import Context
from . import foreign


def _is_negative(cx: Context, value: Any) -> bool | None:
    """Whether `value` is negative, adding a guard if needed. None if only run time knows."""
    if not isinstance(value, Var):
        return bool(value < 0)
    if is_nonnegative(value, cx.builder.definitions.get, cx.counters):
        return False
    if (found := cx.python_number_on_entry(value)) is None:
        return None
    cx.inputs.guard.require(f"{found[0]} < 0" if found[1] < 0 else f"not {found[0]} < 0")
    return bool(found[1] < 0)


def _may_be_negative_python(cx: Context, value: Any) -> bool:
    """Whether a value typed as a NumPy scalar may be a negative Python number on some path."""
    if all(each.kind is not Kind.PYTHON for each in possible_types(numeric_type(value))):
        return False
    if isinstance(value, Var) and value in cx.sources:
        return any(_may_be_negative_python(cx, each) for each in cx.sources[value])
    op = cx.builder.definitions.get(value) if isinstance(value, Var) else None
    if op is not None and op.primitive in (arithmetic.add, arithmetic.multiply, arithmetic.divide):
        return any(_may_be_negative_python(cx, each) for each in op.args)
    return not is_nonnegative(value, cx.builder.definitions.get, cx.counters)


def power(cx: Context, base: Any, exponent: Any) -> Any:
    """`base ** exponent` for scalars, or None where the ordinary rule gives the right type."""
    types = numeric_type(base), numeric_type(exponent)
    if not any(isinstance(each, Var) for each in (base, exponent)) or any(t.ndim or t.dtype.kind == "c" for t in types):
        return None
    may_be_python = all(any(each.kind is Kind.PYTHON for each in possible_types(t)) for t in types)
    is_whole = not types[1].inexact or (not isinstance(exponent, Var) and exponent % 1 == 0)
    if any(t.kind is not Kind.PYTHON for t in types):
        if may_be_python and not is_whole and _may_be_negative_python(cx, base):
            cx.exactly(base, exponent)
        return None
    if not (types[0].inexact or types[1].inexact):
        return _of_integers(cx, base, exponent)
    if is_whole or (is_negative := _is_negative(cx, base)) is False:
        return None
    # Within a branch, a test has most likely ruled the negative base out.
    known = cx.python_number_on_entry(exponent) if is_negative and not cx.depth else None
    if known is not None:
        cx.inputs.guard.require(f"{known[0]} % 1 {'!=' if known[1] % 1 else '=='} 0")
        return cx.call(operator.pow, cx.call(operator.add, base, 0j), exponent) if known[1] % 1 else None
    with cx.uncaught():
        cx.call(builtin.require_real_power, base, exponent)
    return None


def note_divisor(cx: Context, dividend: Any, divisor: Any) -> None:
    """NumPy divides by a Python zero without raising, so the backward pass must too."""
    if not isinstance(divisor, Var) or numeric_type(divisor).kind is not Kind.PYTHON or numeric_type(divisor).length:
        return
    if numeric_type(dividend).kind is Kind.PYTHON or _is_positive(cx, divisor):
        return
    found = cx.python_number_on_entry(divisor)
    if found is not None and found[1] != 0:
        cx.inputs.guard.require(f"{found[0]} != 0")
    else:
        divisor.may_be_zero = True


def _is_positive(cx: Context, value: Any) -> bool:
    op = cx.builder.definitions.get(value) if isinstance(value, Var) else None
    if op is not None and op.primitive in (arithmetic.sqrt, arithmetic.sqrt.math_twin, arithmetic.to_float):
        return numeric_type(op.args[0]).length is not None or _is_positive(cx, op.args[0])
    if op is None or op.primitive is not arithmetic.add:
        return False
    is_sum = all(is_nonnegative(each, cx.builder.definitions.get, cx.counters) for each in op.args)
    return is_sum and any(not isinstance(each, Var) and each > 0 for each in op.args)


def _of_integers(cx: Context, base: Any, exponent: Any) -> Any:
    is_negative, speculation = _is_negative(cx, exponent), Speculation(cx.site(operator.pow))
    if is_negative is False:
        return None
    if is_negative is None and speculation in cx.failed:
        return foreign.at_runtime(cx, operator.pow, (base, exponent), {}, writes=False)
    result = cx.emit(arithmetic.power, cx.emit(arithmetic.to_float, base) if is_negative else base, exponent)
    if is_negative is None:
        result.type = replace(FLOAT, guess=Guess(frozenset([INT]), frozenset([speculation])))
    return result
