"""Sums, products, extremes and moments."""

from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex, Formula, Primitive, RuleKind
from ...ir.types import Numeric
from ..table import (
    Body,
    Only,
    case,
    composite,
    constant,
    general,
    is_array,
    is_complex,
    is_constant,
    linear,
    normalize_axes,
)
from .arithmetic import as_dtype, astype, cast
from .complex_numbers import squared_modulus
from .shapes import index_with


def infer_reduced(x: Any, axes: tuple[int, ...], keepdims: bool) -> Numeric:
    found = numeric_type(x)
    return found.shaped([1 if k in axes else dim for k, dim in enumerate(found.shape) if keepdims or k not in axes])


def reduction(name: str) -> tuple[Body, Body]:
    def infer(x: Any, axes: tuple[int, ...], keepdims: bool) -> Numeric:
        found = infer_reduced(x, axes, keepdims)
        return found.shaped(found.shape, getattr(np.ones(1, found.dtype), name)().dtype)

    def spell(py: Any, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
        options: dict[str, Any] = {} if len(axes) == py.type(x).ndim else {"axis": axes[0] if len(axes) == 1 else axes}
        return getattr(x, name)(**options, **({"keepdims": True} if keepdims else {}))

    return infer, spell


def restore_axes(reduced: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    """`reduced`, with axes inserted so that it broadcasts against the `x` that it came from."""
    if keepdims or axes == tuple(range(len(axes))):
        return reduced
    return reduced[index_with(x.ndim, axes, None)]


def reaches_reduced(flags: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    return restore_axes(flags, x, normalize_axes(axis, x.ndim), keepdims)


def reaches_lanes(flags: Any, x: Any, axis: Any) -> Any:
    """For a function of each lane along `axis`."""
    return flags.any(axis, keepdims=True)


def shares_of_log_sum(x: Any, out: Any, axes: Any, keepdims: bool) -> Any:
    """The slopes of `out = log(sum(exp(x)))`. They are 0 where every term is -inf."""
    return np.exp(x - restore_axes(np.where(out == -np.inf, 0.0, out), x, axes, keepdims))


@linear(*reduction("sum"), static=(1, 2), moves=True, spreads=True, hint="total")
def summed(d: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    return restore_axes(d, x, axes, keepdims)


def _share_among_ties(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    ties = x == restore_axes(out, x, axes, keepdims)
    if out.dtype.kind in "fc":
        ties = ties | (x != x)  # a NaN is the extreme
    count = cast(summed(ties, axes, keepdims), out.dtype)
    return Only(ties, restore_axes(d / count, x, axes, keepdims))


@general(*reduction("max"), static=(1, 2), reaches=restore_axes, hint="top", on_complex=Complex.HOLOMORPHIC)
def largest(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    return _share_among_ties(d, out, x, axes, keepdims)


@general(*reduction("min"), static=(1, 2), reaches=restore_axes, hint="bottom", on_complex=Complex.HOLOMORPHIC)
def smallest(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    return _share_among_ties(d, out, x, axes, keepdims)


def _products_before(x: Any) -> Any:
    """The product of the earlier entries along the first axis, with no division."""
    return np.concatenate([np.ones_like(x[:1]), x[:-1].cumprod(axis=0)])


@general(*reduction("prod"), static=(1, 2), reaches=restore_axes, hint="product", on_complex=Complex.HOLOMORPHIC)
def multiplied(d: Any, out: Any, x: Any, axes: Any, keepdims: bool) -> Any:
    moved, rows = np.moveaxis(x, axes, tuple(range(len(axes)))), lanes_of(x, axes)
    others = _products_before(rows) * _products_before(rows[::-1])[::-1]
    others = np.moveaxis(others.reshape(moved.shape), tuple(range(len(axes))), axes)
    return restore_axes(d, x, axes, keepdims) * others


any_of = Primitive("any", *reduction("any"), static=(1, 2), hint="mask")
all_of = Primitive("all", *reduction("all"), static=(1, 2), hint="mask")


def count_of(x: Any, axes: Any) -> Any:
    if len(axes) == x.ndim:
        return x.size
    count = x.shape[axes[0]] if axes else 1
    for axis in axes[1:]:
        count = count * x.shape[axis]
    return count


def lanes_of(a: Any, axes: tuple[int, ...]) -> Any:
    """`a`, with `axes` merged into one leading axis."""
    moved = a if axes == tuple(range(len(axes))) else np.moveaxis(a, axes, tuple(range(len(axes))))
    return moved if len(axes) == 1 else np.reshape(moved, (count_of(a, axes), *moved.shape[len(axes) :]))


def _reduce(primitive: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if a.ndim == 0:
        return primitive(np.asarray(a)[None], (0,), False)
    return primitive(a, normalize_axes(axis, a.ndim), bool(constant(keepdims)))


def samples_of_reduction(function: Any) -> list:
    return [
        case(function, (2, 3)),
        case(lambda x: function(x, 1), (2, 3, 2)),
        case(lambda x: function(x, axis=(0, -1), keepdims=True), (2, 3, 2)),
    ]


def in_dtype(a: Any, dtype: Any) -> Any:
    if dtype is not None and as_dtype(dtype).kind not in "fc" and as_dtype(dtype) != np.int_:
        raise NotImplementedError("dtype must be floating-point or the default integer")
    return a if dtype is None else astype(a, dtype, copy=False)


def with_initial(combine: Any, result: Any, initial: Any) -> Any:
    return result if initial is None else combine(result, astype(initial, result.dtype, copy=False))


def _masked(a: Any, where: Any, neutral: Any) -> Any:
    return a if where is True else np.where(where, a, astype(neutral, a.dtype, copy=False))


def _masked_samples(function: Any, **options: Any) -> list:
    def call(x: Any) -> Any:
        return function(x, 1, where=np.array([True, False, True]), **options)

    return [*samples_of_reduction(function), case(call, (2, 3))]


@composite(np.sum, method="sum", samples=_masked_samples(np.sum, initial=0.5))
def total(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    a = in_dtype(_masked(a, where, 0), dtype)
    if a.ndim == 0 and a.dtype.kind in "fc":
        return with_initial(np.add, a[()] if is_array(a) else cast(a, a.dtype), initial)
    return with_initial(np.add, _reduce(summed, a, axis, keepdims), initial)


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True:
        return count_of(a, normalize_axes(axis, a.ndim))
    return total(np.broadcast_to(where, a.shape), axis, a.real.dtype, keepdims=keepdims)


@composite(np.mean, method="mean", samples=_masked_samples(np.mean))
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Any:
    a = in_dtype(a, float if dtype is None and a.dtype.kind in "biu" else dtype)
    if a.dtype == np.float16:
        return cast(mean(a, axis, np.float32, keepdims=keepdims, where=where), np.float16)
    return total(a, axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)


def _extreme(primitive: Any, a: Any, axis: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    if initial is None:
        if where is not True:
            raise NotImplementedError("`where` needs `initial`")
        return _reduce(primitive, a, axis, keepdims)
    # The initial value is one more element of each lane, which may be empty without it.
    axes = normalize_axes(axis, a.ndim)
    lanes = lanes_of(np.asarray(_masked(a, where, initial)), axes)
    result = primitive(np.concatenate([np.full((1, *lanes.shape[1:]), initial, a.dtype), lanes]), (0,), False)
    return np.expand_dims(result, axes) if constant(keepdims) else result


@composite(np.max, np.amax, method="max", samples=_masked_samples(np.max, initial=0.5))
def maximum(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Any:
    return _extreme(largest, a, axis, keepdims, initial, where)


@composite(np.min, np.amin, method="min", samples=_masked_samples(np.min, initial=0.5))
def minimum(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Any:
    return _extreme(smallest, a, axis, keepdims, initial, where)


@composite(np.prod, method="prod", samples=_masked_samples(np.prod, initial=0.5))
def prod(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return with_initial(
        np.multiply, _reduce(multiplied, in_dtype(_masked(a, where, 1), dtype), axis, keepdims), initial
    )


@composite(np.any, method="any")
def any_true(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Any:
    return _reduce(any_of, _masked(a, where, False), axis, keepdims)


@composite(np.all, method="all")
def all_true(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Any:
    return _reduce(all_of, _masked(a, where, True), axis, keepdims)


def squared(x: Any) -> Any:
    """The squares of the absolute values."""
    return squared_modulus(x) if is_complex(x) else x**2


@composite(np.var, method="var", samples=[*_masked_samples(np.var), case(lambda x: x.var(ddof=1), (4,))])
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    correction: Any = None,
    **given: Any,
) -> Any:
    if len(given) > ("mean" in given):
        raise NotImplementedError("its rule does not know one of the keywords")
    centre = given["mean"] if given else mean(a, axis, dtype, keepdims=axis is not None, where=where)
    squares = in_dtype(squared(a - centre), dtype)
    count, lost = _count(squares, axis, keepdims, where), ddof if correction is None else correction
    if not (is_constant(lost) and lost == 0):
        count = max(count - lost, 0) if where is True else np.maximum(count - lost, 0)
    return total(squares, axis, keepdims=keepdims, where=where) / count


@composite(np.std, method="std", samples=_masked_samples(np.std))
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return root_of_squares(var(a, axis, dtype, **options))


def _infer_root(x: Any) -> Numeric:
    return numeric_type(x).shaped(numeric_type(x).shape)


def _slope_of_root(out: Any, x: Any) -> Any:
    return 0.5 / np.where(out == 0, np.inf, out)  # the slope at the kink is 0


root_of_squares = Primitive(
    "root_of_squares",
    _infer_root,
    lambda py, x: py.np.sqrt(x),
    RuleKind.ELEMENTWISE,
    _slope_of_root,
    hint="norm",
    formula=Formula("np.sqrt({0})"),
)
