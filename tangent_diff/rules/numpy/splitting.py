"""Splitting an array into views, and views of its windows."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...ir.nodes import Var, numeric_type
from ...ir.primitive import Aliasing
from ...ir.types import Length, Numeric, is_fixed
from ..arguments import along
from ..core.objects import as_pieces
from ..core.shapes import as_dim, as_shape
from ..table import case, composite, constant, inspects, is_array, linear, normalize_axis

_MOST_UNROLLED = 32
_UNEQUAL = "array split does not result in an equal division"


def sliced(a: Any, axis: int, start: Any, stop: Any) -> Any:
    return a[along(axis, slice(start, stop))]


def _steps(count: Any) -> Any:
    """`range(count)`, as a tuple if it is short, so that a loop over it is unrolled."""
    return tuple(range(constant(count))) if constant(count <= _MOST_UNROLLED) else range(count)


def _multiple(count: Any, length: Any) -> Any:
    return length if count == 1 else count * length


@inspects
def _share(ary: Any, count: int, axis: int) -> Numeric:
    """The type of one of `count` equal parts."""
    found = numeric_type(ary)
    dim = found.shape[axis]
    share = dim // count if isinstance(dim, int) else Length(("share", dim, count), True, dim.fixed)
    return found.array((*found.shape[:axis], share, *found.shape[axis + 1 :]))


def _is_count(sections: Any) -> bool:
    return not isinstance(sections, (list, tuple, range)) and sections.ndim == 0


def _between(ary: Any, cuts: Any, axis: int) -> Any:
    if is_array(cuts) or isinstance(cuts, range):
        cuts = np.asarray(cuts)
        bounds = np.concatenate([np.zeros(1, int), cuts, np.full(1, ary.shape[axis])])
        return [sliced(ary, axis, bounds[k], bounds[k + 1]) for k in range(len(cuts) + 1)]
    return [sliced(ary, axis, start, stop) for start, stop in zip((None, *cuts), (*cuts, None))]  # noqa: B905


@composite(
    np.array_split,
    samples=[case(lambda x: np.array_split(x, 3), (7,)), case(lambda x: np.array_split(x, [1, 3], -1), (2, 5))],
)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    k = normalize_axis(axis, ary.ndim)
    if not _is_count(indices_or_sections):
        return _between(ary, indices_or_sections, k)
    if indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    length, longer = divmod(ary.shape[k], indices_or_sections)
    return [
        sliced(ary, k, j * length + min(j, longer), (j + 1) * length + min(j + 1, longer))
        for j in _steps(indices_or_sections)
    ]


@composite(
    np.split,
    samples=[case(lambda x: np.split(x, 3, axis=1), (2, 6)), case(lambda x: np.split(x, np.array([1, 3])), (5,))],
)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    k = normalize_axis(axis, ary.ndim)
    if not _is_count(indices_or_sections):
        return _between(ary, indices_or_sections, k)
    is_short = constant(indices_or_sections <= _MOST_UNROLLED)
    sections = constant(indices_or_sections) if is_short else indices_or_sections
    if sections <= 0:
        raise ValueError(_UNEQUAL)
    if ary.shape[k] % sections != 0:
        raise ValueError(_UNEQUAL)
    count = int(sections)
    length = ary.shape[k] // count
    if not is_short:
        return [sliced(ary, k, j * length, (j + 1) * length) for j in range(count)]
    bounds = None, *[_multiple(j, length) for j in tuple(range(1, count))], None
    parts = [sliced(ary, k, bounds[j], bounds[j + 1]) for j in tuple(range(count))]
    return as_pieces(parts, _share(ary, count, k), ary, count, k)


@composite(np.hsplit, samples=[case(lambda x: np.hsplit(x, 2), (2, 4)), case(lambda x: np.hsplit(x, [1]), (3,))])
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@composite(np.vsplit, samples=[case(lambda x: np.vsplit(x, 2), (4, 2))])
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, normalize_axis(1, ary.ndim) - 1)


@composite(np.dsplit, samples=[case(lambda x: np.dsplit(x, 2), (2, 1, 4))])
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):  # new in NumPy 2.1

    @composite(np.unstack, samples=[case(lambda x: np.unstack(x, axis=1), (2, 3))])
    def unstack(x: Any, /, *, axis: int = 0) -> Any:
        return tuple(np.moveaxis(x, axis, 0))


def _infer_windows(x: Any, width: Any, axis: int) -> Numeric:
    found = numeric_type(x)
    dim = found.shape[axis]
    count = Length(("windows", dim, width), True, is_fixed(dim) and not isinstance(width, Var))
    return found.array((*found.shape[:axis], count, *found.shape[axis + 1 :], as_dim(width)))


def _spell_windows(py: Any, x: Any, width: Any, axis: int) -> Any:
    return py.np.lib.stride_tricks.sliding_window_view(x, width, axis)


@linear(_infer_windows, _spell_windows, static=(2,), aliasing=Aliasing.MAYBE_VIEW, overlaps=True, hint="windows")
def _windows(d: Any, x: Any, width: Any, axis: int) -> Any:
    d_x = np.zeros(x.shape, d.dtype)
    for k in range(width):
        d_x[along(axis, slice(k, k + d.shape[axis]))] += d[..., k]
    return d_x


@composite(
    sliding_window_view,
    samples=[
        case(lambda x: sliding_window_view(x, (2, 2)), (3, 4)),
        case(lambda x: sliding_window_view(x, 3, axis=-1), (2, 5)),
    ],
)
def windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    widths, ndim = as_shape(window_shape), x.ndim
    axes = tuple(range(ndim)) if axis is None else as_shape(axis)
    if len(widths) != len(axes):
        raise NotImplementedError("it takes one width for each axis")
    for width, each in zip(widths, axes):  # noqa: B905
        x = _windows(x, width, normalize_axis(each, ndim))
    return x
