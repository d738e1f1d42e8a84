"""Keeps the cotangent of `p[rows, labels]` as its few elements, instead of an array that is nearly all zeros."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import Op, Var, numeric_type, variables
from ...ir.types import spans
from ...rules.core import arithmetic, creation, indexing, reductions
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ..rewriter import Rewriter


@dataclass(frozen=True)
class _Scatter:
    lengths: tuple  # of the array
    index: tuple  # a vector for each axis
    values: Any


def _never_repeats(rw: Rewriter, index: tuple) -> bool:
    """Whether the index starts with an `np.arange(n)` that is not broadcast."""
    bounds = rw.operands(index[0], creation.counting)
    if not (len(bounds) == 1 or bounds[::2] == (0, 1) or bounds[:-1] == (0,)):
        return False
    count = numeric_type(bounds[len(bounds) > 1]).length or shape_of(index[0])[0]
    return all(spans(count, shape_of(part)[0]) for part in index[1:])


def _start(rw: Rewriter, op: Op) -> _Scatter | None:
    target, index, values = op.args[:3]
    made, is_vectors = (
        rw.definition.get(target),
        all(len(shape_of(part)) == 1 and not indexing.is_mask(part) for part in index),
    )
    if not (
        op.derived
        and made
        and made.primitive is creation.zeros
        and is_vectors
        and len(index) == len(shape_of(target)) > 1
    ):
        return None
    is_only_write = [each for each in rw.aliases.writes if each.args[0] is target] == [
        op
    ] and target not in rw.aliases.children
    is_plain = is_only_write and not (rw.aliases.is_exposed(target) or rw.is_mutable(index, values) or rw.around)
    is_plain = is_plain and numeric_type(target).dtype.kind == "f" and not numeric_type(target).device
    return _Scatter(made.args[0], index, values) if is_plain and _never_repeats(rw, index) else None


def _added(rw: Rewriter, array: Var, index: tuple, combine: Any, values: Any) -> Var:
    rw.emit(indexing.assign, array, index, rw.emit(combine, rw.emit(indexing.gather, array, index), values))
    return array


def _rewrite(rw: Rewriter, op: Op, k: int, found: _Scatter) -> _Scatter | Var | None:
    primitive, own = op.primitive, numeric_type(op.args[k])
    if primitive is negative:
        return replace(found, values=rw.emit(negative, found.values))
    if primitive is reductions.summed and op.axes == tuple(range(1, own.ndim)):
        lengths = (found.lengths[0], *(1,) * (own.ndim - 1) * op.keepdims)
        totals = rw.emit(creation.zeros, lengths, own.dtype, type_=op.result.type)
        rw.emit(indexing.assign, totals, (found.index[0], *(0,) * (own.ndim - 1) * op.keepdims), found.values)
        return totals
    if primitive not in (add, subtract, multiply, divide) or op.result.type != own:
        return None
    other = op.args[1 - k]
    dims = list(zip(shape_of(other)[::-1], own.shape[::-1], found.index[::-1], strict=False))[::-1]
    if other is op.args[k] or not all(have == 1 or spans(have, want) for have, want, _ in dims):
        return None
    if primitive is multiply or (primitive is divide and not k):
        index = tuple(0 if have == 1 else part for have, _, part in dims)
        return replace(
            found, values=rw.emit(primitive, found.values, rw.emit(indexing.gather, other, index) if dims else other)
        )
    if primitive is divide or numeric_type(other).dtype != own.dtype:
        return None
    rest = rw.emit(negative, other) if primitive is subtract and not k else other
    is_whole = len(dims) == own.ndim and all(have != 1 for have, _, _ in dims)
    if is_whole and (
        rest is not other or (rw.counts[other] == 1 and rw.made_by(other, multiply, divide, add, subtract))
    ):
        array = rest  # a temporary, which nothing else reads
    else:
        array = rw.emit(creation.filled, rest, found.lengths, own.dtype, type_=own)
    return _added(rw, array, found.index, subtract if primitive is subtract and k else add, found.values)


def keep_sparse(rw: Rewriter) -> None:
    known: dict[Var, _Scatter] = {}
    if not any(op.primitive is indexing.accumulate and len(op.args[1]) > 1 for op in rw.ops):
        return
    for op in rw.walk():
        if not isinstance(op, Op) or not op.derived or op.tried or rw.around:
            continue
        if op.primitive is indexing.accumulate and (start := _start(rw, op)):
            known[op.args[0]] = start
        elif places := [k for k, each in enumerate(op.args) if isinstance(each, Var) and each in known]:
            others = [var for var in variables(op.args) if var not in known]
            if len(places) > 1 or len(op.results) != 1 or rw.is_mutable(op.result, others):
                continue
            found = _rewrite(rw, op, places[0], known[op.args[places[0]]])
            if isinstance(found, _Scatter):
                known[op.result] = found
            elif found is not None:
                found.name, found.named = op.result.name, op.result.named
                rw.become(op, arithmetic.identity, found)
