"""`scipy.linalg`: functions of matrices, and matrix equations."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Complex
from ....ir.types import Numeric
from ...arguments import adjoint, library_call, numeric, require_floats, require_inexact, require_real
from ...numpy.linalg.factorisations import linalg_dtype, square_type
from ...numpy.matrices import SQUARE
from ...table import Body, Input, case, composite, constant, general
from .solvers import dominant, over_batch, require_matrices, solver_call


def _like_last(*operands: Any) -> Numeric:
    return replace(numeric_type(operands[-1]), dtype=linalg_dtype(*operands))


def _in_double(*matrices: Any) -> Any:
    return tuple([np.asarray(each, np.promote_types(linalg_dtype(*matrices), float)) for each in matrices])


@general(square_type, library_call(linalg.expm), hint="exponential", on_complex=Complex.HOLOMORPHIC)
def _exponential(d: Any, out: Any, a: Any) -> Any:
    return _frechet(*_in_double(a.mT, d))


@general(_like_last, solver_call(linalg.expm_frechet, compute_expm=False), on_complex=Complex.HOLOMORPHIC)
def _frechet(d: Any, out: Any, a: Any, e: Any) -> Any:
    return _through_slope(_frechet, d, a, e)


def _through_slope(slope: Any, d: Any, a: Any, e: Any) -> Any:
    """The pullback of the Fréchet derivative `slope(a, e)`. The second derivative is a corner of a block matrix's."""
    zeros, count = np.zeros_like(a), a.shape[-1]
    second = slope(np.block([[a.mT, e.mT], [zeros, a.mT]]), np.block([[d, zeros], [zeros, d]]))
    return second[..., :count, count:], slope(a.mT, d)


@composite(linalg.expm, samples=[case(linalg.expm, SQUARE)])
def expm(A: Any) -> Any:
    require_inexact(A)
    return _exponential(A)


@composite(linalg.expm_frechet, arrays=2, samples=[case(linalg.expm_frechet, SQUARE, SQUARE)])
def expm_frechet(A: Any, E: Any, method: Any = None, compute_expm: Any = True, check_finite: Any = True) -> Any:
    require_inexact(A, E)
    A, E = _in_double(A, E)
    return (_exponential(A), _frechet(A, E)) if constant(compute_expm) else _frechet(A, E)


@general(_like_last, solver_call(linalg.solve_sylvester), hint="solution", on_complex=Complex.HOLOMORPHIC)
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
    if linalg_dtype(a, b, q).kind == "c" and not a.dtype.kind == b.dtype.kind == "c":
        raise NotImplementedError(
            "SciPy can miss the solution if a or b is real and the rest is not: make both complex"
        )
    return _sylvester(*[np.asarray(each, linalg_dtype(a, b, q)) for each in (a, b, q)])


def _spell_like_argument(function: Body) -> Body:
    def spell(py: Any, a: Any) -> Any:
        call = library_call(function)(py, a)
        return call if py.type(a).dtype.kind == "c" else py.runtime.real_matrix(call)

    return spell


def _infer_as(function: Body) -> Body:
    return lambda a: square_type(a).shaped(square_type(a).shape, function(np.eye(2, dtype=linalg_dtype(a)) + 1).dtype)


@general(_infer_as(linalg.sqrtm), _spell_like_argument(linalg.sqrtm), hint="root", on_complex=Complex.HOLOMORPHIC)
def _root(d: Any, out: Any, a: Any) -> Any:
    return _sylvester(out.T, out.T, d)


@composite(linalg.sqrtm, samples=[case(lambda a: linalg.sqrtm(dominant(a)), SQUARE)])
def sqrtm(A: Any) -> Any:
    require_inexact(A)
    return over_batch(_root, A) if A.ndim > 2 else _root(A)


@general(_infer_as(linalg.logm), _spell_like_argument(linalg.logm), hint="logarithm", on_complex=Complex.HOLOMORPHIC)
def _logarithm(d: Any, out: Any, a: Any) -> Any:
    return _logarithm_slope(*_in_double(a.T, d))


def _spell_logarithm_slope(py: Any, a: Any, e: Any) -> Any:
    return py.runtime.matrix_slope(py.module(linalg).logm, a, e)


@general(_like_last, _spell_logarithm_slope, on_complex=Complex.HOLOMORPHIC)
def _logarithm_slope(d: Any, out: Any, a: Any, e: Any) -> Any:
    return _through_slope(_logarithm_slope, d, a, e)


@composite(
    runtime.matrix_slope,
    arrays=0,
    samples=[case(lambda a, e: runtime.matrix_slope(linalg.logm, dominant(a), e), SQUARE, SQUARE)],
)
def matrix_slope(function: Any, a: Any, direction: Any) -> Any:
    if function is not linalg.logm:
        raise NotImplementedError("only the slope of logm has a rule")
    return _logarithm_slope(*_in_double(a, direction))


@composite(linalg.logm, samples=[case(lambda a: linalg.logm(dominant(a)), SQUARE)])
def logm(A: Any) -> Any:
    require_inexact(A)
    return over_batch(_logarithm, A) if A.ndim > 2 else _logarithm(A)


def _from_exponentials(function: Body, formula: Body) -> None:
    @composite(function, samples=[case(function, Input((3, 3), -0.4, 0.4))])
    def of_matrix(A: Any) -> Any:
        return formula(A) if A.dtype.kind == "c" else formula(A).real


