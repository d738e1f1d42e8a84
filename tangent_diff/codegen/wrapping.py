"""Breaks a long line of code at its brackets."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from dataclasses import dataclass, field

WIDTH = 100
_INDENT = "    "


@dataclass
class _Brackets:
    start: int
    end: int = 0
    commas: list[int] = field(default_factory=list)


def _outermost(text: str) -> list[_Brackets]:
    """The top-level bracket pairs, not counting the braces of an f-string."""
    found: list[_Brackets] = []
    depth = 0
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            kind, column = tokenize.tok_name[token.type], token.start[1]
            if kind == "FSTRING_START" or (kind == "OP" and token.string in "([{"):
                found += [_Brackets(column)] * (depth == 0 and kind == "OP")
                depth += 1
            elif kind == "FSTRING_END" or (kind == "OP" and token.string in ")]}"):
                depth -= 1
                if depth == 0 and kind == "OP":
                    found[-1].end = column
            elif kind == "OP" and token.string == "," and depth == 1 and found and not found[-1].end:
                found[-1].commas.append(column)
    except (tokenize.TokenError, SyntaxError):  # it nests too deeply
        return []
    return found


def _terms(text: str, width: int) -> list[str]:
    """Lines for an arithmetic expression: one if it fits, or else one for each term of its sum. Otherwise empty."""
    try:
        node = ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError):
        return []
    if not isinstance(node, (ast.BinOp, ast.IfExp)) or len(text) <= width:
        return [text] * isinstance(node, (ast.BinOp, ast.IfExp))
    terms, data = list[str](), text.encode()
    while isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)) and node.col_offset == 0:
        cut = data.index(b"+" if isinstance(node.op, ast.Add) else b"-", node.left.end_col_offset)
        terms.insert(0, data[cut:].decode())
        data, node = data[: cut - 1], node.left
    return [data.decode(), *terms] if terms else []


def wrapped(line: str) -> list[str]:
    text = line.lstrip()
    if len(line) <= WIDTH or text.startswith("#") or "\n" in line:
        return [line]
    margin = line[: len(line) - len(text)]
    if text.startswith("return ") and (whole := _outermost(f"({text[7:]})")) and whole[0].commas:
        text = f"return ({text[7:]})"
    elif start := re.match(r"return |[\w, ]+(\[[^=]*\])? [-+*/]?= ", text):
        if terms := _terms(text[start.end() :], WIDTH - len(margin + _INDENT)):
            return [
                f"{margin}{start[0]}(",
                *(part for term in terms for part in wrapped(margin + _INDENT + term)),
                f"{margin})",
            ]
    group = max(_outermost(text), key=lambda each: each.end - each.start, default=None)
    # Breaking short brackets leaves the line as long, and harder to read.
    if (
        group is None
        or len(line) - (group.end - group.start) > WIDTH
        or group.end - group.start < (30 if len(line) < WIDTH + 10 else 12)
    ):
        return [line]
    inner, inside = margin + _INDENT, text[group.start + 1 : group.end]
    if len(inner + inside) <= WIDTH or not group.commas or " for " in inside:
        middle = wrapped(inner + inside) if not group.commas else [inner + inside]
    else:
        edges = zip([group.start, *group.commas], [*group.commas, group.end], strict=True)
        items = [f"{item}," for start, end in edges if (item := text[start + 1 : end].strip())]
        middle = [part for row in _packed(items, WIDTH - len(inner)) for part in wrapped(inner + row)]
    return [margin + text[: group.start + 1], *middle, margin + text[group.end :]]


def _packed(items: list[str], width: int) -> list[str]:
    """One item a line, unless all are as short as names and numbers."""
    if any(len(item) > 26 or ":" in item for item in items):
        return items
    rows = items[:1]
    for item in items[1:]:
        rows[-1:] = [f"{rows[-1]} {item}"] if len(rows[-1]) + len(item) < width else [rows[-1], item]
    return rows
