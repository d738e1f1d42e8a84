"""The activations that no short NumPy expression computes quickly and without overflow."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ..arrays import namespace, on_device
from .windows import blocks

_BRANCHLESS_FROM = 2048  # elements
_BLOCK = 1 << 14  # elements, so that a long formula works in the cache

# Chebyshev fits of Phi(-a) exp(a^2 / 2) (a + k) in t = (a - k) / (a + k), highest power first. In single precision
# k = 4, and the error is 1.1e-8 up to a = 15. In double precision k = 5, and it is 1.7e-17 up to a = 39.
# fmt: off
_TAIL_32 = 4.0, 15.0, (
    -0.000125558386, 0.000188996519, 0.00156688169, -0.00352097282, -0.00752540242, 0.0604061855, -0.186523307,
    0.387136683, -0.607896594, 0.755285139,
)
_TAIL_64 = 5.0, 39.0, (
    2.224938767716443e-09, 7.630410417873182e-09, -1.0618274174239376e-08, -6.667529339227571e-08,
    4.375841598285575e-08, 4.3443907263764586e-07, -3.374965203524632e-07, -2.7703209441469523e-06,
    3.981182741532577e-06, 1.668170360977268e-05, -4.9762853165030135e-05, -5.937586616736071e-05,
    0.000544899062695852, -0.0007978693748911934, -0.002993376769094473, 0.020795066797569855, -0.06911863870647982,
    0.1650203661705007, -0.3135331566712971, 0.49530561596997413, -0.6653825028900567, 0.769193049750063,
)
# fmt: on


def select(mask: Any, then: Any, otherwise: Any) -> Any:
    """`np.where`, bit for bit. On a large random mask it is several times quicker, since it does not branch."""
    if type(mask) is not np.ndarray or mask.size < _BRANCHLESS_FROM:
        return np.where(mask, then, otherwise)
    dtype = np.result_type(then, otherwise)
    if dtype.char not in "fd":
        return np.where(mask, then, otherwise)
    integers = "i4" if dtype.char == "f" else "i8"
    first, second = np.asarray(then, dtype).view(integers), np.asarray(otherwise, dtype).view(integers)
    if first.shape not in ((), mask.shape) or second.shape not in ((), mask.shape):
        return ((first ^ second) * mask ^ second).view(dtype)
    bits = mask.astype(integers)  # quicker than a cast inside the product
    if not first.ndim and not first:
        bits -= 1
        bits &= second
    elif not second.ndim and not second:
        bits *= first
    else:
        bits *= first ^ second
        bits ^= second
    return bits.view(dtype)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`. Where the exponential overflows the quotient is still right, so there is no warning."""
    with np.errstate(over="ignore"):
        return 1.0 / (1.0 + np.exp(-1.0 * x))


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, ten times quicker than `np.logaddexp`."""
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.fabs(x)))


def _normal_cdf(x: Any) -> Any:
    shift, limit, coefficients = _TAIL_32 if x.itemsize <= 4 else _TAIL_64
    size = np.minimum(np.fabs(x), limit)
    inverse = 1.0 / (size + shift)
    t = (size - shift) * inverse
    tail = coefficients[0] * t
    for coefficient in coefficients[1:-1]:
        tail += coefficient
        tail *= t
    tail += coefficients[-1]
    tail *= inverse
    tail *= np.exp(-0.5 * size * size)
    return np.abs((x > 0) - tail)


def normal_cdf(x: Any) -> Any:
    """The standard normal distribution function. Its error is relative, far into the lower tail too."""
    x = namespace(x).asarray(x * 1.0 if np.result_type(x).kind != "f" else x)
    if on_device(x):
        return importlib.import_module("cupyx.scipy.special").ndtr(x).astype(x.dtype, copy=False)  # one launch
    if x.size <= _BLOCK:
        return _normal_cdf(x)
    flat, result = x.ravel(), np.empty(x.size, x.dtype)
    for block in blocks(x, x.size, _BLOCK):
        result[block] = _normal_cdf(flat[block])
    return result.reshape(x.shape)


def _below_top(x: Any, axis: int) -> Any:
    """`x` minus its maximum along `axis`. A slice that is all -inf stays -inf."""
    x = x if x.dtype.kind == "f" else x.astype(float)
    return x - np.maximum(x.max(axis, keepdims=True), np.finfo(x.dtype).min) if x.size else x.copy()


def _total(weights: Any, axis: int) -> Any:
    return np.maximum(weights.sum(axis, keepdims=True), 1.0)  # the sum is below 1 only if all weights are 0


def softmax(x: Any, axis: int) -> Any:
    """`exp(x)` over its sum. An entry of -inf gets 0, even if all are."""
    weights = _below_top(x, axis)
    np.exp(weights, out=weights)
    weights /= _total(weights, axis)
    return weights


def log_softmax(x: Any, axis: int) -> Any:
    """The logarithm of `softmax`."""
    shifted = _below_top(x, axis)
    shifted -= np.log(_total(np.exp(shifted), axis))
    return shifted
