"""Writes models that loop over layers and heads and call helpers, and compares them with their unrolled derivatives."""

from __future__ import annotations

import copy
import random
import re
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest

from tangent_diff import DifferentiationError, source, value_and_grad
from tangent_diff.driver.cache import forget_all
from tangent_diff.transforms.pipeline import settings

from .oracles import Fault
from .programs import loaded

HEADER = """\
import numpy as np
from tangent_diff import checkpoint, on_grad, stop_gradient

class Box:
    def __init__(self, **parts):
        vars(self).update(parts)

def normal(*shape):
    return (0.5 * RNG.normal(size=shape)).astype(DTYPE)

def layer():
    heads = [Box(V=normal(6, 3), seen=np.zeros((4, 3), DTYPE)) for _ in range(2)]
    arrays = dict(W=normal(6, 6), U=normal(6, RNG.integers(2, 9)), b=normal(6), kept=normal(4, 6))
    return KIND(**arrays, s=RNG.normal(), n=2, on=True, act=np.tanh, heads=heads)

def make():
    layers, frozen = [layer() for _ in range(3)], [layer() for _ in range(3)]
    return Box(layers=layers, g=normal(6), Ws=[normal(6, 6) for _ in range(3)]), normal(4, 6), frozen
"""
# `@W` is a field of the layer `l`. Each statement leaves `x` with the shape (4, 6).
STATEMENTS = [
    "x = np.tanh(x @ @W + @b)",
    "x = @act(x @ @W) * @s",
    "x = x + np.sin(x * @b)",
    "x = x + @b",
    "x = x * m.g",
    "x = x * 0.5; x += np.sin(x @ @W)",
    "x = x + @b; x[0] = x[1] * @b",
    "x = first(x, @b, @s)",
    "x = x + first(x @ @W, m.g, 0.5)",
    "x = first(first(x, @b, 2), m.g, @s)",
    "x = first(stop_gradient(x), @b, 1.0) + x",
    "x, y = second(x, @b, @s)",
    "x = second(y, @b, @s)[1] * np.cos(x)",
    "x = x * np.sin(first(x[:1], @b, @s))",
    "x = checkpoint(first)(x, @b, @s)",
    "x = on_grad(x, lambda d: 0.5 * d) * @b",
    "x, y = y + @b, x",
    "y = y * np.cos(x @ @W)",
    "t = t * 0.5 + np.sum(x * @b)",
    "t += @s * @s",
    "if @on: x = x * @b",
    "if @s > 0: x = first(x, @b, @s)",
    "if x[0, 0] > 0: x = np.sin(x @ @W)",
    "for _ in range(@n): x = np.tanh(x @ @W)",
    "for _ in range(2): x = first(x, @b, @s)",
    "@kept = x",
    "x = x + @kept",
    "@n += 1",
    "m.g = m.g * @b",
    "x = np.concatenate([np.sin(x @ h.V) for h in @heads], axis=-1)",
    "x = x * np.stack([x @ h.V for h in @heads]).mean()",
    "for h in @heads: h.seen = x @ h.V",
    "for h in @heads: t += np.sum(h.seen * h.V[0])",
    "x = np.concatenate([np.tanh(q @ q.T) @ q for q in np.split(x @ @W, @n, axis=1)], 1)",
    "x = np.concatenate([first(q, k, @s) for q, k in zip(np.split(x, 3, -1), np.split(@b, 3))], -1)",
    "a, b, c = np.split(x, 3, 1); x = np.concatenate([c * a, stop_gradient(b), -a], 1) * x",
    "a, b, c = np.split(@b, 3); x = x * np.concatenate([b, np.sin(c), b])",
    "with np.errstate(all='ignore'): x = first(x, @b, @s)",
    "outs.append(x * @b)",
    "x = np.tanh(x @ @U) @ @U.T",
    "x = first(x @ @U, @U[0], @s) @ @U.T / 4",
    "z = np.zeros((4, @U.shape[1])); z += x @ @U; t += np.mean(z**2)",
    "y = y + @U @ np.sin(x[0] @ @U)",
    "for j in range(len(x)): y = y * np.cos(@U @ np.sin(x[j] @ @U))",
    "for j in range(@U.shape[1]): t = 0.5 * t + @U[0, j] * x[0, 1]",
    "x = np.sin(x @ @W); outs.append(x)",
    "outs.append(first(x, @b, @s))",
    "if x[0, 0] > 0: continue",
    "if x[0, 1] > 0: x = np.concatenate([np.sin(q) * q.sum() for q in np.split(x, 2, 1)], 1)",
    "for q in parts: t = 0.5 * t + np.sum(np.sin(q) * @b[:2])",
    "x = x + np.concatenate([np.sin(q * k) for q, k in zip(parts, np.split(x, 3, 1))], 1)",
    "for q in np.split(x, 2): y = y * np.cos(q).mean(0)",
    "for q, h in zip(np.split(x, 2, 1), @heads): t += np.sum(np.sin(q @ h.V.T))",
    "x = x + m.g[np.array([0, 0, 1, 2, 5, 5])] * @W[np.array([1, 1, 0, 2])]",
    "x = np.where(x > 0, x @ @W, y)",
    "y = y + 0.0; y[1:] += x[:-1] * @b",
]
LOOPS = [
    "for l in m.layers:",
    "for l in m.layers:",
    "for l in reversed(m.layers):",
    "for l in m.layers[1:]:",
    "for l in m.layers[:-1]:",
    "for i in range(len(m.layers)):\n        l = m.layers[i]",
    "for i, l in enumerate(m.layers):\n        x = x * (i + 1) if i < 2 else x",
    "for W, l in zip(m.Ws, m.layers):\n        x = np.sin(x @ W)",
    "for W, l in zip(m.Ws, frozen):\n        x = np.sin(x @ W)",
    "for k, l in zip(frozen, m.layers):\n        x = np.sin(x @ k@@W)",
    "for l in m.layers[:1]:",
]
UNARY = ["np.sin({})", "np.tanh({})", "np.exp(-{}**2)", "-{}", "{}[::-1]", "{} * s", "np.maximum({}, 0.1)", "{} + g"]
UNARY += ["{} * g", "{}.T.T", "np.cumsum({}, 0) / 4", "1 / (2 + {}**2)", "{}.copy()"]
UNARY += ["np.sort({}, -1)", "{}[..., np.arange(x.shape[-1]) // 2]", "np.roll({}, 1)", "np.clip({}, -0.3, 0.4)"]
# Each rebinds `v`, and may read the earlier value `u`.
STEPS = [
    "if s > 0: v = np.sin(v) * u",
    "if g[0] > 0: v = v * np.cos(u)",
    "if g[0] > 0: v = u",
    "for _ in range(int(2 * s)): v = np.sin(v) * u",
    "for k in range(len(g)): v = v * np.cos(g[k]) + u / 4",
    "while 1 < np.sum(v**2) < 1e9: v = v * np.cos(u) / 2",
    "v = v * 1.5; v[0] = v[-1] * u[0]; v = v + u",
    "v = v + 0.5; v *= u; v = np.sin(v)",
    "v = v * u; v[v > 0.2] = s; v = v * v",
    "v = np.where(u > 0, v, np.sin(u)) * 2",
    "v = np.concatenate([v[..., 1:], u[..., :1]], -1)",
    "v = v @ np.tanh(np.outer(g, g)) / 2",
    "v = np.exp(v - v.max(-1, keepdims=True)); v = v / v.sum(-1, keepdims=True)",
]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} - {}.mean(-1, keepdims=True)", "{} * np.cos({}.sum())"]
# What happens to the arguments before a later call.
CHANGES = [
    "m.layers.append(layer())",
    "m.layers.pop()",
    "m.layers[1] = m.layers[0]",
    "frozen[1] = m.layers[1]",
    "frozen = m.layers",
    "m.Ws[2] = m.Ws[0]",
    "m.layers = tuple(m.layers)",
    "m.layers[2]@@heads = m.layers[0]@@heads",
    "m.layers[1]@@on = False",
    "m.layers[0]@@n = 3",
    "m.layers[2]@@act = np.sin",
    "m.layers[1]@@s = 1",
    "m.layers[1]@@b = normal(1)",
    "m.layers[1]@@W = normal(5, 6)",
    "m.layers[0]@@W = m.layers[0]@@W.astype(np.float32)",
    "m.layers[1]@@U = normal(6, 1)",
    "x[0, 0] = np.nan",
    "x = x[:1]",
]


