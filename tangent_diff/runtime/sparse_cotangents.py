"""Sparse matrices as the arguments of a custom rule. These are the run-time forms of rules that do the same."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .errors import BadArgument, running_chain


class Pairs(NamedTuple):
    """The value at `sources[k]` of one vector goes to `targets[k]` of another."""

    sources: Any
    targets: Any
    is_unclear: bool = False
    layout: Any = None


def _parts(matrix: Any) -> tuple[Any, Any]:
    from . import sparse

    layout = sparse.layout_of(matrix)
    if sparse.carries_dropped(matrix):
        return matrix._with_dropped, layout._replace(dropped=matrix._dropped)
    return matrix.data.reshape(-1), layout


def values_of(matrix: Any) -> Any:
    return _parts(matrix)[0]


def storing_all(layout: Any, values: Any) -> Pairs:
    """A layout that keeps the entries which SciPy drops as zero, and where the values go in it."""
    import scipy.sparse

    from . import sparse

    plain = sparse.copied(layout)
    hides_zeros = plain.cls._format == "dia" and not values[sparse.places(plain)].all()  # any conversion drops them
    if plain.dropped is None and not hides_zeros:
        return Pairs(order := np.arange(sparse.stored_count(plain)), order, False, plain)
    kind = plain.cls._format if plain.cls._format in ("csc", "coo") else "csr"
    rows, columns = sparse.coordinates(plain)
    major, minor = (columns, rows) if kind == "csc" else (rows, columns)
    order = np.flatnonzero(rows >= 0)
    order = order[np.lexsort((minor[order], major[order]))]
    starts = np.searchsorted(major[order], np.arange(plain.shape[kind == "csc"] + 1))
    parts = (rows[order], columns[order]) if kind == "coo" else (minor[order], starts)
    cls = getattr(scipy.sparse, kind + plain.cls.__name__[3:])
    index = tuple(each.astype(plain.index[0].dtype) for each in parts)
    return Pairs(order, np.arange(len(order)), False, sparse.Layout(cls, plain.shape, order.shape, index))


def with_zeros(matrix: Any) -> Any:
    """The matrix with explicit zeros for dropped entries, so that a custom rule gives their cotangents too."""
    from . import sparse

    values, layout = _parts(matrix)
    pairs = storing_all(layout, values)
    return sparse.matrix(values[pairs.sources], pairs.layout)


def matching(layout: Any, seen: Any, other: Any, shape: tuple, what: str) -> Pairs:
    """Map a cotangent's values to the matrix's.

    `other` is the cotangent's layout, or None if dense. `seen` is that of the rule's copy, which SciPy may have sorted.
    """
    from . import sparse

    own = sparse.copied(layout)
    rows, columns = sparse.coordinates(own)
    inside = np.flatnonzero(rows >= 0)
    keys = rows[inside].astype(np.int64) * own.shape[-1] + columns[inside]
    if (
        other is None
        and len(shape) != len(own.shape)
        and not all(map(np.array_equal, own.index, sparse.copied(seen).index))
    ):
        return Pairs(inside[:0], inside[:0], True)
    if other is None and shape == own.data_shape:
        return Pairs(inside, inside, shape == own.shape and not np.array_equal(keys, np.arange(len(rows))))
    if shape != own.shape:
        problem = f"{what} has shape {shape}, but should have shape {own.shape}, or {own.data_shape} like its `data`"
        raise BadArgument(problem, running_chain(), remedy="Give it one of those shapes.")
    if other is None:
        return Pairs(keys, inside)
    their_rows, their_columns = sparse.coordinates(other)
    if np.array_equal(rows, their_rows) and np.array_equal(columns, their_columns):
        return Pairs(inside, inside)
    theirs = np.flatnonzero(their_rows >= 0)
    wanted, found = sparse.matches(keys, their_rows[theirs].astype(np.int64) * own.shape[-1] + their_columns[theirs])
    # Ambiguous with duplicates: a cotangent made entry by entry and then summed counts an element once for each.
    return Pairs(theirs[found], inside[wanted], len(np.unique(keys)) < len(keys))


def cotangent_of_values(matrix: Any, seen: Any, given: Any, what: str) -> tuple[Any, bool]:
    """Convert a rule's cotangent for a matrix into one for its values. Also returns whether that is ambiguous."""
    values, layout = _parts(matrix)
    found = np.zeros_like(values)
    if given is None:
        return found, False
    if hasattr(given, "tocsr"):
        theirs, other = _parts(given.tocsr() if given.format in ("lil", "dok") else given)
    else:
        theirs, other = np.ravel(given), None
    pairs = matching(layout, _parts(seen)[1], other, np.shape(given), what)
    np.add.at(found, pairs.targets, theirs[pairs.sources] if found.dtype.kind == "c" else theirs[pairs.sources].real)
    return found, pairs.is_unclear
