"""The pattern comes from the program, is as tight as the program shows, and follows what decides it."""

import math

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import adjoint, checkpoint, grad, hessian, jacobian, on_grad, sparsity, stop_gradient
from tangent_diff.runtime.sparsity import plans

X = np.random.default_rng(0).uniform(0.5, 1.5, 12)
LAPLACIAN = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(12, 12)).tocsr()
EDGES = np.array([[0, 3], [3, 5], [5, 0], [7, 8], [3, 5], [11, 2]])
WORK = np.zeros(12)


def stencil(x):
    return x[2:] - 2 * x[1:-1] ** 2 + np.sin(x[:-2])


def by_elements(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        left = x[i - 1] if i > 0 else 1.0
        out[i] = math.exp(x[i]) * left - x[(i + 1) % len(x)] ** 2
    return out


def with_a_counter(x):
    out, row, i = np.zeros(10), 0, 0
    while i < len(x) - 2:
        if i % 3:
            out[row] = x[i] * x[i + 2]
            row += 1
        i += 1
    return out


def springs(x):
    forces = np.zeros(12)
    pull = np.sin(x[EDGES[:, 0]] - x[EDGES[:, 1]])
    np.add.at(forces, EDGES[:, 0], pull)
    np.add.at(forces, EDGES[:, 1], -pull)
    return forces


def assembled(x):
    residual = np.zeros_like(x)
    for element in EDGES:
        local = x[element]
        residual[element] += local * local[::-1] ** 2
    return residual


def counted(x):
    return np.bincount(EDGES[:, 0], x[EDGES[:, 1]] ** 2, minlength=12)


def listed(x):
    rows = []
    for k in range(0, len(x) - 3, 3):
        rows.append(x[k : k + 2] * x[k + 3])
        rows.append(np.array([x[k] ** 2]))
    return np.concatenate(rows)


def through_a_view(x):
    out = x * 2.0
    grid = out.reshape(3, 4)
    grid[1:, 1:] = grid[:-1, :-1] * x[:3]
    return out


def overwrites(x):
    y = x**2
    y[3] = 1.0
    y[5:8] = y[:3] * x[0]
    return y


def adds_to_itself(x):
    y = x**2
    y.reshape(2, 6)[:, 1:] += y.reshape(2, 6)[:, :-1]
    return y


def in_a_global_buffer(x):
    WORK[:] = 0.0
    WORK[1:] = x[:-1] ** 3
    return WORK + x


def swaps(x):
    old, new = x.copy(), np.zeros(12)
    for _ in range(3):
        new[1:] = old[1:] * old[:-1]
        new[0] = old[0]
        old, new = new, old
    return old


def nested_loops(x):
    grid, out = x.reshape(3, 4), np.zeros((3, 4))
    for i in range(3):
        for j in range(4):
            if grid[i, j] > 1.0:
                out[i, j] = grid[i, j] * grid[i - 1, j]
            else:
                out[i, j] = grid[i, j - 1] ** 2
    return out


def catches(x):
    out = np.zeros(12)
    for i in range(12):
        try:
            out[i] = math.sqrt(x[i] - 1.0)
        except ValueError:
            out[i] = x[i - 1] ** 2
    return out


def with_a_border(x):
    return np.append(x[1:] ** 2 * x[0], np.sum(x**3))


def steps(x):
    for _ in range(2):
        x = x + 0.1 * np.sin(np.roll(x, 1))
    return x


PROGRAMS = [stencil, by_elements, with_a_counter, springs, assembled, counted, listed, through_a_view, overwrites]
PROGRAMS += [
    adds_to_itself,
    in_a_global_buffer,
    swaps,
    nested_loops,
    catches,
    with_a_border,
    steps,
    checkpoint(stencil),
]
EXPRESSIONS = {
    "sparse product": lambda x: LAPLACIAN @ x**2,
    "transposed sparse product": lambda x: LAPLACIAN[:5].T @ np.exp(x[:5]),
    "sparse matrix of the argument": lambda x: (scipy.sparse.diags_array(x) @ LAPLACIAN) @ x,
    "convolve": lambda x: np.convolve(x**2, [1.0, 3.0, 2.0, 5.0], "same"),
    "convolve2d": lambda x: scipy.signal.convolve2d(x.reshape(3, 4) ** 2, np.ones((2, 2)), "valid"),
    "filter": lambda x: scipy.ndimage.uniform_filter1d(x**2, 3),
    "pad": lambda x: np.diff(np.pad(x**3, 1), 2),
    "gradient": lambda x: np.gradient(x**2),
    "cumsum": lambda x: np.cumsum(x.reshape(3, 4) ** 2, axis=1),
    "blocks": lambda x: np.tanh(x.reshape(4, 3) @ np.arange(1.0, 7.0).reshape(3, 2)),
    "einsum": lambda x: np.einsum("ij,ij->i", x.reshape(4, 3), x.reshape(4, 3)[::-1]),
    "norms": lambda x: np.linalg.norm(x.reshape(4, 3), axis=1),
    "softmax": lambda x: scipy.special.softmax(x.reshape(4, 3), axis=0),
    "logsumexp": lambda x: scipy.special.logsumexp(x.reshape(4, 3), axis=1),
    "determinants": lambda x: np.linalg.det(x.reshape(3, 2, 2)),
    "solves": lambda x: np.linalg.solve(x.reshape(3, 2, 2), np.ones((3, 2, 1))),
    "interp": lambda x: np.interp(x, [0.0, 1.0, 2.0], [0.0, 1.0, 4.0]) ** 2,
    "reduceat": lambda x: np.add.reduceat(x**2, [0, 2, 7]),
    "sort": lambda x: np.sort(x)[1:] ** 2,
    "mask": lambda x: x[x > 1.0] ** 2,
    "comprehension": lambda x: np.array([a * b for a, b in zip(x[:-1], x[1:], strict=True)]),
    "complex inside": lambda x: np.abs(x[:6] + 1j * x[6:]),
}
CASES = [pytest.param(f, id=f.__name__) for f in PROGRAMS] + [pytest.param(f, id=k) for k, f in EXPRESSIONS.items()]


def stored(matrix):
    return scipy.sparse.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape).toarray()


