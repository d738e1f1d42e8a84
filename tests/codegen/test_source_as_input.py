"""Emitted source for exceptions, generators and the other modes is itself accepted input."""

import contextlib
import math

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import checkpointed, grad, hvp, jacobian, source

X = np.array([0.9, -1.3, 0.7])


def caught(x):
    total = 1.0
    for v in x:
        try:
            total += math.log(v) * total
        except ValueError:
            total *= v
        finally:
            total = np.sin(total)
    return total


def managed(x):
    with np.errstate(all="ignore"), contextlib.suppress(IndexError):
        y = np.sin(x)
        y = y * x[int(10 * x[0])]
    return y @ x


def paused(x):
    items = (v * v for v in x)
    return next(items) * sum(items)


def recomputed(x):
    for _ in checkpointed(range(5)):
        x = np.sin(x) * x[0]
    return x @ x


def curvature(x):
    return hvp(recomputed)(x, x) @ x + np.sum(jacobian(np.tanh)(x))


@pytest.mark.parametrize("f", [caught, managed, paused, recomputed, curvature])
def test_it_runs_and_has_a_derivative(f):
    scope = {}
    exec(source(grad(f), X), scope)
    emitted = scope[f"d_{f.__name__}"]
    assert_allclose(emitted(X), grad(f)(X))
    assert_gradient(lambda x: emitted(x) @ X, X, order=1)
