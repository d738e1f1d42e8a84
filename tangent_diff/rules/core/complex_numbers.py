"""Parts of complex numbers, and `cmath`."""

import cmath
from dataclasses import replace
from typing import Any

import numpy as np

from ... import runtime
from ...ir.nodes import numeric_type
from ...ir.primitive import Aliasing, Complex, Formula, Primitive, RuleKind
from ...ir.types import FLOAT64, PYTHON_TYPES, Kind, Numeric
from ..table import (
    ABOVE_ONE,
    ATTRIBUTES,
    CONVERSION,
    METHODS,
    POSITIVE,
    UNIT,
    Body,
    Input,
    case,
    composite,
    constant,
    general,
    infer_elementwise,
    is_array,
    is_complex,
    linear,
    unit_slope,
)
from . import arithmetic


def _infer_part(z: Any) -> Numeric:
    found = numeric_type(z)
    return replace(found, dtype=np.finfo(found.dtype).dtype)


def _real_valued(name: str, infer: Any, spell: Any, slope: Any, **options: Any) -> Primitive:
    """A real function of a complex argument, which changes by Re(slope * dz)."""
    return Primitive(name, infer, spell, RuleKind.ELEMENTWISE, slope, on_complex=Complex.HOLOMORPHIC, **options)


def _on_cpu(text: str) -> Formula:
    return Formula(text, on_gpu=False)


def _slope_of_imag(out: Any, z: Any) -> Any:
    return -1j


def _slope_of_angle(out: Any, z: Any) -> Any:
    return -1j * (z != 0) / np.where(z == 0, 1.0, z)


def _slope_of_squared_modulus(out: Any, z: Any) -> Any:
    return 2.0 * np.conj(z)


def _spell_conjugate(py: Any, z: Any) -> Any:
    return z.conj() if py.type(z).ndim else z.conjugate() if py.result.kind is Kind.PYTHON else py.np.conj(z)


real_part = unit_slope(
    "real", _infer_part, lambda py, z: z.real, aliasing=Aliasing.VIEW, evaluate=np.real, formula=_on_cpu("np.real({0})")
)
imaginary_part = _real_valued(
    "imag",
    _infer_part,
    lambda py, z: z.imag,
    _slope_of_imag,
    aliasing=Aliasing.VIEW,
    evaluate=np.imag,
    formula=_on_cpu("np.imag({0})"),
)
_angle = _real_valued(
    "angle",
    infer_elementwise(np.angle),
    lambda py, z: py.np.angle(z),
    _slope_of_angle,
    hint="angle",
    formula=_on_cpu("np.angle({0})"),
)
# `abs(z) ** 2` becomes this, which is smooth at zero.
squared_modulus = _real_valued(
    "squared_modulus",
    arithmetic.absolute.infer,
    lambda py, z: py.operator(arithmetic.power.evaluate, py.builtin("abs")(z), 2),
    _slope_of_squared_modulus,
    formula=_on_cpu("np.real({0}) ** 2 + np.imag({0}) ** 2"),
)
_infer_conjugate = infer_elementwise(lambda z: z.conjugate())


@linear(
    _infer_conjugate,
    _spell_conjugate,
    evaluate=lambda z: z.conjugate(),
    on_complex=Complex.ADJOINT,
    formula=_on_cpu("np.conj({0})"),
)
def conjugated(d: Any, z: Any) -> Any:
    return d.conjugate()


def _of_complex(function: Any) -> list:
    return [case(function, (3,)), case(lambda x, y: abs(1.0 + function(x + 1j * y)), (2, 3), Input((3,), *POSITIVE))]


@composite(np.real, samples=_of_complex(np.real))
def real(val: Any) -> Any:
    return real_part(val) if is_complex(val) else val


@composite(np.imag, samples=_of_complex(np.imag))
def imag(val: Any) -> Any:
    return imaginary_part(val) if is_complex(val) else np.zeros_like(val) if is_array(val) else type(val)(0)


@composite(method="conj", samples=_of_complex(lambda z: z.conj()))
def conjugate_method(a: Any) -> Any:
    return conjugated(a) if is_complex(a) else a


ATTRIBUTES.update(real=np.real, imag=np.imag)
METHODS["conjugate"] = conjugate_method


@composite(np.conjugate, samples=_of_complex(np.conjugate))
def conjugate(x: Any, /) -> Any:
    return conjugated(x if is_array(x) else arithmetic.cast(x, x.dtype)) if is_complex(x) else np.positive(x)


@composite(np.angle, samples=[*_of_complex(np.angle), case(lambda x: np.angle(x + 1j, deg=True), (3,))])
def angle(z: Any, deg: Any = False) -> Any:
    radians = _angle(z) if is_complex(z) else np.pi * np.signbit(z).astype(np.result_type(z.dtype, 1.0))
    return radians * (180 / np.pi) if constant(deg) else radians


@composite(np.sign, samples=_of_complex(np.sign))
def sign(x: Any, /) -> Any:
    if not is_complex(x):
        return arithmetic.sign(x)
    size = np.abs(x)
    return (size != 0) * x / np.where(size == 0, 1.0, size)


@composite(np.real_if_close, samples=[case(np.real_if_close, (3,))])
def real_if_close(a: Any, tol: Any = 100) -> Any:
    a = np.asarray(a)
    return a.real if is_complex(a) and np.all(abs(a.imag) < (tol * np.finfo(a.dtype).eps if tol > 1 else tol)) else a


