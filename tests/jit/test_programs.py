"""Kernels give what the NumPy source gives, without falling back on it."""

import gc
import math
import sys
import tracemalloc

import numpy as np
import pytest
from paths import assert_same_calls
from scipy import special

import tangent_diff as td
from tangent_diff import source, value_and_grad

RNG = np.random.default_rng(0)
X, M = RNG.normal(size=12), RNG.normal(size=(12, 12)) / 4


def walk(x, m):
    s, k = 1.0, 0
    while k < len(x):
        if x[k] > 0:
            s = s * x[k] + m[k, -1]
        else:
            s = math.sin(s) + x[k - 1] ** 3
        if s > 50:
            break
        k += 1
    return s


def swapped_buffers(x, m):
    old, new = x.copy(), np.zeros(len(x))
    for _ in range(3):
        for i in range(len(x)):
            new[i] = old[i] * old[(i + 1) % len(x)] + m[i, 0]
        old, new = new, old
    return old @ new


def overlapping_writes(x, m):
    for k in range(1, 4):
        x[1:] += np.sin(x[:-1])
        x[::-1] = x * m[k]
        x[x < -0.2] = 0.5
    return np.sum(x * x)


def cholesky(x, m):
    a, low = m @ m.T + np.diag(1 + x * x), np.zeros(m.shape)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - low[i, :j] @ low[j, :j]
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return low.sum()


def products(x, m):
    h = m[:3]
    for _ in range(2):
        h = np.tanh(h @ m + (m[3:6] @ m.T) * (m.T @ x) + x @ m + h[:, :1] * (m @ x))
    return np.mean(h.reshape(3, 2, -1) @ m[:6, :2])


def reductions(x, m):
    total = 0.0
    for k in range(2):
        y = m * x[k]
        total += y.max(axis=0) @ y.min(axis=1) + np.abs(y).sum(axis=1, keepdims=True).max() + (y > 0).sum() * x[1]
    return total


def lookups(x, m):
    picks, total = np.array([3, 0, 3, -1]), 0.0
    for k in range(2):
        y = np.concatenate([np.roll(x, k + 1), np.array([x[0], 2.0])])
        y[picks] += m[picks, k]
        total += np.sum(m[picks] ** 2 * y[:12]) + y[picks] @ x[np.arange(4)]
    return total


def around_numpy(x, m):
    for _ in range(3):
        a = np.eye(len(x)) * 4
        for i in range(len(x)):
            for j in range(i):
                a[i, j] = np.sin(m[i, j] * x[j])
        x = np.linalg.pinv(a) @ x
    return x @ x


def masked(x, m):
    total = 0.0
    for row in m[:3]:
        total += np.sum(np.where(x * row > 0, np.sqrt(x * row), np.maximum(x, row)) + np.clip(row, -0.1, 0.1))
    return total


def small_systems(x, m):
    v, total = x[:3], 0.0
    for k in range(2):
        a = m[k : k + 3, :3] + np.eye(3, k=1)
        v = np.cross(np.linalg.solve(a, v)[np.arange(3)], np.linalg.inv(a + np.diag(v))[0, np.arange(3)]) + np.trace(a)
        v = np.cumsum(v / np.linalg.norm(v))
        total += np.logaddexp.reduce(np.einsum("ij,j->ji", a, v), axis=1) @ v + m[abs(4 * v).astype(int), 0].sum()
    return total


def determinants(x, m):
    total = 0.0
    for k in range(2):
        a = m[k : k + 3, :3] + np.diag(x[:3])
        sign, size = np.linalg.slogdet(a)
        total += sign * size * np.linalg.det(a.T) + np.linalg.cholesky(a @ a.T).sum()
    return total + np.sum(np.tanh(x * x + 1) * x)  # in float32 only this is compiled


def tables(x, m):
    levels, grid = [0.1], np.cumsum(0.1 + x * x) - 3
    for k in range(len(x)):
        levels.append(np.interp(9 * levels[-1] * x[k], grid, m[min(k + 1, len(x) - 1, 9)]) + special.expit(x[k]))
    return np.var(levels)


PROGRAMS = [
    pytest.param(determinants, marks=pytest.mark.thorough),
    tables,
    pytest.param(small_systems, marks=pytest.mark.thorough),
    walk,
    swapped_buffers,
    overlapping_writes,
    cholesky,
    pytest.param(products, marks=pytest.mark.thorough),
    reductions,
    lookups,
    around_numpy,
    masked,
]


