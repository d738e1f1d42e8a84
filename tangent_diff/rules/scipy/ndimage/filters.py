"""`scipy.ndimage`: linear filters."""

from typing import Any

import numpy as np
from scipy import ndimage

from ...arguments import laid_along, require_floats, require_real
from ...table import (
    POSITIVE,
    Body,
    Input,
    case,
    composite,
    constant,
    is_numeric,
    normalize_axes,
    normalize_axis,
    static,
)


@static
def _padding_mode(mode: str) -> str:
    known = {"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge"}
    return known.get(mode) or mode.removeprefix("grid-")


def _for_each(value: Any, count: int) -> Any:
    is_sequence = isinstance(value, (list, tuple)) or (is_numeric(value) and value.ndim > 0)
    if is_sequence and len(value) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return tuple([value[k] for k in tuple(range(count))]) if is_sequence else (value,) * count


@composite(
    ndimage.correlate, arrays=2, samples=[case(lambda x, w: ndimage.correlate(x, w, origin=(-1, 1)), (3, 4), (2, 3))]
)
def correlate(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0) -> Any:
    require_floats(input)
    require_real(weights)
    if weights.ndim != input.ndim:
        raise NotImplementedError("the weights must have as many axes as the input")
    every, origins = tuple(range(input.ndim)), _for_each(origin, input.ndim)
    widths = [(weights.shape[k] // 2 + origins[k], (weights.shape[k] - 1) // 2 - origins[k]) for k in every]
    options = {"constant_values": cval} if _padding_mode(mode) == "constant" else {}
    padded, result = np.pad(input, widths, _padding_mode(mode), **options), np.zeros(input.shape, input.dtype)
    for index in np.ndindex(weights.shape):
        result += weights[index] * padded[tuple([slice(index[k], index[k] + input.shape[k]) for k in every])]
    return result


@composite(ndimage.convolve, arrays=2, samples=[case(lambda x, w: ndimage.convolve(x, w, mode="wrap"), (3, 4), (2, 3))])
def convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0) -> Any:
    origins = [-each - 1 + weights.shape[k] % 2 for k, each in enumerate(_for_each(origin, weights.ndim))]
    return correlate(input, np.flip(weights), mode=mode, cval=cval, origin=origins)


def _along_one_axis(function: Body, whole: Body) -> None:
    @composite(
        function, arrays=2, samples=[case(lambda x, w, y: function(x, w, 0, mode="constant", cval=y), (4, 2), (2,), ())]
    )
    def filtered(
        input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
    ) -> Any:
        k = normalize_axis(axis, input.ndim)
        origins = [origin if j == k else 0 for j in tuple(range(input.ndim))]
        return whole(input, laid_along(weights, k, input.ndim)[(None,) * k], mode=mode, cval=cval, origin=origins)


_along_one_axis(ndimage.correlate1d, correlate)
_along_one_axis(ndimage.convolve1d, convolve)


@composite(
    ndimage.gaussian_filter1d,
    arrays=2,
    samples=[
        case(ndimage.gaussian_filter1d, (2, 4), Input((), *POSITIVE)),
        case(lambda x: ndimage.gaussian_filter1d(x, 0.7, 0, 2), (4,)),
    ],
)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    reach = int(truncate * float(sigma) + 0.5) if radius is None else radius
    z = np.arange(-reach, reach + 1) / sigma
    bell = np.exp(-0.5 * z * z)
    earlier, hermite = 0.0, 1.0
    for k in tuple(range(constant(order))):
        earlier, hermite = hermite, z * hermite - k * earlier
    return ndimage.correlate1d(input, hermite / sigma**order * bell / bell.sum(), axis, mode=mode, cval=cval)


@composite(ndimage.gaussian_filter, samples=[case(ndimage.gaussian_filter, (3, 4), Input((), *POSITIVE))])
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    *,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    require_floats(input)
    axes, result = normalize_axes(axes, input.ndim), input.copy()
    sigmas, orders, modes, radii = [_for_each(each, len(axes)) for each in (sigma, order, mode, radius)]
    for k, axis in enumerate(axes):
        if sigmas[k] > 1e-15:
            result = gaussian_filter1d(
                result, sigmas[k], axis, orders[k], mode=modes[k], cval=cval, truncate=truncate, radius=radii[k]
            )
    return result


@composite(ndimage.uniform_filter1d, samples=[case(lambda x: ndimage.uniform_filter1d(x, 2), (2, 4))])
def uniform_filter1d(
    input: Any, size: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    return ndimage.correlate1d(input, np.full(size, 1 / size), axis, mode=mode, cval=cval, origin=origin)


@composite(ndimage.uniform_filter, samples=[case(ndimage.uniform_filter, (3, 4))])
def uniform_filter(
    input: Any, size: Any = 3, *, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, axes: Any = None
) -> Any:
    axes = normalize_axes(axes, input.ndim)
    sizes, modes, origins = [_for_each(each, len(axes)) for each in (size, mode, origin)]
    for k, axis in enumerate(axes):
        input = uniform_filter1d(input, sizes[k], axis, mode=modes[k], cval=cval, origin=origins[k])
    return input


@composite(ndimage.laplace, samples=[case(ndimage.laplace, (3, 4))])
def laplace(input: Any, *, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None) -> Any:
    axes = normalize_axes(axes, input.ndim)
    modes = _for_each(mode, len(axes))
    return sum(
        [ndimage.correlate1d(input, [1.0, -2.0, 1.0], axis, mode=modes[k], cval=cval) for k, axis in enumerate(axes)]
    )


def _edge_filter(function: Body, middle: float) -> None:
    @composite(function, samples=[case(function, (3, 4))])
    def edges(input: Any, axis: int = -1, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
        first, modes = normalize_axis(axis, input.ndim), _for_each(mode, input.ndim)
        result = ndimage.correlate1d(input, [-1.0, 0.0, 1.0], first, mode=modes[first], cval=cval)
        for k in tuple(range(input.ndim)):
            if k != first:
                result = ndimage.correlate1d(result, [1.0, middle, 1.0], k, mode=modes[k], cval=cval)
        return result


_edge_filter(ndimage.sobel, 2.0)
_edge_filter(ndimage.prewitt, 1.0)
