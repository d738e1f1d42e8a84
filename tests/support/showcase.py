"""Five functions that show what the emitted code should look like, with arguments for each."""

import numpy as np


def loss(W, b, x, y):
    h = np.tanh(x @ W + b)
    return np.mean((h - y) ** 2)


def masked(x, w):
    return np.sum(np.where(x > 0, w * np.sqrt(x), x * x))


def walk(x, a):
    s = 1.0
    for i in range(len(x)):
        if x[i] > 0:
            s = s * x[i] + a
        else:
            s = np.sin(s * a)
        if s > 5:
            break
    return s


def relax(u, k, steps):
    inner = u[1:-1]
    for _ in range(steps):
        inner += k * u[:-2] ** 2
    u[0] = 3 * u[-2]
    return u @ u


def twice(step, x):
    return step(step(x))


def damped(x, w):
    def step(h):
        return np.sin(w * h)

    return np.sum(twice(step, x))


FUNCTIONS = (loss, masked, walk, relax, damped)


def arguments(function):
    """Fresh arguments. The first two are the ones to differentiate."""
    if function is loss:
        rng = np.random.default_rng(0)
        return tuple(rng.normal(size=shape) for shape in [(3, 2), 2, (4, 3), (4, 2)])
    signed = np.array([0.7, -1.2, 1.9, -0.3, 2.5, 3.0, 0.4])  # walk breaks before the last item
    return (signed, 0.1, 3) if function is relax else (signed, 0.8)
