#!/usr/bin/env python3
"""Check derivatives of calls into installed packages against differences, each in a process of its own.

Verdicts: right, refused (a DifferentiationError), WRONG, crashed (any other exception), timeout, and
unsound (the plain call fails, or its differences cannot be trusted). The run fails unless nine in ten
are right, every other one is refused with a line of the calling module, and none compiles for over 10 s.
"""

import argparse
import collections
import importlib
import multiprocessing
import os
import re
import statistics
import sys
import time
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # threads that spin would count as compile time
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import tangent_diff

HERE = Path(__file__).resolve().parent
FORK = multiprocessing.get_context("fork")
VERDICTS = ("right", "refused", "WRONG", "crashed", "timeout", "unsound")
COMPILE_SECONDS = 10
SHARE_RIGHT = 0.9
TOLERANCE = 1e-6
PLACE = re.compile(r'File "(?:[^"]*site-packages/|[^"]*/(?=tangent_diff/|calls/))?([^"]*)", line (\d+)')


class Wrong(Exception):
    pass


class Unsound(Exception):
    pass


@dataclass
class Result:
    verdict: str
    seconds: float = 0.0
    message: str = ""
    trace: str = ""
    names_the_caller: bool = False

    def fails(self):
        acceptable = self.verdict == "right" or (self.verdict == "refused" and self.names_the_caller)
        return not acceptable or self.seconds > COMPILE_SECONDS

    def line(self, name):
        places = PLACE.findall(self.trace)
        place = "  [{}:{}]".format(*places[-1]) if places else ""
        unplaced = " (no line of the caller)" if self.verdict == "refused" and not self.names_the_caller else ""
        first = self.message.partition("\n")[0][:160]
        return f"{self.verdict:8}{self.seconds:6.1f} s  {name}  {first}{place}{unplaced}".rstrip()


def scales(x):
    """Steps are relative, since one array may hold both metres and nanometres."""
    return np.where(x == 0, 1.0, np.abs(x))


def direction(x, seed):
    return scales(x) * np.random.default_rng(seed).normal(size=x.shape)


def slope(f, x, step):
    """The fourth-order central difference along `step`, and an estimate of its error."""

    def central(h):
        return (f(x + h * step) - f(x - h * step)) / (2 * h)

    estimates = []
    for h in (1e-4, 1e-6):
        coarse, middle, fine = central(h), central(h / 2), central(h / 4)
        rough, best = (4 * middle - coarse) / 3, (4 * fine - middle) / 3
        estimates.append((np.max(np.abs(best - rough)), best))
    error, best = min(estimates, key=lambda estimate: estimate[0])
    return best, error


class Reference:
    """The plain call's value at `x`, and its slopes for a relative change in each element."""

    def __init__(self, f, x):
        self.x = x
        try:
            self.value = float(f(x.copy()))
            steps = np.diag(scales(x).ravel()).reshape(-1, *x.shape)
            slopes, errors = zip(*(slope(lambda y: float(f(y)), x, step) for step in steps), strict=True)
        except Exception as error:
            raise Unsound(f"the plain call raises {error!r}") from error
        self.slopes, self.error = np.reshape(slopes, x.shape), max(errors)
        if not self.error < TOLERANCE * np.abs(self.slopes).max():
            raise Unsound(f"differences give {self.slopes}, give or take {self.error:.2g}")

    def check_value(self, value):
        if not abs(value - self.value) <= 1e-9 * abs(self.value):
            raise Wrong(f"value {value}, the function gives {self.value}")


def agree(what, got, want, error):
    allowed = TOLERANCE * np.abs(want) + 1e-2 * TOLERANCE * np.max(np.abs(want)) + 10 * error
    if np.shape(got) != np.shape(want) or not np.all(np.abs(got - want) <= allowed):
        raise Wrong(" ".join(f"{what} {got}, differences give {want}".split()))


def check_grad(f, references, times):
    """A second point shows what was kept from the first call, and a third call what the run itself costs."""
    derivative = tangent_diff.value_and_grad(f)
    for reference in (*references, references[0]):
        start = time.process_time()
        try:
            value, gradient = derivative(reference.x.copy())
        finally:
            times.append(time.process_time() - start)
        reference.check_value(value)
        agree("relative slopes", gradient * scales(reference.x), reference.slopes, reference.error)


