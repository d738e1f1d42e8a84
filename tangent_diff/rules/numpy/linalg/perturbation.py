"""Series in a change of the matrix, to first or second order, for what is made from `eigh` and `svd`.

The vectors and values that they start from are constants. The change is zero, but has the matrix's derivative.
`weights` are a function of the values, its slope, and at second order its second derivative.
"""

from typing import Any

import numpy as np

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Primitive
from ...arguments import adjoint, result_dtype
from ...core.arithmetic import constant_copy
from ...table import general, same_type
from ..matrices import as_row, eye, hermitian_from
from .factorisations import epsilon, reaches_singular, reaches_vectors
from .gaps import pairs_type, runtime_call, wide_gaps


def _of_runtime(function: Any, infer: Any) -> Primitive:
    return Primitive(function.__name__, infer, runtime_call(function), hint="differences")


def _infer_differences(values: Any, *operands: Any) -> tuple:
    return pairs_type(values, result_dtype(values, *operands[1:3])), pairs_type(values, bool), pairs_type(values)


_differences = _of_runtime(runtime.divided_differences, _infer_differences)
_second_differences = _of_runtime(
    runtime.second_differences, lambda values, first, *rest: _infer_differences(values, None, first, first)
)
_require_rank = _of_runtime(runtime.require_rank, same_type)
slopes_apart = _of_runtime(runtime.slopes_apart, lambda values, *slopes: numeric_type(slopes[0]))


def _change(x: Any) -> Any:
    return x - constant_copy(x)


def like(x: Any, values: Any) -> Any:
    return x + np.zeros_like(values)


def indices(values: Any) -> Any:
    return np.arange(values.shape[-1])


def positions(values: Any) -> Any:
    return like(indices(values).astype(values.dtype), values)


def placed(factor: Any, places: Any, values: Any) -> Any:
    whole = np.ones(values.shape, result_dtype(factor, values))
    whole[..., places] = factor
    return whole


def picked(weights: Any, places: Any) -> Any:
    counts = (indices(weights)[:, None] == places).sum(-1).astype(weights.dtype)
    return np.where(counts != 0, weights, 0.0) * counts


def contracted(subscripts: str, *operands: Any) -> Any:
    return np.einsum(subscripts, *operands, optimize=len(operands) > 2)


def diagonal_of_product(x: Any, y: Any, is_complex: bool) -> Any:
    """Terms that add up to the trace of `x @ y.H`."""
    terms = (x * y.conj()).sum(-2)
    return terms if is_complex else terms.real


def _function_of(values: Any, spectrum: Any, e: Any, weights: tuple, unit: float, is_unused: Any) -> Any:
    """The function of `diag(values) + e`, by the formula of Daleckii and Krein."""
    f, slopes = weights[:2]
    first, is_mean, inverse = _differences(values, spectrum, f, slopes, unit, is_unused)
    diagonal = np.where(eye(values.shape[-1], dtype=bool), as_row(f), 0.0)
    if len(weights) == 2:
        return diagonal + first * e
    second, is_near, far = _second_differences(values, first, is_mean, slopes, weights[2], is_unused)
    rise, turn = _change(f), _change(slopes)  # with the function's parameters
    mixed = np.where(is_mean, 0.5 * (as_row(turn) + turn[..., None]), (as_row(rise) - rise[..., None]) * inverse)
    near = np.where(is_near, 0.5 * ((second * e) @ e + e @ (second.mT * e)), 0.0)
    return diagonal + (first + mixed) * e + near + (e @ (first * e) - (first * e) @ e) * far


def _none_unused(values: Any) -> Any:
    return np.zeros((values.shape[-1], values.shape[-1]), bool)


def _in_eigenbasis(a: Any, v: Any, lower: bool) -> Any:
    return adjoint(v) @ hermitian_from(_change(a), lower) @ v


def eigen_factors(a: Any, w: Any, v: Any, lower: bool, weights: tuple) -> tuple:
    """`x` and `y` such that `x @ y.H` is `v @ diag(f) @ v.H`."""
    return v @ _function_of(w, w, _in_eigenbasis(a, v, lower), weights, 1.0, _none_unused(w)), v


def _top(s: Any) -> Any:
    return np.where(s[..., :1] == 0, 1.0, s[..., :1])


def above_zero(s: Any) -> Any:
    """Singular values that can be divided by, and are the same but for rounding."""
    return np.maximum(s, epsilon(s.dtype) * _top(s))


def _gram(scaled: Any, moved: Any) -> Any:
    """The change in `x.H @ x`, where `x` is `scaled + moved`."""
    mixed = adjoint(scaled) @ moved
    return mixed + adjoint(mixed) + adjoint(moved) @ moved


