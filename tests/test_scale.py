"""Large programs are differentiated right. Their speed is for the benchmarks to measure."""

import numpy as np
import pytest
import scaling
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad
from tangent_diff.frontend import context
from tangent_diff.frontend.flow import control
from tangent_diff.transforms.pipeline import settings


@pytest.mark.parametrize("name", ["writes", "recursion", "sum", pytest.param("statements", marks=pytest.mark.thorough)])
def test_the_largest_size_of_each_benchmark(name, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "verify", False)  # as users run it
    f, x = scaling.load(name, scaling.PROGRAMS[name].size, tmp_path)
    assert_allclose(*scaling.slopes(f, x, grad(f)(x)), rtol=1e-6)


def test_a_loop_of_writes_saves_no_copy_of_the_array(tmp_path):
    f, x = scaling.load("writes", 1000, tmp_path)
    derivative = grad(f)
    derivative(x)
    copies = scaling.peak_memory(derivative, x) * 1e6 / x.nbytes
    assert copies < 30  # a few boxed numbers for each write; a copy for each would make it 1000


def test_deep_recursion_at_second_order():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    assert_allclose(grad(grad(power))(1.001, 700), 700 * 699 * 1.001**698)


def test_endless_recursion_raises_as_the_function_does():
    def endless(x):
        return np.sin(endless(x))

    with pytest.raises(RecursionError):
        grad(endless)(1.0)


def test_many_early_returns(write_module):
    body = "".join(f"    if x < {k}:\n        return x * x * {k}\n" for k in range(120))
    assert grad(write_module(f"def f(x):\n{body}    return x\n").f)(99.5) == 2 * 99.5 * 100


def test_loops_past_the_limit_are_refused(write_module):
    loops = "".join(f"{' ' * k} for _ in range(n):\n" for k in range(13))
    module = write_module(f"def f(x, n):\n{loops}{' ' * 14}x = x * x\n return x\n")
    with pytest.raises(DifferentiationError, match="more than 12 loops"):
        grad(module.f)(0.5, 1)


def test_loop_that_will_pass_the_size_limit_is_refused_early(monkeypatch):
    def f(params):
        return sum(np.sum(np.tanh(w) ** 2) for w in params.values())

    emitted, emit = [], context.Context.emit
    monkeypatch.setattr(context, "MAX_OPERATIONS", 20_000)
    monkeypatch.setattr(context.Context, "emit", lambda *args, **named: emitted.append(args[1]) or emit(*args, **named))
    with pytest.raises(DifferentiationError, match="more than 20,000 operations"):
        grad(f)({k: np.ones(2) for k in range(4000)})
    assert sum(primitive.name == "tanh" for primitive in emitted) == control._FORECAST_EVERY
    assert_allclose(grad(f)({k: np.zeros(2) for k in range(600)})[599], 0)
