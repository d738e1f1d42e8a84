#!/usr/bin/env python3
"""Measure time and memory at a size and at ten times that size. Linear cost shows as a ratio near 10.

"First call" includes compiling. Memory is the peak that tracemalloc sees, in runs apart from the timed
ones. A gradient is measured only if it agrees with a central difference; the exit status is 1 if not.
"""

import argparse
import contextlib
import functools
import gc
import importlib.util
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tangent_diff import DifferentiationError, grad, tree
from tangent_diff.driver.cache import variants

ELEMENT_WRITES = """
def f(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * np.sin(y[i - 1]) + x[i]
    return np.mean(y * y)
"""
RECURSION = """
def descend(x, depth):
    if depth == 0:
        return x[0]
    return np.sin(descend(x, depth - 1)) + 0.01 * x[depth]


def f(x):
    return descend(x, len(x) - 1)
"""
PARAMETERS = """
def f(params):
    total = 0.0
    for w in params.values():
        total += np.sum(np.tanh(w) ** 2)
    return total
"""


def element_writes(size):
    return ELEMENT_WRITES, size


def statements(size):
    steps = [f"    s{k + 1} = np.sin(s{k}) + 0.01 * x[{k % 8}]\n" for k in range(size)]
    return f"def f(x):\n    s0 = x[0]\n{''.join(steps)}    return s{size}\n", 8


def long_sum(size):
    terms = [f"{k + 1}*a**{k % 5 + 1}*b**{k // 5 % 5 + 1}*np.cos({k // 25 + 1}*c)/{size}" for k in range(size)]
    return f"def f(x):\n    a, b, c = x\n    return {' + '.join(terms)}\n", 3


def parameters(size):
    return PARAMETERS, {f"w{k}": 3 for k in range(size)}


def recursion(size):
    return RECURSION, size


class Program(NamedTuple):
    write: Callable[[int], tuple[str, int | dict]]  # size -> the text of `f`, and the lengths in its argument
    size: int  # the larger of the two
    unit: str


PROGRAMS = {
    "writes": Program(element_writes, 100_000, "element writes in a loop"),
    "statements": Program(statements, 2_000, "statements"),
    "sum": Program(long_sum, 600, "terms on one line"),
    "parameters": Program(parameters, 2_000, "parameters in a dict"),
    "recursion": Program(recursion, 800, "levels of recursion"),
}
COLUMNS = {"first call": "ms", "later call": "ms", "first memory": "MB", "later memory": "MB"}


def load(name, size, folder):
    """The function, imported from a file in `folder`, and a point to differentiate it at."""
    text, length = PROGRAMS[name].write(size)
    path = Path(folder, f"{name}_{size}.py")
    path.write_text(f"import numpy as np\n\n{text}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    draw = functools.partial(np.random.default_rng(0).uniform, 0.5, 1.0)
    return module.f, {key: draw(n) for key, n in length.items()} if isinstance(length, dict) else draw(length)


def slopes(f, x, gradient, step=1e-6):
    """The slope along one direction, from the gradient and from a central difference."""
    flat, unravel = tree.ravel(x)
    direction = np.random.default_rng(1).uniform(0.5, 1.5, len(flat))
    above, below = (f(unravel(flat + each * direction)) for each in (step, -step))
    return tree.ravel(gradient)[0] @ direction, (above - below) / (2 * step)


def timed(call, x):
    gc.collect()
    start = time.process_time()
    result = call(x)
    return 1e3 * (time.process_time() - start), result


def peak_memory(call, x):
    tracemalloc.start()
    try:
        call(x)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure(f, x):
    """One figure for each of COLUMNS."""
    variants.cache_clear()
    derivative = grad(f)
    first, gradient = timed(derivative, x)
    got, wanted = slopes(f, x, gradient)
    if not np.isclose(got, wanted, rtol=1e-6, atol=0):
        sys.exit(f"WRONG: the gradient gives a slope of {got:.9g}, and differences give {wanted:.9g}")
    later = min(timed(derivative, x)[0] for _ in range(3))
    variants.cache_clear()
    return np.array([first, later, peak_memory(grad(f), x), peak_memory(grad(f), x)])


def refusal_time(folder):
    """Seconds until a dict that expands past the size limit is refused."""
    f, x = load("parameters", 40_000, folder)
    start = time.process_time()
    with contextlib.suppress(DifferentiationError):
        grad(f)(x)
        sys.exit("WRONG: it was not refused")
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PROGRAMS, action="append", help="may be repeated; default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; default: %(default)s")
    options = parser.parse_args()
    print(f"{'':34}" + "".join(f"{column:>14}" for column in COLUMNS))
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or PROGRAMS:
            small = max(round(PROGRAMS[name].size * options.scale / 10), 2)
            f, x = load(name, 3, folder)
            grad(f)(x)  # the first use of a rule in a process also parses it
            rows = []
            for size in (small, 10 * small):
                rows.append(measure(*load(name, size, folder)))
                cells = (f"{figure:11.2f} {unit}" for figure, unit in zip(rows[-1], COLUMNS.values(), strict=True))
                print(f"{size:7,} {PROGRAMS[name].unit:26}" + "".join(cells), flush=True)
            print(f"{'':8}{'ratio':26}" + "".join(f"{ratio:11.1f}   " for ratio in rows[1] / rows[0]).rstrip())
        if not options.only and options.scale >= 1:
            print(f"40,000 parameters, past the size limit, are refused in {refusal_time(folder):.1f} s")


if __name__ == "__main__":
    main()
