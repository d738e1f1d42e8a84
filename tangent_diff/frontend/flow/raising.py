"""Which exceptions an operation may raise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.nodes import Op, Var, numeric_type, variables
from ...ir.primitive import Effect, RuleKind
from ...ir.types import INT, Dim, Kind, Numeric
from ...rules.core import arithmetic, creation, custom_rules, indexing, logic, objects, products, reductions, shapes
from ...rules.core.signs import is_nonnegative

Classes = tuple[type, ...]

# A call that re-enters the compiler catches its own exceptions, since it may have done half of its work.
_NEVER = {objects.call, objects.query, objects.enter, objects.leave, objects.throw, objects.new, objects.append}
_NEVER |= {
    objects.expect,
    objects.length,
    objects.clear,
    objects.make_function,
    objects.wrap,
    objects.evaluated,
    logic.negation,
    logic.same_object,
    shapes.dimension,
    shapes.size,
}
_NEVER |= {objects.is_instance, arithmetic.identity, arithmetic.snapshot, arithmetic.constant_copy}


def may_raise(op: Op) -> Classes:
    primitive = op.primitive
    if primitive in _NEVER or (primitive in (objects.store, objects.has_key) and not isinstance(op.args[1], Var)):
        return ()
    types = [var.type for var in variables(op.args) if isinstance(var.type, Numeric)]
    is_arithmetic = primitive.derivative is RuleKind.ELEMENTWISE and any(each.inexact for each in types)
    is_exact = primitive.derivative is RuleKind.ZERO or all(each.kind is Kind.PYTHON for each in types)
    if primitive.total and primitive.operator and is_exact and primitive is not arithmetic.absolute:
        found: Classes = ()
    elif is_arithmetic and primitive.effect is Effect.PURE and not primitive.is_math:
        found = ArithmeticError, Warning  # NumPy's floating-point errors, under np.errstate or a warnings filter
    else:
        return (BaseException,)
    return (*found, ValueError) if len({each.shape for each in types if each.ndim}) > 1 else found


def _is_pointwise(op: Op) -> bool:
    primitive = op.primitive
    is_ufunc = primitive.evaluate is not None and len(primitive.numeric) == len(op.args)
    return primitive.effect is Effect.PURE and (primitive.derivative is RuleKind.ELEMENTWISE or is_ufunc)


def meeting_lengths(op: Op) -> list[tuple[Dim, Dim]]:
    """The pairs of lengths that must agree for an operation not to raise, and are not known to."""
    found = [var.type.shape for var in variables(op.args) if isinstance(var.type, Numeric)]
    pairs: list[tuple[Dim, Dim]] = []
    if op.primitive is products.matmul:
        left, right = found[0], found[-1]
        pairs, found = [(left[-1], right[-min(2, len(right))])], [left[:-2], right[:-2]]
    elif not _is_pointwise(op):
        return []
    for k, shape in enumerate(found):
        for other in found[:k]:
            pairs += [(a, b) for a, b in zip(shape[::-1], other[::-1], strict=False) if 1 not in (a, b)]
    return [(a, b) for a, b in pairs if a != b]


_TOTAL = _NEVER | {objects.field, objects.has_key, objects.about_memory, custom_rules.attach}
_TOTAL |= {shapes.smaller, shapes.larger, shapes.transposed, shapes.raveled, reductions.summed}
_ALLOCATIONS = (creation.zeros, creation.ones, creation.empty)
READS = (indexing.gather, indexing.view, objects.load)
_FORMATS = (objects.text, objects.format_call)


def fails_for_some_values(op: Op, made: Callable[[Var], Op | None], counters: Any, is_step_of_rule: bool) -> bool:
    """Whether an operation without effects may raise under NumPy's default settings, even if its lengths agree."""
    primitive, args = op.primitive, op.args
    if primitive in _TOTAL or primitive is products.matmul or primitive.effect not in (Effect.PURE, Effect.LOAD):
        return False
    if is_step_of_rule and not _is_pointwise(op) and primitive is not objects.foreign:
        # A rule's own reads are in bounds, and its auxiliary values cannot fail.
        is_by_array = primitive is indexing.gather and any(numeric_type(var).ndim for var in variables(args[1]))
        if (
            primitive.derivative is RuleKind.ZERO
            and primitive is not arithmetic.to_int
            or (primitive in READS and not is_by_array)
        ):
            return False
    if primitive is logic.truth:
        return bool(numeric_type(args[0]).ndim)
    if primitive is indexing.view:
        return any(part is not None and part is not ... and not _is_plain_slice(part) for part in args[1])
    if primitive in _ALLOCATIONS:
        return not all(is_nonnegative(length, made, counters) for length in args[0])
    if primitive is creation.assembled:
        return len({numeric_type(var).shape for var in variables(args[0])}) > 1
    if not _is_pointwise(op):
        return primitive not in _FORMATS or bool(variables(args))
    result = numeric_type(op.result)
    if result.kind is not Kind.PYTHON:  # NumPy only warns, except on integers
        if result.dtype.kind in "iu" and any(_may_not_fit(arg, result.dtype) for arg in args):
            return True
        return primitive is arithmetic.power and not (result.inexact or is_nonnegative(args[1], made, counters))
    if primitive is arithmetic.to_float or (primitive.is_math and primitive.total):  # an integer may be too large
        return any(numeric_type(arg) == INT and arg not in counters for arg in args)
    if primitive.total or primitive is logic.invert or result.dtype.kind == "b":
        return False
    if len(args) == 2 and not isinstance(args[1], (Var, complex)) and not primitive.is_math:
        return bool(args[1] < 0 if primitive is arithmetic.power else args[1] <= 0)
    return True


def _may_not_fit(operand: Any, dtype: np.dtype) -> bool:
    if isinstance(operand, Var):
        return operand.type == INT and dtype != INT.dtype
    return type(operand) is int and not np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max


def _is_plain_slice(part: Any) -> bool:
    return type(part) is slice and not isinstance(part.step, Var) and part.step != 0


def overlap(first: Classes, second: Classes) -> bool:
    return any(issubclass(one, other) or issubclass(other, one) for one in first for other in second)


def fewest(classes: Classes) -> Classes:
    """`classes` without duplicates, and without subclasses of another entry."""
    return tuple(c for c in dict.fromkeys(classes) if not any(issubclass(c, o) and c is not o for o in classes))
