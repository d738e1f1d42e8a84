"""Estimates array lengths and trip counts from the first call. The estimates affect speed, never results."""

from __future__ import annotations

import contextlib
import copy
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ir.nodes import Function, Loop, Node, Op, Var, map_operand, numeric_type, type_of, variables
from ..ir.types import Dim, Length, Numeric
from ..rules.core import arithmetic, indexing

LARGE = 1 << 15  # elements from which memory traffic costs more than the interpreter
HEAP_ROOM = 56_000_000  # bytes of freed temporaries that glibc is made to keep
HEAP_BLOCK = 120 << 10  # from 128 KiB on, glibc maps a block apart from the heap
_UNKNOWN = 8


def shape_of(operand: Any) -> tuple[Dim, ...]:
    return getattr(type_of(operand), "shape", ())


class FirstCall(NamedTuple):
    """What tuning may ask about the call that is being compiled."""

    example: Callable[[Var | Dim], Any]  # the value of a length or an input in this call, or None
    is_between: Callable[[Dim, int, int | None], bool]  # whether a length is in these bounds; may add a guard test
    are_equal: Callable[[Dim, Dim], bool]  # likewise, whether two lengths are equal
    magnify: int
    device: bool
    jit: bool
    is_tested: bool = False  # a gradient that is not finite is computed again, by a careful pass
    is_callback: bool = False  # a solver calls the function, so often that a few scalar steps are worth a kernel