def _of_squares(t: Any, e: Any, weights: tuple, power: int) -> Any:
    """The function `g(t) / t**power` of a Gram matrix, whose eigenvalues are `t * t`."""
    t = _require_rank(t, *weights[:2]) if power else t
    h = weights[0] / t**power
    slopes = weights[1] / t**power - power * h / t
    found: tuple = h, slopes / (2 * t)
    if len(weights) == 3:
        bends = weights[2] / t**power - 2 * power * slopes / t - power * (power - 1) * h / (t * t)
        found = *found, (bends - slopes / t) / (4 * t * t)
    return _function_of(t * t, t, e, found, 0.0, _none_unused(t))


def _of_square_matrix(t: Any, e: Any, weights: tuple) -> Any:
    """`u.H @ U @ diag(g) @ V.H @ v`, as a corner of an odd function of `[[0, a], [a.H, 0]]`. It holds for `t = 0`."""
    n, even, odd = t.shape[-1], 0.5 * (e + adjoint(e)), 0.5 * (e - adjoint(e))
    both = np.concatenate([np.concatenate([even, -odd], -1), np.concatenate([odd, -even], -1)], -2)
    f, slopes = np.concatenate([weights[0], -weights[0]], -1), np.concatenate([weights[1], weights[1]], -1)
    mirrored = (f, slopes) if len(weights) == 2 else (f, slopes, np.concatenate([weights[2], -weights[2]], -1))
    values = np.concatenate([t, -t], -1)
    is_unused = (eye(2 * n, 2 * n, n, bool) | eye(2 * n, 2 * n, -n, bool)) & (e.dtype.kind != "c")  # `odd` is 0 there
    whole = _function_of(values, values, both, mirrored, 0.0, is_unused)
    return 0.5 * (whole[..., :n, :n] - whole[..., :n, n:] + whole[..., n:, :n] - whole[..., n:, n:])


def singular_factors(a: Any, u: Any, s: Any, v: Any, is_mixed: bool, weights: tuple) -> tuple:
    """`x` and `y` such that `x @ y.H` is `u @ diag(g) @ v.H` if `is_mixed`, and else `u @ diag(g) @ u.H`."""
    top = _top(s)  # squares of the values themselves may leave the range of floats
    t, change = s / top, _change(a) / top[..., None]
    scaled: tuple = weights[0], weights[1] * top
    scaled = scaled if len(weights) == 2 else (*scaled, weights[2] * top * top)
    if is_mixed and u.shape[-2] == v.shape[-2]:
        return u @ _of_square_matrix(t, adjoint(u) @ change @ v, scaled), v
    if u.shape[-2] <= v.shape[-2]:
        right, moved = v * as_row(t), adjoint(change) @ u
        return u @ _of_squares(t, _gram(right, moved), scaled, int(is_mixed)), right + moved if is_mixed else u
    left, moved = u * as_row(t), change @ v
    return (left + moved) @ _of_squares(t, _gram(left, moved), scaled, 2 - is_mixed), v if is_mixed else left + moved


def _turned(e: Any, gaps: Any) -> Any:
    """The real eigenvectors of a diagonal matrix plus `e`, by the series of Rayleigh and Schrödinger."""
    first, same = gaps * e, eye(e.shape[-1], dtype=bool)
    second = gaps * (e @ first - first * as_row(np.diagonal(e, 0, -2, -1)))
    return np.where(same, 1.0 - 0.5 * (first * first).sum(-2, keepdims=True), first + second)


def _copied(d: Any, out: Any, vectors: Any, values: Any) -> Any:
    return d


def _reaches_eigenvectors(flags: Any, vectors: Any, values: Any) -> Any:
    reaches_vectors(flags, values, vectors, 2)
    return flags


def _reaches_singular(flags: Any, vectors: Any, values: Any) -> Any:
    reaches_singular(flags, values, vectors, 2)
    return flags


# Copies of vectors, which refuse if the result reaches one whose value is too close to another.
_distinct_eigenvectors, _distinct_singular = (
    general(same_type, lambda py, vectors, values: vectors.copy(), reaches=reaches)(_copied)
    for reaches in (_reaches_eigenvectors, _reaches_singular)
)


def eigenvectors_to_second_order(a: Any, w: Any, v: Any, lower: bool) -> Any:
    """Each column divides only by the gaps to its own value, where the rule's own derivative divides by all."""
    return _distinct_eigenvectors(v @ _turned(_in_eigenbasis(a, v, lower), wide_gaps(w, 2)), w)


def left_vectors_to_second_order(a: Any, u: Any, s: Any, v: Any) -> Any:
    t, change = s / _top(s), _change(a) / _top(s)[..., None]
    gaps = wide_gaps(t, 2) / (as_row(t) + t[..., None])
    if u.shape[-2] <= v.shape[-2]:
        return _distinct_singular(u @ _turned(_gram(v * as_row(t), change.mT @ u), gaps), s)
    left, moved = u * as_row(t), change @ v
    columns = (left + moved) @ _turned(_gram(left, moved), gaps)
    return _distinct_singular(columns / np.sqrt((columns * columns).sum(-2, keepdims=True)), s)
