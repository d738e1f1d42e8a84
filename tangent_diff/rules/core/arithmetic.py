"""Arithmetic, powers, rounding and conversions."""

import math
import operator
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import Op, Var, numeric_type
from ...ir.primitive import Aliasing, Complex, Formula, Operands, Primitive
from ...ir.types import FLOAT, INT, Kind, Numeric
from ..table import (
    CALL,
    CONVERSION,
    GPU_CALL,
    POSITIVE,
    REAL,
    SAMPLES,
    Input,
    Only,
    case,
    composite,
    elementwise,
    holomorphic,
    is_array,
    is_complex,
    is_constant,
    pointwise,
    same_type,
    static,
    unit_slope,
)

_ABS = Formula("abs({0})", Operands.NUMBERS)
_POLYNOMIAL: dict[str, Any] = {"total": True, "piecewise_polynomial": True}


def _arithmetic(symbol: str) -> Formula:
    return Formula(f"{{0}} {symbol} {{1}}", Operands.NUMBERS)


def _division(symbol: str) -> Formula:
    return Formula(f"{{0}} {symbol} {{1}}", Operands.NUMBERS, is_slow=True, on_gpu=False)


@holomorphic(np.add, REAL, REAL, operator=operator.add, formula=_arithmetic("+"), **_POLYNOMIAL)
def add(out: Any, x: Any, y: Any) -> Any:
    return 1.0, 1.0


@holomorphic(np.subtract, REAL, REAL, operator=operator.sub, formula=_arithmetic("-"), **_POLYNOMIAL)
def subtract(out: Any, x: Any, y: Any) -> Any:
    return 1.0, -1.0


def pinned_by_zero(out: Any, x: Any, y: Any) -> Any:
    return y == 0, x == 0


def pinned_by_overflow(out: Any, x: Any) -> Any:
    return np.isinf(out) & np.isfinite(x)


def _pins_of_power(out: Any, x: Any, y: Any) -> Any:
    has_overflowed = pinned_by_overflow(out, x) & (x != 0)
    return has_overflowed | (y == 0), has_overflowed | (x == 0) | (x == 1)


@holomorphic(
    np.multiply, REAL, REAL, operator=operator.mul, formula=_arithmetic("*"), pins=pinned_by_zero, **_POLYNOMIAL
)
def multiply(out: Any, x: Any, y: Any) -> Any:
    return y, x


@holomorphic(
    np.divide,
    REAL,
    POSITIVE,
    operator=operator.truediv,
    singular=True,
    raises_at_poles=True,
    pins=pinned_by_zero,
    formula=Formula("{0} / {1}"),
)
def divide(out: Any, x: Any, y: Any) -> Any:
    return 1.0 / y, -(out / y)


@holomorphic(np.negative, operator=operator.neg, formula=Formula("-{0}", Operands.NUMBERS), **_POLYNOMIAL)
def negative(out: Any, x: Any) -> Any:
    return -1.0


@holomorphic(np.positive, operator=operator.pos, total=True, formula=Formula("{0}", Operands.NUMBERS))
def positive(out: Any, x: Any) -> Any:
    return 1.0


