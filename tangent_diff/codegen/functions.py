"""Writes the derivative, and the forward and backward function of each helper that it keeps."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from ..ir.nodes import Function, Var, operations
from ..ir.subroutines import FORWARD, INVOKE, Subroutine
from .hints import name_leaves
from .lifetimes import free_early
from .liveness import needed_by
from .lowering import Lowered
from .namespace import identifier, numbered
from .naming import choose_names, definitions
from .printing import Printer, Row
from .statements import Assign, Branch, Line, Repeat, Statement
from .syntax import name_of


def subroutines_of(function: Function) -> Iterator[Subroutine]:
    """Each comes after those that it calls, and may come again."""
    for op in operations(function.body):
        if op.primitive in (FORWARD, INVOKE):
            yield from subroutines_of(op.args[0].function)
            yield op.args[0]


def definition(
    name: str, parameters: list[Var], body: list[Statement], names: dict[Var, str], large: dict[Var, bool]
) -> list[Row]:
    rows = Printer(names).block(free_early(body, names, large) if large else body, outermost=True)
    return [Row(f"def {name}({', '.join(names[var] for var in parameters)}):"), *map(Row.indented, rows)]


def _parameter_names(params: list[Var], taken: set[str]) -> dict[Var, str]:
    names, leaves = dict[Var, str](), name_leaves(params)
    for var in params:
        base, k = identifier(leaves.get(var) or var.name or "value"), 1
        while (name := numbered(base, k)) in taken or name in names.values() or hasattr(builtins, name):
            k += 1
        names[var] = name
    return names


def callback_definition(
    name: str, params: list[Var], lowered: Lowered, taken: set[str], large: dict[Var, bool]
) -> list[Row]:
    own = _parameter_names(params, taken)
    names = choose_names(lowered.statements, lowered.twins, lowered.carried, own, set(), taken)
    return [*definition(name, params, lowered.statements, names | own, large), Row(""), Row("")]


def _always_set(statements: list[Statement], names: dict[Var, str]) -> set[str]:
    found = {names[var] for var in definitions([each for each in statements if type(each) not in (Branch, Repeat)])}
    sides = [(each.then, each.otherwise) for each in statements if isinstance(each, Branch)]
    return found.union(*(_always_set(then, names) & _always_set(otherwise, names) for then, otherwise in sides))


def helper_definitions(subroutine: Subroutine, lowered: Lowered, taken: set[str], large: dict[Var, bool]) -> list[Row]:
    """Both functions have one set of names. The first saves what the second needs, which takes that as parameters."""
    params, statements, turn = subroutine.function.params, lowered.statements, lowered.turn
    assert turn is not None and isinstance(turn.value, ast.Tuple)
    names = choose_names(statements, lowered.twins, lowered.carried, _parameter_names(params, taken), set(), taken)
    cut = next(k for k, statement in enumerate(statements) if statement is turn)
    forward, backward = statements[:cut], statements[cut + 1 :]
    needed = needed_by(backward)
    saved = list({names[var]: var for var in (*params, *definitions(forward)) if var in needed}.values())
    bound = _always_set(forward, names) | {names[var] for var in params}
    forward[:0] = [Assign([(var, ast.Constant(None))]) for var in saved if names[var] not in bound]
    forward.append(Line(ast.Return(ast.Tuple([*turn.value.elts, ast.Tuple(list(map(name_of, saved)))])), turn.origin))
    first = definition(subroutine.names[0], params, forward, names, large)
    return [
        *first,
        Row(""),
        Row(""),
        *definition(subroutine.names[1], turn.targets + saved, backward, names, large),
        Row(""),
        Row(""),
    ]
