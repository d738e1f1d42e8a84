"""Two loops with independent iterations, large enough to share among threads."""

import math

import numpy as np
from workloads import Workload, sampler


def stencil(u0, rate, steps):
    u = u0.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1]
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = centre + 0.2 * (around - 4 * centre) + rate * np.sin(centre)
    return np.sum(u**2)


def stencil_args(scale=1):
    n = round(700 * math.sqrt(scale))
    return sampler()(n, n), 0.1, 10


def all_pairs(position, charge):
    n = len(charge)
    potential = np.zeros(n)
    for i in range(n):
        for j in range(n):
            dx = position[i, 0] - position[j, 0]
            dy = position[i, 1] - position[j, 1]
            dz = position[i, 2] - position[j, 2]
            potential[i] += charge[j] / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
    return 0.5 * np.sum(charge * potential)


def all_pairs_args(scale=1):
    normal, n = sampler(), round(1500 * math.sqrt(scale))
    return normal(n, 3), normal(n)


THREADED = {
    "stencil": Workload(stencil, stencil_args, (0, 1), "threaded"),
    "all_pairs": Workload(all_pairs, all_pairs_args, (0, 1), "threaded"),
}
