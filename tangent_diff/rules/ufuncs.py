"""The `reduce`, `reduceat`, `outer` and `at` methods of ufuncs."""

from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.types import Numeric
from . import arithmetic, logic, selection  # noqa: F401  (their ufuncs get an `outer` here)
from .arguments import along, numeric, numpy_call, require_floats, written
from .reductions import in_dtype, infer_reduced, restore_axes, shares_of_log_sum, with_initial
from .table import POSITIVE, RULES, Input, case, composite, constant, general, linear, normalize_axes, normalize_axis


def _samples(ufunc: Any) -> list:
    return [
        case(lambda x: ufunc.reduce(x), (3, 2)),
        case(lambda x: ufunc.reduce(x, axis=1, keepdims=True, initial=0.5), (2, 3)),
    ]


def _reduce_as(ufunc: np.ufunc, function: Any) -> None:
    @composite(ufunc.reduce, samples=_samples(ufunc))
    def reduce(
        array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Any:
        return function(in_dtype(array, dtype), axis, keepdims=keepdims, initial=initial, where=where)


def _infer_log_sum(x: Any, axis: Any, keepdims: bool) -> Numeric:
    return infer_reduced(x, normalize_axes(axis, numeric_type(x).ndim), keepdims)


@general(_infer_log_sum, numpy_call("logaddexp.reduce", axis=0, keepdims=False), static=(1, 2), hint="total")
def _log_sum(d: Any, out: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    axes = normalize_axes(axis, x.ndim)
    return restore_axes(d, x, axes, keepdims) * shares_of_log_sum(x, out, axes, keepdims)


def _reduce_logaddexp(a: Any, axis: Any, *, keepdims: Any, initial: Any, where: Any) -> Any:
    require_floats(a)
    result = _log_sum(a if where is True else np.where(where, a, -np.inf), axis, bool(constant(keepdims)))
    return with_initial(np.logaddexp, result, initial)


_reduce_as(np.add, np.sum)
_reduce_as(np.multiply, np.prod)
_reduce_as(np.maximum, np.max)
_reduce_as(np.minimum, np.min)
_reduce_as(np.fmax, np.nanmax)
_reduce_as(np.fmin, np.nanmin)
_reduce_as(np.logaddexp, _reduce_logaddexp)


def _infer_segments(x: Any, starts: Any, axis: int) -> Numeric:
    found, (count,) = numeric_type(x), numeric_type(starts).shape
    return found.array((*found.shape[:axis], count, *found.shape[axis + 1 :]))


@linear(_infer_segments, numpy_call("add.reduceat", axis=0), static=(2,), hint="totals")
def _segment_sums(d: Any, x: Any, starts: Any, axis: int) -> Any:
    counts = np.maximum(np.diff(starts, append=x.shape[axis]), 1)  # an empty segment stands for its first element
    owners = np.repeat(np.arange(len(starts)), counts)
    places = np.arange(len(owners)) + (starts + counts - counts.cumsum())[owners]
    d_x = np.zeros(x.shape, d.dtype)
    np.add.at(d_x, along(axis, places), d[along(axis, owners)])
    return d_x


@composite(np.add.reduceat, arrays=2, samples=[case(lambda x: np.add.reduceat(x, [1, 4, 2, 2], axis=1), (2, 6))])
def reduceat_add(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    require_floats(array)
    return _segment_sums(in_dtype(array, dtype), indices.astype(int, copy=False), normalize_axis(axis, array.ndim))


@composite(np.subtract.at, samples=[case(lambda x, y: written(np.subtract.at, x, [0, 2, 0], y), (4,), (3,))])
def subtract_at(a: Any, indices: Any, b: Any, /) -> None:
    require_floats(a)
    np.add.at(a, indices, -np.asarray(numeric(b), np.result_type(a.dtype, numeric(b).dtype)))


def _outer_of(ufunc: Any) -> None:
    @composite(
        ufunc.outer,
        arrays=2,
        samples=[case(lambda x, y: ufunc.outer(x, y), Input((2,), *POSITIVE), Input((3, 2), *POSITIVE))],
    )
    def outer(A: Any, B: Any, /) -> Any:
        first, second = np.asarray(A), np.asarray(B)
        return ufunc(first[(slice(None),) * first.ndim + (None,) * second.ndim] if first.ndim else first, second)


for _ufunc in [each for each in RULES if isinstance(each, np.ufunc) and (each.nin, each.nout) == (2, 1)]:
    if _ufunc.signature is None and any(loop.startswith("dd") for loop in _ufunc.types):
        _outer_of(_ufunc)
