"""The distribution functions that rest on the incomplete gamma and beta functions, in their shape parameters too."""

from typing import Any

import numpy as np
from scipy import special

from .... import runtime
from ....ir.primitive import Primitive, RuleKind
from ...table import POSITIVE, REAL, Body, infer_elementwise
from .common import beta_density, gamma_density, student_density
from .kinds import FRACTION, rule


def _tail(function: Body, orders: tuple[int, ...]) -> Body:
    """A function of `runtime.numerics.tails`. Its last operands are the orders of a moment."""

    def make(slopes: Body) -> Primitive:
        return Primitive(
            function.__name__,
            infer_elementwise(function),
            lambda py, *operands: py.runtime.member(function.__name__)(*operands),
            RuleKind.ELEMENTWISE,
            slopes,
            static=orders,
            singular=True,
            hint="moment",
        )

    return make


def _trigamma(x: Any) -> Any:
    return special.zeta(2, x)


def _digamma_rise(a: Any, b: Any) -> Any:
    """`digamma(a + b) - digamma(a)`. For a large `a` those cancel, so their series are subtracted term by term."""
    u, v = 1 / a, 1 / (a + b)
    series = np.log1p(b * u) + b * u * v * (0.5 + (u + v) * (1 / 12 - (u * u + v * v) / 120))
    return np.where(a > 1e3, series, special.psi(a + b) - special.psi(a))


def _trigamma_drop(a: Any, b: Any) -> Any:
    """`trigamma(a) - trigamma(a + b)`, likewise."""
    u, v = 1 / a, 1 / (a + b)
    series = b * u * v * (1 + (u + v) / 2 + (u * u + u * v + v * v) / 6)
    return np.where(a > 1e3, series, _trigamma(a) - _trigamma(a + b))


@_tail(runtime.gamma_tail, (2,))
def _gamma(out: Any, a: Any, x: Any, k: int) -> Any:
    by_shape = _gamma(a, x, k + 1) - k * _trigamma(a) * _gamma(a, x, k - 1) if k else _gamma(a, x, 1)
    return by_shape, gamma_density(a, x) * (np.log(x) - special.psi(a)) ** k, None


@_tail(runtime.beta_tail, (3, 4))
def _beta(out: Any, a: Any, b: Any, x: Any, j: int, k: int) -> Any:
    by_a, by_b, shared, both = _beta(a, b, x, j + 1, k), _beta(a, b, x, j, k + 1), _trigamma(a + b), special.psi(a + b)
    if j:
        lower = j * _beta(a, b, x, j - 1, k)
        by_a, by_b = by_a - _trigamma_drop(a, b) * lower, by_b + shared * lower
    if k:
        lower = k * _beta(a, b, x, j, k - 1)
        by_a, by_b = by_a + shared * lower, by_b - _trigamma_drop(b, a) * lower
    scores = (np.log(x) - special.psi(a) + both) ** j * (np.log1p(-x) - special.psi(b) + both) ** k
    return by_a, by_b, beta_density(a, b, x) * scores, None, None


@_tail(runtime.student_tail, (2,))
def _student(out: Any, df: Any, z: Any, k: int) -> Any:
    by_df, half, root = _student(df, z, k + 1), 0.5 * df, np.sqrt(df)
    if k:
        by_df = by_df - 0.25 * k * _trigamma_drop(half, 0.5) * _student(df, z, k - 1)
    score = 0.5 * (_digamma_rise(half, 0.5) - np.log1p(z * z))
    return by_df, root * student_density(df, root * z) * score**k, None


def _gamma_slopes(a: Any, x: Any) -> Any:
    return _gamma(a, x, 1), gamma_density(a, x)


def _chi_square_slopes(df: Any, x: Any) -> Any:
    return tuple([0.5 * each for each in _gamma_slopes(0.5 * df, 0.5 * x)])


def _beta_slopes(a: Any, b: Any, x: Any) -> Any:
    return _beta(a, b, x, 1, 0), _beta(a, b, x, 0, 1), beta_density(a, b, x)


def _student_slopes(df: Any, t: Any) -> Any:
    density = student_density(df, t)
    return _student(df, t / np.sqrt(df), 1) - 0.5 * density * t / df, density


def _rate_slopes(rate: Any, shape: Any, x: Any) -> Any:
    by_shape, density = _gamma_slopes(shape, rate * x)
    return x * density, by_shape, rate * density


def _rate_of_quantile_slopes(out: Any, p: Any, shape: Any, x: Any) -> Any:
    by_rate, by_shape, _ = _rate_slopes(out, shape, x)
    return 1.0 / by_rate, -by_shape / by_rate, -out / x


def _fisher_slopes(m: Any, n: Any, x: Any) -> Any:
    """By the beta distribution of the smaller share in `m * x + n`, since the larger rounds to 1."""
    total, is_low = m * x + n, m * x < n
    a, b, share = 0.5 * np.where(is_low, m, n), 0.5 * np.where(is_low, n, m), np.where(is_low, m * x, n) / total
    by_a, by_b, density = _beta_slopes(a, b, share)
    by_x = density * m * n / (total * total)
    by_log = np.where(share == 0, 0.0, density) * share * (1.0 - share)
    return 0.5 * np.where(is_low, by_a, -by_b) + by_log / m, 0.5 * np.where(is_low, by_b, -by_a) - by_log / n, by_x


def _register(slopes: Body, domains: tuple, is_upper: bool, cdf: Any, quantile: Any = None) -> None:
    """`slopes` are those of the lower tail. A quantile moves so as to keep that constant."""

    def of_cdf(out: Any, *args: Any) -> Any:
        return tuple([-each if is_upper else each for each in slopes(*args)])

    def of_quantile(out: Any, *args: Any) -> Any:
        found = slopes(*args[:-1], out)
        return *[-each / found[-1] for each in found[:-1]], (-1.0 if is_upper else 1.0) / found[-1]

    rule(cdf, of_cdf, *domains)
    if quantile is not None:
        rule(quantile, of_quantile, *domains[:-1], FRACTION)


_SHAPE = (1.2, 3.0)
_register(_gamma_slopes, (_SHAPE, POSITIVE), False, special.gammainc, special.gammaincinv)
_register(_gamma_slopes, (_SHAPE, POSITIVE), True, special.gammaincc, special.gammainccinv)
_register(_chi_square_slopes, (_SHAPE, POSITIVE), False, special.chdtr)
_register(_chi_square_slopes, (_SHAPE, POSITIVE), True, special.chdtrc, special.chdtri)
_register(_beta_slopes, (_SHAPE, _SHAPE, FRACTION), False, special.betainc, special.betaincinv)
_register(_beta_slopes, (_SHAPE, _SHAPE, FRACTION), True, special.betaincc, special.betainccinv)
_register(_student_slopes, (_SHAPE, REAL), False, special.stdtr, special.stdtrit)
_register(_fisher_slopes, (_SHAPE, _SHAPE, POSITIVE), False, special.fdtr, special.fdtri)
_register(_fisher_slopes, (_SHAPE, _SHAPE, POSITIVE), True, special.fdtrc)
_register(_rate_slopes, (POSITIVE, _SHAPE, POSITIVE), False, special.gdtr, special.gdtrix)
_register(_rate_slopes, (POSITIVE, _SHAPE, POSITIVE), True, special.gdtrc)
rule(special.gdtria, _rate_of_quantile_slopes, FRACTION, _SHAPE, POSITIVE)
