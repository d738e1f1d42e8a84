"""Iterative linear algebra: the program's own calls, and the solves that their derivatives need.

An operator comes as a pair: the values and the layout of a sparse matrix, or else an array, a function or a
`LinearOperator`, and None. A solve for a derivative takes `(b, product, is_adjoint, ...)`, where `product` applies the
matrix that is to be inverted, or is None if the other arguments give that.
"""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.sparse import linalg as spl

from ..errors import DifferentiationError, running_chain
from ..sparse import matrix

_LOOSEST = 1e-3  # the loosest tolerance: a larger one would hide a failed solve
_ROUNDS = 4  # of iterative refinement, since the residual that a method tests can drift from the true one


def operator(given: tuple | None, like: np.ndarray) -> Any:
    """The operator for vectors with the length and dtype of `like`."""
    if given is None or given[1] is not None:
        return given and matrix(given[0].copy(), given[1])  # SciPy may sort it
    if not callable(given[0]) or isinstance(given[0], spl.LinearOperator):
        return given[0]
    return spl.LinearOperator((len(like), len(like)), lambda v: given[0](np.ravel(v)), dtype=like.dtype)


def from_arguments(arguments: dict) -> spl.LinearOperator:
    return spl.LinearOperator(**arguments)


def iterate(method: Any, A: tuple, b: np.ndarray, M: tuple | None, **options: Any) -> tuple[np.ndarray, int, bool]:
    """SciPy's result, and whether it solves the system. SciPy may report success after no steps, or a best fit."""
    A = operator(A, b)
    x, info = method(A, b, M=operator(M, b), **options)
    residual = np.linalg.norm(A @ x - options.get("shift", 0.0) * x - b)
    allowed = max(10 * options.get("atol", 0.0), max(10 * options.get("rtol", 0.0), 1e-2) * np.linalg.norm(b))
    return x.copy(), info, bool(info == 0 and options.get("maxiter") != 0 and residual <= allowed)


def _refined(method: Any, A: Any, b: np.ndarray, M: Any, rtol: float, options: dict) -> np.ndarray | None:
    x, residual, size = np.zeros_like(b), b, np.linalg.norm(b)
    options = options | {"maxiter": max(options.get("maxiter") or 0, 10 * len(b), 100)}
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            before = np.linalg.norm(residual)
            x = x + method(A, residual / before, rtol=rtol, M=M, **options)[0] * before
            residual = b - (A @ x - options.get("shift", 0.0) * x)
            if not 10 * rtol * size < np.linalg.norm(residual) < before / 2:
                break
    return x if np.linalg.norm(residual) <= max(10 * rtol, np.finfo(b.dtype).eps ** 0.5) * size else None


def _scaled(solve: Any, b: np.ndarray) -> np.ndarray:
    scale = np.abs(b).max(initial=0)
    if scale == 0 or not np.isfinite(scale):  # a NaN may carry a refusal
        return np.full(b.shape, b.sum(), b.dtype)
    return np.asarray(solve(b / scale) * scale, b.dtype)


def _adjoint(given: Any, like: np.ndarray) -> Any:
    if not isinstance(given, spl.LinearOperator):
        return given if given is None else given.conj().T
    try:
        given.rmatvec(like)
    except NotImplementedError:
        return given  # any preconditioner gives the same solution
    return given.H


def by_iteration(
    b: np.ndarray, product: Any, is_adjoint: bool, method: Any, A: Any, M: Any, first: np.ndarray, options: tuple
) -> np.ndarray:
    """`first` is the program's right-hand side. `b` has another scale and no starting guess, so `atol` is converted."""
    given = dict(options)
    rtol, atol = given.pop("rtol", 1e-5), given.pop("atol", 0.0)
    rtol = min(max(float(rtol or atol / max(np.linalg.norm(first), 1.0)), float(np.finfo(b.dtype).eps)), _LOOSEST)
    A, M = operator(A if product is None else (product, None), b), operator(M, b)
    if product is not None:
        given.pop("shift", None)
    if is_adjoint:
        A, M = _adjoint(A, b) if product is None else A, _adjoint(M, b)

    def solve(b: np.ndarray) -> np.ndarray:
        for preconditioner in (M, None)[: 1 + (M is not None)]:
            if (x := _refined(method, A, b, preconditioner, rtol, given)) is not None:
                return x
        raise DifferentiationError(
            f"{method.__name__} does not converge on the system that gives its derivative",
            running_chain(),
            "The matrix may be singular or ill-conditioned, or not as symmetric or definite as the method needs.",
            "Use spsolve, or pass a preconditioner M.",
        )

    if len(b) and not is_adjoint:  # a singular matrix leaves a tangent undetermined, even where its iteration converges
        solve(np.random.default_rng(0).normal(size=len(b)).astype(b.dtype))
    return _scaled(solve, b)


