"""Finds stale reads: SciPy overwrites a matrix's values, its rule makes new ones, and the old ones are read again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from ...analysis.aliases import Aliases
from ...ir.nodes import Function, If, Loop, Node, Op, Var, operations, variables
from ...ir.primitive import Aliasing
from ...rules.core import shapes, sharing

_READ_NO_VALUES = (*sharing.NOTES, shapes.dimension, shapes.size)
_PASSES = 3  # enough for a value to be defined, loop-carried, overwritten and carried again

_Stale = dict[Var, frozenset[Op]]  # for each variable, the writes that it has missed


class _Walk:
    """A forward dataflow analysis. Unlike `Aliases`, it distinguishes the arrays of different iterations."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._memory: dict[Var, set[Hashable]] = defaultdict(set)
        self._escaped: set[Hashable] = set()
        self.shown: set[Op] = set()

    def _memory_of(self, operand: Any) -> set[Hashable]:
        for var in variables(operand):
            if var not in self._memory:  # it comes from outside
                self._memory[var] = {var}
                self._escaped.add(var)
        return set[Hashable]().union(*(self._memory[var] for var in variables(operand)))

    def read(self, operand: Any, stale: _Stale) -> None:
        self.shown.update(*(stale.get(var, ()) for var in variables(operand)))

    def block(self, nodes: list[Node], stale: _Stale) -> _Stale:
        stale = dict(stale)
        for node in nodes:
            if isinstance(node, Op):
                self._operation(node, stale)
            else:
                stale = self._branch(node, stale) if isinstance(node, If) else self._loop(node, stale)
        return stale

    def _operation(self, op: Op, stale: _Stale) -> None:
        aliases = self._aliases
        if op.primitive not in _READ_NO_VALUES:
            self.read(op.args, stale)
        if op.primitive.aliasing is Aliasing.ESCAPE:
            self._escaped |= self._memory_of(op.args)
        for var in op.results:
            self._memory[var] = self._memory_of(aliases.parents.get(var, [])) or {object()}
            stale.pop(var, None)
            if var in aliases.loaded or var in aliases.inputs:
                self._escaped |= self._memory[var]
        if op.primitive is sharing.shares:
            self._memory[op.args[1]] |= self._memory_of(op.args[0])
        elif op.primitive is sharing.overwrites and not op.derived:
            written = self._memory_of(op.args[0])
            if not written.isdisjoint(self._escaped):
                self.shown.add(op)
            for var, memory in self._memory.items():
                if not written.isdisjoint(memory):
                    stale[var] = stale.get(var, frozenset()) | {op}

    def _handed_on(self, pairs: list[tuple[Any, Var]], stale: _Stale) -> tuple[_Stale, dict[Var, set[Hashable]]]:
        missed = {to: frozenset[Op]().union(*(stale.get(var, ()) for var in variables(each))) for each, to in pairs}
        return stale | missed, {to: self._memory_of(each) for each, to in pairs}

    def _joined(self, paths: list[tuple[_Stale, dict[Var, set[Hashable]]]]) -> _Stale:
        self._memory.update({var: set().union(*(memory[var] for _, memory in paths)) for var in paths[0][1]})
        every = {var for stale, _ in paths for var in stale}
        return {var: frozenset[Op]().union(*(stale.get(var, ()) for stale, _ in paths)) for var in every}

    def _branch(self, node: If, stale: _Stale) -> _Stale:
        then = self._handed_on([(m.then, m.result) for m in node.merges], self.block(node.then, stale))
        other = self._handed_on([(m.otherwise, m.result) for m in node.merges], self.block(node.otherwise, stale))
        return self._joined([then, other])

    def _loop(self, node: Loop, stale: _Stale) -> _Stale:
        sources = [carry.initial for carry in node.carries]
        params, ends = [carry.param for carry in node.carries], [carry.result for carry in node.carries]
        paths = [self._handed_on(list(zip(sources, ends, strict=True)), stale)]
        for _ in range(_PASSES):
            stale = self._joined([self._handed_on(list(zip(sources, params, strict=True)), stale)])
            stale, sources = self.block(node.body, stale), [carry.next for carry in node.carries]
            paths.append(self._handed_on(list(zip(sources, ends, strict=True)), stale))
        return self._joined(paths)


def shown_overwrites(function: Function, aliases: Aliases) -> list[Op]:
    notes = [op for op in operations(function.body) if op.primitive is sharing.overwrites]
    if not notes:
        return []
    walk = _Walk(aliases)
    walk.read(function.result, walk.block(function.body, {}))
    return [op for op in notes if op in walk.shown]
