"""The global names of an emitted module: its imports, and the objects that it is handed."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
import sys
import types
import unicodedata
from collections.abc import Iterable
from typing import Any

from .. import runtime
from ..frontend.parsing.origins import is_library, qualified_name

_ALIASES = {"numpy": "np", "cupy": "cp", "scipy.sparse": "sp", "tangent_diff.runtime": "runtime"}


def identifier(text: Any, fallback: str = "value") -> str:
    """A safe name that resembles `text`, which may be any key of the user's."""
    name = unicodedata.normalize("NFKC", str(text))
    if not name.isidentifier():
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:40]
    if not name.isidentifier() or name == "__debug__":
        name = f"{fallback}_{name}".rstrip("_")
    return f"{name}_" if keyword.iskeyword(name) else name


def numbered(base: str, k: int) -> str:
    return base if k == 1 else f"{base}_{k}"


class Namespace:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.imports: dict[str, str] = {}  # {module: its name here}
        self.constants: dict[str, Any] = {}
        self.callbacks: dict[Any, str] = {}  # {function that the module has to define: its name}
        self._names: dict[int, str] = {}

    def reserve(self, wanted: Any) -> str:
        base, k = identifier(wanted), 1
        while numbered(base, k) in self.taken:
            k += 1
        self.taken.add(numbered(base, k))
        return numbered(base, k)

    def reserve_stem(self, wanted: Any, *endings: str) -> str:
        """Reserve a name for each of the endings, all with one stem."""
        base, k = identifier(wanted), 1
        while not self.taken.isdisjoint(names := [numbered(base, k) + ending for ending in endings]):
            k += 1
        self.taken.update(names)
        return numbered(base, k)

    def module(self, name: str) -> ast.expr:
        if name not in self.imports:
            self.imports[name] = self.reserve(_ALIASES.get(name, name.rpartition(".")[2]))
        return ast.Name(self.imports[name])

    def builtin(self, name: str) -> ast.expr:
        if name in self.taken and self._names.get(id(getattr(builtins, name))) != name:
            return ast.Attribute(self.module("builtins"), name)
        self.taken.add(name)
        self._names[id(getattr(builtins, name))] = name
        return ast.Name(name)

    def reference(self, value: Any) -> ast.expr:
        """An expression for an object that has no literal: its import path, or else a new global."""
        name = getattr(value, "__name__", None)
        if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value and is_library(value):
            return self.module(value.__name__)
        if isinstance(name, str) and getattr(builtins, name, None) is value:
            return self.builtin(name)
        if isinstance(name, str) and getattr(runtime, name, None) is value:
            return ast.Attribute(self.module(runtime.__name__), name)
        if isinstance(getattr(value, "__self__", None), sys.modules["numpy"].ufunc):
            return ast.Attribute(self.reference(value.__self__), value.__name__)
        module, _, member = qualified_name(value).rpartition(".")
        if is_library(value) and getattr(sys.modules.get(module), "__dict__", {}).get(member) is value:
            if module.startswith("numpy.") and "._" not in module and module.count(".") == 1:
                return ast.Attribute(ast.Attribute(self.module("numpy"), module.partition(".")[2]), member)
            return ast.Attribute(self.module(module), member)
        if id(value) not in self._names:
            self._names[id(value)] = self.reserve(name if isinstance(name, str) else type(value).__name__.lower())
            self.constants[self._names[id(value)]] = value
        return ast.Name(self._names[id(value)])

    def import_lines(self, others: Iterable[str] = ()) -> list[str]:
        lines = list(others)
        for module, name in self.imports.items():
            package, _, last = module.rpartition(".")
            start = f"from {package} import {last}" if package else f"import {module}"
            lines.append(start if name == last else f"{start} as {name}")
        return sorted(set(lines), key=lambda line: (line.startswith("from"), line))
