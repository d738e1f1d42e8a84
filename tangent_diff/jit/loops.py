"""Writes a nest as explicit loops."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Any

import numpy as np

from ..analysis.fusion import REDUCTIONS, WRITES, AxisIndex, Nest, counter, scatter, take
from ..analysis.sizes import Sizes, shape_of
from ..ir.nodes import Op, Var, numeric_type, variables
from ..rules.core import indexing
from .formulas import BOOL, FLOAT, INT, converted, formula, precondition
from .text import Text

_NESTED_WIDTH = 50


def kept_axes(op: Op) -> list[int | None]:
    """For each axis of a reduction's result, the matching axis of the nest, or None for a kept axis of length 1."""
    return [None if k in op.axes else k for k in range(len(shape_of(op.args[0]))) if op.keepdims or k not in op.axes]


def is_stored_once(op: Op) -> bool:
    """Whether each element of the result is written once, so that it needs no initial value."""
    if op.primitive not in REDUCTIONS:
        return True
    return bool(shape_of(op.result) and op.axes) and min(op.axes) == len(shape_of(op.args[0])) - len(op.axes)


def _neutral(kind: str, dtype: np.dtype) -> Any:
    if kind not in ("max", "min") or dtype == BOOL:
        return kind in ("prod", "all", "min")
    if dtype.kind == "f":
        return -np.inf if kind == "max" else np.inf
    return np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max


def _combined(kind: str, dtype: np.dtype, place: str, value: str) -> str:
    if dtype == BOOL:
        return f"{place} {'&' if kind in ('all', 'min') else '|'}= {value}"
    if kind in ("max", "min"):
        return f"{place} = np.{kind}imum({place}, {value})"
    return f"{place} {'+' if kind == 'sum' else '*'}= {value}"


