"""Joining and repeating arrays, and adding and removing elements."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Primitive
from ...ir.types import Dim, Length, Numeric, fresh_length, is_fixed, maybe_one
from ..arguments import along, numeric, result_dtype, size_of_shape
from ..table import (
    SAMPLES,
    case,
    composite,
    constant,
    is_array,
    is_long_list,
    is_numeric,
    linear,
    normalize_axes,
    normalize_axis,
    static,
)
from .creation import spelled_out, stack_items
from .shapes import as_shape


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


@linear(_infer_joined, lambda py, parts, axis: py.np.concatenate(parts, **({"axis": axis} if axis else {})), moves=True)
def joined(d: Any, parts: Any, axis: int) -> Any:
    pieces, start = [], None
    for part in parts[:-1]:
        stop = part.shape[axis] if start is None else start + part.shape[axis]
        pieces.append(d[along(axis, slice(start, stop))])
        start = stop
    return [*pieces, d[along(axis, slice(start, None))]]


def _concatenate_items(items: Any, axis: int) -> Any:
    first, length = items[0], 0
    for item in items:
        length += item.shape[axis]
    result = np.empty((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)
    start = 0
    for item in items:
        result[along(axis, slice(start, start + item.shape[axis]))] = item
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
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = _each(np.ravel if axis is None else np.asarray, arrays)
    k = 0 if axis is None else normalize_axis(axis, parts[0].ndim)
    return np.asarray(_concatenate_items(parts, k) if is_long_list(parts) else joined(parts, k), dtype)


@composite(np.stack, arrays=0, samples=[case(lambda x, y: np.stack([x, y], axis=1), (2, 3), (2, 3))])
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    if is_long_list(arrays) and len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    stacked = stack_items(arrays) if is_long_list(arrays) else np.array(arrays if is_array(arrays) else list(arrays))
    stacked = np.asarray(stacked, dtype)
    return stacked if normalize_axis(axis, stacked.ndim) == 0 else np.moveaxis(stacked, 0, axis)


@composite(np.vstack, arrays=0, samples=[case(lambda x, y: np.vstack([x, y]), (2, 3), (3,))])
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate(_each(np.atleast_2d, tup), dtype=dtype)


if hasattr(np, "row_stack"):  # gone since NumPy 2.5
    composite(np.row_stack, arrays=0, samples=SAMPLES[np.vstack])(vstack)


@composite(np.hstack, arrays=0, samples=[case(lambda x, y: np.hstack([x, y]), (2,), ())])
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = _each(np.atleast_1d, tup)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@composite(np.column_stack, arrays=0, samples=[case(lambda x, y: np.column_stack([x, y]), (2, 3), (2,))])
def column_stack(tup: Any) -> Any:
    return concatenate([part[:, None] if part.ndim == 1 else part for part in _each(np.atleast_1d, tup)], 1)


@composite(np.dstack, arrays=0, samples=[case(lambda x, y: np.dstack([x, y]), (1, 3), (3,))])
def dstack(tup: Any) -> Any:
    return concatenate(_each(np.atleast_3d, tup), 2)


def _nesting(blocks: Any) -> Any:
    """(the nesting depth of the lists, the highest rank of a block in them)"""
    if is_numeric(blocks):
        return 0, blocks.ndim
    if not isinstance(blocks, list) or is_long_list(blocks) or not blocks:
        raise NotImplementedError("the blocks must be in short lists")
    found = [_nesting(each) for each in blocks]
    if min([depth for depth, _ in found]) != max([depth for depth, _ in found]):
        raise NotImplementedError("the depths of the lists differ")
    return found[0][0] + 1, max([ndim for _, ndim in found])


def _join_blocks(blocks: Any, depth: int, ndim: int) -> Any:
    if depth == 0:
        return np.array(blocks, copy=None, ndmin=ndim)
    return joined([_join_blocks(each, depth - 1, ndim) for each in blocks], ndim - depth)


@composite(np.block, arrays=0, samples=[case(lambda x, y: np.block([[x, y], [y[:, 0], 1.0]]), (2, 2), (2, 1))])
def block(arrays: Any) -> Any:
    depth, ndim = _nesting(arrays)
    return _join_blocks(arrays, depth, max(depth, ndim)) if depth else np.array(arrays)


@static
def _directive(is_column: bool, text: str) -> tuple[int, ...]:
    """(the axis to join along, the minimum rank, where the axes of an item of lower rank go)"""
    if text in ("r", "c"):
        raise NotImplementedError("the directives 'r' and 'c' give an np.matrix")
    given = tuple(map(int, text.split(","))) if text else ()
    return given + ((-1, 2, 0) if is_column else (0, 1, -1))[len(given) :]


@static
def _placed_axes(have: int, ndim: int, place: int) -> tuple[int, ...]:
    added, axes = ndim - have, tuple(range(ndim))
    start = place + added + 1 if place < 0 else place
    return axes[:start] + axes[added:] + axes[start:added]


def _upgraded(part: Any, is_slice: bool, ndim: int, place: int) -> Any:
    widened = np.array(part, copy=None, ndmin=ndim)
    if part.ndim in (0, widened.ndim) or place == -1:
        return widened
    return widened.swapaxes(-1, place) if is_slice else widened.transpose(_placed_axes(part.ndim, ndim, place))


@composite(
    type(np.r_).__getitem__,
    arrays=0,
    samples=[
        case(lambda x, y: np.r_[y, x, 0, 1:3], (3,), ()),
        case(lambda x, y: np.c_[x, y, [1.0, 2.0]], (2, 3), (2,)),
    ],
)
def join_by_index(joiner: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    items = key if isinstance(key, tuple) else (key,)
    if type(joiner) not in (type(np.r_), type(np.c_)) or isinstance(key, str):
        raise NotImplementedError("it takes arrays, numbers and slices")
    text, items = (items[0], items[1:]) if isinstance(items[0], str) else ("", items)
    axis, ndim, place = _directive(type(joiner) is type(np.c_), text)
    parts = [spelled_out(item) if isinstance(item, slice) else numeric(item) for item in items]
    parts = [np.asarray(part, result_dtype(*parts)) for part in parts]
    return concatenate(
        [_upgraded(parts[k], isinstance(items[k], slice), ndim, place) for k in tuple(range(len(parts)))], axis
    )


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


def _infer_owners(length: Any, counts: Any) -> Numeric:
    return numeric_type(counts).shaped([fresh_length()], np.intp)


_owners = Primitive(
    "owners", _infer_owners, lambda py, length, counts: py.np.repeat(py.np.arange(length), counts), hint="index"
)


@composite(
    np.repeat,
    method="repeat",
    arrays=2,
    samples=[case(lambda x: np.repeat(x, 2, axis=1), (2, 3)), case(lambda x: x.repeat([2, 0, 1], -1), (2, 3))],
)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if axis is None:
        return repeat(np.ravel(a), repeats, 0)
    k = normalize_axis(axis, a.ndim)
    if repeats.ndim:
        return a[along(k, _owners(a.shape[k], repeats))]
    before, after, count = a.shape[:k], a.shape[k + 1 :], int(repeats)
    spread = np.full((*before, a.shape[k], count, *after), np.expand_dims(a, k + 1))
    return spread.reshape((*before, a.shape[k] * count, *after))


@composite(np.resize, samples=[case(lambda x: np.resize(x, (2, 4)), (3,))])
def resize(a: Any, new_shape: Any) -> Any:
    shape = as_shape(new_shape)
    if a.size == 0:
        return np.zeros(shape, a.dtype)
    return np.ravel(a)[np.arange(size_of_shape(shape)) % a.size].reshape(shape)


def _as_places(obj: Any) -> Any:
    """An index given as a slice, a number or a list. An empty list would otherwise be an array of floats."""
    if isinstance(obj, slice):
        return obj
    return numeric(obj) if is_numeric(obj) or numeric(obj).dtype.kind != "f" else np.array(obj, np.intp)


@composite(
    np.delete,
    samples=[case(lambda x: (np.delete(x, [0, -2], 1), np.delete(x, 1), np.delete(x, slice(1, None, 2), 1)), (2, 4))],
)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, k = (np.ravel(arr), 0) if axis is None else (arr, normalize_axis(axis, arr.ndim))
    kept = np.ones(arr.shape[k], bool)
    kept[_as_places(obj)] = False
    return arr[along(k, kept)]


def _insert_at(arr: Any, place: Any, values: Any, k: int) -> Any:
    block = np.full((*arr.shape[:k], values.shape[k], *arr.shape[k + 1 :]), values)
    return joined([arr[along(k, slice(place))], block, arr[along(k, slice(place, None))]], k)


@composite(
    np.insert,
    samples=[
        case(lambda x, y: (np.insert(x, 1, y, axis=1), np.insert(x, [-1], y, 1), np.insert(x, 6, y)), (2, 3), (2,)),
        case(lambda x, y: np.insert(x, [2, 0, -1], y, axis=1), (2, 3), (3,)),
    ],
)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, k = (np.ravel(arr), 0) if axis is None else (arr, normalize_axis(axis, arr.ndim))
    length, places = arr.shape[k], _as_places(obj)
    places = np.arange(length)[places] if isinstance(places, slice) else places
    if places.dtype == bool or places.ndim > 1:
        raise NotImplementedError("the places must be a slice, an integer or a vector of integers")
    if np.any((places < -length) | (places > length)):
        raise IndexError("an index is out of bounds")
    values = np.array(values, arr.dtype, copy=None, ndmin=arr.ndim)
    if places.ndim == 0:
        return _insert_at(arr, int(places), np.moveaxis(values, 0, k), k)
    if len(places) == 1:
        return _insert_at(arr, places[0], values, k)
    places = np.where(places < 0, places + length, places)
    places = places + np.argsort(np.argsort(places, kind="stable"))  # each moves those after it along by one
    result = np.empty((*arr.shape[:k], length + len(places), *arr.shape[k + 1 :]), arr.dtype)
    is_old = np.ones(length + len(places), bool)
    is_old[places] = False
    result[along(k, places)], result[along(k, is_old)] = values, arr
    return result


@composite(np.trim_zeros, samples=[case(lambda x: np.trim_zeros(np.pad(x, (1, 2))), (3,))])
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    ends, index = constant(trim).lower(), []
    for k in tuple(range(filt.ndim)):
        kept = np.flatnonzero(np.any(filt != 0, tuple([j for j in tuple(range(filt.ndim)) if j != k])))
        start, stop = (int(kept[0]), int(kept[-1]) + 1) if len(kept) > 0 else (0, 0)
        start, stop = start if "f" in ends else 0, stop if "b" in ends or stop == 0 else filt.shape[k]
        index.append(slice(start, stop) if k in normalize_axes(axis, filt.ndim) else slice(None))
    return filt[tuple(index)]
