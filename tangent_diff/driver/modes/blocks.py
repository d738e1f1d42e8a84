"""Runs code on a stack of examples, in blocks if its intermediate values would be large."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ...analysis.sizes import Sizes
from ...frontend.context import Context
from ...ir.builder import Builder
from ...ir.cloning import clone, instantiate
from ...ir.nodes import DerivativeName, Function, Loop, Node, Var, numeric_type, operations, walk
from ...ir.types import INT, Dim, Kind, Length, Numeric
from ...rules.core import arithmetic, creation, indexing, shapes
from ...rules.numpy.matrices import ones_on_a_diagonal
from ...transforms import pipeline
from ...transforms.batching.regions import batch
from ...transforms.batching.varying import Unbatchable, Variation, is_isolated
from ...transforms.rewriter import Rewriter
from ..tuning import first_call

_MOST_ELEMENTS = 1 << 22  # of one intermediate value
_FEW = 8  # a step on an array costs about as much as this many on scalars


class Units(NamedTuple):
    """The unit vectors of an array, which are made a block at a time."""

    leaf: Any

    def block(self, builder: Builder, start: Any, count: Any, dim: Dim) -> Var:
        found = replace(numeric_type(self.leaf), device=builder.device)
        size = builder.emit(shapes.size, self.leaf)
        matrix = found.array((dim, size.type.length))
        units = builder.emit(ones_on_a_diagonal, count, size, start, found.dtype, type_=matrix)
        units.name, units.named = "units", True
        if found.ndim == 1:
            return units
        lengths = [builder.emit(shapes.dimension, self.leaf, axis) for axis in range(found.ndim)]
        return builder.emit(shapes.reshaped, units, (count, *lengths), type_=found.array((dim, *found.shape)))


def estimates(cx: Context, body: list[Node]) -> Sizes:
    return Sizes(Function([*cx.builder.nodes, *body], None), first_call(cx.inputs, cx.jit))


def _is_better_as_a_loop(cx: Context, function: Function, variation: Variation, sizes: Sizes, count: Any) -> bool:
    """Whether it is a loop of steps on scalars, for only a few examples."""
    loops = [node for node in walk(function.body) if isinstance(node, Loop) and variation.touches(node)]
    steps = [op for op in operations([*loops]) if op.results and variation.varies(op.results)]
    if not steps or 2 * sum(sizes.elements(op.result) > 1 for op in steps) > len(steps):
        return False
    return cx.specialise(cx.call(operator.le, count, _FEW)) is True


def _name_as_rows(linear_map: Function) -> None:
    """A stack of cotangents does not have the shape of its variable, as `d_x` would promise."""
    varying = Variation(linear_map, linear_map.params).varying.difference(linear_map.params)
    for var in varying:
        if isinstance(name := var.name, DerivativeName) and name.prefix.startswith("d"):
            var.name = DerivativeName("rows_", name.removeprefix(name.prefix), name.of)


def on_all(
    cx: Context,
    function: Function,
    stacks: tuple,
    likes: tuple | None = None,
    has_rules: bool = False,
    before_loop: Callable[[Function], Any] | None = None,
) -> tuple | None:
    """The results of a function, stacked, for a stack or the `Units` in place of each parameter.

    For a linear map, `likes` have the shapes of the results.
    None, with nothing emitted, if it has to be called in a loop.
    """
    function, mark, first = clone(function), cx.mark(), stacks[0]
    pipeline.run(rw := Rewriter(function), pipeline.Stage.SIMPLIFY)
    if not is_isolated(function):
        return None
    if likes is not None:
        _name_as_rows(function)
    count = cx.length(first.leaf, None) if isinstance(first, Units) else cx.length(first, 0)
    dim = count if isinstance(count, int) else count.type.length
    variation, sizes = Variation(function, function.params), estimates(cx, function.body)
    largest = max((sizes.elements(var) for var in variation.varying), default=1)
    step = max(_MOST_ELEMENTS // max(largest, 1), 1)
    fits = cx.specialise(cx.call(operator.le, count, step))
    builder = Builder(cx.builder.nodes, cx.builder.device)
    builder.location = cx.builder.location
    try:
        if likes is not None and _is_better_as_a_loop(cx, function, variation, sizes, count):
            raise Unbatchable
        if fits is True:
            given = [each.block(builder, 0, count, dim) if isinstance(each, Units) else each for each in stacks]
            whole = [stack for stack, each in zip(given, stacks, strict=True) if isinstance(each, Units)]
            whole = [stack for stack in whole if numeric_type(stack).ndim == 2]
            found = batch(function, dict(zip(function.params, given, strict=True)), builder, cx.jit, has_rules, whole)
            results = tuple(builder.emit(arithmetic.snapshot, found.whole(each)) for each in function.result)
        else:
            results = _in_blocks(builder, function, stacks, likes, (count, dim, step), cx.jit, has_rules)
            if before_loop is not None:
                before_loop(Function(builder.nodes[-1:], None))
    except Unbatchable:
        cx.rollback(mark)
        return None
    cx.dropped += rw.removed
    return results


def _in_blocks(
    builder: Builder, function: Function, stacks: tuple, likes: tuple | None, span: tuple, jit: bool, has_rules: bool
) -> tuple:
    emit, (count, dim, step) = builder.emit, span
    if likes is None:  # the first example shows the shapes, and is dead code if they follow from others
        firsts = [
            emit(indexing.read((0,), stack), stack, (0,), type_=var.type)
            for stack, var in zip(stacks, function.params, strict=True)
        ]
        probe = instantiate(function, firsts)
        for op in operations(probe.body):
            op.may_fail = False
        builder.nodes += probe.body
        likes = probe.result
    results = []
    for like, value in zip(likes, function.result, strict=True):
        shape, dtype = numeric_type(like).shape, numeric_type(value).dtype
        lengths = [emit(shapes.dimension, like, axis) for axis in range(len(shape))]
        found = Numeric(dtype, (dim, *shape), Kind.ARRAY, builder.device)
        results.append(emit(creation.empty, (count, *lengths), dtype, type_=found))
    loop, own = (
        Loop(bounds=(0, count, step), index=Var(INT, "start", True), location=builder.location),
        Length(object()),
    )
    with builder.into(loop.body):
        part = (slice(loop.index, emit(arithmetic.add, loop.index, step)),)
        size = emit(shapes.smaller, step, emit(arithmetic.subtract, count, loop.index), type_=replace(INT, length=own))
        given = [
            each.block(builder, loop.index, size, own)
            if isinstance(each, Units)
            else emit(indexing.view, each, part, type_=each.type.array((own, *each.type.shape[1:])))
            for each in stacks
        ]
        stacked = batch(function, dict(zip(function.params, given, strict=True)), builder, jit, has_rules)
        for result, value in zip(results, function.result, strict=True):
            emit(indexing.assign, result, part, stacked.padded(value, 0))
    builder.nodes.append(loop)
    return tuple(results)
