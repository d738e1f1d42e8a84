"""Derivatives of the determinant that stay finite for singular matrices, and results of a fixed type."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import namespace
from ..errors import DifferentiationError, running_chain


def _oriented_svd(a: Any) -> tuple[Any, Any, Any, Any]:
    """The SVD, and the sign or phase by which the determinant differs from the product of the singular values."""
    linalg = namespace(a).linalg
    u, s, vh = linalg.svd(a)
    return u, s, vh, namespace(a).sign(linalg.det(u) * linalg.det(vh))[..., None, None]


def _products_of_others(values: Any) -> Any:
    xp = namespace(values)
    ones = xp.ones_like(values[..., :1])
    before = xp.concatenate([ones, values[..., :-1]], axis=-1).cumprod(axis=-1)
    after = xp.concatenate([ones, values[..., :0:-1]], axis=-1).cumprod(axis=-1)
    return before * after[..., ::-1]


def cofactors(a: Any, determinant: Any) -> Any:
    """The gradient of `det` at `a`, given its value there."""
    xp = namespace(a)
    determinant = xp.asarray(determinant)[..., None, None]
    if (abs(determinant) >= xp.finfo(determinant.dtype).tiny).all() or not xp.isfinite(a).all():
        return determinant * xp.linalg.inv(a).swapaxes(-1, -2)
    u, s, vh, sign = _oriented_svd(a)
    return sign * (u.conj() * _products_of_others(s)[..., None, :]) @ vh.conj()


def cofactor_slope(a: Any, direction: Any) -> Any:
    """The derivative of `cofactors` at `a` along `direction`, which is the Hessian of `det` applied to it."""
    xp = namespace(a)
    if not xp.isfinite(a).all():  # LAPACK's SVD may hang on these
        return xp.full_like(direction, xp.nan)
    u, s, vh, sign = _oriented_svd(a)
    same = xp.eye(s.shape[-1], dtype=bool)
    pairs = xp.where(same, 0, _products_of_others(xp.where(same, 1, s[..., None, :])))  # products of all but two values
    u, vh = u.conj(), vh.conj()
    rotated = u.swapaxes(-1, -2) @ direction @ vh.swapaxes(-1, -2)
    diagonal = pairs @ rotated.diagonal(0, -2, -1)[..., None]
    return sign * u @ xp.where(same, diagonal, -pairs * rotated.swapaxes(-1, -2)) @ vh


def eigensystem(a: Any) -> tuple[Any, Any]:
    """`np.linalg.eig`, but complex even where all the eigenvalues are real."""
    values, vectors = namespace(a).linalg.eig(a)
    dtype = namespace(a).result_type(values.dtype, 1j)
    return values.astype(dtype, copy=False), vectors.astype(dtype, copy=False)


def matrix_slope(function: Any, a: Any, direction: Any) -> Any:
    """The derivative of a function of matrices along a direction, as a corner of that function of a block matrix."""
    scale = abs(direction).max(initial=0.0)
    if not 0 < scale < np.inf:
        return direction * scale
    size = abs(a).max()
    corner = function(np.block([[a, direction * (size / scale)], [np.zeros_like(a), a]]))[: len(a), len(a) :]
    return (corner if np.iscomplexobj(a) or np.iscomplexobj(direction) else corner.real) * (scale / size)


def passing_nans(solver: Any, *args: Any, **options: Any) -> Any:
    """Call a function that is linear in its last argument, a cotangent. SciPy would raise where that is not finite."""
    d = args[-1]
    return solver(*args, **options) if np.isfinite(d).all() else np.full_like(d, d.sum())


def real_matrix(result: Any) -> Any:
    """Refuse a complex `sqrtm` or `logm` of a real matrix, since the compiler has typed the result as real."""
    if result.dtype.kind == "c":
        raise DifferentiationError(
            "the square root or logarithm of this real matrix is complex",
            running_chain(),
            remedy="Keep its eigenvalues off the negative real axis, or convert it with astype(complex).",
        )
    return result
