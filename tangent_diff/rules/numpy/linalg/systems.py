"""Linear systems, inverses and determinants."""

from typing import Any

import numpy as np

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Complex, Primitive
from ....ir.types import Kind, Numeric, broadcast_shapes, fresh_length
from ...arguments import adjoint, numeric, numpy_call, size_of_shape
from ...core import expansions
from ...table import Input, case, composite, constant, general, is_long_list, normalize_axes, static
from ..matrices import SQUARE, STACK, eye, hermitian_from, shorter
from .factorisations import epsilon, factor, linalg_dtype, named_result, reaches_matrices, real_type, square_type, svd

# Below this, a cut-off for singular values separates only rounding errors from the rest.
_NEGLIGIBLE = 1e-10


def infer_solution(a: Any, b: Any, *options: Any) -> Numeric:
    matrix, right = square_type(a), numeric_type(b)
    if right.ndim < (1 if matrix.ndim == 2 else 2):
        raise ValueError("the right-hand side has too few axes")
    return right.shaped((*broadcast_shapes(matrix.shape[:-2], right.shape[:-2]), *right.shape[-2:]), linalg_dtype(a, b))


def outer_sum(x: Any, y: Any) -> Any:
    """`x @ y.mT`, taking a vector as one column."""
    return x[:, None] * y if x.ndim == 1 else x @ y.mT


def reaches_columns(flags: Any, a: Any, b: Any, *options: Any) -> Any:
    return (
        (flags.any(), flags.any())
        if flags.ndim == 1
        else (reaches_matrices(flags, flags), flags.any(-2, keepdims=True))
    )


@general(
    infer_solution,
    numpy_call("linalg.solve"),
    reaches=reaches_columns,
    clears={"out": "out"},
    core=2,
    hint="solution",
    on_complex=Complex.HOLOMORPHIC,
    expansion=expansions.solution,
    solves=True,
    stacks=2,
)
def _solution(d: Any, out: Any, a: Any, b: Any) -> Any:
    d_b = _solution(a.mT, d)
    return outer_sum(-d_b, out), d_b


@composite(
    np.linalg.solve,
    arrays=2,
    samples=[
        case(lambda a, b: np.linalg.solve(a + 5 * np.eye(3), b), first, second)
        for first in (SQUARE, STACK)
        for second in ((3,), (3, 2), (4, 1, 3, 1))
    ],
)
def solve(a: Any, b: Any) -> Any:
    return _solution(a, b[:, None])[..., 0] if b.ndim == 1 and a.ndim > 2 else _solution(a, b)


@general(
    square_type,
    numpy_call("linalg.inv"),
    reaches=reaches_matrices,
    hint="inverse",
    on_complex=Complex.HOLOMORPHIC,
    expansion=expansions.inverse,
    stacks=2,
)
def inverse(d: Any, out: Any, a: Any) -> Any:
    return -(out.mT @ d @ out.mT)


@composite(np.linalg.inv, samples=[case(lambda a: np.linalg.inv(a + 5 * np.eye(3)), each) for each in (SQUARE, STACK)])
def inv(a: Any) -> Any:
    return inverse(a)


def _infer_determinant(a: Any) -> Numeric:
    found = square_type(a)
    return found.shaped(found.shape[:-2])


def _per_matrix(value: Any) -> Any:
    return value[..., None, None] if value.ndim else value


@general(
    _infer_determinant,
    numpy_call("linalg.det"),
    hint="det",
    reaches=reaches_matrices,
    on_complex=Complex.HOLOMORPHIC,
    expansion=expansions.determinant,
    stacks=2,
)
def _determinant(d: Any, out: Any, a: Any) -> Any:
    return _per_matrix(d) * _cofactors(a, out)


@general(
    square_type,
    lambda py, a, determinant: py.runtime.cofactors(a, determinant),
    hint="cofactors",
    on_complex=Complex.HOLOMORPHIC,
    expansion=expansions.cofactors,
)
def _cofactors(d: Any, out: Any, a: Any, determinant: Any) -> Any:
    return _cofactor_slope(a, d), None


@general(
    lambda a, direction: square_type(a).shaped(square_type(a).shape, linalg_dtype(a, direction)),
    lambda py, *operands: py.runtime.cofactor_slope(*operands),
    on_complex=Complex.HOLOMORPHIC,
)
def _cofactor_slope(d: Any, out: Any, a: Any, direction: Any) -> Any:
    # The third derivative of the determinant, unlike the first two, needs an invertible matrix.
    b = inverse(a)
    first, second = b @ direction, b @ d
    first_trace, second_trace = _per_matrix(np.linalg.trace(first)), _per_matrix(np.linalg.trace(second))
    scale = first_trace * second_trace - _per_matrix(np.linalg.trace(first @ second))
    mixed = first @ second + second @ first - first_trace * second - second_trace * first
    return _per_matrix(_determinant(a)) * (scale * b + mixed @ b).mT, _cofactor_slope(a, d)


