"""Reads a product or quotient as a number times powers of variables, and writes it out again."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...analysis.sizes import LARGE, shape_of
from ...ir.nodes import Op, Var, numeric_type
from ...ir.types import Kind, is_fixed
from ...rules.core import creation, indexing
from ...rules.core.arithmetic import divide, multiply, negative, subtract
from ..rewriter import Rewriter

PRODUCTS = (multiply, divide, negative)
_DEEPEST = 6
_RANGE = 1e-30, 1e30  # of a constant, which must be finite in float32


def spread(operand: Any) -> int:
    return sum(dim != 1 for dim in shape_of(operand))


@dataclass
class Monomial:
    number: float = 1.0
    powers: dict[Any, int] = field(default_factory=dict)
    steps: list[Op] = field(default_factory=list)  # the operations that were read

    def times(self, other: Monomial, power: int = 1) -> Monomial:
        powers = {var: self.powers.get(var, 0) + power * other.powers.get(var, 0) for var in self.powers | other.powers}
        number = self.number * other.number if power > 0 else self.number / other.number
        return Monomial(number, {var: k for var, k in powers.items() if k}, self.steps + other.steps)

    def factors(self, sign: int) -> list[Any]:
        """Those above the line, or with a sign of -1 those below it. The smallest come first."""
        return sorted((var for var, k in self.powers.items() for _ in range(sign * k)), key=spread)


def _may_raise(op: Op) -> bool:
    """Whether it divides by a Python number that may be zero. The function's own error may depend on that."""
    if op.primitive is not divide or not isinstance(op.args[1], Var):
        return False
    found = numeric_type(op.args[1])
    return found.kind is Kind.PYTHON and not (found.length is not None and is_fixed(found.length))


def _is_other(operand: Any, like: Var) -> bool:
    found = numeric_type(operand)
    return found.dtype != numeric_type(like).dtype and (found.kind is not Kind.PYTHON or found.dtype.kind == "c")


def _repeated_scalar(rw: Rewriter, value: Any) -> Any:
    """The scalar that fills a cotangent, or None."""
    if (found := rw.operands(value, indexing.view)) and all(p in (None, slice(None)) for p in found[1]):
        value = found[0]
    op = rw.made_by(value, creation.filled)
    return op.args[0] if op and op.derived and not shape_of(op.args[0]) and not _is_other(op.args[0], value) else None


def monomial(rw: Rewriter, value: Any, depth: int = 0) -> Monomial:
    """Sees through the backward pass's scalars, and its arrays that have no other use. It may lose a broadcast."""
    if not isinstance(value, Var):
        is_plain = isinstance(value, (int, float, np.floating)) and _RANGE[0] < abs(float(value)) < _RANGE[1]
        return Monomial(float(value)) if is_plain else Monomial(1.0, {value: 1})
    if (scalar := _repeated_scalar(rw, value)) is not None:
        found = monomial(rw, scalar, depth + 1)
        return Monomial(found.number, found.powers, [*found.steps, rw.definitions.get(value) or rw.definition[value]])
    op = rw.made_by(value, *PRODUCTS) if depth < _DEEPEST else None
    if op is None or (depth and rw.counts[value] > 1 and (shape_of(value) or rw.around)):
        return Monomial(1.0, {value: 1})
    return product_of(rw, op, depth)


def product_of(rw: Rewriter, op: Op, depth: int = 0) -> Monomial:
    """The same for an operation, whose result may be written to later."""
    value = op.result
    if not op.derived or op.tried or _may_raise(op) or numeric_type(value).dtype.char not in "fd":
        return Monomial(1.0, {value: 1})
    first, *rest = (monomial(rw, each, depth + 1) for each in op.args)
    found = Monomial(-1.0 if op.primitive is negative else 1.0, {}, [op]).times(first)
    if rest and not first.powers.keys().isdisjoint(rest[0].powers):  # `x / x` may be NaN
        return Monomial(1.0, {value: 1})
    found = found.times(rest[0], -1 if op.primitive is divide else 1) if rest else found
    return found if _RANGE[0] < abs(found.number) < _RANGE[1] else Monomial(1.0, {value: 1})


def is_uniform(term: Monomial, like: Var) -> bool:
    """Whether any order of the factors keeps the dtype of `like`."""
    return not any(_is_other(var, like) for var in term.powers)


def _is_costly(rw: Rewriter, array: Any) -> bool:
    """Whether dividing each element costs more than taking a reciprocal first."""
    return rw.sizes.elements(array) >= LARGE or bool(rw.first_call and (rw.first_call.jit or rw.first_call.device))


def emit_monomial(rw: Rewriter, term: Monomial) -> Any:
    """Small factors are combined first. A divisor comes as soon as there is something to divide."""
    number, above, below = term.number, term.factors(1), term.factors(-1)
    for k, var in enumerate(above):
        if number == -1 and (op := rw.made_by(var, subtract)) and op.derived and rw.counts[var] <= 1:
            number, above[k] = 1.0, rw.emit(subtract, *op.args[::-1])
    inverts = bool(above and below) and spread(below[0]) < spread(above[0]) and _is_costly(rw, above[0])
    result: Any = None if abs(number) == 1 and above and not inverts else number
    for var in above:
        while result is not None and below and spread(below[0]) < spread(var):
            result = rw.emit(divide, result, below.pop(0))
        result = (var if number == 1 else rw.emit(negative, var)) if result is None else rw.emit(multiply, result, var)
    for var in below:
        result = rw.emit(divide, result, var)
    return result
