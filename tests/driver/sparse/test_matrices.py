"""What `sparse=True` gives, where that fits, and what it refuses."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.optimize import NonlinearConstraint, least_squares, minimize, rosen_hess
from scipy.sparse.linalg import spsolve

from tangent_diff import DifferentiationError, check_grads, export, grad, hessian, jacobian, source, sparsity
from tangent_diff.runtime.sparsity.colouring import colour
from tangent_diff.runtime.sparsity.graph import Graph

X = np.random.default_rng(0).uniform(0.5, 1.5, 12)


def bratu(u):
    padded = np.pad(u, 1)
    return padded[2:] - 2 * u + padded[:-2] + np.exp(u) / (len(u) + 1) ** 2


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def chain(x):
    total = 0.0
    for i in range(1, len(x)):
        total += np.cos(x[i] - x[i - 1] ** 2)
    return total


def upwind(u, index):
    out = np.zeros(len(index))
    for k in range(len(index)):
        i = index[k]
        out[k] = u[i] * (u[i] - u[i - 1]) if u[i] > 1 else u[i] * (u[i + 1] - u[i])
    return out


def test_least_squares():
    found = least_squares(bratu, np.zeros(50), jacobian(bratu, sparse=True), gtol=1e-14)
    assert scipy.sparse.issparse(found.jac) and np.abs(bratu(found.x)).max() < 1e-9


def test_newton_with_spsolve():
    u, slopes = np.zeros(500), jacobian(bratu, sparse=True)
    for _ in range(4):
        u -= spsolve(slopes(u), bratu(u))
    assert np.abs(bratu(u)).max() < 1e-15


def test_trust_constr():
    def circles(x):
        return x[::2] ** 2 + x[1::2] ** 2

    curvature = hessian(lambda x, v: v @ circles(x), sparse=True)
    constraint = NonlinearConstraint(circles, 2.0, 2.0, jacobian(circles, sparse=True), curvature)
    options = {"jac": grad(rosenbrock), "hess": hessian(rosenbrock, sparse=True), "constraints": constraint}
    found = minimize(rosenbrock, X, method="trust-constr", **options)
    assert_allclose(found.x, 1.0, atol=1e-5)


@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_solve_ivp(method):
    def rates(t, u, speed):
        return speed * bratu(u)

    options = {"method": method, "args": (1e4,), "rtol": 1e-8, "atol": 1e-10}
    found = solve_ivp(rates, (0, 5), np.zeros(30), jac=jacobian(rates, 1, sparse=True), **options)
    assert found.success and found.njev and np.abs(bratu(found.y[:, -1])).max() < 1e-10


def test_each_matrix_has_its_own_arrays():
    df = hessian(rosenbrock, sparse=True)
    first = df(np.zeros(12))
    first.eliminate_zeros()
    first.indices[:], first.data[:] = 0, np.nan
    assert_allclose(df(X).toarray(), rosen_hess(X))
    assert vars(df(X)).keys() == vars(scipy.sparse.csr_array(np.eye(2))).keys()
    assert_allclose(pickle.loads(pickle.dumps(df))(X).toarray(), rosen_hess(X))


@pytest.mark.parametrize(
    ("f", "x", "dtype"),
    [
        (lambda x: x.T[1:] * x[0], X.reshape(3, 4)[:, :3], np.float64),
        (lambda x: x[1:] * x[:-1], X.astype(np.float32), np.float32),
        (lambda x: x[1:] * x[:-1], X.astype(np.float16), np.float32),
        (lambda x: x[1:] * x[:-1], np.arange(5), np.float64),
        (lambda x: np.exp(1j * x[1:]) * x[:-1], X, np.complex128),
        (lambda z: np.abs(z[1:] * z[:-1]), X + 1j, np.complex128),
        (lambda x: x * X, 2.0, np.float64),
        (lambda x: x[0] * x[3], X, np.float64),
        (lambda x: x * x, 2.0, np.float64),
        (lambda x: x * x, np.array(2.0), np.float64),
        (lambda x: np.ones(3), X, np.float64),
        (lambda x: 1.0, X, np.float64),
        (lambda x: x[:0] ** 2, X, np.float64),
        (lambda x: x**2, X[:0], np.float64),
    ],
)
def test_shapes_and_dtypes(f, x, dtype):
    got = jacobian(f, sparse=True)(x)
    assert (got.shape, got.dtype) == ((np.size(f(x)), np.size(x)), dtype)
    assert_allclose(got.toarray(), np.reshape(jacobian(f)(x), got.shape))


def test_several_arguments():
    def f(x, y):
        return np.sum(x[1:] ** 2 * y[:-1] ** 3)

    got, wanted = (hessian(f, (0, 1), sparse=each)(X, X[::-1]) for each in (True, False))
    assert_allclose([[block.toarray() for block in row] for row in got], wanted)
    got, wanted = (jacobian(lambda x, y: x * y[0], (1, 0), sparse=each)(X, X) for each in (True, False))
    assert_allclose([block.toarray() for block in got], wanted)


@pytest.mark.parametrize("derive", [jacobian, hessian])
def test_has_aux(derive):
    df = derive(lambda x: (rosenbrock(x), {"half": x / 2}), sparse=True, has_aux=True)
    matrix, aux = df(X)
    assert_allclose(matrix.toarray(), np.reshape(derive(rosenbrock)(X), matrix.shape))
    assert_array_equal(aux["half"], X / 2)
    assert sparsity(df, X).nnz == matrix.nnz


def test_side_effects_happen_once():
    calls = []

    def f(x):
        calls.append(1)
        x *= 2.0
        return x[1:] * x[:-1]

    jacobian(f, sparse=True)(x := X.copy())
    assert calls == [1]
    assert_array_equal(x, 2 * X)


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")
@pytest.mark.parametrize(
    "f", [lambda x: np.sqrt(x[1:]) + x[:-1], lambda x: np.where(x[1:] > 0, np.log(x[1:]), 0) * x[:-1]]
)
def test_an_infinite_slope_spoils_no_other_entry(f):
    x = np.array([1.0, 0.0, 4.0, 0.0, 9.0])
    got = jacobian(f, sparse=True)(x)
    assert not np.isnan(got.data).any()
    assert_allclose(got.toarray(), jacobian(f)(x))
    assert_array_equal(got.indices, jacobian(f, sparse=True)(x + 1).indices)


@pytest.mark.parametrize(("rows", "columns", "passes"), [(0, 0, 3), (2, 0, 5), (0, 2, 5), (1, 1, 5)])
def test_dense_rows_and_columns_cost_a_pass_each(rows, columns, passes):
    pattern = scipy.sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(300, 300)).tolil()
    pattern[:rows], pattern[:, :columns] = 1.0, 1.0
    found = colour(pattern.tocsr(), "auto")
    assert found.columns.max() + found.rows.max() + 2 <= passes


def test_long_chains_take_no_quadratic_memory():
    """A running total has a set for each step that is too large, and a recurrence is walked once for each row."""
    graph, count = Graph(), 30_000
    x = graph.inputs((count,)).tolist()
    total, state, states = 0, 0, []
    for k in range(count):
        total, state = graph.either(total, x[k]), graph.either(state, x[k % 2])
        states.append(state)
    assert graph.pattern([total, *states]).nnz == count + 2 * count - 1


def test_many_unknowns():
    u = np.linspace(0, 1, 100_000)
    found = jacobian(lambda u: np.append(bratu(u) * u[0], u @ u), sparse=True)(u + 1)
    assert found.nnz == 5 * len(u) - 4
    assert_allclose(found[[-1]].toarray()[0], 2 * (u + 1))


@pytest.mark.parametrize(
    ("derive", "f"), [(jacobian, bratu), (hessian, rosenbrock), (jacobian, lambda x: upwind(x, np.arange(1, 11)))]
)
def test_it_can_be_differentiated_again(derive, f):
    df = derive(f, sparse=True)

    def loss(x):
        matrix = df(x)
        return np.sum(np.sin(matrix @ x / 100)) + np.sum(matrix.data**2) / 1e6

    check_grads(loss, (X,))
    assert_allclose(jacobian(lambda x: df(x) @ X, sparse=True)(X).toarray(), jacobian(lambda x: derive(f)(x) @ X)(X))


def test_the_source_shows_how_the_pattern_is_found():
    text = source(jacobian(upwind, sparse=True), X, np.arange(1, 11))
    assert "def find_pattern(graph, " in text and "graph.either(" in text and "def d_upwind(u, index):" in text


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    ("derive", "f"),
    [(jacobian, bratu), (hessian, rosenbrock), (hessian, chain), (jacobian, lambda x: upwind(x, np.arange(1, 6)))],
)
def test_coefficients_go_straight_into_the_matrix(derive, f, jit):
    df = derive(f, sparse=True, jit=jit)
    for x in (X, X[:7]):
        assert_allclose(df(x).toarray(), derive(f)(x), atol=1e-12)
    assert "weights.entries(" in source(df, X) and ".passes(" not in source(df, X)


@pytest.mark.parametrize(
    "f",
    [lambda x: np.sin(np.diff(x**2)), lambda x: np.sin(np.sum(x) * X)],
    ids=["coefficients in turn", "a sum that is spread"],
)
def test_other_programs_are_coloured(f):
    assert ".passes(" in source(df := jacobian(f, sparse=True), X)
    assert_allclose(df(X).toarray(), jacobian(f)(X))


def test_the_function_raises_as_it_would():
    with pytest.raises(IndexError):
        jacobian(lambda x, index: x[index] * 2.0, sparse=True)(X, np.array([1, 12]))
    with pytest.raises(ValueError):
        jacobian(lambda x, y: x + y, sparse=True)(X, X[:5])


def test_an_exported_module_finds_patterns_by_itself(tmp_path):
    export(jacobian(upwind, sparse=True), tmp_path / "slopes.py", X, np.arange(1, 11))
    export(hessian(rosenbrock, sparse=True), tmp_path / "curvature.py", X)
    program = """
