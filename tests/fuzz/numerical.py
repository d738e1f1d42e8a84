"""Random loops over elements and chains of array operations: the code that the tuning passes and kernels rewrite.

Each is run without those passes, with them and with jit=True. Results, side effects and errors must agree.
"""

import copy
import random
import textwrap
import warnings

import numpy as np
from paths import assert_same_calls

from tangent_diff import value_and_grad
from tangent_diff.transforms.pipeline import PASSES, Stage

from .oracles import compiler_without
from .programs import loaded

TUNING = [name for name, each in PASSES.items() if each.stage in (Stage.LOOPS, Stage.TUNE, Stage.SPELL)]
_RANGES = ["range(n)", "range(1, n)", "range(1, n - 1)", "range(n - 1)", "range(2, n)", "range(k)", "range(len(y))"]
_INNER = ["range(i)", "range(i + 1, n)", "range(n)", "range(1, i)", "range(n - 1, i, -1)"]
_VECTORS = "x y u v w".split()


class _Writer:
    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._pick = self._rng.choice

    def _formula(self, leaf, depth):
        if depth == 0 or self._rng.random() < 0.2:
            return leaf()
        a, b = self._formula(leaf, depth - 1), self._formula(leaf, depth - 1)
        forms = [f"({a} + {b})", f"({a} - {b})", f"{a} * {b}", f"{a} / (1.5 + ({b}) ** 2)", f"np.tanh({a})"]
        forms += [f"np.sin({a})", f"np.maximum({a}, {b})", f"({a}) / c", f"abs({a})", f"np.exp(-abs({a}))"]
        return self._pick([*forms, f"np.where({a} > 0.1, {b}, 0.5 * ({a}))", f"np.tanh({a}) ** 3"])

    def _element(self, counters, arrays=_VECTORS):
        index = self._pick([*counters * 4, f"{counters[-1]} - 1", f"{counters[-1]} + 1", "0", "-1"])
        return f"m[{counters[0]}, {index}]" if self._rng.random() < 0.15 else f"{self._pick(arrays)}[{index}]"

    def _loop(self):
        counters = ["i", "j"][: self._pick([1, 1, 2])]

        def scalar():
            leaf = lambda: self._pick([self._element(counters)] * 5 + ["c", "0.3", f"0.1 * {counters[-1]}"])  # noqa: E731
            return self._formula(leaf, 2)

        def statement():
            place = self._element(counters, _VECTORS[1:])
            forms = [f"{place} = {scalar()}", f"{place} += 0.1 * {scalar()}", f"s += {scalar()}", f"s -= {scalar()}"]
            return self._pick([*forms * 3, f"s = 0.5 * s + {scalar()}", f"if {scalar()} > 0.2:\n    {forms[1]}"])

        body = "\n".join(statement() for _ in range(self._pick([1, 1, 2, 3])))
        for counter, ranges in reversed(list(zip(counters, (_RANGES, _INNER), strict=False))):
            body = f"for {counter} in {self._pick(ranges)}:\n{textwrap.indent(body, '    ')}"
        return body

    def _arrays(self):
        def vector():
            reduced = f"({matrix(1)}).{self._pick(['sum', 'max', 'mean'])}(axis={self._pick([0, 1])})"
            leaves = [
                *_VECTORS,
                "c * x",
                "np.roll(x, 2)",
                "y[::-1]",
                "m[1]",
                "m[:, 0]",
                "(m @ u)",
                "(x @ m)",
                "x[picks]",
            ]
            return self._formula(lambda: self._pick([*leaves, reduced, "(x[:1] + v)"]), 2)

        def matrix(depth=2):
            leaves = ["m", "m.T", "(m * x)", "(m - u[:, None])", "np.outer(y, w)", "(m / m.max(axis=1, keepdims=True))"]
            return self._formula(lambda: self._pick(leaves), depth)

        name = self._pick(_VECTORS[2:])
        forms = [f"{name} = 0.5 * {vector()}", f"{name}[1:] += 0.1 * ({vector()})[:-1]", f"s += np.sum({matrix()})"]
        forms += [
            f"{name}[picks] += 0.1 * {vector()}",
            f"{name}[{vector()} > 0] = c",
            f"m = 0.5 * {matrix()}",
            "u, v = v, u",
        ]
        body = "\n".join(self._pick([*forms, f"s += x @ ({vector()})"]) for _ in range(self._pick([1, 2, 3])))
        return self._pick([body, f"for t in range(3):\n{textwrap.indent(body, '    ')}"])

    def _short_vectors(self):
        scalar = lambda: self._formula(lambda: self._pick(["p[0]", "p[1]", "p[-1]", "c", "x[t]"]), 2)  # noqa: E731
        step = self._pick(["p + 0.1 * q", "q - p / 2", "q * m[t, :2]", "q.copy()", "np.tanh(q) + p", "q ** 2 / c"])
        total = self._pick(["p @ q", "np.sum(p * q)", "p[1]", "np.linalg.norm(q)"])
        start = self._pick(["np.array([x[0], 1.0])", "y[:2]"])
        body = f"q = np.array([{scalar()}, {scalar()}])\np = {step}\ns += {total}"
        return f"p = {start}\nfor t in range(min(n, 3)):\n{textwrap.indent(body, '    ')}"

    def _lists(self):
        pick, of_arrays = self._pick, self._rng.random() < 0.4
        items = ["x", "u", "m[0]", "(0.5 * y)"] if of_arrays else ["x[0]", "c", "0", "float(y[1])", "0.5"]
        reads = ["seen[-1]", "seen[0]", "seen[i - 1]", "seen[len(seen) // 2]", "seen[-2]"]
        fresh = ["w", "v", "m[i]", "(x * y[i])"] if of_arrays else ["x[i]", "y[i]", "float(u[i])", "c"]

        def value():
            return self._formula(lambda: pick(fresh * 3 + reads), pick([0, 1, 2]))

        others = ["pass", f"s += np.sum({pick(reads)})", "s += 0.1 * len(seen)", "w[i] += 0.1 * x[i]", "v = v + x"]
        others += [f"if x[i] > 0:\n    s += np.sum({value()})", f"seen[{pick(['-1', '0', 'i'])}] *= 0.5"]
        body = "\n".join([pick(others), f"seen.append({value()})", pick(others)])
        after = [
            "s += np.sum(np.sin(np.array(seen)))",
            "both = np.stack(seen)\nboth[0] = 1\ns += np.sum(both * np.array(seen))",
            "s += sum(np.sum(each**2) for each in seen)",
            "s += np.sum(np.array([np.sin(each) for each in seen[1:]]) ** 2)",
            "for j, each in enumerate(reversed(seen)):\n    s += j * np.sum(each)",
            "for j in range(1, len(seen)):\n    seen[j] = np.tanh(seen[j] * seen[j - 1])\ns += np.sum(seen[-1])",
            "for each in seen:\n    if np.sum(each) > 1:\n        break\n    s += np.sum(each)",
            "u[0] = 2.0\ns += np.sum(seen[0] * seen[k])",
        ]
        first = ", ".join(pick(items) for _ in range(pick([0, 1, 2, 2])))
        counts = pick([*_RANGES, "range(n - 1, -1, -1)"])
        return f"seen = [{first}]\nfor i in {counts}:\n{textwrap.indent(body, '    ')}\n{pick(after)}\n{pick(after)}"

    def program(self):
        parts = [
            self._pick([self._loop] * 4 + [self._arrays] * 3 + [self._short_vectors] + [self._lists] * 2)()
            for _ in range(self._pick([1, 2]))
        ]
        start = "n, s, u, v, w = len(x), 0.0, 0.5 * x, np.zeros(len(x), x.dtype), np.cos(y)"
        body = "\n".join([start, *parts, "return s + np.sum(np.sin(u + v * w) * y) + np.sum(m * m)"])
        return f"import numpy as np\n\n\ndef f(x, y, m, c, k, picks):\n{textwrap.indent(body, '    ')}\n"


