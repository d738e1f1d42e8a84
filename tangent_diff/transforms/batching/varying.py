"""Which values differ from example to example, and which code may be run for all examples at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from ...analysis.aliases import Aliases, closure
from ...analysis.dependence import reached_from
from ...ir.nodes import Function, If, Loop, Node, Op, Var, operations, variables, walk
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...rules.core import custom_rules, flags, logic, objects, reductions
from ...rules.core.indexing import is_mask

# These have no effect that a loop would repeat.
CHECKS = (objects.throw, objects.evaluated, objects.enter, objects.leave, flags.require_finite)
_EQUALITIES = (logic.equal, logic.not_equal, logic.truth, logic.negation)
_OTHER_TESTS = (reductions.any_of, reductions.all_of, objects.foreign)


class Unbatchable(Exception):
    """The code has to run on one example at a time."""


def require(condition: Any) -> None:
    if not condition:
        raise Unbatchable


def control(node: Node) -> Any:
    """What decides which of a node's blocks run, and how often."""
    if isinstance(node, If):
        return node.condition
    return (node.bounds, node.enter, node.go_on) if isinstance(node, Loop) else ()


def has_effect(op: Op) -> bool:
    """Whether it does more than compute, check, or write into an array."""
    primitive = op.primitive
    if primitive.effect is Effect.PURE:
        return primitive.aliasing is Aliasing.ESCAPE or primitive.derivative is RuleKind.COLLECTIVE
    if primitive.effect is Effect.LOAD:
        return primitive is objects.shadow_of
    return primitive.effect is not Effect.WRITE and primitive not in CHECKS


def writes_outside(nodes: list[Node], aliases: Aliases, but: Iterable[Var] = ()) -> bool:
    """Whether the nodes write into memory that they have not made."""
    made = {var for node in walk(nodes) for var in (*node.results, *node.params)}
    targets = {op.args[0] for op in operations(nodes) if op.primitive.effect is Effect.WRITE}.difference(but)
    return any(
        var not in made or var in aliases.inputs or var in aliases.loaded for var in closure(targets, aliases.parents)
    )


def is_isolated(function: Function) -> bool:
    """Whether nothing but its result shows that it ran, so that the order of the examples does not matter."""
    if any(op.tried or has_effect(op) for op in operations(function.body)):
        return False
    return not writes_outside(function.body, Aliases(function))


class Variation:
    def __init__(
        self, function: Function, mapped: Iterable[Var], has_rules: bool = False, common: Collection[Var] = ()
    ) -> None:
        """With `has_rules`, a later derivative calls the hooks and custom rules, once for each example.

        All examples write into the arrays in `common`, each at its own place.
        """
        self.common = common
        self.aliases = aliases = Aliases(function)
        self._body, self.has_rules = function.body, has_rules
        targets = [op.args[0] for op in aliases.writes if op.primitive.effect is Effect.WRITE]
        self._written = closure(targets, aliases.parents)
        self.varying: set[Var] = set(mapped)
        count = -1
        while count < len(self.varying):
            count = len(self.varying)
            self._spread(function.body, False)
        require(not (has_rules and self._may_tie()))

    def varies(self, operand: Any) -> bool:
        return not self.varying.isdisjoint(variables(operand))

    def touches(self, node: Node) -> bool:
        return any(self.varies((each.entry_operands, each.exit_operands, each.results)) for each in walk([node]))

    def _spread(self, nodes: list[Node], is_steered: bool) -> None:
        for node in nodes:
            if isinstance(node, Op):
                self._through(node, is_steered)
                continue
            steers = self.varies(control(node))
            self.varying.update(node.results if steers else ())
            self.varying.update(node.params if steers else ())
            for source, target in node.transfers:
                self.varying.update(variables(target) if self.varies(source) else ())
                if self.varies(target) and target in self._written:
                    self._give_axis(target)
            for block in node.blocks:
                self._spread(block, is_steered or steers)

    def _give_axis(self, written: Var) -> None:
        """A write through a view gives the whole array an axis."""
        self.varying.update(closure([written], self.aliases.parents).difference(self.common))

    def _through(self, op: Op, is_steered: bool) -> None:
        primitive = op.primitive
        if primitive.effect is Effect.WRITE:
            if is_steered or self.varies(op.args):
                self._give_axis(op.args[0])
        elif primitive is custom_rules.attach:
            self.varying.update(op.results if self.has_rules or self.varies(op.args[0]) else ())
        elif self.varies(op.args[1:] if primitive.reads_shape else op.args):
            self.varying.update(op.results)

    def is_shared(self, var: Var) -> bool:
        """Whether a write could tell this view from a copy of it."""
        views = closure([var], self.aliases.children)
        return var in self._written or any(map(self.aliases.written_while_live, views))

    def _may_tie(self) -> bool:
        """Whether the examples branch on an equality of floats, which a derivative can check only in a branch."""
        tests = [
            var
            for op in operations(self._body)
            if (op.primitive in _EQUALITIES and op.is_test) or op.primitive in _OTHER_TESTS
            if any(getattr(var.type, "inexact", False) for var in variables(op.args))
            for var in op.results
            if is_mask(var) and var in self.varying
        ]
        deciding = variables([control(node) for node in walk(self._body)])
        return bool(tests) and not reached_from(self._body, tests).isdisjoint(deciding)
