"""`BSpline`, and the functions that fit one to data."""

from typing import Any

import numpy as np
from scipy import interpolate

from ...arguments import require_floats, require_real
from ...core.objects import wrap, wrapped
from ...table import case, composite, constant, normalize_axis, static
from .. import bases
from ..borrowing import frozen, held, lend, made_by
from .points import KNOTS, POINTS, as_doubles, placed, within_period

CHOSEN_KNOTS = (
    "it chooses its knots from the data, in jumps; pass s=0, give the knots, or use make_smoothing_spline with lam"
)
_CLAMPED = (-2.0, -2.0, -2.0, 0.1, 2.0, 2.0, 2.0)


def _calculus(c: Any) -> Any:
    steps = interpolate.BSpline(KNOTS, c, 1).derivative()
    return steps.antiderivative()(0.3) + steps.integrate(-1, 0.5)


_SAMPLES, _CALCULUS = [case(lambda c, x: interpolate.BSpline(_CLAMPED, c, 2)(x), (4,), POINTS)], [case(_calculus, (3,))]


@composite(interpolate.BSpline.__call__, arrays=0, samples=_SAMPLES)
def call_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    t, c, k, axis, default = held(self, "t", "c", "k", "axis", "extrapolate")
    k, extrapolate = constant(k), default if extrapolate is None else extrapolate
    x = within_period(x, t[k], t[-k - 1], extrapolate)
    values = bases.combined(c, bases.basis(t, k, x, nu))
    if not constant(extrapolate):
        values = np.where(bases.per_value((x < t[k]) | (x > t[-k - 1]), c), np.nan, values)
    return placed(values, x, axis)


@composite(interpolate.BSpline, arrays=2, samples=_SAMPLES)
def make_spline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Any:
    require_floats(t, c)
    axis = normalize_axis(axis, c.ndim)
    c = np.moveaxis(np.ascontiguousarray(np.moveaxis(c, axis, 0), float), 0, axis)  # so that SciPy makes no copy
    return wrap(interpolate.BSpline, np.ascontiguousarray(t, float), c, k, extrapolate, axis)


def _from_parts(cls: Any, *parts: Any) -> Any:
    return cls.construct_fast(*parts)


@composite(interpolate.BSpline.derivative, arrays=0, samples=_CALCULUS)
def derivative(self: Any, nu: int = 1) -> Any:
    t, c, k, axis, extrapolate = held(self, "t", "c", "k", "axis", "extrapolate")
    t, c, k = bases.differentiated(t, c, k, nu)
    return wrap(_from_parts, type(self), t, c.copy(), k, extrapolate, axis)


@composite(interpolate.BSpline.antiderivative, arrays=0, samples=_CALCULUS)
def antiderivative(self: Any, nu: int = 1) -> Any:
    t, c, k, axis, extrapolate = held(self, "t", "c", "k", "axis", "extrapolate")
    t, c, k = bases.differentiated(t, c, k, -constant(nu))
    return wrap(_from_parts, type(self), t, c.copy(), k, constant(extrapolate) != "periodic" and extrapolate, axis)


@composite(interpolate.BSpline.integrate, arrays=0, samples=_CALCULUS)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    t, c, k, default = held(self, "t", "c", "k", "extrapolate")
    return bases.integral(t, c, k, a, b, default if extrapolate is None else extrapolate)


def as_data(x: Any, y: Any, axis: int = 0) -> tuple[Any, Any]:
    require_real(x, y)
    if x.ndim != 1 or not y.ndim:
        raise NotImplementedError("x must be a vector")
    return np.asarray(x, float), np.moveaxis(np.asarray(y, float), normalize_axis(axis, y.ndim), 0)


def _shared(array: Any) -> Any:
    """In the form that SciPy holds without a copy."""
    return np.ascontiguousarray(as_doubles(array))


@static
def _named_end(name: str) -> tuple:
    if name not in ("clamped", "natural"):
        raise NotImplementedError(f"bc_type={name!r} is not allowed here")
    return ((1 if name == "clamped" else 2, 0.0),)


def through(x: Any, y: Any, k: int, t: Any = None, bc_type: Any = None) -> Any:
    """(t, c) of the spline that `make_interp_spline` gives."""
    name = constant(bc_type) if isinstance(bc_type, str) else None
    if k <= 1 and t is None:
        return np.concatenate([x[:k], x, x[-1:]]), y
    if name == "periodic":
        return bases.periodic_interpolant(x, y, k)
    ends = (None, None) if bc_type is None or name == "not-a-knot" else (name, name) if name else bc_type
    left, right = [() if end is None else _named_end(end) if isinstance(end, str) else end for end in ends]
    if t is None:
        t = bases.clamped(x[1:-1], k, x) if len(left) + len(right) else bases.interpolating_knots(x, k)
    return t, bases.interpolant(x, y, t, k, left, right)


@composite(
    interpolate.make_interp_spline,
    arrays=2,
    samples=[case(lambda y: interpolate.make_interp_spline(KNOTS, y, 2).c, (5, 2))],
)
def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: Any = True
) -> Any:
    # SciPy holds the caller's own knots, and the caller's values if they are the coefficients. Later writes show.
    (sites, data), k, t = as_data(x, y, axis), constant(k), None if t is None else _shared(t)
    holds_y = k <= 1 and t is None and normalize_axis(axis, y.ndim) == 0
    given = frozen(x), _shared(y) if holds_y else frozen(y), k, t, frozen(bc_type), axis, check_finite
    made = wrapped(interpolate.make_interp_spline, *given)
    knots, c = through(sites, data, k, t, bc_type)
    if t is None:
        lend(knots, made, "t")
    if not holds_y:
        lend(c, made, "c")
    return made


@composite(
    interpolate.make_lsq_spline,
    arrays=3,
    samples=[case(lambda y: interpolate.make_lsq_spline(KNOTS, y, _CLAMPED, 2).c, (5, 2))],
)
def make_lsq_spline(x: Any, y: Any, t: Any, k: int = 3, w: Any = None, axis: int = 0, check_finite: Any = True) -> Any:
    t = _shared(t)
    made = wrapped(interpolate.make_lsq_spline, frozen(x), frozen(y), t, k, frozen(w), axis, check_finite)
    lend(bases.least_squares(*as_data(x, y, axis), w, t, constant(k)), made, "c")
    return made


@composite(
    interpolate.make_smoothing_spline,
    arrays=2,
    samples=[case(lambda y: interpolate.make_smoothing_spline(KNOTS, y, lam=0.5).c, (5,))],
)
def make_smoothing_spline(x: Any, y: Any, w: Any = None, lam: Any = None) -> Any:
    if lam is None or np.ndim(lam):
        raise NotImplementedError("it searches for lam by cross-validation: pass lam as a number")
    made, (x, y) = made_by(interpolate.make_smoothing_spline, x, y, w, lam), as_data(x, y)
    t = bases.clamped(x[1:-1], 3, x)
    lend(t, made, "t")
    lend(bases.penalised(x, y, w, t, lam), made, "c")
    return made


if hasattr(interpolate, "make_splrep"):  # new in SciPy 1.15

    @composite(
        interpolate.make_splrep, arrays=2, samples=[case(lambda y: interpolate.make_splrep(KNOTS, y, k=1).c, (5,))]
    )
    def make_splrep(x: Any, y: Any, *, k: int = 3, s: Any = 0, bc_type: Any = None) -> Any:
        if constant(s != 0):
            raise NotImplementedError(CHOSEN_KNOTS)
        return interpolate.make_interp_spline(x, y, k, bc_type=bc_type)
