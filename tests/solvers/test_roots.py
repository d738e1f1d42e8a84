"""Roots, by the implicit function theorem."""

import math

import numpy as np
import pytest
from closed_forms import P, assert_refused, assert_same_derivative, in_modes
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.optimize import bisect, brentq, fixed_point, fsolve, newton, root, root_scalar

from tangent_diff import grad, implicit, jvp, value_and_grad

thorough = pytest.mark.thorough


def quadratic(x, a, b):
    return x * x + a * x - b


def its_root(p):
    return (np.sqrt(p[0] ** 2 + 4 * p[1]) - p[0]) / 2


def circle(v, p):
    return [v[0] ** 2 + v[1] ** 2 - p[1], v[1] - p[0] * v[0]]


def on_circle(p):
    return p[0] * np.sqrt(p[1] / (1 + p[0] ** 2))


def with_report(p):
    x, report = optimize.brenth(quadratic, 0, 3, (p[0], p[1]), 1e-13, full_output=True)
    return (x + report.root) / 2 if report.converged else 0.0


def with_status(p):
    x, info, status, message = fsolve(circle, [1, 1], p, full_output=True, xtol=1e-12)
    if status != 1:
        raise RuntimeError(message)
    return x[1] + info["fvec"][0]


def with_jacobian(p):
    def both(v):
        return circle(v, p), [[2 * v[0], 2 * v[1]], [-p[0], 1]]

    return root(both, [1, 1], jac=True, method="lm", tol=1e-13)["x"][1]


def second_bracket(p):
    try:
        return brentq(quadratic, 0, 1, tuple(p))
    except ValueError:
        return brentq(quadratic, 0, 5, tuple(p))


def own_iteration(p):
    x = np.ones(2)
    for _ in range(30):
        x = x - quadratic(x, p[0], p[1]) / (2 * x + p[0])
    return implicit(lambda x: quadratic(x[::-1], p[0], p[1]), x)[0]


def own_tree(p):
    found = {"x": float(its_root(P)), "square": np.array([its_root(P) ** 2]), "name": "constant"}
    return implicit(lambda z: (z["square"] - z["x"] ** 2, z["square"] + p[0] * z["x"] - p[1]), found)["x"] + 0 * p[0]


ROOTS = {
    "brentq": (lambda p: brentq(lambda x: quadratic(x, *p), 0, 3), its_root),
    "bisect": (lambda p: bisect(f=quadratic, b=3, a=0, args=(p[0], p[1])), its_root),
    "ridder": (lambda p: optimize.ridder(quadratic, 0, p[1], tuple(p)), its_root),
    "toms748": (lambda p: optimize.toms748(quadratic, 0, 3, tuple(p), 1, 1e-13), its_root),
    "report": (with_report, its_root),
    "secant": (lambda p: newton(lambda x: math.log(x) * p[0] - 1 / p[1], 2), lambda p: np.exp(1 / p[1] / p[0])),
    "halley": (lambda p: newton(quadratic, 1, lambda x, a, b: 2 * x + a, p, fprime2=lambda x, a, b: 2), its_root),
    "many": (lambda p: newton(lambda x: x**3 - p, np.ones(2)) @ p, lambda p: np.cbrt(p) @ p),
    "root_scalar": (lambda p: root_scalar(quadratic, tuple(p), bracket=[0, 3]).root, its_root),
    "with_slope": (lambda p: root_scalar(lambda x: (quadratic(x, *p), 2 * x + p[0]), x0=1, fprime=True).root, its_root),
    "fsolve": (lambda p: fsolve(circle, [1, 1], args=(p,), xtol=1e-12)[1], on_circle),
    "status": (with_status, on_circle),
    "root": (with_jacobian, on_circle),
    "krylov": (lambda p: root(circle, [1, 1], p, "krylov", options={"fatol": 1e-12}).x[1], on_circle),
    "fixed_point": (lambda p: fixed_point(lambda x: p[1] / (x + p[0]), 1, xtol=1e-12), its_root),
    "try": (second_bracket, its_root),
    "nested": (
        lambda p: brentq(lambda y: brentq(quadratic, 0, 9, (p[0], y)) - p[1], 1, 9),
        lambda p: p[1] ** 2 + p[0] * p[1],
    ),
    "inside_scipy": (lambda p: stats.expectile(p**2, 0.3), lambda p: 0.7 * p[0] ** 2 + 0.3 * p[1] ** 2),
    "implicit": (own_iteration, its_root),
    "tree": (own_tree, its_root),
}


@in_modes(ROOTS, "grad jvp hessian jit", quick=("halley", "root_scalar", "implicit"))
def test_a_root(case, mode):
    assert_same_derivative(*case, mode, 1e-8)


