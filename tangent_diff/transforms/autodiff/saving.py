"""Makes values of the forward pass available to the backward pass: on tapes, or by recomputing them."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...analysis.aliases import Aliases
from ...ir.builder import Builder
from ...ir.nodes import If, Loop, Node, Op, Read, Record, Var, map_operand, one_sided, variables
from ...ir.primitive import Aliasing, Effect, Primitive
from ...ir.types import INT, Tape, is_array_type
from ...rules.core import arithmetic, indexing, objects, shapes
from .undoing import undone_arrays, whole_array

_CHEAP = {
    arithmetic.add,
    arithmetic.subtract,
    arithmetic.multiply,
    arithmetic.negative,
    indexing.gather,
    shapes.dimension,
}
_RECOMPUTED_DEPTH = 3


@dataclass(eq=False)
class BlockPair:
    """A block of the forward pass, and the block that reverses it."""

    forward: list[Node]
    backward: list[Node]
    parent: BlockPair | None = None
    region: If | Loop | None = None
    mirror: Loop | None = None
    saved: dict[Var, Any] = field(default_factory=dict)
    terms: dict[Var, list] = field(default_factory=lambda: defaultdict(list))

    @property
    def loop(self) -> BlockPair | None:
        """The innermost loop that this block is, or is in."""
        return self if self.mirror is not None else self.parent and self.parent.loop


def twin(var: Var, type_: Any = None, optional: bool = False) -> Var:
    return Var(type_ or var.type, var.name, var.named, var.optional or optional, path=var.path)


class Saver:
    def __init__(self, builder: Builder, aliases: Aliases) -> None:
        self._builder, self._aliases = builder, aliases
        self._homes: dict[Var, BlockPair] = {}
        self._before: dict[Node, list[Node]] = defaultdict(list)
        self._after: dict[Node, list[Node]] = defaultdict(list)
        self._scopes: list[BlockPair] = []
        self._undone: dict[Var, Var] = {}  # {array: its copy, in which the backward pass undoes the writes}

    @property
    def scope(self) -> BlockPair:
        return self._scopes[-1]

    def home(self, var: Var) -> BlockPair:
        """The block that defines a variable of the forward pass."""
        return self._homes.get(var) or self._scopes[0]

    @contextlib.contextmanager
    def reversing(
        self, forward: list[Node], backward: list[Node], region: Any = None, mirror: Loop | None = None
    ) -> Iterator[BlockPair]:
        scope = BlockPair(forward, backward, self._scopes[-1] if self._scopes else None, region, mirror)
        defined = [*(var for node in forward for var in node.results), *(region.params if region else ())]
        self._homes.update(dict.fromkeys(defined, scope))
        self._scopes.append(scope)
        with self._builder.into(backward):
            yield scope
        self._scopes.pop()
        forward[:] = [
            each for node in forward for each in (*self._before.pop(node, ()), node, *self._after.pop(node, ()))
        ]

    def beside(self, op: Op, primitive: Primitive, *args: Any, after: bool = False, result: Var | None = None) -> Var:
        """Add an operation to the forward pass."""
        result = result or Var(primitive.infer(*args))
        (self._after if after else self._before)[op].append(Op(primitive, args, [result], op.location, op.derived))
        self._homes[result] = self.scope
        return result

    def insert_before(self, op: Op, new: Op) -> None:
        self._before[op].append(new)

    def insert_after(self, op: Op, nodes: list[Node]) -> set[Var]:
        """Add code to the forward pass, and return the variables that it defines."""
        self._after[op] += nodes
        return {self.adopt(var) for node in nodes for var in node.results}

    def adopt(self, var: Var) -> Var:
        """Register a new variable as defined in the forward block that is being reversed."""
        self._homes[var] = self.scope
        return var

    def value(self, operand: Any, op: Op) -> Any:
        """An operand or result as `op` saw it: a copy, if it is overwritten later."""

        def keep(var: Var) -> Any:
            if not (is_array_type(var.type) and self._aliases.written_after(var, op)):
                return self.fetch(var)
            snapshot = Var(var.type, var.name and f"{var.name}_then")
            if op.primitive.effect is not Effect.WRITE and whole_array(self._aliases, var, self._undone):
                self._builder.nodes.append(Op(arithmetic.snapshot, (self._as_then(var),), [snapshot], *self._origin))
                return snapshot
            self.beside(op, arithmetic.snapshot, var, after=var in op.results, result=snapshot)
            return self.fetch(snapshot)

        return map_operand(keep, operand)

    @property
    def _origin(self) -> tuple:
        return self._builder.location, self._builder.derived

    def _as_then(self, var: Var) -> Var:
        if var in self._undone:
            return self._undone[var]
        op = self._aliases.definition[var]
        return self._builder.emit(op.primitive, self._as_then(op.args[0]), *self.fetch(op.args[1:]), type_=var.type)

    @contextlib.contextmanager
    def undoing(self, loop: Loop) -> Iterator[None]:
        """While the loop is reversed, some arrays are brought back to their earlier contents instead of being saved."""
        arrays = [
            var
            for var in undone_arrays(loop, self._aliases)
            if not any(self._aliases.may_overlap(var, other) for other in self._undone)
        ]
        for var in arrays:
            self._after[loop].append(Op(arithmetic.snapshot, (var,), [end := self.adopt(twin(var))], *self._origin))
            self._undone[var] = self._builder.emit(arithmetic.snapshot, self.fetch(end))
            self._undone[var].name = f"{var.name or 'z'}_then"
        yield
        for var in arrays:
            del self._undone[var]

    def undo(self, write: Op) -> None:
        if whole_array(self._aliases, target := write.args[0], self._undone):
            primitive = indexing.read(write.args[1], target)
            old = self.beside(write, primitive, *write.args[:2])
            old = self.beside(write, arithmetic.snapshot, old) if primitive is indexing.view else old
            old.name = "overwritten"
            self._builder.emit(
                indexing.assign, self._as_then(target), self.value(write.args[1], write), self.fetch(old)
            )

    def fetch(self, operand: Any) -> Any:
        """The operand, made available to the current backward block by recomputing, merging or taping it."""
        if type(operand) is not Var:
            return map_operand(self.fetch, operand)
        scope = self._homes.get(operand)
        if scope is None or scope.parent is None:
            return operand
        if operand not in scope.saved:
            scope.saved[operand] = self._bring(scope, operand)
        return scope.saved[operand]

    def _bring(self, scope: BlockPair, var: Var) -> Any:
        assert scope.parent is not None
        if scope.loop is not None and self._cost(var, scope.loop, _RECOMPUTED_DEPTH) <= (scope.mirror is None):
            op = self._aliases.definition.get(var)
            if op is not None and self._is_cheap(op):
                location = self._builder.location
                if location and op.may_fail:  # the original may be dropped, and then this copy raises in its place
                    location = replace(location, repeats=op.location)
                again = Op(op.primitive, self.fetch(op.args), [twin(var)], location, self._builder.derived)
                again.result.named = False
                scope.backward.append(again)
                return again.result
        if isinstance(scope.region, If):
            merged = twin(var, optional=True)
            scope.region.merges.append(one_sided(var, merged, scope.forward is scope.region.then))
            self._homes[merged] = scope.parent
            return self.fetch(merged)
        return self.taped(scope, var)

    def taped(self, scope: BlockPair, value: Any) -> Var:
        assert isinstance(scope.region, Loop) and scope.mirror is not None and scope.parent is not None
        param = twin(value) if isinstance(value, Var) else Var(INT)
        if isinstance(value, Var) and param.name is None and value in self._aliases.definition:
            param.name = value.name = self._aliases.definition[value].primitive.hint
        tape = Var(Tape(param.type), "tape")
        self._homes[tape] = scope.parent
        scope.region.records.append(Record(value, tape))
        scope.mirror.reads.append(Read(self.fetch(tape), param))
        return param

    def _is_cheap(self, op: Op) -> bool:
        if op.primitive.aliasing is Aliasing.VIEW:
            return op.primitive not in (arithmetic.identity, objects.recall)
        if op.primitive not in _CHEAP or is_array_type(op.result.type) or getattr(op.result.type, "device", False):
            return False
        return op.primitive is shapes.dimension or not any(map(self._aliases.is_mutable, variables(op.args)))

    def _cost(self, var: Var, loop: BlockPair, depth: int) -> int:
        """The number of new tape entries that `var` needs, if cheap operations are recomputed."""
        home = self._homes.get(var)
        if home is None or home.loop is not loop or var in home.saved or var is getattr(loop.region, "index", None):
            return 0
        op = self._aliases.definition.get(var)
        if op is None or depth == 0 or not self._is_cheap(op):
            return 1
        total = sum(self._cost(each, loop, depth - 1) for each in set(variables(op.args)))
        return total if depth == _RECOMPUTED_DEPTH else min(total, 1)
