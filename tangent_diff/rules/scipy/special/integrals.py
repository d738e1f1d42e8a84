"""`scipy.special`: exponential, trigonometric and elliptic integrals, and hypergeometric functions."""

import math
from typing import Any

import numpy as np
from scipy import special

from ...table import POSITIVE, REAL, UNIT
from .kinds import FRACTION, HOLOMORPHIC, in_last, rule, several

rule(special.exp1, lambda out, x: -np.exp(-x) / x, POSITIVE, **HOLOMORPHIC)
rule(special.expi, lambda out, x: np.exp(x) / x, POSITIVE, **HOLOMORPHIC)


@in_last(special.expn, 2)
def _slope_of_expn(out: Any, n: Any, x: Any) -> Any:
    order = np.asarray(n, int)
    return -np.where(order == 0, out * (1.0 + 1.0 / x), special.expn(np.maximum(order - 1, 0), x))


several(special.sici, lambda f, x: (np.sinc(x / math.pi), np.cos(x) / x), POSITIVE)
several(special.shichi, lambda f, x: (0.5 * (special.exprel(x) + special.exprel(-x)), np.cosh(x) / x), POSITIVE)
several(special.fresnel, lambda f, x: (np.sin(0.5 * math.pi * x * x), np.cos(0.5 * math.pi * x * x)), **HOLOMORPHIC)
rule(special.spence, lambda out, x: -special.hyp2f1(1.0, 1.0, 2.0, 1.0 - x), POSITIVE)


def _modified_fresnel(function: Any) -> None:
    """The slopes are those of what the installed SciPy computes, which is not always the integral.

    In 1.13, `modfresnelp` is `modfresnelm`. In 1.17, below 0 the imaginary part is a constant less the real part.
    """
    below, at_zero, above = function(np.array([-1.0, 0.0, 1.0]))[0]
    unit, is_symmetric = 1j if at_zero.imag > 0 else -1j, bool(np.isclose(below + above, 2 * at_zero))
    turn = np.exp(-0.25 * math.pi * unit).item() / math.sqrt(math.pi)

    def slopes(f: Any, x: Any) -> Any:
        first = -np.exp(unit * x * x)
        return first if is_symmetric else np.where(x < 0, (1j - 1) * np.cos(x * x), first), -2 * unit * x * f[1] - turn

    several(function, slopes, REAL, **HOLOMORPHIC)


_modified_fresnel(special.modfresnelp)
_modified_fresnel(special.modfresnelm)

# Elliptic integrals. Carlson's forms keep the slopes finite where the parameter is 0.

rule(special.ellipk, lambda out, m: math.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, m), UNIT)
rule(special.ellipe, lambda out, m: -math.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, m), UNIT)
rule(special.ellipkm1, lambda out, p: -special.elliprd(0.0, 1.0, p) / 6, POSITIVE)
rule(
    special.elliprc,
    lambda out, x, y: (-special.elliprd(y, y, x) / 6, -special.elliprd(x, y, y) / 3),
    POSITIVE,
    POSITIVE,
)


def _first_kind_slopes(out: Any, x: Any, y: Any, z: Any) -> Any:
    return -special.elliprd(y, z, x) / 6, -special.elliprd(z, x, y) / 6, -special.elliprd(x, y, z) / 6


def _second_kind_slopes(out: Any, x: Any, y: Any, z: Any) -> Any:
    first, slopes = special.elliprf(x, y, z), _first_kind_slopes(out, x, y, z)
    return tuple([0.25 * first + 0.5 * (x, y, z)[k] * slopes[k] for k in (0, 1, 2)])


def _degenerate_slope(out: Any, x: Any, y: Any, z: Any) -> Any:
    """The slope of `elliprd` in `x`. Where `x` is near `z` the quotient cancels, so they are moved apart."""
    is_close = abs(x - z) < 1e-5 * z
    near, far = np.where(is_close, 0.5 * (x + z) + 1e-5 * z, x), np.where(is_close, 0.5 * (x + z) - 1e-5 * z, z)
    return (special.elliprd(y, far, near) - special.elliprd(near, y, far)) / (2.0 * (near - far))


def _degenerate_slopes(out: Any, x: Any, y: Any, z: Any) -> Any:
    by_x, by_y = _degenerate_slope(out, x, y, z), _degenerate_slope(out, y, x, z)
    # At zero a slope grows like 1 / sqrt(x), so its product with x tends to 0.
    return by_x, by_y, -(1.5 * out + x * np.where(x == 0, 0.0, by_x) + y * np.where(y == 0, 0.0, by_y)) / z


rule(special.elliprf, _first_kind_slopes, POSITIVE, POSITIVE, POSITIVE)
rule(special.elliprg, _second_kind_slopes, POSITIVE, POSITIVE, POSITIVE)
rule(special.elliprd, _degenerate_slopes, POSITIVE, POSITIVE, POSITIVE)


def _mean_slopes(out: Any, a: Any, b: Any) -> Any:
    scale = 2 / (3 * math.pi) * out * out
    return scale * abs(a) * special.elliprd(0.0, b * b, a * a), scale * abs(b) * special.elliprd(0.0, a * a, b * b)


rule(special.agm, _mean_slopes, POSITIVE, POSITIVE)


def _delta(phi: Any, m: Any) -> Any:
    return np.sqrt(1.0 - m * np.sin(phi) ** 2)


def _squared_sines(phi: Any, m: Any, is_cubed: bool) -> Any:
    """The integral up to `phi` of the squared sine, over `_delta` or its cube."""
    turns = np.rint(phi / math.pi)
    rest = phi - math.pi * turns
    squared = _delta(rest, m) ** 2
    whole = np.where(turns == 0, 1.0, 1.0 - m)
    if is_cubed:
        part, period = special.elliprd(np.cos(rest) ** 2, 1.0, squared), special.elliprd(0.0, 1.0, whole)
    else:
        part, period = special.elliprd(np.cos(rest) ** 2, squared, 1.0), special.elliprd(0.0, whole, 1.0)
    return (np.sin(rest) ** 3 * part + 2.0 * turns * period) / 3


rule(special.ellipkinc, lambda out, phi, m: (1.0 / _delta(phi, m), 0.5 * _squared_sines(phi, m, True)), REAL, FRACTION)
rule(special.ellipeinc, lambda out, phi, m: (_delta(phi, m), -0.5 * _squared_sines(phi, m, False)), REAL, FRACTION)


def _jacobi_slopes(f: Any, u: Any, m: Any) -> Any:
    sn, cn, dn, phi = f
    by_m = -0.5 * dn * _squared_sines(phi, m, True)
    of_dn = -m * sn * cn, -(0.5 * sn * sn + m * sn * cn * by_m) / dn
    return (cn * dn, cn * by_m), (-sn * dn, -sn * by_m), of_dn, (dn, by_m)


several(special.ellipj, _jacobi_slopes, REAL, FRACTION)

# Hypergeometric functions

in_last(special.hyp0f1, 1.5)(lambda out, b, x: special.hyp0f1(b + 1.0, x) / b)
in_last(special.hyp1f1, 0.5, 1.5)(lambda out, a, b, x: a / b * special.hyp1f1(a + 1.0, b + 1.0, x))
in_last(special.hyperu, 0.5, 1.5)(lambda out, a, b, x: -a * special.hyperu(a + 1.0, b + 1.0, x))
in_last(special.hyp2f1, 0.5, 1.5, 2.5, domain=UNIT)(
    lambda out, a, b, c, x: a * b / c * special.hyp2f1(a + 1.0, b + 1.0, c + 1.0, x)
)