@pytest.mark.parametrize(
    "solve",
    [
        lambda p: newton(lambda y: y**3 + y - p, 1.0),
        pytest.param(lambda p: fsolve(lambda y: y**3 + y - p, 1.0)[0], marks=thorough),
        pytest.param(lambda p: implicit(lambda y: y**3 + y - p, 1.0), marks=thorough),
    ],
)
def test_a_start_at_the_root_has_every_order(solve):
    """The iterations would give 0, and one correction with a frozen slope a second derivative of 0."""
    assert_allclose(
        [grad(solve)(2.0), grad(grad(solve))(2.0), grad(grad(grad(solve)))(2.0)], [1 / 4, -3 / 32, 21 / 256]
    )


IRREGULAR = {
    "none": lambda p: fsolve(lambda y: y**2 + p[0], 1.0)[0],
    "pole": lambda p: brentq(lambda x: np.tan(p[1] * x), 0.5, 1),
    "pole_in_last_place": lambda p: bisect(lambda x: np.tan(x * 2 * p[0]), 1, 2, xtol=1e-300),
    "jump": lambda p: brentq(lambda x: x + (1.0 if x > p[0] else -1.0), 0, 1),
    "triple": lambda p: bisect(lambda x: (x - 0.3) ** 3 - (p[0] - 0.5), -1, 2),
    "double": lambda p: fsolve(lambda x: (x - 1) ** 2 - (p[0] - 0.5), 3.0)[0],
    "crossing": lambda p: fsolve(lambda x: x**2 - (p[0] - 0.5) ** 2, 0.0)[0],
    "line_of_roots": lambda p: fsolve(lambda v: [v[0] + v[1] - p[0], 0.1 * v[0] + 0.1 * v[1] - 0.1 * p[0]], [0, 0])[0],
    "stopped": lambda p: brentq(quadratic, 0, 30, tuple(p), maxiter=2, disp=False),
    "best_fit": lambda p: root(lambda x: x**2 + p[0], 1.0, method="lm").x[0],
    "not_a_root": lambda p: implicit(lambda x: x - p, np.ones(2))[0],
}


@pytest.mark.filterwarnings("ignore:The (iteration|number):RuntimeWarning")
@in_modes(IRREGULAR, "grad jvp jit", quick=("none", "pole"))
def test_what_is_not_a_regular_root_is_refused(case, mode):
    assert_refused(case, "has not found a regular root", mode)


@thorough
def test_coupled_equations_are_not_taken_for_separate_ones():
    assert_refused(lambda p: newton(lambda x: x + 0.01 * x[::-1] - p, np.ones(2), lambda x: np.ones(2))[0], "coupled")


def test_the_function_may_fall_back_when_the_solver_fails():
    def f(p):
        found = root(lambda x: x**2 + p[0], 1.0)
        return found.x[0] if found.success else p[0] * p[1]

    assert_allclose(grad(f)(P), P[::-1])


@thorough
def test_a_careful_pass_finds_the_slope_beside_a_nan():
    def f(p):
        return brentq(lambda x: np.sum(np.where(x > np.array([0, 9]), np.sqrt(x - np.array([0, 9])), 0)) - p[1], 1, 8)

    with np.errstate(invalid="ignore"):
        assert_allclose(grad(f)(P), [0, 4])


def test_implicit_outside_a_derivative_returns_its_argument():
    assert implicit(np.sin, P) is P


def wavy(x, a):
    return np.sin(5 * x) + 0.3 * x - a


@pytest.mark.parametrize(
    "solve",
    [
        lambda a, low, high: brentq(wavy, low, high, (a,)),
        pytest.param(lambda a, low, high: brentq(wavy, low, high, (a,), xtol=1e-4), marks=thorough),
        pytest.param(lambda a, low, high: bisect(wavy, low, high, (a,), xtol=1e-5), marks=thorough),
        pytest.param(lambda a, low, high: newton(lambda x: np.sinh(x) - a, high / 4, tol=1e-4), marks=thorough),
        pytest.param(
            lambda a, low, high: newton(lambda x: np.sinh(x) - a, high / 4, np.cosh, tol=1e-3), marks=thorough
        ),
    ],
)
def test_a_compiled_iteration_ends_where_scipys_does(solve):
    """Among many roots, and at a loose tolerance, that takes the same steps."""
    compiled, rng = value_and_grad(solve, jit=True), np.random.default_rng(0)
    for a, low, high in rng.uniform([-0.3, -9, 5], [0.3, -5, 9], (200, 3)):
        assert_allclose(compiled(a, low, high)[0], solve(a, low, high), 0, 1e-11)


@thorough
@pytest.mark.parametrize(("high", "error"), [(0.5, ValueError), (1e30, RuntimeError), (np.nan, ValueError)])
def test_a_compiled_iteration_raises_as_scipy_does(high, error):
    def solve(a, high):
        return brentq(lambda x: np.tanh(x) - a, 0, high, maxiter=20)

    for call in (solve, grad(solve, jit=True), lambda *args: jvp(solve, args, (1.0, None), jit=True)):
        with pytest.raises(error):
            call(0.9, high)
