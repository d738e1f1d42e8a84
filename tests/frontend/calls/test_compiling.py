"""Compiling has no effect on the world."""

import functools
import logging
import sys
import time
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import scipy.linalg
import scipy.sparse
import scipy.stats

from tangent_diff import DifferentiationError, grad, value_and_grad

X = np.array([0.3, 0.7, 1.2])


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


WRITERS = [
    lambda y: scipy.io.savemat("kept.mat", {"y": y}),
    lambda y: scipy.io.savemat("kept.mat", {"y": 1.0}),
    lambda y: scipy.io.wavfile.write("kept.mat", 8000, y),
    lambda y: scipy.io.mmwrite("kept", y[None]),
    lambda y: np.lib.format.open_memmap("kept.mat", mode="w+", shape=(4,)),
    lambda y: np.ndarray.tofile(y, "kept.mat"),
    lambda y: np.savetxt("kept.mat", y),
]


@pytest.mark.parametrize("write", WRITERS)
def test_a_file_is_written_only_when_its_branch_runs(write, tmp_path):
    def loss(x, step):
        y = x**2
        if step % 100 == 99:
            write(y)
        return y.sum()

    (tmp_path / "kept.mat").write_text("mine")
    derivative = grad(loss)
    assert derivative(X, 0) == pytest.approx(2 * X)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"kept.mat": b"mine"}
    assert derivative(X, 99) == pytest.approx(2 * X)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} != {"kept.mat": b"mine"}


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda y: scipy.io.mmwrite("kept", y[None]), lambda: scipy.io.mmread("kept.mtx")),
        (lambda y: scipy.io.mmwrite("kept.mtx", y[None]), lambda: scipy.io.mmread("kept.mtx")),
        (lambda y: scipy.io.savemat("kept.mat", {"y": y}), lambda: scipy.io.loadmat("kept")["y"]),
        (lambda y: scipy.io.wavfile.write("kept.wav", 8000, y), lambda: scipy.io.wavfile.read("kept.wav")[1]),
    ],
)
def test_value_that_scipy_writes_and_reads_back_is_refused(write, read):
    def loss(x):
        write(x)
        return np.sum(read() ** 2) + x[0]

    with pytest.raises(DifferentiationError, match=r"scipy\.io"):
        grad(loss)(X)


CALLS = []
COUNTING = np.frompyfunc(lambda value: CALLS.append(value) or 1.0, 1, 1)

ACTIONS = [
    lambda x: np.random.ranf(3),
    lambda x: np.random.normal(size=3),
    lambda x: scipy.stats.norm.rvs(size=2),
    lambda x: scipy.stats.ortho_group.rvs(2),
    lambda x: np.show_config(),
    lambda x: np.setbufsize(16384),
    lambda x: logging.getLogger("made.by.a.branch"),
    lambda x: COUNTING(1.0),
    lambda x: COUNTING(x),
]


@pytest.mark.parametrize("action", ACTIONS)
def test_a_branch_that_does_not_run_changes_nothing(action, capsys):
    def loss(x, step):
        if step > 5:
            action(x)
        return np.sum(x * x)

    def state():
        return np.random.get_state()[1:3][1], np.getbufsize(), list(logging.root.manager.loggerDict), len(CALLS)

    before = state()
    grad(loss)(X, 0)
    assert state() == before and capsys.readouterr().out == ""


def test_a_module_is_imported_when_its_statement_runs(tmp_path, monkeypatch):
    def loss(x, step):
        if step > 5:
            from late_module import scale

            return np.sum(scale(x))
        return np.sum(x)

    (tmp_path / "late_module.py").write_text("def scale(x):\n    return 3.0 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    derivative = grad(loss)
    try:
        assert derivative(X, 0).tolist() == [1, 1, 1] and "late_module" not in sys.modules
        assert derivative(X, 9).tolist() == derivative(X, 9).tolist() == [3, 3, 3]
    finally:
        sys.modules.pop("late_module", None)


def test_the_clock_is_read_at_each_call():
    derivative = grad(lambda x: x * np.datetime64("now").astype(float))
    first = derivative(1.0)
    time.sleep(1.1)
    assert derivative(1.0) > first


def test_a_mock_is_seen_after_compiling():
    derivative = grad(lambda x: x * time.time())
    derivative(1.0)
    with mock.patch("time.time", lambda: 5.0):
        assert derivative(1.0) == 5.0
    assert derivative(1.0) > 1e9


def test_a_result_whose_type_its_values_decide():
    def spread(x, matrix):
        return x * np.sum(np.abs(scipy.linalg.funm(matrix, np.sqrt) + np.poly(matrix)[1] * 1j))

    matrix = np.array([[0.0, 1.0], [-2.0, 0.5]])
    assert grad(spread)(1.0, matrix) == pytest.approx(spread(1.0, matrix))


# Caches


def test_a_cache_is_used_for_constants():
    @functools.cache
    def features(scale):
        return np.random.default_rng().normal(size=3) / scale

    derivative = grad(lambda w, scale: np.sum(features(0.5) * features(scale) * w))
    assert derivative(X, 2.0) == pytest.approx(features(0.5) * features(2.0))
    assert features.cache_info().misses == 2


def test_a_cached_function_of_a_differentiated_float():
    gain = [2.0]

    @functools.cache
    def response(t):
        return gain[0] * np.sin(t)

    derivative = value_and_grad(lambda t: response(t))
    assert derivative(0.5) == derivative(0.5) == pytest.approx((2 * np.sin(0.5), 2 * np.cos(0.5)))
    gain[0] = 3.0
    with pytest.raises(DifferentiationError, match="cache_clear"):
        derivative(0.5)


def test_a_cached_function_with_side_effects_is_not_run_twice():
    @functools.cache
    def noisy(t):
        warnings.warn("computed", stacklevel=1)
        return np.sin(t)

    with pytest.warns(UserWarning, match="computed") as seen, pytest.raises(DifferentiationError):
        grad(lambda t: noisy(t))(0.5)
    assert len(seen) == 1
