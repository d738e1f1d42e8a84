"""`cg` gives SciPy's own value, and the derivative of the solution or a refusal."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import cg

from tangent_diff import DifferentiationError, adjoint, check_grads, grad, hessian, jvp, value_and_grad, vjp

N = 12
K = np.linspace(0.5, 2.0, N)
B = np.cos(np.arange(N))
thorough = pytest.mark.thorough


def stiffness(k):
    return sp.diags([-k[1:], 2 * k + 1, -k[1:]], [-1, 0, 1], format="csr")


def dense(k):
    return stiffness(k).toarray()


def exact(k):
    return np.sum(np.linalg.solve(dense(k), B * k) ** 2)


def in_reverse(f, x):
    return grad(f)(x)


def forwards(f, x):
    return jvp(f, (x,), (np.sin(x),))


@pytest.mark.parametrize("matrix", [stiffness, dense])
def test_every_mode_gives_the_derivative_of_the_solution(matrix):
    def loss(k):
        return np.sum(cg(matrix(k), B * k, rtol=1e-13)[0] ** 2)

    assert_allclose(grad(loss)(K), grad(exact)(K), 1e-9)
    assert_allclose(forwards(loss, K), forwards(exact, K), 1e-9)
    assert_allclose(hessian(loss)(K), hessian(exact)(K), 1e-8, 1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"rtol": 0.1}, {"atol": 0.05}, {"maxiter": 2}, {"x0": B}, {"x0": "Mb", "M": sp.diags(1 / (2 * K + 1))}],
)
def test_value_and_info_are_those_of_the_plain_call(options):
    def f(k):
        return k.sum(), cg(stiffness(k), B[:, None], **options)

    (_, (x, info)), _ = value_and_grad(f, has_aux=True)(K)
    assert_array_equal(x, f(K)[1][0])
    assert info == f(K)[1][1]


def test_start_and_preconditioner_may_be_differentiated():
    def loss(k):
        A = stiffness(k)
        start = np.linalg.solve(A.toarray(), B * k)
        return np.sum(cg(A, B * k, start, rtol=1e-12, maxiter=1, M=sp.diags(1 / A.diagonal()))[0] ** 2)

    assert_allclose(grad(loss)(K), grad(exact)(K), 1e-8)


@pytest.mark.parametrize("b", [B, 0 * B])
def test_pullback_is_linear_whatever_the_absolute_tolerance(b):
    A = stiffness(K)
    pullback = vjp(lambda b: cg(A, b, rtol=0.0, atol=1e-11)[0], b)[1]
    for scale in (0.0, 1e-200, 1e-14, 1.0, 1e200):
        assert_allclose(np.ravel(pullback(scale * K)), scale * np.linalg.solve(A.toarray(), K), 1e-9)


@pytest.mark.parametrize("derive", [in_reverse, forwards])
@pytest.mark.parametrize(
    "solve",
    [
        lambda k: cg(stiffness(k), B, maxiter=2),
        pytest.param(lambda k: cg(stiffness(k), B, maxiter=0), marks=thorough),
        pytest.param(lambda k: cg(stiffness(K), B, k, maxiter=2), marks=thorough),
        pytest.param(lambda k: cg(stiffness(K), B, M=sp.diags(k), maxiter=2), marks=thorough),
    ],
)
def test_unfinished_iteration_is_refused(solve, derive):
    with pytest.raises(DifferentiationError, match=r"(?s)has not converged.*maxiter=[02]\)"):
        derive(lambda k: np.sum(solve(k)[0]), K)


def test_function_may_fall_back_on_another_solver():
    def loss(k):
        x, info = cg(stiffness(k), B * k, maxiter=2)
        if info:
            x = np.linalg.solve(dense(k), B * k)
        return np.sum(x**2)

    assert_allclose(grad(loss)(K), grad(exact)(K))


def test_matrix_that_is_not_symmetric_is_right_or_refused():
    def loss(A):
        return cg(A, A @ B, B, rtol=1e-12)[0] @ K + cg(A, B, np.linalg.solve(A, B), rtol=1e-12)[0] @ K

    mild = dense(K) + 0.02 * np.eye(N, k=1)
    assert_allclose(grad(loss)(mild), -np.outer(np.linalg.solve(mild.T, K), np.linalg.solve(mild, B)), 1e-8, 1e-11)
    with pytest.raises(DifferentiationError, match=r"(?s)does not converge.*return cg"):
        grad(loss)(np.eye(N) + 3 * np.eye(N, k=1) - 3 * np.eye(N, k=-1))


def test_tangent_of_a_singular_system_is_refused():
    def loss(t):
        v = np.array([np.cos(t), np.sin(t)])
        return cg(np.outer(v, v), v, rtol=1e-12)[0][1]

    for derive in (in_reverse, forwards):
        with pytest.raises(DifferentiationError, match="does not converge"):
            derive(loss, 0.0)


def test_callback_is_refused():
    seen = []
    with pytest.raises(DifferentiationError, match="cg"):
        grad(lambda b: cg(stiffness(K), b, callback=seen.append)[0].sum())(B)


@thorough
def test_hermitian_matrix():
    def loss(k):
        A = sp.diags([-1j * k[1:], 2 * k + 1 + 0j, 1j * k[1:]], [-1, 0, 1])
        return np.sum((cg(A, B + 1j * k, rtol=1e-14)[0] ** 2).imag)

    check_grads(loss, (K,), order=2)


@thorough
def test_rule_that_calls_it_serves_every_mode():
    def solve(A, b):
        return cg(A, b, rtol=1e-13)[0]

    @adjoint(solve)
    def _(d_u, u, A, b):
        d_b, C = cg(A, d_u, rtol=1e-13)[0], A.tocoo()
        return sp.csr_matrix((-d_b[C.row] * u[C.col], (C.row, C.col)), shape=A.shape), d_b

    def loss(k):
        return np.sum(solve(stiffness(k), B * k) ** 2)

    assert_allclose(forwards(loss, K), forwards(exact, K), 1e-9)
    assert_allclose(hessian(loss)(K), hessian(exact)(K), 1e-8, 1e-12)
