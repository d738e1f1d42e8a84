"""Finds the text of a code object, and proves that it is the text that was compiled."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import functools
import linecache
import os
import re
import sys
import warnings
import weakref
from types import CodeType
from typing import Any

import gast

from . import bytecode, forwarders, texts
from .bytecode import descendants
from .scopes import Scope, walk

_MADE: weakref.WeakKeyDictionary[CodeType, Unit] = weakref.WeakKeyDictionary()  # code that has no text of its own
_LONG_CHAIN, _FEW = 16, 8
_DECLARATION = re.compile(r"(^|[;:])\s*(global|nonlocal)(\s*\\|\s+[^\s,;#]+\s*([,;#\\]|$))")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_FUTURE_FLAGS = __future__.annotations.compiler_flag


class NoSource(Exception):
    """Carries the problem and its remedy."""


def _by_place(module: CodeType) -> dict[tuple[str, int], list[CodeType]]:
    found: dict[tuple[str, int], list[CodeType]] = {}
    for code in descendants(module):
        found.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return found


class Unit:
    """One file or notebook cell. It is parsed one top-level definition at a time, as those are needed."""

    def __init__(self, text: str, module: CodeType) -> None:
        self.lines = text.replace("\r\n", "\n").split("\n")
        self._outermost = [each for each in module.co_consts if isinstance(each, CodeType) and each.co_name[0] != "<"]
        self._codes = _by_place(module)
        self._rewritten: tuple[ast.Module, dict] | None = None  # as pytest compiles it
        self._made: dict[tuple[str, int], list[Any]] = {}
        self._parsed: list[tuple[range, ast.Module]] = []
        self._indexes: dict[tuple[ast.Module, bool], dict[tuple[str, int], list[Any]]] = {}
        self._definitions: dict[Any, Definition] = {}
        lines = (
            [k for k, line in enumerate(self.lines, 1) if _DECLARATION.search(line)]
            if "global" in text or "nonlocal" in text
            else []
        )
        parts = dict(map(self._part_around, lines)) if len(lines) < _FEW else {range(0): self._tree}
        found = [node for tree in parts.values() for node in self._statements(tree)]
        declarations = [node for node in found if isinstance(node, (ast.Global, ast.Nonlocal))]
        self.rebound = {name for node in declarations for name in node.names}  # the names that a call may rebind

    @functools.cached_property
    def _tree(self) -> ast.Module:
        return _parse(self.lines)

    @staticmethod
    def _statements(tree: ast.Module) -> list[Any]:
        found, pending = [], list[Any](tree.body)
        while pending:
            found.append(node := pending.pop())
            pending += [inner for block in _BLOCKS for inner in getattr(node, block, ())]
        return found

    def _part_around(self, line: int) -> tuple[range, ast.Module]:
        """The top-level function or class around a line, if it can be parsed alone. Otherwise the whole text."""
        earlier = [code for code in self._outermost if code.co_firstlineno <= line]
        if earlier:
            outer = max(earlier, key=lambda code: code.co_firstlineno)
            first = outer.co_firstlineno
            last = max(end or first for code in (outer, *descendants(outer)) for _, end, *_ in code.co_positions())
            while last < len(self.lines) and self.lines[last][:1] in " \t\f#":  # it may end in code that never runs
                last += 1
            if line <= last:
                with contextlib.suppress(SyntaxError):
                    return range(first, last + 1), _parse([""] * (first - 1) + self.lines[first - 1 : last])
        return range(len(self.lines) + 1), self._tree

    def _functions(self, name: str, line: int) -> list[Any]:
        if (name, line) in self._made:
            return self._made[name, line]
        if (tree := next((tree for lines, tree in self._parsed if line in lines), None)) is None:
            self._parsed.append(self._part_around(line))
            tree = self._parsed[-1][1]
        if (index := (tree, name == "<lambda>")) not in self._indexes:  # only a lambda needs a walk through expressions
            functions: dict[Any, list] = {}
            for node in walk(tree) if index[1] else self._statements(tree):
                if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
                    functions.setdefault(_identity(node), []).append(node)
            self._indexes[index] = functions  # only now, since an interrupt must not leave half of it
        return self._indexes[index].get((name, line), [])

    def extended(self, function: Any, rebound: list[str]) -> Unit:
        """This unit, with a function that the compiler has made from part of it."""
        unit = copy.copy(self)
        made = [node for node in walk(function) if isinstance(node, ast.FunctionDef) and node.name.startswith(".")]
        unit._made = self._made | {_identity(node): [node] for node in made}
        unit.rebound, unit._definitions = self.rebound | set(rebound), {}
        return unit

    def compiled(self, code: CodeType, scope: dict) -> bool:
        """Whether this text, compiled in one of the ways that Python's tools do, gives exactly this code."""
        place, flags = (code.co_name, code.co_firstlineno), code.co_flags & _FUTURE_FLAGS
        if place not in self._codes:
            return False
        if bytecode.is_among(code, self._codes[place]):
            return True
        tree = self._tree
        if bytecode.has_rewritten_asserts(code):
            if self._rewritten is None:
                bytecode.rewrite_asserts(tree := _parse(self.lines), "\n".join(self.lines), scope)
                self._rewritten = tree, _by_place(bytecode.compiled(tree, flags))
            tree, codes = self._rewritten
            if bytecode.is_among(code, codes.get(place, [])):
                return True
        for piece in bytecode.pieces(tree, code):
            with contextlib.suppress(SyntaxError):
                if bytecode.is_among(code, _by_place(bytecode.compiled(piece, flags)).get(place, [])):
                    return True
        return False

    def node_of(self, code: CodeType) -> Any:
        nodes = self._functions(code.co_name, code.co_firstlineno)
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
            self._definitions[node] = Definition(self, gast.ast_to_gast(_flatten_chains(_bare(node))))
        return self._definitions[node]


