"""Decides what needs a cotangent, and where that cotangent lives.

A *value* has SSA cotangents. *Memory* has a shadow: a zeroed buffer on which its views are
replayed or, if those views are unknown, a buffer that is looked up by address at run time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any

from ...analysis.aliases import Aliases, closure, is_call, is_load, item_type
from ...ir.nodes import Function, Loop, Op, Var, is_op, operations, variables, walk
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import UNKNOWN, Numeric, Object, Tape, is_array_type
from ...rules.core import custom_rules, flags, objects
from .. import pipeline
from ..rewriter import Rewriter
from .constancy import Constancy

HEAP = "containers, and all that has escaped into them"


def is_inexact(var: Var) -> bool:
    found = item_type(var.type)
    return isinstance(found, Numeric) and found.inexact


def may_be_scalar(var: Var) -> bool:
    """Whether the variable's cotangent is a number. Text counts, since `float` can read it back."""
    return var.type in (UNKNOWN, Object(str)) or (
        isinstance(var.type, Numeric) and var.type.inexact and not is_array_type(var.type)
    )


def _shows(op: Op, aliases: Aliases) -> bool:
    """Whether an operation has a side effect that the caller can observe, array writes aside."""
    if op.primitive.effect is Effect.STORE:
        made = aliases.definition.get(op.args[0])
        return aliases.born[op.args[0]] < 0 if made is None else made.primitive is not objects.new
    is_check = op.primitive in (objects.throw, objects.evaluated, objects.enter, objects.leave, flags.require_finite)
    is_handler = op.primitive is objects.enter and op.args[2] == objects.HANDLER  # a handler sets `__context__`
    return is_handler or (op.primitive.effect in (Effect.OBSERVE, Effect.CALL) and not is_check)