def solve_triangular(A: tuple, b: np.ndarray, lower: bool, unit_diagonal: bool) -> np.ndarray:
    return spl.spsolve_triangular(operator(A, b), b, lower, unit_diagonal=unit_diagonal)


def by_substitution(b: np.ndarray, product: None, is_adjoint: bool, A: tuple, lower: bool, is_unit: bool) -> np.ndarray:
    given = sp.csr_array(operator(A, b))
    if (sp.triu(given, 1) if lower else sp.tril(given, -1)).count_nonzero():
        problem, remedy = "the matrix of spsolve_triangular is not triangular", "Take its tril or triu first."
        raise DifferentiationError(problem, running_chain(), remedy=remedy)
    given = sp.csr_array(given.conj().T) if is_adjoint else given
    return spl.spsolve_triangular(given, b, lower != is_adjoint, unit_diagonal=is_unit).astype(b.dtype)


def eigenpairs(A: tuple, like: np.ndarray, return_eigenvectors: bool = True, **options: Any) -> np.ndarray:
    """`eigsh`, as a row for each pair: the vector, and then the value."""
    options |= {name: operator(options.get(name), like) for name in ("M", "Minv", "OPinv")}
    values, vectors = spl.eigsh(A := operator(A, like), **options)
    rows = np.column_stack([vectors.T, values])
    if not return_eigenvectors:  # SciPy then has another order
        values = spl.eigsh(A, return_eigenvectors=False, **options)
        rows[np.argsort(values)] = rows[np.argsort(rows[:, -1])]
        rows[:, -1] = values
    return rows


def by_bordering(b: np.ndarray, product: Any, is_adjoint: bool, A: tuple, M: tuple | None, pair: Any) -> np.ndarray:
    """Solve with `[[A - w M, -M v], [-(M v).T, 0]]`, which is regular if the eigenvalue `w` is simple."""
    v, w = pair[:-1].astype(float), float(pair[-1])
    A, M = operator(A, v), sp.identity(len(v)) if M is None else operator(M, v)
    border = -(M @ v)
    solve: Any = None
    if isinstance(A, spl.LinearOperator) or isinstance(M, spl.LinearOperator):
        whole = spl.LinearOperator(
            (len(b), len(b)),
            lambda z: np.append(A @ z[:-1] - w * (M @ z[:-1]) + z[-1] * border, border @ z[:-1]),
            dtype=float,
        )
        solve = lambda b: _refined(spl.minres, whole, b, None, 1e-12, {})  # noqa: E731
    else:
        blocks = [
            [sp.coo_array(A) - w * sp.coo_array(M), sp.coo_array(border[:, None])],
            [sp.coo_array([border]), None],
        ]
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):
            solve = spl.splu(sp.bmat(blocks, "csc", float)).solve
    # Two steps of inverse iteration estimate the gap to the next eigenvalue.
    x: Any = np.random.default_rng(0).normal(size=len(b))
    for _ in range(2):
        x = None if solve is None or x is None else solve(np.append(M @ x[:-1], 0.0) / np.linalg.norm(x[:-1]))
        gap = 0.0 if x is None else 1 / np.linalg.norm(x[:-1])

    def checked(b: np.ndarray) -> np.ndarray:
        error = np.linalg.norm(A @ v + w * border) / np.linalg.norm(border)
        if gap > 1e-9 * abs(w) + 10 * error and (x := solve(b.astype(float))) is not None:
            return x
        problem = "eigsh has found an eigenvalue that is repeated, or too close to another to be told from it"
        raise DifferentiationError(problem, running_chain(), remedy="Use np.linalg.eigh, which takes repeated ones.")

    return _scaled(checked, b)


def exponential(A: tuple, B: np.ndarray, **options: Any) -> np.ndarray:
    return np.asarray(spl.expm_multiply(operator(A, B), B, **options))
