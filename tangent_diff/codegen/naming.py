"""Gives variables their names. Two share one if they are never live together with different values."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..ir.nodes import Var
from .hints import is_cotangent
from .namespace import identifier, numbered
from .statements import Assign, Branch, Leave, Line, Repeat, Statement, Try, Unpack, With
from .syntax import Name, variables_of

_TRIED_NAMES = 12


@dataclass(eq=False)
class _Group:
    """Variables that will have one name. Sets of variables are bit masks."""

    members: int
    conflicts: int
    base: str
    rank: int  # a parameter's name beats the user's other names, and those beat made-up ones

    def clashes(self, other: _Group) -> bool:
        return bool(self.members & other.conflicts or other.members & self.conflicts)


class _Liveness:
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


def choose_names(
    statements: list[Statement], twins: list[tuple[Var, Var]], inputs: dict[Var, str], free: set[Var], taken: set[str]
) -> dict[Var, str]:
    """`inputs` have their names already. Those in `free` are globals, so nothing else can share them."""
    liveness = _Liveness()
    liveness.define(list(inputs), liveness.before(statements, 0))
    users = {*inputs.values(), *(var.name for var in liveness.bits if var.named)}
    spare = next((letter for letter in "ztuvw" if letter not in users), "z")  # the base name of unnamed values

    def base(var: Var) -> str:
        name = identifier(var.name or "z")
        return name[:-1] + spare if not var.named and name in ("z", "d_z", "d2_z", "d3_z", "t_z") else name

    groups = {
        var: _Group(bit, liveness.conflicts[var], inputs.get(var) or base(var), 2 if var in inputs else var.named)
        for var, bit in liveness.bits.items()
    }
    members = {group: [var] for var, group in groups.items()}
    for pair in [*liveness.moves, *(pair for pair in twins if all(var in groups for var in pair))]:
        first, second = sorted((groups[var] for var in pair), key=lambda group: -group.rank)
        differ = second.rank and first.base != second.base
        if first is not second and not differ and not first.clashes(second) and free.isdisjoint(pair):
            first.members |= second.members
            first.conflicts |= second.conflicts
            groups.update(dict.fromkeys(members[second], first))
            members[first] += members.pop(second)
    reusable = {name for var, name in inputs.items() if var not in free}
    barred = (taken - reusable) | {"_"}
    spoken_for = {group.base for group in members if group.rank} | set(dir(builtins))
    holders: dict[str, _Group] = {}
    highest: dict[str, int] = defaultdict(int)
    names: dict[Var, str] = dict.fromkeys(_definitions(statements), "")
    numbers: dict[str, tuple[str, int]] = {}  # {name: (its base, its number)}
    for group in sorted(reversed(members), key=lambda group: group.rank != 2):
        k = 1
        while group.rank != 2:
            name = numbered(group.base, k)
            is_ours = name not in barred and (name not in spoken_for or (group.rank and k == 1))
            if is_ours and not (name in holders and holders[name].clashes(group)):
                break
            # Past the first few, only the latest names are tried, or a long function takes quadratic time.
            k = max(k + 1, highest[group.base] - _TRIED_NAMES) if k >= _TRIED_NAMES else k + 1
        highest[group.base] = max(highest[group.base], k)
        holder = holders.setdefault(name := numbered(group.base, k), _Group(0, 0, name, 0))
        holder.members |= group.members
        holder.conflicts |= group.conflicts
        names.update(dict.fromkeys(members[group], name))
        if group.rank != 2:
            numbers.setdefault(name, (group.base, k))
    return _in_reading_order(names, {name: n for name, n in numbers.items() if name not in inputs.values()}, spare)


def _in_reading_order(names: dict[Var, str], numbers: dict[str, tuple[str, int]], spare: str) -> dict[Var, str]:
    """Renumber names so that `z` appears before `z_2`. Cotangents of the user's variables keep the reverse order."""
    families: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names.values()):
        if name in numbers and (numbers[name][0].endswith(f"_{spare}") or not is_cotangent(name)):
            families[numbers[name][0]].append(name)
    traded = {
        old: new
        for own in families.values()
        for old, new in zip(own, sorted(own, key=numbers.__getitem__), strict=True)
    }
    return {var: traded.get(name, name) for var, name in names.items()}


def _definitions(statements: list[Statement]) -> Iterator[Var]:
    for each in statements:
        if isinstance(each, Assign):
            yield from (target for target, source in each.pairs if source is not None)
        yield from each.targets if isinstance(each, Unpack) else variables_of(getattr(each, "target", None))
        for block in ("body", "then", "handler", "otherwise"):
            yield from _definitions(getattr(each, block, []))
