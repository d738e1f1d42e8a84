"""Writes the coefficients of a pullback straight into the entries of its matrix.

Each entry is a constant plus a weighted sum of coefficients. A graph with weights on its links finds those once.
"""

from __future__ import annotations

import array
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from .elimination import paths
from .graph import Graph
from .plans import Structure, remembered


class Weights(Graph):
    """A node is the weighted sum of its children. A product with a coefficient cuts a link into an end and a start."""

    def __init__(self, shapes: list[tuple]) -> None:
        super().__init__()
        self._shapes, self.offsets = shapes, np.cumsum([0, *map(math.prod, shapes)])
        self._weighted: list[tuple] = [(np.zeros(0),) * 4]  # (parents, children, weights, coefficients or -1)
        self._singles = array.array("d")  # the same for scalars, one after another

    def coefficient(self, k: int) -> Any:
        """The positions of its elements among those of all the coefficients."""
        return np.arange(self.offsets[k], self.offsets[k + 1]).reshape(self._shapes[k])[()]

    def either(self, first: Any, second: Any) -> Any:
        return self.combined((first, 2.0)) if first and first == second else super().either(first, second)

    def combined(self, *terms: tuple) -> Any:
        """The sum of terms, each with nodes, a number, and perhaps the positions of a coefficient."""
        parts = [term if term[2:] else (*term, -1) for term in terms]
        shapes = [each.shape for part in parts for each in part if type(each) is np.ndarray]
        if not shapes:
            for part in parts:
                self._singles.extend((self.count, *part))
            self.count += 1
            return self.count - 1
        made = self.new(np.broadcast_shapes(*shapes))
        self._weighted += [tuple(each.flatten() for each in np.broadcast_arrays(made, *part)) for part in parts]
        return made

    def terms(self, outputs: Any) -> tuple[np.ndarray, ...]:
        """The input, output, weight and coefficient of each term of the matrix. A constant has the coefficient -1."""
        self.link(rows := self.new((np.size(outputs),)), np.ravel(outputs))
        columns = zip(*self._weighted, np.reshape(self._singles, (-1, 4)).T, strict=True)
        parents, children, weights, labels = map(np.concatenate, columns)
        self._weighted, is_cut = [], (children != 0) & (labels >= 0)
        starts, ends = self.new((2, np.count_nonzero(is_cut)))
        self.link(starts, children[is_cut])
        children[is_cut], labels = ends, labels[is_cut].astype(np.int64)
        links = self._as_matrix(float, (parents, children, weights))
        found = paths(links, np.append(rows, starts), np.append(self._inputs, ends))
        height, width = len(rows), self._inputs.size
        assert not found[height:, width:].nnz, "a path leads through two coefficients"
        constant, after, before = found[:height, :width].tocoo(), found[:height, width:].tocoo(), found[height:, :width]
        pairs = before[after.col].tocoo()
        return (
            np.append(constant.col, pairs.col),
            np.append(constant.row, after.row[pairs.row]),
            np.append(constant.data, after.data[pairs.row] * pairs.data),
            np.append(np.full(constant.nnz, -1), labels[after.col[pairs.row]]),
        )


class Assembly:
    def __init__(self, find: Callable[..., Any], key: tuple, structure: Structure, shapes: list[tuple]) -> None:
        graph, count = Weights(shapes), len(structure.indices)
        rows, columns, weights, labels = graph.terms(find(graph, *key))
        starts = np.repeat(np.arange(structure.height) * structure.width, np.diff(structure.indptr))
        known, wanted = np.append(starts + structure.indices, -1), rows.astype(np.int64) * structure.width + columns
        slots = np.searchsorted(known[:-1], wanted)
        is_entry = known[slots] == wanted  # terms outside the pattern add up to zero
        fixed, varies = is_entry & (labels < 0), is_entry & (labels >= 0)
        self._constant = np.bincount(slots[fixed], weights[fixed], count) if fixed.any() else None
        self._count, width = count, int(graph.offsets[-1])
        compressed = scipy.sparse.csc_array if 2 * width < count else scipy.sparse.csr_array
        self._add_terms = _adder(compressed((weights[varies], (slots[varies], labels[varies])), (count, width)))

    def entries(self, coefficients: list) -> np.ndarray:
        found = np.zeros(self._count) if self._constant is None else self._constant.copy()
        if coefficients:
            self._add_terms(np.concatenate(coefficients, None), found)
        return found


def _adder(matrix: Any) -> Callable[[np.ndarray, np.ndarray], Any]:
    """`y += matrix @ x`, if possible by SciPy's own loop, which is twice as fast without its wrapper."""
    loop = getattr(getattr(scipy.sparse, "_sparsetools", None), f"{matrix.format}_matvec", None)
    if loop is None:
        return lambda x, y: np.add(y, matrix @ x, y)
    return functools.partial(loop, *matrix.shape, matrix.indptr, matrix.indices, matrix.data)


def entries(find: Callable[..., Any], structure: Structure, key: tuple, coefficients: list) -> np.ndarray:
    """`find(graph, *key)` runs the pullback on the nodes of a graph."""
    shapes = [getattr(each, "shape", ()) for each in coefficients]
    return remembered(Assembly, find, key, structure, shapes).entries(coefficients)
