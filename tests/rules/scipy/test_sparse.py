"""Sparse matrices: derivatives in the dense operand and in the values, and the same matrices as SciPy makes."""

import types

import numpy as np
import pytest
import scipy.sparse as sp
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from scipy.sparse.linalg import factorized, norm, splu, spsolve, svds

from tangent_diff import DifferentiationError, grad, jvp, source, stop_gradient, value_and_grad
from tangent_diff.runtime import sparse as runtime

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([0, 1, 2, 0, 2, 0]), np.array([0, 1, 2, 1, 0, 1])  # the last is a duplicate
X = np.array([2.1, 3.2, 2.7, 0.6, 0.0, -0.4])  # SciPy drops the zero from most results
B = np.array([0.5, -1.0, 0.8])
T = sp.csr_matrix(np.array([[2.0, -1, 0], [-1, 3, 0], [0, 0.5, 4]]))
WEIGHTS = np.sin(np.arange(100.0))


def coo(x):
    return sp.coo_matrix((x, (ROWS, COLUMNS)), shape=(3, 3))


def csr(x):
    return sp.csr_matrix((x, (ROWS, COLUMNS)), shape=(3, 3))


def array(x):
    return sp.csc_array((x, (ROWS, COLUMNS)))


def score(result):
    values = np.asarray(result.toarray() if sp.issparse(result) else result).ravel()
    return np.sum(np.sin((values * (1 + 0.5j)).real + WEIGHTS[: len(values)]))


def check(f, *args, argnums=0, typed=True):
    """Both orders and forward mode. With `typed`, nothing may be left to run time."""
    assert_gradient(f, *args, argnums=argnums)
    slope = np.vdot(grad(f)(*args), np.ones_like(args[0])).real
    assert_allclose(jvp(f, args, (np.ones_like(args[0]), *[None] * (len(args) - 1)))[1], slope, atol=1e-10)
    assert not typed or "runtime.forward" not in source(grad(f), *args)


def thorough(*cases):
    return [pytest.param(case, marks=pytest.mark.thorough) for case in cases]


def filled_by_element(x):
    A = sp.lil_matrix((3, 3))
    for value, i, j in zip(x, ROWS, COLUMNS, strict=True):
        A[i, j] += value**2 + value
    return A.tocsr()


def filled_by_block(x):
    A = sp.lil_array((4, 4))
    for k in range(3):
        A[np.ix_([k, k + 1], [k, k + 1])] += x[k + 2] * np.array([[1, -1], [-1, 1]])
    A[0, :] = 0
    A.setdiag(x[:3], 1)
    return A[1:, :3] @ B


def boundary_rows_replaced(x):
    A = csr(x).tolil()
    A[1, :] = 0
    A[1, 1] = x[0]
    return spsolve(A.tocsc(), B)


def filled_dictionary(x):
    A = sp.dok_matrix((3, 3))
    A[0, 1], A[2, 2] = x[0], x[4]
    A *= x[1]
    return A.T.dot(B)


def compressed_rows_replaced(x):
    A = csr(x)
    A[0, :] = 0
    A[1, 2] = x[4]
    A.setdiag(x[:3] ** 2)
    A.eliminate_zeros()
    return A


def data_written(x):
    A = csr(x + 1)
    flipped = A.T
    A.data **= 2
    A *= x[0]
    return flipped @ B


def data_replaced(x):
    A = T.copy()
    A.data = np.exp(A.data * x)
    return A @ B


def shares_its_values(x):
    values = x[:3] * 1.0
    A = sp.csr_array((values, [1, 0, 2], [0, 1, 1, 3]), shape=(3, 3))
    values[1] *= x[3]
    return A @ B


def summed_in_a_loop(x):
    K = sp.csr_matrix((3, 3))
    for k in range(len(x) - 3):
        K += sp.diags(x[k : k + 3]) @ T
    return K


def factorised_once(x):
    A = csr(x).tocsc()
    lu, u = splu(A), B
    A.data[:] = 1.0
    for _ in range(3):
        u = lu.solve(np.sin(u)) + lu.solve(u, trans="T")
    return u


def chosen_at_run_time(x):
    A = csr(x) if x[0] > x[1] else coo(x**2)
    return A.T @ B


