"""Sparse matrices, as a vector of values and a layout. SciPy does the arithmetic; this module tracks the entries.

SciPy drops entries that come out as zero, though they may have a derivative. Those follow the stored
ones in the vector, so that SciPy and the program see exactly the matrix that plain code would make.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .errors import DifferentiationError, running_chain

ENTRIES = "entries"  # marks an operand of `compute` as (ENTRIES, values, layout); a dense one has no layout
INDICES = dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr")) | {"dia": ("offsets",), "coo": ()}
_FLIPPED = {"csr": "csc", "csc": "csr", "coo": "coo"}


class Layout(NamedTuple):
    """All of a matrix but its values. Emitted code may spell one as a plain tuple."""

    cls: Any
    shape: tuple[int, ...]
    data_shape: tuple[int, ...]
    index: tuple[Any, ...]  # type: ignore[assignment]
    dropped: Any = None  # the rows and the columns of the entries that are not stored
    flipped: bool = False  # the layout is that of the transpose


def _plain(layout: tuple, flip: bool = False) -> Layout:
    cls, shape, data_shape, index, dropped, flipped = layout
    if flipped != flip:
        cls = getattr(scipy.sparse, _FLIPPED[cls._format] + cls.__name__[3:])
        shape, index = shape[::-1], index[::-1] if cls._format == "coo" else index
        dropped = None if dropped is None else dropped[::-1]
    return Layout(cls, shape, data_shape, index, dropped)


def transposed(layout: tuple) -> Layout:
    return _plain(layout, True)


def copied(layout: tuple) -> Layout:
    plain = _plain(layout)
    return plain._replace(index=tuple(each.copy() for each in plain.index))


def without_dropped(layout: tuple) -> Layout:
    return copied(layout)._replace(dropped=None)


def layout_of(real: Any) -> Layout:
    index = real.coords if real.format == "coo" else [getattr(real, name) for name in INDICES[real.format]]
    return Layout(type(real), real.shape, real.data.shape, tuple(index))


def stored_count(layout: tuple) -> int:
    return math.prod(layout[2])


def _view(values: Any, layout: Layout) -> Any:
    """A matrix that shares these arrays, made without SciPy's checks."""
    real, kind = object.__new__(layout.cls), layout.cls._format
    real.data = values if values.shape == layout.data_shape else values[: stored_count(layout)].reshape(layout[2])
    real._shape, real.maxprint = layout.shape, 50
    if kind == "coo":
        real.coords, real.has_canonical_format = layout.index, False
    vars(real).update(zip(INDICES[kind], layout.index, strict=False))
    return real


def matrix(values: Any, layout: tuple) -> Any:
    """The matrix for other code to use. It shares the values, and carries the dropped entries along."""
    real = _view(values, own := copied(layout))
    if own.dropped is not None:
        real._with_dropped, real._dropped = values, own.dropped
    return real


def carries_dropped(real: Any) -> bool:
    values = getattr(real, "_with_dropped", None)
    if values is None or real.data.size + real._dropped.shape[1] != values.size:
        return False
    return real.data.size == 0 or np.may_share_memory(values, real.data)


def has_unit_axis(real: Any) -> bool:
    return 1 in real._shape


def coordinates(layout: tuple) -> tuple[Any, Any]:
    """The row and column of each value. The padding of a diagonal has the row -1."""
    cls, shape, data_shape, index, dropped, _ = _plain(layout)
    if cls._format == "coo":
        rows, columns = index if len(shape) == 2 else (np.zeros_like(index[0]), index[0])
    elif cls._format == "dia":
        columns = np.tile(np.arange(data_shape[1]), data_shape[0])
        rows = columns - np.repeat(index[0], data_shape[1])
        is_padding = (rows < 0) | (rows >= shape[0]) | (columns >= shape[1])
        rows[is_padding], columns[is_padding] = -1, 0
    else:
        major, minor = np.repeat(np.arange(len(index[1]) - 1), np.diff(index[1])), index[0]
        rows, columns = (minor, major) if cls._format == "csc" else (major, minor)
    if cls._format == "bsr":
        inner = np.indices(data_shape[1:]).reshape(2, -1)
        rows, columns = (np.add.outer(k * data_shape[1 + n], inner[n]).ravel() for n, k in enumerate((rows, columns)))
    if dropped is not None:
        return np.concatenate([rows, dropped[0]]), np.concatenate([columns, dropped[1]])
    return rows, columns


