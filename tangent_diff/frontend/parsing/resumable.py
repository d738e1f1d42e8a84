"""Rewrites a generator as closures over its locals, for when it cannot be fused into one loop.

`advance` walks the body again at each step. While `seek` holds the number of a `yield`, it skips
all but the statements around that `yield`, so branches and loops keep their shape.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from . import source

# No name of the user's starts with a dot.
HELPERS = MAKE, INDEXABLE, HAS_ITEM = ".make", ".indexable", ".has_item"
FIRST = ".first"
_NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)


class CannotResume(Exception):
    """Carries the AST node that prevents the rewrite."""


def _own(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node) if not isinstance(node, _NESTED) else ():
        yield from _own(child)


def _yields(*nodes: ast.AST) -> int:
    return sum(isinstance(each, (ast.Yield, ast.YieldFrom)) for node in nodes for each in _own(node))


def _code(template: str, place: ast.AST, **parts: Any) -> list[Any]:
    """Parse a template at the location of `place`. In it, `_x` is `parts["x"]`, or else the hidden name `.x`."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            part = parts.get(node.id[1:], f".{node.id[1:]}") if node.id.startswith("_") else node.id
            return ast.copy_location(ast.Name(part, node.ctx), node) if isinstance(part, str) else part

        def visit_Expr(self, node: ast.Expr) -> Any:
            filled = self.visit(node.value)
            return filled if isinstance(filled, list) else ast.copy_location(ast.Expr(filled), node)

    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return Fill().visit(tree).body


class _Finish(ast.NodeTransformer):
    """Rewrites `return` to report exhaustion, and collects `global` and `nonlocal` declarations."""

    def __init__(self) -> None:
        self.declarations: list[ast.stmt] = []

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Return):
            if node.value is not None and getattr(node.value, "value", node) is not None:
                raise CannotResume(node)  # the value would have to travel in StopIteration
            return _code("return False", node)
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            self.declarations.append(node)
            return _code("pass", node)
        if isinstance(node, ast.AnnAssign):  # Python does not let a nonlocal be annotated
            return _code("_target = _value" if node.value else "pass", node, target=node.target, value=node.value)
        return node if isinstance(node, _NESTED) else self.generic_visit(node)


class _Rewriter:
    def __init__(self) -> None:
        self._count = 0
        self.hidden = [".at", ".item"]

    def block(self, statements: list[Any]) -> list[Any]:
        done: list[Any] = []
        plain: list[Any] = []
        for node in [*statements, None]:
            if node is not None and not _yields(node):
                plain.append(node)
                continue
            done += _code("if not _seek: _plain", plain[0], plain=plain) if plain else []
            plain = []
            if node is not None:
                last = self._count + _yields(node)
                done += _code(f"if _seek <= {last}: _inner", node, inner=self._statement(node))
        return done

    def _statement(self, node: Any) -> list[Any]:
        value = getattr(node, "value", None)
        if isinstance(node, (ast.Expr, ast.Assign)) and isinstance(value, ast.Yield) and _yields(node) == 1:
            return self._yield(node)
        if isinstance(node, ast.Expr) and isinstance(value, ast.YieldFrom):
            return self._statement(_code("for _each in _items: yield _each", node, items=value.value)[0])
        if isinstance(node, ast.If) and not _yields(node.test):
            template = f"if _seek <= {self._count + _yields(*node.body)} if _seek else _test: _then\nelse: _otherwise"
            return _code(template, node, test=node.test, then=self.block(node.body), otherwise=self.block(node.orelse))
        if isinstance(node, (ast.For, ast.While)) and _yields(node) == _yields(*node.body):
            return self._loop(node)
        if isinstance(node, ast.Try) and _yields(node) == _yields(*node.body):
            node.body = self.block(node.body)
            node.finalbody = node.finalbody and _code("if _at < 0: _final", node, final=node.finalbody)
            return [node]
        raises_again = any(isinstance(each, ast.Raise) and each.exc is None for each in _own(node))
        if isinstance(node, ast.Try) and not _yields(*node.finalbody) and not raises_again:
            return self._statement(self._handlers_moved_out(node))
        raise CannotResume(node)

    def _handlers_moved_out(self, node: Any) -> Any:
        """An equivalent statement whose handlers only record that they were reached; their bodies run afterwards."""
        reached, error = f".reached_{len(self.hidden)}", f".error_{len(self.hidden)}"
        self.hidden += [reached, error]
        chosen = node.orelse
        for k, handler in enumerate(node.handlers, 1):
            body = [*(_code("_name = _e", handler, name=handler.name, e=error) if handler.name else []), *handler.body]
            template = f"if _r == {k}: _body\nelse: _rest"
            chosen = _code(template, handler, r=reached, body=body, rest=chosen)
            handler.name, handler.body = ".caught", _code(f"_r, _e = {k}, _caught", handler, r=reached, e=error)
        inner = ast.copy_location(ast.Try(node.body, node.handlers, [], []), node)
        body = [*_code("_r = 0", node, r=reached), inner, *chosen]
        template = "try: _body\nfinally: _final" if node.finalbody else "if True: _body"
        return _code(template, node, body=body, final=node.finalbody)[0]

    def _yield(self, node: Any) -> list[Any]:
        self._count += 1
        template = f"if not _seek:\n _item = _value\n _at = {self._count}\n return True\n_seek = 0"
        done = _code(template, node, value=node.value.value or _code("None", node)[0].value)
        if isinstance(node, ast.Assign):
            node.value = _code("_sent", node)[0].value
            done.append(node)
        return done

    def _loop(self, node: Any) -> list[Any]:
        parts: dict[str, Any]
        if isinstance(node, ast.While):
            template, parts = "while _seek or _test: _body\nelse: _otherwise", {"test": node.test}
        else:
            items, position = f".items_{len(self.hidden)}", f".k_{len(self.hidden)}"
            self.hidden += [items, position]
            parts = {"items": items, "k": position, "source": node.iter, "target": node.target}
            template = (
                "if not _seek: _items, _k = _indexable(_source), 0\n"
                "while _seek or _has_item(_items, _k):\n"
                " if not _seek:\n  _target = _items[_k]\n  _k += 1\n"
                " _body\n"
                "else: _otherwise"
            )
        return _code(template, node, body=self.block(node.body), otherwise=node.orelse, **parts)


