"""Hoists loop-invariant operations, and takes invariant values off tapes."""

from __future__ import annotations

from collections import Counter, defaultdict

from ...analysis.aliases import closure
from ...analysis.sizes import LARGE, shape_of
from ...ir.nodes import If, Loop, Merge, Node, Op, Var, numeric_type, uses, variables
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import FLOAT, FLOAT64, INT, Kind, Numeric, Tape
from ...rules.core import arithmetic, indexing, objects, products, shapes
from ..rewriter import Rewriter


def cannot_raise(op: Op) -> bool:
    """Whether the operation provably never raises. Hoisting needs that, since the loop may run zero times."""
    primitive = op.primitive
    if len(op.results) != 1 or not all(isinstance(var.type, Numeric) for var in variables((op.args, op.results))):
        return False
    if primitive in shapes.MEASURES or primitive is shapes.transposed:
        return True
    if primitive is indexing.view:
        return all(
            part is None or part is Ellipsis or (type(part) is slice and part.step is None) for part in op.args[1]
        )
    if primitive is products.matmul:
        left, right = map(shape_of, op.args)
        return max(len(left), len(right)) <= 2 and left[-1] == right[0]
    types, found = [numeric_type(var) for var in variables(op.args)], numeric_type(op.result)
    if not all(
        dim in (1, want) for each in types for dim, want in zip(each.shape[::-1], found.shape[::-1], strict=False)
    ):
        return False
    if primitive.total or primitive.is_math:
        return primitive.total and not (primitive.is_math and INT in types)
    if (
        primitive is arithmetic.floor_divide
        and found.kind is Kind.PYTHON
        and not found.inexact
        and type(op.args[1]) is int
    ):
        return op.args[1] != 0
    if primitive.derivative is not RuleKind.ELEMENTWISE:
        return False
    if found.kind is not Kind.PYTHON and found.inexact and any(each.kind is not Kind.PYTHON for each in types):
        return True
    if primitive not in (arithmetic.divide, arithmetic.power) or isinstance(op.args[1], Var):
        return False
    return bool(op.args[1] == 2 if primitive is arithmetic.power else op.args[1] != 0)


def _divides_by_invariant(op: Op, varying: set[Var]) -> bool:
    if not (op.derived and op.primitive is arithmetic.divide and op.result.type == FLOAT64):
        return False
    divisor = op.args[1]
    return (
        isinstance(divisor, Var)
        and divisor not in varying
        and divisor.type in (FLOAT, FLOAT64)
        and not divisor.optional
    )


def _may_move(rw: Rewriter, op: Op) -> bool:
    if op.primitive.effect is not Effect.PURE or op.tried or any(var.optional for var in variables(op.args)):
        return False
    is_timeless = op.primitive.aliasing is Aliasing.VIEW or op.primitive in shapes.MEASURES
    return cannot_raise(op) and (is_timeless or not (rw.aliases.has_identity(op.result) or rw.is_mutable(op.args)))


def _hoist(rw: Rewriter) -> None:
    for loop in rw.walk():
        if not isinstance(loop, Loop):
            continue
        varying, kept, depth = set(loop.params), list[Node](), 0
        for node in loop.body:
            if isinstance(node, Op):
                depth += (node.primitive is objects.enter) - (node.primitive is objects.leave)
                if not depth and varying.isdisjoint(variables(node.args)) and _may_move(rw, node):
                    rw.nodes.append(node)
                    continue
                if _divides_by_invariant(node, varying):
                    rw.location, rw.derived = node.location, node.derived
                    inverse = rw.emit(arithmetic.divide, 1.0, rw.emit(arithmetic.cast, node.args[1], FLOAT64.dtype))
                    inverse.name = "inverse"
                    rw.become(node, arithmetic.multiply, node.args[0], inverse)
            kept.append(node)
            varying.update(node.results)
        rw.update(loop.body, kept)
    rw.commit()


def _take_off_tapes(rw: Rewriter) -> None:
    """Use values of the outermost block directly instead of taping them: they are in scope wherever a tape is read."""
    outermost = {var for node in rw.function.body for var in node.results}
    inner = {var for node in rw.every_node for var in (*node.params, *node.results)} - outermost
    flows: dict[Var, list[Var]] = defaultdict(list)
    for source, target in (pair for node in rw.every_node for pair in node.transfers):
        if isinstance(source, Var) and isinstance(source.type, Tape):
            flows[source].append(target)
    for record in (record for node in rw.every_node if isinstance(node, Loop) for record in node.records):
        value = record.value
        if isinstance(value, Var) and isinstance(value.type, Numeric) and value not in inner and not value.optional:
            for var in closure([record.tape], flows):
                if not isinstance(var.type, Tape):
                    rw.replace(var, value)


def hoist_invariants(rw: Rewriter) -> None:
    if rw.has_loops:
        _hoist(rw)
        _take_off_tapes(rw)
        if rw.has_changed:
            rw.commit()
            _hoist(rw)


def _may_wait(op: Op) -> bool:
    is_scalar = not any(map(shape_of, variables((op.args, op.results))))
    is_quiet = op.primitive.effect is Effect.PURE and not op.tried
    return is_quiet and (op.primitive is objects.new or (is_scalar and cannot_raise(op)))


def postpone_results(rw: Rewriter) -> None:
    """Move scalar operations that only the result needs to the end, so that they do not block fusion."""
    if rw.sizes.most < LARGE:
        return
    counts = Counter(uses(rw.function.body))
    kept, late = list[Node](), list[Node]()
    for node in reversed(rw.function.body):
        if isinstance(node, Op) and _may_wait(node) and not counts[node.result]:
            counts.subtract(uses([node]))
            late.append(node)
        else:
            kept.append(node)
    rw.update(rw.function.body, kept[::-1] + late[::-1])


def _only_for(rw: Rewriter, block: list[Node], value: Var) -> list[Op]:
    """The pure operations of a block that serve nothing but its one use of `value`."""
    needed, found = Counter([value]), list[Op]()
    for op in reversed(block):
        if isinstance(op, Op) and len(op.results) == 1 and 0 < needed[op.result] == rw.counts[op.result]:
            if op.derived and op.primitive.effect is Effect.PURE and not rw.is_mutable(op.args):
                found.append(op)
                needed.update(variables(op.args))
    return found[::-1]


def skip_last_steps(rw: Rewriter) -> None:
    """A backward pass through layers need not find the cotangent of the data that went into the first."""
    for loop in rw.every_node if rw.sizes.most >= LARGE else ():
        for carry in loop.carries if isinstance(loop, Loop) and loop.is_rolled and loop.backward else ():
            assert isinstance(loop, Loop)
            steps = (
                [] if rw.counts[carry.result] or type(carry.next) is not Var else _only_for(rw, loop.body, carry.next)
            )
            if any(op.primitive.multilinear and rw.sizes.largest(op) >= LARGE for op in steps):
                merge = Merge(carry.next, carry.param, Var(carry.next.type, carry.next.name, carry.next.named))
                rest = [node for node in loop.body if node not in steps]
                rw.update(loop.body, [*rest, If(loop.index, [*steps], [], [merge], loop.location)])
                carry.next = merge.result
