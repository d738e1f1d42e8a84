"""`scipy.stats`: densities, distribution functions and quantiles of the common distributions."""

import math
import types
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special, stats

from .arguments import numeric, require_real
from .table import POSITIVE, Body, Input, case, composite, constant, is_constant, static

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class _Family(NamedTuple):
    """A continuous distribution with `loc=0` and `scale=1`. Its shape parameters are all positive."""

    shapes: tuple[str, ...]
    support: tuple[float, float]
    logpdf: Body
    cdf: Body
    sf: Body
    ppf: Body
    logcdf: Body | None = None  # where the logarithm of `cdf` would underflow
    logsf: Body | None = None


_LINE, _HALF_LINE, _INTERVAL = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


def _laplace_cdf(z: Any) -> Any:
    tail = 0.5 * np.exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1.0 - tail, tail)


_CONTINUOUS = {
    stats.norm: _Family(
        (),
        _LINE,
        lambda z: -0.5 * z**2 - _LOG_ROOT_TAU,
        special.ndtr,
        lambda z: special.ndtr(-z),
        special.ndtri,
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
    ),
    stats.logistic: _Family(
        (),
        _LINE,
        lambda z: special.log_expit(z) + special.log_expit(-z),
        special.expit,
        lambda z: special.expit(-z),
        special.logit,
        special.log_expit,
        lambda z: special.log_expit(-z),
    ),
    stats.laplace: _Family(
        (),
        _LINE,
        lambda z: -abs(z) - math.log(2),
        _laplace_cdf,
        lambda z: _laplace_cdf(-z),
        lambda p: np.where(p > 0.5, -np.log(2 * (1 - p)), np.log(2 * p)),
    ),
    stats.cauchy: _Family(
        (),
        _LINE,
        lambda z: -np.log1p(z**2) - math.log(math.pi),
        lambda z: np.arctan2(1.0, -z) / math.pi,
        lambda z: np.arctan2(1.0, z) / math.pi,
        lambda p: -1.0 / np.tan(math.pi * p),
    ),
    stats.gumbel_r: _Family(
        (),
        _LINE,
        lambda z: -z - np.exp(-z),
        lambda z: np.exp(-np.exp(-z)),
        lambda z: -np.expm1(-np.exp(-z)),
        lambda p: -np.log(-np.log(p)),
        lambda z: -np.exp(-z),
    ),
    stats.t: _Family(
        ("df",),
        _LINE,
        lambda z, df: -0.5 * (df + 1) * np.log1p(z**2 / df) - special.betaln(0.5, 0.5 * df) - 0.5 * np.log(df),
        lambda z, df: special.stdtr(df, z),
        lambda z, df: special.stdtr(df, -z),
        lambda p, df: special.stdtrit(df, p),
    ),
    stats.uniform: _Family((), _INTERVAL, lambda z: 0.0 * z, lambda z: z, lambda z: 1.0 - z, lambda p: p),
    stats.beta: _Family(
        ("a", "b"),
        _INTERVAL,
        lambda z, a, b: special.xlog1py(b - 1.0, -z) + special.xlogy(a - 1.0, z) - special.betaln(a, b),
        lambda z, a, b: special.betainc(a, b, z),
        lambda z, a, b: special.betainc(b, a, 1.0 - z),
        lambda p, a, b: special.betaincinv(a, b, p),
    ),
    stats.expon: _Family(
        (),
        _HALF_LINE,
        lambda z: -z,
        lambda z: -np.expm1(-z),
        lambda z: np.exp(-z),
        lambda p: -np.log1p(-p),
        logsf=lambda z: -z,
    ),
    stats.halfnorm: _Family(
        (),
        _HALF_LINE,
        lambda z: math.log(2) - _LOG_ROOT_TAU - 0.5 * z**2,
        lambda z: special.erf(math.sqrt(0.5) * z),
        lambda z: special.erfc(math.sqrt(0.5) * z),
        lambda p: math.sqrt(2) * special.erfinv(p),
    ),
    stats.halfcauchy: _Family(
        (),
        _HALF_LINE,
        lambda z: math.log(2 / math.pi) - np.log1p(z**2),
        lambda z: 2 / math.pi * np.arctan(z),
        lambda z: 2 / math.pi * np.arctan2(1.0, z),
        lambda p: np.tan(math.pi / 2 * p),
    ),
    stats.gamma: _Family(
        ("a",),
        _HALF_LINE,
        lambda z, a: special.xlogy(a - 1.0, z) - z - special.gammaln(a),
        lambda z, a: special.gammainc(a, z),
        lambda z, a: special.gammaincc(a, z),
        lambda p, a: special.gammaincinv(a, p),
    ),
    stats.chi2: _Family(
        ("df",),
        _HALF_LINE,
        lambda z, df: special.xlogy(0.5 * df - 1.0, 0.5 * z) - 0.5 * z - special.gammaln(0.5 * df) - math.log(2),
        lambda z, df: special.chdtr(df, z),
        lambda z, df: special.chdtrc(df, z),
        lambda p, df: 2.0 * special.gammaincinv(0.5 * df, p),
    ),
    stats.invgamma: _Family(
        ("a",),
        _HALF_LINE,
        lambda z, a: -(a + 1.0) * np.log(z) - special.gammaln(a) - 1.0 / z,
        lambda z, a: special.gammaincc(a, 1.0 / z),
        lambda z, a: special.gammainc(a, 1.0 / z),
        lambda p, a: 1.0 / special.gammainccinv(a, p),
    ),
    stats.lognorm: _Family(
        ("s",),
        _HALF_LINE,
        lambda z, s: -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _LOG_ROOT_TAU,
        lambda z, s: special.ndtr(np.log(z) / s),
        lambda z, s: special.ndtr(-np.log(z) / s),
        lambda p, s: np.exp(s * special.ndtri(p)),
        lambda z, s: special.log_ndtr(np.log(z) / s),
        lambda z, s: special.log_ndtr(-np.log(z) / s),
    ),
    stats.weibull_min: _Family(
        ("c",),
        _HALF_LINE,
        lambda z, c: np.log(c) + special.xlogy(c - 1.0, z) - z**c,
        lambda z, c: -np.expm1(-(z**c)),
        lambda z, c: np.exp(-(z**c)),
        lambda p, c: (-np.log1p(-p)) ** (1.0 / c),
        logsf=lambda z, c: -(z**c),
    ),
    stats.pareto: _Family(
        ("b",),
        (1.0, math.inf),
        lambda z, b: np.log(b) - (b + 1.0) * np.log(z),
        lambda z, b: 1.0 - z**-b,
        lambda z, b: z**-b,
        lambda p, b: (1.0 - p) ** (-1.0 / b),
    ),
}
_ZERO_AT_ZERO = (stats.invgamma, stats.lognorm)  # where their formulas are NaN


