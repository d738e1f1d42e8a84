"""Gives a replay of a function the integers and flags that steer it: indices, lengths, branches and trip counts.

What the replay cannot cheaply compute again is recorded by the function, and makes up the key of the pattern.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...analysis.aliases import Aliases, holds_array
from ...ir.builder import Builder
from ...ir.nodes import Carry, Function, If, Loop, Node, Read, Record, Var, map_operand, one_sided, type_of, variables
from ...ir.primitive import Effect, Primitive
from ...ir.types import Dim, Numeric, Object, Tape, is_fixed
from ...rules.core import arithmetic, creation, indexing, shapes

_ON_INTEGERS = (indexing.view, indexing.gather, creation.counting)


class Untraceable(Exception):
    """The replay cannot follow this function."""


def require(condition: Any) -> None:
    if not condition:
        raise Untraceable


@dataclass(eq=False)
class Scope:
    """A block of the function, and the block that replays it."""

    block: list[Node]
    nodes: list[Node]
    owner: If | Loop | None = None
    parent: Scope | None = None
    loop: Loop | None = None  # the replay of its owner, if that is a loop
    current: Node | None = None
    known: dict[Any, Any] = field(default_factory=dict)
    counters: list[tuple[Carry, Carry]] = field(default_factory=list)  # whose next value is still to be replayed


def _is_discrete(var: Var) -> bool:
    return isinstance(var.type, Numeric) and not var.type.inexact


class Keys:
    def __init__(self, function: Function, aliases: Aliases) -> None:
        self.aliases, self.builder = aliases, Builder()
        self.scope = self.top = Scope(function.body, self.builder.nodes)
        self.passed: dict[Var, Any] = {}  # {parameter of the replay: its value in the function}
        self.twins: dict[Var, Any] = {}  # what stands for each float in the replay
        self.homes: dict[Var, Scope] = {}
        self._with_length: dict[Dim, tuple[Var, int]] = {}
        for var in aliases.inputs:
            self._note_lengths(var)

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        return self.builder.emit(primitive, *args, type_=type_)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        try:
            with self.builder.into(scope.nodes):
                yield scope
        finally:
            self.scope = outer

    def steps(self) -> Iterator[Node]:
        """The nodes of the current block."""
        scope = self.scope
        self.homes.update(dict.fromkeys(scope.owner.params if scope.owner else (), scope))
        for node in list(scope.block):
            scope.current = node
            self.homes.update(dict.fromkeys(node.results, scope))
            yield node
            for var in node.results if scope is self.top else ():
                self._note_lengths(var)
        scope.current = None

    def _note_lengths(self, var: Var) -> None:
        for axis, dim in enumerate(getattr(var.type, "shape", ()) if not var.optional else ()):
            if is_fixed(dim):
                self._with_length.setdefault(dim, (var, axis))

    def home(self, var: Var) -> Scope:
        """One that some paths leave unset can be read only where it is used."""
        return self.scope if var.optional else self.homes.get(var, self.top)

    # Recording

    def recorded(self, value: Any, scope: Scope) -> Var:
        """A variable of the replay, which has the value that the function has in this block."""
        found, name, owner = type_of(value), getattr(value, "name", None), scope.owner
        if isinstance(owner, If):
            merged = Var(found, name, optional=True)
            owner.merges.append(one_sided(value, merged, scope.block is owner.then))
            return self.recorded(merged, scope.parent)  # type: ignore[arg-type]
        own = Var(Object(list) if isinstance(found, Tape) else found, name, name is not None)
        if owner is None:
            self.passed[own] = value
        else:
            owner.records.append(Record(value, tape := Var(Tape(found), f"{name or 'step'}s")))
            scope.loop.reads.append(Read(self.recorded(tape, scope.parent), own, True))  # type: ignore[arg-type, union-attr]
        return own

    def insert(self, primitive: Primitive, *args: Any, derived: int = 0) -> Any:
        """Have the function compute this just before the current step."""
        scope, builder = self.scope, Builder(derived=derived)
        builder.location = scope.current.location if scope.current else None
        made = builder.emit(primitive, *args)
        place = len(scope.block) if scope.current is None else scope.block.index(scope.current)
        scope.block[place:place] = builder.nodes
        self.homes.update(dict.fromkeys(builder.definitions, scope))
        return made

    def beside(self, primitive: Primitive, *args: Any) -> Var:
        """The same, with the result in the replay."""
        made = self.insert(primitive, *args)
        made.name = getattr(args[0], "name", None) if primitive is arithmetic.snapshot else primitive.hint
        return self.recorded(made, self.scope)

    def after(self, primitive: Primitive, *args: Any) -> Var:
        """Have the function compute this at the end of the current block."""
        made = Builder(self.scope.block).emit(primitive, *args)
        made.name = primitive.hint
        return self.recorded(made, self.scope)

    # Values

    def value(self, operand: Any) -> Any:
        """The operand in the replay. It holds no floats that have a derivative."""
        return map_operand(self._value, operand)

    def _value(self, var: Var) -> Any:
        if holds_array(var) and self.aliases.is_mutable(var):
            return self.beside(arithmetic.snapshot, var)
        with self.inside(home := self.home(var)):
            if var not in home.known:
                again = self._again(var) if self.homes.get(var) is home else None
                home.known[var] = self.recorded(var, home) if again is None else again
        return home.known[var]

    def _again(self, var: Var) -> Any:
        """Compute it in the replay, if it follows from integers alone. Otherwise None."""
        scope, op = self.scope, self.aliases.definition.get(var)
        if op is None:
            carries = scope.owner.carries if isinstance(scope.owner, Loop) else []
            carry = next((each for each in carries if each.param is var), None)
            is_counter = carry and _is_discrete(var) and not (holds_array(var) or var.optional or carry.result.optional)
            return self._counter(carry) if carry and is_counter else None
        if op.primitive is shapes.dimension:
            return self.length(*op.args)
        if op.primitive is shapes.size:
            return functools.reduce(functools.partial(self.emit, arithmetic.multiply), self.shape(op.args[0]), 1)
        primitive, operands = op.primitive, variables(op.args)
        is_plain = primitive.evaluate or primitive.formula or primitive.moves or primitive in _ON_INTEGERS
        if op.tried or primitive.effect is not Effect.PURE or not (is_plain and all(map(_is_discrete, operands))):
            return None
        if any(map(self.aliases.is_mutable, operands)):
            return None
        if scope is self.top and any(map(holds_array, (var, *operands))):
            return None  # comparing an array is quicker than making it
        made = self.emit(primitive, *self.value(op.args), type_=var.type)
        if isinstance(made, Var):
            made.name, made.named = var.name, var.named
        return made

    def _counter(self, carry: Carry) -> Var:
        scope, param = self.scope, replace(carry.param, became=None)
        assert scope.parent and scope.loop
        with self.inside(scope.parent):
            own = Carry(self.value(carry.initial), param, None, replace(param))
        scope.loop.carries.append(own)
        scope.counters.append((carry, own))
        return param

    def close_loop(self) -> None:
        while self.scope.counters:
            carry, own = self.scope.counters.pop()
            own.next = self.value(carry.next)

    def length(self, var: Var, axis: int) -> Any:
        if isinstance(dim := var.type.shape[axis], int):  # type: ignore[union-attr]
            return dim
        if var not in self.twins:
            var, axis = self._with_length.get(dim, (var, axis))
        if var in self.twins:
            return self.emit(shapes.dimension, self.twins[var], axis)
        home = self.home(var)
        if (place := dim if is_fixed(dim) else (var, axis)) not in home.known:
            made = Builder(home.block).emit(shapes.dimension, var, axis)
            made.name = "n"
            home.known[place] = self.recorded(made, home)
        return home.known[place]

    def shape(self, operand: Any) -> tuple:
        found = type_of(operand)
        return tuple(self.length(operand, axis) for axis in range(getattr(found, "ndim", 0)))