def assert_as_dense(derive, f, *args, **options):
    got, wanted = derive(f, sparse=True, **options)(*args), derive(f)(*args)
    assert type(got) is scipy.sparse.csr_array and got.has_canonical_format
    got.check_format()
    assert_allclose(got.toarray(), wanted := np.reshape(wanted, got.shape), rtol=1e-10, atol=1e-12)
    return stored(got), wanted


@pytest.mark.parametrize("f", CASES)
def test_a_jacobian_has_just_the_entries_that_it_needs(f):
    for x in (X, X[::-1].copy()):
        pattern, dense = assert_as_dense(jacobian, f, x)
        assert_array_equal(pattern, dense != 0)
    assert_array_equal(sparsity(jacobian(f), x).toarray(), pattern)


@pytest.mark.parametrize("f", CASES)
def test_a_hessian_has_just_the_entries_that_it_needs(f):
    def loss(x):
        return np.sum(np.cos(f(x)))

    pattern, _ = assert_as_dense(hessian, loss, X)
    first = sparsity(jacobian(f), X).astype(float)
    assert not np.any(pattern & ((first.T @ first).toarray() + np.eye(12) == 0))


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"jit": True}, {"mode": "forward"}, {"mode": "reverse"}], ids=str)
@pytest.mark.parametrize("f", CASES)
def test_other_options(f, options):
    for x in (X, X[::-1].copy()):
        assert_as_dense(jacobian, f, x, **options)


@pytest.fixture
def searches(monkeypatch):
    """Has an entry for each time that a pattern is found."""
    calls, real = [], plans.Structure.__init__
    monkeypatch.setattr(plans.Structure, "__init__", lambda *args: calls.append(1) or real(*args))
    return calls


def test_zero_states_and_multipliers_do_not_hide_entries(searches):
    def lagrangian(x, multipliers):
        return np.sum(multipliers * x[1:] ** 2 * x[:-1])

    df = hessian(lagrangian, sparse=True)
    first, second = df(np.zeros(12), np.zeros(11)), df(X, X[1:])
    assert first.nnz == 33 and not first.data.any()
    assert_array_equal(stored(first), stored(second))
    assert_allclose(second.toarray(), hessian(lagrangian)(X, X[1:]))
    assert len(searches) == 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x[1:] > 1, x[1:], x[:-1] ** 2),
        lambda x: np.maximum(x[1:], x[:-1]),
        lambda x: np.clip(x[1:], x[:-1], 1.2),
        lambda x: np.stack([x[1:], x[:-1]]).max(axis=0),
    ],
)
def test_both_sides_of_a_selection_count(f, searches):
    for x in (X, X[::-1].copy()):
        pattern, _ = assert_as_dense(jacobian, f, x)
        assert_array_equal(pattern, np.eye(11, 12) + np.eye(11, 12, 1))
    assert len(searches) == 1


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("loops", [False, True])
def test_an_index_array_may_change_in_place_and_repeat(loops, jit, searches):
    def f(x, index):
        if not loops:
            return x[index[1:]] * x[index[:-1]]
        out = np.zeros(len(index) - 1)
        for k in range(len(out)):
            out[k] = x[index[k + 1]] * x[index[k]]
        return out

    index = np.array([0, 4, 4, 2, 7])
    for place, value in [(0, 0), (1, 9), (1, 4), (4, 2)]:
        index[place] = value
        pattern, dense = assert_as_dense(jacobian, f, X, index, jit=jit)
        assert_array_equal(pattern, dense != 0)
    assert len(searches) == 3


