"""`@adjoint`, `on_grad` and `check_grads`."""

import ctypes
import ctypes.util
import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, adjoint, check_grads, grad, hessian, jvp, on_grad, source, stop_gradient

pytestmark = pytest.mark.filterwarnings("error:only reverse mode")

X = np.array([0.9, -1.3, 0.7])

compiled_sinh = ctypes.CDLL(ctypes.util.find_library("m")).sinh
compiled_sinh.argtypes, compiled_sinh.restype = [ctypes.c_double], ctypes.c_double


@adjoint(compiled_sinh)
def sinh_rule(d_out, out, x):
    return d_out * math.sqrt(1 + out * out)


def hidden_product(a, b):
    return np.frombuffer((a * b).tobytes()).copy()


@adjoint(hidden_product)
def product_rule(d_out, out, a, b):
    return hidden_product(d_out, b), hidden_product(d_out, a)


def rounded(x):
    return np.round(x)


@adjoint(rounded)
def straight_through(d_out, out, x):
    return 1.25 * d_out


def moments(x, scale=1.0):
    return {"mean": scale * np.mean(x), "squares": x * x}


@adjoint(moments)
def moments_rule(d_out, out, x, scale=1.0):
    return scale * d_out["mean"] / len(x) + 2 * x * d_out["squares"], d_out["mean"] * np.mean(x)


def test_compiled_function_to_third_order_in_both_modes():
    def f(x):
        return compiled_sinh(x * x) * x

    check_grads(f, (0.8,), order=3)
    assert "sinh_rule" in source(grad(f), 0.8)


def test_rule_that_calls_its_own_function():
    check_grads(lambda a, b: hidden_product(np.sin(a), a * b), (X, X + 1), (0, 1))


def test_trees_and_keywords():
    check_grads(lambda x, s: moments(x, scale=s)["mean"] * moments(x)["squares"], (X, 2.0), (0, 1))


def test_rule_is_inlined_and_serves_forward_mode():
    def f(x):
        return np.sum(rounded(x) * x)

    assert_allclose(grad(f)(X), np.round(X) + 1.25 * X)
    assert_allclose(jvp(rounded, (X,), (X,))[1], 1.25 * X)
    assert_allclose(hessian(f)(X), 2.5 * np.eye(3))
    text = source(grad(f))
    assert "# straight_through: return 1.25 * d_out" in text and "runtime" not in text


def test_rule_takes_effect_in_a_compiled_derivative():
    def square(x):
        return x * x

    def twin(x):
        return x * x

    slope = grad(lambda x, f: f(x))
    assert [slope(3.0, square) for _ in range(4)] == [6.0] * 4  # by now it skips the search for a program
    adjoint(square)(lambda d_out, out, x: 7.0 * d_out)
    assert (slope(3.0, twin), slope(3.0, square), grad(square)(3.0)) == (6.0, 7.0, 7.0)
    adjoint(square)(lambda d_out, out, x: 8.0 * d_out)
    assert slope(3.0, square) == 8.0


def test_rule_belongs_to_one_closure_or_instance():
    def make(k):
        return lambda x: k * x

    class Scale:
        def __call__(self, x):
            return 2.0 * x

    slope, pairs = grad(lambda x, f: f(x)), [(make(2.0), make(2.0)), (Scale(), Scale())]
    for ruled, plain in pairs:
        adjoint(ruled)(lambda d_out, out, x: -d_out)
        assert (slope(1.0, plain), slope(1.0, ruled), slope(1.0, plain)) == (2.0, -1.0, 2.0)


def test_rule_for_a_method():
    class Spring:
        def __init__(self, k):
            self.k = k

        def force(self, x):
            return self.k * x

    adjoint(Spring.force)(lambda d_out, out, self, x: (None, 10 * self.k * d_out))
    assert grad(lambda x: Spring(2.0).force(x))(1.0) == 20.0


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda d, out, x, y: (d[:2], None), r"at \[0\] has shape \(2,\), but should have shape \(3,\)"),
        (lambda d, out, x, y: (1.0, d), r"shape \(\), but should have shape \(3,\)"),
        (lambda d, out, x, y: d, "an entry for each of its 2 arguments"),
        (lambda d, out, x, y: ("d", d), "is a str"),
    ],
)
def test_bad_result_of_a_rule(rule, message):
    def add(x, y):
        return x + y

    adjoint(add)(rule)
    with pytest.raises(DifferentiationError, match=message):
        grad(lambda x: np.sum(add(x, x)))(X)


