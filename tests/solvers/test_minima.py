"""Minima, with and without bounds."""

import numpy as np
import pytest
from closed_forms import P, assert_refused, assert_same_derivative, in_modes
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, curve_fit, least_squares, minimize, minimize_scalar

from tangent_diff import grad, value_and_grad

T = np.linspace(0.1, 2, 7)
Y = np.cos(2 * T)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
BOX = Bounds([-9, 0], [9, 1])


def bowl(x, p):
    return np.sum(np.exp(x) - p * x)


def slope(x, p):
    return np.exp(x) - p


def coupled(x, p):
    return (x[0] - p[0] * x[1]) ** 2 + (x[1] - 3) ** 2 + x[0] ** 2


def coupled_slope(x, p):
    return [4 * x[0] - 2 * p[0] * x[1], 2 * (x[1] - 3) - 2 * p[0] * (x[0] - p[0] * x[1])]


def fitted_line(p, weights=1.0):
    A = np.stack([np.ones(7), T ** p[1]], 1) * np.reshape(weights, (-1, 1))
    return np.linalg.solve(A.T @ A, A.T @ ((Y + p[0] * T) * weights))


def by_curve_fit(p):
    found, _ = curve_fit(
        lambda t, a, b: a + b * t, T ** p[1], Y + p[0] * T, sigma=1 + T, method="trf", jac="3-point", **TIGHT
    )
    return found[0] * found[1]


def robust_centre(p):
    """The last point is an outlier, which pulls with a force of `f_scale`."""
    points = np.array([0, p[0], 40.0])
    return least_squares(lambda x: x - points, 0.0, loss="huber", f_scale=p[1], **TIGHT).x[0]


MINIMA = {
    "value": (lambda p: minimize(bowl, [0, 0], (p,), tol=1e-9).fun, lambda p: np.sum(p - p * np.log(p))),
    "place": (lambda p: minimize(bowl, [0, 0], p, jac=slope, tol=1e-10)["x"] @ p, lambda p: np.log(p) @ p),
    "both": (lambda p: minimize(value_and_grad(bowl), np.ones(2), p, jac=True, tol=1e-10).x[1], lambda p: np.log(p[1])),
    "newton": (
        lambda p: minimize(bowl, [0, 0], p, "trust-ncg", slope, hessp=lambda x, v, p: np.exp(x) * v, tol=1e-9).x[0],
        lambda p: np.log(p[0]),
    ),
    "bound": (
        lambda p: minimize(coupled, [0, 0], p, jac=coupled_slope, bounds=[(None, None), (0, p[1])], tol=1e-14).x[0],
        lambda p: p[0] * p[1] / 2,
    ),
    "box": (
        lambda p: minimize(coupled, [0, 0], p, "SLSQP", coupled_slope, bounds=BOX, tol=1e-14).x[0] ** 2,
        lambda p: p[0] ** 2 / 4,
    ),
    "own_box": (
        lambda p: minimize(coupled, [0, 0], p, jac=coupled_slope, bounds=Bounds(-9, p[1]), tol=1e-14).x[0],
        lambda p: p[0] * p[1] / 2,
    ),
    "scalar": (
        lambda p: minimize_scalar(lambda x: np.exp(p[0] * x) - p[1] * x).x,
        lambda p: np.log(p[1] / p[0]) / p[0],
    ),
    "short_of_a_bound": (
        lambda p: minimize_scalar(lambda x: -p[0] * x, bounds=(0, p[1]), options={"xatol": 1e-9}).fun,
        lambda p: -p[0] * p[1],
    ),
    "least_squares": (
        lambda p: least_squares(
            lambda x, y: x[0] + x[1] * T ** p[1] - y, [0, 0], "3-point", args=(Y + p[0] * T,), **TIGHT
        ).x[1],
        lambda p: fitted_line(p)[1],
    ),
    "cost": (
        lambda p: least_squares(lambda x: [x[0] - 5, p[0] * x[0]], [0], bounds=(-1, p[1]), **TIGHT).cost,
        lambda p: ((p[1] - 5) ** 2 + (p[0] * p[1]) ** 2) / 2,
    ),
    "huber": (lambda p: robust_centre(p) ** 2, lambda p: (p[0] + p[1]) ** 2 / 4),
    "curve_fit": (by_curve_fit, lambda p: np.prod(fitted_line(p, 1 / (1 + T)))),
}


@in_modes(MINIMA, quick=("bound", "curve_fit"))
def test_a_minimum(case, mode):
    assert_same_derivative(*case, mode, 1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("loss", ["soft_l1", "cauchy", "arctan"])
def test_a_robust_loss_is_scipys(loss):
    def cost(p):
        return least_squares(lambda x: x - Y * p[0], 0.0, loss=loss, f_scale=p[1], **TIGHT).cost

    value, gradient = value_and_grad(cost)(P)
    assert_allclose(value, cost(P), 1e-13)
    assert_allclose(gradient, [(cost(P + h) - cost(P - h)) / 2e-5 for h in 1e-5 * np.eye(2)], 1e-6)


DOUBTFUL = {
    "kink": lambda p: minimize(lambda x: (x[0] - p[0]) ** 2 + p[1] * abs(x[0]), [1.0], method="Nelder-Mead").x[0],
    "flat": lambda p: minimize(lambda x: (x[0] - p[0]) ** 4, [1.0]).x[0],
    "valley": lambda p: minimize(lambda x: (x[0] + x[1] - p[0]) ** 2, [1.0, 0.0]).x[0],
    "saddle": lambda p: minimize(lambda x: np.cos(x[0] - p[0]), [0.5]).x[0],
    "stopped": lambda p: minimize(bowl, [3, 3], p, options={"maxiter": 2}).x[0],
    "too_small_to_move": lambda p: minimize(lambda x: 1e-9 * bowl(x, p), [0, 0]).x[0],
}


@in_modes(DOUBTFUL, "grad jvp", quick=("kink",))
def test_what_is_not_a_strict_minimum_is_refused(case, mode):
    assert_refused(case, "has not found a strict minimum", mode)


UNKNOWN = {
    "hess_inv": (lambda p: minimize(bowl, [0, 0], p).hess_inv[0, 0], "this part of a solver's result"),
    "jac": (lambda p: least_squares(lambda x: p * x - 1, [0]).jac[0, 0], "this part of a solver's result"),
    "covariance": (lambda p: curve_fit(lambda t, a: a * t, T, T ** p[1])[1][0, 0], "covariance"),
    "constraint": (
        lambda p: minimize(bowl, [0, 0], p, constraints={"type": "eq", "fun": np.sum}).fun,
        "no constraints",
    ),
}


@in_modes(UNKNOWN, "grad", quick=("hess_inv",))
def test_what_has_no_rule_is_refused(case, mode):
    assert_refused(*case, mode)


@pytest.mark.thorough
def test_the_result_is_scipys_own_outside():
    def f(p):
        found = minimize(bowl, [0, 0], p)
        return found.fun, found

    gradient, found = grad(f, has_aux=True)(P)
    assert_allclose(gradient, -np.log(P), 1e-4)
    assert type(found) is type(f(P)[1]) and repr(found) == repr(f(P)[1])
