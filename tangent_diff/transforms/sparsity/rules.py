"""Which elements of its operands each element of an operation's result depends on. Any other operation is dense."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...frontend.interpreter import expand_rule
from ...ir.nodes import Op, Var, numeric_type, variables
from ...ir.primitive import Aliasing, Primitive, RuleKind
from ...ir.types import broadcast_shapes, is_array_type
from ...rules.core import complex_numbers, creation, indexing, joining, products, reductions, shapes
from ...rules.numpy import calculus, einsum, histograms, matrices, running, splitting
from ...rules.numpy.linalg import systems
from ...rules.numpy.linalg.factorisations import reaches_matrices
from ...rules.table import normalize_axes
from .replay import Replay

Rule = Callable[..., Any]  # (replay, operation, *operands) -> the nodes of the result, which need not be broadcast yet
RULES: dict[Primitive, Rule] = {}


def rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(body: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, body))
        return body

    return register


def union(replay: Replay, parts: list) -> Any:
    def of_two(first: Any, second: Any) -> Any:
        types = numeric_type(first), numeric_type(second)
        if not any(map(is_array_type, types)):
            return replay.ask("either", first, second)
        like = Var(types[0].array(broadcast_shapes(*(each.shape for each in types))))
        return replay.ask("union", first, second, like=like)

    own = list(dict.fromkeys(variables(parts)))
    return functools.reduce(of_two, own) if own else 0


def total(replay: Replay, x: Any, axes: Any = None, keepdims: bool = False) -> Any:
    if not replay.follows(x) or not is_array_type(x.type):
        return replay.nodes(x) if replay.follows(x) else 0
    like = Var(reductions.infer_reduced(x, axes := normalize_axes(axes, x.type.ndim), keepdims))
    options = (axes, True) if keepdims else (axes,) if len(axes) < x.type.ndim else ()
    return replay.ask("total", replay.nodes(x), *options, like=like)


def dense(replay: Replay, op: Op, *operands: Any) -> Any:
    return union(replay, [total(replay, var) for var in variables(operands)])


@rule(complex_numbers.conjugated, complex_numbers.as_slot, complex_numbers.from_slot)
def elementwise(replay: Replay, op: Op, *operands: Any) -> Any:
    operands = operands[:1] if op.primitive is complex_numbers.as_slot else operands
    return union(replay, [replay.nodes(each) for each in operands if replay.follows(each)])


@rule(
    indexing.view,
    indexing.gather,
    shapes.rolled,
    creation.filled,
    creation.assembled,
    joining.joined,
    matrices.diagonal_of,
    matrices.diagonal_matrix,
    matrices.lower_part,
    splitting._windows,
    einsum._writable_diagonal,
)
def moved(replay: Replay, op: Op, *operands: Any) -> Any:
    return replay.moved(op)


@rule(histograms.binned)
def by_transpose(replay: Replay, op: Op, x: Any, *rest: Any) -> Any:
    """A transpose that only rearranges takes each node of the result to the elements that go into it."""
    assert op.primitive.rule is not None
    made, nodes = replay.ask("new", replay.shape(op.result), like=op.result), replay.nodes(x)
    replay.tell("link", expand_rule(replay.builder, op.primitive.rule, (made, nodes, *replay.value(rest))), nodes)
    return made


@rule(reductions.summed)
def _reduced(replay: Replay, op: Op, x: Any, axes: Any, keepdims: bool) -> Any:
    return total(replay, x, axes, keepdims)


def _lanes(replay: Replay, op: Op, x: Any, axis: Any) -> Any:
    return total(replay, x, axis, True)


@rule(shapes.unbroadcast)
def _unbroadcast(replay: Replay, op: Op, x: Any, shape: tuple) -> Any:
    return replay.ask_for_view("unbroadcast", replay.nodes(x), replay.value(shape), like=op.result)


@rule(running.running_total, running.running_product, running._running_log_sum)
def _running(replay: Replay, op: Op, x: Any, axis: int) -> Any:
    return replay.ask("running", replay.nodes(x), axis, like=op.result)


@rule(running._segment_sums, running._over_segments)
def _segments(replay: Replay, op: Op, x: Any, starts: Any, last: Any) -> Any:
    options = (last, False) if op.primitive is running._segment_sums else (0, True)
    shape = replay.shape(op.result)
    return replay.ask("segments", replay.nodes(x), replay.value(starts), *options, shape, like=op.result)


@rule(matrices.traced)
def _trace(replay: Replay, op: Op, x: Any, k: Any) -> Any:
    return replay.ask("total", replay.emit(matrices.diagonal_of, replay.nodes(x), replay.value(k)), -1, like=op.result)


@rule(products.matmul)
def _matmul(replay: Replay, op: Op, x: Any, y: Any) -> Any:
    are_matrices = x.type.ndim > 1 and y.type.ndim > 1
    parts = [total(replay, x, -1, are_matrices), total(replay, y, -2 if y.type.ndim > 1 else -1, are_matrices)]
    return union(replay, parts)


@rule(products._crossed)
def _cross(replay: Replay, op: Op, a: Any, b: Any) -> Any:
    return union(replay, [total(replay, each, -1, True) for each in (a, b)])


@rule(einsum.contraction)
def _einsum(replay: Replay, op: Op, inputs: tuple, output: tuple, optimize: Any, *operands: Any) -> Any:
    labels, own = zip(*(pair for pair in zip(inputs, operands, strict=True) if replay.follows(pair[1])), strict=True)
    return replay.ask("einsum", labels, output, replay.shape(op.result), *replay.nodes(own), like=op.result)


@rule(calculus._convolved)
def convolved(replay: Replay, op: Op, a: Any, v: Any, *options: Any) -> Any:
    return replay.ask("convolve", *replay.nodes((a, v)), replay.shape(op.result), like=op.result)


@rule(calculus._interpolated)
def _interpolated(replay: Replay, op: Op, x: Any, xp: Any, fp: Any) -> Any:
    return union(replay, [elementwise(replay, op, x), dense(replay, op, xp, fp)])


@rule(systems._solution)
def _solution(replay: Replay, op: Op, a: Any, b: Any) -> Any:
    if b.type.ndim < 2:
        return dense(replay, op, a, b)
    return union(replay, [total(replay, a, (-2, -1), True), total(replay, b, -2, True)])


@rule(systems._cofactors)
def _each_matrix(replay: Replay, op: Op, a: Any, *options: Any) -> Any:
    return total(replay, a, (-2, -1), numeric_type(op.result).ndim == a.type.ndim)


_BY_REACH: dict[Any, Rule] = {
    reductions.restore_axes: _reduced,
    reductions.reaches_reduced: _reduced,
    reductions.reaches_lanes: _lanes,
    reaches_matrices: _each_matrix,
}


def rule_for(primitive: Primitive) -> Rule:
    if primitive in RULES:
        return RULES[primitive]
    if primitive.derivative is RuleKind.ELEMENTWISE:
        return elementwise
    if primitive.moves and primitive.aliasing is not Aliasing.FRESH:
        return moved
    if primitive.moves and primitive.core is None:
        return by_transpose
    return _BY_REACH.get(primitive.reaches, dense)