def places(layout: tuple, row: Any = None, column: Any = None) -> Any:
    """The positions of the values that sum to one element or, with no element given, of all but the padding."""
    if row is None:
        return np.flatnonzero(coordinates(layout)[0] >= 0)
    plain = _plain(layout)
    row, column = range(plain.shape[0])[row], range(plain.shape[1])[column]
    if plain.cls._format in ("csr", "csc") and plain.dropped is None:
        major, minor = (row, column) if plain.cls._format == "csr" else (column, row)
        start, stop = plain.index[1][major : major + 2]
        return start + np.flatnonzero(plain.index[0][start:stop] == minor)
    rows, columns = coordinates(layout)
    return np.flatnonzero((rows == row) & (columns == column))


def index_of(layout: tuple, axis: int) -> Any:
    return coordinates(layout)[axis][places(layout)].astype(np.intp)


def describe(values: Any, layout: tuple, name: str) -> Any:
    """An attribute, or the result of a method, that depends only on the sparsity pattern."""
    real = _view(values, _plain(layout))
    found = getattr(real.copy(), name)() if callable(getattr(type(real), name, None)) else getattr(real, name)
    if not isinstance(found, (tuple, np.ndarray)):
        return int(found)
    return np.asarray(found, np.int32 if max(*layout[1], values.size) < 2**31 else None)


def require_canonical(layout: tuple) -> None:
    """Refuse a matrix whose values SciPy would move about, in place, as it sorts it and sums its duplicates."""
    plain = _plain(layout)._replace(dropped=None)
    if plain.cls._format == "coo":
        is_canonical = bool((np.diff(_keys(*coordinates(plain), plain.shape)) > 0).all())
    else:
        is_canonical = getattr(_view(np.zeros(plain.data_shape, bool), plain), "has_canonical_format", True)
    if not is_canonical:
        problem = "SciPy sorts this sparse matrix in place here, and its `data` or indices are used afterwards"
        raise DifferentiationError(problem, running_chain(), remedy="Call its sum_duplicates() first, or pass a copy.")


def require_tidy(values: Any, layout: tuple, method: str) -> None:
    """Refuse a matrix whose values this method of SciPy's would move about in place."""
    real = _real(values, layout)
    held = real.data
    getattr(real, method)()
    if real.format != "coo" and not (
        np.array_equal(held.ravel(), values[: held.size], equal_nan=True)
        and all(map(np.array_equal, layout_of(real).index, _plain(layout).index))
    ):
        problem = f"{method} moves the values of a sparse matrix, which another matrix or array shares"
        raise DifferentiationError(problem, running_chain(), remedy="Call it on a .copy() of the matrix.")


def with_dropped(layout: tuple, source: tuple) -> Layout:
    """The layout of a matrix that SciPy has made on the values of another, perhaps in another shape."""
    found, before = _plain(layout), _plain(source)
    if before.dropped is None:
        return found
    keys = _keys(before.dropped[0], before.dropped[1], before.shape)
    return found._replace(dropped=np.array(np.divmod(keys, found.shape[-1])))


# Products and solves


def dot(values: Any, layout: tuple, x: Any, transpose: bool = False) -> Any:
    flips = transpose and layout[0]._format in _FLIPPED
    plain = _plain(layout, flips)
    parts = [_view(values, plain)]
    if plain.dropped is not None and (dropped := values[stored_count(plain) :]).any():  # they hold a cotangent
        parts.append(scipy.sparse.coo_array((dropped, tuple(plain.dropped)), plain.shape))
    first, *rest = [(part.T if transpose and not flips else part) @ x for part in parts]
    return sum(rest, first)


def sample(layout: tuple, left: Any, right: Any) -> Any:
    """The elements of `left @ right.T`, or of the outer product of two vectors, where the matrix has values."""
    rows, columns = coordinates(layout)
    found = left[rows] * right[columns] if left.ndim == 1 else np.einsum("ij,ij->i", left[rows], right[columns])
    return np.where(rows < 0, 0, found) if layout[0]._format == "dia" else found


def factorise(values: Any, layout: tuple, options: tuple, may_be_singular: bool) -> Any:
    from scipy.sparse.linalg import MatrixRankWarning, splu

    try:
        return splu(_view(values, _plain(layout)).tocsc(copy=True), **dict(options))
    except RuntimeError as error:
        if not may_be_singular or "singular" not in str(error):
            raise
    warnings.warn("Matrix is exactly singular", MatrixRankWarning, stacklevel=2)
    return None


def dtype_of_factors(factors: Any) -> Any:
    return factors.solve(np.zeros((factors.shape[0], 0), np.float32)).dtype


