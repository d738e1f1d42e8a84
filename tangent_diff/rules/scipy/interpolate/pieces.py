"""Piecewise polynomials in the power basis, and the cubics through given points."""

import math
from typing import Any

import numpy as np
from scipy import interpolate, linalg

from ...arguments import numeric, require_floats, require_real
from ...core.objects import wrap
from ...table import case, composite, constant, normalize_axis, static
from ..bases import integral_between, per_value
from ..borrowing import held, refused_where
from .points import KNOTS, POINTS, placed, within_period


@static
def _require_powers(cls: type) -> None:
    if not issubclass(cls, interpolate.PPoly):
        raise NotImplementedError("only pieces in the power basis have a rule: use PPoly.from_bernstein_basis")


def _from_pieces(cls: Any, c: Any, knots: Any, extrapolate: Any, axis: int) -> Any:
    return cls.construct_fast(c, knots, extrapolate, axis)


def _values(c: Any, knots: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    sign = np.sign(knots[-1] - knots[0])
    piece = np.clip(np.searchsorted(sign * knots, sign * x, "right") - 1, 0, len(knots) - 2)
    offset, values = per_value(x - knots[piece], c, 2), np.zeros(x.shape + c.shape[2:], c.dtype)
    for k in range(len(c) - nu):
        values = values * offset + math.prod([len(c) - 1 - k - j for j in tuple(range(nu))]) * c[k][piece]
    outside = (sign * x < sign * knots[0]) | (sign * x > sign * knots[-1])
    return values if constant(extrapolate) else np.where(per_value(outside, c, 2), np.nan, values)


def _calculus(c: Any, x: Any) -> Any:
    pieces = interpolate.PPoly(c, KNOTS)
    return pieces.derivative().antiderivative()(x) + pieces.integrate(-1, x)


_SAMPLES = [case(_calculus, (3, 4), ())]


@composite(interpolate.PPoly.__call__, arrays=0, samples=_SAMPLES)
def call_pieces(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    _require_powers(type(self))
    if constant(nu) < 0:
        raise NotImplementedError("the order of a derivative must not be negative")
    c, knots, axis, default = held(self, "c", "x", "axis", "extrapolate")
    extrapolate = default if extrapolate is None else extrapolate
    x = within_period(x, knots[0], knots[-1], extrapolate)
    return placed(_values(c, knots, x, constant(nu), extrapolate), x, axis)


def _antiderivative(c: Any, knots: Any) -> Any:
    c = c / per_value(np.arange(len(c), 0, -1), c)
    widths, areas = per_value(np.diff(knots), c, 2), np.zeros(c.shape[1:], c.dtype)
    for row in c:
        areas = (areas + row) * widths
    return np.concatenate([c, np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], 0)])[None]])


@composite(interpolate.PPoly.derivative, arrays=0, samples=_SAMPLES)
def derivative(self: Any, nu: int = 1) -> Any:
    c, knots, axis, extrapolate = held(self, "c", "x", "axis", "extrapolate")
    for _ in tuple(range(abs(constant(nu)))):
        if constant(nu) < 0:
            c, extrapolate = _antiderivative(c, knots), False if constant(extrapolate) == "periodic" else extrapolate
        else:
            c = (c * per_value(np.arange(len(c) - 1, -1, -1), c))[: max(len(c) - 1, 1)]
    return wrap(_from_pieces, type(self), c.copy(), knots, extrapolate, axis)


@composite(interpolate.PPoly.antiderivative, arrays=0, samples=_SAMPLES)
def antiderivative(self: Any, nu: int = 1) -> Any:
    return derivative(self, -constant(nu))


@composite(interpolate.PPoly.integrate, arrays=0, samples=_SAMPLES)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    c, knots, default = held(self, "c", "x", "extrapolate")
    c, extrapolate = _antiderivative(c, knots), constant(default if extrapolate is None else extrapolate)
    beyond = extrapolate or True  # without extrapolation, an integral that leaves the knots is NaN
    return integral_between(lambda x: _values(c, knots, x, 0, extrapolate), a, b, knots[0], knots[-1], beyond)


