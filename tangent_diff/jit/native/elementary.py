"""Scalar math functions. `exp`, `log` and `tanh` also have forms without calls or branches, which vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .scalars import BOOL, FLOAT, INT, Scalar, Writer

_LOG_2 = {4: (0.693359375, -2.1219444005469e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}  # in two parts
_LONGEST_PRODUCT = 8


def _polynomial(x: Scalar, coefficients: list[float]) -> Scalar:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x.writer.intrinsic("fmuladd", x, total, coefficient)
    return total


def _integers(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def _power_of_two(n: Scalar, dtype: np.dtype) -> Scalar:
    limits = np.finfo(dtype)
    return ((n.cast(_integers(dtype)) + (limits.maxexp - 1)) << limits.nmant).view(dtype)


def _split_exponential(x: Scalar, low: float, high: float) -> tuple[Scalar, Scalar]:
    """(n, p) with exp(x) = 2**n * (1 + p), after clamping `x` to [low, high]. A NaN becomes `low`."""
    where = x.writer.where
    x = where(x > low, x, low)
    x = where(x < high, x, high)
    n = x.writer.intrinsic("rint", x * (1 / math.log(2)))
    rest = x - n * _LOG_2[x.dtype.itemsize][0] - n * _LOG_2[x.dtype.itemsize][1]
    series = [1 / math.factorial(k) for k in range(2, 14 if x.dtype == FLOAT else 8)]
    return n.cast(np.dtype(np.int32)), x.writer.intrinsic("fmuladd", rest * rest, _polynomial(rest, series), rest)


def _exp(x: Scalar) -> Scalar:
    n, excess = _split_exponential(x, *((-746.0, 710.0) if x.dtype == FLOAT else (-104.0, 89.0)))
    half = n >> 1  # two factors reach subnormal numbers and infinity
    return x.writer.where(x == x, (1 + excess) * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype), x)


def _tanh(x: Scalar) -> Scalar:
    n, excess = _split_exponential(2 * abs(x), 0.0, 40.0)
    scale = _power_of_two(n, x.dtype)
    grown = x.writer.intrinsic("fmuladd", scale, excess, scale - 1)
    return x.writer.where(x == x, x.writer.intrinsic("copysign", grown / (grown + 2), x), x)


def _log(x: Scalar) -> Scalar:
    where, limits, integers = x.writer.where, np.finfo(x.dtype), _integers(x.dtype)
    is_tiny = x < float(limits.tiny)
    bits = where(is_tiny, x * 2.0**limits.nmant, x).view(integers)
    n = (bits - int(x.dtype.type(math.sqrt(0.5)).view(integers))) >> limits.nmant
    excess = (bits - (n << limits.nmant)).view(x.dtype) - 1  # x = 2**n * (1 + excess)
    ratio = excess / (2 + excess)
    square = ratio * ratio
    tail = square * _polynomial(square, [2 / (2 * k + 1) for k in range(1, 11 if x.dtype == FLOAT else 5)])
    count = where(is_tiny, n - limits.nmant, n).cast(np.dtype(np.int32)).cast(x.dtype)
    high, low = _LOG_2[x.dtype.itemsize]
    found = count * high + (excess - (ratio * (excess - tail) - count * low))
    return where((x > 0) & (x < math.inf), found, where(x == 0, -math.inf, where(x < 0, math.nan, x)))


VECTORISED: dict[str, Callable[[Scalar], Scalar]] = {"exp": _exp, "log": _log, "tanh": _tanh}


def power(writer: Writer, base: Any, exponent: Any) -> Scalar:
    if type(exponent) not in (int, float) or exponent != round(exponent) or not 0 < abs(exponent) <= _LONGEST_PRODUCT:
        return writer.intrinsic("pow", base, exponent)
    base = writer.alike(base, exponent)[0]
    base = 1 / base if exponent < 0 else base
    product = base
    for digit in bin(abs(round(exponent)))[3:]:
        product = product * product * base if digit == "1" else product * product
    return product


def _sign(writer: Writer, x: Scalar) -> Scalar:
    return writer.where(x > 0, 1, writer.where(x < 0, -1, abs(x)))


_OTHERS: dict[str, Callable[..., Scalar]] = {
    "abs": lambda writer, x: abs(x),
    "bool": lambda writer, x: x.cast(BOOL),
    "int": lambda writer, x: x.cast(INT),
    "float": lambda writer, x: x.cast(FLOAT),
    "maximum": Writer.larger,
    "minimum": Writer.smaller,
    "sign": _sign,
    "isnan": lambda writer, x: x != x,
    "isinf": lambda writer, x: abs(x) == math.inf,
    "isfinite": lambda writer, x: abs(x) < math.inf,
}
_INSTRUCTIONS = {"sqrt", "floor", "ceil", "trunc", "rint", "copysign"}


def call(writer: Writer, name: str, args: list, in_vector_loop: bool) -> Scalar:
    """A builtin, a dtype, or a function of `np` or `math`."""
    if name in np.sctypeDict and name not in _OTHERS:
        return writer.number(args[0], np.dtype(name))
    numbers = writer.alike(*args)
    if name in _OTHERS:
        return _OTHERS[name](writer, *numbers)
    numbers = [number if number.dtype.kind == "f" else number.cast(FLOAT) for number in numbers]
    if name in _INSTRUCTIONS:
        return writer.intrinsic(name, *numbers)
    if in_vector_loop and name in VECTORISED:
        return VECTORISED[name](*numbers)
    return writer.by_numba(getattr(math, name.replace("arc", "a")), *numbers)
