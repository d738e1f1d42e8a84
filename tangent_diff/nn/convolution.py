"""Convolution, pooling and resizing of arrays of shape `(N, C, *lengths)`.

A size, stride, padding or dilation is an integer, or one for each spatial axis.
"""

import math
import numbers
from typing import Any

import numpy as np

from .. import runtime
from ..rules.table import static
from ..runtime import check_shapes
from .compiling import chosen_by, exactly, operation
from .options import choice, compact, integer, integers

_LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}  # and the spatial axes that each takes


@static
def _spatial(rank: int, prefix: str) -> str:
    return ", ".join(prefix + letter for letter in ("L" if rank == 1 else "DHW"[-rank:]))


@static
def _times(groups: int, symbol: str) -> str:
    return symbol if groups == 1 else f"{groups}*{symbol}"


@static
def _conv_options(name: str, rank: int, stride: Any, padding: Any, dilation: Any) -> tuple:
    stride = compact(integers(name, "stride", stride, rank, 1))
    if not isinstance(padding, str):
        padding = compact(integers(name, "padding", padding, rank, 0))
    elif choice(name, "padding", padding, ("valid", "same")) == "valid":
        padding = 0
    elif stride != 1:
        raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}")
    return stride, padding, compact(integers(name, "dilation", dilation, rank, 1))


def _conv(rank: int, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any) -> Any:
    name = f"conv{rank}d"
    stride, padding, dilation = _conv_options(name, rank, stride, padding, dilation)
    groups = integer(name, "groups", groups, 1)
    inputs, outputs = _times(groups, "I"), _times(groups, "O")
    signature = f"x[N, {inputs}, {_spatial(rank, '')}], weight[{outputs}, I, {_spatial(rank, 'k')}], bias[{outputs}]"
    check_shapes(f"{name}: {signature}", x, weight, bias)
    return runtime.conv(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)


