"""A derivative that leaves the compiler's sight and comes back is refused. What only leaves is no obstacle."""

import contextlib
import io
import json
import logging
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, checkpoint, grad, hvp, jvp, source, stop_gradient
from tangent_diff.runtime.calls.reach import explore

X = np.array([0.3, 0.7, 0.5])
LOG = logging.getLogger(f"{__name__}.quiet")
LOG.propagate = False
thorough = pytest.mark.thorough


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STAGED", "2.0")
    np.save("constants.npy", [1.0, 2.0, 3.0])


def cases(*functions):
    return [each if hasattr(each, "marks") else pytest.param(each, id=each.__name__) for each in functions]


def slow(*functions):
    return [pytest.param(each, id=each.__name__, marks=thorough) for each in functions]


def deep(f):
    """`f` behind a call that is resolved at run time."""

    def descend(x, depth):
        return f(x) if depth < x[0] else descend(x, depth - 1)

    return lambda x: descend(x, 6)


MODES = [
    pytest.param(lambda f: grad(f)(X), id="grad"),
    pytest.param(lambda f: jvp(f, (X,), (np.ones(3),))[1], id="jvp", marks=thorough),
    pytest.param(lambda f: hvp(f)(X, np.ones(3)), id="hvp", marks=thorough),
    pytest.param(lambda f: grad(lambda x: np.sum(grad(f)(x)))(X), id="second", marks=thorough),
    pytest.param(lambda f: grad(deep(f))(X), id="recursion", marks=thorough),
    pytest.param(lambda f: jvp(deep(f), (X,), (np.ones(3),))[1], id="jvp of recursion", marks=thorough),
    pytest.param(lambda f: grad(f, jit=True)(X), id="jit", marks=thorough),
]


def npy_file(x):
    np.save("staged", 2.0 * x)
    return np.sum(np.load("staged.npy") * x)


def pickle_file(x):
    with open("staged.pkl", "wb") as file:
        pickle.dump(np.sin(x), file)
    with open(Path("staged.pkl").resolve(), "rb") as file:
        return np.sum(pickle.load(file) ** 2)


def npz_file(x):
    np.savez("staged", x=x)
    return np.load("staged.npz")["x"] @ x


def text_buffer(x):
    buffer = io.StringIO()
    print(x[0], file=buffer)
    return float(buffer.getvalue()) * x[1]


def text_file(x):
    with open("staged.txt", "w") as file:
        file.write(f"{x[0]}")
    return float(Path("staged.txt").read_text()) * x[1]


def json_file(x):
    Path("staged.json").write_text(json.dumps(x.tolist()))
    with open("staged.json") as file:
        return json.load(file)[0] * x[1]


def redirected(x):
    buffer = io.StringIO()
    with contextlib.redirect_stdout(buffer):
        print(x[0])
    return float(buffer.getvalue()) * x[1]


def logged(x):
    buffer = io.StringIO()
    LOG.addHandler(handler := logging.StreamHandler(buffer))
    LOG.error("%r", float(x[0]))
    LOG.removeHandler(handler)
    return float(buffer.getvalue()) * x[1]


class Lines:
    def __init__(self):
        self.parts = []

    def write(self, text):
        self.parts.append(text)


def own_stream(x):
    lines = Lines()
    print(x[0], file=lines)
    return float(lines.parts[0]) * x[1]


def renamed_and_copied(x):
    np.savetxt("draft.txt", x)
    os.replace("draft.txt", "whole.txt")
    shutil.copy("whole.txt", "copy.txt")
    return np.loadtxt("copy.txt") @ x


def mapped_then_read(x):
    mapped = np.memmap("raw.bin", float, "w+", shape=3)
    mapped[:] = x
    return np.fromfile("raw.bin") @ x


def written_under_a_map(x):
    mapped = np.memmap("raw.bin", float, "w+", shape=3)
    with open("raw.bin", "r+b") as file:
        x.tofile(file)
    return np.asarray(mapped) @ x


def other_process(x):
    np.savetxt("input.txt", x[:1])
    return float(subprocess.check_output([sys.executable, "-Sc", "print(open('input.txt').read())"])) * x[1]


def pipe(x):
    out, into = os.pipe()
    os.write(into, x.tobytes())
    back = np.frombuffer(os.read(out, 24))
    os.close(out), os.close(into)
    return back @ x


def environment(x):
    os.environ["STAGED"] = str(x[0])
    return float(os.getenv("STAGED")) * x[1]


def database(x):
    with contextlib.closing(sqlite3.connect("staged.db")) as first:
        first.execute("create table if not exists t (v)")
        first.execute("insert into t values (?)", (float(x[0]),))
        first.commit()
    with contextlib.closing(sqlite3.connect("staged.db")) as second:
        return second.execute("select v from t").fetchall()[-1][0] * x[1]


def load_by_eval():
    return eval("np").load("staged.npy")


def read_by_code_that_runs_as_written(x):
    np.save("staged.npy", x)
    return load_by_eval() @ x


def text_of_a_key(x):
    table = {}
    for k in range(len(x)):
        table[f"{x[k]}"] = k
    return sum(float(key) ** 2 for key in table)


def keys_in_a_run_time_call(x):
    table = {}
    table.setdefault(str(x[0]), 1)
    return deep(lambda x: sum(float(key) for key in table))(x) * x[1]


