"""Embedded explicit Runge-Kutta methods as plain Python, for `jit=True`.

The starting step, the error norm and the step control are those of Hairer, Nørsett and Wanner, Solving Ordinary
Differential Equations I, section II.4. SciPy follows the same text, so the two take the same steps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..rules.table import static
from .callbacks import any_array, traced

METHODS = {"RK23": (3, 4), "RK45": (6, 7), "DOP853": (12, 16)}  # the stage that ends a step, and the number of stages


@static
def is_explicit(method: Any) -> bool:
    return method in METHODS


@static
def _stage_counts(method: str) -> tuple[int, int]:
    return METHODS[method]


def stepper(rates: Any, y0: Any, method: str) -> Any:
    """`_integrate` for these rates, as a callback. `runtime.solvers.flows.run_stepper` calls it."""

    def steps(y0: Any, atol: Any, times: Any, numbers: Any, stages: Any, errors: Any, dense: Any) -> tuple:
        return _integrate(rates, method, y0, atol, times, numbers, stages, errors, dense)

    return traced("runge_kutta", steps, y0, y0, *[any_array(ndim) for ndim in (1, 1, 2, 2, 2)])


def _first_step(rates: Any, t: Any, y: Any, slope: Any, rtol: Any, atol: Any, span: Any, exponent: Any) -> Any:
    scale = atol + np.abs(y) * rtol
    size, speed = np.sqrt(np.mean((y / scale) ** 2)), np.sqrt(np.mean((slope / scale) ** 2))
    trial = np.minimum(np.float64(1e-6) if (size < 1e-5) | (speed < 1e-5) else 0.01 * size / speed, abs(span))
    h = np.copysign(trial, span)
    bend = np.sqrt(np.mean(((rates(t + h, y + h * slope) - slope) / scale) ** 2)) / trial
    largest = bend if bend > speed else speed
    step = np.maximum(1e-6, 1e-3 * trial) if largest <= 1e-15 else (0.01 / largest) ** exponent
    return np.minimum(np.minimum(100 * trial, step), abs(span))


def _combined(weights: Any, slopes: Any, stages: int) -> Any:
    """Written out for a constant number of stages, so that a kernel makes one pass."""
    terms = [weights[j] * slopes[j] for j in tuple(range(stages))]
    return sum(terms[1:], terms[0])


def _integrate(
    rates: Any, method: str, y0: Any, atol: Any, times: Any, numbers: Any, stages: Any, errors: Any, dense: Any
) -> tuple:
    """The states at `times`, and (the time reached, steps tried, steps taken, steps with output).

    Row `s` of `stages` has the weights of stage `s`, and last its node. The stage at `last` is the new state. `dense`
    has the interpolant's coefficients. Without times that are numbers, the rows are the steps: a state and its time.
    """
    t, end, rtol, max_step, step, exponent = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]
    (last, total), count, direction = _stage_counts(method), len(y0), np.copysign(1.0, end - t)
    slopes, states = np.zeros((total, count)), np.empty((len(times), count + 1))
    y, after, weights = y0.copy(), np.empty(count), np.empty(total)
    slopes[0] = rates(t, y)
    if step == 0:
        step = _first_step(rates, t, y, slopes[0], rtol, atol, end - t, exponent)
    filled, tried, taken, with_output, was_rejected, is_open = 0, 0, 0, 0, False, True
    while is_open:
        step = np.minimum(step, max_step)
        t_new = end if direction * (t + direction * step - end) > 0 else t + direction * step
        h = t_new - t
        for s in range(1, len(stages)):
            trial = y + h * _combined(stages[s], slopes, total - 1)
            slopes[s] = rates(t + stages[s, -1] * h, trial)
            if s == last:
                after[:] = trial
        scale = atol + rtol * np.maximum(np.abs(y), np.abs(after))
        squares = np.sum((_combined(errors[0], slopes, last + 1) / scale) ** 2)
        if method == "DOP853" and squares != 0:  # it tempers its estimate with one of a lower order
            squares = squares**2 / (squares + 0.01 * np.sum((_combined(errors[1], slopes, last + 1) / scale) ** 2))
        error = abs(h) * np.sqrt(squares / count)
        factor, tried = np.float64(10.0) if error == 0 else 0.9 * error**-exponent, tried + 1
        if error < 1:
            before = filled
            while filled < len(times) and direction * (times[filled] - t_new) <= 0:
                x = (times[filled] - t) / h
                weights[:] = 0.0
                for j in range(dense.shape[1]):
                    weights[:] = (weights + dense[:, j]) * x
                states[filled, :count], filled = y + h * _combined(weights, slopes, total), filled + 1
            if taken < len(times) and np.isnan(times[taken]):
                states[taken, :count], states[taken, count] = after, t_new
            for i in range(count):
                y[i], slopes[0, i] = after[i], slopes[last, i]
            step = abs(h) * np.minimum(1.0 if was_rejected else 10.0, factor)
            t, taken, with_output, was_rejected = t_new, taken + 1, with_output + (filled > before), False
        else:
            step, was_rejected = abs(h) * (factor if factor > 0.2 else np.float64(0.2)), True
            slopes[1:] = 0.0  # a stage weighs the later ones by zero, which would not clear a NaN
        is_open = (t != end) & (step > 2.3e-15 * abs(t) + 1e-300)
    return states, np.array([t, tried, taken, with_output], float)
