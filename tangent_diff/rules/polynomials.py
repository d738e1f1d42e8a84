"""Polynomials as arrays of coefficients, the highest power first."""

from typing import Any

import numpy as np

from .arguments import numeric, require_floats, require_real, result_dtype
from .arithmetic import cast
from .table import POSITIVE, Input, case, composite, constant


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
    require_real(x, y)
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
    require_floats(p)
    constants = np.zeros(1) if k is None else np.atleast_1d(k)
    if constant(m) < 0 or 1 < len(constants) < m:
        raise ValueError("it takes an order that is not negative, and one constant or a constant for each step")
    for step in tuple(range(constant(m))):
        p = np.append(p / np.arange(len(p), 0, -1), constants[step % len(constants)])
    return p


@composite(np.poly, samples=[case(np.poly, (3,))])
def poly(seq_of_zeros: Any) -> Any:
    require_floats(seq_of_zeros)
    if seq_of_zeros.ndim != 1:
        raise NotImplementedError("the eigenvalues of a matrix may be complex")
    coefficients = np.ones(1, seq_of_zeros.dtype)
    for root in seq_of_zeros:
        coefficients = np.pad(coefficients, (0, 1)) - root * np.pad(coefficients, (1, 0))
    return coefficients
