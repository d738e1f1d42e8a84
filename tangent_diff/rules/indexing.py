"""Reading and writing parts of an array. An index is always a tuple."""

import operator
from typing import Any

import numpy as np

from ..ir.nodes import Var, numeric_type, type_of, variables
from ..ir.primitive import Aliasing, Derivative, Effect, Primitive
from ..ir.types import Dim, Kind, Length, Numeric, broadcast_shapes, fresh_length, is_array_type, is_fixed, maybe_one
from .shapes import as_dim, index_with
from .table import case, composite, normalize_axis

WHOLE = (Ellipsis,)


def is_basic(index: tuple) -> bool:
    """Whether the index gives a view, in which no element comes twice."""
    return not any(is_array_type(var.type) or getattr(var.type, "device", False) for var in variables(index))


def is_mask(part: Any) -> bool:
    found = type_of(part)
    return isinstance(found, Numeric) and found.dtype.kind == "b"


def may_repeat(index: tuple) -> bool:
    return any(isinstance(part, Var) and numeric_type(part).ndim and not is_mask(part) for part in index)


def _sliced(dim: Dim, part: slice) -> Dim:
    bounds = start, stop, step = part.start, part.stop, part.step
    if any(b is not None and (numeric_type(b).dtype.kind not in "iub" or numeric_type(b).ndim) for b in bounds):
        raise TypeError("slice indices must be integers or None")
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


view = Primitive("view", infer_index, _spell_read, Derivative.MEMORY, aliasing=Aliasing.VIEW, hint="part")
gather = Primitive("gather", infer_index, _spell_read, Derivative.MEMORY, hint="item")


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
    if may_overlap:
        return py.runtime.add_into(target, py.index(index), value)
    if may_repeat(py.operands[1]):
        return (
            py.cupy.add.at(target, py.index(index), value)
            if py.type(target).device
            else (py.np.add.at(target, py.index(index), value))
        )
    return py.augment(target if index == WHOLE else target[index], operator.add, value)


assign = Primitive("assign", _infer_write, _spell_assign, Derivative.MEMORY, effect=Effect.WRITE)
accumulate = Primitive("accumulate", _infer_write, _spell_add, Derivative.MEMORY, effect=Effect.WRITE)
last_writes = Primitive(
    "last_writes",
    lambda shape, index: infer_index(Var(Numeric(np.dtype(bool), tuple(map(as_dim, shape)))), index),
    lambda py, shape, index: py.runtime.last_writes(shape, py.index(index)),
    hint="kept",
    creates=True,
)


@composite(np.take, method="take", arrays=2, samples=[case(lambda x: np.take(x, [0, 2, 2], axis=1), (2, 3))])
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.ravel(a)[np.asarray(indices)]
    return a[(slice(None),) * normalize_axis(axis, a.ndim) + (np.asarray(indices),)]


@composite(
    np.take_along_axis,
    arrays=2,
    samples=[case(lambda x: np.take_along_axis(x, np.array([[0, 0], [2, 1]]), axis=1), (2, 3))],
)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None:
        return np.ravel(arr)[indices]
    index = []
    for k in tuple(range(arr.ndim)):
        spread = index_with(arr.ndim, tuple([j for j in tuple(range(arr.ndim)) if j > k]), None)[k:]
        index.append(indices if k == normalize_axis(axis, arr.ndim) else np.arange(arr.shape[k])[spread or WHOLE])
    return arr[tuple(index)]


@composite(np.sort, samples=[case(lambda x: np.sort(x, axis=0) * np.sort(x), (3, 4))])
def sort(a: Any, axis: Any = -1) -> Any:
    return take_along_axis(a, np.argsort(a, axis=axis), axis)


@composite(method="sort", samples=[])
def sort_in_place(a: Any, axis: Any = -1) -> None:
    a[...] = sort(a, axis)


@composite(method="fill", arrays=2)
def fill(a: Any, value: Any) -> None:
    a[...] = value


@composite(np.copyto, arrays=2)
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    if not np.can_cast(src.dtype, dst.dtype, "same_kind"):
        raise NotImplementedError("the cast is unsafe")
    dst[...] = src if where is True else np.where(where, src, dst)


@composite(np.fill_diagonal, arrays=2)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2 or val.ndim > 1:
        raise NotImplementedError("only a matrix, with a scalar or a vector, is supported")
    diagonal = np.arange(min(a.shape))
    a[diagonal, diagonal] = val[diagonal % len(val)] if val.ndim else val


@composite(np.diff, samples=[case(lambda x: np.diff(x, 2, axis=0), (4, 2))])
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    axes = (normalize_axis(axis, a.ndim),)
    for _ in range(n):
        later, earlier = a[index_with(a.ndim, axes, slice(1, None))], a[index_with(a.ndim, axes, slice(None, -1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a
