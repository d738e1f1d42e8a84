"""Cholesky, symmetric eigenvalue, singular value and QR factorisations.

A primitive has one result. So a factorisation with several is computed once, with no derivative, and each factor is
then a primitive of its own that copies its value from there and carries its share of the pullback.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.nodes import numeric_type
from ..ir.primitive import Primitive
from ..ir.types import Numeric, maybe_one
from .arguments import numpy_call, refused, require_real
from .matrices import eye, halved_diagonal, lower_part, onto_triangle, shorter, symmetric_from
from .table import Body, Input, case, composite, constant, general, inspects, same_type

SQUARE, STACK = Input((3, 3), -1.0, 1.0), Input((2, 3, 3), -1.0, 1.0)
RECTANGLES = (4, 3), (3, 3), (2, 3, 4)


@inspects
def linalg_dtype(*operands: Any) -> np.dtype:
    dtypes = [each.dtype if each.inexact else np.dtype(float) for each in map(numeric_type, operands)]
    if any(dtype.char not in "fdFD" for dtype in dtypes):
        raise TypeError("linalg takes only single and double precision")
    return np.result_type(*dtypes)


def square_type(a: Any, *options: Any) -> Numeric:
    *batch, rows, columns = numeric_type(a).shape
    side = min(rows, columns, key=maybe_one)
    return numeric_type(a).shaped((*batch, side, side), linalg_dtype(a))


@inspects
def named_result(function: Any, *fields: Any) -> tuple:
    """The fields as the named tuple that `function` returns."""
    return tuple.__new__(type(function(np.eye(1))), fields)


def factor(position: int, **options: Any) -> Callable[[Body], Primitive]:
    """One of the results that are its first operand, as a function of the others. The body is its pullback."""
    return general(
        lambda results, *operands: same_type(results[position]),
        lambda py, results, *operands: results[position].copy(),
        **options,
    )


def _row(vector: Any) -> Any:
    return vector if vector.ndim == 1 else vector[..., None, :]


def cholesky_pullback(d: Any, factor: Any, lower: bool) -> Any:
    d, factor = (d, factor) if lower else (d.mT, factor.mT)
    inverse = np.linalg.inv(factor)
    return onto_triangle(inverse.mT @ halved_diagonal(lower_part(factor.mT @ d, 0)) @ inverse, lower)


@general(square_type, numpy_call("linalg.cholesky", upper=False), static=(1,), hint="factor")
def _cholesky_factor(d: Any, out: Any, a: Any, upper: bool) -> Any:
    return cholesky_pullback(d, out, not upper)


@composite(
    np.linalg.cholesky,
    samples=[
        case(lambda a: np.linalg.cholesky(a + 4 * np.eye(3)), SQUARE),
        case(lambda a: np.linalg.cholesky(a + 4 * np.eye(3), upper=True), STACK),
    ],
)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    return _cholesky_factor(a, bool(constant(upper)))


def infer_eigensystem(a: Any, *options: Any) -> tuple[Numeric, Numeric]:
    vectors = square_type(a)
    return vectors.shaped(vectors.shape[:-1]), vectors


def reciprocal_gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])` at [i, j], and 0 on the diagonal. Repeated values leave it infinite."""
    return 1.0 / np.where(eye(values.shape[-1], dtype=bool), np.inf, _row(values) - values[..., None])


_eigensystem = Primitive("eigh", infer_eigensystem, numpy_call("linalg.eigh", UPLO="L"), static=(1,), hint="eigen")


@factor(0, static=(2,), hint="w")
def eigenvalues(d: Any, out: Any, results: Any, a: Any, lower: bool) -> Any:
    v = eigenvectors(results, a, lower)
    return None, onto_triangle((v * _row(d)) @ v.mT, lower)


@factor(1, static=(2,), hint="v")
def eigenvectors(d: Any, out: Any, results: Any, a: Any, lower: bool) -> Any:
    gaps = reciprocal_gaps(eigenvalues(results, a, lower))
    return None, onto_triangle(out @ (gaps * (out.mT @ d)) @ out.mT, lower)


