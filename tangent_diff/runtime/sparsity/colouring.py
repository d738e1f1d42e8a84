"""Groups the columns and the rows of a pattern, so that one pass of a linear map gives a whole group."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Colouring(NamedTuple):
    columns: np.ndarray  # the colour of each, or -1 if no pass needs it
    rows: np.ndarray
    by_rows: np.ndarray  # for each entry, whether the pass of its row gives it, and not that of its column


def _greedy(groups: np.ndarray, members: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Colours that differ within each group. The entries tell which group has which member."""
    if np.bincount(groups, minlength=1).max() == shape[1]:
        return np.arange(shape[1])
    matrix = scipy.sparse.csr_array((np.ones(len(groups), bool), (members, groups)), shape[::-1])
    used, colours, indices = [0] * shape[0], [], matrix.indices  # a bit for each colour in each group
    for start, stop in itertools.pairwise(matrix.indptr.tolist()):
        own = indices[start:stop].tolist()
        taken = functools.reduce(operator.or_, map(used.__getitem__, own), 0)
        lowest = ~taken & (taken + 1)
        for group in own:
            used[group] |= lowest
        colours.append(lowest.bit_length() - 1 if own else -1)
    return np.array(colours, np.intp)


def _set_apart(rows: np.ndarray, columns: np.ndarray) -> tuple[int, np.ndarray]:
    """A bound on the passes if the fullest rows get passes of their own, and the entries of those rows."""
    counts = np.bincount(rows)[rows]
    most = limit = least = int(counts.max(initial=0))
    while most := int(counts.max(initial=0, where=counts <= most // 2)):
        passes = most + int(np.bincount(columns[counts > most]).max()) + 1  # a second map has a cost of its own
        limit, least = (most, passes) if passes < least else (limit, least)
    return least, counts > limit


def colour(pattern: Any, mode: str) -> Colouring:
    """With the mode "forward" by columns alone, with "reverse" by rows alone, and otherwise by the fewest of both."""
    rows, columns = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices
    if mode in ("forward", "reverse"):
        by_rows = np.full(len(rows), mode == "reverse")
    else:
        (forward, in_full_rows), (backward, in_full_columns) = _set_apart(rows, columns), _set_apart(columns, rows)
        by_rows = in_full_rows if forward <= backward else ~in_full_columns
    return Colouring(
        _greedy(rows[~by_rows], columns[~by_rows], pattern.shape),
        _greedy(columns[by_rows], rows[by_rows], pattern.shape[::-1]),
        by_rows,
    )
