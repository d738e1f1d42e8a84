"""Medians and quantiles."""

from typing import Any

import numpy as np

from ..arguments import laid_along, numeric, require_floats, require_inexact, result_dtype
from ..core.arithmetic import astype
from ..core.reductions import lanes_of
from ..table import Body, Input, case, composite, constant, normalize_axes, static
from .nans import with_gaps
from .sorting import sort
from .statistics import aligned_weights


def _sorted_lanes(a: Any, axes: tuple[int, ...], skips_nan: bool) -> Any:
    """Sort over `axes`, with NaN last. The `where` keeps skipped NaNs out of the gradient."""
    return sort(lanes_of(np.where(np.isnan(a), np.nan, a) if skips_nan else a, axes), 0)


def _pick(lanes: Any, places: Any, is_ragged: bool) -> Any:
    """`lanes[places]`. If the lanes are ragged, the trailing axes of `places` give each lane its own."""
    if not is_ragged:
        return lanes[places]
    others = [laid_along(np.arange(lanes.shape[k]), k, lanes.ndim) for k in tuple(range(1, lanes.ndim))]
    return lanes[(places, *others)]


def _finish(result: Any, lanes: Any, axes: tuple[int, ...], keepdims: Any, skips_nan: bool) -> Any:
    if not skips_nan:
        result = np.where(np.isnan(lanes[-1]), lanes[-1], result)
    leading = result.ndim - lanes.ndim + 1
    return np.expand_dims(result, tuple([leading + axis for axis in axes])) if constant(keepdims) else result


def _count(lanes: Any, skips_nan: bool) -> Any:
    return np.maximum((~np.isnan(lanes)).sum(axis=0), 1) if skips_nan else len(lanes)


def _median(function: Body, skips_nan: bool) -> None:
    prepare = with_gaps if skips_nan else np.asarray

    @composite(
        function,
        samples=[
            case(lambda x: function(prepare(x)), (3, 3)),
            case(lambda x: function(prepare(x), 1, keepdims=True), (3, 4)),
        ],
    )
    def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        require_inexact(a)
        axes = normalize_axes(axis, a.ndim)
        lanes = _sorted_lanes(a, axes, skips_nan)
        lanes = lanes if len(lanes) > 0 else np.full((1, *lanes.shape[1:]), np.nan, a.dtype)
        count, is_ragged = _count(lanes, skips_nan), skips_nan and lanes.ndim > 1
        middle = (_pick(lanes, (count - 1) // 2, is_ragged) + _pick(lanes, count // 2, is_ragged)) / 2
        return _finish(middle, lanes, axes, keepdims, skips_nan)


_median(np.median, False)
_median(np.nanmedian, True)


@static
def _plotting_position(method: str) -> tuple[float, float]:
    """Hyndman and Fan's alpha and beta."""
    known = {
        "interpolated_inverted_cdf": (0.0, 1.0),
        "hazen": (0.5, 0.5),
        "weibull": (0.0, 0.0),
        "median_unbiased": (1 / 3, 1 / 3),
        "normal_unbiased": (3 / 8, 3 / 8),
    }
    if method not in known:
        raise NotImplementedError(f"method={method!r} is not supported")
    return known[method]


def _position(q: Any, count: Any, method: str) -> Any:
    """Where a quantile lies among `count` ordered values, counting from 0."""
    position = (count - 1) * q
    if method == "linear":
        return position
    if method in ("lower", "higher", "nearest"):
        return (np.floor if method == "lower" else np.ceil if method == "higher" else np.rint)(position)
    if method == "midpoint":
        return 0.5 * (np.floor(position) + np.ceil(position))
    if method == "inverted_cdf":
        return np.maximum(np.ceil(count * q - 1), 0)
    if method == "averaged_inverted_cdf":
        return np.clip(0.5 * (np.ceil(count * q - 1) + np.floor(count * q)), 0, count - 1)
    if method == "closest_observation":
        return np.maximum(np.rint(count * q) - 1, 0)
    alpha, beta = _plotting_position(method)
    return np.clip(count * q + (alpha + q * (1 - alpha - beta)) - 1, 0, count - 1)


def _weighted_places(a: Any, q: Any, axis: Any, weights: Any, skips_nan: bool) -> Any:
    """Where the cumulative weight of each sorted lane first reaches `q`."""
    if np.any(weights < 0):
        raise ValueError("Weights must be non-negative.")
    axes = normalize_axes(axis, a.ndim)
    weights = np.broadcast_to(aligned_weights(weights, a, axis), a.shape)
    weights = lanes_of(np.where(np.isnan(a), 0, weights) if skips_nan else weights, axes)
    totals = np.take_along_axis(weights, np.argsort(lanes_of(a, axes), axis=0), 0).cumsum(0, np.float64)
    shares = astype(totals / totals[-1], result_dtype(np.asarray(q), 1.0), copy=False)
    is_short = (shares < q[(...,) + (None,) * shares.ndim]) | (shares == 0)
    return np.minimum(is_short.sum(axis=q.ndim), len(shares) - 1)


def _quantile(function: Body, whole: int, skips_nan: bool) -> None:
    prepare = with_gaps if skips_nan else np.asarray

    @composite(
        function,
        arrays=2,
        samples=[
            case(lambda x: function(prepare(x), 0.3 * whole, axis=1, method="hazen"), (3, 5)),
            case(lambda x, q: function(prepare(x), q * whole, 0, keepdims=True), (5, 3), Input((2,), 0.1, 0.9)),
        ],
    )
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: Any = False, weights: Any = None
    ) -> Any:
        require_floats(a)
        if not np.all((q >= 0) & (q <= whole)):
            raise ValueError("a quantile is out of range")
        axes = normalize_axes(axis, a.ndim)
        if skips_nan and q.ndim > 1 and 1 < len(axes) < a.ndim:
            raise NotImplementedError("NumPy mixes up the axes of such a result: pass a vector for q")
        lanes = _sorted_lanes(a, axes, skips_nan)
        if weights is not None:
            if constant(method) != "inverted_cdf":
                raise NotImplementedError("only method='inverted_cdf' takes weights")
            places = _weighted_places(a, q / whole, axis, numeric(weights), skips_nan)
            return _finish(_pick(lanes, places, lanes.ndim > 1), lanes, axes, keepdims, skips_nan)
        count, is_ragged = _count(lanes, skips_nan), skips_nan and lanes.ndim > 1
        spread = (...,) + (None,) * (lanes.ndim - 1)
        position = _position(q[spread] / whole if is_ragged and q.ndim else q / whole, count, constant(method))
        below = astype(np.floor(position), np.intp)
        result = _pick(lanes, below, is_ragged)
        if constant(method) not in ("lower", "higher", "nearest", "inverted_cdf", "closest_observation"):
            weight = astype(position - below, result_dtype(a, numeric(q)), copy=False)
            weight = weight[spread] if q.ndim and not is_ragged else weight
            above = _pick(lanes, np.minimum(below + 1, count - 1), is_ragged)
            result = np.where(weight < 0.5, result + (above - result) * weight, above - (above - result) * (1 - weight))
        return _finish(result, lanes, axes, keepdims, skips_nan)


_quantile(np.quantile, 1, False)
_quantile(np.percentile, 100, False)
_quantile(np.nanquantile, 1, True)
_quantile(np.nanpercentile, 100, True)
