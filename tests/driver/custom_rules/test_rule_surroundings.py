"""What a function with a rule touches besides its arguments, and sparse matrices among those."""

import types

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.interpolate import interp1d

from tangent_diff import DifferentiationError, adjoint, grad, hvp, jvp, on_grad

P = np.array([0.5, 2.0])
RATE, LAST, HISTORY, SETTINGS = np.ones(1), np.zeros(1), [], {"rate": 1.0}
thorough = pytest.mark.thorough


def deep(f):
    def descend(x, depth):
        return f(x) if depth < x[0] else descend(x, depth - 1)

    return lambda x: descend(x, 6)


REVERSE = [
    pytest.param(lambda f, x=P: grad(f)(x), id="grad"),
    pytest.param(lambda f, x=P: grad(deep(f))(x), id="recursion", marks=thorough),
    pytest.param(lambda f, x=P: grad(f, jit=True)(x), id="jit", marks=thorough),
]
MODES = [
    *REVERSE,
    pytest.param(lambda f, x=P: jvp(f, (x,), (np.ones_like(x),))[1], id="jvp", marks=thorough),
    pytest.param(lambda f, x=P: hvp(f)(x, np.ones_like(x)), id="hvp", marks=thorough),
    pytest.param(lambda f, x=P: grad(lambda y: np.sum(grad(f)(y)))(x), id="second", marks=thorough),
]


def decayed(end):
    HISTORY.append([end, np.full(2, end)])
    LAST[0] = area = quad(lambda t: np.exp(-RATE[0] * SETTINGS["rate"] * t), 0, end)[0]
    return area


@adjoint(decayed)
def decayed_rule(d_out, out, end):
    return d_out * np.exp(-RATE[0] * SETTINGS["rate"] * end)


@pytest.fixture(autouse=True)
def fresh_globals():
    RATE[0], SETTINGS["rate"] = 1.0, 1.0
    HISTORY.clear()


def writes_a_global_array(p):
    RATE[0] = p[0]
    return decayed(p[1])


def writes_a_global_dict(p):
    SETTINGS["rate"] = p[0]
    return decayed(p[1])


def reads_an_array_afterwards(p):
    decayed(p[1])
    return LAST[0] * p[0]


def reads_a_list_afterwards(p):
    decayed(p[1])
    return HISTORY[-1][0] * p[0]


MODEL = types.SimpleNamespace(rate=1.0)


def of_a_model(end, model=MODEL):
    return quad(lambda t: np.exp(-model.rate * t), 0, end)[0]


adjoint(of_a_model)(lambda d_out, out, end: d_out * np.exp(-MODEL.rate * end))


def writes_an_attribute(p):
    MODEL.rate = p[0]
    return of_a_model(p[1])


@pytest.mark.parametrize("derive", MODES)
@pytest.mark.parametrize(
    "f",
    [writes_a_global_array, reads_an_array_afterwards]
    + [pytest.param(f, marks=thorough) for f in (writes_a_global_dict, writes_an_attribute, reads_a_list_afterwards)],
)
def test_derivative_that_passes_beside_a_rule_is_refused(f, derive):
    assert np.isfinite(f(P))
    with pytest.raises(DifferentiationError, match=rf"(?s)has a custom rule, but.*line \d+, in {f.__name__}\b"):
        derive(f)


@pytest.mark.parametrize("derive", MODES)
def test_constants_and_logs_beside_a_rule_are_no_obstacle(derive):
    def f(p, integral=decayed):
        total = 0.0
        for k in range(2):
            RATE[0] = k + 1.0
            total += integral(p[k]) ** 2
        return total * RATE[0]

    assert_allclose(derive(f), derive(lambda p: f(p, lambda end: (1 - np.exp(-RATE[0] * end)) / RATE[0])))


def test_rule_cannot_drop_what_a_library_object_or_self_holds():
    def evaluate(curve, t):
        return float(curve(t))

    class Decay:
        def area(self, end):
            return quad(lambda t: np.exp(-self.rate * t), 0, end)[0]

    def through_self(p, rate):
        model.rate = p[0] if rate is None else rate
        return model.area(p[1])

    model = Decay()
    adjoint(model.area)(lambda d, out, end: d * np.exp(-model.rate * end))
    adjoint(evaluate)(lambda d, out, curve, t: (None, d * (curve(1.0) - curve(0.0))))
    assert_allclose(grad(through_self)(P, 1.0), [0.0, np.exp(-2.0)])
    assert_allclose(grad(lambda p: evaluate(interp1d([0, 1], [1, 4]), p[0]))(P), [3.0, 0.0])
    for f in (lambda p: through_self(p, None), lambda p: evaluate(interp1d([0, 1], p), p[0])):
        with pytest.raises(DifferentiationError, match="has a custom rule, but can read"):
            grad(f)(P)


