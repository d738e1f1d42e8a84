"""Loops whose iterations are independent become array code. The others stay loops, and all keep their gradients."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import grad, source, value_and_grad
from tangent_diff.driver.cache import variants
from tangent_diff.transforms.pipeline import settings

X = np.random.default_rng(0).uniform(-1, 1, 30)


def with_math(x):
    total = 0.0
    for i in range(len(x)):
        total += math.exp(-x[i] * i / 10) * math.sqrt(1 + x[i] ** 2)
    return total


def with_a_branch(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += np.log(x[i])
        elif i % 3 == 0:
            total -= x[i] ** 2
    return total


def writes_in_a_branch(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        if x[i] > 0:
            y[i] = np.sqrt(x[i]) * x[i - 1]
    return np.sum(y * y)


def periodic(x):
    n = len(x)
    y = np.zeros_like(x)
    for i in range(n):
        y[i] = x[(i + 1) % n] * x[i - 1] - x[i]
    return np.sum(y**3)


def nested(x):
    u = np.outer(x, np.sin(x))
    v = np.zeros_like(u)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            v[i, j] = u[i + 1, j] * u[i, j - 1] - u[i - 1, j + 1]
    return np.sum(v * v)


def all_pairs(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            total += np.exp(-((x[i] - x[j]) ** 2))
    return total


def by_rows_and_columns(x):
    a, total, mean = np.outer(x, x), 0.0, np.zeros(len(x), x.dtype)
    for i in range(len(x)):
        row = a[i]
        row *= np.tanh(row @ x)
    for i in range(len(x)):
        total += np.sum(np.sin(a[:, i] * x[i]))
        mean += a[i] / len(x)
    return total + mean @ mean


def scatters(x):
    bins = np.zeros(5, x.dtype)
    for i in range(len(x)):
        bins[int(2.4 * (x[i] + 1))] += x[i] ** 2
    return np.sum(bins**2)


def steps_in_time(x):
    u = np.zeros((3, len(x)), x.dtype)
    u[0] = x
    for t in range(len(u) - 1):
        for i in range(1, len(x) - 1):
            u[t + 1, i] = u[t, i - 1] * u[t, i + 1]
    return np.sum(u * u)


def recurrence_for_each(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        s = x[i]
        for _ in range(40):
            s = np.cos(s) * x[i]
        y[i] = s
    return y @ y


def in_place_sweep(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = np.sin(y[i - 1] + y[i])
    return y.sum()


def reads_its_total(x):
    total = 0.0
    for i in range(len(x)):
        total += np.sin(total) * x[i]
    return total


def resets_its_total(x):
    total = 0.0
    for i in range(len(x)):
        total = x[i] if x[i] > 0.5 else total + x[i] ** 2
    return total


def overwrites_one_place(x):
    y = np.zeros(7, x.dtype)
    for i in range(len(x)):
        y[i % 7] = x[i] ** 2 + y[(i + 1) % 7]
    return y @ y


def symmetrises(x):
    a = np.outer(x, np.cos(x))
    for i in range(len(x)):
        a[i] = a[i] * a[:, i] + 0.1
    return np.sum(a * a)


def counts(x):
    seen, total = np.zeros(1), 0.0
    for i in range(len(x)):
        seen[0] += 1
        total += x[i] ** 2
    return total * seen[0]


def wraps_around(x):
    y = x.copy()
    for i in range(-len(x), len(x)):
        y[i] = y[i] * 1.1
    return y @ y


def large_integers(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 2 * (i**20 % 7)
    return total


WITHOUT_LOOPS = [
    with_math,
    with_a_branch,
    writes_in_a_branch,
    periodic,
    nested,
    all_pairs,
    by_rows_and_columns,
    scatters,
]
OTHERS = [steps_in_time, recurrence_for_each, in_place_sweep, reads_its_total, resets_its_total, overwrites_one_place]
OTHERS += [symmetrises, counts, wraps_around, large_integers]


@pytest.mark.parametrize("f", WITHOUT_LOOPS + OTHERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-4)])
def test_same_value_and_gradient_as_the_loop(f, dtype, tolerance, monkeypatch):
    x = X.astype(dtype)
    variants.cache_clear()
    value, gradient = value_and_grad(f)(x)
    short = grad(f)(x[:2])
    monkeypatch.setattr(settings, "disabled", {"vectorising"})
    variants.cache_clear()
    wanted = grad(f)(x)
    assert gradient.dtype == dtype
    assert_allclose(value, f(x), rtol=tolerance)
    assert_allclose(gradient, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
    assert_allclose(short, grad(f)(x[:2]), rtol=tolerance)
    variants.cache_clear()


@pytest.mark.parametrize("f", [*WITHOUT_LOOPS, steps_in_time, recurrence_for_each])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_no_loop_over_the_elements_is_left(f, dtype):
    variants.cache_clear()
    text = source(grad(f), X.astype(dtype))
    assert not any(line.strip().startswith(("for i", "for j")) for line in text.splitlines())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_math_still_raises():
    def logs(x):
        total = 0.0
        for i in range(len(x)):
            total += math.log(x[i])
        return total

    assert_allclose(grad(logs)(X + 2), 1 / (X + 2))
    with pytest.raises(ValueError, match="domain|positive"):
        grad(logs)(X)


def test_a_later_and_larger_call_gets_no_matrix_of_all_pairs():
    df = grad(all_pairs)
    df(X)
    assert "for i" in source(df, np.zeros(100_000))


def test_an_array_that_is_not_read_may_be_too_short():
    def weighted(x, weights):
        total = 0.0
        for i in range(len(x)):
            total += x[i] ** 2 * weights[i] if weights[0] > 0 else x[i]
        return total

    assert_allclose(grad(weighted)(X, -np.ones(2)), 1)
    with pytest.raises(IndexError):
        grad(weighted)(X, np.ones(2))


def test_a_rounded_float_beyond_64_bits():
    def hashed(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * (int(x[i] * 1e20) % 7 + math.floor(x[i] * 1e25) % 5)
        return total

    assert_allclose(grad(hashed)(X), [int(x * 1e20) % 7 + math.floor(x * 1e25) % 5 for x in X])
