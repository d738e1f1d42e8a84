"""Integrals, by Leibniz's rule."""

import functools
import math

import numpy as np
import pytest
from closed_forms import assert_refused, assert_same_derivative, in_modes
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.integrate import dblquad, quad, quad_vec, tplquad
from scipy.optimize import brentq

from tangent_diff import grad


def decay(t, rate):
    return math.exp(-rate * t)


def decayed(p):
    return (1 - np.exp(-p[0] * p[1])) / p[0]


def softplus(x):
    return np.logaddexp(0, x)


def split_at_the_switch(p):
    def stepped(t):
        return p[1] * t if t < p[0] else 3.0

    return quad(stepped, 0, p[0])[0] + quad(stepped, p[0], 1)[0]


INTEGRALS = {
    "split": (split_at_the_switch, lambda p: p[1] * p[0] ** 2 / 2 + 3 * (1 - p[0])),
    "fixed_limits": (lambda p: quad(lambda s: p[0] / math.sqrt(p[0] - p[0] * s), 0, 1)[0], lambda p: 2 * np.sqrt(p[0])),
    "limit": (lambda p: quad(decay, 0, p[1], p[0])[0], decayed),
    "reversed": (lambda p: -quad(func=functools.partial(decay, rate=p[0]), a=p[1], b=0)[0], decayed),
    "empty": (lambda p: quad(decay, p[1], 2, (p[0],))[0], lambda p: decayed(np.array([p[0], 2])) - decayed(p)),
    "tail": (lambda p: quad(decay, p[1], np.inf, (p[0],))[0], lambda p: np.exp(-p[0] * p[1]) / p[0]),
    "whole_line": (lambda p: quad(lambda x: x * x * stats.norm.pdf(x, *p), -np.inf, np.inf)[0], lambda p: p @ p),
    "singular": (
        lambda p: quad(lambda t: t ** (p[0] - 1) * np.exp(-p[1] * t), 0, np.inf)[0],
        lambda p: special.gamma(p[0]) / p[1] ** p[0],
    ),
    # The derivative is a peak between all the nodes that it would get alone.
    "steep": (
        lambda p: quad(lambda t: special.expit(9000 * (t - 0.77 * p[0])), 0, 1)[0] * p[1],
        lambda p: softplus(9000 * (1 - 0.77 * p[0])) / 9000 * p[1],
    ),
    "fixed_switch": (
        lambda p: quad(lambda t: p[0] if t < 1 else 3.0, 0, p[1], points=[1])[0] ** 2,
        lambda p: (p[0] + 3 * (p[1] - 1)) ** 2,
    ),
    "weight": (lambda p: quad(decay, 0, np.inf, p[0], weight="cos", wvar=2)[0], lambda p: p[0] / (p[0] ** 2 + 4)),
    "complex": (
        lambda p: quad(lambda t: np.exp(1j * p[0] * t), 0, p[1], complex_func=True)[0].imag,
        lambda p: (1 - np.cos(p[0] * p[1])) / p[0],
    ),
    "vector": (lambda p: quad_vec(lambda t: np.cos(p * t), 0, p[1])[0] @ p, lambda p: np.sum(np.sin(p * p[1]))),
    "long_vector": (
        lambda p: np.sum(quad_vec(lambda t: np.exp(-p[0] * t * np.arange(1, 40)), 0, p[1])[0]),
        lambda p: np.sum((1 - np.exp(-p[0] * p[1] * np.arange(1, 40))) / (p[0] * np.arange(1, 40))),
    ),
    "double": (
        lambda p: dblquad(lambda y, x, a: a * x * y, 0, p[1], 0, lambda x: p[0] * x, (p[0],))[0],
        lambda p: p[0] ** 3 * p[1] ** 4 / 8,
    ),
    "quantile": (
        lambda p: brentq(lambda q: quad(decay, 0, q, p[0])[0] - 1 / p[1], 0, 9),
        lambda p: -np.log(1 - p[0] / p[1]) / p[0],
    ),
}


