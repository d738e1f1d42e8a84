"""Types that run time gives are fed back. A result never depends on what earlier calls have seen."""

import functools
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad, hessian, jvp, source, value_and_grad, vjp

X = np.array([0.5, 2.0])
FRAME = pd.DataFrame({"group": [0, 1, 1, 0], "x": [0.0, 1.0, 2.0, 3.0], "y": [1.0, 0.5, 2.0, 1.5]})


def warmed(derivative, *args):
    """The result once the types have settled. Every call on the way must give the same."""
    results = [derivative(*args) for _ in range(4)]
    for each in results:
        assert_allclose(each, results[0], rtol=1e-13)
    return results[0]


def scaled(x, text):
    return np.sum(x**2 * np.asarray(json.loads(text)["scale"]))


def test_a_result_of_compiled_code_gets_its_type():
    derivative = grad(scaled)
    assert_allclose(warmed(derivative, X, '{"scale": 3.0}'), 6 * X)
    text = source(derivative, X, '{"scale": 3.0}')
    assert "runtime.expect" in text and "runtime.forward" not in text and "Shadows" not in text


def test_a_type_that_changes_gives_the_right_result_and_effects_once(capsys):
    log, counts = [], np.zeros(1)

    def loss(x, text, rng):
        log.append(len(text))
        counts[0] += 1
        noise = rng.normal()
        total = scaled(x, text) * noise
        print("done")
        return total

    derivative, rng, twin = grad(loss), np.random.default_rng(0), np.random.default_rng(0)
    scales = [3.0, 3.0, 3.0, 2, [1.0, 2.0], [1.0, 2.0], [[1.0], [2.0]], 3.0, 3.0, True]
    for scale in scales:
        slope = np.broadcast_to(np.asarray(scale) * 2 * X, np.broadcast_shapes(np.shape(scale), X.shape))
        want = slope.reshape(-1, 2).sum(axis=0) * twin.normal()
        assert_allclose(derivative(X, json.dumps({"scale": scale}), rng), want)
    assert len(log) == counts[0] == capsys.readouterr().out.count("done") == len(scales)


def test_code_that_had_never_run_is_right_when_it_does():
    def loss(x, text):
        if x[0] > 1:
            return np.sum(x**3) * json.loads(text)
        return np.sum(x**2)

    derivative = grad(loss)
    assert_allclose(warmed(derivative, X, "2.0"), 2 * X)
    assert_allclose(warmed(derivative, X + 1, "2.0"), 6 * (X + 1) ** 2)
    assert_allclose(derivative(X, "2.0"), 2 * X)


def by_groups(p):
    total = 0.0
    for group, rows in FRAME.groupby("group"):
        total += np.sum((p[group] * rows["x"].to_numpy() - rows["y"].to_numpy()) ** 2)
    return total


def test_constant_operations_of_pandas_run_as_written():
    derivative, x, y = grad(by_groups), FRAME["x"].to_numpy(), FRAME["y"].to_numpy()
    want = np.bincount(FRAME["group"], 2 * x * (X[FRAME["group"]] * x - y))
    assert_allclose(warmed(derivative, X), want)
    assert "runtime.forward" not in source(derivative, X)
    assert_allclose(warmed(hessian(by_groups), X), np.diag([18.0, 10.0]))
    assert_allclose(warmed(lambda: jvp(by_groups, (X,), (np.ones(2),))[1]), want.sum())
    assert_allclose(warmed(lambda: vjp(by_groups, X)[1](2.0)[0]), 2 * want)


def test_they_do_so_too_beside_an_effect_that_cannot_be_undone(tmp_path):
    def loss(p, path):
        total = by_groups(p)
        with open(path, "a") as log:
            log.write("step\n")
        return total

    derivative, path = grad(loss), str(tmp_path / "log")
    assert_allclose(warmed(derivative, X, path), grad(by_groups)(X))
    assert (tmp_path / "log").read_text() == "step\n" * 4
    assert "rows['x']" in source(derivative, X, path)