def test_what_a_rule_cannot_answer_for_is_refused():
    def scaled(x, *, by):
        return x * by

    def doubled(x):
        x *= 2
        return x

    adjoint(scaled)(lambda d, out, x, *, by: d * by)
    adjoint(doubled)(lambda d, out, x: 2 * d)
    assert grad(lambda x: scaled(x, by=3.0))(1.0) == 3.0
    with pytest.raises(DifferentiationError, match="keyword"):
        grad(lambda x: scaled(x, by=x))(1.0)
    with pytest.raises(DifferentiationError, match="writes into"):
        grad(lambda x: np.sum(doubled(x)))(X.copy())


def test_hooks_run_once_in_backward_order():
    def f(x, log):
        for k in range(2):
            x = on_grad(x, lambda d, k=k: log.append((k, float(d)))) * 3.0
        log.append("forward done")
        return x

    log = []
    assert grad(f)(1.0, log) == 9.0
    assert log == ["forward done", (1, 3.0), (0, 9.0)]


def test_hook_clips_in_the_emitted_source():
    def f(x):
        return np.sum(on_grad(x, lambda d: np.clip(d, -1, 1)) ** 2) + np.sum(x)

    assert_allclose(grad(f)(X), [2.0, 0.0, 2.0])
    assert "np.clip" in source(grad(f)) and "runtime" not in source(grad(f))


def test_hook_may_write_into_the_gradient_of_a_tree():
    def halve(d):
        d["w"] *= 0.5
        return d

    def f(params):
        hooked = on_grad(params, halve)
        return np.sum(hooked["w"] + params["w"]) * hooked["s"]

    found = grad(f)({"w": X, "s": 2.0})
    assert_allclose(found["w"], 3.0)
    assert_allclose(found["s"], 2 * X.sum())


def test_hook_can_stop_in_a_debugger(monkeypatch):
    def stop(d_h):
        breakpoint()

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["d_h"]))
    assert grad(lambda x: 4.0 * on_grad(x, stop))(1.0) == 4.0
    assert seen == [4.0]


def reversed_at_depth(x, depth):
    return on_grad(x, lambda d: -d) if depth < x else reversed_at_depth(x, depth - 1)


def test_forward_mode_runs_no_hook():
    assert grad(reversed_at_depth)(0.5, 9) == -1.0
    assert jvp(reversed_at_depth, (0.5, 9), (1.0, None))[1] == 1.0
    assert jvp(reversed_at_depth, (0.5, 0), (1.0, None))[1] == 1.0


@pytest.mark.parametrize("through", [stop_gradient, lambda y: on_grad(y, abs)])
def test_write_that_a_copy_would_hide_is_refused(through):
    def f(x):
        y = np.sin(x)
        same = through(y)
        y *= 2
        return same @ x

    def in_a_loop(x):
        y = np.array([x[0], x[1]])
        same = through(y)
        for _ in range(len(x)):
            y[0] = y[1] * x[2]
        return same @ x[:2]

    for function in (f, in_a_loop):
        with pytest.raises(DifferentiationError, match="copy"):
            grad(function)(X)


def test_check_grads_names_what_is_wrong():
    def cube(x):
        return x**3

    adjoint(cube)(lambda d, out, x: d * 3 * x * stop_gradient(x))
    x = X.copy()
    check_grads(lambda a, p: a * cube(p["w"]), (2.0, {"w": x}), (0, 1), order=1)
    with pytest.raises(AssertionError, match=r"argument 1\['w'\], element \(0,\): at order 2, reverse mode"):
        check_grads(lambda a, p: a * cube(p["w"]), (2.0, {"w": x}), 1)
    with pytest.raises(AssertionError, match="order 1, reverse mode gives"):
        check_grads(rounded, (x,))
    assert_allclose(x, X)


def test_check_grads_takes_float32_randomness_and_writes():
    def f(x, rng, scratch):
        scratch += x * rng.normal(size=3)
        return np.sum(np.sin(scratch) * x)

    check_grads(f, (X.astype(np.float32), np.random.default_rng(0), np.ones(3)))


def test_rule_that_looks_at_its_cotangent_is_refused_in_forward_mode():
    def double(x):
        return 2 * x

    @adjoint(double)
    def sparse_rule(d_out, out, x):
        d_x = np.zeros(len(x))
        for k in np.flatnonzero(d_out):
            d_x[k] = 2 * d_out[k]
        return d_x

    assert grad(lambda x: double(x)[1])(X).tolist() == [0.0, 2.0, 0.0]
    with pytest.raises(DifferentiationError, match="tests its cotangent"):
        jvp(double, (X,), (X,))
