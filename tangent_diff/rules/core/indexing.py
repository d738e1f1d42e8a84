"""Reading and writing parts of an array. An index is always a tuple."""

import operator
from typing import Any

import numpy as np

from ...ir.nodes import Op, Var, numeric_type, type_of, variables
from ...ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ...ir.types import Dim, Kind, Length, Numeric, broadcast_shapes, fresh_length, is_array_type, is_fixed, maybe_one
from ...runtime.numerics.scatters import MOST_REPEATS
from ..arguments import along, laid_along, written
from ..table import case, composite, constant, normalize_axis
from . import expansions
from .shapes import as_dim, as_shape

WHOLE = (Ellipsis,)


def is_basic(index: tuple) -> bool:
    """Whether the index gives a view, in which no element comes twice."""
    return not any(is_array_type(var.type) or getattr(var.type, "device", False) for var in variables(index))


def is_mask(part: Any) -> bool:
    found = type_of(part)
    return isinstance(found, Numeric) and found.dtype.kind == "b"


def may_repeat(index: tuple) -> bool:
    return any(isinstance(part, Var) and numeric_type(part).ndim and not is_mask(part) for part in index)


def may_lose_terms(write: Op) -> bool:
    """Whether an adjoint's scatter-add may lose precision in its dtype. The user's `np.add.at` rounds as NumPy's."""
    return bool(write.derived) and may_repeat(write.args[1]) and numeric_type(write.args[0]).dtype in MOST_REPEATS


def _sliced(dim: Dim, part: slice) -> Dim:
    bounds = start, stop, step = part.start, part.stop, part.step
    if any(b is not None and (numeric_type(b).dtype.kind not in "iub" or numeric_type(b).ndim) for b in bounds):
        raise TypeError("slice indices must be integers or None")
    if start is step is None and isinstance(stop, Var) and (most := numeric_type(stop).length) is not None:
        return dim if dim == most else Length(("least", dim, most), True, is_fixed(dim) and is_fixed(most))
    if variables(bounds):
        return Length(("slice", dim, *bounds))
    if isinstance(dim, int):
        return len(range(dim)[part])
    if start is None and stop is None and step in (None, 1, -1):
        return dim
    if step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
        lost = (start or 0) - (stop or 0)
        if isinstance(dim.key, tuple) and dim.key[0] == "less":
            dim, lost = dim.key[1], dim.key[2] + lost
        return Length(("less", dim, lost), True, is_fixed(dim)) if lost else dim
    is_prefix = step in (None, 1) and not start and stop is not None and stop > 1
    return Length(("slice", dim, *bounds), maybe_one(dim) or not is_prefix, dim.fixed)


def infer_index(x: Any, index: tuple) -> Numeric:
    found = numeric_type(x)
    widths = [0 if p is None or p is Ellipsis else numeric_type(p).ndim if is_mask(p) else 1 for p in index]
    if sum(widths) > found.ndim or sum(part is Ellipsis for part in index) > 1:
        raise IndexError("too many indices")
    remaining, dims = list(found.shape), list[Dim]()
    advanced: list[tuple[int, int, tuple[Dim, ...]]] = []  # (place in the index, place in the result, shape)
    for place, (part, width) in enumerate(zip(index, widths, strict=True)):
        count = found.ndim - sum(widths) if part is Ellipsis else width
        taken, remaining = remaining[:count], remaining[count:]
        if part is None or part is Ellipsis:
            dims += taken if part is Ellipsis else [1]
        elif isinstance(part, slice):
            dims.append(_sliced(taken[0], part))
        elif is_mask(part) and width:
            advanced.append((place, len(dims), (fresh_length(),)))
        elif numeric_type(part).dtype.kind in "iu":
            advanced.append((place, len(dims), numeric_type(part).shape))
        else:
            raise IndexError("only integers, slices, None, ... and integer or boolean arrays are indices")
    dims += remaining
    if advanced:
        adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
        at = advanced[0][1] if adjacent else 0
        dims[at:at] = broadcast_shapes(*(shape for _, _, shape in advanced))
    return found.array(dims) if any(part is Ellipsis for part in index) else found.shaped(dims)


