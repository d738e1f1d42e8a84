"""Joining and repeating arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.types import Dim, Length, Numeric, is_fixed, maybe_one
from .creation import stack_items
from .shapes import as_shape
from .table import case, composite, is_array, is_long_list, linear, normalize_axis


def _infer_joined(parts: list, axis: int) -> Numeric:
    types = [numeric_type(part) for part in parts]
    dims: list[Dim] = []
    for k, lengths in enumerate(zip(*(each.shape for each in types), strict=True)):
        if k != axis:
            dims.append(min(lengths, key=maybe_one))
        elif all(isinstance(length, int) for length in lengths):
            dims.append(sum(lengths))
        else:
            unsure = any(length == 1 or maybe_one(length) for length in lengths)
            dims.append(Length(("sum", *lengths), unsure, all(map(is_fixed, lengths))))
    return replace(types[0].array(dims), dtype=np.result_type(*{each.dtype for each in types}))


def _along(axis: int, start: Any, stop: Any) -> tuple:
    return (slice(None),) * axis + (slice(start, stop),)


@linear(_infer_joined, lambda py, parts, axis: py.np.concatenate(parts, **({"axis": axis} if axis else {})), moves=True)
def joined(d: Any, parts: Any, axis: int) -> Any:
    pieces, start = [], None
    for part in parts[:-1]:
        stop = part.shape[axis] if start is None else start + part.shape[axis]
        pieces.append(d[_along(axis, start, stop)])
        start = stop
    return [*pieces, d[_along(axis, start, None)]]


def _concatenate_items(items: Any, axis: int) -> Any:
    first, length = items[0], 0
    for item in items:
        length += item.shape[axis]
    result = np.empty((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)
    start = 0
    for item in items:
        result[_along(axis, start, start + item.shape[axis])] = item
        start += item.shape[axis]
    return result


def _each(function: Any, arrays: Any) -> Any:
    return [function(array) for array in arrays]


@composite(
    np.concatenate,
    arrays=0,
    samples=[
        case(lambda x, y: np.concatenate([x, y, x], axis=-1), (2, 3), (2, 1)),
        case(lambda x, y: np.concatenate((x, y), axis=None), (2, 3), (2,)),
    ],
)
def concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    parts = _each(np.ravel if axis is None else np.asarray, arrays)
    along = 0 if axis is None else normalize_axis(axis, parts[0].ndim)
    return _concatenate_items(parts, along) if is_long_list(parts) else joined(parts, along)


@composite(np.stack, arrays=0, samples=[case(lambda x, y: np.stack([x, y], axis=1), (2, 3), (2, 3))])
def stack(arrays: Any, axis: int = 0) -> Any:
    stacked = stack_items(arrays) if is_long_list(arrays) else np.array(arrays if is_array(arrays) else list(arrays))
    return stacked if normalize_axis(axis, stacked.ndim) == 0 else np.moveaxis(stacked, 0, axis)


@composite(np.vstack, arrays=0, samples=[case(lambda x, y: np.vstack([x, y]), (2, 3), (3,))])
def vstack(tup: Any) -> Any:
    return concatenate(_each(np.atleast_2d, tup))


@composite(np.hstack, arrays=0, samples=[case(lambda x, y: np.hstack([x, y]), (2,), ())])
def hstack(tup: Any) -> Any:
    parts = _each(np.atleast_1d, tup)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@composite(np.column_stack, arrays=0, samples=[case(lambda x, y: np.column_stack([x, y]), (2, 3), (2,))])
def column_stack(tup: Any) -> Any:
    return concatenate([part[:, None] if part.ndim == 1 else part for part in _each(np.atleast_1d, tup)], 1)


@composite(np.append, arrays=2, samples=[case(np.append, (2, 3), ())])
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@composite(np.tile, samples=[case(lambda x: np.tile(x, (2, 1, 2)), (2, 3))])
def tile(A: Any, reps: Any) -> Any:
    counts = as_shape(reps)
    counts, shape = (1,) * (A.ndim - len(counts)) + counts, (1,) * (len(counts) - A.ndim) + A.shape
    source = np.reshape(A, [n for length in shape for n in (1, length)])
    spread = np.full([n for pair in zip(counts, shape) for n in pair], source)  # noqa: B905
    return spread.reshape([count * length for count, length in zip(counts, shape)])  # noqa: B905


@composite(np.repeat, method="repeat", samples=[case(lambda x: np.repeat(x, 2, axis=1), (2, 3))])
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if not isinstance(repeats, (int, np.integer)):
        raise NotImplementedError("only one count for all elements is supported")
    if axis is None:
        return repeat(np.ravel(a), repeats, 0)
    along = normalize_axis(axis, a.ndim)
    before, after = a.shape[:along], a.shape[along + 1 :]
    spread = np.full((*before, a.shape[along], repeats, *after), np.expand_dims(a, along + 1))
    return spread.reshape((*before, a.shape[along] * repeats, *after))
