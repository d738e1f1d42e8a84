"""Everyday loops compile whole, give what the NumPy source gives, and save no more than they must."""

import cmath
import random
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from differences import assert_gradient
from paths import assert_same_calls
from scipy import special

import tangent_diff as td
from tangent_diff import grad, source, value_and_grad

RNG = np.random.default_rng(0)
X, M = RNG.normal(size=21), RNG.normal(size=(21, 21)) / 5
SPARSE = scipy.sparse.csr_array(M * (abs(M) > 0.25))


def rotating_buffers(x, m):
    old, now, new = np.zeros(len(x)), x.copy(), np.zeros(len(x))
    for step in range(5):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + m[0, 1:-1] * (now[2:] + now[:-2] - 2 * now[1:-1])
        new[2] += np.sin(0.3 * step)
        now *= 0.9
        old, now, new = now, new, old
    new[0] = x[0]
    return np.sum(now**2) + new @ old


def boundary_then_step(x, m):
    u = x * 1.0
    for k in range(4):
        u[0], u[-1] = m[k, 0], u[-2]
        u = u + 0.1 * np.sin(np.roll(u, 1) - u)
    return u @ u


def eliminated(x, m):
    u = m + np.diag(3 + x * x)
    for k in range(len(u) - 1):
        for i in range(k + 1, len(u)):
            u[i, k:] -= u[i, k] / u[k, k] * u[k, k:]
    return np.sum(u**2)


