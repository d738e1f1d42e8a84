"""Lowers one element of an elementwise operation to instructions that round as NumPy does."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..analysis.fusion import require
from ..ir.nodes import Op, Var, is_op, numeric_type, type_of, variables
from ..ir.primitive import Effect, Operands
from ..ir.types import Kind, Numeric, sample
from ..rules.core.arithmetic import divide, floor_divide, power, remainder
from ..rules.core.selection import clamp, select
from .instructions import BOOL, COMPARISONS, FLOAT, INT, Instructions, compute, dtype_of

_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 float32 float64 complex64 complex128"
_DTYPES = {np.dtype(name) for name in _NUMBERS.split()}
_LARGEST_INTEGER = 1 << 62
_OPERATORS = {
    **{"Add": "add", "Sub": "subtract", "Mult": "multiply", "Div": "divide", "Pow": "power", "USub": "negative"},
    **{"Mod": "remainder", "FloorDiv": "floor_divide", "Not": "logical_not"},
    **{"BitAnd": "bitwise_and", "BitOr": "bitwise_or", "BitXor": "bitwise_xor"},
    **{"LShift": "left_shift", "RShift": "right_shift"},
    **dict(zip(("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq"), COMPARISONS, strict=True)),
}
_ON_COMPLEX = {
    *"cast where add subtract multiply divide negative equal not_equal conj real imag abs angle".split(),
    *"exp log sqrt sin cos sinh cosh isnan isinf isfinite".split(),
}
_EXACT_POWERS, _HALF_POWERS = range(-8, 9), (-3.5, -2.5, -1.5, 1.5, 2.5, 3.5)

Element = Callable[[Var], Any]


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
        return isinstance(op.args[1], Var) or op.args[1] not in (0.5, -0.5, *_HALF_POWERS, *_EXACT_POWERS)
    return bool(op.primitive.formula and op.primitive.formula.is_slow) and dtype_of(op.result).kind == "f"


def converts(op: Op) -> bool:
    """Whether it is a conversion or rounding, of which only the first operand is a number."""
    return bool(op.primitive.formula and op.primitive.formula.operands in (Operands.CONVERTED, Operands.ROUNDED))


@functools.cache
def _parsed(template: str) -> ast.expr:
    return ast.parse(template.format("x0", "x1", "x2"), mode="eval").body


def _filled(code: Instructions, node: Any, operands: list) -> Any:
    """The value of a formula's template."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return operands[int(node.id[1:])]
    if isinstance(node, ast.Attribute):
        return getattr(np, node.attr)
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or node.func.id  # type: ignore[attr-defined]
        args = [_filled(code, arg, operands) for arg in node.args]
        return code.cast(args[0], INT) if name == "int" else code.apply(name.replace("arc", "a"), *args)
    parts = [_filled(code, part, operands) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    if isinstance(node, ast.IfExp):
        return code.apply("where", *parts)
    name = _OPERATORS[type(node.ops[0] if isinstance(node, ast.Compare) else node.op).__name__]
    return _raised(code, *parts) if name == "power" else code.apply(name, *parts)


def _raised(code: Instructions, base: Any, exponent: Any) -> Any:
    """A small whole exponent stays a Python integer, which asks for a product."""
    if isinstance(exponent, Var) or exponent not in _EXACT_POWERS:
        return code.apply("power", base, exponent)
    return code.emit(compute, "power", base, int(exponent.real), type_=numeric_type(base).shaped(()))


def _common(operands: tuple) -> np.dtype:
    dtype = np.result_type(*(sample(numeric_type(operand)) for operand in operands))
    return INT if dtype.kind in "iu" else dtype


def _power(code: Instructions, op: Op, base: Any, on_gpu: bool) -> Any:
    exponent, dtype = op.args[1], dtype_of(op.result)
    # NumPy takes roots for arrays only, and CuPy none for -0.5. They differ from powers at -0 and -inf.
    if dtype.kind == "f" and exponent in ((0.5,) if on_gpu else (0.5, -0.5)) and numeric_type(op.args[0]).ndim:
        root = code.apply("sqrt", code.cast(base, dtype))
        return root if exponent > 0 else code.apply("divide", 1, root)
    if dtype.kind == "f" and not on_gpu and exponent in _HALF_POWERS and numeric_type(op.args[0]).ndim:
        base = code.cast(base, dtype)
        code.emit(require, code.apply("not_equal", base, -np.inf))  # the one number whose root is no guide
        whole = code.apply(
            "multiply",
            _raised(code, code.apply("abs", base), int(abs(exponent))),
            code.apply("sqrt", code.apply("add", base, 0.0)),
        )
        return whole if exponent > 0 else code.apply("divide", 1, whole)
    is_product = exponent in _EXACT_POWERS if dtype.kind in "fc" else dtype == INT and exponent in range(4)
    return _raised(code, code.cast(base, dtype), exponent) if is_product else None


def formula(code: Instructions, op: Op, element: Element, on_gpu: bool = False) -> Any:
    """One element of the result, or None if the operation is not one of those that kernels take."""
    primitive, dtype = op.primitive, dtype_of(op.result)
    args = [element(arg) if isinstance(arg, Var) else arg for arg in (op.args[:1] if converts(op) else op.args)]
    is_number = dtype.kind in "fc" or dtype == INT
    if primitive is select:
        return code.apply("where", args[0], *(code.cast(arg, dtype) for arg in args[1:]))
    if primitive is clamp and is_number:
        value = code.cast(args[0], dtype)
        for name, bound in zip(("maximum", "minimum"), args[1:], strict=True):
            value = value if bound is None else code.apply(name, value, code.cast(bound, dtype))
        return value
    if primitive is power and not isinstance(args[1], Var) and (found := _power(code, op, args[0], on_gpu)) is not None:
        return found
    if (own := primitive.formula) is None or not (own.on_gpu if on_gpu else own.on_cpu):
        return None
    if converts(op):
        have = dtype_of(args[0])
        fits = dtype.kind not in "iu" or dtype == INT or np.can_cast(have, dtype)
        is_taken = fits and (have.kind != "c" or dtype.kind == "c")
        wanted = FLOAT if own.operands is Operands.ROUNDED and have.kind == "f" else dtype
        if own.operands is Operands.ROUNDED and wanted != FLOAT:  # an integer is round already
            return code.cast(args[0], dtype) if is_taken else None
    else:
        common = _common(op.args)
        is_taken, wanted = {
            Operands.FLOATS: (dtype.kind in "fc", common if common.kind == "c" else dtype),
            Operands.NUMBERS: (is_number, common if common.kind == "c" else dtype),
            Operands.BITS: (dtype in (BOOL, INT), dtype),
            Operands.COMPARED: (True, common),
            Operands.TESTED: (True, common if common.kind in "fc" else FLOAT),
            Operands.TRUTH: (dtype == BOOL, BOOL),
        }[own.operands]
    if not is_taken:
        return None
    return code.cast(_filled(code, _parsed(own.text), [code.cast(arg, wanted) for arg in args]), dtype)


def has_formula(op: Op, on_gpu: bool = False) -> bool:
    code = Instructions()
    if formula(code, op, lambda var: Var(numeric_type(var).shaped(())), on_gpu) is None:
        return False
    steps: list[Any] = [step for step in code.nodes if is_op(step, compute)]
    if any(step.args[0] in ("real", "imag", "conj", "angle") and dtype_of(step.args[1]).kind != "c" for step in steps):
        return False
    return all(
        step.args[0] in _ON_COMPLEX or (step.args[0] == "power" and type(step.args[2]) is int)
        for step in steps
        if any(dtype_of(arg).kind == "c" for arg in step.args[1:])
    )


def is_pointwise(op: Op) -> bool:
    if len(op.results) != 1 or op.primitive.effect is not Effect.PURE or not is_plain(op.result.type):
        return False
    numbers = op.args[:1] if converts(op) else op.args
    return all(arg is None or is_plain_operand(arg) for arg in numbers) and has_formula(op)


def checked_formula(code: Instructions, op: Op, element: Element, is_used: bool = True) -> Any:
    """As `formula`. The kernel bails out wherever Python or NumPy could raise, warn or widen."""
    primitive, found = op.primitive, numeric_type(op.result)
    is_python, first = found.kind is Kind.PYTHON, op.args[0]
    first = element(first) if isinstance(first, Var) else first
    if not is_used and primitive.formula and primitive.formula.domain and found.dtype.kind == "f":
        return code.emit(require, _filled(code, _parsed(primitive.formula.domain), [code.cast(first, FLOAT)]))
    if primitive in (remainder, floor_divide, divide) and (is_python or not found.inexact):
        if isinstance(divisor := op.args[1], Var) or not divisor:
            code.emit(require, isinstance(divisor, Var) and code.apply("not_equal", element(divisor), 0))
    if found.dtype.kind in "iu" and converts(op) and numeric_type(first).inexact:
        code.emit(require, code.apply("less", code.apply("abs", code.cast(first, FLOAT)), 4e18))
    value = formula(code, op, element)
    if is_python and found.dtype == INT and value in code.definitions and value not in map(element, variables(op.args)):
        value.type = Numeric(INT, (), Kind.PYTHON)
    if is_python and found.inexact and (primitive.is_math or primitive is power) and not primitive.total:
        code.emit(require, code.apply("isfinite", value))
    return value
