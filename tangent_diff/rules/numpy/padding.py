"""`np.pad`."""

from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type
from ...ir.types import Dim, Length, Numeric, is_fixed, maybe_one
from ..arguments import along, laid_along, require_inexact
from ..core.arithmetic import astype
from ..table import case, composite, constant, is_constant, linear, normalize_axis

_STATISTICS = ("maximum", "minimum", "mean", "median")


def _padded_length(dim: Dim, before: Any, after: Any) -> Dim:
    if any(numeric_type(width).dtype.kind not in "iu" for width in (before, after)):
        raise TypeError("the widths must be integers")
    if isinstance(before, Var) or isinstance(after, Var):
        return Length(("padded", dim, before, after))
    extra = int(before + after)
    if isinstance(dim, int) or not extra:
        return dim + extra if isinstance(dim, int) else dim
    return Length(("sum", dim, extra), extra == 1 or (maybe_one(dim) and extra < 2), is_fixed(dim))


def _infer_padded(x: Any, widths: tuple) -> Numeric:
    found = numeric_type(x)
    return found.array([_padded_length(dim, *pair) for dim, pair in zip(found.shape, widths, strict=True)])


def _spell_padded(py: Any, x: Any, widths: tuple) -> Any:
    if len(set(py.operands[1])) > 1:
        return py.np.pad(x, widths)
    return py.np.pad(x, widths[0] if len(set(py.operands[1][0])) > 1 else widths[0][0])


def _amid_zeros(x: Any, widths: Any) -> Any:
    if any([min(pair) < 0 for pair in widths]):
        raise ValueError
    padded = np.zeros(tuple([x.shape[k] + widths[k][0] + widths[k][1] for k in tuple(range(x.ndim))]), x.dtype)
    padded[tuple([slice(widths[k][0], widths[k][0] + x.shape[k]) for k in tuple(range(x.ndim))])] = x
    return padded


@linear(_infer_padded, _spell_padded, moves=True, hint="padded", expansion=_amid_zeros)
def zero_padded(d: Any, x: Any, widths: Any) -> Any:
    return d[tuple([_inside(d, k, widths[k][0], widths[k][1]) for k in tuple(range(d.ndim))])]


def _inside(padded: Any, axis: int, before: Any, after: Any) -> Any:
    start = None if is_constant(before) and before == 0 else before
    return slice(start, (-after or None) if is_constant(after) else padded.shape[axis] - after)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (value is not None and value.ndim > 0)


def _repeated_to(items: Any, count: int) -> Any:
    items = tuple(items)
    if len(items) not in (1, count):
        raise NotImplementedError("it takes one value, one pair, or a pair for each axis")
    return items if len(items) == count else items * count


def _pairs(value: Any, ndim: int) -> Any:
    """A (before, after) for each axis."""
    if isinstance(value, dict):
        given = {normalize_axis(axis, ndim): _pairs(width, 1)[0] for axis, width in value.items()}
        return tuple([given.get(axis, (0, 0)) for axis in tuple(range(ndim))])
    if not _is_sequence(value):
        return ((value, value),) * ndim
    if not _is_sequence(value[0]):
        return (_repeated_to(value, 2),) * ndim
    return _repeated_to([_repeated_to(pair, 2) for pair in value], ndim)


def _sources(length: Any, before: Any, after: Any, mode: str) -> Any:
    """The place that each element of a padded axis is copied from."""
    places = np.arange(-before, length + after)
    if mode == "edge":
        return np.clip(places, 0, length - 1)
    if mode == "wrap":
        return places % length
    if mode == "reflect":
        return length - 1 - abs(places % max(2 * length - 2, 1) - length + 1)
    return np.minimum(places % (2 * length), (-1 - places) % (2 * length))


def _continued(a: Any, k: int, before: Any, after: Any, mode: str) -> Any:
    """Only the borders are gathered, so only their cotangents need a scatter."""
    places = _sources(a.shape[k], before, after, mode)
    return np.concatenate([a[along(k, places[:before])], a, a[along(k, places[before + a.shape[k] :])]], k)