class Definition:
    """The syntax tree of one function."""

    def __init__(self, unit: Unit, node: Any) -> None:
        self.unit, self.node, self.scope = unit, node, Scope(node)
        self._quotes: dict[Any, str] = {}

    def inner_code(self, outer: CodeType, node: Any) -> CodeType:
        """The code object of a function that `outer` defines."""
        for code in descendants(outer):
            if (code.co_name, code.co_firstlineno) == _identity(node) and span(self.unit.node_of(code)) == span(node):
                return code
        raise NoSource("the code of this function was not found", "Define it with `def`, on a line of its own.")

    def quote(self, node: Any) -> str:
        """A statement, or the header of a compound one, on one line."""
        if node in self._quotes:
            return self._quotes[node]
        first = getattr(node, "body", None)
        end = node.end_lineno if not isinstance(first, list) else max(node.lineno, first[0].lineno - 1)
        lines = [line.encode() for line in self.unit.lines[node.lineno - 1 : min(end, node.lineno + 4)]]
        if end == node.end_lineno and len(lines) == end - node.lineno + 1:
            lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return self._quotes.setdefault(node, " ".join(b" ".join(lines).decode(errors="replace").split()))


def span(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def _identity(node: Any) -> tuple[str, int]:
    return getattr(node, "name", "<lambda>"), min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _bare(function: Any) -> Any:
    """A copy of the function without decorators, annotations and defaults, which have been evaluated already."""
    if isinstance(function, ast.Lambda):
        return function
    bare, args = copy.copy(function), function.args
    first, second, rest, named, keywords = (
        [ast.copy_location(ast.arg(each.arg, None), each) for each in group if each]
        for group in (args.posonlyargs, args.args, [args.vararg], args.kwonlyargs, [args.kwarg])
    )
    bare.args = ast.arguments(
        first, second, next(iter(rest), None), named, [None] * len(named), next(iter(keywords), None), []
    )
    bare.decorator_list, bare.returns = [], None
    return bare


def _flatten_chains(function: Any) -> Any:
    """Turn `a + b + ...` into one `Compare` node with binary operators: gast would overflow the stack."""
    for node in walk(function):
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
def _unit(text: str, flags: int, own_module: str | None) -> Unit | None:
    try:
        if own_module is not None:  # its cached bytecode saves compiling it
            return Unit(text, sys.modules[own_module].__spec__.loader.get_code(own_module))  # type: ignore[union-attr]
        return Unit(text, bytecode.compiled(text, flags))
    except (SyntaxError, ValueError, OSError):
        return None


def _parse(lines: list[str]) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse("\n".join(lines))


@functools.lru_cache(maxsize=4096)
def _found(identity: int) -> list[Any]:
    """[definition, code] once it is known. Holding the code keeps its identity from being reused."""
    return []


def find(code: CodeType, scope: dict) -> Definition:
    known = _found(id(code))
    if known:
        return known[0]
    if code in _MADE:
        return _MADE[code].definition(code)
    is_installed = str(scope.get("__name__")).startswith(("tangent_diff.", "scipy."))
    if is_own := is_installed and scope.get("__file__") == code.co_filename:
        linecache.checkcache(code.co_filename)  # the text must be that of the bytecode
    for text in texts.candidates(code, scope):
        unit = _unit(text, code.co_flags & _FUTURE_FLAGS, scope["__name__"] if is_own else None) if text else None
        if unit is not None and unit.compiled(code, scope):
            known += unit.definition(code), code
            return known[0]
    text = "" if code.co_filename.startswith("<") else "".join(linecache.getlines(code.co_filename))
    if not _was_defined_in(text, code, scope) and (recovered := forwarders.recover(code)):
        unit = Unit(*recovered[:2])
        unit.rebound = bytecode.rebound_names(code, scope)
        known += unit.definition(recovered[2]), code
        return known[0]
    if _was_defined_in(text, code, scope):
        raise NoSource(
            f"the source of {code.co_qualname} has changed on disk since it was imported",
            "Reload its module with importlib.reload, or restart Python.",
        )
    if code.co_filename in texts.MAGIC_FILES:
        raise NoSource(
            f"{code.co_qualname} was defined under %time or %timeit, and IPython's history does not hold that text",
            "Define it in a cell of its own, and time only the call.",
        )
    raise NoSource(
        f"the source of {code.co_qualname} cannot be found",
        "Define it in a file or a notebook cell, not through exec or standard input. If it is, reload its module.",
    )


def _was_defined_in(text: str, code: CodeType, scope: dict) -> bool:
    """Whether the code came from the file that it names. Generated code often borrows the name of a file."""
    if not text or scope.get("__file__") != code.co_filename:
        return False
    header = "lambda" if code.co_name == "<lambda>" else rf"^\s*(async\s+)?def\s+{re.escape(code.co_name)}\b"
    return re.search(header, text, re.MULTILINE) is not None or _is_newer_than_its_cache(scope)


def _is_newer_than_its_cache(scope: dict) -> bool:
    with contextlib.suppress(OSError, KeyError, TypeError):
        return os.path.getmtime(scope["__file__"]) > os.path.getmtime(scope["__cached__"])
    return False


def made_function(name: str, parameters: Any, body: list[Any], place: Any) -> Any:
    """A function of the compiler's making. Its name starts with a dot, as none of the user's can."""
    node: Any = ast.copy_location(ast.parse("def f(): pass").body[0], place)
    node.name, node.body = name, body
    node.args.args = [ast.copy_location(ast.arg(each), place) for each in parameters]
    return node


def register(code: CodeType, unit: Unit) -> None:
    _MADE.update(dict.fromkeys((code, *descendants(code)), unit))


def inherit(code: CodeType, outer: Definition) -> None:
    """Register the source of an inner function, which is in the unit already verified for the outer one."""
    known = _found(id(code))
    if not known:
        known += outer.unit.definition(code), code
