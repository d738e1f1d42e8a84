"""Forms of `exp`, `log`, `tanh`, `sin` and `cos` that make no calls, and so work on vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ..instructions import FLOAT, INT
from .assembly import Value

_LOG_2 = {4: (0.693359375, -2.1219444005469e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}  # in two parts
_HALF_PI = Fraction("3.1415926535897932384626433832795028841971693993751058209749") / 2
_WIDEST_ANGLE = 1e5  # its count of quarter turns, times a part of `_HALF_PI`, is exact


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x.code.intrinsic("fmuladd", x, total, coefficient)
    return total


def _integers(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def _power_of_two(n: Value, dtype: np.dtype) -> Value:
    limits = np.finfo(dtype)
    return ((n.cast(_integers(dtype)) + (limits.maxexp - 1)) << limits.nmant).view(dtype)


def _split_exponential(x: Value, low: float, high: float) -> tuple[Value, Value]:
    """(n, p) with exp(x) = 2**n * (1 + p), after clamping `x` to [low, high]. A NaN becomes `low`."""
    where = x.code.where
    x = where(x > low, x, low)
    x = where(x < high, x, high)
    n = x.code.intrinsic("rint", x * (1 / math.log(2)))
    rest = x - n * _LOG_2[x.dtype.itemsize][0] - n * _LOG_2[x.dtype.itemsize][1]
    series = [1 / math.factorial(k) for k in range(2, 14 if x.dtype == FLOAT else 8)]
    return n.cast(np.dtype(np.int32)), x.code.intrinsic("fmuladd", rest * rest, _polynomial(rest, series), rest)


def _exp(x: Value) -> Value:
    n, excess = _split_exponential(x, *((-746.0, 710.0) if x.dtype == FLOAT else (-104.0, 89.0)))
    half = n >> 1  # two factors reach subnormal numbers and infinity
    return x.code.where(x == x, (1 + excess) * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype), x)


def _tanh(x: Value) -> Value:
    n, excess = _split_exponential(2 * abs(x), 0.0, 40.0)
    scale = _power_of_two(n, x.dtype)
    grown = x.code.intrinsic("fmuladd", scale, excess, scale - 1)
    return x.code.where(x == x, x.code.intrinsic("copysign", grown / (grown + 2), x), x)


def _log(x: Value) -> Value:
    where, limits, integers = x.code.where, np.finfo(x.dtype), _integers(x.dtype)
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


def by_library(name: str, *args: Value) -> Value:
    """A function of the C library, on each lane."""
    code, first = args[0].code, args[0]
    name += "f" * (first.dtype != FLOAT)
    if first.lanes == 1:
        return code.call(name, first.dtype, *args, is_pure=True)
    places = [code.stack(8 * first.lanes) for _ in args]
    for place, arg in zip(places, args, strict=True):
        code.store(place, arg)

    def lane(offset: Value) -> None:
        numbers = [code.load(place + offset, first.dtype) for place in places]
        code.store(places[0] + offset, code.call(name, first.dtype, *numbers))

    code.count(first.lanes * first.dtype.itemsize, lane, step=first.dtype.itemsize)
    return code.load(places[0], first.dtype, first.lanes)


def _parts_of_half_pi() -> list[float]:
    parts, rest = [], _HALF_PI
    for bits in (32, 65, 98):
        parts.append(float(part := Fraction(int(rest * 2**bits), 2**bits)))
        rest -= part
    return [*parts, float(rest)]


def _shifted_sine(given: Value, quarters: int) -> Value:
    code, x, terms = given.code, given.cast(FLOAT), 9 if given.dtype == FLOAT else 6
    turns, rest = code.intrinsic("rint", x * (2 / math.pi)), x
    for part in _parts_of_half_pi():
        rest = code.intrinsic("fmuladd", turns, -part, rest)
    square, quadrant = rest * rest, turns.cast(np.dtype(np.int32)).cast(INT) + quarters
    odd = _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms)])
    cosine = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in range(terms + 1)])
    size = code.where((quadrant & 1) == 0, code.intrinsic("fmuladd", rest * square, odd, rest), cosine)
    found = code.where((quadrant & 2) == 0, size, -size)
    found = (found if quarters else code.where(x == 0, x, found)).cast(given.dtype)
    is_wide, name = abs(x) > _WIDEST_ANGLE, "cos" if quarters else "sin"
    return code.branch(
        code.any(is_wide), lambda: [code.where(is_wide, by_library(name, given), found)], lambda: [found]
    )[0]


ON_VECTORS: dict[str, Callable[[Value], Value]] = {"exp": _exp, "log": _log, "tanh": _tanh}
ON_VECTORS |= {"sin": lambda x: _shifted_sine(x, 0), "cos": lambda x: _shifted_sine(x, 1)}
