"""FITPACK's splines: `splrep` and its relatives, and the classes in one and two variables."""

from typing import Any

import numpy as np
from scipy import interpolate

from ...arguments import numeric
from ...core.arithmetic import constant_copy
from ...core.objects import wrapped
from ...table import case, composite, constant, is_numeric, static
from .. import bases
from ..borrowing import held, lend, made_by
from .points import KNOTS, POINTS, as_doubles
from .splines import CHOSEN_KNOTS, as_data

_OUTSIDE = "extrapolate", "zeros", "raise", "const"


@static
def _outside(ext: Any) -> str:
    if ext not in (*_OUTSIDE, 0, 1, 2, 3):
        raise NotImplementedError(f"ext={ext!r} is not known")
    return ext if isinstance(ext, str) else _OUTSIDE[ext]


def _curve(tck: Any, x: Any, nu: int, ext: Any) -> Any:
    t, c, k, x, ext = as_doubles(tck[0]), as_doubles(tck[1]), constant(tck[2]), as_doubles(x), _outside(ext)
    if constant(nu) > k or c.ndim != 1:
        raise NotImplementedError("it takes a vector of coefficients, and no order above the degree")
    is_outside = (x < t[k]) | (x > t[-k - 1])
    if ext == "raise" and np.any(is_outside):
        raise ValueError("Found x value not in the domain")
    is_held = ext == "const" and constant(nu) == 0  # FITPACK extrapolates a derivative all the same
    values = bases.combined(c, bases.basis(t, k, np.clip(x, t[k], t[-k - 1]) if is_held else x, nu))
    return np.where(is_outside, 0.0, values) if ext == "zeros" else values


def _fit(x: Any, y: Any, w: Any, ends: Any, k: int, s: Any, inner: Any = None, per: Any = False) -> tuple[Any, Any]:
    """(t, c) of the spline through the points, or of the nearest one that has these inner knots."""
    if inner is None and (s is None or constant(s != 0)):
        raise NotImplementedError(CHOSEN_KNOTS)
    if constant(per):
        if inner is not None:
            raise NotImplementedError("a periodic spline has a rule only if it interpolates")
        return bases.periodic_interpolant(x, y, k)
    t = bases.interpolating_knots(x, k, *ends) if inner is None else bases.clamped(inner, k, x, *ends)
    return t, bases.interpolant(x, y, t, k) if inner is None else bases.least_squares(x, y, w, t, k)


def _lend_curve(t: Any, c: Any, k: int, made: Any, *path: Any) -> Any:
    if c.ndim != 1:
        raise NotImplementedError("y must be a vector")
    return lend(t, made, *path, 0), lend(bases.padded(c, k + 1), made, *path, 1), k


# Functions of (t, c, k)


def _calculus(c: Any) -> Any:
    steps = interpolate.splder((np.array(KNOTS), c, 1))
    lines = interpolate.splantider(steps)
    return interpolate.splev(0.3, lines) + interpolate.splint(-1, 0.5, lines)


_CALCULUS = [case(_calculus, (5,))]


@composite(interpolate.splrep, arrays=2, samples=[case(lambda y: interpolate.splrep(KNOTS, y, k=2)[1], (5,))])
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    *,
    per: Any = 0,
) -> Any:
    if t is None and constant(task) != 0:
        raise NotImplementedError(CHOSEN_KNOTS)
    made, k = made_by(interpolate.splrep, x, y, w, xb, xe, k, task, s, t, 0, per), constant(k)
    return _lend_curve(*_fit(*as_data(x, y), w, (xb, xe), k, 0 if s is None and w is None else s, t, per), k, made)


@composite(interpolate.splprep, samples=[case(lambda x: interpolate.splprep(x, k=1, s=0)[1], (2, 5))])
def splprep(x: Any, *, u: Any = None, k: int = 3, s: Any = None, per: Any = 0) -> Any:
    if x.ndim != 2:
        raise NotImplementedError("x must hold one vector for each coordinate")
    if constant(per):
        if np.any(constant_copy(x[:, 0] - x[:, -1]) != 0):
            x[:, -1] = x[:, 0]  # SciPy closes the curve in the caller's array
        x = np.concatenate([x[:, :-1], x[:, :1]], 1)
    made, k = made_by(interpolate.splprep, x, None, u, None, None, k, 0, s, None, 0, None, per), constant(k)
    if u is None:
        lengths = np.cumsum(np.linalg.norm(np.diff(as_doubles(x)), axis=0))
        u = np.concatenate([np.zeros(1), lengths / lengths[-1]])
    t, c = _fit(*as_data(numeric(u), x, 1), None, (), k, s, None, per)
    rows = [lend(c[:, axis], made, 0, 1, axis) for axis in tuple(range(constant(len(x))))]
    return [lend(t, made, 0, 0), rows, k], lend(as_doubles(u), made, 1)


