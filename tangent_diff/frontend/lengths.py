"""Sharpens the lengths in types, with the help of the guard, so that no code need ask for them at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from ..ir.nodes import Var, numeric_type
from ..ir.primitive import Effect, Primitive, RuleKind
from ..ir.types import INT, Dim, Length, Shape, is_array_type, maybe_one
from ..rules.core import arithmetic, indexing
from .inputs import Inputs

_SHORT = 16  # a slice up to this long is part of a record, such as a position in a state
_STEPS = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative)


class Lengths:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._integers: dict[Hashable, Var] = {}  # {a step of arithmetic: the first variable that it gave}
        self._firsts: dict[Var, Var] = {}

    def before(self, primitive: Primitive, args: tuple) -> None:
        if self._inputs.shared:
            return
        arrays = [each for each in args if type(each) is Var and is_array_type(each.type)]
        if primitive.derivative is RuleKind.ELEMENTWISE and len(arrays) > 1:
            for var in arrays:
                self._rule_out_broadcasts(var, [numeric_type(each).shape for each in arrays])
        elif primitive.effect is Effect.WRITE and any(each is args[2] for each in arrays) and type(args[1]) is tuple:
            with contextlib.suppress(TypeError, ValueError, IndexError):  # the write itself will report it
                self._rule_out_broadcasts(args[2], [indexing.infer_index(*args[:2]).shape])

    def _rule_out_broadcasts(self, var: Var, shapes: list[Shape]) -> None:
        """Where a computed length meets another, have the guard test that it is not 1."""
        dims = list(numeric_type(var).shape)
        for axis in range(-len(dims), 0):
            met = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1, dims[axis]}
            if (
                met
                and isinstance(dim := dims[axis], Length)
                and maybe_one(dim)
                and self._inputs.is_between(dim, 2, None)
            ):
                dims[axis] = replace(dim, maybe_one=False)
                var.type = replace(numeric_type(var), shape=tuple(dims))

    def after(self, primitive: Primitive, args: tuple, result: Any) -> None:
        if type(result) is not Var:
            return
        if primitive in _STEPS and getattr(result.type, "dtype", None) == INT.dtype and not is_array_type(result.type):
            step = primitive, *(self._firsts.get(arg, arg) for arg in args)
            self._firsts[result] = self._integers.setdefault(step, result)
        elif primitive is indexing.view:
            result.type = replace(numeric_type(result), shape=tuple(map(self._sharpened, numeric_type(result).shape)))

    def _sharpened(self, dim: Dim) -> Dim:
        """`x[:3]` has three elements if the guard finds `x` long enough, and `x[i + 1 :]` is as long each time."""
        if not (isinstance(dim, Length) and isinstance(dim.key, tuple) and dim.key[0] == "slice"):
            return dim
        whole, *bounds = dim.key[1:]
        start, stop, step = bounds
        if Var in map(type, bounds):
            return replace(dim, key=("slice", whole, *(self._firsts.get(each, each) for each in bounds)))
        is_from_one_end = (0 <= (start or 0) and 0 <= stop) if stop is not None and stop >= 0 else (start or 0) < 0
        if (step or 1) < 0 or not is_from_one_end or self._inputs.shared:
            return dim
        least = max(-(start or 0), stop or 0)
        count = len(range(least)[start:stop:step])
        return count if 0 < count <= _SHORT and self._inputs.is_between(whole, least, None) else dim
