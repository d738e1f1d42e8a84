"""A plain-text view of the IR, for debugging the compiler."""

from __future__ import annotations

from collections.abc import Iterator

from .nodes import Function, If, Loop, Node, Op
from .types import describe


def _header(loop: Loop) -> str:
    parts = [f"{loop.index} in {'reversed ' * loop.backward}range{loop.bounds}"] * bool(loop.bounds)
    parts += [f"{c.param} = {c.initial}" for c in loop.carries] + [f"{r.param} from {r.tape}" for r in loop.reads]
    return ", ".join(parts + [f"if {loop.enter}"] * (loop.enter is not True))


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
            yield f"{start}loop {_header(node)}:"
            yield from _lines(node.body, indent + "  ")
            ends = {"next": [c.next for c in node.carries], "record": [r.value for r in node.records]}
            yield from (f"{indent}  {word} {values}" for word, values in ends.items() if values)
            yield from [f"{indent}  while {node.go_on}"] * (node.go_on is not True)


def show(function: Function) -> str:
    header = f"{function.name}({', '.join(map(repr, function.params))}):"
    return "\n".join([header, *_lines(function.body, "  "), f"  return {function.result}"])
