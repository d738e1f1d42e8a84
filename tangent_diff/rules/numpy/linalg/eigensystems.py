"""Eigenvalues and eigenvectors."""

from typing import Any

import numpy as np

from .... import runtime
from ....ir.primitive import Complex, Primitive
from ....ir.types import Numeric
from ...arguments import adjoint, numpy_call
from ...table import case, composite, constant, general
from ..matrices import SQUARE, STACK, as_row, onto_triangle
from .factorisations import factor, holding_phases, named_result, reaches_vectors, real_type, square_type, twists
from .gaps import reciprocal_gaps

_IS_ALWAYS_COMPLEX = np.iscomplexobj(np.linalg.eigvals(np.eye(1)))  # since NumPy 2.5


def infer_eigensystem(a: Any, *options: Any) -> tuple[Numeric, Numeric]:
    vectors = square_type(a)
    return real_type(vectors.shaped(vectors.shape[:-1])), vectors


hermitian = Primitive("eigh", infer_eigensystem, numpy_call("linalg.eigh", UPLO="L"), static=(1,), hint="eigen")


@factor(0, static=(2,), hint="w")
def eigenvalues(d: Any, out: Any, results: Any, a: Any, lower: bool) -> Any:
    v = eigenvectors(results, a, lower)
    return None, onto_triangle((v * as_row(d)) @ adjoint(v), lower)


def reaches_eigenvectors(flags: Any, results: Any, a: Any, *options: Any) -> Any:
    return None, reaches_vectors(flags, results[0], a)


@factor(1, static=(2,), reaches=reaches_eigenvectors, hint="v")
def eigenvectors(d: Any, out: Any, results: Any, a: Any, lower: bool) -> Any:
    if out.dtype.kind == "c":
        d = d + holding_phases(twists(d, out), out, 0 if lower else out.shape[-1] - 1)
    gaps = reciprocal_gaps(eigenvalues(results, a, lower), 1)
    return None, onto_triangle(out @ (gaps * (adjoint(out) @ d)) @ adjoint(out), lower)


def _triangle(uplo: Any) -> Any:
    if constant(uplo) not in ("L", "U", "l", "u"):
        raise NotImplementedError("UPLO must be 'L' or 'U'")
    return constant(uplo).upper()


@composite(np.linalg.eigh, samples=[case(np.linalg.eigh, SQUARE), case(lambda a: np.linalg.eigh(a, "U"), STACK)])
def eigh(a: Any, UPLO: str = "L") -> Any:
    results, lower = hermitian(a, _triangle(UPLO)), _triangle(UPLO) == "L"
    return named_result(np.linalg.eigh, eigenvalues(results, a, lower), eigenvectors(results, a, lower))


@general(
    lambda *operands: infer_eigensystem(*operands)[0],
    numpy_call("linalg.eigvalsh", UPLO="L"),
    static=(1,),
    on_complex=Complex.ADJOINT,
)
def eigenvalues_alone(d: Any, out: Any, a: Any, uplo: str) -> Any:
    v = eigh(a, uplo)[1]
    return onto_triangle((v * as_row(d)) @ adjoint(v), uplo == "L")


@composite(
    np.linalg.eigvalsh,
    samples=[case(np.linalg.eigvalsh, STACK), case(lambda a: np.linalg.eigvalsh(a, UPLO="U"), SQUARE)],
)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigenvalues_alone(a, _triangle(UPLO))


def _infer_general(a: Any) -> tuple[Numeric, Numeric]:
    vectors = square_type(a)
    dtype = np.result_type(vectors.dtype, 1j)
    return vectors.shaped(vectors.shape[:-1], dtype), vectors.shaped(vectors.shape, dtype)


_general = Primitive("eig", _infer_general, lambda py, a: py.runtime.eigensystem(a), hint="eigen")


@factor(0, hint="w")
def _values(d: Any, out: Any, results: Any, a: Any) -> Any:
    vh = adjoint(_vectors(results, a))
    return None, np.linalg.solve(vh, d[..., None] * vh)


@factor(1, reaches=reaches_eigenvectors, hint="v")
def _vectors(d: Any, out: Any, results: Any, a: Any) -> Any:
    # LAPACK gives each vector length 1, and makes its largest entry real.
    is_real = out.imag == 0
    d = d + holding_phases(twists(d, out), out, np.argmax(abs(out) * is_real, axis=-2, keepdims=True))
    d = d - out * (out.conj() * d).real.sum(axis=-2, keepdims=True)
    inner = reciprocal_gaps(_values(results, a), 1).conj() * (adjoint(out) @ d)
    return None, np.linalg.solve(adjoint(out), inner @ adjoint(out))


@composite(runtime.eigensystem, samples=[case(runtime.eigensystem, STACK)])
def eigensystem(a: Any) -> Any:
    results = _general(a)
    return _values(results, a), _vectors(results, a)


@composite(np.linalg.eig, samples=[case(np.linalg.eig, SQUARE), case(lambda a: np.linalg.eig(a + a.mT), STACK)])
def eig(a: Any) -> Any:
    w, v = eigensystem(a)
    if a.dtype.kind != "c" and not _IS_ALWAYS_COMPLEX and np.all(w.imag == 0):
        w, v = w.real, v.real
    return named_result(np.linalg.eig, w, v)


@composite(
    np.linalg.eigvals, samples=[case(np.linalg.eigvals, STACK), case(lambda a: np.linalg.eigvals(a + a.T), SQUARE)]
)
def eigvals(a: Any) -> Any:
    return eig(a)[0]
