"""Polynomials as arrays of coefficients, the highest power first."""

from typing import Any

import numpy as np

from ... import runtime
from ..arguments import numeric, refused, require_inexact, result_dtype
from ..core.arithmetic import cast
from ..core.objects import load, wrap
from ..table import POSITIVE, Input, case, composite, constant, is_numeric


@composite(
    np.polyval,
    arrays=2,
    samples=[case(np.polyval, (4,), (2, 3)), case(np.polyval, (3,), ()), case(np.polyval, (3, 2), (2,))],
)
def polyval(p: Any, x: Any) -> Any:
    x = x if x.ndim else cast(x[()], x.dtype)
    shape = x.shape if p.ndim == 1 else (p[:1].sum(axis=0) * x).shape
    value = np.zeros(shape, result_dtype(p, x)) if shape else cast(0, result_dtype(p, x))
    for coefficient in p:
        value = value * x + coefficient
    return value


@composite(np.vander, samples=[case(np.vander, (3,)), case(lambda x: np.vander(x, 4, True), (2,))])
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    if x.ndim != 1:
        raise NotImplementedError("x must be a vector")
    is_first = np.arange(len(x) if N is None else N) == 0
    powers = np.where(is_first, 1, x.astype(np.promote_types(x.dtype, int), copy=False)[:, None]).cumprod(axis=1)
    return powers if constant(increasing) else powers[:, ::-1].copy()


def fit(design: Any, y: Any, weights: Any, rcond: Any) -> Any:
    """Weighted least squares, with the columns scaled to one length. Gives `lstsq`'s results and the scaled design."""
    if weights is not None:
        weights = numeric(weights)
        design, y = design * weights[:, None], y * (weights if y.ndim == 1 else weights[:, None])
    scale = np.linalg.norm(design, axis=0)
    scale = np.where(scale == 0, 1.0, scale)
    scaled, *rest = np.linalg.lstsq(design / scale, y, rcond)
    return scaled / (scale if y.ndim == 1 else scale[:, None]), *rest, design


@composite(
    np.polyfit,
    arrays=2,
    samples=[
        case(lambda x, y: np.polyfit(x, y, 2), (6,), (6,)),
        case(lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True), (6,), (6, 2), Input((6,), *POSITIVE)),
    ],
)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False) -> Any:
    x, y = x + 0.0, y + 0.0
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    coefficients, residuals, rank, spectrum, design = fit(vander(x, deg + 1), y, w, rcond)
    if constant(full):
        return coefficients, residuals, rank, spectrum, rcond
    if not constant(cov):
        return coefficients
    scale = np.linalg.norm(design, axis=0)
    spread = np.linalg.inv((design / scale).T @ (design / scale)) / np.outer(scale, scale)
    spread = spread if y.ndim == 1 else spread[:, :, None]
    if constant(cov) == "unscaled":
        return coefficients, spread
    if len(x) <= deg + 1:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    return coefficients, spread * (residuals / (len(x) - deg - 1))


def _aligned(a1: Any, a2: Any) -> Any:
    a1, a2 = np.atleast_1d(a1), np.atleast_1d(a2)
    return np.pad(a1, (max(len(a2) - len(a1), 0), 0)), np.pad(a2, (max(len(a1) - len(a2), 0), 0))


@composite(np.polyadd, arrays=2, samples=[case(np.polyadd, (2,), (4,))])
def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


@composite(np.polysub, arrays=2, samples=[case(np.polysub, (4,), (2,))])
def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))


@composite(np.polyder, samples=[case(np.polyder, (4,)), case(lambda p: np.polyder(p, 2), (4,))])
def polyder(p: Any, m: int = 1) -> Any:
    if constant(m) < 0:
        raise NotImplementedError("the order must not be negative")
    return polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), constant(m) - 1) if constant(m) else p


@composite(np.polyint, samples=[case(np.polyint, (3,)), case(lambda p, k: np.polyint(p, 2, k), (3,), (2,))])
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    constants = np.zeros(1) if k is None else np.atleast_1d(k)
    if constant(m) < 0 or 1 < len(constants) < m:
        raise ValueError("it takes an order that is not negative, and one constant or a constant for each step")
    for step in tuple(range(constant(m))):
        p = np.append(p / np.arange(len(p), 0, -1), constants[step % len(constants)])
    return p


