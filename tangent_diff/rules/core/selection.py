"""Masked operations: each element of the result comes from one operand only."""

from typing import Any

import numpy as np

from ...ir.primitive import Complex, Formula, Operands, Primitive, RuleKind
from ...ir.types import is_array_type
from ..arguments import numeric, result_dtype
from ..signatures import stored
from ..table import (
    REAL,
    Input,
    Only,
    case,
    composite,
    constant,
    elementwise,
    infer_elementwise,
    is_array,
    is_constant,
    is_long_list,
)
from .arithmetic import astype, cast


def _where_slopes(out: Any, condition: Any, x: Any, y: Any) -> Any:
    return None, Only(condition), Only(np.logical_not(condition))


def _spell_where(py: Any, condition: Any, x: Any, y: Any) -> Any:
    if py.result.device:
        return py.np.where(condition if py.type(condition).ndim else py.np.asarray(condition), x, y)
    if py.result.ndim:
        return py.np.where(condition, x, y)
    if all(py.type(each).dtype == np.float64 for each in (x, y)):
        # The result is typed as a scalar, so a 0-d array must not pass through: `*=` would write into it.
        return py.conditional(condition, *(v[()] if is_array_type(py.type(v)) else v for v in (x, y)))
    return py.np.where(condition, x, y)[()]


select = Primitive(
    "where",
    infer_elementwise(np.where),
    _spell_where,
    RuleKind.ELEMENTWISE,
    _where_slopes,
    evaluate=lambda condition, x, y: np.where(condition, x, y)[()],  # type: ignore[call-overload]
    piecewise_polynomial=True,
    on_complex=Complex.HOLOMORPHIC,
)


@composite(np.where, arrays=3, samples=[case(lambda x, y: np.where(x > y, x * x, y), (2, 3), (3,))])
def where(condition: Any, x: Any, y: Any, /) -> Any:
    return select(condition if condition.dtype == bool else condition != 0, x, y)


def _split_ties(out: Any, x: Any, y: Any) -> Any:
    return 1.0 - 0.5 * cast(x == y, out.dtype)


# A NaN compares false, so these masks let it through to the gradient.
@elementwise(
    np.maximum,
    REAL,
    REAL,
    on_complex=Complex.HOLOMORPHIC,
    piecewise_polynomial=True,
    formula=Formula("", Operands.NUMBERS),
)
def maximum(out: Any, x: Any, y: Any) -> Any:
    share = _split_ties(out, x, y)
    return Only(np.logical_not(x < y), share), Only(np.logical_not(y < x), share)


@elementwise(
    np.minimum,
    REAL,
    REAL,
    on_complex=Complex.HOLOMORPHIC,
    piecewise_polynomial=True,
    formula=Formula("", Operands.NUMBERS),
)
def minimum(out: Any, x: Any, y: Any) -> Any:
    share = _split_ties(out, x, y)
    return Only(np.logical_not(y < x), share), Only(np.logical_not(x < y), share)


@elementwise(np.fmax, REAL, REAL, on_complex=Complex.HOLOMORPHIC)
def fmax(out: Any, x: Any, y: Any) -> Any:
    share = _split_ties(out, x, y)
    return Only(x == out, share), Only(y == out, share)


@elementwise(np.fmin, REAL, REAL, on_complex=Complex.HOLOMORPHIC)
def fmin(out: Any, x: Any, y: Any) -> Any:
    share = _split_ties(out, x, y)
    return Only(x == out, share), Only(y == out, share)


def _clip_slopes(out: Any, x: Any, low: Any, high: Any) -> Any:
    if high is None:
        return Only(np.logical_not(x < low)), Only(x < low), None
    if low is None:
        return Only(np.logical_not(x > high)), None, Only(x > high)
    if is_constant(low) and is_constant(high) and low <= high:
        return Only(np.logical_not((x < low) | (x > high))), None, None
    capped = (x > high) | (low > high)
    return Only(np.logical_not((x < low) | capped)), Only((x < low) & np.logical_not(capped)), Only(capped)


_infer_clip = infer_elementwise(np.clip)
clamp = Primitive(
    "clip",
    lambda x, low, high: _infer_clip(x, high if low is None else low, low if high is None else high),
    lambda py, x, low, high: py.np.clip(x, low, high),
    RuleKind.ELEMENTWISE,
    _clip_slopes,
    numeric=(0, 1, 2),
    piecewise_polynomial=True,
    on_complex=Complex.HOLOMORPHIC,
)


@composite(
    np.clip,
    method="clip",
    samples=[
        case(lambda x: np.clip(x, -0.5, 1), (2, 3)),
        case(lambda x: x.clip(max=0.2) + np.clip(x, 0.1, None), (2, 3)),
        case(np.clip, (4, 3), Input((3,), -1, 0.5), Input((4, 1), -0.5, 1)),
    ],
)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
    where: Any = True,
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if dtype is None else astype(a, dtype, copy=False)
    result = +a if low is None and high is None else clamp(a, low, high)
    return stored(result if dtype is None else astype(result, dtype, copy=False), out, where)


def _listed(items: Any) -> Any:
    return [items[k] for k in tuple(range(constant(len(items))))] if is_array(items) else items


@composite(np.select, arrays=0, samples=[case(lambda x, y: np.select([x < -1, x < 1], [x * x, y], y / 2), (2, 4), ())])
def select_among(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    condlist, choicelist = _listed(condlist), _listed(choicelist)
    if is_long_list(condlist) or len(tuple(condlist)) != len(tuple(choicelist)):
        raise NotImplementedError("it takes two short lists of one length")
    choices, result = tuple([numeric(choice) for choice in choicelist]), numeric(default)
    result = astype(result, result_dtype(result, *choices), copy=False)
    for condition, choice in zip(tuple(condlist)[::-1], choices[::-1]):  # noqa: B905
        result = np.where(condition, choice, result)
    return np.asarray(result)


@composite(
    np.choose,
    method="choose",
    samples=[case(lambda x, y: np.choose([[1], [4], [-1]], [x, y, 2.0], mode="wrap"), (3, 2), (2,))],
)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    options = tuple([numeric(choice) for choice in tuple(choices)])
    picks = a % len(options) if constant(mode) == "wrap" else np.clip(a, 0, len(options) - 1)
    if constant(mode) not in ("wrap", "clip") and np.any(picks != a):
        raise ValueError("invalid entry in choice array")
    result = astype(options[0], result_dtype(*options), copy=False)
    for k in tuple(range(1 if len(options) > 1 else 0, len(options))):
        result = np.where(picks == k, options[k], result)
    return result


@composite(
    np.piecewise,
    samples=[case(lambda x, y: np.piecewise(x, [x < -1, x > 1], [np.cos, y, np.exp]), (2, 4), ())],
)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    if not isinstance(condlist, (list, tuple)) and condlist.ndim == x.ndim:
        condlist = (condlist,)
    masks, pieces = tuple([np.asarray(each, bool) for each in tuple(condlist)]), tuple(funclist)
    if len(pieces) == len(masks) + 1:
        masks = (*masks, np.asarray(~np.any(masks, axis=0)))
    if len(pieces) != len(masks) or masks[0].ndim != x.ndim:
        raise NotImplementedError("it takes a function for each condition, and at most one more")
    values = np.atleast_1d(x)
    result = np.zeros(values.shape, x.dtype)
    for mask, piece in zip(masks, pieces):  # noqa: B905
        chosen = np.atleast_1d(mask)
        if not callable(piece):
            result[chosen] = piece
        elif chosen.any():
            result[chosen] = piece(values[chosen], *args, **kw)
    return result if x.ndim else result.reshape(())
