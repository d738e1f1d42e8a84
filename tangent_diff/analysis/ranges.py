"""Bounds on the integers that derive from lengths and loop indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.nodes import Function, Loop, Op, Var, numeric_type, walk
from ..ir.types import INT, Dim
from ..rules.core.arithmetic import add, subtract
from .sizes import FirstCall


def step_of(op: Op | None) -> tuple[Var, int] | None:
    """(x, c), if the operation gives the integer `x + c`."""
    if op is None or op.primitive not in (add, subtract) or numeric_type(op.result).dtype != INT.dtype:
        return None
    first, second = op.args[::-1] if op.primitive is add and type(op.args[0]) is int else op.args
    return (first, second if op.primitive is add else -second) if type(second) is int else None


class Bounds:
    def __init__(self, function: Function, definition: dict[Var, Op], first_call: FirstCall) -> None:
        self._definition, self.is_between = definition, first_call.is_between
        self._ranges = {
            n.index: n.bounds for n in walk(function.body) if isinstance(n, Loop) and n.bounds and n.bounds[2] == 1
        }

    def floor(self, operand: Any) -> float:
        if not isinstance(operand, Var):
            return float(operand)
        if step := step_of(self._definition.get(operand)):
            return self.floor(step[0]) + step[1]
        if operand in self._ranges:
            return self.floor(self._ranges[operand][0])
        return -np.inf if numeric_type(operand).length is None else 0

    def shortfall(self, operand: Any, dim: Dim) -> int | None:
        """`c`, if the operand is exactly `dim - c`."""
        if not isinstance(operand, Var):
            return None
        if (step := step_of(self._definition.get(operand))) and (less := self.shortfall(step[0], dim)) is not None:
            return less - step[1]
        return 0 if numeric_type(operand).length == dim else None

    def excess(self, operand: Any, dim: Dim) -> float:
        """An upper bound on `operand - dim`."""
        if not isinstance(operand, Var):
            return operand - dim if isinstance(dim, int) else np.inf
        if step := step_of(self._definition.get(operand)):
            return self.excess(step[0], dim) + step[1]
        if operand in self._ranges:
            return self.excess(self._ranges[operand][1], dim) - 1
        return 0 if numeric_type(operand).length == dim else np.inf

    def split(self, operand: Any) -> tuple[Var | None, int]:
        """The operand as a variable, or none, plus a constant."""
        if not isinstance(operand, Var):
            return None, int(operand)
        if step := step_of(self._definition.get(operand)):
            base, offset = self.split(step[0])
            return base, offset + step[1]
        return operand, 0

    def lies_between(self, operand: Any, least: int, most: int | None) -> bool:
        """May add a test to the guard."""
        base, offset = self.split(operand)
        if base is None:
            return least <= offset and (most is None or offset <= most)
        length = numeric_type(base).length
        return length is not None and self.is_between(length, max(least - offset, 0), most and most - offset)
