"""The conditions under which compiled code may run, as straight-line steps."""

from __future__ import annotations

import keyword
from typing import Any

from .nodes import Var


class Guard:
    """User-supplied text enters a step only through `literal` and `access`, which keep it from being run as code."""

    def __init__(self) -> None:
        self.steps: list[tuple[str | None, str]] = []  # (local to bind, expression), or (None, test)
        self.constants: dict[str, Any] = {}
        self.captures: dict[Var, tuple[str, str]] = {}  # {variable: (its guard local, description)}
        self.labels: dict[str, str] = {}  # {guard local: the user's name for it}
        self._names: dict[int, str] = {}
        self._tests: set[str] = set()

    def bind(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self.steps.append((f"v{len(self.steps)}", expression))
        return f"v{len(self.steps) - 1}"

    def unpack(self, expression: str, count: int) -> list[str]:
        """Names for the items of a tuple. One step also tests how many there are."""
        names = [f"v{len(self.steps)}_{k}" for k in range(count)]
        self.steps.append((f"[{', '.join(names)}]", expression))
        return names

    def require(self, *tests: str) -> None:
        for test in tests:
            if test not in self._tests:
                self._tests.add(test)
                self.steps.append((None, test))

    def constant(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"k{len(self._names)}")
        self.constants[name] = value
        return name

    def literal(self, value: Any) -> str:
        return repr(value) if value is None or type(value) in (bool, int, str) else self.constant(value)

    def access(self, holder: str, key: Any, is_attribute: bool) -> str:
        if not is_attribute:
            return f"{holder}[{self.literal(key)}]"
        is_name = key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
        return f"{holder}.{key}" if is_name else f"getattr({holder}, {self.literal(key)})"
