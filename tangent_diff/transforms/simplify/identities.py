"""Algebraic identities that replace an operation with cheaper ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...ir.nodes import Op, Var, numeric_type, type_of, variables
from ...ir.primitive import Primitive
from ...ir.types import Numeric, is_array_type, maybe_one
from ...rules.core import arithmetic, complex_numbers, creation, indexing, logic, products, reductions, shapes
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ...rules.core.selection import select


class Folder(Protocol):
    operands: Callable[..., tuple]  # `Rewriter.operands`

    def emit(self, primitive: Primitive, *args: Any) -> Any:
        """The result of a new operation, which is folded in turn."""


Rule = Callable[[Folder, Op], Any]  # gives an equal operand, or None
IDENTITIES: dict[Primitive, Rule] = {}


def _identity(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        IDENTITIES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _is_number(operand: Any) -> bool:
    return type(operand) in (int, float)


def _equals(operand: Any, number: float) -> bool:
    return isinstance(operand, (int, float, np.floating)) and operand == number


@_identity(multiply)
def _product(rw: Folder, op: Op) -> Any:
    for first, second in (op.args, op.args[::-1]):
        if _equals(first, 1):
            return second
        if (
            op.derived
            and _is_number(first)
            and (inner := rw.operands(second, multiply, divide))
            and _is_number(inner[0])
        ):
            return rw.emit(multiply if rw.operands(second, multiply) else divide, first * inner[0], inner[1])
        if op.derived and _is_number(first) and (inner := rw.operands(second, negative)):
            return rw.emit(multiply, -first, inner[0])
    return None


@_identity(divide)
def _quotient(rw: Folder, op: Op) -> Any:
    return op.args[0] if _equals(op.args[1], 1) else None


@_identity(add, subtract)
def _sum(rw: Folder, op: Op) -> Any:
    first, second = op.args
    if _equals(second, 0):
        return first
    if _equals(first, 0) and op.derived:
        return second if op.primitive is add else rw.emit(negative, second)
    if op.derived and first is second and op.primitive is add:
        return rw.emit(multiply, 2.0, first)
    if (inner := rw.operands(second, negative)) and (op.derived or numeric_type(second).dtype.kind == "f"):
        return rw.emit(subtract if op.primitive is add else add, first, inner[0])
    if op.derived and op.primitive is add and (inner := rw.operands(first, negative)):
        return rw.emit(subtract, second, inner[0])
    return None


@_identity(negative, complex_numbers.conjugated, logic.negation, logic.logical_not)
def _involution(rw: Folder, op: Op) -> Any:
    if op.primitive is logic.negation and (tested := rw.operands(op.args[0], logic.truth)):
        return rw.emit(logic.negation, tested[0])
    return (rw.operands(op.args[0], op.primitive) or (None,))[0]


@_identity(logic.both, logic.either)
def _absorption(rw: Folder, op: Op) -> Any:
    """`a & a`, `a & (a & b)` and `a & (a | b)`, and the same with the operators swapped."""
    for first, second in (op.args, op.args[::-1]) if op.derived else ():
        if first is second:
            return first
        inner = rw.operands(second, logic.both, logic.either) or ()
        if any(part is first for part in inner):
            if rw.operands(second, op.primitive):
                return second
            if type_of(first) == op.result.type:
                return first
    return None


@_identity(arithmetic.power)
def _power(rw: Folder, op: Op) -> Any:
    base, exponent = op.args
    if _equals(exponent, 1):
        return base
    if not (is_array_type(type_of(base)) and numeric_type(base).dtype.kind == "f" and _is_number(exponent)):
        return None
    if exponent in (3, 4):  # NumPy has a quick path only for squares
        squared = rw.emit(arithmetic.power, base, 2)
        return rw.emit(multiply, squared, base if exponent == 3 else squared)
    return None


@_identity(arithmetic.cast, arithmetic.to_float, arithmetic.to_int, logic.truth)
def _conversion(rw: Folder, op: Op) -> Any:
    found = numeric_type(op.args[0])
    return op.args[0] if found.kind is numeric_type(op.result).kind and not found.ndim else None


@_identity(select)
def _select(rw: Folder, op: Op) -> Any:
    condition, then, otherwise = op.args
    if not isinstance(condition, Var):
        return then if condition else otherwise
    turned = [rw.operands(part, shapes.transposed) for part in op.args if isinstance(part, Var)]
    if op.derived and len(turned) > 1 and all(each and each[1] == (1, 0) for each in turned):
        plain = [(rw.operands(part, shapes.transposed) or (part,))[0] for part in op.args]
        return rw.emit(shapes.transposed, rw.emit(select, *plain), (1, 0))  # the inner select often exists already
    inner = rw.operands(condition, logic.logical_not, logic.negation)
    return rw.emit(select, inner[0], otherwise, then) if inner and indexing.is_mask(inner[0]) else None


@_identity(reductions.summed)
def _dot(rw: Folder, op: Op) -> Any:
    """The sum of a product of two vectors needs no temporary. Long float32 sums stay pairwise."""
    factors = rw.operands(op.args[0], multiply)
    if not (op.derived and factors) or op.keepdims:
        return None
    types = [numeric_type(factor) for factor in factors]
    if any(each.ndim != 1 or each.dtype != np.float64 or each.shape == (1,) for each in types):
        return None
    same_length = types[0].shape == types[1].shape or not any(maybe_one(each.shape[0]) for each in types)
    return rw.emit(products.matmul, *factors) if same_length else None


@_identity(indexing.gather)
def _element(rw: Folder, op: Op) -> Any:
    built, index = rw.operands(op.args[0], creation.assembled), op.args[1]
    if built and isinstance(built[0], (list, tuple)) and len(index) == 1 and type(index[0]) is int:
        item = built[0][index[0]] if -len(built[0]) <= index[0] < len(built[0]) else None
        return item if isinstance(type_of(item), Numeric) else None
    return None


@_identity(indexing.view)
def _whole(rw: Folder, op: Op) -> Any:
    is_whole = all(
        part is Ellipsis or (type(part) is slice and not variables(part) and part == slice(None)) for part in op.args[1]
    )
    if op.derived and (total := rw.operands(op.args[0], reductions.summed)) and total[2] and not variables(op.args[1]):
        drops = tuple(0 if k in total[1] else slice(None) for k in range(max(total[1], default=-1) + 1))
        if (
            drops
            and op.args[1][: len(drops)] == drops
            and all(part == slice(None) for part in op.args[1][len(drops) :])
        ):
            return rw.emit(reductions.summed, total[0], total[1], False)
    return op.args[0] if is_whole else None


@_identity(shapes.transposed)
def _transpose(rw: Folder, op: Op) -> Any:
    inner = rw.operands(op.args[0], shapes.transposed)
    factors = rw.operands(op.args[0], products.matmul) if op.derived and op.axes == (1, 0) else None
    if factors and all(numeric_type(x).ndim == 2 for x in factors) and rw.operands(factors[0], shapes.transposed):
        return rw.emit(products.matmul, *(rw.emit(shapes.transposed, x, (1, 0)) for x in factors[::-1]))
    if not inner:
        return None
    axes = tuple(inner[1][axis] for axis in op.axes)
    return inner[0] if axes == tuple(sorted(axes)) else rw.emit(shapes.transposed, inner[0], axes)
