"""Exponentials, logarithms, trigonometry and special functions."""

import math
from typing import Any

import numpy as np

from ... import runtime
from ...ir.primitive import Complex, Formula, Primitive, RuleKind
from ...ir.types import FLOAT
from ..table import (
    ABOVE_ONE,
    CALL,
    GPU_CALL,
    LOGISTIC,
    POSITIVE,
    REAL,
    RULES,
    SLOW_CALL,
    UNIT,
    Input,
    case,
    composite,
    elementwise,
    holomorphic,
    infer_elementwise,
    is_complex,
    is_constant,
)
from .arithmetic import pinned_by_overflow

_LOG, _SLOW_LOG = Formula(domain="{0} > 0"), Formula(domain="{0} > 0", is_slow=True)
_GROWING: dict[str, Any] = {"singular": True, "pins": pinned_by_overflow}


@holomorphic(np.exp, scalar=math.exp, **_GROWING, hint="exp", formula=Formula(domain="{0} < 709"))
def exp(out: Any, x: Any) -> Any:
    return out


@holomorphic(np.exp2, scalar=math.exp2, **_GROWING, formula=GPU_CALL)
def exp2(out: Any, x: Any) -> Any:
    return math.log(2) * out


@holomorphic(np.expm1, scalar=math.expm1, **_GROWING, formula=SLOW_CALL)
def expm1(out: Any, x: Any) -> Any:
    return np.exp(x)  # out + 1 would cancel far below zero


@holomorphic(np.log, POSITIVE, scalar=math.log, singular=True, hint="log", raises_at_poles=True, formula=_LOG)
def log(out: Any, x: Any) -> Any:
    return 1.0 / x


_math_log = RULES[math.log]


@composite(math.log, samples=[case(math.log, Input((), *POSITIVE)), case(math.log, *[Input((), *ABOVE_ONE)] * 2)])
def log_to_base(x: Any, base: Any = None, /) -> Any:
    return _math_log(x) if base is None else _math_log(x) / _math_log(base)  # type: ignore[operator]


@holomorphic(np.log2, POSITIVE, scalar=math.log2, singular=True, raises_at_poles=True, formula=_SLOW_LOG)
def log2(out: Any, x: Any) -> Any:
    return 1 / math.log(2) / x


@holomorphic(np.log10, POSITIVE, scalar=math.log10, singular=True, raises_at_poles=True, formula=_SLOW_LOG)
def log10(out: Any, x: Any) -> Any:
    return 1 / math.log(10) / x


@holomorphic(np.log1p, POSITIVE, scalar=math.log1p, singular=True, raises_at_poles=True, formula=SLOW_CALL)
def log1p(out: Any, x: Any) -> Any:
    return 1.0 / (1.0 + x)


def _slope_of_logistic(out: Any, x: Any) -> Any:
    return out * (1.0 - out)


# `1 / (1 + exp(-x))` becomes this, whose partial is finite where the exponential overflows.
logistic = Primitive(
    "logistic",
    infer_elementwise(np.exp),
    lambda py, x: 1 / (1 + py.np.exp(-x)),
    RuleKind.ELEMENTWISE,
    _slope_of_logistic,
    on_complex=Complex.HOLOMORPHIC,
    hint="sigmoid",
    formula=LOGISTIC,
)


def _slope_of_softplus(out: Any, x: Any) -> Any:
    return logistic(x)


# Lends its slope to `log(1 + exp(x))`.
softplus = Primitive(
    "softplus",
    infer_elementwise(np.exp),
    lambda py, x: py.np.log1p(py.np.exp(x)),
    RuleKind.ELEMENTWISE,
    _slope_of_softplus,
)


def _slope_of_log_logistic(out: Any, x: Any, p: Any, is_complement: bool) -> Any:
    return -p if is_complement else 1.0 - p, None, None


# Lends its slope to `log(p)` and `log(1 - p)`, where `p` is the logistic function of `x`.
log_logistic = Primitive(
    "log_logistic",
    lambda x, p, is_complement: p.type,
    lambda py, x, p, is_complement: py.np.log(1 - p if py.operands[2] else p),
    RuleKind.ELEMENTWISE,
    _slope_of_log_logistic,
    static=(2,),
)


