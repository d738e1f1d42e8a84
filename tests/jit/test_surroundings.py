"""Kernels on unusual memory, at the end of a process, and under an LLVM that does not cooperate."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import grad, source
from tangent_diff.transforms.pipeline import settings


def weighted(w, x):
    total = 0.0
    for i in range(len(x)):
        total += w * x[i]
    return total


def chain(x):
    return np.sum(np.tanh(x) * x + x * x)


def overwriting(w, x):
    total = 0.0
    for i in range(len(x)):
        x[i] = 1.5
        total += w * i
    return total


def records(count, field="f8"):
    table = np.zeros(count, [("value", field), ("id", "i2")])
    table["id"], table["value"] = 7, 0.5
    table["value"].T[...] += np.linspace(0, 1, count)
    return table


def test_a_loop_reads_a_column_from_genfromtxt(fallbacks):
    text = "tag,value\n" + "\n".join(f"abc,{k}.5" for k in range(200))
    column = np.genfromtxt(io.StringIO(text), delimiter=",", names=True, dtype=None)["value"]
    derivative = grad(weighted, jit=True)
    assert derivative(2.0, column.repeat(2)[::-2]) == 20000 and not fallbacks
    assert derivative(2.0, column) == 20000 and not fallbacks


@pytest.mark.parametrize("field", ["f8", pytest.param("(3,)f4", marks=pytest.mark.thorough)])
def test_a_fused_pass_reads_a_packed_column(field):
    column = records(100_000, field)["value"]
    assert_allclose(grad(chain, jit=True)(column), grad(chain)(column), rtol=16 * np.finfo(column.dtype).eps)


def test_a_kernel_that_writes_a_packed_column_leaves_the_other_fields():
    table = records(200)
    grad(overwriting, jit=True)(2.0, table["value"])
    assert (table["id"] == 7).all() and (table["value"] == 1.5).all()


def test_a_kernel_takes_any_layout(fallbacks):
    def f(w, x):
        return np.sum(np.sin(w * x) * x + w) + x[1, 1] * w

    derivative, memory = grad(f, jit=True), np.zeros(4000, np.uint8)
    layouts = [(0, (80, 8)), (8, (8, 80)), (8, (160, 0)), (1, (80, 8)), (0, (90, 9)), (0, (240, 24)), (900, (-90, 8))]
    for offset, strides in [*layouts, (72, (80, -8))]:
        x = np.ndarray((10, 10), float, memory, offset, strides)
        x[...] = np.arange(100).reshape(10, 10)
        assert derivative(0.3, x) == pytest.approx(grad(f)(0.3, x), rel=1e-12)
    assert "Compiled to machine code" in source(derivative) and not fallbacks


def scaled_logs(scale, x):
    total = 0.0
    for i in range(len(x)):
        total += np.log(scale) * x[i]
    return total


def test_a_subnormal_divisor_gives_a_finite_gradient():
    x = np.full(300, 1e-40, np.float32)
    assert grad(scaled_logs, jit=True)(x[0], x) == pytest.approx(300, rel=1e-3)


def test_factors_keep_their_order():
    def f(x, a, b, c):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * a * b * c[i]
        return total

    args = np.full(300, 1e-300), 1e200, 1e200, np.full(300, 1e-300)
    assert_allclose(grad(f, jit=True)(*args), 1e100, rtol=1e-14)


LARGE = """
import atexit, threading
import numpy as np
from tangent_diff import grad, source

def f(x):
    return np.sum(np.tanh(x) * x + x * x)

def work():
    x, derivative = np.linspace(0, 1, 1 << 20), grad(f, jit=True)
    print("slope", round(derivative(x)[-1], 3), "Compiled to machine code" in source(derivative))

def after_main():
    threading.main_thread().join()
    work()
"""


def output_of(folder, ending, **environment):
    (path := folder / "program.py").write_text(LARGE + ending)
    done = subprocess.run([sys.executable, path], env=os.environ | environment, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("calls_first", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_a_shared_pass_runs_after_the_main_thread_has_ended(tmp_path, calls_first):
    ending = "work()\n" * calls_first + "threading.Thread(target=after_main).start()\natexit.register(work)"
    assert output_of(tmp_path, ending, NUMBA_NUM_THREADS="2") == "slope 3.182 True\n" * (2 + calls_first)


def test_compiling_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    derivative = grad(lambda w, x: weighted(w, x), jit=True)
    assert derivative(2.0, np.ones(3)) == 3 and "NUMBA_DISABLE_JIT is set" in source(derivative)


def test_numpy_runs_where_llvm_fails(monkeypatch):
    monkeypatch.delattr("llvmlite.binding.parse_assembly")
    monkeypatch.setenv("TANGENT_DIFF_CACHE", os.devnull)
    monkeypatch.setattr(settings, "verify", False)
    derivative = grad(lambda w, x: weighted(w, x), jit=True)
    with pytest.warns(RuntimeWarning, match="could not be compiled.*parse_assembly") as caught:
        assert [derivative(2.0, np.ones(count)) for count in (3, 4)] == [3, 4]
    assert len(caught) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_threads_of_its_own(tmp_path):
    ending = "import os, sys\nwork()\nsys.stdout.flush()\nif os.fork():\n    os.wait()\nelse:\n    work()"
    found = output_of(tmp_path, ending, NUMBA_NUM_THREADS="2", PYTHONWARNINGS="ignore::DeprecationWarning")
    assert found == "slope 3.182 True\n" * 2


def test_numba_is_not_imported(tmp_path):
    assert output_of(tmp_path, "work()\nimport sys\nprint('numba' in sys.modules)") == "slope 3.182 True\nFalse\n"
