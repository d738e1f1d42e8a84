"""An element that is dropped or pinned adds no NaN to a derivative, and a slope that is infinite stays so."""

import math
import random
import tracemalloc

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.spatial
import scipy.special
import scipy.stats
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import checkpoint, export, grad, hessian, jacobian, jvp, nn, on_grad, source, value_and_grad, vjp
from tangent_diff.driver import compilation

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAN, INF = np.nan, np.inf
W = np.array([0.3, 0.7, 1.2])
ROWS = np.array([[1.0, 2.0, 0.5], [0.2, NAN, 1.0], [1.5, -1.0, 2.0], [INF, 0.0, 1.0]])
GOOD = np.array([True, False, True, False])
SERIES = np.array([1.0, 2.0, 0.5, -1.0, 2.0, NAN, 1.0, 0.3, 0.4, 3.0])
TIMES = np.array([0.0, 0.5, 2.0])
SPARSE = scipy.sparse.csr_array(ROWS)


def by_a_product(w):
    return np.sum(np.tanh(ROWS @ w)[GOOD])


def by_two_layers(w):
    hidden = np.tanh(ROWS @ np.outer(w, w) + w)
    return np.sum(np.where(GOOD, (hidden @ w) ** 2, 0.0))


def by_einsum(w):
    return np.sum(np.einsum("ij,j,ik,k->i", ROWS, w, ROWS, w**2)[::2] ** 2)


def by_convolution(w):
    return np.nansum(scipy.signal.convolve(SERIES, w, "same", "direct") ** 2) + np.nanmean(np.correlate(SERIES, w) ** 2)


def by_a_layer(w):
    out = nn.conv1d(SERIES[None, None], w[None, None])
    return (
        np.sum(nn.softmax(ROWS * w)[GOOD] ** 2) + np.nansum(out**2) + np.sum(nn.layer_norm(ROWS * w, (3,), w)[0] ** 3)
    )


def by_a_sparse_product(w):
    return np.sum(np.sin(SPARSE @ w)[GOOD])


def by_integers(w):
    differences = np.array([[1, -1, 0], [-1, 0, 1], [0, -2, -1], [1, 1, 1]])
    return np.sum(np.sin(differences @ w + ROWS[:, 1])[GOOD]) + np.einsum("i,,i", w, -2.0, w)


def by_running_log_sums(w):
    return np.logaddexp.accumulate(np.array([-INF, 0.5, 1.0, NAN]) + w[[0, 1, 2, 0]])[2]


def by_a_solve(w):
    whitened = np.linalg.solve(np.diag(w) + 0.1, (ROWS - w).T)
    return np.sum((whitened**2).sum(axis=0)[GOOD])


def by_a_stack_of_matrices(w):
    stack = np.eye(3) * 4 + ROWS[:3, None, :] * w[:, None]
    return np.sum(np.linalg.slogdet(stack)[1][::2]) + np.sum(np.linalg.inv(stack)[0])


def by_distances(w):
    return np.sum(scipy.spatial.distance.cdist(ROWS * w, w[None])[GOOD])


def by_running_sums(w):
    return np.sum(np.cumsum(SERIES * w[0])[:5] ** 2) + np.sum(np.cumprod(SERIES * w[1])[:5])


def by_a_log_sum(w):
    return np.sum(scipy.special.logsumexp(ROWS[:3] * w, axis=1)[::2])


def by_the_last_step(w):
    state, total = w[0], 0.0
    for value in SERIES[:6]:
        total = total + state**2
        state = np.sin(state * value + w[1])
    return total


def by_a_comprehension(w):
    errors = [(row @ w - 1) ** 2 for row in ROWS]
    return sum(error for error in errors if math.isfinite(error))


def by_an_overwrite(w):
    out = np.sin(ROWS * w)
    out[~GOOD] = 0.0
    return np.sum(out @ w)


def by_a_dict(w):
    scores = {}
    for k in range(len(ROWS)):
        scores[k] = np.sin(ROWS[k] @ w)
    return scores[0] * scores[2]


def folded(x, w, depth):
    return np.tanh(x) if depth == 0 else folded(x * w, w, depth - 1)


def by_recursion(w):
    return np.sum(folded(ROWS, w, len(w))[GOOD]) + np.nansum(np.array([folded(v, w[0], len(w)) for v in SERIES[4:7]]))


