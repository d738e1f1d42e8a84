"""A plain-text view of the IR, for debugging the compiler."""

from __future__ import annotations

from collections.abc import Iterator

from .nodes import Function, If, Node, Op
from .types import describe


def _lines(nodes: list[Node], indent: str) -> Iterator[str]:
    for node in nodes:
        targets = ", ".join(f"{var}: {describe(var.type)}" for var in node.results)
        start = indent + (f"{targets} = " if targets else "")
        if isinstance(node, Op):
            yield f"{start}{node.primitive}({', '.join(map(repr, node.args))})"
        elif isinstance(node, If):
            then, otherwise = node.exit_operands
            yield f"{start}if {node.condition}:"
            yield from _lines(node.then, indent + "  ")
            yield f"{indent}  yield {then}\n{indent}else:"
            yield from _lines(node.otherwise, indent + "  ")
            yield f"{indent}  yield {otherwise}"
        else:
            yield f"{start}loop {node.params} from {node.entry_operands}:"
            yield from _lines(node.body, indent + "  ")
            yield f"{indent}  yield {node.exit_operands[0]}"


def show(function: Function) -> str:
    header = f"{function.name}({', '.join(map(repr, function.params))}):"
    return "\n".join([header, *_lines(function.body, "  "), f"  return {function.result}"])
