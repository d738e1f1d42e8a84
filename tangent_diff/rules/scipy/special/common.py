"""`scipy.special`: elementary, error and gamma functions, and distribution functions."""

import math
from typing import Any

import numpy as np
from scipy import special

from ....ir.primitive import Formula
from ...arguments import as_returned, refused, require_floats, result_dtype
from ...core.arithmetic import astype
from ...table import ABOVE_ONE, GPU_CALL, LOGISTIC, POSITIVE, REAL, UNIT, Body, Input, case, composite, is_constant
from .kinds import FRACTION, HOLOMORPHIC, UNKNOWN, in_last, partly, primitive_of, rule

_ROOT_PI, _ROOT_TAU, _DEGREE = math.sqrt(math.pi), math.sqrt(math.tau), math.pi / 180


# Logistic and elementary functions

rule(special.expit, lambda out, x: out * (1.0 - out), singular=False, formula=LOGISTIC._replace(is_compound=False))
rule(special.logit, lambda out, p: 1.0 / (p * (1.0 - p)), FRACTION)
rule(special.log_expit, lambda out, x: special.expit(-x), singular=False)
rule(special.log1p, lambda out, x: 1.0 / (1.0 + x), POSITIVE, **HOLOMORPHIC)
rule(special.expm1, lambda out, x: np.exp(x), **HOLOMORPHIC)
rule(special.cosm1, lambda out, x: -np.sin(x))
rule(special.exp2, lambda out, x: math.log(2) * out)
rule(special.exp10, lambda out, x: math.log(10) * out, UNIT)
rule(special.cbrt, lambda out, x: 1.0 / (3.0 * out * out), POSITIVE)
rule(special.sindg, lambda out, x: _DEGREE * special.cosdg(x))
rule(special.cosdg, lambda out, x: -_DEGREE * special.sindg(x))
rule(special.tandg, lambda out, x: _DEGREE * (1.0 + out * out))
rule(special.cotdg, lambda out, x: -_DEGREE * (1.0 + out * out), (30.0, 60.0))
rule(special.wrightomega, lambda out, x: out / (1.0 + out), **HOLOMORPHIC)


def _slope_of_exprel(x: Any) -> Any:
    is_small = abs(x) < 0.02  # where the quotient cancels
    t, far = np.where(is_small, x, 0.0), np.where(is_small, 1.0, x)
    series = 1 / 2 + t * (1 / 3 + t * (1 / 8 + t * (1 / 30 + t * (1 / 144 + t * (1 / 840 + t / 5760)))))
    return np.where(is_small, series, (np.exp(far) - special.exprel(far)) / far)


def _box_cox_slopes(log: Any, power: Any) -> Any:
    return np.exp((power - 1) * log), log * log * _slope_of_exprel(power * log)


def _inverse_box_cox_slopes(log: Any, power: Any) -> Any:
    by_base, by_power = _box_cox_slopes(log, power)
    return 1.0 / by_base, -by_power / by_base


rule(special.exprel, lambda out, x: _slope_of_exprel(x))
rule(special.boxcox, lambda out, x, power: _box_cox_slopes(np.log(x), power), POSITIVE, REAL)
rule(special.boxcox1p, lambda out, x, power: _box_cox_slopes(np.log1p(x), power), POSITIVE, REAL)
rule(special.inv_boxcox, lambda out, y, power: _inverse_box_cox_slopes(np.log(out), power), UNIT, UNIT)
rule(special.inv_boxcox1p, lambda out, y, power: _inverse_box_cox_slopes(np.log1p(out), power), UNIT, UNIT)

rule(special.radian, lambda out, d, m, s: (_DEGREE, _DEGREE / 60, _DEGREE / 3600), REAL, REAL, REAL)
rule(special.powm1, lambda out, x, y: (y * x ** (y - 1.0), special.xlogy(x**y, x)), POSITIVE, REAL)


_lambertw = primitive_of(special.lambertw, lambda out, *args: (np.exp(-out) / (1.0 + out), None, None), **HOLOMORPHIC)


@composite(
    special.lambertw,
    arrays=2,
    samples=[case(special.lambertw, Input((3,), *POSITIVE)), case(lambda z: special.lambertw(z, -1), (3,))],
)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    return _lambertw(z, k, tol)


@composite(special.diric, arrays=2, samples=[case(lambda x: special.diric(x, 4), (3,))])
def diric(x: Any, n: Any) -> Any:
    if n.ndim or n.dtype.kind == "f":
        raise NotImplementedError("n must be one integer")
    waves = astype(np.arange(n) - (n - 1) / 2, result_dtype(x, 1.0))
    return np.asarray(as_returned(np.cos(np.asarray(x)[..., None] * waves).mean(axis=-1), special.diric, x, n))


