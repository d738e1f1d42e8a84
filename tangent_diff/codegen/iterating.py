"""Has a loop go over its items, and not over their positions."""

from __future__ import annotations

from ..ir.nodes import Loop, Node, Read, Var, is_op, numeric_type, type_of
from ..ir.types import Object
from ..rules.core import indexing, rows, shapes
from ..transforms.rewriter import Rewriter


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
    heads = {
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
