#!/usr/bin/env python3
"""Measure Hessian-vector products beside autograd and PyTorch, checkpointing, and the growth of higher orders.

Everything runs on one thread. Calls take turns in rounds, and each keeps its fastest batch.
A product is timed only if it agrees with tangent_diff's, which is checked against differences of the gradient.
"""

import argparse
import functools
import importlib.util
import sys
import tracemalloc

from run import first_batch, leaves, time_batch, use_one_thread

CLOCK = use_one_thread()

import numpy as np  # noqa: E402  (the limit on threads must come first)
import peers  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

from tangent_diff import checkpointed, grad, hvp, source  # noqa: E402

STEPS, STATE_SIZE = 2500, 4096


def fastest(calls, rounds):
    counts = {name: first_batch(call, CLOCK)[0] for name, call in calls.items()}
    times = [{name: time_batch(call, counts[name], CLOCK) for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in calls}


def mapped(function, *trees):
    if isinstance(trees[0], dict):
        return {key: function(*(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)


def by_autograd(name, x, v, rest):
    import autograd

    function = peers.autograd_ports()[name]
    return lambda: autograd.make_hvp(function)(x, *rest)[0](v)


def by_torch(name, x, v, rest):
    """Reverse over reverse, the quicker of PyTorch's two ways in eager mode."""
    import torch

    function = peers.torch_ports()[name]
    x = mapped(lambda leaf: torch.tensor(leaf, requires_grad=True), x)
    v, rest = leaves(mapped(torch.tensor, v)), [torch.tensor(np.asarray(each)) for each in rest]

    def call():
        gradient = torch.autograd.grad(function(x, *rest), leaves(x), create_graph=True)
        return torch.autograd.grad(gradient, leaves(x), v)

    return call


def require_close(what, got, wanted):
    for a, b in zip(leaves(got), leaves(wanted), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        if not np.linalg.norm(a - b) <= (1e-3 if np.float32 in (a.dtype, b.dtype) else 1e-6) * np.linalg.norm(b):
            sys.exit(f"{what} is wrong")


def products(rounds):
    others = {
        name: make for name, make in (("autograd", by_autograd), ("torch", by_torch)) if importlib.util.find_spec(name)
    }
    print(f"{'hvp':12}{'time':>12}{'gradients':>11}" + "".join(f"{name + '/ours':>15}" for name in others))
    for name in ("rosenbrock", "logistic", "mlp"):
        function, (x, *rest), rng = WORKLOADS[name].fn, WORKLOADS[name].make_args(), np.random.default_rng(0)
        v = mapped(lambda leaf, rng=rng: rng.normal(size=leaf.shape).astype(leaf.dtype), x)
        calls = {
            "hvp": functools.partial(hvp(function), x, v, *rest),
            "grad": functools.partial(grad(function), x, *rest),
        }
        ends = [grad(function)(mapped(lambda a, b, h=h: a + h * np.float64(b), x, v), *rest) for h in (1e-8, -1e-8)]
        require_close(f"the product for {name}", calls["hvp"](), mapped(lambda a, b: (a - b) / 2e-8, *ends))
        for tool, make in others.items():
            calls[tool] = make(name, x, v, rest)
            require_close(f"the product of {tool} for {name}", calls[tool](), calls["hvp"]())
        times = fastest(calls, rounds)
        ratios = "".join(f"{times[tool] / times['hvp']:15.2f}" for tool in others)
        print(f"{name:12}{1e6 * times['hvp']:9.1f} us{times['hvp'] / times['grad']:11.2f}{ratios}")


def simulate(u, rate, steps):
    for _ in steps(range(STEPS)):
        u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + rate * np.tanh(u) * (1 - u * u)
    return u @ u


def checkpoints(rounds):
    u, slope = np.sin(np.linspace(0, 20, STATE_SIZE)), grad(simulate, (0, 1))
    loops = {"stored": lambda items: items, "checkpointed": checkpointed}
    calls = {name: functools.partial(slope, u, 0.001, steps) for name, steps in loops.items()}
    require_close("the checkpointed gradient", calls["checkpointed"](), calls["stored"]())
    times = fastest(calls, rounds)
    print(f"\n{f'{STEPS} steps':14}{'peak states':>12}{'time':>12}{'ratio':>8}")
    for name, call in calls.items():
        tracemalloc.start()
        call()
        states = tracemalloc.get_traced_memory()[1] / u.nbytes
        tracemalloc.stop()
        print(f"{name:14}{states:12.0f}{1e3 * times[name]:9.0f} ms{times[name] / times['stored']:8.2f}")


def walk(a, x):
    s = 1.0
    for i in range(len(x)):
        if x[i] > 0:
            s = s * x[i] + a
        else:
            s = np.sin(s * a)
        if s > 5:
            break
    return s


def wave(x):
    return np.exp(-x * x) * np.sin(3 * x)


def orders():
    derivative, lines = walk, []
    for _ in range(4):
        derivative = grad(derivative)
        lines.append(source(derivative, 0.8, np.ones(5)).count("\n"))
    print(f"\na loop with a branch and a break, lines at orders 1 to 4: {lines}")
    derivative = functools.reduce(lambda f, _: grad(f), range(6), wave)
    start = CLOCK()
    text = source(derivative, 0.5)
    print(f"sixth derivative of exp(-x * x) * sin(3 * x): {len(text.splitlines())} lines in {CLOCK() - start:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    count = max(parser.parse_args().rounds, 1)
    products(count)
    checkpoints(count)
    orders()