def share_of_sum(x: Any, out: Any) -> Any:
    """exp(x - out), taking two terms that are both -inf as equal."""
    empty = out == -np.inf
    return np.exp(np.where(empty, -math.log(2), x) - np.where(empty, 0.0, out))


_LOG_SUM = (
    f"{{0}} + {math.log(2)} if {{0}} == {{1}} else np.maximum({{0}}, {{1}}) + np.log1p(np.exp(-abs({{0}} - {{1}})))"
)


@elementwise(np.logaddexp, REAL, REAL, formula=Formula(_LOG_SUM, is_slow=True, on_gpu=False))
def logaddexp(out: Any, x: Any, y: Any) -> Any:
    if any([is_constant(each) and math.isfinite(each) for each in (x, y)]):  # a softplus, whose value is slow
        is_ahead = x > y
        ratio = np.exp(np.where(is_ahead, y - x, x - y))
        return np.where(is_ahead, 1.0, ratio) / (1.0 + ratio), np.where(is_ahead, ratio, 1.0) / (1.0 + ratio)
    return share_of_sum(x, out), share_of_sum(y, out)


@elementwise(np.logaddexp2, REAL, REAL)
def logaddexp2(out: Any, x: Any, y: Any) -> Any:
    return share_of_sum(math.log(2) * x, math.log(2) * out), share_of_sum(math.log(2) * y, math.log(2) * out)


@holomorphic(np.sin, scalar=math.sin, hint="sin", formula=CALL)
def sin(out: Any, x: Any) -> Any:
    return np.cos(x)


@holomorphic(np.cos, scalar=math.cos, hint="cos", formula=CALL)
def cos(out: Any, x: Any) -> Any:
    return -np.sin(x)


@holomorphic(np.tan, UNIT, scalar=math.tan, hint="tan", formula=SLOW_CALL)
def tan(out: Any, x: Any) -> Any:
    return 1.0 + out * out


def _signed_like(root: Any, estimate: Any) -> Any:
    """On a branch cut the sign of a zero picks the side, and arithmetic loses it. The result still tells."""
    return np.where((root * np.conj(estimate)).real < 0, -root, root)


@holomorphic(np.arcsin, UNIT, scalar=math.asin, singular=True, formula=SLOW_CALL)
def arcsin(out: Any, x: Any) -> Any:
    root = np.sqrt(1.0 - x * x)
    return 1.0 / (_signed_like(root, np.cos(out)) if is_complex(x) else root)


@holomorphic(np.arccos, UNIT, scalar=math.acos, singular=True, formula=SLOW_CALL)
def arccos(out: Any, x: Any) -> Any:
    root = np.sqrt(1.0 - x * x)
    return -1.0 / (_signed_like(root, np.sin(out)) if is_complex(x) else root)


@holomorphic(np.arctan, scalar=math.atan, total=True, formula=SLOW_CALL)
def arctan(out: Any, x: Any) -> Any:
    return 1.0 / (1.0 + x * x)


@elementwise(np.arctan2, REAL, POSITIVE, scalar=math.atan2, singular=True, total=True, formula=SLOW_CALL)
def arctan2(out: Any, y: Any, x: Any) -> Any:
    length = np.hypot(x, y)  # the sum of the squares may overflow, or underflow
    length = np.where(length == 0, 1.0, length)
    return x / length / length, -(y / length / length)


@holomorphic(np.sinh, scalar=math.sinh, **_GROWING, formula=SLOW_CALL)
def sinh(out: Any, x: Any) -> Any:
    return np.cosh(x)


@holomorphic(np.cosh, scalar=math.cosh, **_GROWING, formula=SLOW_CALL)
def cosh(out: Any, x: Any) -> Any:
    return np.sinh(x)


@holomorphic(np.tanh, scalar=math.tanh, hint="tanh", total=True, formula=CALL)
def tanh(out: Any, x: Any) -> Any:
    return 1.0 - out * out


