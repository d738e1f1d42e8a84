"""Fuses a block's array operations into nests. A nest is a group that makes one pass over its elements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..ir.nodes import Node, Op, Var, operations, uses, variables
from ..ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ..ir.types import Shape
from ..rules.core import creation, indexing, reductions, shapes
from .aliases import Aliases
from .sizes import Sizes, shape_of

_REACH = 120  # how many nodes an operation may move down; it keeps the search linear


@dataclass(frozen=True)
class AxisIndex:
    """In the index of `take` and `scatter`: the counter of this axis of the result."""

    position: int


def kernel_primitive(name: str, **options: Any) -> Primitive:
    return Primitive(name, lambda *operands: None, lambda py, *operands: None, **options)


require = kernel_primitive("require", effect=Effect.OBSERVE)  # (a condition,) or (a length, an equal one)
take = kernel_primitive("take", hint="item")  # (array, index)
scatter = kernel_primitive("scatter", effect=Effect.WRITE)  # (array, index, value, adds, the type of what is indexed)
counter = kernel_primitive("counter", hint="indices")  # (length,)
inside = kernel_primitive("inside", hint="inside")  # (lengths, starts, counts): whether each element is in that box
padded = kernel_primitive("padded", hint="item")  # (array, starts, where it is inside): moved by `starts`, amid zeros
REDUCTIONS = {
    reductions.summed: "sum",
    reductions.multiplied: "prod",
    reductions.largest: "max",
    reductions.smallest: "min",
    reductions.any_of: "any",
    reductions.all_of: "all",
}
WRITES = (indexing.assign, indexing.accumulate)


def is_mapped(op: Op) -> bool:
    """Whether `op` is elementwise and returns a fresh array."""
    primitive = op.primitive
    if primitive.effect is not Effect.PURE or primitive.aliasing is not Aliasing.FRESH or len(op.results) != 1:
        return False
    is_step = primitive.derivative is RuleKind.ZERO and primitive.evaluate is not None
    return bool(shape_of(op.result)) and (
        is_step or primitive.derivative is RuleKind.ELEMENTWISE or primitive.formula is not None
    )


def space(op: Op) -> Shape:
    """The iteration space of an operation, or () if it cannot be part of a nest."""
    if op.primitive in REDUCTIONS or (op.primitive in WRITES and op.args[1] == indexing.WHOLE):
        return shape_of(op.args[0])
    if op.primitive is scatter:
        return op.args[4].shape
    return shape_of(op.result) if op.primitive in (take, counter, inside, padded) or is_mapped(op) else ()


def aligned(op: Op) -> list[Var]:
    """The arrays that an operation reads at the current index of its iteration space."""
    indexes = op.primitive in (take, scatter, padded, *WRITES)
    return [var for var in variables(op.args[1:] if indexes else op.args) if shape_of(var)]


@dataclass(eq=False)
class Nest:
    shape: Shape
    position: int
    ops: list[Op] = field(default_factory=list)

    def extents(self, sizes: Sizes) -> tuple[list[list], list]:
        """The lengths that each axis must equal, and those that must be 1. Each is an operand or (array, axis)."""
        inner = {var for op in self.ops for var in op.results}
        found: list[list] = [[] for _ in self.shape]
        units: list = []
        for op in self.ops:
            is_given = [False] * len(self.shape)
            for var in aligned(op):
                for axis, dim in enumerate(shape_of(var), len(self.shape) - len(shape_of(var))):
                    is_given[axis] |= not sizes.is_unit(dim)
                    if var not in inner and dim != 1:
                        source = var, axis - len(self.shape) + len(shape_of(var))
                        (units if sizes.is_unit(dim) else found[axis]).append(source)
            for axis, source in _own_lengths(op):
                found[axis].append(source)
                is_given[axis] = True
            for axis in range(len(self.shape)):
                found[axis] += [1] * (not is_given[axis] or sizes.is_unit(self.shape[axis]))
        return found, units


def _own_lengths(op: Op) -> list[tuple[int, Any]]:
    if op.primitive in (creation.filled, counter, inside):
        return list(enumerate(op.args if op.primitive is counter else op.args[op.primitive is creation.filled]))
    if op.primitive in (take, scatter):
        return [(part.position, (op.args[0], k)) for k, part in enumerate(op.args[1]) if isinstance(part, AxisIndex)]
    return [(k, (op.args[0], k)) for k in range(len(space(op)))] if op.primitive in WRITES else []


def _units(op: Op, sizes: Sizes) -> list[bool]:
    return list(map(sizes.is_unit, space(op)))


class _Fuser:
    def __init__(self, nodes: list[Node], aliases: Aliases, sizes: Sizes) -> None:
        self._nodes, self._aliases, self._sizes = nodes, aliases, sizes
        self._slots: dict[Node, int] = {}
        self._users: dict[Var, list[Node]] = defaultdict(list)
        self._memory: dict[Node, tuple[set, set, bool]] = {}
        self.nests: dict[int, Nest] = {}
        self.fused: set[Op] = set()

    def _touches(self, node: Node) -> tuple[set, set, bool]:
        """(memory read, memory written, whether the node is a barrier to reordering)"""
        if node not in self._memory:
            ops, aliases = operations([node]), self._aliases
            is_blind = isinstance(node, Op) and (
                node.primitive in shapes.MEASURES or node.primitive.aliasing is Aliasing.VIEW
            )
            reads = set().union(*map(aliases.storage, () if is_blind or not aliases.writes else uses([node])))
            writes = set().union(*(aliases.hit_by(op) for op in ops if op.primitive.effect is Effect.WRITE))
            is_seen = any(
                op.primitive.effect not in (Effect.PURE, Effect.LOAD, Effect.WRITE) and op.primitive is not require
                for op in ops
            )
            self._memory[node] = reads, writes, is_seen
        return self._memory[node]

    def _may_sink(self, ops: list[Op], start: int, nest: Nest) -> bool:
        reads = set().union(*(self._touches(op)[0] for op in ops))
        writes = set().union(*(self._touches(op)[1] for op in ops))
        for position in range(start + 1, nest.position + 1):
            node = self._nodes[position]
            for other in self.nests[position].ops if position in self.nests else [node] * (node not in self.fused):
                their_reads, their_writes, is_seen = self._touches(other)
                if is_seen or not reads.isdisjoint(their_writes) or not writes.isdisjoint(their_reads):
                    if position < nest.position or not all(self._meet_in_step(op, other) for op in ops):  # type: ignore[arg-type]
                        return False
        return True

    def _meet_in_step(self, one: Op, other: Op) -> bool:
        """Whether what each writes, the other touches only through the same variable and at the current index."""
        for write, op in ((one, other), (other, one)):
            if write.primitive.effect is Effect.WRITE:
                target, hit = write.args[0], self._aliases.hit_by(write)
                touched = [var for var in variables(op.args) if not hit.isdisjoint(self._aliases.storage(var))]
                in_step = aligned(op).count(target) + (op.primitive in WRITES and op.args[0] is target)
                is_plain = (
                    write.primitive in WRITES
                    and not write.args[3:]
                    and _units(op, self._sizes) == _units(write, self._sizes)
                )
                if touched and not (is_plain and len(touched) == in_step):
                    return False
        return True

    def _feeds(self, op: Op, nest: Nest) -> bool:
        """Whether the nest reads the result of `op` only at the current index, and without broadcasting it."""
        is_unit = self._sizes.is_unit
        users = [user for var in op.results for user in self._users[var] if user in nest.ops]
        if users and (op.primitive in REDUCTIONS or _units(op, self._sizes) != list(map(is_unit, nest.shape))):
            return False
        return all(variables(user.args).count(op.result) == aligned(user).count(op.result) for user in users)

    def _home(self, ops: list[Op], start: int) -> Nest | None:
        """A later nest that `ops` can join: the one with their first user, or one that shares an input."""
        users = [user for op in ops for var in op.results for user in self._users[var] if user not in ops]
        limit = min((self._slots[user] for user in users), default=len(self._nodes))
        nest = self.nests.get(limit)
        if nest is not None and limit - start < _REACH and all(self._feeds(op, nest) for op in ops):
            if self._may_sink(ops, start, nest):
                return nest
        read = {var for op in ops for var in aligned(op)}
        for position in range(start + 1, min(limit, start + _REACH)):
            nest = self.nests.get(position)
            if nest and nest.shape == space(ops[-1]) and any(not read.isdisjoint(aligned(op)) for op in nest.ops):
                return nest if self._may_sink(ops, start, nest) else None
        return None

    def _join(self, ops: list[Op], nest: Nest) -> None:
        nest.ops[:0] = ops
        self._slots.update(dict.fromkeys(ops, nest.position))
        self.fused.update(ops)

    def run(self, is_wanted: Callable[[Op], bool]) -> None:
        for position, node in reversed(list(enumerate(self._nodes))):
            self._slots[node] = position
            if isinstance(node, Op) and is_wanted(node) and space(node):
                nest = self._home([node], position)
                self._join([node], nest or self.nests.setdefault(position, Nest(space(node), position)))
            for var in uses([node]):
                self._users[var].append(node)
        for position in sorted(self.nests, reverse=True):
            if nest := self._home(self.nests[position].ops, position):
                self._join(self.nests.pop(position).ops, nest)


def fuse(
    nodes: list[Node], aliases: Aliases, sizes: Sizes, is_wanted: Callable[[Op], bool] = bool
) -> list[Node | Nest]:
    """The block, with each nest at the position of its last operation."""
    fuser = _Fuser(nodes, aliases, sizes)
    fuser.run(is_wanted)
    return [fuser.nests.get(k, node) for k, node in enumerate(nodes) if k in fuser.nests or node not in fuser.fused]


def sink_scalars(block: list[Node], may_wait: Callable[[Op], bool]) -> list[Node]:
    """The block with operations on scalars moved down to their first use, so that `total / n` does not block fusion."""
    waiting: dict[Var, Op] = {}
    moved: list[Node] = []
    for node in block:
        if isinstance(node, Op) and may_wait(node) and not shape_of(node.result):
            waiting[node.result] = node
            continue
        needed = set(uses([node])) if waiting else set()
        for var, op in reversed(waiting.items()):
            needed.update(variables(op.args) if var in needed else ())
        moved += [*(waiting.pop(var) for var in list(waiting) if var in needed), node]
    return [*moved, *waiting.values()]
