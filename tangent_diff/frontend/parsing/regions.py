"""Makes a function of some statements of another, so that they can be left to run time.

It takes the variables that they use, and returns `(how they ended, the value returned, *the variables that they set)`.
"""

from __future__ import annotations

import ast
import enum
import functools
from types import CodeType
from typing import Any, NamedTuple

import gast

from . import source
from .scopes import Scope

_OWN_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NEED_THEIR_FRAME = {"_getframe", "currentframe", "breakpoint"}


class End(enum.IntEnum):
    NEXT = 0
    RETURN = 1
    BREAK = 2
    CONTINUE = 3


class Region(NamedTuple):
    code: CodeType
    ends: tuple[End, ...]
    may_be_unbound: frozenset[str]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, outputs: tuple[str, ...], private: str, receiver: str | None) -> None:
        self._outputs, self._private, self._receiver = outputs, private, receiver
        self._loops = self._scopes = self._handlers = 0
        self.ends: set[End] = set()
        self.is_movable = True

    def leave(self, end: End, place: Any, value: Any = None) -> ast.Return:
        self.ends.add(end)
        outputs = [ast.Constant(None) if end is End.RETURN else ast.Name(name, ast.Load()) for name in self._outputs]
        parts = [ast.Constant(int(end)), value or ast.Constant(None), *outputs]
        made = ast.Return(ast.Tuple(parts, ast.Load()))
        for node in (made, made.value, *(each for each in parts if each is not value)):
            ast.copy_location(node, place)  # type: ignore[type-var]
        return made

    def visit(self, node: Any) -> Any:
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        is_private = name.startswith("__") and not name.endswith("__")
        is_own = not self._scopes
        if name in _NEED_THEIR_FRAME:
            self.is_movable = False
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            self.is_movable &= is_own and self._receiver is not None
            node.args = [
                ast.copy_location(ast.Name(each or "", ast.Load()), node) for each in ("__class__", self._receiver)
            ]
        elif isinstance(node, (ast.Yield, ast.YieldFrom, ast.Await)) and is_own:
            self.is_movable = False
        elif isinstance(node, ast.Raise) and node.exc is None and not self._handlers:
            self.is_movable = False
        elif is_private and self._private:
            self.is_movable &= isinstance(node, ast.Attribute)
            node.attr = self._private + name
        if is_own and isinstance(node, (ast.Global, ast.Nonlocal)):
            return ast.copy_location(ast.Pass(), node)
        if is_own and isinstance(node, (ast.Break, ast.Continue)) and not self._loops:
            return self.leave(End.BREAK if isinstance(node, ast.Break) else End.CONTINUE, node)
        if isinstance(node, (ast.For, ast.While)):
            otherwise, node.orelse = node.orelse, []
            self._inside(node, "_loops")
            node.orelse = list(map(self.visit, otherwise))
        elif isinstance(node, (*_OWN_SCOPES, ast.ExceptHandler)):
            self._inside(node, "_handlers" if isinstance(node, ast.ExceptHandler) else "_scopes")
        else:
            self.generic_visit(node)
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.operator):  # a chain that was flattened
            first = node.left
            for op, right in zip(node.ops, node.comparators, strict=True):
                first = ast.copy_location(ast.BinOp(first, op, right), node)  # type: ignore[arg-type]
            return first
        return self.leave(End.RETURN, node, node.value) if is_own and isinstance(node, ast.Return) else node

    def _inside(self, node: Any, counter: str) -> None:
        vars(self)[counter] += 1
        self.generic_visit(node)
        vars(self)[counter] -= 1


@functools.lru_cache(maxsize=1024)
def outlined(
    definition: source.Definition,
    code: CodeType,
    statements: tuple,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    cells: tuple[str, ...],
    private: str,
    goes_on: bool,
) -> Region | None:
    """None if the statements would mean something else in a function of their own."""
    rewriter = _Rewriter(outputs, private, code.co_varnames[0] if code.co_argcount and "__class__" in cells else None)
    body = [rewriter.visit(gast.gast_to_ast(node)) for node in statements]
    if not rewriter.is_movable:
        return None
    first, last = statements[0], statements[-1]
    body += [rewriter.leave(End.NEXT, last)] if goes_on else []
    declared = [ast.Global(sorted(definition.scope.globals)), ast.Nonlocal(list(cells))]
    body[:0] = [ast.copy_location(each, first) for each in declared if each.names]  # type: ignore[attr-defined]
    function = source.made_function("." + code.co_name.lstrip("."), inputs, body, first)
    module = ast.Module([source.made_function(".outer", cells, [function], first)], [])
    try:
        compiled = compile(module, code.co_filename, "exec", dont_inherit=True)
    except SyntaxError:  # such as an annotation of a variable that is now a nonlocal
        return None
    made = next(each for each in source.descendants(compiled) if each.co_name == function.name)
    source.register(made, definition.unit.extended(function, []))
    unbound = frozenset(Scope(gast.ast_to_gast(function)).may_be_unbound)
    return Region(made, tuple(sorted(rewriter.ends)), unbound)