def _as_complex(x: Any) -> Any:
    """As `np.emath` converts: to single precision from that, and from integers of up to 16 bits."""
    return np.asarray(x).astype(np.complex64 if x.dtype.char in "fbhBH" else complex)


def _in_complex_plane(name: str, leaves_domain: Body, *domains: tuple[float, float]) -> None:
    """A function of `np.emath`, whose result is complex if any element needs it to be."""
    theirs, ours = getattr(np.emath, name), getattr(np, name)

    @composite(theirs, samples=[case(theirs, Input((3,), *domain)) for domain in domains])
    def continued(x: Any) -> Any:
        return ours(_as_complex(x)) if not is_complex(x) and np.any(leaves_domain(x)) else ours(x)


for _name in ("sqrt", "log", "log2", "log10"):
    _in_complex_plane(_name, lambda x: x < 0, POSITIVE, (-2.0, -0.3))
for _name in ("arcsin", "arccos", "arctanh"):
    _in_complex_plane(_name, lambda x: abs(x) > 1, UNIT, ABOVE_ONE, (-3.0, -1.3))


@composite(np.emath.logn, arrays=2, samples=[case(np.emath.logn, Input((), *ABOVE_ONE), (3,))])
def logn(n: Any, x: Any) -> Any:
    return np.emath.log(x) / np.emath.log(n)


@composite(np.emath.power, arrays=2, samples=[case(np.emath.power, (3,), (3,))])
def continued_power(x: Any, p: Any) -> Any:
    x, p = np.asarray(x), np.asarray(p)
    if p.dtype.kind == "i" and np.any(p < 0):
        p = p * 1.0
    return np.power(_as_complex(x), p) if not is_complex(x) and np.any(x < 0) else np.power(x, p)


_COMPLEX = PYTHON_TYPES[complex]
_to_complex = unit_slope(
    "complex", lambda z: _COMPLEX, lambda py, z: py.builtin("complex")(z), evaluate=complex, formula=CONVERSION
)


def _slopes_of_pair(out: Any, x: Any, y: Any) -> Any:
    return 1.0, 1j


_paired = Primitive(
    "complex_pair",
    lambda x, y: _COMPLEX,
    lambda py, x, y: py.builtin("complex")(x, y),
    RuleKind.ELEMENTWISE,
    _slopes_of_pair,
    evaluate=complex,
    on_complex=Complex.HOLOMORPHIC,
)


@composite(complex, arrays=2, samples=[case(lambda x, y: abs(complex(x, y) + complex(x)), (), ())])
def make_complex(real: Any = 0, imag: Any = None) -> Any:
    if real.ndim or (imag is not None and imag.ndim):
        raise NotImplementedError("it takes scalars")
    return _to_complex(real) if imag is None else _paired(real, imag)


def _cmath_twin(name: str, function: Any) -> None:
    theirs = getattr(cmath, name)

    @composite(theirs, samples=[case(lambda x, y: theirs(complex(x, y)).imag, (), Input((), *POSITIVE))])
    def twin(z: Any, /) -> Any:
        return complex(function(complex(z)))


for _name in "exp log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split():
    _cmath_twin(_name, getattr(np, _name))


@composite(cmath.log, arrays=2, samples=[case(lambda x: cmath.log(x + 1j, 2 + x * x).imag, ())])
def cmath_log(z: Any, base: Any = None, /) -> Any:
    if z == 0:
        raise ValueError("math domain error")
    return complex(np.log(complex(z))) if base is None else cmath_log(z) / cmath_log(base)


@composite(cmath.phase, samples=[case(lambda x: cmath.phase(x + 1j), ())])
def phase(z: Any, /) -> Any:
    return float(np.angle(complex(z)))


@composite(cmath.polar, samples=[case(lambda x: cmath.polar(x + 1j), ())])
def polar(z: Any, /) -> Any:
    return abs(complex(z)), phase(z)


@composite(cmath.rect, arrays=2, samples=[case(lambda r, phi: cmath.rect(r, phi).imag, (), ())])
def rect(r: Any, phi: Any, /) -> Any:
    return complex(r * np.cos(phi), r * np.sin(phi))


# A scalar of unknown type has its cotangent typed as a float even if it is complex, which is safe because it
# is only added and passed on. `as_slot` converts a complex cotangent to that form, and `from_slot` back.


@linear(
    lambda d, value: replace(FLOAT64, device=numeric_type(d).device),
    lambda py, d, value: py.runtime.as_slot(d, value),
    on_complex=Complex.ADJOINT,
)
def as_slot(d: Any, cotangent: Any, value: Any) -> Any:
    return from_slot(d)


@general(
    lambda d: numeric_type(d).shaped((), complex), lambda py, d: py.runtime.from_slot(d), on_complex=Complex.ADJOINT
)
def from_slot(d: Any, out: Any, held: Any) -> Any:
    return as_slot(d, held)


@composite(runtime.as_slot, arrays=0, samples=[case(lambda x: runtime.as_slot(np.complex128(x) * (2 + 1j), x), ())])
def _as_slot(d: Any, value: Any) -> Any:
    return as_slot(d, value)


@composite(runtime.from_slot, samples=[case(lambda x: (runtime.from_slot(x) * (2 + 1j)).real, ())])
def _from_slot(d: Any) -> Any:
    return from_slot(d)
