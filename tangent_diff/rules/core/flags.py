"""The steps of a careful backward pass, whose cotangents have flags that tell which elements the result reaches."""

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex, Effect, Primitive, RuleKind
from ...ir.types import Object
from ...runtime import Shadows
from ..table import infer_elementwise

# The shadows that hold the flags of arrays and containers, as numbers that are not 0 where they are reached.
flags_of = Primitive(
    "flags_of", lambda shadow: Object(Shadows), lambda py, x: py.runtime.flags_of(x), effect=Effect.LOAD, hint="used"
)
ends_finite = Primitive(
    "ends_finite",
    lambda shadow: numeric_type(True),
    lambda py, shadow: py.runtime.ends_finite(shadow),
    effect=Effect.LOAD,
    hint="is_finite",
)
varying_pins = replace(ends_finite, name="varying_pins", spell=lambda py, x: py.runtime.varying_pins(x), hint="pins")
# The flags of a direction that nothing differentiates: its zeros are left out.
is_seeded = Primitive(
    "is_seeded", infer_elementwise(lambda d: d != 0), lambda py, d: py.operator(operator.ne, d, 0), hint="used"
)
# In a lean pass, ahead of code that could turn a spoilt gradient into a wrong number.
require_finite = Primitive(
    "require_finite",
    lambda *values: None,
    lambda py, *values: py.runtime.require_finite(*values),
    effect=Effect.OBSERVE,
)


def _no_slope(out: Any, x: Any) -> Any:
    return math.nan


def _spell_zeros(py: Any, x: Any) -> Any:
    if py.result.ndim:
        return py.np.zeros_like(x)
    # A device scalar that a loop starts from may be a number on the host, which CuPy's `zeros_like` refuses.
    return py.np.zeros_like(py.np.asarray(x) if py.result.device else x)[()]


# Zero, with a slope of NaN. It stands for a pinned partial, which has no derivative unless the pin is a constant.
pinned_partial = Primitive(
    "pinned_partial",
    infer_elementwise(np.sign),
    _spell_zeros,
    RuleKind.ELEMENTWISE,
    _no_slope,
    on_complex=Complex.HOLOMORPHIC,
)


def all_finite(x: Any) -> Any:
    return np.isfinite(x).all() if x.ndim else np.isfinite(x)


def is_ordinary(x: Any) -> Any:
    return np.isfinite(x) & (x != 0)


def pinned_by_infinity(out: Any, own: Any, other: Any, partial: Any) -> Any:
    """Where an infinite operand decides the result, as in `x + inf` and `x / inf`, but not in `max(x, -inf)`."""
    return np.isinf(other) & np.isfinite(own) & (np.isinf(out) | np.logical_not(is_ordinary(partial)))


def holds(out: Any, ends_finite: Any) -> Any:
    """Where a pin holds. A result that is not finite keeps the slope that the chain rule gives it."""
    return np.isfinite(out) | (np.isinf(out) & ends_finite)


def unless_spoilt(value: Any, is_kept: Any, fill: float) -> Any:
    return np.where(np.isfinite(value) | is_kept, value, fill)
