"""Splines, grids and images: on their knots, beyond their ends, and where they have no derivative."""

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage

from tangent_diff import DifferentiationError, grad, hessian, jvp, value_and_grad

X = np.array([0.0, 0.7, 1.0, 2.2, 3.0, 4.0])
Y = np.array([0.5, 1.0, -2.0, 4.0, 3.0, 3.5])
PLANE = interpolate.RegularGridInterpolator((X, X), 2 * X[:, None] - 3 * X, bounds_error=False, fill_value=7.0)
SMOOTHED = interpolate.UnivariateSpline(X, Y, s=2.0)


def test_a_grid_on_its_knots_at_its_corners_and_outside():
    points = np.array([[0.0, 0.0], [0.7, 2.2], [4.0, 4.0], [4.1, 1.0], [np.inf, 1.0]])
    with np.errstate(invalid="ignore"):
        value, slopes = value_and_grad(lambda points: np.sum(PLANE(points)))(points)
    assert_allclose(value, 14 - 5.2 - 4)
    assert_allclose(slopes, [[2, -3]] * 3 + [[0, 0]] * 2)


def test_a_point_outside_a_grid_raises_as_in_scipy():
    with pytest.raises(ValueError, match="out of bounds"):
        grad(lambda x: interpolate.interpn((X,), Y, [x])[0])(4.5)


def test_the_slope_on_the_last_sample_of_an_image_is_that_inside():
    slopes = grad(lambda x: np.sum(ndimage.map_coordinates(Y, [x], order=1)))(np.array([-0.1, 0.0, 2.0, 5.0, 5.1]))
    assert_allclose(slopes, [0.0, 0.5, 6.0, 0.5, 0.0])


def test_a_smoothing_spline_of_constants_has_derivatives_in_its_points():
    assert_allclose(hessian(lambda x: np.sum(SMOOTHED(x)))(X), np.diag(SMOOTHED(X, 2)))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "make",
    [
        interpolate.CubicSpline,
        interpolate.make_interp_spline,
        interpolate.InterpolatedUnivariateSpline,
        lambda x, y: interpolate.interp1d(x, y, "cubic"),
        lambda x, y: interpolate.RegularGridInterpolator([x], y, "cubic"),
    ],
)
def test_on_its_knots_a_spline_gives_its_data(make):
    assert_allclose(jvp(lambda y: make(X, y)(X), (Y,), (X,))[1], X, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda y: interpolate.UnivariateSpline(X, y)(1.5), "pass s=0"),
        (lambda y: interpolate.splev(1.5, interpolate.splrep(X, y, s=0.5)), "pass s=0"),
        (lambda y: interpolate.splev(1.5, interpolate.splrep(X, y, np.ones(6))), "pass s=0"),
        (lambda y: interpolate.splev(0.5, interpolate.splprep([X, y])[0])[1], "pass s=0"),
        (lambda y: interpolate.RectBivariateSpline(X, X, np.outer(y, y), s=1.0).ev(1, 2), "pass s=0"),
        (lambda y: interpolate.make_smoothing_spline(X, y)(1.5), "pass lam"),
        (lambda y: interpolate.LSQUnivariateSpline(X, y, [2.0]).get_residual(), "get_residual"),
        (lambda y: interpolate.CubicSpline(X, y).roots()[0], "roots"),
        (lambda y: interpolate.interp1d(X, y, "previous")(1.5), "linear kind"),
        (lambda y: interpolate.RegularGridInterpolator([X], y, "pchip")([1.5])[0], "methods linear"),
        (lambda y: interpolate.BPoly([[1.0], [2.0], [0.0]], [0, 9])(y[0]), "power basis"),
        (lambda y: interpolate.Akima1DInterpolator(X, y - Y + X / 3)(1.5), "straight on both sides"),
    ],
)
@pytest.mark.thorough
def test_no_spline_is_silently_held_constant(loss, reason):
    with pytest.raises(DifferentiationError, match=rf"(?s){reason}.*test_lookups.py"):
        grad(loss)(Y)


@pytest.mark.thorough
def test_straight_data_do_not_stop_akima_elsewhere():
    x, y = np.arange(12.0), np.r_[np.zeros(6), Y]
    assert_gradient(lambda y: interpolate.Akima1DInterpolator(x, y)(9.5), y, order=1)
    assert grad(lambda at: interpolate.Akima1DInterpolator(x, y)(at))(1.5) == 0


@pytest.mark.thorough
def test_a_spline_keeps_its_data_but_a_grid_follows_them():
    def loss(y):
        y = y.copy()
        curve, grid = interpolate.make_interp_spline(X, y), interpolate.RegularGridInterpolator([X], y)
        y *= y
        return curve(1.5) * grid([2.5])[0]

    assert_gradient(loss, Y)