class Activity:
    def __init__(self, function: Function, seeds: Collection[Var]) -> None:
        rw = Rewriter(function, separate=seeds)
        self.aliases = aliases = rw.aliases
        self._cancelled = pipeline.run(rw, pipeline.Stage.STABILITY)["shifts"] or set()
        self.region: dict[Var, Hashable] = {}  # for memory: the root of its views, or HEAP
        self.by_address: set[Hashable] = {HEAP}
        self.overlapping: set[Hashable] = {HEAP}  # may have several elements at one address
        targets = {op.args[0] for op in aliases.writes if op.primitive.effect is Effect.WRITE}
        self.written = closure(targets, aliases.parents)
        writes_outside = not self.written.isdisjoint([*aliases.inputs, *aliases.loaded, *seeds])
        constancy = Constancy(function, aliases, seeds)
        self.constant, apart = constancy.constant, set() if writes_outside else constancy.apart
        self._apart = {var for op in apart for var in op.results}
        looking = [op for op in rw.ops if op.primitive.aliasing is Aliasing.ESCAPE and op not in apart]
        has_calls = any(map(is_call, looking))
        self._reads_heap = has_calls or any(map(is_load, looking))
        self.inputs_escape = function.shared or has_calls or (self._reads_heap and writes_outside)
        self.has_no_effects = not writes_outside and not any(_shows(op, aliases) for op in operations(function.body))
        self.reads_back = function.shared or has_calls  # only a call can turn text into a number
        self._place_memory(function, targets)
        self._active = self._find_active(function, seeds)

    def _place_memory(self, function: Function, targets: set[Var]) -> None:
        aliases, shared = self.aliases, function.shared
        escaped = aliases.escaping | (aliases.loaded - self._apart) if self._reads_heap or shared else set()
        escaped |= aliases.inputs.keys() if self.inputs_escape else set()
        stale = [var for var in aliases.born if aliases.written_while_live(var)] if aliases.writes else []
        # Variables that forward the same array (aliases, carries, tapes) must store their cotangents alike.
        needs = defaultdict(list, {var: list(parents) for var, parents in aliases.parents.items()})
        for node in walk(function.body):
            for carry in node.carries if isinstance(node, Loop) else ():
                needs[carry.param].append(carry.result)
                needs[carry.result].append(carry.param)
        for var, children in aliases.children.items():
            needs[var] += children if isinstance(var.type, Tape) else ()
        members = closure(filter(is_inexact, [*targets, *escaped, *stale]), needs)
        links = {
            v: [o for o in (*aliases.parents.get(v, ()), *aliases.children.get(v, ())) if o in members] for v in members
        }
        for first in sorted(members, key=aliases.born.__getitem__):
            if first in self.region:
                continue
            family = closure([first], links)
            key = first if family.isdisjoint(escaped) else HEAP
            self.region.update(dict.fromkeys(family, key))
            if any(var is not first and not self.is_exact_view(var) for var in family):
                self.by_address.add(key)
            if any(var in aliases.definition and aliases.definition[var].primitive.overlaps for var in family):
                self.overlapping.add(key)

    def is_exact_view(self, var: Var) -> bool:
        op = self.aliases.definition.get(var)
        return op is not None and op.primitive.aliasing is Aliasing.VIEW and var in self.aliases.parents

    def _node(self, var: Var) -> Hashable:
        if isinstance(item_type(var.type), Object):
            return None if var in self._apart else HEAP
        return self.region.get(var, var) if is_inexact(var) else None

    def _find_active(self, function: Function, seeds: Collection[Var]) -> set:
        forward: dict[Hashable, set] = defaultdict(set)
        backward: dict[Hashable, set] = defaultdict(set)

        def flow(sources: list, targets: list) -> None:
            for source in filter(None, sources):
                for target in filter(None, targets):
                    forward[source].add(target)
                    backward[target].add(source)

        def nodes(operand: Any) -> list:
            return [self._node(var) for var in variables(operand)]

        sent: list = []  # may reach the result of another process
        received: list = []  # may depend on the arguments of another process
        for node in walk(function.body):
            for source, target in node.transfers:
                flow(nodes(source), nodes(target))
            if is_op(node, objects.report) and self.reads_back:
                for source in filter(None, nodes(node.args)):
                    forward[source].add(HEAP)  # one way only: what is merely printed needs no cotangent
            if not isinstance(node, Op) or node.primitive.derivative is RuleKind.ZERO or node in self.constant:
                continue
            if custom_rules.is_collective(node):
                sent += nodes(node.args[1 if node.primitive is custom_rules.attach else 0])
                received += nodes(node.results)
            if node.primitive.derivative is RuleKind.COLLECTIVE:
                flow(nodes(node.args[0]), nodes(node.results))
            elif node.primitive.effect is Effect.WRITE:
                flow(nodes(node.args[2]), nodes(node.args[0]))
            elif node.primitive.aliasing is Aliasing.ESCAPE:
                flow(nodes(node.args), [HEAP])
                flow([HEAP], nodes(node.results))
            elif not (node in self._cancelled or any(result in seeds for result in node.results)):
                flow(nodes(node.args), nodes(node.results))
        ends = [HEAP] if function.shared else []
        self._forward = forward
        self._seeds = seeds
        self._varied = closure([*nodes(list(seeds)), *ends, *received], forward) - {None}
        return self._varied & closure([*nodes(function.result), *ends, *sent], backward)

    def is_varied(self, var: Var) -> bool:
        """Whether it depends on a differentiated argument."""
        return self._node(var) in self._varied

    def is_active(self, operand: Any) -> bool:
        """Whether it depends on a differentiated argument and reaches the result."""
        return isinstance(operand, Var) and self._node(operand) in self._active

    @property
    def heap_is_active(self) -> bool:
        return HEAP in self._active

    def seed_behind(self, operand: Any) -> Var | None:
        """A differentiated argument that an operand depends on."""
        wanted = {self._node(var) for var in variables(operand)} - {None}
        return next((s for s in self._seeds if not wanted.isdisjoint(closure([self._node(s)], self._forward))), None)
