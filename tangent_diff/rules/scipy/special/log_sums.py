"""`scipy.special`: `logsumexp`, `softmax` and `log_softmax`."""

from typing import Any

import numpy as np
from scipy import special

from ....ir.nodes import numeric_type
from ....ir.primitive import Primitive
from ....ir.types import Numeric
from ...arguments import library_call, numeric, require_floats, result_dtype
from ...core import expansions
from ...core.arithmetic import constant_copy
from ...core.reductions import infer_reduced, reaches_lanes, reaches_reduced, restore_axes, shares_of_log_sum
from ...core.shapes import broadcast, common_shape
from ...table import POSITIVE, Input, Only, case, composite, constant, general, normalize_axes, same_type


def _infer_log_sum(a: Any, b: Any, axis: Any, keepdims: bool) -> Numeric:
    return infer_reduced(a, normalize_axes(axis, numeric_type(a).ndim), keepdims)


def _reaches_terms(flags: Any, a: Any, b: Any, axis: Any, keepdims: bool) -> Any:
    return (reaches_reduced(flags, a, axis, keepdims),) * 2


@general(
    _infer_log_sum,
    library_call(special.logsumexp, b=None, axis=None, keepdims=False),
    static=(2, 3),
    hint="total",
    reaches=_reaches_terms,
    expansion=expansions.weighted_log_sum,
)
def _log_sum(d: Any, out: Any, a: Any, b: Any, axis: Any, keepdims: bool) -> Any:
    axes = normalize_axes(axis, a.ndim)
    shares = restore_axes(d, a, axes, keepdims) * shares_of_log_sum(a, out, axes, keepdims)
    return shares if b is None else (Only(b != 0, shares * b), shares)


def _signed_log_sum(a: Any, axis: Any, b: Any, keepdims: Any) -> Any:
    require_floats(a, b)
    a = np.where(b == 0, -np.inf, a)
    top = constant_copy(np.max(a, axis, keepdims=True))
    top = np.where(np.isfinite(top), top, 0.0)
    total = np.sum(b * np.exp(a - top), axis, keepdims=keepdims)
    return np.log(abs(total)) + np.reshape(top, total.shape), np.sign(total)


@composite(
    special.logsumexp,
    samples=[
        case(special.logsumexp, (2, 3)),
        case(lambda a: special.logsumexp(a, (0, 2), keepdims=True), (2, 3, 2)),
        case(lambda a, b: special.logsumexp(a, -1, b), (2, 1), Input((3,), *POSITIVE)),
    ],
)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False) -> Any:
    a = np.atleast_1d(a)
    if constant(return_sign):
        return _signed_log_sum(a, axis, 1.0 if b is None else numeric(b), keepdims)
    if b is None:
        require_floats(a)
        return _log_sum(a, None, axis, keepdims)
    b = numeric(b)
    require_floats(a, b)
    shape, dtype = common_shape(a, b), result_dtype(a, b)
    a, b = broadcast(np.asarray(a, dtype), shape, True), broadcast(np.asarray(b, dtype), shape, True)
    return _log_sum(a, b, axis, keepdims)


@general(same_type, library_call(special.softmax, axis=None), static=(1,), reaches=reaches_lanes, hint="probabilities")
def _softmax(d: Any, out: Any, x: Any, axis: Any) -> Any:
    return out * (d - (d * out).sum(axis, keepdims=axis is not None))


@general(
    same_type,
    library_call(special.log_softmax, axis=None),
    static=(1,),
    reaches=reaches_lanes,
    hint="log_probabilities",
)
def _log_softmax(d: Any, out: Any, x: Any, axis: Any) -> Any:
    return d - np.exp(out) * d.sum(axis, keepdims=axis is not None)


_softmax.logarithm = _log_softmax


def _normaliser(function: Any, primitive: Primitive) -> None:
    @composite(function, samples=[case(function, (2, 3)), case(lambda x: function(x, axis=0), (2, 3))])
    def normalise(x: Any, axis: Any = None) -> Any:
        require_floats(x)
        if x.ndim == 0:
            raise NotImplementedError("the argument has no axes")
        return primitive(x, axis)


_normaliser(special.softmax, _softmax)
_normaliser(special.log_softmax, _log_softmax)
