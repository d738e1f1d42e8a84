"""Functions under Numba's decorators are differentiated through their Python source."""

import math
import subprocess
import sys

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, adjoint, grad, jvp, value_and_grad

numba = pytest.importorskip("numba")
thorough = pytest.mark.thorough
X, LOAD = np.array([0.5, 2.0, -1.5]), np.array([1.0, 2.0])
GAIN = 2.0


@numba.njit
def squares(x):
    total = 0.0
    for k in numba.prange(len(x)):
        total += x[k] ** 2
    return total


@numba.njit(parallel=True)
def nested(x, shift=0.5, power=2):
    result = np.zeros(len(x))
    for k in numba.prange(len(x)):
        result[k] = np.sin(squares(x[: k + 1]) + shift) ** power
    return result, squares(x)


@numba.njit
def smooth_in_place(x, passes):
    for _ in range(passes):
        for k in range(1, len(x)):
            x[k] = np.tanh(x[k] * x[k - 1])


@numba.njit
def falling_power(x, n):
    return 1.0 if n == 0 else x * falling_power(x - 0.25, n - 1)


@numba.njit
def mapped(function, pair):
    return function(pair[0]) * numba.float64(pair[1])


@numba.extending.register_jitable
def cube(x):
    return x**3


@numba.jit
def cubes(x):
    return cube(x).sum()


@numba.vectorize
def ramp(x, slope):
    return slope * x if x > 0 else 0


@numba.njit
def noise():
    return np.random.random()


@numba.njit
def seed(number):
    np.random.seed(number)


def smoothed(x):
    y = x * 1.0
    smooth_in_place(y, 2)
    return np.sum(y * y)


def local(x):
    scale = x[0]
    return numba.njit(lambda y: scale * y * y)(x[1])


PROGRAMS = {
    "plain": lambda x: np.sin(squares(x)),
    "on_constants": lambda x: np.sum(x**3) * squares(LOAD),
    "in_place": smoothed,
    "nested": pytest.param(lambda x: np.sum(nested(x, power=3)[0]) * nested(x, power=3)[1], marks=thorough),
    "recursive": pytest.param(lambda x: falling_power(x[1], 3), marks=thorough),
    "function_argument": pytest.param(lambda x: mapped(squares, (x, x[0])), marks=thorough),
    "jitable": pytest.param(lambda x: cubes(x), marks=thorough),
    "vectorize": pytest.param(lambda x: np.sum(ramp(x, x[0]) ** 2) * ramp(x[1], 3.0), marks=thorough),
    "in_a_loop": pytest.param(lambda x: sum(squares(x * k) ** 2 for k in range(len(x))), marks=thorough),
}


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS)
def test_both_modes_and_second_order(f):
    assert_gradient(f, X)
    assert_allclose(jvp(f, (X,), (X,))[1], grad(f)(X) @ X)


def test_the_compiled_function_itself():
    assert_allclose(grad(squares)(X), 2 * X)


@thorough
def test_a_function_compiled_in_the_call():
    assert_allclose(grad(local)(X), [4.0, 2.0, 0.0])


@thorough
def test_kernels():
    assert_allclose(grad(smoothed, jit=True)(X), grad(smoothed)(X))


def test_a_signature_casts():
    scaled = numba.njit("float64(float64, int64)")(lambda x, n: x * n)
    value, gradient = value_and_grad(lambda x: scaled(x[0], 1.3 * x[1]))(X)
    assert (value, gradient.tolist()) == (1.0, [2.0, 0.0, 0.0])


@thorough
def test_one_of_several_signatures_casts_the_result():
    tripled = numba.njit(["int64(float32)", "float64(float64)"])(lambda x: 3 * x)
    f = value_and_grad(lambda x: tripled(x) * x)
    assert f(0.5) == (0.75, 3.0)
    assert f(np.float32(0.5)) == (0.5, 1.0)


@thorough
@pytest.mark.filterwarnings("ignore:invalid value")
def test_numbas_own_types_and_math():
    @numba.njit
    def roots(x):
        result = np.zeros(len(x), dtype=numba.float64)
        for k in range(len(x)):
            result[k] = math.sqrt(x[k])
        return result

    assert grad(lambda x: roots(x)[0])(np.array([4.0, -1.0])).tolist() == [0.25, 0.0]


@thorough
def test_guvectorize_runs_but_is_refused():
    @numba.guvectorize("(n)->(n)")
    def squared(x, result):
        result[:] = x * x

    assert grad(lambda x: x * squared(LOAD, np.empty(2))[1])(1.0) == 4.0
    with pytest.raises(DifferentiationError, match="no derivative is known"):
        grad(lambda x: squared(x, np.empty(2))[1])(LOAD)


@thorough
def test_float32():
    x = np.linspace(0, 1, 1000, dtype=np.float32)
    value, gradient = value_and_grad(lambda x: squares(x))(x)
    assert_allclose(value, squares(x), 1e-5)
    assert_allclose(gradient, 2 * x, 1e-6)


@pytest.mark.parametrize("is_seen_first", [False, pytest.param(True, marks=thorough)])
def test_a_global_that_changed_is_refused_even_where_the_values_agree(monkeypatch, is_seen_first):
    gained = numba.njit(lambda x: GAIN * x)
    derivative = grad(lambda x: gained(x))
    assert (derivative if is_seen_first else gained)(1.0) == 2.0
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    with pytest.raises(DifferentiationError, match=r"(?s)`GAIN` has changed since Numba.*lambda x: gained\(x\)"):
        derivative(0.0)


@thorough
def test_an_array_that_changed_is_refused():
    weights = np.ones(2)
    weighted = numba.njit(lambda x: weights[0] * x)
    assert weighted(1.0) == 1.0
    weights[0] = 5.0
    with pytest.raises(DifferentiationError, match="another result under Numba"):
        grad(lambda x: weighted(x))(1.0)


@thorough
def test_an_integer_that_wraps_is_refused():
    wide = numba.njit(lambda x, n: x * (n * n))
    with pytest.raises(DifferentiationError, match=r"(?s)another result under Numba.*py_func"):
        grad(lambda x: wide(x, 2**40))(1.0)


@thorough
def test_numbas_random_state():
    noisy = numba.njit(lambda x: x * noise())
    with pytest.raises(DifferentiationError, match="random state of its own"):
        grad(lambda x: noisy(x))(0.0)
    seed(1)
    wanted = noise(), noise()
    seed(1)
    assert (grad(lambda x: x * noise())(1.0), noise()) == wanted


@thorough
def test_a_print_is_made_once(capsys):
    @numba.njit
    def loud(x):
        print("at", x)
        return x * x

    assert grad(lambda x: loud(x))(3.0) == 6.0
    assert capsys.readouterr().out == "at 3.0\n"


@thorough
def test_a_typed_list_is_changed_once():
    @numba.njit
    def record(log, x):
        log.append(x)

    def f(x):
        record(log, x)
        return x * x

    log = numba.typed.List([0.0])
    assert (grad(f)(3.0), list(log)) == (6.0, [0.0, 3.0])


@thorough
def test_a_custom_rule_comes_first():
    doubled = numba.njit(lambda x: 2 * x)
    adjoint(doubled)(lambda d_out, out, x: 7 * d_out)
    assert grad(lambda x: doubled(x))(1.0) == 7.0


@thorough
def test_numba_is_not_imported():
    program = "import sys, tangent_diff; tangent_diff.grad(lambda x: abs(x))(1.0); assert 'numba' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