@composite(np.linalg.det, samples=[case(np.linalg.det, each) for each in (SQUARE, STACK, (1, 1))])
def det(a: Any) -> Any:
    return _determinant(a)


@composite(runtime.cofactors, arrays=2, samples=[case(lambda a: runtime.cofactors(a, np.linalg.det(a)), STACK)])
def cofactors(a: Any, determinant: Any) -> Any:
    return _cofactors(a, determinant)


@composite(runtime.cofactor_slope, arrays=2, samples=[case(runtime.cofactor_slope, SQUARE, SQUARE)])
def cofactor_slope(a: Any, direction: Any) -> Any:
    return _cofactor_slope(a, direction)


_sign_of_determinant = Primitive(
    "sign_of_det",
    _infer_determinant,
    lambda py, a: py.np.linalg.slogdet(a)[0],
    hint="sign",
    expansion=expansions.sign_of_determinant,
    stacks=2,
)


@general(_infer_determinant, _sign_of_determinant.spell, hint="phase", on_complex=Complex.ADJOINT)
def _phase_of_determinant(d: Any, out: Any, a: Any) -> Any:
    return _per_matrix(1j * (d * out.conj()).imag) * adjoint(inverse(a))


@general(
    lambda a: real_type(_infer_determinant(a)),
    lambda py, a: py.np.linalg.slogdet(a)[1],
    hint="logdet",
    reaches=reaches_matrices,
    on_complex=Complex.ADJOINT,
    expansion=expansions.log_determinant,
    stacks=2,
)
def _log_determinant(d: Any, out: Any, a: Any) -> Any:
    return _per_matrix(d) * adjoint(inverse(a))


@composite(
    np.linalg.slogdet, samples=[case(np.linalg.slogdet, STACK), case(lambda a: np.linalg.slogdet(a).logabsdet, SQUARE)]
)
def slogdet(a: Any) -> Any:
    sign = _phase_of_determinant(a) if a.dtype.kind == "c" else _sign_of_determinant(a)
    return named_result(np.linalg.slogdet, sign, _log_determinant(a))


@composite(
    np.linalg.matrix_power,
    samples=[
        case(lambda a: tuple([np.linalg.matrix_power(a, n) for n in (0, 1, 2, 3, 6)]), Input((2, 3, 3), 0.1, 0.6)),
        case(lambda a: np.linalg.matrix_power(a + 2 * np.eye(3), -2), SQUARE),
    ],
)
def matrix_power(a: Any, n: Any) -> Any:
    if a.ndim < 2 or not isinstance(n, (int, np.integer)):
        raise NotImplementedError("it takes a matrix and an integer")
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    count = constant(n)
    if count == 0:
        return np.full(a.shape, eye(a.shape[-1], dtype=a.dtype))
    square, result = a if count > 0 else inverse(a), None
    if abs(count) == 3:
        return square @ square @ square
    for is_set in _bits(abs(count)):
        if is_set:
            result = square if result is None else result @ square
        square = square @ square
    return result


@static
def _bits(n: int) -> tuple[bool, ...]:
    return tuple(bool(n >> k & 1) for k in range(int(n).bit_length()))


@composite(
    np.linalg.multi_dot,
    arrays=0,
    samples=[case(lambda x, y, z: np.linalg.multi_dot([x, y, z]), *(Input(s, 0.1, 1) for s in ((2, 3), (3, 4), (4,))))],
)
def multi_dot(arrays: Any) -> Any:
    if is_long_list(arrays) or len(arrays) < 2:
        raise NotImplementedError("it takes a short list of at least two arrays")
    factors = tuple([numeric(each) for each in arrays])
    if len(factors) == 2:
        return np.dot(factors[0], factors[1])
    if factors[-1].ndim == 1 and factors[0].ndim > 1:  # a vector keeps every product small
        return multi_dot((*factors[:-2], factors[-2] @ factors[-1]))
    return multi_dot((factors[0] @ factors[1], *factors[2:]))


@composite(
    np.linalg.tensorinv, samples=[case(lambda a: np.linalg.tensorinv(a + 4 * np.eye(4).reshape(2, 2, 4)), (2, 2, 4))]
)
def tensorinv(a: Any, ind: int = 2) -> Any:
    rows, columns = a.shape[: constant(ind)], a.shape[constant(ind) :]
    return inverse(a.reshape(size_of_shape(columns), -1)).reshape(columns + rows)


@composite(
    np.linalg.tensorsolve,
    arrays=2,
    samples=[case(lambda a, b: np.linalg.tensorsolve(a + 4 * np.eye(4).reshape(4, 2, 2), b), (4, 2, 2), (4,))],
)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    if axes is not None:
        a = np.moveaxis(a, normalize_axes(axes, a.ndim), tuple(range(a.ndim - len(axes), a.ndim)))
    return _solution(a.reshape(b.size, -1), np.ravel(b)).reshape(a.shape[b.ndim :])


