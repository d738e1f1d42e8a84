#!/usr/bin/env python3
"""Time the gradient of every workload with every tool, after checking that it is right.

    run.py [--only NAME|KIND,...] [--tools TOOL,...] [--scale N] [--threads all] [--cold] [--json FILE]
    run.py --respellings [--only ...]

Tools take turns in rounds and each keeps its fastest batch. By default everything runs on
one thread; on Linux the process is also pinned to one core and charged CPU time, so that
other work on the machine barely shows. "First call" covers building the gradient and
calling it once, but not importing the tool or its one-off start-up. Kernels are compiled
anew, in an empty cache. Peak memory is what tracemalloc sees in one call, so it is not given for
PyTorch and JAX, which allocate for themselves.

A gradient is timed only if each of its leaves agrees with a float64 central difference of the
plain function. The exit status is 1 if any did not. Unset OPENBLAS_CORETYPE and
OPENBLAS_L2_SIZE first if they are set: they can put NumPy on a slower BLAS kernel.
"""

import argparse
import copy
import functools
import gc
import importlib
import importlib.metadata
import json
import os
import platform
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

PEERS = ["autograd", "torch", "jax"]
OURS = ["by_hand_basic", "by_hand", "by_hand_jit", "tangent_diff", "tangent_diff_jit"]
TOOLS = ["primal", *PEERS, *OURS]
EXTRA_TOOLS = ["tangent_ad"]  # only when named: it needs an environment of its own
THREAD_VARIABLES = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "PJRT_NPROC",
]
BATCH_SECONDS = 0.004
STEPS = 1e-7, 1e-5  # the longer is for a scalar whose effect the shorter loses in rounding
TOLERANCE = {"float32": 2e-3, "float64": 1e-5}


def use_one_thread():
    """Limit every library to one thread and return the clock to use. Precedes their import."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    if not hasattr(os, "sched_setaffinity"):
        return time.perf_counter
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[os.getpid() % len(cores)]})
    return time.process_time


def warm_heap():
    """Free one large block, after which glibc keeps smaller ones for reuse, as it does in any long-running process.

    Without this, times depend on which workloads ran before.
    """
    import numpy as np

    np.empty(31 << 20, np.uint8)


# ---- tools


@functools.cache
def programs():
    """The workloads and their respellings. Importing them imports NumPy, which must wait for `use_one_thread`."""
    return importlib.import_module("workloads").WORKLOADS | importlib.import_module("respellings").RESPELLINGS


@functools.cache
def load(tool):
    """Import and start up a tool. Return `build(name, args)`, which gives the call to time."""
    tiny = programs()["rosenbrock"].make_args()[0][:3]
    if tool == "primal":
        return lambda name, args: functools.partial(programs()[name].fn, *args)
    if tool in PEERS:
        import peers

        peers.PEERS[tool]("rosenbrock", (tiny,))()
        return peers.PEERS[tool]
    if tool == "by_hand_jit":
        importlib.import_module("numba").njit(lambda x: x.dot(x))(tiny)
    if tool.startswith("by_hand"):
        gradients = importlib.import_module(tool)
        return lambda name, args: functools.partial(getattr(gradients, name), *args)
    grad = importlib.import_module("tangent" if tool == "tangent_ad" else "tangent_diff").grad
    options = {"jit": True} if tool.endswith("_jit") else {}
    return lambda name, args: functools.partial(grad(programs()[name].fn, programs()[name].argnums, **options), *args)


# ---- checking


def leaves(tree):
    """Flatten dicts (in key order), lists and tuples."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, (list, tuple)):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def reference(workload, args):
    """Return (leaf, direction, float64 central difference) for each differentiated leaf."""
    import numpy as np

    def widen(arg):
        if isinstance(arg, dict):
            return {key: widen(value) for key, value in arg.items()}
        if isinstance(arg, list):
            return list(map(widen, arg))
        return np.array(arg, np.float64) if np.asarray(arg).dtype.kind == "f" else arg

    def value():
        return workload.fn(*[arg[()] if isinstance(arg, np.ndarray) else arg for arg in wide])

    def around(leaf, original, shift):
        leaf[...] = np.float64(original) + shift
        above = value()
        leaf[...] = np.float64(original) - shift
        below = value()
        leaf[...] = original
        return above, below

    wide, rng, found = [widen(arg) for arg in args], np.random.default_rng(1), []
    originals = leaves([args[i] for i in workload.argnums])
    for original, leaf in zip(originals, leaves([wide[i] for i in workload.argnums]), strict=True):
        direction = rng.normal(size=leaf.shape) if leaf.ndim else 1.0
        for step in STEPS:
            above, below = around(leaf, original, step * direction)
            if leaf.ndim or abs(above - below) > 1e-9 * abs(above):
                break
        found.append((np.asarray(original), direction, (above - below) / (2 * step)))
    return found


