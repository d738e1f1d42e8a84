"""Masked operations: each element of the result comes from one operand only."""

from typing import Any

import numpy as np

from ..ir.primitive import Derivative, Primitive
from .arithmetic import cast
from .table import REAL, Input, Only, case, composite, elementwise, infer_elementwise, is_constant


def _where_slopes(out: Any, condition: Any, x: Any, y: Any) -> Any:
    return None, Only(condition), Only(np.logical_not(condition))


def _spell_where(py: Any, condition: Any, x: Any, y: Any) -> Any:
    if py.result.device:
        return py.np.where(condition if py.type(condition).ndim else py.np.asarray(condition), x, y)
    if py.result.ndim:
        return py.np.where(condition, x, y)
    if py.result.dtype == np.float64:
        return py.conditional(condition, x, y)
    return py.np.where(condition, x, y)[()]


select = Primitive(
    "where",
    infer_elementwise(np.where),
    _spell_where,
    Derivative.ELEMENTWISE,
    _where_slopes,
    evaluate=lambda condition, x, y: np.where(condition, x, y)[()],
)


@composite(np.where, arrays=3, samples=[case(lambda x, y: np.where(x > y, x * x, y), (2, 3), (3,))])
def where(condition: Any, x: Any, y: Any, /) -> Any:
    return select(condition if condition.dtype == bool else condition != 0, x, y)


def _split_ties(out: Any, x: Any, y: Any) -> Any:
    return 1.0 - 0.5 * cast(x == y, out.dtype)


# A NaN compares false, so these masks let it through to the gradient.
@elementwise(np.maximum, REAL, REAL)
def maximum(out: Any, x: Any, y: Any) -> Any:
    share = _split_ties(out, x, y)
    return Only(np.logical_not(x < y), share), Only(np.logical_not(y < x), share)


@elementwise(np.minimum, REAL, REAL)
def minimum(out: Any, x: Any, y: Any) -> Any:
    share = _split_ties(out, x, y)
    return Only(np.logical_not(y < x), share), Only(np.logical_not(x < y), share)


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
    Derivative.ELEMENTWISE,
    _clip_slopes,
    numeric=(0, 1, 2),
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
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    return +a if low is None and high is None else clamp(a, low, high)
