"""The batched form of a function of each element, with the dtypes and the errors of Python's own numbers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...ir.nodes import Op, Var, numeric_type, type_of
from ...ir.primitive import Primitive, RuleKind
from ...ir.types import INT, Kind, Numeric, sample
from ...rules.core import arithmetic, complex_numbers, flags, logic, objects
from ...rules.table import RULES
from ...runtime.floating_point import LARGEST_MAPPED
from .stacks import Stacks, rank
from .varying import Unbatchable, require

_OTHERS = (flags.is_seeded, arithmetic.constant_copy, objects.remember, complex_numbers.conjugated)
_CONVERSIONS = (arithmetic.to_float, arithmetic.to_int, logic.truth, logic.negation)
_DIVISIONS = (arithmetic.divide, arithmetic.floor_divide, arithmetic.remainder)
INDEX_BITS, _ALL_BITS = 31, 63

# Raises what Python's own function would, at the first element that is not valid.
as_in_python = Primitive(
    "as_in_python",
    lambda *operands: None,
    lambda py, *operands: py.runtime.raise_as_in_python(*operands),
    takes_objects=True,
)


def is_pointwise(primitive: Primitive) -> bool:
    is_test = primitive.derivative is RuleKind.ZERO and bool(primitive.numeric and primitive.evaluate)
    return is_test or primitive.derivative is RuleKind.ELEMENTWISE or primitive in (*_OTHERS, *_CONVERSIONS)


@functools.cache
def _on_arrays(primitive: Primitive) -> Primitive | None:
    """NumPy's function for one of `math`."""
    twins = [each for each in RULES.values() if getattr(each, "math_twin", None) is primitive]
    for name in ("floor", "ceil", "trunc", "isnan", "isinf", "isfinite"):
        twins += [RULES[getattr(np, name)]] * (primitive.name == f"math.{name}")
    return next((each for each in twins if isinstance(each, Primitive)), None)


def _is_python(operand: Any) -> bool:
    return getattr(type_of(operand), "kind", None) is Kind.PYTHON


def _bits(stacks: Stacks, operand: Any) -> int:
    if not isinstance(operand, Var):
        return int(operand).bit_length()
    found = numeric_type(operand)
    usual = 1 if found.dtype.kind == "b" else INDEX_BITS if found.length is not None else _ALL_BITS - 1
    return stacks.bits.get(operand, usual)


def may_wrap(stacks: Stacks, op: Op) -> bool:
    """Whether it gives a Python integer that may not fit in NumPy's. Otherwise notes how large that can be."""
    if not op.results or type_of(op.result) != INT or not is_pointwise(op.primitive):
        return False
    if op.primitive in _CONVERSIONS or op.primitive.is_math:
        bits = LARGEST_MAPPED.bit_length() - 1  # checked at run time
    elif not all(isinstance(type_of(arg), Numeric) for arg in op.args):
        return True
    else:
        sizes = [_bits(stacks, arg) for arg in op.args]
        if op.primitive is arithmetic.power:
            bits = sizes[0] * op.args[1] if type(op.args[1]) is int and op.args[1] >= 0 else _ALL_BITS + 1
        elif op.primitive is RULES[np.left_shift]:
            bits = sizes[0] + op.args[1] if type(op.args[1]) is int else _ALL_BITS + 1
        elif op.primitive is arithmetic.multiply:
            bits = sum(sizes)
        elif op.primitive is arithmetic.remainder:
            bits = sizes[1]
        else:
            bits = max(sizes) + (op.primitive in (arithmetic.add, arithmetic.subtract))
    stacks.bits[op.result] = bits
    return bits > _ALL_BITS


def _operands(stacks: Stacks, op: Op) -> list:
    """A Python number takes the dtype of what it meets, but its stack would not."""
    out, numbers = numeric_type(op.result), [each for each in map(type_of, op.args) if isinstance(each, Numeric)]
    common = np.dtype(float) if op.primitive.is_math else np.result_type(*map(sample, numbers))
    common = out.dtype if common.kind == "b" and out.kind is Kind.PYTHON else common
    found = []
    for arg in op.args:
        require(isinstance(arg, Var) or not stacks.varies(arg))
        value = stacks.padded(arg, out.ndim)
        if value is not arg and (op.primitive.is_math or _is_python(arg)):
            is_kept = numeric_type(arg).dtype.kind == "b" and out.kind is not Kind.PYTHON
            value = value if is_kept else stacks.cast(value, common)
        elif op.primitive.is_math and isinstance(arg, Var) and not _is_python(arg):
            value = stacks.emit(arithmetic.to_float, arg)
        found.append(value)
    return found


def _require_valid(stacks: Stacks, op: Op, is_valid: Any, operands: list) -> None:
    stacks.emit(as_in_python, op.primitive.evaluate, is_valid, *operands)
    stacks.builder.nodes[-1].may_fail = True  # type: ignore[union-attr]


def _integers(stacks: Stacks, op: Op, values: Var, operands: list) -> Var:
    if numeric_type(values).inexact or numeric_type(values).dtype == np.uint64:
        size = stacks.emit(arithmetic.absolute, stacks.cast(values, np.dtype(float)))
        _require_valid(stacks, op, stacks.emit(logic.less, size, float(LARGEST_MAPPED)), operands)
    return stacks.cast(values, INT.dtype)


def _converted(stacks: Stacks, op: Op) -> Var:
    require(not rank(op.args[0]) and isinstance(type_of(op.args[0]), Numeric))
    stack = stacks.stack(op.args[0])
    if op.primitive is arithmetic.to_int:
        return _integers(stacks, op, stack, [stack])
    if op.primitive is arithmetic.to_float:
        return stacks.cast(stack, np.dtype(float))
    stack = stack if numeric_type(stack).dtype.kind == "b" else stacks.emit(logic.not_equal, stack, 0)
    return stack if op.primitive is logic.truth else stacks.emit(logic.logical_not, stack)


def batched(stacks: Stacks, op: Op) -> Var:
    require(not may_wrap(stacks, op))
    if op.primitive in _CONVERSIONS:
        return _converted(stacks, op)
    primitive, out = _on_arrays(op.primitive) if op.primitive.is_math else op.primitive, numeric_type(op.result)
    if primitive is None or primitive is objects.detach:
        raise Unbatchable
    args = _operands(stacks, op)
    try:
        found = primitive.infer(*args)
    except (TypeError, ValueError, OverflowError):
        raise Unbatchable from None
    if op.primitive.is_math and out == INT:
        return _integers(stacks, op, stacks.emit(primitive, *args), args)
    require(found.ndim == out.ndim + 1 and found.dtype == out.dtype)
    stack = stacks.like(op.result, primitive, *args)
    if out.kind is not Kind.PYTHON or op.primitive.total or op.derived or primitive.piecewise_polynomial:
        return stack
    if primitive in _DIVISIONS:
        if isinstance(args[1], Var) or args[1] == 0:
            _require_valid(stacks, op, stacks.emit(logic.not_equal, args[1], 0), args)
    elif out.inexact:
        _require_valid(stacks, op, stacks.emit(logic.is_finite, stack), args)
    return stack
