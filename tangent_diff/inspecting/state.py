"""Tells whether an exported function may change the lists, dicts and objects that its module holds."""

from __future__ import annotations

import ast
from typing import Any

from ..driver.modes.trees import is_branch


def may_change(function: ast.FunctionDef, held: dict[str, Any]) -> bool:
    """False only if the function does nothing with the containers in `held` but read their entries."""
    parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
    reads: dict[str, list[ast.AST]] = {}
    for node in parents:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.setdefault(node.id, []).append(node)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            reads.setdefault(node.target.id, []).append(node.target)
    pending = [(node, value) for name, value in held.items() for node in reads.get(name, ())]
    seen = set()
    while pending:
        node, value = pending.pop()
        if not (is_branch(value) or isinstance(value, set)) or (node, id(value)) in seen:
            continue
        seen.add((node, id(value)))
        match parent := parents[node]:
            case ast.Attribute(_, name, ast.Load()) if not callable(entry := getattr(value, name, len)):
                pending.append((parent, entry))
            case ast.Subscript(_, ast.Constant(key), ast.Load()) if _has(value, key):
                pending.append((parent, value[key]))
            case ast.Assign([ast.Name(name)]):
                pending += [(each, value) for each in reads.get(name, ())]
            case _:
                return True
    return False


def _has(container: Any, key: Any) -> bool:
    is_sequence = isinstance(container, (list, tuple))
    return key in (range(len(container)) if is_sequence else container if isinstance(container, dict) else ())
