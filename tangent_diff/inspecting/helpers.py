"""Copies definitions out of this package, with all that they need, into one module."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import importlib.util
import inspect
import itertools
import types
from typing import Any

from ..codegen.namespace import Namespace
from ..runtime import errors
from ..runtime.calls import dynamic
from . import plain_errors
from .renaming import global_names, replaced

PACKAGE = __name__.partition(".")[0]


class NotPortable(Exception):
    """Raised for what cannot be exported. The message completes the sentence "it ..."."""


@functools.cache
def _parsed(module: str) -> tuple[list[str], ast.Module, dict[str, tuple[Any, ast.alias | None]]]:
    """A module's lines, its tree, and the statement that binds each of its names."""
    text = inspect.getsource(importlib.import_module(module))
    tree, binders = ast.parse(text), dict[str, Any]()
    for node in tree.body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            binders |= {alias.asname or alias.name.partition(".")[0]: (node, alias) for alias in node.names}
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            binders[node.name] = node, None
        else:
            binders |= {name.id: (node, None) for name in global_names(node) if isinstance(name.ctx, ast.Store)}
    return text.split("\n"), tree, binders


class Helpers:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._names: dict[Any, str] = {}
        self.imports: set[str] = set()
        self.definitions: list[str] = []

    def member(self, module: str, name: str) -> str:
        """Copy or import a member of one of the package's modules, and return its name in the new module."""
        if module == errors.__name__ and name in vars(plain_errors):
            module = plain_errors.__name__
        if module == dynamic.__name__:
            raise NotPortable("makes a call that is compiled only at run time")
        node, alias = _parsed(module)[2][name]
        if alias is not None:
            return self._imported(module, node, alias, name)
        if not module.startswith((f"{PACKAGE}.runtime", __package__)):
            raise NotPortable(f"calls {module}.{name}")
        return self._copy(module, node, name)

    def formula(self, function: types.FunctionType) -> str:
        """Copy a function or lambda that needs only libraries and the runtime, and return its new name."""
        module, code = function.__globals__["__name__"], function.__code__
        if function.__closure__ or not module.startswith(f"{PACKAGE}."):
            raise NotPortable(f"calls {function.__qualname__}")
        if function not in self._names:
            _, tree, _ = _parsed(module)
            kind = ast.Lambda if code.co_name == "<lambda>" else ast.FunctionDef
            nodes: list[Any] = [n for n in ast.walk(tree) if isinstance(n, kind) and n.lineno == code.co_firstlineno]
            if len(nodes) != 1:
                raise NotPortable(f"calls {function.__qualname__}")
            if kind is ast.FunctionDef:
                return self._copy(module, nodes[0], code.co_name)
            text = f"def formula({ast.unparse(nodes[0].args)}):\n    return {ast.unparse(nodes[0].body)}"
            node = ast.parse(text).body[0]
            changes = self._needs(module, node)
            changes[node] = self._names[function] = self._namespace.reserve("formula")
            self.definitions.append("\n".join(replaced(text.split("\n"), changes)))
        return self._names[function]

    def _imported(self, module: str, node: Any, alias: ast.alias, name: str) -> str:
        if getattr(node, "level", 0):
            package = importlib.import_module(module).__package__
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            if isinstance(getattr(importlib.import_module(origin), alias.name), types.ModuleType):
                raise NotPortable(f"calls {origin}.{alias.name}")
            return self.member(origin, alias.name)
        if isinstance(node, ast.ImportFrom):
            return self._library(node.module or "", alias.name)
        if alias.asname or "." not in alias.name:
            return ast.unparse(self._namespace.module(alias.name))
        self.imports.add(f"import {alias.name}")
        return ast.unparse(self._namespace.module(name))

    def _library(self, module: str, name: str) -> str:
        if (module, name) not in self._names:
            own = self._names[module, name] = self._namespace.reserve(name)
            self.imports.add(f"from {module} import {name}" + f" as {own}" * (own != name))
        return self._names[module, name]

    def _needs(self, module: str, node: ast.AST) -> dict[Any, str]:
        binders = _parsed(module)[2]
        return {
            name: self._names.get((module, name.id)) or self.member(module, name.id)
            for name in global_names(node)
            if name.id in binders or not hasattr(builtins, name.id) and (module, name.id) in self._names
        }

    def _copy(self, module: str, node: Any, name: str) -> str:
        if (module, name) in self._names:
            return self._names[module, name]
        lines, _, binders = _parsed(module)
        own = [each for each, (binder, _) in binders.items() if binder is node] or [name]
        self._names |= {(module, each): self._namespace.reserve(each) for each in own}
        try:
            changes = self._needs(module, node)
        except NotPortable:
            self._names = {key: value for key, value in self._names.items() if key not in {(module, n) for n in own}}
            raise
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            changes[node] = self._names[module, name]
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
        first -= len(list(itertools.takewhile(lambda line: line.startswith("#"), reversed(lines[:first]))))
        self.definitions.append("\n".join(replaced(lines, changes)[first : node.end_lineno]))
        return self._names[module, name]
