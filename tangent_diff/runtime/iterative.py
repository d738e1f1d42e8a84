"""Conjugate gradients: the program's own call, and the solves that its derivative needs."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import cg

from . import sparse
from .errors import DifferentiationError, running_chain

_LOOSEST = 1e-3  # the loosest tolerance: a larger one would hide a failed solve


def _own_copy(values: Any, layout: Any) -> Any:
    if layout is not None:
        return sparse.matrix(values.copy(), layout)
    return None if values is None else np.array(values)


class Iteration:
    """One call of `cg`, used in place of a factorisation. The matrix is dense if it has no layout."""

    def __init__(self, matrix: tuple, b: Any, x0: Any, preconditioner: tuple, rtol: Any, atol: Any, limit: Any) -> None:
        self._matrix, self._preconditioner = _own_copy(*matrix), _own_copy(*preconditioner)
        x, self.info = cg(self._matrix, b, x0, rtol=rtol, atol=atol, maxiter=limit, M=self._preconditioner)
        self.x = x.copy()  # it may be `b` itself
        self.has_converged = bool(self.info == 0 and limit != 0)  # SciPy reports success after no steps at all
        # A cotangent has another scale than `b`, and no starting guess, so `atol` and `maxiter` do not carry over.
        relative = rtol or atol / max(float(np.linalg.norm(b)), 1.0)
        self._rtol = min(max(float(relative), float(np.finfo(x.dtype).eps)), _LOOSEST)
        self._limit = max(limit or 0, 10 * len(x), 100)
        self._is_regular = not len(x)

    def solve(self, b: Any, trans: str) -> Any:
        if trans == "N" and not self._is_regular:
            # A singular matrix leaves a tangent undetermined, even where the iteration for it converges.
            self._solve(np.random.default_rng(0).normal(size=len(b)), False)
            self._is_regular = True
        scale = np.abs(b).max(initial=0)
        if scale == 0 or not np.isfinite(scale):  # a NaN may carry a refusal
            return np.full(b.shape, b.sum(), self.x.dtype)
        return self._solve(b / scale, trans != "N") * scale

    def _solve(self, b: Any, adjoint: bool) -> Any:
        matrix, preconditioner, b = self._matrix, self._preconditioner, b.astype(self.x.dtype)
        if adjoint:
            matrix, preconditioner = matrix.conj().T, None if preconditioner is None else preconditioner.conj().T
        with np.errstate(all="ignore"):
            x, info = cg(matrix, b, rtol=self._rtol, atol=0.0, maxiter=self._limit, M=preconditioner)
            residual = np.linalg.norm(matrix @ x - b) / np.linalg.norm(b)  # the one that `cg` tests can drift from it
        if info != 0 or not residual <= max(10 * self._rtol, np.finfo(b.dtype).eps ** 0.5):
            raise DifferentiationError(
                "cg does not converge on the system that gives its derivative",
                running_chain(),
                "The matrix may be singular, ill-conditioned, or not symmetric and positive definite.",
                "Use spsolve, or pass a preconditioner M.",
            )
        return x


def solution(values: Any, layout: Any, iteration: Iteration, b: Any, dtype: Any) -> Any:
    """A copy of the iteration's result. The other arguments only record what it depends on."""
    return iteration.x.copy()
