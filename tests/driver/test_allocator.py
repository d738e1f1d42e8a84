"""Compiling leaves glibc room for temporaries, and no more than that."""

import platform
import subprocess
import sys

import pytest

PROGRAM = """
import mmap, resource
import numpy as np
from tangent_diff import grad

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE >> 20

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

x, derivative = np.linspace(0, 1, 100_000), grad(lambda x: np.sum(np.tanh(x) * np.sin(x[::-1]) * np.cumsum(x)))
for _ in range(3):
    derivative(x)
before = faults()
for _ in range(10):
    derivative(x)
print(faults() - before)
before, arrays = resident(), [np.ones(1 << 20) for _ in range(30)]
del arrays[:-1]
print(resident() - before - 8)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc")
def test_temporaries_are_kept_and_other_arrays_are_given_back(tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    faults, megabytes = map(int, subprocess.check_output([sys.executable, path]).split())
    assert faults < 200  # one array has as many pages
    assert megabytes <= 56


IN_THREADS = """
import resource
import numpy as np
from tangent_diff import grad

def pairs(x):
    field = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(len(x)):
            field[i] += np.exp(x[i] * x[j])
    return field @ field

x, derivative = np.linspace(0, 1, 1000), grad(pairs, jit=True)
for _ in range(20):
    derivative(x)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(20):
    derivative(x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc")
def test_a_worker_thread_keeps_the_memory_of_its_tapes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    (path := tmp_path / "program.py").write_text(IN_THREADS)
    assert int(subprocess.check_output([sys.executable, path])) < 3000  # its tapes take 1,000 pages in each call