_from_exponentials(linalg.coshm, lambda a: 0.5 * (expm(a) + expm(-a)))
_from_exponentials(linalg.sinhm, lambda a: 0.5 * (expm(a) - expm(-a)))
_from_exponentials(linalg.tanhm, lambda a: np.linalg.solve(linalg.coshm(a), linalg.sinhm(a)))
_from_exponentials(linalg.cosm, lambda a: linalg.coshm(1j * a) if a.dtype.kind == "c" else expm(1j * a))
_from_exponentials(linalg.sinm, lambda a: -1j * (linalg.sinhm(1j * a) if a.dtype.kind == "c" else expm(1j * a)))
_from_exponentials(linalg.tanm, lambda a: np.linalg.solve(linalg.cosm(a), linalg.sinm(a)))


# Unlike the singular vectors that it is made of, it is smooth where singular values repeat.
@general(_like_last, lambda py, a: py.module(linalg).polar(a)[0], hint="rotation", on_complex=Complex.ADJOINT)
def _tall_rotation(d: Any, out: Any, a: Any) -> Any:
    stretch, inner = adjoint(out) @ a, adjoint(out) @ d
    d_a = out @ _continuous_lyapunov(stretch, inner - adjoint(inner))
    if a.shape[0] > a.shape[1]:
        d_a = d_a + adjoint(np.linalg.solve(stretch, adjoint(d - out @ inner)))
    return d_a


def _rotation(a: Any) -> Any:
    require_matrices(a)
    return _tall_rotation(a) if constant(a.shape[0] >= a.shape[1]) else adjoint(_tall_rotation(adjoint(a)))


@composite(linalg.polar, samples=[case(linalg.polar, (4, 3)), case(lambda a: linalg.polar(a, "left"), (2, 3))])
def polar(a: Any, side: str = "right") -> Any:
    if a.ndim > 2:
        return over_batch(lambda a: polar(a, side), a)
    if constant(side) not in ("left", "right"):
        raise NotImplementedError("side must be 'left' or 'right'")
    u = _rotation(a)
    return u, adjoint(u) @ a if side == "right" else a @ adjoint(u)


_PROCRUSTES_CONJUGATES = bool(linalg.orthogonal_procrustes([[1j]], [[1.0]])[0].imag < 0)  # SciPy 1.13 does not


@composite(linalg.orthogonal_procrustes, arrays=2, samples=[case(linalg.orthogonal_procrustes, (4, 3), (4, 3))])
def orthogonal_procrustes(A: Any, B: Any) -> Any:
    products = (adjoint(A) if _PROCRUSTES_CONJUGATES else A.mT) @ B
    return _rotation(products), np.vdot(_rotation(products), products).real


@composite(runtime.real_matrix, samples=[case(runtime.real_matrix, SQUARE)])
def real_matrix(root: Any) -> Any:
    require_floats(root)
    return root


@general(_like_last, solver_call(linalg.solve_continuous_lyapunov), hint="solution", on_complex=Complex.ADJOINT)
def _continuous_lyapunov(d: Any, out: Any, a: Any, q: Any) -> Any:
    d_q = _continuous_lyapunov(adjoint(a), d)
    return -(d_q @ adjoint(out) + adjoint(d_q) @ out), d_q


@composite(
    linalg.solve_continuous_lyapunov,
    arrays=2,
    samples=[case(lambda a, q: linalg.solve_continuous_lyapunov(dominant(a), q), SQUARE, SQUARE)],
)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    require_matrices(a, q)
    return _continuous_lyapunov(*[np.asarray(each, linalg_dtype(a, q)) for each in (a, q)])


@general(_like_last, solver_call(linalg.solve_discrete_lyapunov), hint="solution", on_complex=Complex.ADJOINT)
def _discrete_lyapunov(d: Any, out: Any, a: Any, q: Any) -> Any:
    d_q = _discrete_lyapunov(adjoint(a), d)
    return d_q @ a @ adjoint(out) + adjoint(d_q) @ a @ out, d_q


@composite(
    linalg.solve_discrete_lyapunov,
    arrays=2,
    samples=[case(linalg.solve_discrete_lyapunov, Input((3, 3), -0.3, 0.3), SQUARE)],
)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    require_matrices(a, q)
    return _discrete_lyapunov(*_in_double(a, q))


@general(square_type, library_call(linalg.solve_continuous_are), hint="cost")
def _continuous_riccati(d: Any, out: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    gain = np.linalg.solve(r, b.T @ out)
    d_q = _continuous_lyapunov(a - b @ gain, -0.5 * (d + d.T))
    d_a = 2.0 * out @ d_q
    return d_a, -(d_a @ gain.T), d_q, gain @ d_q @ gain.T


@general(square_type, library_call(linalg.solve_discrete_are), hint="cost")
def _discrete_riccati(d: Any, out: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    gain = np.linalg.solve(r + b.T @ out @ b, b.T @ out @ a)
    d_q = _discrete_lyapunov(a - b @ gain, 0.5 * (d + d.T))
    d_a = 2.0 * out @ (a - b @ gain) @ d_q
    return d_a, -(d_a @ gain.T), d_q, gain @ d_q @ gain.T


def _riccati(function: Body, primitive: Any) -> None:
    def call(a: Any, b: Any, q: Any, r: Any) -> Any:
        return function(0.3 * a - 0.2 * np.eye(3), b, dominant(q + q.T) / 4, dominant(r + r.T))

    @composite(function, arrays=4, samples=[case(call, SQUARE, (3, 2), Input((3, 3), -0.5, 0.5), Input((2, 2), -1, 1))])
    def solve(a: Any, b: Any, q: Any, r: Any, *, balanced: Any = True) -> Any:
        matrices = tuple([np.atleast_2d(numeric(each)) for each in (a, b, q, r)])
        require_matrices(*matrices)
        require_real(*matrices)
        return primitive(*_in_double(*matrices))


_riccati(linalg.solve_continuous_are, _continuous_riccati)
_riccati(linalg.solve_discrete_are, _discrete_riccati)
