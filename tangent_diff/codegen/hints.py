"""Names for values that the user did not name, made from the names that they did give."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from ..ir.nodes import DerivativeName, Op, Var, variables
from ..ir.types import Numeric
from .syntax import Name

_LONGEST = 20
_NEIGHBOURS = ("_before", "_next")
_OF_ONE_ARGUMENT = {"exp", "log", "sqrt", "sin", "cos", "tanh", "abs", "inv", "det", "diag", "sign"}


def _from_parts(node: Any, vague: Container[Var]) -> str | None:
    def name(part: Any) -> str | None:
        if not isinstance(part, Name) or part.var in vague or not part.var.name or is_cotangent(part.var.name):
            return None
        return part.var.name.removesuffix("_items")  # an array, seen as Python's floats

    match node:
        case ast.Attribute(whole, "T" | "real" | "imag" as member) if name(whole):
            return f"{name(whole)}_{member}"
        case ast.BinOp(whole, ast.Pow(), ast.Constant(2)) if name(whole):
            return f"{name(whole)}_squared"
        case ast.BinOp(whole, ast.Add() | ast.Sub() as step, ast.Constant(int(1) as one)) if name(whole):
            is_counter = type(one) is int and isinstance(whole.var.type, Numeric) and not whole.var.type.inexact  # type: ignore[attr-defined]
            return f"{name(whole)}_{'next' if isinstance(step, ast.Add) else 'before'}" if is_counter else None
        case ast.BinOp(ast.Constant(1), ast.Div(), whole) if name(whole):
            return f"{name(whole)}_inverse"
        case ast.UnaryOp(ast.USub(), whole) if name(whole):
            return f"minus_{name(whole)}"
        case ast.Call(ast.Attribute(ast.Subscript() as part, "copy"), []):
            return _from_parts(part, vague)
        case ast.Call(ast.Attribute(whole, "copy"), []) if name(whole):
            return f"{name(whole)}_then"
        case ast.Call(ast.Attribute(whole, "sum" | "max" | "min" as reduction)) if name(whole):
            return f"{name(whole)}_{reduction}"
        case ast.Call(ast.Attribute(_, function), [whole]) if function in _OF_ONE_ARGUMENT and name(whole):
            return f"{function}_{name(whole)}"
        case ast.Subscript(whole, ast.Constant(int(position))) if name(whole):
            return f"{name(whole)}{position}" if str(name(whole))[-1].isalpha() else None
        case ast.Subscript(whole, Name() as index) if name(whole) and str(index.var.name).endswith(_NEIGHBOURS):
            return f"{name(whole)}_{str(index.var.name).rpartition('_')[2]}"
        case ast.Subscript(whole, index) if name(whole):
            letters = [name(part) or "" for part in (index.elts if isinstance(index, ast.Tuple) else [index])]
            if all(len(letter) == 1 for letter in letters):
                return f"{name(whole)}_{''.join(letters)}"
            return f"{name(whole)}_part" if getattr(whole.var.type, "ndim", 0) else None  # type: ignore[attr-defined]
    return None


def is_cotangent(name: str | None) -> bool:
    return bool(re.match(r"d\d*_", name or ""))


def name_results(op: Op, node: ast.AST, vague: set[Var]) -> None:
    """Name unnamed results after the expression `node`. `vague` collects the variables whose names are made up."""
    for var in op.results:
        if var.named or var.path or var.name not in (None, "", op.primitive.hint):
            continue
        vague.add(var)
        made = _from_parts(node, vague) if len(op.results) == 1 else None
        kind = var.type.dtype.kind if isinstance(var.type, Numeric) else ""
        if made and len(made) <= _LONGEST:
            var.name = made
        elif op.primitive.hint != "z":
            var.name = op.primitive.hint
        elif kind in ("b", "i", "u"):
            var.name = "k" if kind != "b" else "mask" if getattr(var.type, "ndim", 0) else "flag"
        else:
            is_view = isinstance(node, ast.Attribute) and not any(is_cotangent(v.name) for v in variables(op.args))
            var.name = "term" if op.derived and not is_view else "z"


def _word(key: Any) -> str:
    return str(key) if type(key) is not int or key >= 0 else "last" if key == -1 else f"last_but_{-1 - key}"


def _joined(keys: tuple) -> str:
    return "_".join(map(_word, keys))


def name_leaves(found: Iterable[Var]) -> dict[Var, str]:
    """Name each part of an input as the user did, if that tells it apart, or else by as much of its path as does."""
    found = list(found)
    others = {var.name for var in found if var.named and not var.path}
    leaves = [var for var in found if var.path and not isinstance(var.name, DerivativeName)]
    labels = {var.path: var.name for var in leaves if var.named and var.name}
    paths, names = {var.path for var in leaves}, dict[tuple, str]()
    labelled = Counter(labels.values())
    endings = Counter(path[k:] for path in paths for k in range(len(path)))
    for path in paths:
        label = labels.get(path)
        if label and labelled[label] == 1:
            names[path] = label
        elif label and type(path[-1]) is int and (len(path) < 3 or type(path[-2]) is not int):
            names[path] = label
        elif label and type(path[-1]) is int:
            names[path] = f"{label}_{_word(path[-2])}"
        else:
            starts = (k for k in reversed(range(len(path))) if type(path[k]) is str and endings[path[k:]] == 1)
            fitting = (_joined(path[k:]) for k in starts)
            names[path] = next((name for name in fitting if name not in others), _joined(path))
    return {var: names[var.path] for var in leaves}