def split_text(x):
    return float(f"level {x[0]}".split()[-1]) * x[1]


def joined_text(x):
    parts = []
    for k in range(len(x) - 2):
        parts.append(str(x[k]))
    return float("".join(parts)) * x[1]


def text_of_a_list(x):
    values = []
    for k in range(len(x) - 2):
        values.append(float(x[k]))
    return float(f"{values}"[1:-1]) * x[1]


BUFFER = io.StringIO()


def printed_in_a_checkpoint(x):
    checkpoint(lambda y: print(y[0], file=BUFFER))(x)
    return float(BUFFER.getvalue().split()[-1]) * x[1]


LEAKS = cases(npy_file, split_text, keys_in_a_run_time_call, pickle_file, text_buffer, redirected, text_of_a_key)
LEAKS += slow(
    npz_file, text_file, json_file, logged, own_stream, renamed_and_copied, mapped_then_read, written_under_a_map
)
LEAKS += slow(joined_text, text_of_a_list)
LEAKS += slow(other_process, pipe, environment, database, read_by_code_that_runs_as_written)


@pytest.mark.parametrize("derive", MODES)
@pytest.mark.parametrize("f", LEAKS)
def test_what_is_read_back_is_refused(f, derive):
    assert np.isfinite(f(X))
    with pytest.raises(DifferentiationError, match=rf"line \d+, in {f.__name__}\b"):
        derive(f)


@pytest.mark.parametrize("derive", MODES[:2])
def test_print_in_a_checkpoint_that_is_read_back_is_refused(derive):
    with pytest.raises(DifferentiationError, match=r"line \d+, in printed_in_a_checkpoint"):
        derive(printed_in_a_checkpoint)


def saves_beside_constants(x):
    np.save(Path(".") / "checkpoint.npy", x)
    return np.load(Path("checkpoint.npy").with_name("constants.npy")) @ x**2


def loads_and_then_saves(x):
    shutil.copy("constants.npy", "state.npy")
    weights = np.load("state.npy")
    np.save("state.npy", x)
    return weights @ x**2


def logs_beside_constants(x):
    with open(os.path.join(os.getcwd(), "log.txt"), "a") as file:
        print(x, file=file)
        file.write(f"{x[0]}\n")
    print(np.sqrt(x - x))
    LOG.error("%s", x)
    return float(os.environ["STAGED"]) / 2 * np.load(os.path.join(os.getcwd(), "constants.npy")) @ x**2


def reads_back_constants(x):
    with open("settings.txt", "w") as file:
        file.write(f"{len(x) - 2}")
    np.save("stopped.npy", stop_gradient(x) * 0 + [1, 2, 3])
    return float(Path("settings.txt").read_text()) * np.load("stopped.npy") @ x**2


@pytest.mark.parametrize("derive", MODES)
@pytest.mark.parametrize(
    "f", cases(saves_beside_constants, logs_beside_constants) + slow(loads_and_then_saves, reads_back_constants)
)
def test_what_is_not_read_back_is_no_obstacle(f, derive):
    assert_allclose(derive(f), derive(lambda x: np.array([1.0, 2.0, 3.0]) @ x**2))


def test_printing_adds_nothing_to_the_source():
    def f(x):
        print(x)
        LOG.error("%s", x)
        return np.sum(x**2)

    assert "runtime" not in source(grad(f), X)


@pytest.mark.parametrize("derive", MODES)
def test_array_that_a_cython_object_views_is_its_input(derive):
    from sklearn.metrics import DistanceMetric

    variances, points = np.ones(3), np.array([[0.0, 0.0, 0.0], [1.0, 2.0, 3.0]])
    metric = DistanceMetric.get_metric("seuclidean", V=variances)

    def f(x):
        variances[:] = x
        return metric.pairwise(points)[0, 1] * x[0]

    assert f(X) != f(X * [1, 2, 1])
    with pytest.raises(DifferentiationError, match=r"in f\n.*pairwise"):
        derive(f)


def test_search_tree_leaves_its_points_constant():
    from sklearn.neighbors import KDTree

    points = np.array([[0.0, 1.0, 0.0], [5.0, 5.0, 5.0]])
    tree = KDTree(points)

    def f(x):
        nearest = tree.query(x[None], return_distance=False)[0, 0]
        return np.sum((x - points[nearest]) ** 2)

    assert_allclose(grad(f)(X), 2 * (X - points[0]))


def test_handler_catches_a_refusal_only_by_name():
    def misused(x):
        return eval("grad")(lambda y: y * np.ones(2))(x)  # runs as written, and raises only then

    def middle(x):
        return [misused, 1][int(x)](x)

    def catches(x, cls):
        chosen = [middle, 1][int(x)]
        try:
            return chosen(x)
        except cls:
            return 3 * x

    with pytest.raises(DifferentiationError, match="returns an array"):
        grad(lambda x: catches(x, Exception))(0.5)
    assert grad(lambda x: catches(x, DifferentiationError))(0.5) == 3.0


def test_a_call_may_reach_an_object_that_has_every_attribute():
    class Library:
        __slots__ = ("name",)

        def __getattr__(self, name):
            return len

    assert len(explore([libraries := [Library()]], lambda _: False).memory[id(libraries)][1]) == 1
