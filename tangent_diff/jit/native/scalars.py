"""Numbers in LLVM code, with NumPy's arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
I64 = ir.IntType(64)
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor", "<<": "shl", ">>": "ashr"}


def machine_type(dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


class Writer:
    """Emits LLVM instructions. `failure` is the block through which the kernel bails out."""

    def __init__(self, context: Any, builder: Any, failure: Any) -> None:
        self.context, self.builder, self.failure = context, builder, failure

    def number(self, value: Any, dtype: np.dtype | None = None) -> Scalar:
        if isinstance(value, Scalar):
            return value if dtype is None else value.cast(dtype)
        dtype = np.dtype(type(value)) if dtype is None else dtype
        with np.errstate(over="ignore"):
            return Scalar(self, machine_type(dtype)(dtype.type(value).item()), dtype)

    def alike(self, *values: Any) -> list[Scalar]:
        """The values, promoted to one dtype. Python's numbers are weakly typed, as in NumPy."""
        dtype = np.result_type(*(value.dtype if isinstance(value, Scalar) else value for value in values))
        return [self.number(value, dtype) for value in values]

    def where(self, condition: Any, then: Any, otherwise: Any) -> Scalar:
        first, second = self.alike(then, otherwise)
        return Scalar(
            self, self.builder.select(self.number(condition, BOOL).code, first.code, second.code), first.dtype
        )

    def require(self, condition: Any) -> None:
        if condition is not True:
            passed = self.builder.append_basic_block("passed")
            self.builder.cbranch(self.number(condition, BOOL).code, passed, self.failure).set_weights([10_000, 1])
            self.builder.position_at_end(passed)

    def intrinsic(self, name: str, *values: Any) -> Scalar:
        args = self.alike(*values)
        kind = machine_type(args[0].dtype)
        function = self.builder.module.declare_intrinsic(
            f"llvm.{name}", [kind], ir.FunctionType(kind, [kind] * len(args))
        )
        return Scalar(self, self.builder.call(function, [arg.code for arg in args]), args[0].dtype)

    def by_numba(self, function: Callable, *values: Any) -> Scalar:
        """Numba's own code for a function whose result has the dtype of its arguments."""
        args = self.alike(*values)
        kind = numba.from_dtype(args[0].dtype)
        lowering = self.context.get_function(function, kind(*[kind] * len(args)))
        return Scalar(self, lowering(self.builder, [arg.code for arg in args]), args[0].dtype)

    def arithmetic(self, symbol: str, left: Any, right: Any, flags: tuple[str, ...] = ()) -> Scalar:
        first, second = self.alike(left, right)
        if symbol == "/" and first.dtype.kind != "f":
            first, second = first.cast(FLOAT), second.cast(FLOAT)
        name = "div" if symbol == "/" else _ARITHMETIC[symbol]
        if first.dtype.kind == "f":
            return Scalar(self, getattr(self.builder, f"f{name}")(first.code, second.code, flags=flags), first.dtype)
        return Scalar(self, getattr(self.builder, name)(first.code, second.code), first.dtype)

    def compare(self, symbol: str, left: Any, right: Any) -> Scalar:
        first, second = self.alike(left, right)
        if first.dtype.kind == "f":
            name = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        else:
            name = "icmp_signed" if first.dtype.kind == "i" else "icmp_unsigned"
        return Scalar(self, getattr(self.builder, name)(symbol, first.code, second.code), BOOL)

    def larger(self, left: Any, right: Any) -> Scalar:
        return self._extreme("max", left, right)

    def smaller(self, left: Any, right: Any) -> Scalar:
        return self._extreme("min", left, right)

    def _extreme(self, name: str, left: Any, right: Any) -> Scalar:
        first, second = self.alike(left, right)
        return self.intrinsic({"f": f"{name}imum", "i": f"s{name}"}.get(first.dtype.kind, f"u{name}"), first, second)


def _binary(symbol: str) -> tuple[Callable, Callable]:
    return (
        lambda self, other: self.writer.arithmetic(symbol, self, other),
        lambda self, other: self.writer.arithmetic(symbol, other, self),
    )


def _library(function: Callable) -> tuple[Callable, Callable]:
    return (
        lambda self, other: self.writer.by_numba(function, self, other),
        lambda self, other: self.writer.by_numba(function, other, self),
    )


def _comparison(symbol: str) -> Any:
    return lambda self, other: self.writer.compare(symbol, self, other)


@dataclass(eq=False)
class Scalar:
    writer: Writer
    code: Any
    dtype: np.dtype

    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __and__, __rand__ = _binary("&")
    __or__, __ror__ = _binary("|")
    __xor__, __rxor__ = _binary("^")
    __lshift__, __rlshift__ = _binary("<<")
    __rshift__, __rrshift__ = _binary(">>")
    __mod__, __rmod__ = _library(operator.mod)
    __floordiv__, __rfloordiv__ = _library(operator.floordiv)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __bool__(self) -> bool:
        raise TypeError("a number in LLVM code has no value yet")

    def __neg__(self) -> Scalar:
        builder = self.writer.builder
        return Scalar(self.writer, (builder.fneg if self.dtype.kind == "f" else builder.neg)(self.code), self.dtype)

    def __invert__(self) -> Scalar:
        return Scalar(self.writer, self.writer.builder.not_(self.code), self.dtype)

    def __abs__(self) -> Scalar:
        return self.writer.intrinsic("fabs", self) if self.dtype.kind == "f" else self.writer.larger(self, -self)

    def cast(self, dtype: np.dtype) -> Scalar:
        if dtype == self.dtype:
            return self
        if dtype.kind == "b":
            return self != 0
        writer = self.writer
        code = writer.context.cast(writer.builder, self.code, numba.from_dtype(self.dtype), numba.from_dtype(dtype))
        return Scalar(writer, code, dtype)

    def view(self, dtype: np.dtype) -> Scalar:
        return Scalar(self.writer, self.writer.builder.bitcast(self.code, machine_type(dtype)), dtype)

    def is_below(self, length: Any) -> Scalar:
        """`0 <= self < length`, in one comparison."""
        writer = self.writer
        return Scalar(writer, writer.builder.icmp_unsigned("<", self.code, writer.number(length, INT).code), BOOL)
