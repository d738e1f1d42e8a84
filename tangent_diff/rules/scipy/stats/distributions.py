"""The formulas of the distributions of `scipy.stats` that have rules."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ...table import Body

LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Distribution(NamedTuple):
    """A continuous distribution with `loc=0` and `scale=1`. A formula that it lacks is None."""

    shapes: tuple[str, ...]
    support: Any  # its ends, or a function of the shapes that gives them
    logpdf: Body
    cdf: Body | None
    sf: Body | None
    ppf: Body | None
    logcdf: Body | None = None  # where the logarithm of `cdf` would underflow
    logsf: Body | None = None
    is_valid: Body | None = None  # of the shapes, unless they must all be positive
    sampled: tuple[float, ...] = ()  # shapes for the samples, if not every positive value is valid


_LINE, _HALF_LINE, INTERVAL = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


def _laplace_cdf(z: Any) -> Any:
    tail = 0.5 * np.exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1.0 - tail, tail)


def _log_normal_mass(a: Any, b: Any) -> Any:
    """The normal log-probability of [a, b], from the lower tail to avoid cancellation. The ends may be infinite."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    upper = np.where(high == np.inf, 0.0, special.log_ndtr(np.where(high == np.inf, 0.0, high)))
    below = np.exp(special.log_ndtr(np.where(low == -np.inf, 0.0, low)) - upper)
    return upper + np.log1p(-np.where(low == -np.inf, 0.0, below))


def _log_tail(z: Any, c: Any) -> Any:
    """`-log(1 + c * z) / c`, which is smooth where `c` is 0."""
    return -z * special.hyp2f1(1.0, 1.0, 2.0, -c * z)


def _log_density(z: Any, c: Any) -> Any:
    """Of the generalised Pareto distribution, which is flat up to its very end where `c` is -1."""
    return (1.0 + c) * _log_tail(np.where((c == -1) & (z == 1), 0.0, z), c)


def _reciprocal_or_inf(c: Any) -> Any:
    return np.where(c > 0, 1.0 / np.where(c > 0, c, 1.0), np.inf)


