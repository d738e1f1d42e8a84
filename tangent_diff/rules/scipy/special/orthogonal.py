"""`scipy.special`: orthogonal polynomials and harmonics. The slope of each is another, of one degree less."""

from typing import Any

import numpy as np
from scipy import special

from ....ir.primitive import Complex, Primitive, RuleKind
from ...table import POSITIVE, UNIT, Body, Input, case, composite, infer_elementwise
from .kinds import FRACTION, UNKNOWN, in_last, primitive_of, register


def _polynomial(function: Any, slope: Body, *parameters: float) -> None:
    """SciPy takes a stable recurrence only for a degree whose type is an integer, so the slope keeps that type."""
    unknown = (UNKNOWN,) * (len(parameters) + 1)
    whole = primitive_of(function, lambda out, n, *args: (*unknown, slope(np.asarray(n, int), *args)))
    fractional = primitive_of(function, lambda out, *args: (*unknown, slope(*args)))
    register(
        function, lambda n, *args: (fractional if n.dtype.kind == "f" else whole)(n, *args), 3, *parameters, FRACTION
    )


def _below(function: Any, n: Any, *args: Any) -> Any:
    return np.where(n == 0, 0.0, function(np.where(n == 0, 0, n - 1), *args))


def _of_legendre(n: Any, x: Any) -> Any:
    return _below(special.eval_gegenbauer, np.where(n < 0, -n - 1, n), 1.5, x)


def _of_second_kind(n: Any, x: Any) -> Any:
    return 2.0 * np.sign(n + 1) * _below(special.eval_gegenbauer, np.maximum(abs(n + 1) - 1, 0), 2.0, x)


_polynomial(special.eval_legendre, _of_legendre)
_polynomial(special.eval_sh_legendre, lambda n, x: 2.0 * _of_legendre(n, 2.0 * x - 1.0))
_polynomial(special.eval_chebyt, lambda n, x: n * special.eval_chebyu(n - 1, x))
_polynomial(special.eval_sh_chebyt, lambda n, x: 2.0 * n * special.eval_sh_chebyu(n - 1, x))
_polynomial(special.eval_chebyc, lambda n, x: n * special.eval_chebys(n - 1, x))
_polynomial(special.eval_chebyu, _of_second_kind)
_polynomial(special.eval_sh_chebyu, lambda n, x: 2.0 * _of_second_kind(n, 2.0 * x - 1.0))
_polynomial(special.eval_chebys, lambda n, x: 0.5 * _of_second_kind(n, 0.5 * x))
_polynomial(special.eval_gegenbauer, lambda n, a, x: 2.0 * a * _below(special.eval_gegenbauer, n, a + 1.0, x), 0.7)
_polynomial(
    special.eval_jacobi,
    lambda n, a, b, x: 0.5 * (n + a + b + 1.0) * _below(special.eval_jacobi, n, a + 1.0, b + 1.0, x),
    0.5,
    1.5,
)
_polynomial(
    special.eval_sh_jacobi, lambda n, p, q, x: n * _below(special.eval_sh_jacobi, n, p + 2.0, q + 1.0, x), 2.5, 1.5
)
_polynomial(special.eval_laguerre, lambda n, x: -_below(special.eval_genlaguerre, n, 1.0, x))
_polynomial(special.eval_genlaguerre, lambda n, a, x: -_below(special.eval_genlaguerre, n, a + 1.0, x), 0.5)
_polynomial(special.eval_hermite, lambda n, x: 2.0 * n * _below(special.eval_hermite, n, x))
_polynomial(special.eval_hermitenorm, lambda n, x: n * _below(special.eval_hermitenorm, n, x))


@composite(special.assoc_laguerre, arrays=3, samples=[case(lambda x: special.assoc_laguerre(x, 3, 0.5), (3,))])
def assoc_laguerre(x: Any, n: Any, k: Any = 0.0) -> Any:
    return special.eval_genlaguerre(n, k, x)


@in_last(special.lpmv, 1, 3, domain=UNIT)
def _slope_of_associated(out: Any, m: Any, v: Any, x: Any) -> Any:
    at_ends = np.where(x == 1, 0.5 * v * (v + 1.0), -0.5 * v * (v + 1.0) * out)
    is_end = (abs(x) == 1) & (m == 0)
    inside = ((v - m + 1.0) * special.lpmv(m, v + 1.0, x) - (v + 1.0) * x * out) / np.where(is_end, 1.0, x * x - 1.0)
    return np.where(is_end, at_ends, inside)


def _harmonic_slopes(out: Any, n: Any, m: Any, theta: Any, phi: Any) -> Any:
    n, m = np.asarray(n, int), np.asarray(m, int)
    raised = np.sqrt(np.maximum((n - m) * (n + m + 1), 0)) * _harmonic(n, m + 1, theta, phi) * np.exp(-1j * phi)
    lowered = np.sqrt(np.maximum((n + m) * (n - m + 1), 0)) * _harmonic(n, m - 1, theta, phi) * np.exp(1j * phi)
    return None, None, 0.5 * (raised - lowered), 1j * m * out


if hasattr(special, "sph_harm_y"):  # new in SciPy 1.15
    _harmonic = Primitive(
        "sph_harm_y",
        infer_elementwise(special.sph_harm_y),
        lambda py, *operands: py.module(special).sph_harm_y(*operands),
        RuleKind.ELEMENTWISE,
        _harmonic_slopes,
        on_complex=Complex.HOLOMORPHIC,
    )

    @composite(
        special.sph_harm_y,
        arrays=4,
        samples=[case(lambda x, y: special.sph_harm_y(3, [[-1], [3]], x, y), Input((2,), *POSITIVE), ())],
    )
    def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, /) -> Any:
        return _harmonic(n, m, theta, phi)
