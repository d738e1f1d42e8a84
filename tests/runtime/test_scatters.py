"""The gradient of a narrow float stays accurate however often an element is read."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import grad, nn, runtime, source, value_and_grad

COUNT = 300_000
LABELS = np.zeros(COUNT, int)


def looked_up(w, labels):
    return np.mean(w[labels])


def in_a_loop(w, labels):
    total = 0.0
    for k in range(2):
        total += np.sum(w[labels + k]) / len(labels)
    return total


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("first", [5, COUNT])
@pytest.mark.parametrize(
    "f, wanted", [(looked_up, [1, 0]), pytest.param(in_a_loop, [1, 1], marks=pytest.mark.thorough)]
)
def test_a_much_repeated_index(f, wanted, first, jit):
    derivative = grad(lambda w, labels: f(w, labels), jit=jit)
    for count in (first, 10 * COUNT):
        assert_allclose(derivative(np.zeros(2, "f4"), np.zeros(count, int)), np.float32(wanted), 1e-6, strict=True)


def in_a_grid(w, labels):
    total = 0.0
    for k in range(2):
        total += np.sum(w[:, None][labels[:600, None] + k, labels[:500]]) / (len(labels[:600]) * len(labels[:500]))
    return total


@pytest.mark.parametrize("f", [in_a_loop, pytest.param(in_a_grid, marks=pytest.mark.thorough)])
def test_a_loop_of_lookups_stays_in_its_kernel(f, monkeypatch):
    derivative = grad(lambda w, labels: f(w, labels), jit=True)
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "add_into", None)
        for count in (5, COUNT):
            assert_allclose(derivative(np.zeros(2, "f4"), LABELS[:count]), 1, 1e-6)
    assert "not compiled" not in source(derivative)
    assert_allclose(derivative(np.zeros(3_000_000, "f4"), LABELS[:10_000])[:3], [1, 1, 0], 1e-6)


def stretched(w, depth):
    return stretched(np.broadcast_to(w[..., :1], (COUNT,)), depth - 1) if depth else np.mean(w)


FORMS = {
    "take": lambda w, labels: np.mean(np.take(w, labels)),
    "along": lambda w, labels: np.mean(np.take_along_axis(w[None], labels[None], 1)),
    "two arrays": lambda w, labels: np.mean(w[:, None][labels[:600, None], labels[:500]]),
    "embedding": lambda w, labels: np.mean(nn.embedding(labels, w[:, None])),
    "resized": lambda w, labels: np.mean(nn.interpolate(w[None, None, :1], size=COUNT)),
    "broadcast": lambda w, labels: stretched(w, int(labels[0]) + 1),
}


@pytest.mark.parametrize("move", [np.asarray, cupy.asarray], ids=["host", "device"])
@pytest.mark.parametrize("name", FORMS)
def test_each_way_to_repeat(name, move):
    assert_allclose(cupy.asnumpy(grad(FORMS[name])(move(np.zeros(2, "f4")), move(LABELS))), [1, 0], 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("rows", [3, 10_000])
def test_add_into_is_add_at_in_double_precision(dtype, rows):
    rng = np.random.default_rng(0)
    often, mask = rng.choice([1, -1, rows - 1], 9000, p=[0.8, 0.1, 0.1]), np.array([True, False])
    indices = [often, often.reshape(90, 100), (often, 1), (often, slice(1)), (None, often), (often, often % 2)]
    for index in [
        *indices,
        (often, mask),
        (np.arange(rows) == 1, often % 2),
        (..., often[:0]),
        abs(often).astype("u8"),
    ]:
        found, wanted = np.ones((rows, 2), dtype), np.ones((rows, 2), np.promote_types(dtype, float))
        value = rng.random(found[index].shape).astype(dtype)
        runtime.add_into(found, index, value), np.add.at(wanted, index, value)
        assert_allclose(found, wanted, 2 * np.finfo(dtype).eps)


def test_the_users_own_add_at_rounds_as_numpys():
    def f(w):
        totals = np.zeros(1, np.float32)
        np.add.at(totals, LABELS, w)
        return totals[0]

    assert value_and_grad(f)(np.float32(0.1)) == (f(np.float32(0.1)), COUNT)
