"""The structure of a sparse derivative. It is found once, and kept for as long as what decides it stays the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import BadArgument, running_chain
from .colouring import colour
from .graph import Graph

_KEPT = 4  # structures of each derivative
_NUMBERS, _INTEGERS = (int, np.integer, np.bool_), {int, bool}


def _frozen(value: Any) -> Any:
    """A copy that `==` can compare."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, tuple):
        return [each if type(each) is int else _frozen(each) for each in value]
    if isinstance(value, Sequence) and not isinstance(value, str):  # a tape, whose entries are all of one kind
        return list(value if value and isinstance(value[0], _NUMBERS) else map(_frozen, value))
    return value


def remembered(make: Callable[..., Any], find: Any, key: tuple, *fixed: Any) -> Any:
    """`make(find, key, *fixed)`. It is kept on `find` for later calls with equal values, of which `key` may change."""
    frozen, known = (key if _INTEGERS.issuperset(map(type, key)) else _frozen(key), fixed), getattr(find, "known", ())
    for other, found in known:
        if other == frozen:
            return found
    found = make(find, key, *fixed)
    find.known = ((frozen, found), *known[: _KEPT - 1])
    return found


def _units(colours: np.ndarray, shape: tuple, dtype: Any) -> np.ndarray:
    """For each colour, the sum of the unit vectors that have it."""
    count, members = colours.max(initial=-1) + 1, np.flatnonzero(colours >= 0)
    seeds = np.zeros((count, len(colours)), dtype)
    seeds[colours[members], members] = 1
    return seeds.reshape(count, *shape)


class Passes:
    """The seeds for the linear maps, and where each entry lies in their results, those of the columns first."""

    def __init__(self, pattern: Any, mode: str, shapes: tuple, dtypes: tuple) -> None:
        columns, rows, by_rows = colour(pattern, mode)
        self.columns, self.rows = _units(columns, shapes[1], dtypes[1]), _units(rows, shapes[0], dtypes[0])
        (height, width), j = pattern.shape, pattern.indices
        i = np.repeat(np.arange(height), np.diff(pattern.indptr))
        self.places = np.where(by_rows, len(self.columns) * height + rows[i] * width + j, columns[j] * height + i)

    @functools.cached_property
    def both(self) -> np.ndarray:
        """All the seeds, for a symmetric matrix."""
        return np.concatenate([self.columns, self.rows])


class Structure:
    def __init__(self, find: Callable[..., Any], key: tuple) -> None:
        graph = Graph()
        outputs = find(graph, *key)
        self._shapes, self.pattern = (np.shape(outputs), graph.shape), graph.pattern(outputs)
        self.height, self.width = self.pattern.shape
        index = np.int32 if max(self.pattern.nnz, *self.pattern.shape) < 2**31 else np.int64  # SuperLU needs 32 bits
        self.indices, self.indptr = self.pattern.indices.astype(index), self.pattern.indptr.astype(index)
        self._passes: dict[str, Passes] = {}
        empty = scipy.sparse.csr_array(self.pattern.shape)
        self._fields = {name: value for name, value in vars(empty).items() if not isinstance(value, np.ndarray)}

    def passes(self, mode: str, *dtypes: Any) -> Passes:
        if mode not in self._passes:
            self._passes[mode] = Passes(self.pattern, mode, self._shapes, dtypes)
        return self._passes[mode]

    def matrix(self, data: np.ndarray) -> Any:
        """SciPy's constructor would check the indices again. Each matrix has its own, since SciPy edits them."""
        made = object.__new__(scipy.sparse.csr_array)
        vars(made).update(self._fields, data=data, indices=self.indices.copy(), indptr=self.indptr.copy())
        return made

    def index(self, name: str) -> np.ndarray:
        return getattr(self, name).astype(np.int64)

    def flags(self) -> Any:
        return self.matrix(np.ones(len(self.indices), bool))


def structure_of(find: Callable[..., Any], *key: Any) -> Structure:
    """`find(graph, *key)` runs the program on the nodes of a graph."""
    return remembered(Structure, find, key)


def require_real_array(result: Any) -> None:
    """For a result whose type only run time knows."""
    if not isinstance(result, (float, np.ndarray, np.floating)) or np.iscomplexobj(result):
        what = "complex" if isinstance(result, (np.ndarray, complex)) else f"a {type(result).__name__}"
        remedy = "Return one real array, as np.concatenate makes."
        raise BadArgument(
            f"sparse=True takes real arrays here, but the result is {what}", running_chain(), remedy=remedy
        )
