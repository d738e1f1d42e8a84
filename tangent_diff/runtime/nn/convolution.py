"""Convolution and its two transposes. The derivatives of each are the other two.

All three are one matrix product between the windows of the input and those of the output. A kernel axis of stride 1
can be unfolded on either side, and goes where that copies less: a 3x3 kernel takes three copies of each, where
unfolding the input alone takes nine.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import namespace
from .windows import CACHE_BYTES, Axes, Axis, Columns, blocks, borders, columns, each_axis, slide

_WIDE = 512  # columns, below which a matrix product loses speed
_MOST_BYTES = 1 << 24  # of one image's columns; a larger image is taken in bands of rows


class _Plan(NamedTuple):
    inputs: Axes
    outputs: Axes  # over the same grid of windows
    size: tuple[int, ...]  # of the output
    weight: tuple[int, ...]  # its shape, with a separate axis for the groups
    order: tuple[int, ...]  # of the weight's axes in the matrix
    reverse: tuple[slice, ...]  # taps that are unfolded on the output's side run backward
    matrix: tuple[int, int, int]

    def as_matrix(self, weight: Any) -> Any:
        return weight.reshape(self.weight)[self.reverse].transpose(self.order).reshape(self.matrix)


def _within(axes: Axes, start: int, stop: int) -> Axes:
    taps, stride, before, dilation, _ = axes[0]
    return Axis(taps, stride, before - start * stride, dilation, stop - start), *axes[1:]


@functools.lru_cache(256)
def _plan(shape: tuple, weight: tuple, stride: Any, padding: Any, dilation: Any, groups: int) -> _Plan:
    axes = slide(f"conv{len(shape) - 2}d", f"weight of shape {weight}", shape, weight[2:], stride, padding, dilation)
    filters, channels = weight[0] // groups, weight[1]

    def sides(moved: tuple[bool, ...]) -> tuple[Axes, Axes]:
        pairs = [
            (Axis(1, 1, 0, 1, length), Axis(taps, 1, step * (taps - 1) - before, step, length))
            if is_moved
            else (Axis(taps, stride, before, step, count), Axis(1, 1, 0, 1, count))
            for (taps, stride, before, step, count), length, is_moved in zip(axes, shape[2:], moved, strict=True)
        ]
        return tuple(first for first, _ in pairs), tuple(second for _, second in pairs)

    def matrix(moved: tuple[bool, ...]) -> tuple[int, int, int]:
        inputs, outputs = (math.prod(axis.taps for axis in side) for side in sides(moved))
        return groups, filters * outputs, channels * inputs

    def cost(moved: tuple[bool, ...]) -> float:
        _, rows, width = matrix(moved)
        windows = math.prod(axis.windows for axis in sides(moved)[0])
        return windows * (1.2 * rows + width + rows * width / 32)  # one copy costs about 32 multiplications

    moved = min(itertools.product(*((True, False) if axis.stride == 1 else (False,) for axis in axes)), key=cost)
    first, last = ([3 + k for k, each in enumerate(moved) if each is side] for side in (True, False))
    return _Plan(
        *sides(moved),
        size=tuple(axis.windows for axis in axes),
        weight=(groups, filters, *weight[1:]),
        order=(0, *first, 1, *last, 2),
        reverse=tuple(slice(None, None, -1 if each else 1) for each in (False, False, False, *moved)),
        matrix=matrix(moved),
    )


class _Side(NamedTuple):
    """Some images of the input or the output, and the buffer for their windows."""

    images: Any
    buffer: Columns
    matrix: Any  # the buffer, with a column for each window of each image

    def unfolded(self) -> Any:
        self.buffer.unfold(self.images)
        return self.matrix


def _pieces(plan: _Plan, x: Any, y: Any) -> Iterator[tuple[_Side, _Side, bool]]:
    """Split input and output into cache-sized chunks of images. The flag is set if they are also split by rows."""
    groups, rows, width = plan.matrix
    grouped = [each.swapaxes(0, 1).reshape(groups, each.shape[1] // groups, len(x), *each.shape[2:]) for each in (x, y)]
    height, across = plan.inputs[0].windows, math.prod(axis.windows for axis in plan.inputs[1:])
    row_bytes = max(groups * (rows + width) * across * x.itemsize, 1)
    count = max(CACHE_BYTES // (row_bytes * height), -(-_WIDE // (height * across)))
    bands = list(blocks(x, height, _MOST_BYTES // row_bytes))

    @functools.lru_cache(1)
    def buffers(count: int, start: int, stop: int) -> list[tuple[Columns, Any]]:
        made, windows = [], count * (stop - start) * across
        for like, axes, size in zip(grouped, (plan.inputs, plan.outputs), (width, rows), strict=True):
            buffer = columns(like[:, :, :count], _within(axes, start, stop))
            made.append((buffer, buffer.cells.reshape(groups, size, windows)))
        return made

    for band, run in itertools.product(bands, blocks(x, len(x), min(count, _MOST_BYTES // (row_bytes * height)))):
        inputs, outputs = buffers(run.stop - run.start, band.start, band.stop)
        yield _Side(grouped[0][:, :, run], *inputs), _Side(grouped[1][:, :, run], *outputs), len(bands) > 1


def _in_one_dtype(*arrays: Any) -> list:
    dtype = np.result_type(*(each.dtype for each in arrays if each is not None))
    return [None if each is None else each.astype(dtype, copy=False) for each in arrays]


def _apply(plan: _Plan, source: Any, weight: Any, bias: Any, shape: tuple, transposed: bool) -> Any:
    """The convolution of `source`, or its transpose, which has `shape`."""
    source, weight, bias = _in_one_dtype(source, weight, bias)
    xp, matrix = namespace(source), plan.as_matrix(weight)
    result, is_cleared = xp.empty(shape, source.dtype), False
    for inputs, outputs, is_band in _pieces(plan, *((result, source) if transposed else (source, result))):
        if is_band and not is_cleared:  # bands overlap, and so are added up
            result[...], is_cleared = 0, True
        given, made = (outputs, inputs) if transposed else (inputs, outputs)
        xp.matmul(matrix.swapaxes(1, 2) if transposed else matrix, given.unfolded(), out=made.matrix)
        made.buffer.fold(made.images, add=is_band)
    if bias is not None:
        result += bias.reshape(len(bias), *[1] * (len(shape) - 2))
    return result


def conv(
    x: Any, weight: Any, bias: Any = None, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """The cross-correlation of `x`, `(N, C, *lengths)`, with `weight`, `(O, C / groups, *kernel)`."""
    plan = _plan(x.shape, weight.shape, stride, padding, dilation, groups)
    return _apply(plan, x, weight, bias, (len(x), len(weight), *plan.size), False)


def conv_input_grad(
    d_y: Any, weight: Any, shape: tuple, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """The transpose of `conv` in its input, which has `shape`."""
    return _apply(_plan(shape, weight.shape, stride, padding, dilation, groups), d_y, weight, None, shape, True)


def conv_weight_grad(
    d_y: Any, x: Any, shape: tuple, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """The transpose of `conv` in its weight, which has `shape`."""
    plan = _plan(x.shape, shape, stride, padding, dilation, groups)
    d_y, x = _in_one_dtype(d_y, x)
    total, result = namespace(x).zeros(plan.matrix, x.dtype), namespace(x).empty(plan.weight, x.dtype)
    for inputs, outputs, _ in _pieces(plan, x, d_y):
        total += outputs.unfolded() @ inputs.unfolded().swapaxes(1, 2)
    laid_out = result[plan.reverse].transpose(plan.order)
    laid_out[...] = total.reshape(laid_out.shape)
    return result.reshape(shape)


def transposed_length(length: int, taps: int, stride: int, before: int, after: int, dilation: int, extra: int) -> int:
    return (length - 1) * stride - before - after + dilation * (taps - 1) + extra + 1


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Any:
    """`conv_input_grad` as a layer. `output_padding`, which is less than the stride, decides the result's size."""
    kernel = weight.shape[2:]
    strides, dilations, extras = (each_axis(each, len(kernel)) for each in (stride, dilation, output_padding))
    rows = zip(x.shape[2:], kernel, strides, borders(padding, kernel, dilations), dilations, extras, strict=True)
    size = tuple(transposed_length(n, k, s, p, q, d, extra) for n, k, s, (p, q), d, extra in rows)
    if min(*size, *kernel, *x.shape[2:]) < 1:
        raise ValueError(
            f"conv_transpose{len(kernel)}d: x of shape {x.shape}, weight of shape {weight.shape} "
            f"and padding={padding} leave an empty result"
        )
    shape = len(x), weight.shape[1] * groups, *size
    return _apply(_plan(shape, weight.shape, stride, padding, dilation, groups), x, weight, bias, shape, True)
