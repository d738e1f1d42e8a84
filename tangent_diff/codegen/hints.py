"""Names for values that the user did not name, made from the names that they did give."""

from __future__ import annotations

import ast
import re
from collections.abc import Container
from typing import Any

from ..ir.nodes import Op, Var, variables
from ..ir.types import Numeric
from .syntax import Name

_LONGEST = 20
_NEIGHBOURS = ("_before", "_next")
_OF_ONE_ARGUMENT = {"exp", "log", "sqrt", "sin", "cos", "tanh", "abs", "inv", "det", "diag", "sign"}


def _from_parts(node: Any, vague: Container[Var]) -> str | None:
    def name(part: Any) -> str | None:
        if not isinstance(part, Name) or part.var in vague or not part.var.name:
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
        if var.named or var.name not in (None, "", op.primitive.hint):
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
            var.name = "d_z" if op.derived and not is_view else "z"
