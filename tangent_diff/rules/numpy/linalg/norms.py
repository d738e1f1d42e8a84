"""Norms of vectors and matrices."""

import math
import sys
from typing import Any

import numpy as np

from ...core.arithmetic import astype
from ...core.reductions import maximum, minimum, root_of_squares, samples_of_reduction, squared, total
from ...table import RULES, case, composite, constant, is_constant, is_numeric, normalize_axes
from ..matrices import SQUARE, as_matrices
from .factorisations import singular_values


def _is_variable(order: Any) -> bool:
    return is_numeric(order) and not is_constant(order) and order.dtype.kind == "f"


def _of_vectors(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    if _is_variable(order):
        if order == 0:
            return _of_vectors(x, 0, axis, keepdims)
        if abs(order) == np.inf:
            return _of_vectors(x, np.inf, axis, keepdims) if order > 0 else _of_vectors(x, -np.inf, axis, keepdims)
        return _of_any_order(x, float(order), axis, keepdims)
    order = constant(order)
    if order is None or order == 2:
        return root_of_squares(total(squared(x), axis, keepdims=keepdims))
    if isinstance(order, str):
        raise NotImplementedError(f"ord={order!r} is not a norm of vectors")
    if order == np.inf or order == -np.inf:
        return (maximum if order > 0 else minimum)(abs(x), axis, keepdims=keepdims)
    if order == 0 or order == 1:
        return total(abs(x) if order else astype(x != 0, x.real.dtype), axis, keepdims=keepdims)
    return _of_any_order(x, order, axis, keepdims)


def _of_any_order(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    powers = total(np.where(x == 0, 0.0, abs(x) ** order) if order > 0 else abs(x) ** order, axis, keepdims=keepdims)
    if not order > 0:
        return powers ** (1 / order)
    return np.where(powers == 0, 0.0, np.where(powers == 0, 1.0, powers) ** (1 / order))


def _of_matrices(x: Any, order: Any, axes: Any) -> Any:
    x = as_matrices(x, *axes)
    if order == "nuc":
        return total(singular_values(x), -1)
    if order not in (1, -1, 2, -2, np.inf, -np.inf):
        raise NotImplementedError(f"ord={order!r} is not a norm of matrices")
    sizes = singular_values(x) if abs(order) == 2 else total(abs(x), -2 if abs(order) == 1 else -1)
    return (maximum if order > 0 else minimum)(sizes, -1)


def _inexact(x: Any) -> Any:
    return x if x.dtype.kind in "fc" else astype(x, float)


@composite(
    np.linalg.norm,
    samples=[
        *samples_of_reduction(lambda x, axis=None, keepdims=False: np.linalg.norm(x, None, axis, keepdims)),
        case(lambda x: tuple([np.linalg.norm(x, order) for order in (0, 1, 3, -2, np.inf, -np.inf)]), (4,)),
        case(lambda x: tuple([np.linalg.norm(x, order) for order in (1, -1, 2, -2, np.inf, "nuc", "fro")]), (3, 4)),
        case(lambda x: np.linalg.norm(x, 1, (2, 0), True), (2, 3, 4)),
    ],
)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, axes = _inexact(x), normalize_axes(axis, x.ndim)
    if len(axes) == 1:
        return _of_vectors(x, ord, axis, keepdims)
    order = constant(ord)
    if (order is None and axis is None) or (len(axes) == 2 and order in (None, "fro", "f")):
        return _of_vectors(x, None, axis, keepdims)
    if len(axes) != 2:
        raise NotImplementedError("a norm is over one axis or two")
    result = _of_matrices(x, order, axes)
    return np.expand_dims(result, axes) if constant(keepdims) else result


@composite(np.linalg.vector_norm, samples=[case(lambda x: np.linalg.vector_norm(x, axis=(0, 2), ord=3), (2, 3, 2))])
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return _of_vectors(_inexact(x), ord, axis, keepdims)


@composite(np.linalg.matrix_norm, samples=[case(lambda x: np.linalg.matrix_norm(x, ord=2), (2, 3, 2))])
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@composite(
    np.linalg.cond,
    samples=[case(lambda a: tuple([np.linalg.cond(a + 2 * np.eye(3), p) for p in (None, -2, 1, "fro")]), SQUARE)],
)
def cond(x: Any, p: Any = None) -> Any:
    x = _inexact(x)
    if constant(p) in (None, 2, -2):
        s = singular_values(x)
        return s[..., -1] / s[..., 0] if constant(p) == -2 else s[..., 0] / s[..., -1]
    return matrix_norm(x, ord=p) * matrix_norm(np.linalg.inv(x), ord=p)


_hypot_of_two: Any = RULES[math.hypot]


@composite(math.hypot, arrays=0, samples=[case(math.hypot, (), ()), case(math.hypot, (), (), ())])
def hypot(*coordinates: Any) -> Any:
    if len(coordinates) < 2:
        return math.fabs(coordinates[0]) if coordinates else 0.0
    length = coordinates[0]
    for coordinate in coordinates[1:]:
        length = _hypot_of_two(length, coordinate)
    return length


@composite(math.dist, arrays=2, samples=[case(math.dist, (3,), (3,))])
def dist(p: Any, q: Any, /) -> Any:
    if p.ndim != 1 or q.ndim != 1:
        raise NotImplementedError("it takes two sequences of numbers")
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return float(norm(astype(p, float, copy=False) - q))


if sys.version_info >= (3, 12):

    @composite(math.sumprod, arrays=-1, samples=[case(lambda p, q: math.sumprod(p.tolist(), q.tolist()), (3,), (3,))])
    def sumprod(p: Any, q: Any, /) -> Any:
        return sum([x * y for x, y in zip(p, q, strict=True)])