@pytest.mark.thorough
def test_a_model_that_writes_its_parameters_into_a_spline():
    curve, grid = interpolate.make_interp_spline(X, Y), interpolate.RegularGridInterpolator([X], Y.copy())

    def loss(c):
        curve.c[:] = c * c
        grid.values[:] = np.sin(c)
        return curve(1.5) * grid([2.5])[0]

    for _ in range(3):  # later calls run the code that was compiled for the types seen
        assert_gradient(loss, Y, order=1)


@pytest.mark.thorough
def test_one_gradient_serves_splines_that_are_made_in_a_loop():
    def loss(rows):
        return sum(interpolate.UnivariateSpline(X, row, s=0)(1.5) ** 2 for row in rows)

    weights, gradient = interpolate.CubicSpline(X, np.eye(6))(1.5), grad(loss)
    for count in 2, 3, 3:
        rows = np.sin(np.outer(np.arange(count), Y))
        assert_allclose(gradient(rows), 2 * np.outer(rows @ weights, weights), atol=1e-12)


AT = np.array([-0.9, 0.3, 2.5, 4.6])
MODES = "constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"


def closed(y):
    return np.append(y[:-1], y[0])


def tangent(y, s):
    tck, _ = interpolate.splprep([closed(X), closed(y)], s=0, per=True)
    return np.array(interpolate.splev(s / 3, tck, der=1))


OPTIONS = {
    "periodic cubic": lambda y, s: interpolate.CubicSpline(s * X, closed(y), bc_type="periodic").integrate(-s, 9),
    "ends of a cubic": lambda y, s: interpolate.CubicSpline(s * X, y, bc_type=((1, s), (2, s)))(AT),
    "parabola": lambda y, s: interpolate.CubicSpline(s * X[:3], y.reshape(2, 3), axis=1)(AT),
    "makima": lambda y, s: interpolate.Akima1DInterpolator(s * X, y, method="makima")(AT[1:]),
    "ends of a spline": lambda y, s: interpolate.make_interp_spline(s * X, y, bc_type=("natural", [(1, s)]))(AT),
    "given knots": lambda y, s: interpolate.make_interp_spline(X, y, 1, [0, 0, 0.6, s, 2.1, 3.1, 4, 4])(AT),
    "regression": lambda y, s: interpolate.make_lsq_spline(X, y, [0, 0, s, 4, 4], 1)(AT),
    "periodic spline": lambda y, s: interpolate.make_interp_spline(s * X, closed(y), 2, bc_type="periodic")(AT),
    "penalty": lambda y, s: interpolate.make_smoothing_spline(s * X, y, 1 + y * y, lam=s)(AT),
    "free knot": lambda y, s: interpolate.splev(AT, interpolate.splrep(X, y, 1 + y * y, t=[s]), ext=1),
    "held ends": lambda y, s: interpolate.UnivariateSpline(X, y, k=4, s=0, ext="const")(s * AT),
    "closed curve": tangent,
    "surface": lambda y, s: interpolate.RectBivariateSpline(X, s * X, np.outer(y, y))(s * AT, AT, dx=1),
    "cubic table": lambda y, s: interpolate.interp1d(X, y, 3, bounds_error=False, fill_value=(s, y[-1]))(s * AT),
    "cubic grid": lambda y, s: interpolate.interpn((X[::-1], X), np.outer(y, X), (s * AT, s), "cubic", False, s),
    "nearest": lambda y, s: s * interpolate.interpn([X], y, AT, "nearest", False, None),
    "long image": lambda y, s: ndimage.shift(np.tile(y, 12), s, mode="mirror"),
    "affine": lambda y, s: ndimage.affine_transform(y.reshape(2, 3), [[s, 0.1], [-0.2, s]], 0.3, order=5),
}


@pytest.mark.thorough
@pytest.mark.parametrize("call", OPTIONS.values(), ids=OPTIONS)
def test_options(call):
    assert_gradient(lambda y, s: np.sum(np.sin(0.3 * call(y, s))), Y, 1.2, argnums=(0, 1), order=1)


@pytest.mark.thorough
@pytest.mark.parametrize("mode", MODES)
def test_beyond_the_edges_of_an_image(mode):
    def loss(y, at, cval):
        return np.sum(np.sin(ndimage.map_coordinates(y, [at], mode=mode, cval=cval)))

    assert_gradient(loss, Y, np.array([-14.3, -1.4, -0.2, 2.6, 5.3, 7.1, 19.2]), 0.4, argnums=(0, 1, 2), order=1)
