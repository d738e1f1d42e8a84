"""Each pass that the first call's sizes turn on fires, and changes no result."""

import numpy as np
import pytest
import scipy.sparse
from differences import assert_gradient
from paths import assert_same_calls

from tangent_diff import grad, source, value_and_grad
from tangent_diff.driver.cache import variants
from tangent_diff.transforms.pipeline import PASSES, Stage, settings

TUNING = [name for name, each in PASSES.items() if each.stage in (Stage.LOOPS, Stage.TUNE, Stage.SPELL)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
X, WIDE = RNG.normal(size=60), RNG.normal(size=(3, 300, 80))


def stencil(u, k):
    u, new = u.copy(), np.zeros(len(u))
    for _ in range(3):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + k * np.sin(u[i + 1] - u[i - 1]) * (0.01 * i)
        for i in range(len(u)):
            u[i] -= 0.1 * new[i] / k
    return u @ u


def pairs(x, k):
    force, energy = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        for j in range(i):
            pull = k / (1 + (x[i] - x[j]) ** 2) / i
            force[i] += pull
            force[j] -= pull
            energy += pull
    return energy + force @ x


def recurrence(x, k):
    y = np.ones(len(x))
    for i in range(1, len(x)):
        y[i] = (y[i - 1] * k + x[i] ** 3) / (2 + x[i - 1] ** 2) if x[i] > 0 else -y[i - 1] / (k * k)
    return y[-1] + y.sum()


def smoothed(x, k):
    level = 0.0
    for value in x:
        level = np.sin(level + value / (1 + k * k))
    return level


def recurrent(w, xs):
    h = np.zeros(len(w))
    for x in xs:
        h = np.tanh(w @ h + x)
    return h @ h


def normalised(x, w):
    y = x @ w
    y = y - y.mean(axis=-1, keepdims=True)
    y = y / np.sqrt((y**2).sum(axis=-1, keepdims=True)) + (y * y).sum(axis=0)
    return np.sum(np.maximum(np.round(y), 0) * y + np.maximum(y, 0) * np.exp(2 - y))


def huber(x, slope):
    r = np.where(x > 0, x, slope * x) - 0.5
    return np.mean(np.where(abs(r) <= 1, 0.5 * r**2, abs(r) - 0.5))


def echo(x, k):
    y = x.copy()
    for t in range(1, len(x)):
        y[t] += k * np.sin(y[t - 1]) + 0.1 * np.cos(y[t - 1])
    return y @ y


def trajectory(x, k):
    states = [x[:3]]
    for t in range(len(x)):
        states.append(states[-1] + k * np.sin(x[t] * states[-1]))
    return np.sum(np.array(states) ** 2) + sum([state[0] * state[1] for state in states])


def filled(x, k):
    u = np.array([x[0], x[1]])
    for t in range(len(x)):
        du = np.zeros_like(u)
        du[0] = u[1] * x[t]
        du[1] -= k * np.sin(u[0])
        u += 0.1 * du
    return u @ u


def gated(x, k):
    total = 0.0
    for value in x:
        total = np.sin(total + value * (k <= 0.5))
    return total * k


def measured(x, k):
    y = np.exp(k * x).T
    return np.sum(y[::2] ** 2) / k + np.sum(np.cos(x))


def averaged(x, k):
    y = np.tanh(k * x).T
    return np.sum(y * y) / len(y)


def thresholded(x, delta):
    return np.where(abs(x) < delta, x * x / 2, delta * (abs(x) - delta / 2)).mean()


def labelled(x, k):
    e, rows = np.exp(k * x), np.arange(len(x))
    p = e / (100 + e.sum(axis=1, keepdims=True))
    return np.mean(np.log(p[rows, rows % 2] + 1e-3))


def centred(x, k):
    xhat = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + k)
    return np.sum(np.sin(xhat) + x**3)


def hinged(x, k):
    total = 0.0
    for i in range(len(x)):
        margin = k * x[i]
        if margin < 0.1 + total:
            total += margin**2
    return total


A = scipy.sparse.csr_array(np.eye(2) + np.eye(2, k=1))


