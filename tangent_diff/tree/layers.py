"""Which objects are layers, and what their forward methods read and store, as read from their source."""

from __future__ import annotations

import ast
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from ..frontend.calls.operators import INTRINSICS
from ..frontend.context import Context
from ..frontend.objects.identity import is_model, object_key, origin
from ..frontend.parsing.source import NoSource, find
from ..frontend.values import Ref
from ..rules.table import static
from .paths import extended

_FORWARD_METHODS = ("__call__", "forward", "forward_pass", "feedforward", "predict", "encode", "decode", "loss")
_GROWING_METHODS = ("append", "appendleft", "extend", "insert")


@static
def has_identity(cls: type) -> bool:
    """Whether an instance at two paths is one part of the model. A dict or dataclass is just its values."""
    return not issubclass(cls, (list, tuple, dict)) and is_model(cls)


@static
@functools.lru_cache(maxsize=1024)
def is_layer(cls: type) -> bool:
    return has_identity(cls) or any(_methods(cls, name) for name in _FORWARD_METHODS)


def is_one_object(first: Any, second: Any) -> bool:
    return first is second


def _is_one_while_compiling(cx: Context, first: Any, second: Any) -> bool:
    """The answer decides the structure of a tree, so the guard must give it: `is` would leave it to run time."""
    if not (isinstance(first, Ref) and isinstance(second, Ref) and first.cls is second.cls):
        return first is second
    if sources := [source for ref in (first, second) if (source := origin(ref).source)]:
        cx.inputs.compare(*sources)
    return object_key(first) == object_key(second)


INTRINSICS[is_one_object] = _is_one_while_compiling


def _methods(cls: type, name: str) -> list[types.FunctionType]:
    """Every definition, since one may call the next through `super()`."""
    found = [inspect.unwrap(vars(base)[name]) for base in cls.__mro__ if name in vars(base)]
    return [method for method in found if isinstance(method, types.FunctionType) and method.__code__.co_argcount]


def _syntax(method: types.FunctionType) -> ast.FunctionDef | None:
    try:
        definition = find(method.__code__, method.__globals__)
        text = "\n".join(definition.unit.lines[definition.node.lineno - 1 : definition.node.end_lineno])
        module = ast.parse(f"if True:\n{text}" if text[0].isspace() else text)
    except (NoSource, SyntaxError):
        return None
    return next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, list[ast.expr]]]:
    """(target, the expressions that it is computed from) for each store under `node`."""
    for each in ast.walk(node):
        match each:
            case ast.Assign(targets=targets, value=value):
                sources = [value]
            case ast.AugAssign(target=target, value=value):
                targets, sources = [target], [target, value]
            case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.For(target=target, iter=value):
                targets, sources = [target], [value]
            case ast.Call(func=ast.Attribute(value=target, attr=name), args=sources) if name in _GROWING_METHODS:
                targets = [target]
            case _:
                continue
        pending = list[ast.expr](targets)
        while pending:
            if isinstance(part := pending.pop(), (ast.Tuple, ast.List)):
                pending += part.elts
            else:
                yield part, sources


