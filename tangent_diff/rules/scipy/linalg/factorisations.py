"""`scipy.linalg`: eigenvalues, singular values and QR. The signs of the vectors are those of SciPy's own routines."""

from typing import Any

import numpy as np
from scipy import linalg

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Primitive
from ....ir.types import Numeric, fresh_length
from ...arguments import adjoint, library_call, numeric, refused, require_floats, require_inexact
from ...numpy.linalg.eigensystems import eigenvalues, eigenvectors, infer_eigensystem, reaches_eigenvectors
from ...numpy.linalg.factorisations import factor, infer_svd, linalg_dtype, real_type, singular_factors
from ...numpy.linalg.factorisations import qr as plain_qr
from ...numpy.linalg.gaps import reciprocal_gaps
from ...numpy.linalg.systems import rounding_cutoff
from ...numpy.matrices import SQUARE, eye, hermitian_from, onto_triangle
from ...table import case, composite, constant
from .solvers import dominant, flag, from_bands, over_batch, require_matrices


def _infer_pencil(a: Any, b: Any, *options: Any) -> tuple[Numeric, ...]:
    dtype = linalg_dtype(a) if b is None else linalg_dtype(a, b)
    values, vectors = (each.shaped(each.shape, dtype) for each in infer_eigensystem(a))
    return real_type(values), vectors


_pencil = Primitive(
    "eigh", _infer_pencil, library_call(linalg.eigh, b=None, lower=True, driver=None), static=(2, 3), hint="eigen"
)


@factor(0, static=(3,), hint="w")
def _pencil_values(d: Any, out: Any, results: Any, a: Any, b: Any, lower: bool) -> Any:
    v = _pencil_vectors(results, a, b, lower)
    return None, onto_triangle((v * d) @ adjoint(v), lower), onto_triangle((v * (-d * out)) @ adjoint(v), lower)


@factor(1, static=(3,), reaches=reaches_eigenvectors, hint="v")
def _pencil_vectors(d: Any, out: Any, results: Any, a: Any, b: Any, lower: bool) -> Any:
    w, inner = _pencil_values(results, a, b, lower), adjoint(out) @ d
    by_b = -(reciprocal_gaps(w, 1) * w + 0.5 * eye(len(w), dtype=w.dtype))
    d_a, d_b = out @ (reciprocal_gaps(w, 1) * inner) @ adjoint(out), out @ (by_b * inner) @ adjoint(out)
    return None, onto_triangle(d_a, lower), onto_triangle(d_b, lower)


def _chosen(w: Any, by_index: Any, by_value: Any) -> Any:
    if by_index is None:
        return slice(None) if by_value is None else (w > by_value[0]) & (w <= by_value[1])
    if not 0 <= by_index[0] <= by_index[1] < len(w):
        raise ValueError("Requested eigenvalue indices are not valid.")
    return slice(by_index[0], by_index[1] + 1)


def _subset(w: Any, v: Any, chosen: Any, signs: Any) -> Any:
    """LAPACK finds a subset by another method, which gives the vectors other signs."""
    return w[chosen], v[:, chosen] * np.sign((v[:, chosen] * signs).sum(axis=0))


def _infer_some_vectors(a: Any, *options: Any) -> Numeric:
    return numeric_type(a).shaped((numeric_type(a).shape[0], fresh_length()), linalg_dtype(a))


def _spell_some_vectors(py: Any, *operands: Any) -> Any:
    options = {"b": None, "lower": True, "driver": None, "subset_by_index": None, "subset_by_value": None}
    return library_call(linalg.eigh, **options)(py, *operands)[1]


_some_vectors = Primitive("eigh_subset", _infer_some_vectors, _spell_some_vectors, static=(2, 3), hint="v")


@composite(
    linalg.eigh,
    samples=[
        case(lambda a: linalg.eigh(a)[0] * abs(linalg.eigh(a)[1]), SQUARE),  # the signs are discontinuous
        case(lambda a, b: linalg.eigh(a, dominant(b), lower=False), SQUARE, SQUARE),
        case(lambda a: linalg.eigh(a, eigvals_only=True, subset_by_index=(0, 1)), SQUARE),
    ],
)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    if a.ndim > 2 and b is None and subset_by_value is None:
        options = {"lower": lower, "eigvals_only": eigvals_only, "subset_by_index": subset_by_index, "driver": driver}
        return over_batch(lambda a: eigh(a, **options), a)
    b, lower, is_whole = None if b is None else numeric(b), flag(lower), subset_by_index is subset_by_value is None
    require_matrices(a, a if b is None else b)
    results = _pencil(a, b, lower, driver if is_whole else None)
    if b is None:
        w, v = eigenvalues(results, a, lower), eigenvectors(results, a, lower)
    else:
        w, v = _pencil_values(results, a, b, lower), _pencil_vectors(results, a, b, lower)
    chosen = _chosen(w, subset_by_index, subset_by_value)
    if flag(eigvals_only):
        return w if is_whole else w[chosen]
    if v.dtype.kind == "c" and not is_whole:
        raise NotImplementedError("a subset of complex eigenvectors is not supported: take it from them all")
    if v.dtype.kind == "c" and b is not None:
        return w, refused(v, "the phases of the complex eigenvectors of a pencil have no rule: use those of one matrix")
    if is_whole:
        return w, v
    return _subset(w, v, chosen, _some_vectors(a, b, lower, driver, subset_by_index, subset_by_value))


