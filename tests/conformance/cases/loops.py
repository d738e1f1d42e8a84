"""Loops that are easy to get right but slow or large."""

import numpy as np
from case import Case


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


WIDTH = 12
SPONGE = np.linspace(0.9, 1.0, WIDTH)


def minimum_image_with_round(x):
    total = 0.0
    for i in range(1, len(x)):
        d = x[i] - x[i - 1]
        d -= 2.0 * round(float(d) / 2.0)  # CuPy's numbers have no `__round__`
        total += d * d
    return total


def rotates_three_buffers(c):
    n = len(c)
    old, now, new = np.zeros(n), np.zeros(n), np.zeros(n)
    for step in range(n):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + c[1:-1] * (now[2:] + now[:-2] - 2 * now[1:-1])
        new[2] += np.sin(0.3 * step)
        old, now, new = now, new, old
    return np.sum(now**2)


def tapes_arrays_for_their_shape(c):
    old, now, new = np.zeros(WIDTH), np.zeros(WIDTH), np.zeros(WIDTH)
    for step in range(WIDTH):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + c[1:-1] * (now[2:] + now[:-2] - 2 * now[1:-1])
        new[2] += np.sin(0.3 * step)
        new *= SPONGE
        now *= SPONGE
        old, now, new = now, new, old
    return np.sum(now**2)


CASES = [
    Case(minimum_image_with_round, at([0.1, 1.4, 0.8, 3.3])),
    Case(rotates_three_buffers, lambda rng: (rng.uniform(0.2, 0.4, 12),)),
    Case(tapes_arrays_for_their_shape, lambda rng: (rng.uniform(0.2, 0.4, WIDTH),)),
]
