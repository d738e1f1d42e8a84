"""`class` statements inside the function.

The class is made once, while compiling, so its body must not depend on the call. Its methods get empty cells, which the
interpreter maps to the function's variables as long as the class does not escape.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import functools
import types
from typing import Any, NoReturn

import gast

from ..calls import foreign
from ..calls.operators import intrinsic
from ..context import Context
from ..objects import heap
from ..parsing import source
from ..parsing.origins import is_library
from ..values import CELL, MISSING, Ref, is_constant
from . import names
from .expressions import evaluate
from .statements import handles

_DECORATORS = (dataclasses.dataclass, functools.total_ordering)
_OF_METHODS = (property, staticmethod, classmethod, functools.cached_property)
_LITERALS = (gast.Constant, gast.Tuple, gast.UnaryOp, gast.BinOp, gast.unaryop, gast.operator, gast.expr_context)


def _refuse(cx: Context, what: str) -> NoReturn:
    cx.unsupported(f"a class inside the function that {what}", "Define the class outside the function.")


def _is_literal(node: Any) -> bool:
    return node is None or all(isinstance(each, _LITERALS) for each in gast.walk(node))


def _is_field(cx: Context, node: Any) -> bool:
    if not isinstance(node, gast.Call) or node.args or evaluate(cx, node.func) is not dataclasses.field:
        return False
    factories = [each.value for each in node.keywords if not _is_literal(each.value)]
    return all(isinstance(each, gast.Name) and isinstance(evaluate(cx, each), type) for each in factories)


def _is_fixed(cx: Context, node: Any, methods: set[str]) -> bool:
    """Whether a statement of the class's body does the same at every call."""
    if isinstance(node, gast.FunctionDef):
        others = [each for each in node.decorator_list if getattr(each, "attr", None) not in ("setter", "deleter")]
        is_plain = all(any(evaluate(cx, each) is known for known in _OF_METHODS) for each in others)
        return is_plain and all(map(_is_literal, (*node.args.defaults, *node.args.kw_defaults)))
    if isinstance(node, (gast.Assign, gast.AnnAssign)):
        targets = getattr(node, "targets", None) or [node.target]
        is_known = _is_literal(node.value) or getattr(node.value, "id", None) in methods or _is_field(cx, node.value)
        return is_known and all(isinstance(each, gast.Name) for each in targets)
    return isinstance(node, gast.Pass) or (isinstance(node, gast.Expr) and _is_literal(node.value))


def _decorator(cx: Context, node: Any) -> Any:
    keywords = {each.arg: evaluate(cx, each.value) for each in getattr(node, "keywords", ())}
    function = evaluate(cx, node.func if isinstance(node, gast.Call) and not node.args else node)
    if not any(function is known for known in _DECORATORS) or not is_constant((*keywords.values(),)):
        _refuse(cx, "has this decorator")
    return functools.partial(function, **keywords)


def _is_passive(base: Any) -> bool:
    """Whether subclassing `base` runs no user code."""
    if not isinstance(base, type):
        return is_constant(base) and is_library(base)
    return is_library(type(base)) and all(is_library(b) or "__init_subclass__" not in vars(b) for b in base.__mro__)


@handles(gast.ClassDef)
def _define(cx: Context, node: Any) -> None:
    frame, methods = cx.frame, {each.name for each in node.body if isinstance(each, gast.FunctionDef)}
    decorators = [_decorator(cx, each) for each in node.decorator_list]
    bases = [evaluate(cx, each) for each in node.bases]
    if node.keywords or getattr(node, "type_params", None) or not all(map(_is_passive, bases)):
        _refuse(cx, "has a metaclass or a hook of its own")
    if not all(_is_fixed(cx, each, methods) for each in node.body):
        _refuse(cx, "computes something in its body")
    line = min(each.lineno for each in (node, *node.decorator_list))
    code = next(c for c in source.descendants(frame.code) if (c.co_name, c.co_firstlineno) == (node.name, line))
    refs, cells = [names.cell_of(cx, name) for name in code.co_freevars], [types.CellType() for _ in code.co_freevars]
    for ref, cell in zip(refs, cells, strict=True):
        if isinstance(held := heap.read(cx, ref, CELL), (type, types.ModuleType)):
            cell.cell_contents = held  # for annotations
    try:
        body = types.FunctionType(code, frame.scope.source.example, closure=tuple(cells))
        cls = builtins.__build_class__(body, node.name, *bases)  # type: ignore[attr-defined]
        for decorator in reversed(decorators):
            cls = decorator(cls)
    except (NameError, TypeError, ValueError) as error:
        _refuse(cx, f"cannot be made beforehand ({error})")
    is_closed = not any(cx.inputs.local_classes.get(base) for base in cls.__mro__)
    for name, ref, cell in zip(code.co_freevars, refs, cells, strict=True):
        cx.inputs.local_cells[id(cell)] = cell, ref
        if name == node.name:
            cell.cell_contents = cls
        is_closed &= name == node.name or _is_settled(cx, name, ref)
    cx.inputs.local_classes[cls] = not is_closed
    names.bind(cx, node.name, cls)


def _is_settled(cx: Context, name: str, ref: Ref) -> bool:
    """Whether a variable holds a module or a class that may escape, and is bound nowhere else."""
    held = heap.read(cx, ref, CELL)
    if not isinstance(held, (type, types.ModuleType)) or cx.inputs.local_classes.get(held) or ref.volatile(CELL):
        return False
    nodes = gast.walk(cx.frame.definition.node)
    return not any(isinstance(n, gast.Name) and n.id == name and not isinstance(n.ctx, gast.Load) for n in nodes)


@intrinsic(collections.namedtuple)
def _make_record_class(cx: Context, name: Any, fields: Any, /, **options: Any) -> Any:
    known = cx.specialise((name, tuple(heap.items(cx, fields) or ()) or fields, *options.values()))
    if known is MISSING:
        return foreign.as_written(cx, collections.namedtuple, (name, fields), options)
    given = {"module": cx.frame.scope.source.example.get("__name__")} | dict(zip(options, known[2:], strict=True))
    return collections.namedtuple(known[0], known[1], **given)