@composite(linalg.eigvalsh, samples=[case(lambda a, b: linalg.eigvalsh(a, dominant(b)), SQUARE, SQUARE)])
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


def _signs_from(function: Any) -> Primitive:
    def infer(first: Any, *others: Any) -> Numeric:
        return numeric_type(first).shaped((numeric_type(first).shape[-1], fresh_length()), linalg_dtype(first))

    call = library_call(function, select="a", select_range=None)
    return Primitive(function.__name__, infer, lambda py, *operands: call(py, *operands)[1], hint="v")


_tridiagonal_vectors, _banded_vectors = _signs_from(linalg.eigh_tridiagonal), _signs_from(linalg.eig_banded)


_tridiagonal = Primitive(
    "eigh",
    infer_eigensystem,
    lambda py, a: py.module(linalg).eigh_tridiagonal(a.diagonal(), a.diagonal(-1)),
    hint="eigen",
)


def _selected(w: Any, select: Any, limits: Any) -> Any:
    kind = constant(select)
    return _chosen(w, limits if kind in ("i", "index", 2) else None, limits if kind in ("v", "value", 1) else None)


def _unsigned(results: Any) -> Any:
    return results[0], abs(results[1])


@composite(
    linalg.eigh_tridiagonal,
    finite=2,
    arrays=2,
    samples=[case(lambda d, e: _unsigned(linalg.eigh_tridiagonal(d, e)), (4,), (3,))],
)
def eigh_tridiagonal(d: Any, e: Any, eigvals_only: Any = False, select: Any = "a", select_range: Any = None) -> Any:
    require_floats(d, e)
    a = np.diag(d) + np.diag(e, -1)
    results = _tridiagonal(a)
    w, v = eigenvalues(results, a, True), eigenvectors(results, a, True)
    chosen = _selected(w, select, select_range)
    if flag(eigvals_only):
        return w[chosen]
    return _subset(w, v, chosen, _tridiagonal_vectors(d, e, constant(select), select_range))


@composite(linalg.eigvalsh_tridiagonal, finite=2, arrays=2, samples=[case(linalg.eigvalsh_tridiagonal, (4,), (3,))])
def eigvalsh_tridiagonal(d: Any, e: Any, select: Any = "a", select_range: Any = None) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range)


@composite(linalg.eig_banded, samples=[case(lambda bands: _unsigned(linalg.eig_banded(bands)), (2, 4))])
def eig_banded(
    a_band: Any, lower: Any = False, eigvals_only: Any = False, *, select: Any = "a", select_range: Any = None
) -> Any:
    w, v = np.linalg.eigh(from_bands(a_band, flag(lower)), "L" if flag(lower) else "U")
    chosen = _selected(w, select, select_range)
    if flag(eigvals_only):
        return w[chosen]
    require_floats(a_band)
    return _subset(w, v, chosen, _banded_vectors(a_band, flag(lower), constant(select), select_range))


@composite(linalg.eigvals_banded, finite=1, samples=[case(lambda bands: linalg.eigvals_banded(bands, True), (3, 4))])
def eigvals_banded(a_band: Any, lower: Any = False, *, select: Any = "a", select_range: Any = None) -> Any:
    return eig_banded(a_band, lower, True, select=select, select_range=select_range)


@composite(linalg.eig, finite=1, samples=[case(linalg.eig, SQUARE)])
def eig(a: Any, *, right: Any = True) -> Any:
    require_inexact(a)
    w, v = runtime.eigensystem(a)
    if not flag(right):
        return w
    return w, v.real if a.dtype.kind != "c" and np.all(w.imag == 0) else v


@composite(linalg.eigvals, finite=1, samples=[case(linalg.eigvals, SQUARE)])
def eigvals(a: Any) -> Any:
    return eig(a, right=False)


def _factoriser(driver: str) -> Primitive:
    call = library_call(linalg.svd, full_matrices=True, lapack_driver="gesdd")
    return Primitive("svd", infer_svd, lambda py, a, full: call(py, a, full, driver), static=(1,), hint="svd")


_by_division, _by_iteration = _factoriser("gesdd"), _factoriser("gesvd")


@composite(linalg.svd, samples=[case(linalg.svd, (3, 4)), case(lambda a: linalg.svd(a, False), (5, 2))])
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, *, lapack_driver: str = "gesdd") -> Any:
    require_inexact(a)
    factorise = _by_iteration if constant(lapack_driver) == "gesvd" else _by_division
    return singular_factors(factorise, a, flag(full_matrices)) if flag(compute_uv) else np.linalg.svdvals(a)