def substituted(x, m):
    y = np.zeros(len(x))
    for t in range(len(x)):
        y[t] = np.tanh(x[t] + m[t, :t] @ y[:t])
        y[t // 2] *= 0.5 + y[: t + 1] @ y[: t + 1] / 9
    y[3] = 0.0
    return y @ y


def masks(x, m):
    height, grid = x.copy(), m.copy()
    for k in range(3):
        below = height < 0.1 * k
        height[below] = -0.9 * height[below] + 0.01
        grid[grid > 0.2] *= x[k]
        grid[:, below] += np.sum(grid[below] ** 2)
    return np.sum(height**2) + np.sum(np.sin(grid))


def rounded(x, m):
    total = 0.0
    for i in range(1, len(x)):
        d = 3 * (x[i] - x[i - 1])
        total += (d - 2.0 * round(d / 2.0)) ** 2 * np.sum(m[i] - np.round(4 * m[i]))
    return total


def complex_values(x, m):
    field, state = x + 1j * m[0], 0j
    for k in range(3):
        field = field * np.exp(1j * abs(field) ** 2) / (2 + field[::-1].conj()) + np.sqrt(field + 3) * m[k]
        field.real += np.angle(field) * field.imag
        state = state * cmath.exp(0.3j * x[k]) + np.sum(np.log(field + 4) * np.sin(field) ** 2) + np.cosh(field[k])
    return state.real + abs(state)


def appended_under_a_condition(x, m):
    peaks, places = [0.5], []
    for i in range(1, len(x) - 1):
        if x[i] > x[i - 1] and x[i] > x[i + 1]:
            peaks.append(x[i] * peaks[-1] + m[i, 0])
            places.append(i)
        elif x[i] < -1:
            peaks.append(x[i] ** 2)
        if len(peaks) > 6:
            break
    total = 0.0
    for k in range(len(places)):
        total += m[places[k], 1] ** 2
    return np.sum(np.array(peaks) ** 2) + total


def drawn(x, m):
    rng, price = np.random.default_rng(3), x * 1.0
    for k in range(4):
        price = price * np.exp(0.1 * m[k] * rng.standard_normal(len(x))) + rng.normal(x[k], 0.1) * rng.integers(1, 4)
    return np.sum(price**2)


def sparse_products(x, m):
    for k in range(3):
        x = np.tanh(SPARSE @ x + m[k]) + 0.1 * x
    return x @ x


def with_library_calls(x, m):
    for k in range(2):
        x = np.fft.irfft(np.fft.rfft(x) * m[k, :11], len(x)) + special.gammaln(2 + x * x) * x[np.argmax(x)]
        x = np.tanh(x) + np.sort(x) * m[k]
    return x @ x


def parts_of_a_state(x, m):
    v, total = x[:3], np.zeros(3)
    for i in range(len(m)):
        v = v + 0.1 * np.cross(v, x[-3:])
        total = total + m[i, 6] * np.cross(m[i, :3], v)
    return total @ total


def pairs(x, m):
    force, energy = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            if j != i and abs(gap := x[i] - x[j]) < 2:
                pull = m[i, j] / (0.5 + gap * gap)
                force[i] += pull
                force[(j + 1) % len(x)] -= pull * gap
                energy += np.exp(-pull)
    return energy + force @ force


def short_rows(x, m):
    points, speeds = m[:, :3] * 1.0, np.zeros((len(m), 3))
    for _ in range(3):
        gaps = points[:, None, :] - points[None, :, :]
        distances = np.sqrt(np.sum(gaps**2, axis=-1) + 0.1)
        speeds += np.sum(gaps * (x / distances**3)[:, :, None], axis=1)
        points = points + 0.01 * speeds
    return np.sum(points**2) + points.max(axis=1) @ x


def recurrences(x, m):
    y, table = x.copy(), m.copy()
    for i in range(len(x)):  # the first step reads the last element
        y[i] = np.sin(y[i - 1]) + x[i]
    for i in range(len(x) - 2, -1, -1):
        table[1, i] = 0.5 * table[1, i + 1] * y[i]
    for i in range(1, len(x)):  # another write comes between
        y[i] = np.cos(y[i - 1])
        y[i // 3 * 3] *= 0.9
    return y @ y + np.sum(table**2)


def neighbours(x, m):
    u, new = x.copy(), np.zeros(len(x))
    for k in range(3):
        for i in range(k - 1, len(x) - 1):  # at first it starts at the far end
            new[i] = u[i] * (u[i + 1] - u[i - 1]) + m[k, i] * m[k, i + 1] * m[k + 1, i]
        u[:] = np.tanh(new)
    return u @ u


PROGRAMS = [
    recurrences,
    neighbours,
    rotating_buffers,
    boundary_then_step,
    eliminated,
    substituted,
    masks,
    rounded,
    complex_values,
    appended_under_a_condition,
    drawn,
    sparse_products,
    with_library_calls,
    parts_of_a_state,
    pairs,
    short_rows,
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_every_loop_compiles(f, fallbacks):
    compiled = value_and_grad(f, (0, 1), jit=True)
    assert_same_calls(compiled, value_and_grad(f, (0, 1)), X, M)
    assert "Compiled to machine code" in source(compiled) and "not compiled" not in source(compiled)
    assert not fallbacks
    assert_gradient(f, X, M)


@pytest.mark.thorough
@pytest.mark.parametrize("f", PROGRAMS)
def test_second_order_and_other_processors(f, processor):
    assert_same_calls(td.hvp(f, jit=True), td.hvp(f), X, X[::-1], M)
    assert_gradient(lambda x: grad(f)(x, M) @ X, X)


@pytest.mark.parametrize("f", [rotating_buffers, substituted, pairs, short_rows, complex_values, drawn])
def test_a_pullback_is_compiled(f, fallbacks, monkeypatch):
    from tangent_diff.jit.kernel import Kernel

    x = X.copy()
    _, pullback = td.vjp(f, x, M, jit=True)
    x[:], attempts, attempt = 0, [], Kernel._attempt
    monkeypatch.setattr(Kernel, "_attempt", lambda self, args: attempts.append(self) or attempt(self, args))
    for scale in (1.0, 2.0):
        for found, wanted in zip(pullback(scale), grad(f, (0, 1))(X, M), strict=True):
            np.testing.assert_allclose(found, scale * wanted, rtol=1e-9, atol=1e-12)
    assert attempts and not fallbacks
    slope = grad(lambda scale: pullback(scale * scale)[0] @ X)(3.0)
    assert slope == pytest.approx(6 * grad(f)(X, M) @ X, rel=1e-9)


@pytest.mark.parametrize("f, sign", [(recurrences, "first = "), (neighbours, "terms = ")])
def test_a_loop_does_not_load_what_it_has_just_stored(f, sign):
    compiled = value_and_grad(f, (0, 1), jit=True)
    for count in (21, 5, 2):
        assert_same_calls(compiled, value_and_grad(f, (0, 1)), X[:count], M[:, :count])
    assert sign in source(compiled)


def test_a_pullback_that_finds_its_arrays_by_address():
    def f(x, m):
        a, b = x.copy(), m[0] * 1.0
        for i in range(len(x)):
            if i % 2:
                for _ in range(2):
                    a, b = b, np.tanh(a * b + 1)
                    a[0] = m[i, 1]
            a[i] *= b[0]
        return a @ b

    for found, wanted in zip(td.vjp(f, X, M, jit=True)[1](1.0), grad(f, (0, 1))(X, M), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_draws_are_undone_when_a_kernel_bails_out(make, fallbacks):
    def f(x, rng, width):
        total = 0.0
        for k in range(3):
            total += rng.uniform(0.0, 1.0) * np.sum(np.sin(x[k : k + width] * x))
        return total

    generators = [make(0), make(0)]
    found, wanted = (grad(f, jit=jit)(X, rng, 1) for jit, rng in zip((True, False), generators, strict=True))
    np.testing.assert_allclose(found, wanted, rtol=1e-12)
    assert fallbacks and generators[0].random() == generators[1].random()


def test_an_error_in_a_call_of_numpy_is_the_functions():
    def f(x, m):
        for _ in range(3):
            x = np.tanh(np.linalg.cholesky(m, upper=True) @ x) * x + x
        return x @ x

    compiled = grad(f, jit=True)
    assert_same_calls(compiled, grad(f), X, np.eye(len(X)))
    assert "# by NumPy" in source(compiled)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(X, -np.eye(len(X)))


def peak(function, *args):
    function(*args)
    tracemalloc.start()
    function(*args)
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found


def upwind(a, b):
    a, b = a.copy(), b.copy()
    for _ in range(100):
        b[1:] = 0.7 * a[1:] + 0.3 * a[:-1]
        a[1:] = 0.7 * b[1:] + 0.3 * b[:-1]
    return np.sum(a**2)


def convolved(a, b):
    y = np.zeros(len(a))
    for t in range(len(a)):
        y[t] = np.tanh(b[t] + a[len(a) - t :] @ y[:t])
    return np.sum(y**2)


def windows(a, b):
    total = 0.0
    for k in range(100):
        total += np.sum(2 * a[k : k + 900] + b[k + 1 : k + 901])
    return total


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("f", [upwind, convolved, windows])
def test_memory_is_a_small_multiple_of_the_functions(f, jit):
    a, b = RNG.normal(size=(2, 1000)) / 100
    assert peak(grad(f, (0, 1), jit=jit), a, b) < 10 * max(peak(f, a, b), 3 * a.nbytes)


def until_converged(a, b):
    steps = [a[0]]
    for _ in range(10**18):
        steps.append(0.5 * np.sin(steps[-1]))
        if abs(steps[-1]) < 1e-4:
            break
    return np.sum(np.array(steps) ** 2)


def frames_under_a_condition(a, b):
    frames = []
    for step in range(500):
        a = 0.99 * a + b
        if step % 250 == 0:
            frames.append(a.copy())
    return np.sum(np.array(frames) ** 2)


def frames_in_long_steps(a, b):
    frames = []
    for start in range(499, 0, -249):
        frames.append(a * b[start])
    return np.sum(np.array(frames) ** 2)


@pytest.mark.parametrize("f", [until_converged, frames_under_a_condition, frames_in_long_steps])
def test_a_list_gets_no_room_for_all_that_it_might_hold(f):
    a, b = RNG.normal(size=(2, 1000)) / 100
    assert peak(grad(f, (0, 1)), a, b) < 10 * max(peak(f, a, b), 3 * a.nbytes)
    assert_same_calls(grad(f, (0, 1), jit=True), grad(f, (0, 1)), a, b)
    assert_gradient(f, a, b)


def test_a_mask_that_views_the_array_that_it_writes():
    def f(x):
        kept = x > -0.5
        for k in range(3):
            kept[kept[::-1]] = False
            x = np.where(kept, np.sin(x), x * x)
            kept[k] = True
        return x @ x

    assert_same_calls(value_and_grad(f, jit=True), value_and_grad(f), X)


def test_slices_of_known_lengths_are_not_unbroadcast():
    def f(image, n, m):
        edges = image[0:n, 2 : m + 2] - image[1 : n + 1, 0:m] * np.ones(m)
        edges[1:] += image[2 : n + 1, 1 : m + 1] ** 2
        return np.sum(edges**2)

    assert "unbroadcast" not in source(grad(f), M, 19, 19)
    for n, m in [(19, 19), (1, 5), (2, 1), (5, 7)]:
        assert_gradient(lambda image, n=n, m=m: f(image, n, m), M)


def test_a_long_axis_beside_one_that_is_known_to_be_empty(processor):
    def f(x, y, m):
        m = m.T.copy()
        for i in range(1, len(x)):
            m[:-1, i] = np.tanh((m[1 : len(x), 2:] + m[:-1, 1:-1]) @ (y[2:] * x[1:-1]))
        return np.sum(m**2)

    with pytest.raises(ValueError, match="broadcast"):
        grad(f, (0, 1, 2), jit=True)(X, X[:1], M)


def test_a_short_slice_may_still_be_cut_off():
    def f(x, y):
        return np.sum(x[:3] * y[-3:]) + len(x[1:4]) * x[0]

    for count in (5, 3, 2, 1):
        assert_gradient(f, X[:count], X[::-1][: max(count, 2)])
