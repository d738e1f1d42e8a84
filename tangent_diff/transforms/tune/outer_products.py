"""Gathers the outer products that go to one cotangent into one matrix product, with no full-size temporaries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import runtime
from ...analysis.aliases import closure
from ...analysis.sizes import shape_of
from ...ir.builder import Builder
from ...ir.nodes import Loop, Node, Op, Record, Var, is_op, uses, walk
from ...ir.types import Object, Tape
from ...rules.core import arithmetic, creation, indexing, objects, shapes
from ..rewriter import Rewriter
from .contractions import LARGE, MANY_TRIPS, cannot_broadcast, is_blas

_PAST_KERNELS = 1 << 17  # elements of a matrix, from which BLAS gains more than it costs to read a kernel's tapes


class _Outer(NamedTuple):
    column: Var
    row: Var
    is_negated: bool = False

    def turned(self) -> _Outer:
        return _Outer(self.row, self.column, self.is_negated)

    def negated(self) -> _Outer:
        return self._replace(is_negated=not self.is_negated)

    def vectors(self, builder: Builder) -> tuple[Var, Var]:
        return builder.emit(arithmetic.negative, self.column) if self.is_negated else self.column, self.row


def _is_turn(op: Any) -> bool:
    return is_op(op, shapes.transposed) and op.args[1] == (1, 0)


def _outer(rw: Rewriter, value: Any, matrix: Var) -> _Outer | None:
    """The factors of a term of `matrix`, if it is an outer product that has no other use and could be made later."""
    op = rw.definition.get(value) if isinstance(value, Var) and rw.counts[value] == 1 else None
    if op is None or not op.derived or op.tried:
        return None
    if _is_turn(op) or op.primitive is arithmetic.negative:
        found = _outer(rw, op.args[0], matrix)
        return found and (found.turned() if _is_turn(op) else found.negated())
    if op.primitive is not arithmetic.multiply or not is_blas(matrix, *op.args):
        return None
    for tall, row in (op.args, op.args[::-1]):
        lifted = rw.definition.get(tall)
        if is_op(lifted, indexing.view) and lifted.args[1] in ((..., None), (slice(None), None)):
            vectors = lifted.args[0], row
            if all(len(shape_of(each)) == 1 and not rw.aliases.written_after(each, op) for each in vectors):
                return _Outer(*vectors)
    return None


def _fills(outer: _Outer, matrix: Var) -> bool:
    return cannot_broadcast(shape_of(outer.column) + shape_of(outer.row), shape_of(matrix))


def _is_worthwhile(rw: Rewriter, count: float, matrix: Var) -> bool:
    return count >= MANY_TRIPS or (count >= 2 and rw.sizes.elements(matrix) >= LARGE)


def _builder_at(op: Op) -> Builder:
    builder = Builder(derived=op.derived)
    builder.location = op.location
    return builder


def _product(builder: Builder, matrix: Var, *operands: Any) -> Var:
    total = builder.emit(objects.observe, runtime.outer_sum, operands, {}, type_=matrix.type)
    total.name = "outer"
    return total


def _ends_in(builder: Builder, matrix: Var) -> None:
    """Have the last step define `matrix`, so that its uses and its name stay as they are."""
    assert isinstance(last := builder.nodes[-1], Op)
    last.results = [matrix]


# Sums of values


def _is_sum(node: Any) -> bool:
    is_plain = is_op(node, arithmetic.add, arithmetic.subtract) and node.derived > 0 and not node.tried
    return is_plain and is_blas(node.result, *node.args) and len(shape_of(node.result)) == 2


def _parts(rw: Rewriter, whole: Op, unvisited: set[Node]) -> list[tuple[Op, list[tuple[Var, bool]]]]:
    """A sum, then the partial sums that only it uses, each with its terms and whether the whole subtracts them."""
    found, pending = [], [(whole, False)]
    while pending:
        op, is_negated = pending.pop()
        terms = [(op.args[0], is_negated), (op.args[1], is_negated != (op.primitive is arithmetic.subtract))]
        found.append((op, terms))
        for term, sign in terms:
            if (inner := rw.made_by(term)) and inner in unvisited and _is_sum(inner) and rw.counts[term] == 1:
                unvisited.remove(inner)
                pending.append((inner, sign))
    return found


def _joined(builder: Builder, terms: list[tuple[Var, bool]]) -> list[tuple[Var, bool]]:
    if len(terms) < 2:
        return terms
    (first, sign), (second, other) = terms
    return [(builder.emit(arithmetic.add if sign == other else arithmetic.subtract, first, second), sign)]


def _gather_sum(rw: Rewriter, whole: Op, unvisited: set[Node]) -> dict[Node, list[Node]]:
    """What replaces each part. The other terms are still added where they were, so that they do not live longer."""
    parts, matrix, outers = _parts(rw, whole, unvisited)[::-1], whole.result, {}
    for term, is_negated in (each for _, terms in parts for each in terms):
        if (outer := _outer(rw, term, matrix)) and _fills(outer, matrix):
            outers[term] = outer.negated() if is_negated else outer
    if not _is_worthwhile(rw, len(outers), matrix):
        return {}
    left: dict[Var, list[tuple[Var, bool]]] = {term: [] for term in outers}
    instead: dict[Node, list[Node]] = {}
    for op, terms in parts:
        builder = _builder_at(op)
        instead[op] = builder.nodes
        left[op.result] = _joined(builder, [each for term in terms for each in left.get(term[0], [term])])
    total = _product(builder, matrix, *zip(*[outer.vectors(builder) for outer in outers.values()], strict=True))
    _joined(builder, [(total, False), *left[matrix]])
    _ends_in(builder, matrix)
    return instead


def _gather_sums(rw: Rewriter, block: list[Node]) -> None:
    unvisited, instead = set(block), dict[Node, list[Node]]()
    for node in reversed(block):
        if isinstance(node, Op) and node in unvisited and _is_sum(node):
            instead |= _gather_sum(rw, node, unvisited)
    rw.update(block, [each for node in block for each in instead.get(node, [node])])


# Updates of a buffer


class _Update(NamedTuple):
    op: Op
    outer: _Outer
    block: list[Node]
    top: Node  # the node of the gathering block that it is, or is in
    trips: float


@dataclass
class _Buffer:
    """A zeroed matrix. Its updates can be put off for as long as nothing does more than add to it."""

    birth: Op
    family: set[Var]  # whatever may view it
    is_turned: dict[Var, bool]  # the matrix and its transposes

    def is_update(self, node: Node) -> bool:
        return is_op(node, indexing.accumulate) and node.args[0] in self.is_turned

    def is_view(self, node: Node) -> bool:
        return isinstance(node, Op) and _is_turn(node) and node.args[0] in self.is_turned

    def mentions(self, nodes: list[Node]) -> int:
        return sum(var in self.family for var in uses(nodes))

    def is_only_added_to(self, node: Node) -> bool:
        return self.mentions([node]) == sum(self.is_update(each) or self.is_view(each) for each in walk([node]))


def _buffer(rw: Rewriter, birth: Op) -> _Buffer | None:
    aliases = rw.aliases
    family, is_turned = closure([birth.result], aliases.children), {birth.result: False}
    for var in sorted(family, key=aliases.born.__getitem__):
        if (view := rw.definition.get(var)) and _is_turn(view) and view.args[0] in is_turned:
            is_turned[var] = not is_turned[view.args[0]]
    is_private = family.isdisjoint(aliases.escaping) or not (aliases.has_calls or aliases.has_loads)
    return _Buffer(birth, family, is_turned) if is_private else None


def _updates(rw: Rewriter, buffer: _Buffer, block: list[Node], node: Node, top: Node, count: float) -> list[_Update]:
    """The outer products that a node adds. An inner loop gathers its own, or the lists could outgrow the tape."""
    if isinstance(node, Op):
        if not buffer.is_update(node) or node.args[1] != indexing.WHOLE or node.args[3:] or node.tried:
            return []
        outer = _outer(rw, node.args[2], node.args[0])
        if outer is None or not _fills(outer, node.args[0]):
            return []
        return [_Update(node, outer.turned() if buffer.is_turned[node.args[0]] else outer, block, top, count)]
    if isinstance(node, Loop) and node is not top:
        return []
    count *= rw.sizes.trips(node) if isinstance(node, Loop) else 1
    return [each for inner in node.blocks for part in inner for each in _updates(rw, buffer, inner, part, top, count)]


def _add_product(buffer: _Buffer, block: list[Node], updates: list[_Update], after: Builder, operands: tuple) -> None:
    """Put the product after the last update. If there has been no other, it takes the place of the zeros."""
    matrix, end = buffer.birth.result, block.index(updates[-1].top) + 1
    earlier = block[:end]
    views = [node for node in earlier if buffer.is_view(node)]
    if buffer.birth not in earlier or buffer.mentions(earlier) > len(updates) + len(views):
        after.emit(indexing.accumulate, matrix, indexing.WHOLE, _product(after, matrix, *operands))
        block[end:end] = after.nodes
        return
    if all(each.block is not block for each in updates):  # the lists may stay empty
        shape, dtype = buffer.birth.args
        operands = (*operands, shape) if dtype.char == "d" else (*operands, shape, dtype)
    _product(after, matrix, *operands)
    _ends_in(after, matrix)
    block[:end] = [node for node in earlier if node is not buffer.birth and node not in views] + after.nodes + views


def _gather(buffer: _Buffer, block: list[Node], updates: list[_Update]) -> None:
    before, after = Builder(), _builder_at(updates[-1].op)
    is_straight = all(each.block is block for each in updates)
    if is_straight:
        operands = tuple(zip(*[each.outer.vectors(after) for each in updates], strict=True))
    else:
        before.location = updates[0].op.location
        operands = columns, rows = before.emit(objects.new, list, {}), before.emit(objects.new, list, {})
        columns.name, rows.name = "columns", "rows"
        start = block.index(updates[0].top)
        block[start:start] = before.nodes
    _add_product(buffer, block, updates, after, operands)
    for each in updates:
        instead, place = _builder_at(each.op), each.block.index(each.op)
        for stack, vector in () if is_straight else zip(operands, each.outer.vectors(instead), strict=True):
            instead.emit(objects.append, stack, vector)
        each.block[place : place + 1] = instead.nodes


def _gather_on_tapes(buffer: _Buffer, block: list[Node], updates: list[_Update]) -> None:
    """As `_gather`, but a loop only tapes its vectors, so that it can still become a kernel."""
    after, parts = _builder_at(updates[-1].op), (list[Any](), list[Any]())
    instead = [_builder_at(each.op) for each in updates]
    for each, builder in zip(updates, instead, strict=True):
        for found, vector in zip(parts, each.outer.vectors(builder), strict=True):
            if isinstance(each.top, Loop):
                each.top.records.append(Record(vector, Var(Tape(vector.type), "tape")))
            found.append(each.top.records[-1].tape if isinstance(each.top, Loop) else (vector,))
    columns, rows = (after.emit(objects.observe, runtime.chained, (*each,), {}, type_=Object(list)) for each in parts)
    columns.name, rows.name = "columns", "rows"
    _add_product(buffer, block, updates, after, (columns, rows))
    for each, builder in zip(updates, instead, strict=True):
        place = each.block.index(each.op)
        each.block[place : place + 1] = builder.nodes


def _runs(rw: Rewriter, buffer: _Buffer, block: list[Node]) -> list[list[_Update]]:
    """The updates that can wait for one another."""
    runs: list[list[_Update]] = [[]]
    for node in block:
        if not buffer.is_only_added_to(node):
            runs.append([])
        elif buffer.mentions([node]):
            runs[-1] += _updates(rw, buffer, block, node, node, 1)
    return runs


def _gather_updates(rw: Rewriter, buffer: _Buffer, block: list[Node]) -> None:
    users = [node for node in block if buffer.mentions([node])]
    for run in _runs(rw, buffer, block):
        if _is_worthwhile(rw, sum(each.trips for each in run), buffer.birth.result):
            _gather(buffer, block, run)
            rw.changed()
    for node in users:
        for inner in node.blocks:
            _gather_updates(rw, buffer, inner)


def _buffers(rw: Rewriter, blocks: list[list[Node]]) -> Iterator[tuple[_Buffer, list[Node]]]:
    """Those that are made in these blocks and get an outer product."""
    targets = [
        op.args[0] for op in rw.ops if op.primitive is indexing.accumulate and _outer(rw, op.args[2], op.args[0])
    ]
    matrices = closure(targets, rw.aliases.parents) if targets else set()
    for birth, block in [(node, home) for home in blocks for node in home if is_op(node, creation.zeros)]:
        if birth.result in matrices and (buffer := _buffer(rw, birth)):
            yield buffer, block


def gather_outer_products(rw: Rewriter) -> None:
    if not (rw.has(arithmetic.multiply) and rw.has(indexing.view)):
        return
    for block in rw.blocks():
        _gather_sums(rw, block)
    rw.commit()
    for buffer, block in _buffers(rw, list(rw.blocks())):
        _gather_updates(rw, buffer, block)


def gather_before_kernels(rw: Rewriter) -> None:
    """A kernel would make a pass over the matrix for each outer product, which is slow once it outgrows the cache."""
    for buffer, block in _buffers(rw, [rw.function.body]) if rw.has_loops else ():
        for run in _runs(rw, buffer, block) if rw.sizes.elements(buffer.birth.result) >= _PAST_KERNELS else ():
            always = [each for each in run if each.op is each.top or _is_in_each_turn(each)]
            if any(isinstance(each.top, Loop) and each.trips > 1 for each in always):
                _gather_on_tapes(buffer, block, always)
                rw.changed()


def _is_in_each_turn(update: _Update) -> bool:
    return isinstance(update.top, Loop) and update.block is update.top.body and not update.top.is_rolled