def _triangle(uplo: Any) -> Any:
    if constant(uplo) not in ("L", "U", "l", "u"):
        raise NotImplementedError("UPLO must be 'L' or 'U'")
    return constant(uplo).upper()


@composite(np.linalg.eigh, samples=[case(np.linalg.eigh, SQUARE), case(lambda a: np.linalg.eigh(a, "U"), STACK)])
def eigh(a: Any, UPLO: str = "L") -> Any:
    require_real(a)
    results, lower = _eigensystem(a, _triangle(UPLO)), _triangle(UPLO) == "L"
    return named_result(np.linalg.eigh, eigenvalues(results, a, lower), eigenvectors(results, a, lower))


@general(lambda *operands: infer_eigensystem(*operands)[0], numpy_call("linalg.eigvalsh", UPLO="L"), static=(1,))
def _eigenvalues_alone(d: Any, out: Any, a: Any, uplo: str) -> Any:
    v = eigh(a, uplo)[1]
    return onto_triangle((v * _row(d)) @ v.mT, uplo == "L")


@composite(
    np.linalg.eigvalsh,
    samples=[case(np.linalg.eigvalsh, STACK), case(lambda a: np.linalg.eigvalsh(a, UPLO="U"), SQUARE)],
)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    require_real(a)
    return _eigenvalues_alone(a, _triangle(UPLO))


def infer_svd(a: Any, full: bool = False) -> tuple[Numeric, ...]:
    *batch, rows, columns = numeric_type(a).shape
    inner = shorter(rows, columns)
    shapes = (rows, rows if full else inner), (inner,), (columns if full else inner, columns)
    return tuple(numeric_type(a).shaped((*batch, *shape), linalg_dtype(a)) for shape in shapes)


_svd = Primitive("svd", infer_svd, numpy_call("linalg.svd", full_matrices=True), static=(1,), hint="svd")


def _through_left_vectors(d: Any, u: Any, s: Any, vh: Any, full: bool) -> Any:
    count, completion = s.shape[-1], None
    if full:
        completion = u[..., count:] @ (d[..., count:].mT @ u[..., :count])
        d, u, vh = d[..., :count], u[..., :count], vh[..., :count, :]
    inner = u.mT @ d
    outside = d - u @ inner if completion is None else d - u @ inner - completion
    # Nothing lies outside the span of a square `u`, even where a singular value is 0.
    divisor = np.where(u.shape[-2] > count, _row(s), np.inf)
    return (u @ (reciprocal_gaps(s * s) * (inner - inner.mT) * _row(s)) + outside / divisor) @ vh


@factor(0, static=(2,), hint="u")
def _left_vectors(d: Any, out: Any, results: Any, a: Any, full: bool) -> Any:
    s, vh = _values(results, a, full), _right_vectors(results, a, full)
    return None, _through_left_vectors(d, out, s, vh, full)


@factor(1, static=(2,), hint="s")
def _values(d: Any, out: Any, results: Any, a: Any, full: bool) -> Any:
    u, vh = _left_vectors(results, a, full), _right_vectors(results, a, full)
    u, vh = (u[..., : d.shape[-1]], vh[..., : d.shape[-1], :]) if full else (u, vh)
    return None, (u * _row(d)) @ vh


@factor(2, static=(2,), hint="vh")
def _right_vectors(d: Any, out: Any, results: Any, a: Any, full: bool) -> Any:
    u, s = _left_vectors(results, a, full), _values(results, a, full)
    return None, _through_left_vectors(d.mT, out.mT, s, u.mT, full).mT


# Two or more vectors that only complete a basis are whichever ones LAPACK happens to give.
_NOT_UNIQUE = "the vectors that complete the basis in this factorisation are not unique"


@general(lambda a: infer_svd(a)[1], lambda py, a: py.np.linalg.svd(a, compute_uv=False), hint="s")
def singular_values(d: Any, out: Any, a: Any) -> Any:
    u, _, vh = svd(a, full_matrices=False)
    return (u * _row(d)) @ vh


