"""The batched forms of reading and writing part of an array."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Op, Var, numeric_type, variables
from ...ir.types import INT, Numeric, is_array_type
from ...rules.core import arithmetic, creation, indexing
from ...rules.core.selection import select
from .stacks import ALL, Stacks, rank
from .varying import require

# An index for all examples, and for each axis of the stack of parts, the axis that has it in what the index selects.
Selection = tuple[tuple, list[int]]


def _is_advanced(part: Any) -> bool:
    return not (part is None or part is Ellipsis or isinstance(part, slice))


def _placement(source: Any, index: tuple) -> tuple[int, int, bool]:
    """Of the axes that integers and arrays select: where the first would be, their number, and if they are adjacent."""
    places = [k for k, part in enumerate(index) if _is_advanced(part)]
    if not places:
        return 0, 0, True
    taken = sum(
        rank(p) if _is_advanced(p) and indexing.is_mask(p) else p is not None and p is not Ellipsis for p in index
    )
    before = sum(rank(source) - taken if part is Ellipsis else 1 for part in index[: places[0]])
    width = max(1 if indexing.is_mask(index[k]) else rank(index[k]) for k in places)
    return before, width, places[-1] - places[0] == len(places) - 1


def _batched_index(stacks: Stacks, source: Var, index: tuple, ndim: int) -> Selection:
    """`ndim` is the rank of what the index selects in one example."""
    before, width, is_adjacent = _placement(source, index)
    order = list(range(ndim + 1))
    if not stacks.varies(index):
        if is_adjacent or indexing.is_basic(index):
            return (ALL, *index), order
        return (ALL, *index), [width, *order[:width], *order[width + 1 :]]
    require(all(_is_advanced(part) and not indexing.is_mask(part) for part in index if stacks.varies(part)))
    parts, before = tuple(stacks.padded(part, width) for part in index), before if is_adjacent else 0
    if not stacks.varies(source):
        return parts, [before, *order[:before], *order[before + 1 :]]
    examples = Numeric(INT.dtype, (stacks.dim,), device=stacks.builder.device)
    each = stacks.emit(creation.counting, stacks.count, type_=examples)
    each = stacks.emit(indexing.view, each, (ALL, *[None] * width)) if width else each
    selected, others = order[1 : width + 1], order[width + 1 :]
    return (each, *parts), [0, *others[:before], *selected, *others[before:]]


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def read(stacks: Stacks, op: Op, selection: Selection | None = None) -> Var:
    (source, given), result = op.args, op.result
    index, order = selection or _batched_index(stacks, source, given, rank(result))
    array, found = stacks.padded(source, 0), stacks.type_for(result.type)
    assert isinstance(found, Numeric)
    primitive = indexing.view if indexing.is_basic(index) else indexing.gather
    require(op.primitive in (indexing.gather, primitive) or not stacks.variation.is_shared(result))
    part = stacks.emit(primitive, array, index, type_=found.array(found.shape[axis] for axis in _inverse(order)))
    is_copied = op.primitive is indexing.gather and primitive is indexing.view
    if is_copied and (stacks.variation.aliases.is_mutable(source) or is_array_type(result.type)):
        part = stacks.emit(arithmetic.snapshot, part)
    return stacks.moved(part, order)


def _fills_a_mask(stacks: Stacks, op: Op) -> bool:
    target, index, value = op.args[:3]
    is_mask = len(index) == 1 and stacks.varies(index) and _is_advanced(index[0]) and indexing.is_mask(index[0])
    return (
        is_mask
        and stacks.varies(target)
        and op.primitive is indexing.assign
        and rank(index[0]) == rank(target)
        and not rank(value)
    )


def write(stacks: Stacks, op: Op, selection: Selection | None = None) -> None:
    target, given, value, *options = op.args
    require(not any(stacks.of.get(var, var).optional for var in variables(op.args[0])))
    array = stacks.stack(target) if stacks.varies(target) else target
    if _fills_a_mask(stacks, op):
        fill = stacks.emit(arithmetic.cast, stacks.padded(value, rank(target)), numeric_type(target).dtype)
        stacks.emit(indexing.assign, array, indexing.WHOLE, stacks.emit(select, stacks.stack(given[0]), fill, array))
        return
    ndim = indexing.infer_index(target, given).ndim
    require(rank(value) <= ndim)
    index, order = selection or _batched_index(stacks, target, given, ndim)
    value = stacks.padded(value, ndim)
    if order != sorted(order) and rank(value):
        value = stacks.emit(indexing.view, value, (None,) * (ndim + 1 - rank(value))) if rank(value) <= ndim else value
        value = stacks.moved(value, _inverse(order))
    stacks.emit(op.primitive, array, indexing.WHOLE if given == indexing.WHOLE else index, value, *options)
