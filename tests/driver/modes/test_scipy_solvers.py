"""The derivatives fit SciPy's solvers as they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

from tangent_diff import grad, hessian, hvp, jacobian, value_and_grad


def rosenbrock(x, a):
    return np.sum(a * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("BFGS", {}),
        ("trust-exact", {"hess": hessian(rosenbrock)}),
        ("trust-krylov", {"hessp": hvp(rosenbrock)}),
        ("trust-constr", {"hessp": hvp(rosenbrock)}),
        ("Newton-CG", {"hessp": hvp(rosenbrock), "tol": 1e-10}),
    ],
)
def test_minimize(method, options):
    found = optimize.minimize(rosenbrock, np.zeros(4), args=(100.0,), method=method, jac=grad(rosenbrock), **options)
    assert_allclose(found.x, 1.0, atol=1e-4)


def test_minimize_with_value_and_grad():
    assert_allclose(optimize.minimize(value_and_grad(rosenbrock), np.zeros(3), args=(10,), jac=True).x, 1.0, atol=1e-4)


def test_least_squares():
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 2, 20)
    found = optimize.least_squares(residuals, [1.0, 1.0], jacobian(residuals), args=(t, 3 * np.exp(-0.5 * t)))
    assert_allclose(found.x, [3.0, 0.5])


def test_root_of_a_function_that_returns_a_list():
    def equations(x):
        return [x[0] ** 2 + x[1] - 3, x[0] - x[1] + 1]

    assert_allclose(optimize.root(equations, [2.0, 2.0], jac=jacobian(equations)).x, [1.0, 2.0])


def test_solve_ivp():
    def rates(t, y, k):
        return [-k * y[0], k * y[0] - y[1]]

    found = integrate.solve_ivp(rates, (0, 1), [1.0, 0.0], "Radau", jac=jacobian(rates, 1), args=(50.0,), rtol=1e-8)
    assert found.njev > 0
    assert_allclose(found.y[1, -1], 50 / 49 * np.exp(-1), rtol=1e-5)
