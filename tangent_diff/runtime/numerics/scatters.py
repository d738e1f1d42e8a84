"""Scatter-adds into a cotangent, where an index may repeat many times."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays import is_array, namespace, overlaps_itself

ATOMIC_DTYPES = ("int32", "int64", "uint32", "uint64", "float16", "float32", "float64")
# A running total errs by up to half an ulp for each term. Past this many terms, it is kept in double precision.
MOST_REPEATS = {np.dtype(np.float16): 2, np.dtype(np.float32): 2048, np.dtype(np.complex64): 2048}


def _add_at(target: Any, index: Any, value: Any) -> None:
    """`np.add.at`, also for the dtypes that CUDA cannot add atomically."""
    xp = namespace(target)
    if xp is np or target.dtype.name in ATOMIC_DTYPES:
        xp.add.at(target, index, value)
    elif target.dtype.kind == "c":
        xp.add.at(target.real, index, value.real)
        xp.add.at(target.imag, index, value.imag)
    else:
        xp.add.at(totals := xp.zeros(target.shape, np.int32), index, value)
        xp.copyto(target, target + totals.astype(target.dtype), where=totals != 0)


def _repeats(part: np.ndarray) -> int:
    """An upper bound on the count of the commonest entry. Hashing keeps the table about as short as the array."""
    return int(np.bincount(part.ravel().astype(np.intp, copy=False) & ((1 << part.size.bit_length()) - 1)).max())


def _may_repeat_often(target: Any, arrays: list, limit: int) -> bool:
    positions = [part for part in arrays if part.dtype.kind != "b"]
    if math.prod([part.size for part in positions]) <= limit:
        return False
    count = math.prod(np.broadcast_shapes(*[part.shape for part in positions]))
    if count <= limit or namespace(target) is not np:  # reading the entries would synchronise with the device
        return count > limit
    if target.size * limit < count:
        return True
    return all(_repeats(part) * (count // part.size) > limit for part in sorted(positions, key=np.size))


def _totals(target: Any, shape: tuple, index: Any, value: Any) -> Any:
    xp, wide = namespace(target), np.promote_types(target.dtype, np.float64)
    _add_at(totals := xp.zeros(shape, wide), index, xp.asarray(value, wide))
    return totals


def _add_in_double(target: Any, parts: tuple, value: Any) -> None:
    first, rest = parts[0], parts[1:]
    is_lookup = isinstance(first, np.ndarray) and first.dtype.kind != "b" and first.size < len(target)
    if is_lookup and namespace(target) is np:  # a long table, of which few rows are used
        rows, places = np.unique(first, return_inverse=True)
        totals = _totals(target, (len(rows), *target.shape[1:]), (places.reshape(first.shape), *rest), value)
        np.add.at(target, rows, totals.astype(target.dtype))
    else:
        _add_to_view(target, ..., _totals(target, target.shape, parts, value))


def _add_to_view(target: Any, index: Any, value: Any) -> None:
    if not overlaps_itself(target):
        target[index] += value
        return
    xp = namespace(target)
    stretched = tuple(k for k, length in enumerate(target.shape) if length > 1 and not target.strides[k])
    if stretched and target.dtype in MOST_REPEATS:
        totals = xp.zeros(target.shape, np.promote_types(target.dtype, np.float64))
        totals[index] = value
        once = tuple(slice(1 if k in stretched else None) for k in range(target.ndim))
        _add_to_view(target[once], ..., totals.sum(stretched, keepdims=True))
    else:
        positions = xp.arange(target.size).reshape(target.shape)[index]
        _add_at(target, xp.unravel_index(positions, target.shape), value)


def add_into(target: Any, index: Any, value: Any) -> None:
    """`np.add.at`, right where elements of `target` share an address, and accurate however often an index repeats."""
    if index is ... and target.flags.c_contiguous:
        target += value
        return None
    if index is ... or type(index) is int:
        return _add_to_view(target, index, value)
    limit = MOST_REPEATS.get(target.dtype)
    if type(index) is type(target) is np.ndarray and (limit is None or index.size <= limit):
        return np.add.at(target, index, value)
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [part for part in parts if is_array(part)]
    if not arrays:
        return _add_to_view(target, index, value)
    if limit is not None and _may_repeat_often(target, arrays, limit):
        return _add_in_double(target, parts, value)
    return _add_at(target, index, value)


def over_segments(totals: Any, starts: Any, length: int) -> Any:
    """The transpose of `np.add.reduceat` on a vector: each element gets the totals of the segments that it is in."""
    spread, counts = np.zeros(length, totals.dtype), np.diff(starts, append=length)
    if len(starts) and counts.min() > 0:
        spread[starts[0] :] = np.repeat(totals, counts)
    else:
        for total, start, count in zip(totals, starts, counts, strict=True):
            spread[start : start + max(count, 1)] += total  # an empty segment gives its first element
    return spread
