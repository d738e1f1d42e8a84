"""Keeps a loop from waiting to load what it has just stored."""

from __future__ import annotations

from collections import Counter

from ..ir.nodes import Carry, If, Loop, Merge, Node, Op, Var, is_op, operations
from ..ir.types import fresh_length
from .independence import LoopBody
from .instructions import INT, Instructions, allocate, dtype_of, load, scalar, store


def _is_read_next(body: LoopBody, write: Op, read: Op, step: int) -> bool:
    """Whether the next iteration reads with the index that this one writes with."""
    if read.args[0] is not write.args[0] or read.args[3:]:
        return False
    for written, wanted in zip(map(body.form, write.args[1]), map(body.form, read.args[1]), strict=True):
        if written is None or wanted is None:
            return False
        gap = Counter({1: step * wanted[body.loop.index]})
        gap.update(wanted)
        gap.subtract(written)
        if any(gap.values()):
            return False
    return True


def _pair(body: LoopBody, array: Var, step: int) -> tuple[Op, Op] | None:
    """The body's last write into the array's memory, and a read of that element that comes before its first."""
    nodes = body.loop.body
    writes = [
        k
        for k, node in enumerate(nodes)
        if any(op.primitive is store and body.may_overlap(array, op.args[0]) for op in operations([node]))
    ]
    if not is_op(last := nodes[writes[-1]], store) or last.args[0] is not array:
        return None
    reads = (node for node in nodes[: writes[0]] if is_op(node, load))
    return next(((last, read) for read in reads if _is_read_next(body, last, read, step)), None)


def _stored(nodes: list[Node], write: Op) -> Var:
    """The element's new value."""
    array, index, checked, value, adds = write.args
    code = Instructions(derived=write.derived)
    if adds:
        value = code.apply("add", code.emit(load, array, index, checked, type_=scalar(dtype_of(array))), value)
        write.args = array, index, checked, value, False
    nodes[nodes.index(write) : nodes.index(write)] = code.nodes
    return value


def forward_stores(body: LoopBody) -> list[Node]:
    """Carry a recurrence in a register. Returns the code that loads the first elements, ahead of the loop."""
    loop, code = body.loop, Instructions()
    assert loop.bounds is not None
    step = loop.bounds[2]
    written = dict.fromkeys(node.args[0] for node in loop.body if is_op(node, store)) if abs(step) == 1 else ()
    for array in written:
        is_taken = body.is_outside(array) and dtype_of(array).kind in "fc"
        if not (is_taken and (pair := _pair(body, array, -step if loop.backward else step))):
            continue
        (write, read), kind = pair, scalar(dtype_of(array))
        start, stop = (code.cast(bound, INT) for bound in loop.bounds[:2])
        runs = code.apply("less" if step > 0 else "greater", start, stop)
        with code.into([]) as first:
            turn = code.apply("subtract", stop, step) if loop.backward else start
            index = tuple(body.ahead(code, part, turn) for part in read.args[1])
            item = code.emit(load, array, index, tuple(range(len(index))), type_=kind)
        initial = Var(kind, "first")
        code.nodes.append(If(runs, first, [], [Merge(item, kind.dtype.type(0), initial)]))
        loop.body.remove(read)
        loop.carries.append(Carry(initial, read.result, _stored(loop.body, write), Var(kind, read.result.name)))
    return code.nodes


def _slides(body: LoopBody, op: Op) -> bool:
    """Whether successive iterations add to neighbours, as the reversal of a stencil does."""
    if not (op.derived and op in body.loop.body and dtype_of(op.args[0]).kind in "fc"):
        return False
    forms = [form for part in op.args[1] if (form := body.form(part)) is not None]
    return len(forms) == len(op.args[1]) and [form[body.loop.index] for form in forms] == [0] * (len(forms) - 1) + [1]


def _put_off(body: LoopBody, write: Op, before: Instructions) -> Loop:
    """The loop only stores the terms. Returns a second loop, which adds them."""
    loop, (array, index, checked, value, _) = body.loop, write.args
    assert loop.bounds is not None
    start, stop = (before.cast(bound, INT) for bound in loop.bounds[:2])
    count, kind = before.apply("maximum", before.apply("subtract", stop, start), 0), scalar(dtype_of(array))
    terms = before.emit(allocate, (count,), False, 0, type_=kind.array((fresh_length(),)))
    terms.name, code, turn = "terms", Instructions(derived=write.derived), Var(scalar(INT))
    code.emit(store, terms, (code.apply("subtract", loop.index, start),), (), value, False)
    loop.body[loop.body.index(write) : loop.body.index(write) + 1] = code.nodes
    with code.into([]) as adding:
        term = code.emit(load, terms, (code.apply("subtract", turn, start),), (), type_=kind)
        code.emit(store, array, tuple(body.ahead(code, part, turn) for part in index), checked, term, True)
    return Loop(adding, loop.bounds, turn, location=loop.location)


def separate_additions(body: LoopBody, sums: list[Var]) -> tuple[list[Node], dict[Loop, Var]]:
    """A vector that overlaps one just stored is slow to load, so each addition to an array but one gets its own loop.

    Returns the code that goes before the loop, and those loops with their arrays.
    """
    before, loops = Instructions(), dict[Loop, Var]()
    for array in sums if body.loop.bounds and body.loop.bounds[2] == 1 else ():
        if not any(body.may_overlap(array, each.array) for each in body.accesses if each.array is not array):
            writes = [each.op for each in body.accesses if each.op.args[0] is array and _slides(body, each.op)]
            rows = [list(map(body.form, op.args[1][:-1])) for op in writes]
            loops |= {_put_off(body, op, before): array for k, op in enumerate(writes) if rows[k] in rows[:k]}
    return before.nodes, loops
