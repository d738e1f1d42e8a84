"""A helper that is used several times becomes one forward and one backward function."""

import ast
import warnings

import numpy as np
import pytest
from differences import assert_gradient
from layered import CASES, X, norm, normal, softmax

from tangent_diff import grad, hessian, source
from tangent_diff.rules.core.transcendental import sin

G = normal(4)


def defined(function, *args, **options):
    nodes = ast.parse(source(grad(function, **options), *args)).body
    return [node.name for node in nodes[:-1] if isinstance(node, ast.FunctionDef)]


def twice(g, x):
    return np.sum(np.sin(norm(norm(x, g, -g) ** 2, g, g * 2)))


def once(g, x):
    return np.sum(np.sin(norm(x, g, g)))


def small_helper(g, x):
    return np.sum(softmax(softmax(x * g)) ** 2)


def test_only_a_helper_that_is_long_and_used_again_is_kept():
    assert defined(twice, G, X) == ["norm_forward", "norm_backward"]
    assert defined(once, G, X) == defined(small_helper, G, X) == []
    assert_gradient(twice, G, X)


def test_a_kernel_gets_the_helpers_inlined():
    assert not any(name.startswith("norm") for name in defined(twice, G, X, jit=True))


def test_higher_orders_agree():
    step = 1e-6 * np.eye(4)
    rows = [(grad(twice)(G + each, X) - grad(twice)(G - each, X)) / 2e-6 for each in step]
    np.testing.assert_allclose(hessian(twice)(G, X), rows, rtol=1e-5)


class Gate:
    def __init__(self):
        self.w = normal(4)

    def __call__(self, x):
        s = np.exp(x * self.w)
        return x * s / (1 + s) + np.sin(s)


def test_a_method_is_named_after_its_class():
    def loss(gates, x):
        return np.sum(gates["b"](gates["a"](x)) ** 2)

    gates = {"a": Gate(), "b": Gate()}
    assert defined(loss, gates, X) == ["gate_forward", "gate_backward"]
    assert "def gate_forward(x, w):" in source(grad(loss), gates, X)
    assert_gradient(loss, gates, X)


def overwrites_a_result(g, x):
    first, second = norm(x, g, -g), norm(x**2, g, -g)
    total = np.sum(first * second)
    first[0] = 3 * second[1]
    return total + np.sum(first**3)


def overwrites_an_argument(g, x):
    h = x * g
    first = norm(h, g, g)
    h[1:] = h[:-1] ** 2
    return np.sum(np.sin(first) * norm(h, g, g))


def passes_through(x, w):
    y = np.sin(np.cos(np.exp(w) * w) + w) * w
    return x + y, x + 1.0


def same_cotangent(p):
    a, b = passes_through(p[0], p[1])
    c, d = passes_through(p[2], p[3])
    return np.sum(np.sin(a) * c) + np.sum(d**2) + 0.0 * len(b)


def other_lengths(g, x):
    return (
        np.sum(np.sin(norm(x, g, g))) + np.sum(np.sin(norm(x[1:, :3], g[1:], g[:3]))) + np.sum(norm(x[:1], g, g) ** 3)
    )


@pytest.mark.parametrize("function", [overwrites_a_result, overwrites_an_argument, other_lengths])
def test_the_code_around_a_call_may_do_anything(function):
    assert_gradient(function, G, X)


def wavy(x, s):
    if s > 0:
        x = np.sin(x) * x + np.cos(x * s) * x
    for _ in range(int(s)):
        x = np.sin(x) * x
    return x * s


def test_a_helper_may_skip_the_steps_whose_values_it_saves():
    def loss(g, s):
        return np.sum(wavy(wavy(g, s) * 2, -s) ** 2)

    assert defined(loss, G, 0.5) == ["wavy_forward", "wavy_backward"]
    for s in 0.5, 2.5:
        assert_gradient(loss, G, s)


def test_the_gradients_of_0d_arrays_are_arrays():
    def loss(p, x):
        a, b = passes_through(p["a"], x)
        c, d = passes_through(p["b"], a)
        return np.sum(c * b * d)

    point = {"a": np.array(0.3), "b": np.array(0.4)}
    assert defined(loss, point, G) and {*map(type, grad(loss)(point, G).values())} == {np.ndarray}


def rough(x):
    y = np.sin(x) * np.cos(x) + np.exp(x) * x
    return y * np.real(np.sin(y * 1j + 2))


def test_a_step_without_a_derivative_matters_only_if_it_runs(monkeypatch):
    def loss(g, s):
        return np.sum(rough(rough(g)) if s > 3 else g**2)

    monkeypatch.setattr(sin, "on_complex", None)
    np.testing.assert_allclose(grad(loss)(G, 1.0), 2 * G)


def test_cotangents_that_pass_through_are_separate_arrays():
    point = {k: normal(3) for k in range(4)}
    assert_gradient(same_cotangent, point)
    found = list(grad(same_cotangent)(point).values())
    assert not any(np.shares_memory(one, other) for k, one in enumerate(found) for other in found[:k])


@pytest.mark.parametrize("name", ["rk4", "two_results", "helper_twice"])
def test_programs(name):
    function, make = CASES[name]
    assert_gradient(function, *make())


def test_an_error_names_the_call_that_raised():
    def loss(g, x, y):
        first = norm(x, g, g)
        second = norm(y, g, g)
        return np.sum(first**3) + np.sum(second**3)

    assert defined(loss, G, X, normal(2, 3))
    with pytest.raises(ValueError, match="broadcast") as raised:
        grad(loss)(G, X, normal(2, 3))
    note = raised.value.__notes__[0]
    assert "second = norm(y, g, g)" in note and "in norm" in note and "first =" not in note


def test_dropped_rows_give_no_nan_and_no_warning():
    def loss(g, x):
        return np.nansum(np.sin(norm(norm(x, g, -g) ** 2, g, g * 2)))

    gappy = X.copy()
    gappy[0, 1] = np.nan
    with warnings.catch_warnings(record=True, action="always") as seen:
        found = grad(loss)(G, gappy)
    np.testing.assert_allclose(found, grad(twice)(G, X[1:]))
    assert not seen
