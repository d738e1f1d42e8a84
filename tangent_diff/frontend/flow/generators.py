"""Generators that exist as objects: stored, passed on, or consumed in several places."""

from __future__ import annotations

from types import CodeType
from typing import Any

from ... import runtime
from ..context import Context
from ..objects import heap
from ..parsing import resumable, source
from ..parsing.scopes import Scope
from ..values import Closure, Ref


def is_generator(value: Any) -> bool:
    return isinstance(value, Ref) and value.cls is runtime.Generator


def start(
    cx: Context, definition: source.Definition, node: Any, code: CodeType, scope: Any, cells: dict, arguments: dict
) -> Any:
    """The generator of `node`, a function or an expression, that sees `cells` from outside."""
    names = Scope(node)
    variables = frozenset(names.kept_while_paused | arguments.keys())
    free = tuple(sorted(cells.keys() - names.locals))
    try:
        made = resumable.rewritten(definition.unit, source.span(node), code.co_filename, (*arguments,), variables, free)
    except resumable.CannotResume as obstacle:
        cx.unsupported(
            f"pausing the generator in {code.co_name} at line {obstacle.args[0].lineno}",
            "Consume it in one `for` loop, or make it a list first.",
        )
    maker = Closure(made, scope, tuple(cells[name] for name in made.co_freevars))
    return cx.call(maker, *arguments.values(), runtime.Generator, runtime.indexable, runtime.has_item)


def make(cx: Context, advance: Any, current: Any) -> Ref:
    made = heap.new(cx, runtime.Generator, {"advance": advance, "current": current})
    made.rebindable = ()
    return made