def _oddly_reflected(a: Any, k: int, before: Any, after: Any, mode: str) -> Any:
    """Padding with `reflect_type="odd"`. Every second reflection shifts the values by `2 * (last - first)`."""
    length = a.shape[k]
    period = max(2 * length - 2, 1) if mode == "reflect" else 2 * length
    turns, places = divmod(laid_along(np.arange(-before, length + after), k, a.ndim), period)
    first, last = a[along(k, slice(1))], a[along(k, slice(-1, None))]
    even = a[along(k, _sources(length, before, after, mode))]
    # Just before the array, the nearest end is the first.
    mirrored = np.where(turns < 0, 2 * first - even, 2 * last - even)
    steps = astype(np.where((places >= length) & (turns < 0), turns + 1, turns), a.dtype)
    values = np.where(places < length, even, mirrored)
    return np.where(steps == 0, values, values + 2 * steps * (last - first))


def _by_function(array: Any, widths: Any, function: Any, options: dict) -> Any:
    padded = zero_padded(array, widths)
    for k in tuple(range(array.ndim)):
        lanes = np.moveaxis(padded, k, -1)
        for index in np.ndindex(lanes.shape[:-1]):
            function(lanes[index], widths[k], k, options)
    return padded


def _block(value: Any, a: Any, axis: int, width: Any) -> Any:
    return np.full((*a.shape[:axis], width, *a.shape[axis + 1 :]), value, a.dtype)


def _ramp(end: Any, edge: Any, axis: int, width: Any) -> Any:
    return astype(end + (edge - end) * laid_along(np.arange(width) / max(width, 1), axis, edge.ndim), edge.dtype)


def _statistic(mode: str, part: Any, axis: int) -> Any:
    function = np.max if mode == "maximum" else np.min if mode == "minimum" else getattr(np, mode)
    return function(part, axis, keepdims=True)


def _borders(a: Any, k: int, widths: Any, mode: str, values: Any) -> Any:
    if mode == "constant":
        return _block(values[0], a, k, widths[0]), _block(values[1], a, k, widths[1])
    if mode == "linear_ramp":
        first, last = a[along(k, slice(1))], a[along(k, slice(-1, None))]
        return _ramp(values[0], first, k, widths[0]), np.flip(_ramp(values[1], last, k, widths[1]), k)
    first, last = a[along(k, slice(values[0]))], a if values[1] is None else a[along(k, slice(-values[1], None))]
    return _block(_statistic(mode, first, k), a, k, widths[0]), _block(_statistic(mode, last, k), a, k, widths[1])


@composite(
    np.pad,
    samples=[
        case(lambda x: (np.pad(x, 1), np.pad(x, (0, 2)), np.pad(x, [(0, 0), (2, 1)])), (2, 3)),
        case(lambda x, y: np.pad(x, ((1, 0), (2, 1)), constant_values=((y, 1), (2, -y))), (2, 3), ()),
        case(lambda x: tuple([np.pad(x, (2, 5), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]), (1, 3)),
        case(lambda x: tuple([np.pad(x, (4, 7), mode, reflect_type="odd") for mode in ("reflect", "symmetric")]), (3,)),
        case(lambda x, y: np.pad(x, (2, 3), "linear_ramp", end_values=(y, 1)), (2, 3), ()),
        case(lambda x: (np.pad(x, 1, "mean"), np.pad(x, 1, "maximum", stat_length=2)), (3, 4)),
    ],
)
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    if not array.ndim:
        return np.array(array)
    if isinstance(mode, str):
        return _in_mode(array, pad_width, mode, **options)
    return _by_function(array, _pairs(pad_width, array.ndim), mode, options)


def _in_mode(
    array: Any,
    pad_width: Any,
    mode: str,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Any:
    mode, widths = constant(mode), _pairs(pad_width, array.ndim)
    if mode == "empty" or (mode == "constant" and is_constant(constant_values) and constant_values == 0):
        return zero_padded(array, widths)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", *_STATISTICS):
        raise NotImplementedError(f"mode={mode!r} is not supported")
    if mode == "linear_ramp" or mode in _STATISTICS:
        require_inexact(array)
    values = constant_values if mode == "constant" else end_values if mode == "linear_ramp" else stat_length
    result = array
    for k in tuple(range(array.ndim)):
        before, after = widths[k]
        if is_constant(before) and is_constant(after) and before == after == 0:
            continue
        if before < 0 or after < 0:
            raise ValueError("index can't contain negative values")
        if mode in ("reflect", "symmetric") and constant(reflect_type) == "odd":
            result = _oddly_reflected(result, k, before, after, mode)
        elif mode in ("edge", "wrap", "reflect", "symmetric"):
            result = _continued(result, k, before, after, mode)
        else:
            first, last = _borders(result, k, widths[k], mode, _pairs(values, array.ndim)[k])
            result = np.concatenate([first, result, last], k)
    return array.copy() if result is array else result
