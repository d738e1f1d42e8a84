"""Iterative linear algebra, beside its dense form. `tests/rules/scipy/test_conjugate_gradients.py` has the edges."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spl
from closed_forms import assert_refused, assert_same_derivative, in_modes

N = 6
B = np.arange(1.0, N + 1)
ONES = np.ones(N - 1)
FIXED = sp.diags([-ONES, 2 + B, ONES / 2], [-1, 0, 1]).tocsr()
GIVEN = spl.LinearOperator((N, N), lambda v: FIXED @ v, dtype=float)


def symmetric(p):
    return sp.diags([-p[0] * ONES, 2 + p[1] * B, -p[0] * ONES], [-1, 0, 1]).tocsr()


def skewed(p):
    return sp.diags([-p[0] * ONES, 2 + p[1] * B, ONES], [-1, 0, 1]).tocsr()


def densely(matrix, shift=0.0):
    return lambda p: np.sum(np.linalg.solve(matrix(p).toarray() - shift * np.eye(N), B * p[0]) ** 2)


def by(method, matrix, **options):
    return lambda p: np.sum(method(matrix(p), B * p[0], rtol=1e-13, **options)[0] ** 2)


def without_a_matrix(p):
    A = spl.LinearOperator(shape=(N, N), matvec=lambda v: skewed(p) @ v)
    x, info = spl.gmres(A, A @ B - A.matvec(B) + B * p[0], rtol=1e-13)
    return np.sum(x**2) + info


def preconditioned(p):
    A = skewed(p).tocsc()
    return np.sum(spl.gmres(A, B * p[0], rtol=1e-13, M=spl.LinearOperator(A.shape, spl.spilu(A).solve))[0] ** 2)


def modes(p):
    w, v = spl.eigsh(symmetric(p), k=2, M=sp.diags(1 + p[0] * B).tocsc(), sigma=0, v0=B)
    return np.sum(w * v[0] ** 2)


def modes_densely(p):
    scale = 1 / np.sqrt(1 + p[0] * B)
    w, v = np.linalg.eigh(scale[:, None] * symmetric(p).toarray() * scale)
    return np.sum(w[:2] * (scale[0] * v[0, :2]) ** 2)


CASES = {
    "gmres": (by(spl.gmres, skewed, restart=3), densely(skewed)),
    "bicgstab": (by(spl.bicgstab, lambda p: skewed(p).toarray()), densely(skewed)),
    "cgs": (by(spl.cgs, skewed), densely(skewed)),
    "lgmres": (by(spl.lgmres, skewed), densely(skewed)),
    "gcrotmk": (by(spl.gcrotmk, skewed), densely(skewed)),
    "minres": (by(spl.minres, symmetric, shift=5.0), densely(symmetric, 5.0)),
    "operator": (without_a_matrix, densely(skewed)),
    "as_operator": (by(spl.cg, lambda p: spl.aslinearoperator(symmetric(p))), densely(symmetric)),
    "given_operator": (by(spl.bicgstab, lambda p: GIVEN), densely(lambda p: FIXED)),
    "eigenvalue": (
        lambda p: spl.eigsh(symmetric(p), 1, which="LA", v0=B)[0][0],
        lambda p: np.linalg.eigvalsh(symmetric(p).toarray())[-1],
    ),
    "eigenvalues_of_operator": (
        lambda p: np.sort(spl.eigsh(spl.aslinearoperator(symmetric(p)), 3, v0=B, return_eigenvectors=False)) @ B[:3],
        lambda p: np.linalg.eigvalsh(symmetric(p).toarray())[3:] @ B[:3],
    ),
    "eigenvectors": (modes, modes_densely),
    "lower": (
        lambda p: np.sum(spl.spsolve_triangular(sp.tril(skewed(p)).tocsr(), B * p[0]) ** 2),
        densely(lambda p: sp.tril(skewed(p))),
    ),
    "unit_upper": (
        lambda p: np.sum(
            spl.spsolve_triangular(sp.triu(symmetric(p)).tocsr(), np.outer(B, p), False, unit_diagonal=True) ** 2
        ),
        lambda p: np.sum(np.linalg.solve(np.eye(N) - p[0] * np.eye(N, k=1), np.outer(B, p)) ** 2),
    ),
    "expm_multiply": (
        lambda p: np.sum(spl.expm_multiply(-0.1 * skewed(p), B * p[0]) ** 2),
        lambda p: np.sum((scipy.linalg.expm(-0.1 * skewed(p).toarray()) @ B * p[0]) ** 2),
    ),
}
FIRST_ORDER = {
    "incomplete_lu": (preconditioned, densely(skewed)),
    "evolution": (
        lambda p: spl.expm_multiply(-0.1j * symmetric(p), B, start=0, stop=p[1], num=3)[1, 0].real,
        lambda p: (scipy.linalg.expm(-0.05j * p[1] * symmetric(p).toarray()) @ B)[0].real,
    ),
}


@in_modes(CASES, quick=("operator",))
def test_it_agrees_with_the_dense_form(case, mode):
    assert_same_derivative(*case, mode, 1e-8)


@in_modes(FIRST_ORDER, "grad")
def test_a_longer_program(case, mode):
    assert_same_derivative(*case, mode, 1e-8)


def doubled(p):
    return sp.diags(np.array([1, 2, 3, 4, 3.5 + p[0], 1])).tocsr()


REFUSED = {
    "stopped": (lambda p: spl.gmres(skewed(p), B, restart=1, maxiter=1)[0][0], "has not converged"),
    "best_fit": (lambda p: spl.minres(sp.diags(p[0] * (B - 1)), B)[0][1], "has not converged|does not converge"),
    "repeated": (lambda p: spl.eigsh(doubled(p), 1)[0][0], "repeated"),
    "repeated_in_operator": (lambda p: spl.eigsh(spl.aslinearoperator(doubled(p)), 1)[0][0], "repeated"),
    "not_triangular": (lambda p: spl.spsolve_triangular(skewed(p), B)[0], "not triangular"),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@in_modes(REFUSED, "grad jvp")
def test_what_has_no_derivative_is_refused(case, mode):
    assert_refused(*case, mode)
