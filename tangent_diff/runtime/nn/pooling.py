"""Pooling and resizing of arrays of shape `(N, C, *lengths)`, and their transposes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import namespace
from ..numerics.scatters import add_into
from .windows import CACHE_BYTES, Axes, Axis, Columns, blocks, borders, columns, each_axis, slide


@functools.lru_cache(256)
def _windows(name: str, shape: tuple, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Axes:
    name, kernel = f"{name}{len(shape) - 2}d", each_axis(kernel_size, len(shape) - 2)
    stride = kernel_size if stride is None else stride
    axes = slide(name, f"kernel_size {kernel}", shape, kernel, stride, padding, dilation, ceil=ceil)
    if not all(_is_inside(np, axis, length).any(axis=0).all() for axis, length in zip(axes, shape[2:], strict=True)):
        raise ValueError(f"{name}: with dilation={dilation}, a window misses x of shape {shape} and holds only padding")
    return axes


def _is_inside(xp: Any, axis: Axis, length: int) -> Any:
    """For each tap of each window, whether it is a cell of the input rather than padding."""
    cells = xp.arange(axis.taps)[:, None] * axis.dilation + (xp.arange(axis.windows) * axis.stride - axis.before)
    return (cells >= 0) & (cells < length)


def _planes(x: Any) -> Any:
    return x.reshape(1, 1, x.shape[0] * x.shape[1], *x.shape[2:])


def _runs(planes: Any, axes: Axes, fill: Any) -> Iterator[tuple[slice, Columns]]:
    """Runs of planes whose windows fit the cache, each with a buffer for those."""
    buffer = functools.cache(lambda count: columns(planes[:, :, :count], axes, fill))
    size = math.prod(axis.taps * axis.windows for axis in axes) * planes.itemsize
    return ((run, buffer(run.stop - run.start)) for run in blocks(planes, planes.shape[2], CACHE_BYTES // size))


def _pooled(x: Any, axes: Axes, fill: Any, reduce: Any, dtype: Any) -> Any:
    """`reduce` takes the cells of some planes' windows, with the taps as the first axis."""
    planes, size = _planes(x), tuple(axis.windows for axis in axes)
    result = namespace(x).empty((planes.shape[2], *size), dtype)
    for run, buffer in _runs(planes, axes, fill):
        buffer.unfold(planes[:, :, run])
        result[run] = reduce(buffer.cells[0, :, 0])
    return result.reshape(*x.shape[:2], *size)