def _double(value: Any) -> Any:
    value = numeric(value)
    require_real(value)
    return float(value) if is_constant(value) else np.float64(value)


@static
def _places(names: tuple[str, ...], count: int, keywords: tuple[str, ...]) -> tuple[int | None, ...]:
    """Where each parameter is among the positional arguments followed by the named ones."""
    given = (*names[:count], *keywords)
    if count > len(names) or len(set(given)) < len(given) or not {*names} - {"loc", "scale"} <= {*given} <= {*names}:
        raise TypeError("the arguments do not fit the distribution")
    return tuple(given.index(name) if name in given else None for name in names)


def _parameters(names: tuple[str, ...], args: tuple, kwds: dict) -> Any:
    given, places = (*args, *kwds.values()), _places(names, len(args), tuple(kwds.keys()))
    return tuple([_double(float(name == "scale") if k is None else given[k]) for name, k in zip(names, places)])  # noqa: B905


def _if_valid(value: Any, *conditions: Any) -> Any:
    for condition in conditions:
        value = value if is_constant(condition) and condition else np.where(condition, value, np.nan)
    return value


def _on_support(formula: Any, z: Any, support: Any, is_open: bool, below: float, above: float) -> Any:
    """A formula that is never evaluated outside the support, where it could warn."""
    low, high = support
    if low == -math.inf:
        return formula(z)
    is_below, is_above = z <= low if is_open else z < low, z >= high if is_open else z > high
    if high == math.inf:
        return np.where(is_below, below, formula(np.where(is_below, low + 0.5, z)))
    return np.where(is_below, below, np.where(is_above, above, formula(np.where(is_below | is_above, 0.5, z))))


def _standard(family: _Family, method: str, z: Any, shapes: tuple, is_open: bool) -> Any:
    if method == "logpdf":
        return _on_support(lambda z: family.logpdf(z, *shapes), z, family.support, is_open, -np.inf, -np.inf)
    if method == "pdf":
        return _on_support(lambda z: np.exp(family.logpdf(z, *shapes)), z, family.support, is_open, 0.0, 0.0)
    plain, log = (family.cdf, family.logcdf) if method.endswith("cdf") else (family.sf, family.logsf)
    ends = (-np.inf, 0.0) if method.startswith("log") else (0.0, 1.0)
    below, above = ends if method.endswith("cdf") else ends[::-1]
    if not method.startswith("log"):
        return _on_support(lambda z: plain(z, *shapes), z, family.support, True, below, above)
    return _on_support(
        lambda z: np.log(plain(z, *shapes)) if log is None else log(z, *shapes), z, family.support, True, below, above
    )


