"""`data_parallel` and the collectives in a single process: microbatches, loss scales and bad input."""

import ast
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tangent_diff
from tangent_diff import DifferentiationError, check_grads, grad, parallel, source, tree, value_and_grad
from tangent_diff.parallel import all_gather, all_reduce, broadcast, data_parallel, reduce_scatter, scaling, world

RNG = np.random.default_rng(0)
W, X, Y = RNG.normal(size=3), RNG.normal(size=(7, 3)), RNG.normal(size=7)


@pytest.fixture(autouse=True)
def no_mpi(monkeypatch):
    """A process that has started MPI passes settings on to the jobs that other tests launch."""
    monkeypatch.setattr(world, "_world", world.Alone)


def loss(w, b, batch, power=2):
    return np.mean((batch["x"] @ w + b - batch["y"]) ** power)


BATCH = {"x": X, "y": Y, "weights": None}


def test_the_submodules_load_on_first_use():
    assert tangent_diff.__getattr__("parallel") is parallel
    assert [tangent_diff.__getattr__(name).__name__ for name in ("tree", "optim")] == [
        "tangent_diff.tree",
        "tangent_diff.optim",
    ]


@pytest.mark.parametrize("options", [{}, {"microbatches": 3}, {"microbatches": 9, "loss_scale": 100}, {"jit": True}])
def test_it_is_value_and_grad(options):
    step = pickle.loads(pickle.dumps(data_parallel(loss, (1, 0), batch_argnums=2, **options)))
    value, (d_b, d_w) = step(W, 0.5, batch=BATCH, power=4)
    expected = value_and_grad(loss, (1, 0))(W, 0.5, BATCH, 4)
    assert_allclose([value, d_b, *d_w], tree.ravel(expected)[0], rtol=1e-13)
    assert isinstance(value, float) and isinstance(d_b, float)


def test_each_microbatch_is_one_call_on_a_view():
    def f(w, x):
        return np.mean(x @ w), x

    (_, parts), _ = data_parallel(f, batch_argnums=-1, microbatches=3, has_aux=True)(W, X)
    assert list(map(len, parts)) == [3, 2, 2] and all(np.shares_memory(part, X) for part in parts)


def test_float16_microbatches_are_added_in_float32():
    def f(w, x):
        return np.mean(w * x)

    value, gradient = data_parallel(f, batch_argnums=1, microbatches=300)(np.float16(1), np.full(600, 3, np.float16))
    assert (value, type(value), type(gradient)) == (3, np.float16, np.float16)
    assert gradient == pytest.approx(3, rel=1e-3)


def test_a_gradient_keeps_the_kind_of_its_parameter():
    step = data_parallel(lambda p, x: np.mean(p[0] * p[1] * x), batch_argnums=1, microbatches=2, loss_scale=4)
    assert list(map(type, step([np.array(2.0), np.float32(3)], Y)[1])) == [np.ndarray, np.float32]


def faint(w, x):
    h = np.tanh(x @ w.astype(np.float16))
    return np.mean(h.astype(np.float32)) * 1e-7


