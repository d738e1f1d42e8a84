"""`scipy.stats`: densities, distribution functions and quantiles of the common distributions."""

import math
import types
from typing import Any

import numpy as np
from scipy import stats

from ....ir.primitive import Effect, Primitive, RuleKind
from ....ir.types import FLOAT64
from ...arguments import numeric, require_real
from ...core.arithmetic import constant_copy
from ...core.shapes import as_dim, as_shape, common_shape
from ...table import POSITIVE, Input, case, composite, is_constant, static
from .distributions import CONTINUOUS, DISCRETE, INTERVAL, ZERO_AT_ZERO, Counts, Distribution


def as_double(value: Any) -> Any:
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
    return tuple([as_double(float(name == "scale") if k is None else given[k]) for name, k in zip(names, places)])  # noqa: B905


def _if_valid(value: Any, *conditions: Any) -> Any:
    for condition in conditions:
        value = value if is_constant(condition) and condition else np.where(condition, value, np.nan)
    return value


def _on_support(formula: Any, z: Any, support: Any, is_open: bool, below: float, above: float) -> Any:
    """A formula that is never evaluated outside the support, where it could warn."""
    low, high = support
    if is_constant(low) and is_constant(high) and (low, high) == (-math.inf, math.inf) and not is_open:
        return formula(z)
    is_below, is_above = z <= low if is_open else z < low, z >= high if is_open else z > high
    margin = 0.25 * np.minimum(high - low, 1.0)
    inner = np.minimum(np.maximum(0.0, low + margin), high - margin)
    inner = float(inner) if is_constant(inner) else constant_copy(inner)
    if is_constant(high) and high == math.inf and not is_open:
        return np.where(is_below, below, formula(np.where(is_below, inner, z)))
    return np.where(is_below, below, np.where(is_above, above, formula(np.where(is_below | is_above, inner, z))))


def _support(family: Any, shapes: tuple) -> Any:
    return family.support(*shapes) if callable(family.support) else family.support


def _standard(family: Any, method: str, z: Any, shapes: tuple, is_open: bool) -> Any:
    support = _support(family, shapes)
    if method == "logpdf":
        return _on_support(lambda z: family.logpdf(z, *shapes), z, support, is_open, -np.inf, -np.inf)
    if method == "pdf":
        return _on_support(lambda z: np.exp(family.logpdf(z, *shapes)), z, support, is_open, 0.0, 0.0)
    plain, log = (family.cdf, family.logcdf) if method.endswith("cdf") else (family.sf, family.logsf)
    if not method.startswith("log"):
        return _on_support(lambda z: plain(z, *shapes), z, support, True, *_ends(method))
    if log is not None:
        return _on_support(lambda z: log(z, *shapes), z, support, True, *_ends(method))
    other = family.sf if method.endswith("cdf") else family.cdf
    return _on_support(lambda z: _log_chance(plain(z, *shapes), other(z, *shapes)), z, support, True, *_ends(method))


def _log_chance(p: Any, rest: Any) -> Any:
    """Near 1, the other tail has the digits that `p` has lost. The slope of `p` is accurate there already."""
    lost = np.log1p(-np.minimum(rest, 0.5)) - np.log(np.maximum(p, 0.5))
    return np.log(p) + constant_copy(np.where(rest < 0.1, lost, 0.0))


def _ends(method: str) -> Any:
    """The values below the support, and above it."""
    ends = (-np.inf, 0.0) if method.startswith("log") else (0.0, 1.0)
    return ends if method.endswith("cdf") else ends[::-1]


def _sampled_shapes(family: Distribution) -> tuple[float, ...]:
    return family.sampled or (2.5,) * len(family.shapes)