def _outcome(derivative, args):
    given = copy.deepcopy(args)
    try:
        value, gradients = derivative(*given)
        return float(value), gradients, given  # after a loop that does not run, a sum is still Python's 0.0
    except (IndexError, ValueError) as error:
        return type(error)


def check(seed, jit):
    """Tells whether the program ran without an error."""
    text, rng, dtype = _Writer(seed).program(), np.random.default_rng(seed), np.float64 if seed % 5 else np.float32
    points = [
        (*(rng.normal(size=shape).astype(dtype) for shape in (n, n, (n, n))), 1.3, k, rng.integers(-n, n, n))
        for n, k in ((6, 4), (2, 0), (5, 7))
    ]
    found = []
    for passes, magnify, compiles in [
        ((*TUNING, "scalar_replacement"), 1, False),
        ((), (1, 32, 1 << 14)[seed % 3] if jit else (32, 1 << 14)[seed % 2], jit),
    ]:
        with compiler_without(passes, magnify), loaded(text) as program, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            derivative = value_and_grad(program.f, (0, 1, 2, 3), jit=compiles)
            found.append([_outcome(derivative, args) for args in points])
    for plain, tuned in zip(*found, strict=True):
        if not (isinstance(plain, type) and isinstance(tuned, type)):
            assert not isinstance(plain, type) and not isinstance(tuned, type), f"{plain} against {tuned} for\n{text}"
            try:
                assert_same_calls(
                    lambda tuned=tuned: tuned, lambda plain=plain: plain, tolerance=2e-3 if seed % 5 == 0 else 1e-8
                )
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {error}\n{text}") from None
    return not isinstance(found[0][0], type)