@composite(np.poly, samples=[case(np.poly, (3,)), case(np.poly, (3, 3))])
def poly(seq_of_zeros: Any) -> Any:
    require_inexact(seq_of_zeros)
    zeros = runtime.eigensystem(seq_of_zeros)[0] if seq_of_zeros.ndim == 2 else np.atleast_1d(seq_of_zeros)
    coefficients = np.ones(1, zeros.dtype)
    for root in zeros:
        coefficients = np.pad(coefficients, (0, 1)) - root * np.pad(coefficients, (1, 0))
    if seq_of_zeros.dtype.kind != "c" or np.array_equal(np.sort(zeros), np.sort(zeros.conj())):
        return coefficients.real.copy()
    return coefficients


def without_leading_zeros(p: Any) -> Any:
    """Drop leading zeros as NumPy does. A derivative with respect to a dropped coefficient is refused."""
    if len(p) > 1 and p[0] == 0:
        first = np.argmax(np.append(p[:-1] != 0, True))
        return p[first:] + refused(p[:first], _DROPPED).sum()
    return p.copy()


_DROPPED = "NumPy drops the highest coefficient of a polynomial where it is zero: start it elsewhere, or use np.polyval"


@composite(np.polymul, arrays=2, samples=[case(np.polymul, (3,), (2,))])
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(without_leading_zeros(np.atleast_1d(a1)), without_leading_zeros(np.atleast_1d(a2)))


@composite(np.polydiv, arrays=2, samples=[case(np.polydiv, (5,), Input((3,), 1.0, 2.0))])
def polydiv(u: Any, v: Any) -> Any:
    u, v = np.atleast_1d(u) + 0.0, np.atleast_1d(v) + 0.0
    steps, rest = max(len(u) - len(v) + 1, 0), u.astype(result_dtype(u, v))
    quotient = np.zeros(max(steps, 1), rest.dtype)
    for k in range(steps):
        quotient[k] = rest[k] / v[0]
        rest[k : k + len(v)] -= quotient[k] * v
    rest = rest[min(steps, len(rest) - 1) :]
    first = np.argmax(np.append(abs(rest[:-1]) > 1e-8, True))  # NumPy's own threshold
    if first > 0:
        dropped = refused(rest[:first], _DROPPED).sum()
        return quotient, rest[first:] + (dropped - rest[:first].sum())
    return quotient, rest


@composite(np.roots, samples=[case(np.roots, Input((4,), *POSITIVE)), case(lambda r: np.roots(np.poly(r)), (3,))])
def roots(p: Any) -> Any:
    require_inexact(p)
    if p.ndim != 1:
        raise NotImplementedError("it takes a vector")
    p = without_leading_zeros(p)
    count = int(np.max(np.flatnonzero(p), initial=0))  # of the roots that are not zero
    companion = np.eye(count, k=-1, dtype=p.dtype)
    companion[:1] = -p[1 : count + 1] / p[0]
    found = runtime.eigensystem(companion)[0]
    if count + 1 < len(p):
        found = (
            np.pad(found, (0, len(p) - count - 1)) + refused(p[count + 1 :], "np.roots sets roots at zero apart").sum()
        )
    return found.real if p.dtype.kind != "c" and np.all(found.imag == 0) else found


@composite(np.poly1d, samples=[case(lambda c, x: np.poly1d(c)(x), (3,), (2,))])
def poly1d(c_or_r: Any, r: Any = False) -> Any:
    coefficients = poly(c_or_r) if constant(r) else np.atleast_1d(c_or_r)
    if len(coefficients) > 0 and coefficients[0] == 0:
        coefficients = without_leading_zeros(coefficients)
        held = np.ones_like(coefficients)  # `poly1d` would copy an array that starts with a zero
        made = wrap(np.poly1d, held)
        held[...] = coefficients
        return made
    return wrap(np.poly1d, coefficients)  # the object holds a view of the coefficients


def as_points(x: Any) -> Any:
    if not (is_numeric(x) or isinstance(x, (list, tuple))):
        raise NotImplementedError("its argument is not numeric")
    return numeric(x)


@composite(np.poly1d.__call__, arrays=0, samples=[case(lambda x: np.poly1d([1, -2, 3])(x), (3,))])
def call_poly1d(self: Any, val: Any) -> Any:
    return np.polyval(load(self, "coeffs", True), as_points(val))


@composite(np.poly1d.deriv, arrays=0, samples=[case(lambda c: np.poly1d(c).deriv()(0.3), (3,))])
def deriv(self: Any, m: Any = 1) -> Any:
    return np.poly1d(np.polyder(load(self, "coeffs", True), m))


@composite(np.poly1d.integ, arrays=0, samples=[case(lambda c, k: np.poly1d(c).integ(1, k)(0.3), (3,), ())])
def integ(self: Any, m: Any = 1, k: Any = 0) -> Any:
    return np.poly1d(np.polyint(load(self, "coeffs", True), m, k))