@composite(interpolate.splev, samples=_CALCULUS)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if constant(ext) != 0 or held(tck, "c")[0].ndim != 1:
            raise NotImplementedError("call the BSpline itself")
        return tck(x, der, True)
    t, c, k = tck
    is_one_curve = c.ndim == 1 if is_numeric(c) else np.ndim(c[0]) == 0
    return _curve(tck, x, der, ext) if is_one_curve else [_curve((t, each, k), x, der, ext) for each in c]


@composite(interpolate.splint, arrays=2, samples=_CALCULUS)
def splint(a: Any, b: Any, tck: Any) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return tck.integrate(a, b, False)
    if np.ndim(tck[1]) != 1:
        raise NotImplementedError("it takes one curve at a time")
    return float(bases.integral(as_doubles(tck[0]), as_doubles(tck[1]), tck[2], a, b))


@composite(interpolate.splder, arrays=0, samples=_CALCULUS)
def splder(tck: Any, n: int = 1) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return tck.derivative(n)
    return bases.differentiated(as_doubles(tck[0]), as_doubles(tck[1]), tck[2], n)


@composite(interpolate.splantider, arrays=0, samples=_CALCULUS)
def splantider(tck: Any, n: int = 1) -> Any:
    return tck.antiderivative(n) if isinstance(tck, interpolate.BSpline) else splder(tck, -constant(n))


# Curves

_Curve = interpolate.UnivariateSpline


def _curves(y: Any) -> Any:
    lines = interpolate.InterpolatedUnivariateSpline(KNOTS, y, k=1)
    return lines.antiderivative().derivative().derivatives(0.3) + lines.integral(0, 1) + lines(0.4)


_CURVES = [case(_curves, (5,))]


def _with_fit(made: Any, x: Any, y: Any, w: Any, bbox: Any, k: int, s: Any, inner: Any = None) -> Any:
    _lend_curve(*_fit(*as_data(x, y), w, (bbox[0], bbox[1]), constant(k), s, inner), constant(k), made, "_eval_args")
    return made


@composite(
    _Curve, arrays=2, samples=[case(lambda y: interpolate.UnivariateSpline(KNOTS, y, k=1, s=0).get_coeffs(), (5,))]
)
def make_curve(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: Any = False,
) -> Any:
    return _with_fit(made_by(_Curve, x, y, w, bbox, k, s, ext, check_finite), x, y, w, bbox, k, s)


@composite(interpolate.InterpolatedUnivariateSpline, arrays=2, samples=_CURVES)
def make_interpolated(
    x: Any, y: Any, w: Any = None, bbox: Any = (None, None), k: int = 3, ext: Any = 0, check_finite: Any = False
) -> Any:
    made = made_by(interpolate.InterpolatedUnivariateSpline, x, y, w, bbox, k, ext, check_finite)
    return _with_fit(made, x, y, w, bbox, k, 0)


@composite(
    interpolate.LSQUnivariateSpline,
    arrays=3,
    samples=[case(lambda y: interpolate.LSQUnivariateSpline(KNOTS, y, [0.2], k=1).get_coeffs(), (5,))],
)
def make_nearest(
    x: Any, y: Any, t: Any, w: Any = None, bbox: Any = (None, None), k: int = 3, ext: Any = 0, check_finite: Any = False
) -> Any:
    made = made_by(interpolate.LSQUnivariateSpline, x, y, t, w, bbox, k, ext, check_finite)
    return _with_fit(made, x, y, w, bbox, k, None, t)


