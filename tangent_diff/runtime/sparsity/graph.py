"""Stands for each float of a program by a node of a graph, whose links lead to the inputs that it depends on.

The nodes are integers, and 0 depends on nothing. So NumPy's own indexing, views and writes move them about.
"""

from __future__ import annotations

import array
import math
from typing import Any

import numpy as np
import scipy.sparse

from ..arrays import shares_memory
from ..sparse import coordinates
from .elimination import paths

_FEW = 12  # elements up to which a loop beats NumPy


class Graph:
    def __init__(self) -> None:
        self.count, self.is_dense = 1, False
        self._inputs = np.zeros(0, np.int64)
        self._links: list[tuple[np.ndarray, np.ndarray]] = []
        self._pairs = array.array("q")  # a node and its two children, again and again

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the inputs."""
        return self._inputs.shape

    def new(self, shape: Any) -> Any:
        start, self.count = self.count, self.count + math.prod(shape)
        return np.arange(start, self.count, dtype=np.int64).reshape(shape)

    def link(self, parents: Any, children: Any) -> None:
        parents, children = np.broadcast_arrays(parents, children)
        is_used = children != 0
        self._links.append((parents[is_used], children[is_used]))

    def inputs(self, shape: tuple) -> Any:
        self._inputs = self.new(shape)
        return self._inputs.copy()

    def _as_matrix(self, dtype: Any, *weighted: tuple) -> Any:
        """Uses up the links. `weighted` has more of them, as (parents, children, weights)."""
        pairs, index = np.array(self._pairs, np.int64).reshape(-1, 3).T, np.int32 if self.count < 2**31 else np.int64
        links = [*weighted, *self._links, (pairs[0], pairs[1]), (pairs[0], pairs[2])]
        places = tuple(np.concatenate([each[k] for each in links], dtype=index, casting="unsafe") for k in (0, 1))
        self._links, self._pairs, weights = [], array.array("q"), [each[2] for each in weighted]
        weights.append(np.ones(len(places[0]) - sum(map(len, weights)), dtype))
        return scipy.sparse.csr_array((np.concatenate(weights), places), (self.count, self.count))

    def pattern(self, outputs: Any) -> Any:
        """Which inputs each of these nodes depends on."""
        if self.is_dense:
            return scipy.sparse.csr_array(np.ones((np.size(outputs), self._inputs.size), bool))
        self.link(rows := self.new((np.size(outputs),)), np.ravel(outputs))
        return paths(self._as_matrix(bool), rows, self._inputs.ravel())

    # What takes the place of arithmetic

    def either(self, first: Any, second: Any) -> Any:
        """The union of two scalars."""
        if first == second or not second:
            return first
        if not first:
            return second
        self._pairs.extend((self.count, first, second))
        self.count += 1
        return self.count - 1

    def union(self, first: Any, second: Any) -> Any:
        if np.shape(first) != np.shape(second):
            first, second = np.broadcast_arrays(first, second)
        if np.ndim(first) == 1 and len(first) <= _FEW:
            return np.array(list(map(self.either, first.tolist(), second.tolist())), np.int64)
        first, second = np.asarray(first, np.int64), np.asarray(second, np.int64)
        found, is_new = np.where(first == 0, second, first), (first != second) & (first != 0) & (second != 0)
        found[is_new] = made = self.new((np.count_nonzero(is_new),))
        self._links += (made, first[is_new]), (made, second[is_new])
        return found

    def total(self, nodes: Any, axes: Any = None, keepdims: bool = False) -> Any:
        """The union along these axes."""
        is_used = np.any(nodes, axes, keepdims=True)
        self.link(made := self.new(np.shape(is_used)), nodes)
        found = made * is_used
        return found if keepdims else np.squeeze(found, axes)[()]

    def alike(self, nodes: Any, shape: tuple) -> Any:
        """Element by element if the nodes have this shape, and otherwise dense."""
        return nodes if np.shape(nodes) == shape else np.full(shape, self.total(nodes))

    def unbroadcast(self, nodes: np.ndarray, shape: tuple) -> Any:
        if nodes.shape == shape:
            return nodes
        self.link(made := self.new(shape), nodes)
        return made

    def scattered(self, nodes: np.ndarray, targets: np.ndarray, shape: tuple) -> np.ndarray:
        self.link((made := self.new(shape))[targets], nodes)
        return made

    def running(self, nodes: np.ndarray, axis: int) -> np.ndarray:
        """The union of each element and those before it."""
        self.link(made := self.new(nodes.shape), nodes)
        lanes = np.moveaxis(made, axis, 0)
        self.link(lanes[1:], lanes[:-1])
        return made

    def add_at(self, target: Any, index: Any, nodes: Any) -> None:
        """As `np.add.at`. Elements of the target may share an address."""
        if not isinstance(target, np.ndarray):  # the path has left it unset
            return
        before = target[index]
        if not isinstance(before, np.ndarray):
            target[index] = self.either(before, nodes)
            return
        before, nodes = before.copy(), np.copy(nodes)  # either may view the target
        target[index] = fresh = self.new(before.shape)
        self.link(made := target[index], before * (made == fresh))  # of repeats, one has been stored
        self.link(made, nodes)

    def view_if(self, is_view: bool, nodes: Any, source: Any) -> Any:
        """The result of a step that copies or not by the memory layout, which nodes and floats may not have alike."""
        if not is_view:
            return nodes.copy(order="K")
        self.is_dense |= not shares_memory(nodes, source)
        return nodes

    def einsum(self, inputs: tuple, output: tuple, shape: tuple, *operands: Any) -> Any:
        found = np.zeros(shape, np.int64)
        for labels, nodes in zip(inputs, operands, strict=True):
            kept, own = [label for label in output if label in labels], list(dict.fromkeys(labels))
            order = [own.index(label) for label in (*kept, *(label for label in own if label not in kept))]
            arranged = np.einsum(nodes, [own.index(label) for label in labels], order)
            part = np.asarray(self.total(arranged, tuple(range(len(kept), len(own)))))
            found = self.union(found, part[tuple(slice(None) if label in kept else None for label in output)])
        return found[()]

    def convolve(self, first: np.ndarray, second: np.ndarray, shape: tuple) -> np.ndarray:
        """The middle of a full convolution, in this shape."""
        lengths = [m + n - 1 for m, n in zip(first.shape, second.shape, strict=True)]
        full = self.new(lengths)
        short, long = sorted((first, second), key=np.size)
        for start in np.ndindex(short.shape):
            part = full[tuple(slice(k, k + n) for k, n in zip(start, long.shape, strict=True))]
            self.link(part, long)
            self.link(part, short[start])
        return full[tuple(slice((m - n) // 2, (m - n) // 2 + n) for m, n in zip(lengths, shape, strict=True))]

    def segments(self, nodes: np.ndarray, starts: np.ndarray, axis: int, is_transposed: bool, shape: tuple) -> Any:
        """As `np.add.reduceat`, or its transpose."""
        length = shape[axis] if is_transposed else nodes.shape[axis]
        counts = np.maximum(np.diff(starts := starts.astype(np.int64), append=length), 1)
        owners = np.repeat(np.arange(len(starts)), counts)
        members = np.arange(len(owners)) + (starts + counts - counts.cumsum())[owners]
        targets, sources = (members, owners) if is_transposed else (owners, members)
        self.link((made := self.new(shape)).take(targets, axis), nodes.take(sources, axis))
        return made

    def sparse_product(self, values: Any, layout: tuple, x: Any, is_transposed: bool, shape: tuple) -> Any:
        rows, columns = coordinates(layout)
        is_entry, made = rows >= 0, self.new(shape)
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        self.link(sums := made[rows[is_entry]], x[columns[is_entry]])
        if values is not None:
            self.link(sums.T, values[: len(is_entry)][is_entry])
        return made

    def sparse_sample(self, layout: tuple, left: np.ndarray, right: np.ndarray) -> Any:
        rows, columns = coordinates(layout)
        left, right = (self.total(each, tuple(range(1, each.ndim))) for each in (left, right))
        return self.union(left[rows], right[columns]) * (rows >= 0)
