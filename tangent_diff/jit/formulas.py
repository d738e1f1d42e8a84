"""Scalar formulas for a kernel's operations, written to round as NumPy does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.nodes import Op, Var, numeric_type, type_of
from ..ir.primitive import Operands
from ..ir.types import Kind, Numeric, sample
from ..rules.core.arithmetic import add, divide, floor_divide, multiply, power, remainder, subtract
from ..rules.core.selection import clamp, select

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
_DTYPES = {np.dtype(name) for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 float32 float64".split()}
_LARGEST_INTEGER = 1 << 62


Spell = Callable[[Var], str]


def is_plain(found: Any) -> bool:
    """Whether kernels support values of this type."""
    if not isinstance(found, Numeric):
        return False
    return found.dtype in _DTYPES and found.dtype.isnative and (found.ndim > 0 or found.kind is not Kind.ARRAY)


def is_plain_operand(operand: Any) -> bool:
    return is_plain(type_of(operand)) and not (type(operand) is int and abs(operand) > _LARGEST_INTEGER)


def calls_library(op: Op) -> bool:
    """Whether a kernel makes a library call for each element, where NumPy may use SIMD."""
    if op.primitive is power:
        return isinstance(op.args[1], Var) or op.args[1] not in (0.5, -0.5, *range(-8, 9))
    return bool(op.primitive.formula and op.primitive.formula.is_slow)


def converts(op: Op) -> bool:
    """Whether it is a conversion or rounding, of which only the first operand is a number."""
    return bool(op.primitive.formula and op.primitive.formula.operands in (Operands.CONVERTED, Operands.ROUNDED))


def _literal(value: Any, dtype: np.dtype) -> str:
    number = value.item() if isinstance(value, np.generic) else value
    number = bool(number) if dtype.kind == "b" else float(number) if dtype.kind == "f" else int(number)
    text = repr(number).replace("inf", "np.inf").replace("nan", "np.nan")
    return f"({text})" if text.startswith("-") else text


def converted(operand: Any, dtype: np.dtype, spell: Spell) -> str:
    text = spell(operand) if isinstance(operand, Var) else _literal(operand, dtype)
    is_exact = numeric_type(operand).dtype == dtype if isinstance(operand, Var) else dtype in (BOOL, INT, FLOAT)
    return text if is_exact else f"np.{dtype.name}({text})"


def _alike(operands: Any, dtype: np.dtype, spell: Spell) -> list[str]:
    """Spell the operands in `dtype`, omitting casts that promotion makes: of literals, and of integers to float64."""
    dtypes = [numeric_type(each).dtype for each in operands if isinstance(each, Var)]

    def one(operand: Any) -> str:
        if not isinstance(operand, Var):
            return _literal(operand, dtype) if dtypes else converted(operand, dtype, spell)
        is_widened = dtype == FLOAT and (FLOAT in dtypes or len(dtypes) < len(operands))
        return spell(operand) if is_widened and numeric_type(operand).dtype == INT else converted(operand, dtype, spell)

    return list(map(one, operands))


def _common(operands: tuple) -> np.dtype:
    dtype = np.result_type(*(sample(numeric_type(operand)) for operand in operands))
    return INT if dtype.kind in "iu" else dtype


def _power(op: Op, dtype: np.dtype, spell: Spell) -> str | None:
    base, exponent = op.args
    if isinstance(exponent, Var):
        return None
    if dtype.kind == "f" and abs(exponent) == 0.5 and numeric_type(base).ndim:  # NumPy does this for arrays only
        return f"{'1 / ' * (exponent < 0)}np.sqrt({converted(base, dtype, spell)})"
    is_product = exponent in range(-8, 9) if dtype.kind == "f" else (dtype, exponent) == (INT, 2)
    return f"{converted(base, dtype, spell)} ** ({int(exponent)})" if is_product else None


def formula(op: Op, spell: Spell, on_gpu: bool = False) -> str | None:
    """One element of the result, or None if the operation is not one of those that kernels take."""
    primitive, args, dtype = op.primitive, op.args, numeric_type(op.result).dtype
    is_number = dtype.kind == "f" or dtype == INT
    if primitive is select:
        then, otherwise = _alike(args[1:], dtype, spell)
        return f"{then} if {converted(args[0], BOOL, spell)} else {otherwise}"
    if primitive is clamp and is_number:
        text, *bounds = _alike([each for each in args if each is not None], dtype, spell)
        for function, bound in zip(("maximum", "minimum"), args[1:], strict=True):
            text = text if bound is None else f"np.{function}({text}, {bounds.pop(0)})"
        return text
    if primitive is power and (found := _power(op, dtype, spell)):
        return found
    if (own := primitive.formula) is None or not (own.on_gpu if on_gpu else own.on_cpu):
        return None
    if converts(op):
        fits = dtype.kind not in "iu" or dtype == INT or np.can_cast(numeric_type(args[0]).dtype, dtype)
        operand = converted(args[0], FLOAT if own.operands is Operands.ROUNDED else dtype, spell)
        return own.text.format(operand) if fits else None
    common = _common(args)
    is_taken, wanted = {
        Operands.FLOATS: (dtype.kind == "f", dtype),
        Operands.NUMBERS: (is_number, dtype),
        Operands.BITS: (dtype in (BOOL, INT), dtype),
        Operands.COMPARED: (True, common),
        Operands.TESTED: (True, common if common.kind == "f" else FLOAT),
        Operands.TRUTH: (dtype == BOOL, BOOL),
    }[own.operands]
    return own.text.format(*_alike(args, wanted, spell)) if is_taken else None


def precondition(op: Op, spell: Spell, may_overflow: bool) -> str | None:
    """The condition to assert, if Python or NumPy could raise, warn or widen where machine code cannot."""
    primitive, args, found = op.primitive, op.args, numeric_type(op.result)
    is_python = found.kind is Kind.PYTHON
    if primitive in (remainder, floor_divide, divide) and (is_python or found.dtype.kind != "f"):
        return f"{spell(args[1])} != 0" if isinstance(args[1], Var) else None if args[1] else "False"
    if found.dtype.kind in "iu" and converts(op) and numeric_type(args[0]).inexact:
        return f"abs({converted(args[0], FLOAT, spell)}) < 4e18"
    if is_python and found.dtype == INT and may_overflow and primitive in (add, subtract, multiply, power):
        text = primitive.formula.text if primitive.formula and primitive is not power else "{0} ** 2"
        return f"abs({text.format(*(converted(arg, FLOAT, spell) for arg in args))}) < 4e18"
    return None


def raises_unless_finite(op: Op) -> bool:
    found, primitive = numeric_type(op.result), op.primitive
    is_partial = (primitive.is_math or primitive is power) and not primitive.total
    return is_partial and found.kind is Kind.PYTHON and found.inexact