CONTINUOUS = {
    stats.norm: Distribution(
        (),
        _LINE,
        lambda z: -0.5 * z**2 - LOG_ROOT_TAU,
        special.ndtr,
        lambda z: special.ndtr(-z),
        special.ndtri,
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
    ),
    stats.logistic: Distribution(
        (),
        _LINE,
        lambda z: special.log_expit(z) + special.log_expit(-z),
        special.expit,
        lambda z: special.expit(-z),
        special.logit,
        special.log_expit,
        lambda z: special.log_expit(-z),
    ),
    stats.laplace: Distribution(
        (),
        _LINE,
        lambda z: -abs(z) - math.log(2),
        _laplace_cdf,
        lambda z: _laplace_cdf(-z),
        lambda p: np.where(p > 0.5, -np.log(2 * (1 - p)), np.log(2 * p)),
    ),
    stats.cauchy: Distribution(
        (),
        _LINE,
        lambda z: -np.log1p(z**2) - math.log(math.pi),
        lambda z: np.arctan2(1.0, -z) / math.pi,
        lambda z: np.arctan2(1.0, z) / math.pi,
        lambda p: -1.0 / np.tan(math.pi * p),
    ),
    stats.gumbel_r: Distribution(
        (),
        _LINE,
        lambda z: -z - np.exp(-z),
        lambda z: np.exp(-np.exp(-z)),
        lambda z: -np.expm1(-np.exp(-z)),
        lambda p: -np.log(-np.log(p)),
        lambda z: -np.exp(-z),
    ),
    stats.t: Distribution(
        ("df",),
        _LINE,
        lambda z, df: -0.5 * (df + 1) * np.log1p(z**2 / df) - special.betaln(0.5, 0.5 * df) - 0.5 * np.log(df),
        lambda z, df: special.stdtr(df, z),
        lambda z, df: special.stdtr(df, -z),
        lambda p, df: special.stdtrit(df, p),
    ),
    stats.uniform: Distribution((), INTERVAL, lambda z: 0.0 * z, lambda z: z, lambda z: 1.0 - z, lambda p: p),
    stats.beta: Distribution(
        ("a", "b"),
        INTERVAL,
        lambda z, a, b: special.xlog1py(b - 1.0, -z) + special.xlogy(a - 1.0, z) - special.betaln(a, b),
        lambda z, a, b: special.betainc(a, b, z),
        lambda z, a, b: special.betaincc(a, b, z),
        lambda p, a, b: special.betaincinv(a, b, p),
    ),
    stats.expon: Distribution(
        (),
        _HALF_LINE,
        lambda z: -z,
        lambda z: -np.expm1(-z),
        lambda z: np.exp(-z),
        lambda p: -np.log1p(-p),
        logsf=lambda z: -z,
    ),
    stats.halfnorm: Distribution(
        (),
        _HALF_LINE,
        lambda z: math.log(2) - LOG_ROOT_TAU - 0.5 * z**2,
        lambda z: special.erf(math.sqrt(0.5) * z),
        lambda z: special.erfc(math.sqrt(0.5) * z),
        lambda p: math.sqrt(2) * special.erfinv(p),
    ),
    stats.halfcauchy: Distribution(
        (),
        _HALF_LINE,
        lambda z: math.log(2 / math.pi) - np.log1p(z**2),
        lambda z: 2 / math.pi * np.arctan(z),
        lambda z: 2 / math.pi * np.arctan2(1.0, z),
        lambda p: np.tan(math.pi / 2 * p),
    ),
    stats.gamma: Distribution(
        ("a",),
        _HALF_LINE,
        lambda z, a: special.xlogy(a - 1.0, z) - z - special.gammaln(a),
        lambda z, a: special.gammainc(a, z),
        lambda z, a: special.gammaincc(a, z),
        lambda p, a: special.gammaincinv(a, p),
    ),
    stats.chi2: Distribution(
        ("df",),
        _HALF_LINE,
        lambda z, df: special.xlogy(0.5 * df - 1.0, 0.5 * z) - 0.5 * z - special.gammaln(0.5 * df) - math.log(2),
        lambda z, df: special.chdtr(df, z),
        lambda z, df: special.chdtrc(df, z),
        lambda p, df: 2.0 * special.gammaincinv(0.5 * df, p),
    ),
    stats.invgamma: Distribution(
        ("a",),
        _HALF_LINE,
        lambda z, a: -(a + 1.0) * np.log(z) - special.gammaln(a) - 1.0 / z,
        lambda z, a: special.gammaincc(a, 1.0 / z),
        lambda z, a: special.gammainc(a, 1.0 / z),
        lambda p, a: 1.0 / special.gammainccinv(a, p),
    ),
    stats.lognorm: Distribution(
        ("s",),
        _HALF_LINE,
        lambda z, s: -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - LOG_ROOT_TAU,
        lambda z, s: special.ndtr(np.log(z) / s),
        lambda z, s: special.ndtr(-np.log(z) / s),
        lambda p, s: np.exp(s * special.ndtri(p)),
        lambda z, s: special.log_ndtr(np.log(z) / s),
        lambda z, s: special.log_ndtr(-np.log(z) / s),
    ),
    stats.weibull_min: Distribution(
        ("c",),
        _HALF_LINE,
        lambda z, c: np.log(c) + special.xlogy(c - 1.0, z) - z**c,
        lambda z, c: -np.expm1(-(z**c)),
        lambda z, c: np.exp(-(z**c)),
        lambda p, c: (-np.log1p(-p)) ** (1.0 / c),
        logsf=lambda z, c: -(z**c),
    ),
    stats.pareto: Distribution(
        ("b",),
        (1.0, math.inf),
        lambda z, b: np.log(b) - (b + 1.0) * np.log(z),
        lambda z, b: 1.0 - z**-b,
        lambda z, b: z**-b,
        lambda p, b: (1.0 - p) ** (-1.0 / b),
    ),
    stats.gumbel_l: Distribution(
        (),
        _LINE,
        lambda z: z - np.exp(z),
        lambda z: -np.expm1(-np.exp(z)),
        lambda z: np.exp(-np.exp(z)),
        lambda p: np.log(-np.log1p(-p)),
        logsf=lambda z: -np.exp(z),
    ),
    stats.rayleigh: Distribution(
        (),
        _HALF_LINE,
        lambda z: np.log(z) - 0.5 * z**2,
        lambda z: -np.expm1(-0.5 * z**2),
        lambda z: np.exp(-0.5 * z**2),
        lambda p: np.sqrt(-2.0 * np.log1p(-p)),
        logsf=lambda z: -0.5 * z**2,
    ),
    stats.f: Distribution(
        ("dfn", "dfd"),
        _HALF_LINE,
        lambda z, m, n: (
            special.xlogy(0.5 * m - 1.0, z)
            - 0.5 * (m + n) * np.log1p(m * z / n)
            + 0.5 * m * np.log(m / n)
            - special.betaln(0.5 * m, 0.5 * n)
        ),
        lambda z, m, n: special.fdtr(m, n, z),
        lambda z, m, n: special.fdtrc(m, n, z),
        lambda p, m, n: special.fdtri(m, n, p),
    ),
    stats.fisk: Distribution(
        ("c",),
        _HALF_LINE,
        lambda z, c: np.log(c) + special.xlogy(c - 1.0, z) - 2.0 * np.log1p(z**c),
        lambda z, c: special.expit(c * np.log(z)),
        lambda z, c: special.expit(-c * np.log(z)),
        lambda p, c: np.exp(special.logit(p) / c),
    ),
    stats.invgauss: Distribution(
        ("mu",),
        _HALF_LINE,
        lambda z, mu: -LOG_ROOT_TAU - 1.5 * np.log(z) - (z / mu - 1.0) ** 2 / (2.0 * z),
        lambda z, mu: (
            special.ndtr((z / mu - 1.0) / np.sqrt(z))
            + np.exp(2.0 / mu + special.log_ndtr(-(z / mu + 1.0) / np.sqrt(z)))
        ),
        lambda z, mu: (
            special.ndtr((1.0 - z / mu) / np.sqrt(z))
            - np.exp(2.0 / mu + special.log_ndtr(-(z / mu + 1.0) / np.sqrt(z)))
        ),
        None,
    ),
    stats.skewnorm: Distribution(
        ("a",),
        _LINE,
        lambda z, a: math.log(2) - LOG_ROOT_TAU - 0.5 * z**2 + special.log_ndtr(a * z),
        lambda z, a: special.ndtr(z) - 2.0 * special.owens_t(z, a),
        lambda z, a: special.ndtr(-z) + 2.0 * special.owens_t(z, a),
        None,
        is_valid=np.isfinite,
    ),
    stats.truncnorm: Distribution(
        ("a", "b"),
        lambda a, b: (a, b),
        lambda z, a, b: -0.5 * z**2 - LOG_ROOT_TAU - _log_normal_mass(a, b),
        lambda z, a, b: np.exp(_log_normal_mass(a, z) - _log_normal_mass(a, b)),
        lambda z, a, b: np.exp(_log_normal_mass(z, b) - _log_normal_mass(a, b)),
        None,
        is_valid=lambda a, b: a < b,
        sampled=(-0.5, 2.5),
    ),
    stats.genpareto: Distribution(
        ("c",),
        lambda c: (0.0, _reciprocal_or_inf(-c)),
        _log_density,
        lambda z, c: -np.expm1(_log_tail(z, c)),
        lambda z, c: np.exp(_log_tail(z, c)),
        lambda p, c: -special.boxcox1p(-p, -c),
        logsf=_log_tail,
        is_valid=np.isfinite,
        sampled=(0.3,),
    ),
    stats.genextreme: Distribution(
        ("c",),
        lambda c: (-_reciprocal_or_inf(-c), _reciprocal_or_inf(c)),
        lambda z, c: np.where((c < 0) & (c * z == 1), -np.inf, _log_density(z, -c) - np.exp(_log_tail(z, -c))),
        lambda z, c: np.exp(-np.exp(_log_tail(z, -c))),
        lambda z, c: -np.expm1(-np.exp(_log_tail(z, -c))),
        lambda p, c: -special.boxcox(-np.log(p), c),
        lambda z, c: -np.exp(_log_tail(z, -c)),
        is_valid=np.isfinite,
        sampled=(0.3,),
    ),
    stats.vonmises: Distribution(
        ("kappa",),
        _LINE,
        lambda z, kappa: kappa * special.cosm1(z) - np.log(math.tau * special.i0e(kappa)),
        None,
        None,
        None,
        is_valid=lambda kappa: kappa >= 0,
    ),
}
ZERO_AT_ZERO = (stats.invgamma, stats.lognorm, stats.invgauss)  # where their formulas are NaN


