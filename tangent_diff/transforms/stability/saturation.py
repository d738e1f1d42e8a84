"""Finds functions that level off while an exponential inside them overflows, so that the chain rule gives 0 * inf."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...analysis.sizes import shape_of
from ...ir.nodes import Op, Var, type_of, variables
from ...ir.primitive import RuleKind
from ...rules.core import arithmetic, transcendental
from ..rewriter import Rewriter

_EXPONENTIALS = (transcendental.exp, transcendental.exp2)
_GROWING = (*_EXPONENTIALS, transcendental.expm1, transcendental.sinh, transcendental.cosh)
_SUMS = (arithmetic.add, arithmetic.subtract)
_LEVELLING = (*_EXPONENTIALS, transcendental.expm1, transcendental.tanh, transcendental.arctan)
_DEEPEST = 5


class Saturation(NamedTuple):
    flat: dict[tuple[Op, Var], list[Op]]  # for an operand, the exponentials whose overflow leaves the result flat
    softplus: dict[Op, Var]  # `z`, for each `log(1 + exp(z))`. Its slope is the logistic function.


def _source(rw: Rewriter, operand: Any) -> Op | None:
    return rw.made_by(operand) if getattr(type_of(operand), "dtype", np.dtype(bool)).kind != "c" else None


def _is_number(operand: Any) -> bool:
    return type(operand) in (int, float)


def _growth(rw: Rewriter, operand: Any, needs_sum: bool, depth: int = 0) -> list[Op]:
    """The exponentials that are terms or factors of the operand, and have its rank."""
    if depth > _DEEPEST or (op := _source(rw, operand)) is None:
        return []
    primitive, parts = op.primitive, op.args
    if primitive in _GROWING or (primitive is arithmetic.power and _is_number(parts[0])):
        return [] if needs_sum and primitive in (*_EXPONENTIALS, arithmetic.power) else [op]
    if primitive is arithmetic.divide or (primitive is arithmetic.power and _is_number(parts[1]) and parts[1] > 0):
        parts = parts[:1]
    elif primitive not in (*_SUMS, arithmetic.multiply, arithmetic.negative, arithmetic.square):
        return []
    needs_sum &= primitive not in _SUMS
    alike = [part for part in parts if len(shape_of(part)) == len(shape_of(operand))]
    return [found for part in alike for found in _growth(rw, part, needs_sum, depth + 1)]


def _saturating(rw: Rewriter, op: Op, operand: Any) -> list[Op]:
    """The exponentials in an operand whose overflow leaves the result flat: `k / (a + b * exp(z))`, `exp(-exp(z))`.

    A bare `x / exp(z)` is left out: it is how scales are written, and those do not overflow.
    """
    is_inverse = op.primitive is arithmetic.power and _is_number(op.args[1]) and op.args[1] < 0
    if is_inverse or op.primitive is arithmetic.reciprocal:
        return _growth(rw, operand, True)
    if op.primitive is arithmetic.divide:
        return _growth(rw, operand, True) if operand is not op.args[0] else []
    return _growth(rw, operand, False) if op.primitive in _LEVELLING else []


def _softplus_argument(rw: Rewriter, op: Op) -> Var | None:
    power = op.args[0] if op.primitive is transcendental.log1p else None
    if op.primitive is transcendental.log and (total := _source(rw, op.args[0])):
        others = [part for part in total.args if not (_is_number(part) and part == 1)]
        power = others[0] if total.primitive is arithmetic.add and len(others) == 1 else None
    inner = _source(rw, power)
    return inner.args[0] if inner and inner.primitive is transcendental.exp else None


def find_saturation(rw: Rewriter) -> Saturation:
    ops = (
        [op for op in rw.ops if op.primitive.derivative is RuleKind.ELEMENTWISE]
        if rw.has(*_GROWING, arithmetic.power)
        else []
    )
    flat = {(op, var): found for op in ops for var in variables(op.args) if (found := _saturating(rw, op, var))}
    return Saturation(flat, {op: z for op in ops if (z := _softplus_argument(rw, op))})
