"""`scipy.signal`: convolution and linear filters."""

from typing import Any

import numpy as np
from scipy import signal

from ..ir.nodes import numeric_type
from ..ir.types import Numeric, fresh_length
from .arguments import library_call, require_floats, result_dtype
from .table import Body, Input, case, composite, constant, general, normalize_axis, same_type


def _infer_convolved(a: Any, v: Any, *options: Any) -> Numeric:
    pairs = zip(numeric_type(a).shape, numeric_type(v).shape, strict=True)
    return numeric_type(a).shaped([fresh_length() for _ in pairs], result_dtype(a, v))


@general(_infer_convolved, library_call(signal.convolve, mode="full", method="auto"), static=(2, 3))
def _convolved(d: Any, out: Any, a: Any, v: Any, mode: str, method: str) -> Any:
    if mode == "valid":
        margins = [min(m, n) - 1 for m, n in zip(a.shape, v.shape)]  # noqa: B905
        d = np.pad(d, [(margin, margin) for margin in margins])
    return _convolved(d, np.flip(v), "valid", method), _convolved(d, np.flip(a), "valid", method)


def _convolve(a: Any, v: Any, mode: Any, method: Any) -> Any:
    require_floats(a, v)
    if constant(mode) not in ("full", "valid", "same") or a.ndim != v.ndim or not a.ndim:
        raise NotImplementedError("it takes two arrays with as many axes, and the mode 'full', 'valid' or 'same'")
    a, v = np.asarray(a, result_dtype(a, v)), np.asarray(v, result_dtype(a, v))
    if mode != "same":
        return _convolved(a, v, mode, method)
    starts = [(n - 1) // 2 for n in v.shape]
    return _convolved(a, v, "full", method)[tuple([slice(k, k + n) for k, n in zip(starts, a.shape)])]  # noqa: B905


def _in_each_mode(function: Body, *pairs: tuple) -> list:
    def call(a: Any, v: Any) -> Any:
        return function(a, v, "full"), function(a, v, "same"), function(a, v, "valid")

    return [case(call, *pair) for pair in (((4, 3), (2, 3)), ((2, 3), (3, 4)), *pairs)]


@composite(signal.convolve, arrays=2, samples=_in_each_mode(signal.convolve, ((5,), (2,))))
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, in2, mode, method)


@composite(signal.fftconvolve, arrays=2, samples=[case(lambda a, v: signal.fftconvolve(a, v, "same"), (5,), (4,))])
def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Any:
    return _convolve(in1, in2, mode, "fft")


@composite(signal.correlate, arrays=2, samples=_in_each_mode(signal.correlate, ((5,), (2,)), ((3,), (4,))))
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.flip(in2), mode, method)


def _in_the_plane(a: Any, v: Any, mode: Any, boundary: Any, fillvalue: Any, rounds_up: bool) -> Any:
    if a.ndim != 2 or v.ndim != 2 or constant(boundary) not in ("fill", "wrap", "symm"):
        raise NotImplementedError("it takes two matrices, and the boundary 'fill', 'wrap' or 'symm'")
    if constant(mode) not in ("full", "same"):
        return _convolve(a, v, mode, "auto")
    starts = [(n - 1 + rounds_up) // 2 for n in v.shape]
    widths = [(n - 1, n - 1) if mode == "full" else (n - 1 - k, k) for k, n in zip(starts, v.shape)]  # noqa: B905
    a = np.asarray(a, result_dtype(a, v))
    if boundary == "fill":
        return _convolve(np.pad(a, widths, constant_values=fillvalue), v, "valid", "auto")
    return _convolve(np.pad(a, widths, "wrap" if boundary == "wrap" else "symmetric"), v, "valid", "auto")


def _plane_samples(function: Body) -> list:
    def call(a: Any, v: Any, y: Any) -> Any:
        return function(a, v, "same", "wrap"), function(a, v, "full", "symm"), function(a, v, "same", fillvalue=y)

    return [*_in_each_mode(function), case(call, (4, 3), (2, 3), ())]


@composite(signal.convolve2d, arrays=2, samples=_plane_samples(signal.convolve2d))
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _in_the_plane(in1, in2, mode, boundary, fillvalue, False)


@composite(signal.correlate2d, arrays=2, samples=_plane_samples(signal.correlate2d))
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _in_the_plane(in1, np.flip(in2), mode, boundary, fillvalue, True)


def _lagged_products(first: Any, second: Any, count: Any) -> Any:
    """The sum of `first[..., t] * second[..., t - lag]`, for each lag below `count`."""
    products, length = np.zeros(count, first.dtype), first.shape[-1]
    for lag in range(min(count, length)):
        products[lag] = np.sum(first[..., lag:] * second[..., : length - lag])
    return products


@general(lambda b, a, x: same_type(x), library_call(signal.lfilter), hint="filtered")
def _filtered(d: Any, out: Any, b: Any, a: Any, x: Any) -> Any:
    backward = _filtered(np.ones(1, d.dtype), a, d[..., ::-1])[..., ::-1]
    d_x = _filtered(b, a, d[..., ::-1])[..., ::-1]
    return _lagged_products(backward, x, len(b)), -_lagged_products(backward, out, len(a)), d_x


@composite(
    signal.lfilter,
    arrays=3,
    samples=[
        case(lambda b, a, x: signal.lfilter(b, a + np.array([2, 0, 0]), x, 0), (2,), Input((3,), -0.5, 0.5), (5, 2))
    ],
)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    require_floats(b, a, x)
    dtype, k = result_dtype(b, a, x), normalize_axis(axis, x.ndim)
    return _filtered(np.asarray(b, dtype), np.asarray(a, dtype), np.asarray(x, dtype).swapaxes(k, -1)).swapaxes(k, -1)
