"""`scipy.special`: Bessel functions and their kin."""

import math
from typing import Any

import numpy as np
from scipy import special

from ...arguments import as_returned
from ...table import POSITIVE, UNIT, Body, Input, case, composite, constant
from .kinds import HOLOMORPHIC, UNKNOWN, in_last, primitive_of, rule, several

rule(special.j0, lambda out, x: -special.j1(x), singular=False)
rule(special.j1, lambda out, x: 0.5 * (special.j0(x) - special.jv(2, x)), singular=False)
rule(special.y0, lambda out, x: -special.y1(x), POSITIVE)
rule(special.y1, lambda out, x: special.y0(x) - out / x, POSITIVE)
rule(special.i0, lambda out, x: special.i1(x))
rule(special.i1, lambda out, x: 0.5 * (special.i0(x) + special.iv(2, x)))
rule(special.i0e, lambda out, x: special.i1e(x) - np.sign(x) * out, singular=False)
rule(special.i1e, lambda out, x: 0.5 * (special.i0e(x) + special.ive(2, x)) - np.sign(x) * out, singular=False)
rule(special.k0, lambda out, x: -special.k1(x), POSITIVE)
rule(special.k1, lambda out, x: -special.k0(x) - out / x, POSITIVE)
rule(special.k0e, lambda out, x: out - special.k1e(x), POSITIVE)
rule(special.k1e, lambda out, x: out - special.k0e(x) - out / x, POSITIVE)


def _from_neighbours(function: Any, v: Any, x: Any, below: float, above: float) -> Any:
    return below * function(v - 1, x) + above * function(v + 1, x)


def _cylinder(function: Any, derivative: Any, below: float, above: float) -> None:
    in_last(function, 0.5, **HOLOMORPHIC)(lambda out, v, x: _from_neighbours(function, v, x, below, above))

    @composite(derivative, arrays=2, samples=[case(lambda x: derivative(1.5, x, 2), Input((3,), 1.0, 2.0))])
    def of_order(v: Any, z: Any, n: int = 1) -> Any:
        if constant(n) == 0:
            return function(v, z)
        found = below * of_order(v - 1, z, constant(n) - 1) + above * of_order(v + 1, z, constant(n) - 1)
        return as_returned(found, derivative, v, z)


_cylinder(special.jv, special.jvp, 0.5, -0.5)
_cylinder(special.yv, special.yvp, 0.5, -0.5)
_cylinder(special.iv, special.ivp, 0.5, 0.5)
_cylinder(special.kv, special.kvp, -0.5, -0.5)
_cylinder(special.hankel1, special.h1vp, 0.5, -0.5)
_cylinder(special.hankel2, special.h2vp, 0.5, -0.5)
in_last(special.yn, 1)(lambda out, n, x: _from_neighbours(special.yv, np.trunc(n), x, 0.5, -0.5))
in_last(special.kn, 1)(lambda out, n, x: _from_neighbours(special.kv, np.trunc(n), x, -0.5, -0.5))
in_last(special.jve, 1.5)(lambda out, v, x: _from_neighbours(special.jve, v, x, 0.5, -0.5))
in_last(special.yve, 0.5)(lambda out, v, x: _from_neighbours(special.yve, v, x, 0.5, -0.5))
in_last(special.ive, 1.5)(lambda out, v, x: _from_neighbours(special.ive, v, x, 0.5, 0.5) - np.sign(x) * out)
in_last(special.kve, 0.5)(lambda out, v, x: _from_neighbours(special.kve, v, x, -0.5, -0.5) + out)
in_last(special.hankel1e, 0.5, **HOLOMORPHIC)(
    lambda out, v, x: _from_neighbours(special.hankel1e, v, x, 0.5, -0.5) - 1j * out
)
in_last(special.hankel2e, 0.5, **HOLOMORPHIC)(
    lambda out, v, x: _from_neighbours(special.hankel2e, v, x, 0.5, -0.5) + 1j * out
)


def _spherical(function: Any, below: float, above: float) -> None:
    def slope(n: Any, z: Any) -> Any:
        order = np.asarray(n, int)
        lower, upper = value(np.maximum(order - 1, 0), z), value(order + 1, z)
        return np.asarray((below * order * lower + above * (order + 1) * upper) / (2 * order + 1), upper.dtype)

    value = primitive_of(function, lambda out, n, z: (None, slope(n, z)))

    @composite(function, arrays=2, samples=[case(lambda z: function([[0], [1]], z), Input((3,), 1.0, 2.0))])
    def call(n: Any, z: Any, derivative: Any = False) -> Any:
        return slope(n, z) if constant(derivative) else value(n, z)


