"""Loops that threads share give the right results, and the same ones in every run."""

import math
from concurrent import futures

import numpy as np
import pytest
from paths import assert_same_calls

from tangent_diff import source, value_and_grad

RNG = np.random.default_rng(0)


def stencil(u, rate):
    u = u.copy()
    for _ in range(3):
        centre = u[1:-1, 1:-1]
        u[1:-1, 1:-1] = centre + rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) + np.sin(centre)
    return np.sum(u**2) + np.max(u) + np.sum(u.sum(axis=0) ** 2)


def all_pairs(u, rate):
    u, potential = u[:, :3].copy(), np.zeros(len(u))
    for i in range(len(u)):
        for j in range(len(u)):
            potential[i] += rate / math.sqrt((u[i, 0] - u[j, 0]) ** 2 + (u[i, 1] - u[j, 1]) ** 2 + 0.01)
    return potential @ u[:, 2]


def triangle(u, rate):
    force, energy = np.zeros((len(u), 3)), 0.0
    for i in range(len(u)):
        for j in range(i):
            gap = u[i, :3] - u[j, :3]
            pull = np.exp(-rate * (gap @ gap))
            force[i] += pull * gap
            force[j] -= pull * gap
            energy += pull
    return energy + np.sum(force**2)


def paths(u, rate):
    total = 0.0
    for i in range(len(u)):
        level = 0.0
        for t in range(u.shape[1]):
            level = math.tanh(rate * level + u[i, t])
        total += level**2
    return total


def binned(u, rate):
    totals = np.zeros(50)
    for i in range(len(u)):
        for j in range(u.shape[1]):
            totals[int(abs(u[i, j]) * 9)] += np.cos(rate * u[i, j])
    return totals @ totals


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")


@pytest.mark.parametrize("f", [stencil, all_pairs, triangle, paths, binned])
def test_a_loop_and_its_reversal_are_shared(f, threads, processor, fallbacks):
    u, compiled = RNG.normal(size=(173, 400)), value_and_grad(f, (0, 1), jit=True)
    assert_same_calls(compiled, value_and_grad(f, (0, 1)), u, 0.2)
    assert_same_calls(compiled, value_and_grad(f, (0, 1)), u[:5, :7], 0.2)
    lines = [line for line in source(compiled).splitlines() if line.endswith("threads")]
    assert lines and (f is stencil or any("reversed" in line for line in lines)) and not fallbacks
    with futures.ThreadPoolExecutor(3) as pool:  # a caller that finds the workers busy runs the same chunks alone
        runs = list(pool.map(lambda _: compiled(u, 0.2), range(12)))
    assert len({(value, d_u.tobytes(), d_rate) for value, (d_u, d_rate) in runs}) == 1


def test_an_error_in_one_chunk_is_the_functions(threads):
    u, compiled = RNG.normal(size=(173, 400)), value_and_grad(binned, jit=True)
    compiled(u, 0.2)
    u[-1, -1] = 10
    with pytest.raises(IndexError, match="index 90"):
        compiled(u, 0.2)
