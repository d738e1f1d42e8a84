"""How the first call of a sparse derivative grows with its size. It compiles, finds the pattern and fills it."""

import time
import tracemalloc

import numpy as np

from matrices.workloads import trajectory
from tangent_diff import hessian, jacobian


def stencil(y):
    u = np.pad(y.reshape(-1, 50), 1)
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1] ** 2


def upwind_loop(u):
    rates = np.zeros(len(u))
    for i in range(1, len(u) - 1):
        rates[i] = u[i] * (u[i] - u[i - 1]) if u[i] > 0 else u[i] * (u[i + 1] - u[i])
    return rates


def bordered(u):
    return np.append(np.sin(np.diff(u**2)) * u[0], u @ u)


def report(count):
    """The memory is that of a second search, at a length that is new, since tracing it slows the code down."""
    print(f"{'':14}{'unknowns':>9}{'entries':>10}{'first call':>12}{'peak memory':>13}")
    for derive, f in [(jacobian, stencil), (jacobian, upwind_loop), (jacobian, bordered), (hessian, trajectory)]:
        df = derive(f, sparse=True)

        def call(size, df=df, f=f):
            return df(np.cos(np.arange(size)), *[np.ones((size // 5 - 1, 4))] * (f is trajectory))

        for size in (count, 2 * count):
            start, entries = time.process_time(), call(size).nnz
            seconds = time.process_time() - start
            tracemalloc.start()
            call(size + 50)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{f.__name__:14}{size:9}{entries:10}{seconds:10.2f} s{peak / 1e6:10.0f} MB", flush=True)
