"""Fuses a branch with the next one, where the first only sets the flag that the second tests."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import UNSET, Function, If, Merge, Node, Var, map_operand, substitute, type_of, uses
from ..rewriter import Rewriter


def _decided(first: If, condition: Any) -> bool | None:
    """The condition's constant value after `first.then`, if it is the opposite after `first.otherwise`."""
    for merge in first.merges:
        if merge.result is condition and {type(merge.then), type(merge.otherwise)} == {bool}:
            return merge.then if merge.then != merge.otherwise else None
    return None


def _fuse(first: If, second: If, is_straight: bool) -> bool:
    follow = [(second.then, [m.then for m in second.merges]), (second.otherwise, [m.otherwise for m in second.merges])]
    known = [{m.result: m.then for m in first.merges}, {m.result: m.otherwise for m in first.merges}]
    parts = [Function(*side) for side in (follow if is_straight else follow[::-1])]
    if not all(_can_replace(part, values) for part, values in zip(parts, known, strict=True)):
        return False
    for block, part, values in zip(first.blocks, parts, known, strict=True):
        substitute(part, values)
        block += part.body
    sources = zip(parts[0].result, parts[1].result, second.merges, strict=True)
    first.merges += [Merge(then, otherwise, merge.result) for then, otherwise, merge in sources]
    return True


def _can_replace(part: Function, values: dict[Var, Any]) -> bool:
    """Whether the substitution keeps the types, since operations were typed for the merged variables."""
    for var in uses(part.body):
        value = values.get(var, var)
        if type(value) is not bool and not (isinstance(value, Var) and value.type == var.type):
            return False
    passed = zip(part.result, map_operand(lambda var: values.get(var, var), part.result), strict=True)
    return all(
        new is UNSET or type_of(new) == type_of(old) or old is new or not isinstance(new, Var) for old, new in passed
    )


def thread_branches(rw: Rewriter, block: list[Node] | None = None) -> None:
    block = rw.function.body if block is None else block
    for node in rw.walk(block, descends=False) if sum(isinstance(each, If) for each in block) > 1 else ():
        last = rw.nodes[-1] if rw.nodes else None
        if isinstance(node, If) and isinstance(last, If) and (side := _decided(last, node.condition)) is not None:
            if _fuse(last, node, side):
                rw.put(node)
    for inner in [inner for node in block for inner in node.blocks]:  # fusing has made them longer
        thread_branches(rw, inner)
