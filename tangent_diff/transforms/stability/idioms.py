"""Rewrites common expressions into forms whose derivatives stay finite. Each result keeps its variable."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Op, Var, numeric_type
from ...ir.types import Kind
from ...rules.core import arithmetic, complex_numbers, indexing, products, reductions, shapes, transcendental
from ...rules.core.arithmetic import add, divide, multiply, negative
from ...rules.numpy import einsum
from ..rewriter import Rewriter

_MOST_TERMS = 8


def _is(operand: Any, number: float) -> bool:
    return type(operand) in (int, float) and operand == number


def _logistic_argument(rw: Rewriter, denominator: Any) -> Any:
    """`x`, if the denominator is `1 + exp(-x)`."""
    parts = rw.operands(denominator, add)
    for one, power in (parts, parts[::-1]) if parts else ():
        if _is(one, 1) and (found := rw.operands(power, transcendental.exp)) and numeric_type(found[0]).inexact:
            return (rw.operands(found[0], negative) or [rw.emit(negative, found[0])])[0]
    return None


def _squared(rw: Rewriter, op: Op) -> Any:
    """The operand that an operation squares, if it does."""
    if op.primitive is multiply or (op.primitive is products.matmul and not numeric_type(op.result).ndim):
        one, other = (rw.operands(each, indexing.view, indexing.gather) for each in op.args)  # it may be read twice
        return op.args[0] if op.args[0] is op.args[1] or (one and one == other) else None
    is_power = op.primitive is arithmetic.power and _is(op.args[1], 2)
    return op.args[0] if is_power or op.primitive is arithmetic.square else None


def _is_sum_of_squares(rw: Rewriter, operand: Any, depth: int = 0) -> bool:
    op = rw.definition.get(operand) if isinstance(operand, Var) else None
    if op is None or depth > _MOST_TERMS or rw.is_mutable(operand):
        return False
    if op.primitive in (add, reductions.summed):
        return all(_is_sum_of_squares(rw, part, depth + 1) for part in op.args[: 1 + (op.primitive is add)])
    if op.primitive in (multiply, divide):  # as in a mean
        for part, scale in (op.args, op.args[::-1])[: 1 + (op.primitive is multiply)]:
            if (type(scale) in (int, float) and scale > 0) or rw.made_by(scale, *shapes.MEASURES):
                return _is_sum_of_squares(rw, part, depth + 1)
    if op.primitive is einsum.contraction:
        return (
            len(op.args) == 5
            and op.args[3] is op.args[4]
            and len({*op.args[0]}) == 1
            and numeric_type(operand).dtype.kind == "f"
        )
    return _squared(rw, op) is not None and numeric_type(operand).dtype.kind == "f"


def _under_root(rw: Rewriter, operand: Any) -> tuple:
    """The sum of squares whose root is `operand`, in a tuple, or `()`."""
    if (found := rw.operands(operand, arithmetic.sqrt)) and _is_sum_of_squares(rw, found[0]):
        return found if numeric_type(found[0]) == numeric_type(operand) else ()
    return rw.operands(operand, reductions.root_of_squares)


def _shares_exponential(rw: Rewriter, top: Any, bottom: Any) -> bool:
    """Whether it is like `(1 - y) / (1 + y)`. Where `y` overflows, that is NaN in any form."""
    above = (top, *rw.operands(top, add, arithmetic.subtract))
    return any(
        rw.made_by(part, transcendental.exp) and any(part is x for x in above) for part in rw.operands(bottom, add)
    )


def _as_logistic(rw: Rewriter, op: Op, overflowing: set[Var]) -> None:
    inverts = op.primitive is arithmetic.reciprocal or (op.primitive is arithmetic.power and _is(op.args[1], -1))
    top, bottom = op.args if op.primitive is divide else (1, op.args[0] if inverts else None)
    if type(bottom) is Var and bottom in overflowing and (op.derived or _shares_exponential(rw, top, bottom)):
        return
    if (x := _logistic_argument(rw, bottom)) is not None and _is(top, 1):
        rw.become(op, transcendental.logistic, x)
    elif x is not None:
        rw.become(op, multiply, top, rw.emit(transcendental.logistic, x))


def _without_root(rw: Rewriter, op: Op) -> None:
    if found := _under_root(rw, base := _squared(rw, op)):
        is_array = numeric_type(op.result).kind is Kind.ARRAY
        rw.become(op, arithmetic.copy, *found, "K") if is_array else rw.become(op, arithmetic.identity, *found)
    elif (found := rw.operands(base, arithmetic.absolute)) and numeric_type(found[0]).dtype.kind == "c":
        rw.become(op, complex_numbers.squared_modulus, *found)
    elif found and numeric_type(found[0]).inexact:
        rw.become(op, arithmetic.power, *found, 2)
    for scaled, root in (op.args, op.args[::-1]) if op.primitive is multiply else ():
        if found := _under_root(rw, root):  # `-0.5 * r * r` is read as `(-0.5 * r) * r`
            factors = rw.operands(scaled, multiply) or (-1.0, *rw.operands(scaled, negative))
            if any(factor is root for factor in factors):
                return rw.become(op, multiply, factors[factors[0] is root], *found)


def stabilise(rw: Rewriter) -> None:
    """`a / (1 + exp(z))` becomes a logistic function, and `norm(x) ** 2` and `abs(z) ** 2` sums of squares.

    The root of a sum of squares becomes a norm, whose slope at 0 is 0.
    """
    if rw.has(transcendental.exp):
        quotients = [op.args for op in rw.ops if op.primitive is divide and not op.derived]
        overflowing = {bottom for top, bottom in quotients if _shares_exponential(rw, top, bottom)}
        for op in rw.find(divide, arithmetic.reciprocal, arithmetic.power):
            _as_logistic(rw, op, overflowing)
    has_roots = rw.has(arithmetic.sqrt, arithmetic.absolute, reductions.root_of_squares)
    for op in rw.find(multiply, arithmetic.power, arithmetic.square) if has_roots else ():
        _without_root(rw, op)
    for op in rw.find(arithmetic.sqrt, arithmetic.power) if rw.has(arithmetic.sqrt, arithmetic.power) else ():
        is_root = op.primitive is arithmetic.sqrt or (
            _is(op.args[1], 0.5) and numeric_type(op.result).kind is not Kind.PYTHON
        )
        if is_root and _is_sum_of_squares(rw, op.args[0]):
            rw.become(op, reductions.root_of_squares, op.args[0])
