#!/usr/bin/env python3
"""Time gradients of programs whose types only run time knows, as multiples of the function."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import itertools
import json
import time

import numpy as np
import pandas as pd

from tangent_diff import grad

RNG = np.random.default_rng(0)
WARM_UP, BATCHES = 12, 8
TABLE = RNG.normal(size=(20, 8))
FRAME = pd.DataFrame({"group": RNG.integers(10, size=2000), "x": RNG.normal(size=2000), "y": RNG.normal(size=2000)})
HISTORY: list = []


def by_groups(p):
    total = 0.0
    for group, rows in FRAME.groupby("group"):
        total += np.sum((p[group] * rows["x"].to_numpy() - rows["y"].to_numpy()) ** 2)
    return total


def by_groups_of_series(p):
    return sum(((p[group] * rows["x"] - rows["y"]) ** 2).sum() for group, rows in FRAME.groupby("group"))


def logged(p):
    HISTORY.append(loss := np.sum(np.tanh(TABLE @ p) ** 2))
    return loss


def ragged(w, batch):
    total = 0.0
    for tokens in batch:
        state = np.zeros(8)
        for token in tokens:
            state = np.tanh(w @ state + TABLE[token])
        total += np.sum(state**2)
    return total


def pairwise(x):
    if len(x) == 1:
        return x[0]
    left, right = pairwise(x[: len(x) // 2]), pairwise(x[len(x) // 2 :])
    return (left + right) / (1 + left * right)


def binomial(up, spot=1.0, steps=10):
    if steps == 0:
        return max(spot - 0.99, 0.0)
    return 0.5 * (binomial(up, spot * up, steps - 1) + binomial(up, spot / up, steps - 1))


def encode(w, tree):
    if isinstance(tree, int):
        return TABLE[tree]
    return np.tanh(w @ np.concatenate([encode(w, tree[0]), encode(w, tree[1])]))


def parse_tree(w, tree):
    return np.sum(encode(w, tree) ** 2)


def oscillator(k, dt=0.001, steps=5000):
    x, v = 1.0, 0.0
    for _ in range(steps):
        v -= k * x * dt
        x += v * dt
    return x


def after_json(k):
    settings = json.loads('{"dt": 0.001, "steps": 5000}')
    return oscillator(k, settings["dt"], settings["steps"])


def random_batch():
    return [RNG.integers(20, size=RNG.integers(1, 20)).tolist() for _ in range(RNG.integers(4, 12))]


def random_tree(leaves):
    split = int(RNG.integers(1, max(leaves, 2)))
    return int(RNG.integers(20)) if leaves == 1 else (random_tree(split), random_tree(leaves - split))


# Each call gets new arguments.
PROGRAMS = {
    by_groups: lambda: (RNG.normal(size=10),),
    by_groups_of_series: lambda: (RNG.normal(size=10),),
    logged: lambda: (RNG.normal(size=8),),
    ragged: lambda: (RNG.normal(size=(8, 8)) / 3, random_batch()),
    pairwise: lambda: (RNG.uniform(0, 0.002, 1000),),
    binomial: lambda: (RNG.uniform(1.04, 1.06),),
    parse_tree: lambda: (RNG.normal(size=(8, 16)) / 4, random_tree(30)),
    oscillator: lambda: (2.0,),
    after_json: lambda: (2.0,),
}


def check(function, derivative, first, *rest):
    direction = np.cos(np.arange(np.size(first))).reshape(np.shape(first))[()]
    slope = (function(first + 1e-7 * direction, *rest) - function(first - 1e-7 * direction, *rest)) / 2e-7
    np.testing.assert_allclose(np.sum(derivative(first, *rest) * direction), slope, rtol=1e-4, atol=1e-6)


def seconds(function, batches):
    start = time.process_time()
    for args in batches:
        function(*args)
    return (time.process_time() - start) / len(batches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="the best is reported (default: %(default)s)")
    rounds = parser.parse_args().rounds
    print(f"{'program':28}{'function':>12}{'gradient':>12}{'ratio':>8}{f'first {WARM_UP} calls':>18}")
    for (function, make), jit in itertools.product(PROGRAMS.items(), (False, True)):
        if jit and function not in (oscillator, after_json):
            continue
        derivative = grad(function, jit=jit)
        warming = WARM_UP * seconds(derivative, [make() for _ in range(WARM_UP)])
        check(function, derivative, *make())
        batches = [make() for _ in range(BATCHES)]
        plain, own = np.min([[seconds(f, batches) for f in (function, derivative)] for _ in range(rounds)], axis=0)
        name = function.__name__ + ", jit=True" * jit
        print(f"{name:28}{plain * 1e6:9.0f} us{own * 1e6:9.0f} us{own / plain:8.2f}{warming:16.2f} s")


if __name__ == "__main__":
    main()
