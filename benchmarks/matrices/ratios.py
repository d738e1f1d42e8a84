"""Times `vmap` against the same code broadcast by hand, and tall Jacobians against their functions."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # precedes the imports

import functools
import math
import time
import timeit

import numpy as np

from tangent_diff import grad, jacobian, vmap

rng = np.random.default_rng(0)
W, XS, QUATERNIONS = rng.normal(size=(8, 8)), rng.normal(size=(1000, 8)), rng.normal(size=(1000, 4))
MATRICES, POINTS = rng.normal(size=(1000, 3, 3)) + 4 * np.eye(3), rng.normal(size=(1000, 3))


def log_softmax(x):
    z = W @ x
    z = z - z.max()
    return z - np.log(np.exp(z).sum())


def log_softmax_by_hand(xs):
    z = xs @ W.T
    z = z - z.max(1, keepdims=True)
    return z - np.log(np.exp(z).sum(1, keepdims=True))


def rotate(q, v):
    q = q / np.linalg.norm(q)
    t = 2 * np.cross(q[1:], v)
    return v + q[0] * t + np.cross(q[1:], t)


def rotate_by_hand(q, v):
    q = q / np.linalg.norm(q, axis=1, keepdims=True)
    t = 2 * np.cross(q[:, 1:], v)
    return v + q[:, :1] * t + np.cross(q[:, 1:], t)


def mahalanobis(a, v):
    return v @ np.linalg.solve(a, v)


def mahalanobis_by_hand(a, v):
    return np.einsum("ij,ij->i", v, np.linalg.solve(a, v[..., None])[..., 0])


def huber(x):
    r = x[0] - x[1]
    return 0.5 * r * r if abs(r) < 1 else abs(r) - 0.5


def huber_by_hand(xs):
    r = xs[:, 0] - xs[:, 1]
    return np.where(np.abs(r) < 1, 0.5 * r * r, np.abs(r) - 0.5)


def lorenz(s):
    x, y, z = s
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def lorenz_by_hand(s):
    x, y, z = s.T
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]).T


def energy(x):
    return np.sum(np.tanh(W @ x) ** 2)


def forces_by_hand(xs):
    h = np.tanh(xs @ W.T)
    return (2 * h * (1 - h * h)) @ W


def pendulum(p):
    angle, speed, path = 1.0, 0.0, []
    for _ in range(600):
        speed -= 0.01 * (p[0] * math.sin(angle) + p[1] * speed)
        angle += 0.01 * speed
        path.append(angle)
    return np.array(path)


def epidemic(p):
    state, infected = np.array([0.99, 0.01, 0.0]), np.zeros(600)
    for t in range(600):
        new, recovered = p[0] * state[0] * state[1], p[1] * state[1]
        state = state + 0.1 * np.array([-new, new - recovered, recovered])
        infected[t] = state[1]
    return infected


def reaction(p):
    u = np.exp(-(np.linspace(-5, 5, 400) ** 2))
    for _ in range(600):
        u[1:-1] += 0.2 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2]) + 0.01 * p[1] * u[1:-1] * (1 - u[1:-1])
    return u


def decay(p, times=np.linspace(0, 5, 2000)):  # noqa: B008
    return p[0] * np.exp(-p[1] * times)


MAPPED = [
    (log_softmax, log_softmax_by_hand, (XS,)),
    (rotate, rotate_by_hand, (QUATERNIONS, POINTS)),
    (mahalanobis, mahalanobis_by_hand, (MATRICES, POINTS)),
    (huber, huber_by_hand, (XS,)),
    (lorenz, lorenz_by_hand, (POINTS,)),
    (grad(energy), forces_by_hand, (XS,)),
]
TALL = [pendulum, epidemic, reaction, decay]


def ratios(reference, others, args):
    """The calls take turns, are charged CPU time, and keep their fastest batch."""
    calls = [functools.partial(each, *args) for each in (reference, *others)]
    rounds = [[timeit.timeit(call, number=5, timer=time.process_time) for call in calls] for _ in range(30)]
    least = np.min(rounds, axis=0)
    return "".join(f"{each / least[0]:10.2f}" for each in least[1:])


def main():
    print(f"{'time over that by hand':24}{'default':>10}{'jit':>10}")
    for f, by_hand, args in MAPPED:
        ours = [vmap(f, jit=jit) for jit in (False, True)]
        for each in ours:
            np.testing.assert_allclose(each(*args), by_hand(*args), rtol=1e-9, atol=1e-12)
        print(f"{f.__name__:24}{ratios(by_hand, ours, args)}")
    print("time over the function's")
    for f in TALL:
        p, ours = np.array([0.9, 0.3]), [jacobian(f, jit=jit) for jit in (False, True)]
        differences = np.array([(f(p + step) - f(p - step)) / 2e-6 for step in 1e-6 * np.eye(2)]).T
        for each in ours:
            np.testing.assert_allclose(each(p), differences, atol=1e-7)
        print(f"{f.__name__:24}{ratios(f, ours, (p,))}")


if __name__ == "__main__":
    main()