def _helper(rng: random.Random, name: str, count: int) -> str:
    names, lines = ["x"], [f"def {name}(x, g, s):"]
    for k in range(rng.randint(6, 8)):
        form = rng.choice(rng.choice([UNARY, BINARY]))
        form = "first({}, g, s)" if count > 1 and rng.random() < 0.08 else form
        lines.append(f"    v{k} = {form.format(names[-1], rng.choice(names))}")
        if rng.random() < 0.25:
            lines.append("    " + re.sub(r"\bu\b", rng.choice(names), re.sub(r"\bv\b", f"v{k}", rng.choice(STEPS))))
        names.append(f"v{k}")
    last = rng.choice(["np.tanh({})", "{} * g", "np.tanh({}) + x", "np.exp(-{}**2)[::-1]"]).format(names[-1])
    return "\n".join([*lines, f"    return {', '.join([last, rng.choice(names)][:count])}"])


def write(rng: random.Random) -> str:
    lines = ["def f(m, x, frozen):", "    y, t, parts = np.cos(x), 0.0, np.split(x * m.g, 3, 1)"]
    for _ in range(rng.choice([1, 1, 2])):
        body = rng.choices(STATEMENTS, k=rng.randint(1, 3))
        uses_outs = any("outs" in each for each in body)
        lines += ["    outs = []"] * uses_outs + [f"    {rng.choice(LOOPS)}", *(f"        {each}" for each in body)]
        joined = rng.choice(["np.stack(outs)", "np.concatenate(outs)", "np.concatenate([x, *outs], 1)", "outs[-1]"])
        head = rng.choice(["", "", "if x[0, 0] > 0: ", "for _ in x: "])
        lines += [f"    {head}t = t + np.sum(np.cumsum({joined}, 0) ** 2)"] * uses_outs
    lines += ["    x = first(x, m.g, 1.5) * first(y, m.g, t)"] * (rng.random() < 0.3)
    total, aux = rng.choice(["np.sum", "np.mean", "np.nansum"]), rng.choice(["None", "None", "x", "y", "(x, t)"])
    lines.append(f"    return {total}(np.sin(x) * y) + t, {aux}")
    change = f"def change(m, x, frozen):\n    {rng.choice(CHANGES)}\n    return m, x, frozen"
    text = "\n\n".join([_helper(rng, "first", 1), _helper(rng, "second", 2), "\n".join(lines), change])
    is_dict = rng.random() < 0.3
    for field in "W U b s n on act heads kept".split():
        spelled = f"['{field}']" if is_dict else f".{field}"
        text = text.replace(f"@@{field}", spelled).replace(f"@{field}", f"l{spelled}")
    plan = {"argnums": rng.choice([0, 0, (0, 1), (0, 2), 1]), "magnify": rng.choice([1, 10_000])}
    dtype = rng.choice(["float64"] * 5 + ["float32"])
    constants = f"RNG = np.random.default_rng({rng.randrange(1000)})\nDTYPE = np.{dtype}"
    return f"{HEADER}\n{text}\n\n{constants}\nKIND = {'dict' if is_dict else 'Box'}\nPLAN = {plan}\n"


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    parts = vars(value) if type(value).__name__ == "Box" else value
    if not isinstance(parts, (dict, list, tuple)):
        yield path, value
        return
    yield path, type(value)
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _leaves(part, f"{path}/{key}")


