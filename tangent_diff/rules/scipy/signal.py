"""`scipy.signal`: convolution and linear filters."""

from typing import Any

import numpy as np
from scipy import signal

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex
from ...ir.types import Numeric, fresh_length
from ..arguments import laid_along, library_call, numeric, require_floats, require_inexact, require_real, result_dtype
from ..numpy.calculus import in_each_mode
from ..numpy.splitting import sliced
from ..table import Body, Input, case, composite, constant, general, normalize_axes, normalize_axis, same_type

_MATRICES = ((4, 3), (2, 3)), ((2, 3), (3, 4))


def _infer_convolved(a: Any, v: Any, *options: Any) -> Numeric:
    pairs = zip(numeric_type(a).shape, numeric_type(v).shape, strict=True)
    return numeric_type(a).shaped([fresh_length() for _ in pairs], result_dtype(a, v))


@general(
    _infer_convolved,
    library_call(signal.convolve, mode="full", method="auto"),
    static=(2, 3),
    multilinear=True,
    on_complex=Complex.HOLOMORPHIC,
)
def _convolved(d: Any, out: Any, a: Any, v: Any, mode: str, method: str) -> Any:
    if mode == "valid":
        margins = [min(m, n) - 1 for m, n in zip(a.shape, v.shape)]  # noqa: B905
        d = np.pad(d, [(margin, margin) for margin in margins])
    return _convolved(d, np.flip(v), "valid", method), _convolved(d, np.flip(a), "valid", method)


@composite(signal.convolve, arrays=2, samples=in_each_mode(signal.convolve, *_MATRICES, ((5,), (2,))))
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    require_inexact(in1, in2)
    if constant(mode) not in ("full", "valid", "same") or in1.ndim != in2.ndim or not in1.ndim:
        raise NotImplementedError("it takes two arrays with as many axes, and the mode 'full', 'valid' or 'same'")
    a, v = np.asarray(in1, result_dtype(in1, in2)), np.asarray(in2, result_dtype(in1, in2))
    if mode != "same":
        return _convolved(a, v, mode, method)
    starts = [(n - 1) // 2 for n in v.shape]
    return _convolved(a, v, "full", method)[tuple([slice(k, k + n) for k, n in zip(starts, a.shape)])]  # noqa: B905


@composite(
    signal.fftconvolve,
    signal.oaconvolve,
    arrays=2,
    samples=[
        case(lambda a, v: signal.fftconvolve(a, v, "same"), (5,), (4,)),
        case(
            lambda a, v: tuple([signal.oaconvolve(a, v, mode, 1) for mode in ("full", "same", "valid")]), (2, 5), (1, 2)
        ),
    ],
)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    if axes is None:
        return convolve(in1, in2, mode, "fft")
    require_inexact(in1, in2)
    if constant(mode) not in ("full", "valid", "same") or in1.ndim != in2.ndim:
        raise NotImplementedError("it takes two arrays with as many axes, and the mode 'full', 'valid' or 'same'")
    axes = normalize_axes(axes, in1.ndim)
    lengths = [in1.shape[k] + in2.shape[k] - 1 for k in axes]
    result = np.fft.ifftn(np.fft.fftn(in1, lengths, axes) * np.fft.fftn(in2, lengths, axes), lengths, axes)
    for k in () if mode == "full" else tuple(range(in1.ndim)) if mode == "same" else axes:
        kept = in1.shape[k] if mode == "same" else abs(in1.shape[k] - in2.shape[k]) + 1
        start = (result.shape[k] - kept) // 2
        result = sliced(result, k, start, start + kept)
    return result if result_dtype(in1, in2).kind == "c" else result.real


@composite(signal.correlate, arrays=2, samples=in_each_mode(signal.correlate, *_MATRICES, ((5,), (2,)), ((3,), (4,))))
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.flip(in2).conj(), mode, method)


