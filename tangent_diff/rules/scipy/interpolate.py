"""`scipy.interpolate`: splines and tables in one variable.

The objects are SciPy's own. A call reads their arrays in compiled code, so the derivative flows back to their inputs.
Each formula is the rule of a small wrapper around SciPy, which runs instead if the rule declines.
"""

import math
from typing import Any

import numpy as np
from scipy import interpolate

from ...ir.nodes import numeric_type
from ...ir.types import Numeric, fresh_length
from ..arguments import refused, require_floats
from ..core.objects import load, wrap
from ..numpy.poly import as_points
from ..table import Input, case, composite, constant, is_constant, linear, normalize_axis, static

_KNOTS, _POINTS = (-2.0, -1.2, 0.1, 0.7, 2.0), Input((3,), -1.9, 1.9)


def _attributes(owner: Any, *names: str) -> Any:
    return tuple([load(owner, name, True) for name in names])


def _per_value(points: Any, c: Any, leading: int) -> Any:
    """`points`, with a trailing axis of length 1 for each axis of `c` after the `leading` ones."""
    return np.asarray(points)[(...,) + (None,) * (c.ndim - leading)]


def _finished(values: Any, x: Any, outside: Any, extrapolate: Any, axis: int) -> Any:
    values = np.asarray(values if constant(extrapolate) else np.where(outside, np.nan, values))
    return np.moveaxis(values, tuple(range(x.ndim)), tuple(range(constant(axis), constant(axis) + x.ndim)))


def _wrapped(x: Any, first: Any, last: Any, extrapolate: Any) -> Any:
    x = np.asarray(x, float)
    return first + (x - first) % (last - first) if constant(extrapolate) == "periodic" else x


def evaluate_pieces(c: Any, knots: Any, axis: int, extrapolate: Any, x: Any, nu: int) -> Any:
    return interpolate.PPoly.construct_fast(c, knots, extrapolate, axis)(x, nu)


@composite(
    evaluate_pieces,
    arrays=2,
    samples=[
        case(lambda c, x: evaluate_pieces(np.asarray(c, float), np.array(_KNOTS), 0, True, x, 1), (3, 4), _POINTS)
    ],
)
def _pieces(c: Any, knots: Any, axis: int, extrapolate: Any, x: Any, nu: int) -> Any:
    if constant(nu) < 0:
        raise NotImplementedError("the order of a derivative must not be negative")
    x, sign = _wrapped(x, knots[0], knots[-1], extrapolate), np.sign(knots[-1] - knots[0])
    piece = np.clip(np.searchsorted(sign * knots, sign * x, "right") - 1, 0, len(knots) - 2)
    offset, values = _per_value(x - knots[piece], c, 2), np.zeros(x.shape + c.shape[2:], c.dtype)
    for k in range(len(c) - nu):
        factor = math.prod([len(c) - 1 - k - j for j in tuple(range(constant(nu)))])
        values = values * offset + factor * c[k][piece]
    outside = (sign * x < sign * knots[0]) | (sign * x > sign * knots[-1])
    return _finished(values, x, _per_value(outside, c, 2), extrapolate, axis)