def solve(values: Any, layout: Any, factors: Any, b: Any, dtype: Any, adjoint: bool = False) -> Any:
    """Solve with `factors`. `values` and `layout` only record what the result depends on."""
    return np.full(np.shape(b), np.nan, dtype) if factors is None else factors.solve(b, "H" if adjoint else "N")


# New matrices


class Made(NamedTuple):
    """A result of SciPy's. Term k is the product of the values at `sources[:, k]`, and is part of `targets[k]`."""

    data: Any
    layout: Layout
    sources: Any = None  # positions in the values of all the operands, laid end to end
    targets: Any = None


class _Entries(NamedTuple):
    rows: Any
    columns: Any
    sources: Any


def _substituted(tree: Any, function: Callable[[Any, Any], Any]) -> Any:
    if type(tree) is not tuple:
        return tree
    if len(tree) == 3 and isinstance(tree[0], str) and tree[0] == ENTRIES:
        return function(np.asarray(tree[1]), tree[2])
    return tuple(_substituted(part, function) for part in tree)


def _call(function: Any, args: tuple, keywords: dict) -> Any:
    result = getattr(args[0], function)(*args[1:], **keywords) if type(function) is str else function(*args, **keywords)
    result = args[0] if result is None else result  # it has changed its first operand
    if scipy.sparse.issparse(result):
        return result if result.format in INDICES else result.tocsr()
    dense = np.atleast_2d(np.asarray(result))
    return scipy.sparse.coo_array((dense.ravel(), tuple(np.indices(dense.shape).reshape(2, -1))), dense.shape)


def _real(values: Any, layout: Any) -> Any:
    return values if layout is None else _view(values.copy(), copied(layout))  # SciPy sorts its operands in place


def compute(function: Any, args: tuple, keywords: tuple, trace: str | None = None) -> Made:
    """Call a function, or a method by name. With `trace`, also find which values each entry is made of."""
    real = _call(function, _substituted(args, _real), dict(keywords))
    layout = copied(layout_of(real))
    if trace is None:
        return Made(real.data, layout)
    operands: list[_Operand] = []
    _substituted(args, lambda x, at: operands.append(_Operand(x, at, operands[-1].stop if operands else 0)))
    options = {key: value for key, value in keywords if key not in ("dtype", "format")}

    def on_numbers(*made: Any) -> _Entries:
        given = iter(made)
        found = _call(function, _substituted(args, lambda *_: next(given)), options)
        rows, columns = coordinates(layout_of(found))
        numbers = found.data.ravel().astype(np.intp)
        kept = np.flatnonzero((numbers > 0) & (rows >= 0))
        kept = kept[np.lexsort((columns[kept], rows[kept]))]
        return _Entries(rows[kept], columns[kept], numbers[kept] - 1)

    rows, columns, sources = _TRACES[trace](operands, on_numbers)
    targets, dropped = _targets(layout, rows, columns)
    return Made(real.data, layout._replace(dropped=dropped), np.atleast_2d(sources), targets)


def summed(real: Any) -> Any:
    if hasattr(real, "sum_duplicates"):
        real.sum_duplicates()
    return real


def compressed(real: Any) -> Any:
    return real.tocsr()


def values_of(made: Made, dtype: Any) -> Any:
    dropped = made.layout.dropped
    values = np.zeros(made.data.size + (0 if dropped is None else dropped.shape[1]), dtype)
    values[: made.data.size] = made.data.ravel()
    return values


class _Operand:
    """An operand whose elements are numbered, so that SciPy can show where it puts them."""

    def __init__(self, values: Any, layout: Any, start: int) -> None:
        self.values, self.layout, self.start, self.stop = values, layout, start, start + values.size

    def entries(self) -> _Entries:
        if self.layout is None:
            rows, columns = np.indices(np.atleast_2d(self.values).shape).reshape(2, -1)
            return _Entries(rows, columns, np.arange(self.start, self.stop))
        rows, columns = coordinates(self.layout)
        kept = np.flatnonzero(rows >= 0)
        return _Entries(rows[kept], columns[kept], self.start + kept)

    def numbered(self) -> tuple[Any, Any, Any]:
        """(the operand with a number for each element, and the number and the position of each of its values)"""
        if self.layout is None:
            positions = np.arange(self.start, self.stop)
            return (positions + 1.0).reshape(self.values.shape), positions, positions
        (rows, columns, positions), shape = self.entries(), _plain(self.layout).shape
        _, first, element = np.unique(_keys(rows, columns, shape), return_index=True, return_inverse=True)
        cls = getattr(scipy.sparse, "csr" + self.layout[0].__name__[3:])
        numbers = positions[first]
        return cls((numbers + 1.0, (rows[first], columns[first])), shape), numbers[element], positions


