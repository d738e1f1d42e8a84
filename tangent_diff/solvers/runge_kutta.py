"""Embedded explicit Runge-Kutta methods as plain Python, for `jit=True`.

The starting step, the error norm and the step control are those of Hairer, Nørsett and Wanner, Solving Ordinary
Differential Equations I, section II.4. SciPy follows the same text, so the two take the same steps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.nodes import Var
from ..ir.types import Length, Numeric
from ..rules.table import inspects, static
from .callbacks import traced

METHODS = ("RK23", "RK45", "DOP853")


@static
def is_explicit(method: Any) -> bool:
    return method in METHODS


@inspects
def _any_array(ndim: int) -> Var:
    return Var(Numeric(np.dtype(float), tuple(Length(object(), True, True) for _ in range(ndim))))


def stepper(rates: Any, y0: Any) -> Any:
    """`_integrate` for these rates, as a callback. `runtime.solvers.flows.run_stepper` calls it."""

    def steps(y0: Any, atol: Any, times: Any, numbers: Any, stages: Any, errors: Any, dense: Any) -> tuple:
        return _integrate(rates, y0, atol, times, numbers, stages, errors, dense)

    return traced("runge_kutta", steps, y0, y0, *[_any_array(ndim) for ndim in (1, 1, 2, 2, 2)])


def _first_step(rates: Any, t: Any, y: Any, slope: Any, rtol: Any, atol: Any, span: Any, exponent: Any) -> Any:
    scale = atol + np.abs(y) * rtol
    size, speed = np.sqrt(np.mean((y / scale) ** 2)), np.sqrt(np.mean((slope / scale) ** 2))
    trial = np.minimum(np.float64(1e-6) if (size < 1e-5) | (speed < 1e-5) else 0.01 * size / speed, abs(span))
    h = np.copysign(trial, span)
    bend = np.sqrt(np.mean(((rates(t + h, y + h * slope) - slope) / scale) ** 2)) / trial
    largest = bend if bend > speed else speed
    step = np.maximum(1e-6, 1e-3 * trial) if largest <= 1e-15 else (0.01 / largest) ** exponent
    return np.minimum(np.minimum(100 * trial, step), abs(span))


def _advance(out: Any, y: Any, h: Any, weights: Any, slopes: Any, stages: Any) -> None:
    out[:] = 0.0
    for j in range(stages):
        out += weights[j] * slopes[j]
    for i in range(len(out)):
        out[i] = y[i] + h * out[i]


def _integrate(rates: Any, y0: Any, atol: Any, times: Any, numbers: Any, stages: Any, errors: Any, dense: Any) -> tuple:
    """The states at `times`, and (the time reached, steps tried, steps taken, steps with output).

    Row `s` of `stages` has the weights of stage `s`, and last its node. The stage at `last` is the new state. `dense`
    has the interpolant's coefficients. Without times that are numbers, the rows are the steps: a state and its time.
    """
    t, end, rtol, max_step, step, exponent = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]
    count, last, direction = len(y0), errors.shape[1] - 1, np.copysign(1.0, end - t)
    slopes, states = np.zeros((len(stages), count)), np.empty((len(times), count + 1))
    y, trial, after, weights = y0.copy(), np.empty(count), np.empty(count), np.empty(len(stages))
    slopes[0], zeros = rates(t, y), np.zeros(count)
    if step == 0:
        step = _first_step(rates, t, y, slopes[0], rtol, atol, end - t, exponent)
    filled, tried, taken, with_output, was_rejected, is_open = 0, 0, 0, 0, False, True
    while is_open:
        step = np.minimum(step, max_step)
        t_new = end if direction * (t + direction * step - end) > 0 else t + direction * step
        h = t_new - t
        for s in range(1, len(stages)):
            _advance(trial, y, h, stages[s], slopes, s)
            if s == last:
                after[:] = trial
            slopes[s] = rates(t + stages[s, -1] * h, trial)
        scale = atol + rtol * np.maximum(np.abs(y), np.abs(after))
        _advance(trial, zeros, 1.0, errors[0], slopes, last + 1)
        high, low = np.sum((trial / scale) ** 2), np.float64(0.0)
        if len(errors) > 1:  # DOP853 tempers its estimate with one of a lower order
            _advance(trial, zeros, 1.0, errors[1], slopes, last + 1)
            low = np.sum((trial / scale) ** 2)
        error = np.float64(0.0) if high == 0 else abs(h) * high / np.sqrt((high + 0.01 * low) * count)
        factor, tried = np.float64(10.0) if error == 0 else 0.9 * error**-exponent, tried + 1
        if error < 1:
            before = filled
            while filled < len(times) and direction * (times[filled] - t_new) <= 0:
                x = (times[filled] - t) / h
                for s in range(len(stages)):
                    weight = 0.0
                    for j in range(dense.shape[1]):
                        weight = (weight + dense[s, j]) * x
                    weights[s] = weight
                _advance(trial, y, h, weights, slopes, len(stages))
                states[filled, :count], filled = trial, filled + 1
            if taken < len(times) and np.isnan(times[taken]):
                states[taken, :count], states[taken, count] = after, t_new
            for i in range(count):
                y[i], slopes[0, i] = after[i], slopes[last, i]
            step = abs(h) * np.minimum(1.0 if was_rejected else 10.0, factor)
            t, taken, with_output, was_rejected = t_new, taken + 1, with_output + (filled > before), False
        else:
            step, was_rejected = abs(h) * (factor if factor > 0.2 else np.float64(0.2)), True
        is_open = (t != end) & (step > 2.3e-15 * abs(t) + 1e-300)
    return states, np.array([t, tried, taken, with_output], float)
