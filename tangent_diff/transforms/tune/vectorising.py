"""Batches a loop over its index, where no iteration depends on another. `x[i + 1]` becomes a slice."""

from __future__ import annotations

import contextlib
from typing import Any

from ...analysis.aliases import Aliases
from ...analysis.ranges import Bounds
from ...analysis.sizes import Sizes, shape_of
from ...ir.builder import Builder
from ...ir.nodes import (
    Function,
    If,
    Loop,
    Merge,
    Node,
    Op,
    Var,
    free_variables,
    is_op,
    numeric_type,
    operations,
    uses,
    variables,
    walk,
)
from ...ir.primitive import Effect
from ...ir.types import INT, Dim, Kind, Length
from ...rules.core import arithmetic, creation, indexing, logic, objects, reductions, shapes
from ...rules.core.arithmetic import add, subtract
from ..batching import indices
from ..batching.dependence import ACCESSES, Dependence, is_integer, is_sum
from ..batching.pointwise import INDEX_BITS, as_in_python
from ..batching.regions import Batcher
from ..batching.stacks import Stacks, rank
from ..batching.varying import Unbatchable, Variation, require
from ..rewriter import Rewriter

_MANY_TRIPS = 24  # an operation on an array costs about as much as ten on scalars
_LONG_ROW = 1 << 11  # elements from which the interpreter's time for a row does not matter
_MOST_ELEMENTS = 1 << 20  # of an intermediate value that has a row for each iteration
_DEEPEST = 3


