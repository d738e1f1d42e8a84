"""What a callback may do, and what becomes of it in the source."""

import importlib.util
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from closed_forms import P, assert_refused, assert_same_derivative, in_modes
from numpy.testing import assert_allclose
from scipy.integrate import odeint, quad, solve_ivp
from scipy.optimize import brentq, curve_fit, fsolve, minimize

from tangent_diff import checkpoint, export, grad, on_grad, source

thorough = pytest.mark.thorough
CALLS = []


def after_unknown_code(p):
    power = json.loads("3")
    return minimize(lambda x: np.sum(np.exp(x) - power * p * x), [0, 0], tol=1e-10).fun


def overwritten_later(p):
    held = p.copy()
    x = fsolve(lambda x: x * x - held, [1, 1], xtol=1e-13)
    held[:] = 0
    x *= 2
    return x[0] * x[1]


def same_array_twice(p):
    return grad(lambda q: brentq(lambda x: x - q[0] ** 2 * p[0], 0, 9))(p)[0]


def in_a_loop(p):
    total = 0.0
    for k in np.arange(1.0, 40):
        total += brentq(lambda x, k=k: x * x - k * p[1], 0, 99) * p[0]
    return total


def with_a_mask(p):
    def rates(t, y):
        chosen = y[np.arange(3) < 1 + (t > 0.5)]
        return -p[0] * np.ones(3) * np.sum(chosen) / len(chosen)

    return solve_ivp(rates, (0, 1), p[1] * np.ones(3), rtol=1e-11, atol=1e-13).y[0, -1]


def on_columns(p):
    table = pd.DataFrame({"t": [0.0, 1, 2], "y": [1.0, 0, 4]})
    path = odeint(lambda y, t: p[0], p[1], table["t"], rtol=1e-10)[:, 0]
    return curve_fit(lambda t, a: a * t, table["t"], table["y"] - path)[0][0] ** 2


def sparse_after_unknown_code(p):
    A = sp.diags(p).tocsr() * json.loads("-1")
    return solve_ivp(lambda t, y: A @ y, (0, 1), [1, 1], t_eval=[1], rtol=1e-10, atol=1e-12).y.sum()


PROGRAMS = {
    "sparse": (sparse_after_unknown_code, lambda p: np.sum(np.exp(-p))),
    "columns": (on_columns, lambda p: ((8 - 5 * p[0] - 3 * p[1]) / 5) ** 2),
    "run_time": (after_unknown_code, lambda p: np.sum(3 * p - 3 * p * np.log(3 * p))),
    "overwritten": (overwritten_later, lambda p: 4 * np.sqrt(p[0] * p[1])),
    "twice": (same_array_twice, lambda p: 2 * p[0] ** 2),
    "loop": (in_a_loop, lambda p: p[0] * np.sum(np.sqrt(np.arange(1, 40) * p[1]))),
    "mask": (with_a_mask, lambda p: p[1] * np.exp(-p[0])),
    "checkpoint": (
        lambda p: checkpoint(lambda q: quad(lambda t: t * q[0], 0, q[1])[0] ** 2)(p),
        lambda p: p[0] ** 2 * p[1] ** 4 / 4,
    ),
}


@in_modes(PROGRAMS, "grad jit second", quick=("overwritten", "twice"))
def test_a_program(case, mode):
    assert_same_derivative(*case, mode, 1e-6)


def logging(p):
    return brentq(lambda x: CALLS.append(x) or x - p[0], 0, 3)


def leaking(p):
    last = 0.0

    def residual(x):
        nonlocal last
        last = x * p[1]
        return x - p[0]

    return brentq(residual, 0, 3) + last


def clamping(p):
    def rates(t, y):
        y[y < 0] = 0
        return -p[0] * y

    return solve_ivp(rates, (0, 1), [1.0]).y[0, -1]


REFUSED = {
    "log": (logging, "changes something"),
    "nonlocal": (leaking, "changes something"),
    "argument": (clamping, "changes something"),
    "hook": (lambda p: brentq(lambda x: on_grad(x, abs) - p[0], 0, 3), "hook"),
    "run_time": (lambda p: brentq(lambda x: x - p[0] * json.loads("1"), 0, 3), "only at run time"),
    "no_rule": (lambda p: brentq(lambda x: np.frombuffer(np.array(x))[0] - p[0], 0, 3), "frombuffer|only at run time"),
}


@in_modes(REFUSED, "grad", quick=("nonlocal",))
def test_a_callback_that_does_more_than_compute_is_refused(case, mode):
    assert_refused(*case, mode)


def test_such_a_callback_runs_as_written_if_no_derivative_needs_it():
    CALLS.clear()
    logging(P)
    plain = CALLS.copy()
    CALLS.clear()
    assert grad(lambda a, p: a * logging(p))(1.0, P) == 0.5
    assert CALLS == plain
    CALLS.clear()


@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=thorough)])
def test_a_callback_prints_as_in_the_plain_call(jit, capsys):
    def f(p):
        return brentq(lambda x: print(f"{x:.3f}") or x * x - p[1], 0, 3)

    f(P)
    plain = capsys.readouterr().out
    grad(f, jit=jit)(P)
    assert capsys.readouterr().out == plain != ""


@thorough
def test_an_error_in_a_callback_is_the_functions_own():
    with pytest.raises(ZeroDivisionError):
        grad(lambda p: p[0] + 0 * quad(lambda t: 1 / t, -1, 1)[0])(P)


@thorough
def test_a_loop_of_roots_is_one_kernel():
    text = source(grad(in_a_loop, jit=True), P)
    assert "Compiled to machine code" in text and "was not compiled" not in text and "optimize.brentq" not in text


@thorough
def test_the_export_runs_without_the_package(tmp_path):
    def f(p):
        end = brentq(lambda x: x * x - p[1], 0, 3)
        return (
            solve_ivp(lambda t, y: -p[0] * y, (0, end), [quad(lambda t: t * p[0], 0, 1)[0]], t_eval=[1]).y[0, 0] * end
        )

    export(grad(f), path := tmp_path / "exported.py", P)
    assert "import tangent_diff" not in path.read_text() and "from tangent_diff" not in path.read_text()
    spec = importlib.util.spec_from_file_location("exported", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert_allclose(module.d_f(P), grad(f)(P), 1e-12)
