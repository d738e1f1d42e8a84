"""`numpy.polynomial`: evaluating and fitting series, whose coefficients have the lowest degree first."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from .arguments import require_real
from .polynomials import fit
from .table import POSITIVE, UNIT, Body, Input, case, composite, constant


def _basis(module: Any, prefix: str, step: Body) -> None:
    """`step(k, x)` gives (a, b) such that `P[k + 1] = a * P[k] - b * P[k - 1]`, with `P[0] = 1` and `P[-1] = 0`."""
    val, vander, fitted = (getattr(module, prefix + suffix) for suffix in ("val", "vander", "fit"))
    points = Input((6,), *UNIT)

    @composite(
        val, arrays=2, samples=[case(val, points, (4,)), case(val, Input((), *UNIT), (3, 2)), case(val, points, (1, 2))]
    )
    def evaluate(x: Any, c: Any, tensor: Any = True) -> Any:
        c = np.atleast_1d(c if c.dtype.kind in "fc" else np.asarray(c, float))
        c = c[(...,) + (None,) * x.ndim] if c.ndim > 1 and constant(tensor) else c
        value = c[-1] + 0 * x
        later = np.zeros_like(value) if value.ndim else 0 * value
        for k in range(len(c) - 2, -1, -1):  # Clenshaw's recurrence
            value, later = c[k] + step(k, x)[0] * value - step(k + 1, x)[1] * later, value
        return value

    @composite(vander, samples=[case(lambda x: vander(x, 3), Input((2, 3), *UNIT))])
    def design(x: Any, deg: Any) -> Any:
        if deg < 0:
            raise ValueError("deg must be non-negative")
        x = np.atleast_1d(x) + 0.0
        columns = np.empty((*x.shape, deg + 1), x.dtype)
        earlier, current = np.zeros_like(x), 0 * x + 1
        for k in range(deg + 1):
            columns[..., k] = current
            earlier, current = current, step(k, x)[0] * current - step(k, x)[1] * earlier
        return columns

    @composite(
        fitted, arrays=2, samples=[case(lambda x, y, w: fitted(x, y, 2, w=w), points, (6,), Input((6,), *POSITIVE))]
    )
    def least_squares(x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None) -> Any:
        require_real(x, y)
        if np.ndim(deg) or x.ndim != 1:
            raise NotImplementedError("it takes a vector of points and one degree")
        matrix = design(x, deg)
        rcond = len(x) * np.finfo(matrix.dtype).eps if rcond is None else rcond
        coefficients, residuals, rank, spectrum, _ = fit(matrix, y + 0.0, w, rcond)
        return (coefficients, [residuals, rank, spectrum, rcond]) if constant(full) else coefficients


_basis(polynomial, "poly", lambda k, x: (x, 0))
_basis(chebyshev, "cheb", lambda k, x: (min(k + 1, 2) * x, 1))
_basis(legendre, "leg", lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)))
_basis(hermite, "herm", lambda k, x: (2 * x, 2 * k))
_basis(hermite_e, "herme", lambda k, x: (x, k))
_basis(laguerre, "lag", lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)))
