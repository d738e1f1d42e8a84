"""A hook means the same whether it is inlined or called, and whichever way a Jacobian is filled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, adjoint, grad, hessian, hvp, jacobian, on_grad, vjp

X = np.array([0.5, 2.0, -1.5])
thorough = pytest.mark.thorough


def deep(f):
    def descend(x, depth):
        return f(x) if depth < x[0] else descend(x, depth - 1)

    return lambda x: descend(x, 6)


def typed(f):
    """`f`, with a result whose shape is known while compiling."""

    def call(x):
        out = np.zeros(len(x))
        out[:] = f(x)
        return out

    return call


def same(f):
    return f


@pytest.mark.parametrize("around", [same, pytest.param(deep, marks=thorough)])
@pytest.mark.parametrize("steps", [range(3), (0, 1, 2)])
def test_hook_that_logs_sees_its_variables_as_they_were(steps, around):
    seen = []

    def f(x):
        for depth in steps:

            def factor():
                return depth + 1  # noqa: B023

            def scale(d):
                seen.append(depth)  # noqa: B023
                return d * factor()

            x = on_grad(2.0 * x, scale)
        seen.append("done")
        return np.sum(x)

    assert_allclose(grad(around(f))(X), 48.0)
    assert seen == ["done", 2, 1, 0]


def test_hook_on_a_value_of_unknown_type_sees_its_variables_as_they_were():
    seen = []

    def f(x):
        y, factor = deep(np.sin)(x), 2.0
        y = on_grad(y, lambda d, power=2: seen.append(factor) or d * factor**power)
        factor = 5.0
        return np.sum(y)

    assert_allclose(grad(f)(X), 4 * np.cos(X))


def test_hook_counts_with_nonlocal():
    def f(x):
        calls = 0

        def count(d):
            nonlocal calls
            calls += 1
            return d * calls

        return np.sum(on_grad(on_grad(on_grad(x, count), count), count))

    assert_allclose(grad(f)(X), 6.0)


def test_captured_value_has_its_second_derivative():
    def f(x, seen):
        weight = x**2
        y = on_grad(x, lambda d: (seen is not None and seen.append(1)) or d * weight)
        weight = 0 * x
        return np.sum(y)

    assert_allclose(hvp(f)(X, np.ones(3), []), 2 * X)
    assert_allclose(hvp(f)(X, np.ones(3), None), 2 * X)


class Settings:
    def __init__(self):
        self.scale, self.steps, self.array, self.table, self.seen = 2.0, 0, np.full(3, 2.0), {"k": 2.0}, []

    def scaled(self, d):
        return d * self.scale * self.array * self.table["k"]

    def logged(self, d):
        self.seen.append(d)
        self.steps += 1
        return self.scaled(d)


CHANGES = {
    "scale": lambda s: setattr(s, "scale", 7.0),
    "array": lambda s: s.array.fill(7.0),
    "table": lambda s: s.table.update(k=7.0),
}


@pytest.mark.parametrize("name", CHANGES)
def test_object_that_changes_after_on_grad_is_read_as_it_was_or_refused(name):
    def f(x, settings, hook, change):
        y = on_grad(x, hook)
        change(settings)
        return np.sum(y)

    assert_allclose(grad(f)(X, s := Settings(), s.scaled, CHANGES[name]), 8.0)
    assert_allclose(grad(f)(X, s := Settings(), s.logged, lambda s: s.table.update(other=s.seen.append(0))), 8.0)
    with pytest.raises(DifferentiationError, match=rf"(?s)the hook reads `{name}`.*on_grad\(x, hook\)"):
        grad(f)(X, s := Settings(), s.logged, CHANGES[name])


def test_rule_that_is_called_does_not_read_a_later_value():
    slope, seen = np.ones(1), []

    def scaled(x):
        return slope[0] * x

    adjoint(scaled)(lambda d, out, x: seen.append(d) or slope[0] * d)

    def f(x):
        y = scaled(x)
        slope[0] = 3.0
        return np.sum(scaled(y))

    with pytest.raises(DifferentiationError, match="reads `slope`"):
        grad(f)(X)


@pytest.mark.parametrize("around", [same, pytest.param(deep, marks=thorough)])
def test_hook_that_writes_into_an_input_leaves_the_gradient_right(around):
    weights = np.array([1.0, 2.0, 3.0])

    def update(d):
        weights[:] -= d

    def f(x):
        return np.sum(on_grad(weights * x**2, update))

    assert_allclose(grad(around(f))(X), 2 * X * [1, 2, 3])
    assert_allclose(weights, [0, 1, 2])


def test_hook_that_writes_into_an_input_leaves_later_rows_right():
    weights = np.array([1.0, 2.0, 3.0])

    def clear(d):
        weights[:] = 0.0

    assert_allclose(jacobian(lambda x: on_grad(x, clear) * weights)(X), np.diag([1, 2, 3]))
    weights[:] = 1, 2, 3
    pullback = vjp(lambda x: on_grad(x, clear) * weights, X)[1]
    assert_allclose([pullback(1.0)[0], pullback(1.0)[0]], [[1, 2, 3]] * 2)


def test_hook_that_writes_into_the_differentiated_argument():
    def f(x):
        def step(d):
            x[:] -= d

        return np.sum(on_grad(x**2, step))

    assert_allclose(grad(f)(x := X.copy()), 2 * X)
    assert_allclose(x, X - 1)


def clipped(x):
    return on_grad(x, lambda d: np.clip(d, -1, 1)) ** 3


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
@pytest.mark.parametrize("around", [same, deep])
def test_jacobian_runs_hooks_in_every_mode(mode, around):
    hooked = typed(around(clipped))
    found = jacobian(lambda x: np.concatenate([hooked(x)] * 2), mode=mode)(X)
    assert_allclose(found, np.vstack([np.diag([0.75, 1, 1])] * 2))


def test_tall_jacobian_keeps_forward_mode_where_run_time_calls_meet_no_hook():
    passes = []

    def double(x):
        return 2 * x

    adjoint(double)(lambda d, out, x: passes.append(1) or 2 * d)
    through = typed(deep(double))
    assert_allclose(jacobian(lambda x: np.concatenate([through(x)] * 20))(X), np.tile(2 * np.eye(3), (20, 1)))
    assert len(passes) < 20


def test_jacobian_takes_rows_for_a_rule_that_forward_mode_cannot_use():
    def double(x):
        return 2 * x

    adjoint(double)(lambda d, out, x: np.clip(2 * d, -9, 9))
    assert_allclose(jacobian(lambda x: np.tile(double(x), 2))(X), np.tile(2 * np.eye(3), (2, 1)))


@pytest.mark.parametrize("around", [same, deep])
def test_jacobian_of_a_complex_result_refuses_a_hook(around):
    hooked = typed(around(clipped))
    with pytest.raises(DifferentiationError, match="complex result"):
        jacobian(lambda x: 1j * hooked(x))(X)


def test_hessian_differentiates_the_gradient_that_the_hook_gives():
    assert_allclose(hessian(lambda x: np.sum(clipped(x)))(X), np.diag([3.0, 0, 0]))
