#!/usr/bin/env python3
"""Time gradients through SciPy's solvers beside diffrax, optimistix and CasADi, where those are installed.

A gradient is timed only if it agrees with central differences of the plain function at tight tolerances. Tools take
turns on one thread, are charged CPU time, and keep their fastest batch. The first call includes compiling, with an
empty cache.
"""

import argparse
import functools
import os
import statistics
import sys
import tempfile

from run import first_batch, time_batch, use_one_thread

CLOCK = use_one_thread()
os.environ.update(PJRT_NPROC="1", JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")

import numpy as np  # noqa: E402  (the limit on threads must come first)
from scipy.integrate import solve_ivp  # noqa: E402
from scipy.optimize import brentq  # noqa: E402

from tangent_diff import grad  # noqa: E402

RTOL, ATOL = 1e-8, 1e-10


def lotka(t, y, p, array=np.array):
    return array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def robertson(t, y, p, array=np.array):
    a, b, c = 0.04 * p[0] * y[0], 3e7 * p[1] * y[1] ** 2, 1e4 * p[2] * y[1] * y[2]
    return array([c - a, a - b - c, b])


def kepler(anomaly, t, p, sin=np.sin):
    return anomaly - p[0] * sin(anomaly) - p[1] * t


def ode_fit(p, y0, times, data, rtol=RTOL, atol=ATOL):
    solution = solve_ivp(lotka, (0, times[-1]), y0, t_eval=times, args=(p,), rtol=rtol, atol=atol)
    return np.sum((solution.y - data) ** 2)


def stiff_fit(p, y0, times, data, rtol=RTOL, atol=ATOL):
    solution = solve_ivp(robertson, (0, times[-1]), y0, "LSODA", times, args=(p,), rtol=rtol, atol=atol)
    return np.sum((solution.y - data) ** 2)


def roots(p, times, seen):
    total = 0.0
    for t, y in zip(times, seen, strict=False):
        anomaly = brentq(kepler, p[1] * t - 1, p[1] * t + 1, args=(t, p))
        total += (p[2] * (np.cos(anomaly) - p[0]) - y) ** 2
    return total


def workloads():
    normal = np.random.default_rng(0).normal
    return {
        ode_fit: (np.array([1.5, 1.0, 1.0, 3.0]), np.ones(2), np.linspace(0.2, 10, 50), normal(2, 1, (2, 50))),
        stiff_fit: (np.ones(3), np.array([1.0, 0, 0]), np.logspace(-2, 4, 20), normal(0.3, 0.1, (3, 20))),
        roots: (np.array([0.4, 1.1, 2.0]), np.linspace(0.1, 20, 500), normal(size=500)),
    }


def by_jax(derivative, args):
    import jax

    compiled, args = jax.jit(derivative), jax.device_put(args)
    return lambda: jax.block_until_ready(compiled(*args))


def by_diffrax(function, args, is_forward):
    import diffrax
    import jax

    rates, method = (lotka, diffrax.Dopri5()) if function is ode_fit else (robertson, diffrax.Kvaerno5())
    term = diffrax.ODETerm(lambda t, y, p: rates(t, y, p, jax.numpy.array))
    adjoint = diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint()

    def loss(p, y0, times, data):
        options = {"saveat": diffrax.SaveAt(ts=times), "stepsize_controller": diffrax.PIDController(RTOL, ATOL)}
        found = diffrax.diffeqsolve(term, method, 0.0, times[-1], None, y0, p, adjoint=adjoint, **options)
        return ((found.ys.T - data) ** 2).sum()

    return by_jax((jax.jacfwd if is_forward else jax.grad)(loss), args)


def by_optimistix(function, args):
    import jax
    import optimistix

    def loss(p, times, seen):
        def solve(t):
            residual = lambda anomaly, given: kepler(anomaly, *given, jax.numpy.sin)  # noqa: E731
            return optimistix.root_find(residual, optimistix.Newton(1e-12, 1e-12), p[1] * t, (t, p)).value

        return ((p[2] * (jax.numpy.cos(jax.vmap(solve)(times)) - p[0]) - seen) ** 2).sum()

    return by_jax(jax.grad(loss), args)


def by_casadi(function, args):
    """CVODES on the sensitivity equations, which is quicker than CasADi's own derivative, called on ready buffers."""
    import casadi as ca

    values, y0, times, data = args
    n, count = len(y0), len(values)
    y, p, s, given = ca.SX.sym("y", n), ca.SX.sym("p", count), ca.SX.sym("s", n, count), ca.MX.sym("given", count)
    f = (lotka if function is ode_fit else robertson)(0, y, p, ca.vcat)
    system = {"x": ca.veccat(y, s), "p": p, "ode": ca.veccat(f, ca.jacobian(f, y) @ s + ca.jacobian(f, p))}
    solver = ca.integrator("solver", "cvodes", system, 0, times, {"reltol": RTOL, "abstol": ATOL})
    states, *sensitivities = ca.vertsplit(solver(x0=np.append(y0, np.zeros(n * count)), p=given)["xf"], n)
    gradient = ca.Function("gradient", [given], [2 * ca.vcat([ca.dot(each, states - data) for each in sensitivities])])
    (buffer, run), result = gradient.buffer(), np.zeros(count)
    buffer.set_arg(0, memoryview(values))
    buffer.set_res(0, memoryview(result))
    return lambda kept=(gradient, buffer): (run(), result)[1]


OURS = {
    "tangent_diff": lambda function, args: functools.partial(grad(function), *args),
    "tangent_diff_jit": lambda function, args: functools.partial(grad(function, jit=True), *args),
}
FOR_ODES = {
    "diffrax_reverse": functools.partial(by_diffrax, is_forward=False),
    "diffrax_forward": functools.partial(by_diffrax, is_forward=True),
    "casadi": by_casadi,
}


def by_differences(function, args):
    tight = () if function is roots else (1e-12, 1e-15)
    at = lambda step: function(args[0] + step, *args[1:], *tight)  # noqa: E731
    return np.array([(8 * (at(h) - at(-h)) - at(2 * h) + at(-2 * h)) / 12e-4 for h in 1e-4 * np.eye(len(args[0]))])


def measure(function, args, tools, rounds):
    """{tool: (seconds, first call, relative error)}, with the plain function as the tool `function`."""
    expected, calls, found = by_differences(function, args), {"function": functools.partial(function, *args)}, {}
    for tool, build in (OURS | ({"optimistix": by_optimistix} if function is roots else FOR_ODES)).items():
        if tools and tool not in tools:
            continue
        start = CLOCK()
        try:
            gradient = (call := build(function, args))()
        except ModuleNotFoundError:
            continue
        found[tool] = CLOCK() - start, np.abs(gradient - expected).max() / np.abs(expected).max()
        if not found[tool][1] < 1e-4:
            sys.exit(f"{function.__name__}: {tool} is off by {found[tool][1]:.2g}")
        calls[tool] = call
    counts = {tool: first_batch(call, CLOCK)[0] for tool, call in calls.items()}
    times = [{tool: time_batch(call, counts[tool], CLOCK) for tool, call in calls.items()} for _ in range(rounds)]
    return {tool: (min(each[tool] for each in times), *found.get(tool, ())) for tool in calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", type=lambda text: text.split(","), help=", ".join([*OURS, *FOR_ODES, "optimistix"]))
    parser.add_argument("--rounds", type=int, default=15)
    options, gains = parser.parse_args(), []
    for function, args in workloads().items():
        found = measure(function, args, options.tools, options.rounds)
        print(f"{function.__name__:20}{'time':>13}{'/ function':>12}{'first call':>12}{'error':>9}")
        for tool, (seconds, *rest) in found.items():
            checks = f"{rest[0]:10.2f} s{rest[1]:9.0e}" if rest else ""
            print(f"  {tool:18}{seconds * 1e3:10.3f} ms{seconds / found['function'][0]:12.3f}{checks}", flush=True)
        peers = [each[0] for tool, each in found.items() if tool not in (*OURS, "function")]
        gains += [min(peers) / found["tangent_diff_jit"][0]] if peers and "tangent_diff_jit" in found else []
    if gains:
        each, mean = ", ".join(f"{gain:.2f}" for gain in gains), statistics.geometric_mean(gains)
        print(f"jit=True over the fastest peer: {each}; geometric mean {mean:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TANGENT_DIFF_CACHE"]:
        main()
