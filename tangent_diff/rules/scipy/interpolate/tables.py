"""Tables of values: `interp1d`, and `RegularGridInterpolator` in any number of variables."""

from typing import Any

import numpy as np
from scipy import interpolate

from ...arguments import require_floats, require_real
from ...core.objects import held_by, probe, wrapped
from ...table import Input, case, composite, constant, is_constant, is_numeric, normalize_axis, static
from .. import bases
from ..borrowing import held, lend
from .points import KNOTS, POINTS, as_doubles, placed
from .splines import as_data, through


@static
def _degree(kind: Any) -> int | None:
    """Of a spline, and None for any other kind."""
    return (
        {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}.get(kind) if isinstance(kind, str) else kind
    )


def _held_fill(value: Any) -> Any:
    """A number that may have a derivative goes in an array, which has an address."""
    if isinstance(value, tuple):
        return tuple([_held_fill(each) for each in value])
    return value if value is None or isinstance(value, str) or is_constant(value) else np.array(value)


def _cell(knots: Any, x: Any, side: Any) -> Any:
    """The knot before each point, and how far the point is on the way to the next."""
    left = np.clip(np.searchsorted(knots, x, side) - 1, 0, len(knots) - 2)
    return left, (x - knots[left]) / (knots[left + 1] - knots[left])


# One variable


def _table(y: Any, x: Any) -> Any:
    return interpolate.interp1d(KNOTS, y, axis=0, fill_value="extrapolate")(2 * x)


_TABLE_SAMPLES = [case(_table, (5, 2), POINTS)]


@composite(interpolate.interp1d.__call__, arrays=0, samples=_TABLE_SAMPLES)
def call_table(self: Any, x: Any) -> Any:
    if type(self) is not interpolate.interp1d:
        raise NotImplementedError("of these interpolators, only interp1d has a rule")
    kind, knots, y, axis, raises, fill = held(self, "_kind", "x", "y", "axis", "bounds_error", "_fill_value_orig")
    if constant(kind) not in ("linear", "spline"):
        raise NotImplementedError("only the linear kind and the splines have a rule")
    x, y = np.asarray(x), np.moveaxis(y, constant(axis), 0)
    if raises and np.any((x < knots[0]) | (x > knots[-1])):
        raise ValueError("A value in x_new is outside the interpolation range.")
    if constant(kind) == "linear":
        left, share = _cell(knots, x, "left")
        values = y[left] + bases.per_value(share, y) * (y[left + 1] - y[left])
    else:
        t, c, k = held(held_by(self, "_spline"), "t", "c", "k")
        values = bases.combined(c, bases.basis(t, k, x)).reshape(x.shape + y.shape[1:])
        if constant(k) > 1:  # given a NaN, SciPy fits other data
            values = np.where(np.isnan(y).any() | np.isnan(knots).any(), np.nan, values)
    if not isinstance(fill, str):
        below, above = fill if isinstance(fill, tuple) else (fill, fill)
        values = np.where(bases.per_value(x > knots[-1], y), above, values)
        values = np.where(bases.per_value(x < knots[0], y), below, values)
    return placed(values, x, axis)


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
    kind = constant(kind)
    if kind != "linear" and _degree(kind) is None:
        raise NotImplementedError("only the linear kind and the splines have a rule")
    order = np.arange(len(x)) if constant(assume_sorted) else np.argsort(x, kind="stable")
    x, y = x[order], np.take(y if y.dtype.kind == "f" else y.astype(float), order, axis)
    options = axis, False, bounds_error, _held_fill(fill_value), True
    made = wrapped(interpolate.interp1d, x, y, kind, *options)
    if kind != "linear":
        t, c = through(*as_data(x, y, normalize_axis(axis, y.ndim)), _degree(kind))
        lend(t, made, "_spline", "t")
        lend(c.reshape(len(c), -1), made, "_spline", "c")
    return made


# Grids

_PACKS_KNOTS = isinstance(getattr(interpolate.NdBSpline, "t", None), property)
_ON_GRIDS = "linear", "nearest", "slinear", "cubic", "quintic"
_OTHER_METHODS = "its rule knows the methods linear, nearest, slinear, cubic and quintic"


def degrees_of(spline: Any) -> tuple[int, ...]:
    return tuple(map(int, spline.k))