def _continuous(distribution: Any, family: _Family, method: str) -> None:
    function, names, is_open = (
        getattr(distribution, method),
        (*family.shapes, "loc", "scale"),
        distribution in _ZERO_AT_ZERO,
    )
    point = Input((3,), *((1.5, 2.0) if family.support[0] == 1 and method != "ppf" else (0.3, 0.7)))
    if method.endswith("pdf"):
        inputs = *[Input((), *POSITIVE)] * len(family.shapes), Input((2, 1), -0.2, 0.2), Input((), 1.0, 1.2)
        sample = case(lambda x, *rest: function(x, *rest), point, *inputs)
    else:
        shapes = (2.5,) * len(family.shapes)
        sample = case(lambda x, y: function(x, *shapes, scale=y), point, Input((), 1.0, 1.2))

    @composite(function, samples=[sample])
    def evaluate(x: Any, *args: Any, **kwds: Any) -> Any:
        *given, loc, scale = _parameters(names, args, kwds)
        shapes = tuple(given)
        if method == "ppf":
            p = np.float64(_double(x))
            z = _on_support(lambda p: family.ppf(p, *shapes), p, _INTERVAL, True, *family.support)
            value = _if_valid(z * scale + loc, (p >= 0) & (p <= 1))
        else:
            value = _standard(family, method, (np.float64(_double(x)) - loc) / scale, shapes, is_open)
            value = value / scale if method == "pdf" else value - np.log(scale) if method == "logpdf" else value
        checked = shapes if method == "logpdf" else (*shapes, scale)  # the logarithm is NaN by itself
        return _if_valid(value, *[each > 0 for each in checked])


_METHODS = "pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf"
for _distribution, _family in _CONTINUOUS.items():
    for _method in _METHODS:
        _continuous(_distribution, _family, _method)


class _Counts(NamedTuple):
    """A distribution on the integers."""

    shapes: tuple[str, ...]
    is_valid: Body
    support: Body
    logpmf: Body
    sampled: tuple[float, ...] = ()  # the parameters that must be whole numbers, for the sample


def _log_choices(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - (special.gammaln(k + 1.0) + special.gammaln(n - k + 1.0))


_DISCRETE = {
    stats.poisson: _Counts(
        ("mu",),
        lambda mu: mu >= 0,
        lambda mu: (0.0, np.inf),
        lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1.0) - mu,
    ),
    stats.bernoulli: _Counts(
        ("p",),
        lambda p: (p >= 0) & (p <= 1),
        lambda p: (0.0, 1.0),
        lambda k, p: special.xlogy(k, p) + special.xlog1py(1.0 - k, -p),
    ),
    stats.binom: _Counts(
        ("n", "p"),
        lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
        lambda n, p: (0.0, n),
        lambda k, n, p: _log_choices(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
        (4.0,),
    ),
    stats.nbinom: _Counts(
        ("n", "p"),
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        lambda n, p: (0.0, np.inf),
        lambda k, n, p: _log_choices(n + k - 1.0, k) + n * np.log(p) + special.xlog1py(k, -p),
    ),
    stats.geom: _Counts(
        ("p",),
        lambda p: (p > 0) & (p <= 1),
        lambda p: (1.0, np.inf),
        lambda k, p: special.xlog1py(k - 1.0, -p) + np.log(p),
    ),
}


def _discrete(distribution: Any, family: _Counts, method: str) -> None:
    function, names = getattr(distribution, method), (*family.shapes, "loc")
    inputs = [Input((2, 1), 0.2, 0.8)] * (len(family.shapes) - len(family.sampled))

    @composite(function, samples=[case(lambda *free: function([1, 2], *family.sampled, *free, loc=[0, 1]), *inputs)])
    def evaluate(k: Any, *args: Any, **kwds: Any) -> Any:
        *shapes, loc = _parameters(names, args, kwds)
        count, (low, high) = np.float64(_double(k)) - loc, family.support(*shapes)
        is_outside = (count < low) | (count > high) | (count > np.floor(count))
        value = family.logpmf(np.where(is_outside, low, np.floor(count)), *shapes)
        value = np.where(is_outside, -np.inf, value) if method == "logpmf" else np.where(is_outside, 0.0, np.exp(value))
        return _if_valid(value, family.is_valid(*shapes))


for _distribution, _counts in _DISCRETE.items():
    _discrete(_distribution, _counts, "pmf")
    _discrete(_distribution, _counts, "logpmf")


def _normal_log_density(x: Any, mean: Any, cov: Any, allow_singular: Any) -> Any:
    if constant(allow_singular) or mean is None:
        raise NotImplementedError("it needs a mean, and a covariance that is not singular")
    x, mean, cov = _double(x), _double(mean), _double(cov)
    if mean.ndim != 1 or x.ndim == 0 or cov.ndim > 2 or constant(len(mean) == 1):
        raise NotImplementedError("the mean must be a vector of two or more elements")
    root = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(len(mean)))
    whitened = linalg.solve_triangular(root, (x - mean).reshape(-1, len(mean)).T, lower=True, check_finite=False)
    value = -0.5 * (whitened**2).sum(axis=0) - np.log(np.diag(root)).sum() - len(mean) * _LOG_ROOT_TAU
    value = np.squeeze(value.reshape(x.shape[:-1]))
    return value if value.ndim else value[()]


