"""The methods of ufuncs. The common ones have rules of their own, and the rest are written as loops."""

from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.types import Numeric
from ..arguments import along, numeric, numpy_call, require_floats, require_inexact, written
from ..core import arithmetic, expansions, logic, selection  # noqa: F401  (their ufuncs get methods here)
from ..core.reductions import (
    in_dtype,
    infer_reduced,
    lanes_of,
    reaches_reduced,
    restore_axes,
    shares_of_log_sum,
    with_initial,
)
from ..exclusions import REFUSED
from ..table import POSITIVE, RULES, SAMPLES, Input, case, composite, constant, general, normalize_axes, normalize_axis
from . import running  # noqa: F401  (its rules take precedence over the loops here)

_TERMS = Input((2, 4), 0.6, 1.4)


def _samples(ufunc: Any) -> list:
    return [
        case(lambda x: ufunc.reduce(x), _TERMS),
        case(lambda x: ufunc.reduce(x, axis=1, keepdims=True, initial=0.9), _TERMS),
    ]


def _reduce_as(ufunc: np.ufunc, function: Any) -> None:
    @composite(ufunc.reduce, samples=_samples(ufunc))
    def reduce(
        array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Any:
        return function(in_dtype(array, dtype), axis, keepdims=keepdims, initial=initial, where=where)


def _infer_log_sum(x: Any, axis: Any, keepdims: bool) -> Numeric:
    return infer_reduced(x, normalize_axes(axis, numeric_type(x).ndim), keepdims)


@general(
    _infer_log_sum,
    numpy_call("logaddexp.reduce", axis=0, keepdims=False),
    static=(1, 2),
    hint="total",
    reaches=reaches_reduced,
    expansion=expansions.log_sum,
)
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


@composite(np.subtract.at, samples=[case(lambda x, y: written(np.subtract.at, x, [0, 2, 0], y), (4,), (3,))])
def subtract_at(a: Any, indices: Any, b: Any, /) -> None:
    require_inexact(a)
    np.add.at(a, indices, -np.asarray(numeric(b), np.result_type(a.dtype, numeric(b).dtype)))


def _combined_in_turn(ufunc: Any, lanes: Any, initial: Any, where: Any) -> Any:
    if initial is None and len(lanes) == 0:
        raise ValueError("zero-size array to a reduction operation which has no identity")
    result = lanes[0] if initial is None else np.full(lanes.shape[1:], initial, lanes.dtype)
    result = result.copy() if result.ndim else result[()]
    for k in range(int(initial is None), len(lanes)):
        result = ufunc(result, lanes[k]) if where is True else np.where(where[k], ufunc(result, lanes[k]), result)
    return result


def _reduction_by_loop(ufunc: Any) -> Any:
    identity = ufunc.identity

    def reduce(a: Any, axis: Any, *, keepdims: Any, initial: Any, where: Any) -> Any:
        require_inexact(a)
        axes, initial = normalize_axes(axis, a.ndim), identity if initial is None else initial
        if identity is None and (len(axes) > 1 or (where is not True and initial is None)):
            raise NotImplementedError("the operation has no identity")
        where = where if where is True else lanes_of(np.broadcast_to(where, a.shape), axes)
        result = _combined_in_turn(ufunc, lanes_of(a, axes), initial, where)
        return np.expand_dims(result, axes) if constant(keepdims) else result

    return reduce


def _as_computed(ufunc: Any, array: Any, dtype: Any) -> Any:
    return in_dtype(array, np.result_type(array.dtype, float) if dtype is None and ufunc is np.float_power else dtype)


def _accumulate_of(ufunc: Any) -> None:
    @composite(ufunc.accumulate, samples=[case(lambda x: ufunc.accumulate(x, 1), _TERMS)])
    def accumulate(array: Any, axis: int = 0, dtype: Any = None) -> Any:
        require_inexact(array)
        result = _as_computed(ufunc, array, dtype).copy()
        lanes = result.swapaxes(0, axis)
        for k in range(1, len(lanes)):
            lanes[k] = ufunc(lanes[k - 1], lanes[k])
        return result


def _reduceat_of(ufunc: Any) -> None:
    @composite(ufunc.reduceat, arrays=2, samples=[case(lambda x: ufunc.reduceat(x, [0, 2, 1], 1), _TERMS)])
    def reduceat(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
        require_inexact(array)
        array, k = _as_computed(ufunc, array, dtype), normalize_axis(axis, array.ndim)
        if np.any(indices < 0):
            raise IndexError("an index of reduceat is negative")
        counts = np.diff(indices, append=array.shape[k])
        result = array[along(k, indices)]
        for step in range(1, np.max(counts, initial=1)):  # all the segments advance together
            longer = along(k, counts > step)
            result[longer] = ufunc(result[longer], array[along(k, indices[counts > step] + step)])
        return result


def _turns(places: Any) -> Any:
    """For each index, how many times it occurs earlier in `places`."""
    order = np.argsort(places, kind="stable")
    return (np.arange(len(places)) - np.searchsorted(places[order], places[order]))[np.argsort(order)]


def _whole_operands(ufunc: Any) -> tuple[int, ...]:
    """For samples: the second operand, if it must be an integer."""
    return (2,) if ufunc is np.ldexp else ()


def _at_of(ufunc: Any) -> None:
    inputs, whole = [each._replace(shape=(3,)) for each in SAMPLES[ufunc][0].inputs], _whole_operands(ufunc)
    picked = (0, 2, 0) if ufunc.nin == 2 else (0, 2)  # a unary ufunc applied twice may leave its domain

    def call(x: Any, *y: Any) -> Any:
        return written(ufunc.at, x, np.array(picked), *y, *whole)

    @composite(ufunc.at, samples=[case(call, *inputs)])
    def at(a: Any, indices: Any, b: Any = None, /) -> None:
        require_inexact(a)
        chosen = np.asarray(np.arange(a.size).reshape(a.shape)[indices])
        operands = () if b is None else (np.broadcast_to(b, chosen.shape).flatten(),)
        places = np.ravel(chosen)
        turns = _turns(places)
        for turn in range(np.max(turns, initial=-1) + 1):  # the indices of one turn are distinct
            index = np.unravel_index(places[turns == turn], a.shape)
            a[index] = ufunc(a[index], *[each[turns == turn] for each in operands])


def _outer_of(ufunc: Any) -> None:
    inputs, whole = (Input((2,), *POSITIVE), Input((3, 2), *POSITIVE)), _whole_operands(ufunc)

    @composite(ufunc.outer, arrays=2, samples=[case(lambda *xs: ufunc.outer(*xs, *whole), *inputs[len(whole) :])])
    def outer(A: Any, B: Any, /, **options: Any) -> Any:
        first, second = np.asarray(A), np.asarray(B)
        first = first[(slice(None),) * first.ndim + (None,) * second.ndim] if first.ndim else first
        return ufunc(first, second, **options)


for _ufunc in dict.fromkeys(each for each in vars(np).values() if isinstance(each, np.ufunc) and each in RULES):
    if _ufunc.signature is not None or not any(loop.startswith("d") for loop in _ufunc.types):
        continue
    if _ufunc.nin == 2:
        _outer_of(_ufunc)
    if _ufunc.nout == 1 and _ufunc not in (np.add, np.subtract):
        _at_of(_ufunc)
    if "dd->d" in _ufunc.types and f"numpy.{_ufunc.__name__}.reduce" not in REFUSED:
        if _ufunc.reduce not in RULES:
            _reduce_as(_ufunc, _reduction_by_loop(_ufunc))
        if _ufunc.accumulate not in RULES:
            _accumulate_of(_ufunc)
        if _ufunc.reduceat not in RULES:
            _reduceat_of(_ufunc)
