"""New arrays."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type, variables
from ...ir.primitive import Aliasing, Complex, Primitive
from ...ir.types import Dim, Kind, Numeric, fresh_length, maybe_one, sample
from ...runtime import refuse_wide_integer, require_rows
from ..arguments import numpy_call
from ..table import (
    CONVERSION,
    case,
    composite,
    constant,
    general,
    is_array,
    is_constant,
    is_long_list,
    is_numeric,
    linear,
    same_type,
    static,
    unit_slope,
)
from .arithmetic import as_dtype, astype
from .arithmetic import copy as _copy
from .objects import specimen, typed_by_items
from .shapes import as_dim, as_shape, infer_stretched

_LARGEST = 2**63 - 1


def _dtype_argument(dtype: Any) -> tuple:
    return () if dtype == np.float64 else (dtype,)


def _filled(name: str, fill: int) -> Primitive:
    def spell(py: Any, shape: tuple, dtype: Any) -> Any:
        return getattr(py.np, name)(py.lengths(shape), *_dtype_argument(dtype))

    def spell_like(py: Any, x: Any, dtype: Any) -> Any:
        return getattr(py.np, f"{name}_like")(x, *(() if dtype == py.type(x).dtype else (dtype,)))

    primitive = Primitive(
        name,
        lambda shape, dtype: Numeric(dtype, tuple(map(as_dim, shape))),
        spell,
        creates=True,
        takes_shape=True,
        fill=fill,
        hint="buffer",
    )
    like = Primitive(
        f"{name}_like",
        lambda x, dtype: replace(x.type, dtype=dtype),
        spell_like,
        reads_shape=True,
        fill=fill,
        hint="buffer",
    )

    like_with_options = Primitive(
        f"{name}_like_shaped",
        lambda x, shape, dtype, order: replace(x.type, dtype=dtype, shape=tuple(map(as_dim, shape))),
        lambda py, x, shape, dtype, order: getattr(py.np, f"{name}_like")(x, dtype, order, shape=shape),
        static=(3,),
        hint="buffer",
    )

    @composite(getattr(np, name), arrays=0)
    def create(shape: Any, dtype: Any = None, order: str = "C") -> Any:
        if constant(order) == "F":
            return primitive(as_shape(shape)[::-1], as_dtype(dtype)).T
        return primitive(as_shape(shape), as_dtype(dtype))

    @composite(getattr(np, f"{name}_like"))
    def create_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
        wanted, lengths = a.dtype if dtype is None else as_dtype(dtype), a.shape if shape is None else as_shape(shape)
        if constant(order) in ("C", "F") or a.ndim < 2 or (order == "K" and len(lengths) != a.ndim):
            return create(lengths, wanted, order)  # only a matrix has a layout to copy
        if shape is None and order == "K":
            return like(a, wanted)
        return like_with_options(a, lengths, wanted, order)

    return primitive


zeros, ones, empty = _filled("zeros", 0), _filled("ones", 1), _filled("empty", 0)


def _spell_full(py: Any, value: Any, shape: tuple, dtype: Any) -> Any:
    certain = py.type(value).dtype == dtype and (dtype == np.float64 or py.type(value).ndim)
    return py.np.full(py.lengths(shape), value, *(() if certain else (dtype,)))


@linear(
    lambda x, shape, dtype: replace(infer_stretched(x, shape), dtype=dtype),
    _spell_full,
    core=0,
    creates=True,
    moves=True,
    takes_shape=True,
    formula=CONVERSION._replace(on_gpu=False),
)
def filled(d: Any, value: Any, shape: Any, dtype: Any) -> Any:
    return d


@composite(
    np.full, arrays=0, samples=[case(lambda x: np.full((2, 3), x), ()), case(lambda x: np.full((2, 3), x), (3,))]
)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    value = fill_value if is_numeric(fill_value) else np.array(fill_value)
    if dtype is None and type(value) is int and abs(value) > _LARGEST:
        refuse_wide_integer()
    result = filled(value, as_shape(shape), value.dtype if dtype is None else as_dtype(dtype))
    return in_order(result, order) if constant(order) == "F" else result


@composite(np.full_like, arrays=2, samples=[case(np.full_like, (2, 3), ())])
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    result = np.empty_like(a, dtype, order, shape=shape)
    result[...] = fill_value
    return result


def _infer_range(*bounds: Any) -> Numeric:
    dtype = np.arange(*(sample(numeric_type(bound), ()) for bound in bounds)).dtype
    if not variables(bounds):
        return Numeric(dtype, (len(np.arange(*bounds)),))
    known = numeric_type(bounds[0]).length if len(bounds) == 1 else None
    return Numeric(dtype, (fresh_length() if known is None else known,))


@general(
    _infer_range,
    lambda py, *bounds: py.np.arange(*bounds),
    creates=True,
    hint="indices",
    on_complex=Complex.HOLOMORPHIC,
)
def counting(d: Any, out: Any, *bounds: Any) -> Any:
    return (None,) if len(bounds) == 1 else (d.sum(), None, d @ counting(len(d)))[: len(bounds)]


@composite(np.arange, arrays=0, samples=[case(lambda x, y: np.arange(x, 30.0, 10 + y)[:2], (), ())])
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if is_constant(start) and is_constant(step) and (type(start), type(stop), type(step)) == (int, int, int):
        values = counting(stop) if (start, step) == (0, 1) else counting(start, stop, step)
    elif step is None:
        values = counting(start) if stop is None else counting(start, stop)
    else:
        values = counting(0, start, step) if stop is None else counting(start, stop, step)
    return values if dtype is None else astype(values, dtype, copy=False)


def _leaves(nested: Any) -> list:
    return [leaf for part in nested for leaf in _leaves(part)] if isinstance(nested, (list, tuple)) else [nested]


def _nested_shape(nested: Any) -> tuple[Dim, ...]:
    if not isinstance(nested, (list, tuple)):
        return numeric_type(nested).shape
    shapes = [_nested_shape(part) for part in nested]
    # The lengths must be equal, so prefer one that cannot be 1.
    return len(nested), *(min(dims, key=maybe_one) for dims in zip(*shapes, strict=True))


def _infer_assembled(nested: Any, dtype: Any) -> Numeric:
    types = [numeric_type(leaf) for leaf in _leaves(nested)]
    found = np.result_type(*{each.dtype for each in types}) if types else np.dtype(float)
    return Numeric(found if dtype is None else dtype, _nested_shape(nested), Kind.ARRAY, any(t.device for t in types))


def _spell_assembled(py: Any, nested: Any, dtype: Any) -> Any:
    wanted = py.result.dtype
    types = [py.type(leaf) for leaf in _leaves(nested)]
    if any(each.device for each in types) and isinstance(nested, (list, tuple)):

        def stack(part: Any) -> Any:
            if isinstance(part, (list, tuple)):
                return py.np.stack([stack(each) for each in part])
            return part if py.type(part).ndim and py.type(part).dtype == wanted else py.np.asarray(part, wanted)

        return stack(nested)
    # A scalar that is typed float32 or float64 may be a Python int or float when the code runs.
    certain = dtype is None and (wanted == np.float64 or wanted.kind != "f" or any(each.ndim for each in types))
    return py.np.array(nested, *(() if certain else (wanted,)))


@linear(_infer_assembled, _spell_assembled, creates=True, moves=True)
def assembled(d: Any, nested: Any, dtype: Any) -> Any:
    if not isinstance(nested, (list, tuple)):
        return d
    return [_pieces(d, (k,), part) for k, part in enumerate(nested)]


def _pieces(d: Any, index: tuple, nested: Any) -> Any:
    if not isinstance(nested, (list, tuple)):
        return d[index]
    return [_pieces(d, (*index, k), part) for k, part in enumerate(nested)]


unless_empty = unit_slope("unless_empty", same_type, lambda py, x: py.runtime.floats_if_empty(x))


def stack_items(items: Any, dtype: Any = None) -> Any:
    first = np.asarray(specimen(items), dtype)
    result = np.empty((len(items), *first.shape), first.dtype)
    for k in range(len(items)):
        item = items[k]
        if is_long_list(item) and len(item) != len(first):
            raise ValueError("setting an array element with a sequence: the rows differ in length")
        if dtype is None and type(item) is int and abs(item) > _LARGEST:
            refuse_wide_integer()
        result[k] = item
    return result


@static
def _always(copy: Any) -> bool:
    """`copy` may be a member of NumPy's enum, which the array API's wrappers pass."""
    return bool(copy) if getattr(copy, "name", None) != "IF_NEEDED" else False


@composite(
    np.array,
    arrays=0,
    samples=[case(lambda x, y: np.array([[x, 1.0], y * x]), (), (2,)), case(np.array, (2, 3)), case(np.array, ())],
)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    if is_array(object):
        result = astype(object, object.dtype if wanted is None else wanted, copy=False)
        result = _copy(result, "K") if result is object and _always(copy) else result
    elif isinstance(object, range):
        result = arange(object.start, object.stop, object.step, wanted)
    elif is_long_list(object):
        if np.ndim(specimen(object)):
            require_rows(len(object))
        result = stack_items(object, wanted)
        result = typed_by_items(result, specimen(object)) if wanted is None else result
    else:
        result = assembled(object, wanted)
    result = in_order(result, order)
    return result[(None,) * (constant(ndmin) - result.ndim)] if constant(ndmin) > result.ndim else result


@composite(np.asarray, np.asanyarray, arrays=0, samples=[case(np.asarray, (2, 3)), case(np.asarray, ())])
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@linear(same_type, lambda py, x, name: getattr(py.np, name)(x), static=(1,), aliasing=Aliasing.MAYBE_VIEW, moves=True)
def _laid_out(d: Any, x: Any, name: str) -> Any:
    return d


def in_order(a: Any, order: Any) -> Any:
    """The array, or a copy if it is not laid out in this order."""
    order = constant(order) and constant(order).upper()
    if order not in (None, "K", "A", "C", "F"):
        raise NotImplementedError("order must be 'K', 'A', 'C' or 'F'")
    if order in ("C", "F") and a.ndim:
        return _laid_out(a, "ascontiguousarray" if order == "C" else "asfortranarray")
    return a


def _with_layout(function: Any) -> None:
    name = function.__name__

    @composite(function, arrays=0, samples=[case(function, (2, 3)), case(lambda x: function(x[::2]), (4,))])
    def lay_out(a: Any, dtype: Any = None) -> Any:
        return _laid_out(np.atleast_1d(asarray(a, dtype)), name)


_with_layout(np.ascontiguousarray)
_with_layout(np.asfortranarray)


@composite(np.asarray_chkfinite, arrays=0, samples=[case(np.asarray_chkfinite, (3,))])
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    result = asarray(a, dtype, order)
    if not np.isfinite(result).all():
        raise ValueError("array must not contain infs or NaNs")
    return result


@linear(same_type, numpy_call("require", "requirements"), static=(1,), aliasing=Aliasing.MAYBE_VIEW, moves=True)
def _required(d: Any, x: Any, requirements: Any) -> Any:
    return d


@composite(np.require, arrays=0, samples=[case(lambda x: np.require(x, float, "F"), (2, 3))])
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    return _required(asarray(a, dtype), requirements) if requirements else asarray(a, dtype)


@composite(np.fromiter, arrays=-1, samples=[case(lambda x: np.fromiter((2 * v for v in x), float, count=2), (3,))])
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = list(iter if constant(count < 0) else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype) if len(items) > 0 else np.zeros(0, dtype)


@composite(np.astype, samples=[case(lambda x: np.astype(x, np.float64), (3,))])
def astype_function(x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    return astype(x, dtype, copy=copy)


def spelled_out(part: Any) -> Any:
    """The values that a slice expands to in `np.r_` and `np.mgrid`."""
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return np.linspace(start, part.stop, int(abs(part.step)))
    return np.arange(start, part.stop, 1 if part.step is None else part.step)