if hasattr(special, "softplus"):  # new in SciPy 1.15

    @composite(special.softplus, samples=[case(special.softplus, (2, 3))])
    def softplus(x: Any) -> Any:
        return np.logaddexp(0, x)


# Entropies and losses


def _pinned_by_factor(out: Any, x: Any, y: Any) -> Any:
    return None, x == 0


def _ratio(x: Any, y: Any) -> Any:
    """`x / y`, but 0 where both are 0, since a term with weight 0 is 0 whatever `y` is."""
    return x / y if is_constant(x) and x != 0 else x / np.where((x == 0) & (y == 0), 1.0, y)


def _huber_slopes(out: Any, delta: Any, r: Any) -> Any:
    return np.maximum(abs(r) - delta, 0.0), np.clip(r, -delta, delta)


def _pseudo_huber_slopes(out: Any, delta: Any, r: Any) -> Any:
    slope = r * delta / np.hypot(delta, r)
    return (2.0 * out - r * slope) / delta, slope


rule(special.xlogy, lambda out, x, y: (np.log(y), _ratio(x, y)), REAL, POSITIVE, pins=_pinned_by_factor)
rule(special.xlog1py, lambda out, x, y: (np.log1p(y), _ratio(x, 1.0 + y)), REAL, POSITIVE, pins=_pinned_by_factor)
rule(special.entr, lambda out, x: -1.0 - np.log(x), POSITIVE)
rule(special.rel_entr, lambda out, x, y: (1.0 + np.log(_ratio(x, y)), -_ratio(x, y)), POSITIVE, POSITIVE)
rule(special.kl_div, lambda out, x, y: (np.log(_ratio(x, y)), 1.0 - _ratio(x, y)), POSITIVE, POSITIVE)
rule(special.huber, _huber_slopes, POSITIVE, REAL, singular=False)
rule(special.pseudo_huber, _pseudo_huber_slopes, POSITIVE, REAL)

# The error function and the normal distribution


def _slope_of_log_ndtr(x: Any) -> Any:
    """The density over the distribution function. Neither underflows on the side where it is used."""
    left, right = np.where(x < 0, x, 0.0), np.where(x < 0, 0.0, x)
    tail = 2 / _ROOT_TAU / special.erfcx(-math.sqrt(0.5) * left)
    return np.where(x < 0, tail, np.exp(-0.5 * right * right) / (_ROOT_TAU * special.ndtr(right)))


rule(special.erf, lambda out, x: 2 / _ROOT_PI * np.exp(-x * x), singular=False, **HOLOMORPHIC, formula=GPU_CALL)
rule(special.erfc, lambda out, x: -2 / _ROOT_PI * np.exp(-x * x), singular=False, **HOLOMORPHIC, formula=GPU_CALL)
rule(special.erfcx, lambda out, x: 2.0 * x * out - 2 / _ROOT_PI, UNIT, **HOLOMORPHIC)
rule(special.erfi, lambda out, x: 2 / _ROOT_PI * np.exp(x * x), UNIT, **HOLOMORPHIC)
rule(special.erfinv, lambda out, y: _ROOT_PI / 2 * np.exp(out * out), UNIT)
rule(special.erfcinv, lambda out, y: -_ROOT_PI / 2 * np.exp(out * out), FRACTION)
rule(special.dawsn, lambda out, x: 1.0 - 2.0 * x * out, singular=False, **HOLOMORPHIC)
rule(
    special.ndtr,
    lambda out, x: np.exp(-0.5 * x * x) / _ROOT_TAU,
    singular=False,
    formula=Formula("normcdf({0})", on_cpu=False),
)
rule(special.log_ndtr, lambda out, x: _slope_of_log_ndtr(x))
rule(special.ndtri, lambda out, p: _ROOT_TAU * np.exp(0.5 * out * out), FRACTION)
rule(special.ndtri_exp, lambda out, y: 1.0 / _slope_of_log_ndtr(out), (-2.0, -0.3))


def _voigt_slopes(out: Any, x: Any, sigma: Any, gamma: Any) -> Any:
    width = np.where(sigma == 0, 1.0, sigma)
    z = (x + 1j * gamma) / (math.sqrt(2) * width)
    slope = (2j / _ROOT_PI - 2.0 * z * special.wofz(z)) / (_ROOT_TAU * width * width)
    lorentzian = 1.0 / (math.pi * np.where(sigma == 0, x + 1j * gamma, 1.0) ** 2)
    by_point = np.where(sigma == 0, -1j * lorentzian, math.sqrt(0.5) * slope)
    return by_point.real, np.where(sigma == 0, 0.0, -(z * slope).real - out / width), -by_point.imag


