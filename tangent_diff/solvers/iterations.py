"""Scalar root finders as plain Python, for `jit=True`. They take the same steps as SciPy's, so find the same root."""

from __future__ import annotations

from typing import Any

import numpy as np

_SAME_SIGNS = "f(a) and f(b) must have different signs"
_NAN = "The function value is NaN; solver cannot continue."
_UNFINISHED = "Failed to converge."


def brent(f: Any, a: Any, b: Any, xtol: Any = 2e-12, rtol: Any = 2.0**-50, maxiter: Any = 100) -> Any:
    """Brent, Algorithms for Minimization without Derivatives (1973), chapter 4.

    `b` is the best estimate, `a` the one before it, and the root lies between `b` and `c`.
    """
    f_a, f_b = f(a), f(b)
    if np.isnan(f_a) | np.isnan(f_b):
        raise ValueError(_NAN)
    if f_a == 0:
        b, f_b = a, f_a
    if np.sign(f_a) * np.sign(f_b) > 0:
        raise ValueError(_SAME_SIGNS)
    c, f_c, step, earlier = a, f_a, b - a, b - a
    count, is_open = 0, True
    while is_open:
        if count == maxiter:
            raise RuntimeError(_UNFINISHED)
        if (f_a < 0) != (f_b < 0):
            c, f_c, step, earlier = a, f_a, b - a, b - a
        if abs(f_c) < abs(f_b):
            a, b, c, f_a, f_b, f_c = b, c, b, f_b, f_c, f_b
        tolerance, half = (xtol + rtol * abs(b)) / 2, (c - b) / 2
        is_open = (f_b != 0) & (abs(half) >= tolerance)
        if is_open:
            trial = np.float64(np.inf)
            if (abs(earlier) > tolerance) & (abs(f_b) < abs(f_a)):
                s, q, r = f_b / f_a, f_a / f_c, f_b / f_c
                if a == c:
                    trial = 2 * half * s / (s - 1)
                else:
                    trial = s * ((b - a) * (r - 1) - 2 * half * q * (q - r)) / ((q - 1) * (r - 1) * (s - 1))
            if (2 * abs(trial) < abs(earlier)) & (2 * abs(trial) < 3 * abs(half) - tolerance):
                earlier, step = step, trial
            else:
                earlier, step = half, half
            a, f_a = b, f_b
            b = b + (step if abs(step) > tolerance else np.copysign(tolerance, half))
            f_b, count = f(b), count + 1
            if np.isnan(f_b):
                raise ValueError(_NAN)
    return b


def bisection(f: Any, a: Any, b: Any, xtol: Any = 2e-12, rtol: Any = 2.0**-50, maxiter: Any = 100) -> Any:
    f_a, f_b = f(a), f(b)
    if np.isnan(f_a) | np.isnan(f_b):
        raise ValueError(_NAN)
    if np.sign(f_a) * np.sign(f_b) > 0:
        raise ValueError(_SAME_SIGNS)
    middle, width, count, is_open = a if f_a == 0 else b, b - a, 0, (f_a != 0) & (f_b != 0)
    while is_open:
        if count == maxiter:
            raise RuntimeError(_UNFINISHED)
        width, count = width / 2, count + 1
        middle = a + width
        value = f(middle)
        if np.isnan(value):
            raise ValueError(_NAN)
        a = middle if (value < 0) == (f_a < 0) else a
        is_open = (value != 0) & (abs(width) >= xtol + rtol * abs(middle))
    return middle


def newton(f: Any, x: Any, slope: Any, curvature: Any, tol: Any = 1.48e-8, rtol: Any = 0.0, maxiter: Any = 50) -> Any:
    """Newton's method, or Halley's where there is a `curvature` and it helps."""
    count, is_open = 0, True
    while is_open:
        if count == maxiter:
            raise RuntimeError(_UNFINISHED)
        value, count, step = f(x), count + 1, np.float64(0.0)
        if value != 0:
            derivative = slope(x)
            if derivative == 0:
                raise RuntimeError("Derivative was zero.")
            step = value / derivative
            if curvature is not None:
                bend = step * curvature(x) / derivative / 2
                step = step / (1 - bend) if abs(bend) < 1 else step
        x, is_open = x - step, not abs(step) <= tol + rtol * abs(x)
    return x


def secant(f: Any, a: Any, b: Any, tol: Any = 1.48e-8, rtol: Any = 0.0, maxiter: Any = 50) -> Any:
    f_a, f_b = f(a), f(b)
    if abs(f_b) < abs(f_a):
        a, b, f_a, f_b = b, a, f_b, f_a
    count, is_open = 0, True
    while is_open:
        if (count == maxiter) | (f_a == f_b):
            raise RuntimeError(_UNFINISHED)
        a, b, f_a, count = b, b - f_b * (b - a) / (f_b - f_a), f_b, count + 1
        is_open = not abs(b - a) <= tol + rtol * abs(a)
        if is_open:
            f_b = f(b)
    return b