def test_missing_data_in_a_frame_takes_the_careful_pass_with_the_same_types(capsys):
    def loss(p, frame):
        total = np.nanmean(np.sqrt(p[0] * frame["x"].to_numpy()))
        print("once")
        return total

    derivative = grad(loss)
    for column in ([1.0, 4.0], [1.0, 4.0], [1.0, np.nan], [1.0, np.nan], [1.0, 4.0]):
        want = np.nanmean(np.sqrt(column)) / (2 * np.sqrt(X[0]))
        assert_allclose(derivative(X, pd.DataFrame({"x": column})), [want, 0])
    assert capsys.readouterr().out == "once\n" * 5


def test_a_call_that_changes_a_frame_runs_once():
    def loss(p, frame):
        frame.loc[len(frame)] = 1.0
        return np.sum(np.sqrt(p[0] * frame["x"].to_numpy()))

    derivative, frame = grad(loss), pd.DataFrame({"x": [0.0]})
    for k in range(1, 5):
        assert_allclose(derivative(X, frame), [k / (2 * np.sqrt(X[0])), 0])
        assert len(frame) == k + 1


def test_a_derivative_that_is_written_where_a_library_reads_it_is_not_taken_for_a_constant():
    buffer = np.zeros(2)
    series = pd.Series(buffer, copy=False)

    def loss(x):
        buffer[:] = x**2
        return np.sum(series.to_numpy())

    assert_allclose(warmed(grad(loss), X), 2 * X)


def test_bytes_do_not_lose_a_derivative_once_their_type_is_known():
    derivative = grad(lambda x: np.sum(np.frombuffer(x.tobytes())))
    for _ in range(4):
        with pytest.raises(DifferentiationError):
            derivative(X)


def last(chain):
    return chain[0] if len(chain) == 1 else last(chain[1])


def test_a_result_may_be_an_object_that_the_function_knows():
    def loss(x, chain, mine):
        found = last(chain)
        mine.append(1.0)
        return np.sum(x) * (len(found) + 10 * (found is mine))

    derivative = grad(loss)
    for depth in (1, 2, 3, 4, 4, 4, 4):
        chain = (mine := [0.0],)
        for _ in range(depth):
            chain = (None, chain)
        assert_allclose(derivative(X, chain, mine), [12, 12])


def test_a_loop_after_an_unknown_result_becomes_a_kernel():
    pytest.importorskip("llvmlite")

    def decay(k):
        settings, level = json.loads('{"dt": 0.01, "steps": 100}'), 1.0
        for _ in range(settings["steps"]):
            level -= k * level * settings["dt"]
        return level

    derivative = grad(decay, jit=True)
    assert_allclose(warmed(derivative, 2.0), -(0.98**99))
    assert (
        "was not compiled" not in source(derivative, 2.0)
        and "for " not in source(derivative, 2.0).split("def d_decay")[1]
    )


def compiles(derivative):
    return len(derivative._programs.all)


def test_a_log_is_no_part_of_the_signature():
    history = []

    def loss(x):
        history.append(total := np.sum(x**2))
        return total

    derivative = grad(loss)
    for _ in range(70):
        assert_allclose(derivative(X), 2 * X)
    assert compiles(derivative) == 1 and history == [4.25] * 70


def test_a_log_that_is_read_stops_being_one():
    history = [1.0]

    def loss(x):
        history.append(float(len(history)))
        return np.sum(x**2) * history[-2]

    derivative = grad(loss)
    for k in range(80):
        assert_allclose(derivative(X), 2 * X * max(k, 1))
    assert compiles(derivative) <= 3


def test_ragged_batches_stop_compiling():
    def loss(w, batch):
        return sum(sum(w[token] * k for k, token in enumerate(tokens)) ** 2 for tokens in batch)

    derivative, rng, w = value_and_grad(loss), np.random.default_rng(0), np.arange(1.0, 6.0)
    for _ in range(25):
        batch = [rng.integers(5, size=rng.integers(0, 6)).tolist() for _ in range(rng.integers(1, 5))]
        counts = np.array(
            [np.bincount(tokens, np.arange(len(tokens)), 5) if tokens else np.zeros(5) for tokens in batch]
        )
        value, gradient = derivative(w, batch)
        assert_allclose(value, loss(w, batch))
        assert_allclose(gradient, 2 * counts @ w @ counts)
    assert compiles(derivative) <= 7


