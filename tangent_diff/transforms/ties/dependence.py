"""Decides whether one side of a branch drops a dependence on a tested value that the other side has."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from ...analysis.aliases import Aliases, closure
from ...ir.nodes import Function, Op, Var, map_operand, variables, walk
from ...ir.primitive import Effect
from ...rules.core import arithmetic, indexing, objects
from ..autodiff.activity import Activity
from ..simplify.folding import key_of

_READS = (indexing.gather, indexing.view, objects.load)


def _is_fixed(key: Any) -> bool:
    return all(type(part) in (int, str) for part in (key if type(key) is tuple else (key,)))


class _Reach(NamedTuple):
    whole: set[Var]  # used as they are
    parts: set[Var]  # elements, slices and items of others


class Dependence:
    """The varied values that each value is computed from. Equal operations on equal operands count as one."""

    def __init__(self, function: Function, aliases: Aliases, activity: Activity, seeds: Collection[Var]) -> None:
        self._same: dict[Var, Var] = {}
        self._sources: dict[Var, list[Var]] = defaultdict(list)
        self._part_of: dict[Var, tuple[Var, Any]] = {}  # {part: (what it is read from, the key)}
        self._activity = activity
        known: dict[Hashable, Var] = {}
        for node in walk(function.body):
            if isinstance(node, Op) and node.results and node.result not in seeds:
                self._operation(node, known)
        for node in walk(function.body):
            for source, target in node.transfers:
                for var in variables(target):
                    self._sources[var] += self._varied(source)
            if isinstance(node, Op) and node.primitive.effect is Effect.WRITE:
                for var in closure([node.args[0]], aliases.parents).difference(seeds):
                    self._sources[self._first(var)] += self._varied(node.args[2])

    def _first(self, var: Var) -> Var:
        return self._same.get(var, var)

    def _varied(self, operand: Any) -> list[Var]:
        return [self._first(var) for var in variables(operand) if self._activity.is_varied(var)]

    def _operation(self, op: Op, known: dict[Hashable, Var]) -> None:
        args = map_operand(self._first, op.args)
        if op.primitive in (arithmetic.identity, arithmetic.to_float) and isinstance(args[0], Var):
            self._same[op.result] = args[0]
            return
        is_call = op.primitive in (objects.call, objects.query)
        read = args[1] if is_call and args[0] in (operator.getitem, getattr) else args if op.primitive in _READS else ()
        if len(op.results) == 1 and (read or (op.primitive.effect is Effect.PURE and not op.primitive.creates)):
            if (first := known.setdefault((op.primitive, key_of(args)), op.result)) is not op.result:
                self._same[op.result] = first
                return
        if read and isinstance(read[0], Var):
            self._part_of[op.result] = read[0], read[1]
        for result in op.results:
            self._sources[result] += self._varied(op.args)

    def _all(self, operand: Any, ends: Collection[Var]) -> set[Var]:
        return self._reach(operand, ends, False).whole

    def _reach(self, operand: Any, ends: Collection[Var], stops_at_parts: bool = True) -> _Reach:
        found, pending = _Reach(set(), set()), self._varied(operand)
        while pending:
            var = pending.pop()
            if stops_at_parts and var in self._part_of:
                found.parts.add(var)
            elif var not in found.whole:
                found.whole.add(var)
                pending += [] if var in ends else self._sources.get(var, [])
        return found

    def _holders(self, part: Var) -> list[Var]:
        return [part, *self._holders(self._part_of[part][0])] if part in self._part_of else [part]

    def _may_be(self, part: Var, other: Var) -> bool:
        (whole, key), (other_whole, other_key) = self._part_of[part], self._part_of[other]
        are_distinct = whole is other_whole and _is_fixed(key) and _is_fixed(other_key) and key != other_key
        return self._holders(part)[-1] is self._holders(other)[-1] and not are_distinct

    def is_chain(self, operand: Any) -> bool:
        """Whether the operand depends on one value along a single path, so that no slopes can cancel."""
        behind = self._all(operand, ())
        return len(self._varied(operand)) == 1 and all(len(self._sources.get(var, ())) < 2 for var in behind)

    def roots(self, operand: Any) -> set[Var]:
        return {var for var in self._all(operand, ()) if not self._sources.get(var)}

    def is_left_out(self, tested: Any, taken: Any, other: Any, carried: set[Var]) -> bool:
        """`taken` and `other` are what the two sides give. `carried` are the variables of the loops around them."""
        behind = self._all(tested, carried)
        # Dependences common to both sides, such as a running total, do not distinguish them.
        ends = carried | ((self._all(taken, carried) & self._all(other, carried)) - behind)
        wanted, have, uses = self._reach(tested, carried), self._reach(taken, ends), self._reach(other, ends)
        used = self._all(other, ends)

        def leaves(found: set[Var]) -> set[Var]:
            return {var for var in found if var in carried or not self._sources.get(var)}

        if not (leaves(wanted.whole) - have.whole).isdisjoint(used):
            return True
        for part in wanted.parts:
            holders = self._holders(part)
            origins = leaves(self._all(part, carried)) - set(holders)
            if not (have.whole | have.parts).isdisjoint(holders) or (origins and origins <= have.whole):
                continue
            if not (uses.whole | uses.parts).isdisjoint(holders) or any(self._may_be(part, e) for e in uses.parts):
                return True
            if not origins.isdisjoint(used) and holders[-1] not in used:
                return True
        return False