def _as_statements(node: ast.GeneratorExp) -> list[Any]:
    body = _code("yield _item", node, item=node.elt)
    for generator in reversed(node.generators):
        for test in reversed(generator.ifs):
            body = _code("if _test: _body", node, test=test, body=body)
        items = FIRST if generator is node.generators[0] else generator.iter
        body = _code("for _target in _items: _body", node, target=generator.target, items=items, body=body)
    return body


@functools.lru_cache(maxsize=256)
def rewritten(
    unit: source.Unit, span: Any, filename: str, parameters: tuple, variables: frozenset, free: tuple
) -> CodeType:
    """The code of a function that takes `parameters` and the `HELPERS`, and gives a `runtime.Generator`.

    `span` locates a generator function or expression in `unit`.
    """
    kinds = (ast.FunctionDef, ast.GeneratorExp)
    tree = ast.parse("\n".join(unit.lines))
    node: Any = next(each for each in ast.walk(tree) if isinstance(each, kinds) and source.span(each) == span)
    for each in ast.walk(node):
        is_private = isinstance(each, ast.Attribute) and each.attr.startswith("__") and not each.attr.endswith("__")
        if is_private or getattr(each, "id", None) == "super":  # these mean something else outside their class
            raise CannotResume(each)
    finish, rewriter = _Finish(), _Rewriter()
    finish.generic_visit(node)
    body = rewriter.block(_as_statements(node) if isinstance(node, ast.GeneratorExp) else node.body)
    state = sorted({*variables, *rewriter.hidden})
    template = "_declared\n_seek, _at = _at, -1\nif _seek < 0: return False\n_body\nreturn False"
    declared = [*finish.declarations, ast.copy_location(ast.Nonlocal(state), node)]
    advance = source.made_function(".advance", [".sent"], _code(template, node, declared=declared, body=body), node)
    current = source.made_function(".current", [], _code("return _item", node), node)
    # The assignments after the `return` only make the variables local.
    rest = _code("_at = 0\nreturn _make(_advance, _current)", node)
    rest += [line for name in state for line in _code("_name = None", node, name=name)]
    maker = source.made_function(".maker", [*parameters, *HELPERS], [advance, current, *rest], node)
    module = ast.Module([source.made_function(".outer", free, [maker], node)], [])
    compiled = compile(module, filename, "exec", dont_inherit=True)
    code = next(each for each in source.descendants(compiled) if each.co_name == ".maker")
    source.register(code, unit.extended(maker, state))
    return code
