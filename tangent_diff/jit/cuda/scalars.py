"""Passes for scalars on the device, where each scalar operation costs a kernel launch."""

from __future__ import annotations

from ...analysis.sizes import shape_of
from ...ir.nodes import Node, Op, Var, uses, variables
from ...rules.core import creation, reductions
from ...transforms.autodiff.terms import dtype_of
from ...transforms.rewriter import Rewriter
from .planning import is_in_device_memory, is_pointwise


def drop_result_copies(rw: Rewriter) -> None:
    """Skip copying a returned scalar into a 0-d array, if it was just computed on the device and so is one."""
    for op in rw.find(creation.assembled):
        source = op.args[0]
        if not isinstance(source, Var) or shape_of(source) or rw.counts[source] > 1 or rw.around:
            continue
        made = rw.definition.get(source) if dtype_of(source) == dtype_of(op.result) else None
        if made is not None and made in rw.nodes and not rw.is_mutable(op.result):
            if (made.primitive is reductions.summed or is_pointwise(made)) and is_in_device_memory(source, rw.aliases):
                rw.replace(op.result, source)


def sink_scalars(rw: Rewriter) -> None:
    """Move scalar operations down to their first use, so that `total / n` does not block fusion."""
    for block in rw.blocks():
        waiting: dict[Var, Op] = {}
        moved: list[Node] = []
        for node in block:
            if (
                isinstance(node, Op)
                and is_pointwise(node)
                and not shape_of(node.result)
                and not rw.is_mutable(node.args)
            ):
                waiting[node.result] = node
                continue
            needed = set(uses([node])) if waiting else set()
            for var, op in reversed(waiting.items()):
                needed.update(variables(op.args) if var in needed else ())
            moved += [*(waiting.pop(var) for var in list(waiting) if var in needed), node]
        if not any(isinstance(node, Op) and node.tried for node in block):
            rw.update(block, [*moved, *waiting.values()])