def in_a_checkpoint(w):
    return np.sum(checkpoint(lambda w: np.sin(ROWS @ w))(w)[GOOD])


def of_complex_numbers(w):
    return np.sum(np.abs(np.exp(1j * (ROWS @ w)) + w[0])[GOOD])


def weibull_from_time_zero(w):
    return np.sum(np.exp(-((TIMES / w[0]) ** w[1])))


def log_logistic_from_time_zero(w):
    return np.sum(1 / (1 + np.exp(w[1] * (np.log(TIMES) - np.log(w[0])))))


def diffusion_from_time_zero(w):
    return np.sum(np.sqrt(TIMES * w[0] * w[1]))


def zero_row(w):
    return np.sum(np.sqrt(np.outer(TIMES, W) @ w))


def zero_weight_at_a_pole(w):
    return np.sum(TIMES * np.sqrt(w * TIMES + np.array([0.0, 1.0, 1.0]) * w))


def censored_at_infinity(w):
    upper = np.array([1.0, INF, 2.5])
    return np.sum(np.log(scipy.stats.norm.cdf(upper, w[0], w[1]) - scipy.stats.norm.cdf(TIMES, w[0], w[1])))


def survival_at_infinity(w):
    return np.sum(np.log(np.exp(-((TIMES / w[0]) ** w[2])) - np.exp(-((np.array([1.0, INF, 3.0]) / w[0]) ** w[2]))))


def forbidden_transitions(w):
    transitions, alpha = np.triu(np.outer(w, w)), np.array([0.0, 1.0, 1.0]) * w
    for _ in range(3):
        alpha = np.exp(np.log(alpha @ transitions) * 0.9)
    return np.log(alpha.sum())


def tempered_attention(w):
    scores = np.exp(np.where(np.tri(3, dtype=bool), np.outer(w, w), -INF) / w[0])
    return np.sum(scores / scores.sum(axis=1, keepdims=True) * W)


def saturated(w):
    z = np.array([1.0, 900.0, 2000.0])
    return np.sum(w[0] / (2 + w[1] * np.exp(w[2] * z)) + np.exp(-np.exp(w[2] * z)) + 1 / np.cosh(z * w[2]) ** 2)


def squared_distances(w):
    points = np.outer(TIMES, w)
    apart = points[:, None] - points
    lengths = (apart**2).sum(-1) ** 0.5 + np.sqrt(np.einsum("ijk,ijk->ij", apart, apart))
    return np.sum(np.exp(-lengths - np.sqrt(np.mean(apart * apart, axis=-1))))


def deviation_from_its_logarithm(w):
    return np.sum(np.sqrt(np.exp(w * np.array([1.0, -2000.0, 2.0]))))


