"""Sums, extremes, moments and norms."""

from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.primitive import Primitive
from ..ir.types import Numeric
from .arithmetic import as_dtype, astype, cast
from .shapes import index_with
from .table import (
    Body,
    Only,
    case,
    composite,
    constant,
    general,
    linear,
    normalize_axes,
    normalize_axis,
)


def _reduction(name: str) -> tuple[Body, Body]:
    def infer(x: Any, axes: tuple[int, ...], keepdims: bool) -> Numeric:
        found = numeric_type(x)
        dims = [1 if k in axes else dim for k, dim in enumerate(found.shape) if keepdims or k not in axes]
        return found.shaped(dims, getattr(np.ones(1, found.dtype), name)().dtype)

    def spell(py: Any, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
        options: dict[str, Any] = {} if len(axes) == py.type(x).ndim else {"axis": axes[0] if len(axes) == 1 else axes}
        return getattr(x, name)(**options, **({"keepdims": True} if keepdims else {}))

    return infer, spell


def restore_axes(reduced: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    """`reduced`, lined up with the `x` that it came from."""
    if keepdims or axes == tuple(range(len(axes))):
        return reduced
    return reduced[index_with(x.ndim, axes, None)]


@linear(*_reduction("sum"), static=(1, 2), moves=True, spreads=True, hint="total")
def summed(d: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    return restore_axes(d, x, axes, keepdims)


def _share_among_ties(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    ties = x == restore_axes(out, x, axes, keepdims)
    if out.dtype.kind == "f":
        ties = ties | (x != x)  # a NaN is the extreme
    count = cast(summed(ties, axes, keepdims), out.dtype)
    return Only(ties, restore_axes(d / count, x, axes, keepdims))


@general(*_reduction("max"), static=(1, 2), hint="top")
def largest(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    return _share_among_ties(d, out, x, axes, keepdims)


@general(*_reduction("min"), static=(1, 2), hint="bottom")
def smallest(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    return _share_among_ties(d, out, x, axes, keepdims)


def _products_before(x: Any) -> Any:
    """The product of the earlier entries along the first axis, by doubling, so with no division."""
    products = np.concatenate([np.ones_like(x[:1]), x[:-1]])
    step = 1
    while step < len(x):
        products = np.concatenate([products[:step], products[step:] * products[:-step]])
        step = 2 * step
    return products


@general(*_reduction("prod"), static=(1, 2), hint="product")
def multiplied(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    moved = np.moveaxis(x, axes, tuple(range(len(axes))))
    rows = moved.reshape(count_of(x, axes), *moved.shape[len(axes) :])
    others = _products_before(rows) * _products_before(rows[::-1])[::-1]
    others = np.moveaxis(others.reshape(moved.shape), tuple(range(len(axes))), axes)
    return restore_axes(d, x, axes, keepdims) * others


any_of = Primitive("any", *_reduction("any"), static=(1, 2), hint="mask")
all_of = Primitive("all", *_reduction("all"), static=(1, 2), hint="mask")


def count_of(x: Any, axes: Any) -> Any:
    if len(axes) == x.ndim:
        return x.size
    count = x.shape[axes[0]] if axes else 1
    for axis in axes[1:]:
        count = count * x.shape[axis]
    return count


def _reduce(primitive: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if a.ndim == 0:
        return primitive(np.asarray(a)[None], (0,), False)
    return primitive(a, normalize_axes(axis, a.ndim), bool(constant(keepdims)))


def _samples(function: Any) -> list:
    return [
        case(function, (2, 3)),
        case(lambda x: function(x, 1), (2, 3, 2)),
        case(lambda x: function(x, axis=(0, -1), keepdims=True), (2, 3, 2)),
    ]


def _in_dtype(a: Any, dtype: Any) -> Any:
    if dtype is not None and as_dtype(dtype).kind != "f" and as_dtype(dtype) != np.int_:
        raise NotImplementedError("dtype must be floating-point or the default integer")
    return a if dtype is None else astype(a, dtype, copy=False)


@composite(np.sum, method="sum", samples=[*_samples(np.sum), case(lambda x: x.sum(1, where=x > 0), (2, 3))])
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = None) -> Any:
    a = _in_dtype(a if where is None else np.where(where, a, a.dtype.type(0)), dtype)
    if a.ndim == 0 and a.dtype.kind == "f":
        return cast(a, a.dtype) if isinstance(a, (float, np.generic)) else a[()]
    return _reduce(summed, a, axis, keepdims)


@composite(np.mean, method="mean", samples=_samples(np.mean))
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = _in_dtype(a, float if dtype is None and a.dtype.kind in "biu" else dtype)
    if a.dtype == np.float16:
        return cast(mean(a, axis, np.float32, keepdims=keepdims), np.float16)
    return total(a, axis, keepdims=keepdims) / count_of(a, normalize_axes(axis, a.ndim))


@composite(np.max, np.amax, method="max", samples=_samples(np.max))
def maximum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(largest, a, axis, keepdims)


@composite(np.min, np.amin, method="min", samples=_samples(np.min))
def minimum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(smallest, a, axis, keepdims)


@composite(np.prod, method="prod", samples=_samples(np.prod))
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(multiplied, _in_dtype(a, dtype), axis, keepdims)


@composite(np.any, method="any")
def any_true(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(any_of, a, axis, keepdims)


@composite(np.all, method="all")
def all_true(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(all_of, a, axis, keepdims)


@composite(np.var, method="var", samples=[*_samples(np.var), case(lambda x: x.var(ddof=1), (4,))])
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    centred = np.real(a) - mean(a, axis, dtype, keepdims=axis is not None)
    count = count_of(a, normalize_axes(axis, a.ndim))
    return total(centred**2, axis, dtype, keepdims=keepdims) / (max(count - ddof, 0) if constant(ddof) else count)


@composite(np.std, method="std", samples=_samples(np.std))
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return root_of_squares(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _infer_root(x: Any) -> Numeric:
    return numeric_type(x).shaped(numeric_type(x).shape)


@general(_infer_root, lambda py, x: py.np.sqrt(x), hint="norm")
def root_of_squares(d: Any, out: Any, x: Any) -> Any:
    return Only(out != 0, 0.5 * d / np.where(out != 0, out, 1.0))  # the slope at the kink is 0


@composite(
    np.linalg.norm,
    samples=[
        *_samples(lambda x, axis=None, keepdims=False: np.linalg.norm(x, None, axis, keepdims)),
        case(lambda x: np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf) + np.linalg.norm(x, 3), (4,)),
    ],
)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.real(x) if x.dtype.kind in "fc" else astype(x, float)
    order, rank = constant(ord), len(normalize_axes(axis, x.ndim))
    if order is None or order == ("fro" if rank == 2 else 2 if rank == 1 else None):
        return root_of_squares(total(x**2, axis, keepdims=keepdims))
    if rank != 1 or order == 0 or order == "fro":
        raise NotImplementedError(f"ord={order!r} is not supported here")
    if order == np.inf or order == -np.inf:
        return (maximum if order > 0 else minimum)(abs(x), axis, keepdims=keepdims)
    if order == 1:
        return total(abs(x), axis, keepdims=keepdims)
    powers = total(abs(x) ** order, axis, keepdims=keepdims)
    return np.where(powers == 0, 0.0, powers ** (1 / order))


@linear(
    lambda x, axis: x.type.shaped(x.type.shape, np.ones(1, x.type.dtype).cumsum().dtype),
    lambda py, x, axis: x.cumsum(axis=axis),
    static=(1,),
)
def running_total(d: Any, x: Any, axis: int) -> Any:
    return np.flip(running_total(np.flip(d, axis), axis), axis)


@composite(np.cumsum, method="cumsum", samples=[case(np.cumsum, (2, 3)), case(lambda x: x.cumsum(0), (2, 3))])
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = _in_dtype(a, dtype)
    return running_total(np.ravel(a), 0) if axis is None else running_total(a, normalize_axis(axis, a.ndim))
