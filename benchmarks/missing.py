#!/usr/bin/env python3
"""Time softmax cross-entropy against its manually derived gradient, and the careful tier against the lean one."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import time
import timeit

import numpy as np

from tangent_diff import grad

ROUNDS = 15


def softmax(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def by_labels(w, x, y):
    p = softmax(x @ w)
    return -np.mean(np.log(p[np.arange(len(y)), y]))


def in_place(w, x, y):
    z = x @ w
    z -= z.max(axis=1, keepdims=True)
    p = np.exp(z)
    p /= p.sum(axis=1, keepdims=True)
    return -np.sum(np.log(p[range(len(x)), y])) / len(x)


def with_epsilon(w, x, y):
    return -np.mean(np.log(softmax(x @ w)[np.arange(len(y)), y] + 1e-30))


def by_hand(w, x, y):
    d_logits = softmax(x @ w)
    d_logits[np.arange(len(y)), y] -= 1
    return x.T @ d_logits / len(y)


def regression(w, x, y):
    return np.nanmean((x @ w - y) ** 2)


def network(w, x, y):
    return np.nanmean((np.tanh(x @ w) @ w[0] - y) ** 2)


def filtered(w, x, y):
    level, total = 0.0, 0.0
    for k in range(len(y)):
        error = (w[0] * level + w[1] * x[k, 0] - y[k]) ** 2
        if np.isfinite(error):
            level, total = y[k], total + error
    return total


def ratio(first, second):
    """Of the best times. The two take turns."""
    number = timeit.Timer(second).autorange()[0] // 10 + 1
    rounds = [
        [timeit.timeit(each, number=number, timer=time.process_time) for each in (first, second)] for _ in range(ROUNDS)
    ]
    return np.divide(*np.min(rounds, axis=0))


def cross_entropy(rng, rows, classes):
    w, x = (rng.normal(size=shape).astype(np.float32) / 4 for shape in ((16, classes), (rows, 16)))
    args = w, x, rng.integers(classes, size=rows)
    for loss in (by_labels, in_place, with_epsilon):
        derivative = grad(loss)
        np.testing.assert_allclose(derivative(*args), by_hand(*args), atol=1e-6)
        print(
            f"{loss.__name__}, {rows} x {classes}: {ratio(lambda d=derivative: d(*args), lambda: by_hand(*args)):.2f}"
        )


def missing_data(rng, loss, w):
    x, y, derivative = rng.normal(size=(2000, 50)), rng.normal(size=2000), grad(loss)
    gappy = np.where(rng.random(x.shape) < 0.002, np.nan, x)
    gappy[0, 0] = np.nan
    assert np.isfinite(derivative(w, gappy, y)).all()
    found = ratio(lambda: derivative(w, gappy, y), lambda: derivative(w, x, y))
    print(f"{loss.__name__}, with NaNs over without: {found:.1f}")


def main():
    np.ones(4_000_000)  # glibc then keeps temporaries up to this size, for both sides alike
    rng = np.random.default_rng(0)
    for size in ((128, 50_257), (512, 1000), (256, 10)):
        cross_entropy(rng, *size)
    for loss, shape in ((regression, 50), (network, (50, 50)), (filtered, 2)):
        missing_data(rng, loss, rng.normal(size=shape))


if __name__ == "__main__":
    main()
