"""Lengths, and operations that rearrange an array without changing its elements."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type
from ...ir.primitive import Aliasing, Primitive
from ...ir.types import INT, Dim, Length, Numeric, fresh_length, product
from ..table import (
    ATTRIBUTES,
    case,
    composite,
    constant,
    is_array,
    linear,
    normalize_axes,
    normalize_axis,
    same_type,
    static,
)
from .arithmetic import copy

dimension = Primitive(
    "dimension",
    lambda x, axis: replace(INT, length=x.type.shape[axis]),
    lambda py, x, axis: py.builtin("len")(x) if py.type(x).ndim == 1 else x.shape[axis],
    hint="n",
    reads_shape=True,
    total=True,
)
size = Primitive(
    "size",
    lambda x: replace(INT, length=product(x.type.shape)),
    lambda py, x: x.size,
    hint="n",
    reads_shape=True,
    total=True,
)
MEASURES = dimension, size


def as_dim(length: Any) -> Dim:
    """The length that an integer operand gives to an axis."""
    found = numeric_type(length)
    if found.ndim or found.dtype.kind not in "iu":
        raise TypeError("a length must be an integer")
    if not isinstance(length, Var):
        return int(length)
    return Length(("value", length)) if found.length is None else found.length


def as_shape(shape: Any) -> Any:
    if isinstance(shape, (tuple, list)):
        return tuple(shape)
    return tuple([int(shape[k]) for k in tuple(range(constant(len(shape))))]) if shape.ndim else (shape,)


def _infer_reshape(x: Any, shape: tuple) -> Numeric:
    found = numeric_type(x)
    dims: list[Dim] = [
        fresh_length() if isinstance(n, Var) and numeric_type(n).length is None else as_dim(n) for n in shape
    ]
    if dims.count(-1) == 1:
        have, want = Counter(found.shape), Counter(dim for dim in dims if dim not in (1, -1))
        dims[dims.index(-1)] = fresh_length() if want - have else product((have - want).elements())
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise ValueError("negative length")
    return found.array(dims)


def _spell_reshape(py: Any, x: Any, shape: tuple) -> Any:
    if not py.type(x).ndim:
        return py.np.asarray(x).reshape(shape)
    if shape == (-1,):
        return x.reshape(-1)
    return x.reshape(shape) if not shape or py.is_shape(shape) else x.reshape(*shape)


@linear(_infer_reshape, _spell_reshape, aliasing=Aliasing.MAYBE_VIEW, moves=True, takes_shape=True)
def reshaped(d: Any, x: Any, shape: Any) -> Any:
    return reshaped(d, x.shape)


@linear(_infer_reshape, lambda py, x, shape: py.runtime.with_shape(x, shape), aliasing=Aliasing.MAYBE_VIEW, moves=True)
def reshaped_in_place(d: Any, x: Any, shape: Any) -> Any:
    return reshaped(d, x.shape)


@linear(
    lambda x: x.type.array([product(x.type.shape)]), lambda py, x: x.ravel(), aliasing=Aliasing.MAYBE_VIEW, moves=True
)
def raveled(d: Any, x: Any) -> Any:
    return reshaped(d, x.shape)


@composite(
    np.reshape,
    samples=[case(lambda x: np.reshape(x, (3, -1)), (2, 3)), case(lambda x: np.reshape(x, (3, 2), order="F"), (2, 3))],
)
def reshape(a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None) -> Any:
    shape = as_shape(newshape if shape is None else shape)
    if copy is not None:
        if not constant(copy):
            raise NotImplementedError("whether copy=False can be met depends on the memory layout")
        a = np.copy(a, "F" if _is_fortran(a, order) else "C")
    return reshaped(a.T, shape[::-1]).T if _is_fortran(a, order) else reshaped(a, shape)


def _is_fortran(a: Any, order: Any) -> bool:
    """Whether the elements are taken with the first index changing fastest."""
    order = (constant(order) or "C").upper()
    if order not in ("C", "F") and a.ndim > 1:
        raise NotImplementedError(f"order={order!r} depends on the memory layout: pass 'C' or 'F'")
    return order == "F"


@composite(method="reshape", samples=[case(lambda x: x.reshape(3, 2) * x.reshape((-1, 2)), (2, 3))])
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: Any = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@composite(np.ravel, method="ravel", samples=[case(np.ravel, (2, 3)), case(lambda x: x.ravel("F"), (2, 3))])
def ravel(a: Any, order: str = "C") -> Any:
    return raveled(np.asarray(a.T if _is_fortran(a, order) else a))


@composite(method="flatten", samples=[case(lambda x: x.flatten(), (2, 3))])
def flatten(a: Any, order: str = "C") -> Any:
    return copy(ravel(a, order), "C")


def _spell_transpose(py: Any, x: Any, axes: tuple[int, ...]) -> Any:
    if axes == tuple(range(len(axes)))[::-1]:
        return x.T
    moved = [axis for axis, source in enumerate(axes) if axis != source]
    return x.swapaxes(*moved) if len(moved) == 2 else x.transpose(*axes)


@static
def _inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(axes.index, range(len(axes))))


@linear(
    lambda x, axes: x.type.array(x.type.shape[axis] for axis in axes),
    _spell_transpose,
    static=(1,),
    aliasing=Aliasing.VIEW,
    moves=True,
    spreads=True,
    total=True,
)
def transposed(d: Any, x: Any, axes: Any) -> Any:
    return transposed(d, _inverse(axes))


@composite(np.transpose, samples=[case(lambda x: np.transpose(x, (1, -1, 0)), (2, 3, 4)), case(lambda x: x.T, (2, 3))])
def transpose(a: Any, axes: Any = None) -> Any:
    order = normalize_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise NotImplementedError("axes don't match array")
    return a if not is_array(a) else a[...] if a.ndim < 2 else transposed(a, order[::-1] if axes is None else order)


@composite(method="transpose", samples=[case(lambda x: x.transpose(2, 0, 1) * x.transpose((2, 0, 1)), (2, 3, 4))])
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@static
def _moved(ndim: int, source: Any, destination: Any) -> tuple[int, ...]:
    return np.moveaxis(np.empty(tuple(range(ndim))), source, destination).shape


@composite(np.moveaxis, samples=[case(lambda x: np.moveaxis(x, (0, 1), (-1, 0)), (2, 3, 4))])
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return transpose(a, _moved(a.ndim, source, destination))


@composite(np.swapaxes, method="swapaxes", samples=[case(lambda x: x.swapaxes(0, -1), (2, 3, 4))])
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    first, second = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
    return a if first == second else moveaxis(a, (first, second), (second, first))


@composite(np.matrix_transpose, np.linalg.matrix_transpose, samples=[case(lambda x: x.mT, (2, 3, 4))])
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


ATTRIBUTES.update(T=np.transpose, mT=np.matrix_transpose)


@static
def index_with(ndim: int, axes: tuple[int, ...], part: Any) -> tuple:
    """The shortest index that has `part` at `axes` and takes all of every other axis."""
    parts = [part if axis in axes else slice(None) for axis in range(ndim)]
    while parts and parts[-1] == slice(None):
        parts.pop()
    return tuple(parts)


@composite(np.expand_dims, samples=[case(lambda x: np.expand_dims(x, (0, -1)), (2, 3))])
def expand_dims(a: Any, axis: Any) -> Any:
    ndim = a.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    return np.asarray(a)[index_with(ndim, normalize_axes(axis, ndim), None)]


@composite(np.squeeze, method="squeeze", samples=[case(lambda x: x.squeeze() * x.squeeze(1), (2, 1, 3))])
def squeeze(a: Any, axis: Any = None) -> Any:
    if axis is None:
        return reshaped(a, tuple([a.shape[k] for k in tuple(range(a.ndim)) if constant(a.shape[k] != 1)]))
    axes = normalize_axes(axis, a.ndim)
    return reshaped(a, tuple([a.shape[k] for k in tuple(range(a.ndim)) if k not in axes]))


def _at_least(function: Any, ndim: int) -> None:
    @composite(function, arrays=0, samples=[case(function, ()), case(function, (3,), (2, 3))])
    def at_least(*arys: Any) -> Any:
        found = tuple([_widened(np.asarray(each), ndim) for each in arys])
        return found[0] if len(found) == 1 else found


def _widened(a: Any, ndim: int) -> Any:
    if a.ndim >= ndim:
        return a
    return _widened(a, 2)[..., None] if ndim == 3 else a[(None,) * (ndim - a.ndim)]


_at_least(np.atleast_1d, 1)
_at_least(np.atleast_2d, 2)
_at_least(np.atleast_3d, 3)


@composite(np.flip, samples=[case(lambda x: np.flip(x, 1) * np.flip(x), (2, 3))])
def flip(m: Any, axis: Any = None) -> Any:
    return m[index_with(m.ndim, normalize_axes(axis, m.ndim), slice(None, None, -1))]


@composite(np.flipud, samples=[case(np.flipud, (2, 3))])
def flipud(m: Any) -> Any:
    return flip(m, 0)


@composite(np.fliplr, samples=[case(np.fliplr, (2, 3))])
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@composite(np.rot90, samples=[case(lambda x: tuple([np.rot90(x, k, (2, 0)) for k in (0, 1, 2, -1)]), (2, 3, 4))])
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axes(axes, m.ndim)
    turns = constant(k) % 4
    if turns % 2 == 0:
        return flip(m, (first, second)) if turns else m[:]
    return swapaxes(flip(m, second if turns == 1 else first), first, second)


@composite(np.rollaxis, samples=[case(lambda x: (np.rollaxis(x, 2), np.rollaxis(x, 0, -1)), (2, 3, 4))])
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    source, before = normalize_axis(axis, a.ndim), constant(start + a.ndim if constant(start) < 0 else start)
    return moveaxis(a, source, before - (source < before))


@linear(same_type, lambda py, x, shift, axis: py.np.roll(x, shift, axis=axis), static=(2,), moves=True)
def rolled(d: Any, x: Any, shift: Any, axis: Any) -> Any:
    return rolled(d, tuple([-each for each in shift]) if isinstance(shift, tuple) else -shift, axis)


@composite(np.roll, samples=[case(lambda x: np.roll(x, (1, -2), (0, 1)) * np.roll(x, 4), (2, 3))])
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    return rolled(a, tuple(shift) if isinstance(shift, list) else shift, axis)


def infer_stretched(x: Any, shape: tuple, *options: Any) -> Numeric:
    if numeric_type(x).ndim > len(shape):
        raise ValueError("the input has more axes than the shape")
    return numeric_type(x).array(map(as_dim, shape))


def _spell_broadcast(py: Any, x: Any, shape: tuple, usually_same: bool = False) -> Any:
    if usually_same:
        return py.runtime.stretch(x, shape)
    return py.np.broadcast_to(x if py.type(x).ndim or not py.result.device else py.np.asarray(x), shape)


@linear(
    infer_stretched, _spell_broadcast, aliasing=Aliasing.MAYBE_VIEW, core=0, overlaps=True, moves=True, takes_shape=True
)
def broadcast(d: Any, x: Any, shape: Any, usually_same: bool = False) -> Any:
    return d


@linear(
    lambda x, shape: x.type.array(map(as_dim, shape)),
    lambda py, x, shape: py.runtime.unbroadcast(x, shape),
    aliasing=Aliasing.MAYBE_VIEW,
    takes_shape=True,
)
def unbroadcast(d: Any, x: Any, shape: Any) -> Any:
    return broadcast(d, x.shape, True)


@composite(np.broadcast_to, samples=[case(lambda x: np.broadcast_to(x, (4, 2, 3)), (2, 1))])
def broadcast_to(array: Any, shape: Any) -> Any:
    return broadcast(array, as_shape(shape))


@composite(np.broadcast_arrays, arrays=0, samples=[case(np.broadcast_arrays, (2, 1), (3,), (2, 3))])
def broadcast_arrays(*args: Any) -> Any:
    arrays = tuple([np.asarray(each) for each in args])
    shape = common_shape(*arrays)
    return tuple([broadcast(each, shape, True) for each in arrays])


def common_shape(*arrays: Any) -> Any:
    """The shape that the arrays broadcast to. Only the shape of `total` is used, so it is seldom computed."""
    total = np.zeros((), bool)
    for each in arrays:
        total = total | np.zeros(each.shape, bool)
    return total.shape


@composite(np.shape)
def shape_of(a: Any) -> Any:
    return a.shape


@composite(np.ndim)
def ndim_of(a: Any) -> Any:
    return a.ndim


@composite(np.size)
def size_of(a: Any, axis: Any = None) -> Any:
    return a.size if axis is None else a.shape[axis]


@composite(method="item", samples=[case(lambda x: x.item(), (1, 1)), case(lambda x: x.item(4) * x.item(0, 1), (2, 3))])
def item(a: Any, *index: Any) -> Any:
    if index:
        index = index[0] if isinstance(index[0], tuple) else index
        return item(np.ravel(a)[index[0]] if len(index) == 1 else a[index])
    element = reshaped(a, ())[()] if a.ndim else a[()] if is_array(a) else a
    return {"f": float, "c": complex, "b": bool}.get(a.dtype.kind, int)(element)


@composite(method="tolist", samples=[case(lambda x: np.array(x.tolist()), (3,))])
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if a.ndim else item(a)


@composite(method="to_device", samples=[case(lambda x: np.asarray(x).to_device("cpu"), (3,))])
def to_device(a: Any, device: Any, /) -> Any:
    if constant(device) != "cpu":
        raise NotImplementedError("the only device of NumPy is 'cpu'")
    return a


def _of_integers(function: Any, spell: Any) -> Primitive:
    return Primitive(function.__name__, lambda *operands: INT, spell, evaluate=function, hint="n")


smaller = _of_integers(min, lambda py, *operands: py.builtin("min")(*operands))
larger = _of_integers(max, lambda py, *operands: py.builtin("max")(*operands))
whole_root = _of_integers(math.isqrt, lambda py, n: py.module(math).isqrt(n))
