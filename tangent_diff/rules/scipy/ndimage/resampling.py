"""`scipy.ndimage`: values between the samples of an image. SciPy computes them, and these formulas their slopes."""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from ....runtime.numerics import prefilters
from ...arguments import require_real
from ...core.arithmetic import as_dtype
from ...table import Input, case, composite, constant, is_numeric, linear, normalize_axis, same_type, static
from ..bases import combined
from ..borrowing import computed_by

_MARGIN = 12  # by which SciPy extends an image before filtering it, in the modes that the filter lacks
_MODES = "constant", "grid-constant", "nearest", "mirror", "reflect", "grid-mirror", "wrap", "grid-wrap"


@linear(same_type, lambda py, *operands: py.module(prefilters).prefiltered(*operands), static=(1, 2, 3, 4))
def _prefiltered(d: Any, image: Any, order: int, axis: int, mode: str, is_transposed: bool) -> Any:
    return _prefiltered(d, order, axis, mode, not is_transposed)


@static
def _result_dtype(default: Any, output: Any, order: int, mode: str) -> np.dtype:
    if not 0 <= order <= 5 or mode not in _MODES:
        raise NotImplementedError("the order or the mode is not known")
    if (dtype := np.dtype(default if output is None else output)).kind != "f":
        raise NotImplementedError("its result is rounded to integers; pass output=float")
    return dtype


def _checked_dtype(image: Any, output: Any, order: int, mode: str) -> Any:
    require_real(image)
    if is_numeric(output) or not image.ndim:
        raise NotImplementedError("it takes an array, and only a dtype for output")
    return _result_dtype(image.dtype, None if output is None else as_dtype(output), order, mode)


def _coefficients(image: Any, order: int, axes: tuple, mode: str) -> Any:
    image = np.array(image, float)
    for axis in axes if constant(order) > 1 else ():
        image = _prefiltered(image, order, axis, mode, False)
    return image


@composite(ndimage.spline_filter1d, samples=[case(lambda x: ndimage.spline_filter1d(x, 2, mode="reflect"), (2, 4))])
def spline_filter1d(input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror") -> Any:
    dtype = _checked_dtype(input, output, order, mode)
    return _coefficients(input, order, (normalize_axis(axis, input.ndim),), mode).astype(dtype, copy=False)


@composite(ndimage.spline_filter, samples=[case(ndimage.spline_filter, (3, 4))])
def spline_filter(input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Any:
    dtype = _checked_dtype(input, output, order, mode)
    if constant(order) < 2:
        raise NotImplementedError("the order must be 2 or more")
    return _coefficients(input, order, tuple(range(input.ndim)), mode).astype(dtype, copy=False)


@static
def _cardinal_pieces(order: int) -> tuple[tuple[float, ...], ...]:
    """The weights of the samples around a point, as polynomials in its offset. The highest power comes first."""

    def coefficient(power: int, piece: int) -> float:
        terms = [(-1) ** j * math.comb(order + 1, j) * (piece - j) ** (order - power) for j in range(piece + 1)]
        return math.comb(order, power) * sum(terms) / math.factorial(order)

    downwards = range(order, -1, -1)
    return tuple(tuple(coefficient(power, piece) for piece in downwards) for power in downwards)


def _folded(index: Any, count: Any, mode: str) -> Any:
    """The sample that stands for one beyond the edge. Index `count` holds the constant."""
    if mode == "grid-constant":
        return np.where((index < 0) | (index >= count), count, index)
    if mode == "nearest":
        return np.clip(index, 0, count - 1)
    if mode == "grid-wrap":
        return index % count
    if mode in ("reflect", "grid-mirror"):
        return np.minimum(index % (2 * count), (-1 - index) % (2 * count))
    return np.minimum(index % max(2 * count - 2, 1), -index % max(2 * count - 2, 1))


def _basis(x: Any, count: Any, order: int, mode: str) -> Any:
    if mode == "wrap":  # its period is one sample short
        x = np.where((x < 0) | (x > count - 1), x % max(count - 1, 1), x)
    x = np.clip(x[..., None], -1e15, 1e15) + 0.5 * (1 - order % 2)
    start = np.floor(np.where(np.isnan(x), 0.0, x))
    if order == 1:  # on the last sample, the slope is that inside the image
        start = np.where(x == count - 1, start - 1, start)
    weights = np.zeros(x.shape)
    for row in _cardinal_pieces(order):
        weights = weights * (x - start) + np.array(row)
    return _folded(start.astype(int) - order // 2 + np.arange(order + 1), count, mode), weights


def _resampled(image: Any, points: list, output: Any, order: int, mode: str, cval: Any, prefilter: Any) -> Any:
    dtype, order, mode = _checked_dtype(image, output, order, mode), constant(order), constant(mode)
    c, margin, every = np.asarray(image, float), 0, tuple(range(image.ndim))
    if order > 1 and constant(prefilter):
        if mode in ("nearest", "grid-constant"):
            margin = _MARGIN
            c = np.pad(c, margin, "edge") if mode == "nearest" else np.pad(c, margin, constant_values=cval)
        c = _coefficients(c, order, every, mode)
    bases = [_basis(points[axis] + margin, c.shape[axis], order, mode) for axis in every]
    values = combined(np.pad(c, (0, 1), constant_values=cval) if mode == "grid-constant" else c, *bases)
    for axis in every if mode == "constant" else ():
        values = np.where((points[axis] >= 0) & (points[axis] <= c.shape[axis] - 1), values, cval)
    return values.astype(dtype, copy=False)


@composite(
    ndimage.map_coordinates,
    arrays=2,
    samples=[case(lambda z, x: ndimage.map_coordinates(z, x, order=2), (3, 4), Input((2, 3), -0.5, 2.5))],
)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    require_real(coordinates)
    if coordinates.ndim < 2 or constant(len(coordinates) != input.ndim):
        raise NotImplementedError("it takes an array of coordinates for each axis")
    points = [np.asarray(coordinates[axis], float) for axis in tuple(range(input.ndim))]
    options = output, order, mode, cval, prefilter
    return computed_by(_resampled(input, points, *options), ndimage.map_coordinates, input, coordinates, *options)


def _places(shape: Any) -> list:
    """The indices along each axis, ready to broadcast."""
    return [np.arange(count, dtype=float)[(...,) + (None,) * (len(shape) - 1 - k)] for k, count in enumerate(shape)]


@composite(
    ndimage.shift, arrays=2, samples=[case(lambda z, by: ndimage.shift(z, by, order=1, mode="reflect"), (4,), ())]
)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    points = [x - (shift[axis] if shift.ndim else shift) for axis, x in enumerate(_places(input.shape))]
    options = output, order, mode, cval, prefilter
    return computed_by(_resampled(input, points, *options), ndimage.shift, input, shift, *options)


@composite(
    ndimage.affine_transform,
    arrays=3,
    samples=[case(lambda z, a: ndimage.affine_transform(z, a, order=1, mode="mirror"), (4,), (1, 2))],
)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    places, square = _places(input.shape if output_shape is None else output_shape), matrix
    starts = np.zeros(input.ndim) + offset
    if matrix.ndim != 2:
        square = np.diag(matrix)
    elif constant(matrix.shape[1] == input.ndim + 1):
        starts = matrix[:, input.ndim]
    points = [sum([square[k, j] * x for j, x in enumerate(places)]) + starts[k] for k in tuple(range(input.ndim))]
    options = output, order, mode, cval, prefilter
    values = _resampled(input, points, *options)
    return computed_by(values, ndimage.affine_transform, input, matrix, offset, output_shape, *options)
