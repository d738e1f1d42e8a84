"""Refuses programs that could observe that compiled code copies an array where plain code would alias it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn

from ...analysis.aliases import Aliases, closure, holds_array
from ...ir.nodes import Function, Loop, Op, Var, is_op, operations, variables, walk
from ...ir.primitive import Effect
from ...rules.core import arithmetic, custom_rules, objects, sharing
from ...runtime.errors import DifferentiationError
from .overwrites import shown_overwrites

_THROUGH_A_RULE = (
    "an array is written while it is also in use through stop_gradient, on_grad or a custom rule",
    "Pass a .copy() of the array there.",
)
_THROUGH_SCIPY = (
    "a sparse matrix is written while another, which SciPy may have made on the same values, is in use",
    "Make the second matrix with copy=True, or from a .copy() of the first.",
)
_THROUGH_ASSIGNMENT = (
    "this assignment writes into values of a sparse matrix that another matrix or array shares",
    "Assign to a .copy() of the matrix.",
)
_THROUGH_A_CALL = (
    "a call that is resolved at run time may write into a sparse matrix whose values SciPy shares with another",
    "Make the second matrix with copy=True, or from a .copy() of the first.",
)


def _refuse(op: Op, problem: str, remedy: str) -> NoReturn:
    raise DifferentiationError(problem, op.chain, remedy=remedy)


def check_copies(function: Function, aliases: Aliases) -> None:
    """`stop_gradient`, `on_grad` and some sparse conversions alias their argument, but compile to a copy."""
    writes = [op for op in aliases.writes if op.primitive.effect is Effect.WRITE and not op.derived]
    writes = [op for op in writes if op.primitive is not objects.write_back and not _adds_a_refusal(op, aliases)]
    targets = {op: closure([op.args[0]], aliases.parents) for op in writes}
    for op in shown_overwrites(function, aliases):
        if op.args[1] is None:
            _refuse(op, *_THROUGH_ASSIGNMENT)
        op.primitive, op.args = objects.observe, (op.args[1], op.args[2:], {})
    for op in operations(function.body):
        if op.derived:
            continue
        if is_op(op, sharing.shares) and aliases.is_exposed(op.args[1]) and _others_may_write(function, op, aliases):
            _refuse(op, *_THROUGH_A_CALL)
        if op.primitive is sharing.sorts and _order_shows(function, op, aliases):
            op.primitive, op.args = objects.observe, (op.args[2], (op.args[1],), {})
        elif targets and op.primitive in (arithmetic.constant_copy, custom_rules.attach, sharing.shares):
            is_sparse = op.primitive is sharing.shares
            problem, remedy = _THROUGH_SCIPY if is_sparse else _THROUGH_A_RULE
            for source, copy in zip(variables(op.args[0]), op.args[1:] if is_sparse else op.results, strict=False):
                if holds_array(source) and (write := _write_that_shows(op, source, copy, targets, aliases)):
                    _refuse(write, problem, remedy)


def _others_may_write(function: Function, note: Op, aliases: Aliases) -> bool:
    """Whether the caller, or a later call, may write into either of two arrays that SciPy would alias."""
    later = (op for op in aliases.writes if aliases.position[op] > aliases.position[note])
    return function.shared or (aliases.is_exposed(note.args[0]) and any(op.primitive is objects.call for op in later))


def _adds_a_refusal(write: Op, aliases: Aliases) -> bool:
    """Whether a write only adds the zero that carries a refusal, as reading a sparse matrix's `data` may."""
    ops = [aliases.definition.get(var) for var in variables(write.args[2:])]
    ops += [aliases.definition.get(var) for op in ops if op for var in variables(op.args)]
    return any(op and op.primitive is sharing.dropped for op in ops)


def _write_that_shows(op: Op, source: Var, copy: Var, targets: dict[Op, set], aliases: Aliases) -> Op | None:
    owners = closure([source], aliases.parents)

    def last_use(roots: Iterable[Var]) -> int:
        return max(aliases.last_use.get(var, -1) for var in closure(roots, aliases.children))

    for write, written in targets.items():
        at = aliases.position[write]
        if at > aliases.position[op]:
            if copy in written and copy not in owners and (last_use(owners) > at or aliases.is_exposed(source)):
                return write
            if copy not in written and not owners.isdisjoint(written) and last_use([copy]) > at:
                return write
    return None


def _order_shows(function: Function, sort: Op, aliases: Aliases) -> bool:
    """Whether SciPy's in-place sort is observable: the values, as an array, or their indices are used afterwards."""
    values, ops = sort.args[0], [op for op in operations(function.body) if not op.derived]
    held = {op.args[0] for op in ops if op.primitive is sharing.exposes and op.args[1] is values} - {values}
    links = {var: [*aliases.parents.get(var, ()), *aliases.children.get(var, ())] for var in aliases.born}
    arrays = closure(held, links | {values: []}) - {values}
    loops = [node for node in walk(function.body) if isinstance(node, Loop) and sort in operations(node.body)]

    def comes_later(op: Op, var: Var) -> bool:
        return aliases.position[op] > aliases.position[sort] or any(
            aliases.born[var] < aliases.position[loop] and op in operations(loop.body) for loop in loops
        )

    for op in ops:
        is_reading = op.primitive is sharing.exposes and op.args[0] is values or op.primitive.reads_order
        is_own = op.primitive in sharing.NOTES or values in op.results
        used = {values} if is_reading else () if is_own else arrays
        if any(var in used and comes_later(op, var) for var in variables(op.args)):
            return True
    return not arrays.isdisjoint(variables(function.result))