@pytest.mark.parametrize("loss_scale", [2.0**24, "dynamic"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_loss_scale_saves_a_gradient_from_underflow(dtype, loss_scale):
    w, x = (W / 4).astype(dtype), X.astype(np.float16)
    expected = 1e-7 * np.mean(X.T / np.cosh(X @ W / 4) ** 2, axis=1)
    assert not data_parallel(faint, batch_argnums=1)(w, x)[1].any()
    value, gradient = data_parallel(faint, batch_argnums=1, loss_scale=loss_scale, microbatches=2)(w, x)
    assert gradient.dtype == np.float32
    assert_allclose([value, *gradient], [faint(w, x), *expected], rtol=0.02)


def test_the_scale_is_applied_before_a_cotangent_is_narrowed():
    def f(w, x):
        return np.mean(np.exp((w * x).astype(np.float32)))

    step = data_parallel(f, batch_argnums=1, loss_scale=2.0**20)
    assert_allclose(step(np.float16([-20]), np.ones(4, np.float16))[1], np.exp(-20), rtol=2e-3)


def steep(w, x):
    return np.mean(w * x)


@pytest.mark.usefixtures("no_runtime_warnings")
def test_a_dynamic_scale_shrinks_grows_and_resumes(monkeypatch, tmp_path):
    monkeypatch.setattr(scaling, "_GROWTH_INTERVAL", 2)
    first, second = (data_parallel(steep, batch_argnums=1, loss_scale="dynamic") for _ in range(2))
    args, seen = (np.ones(1, np.float16), np.full(2, 5, np.float16)), []
    for step in (first, first, first, second):
        if step is second:
            tree.save(tmp_path / "scale.npz", first.scaling)
            second.scaling = tree.load(tmp_path / "scale.npz", second.scaling)
        assert step(*args) == (5, 5)
        seen.append(step.scaling)
    assert seen == [(8192, 1, 2), (16384, 0, 2), (8192, 1, 3), (16384, 0, 3)]


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_gradient_that_no_scale_makes_finite_is_an_error():
    step = data_parallel(lambda w, x: np.mean(np.sqrt(w) * x), batch_argnums=1, loss_scale="dynamic")
    with pytest.raises(FloatingPointError, match="at a loss scale of 0.0625"):
        step(np.zeros(1), Y)
    assert step.scaling.scale == 2**15


def test_the_functions_own_errors_pass_through():
    with pytest.raises(KeyError, match="y"):
        data_parallel(loss, batch_argnums=2)(W, 0.5, {"x": X})
    with pytest.raises(DifferentiationError, match="returns an array"):
        data_parallel(lambda w, x: x @ w, batch_argnums=1)(W, X)
    with pytest.raises(TypeError, match=r"must return \(value, aux\)"):
        data_parallel(steep, batch_argnums=1, has_aux=True)(W, X)


@pytest.mark.parametrize(
    "options, batch, message",
    [
        ({"batch_argnums": ()}, BATCH, "batch_argnums must be an integer"),
        ({"batch_argnums": "batch"}, BATCH, "batch_argnums must be an integer"),
        ({"batch_argnums": 3}, BATCH, "batch_argnums asks for argument 3, but the call has 3"),
        ({"batch_argnums": (-3, 2)}, BATCH, "both differentiated and a part of the batch"),
        ({"batch_argnums": 1}, BATCH, r"args\[1\] is part of the batch, so it must be an array"),
        ({"microbatches": 0}, BATCH, "microbatches must be a positive integer"),
        ({"loss_scale": "auto"}, BATCH, "loss_scale must be a positive number"),
        ({"loss_scale": 0}, BATCH, "loss_scale must be a positive number"),
        ({"comm": 0}, BATCH, "comm must be an mpi4py intracommunicator"),
        ({}, {"x": X, "y": Y[1:]}, r"args\[2\]\['y'\] has 6 rows, but args\[2\]\['x'\] has 7"),
        ({}, {"x": X[:0], "y": Y[:0]}, "the batch is empty"),
        ({}, {}, "the batch holds no array"),
    ],
)
def test_bad_input(options, batch, message):
    with pytest.raises((TypeError, ValueError), match=message):
        data_parallel(loss, **{"batch_argnums": 2} | options)(W, 0.5, batch)


@pytest.mark.parametrize("collective", [all_reduce, broadcast, all_gather, reduce_scatter])
def test_a_collective_gives_a_copy(collective):
    found = collective(X)
    assert_array_equal(found, X, strict=True)
    assert not np.shares_memory(found, X)


def test_collectives_on_complex_numbers():
    def f(z):
        return np.sum(np.abs(reduce_scatter(all_gather(z * z)) + broadcast(all_reduce([z, 1j])[0])))

    check_grads(f, (W + 0.5j,), order=1)


def test_the_optimiser_keeps_repeated_and_unused_collectives_in_order():
    def f(x):
        first = all_reduce(x)
        broadcast(x)
        return np.sum(first * all_reduce(x))

    lines = ast.unparse(ast.parse(source(grad(f), W))).splitlines()  # one for each statement
    calls = [line.split("exchange.")[1] for line in lines if "exchange." in line]
    names = [(call.partition("(")[0], "backward" in call) for call in calls]
    assert names[:3] == [("all_reduce", False), ("broadcast", False), ("all_reduce", False)]
    assert names[3:] == [("all_reduce", True), ("reduce", True), ("all_reduce", True)]