def fault(gradient, expected, exact_dtype):
    """Say what is wrong with a gradient, or return None."""
    import numpy as np

    found = [np.asarray(leaf) for leaf in leaves(gradient)]
    if len(found) != len(expected):
        return f"{len(found)} leaves, not {len(expected)}"
    for i, (got, (leaf, direction, slope)) in enumerate(zip(found, expected, strict=True)):
        if got.shape != leaf.shape or (exact_dtype and got.dtype != leaf.dtype):
            return f"leaf {i} is {got.dtype}{got.shape}, not {leaf.dtype}{leaf.shape}"
        got = got.astype(np.float64)
        along, size = np.sum(got * direction), max(abs(slope), np.linalg.norm(got))
        if not (np.isfinite(size) and abs(along - slope) <= TOLERANCE[leaf.dtype.name] * size):
            return f"leaf {i} has slope {along:.8g}, not {slope:.8g}"
    return None


def prepare(tool, name, args, expected, clock, load):
    """Return a tool's record and its checked call (None if it is not to be timed)."""
    import numpy as np

    own = copy.deepcopy(args)
    try:
        try:
            build = load(tool)
        except ModuleNotFoundError as error:
            return {"status": "absent", "detail": str(error)}, None
        start = clock()
        call = build(name, own)
        result = call()
        first_call = clock() - start
        # The second call is checked too: it is the one that takes any cached path.
        check = functools.partial(fault, expected=expected, exact_dtype=tool in OURS)
        problem = tool != "primal" and (check(result) or check(call()))
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        return {"status": "raised", "detail": detail}, None
    if not all(map(np.array_equal, leaves(own), leaves(args))):
        problem = "changed its arguments"
    if problem:
        return {"status": "WRONG", "detail": problem}, None
    return {"status": "ok", "first_call": first_call}, call


# ---- timing


def time_batch(call, count, clock):
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def first_batch(call, clock):
    """Return how many calls fill a batch, and the time of one."""
    count = 1
    while (seconds := time_batch(call, count, clock)) * count < BATCH_SECONDS:
        count *= 2
    return count, seconds


