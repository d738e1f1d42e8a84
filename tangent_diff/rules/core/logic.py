"""Comparisons and logic. None has a derivative."""

import math
import operator
from typing import Any

import numpy as np

from ...ir.nodes import type_of
from ...ir.primitive import Formula, Operands, Primitive
from ...ir.types import BOOL, Numeric
from ..table import CONVERSION, REAL, pointwise

PAIR = (REAL, REAL)
_NOT = Formula("not {0}", Operands.TRUTH)


def _binary(function: Any, spelled: Any, symbol: str, operands: Operands) -> Primitive:
    formula = Formula(f"{{0}} {symbol} {{1}}", operands)
    return pointwise(function, domains=PAIR, operator=spelled, total=True, formula=formula, hint="mask")


less = _binary(np.less, operator.lt, "<", Operands.COMPARED)
less_equal = _binary(np.less_equal, operator.le, "<=", Operands.COMPARED)
greater = _binary(np.greater, operator.gt, ">", Operands.COMPARED)
greater_equal = _binary(np.greater_equal, operator.ge, ">=", Operands.COMPARED)
equal = _binary(np.equal, operator.eq, "==", Operands.COMPARED)
not_equal = _binary(np.not_equal, operator.ne, "!=", Operands.COMPARED)
both = _binary(np.bitwise_and, operator.and_, "&", Operands.BITS)
either = _binary(np.bitwise_or, operator.or_, "|", Operands.BITS)
_binary(np.bitwise_xor, operator.xor, "^", Operands.BITS)
for _shift, _spelled, _symbol in ((np.left_shift, operator.lshift, "<<"), (np.right_shift, operator.rshift, ">>")):
    _formula = Formula(f"{{0}} {_symbol} {{1}}", Operands.BITS, on_gpu=False)
    pointwise(_shift, domains=PAIR, operator=_spelled, formula=_formula)


def _spell_not(py: Any, x: Any) -> Any:
    found = py.type(x)
    if found.dtype.kind != "b" or (found.device and not found.ndim):
        return py.np.logical_not(x)
    return ~x if found.ndim else py.operator(operator.not_, x)


invert = pointwise(np.invert, operator=operator.invert, hint="mask", formula=_NOT)
logical_not = pointwise(np.logical_not, spell=_spell_not, hint="mask", total=True, formula=_NOT)
for _function, _symbol in ((np.logical_and, "&"), (np.logical_or, "|"), (np.logical_xor, "^")):
    _binary(_function, None, _symbol, Operands.BITS)
is_nan, is_infinite, is_finite, *_ = (
    pointwise(test, formula=Formula(f"np.{test.__name__}({{0}})", Operands.TESTED), hint="mask")
    for test in (np.isnan, np.isinf, np.isfinite, math.isnan, math.isinf, math.isfinite)
)
pointwise(np.signbit, hint="mask")


def is_boolean(operand: Any) -> bool:
    found = type_of(operand)
    return isinstance(found, Numeric) and found.dtype.kind == "b" and not found.ndim and not found.device


truth = Primitive(
    "bool", lambda x: BOOL, lambda py, x: py.builtin("bool")(x), evaluate=bool, hint="flag", formula=CONVERSION
)
negation = Primitive(
    "not",
    lambda x: BOOL,
    lambda py, x: py.operator(operator.not_, x),
    evaluate=operator.not_,
    hint="flag",
    total=True,
    formula=_NOT,
)
same_object = Primitive(
    "is",
    lambda x, y: BOOL,
    lambda py, x, y: py.operator(operator.is_, x, y),
    identifies=True,
    hint="flag",
    takes_objects=True,
)
