"""`scipy.linalg`: solvers, and the Cholesky and LU factorisations."""

from typing import Any

import numpy as np
from scipy import linalg

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Complex, Primitive
from ....ir.types import Numeric
from ...arguments import library_call, numeric, require_inexact, result_dtype
from ...core.shapes import common_shape
from ...numpy.linalg.factorisations import cholesky_pullback, factor, infer_cotangent, linalg_dtype, square_type
from ...numpy.linalg.systems import infer_solution, outer_sum, reaches_columns
from ...numpy.matrices import SQUARE, eye, hermitian_from, lower_part, shorter, symmetric_from, tri
from ...table import Body, Input, Only, case, composite, constant, general, static


def require_matrices(*matrices: Any) -> None:
    require_inexact(*matrices)
    for matrix in matrices:
        if matrix.ndim != 2:
            raise NotImplementedError("it is supported only for single matrices")


def _require_system(a: Any, b: Any) -> None:
    require_inexact(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise NotImplementedError("it is supported only for single systems")


def flag(value: Any) -> Any:
    return bool(constant(value))


def _in_common_precision(a: Any, b: Any) -> Any:
    return np.asarray(a, linalg_dtype(a, b)), np.asarray(b, linalg_dtype(a, b))


def _in_double(a: Any) -> Any:
    return np.asarray(a, np.promote_types(a.dtype, float))


def solver_call(function: Any, **options: Any) -> Body:
    """Spell a call that is linear in its last operand. In derivative code, NaNs there must propagate, not raise."""

    def spell(py: Any, *operands: Any) -> Any:
        callee = py.module(linalg).member(function.__name__)
        return py.runtime.passing_nans(callee, *operands, **options) if py.op.derived else callee(*operands, **options)

    return spell


@composite(
    runtime.passing_nans,
    arrays=0,
    samples=[case(lambda a, q: runtime.passing_nans(linalg.solve_lyapunov, dominant(a), q), SQUARE, SQUARE)],
)
def passing_nans(solver: Any, /, *args: Any, **options: Any) -> Any:
    return solver(*args, **options)


def over_batch(function: Any, *arrays: Any) -> Any:
    """A function of single matrices, applied along the leading axes of stacks of them."""
    batch = common_shape(*[np.zeros(each.shape[:-2], bool) for each in arrays])
    flat = [np.broadcast_to(each, batch + each.shape[-2:]).reshape(-1, *each.shape[-2:]) for each in arrays]
    first = function(*[each[0] for each in flat])
    pieces = first if isinstance(first, tuple) else (first,)
    stacks = [np.full((len(flat[0]), *np.shape(piece)), piece) for piece in pieces]
    for k in range(1, len(flat[0])):
        found = function(*[each[k] for each in flat])
        for stack, piece in zip(stacks, found if isinstance(found, tuple) else (found,)):  # noqa: B905
            stack[k] = piece
    results = tuple([stack.reshape(batch + stack.shape[1:]) for stack in stacks])
    return results if isinstance(first, tuple) else results[0]


def dominant(a: Any) -> Any:
    """For samples: a matrix whose symmetric parts are positive definite."""
    return a + 4 * np.eye(len(a), dtype=a.dtype)


def _systems(call: Body) -> list:
    return [case(lambda a, b: call(dominant(a), b), SQUARE, shape) for shape in ((3,), (3, 2))]


# Solvers

_spell_triangular = library_call(linalg.solve_triangular, trans=0, lower=False, unit_diagonal=False, check_finite=True)


@general(
    infer_solution,
    _spell_triangular,
    static=(2, 3, 4, 5),
    solves=True,
    reaches=reaches_columns,
    clears={"out": "out"},
    hint="solution",
    on_complex=Complex.HOLOMORPHIC,
)
def _substituted(d: Any, out: Any, a: Any, b: Any, trans: int, lower: bool, unit: bool, check: bool) -> Any:
    d_b = _substituted(a, d, 1 - trans, lower, unit, False)
    read = tri(len(a), None, -1 if unit else 0, bool)
    return Only(read if lower else read.T, outer_sum(out, -d_b) if trans else outer_sum(-d_b, out)), d_b


def _substitute(a: Any, b: Any, trans: int, lower: bool, unit: bool = False, check: Any = True) -> Any:
    """`trans` is 1 for the transpose, and 2 for the conjugate transpose."""
    if b.ndim == 1 and a.ndim > 2:
        return _substitute(a, b[:, None], trans, lower, unit, check)[..., 0]
    if a.ndim > 2 or b.ndim > 2:
        return over_batch(lambda a, b: _substitute(a, b, trans, lower, unit, check), a, b)
    _require_system(a, b)
    a, b = _in_common_precision(a.conj() if trans == 2 else a, b)
    return _substituted(a, b, min(trans, 1), lower, unit, flag(check))


@static
def _transposition(trans: Any) -> int:
    return ("N", "T", "C", 0, 1, 2).index(trans) % 3


@composite(
    linalg.solve_triangular,
    arrays=2,
    samples=[
        *_systems(lambda a, b: linalg.solve_triangular(a, b)),
        *_systems(lambda a, b: linalg.solve_triangular(a, b, "T", lower=True, unit_diagonal=True)),
    ],
)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    return _substitute(a, b, _transposition(trans), flag(lower), flag(unit_diagonal), check_finite)


def _as_assumed(a: Any, structure: Any, lower: Any) -> Any:
    """The matrix that SciPy sees, given what it is told to assume."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("sym", "symmetric"):
        return symmetric_from(a, lower)
    if structure in ("her", "hermitian", "pos", "positive definite"):
        return hermitian_from(a, lower)
    if structure in ("lower triangular", "upper triangular"):
        return np.tril(a) if structure == "lower triangular" else np.triu(a)
    if structure in ("diagonal", "tridiagonal"):
        width = int(structure == "tridiagonal")
        return np.triu(np.tril(a, width), -width)
    raise NotImplementedError(f"assume_a={structure!r} is not supported")


@composite(
    linalg.solve,
    finite=2,
    arrays=2,
    samples=[
        *_systems(lambda a, b: linalg.solve(a, b, transposed=True)),
        *_systems(lambda a, b: linalg.solve(a, b, assume_a="pos") + linalg.solve(a, b, True, assume_a="sym")),
    ],
)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    require_inexact(a, b)
    a, b = np.atleast_2d(a), np.atleast_1d(b)
    if constant(assume_a) in ("pos", "positive definite") and a.ndim == 2 and b.ndim <= 2:
        return cho_solve(cho_factor(a, lower, check_finite=False), b, check_finite=False)
    a = _as_assumed(a, constant(assume_a), lower)
    return np.linalg.solve(a.mT if flag(transposed) else a, b)


@composite(linalg.inv, finite=1, samples=[case(lambda a: linalg.inv(dominant(a)), SQUARE)])
def inv(a: Any, *, assume_a: Any = None, lower: Any = False) -> Any:
    require_inexact(a)
    return np.linalg.inv(_as_assumed(a, constant(assume_a), lower))


@composite(linalg.det, finite=1, samples=[case(linalg.det, SQUARE)])
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    require_inexact(a)
    return np.linalg.det(_in_double(a))


def _infer_banded(lower: Any, upper: Any, bands: Any, b: Any) -> Numeric:
    return numeric_type(b).shaped(numeric_type(b).shape, linalg_dtype(bands, b))


@general(
    _infer_banded,
    lambda py, lower, upper, *rest: solver_call(linalg.solve_banded)(py, (lower, upper), *rest),
    on_complex=Complex.HOLOMORPHIC,
)
def _banded_solution(d: Any, out: Any, lower: Any, upper: Any, bands: Any, b: Any) -> Any:
    count = len(out)
    rows = np.arange(count) + np.arange(-upper, lower + 1)[:, None]  # the row of the matrix that each entry is in
    mirrored = np.take_along_axis(bands[::-1], (rows + upper - lower) % count, 1)
    d_b = _banded_solution(upper, lower, mirrored, d)
    products = -d_b[rows % count] * out
    return None, None, Only((rows >= 0) & (rows < count), products if out.ndim == 1 else products.sum(axis=-1)), d_b


_BANDS = Input((4, 5), 0.3, 1.0)


@composite(
    linalg.solve_banded,
    arrays=0,
    samples=[
        case(lambda ab, b: linalg.solve_banded((2, 1), ab + 4 * np.eye(4)[1:2].T, b), _BANDS, shape)
        for shape in ((5,), (5, 2))
    ],
)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: Any = False, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    _require_system(numeric(ab), numeric(b))
    lower, upper = l_and_u
    return _banded_solution(lower, upper, *_in_common_precision(numeric(ab), numeric(b)))


@composite(
    linalg.solveh_banded,
    arrays=2,
    samples=[
        case(lambda ab, b: linalg.solveh_banded(ab + 8 * np.eye(4)[3:].T, b), _BANDS, (5,)),
        case(lambda ab, b: linalg.solveh_banded(ab + 8 * np.eye(4)[:1].T, b, lower=True), _BANDS, (5, 2)),
    ],
)
def solveh_banded(
    ab: Any, b: Any, overwrite_ab: Any = False, overwrite_b: Any = False, lower: Any = False, check_finite: Any = True
) -> Any:
    _require_system(ab, b)
    width, count = len(ab) - 1, ab.shape[1]
    if ab.dtype.kind == "c":
        ab = np.where(np.arange(width + 1)[:, None] == (0 if flag(lower) else width), ab.real, ab)
    offsets = (np.arange(-width, 0) if flag(lower) else np.arange(1, width + 1))[:, None]
    mirrored = np.take_along_axis(ab[:0:-1] if flag(lower) else ab[-2::-1], (np.arange(count) + offsets) % count, 1)
    return solve_banded(
        (width, width), np.concatenate([mirrored.conj(), ab] if flag(lower) else [ab, mirrored.conj()]), b
    )


@general(
    lambda column, row, b: numeric_type(b).shaped(numeric_type(b).shape, linalg_dtype(column, row, b)),
    lambda py, column, row, b: solver_call(linalg.solve_toeplitz)(py, (column, row), b),
    hint="solution",
    on_complex=Complex.HOLOMORPHIC,
)
def _toeplitz_solution(d: Any, out: Any, column: Any, row: Any, b: Any) -> Any:
    count = len(column)
    d_b = _toeplitz_solution(np.concatenate([column[:1], row[1:]]), column, d)
    if out.ndim == 1:
        diagonals = np.convolve(d_b, out[::-1])
    else:
        diagonals = np.zeros(2 * count - 1, d_b.dtype)
        for k in range(out.shape[1]):
            diagonals = diagonals + np.convolve(d_b[:, k], out[::-1, k])
    return -diagonals[count - 1 :], Only(np.arange(count) > 0, -diagonals[:count][::-1]), d_b


@composite(
    linalg.solve_toeplitz,
    finite=2,
    arrays=0,
    samples=[
        case(lambda c, r, b: linalg.solve_toeplitz((c + 4 * np.eye(3)[0], r), b), (3,), Input((3,), -1, 1), (3, 2)),
        case(lambda c, b: linalg.solve_toeplitz(c + 5 * np.eye(3)[0], b), (3,), (3,)),
    ],
)
def solve_toeplitz(c_or_cr: Any, b: Any) -> Any:
    column, b = numeric(c_or_cr[0] if isinstance(c_or_cr, tuple) else c_or_cr), numeric(b)
    row = numeric(c_or_cr[1]) if isinstance(c_or_cr, tuple) else column.conj()
    if column.ndim != 1 or row.ndim != 1 or b.ndim not in (1, 2):
        raise NotImplementedError("it is supported only for single systems")
    dtype = np.promote_types(result_dtype(column, row, b), float)
    return _toeplitz_solution(np.asarray(column, dtype), np.asarray(row, dtype), np.asarray(b, dtype))


@composite(
    linalg.solve_circulant,
    arrays=2,
    samples=[case(lambda c, b: linalg.solve_circulant(c + 5 * np.eye(3)[0], b), (3,), (3,))],
)
def solve_circulant(c: Any, b: Any) -> Any:
    if c.ndim != 1 or b.ndim not in (1, 2):
        raise NotImplementedError("it is supported only for single systems")
    spectrum = np.fft.fft(c)
    if np.any(abs(spectrum) <= abs(spectrum).max() * len(c) * np.finfo(float).eps):
        raise np.linalg.LinAlgError("near singular circulant matrix.")
    solution = np.fft.ifft(np.fft.fft(b.T) / spectrum).T
    return solution if result_dtype(c, b).kind == "c" else solution.real


# Cholesky and LU factorisations


@general(
    square_type,
    library_call(linalg.cholesky, lower=False, check_finite=True),
    static=(1, 2),
    hint="factor",
    on_complex=Complex.ADJOINT,
)
def _cholesky_factor(d: Any, out: Any, a: Any, lower: bool, check: bool) -> Any:
    return cholesky_pullback(d, out, lower)


@composite(linalg.cholesky, samples=[case(lambda a: linalg.cholesky(dominant(a)), SQUARE)])
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    require_inexact(a)
    return _cholesky_factor(np.atleast_2d(a), flag(lower), flag(check_finite))


@composite(linalg.cho_factor, samples=[case(lambda a: np.tril(linalg.cho_factor(dominant(a), True)[0]), SQUARE)])
def cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    require_matrices(a)
    return cholesky(a, lower, check_finite=check_finite), flag(lower)  # SciPy leaves the other triangle unspecified


@composite(
    linalg.cho_solve,
    arrays=0,
    samples=_systems(lambda c, b: linalg.cho_solve((c, True), linalg.cho_solve((c, False), b))),
)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower, b = numeric(c_and_lower[0]), flag(c_and_lower[1]), numeric(b)
    halfway = _substitute(c, b, 2 * (not lower), lower, check=check_finite)
    return _substitute(c, halfway, 2 * lower, lower, check=False)


def band_places(width: Any, count: Any, lower: bool) -> Any:
    """The row and the column of the matrix that each entry of its band form stands for, and whether there is one."""
    columns = np.arange(count) + np.zeros((width, 1), int)
    rows = columns + np.arange(width)[:, None] - (0 if lower else width - 1)
    return rows % count, columns, (rows >= 0) & (rows < count)


def from_bands(bands: Any, lower: bool) -> Any:
    """The triangular matrix with these diagonals."""
    require_matrices(bands)
    rows, columns, exists = band_places(bands.shape[0], bands.shape[1], lower)
    matrix = np.zeros((bands.shape[1], bands.shape[1]), bands.dtype)
    matrix[rows[exists], columns[exists]] = bands[exists]
    return matrix


def _flipped_bands(bands: Any, lower: bool) -> Any:
    """The band form of the transpose of a triangular matrix. The unused entries change places too."""
    width, count = bands.shape
    shifts = np.arange(width)[:, None] - (0 if lower else width - 1)
    return np.take_along_axis(bands, (np.arange(count) - shifts) % count, 1)[::-1]


@general(
    lambda bands: numeric_type(bands).shaped(numeric_type(bands).shape, linalg_dtype(bands)),
    lambda py, bands: py.module(linalg).cholesky_banded(bands, lower=True, check_finite=False),
    hint="factor",
)
def _narrow_factor(d: Any, out: Any, bands: Any) -> Any:
    # With the entries taken column by column, dA = dL @ L.T + L @ dL.T is itself a banded, triangular system.
    width, count = out.shape
    exists, last = band_places(width, count, True)[2], width - 1
    entries = np.where(exists, out, 0.0)
    system = np.zeros((last * last + 1, count, width), out.dtype)
    for back in range(width):
        system[last * (last - back), back:, : width - back] += entries[back, : count - back, None]
        for down in range(width - back):
            system[last * (last - back) - down, back:, down] += entries[down + back, : count - back]
    found = _banded_solution(0, last * last, system.reshape(len(system), -1), np.where(exists, d, 0.0).T.ravel())
    return np.where(exists, found.reshape(count, width).T, d)


@composite(
    linalg.cholesky_banded,
    finite=1,
    samples=[
        case(lambda ab: linalg.cholesky_banded(ab + 8 * np.eye(4)[3:].T), _BANDS),
        case(lambda ab: linalg.cholesky_banded(ab + 8 * np.eye(3)[2:].T), Input((3, 27), 0.3, 1.0)),
        case(lambda ab: linalg.cholesky_banded(ab + 8 * np.eye(2)[:1].T, lower=True), Input((2, 8), 0.3, 1.0)),
    ],
)
def cholesky_banded(ab: Any, *, lower: Any = False) -> Any:
    require_matrices(ab)
    if ab.dtype.kind != "c" and ab.shape[0] ** 3 <= ab.shape[1]:  # otherwise the dense matrix is the smaller system
        return _narrow_factor(ab) if flag(lower) else _flipped_bands(_narrow_factor(_flipped_bands(ab, False)), True)
    rows, columns, exists = band_places(ab.shape[0], ab.shape[1], flag(lower))
    return np.where(exists, cholesky(from_bands(ab, flag(lower)), lower, False, False)[rows, columns], ab)


@composite(
    linalg.cho_solve_banded,
    arrays=0,
    samples=[
        case(lambda cb, b: linalg.cho_solve_banded((cb + np.eye(4)[:1].T, True), b), _BANDS, (5,)),
        case(lambda cb, b: linalg.cho_solve_banded((cb + np.eye(4)[3:].T, False), b), _BANDS, (5, 2)),
    ],
)
def cho_solve_banded(cb_and_lower: Any, b: Any) -> Any:
    bands, lower = numeric(cb_and_lower[0]), flag(cb_and_lower[1])
    flipped, last = _flipped_bands(bands, lower).conj(), len(bands) - 1
    return solve_banded((0, last), flipped if lower else bands, solve_banded((last, 0), bands if lower else flipped, b))


def _infer_lu(a: Any) -> tuple[Numeric, Numeric]:
    packed = numeric_type(a).shaped(numeric_type(a).shape, linalg_dtype(a))
    return packed, packed.shaped([shorter(*packed.shape)], np.int32)


_lu = Primitive("lu_factor", _infer_lu, library_call(linalg.lu_factor), hint="lu")


def _row_order(pivots: Any, count: Any) -> Any:
    order = np.arange(count)
    for row in range(len(pivots)):
        order[row], order[pivots[row]] = order[pivots[row]], order[row]
    return order


def _unpack_lu(packed: Any) -> Any:
    rows, count = len(packed), min(packed.shape)
    return lower_part(packed[:, :count], -1) + eye(rows, count, dtype=packed.dtype), lower_part(packed[:count].T, 0).T


@general(infer_cotangent, lambda py, packed, d: py.runtime.lu_cotangent(packed, d), on_complex=Complex.HOLOMORPHIC)
def _lu_cotangent(d: Any, out: Any, packed: Any, d_packed: Any) -> Any:
    # A rectangle is completed to a square by the identity, which takes no part in the result.
    rows, columns = packed.shape
    side = max(rows, columns)
    margins = (0, side - rows), (0, side - columns)
    d, out, d_packed = np.pad(d, margins), np.pad(out, margins), np.pad(d_packed, margins)
    packed = np.pad(packed, margins) + np.diag(np.arange(side) >= min(rows, columns))
    lower, upper = _unpack_lu(packed)
    by_lower, by_upper = _substitute(packed, d, 0, True, True, False), _substitute(packed, d.T, 1, False, check=False)
    inner = _substitute(packed, by_upper.T, 0, True, True, False)
    inner_lower, inner_upper = lower_part(inner, -1), lower_part(inner.T, 0).T
    is_lower = tri(side, None, -1, bool)
    d_lower = lower_part(d_packed, -1) @ inner_lower.T - out @ by_lower.T
    d_upper = inner_upper.T @ lower_part(d_packed.T, 0).T - by_upper @ out
    slope = lower @ inner_lower + inner_upper @ upper
    return np.where(is_lower, d_lower, d_upper)[:rows, :columns], slope[:rows, :columns]


@composite(
    runtime.lu_cotangent,
    arrays=2,
    samples=[
        case(lambda a, d: runtime.lu_cotangent(a + 3 * np.eye(*a.shape), d), Input(shape, -1, 1), shape)
        for shape in ((3, 3), (4, 2), (2, 4))
    ],
)
def lu_cotangent(packed: Any, d: Any) -> Any:
    return _lu_cotangent(packed, d)


@factor(0, hint="lu", on_complex=Complex.HOLOMORPHIC)
def _packed_lu(d: Any, out: Any, results: Any, a: Any) -> Any:
    return None, _lu_cotangent(out, d)[np.argsort(_row_order(results[1], len(out)))]


@composite(linalg.lu_factor, samples=[case(linalg.lu_factor, shape) for shape in ((3, 3), (4, 2), (2, 4))])
def lu_factor(a: Any) -> Any:
    if a.ndim > 2:
        return over_batch(lu_factor, a)
    require_matrices(a)
    results = _lu(a)
    return _packed_lu(results, a), results[1]


@composite(linalg.lu, samples=[case(linalg.lu, (3, 4)), case(lambda a: linalg.lu(a, permute_l=True), (4, 3))])
def lu(a: Any, permute_l: Any = False, *, p_indices: Any = False) -> Any:
    if a.ndim > 2:
        return over_batch(lambda a: lu(a, permute_l, p_indices=p_indices), a)
    packed, pivots = lu_factor(a)
    (lower, upper), places = _unpack_lu(packed), np.argsort(_row_order(pivots, len(a)))
    if flag(permute_l):
        return lower[places], upper
    return places.astype(np.int32) if flag(p_indices) else eye(len(a), dtype=a.real.dtype)[places], lower, upper


@composite(
    linalg.lu_solve,
    arrays=0,
    samples=[
        *_systems(lambda a, b: linalg.lu_solve(linalg.lu_factor(a[[1, 2, 0]]), b)),
        *_systems(lambda a, b: linalg.lu_solve((a, np.array([2, 2, 2], np.int32)), b, trans=1)),
    ],
)
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    packed, b, trans = numeric(lu_and_piv[0]), numeric(b), _transposition(trans)
    _require_system(packed, b)
    order = _row_order(numeric(lu_and_piv[1]), len(packed))
    if trans:
        halfway = _substitute(packed, b, trans, False, check=check_finite)
        return _substitute(packed, halfway, trans, True, True, False)[np.argsort(order)]
    if len(b) != len(order):
        raise ValueError("the shapes of lu and b are incompatible")
    return _substitute(packed, _substitute(packed, b[order], 0, True, True, check_finite), 0, False, check=False)