def peak_memory(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(name, workload, tools, scale, seconds, clock, load=load):
    """Check and time one workload. Return {tool: record}."""
    args = workload.make_args(scale)
    expected = reference(workload, args)
    records, calls = {}, {}
    for tool in tools:
        records[tool], call = prepare(tool, name, args, expected, clock, load)
        if call:
            calls[tool] = call
    gc.collect()
    gc.freeze()  # no tool pays for scanning another's modules

    counts, samples = {}, {tool: [] for tool in calls}
    deadline, rounds = time.perf_counter() + seconds, 0
    while calls and (rounds < 5 or time.perf_counter() < deadline):
        rounds += 1
        for tool, call in list(calls.items()):
            times = samples[tool]
            if len(times) >= 2 and sum(times) > seconds / 2:
                continue  # a slow tool has had its share
            try:
                if not times:
                    counts[tool], taken = first_batch(call, clock)
                else:
                    if min(times) < 0.1:
                        call()  # restore the caches and the heap after the previous tool
                    taken = time_batch(call, counts[tool], clock)
                times.append(taken)
            except Exception as error:
                records[tool] = {"status": "raised", "detail": repr(error)[:200]}
                del calls[tool]
    for tool in calls:
        times = samples[tool]
        records[tool] |= {
            "seconds": min(times),
            "median": statistics.median(times),
            "batches": len(times),
        }
        if tool not in ("torch", "jax"):
            records[tool]["peak_bytes"] = peak_memory(calls[tool])
    return records


# ---- report


def duration(seconds):
    unit, factor = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def ratio(records, tool, bases):
    """Return the tool's time over that of the fastest of `bases`, or None."""
    times = [records[base]["seconds"] for base in bases if "seconds" in records.get(base, {})]
    return records[tool]["seconds"] / min(times) if times and "seconds" in records[tool] else None


def figure(value):
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def print_table(title, tools, rows):
    rows = [[title, *tools], *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for label, *cells in rows:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def geomean_rows(results, kinds, tools, bases, label):
    """One row per kind. A star marks a mean that lacks some of the kind's workloads."""
    for kind in dict.fromkeys(kinds[name] for name in results):
        row = [f"{kind} {label}"]
        for tool in tools:
            ratios = [ratio(results[name], tool, bases) for name in results if kinds[name] == kind]
            known = [value for value in ratios if value]
            star = "*" * (len(known) < len(ratios))
            row.append(figure(statistics.geometric_mean(known)) + star if known else "-")
        yield row


def report(results, kinds, tools):
    absent = [t for t in tools if all(r[t]["status"] == "absent" for r in results.values())]
    tools = [tool for tool in tools if tool not in absent]
    for title, key in [("time per call", "seconds"), ("first call", "first_call")]:
        rows = [
            [name, *(duration(r[t][key]) if key in r[t] else r[t]["status"] for t in tools)]
            for name, r in results.items()
        ]
        print_table(title, tools, rows)
    peaks = {name: [r[t].get("peak_bytes") for t in tools] for name, r in results.items()}
    print_table(
        "peak memory, MB", tools, [[name, *(figure(n and n / 1e6) for n in row)] for name, row in peaks.items()]
    )
    for title, bases in [("time / primal", ["primal"]), ("time / best peer", PEERS)]:
        if set(bases) & set(tools):
            rows = [[name, *(figure(ratio(r, t, bases)) for t in tools)] for name, r in results.items()]
            print_table(title, tools, [*rows, *geomean_rows(results, kinds, tools, bases, "geomean")])
    if respelled := [name for name in results if "/" in name and name.partition("/")[0] in results]:
        pairs = {
            name: [{"own": results[name][t], "original": results[name.partition("/")[0]][t]} for t in tools]
            for name in respelled
        }
        rows = [[name, *(figure(ratio(pair, "own", ["original"])) for pair in row)] for name, row in pairs.items()]
        print_table("time / original spelling", tools, rows)
    peers = [peer for peer in PEERS if peer in tools]
    rows = [row for p in peers for row in geomean_rows(results, kinds, tools, [p], f"/ {p}")]
    if rows:
        print_table("geomean time / peer", tools, rows)
    print()
    for tool in absent:
        print(f"{tool}: not installed ({next(iter(results.values()))[tool]['detail']})")
    for name, records in results.items():
        for tool in tools:
            if records[tool]["status"] != "ok":
                print(f"{name}, {tool}: {records[tool]['status']}: {records[tool]['detail']}")


def versions():
    found = {"python": platform.python_version()}
    for package in ["numpy", "llvmlite", "numba", *PEERS, "tangent-ad", "tangent_diff"]:
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            pass
    return found


def names(text):
    return text.split(",")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", type=names, help="workloads or kinds, comma-separated")
    parser.add_argument("--tools", type=names, default=TOOLS, help=", ".join(TOOLS + EXTRA_TOOLS))
    parser.add_argument("--scale", type=int, default=1, help="multiplies the work")
    parser.add_argument("--threads", choices=["1", "all"], default="1")
    parser.add_argument("--seconds", type=float, default=1.5, help="timing budget per workload")
    parser.add_argument("--cold", action="store_true", help="leave the heap as a new process has it; for one workload")
    parser.add_argument("--respellings", action="store_true", help="also time two other spellings of each workload")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    clock = use_one_thread() if options.threads == "1" else time.perf_counter

    kinds = {name: each.kind for name, each in programs().items() if options.respellings or "/" not in name}
    if options.respellings:
        options.tools = [tool for tool in options.tools if tool.startswith(("primal", "tangent_diff"))]
    only = set(options.only or kinds)
    unknown = (only - {*kinds, *kinds.values()}) | (set(options.tools) - {*TOOLS, *EXTRA_TOOLS})
    if unknown:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")

    if not options.cold:
        warm_heap()
    kernels = tempfile.TemporaryDirectory()
    os.environ["TANGENT_DIFF_CACHE"] = kernels.name

    setup = {
        "scale": options.scale,
        "threads": options.threads,
        "clock": clock.__name__,
        **versions(),
    }
    print(", ".join(f"{key} {value}" for key, value in setup.items()), flush=True)
    results = {
        name: measure(name, programs()[name], options.tools, options.scale, options.seconds, clock)
        for name, kind in sorted(kinds.items(), key=lambda item: list(kinds).index(item[0].partition("/")[0]))
        if only & {name, name.partition("/")[0], kind}
    }
    report(results, kinds, options.tools)
    if options.json:
        options.json.write_text(json.dumps({"setup": setup, "results": results}, indent=1) + "\n")
    return any(r["status"] == "WRONG" for records in results.values() for r in records.values())


if __name__ == "__main__":
    sys.exit(int(main()))