def test_function_with_a_rule_may_use_its_own_files(tmp_path):
    def doubled(x):
        np.save(tmp_path / "input.npy", x)
        return 2 * np.load(tmp_path / "input.npy")

    adjoint(doubled)(lambda d, out, x: 2 * d)
    assert_allclose(grad(lambda p: np.sum(doubled(doubled(p))))(P), 4.0)
    with pytest.raises(DifferentiationError, match="read afterwards"):
        grad(lambda p: np.sum(doubled(p) * np.load(tmp_path / "input.npy")))(P)


def test_function_with_a_rule_is_found_at_run_time_and_under_try():
    def f(p):
        chosen = [decayed, 1][int(p[0])]
        try:
            return chosen(p[1])
        except ValueError:
            return p[0]

    assert_allclose(grad(f)(P), [0.0, np.exp(-2.0)])


# Sparse matrices

K, LOAD = np.array([0.5, 2.0, 0.0]), np.array([1.0, 2.0, -1.0])


def on_pattern(A, lam, u):
    C = A.tocoo()
    return sp.csr_matrix((-lam[C.row] * u[C.col], (C.row, C.col)), shape=A.shape)


ANSWERS = {
    "same pattern": on_pattern,
    "dense": lambda A, lam, u: -np.outer(lam, u),
    "data": lambda A, lam, u: -lam[A.tocoo().row] * u[A.tocoo().col],
    "other format": lambda A, lam, u: on_pattern(A, lam, u).todia(),
    "wider pattern": lambda A, lam, u: sp.coo_array(-np.outer(lam, u)),
}


def solver(answer, is_compiled):
    def solve(A, b):
        return spla.gmres(A, b, rtol=1e-14)[0] if is_compiled else np.linalg.solve(A.toarray(), b)

    @adjoint(solve)
    def _(d_u, u, A, b):
        lam = solve(A.T, d_u)
        return answer(A, lam, u), lam

    return solve


def loss_with(solve, kind="csr"):
    def loss(k):
        A = sp.diags([k[:2] + 3, k[1:]], [0, 1], (2, 3)).T @ sp.eye(2, 3) + sp.eye(3)  # drops the zero in k
        return np.sum(solve(A.asformat(kind), LOAD * k[0]) ** 2)

    return loss


def dense_solve(A, b):
    return np.linalg.solve(A.toarray(), b)


@pytest.mark.parametrize("is_compiled", [True, pytest.param(False, marks=thorough)])
@pytest.mark.parametrize("answer", [pytest.param(a, marks=[thorough] * (k > 1)) for k, a in enumerate(ANSWERS)])
def test_cotangent_of_a_sparse_argument(answer, is_compiled):
    assert_allclose(grad(loss_with(solver(ANSWERS[answer], is_compiled)))(K), grad(loss_with(dense_solve))(K))


@pytest.mark.parametrize("derive", MODES[1:])
@pytest.mark.parametrize(("answer", "is_compiled"), [("same pattern", True), ("dense", False), ("data", False)])
def test_cotangent_of_a_sparse_argument_in_other_modes(answer, is_compiled, derive):
    assert_allclose(derive(loss_with(solver(ANSWERS[answer], is_compiled)), K), derive(loss_with(dense_solve), K))


@thorough
def test_forward_mode_through_an_inlined_rule_that_builds_a_sparse_matrix():
    found, wanted = (jvp(loss_with(solve), (K,), (K + 1,)) for solve in (solver(on_pattern, False), dense_solve))
    assert_allclose(found, wanted)


@thorough
@pytest.mark.parametrize("kind", ["csc", "coo", "dia", "bsr"])
@pytest.mark.parametrize("is_compiled", [True, False])
def test_sparse_argument_of_any_format(kind, is_compiled):
    assert_allclose(grad(loss_with(solver(on_pattern, is_compiled), kind))(K), grad(loss_with(dense_solve))(K))


def test_rule_that_is_called_answers_for_a_sparse_matrix_in_a_tree():
    def solve(system):
        return spla.gmres(system["A"], system["b"], rtol=1e-14)[0]

    @adjoint(solve)
    def _(d_u, u, system):
        lam = spla.gmres(system["A"].T, d_u, rtol=1e-14)[0]
        return {"A": on_pattern(system["A"], lam, u).tolil(), "b": lam}

    assert_allclose(grad(loss_with(lambda A, b: solve({"A": A, "b": b})))(K), grad(loss_with(dense_solve))(K))


