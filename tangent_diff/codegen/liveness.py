"""Which variables are live together. Sets of variables are bit masks."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable

from ..ir.nodes import Var
from .statements import Assign, Branch, Leave, Line, Repeat, Statement, Try, Unpack, With
from .syntax import Name, variables_of


class Liveness:
    def __init__(self) -> None:
        self.bits: dict[Var, int] = {}
        self.conflicts: dict[Var, int] = defaultdict(int)
        self.moves: dict[tuple[Var, Var], None] = {}
        self._read: dict[int, int] = {}

    def mask(self, found: Iterable[Var]) -> int:
        total = 0
        for var in found:
            total |= self.bits.setdefault(var, 1 << len(self.bits))
        return total

    def _reads(self, node: ast.AST | None) -> int:
        if id(node) not in self._read:
            self._read[id(node)] = self.mask(variables_of(node))
        return self._read[id(node)]

    def define(self, targets: list[Var], live: int) -> int:
        defined = self.mask(targets)
        for var in targets:
            self.conflicts[var] |= (live | defined) & ~self.bits[var]
        return live & ~defined

    def _assign(self, statement: Assign, live: int) -> int:
        defined, read = self.mask(target for target, _ in statement.pairs), 0
        for target, source in statement.pairs:
            same = self.mask([source.var]) & ~defined if isinstance(source, Name) else 0
            if isinstance(source, Name):
                self.moves[target, source.var] = None
            self.conflicts[target] |= (live | defined) & ~self.bits[target] & ~same
            read |= self._reads(source)
        return live & ~defined | read

    def before(self, statements: list[Statement], live: int, after_loop: int = 0) -> int:
        for each in reversed(statements):
            if isinstance(each, Assign):
                live = self._assign(each, live)
            elif isinstance(each, Line):
                live |= self._reads(each.node)
            elif isinstance(each, Unpack):
                live = self.define(each.targets, live) | self._reads(each.value)
            elif isinstance(each, Leave):
                live |= after_loop | self._reads(each.test)
            elif isinstance(each, Branch):
                sides = [self.before(side, live, after_loop) for side in (each.then, each.otherwise)]
                live = sides[0] | sides[1] | self._reads(each.test)
            elif isinstance(each, Try):
                sides = [self.before(side, live, after_loop) for side in (each.handler, each.otherwise)]
                live = self.before(each.body, sides[0] | sides[1], after_loop)
            elif isinstance(each, With):
                live = self.before(each.body, live, after_loop) | self._reads(each.manager)
            else:
                live = self._loop(each, live)
        return live

    def _loop(self, loop: Repeat, after: int) -> int:
        head = after | (self._reads(loop.source) if loop.target is None else 0)
        while True:
            found = head | self.define(variables_of(loop.target), self.before(loop.body, head, after))
            if found == head:
                return head | self._reads(loop.source)
            head = found


def needed_by(statements: list[Statement]) -> set[Var]:
    """The variables that these statements read before they set them."""
    live = (liveness := Liveness()).before(statements, 0)
    return {var for var, bit in liveness.bits.items() if live & bit}
