"""Where CuPy differs from NumPy, the result is NumPy's or a clear error, and little crosses between the two."""

import functools

import cupy
import cupyx.scipy.linalg
import cupyx.scipy.special
import numba
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from scipy.spatial import cKDTree

from tangent_diff import DifferentiationError, grad, nn, source, value_and_grad, vjp

X = np.array([[2.0, 0.5, 1.0], [0.25, 3.0, 1.5], [0.75, 1.25, 4.0]])
ROWS, LUMA = np.array([2, 0, 2]), np.array([0.299, 0.587, 0.114])

pytestmark = pytest.mark.filterwarnings("error:CuPy cannot")


def assert_parity(function, on_the_host=None):
    found, wanted = value_and_grad(function)(cupy.asarray(X)), value_and_grad(on_the_host or function)(X.copy())
    assert isinstance(found[1], cupy.ndarray)
    for got, want in zip(found, wanted, strict=True):
        assert_allclose(cupy.asnumpy(got), want, rtol=1e-11)


def repeated_store(x):
    y = x * 2
    y[np.arange(3) // 2] = x**2
    return np.sum(np.sin(y))


def complex_gather(x):
    return np.sum(np.abs((x + 1j)[np.arange(4) // 2]) ** 3)


def store_with_leading_axes(x):
    y = x * 2
    y[0] = x[None, 1:2]
    return np.sum(y * x)


def masked_ufunc(x):
    return np.sum(np.multiply(x, x, out=np.ones((3, 3)), where=x > 1)) + np.sum(x, where=x > 2, initial=1.0)


def scalar_and_its_alias(x):
    total = before = x.sum()
    total += x[0, 0]
    return total * before


def missing_functions(x):
    return np.sum(np.block([x, x**2])[:, 1:] ** 2) + np.linalg.vector_norm(np.vecdot(x, x))


def running_extremes(x):
    return np.sum(np.maximum.accumulate(np.sin(x).ravel()) ** 2) * np.sum(np.minimum.accumulate(x, axis=1))


def special_functions(x):
    logs = scipy.special.logsumexp(x, 0, b=x) + scipy.special.logsumexp(x) + scipy.special.log_softmax(x, 1)
    return np.sum(scipy.special.softmax(logs) * scipy.special.digamma(x))


QUIET = [repeated_store, complex_gather, store_with_leading_axes, masked_ufunc, scalar_and_its_alias]
QUIET += [missing_functions, running_extremes, special_functions]


@pytest.mark.parametrize("function", QUIET)
def test_the_result_is_numpys(function):
    assert_parity(function)


@pytest.mark.parametrize("function", QUIET)
def test_nothing_is_waited_for_but_the_test_of_the_gradient(function, counters, tests_of_results):
    x = cupy.asarray(X)
    counters.reset()
    value_and_grad(function)(x)
    assert (counters.downloads, counters.syncs) == (len(tests_of_results),) * 2 <= (1, 1)


def test_host_constants_and_draws_are_uploaded_once(counters):
    def f(x, rng):
        return np.sum(np.tanh(x @ LUMA) * LUMA + nn.dropout(x, 0.5, rng=rng))

    x = cupy.asarray(X)
    counters.reset()
    found = grad(f)(x, np.random.default_rng(0))
    assert counters.snapshot() == (2, 1, 1)
    assert_allclose(found.get(), grad(f)(X, np.random.default_rng(0)))


def test_a_generator_of_cupy_draws_on_the_device(counters):
    x = cupy.asarray(X)
    counters.reset()
    found = grad(lambda x, rng: np.sum(x * rng.standard_normal(x.shape)))(x, cupy.random.default_rng(1))
    assert counters.snapshot() == (0, 0, 0)
    assert_allclose(found.get(), cupy.random.default_rng(1).standard_normal((3, 3)).get())


def test_convolution_has_no_loop_over_the_batch(counters):
    derivative, launches = grad(lambda x, w: np.sum(nn.conv2d(x, w, padding=1) ** 2), (0, 1)), []
    for batch in (2, 64):
        args = cupy.ones((batch, 8, 32, 32)), cupy.ones((8, 8, 3, 3))
        counters.reset()
        derivative(*args)
        launches.append(counters.launches)
        assert counters.snapshot() == (0, 0, 0)
    assert launches[0] == launches[1] < 60


def test_each_way_to_name_the_module():
    def generic(x):
        xp = cupy.get_array_module(x)
        return xp.sum(xp.linalg.solve(x, xp.ones(3)) * xp.abs(xp.fft.fft(x)) + xp.add.reduce(xp.maximum(x, 1)))

    def of_cupy(x):
        return cupy.sum(cupy.linalg.solve(x, cupy.ones(3)) * abs(cupy.fft.fft(x)) + cupy.add.reduce(cupy.maximum(x, 1)))

    assert_parity(generic)
    assert_parity(of_cupy, generic)


def test_functions_of_cupyx():
    def written_with(special, linalg):
        return lambda x: special.logsumexp(special.erf(x / 4) * linalg.solve_triangular(x, x.T))

    assert_parity(written_with(cupyx.scipy.special, cupyx.scipy.linalg), written_with(scipy.special, scipy.linalg))


def test_an_entry_of_an_array_as_the_index_of_a_list():
    def f(x):
        parts, places = [x] * 2, np.array([1, 3])
        parts[places[0] % 2] = x**2
        return np.sum(parts[0] * parts[1])

    assert_parity(f)


def test_solvers():
    def f(x):
        factor = scipy.linalg.cho_factor(x @ x.T)
        return np.sum(scipy.linalg.cho_solve(factor, x) + np.linalg.solve(np.stack([x, x.T]), x**2))

    assert_parity(f)


@pytest.mark.parametrize(
    "solver",
    [np.linalg.inv, np.linalg.cholesky, scipy.linalg.cholesky],
)
def test_a_solver_that_fails_raises(solver):
    with pytest.raises(np.linalg.LinAlgError):
        grad(lambda x: np.sum(solver(x)))(cupy.zeros((3, 3)))


@pytest.mark.parametrize("solver", [np.linalg.solve, scipy.linalg.solve_triangular])
def test_a_singular_system_raises(solver):
    with pytest.raises(np.linalg.LinAlgError):
        grad(lambda x: np.sum(solver(x, np.ones(3))))(cupy.zeros((3, 3)))


CHECKED = {
    "cholesky": lambda x, check: scipy.linalg.cholesky(x, check_finite=check),
    "matrix": lambda x, check: scipy.linalg.solve_triangular(x, np.ones(2), check_finite=check),
    "right side": lambda x, check: scipy.linalg.solve_triangular(np.eye(2), x, check_finite=check),
    "cho_solve": lambda x, check: scipy.linalg.cho_solve((np.eye(2), True), x, check_finite=check),
    "lu_factor": lambda x, check: scipy.linalg.lu_factor(x)[0],
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", CHECKED)
def test_scipys_solvers_check_for_infinities(name, dtype):
    solver, x = CHECKED[name], cupy.asarray(np.diag([np.inf, 1.0]).astype(dtype))
    with pytest.raises(ValueError, match="infs or NaNs"):
        value_and_grad(lambda x: np.sum(solver(x, True).real))(x)
    if name not in ("cholesky", "lu_factor"):
        assert value_and_grad(lambda x: np.sum(solver(x, False).real))(x)[1].shape == (2, 2)


def bessel(x):
    return np.sum(scipy.special.jv(2, x) * x)


def test_what_cupy_lacks_runs_on_the_host_with_a_warning():
    with pytest.warns(RuntimeWarning, match="CuPy cannot do this call of scipy.special.jv") as caught:
        assert_parity(bessel)
        assert "cp.asnumpy(x)" in source(grad(bessel), cupy.asarray(X))
    assert (caught[0].filename, caught[0].lineno) == (__file__, bessel.__code__.co_firstlineno + 1)


def test_calls_at_run_time_are_fitted_too():
    def power(x, depth):
        return scipy.special.softmax(x) if depth == 0 else x * power(x, depth - 1)

    assert_parity(lambda x: np.sum(power(x, int(x[0, 0]))))
    assert_parity(lambda x: np.sum(vjp(scipy.special.softmax, x)[1](x)[0] ** 2))


def test_a_call_that_is_not_followed_and_refuses_device_arrays():
    def of_polynomial(x):
        return np.sum(np.poly1d(x[0])(x))

    with pytest.raises(DifferentiationError, match=r"(?s)does not take CuPy arrays.*np\.poly1d.*asnumpy"):
        grad(of_polynomial)(cupy.asarray(X))


def squares(v):
    found = np.zeros(len(v))
    for k in range(len(v)):
        found[k] = v[k] ** 2
    return found


SERIES, GAPPY = pd.Series(LUMA), np.ma.masked_invalid([1.0, np.nan, 3.0])
ON_THE_HOST = {
    "njit": numba.njit(squares),
    "njit with a signature": numba.njit("f8[:](f8[:])")(squares),
    "vectorize": numba.vectorize(lambda a: a * a),
    "vectorize with a signature": numba.vectorize(["f8(f8)"])(lambda a: a * a),
    "Series": lambda v: ((v - SERIES) ** 2).sum(),
    "masked array": lambda v: ((GAPPY - v) ** 2).sum(),
    "search tree": lambda v: len(cKDTree(v[:, None]).query_pairs(0.6)),
    "source of SciPy": scipy.optimize.rosen,
    "scalars in a tuple": lambda v: scipy.stats.linregress(LUMA, v).slope,
}


@pytest.mark.parametrize("host_only", ON_THE_HOST.values(), ids=ON_THE_HOST)
def test_code_for_the_host_is_refused_and_the_remedy_works(host_only):
    with pytest.raises(DifferentiationError, match=r"(?s)does not take CuPy arrays.*test_differences.*asnumpy"):
        grad(lambda x: np.sum(host_only(x[0]) * x))(cupy.asarray(X))

    def loss(x, move=cupy.asnumpy):
        return np.sum(host_only(move(x[0])) * x)

    def masked(x, move=cupy.asnumpy):  # its NaN calls in the careful pass
        return np.sum(np.where(x > 1, np.sqrt(x - 1) * host_only(move(x[0])), 0.0))

    with np.errstate(all="ignore"):
        for function in (loss, masked, lambda x, move=cupy.asnumpy: np.sum(grad(loss)(x, move) ** 2)):
            assert_parity(function, functools.partial(function, move=np.asarray))


def test_numba_is_refused_on_a_constant_that_is_made_on_the_device():
    compiled = ON_THE_HOST["njit"]
    with pytest.raises(DifferentiationError, match=r"(?s)compiled\(np\.ones.*Numba compiles it for the host"):
        grad(lambda x: np.sum(compiled(np.ones(3)) * x))(cupy.asarray(X))


class Tagged(np.ndarray):
    pass


GROUPS, TAGGED = pd.Series(ROWS, index=[5, 1, 0]), LUMA.view(Tagged)


def indexed_by_labelled_data(x):
    return np.sum(x[GROUPS] ** 3) + np.sum(x[1, GROUPS.index % 3] ** 2) + np.sum(x[GROUPS > 0] ** 2)


def beside_a_subclass(x):
    return float(np.sum(TAGGED * np.exp(x)) + np.sum(x @ TAGGED) + np.sum(np.hypot(x, TAGGED)))


def written_result_of_where(x):
    hue = np.where(x[0, 0] > 1, x[0, 1] - x[1, 1], x[2, 2])
    hue[np.asarray(hue < 0)] += 1
    return hue**2


def in_a_table_of_objects(x):
    table = np.empty(2, dtype=object)
    table[0] = row = x[0] * 2
    row *= x[1]
    return np.polyval(table[0], 0.7)


@pytest.mark.parametrize(
    "function", [indexed_by_labelled_data, beside_a_subclass, written_result_of_where, in_a_table_of_objects]
)
def test_idioms_of_installed_packages(function):
    assert_parity(function)
    assert_parity(lambda x: np.sum(grad(function)(x) ** 2))


@pytest.mark.parametrize("make", [scipy.sparse.csr_array, scipy.sparse.dok_array])
def test_sparse_matrices_are_refused(make):
    with pytest.raises(DifferentiationError, match="sparse matrix of SciPy cannot hold CuPy arrays"):
        grad(lambda x: np.sum(make(x) @ x))(cupy.asarray(X))


def test_a_generator_of_numpy_takes_device_arrays():
    def f(x):
        rng, noise = np.random.default_rng(3), np.empty(x.shape)
        rng.random(out=noise)
        return np.sum(rng.gamma([1.5, 2.5, 3.5], x) * rng.permuted(x, axis=1) * noise)

    assert_parity(f)


def test_a_kernel_of_the_users_is_refused():
    double = cupy.ElementwiseKernel("float64 x", "float64 y", "y = 2 * x", "double_it")
    with pytest.raises(DifferentiationError, match="no derivative is known"):
        grad(lambda x: np.sum(double(x)))(cupy.asarray(X))


@pytest.mark.skipif(cupy.cuda.runtime.getDeviceCount() < 2, reason="it needs two GPUs")
def test_arguments_on_different_gpus():
    derivative, here = grad(lambda params, x: np.sum(params["weight"] * x)), cupy.asarray(X)
    derivative({"weight": here}, here)
    with cupy.cuda.Device(1):
        there = cupy.asarray(X)
        assert derivative({"weight": there}, there)["weight"].device.id == 1
    with pytest.raises(DifferentiationError, match="`x` is on GPU 1 and `weight` is on GPU 0"):
        derivative({"weight": here}, there)


def test_a_floating_point_error_cannot_be_caught():
    def f(x):
        with np.errstate(all="raise"):
            try:
                return np.sum(1 / x)
            except FloatingPointError:
                return np.sum(x)

    assert grad(f)(np.zeros(2)).tolist() == [1.0, 1.0]
    with pytest.raises(DifferentiationError, match="CuPy ignores np.errstate"):
        grad(f)(cupy.zeros(2))


def test_integers_on_the_device_in_a_key():
    def f(x):
        return {(0, 1): x[0]}.get(tuple(np.argsort(x)), x[1]) ** 2

    with pytest.raises(DifferentiationError, match="for a key"):
        grad(f)(cupy.asarray([1.0, 2.0]))


def test_an_integer_from_one_branch_of_a_call_at_run_time():
    def potential(x, depth):
        if depth == 0:
            return 0 if x[0] > 5 else np.sum(x * x)
        return potential(x, depth - 1) + potential(10 * x, depth - 1)

    assert grad(lambda x: potential(x, int(x[1])))(cupy.ones(2)).get().tolist() == [2.0, 2.0]
