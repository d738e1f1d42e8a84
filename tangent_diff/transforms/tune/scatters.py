"""Keeps the cotangent of `p[rows, labels]` as its few elements, instead of an array that is nearly all zeros."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import Op, Var, is_op, numeric_type, type_of, uses, variables
from ...ir.types import Numeric, spans
from ...rules.core import arithmetic, creation, indexing, reductions
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ...runtime.errors import Location
from ..rewriter import Rewriter


@dataclass(frozen=True)
class _Scatter:
    lengths: tuple  # of the array
    index: tuple  # a vector for each axis
    values: Any
    location: Location | None  # of the read that it reverses


def never_repeats(rw: Rewriter, index: tuple) -> bool:
    """Whether the index starts with an `np.arange(n)` that is not broadcast."""
    bounds = rw.operands(index[0], creation.counting)
    if not (len(bounds) == 1 or bounds[::2] == (0, 1) or bounds[:-1] == (0,)):
        return False
    count = numeric_type(bounds[len(bounds) > 1]).length or shape_of(index[0])[0]
    return all(spans(count, shape_of(part)[0]) for part in index[1:])


def _is_element(index: tuple) -> bool:
    return not any(map(shape_of, index))


def _start(rw: Rewriter, op: Op) -> _Scatter | None:
    target, index, values = op.args[:3]
    made = rw.definition.get(target)
    if not (is_op(made, creation.zeros) and len(index) == len(shape_of(target)) > 0 and len(op.args) == 3):
        return None
    if not all(isinstance(found := type_of(part), Numeric) and found.dtype.kind in "iu" for part in index):
        return None
    is_vectors = len(index) > 1 and all(len(shape_of(part)) == 1 for part in index) and never_repeats(rw, index)
    if not (is_vectors or (_is_element(index) and not shape_of(values))):
        return None
    if numeric_type(target).dtype.kind != "f" or numeric_type(target).device or target in rw.aliases.children:
        return None
    if rw.aliases.is_exposed(target) or rw.is_mutable(index, values) or made not in rw.nodes:
        return None
    is_only_write = [each for each in rw.aliases.writes if each.args[0] is target] == [op]
    return _Scatter(made.args[0], index, values, op.location) if is_only_write else None


def _added(rw: Rewriter, array: Var, index: tuple, combine: Any, values: Any) -> Var:
    rw.emit(indexing.accumulate, array, index, values if combine is add else rw.emit(negative, values))
    return array


def _row_totals(rw: Rewriter, op: Op, found: _Scatter) -> Var:
    own, rows, values = numeric_type(op.args[0]), found.index[0], found.values
    units = (1,) * (own.ndim - 1) * op.keepdims
    lengths, count = (found.lengths[0], *units), shape_of(rows)[0]
    if rw.first_call and rw.first_call.are_equal(count, own.shape[0]):  # each row has one element
        if not shape_of(values):
            return rw.emit(creation.filled, values, lengths, own.dtype, type_=op.result.type)
        if spans(shape_of(values)[0], count) and numeric_type(values).dtype == own.dtype:
            column = (slice(None), *(None for _ in units))
            return rw.emit(indexing.view, values, column, type_=op.result.type)
    totals = rw.emit(creation.zeros, lengths, own.dtype, type_=op.result.type)
    rw.emit(indexing.assign, totals, (rows, *(0 for _ in units)), values)
    return totals


def _rewrite(rw: Rewriter, op: Op, k: int, found: _Scatter) -> _Scatter | Var | None:
    primitive, own = op.primitive, numeric_type(op.args[k])
    if primitive is negative:
        return replace(found, values=rw.emit(negative, found.values))
    if primitive is reductions.summed and _is_element(found.index):
        if len(op.axes) < own.ndim:
            return None
        if op.keepdims:
            return rw.emit(creation.filled, found.values, (1,) * own.ndim, own.dtype, type_=op.result.type)
        return rw.emit(arithmetic.cast, found.values, own.dtype)
    if primitive is reductions.summed and op.axes == tuple(range(1, own.ndim)):
        return _row_totals(rw, op, found) if len(shape_of(found.values)) < 2 else None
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
    made = rw.made_by(other, multiply, divide, add, subtract)
    if is_whole and (rest is not other or (rw.counts[other] == 1 and made in rw.nodes)):
        array = rest  # a temporary, which nothing else reads, not even the next iteration
    else:
        array = rw.emit(creation.filled, rest, found.lengths, own.dtype, type_=own)
    rw.location = found.location
    return _added(rw, array, found.index, subtract if primitive is subtract and k else add, found.values)


def _dense_first(rw: Rewriter) -> None:
    """Move a scatter into zeros after the addition of a whole array, which can then take the place of the zeros."""
    waiting, seen = dict[Var, Op](), set[Var]()
    for node in rw.walk(descends=False):
        update = node if is_op(node, indexing.accumulate) and node.derived and not node.tried else None
        if update and update.args[0] in waiting and update.args[1] == indexing.WHOLE:
            if not rw.is_mutable(update.args[2]):
                rw.nodes.remove(earlier := waiting[update.args[0]])
                rw.put(node, node, earlier)
        for var in (used := uses([node])):
            waiting.pop(var, None)
        if update and indexing.may_repeat(update.args[1]) and not rw.is_mutable(update.args[1:]):
            target = update.args[0]
            if is_op(rw.definition.get(target), creation.zeros) and target not in rw.aliases.children:
                if not (rw.aliases.has_calls or rw.aliases.has_loads) and target not in seen:
                    waiting[target] = update
        seen.update(used)
    rw.commit()


def keep_sparse(rw: Rewriter) -> None:
    known: dict[Var, _Scatter] = {}
    if not any(op.primitive is indexing.accumulate and op.args[1] != indexing.WHOLE for op in rw.ops):
        return
    if any(op.primitive is indexing.accumulate and indexing.may_repeat(op.args[1]) for op in rw.ops):
        _dense_first(rw)
    for op in rw.walk():
        if not isinstance(op, Op) or not op.derived or op.tried:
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
            elif found is not None and not isinstance(found, Var):
                rw.become(op, arithmetic.identity, found)
            elif found is not None:
                found.name, found.named = op.result.name, op.result.named
                rw.become(op, arithmetic.identity, found)
