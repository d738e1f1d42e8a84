"""Which arrays may share memory, and when that memory may be written.

Time is a node's position in the text. A use inside a loop lasts until the end of the loop.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from ..ir.nodes import Function, Loop, Node, Op, Var, variables
from ..ir.primitive import Aliasing, Effect
from ..ir.types import Kind, Numeric, Tape, Type, is_array_type
from ..rules.core import objects

_INPUT = "any input"
_LOADED = "anything that came out of a container or a call"
_ESCAPED = "anything that unknown code can reach"
END = 1 << 60


class Earlier(NamedTuple):
    """The memory that `root`, defined in a loop, allocated in earlier iterations."""

    root: Var


def item_type(found: Type) -> Type:
    return item_type(found.item) if isinstance(found, Tape) else found


def holds_array(var: Var) -> bool:
    found = var.type
    return found.kind is Kind.ARRAY if type(found) is Numeric else is_array_type(item_type(found))


def is_load(op: Op) -> bool:
    """For an operation whose operands escape: whether it reads escaped memory, and runs no other code."""
    return op.primitive.effect is Effect.LOAD or op.primitive is objects.expect


def is_call(op: Op) -> bool:
    return op.primitive.effect in (Effect.CALL, Effect.OBSERVE) and not is_load(op)


def closure(start: Iterable[Any], edges: Any) -> set:
    """Every node reachable from `start` along `edges`."""
    found = set(start)
    pending = list(found)
    while pending:
        for other in edges.get(pending.pop(), ()):
            if other not in found:
                found.add(other)
                pending.append(other)
    return found


class Aliases:
    def __init__(self, function: Function, separate: Collection[Var] = (), groups: Mapping | None = None) -> None:
        """Variables in `separate` own their memory, whatever defines them. Inputs in different `groups` share none."""
        self._separate, self._groups = separate, groups or {}
        self.definition: dict[Var, Op] = {}
        self.parents: dict[Var, list[Var]] = defaultdict(list)
        self.children: dict[Var, list[Var]] = defaultdict(list)
        self.position: dict[Node, int] = {}
        self.born: dict[Var, int] = {}
        self.last_use: dict[Var, int] = {}
        self.inputs: dict[Var, None] = {}
        self.loaded: set[Var] = set()
        self.escaping: set[Var] = set()
        self._identified: set[Var] = set()
        self.writes: list[Op] = []
        self.has_calls = self.has_loads = self.ends_with_writes = False
        self._around: dict[Node, list[int]] = {}  # the starts of the loops around a node, outermost first
        self._leaves: dict[tuple[Var, Var], int] = {}  # {alias edge that leaves an iteration: start of its loop}
        self._loops: list[tuple[int, set[Var]]] = []
        self._clock = 0
        self._block(function.body)
        self._clock += 1
        self._use(function.result)
        self.returned = {var for var in variables(function.result) if holds_array(var)}
        if function.shared:
            self.escaping |= self.returned
        self._roots = self._find_roots()
        self._exposed = {_INPUT, _LOADED, *self._groups.values()}
        self._exposed.update(*map(self.roots, self.escaping | self.returned | self._identified))
        self._exposed |= {Earlier(key) if isinstance(key, Var) else getattr(key, "root", key) for key in self._exposed}
        self._times: dict[Hashable, list[int]] = defaultdict(list)
        for op in self.writes:
            for key in self.hit_by(op):
                self._times[key].append(self.position[op])

    def overwrite_at_the_end(self, reachable: Iterable[Var]) -> None:
        """Record that later code may write into `reachable`, and into any input, loaded or escaped memory."""
        self.ends_with_writes = True
        for key in {_INPUT, _LOADED, _ESCAPED}.union(*map(self.roots, filter(holds_array, reachable))):
            self._times[key].append(END - 1)
            if isinstance(key, Earlier):
                self._times[key.root].append(END - 1)

    def _use(self, operand: Any) -> None:
        for var in variables(operand):
            if var not in self.born:
                self.born[var] = -1
                if holds_array(var):
                    self.inputs[var] = None
            self.last_use[var] = self._clock
            for start, outer_uses in self._loops:
                if self.born[var] < start:
                    outer_uses.add(var)
                    break

    def _link(self, parent: Var, child: Var) -> None:
        self.parents[child].append(parent)
        self.children[parent].append(child)

    def _block(self, nodes: list[Node]) -> None:
        around = [first for first, _ in self._loops]
        for node in nodes:
            start = self.position[node] = self._clock = self._clock + 1
            self._around[node] = around
            if isinstance(node, Op):
                self._use(node.args)
                self._operation(node)
            else:
                self._use(node.entry_operands)
                self._region(node, start)
            for var in node.results:  # a tape holds its first entry from the start of its loop
                self.born[var] = start if type(var.type) is Tape else self._clock

    def _region(self, node: Node, start: int) -> None:
        if isinstance(node, Loop):
            self._loops.append((start, set()))
            self.born.update(dict.fromkeys(node.params, start))
            self._use([read.tape for read in node.reads])
        for block, yields in zip(node.blocks, node.exit_operands, strict=True):
            self._block(block)
            self._clock += 1
            self._use(yields)
        if isinstance(node, Loop):
            self.last_use.update(dict.fromkeys(self._loops.pop()[1], self._clock))
        for sources, targets in node.transfers:
            for source in filter(holds_array, variables(sources)):
                for target in variables(targets):
                    if holds_array(target):
                        self._link(source, target)
                        if isinstance(node, Loop) and self.born[source] >= start:
                            self._leaves[source, target] = start
                    else:
                        self.escaping.add(source)

    def _operation(self, op: Op) -> None:
        aliasing, effect = op.primitive.aliasing, op.primitive.effect
        if effect in (Effect.WRITE, Effect.CALL):
            self.writes.append(op)
        if op.primitive.identifies:
            self._identified.update(filter(holds_array, variables(op.args)))
        if aliasing is Aliasing.ESCAPE:
            self.escaping.update(filter(holds_array, variables(op.args)))
            self.has_calls |= is_call(op)
            self.has_loads |= is_load(op)
        for k, result in enumerate(op.results):
            self.definition[result] = op
            if not holds_array(result) or result in self._separate:
                continue
            if aliasing is Aliasing.ESCAPE:
                self.loaded.add(result)
            elif aliasing is Aliasing.INPUT:
                self.inputs[result] = None
            elif aliasing is not Aliasing.FRESH:
                viewed = op.primitive.sources(op.args, k) if op.primitive.sources else op.args
                is_named = aliasing is Aliasing.VIEW or op.primitive.sources  # such a view may have another dtype
                for parent in variables(op.args[0] if aliasing is Aliasing.VIEW else viewed):
                    if holds_array(parent) and (is_named or parent.type.dtype == result.type.dtype):  # type: ignore[union-attr]
                        self._link(parent, result)

    def _find_roots(self) -> dict[Var, set]:
        found: dict[Var, set] = defaultdict(set)
        pending = [(var, self._root_key(var)) for var in self.children if var not in self.parents]
        while pending:
            var, key = pending.pop()
            if key not in found[var]:
                found[var].add(key)
                for child in self.children.get(var, ()):
                    is_over = isinstance(key, Var) and self.born[key] > self._leaves.get((var, child), END)
                    pending.append((child, Earlier(key) if is_over else key))  # type: ignore[arg-type]
        return found

    def _root_key(self, var: Var) -> Hashable:
        return self._groups.get(var, _INPUT) if var in self.inputs else _LOADED if var in self.loaded else var

    def roots(self, var: Var) -> set:
        """The allocations that a variable may view."""
        return self._roots.get(var) or {self._root_key(var)}

    def is_exposed(self, var: Var) -> bool:
        """Whether the caller or unknown code can reach its memory."""
        return not self._exposed.isdisjoint(self.roots(var))

    def storage(self, var: Var) -> set:
        """Memory keys of `var`. They intersect `hit_by(op)` if `op` may change its contents."""
        if not holds_array(var):
            return set()
        keys = self.roots(var) | {Earlier(key) for key in self.roots(var) if isinstance(key, Var)}
        return keys | {_ESCAPED} if self.is_exposed(var) else keys

    def may_overlap(self, one: Var, other: Var) -> bool:
        first, second = ({getattr(key, "root", key) for key in self.roots(var)} for var in (one, other))
        is_unknown = _LOADED in first | second and self.is_exposed(one) and self.is_exposed(other)
        return is_unknown or not first.isdisjoint(second)

    def hit_by(self, op: Op) -> set:
        if op.primitive.effect is Effect.CALL or _LOADED in self.roots(op.args[0]):
            return {_ESCAPED}.union(self.roots(op.args[0]) if op.primitive.effect is Effect.WRITE else ())
        return self.roots(op.args[0]) | {_LOADED} if self.is_exposed(op.args[0]) else self.roots(op.args[0])

    def _hits(self, key: Hashable, after: int, before: int) -> bool:
        times = self._times.get(key, ())
        return (k := bisect.bisect_right(times, after)) < len(times) and times[k] < before

    def written_between(self, var: Var, after: int, before: int) -> bool:
        return any(self._hits(key, after, before) for key in self.storage(var))

    def is_mutable(self, var: Var) -> bool:
        return bool(self._times) and not self._times.keys().isdisjoint(self.storage(var))

    def written_after(self, var: Var, op: Op) -> bool:
        """Whether `var` may be overwritten after `op` reads it."""
        for key in self.storage(var) if self.writes or self.ends_with_writes else ():
            # A write that precedes `op` in a loop also follows it, if the array outlives an iteration.
            born = self.born[key] if isinstance(key, Var) else -1
            if self._hits(key, next((start for start in self._around[op] if start > born), self.position[op] - 1), END):
                return True
        return False

    def written_while_live(self, var: Var) -> bool:
        return self.written_between(var, self.born[var], self.last_use.get(var, -1))

    def has_identity(self, var: Var) -> bool:
        """Whether the array is exposed or mutable, so that an equal array cannot replace it."""
        return holds_array(var) and (self.is_exposed(var) or self.is_mutable(var))
