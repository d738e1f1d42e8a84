"""Proves from a number's computation that it is not negative."""

from collections.abc import Callable
from typing import Any

from ...ir.nodes import Op, Var, numeric_type
from ...ir.types import Numeric
from . import arithmetic, reductions, shapes, transcendental
from .products import matmul

_ALWAYS = {arithmetic.absolute, arithmetic.fabs, arithmetic.square, arithmetic.sqrt, arithmetic.hypot}
_ALWAYS |= {transcendental.exp, reductions.root_of_squares}
_ALWAYS |= {each.math_twin for each in _ALWAYS if each.math_twin}
_LIKE_FIRST = (arithmetic.identity, arithmetic.cast, arithmetic.to_float, arithmetic.to_int, reductions.summed)
_LIKE_ALL = (arithmetic.add, arithmetic.multiply, arithmetic.divide, arithmetic.floor_divide, shapes.smaller)
_DEEPEST = 12


def is_nonnegative(operand: Any, made: Callable[[Var], Op | None], given: Any = (), depth: int = 0) -> bool:
    """`made` gives a variable's defining operation, and `given` holds variables known to be nonnegative."""
    if not isinstance(operand, Var):
        return isinstance(operand, (int, float)) and operand >= 0
    found = operand.type
    if not isinstance(found, Numeric) or found.dtype.kind == "c":
        return False
    if operand in given or found.length is not None or found.dtype.kind in "bu":
        return True
    if (op := made(operand)) is None or depth > _DEEPEST:
        return False
    primitive, args = op.primitive, op.args

    def holds(each: Any) -> bool:
        return is_nonnegative(each, made, given, depth + 1)

    if primitive is arithmetic.power:
        return (type(args[1]) in (int, float) and args[1] % 2 == 0) or holds(args[0])
    if primitive in (arithmetic.multiply, matmul) and args[0] is args[1]:
        return primitive is not matmul or numeric_type(args[0]).ndim == 1
    if primitive is shapes.larger:
        return any(map(holds, args))
    if primitive in _LIKE_FIRST or primitive in _LIKE_ALL:
        return all(map(holds, args if primitive in _LIKE_ALL else args[:1]))
    return primitive in _ALWAYS
