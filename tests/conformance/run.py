#!/usr/bin/env python3
"""Check derivatives of the cases in FILES against differences of the undifferentiated function.

Checks: `grad` (reverse mode, the value, the gradient's shapes and dtypes, and side effects on the
arguments), `second` (reverse over reverse), `forward` (jvp); and on request `jit` (as `grad`, with
jit=True) and `cupy` (CuPy arguments give the NumPy gradient, on the device). Verdicts: ok, refused
(a DifferentiationError), crashed (any other exception), WRONG (a wrong number, silently).
"""

import argparse
import collections
import copy
import importlib.util
import signal
import sys
import warnings
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE))  # last, so that it does not hide benchmarks/run.py from the tests
SECONDS_PER_CHECK = 30


class Wrong(Exception):
    pass


def is_float(x):
    if isinstance(x, float):
        return True
    return hasattr(x, "dtype") and hasattr(x, "shape") and np.dtype(x.dtype).kind == "f"


def children(tree):
    if isinstance(tree, dict):
        return list(tree.items())
    if isinstance(tree, (list, tuple)):
        return list(enumerate(tree))
    if hasattr(tree, "__dict__") and type(tree).__module__.startswith("cases_"):
        return list(vars(tree).items())
    return []


def is_number(x):
    return isinstance(x, (int, float, np.ndarray, np.generic))


def leaves(tree, path=(), keep=is_float):
    """{path: leaf} for the floating-point leaves of a tree, or those that `keep` names."""
    if keep(tree):
        return {path: tree}
    return {p: x for key, child in children(tree) for p, x in leaves(child, (*path, key), keep).items()}


def containers(tree, path=()):
    """{path: type} for the containers that hold a floating-point leaf."""
    if is_float(tree) or not leaves(tree):
        return {}
    below = {p: kind for key, child in children(tree) for p, kind in containers(child, (*path, key)).items()}
    return {path: type(tree), **below}


def replace(tree, new, path=()):
    """A copy of `tree` with the leaves named in `new` swapped in."""
    if path in new:
        return new[path]
    if not leaves(tree):
        return tree
    if is_float(tree):
        return copy.copy(tree)
    items = [(key, replace(child, new, (*path, key))) for key, child in children(tree)]
    if isinstance(tree, dict):
        return type(tree)(items)
    if isinstance(tree, (list, tuple)):
        values = [value for _, value in items]
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    clone = copy.copy(tree)
    vars(clone).update(items)
    return clone


class Point:
    """A case's arguments, with a seeded direction to move the differentiated ones along."""

    def __init__(self, case, seed):
        self.case = case
        rng = np.random.default_rng(1000 + seed)
        self.active = {p: x for p, x in leaves(self.args()).items() if p[0] in case.argnums}
        self.direction = {
            p: float(rng.normal()) if isinstance(x, float) else rng.normal(size=x.shape).astype(x.dtype)
            for p, x in self.active.items()
        }

    def args(self):
        return tuple(self.case.args(np.random.default_rng(0)))

    def moved(self, step):
        def move(x, direction):
            wide = np.asarray(x, float) + step * np.asarray(direction, float)
            return np.asarray(wide) if isinstance(x, np.ndarray) else wide

        return replace(self.args(), {p: move(x, self.direction[p]) for p, x in self.active.items()})

    def slope(self, fn):
        """Fourth-order central difference of `fn` along the direction, and its own error."""

        def central(h):
            return (float(fn(*self.moved(h))) - float(fn(*self.moved(-h)))) / (2 * h)

        estimates = []
        rounding = np.finfo(float).eps * abs(float(fn(*self.moved(0.0))))
        for h in (1e-4, 1e-6):
            coarse, fine = central(h), central(h / 2)
            estimates.append((abs(coarse - fine) + rounding / h, (4 * fine - coarse) / 3))
        error, value = min(estimates)
        return value, error

    def by_path(self, gradients):
        """The gradient's leaves under the arguments' paths, checked for shape and dtype."""
        found = {}
        for argnum, gradient in zip(self.case.argnums, gradients, strict=True):
            if containers(gradient) != containers(self.args()[argnum]):
                raise Wrong(f"the gradient of argument {argnum} is not built like it")
            found |= leaves(gradient, (argnum,))
        for path, x in self.active.items():
            if path not in found:
                raise Wrong(f"no gradient for {path}")
            if np.shape(found[path]) != np.shape(x):
                raise Wrong(f"gradient of {path} has shape {np.shape(found[path])}, not {np.shape(x)}")
            if np.asarray(found[path]).dtype != np.asarray(x).dtype:
                raise Wrong(f"gradient of {path} has dtype {np.asarray(found[path]).dtype}")
        return {path: np.asarray(found[path]) for path in self.active}

    def project(self, gradients):
        found = self.by_path(gradients)
        return sum(float(np.sum(found[p] * self.direction[p])) for p in found)

    def agree(self, what, got, fn):
        want, error = self.slope(fn)
        if not abs(got - want) <= self.case.rtol * max(abs(want), 1e-2) + 10 * error:
            raise Wrong(f"{what} {got:.9g}, differences give {want:.9g}")


def same(a, b, rtol):
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=rtol, atol=1e-12, equal_nan=True)


