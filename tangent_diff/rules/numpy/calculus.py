"""Differences, quadrature, interpolation and convolution of sampled data."""

from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex
from ...ir.types import Length, Numeric, is_fixed
from ..arguments import laid_along, numeric, numpy_call, require_floats, require_inexact, require_real, result_dtype
from ..core import expansions
from ..core.arithmetic import astype
from ..table import POSITIVE, SAMPLES, Input, Only, case, composite, constant, general, normalize_axes, normalize_axis
from .histograms import binned
from .splitting import sliced


def _border(value: Any, a: Any, axis: int) -> Any:
    value = np.asarray(value)
    return value if value.ndim else np.full((*a.shape[:axis], 1, *a.shape[axis + 1 :]), value)


@composite(
    np.diff,
    samples=[
        case(lambda x: np.diff(x, 2, axis=0), (4, 2)),
        case(lambda x, y, z: np.diff(x, prepend=y, append=z), (2, 3), (), (2, 2)),
    ],
)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if constant(n) < 0:
        raise NotImplementedError("the order must not be negative")
    k = normalize_axis(axis, a.ndim)
    if constant(n) and (prepend is not None or append is not None):
        before = () if prepend is None else (_border(prepend, a, k),)
        after = () if append is None else (_border(append, a, k),)
        a = np.concatenate((*before, a, *after), k)
    for _ in tuple(range(constant(n))):
        later, earlier = sliced(a, k, 1, None), sliced(a, k, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@composite(np.ediff1d, samples=[case(lambda x, y: np.ediff1d(x, y, [1.0, 2.0]), (2, 2), ())])
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    require_inexact(ary)
    before = () if to_begin is None else (np.asarray(to_begin, ary.dtype),)
    after = () if to_end is None else (np.asarray(to_end, ary.dtype),)
    steps = diff(np.ravel(ary))
    return np.concatenate((*before, steps, *after), None) if before or after else steps


def _even_slopes(f: Any, h: Any, k: int, edge_order: int) -> Any:
    inside = (sliced(f, k, 2, None) - sliced(f, k, None, -2)) / (2.0 * h)
    f0, f1, g1, g0 = sliced(f, k, 0, 1), sliced(f, k, 1, 2), sliced(f, k, -2, -1), sliced(f, k, -1, None)
    if edge_order == 1:
        return (f1 - f0) / h, inside, (g0 - g1) / h
    first = -1.5 / h * f0 + 2.0 / h * f1 - 0.5 / h * sliced(f, k, 2, 3)
    return first, inside, 0.5 / h * sliced(f, k, -3, -2) - 2.0 / h * g1 + 1.5 / h * g0


def _uneven_slopes(f: Any, x: Any, k: int, edge_order: int) -> Any:
    """The slopes of the parabola through each three neighbours, from divided differences."""
    h = laid_along(diff(x), k, f.ndim)
    chords = diff(f, axis=k) / h
    bends = diff(chords, axis=k) / (h[:-1] + h[1:])
    first, last = sliced(chords, k, 0, 1), sliced(chords, k, -1, None)
    inside = sliced(chords, k, None, -1) + bends * h[:-1]
    if edge_order == 1:
        return first, inside, last
    return first - sliced(bends, k, 0, 1) * h[0], inside, last + sliced(bends, k, -1, None) * h[-1]


def _slopes(f: Any, spacing: Any, k: int, edge_order: int) -> Any:
    if f.shape[k] <= edge_order:
        raise ValueError("the array is too short for a numerical gradient of this order")
    if spacing.ndim and len(spacing) != f.shape[k]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    spacing = spacing if spacing.dtype.kind in "fc" or spacing.ndim == 0 else astype(spacing, float)
    parts = (_uneven_slopes if spacing.ndim else _even_slopes)(f, spacing, k, edge_order)
    return astype(np.concatenate(parts, k), f.dtype, copy=False)


@composite(
    np.gradient,
    samples=[
        case(np.gradient, (3, 4)),
        case(lambda x, h: np.gradient(x, h, edge_order=2), (5,), Input((), *POSITIVE)),
        case(lambda x, h: np.gradient(x, h.cumsum(), axis=0, edge_order=2), (4, 2), Input((4,), *POSITIVE)),
        case(lambda x, h: np.gradient(x, 0.5, h.cumsum()), (2, 4), Input((4,), *POSITIVE)),
    ],
)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, axes = f if f.dtype.kind in "fc" else astype(f, float), normalize_axes(axis, f.ndim)
    spacings = tuple([numeric(each) for each in varargs]) or (1.0,)
    spacings = spacings * len(axes) if len(spacings) == 1 and spacings[0].ndim == 0 else spacings
    if len(spacings) != len(axes) or constant(edge_order) not in (1, 2) or max([each.ndim for each in spacings]) > 1:
        raise NotImplementedError("it takes a scalar or a vector for each axis, and an edge_order of 1 or 2")
    found = tuple([_slopes(f, spacings[j], axes[j], constant(edge_order)) for j in tuple(range(len(axes)))])
    return found[0] if len(found) == 1 else found


@composite(
    np.trapezoid,
    samples=[
        case(lambda y, dx: np.trapezoid(y, dx=dx), (4,), ()),
        case(lambda y, x: np.trapezoid(y, x, axis=0), (4, 2), (4,)),
        case(np.trapezoid, (2, 4), (2, 4)),
    ],
)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    k = normalize_axis(axis, y.ndim)
    if x is not None:
        x = numeric(x)
        dx = laid_along(diff(x), k, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return np.sum(dx * (sliced(y, k, 1, None) + sliced(y, k, None, -1)) / 2.0, axis)


@composite(
    np.unwrap, samples=[case(lambda p: np.unwrap(4 * p), (2, 6)), case(lambda p: np.unwrap(p, period=1.5), (6,))]
)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    require_floats(p)
    k, half = normalize_axis(axis, p.ndim), period / 2
    steps = diff(p, axis=k)
    turns = np.copysign(np.ceil((abs(steps) - half) / period), steps)  # exactly half a period is no jump
    turns = np.where(abs(steps) < (half if discont is None else discont), 0.0, turns)
    return p - period * np.concatenate([np.zeros_like(sliced(p, k, 0, 1)), turns.cumsum(k)], k)


def _infer_interpolated(x: Any, xp: Any, fp: Any) -> Numeric:
    if numeric_type(xp).ndim != 1 or numeric_type(fp).ndim != 1:
        raise ValueError("the data points must be vectors")
    return numeric_type(fp).shaped(numeric_type(x).shape, np.float64)


def _spread(left: Any, right: Any, shares: Any, d: Any, count: Any) -> Any:
    """Split each element of `d` between its left and right data points, and sum per point."""
    return binned(_flat(d * (1 - shares)), _flat(left), count) + binned(_flat(d * shares), _flat(right), count)


def _flat(x: Any) -> Any:
    return np.ravel(x) if x.ndim else np.array([x])


def _reaches_points(flags: Any, x: Any, xp: Any, fp: Any) -> Any:
    return flags


@general(
    _infer_interpolated,
    numpy_call("interp"),
    reaches=_reaches_points,
    clears={"x": "x"},
    hint="values",
    expansion=expansions.interpolated,
)
def _interpolated(d: Any, out: Any, x: Any, xp: Any, fp: Any) -> Any:
    count, xp, fp = len(xp), astype(xp, float, copy=False), astype(fp, float, copy=False)
    right = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), count - 1)
    left = np.maximum(right - 1, 0)
    outside = (x < xp[0]) | (x > xp[-1]) | (xp[right] == xp[left])
    width = np.where(outside, 1.0, xp[right] - xp[left])
    shares = np.where(outside, x >= xp[-1], (x - xp[left]) / width)
    d_x = d * np.where(outside, 0.0, (fp[right] - fp[left]) / width)
    return Only(~outside, d_x), _spread(left, right, shares, -d_x, count), _spread(left, right, shares, d, count)


