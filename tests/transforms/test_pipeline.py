"""Any pass can be switched off, and the verifier catches one that breaks the code."""

import numpy as np
import pytest
import showcase
from differences import assert_gradient

from tangent_diff import grad, source
from tangent_diff.driver.cache import variants
from tangent_diff.ir.verifier import InvalidIR
from tangent_diff.rules.core import arithmetic
from tangent_diff.transforms.pipeline import PASSES, Stage, settings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # unoptimised code keeps unused partials


@pytest.fixture
def switch_off(monkeypatch):
    """Compiled code does not record the settings that made it, so none may cross a switch."""

    def switch(names):
        monkeypatch.setattr(settings, "disabled", set(names))
        variants.cache_clear()

    yield switch
    variants.cache_clear()


def edit(x, w, pick):
    y = np.sin(w * x)
    part = pick[int(x[0] < 0)](y)
    part[0] = part[1] * x[2]
    return y @ x + part.sum()


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def flagged(x, w):
    if w > 0:
        scaled, x = True, x * w
    else:
        scaled = False
    if scaled:
        x = np.sin(x)
    return np.sum(x * w)


def curved(x, w):
    return grad(grad(grad(np.tanh)))(w * x[0])


def swinging(x, w):
    state = np.array([x[0], x[1]])
    for _ in range(len(x)):
        state = state + 0.1 * np.array([state[1], -w * np.sin(state[0])])
    return state @ state


def weighted(x, w):
    weights, total = np.exp(x), w
    for k in range(len(x)):
        total = np.sin(total * k + x @ weights)
    return total


def levelling(x, w):
    scores = np.where(x > -5, x, -np.inf) * w
    shares = np.exp(scores - scores.max())
    return np.sum(x * shares / shares.sum() + 1 / (1 + np.exp(w * x)) + np.exp(-np.exp(x)))


def normalised(x, w):
    p = np.exp(np.outer(x, x) * w)
    p /= p.sum(axis=1, keepdims=True)
    return np.sum(np.log(p[np.arange(len(x)), np.arange(len(x))[::-1]]))


def leaping(x, w):
    old, new = x.copy(), np.zeros(len(x))
    for _ in range(len(x)):
        new[1:] = np.sin(w * old[:-1])
        old, new = new, old
    return old @ new + old @ x


FUNCTIONS = (*showcase.FUNCTIONS, flagged, curved, swinging, weighted, levelling, normalised, leaping)


def sources():
    return [source(grad(function, (0, 1)), *showcase.arguments(function)) for function in FUNCTIONS]


each_choice = pytest.mark.parametrize(
    "names", [*(pytest.param([name], marks=pytest.mark.thorough) for name in PASSES), list(PASSES)], ids="+".join
)


@each_choice
@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_are_right_without_it(switch_off, names, function):
    switch_off(names)
    assert_gradient(function, *showcase.arguments(function), argnums=(0, 1))


@each_choice
def test_calls_at_run_time_are_right_without_it(switch_off, names):
    switch_off(names)
    pick = [lambda y: y[:2], lambda y: 3 * y[:2]]
    for sign in (1.0, -1.0):
        assert_gradient(edit, np.array([0.7 * sign, -1.2, 1.9]), 0.8, pick, argnums=(0, 1))
    assert_gradient(power, 1.3, 4)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in PASSES
        if PASSES[name].stage in (Stage.WRITES, Stage.PREPARE, Stage.PROXIES, Stage.STABILITY, Stage.SIMPLIFY)
    ],
)
def test_the_switch_changes_the_emitted_code(switch_off, name):
    switch_off([])
    optimised = sources()
    switch_off([name])
    assert sources() != optimised


def statements(function, *args):
    lines = source(grad(function), *args).partition("\ndef ")[2].splitlines()[1:]
    return "\n".join(line for line in lines if not line.strip().startswith("#"))


def test_what_the_gradient_does_not_need_is_not_computed():
    text = statements(lambda x, y: np.sum(np.sin(x)) + np.sum(np.exp(y)), np.ones(3), np.ones(3))
    assert ["np.cos" in text, "np.sin" in text, "np.exp" in text] == [True, False, False]


def test_a_common_subexpression_is_computed_once():
    assert statements(lambda x: np.sum(np.exp(x) * np.sin(np.exp(x))), np.ones(3)).count("np.exp") == 1


def test_constants_are_folded():
    text = statements(lambda x: (2 + 3) * 4 * x * 1.0 + 0.0, 1.5)
    assert "20.0" in text
    assert "*" not in text


def test_a_known_broadcast_is_a_literal_sum():
    text = statements(lambda b, x: np.sum(np.sin(x + b)), np.ones((2, 1)), np.ones((2, 3)))
    assert ".sum(axis=1, keepdims=True)" in text
    assert "runtime" not in text


def test_a_linear_loop_saves_nothing():
    def decay(x, steps):
        for _ in range(steps):
            x = 0.5 * x + 1.0
        return np.sum(x)

    assert "append" not in statements(decay, np.ones(3), 10)


def test_flags_are_dropped_where_every_element_is_reached():
    def f(x, rows):
        weights, total = np.sqrt(x), 0.0
        for row in rows:
            total = np.sin(total + row @ weights)
        return total

    x, rows = np.array([1.0, 4.0]), np.ones((3, 2))
    assert "_used" not in source(grad(f), x, rows)
    assert_gradient(f, x, rows)
    assert grad(f)(np.array([0.0, 4.0]), rows[:0]).tolist() == [0.0, 0.0]


def test_flags_stay_where_a_branch_or_a_write_may_leave_an_element_out():
    def f(x, rows):
        weights, total = np.sqrt(x), 0.0
        weights[0] = 1.0
        for row in rows:
            if row[0] > 0:
                total += row @ weights
        return total

    assert grad(f)(np.array([0.0, 4.0]), np.ones((2, 2))).tolist() == [0.0, 0.5]
    assert grad(f)(np.zeros(2), -np.ones((2, 2))).tolist() == [0.0, 0.0]


def faulty(fault, monkeypatch):
    def apply(rw):
        fault(rw, next(op for op in rw.ops if op.primitive is arithmetic.multiply))

    monkeypatch.setitem(PASSES, "sums", PASSES["sums"]._replace(apply=apply))
    variants.cache_clear()
    grad(lambda x, n: np.sum(np.sin(x * x)) * n[0])(np.ones(3), np.arange(3))


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (lambda rw, op: rw.become(op, op.primitive, op.args[0]), "number of operands"),
        (lambda rw, op: rw.become(op, op.primitive, op.args[0], 1j), "gives complex128"),
        (lambda rw, op: rw.become(op, op.primitive, op.result, 2.0), "out of scope"),
        (lambda rw, op: setattr(op, "primitive", arithmetic.add), "without saying so"),
    ],
)
def test_faulty_pass_is_caught(fault, problem, monkeypatch):
    with pytest.raises(InvalidIR, match=problem):
        faulty(fault, monkeypatch)