class Counts(NamedTuple):
    """A distribution on the integers."""

    shapes: tuple[str, ...]
    is_valid: Body
    support: Body
    logpmf: Body
    cdf: Body | None
    sf: Body | None
    sampled: tuple[float, ...] = ()  # the parameters that must be whole numbers, for the sample


def _log_choices(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - (special.gammaln(k + 1.0) + special.gammaln(n - k + 1.0))


DISCRETE = {
    stats.poisson: Counts(
        ("mu",),
        lambda mu: mu >= 0,
        lambda mu: (0.0, np.inf),
        lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1.0) - mu,
        special.pdtr,
        special.pdtrc,
    ),
    stats.bernoulli: Counts(
        ("p",),
        lambda p: (p >= 0) & (p <= 1),
        lambda p: (0.0, 1.0),
        lambda k, p: special.xlogy(k, p) + special.xlog1py(1.0 - k, -p),
        lambda k, p: 1.0 - p,
        lambda k, p: p,
    ),
    stats.binom: Counts(
        ("n", "p"),
        lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
        lambda n, p: (0.0, n),
        lambda k, n, p: _log_choices(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
        lambda k, n, p: special.betaincc(k + 1.0, np.maximum(np.floor(n) - k, 1.0), p),
        lambda k, n, p: special.betainc(k + 1.0, np.maximum(np.floor(n) - k, 1.0), p),
        (4.0,),
    ),
    stats.nbinom: Counts(
        ("n", "p"),
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        lambda n, p: (0.0, np.inf),
        lambda k, n, p: _log_choices(n + k - 1.0, k) + n * np.log(p) + special.xlog1py(k, -p),
        lambda k, n, p: special.betainc(n, k + 1.0, p),
        lambda k, n, p: special.betaincc(n, k + 1.0, p),
    ),
    stats.geom: Counts(
        ("p",),
        lambda p: (p > 0) & (p <= 1),
        lambda p: (1.0, np.inf),
        lambda k, p: special.xlog1py(k - 1.0, -p) + np.log(p),
        lambda k, p: -np.expm1(special.xlog1py(k, -p)),
        lambda k, p: np.exp(special.xlog1py(k, -p)),
    ),
    stats.betabinom: Counts(
        ("n", "a", "b"),
        lambda n, a, b: (n >= 0) & (n == np.floor(n)) & (a > 0) & (b > 0),
        lambda n, a, b: (0.0, n),
        lambda k, n, a, b: _log_choices(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b),
        None,
        None,
        (4.0,),
    ),
}
