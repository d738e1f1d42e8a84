"""Special functions that the derivatives of `np.i0`, `math.gamma` and `math.lgamma` need, without SciPy."""

from __future__ import annotations

import math
from typing import Any

from ..arrays import namespace

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_ASYMPTOTIC_FROM = 20.0


def bessel_i(x: Any, order: int) -> Any:
    """The modified Bessel function of the first kind, by its power series, whose terms all have one sign."""
    xp = namespace(x)
    half = xp.asarray(x, float) / 2
    total = term = half**order / math.factorial(order)
    for k in range(1, 30 + int(xp.fmin(abs(half), 400).max() * 1.5) if half.size else 0):
        term = term * (half * half / (k * (k + order)))
        total = total + term
    return total.astype(xp.result_type(x, 1.0))


def _cotangent_derivative(angle: float, order: int) -> float:
    """Each derivative of the cotangent is a polynomial in it."""
    coefficients = [0.0, 1.0]
    for _ in range(order):
        slope = [k * each for k, each in enumerate(coefficients)][1:]
        coefficients = [-a - b for a, b in zip([*slope, 0.0, 0.0], [0.0, 0.0, *slope], strict=True)]
    return sum(each / math.tan(angle) ** k for k, each in enumerate(coefficients))


def polygamma(x: float, order: int) -> float:
    """The derivative of `lgamma` of order `order + 1`."""
    x, sign = float(x), (-1) ** (order + 1)
    if x < 0:
        reflection = math.pi ** (order + 1) * _cotangent_derivative(math.pi * (x - round(x)), order)
        return -sign * polygamma(1 - x, order) - reflection
    total = 0.0
    while x < _ASYMPTOTIC_FROM + order:
        total += math.factorial(order) * (1 / x) ** (order + 1)
        x += 1
    total += math.factorial(order - 1) * x**-order if order else -math.log(x)
    total += math.factorial(order) / 2 * x ** -(order + 1)
    for k, number in enumerate(_BERNOULLI, start=1):
        total += number * math.factorial(2 * k + order - 1) / math.factorial(2 * k) * x ** -(2 * k + order)
    return sign * total