@composite(_Curve.__call__, arrays=0, samples=_CURVES)
def call_curve(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    tck, default = held(self, "_eval_args", "ext")
    return _curve(tck, x, nu, default if ext is None else ext)


@composite(_Curve.integral, arrays=0, samples=_CURVES)
def integral(self: Any, a: Any, b: Any) -> Any:
    return splint(a, b, held(self, "_eval_args")[0])


@composite(_Curve.derivatives, arrays=0, samples=_CURVES)
def derivatives(self: Any, x: Any) -> Any:
    (tck,) = held(self, "_eval_args")
    if np.ndim(x):
        raise NotImplementedError("it takes one point")
    return np.stack([_curve(tck, x, nu, "raise") for nu in tuple(range(constant(tck[2]) + 1))])


def _from_parts(t: Any, c: Any, k: int, ext: int) -> Any:
    return _Curve._from_tck((t, c, k), ext)


@composite(_Curve.derivative, arrays=0, samples=_CURVES)
def derivative(self: Any, n: int = 1) -> Any:
    tck, ext = held(self, "_eval_args", "ext")
    return wrapped(_from_parts, *bases.differentiated(tck[0], tck[1], tck[2], n), 1 if constant(ext) == 3 else ext)


@composite(_Curve.antiderivative, arrays=0, samples=_CURVES)
def antiderivative(self: Any, n: int = 1) -> Any:
    tck, ext = held(self, "_eval_args", "ext")
    return wrapped(_from_parts, *bases.differentiated(tck[0], tck[1], tck[2], -constant(n)), ext)


# Surfaces

_Surface = interpolate.BivariateSpline


def _surfaces(z: Any, x: Any) -> Any:
    surface = interpolate.RectBivariateSpline(KNOTS, KNOTS[::2], z, kx=1, ky=1)
    return surface.ev(x, 0.4) + surface.integral(0, 1, -1, 1)


_SURFACES = [case(_surfaces, (5, 3), POINTS)]


@composite(interpolate.RectBivariateSpline, arrays=3, samples=_SURFACES)
def make_surface(x: Any, y: Any, z: Any, bbox: Any = (None,) * 4, kx: int = 3, ky: int = 3, s: Any = 0) -> Any:
    if s is None or constant(s != 0):
        raise NotImplementedError("it chooses its knots from the data, in jumps; pass s=0")
    if z.ndim != 2:
        raise NotImplementedError("z must be a matrix")
    made = made_by(interpolate.RectBivariateSpline, x, y, z, bbox, kx, ky, s)
    x, y, kx, ky = as_doubles(x).ravel(), as_doubles(y).ravel(), constant(kx), constant(ky)
    tx, ty = bases.interpolating_knots(x, kx, bbox[0], bbox[1]), bases.interpolating_knots(y, ky, bbox[2], bbox[3])
    for place, part in enumerate((tx, ty, bases.grid_interpolant((x, y), as_doubles(z), (tx, ty), (kx, ky)).ravel())):
        lend(part, made, "tck", place)
    return made


def _parts_of_surface(surface: Any) -> Any:
    tck, degrees = held(surface, "tck", "degrees")
    tx, ty, kx, ky = as_doubles(tck[0]), as_doubles(tck[1]), constant(degrees[0]), constant(degrees[1])
    rows, columns = len(tx) - kx - 1, len(ty) - ky - 1
    return tx, ty, as_doubles(tck[2])[: rows * columns].reshape(rows, columns), kx, ky


@composite(_Surface.__call__, arrays=0, samples=_SURFACES)
def call_surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: Any = True) -> Any:
    (tx, ty, c, kx, ky), x, y = _parts_of_surface(self), as_doubles(x), as_doubles(y)
    if (constant(dx) or constant(dy)) and (constant(dx) >= kx or constant(dy) >= ky):
        raise NotImplementedError("the order of a derivative must be below the degree")
    if constant(grid):
        if np.any(np.diff(x.ravel()) < 0) or np.any(np.diff(y.ravel()) < 0):
            raise ValueError("x and y must be strictly increasing when `grid` is True")
        x, y = x.reshape(-1, 1), y.reshape(1, -1)
    x, y = np.clip(x, tx[kx], tx[-kx - 1]), np.clip(y, ty[ky], ty[-ky - 1])
    return bases.combined(c, bases.basis(tx, kx, x, dx), bases.basis(ty, ky, y, dy))


@composite(_Surface.ev, arrays=0, samples=_SURFACES)
def evaluate_surface(self: Any, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
    return self(xi, yi, dx=dx, dy=dy, grid=False)


@composite(_Surface.integral, arrays=0, samples=_SURFACES)
def integrate_surface(self: Any, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
    tx, ty, c, kx, ky = _parts_of_surface(self)
    return float(bases.integral(ty, bases.integral(tx, c, kx, xa, xb), ky, ya, yb))