def _coordinates(xi: Any, count: int) -> Any:
    """One array for each axis of the grid."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        xi = np.stack(np.broadcast_arrays(*[as_doubles(each) for each in xi]), -1)
    else:
        xi = as_doubles(xi)
        xi = xi.reshape(-1, count) if xi.ndim == 1 else xi
    if xi.shape[-1] != count:
        raise ValueError("The requested sample points xi have another dimension than the grid.")
    return [xi[..., axis] for axis in tuple(range(count))]


def _spline_at(spline: Any, points: list, nu: Any) -> Any:
    degrees, (c, t) = probe(degrees_of, spline), held(spline, "c", "t")
    knots = [t[axis, : c.shape[axis] + k + 1] if _PACKS_KNOTS else t[axis] for axis, k in enumerate(degrees)]
    return bases.combined(
        c, *[bases.basis(knots[j], k, points[j], 0 if nu is None else nu[j]) for j, k in enumerate(degrees)]
    )


def _neighbours(knots: Any, x: Any, method: str) -> Any:
    """The basis of a straight line between knots, or of the nearest knot."""
    x = x[..., None]
    if constant(len(knots) == 1):
        return np.zeros(x.shape, int), np.ones(x.shape)
    left, share = _cell(knots, x, "right")
    if method == "nearest":
        return left + (share > 0.5), np.ones(x.shape)
    return left + np.arange(2), np.concatenate([1.0 - share, share], -1)


_GRID_SAMPLES = [
    case(lambda z, x: interpolate.interpn((KNOTS, KNOTS[::-2]), z, x), (5, 3, 2), Input((3, 2), -1.9, 1.9))
]


@composite(interpolate.RegularGridInterpolator.__call__, arrays=0, samples=_GRID_SAMPLES)
def call_grid(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
    grid, values, own, raises, fill = held(self, "grid", "values", "method", "bounds_error", "fill_value")
    method, count = constant(own if method is None else method), len(grid)
    if method not in _ON_GRIDS or (_degree(method) and method != constant(own)):
        raise NotImplementedError(f"{_OTHER_METHODS}; give a spline's to the constructor")
    if not is_numeric(values):
        raise NotImplementedError("its values must be a NumPy array")
    if nu is not None and not _degree(method):
        raise NotImplementedError("only the splines take nu")
    points, is_outside, is_nan = _coordinates(xi, count), False, False
    for knots, x in zip(grid, points, strict=True):
        is_outside, is_nan = is_outside | (x < knots[0]) | (x > knots[-1]), is_nan | np.isnan(x)
    if constant(raises) and np.any(is_outside | is_nan):
        raise ValueError("One of the requested xi is out of bounds")
    if _degree(method):
        found = _spline_at(held_by(self, "_spline"), points, nu)
    else:
        found = bases.combined(values, *[_neighbours(knots, x, method) for knots, x in zip(grid, points, strict=True)])
    if not constant(raises):
        found = found if fill is None else np.where(bases.per_value(is_outside, values, count), fill, found)
        found = np.where(bases.per_value(is_nan, values, count), np.nan, found)
    return found.astype(values.dtype) if method == "nearest" else found


def grid_interpolator(*args: Any) -> Any:
    *given, solver, solver_args = args
    return interpolate.RegularGridInterpolator(*given, solver=solver, solver_args=solver_args)


@composite(interpolate.RegularGridInterpolator, arrays=0, samples=_GRID_SAMPLES)
def make_grid(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
    *,
    solver: Any = None,
    solver_args: Any = None,
) -> Any:
    method, values, grid = constant(method), np.asarray(values), []
    require_real(values)
    if method not in _ON_GRIDS or constant(len(points)) > values.ndim:
        raise NotImplementedError(_OTHER_METHODS)
    # The arrays are put in the form that SciPy keeps, so that it holds these and not copies.
    values = values if values.dtype.kind == "f" else values.astype(float)
    for axis in tuple(range(constant(len(points)))):
        knots = as_doubles(points[axis])
        if knots[0] > knots[-1]:
            knots, values = knots[::-1], np.flip(values, axis)
        grid.append(knots.copy())
    options = method, bounds_error, _held_fill(fill_value), solver, solver_args
    made = wrapped(grid_interpolator, tuple(grid), values, *options)
    if _degree(method):
        degrees = (_degree(method),) * len(grid)
        knots = [bases.interpolating_knots(x, _degree(method)) for x in grid]
        for axis, t in enumerate(knots):
            lend(t, made, "_spline", "t", axis)
        lend(bases.grid_interpolant(grid, as_doubles(values), knots, degrees), made, "_spline", "c")
    return made


@composite(interpolate.interpn, arrays=0, samples=_GRID_SAMPLES)
def interpn(
    points: Any, values: Any, xi: Any, method: str = "linear", bounds_error: Any = True, fill_value: Any = np.nan
) -> Any:
    return make_grid(points, values, method, bounds_error, fill_value)(xi)
