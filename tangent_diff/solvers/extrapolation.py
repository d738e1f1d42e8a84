"""A stiff method for small sensitivity equations as plain Python, for `jit=True`.

It extrapolates the linearly implicit midpoint rule: Bader and Deuflhard, Numerische Mathematik 41 (1983). The Jacobian
of the equations has that of the state all along its diagonal, so one small inverse serves every sensitivity.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .callbacks import any_array, traced

_COLUMNS, _MOST_STEPS = 4, 20_000


def stepper(rates: Any, z0: Any, count: int) -> Any:
    """`_integrate` for these rates, as a callback. The first `count` elements are the state."""

    def steps(z0: Any, atol: Any, times: Any, numbers: Any) -> Any:
        return _integrate(rates, count, z0, atol, times, numbers)

    return traced("extrapolation", steps, z0, z0, any_array(1), any_array(1))


def _invert(matrix: Any, count: int) -> None:
    """Gauss-Jordan elimination with partial pivoting. The identity in the right half becomes the inverse."""
    for j in range(count):
        pivot = j
        for i in range(j + 1, count):
            pivot = i if abs(matrix[i, j]) > abs(matrix[pivot, j]) else pivot
        reciprocal = 1 / matrix[pivot, j]
        for k in range(2 * count):
            matrix[pivot, k], matrix[j, k] = matrix[j, k], matrix[pivot, k] * reciprocal
        for i in range(count):
            factor = np.float64(0.0) if i == j else matrix[i, j]
            for k in range(2 * count):
                matrix[i, k] -= factor * matrix[j, k]


def _solve(x: Any, matrix: Any, columns: Any, h: Any, count: int) -> None:
    """Replace `x` by the solution of `(I - h J) x`, by blocks. `columns` has the derivatives in the state."""
    indices = tuple(range(count))
    inverse = [[matrix[i, count + j] for j in indices] for i in indices]
    given = [x[j] for j in indices]
    first = [sum([row[j] * given[j] for j in indices]) for row in inverse]
    for start in range(count, len(x), count):
        block = [x[start + j] + h * sum([columns[k, start + j] * first[k] for k in indices]) for j in indices]
        for i in indices:
            x[start + i] = sum([inverse[i][j] * block[j] for j in indices])
    for i in indices:
        x[i] = first[i]


def _integrate(rates: Any, count: int, z0: Any, atol: Any, times: Any, numbers: Any) -> Any:
    """The states at `times`, at each of which a step ends. Those that are not reached are NaN."""
    t, rtol, max_step, size = numbers[0], numbers[1], numbers[2], len(z0)
    direction, step = np.copysign(1.0, times[-1] - t), 1e-6 * abs(times[-1] - t)
    states, table, columns = (
        np.full((len(times), size), np.nan),
        np.empty((_COLUMNS, size)),
        np.empty((count + 2, size)),
    )
    z, trial, change, matrix = z0.copy(), np.empty(size), np.empty(size), np.empty((count, 2 * count))
    filled, tried = 0, 0
    while (filled < len(times)) & (tried < _MOST_STEPS) & (step > 2.3e-15 * abs(t)):
        if times[filled] == t:
            states[filled], filled = z, filled + 1
            continue
        step, tried = np.minimum(step, max_step), tried + 1
        is_last = step >= abs(times[filled] - t)
        whole = times[filled] - t if is_last else direction * step
        # Differences give the derivatives in the state and, in row `count`, the time. The method needs no more.
        for j in range(count + 1, -1, -1):
            trial[:], delta = z, 1e-6 * whole
            if j < count:
                delta = 1.5e-8 * np.maximum(abs(z[j]), 1e3 * atol[j])
                trial[j] += delta
            slope = rates(t + delta if j == count else t, trial)
            columns[j] = slope if j > count else (slope - columns[count + 1]) / delta
        for column in range(_COLUMNS):
            parts = 4 * column + 2
            h = whole / parts
            for i in range(count):
                for j in range(count):
                    matrix[i, j], matrix[i, count + j] = (i == j) - h * columns[j, i], i == j
            _invert(matrix, count)
            trial[:], change[:] = z, -h * h * columns[count]
            for k in range(parts + 1):
                correction = h * rates(t + k * h, trial) - change
                _solve(correction, matrix, columns, h, count)
                kept = 1.0 if (k > 0) & (k < parts) else 0.0
                change[:] = kept * change + (1 + kept) * correction
                trial += change
            table[column] = trial
            for k in range(column - 1, -1, -1):
                table[k] = table[k + 1] + (table[k + 1] - table[k]) / ((parts / (4 * k + 2)) ** 2 - 1)
        scale = atol + rtol * np.maximum(np.abs(z), np.abs(table[0]))
        error = np.sqrt(np.mean(((table[0] - table[1]) / scale) ** 2))
        factor = np.float64(6.0) if error == 0 else 0.8 * error ** (-1 / (2 * _COLUMNS - 1))
        proposed = abs(whole) * np.minimum(factor if factor > 0.1 else np.float64(0.1), 6.0)
        step = np.maximum(step, proposed) if is_last & (error < 1) else proposed
        if error < 1:
            z[:], t = table[0], times[filled] if is_last else t + whole
    return states
