"""Products of vectors, matrices and tensors."""

import operator
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex
from ...ir.types import Numeric, broadcast_shapes
from ..arguments import numpy_call, result_dtype, size_of_shape
from ..table import RULES, SAMPLES, case, composite, constant, general, normalize_axes, normalize_axis
from . import expansions


def _infer_matmul(x: Any, y: Any) -> Numeric:
    left, right = numeric_type(x), numeric_type(y)
    if not (left.ndim and right.ndim):
        raise ValueError("matmul: an operand does not have enough dimensions")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return left.shaped((*batch, *left.shape[-2:-1], *columns), np.result_type(left.dtype, right.dtype))


def as_rows(x: Any) -> Any:
    return x if x.ndim == 2 else x.reshape(-1, x.shape[-1])


@general(
    _infer_matmul, lambda py, x, y: x @ y, core=2, numeric=(0, 1), multilinear=True, on_complex=Complex.HOLOMORPHIC
)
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
    return np.ravel(a).conj() @ np.ravel(b)


@composite(np.inner, arrays=2, samples=[case(np.inner, (2, 3), (4, 3))])
def inner(a: Any, b: Any, /) -> Any:
    return dot(a, b) if a.ndim == 0 or b.ndim < 2 else tensordot(a, b, (-1, -1))


@composite(np.outer, arrays=2, samples=[case(np.outer, (2,), (3,))])
def outer(a: Any, b: Any) -> Any:
    return (a if a.ndim == 1 else np.ravel(a))[:, None] * (b if b.ndim == 1 else np.ravel(b))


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
    flat = a.reshape(size_of_shape(rows), size_of_shape(a.shape[len(rows) :])) @ b.reshape(
        size_of_shape(b.shape[: len(right)]), size_of_shape(columns)
    )
    return flat.reshape(rows + columns)


@composite(np.linalg.tensordot, arrays=2, samples=[case(lambda x, y: np.linalg.tensordot(x, y, axes=1), (2, 3), (3,))])
def standard_tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return tensordot(x1, x2, axes)


@composite(np.linalg.matmul, arrays=2, samples=[case(np.linalg.matmul, (2, 3), (3,))])
def standard_matmul(x1: Any, x2: Any, /) -> Any:
    return x1 @ x2


@composite(np.linalg.outer, arrays=2, samples=[case(np.linalg.outer, (2,), (3,))])
def standard_outer(x1: Any, x2: Any, /) -> Any:
    if x1.ndim != 1 or x2.ndim != 1:
        raise NotImplementedError("it takes two vectors")
    return outer(x1, x2)


@composite(
    np.vecdot,
    np.linalg.vecdot,
    arrays=2,
    samples=[
        case(np.vecdot, (2, 3), (3,)),
        case(lambda x, y: np.vecdot(x, y, axis=0), (3, 2), (3, 4, 1)),  # type: ignore[call-overload]
    ],
)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = _axis_last(x1.conj(), axis), _axis_last(x2, axis)
    return x1 @ x2 if x2.ndim == 1 else (x1[..., None, :] @ x2[..., None])[..., 0, 0]


def _axis_last(x: Any, axis: int) -> Any:
    return x if normalize_axis(axis, x.ndim) == x.ndim - 1 else np.moveaxis(x, axis, -1)


if hasattr(np, "matvec"):  # new in NumPy 2.2

    @composite(np.matvec, arrays=2, samples=[case(np.matvec, (2, 3), (4, 3))])
    def matvec(x1: Any, x2: Any, /) -> Any:
        return (x1 @ x2[..., None])[..., 0]

    @composite(np.vecmat, arrays=2, samples=[case(np.vecmat, (4, 2), (2, 3))])
    def vecmat(x1: Any, x2: Any, /) -> Any:
        return (x1.conj()[..., None, :] @ x2)[..., 0, :]


@composite(np.kron, arrays=2, samples=[case(np.kron, (2, 3), (2, 2)), case(np.kron, (2,), (2, 3))])
def kron(a: Any, b: Any) -> Any:
    if a.ndim == 0 or b.ndim == 0:
        return dot(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = np.array(a, copy=None, ndmin=ndim), np.array(b, copy=None, ndmin=ndim)
    blocks = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return blocks.reshape([a.shape[k] * b.shape[k] for k in tuple(range(ndim))])


def _infer_cross(a: Any, b: Any) -> Numeric:
    left, right = numeric_type(a), numeric_type(b)
    return left.shaped((*broadcast_shapes(left.shape[:-1], right.shape[:-1]), 3), result_dtype(a, b))


def _reaches_vectors(flags: Any, a: Any, b: Any) -> Any:
    return (flags.any(-1, keepdims=True),) * 2


@general(
    _infer_cross,
    numpy_call("cross"),
    core=1,
    reaches=_reaches_vectors,
    on_complex=Complex.HOLOMORPHIC,
    expansion=expansions.crossed,
    stacks=1,
)
def _crossed(d: Any, out: Any, a: Any, b: Any) -> Any:
    return _crossed(b, d), _crossed(d, a)


def _in_space(x: Any) -> Any:
    return x if constant(x.shape[-1] != 2) else np.concatenate([x, np.zeros_like(x[..., :1])], -1)


@composite(
    np.cross,
    arrays=2,
    samples=[case(np.cross, (2, 3), (3,)), case(lambda x, y: np.cross(x, y, axis=0), (3, 2), (3, 1))],
)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    a, b = _axis_last(a, axisa), _axis_last(b, axisb)
    product = _crossed(_in_space(a), _in_space(b))
    if constant(a.shape[-1] == 2) and constant(b.shape[-1] == 2):
        return product[..., 2]
    return product if normalize_axis(axisc, product.ndim) == product.ndim - 1 else np.moveaxis(product, -1, axisc)


@composite(np.linalg.cross, arrays=2, samples=[case(np.linalg.cross, (3,), (2, 3))])
def standard_cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)
