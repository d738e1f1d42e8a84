"""Batches blocks, branches and loops. What cannot be batched runs in a loop over the examples, as briefly as it can."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from ...analysis.aliases import closure, holds_array
from ...analysis.sizes import shape_of
from ...ir.builder import Builder
from ...ir.cloning import instantiate
from ...ir.nodes import (
    UNSET,
    Attempt,
    Carry,
    Function,
    If,
    Loop,
    Merge,
    Node,
    Op,
    Read,
    Record,
    Var,
    free_variables,
    numeric_type,
    operations,
    uses,
    variables,
    walk,
)
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import INT, Kind, Length, Numeric, is_array_type
from ...rules.core import arithmetic, creation, custom_rules, flags, indexing, logic, objects, reductions, shapes
from ...rules.core.selection import select
from . import forms, indices, pointwise
from .stacks import Stacks, rank
from .varying import Unbatchable, Variation, control, has_effect, is_isolated, require, writes_outside


class Batcher:
    def __init__(self, builder: Builder, variation: Variation, jit: bool = False) -> None:
        self.builder, self.emit, self.variation, self._jit = builder, builder.emit, variation, jit
        self._wide: set[Var] = set()  # Python integers that a stack may not be able to hold

    @contextlib.contextmanager
    def whole_or_nothing(self) -> Iterator[None]:
        with self.builder.into([]) as nodes:
            yield
        self.builder.nodes += nodes

    def block(self, stacks: Stacks, nodes: list[Node], yields: Any) -> None:
        k = 0
        while k < len(nodes):
            node, end = nodes[k], k + 1
            self.builder.location, self.builder.derived = node.location, getattr(node, "derived", 0)
            try:
                with self.whole_or_nothing():
                    self.node(stacks, node)
            except Unbatchable:
                end = k + self.alone(stacks, nodes[k:], yields)
            else:
                for var in node.results:
                    stacks.note(var)
            k = end

    def node(self, stacks: Stacks, node: Node) -> None:
        if not self.variation.touches(node):
            self.builder.nodes.append(node)
        elif isinstance(node, Op):
            self.operation(stacks, node)
        elif isinstance(node, Loop):
            require(not stacks.varies(control(node)))
            self._loop(stacks, node)
        elif stacks.varies(node.condition):
            self._varying_branch(stacks, node)
        else:
            self._branch(stacks, node)

    # Operations

    def operation(self, stacks: Stacks, op: Op) -> None:
        primitive = op.primitive
        require(not op.tried)
        if primitive in (flags.require_finite, objects.evaluated):
            self.emit(primitive, *(stacks.padded(arg, 0) for arg in op.args))
        elif primitive is pointwise.as_in_python:
            self.emit(primitive, op.args[0], *(stacks.padded(arg, rank(op.args[1])) for arg in op.args[1:]))
        elif primitive in (indexing.assign, indexing.accumulate):
            indices.write(stacks, op)
        elif primitive is custom_rules.attach:
            require(not self.variation.has_rules)
            for value, result in zip(op.args[0], op.results, strict=True):
                if stacks.varies(result):
                    stacks.keep(result, self.emit(arithmetic.snapshot, stacks.whole(value, result)))
                else:
                    self.builder.nodes.append(Op(arithmetic.snapshot, (value,), [result], op.location))
        elif primitive.reads_shape and not stacks.varies(op.args[1:]) and stacks.varies(op.args[0]):
            found = forms.measure(stacks, op)
            if stacks.varies(op.result):
                stacks.keep(op.result, stacks.repeated(found, is_written=True))
            else:
                self.builder.nodes.append(Op(arithmetic.identity, (found,), op.results, op.location))
        elif not stacks.varies(op.args):
            self._for_each_to_write(stacks, op)
        elif pointwise.is_pointwise(primitive):
            stacks.keep(op.result, pointwise.batched(stacks, op))
        else:
            require(len(op.results) == 1)
            stacks.keep(op.result, forms.batched(stacks, op))
        for made in operations(self.builder.nodes):
            made.is_test |= op.is_test
            made.may_fail |= op.may_fail and made.primitive is primitive

    def _for_each_to_write(self, stacks: Stacks, op: Op) -> None:
        """An array that starts out the same for all examples."""
        require(op.primitive.aliasing is Aliasing.FRESH and op.primitive.effect is Effect.PURE and len(op.results) == 1)
        require(not (op.result.optional or op.primitive is objects.zeros_if_bound))
        if op.primitive in (creation.zeros, creation.ones, creation.empty):
            stack = stacks.like(op.result, op.primitive, (stacks.count, *op.args[0]), op.args[1])
        else:
            stack = stacks.repeated(self.emit(op.primitive, *op.args, type_=op.result.type), is_written=True)
        stacks.keep(op.result, stack)

    # Branches and loops that all examples take alike

    def _nested(self, stacks: Stacks, nodes: list[Node], yields: Any, finish: Callable[[Stacks], Any]) -> tuple:
        with self.builder.into([]) as made:
            self.block(stacks, nodes, yields)
            return made, finish(stacks)

    def _handed(self, stacks: Stacks, source: Any, target: Var) -> Any:
        return stacks.whole(source, target) if stacks.varies(target) else source

    def _defined(self, stacks: Stacks, var: Var) -> Var:
        return stacks.new(var) if stacks.varies(var) else var

    def _branch(self, stacks: Stacks, node: If) -> None:
        require(not isinstance(node.condition, Attempt))

        def side(nodes: list[Node], yields: list) -> tuple:
            pairs = list(zip(yields, node.results, strict=True))
            return self._nested(stacks.inner(), nodes, yields, lambda at: [self._handed(at, *pair) for pair in pairs])

        (then, left), (otherwise, right) = map(side, node.blocks, node.exit_operands)
        merges = map(Merge, left, right, [self._defined(stacks, var) for var in node.results])
        self.builder.nodes.append(If(node.condition, then, otherwise, list(merges), node.location))

    def _loop(self, stacks: Stacks, node: Loop) -> None:
        loop, inner = copy.copy(node), stacks.inner()
        initials = [self._handed(stacks, carry.initial, carry.param) for carry in node.carries]
        loop.reads = [Read(stacks.padded(read.tape, 0), self._defined(inner, read.param)) for read in node.reads]
        params = [self._defined(inner, carry.param) for carry in node.carries]
        for var in node.params:
            inner.note(var)
        if node.index is not None:
            inner.bits[node.index] = pointwise.INDEX_BITS
        pairs = [*((c.next, c.param) for c in node.carries), *((r.value, r.tape) for r in node.records)]
        loop.body, ends = self._nested(
            inner, node.body, node.exit_operands, lambda at: [self._handed(at, *pair) for pair in pairs]
        )
        results = [self._defined(stacks, var) for var in node.results]
        loop.carries = list(map(Carry, initials, params, ends, results))
        loop.records = list(map(Record, ends[len(params) :], results[len(params) :]))
        self.builder.nodes.append(loop)

    # A branch that the examples take differently

    def _varying_branch(self, stacks: Stacks, node: If) -> None:
        require(isinstance(node.condition.type, Numeric) and not rank(node.condition))
        require(all(self._can_stack(stacks, var, may_be_unset=True) for var in node.results))
        inside = [*node.then, *node.otherwise]
        require(not any(map(has_effect, operations(inside))))
        condition = stacks.stack(node.condition)
        if numeric_type(condition).dtype.kind != "b":
            condition = self.emit(logic.not_equal, condition, 0)
        if all(self.is_harmless(stacks, each) for each in walk(inside)) and not any(
            UNSET is each for side in node.exit_operands for each in side
        ):
            return self._select(stacks, node, condition)
        require(not self._jit)  # a kernel is better off with the branch
        results = [stacks.buffer(var, creation.zeros) for var in node.results]
        for nodes, yields, is_then in zip(node.blocks, node.exit_operands, (True, False), strict=True):
            if nodes or any(each is not UNSET for each in yields):
                taken = condition if is_then else self.emit(logic.logical_not, condition)
                self._on_subset(stacks, nodes, yields, taken, results)
        stacks.of.update(zip(node.results, results, strict=True))
        return None

    def is_harmless(self, stacks: Stacks, node: Node) -> bool:
        """Whether it is cheap, and neither raises nor warns on the examples that do not take its branch."""
        if not isinstance(node, Op) or any(map(shape_of, node.results)):
            return isinstance(node, If) and not any(map(shape_of, node.results))
        if node.primitive in (arithmetic.divide, arithmetic.remainder, arithmetic.floor_divide):
            return not isinstance(node.args[1], Var) and node.args[1] != 0
        is_square = node.primitive is arithmetic.power and type(node.args[1]) is int and node.args[1] in (2, 3)
        is_square = is_square and numeric_type(node.result).kind is not Kind.PYTHON
        return (node.primitive.total or node.primitive.piecewise_polynomial or is_square) and not node.may_fail

    def _select(self, stacks: Stacks, node: If, condition: Var) -> None:
        self.block(stacks, [*node.then, *node.otherwise], node.exit_operands)
        for merge in node.merges:
            found = numeric_type(merge.result)
            chosen = self.emit(indexing.view, condition, (..., *[None] * found.ndim)) if found.ndim else condition
            sides = [
                stacks.whole(side, merge.result)
                if stacks.varies(side)
                else self.emit(arithmetic.cast, side, found.dtype)
                for side in (merge.then, merge.otherwise)
            ]
            stacks.keep(merge.result, stacks.like(merge.result, select, chosen, *sides))

    def _written_arrays(self, nodes: list[Node], yields: list) -> list[Var]:
        """The outer arrays that a side writes into. It works on copies, so none may be seen by another name."""
        aliases, outer = self.variation.aliases, list(filter(holds_array, free_variables(nodes, yields)))
        targets = [op.args[0] for op in operations(nodes) if op.primitive.effect is Effect.WRITE]
        written = [
            var for var in outer if var in closure(targets, aliases.parents) and var not in self.variation.common
        ]
        for var in written:
            require(self.variation.varies(var))
            require(not any(other is not var and aliases.may_overlap(var, other) for other in outer))
        return written

    def _on_subset(self, stacks: Stacks, nodes: list[Node], yields: list, taken: Var, results: list[Var]) -> None:
        """Run one side on the examples that take it. On the others it might raise, or never end."""
        dim = Length(object())
        count = self.emit(
            arithmetic.to_int, self.emit(reductions.summed, taken, (0,), False), type_=replace(INT, length=dim)
        )
        inner = stacks.inner(count, dim)
        side = If(self.emit(logic.greater, count, 0), [], [], [], self.builder.location)
        with self.builder.into(side.then):
            written = self._written_arrays(nodes, yields)
            for var in filter(stacks.varies, free_variables(nodes, yields)):
                require(isinstance(var.type, Numeric) and not stacks.stack(var).optional)
                inner.keep(var, inner.like(var, indexing.gather, stacks.stack(var), (taken,)))
            self.block(inner, nodes, yields)
            for var in written:
                self.emit(indexing.assign, stacks.stack(var), (taken,), inner.stack(var))
            for value, result in zip(yields, results, strict=True):
                if value is not UNSET:
                    require(not (isinstance(value, Var) and inner.of.get(value, value).optional))
                    self.emit(indexing.assign, result, (taken,), inner.padded(value, 0))
        self.builder.nodes.append(side)

    # Looping over the examples

    def _can_stack(self, stacks: Stacks, var: Var, may_be_unset: bool = False) -> bool:
        is_view = var in self.variation.aliases.parents and self.variation.is_shared(var)
        is_plain = isinstance(var.type, Numeric) and var.type.device == self.builder.device and var not in self._wide
        return is_plain and not is_view and stacks.has_known_shape(var) and (may_be_unset or not var.optional)

    def _learn_shape(self, stacks: Stacks, op: Op) -> None:
        """The shape of a differentiable result does not depend on the floats that go in, so one example shows it."""
        mapped = [var for var in dict.fromkeys(variables(op.args)) if stacks.varies(var)]
        is_smooth = op.primitive.derivative in (RuleKind.GENERAL, RuleKind.LINEAR) and not op.primitive.creates
        if is_smooth and all(getattr(var.type, "inexact", False) and var in stacks.of for var in mapped):
            if not all(map(stacks.has_known_shape, op.results)):
                first = instantiate(Function([op], op.results, mapped), [stacks.example(var, 0) for var in mapped])
                self.builder.nodes += first.body
                for var in first.result:
                    stacks.note(var)

    def alone(self, stacks: Stacks, nodes: list[Node], yields: Any, least: int = 1) -> int:
        """Loop over the first nodes, up to where all that is needed later can be stacked. Returns their number."""
        last_use = {var: k for k, node in enumerate(nodes) for var in uses([node])}
        last_use |= dict.fromkeys(variables(yields), len(nodes))
        looped: list[Node] = []
        live: list[Var] = []
        for k, node in enumerate(nodes):
            if self.variation.touches(node) or any(var in live for var in uses([node])):
                if isinstance(node, Op) and not looped:
                    self._learn_shape(stacks, node)
                for op in operations([node]):
                    if pointwise.may_wrap(stacks, op) or not self._wide.isdisjoint(variables(op.args)):
                        self._wide.update(var for var in (*op.results, *node.results) if var.type == INT)
                looped.append(node)
                live += node.results
            else:
                self._hoist(stacks, node, bool(looped))
            live = [var for var in live if last_use.get(var, -1) > k]
            if k + 1 >= least and all(stacks.varies(var) and self._can_stack(stacks, var) for var in live):
                self._over_examples(stacks, looped, live)
                return k + 1
        raise Unbatchable

    def _hoist(self, stacks: Stacks, node: Node, passes_others: bool) -> None:
        if passes_others:
            require(all(op.primitive.effect in (Effect.PURE, Effect.LOAD) for op in operations([node])))
            require(not any(map(self.variation.aliases.is_mutable, filter(holds_array, uses([node])))))
        self.builder.nodes.append(node)
        for var in node.results:
            stacks.note(var)

    def _over_examples(self, stacks: Stacks, nodes: list[Node], wanted: list[Var]) -> None:
        ops, aliases = operations(nodes), self.variation.aliases
        require(not any(op.tried or has_effect(op) or _sees_memory(op) for op in ops))
        require(not writes_outside(nodes, aliases, self.variation.varying))
        opened = sum((op.primitive is objects.enter) - (op.primitive is objects.leave) for op in ops)
        require(not opened)
        mapped = [var for var in free_variables(nodes) if stacks.varies(var)]
        results = [stacks.buffer(var, creation.empty) for var in wanted]
        loop = Loop(bounds=(0, stacks.count, 1), index=Var(INT, "k", True), location=self.builder.location)
        with self.builder.into(loop.body):
            code = instantiate(Function(nodes, wanted, mapped), [stacks.example(var, loop.index) for var in mapped])
            self.builder.nodes += code.body
            for result, value in zip(results, code.result, strict=True):
                self.emit(indexing.assign, result, (loop.index,), value)
        self.builder.nodes.append(loop)
        stacks.of.update(zip(wanted, results, strict=True))


def _sees_memory(op: Op) -> bool:
    """Whether it would notice that an example is now part of a stack."""
    is_strided = op.primitive.overlaps and op.primitive is not shapes.broadcast and "axis" not in op.primitive.positions
    return op.primitive.identifies or is_strided or custom_rules.is_deferred(op)


def _is_scalar_code(function: Function, variation: Variation) -> bool:
    made = [var for node in walk(function.body) for var in node.results if variation.varies(var)]
    return not any(is_array_type(var.type) for var in made)


def batch(
    function: Function,
    mapped: dict[Var, Var],
    builder: Builder,
    jit: bool = False,
    has_rules: bool = False,
    identities: Collection[Var] = (),
) -> Stacks:
    """Emit `function` for stacks in place of the `mapped` variables, which must all be equally long.

    What does not depend on them keeps its variables and runs once. Raises `Unbatchable`, with nothing emitted, if only
    a loop around the whole function will do.
    """
    variation = Variation(function, mapped, has_rules)
    require(variation.varying.isdisjoint(set(free_variables(function.body)) - mapped.keys()))
    require(all(numeric_type(each).device == builder.device for each in (*mapped, *mapped.values())))
    batcher, first = Batcher(builder, variation, jit), next(iter(mapped.values()))
    with batcher.whole_or_nothing():
        dim = numeric_type(first).shape[0]
        stacks = Stacks(
            builder, variation, dim if isinstance(dim, int) else builder.emit(shapes.dimension, first, 0), dim
        )
        stacks.of.update(mapped)
        stacks.identities.update(identities)
        for var in (*mapped, *free_variables(function.body, function.result)):
            stacks.note(var)
        has_regions = any(not isinstance(node, Op) and variation.touches(node) for node in function.body)
        if jit and has_regions and is_isolated(function) and _is_scalar_code(function, variation):
            batcher.alone(stacks, function.body, function.result, len(function.body))
        else:
            batcher.block(stacks, function.body, function.result)
    for var, stack in stacks.of.items():
        var.give_way(stack)
    return stacks
