"""Finds the paths through an acyclic graph, by eliminating its inner nodes, the cheap ones first.

A sweep in either direction can take quadratic time: forward on a running total, backward on a long recurrence.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import breadth_first_order


def _reached(links: Any, starts: np.ndarray) -> np.ndarray:
    size = links.shape[0]
    indices, indptr = np.append(links.indices, starts), np.append(links.indptr, links.nnz + len(starts))
    rooted = scipy.sparse.csr_array(
        (np.ones(len(indices)), indices.astype(np.int32), indptr.astype(np.int32)), (size + 1, size + 1)
    )
    is_reached = np.zeros(size + 1, bool)
    is_reached[breadth_first_order(rooted, size, return_predecessors=False)] = True
    return is_reached[:size]


def _unlinked(links: Any, is_open: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Many of the open nodes, no two of which are linked."""
    parents, children = np.repeat(np.arange(len(rank)), np.diff(links.indptr)), links.indices
    is_chosen = np.zeros(len(rank), bool)
    for _ in range(3):
        both = is_open[parents] & is_open[children]
        parents, children, wins = parents[both], children[both], is_open.copy()
        wins[np.where(rank[parents] > rank[children], parents, children)] = False
        is_chosen |= wins
        is_open = is_open & ~wins
        is_open[parents[wins[children]]] = is_open[children[wins[parents]]] = False
    return is_chosen


def paths(links: Any, starts: np.ndarray, ends: np.ndarray) -> Any:
    """For each start and end, the sum over all paths of the product of their weights. No link leaves an end."""
    is_inner = np.ones(links.shape[0], bool)
    is_inner[starts] = is_inner[ends] = False
    outer, stays, rng = np.flatnonzero(~is_inner), _reached(links, starts) | ~is_inner, np.random.default_rng(0)
    links, is_inner = links[stays][:, stays], is_inner[stays]
    while is_inner.any():
        cost = np.diff(links.indptr) * np.bincount(links.indices, minlength=len(is_inner))
        goes = _unlinked(links, is_inner & (cost <= 2 * np.median(cost[is_inner])), rng.random(len(cost)))
        assert goes.any(), "the graph has a cycle"
        stays = ~goes
        kept = links[stays]
        links, is_inner = kept[:, stays] + kept[:, goes] @ links[goes][:, stays], is_inner[stays]
    found = links[np.searchsorted(outer, starts)][:, np.searchsorted(outer, ends)]
    found.sum_duplicates()
    return found