def check_expected(point, gradients):
    case, found, expected = point.case, point.by_path(gradients), {}
    for argnum, tree in zip(case.argnums, case.expect, strict=True):
        expected |= leaves(tree, (argnum,), is_number)
    for path, got in found.items():
        if not same(got, expected[path], case.rtol):
            raise Wrong(f"gradient of {path} is {got}, not {expected[path]}")


def check_grad(tool, case, **options):
    derivative = tool.value_and_grad(case.fn, case.argnums, **options)
    for seed in range(2):
        point = Point(case, seed)
        args, plain_args = point.args(), point.args()
        value, gradients = derivative(*args)
        if case.refuse:
            raise Wrong("returned a gradient where there is none")
        plain = case.fn(*plain_args)
        if not same(value, plain, case.rtol):
            raise Wrong(f"value {value}, the function gives {plain}")
        if case.expect is None:
            point.agree("slope", point.project(gradients), case.fn)
        else:
            check_expected(point, gradients)
        after = leaves(args, keep=is_number)
        for path, x in leaves(plain_args, keep=is_number).items():
            if path not in after or not same(after[path], x, case.rtol):
                raise Wrong(f"argument {path} is not as one call of the function leaves it")


def weighted_gradient(gradient_fn, paths, weights):
    """A scalar function of the gradient, in plain Python, to be differentiated again."""

    def projected(*args):
        gradients = gradient_fn(*args)
        total = 0.0
        for k in range(len(paths)):
            leaf = gradients
            for is_attribute, key in paths[k]:
                leaf = getattr(leaf, key) if is_attribute else leaf[key]
            total = total + np.sum(leaf * weights[k])
        return total

    return projected


def check_second(tool, case):
    point, weights = Point(case, 2), Point(case, 3).direction
    paths = []
    for argnum, *keys in weights:
        node, steps = point.args()[argnum], [(False, case.argnums.index(argnum))]
        for key in keys:
            steps.append((not isinstance(node, (dict, list, tuple)), key))
            node = dict(children(node))[key]
        paths.append(tuple(steps))
    projected = weighted_gradient(tool.grad(case.fn, case.argnums), tuple(paths), tuple(weights.values()))
    curvature = point.project(tool.grad(projected, case.argnums)(*point.args()))
    point.agree("curvature", curvature, projected)


def check_forward(tool, case):
    point = Point(case, 4)
    args = point.args()
    zeros = {path: 0.0 if isinstance(x, float) else np.zeros_like(x) for path, x in leaves(args).items()}
    moved = replace(args, zeros | point.direction)
    tangents = tuple(moved[k] if k in case.argnums else None for k in range(len(args)))
    _, slope = tool.jvp(case.fn, args, tangents)
    point.agree("slope", float(slope), case.fn)


def check_jit(tool, case):
    check_grad(tool, case, jit=True)


def check_cupy(tool, case):
    import cupy

    point, derivative = Point(case, 0), tool.grad(case.fn, case.argnums)
    expected = point.by_path(derivative(*point.args()))
    arrays = leaves(point.args(), keep=lambda x: isinstance(x, np.ndarray))
    gradients = derivative(*replace(point.args(), {path: cupy.asarray(x) for path, x in arrays.items()}))
    found = {}
    for argnum, gradient in zip(case.argnums, gradients, strict=True):
        found |= leaves(gradient, (argnum,))
    for path, want in expected.items():
        if path in arrays and not isinstance(found[path], cupy.ndarray):
            raise Wrong(f"gradient of {path} left the device")
        got = cupy.asnumpy(found[path])
        tolerance = case.rtol * np.abs(want[np.isfinite(want)]).max(initial=1e-2)
        if (got.shape, got.dtype) != (want.shape, want.dtype) or not np.allclose(got, want, atol=tolerance):
            raise Wrong(f"gradient of {path} is {got!r} on the device, {want!r} on the host")


CHECKS = {"grad": check_grad, "second": check_second, "forward": check_forward, "jit": check_jit, "cupy": check_cupy}


def judge(tool, case, check):
    def time_out(*_):
        raise TimeoutError(f"no answer in {SECONDS_PER_CHECK} s")

    signal.signal(signal.SIGALRM, time_out)
    signal.alarm(SECONDS_PER_CHECK)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            check(tool, case)
    except Wrong as error:
        return "WRONG", str(error)
    except tool.DifferentiationError as error:
        return ("ok", "") if case.refuse or case.may_refuse else ("refused", str(error))
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    finally:
        signal.alarm(0)
    return "ok", ""


def load(path):
    spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.CASES


def label(path, case):
    return f"{path.stem}.{case.name or case.fn.__name__}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: every file in cases/")
    parser.add_argument("--checks", default="grad,second,forward", help="default: %(default)s")
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    options = parser.parse_args()
    import tangent_diff

    counts = collections.Counter()
    for path in options.files or sorted((HERE / "cases").glob("*.py")):
        for case in load(path):
            for name in options.checks.split(","):
                first_order_only = case.expect is not None or case.refuse
                if options.k not in label(path, case) or (name not in ("grad", "jit") and first_order_only):
                    continue
                verdict, detail = judge(tangent_diff, case, CHECKS[name])
                counts[verdict] += 1
                if verdict != "ok":
                    print(f"{verdict:8} {label(path, case)} [{name}] {' '.join(detail.split())[:200]}")
    failed = counts.total() - counts["ok"]
    print(f"{counts['ok']} ok, {counts['refused']} refused, {counts['crashed']} crashed, {counts['WRONG']} WRONG")
    return 1 if failed or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