@composite(linalg.svdvals, finite=1, samples=[case(linalg.svdvals, (3, 4))])
def svdvals(a: Any) -> Any:
    return svd(a, compute_uv=False)


def _rank(a: Any, s: Any, rcond: Any) -> Any:
    return int(np.sum(s > s[0] * (rounding_cutoff(a) if rcond is None else rcond)))


@composite(linalg.orth, samples=[case(linalg.orth, (4, 2))])
def orth(A: Any, rcond: Any = None) -> Any:
    require_matrices(A)
    u, s, _ = svd(A, False)
    return u[:, : _rank(A, s, rcond)]


@composite(linalg.null_space, samples=[case(linalg.null_space, (2, 3))])
def null_space(A: Any, rcond: Any = None) -> Any:
    require_matrices(A)
    _, s, vh = svd(A)
    return adjoint(vh[_rank(A, s, rcond) :])


_pivots = Primitive(
    "qr_pivots",
    lambda a: numeric_type(a).shaped(numeric_type(a).shape[1:], np.int32),
    lambda py, a: py.module(linalg).qr(a, mode="r", pivoting=True)[1],
    hint="order",
)


@composite(
    linalg.qr,
    finite=1,
    samples=[case(linalg.qr, (4, 3)), case(lambda a: linalg.qr(a, mode="economic", pivoting=True), (4, 2))],
)
def qr(a: Any, *, lwork: Any = None, mode: str = "full", pivoting: Any = False) -> Any:
    if a.ndim > 2:
        return over_batch(lambda a: qr(a, mode=mode, pivoting=pivoting), a)
    require_matrices(a)
    if flag(pivoting):
        order = _pivots(a)
        return *qr(a[:, order], mode=mode), order
    if constant(mode) == "r":
        return (np.pad(np.linalg.qr(a, "r"), ((0, max(a.shape[0] - a.shape[1], 0)), (0, 0))),)
    q, r = plain_qr(a, "complete" if mode == "full" else "reduced" if mode == "economic" else mode)
    return q, r


@composite(
    linalg.rq, finite=1, samples=[case(linalg.rq, (3, 4)), case(lambda a: linalg.rq(a, mode="economic"), (4, 2))]
)
def rq(a: Any, *, lwork: Any = None, mode: str = "full") -> Any:
    require_matrices(a)
    *q, r = qr(adjoint(a)[::-1, ::-1], mode=mode)
    return (adjoint(r)[::-1, ::-1], adjoint(q[0])[::-1, ::-1]) if q else adjoint(r)[::-1, ::-1]


@composite(linalg.pinv, finite=1, samples=[case(linalg.pinv, (4, 2))])
def pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: Any = False) -> Any:
    require_inexact(a)
    if atol is None and not flag(return_rank):
        return np.linalg.pinv(a, rtol=rtol)
    s = np.linalg.svdvals(a)
    cutoff = (0.0 if atol is None else atol) / s[..., 0] + (rounding_cutoff(a) if rtol is None else rtol)
    inverse = np.linalg.pinv(a, cutoff)
    return (inverse, np.sum(s > (cutoff * s[..., 0])[..., None], axis=-1)) if flag(return_rank) else inverse


@composite(linalg.pinvh, finite=1, samples=[case(linalg.pinvh, SQUARE)])
def pinvh(a: Any, atol: Any = None, rtol: Any = None, lower: Any = True, return_rank: Any = False) -> Any:
    return pinv(hermitian_from(a, lower), atol=atol, rtol=rtol, return_rank=return_rank)


@composite(
    linalg.lstsq, finite=2, arrays=2, samples=[case(linalg.lstsq, (5, 2), (5,)), case(linalg.lstsq, (2, 4), (2, 3))]
)
def lstsq(a: Any, b: Any, cond: Any = None, *, lapack_driver: Any = None) -> Any:
    require_matrices(a, np.atleast_2d(b))
    x, residuals, rank, s = np.linalg.lstsq(a, b, np.finfo(linalg_dtype(a, b)).eps if cond is None else cond)
    if constant(lapack_driver) == "gelsy":
        return x, residuals[:0], int(rank), None
    if b.ndim == 1 and constant(a.shape[0] > a.shape[1]):
        return x, residuals[0] if len(residuals) else residuals, int(rank), s
    return x, residuals, int(rank), s


@composite(
    linalg.norm, finite=1, samples=[case(linalg.norm, (2, 3)), case(lambda a: linalg.norm(a, 1, axis=0), (2, 3))]
)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    require_inexact(a)
    size = np.linalg.norm(a, ord, axis, keepdims)
    return float(size) if a.ndim == 1 and axis is None and not flag(keepdims) and constant(ord) in (None, 2) else size
