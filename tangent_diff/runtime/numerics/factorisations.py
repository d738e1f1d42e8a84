"""The pullbacks of Cholesky and LU factorisations, which undo their blocked forms from the last block to the first.

That takes twice the arithmetic of the factorisation, nearly all in matrix products. Only diagonal blocks are inverted.
"""

from __future__ import annotations

from typing import Any

from ..arrays import namespace

_BLOCK = 32


def _adjoint(x: Any) -> Any:
    return (x.conj() if x.dtype.kind == "c" else x).swapaxes(-1, -2)


def cholesky_cotangent(factor: Any, d: Any) -> Any:
    """The cotangent of a matrix's lower triangle, given that of its lower factor's."""
    xp, n = namespace(factor), factor.shape[-1]
    size = max(1, min(n, _BLOCK))
    half = xp.tri(size, dtype=factor.real.dtype)
    half.reshape(-1)[:: size + 1] = 0.5
    result = xp.tril(d).astype(xp.result_type(factor.dtype, d.dtype), copy=False)
    for start in reversed(range(0, n, size)):
        end = min(start + size, n)
        corner, d_corner = factor[..., start:end, start:end], result[..., start:end, start:end]
        inverse, weights = xp.linalg.inv(corner), half[: end - start, : end - start]
        if end < n:
            d_below = result[..., end:, start:end] @ inverse
            result[..., end:, start:end] = d_below
            result[..., end:, :start] -= d_below @ factor[..., start:end, :start]
            result[..., start:end, :end] -= _adjoint(d_below) @ factor[..., end:, :end]
        whole = _adjoint(inverse) @ (weights * (_adjoint(corner) @ d_corner)) @ inverse
        whole = whole + _adjoint(whole)
        d_corner[...] = weights * whole
        if start:
            result[..., start:end, :start] -= whole @ factor[..., start:end, :start]
    return result


def lu_cotangent(packed: Any, d: Any) -> Any:
    """The cotangent of `L @ U`, given that of `packed`, which holds both as `scipy.linalg.lu_factor` does."""
    xp, count = namespace(packed), min(packed.shape)
    result = d.astype(xp.result_type(packed.dtype, d.dtype))
    for start in reversed(range(0, count, _BLOCK)):
        end = min(start + _BLOCK, count)
        corner, below, beside = packed[start:end, start:end], packed[end:, start:end], packed[start:end, end:]
        is_lower = xp.tri(end - start, k=-1, dtype=bool)
        lower, upper = (
            xp.where(is_lower, corner, xp.eye(end - start, dtype=packed.dtype)),
            xp.where(is_lower, 0, corner),
        )
        left, right = xp.linalg.inv(lower).T, xp.linalg.inv(upper).T
        d_corner, d_rest = result[start:end, start:end], result[end:, end:]
        d_below = (result[end:, start:end] - d_rest @ beside.T) @ right
        d_beside = left @ (result[start:end, end:] - below.T @ d_rest)
        d_lower = xp.where(is_lower, d_corner - d_beside @ beside.T, 0)
        d_upper = xp.where(is_lower, 0, d_corner - below.T @ d_below)
        d_corner[...] = left @ xp.where(is_lower, lower.T @ d_lower, d_upper @ upper.T) @ right
        result[end:, start:end], result[start:end, end:] = d_below, d_beside
    return result