@pytest.mark.parametrize("jit", [False, True])
def test_sparsity_is_the_structure_of_the_matrix(jit):
    """The loop is long enough to become array code, except in a kernel."""

    def upwind(u):
        rates = np.zeros(len(u))
        for i in range(1, len(u) - 1):
            rates[i] = u[i] * u[i - 1] if u[i] > 0 else u[i] * u[i + 1]
        return rates

    df, u = jacobian(upwind, sparse=True, jit=jit), np.cos(np.arange(100))
    assert_array_equal(sparsity(df, u).toarray(), stored(df(u)))
    assert_allclose(df(u).toarray(), jacobian(upwind)(u))


def test_an_index_array_that_the_function_changes():
    def f(x):
        index = np.arange(4)
        first = x[index]
        index += 5
        return first * x[index]

    pattern, dense = assert_as_dense(jacobian, f, X)
    assert_array_equal(pattern, dense != 0)


def test_the_layout_of_a_sparse_matrix_may_change_in_place():
    matrix = LAPLACIAN.copy()
    for _ in range(2):
        pattern, dense = assert_as_dense(jacobian, lambda x, a: a @ x**2, X, matrix)
        assert_array_equal(pattern, dense != 0)
        matrix.indices[1] = 7


@pytest.mark.parametrize("jit", [False, True])
def test_lengths_branches_and_trip_counts_decide(jit):
    def f(x, count, flips):
        for _ in range(count):
            x = x * np.roll(x, 1)
        while x[0] > 0.5:
            x = np.roll(x, 2) * 0.5
        return x[::-1] if flips else x

    for args in [(X, 1, False), (X, 2, False), (X, 2, True), (X[:7], 2, True), (2 * X, 1, False), (X, 0, False)]:
        pattern, dense = assert_as_dense(jacobian, f, *args, jit=jit)
        assert_array_equal(pattern, dense != 0)


@pytest.mark.parametrize("order", "CF")
def test_a_write_through_what_may_be_a_view(order):
    def f(x):
        y = x * x
        y.reshape(-1)[1] = x[2, 2]
        return y

    assert_as_dense(jacobian, f, np.array(X.reshape(3, 4), order=order))


def test_writes_into_the_parts_of_complex_numbers():
    def f(x):
        z = x[:6] + 0j
        z.imag = x[6:] ** 2
        return np.abs(z)

    assert assert_as_dense(jacobian, f, X)[0].sum() == 12


def power(x, n):
    return x if n == 1 else x * power(x, n - 1)


def test_what_is_unknown_is_dense():
    assert assert_as_dense(jacobian, lambda x, n: power(x, n), X, 40)[0].all()
    pattern, _ = assert_as_dense(jacobian, lambda x: np.append(np.fft.fft(x[:4]).real, x[4:] ** 2), X)
    assert pattern.sum() == 16 + 8


def clipped_deep_down(x, n):
    return on_grad(x, lambda d: np.clip(d, -0.5, 0.5)) if n == 0 else x * clipped_deep_down(x, n - 1)


@pytest.mark.parametrize("n", [0, 30])
def test_a_hook_that_only_run_time_meets(n):
    assert_as_dense(jacobian, lambda x, n: grad(lambda y: np.sum(y**3))(x) + clipped_deep_down(x[:1], n), X, n)


def bessel(x, scale):
    return scale * scipy.special.j0(x)


@adjoint(bessel)
def _(d, out, x, scale):
    return -d * scale * scipy.special.j1(x), d * scipy.special.j0(x)


def test_a_rule_with_elementwise_steps_is_elementwise():
    pattern, dense = assert_as_dense(jacobian, lambda x: bessel(x[1:], x[:-1]), X)
    assert_array_equal(pattern, dense != 0)


def doubled(x):
    return x


@adjoint(doubled)
def _(d, out, x):
    return 2 * np.roll(d, 1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[1:] * doubled(x[:-1]),
        lambda x: x[1:] * stop_gradient(x[:-1]),
        lambda x: x[1:] * on_grad(x[:-1], lambda d: d / (1 + np.linalg.norm(d))),
    ],
    ids=["rule", "stop_gradient", "hook"],
)
def test_rules_and_hooks_count_as_in_a_dense_matrix(f):
    assert_as_dense(jacobian, f, X)
    assert_as_dense(hessian, lambda x: np.sum(f(x) ** 2) + x[0] * np.sum(x), X)


def test_a_hessian_need_not_be_symmetric():
    def f(x):
        return x[0] * np.sum(on_grad(x[1:], lambda d: 3 * d) ** 2) + np.sum(np.sin(x) * doubled(x))

    _, dense = assert_as_dense(hessian, f, X)
    assert not np.allclose(dense, dense.T)