def _lowest(dtype: Any) -> Any:
    return -np.inf if dtype.kind == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def max_pool(
    x: Any, kernel_size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """The largest cell of each window."""
    axes = _windows("max_pool", x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    return _pooled(x, axes, _lowest(x.dtype), lambda cells: cells.max(axis=0), x.dtype)


def max_pool_indices(
    x: Any, kernel_size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """The flat index in `x` of the largest cell of each window. Of equal cells the first wins, and NaN beats all."""
    axes = _windows("max_pool", x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    xp, rank, taps = namespace(x), len(axes), math.prod(axis.taps for axis in axes)
    corners = offsets = xp.zeros((), np.intp)
    for axis, length in zip(axes, x.shape[2:], strict=True):
        corners = corners[..., None] * length + (xp.arange(axis.windows) * axis.stride - axis.before)
        offsets = offsets[..., None] * length + xp.arange(axis.taps) * axis.dilation
    is_padded = any(axis.before or axis.span > length for axis, length in zip(axes, x.shape[2:], strict=True))
    # `argmax` is slow along a short axis. Instead, earlier taps get higher ranks, and padding none.
    ranks = xp.arange(taps, 0, -1).astype(np.min_scalar_type(taps)).reshape(taps, *[1] * (rank + 1))
    if is_padded:
        is_inside = columns(plane := xp.ones((1, 1, 1, *x.shape[2:]), bool), axes)
        is_inside.unfold(plane)
        ranks = ranks * is_inside.cells[0, :, 0]
    by_rank = offsets.ravel()[::-1]

    def winners(cells: Any) -> Any:
        is_top = (cells == cells.max(axis=0)) | (cells != cells)
        return by_rank.take((is_top * ranks).max(axis=0) - 1) + corners

    indices = _pooled(x, axes, _lowest(x.dtype), winners, np.intp)
    indices += (xp.arange(x.shape[0] * x.shape[1]) * math.prod(x.shape[2:])).reshape(*x.shape[:2], *[1] * rank)
    return indices


def scatter_add(values: Any, indices: Any, shape: tuple) -> Any:
    """An array of `shape` with the sum of the `values` at each flat index: the transpose of `take`."""
    xp = namespace(values)
    result = xp.zeros(math.prod(shape), values.dtype)
    # An index repeats at most once for each cell of a window, unless a few elements were resized to very many.
    (add_into if indices.size > 16 * result.size else xp.add.at)(result, indices.ravel(), values.ravel())
    return result.reshape(shape)


def _divisors(like: Any, shape: tuple, axes: Axes, padding: Any, count_include_pad: bool) -> Any:
    """How many cells each window averages: a scalar if that is the same for all windows."""
    xp, kernel, result = namespace(like), tuple(axis.taps for axis in axes), 1
    pairs = borders(padding, kernel, (1,) * len(axes))
    for k, (axis, length, (before, after)) in enumerate(zip(axes, shape[2:], pairs, strict=True)):
        if count_include_pad:
            axis, length = axis._replace(before=0), before + length + after
        if axis.before or axis.span > length:
            counts = _is_inside(xp, axis, length).sum(axis=0).astype(like.dtype)
            result = result * counts.reshape(-1, *[1] * (len(axes) - 1 - k))
        else:
            result = result * axis.taps
    return result


def as_floats(x: Any) -> Any:
    return x if x.dtype.kind in "fc" else x.astype(float)


def avg_pool(
    x: Any,
    kernel_size: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window."""
    x, axes = as_floats(x), _windows("avg_pool", x.shape, kernel_size, stride, padding, 1, ceil_mode)
    divisors = _divisors(x, x.shape, axes, padding, count_include_pad)
    return _pooled(x, axes, 0.0, lambda cells: cells.sum(axis=0) / divisors, x.dtype)


def avg_pool_grad(
    d_y: Any,
    shape: tuple,
    kernel_size: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The transpose of `avg_pool` on an input of `shape`."""
    xp, axes = namespace(d_y), _windows("avg_pool", shape, kernel_size, stride, padding, 1, ceil_mode)
    shares = _planes(d_y / _divisors(d_y, shape, axes, padding, count_include_pad))
    planes = _planes(xp.empty(shape, shares.dtype))
    for run, buffer in _runs(planes, axes, 0):
        buffer.cells[...] = shares[:, None, :, run]
        buffer.fold(planes[:, :, run])
    return planes.reshape(shape)


def scaled_length(length: int, factor: float) -> int:
    return math.floor(length * factor)


def _readings(like: Any, length: int, count: int, factor: float | None, mode: str) -> list[tuple[Any, Any]]:
    """The (indices, weights) pairs that resize an axis to `count` cells. Weights of None mean 1."""
    places = namespace(like).arange(count)
    if mode == "nearest":
        nearest = places * length // count if factor is None else (places / factor).astype(np.intp)
        return [(nearest.clip(0, length - 1), None)]
    ratio = length / count if factor is None else 1 / factor
    if mode == "align_corners":
        places = places * ((length - 1) / max(count - 1, 1))
    else:
        places = (places + 0.5) * ratio - 0.5 if mode == "linear" else places * ratio
    places = places.clip(0, length - 1)
    lower = places.astype(np.intp)
    share = (places - lower).astype(like.dtype)
    return [(lower, 1 - share), (lower + (share > 0), share)]  # a cell with no weight is not read: it may be infinite


def _weighted(values: Any, weights: Any, axis: int) -> Any:
    return values if weights is None else values * weights.reshape(-1, *[1] * (values.ndim - 1 - axis))


def resize(x: Any, size: Any = None, *, scale_factor: Any = None, mode: str = "nearest") -> Any:
    """`mode` is "nearest", or where a linear blend is centred: "linear" (half pixels), "origin" or "align_corners"."""
    factors = each_axis(scale_factor, x.ndim - 2)
    size = tuple(map(scaled_length, x.shape[2:], factors)) if size is None else size
    if min(*size, *x.shape[2:]) < 1:
        raise ValueError(f"interpolate: x of shape {x.shape} cannot be resized to size {size}, since one is empty")
    x = x if mode == "nearest" else as_floats(x)
    for axis in range(x.ndim - 1, 1, -1):
        readings = _readings(x, x.shape[axis], size[axis - 2], factors[axis - 2], mode)
        parts = [_weighted(x.take(index, axis), weights, axis) for index, weights in readings]
        x = sum(parts[1:], parts[0])
    return x


def resize_grad(d_y: Any, shape: tuple, *, scale_factor: Any = None, mode: str = "nearest") -> Any:
    """The transpose of `resize` on an input of `shape`."""
    xp, factors = namespace(d_y), each_axis(scale_factor, len(shape) - 2)
    for axis in range(2, len(shape)):
        length, before, after = shape[axis], d_y.shape[:axis], d_y.shape[axis + 1 :]
        rows, width = xp.arange(math.prod(before))[:, None], math.prod(after)
        parts = [
            scatter_add(
                _weighted(d_y, weights, axis),
                rows * (length * width) + (index[:, None] * width + xp.arange(width)).ravel(),
                (*before, length, *after),
            )
            for index, weights in _readings(d_y, length, d_y.shape[axis], factors[axis - 2], mode)
        ]
        d_y = sum(parts[1:], parts[0])
    return d_y
