"""Finds a maximum that is subtracted only to keep `exp` finite. It cancels, so it needs no adjoint.

Take the maximum as a free variable c. A value that depends on it is `v + k * c` or `v * exp(k * c)`, and the
dependence must cancel before the value meets any other operation.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from ...analysis.aliases import Aliases
from ...analysis.sizes import shape_of
from ...ir.nodes import Op, Var, variables
from ...rules.core import arithmetic, indexing, reductions, shapes, transcendental
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ..rewriter import Rewriter


class _Shift(NamedTuple):
    is_factor: bool
    k: float
    axes: tuple[int, ...]  # the positions of c's axes, counted from the end


class _Remains(Exception):
    """The dependence may not cancel."""


def _without(axes: tuple[int, ...], ndim: int, removed: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis + sum(k - ndim > axis for k in removed) for axis in axes)


def _rearranged(op: Op, shift: _Shift) -> _Shift:
    """Propagate a shift through a view that only adds or drops axes of length 1."""
    have, want = shape_of(op.args[0]), shape_of(op.result)
    is_whole = op.primitive is shapes.reshaped or all(p in (None, 0, ..., slice(None)) for p in op.args[1])
    if not is_whole or [dim for dim in have if dim != 1] != [dim for dim in want if dim != 1]:
        raise _Remains
    places = [[k - len(shape) for k, dim in enumerate(shape) if dim != 1] for shape in (have, want)]
    return shift._replace(axes=tuple(dict(zip(*places, strict=True))[axis] for axis in shift.axes))


def _after(op: Op, shifts: list[Any]) -> _Shift:
    primitive, known = op.primitive, [each for each in shifts if each]
    if not known or any((each.is_factor, each.axes) != (known[0].is_factor, known[0].axes) for each in known):
        raise _Remains
    shift, ks = known[0], [each.k if each else 0.0 for each in shifts]
    if primitive in ((multiply, divide) if shift.is_factor else (add, subtract)):
        return shift._replace(k=ks[0] + ks[1] if primitive in (add, multiply) else ks[0] - ks[1])
    if primitive in (add, subtract) and ks[0] == ks[1]:
        return shift
    if primitive is negative:
        return shift if shift.is_factor else shift._replace(k=-shift.k)
    if primitive is (transcendental.log if shift.is_factor else transcendental.exp):
        return shift._replace(is_factor=not shift.is_factor)
    if primitive is reductions.summed and shift.is_factor:
        ndim = len(shape_of(op.args[0]))
        if not any(k - ndim in shift.axes for k in op.axes):
            return shift if op.keepdims else shift._replace(axes=_without(shift.axes, ndim, op.axes))
    if primitive in (indexing.view, indexing.gather, shapes.reshaped) and shifts[0]:
        return _rearranged(op, shift)
    if primitive is arithmetic.identity:
        return shift
    raise _Remains


def _cancels(top: Op, users: dict[Var, list[Op]], counts: Counter, aliases: Aliases) -> bool:
    shape, axes, keepdims = shape_of(top.args[0]), top.axes, top.keepdims
    kept = tuple(k - len(shape) for k, dim in enumerate(shape) if k not in axes and dim != 1)
    shifts = {top.result: _Shift(False, 1.0, kept if keepdims else _without(kept, len(shape), axes))}
    pending, seen = [(aliases.position[top], top)], {top}
    while pending:
        op = heapq.heappop(pending)[1]
        if op.primitive in shapes.MEASURES:
            continue
        try:
            shift = (
                shifts[op.result]
                if op is top
                else _after(op, [shifts.get(a) if type(a) is Var else None for a in op.args])
            )
        except _Remains:
            return False
        if shift.k:
            if counts[op.result] > len(users[op.result]) or aliases.is_mutable(op.result):
                return False
            shifts[op.result] = shift
            for user in set(users[op.result]) - seen:
                seen.add(user)
                heapq.heappush(pending, (aliases.position[user], user))
    return True


def cancelled_shifts(rw: Rewriter) -> set[Op]:
    tops = [op for op in rw.ops if op.primitive in (reductions.largest, reductions.smallest)]
    users: dict[Var, list[Op]] = defaultdict(list)
    for op in rw.ops if tops else ():
        for var in variables(op.args):
            users[var].append(op)
    return {top for top in tops if _cancels(top, users, rw.counts, rw.aliases)}
