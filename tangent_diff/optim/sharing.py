"""Finds the leaves that are one array."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..frontend.calls.operators import INTRINSICS
from ..frontend.context import Context
from ..ir.nodes import Var, type_of
from ..ir.types import is_array_type
from ..runtime.arrays import address, address_range, is_array, shares_memory

SAME, TRANSPOSED, OVERLAPPING = "same", "transposed", "overlapping"


def _relation(first: Any, second: Any) -> str:
    if address(first) == address(second) and first.dtype == second.dtype:
        if (first.shape, first.strides) == (second.shape, second.strides):
            return SAME
        if (first.shape, first.strides) == (second.shape[::-1], second.strides[::-1]):
            return TRANSPOSED
    return OVERLAPPING


def shared_pairs(leaves: tuple) -> tuple[tuple[int, int, str], ...]:
    """(earlier position, later position, relation) for each two arrays that share memory."""
    spans = sorted((*address_range(leaf), k) for k, leaf in enumerate(leaves) if is_array(leaf) and leaf.size)
    pairs, open_spans = [], list[tuple[int, int]]()
    for start, stop, k in spans:
        open_spans = [(end, j) for end, j in open_spans if end > start]
        pairs += [(min(j, k), max(j, k)) for _, j in open_spans if shares_memory(leaves[j], leaves[k])]
        open_spans.append((stop, k))
    return tuple((j, k, _relation(leaves[j], leaves[k])) for j, k in sorted(pairs))


def _shared_while_compiling(cx: Context, leaves: tuple) -> tuple:
    """Inputs are compared by the guard. Arrays that the function computes are one only if they are one variable."""
    names, examples = ["None"] * len(leaves), [None] * len(leaves)
    computed, pairs = defaultdict[Var, list[int]](list), []
    for k, leaf in enumerate(leaves):
        if isinstance(leaf, Var) and is_array_type(type_of(leaf)):
            if source := cx.inputs.source_of(cx.identities.outward(leaf, True)):
                names[k], examples[k] = source.expression, source.example
            else:
                pairs += [(j, k, SAME) for j in computed[leaf]]
                computed[leaf].append(k)
    given, guard = shared_pairs(tuple(examples)), cx.inputs.guard
    if len(names) - names.count("None") > 1:
        guard.require(f"{guard.constant(shared_pairs)}(({', '.join(names)})) == {given!r}")
    return tuple(sorted([*given, *pairs]))


INTRINSICS[shared_pairs] = _shared_while_compiling