@in_modes(INTEGRALS, quick=("singular", "steep"))
def test_an_integral(case, mode):
    assert_same_derivative(*case, mode, 1e-7)


@pytest.mark.thorough
def test_a_triple_integral():
    def volume(p):
        return tplquad(lambda z, y, x: p[0] * z, 0, p[1], 0, lambda x: x, 0, lambda x, y: p[0] * y)[0]

    assert_same_derivative(volume, lambda p: p[0] ** 3 * p[1] ** 4 / 24, "grad", 1e-8)


@pytest.mark.thorough
def test_a_switch_whose_sides_agree_has_a_first_derivative_only():
    def f(p):
        return quad(lambda t: t - 0.9 * p[0] if t > 0.9 * p[0] else 0.0, 0, p[1])[0]

    assert_same_derivative(f, lambda p: (p[1] - 0.9 * p[0]) ** 2 / 2, "grad", 1e-7)
    assert_refused(f, "jumps at a switch", "second")


REFUSED = {
    "if": (lambda p: quad(lambda t: 1.0 if t < 0.9 * p[0] else 0.0, 0, 1)[0], "jumps at a switch"),
    "near_a_limit": (lambda p: quad(lambda t: t * (t < 1.9999 * p[0]), 0, 1)[0], "jumps at a switch"),
    "window": (
        lambda p: quad(lambda t: np.where(abs(t - p[0]) < 0.1, 1.0, np.exp(-t)), 0, np.inf)[0],
        "jumps at a switch",
    ),
    "beside_a_pole": (lambda p: quad(lambda t: t**-0.9 + (t < 0.9 * p[0]), 0, 1)[0], "jumps at a switch"),
    "floor": (lambda p: quad(lambda t: np.floor(t + p[0]), 0, 0.9)[0], "jumps at a switch"),
    "remainder": (lambda p: quad(lambda t: t % (0.9 * p[0]), 0, 1)[0], "jumps at a switch"),
    "heaviside": (lambda p: quad(lambda t: np.heaviside(t - p[0], 0), 0, 0.9)[0], "jumps at a switch"),
    "support": (lambda p: quad(stats.uniform(0, 0.9 * p[0]).pdf, 0.1, 1)[0], "jumps at a switch"),
    "inner": (lambda p: dblquad(lambda y, x: float(y < p[0]), 0, 1, 0, 0.9)[0], "jumps at a switch"),
    "divergent": (lambda p: quad(lambda t: p[0] / t, 0, 1)[0], "has not converged"),
    "moving_pole": (lambda p: quad(lambda t: abs(t - 0.9 * p[0]) ** -0.5, 0, 1, points=[0.45])[0], "does not converge"),
    "turning_point": (lambda p: quad(lambda t: 1 / math.sqrt(p[0] - t), 0, p[0])[0], "singular at a limit"),
    "rounded_turning_point": (
        lambda p: quad(lambda t: (p[1] - t * t + 1e-15) ** -0.5, 0, p[1] ** 0.5)[0],
        "singular at a limit",
    ),
    "estimate": (lambda p: quad(decay, 0, 1, p[0])[1], "estimate of an integral's error"),
    "wvar": (lambda p: quad(decay, 0, 1, 1.0, weight="sin", wvar=p[0])[0], "wvar"),
}


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@in_modes(REFUSED, "grad jvp", quick=("if", "divergent"))
def test_what_the_rule_would_get_wrong_is_refused(case, mode):
    assert_refused(*case, mode)


@pytest.mark.thorough
def test_a_switch_that_is_not_differentiated_is_no_obstacle():
    def f(height, edge):
        return quad(lambda t: height if t < edge else 0.0, 0, 1)[0]

    assert_allclose(grad(f)(2.0, 0.3), 0.3)
