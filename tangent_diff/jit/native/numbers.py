"""The instructions of the kernel IR, with NumPy's arithmetic, on real and complex numbers and on vectors of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..instructions import BOOL, COMPARISONS, INT, SYMBOLS
from .assembly import Assembly, Value
from .elementary import ON_VECTORS, by_library

_OF_PROCESSOR = {"sqrt", "floor", "ceil", "trunc", "rint", "copysign"}
_OVERFLOWS = {"add": "sadd", "subtract": "ssub", "multiply": "smul"}


class Complex(NamedTuple):
    real: Any
    imag: Any


def parts(number: Any) -> list:
    return list(number) if type(number) is Complex else [number]


def from_parts(values: list) -> Any:
    return Complex(*values) if values[1:] else values[0]


def each_part(function: Callable[..., Any], *numbers: Any) -> Any:
    return from_parts([function(*same) for same in zip(*map(parts, numbers), strict=True)])


def constant(code: Assembly, number: Any, dtype: np.dtype) -> Any:
    if dtype.kind != "c":
        return code.constant(number, dtype)
    return Complex(*(code.constant(part, np.finfo(dtype).dtype) for part in (number.real, number.imag)))


def cast(code: Assembly, number: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "c":
        precision = np.finfo(dtype).dtype
        return Complex(*(each.cast(precision) for each in [*parts(number), code.constant(0, precision)][:2]))
    if type(number) is Complex:
        return number.real.cast(BOOL) | number.imag.cast(BOOL) if dtype == BOOL else number.real.cast(dtype)
    return number.cast(dtype)


class Numbers:
    """`require` makes a check on the lanes that are in use, and `in_use` gives their mask."""

    def __init__(self, code: Assembly, require: Callable[[Any], None], in_use: Callable[[], Any]) -> None:
        self._code, self._require, self._in_use = code, require, in_use
        self.on_arrays = False  # so every element must get the same form of a function, in a vector or not

    def apply(self, name: str, *args: Any, is_exact: bool = False) -> Any:
        """With `is_exact`, the kernel bails out where an integer would overflow."""
        code = self._code
        if name == "where":
            return each_part(functools.partial(code.where, args[0]), *args[1:])
        if name == "power" and type(args[1]) is int:
            return self._product(args[0], args[1], is_exact)
        if type(args[0]) is Complex:
            return self._on_complex(name, *args)
        values = code.alike(*args)
        if is_exact and name in (*_OVERFLOWS, "negative", "abs", "left_shift"):
            return self._exact(name, *values)
        if name in COMPARISONS:
            return code.compare(COMPARISONS[name], values[0], values[1])
        if special := getattr(self, f"_{name}", None):
            return special(*values)
        if name in SYMBOLS:
            return code.arithmetic(SYMBOLS[name], *values)
        if name in _OF_PROCESSOR:
            return code.intrinsic(name, *values)
        if name in ON_VECTORS and (self.on_arrays or values[0].lanes > 1):
            return ON_VECTORS[name](*values)
        return by_library(name, *values)

    def _exact(self, name: str, *values: Value) -> Value:
        code, a, b = self._code, values[0], values[-1]
        if name == "left_shift":
            self._require(((found := self._left_shift(a, b)) >> b == a) & (b < 63))
            return found
        if name not in _OVERFLOWS:
            self._require(a != np.iinfo(INT).min)
            return self.apply(name, a)
        found, pair = code.arithmetic(SYMBOLS[name], a, b), f"{{{{ {a.type}, {(a == b).type} }}}}"
        if found.number is None and found is not a and found is not b:
            function = f"llvm.{_OVERFLOWS[name]}.with.overflow.{a.suffix}"
            code.declarations[function] = f"declare {pair.format()} @{function}({a.type}, {a.type})"
            both = code.pure(INT, f"call {pair} @{function}({{0.typed}}, {{1.typed}})", a, b)
            self._require(~code.pure(BOOL, f"extractvalue {pair} {{0.text}}, 1", both))
        if a.low is None or b.low is None:
            return found
        if name == "subtract":
            return found.at_least(None if b.number is None else a.low - b.number)
        return found.at_least(a.low + b.low if name == "add" else a.low * b.low if min(a.low, b.low) >= 0 else None)

    def _product(self, base: Any, exponent: int, is_exact: bool) -> Any:
        first = parts(base)[0]
        one = from_parts([self._code.constant(k == 0, first.dtype) for k in range(len(parts(base)))])
        product = base = self.apply("divide", one, base) if exponent < 0 else base
        for digit in bin(abs(exponent))[3:]:
            product = self.apply("multiply", product, product, is_exact=is_exact)
            product = self.apply("multiply", product, base, is_exact=is_exact) if digit == "1" else product
        return product if exponent else one

    # Real numbers

    def _negative(self, x: Value) -> Value:
        return -x

    def _logical_not(self, x: Value) -> Value:
        return ~x

    def _abs(self, x: Value) -> Value:
        return abs(x)

    def _power(self, base: Value, exponent: Value) -> Value:
        return by_library("pow", base, exponent)

    def _hypot(self, a: Value, b: Value) -> Value:
        code, square = self._code, a * a + b * b
        if a.lanes == 1 and not self.on_arrays:
            return by_library("hypot", a, b)
        limits, root = np.finfo(a.dtype), code.intrinsic("sqrt", square)
        is_safe = ((square > float(limits.tiny / limits.eps)) & (square < math.inf)) | ((a == 0) & (b == 0))
        return code.branch(
            code.any(~is_safe), lambda: [code.where(is_safe, root, by_library("hypot", a, b))], lambda: [root]
        )[0]

    def _maximum(self, a: Value, b: Value) -> Value:
        return self._code.where((a > b) | (a != a), a, b) if a.dtype.kind == "f" else self._code.larger(a, b)

    def _minimum(self, a: Value, b: Value) -> Value:
        return self._code.where((a < b) | (a != a), a, b)

    def _sign(self, x: Value) -> Value:
        return self._code.where(x > 0, 1, self._code.where(x < 0, -1, abs(x)))

    def _isnan(self, x: Value) -> Value:
        return x != x

    def _isinf(self, x: Value) -> Value:
        return abs(x) == math.inf

    def _isfinite(self, x: Value) -> Value:
        return abs(x) < math.inf

    def _left_shift(self, a: Value, b: Value) -> Value:
        self._require(self._code.compare("<", b, 64, is_unsigned=True))
        return a << (b & 63)

    def _right_shift(self, a: Value, b: Value) -> Value:
        self._require(self._code.compare("<", b, 64, is_unsigned=True))
        return a >> (b & 63)

    def _floor_divide(self, a: Value, b: Value) -> Value:
        return self._divmod(a, b)[0]

    def _remainder(self, a: Value, b: Value) -> Value:
        code = self._code
        if a.dtype.kind == "f":  # within a period of its range, one exact step does it
            near = code.where(a < 0, a + b, code.where(a >= b, a - b, a + 0.0))
            is_far = code.any(~((a > -b) & (a < b + b)) & self._in_use())
            return code.branch(is_far, lambda: self._divmod(a, b)[1:], lambda: [near])[0]
        if b.number is not None or code.home(a, b) is not code.scope:
            return self._divmod(a, b)[1]
        # A periodic index is nearly always in range already, and a division is slow.
        is_beyond = code.any(((a < 0) | (a >= b)) & self._in_use())
        (found,) = code.branch(is_beyond, lambda: self._divmod(a, b)[1:], lambda: [a])
        return found.at_least(0 if b.low is not None and b.low >= 0 else None)

    def _divmod(self, a: Value, b: Value) -> tuple[Value, Value]:
        code, where = self._code, self._code.where
        if a.dtype.kind != "f":
            self._require((b != -1) | (a != np.iinfo(a.dtype).min))
            divisor = where((b == 0) | (b == -1), 1, b)  # the processor would trap
            quotient = where(b == -1, -a, code.pure(a.dtype, "sdiv {0.typed}, {1.text}", a, divisor))
            rest = a - quotient * b
            is_over = (rest != 0) & ((rest < 0) != (b < 0))
            return where(is_over, quotient - 1, quotient), where(is_over, rest + b, rest)
        rest = by_library("fmod", a, b)
        is_over = (rest != 0) & ((rest < 0) != (b < 0))
        exact = where(is_over, (a - rest) / b - 1, (a - rest) / b)
        whole = code.intrinsic("floor", exact)
        whole = where(
            exact == 0, code.intrinsic("copysign", exact, a / b), where(exact - whole > 0.5, whole + 1, whole)
        )
        rest = where(rest == 0, code.intrinsic("copysign", rest, b), where(is_over, rest + b, rest))
        return where(b == 0, a / b, whole), rest

    # Complex numbers

    def _on_complex(self, name: str, z: Complex, w: Any = None) -> Any:
        x, y = self._code.alike(*z)
        if name in ("add", "subtract", "negative"):
            return each_part(functools.partial(self.apply, name), *([z] if w is None else [z, w]))
        if name in ("equal", "not_equal", "isnan", "isinf", "isfinite"):
            tests = each_part(functools.partial(self.apply, name), *([z] if w is None else [z, w]))
            return tests.real & tests.imag if name in ("equal", "isfinite") else tests.real | tests.imag
        if name == "multiply":
            return Complex(x * w.real - y * w.imag, x * w.imag + y * w.real)
        if name == "divide":
            return self._quotient(x, y, *self._code.alike(*w))
        if name in ("real", "imag", "conj"):
            return Complex(x, -y) if name == "conj" else getattr(z, name)
        if name in ("abs", "angle"):
            return self._hypot(x, y) if name == "abs" else by_library("atan2", y, x)
        found = self._elementary(name, x, y)
        self._require(self.apply("isfinite", found))  # NumPy has special cases for the rest
        return found

    def _quotient(self, x: Value, y: Value, u: Value, v: Value) -> Complex:
        """Smith's method, which scales by the larger part of the divisor."""
        where, is_flat = self._code.where, abs(u) >= abs(v)
        self._require((u != 0) | (v != 0))
        large, small = where(is_flat, u, v), where(is_flat, v, u)
        ratio = small / large
        scale = 1 / (large + small * ratio)
        real, imag = where(is_flat, x + y * ratio, x * ratio + y), where(is_flat, y - x * ratio, y * ratio - x)
        return Complex(real * scale, imag * scale)

    def _elementary(self, name: str, x: Value, y: Value) -> Complex:
        real, where = self.apply, self._code.where
        if name == "exp":
            return Complex(real("exp", x) * real("cos", y), real("exp", x) * real("sin", y))
        if name == "log":
            large, small = real("maximum", abs(x), abs(y)), real("minimum", abs(x), abs(y))
            near_one = real("log1p", (large - 1) * (large + 1) + small * small) / 2
            size = where((large > 0.7) & (large < 1.5), near_one, by_library("log", real("hypot", x, y)))
            return Complex(size, real("atan2", y, x))
        if name == "sqrt":
            large = real("sqrt", (abs(x) + real("hypot", x, y)) / 2)
            small = where(y == 0, 0, abs(y) / (2 * large))
            return Complex(where(x >= 0, large, small), real("copysign", where(x >= 0, small, large), y))
        angle, size = (y, x) if name.endswith("h") else (x, y)
        sin, cos, sinh, cosh = real("sin", angle), real("cos", angle), real("sinh", size), real("cosh", size)
        forms = {"sin": (sin * cosh, cos * sinh), "cos": (cos * cosh, -(sin * sinh))}
        return Complex(*(forms | {"sinh": (sinh * cos, cosh * sin), "cosh": (cosh * cos, sinh * sin)})[name])
