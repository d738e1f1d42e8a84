"""Evenly spaced values, and grids of them."""

from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex
from ...ir.types import Numeric, broadcast_shapes, sample
from ..arguments import numeric, numpy_call, result_dtype
from ..core.arithmetic import as_dtype, astype
from ..core.creation import arange, array, asarray, full, spelled_out
from ..core.shapes import as_dim, as_shape, common_shape
from ..table import POSITIVE, Input, case, composite, constant, general, normalize_axis


@composite(
    np.linspace,
    arrays=2,
    samples=[
        case(lambda x, y: np.linspace(x, y, 4), (), ()),
        case(lambda x, y: np.linspace(x, y, 3, False, retstep=True, axis=-1), (2,), ()),
    ],
)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: int = 0
) -> Any:
    if start.ndim or stop.ndim:
        shape, wanted = common_shape(start, stop), result_dtype(start, stop)
        start, stop = full(shape, start, wanted), full(shape, stop, wanted)
    values = _spaced(start, stop, num, bool(constant(endpoint)))
    values = np.moveaxis(values, 0, axis) if normalize_axis(axis, values.ndim) else values
    if constant(retstep):
        gaps = num - 1 if constant(endpoint) else num
        step = astype(stop, values.dtype, copy=False) - astype(start, values.dtype, copy=False)
        step = step / (gaps if gaps > 0 else np.nan)
    if dtype is not None:
        values = astype(np.floor(values) if as_dtype(dtype).kind in "iu" else values, dtype, copy=False)
    return (values, step) if constant(retstep) else values


@composite(np.logspace, arrays=2, samples=[case(lambda x, y, b: np.logspace(x, y, 3, base=2 + b * b), (2,), (), ())])
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    base = numeric(base)
    if base.ndim:
        ndim = max(start.ndim, stop.ndim, base.ndim)
        start, stop, base = [array(each, copy=None, ndmin=ndim) for each in (start, stop, base)]
        base = np.expand_dims(base, axis)
    return asarray(np.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@composite(
    np.geomspace, arrays=2, samples=[case(lambda x, y: np.geomspace(x, y, 4), Input((2,), -3, -1), Input((), -1, -0.5))]
)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: int = 0) -> Any:
    if np.any(start == 0) or np.any(stop == 0):
        raise ValueError("Geometric sequence cannot include zero")
    wanted = np.result_type(result_dtype(start, stop), float, float if dtype is None else as_dtype(dtype))
    start, stop = astype(start, wanted, copy=False), astype(stop, wanted, copy=False)
    sign = np.sign(start)
    values = sign * logspace(np.log10(abs(start)), np.log10(stop / sign), num, endpoint)
    values[:1] = start  # the ends are exact
    if constant(endpoint):
        values[max(num - 1, 1) :] = stop
    return asarray(np.moveaxis(values, 0, axis), dtype)


@composite(
    np.meshgrid,
    arrays=0,
    samples=[
        case(np.meshgrid, (3,), (2,)),
        case(lambda x, y: np.meshgrid(x, y, x, indexing="ij", sparse=True), (3,), (2, 2)),
        case(lambda x, y: np.meshgrid(x, y, copy=False), (3,), (2,)),
    ],
)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> Any:
    if constant(indexing) not in ("xy", "ij"):
        raise NotImplementedError("indexing must be 'xy' or 'ij'")
    every = tuple(range(len(xi)))
    axes = (1, 0, *every[2:]) if indexing == "xy" and len(xi) > 1 else every
    vectors = tuple([np.asarray(x) if np.ndim(x) == 1 else np.reshape(x, -1) for x in xi])
    lines = [vectors[k][(None,) * axes[k] + (slice(None),) + (None,) * (len(xi) - axes[k] - 1)] for k in every]
    if constant(sparse):
        return tuple([line.copy() for line in lines]) if constant(copy) else lines
    shape = tuple([len(vectors[axis]) for axis in axes])
    return tuple([np.full(shape, line) if constant(copy) else np.broadcast_to(line, shape) for line in lines])


def _infer_spaced(start: Any, stop: Any, num: Any, endpoint: bool) -> Numeric:
    first, last = numeric_type(start), numeric_type(stop)
    dtype = np.linspace(sample(first), sample(last), 2).dtype
    return Numeric(dtype, (as_dim(num), *broadcast_shapes(first.shape, last.shape)))


@general(
    _infer_spaced, numpy_call("linspace", endpoint=True), creates=True, hint="grid", on_complex=Complex.HOLOMORPHIC
)
def _spaced(d: Any, out: Any, start: Any, stop: Any, num: Any, endpoint: bool) -> Any:
    d_stop = np.moveaxis(d, 0, -1) @ _spaced(0.0, 1.0, num, endpoint)
    return d.sum(axis=0) - d_stop, d_stop


@composite(np.fromfunction, arrays=0, samples=[case(lambda x: np.fromfunction(lambda i, j: x * i + j, (2, 3)), ())])
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*meshgrid(*[arange(length, dtype=dtype) for length in as_shape(shape)], indexing="ij"), **kwargs)


@composite(
    type(np.mgrid).__getitem__,
    arrays=0,
    samples=[case(lambda x: (np.mgrid[0:x:3j, 1:3], np.ogrid[x:2:2j, 0:2][0]), Input((), *POSITIVE))],
)
def grid_by_index(maker: Any, key: Any) -> Any:
    """`np.mgrid[...]` and `np.ogrid[...]`."""
    if type(maker) not in (type(np.mgrid), type(np.ogrid)):
        raise NotImplementedError("it is neither mgrid nor ogrid")
    if isinstance(key, slice):
        return spelled_out(key)
    lines = [spelled_out(part) for part in key]
    lines = [astype(line, result_dtype(*lines), copy=False) for line in lines]
    if type(maker) is type(np.ogrid):
        return meshgrid(*lines, sparse=True, indexing="ij")
    return np.stack(meshgrid(*lines, indexing="ij"))


@composite(np.kaiser, arrays=2, samples=[case(lambda beta: np.kaiser(5, beta), ())])
def kaiser(M: Any, beta: Any) -> Any:
    if M == 1:
        return np.ones(1)
    middle = (M - 1) / 2
    return np.i0(beta * np.sqrt(1 - ((np.arange(M) - middle) / middle) ** 2)) / np.i0(beta)
