"""Diagonals and triangles."""

from typing import Any

import numpy as np

from ...ir.nodes import Var, numeric_type
from ...ir.primitive import Aliasing, Primitive
from ...ir.types import Dim, Length, Numeric, is_fixed, maybe_one
from ..arguments import adjoint, numpy_call, written
from ..core import expansions
from ..core.arithmetic import as_dtype
from ..core.reductions import in_dtype
from ..core.shapes import as_dim
from ..table import Input, Only, case, composite, constant, inspects, linear, normalize_axis, same_type

SQUARE, STACK = Input((3, 3), -1.0, 1.0), Input((2, 3, 3), -1.0, 1.0)  # for the samples of linear algebra


def _pattern(name: str, expansion: Any) -> Primitive:
    def spell(py: Any, rows: Any, columns: Any, k: Any, dtype: Any) -> Any:
        lengths = (rows,) if py.result.shape[0] == py.result.shape[1] else (rows, columns)
        return numpy_call(name, k=0, dtype=np.float64)(py, *lengths, k, dtype)

    def infer(rows: Any, columns: Any, k: Any, dtype: Any) -> Numeric:
        as_dim(k)
        return Numeric(dtype, (as_dim(rows), as_dim(columns)))

    return Primitive(name, infer, spell, creates=True, expansion=expansion, hint=name)


ones_on_a_diagonal, _tri = _pattern("eye", expansions.eye), _pattern("tri", expansions.tri)


@composite(np.eye, arrays=0, samples=[case(lambda x: x * np.eye(2, 3, 1) + np.eye(3)[1], (2, 3))])
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    if constant(order) == "F":
        return ones_on_a_diagonal(N if M is None else M, N, -k, as_dtype(dtype)).T
    return ones_on_a_diagonal(N, N if M is None else M, k, as_dtype(dtype))


@composite(np.identity, arrays=0, samples=[case(lambda x: x * np.identity(3), (3,))])
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@composite(np.tri, arrays=0, samples=[case(lambda x: x * np.tri(2, 3, 1), (3,))])
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return _tri(N, N if M is None else M, k, as_dtype(dtype))


def shorter(first: Dim, second: Dim) -> Dim:
    if first == second or second == 0:
        return second
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    unsure = any(dim == 1 or maybe_one(dim) for dim in (first, second))
    return Length(("min", frozenset((first, second))), unsure, is_fixed(first) and is_fixed(second))


def _infer_diagonal(x: Any, k: Any) -> Numeric:
    found = numeric_type(x)
    *batch, rows, columns = found.shape
    is_main = not isinstance(k, Var) and k == 0
    return found.array((*batch, shorter(rows, columns) if is_main else Length(("diagonal", rows, columns, k))))


def _spell_diagonal(py: Any, x: Any, k: Any) -> Any:
    if py.type(x).ndim > 2:
        return x.diagonal(k, -2, -1)
    return x.diagonal() if isinstance(k, int) and k == 0 else x.diagonal(k)


@inspects
def _is_main_of_square(x: Any, k: Any) -> bool:
    return not isinstance(k, Var) and k == 0 and len(set(numeric_type(x).shape[-2:])) == 1


# NumPy's view is read-only, so the same view of a cotangent cannot be written to. Hence MAYBE_VIEW.
@linear(
    _infer_diagonal,
    _spell_diagonal,
    aliasing=Aliasing.MAYBE_VIEW,
    hint="diagonal",
    expansion=expansions.diagonal,
    stacks=2,
)
def diagonal_of(d: Any, x: Any, k: Any) -> Any:
    if _is_main_of_square(x, k):
        return Only(eye(x.shape[-1], dtype=bool), d[..., None])
    steps = np.arange(d.shape[-1])
    spread = np.zeros(x.shape, d.dtype)
    spread[..., steps + max(-k, 0), steps + max(k, 0)] = d
    return Only(eye(x.shape[-2], x.shape[-1], k, bool), spread)


def as_matrices(a: Any, axis1: int, axis2: int) -> Any:
    axes = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
    return a if axes == (a.ndim - 2, a.ndim - 1) else np.moveaxis(a, axes, (-2, -1))


@composite(
    np.diagonal,
    method="diagonal",
    samples=[case(lambda x: x.diagonal(), (3, 4)), case(lambda x: np.diagonal(x, -1, 2, 0), (3, 2, 4))],
)
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return diagonal_of(as_matrices(a, axis1, axis2), offset)


@composite(np.linalg.diagonal, samples=[case(lambda x: np.linalg.diagonal(x, offset=1), (2, 3, 3))])
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


def _infer_trace(x: Any, k: Any) -> Numeric:
    found = numeric_type(x)
    return found.shaped(found.shape[:-2], np.ones(1, found.dtype).sum().dtype)


def _spell_trace(py: Any, x: Any, k: Any) -> Any:
    return py.np.trace(x, k, -2, -1) if py.type(x).ndim > 2 else numpy_call("trace", offset=0)(py, x, k)


