"""`scipy.stats`: summaries of a sample."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from ...arguments import numeric, require_floats
from ...core.reductions import count_of
from ...table import POSITIVE, UNIT, Body, Input, case, composite, constant, normalize_axes

_DATA = Input((5, 2), *POSITIVE)


def _samples(function: Body, **options: Any) -> list:
    return [case(function, _DATA), case(lambda x: function(x.T, axis=-1, **options), _DATA)]


@composite(stats.zmap, arrays=2, samples=[case(stats.zmap, (3, 2), _DATA)])
def zmap(scores: Any, compare: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    require_floats(scores, compare)
    mean, spread = np.mean(compare, axis, keepdims=True), np.std(compare, axis, ddof=ddof, keepdims=True)
    return (scores - mean) / spread


@composite(stats.zscore, samples=_samples(stats.zscore, ddof=1))
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    return zmap(a, a, axis, ddof)


def _count(a: Any, axis: Any) -> Any:
    return count_of(a, normalize_axes(axis, a.ndim))


@composite(
    stats.moment,
    samples=[
        case(lambda x: stats.moment(x, 3), _DATA),
        case(lambda x, y: stats.moment(x, 2, None, center=y), _DATA, ()),
    ],
)
def moment(a: Any, order: Any = 1, axis: Any = 0, *, center: Any = None, keepdims: Any = False) -> Any:
    require_floats(a)
    if np.ndim(order):
        raise NotImplementedError("it takes one order")
    if center is None and constant(order) == 1:
        return 0.0 * np.mean(a, axis, keepdims=keepdims)
    centred = a - (np.mean(a, axis, keepdims=True) if center is None else center)
    return np.mean(centred ** constant(order), axis, keepdims=keepdims)


@composite(stats.skew, samples=_samples(stats.skew, bias=False))
def skew(a: Any, axis: Any = 0, bias: Any = True, *, keepdims: Any = False, _no_deco: bool = False) -> Any:
    value, n = moment(a, 3, axis, keepdims=keepdims) / moment(a, 2, axis, keepdims=keepdims) ** 1.5, _count(a, axis)
    return value if constant(bias) or n <= 2 else ((n - 1.0) * n) ** 0.5 / (n - 2.0) * value


@composite(stats.kurtosis, samples=_samples(stats.kurtosis, bias=False, fisher=False))
def kurtosis(
    a: Any, axis: Any = 0, fisher: Any = True, bias: Any = True, *, keepdims: Any = False, _no_deco: bool = False
) -> Any:
    value, n = moment(a, 4, axis, keepdims=keepdims) / moment(a, 2, axis, keepdims=keepdims) ** 2, _count(a, axis)
    if not constant(bias) and n > 3:
        value = ((n * n - 1.0) * value - 3.0 * (n - 1.0) ** 2) / ((n - 2.0) * (n - 3.0)) + 3.0
    return value - 3.0 if constant(fisher) else value


@composite(stats.sem, samples=_samples(stats.sem, ddof=0))
def sem(a: Any, axis: Any = 0, ddof: Any = 1, *, keepdims: Any = False) -> Any:
    return np.std(a, axis, ddof=ddof, keepdims=keepdims) / _count(a, axis) ** 0.5


@composite(stats.variation, samples=_samples(stats.variation, ddof=1))
def variation(a: Any, axis: Any = 0, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.std(a, axis, ddof=ddof, keepdims=keepdims) / np.mean(a, axis, keepdims=keepdims)


def _mean_through(function: Body, there: Body, back: Body) -> None:
    @composite(function, samples=[case(function, _DATA), case(lambda x, w: function(x, None, weights=w), _DATA, _DATA)])
    def mean(a: Any, axis: Any = 0, *, weights: Any = None, keepdims: Any = False) -> Any:
        require_floats(a * 1.0)
        weights = None if weights is None else np.broadcast_to(weights, a.shape)
        return back(np.average(there(a), axis, weights, keepdims=keepdims))


_mean_through(stats.gmean, np.log, np.exp)
_mean_through(stats.hmean, lambda a: 1.0 / a, lambda a: 1.0 / a)


@composite(
    stats.entropy,
    samples=[case(stats.entropy, _DATA), case(lambda p, q: stats.entropy(p, q, 2, 1), _DATA, Input((2,), *POSITIVE))],
)
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0, *, keepdims: Any = False) -> Any:
    given = (pk,) if qk is None else np.broadcast_arrays(pk, numeric(qk))
    shares = [each / np.sum(each, axis, keepdims=True) for each in given]
    total = np.sum(special.entr(*shares) if qk is None else special.rel_entr(*shares), axis, keepdims=keepdims)
    return total if base is None else total / math.log(base)


@composite(stats.iqr, samples=_samples(stats.iqr, rng=(10, 60)))
def iqr(x: Any, axis: Any = None, rng: Any = (25, 75), *, interpolation: Any = "linear", keepdims: Any = False) -> Any:
    ends = [np.percentile(x, each, axis, method=interpolation, keepdims=keepdims) for each in (min(rng), max(rng))]
    return ends[1] - ends[0]


@composite(stats.median_abs_deviation, samples=_samples(stats.median_abs_deviation, scale="normal"))
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    if isinstance(scale, str) and constant(scale).lower() != "normal":
        raise NotImplementedError("the only named scale is 'normal'")
    deviation = np.median(abs(x - np.median(x, axis, keepdims=True)), axis)
    return deviation / (_QUARTILE if isinstance(scale, str) else scale)


_QUARTILE = float(special.ndtri(0.75))


@composite(stats.boxcox, samples=[case(stats.boxcox, Input((3,), *POSITIVE), Input((), *UNIT))])
def boxcox(x: Any, lmbda: Any = None) -> Any:
    if lmbda is None:
        raise NotImplementedError("the best lmbda is found by a search: pass one")
    return special.boxcox(x, lmbda)