@holomorphic(np.arcsinh, scalar=math.asinh, formula=SLOW_CALL)
def arcsinh(out: Any, x: Any) -> Any:
    return 1.0 / (_signed_like(np.sqrt(x * x + 1.0), np.cosh(out)) if is_complex(x) else np.hypot(x, 1.0))


@holomorphic(np.arccosh, ABOVE_ONE, scalar=math.acosh, singular=True, formula=SLOW_CALL)
def arccosh(out: Any, x: Any) -> Any:
    root = np.sqrt(x - 1.0) * np.sqrt(x + 1.0)
    return 1.0 / (_signed_like(root, np.sinh(out)) if is_complex(x) else root)


@holomorphic(np.arctanh, UNIT, scalar=math.atanh, singular=True, raises_at_poles=True, formula=SLOW_CALL)
def arctanh(out: Any, x: Any) -> Any:
    return 1.0 / (1.0 - x * x)


@elementwise(np.deg2rad, also=[np.radians], scalar=math.radians, formula=Formula(f"{{0}} * {math.pi / 180}"))
def deg2rad(out: Any, x: Any) -> Any:
    return math.pi / 180


@elementwise(np.rad2deg, also=[np.degrees], scalar=math.degrees, formula=Formula(f"{{0}} * {180 / math.pi}"))
def rad2deg(out: Any, x: Any) -> Any:
    return 180 / math.pi


@elementwise(math.erf, total=True, formula=CALL)
def erf(out: Any, x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * math.exp(-x * x)


@elementwise(math.erfc, total=True, formula=CALL)
def erfc(out: Any, x: Any) -> Any:
    return -2 / math.sqrt(math.pi) * math.exp(-x * x)


@holomorphic(np.sinc)
def sinc(out: Any, x: Any) -> Any:
    is_small = abs(x) < 0.05  # where the quotient cancels
    t = np.where(is_small, math.pi * x, 0.0)
    square = t * t
    series = math.pi * t * (-1 / 3 + square * (1 / 30 + square * (-1 / 840 + square * (1 / 45360 - square / 3991680))))
    return np.where(is_small, series, (np.cos(math.pi * x) - out) / np.where(is_small, 1.0, x))


def _infer_bessel(x: Any, order: int) -> Any:
    return infer_elementwise(np.i0)(x)


def _spell_bessel(py: Any, x: Any, order: int) -> Any:
    if order:
        return py.runtime.bessel_i(x, order)
    return py.np.i0(x) if py.type(x).ndim else py.np.i0(x)[()]


def _slope_of_bessel(out: Any, x: Any, order: int) -> Any:
    return 0.5 * (_bessel(x, order - 1) + _bessel(x, order + 1)) if order else _bessel(x, 1)


_bessel = Primitive(
    "bessel_i", _infer_bessel, _spell_bessel, RuleKind.ELEMENTWISE, _slope_of_bessel, static=(1,), singular=True
)


@composite(np.i0, runtime.bessel_i, samples=[case(np.i0, (2, 3)), case(lambda x: runtime.bessel_i(x, 2), ())])
def bessel_i(x: Any, order: int = 0) -> Any:
    return _bessel(x, order)


@elementwise(math.gamma, POSITIVE, singular=True)
def gamma(out: Any, x: Any) -> Any:
    return out * _polygamma(x, 0)


@elementwise(math.lgamma, POSITIVE, singular=True)
def lgamma(out: Any, x: Any) -> Any:
    return _polygamma(x, 0)


def _slope_of_polygamma(out: Any, x: Any, order: int) -> Any:
    return _polygamma(x, order + 1)


_polygamma = Primitive(
    "polygamma",
    lambda x, order: FLOAT,
    lambda py, x, order: py.runtime.polygamma(x, order),
    RuleKind.ELEMENTWISE,
    _slope_of_polygamma,
    static=(1,),
    singular=True,
)


@composite(runtime.polygamma, samples=[case(lambda x: runtime.polygamma(x, 0), Input((), -0.8, -0.2))])
def polygamma(x: Any, order: int) -> Any:
    return _polygamma(x, order)
