"""Spells what the kernels have left as a NumPy programmer would."""

from __future__ import annotations

import functools
import operator
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import Loop, Op, numeric_type
from ...ir.primitive import Effect, Primitive
from ...rules.core import arithmetic, indexing, reductions, transcendental
from ..rewriter import Rewriter
from .formulas import Means
from .scatters import never_repeats


def _spell_update(py: Any, target: Any, index: tuple, value: Any) -> Any:
    return py.augment(target[index], operator.add, value)


_MEAN = Primitive("mean", *reductions.reduction("mean"), hint="mean")
_UPDATE = Primitive("update", lambda *operands: None, _spell_update, effect=Effect.WRITE)


def _as_mean(means: Means, rw: Rewriter, op: Op) -> None:
    """`mean` takes a few microseconds more than a sum and a division, which would tell in a loop."""
    found, total = numeric_type(op.result), means.sum_of(*op.args)
    if total and found.ndim and found.dtype.char in "fd" and rw.counts[total.result] == 1 and not total.tried:
        if numeric_type(total.args[0]).dtype == found.dtype and not any(type(each) is Loop for each in rw.around):
            rw.become(op, _MEAN, *total.args)


def _as_update(rw: Rewriter, op: Op) -> None:
    """`np.add.at` is needed only if an element may come twice."""
    index = op.args[1]
    if op.derived and len(op.args) == 3 and index and all(len(shape_of(part)) == 1 for part in index):
        if not any(map(indexing.is_mask, index)) and never_repeats(rw, index):
            rw.become(op, _UPDATE, *op.args)


def _without_double_sign(rw: Rewriter, op: Op) -> None:
    if found := rw.operands(op.args[0], arithmetic.negative):
        rw.become(op, arithmetic.divide, 1, rw.emit(arithmetic.add, 1, rw.emit(transcendental.exp, *found)))


def spell_plainly(rw: Rewriter) -> None:
    forms: dict[Primitive, Any] = {
        arithmetic.divide: functools.partial(_as_mean, Means(rw)),
        indexing.accumulate: _as_update,
        transcendental.logistic: _without_double_sign,
    }
    for op in rw.find(*forms) if not (rw.first_call and rw.first_call.device) else ():
        forms[op.primitive](rw, op)


def use_plain_forms(rw: Rewriter) -> None:
    for op in rw.find(*(each for each in rw.primitives if each.plain_form)):
        assert op.primitive.plain_form is not None
        is_for_a_kernel = (
            op.primitive.expansion and rw.first_call and rw.first_call.jit and Loop in map(type, rw.around)
        )
        if not is_for_a_kernel:
            op.primitive.plain_form(rw, op)
