"""Statements whose variables have no names yet."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from ..ir.nodes import Var
from ..runtime.errors import Location


@dataclass
class Origin:
    location: Location | None = None
    adjoint_of: Location | None = None  # in a backward pass: the statement to quote
    order: int = 0  # the differentiation order of that backward pass
    parts: list[tuple[ast.AST, Location]] = field(default_factory=list)  # the expressions in it that the user wrote


@dataclass
class Line:
    node: ast.stmt
    origin: Origin = field(default_factory=Origin)


@dataclass
class Assign:
    """Evaluates all sources, then binds all targets. A source of None leaves its target unset."""

    pairs: list[tuple[Var, ast.expr | None]]
    origin: Origin = field(default_factory=Origin)
    is_move: bool = False


@dataclass
class Unpack:
    targets: list[Var]
    value: ast.expr
    origin: Origin


@dataclass
class Branch:
    test: ast.expr
    then: list[Statement]
    otherwise: list[Statement]
    origin: Origin


@dataclass
class Repeat:
    """`for target in source`, or `while source` if there is no target."""

    target: ast.expr | None
    source: ast.expr
    body: list[Statement]
    origin: Origin


@dataclass
class Leave:
    """`if test: break`"""

    test: ast.expr


@dataclass
class Try:
    body: list[Statement]
    classes: ast.expr
    name: ast.expr | None
    handler: list[Statement]
    otherwise: list[Statement]
    origin: Origin


@dataclass
class With:
    manager: ast.expr
    body: list[Statement]
    origin: Origin
    is_handler: bool = False  # `manager` is an exception, and the body runs while it is handled


Statement = Line | Assign | Unpack | Branch | Repeat | Leave | Try | With