import sys, numpy as np
sys.modules["tangent_diff"] = None
import curvature, slopes
x = np.load("x.npy")
np.savez("out.npz", slopes.d_upwind(x, np.array([3, 1, 3])).toarray(), curvature.d_rosenbrock(x).toarray())
"""
    np.save(tmp_path / "x.npy", x := X[::-2])
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as found:
        assert_allclose(found["arr_0"], jacobian(upwind)(x, np.array([3, 1, 3])))
        assert_allclose(found["arr_1"], rosen_hess(x))


def unknown(x, n):
    return (x, x) if n == 0 else unknown(x, n - 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jacobian(lambda params: params["w"], sparse=True)({"w": X}), "the argument `params` is a dict"),
        (lambda: hessian(lambda x, w: w[0] @ x, 1, sparse=True)(X, [X]), "the argument `w` is a list"),
        (lambda: jacobian(lambda x: (x, x), sparse=True)(X), "the result is a tuple"),
        (lambda: jacobian(unknown, sparse=True)(X, 50), "the result is a tuple"),
        (lambda: hessian(lambda x: x * x, sparse=True)(X), "returns an array"),
        (lambda: jacobian(lambda z: z * z, sparse=True)(X + 1j), "no single Jacobian"),
        (lambda: jacobian(bratu, sparse="yes"), "sparse must be True or False"),
        (lambda: sparsity(grad(rosenbrock), X), "takes a Jacobian or a Hessian"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(DifferentiationError, match=message):
        call()


def test_without_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ImportError, match="(?s)sparse=True needs SciPy.*pip install scipy"):
        jacobian(lambda x: x * x, sparse=True)(X)
