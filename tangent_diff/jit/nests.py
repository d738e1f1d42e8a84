"""Lowers a nest to loops over its elements."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

import numpy as np

from ..analysis.fusion import REDUCTIONS, WRITES, AxisIndex, Nest, counter, inside, padded, require, scatter, take
from ..analysis.sizes import Sizes, shape_of
from ..ir.nodes import Carry, Loop, Node, Op, Var, variables
from ..ir.primitive import Primitive
from ..rules.core import indexing, shapes
from .formulas import checked_formula
from .instructions import BOOL, FLOAT, INT, Instructions, Program, allocate, dtype_of, load, neutral, scalar, store
from .layouts import Layouts

_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_ON_BOOLEANS = {"any": "bitwise_or", "max": "bitwise_or", "all": "bitwise_and", "min": "bitwise_and"}


def _combiner(op: Op) -> str:
    return (_ON_BOOLEANS if dtype_of(op.result) == BOOL else _COMBINERS)[REDUCTIONS[op.primitive]]


def _total_dtype(op: Op) -> np.dtype:
    """The accumulator's dtype. NumPy sums float32 pairwise; a running total needs float64 to be as accurate."""
    dtype = dtype_of(op.result)
    return np.result_type(dtype, FLOAT) if dtype.kind in "fc" and _combiner(op) == "add" else dtype


def _kept_axes(op: Op) -> list[int | None]:
    """For each axis of a reduction's result, the matching axis of the nest, or None for a kept axis of length 1."""
    return [None if k in op.axes else k for k in range(len(shape_of(op.args[0]))) if op.keepdims or k not in op.axes]


class _Levels(Instructions):
    """Puts each instruction that has no effect in the outermost loop that has its operands."""

    def __init__(self, outside: list[Node], depth: int) -> None:
        super().__init__(outside)
        self.blocks: list[list[Node]] = [outside, *([] for _ in range(depth))]
        self.levels: dict[Var, int] = {}
        self.floor = 0  # no instruction goes further out than this

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        level = max((self.levels.get(var, 0) for var in variables(args)), default=0)
        self.nodes = self.blocks[level := max(level, self.floor)]
        if isinstance(result := super().emit(primitive, *args, type_=type_), Var):
            self.levels[result] = level
        return result


