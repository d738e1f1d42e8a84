"""Plain Python forms of operations on small arrays, so that a loop that uses them can still be a kernel.

Each takes the operands of its primitive. If one raises, the kernel bails out and NumPy redoes the work.
"""

from typing import Any

import numpy as np

from ..table import constant, normalize_axes, static

_NOTHING: tuple = ()
_LARGEST_SYSTEM = 48  # LAPACK is faster on larger ones
_LARGEST_EXPONENT = 700.0  # bounds log|det|, so that the determinant neither overflows nor underflows


FOR_SMALL_ARRAYS: set[Any] = set()


def for_small_arrays(form: Any) -> Any:
    """Mark a form that takes more steps than the library does, so that it gains only in a loop on small arrays."""
    FOR_SMALL_ARRAYS.add(form)
    return form


def _require(condition: Any) -> None:
    if not constant(condition):
        raise NotImplementedError("it has no compiled form for such operands")


def _triangulate(a: Any, x: Any) -> Any:
    """Gaussian elimination with partial pivoting, applied in place to `x` too. Returns (U, the permutation's sign)."""
    n, work, sign = len(a), a.astype(x.dtype), 1.0
    if a.shape[1] != n or len(x) != n or n > _LARGEST_SYSTEM:
        raise ValueError
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = i if abs(work[i, k]) > abs(work[best, k]) else best
        if not abs(work[best, k]) > 0:
            raise ValueError
        sign = sign if best == k else -sign
        for j in range(n):
            work[k, j], work[best, j] = work[best, j], work[k, j]
        for j in range(x.shape[1]):
            x[k, j], x[best, j] = x[best, j], x[k, j]
        for i in range(k + 1, n):
            factor = work[i, k] / work[k, k]
            for j in range(k + 1, n):
                work[i, j] -= factor * work[k, j]
            for j in range(x.shape[1]):
                x[i, j] -= factor * x[k, j]
    return work, sign


def _eliminate(a: Any, x: Any) -> Any:
    """Overwrites the matrix `x` with the solution."""
    n, work = len(a), _triangulate(a, x)[0]
    for i in range(n - 1, -1, -1):
        for j in range(x.shape[1]):
            rest = x[i, j]
            for k in range(i + 1, n):
                rest -= work[i, k] * x[k, j]
            x[i, j] = rest / work[i, i]
    return x


@for_small_arrays
def solution(a: Any, b: Any) -> Any:
    _require(a.ndim == 2 and b.ndim <= 2 and a.dtype == b.dtype == np.float64)
    return _eliminate(a, b.copy()) if b.ndim == 2 else _eliminate(a, b[:, None].copy())[:, 0].copy()


@for_small_arrays
def eye(rows: Any, columns: Any, k: Any, dtype: Any) -> Any:
    return (np.arange(rows)[:, None] + k == np.arange(columns)).astype(dtype)


@for_small_arrays
def inverse(a: Any) -> Any:
    _require(a.ndim == 2 and a.dtype == np.float64)
    return _eliminate(a, eye(len(a), len(a), 0, a.dtype))


def _signed_log_determinant(a: Any) -> Any:
    _require(a.ndim == 2 and a.dtype == np.float64)
    work, sign = _triangulate(a, np.empty((len(a), 0)))
    total = np.float64(0.0)
    for k in range(len(a)):
        sign, total = sign if work[k, k] > 0 else -sign, total + np.log(abs(work[k, k]))
    if not abs(total) < _LARGEST_EXPONENT:
        raise ValueError
    return sign, total


@for_small_arrays
def sign_of_determinant(a: Any) -> Any:
    return _signed_log_determinant(a)[0]


@for_small_arrays
def log_determinant(a: Any) -> Any:
    return _signed_log_determinant(a)[1]


@for_small_arrays
def determinant(a: Any) -> Any:
    sign, logarithm = _signed_log_determinant(a)
    return sign * np.exp(logarithm)  # as NumPy computes it


@for_small_arrays
def cofactors(a: Any, value: Any) -> Any:
    return value * inverse(a).T


