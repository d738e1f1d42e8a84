"""Removes operations, writes, carried values and tape entries that nothing needs."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ...analysis.aliases import closure
from ...ir.nodes import If, Loop, Node, Op, variables
from ...ir.primitive import Aliasing, Effect
from ...rules.core.shapes import MEASURES
from ..rewriter import Rewriter


def find_live(rw: Rewriter, ignores_lengths: bool = False) -> set:
    """The variables and nodes that the result and the side effects need."""
    needs: dict[Any, list] = defaultdict(list)
    roots: list[Any] = variables(rw.function.result)

    def visit(nodes: list[Node], parent: list[Node]) -> None:
        for node in nodes:
            if isinstance(node, Op):
                primitive = node.primitive
                is_blind = ignores_lengths and primitive in MEASURES
                needs[node] = parent if is_blind else parent + variables(node.args)
                for result in node.results:
                    needs[result].append(node)
                if node.tried or node.may_fail:
                    roots.append(node)
                elif primitive.effect is Effect.WRITE and not rw.aliases.is_exposed(node.args[0]):
                    for root in rw.aliases.roots(node.args[0]):
                        needs[getattr(root, "root", root)].append(node)
                elif primitive.effect is not Effect.PURE and primitive.effect is not Effect.LOAD:
                    roots.append(node)
                continue
            for source, target in node.transfers:
                needs[target] += [node, *variables(source)]
            needs[node] = parent + variables(
                node.condition if isinstance(node, If) else (node.bounds, node.enter, node.go_on)
            )
            for carry in node.carries if isinstance(node, Loop) else ():
                needs[carry.param].append(carry.result)
            for block in node.blocks:
                visit(block, [node])

    visit(rw.function.body, [])
    counted = [node for node in rw.every_node if isinstance(node, Loop) and node.reads and node.bounds is None]
    while True:
        live = closure(roots, needs)
        # A loop that has no range counts its iterations by one of its tapes.
        missing = [loop for loop in counted if loop in live and not any(read.param in live for read in loop.reads)]
        if not missing:
            return live
        roots += [loop.reads[0].param for loop in missing]


def remove_dead_code(rw: Rewriter) -> None:
    live = find_live(rw)
    removed = [op for op in rw.ops if op not in live]
    for node in rw.every_node:
        if isinstance(node, If):
            rw.update(node.merges, [merge for merge in node.merges if merge.result in live])
        elif isinstance(node, Loop):
            rw.update(node.carries, [carry for carry in node.carries if carry.result in live])
            rw.update(node.records, [record for record in node.records if record.tape in live])
            rw.update(node.reads, [read for read in node.reads if read.param in live])
    # Removing pure arithmetic creates no new chances to fold, so folding need not run again.
    is_plain = all(
        op.primitive.effect is Effect.PURE and op.primitive.aliasing is not Aliasing.ESCAPE for op in removed
    )
    still_settled = rw.settled & {"folding"} if is_plain and not rw.has_changed else set()
    for block in rw.blocks():
        rw.update(block, [node for node in block if node in live])
    rw.commit()
    rw.removed += removed
    rw.settled |= still_settled
