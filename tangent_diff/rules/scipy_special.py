"""`scipy.special`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ..ir.nodes import numeric_type
from ..ir.primitive import Primitive
from ..ir.types import Numeric
from .arguments import library_call, numeric, refused, require_floats, result_dtype
from .arithmetic import astype
from .reductions import infer_reduced, restore_axes, shares_of_log_sum
from .shapes import broadcast, common_shape
from .table import (
    ABOVE_ONE,
    POSITIVE,
    REAL,
    UNIT,
    Body,
    Input,
    Only,
    case,
    composite,
    general,
    is_constant,
    normalize_axes,
    pointwise,
    same_type,
)

Domain = tuple[float, float]
FRACTION = (0.15, 0.85)
_UNKNOWN = math.nan  # a partial that only carries a cotangent to `refused`
_ROOT_PI, _ROOT_TAU, _DEGREE = math.sqrt(math.pi), math.sqrt(math.tau), math.pi / 180


def _rule(function: Any, slopes: Body, *domains: Domain, singular: bool = True) -> Primitive:
    return pointwise(function, slopes, domains=domains or (REAL,), spell=library_call(function), singular=singular)


def _in_last(function: Any, *parameters: float, domain: Domain = POSITIVE) -> Callable[[Body], None]:
    """A function whose derivative has a closed form only in its last argument. `parameters` are for its sample."""
    count = len(parameters)
    problem = f"scipy.special.{function.__name__} has a derivative only in its last argument"

    def register(slope: Body) -> None:
        primitive = _rule(
            function, lambda out, *args: (_UNKNOWN,) * count + (slope(out, *args),), *[domain] * (count + 1)
        )

        @composite(
            function, arrays=count + 1, samples=[case(lambda x: function(*parameters, x), Input((2, 3), *domain))]
        )
        def call(*args: Any) -> Any:
            if len(args) != count + 1:
                raise NotImplementedError(f"its rule takes {count + 1} arguments")
            return primitive(*[refused(each, problem) for each in args[:-1]], args[-1])

    return register


# Logistic and elementary functions

_rule(special.expit, lambda out, x: out * (1.0 - out), singular=False)
_rule(special.logit, lambda out, p: 1.0 / (p * (1.0 - p)), FRACTION)
_rule(special.log_expit, lambda out, x: special.expit(-x), singular=False)
_rule(special.log1p, lambda out, x: 1.0 / (1.0 + x), POSITIVE)
_rule(special.expm1, lambda out, x: np.exp(x))
_rule(special.cosm1, lambda out, x: -np.sin(x))
_rule(special.exp2, lambda out, x: math.log(2) * out)
_rule(special.exp10, lambda out, x: math.log(10) * out, UNIT)
_rule(special.cbrt, lambda out, x: 1.0 / (3.0 * out * out), POSITIVE)
_rule(special.sindg, lambda out, x: _DEGREE * special.cosdg(x))
_rule(special.cosdg, lambda out, x: -_DEGREE * special.sindg(x))
_rule(special.tandg, lambda out, x: _DEGREE * (1.0 + out * out))
_rule(special.cotdg, lambda out, x: -_DEGREE * (1.0 + out * out), (30.0, 60.0))
_rule(special.wrightomega, lambda out, x: out / (1.0 + out))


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


_rule(special.exprel, lambda out, x: _slope_of_exprel(x))
_rule(special.boxcox, lambda out, x, power: _box_cox_slopes(np.log(x), power), POSITIVE, REAL)
_rule(special.boxcox1p, lambda out, x, power: _box_cox_slopes(np.log1p(x), power), POSITIVE, REAL)
_rule(special.inv_boxcox, lambda out, y, power: _inverse_box_cox_slopes(np.log(out), power), UNIT, UNIT)
_rule(special.inv_boxcox1p, lambda out, y, power: _inverse_box_cox_slopes(np.log1p(out), power), UNIT, UNIT)

if hasattr(special, "softplus"):  # new in SciPy 1.15

    @composite(special.softplus, samples=[case(special.softplus, (2, 3))])
    def softplus(x: Any) -> Any:
        return np.logaddexp(0, x)


# Entropies and losses


def _ratio(x: Any, y: Any) -> Any:
    """`x / y`, but 0 where both are 0, since a term with weight 0 is 0 whatever `y` is."""
    return x / y if is_constant(x) and x != 0 else x / np.where((x == 0) & (y == 0), 1.0, y)


def _huber_slopes(out: Any, delta: Any, r: Any) -> Any:
    return np.maximum(abs(r) - delta, 0.0), np.clip(r, -delta, delta)


def _pseudo_huber_slopes(out: Any, delta: Any, r: Any) -> Any:
    slope = r * delta / np.hypot(delta, r)
    return (2.0 * out - r * slope) / delta, slope


_rule(special.xlogy, lambda out, x, y: (np.log(y), _ratio(x, y)), REAL, POSITIVE)
_rule(special.xlog1py, lambda out, x, y: (np.log1p(y), _ratio(x, 1.0 + y)), REAL, POSITIVE)
_rule(special.entr, lambda out, x: -1.0 - np.log(x), POSITIVE)
_rule(special.rel_entr, lambda out, x, y: (1.0 + np.log(_ratio(x, y)), -_ratio(x, y)), POSITIVE, POSITIVE)
_rule(special.kl_div, lambda out, x, y: (np.log(_ratio(x, y)), 1.0 - _ratio(x, y)), POSITIVE, POSITIVE)
_rule(special.huber, _huber_slopes, POSITIVE, REAL, singular=False)
_rule(special.pseudo_huber, _pseudo_huber_slopes, POSITIVE, REAL)

# The error function and the normal distribution


def _slope_of_log_ndtr(x: Any) -> Any:
    """The density over the distribution function. Neither underflows on the side where it is used."""
    left, right = np.where(x < 0, x, 0.0), np.where(x < 0, 0.0, x)
    tail = 2 / _ROOT_TAU / special.erfcx(-math.sqrt(0.5) * left)
    return np.where(x < 0, tail, np.exp(-0.5 * right * right) / (_ROOT_TAU * special.ndtr(right)))


_rule(special.erf, lambda out, x: 2 / _ROOT_PI * np.exp(-x * x), singular=False)
_rule(special.erfc, lambda out, x: -2 / _ROOT_PI * np.exp(-x * x), singular=False)
_rule(special.erfcx, lambda out, x: 2.0 * x * out - 2 / _ROOT_PI, UNIT)
_rule(special.erfi, lambda out, x: 2 / _ROOT_PI * np.exp(x * x), UNIT)
_rule(special.erfinv, lambda out, y: _ROOT_PI / 2 * np.exp(out * out), UNIT)
_rule(special.erfcinv, lambda out, y: -_ROOT_PI / 2 * np.exp(out * out), FRACTION)
_rule(special.dawsn, lambda out, x: 1.0 - 2.0 * x * out, singular=False)
_rule(special.ndtr, lambda out, x: np.exp(-0.5 * x * x) / _ROOT_TAU, singular=False)
_rule(special.log_ndtr, lambda out, x: _slope_of_log_ndtr(x))
_rule(special.ndtri, lambda out, p: _ROOT_TAU * np.exp(0.5 * out * out), FRACTION)
_rule(special.ndtri_exp, lambda out, y: 1.0 / _slope_of_log_ndtr(out), (-2.0, -0.3))


def _owens_t_slopes(out: Any, h: Any, a: Any) -> Any:
    by_h = -0.5 / _ROOT_TAU * np.exp(-0.5 * h * h) * special.erf(math.sqrt(0.5) * a * h)
    return by_h, np.exp(-0.5 * h * h * (1.0 + a * a)) / (math.tau * (1.0 + a * a))


_rule(special.owens_t, _owens_t_slopes, REAL, REAL)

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


_rule(special.gamma, lambda out, x: out * special.psi(x), POSITIVE)
_rule(special.gammaln, lambda out, x: special.psi(x), POSITIVE)
_rule(special.loggamma, lambda out, x: special.psi(x), POSITIVE)
_rule(special.rgamma, _slope_of_rgamma)
_rule(special.psi, lambda out, x: special.zeta(2, x), POSITIVE)
_rule(special.betaln, lambda out, a, b: _log_beta_slopes(a, b), POSITIVE, POSITIVE)
_rule(special.beta, lambda out, a, b: tuple([out * each for each in _log_beta_slopes(a, b)]), POSITIVE, POSITIVE)
_rule(
    special.poch,
    lambda out, z, m: (out * (special.psi(z + m) - special.psi(z)), out * special.psi(z + m)),
    POSITIVE,
    POSITIVE,
)
_rule(special.binom, _binomial_slopes, ABOVE_ONE, FRACTION)
pointwise(special.gammasgn, spell=library_call(special.gammasgn), domains=(POSITIVE,))

_hurwitz_zeta = _rule(special.zeta, lambda out, s, q: (_UNKNOWN, -s * special.zeta(s + 1, q)), ABOVE_ONE, POSITIVE)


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


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) - x - special.gammaln(a))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) + special.xlog1py(b - 1.0, -x) - special.betaln(a, b))


def _student_density(df: Any, t: Any) -> Any:
    return np.exp(-0.5 * (df + 1.0) * np.log1p(t * t / df) - special.betaln(0.5, 0.5 * df)) / np.sqrt(df)


_in_last(special.gammainc, 2.5)(lambda out, a, x: _gamma_density(a, x))
_in_last(special.gammaincc, 2.5)(lambda out, a, x: -_gamma_density(a, x))
_in_last(special.gammaincinv, 2.5, domain=FRACTION)(lambda out, a, y: 1.0 / _gamma_density(a, out))
_in_last(special.gammainccinv, 2.5, domain=FRACTION)(lambda out, a, y: -1.0 / _gamma_density(a, out))
_in_last(special.chdtr, 3.0)(lambda out, df, x: 0.5 * _gamma_density(0.5 * df, 0.5 * x))
_in_last(special.chdtrc, 3.0)(lambda out, df, x: -0.5 * _gamma_density(0.5 * df, 0.5 * x))
_in_last(special.betainc, 2.5, 1.5, domain=FRACTION)(lambda out, a, b, x: _beta_density(a, b, x))
_in_last(special.betaincinv, 2.5, 1.5, domain=FRACTION)(lambda out, a, b, y: 1.0 / _beta_density(a, b, out))
_in_last(special.stdtr, 4.0, domain=REAL)(lambda out, df, t: _student_density(df, t))
_in_last(special.stdtrit, 4.0, domain=FRACTION)(lambda out, df, p: 1.0 / _student_density(df, out))

# Bessel functions

_rule(special.j0, lambda out, x: -special.j1(x), singular=False)
_rule(special.j1, lambda out, x: 0.5 * (special.j0(x) - special.jv(2, x)), singular=False)
_rule(special.y0, lambda out, x: -special.y1(x), POSITIVE)
_rule(special.y1, lambda out, x: special.y0(x) - out / x, POSITIVE)
_rule(special.i0, lambda out, x: special.i1(x))
_rule(special.i1, lambda out, x: 0.5 * (special.i0(x) + special.iv(2, x)))
_rule(special.i0e, lambda out, x: special.i1e(x) - np.sign(x) * out, singular=False)
_rule(special.i1e, lambda out, x: 0.5 * (special.i0e(x) + special.ive(2, x)) - np.sign(x) * out, singular=False)
_rule(special.k0, lambda out, x: -special.k1(x), POSITIVE)
_rule(special.k1, lambda out, x: -special.k0(x) - out / x, POSITIVE)
_rule(special.k0e, lambda out, x: out - special.k1e(x), POSITIVE)
_rule(special.k1e, lambda out, x: out - special.k0e(x) - out / x, POSITIVE)
_in_last(special.jv, 1.5)(lambda out, v, x: 0.5 * (special.jv(v - 1, x) - special.jv(v + 1, x)))
_in_last(special.yv, 0.5)(lambda out, v, x: 0.5 * (special.yv(v - 1, x) - special.yv(v + 1, x)))
_in_last(special.iv, 1.5)(lambda out, v, x: 0.5 * (special.iv(v - 1, x) + special.iv(v + 1, x)))
_in_last(special.kv, 0.5)(lambda out, v, x: -0.5 * (special.kv(v - 1, x) + special.kv(v + 1, x)))
_in_last(special.ive, 1.5)(lambda out, v, x: 0.5 * (special.ive(v - 1, x) + special.ive(v + 1, x)) - np.sign(x) * out)
_in_last(special.kve, 0.5)(lambda out, v, x: out - 0.5 * (special.kve(v - 1, x) + special.kve(v + 1, x)))

# Integrals and hypergeometric functions

_rule(special.exp1, lambda out, x: -np.exp(-x) / x, POSITIVE)
_rule(special.expi, lambda out, x: np.exp(x) / x, POSITIVE)
_rule(special.ellipk, lambda out, m: math.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, m), UNIT)
_rule(special.ellipe, lambda out, m: -math.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, m), UNIT)
_in_last(special.hyp0f1, 1.5)(lambda out, b, x: special.hyp0f1(b + 1.0, x) / b)
_in_last(special.hyp1f1, 0.5, 1.5)(lambda out, a, b, x: a / b * special.hyp1f1(a + 1.0, b + 1.0, x))
_in_last(special.hyp2f1, 0.5, 1.5, 2.5, domain=UNIT)(
    lambda out, a, b, c, x: a * b / c * special.hyp2f1(a + 1.0, b + 1.0, c + 1.0, x)
)

# Sums over exponentials


def _infer_log_sum(a: Any, b: Any, axis: Any, keepdims: bool) -> Numeric:
    return infer_reduced(a, normalize_axes(axis, numeric_type(a).ndim), keepdims)


@general(
    _infer_log_sum, library_call(special.logsumexp, b=None, axis=None, keepdims=False), static=(2, 3), hint="total"
)
def _log_sum(d: Any, out: Any, a: Any, b: Any, axis: Any, keepdims: bool) -> Any:
    axes = normalize_axes(axis, a.ndim)
    shares = restore_axes(d, a, axes, keepdims) * shares_of_log_sum(a, out, axes, keepdims)
    return shares if b is None else (Only(b != 0, shares * b), shares)


@composite(
    special.logsumexp,
    samples=[
        case(special.logsumexp, (2, 3)),
        case(lambda a: special.logsumexp(a, (0, 2), keepdims=True), (2, 3, 2)),
        case(lambda a, b: special.logsumexp(a, -1, b), (2, 1), Input((3,), *POSITIVE)),
    ],
)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    a = np.atleast_1d(a)
    if b is None:
        require_floats(a)
        return _log_sum(a, None, axis, keepdims)
    b = numeric(b)
    require_floats(a, b)
    shape, dtype = common_shape(a, b), result_dtype(a, b)
    a, b = broadcast(np.asarray(a, dtype), shape, True), broadcast(np.asarray(b, dtype), shape, True)
    return _log_sum(a, b, axis, keepdims)


@general(same_type, library_call(special.softmax, axis=None), static=(1,), hint="probabilities")
def _softmax(d: Any, out: Any, x: Any, axis: Any) -> Any:
    return out * (d - (d * out).sum(axis, keepdims=axis is not None))


@general(same_type, library_call(special.log_softmax, axis=None), static=(1,), hint="log_probabilities")
def _log_softmax(d: Any, out: Any, x: Any, axis: Any) -> Any:
    return d - np.exp(out) * d.sum(axis, keepdims=axis is not None)


def _normaliser(function: Any, primitive: Primitive) -> None:
    @composite(function, samples=[case(function, (2, 3)), case(lambda x: function(x, axis=0), (2, 3))])
    def normalise(x: Any, axis: Any = None) -> Any:
        require_floats(x)
        if x.ndim == 0:
            raise NotImplementedError("the argument has no axes")
        return primitive(x, axis)


_normaliser(special.softmax, _softmax)
_normaliser(special.log_softmax, _log_softmax)
