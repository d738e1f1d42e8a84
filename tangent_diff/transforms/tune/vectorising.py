"""Turns an inner loop over elements into operations on slices, where no iteration depends on another."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.aliases import Aliases, closure
from ...analysis.sizes import FirstCall, Sizes, shape_of
from ...ir.builder import Builder
from ...ir.nodes import If, Loop, Merge, Node, Op, Var, numeric_type, type_of, uses, variables
from ...ir.primitive import Effect, Operands, Primitive, RuleKind
from ...ir.types import FLOAT64, INT, Dim, Kind, Length, Numeric
from ...rules.core import arithmetic, creation, indexing, logic, objects, reductions, shapes
from ...rules.core.arithmetic import add, divide, is_singular, multiply, negative, subtract
from ...rules.core.selection import select
from ..rewriter import Rewriter
from .invariants import cannot_raise

_MANY_TRIPS = 24  # an operation on an array costs about as much as ten on scalars
_ACCESSES = (indexing.gather, indexing.assign, indexing.accumulate)


class _StaysALoop(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _StaysALoop


def _step(op: Op | None) -> tuple[Var, int] | None:
    """(x, c), if the operation gives the integer `x + c`."""
    if op is None or op.primitive not in (add, subtract) or numeric_type(op.result).dtype != INT.dtype:
        return None
    first, second = op.args[::-1] if op.primitive is add and type(op.args[0]) is int else op.args
    return (first, second if op.primitive is add else -second) if type(second) is int else None


def _is_test(primitive: Primitive) -> bool:
    return primitive is arithmetic.sign or bool(primitive.formula and primitive.formula.operands is Operands.COMPARED)


class _Bounds:
    """Range analysis of integers that derive from lengths and loop indices."""

    def __init__(self, rw: Rewriter, first_call: FirstCall) -> None:
        self._definition, self.is_between = rw.definition, first_call.is_between
        self._ranges = {
            n.index: n.bounds for n in rw.every_node if isinstance(n, Loop) and n.bounds and n.bounds[2] == 1
        }

    def floor(self, operand: Any) -> float:
        if not isinstance(operand, Var):
            return float(operand)
        if step := _step(self._definition.get(operand)):
            return self.floor(step[0]) + step[1]
        if operand in self._ranges:
            return self.floor(self._ranges[operand][0])
        return -np.inf if numeric_type(operand).length is None else 0

    def shortfall(self, operand: Any, dim: Dim) -> int | None:
        """`c`, if the operand is exactly `dim - c`."""
        if not isinstance(operand, Var):
            return None
        if (step := _step(self._definition.get(operand))) and (less := self.shortfall(step[0], dim)) is not None:
            return less - step[1]
        return 0 if numeric_type(operand).length == dim else None

    def excess(self, operand: Any, dim: Dim) -> float:
        """An upper bound on `operand - dim`."""
        if not isinstance(operand, Var):
            return operand - dim if isinstance(dim, int) else np.inf
        if step := _step(self._definition.get(operand)):
            return self.excess(step[0], dim) + step[1]
        if operand in self._ranges:
            return self.excess(self._ranges[operand][1], dim) - 1
        return 0 if numeric_type(operand).length == dim else np.inf


class _Attempt:
    def __init__(self, loop: Loop, aliases: Aliases, bounds: _Bounds) -> None:
        assert loop.bounds is not None and loop.index is not None
        self._loop, self._aliases, self._bounds = loop, aliases, bounds
        self._start, self._stop = loop.bounds[:2]
        self._checks, self._builder = Builder(), Builder()
        self._emit, self._checks.location = self._builder.emit, loop.location
        self._length = Length(object(), False)  # no array here is broadcast along it
        self._offsets: dict[Var, int] = {loop.index: 0}
        self._vectors: dict[Var, Any] = {}
        self._totals: dict[Var, Any] = {carry.param: carry.initial for carry in loop.carries}
        self._reach: dict[Dim, tuple[int, Var, int]] = {}  # the furthest that an axis is indexed
        self._counts = Counter(uses(loop.body) + variables([carry.next for carry in loop.carries]))
        self._writes = [op for op in loop.body if isinstance(op, Op) and op.primitive.effect is Effect.WRITE]
        self._accesses: list[tuple[Op, tuple]] = []
        self._may_be_empty = True  # the slices are right, and nothing raises, even if the loop would not have run

    def run(self) -> list[Node]:
        loop = self._loop
        for op in loop.body:
            _require(isinstance(op, Op) and not op.tried and op.primitive.effect in (Effect.PURE, Effect.WRITE))
            assert isinstance(op, Op)
            self._builder.location, self._builder.derived = op.location, op.derived
            self._operation(op)
        self._require_independence()
        for carry in loop.carries:
            _require(carry.result.type == FLOAT64 and self._is_sum_of(carry.next, carry.param))
        self._check_reach()
        if self._may_be_empty and not self._checks.nodes:
            ends = [Op(arithmetic.identity, (self._totals[c.next],), [c.result], loop.location) for c in loop.carries]
            return [*self._builder.nodes, *ends]
        merges = [Merge(self._totals[carry.next], carry.initial, carry.result) for carry in loop.carries]
        with self._builder.into([]) as head:
            runs = self._emit(logic.greater, self._stop, self._start)
        return [*head, If(runs, self._checks.nodes + self._builder.nodes, [], merges, loop.location)]

    def _is_sum_of(self, total: Any, param: Var) -> bool:
        definition = self._aliases.definition
        while isinstance(total, Var) and total in self._totals and total in definition and self._counts[total] == 1:
            total = next(arg for arg in definition[total].args if arg in self._totals)
        return total is param and self._counts[param] == 1

    def _is_varying(self, operand: Any) -> bool:
        return any(var in self._offsets or var in self._vectors for var in variables(operand))

    def _is_written(self, array: Var) -> bool:
        return any(not self._aliases.storage(array).isdisjoint(self._aliases.hit_by(op)) for op in self._writes)

    def _operation(self, op: Op) -> None:
        if op.primitive is indexing.gather and not self._counts[op.result]:
            return  # `x[i] += y` leaves a read that nothing uses
        if totals := [var for var in variables(op.args) if var in self._totals]:
            self._add_to_total(op, totals)
        elif op.primitive in _ACCESSES and (op in self._writes or self._is_varying(op.args)):
            self._access(op)
        elif (step := _step(op)) and step[0] in self._offsets:
            self._offsets[op.result] = self._offsets[step[0]] + step[1]
        elif self._is_varying(op.args):
            self._elementwise(op)
        else:
            is_read = op.primitive not in (indexing.view, shapes.dimension, shapes.size)
            _require(
                op not in self._writes
                and not (is_read and any(map(self._is_written, variables((op.args, op.results)))))
            )
            self._builder.nodes.append(op)
            self._may_be_empty &= (
                self._is_within(*op.args)
                if op.primitive is indexing.gather
                else cannot_raise(op) and not is_singular(op)
            )

    def _is_within(self, array: Var, index: tuple) -> bool:
        """Whether the index is in range even if the loop would not have run."""

        def fits(part: Any, dim: Dim) -> bool:
            if isinstance(part, Var):
                return not shape_of(part) and self._bounds.floor(part) >= 0 > self._bounds.excess(part, dim)
            return type(part) is slice or (
                type(part) is int and self._bounds.is_between(dim, max(part + 1, -part), None)
            )

        return all(map(fits, index, shape_of(array)))

    def _add_to_total(self, op: Op, totals: list[Var]) -> None:
        _require(len(totals) == 1 and (op.primitive is add or (op.primitive is subtract and op.args[0] is totals[0])))
        term = op.args[op.args[0] is totals[0]]
        self._totals[op.result] = self._emit(op.primitive, self._totals[totals[0]], self._sum(term))

    def _sum(self, term: Any) -> Any:
        _require(isinstance(term, Var) and term in self._vectors and numeric_type(term).dtype == FLOAT64.dtype)
        return self._emit(reductions.summed, self._vectors[term], (0,), False)

    def _shifted(self, bound: Any, offset: int) -> Any:
        if isinstance(bound, Var) and (step := _step(self._aliases.definition.get(bound))):
            bound, offset = step[0], offset + step[1]
        return self._emit(add if offset > 0 else subtract, bound, abs(offset)) if offset else bound

    def _vector(self, operand: Any) -> Any:
        if isinstance(operand, Var) and operand in self._offsets:
            ends = [self._shifted(bound, self._offsets[operand]) for bound in (self._start, self._stop)]
            return self._emit(creation.counting, *ends, type_=INT.array([self._length]))
        return self._vectors.get(operand, operand) if isinstance(operand, Var) else operand

    def _elementwise(self, op: Op) -> None:
        primitive, found = op.primitive, type_of(op.results[0]) if len(op.results) == 1 else None
        _require(primitive.derivative is RuleKind.ELEMENTWISE or _is_test(primitive))
        _require(primitive.evaluate is not None and len(primitive.numeric) == len(op.args) or primitive is select)
        _require(isinstance(found, Numeric) and found.dtype.char in "d?" and not primitive.is_math)
        for each in map(numeric_type, op.args):
            _require(
                each.kind is not Kind.ARRAY and not each.device and (each.dtype.char in "d?" or each.dtype == INT.dtype)
            )
        # Python's floats raise where NumPy's do not.
        is_total = primitive in (add, subtract, multiply, negative) or (
            primitive is divide and not isinstance(op.args[1], Var) and op.args[1]
        )
        _require(numeric_type(op.result).kind is Kind.SCALAR or is_total)
        if is_singular(op):  # a scalar's cotangent would be 0 * inf
            self._may_be_empty &= all(self._is_varying(var) or self._is_given(var) for var in variables(op.args))
        self._keep(op.result, self._emit(primitive, *map(self._vector, op.args)))

    def _is_given(self, var: Var) -> bool:
        """Whether `var` is an input or float arithmetic on inputs, and so is independent of the trip count."""
        made = self._aliases.definition.get(var)
        if made is None or made.primitive is objects.field:
            return made is not None or self._aliases.born[var] < 0
        return numeric_type(var).inexact and cannot_raise(made) and all(map(self._is_given, variables(made.args)))

    def _keep(self, var: Var, vector: Var) -> None:
        vector.name, vector.named, self._vectors[var] = var.name, var.named, vector

    def _access(self, op: Op) -> None:
        array, index = op.args[:2]
        found = numeric_type(array)
        _require(found.dtype == FLOAT64.dtype and not found.device and len(index) == found.ndim and not op.args[3:])
        _require(
            not self._is_varying(array)
            and all(isinstance(t := type_of(p), Numeric) and (t.dtype, t.ndim) == (INT.dtype, 0) for p in index)
        )
        places = [k for k, part in enumerate(index) if self._is_varying(part)]
        self._accesses.append((op, tuple(("i", self._offsets[p]) if k in places else p for k, p in enumerate(index))))
        if not places:
            _require(op.primitive is indexing.accumulate)
            self._emit(op.primitive, array, index, self._sum(op.args[2]))
            self._may_be_empty &= self._is_within(array, index)
            return
        _require(len(places) == 1)
        axis, offset = places[0], self._offsets[index[places[0]]]
        _require(self._bounds.floor(self._start) + offset >= 0)  # or it would count from the end
        self._reach[found.shape[axis]] = max(
            self._reach.get(found.shape[axis], (offset, array, axis)), (offset, array, axis), key=lambda each: each[0]
        )
        start, stop = self._shifted(self._start, offset), self._shifted(self._stop, offset)
        if (less := self._bounds.shortfall(self._stop, found.shape[axis])) is not None and less >= offset:
            stop = offset - less or None
        else:
            self._may_be_empty &= self._bounds.floor(self._stop) + offset >= 0
        index = (*index[:axis], slice(start or None, stop), *index[axis + 1 :])
        self._may_be_empty &= self._is_within(array, index)
        if op.primitive is not indexing.gather:
            _require(not shape_of(op.args[2]))
            self._emit(op.primitive, array, index, self._vector(op.args[2]))
            return
        view = self._emit(indexing.view, array, index, type_=replace(found, shape=(self._length,)))
        self._keep(op.result, self._emit(arithmetic.snapshot, view) if self._is_written(array) else view)

    def _require_independence(self) -> None:
        """Require that a written array is only accumulated into, or that each iteration touches its own element."""
        for write, place in self._accesses:
            if write in self._writes:
                hit = self._aliases.hit_by(write)
                sharing = [
                    each for each in self._accesses if not hit.isdisjoint(self._aliases.storage(each[0].args[0]))
                ]
                is_own = all(op.args[0] is write.args[0] and other == place for op, other in sharing)
                _require(is_own or all(op.primitive is indexing.accumulate for op, _ in sharing))
                made = map(self._aliases.definition.get, closure([write.args[0]], self._aliases.parents))
                _require(not any(op and op.primitive.overlaps for op in made))

    def _check_reach(self) -> None:
        """Emit bounds checks, since a slice silently truncates where an index would raise."""
        for dim, (offset, array, axis) in self._reach.items():
            if self._bounds.excess(self._stop, dim) + offset > 0:
                # The loop would have written some elements before raising, so the targets must be local arrays.
                _require(all(isinstance(root, Var) for op in self._writes for root in self._aliases.roots(op.args[0])))
                _require(self._aliases.born[array] < self._aliases.position[self._loop])
                emit, message = self._checks.emit, f"an index of the loop is out of bounds for axis {axis}"
                error = Op(objects.throw, (IndexError, None, (message,)), [], self._loop.location)
                is_beyond = emit(logic.greater, emit(add, self._stop, offset), emit(shapes.dimension, array, axis))
                self._checks.nodes.append(If(is_beyond, [error], [], [], self._loop.location))


def _is_long_range(loop: Loop, sizes: Sizes) -> bool:
    is_counted = loop.bounds is not None and type(loop.bounds[2]) is int and loop.bounds[2] == 1
    is_plain = loop.enter is loop.go_on is True and not (loop.reads or loop.records or loop.backward)
    return is_counted and is_plain and sizes.trips(loop) >= _MANY_TRIPS


def vectorise(rw: Rewriter) -> None:
    if rw.first_call is None or rw.first_call.jit:
        return
    bounds = _Bounds(rw, rw.first_call)
    for node in rw.walk():
        if isinstance(node, Loop) and _is_long_range(node, rw.sizes) and rw.aliases.position.keys() >= {*node.body}:
            with contextlib.suppress(_StaysALoop):
                rw.put(node, *_Attempt(node, rw.aliases, bounds).run())
