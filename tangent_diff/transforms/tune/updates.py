"""Merges the backward pass's repeated additions to one array element into one update."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

from ...analysis.aliases import Aliases
from ...ir.nodes import Node, Op, is_op, numeric_type, variables
from ...ir.primitive import Effect
from ...ir.types import is_array_type
from ...rules.core import arithmetic, indexing
from ..rewriter import Rewriter
from ..simplify.folding import key_of

_LOCAL = (Effect.PURE, Effect.WRITE)  # they touch only their operands


def _element(op: Any, primitive: Any) -> Hashable:
    """A key for the single element of a host cotangent that `op` accesses with `primitive`, or None."""
    if not (is_op(op, primitive) and op.derived and not op.tried):
        return None
    target, index = op.args[:2]
    if numeric_type(target).device or not numeric_type(target).inexact or indexing.infer_index(target, index).ndim:
        return None
    return target, key_of(index)


def _is_plain(update: Op) -> bool:
    value, dtype = numeric_type(update.args[2]), numeric_type(update.args[0]).dtype
    return len(update.args) == 3 and not is_array_type(value) and value.dtype == dtype


def _merge(rw: Rewriter, block: list[Node]) -> None:
    pending: dict[Any, Op] = {}  # updates whose array has not been read since
    following = dict(itertools.pairwise(block))
    for node in rw.walk(block, descends=False):
        if not isinstance(node, Op) or node.primitive.effect not in _LOCAL or node.tried:
            pending.clear()
        elif (key := _element(node, indexing.accumulate)) and _is_plain(node):
            if earlier := pending.get(key):
                rw.nodes.remove(earlier)
                rw.become(node, node.primitive, *node.args[:2], rw.emit(arithmetic.add, earlier.args[2], node.args[2]))
            pending[key] = node
        elif pending:
            key = _element(node, indexing.gather)
            earlier = (
                pending.get(key) if _element(following.get(node), indexing.assign) == key else None
            )  # read, then cleared
            seen = set().union(*map(rw.aliases.storage, variables(node.args)))
            pending = {key: op for key, op in pending.items() if seen.isdisjoint(rw.aliases.storage(op.args[0]))}
            if earlier:
                rw.nodes.remove(earlier)
                rw.become(node, arithmetic.add, rw.emit(indexing.gather, *node.args), earlier.args[2])


def _overwrite_cleared(rw: Rewriter, block: list[Node], aliases: Aliases) -> None:
    """`d[part] = 0` and then `d[part] += x` become `d[part] = x`."""
    cleared: Op | None = None
    for node in rw.walk(block, descends=False):
        if not (isinstance(node, Op) and node.derived) or node.tried or node.primitive.effect not in _LOCAL:
            cleared = None
        elif node.primitive is indexing.assign and type(node.args[2]) is float and node.args[2] == 0:
            cleared = None if indexing.may_repeat(node.args[1]) else node
        elif cleared is not None:
            storage = aliases.storage(cleared.args[0])
            touching = [var for var in variables(node.args) if not storage.isdisjoint(aliases.storage(var))]
            is_update = node.primitive is indexing.accumulate and len(node.args) == 3 and len(touching) == 1
            if is_update and key_of(node.args[:2]) == key_of(cleared.args[:2]):
                rw.become(node, indexing.assign, *node.args)
                rw.nodes.remove(cleared)
            cleared = None if touching else cleared


def merge_updates(rw: Rewriter) -> None:
    for block in rw.blocks() if any(op.primitive is indexing.accumulate and op.derived for op in rw.ops) else ():
        _overwrite_cleared(rw, block, rw.aliases)
        _merge(rw, block)
