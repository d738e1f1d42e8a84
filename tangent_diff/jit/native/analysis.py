"""Static analysis of a kernel's text: which names are reassigned, which arrays escape, which indices only rise."""

from __future__ import annotations

import ast
from collections import Counter
from typing import Any

from ...analysis.aliases import closure


def stored_names(node: ast.AST) -> Counter:
    return Counter(each.id for each in ast.walk(node) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store)


def index_parts(node: ast.Subscript) -> list:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def is_view(node: ast.Subscript) -> bool:
    """A kernel spells out every axis, so a view always has a slice or a None."""
    return any(isinstance(part, ast.Slice) or getattr(part, "value", 0) is None for part in index_parts(node))


def _viewed(node: Any) -> list[str]:
    """The names whose memory an expression may share."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Tuple):
        return [name for part in node.elts for name in _viewed(part)]
    if isinstance(node, ast.Subscript) and is_view(node):
        return _viewed(node.value)
    return _viewed(node.func.value) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else []


class Analysis:
    def __init__(self, function: ast.FunctionDef) -> None:
        counters = {node.target.id for node in ast.walk(function) if isinstance(node, ast.For)}  # type: ignore[attr-defined]
        self.changing = {name for name, count in stored_names(function).items() if count > 1} - counters
        self._floors: dict[str, int | None] = {}
        kept: list[str] = []
        viewed: dict[str, list[str]] = {}
        for node in ast.walk(function):
            if isinstance(node, ast.Assign):
                for name in stored_names(node):
                    viewed.setdefault(name, []).extend(_viewed(node.value))
            elif isinstance(node, ast.Return):
                kept += _viewed(node.value)
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "append":
                kept += _viewed(node.args[0])
        self.outliving = closure([*kept, *self.changing], viewed)  # any other array's memory can be reused

    def note_floor(self, name: str, value: ast.expr | None) -> None:
        self._floors[name] = None if name in self.changing else self.floor(value)

    def floor(self, node: Any) -> int | None:
        """A lower bound of an integer expression that is nondecreasing in its names, or None."""
        if isinstance(node, ast.Constant):
            return node.value if type(node.value) is int else None
        if isinstance(node, ast.Name):
            return self._floors.get(node.id)
        if is_length(node):
            return 0
        if not isinstance(node, ast.BinOp):
            return None
        left, right = self.floor(node.left), self.floor(node.right)
        if left is None or right is None:
            return None
        if isinstance(node.op, ast.Sub) and isinstance(node.right, ast.Constant):
            return left - right
        if isinstance(node.op, ast.Mult) and min(left, right) >= 0:
            return left * right
        return left + right if isinstance(node.op, ast.Add) else None


def countdowns(loop: ast.For) -> set[str]:
    """The names that fall by 1 in every iteration, before anything reads them, and change in no other way."""
    stores, seen, found = stored_names(loop), set[str](), set()
    for statement in loop.body:
        match statement:
            case ast.AugAssign(ast.Name(name), ast.Sub(), ast.Constant(1)) if stores[name] == 1 and name not in seen:
                found.add(name)
        seen |= names_in(statement)
    return found


def is_accumulation(node: ast.AST) -> bool:
    match node:
        case ast.AugAssign(ast.Subscript(ast.Name()), ast.Add() | ast.Sub()):
            return True
    return False


def names_looked_into(loop: ast.For) -> set[str]:
    """The names that a loop uses other than by adding to their elements or reading their lengths."""
    nodes: list[Any] = [node for statement in loop.body for node in ast.walk(statement)]
    blind = {node.target.value for node in nodes if is_accumulation(node)}
    blind |= {node.args[0] if isinstance(node, ast.Call) else node.value.value for node in nodes if is_length(node)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in blind}


def is_length(node: Any) -> bool:
    is_len = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len"
    return is_len or (isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape")


def is_plain_arithmetic(node: Any) -> bool:
    """Whether it reads no memory and cannot fail."""
    if isinstance(node, ast.BinOp):
        sides = is_plain_arithmetic(node.left) and is_plain_arithmetic(node.right)
        return sides and isinstance(node.op, (ast.Add, ast.Sub, ast.Mult))
    return (
        isinstance(node, (ast.Name, ast.Constant))
        or is_length(node)
        or (isinstance(node, ast.UnaryOp) and is_plain_arithmetic(node.operand))
    )


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
