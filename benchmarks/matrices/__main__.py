"""Time batched and sparse derivatives against their peers, after checking them.

    python benchmarks/matrices [--only NAME|KIND,...] [--tools TOOL,...] [--seconds S] [--json FILE]
    python benchmarks/matrices --growth UNKNOWNS

Peers that are not installed are left out. "scipy" is SciPy's coloured differences, which the speed-ups do not count.
A result is timed only if it agrees with central differences of the plain function; the exit status is 1 if one of ours
did not. Tools take turns on one thread, are charged CPU time, and keep their fastest batch. The first call includes
compiling, gcc too. Point TANGENT_DIFF_CACHE at an empty folder to see it cold.
"""

import argparse
import gc
import json
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from run import duration, time_batch, use_one_thread, warm_heap

CLOCK = use_one_thread()
os.environ.update(PJRT_NPROC="1", JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")

import numpy as np  # noqa: E402  (the limit on threads must come first)

from matrices import growth  # noqa: E402
from matrices.checking import checker  # noqa: E402
from matrices.tools import OURS, PEERS, TOOLS  # noqa: E402
from matrices.workloads import make_workloads  # noqa: E402


def measure(name, w, tools, seconds):
    """Check and time one workload. Return {tool and spelling: record}."""
    error, records, calls, counts = checker(w), {}, {}, {}
    for tool in tools:
        try:
            builds = list(TOOLS[tool](name, w))
        except ModuleNotFoundError:
            continue
        for spelling, build in builds:
            key = tool + spelling
            records[key] = record = {"tool": tool}
            try:
                start = time.process_time() + sum(os.times()[2:4])
                call, unwrap = build()
                result = call()
                record["first_call"] = time.process_time() + sum(os.times()[2:4]) - start
                both = [unwrap(each) if unwrap else each for each in (result, call())]
                record["error"] = 0.0 if tool == "primal" else float(np.max([error(each) for each in both]))
            except Exception as problem:
                status = "cannot" if type(problem).__name__ == "DifferentiationError" else "raised"
                record |= {"status": status, "detail": " ".join(str(problem).split())[:160]}
                continue
            if record["error"] < (1e-5 if tool == "scipy" else 1e-6):
                record["status"], calls[key], counts[key] = "ok", call, 1
            else:
                record |= {"status": "WRONG", "detail": f"off by {record['error']:.2g}"}
    gc.collect()
    gc.freeze()
    spent, samples = dict.fromkeys(calls, 0.0), {key: [] for key in calls}
    while due := [key for key in calls if len(samples[key]) < 2 or spent[key] < seconds]:
        for key in due:
            samples[key].append(time_batch(calls[key], counts[key], CLOCK))
            taken = samples[key][-1] * counts[key]
            spent[key], counts[key] = spent[key] + taken, counts[key] * (2 if taken < 0.01 else 1)
    return {key: r | ({"seconds": min(samples[key])} if key in calls else {}) for key, r in records.items()}


def cell(record):
    if "seconds" not in record:
        return record.get("status", "-")
    return f"{duration(record['seconds'])} ({duration(record['first_call'])})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", type=lambda text: text.split(","), help="workloads or kinds, comma-separated")
    parser.add_argument("--tools", type=lambda text: text.split(","), default=list(TOOLS), help=", ".join(TOOLS))
    parser.add_argument("--seconds", type=float, default=0.3, help="timing budget per tool and workload")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--growth", type=int, metavar="UNKNOWNS", help="time the first call; a multiple of 50")
    options, workloads = parser.parse_args(), make_workloads()
    if options.growth:
        return growth.report(options.growth)
    only = set(options.only or workloads)
    if unknown := (only - {*workloads, *(w.kind for w in workloads.values())}) | (set(options.tools) - set(TOOLS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    warm_heap()

    row, results, gains = "{:14}{:>9}{:>22}{:>22}{:>9}{:>9}  {}".format, {}, {}
    print(row("", "primal", "default (first call)", "jit (first call)", "speed-up", "with jit", "peers, fastest first"))
    for name, w in [(name, w) for name, w in workloads.items() if only & {name, w.kind}]:
        results[name] = found = measure(name, w, options.tools, options.seconds)
        times = {key: record["seconds"] for key, record in found.items() if "seconds" in record}
        peers = sorted((key for key in times if found[key]["tool"] in PEERS), key=times.get)
        ratios = [times[peers[0]] / times[tool] if peers and tool in times else None for tool in OURS]
        gains.setdefault(w.kind, []).append(ratios)
        cells = [duration(times["primal"]) if "primal" in times else "-", *(cell(found.get(t, {})) for t in OURS)]
        others = ", ".join(f"{key} {cell(found[key])}" for key in [*peers, *times.keys() & {"scipy"}])
        print(row(name, *cells, *(f"{r:.3g}" if r else "-" for r in ratios), others), flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    for name, key, record in [(n, k, r) for n, found in results.items() for k, r in found.items() if "detail" in r]:
        print(f"{name}, {key}: {record['status']}: {record['detail']}")
    print("\ngeometric mean of the speed-up over the fastest peer (* lacks some workloads)")
    for kind, ratios in gains.items():
        known = [[r for r in column if r] for column in zip(*ratios, strict=True)]
        means = [f"{statistics.geometric_mean(k):.3g}" + "*" * (len(k) < len(ratios)) if k else "-" for k in known]
        print(row(kind, "", "", "", *means, ""))
    return any(found.get(tool, {}).get("status") == "WRONG" for found in results.values() for tool in OURS)


if __name__ == "__main__":
    sys.exit(int(bool(main())))
