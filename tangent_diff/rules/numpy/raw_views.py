"""Views that read an array's memory anew: with other strides, or as pairs of real numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...ir.nodes import numeric_type
from ...ir.primitive import Aliasing, Complex, Primitive
from ...ir.types import INT, Length, Numeric, is_fixed
from ..core.objects import viewed_by
from ..core.shapes import as_dim, as_shape
from ..table import ATTRIBUTES, case, composite, constant, inspects, is_array, linear, static

_stride = Primitive("stride", lambda x, k: INT, lambda py, x, k: x.strides[k], identifies=True, total=True, hint="step")


@composite(samples=[case(lambda x: x * len(x.strides), (2, 3))])
def strides_of(a: Any) -> Any:
    return tuple([_stride(a, k) for k in tuple(range(a.ndim))])


ATTRIBUTES["strides"] = strides_of

_places = Primitive(
    "strided_places",
    lambda whole, x, shape, strides: Numeric(np.dtype(np.intp), tuple(map(as_dim, shape))),
    lambda py, *operands: py.runtime.strided_places(*operands),
    identifies=True,
    hint="places",
)


@linear(
    lambda whole, x, shape, *options: x.type.array(map(as_dim, shape)),
    lambda py, whole, *operands: py.runtime.strided(*operands),
    static=(4,),
    aliasing=Aliasing.MAYBE_VIEW,
    overlaps=True,
    identifies=True,
    on_complex=Complex.ADJOINT,
    hint="windows",
)
def _strided(d: Any, whole: Any, x: Any, shape: Any, strides: Any, writeable: bool) -> Any:
    d_whole = np.zeros(whole.size, d.dtype)
    np.add.at(d_whole, _places(whole, x, shape, strides).ravel(), d.ravel())
    return d_whole.reshape(whole.shape)


@inspects
def _is_on_device(x: Any) -> bool:
    return numeric_type(x).device


@composite(
    as_strided,
    samples=[
        case(lambda x: as_strided(x, (len(x) - 2, 3), x.strides * 2), (6,)),
        case(lambda x: as_strided(x[2:], (3, 3), (-x.strides[0], x.strides[0])), (5,)),
    ],
)
def with_strides(x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True) -> Any:
    x = np.asarray(x)
    if _is_on_device(x):
        raise NotImplementedError("it takes arrays on the host: use sliding_window_view")
    lengths, steps = x.shape if shape is None else as_shape(shape), None if strides is None else as_shape(strides)
    if steps is None and shape is not None:
        raise NotImplementedError("a shape needs its strides")
    # The strides may reach past a slice, as in a Toeplitz matrix, so the derivative goes to what was sliced.
    return _strided(viewed_by(x), x, lengths, x.strides if steps is None else steps, writeable)


def _infer_reinterpreted(x: Any, dtype: np.dtype) -> Numeric:
    found = numeric_type(x)
    if dtype.itemsize == found.dtype.itemsize:
        return replace(found, dtype=dtype)
    last, have, want = found.shape[-1], found.dtype.itemsize, dtype.itemsize
    last = last * have // want if isinstance(last, int) else Length(("bytes", last, have, want), True, is_fixed(last))
    return replace(found, dtype=dtype, shape=(*found.shape[:-1], last))


def _reaches_parts(used: Any, x: Any, dtype: Any) -> Any:
    return used[..., ::2] | used[..., 1::2] if x.dtype.kind == "c" else np.repeat(used, 2, -1)


@linear(
    _infer_reinterpreted,
    lambda py, x, dtype: x.view(dtype),
    static=(1,),
    aliasing=Aliasing.MAYBE_VIEW,
    sources=lambda operands, k: operands[:1],
    identifies=True,
    reaches=_reaches_parts,
    on_complex=Complex.ADJOINT,
    hint="parts",
)
def _reinterpreted(d: Any, x: Any, dtype: Any) -> Any:
    return _reinterpreted(np.ascontiguousarray(d), x.dtype)


@static
def _keeps_numbers(have: np.dtype, want: np.dtype) -> bool:
    """Whether the view turns no float into bits or back, which would lose its derivative."""
    if {have.kind, want.kind} == {"f", "c"}:
        return np.finfo(have).dtype == np.finfo(want).dtype and have.isnative and want.isnative
    return have.kind in "biu" and want.kind in "biu"


@static
def _viewed_dtype(have: np.dtype, dtype: Any, cls: Any) -> np.dtype:
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        dtype, cls = None, dtype
    if cls not in (None, np.ndarray):
        raise NotImplementedError("subclasses of ndarray are not followed")
    return have if dtype is None else np.dtype(dtype)


@composite(
    method="view",
    samples=[
        case(lambda x: np.ascontiguousarray(x * 1j).view(np.result_type(x.real.dtype)), (2, 3)),
        case(lambda x: np.ascontiguousarray(x.real).view(np.result_type(x.dtype, 1j)), (3, 4)),
        case(lambda x: x.view(), (3,)),
    ],
)
def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    wanted = _viewed_dtype(a.dtype, dtype, type)
    if is_array(a) and constant(wanted == a.dtype):
        return a[...]
    if not (a.ndim and _keeps_numbers(a.dtype, wanted)):
        raise NotImplementedError("the bits of a float have no derivative")
    return _reinterpreted(a, wanted)
