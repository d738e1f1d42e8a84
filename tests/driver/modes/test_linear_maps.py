"""`vjp`, `jvp`, Jacobians, Hessians and their products."""

import dataclasses
import inspect
import math
import pickle

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, elementwise_grad, grad, hessian, hvp, jacobian, jvp, source, vjp

X, V = np.array([0.9, -1.3, 0.7]), np.array([0.5, 2.0, -1.0])
A = np.arange(6.0).reshape(2, 3) / 5


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    name: str = "dense"


def layer(x):
    return np.tanh(A @ x)


def layer_jacobian(x):
    return (1 - layer(x) ** 2)[:, None] * A


def recurrence(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] *= np.sin(y[i - 1]) if y[i - 1] > 0 else y[i - 1]
    return y


def recursive(x, n=2):
    return x if n < x[0] else np.sin(recursive(x, n - 1)) * x[::-1]


def growing(x):
    return {"rows": [v * x for v in x if v > 0], "count": 3}


def by_differences(f, x):
    return np.stack([(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))], axis=-1)


def test_vjp_gives_one_entry_per_argument():
    out, pullback = vjp(lambda x, a, name, n: a * np.sin(x)[:n], X, 2.0, "text", 2)
    d_x, d_a, d_name, d_n = pullback(V[:2])
    assert_allclose(out, 2 * np.sin(X[:2]))
    assert_allclose(d_x, [*(2 * np.cos(X) * V)[:2], 0.0])
    assert_allclose(d_a, np.sin(X[:2]) @ V[:2])
    assert d_name is None and d_n is None


def test_vjp_takes_whole_numbers_as_floats():
    assert vjp(lambda x, y: x * y, 2.0, 3)[1](1.0) == (3.0, 2.0)


def test_pullback_can_be_called_again_after_writes():
    x = X.copy()
    out, pullback = vjp(lambda x: np.exp(x * x), x)
    first = pullback(V)[0]
    x[:] = out[:] = 0.0
    assert_allclose(first, 2 * X * np.exp(X * X) * V)
    assert_allclose(pullback(V)[0], first)
    assert not np.shares_memory(pullback(V)[0], first)


def test_vjp_of_trees_and_a_scalar_cotangent():
    def f(params):
        return {"h": params["layer"].w * params["s"], "pair": (params["s"] ** 2, 7)}

    _, pullback = vjp(f, {"layer": Layer(X), "s": 3.0})
    (found,) = pullback({"pair": (1.0, None), "h": V})
    assert found["layer"].name is None
    assert_allclose(found["layer"].w, 3 * V)
    assert_allclose(found["s"], X @ V + 6)
    assert_allclose(pullback(2.0)[0]["s"], 2 * (X.sum() + 6))


def test_pullback_leaves_its_cotangent_alone():
    cotangent = V.copy()
    assert not np.shares_memory(vjp(lambda x: x, X)[1](cotangent)[0], cotangent)
    vjp(recurrence, X)[1](cotangent)
    assert_allclose(cotangent, V)


@pytest.mark.parametrize("f", [layer, recurrence, recursive])
def test_all_modes_agree_with_differences(f):
    wanted, weights = by_differences(f, X), V[: len(f(X))]
    for mode in ("forward", "reverse", "auto"):
        assert_allclose(jacobian(f, mode=mode)(X), wanted, atol=1e-8)
    assert_allclose(jvp(f, (X,), (V,))[1], wanted @ V, atol=1e-8)
    assert_allclose(vjp(f, X)[1](weights)[0], weights @ wanted, atol=1e-8)


def test_result_whose_structure_only_run_time_knows():
    wanted = by_differences(lambda x: np.array(growing(x)["rows"]), X)
    tangent = jvp(growing, (X,), (V,))[1]
    assert tangent["count"] is None
    assert_allclose(tangent["rows"], wanted @ V, atol=1e-8)
    assert_allclose(jacobian(growing)(X)["rows"], wanted, atol=1e-8)
    assert_allclose(vjp(growing, X)[1]({"rows": [V, 0.0], "count": None})[0], V @ wanted[0], atol=1e-8)


def test_jvp_ignores_constants_and_counts():
    def f(x, a, n, options):
        for _ in range(n):
            x = x * a * options["scale"]
        return x

    assert jvp(f, (2.0, 3.0, 2, {"scale": 1.0, "k": 4}), (1.0, None, 0, {"scale": 0.5, "k": "any"})) == (18.0, 27.0)
    assert jvp(f, (2.0, 3.0, 2, {"scale": 1.0}), (1.0, None, 1.0, None)) == (18.0, 9.0)
    assert jvp(lambda x: x * x, (3,), (1,)) == (9.0, 6.0)


def test_jvp_whose_tangent_is_the_argument_that_is_written():
    def f(x):
        x *= x
        return x.sum()

    x = X.copy()
    assert_allclose(jvp(f, (x,), (x,))[1], 2 * X @ X)
    assert_allclose(x, X * X)


def test_jvp_keeps_masks_and_float32():
    x = np.float32([-1.0, 4.0])
    with np.errstate(invalid="ignore"):
        tangent = jvp(lambda x: np.where(x > 0, np.sqrt(x), 0), (x,), (np.ones(2),))[1]
    assert (tangent.tolist(), tangent.dtype) == ([0.0, 0.25], np.float32)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobian_shapes_and_single_forward_pass(mode):
    def f(m, s, calls):
        calls.append(1)
        return s * m.T, np.sum(m) * s

    calls = []
    (by_m, by_s), (total_by_m, total_by_s) = jacobian(f, (0, 1), mode=mode)(A, 2.0, calls)
    assert len(calls) == 1
    assert_allclose(by_m, 2 * np.einsum("il,jk->ijkl", np.eye(3), np.eye(2)))
    assert_allclose(by_s, A.T)
    assert_allclose(total_by_m, np.full((2, 3), 2.0))
    assert np.shape(total_by_s) == () and total_by_s == A.sum()


