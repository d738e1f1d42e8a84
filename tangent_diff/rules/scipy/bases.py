"""B-splines on plain arrays: their values, derivatives and integrals, and the coefficients that fit data.

Data and coefficients lie along the first axis. A *basis* at some points is a pair of arrays with one more axis than the
points: which coefficients count there, and their weights.
"""

from typing import Any

import numpy as np
from scipy import linalg

from ..arguments import require_real
from ..table import constant


def per_value(points: Any, c: Any, leading: int = 1) -> Any:
    """`points`, with a trailing axis of length 1 for each axis of `c` after the `leading` ones."""
    return np.asarray(points)[(...,) + (None,) * (c.ndim - leading)]


def basis(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    """Of the derivative of order `nu`, by the recurrence of Cox and de Boor. The outer pieces go on for ever."""
    if constant(nu) < 0:
        raise NotImplementedError("the order of a derivative must not be negative")
    k, nu, x = constant(k), constant(nu), np.asarray(x, float)[..., None]
    span = np.clip(np.searchsorted(t, x, "right") - 1, k, len(t) - k - 2)
    around, zero, weights = t[span + np.arange(1 - k, k + 1)], np.zeros(x.shape), np.full(x.shape, float(nu <= k))
    for level in tuple(range(1, k + 1)):
        left, right = around[..., k - level : k], around[..., k : k + level]
        share = weights / (right - left)
        falling, rising = (
            (-level * share, level * share) if level > k - nu else (share * (right - x), share * (x - left))
        )
        weights = np.concatenate([falling, zero], -1) + np.concatenate([zero, rising], -1)
    return span + np.arange(-k, 1), weights


def combined(c: Any, *bases: Any) -> Any:
    """The tensor product of one basis for each leading axis of `c`. Their points broadcast."""
    count, every = len(bases), tuple(range(len(bases)))
    places = [(...,) + (None,) * axis + (slice(None),) for axis in every]
    values = c[tuple([bases[axis][0][places[axis] + (None,) * (count - 1 - axis)] for axis in every])]
    for axis in every[::-1]:
        values = np.sum(values * per_value(bases[axis][1][places[axis]], c, count), count - c.ndim - 1)
    return np.asarray(values)


def padded(c: Any, count: int) -> Any:
    """FITPACK keeps as many coefficients as knots."""
    return np.concatenate([c, np.zeros((count, *c.shape[1:]))])


def differentiated(t: Any, c: Any, k: int, nu: int) -> Any:
    """(t, c, k) of a derivative, or of an antiderivative if `nu` is negative."""
    k, nu = constant(k), constant(nu)
    if nu > k:
        raise NotImplementedError("the order of a derivative must not exceed the degree")
    for _ in tuple(range(abs(nu))):
        c = c[: len(t) - k - 1]
        if nu < 0:
            sums = np.cumsum(c * per_value(t[k + 1 :] - t[: -k - 1], c), 0) / (k + 1)
            c = np.concatenate([np.zeros_like(sums[:1]), sums, *(sums[-1:],) * (k + 2)])
            t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
        else:
            widths = per_value(t[k + 1 : -1] - t[1 : -k - 1], c)
            if np.any(widths <= 0):
                raise ValueError("The spline has internal repeated knots and is not differentiable that often.")
            t, c, k = t[1:-1].copy(), padded(k * np.diff(c, axis=0) / widths, k), k - 1
    return t, c, k


def integral_between(antiderivative: Any, a: Any, b: Any, first: Any, last: Any, extrapolate: Any) -> Any:
    """Outside `first` and `last` the integrand goes on, repeats or is zero."""
    require_real(a, b)
    ends = np.array([a, b], float)
    if constant(extrapolate) != "periodic":
        values = antiderivative(ends if constant(extrapolate) else np.clip(ends, first, last))
        return np.asarray(values[1] - values[0])
    turns = np.floor((ends - first) / (last - first))
    values = antiderivative(np.concatenate([ends - turns * (last - first), np.array([first, last])]))
    return np.asarray(values[1] - values[0] + (turns[1] - turns[0]) * (values[3] - values[2]))


def integral(t: Any, c: Any, k: int, a: Any, b: Any, extrapolate: Any = False) -> Any:
    t, c, k = differentiated(t, c, k, -1)
    return integral_between(lambda x: combined(c, basis(t, k, x)), a, b, t[k], t[-k - 1], extrapolate)


# Fitting


def clamped(inner: Any, k: int, x: Any, first: Any = None, last: Any = None) -> Any:
    """These inner knots, between ends that are those of `x` by default."""
    first, last = x[0] if first is None else first, x[-1] if last is None else last
    return np.concatenate([np.full(k + 1, first, float), np.asarray(inner, float), np.full(k + 1, last, float)])


def interpolating_knots(x: Any, k: int, first: Any = None, last: Any = None) -> Any:
    """As many as leave no freedom: the points for an odd degree, and those between them for an even one."""
    sites, spare = x if k % 2 else 0.5 * (x[1:] + x[:-1]), (k + 1) // 2
    return clamped(sites[spare : len(sites) - spare], k, x, first, last)


def _solved(bands: Any, k: int, right_side: Any) -> Any:
    columns = right_side.reshape(len(right_side), -1)
    return linalg.solve_banded((k, k), bands, columns, check_finite=False).reshape(right_side.shape)


def _stacked(bases: list) -> Any:
    return np.concatenate([each[0] for each in bases]), np.concatenate([each[1] for each in bases])


def interpolant(x: Any, y: Any, t: Any, k: int, left: Any = (), right: Any = ()) -> Any:
    """`left` and `right` hold (order, value) for the derivatives that are given at the ends."""
    before, after = [basis(t, k, x[:1], nu) for nu, _ in left], [basis(t, k, x[-1:], nu) for nu, _ in right]
    columns, weights = _stacked([*before, basis(t, k, x), *after])
    before, after = [[np.zeros(y[:1].shape) + np.asarray(value) for _, value in end] for end in (left, right)]
    bands = np.zeros((2 * k + 1, len(columns)))
    bands[k + np.arange(len(columns))[:, None] - columns, columns] = weights
    return _solved(bands, k, np.concatenate([*before, y, *after]))


def periodic_interpolant(x: Any, y: Any, k: int) -> Any:
    """(t, c). The last value stands for the first, and is not read."""
    count = len(x) - 1
    sites = x[:-1] if k % 2 else np.concatenate([x[:1], 0.5 * (x[1:-1] + x[:-2])])
    places = np.arange(-k, count + k + 1)
    t = sites[places % count] + places // count * (x[-1] - x[0])
    (columns, weights), matrix = basis(t, k, x[:-1]), np.zeros((count, count))
    np.add.at(matrix, (np.arange(count)[:, None], columns % count), weights)
    c = np.linalg.solve(matrix, y[:-1].reshape(count, -1))[np.arange(count + k) % count]
    return t, c.reshape(count + k, *y.shape[1:])


def grid_interpolant(grid: Any, values: Any, knots: Any, degrees: Any) -> Any:
    for axis, x in enumerate(grid):
        values = np.moveaxis(interpolant(x, np.moveaxis(values, axis, 0), knots[axis], degrees[axis]), 0, axis)
    return values


def _regression(bases: Any, y: Any, w: Any, count: Any, k: int) -> Any:
    columns, weights = bases
    bands, sums, weighted = np.zeros((2 * k + 1, count)), np.zeros((count, *y.shape[1:])), w[:, None] * weights
    across = columns[:, None]
    np.add.at(bands, (k + columns[:, :, None] - across, across), weighted[:, :, None] * weights[:, None])
    np.add.at(sums, columns, per_value(weighted, y) * y[:, None])
    return _solved(bands, k, sums)


def least_squares(x: Any, y: Any, w: Any, t: Any, k: int) -> Any:
    squares = np.ones(len(x)) if w is None else np.asarray(w, float) ** 2
    return _regression(basis(t, k, x), y, squares, len(t) - k - 1, k)


def penalised(x: Any, y: Any, w: Any, t: Any, lam: Any) -> Any:
    """The cubic whose squared curvature costs `lam`. Two Gauss points in each piece integrate that exactly."""
    w, widths = np.ones(len(x)) if w is None else np.asarray(w, float), np.diff(x)
    middles, reach = x[:-1] + 0.5 * widths, widths / 12**0.5
    # The minimum is straight at both ends anyway. Asking for that keeps the system regular as `lam` goes to 0.
    points = np.concatenate([middles - reach, middles + reach, x[:1], x[-1:]])
    costs = [w, 0.5 * lam * widths, 0.5 * lam * widths, w[:1] * widths[:1] ** 4, w[-1:] * widths[-1:] ** 4]
    bases = _stacked([basis(t, 3, x), basis(t, 3, points, 2)])
    return _regression(bases, padded(y, len(points)), np.concatenate(costs), len(x) + 2, 3)