def diffused(x, k):
    return np.sum(np.sin(A @ (k * x[:2])))


def in_thirds(x, k):
    first, second, third = np.split(np.sin(np.tile(x, 3)) * k, 3)
    return np.sum(first * np.cos(second) / (2 + third))


def shrinking(x, k):
    total = 0.0
    for i in range(1, len(x)):
        total = np.sin(total + k * np.sum(np.cumsum(x[:i])[::2] + 1))
    return total


CASES = [
    ("splits", in_thirds, (X, 0.3), "np.concatenate"),
    ("scatters", labelled, (WIDE[0], 0.3), "rows % 2"),
    ("formulas", centred, (WIDE[0, :8, :8], 0.3), "xhat"),
    ("spellings", centred, (WIDE[0, :8, :8], 0.3), ".mean("),
    ("sinking", hinged, (X, 0.3), "for i"),
    ("plain_forms", diffused, (X, 0.3), "A.T @"),
    ("vector_writes", filled, (X, 0.5), "du_1"),
    ("invariants", gated, (X, 0.3), "\n    mask = k <= 0.5"),
    ("input_lengths", averaged, (WIDE, 0.3), "x.shape[2]"),
    ("postponing", measured, (WIDE, 0.3), "np.cos"),
    ("masks", thresholded, (WIDE, 0.7), "runtime.clipped"),
    ("masks", thresholded, (WIDE, -0.7), "runtime.clipped"),
    ("lists", trajectory, (X, 0.1), "states = np.empty("),
    ("taped_lengths", shrinking, (X, 0.3), "tape.append((n"),
    ("updates", echo, (X, 0.5), "for t"),
    ("vectorising", stencil, (X, 0.3), "[2:]\n"),
    ("vectorising", pairs, (X, 0.3), "x[:i]"),
    ("invariants", smoothed, (X, 1.3), "inverse"),
    ("floats", recurrence, (X, 1.3), "runtime.floats"),
    ("outer_products", recurrent, (WIDE[0, :8, :8] / 3, WIDE[1, :40, :8]), "runtime.outer_sum"),
    ("contractions", normalised, (WIDE, WIDE[0, :80]), "np.vecdot"),
    ("masks", normalised, (WIDE, WIDE[0, :80]), "runtime.halved_where"),
    ("masks", huber, (WIDE, 0.2), "np.float64(1.0), slope)"),
    ("buffers", normalised, (WIDE, WIDE[0, :80]), "out="),
    ("blocks", huber, (RNG.normal(size=600_001).astype(np.float32), np.float32(0.2)), "for start in range"),
]


@pytest.fixture
def untuned(monkeypatch):
    """Compiles a derivative without these passes."""

    def make(f, args, names=TUNING):
        variants.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(settings, "disabled", set(names))
            source(derivative := value_and_grad(f, (0, 1)), *args)
        variants.cache_clear()
        return derivative

    return make


def test_every_pass_has_a_case():
    assert {case[0] for case in CASES} | {"last_steps"} == set(TUNING)


def test_last_steps(untuned):
    def f(layers, k):
        x = WIDE.reshape(-1, WIDE.shape[-1])
        for weights in layers:
            x = np.tanh(x @ weights)
        return k * np.sum(x)

    args = [RNG.normal(size=(WIDE.shape[-1],) * 2) / 9 for _ in range(3)], 0.3
    without, tuned = untuned(f, args, ["last_steps"]), value_and_grad(f, (0, 1))
    np.testing.assert_allclose(tuned(*args)[1][0], without(*args)[1][0], rtol=1e-12)
    assert "if " in source(tuned) and "if " not in source(without)