rule(special.wofz, lambda out, z: 2j / _ROOT_PI - 2.0 * z * out, **HOLOMORPHIC)
rule(special.voigt_profile, _voigt_slopes, REAL, POSITIVE, POSITIVE)
rule(
    special.nrdtrimn,
    lambda out, p, std, x: (-std * _ROOT_TAU * np.exp(0.5 * special.ndtri(p) ** 2), -special.ndtri(p), 1.0),
    FRACTION,
    POSITIVE,
    REAL,
)


def _deviation_slopes(out: Any, mean: Any, p: Any, x: Any) -> Any:
    z = special.ndtri(p)
    return -1.0 / z, -out / z * _ROOT_TAU * np.exp(0.5 * z * z), 1.0 / z


rule(special.nrdtrisd, _deviation_slopes, UNIT, (0.7, 0.9), ABOVE_ONE)


def _owens_t_slopes(out: Any, h: Any, a: Any) -> Any:
    by_h = -0.5 / _ROOT_TAU * np.exp(-0.5 * h * h) * special.erf(math.sqrt(0.5) * a * h)
    return by_h, np.exp(-0.5 * h * h * (1.0 + a * a)) / (math.tau * (1.0 + a * a))


rule(special.owens_t, _owens_t_slopes, REAL, REAL)

# Gamma and beta functions


def _log_beta_slopes(a: Any, b: Any) -> Any:
    return special.psi(a) - special.psi(a + b), special.psi(b) - special.psi(a + b)


def _slope_of_rgamma(out: Any, x: Any) -> Any:
    # The reflection formula is finite at the poles of the gamma function.
    left, right = np.where(x < 0.5, 1.0 - x, 1.0), np.where(x < 0.5, 1.0, x)
    reflected = special.gamma(left) * (np.cos(math.pi * x) - np.sin(math.pi * x) / math.pi * special.psi(left))
    return np.where(x < 0.5, reflected, -out * special.psi(right))


def _binomial_slopes(out: Any, n: Any, k: Any) -> Any:
    rest = special.psi(n - k + 1.0)
    return out * (special.psi(n + 1.0) - rest), out * (rest - special.psi(k + 1.0))


rule(special.gamma, lambda out, x: out * special.psi(x), POSITIVE, **HOLOMORPHIC)
rule(special.gammaln, lambda out, x: special.psi(x), POSITIVE)
rule(special.loggamma, lambda out, x: special.psi(x), POSITIVE, **HOLOMORPHIC)
rule(special.rgamma, _slope_of_rgamma)
rule(special.psi, lambda out, x: special.zeta(2, x), POSITIVE)
rule(special.betaln, lambda out, a, b: _log_beta_slopes(a, b), POSITIVE, POSITIVE)
rule(special.beta, lambda out, a, b: tuple([out * each for each in _log_beta_slopes(a, b)]), POSITIVE, POSITIVE)
rule(
    special.poch,
    lambda out, z, m: (out * (special.psi(z + m) - special.psi(z)), out * special.psi(z + m)),
    POSITIVE,
    POSITIVE,
)
rule(special.binom, _binomial_slopes, ABOVE_ONE, FRACTION)
rule(special.gammasgn, None, POSITIVE, singular=False)

_hurwitz_zeta = rule(special.zeta, lambda out, s, q: (UNKNOWN, -s * special.zeta(s + 1, q)), ABOVE_ONE, POSITIVE)


@composite(special.zeta, samples=[case(lambda q: special.zeta(2.5, q), Input((3,), *ABOVE_ONE))])
def zeta(x: Any, q: Any = None) -> Any:
    if q is None:
        raise NotImplementedError("it has a derivative only in q")
    return _hurwitz_zeta(refused(x, "scipy.special.zeta has a derivative only in q"), q)


@composite(
    special.polygamma, arrays=2, samples=[case(lambda x: special.polygamma([[0], [2]], x), Input((3,), *ABOVE_ONE))]
)
def polygamma(n: Any, x: Any) -> Any:
    n, x = np.asarray(refused(n, "scipy.special.polygamma has no derivative in its order")), np.asarray(x)
    return np.where(
        n == 0, special.psi(x), (-1.0) ** (n + 1) * special.gamma(n + 1.0) * special.zeta(np.maximum(n, 1) + 1, x)
    )


@composite(special.multigammaln, samples=[case(lambda a: special.multigammaln(a, 3), Input((2,), *ABOVE_ONE))])
def multigammaln(a: Any, d: Any) -> Any:
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    terms = special.gammaln(np.asarray(a)[..., None] - astype(np.arange(d) / 2, result_dtype(a, 1.0), copy=False))
    return d * (d - 1) / 4 * np.log(np.float64(math.pi)) + terms.sum(axis=-1)


