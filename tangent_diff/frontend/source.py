"""Finds the text of a code object, and proves that it is the text that was compiled."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Iterator
from types import CodeType
from typing import Any

import gast

from .scopes import Scope

EMITTED: deque[str] = deque(maxlen=256)  # texts handed to users, who may `exec` them
_MADE: weakref.WeakKeyDictionary[CodeType, Unit] = weakref.WeakKeyDictionary()  # code that has no text of its own
_LONG_CHAIN = 16
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_MEANINGFUL = ("LOAD_", "STORE_", "BINARY_", "COMPARE_", "UNARY_", "CONTAINS_", "IS_OP", "RETURN_CONST")


class NoSource(Exception):
    """Carries the problem and its remedy."""


def descendants(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from descendants(constant)


class Unit:
    """One parsed file or notebook cell."""

    def __init__(self, text: str, flags: int) -> None:
        self.lines = text.replace("\r\n", "\n").split("\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            module = compile(text, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self.codes = list(descendants(module))
        self.functions: dict[tuple[str, int], list[Any]] = {}
        self.rebound: set[str] = set()  # names that a `global` or `nonlocal` statement lets a call rebind
        self.assert_lines: set[int] = set()
        self._definitions: dict[Any, Definition] = {}
        for node in ast.walk(tree):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
                self.functions.setdefault(_identity(node), []).append(node)
            elif isinstance(node, (ast.Global, ast.Nonlocal)):
                self.rebound.update(node.names)
            elif isinstance(node, ast.Assert):
                self.assert_lines.update(range(node.lineno, (node.end_lineno or 0) + 1))

    def extended(self, function: Any, rebound: list[str]) -> Unit:
        """This unit, with a function that the compiler has made from part of it."""
        unit = copy.copy(self)
        made = [node for node in ast.walk(function) if isinstance(node, ast.FunctionDef) and node.name.startswith(".")]
        unit.functions = self.functions | {_identity(node): [node] for node in made}
        unit.rebound, unit._definitions = self.rebound | set(rebound), {}
        return unit

    def compiled(self, code: CodeType) -> bool:
        twins = [c for c in self.codes if (c.co_name, c.co_firstlineno) == (code.co_name, code.co_firstlineno)]
        return any(twin == code for twin in twins) or any(self._digest(twin) == self._digest(code) for twin in twins)

    def _digest(self, code: CodeType) -> list:
        """What survives pytest's rewriting of asserts and IPython's compiling a cell piece by piece."""
        found = []
        for each in (code, *descendants(code)):
            steps = set()
            for step in dis.get_instructions(each):
                at = step.positions
                if at and at.lineno not in self.assert_lines and step.opname.startswith(_MEANINGFUL):
                    if step.argval is not None and not isinstance(step.argval, CodeType) or "LOAD" not in step.opname:
                        meaning = step.opname.replace("METHOD", "ATTR"), repr(step.argval)
                        steps.add((at.end_lineno, at.end_col_offset, *meaning))
            if each.co_firstlineno not in self.assert_lines or each is code:
                found.append((steps, each.co_varnames[: each.co_argcount + each.co_kwonlyargcount]))
        return found

    def node_of(self, code: CodeType) -> Any:
        nodes = self.functions.get((code.co_name, code.co_firstlineno), [])
        if len(nodes) > 1:
            spans = [
                ((at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
                for step in dis.get_instructions(code)
                if (at := step.positions) and at.end_col_offset and step.opname != "RETURN_VALUE"
            ]
            nodes = [
                node for node in nodes if all(span(node.body)[0] <= a and b <= span(node.body)[1] for a, b in spans)
            ]
            if not spans and len({ast.dump(node) for node in nodes}) > 1:
                raise NoSource("several lambdas share its line", "Put each lambda on a line of its own.")
        return max(nodes, key=span, default=None)

    def definition(self, code: CodeType) -> Definition:
        node = self.node_of(code)
        if node not in self._definitions:
            self._definitions[node] = Definition(self, gast.ast_to_gast(_flatten_chains(node)))
        return self._definitions[node]


class Definition:
    """The syntax tree of one function."""

    def __init__(self, unit: Unit, node: Any) -> None:
        self.unit, self.node, self.scope = unit, node, Scope(node)

    def inner_code(self, outer: CodeType, node: Any) -> CodeType:
        """The code object of a function that `outer` defines."""
        for code in descendants(outer):
            if (code.co_name, code.co_firstlineno) == _identity(node) and span(self.unit.node_of(code)) == span(node):
                return code
        raise NoSource("the code of this function was not found", "Define it with `def`, on a line of its own.")

    def quote(self, node: Any) -> str:
        """A statement, or the header of a compound one, on one line."""
        first = getattr(node, "body", None)
        end = node.end_lineno if not isinstance(first, list) else max(node.lineno, first[0].lineno - 1)
        lines = [line.encode() for line in self.unit.lines[node.lineno - 1 : min(end, node.lineno + 4)]]
        if end == node.end_lineno and len(lines) == end - node.lineno + 1:
            lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return " ".join(b" ".join(lines).decode(errors="replace").split())


def span(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def _identity(node: Any) -> tuple[str, int]:
    return getattr(node, "name", "<lambda>"), min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _flatten_chains(function: Any) -> Any:
    """Turn `a + b + ...` into one `Compare` node with binary operators: gast would overflow the stack."""
    for node in ast.walk(function):
        links: list[Any] = []
        first: Any = node
        while isinstance(first, ast.BinOp):
            links.append(first)
            first = first.left
        if len(links) > _LONG_CHAIN:
            rest: list[Any] = links[:0:-1]
            chain = ast.Compare(first, [link.op for link in rest], [link.right for link in rest])
            links[0].left = ast.copy_location(chain, links[0])
            rest[-1].left = first  # the walk has already queued the old chain
    return function


@functools.lru_cache(maxsize=128)
def _unit(text: str, flags: int) -> Unit | None:
    try:
        return Unit(text, flags)
    except (SyntaxError, ValueError):
        return None


def _timed_cells(history: list[str]) -> Iterator[str]:
    """IPython keeps the text of a `%%time` cell only as an argument of the call that it became."""
    for entry in reversed(history):
        if entry.startswith("get_ipython().run_cell_magic('time'"):
            call: Any = ast.parse(entry.strip(), mode="eval").body
            yield call.args[-1].value
            yield call.args[-1].value.lstrip("\n")


def _texts(code: CodeType, scope: dict) -> Iterator[str]:
    yield "".join(linecache.getlines(code.co_filename, scope))
    linecache.checkcache(code.co_filename)
    yield "".join(linecache.getlines(code.co_filename, scope))
    if code.co_filename.startswith("<"):
        if sys.argv[:1] == ["-c"]:
            command = sys.orig_argv[-len(sys.argv)]
            yield command
            yield command.partition("c")[2]  # python -cTEXT
        history = scope.get("_ih") if code.co_filename.startswith("<timed") else None
        yield from _timed_cells(history if isinstance(history, list) else [])
        yield from (text for text in reversed(EMITTED) if f"def {code.co_name}(" in text)


@functools.lru_cache(maxsize=4096)
def _found(code: CodeType, filename: str) -> list[Definition]:
    return []


def find(code: CodeType, scope: dict) -> Definition:
    known = _found(code, code.co_filename)
    if known:
        return known[0]
    if code in _MADE:
        return _MADE[code].definition(code)
    for text in _texts(code, scope):
        unit = _unit(text, code.co_flags & _FUTURE_FLAGS) if text else None
        if unit is not None and unit.compiled(code):
            known.append(unit.definition(code))
            return known[0]
    if linecache.getlines(code.co_filename) and not code.co_filename.startswith("<"):
        raise NoSource(
            f"the source of {code.co_qualname} has changed on disk since it was imported",
            "Reload its module with importlib.reload, or restart Python.",
        )
    raise NoSource(
        f"the source of {code.co_qualname} cannot be found",
        "Define it in a file or a notebook cell, not through exec or standard input.",
    )


def register(code: CodeType, unit: Unit) -> None:
    _MADE.update(dict.fromkeys((code, *descendants(code)), unit))


def inherit(code: CodeType, outer: Definition) -> None:
    """An inner function has its text in the unit that was verified for the outer one."""
    known = _found(code, code.co_filename)
    if not known:
        known.append(outer.unit.definition(code))
