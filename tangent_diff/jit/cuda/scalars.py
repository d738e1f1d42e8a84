"""Passes for scalars on the device, where each scalar operation costs a kernel launch."""

from __future__ import annotations

from ...analysis.fusion import sink_scalars
from ...analysis.sizes import shape_of
from ...ir.nodes import Op, Var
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


def delay_scalars(rw: Rewriter) -> None:
    for block in rw.blocks():
        if not any(isinstance(node, Op) and node.tried for node in block):
            rw.update(block, sink_scalars(block, lambda op: is_pointwise(op) and not rw.is_mutable(op.args)))
