"""Gives a loop that writes into the arrays that it carries, as with `old, new = new, old`, a copy to write into.

Each array then has one name, and its cotangent needs no search by address. The copy is the one that the backward pass
would have needed, and it is dropped again if that does not.
"""

from __future__ import annotations

from dataclasses import replace

from ...analysis.ownership import Ownership
from ...ir.nodes import Function, Loop, Node, Op, Var, map_operand, walk
from ...ir.primitive import Effect
from ...rules.core import arithmetic
from ..rewriter import Rewriter


def _copy(var: Var, nodes: list[Node], start: int, owner: Node | Function) -> None:
    """Put a copy in the place of `var`, from `nodes[start]` on."""
    copy = replace(var, became=None)

    def renamed(each: Var) -> Var:
        return copy if each is var else each

    for node in walk(nodes[start:]):
        node.rewrite_entry(renamed)
        node.rewrite_exit(renamed)
    if isinstance(owner, Function):
        owner.result = map_operand(renamed, owner.result)
    else:
        owner.rewrite_exit(renamed)
    nodes.insert(start, Op(arithmetic.snapshot, (var,), [copy], getattr(owner, "location", None)))


def separate_carries(rw: Rewriter) -> None:
    if not (rw.has_writes and rw.has_loops):
        return
    found = Ownership(rw.function, rw.aliases, set(rw.reachable))
    targets = {op.args[0] for op in rw.ops if op.primitive.effect is Effect.WRITE}
    homes = [(rw.function, rw.function.body), *((node, block) for node in rw.every_node for block in node.blocks)]
    for carry, loop in found.carries.items():
        assert isinstance(loop, Loop)
        if not targets.isdisjoint(found.views(carry.param)):
            _copy(carry.param, loop.body, 0, loop)
            rw.changed()
        if not targets.isdisjoint(found.views(carry.result)) and carry.result not in rw.reachable:
            owner, home = next(each for each in homes if loop in each[1])
            _copy(carry.result, home, home.index(loop) + 1, owner)
            rw.changed()