EXPRESSIONS = [
    lambda x: csr(x) @ np.sin(x[:3]),
    lambda x: x[:3] @ coo(x) + T.T.dot(x[3:]) + T * x[:3],
    lambda x: spsolve(csr(x) + T, x[:3]),
    lambda x: csr(x)[[0, 2]][:, np.array([True, True, False])],
    lambda x: sp.csr_matrix(x.reshape(2, 3)) @ csr(x),
    lambda x: sp.kron(sp.eye(2), coo(x)) - sp.kron(sp.diags(x[3:]), np.ones((2, 2))),
    lambda x: spsolve(csr(x * (1 + 0.3j)).T, B * x[0] + 1j),
    filled_by_element,
    data_written,
    factorised_once,
    *thorough(
        lambda x: x.reshape(2, 3) @ array(x) @ x.reshape(3, 2),
        lambda x: x[:3] * csr(x) + (array(x) * B) @ B + (B * array(x)).T @ [1, 2, 3],
        lambda x: spsolve(array(x), x.reshape(3, 2)),
        lambda x: spsolve(coo(x), x[:3, None]),
        lambda x: factorized(T.tocsc())(x[:3]),
        lambda x: splu(csr(x * (1 - 2j)).tocsc()).solve(x[:3], "T") + (csr(x * 1j + 1).conj().T @ (B + 1j)),
        lambda x: sp.diags([x[:2], x[3:], -1], [1, 0, -2], shape=(3, 3)).T @ B,
        lambda x: sp.diags([1, -2, 1], [-1, 0, 1], shape=(6, 6), dtype=float) @ x,
        lambda x: sp.spdiags(x.reshape(2, 3), [1, -1], 3, 3) * x[:3],
        lambda x: sp.dia_array((x.reshape(2, 3), [1, -1]), shape=(3, 3)).sum(),
        lambda x: sp.bsr_matrix((x[2:].reshape(1, 2, 2), [1], [0, 0, 1]), shape=(4, 4)) @ x[:4],
        lambda x: sp.bmat([[coo(x), x[3:, None]], [sp.csr_matrix(x[:3]), None]]),
        lambda x: sp.vstack([sp.hstack([csr(x), T]), sp.block_diag([array(x)[:1], x[None, 3:]])], "csr"),
        lambda x: sp.kronsum(csr(x), sp.identity(2)),
        lambda x: sp.triu(csr(x)) / x[0] - 2 * sp.tril(array(x), -1).T,
        lambda x: csr(x) ** 2 + csr(x).multiply(coo(x).T) + csr(x).power(2),
        lambda x: (array(x) ** 2 / (B + 2)).reshape(1, 9),
        lambda x: coo(x).tanh() - abs(csr(x + 5)).astype(float),
        lambda x: csr(x) + np.outer(B, x[3:]) - 1,
        lambda x: sum([csr(x), T, coo(x).T]),
        lambda x: csr(x).sum(axis=1).A1 + np.asarray(coo(x).mean(0)).ravel() + array(x).sum(0) + csr(x).sum(),
        lambda x: csr(x).diagonal(-2) * coo(x).trace() + csr(x)[2, 0] + array(x)[0, -2] + norm(csr(x)),
        lambda x: array(x)[[0, 2], [1, 0]] + np.ravel(csr(x)[[0, 2], [1, 0]]),
        lambda x: array(x)[2] @ B + array(x)[:, 0].toarray(),
        lambda x: csr(x)[np.ix_([2, 0], [0, 1])] + csr(x)[1:, ::2] + sp.vstack([csr(x).getrow(2)[:, :2]] * 2),
        lambda x: coo(x).data * coo(x).row + csr(x).nnz + csr(x).shape[0],
        lambda x: (csr(x + 1) @ csr(x + 1)).data,
        lambda x: sp.find(csr(x + 1))[2],
        lambda x: csr(x).todia().tocoo().tobsr().asformat("csc").todense(),
        lambda x: sp.csr_array(sp.lil_array(sp.csr_matrix(csr(x)))),
        lambda x: sum((row @ x[:3])[0] * k for k, row in enumerate(csr(x))),
        lambda x: np.sum(csr(x)) * np.transpose(csr(x)).dot(B) * np.shape(csr(x))[0],
        lambda x: np.linalg.solve(csr(x).todense(), B) * np.linalg.det(csr(x).todense()),
        lambda x: np.log(csr(x).sum(1))[:2, 0] * csr(x).sum(0) * 2 * T - csr(x).todense()[1],
        lambda x: csr(x).multiply(1 / csr(x).sum(axis=1)),
        filled_by_block,
        boundary_rows_replaced,
        filled_dictionary,
        compressed_rows_replaced,
        data_replaced,
        shares_its_values,
        summed_in_a_loop,
        chosen_at_run_time,
    ),
]


def label(function):
    return f"line-{function.__code__.co_firstlineno}" if function.__name__ == "<lambda>" else function.__name__


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=label)
def test_derivatives(expression):
    check(lambda x: score(expression(x)), X)


@pytest.mark.parametrize("kind", ["csr", "dia", "lil", *thorough("csc", "coo", "bsr", "dok")])
def test_a_constant_matrix_of_any_format(kind):
    def f(x, A):
        return score(A @ x[:3] + x[3:] @ A + A.dot(x[:3]))

    assert_gradient(f, X, T.asformat(kind), order=1)


def test_factors_that_were_made_beforehand():
    solve = factorized(T.tocsc())
    check(lambda x: score(solve(x[:3] ** 2)), X)


def test_float32_stays_float32():
    value, gradient = value_and_grad(lambda x: spsolve(2 * csr(x), csr(x).T @ x[:3]).sum())(X.astype(np.float32))
    assert (value.dtype, gradient.dtype) == (np.float32, np.float32)


