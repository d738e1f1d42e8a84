"""`scipy.linalg`: functions of matrices, and matrix equations."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from .. import runtime
from ..ir.nodes import numeric_type
from ..ir.types import Numeric
from .arguments import library_call, numeric, require_floats
from .factorisations import SQUARE, linalg_dtype, square_type
from .scipy_linalg import dominant, require_matrices
from .table import Body, Input, case, composite, constant, general


def _like_last(*operands: Any) -> Numeric:
    return replace(numeric_type(operands[-1]), dtype=linalg_dtype(*operands))


def _in_double(*matrices: Any) -> Any:
    return tuple([np.asarray(each, float) for each in matrices])


@general(square_type, library_call(linalg.expm), hint="exponential")
def _exponential(d: Any, out: Any, a: Any) -> Any:
    return _frechet(*_in_double(a.mT, d))


@general(_like_last, lambda py, a, e: py.module(linalg).expm_frechet(a, e, compute_expm=False, check_finite=False))
def _frechet(d: Any, out: Any, a: Any, e: Any) -> Any:
    # The derivative of `expm` is a corner of the exponential of a block matrix, so its own is a corner too.
    zeros, count = np.zeros_like(a), a.shape[-1]
    second = _frechet(np.block([[a.mT, e.mT], [zeros, a.mT]]), np.block([[d, zeros], [zeros, d]]))
    return second[..., :count, count:], _frechet(a.mT, d)


@composite(linalg.expm, samples=[case(linalg.expm, SQUARE)])
def expm(A: Any) -> Any:
    require_floats(A)
    return _exponential(A)


@composite(linalg.expm_frechet, arrays=2, samples=[case(linalg.expm_frechet, SQUARE, SQUARE)])
def expm_frechet(A: Any, E: Any, method: Any = None, compute_expm: Any = True, check_finite: Any = True) -> Any:
    require_floats(A, E)
    A, E = _in_double(A, E)
    return (_exponential(A), _frechet(A, E)) if constant(compute_expm) else _frechet(A, E)


@general(_like_last, library_call(linalg.solve_sylvester), hint="solution")
def _sylvester(d: Any, out: Any, a: Any, b: Any, q: Any) -> Any:
    d_q = _sylvester(a.T, b.T, d)
    return -(d_q @ out.T), -(out.T @ d_q), d_q


@composite(
    linalg.solve_sylvester,
    arrays=3,
    samples=[case(lambda a, b, q: linalg.solve_sylvester(dominant(a), b, q), SQUARE, Input((2, 2), -1, 1), (3, 2))],
)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    require_matrices(a, b, q)
    return _sylvester(*[np.asarray(each, linalg_dtype(a, b, q)) for each in (a, b, q)])


@general(square_type, lambda py, a: py.runtime.real_root(py.module(linalg).sqrtm(a)), hint="root")
def _root(d: Any, out: Any, a: Any) -> Any:
    return _sylvester(out.T, out.T, d)


@composite(linalg.sqrtm, samples=[case(lambda a: linalg.sqrtm(dominant(a)), SQUARE)])
def sqrtm(A: Any) -> Any:
    require_matrices(A)
    return _root(A)


@composite(runtime.real_root, samples=[case(runtime.real_root, SQUARE)])
def real_root(root: Any) -> Any:
    require_floats(root)
    return root


@general(_like_last, library_call(linalg.solve_continuous_lyapunov), hint="solution")
def _continuous_lyapunov(d: Any, out: Any, a: Any, q: Any) -> Any:
    d_q = _continuous_lyapunov(a.T, d)
    return -(d_q @ out.T + d_q.T @ out), d_q


@composite(
    linalg.solve_continuous_lyapunov,
    arrays=2,
    samples=[case(lambda a, q: linalg.solve_continuous_lyapunov(dominant(a), q), SQUARE, SQUARE)],
)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    require_matrices(a, q)
    return _continuous_lyapunov(*[np.asarray(each, linalg_dtype(a, q)) for each in (a, q)])


@general(_like_last, library_call(linalg.solve_discrete_lyapunov), hint="solution")
def _discrete_lyapunov(d: Any, out: Any, a: Any, q: Any) -> Any:
    d_q = _discrete_lyapunov(a.T, d)
    return d_q @ a @ out.T + d_q.T @ a @ out, d_q


@composite(
    linalg.solve_discrete_lyapunov,
    arrays=2,
    samples=[case(linalg.solve_discrete_lyapunov, Input((3, 3), -0.3, 0.3), SQUARE)],
)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    require_matrices(a, q)
    return _discrete_lyapunov(*_in_double(a, q))


def _infer_riccati(a: Any, *others: Any) -> Numeric:
    return square_type(a)


@general(_infer_riccati, library_call(linalg.solve_continuous_are), hint="cost")
def _continuous_riccati(d: Any, out: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    gain = np.linalg.solve(r, b.T @ out)
    d_q = _continuous_lyapunov(a - b @ gain, -0.5 * (d + d.T))
    d_a = 2.0 * out @ d_q
    return d_a, -(d_a @ gain.T), d_q, gain @ d_q @ gain.T


@general(_infer_riccati, library_call(linalg.solve_discrete_are), hint="cost")
def _discrete_riccati(d: Any, out: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    gain = np.linalg.solve(r + b.T @ out @ b, b.T @ out @ a)
    d_q = _discrete_lyapunov(a - b @ gain, 0.5 * (d + d.T))
    d_a = 2.0 * out @ (a - b @ gain) @ d_q
    return d_a, -(d_a @ gain.T), d_q, gain @ d_q @ gain.T


def _riccati(function: Body, primitive: Any) -> None:
    def call(a: Any, b: Any, q: Any, r: Any) -> Any:
        return function(0.3 * a - 0.2 * np.eye(3), b, dominant(q + q.T) / 4, dominant(r + r.T))

    @composite(function, arrays=4, samples=[case(call, SQUARE, (3, 2), Input((3, 3), -0.5, 0.5), Input((2, 2), -1, 1))])
    def solve(a: Any, b: Any, q: Any, r: Any) -> Any:
        matrices = tuple([np.atleast_2d(numeric(each)) for each in (a, b, q, r)])
        require_matrices(*matrices)
        return primitive(*_in_double(*matrices))


_riccati(linalg.solve_continuous_are, _continuous_riccati)
_riccati(linalg.solve_discrete_are, _discrete_riccati)
