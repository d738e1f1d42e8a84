#!/usr/bin/env python3
"""Measure the fixed costs: what a call of a derivative adds to its emitted code, and the import.

A call's cost is the time of the derivative less that of the function in its `source`, called directly.
It covers the guard and the calls that lead to it. Each figure is the best of several rounds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np

from tangent_diff import grad, source

IMPORT = """
import time, numpy
start = time.process_time()
import tangent_diff
print(time.process_time() - start)
"""
CALLS_PER_ROUND = 2000


# Each does as little as it can, so that the difference stands clear of the noise.
def one_float(a):
    return a * a


def three_arrays(a, W, b, x):
    return a * x[0] + W[0, 0] + b[0]


def dict_of_arrays(a, params):
    return a * params["x"][0] + params["W"][0, 0] + params["b"][0]


def first(x):
    return x[0]


def with_a_helper(a, W, b, x):
    return a * first(x) + np.sin(W[0, 0]) + first(b)


ARRAYS = {"W": np.ones((3, 3)), "b": np.ones(3), "x": np.ones(3)}
CALLS = {
    "one float": (one_float, (1.0,)),
    "three arrays": (three_arrays, (1.0, *ARRAYS.values())),
    "a dict of three arrays": (dict_of_arrays, (1.0, ARRAYS)),
    "three arrays, a helper and NumPy": (with_a_helper, (1.0, *ARRAYS.values())),
}


def call_times(function, args, rounds):
    """Seconds for one call of the derivative, and of its emitted code."""
    derivative, scope = grad(function), {}
    exec(source(derivative, *args), scope)
    timers = [
        timeit.Timer("f(*args)", timer=time.process_time, globals={"f": f, "args": args})
        for f in (derivative, scope[derivative.__name__])
    ]
    times = [[timer.timeit(CALLS_PER_ROUND) for timer in timers] for _ in range(rounds)]
    return np.min(times, axis=0) / CALLS_PER_ROUND


def import_time(rounds):
    """Seconds to import the package in a new process that has imported NumPy."""
    # An installed package has its bytecode. Here the first process writes it, whatever the environment says.
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return min(float(subprocess.check_output([sys.executable, "-c", IMPORT], env=env)) for _ in range(rounds + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60, help="default: %(default)s")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"{'arguments':34}{'call':>10}{'emitted':>10}{'added':>10}")
    for name, (function, args) in CALLS.items():
        whole, emitted = call_times(function, args, rounds)
        print(f"{name:34}" + "".join(f"{1e6 * seconds:7.2f} us" for seconds in (whole, emitted, whole - emitted)))
    print(f"\nimport beyond NumPy: {1e3 * import_time(rounds):.0f} ms")


if __name__ == "__main__":
    main()