def _multivariate(method: str) -> None:
    function = getattr(stats.multivariate_normal, method)
    samples = [
        case(lambda x, mean, c: function(x, mean, c + 3 * np.eye(2)), (3, 2), (2,), Input((2, 2), -1, 1)),
        case(lambda x, mean, c: function(x, mean, cov=c), (2,), (2,), Input((2,), *POSITIVE)),
    ]

    @composite(function, samples=samples)
    def evaluate(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
        value = _normal_log_density(x, mean, cov, allow_singular)
        return np.exp(value) if method == "pdf" else value


_multivariate("pdf")
_multivariate("logpdf")


# A distribution that is known only by its class, as one is that a global holds.

_BY_CLASS = {type(each): each for each in (*_CONTINUOUS, *_DISCRETE, stats.multivariate_normal)}


@static
def _distribution_of(cls: type) -> Any:
    if cls not in _BY_CLASS:
        raise NotImplementedError("this distribution has no rule")
    return _BY_CLASS[cls]


def _by_class(distribution: Any, method: str, *args: Any) -> None:
    function = getattr(type(distribution), method)

    @composite(function, arrays=0, samples=[case(lambda y: function(distribution, *args, y), Input((2,), 0.2, 0.4))])
    def evaluate(self: Any, /, *args: Any, **kwds: Any) -> Any:
        return getattr(_distribution_of(type(self)), method)(*args, **kwds)


for _method in _METHODS:
    _by_class(stats.norm, _method, 0.5)
for _method in ("pmf", "logpmf"):
    _by_class(stats.poisson, _method, 2)
for _method in ("pdf", "logpdf"):
    _by_class(stats.multivariate_normal, _method, (0.5, 1.0))


# Frozen distributions

_OF_FROZEN = (*_METHODS, "pmf", "logpmf")
_OTHERS_OF_FROZEN = tuple("entropy expect interval isf mean median moment rvs stats std support var".split())


def _of_frozen(frozen: Any, method: str, *points: float) -> None:
    function = getattr(type(frozen), method)

    @composite(
        function,
        arrays=0,
        samples=[case(lambda x: x * function(frozen, points[0] + np.floor(x)), Input((2,), 0.2, 0.8))],
    )
    def evaluate(self: Any, x: Any) -> Any:
        return getattr(self.dist, method)(x, *self.args, **self.kwds)


def _bound(distribution: Any, name: str, args: tuple, kwds: dict) -> Any:
    if name in _OF_FROZEN:
        return lambda x: getattr(distribution, name)(x, *args, **kwds)
    return lambda *more, **options: getattr(distribution.freeze(*args, **kwds), name)(*more, **options)


def _freezing(distribution: Any, sample: Body) -> None:
    """SciPy's frozen object is opaque, so one made inside the function is replaced by a record of its methods."""
    names = tuple(name for name in (*_OF_FROZEN, *_OTHERS_OF_FROZEN) if hasattr(distribution, name))

    @composite(distribution, arrays=0, samples=[case(sample, Input((2,), 0.3, 0.7))])
    def freeze(*args: Any, **kwds: Any) -> Any:
        methods = {name: _bound(distribution, name, args, kwds) for name in names}
        return types.SimpleNamespace(dist=distribution, args=args, kwds=kwds, **methods)


def _sample_of_freezing(distribution: Any, method: str, point: Any, *fixed: float) -> Body:
    name = distribution.name
    return lambda y: getattr(getattr(stats, name)(*fixed, y), method)(point)


for _distribution, _family in _CONTINUOUS.items():
    _fixed = (2.5,) * len(_family.shapes)
    _freezing(
        _distribution, _sample_of_freezing(_distribution, "logpdf", 1.9 if _family.support[0] == 1 else 0.9, *_fixed)
    )
for _distribution, _counts in _DISCRETE.items():
    _freezing(_distribution, _sample_of_freezing(_distribution, "logpmf", 1, *(3.0,) * (len(_counts.shapes) - 1)))
for _method in _METHODS:
    _of_frozen(stats.norm(0.5, 2.0), _method, 0.4)


@composite(
    stats.rv_continuous.__call__,
    arrays=0,
    samples=[case(lambda y: stats.rv_continuous.__call__(stats.norm, y).cdf(0.5), (2,))],
)
def freeze_by_class(self: Any, /, *args: Any, **kwds: Any) -> Any:
    return _distribution_of(type(self))(*args, **kwds)
