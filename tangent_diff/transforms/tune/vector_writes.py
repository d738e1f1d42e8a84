"""Turns writes into new arrays: those into a short vector in a loop, and updates of a whole array, as `p /= total`."""

from __future__ import annotations

from dataclasses import replace

from ...analysis.sizes import shape_of
from ...ir.nodes import Carry, Loop, Node, Op, Var, map_operand, numeric_type, operations, uses, variables
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import FLOAT64, Kind, maybe_one
from ...rules.core import arithmetic, creation, custom_rules, indexing, sharing
from ...rules.core.selection import select
from ..rewriter import Rewriter
from .scalar_replacement import LONGEST, is_seed, is_vector

_ALIASES = (arithmetic.constant_copy, custom_rules.attach, *sharing.NOTES)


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
    if not count and index != indexing.WHOLE:
        return rw.emit(select, index[0], value, array)
    if not count and not adds:
        return value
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


def _is_own(rw: Rewriter, array: Var) -> bool:
    """Whether the function has made the array, and has not compiled an alias of it as a copy."""
    made = rw.definition.get(array)
    if made is None or made.primitive.aliasing is not Aliasing.FRESH or made.tried or array in rw.reachable:
        return False
    return made.primitive not in _ALIASES and not any(
        op.primitive in _ALIASES and array in variables(op.args) for op in rw.ops
    )


def _home(rw: Rewriter, op: Op) -> tuple[Node | None, list[Node]]:
    homes = [(None, rw.function.body), *((node, block) for node in rw.every_node for block in node.blocks)]
    return next(each for each in homes if op in each[1])


def _replace_in(rw: Rewriter, owner: Node | None, home: list[Node], array: Var, count: int) -> None:
    last = _rename(rw, home, array, array, count)
    if owner is None:
        rw.function.result = map_operand(lambda var: last if var is array else var, rw.function.result)
    else:
        owner.rewrite_exit(lambda var: last if var is array else var)
    rw.commit()


def replace_writes(rw: Rewriter) -> None:
    """Scalar replacement then takes the vectors apart."""
    looped = operations([node for node in rw.every_node if isinstance(node, Loop)]) if rw.has_writes else []
    targets = {op.args[0] for op in looped if op.primitive.effect is Effect.WRITE}
    for array in [var for var in reversed(rw.definition) if var in targets and is_vector(var)]:
        made, writes = rw.definition[array], [op for op in rw.ops if _writes(op, array)]
        if not _is_own(rw, array):
            continue
        owner, home = _home(rw, made)
        count = _length(rw, array, writes) if _is_unseen(rw, array, writes, home[home.index(made) + 1 :]) else 0
        if not 1 < count <= LONGEST:
            continue
        if made.primitive.fill is not None and shape_of(array) == (count,):
            rw.become(made, creation.assembled, [float(made.primitive.fill)] * count, FLOAT64.dtype)
        _replace_in(rw, owner, home, array, count)


def _fills_a_mask(op: Op) -> bool:
    """Whether it is like `w[w < 0] = 0`, on a vector."""
    if op.primitive is not indexing.assign or len(op.args[1]) != 1 or type(op.args[2]) not in (int, float):
        return False
    array, (mask,) = numeric_type(op.args[0]), op.args[1]
    return array.dtype.kind == "f" and array.ndim == 1 and indexing.is_mask(mask) and shape_of(mask) == array.shape


def _is_update(rw: Rewriter, op: Op) -> bool:
    """Whether it is `x = x op y` in place, with a `y` that is too small to decide the layout of the result."""
    if _fills_a_mask(op):
        return not (op.tried or op.derived)
    if (
        op.primitive not in (indexing.assign, indexing.accumulate)
        or op.args[1] != indexing.WHOLE
        or op.tried
        or op.derived
    ):
        return False
    array, value = op.args[0], op.args[2]
    if op.primitive is indexing.accumulate:
        operands, found = (array, value), arithmetic.add.infer(array, value)
    elif (
        made := rw.definition.get(value) if isinstance(value, Var) else None
    ) and made.primitive.derivative is RuleKind.ELEMENTWISE:
        operands, found = made.args, value.type
    else:
        return False
    others = [shape_of(each) for each in operands if each is not array]
    return found == array.type and len(others) < len(operands) and all(sum(n != 1 for n in each) < 2 for each in others)


def _is_read_before(rw: Rewriter, write: Op) -> bool:
    """If not, the adjoint needs no copy of the array as it was, and the write is cheaper than a new one."""
    return any(
        write.args[0] in variables(op.args) for op in rw.ops[: rw.ops.index(write)] if not _writes(op, write.args[0])
    )


def replace_updates(rw: Rewriter) -> None:
    """Their adjoints then need no copies, and the rewrites for softmax see through them."""
    updated = [op.args[0] for op in rw.ops if _is_update(rw, op) and _is_read_before(rw, op)]
    for array in dict.fromkeys(updated):
        if not _is_own(rw, array):
            continue
        (owner, home), writes = _home(rw, rw.definition[array]), [op for op in rw.ops if _writes(op, array)]
        if all(op in home and _is_update(rw, op) for op in writes):
            if array not in rw.aliases.children and not rw.aliases.is_exposed(array):
                _replace_in(rw, owner, home, array, 0)
