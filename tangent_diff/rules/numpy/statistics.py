"""Averages and covariances."""

from typing import Any

import numpy as np

from ..arguments import numeric, result_dtype
from ..core.arithmetic import as_dtype, astype
from ..core.reductions import count_of
from ..core.shapes import index_with
from ..table import POSITIVE, Input, case, composite, constant, normalize_axes, static


@composite(np.ptp, samples=[case(np.ptp, (4,)), case(lambda x: np.ptp(x, 1, keepdims=True), (2, 3))])
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@static
def _ranking(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def aligned_weights(weights: Any, a: Any, axis: Any) -> Any:
    """Weights have the shape of `a`, or that of its averaged axes in the order in which those are named."""
    axes = normalize_axes(axis, a.ndim)
    if weights.ndim == a.ndim and (
        len(axes) < a.ndim
        or axes == tuple(range(a.ndim))
        or all([constant(weights.shape[k] == a.shape[k]) for k in axes])
    ):
        axes = tuple(range(a.ndim))
    elif weights.ndim != len(axes):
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
        weights = aligned_weights(np.asarray(weights), a, axis)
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
    if m.ndim > 2:
        raise NotImplementedError("the data has more than two axes")
    rows = np.atleast_2d(m if constant(rowvar) else m.T)
    if y is not None:
        more = np.atleast_2d(numeric(y))
        rows = np.concatenate([rows, more if constant(rowvar) or constant(len(more) == 1) else more.T])
    return astype(rows, np.result_type(rows.dtype, np.float64) if dtype is None else as_dtype(dtype), copy=False)


def _covariance(rows: Any, ddof: Any, frequencies: Any, reliabilities: Any) -> Any:
    if frequencies is None and reliabilities is None:
        centred = rows - rows.mean(axis=1, keepdims=True)
        return centred @ centred.conj().T * (1 / np.float64(max(rows.shape[1] - ddof, 0)))
    first = 1.0 if frequencies is None else np.asarray(frequencies, float)
    second = 1.0 if reliabilities is None else np.asarray(reliabilities, float)
    if np.any(first < 0) or np.any(second < 0) or np.any(first != np.rint(first)):
        raise ValueError("weights cannot be negative, and fweights must be whole numbers")
    weights = np.rint(first) * second
    centred = rows - astype(average(rows, 1, weights, keepdims=True), rows.dtype, copy=False)
    freedom = np.sum(weights) - ddof * np.sum(weights * second) / np.sum(weights)
    return centred @ (centred * weights).conj().T * (1 / np.maximum(freedom, 0.0))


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
    scale = np.sqrt(np.diag(covariance).real)
    result = covariance / scale[:, None] / scale
    if result.dtype.kind == "c":
        return np.clip(result.real, -1, 1) + 1j * np.clip(result.imag, -1, 1)
    return np.clip(result, -1, 1)
