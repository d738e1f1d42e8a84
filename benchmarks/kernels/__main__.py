"""Time the gradients of kernels from many fields, after checking that they are right.

    python benchmarks/kernels [--only NAME|held_out|patterns,...] [--tools TOOL,...] [--json FILE]
    python benchmarks/kernels --threads

Checking and timing are as in run.py, on one thread. The first call is that with jit=True, in a new process with an
empty cache. `--threads` times two large loops on one thread and on two, by the wall clock.
"""

import argparse
import functools
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import run
from run import duration, figure, ratio

from kernels import fresh
from kernels.fresh import programs

DEFAULT, JIT = "tangent_diff", "tangent_diff_jit"
TOOLS = ["primal", DEFAULT, JIT, "jax"]


# ---- one thread


@functools.cache
def gradient(name, jit):
    from tangent_diff import grad

    return grad(programs()[name].fn, programs()[name].argnums, jit=jit)


def load(tool):
    """Return `build(name, args)`, as `run.load` does."""
    if tool == "primal":
        return lambda name, args: functools.partial(programs()[name].fn, *args)
    if tool == "jax":
        import peers

        from kernels import jax_ports

        return lambda name, args: peers.jitted(getattr(jax_ports, name), programs()[name].argnums, args)
    return lambda name, args: functools.partial(gradient(name, tool == JIT), *args)


def first_call(name, scale):
    """The kernels are then kept, so that this process need not compile them again."""
    with tempfile.TemporaryDirectory() as empty:
        seconds = fresh.in_new_process(fresh.first_call, name, scale, TANGENT_DIFF_CACHE=empty)
        shutil.copytree(empty, os.environ["TANGENT_DIFF_CACHE"], dirs_exist_ok=True)
    return seconds


def not_compiled(name):
    """The reasons that the source's header gives."""
    from tangent_diff import source

    text = source(gradient(name, True)).replace("\n#    ", "")
    return list(dict.fromkeys(re.findall(r"not compiled, because (.*?)(?: \(line|\.$)", text, re.M)))


def measure(name, options, clock):
    program = programs()[name]
    tools = [tool for tool in options.tools if tool != "jax" or program.kind == "held_out"]
    seconds = first_call(name, options.scale) if JIT in tools else None
    records = run.measure(name, program, tools, options.scale, options.seconds, clock, load)
    if JIT in tools and records[JIT]["status"] == "ok":
        records[JIT] |= {"first_call": seconds, "not_compiled": not_compiled(name)}
    return records


def figures(records):
    """One kernel's row, by the titles of the columns. What was not measured is None."""
    records = {tool: records.get(tool, {}) for tool in TOOLS}
    plain = records["primal"].get("peak_bytes")
    peaks = {tool: plain and records[tool].get("peak_bytes", 0) / plain or None for tool in (DEFAULT, JIT)}
    return {
        "default / f": ratio(records, DEFAULT, ["primal"]),
        "jit / f": ratio(records, JIT, ["primal"]),
        "jax / f": ratio(records, "jax", ["primal"]),
        "jax / jit": ratio(records, "jax", [JIT]),
        "first call, s": records[JIT].get("first_call"),
        "memory / f": peaks[DEFAULT],
        "with jit": peaks[JIT],
    }


def report(kind, results):
    rows = {name: figures(records) for name, records in results.items()}
    columns = {title: [row[title] for row in rows.values() if row[title]] for title in figures({})}
    times = {name: records.get("primal", {}).get("seconds") for name, records in results.items()}
    cells = [[name, duration(times[name]) if times[name] else "-", *map(figure, rows[name].values())] for name in rows]
    means = [
        figure(statistics.geometric_mean(column)) + "*" * (len(column) < len(rows)) if column else "-"
        for column in columns.values()
    ]
    run.print_table(kind, ["f", *columns], [*cells, ["geometric mean", "", *means]])
    print()
    if any("*" in mean for mean in means):
        print("* lacks some of the kernels")
    if first_calls := columns["first call, s"]:
        print(f"first call: median {statistics.median(first_calls):.2f} s, worst {max(first_calls):.2f} s")
    if speed_ups := columns["jax / jit"]:
        print(f"more than 10% slower than jax.jit: {sum(1 / each > 1.1 for each in speed_ups)} of {len(speed_ups)}")
    for name, records in results.items():
        for tool, record in records.items():
            if record["status"] not in ("ok", "absent"):
                print(f"{name}, {tool}: {record['status']}: {record['detail']}")
            for reason in record.get("not_compiled", []):
                print(f"{name}: not compiled, because {reason}")


def on_one_thread(names, options, clock):
    run.warm_heap()
    results = {}
    for kind in dict.fromkeys(programs()[name].kind for name in names):
        found = {name: measure(name, options, clock) for name in names if programs()[name].kind == kind}
        report(kind, found)
        results |= found
    return results


# ---- two threads


def on_two_threads(names, options):
    def timed(name, threads):
        variables = dict.fromkeys(run.THREAD_VARIABLES, "1") | {"NUMBA_NUM_THREADS": threads}
        return fresh.in_new_process(fresh.wall_time, name, options.scale, options.seconds, **variables)

    # The bits may depend on the number of threads, but not on the run.
    runs = {"1": "1", "2": "2", "2 again": "2"}
    results = {name: {key: timed(name, threads) for key, threads in runs.items()} for name in names}
    rows = [
        [name, duration(r["1"]["seconds"]), duration(r["2"]["seconds"]), figure(ratio(r, "1", ["2"]))]
        + ["yes" if r["2 again"]["digest"] == r["2"]["digest"] else "no"]
        for name, r in results.items()
    ]
    run.print_table("with jit=True", ["1 thread", "2 threads", "gain", "same bits again"], rows)
    return results


def main():
    parser = argparse.ArgumentParser(prog="kernels", description=__doc__.splitlines()[0])
    parser.add_argument("--only", type=run.names, help="kernels, held_out or patterns, comma-separated")
    parser.add_argument("--tools", type=run.names, default=TOOLS, help=", ".join(TOOLS))
    parser.add_argument("--threads", action="store_true", help="time two large loops on one thread and on two")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work")
    parser.add_argument("--seconds", type=float, default=0.5, help="timing budget per kernel")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    clock = None if options.threads else run.use_one_thread()

    kinds = {name: each.kind for name, each in programs().items() if (each.kind == "threaded") == options.threads}
    only = set(options.only or kinds)
    if unknown := (only - {*kinds, *kinds.values()}) | (set(options.tools) - set(TOOLS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    names = [name for name, kind in kinds.items() if only & {name, kind}]

    setup = {"scale": options.scale, **run.versions()}
    print(", ".join(f"{key} {value}" for key, value in setup.items()), flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TANGENT_DIFF_CACHE"] = cache
        results = on_two_threads(names, options) if options.threads else on_one_thread(names, options, clock)
    if options.json:
        options.json.write_text(json.dumps({"setup": setup, "results": results}, indent=1) + "\n")
    return any(r.get("status") == "WRONG" for records in results.values() for r in records.values())


if __name__ == "__main__":
    sys.exit(int(main()))