class NestLowering:
    def __init__(self, nest: Nest, nodes: list[Node], counts: Counter, sizes: Sizes, layouts: Layouts) -> None:
        self._nest, self._sizes, self._layouts = nest, sizes, layouts
        within = Counter(variables([op.args for op in nest.ops]))
        made = [op for op in nest.ops if op.results and op.primitive not in REDUCTIONS]
        self._stored = [op.result for op in made if counts[op.result] > within[op.result]]
        self._order, self.vector_axis = layouts.order(nest, self._stored)
        self._code = _Levels(nodes, len(self._order))
        self._code.location = nest.ops[-1].location
        self._extents = self._check_lengths()
        self.loops = {
            axis: Loop(body, (0, self._extents[axis], 1), Var(scalar(INT)), location=self._code.location)
            for axis, body in zip(self._order, self._code.blocks[1:], strict=True)
        }
        self._index: list[Any] = [self.loops[k].index if k in self.loops else 0 for k in range(len(nest.shape))]
        self._code.levels.update({self._index[axis]: level for level, axis in enumerate(self._order, 1)})
        self._elements: dict[Var, Any] = {}
        self._totals: list[tuple[Op, Var]] = []
        self.scalars: dict[Var, Any] = {}  # the values of its reductions to a single number

    def _check_lengths(self) -> list:
        code, (sources, units) = self._code, self._nest.extents(self._sizes)
        extents = []
        for group in [*sources, [1, *units]]:
            # Axes that have the same symbolic length need no check.
            distinct = {shape_of(each[0])[each[1]] if type(each) is tuple else each: each for each in reversed(group)}
            first: Any
            first, *others = (
                key if type(key) is int or type(each) is not tuple else code.emit(shapes.dimension, *each)
                for key, each in sorted(reversed(distinct.items()), key=lambda pair: type(pair[0]) is not int)
            )
            for other in others:
                code.emit(require, code.apply("equal", code.cast(first, INT), code.cast(other, INT)))
            extents.append(code.cast(first, INT) if isinstance(first, Var) else int(first))
        return extents[:-1]

    def _position(self, var: Var) -> tuple:
        counters = self._index[len(self._index) - len(shape_of(var)) :]
        return tuple(0 if self._sizes.is_unit(dim) else k for k, dim in zip(counters, shape_of(var), strict=True))

    def _element(self, var: Var) -> Any:
        if shape_of(var) and var not in self._elements:
            self._elements[var] = self._code.emit(load, var, self._position(var), (), type_=scalar(dtype_of(var)))
        return self._elements.get(var, var)

    def _number(self, operand: Any, dtype: np.dtype) -> Any:
        return self._code.cast(self._element(operand) if isinstance(operand, Var) else operand, dtype)

    def _indexed(self, op: Op) -> tuple[Var, tuple, tuple]:
        parts = op.args[1]
        index = tuple(self._index[p.position] if isinstance(p, AxisIndex) else self._number(p, INT) for p in parts)
        return op.args[0], index, tuple(k for k, part in enumerate(parts) if not isinstance(part, AxisIndex))

    def _store(self, array: Var, index: tuple, checked: tuple, value: Any, adds: bool, level: int) -> None:
        value, self._code.floor = self._number(value, dtype_of(array)), level
        self._code.emit(store, array, index, checked, value, adds)
        self._code.floor = 0
        self._elements.pop(array, None)

    def _allocate(self, var: Var, lengths: list, is_zeroed: bool = False) -> None:
        args = tuple(lengths), is_zeroed, self._layouts.of_new(var)
        self._code.blocks[0].append(Op(allocate, args, [var], self._code.location))

    def _step(self, op: Op) -> None:
        code, primitive, innermost = self._code, op.primitive, len(self._order)
        code.derived = op.derived
        if primitive in REDUCTIONS:
            return self._reduce(op)
        if primitive is scatter:
            return self._store(*self._indexed(op), op.args[2], op.args[3], innermost)
        if primitive in WRITES:
            target = op.args[0]
            return self._store(
                target, self._position(target), (), op.args[2], primitive is not indexing.assign, innermost
            )
        if primitive is take:
            value = code.emit(load, *self._indexed(op), type_=scalar(dtype_of(op.result)))
        elif primitive is inside:
            value = self._is_inside(*op.args[1:])
        elif primitive is padded:
            index = tuple(map(self._less, self._index, op.args[1]))
            value = code.emit(load, op.args[0], index, (), self._element(op.args[2]), type_=scalar(dtype_of(op.result)))
        else:
            value = self._index[0] if primitive is counter else checked_formula(code, op, self._element)
        if isinstance(value, Var) and value in code.definitions and not value.named:
            value.name, value.named = op.result.name or primitive.hint, op.result.named
        if op.result in self._stored:
            self._allocate(op.result, self._extents)
            self._store(op.result, self._position(op.result), (), value, False, innermost)
        self._elements[op.result] = value
        return None

    def _less(self, index: Any, start: Any) -> Any:
        return (
            self._code.apply("subtract", index, self._number(start, INT)) if isinstance(start, Var) or start else index
        )

    def _is_inside(self, starts: tuple, counts: tuple) -> Any:
        code, tests = self._code, list[Any]()
        for axis in self._order:
            if counts[axis] is not None:
                index, start = self._index[axis], self._number(starts[axis], INT)
                ends = [code.apply("less", index, code.apply("add", start, self._number(counts[axis], INT)))]
                ends += [code.apply("greater_equal", index, start)] if isinstance(start, Var) or start else []
                tests.append(functools.reduce(functools.partial(code.apply, "bitwise_and"), ends))
        return functools.reduce(functools.partial(code.apply, "bitwise_and"), tests) if tests else np.True_

    def _total_level(self, op: Op) -> int:
        """The level at which a reduction's accumulator starts."""
        return max((level for level, axis in enumerate(self._order, 1) if axis not in op.axes), default=0)

    def _is_stored_once(self, op: Op) -> bool:
        return all(axis not in op.axes for axis in self._order[: self._total_level(op)])

    def _reduce(self, op: Op) -> None:
        code, name, dtype = self._code, _combiner(op), _total_dtype(op)
        for axis in op.axes if REDUCTIONS[op.primitive] in ("max", "min") else ():
            code.emit(require, code.apply("greater", code.cast(self._extents[axis], INT), 0))
        if shape_of(op.result):
            self._prepare_totals(op, name)
        loops = [self.loops[axis] for axis in self._order[self._total_level(op) :]]
        total = neutral(name, dtype)
        for level, loop in enumerate(loops, self._total_level(op) + 1):
            label = (not shape_of(op.result) and op.result.name) or op.primitive.hint
            loop.carries.append(Carry(total, total := Var(scalar(dtype), label), None, Var(scalar(dtype), label)))
            code.levels.update({total: level, loop.carries[-1].result: level - 1})
        total = code.apply(name, total, self._number(op.args[0], dtype)) if loops else self._element(op.args[0])
        for loop in reversed(loops):
            loop.carries[-1].next, total = total, loop.carries[-1].result
        self._totals.append((op, total))

    def _prepare_totals(self, op: Op, name: str) -> None:
        lengths = [1 if k is None else self._extents[k] for k in _kept_axes(op)]
        first = None if self._is_stored_once(op) else neutral(name, dtype_of(op.result))
        self._allocate(op.result, lengths, first is not None and not first)
        if first:
            index = tuple(Var(scalar(INT)) for _ in lengths)
            node: Node = Op(store, (op.result, index, (), first, False), [])
            for k in reversed(range(len(lengths))):
                node = Loop([node], (0, lengths[k], 1), index[k])
            self._code.blocks[0].append(node)

    def _deliver(self, op: Op, total: Any) -> None:
        code, level, array = self._code, self._total_level(op), op.result
        total = code.cast(total, dtype_of(array))
        if not shape_of(array):
            self.scalars[array] = total
            return
        index = tuple(0 if k is None else self._index[k] for k in _kept_axes(op))
        combines = not self._is_stored_once(op)
        if combines and _combiner(op) != "add":
            code.floor = level
            total = code.apply(_combiner(op), code.emit(load, array, index, (), type_=scalar(dtype_of(array))), total)
        self._store(array, index, (), total, combines and _combiner(op) == "add", level)

    def lower(self, program: Program) -> None:
        for op in self._nest.ops:
            self._step(op)
        for level, axis in enumerate(self._order):
            self._code.blocks[level].append(self.loops[axis])
            program.nests.add(self.loops[axis])
            program.trips[self.loops[axis]] = self._sizes.length(self._nest.shape[axis])
        for op, total in self._totals:
            self._code.derived = op.derived
            self._deliver(op, total)
