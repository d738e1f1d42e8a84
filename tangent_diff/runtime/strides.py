"""Views that are made from strides, or that change their shape in place."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .arrays import address, address_range, on_device
from .errors import DifferentiationError, running_chain


def _offsets(array: np.ndarray, origin: int) -> np.ndarray:
    """How many bytes past `origin` each element lies."""
    found = np.array(address(array) - origin)
    for length, stride in zip(array.shape, array.strides, strict=True):
        found = found[..., None] + np.arange(length) * stride
    return found


def strided_places(whole: np.ndarray, x: np.ndarray, shape: tuple, strides: tuple) -> np.ndarray:
    """For each element of `as_strided(x, shape, strides)`, its position in `whole.ravel()`."""
    start, stop = address_range(whole)
    offsets = _offsets(as_strided(x, shape, strides), start)
    if not offsets.size:
        return offsets
    is_aligned = all(step % x.itemsize == 0 for step, length in zip(strides, shape, strict=True) if length > 1)
    if is_aligned and whole.size and offsets.min() >= 0 and offsets.max() < stop - start:
        offsets //= x.itemsize
        if whole.flags.c_contiguous:
            return offsets
        positions = np.full((stop - start) // x.itemsize + 1, -1)
        positions[_offsets(whole, start).ravel() // x.itemsize] = np.arange(whole.size)
        if (places := positions[offsets]).min() >= 0:
            return np.asarray(places)
    raise DifferentiationError(
        "as_strided reads memory that is no element of its array",
        running_chain(),
        remedy="Give it the whole array, or use sliding_window_view.",
    )


def strided(x: np.ndarray, shape: tuple, strides: tuple, writeable: bool) -> np.ndarray:
    """`as_strided`. A derivative may work on a copy of an input, which lacks the memory around its elements."""
    view, owner = as_strided(x, shape, strides, writeable=writeable), x
    while (base := getattr(owner, "base", None)) is not None and base is not owner:
        owner = base
    if view.size and x.dtype.kind in "fc" and isinstance(owner, np.ndarray):
        (start, stop), (first, last) = address_range(owner), address_range(view)
        if owner.dtype.kind not in "fc" or first < start or last > stop:
            strided_places(x, x, shape, strides)
    return view


def with_shape(array: Any, shape: tuple) -> Any:
    """What `array.shape = shape` leaves, as a new view. It raises where that would."""
    if on_device(array):
        if (view := array.reshape(shape)).size and address(view) != address(array):
            raise AttributeError("incompatible shape for in-place modification")
        return view
    view = array.view()
    view.shape = shape
    return view