def _spell_read(py: Any, x: Any, index: tuple) -> Any:
    source = x if py.type(x).kind is Kind.ARRAY else py.np.asarray(x)
    # CuPy gives a view where NumPy gives a scalar.
    return (
        source[index].copy() if py.result.device and py.result.kind is Kind.SCALAR and py.mutable(x) else source[index]
    )


view = Primitive("view", infer_index, _spell_read, RuleKind.MEMORY, aliasing=Aliasing.VIEW, hint="part")
gather = Primitive("gather", infer_index, _spell_read, RuleKind.MEMORY, hint="item")


def read(index: tuple, x: Any) -> Primitive:
    is_view = is_basic(index) and is_array_type(type_of(x)) and is_array_type(infer_index(x, index))
    return view if is_view else gather


def _infer_write(target: Any, index: tuple, value: Any, *options: Any) -> None:
    if not is_array_type(type_of(target)):
        raise TypeError("a scalar does not support item assignment")
    infer_index(target, index)
    numeric_type(value)


def _spell_assign(py: Any, target: Any, index: tuple, value: Any) -> Any:
    if py.type(target).device and may_repeat(py.operands[1]) and py.type(value).ndim:
        return py.runtime.assign_in_order(target, py.index(index), value)
    return py.assign(target[index], value)


def _spell_add(py: Any, target: Any, index: tuple, value: Any, may_overlap: bool = False) -> Any:
    if may_overlap or may_lose_terms(py.op):
        return py.runtime.add_into(target, py.index(index), value)
    if may_repeat(py.operands[1]):
        return (
            py.cupy.add.at(target, py.index(index), value)
            if py.type(target).device
            else (py.np.add.at(target, py.index(index), value))
        )
    return py.augment(target if index == WHOLE else target[index], operator.add, value)


assign = Primitive("assign", _infer_write, _spell_assign, RuleKind.MEMORY, effect=Effect.WRITE)
accumulate = Primitive("accumulate", _infer_write, _spell_add, RuleKind.MEMORY, effect=Effect.WRITE, takes_unset=True)
last_writes = Primitive(
    "last_writes",
    lambda shape, index: infer_index(Var(Numeric(np.dtype(bool), tuple(map(as_dim, shape)))), index),
    lambda py, shape, index: py.runtime.last_writes(shape, py.index(index)),
    hint="kept",
    creates=True,
    takes_shape=True,
    expansion=expansions.last_writes,
)


def _within(indices: Any, length: Any, mode: str) -> Any:
    indices = np.asarray(indices, None if indices.dtype.kind in "iu" else np.intp)
    if constant(mode) not in ("raise", "wrap", "clip"):
        raise NotImplementedError("mode must be 'raise', 'wrap' or 'clip'")
    return (
        indices if mode == "raise" else np.asarray(indices % length if mode == "wrap" else indices.clip(0, length - 1))
    )


@composite(
    np.take,
    method="take",
    arrays=2,
    samples=[
        case(lambda x: np.take(x, [0, 2, 2], axis=1), (2, 3)),
        case(lambda x: x.take([1, 7, -2], mode="wrap") * x.take([1, 7, -2], mode="clip"), (2, 3)),
    ],
)
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, k = (np.ravel(a), 0) if axis is None else (a, normalize_axis(axis, a.ndim))
    return a[along(k, _within(indices, a.shape[k], mode))]


def _index_along(arr: Any, indices: Any, axis: int) -> Any:
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise NotImplementedError("the indices must be integers, with as many axes as the array")
    k = normalize_axis(axis, arr.ndim)
    return tuple(
        [indices if j == k else laid_along(np.arange(arr.shape[j]), j, arr.ndim) for j in tuple(range(arr.ndim))]
    )


@composite(
    np.take_along_axis,
    arrays=2,
    samples=[case(lambda x: np.take_along_axis(x, np.array([[0, 0], [2, 1]]), axis=1), (2, 3))],
)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None:
        return np.ravel(arr)[indices]
    return arr[_index_along(arr, indices, axis)]


@composite(method="fill", arrays=2, samples=[case(lambda x, y: x.fill(y) or x, (2, 3), ())])
def fill(a: Any, value: Any) -> None:
    a[...] = value