def _continuous(distribution: Any, family: Any, method: str) -> None:
    function, names = getattr(distribution, method), (*family.shapes, "loc", "scale")
    is_open, fixed = distribution in ZERO_AT_ZERO, _sampled_shapes(family)
    point = Input((3,), *((1.5, 2.0) if distribution is stats.pareto and method != "ppf" else (0.3, 0.7)))
    if method.endswith("pdf"):
        inputs = *[Input((), each - 0.2, each + 0.2) for each in fixed], Input((2, 1), -0.2, 0.2), Input((), 1.0, 1.2)
        sample = case(lambda x, *rest: function(x, *rest), point, *inputs)
    else:
        sample = case(lambda x, y: function(x, *fixed, scale=y), point, Input((), 1.0, 1.2))

    @composite(function, samples=[sample])
    def evaluate(x: Any, /, *args: Any, **kwds: Any) -> Any:
        *given, loc, scale = _parameters(names, args, kwds)
        shapes = tuple(given)
        if method == "ppf":
            p = np.float64(as_double(x))
            z = _on_support(lambda p: family.ppf(p, *shapes), p, INTERVAL, True, *_support(family, shapes))
            value = _if_valid(z * scale + loc, (p >= 0) & (p <= 1))
        else:
            value = _standard(family, method, (np.float64(as_double(x)) - loc) / scale, shapes, is_open)
            value = value / scale if method == "pdf" else value - np.log(scale) if method == "logpdf" else value
        checks = [each > 0 for each in shapes] if family.is_valid is None else [family.is_valid(*shapes)]
        return _if_valid(value, *checks, method == "logpdf" or scale > 0)  # log(scale) is already NaN


def _drawing(distribution: Any, family: Distribution) -> None:
    name = distribution.name
    names, fixed, count = (*family.shapes, "loc", "scale"), _sampled_shapes(family), len(family.shapes)
    standard = Primitive(
        "rvs",
        lambda shapes, size, state, problem: FLOAT64.shaped(map(as_dim, size)),
        lambda py, shapes, size, state, _: py.module(stats).member(name).rvs(*shapes, size=size, random_state=state),
        RuleKind.REFUSED,
        effect=Effect.OBSERVE,
        hint="draw",
    )

    def call(x: Any, y: Any) -> Any:
        return getattr(stats, name).rvs(*fixed, x, y, random_state=3)

    @composite(distribution.rvs, arrays=0, samples=[case(call, (3,), Input((), *POSITIVE))])
    def draw(*args: Any, size: Any = None, random_state: Any = None, **kwds: Any) -> Any:
        *shapes, loc, scale = _parameters(names, args[: count + 2], kwds)
        size = args[count + 2] if len(args) > count + 2 else size
        if np.any(scale < 0):
            raise ValueError("Domain error in arguments. The `scale` parameter must be positive.")
        size = common_shape(*shapes, loc, scale) if size is None else as_shape(size)
        z = standard(tuple(shapes), size, random_state, "a draw has no derivative in its shape parameters")
        return z * scale + loc


_METHODS = "pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf"
_OF_COUNTS = "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"


def _methods_of(family: Any, methods: tuple[str, ...]) -> list[str]:
    return [name for name in methods if getattr(family, name.removeprefix("log"), True) is not None]


for _distribution, _family in CONTINUOUS.items():
    for _method in _methods_of(_family, _METHODS):
        _continuous(_distribution, _family, _method)
    if _distribution is not stats.vonmises:  # its draws are wrapped around the circle
        _drawing(_distribution, _family)


def _cumulative(family: Any, method: str, count: Any, shapes: Any) -> Any:
    (low, high), (below, above) = family.support(*shapes), _ends(method)
    is_outside = (count < low) | (count >= high)
    value = (family.cdf if method.endswith("cdf") else family.sf)(np.floor(np.where(is_outside, low, count)), *shapes)
    return np.where(
        count < low, below, np.where(count >= high, above, np.log(value) if method.startswith("log") else value)
    )


def _discrete(distribution: Any, family: Counts, method: str) -> None:
    function, names = getattr(distribution, method), (*family.shapes, "loc")
    fixed = (3.0,) if distribution is stats.nbinom and not method.endswith("pmf") else family.sampled
    inputs = [Input((2, 1), 0.2, 0.8)] * (len(family.shapes) - len(fixed))
    points = (0, 1) if distribution is stats.bernoulli else (1, 2)

    @composite(function, samples=[case(lambda *free: function(points, *fixed, *free, loc=[0, 1]), *inputs)])
    def evaluate(k: Any, *args: Any, **kwds: Any) -> Any:
        *shapes, loc = _parameters(names, args, kwds)
        count, (low, high) = np.float64(as_double(k)) - loc, family.support(*shapes)
        if not method.endswith("pmf"):
            return _if_valid(_cumulative(family, method, count, shapes), family.is_valid(*shapes))
        is_outside = (count < low) | (count > high) | (count > np.floor(count))
        value = family.logpmf(np.where(is_outside, low, np.floor(count)), *shapes)
        value = np.where(is_outside, -np.inf, value) if method == "logpmf" else np.where(is_outside, 0.0, np.exp(value))
        return _if_valid(value, family.is_valid(*shapes))