def _outcomes(module: Any, calls: list, keeps_shape: bool) -> tuple[dict[str, Any], str]:
    """What each call returns or raises and leaves in its arguments, and the source of the first."""
    found, text = [], ""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(settings, "keeps_shape", keeps_shape)
        patch.setattr(settings, "magnify", module.PLAN["magnify"] if keeps_shape else 1)
        forget_all()
        derivative = value_and_grad(module.f, module.PLAN["argnums"], has_aux=True)
        for arguments in map(copy.deepcopy, calls):
            try:
                result = derivative(*arguments)
            except (ValueError, IndexError, OverflowError, DifferentiationError) as error:
                found.append({"error": type(error), "arguments": arguments})
                continue
            text = text or source(derivative)
            gradients = [leaf for _, leaf in _leaves(result[1]) if isinstance(leaf, np.ndarray)]
            others = [leaf for _, leaf in _leaves((result[0], arguments)) if isinstance(leaf, np.ndarray)]
            owners = Counter(id(each if each.base is None else each.base) for each in gradients + others)
            suspects = [each for each in gradients if owners[id(each if each.base is None else each.base)] > 1]
            shares = any(sum(np.shares_memory(one, each) for each in gradients + others) > 1 for one in suspects)
            found.append({"result": result, "arguments": arguments, "shares memory": shares and keeps_shape})
    forget_all()
    return dict(_leaves(found)), text


def _is_same(found: Any, expected: Any, tolerance: float) -> bool:
    if not isinstance(expected, (float, np.floating, np.ndarray)):
        return type(found) is type(expected) and found == expected
    if (np.shape(found), np.asarray(found).dtype) != (np.shape(expected), np.asarray(expected).dtype):
        return False
    scale = 1 + np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    return np.allclose(found, expected, 0, tolerance * scale, equal_nan=True)


def check(text: str) -> bool:
    """Raises a `Fault`, or returns whether the derivative kept a loop or a helper."""
    with loaded(text) as module:
        calls = [module.make(), module.change(*module.make())]
        try:
            expected, _ = _outcomes(module, calls, keeps_shape=False)
            found, code = _outcomes(module, calls, keeps_shape=True)
        except Exception:
            raise Fault("a model crashes", traceback.format_exc(-4), 1, True) from None
    tolerance = 1e-3 if "float32" in text else 1e-8
    for key in expected | found:
        if key not in found or key not in expected or not _is_same(found[key], expected[key], tolerance):
            detail = f"{key}: {found.get(key)}, but unrolled {expected.get(key)}"
            raise Fault("unlike the unrolled model", detail, 1, True)
    return any(name in code for name in ("_backward(", "d_layers", "d_Ws"))


def run(seed: int, count: int, on_report: Callable[[str], Any]) -> Counter[str]:
    tally = Counter[str]()
    for k in range(count):
        try:
            tally["kept" if check(text := write(random.Random(f"{seed} {k}"))) else "unrolled"] += 1
        except Fault as fault:
            tally["faulty"] += 1
            on_report("".join(f"# {line}\n" for line in str(fault).splitlines()) + text)
    return tally
