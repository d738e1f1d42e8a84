"""Spells the parts of an array as `np.split`, and a cotangent that is made of such parts as `np.concatenate`."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import UNUSED, Node, Op, Var, is_op, numeric_type, uses
from ...ir.primitive import Aliasing, Primitive
from ...ir.types import Dim, is_fixed, maybe_one, spans
from ...rules.core import arithmetic, creation, indexing, joining, rows
from ...rules.core.signs import is_nonnegative
from ..rewriter import Rewriter


def _spell_split(py: Any, x: Any, count: int, axis: int) -> Any:
    dims = py.type(x).shape
    is_quick = len(dims) == 1 and is_fixed(dims[0]) and not py.type(x).device  # `np.split` takes ten times as long
    return x.reshape(count, -1) if is_quick and not maybe_one(dims[0]) else rows.pieces.spell(py, x, count, axis)


_SPLIT = Primitive("split", lambda *operands: None, _spell_split, aliasing=Aliasing.MAYBE_VIEW)


def _stretch(index: tuple) -> tuple[int, Any, Any] | None:
    """(axis, start, stop), for an index that slices one axis."""
    if not all(type(part) is slice and part.step is None for part in index):
        return None
    cuts = [(axis, part.start or None, part.stop) for axis, part in enumerate(index) if part != slice(None)]
    return cuts[0] if len(cuts) == 1 else None


def _multiple(rw: Rewriter, bound: Any) -> tuple[int, Var | None]:
    """A bound as (factor, variable or None)."""
    match rw.operands(bound, arithmetic.multiply):
        case (int(factor), Var() as unit) | (Var() as unit, int(factor)):
            return factor, unit
    return (1, bound) if isinstance(bound, Var) else (bound, None)


def _in_order(rw: Rewriter, writes: list[Op]) -> list[Op] | None:
    """The writes from the first element to the last, if they cover an axis exactly once."""
    stretches = [_stretch(op.args[1]) for op in writes]
    following = {each[1]: (op, each[2]) for op, each in zip(writes, stretches, strict=True) if each}
    if len(following) < len(writes) or len({each[0] for each in stretches if each}) > 1:
        return None
    found, bounds = list[Op](), [None]
    while bounds[-1] in following:
        op, stop = following.pop(bounds[-1])
        found.append(op)
        bounds.append(stop)
    if following or bounds[-1] is not None:
        return None
    factors, units = zip(*(_multiple(rw, bound) for bound in bounds[1:-1]), strict=True)
    is_rising = all(0 <= low < high for low, high in itertools.pairwise(factors)) and len(set(units)) == 1
    is_rising = is_rising and (units[0] is None or is_nonnegative(units[0], rw.definition.get))
    return found if is_rising or len(found) == 2 else None


def _is_share(dim: Dim, whole: Dim, count: int) -> bool:
    return getattr(dim, "key", None) == ("share", whole, count)


def _fills_its_part(rw: Rewriter, write: Op, count: int) -> bool:
    target, index, value = write.args[:3]
    have, want = numeric_type(value), indexing.infer_index(target, index)
    if (have.dtype, have.ndim, have.device) != (want.dtype, want.ndim, want.device) or value.optional:
        return False
    assert rw.first_call is not None
    return all(
        spans(dim, wanted) or _is_share(dim, whole, count) or rw.first_call.is_between(dim, 2, None)
        for dim, wanted, whole in zip(have.shape, want.shape, shape_of(target), strict=True)
    )


def _concatenate(rw: Rewriter, block: list[Node], zeros: Op, users: list[Node]) -> None:
    def is_part(node: Node) -> bool:
        is_update = is_op(node, indexing.accumulate) and node.args[0] is zeros.result and not node.args[3:]
        return is_update and isinstance(node, Op) and bool(_stretch(node.args[1])) and isinstance(node.args[2], Var)

    writes: list[Any] = list(itertools.takewhile(is_part, users))
    parts = _in_order(rw, writes) if writes[1:] else None
    if not parts or not all(_fills_its_part(rw, op, len(parts)) for op in parts):
        return
    aliases, last = rw.aliases, writes[-1]
    for op in parts:
        value = op.args[2]
        if op is not last and aliases.written_between(value, aliases.position[op], aliases.position[last] + 1):
            return
    rw.update(block, [node for node in block if node is not zeros and node not in writes[:-1]])
    rw.become(last, joining.joined, [op.args[2] for op in parts], (_stretch(last.args[1]) or (0,))[0])
    last.results = zeros.results


def _split(rw: Rewriter, block: list[Node], views: list[Op]) -> None:
    whole, axis = views[0].args[0], (_stretch(views[0].args[1]) or (0,))[0]
    count = shape_of(views[0].result)[axis].key[2]  # type: ignore[union-attr,index]
    starts = [(_stretch(op.args[1]) or (0, None))[1] for op in views]
    places = {_multiple(rw, start)[0] if start else 0: op.result for start, op in zip(starts, views, strict=True)}
    units = {_multiple(rw, start)[1] for start in starts if start}  # a constant start does not tell its place
    if None not in units and len(units) == 1 and 1 < len(views) == len(places) >= count - 1 and max(places) < count:
        rw.become(views[0], _SPLIT, whole, count, axis)
        views[0].results = [places.get(k) or Var(views[0].result.type, UNUSED) for k in range(count)]
        rw.update(block, [node for node in block if node not in views[1:]])


def spell_splits(rw: Rewriter) -> None:
    if not rw.has(indexing.view, indexing.accumulate):
        return
    rw.aliases, rw.definition  # noqa: B018
    for block in rw.blocks():
        buffers = {op.result: op for op in block if is_op(op, creation.zeros) and op.derived}
        users: dict[Var, list[Node]] = defaultdict(list)
        shares: dict[tuple, list[Op]] = defaultdict(list)
        for node in block:
            for var in buffers.keys() & uses([node]) if buffers else ():
                users[var].append(node)
            if is_op(node, indexing.view) and not node.tried and (cut := _stretch(node.args[1])):
                key = getattr(shape_of(node.result)[cut[0]], "key", None)
                if type(key) is tuple and key[:2] == ("share", shape_of(node.args[0])[cut[0]]):
                    shares[node.args[0], cut[0], key].append(node)
        for var, zeros in buffers.items():
            _concatenate(rw, block, zeros, users[var])
        for views in shares.values():
            _split(rw, block, views)
