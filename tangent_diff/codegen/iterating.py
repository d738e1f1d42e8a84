"""Has loops and assignments take items by iteration and unpacking, and not by their positions."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..ir.nodes import UNUSED, Loop, Node, Op, Read, Var, is_op, numeric_type, type_of
from ..ir.primitive import Aliasing, Effect, Primitive
from ..ir.types import UNKNOWN, Object
from ..rules.core import indexing, objects, rows, shapes
from ..transforms.rewriter import Rewriter

_MOST_UNPACKED = 12
_UNPACK = Primitive("unpack", lambda items: None, lambda py, items: items, effect=Effect.LOAD, aliasing=Aliasing.INPUT)


def _takes_rows(rw: Rewriter, loop: Loop, op: Node) -> bool:
    """Whether `op` is `x[k]` in a loop over all the rows of `x`."""
    assert loop.bounds is not None
    start, stop, step = loop.bounds
    if not is_op(op, indexing.view) or op.args[1] != (loop.index,) or op.tried or (start, step) != (0, 1):
        return False
    array, count = op.args[0], rw.definition.get(stop) if isinstance(stop, Var) else None
    is_ahead = rw.aliases.born[array] < rw.aliases.position[loop] and not array.optional
    return is_ahead and is_op(count, shapes.dimension) and type_of(stop).length == numeric_type(array).shape[0]  # type: ignore[union-attr]


def iterate_over_items(rw: Rewriter) -> None:
    counted = [node for node in rw.every_node if isinstance(node, Loop) and node.bounds and node.index]
    heads: dict[Loop, list[Any]] = {
        loop: [op for op in loop.body if is_op(op, rows.piece, rows.row) or _takes_rows(rw, loop, op)]
        for loop in counted
    }
    counts = rw.counts
    for loop in rw.walk() if counted else ():
        if not isinstance(loop, Loop) or loop not in heads or loop.index is None:
            continue
        reads = []
        for op in heads[loop]:
            items = rw.emit(rows.pieces, *op.args[:3], type_=Object(list)) if is_op(op, rows.piece) else op.args[0]
            op.result.name = op.result.name or (items.name and f"{items.name}_{loop.index.name}")
            reads.append(Read(items, op.result, not loop.backward))
        rw.update(loop.body, [node for node in loop.body if node not in heads[loop]])
        loop.reads[:0] = reads
        if loop.reads and counts[loop.index] == len(reads):
            loop.bounds = loop.index = None
            rw.changed()
    rw.commit()


def unpack_inputs(rw: Rewriter) -> None:
    """Write `W, b = layer` for the items of a short tuple or list, or put them in the head of the loop over it."""
    counts = rw.counts
    for block in rw.blocks():
        fields: dict[Var, list[Op]] = defaultdict(list)
        for op in block:
            if is_op(op, objects.field) and type(op.args[1]) is int and getattr(op.args[0].type, "count", None):
                fields[op.args[0]].append(op)
        for whole, own in fields.items():
            targets = {op.args[1]: op.result for op in own}
            count: Any = getattr(whole.type, "count", 0)
            if 1 < len(own) == len(targets) and min(targets) >= 0 and count - len(own) <= 1 and count <= _MOST_UNPACKED:
                rw.become(own[0], _UNPACK, whole)
                own[0].results = [targets.get(k) or Var(UNKNOWN, UNUSED) for k in range(count)]
                block[:] = [node for node in block if node not in own[1:]]
                counts[whole] -= len(own) - 1
    for loop in (node for node in rw.every_node if isinstance(node, Loop)):
        for read in loop.reads:
            first = next((op for op in loop.body if is_op(op, _UNPACK) and op.args[0] is read.param), None)
            if first is not None and counts[read.param] == 1:
                read.param = tuple(first.results)
                loop.body.remove(first)
    rw.commit()
