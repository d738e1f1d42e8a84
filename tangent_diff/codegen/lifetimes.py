"""Frees the outermost block's large arrays once they are dead, so that later ones reuse their memory."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..analysis.sizes import Sizes
from ..ir.nodes import Function, Op, Var, variables
from ..ir.primitive import Aliasing, Effect
from .statements import Assign, Line, Statement, Unpack
from .syntax import name_of, variables_of

_LARGE = 1 << 16  # elements


def _mentioned(part: object) -> Iterator[Var]:
    if isinstance(part, (Var, ast.AST)):
        yield from [part] if isinstance(part, Var) else variables_of(part)
    elif isinstance(part, (list, tuple, Statement)):
        for each in part if isinstance(part, (list, tuple)) else vars(part).values():
            yield from _mentioned(each)


def _targets(statement: Statement) -> list[Var]:
    if isinstance(statement, Assign):
        return [target for target, source in statement.pairs if source is not None]
    return statement.targets if isinstance(statement, Unpack) else []


def free_early(statements: list[Statement], names: dict[Var, str], large: dict[Var, bool]) -> list[Statement]:
    """Insert `del` for dead arrays before a large one is made, unless all are views. `large` is from `large_arrays`."""
    last = {names[var]: k for k, statement in enumerate(statements) for var in _mentioned(statement) if var in names}
    held: dict[str, Var] = {}
    found: list[Statement] = []
    for k, statement in enumerate(statements):
        made, spent = [var for var in _targets(statement) if var in large], [name for name in held if last[name] < k]
        if any(map(large.get, made)) and any(large[held[name]] for name in spent):
            found.append(Line(ast.Delete([name_of(held.pop(name)) for name in spent])))
        held |= {names[var]: var for var in made}
        found.append(statement)
    return found


def large_arrays(function: Function, sizes: Sizes) -> dict[Var, bool]:
    """{large array that the function allocates, or view of one: whether it owns its memory}"""
    found: dict[Var, bool] = {}
    for op in (node for node in function.body if isinstance(node, Op)):
        if op.primitive.effect is Effect.WRITE and op.results and op.args[0] in found:
            found[op.args[0]] = False  # the result has taken its memory over
        for var in op.results:
            is_own = op.primitive.aliasing is Aliasing.FRESH
            if sizes.elements(var) >= _LARGE and (is_own or any(each in found for each in variables(op.args))):
                found[var] = is_own
    return found
