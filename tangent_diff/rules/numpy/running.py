"""Running sums, products and extremes, and sums of segments."""

from typing import Any

import numpy as np

from ... import runtime
from ...ir.nodes import numeric_type
from ...ir.primitive import Complex, Primitive
from ...ir.types import Numeric
from ..arguments import along, laid_along, numpy_call, require_floats, require_inexact
from ..core import expansions
from ..core.reductions import in_dtype
from ..core.shapes import as_dim
from ..core.transcendental import share_of_sum
from ..table import case, composite, constant, general, inspects, linear, normalize_axis, same_type


def _infer_running(x: Any, axis: int) -> Numeric:
    found = numeric_type(x)
    return found.shaped(found.shape, np.ones(1, found.dtype).cumsum().dtype)


def _up_to_last(mask: Any, x: Any, axis: int) -> Any:
    return np.flip(np.flip(mask, axis).cumsum(axis), axis) > 0


@linear(
    _infer_running,
    lambda py, x, axis: x.cumsum(axis=axis),
    static=(1,),
    expansion=expansions.running_sum,
)
def running_total(d: Any, x: Any, axis: int) -> Any:
    return np.flip(running_total(np.flip(d, axis), axis), axis)


@general(same_type, lambda py, terms, factors: py.runtime.fold_back(terms, factors), on_complex=Complex.HOLOMORPHIC)
def _folded_back(d: Any, out: Any, terms: Any, factors: Any) -> Any:
    d_terms = _folded_back(d[::-1], factors[::-1])[::-1]
    return d_terms, d_terms[:-1] * out[1:]


@composite(runtime.fold_back, arrays=2, samples=[case(runtime.fold_back, (6, 2), (5, 2))])
def fold_back(terms: Any, factors: Any) -> Any:
    return _folded_back(terms, factors)


def _fold_back_along(terms: Any, factors: Any, axis: int) -> Any:
    return _folded_back(terms.swapaxes(0, axis), factors.swapaxes(0, axis)).swapaxes(0, axis)


@general(
    _infer_running,
    lambda py, x, axis: x.cumprod(axis=axis),
    static=(1,),
    reaches=_up_to_last,
    clears={"out": "x", "x": "x"},
    hint="products",
    on_complex=Complex.HOLOMORPHIC,
)
def running_product(d: Any, out: Any, x: Any, axis: int) -> Any:
    d_out = _fold_back_along(d, x[along(axis, slice(1, None))], axis)
    before = np.concatenate([np.ones_like(x[along(axis, slice(1))]), out[along(axis, slice(-1))]], axis)
    return d_out * before


def _run(primitive: Any, a: Any, axis: Any) -> Any:
    if axis is None or a.ndim == 0:
        return primitive(a if a.ndim == 1 else np.ravel(a), 0)
    return primitive(a, normalize_axis(axis, a.ndim))


@composite(np.cumsum, method="cumsum", samples=[case(np.cumsum, (2, 3)), case(lambda x: x.cumsum(0), (2, 3))])
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _run(running_total, in_dtype(a, dtype), axis)


@composite(np.cumprod, method="cumprod", samples=[case(np.cumprod, (2, 3)), case(lambda x: x.cumprod(1), (2, 5, 2))])
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _run(running_product, in_dtype(a, dtype), axis)


def _standard_form(name: str, run: Any, neutral: int) -> None:
    function = getattr(np, name, None)  # new in NumPy 2.1
    if function is None:
        return

    @composite(function, samples=[case(lambda x: function(x, axis=1, include_initial=True), (2, 3))])
    def cumulative(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False) -> Any:
        if axis is None and x.ndim > 1:
            raise NotImplementedError("axis is required for more than one axis")
        result = run(x, axis, dtype)
        if not constant(include_initial):
            return result
        k = 0 if axis is None else normalize_axis(axis, result.ndim)
        first = np.full((*result.shape[:k], 1, *result.shape[k + 1 :]), neutral, result.dtype)
        return np.concatenate([first, result], k)


_standard_form("cumulative_sum", cumsum, 0)
_standard_form("cumulative_prod", cumprod, 1)