@composite(
    interpolate.PPoly.__call__,
    arrays=0,
    samples=[case(lambda x: interpolate.CubicSpline(_KNOTS, (0.0, 1.0, 3.0, 2.0, 5.0))(x), _POINTS)],
)
def call_pieces(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not _is_in_powers(type(self)):
        raise NotImplementedError("only pieces in the power basis have a rule")
    c, knots, axis, default = _attributes(self, "c", "x", "axis", "extrapolate")
    return evaluate_pieces(c, knots, axis, default if extrapolate is None else extrapolate, as_points(x), nu)


@static
def _is_in_powers(cls: type) -> bool:
    return issubclass(cls, interpolate.PPoly)


def evaluate_spline(t: Any, c: Any, k: int, axis: int, extrapolate: Any, x: Any, nu: int) -> Any:
    return interpolate.BSpline.construct_fast(t, c, k, extrapolate, axis)(x, nu)


_CLAMPED = (-2.0, -2.0, -2.0, 0.1, 2.0, 2.0, 2.0)


@composite(
    evaluate_spline,
    arrays=2,
    samples=[
        case(lambda c, x: evaluate_spline(np.array(_CLAMPED), np.asarray(c, float), 2, 0, True, x, 0), (4,), _POINTS)
    ],
)
def _spline(t: Any, c: Any, k: int, axis: int, extrapolate: Any, x: Any, nu: int) -> Any:
    k, nu, count = constant(k), constant(nu), len(t) - k - 1
    if not 0 <= nu <= k:
        raise NotImplementedError("the order of a derivative must lie between 0 and the degree")
    x = _wrapped(x, t[k], t[count], extrapolate)
    span = np.clip(np.searchsorted(t, x, "right") - 1, k, count - 1)
    values = [c[span - k + j] for j in tuple(range(k + 1))]
    for level in tuple(range(1, k + 1)):  # de Boor's recurrence
        for j in tuple(range(k, level - 1, -1)):
            start, width = t[span - k + j], _per_value(t[span + j + 1 - level] - t[span - k + j], c, 1)
            slope = (values[j] - values[j - 1]) / width
            values[j] = (k + 1 - level) * slope if level <= nu else values[j - 1] + _per_value(x - start, c, 1) * slope
    return _finished(values[k], x, _per_value((x < t[k]) | (x > t[count]), c, 1), extrapolate, axis)


@composite(
    interpolate.BSpline.__call__,
    arrays=0,
    samples=[case(lambda c, x: interpolate.BSpline(_CLAMPED, c, 2)(x), (4,), _POINTS)],
)
def call_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    t, c, k, axis, default = _attributes(self, "t", "c", "k", "axis", "extrapolate")
    return evaluate_spline(t, c, k, axis, default if extrapolate is None else extrapolate, as_points(x), nu)


@composite(interpolate.BSpline, arrays=2, samples=[case(lambda c: interpolate.BSpline(_CLAMPED, c, 2)(0.3), (4,))])
def make_spline(t: Any, c: Any, k: int, extrapolate: Any = True) -> Any:
    require_floats(t, c)
    return wrap(interpolate.BSpline, np.ascontiguousarray(t, float), np.ascontiguousarray(c, float), k, extrapolate)


def _infer_cubics(y: Any, x: Any, ends: Any) -> Numeric:
    return numeric_type(y).shaped((4, fresh_length(), *numeric_type(y).shape[1:]))


@linear(
    _infer_cubics,
    lambda py, y, x, ends: py.module(interpolate).CubicSpline(x, y, bc_type=ends).c,
    static=(2,),
    hint="cubics",
)
def _cubics(d: Any, y: Any, x: Any, ends: Any) -> Any:
    return np.tensordot(_cubics(np.eye(len(x)), x, ends), d, ((0, 1), (0, 1)))


@composite(
    interpolate.CubicSpline,
    arrays=2,
    samples=[case(lambda y, x: interpolate.CubicSpline(_KNOTS, y, bc_type="natural")(x), (5, 2), _POINTS)],
)
def make_cubic_spline(x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    require_floats(y)
    if not isinstance(bc_type, str) or constant(bc_type) == "periodic":
        raise NotImplementedError("bc_type must be 'not-a-knot', 'natural' or 'clamped'")
    knots = refused(np.array(x, float), "a cubic spline has no derivative in its knots")
    k = normalize_axis(axis, y.ndim)
    c = _cubics(np.moveaxis(np.asarray(y, float), k, 0), knots, bc_type)
    return wrap(_from_pieces, interpolate.CubicSpline, np.ascontiguousarray(c), knots, extrapolate, k)


def _from_pieces(cls: Any, c: Any, knots: Any, extrapolate: Any, axis: int) -> Any:
    return cls.construct_fast(c, knots, extrapolate, axis)


def _hermite(cls: Any, x: Any, y: Any, axis: int, extrapolate: Any, slopes_from: Any) -> Any:
    """Cubics through the points. `slopes_from(widths, chords)` gives their slopes at the knots."""
    require_floats(x, y)
    k = normalize_axis(axis, y.ndim)
    x, y = np.array(x, float), np.moveaxis(np.asarray(y, float), k, 0)
    if len(x) < 2 or len(x) != len(y) or not (np.all(x[1:] > x[:-1]) and np.isfinite(x).all() and np.isfinite(y).all()):
        raise ValueError("`x` must be strictly increasing and as long as `y`, and both must be finite.")
    widths = _per_value(np.diff(x), y, 1)
    chords = np.diff(y, axis=0) / widths
    slopes = slopes_from(widths, chords)
    excess = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    c = np.stack([excess / widths, (chords - slopes[:-1]) / widths - excess, slopes[:-1], y[:-1]])
    return wrap(_from_pieces, cls, np.ascontiguousarray(c), x, extrapolate, k)


@composite(
    interpolate.CubicHermiteSpline,
    arrays=3,
    samples=[case(lambda y, d, x: interpolate.CubicHermiteSpline(_KNOTS, y, d)(x), (5, 2), (5, 2), _POINTS)],
)
def make_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    require_floats(y, dydx)
    slopes = np.moveaxis(np.asarray(dydx, float), normalize_axis(axis, dydx.ndim), 0)
    return _hermite(interpolate.CubicHermiteSpline, x, y, axis, extrapolate, lambda widths, chords: slopes)


def _end_slope(widths: Any, chords: Any) -> Any:
    slope = chords[0] + (chords[0] - chords[1]) * widths[0] / (widths[0] + widths[1])
    overshoots = (np.sign(chords[0]) != np.sign(chords[1])) & (abs(slope) > 3 * abs(chords[0]))
    return np.where(np.sign(slope) != np.sign(chords[0]), 0.0, np.where(overshoots, 3 * chords[0], slope))


def _monotone_slopes(widths: Any, chords: Any) -> Any:
    """Fritsch and Butland's weighted harmonic means, and zero where the data turn."""
    slopes = np.concatenate([chords[:1], chords])
    if len(chords) > 1:
        before, after, share = chords[:-1], chords[1:], (1 + widths[1:] / (widths[1:] + widths[:-1])) / 3
        goes_on = np.sign(before) * np.sign(after) > 0
        slopes[1:-1] = np.where(goes_on, before * after, 0.0) / np.where(
            goes_on, before + share * (after - before), 1.0
        )
        slopes[0], slopes[-1] = _end_slope(widths, chords), _end_slope(widths[::-1], chords[::-1])
    return slopes


@composite(
    interpolate.PchipInterpolator,
    arrays=2,
    samples=[case(lambda y, x: interpolate.PchipInterpolator(_KNOTS, y)(x), (5, 4), _POINTS)],
)
def make_monotone(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    return _hermite(interpolate.PchipInterpolator, x, y, axis, extrapolate, _monotone_slopes)


def look_up(table: Any, kind: str, knots: Any, y: Any, axis: int, raises: Any, fill: Any, x: Any) -> Any:
    return table(x)


def _sampled_table(y: Any, x: Any) -> Any:
    return interpolate.interp1d(_KNOTS, y, axis=0, fill_value="extrapolate")(2 * x)


_TABLE_SAMPLES = [case(_sampled_table, (5, 2), _POINTS)]


@composite(look_up, arrays=0, samples=_TABLE_SAMPLES)
def _linear_table(table: Any, kind: str, knots: Any, y: Any, axis: int, raises: Any, fill: Any, x: Any) -> Any:
    if constant(kind) != "linear":
        raise NotImplementedError("only kind='linear' has a rule: use CubicSpline or BSpline")
    x, y = np.asarray(x), np.moveaxis(y, axis, 0)
    if raises and np.any((x < knots[0]) | (x > knots[-1])):
        raise ValueError("A value in x_new is outside the interpolation range.")
    right = np.clip(np.searchsorted(knots, x), 1, len(knots) - 1)
    share = _per_value((x - knots[right - 1]) / (knots[right] - knots[right - 1]), y, 1)
    values = y[right - 1] + share * (y[right] - y[right - 1])
    if not isinstance(fill, str):
        below, above = fill if isinstance(fill, tuple) else (fill, fill)
        values = np.where(
            _per_value(x < knots[0], y, 1), below, np.where(_per_value(x > knots[-1], y, 1), above, values)
        )
    return _finished(values, x, False, True, axis)


@composite(interpolate.interp1d.__call__, arrays=0, samples=_TABLE_SAMPLES)
def call_table(self: Any, x: Any) -> Any:
    if type(self) is not interpolate.interp1d:
        raise NotImplementedError("of these interpolators, only interp1d has a rule")
    kind, knots, y, axis, raises, fill = _attributes(self, "_kind", "x", "y", "axis", "bounds_error", "fill_value")
    return look_up(self, kind, knots, y, axis, raises, fill, as_points(x))


@composite(interpolate.interp1d, arrays=2, samples=_TABLE_SAMPLES)
def make_table(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    *,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Any:
    require_floats(x, y)
    if constant(kind) != "linear" or not (isinstance(fill_value, str) or is_constant(fill_value)):
        raise NotImplementedError("it takes kind='linear', and a constant for fill_value")
    order = np.arange(len(x)) if constant(assume_sorted) else np.argsort(x, kind="stable")
    y = np.take(y if y.dtype.kind == "f" else y.astype(float), order, axis)
    return wrap(interpolate.interp1d, x[order], y, "linear", axis, False, bounds_error, fill_value, True)