def evaluate(x, tree):
    if isinstance(tree, int):
        return x**tree
    operation, left, right = tree
    return evaluate(x, left) + evaluate(x, right) if operation == "+" else evaluate(x, left) * evaluate(x, right)


def test_parse_trees_stop_compiling():
    rng = np.random.default_rng(1)

    def tree(leaves):
        split = int(rng.integers(1, max(leaves, 2)))
        return int(rng.integers(3)) if leaves == 1 else ("+*"[rng.integers(2)], tree(split), tree(leaves - split))

    derivative = grad(evaluate)
    for _ in range(30):
        given = tree(6)
        assert_allclose(derivative(0.9, given), evaluate(0.9 + 1e-30j, given).imag / 1e-30)
    assert compiles(derivative) <= 8


def test_a_derivative_that_keeps_compiling_warns_once_and_names_the_cause():
    derivative = grad(lambda x, label: x * len(label))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [derivative(1.0, "a" * k) for k in range(40)] == list(range(40))
    assert ["`label` keeps changing" in str(each.message) for each in caught] == [True]


def pairwise(x):
    if len(x) == 1:
        return x[0]
    return pairwise(x[: len(x) // 2]) * pairwise(x[len(x) // 2 :])


def test_a_hot_recursion_is_typed_and_survives_other_results():
    x, derivative = np.linspace(0.9, 1.1, 300), grad(pairwise)
    assert_allclose(warmed(derivative, x), np.prod(x) / x)

    def mixed(x, depth, flip):
        if depth == 0:
            return x if flip else np.sum(x)
        return mixed(x, depth - 1, flip) + mixed(x, depth - 1, flip)

    derivative = grad(lambda x, depth, flip: np.sum(mixed(x, depth, flip > 0) ** 2))
    for flip in (0, 0, 0, 1, 1, 0):
        assert_allclose(derivative(X, 9, flip), 2 * 512**2 * (X if flip else np.full(2, X.sum())))


def test_a_result_that_is_one_class_or_another():
    derivative = grad(lambda x, text: np.sum(x**2) * len(type(json.loads(text)).__name__))
    for text, length in (("1", 3), ("1", 3), ("1.0", 5), ("[]", 4), ("1", 3), ("null", 8)):
        assert_allclose(derivative(X, text), 2 * length * X)


class Model:
    def __init__(self):
        self.w, self.count = np.array([1.0, 2.0]), 1.0

    @functools.cached_property
    def norm(self):
        return np.sum(self.w**2)


MODEL = Model()


def through_the_global(depth):
    return np.sum(MODEL.w**2) if depth == 0 else through_the_global(depth - 1)


def test_a_model_that_a_call_reads_through_a_global_is_no_constant():
    derivative = grad(lambda model, depth: through_the_global(depth) + 0 * model.w[0])
    assert_allclose(warmed(lambda: derivative(MODEL, 9).w), [2, 4])
    assert MODEL.norm == 5  # with a cached value, calls at run time get a copy of the model
    for _ in range(3):
        with pytest.raises(DifferentiationError, match="second reference"):
            derivative(MODEL, 9)


def update(table, depth):
    if depth > 0:
        table["w"] = np.sin(table["w"])
        update(table, depth - 1)


def test_an_entry_that_a_recursion_leaves_alone_is_the_same_array():
    derivative = grad(lambda state, depth: update(state, depth) or np.sum(state["w"]))
    for _ in range(3):
        state = {"w": X}
        assert_allclose(derivative(state, 0)["w"], [1, 1])
        assert state["w"] is X


def test_a_tie_is_refused_though_its_other_side_has_never_run():
    def annuity(rate):
        if rate == 0:
            return 10.0
        return (1 - (1 + rate) ** -json.loads("10")) / rate

    def loss(rate, weight):
        return annuity(rate) * weight

    derivative = grad(loss)
    assert warmed(grad(loss, 1), 0.0, 1.0) == 10
    for _ in range(4):
        with pytest.raises(DifferentiationError, match="exactly equal"):
            derivative(0.0, 1.0)
    tied = grad(lambda x, slope: annuity(slope * x[0]))
    assert_allclose(warmed(tied, np.zeros(1), 0.0), [0])  # the difference has no slope
    with pytest.raises(DifferentiationError, match="exactly equal"):
        tied(np.zeros(1), 1.0)