def check(make, fallbacks, *args):
    compiled = make(True)
    assert_same_calls(compiled, make(False), *args, tolerance=3e-5 if args[0].dtype == np.float32 else None)
    assert "Compiled to machine code" in source(compiled) and not fallbacks
    return source(compiled)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", PROGRAMS)
def test_first_order(f, fallbacks):
    text = check(lambda jit: value_and_grad(f, (0, 1), jit=jit), fallbacks, X, M)
    assert "not compiled" not in text and ("# by NumPy" in text) == (f is around_numpy)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", PROGRAMS)
def test_second_order_and_single_precision(f, fallbacks):
    check(lambda jit: td.hvp(f, jit=jit), fallbacks, X, X[::-1], M)
    check(lambda jit: value_and_grad(f, (0, 1), jit=jit), fallbacks, X.astype(np.float32), M.astype(np.float32))


def test_every_mode(fallbacks):
    check(lambda jit: td.hessian(walk, jit=jit), fallbacks, X, M)
    assert_same_calls(*(lambda x, jit=jit: td.jvp(walk, (x, M), (X, None), jit=jit) for jit in (True, False)), X)
    assert_same_calls(*(lambda x, jit=jit: td.vjp(walk, x, M, jit=jit)[1](2.0) for jit in (True, False)), X)


def test_a_derivative_of_a_compiled_one_is_compiled():
    assert "Compiled to machine code" in source(td.jacobian(td.grad(walk, jit=True)), X, M)


def test_other_lengths_and_layouts(fallbacks):
    compiled, plain = (td.grad(swapped_buffers, (0, 1), jit=jit) for jit in (True, False))
    text = source(compiled, X, M)
    for x, m in [(X, M), (X[:5], M[:5]), (X[:0], M[:0]), (X[::-2], M.T)]:
        assert_same_calls(lambda x=x, m=m: compiled(x, m), lambda x=x, m=m: plain(x, m))
    assert source(compiled, X[:5], M[:5]) == text and not fallbacks


def test_the_source_runs_as_plain_python():
    scope = {}
    exec(source(td.grad(cholesky, jit=True), X, M), scope)
    np.testing.assert_allclose(scope["d_cholesky"](X, M), td.grad(cholesky)(X, M))


def test_the_source_says_why_a_loop_was_left():
    def talking(x):
        for k in range(2):
            print(k)
            x = np.sin(x)
        return x @ x

    header = " ".join(source(td.grad(talking, jit=True), X).partition("import")[0].replace("#", "").split())
    assert f"The loop at line {talking.__code__.co_firstlineno + 1} of test_programs.py was not compiled" in header
    assert "because it calls print" in header


def chain(x, slope, bias):
    y = np.where(x > 0, x, slope * x) + bias
    return np.mean(np.where(abs(y) <= 1, 0.5 * y**2, abs(y) - 0.5) * np.tanh(y))


@pytest.mark.parametrize("threads", [1, 3])
def test_large_arrays_are_fused_and_shared_out(threads, fallbacks, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
    x = RNG.normal(size=(1001, 400)).astype(np.float32)
    check(lambda jit: value_and_grad(chain, (0, 1, 2), jit=jit), fallbacks, x, np.float32(0.2), x[0])
    assert source(td.grad(chain, (0, 1), jit=True), x, np.float32(0.2), x[0]).count("\ndef fused") == 1


@pytest.mark.parametrize("f", [cholesky, walk, around_numpy, overlapping_writes])
def test_no_memory_is_kept(f, fallbacks):
    compiled, x = value_and_grad(f, (0, 1), jit=True), X.copy()
    compiled(x, M)
    gc.collect()
    references = np.array([sys.getrefcount(x), sys.getrefcount(M), sys.getrefcount(M.dtype)])
    tracemalloc.start()
    for _ in range(200):
        compiled(x, M)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 200 * 64 and not fallbacks  # the smallest block has 128 bytes
    assert abs(references - [sys.getrefcount(x), sys.getrefcount(M), sys.getrefcount(M.dtype)]).max() < 50


def test_the_result_of_a_large_kernel_has_a_shadow(fallbacks):
    def f(x, count):
        for _ in range(count):
            x = np.where(x > 0, 0.5 * x, x * x + x)
        x[0] *= x[1]
        return x @ x

    check(lambda jit: value_and_grad(f, jit=jit), fallbacks, RNG.normal(size=200_000), 2)
