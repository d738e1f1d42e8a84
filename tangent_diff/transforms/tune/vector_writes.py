"""Turns each write into a short vector in a loop into a new vector, which scalar replacement then takes apart."""

from __future__ import annotations

from dataclasses import replace

from ...analysis.sizes import shape_of
from ...ir.nodes import Carry, Loop, Node, Op, Var, map_operand, numeric_type, operations, uses
from ...ir.primitive import Aliasing, Effect
from ...ir.types import FLOAT64, Kind, maybe_one
from ...rules.core import arithmetic, creation, indexing
from ..rewriter import Rewriter
from .scalar_replacement import LONGEST, is_seed, is_vector


def _writes(op: Op, array: Var) -> bool:
    return op.primitive.effect is Effect.WRITE and op.args[0] is array


def _length(rw: Rewriter, array: Var, writes: list[Op]) -> int:
    """How many elements the array has, if these writes can be replaced. Otherwise 0."""
    (dim,), places, lengths = shape_of(array), set(), set()
    for op in writes:
        if op.primitive not in (indexing.assign, indexing.accumulate) or op.tried or op.derived or op.args[3:]:
            return 0
        index, value, adds = op.args[1], numeric_type(op.args[2]), op.primitive is indexing.accumulate
        if len(index) == 1 and type(index[0]) is int and value.kind is not Kind.ARRAY and value.dtype.kind != "c":
            places.add(index[0])
        elif index == indexing.WHOLE and is_vector(op.args[2]) and (adds or value.shape == (dim,)):
            lengths.add(value.shape[0])
        else:
            return 0
    if not places and lengths.isdisjoint(len(op.args[0]) for op in rw.ops if is_seed(op)):
        return 0  # scalar replacement would not apply afterwards
    if isinstance(dim, int):
        return dim if all(-dim <= k < dim for k in places) and lengths <= {dim} else 0
    if not places:  # the addition itself checks the lengths
        return 0 if maybe_one(dim) else max((each for each in lengths if isinstance(each, int)), default=0)
    # A program that writes each element by constant index is meant for that length, so guard on it.
    count = len(places)
    is_named = places == set(range(count)) and lengths <= {dim, count} and 1 < count <= LONGEST
    if not (is_named and rw.first_call and rw.first_call.is_between(dim, count, count)):
        return 0
    for var in (var for node in rw.every_node for var in (*node.results, *node.params)):
        if dim in shape_of(var):
            var.type = replace(numeric_type(var), shape=tuple(count if each == dim else each for each in shape_of(var)))
    return count


def _is_unseen(rw: Rewriter, array: Var, writes: list[Op], later: list[Node]) -> bool:
    """Whether no alias of the array can observe a write, and no write is inside a branch."""
    if array not in rw.aliases.children and not rw.aliases.is_exposed(array):
        pending = list(later)
        for node in pending:
            pending += node.body if isinstance(node, Loop) else ()
        return set(pending).issuperset(writes)
    if not set(later).issuperset(writes):
        return False
    users = [node for node in later[: later.index(writes[-1])] if array in uses([node])]
    kinds = [(op.primitive.aliasing, op.primitive.effect) if isinstance(op, Op) else None for op in users]
    return all(kind in ((Aliasing.FRESH, Effect.PURE), (Aliasing.FRESH, Effect.WRITE)) for kind in kinds)


def _written(rw: Rewriter, op: Op, count: int) -> Var:
    array, index, value = op.args
    adds = op.primitive is indexing.accumulate
    if index == indexing.WHOLE:
        return rw.emit(arithmetic.add, array, value) if adds else rw.emit(arithmetic.copy, value, "C")
    items = [rw.emit(indexing.gather, array, (k,)) for k in range(count)]
    items[index[0]] = rw.emit(arithmetic.add, items[index[0]], value) if adds else value
    return rw.emit(creation.assembled, items, FLOAT64.dtype)


def _rename(rw: Rewriter, block: list[Node], array: Var, now: Var, count: int) -> Var:
    """Rewrite the block's writes as SSA values. Returns the variable that holds the array at the block's end."""

    def current(var: Var) -> Var:
        return now if var is array else var

    for node in rw.walk(block, descends=False):
        is_write = isinstance(node, Op) and _writes(node, array)
        node.rewrite_entry(current)
        if isinstance(node, Op) and is_write:
            now = _written(rw, node, count)
            now.name, now.named = array.name, array.named
            rw.put(node)
        elif isinstance(node, Loop) and any(_writes(op, array) for op in operations(node.body)):
            carry = Carry(now, replace(array), None, replace(array))
            carry.next = now = _rename(rw, node.body, array, carry.param, count)
            node.rewrite_exit(current)
            node.carries.append(carry)
            now = carry.result
        else:
            for inner in node.blocks:
                _rename(rw, inner, array, now, count)
            node.rewrite_exit(current)
    return now


def replace_writes(rw: Rewriter) -> None:
    looped = operations([node for node in rw.every_node if isinstance(node, Loop)]) if rw.has_writes else []
    targets = {op.args[0] for op in looped if op.primitive.effect is Effect.WRITE}
    for array in [var for var in reversed(rw.definition) if var in targets and is_vector(var)]:
        made, writes = rw.definition[array], [op for op in rw.ops if _writes(op, array)]
        if made.primitive.aliasing is not Aliasing.FRESH or made.tried or array in rw.reachable:
            continue
        homes = [(None, rw.function.body), *((node, block) for node in rw.every_node for block in node.blocks)]
        owner, home = next(each for each in homes if made in each[1])
        count = _length(rw, array, writes) if _is_unseen(rw, array, writes, home[home.index(made) + 1 :]) else 0
        if not 1 < count <= LONGEST:
            continue
        if made.primitive.fill is not None and shape_of(array) == (count,):
            rw.become(made, creation.assembled, [float(made.primitive.fill)] * count, FLOAT64.dtype)
        last = _rename(rw, home, array, array, count)
        if owner is None:
            rw.function.result = map_operand(lambda var: last if var is array else var, rw.function.result)  # noqa: B023
        else:
            owner.rewrite_exit(lambda var: last if var is array else var)  # noqa: B023
        rw.commit()