@operation
def conv1d(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """`conv2d` over one spatial axis."""
    return _conv(1, x, weight, bias, stride, padding, dilation, groups)


@operation
def conv2d(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """The cross-correlation of `x`, `(N, C, H, W)`, with `weight`, `(O, C / groups, kH, kW)`, plus `bias`, `(O,)`.

    `padding` adds zeros on both sides. It may also be "valid" for none, or "same" to keep the size.
    """
    return _conv(2, x, weight, bias, stride, padding, dilation, groups)


@operation
def conv3d(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """`conv2d` over three spatial axes."""
    return _conv(3, x, weight, bias, stride, padding, dilation, groups)


@static
def _transpose_options(name: str, rank: int, stride: Any, padding: Any, output_padding: Any, dilation: Any) -> tuple:
    strides, dilations = integers(name, "stride", stride, rank, 1), integers(name, "dilation", dilation, rank, 1)
    pads = integers(name, "padding", padding, rank, 0)
    extras = integers(name, "output_padding", output_padding, rank, 0)
    if any(extra >= max(steps) for extra, *steps in zip(extras, strides, dilations, strict=True)):
        raise ValueError(f"{name}: output_padding={output_padding} must be less than the stride or the dilation")
    if any(extra >= step for extra, step in zip(extras, strides, strict=True)):
        # Convolving the longer result would give a window too many, so the extra cells come out of the padding.
        return compact(strides), tuple((p, p - e) for p, e in zip(pads, extras, strict=True)), 0, compact(dilations)
    return compact(strides), compact(pads), compact(extras), compact(dilations)


def _conv_transpose(rank: int, x: Any, weight: Any, bias: Any, groups: Any, *options: Any) -> Any:
    name = f"conv_transpose{rank}d"
    stride, padding, extra, dilation = _transpose_options(name, rank, *options)
    groups = integer(name, "groups", groups, 1)
    inputs, outputs = _times(groups, "I"), _times(groups, "O")
    signature = f"x[N, {inputs}, {_spatial(rank, '')}], weight[{inputs}, O, {_spatial(rank, 'k')}], bias[{outputs}]"
    check_shapes(f"{name}: {signature}", x, weight, bias)
    return runtime.conv_transpose(
        x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups, output_padding=extra
    )


@operation
def conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    """`conv_transpose2d` over one spatial axis."""
    return _conv_transpose(1, x, weight, bias, groups, stride, padding, output_padding, dilation)


@operation
def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    """The transpose of `conv2d`, with `weight` of shape `(C, O / groups, kH, kW)`.

    A length L becomes `(L - 1) * stride - 2 * padding + dilation * (k - 1) + output_padding + 1`.
    """
    return _conv_transpose(2, x, weight, bias, groups, stride, padding, output_padding, dilation)


@operation
def conv_transpose3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    """`conv_transpose2d` over three spatial axes."""
    return _conv_transpose(3, x, weight, bias, groups, stride, padding, output_padding, dilation)


@static
def _pool_options(name: str, rank: int, kernel_size: Any, stride: Any, padding: Any) -> tuple:
    kernel, pads = integers(name, "kernel_size", kernel_size, rank, 1), integers(name, "padding", padding, rank, 0)
    strides = kernel if stride is None else integers(name, "stride", stride, rank, 1)
    if any(2 * pad > taps for pad, taps in zip(pads, kernel, strict=True)):
        raise ValueError(f"{name}: padding={padding} must be at most half of kernel_size={kernel_size}")
    return compact(kernel), None if strides == kernel else compact(strides), compact(pads)


def _max_pool(rank: int, x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> Any:
    name = f"max_pool{rank}d"
    kernel, stride, padding = _pool_options(name, rank, kernel_size, stride, padding)
    dilation = compact(integers(name, "dilation", dilation, rank, 1))
    check_shapes(f"{name}: x[N, C, {_spatial(rank, '')}]", x)
    return runtime.max_pool(x, kernel, stride=stride, padding=padding, dilation=dilation, ceil_mode=bool(ceil_mode))


@operation
def max_pool1d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """`max_pool2d` over one spatial axis."""
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


@operation
def max_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """The largest cell of each window. Of equal cells, the first in row-major order gets the whole gradient.

    The stride defaults to the kernel. `ceil_mode` adds a last partial window, unless it would start past the input.
    """
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


@operation
def max_pool3d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """`max_pool2d` over three spatial axes."""
    return _max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode)


def _avg_pool(rank: int, x: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: Any, counts_pad: Any) -> Any:
    name = f"avg_pool{rank}d"
    kernel, stride, padding = _pool_options(name, rank, kernel_size, stride, padding)
    check_shapes(f"{name}: x[N, C, {_spatial(rank, '')}]", x)
    return runtime.avg_pool(
        x, kernel, stride=stride, padding=padding, ceil_mode=bool(ceil_mode), count_include_pad=bool(counts_pad)
    )


@operation
def avg_pool1d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """`avg_pool2d` over one spatial axis."""
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@operation
def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window, over its cells inside the padded input, or the input if not `count_include_pad`."""
    return _avg_pool(2, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@operation
def avg_pool3d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """`avg_pool2d` over three spatial axes."""
    return _avg_pool(3, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@static
def _resize_mode(mode: Any, align_corners: Any, half_pixel: Any) -> tuple[str, str]:
    """The mode as `runtime.resize` knows it, and the spatial axes that it takes."""
    if choice("interpolate", "mode", mode, ("nearest", *_LINEAR_MODES)) != "nearest":
        blend = "align_corners" if align_corners else "linear" if half_pixel else "origin"
        return blend, _spatial(_LINEAR_MODES[mode], "")
    if align_corners:
        raise ValueError("interpolate: align_corners needs a linear mode, not mode='nearest'")
    return mode, "L, ..."


@static
def _factors(scale_factor: Any, rank: int) -> Any:
    factors = tuple(scale_factor) if isinstance(scale_factor, (tuple, list)) else (scale_factor,) * rank
    if len(factors) != rank or not all(isinstance(f, numbers.Real) and 0 < float(f) < math.inf for f in factors):
        raise ValueError(
            f"interpolate: scale_factor must be a positive number, or {rank} of them, not {scale_factor!r}"
        )
    return compact(tuple(map(float, factors)))


@operation
def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    half_pixel: bool = True,
) -> Any:
    """Resize the spatial axes to `size`, or by `scale_factor`, rounding down.

    `mode` is "nearest", or "linear", "bilinear" or "trilinear" for one, two or three axes. A blend lines up the outer
    edges of the two grids, or the centres of their corner cells with `align_corners`, or only those of their first
    cells without `half_pixel`.
    """
    mode, spatial = _resize_mode(mode, align_corners, half_pixel)
    check_shapes(f"interpolate: x[N, C, {spatial}]", x)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give one of size and scale_factor")
    if size is None:
        resized = runtime.resize(x, scale_factor=_factors(exactly(scale_factor), x.ndim - 2), mode=mode)
        return chosen_by(resized, scale_factor, "the scale_factor of nn.interpolate")
    lengths = tuple(size) if isinstance(size, (tuple, list)) else (size,) * (x.ndim - 2)
    if len(lengths) != x.ndim - 2 or not all([isinstance(each, (int, np.integer)) for each in lengths]):
        raise ValueError(f"interpolate: size={size} must have an integer for each spatial axis of x of shape {x.shape}")
    return runtime.resize(x, lengths, mode=mode)
