"""Totals in bins. They vary with the weights, and densities vary with the edges too."""

import builtins
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Primitive
from ...ir.types import INT, Numeric, fresh_length
from ..arguments import laid_along, numeric, numpy_call, require_real, result_dtype, size_of_shape
from ..core import expansions
from ..core.arithmetic import astype
from ..table import POSITIVE, Input, case, composite, constant, is_array, is_numeric, linear


def _infer_binned(weights: Any, bins: Any, count: Any) -> Numeric:
    if numeric_type(weights).ndim != 1 or numeric_type(bins).ndim != 1:
        raise ValueError("the indices and the weights must be vectors")
    return numeric_type(weights).shaped([fresh_length()], np.float64)


def _spell_binned(py: Any, weights: Any, bins: Any, count: Any) -> Any:
    return numpy_call("bincount", minlength=0)(py, bins, weights, count)


@linear(_infer_binned, _spell_binned, moves=True, hint="totals", expansion=expansions.binned)
def binned(d: Any, weights: Any, bins: Any, count: Any) -> Any:
    return d[bins]


@composite(np.bincount, samples=[case(lambda w: np.bincount([0, 2, 2, 1], w, minlength=5), (4,))])
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if weights is None:
        raise NotImplementedError("counts have no derivative")
    require_real(numeric(weights))
    return binned(numeric(weights), astype(x, np.intp) if x.dtype == bool else x, minlength)


_estimated_count = Primitive(
    "bin_count",
    lambda *operands: INT,
    lambda py, *operands: py.builtin("len")(py.np.histogram_bin_edges(*operands)) + -1,
    static=(1,),
    hint="n",
)


def _extent(values: Any) -> Any:
    values = values if len(values) > 0 else np.arange(2, dtype=values.dtype)
    return values.min(), values.max()


def _edges(values: Any, bins: Any, limits: Any, dtype: Any = None) -> Any:
    bins = _estimated_count(values, bins, limits) if isinstance(bins, str) else numeric(bins)
    if bins.ndim:
        if np.any(bins[:-1] > bins[1:]):
            raise ValueError("`bins` must increase monotonically, when an array")
        return bins
    low, high = limits if limits is not None else _extent(values)
    if not (np.isfinite(low) and np.isfinite(high) and low <= high and bins > 0):
        raise ValueError("a histogram needs a positive number of bins, and a range that is finite and increasing")
    margin = 0.5 if low == high else 0.0
    edges = np.linspace(low - margin, high + margin, bins + 1)
    return edges if dtype is None else astype(edges, result_dtype(low, high, np.zeros(1, dtype), 1.0), copy=False)


@composite(np.histogram_bin_edges, samples=[case(lambda x: np.histogram_bin_edges(x, "sturges"), (6,))])
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    require_real(a)
    return _edges(np.ravel(a), bins, range, a.dtype)


def _totals(columns: Any, edges: Any, weights: Any) -> Any:
    """The weight of the points in each cell, in double precision."""
    shape = tuple([len(each) - 1 for each in edges])
    inside: Any = True
    cells: Any = 0
    for k in tuple(builtins.range(len(edges))):
        inside = inside & (columns[k] >= edges[k][0]) & (columns[k] <= edges[k][-1])
        cells = cells * shape[k] + np.minimum(np.searchsorted(edges[k], columns[k], "right"), shape[k]) - 1
    weights = np.ones(len(columns[0])) if weights is None else np.ravel(weights)
    return bincount(cells[inside], weights[inside], size_of_shape(shape)).reshape(shape)


def _totals_of_equal_bins(values: Any, edges: Any, weights: Any, has_range: bool) -> Any:
    """As NumPy does, find each bin by a division, and mend the rounding by comparing with its edges."""
    count, weights = len(edges) - 1, np.ones(len(values)) if weights is None else np.ravel(weights)
    if has_range:
        inside = (values >= edges[0]) & (values <= edges[-1])
        values, weights = values[inside], weights[inside]
    low, high = np.float64(edges[0]), np.float64(edges[-1])
    bins = np.minimum(astype((values - low) / (high - low) * count, np.intp), count - 1)
    bins = np.minimum(bins - (values < edges[bins]) + (values >= edges[1:][bins]), count - 1)
    return bincount(bins, weights, count)


def _density(totals: Any, edges: Any) -> Any:
    result = totals
    for k in tuple(builtins.range(len(edges))):
        result = result / laid_along(astype(np.diff(edges[k]), float, copy=False), k, len(edges))
    return result / totals.sum()


@composite(
    np.histogram,
    samples=[
        case(lambda x, w: np.histogram(x, 3, weights=w), (6,), (6,)),
        case(lambda x, w: np.histogram(x, 3, (-1.5, 1.5), True, w), (2, 4), Input((2, 4), *POSITIVE)),
        case(lambda x, edges: np.histogram(x, edges + np.arange(-2, 2), density=True), (8,), Input((4,), 0.1, 0.9)),
    ],
)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    edges = histogram_bin_edges(a, bins, range)
    if isinstance(bins, str) or not numeric(bins).ndim:
        totals = _totals_of_equal_bins(np.ravel(a), edges, weights, range is not None)
    else:
        totals = _totals([np.ravel(a)], [edges], weights)
    totals = astype(totals, np.intp if weights is None else numeric(weights).dtype, copy=False)
    return _density(totals, [edges]) if constant(density) else totals, edges


@composite(
    np.histogramdd, arrays=0, samples=[case(lambda x, w: np.histogramdd(x, (2, 1, 2), weights=w)[0], (6, 3), (6,))]
)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    rows = sample.T if is_array(sample) and sample.ndim == 2 else np.atleast_2d(sample)
    require_real(rows)
    axes = tuple(builtins.range(constant(len(rows))))
    bins = (bins,) * len(axes) if is_numeric(bins) and not bins.ndim else bins
    if len(bins) != len(axes) or (range is not None and len(range) != len(axes)):
        raise ValueError("the bins and the range must have one entry for each dimension of the sample")
    columns = [rows[k] for k in axes]
    edges = [_edges(columns[k], bins[k], None if range is None else range[k]) for k in axes]
    totals = _totals(columns, edges, weights)
    return _density(totals, edges) if constant(density) else totals, edges


@composite(
    np.histogram2d,
    arrays=2,
    samples=[case(lambda x, y, w: np.histogram2d(x, y, 2, None, True, w), (6,), (6,), Input((6,), *POSITIVE))],
)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    is_shared = not (is_numeric(bins) and not bins.ndim) and constant(len(bins) > 2)
    totals, edges = histogramdd([x, y], (bins, bins) if is_shared else bins, range, density, weights)
    return totals, edges[0], edges[1]