def check_second(f, references, times):
    x, gradient = references[0].x, tangent_diff.grad(f)
    step = direction(x, 1)

    def projected(y):
        return np.sum(gradient(y) * step)

    got = tangent_diff.grad(projected)(x.copy()) * scales(x)
    want, error = slope(lambda y: gradient(y) * scales(x), x, step)
    agree("curvature", got, want, error + 1e-9 * np.abs(references[0].slopes).max())


def check_forward(f, references, times):
    reference = references[0]
    step = direction(reference.x, 2)
    value, got = tangent_diff.jvp(f, (reference.x.copy(),), (step,))
    reference.check_value(value)
    weights = step / scales(reference.x)
    agree("forward slope", got, np.sum(reference.slopes * weights), reference.error * np.abs(weights).sum())


CHECKS = {"grad": check_grad, "second": check_second, "forward": check_forward}


def judge(f, checks):
    times, verdict, message, trace = [], "right", "", ""
    try:
        references = [Reference(f, x) for x in (f.point, f.point + 1e-3 * direction(f.point, 0))]
        for name in checks:
            CHECKS[name](f, references, times)
    except Exception as error:
        kinds = {Wrong: "WRONG", Unsound: "unsound", tangent_diff.DifferentiationError: "refused"}
        verdict = next((word for kind, word in kinds.items() if isinstance(error, kind)), "crashed")
        message = f"{type(error).__name__}: {error}" if verdict == "crashed" else str(error)
        trace = "" if verdict == "WRONG" else traceback.format_exc()
    seconds = times[0] - min(times[1:], default=0.0) if times else 0.0
    if verdict == "right" and max(times[1:], default=0.0) > 1:
        message = f"later calls take {times[1]:.1f} and {times[2]:.1f} s"
    return Result(verdict, max(seconds, 0.0), message, trace, f'File "{f.__code__.co_filename}"' in message)


def forked(work, timeout=None):
    """What `work()` returns in a child process."""
    receiver, sender = FORK.Pipe(duplex=False)
    child = FORK.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        if not receiver.poll(timeout):
            raise TimeoutError
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def run_package(package, options):
    """Runs in a child, so that the calls into one package see no other imported."""
    warnings.simplefilter("ignore")
    results = []
    for name, f in vars(importlib.import_module(f"calls.{package}")).copy().items():
        label = f"{package}.{name}"
        if not (callable(f) and "point" in getattr(f, "__dict__", ()) and selected(label, options.names)):
            continue
        try:
            result = forked(lambda f=f: judge(f, options.checks), options.timeout)
        except TimeoutError:
            result = Result("timeout", options.timeout)
        except EOFError:
            result = Result("crashed", message="the process died")
        print(result.line(label), flush=True)
        if options.traceback and result.verdict != "right":
            print(result.trace or result.message, flush=True)
        results.append(result)
    return results


def selected(label, names):
    return not names or any(name in label for name in names)


def table(by_package):
    rows = [("package", "calls", *VERDICTS, "median compile (s)", "largest (s)")]
    rows.append(("---",) * len(rows[0]))
    for package, results in by_package.items():
        counts, seconds = collections.Counter(each.verdict for each in results), [each.seconds for each in results]
        times = f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"
        rows.append((package, len(results), *(counts[verdict] for verdict in VERDICTS), *times))
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only calls whose `package.function` contains one of these")
    parser.add_argument("--checks", default="grad", help=f"any of {','.join(CHECKS)}; default: %(default)s")
    parser.add_argument("--plain", action="store_true", help="only test the plain calls and their differences")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each call; default: %(default)s")
    parser.add_argument("--traceback", action="store_true", help="print each failure in full")
    options = parser.parse_args()
    options.checks = [] if options.plain else options.checks.split(",")
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown checks: {', '.join(sorted(unknown))}")

    by_package = {}
    for path in sorted((HERE / "calls").glob("*.py")):
        labels = [f"{path.stem}.{name}" for name in re.findall(r"^def (\w+)", path.read_text(), re.MULTILINE)]
        if any(selected(label, options.names) for label in labels):
            if results := forked(lambda path=path: run_package(path.stem, options)):
                by_package[path.stem] = results
    everything = [result for results in by_package.values() for result in results]
    if not everything:
        parser.error("no call has such a name")
    print(f"\n{table(by_package | {'all': everything})}")
    right = sum(result.verdict == "right" for result in everything)
    return int(any(result.fails() for result in everything) or right < SHARE_RIGHT * len(everything))


if __name__ == "__main__":
    sys.exit(main())