def _keys(rows: Any, columns: Any, shape: tuple) -> Any:
    return rows.astype(np.int64) * shape[-1] + columns


def matches(wanted: Any, keys: Any) -> tuple[Any, Any]:
    """All pairs of positions at which the two arrays are equal."""
    order = np.argsort(keys, kind="stable")
    low, high = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))  # type: ignore[call-overload]
    left = np.repeat(np.arange(len(wanted)), high - low)
    return left, order[np.arange(len(left)) + (high - np.cumsum(high - low))[left]]


def _trace_sum(operands: list[_Operand], on_numbers: Any) -> _Entries:
    return _Entries(*map(np.concatenate, zip(*(each.entries() for each in operands), strict=True)))


def _trace_moves(operands: list[_Operand], on_numbers: Any) -> _Entries:
    numbered, numbers, positions = zip(*(each.numbered() for each in operands), strict=True)
    found = on_numbers(*numbered)
    entry, value = matches(found.sources, np.concatenate(numbers))
    return _Entries(found.rows[entry], found.columns[entry], np.concatenate(positions)[value])


def _trace_pairs(operands: list[_Operand], on_numbers: Any) -> _Entries:
    """Each element is the product of one element of each operand."""
    (first, *of_first), (second, *of_second) = (each.numbered() for each in operands)
    left, right = on_numbers(first, (second != 0) * 1.0), on_numbers((first != 0) * 1.0, second)
    entry, one = matches(left.sources, of_first[0])
    term, other = matches(right.sources[entry], of_second[0])
    return _Entries(left.rows[entry[term]], left.columns[entry[term]], [of_first[1][one[term]], of_second[1][other]])


def _trace_product(operands: list[_Operand], on_numbers: Any) -> _Entries:
    left, right = (each.entries() for each in operands)
    one, other = matches(left.columns, right.rows)
    return _Entries(left.rows[one], right.columns[other], [left.sources[one], right.sources[other]])


_TRACES = {"sum": _trace_sum, "moves": _trace_moves, "pairs": _trace_pairs, "product": _trace_product}


def _targets(layout: Layout, rows: Any, columns: Any) -> tuple[Any, Any]:
    """The value that each term is part of, and the entries to add for terms that have no one stored value."""
    wanted = _keys(rows, columns, layout.shape)
    keys, first, counts = np.unique(_keys(*coordinates(layout), layout.shape), return_index=True, return_counts=True)
    keys, first = np.append(keys[counts == 1], np.iinfo(np.int64).max), np.append(first[counts == 1], 0)
    nearest = np.searchsorted(keys, wanted)
    targets, is_dropped = first[nearest], keys[nearest] != wanted
    dropped, extra = np.unique(wanted[is_dropped], return_inverse=True)
    targets[is_dropped] = stored_count(layout) + extra
    return targets, np.array(np.divmod(dropped, layout.shape[-1])) if len(dropped) else None


# A matrix that is filled element by element is a list of values, and a table of positions in that list.


def new_table(shape: tuple, layout: Any = None) -> Any:
    """Position 0 holds a zero. The values of `layout`, which has no duplicates, follow it."""
    if layout is None:
        return scipy.sparse.lil_matrix(shape, dtype=np.intp)
    rows, columns = coordinates(layout)
    return scipy.sparse.coo_matrix((np.arange(1, len(rows) + 1), (rows, columns)), shape).tolil()


def enter(table: Any, key: Any, first: int, shape: tuple, is_diagonal: bool = False) -> None:
    positions = first + np.arange(math.prod(shape)).reshape(shape) if shape else first
    table.setdiag(positions, key) if is_diagonal else operator.setitem(table, key, positions)


def look_up(table: Any, key: Any) -> int:
    position = table[key]
    if not np.isscalar(position):
        problem = "a sparse matrix is read with an index whose type is known only at run time"
        raise DifferentiationError(problem, running_chain(), remedy="Make the index an array or a slice beforehand.")
    return int(position)  # type: ignore[arg-type]


def extract(table: Any, key: Any, cls: Any) -> Made:
    """The positions of the values in one block."""
    positions = cls(table if key is None else table[key])
    positions.eliminate_zeros()
    return Made(positions.data, layout_of(positions))