@composite(
    np.linalg.svd,
    samples=[
        *(case(np.linalg.svd, shape) for shape in RECTANGLES),
        *(case(lambda a: np.linalg.svd(a, full_matrices=False), shape) for shape in ((5, 2), (2, 2, 4))),
        case(lambda a: np.linalg.svd(a)[1:], (5, 2)),
        case(lambda a: np.linalg.svd(a, compute_uv=False), (2, 4)),
    ],
)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    require_real(a)
    if not constant(compute_uv):
        return singular_values(symmetric_from(a, True) if constant(hermitian) else a)
    if constant(hermitian):
        raise NotImplementedError("hermitian=True is supported only for the singular values")
    return named_result(np.linalg.svd, *singular_factors(_svd, a, bool(constant(full_matrices))))


def singular_factors(factorise: Any, a: Any, full_matrices: bool) -> Any:
    excess = constant(a.shape[-2] - a.shape[-1]) if full_matrices else 0
    results, full = factorise(a, full_matrices), excess != 0
    u, vh = _left_vectors(results, a, full), _right_vectors(results, a, full)
    problem = _NOT_UNIQUE + ": pass full_matrices=False"
    u, vh = refused(u, problem) if excess > 1 else u, refused(vh, problem) if excess < -1 else vh
    return u, _values(results, a, full), vh


@composite(np.linalg.svdvals, samples=[case(np.linalg.svdvals, (2, 3, 4))])
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _infer_qr(a: Any) -> tuple[Numeric, Numeric]:
    u, _, vh = infer_svd(a)
    return u, vh


_qr = Primitive("qr", _infer_qr, numpy_call("linalg.qr"), hint="qr")


def _through_q(d: Any, q: Any, r: Any) -> Any:
    lower = lower_part(-(d.mT @ q), 0)
    return np.linalg.solve(r, (d + q @ (lower + lower_part(lower, -1).mT)).mT).mT


def _through_r(d: Any, q: Any, r: Any) -> Any:
    lower = lower_part(r @ d.mT, 0)
    return q @ np.linalg.solve(r, lower + lower_part(lower, -1).mT).mT


# The first columns of a wide matrix decide `q`, and the rest of `r` is `q.T` times the other columns.
@factor(0, static=(2,), hint="q")
def _orthogonal(d: Any, out: Any, results: Any, a: Any, wide: bool) -> Any:
    r, count = _triangular(results, a, wide), out.shape[-1]
    if not wide:
        return None, _through_q(d, out, r)
    return None, np.concatenate([_through_q(d, out, r[..., :count]), np.zeros_like(a[..., count:])], axis=-1)


@factor(1, static=(2,), hint="r")
def _triangular(d: Any, out: Any, results: Any, a: Any, wide: bool) -> Any:
    q, count = _orthogonal(results, a, wide), out.shape[-2]
    if not wide:
        return None, _through_r(d, q, out)
    r, d_rest = out[..., :count], d[..., count:]
    d_first = _through_r(d[..., :count], q, r) + _through_q(a[..., count:] @ d_rest.mT, q, r)
    return None, np.concatenate([d_first, q @ d_rest], axis=-1)


@composite(
    np.linalg.qr,
    samples=[*(case(np.linalg.qr, shape) for shape in RECTANGLES), case(lambda a: np.linalg.qr(a, "r"), (4, 2))],
)
def qr(a: Any, mode: str = "reduced") -> Any:
    require_real(a)
    if constant(mode) not in ("reduced", "r", "complete"):
        raise NotImplementedError(f"mode={constant(mode)!r} is not supported")
    if mode == "complete" and constant(a.shape[-2] > a.shape[-1]):
        raise NotImplementedError(_NOT_UNIQUE)
    results, wide = _qr(a), constant(a.shape[-2] < a.shape[-1])
    r = _triangular(results, a, wide)
    return r if mode == "r" else named_result(np.linalg.qr, _orthogonal(results, a, wide), r)