class _Stores:
    """The paths, relative to `self`, that one method and those it calls assign at every call."""

    def __init__(self, cls: type, node: ast.FunctionDef, callers: tuple[str, ...]) -> None:
        self._cls, self._node, self._callers = cls, node, callers
        self._self = [*node.args.posonlyargs, *node.args.args][0].arg
        self._inputs = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)} - {self._self}

    def _path(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(id=self._self):
                return ""
            case ast.Attribute(value=holder, attr=name) if (path := self._path(holder)) is not None:
                return extended(path, object, name)
            case ast.Subscript(value=holder, slice=ast.Slice() | ast.Constant(value=types.EllipsisType())):
                return self._path(holder)
            case ast.Subscript(value=holder, slice=ast.Constant(value=key)) if (path := self._path(holder)) is not None:
                return extended(path, dict, key)
        return None

    def _reads(self, sources: list[ast.expr]) -> set[str]:
        """The local names and paths that these expressions depend on."""
        found, pending = set[str](), list(sources)
        while pending:
            for node in ast.walk(pending.pop()):
                name = self._path(node) or (node.id if isinstance(node, ast.Name) else None)
                if name and name not in found:
                    found.add(name)
                    for target, values in _assignments(self._node):
                        pending += values if isinstance(target, ast.Name) and target.id == name else []
        return found

    def _of_branches(self, test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> set[str]:
        """A branch that changes its own test, as `if self.w is None` does, runs once. It may be making weights."""
        tested = self._reads([test])
        first, second = self.of_block(body), self.of_block(orelse)
        if tested & {"hasattr", "getattr"}:
            return first & second
        return (first & second).union(*[side for side in (first, second) if not side & tested])

    def of_block(self, block: list[ast.stmt]) -> set[str]:
        found = set[str]()
        for k, statement in enumerate(block):
            if not isinstance(statement, ast.If):
                found |= self._of_statement(statement)
            elif isinstance(statement.body[-1], ast.Return):
                return found | self._of_branches(statement.test, statement.body, statement.orelse + block[k + 1 :])
            else:
                found |= self._of_branches(statement.test, statement.body, statement.orelse)
        return found

    def _of_statement(self, statement: ast.stmt) -> set[str]:
        if isinstance(statement, (ast.For, ast.While, ast.With)):
            return self.of_block(statement.body)
        found = set()
        for target, sources in _assignments(statement):
            if path := self._path(target):
                reads = self._reads(sources)
                if path not in reads or reads & self._inputs:  # `self.w *= self.mask` only constrains a weight
                    found.add(path)
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                found |= (
                    _stores(self._cls, node.func.attr, self._callers) if self._path(node.func.value) == "" else set()
                )
        return found


def _stores(cls: type, name: str, callers: tuple[str, ...]) -> set[str]:
    nodes = [] if name in callers else filter(None, map(_syntax, _methods(cls, name)))
    return {path for node in nodes for path in _Stores(cls, node, (*callers, name)).of_block(node.body)}


@functools.lru_cache(maxsize=1024)
def _stored_by(cls: type) -> tuple[str, ...]:
    return tuple(sorted({path for name in _FORWARD_METHODS for path in _stores(cls, name, ())}))


@static
def stored_paths(cls: type, path: str) -> tuple[str, ...]:
    """Where the forward methods of an instance at `path` store their inputs, results and statistics."""
    return tuple(path + suffix for suffix in _stored_by(cls))


def _readers(cls: type, name: str) -> list[tuple[types.FunctionType, bool]]:
    """The methods or getters that `self.name` may run, each with whether it is given `self`."""
    members = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
    getters = [each.fget for each in members if isinstance(each, property)]
    getters += [each.func for each in members if isinstance(each, functools.cached_property)]
    is_bound = not any(isinstance(each, (staticmethod, classmethod)) for each in members)
    return [(each, is_bound) for each in [*_methods(cls, name), *getters] if isinstance(each, types.FunctionType)]


def _hands_on_self(node: ast.FunctionDef) -> bool:
    """Whether a method uses `self` other than through a named attribute, as `helper(self)` and `vars(self)` do."""
    own = [each.arg for each in [*node.args.posonlyargs, *node.args.args]][:1]
    harmless = list[ast.expr]()
    for each in ast.walk(node):
        match each:
            case ast.Attribute(value=holder, attr=name) if name != "__dict__":
                harmless.append(holder)
            case ast.Call(func=ast.Name(id="super" | "type" | "hasattr" | "isinstance"), args=args):
                harmless += args
            case ast.Call(func=callee):
                harmless.append(callee)
    return any(isinstance(each, ast.Name) and each.id in own and each not in harmless for each in ast.walk(node))


def _attributes_read(node: ast.AST) -> list[str]:
    """Not those that are read only to be updated, as in `self.count = self.count + 1`."""
    names = [name for child in ast.iter_child_nodes(node) for name in _attributes_read(child)]
    match node:
        case ast.Attribute(attr=name, ctx=ast.Load()):
            return [*names, name]
        case ast.Assign(targets=[ast.Attribute(attr=updated)]):
            return [name for name in names if name != updated]
    return names


@functools.lru_cache(maxsize=1024)
def _names_read(cls: type, from_outside: frozenset[str]) -> frozenset[str] | None:
    """The attributes, of any object, that the forward methods and the named ones read. None if any may be read."""
    if not any(_methods(cls, name) for name in _FORWARD_METHODS):
        return None
    found = {*_FORWARD_METHODS, *from_outside}
    pending = list(found)
    while pending:
        for method, is_bound in _readers(cls, pending.pop()):
            if (node := _syntax(method)) is None or (is_bound and _hands_on_self(node)):
                return None
            pending += set(_attributes_read(node)) - found
            found.update(pending)
    return frozenset(found)


def is_read(attributes: list[tuple[type, str]]) -> bool:
    """Whether forward methods can reach a leaf, given the holder's class and the name of each attribute on the way."""
    names = frozenset[str]()
    for cls, name in attributes:
        if (found := _names_read(cls, names)) is not None:
            if name not in found:
                return False
            names = found
    return True


@static
def is_within(path: str, roots: tuple[str, ...]) -> bool:
    return any(path.startswith(root) and path[len(root) : len(root) + 1] in ("", ".", "[") for root in roots)