@pytest.mark.parametrize("cls", [sp.csr_matrix, sp.coo_array, sp.dia_matrix])
def test_the_gradient_of_a_matrix_has_its_pattern(cls):
    A = cls(T)
    gradient = grad(lambda model: np.sin(spsolve(model["A"].tocsr(), B)).sum())({"A": A})["A"]
    wanted = grad(lambda D: np.sin(np.linalg.solve(D, B)).sum())(T.toarray())
    assert (type(gradient), gradient.data.shape) == (cls, A.data.shape)
    stored = A.copy()
    stored.data[...] = 1
    assert_allclose(gradient.toarray(), wanted * stored.toarray(), atol=1e-14)


def test_the_gradient_of_a_matrix_can_be_differentiated_again():
    check(lambda x: score(grad(lambda A: score(A @ A @ B))(csr(x))), X)


def test_a_matrix_that_leaves_is_the_one_that_scipy_makes():
    def f(x):
        A = csr(x) @ T + sp.csr_matrix(np.diag(x[3:]))
        return A.sum(), A

    (_, made), wanted = grad(f, has_aux=True)(X), f(X)[1]
    assert type(made) is type(wanted)
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(made, name), getattr(wanted, name))


def test_dropped_entries_keep_their_derivative_through_other_code():
    def f(x, model):
        model.A = sp.csr_matrix(np.outer(x[3:], x[:3])) + T
        model.parts = csgraph.connected_components(sp.csr_matrix(np.diag(B)))[0]
        return score(model.A @ B) * model.parts

    model = types.SimpleNamespace()
    gradient = grad(f)(X, model)
    assert_allclose(gradient, grad(lambda x: 3 * score((np.outer(x[3:], x[:3]) + T.toarray()) @ B))(X))
    assert (type(model.A), model.parts) == (sp.csr_matrix, 3)


def test_values_written_into_a_matrix_from_outside():
    def f(x, A):
        A.data[:] = x + 2
        first = A @ B
        A.data = A.data**2
        return score(first + A.T @ B + stop_gradient(A) @ B * 0)

    def dense(x):
        D = np.zeros((3, 3))
        D[T.nonzero()] = x + 2
        return score(D @ B + (D**2).T @ B)

    assert_allclose(grad(f)(X, A := T.copy()), grad(dense)(X))
    assert_allclose(A.data, (X + 2) ** 2)


def test_stop_gradient_holds_a_matrix_constant():
    assert_allclose(grad(lambda x: (stop_gradient(csr(x)) @ x[:3]).sum())(X), [*csr(X).T @ np.ones(3), 0, 0, 0])


def test_the_program_sees_scipys_classes():
    def f(x):
        A = csr(x)
        tests = sp.issparse(A), isinstance(A, sp.csr_matrix), type(A) is sp.csr_matrix, not isinstance(A, np.ndarray)
        return A.sum() * all(tests) * (A.format == "csr") * hasattr(A, "tocoo")

    assert_allclose(grad(f)(X), 1.0)


def test_a_constant_matrix_is_not_traced(monkeypatch):
    def f(x, D):
        A = sp.csr_matrix(D)
        return spsolve(A @ A + sp.eye(3), x[:3]).sum()

    monkeypatch.setattr(runtime, "_TRACES", {})
    assert_gradient(f, X, T.toarray(), order=1)


def test_a_large_system_needs_no_dense_matrix():
    def compliance(k):
        K = sp.diags([k[:-1] + k[1:], -k[1:-1], -k[1:-1]], [0, 1, -1], format="csr") + sp.eye(len(k) - 1)
        return spsolve(K[1:][:, 1:], np.ones(len(k) - 2))[:3].sum()

    gradient, small = grad(compliance)(np.ones(200_000)), grad(compliance)(np.ones(100))
    assert_allclose(gradient[:20], small[:20])


def test_a_singular_system_warns_as_in_scipy():
    with pytest.warns(sp.linalg.MatrixRankWarning):
        assert np.isnan(grad(lambda x: spsolve(sp.diags(x[3:], format="csc"), B).sum())(X)[3:]).all()


def indices_written(x, model):
    A = csr(x)
    A.indices[0] = 2
    return (A @ B)[0]


def kept_on_the_model(x, model):
    model.A = sp.lil_matrix((3, 3))
    model.A[0, 0] = x[0]
    return (model.A.tocsr() @ B).sum()


def factors_kept_on_the_model(x, model):
    model.lu = splu(csr(x).tocsc())
    return model.lu.solve(B).sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, model: svds(csr(x), 1)[1][0],
        lambda x, model: csr(x).max(),
        lambda x, model: sp.csr_matrix(x).data.sum(),
        indices_written,
        kept_on_the_model,
        factors_kept_on_the_model,
    ],
    ids=label,
)
def test_what_has_no_rule_is_refused(f):
    with pytest.raises(DifferentiationError):
        grad(f)(X, types.SimpleNamespace())