_spherical(special.spherical_jn, 1, -1)
_spherical(special.spherical_yn, 1, -1)
_spherical(special.spherical_in, 1, 1)
_spherical(special.spherical_kn, -1, -1)


def _struve_slope(function: Any, v: Any, x: Any, sign: float) -> Any:
    source = (0.5 * x) ** v / (math.sqrt(math.pi) * special.gamma(v + 1.5))
    return _from_neighbours(function, v, x, 0.5, 0.5 * sign) + 0.5 * source


in_last(special.struve, 1.5)(lambda out, v, x: _struve_slope(special.struve, v, x, -1.0))
in_last(special.modstruve, 1.5)(lambda out, v, x: _struve_slope(special.modstruve, v, x, 1.0))
in_last(special.wright_bessel, 0.5, 1.5)(lambda out, a, b, x: special.wright_bessel(a, a + b, x))
if hasattr(special, "log_wright_bessel"):  # new in SciPy 1.14
    in_last(special.log_wright_bessel, 0.5, 1.5)(
        lambda out, a, b, x: np.exp(special.log_wright_bessel(a, a + b, x) - out)
    )

# Kelvin functions, and solutions of other equations that come with their own slopes

rule(special.ber, lambda out, x: special.berp(x))
rule(special.bei, lambda out, x: special.beip(x))
rule(special.ker, lambda out, x: special.kerp(x), POSITIVE)
rule(special.kei, lambda out, x: special.keip(x), POSITIVE)
rule(special.berp, lambda out, x: -special.bei(x) - out / np.where(x == 0, 1.0, x))
rule(special.beip, lambda out, x: special.ber(x) - np.where(x == 0, 0.5, out / np.where(x == 0, 1.0, x)))
rule(special.kerp, lambda out, x: -special.kei(x) - out / x, POSITIVE)
rule(special.keip, lambda out, x: special.ker(x) - out / x, POSITIVE)
several(special.kelvin, lambda f, x: (f[2], f[3], 1j * f[0] - f[2] / x, 1j * f[1] - f[3] / x), POSITIVE, **HOLOMORPHIC)
several(special.airy, lambda f, x: (f[1], x * f[0], f[3], x * f[2]), **HOLOMORPHIC)


def _scaled_airy_slopes(f: Any, x: Any) -> Any:
    rate = np.sqrt(np.maximum(x, 0.0))
    return f[1] + rate * f[0], x * f[0] + rate * f[1], f[3] - rate * f[2], x * f[2] - rate * f[3]


several(special.airye, _scaled_airy_slopes, POSITIVE)


def _oscillator(function: Any, curvature: Body, *parameters: float, unit: float = 1.0) -> None:
    """Register a function that gives a solution of `y'' = curvature * y`, and its slope."""
    unknown = (UNKNOWN,) * len(parameters)

    def slopes(f: Any, *args: Any) -> Any:
        return (*unknown, unit * f[1]), (*unknown, unit * curvature(*args) * f[0])

    several(function, slopes, *parameters, UNIT)


_DEGREE = math.pi / 180
_oscillator(special.pbdv, lambda v, x: 0.25 * x * x - v - 0.5, 1.5)
_oscillator(special.pbvv, lambda v, x: 0.25 * x * x - v - 0.5, 1.5)
_oscillator(special.pbwa, lambda a, x: a - 0.25 * x * x, 0.5)
_oscillator(
    special.mathieu_cem, lambda m, q, x: 2 * q * special.cosdg(2 * x) - special.mathieu_a(m, q), 2, 1.5, unit=_DEGREE
)
_oscillator(
    special.mathieu_sem, lambda m, q, x: 2 * q * special.cosdg(2 * x) - special.mathieu_b(m, q), 2, 1.5, unit=_DEGREE
)

# Their integrals

several(special.itj0y0, lambda f, x: (special.j0(x), special.y0(x)), POSITIVE)
several(special.iti0k0, lambda f, x: (special.i0(x), special.k0(x)), POSITIVE)
several(special.it2j0y0, lambda f, x: ((1.0 - special.j0(x)) / x, -special.y0(x) / x), POSITIVE)
several(special.it2i0k0, lambda f, x: ((special.i0(x) - 1.0) / x, -special.k0(x) / x), POSITIVE)
rule(special.itstruve0, lambda out, x: special.struve(0, x), POSITIVE)
rule(special.itmodstruve0, lambda out, x: special.modstruve(0, x), POSITIVE)
rule(special.it2struve0, lambda out, x: -special.struve(0, x) / x, POSITIVE)