@composite(np.copyto, arrays=2, samples=[case(lambda x, y: written(np.copyto, x, y, where=x > 0), (2, 3), (3,))])
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not np.can_cast(src.dtype, dst.dtype, constant(casting)):
        raise NotImplementedError("the cast is unsafe")
    dst[...] = src if where is True else np.where(where, src, dst)


@composite(
    np.compress,
    arrays=2,
    samples=[
        case(lambda x: np.compress([True, False, True], x, axis=1), (2, 4)),
        case(lambda x: np.compress([False, True], x), (2, 2)),
    ],
)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if condition.ndim != 1:
        raise NotImplementedError("the condition must be a vector")
    return take(a, np.flatnonzero(condition), axis)


@composite(method="compress", arrays=2, samples=[case(lambda x: x.compress([True, False], 0), (2, 3))])
def compress_method(a: Any, condition: Any, axis: Any = None) -> Any:
    return compress(condition, a, axis)


@composite(np.extract, arrays=2, samples=[case(lambda x: np.extract(x > 0, x), (2, 4))])
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(condition), arr)


def _cycled(values: Any, count: Any) -> Any:
    if values.ndim and values.size == 0:
        raise ValueError("there are no values to put")
    return np.ravel(values)[np.arange(count) % values.size] if values.ndim else values


@composite(np.put, arrays=3, samples=[case(lambda x, v: written(np.put, x, [1, 8, 4], v, "wrap"), (2, 3), (2,))])
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = np.ravel(_within(ind, a.size, mode))
    a[np.unravel_index(np.where(places < 0, places + a.size, places), a.shape)] = _cycled(v, len(places))


@composite(method="put", arrays=3, samples=[case(lambda x, v: x.put([1, -2], v) or x, (2, 3), ())])
def put_method(a: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    put(a, indices, values, mode)


@composite(
    np.put_along_axis,
    arrays=3,
    samples=[case(lambda x, v: written(np.put_along_axis, x, np.array([[0, 0], [2, 1]]), v, 1), (2, 3), (2, 2))],
)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        put(arr, indices, np.broadcast_to(values, indices.shape))
    else:
        arr[_index_along(arr, indices, axis)] = values


@composite(np.putmask, arrays=3, samples=[case(lambda x, v: written(np.putmask, x, x > 0, v), (2, 3), (4,))])
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    spread = _cycled(values, a.size)
    copyto(a, spread.reshape(a.shape) if spread.ndim else spread, where=mask.reshape(a.shape) != 0)


@composite(np.place, arrays=3, samples=[case(lambda x, v: written(np.place, x, x > 0, v), (2, 3), (2,))])
def place(arr: Any, mask: Any, vals: Any) -> None:
    chosen = mask.reshape(arr.shape) != 0
    if chosen.any():
        arr[chosen] = _cycled(vals, chosen.sum())


@composite(
    np.apply_along_axis,
    arrays=0,
    samples=[
        case(lambda x: np.apply_along_axis(np.linalg.norm, 0, x), (3, 4)),
        case(lambda x, y: np.apply_along_axis(np.outer, 1, x, y), (2, 3, 2), (2,)),
    ],
)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    k = normalize_axis(axis, np.ndim(arr))
    moved = np.moveaxis(arr, k, -1)
    results = _map_rows(func1d, moved, args, kwargs)
    made = tuple(range(moved.ndim - 1, results.ndim))
    return np.moveaxis(results, made, tuple(range(k, k + len(made))))


@composite(np.apply_over_axes, arrays=0, samples=[case(lambda x: np.apply_over_axes(np.prod, x, (0, -1)), (2, 3, 2))])
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    result = np.asarray(a)
    for axis in as_shape(axes):
        k = normalize_axis(axis, result.ndim)
        reduced = func(result, k)
        result = reduced if np.ndim(reduced) == result.ndim else np.expand_dims(reduced, k)
    return result


def _map_rows(function: Any, rows: Any, args: tuple, kwargs: dict) -> Any:
    if rows.ndim == 1:
        return np.array(function(rows, *args, **kwargs))
    first = _map_rows(function, rows[0], args, kwargs)
    results = np.empty((len(rows), *first.shape), first.dtype)
    results[0] = first
    for k in range(1, len(rows)):
        results[k] = _map_rows(function, rows[k], args, kwargs)
    return results