class Sizes:
    def __init__(self, function: Function, first_call: FirstCall | None) -> None:
        self._example: Callable[[Var | Dim], Any] = first_call.example if first_call else lambda key: None
        self._magnify = first_call.magnify if first_call else 1
        self._lengths: dict[Dim, int] = {}
        self._values: dict[Var, int] = {}
        self._units: set[Dim] = {1}
        self._successors: dict[Var, Any] = {}  # {i + 1: i}
        self.most = 0  # the element count of the largest result
        self._block(function.body)

    def within(self, function: Function, inputs: dict[Var, Var]) -> Sizes:
        """The estimates for a copy of a part of the function. `inputs` has the original of each parameter."""
        found = copy.copy(self)
        found._values = {var: self._value(original) for var, original in inputs.items() if _is_integer(var)}
        found._block(function.body)
        return found

    def as_first_call(self, inputs: dict[Var, Var]) -> FirstCall:
        """For a function that is compiled later, when the guard can take no more tests."""
        known: dict[Any, int] = {var: self._value(original) for var, original in inputs.items() if _is_integer(var)}
        return FirstCall((known | self._lengths).get, lambda *bounds: False, operator.eq, self._magnify, False, True)

    def update(self, function: Function) -> None:
        """Estimate what has been added to the function."""
        self._block(function.body)

    def length(self, dim: Dim) -> int:
        return self._known(dim) if self._known(dim) is not None else _UNKNOWN

    def assume(self, dim: Dim, length: int) -> None:
        self._lengths[dim] = length

    def elements(self, operand: Any) -> int:
        return math.prod(map(self.length, shape_of(operand))) * (self._magnify if shape_of(operand) else 1)

    def largest(self, op: Op) -> int:
        return max(map(self.elements, variables((op.args, op.results))), default=1)

    def is_unit(self, dim: Dim) -> bool:
        """Whether the axis is meant to have length 1, as that of `x[:1]` is."""
        parts = dim.key if isinstance(dim, Length) and isinstance(dim.key, frozenset) else {dim}
        return parts <= self._units

    def trips(self, loop: Loop) -> int:
        if loop.is_rolled:
            return self._magnify
        start, stop, step = map(self._value, loop.bounds or (0, _UNKNOWN, 1))
        return max((stop - start) // (step or 1), 1) * self._magnify

    def _known(self, dim: Dim) -> Any:
        if dim not in self._lengths:
            found = dim if isinstance(dim, int) else self._example(dim)
            if found is None and isinstance(dim, Length) and isinstance(dim.key, frozenset):
                found = max(map(self.length, dim.key))
            if found is None:
                return None
            self._lengths[dim] = found
        return self._lengths[dim]

    def _value(self, operand: Any) -> int:
        if not isinstance(operand, Var):
            return int(operand)
        if operand in self._values:
            return self._values[operand]
        length, given = getattr(operand.type, "length", None), self._example(operand)
        return (
            self.length(length)
            if length is not None
            else int(given)
            if isinstance(given, (int, np.integer))
            else _UNKNOWN
        )

    def _block(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node, Op):
                self._operation(node)
                continue
            if isinstance(node, Loop) and node.bounds is not None and node.index is not None:
                self._values[node.index] = (self._value(node.bounds[0]) + self._value(node.bounds[1])) // 2
            self._hand_on(node)
            for block in node.blocks:
                self._block(block)
            self._hand_on(node)

    def _hand_on(self, node: Node) -> None:
        for source, target in node.transfers:
            for have, want in zip(shape_of(source), shape_of(target), strict=False):
                if self._known(want) is None and self._known(have) is not None:
                    self._lengths[want] = self._known(have)

    def _operation(self, op: Op) -> None:
        primitive = op.primitive
        if primitive.evaluate and primitive is not arithmetic.power and all(map(_is_integer, (*op.args, *op.results))):
            with contextlib.suppress(ArithmeticError, ValueError):
                self._values[op.result] = int(primitive.evaluate(*map(self._value, op.args)))
            if primitive is arithmetic.add and type(op.args[1]) is int and op.args[1] == 1:
                self._successors[op.result] = op.args[0]
        for result in filter(shape_of, op.results):
            if primitive is indexing.view:
                self._note_units(op)
            if any(self._known(dim) is None for dim in shape_of(result)):
                for dim, length in zip(shape_of(result), self._guess(op, len(shape_of(result))), strict=True):
                    if self._known(dim) is None:
                        self._lengths[dim] = length
            self.most = max(self.most, self.elements(result))

    def _note_units(self, op: Op) -> None:
        short, long = (self._viewed(op, (length,) * len(shape_of(op.args[0])), length // 2) for length in (100, 300))
        for dim, *lengths in zip(shape_of(op.result), short, long, strict=False):
            if lengths == [1, 1]:
                self._units.add(dim)

    def _viewed(self, op: Op, shape: tuple, middle: int | None = None) -> tuple:
        """The shape of view `op` of an array of `shape`. With `middle`, a slice of unknown width is taken whole."""

        def part(given: Any) -> Any:
            if not isinstance(given, slice):
                return 0 if isinstance(given, (Var, int)) else given
            if middle is None or not variables(given):
                return map_operand(self._value, given)
            is_one = isinstance(given.stop, Var) and given.start is self._successors.get(given.stop, given)
            return slice(1) if is_one else slice(None)

        try:
            return np.broadcast_to(0, shape)[tuple(map(part, op.args[1]))].shape
        except (IndexError, ValueError):
            return ()

    def _guess(self, op: Op, ndim: int) -> tuple:
        found: tuple = ()
        if op.primitive is indexing.view:
            found = self._viewed(op, tuple(map(self.length, shape_of(op.args[0]))))
        elif given := next((arg for arg in op.args if type(arg) is tuple and all(map(_is_integer, arg))), None):
            lengths = list(map(self._value, given))
            found = tuple(n if n >= 0 else self.elements(op.args[0]) // (abs(math.prod(lengths)) or 1) for n in lengths)
        if len(found) == ndim:
            return found
        lengths = [self.length(dim) for var in variables(op.args) for dim in shape_of(var)]
        return (
            max(lengths or [self._value(var) for var in variables(op.args) if _is_integer(var)] or [_UNKNOWN]),
        ) * ndim


def _is_integer(operand: Any) -> bool:
    return isinstance(type_of(operand), Numeric) and not shape_of(operand) and numeric_type(operand).dtype.kind in "iu"