@composite(interpolate.PPoly, arrays=2, samples=_SAMPLES)
def make_pieces(c: Any, x: Any, extrapolate: Any = None) -> Any:
    require_floats(c, x)
    return wrap(interpolate.PPoly, np.ascontiguousarray(c, float), np.ascontiguousarray(x, float), extrapolate)


def _hermite(cls: Any, x: Any, y: Any, axis: int, extrapolate: Any, slopes_from: Any) -> Any:
    """Cubics through the points. `slopes_from(widths, chords)` gives their slopes at the knots."""
    require_real(x, y)
    k = normalize_axis(axis, y.ndim)
    x, y = np.array(x, float), np.moveaxis(np.asarray(y, float), k, 0)
    if len(x) < 2 or len(x) != len(y) or not (np.all(x[1:] > x[:-1]) and np.isfinite(x).all() and np.isfinite(y).all()):
        raise ValueError("`x` must be strictly increasing and as long as `y`, and both must be finite.")
    widths = per_value(np.diff(x), y)
    chords = np.diff(y, axis=0) / widths
    slopes = slopes_from(widths, chords)
    excess = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    c = np.stack([excess / widths, (chords - slopes[:-1]) / widths - excess, slopes[:-1], y[:-1]])
    return wrap(_from_pieces, cls, np.ascontiguousarray(c), x, extrapolate, k)


@composite(
    interpolate.CubicHermiteSpline,
    arrays=3,
    samples=[case(lambda y, d, x: interpolate.CubicHermiteSpline(KNOTS, y, d)(x), (5, 2), (5, 2), POINTS)],
)
def make_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    require_floats(x, y, dydx)
    slopes = np.moveaxis(np.asarray(dydx, float), normalize_axis(axis, dydx.ndim), 0)
    return _hermite(interpolate.CubicHermiteSpline, x, y, axis, extrapolate, lambda widths, chords: slopes)


# Cubic splines


@static
def _named_end(name: str) -> tuple[int, float]:
    """(the order of the derivative that is given, its value). Order 3 says that it does not jump at the next knot."""
    if name not in ("clamped", "natural", "not-a-knot"):
        raise NotImplementedError(f"bc_type={name!r} is not allowed here")
    return ("clamped", "natural", "not-a-knot").index(name) + 1, 0.0


def _end_equation(end: Any, widths: Any, chords: Any, has_room: Any) -> Any:
    """(factor of the outer slope, that of the next, the right side). `widths` run inwards, with that sign."""
    order, value = end
    if order == 1:
        return 1.0, 0.0, value + 0.0 * chords[0]
    if order == 2:
        return 2.0, 1.0, 3 * chords[0] - 0.5 * value * widths[0]
    if len(chords) == 1:
        return 1.0, 0.0, chords[0]
    if not has_room:  # a parabola
        return 1.0, 1.0, 2 * chords[0]
    share = widths[0] / (widths[0] + widths[1])
    return 1.0 - share, 1.0, (2 + share) * (1 - share) * chords[0] + share * share * chords[1]


def _smooth_slopes(widths: Any, chords: Any, first: Any, last: Any) -> Any:
    """Those that make the curvature continuous."""
    h, has_room = widths.reshape(-1), first[0] != 3 or last[0] != 3 or len(chords) > 2
    start, end = _end_equation(first, h, chords, has_room), _end_equation(last, -h[::-1], chords[::-1], has_room)
    bands, sides = np.zeros((3, len(h) + 1)), np.zeros((len(h) + 1, *chords.shape[1:]))
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    sides[1:-1] = 3 * (widths[1:] * chords[:-1] + widths[:-1] * chords[1:])
    bands[1, 0], bands[0, 1], sides[0] = start
    bands[1, -1], bands[2, -2], sides[-1] = end
    return linalg.solve_banded((1, 1), bands, sides.reshape(len(sides), -1), check_finite=False).reshape(sides.shape)