def energy(x, scale=1.0):
    return scale * np.sum(recurrence(x) ** 2)


def test_hessian_and_its_product():
    wanted = by_differences(grad(energy), X)
    assert_allclose(hessian(energy)(X), wanted, atol=1e-7)
    assert_allclose(hvp(energy)(X, V, 2.0), 2 * wanted @ V, atol=1e-7)
    assert_allclose(jacobian(jacobian(energy))(X), wanted, atol=1e-7)
    assert list(inspect.signature(hvp(energy)).parameters) == ["x", "v", "scale"]
    assert hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0) == ((6.0, 4.0), (4.0, 0.0))


def test_elementwise_grad_stacks():
    assert_allclose(elementwise_grad(elementwise_grad(np.sin))(X), -np.sin(X))


@pytest.mark.parametrize("make", [jacobian, hessian, elementwise_grad])
def test_derivatives_pickle(make):
    assert_allclose(pickle.loads(pickle.dumps(make(energy)))(X), make(energy)(X))


def penalty_by_vjp(x):
    out, pullback = vjp(layer, x)
    return np.sum(pullback(out)[0] ** 2) + np.sum(pullback(1.0)[0] * x)


def penalty_by_jvp(x):
    return np.sum(jvp(lambda y: layer(y) * x[0], (x,), (np.sin(x),))[1] ** 2)


def penalty_by_jacobian(x):
    return np.sum(jacobian(layer)(x) ** 2) + np.sum(jacobian(layer, mode="forward")(x * x) ** 3)


def penalty_by_hessian(x):
    def inner(y):
        return np.sum(np.sin(y * x) * y[0])

    return np.trace(hessian(inner)(x)) + hvp(inner)(x, x) @ x + elementwise_grad(np.tanh)(x) @ x


def jacobian_of_a_loop(x):
    return np.sum(jacobian(recurrence)(x) ** 2)


def write_between_the_passes(x):
    y = np.sin(x)
    out, pullback = vjp(lambda y: np.exp(y) * y, y)
    y *= x
    out *= y
    return pullback(out)[0] @ x


def stored_pullbacks(x):
    pullbacks, h = [], x
    for _ in x:
        h, pullback = vjp(recurrence, h)
        pullbacks.append(pullback)
    for pullback in reversed(pullbacks):
        (h,) = pullback(h)
    return h @ x


EXPANDED = [penalty_by_vjp, penalty_by_jvp, penalty_by_jacobian, penalty_by_hessian]
PROGRAMS = [*EXPANDED, jacobian_of_a_loop, write_between_the_passes, stored_pullbacks]


@pytest.mark.parametrize("program", PROGRAMS)
def test_inside_a_differentiated_function(program):
    assert_gradient(program, X, order=1 if program is stored_pullbacks else 2)


@pytest.mark.parametrize("program", EXPANDED)
def test_inner_derivatives_are_expanded_into_one_source(program):
    assert "runtime.forward" not in source(grad(program), X)


def test_pullback_from_outside_is_differentiable():
    pullback = vjp(layer, X)[1]
    assert repr(pullback) == "<pullback>"
    assert_allclose(grad(lambda c: pullback(c)[0] @ V)(np.ones(2)), layer_jacobian(X) @ V)


def test_inner_and_outer_variables_are_not_confused():
    assert jvp(lambda x: x * jvp(lambda y: x + y, (x,), (1.0,))[1], (2.0,), (1.0,))[1] == 1.0


def test_second_derivative_through_dropout_uses_one_mask():
    def f(x, rng):
        return np.sum((x * (rng.random(50) < 0.5)) ** 3)

    kept = np.random.default_rng(0).random(50) < 0.5
    assert_allclose(hvp(f)(np.ones(50), np.ones(50), np.random.default_rng(0)), 6 * kept)


def test_sixth_derivative():
    df = lambda x: math.sin(x) * x  # noqa: E731
    for _ in range(6):
        df = grad(df)
    assert df(0.5) == pytest.approx(6 * math.cos(0.5) - 0.5 * math.sin(0.5))
    assert source(df).count("\n") < 25


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(layer, (X,), (np.ones(4),)), r"tangent of `x` has shape \(4,\), but should have shape \(3,\)"),
        (lambda: jvp(layer, (X,), (1.0,)), r"shape \(\), but should have shape \(3,\)"),
        (lambda: jvp(lambda p: p["w"], ({"w": X},), ({"w": A},)), r"`p` at \['w'\] has shape \(2, 3\).*\(3,\)"),
        (lambda: jvp(lambda p: p["w"], ({"w": X},), ({"b": X},)), r"entries \['b'\], but should have \['w'\]"),
        (lambda: jvp(lambda p: p[0], ([X],), (X,)), "is a ndarray, but should be a list"),
        (lambda: jvp(layer, X, V), "tuple of arguments"),
        (lambda: vjp(layer, X)[1](V), r"cotangent has shape \(3,\), but should have shape \(2,\)"),
        (lambda: vjp(lambda x: (x, A), X)[1]((V, V)), r"at \[1\] has shape \(3,\).*\(2, 3\)"),
        (lambda: hvp(energy)(X, np.ones(1)), r"shape \(1,\), but should have shape \(3,\)"),
        (lambda: hvp(layer)(X, V), "jacobian"),
        (lambda: jacobian(layer, mode="sideways"), "mode must be"),
        (lambda: jvp(lambda x: np.frombuffer(x.tobytes()), (X,), (V,)), "no derivative is known"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(DifferentiationError, match=message):
        call()