@for_small_arrays
def cholesky(a: Any, upper: bool) -> Any:
    _require(a.ndim == 2 and a.dtype == np.float64 and not upper)
    n, factor = len(a), np.zeros(a.shape)
    if a.shape[1] != n or n > _LARGEST_SYSTEM:
        raise ValueError
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if i == j and not rest > 0:
                raise ValueError
            factor[i, j] = np.sqrt(rest) if i == j else rest / factor[j, j]
    return factor


def tri(rows: Any, columns: Any, k: Any, dtype: Any) -> Any:
    return (np.arange(rows)[:, None] + k >= np.arange(columns)).astype(dtype)


def lower_part(x: Any, k: Any) -> Any:
    _require(x.ndim == 2 and x.dtype.kind == "f")
    return np.where(tri(x.shape[0], x.shape[1], k, bool), x, 0.0)


@for_small_arrays
def diagonal(x: Any, k: Any) -> Any:
    _require(x.ndim == 2 and k == 0)
    places = np.arange(min(x.shape[0], x.shape[1]))
    return x[places, places]


@for_small_arrays
def trace(x: Any, k: Any) -> Any:
    return diagonal(x, k).sum()


@for_small_arrays
def diagonal_matrix(v: Any, k: Any) -> Any:
    _require(k == 0 and v.dtype.kind == "f")
    return np.where(eye(len(v), len(v), 0, bool), v, 0.0)


def last_writes(shape: Any, index: Any) -> Any:
    writer = np.empty(shape, int)
    places = writer[index]
    order = np.arange(places.size).reshape(places.shape)
    writer[index] = order
    return writer[index] == order


def crossed(a: Any, b: Any) -> Any:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError
    first, second = (np.arange(3) + 1) % 3, (np.arange(3) + 2) % 3
    return a[..., first] * b[..., second] - a[..., second] * b[..., first]


def running_sum(x: Any, axis: int) -> Any:
    _require(x.ndim == 1 and x.dtype.kind == "f")
    total = x.copy()
    for i in range(1, len(x)):
        total[i] += total[i - 1]
    return total


def places(a: Any, v: Any, side: str) -> Any:
    """`np.searchsorted` of one number."""
    _require(v.ndim == 0 and a.dtype == np.float64)
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if np.isnan(v) or np.isnan(a[middle]):
            raise ValueError
        is_after = a[middle] <= v if side == "right" else a[middle] < v
        low, high = (middle + 1, high) if is_after else (low, middle)
    return low


@for_small_arrays
def interpolated(x: Any, xp: Any, fp: Any) -> Any:
    _require(fp.dtype == np.float64)
    right = places(xp, x, "right")
    if len(xp) != len(fp):
        raise ValueError
    for k in range(1, len(xp)):  # NumPy's search gives other results for points out of order
        if not xp[k - 1] < xp[k]:
            raise ValueError
    if right == 0 or right == len(xp):
        return fp[0] if right == 0 else fp[-1]
    value = (fp[right] - fp[right - 1]) / (xp[right] - xp[right - 1]) * (x - xp[right - 1]) + fp[right - 1]
    if not np.isfinite(value):
        raise ValueError
    return value


def binned(weights: Any, bins: Any, count: Any) -> Any:
    totals = np.zeros(count)
    if len(weights) != len(bins):
        raise ValueError
    for k in range(len(bins)):
        if bins[k] < 0:
            raise ValueError
        totals[bins[k]] += weights[k]
    return totals