class NestWriter:
    def __init__(self, nest: Nest, text: Text, sizes: Sizes) -> None:
        self._nest, self._text, self._sizes = nest, text, sizes
        self._inner_uses = Counter(variables([op.args for op in nest.ops]))
        self._elements: dict[Var, str] = {}
        self._totals: dict[Op, str] = {}
        self._extents = self._check_lengths()
        self._loops = [k for k, dim in enumerate(nest.shape) if not sizes.is_unit(dim)]
        self._index = [text.counter(self._loops.index(k)) if k in self._loops else "0" for k in range(len(nest.shape))]

    def _check_lengths(self) -> list[str]:
        sources, units = self._nest.extents(self._sizes)
        extents = []
        for group in [*sources, [1, *units]]:
            # Axes that have the same symbolic length need no check.
            distinct = {shape_of(each[0])[each[1]] if type(each) is tuple else each: each for each in reversed(group)}
            lengths = sorted(
                dict.fromkeys(map(self._text.length, reversed(distinct.values()))), key=lambda n: not n.isdigit()
            )
            self._text.require_equal(*lengths)
            extents.append(lengths[0])
        return extents[:-1]

    def element(self, var: Var) -> str:
        if var in self._elements or not shape_of(var):
            return self._elements.get(var) or self._text.names[var]
        counters = self._index[len(self._index) - len(shape_of(var)) :]
        index = ["0" if self._sizes.is_unit(dim) else k for k, dim in zip(counters, shape_of(var), strict=True)]
        return f"{self._text.names[var]}[{', '.join(index)}]"

    def _place(self, op: Op) -> str:
        parts = [
            self._index[p.position] if isinstance(p, AxisIndex) else converted(p, INT, self.element) for p in op.args[1]
        ]
        return f"{self._text.names[op.args[0]]}[{', '.join(parts)}]"

    def _is_stored(self, var: Var) -> bool:
        return self._text.counts[var] > self._inner_uses[var]

    def write(self) -> None:
        for op in self._nest.ops:
            for var in op.results:
                is_kept = op.primitive in REDUCTIONS or self._is_stored(var)
                if is_kept and shape_of(var) and var not in self._text.names:
                    self._allocate(op, var)
                if REDUCTIONS.get(op.primitive) in ("max", "min"):
                    self._text.add(f"assert {' * '.join(self._extents[k] for k in op.axes) or 1} > 0")
        self._loop(0)

    def _allocate(self, op: Op, var: Var) -> None:
        text, dtype = self._text, numeric_type(var).dtype
        axes: Any = kept_axes(op) if op.primitive in REDUCTIONS else range(len(self._extents))
        lengths = ["1" if k is None else self._extents[k] for k in axes]
        first = None if is_stored_once(op) else _neutral(REDUCTIONS[op.primitive], dtype)
        name = text.define(var, op.primitive.hint)
        text.add(f"{name} = {text.allocation('zeros' if first == 0 else 'empty', lengths, dtype)}")
        if first:
            with contextlib.ExitStack() as loops:
                for depth, length in enumerate(lengths):
                    loops.enter_context(text.suite(f"for {text.counter(depth)} in range({length})"))
                text.add(f"{name}[{', '.join(map(text.counter, range(len(lengths))))}] = {text.value(first, dtype)}")

    def _total_depth(self, op: Op) -> int:
        """The loop depth at which a reduction's accumulator variable starts."""
        return max((depth + 1 for depth, axis in enumerate(self._loops) if axis not in op.axes), default=0)

    def _loop(self, depth: int) -> None:
        text, is_innermost = self._text, depth == len(self._loops)
        starting = [op for op in self._nest.ops if op.primitive in REDUCTIONS and self._total_depth(op) == depth]
        starting = [] if is_innermost else starting
        for op in starting:
            self._totals[op] = text.fresh(op.primitive.hint if shape_of(op.result) else op.result.name or "total")
            first = _neutral(REDUCTIONS[op.primitive], _total_dtype(op))
            text.add(f"{self._totals[op]} = {text.value(first, _total_dtype(op))}")
        if is_innermost:
            for op in self._nest.ops:
                self._step(op)
        else:
            is_ordered = any(
                op.primitive is scatter or (op.primitive in WRITES and op.args[3:]) for op in self._nest.ops
            )
            counting = "prange" if depth + 1 == len(self._loops) and not is_ordered else "range"
            axis = self._loops[depth]
            with text.suite(f"for {self._index[axis]} in {counting}({self._extents[axis]})"):
                self._loop(depth + 1)
        for op in starting:
            dtype = numeric_type(op.result).dtype
            self._deliver(op, self._totals[op] if dtype == _total_dtype(op) else f"np.{dtype.name}({self._totals[op]})")

    def _deliver(self, op: Op, value: str) -> None:
        text = self._text
        if not shape_of(op.result):
            text.names[op.result] = value if op in self._totals else text.define(op.result, "total")
            return None if op in self._totals else text.add(f"{text.names[op.result]} = {value}")
        place = f"{text.names[op.result]}[{', '.join('0' if k is None else self._index[k] for k in kept_axes(op))}]"
        kind, dtype = REDUCTIONS[op.primitive], numeric_type(op.result).dtype
        return text.add(f"{place} = {value}" if is_stored_once(op) else _combined(kind, dtype, place, value))

    def _step(self, op: Op) -> None:
        text, primitive = self._text, op.primitive
        if primitive in REDUCTIONS and op in self._totals:
            value = converted(op.args[0], _total_dtype(op), self.element)
            text.add(_combined(REDUCTIONS[primitive], _total_dtype(op), self._totals[op], value))
        elif primitive in REDUCTIONS:
            self._deliver(op, converted(op.args[0], numeric_type(op.result).dtype, self.element))
        elif primitive is scatter:
            text.add(store(self._place(op), op, op.args[3], self.element))
        elif primitive in WRITES:
            text.add(store(self.element(op.args[0]), op, primitive is indexing.accumulate, self.element))
        elif primitive in (take, counter):
            self._keep(op, self._place(op) if primitive is take else self._index[0])
        else:
            if condition := precondition(op, self.element, False):
                text.add(f"assert {condition}")
            self._keep(op, formula(op, self.element) or "")

    def _keep(self, op: Op, value: str) -> None:
        text, var = self._text, op.result
        is_stored, uses = self._is_stored(var), self._inner_uses[var]
        is_checked = op.primitive is take and (uses or not is_stored)  # even an unused index may be out of bounds
        if uses + is_stored > 1 or is_checked or (uses and (var.named or len(value) > _NESTED_WIDTH)):
            name = text.fresh(f"{text.names[var]}_{self._index[-1]}" if is_stored else var.name or op.primitive.hint)
            text.add(f"{name} = {value}")
            value = name
        if is_stored:
            text.add(f"{self.element(var)} = {value}")
        self._elements[var] = f"({value})"


def _total_dtype(op: Op) -> np.dtype:
    """The accumulator's dtype. NumPy sums float32 pairwise; a running total needs float64 to be as accurate."""
    dtype = numeric_type(op.result).dtype
    return FLOAT if dtype.kind == "f" and REDUCTIONS[op.primitive] == "sum" else dtype


def store(place: str, op: Op, adds: bool, spell: Any) -> str:
    dtype, value = numeric_type(op.args[0]).dtype, op.args[2]
    return f"{place} {'' if not adds else '|' if dtype == BOOL else '+'}= {converted(value, dtype, spell)}"
