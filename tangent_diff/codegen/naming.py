"""Gives variables their names. Two share one if they are never live together with different values.

Derivatives are named last, from the final names of their variables, so that `d_x` always belongs to `x`.
"""

from __future__ import annotations

import builtins
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..ir.nodes import UNUSED, DerivativeName, Var
from .hints import name_leaves
from .liveness import Liveness
from .namespace import identifier, numbered
from .statements import Assign, Statement, Unpack
from .syntax import variables_of

_TRIED_NAMES = 12
_MADE_UP, _USERS, _PARAMETER = range(3)  # in a merged group, the name of the highest rank wins
Pairs = list[tuple[Var, Var]]


@dataclass(eq=False)
class _Group:
    """Variables that will have one name."""

    members: int = 0
    conflicts: int = 0
    base: str = ""
    rank: int = _MADE_UP
    variables: list[Var] = field(default_factory=list)
    derivatives: list[_Group] = field(default_factory=list)
    prefix: str = ""  # if it is a derivative
    name: str = ""

    def clashes(self, other: _Group) -> bool:
        return bool(self.members & other.conflicts or other.members & self.conflicts)

    def absorb(self, other: _Group) -> None:
        self.members |= other.members
        self.conflicts |= other.conflicts

    @property
    def is_exclusive(self) -> bool:
        """Whether its name must mean nothing else. A reader can only tell the user's own reassignments apart."""
        return bool(self.derivatives) and (self.rank == _MADE_UP or not self.members)

    @property
    def is_part(self) -> bool:
        return all(getattr(var.name, "is_part", False) for var in self.variables)

    @property
    def of(self) -> list[Var]:
        names = [var.name for var in self.variables if isinstance(var.name, DerivativeName)]
        return [each for name in names for each in name.of]


def _order(group: _Group) -> float:
    """How often it has been differentiated. A tangent, or a stack of rows, comes after any cotangent."""
    return 0 if not group.prefix else int(group.prefix[1:-1] or 1) if group.prefix[0] == "d" else math.inf


