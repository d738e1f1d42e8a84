"""Cholesky, singular value and QR factorisations.

A primitive has one result. So a factorisation with several is computed once, with no derivative, and each factor is
then a primitive of its own that copies its value from there and carries its share of the pullback.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Complex, Primitive
from ....ir.types import Numeric, maybe_one
from ...arguments import adjoint, numpy_call, refused
from ...core import expansions
from ...table import Body, Only, case, composite, constant, general, inspects, same_type, static
from ..matrices import SQUARE, STACK, as_row, halved_diagonal, hermitian_from, lower_part, shorter, tri
from .gaps import reciprocal_gaps, require_distinct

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


def real_type(found: Numeric) -> Numeric:
    return found.shaped(found.shape, np.finfo(found.dtype).dtype)


@inspects
def named_result(function: Any, *fields: Any) -> tuple:
    """The fields as the named tuple that `function` returns."""
    return tuple.__new__(type(function(np.eye(1))), fields)


def reaches_matrices(flags: Any, a: Any, *options: Any) -> Any:
    """For a function of each matrix in a stack."""
    each = flags.any(tuple(range(a.ndim - 2, flags.ndim))) if flags.ndim > a.ndim - 2 else flags
    return each[..., None, None] if a.ndim > 2 else each


def factor(position: int, **options: Any) -> Callable[[Body], Primitive]:
    """A primitive that gives `results[position]` as a function of the operands after `results`, from its pullback."""
    return general(
        lambda results, *operands: same_type(results[position]),
        lambda py, results, *operands: results[position].copy(),
        **{"on_complex": Complex.ADJOINT, **options},
    )


def _halved_lower(x: Any) -> Any:
    return halved_diagonal(lower_part(x, 0))


def _mirrored(x: Any) -> Any:
    """The Hermitian matrix that has the lower triangle of `x`."""
    half = _halved_lower(x)
    return half + adjoint(half)


@expansions.for_small_arrays
def _small_cholesky_cotangent(factor: Any, d: Any) -> Any:
    inverse = np.linalg.inv(factor)
    whole = adjoint(inverse) @ _halved_lower(adjoint(factor) @ d) @ inverse
    return _halved_lower(whole + adjoint(whole))


def infer_cotangent(factor: Any, d: Any) -> Numeric:
    return numeric_type(factor).shaped(numeric_type(factor).shape, linalg_dtype(factor, d))


@general(
    infer_cotangent,
    lambda py, factor, d: py.runtime.cholesky_cotangent(factor, d),
    reaches=lambda flags, factor, d: (reaches_matrices(flags, factor), reaches_matrices(flags, factor)),
    on_complex=Complex.ADJOINT,
    expansion=_small_cholesky_cotangent,
)
def _cholesky_cotangent(d: Any, out: Any, factor: Any, d_factor: Any) -> Any:
    inverse = np.linalg.inv(factor)
    right = _mirrored(d) @ adjoint(inverse)
    inner = _halved_lower(inverse @ right)
    return lower_part(lower_part(d_factor, 0) @ adjoint(inner) - (out + adjoint(out)) @ right, 0), factor @ inner


@composite(
    runtime.cholesky_cotangent,
    arrays=2,
    samples=[case(lambda a, d: runtime.cholesky_cotangent(np.tril(a) + 3 * np.eye(3), d), STACK, STACK)],
)
def cholesky_cotangent(factor: Any, d: Any) -> Any:
    return _cholesky_cotangent(factor, d)


def cholesky_pullback(d: Any, factor: Any, lower: bool) -> Any:
    below = tri(factor.shape[-1], dtype=bool)
    if lower:
        return Only(below, _cholesky_cotangent(factor, d))
    return Only(below.T, adjoint(_cholesky_cotangent(adjoint(factor), adjoint(d))))


@general(
    square_type,
    numpy_call("linalg.cholesky", upper=False),
    static=(1,),
    hint="factor",
    reaches=reaches_matrices,
    on_complex=Complex.ADJOINT,
    expansion=expansions.cholesky,
    stacks=2,
)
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


def reaches_vectors(flags: Any, values: Any, a: Any, order: int = 1) -> Any:
    """For the columns that belong to `values`. Those of tied values must not be reached."""
    require_distinct(values, flags.any(-2, keepdims=True), order)
    return reaches_matrices(flags, a)


def twists(d: Any, vectors: Any) -> Any:
    """The derivative with respect to the phase of each complex column."""
    return (vectors.conj() * d).imag.sum(axis=-2)


def holding_phases(twist: Any, vectors: Any, rows: Any) -> Any:
    """The extra cotangent due to LAPACK's choice of phase, which makes each column real at `rows`.

    Where that entry is zero the phase jumps, and only a result that does not depend on it has a derivative.
    """
    is_held = (np.arange(vectors.shape[-2])[:, None] == rows) & (abs(vectors) > epsilon(vectors.dtype) ** 0.5)
    return np.where(is_held, -1j * as_row(twist) / np.where(is_held, vectors, 1.0).conj(), 0.0)


@static
def epsilon(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


@general(
    lambda rest, basis: same_type(rest), lambda py, rest, basis: rest.copy(), hint="rest", on_complex=Complex.ADJOINT
)
def _completion(d: Any, out: Any, rest: Any, basis: Any) -> Any:
    return None, -(out @ (adjoint(d) @ basis))


def completed(basis: Any, whole: Any, remedy: str) -> Any:
    """`whole`, whose first columns are `basis`. Only a single real extra column is unique and differentiable."""
    rest = _completion(whole[..., basis.shape[-1] :], basis)
    if rest.shape[-1] > int(rest.dtype.kind != "c"):
        rest = refused(rest, "the vectors that complete the basis in this factorisation are not unique: " + remedy)
    return np.concatenate([basis, rest], -1)


def infer_svd(a: Any, full: bool = False) -> tuple[Numeric, ...]:
    *batch, rows, columns = numeric_type(a).shape
    inner = shorter(rows, columns)
    shapes = (rows, rows if full else inner), (inner,), (columns if full else inner, columns)
    u, s, vh = (numeric_type(a).shaped((*batch, *shape), linalg_dtype(a)) for shape in shapes)
    return u, real_type(s), vh


plain_svd = Primitive("svd", infer_svd, numpy_call("linalg.svd", full_matrices=True), static=(1,), hint="svd")


def with_null_space(s: Any, u: Any) -> Any:
    """The singular values, and one more for the rest of the space of `u`: 0, or one far from all if there is none."""
    return np.concatenate([s, np.where(u.shape[-2] > s.shape[-1], 0.0, -1.0).astype(s.dtype) * s[..., :1]], -1)


def _turning(d: Any, u: Any, s: Any, vh: Any) -> Any:
    """The pullback of the left singular vectors, ignoring their phases."""
    inner, gaps, sums = adjoint(u) @ d, reciprocal_gaps(with_null_space(s, u), 1), as_row(s) + s[..., None]
    within = gaps[..., :-1, :-1] * (as_row(s) / np.where(sums == 0, 1.0, sums)) * (inner - adjoint(inner))
    outside = np.where(u.shape[-2] > s.shape[-1], gaps[..., -1:, :-1], 0.0)
    return (u @ within + (d - u @ inner) * outside) @ vh


def reaches_singular(flags: Any, s: Any, a: Any, order: int = 1) -> Any:
    used = flags.any(-2, keepdims=True)
    require_distinct(with_null_space(s, flags), np.concatenate([used, np.zeros_like(used[..., :1])], -1), order)
    return reaches_matrices(flags, a)


def _through_vectors(d: Any, u: Any, s: Any, vh: Any, is_held: bool) -> Any:
    """The pullback of `u` with its phases. LAPACK makes the first row of `u` real if `is_held`, else that of `v`."""
    if u.dtype.kind != "c":
        return _turning(d, u, s, vh)
    twist = twists(d, u)
    if is_held:
        return _turning(d + holding_phases(twist, u, 0), u, s, vh)
    of_others = _turning(holding_phases(twist, adjoint(vh), 0), adjoint(vh), s, adjoint(u))
    return _turning(d, u, s, vh) + (u * as_row(1j * twist / s)) @ vh + adjoint(of_others)


@factor(0, reaches=lambda flags, results, a, wide: (None, reaches_singular(flags, results[1], a)), hint="u")
def left_vectors(d: Any, out: Any, results: Any, a: Any, wide: bool) -> Any:
    return None, _through_vectors(d, out, svd_values(results, a, wide), right_vectors(results, a, wide), wide)


@factor(1, hint="s")
def svd_values(d: Any, out: Any, results: Any, a: Any, wide: bool) -> Any:
    return None, (left_vectors(results, a, wide) * as_row(d)) @ right_vectors(results, a, wide)


@factor(2, reaches=lambda flags, results, a, wide: (None, reaches_singular(flags.mT, results[1], a)), hint="vh")
def right_vectors(d: Any, out: Any, results: Any, a: Any, wide: bool) -> Any:
    u, s = left_vectors(results, a, wide), svd_values(results, a, wide)
    return None, adjoint(_through_vectors(adjoint(d), adjoint(out), s, adjoint(u), not wide))


@general(
    lambda a: infer_svd(a)[1], lambda py, a: py.np.linalg.svd(a, compute_uv=False), hint="s", on_complex=Complex.ADJOINT
)
def singular_values(d: Any, out: Any, a: Any) -> Any:
    u, _, vh = svd(a, full_matrices=False)
    return (u * as_row(d)) @ vh


@composite(
    np.linalg.svd,
    samples=[
        *(case(lambda a: np.linalg.svd(a, full_matrices=False), shape) for shape in ((5, 2), (2, 2, 4), (3, 4))),
        *(case(np.linalg.svd, shape) for shape in RECTANGLES),
        case(lambda a: np.linalg.svd(a)[0][:, :2], (5, 2)),
        case(lambda a: np.linalg.svd(a, compute_uv=False), (2, 4)),
    ],
)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if not constant(compute_uv):
        return singular_values(hermitian_from(a, True) if constant(hermitian) else a)
    if not constant(hermitian):
        return named_result(np.linalg.svd, *singular_factors(plain_svd, a, bool(constant(full_matrices))))
    w, v = np.linalg.eigh(a)
    order = np.argsort(abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, as_row(order)[(None,) * (a.ndim == 2)], -1)
    return named_result(np.linalg.svd, u, abs(w), adjoint(u * as_row(np.where(w < 0, -1, 1).astype(w.dtype))))


def singular_factors(factorise: Any, a: Any, full_matrices: bool) -> Any:
    wide = a.dtype.kind == "c" and a.shape[-2] < a.shape[-1]  # only the phases depend on it
    tall = full_matrices and constant(a.shape[-2] > a.shape[-1])
    whole_u, s, whole_vh = factorise(a, full_matrices)
    is_longer = full_matrices and constant(a.shape[-2] < a.shape[-1])
    results = (
        whole_u[..., : s.shape[-1]] if tall else whole_u,
        s,
        whole_vh[..., : s.shape[-1], :] if is_longer else whole_vh,
    )
    u, vh, remedy = left_vectors(results, a, wide), right_vectors(results, a, wide), "pass full_matrices=False"
    u, vh = completed(u, whole_u, remedy) if tall else u, completed(vh.mT, whole_vh.mT, remedy).mT if is_longer else vh
    return u, svd_values(results, a, wide), vh


@composite(np.linalg.svdvals, samples=[case(np.linalg.svdvals, (2, 3, 4))])
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _infer_qr(a: Any, mode: str) -> tuple[Numeric, Numeric]:
    u, _, vh = infer_svd(a, mode == "complete")
    return u, u.shaped(numeric_type(a).shape) if mode == "complete" else vh


_qr = Primitive("qr", _infer_qr, numpy_call("linalg.qr", mode="reduced"), static=(1,), hint="qr")


def _through_q(d: Any, q: Any, r: Any) -> Any:
    return adjoint(np.linalg.solve(r, adjoint(d - q @ _mirrored(adjoint(d) @ q))))


def _through_r(d: Any, q: Any, r: Any) -> Any:
    return q @ adjoint(np.linalg.solve(r, _mirrored(r @ adjoint(d))))


# The first columns of a wide matrix decide `q`, and the rest of `r` is its adjoint times the other columns.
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
    d_first = _through_r(d[..., :count], q, r) + _through_q(a[..., count:] @ adjoint(d_rest), q, r)
    return None, np.concatenate([d_first, q @ d_rest], axis=-1)


@composite(
    np.linalg.qr,
    samples=[
        *(case(np.linalg.qr, shape) for shape in RECTANGLES),
        case(lambda a: np.linalg.qr(a, "r"), (4, 2)),
        case(lambda a: np.linalg.qr(a, "complete"), (4, 3)),
    ],
)
def qr(a: Any, mode: str = "reduced") -> Any:
    if constant(mode) not in ("reduced", "r", "complete"):
        raise NotImplementedError(f"mode={constant(mode)!r} gives LAPACK's own form: pass 'reduced'")
    wide, count = constant(a.shape[-2] < a.shape[-1]), a.shape[-1]
    if mode != "complete" or not constant(a.shape[-2] > count):
        results = _qr(a, "reduced")
        r = _triangular(results, a, wide)
        return r if mode == "r" else named_result(np.linalg.qr, _orthogonal(results, a, wide), r)
    whole_q, whole_r = _qr(a, "complete")
    operands = (whole_q[..., :count], whole_r[..., :count, :]), a, False
    r = np.concatenate([_triangular(*operands), whole_r[..., count:, :]], -2)
    return named_result(np.linalg.qr, completed(_orthogonal(*operands), whole_q, "use the reduced form"), r)