PROGRAMS = [
    *(by_a_product, by_two_layers, by_einsum, by_convolution, by_a_layer, by_a_sparse_product, by_a_solve),
    *(by_a_stack_of_matrices, by_distances, by_running_sums, by_a_log_sum, by_the_last_step, by_a_comprehension),
    *(by_an_overwrite, by_a_dict, by_recursion, in_a_checkpoint, of_complex_numbers, weibull_from_time_zero),
    *(log_logistic_from_time_zero, diffusion_from_time_zero, zero_row, zero_weight_at_a_pole, censored_at_infinity),
    *(survival_at_infinity, forbidden_transitions, tempered_attention, saturated, squared_distances),
    *(deviation_from_its_logarithm, by_integers, by_running_log_sums),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_both_modes(f):
    assert_gradient(f, W, order=1)
    assert jvp(f, (W,), (W,))[1] == pytest.approx(grad(f)(W) @ W)


@pytest.mark.thorough
@pytest.mark.parametrize("f", PROGRAMS)
def test_second_order(f):
    assert_gradient(f, W)
    assert_allclose(hessian(f)(W) @ W, grad(lambda w: grad(f)(w) @ W)(W), atol=1e-10, equal_nan=False)


@pytest.mark.thorough
@pytest.mark.parametrize("f", PROGRAMS)
def test_kernels_and_pullbacks(f):
    assert_allclose(grad(f, jit=True)(W), grad(f)(W), atol=1e-12, equal_nan=False)
    assert_allclose(vjp(f, W)[1](1.0)[0], grad(f)(W), atol=1e-12, equal_nan=False)


def test_third_order():
    assert_gradient(by_a_product, W, order=3)


def test_first_call_does_not_matter():
    def f(w, rows):
        return np.nansum((rows @ w) ** 2)

    d = grad(f)
    for rows in (ROWS[GOOD], ROWS[:3], ROWS[GOOD]):
        assert_allclose(d(W, rows), 2 * (ROWS[GOOD] @ W) @ ROWS[GOOD])


def test_a_missing_row_spoils_only_its_own_row_of_a_jacobian():
    for mode in ("forward", "reverse"):
        found = jacobian(lambda w: np.sin(ROWS[:3] @ w), mode=mode)(W)
        assert_allclose(found[::2], np.cos(ROWS[GOOD] @ W)[:, None] * ROWS[GOOD])
        assert np.isnan(found[1]).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.sqrt(x) * np.sqrt(x),
        lambda x: (1 + np.sqrt(x)) * np.exp(-np.sqrt(x)),
        lambda x: np.exp(np.log(x)),
        lambda x: np.exp(np.logaddexp(np.log(x), -INF)),
        lambda x: np.exp(np.maximum(np.log(x), -INF)),
        lambda x: 1 / (1 / x),
        lambda x: np.cbrt(x * x * x),
        lambda x: np.cbrt((x * x) @ x),
        lambda x: np.cos(np.sqrt(x)),
    ],
)
def test_zero_times_infinity_is_no_silent_zero(f):
    assert np.isnan(grad(lambda x: np.sum(f(x)))(np.zeros(1))).all()
    assert np.isnan(jvp(f, (np.zeros(1),), (np.ones(1),))[1]).all()


def test_infinite_slope_stays_infinite():
    assert_array_equal(grad(lambda x: np.sum(np.sqrt(x)[:2]))(np.array([0.0, 4.0, 0.0])), [INF, 0.25, 0.0])
    assert_array_equal(grad(lambda x: np.sum(x * np.array([INF, 2.0])))(np.ones(2)), [INF, 2.0])
    assert np.isnan(grad(lambda x: np.log(np.sum(np.exp(x))))(np.array([800.0, 1.0]))[0])


def test_missing_value_that_is_used_shows():
    assert np.isnan(grad(lambda w: np.sum(np.sin(ROWS @ w)[:2]))(W)).all()


def test_zero_that_an_outer_derivative_varies_keeps_its_slope():
    def slope(c):
        return grad(lambda x: np.sum((x * c * ROWS[:3, 1])[::2]) + np.sum(np.sin(ROWS @ x)[GOOD]))(W).sum()

    assert_array_equal(grad(slope)(np.zeros(3)), [2.0, 0.0, -1.0])
    found = hessian(lambda w: w[0] * w[1] + np.sum((ROWS @ w)[GOOD]))(np.zeros(3))
    assert_array_equal(found, [[0, 1, 0], [1, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("product", [np.multiply, np.matmul, np.convolve])
def test_zero_that_an_outer_derivative_varies_hides_no_pole(product):
    """The mixed derivative is not 0, and the chain rule cannot tell what it is."""

    def f(x, c, calls):
        return f(x, c, calls - 1) if calls else np.sum(np.exp(np.log(product(c, x))))

    zeros, ones = np.zeros(3), np.ones(3)
    for slope in (
        lambda c: grad(f)(W, c, 0).sum(),
        lambda c: jvp(f, (W, c, 0), (ones, None, None))[1],
        lambda c: jvp(f, (W, c, len(c)), (ones, None, None))[1],
    ):
        assert np.isnan(grad(slope)(zeros)).all()
        assert np.isnan(jvp(slope, (zeros,), (ones,))[1])


def softmax_loss(z, labels):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    p = e / e.sum(axis=1, keepdims=True)
    return -np.mean(np.log(p[np.arange(len(z)), labels]))


def test_logarithm_of_a_softmax():
    z, labels = np.array([[-95, 0, 1], [-300, 2, 2]], np.float32), np.array([0, 0])
    wanted = (scipy.special.softmax(z, axis=1) - [1, 0, 0]) / 2
    assert_allclose(grad(softmax_loss)(z, labels), wanted, rtol=1e-6)
    assert "bool" not in source(grad(softmax_loss), z, labels)


@pytest.mark.usefixtures("no_runtime_warnings")
def test_no_warning_that_the_function_does_not_give():
    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x), 0.0)) + np.sum(np.sqrt(x * TIMES))

    x = np.array([0.0, 1.0, 2.0])
    for derivative in (grad(f), hessian(f), lambda x: jvp(f, (x,), (W,))[1], lambda x: vjp(f, x)[1](1.0)[0]):
        assert np.isfinite(derivative(x)).all()