@elementwise(np.remainder, REAL, POSITIVE, operator=operator.mod, formula=_division("%")._replace(is_slow=False))
def remainder(out: Any, x: Any, y: Any) -> Any:
    return 1.0, -(x // y)


@elementwise(np.fmod, REAL, POSITIVE, scalar=math.fmod)
def fmod(out: Any, x: Any, y: Any) -> Any:
    return 1.0, -np.rint((x - out) / y)


def is_singular(op: Op) -> bool:
    """Whether finite operands can give a partial that is not finite."""
    if op.primitive in (divide, power) and not isinstance(op.args[1], Var):
        return bool(op.primitive is power and op.args[1] < 1)
    return op.primitive.singular


def _power_slopes(out: Any, x: Any, y: Any) -> Any:
    # Each `where` acts only where the formula is 0 * inf, so mixed second derivatives stay right.
    if not is_constant(y):
        by_base = y * np.power(x, np.where((x == 0) & (y == 0), 1.0, y - 1))
    elif y == 0:
        by_base = None
    elif y == 1:
        by_base = 1.0
    elif y == 2:
        by_base = 2.0 * x
    else:
        by_base = y * x ** (y - 1)
    if is_complex(out):
        return by_base, out * np.log(cast(np.where(x == 0, 1.0, x), out.dtype))
    if is_constant(x):
        return by_base, out * (math.log(x) if x > 0 else 0.0 if x == 0 else math.nan)
    return by_base, out * np.log(np.where(x == 0, 1.0, x))


power = pointwise(
    np.power,
    _power_slopes,
    domains=(POSITIVE, REAL),
    operator=operator.pow,
    scalar=math.pow,
    singular=True,
    pins=_pins_of_power,
    on_complex=Complex.HOLOMORPHIC,
    formula=Formula("{0} ** {1}"),
)
_infer_power = power.infer


def _infer_power_of_integers(x: Any, y: Any) -> Any:
    found = _infer_power(x, y)
    return FLOAT if found == INT and isinstance(y, int) and y < 0 else found


power.infer = _infer_power_of_integers


@holomorphic(np.square, piecewise_polynomial=True, formula=Formula("{0} ** 2", Operands.NUMBERS))
def square(out: Any, x: Any) -> Any:
    return 2.0 * x


@holomorphic(np.sqrt, POSITIVE, scalar=math.sqrt, singular=True, hint="root", formula=CALL)
def sqrt(out: Any, x: Any) -> Any:
    return 0.5 / out


@elementwise(np.cbrt, POSITIVE, scalar=math.cbrt, singular=True, hint="root", formula=GPU_CALL)
def cbrt(out: Any, x: Any) -> Any:
    return 1.0 / (3.0 * out * out)


@holomorphic(np.reciprocal, POSITIVE, singular=True, formula=Formula("1 / {0}"))
def reciprocal(out: Any, x: Any) -> Any:
    return -(out * out)


@elementwise(np.hypot, REAL, REAL, scalar=math.hypot, formula=CALL)
def hypot(out: Any, x: Any, y: Any) -> Any:
    length = np.where(out == 0, 1.0, out)
    return x / length, y / length


def _spell_abs(py: Any, x: Any) -> Any:
    return py.np.abs(x) if py.type(x).ndim else py.builtin("abs")(x)


@holomorphic(
    np.absolute, operator=operator.abs, also=[abs], scalar=math.fabs, spell=_spell_abs, formula=_ABS, **_POLYNOMIAL
)
def absolute(out: Any, x: Any) -> Any:
    # For complex `x`, the real result changes by Re(partial * dx).
    return np.conj(x) / np.where(out == 0, 1.0, out) if is_complex(x) else np.sign(x)


@elementwise(np.fabs, formula=_ABS)
def fabs(out: Any, x: Any) -> Any:
    return np.sign(x)


@elementwise(np.copysign, REAL, REAL, scalar=math.copysign, formula=CALL)
def copysign(out: Any, x: Any, y: Any) -> Any:
    return np.sign(x) * np.sign(out), None


@holomorphic(np.float_power, POSITIVE, REAL, singular=True, pins=_pins_of_power)
def float_power(out: Any, x: Any, y: Any) -> Any:
    return _power_slopes(out, x, y)


@elementwise(np.heaviside, REAL, REAL)
def heaviside(out: Any, x: Any, at_zero: Any) -> Any:
    return None, Only(x == 0)


@elementwise(np.nextafter, REAL, REAL, scalar=math.nextafter)
def nextafter(out: Any, x: Any, towards: Any) -> Any:
    return 1.0, None


@elementwise(np.ldexp, REAL, REAL)
def ldexp(out: Any, x: Any, exponent: Any) -> Any:
    return 2.0**exponent, None


SAMPLES[np.ldexp] = [case(lambda x: np.ldexp(x, np.array([-1, 0, 2])), (2, 3))]


@composite(np.divmod, arrays=2, samples=[case(np.divmod, (2, 3), Input((3,), *POSITIVE))])
def quotient_and_remainder(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@composite(np.modf, samples=[case(np.modf, (2, 3))])
def modf(x: Any, /) -> Any:
    if x.dtype.kind != "f":
        raise NotImplementedError("the argument is not floating-point")
    return np.where(np.isinf(x), 0.0, x - np.trunc(x)), np.trunc(x)


@composite(np.frexp, samples=[case(lambda x: np.frexp(x)[0], (2, 3))])
def frexp(x: Any, /) -> Any:
    if x.dtype.kind != "f":
        raise NotImplementedError("the argument is not floating-point")
    exponent = _binary_exponent(x)
    return np.ldexp(x, -exponent), exponent


_binary_exponent = Primitive(
    "exponent", lambda x: numeric_type(x).shaped(numeric_type(x).shape, np.intc), lambda py, x: py.np.frexp(x)[1]
)


@composite(math.frexp, samples=[case(math.frexp, ())])
def scalar_frexp(x: Any, /) -> Any:
    fraction, exponent = frexp(float(x))
    return float(fraction), int(exponent)


@composite(math.ldexp, arrays=2, samples=[case(lambda x: math.ldexp(x, -2), ())])
def scalar_ldexp(x: Any, i: Any, /) -> Any:
    return float(np.ldexp(float(x), i))


@composite(math.modf, samples=[case(math.modf, ())])
def scalar_modf(x: Any, /) -> Any:
    fraction, whole = modf(float(x))
    return float(fraction), float(whole)


@elementwise(math.remainder, REAL, POSITIVE)
def nearest_remainder(out: Any, x: Any, y: Any) -> Any:
    return 1.0, -np.rint((x - out) / y)


if sys.version_info >= (3, 13):
    pointwise(math.fma, lambda out, x, y, z: (y, x, 1.0), domains=(REAL, REAL, REAL))

floor_divide = pointwise(np.floor_divide, domains=(REAL, POSITIVE), operator=operator.floordiv, formula=_division("//"))
sign = pointwise(np.sign, hint="sign", formula=Formula("", Operands.NUMBERS))
pointwise(np.rint, formula=CALL)
pointwise(np.spacing)
for _name in ("floor", "ceil", "trunc"):
    pointwise(getattr(np, _name), formula=CALL)
    pointwise(getattr(math, _name), formula=Formula(f"int(np.{_name}({{0}}))", Operands.ROUNDED))


def _infer_cast(x: Any, dtype: Any) -> Numeric:
    found = same_type(x)
    return replace(found, dtype=np.dtype(dtype), kind=Kind.ARRAY if found.kind is Kind.ARRAY else Kind.SCALAR)


def _spell_cast(py: Any, x: Any, dtype: Any) -> Any:
    found = py.type(x)
    if found.kind is Kind.ARRAY:
        return x.astype(dtype)
    return py.cupy.array(x, dtype) if found.device else py.value(np.dtype(dtype).type)(x)


def _infer_python(result: Numeric) -> Any:
    def infer(x: Any) -> Numeric:
        if numeric_type(x).ndim or numeric_type(x).dtype.kind == "c":
            raise TypeError("only a real scalar converts to a Python number")
        return result

    return infer


cast = unit_slope(
    "cast",
    _infer_cast,
    _spell_cast,
    static=(1,),
    evaluate=lambda x, dtype: np.dtype(dtype).type(x),
    total=True,
    formula=CONVERSION,
)
to_float = unit_slope(
    "float", _infer_python(FLOAT), lambda py, x: py.builtin("float")(x), evaluate=float, formula=CONVERSION
)
to_int = Primitive(
    "int", _infer_python(INT), lambda py, x: py.builtin("int")(x), evaluate=int, hint="n", formula=CONVERSION
)


def _spell_copy(py: Any, x: Any, order: str = "C") -> Any:
    if py.type(x).kind is not Kind.ARRAY:
        return x
    return x.copy() if order == "C" or py.type(x).ndim < 2 else x.copy(order=order)


copy = unit_slope(
    "copy", same_type, _spell_copy, static=(1,), evaluate=lambda x, order: x, total=True, formula=CONVERSION
)
# A copy that only guards against later writes, so the optimiser may drop it.
snapshot = unit_slope("snapshot", same_type, _spell_copy, evaluate=lambda x: x, formula=CONVERSION)
constant_copy = Primitive(
    "stop_gradient", same_type, lambda py, x: _spell_copy(py, x, "K"), evaluate=lambda x: x, formula=CONVERSION
)
identity = unit_slope("identity", lambda x: numeric_type(x), lambda py, x: x, aliasing=Aliasing.VIEW)


@static
def as_dtype(dtype: Any) -> np.dtype:
    found = np.dtype(dtype)
    if found.kind not in "biufc":
        raise NotImplementedError(f"dtype {found} is not numeric")
    return found


@composite(method="astype", samples=[case(lambda x: x.astype(np.float64), (2, 3))])
def astype(x: Any, dtype: Any, order: Any = "K", *, copy: bool = True) -> Any:
    wanted = as_dtype(dtype)
    result = x if wanted == x.dtype and not (copy and is_array(x)) else cast(x, wanted)
    return result if order == "K" or not x.ndim else np.asarray(result, order=order)


@composite(np.copy, samples=[case(np.copy, (2, 3))])
def copy_function(a: Any, order: str = "K") -> Any:
    return copy(np.asarray(a), order)


@composite(method="copy", samples=[case(lambda x: x.copy(), (2, 3))])
def copy_method(a: Any, order: str = "C") -> Any:
    return copy(a, order)


def _scalar_constructor(scalar_type: Any) -> None:
    @composite(scalar_type, samples=[case(scalar_type, ())] if np.can_cast(float, scalar_type) else ())
    def construct(x: Any) -> Any:
        return astype(x, scalar_type, copy=False) if x.ndim else cast(x[()] if is_array(x) else x, scalar_type)


for _type in dict.fromkeys(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]):
    _scalar_constructor(_type)