def _in_the_plane(a: Any, v: Any, mode: Any, boundary: Any, fillvalue: Any, rounds_up: bool) -> Any:
    if a.ndim != 2 or v.ndim != 2 or constant(boundary) not in ("fill", "wrap", "symm"):
        raise NotImplementedError("it takes two matrices, and the boundary 'fill', 'wrap' or 'symm'")
    if constant(mode) not in ("full", "same"):
        return convolve(a, v, mode)
    starts = [(n - 1 + rounds_up) // 2 for n in v.shape]
    widths = [(n - 1, n - 1) if mode == "full" else (n - 1 - k, k) for k, n in zip(starts, v.shape)]  # noqa: B905
    a = np.asarray(a, result_dtype(a, v))
    if boundary == "fill":
        return convolve(np.pad(a, widths, constant_values=fillvalue), v, "valid")
    return convolve(np.pad(a, widths, "wrap" if boundary == "wrap" else "symmetric"), v, "valid")


def _plane_samples(function: Body) -> list:
    def call(a: Any, v: Any, y: Any) -> Any:
        return function(a, v, "same", "wrap"), function(a, v, "full", "symm"), function(a, v, "same", fillvalue=y)

    return [*in_each_mode(function, *_MATRICES), case(call, (4, 3), (2, 3), ())]


@composite(signal.convolve2d, arrays=2, samples=_plane_samples(signal.convolve2d))
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _in_the_plane(in1, in2, mode, boundary, fillvalue, False)


@composite(signal.correlate2d, arrays=2, samples=_plane_samples(signal.correlate2d))
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    if constant(mode) == "valid":  # SciPy conjugates the other array if the second is the larger
        require_real(in1, in2)
    return _in_the_plane(in1, np.flip(in2).conj(), mode, boundary, fillvalue, True)


def _lagged_products(first: Any, second: Any, count: Any) -> Any:
    """The sum of `first[..., t] * second[..., t - lag]`, for each lag below `count`."""
    products, length = np.zeros(count, first.dtype), first.shape[-1]
    for lag in range(min(count, length)):
        products[lag] = np.sum(first[..., lag:] * second[..., : length - lag])
    return products


@general(lambda b, a, x: same_type(x), library_call(signal.lfilter), hint="filtered", on_complex=Complex.HOLOMORPHIC)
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
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    require_inexact(b, a, x)
    dtype, k = result_dtype(b, a, x, 0 if zi is None else numeric(zi)), normalize_axis(axis, x.ndim)
    b, a, x = np.asarray(b, dtype), np.asarray(a, dtype), np.asarray(x, dtype).swapaxes(k, -1)
    if zi is None:
        return _filtered(b, a, x).swapaxes(k, -1)
    # The initial state feeds only the recursive part. The final state comes from the output past the end of `x`.
    order, count = max(len(a), len(b)) - 1, x.shape[-1]
    state = np.zeros((*x.shape[:-1], count + order), dtype)
    state[..., :order] = np.asarray(zi).swapaxes(k, -1)
    y = _filtered(b, a, x) + _filtered(a[:1], a, state[..., :count])
    one, widths = np.ones(1, dtype), [(0, 0)] * (x.ndim - 1) + [(0, order)]
    rest = _filtered(b, one, np.pad(x, widths)) - _filtered(a, one, np.pad(y, widths))
    return y.swapaxes(k, -1), (state + rest / a[0])[..., count:].swapaxes(k, -1)


_NUMERATOR, _DENOMINATOR = Input((3,), 0.2, 0.6), Input((3,), -0.3, 0.3)


def _stable(a: Any) -> Any:
    return a + np.array([2, 0, 0], a.dtype)


@composite(
    signal.lfilter_zi, arrays=2, samples=[case(lambda b, a: signal.lfilter_zi(b, _stable(a)), _NUMERATOR, _DENOMINATOR)]
)
def lfilter_zi(b: Any, a: Any) -> Any:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    b, a = np.pad(b, (0, max(len(a) - len(b), 0))) / a[0], np.pad(a, (0, max(len(b) - len(a), 0))) / a[0]
    return np.cumsum((b - b.sum() / a.sum() * a)[:0:-1])[::-1]


@composite(
    signal.filtfilt,
    arrays=3,
    samples=[case(lambda b, a, x: signal.filtfilt(b, _stable(a), x, 0, padlen=2), _NUMERATOR, _DENOMINATOR, (4, 2))],
)
def filtfilt(b: Any, a: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    edge = 0 if padtype is None else 3 * max(np.size(a), np.size(b)) if padlen is None else padlen
    if x.shape[axis] <= edge or constant(padtype) not in (None, "odd", "even", "constant"):
        raise ValueError("padtype must be 'odd', 'even', 'constant' or None, and x must be longer than padlen.")
    y, state, widths = x.swapaxes(axis, -1), lfilter_zi(b, a), [(0, 0)] * (x.ndim - 1) + [(edge, edge)]
    y = np.pad(y, widths, "reflect", reflect_type=padtype) if padtype in ("odd", "even") else np.pad(y, widths, "edge")
    for _ in (0, 1):
        y = lfilter(b, a, y, -1, state * y[..., :1])[0][..., ::-1]
    return y[..., edge : y.shape[-1] - edge].swapaxes(axis, -1)


@composite(
    signal.sosfilt,
    arrays=2,
    samples=[
        case(lambda b, x: signal.sosfilt(np.insert(b, 3, 1, axis=1).copy(), x), Input((2, 5), -0.4, 0.4), (5,)),
        case(lambda x, zi: signal.sosfilt([[0.5, 1, 0.2, 1, -0.5, 0.25]], x, zi=zi)[1], (5,), (1, 2)),
    ],
)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos = np.atleast_2d(sos)
    if sos.shape[1] != 6 or np.any(sos[:, 3] != 1):
        raise ValueError("sos must have six columns, of which the fourth is all ones")
    y = np.asarray(x, result_dtype(sos, x))
    if zi is None:
        for section in sos:
            y = lfilter(section[:3], section[3:], y, axis)
        return y
    states = np.array(zi, result_dtype(y, numeric(zi)))
    y = y.astype(states.dtype)
    for k in range(len(sos)):
        y, states[k] = lfilter(sos[k, :3], sos[k, 3:], y, axis, states[k].copy())
    return y, states


@composite(signal.hilbert, samples=[case(signal.hilbert, (2, 4)), case(lambda x: signal.hilbert(x, 5, 0), (3, 2))])
def hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    require_floats(x)
    k = normalize_axis(axis, x.ndim)
    spectrum = np.fft.fft(x, N, k)
    terms, count = np.arange(spectrum.shape[k]), spectrum.shape[k]
    weights = np.where(terms == 0, 1, 1 + np.sign(count - 2 * terms)).astype(x.dtype)
    return np.fft.ifft(spectrum * laid_along(weights, k, x.ndim), axis=k)


@composite(
    signal.detrend, samples=[case(signal.detrend, (2, 4)), case(lambda x: signal.detrend(x, 0, "constant"), (3, 2))]
)
def detrend(data: Any, axis: int = -1, type: str = "linear") -> Any:
    require_inexact(data)
    k = normalize_axis(axis, data.ndim)
    centred = data - data.mean(k, keepdims=True)
    if constant(type) in ("constant", "c"):
        return centred
    if type not in ("linear", "l"):
        raise NotImplementedError("the trend must be 'linear' or 'constant'")
    times = laid_along((np.arange(data.shape[k]) - (data.shape[k] - 1) / 2).astype(data.real.dtype), k, data.ndim)
    return centred - times * ((centred * times).sum(k, keepdims=True) / np.maximum((times * times).sum(), 0.5))


def _spectra(x: Any, window: Any, step: Any, nfft: Any, trend: Any, is_halved: bool) -> Any:
    """The transform of each windowed segment along the last axis."""
    starts = step * np.arange((x.shape[-1] - len(window)) // step + 1)
    segments = x[..., starts[:, None] + np.arange(len(window))]
    segments = window * (segments if trend is False else detrend(segments, -1, trend))
    return np.fft.rfft(segments, nfft) if is_halved else np.fft.fft(segments, nfft)


@composite(
    signal.csd,
    arrays=2,
    samples=[
        case(lambda x, y: signal.csd(x, y, nperseg=4)[1].imag, (9,), (9,)),
        case(lambda x, y: signal.csd(x, y, 3.0, "hamming", 3, 1, 5, "linear", axis=0)[1].real, (7, 2), (7, 1)),
    ],
)
def cross_spectrum(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    """It also serves `welch`, `periodogram` and `coherence`, whose source calls it."""
    require_inexact(x, y)
    if callable(detrend) or constant(average) != "mean" or constant(scaling) not in ("density", "spectrum"):
        raise NotImplementedError("its rule takes a named trend and the mean")
    dtype, is_halved = result_dtype(x, y, np.complex64(0)), constant(return_onesided) and result_dtype(x, y).kind != "c"
    x, y = np.moveaxis(x, axis, -1), np.moveaxis(y, axis, -1)
    length = max(x.shape[-1], y.shape[-1])
    x, y = [np.concatenate([z, np.zeros((*z.shape[:-1], length - z.shape[-1]), z.dtype)], -1) for z in (x, y)]
    if isinstance(window, (str, tuple)):
        window = signal.get_window(constant(window), min(256 if nperseg is None else int(nperseg), length))
    elif (nperseg is not None and nperseg != len(window)) or len(window) > length:
        raise ValueError("the window must have nperseg elements, and no more than the signal")
    window = np.asarray(window)
    nfft = len(window) if nfft is None else int(nfft)
    step = len(window) - (len(window) // 2 if noverlap is None else int(noverlap))
    if step < 1 or nfft < len(window):
        raise ValueError("noverlap must be less than nperseg, and nfft no less")
    first, second = [_spectra(z, window, step, nfft, detrend, is_halved) for z in (x, y)]
    power = (first.conj() * second).mean(-2) / (fs * (window**2).sum() if scaling == "density" else window.sum() ** 2)
    bins = np.arange(power.shape[-1])
    power = power * np.where((bins > 0) & (2 * bins < nfft), 2, 1) if is_halved else power
    frequencies = fs * (np.fft.rfftfreq(nfft) if is_halved else np.fft.fftfreq(nfft))
    return frequencies, np.moveaxis(power.astype(dtype), -1, axis)