def test_solver_that_returns_its_zeros_is_not_taken_for_the_identity():
    def solve(A, b):
        return spla.bicg(A, b, rtol=1e-14)[0]

    def loss(k):
        return np.sum(solve(sp.diags(k).tocsr(), LOAD[:2]) ** 2)

    constant = sp.csr_array(np.diag(P))
    with pytest.raises(DifferentiationError, match="bicg"):
        grad(lambda b: np.sum(solve(constant, b)))(np.zeros(2))
    adjoint(solve)(lambda d_u, u, A, b: (on_pattern(A, spla.bicg(A, d_u, rtol=1e-14)[0], u), None))
    assert_allclose(grad(loss)(P), -2 * LOAD[:2] ** 2 / P**3)
    with pytest.raises(DifferentiationError, match="bicg"):
        jvp(loss, (P,), (P,))


def test_differentiated_sparse_matrix_gets_the_cotangent_of_a_rule():
    solve, A = solver(on_pattern, True), sp.csr_array(np.triu(np.ones((3, 3))))
    found, wanted = (grad(lambda A, f=f: np.sum(f(A, LOAD) ** 2))(A) for f in (solve, dense_solve))
    assert_allclose(found.toarray(), wanted.toarray(), atol=1e-12)


@pytest.mark.parametrize("derive", MODES)
@pytest.mark.parametrize("is_compiled", [True, False])
def test_rule_need_answer_only_for_a_sparse_matrix_that_has_a_derivative(is_compiled, derive):
    def solve(b, A):
        return spla.gmres(A, b, rtol=1e-14)[0] if is_compiled else dense_solve(A, b)

    adjoint(solve)(lambda d_u, u, b, A: solve(d_u, A.T))
    constant = sp.csr_array([[2.0, 1.0], [0.0, 1.0]])
    wanted = derive(lambda p: np.sum(dense_solve(constant, p) ** 2))
    assert_allclose(derive(lambda p: np.sum(solve(p, constant) ** 2)), wanted, atol=1e-12)
    with pytest.raises(DifferentiationError, match="no cotangent for a sparse matrix"):
        derive(lambda p: np.sum(solve(p, sp.diags(p).tocsr()) ** 2))


def test_duplicate_entries_are_answered_in_place_or_refused():
    def loss(k, solve):
        return np.sum(solve(sp.coo_matrix((k, ([0, 1, 1], [0, 1, 1]))), LOAD[:2]) ** 2)

    for answer in ("dense", "data"):
        assert_allclose(grad(loss)(K, solver(ANSWERS[answer], True)), grad(loss)(K, dense_solve))
    with pytest.raises(DifferentiationError, match="duplicate"):
        grad(loss)(K, solver(on_pattern, True))


def test_function_that_sorts_its_sparse_argument_keeps_its_derivative():
    def solve(A, b):
        A.sort_indices()
        return spla.gmres(A, b, rtol=1e-14)[0]

    adjoint(solve)(lambda d_u, u, A, b: (-np.outer(solve(A.T, d_u), u), None))

    def loss(k, solve):
        A = sp.csr_matrix((k + 1, [1, 0, 1], [0, 2, 3]))
        return np.sum(solve(A, LOAD[:2]) ** 2) + (A @ LOAD[:2])[0]

    assert_allclose(grad(loss)(K, solve), grad(loss)(K, dense_solve))
    adjoint(solve)(lambda d_u, u, A, b: (A.sort_indices() or ANSWERS["data"](A, solve(A.T, d_u), u), None))
    with pytest.raises(DifferentiationError, match="unsorted"):
        grad(loss)(K, solve)


def test_sparse_result_of_a_rule_or_hook_is_refused():
    def assemble(k):
        return sp.diags(k).tocsr()

    adjoint(assemble)(lambda d, out, k: d.diagonal())
    with pytest.raises(DifferentiationError, match="returns a sparse matrix"):
        grad(lambda k: assemble(k).sum())(K)
    with pytest.raises(DifferentiationError, match="is given a sparse matrix"):
        grad(lambda k: on_grad(sp.diags(k), lambda d: -d).sum())(K)


def test_rule_that_forward_mode_cannot_use_is_refused_at_its_line_in_a_run_time_call():
    def double(x):
        return 2 * x

    adjoint(double)(lambda d, out, x: np.clip(2 * d, -9, 9))

    def inner(x):
        return np.sum(double(x))

    with pytest.raises(DifferentiationError, match=r"(?s)tests its cotangent.*line \d+, in inner.*Use reverse"):
        jvp(deep(inner), (P,), (P,))