def _infer_pseudoinverse(a: Any, cutoff: Any) -> Numeric:
    *batch, rows, columns = numeric_type(a).shape
    return numeric_type(a).shaped((*batch, columns, rows), linalg_dtype(a))


# This assumes that the rank is locally constant: where it changes, the pseudo-inverse jumps.
@general(_infer_pseudoinverse, numpy_call("linalg.pinv", rcond=None), hint="inverse", on_complex=Complex.ADJOINT)
def pseudoinverse(d: Any, out: Any, a: Any, cutoff: Any) -> Any:
    left, right = adjoint(d) @ out @ adjoint(out), adjoint(out) @ out @ adjoint(d)
    return left - a @ (out @ left) + right - right @ out @ a - adjoint(out) @ d @ adjoint(out)


def rounding_cutoff(a: Any) -> Any:
    return max(a.shape[-2:]) * epsilon(linalg_dtype(a))


def _truncated_inverse(a: Any, cutoff: Any) -> Any:
    u, s, vh = svd(a, full_matrices=False)
    kept = s > np.asarray(cutoff)[..., None] * s[..., :1]
    return adjoint(vh) @ (np.where(kept, 1 / np.where(kept, s, 1.0), 0.0)[..., None] * adjoint(u))


@composite(
    np.linalg.pinv,
    samples=[
        *(case(np.linalg.pinv, shape) for shape in ((4, 2), (2, 2, 4))),
        case(lambda a: np.linalg.pinv(a * np.array([4.0, 2.0, 0.1]), 0.2), (5, 3)),
    ],
)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = ...) -> Any:
    a = hermitian_from(a, True) if constant(hermitian) else a
    if rcond is None and rtol is None:
        return pseudoinverse(a, rounding_cutoff(a))
    cutoff = rcond if rtol is ... else rtol
    if cutoff is None:
        return pseudoinverse(a, None)
    cutoff = numeric(cutoff)
    if cutoff.ndim == 0 and cutoff <= _NEGLIGIBLE:
        return pseudoinverse(a, cutoff)
    return _truncated_inverse(a, cutoff)


def _infer_least_squares(a: Any, b: Any, cutoff: Any) -> tuple[Numeric, ...]:
    right, (rows, columns) = numeric_type(b), numeric_type(a).shape
    if right.ndim not in (1, 2):
        raise ValueError("the right-hand side must have one or two axes")
    solution = right.shaped((columns, *right.shape[1:]), linalg_dtype(a, b))
    real = real_type(solution)
    rank = Numeric(np.dtype(np.int32), (), Kind.SCALAR, right.device)
    return solution, real.shaped([fresh_length()]), rank, real.shaped([shorter(rows, columns)])


_least_squares = Primitive("lstsq", _infer_least_squares, numpy_call("linalg.lstsq", "rcond"), hint="fit")


@factor(0, hint="solution")
def _best_fit(d: Any, out: Any, results: Any, a: Any, b: Any, cutoff: Any) -> Any:
    if cutoff > _NEGLIGIBLE and results[2] < min(a.shape):
        raise np.linalg.LinAlgError("lstsq has no derivative where rcond drops singular values: use pinv(a, rcond) @ b")
    p = pseudoinverse(a, cutoff)
    d_b = adjoint(p) @ d
    d_a = outer_sum(b - a @ out, (p @ d_b).conj()) + outer_sum(adjoint(p) @ out, (d - adjoint(a) @ d_b).conj())
    d_a = d_a - outer_sum(d_b, out.conj())
    return None, d_a, d_b


@factor(1, hint="residuals")
def _residuals(d: Any, out: Any, results: Any, a: Any, b: Any, cutoff: Any) -> Any:
    misfit = b - a @ _best_fit(results, a, b, cutoff)
    d_b = 2.0 * misfit * np.concatenate([d, np.zeros(b[:1].size - len(d), d.dtype)])  # there may be no residuals
    return None, outer_sum(-d_b, _best_fit(results, a, b, cutoff).conj()), d_b


@factor(3, hint="s")
def _spectrum(d: Any, out: Any, results: Any, a: Any, b: Any, cutoff: Any) -> Any:
    u, _, vh = svd(a, full_matrices=False)
    return None, (u * d) @ vh


@composite(
    np.linalg.lstsq,
    arrays=2,
    samples=[
        case(np.linalg.lstsq, (5, 2), (5,)),
        case(lambda a, b: np.linalg.lstsq(a, b, rcond=-1), (5, 2), (5, 3)),
        case(lambda a, b: np.linalg.lstsq(a, b, rcond=None), (2, 4), (2, 3)),
    ],
)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    results = _least_squares(a, b, rcond)
    if rcond is None:
        cutoff = max(a.shape) * epsilon(np.float64)  # NumPy solves in double precision
    else:
        cutoff = rcond if rcond >= 0 else epsilon(np.float64)
    operands = results, a, b, cutoff
    return _best_fit(*operands), _residuals(*operands), results[2], _spectrum(*operands)