@pytest.mark.parametrize("name, f, args, sign", CASES, ids=[f"{case[0]}-{case[1].__name__}" for case in CASES])
def test_a_pass(untuned, name, f, args, sign):
    without, plain, tuned = untuned(f, args, [name]), untuned(f, args), value_and_grad(f, (0, 1))
    assert_same_calls(tuned, plain, *args)
    assert source(tuned) != source(without) and sign in source(tuned)
    for length in (0, 2, 3) if f in (stencil, pairs) else (2, 3) if f is not recurrent else ():
        assert_same_calls(tuned, plain, args[0][:length], args[1])

    scope = {"A": A}
    exec(source(tuned, *args), scope)
    again = grad(lambda x, k: np.sum(scope[f"d_{f.__name__}"](x, k)[1][0]))
    if f not in (huber, thresholded):
        assert_same_calls(again, grad(lambda x, k: np.sum(plain(x, k)[1][0])), *args)


@pytest.mark.parametrize("f", [stencil, pairs])
def test_vectorised_loops_at_second_order(f):
    assert_gradient(f, X / 3, 0.3, argnums=(0, 1))


def test_python_floats_keep_numpys_infinities(untuned):
    def f(x, k):
        total = 0.0
        for i in range(len(x)):
            total = total / 2 + k / x[i] + x[i] ** 4
        return total

    for special in (0.0, -0.0, 1e200, np.nan):
        x = np.where(np.arange(60) == 7, special, X)
        assert_same_calls(value_and_grad(f, (0, 1)), untuned(f, (x, 2.0)), x, 2.0)
    assert "runtime.floats" in source(value_and_grad(f, (0, 1)), X, 2.0)


def test_python_floats_widen_single_precision_as_numpys_do(untuned):
    def f(x, y):
        for i in range(len(x)):
            y = y + np.sin(x[i] * y.astype(np.float32))
        return y.sum()

    assert_same_calls(value_and_grad(f, (0, 1)), untuned(f, (X, X[:3])), X, X[:3])


def test_a_vectorised_loop_raises_beyond_the_end():
    def f(x, y):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * y[i + 1]
        return total

    np.testing.assert_allclose(grad(f)(X[:-1], X), X[1:])
    assert "range(" not in source(grad(f))
    with pytest.raises(IndexError):
        grad(f)(X, X)


def test_blocks_of_unequal_arrays_raise():
    def f(x, y):
        return np.sum(np.tanh(np.where(x > y, x * y, x - y) + 1) ** 2)

    x = np.zeros(1 << 20)
    assert "for start" in source(grad(f), x, x)
    with pytest.raises(ValueError, match="broadcast"):
        grad(f)(x[: 1 << 19], x)


@pytest.mark.parametrize("uses_the_maximum", [False, True])
def test_a_maximum_that_cancels_has_no_adjoint(uses_the_maximum):
    def f(x, k):
        top = x.max(axis=1)
        e = np.exp(x - top[:, None])
        return np.sum(e / e.sum(axis=1, keepdims=True) * x) + np.sum(k * top + np.log(e.sum(axis=1)))

    def g(x, k):
        top = x.max(axis=1)
        e = np.exp(x - top[:, None])
        return np.sum(e / e.sum(axis=1, keepdims=True) * x) + k * np.sum(top + np.log(e.sum(axis=1)))

    chosen = f if uses_the_maximum else g
    assert_gradient(chosen, WIDE[0, :3, :3], 0.5)
    assert ("==" in source(grad(chosen), WIDE[0, :3, :3], 0.5)) == uses_the_maximum


def test_a_maximum_along_another_axis_does_not_cancel():
    def f(x):
        e = np.exp(x - x.max(axis=1))
        return np.sum(e / e.sum(axis=1, keepdims=True) * x)

    assert_gradient(f, WIDE[0, :3, :3])


def test_updates_of_elements_that_turn_out_to_be_one():
    def f(x, places):
        y = x.copy()
        for i, j in places:
            y[i] = y[i] * y[j] + np.sin(y[j]) * y[i - 1]
            y[j] += y[i] ** 2 * y[i]
        return y @ y

    assert_gradient(f, X[:3] / 2, np.array([[0, 0], [1, 0], [0, 2], [2, -1]]))


def test_an_array_that_is_computed_into_is_computed_once():
    text = source(value_and_grad(lambda x: np.sum(np.tanh(np.sin(x)))), np.ones(1 << 16))
    assert "out=" in text and text.partition("\n\n    #")[0].count("np.sin(") == 1
