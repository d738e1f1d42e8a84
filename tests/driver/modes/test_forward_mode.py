"""Forward mode saves nothing. Its oracle is the transpose of the backward pass."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tangent_diff
from tangent_diff import DifferentiationError, grad, hessian, hvp, jacobian, jvp, laplacian, source, vjp
from tangent_diff.driver.cache import variants
from tangent_diff.driver.modes import blocks
from tangent_diff.transforms.pipeline import settings


def oscillator(p):
    x, v, path = 1.0, 0.0, []
    for _ in range(60):
        v -= 0.05 * (p[0] * math.sin(x) + p[-1] * v)
        x += 0.05 * v
        path.append(x)
    return np.array(path)


def heat(p):
    u, new = np.sin(np.arange(14.0)) + p.sum(), np.zeros(14)
    for _ in range(30):
        new[1:-1] = u[1:-1] + 0.1 * p[1] * (u[2:] - 2 * u[1:-1] + u[:-2]) * np.tanh(u[1:-1])
        u, new = new, u
    return u


def bounces(p):
    height, speed, path = p[0] ** 2 + 1, 0.0, np.zeros(50)
    for t in range(50):
        speed -= 0.3
        height += 0.3 * speed
        if height < 0:
            height, speed = -height, -p[1] * speed
        path[t] = height
    return path


def reads_then_overwrites(p):
    y = np.outer(p, p)
    for _ in range(25):
        before, row = y * y[0], y[1]
        y[0] = np.cos(row)
        y += 0.1 * before / (1 + np.max(np.abs(y)))
    return y


def iterates(p):
    a, x = np.diag(3 + p**2) + 0.1, np.ones(len(p))
    while np.linalg.norm(step := np.linalg.solve(a, np.cos(x)) - x) > 1e-3:
        x = x + step
    return np.where(x > 0.25, np.sqrt(x), x) * np.linalg.slogdet(a)[1]


def rotates(p):
    z = np.exp(1j * p)
    for _ in range(25):
        z = np.fft.ifft(np.fft.fft(z) * np.exp(0.1j * np.abs(z.conj() + 2)))
    return z.real * z.imag


def writes_its_argument(p):
    for k in range(1, len(p)):
        p[k] *= np.sin(p[k - 1])
    return p * p


def adds_to_a_view_of_one_element(p):
    y = p * 1.0
    first = y[0, ...]
    for k in range(len(p)):
        before = first[()]
        first += np.sin(y[k])
        y[k] *= before
    return y


PROGRAMS = [
    adds_to_a_view_of_one_element,
    oscillator,
    heat,
    bounces,
    reads_then_overwrites,
    iterates,
    rotates,
    writes_its_argument,
]


def point(size):
    return np.linspace(0.4, 0.9, size)


@pytest.fixture(autouse=True)
def compile_afresh():
    variants.cache_clear()


def by_transposing(monkeypatch, compute):
    with monkeypatch.context() as patch:
        patch.setattr(settings, "pushes_forward", False)
        variants.cache_clear()
        found = compute()
    variants.cache_clear()
    return found


@pytest.mark.parametrize("f", PROGRAMS)
def test_tangents_equal_the_transpose_and_need_no_tape(f, monkeypatch):
    wanted = by_transposing(monkeypatch, lambda: jvp(f, (point(3),), (point(3)[::-1],)))
    for one, other in zip(jvp(f, (point(3),), (point(3)[::-1],)), wanted, strict=True):
        assert_allclose(one, other, rtol=1e-10, atol=1e-13)
    assert "tape" not in source(jacobian(f, mode="forward"), point(3))


@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize("size", [2, 11])
@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_columns_equal_rows(f, size, jit):
    wanted = jacobian(f, mode="reverse", jit=jit)(point(size))
    assert_allclose(jacobian(f, mode="forward", jit=jit)(point(size)), wanted, rtol=1e-9, atol=1e-12)
    v = np.cos(np.arange(size))
    assert_allclose(wanted @ v, jvp(f, (point(size),), (v,))[1], rtol=1e-9, atol=1e-12)


@pytest.mark.thorough
@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize("size", [2, 11])
def test_second_order_in_every_way(f, size, monkeypatch):
    def loss(p):
        return np.sum(np.sin(f(p)))

    wanted = jacobian(grad(loss), mode="reverse")(point(size))
    for inner in ("forward", "reverse"):
        for outer in ("forward", "reverse"):
            assert_allclose(jacobian(jacobian(loss, mode=inner), mode=outer)(point(size)), wanted, rtol=1e-8, atol=1e-9)
    assert_allclose(hvp(loss)(point(size), point(size)), wanted @ point(size), rtol=1e-8, atol=1e-9)
    variants.cache_clear()
    monkeypatch.setattr(blocks, "_MOST_ELEMENTS", 50)
    assert_allclose(jacobian(grad(loss), mode="reverse")(point(size)), wanted, rtol=1e-8, atol=1e-9)
    slope = grad(lambda p: np.sum(jacobian(f, mode="reverse")(p) ** 2))(point(size))
    variants.cache_clear()
    monkeypatch.undo()
    assert_allclose(
        grad(lambda p: np.sum(jacobian(f, mode="forward")(p) ** 2))(point(size)), slope, rtol=1e-8, atol=1e-9
    )


def test_memory_does_not_grow_with_the_number_of_steps():
    def decay(u, steps):
        for _ in range(steps):
            u = u - 0.01 * np.sin(u) * u
        return u

    def peak(steps):
        tracemalloc.start()
        jvp(decay, (u, steps), (u, None))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    u = np.linspace(0, 1, 2000)
    jvp(decay, (u, 50), (u, None))
    assert peak(500) < 1.2 * peak(50) < 20 * u.nbytes


def test_auto_takes_columns_for_a_tall_matrix_whose_height_only_run_time_knows():
    def until_slow(p):
        x, path = 1.0, np.zeros(1000)
        for t in range(1000):
            x = path[t] = x * p[0] + 1e-3 * p[1]
            if x < 0.1:
                return path[:t]
        return path

    df = jacobian(until_slow)
    assert_allclose(df(np.array([0.9, 1.0])), jacobian(until_slow, mode="reverse")(np.array([0.9, 1.0])))
    assert "t1_" in source(df) and "d_x" not in source(df)


@pytest.mark.parametrize("kept", [1, 40])
def test_auto_decides_at_run_time(kept):
    def f(x):
        return np.sin(np.outer(x, x).ravel()[np.arange(144) < x[0]])

    x = np.linspace(kept - 0.5, 1, 12)
    assert_allclose(jacobian(f)(x), jacobian(f, mode="reverse")(x))
    assert jacobian(f)(x).shape == (kept, 12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [3, 12])
def test_an_infinite_slope_spoils_no_other_column(size):
    def f(x):
        for _ in range(30):
            x = x * 1.0
        return np.sqrt(x)

    x = np.arange(float(size))
    with np.errstate(divide="ignore"):
        wanted = np.diag(0.5 / np.sqrt(x))
    assert_allclose(jacobian(f, mode="forward")(x), wanted)


def test_effects_happen_once(capsys):
    def f(x, rng):
        for _ in range(30):
            x = np.sin(x) + rng.normal()
        print("ran")
        return x

    for size in (2, 12):
        got, wanted = (jacobian(f, mode=m)(point(size), np.random.default_rng(0)) for m in ("forward", "reverse"))
        assert_allclose(got, wanted)
        assert capsys.readouterr().out == "ran\n" * 2


@pytest.mark.parametrize("sparse", [False, True])
def test_columns_through_an_array_that_a_handler_leaves_unset(sparse):
    def f(x, k):
        y = x.copy()
        try:
            y[k] = 0.5
            y[1:] -= y[0] * np.sin(y[:-1])
        except IndexError:
            y = 2 * y
        return y[1] * y[2]

    found, wanted = hessian(f, sparse=sparse)(point(12), 99), np.zeros((12, 12))
    wanted[1, 2] = wanted[2, 1] = 4
    assert_allclose(found.toarray() if sparse else found, wanted)


def test_a_numpy_tangent_of_a_python_float_does_not_widen_the_result():
    x = point(3).astype(np.float32)
    _, tangent = jvp(lambda x, t: np.sin(x) * t, (x, 2.0), (None, np.float64(3)))
    assert_allclose(tangent, 3 * np.sin(x), rtol=1e-6, strict=True)


def test_has_aux():
    def f(x):
        return np.sum(x**3), {"twice": 2 * x, "note": "text"}

    x = point(3)
    (out, pullback, aux), (_, tangent, also) = vjp(f, x, has_aux=True), jvp(f, (x,), (x,), has_aux=True)
    (first, third), (second, fourth) = jacobian(f, has_aux=True)(x), hessian(f, has_aux=True)(x)
    assert_allclose([out, tangent], [np.sum(x**3), 3 * np.sum(x**3)])
    assert_allclose([pullback(1.0)[0], first, np.diag(second)], [3 * x**2, 3 * x**2, 6 * x])
    for each in (aux, also, third, fourth):
        assert each["note"] == "text"
        assert_allclose(each["twice"], 2 * x)
    with pytest.raises(DifferentiationError, match="other than a pair"):
        jacobian(np.sin, has_aux=True)(x)


@pytest.mark.parametrize("shape", [(), (3,), (20,), (3, 4)])
def test_laplacian_of_a_gaussian(shape):
    x = np.linspace(-0.3, 0.4, math.prod(shape)).reshape(shape)[()]
    squared = np.sum(x * x)
    found = laplacian(lambda x: np.exp(-np.sum(x * x)))(x)
    assert_allclose(found, (4 * squared - 2 * np.size(x)) * np.exp(-squared))


def test_laplacian_over_arguments_mapped_and_differentiated():
    def u(k, x, y):
        return np.sin(k * x) * np.cos(2 * y["at"])

    xs = point(7)
    each = tangent_diff.vmap(laplacian(u, (1, 2)), (None, 0, 0))
    assert_allclose(each(3.0, xs, {"at": xs}), -13 * u(3.0, xs, {"at": xs}))
    wanted = np.sum(-6 * u(3.0, xs, {"at": xs}) - 13 * xs * np.cos(3 * xs) * np.cos(2 * xs))
    assert_allclose(grad(lambda k: np.sum(each(k, xs, {"at": xs})))(3.0), wanted)
    with pytest.raises(DifferentiationError, match="returns an array"):
        laplacian(np.sin)(xs)
