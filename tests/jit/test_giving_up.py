"""Where Python would raise, or machine code would differ, NumPy does the work again."""

import math
import sys

import numpy as np
import pytest
from paths import assert_same_calls

from tangent_diff import DifferentiationError, grad, jvp, source, value_and_grad

X = np.array([0.5, 1.5, 2.0, 0.25])


def running(x, log, count, scale):
    total = 0.0
    for i in range(count):
        log[i] += 1.0
        total += math.log(x[i]) * x[i] + 1.0 / scale
    return total


@pytest.mark.parametrize(
    "x, count, scale, error", [(X, 5, 1.0, IndexError), (X - 0.4, 4, 1.0, ValueError), (X, 4, 0.0, ZeroDivisionError)]
)
def test_errors_and_their_side_effects_are_the_functions(x, count, scale, error):
    logs, messages = [np.zeros(9), np.zeros(9)], []
    for function, log in zip((running, value_and_grad(running, jit=True)), logs, strict=True):
        with pytest.raises(error) as caught:
            function(x, log, count, scale)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and np.array_equal(*logs)


@pytest.mark.parametrize("function, bad, error", [(math.log, 0.0, ValueError), (math.exp, 710.0, OverflowError)])
def test_an_unused_result_is_only_checked_for_its_domain(function, bad, error):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            function(x[i])
            total += x[i] ** 2
        return total

    compiled = grad(f, jit=True)
    np.testing.assert_allclose(compiled(X), 2 * X)
    assert "not compiled" not in source(compiled) and "math." not in source(compiled)
    with pytest.raises(error):
        compiled(np.append(X, bad))


def test_a_loop_that_may_raise_is_compiled():
    def f(x, label):
        total = 0.0
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"{label} {i} is {x[i]:.1f}")
            total += x[i] ** 3
        return total

    compiled = grad(f, jit=True)
    np.testing.assert_allclose(compiled(X, "item"), 3 * X**2)
    assert "not compiled" not in source(compiled)
    with pytest.raises(ValueError, match=r"item 0 is -0\.5"):
        compiled(-X, "item")


def test_a_read_only_array_is_not_written():
    log = np.zeros(4)
    log.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        grad(running, jit=True)(X, log, 4, 1.0)


def scrambled(x, seed):
    total = 0.0
    for _ in range(6):
        seed = (seed * 6364136223846793 + 1) % (1 << 61)
        total += x[seed % len(x)] ** 2
    return total


@pytest.mark.parametrize("seed", [12345, 1 << 70])
def test_integers_do_not_overflow(seed, fallbacks):
    assert_same_calls(grad(scrambled, jit=True), grad(scrambled), X, seed)
    assert fallbacks


def windows(x, width):
    total = 0.0
    for k in range(2):
        total += np.sum(np.sin(x[k : k + width] * x))
    return total


def test_a_broadcast_that_only_run_time_shows(fallbacks):
    assert_same_calls(grad(windows, jit=True), grad(windows), X, 1)
    assert fallbacks


def parted(x, m):
    rows = np.zeros(m.shape)
    for i in range(len(m)):
        for j in range(len(x)):
            rows[i] += np.sin(x * m[i, j]) * x[j]
    print(end="")  # it parts the two kernels
    return np.linalg.det(rows)


@pytest.mark.parametrize("which", [0, -1])
def test_numpy_and_a_kernel_read_each_others_tapes(which, monkeypatch):
    from tangent_diff.jit.kernel import Kernel

    kernels, attempt = [], Kernel._attempt
    monkeypatch.setattr(Kernel, "_attempt", lambda self, args: kernels.append(self) or attempt(self, args))
    compiled, m = grad(parted, (0, 1), jit=True), np.random.default_rng(0).normal(size=(4, 4))
    compiled(X, m)
    failing = [kernel for kernel in kernels if kernel._tapes or kernel._special][which]
    monkeypatch.setattr(Kernel, "_attempt", lambda self, args: None if self is failing else attempt(self, args))
    assert_same_calls(compiled, grad(parted, (0, 1)), X, m)


def test_watched_floating_point_errors_are_raised():
    def f(x):
        total = 0.0
        with np.errstate(divide="raise"):
            for i in range(len(x)):
                total += 1 / (x[i] - 2)
        return total

    with pytest.raises(FloatingPointError):
        value_and_grad(f, jit=True)(X)


def test_without_llvmlite_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    with pytest.raises(DifferentiationError, match=r"pip install .*\[jit\]") as caught:
        grad(lambda x: x * x, jit=True)(1.0)
    assert isinstance(caught.value, ImportError)


def interrupted(x, y):
    try:
        if len(x.tolist()) > 2:
            raise ValueError(y)
        y *= x
    except ValueError as error:
        x = error.args[0]
    return np.sin(x) @ X + y.sum()


@pytest.mark.thorough
def test_a_kernel_would_write_the_shadow_of_an_array_that_was_never_made():
    def slope(x, y):
        return grad(interrupted, 1)(x, y) @ X

    assert jvp(slope, (X.copy(), X.copy()), (X, X), jit=True)[1] == pytest.approx(-np.sin(X) @ X**3)
    np.testing.assert_allclose(grad(slope, 1, jit=True)(X.copy(), X.copy()), -np.sin(X) * X**2)
