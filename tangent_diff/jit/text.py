"""The lines and names of a kernel that is being written."""

from __future__ import annotations

import ast
import builtins
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..codegen.namespace import Namespace
from ..ir.nodes import Var, numeric_type
from .formulas import FLOAT, converted
from .layout import RELAXED, STRICT


class Text:
    def __init__(self, counts: Counter) -> None:
        self.counts = counts  # how often each variable is used
        self.names: dict[Var, str] = {}  # or, for a variable that has no statement, its expression
        self._lines: list[str] = []
        self._depth, self._is_relaxed = 0, False
        self._namespace = Namespace()
        self._namespace.taken |= {"np", "math", "prange", *dir(builtins)}
        self._counters: list[str] = []
        self._equal: list[tuple[int, set[str]]] = []

    def fresh(self, wanted: str) -> str:
        return self._namespace.reserve(wanted)

    def define(self, var: Var, hint: str = "z") -> str:
        self.names[var] = self.fresh(var.name or hint)
        return self.names[var]

    def counter(self, depth: int) -> str:
        while len(self._counters) <= depth:
            free = [letter for letter in "ijklmpqr" if letter not in self._namespace.taken]
            self._counters.append(self.fresh((free or ["i"])[0]))
        return self._counters[depth]

    def value(self, operand: Any, dtype: np.dtype | None = None) -> str:
        return converted(operand, dtype or numeric_type(operand).dtype, self.names.__getitem__)

    def length(self, source: Any) -> str:
        """The text of a length, given as an operand or as (array, axis)."""
        if type(source) is not tuple:
            return self.value(source, np.dtype(int))
        array, axis = source
        return f"len({self.names[array]})" if array.type.ndim == 1 else f"{self.names[array]}.shape[{axis}]"

    def allocation(self, function: str, lengths: list[str], dtype: np.dtype) -> str:
        return f"np.{function}(({', '.join(lengths)}){'' if dtype == FLOAT else f', np.{dtype.name}'})"

    def add(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def set_relaxed(self, is_relaxed: bool) -> None:
        if is_relaxed != self._is_relaxed and self._depth == 1:
            self._is_relaxed = is_relaxed
            self.add(repr(RELAXED if is_relaxed else STRICT))

    def require_equal(self, *lengths: str) -> None:
        """Assert that the lengths are equal, unless this block or an enclosing one has done so."""
        distinct = list(dict.fromkeys(lengths))
        if not any(known >= set(distinct) for _, known in self._equal) and len(distinct) > 1:
            self._equal.append((self._depth, set(distinct)))
            self.add(f"assert {' == '.join(distinct)}")

    @contextlib.contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        count = len(self._lines)
        self._depth += 1
        yield
        if len(self._lines) == count and header == "else":
            self._lines.pop()
        elif len(self._lines) == count:
            self.add("pass")
        self._depth -= 1
        self._equal = [each for each in self._equal if each[0] <= self._depth]

    def finish(self) -> str:
        """The kernel's source, without redundant parentheses."""
        tree = ast.parse("\n".join(self._lines))
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.AugAssign)
                and isinstance(node.op, ast.Add)
                and isinstance(getattr(node.value, "op", None), ast.USub)
            ):
                node.op, node.value = ast.Sub(), node.value.operand  # type: ignore[attr-defined]
        text = ast.unparse(tree).replace(f'"""{RELAXED}"""', RELAXED)
        return text.replace(repr(RELAXED), RELAXED).replace(repr(STRICT), STRICT)