def _counting(function: Any, formula: Body) -> None:
    @composite(function, arrays=2, samples=[case(function, Input((3,), *ABOVE_ONE), Input((2, 1), *FRACTION))])
    def count(N: Any, k: Any) -> Any:
        require_floats(N, k)
        return np.where((k <= N) & (N >= 0) & (k >= 0), formula(N, k), 0.0)


_counting(special.comb, special.binom)
_counting(special.perm, lambda n, k: special.poch(n - k + 1, k))


@composite(special.factorial, samples=[case(special.factorial, Input((3,), *POSITIVE))])
def factorial(n: Any) -> Any:
    require_floats(n)
    return np.where(n < 0, 0.0, special.gamma(astype(n, float) + 1.0))


def gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) - x - special.gammaln(a))


def beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) + special.xlog1py(b - 1.0, -x) - special.betaln(a, b))


def student_density(df: Any, t: Any) -> Any:
    # For a large `df`, the slope of the constant would cancel, so it is taken from its series.
    series = (1 / (24 * df * df) - 0.25) / df - 0.5 * np.log(2 * np.pi)
    log_constant = np.where(df > 2e3, series, -special.betaln(0.5, 0.5 * df) - 0.5 * np.log(df))
    return np.exp(log_constant - 0.5 * (df + 1.0) * np.log1p(t * t / df))


def _binomial_density(k: Any, n: Any, p: Any) -> Any:
    """The slope in `p` of the chance of more than `k` successes."""
    k, n = np.floor(k), np.trunc(n)
    is_certain = (k < 0) | (k >= n)
    return np.where(
        is_certain, 0.0, beta_density(np.where(is_certain, 1.0, k + 1.0), np.where(is_certain, 1.0, n - k), p)
    )


def _noncentral_density(x: Any, df: Any, nc: Any) -> Any:
    """Of the noncentral chi-square distribution."""
    return np.exp(-0.5 * nc) * 0.5 * gamma_density(0.5 * df, 0.5 * x) * special.hyp0f1(0.5 * df, 0.25 * nc * x)


def _noncentral_quantile_slopes(out: Any, p: Any, df: Any, nc: Any) -> Any:
    density = _noncentral_density(out, df, nc)
    return 1.0 / density, UNKNOWN, _noncentral_density(out, df + 2.0, nc) / density


def _tukey_slopes(out: Any, x: Any, power: Any) -> Any:
    is_end = (out == 0) | (out == 1)
    p = np.where(is_end, 0.5, out)
    left, right = _box_cox_slopes(np.log(p), power), _box_cox_slopes(np.log1p(-p), power)
    density = np.where(is_end, 0.0, 1.0 / (left[0] + right[0]))
    return density, (right[1] - left[1]) * density


in_last(special.pdtr, 2)(lambda out, k, m: -gamma_density(np.floor(k) + 1.0, m))
in_last(special.pdtrc, 2)(lambda out, k, m: gamma_density(np.floor(k) + 1.0, m))
in_last(special.pdtri, 2, domain=FRACTION)(lambda out, k, y: -1.0 / gamma_density(np.trunc(k) + 1.0, out))
in_last(special.bdtr, 2, 5, domain=FRACTION)(lambda out, k, n, p: -_binomial_density(k, n, p))
in_last(special.bdtrc, 2, 5, domain=FRACTION)(lambda out, k, n, p: _binomial_density(k, n, p))
in_last(special.bdtri, 2, 5, domain=FRACTION)(lambda out, k, n, y: -1.0 / _binomial_density(k, n, out))
in_last(special.nbdtr, 2, 5, domain=FRACTION)(lambda out, k, n, p: beta_density(np.trunc(n), np.trunc(k) + 1.0, p))
in_last(special.nbdtrc, 2, 5, domain=FRACTION)(lambda out, k, n, p: -beta_density(np.trunc(n), np.trunc(k) + 1.0, p))
in_last(special.nbdtri, 2, 5, domain=FRACTION)(
    lambda out, k, n, y: 1.0 / beta_density(np.trunc(n), np.trunc(k) + 1.0, out)
)
partly(
    special.chndtr,
    lambda out, x, df, nc: (_noncentral_density(x, df, nc), UNKNOWN, -_noncentral_density(x, df + 2.0, nc)),
    POSITIVE,
    3.0,
    POSITIVE,
)
partly(special.chndtrix, _noncentral_quantile_slopes, FRACTION, 3.0, POSITIVE)
rule(special.tklmbda, _tukey_slopes, UNIT, UNIT)
