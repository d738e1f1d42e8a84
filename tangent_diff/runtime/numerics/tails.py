"""Moments of the score over the nearer tail of a distribution, which give the slopes of its `cdf` in its shape.

The score is the slope of the log-density. A lower tail counts positive and an upper one negative.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import namespace, on_device

_STEP = 1 / 32  # of the exp-sinh rule, whose nodes reach from 1e-17 to 1e6 widths
_NODES = range(-125, 93)


def _prepared(*values: Any) -> tuple:
    like = next(filter(on_device, values), None)
    special = importlib.import_module("scipy.special" if like is None else "cupyx.scipy.special")
    xp = namespace(like)
    return xp, special, xp.result_type(*values, 1.0), *(xp.asarray(each, float) for each in values)


def _integral(xp: Any, start: Any, slope: Any, curvature: Any, terms: Callable[[Any], tuple]) -> Any:
    """From `start` downhill. `terms` gives a log-density, which has this slope and curvature there, and a factor."""
    width, total = xp.where(slope > 0, -1.0, 1.0) / (abs(slope) + xp.sqrt(curvature)), 0.0
    for k in _NODES:
        reach = math.exp(0.5 * math.pi * math.sinh(k * _STEP))
        log_density, factor = terms(start + width * reach)
        total = total + reach * math.cosh(k * _STEP) * xp.exp(log_density) * factor
    return xp.where(xp.isinf(start), 0.0, -0.5 * math.pi * _STEP * width * total)


def gamma_tail(a: Any, x: Any, k: int) -> Any:
    xp, special, dtype, a, x = _prepared(a, x)
    scale, mean = special.gammaln(a), special.digamma(a)
    with np.errstate(all="ignore"):
        # Above a small `x` the density is flat in the logarithm until that reaches 0, and there it falls off.
        curvature = x + xp.where(x >= a, xp.log(math.e + 1 / x) ** -2, 0.0)
        found = _integral(xp, xp.log(x), a - x, curvature, lambda s: (a * s - xp.exp(s) - scale, (s - mean) ** k))
    return found.astype(dtype)[()]


def _mean_log(xp: Any, special: Any, a: Any, b: Any) -> Any:
    """`digamma(a) - digamma(a + b)`. For a large `a` those cancel, so their series are subtracted term by term."""
    u, v = 1 / a, 1 / (a + b)
    series = -xp.log1p(b * u) - b * u * v * (0.5 + (u + v) * (1 / 12 - (u * u + v * v) / 120))
    return xp.where(a > 200, series, special.digamma(a) - special.digamma(a + b))


def _by_logit(xp: Any, special: Any, a: Any, b: Any, logit: Any, j: int, k: int) -> Any:
    scale, means = special.betaln(a, b), (_mean_log(xp, special, a, b), _mean_log(xp, special, b, a))
    x, rest = special.expit(logit), special.expit(-logit)

    def terms(s: Any) -> tuple:
        left, right = -xp.logaddexp(0.0, -s), -xp.logaddexp(0.0, s)
        return a * left + b * right - scale, (left - means[0]) ** j * (right - means[1]) ** k

    return _integral(xp, logit, a * rest - b * x, (a + b) * x * rest, terms)


def beta_tail(a: Any, b: Any, x: Any, j: int, k: int) -> Any:
    xp, special, dtype, a, b, x = _prepared(a, b, x)
    with np.errstate(all="ignore"):
        return _by_logit(xp, special, a, b, xp.log(x) - xp.log1p(-x), j, k).astype(dtype)[()]


def student_tail(df: Any, z: Any, k: int) -> Any:
    """For `z = t / sqrt(df)`, of which `1 / (1 + z**2)` has a beta distribution."""
    xp, special, dtype, df, z = _prepared(df, z)
    with np.errstate(all="ignore"):
        found = _by_logit(xp, special, 0.5 * df, xp.asarray(0.5), -2 * xp.log(abs(z)), k, 0)
    return (-xp.sign(z) * 0.5 ** (k + 1) * found).astype(dtype)[()]
