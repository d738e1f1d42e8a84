"""Instruments each operation to report its results, for `debug_nans`."""

from __future__ import annotations

from ..ir.nodes import Function, Node, Op, Var, variables
from ..ir.primitive import Effect, Primitive
from ..ir.types import Numeric
from ..rules.core import objects
from ..runtime import nans
from ..transforms.pipeline import settings

_FOLLOW = Primitive(
    "follow", lambda *args: None, lambda py, *args: py.module(nans).follow(*args), effect=Effect.OBSERVE
)
_REQUIRE = Primitive(
    "require_finite", lambda result: None, lambda py, result: py.module(nans).require_finite(result), effect=Effect.CALL
)


# These passes merge the arithmetic of several statements, so a NaN could be blamed on the wrong one.
_MERGING = {"folding", "sums"}


class Switch:
    is_on = False

    def turn(self, is_on: bool) -> None:
        self.is_on = is_on
        settings.disabled = settings.disabled | _MERGING if is_on else settings.disabled - _MERGING


switch = Switch()


def _inexact(found: list[Var]) -> tuple[Var, ...]:
    return tuple(dict.fromkeys(var for var in found if isinstance(var.type, Numeric) and var.type.inexact))


def _watch(nodes: list[Node]) -> None:
    watched: list[Node] = []
    for node in nodes:
        for block in node.blocks:
            _watch(block)
        watched.append(node)
        if isinstance(node, Op) and node.primitive not in (objects.enter, objects.leave):
            written = variables(node.args)[:1] if node.primitive.effect is Effect.WRITE else []
            if results := _inexact([*node.results, *written]):
                operands = _inexact([var for var in variables(node.args) if not var.optional])
                watched.append(Op(_FOLLOW, (results, operands, bool(node.derived)), [], node.location, node.derived))
    nodes[:] = watched


def watch(function: Function, checks_result: bool) -> None:
    _watch(function.body)
    if checks_result:
        function.body.append(Op(_REQUIRE, (function.result,), []))