@composite(
    np.interp,
    arrays=3,
    samples=[
        case(lambda x, h, fp: np.interp(x, h.cumsum() - 2, fp), (2, 4), Input((4,), 0.3, 1.0), (4,)),
        case(lambda x, fp, y: np.interp(x, [-1, 0, 1], fp, y, 2 * y), (8,), (3,), ()),
        case(lambda x, xp, fp: np.interp(x, xp, fp, period=1.7), (), (3,), (3,)),
    ],
)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if fp.dtype.kind == "c":
        ends = [(None, None) if each is None else (np.real(each), np.imag(each)) for each in (left, right)]
        real, imaginary = [
            interp(x, xp, part, ends[0][k], ends[1][k], period) for k, part in enumerate((fp.real, fp.imag))
        ]
        return real + 1j * imaginary
    require_real(x, xp)
    if period is not None:
        period, xp = abs(period), astype(xp, float, copy=False)
        order = np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
        return _interpolated(astype(x, float, copy=False) % period, xp, fp)
    values = _interpolated(x, xp, fp)
    values = values if left is None else np.where(x < xp[0], left, values)
    return values if right is None else np.where(x > xp[-1], right, values)


def _infer_convolved(a: Any, v: Any, mode: str) -> Numeric:
    (first,), (second,) = numeric_type(a).shape, numeric_type(v).shape
    length = Length(("convolve", mode, first, second), True, is_fixed(first) and is_fixed(second))
    return numeric_type(a).shaped([length], result_dtype(a, v))


@general(
    _infer_convolved, numpy_call("convolve", mode="full"), static=(2,), multilinear=True, on_complex=Complex.HOLOMORPHIC
)
def _convolved(d: Any, out: Any, a: Any, v: Any, mode: str) -> Any:
    if mode != "full":
        cut = len(a) + len(v) - 1 - len(d)
        d = np.concatenate([np.zeros(cut // 2, d.dtype), d, np.zeros(cut - cut // 2, d.dtype)])
    return _convolved(d, v[::-1], "valid"), _convolved(d, a[::-1], "valid")


def _mode(mode: Any) -> Any:
    if constant(mode) not in ("full", "same", "valid"):
        raise NotImplementedError("mode must be 'full', 'same' or 'valid'")
    return constant(mode)


def in_each_mode(function: Any, *pairs: tuple) -> list:
    """Samples of a convolution in its three modes, one for each pair of shapes."""

    def call(a: Any, v: Any) -> Any:
        return function(a, v, "full"), function(a, v, "same"), function(a, v, "valid")

    return [case(call, *pair) for pair in pairs]


_VECTORS = ((5,), (2,)), ((3,), (4,)), ((4,), (5,))


@composite(np.convolve, arrays=2, samples=in_each_mode(np.convolve, *_VECTORS))
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _convolved(np.atleast_1d(a), np.atleast_1d(v), _mode(mode))


@composite(np.correlate, arrays=2, samples=in_each_mode(np.correlate, *_VECTORS))
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    v = v.conj()
    if _mode(mode) != "same":
        return _convolved(a, v[::-1], _mode(mode))
    start = (len(v) - 1) // 2 if len(a) >= len(v) else len(a) // 2  # NumPy swaps the arrays, and flips the result
    return _convolved(a, v[::-1], "full")[start : start + max(len(a), len(v))]


if hasattr(np, "trapz"):  # gone since NumPy 2.4
    composite(np.trapz, samples=SAMPLES[np.trapezoid])(trapezoid)
