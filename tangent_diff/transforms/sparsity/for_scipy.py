"""The patterns of SciPy's operations. Their rules are loaded only with the part of SciPy that they are for."""

from __future__ import annotations

import sys
from typing import Any

from ...ir.nodes import Op
from ...rules import scipy
from ...rules.scipy import borrowing
from ...rules.scipy.sparse import values
from .replay import Replay
from .rules import RULES, convolved, elementwise, rule, total, union


@rule(values.dot)
def _dot(replay: Replay, op: Op, entries: Any, layout: Any, x: Any, transpose: bool, length: Any) -> Any:
    own = replay.nodes(entries) if replay.follows(entries) else None
    operands = own, replay.value(layout), replay.nodes(x), transpose, replay.shape(op.result)
    return replay.ask("sparse_product", *operands, like=op.result)


@rule(values.sample)
def _sample(replay: Replay, op: Op, layout: Any, left: Any, right: Any) -> Any:
    return replay.ask("sparse_sample", replay.value(layout), *replay.nodes((left, right)), like=op.result)


@rule(values._added_up)
def _added_up(replay: Replay, op: Op, made: Any, dtype: Any, terms: Any) -> Any:
    operands = replay.nodes(terms), replay.beside(values._targets, made), replay.shape(op.result)
    return replay.ask("scattered", *operands, like=op.result)


@rule(borrowing.computed_by)
def _borrowed(replay: Replay, op: Op, formula: Any, *rest: Any) -> Any:
    return elementwise(replay, op, formula)


def _log_sum(replay: Replay, op: Op, a: Any, b: Any, axis: Any, keepdims: bool) -> Any:
    return union(replay, [total(replay, each, axis, keepdims) for each in (a, b)])


def load_rules() -> None:
    if signal := sys.modules.get(f"{scipy.__name__}.signal"):
        RULES[signal._convolved] = convolved
    if log_sums := sys.modules.get(f"{scipy.__name__}.special.log_sums"):
        RULES[log_sums._log_sum] = _log_sum
