"""Comparisons and logic. None has a derivative."""

import math
import operator
from typing import Any

import numpy as np

from ..ir.nodes import type_of
from ..ir.primitive import Primitive
from ..ir.types import BOOL, Numeric
from .table import REAL, pointwise

PAIR = (REAL, REAL)

less = pointwise(np.less, domains=PAIR, operator=operator.lt, hint="mask")
pointwise(np.less_equal, domains=PAIR, operator=operator.le, hint="mask")
greater = pointwise(np.greater, domains=PAIR, operator=operator.gt, hint="mask")
pointwise(np.greater_equal, domains=PAIR, operator=operator.ge, hint="mask")
equal = pointwise(np.equal, domains=PAIR, operator=operator.eq, hint="mask")
not_equal = pointwise(np.not_equal, domains=PAIR, operator=operator.ne, hint="mask")

both = pointwise(np.bitwise_and, domains=PAIR, operator=operator.and_, hint="mask")
either = pointwise(np.bitwise_or, domains=PAIR, operator=operator.or_, hint="mask")
pointwise(np.bitwise_xor, domains=PAIR, operator=operator.xor, hint="mask")
pointwise(np.left_shift, domains=PAIR, operator=operator.lshift)
pointwise(np.right_shift, domains=PAIR, operator=operator.rshift)


def _spell_not(py: Any, x: Any) -> Any:
    found = py.type(x)
    if found.dtype.kind != "b" or (found.device and not found.ndim):
        return py.np.logical_not(x)
    return ~x if found.ndim else py.operator(operator.not_, x)


invert = pointwise(np.invert, operator=operator.invert, hint="mask")
logical_not = pointwise(np.logical_not, spell=_spell_not, hint="mask")
for _function in (np.logical_and, np.logical_or, np.logical_xor):
    pointwise(_function, domains=PAIR, hint="mask")
for _test in (np.isnan, np.isinf, np.isfinite, np.signbit, math.isnan, math.isinf, math.isfinite):
    pointwise(_test, hint="mask")


def is_boolean(operand: Any) -> bool:
    found = type_of(operand)
    return isinstance(found, Numeric) and found.dtype.kind == "b" and not found.ndim and not found.device


truth = Primitive("bool", lambda x: BOOL, lambda py, x: py.builtin("bool")(x), evaluate=bool, hint="flag")
negation = Primitive(
    "not", lambda x: BOOL, lambda py, x: py.operator(operator.not_, x), evaluate=operator.not_, hint="flag"
)
same_object = Primitive(
    "is", lambda x, y: BOOL, lambda py, x, y: py.operator(operator.is_, x, y), identifies=True, hint="flag"
)