@linear(_infer_trace, _spell_trace, hint="trace", expansion=expansions.trace, stacks=2)
def traced(d: Any, x: Any, k: Any) -> Any:
    return Only(eye(x.shape[-2], x.shape[-1], k, bool), d[..., None, None] if d.ndim else d)


@composite(
    np.trace, method="trace", samples=[case(np.trace, (3, 4)), case(lambda x: x.trace(1, axis1=1, axis2=2), (2, 3, 3))]
)
def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return traced(as_matrices(in_dtype(a, dtype), axis1, axis2), offset)


@composite(np.linalg.trace, samples=[case(np.linalg.trace, (2, 3, 3))])
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


def _infer_diagonal_matrix(v: Any, k: Any) -> Numeric:
    (length,) = numeric_type(v).shape
    side = length if not isinstance(k, Var) and k == 0 else Length(("widened", length, k))
    return numeric_type(v).array((side, side))


@linear(
    _infer_diagonal_matrix, numpy_call("diag", k=0), moves=True, hint="diagonal", expansion=expansions.diagonal_matrix
)
def diagonal_matrix(d: Any, v: Any, k: Any) -> Any:
    return diagonal_of(d, k).copy()


@composite(
    np.diag, samples=[case(np.diag, (3,)), case(np.diag, (3, 3)), case(lambda x: np.diag(np.diag(x, 1), k=-2), (3, 4))]
)
def diag(v: Any, k: Any = 0) -> Any:
    if v.ndim not in (1, 2):
        raise NotImplementedError("the input must have one or two axes")
    return diagonal_matrix(v, k) if v.ndim == 1 else diagonal_of(v, k)


@composite(np.diagflat, samples=[case(lambda x: np.diagflat(x, 1), (2, 2))])
def diagflat(v: Any, k: Any = 0) -> Any:
    return diagonal_matrix(np.ravel(v), k)


def _below(m: Any, k: Any) -> Any:
    return tri(m.shape[-2 if m.ndim > 1 else -1], m.shape[-1], k, bool)


@composite(np.tril, samples=[case(lambda x: np.tril(x, -1), (2, 3, 4)), case(np.tril, (3,))])
def tril(m: Any, k: Any = 0) -> Any:
    return np.where(_below(m, k), m, False if m.dtype == bool else 0)


@composite(np.triu, samples=[case(np.triu, (4, 3)), case(lambda x: np.triu(x, k=1), (2, 3, 3))])
def triu(m: Any, k: Any = 0) -> Any:
    return np.where(_below(m, k - 1), False if m.dtype == bool else 0, m)


@linear(same_type, numpy_call("tril", k=0), static=(1,), expansion=expansions.lower_part, stacks=2)
def lower_part(d: Any, x: Any, k: int) -> Any:
    """`np.tril` as one primitive, for pullbacks, which do not need its mask."""
    return lower_part(d, k)


def as_row(vector: Any) -> Any:
    return vector if vector.ndim == 1 else vector[..., None, :]


def halved_diagonal(x: Any) -> Any:
    return x * (1 - 0.5 * eye(x.shape[-1], dtype=x.real.dtype))


def symmetric_from(a: Any, lower: Any) -> Any:
    """The symmetric matrix that a routine sees if it reads one triangle."""
    below = _below(a, 0)
    return np.where(below, a, a.mT) if constant(lower) else np.where(below, a.mT, a)


def hermitian_from(a: Any, lower: Any) -> Any:
    """As `symmetric_from`, but the mirrored triangle is conjugated, and only the real part of the diagonal is read."""
    if a.dtype.kind != "c":
        return symmetric_from(a, lower)
    whole = np.where(_below(a, 0), a, adjoint(a)) if constant(lower) else np.where(_below(a, 0), adjoint(a), a)
    return np.where(eye(a.shape[-1], dtype=bool), a.real, whole)


def onto_triangle(d: Any, lower: bool) -> Any:
    """The cotangent of a matrix of which one triangle is read, given that of the Hermitian whole."""
    below = _below(d, 0)
    return Only(below if lower else below.T, halved_diagonal(d + adjoint(d)))


@composite(
    np.fill_diagonal,
    arrays=2,
    samples=[
        case(lambda x, y: written(np.fill_diagonal, x, y), (4, 3), (2,)),
        case(lambda x, y: written(np.fill_diagonal, x, y), (2, 2, 2), ()),
        case(lambda x, y: written(np.fill_diagonal, x, y, wrap=True), (5, 2), (3,)),
    ],
)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise NotImplementedError("the array must have at least two axes")
    if a.ndim > 2 and min(a.shape) != max(a.shape):
        raise ValueError("All dimensions of input must be of equal length")
    if a.ndim == 2 and constant(wrap):
        index = divmod(np.arange(0, a.size, a.shape[1] + 1), a.shape[1])
    else:
        index = (np.arange(min(a.shape[0], a.shape[1]) if a.ndim == 2 else len(a)),) * a.ndim
    a[index] = np.ravel(val)[np.arange(len(index[0])) % val.size] if val.ndim else val
