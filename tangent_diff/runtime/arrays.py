"""Array helpers for cases that no single NumPy expression handles correctly."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from .errors import DifferentiationError, NotAScalar, running_chain

INEXACT = (float, complex, np.inexact)  # the scalars that can have a derivative
_IS_CPYTHON, _HEADER, _word_at = (
    sys.implementation.name == "cpython",
    object.__basicsize__,
    ctypes.c_size_t.from_address,
)


def on_device(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or on_device(value)


def namespace(value: Any) -> Any:
    return sys.modules["cupy"] if on_device(value) else np


def unbroadcast(value: Any, shape: tuple[int, ...]) -> Any:
    """Sum `value` over the axes along which an array of `shape` was stretched to meet it."""
    if value.shape == shape:
        return value
    extra = value.ndim - len(shape)
    stretched = [extra + axis for axis, length in enumerate(shape) if length == 1]
    combine = value.any if value.dtype.kind == "b" else value.sum  # a mask must stay one
    return combine(axis=(*range(extra), *stretched)).reshape(shape)


def stretch(value: Any, shape: tuple[int, ...]) -> Any:
    """`np.broadcast_to`, but quick when there is nothing to do."""
    return value if value.shape == shape else namespace(value).broadcast_to(value, shape)


def zeros_if_bound(value: Any) -> Any:
    """A zero cotangent for a variable that the path taken may have left unset."""
    return namespace(value).zeros(value.shape, value.dtype) if is_array(value) else np.float64(0)


def _last_writers(xp: Any, shape: tuple[int, ...], index: Any) -> tuple[Any, Any]:
    """Number the writes of `x[index] = ...`. Returns those numbers, and for each the last write to its element."""
    writer = xp.zeros(shape, np.intp)
    target = writer[index]
    order = xp.arange(target.size).reshape(target.shape)
    if xp is np:
        writer[index] = order
    else:
        xp.maximum.at(writer, index, order)
    return order, writer[index]


def last_writes(shape: tuple[int, ...], index: Any) -> Any:
    """Which of the positions in `x[index] = ...` keep their value: of repeats, only the last."""
    parts = index if isinstance(index, tuple) else (index,)
    order, last = _last_writers(namespace(next(filter(on_device, parts), None)), shape, index)
    return order == last


def assign_in_order(target: Any, index: Any, value: Any) -> None:
    """`target[index] = value`, where the last repeat wins. CuPy lets any win, so every repeat stores that value."""
    xp = namespace(target)
    _, last = _last_writers(xp, target.shape, index)
    target[index] = xp.broadcast_to(xp.asarray(value), last.shape).ravel()[last]


def overlaps_itself(array: Any) -> bool:
    if array.flags.c_contiguous:
        return False
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * max(length - 1, 0)
    return False


def shares_memory(first: Any, second: Any) -> bool:
    if not (is_array(first) and is_array(second)) or on_device(first) != on_device(second):
        return False
    if not on_device(first):
        return bool(np.may_share_memory(first, second) and np.shares_memory(first, second))
    # CuPy's `may_share_memory` says no wherever the owners differ, as those of two imports of one tensor do.
    (start, stop), (other_start, other_stop) = address_range(first), address_range(second)
    is_near = first.size and second.size and start < other_stop and other_start < stop
    return bool(is_near and namespace(first).shares_memory(first, second))


def require_separate(written: Any, *others: Any) -> None:
    """Refuse inputs that share memory with one that the function writes into."""
    if any(shares_memory(written, other) for other in others):
        raise DifferentiationError(
            "the function writes into an array that shares memory with another of its inputs",
            running_chain(),
            "The write changes both inputs, so they have no separate derivatives.",
            "Pass a .copy() of one of them.",
        )


def address(array: Any) -> int:
    if type(array) is np.ndarray and _IS_CPYTHON:  # `PyArray_DATA`, at a fifth of the cost of the interface
        return _word_at(id(array) + _HEADER).value
    return int(array.data.ptr if on_device(array) else array.__array_interface__["data"][0])


def byte_range(array: Any) -> tuple[int, int]:
    """The offsets, from the first element, of the lowest byte and of one past the highest."""
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + array.itemsize


def address_range(array: Any) -> tuple[int, int]:
    first, (low, high) = address(array), byte_range(array)
    return first + low, first + high


def window(buffer: Any, offset: int, like: Any) -> Any:
    """The array with `like`'s shape and strides that starts `offset` bytes into `buffer`."""
    if on_device(buffer):
        return namespace(buffer).ndarray(like.shape, like.dtype, buffer.data + offset, like.strides)
    return np.ndarray(like.shape, like.dtype, buffer, offset, like.strides)


def require_unrelated(array: Any, *others: Any) -> None:
    """Refuse inputs that share memory with one that is copied, where the function would see the difference."""
    if any(shares_memory(array, other) for other in others):
        problem = "the function asks which arrays share memory, and a differentiated input shares it with another"
        why = "The derivative works on a copy of that input, so the answer could differ."
        raise DifferentiationError(problem, running_chain(), why, "Ask outside the function, and pass the answer in.")


def detach(array: Any) -> Any:
    """A copy with the same layout, so that `ravel` and `reshape` give views exactly when they did."""
    if array.flags.c_contiguous or array.flags.f_contiguous or overlaps_itself(array):
        return array.copy(order="K")
    low, high = byte_range(array)
    copy = window(namespace(array).empty(high - low, np.uint8), -low, array)
    copy[...] = array
    return copy


def write_back(original: Any, copy: Any, before: Any, *others: Any) -> None:
    """Apply to `original` the writes that the function made to its `copy`. Refuses if an alias could have told."""
    equal = namespace(original).array_equal
    if not equal(original, before, equal_nan=True):
        require_separate(original, original)
    if not equal(copy, before, equal_nan=True):
        require_separate(original, *others)
        original[...] = copy


def real_scalar(value: Any) -> float:
    """The result of a function whose gradient is wanted, when only run time knows its type."""
    is_number = is_array(value) or isinstance(value, (int, float, np.number, np.bool_))
    if not is_number or np.iscomplexobj(value) or np.size(value) != 1:
        raise NotAScalar(f"the function returns a {type(value).__name__}", running_chain())
    return float(value.reshape(()) if is_array(value) else value)


def split_like(whole: Any, parts: list, axis: int) -> list:
    """Views of `whole` that have the lengths of `parts` along an axis."""
    return namespace(whole).split(whole, np.cumsum([part.shape[axis] for part in parts[:-1]]).tolist(), axis)