class _Namer:
    def __init__(self, liveness: Liveness, inputs: dict[Var, str], free: set[Var], taken: set[str]) -> None:
        self._free, self._inputs = free, inputs
        self._barred = taken - {name for var, name in inputs.items() if var not in free} | {"_"}
        self._holders: dict[str, _Group] = {}
        self._carries: set[_Group] = set()
        self._highest: dict[str, int] = defaultdict(int)
        self._numbers: dict[str, tuple[tuple, int]] = {}  # {name: (its base and rank, its number)}
        users = {*inputs.values(), *(var.name for var in liveness.bits if var.named)}
        self._spare = next((letter for letter in "ztuvw" if letter not in users), "z")  # the base of unnamed values
        varied = [each.latest for var in liveness.bits for each in getattr(var.name, "of", ())]
        self._leaves = name_leaves([*liveness.bits, *varied])
        self.groups = {var: self._group(var, bit, liveness.conflicts[var]) for var, bit in liveness.bits.items()}

    def _group(self, var: Var, bit: int = 0, conflicts: int = 0) -> _Group:
        base = self._leaves.get(var) or var.name or "z"
        base = self._spare if base == "z" and not var.named else identifier(base)
        rank = _PARAMETER if var in self._inputs else _USERS if var.named or var.path else _MADE_UP
        prefix = var.name.prefix if isinstance(var.name, DerivativeName) and rank != _PARAMETER else ""
        return _Group(bit, conflicts, self._inputs.get(var, base), rank, [var], prefix=prefix)

    def merge(self, pairs: Pairs) -> None:
        for pair in pairs:
            first, second = sorted((self.groups[var] for var in pair), key=lambda each: (-each.rank, not each.prefix))
            differ = second.rank and first.base != second.base and not (first.prefix and first.prefix == second.prefix)
            if first is not second and not differ and not first.clashes(second) and self._free.isdisjoint(pair):
                first.absorb(second)
                first.variables += second.variables
                self.groups.update(dict.fromkeys(second.variables, first))

    def mark_previous(self, carried: Pairs) -> None:
        """Tell apart the value that a variable had at the head of a loop, where it outlives the next."""
        for param, result in carried:
            old, new = self.groups.get(param), self.groups.get(result)
            self._carries.update([new] if new else [])
            if old and new and old is not new and old.base == new.base and old.rank == _USERS and not old.prefix:
                old.base += "_prev"

    def _tie(self, group: _Group) -> None:
        """Choose the variable that a derivative is named after. That may be one which the code never computes."""
        shown = [self.groups[each.latest] for each in group.of if each.latest in self.groups]
        shown = [each for each in shown if each is not group and each.members and _order(each) < _order(group)]
        unseen = [var for each in group.of for var in (each.latest, each) if var.named or var.path]
        unseen = [var for var in unseen if not isinstance(var.name, DerivativeName)]
        if shown and (not unseen or any(each.rank or each.base == unseen[0].name for each in shown)):
            primal = max(shown, key=lambda each: (bool(each.rank), not each.base.endswith("_prev")))
        elif unseen:
            primal = self.groups.get(unseen[0]) or self.groups.setdefault(unseen[0], self._group(unseen[0]))
        else:
            group.prefix, group.base, group.rank = "", "term", _MADE_UP
            return
        primal.derivatives.append(group)

    def _is_free(self, name: str, group: _Group) -> bool:
        if name in self._barred or (holder := self._holders.get(name)) is None:
            return name not in self._barred
        if holder.clashes(group) or group.is_exclusive or holder.base:
            return False
        return not any(one.clashes(other) for one in group.derivatives for other in holder.derivatives)

    def _hold(self, name: str, group: _Group) -> None:
        group.name, holder = name, self._holders.setdefault(name, _Group())
        holder.absorb(group)
        holder.derivatives += group.derivatives
        holder.base = holder.base or name * group.is_exclusive

    def _number(self, group: _Group, spoken_for: set[str]) -> None:
        k = 1
        while group.rank != _PARAMETER:
            name = numbered(group.base, k)
            if (name not in spoken_for or (group.rank and k == 1)) and self._is_free(name, group):
                self._numbers.setdefault(name, ((group.base, group.rank), k))
                break
            # Past the first few, only the latest names are tried, or a long function takes quadratic time.
            k = max(k + 1, self._highest[group.base] - _TRIED_NAMES) if k >= _TRIED_NAMES else k + 1
        self._highest[group.base] = max(self._highest[group.base], k)
        self._hold(numbered(group.base, k), group)

    def _renumber(self, groups: list[_Group]) -> None:
        """Have `z` appear before `z_2`."""
        families: dict[tuple, list[str]] = defaultdict(list)
        for name in dict.fromkeys(group.name for group in groups):
            if name in self._numbers and name not in self._inputs.values():
                families[self._numbers[name][0]].append(name)
        pairs = (zip(own, sorted(own, key=self._numbers.__getitem__), strict=True) for own in families.values())
        traded = {old: new for each in pairs for old, new in each}
        for group in groups:
            group.name = traded.get(group.name, group.name)

    def _name_derivatives(self, primal: _Group) -> None:
        for group in sorted(primal.derivatives, key=lambda each: (each.is_part, each not in self._carries)):
            base, k = group.prefix + primal.name, 0
            is_total = not (group.is_part or self._carries.isdisjoint(primal.derivatives))
            while (name := numbered(f"{base}_{'total' if is_total else 'part'}", k) if k else base) in self._barred or (
                name in self._holders and self._holders[name].clashes(group)
            ):
                k += 1
            self._hold(name, group)
            self._name_derivatives(group)

    def name(self, order: list[Var]) -> None:
        for group in dict.fromkeys(self.groups[var] for var in order):
            if group.prefix:
                self._tie(group)
        groups = list(dict.fromkeys([*(self.groups[var] for var in order), *self.groups.values()]))
        primals = [group for group in groups if not group.prefix]
        spoken_for = {group.base for group in primals if group.rank} | set(dir(builtins))
        for group in sorted(primals, key=lambda group: (group.rank != _PARAMETER, not group.members)):
            self._number(group, spoken_for)
        self._renumber(primals)
        self._barred |= {group.name for group in primals}
        for group in primals:
            self._name_derivatives(group)


def choose_names(
    statements: list[Statement], twins: Pairs, carried: Pairs, inputs: dict[Var, str], free: set[Var], taken: set[str]
) -> dict[Var, str]:
    """`inputs` have their names already. Those in `free` are globals, so nothing else can share them."""
    liveness = Liveness()
    liveness.define(list(inputs), liveness.before(statements, 0))
    namer = _Namer(liveness, inputs, free, taken)
    namer.merge([*liveness.moves, *(pair for pair in twins if all(var in liveness.bits for var in pair))])
    namer.mark_previous(carried)
    namer.name([var for var in (*definitions(statements), *liveness.bits) if var in liveness.bits])
    return {var: "_" if var.name is UNUSED else namer.groups[var].name for var in liveness.bits}


def definitions(statements: list[Statement]) -> Iterator[Var]:
    for each in statements:
        if isinstance(each, Assign):
            yield from (target for target, source in each.pairs if source is not None)
        yield from each.targets if isinstance(each, Unpack) else variables_of(getattr(each, "target", None))
        for block in ("body", "then", "handler", "otherwise"):
            yield from definitions(getattr(each, block, []))