def test_warning_of_the_function_comes_once():
    with pytest.warns(RuntimeWarning) as caught:
        value_and_grad(lambda x: np.sum((np.sqrt(x) * x)[1:]))(np.array([-1.0, 1.0]))
    assert [str(each.message) for each in caught] == ["invalid value encountered in sqrt"]
    assert np.geterr()["invalid"] == "warn"


class Tally:
    def __init__(self):
        self.calls, self.history, self.totals, self.running = 0, [], {}, np.zeros(3)


def test_effects_happen_once(capsys):
    def f(w, tally, rng):
        tally.calls += 1
        tally.running += w
        noise = rng.normal(size=3) + np.random.rand() + random.random()
        loss = tally.calls * by_a_product(w * noise) + tally.running @ w
        tally.history.append(loss)
        tally.totals["loss"] = loss
        print("step", tally.calls)
        return loss

    def outcome(function):
        np.random.seed(0), random.seed(0)
        tally, rng = Tally(), np.random.default_rng(0)
        results = [function(W, tally, rng) for _ in range(2)]
        after = tally.calls, tally.history, tally.totals, list(tally.running), rng.random(), np.random.rand()
        return results, (*after, random.random(), capsys.readouterr().out)

    (pairs, effects), (values, wanted) = outcome(value_and_grad(f)), outcome(f)
    assert effects == wanted
    assert [value for value, _ in pairs] == values
    assert np.isfinite([gradient for _, gradient in pairs]).all()
    assert "_used" not in source(value_and_grad(f), W, Tally(), np.random.default_rng(0))


def test_effect_that_cannot_be_undone_happens_once(tmp_path):
    def noted(w, depth):
        if depth:
            return noted(w, depth - 1)
        with open(tmp_path / "log", "a") as file:
            file.write("called\n")
        return by_a_product(w)

    for depth in (0, 3, 3):
        assert_allclose(grad(noted)(W, depth), grad(by_a_product)(W))
    assert (tmp_path / "log").read_text() == "called\n" * 3


def test_large_buffer_is_not_copied_for_one_write():
    def f(w, buffer):
        buffer[0] += 1.0
        return by_a_product(w)

    derivative, buffer = grad(f), np.zeros(2_000_000)
    derivative(W, buffer)
    tracemalloc.start()
    found, peak = derivative(W, buffer), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, grad(by_a_product)(W))
    assert buffer[0] == 2 and peak < buffer.nbytes / 10


def test_finite_data_needs_no_careful_pass(monkeypatch):
    monkeypatch.setattr(compilation._CarefulTier, "__call__", lambda *args: pytest.fail("it ran"))
    assert_gradient(lambda w, depth: np.sum(folded(W, w, depth)), W, 5)


def test_hook_runs_once_on_the_right_gradient():
    seen = []

    def cleaned(d):
        seen.append(d)
        return np.nan_to_num(d)

    assert_allclose(grad(lambda w: by_a_product(on_grad(w, cleaned)))(W), grad(by_a_product)(W))
    assert_allclose(seen, [grad(by_a_product)(W)])


def test_function_that_acts_on_an_inner_gradient_gets_the_right_one():
    def f(w):
        return np.sum(w) if np.linalg.norm(grad(by_a_product)(w)) > 1e-9 else 0.0 * w[0]

    assert_array_equal(grad(f)(W), np.ones(3))


def test_exported_module_has_both_tiers(tmp_path):
    def f(params, rows):
        return np.nansum(np.sin(rows @ params["w"]))

    export(grad(f), tmp_path / "d_f.py", {"w": W}, ROWS)
    module = {}
    exec((tmp_path / "d_f.py").read_text(), module)
    for rows in (ROWS[GOOD], ROWS):
        assert_allclose(module["d_f"]({"w": W}, rows)["w"], np.cos(ROWS[GOOD] @ W) @ ROWS[GOOD])
