"""Matrix products."""

import operator
from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.types import Numeric, broadcast_shapes
from .table import RULES, SAMPLES, case, composite, constant, general, normalize_axes


def _infer_matmul(x: Any, y: Any) -> Numeric:
    left, right = numeric_type(x), numeric_type(y)
    if not (left.ndim and right.ndim):
        raise ValueError("matmul: an operand does not have enough dimensions")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return left.shaped((*batch, *left.shape[-2:-1], *columns), np.result_type(left.dtype, right.dtype))


def as_rows(x: Any) -> Any:
    return x if x.ndim == 2 else x.reshape(-1, x.shape[-1])


@general(_infer_matmul, lambda py, x, y: x @ y, core=2, numeric=(0, 1))
def matmul(d: Any, out: Any, x: Any, y: Any) -> Any:
    if x.ndim == 1 and y.ndim == 1:
        return d * y, d * x
    if y.ndim == 1:
        return d[..., None] * y, (d if d.ndim == 1 else d.ravel()) @ as_rows(x)
    if x.ndim == 1:
        return y @ d if y.ndim == 2 else (y @ d[..., None])[..., 0], x[:, None] * (
            d if y.ndim == 2 else d[..., None, :]
        )
    if y.ndim == 2:
        return d @ y.T, as_rows(x).T @ as_rows(d)
    return d @ y.mT, x.mT @ d


for _function in (np.matmul, operator.matmul):
    RULES[_function] = matmul
    SAMPLES[_function] = [
        case(_function, first, second)
        for first in [(3,), (2, 3), (4, 2, 3), (2, 1, 2, 3)]
        for second in [(3,), (3, 2), (4, 3, 2)]
    ]


@composite(
    np.dot,
    method="dot",
    arrays=2,
    samples=[case(np.dot, *shapes) for shapes in [((), (3,)), ((3,), (3,)), ((2, 3), (3, 4)), ((2, 3), (4, 3, 2))]],
)
def dot(a: Any, b: Any) -> Any:
    if a.ndim == 0 or b.ndim == 0:
        return np.asarray(a) * np.asarray(b)
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@composite(np.vdot, arrays=2, samples=[case(np.vdot, (2, 3), (2, 3))])
def vdot(a: Any, b: Any, /) -> Any:
    return np.ravel(np.real(a)) @ np.ravel(b)


@composite(np.inner, arrays=2, samples=[case(np.inner, (2, 3), (4, 3))])
def inner(a: Any, b: Any, /) -> Any:
    return dot(a, b) if a.ndim == 0 or b.ndim < 2 else tensordot(a, b, (-1, -1))


@composite(np.outer, arrays=2, samples=[case(np.outer, (2,), (3,))])
def outer(a: Any, b: Any) -> Any:
    return (a if a.ndim == 1 else np.ravel(a))[:, None] * (b if b.ndim == 1 else np.ravel(b))


def _size(shape: Any) -> Any:
    size = shape[0] if shape else 1
    for length in shape[1:]:
        size = size * length
    return size


@composite(
    np.tensordot,
    arrays=2,
    samples=[case(np.tensordot, (2, 3, 2), (3, 2)), case(lambda x, y: np.tensordot(x, y, ([0], [-1])), (2, 3), (4, 2))],
)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    pair = constant(axes)
    if isinstance(pair, int):
        pair = tuple(range(a.ndim - pair, a.ndim)), tuple(range(pair))
    left, right = normalize_axes(pair[0], a.ndim), normalize_axes(pair[1], b.ndim)
    a = np.moveaxis(a, left, tuple(range(a.ndim - len(left), a.ndim)))
    b = np.moveaxis(b, right, tuple(range(len(right))))
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    flat = a.reshape(_size(rows), _size(a.shape[len(rows) :])) @ b.reshape(_size(b.shape[: len(right)]), _size(columns))
    return flat.reshape(rows + columns)


@composite(np.trace, method="trace", samples=[case(np.trace, (3, 4))])
def trace(a: Any) -> Any:
    diagonal = np.arange(min(a.shape[0], a.shape[1]))
    return a[diagonal, diagonal].sum(axis=0)