for _distribution, _counts in DISCRETE.items():
    for _method in _methods_of(_counts, _OF_COUNTS):
        _discrete(_distribution, _counts, _method)


# Distributions of which the compiler knows only the class, such as one held in a global.

_BY_CLASS = {type(each): each for each in (*CONTINUOUS, *DISCRETE)}


@static
def distribution_of(cls: type) -> Any:
    if cls not in _BY_CLASS:
        raise NotImplementedError("this distribution has no rule")
    return _BY_CLASS[cls]


def _by_class(distribution: Any, method: str, *args: Any) -> None:
    function = getattr(type(distribution), method)

    @composite(function, arrays=0, samples=[case(lambda y: function(distribution, *args, y), Input((2,), 0.2, 0.4))])
    def evaluate(self: Any, /, *args: Any, **kwds: Any) -> Any:
        return getattr(distribution_of(type(self)), method)(*args, **kwds)


for _method in _METHODS:
    _by_class(stats.norm, _method, 0.5)
for _method in _OF_COUNTS:
    _by_class(stats.poisson, _method, 2)


# Frozen distributions

_OF_FROZEN = (*_METHODS, "pmf", "logpmf")
_OTHERS_OF_FROZEN = tuple("entropy expect interval isf mean median moment rvs stats std support var".split())


def _of_frozen(frozen: Any, method: str) -> None:
    function = getattr(type(frozen), method)
    sample = case(lambda x: x * function(frozen, 0.4 + np.floor(x)), Input((2,), 0.2, 0.8))

    @composite(function, arrays=0, samples=[sample])
    def evaluate(self: Any, x: Any, /) -> Any:
        return getattr(self.dist, method)(x, *self.args, **self.kwds)


def _bound(distribution: Any, name: str, args: tuple, kwds: dict) -> Any:
    if name in _OF_FROZEN:
        return lambda x: getattr(distribution, name)(x, *args, **kwds)
    if name == "rvs":
        return lambda size=None, random_state=None: distribution.rvs(
            *args, **kwds, size=size, random_state=random_state
        )
    return lambda *more, **options: getattr(distribution.freeze(*args, **kwds), name)(*more, **options)


def _freezing(distribution: Any, method: str, point: Any, *fixed: float) -> None:
    """SciPy's frozen object is opaque, so one made inside the function is replaced by a record of its methods."""
    names = tuple(name for name in (*_OF_FROZEN, *_OTHERS_OF_FROZEN) if hasattr(distribution, name))
    public_name = distribution.name
    sample = case(lambda y: getattr(getattr(stats, public_name)(*fixed, y), method)(point), Input((2,), 0.3, 0.7))

    @composite(distribution, arrays=0, samples=[sample])
    def freeze(*args: Any, **kwds: Any) -> Any:
        methods = {name: _bound(distribution, name, args, kwds) for name in names}
        return types.SimpleNamespace(dist=distribution, args=args, kwds=kwds, **methods)


for _distribution, _family in CONTINUOUS.items():
    _point = 1.9 if _distribution is stats.pareto else 0.9
    _freezing(_distribution, "logpdf", _point, *_sampled_shapes(_family))
for _distribution, _counts in DISCRETE.items():
    _freezing(_distribution, "logpmf", 1, *(3.0,) * (len(_counts.shapes) - 1))
for _method in _METHODS:
    _of_frozen(stats.norm(0.5, 2.0), _method)


@composite(
    stats.rv_continuous.__call__,
    arrays=0,
    samples=[case(lambda y: stats.rv_continuous.__call__(stats.norm, y).cdf(0.5), (2,))],
)
def freeze_by_class(self: Any, /, *args: Any, **kwds: Any) -> Any:
    return distribution_of(type(self))(*args, **kwds)