def log_sum(x: Any, axis: Any, keepdims: bool) -> Any:
    _require(x.dtype.kind == "f")
    axes = normalize_axes(axis, x.ndim)
    top = x.max(axes, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    return np.log(np.exp(x - top).sum(axes, keepdims=keepdims)) + (top if constant(keepdims) else top.sum(axes))


def weighted_log_sum(x: Any, weights: Any, axis: Any, keepdims: bool) -> Any:
    _require(weights is None)
    return log_sum(x, axis, keepdims)


@static
def _letters(inputs: tuple, output: tuple) -> tuple:
    return output + tuple(dict.fromkeys(letter for term in inputs for letter in term if letter not in output))


@static
def _layout(term: tuple, letters: tuple) -> tuple:
    """How to transpose an operand, and then to index it, so that it has an axis for each letter."""
    order = tuple(term.index(letter) for letter in letters if letter in term)
    return order, tuple(slice(None) if letter in term else None for letter in letters)


def lined_up(x: Any, term: Any, letters: Any) -> Any:
    order, index = _layout(term, letters)
    return (x if order == tuple(range(x.ndim)) else np.transpose(x, order))[index] if term else x


def contraction(inputs: Any, output: Any, optimize: Any, *operands: Any) -> Any:
    _require(all([each.ndim and each.dtype.kind == "f" for each in operands]))
    letters = _letters(inputs, output)
    factors = tuple([lined_up(operands[k], inputs[k], letters) for k in tuple(range(len(inputs)))])
    terms = factors[0]
    for factor in factors[1:]:
        terms = terms * factor
    return terms.sum(tuple(range(len(output), len(letters)))) if len(letters) > len(output) else terms


def set_places(mask: Any) -> Any:
    """`np.nonzero`, without a branch on each element."""
    flat = mask.reshape(-1) if mask.ndim > 1 else mask
    places, count = np.empty(len(flat) + 1, int), 0
    for k in range(len(flat)):
        places[count] = k
        count += int(flat[k])
    rest, found = places[:count], _NOTHING
    for axis in tuple(range(mask.ndim - 1, 0, -1)):
        rest, found = rest // mask.shape[axis], (rest % mask.shape[axis], *found)
    return rest, *found


def segment_sums(x: Any, starts: Any, axis: int) -> Any:
    _require(x.ndim == 1 and x.dtype == np.float64)
    totals = np.empty(len(starts))
    for k in range(len(starts)):
        start, stop = starts[k], starts[k + 1] if k + 1 < len(starts) else len(x)
        if start < 0:
            raise ValueError
        total = x[start]
        for j in range(start + 1, stop):
            total += x[j]
        totals[k] = total
    return totals


def over_segments(totals: Any, starts: Any, length: Any) -> Any:
    spread = np.zeros(length, totals.dtype)
    for k in range(len(starts)):
        start, stop = starts[k], starts[k + 1] if k + 1 < len(starts) else length
        spread[start : max(stop, start + 1)] += totals[k]
    return spread


def _compressed(layout: Any, turns: bool) -> Any:
    """(indices, where each row's start, whether those are the rows of the product) of a sparse matrix."""
    cls, _, _, index, dropped, flipped = layout
    _require(_format(cls) in ("csr", "csc") and dropped is None)
    return index[0], index[1], (_format(cls) == "csr") == (flipped == turns)


@static
def _format(cls: Any) -> str:
    return cls._format


def sparse_product(values: Any, layout: Any, x: Any, transpose: bool, length: Any) -> Any:
    _require(type(layout) is tuple and x.ndim == 1 and np.result_type(values.dtype, x.dtype) == np.float64)
    indices, starts, by_rows = _compressed(layout, transpose)
    if len(x) != layout[1][int(layout[5] == transpose)]:
        raise ValueError
    product = np.zeros(length)
    for i in range(len(starts) - 1):
        if by_rows:
            total = 0.0
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * x[indices[k]]
            product[i] = total
        else:
            for k in range(starts[i], starts[i + 1]):
                product[indices[k]] += values[k] * x[i]
    return product


def sparse_sample(layout: Any, left: Any, right: Any) -> Any:
    _require(type(layout) is tuple and left.ndim == 1 and np.result_type(left.dtype, right.dtype) == np.float64)
    indices, starts, by_rows = _compressed(layout, False)
    major, minor = (left, right) if by_rows else (right, left)
    if len(indices) != starts[-1]:
        raise ValueError
    found = np.empty(len(indices))
    for i in range(len(starts) - 1):
        for k in range(starts[i], starts[i + 1]):
            found[k] = major[i] * minor[indices[k]]
    return found
