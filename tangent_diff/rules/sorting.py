"""Sorting, searching and order statistics."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.primitive import Primitive
from ..ir.types import Numeric
from .arguments import laid_along, numeric, numpy_call, require_floats, result_dtype
from .arithmetic import astype
from .indexing import take_along_axis
from .nans import with_gaps
from .table import Body, Input, case, composite, constant, general, normalize_axes, normalize_axis, same_type, static


def _infer_places(ordered: Any, values: Any, side: str) -> Numeric:
    found = numeric_type(values)
    return replace(found.shaped(found.shape, np.intp), device=numeric_type(ordered).device)


_places = Primitive("searchsorted", _infer_places, numpy_call("searchsorted", side="left"), static=(2,), hint="index")


@composite(
    np.searchsorted,
    method="searchsorted",
    arrays=2,
    samples=[case(lambda x: x * np.searchsorted([-1.0, 0.0, 1.0], x, "right"), (2, 3))],
)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    return _places(a if sorter is None else a[sorter], v, side)


@composite(
    np.sort,
    samples=[
        case(lambda x: np.sort(x, axis=0) * np.sort(x), (3, 4)),
        case(lambda x: np.sort(x, None, "stable"), (2, 3)),
    ],
)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    require_floats(a)
    is_stable = constant(stable) or constant(kind) in ("stable", "mergesort")
    return take_along_axis(a, np.argsort(a, axis=axis, kind="stable") if is_stable else np.argsort(a, axis=axis), axis)


@composite(method="sort", samples=[case(lambda x: x.sort(0) or x, (3, 2))])
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, normalize_axis(axis, a.ndim), kind, stable=stable)


@general(same_type, numpy_call("partition", axis=-1), static=(2,), hint="parted")
def _partitioned(d: Any, out: Any, x: Any, kth: Any, axis: int) -> Any:
    # `argpartition` need not give the same order, so the elements are matched by rank.
    ranks = np.argsort(np.argsort(x, axis=axis), axis=axis)
    return take_along_axis(d, take_along_axis(np.argsort(out, axis=axis), ranks, axis), axis)


@composite(np.partition, samples=[case(lambda x: np.partition(x, (1, 3)), (2, 6))])
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _partitioned(np.ravel(a), kth, -1) if axis is None else _partitioned(a, kth, axis)


@composite(method="partition", samples=[case(lambda x: x.partition(2) or x, (6,))])
def partition_in_place(a: Any, kth: Any, axis: int = -1) -> None:
    a[...] = _partitioned(a, kth, axis)


@composite(
    np.unique,
    samples=[case(np.unique, (2, 3)), case(lambda x: np.unique(x, True, True, True), (2, 3))],
)
def unique(ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False) -> Any:
    require_floats(ar)
    flat = np.ravel(ar)
    order = np.argsort(flat, kind="stable")
    ordered = flat[order]
    is_first = np.ones(len(flat), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    groups = (is_first.cumsum() - 1)[np.argsort(order)]
    found: Any = (ordered[is_first],)
    if constant(return_index):
        found = (*found, order[is_first])
    if constant(return_inverse):
        found = (*found, groups.reshape(ar.shape))
    if constant(return_counts):
        found = (*found, np.diff(np.arange(len(flat))[is_first], append=len(flat)))
    return found[0] if len(found) == 1 else found


def _sorted_lanes(a: Any, axes: tuple[int, ...], skips_nan: bool) -> Any:
    """The elements along `axes`, in order along the first axis of the result. NaN comes last."""
    a = np.where(np.isnan(a), np.nan, a) if skips_nan else a  # masks them, for the gradient
    moved = a if axes == tuple(range(len(axes))) else np.moveaxis(a, axes, tuple(range(len(axes))))
    return sort(moved if len(axes) == 1 else moved.reshape(-1, *moved.shape[len(axes) :]), 0)


def _pick(lanes: Any, places: Any, is_ragged: bool) -> Any:
    """`lanes[places]`. If the lanes are ragged, `places` has a last axis for each other axis of theirs."""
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
        require_floats(a)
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
    alpha, beta = _plotting_position(method)
    return np.clip(count * q + (alpha + q * (1 - alpha - beta)) - 1, 0, count - 1)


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
    def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: Any = False) -> Any:
        require_floats(a)
        if not np.all((q >= 0) & (q <= whole)):
            raise ValueError("a quantile is out of range")
        axes = normalize_axes(axis, a.ndim)
        lanes = _sorted_lanes(a, axes, skips_nan)
        count, is_ragged = _count(lanes, skips_nan), skips_nan and lanes.ndim > 1
        spread = (...,) + (None,) * (lanes.ndim - 1)
        position = _position(q[spread] / whole if is_ragged and q.ndim else q / whole, count, constant(method))
        below = astype(np.floor(position), np.intp)
        result = _pick(lanes, below, is_ragged)
        if constant(method) not in ("lower", "higher", "nearest", "inverted_cdf"):
            weight = astype(position - below, result_dtype(a, numeric(q)), copy=False)
            weight = weight[spread] if q.ndim and not is_ragged else weight
            above = _pick(lanes, np.minimum(below + 1, count - 1), is_ragged)
            result = np.where(weight < 0.5, result + (above - result) * weight, above - (above - result) * (1 - weight))
        return _finish(result, lanes, axes, keepdims, skips_nan)


_quantile(np.quantile, 1, False)
_quantile(np.percentile, 100, False)
_quantile(np.nanquantile, 1, True)
_quantile(np.nanpercentile, 100, True)