class _Iterations(Batcher):
    """The examples are the iterations of a loop."""

    def __init__(self, loop: Loop, aliases: Aliases, bounds: Bounds) -> None:
        assert loop.bounds is not None and loop.index is not None
        self._of, self._index, self._bounds, (self._start, self._stop, _) = loop, loop.index, bounds, loop.bounds
        self._dependence = Dependence(loop, aliases, bounds)
        self._dim = Length(object(), False)  # no array here is broadcast along it
        self._checked: dict[tuple[Stacks, Dim], int] = {}  # in each block, how far beyond the index an axis may be read
        self._may_raise = False
        self._dependence.check()
        params = [carry.param for carry in loop.carries]
        function = Function(loop.body, [carry.next for carry in loop.carries])
        super().__init__(Builder(), Variation(function, [loop.index], True, self._dependence.arrays))
        self._zeros = {param: Op(arithmetic.cast, (0, numeric_type(param).dtype), [param]) for param in params}

    def alone(self, stacks: Stacks, nodes: list[Node], yields: Any, least: int = 1) -> int:
        raise Unbatchable

    def node(self, stacks: Stacks, node: Node) -> None:
        if node in self._dependence.unused:
            return
        for op in operations([node]):
            self._may_raise |= op.may_fail and op.primitive not in ACCESSES or op.primitive is objects.throw
            is_common = op.primitive.effect is Effect.WRITE and op.args[0] in self.variation.common
            require(not is_common or stacks.varies(op.args[1:]))
        super().node(stacks, node)

    def _is_only_an_index(self, var: Var) -> bool:
        indexing_uses = variables([op.args[1] for op in operations(self._of.body) if op.primitive in ACCESSES])
        return uses([self._of]).count(var) == indexing_uses.count(var)

    def operation(self, stacks: Stacks, op: Op) -> None:
        if (op.primitive is arithmetic.to_int or op.primitive.is_math) and op.result.type == INT:
            # A rounded float may be too large for an array of integers. As an index, it would raise in the loop too.
            require(not numeric_type(op.args[0]).inexact or self._is_only_an_index(op.result))
        if op.primitive is add and isinstance(op.args[0], Var) and op.args[0] in self._zeros:
            stacks.keep(op.result, stacks.whole(op.args[1], op.result))
        elif op.primitive not in ACCESSES or stacks.varies(op.args[0]):
            super().operation(stacks, op)
        elif not stacks.varies(op.args[1]):  # every iteration adds to the same place
            require(op.primitive is indexing.accumulate)
            self.emit(op.primitive, *op.args[:2], self.emit(reductions.summed, stacks.stack(op.args[2]), (0,), False))
        elif op.results:
            stacks.keep(op.result, indices.read(stacks, op, self._slice(stacks, *op.args)))
        else:
            indices.write(stacks, op, self._slice(stacks, *op.args[:2]))

    def is_harmless(self, stacks: Stacks, node: Node) -> bool:
        if not is_op(node, indexing.gather) or node.args[0] in self.variation.common or stacks.varies(node.args[0]):
            return super().is_harmless(stacks, node)
        floor, excess = self._bounds.floor, self._bounds.excess
        pairs = zip(node.args[1], shape_of(node.args[0]), strict=False)
        return not rank(node.result) and all(is_integer(k) and floor(k) >= 0 > excess(k, dim) for k, dim in pairs)

    def _shifted(self, bound: Any, offset: int) -> Any:
        base, own = self._bounds.split(bound)
        offset += own
        return (
            offset
            if base is None
            else self.emit(add if offset > 0 else subtract, base, abs(offset))
            if offset
            else base
        )

    def _slice(self, stacks: Stacks, array: Var, index: tuple) -> indices.Selection | None:
        """None unless one part of the index goes up with the loop's, and the rest stay."""
        places = [k for k, part in enumerate(index) if stacks.varies(part)]
        is_plain = len(places) == 1 and all(is_integer(part) or type(part) is slice for part in index)
        base, offset = self._bounds.split(index[places[0]]) if is_plain and is_integer(index[places[0]]) else (None, 0)
        if base is not self._index or stacks.dim is not self._dim or self._bounds.floor(self._start) + offset < 0:
            self._may_raise = True
            return None
        axis, order = places[0], list(range(indexing.infer_index(array, index).ndim + 1))
        dim = shape_of(array)[axis]
        self._check_reach(stacks, array, axis, offset)
        start, stop = self._shifted(self._start, offset), self._shifted(self._stop, offset)
        if (less := self._bounds.shortfall(self._stop, dim)) is not None and less >= offset:
            stop = offset - less or None
        at = sum(type(part) is slice for part in index[:axis])
        return (*index[:axis], slice(start or None, stop), *index[axis + 1 :]), [at, *order[:at], *order[at + 1 :]]

    def _check_reach(self, stacks: Stacks, array: Var, axis: int, offset: int) -> None:
        """A slice silently stops short where an index would raise."""
        dim = shape_of(array)[axis]
        if self._bounds.excess(self._stop, dim) + offset <= 0 or self._checked.get((stacks, dim), offset - 1) >= offset:
            return
        self._checked[stacks, dim], self._may_raise = offset, True
        message = f"an index of the loop is out of bounds for axis {axis}"
        error = Op(objects.throw, (IndexError, None, (message,)), [], self._of.location)
        last, length = self._shifted(self._stop, offset), self.emit(shapes.dimension, array, axis)
        self.builder.nodes.append(If(self.emit(logic.greater, last, length), [error], [], [], self._of.location))

    def _require_room(self, sizes: Sizes) -> None:
        """Rows for all iterations must not take much more memory than the inputs, in this call or a later one."""
        rows = [var for var in self.variation.varying if shape_of(var)]
        longest = max(map(sizes.elements, rows), default=1)
        require(longest < _LONG_ROW)
        if not all(isinstance(dim, int) for var in rows for dim in shape_of(var)):
            require(
                self._bounds.floor(self._start) >= 0
                and self._bounds.lies_between(self._stop, 0, _MOST_ELEMENTS // longest)
            )

    def _total(self, stacks: Stacks, carry: Any) -> Any:
        found = numeric_type(carry.result)
        require(found.inexact and stacks.varies(carry.next) and numeric_type(carry.next).dtype == found.dtype)
        total = self.emit(reductions.summed, stacks.stack(carry.next), (0,), False)
        total = self.emit(arithmetic.to_float, total) if found.kind is Kind.PYTHON else total
        return self.emit(add, carry.initial, total)

    def run(self, sizes: Sizes) -> list[Node]:
        loop, emit = self._of, self.emit
        self.builder.location = loop.location
        stacks = Stacks(self.builder, self.variation, emit(subtract, self._stop, self._start), self._dim)
        ends = (self._stop,) if type(self._start) is int and not self._start else (self._start, self._stop)
        stacks.keep(self._index, emit(creation.counting, *ends, type_=INT.array([self._dim])))
        stacks.bits[self._index] = INDEX_BITS
        self.builder.nodes += self._zeros.values()
        for var in free_variables(loop.body, (), loop.params):
            stacks.note(var)
        self.block(stacks, loop.body, [carry.next for carry in loop.carries])
        self.builder.location = loop.location
        totals = [self._total(stacks, carry) for carry in loop.carries]
        nodes = self.builder.nodes
        self._may_raise |= any(op.primitive is as_in_python for op in operations(nodes))
        require(self._dependence.writes_only_locals or not self._may_raise)
        self._require_room(sizes)
        if type(self._start) is int and self._bounds.lies_between(self._stop, self._start + 1, None):
            pairs = zip(totals, loop.carries, strict=True)
            return [*nodes, *(Op(arithmetic.identity, (total,), [c.result], loop.location) for total, c in pairs)]
        merges = [Merge(total, carry.initial, carry.result) for total, carry in zip(totals, loop.carries, strict=True)]
        with self.builder.into([]) as head:
            runs = emit(logic.greater, self._stop, self._start)
        return [*head, If(runs, nodes, [], merges, loop.location)]


def _is_candidate(loop: Loop, sizes: Sizes) -> bool:
    is_counted = loop.bounds is not None and type(loop.bounds[2]) is int and loop.bounds[2] == 1
    is_plain = loop.enter is loop.go_on is True and not (loop.reads or loop.records or loop.backward or loop.is_rolled)
    if not (is_counted and is_plain and sizes.trips(loop) >= _MANY_TRIPS):
        return False
    for op in operations(loop.body):
        if op.tried or not (op.primitive.effect in (Effect.PURE, Effect.WRITE) or op.primitive is objects.throw):
            return False
    return all(is_sum(loop, carry) for carry in loop.carries)


def vectorise(rw: Rewriter) -> None:
    """Inner loops come first, so that the rows which they leave become matrices."""
    tried: set[Node] = set()
    for _ in range(_DEEPEST) if rw.first_call is not None and not rw.first_call.jit else ():
        assert rw.first_call is not None
        bounds, aliases = Bounds(rw.function, rw.definition, rw.first_call), rw.aliases
        for node in rw.walk():
            if isinstance(node, Loop) and node not in tried and aliases.position.keys() >= {*walk(node.body)}:
                tried.add(node)
                with contextlib.suppress(Unbatchable):
                    require(_is_candidate(node, rw.sizes))
                    rw.put(node, *_Iterations(node, aliases, bounds).run(rw.sizes))
        if not rw.has_changed:
            return
        rw.commit()
        rw.sizes.update(rw.function)