def _periodic_slopes(widths: Any, chords: Any) -> Any:
    """The slopes are linear in the one that the ends share, which is chosen to join their curvatures."""
    level = _smooth_slopes(widths, chords, (1, 0.0), (1, 0.0))
    unit = _smooth_slopes(widths, np.zeros(widths.shape), (1, 1.0), (1, 1.0))
    jump = widths[0] * (3 * chords[-1] - level[-2]) + widths[-1] * (3 * chords[0] - level[1])
    return level + unit * jump / (widths[0] * (2 + unit[-2]) + widths[-1] * (2 + unit[1]))


def _end_condition(end: Any, ndim: int) -> Any:
    if isinstance(end, str):
        return _named_end(end)
    order, value = constant(end[0]), numeric(end[1])
    require_real(value)
    if order not in (1, 2) or value.ndim != ndim:
        raise NotImplementedError("an end takes a first or second derivative, with the shape of one value")
    return order, value


@composite(
    interpolate.CubicSpline,
    arrays=2,
    samples=[case(lambda y, x: interpolate.CubicSpline(KNOTS, y, bc_type="natural")(x), (5, 2), POINTS)],
)
def make_cubic_spline(x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    if isinstance(bc_type, str) and constant(bc_type) == "periodic":
        if not np.allclose(np.take(y, 0, axis), np.take(y, -1, axis), rtol=1e-15, atol=1e-15):
            raise ValueError("The first and last `y` must be identical when bc_type='periodic'.")
        extrapolate = "periodic" if extrapolate is None else extrapolate
        return _hermite(interpolate.CubicSpline, x, y, axis, extrapolate, _periodic_slopes)
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    first, last = [_end_condition(end, y.ndim - 1) for end in ends]
    return _hermite(interpolate.CubicSpline, x, y, axis, extrapolate, lambda h, m: _smooth_slopes(h, m, first, last))


# Cubics that keep the shape of the data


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


_MONOTONE_SAMPLES = [case(lambda y, x: interpolate.pchip_interpolate(KNOTS, y, x), (5, 4), POINTS)]


@composite(interpolate.PchipInterpolator, arrays=2, samples=_MONOTONE_SAMPLES)
def make_monotone(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    require_floats(x, y)
    return _hermite(interpolate.PchipInterpolator, x, y, axis, extrapolate, _monotone_slopes)


@composite(interpolate.pchip_interpolate, arrays=3, samples=_MONOTONE_SAMPLES)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    curve = interpolate.PchipInterpolator(xi, yi, axis)
    return [curve(x, nu) for nu in der] if isinstance(der, (list, tuple)) else curve(x, der)


_STRAIGHT = "Akima's slopes have no derivative where the data are straight on both sides; use CubicSpline"


def _akima_slopes(chords: Any, is_modified: bool) -> Any:
    """The chord on each side of a knot counts as much as the data bend on the other."""
    if len(chords) == 1:
        return np.concatenate([chords, chords])
    for _ in (1, 2):
        chords = np.concatenate([2 * chords[:1] - chords[1:2], chords, 2 * chords[-1:] - chords[-2:-1]])
    bends = abs(np.diff(chords, axis=0))
    bends = bends + 0.5 * abs(chords[1:] + chords[:-1]) if is_modified else bends
    total, before, after = bends[:-2] + bends[2:], chords[1:-2], chords[2:-1]
    bends_enough = total > 1e-9 * total.max()
    weighted = before + bends[:-2] / np.where(bends_enough, total, 1.0) * (after - before)
    slopes = np.where(bends_enough, weighted, 0.5 * (chords[:-3] + chords[3:]))
    return refused_where(~bends_enough | (total < 1e-9 * abs(before)), slopes, _STRAIGHT)


@composite(
    interpolate.Akima1DInterpolator,
    arrays=2,
    samples=[case(lambda y, x: interpolate.Akima1DInterpolator(KNOTS, y)(x), (5, 2), POINTS)],
)
def make_akima(x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None) -> Any:
    require_floats(x, y)
    if constant(method) not in ("akima", "makima"):
        raise NotImplementedError("method must be 'akima' or 'makima'")
    cls, extrapolate = interpolate.Akima1DInterpolator, False if extrapolate is None else extrapolate
    return _hermite(cls, x, y, axis, extrapolate, lambda h, chords: _akima_slopes(chords, constant(method) == "makima"))
