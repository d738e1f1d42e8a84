"""Removes operations, writes, carried values and tape entries that nothing needs."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from ..ir.nodes import Function, If, Loop, Node, Op, blocks, operations, transfers, variables
from ..ir.primitive import Effect, Primitive
from .aliases import Aliases, closure


def find_live(function: Function, ignored: Collection[Primitive] = ()) -> set:
    """The variables and nodes that the result and the side effects need. `ignored` primitives need nothing."""
    aliases = functools.cache(lambda: Aliases(function))  # only writes need it
    needs: dict[Any, list] = defaultdict(list)
    roots: list[Any] = variables(function.result)

    def visit(nodes: list[Node], parent: Node | None) -> None:
        for node in nodes:
            if parent is not None:
                needs[node].append(parent)
            for source, target in transfers(node):
                needs[target] += [node, *variables(source)]
            if isinstance(node, Op):
                visit_operation(node)
            elif isinstance(node, If):
                needs[node] += variables(node.condition)
            else:
                needs[node] += variables((node.bounds, node.enter, node.go_on))
                for carry in node.carries:
                    needs[carry.param].append(carry.result)
            for block in blocks(node):
                visit(block, node)

    def visit_operation(op: Op) -> None:
        needs[op] += () if op.primitive in ignored else variables(op.args)
        for result in op.results:
            needs[result].append(op)
        if op.tried or op.may_fail:
            roots.append(op)
        elif op.primitive.effect is Effect.WRITE and not aliases().is_exposed(op.args[0]):
            for root in aliases().roots(op.args[0]):
                needs[getattr(root, "root", root)].append(op)
        elif op.primitive.effect not in (Effect.PURE, Effect.LOAD):
            roots.append(op)

    visit(function.body, None)
    counted = [node for node in needs if isinstance(node, Loop) and node.reads and node.bounds is None]
    while True:
        live = closure(roots, needs)
        # A loop that has no range counts its iterations by one of its tapes.
        missing = [loop for loop in counted if loop in live and not any(read.param in live for read in loop.reads)]
        if not missing:
            return live
        roots += [loop.reads[0].param for loop in missing]


def remove_dead_code(function: Function) -> list[Op]:
    """Returns the operations that it took out."""
    live = find_live(function)

    def sweep(nodes: list[Node]) -> None:
        nodes[:] = [node for node in nodes if node in live]
        for node in nodes:
            if isinstance(node, If):
                node.merges = [merge for merge in node.merges if merge.result in live]
            elif isinstance(node, Loop):
                node.carries = [carry for carry in node.carries if carry.result in live]
                node.records = [record for record in node.records if record.tape in live]
                node.reads = [read for read in node.reads if read.param in live]
            for block in blocks(node):
                sweep(block)

    removed = [op for op in operations(function.body) if op not in live]
    sweep(function.body)
    return removed
