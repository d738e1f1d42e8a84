"""Averages, covariances and histograms."""

from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.types import Numeric, fresh_length
from .arguments import numeric, numpy_call, require_floats, require_real, result_dtype
from .arithmetic import as_dtype, astype
from .reductions import count_of
from .shapes import index_with
from .table import POSITIVE, Input, case, composite, constant, linear, normalize_axes, static


@composite(np.ptp, samples=[case(np.ptp, (4,)), case(lambda x: np.ptp(x, 1, keepdims=True), (2, 3))])
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@static
def _ranking(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _aligned_weights(weights: Any, a: Any, axis: Any) -> Any:
    """Weights have the shape of `a`, or that of its averaged axes in the order in which those are named."""
    axes = normalize_axes(axis, a.ndim)
    if weights.ndim == a.ndim and (len(axes) < a.ndim or axes == tuple(range(a.ndim))):
        axes = tuple(range(a.ndim))
    elif weights.ndim != len(axes) or weights.ndim == a.ndim:
        raise NotImplementedError("the weights do not line up with the axes")
    if weights.shape != tuple([a.shape[k] for k in axes]):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    others = tuple([k for k in tuple(range(a.ndim)) if k not in axes])
    weights = weights if _ranking(axes) == tuple(range(len(axes))) else np.transpose(weights, _ranking(axes))
    return weights[index_with(a.ndim, others, None)] if others else weights


@composite(
    np.average,
    samples=[
        case(lambda x: np.average(x, 0, returned=True), (3, 2)),
        case(lambda x, w: np.average(x, weights=w), (2, 3), Input((2, 3), *POSITIVE)),
        case(lambda x, w: np.average(x, (2, 0), w, returned=True, keepdims=True), (2, 3, 4), Input((4, 2), *POSITIVE)),
    ],
)
def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = astype(count_of(a, normalize_axes(axis, a.ndim)), result.dtype)
    else:
        weights = _aligned_weights(np.asarray(weights), a, axis)
        dtype = result_dtype(np.asarray(a), weights, np.float64(1) if a.dtype.kind in "biu" else 1.0)
        weights = astype(weights, dtype, copy=False)
        total = np.sum(weights, axis, keepdims=keepdims)
        if np.any(total == 0.0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    if not constant(returned):
        return result
    return result, np.full(result.shape, total) if result.ndim else total


def _variables(m: Any, y: Any, rowvar: Any, dtype: Any) -> Any:
    """The data, with a row for each variable."""
    require_real(m)
    if m.ndim > 2:
        raise NotImplementedError("the data has more than two axes")
    rows = np.atleast_2d(m if constant(rowvar) else m.T)
    if y is not None:
        more = np.atleast_2d(numeric(y))
        require_real(more)
        rows = np.concatenate([rows, more if constant(rowvar) or constant(len(more) == 1) else more.T])
    return astype(rows, np.result_type(rows.dtype, np.float64) if dtype is None else as_dtype(dtype), copy=False)


def _covariance(rows: Any, ddof: Any, frequencies: Any, reliabilities: Any) -> Any:
    if frequencies is None and reliabilities is None:
        centred = rows - rows.mean(axis=1, keepdims=True)
        return centred @ centred.T * (1 / np.float64(max(rows.shape[1] - ddof, 0)))
    first = 1.0 if frequencies is None else np.asarray(frequencies, float)
    second = 1.0 if reliabilities is None else np.asarray(reliabilities, float)
    if np.any(first < 0) or np.any(second < 0) or np.any(first != np.rint(first)):
        raise ValueError("weights cannot be negative, and fweights must be whole numbers")
    weights = np.rint(first) * second
    centred = rows - astype(average(rows, 1, weights, keepdims=True), rows.dtype, copy=False)
    freedom = np.sum(weights) - ddof * np.sum(weights * second) / np.sum(weights)
    return centred @ (centred * weights).T * (1 / np.maximum(freedom, 0.0))


@composite(
    np.cov,
    samples=[
        case(np.cov, (3, 5)),
        case(lambda x: np.cov(x, bias=True), (5,)),
        case(lambda x, y: np.cov(x, y, rowvar=False, ddof=2), (5, 2), (5,)),
        case(lambda x, w: np.cov(x, fweights=[1, 2, 1, 3], aweights=w), (2, 4), Input((4,), *POSITIVE)),
    ],
)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = _variables(m, y, rowvar, dtype)
    result = _covariance(rows, (0 if constant(bias) else 1) if ddof is None else ddof, fweights, aweights)
    is_weighted = fweights is not None or aweights is not None
    result = result if is_weighted else astype(result, rows.dtype, copy=False)
    return result.reshape(()) if constant(len(result) == 1) else result


@composite(np.corrcoef, samples=[case(np.corrcoef, (3, 5)), case(np.corrcoef, (5,), (5,))])
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    scale = np.sqrt(np.diag(covariance))
    return np.clip(covariance / scale[:, None] / scale, -1, 1)


def _infer_binned(weights: Any, bins: Any, count: Any) -> Numeric:
    if numeric_type(weights).ndim != 1 or numeric_type(bins).ndim != 1:
        raise ValueError("the indices and the weights must be vectors")
    return numeric_type(weights).shaped([fresh_length()], np.float64)


def _spell_binned(py: Any, weights: Any, bins: Any, count: Any) -> Any:
    return numpy_call("bincount", minlength=0)(py, bins, weights, count)


@linear(_infer_binned, _spell_binned, hint="totals")
def binned(d: Any, weights: Any, bins: Any, count: Any) -> Any:
    return d[bins]


@composite(np.bincount, samples=[case(lambda w: np.bincount([0, 2, 2, 1], w, minlength=5), (4,))])
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if weights is None:
        raise NotImplementedError("counts have no derivative")
    require_real(numeric(weights))
    return binned(numeric(weights), astype(x, np.intp) if x.dtype == bool else x, minlength)


def _extent(values: Any) -> Any:
    values = values if len(values) > 0 else np.arange(2, dtype=values.dtype)
    return values.min(), values.max()


@composite(
    np.histogram,
    samples=[
        case(lambda x, w: np.histogram(x, 3, weights=w), (6,), (6,)),
        case(lambda x, w: np.histogram(x, 3, (-1.5, 1.5), True, w), (2, 4), Input((2, 4), *POSITIVE)),
        case(lambda x, edges: np.histogram(x, edges + np.arange(-2, 2), density=True), (8,), Input((4,), 0.1, 0.9)),
    ],
)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    require_floats(a)
    if isinstance(bins, str):
        raise NotImplementedError("the bins must be a number or a list of edges")
    values, edges = np.ravel(a), numeric(bins)
    if edges.ndim == 0:
        low, high = range if range is not None else _extent(values)
        if not (np.isfinite(low) and np.isfinite(high) and low <= high):
            raise ValueError("the range of a histogram must be finite and increasing")
        margin = 0.5 if low == high else 0.0
        edges = astype(np.linspace(low - margin, high + margin, bins + 1), result_dtype(low, high, a), copy=False)
    elif np.any(edges[:-1] > edges[1:]):
        raise ValueError("`bins` must increase monotonically, when an array")
    inside, count = (values >= edges[0]) & (values <= edges[-1]), len(edges) - 1
    places = np.minimum(np.searchsorted(edges, values[inside], "right"), count) - 1
    if weights is None:
        totals = astype(binned(np.ones(len(places)), places, count), np.intp)
    else:
        totals = astype(bincount(places, np.ravel(weights)[inside], count), numeric(weights).dtype, copy=False)
    return totals / astype(np.diff(edges), float, copy=False) / totals.sum() if constant(density) else totals, edges