def _running_extreme(name: str) -> None:
    ufunc = getattr(np, name)
    records = Primitive(
        f"running_{name}", same_type, numpy_call(f"{name}.accumulate", axis=0), static=(1,), hint="best"
    )

    @composite(
        ufunc.accumulate,
        samples=[case(lambda x: ufunc.accumulate(x), (5, 2)), case(lambda x: ufunc.accumulate(x, axis=-1), (2, 5))],
    )
    def accumulate(array: Any, axis: int = 0, dtype: Any = None) -> Any:
        x, k = in_dtype(array, dtype), normalize_axis(axis, array.ndim)
        best = records(x, k)
        if x.dtype.kind not in "fc":
            return best
        is_record = (x == best) | ((x != x) & (best != best))
        places = np.where(is_record, laid_along(np.arange(x.shape[k]), k, x.ndim), 0)
        return np.take_along_axis(x, np.maximum.accumulate(places, k), k)  # ties go to the last element


for _name in ("maximum", "minimum", "fmax", "fmin"):
    _running_extreme(_name)


@general(
    same_type,
    numpy_call("logaddexp.accumulate", axis=0),
    static=(1,),
    reaches=_up_to_last,
    clears={"out": "x", "x": "x"},
    hint="totals",
)
def _running_log_sum(d: Any, out: Any, x: Any, axis: int) -> Any:
    first, rest = along(axis, slice(1)), along(axis, slice(1, None))
    d_out = _fold_back_along(d, share_of_sum(out[along(axis, slice(-1))], out[rest]), axis)
    return d_out * np.concatenate([np.ones_like(x[first]), share_of_sum(x[rest], out[rest])], axis)


@composite(np.logaddexp.accumulate, samples=[case(lambda x: np.logaddexp.accumulate(x, axis=1), (2, 5))])
def accumulate_logaddexp(array: Any, axis: int = 0, dtype: Any = None) -> Any:
    require_floats(array)
    return _running_log_sum(in_dtype(array, dtype), normalize_axis(axis, array.ndim))


@composite(np.add.accumulate, samples=[case(lambda x: np.add.accumulate(x), (3, 2))])
def accumulate_add(array: Any, axis: int = 0, dtype: Any = None) -> Any:
    return cumsum(array, normalize_axis(axis, array.ndim), dtype)


@composite(np.multiply.accumulate, samples=[case(lambda x: np.multiply.accumulate(x), (3, 2))])
def accumulate_multiply(array: Any, axis: int = 0, dtype: Any = None) -> Any:
    return cumprod(array, normalize_axis(axis, array.ndim), dtype)


def _infer_segments(x: Any, starts: Any, axis: int) -> Numeric:
    found, (count,) = numeric_type(x), numeric_type(starts).shape
    return found.array((*found.shape[:axis], count, *found.shape[axis + 1 :]))


@inspects
def _is_host_vector(x: Any) -> bool:
    return numeric_type(x).ndim == 1 and not numeric_type(x).device


@linear(
    lambda d, starts, length: numeric_type(d).array([as_dim(length)]),
    lambda py, *operands: py.runtime.over_segments(*operands),
    expansion=expansions.over_segments,
)
def _over_segments(d: Any, totals: Any, starts: Any, length: Any) -> Any:
    return _segment_sums(d, starts, 0)


@linear(
    _infer_segments, numpy_call("add.reduceat", axis=0), static=(2,), hint="totals", expansion=expansions.segment_sums
)
def _segment_sums(d: Any, x: Any, starts: Any, axis: int) -> Any:
    if _is_host_vector(d):
        return _over_segments(d, starts, len(x))
    counts = np.maximum(np.diff(starts, append=x.shape[axis]), 1)  # an empty segment gives `x[start]`
    owners = np.repeat(np.arange(len(starts)), counts)
    places = np.arange(len(owners)) + (starts + counts - counts.cumsum())[owners]
    d_x = np.zeros(x.shape, d.dtype)
    np.add.at(d_x, along(axis, places), d[along(axis, owners)])
    return d_x


@composite(np.add.reduceat, arrays=2, samples=[case(lambda x: np.add.reduceat(x, [1, 4, 2, 2], axis=1), (2, 6))])
def reduceat_add(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    require_inexact(array)
    return _segment_sums(in_dtype(array, dtype), indices.astype(int, copy=False), normalize_axis(axis, array.ndim))
