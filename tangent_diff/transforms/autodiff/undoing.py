"""Undoes a loop's writes going backward, where that saves less than copying what it reads.

A step of a triangular solve reads a slice and writes one element. So the backward pass takes one copy of the array
as the loop left it, puts back each overwritten element in turn, and reads its slices there.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...analysis.aliases import Aliases, closure
from ...analysis.sizes import shape_of
from ...ir.nodes import Loop, Node, Op, Var, free_variables, variables
from ...ir.primitive import Aliasing, Effect
from ...ir.types import is_array_type
from ...rules.core import indexing, objects, shapes

_VIEWS = (indexing.view, shapes.transposed)
_SAVE_NOTHING = (*_VIEWS, *shapes.MEASURES, indexing.gather)


def _with_depths(nodes: list[Node], depth: int = 0) -> Iterator[tuple[Op, int]]:
    for node in nodes:
        if isinstance(node, Op):
            yield node, depth
        for block in node.blocks:
            yield from _with_depths(block, depth + isinstance(node, Loop))


def _rank(shape: tuple) -> int:
    return sum(not isinstance(dim, int) for dim in shape)


def whole_array(aliases: Aliases, var: Var, arrays: object) -> Var | None:
    """The one of `arrays` that `var` is, or is an exact view of."""
    while var not in arrays and (op := aliases.definition.get(var)) and op.primitive in _VIEWS:  # type: ignore[operator]
        var = op.args[0]
    return var if var in arrays else None  # type: ignore[operator]


def undone_arrays(loop: Loop, aliases: Aliases) -> list[Var]:
    """The arrays of which the loop reads more than it writes, counted by the number of axes and loops."""
    ops = list(_with_depths(loop.body))
    writes = [(op, depth) for op, depth in ops if op.primitive.effect is Effect.WRITE]
    if not writes or any(
        op.tried or op.primitive.aliasing is Aliasing.ESCAPE or op.primitive is objects.recall for op, _ in ops
    ):
        return []
    found = []
    for array in free_variables([loop]):
        if not is_array_type(array.type) or array.optional or not array.type.ndim:  # type: ignore[union-attr]
            continue
        hits = [(op, depth) for op, depth in writes if not aliases.hit_by(op).isdisjoint(aliases.storage(array))]
        are_plain = all(op.primitive in (indexing.assign, indexing.accumulate) for op, _ in hits)
        if not (hits and are_plain and all(whole_array(aliases, op.args[0], [array]) for op, _ in hits)):
            continue
        if any(
            (op := aliases.definition.get(var)) and op.primitive.overlaps for var in closure([array], aliases.parents)
        ):
            continue
        written = max(depth + _rank(indexing.infer_index(*op.args[:2]).shape) for op, depth in hits)
        read = [
            depth + _rank(shape_of(var))
            for op, depth in ops
            if op.primitive not in _SAVE_NOTHING and op.results
            for var in variables(op.args)
            if whole_array(aliases, var, [array])
        ]
        if max(read, default=0) > written:
            found.append(array)
    return found
