"""Turns the statements of a kernel into LLVM code.

Every subscript is checked. If a check or an `assert` fails, the kernel bails out and NumPy redoes the work.
So checks may run early: most of a counted loop's are hoisted in front of it.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..layout import RELAXED, STRICT
from . import elementary
from .analysis import (
    Analysis,
    countdowns,
    index_parts,
    is_accumulation,
    is_plain_arithmetic,
    is_view,
    names_in,
    names_looked_into,
    stored_names,
)
from .memory import Array, NativeTape, marked, trip_count
from .scalars import BOOL, I64, INT, Scalar, Writer
from .variables import Variables

_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}
_OPERATORS: dict[type, Any] = {
    **{getattr(ast, name): getattr(operator, name.lower()) for name in "Mod FloorDiv Lt Gt Eq".split()},
    **{ast.USub: operator.neg, ast.LtE: operator.le, ast.GtE: operator.ge, ast.NotEq: operator.ne},
}
# Only sums are reordered. A reciprocal, or factors in another order, could overflow where the result does not.
_LIBERTIES = {**dict.fromkeys((ast.Add, ast.Sub), ("reassoc", "contract", "nsz")), ast.Mult: ("contract", "nsz")}
_LOOPS_IN_A_LONG_LOOP, _CHECKS_IN_A_LONG_LOOP = 4, 6


@dataclass
class _Loop:
    end: Any
    before: Any = None  # the preheader's builder; None unless the loop is counted and has no `break`
    inner_names: frozenset[str] = frozenset()
    index: str = ""
    highest: Any = None  # the index's last value
    count: Any = None
    group: Any = None  # marks the loads and stores of a loop whose iterations are independent
    is_certain: bool = True  # the current statement is unconditional
    checks: int = 0  # subscript checks in each iteration
    countdowns: set[str] = field(default_factory=set)
    origins: set[str | None] = field(default_factory=set)  # of the arrays that it uses other than by adding to them
    sums: list[tuple[Array, Any, Any]] = field(default_factory=list)  # (array, element, what to add to it at the end)

    def can_move_out(self, node: ast.expr) -> bool:
        return bool(self.before) and self.is_certain and is_plain_arithmetic(node)


class Translator:
    def __init__(self, writer: Writer, function: ast.FunctionDef, text: str) -> None:
        self._writer, self._analysis = writer, Analysis(function)
        self.variables = Variables(writer, self._analysis.changing)
        self._loops: list[_Loop] = []
        self._target = ""  # the name that is being assigned
        marks = [line.strip() == RELAXED if line.strip() in (RELAXED, STRICT) else None for line in text.splitlines()]
        self._is_relaxed = [False]
        for mark in marks:
            self._is_relaxed.append(self._is_relaxed[-1] if mark is None else mark)

    def run(self, statements: list) -> None:
        for statement in statements:
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def value(self, node: Any) -> Any:
        return None if node is None else getattr(self, f"_{type(node).__name__.lower()}")(node)

    def _test(self, node: ast.expr) -> Scalar:
        return self._writer.number(self.value(node), BOOL)

    # Statements

    def _pass(self, node: ast.Pass) -> None:
        return None

    def _assert(self, node: ast.Assert) -> None:
        self._writer.require(self._test(node.test))

    def _expr(self, node: Any) -> None:
        name, value, loop = node.value.func.value.id, self.value(node.value.args[0]), self._loops[-1]
        if loop.before is not None:
            with self._before(loop):
                self.variables.reserve(name, value, loop.count)
        self.variables.append(name, value, loop.before is not None)

    def _assign(self, node: Any) -> None:
        target = node.targets[0]
        if isinstance(target, ast.Subscript):
            value = self.value(node.value)
            return self._store(*self._element(target), value)
        if isinstance(node.value, ast.List):
            return self.variables.new_tape(target.id)
        if isinstance(target, ast.Tuple):
            return self.variables.assign(list(zip([e.id for e in target.elts], self.value(node.value), strict=True)))  # type: ignore[attr-defined]
        self._target = target.id
        self._analysis.note_floor(target.id, node.value)
        return self.variables.assign([(target.id, self.value(node.value))])

    def _augassign(self, node: Any) -> None:
        amount = self.value(node.value)
        if self._can_add_later(node):
            return self._add_later(node, amount, self._loops[-1])
        if isinstance(node.target, ast.Subscript):
            array, address = self._element(node.target)
            return self._store(array, address, self._arithmetic(node, self._load(array, address), amount))
        is_sum = self._group is not None  # it vectorises only if it is reordered
        total = self._arithmetic(node, self.variables.read(node.target.id), amount, ("reassoc", "nsz") * is_sum)
        return self.variables.assign([(node.target.id, total)])

    def _can_add_later(self, node: Any) -> bool:
        """Whether every iteration adds to the same element, which the loop does not otherwise access."""
        if not (self._loops and self._is_relaxed[node.lineno] and is_accumulation(node)):
            return False
        loop, array = self._loops[-1], self.value(node.target.value)
        is_fixed = names_in(node.target).isdisjoint(loop.inner_names)
        is_unseen = array.origin is not None and loop.origins.isdisjoint((None, array.origin))
        return (
            is_fixed and is_unseen and array.dtype.kind == "f" and all(map(loop.can_move_out, index_parts(node.target)))
        )

    def _add_later(self, node: Any, amount: Any, loop: _Loop) -> None:
        """Accumulate in a register and store after the loop, so that iterations do not wait on memory."""
        with self._before(loop):
            array, address = self._element(node.target)
            place = self.variables.new_sum(array.dtype)
            loop.before.store(self._writer.number(0.0, array.dtype).code, place)
        builder = self._writer.builder
        total = self._arithmetic(node, Scalar(self._writer, builder.load(place), array.dtype), amount)
        builder.store(total.cast(array.dtype).code, place)
        loop.sums.append((array, address, place))

    def _if(self, node: ast.If) -> None:
        loop = self._loops[-1] if self._loops else _Loop(None)
        test, was_certain, loop.is_certain = self._test(node.test), loop.is_certain, False
        with self._writer.builder.if_else(test.code) as sides:
            for side, statements in zip(sides, (node.body, node.orelse), strict=True):
                with side:
                    self.run(statements)
        loop.is_certain = was_certain

    def _break(self, node: ast.Break) -> None:
        self._writer.builder.branch(self._loops[-1].end)

    def _while(self, node: ast.While) -> None:
        builder = self._writer.builder
        body, end = builder.append_basic_block("while"), builder.append_basic_block("end")
        builder.branch(body)
        builder.position_at_end(body)
        self._loops.append(_Loop(end))
        self.run(node.body)
        _keep_single(builder, node, self._loops.pop())
        builder.branch(body)
        builder.position_at_end(end)

    def _for(self, node: Any) -> None:
        writer, builder = self._writer, self._writer.builder
        is_reversed = node.iter.func.id == "reversed"
        counting = node.iter.args[0] if is_reversed else node.iter
        bounds = [ast.Constant(0), *counting.args] if len(counting.args) == 1 else counting.args
        start, stop, step = [*map(self.value, bounds), 1][:3]
        count = trip_count(writer, start, stop, step)
        last = start + (count - 1) * step
        before, body, after, end = map(builder.append_basic_block, ("before", "for", "after", "end"))
        builder.cbranch((count > 0).code, before, end)
        loop = _Loop(after, ir.IRBuilder(before), frozenset(stored_names(node)), node.target.id, last, count)
        loop.countdowns, loop.origins = countdowns(node), self.variables.origins(names_looked_into(node))
        first = loop.before
        if any(isinstance(each, ast.Break) for statement in node.body[-1:] for each in getattr(statement, "body", ())):
            loop.before = None
        self._analysis.note_floor(loop.index, bounds[0] if isinstance(step, int) and step > 0 else None)
        if counting.func.id == "prange":
            loop.group = _distinct(builder.module, [])
        builder.position_at_end(body)
        turn = Scalar(writer, builder.phi(I64), INT)
        self.variables.values[loop.index] = last - turn * step if is_reversed else start + turn * step
        self._loops.append(loop)
        self.run(node.body)
        _keep_single(builder, node, self._loops.pop())
        following = Scalar(writer, builder.add(turn.code, I64(1), flags=("nuw", "nsw")), INT)
        again = builder.cbranch((following < count).code, body, after)
        again.set_metadata("llvm.loop", _loop_hints(builder.module, loop.group))
        turn.code.add_incoming(following.code, builder.block)
        turn.code.add_incoming(I64(0), first.block)
        first.branch(body)
        builder.position_at_end(after)
        for array, address, place in loop.sums:
            self._store(array, address, self._load(array, address) + Scalar(writer, builder.load(place), array.dtype))
        builder.branch(end)
        builder.position_at_end(end)

    @contextlib.contextmanager
    def _before(self, loop: _Loop) -> Iterator[None]:
        inside, self._writer.builder = self._writer.builder, loop.before
        yield
        self._writer.builder = inside

    # Subscripts

    @property
    def _group(self) -> Any:
        return self._loops[-1].group if self._loops else None

    def _marked(self, access: Any, array: Array) -> Any:
        if self._group is not None:
            access.set_metadata("llvm.access.group", self._group)
        return marked(access, "arrays", array.origin)

    def _load(self, array: Array, address: Any) -> Scalar:
        code = self._marked(self._writer.builder.load(address), array)
        return Scalar(self._writer, code, np.dtype(np.uint8) if array.dtype == BOOL else array.dtype).cast(array.dtype)

    def _store(self, array: Array, address: Any, value: Any) -> None:
        stored = self._writer.number(value, array.dtype)
        stored = stored.cast(np.dtype(np.uint8)) if array.dtype == BOOL else stored
        self._marked(self._writer.builder.store(stored.code, address), array)

    def _element(self, node: ast.Subscript) -> tuple[Array, Any]:
        array = self.value(node.value)
        assert len(index_parts(node)) == len(array.shape)
        index = [self._index(node.value, axis, part) for axis, part in enumerate(index_parts(node))]
        return array, array.address(self._writer, index)

    def _index(self, holder: Any, axis: int, node: Any) -> Scalar:
        """Emit a bounds-checked, nonnegative index. The check is hoisted out of the loop where possible."""
        loop, floor = self._loops[-1] if self._loops else None, self._analysis.floor(node)
        if loop and loop.can_move_out(node):
            varying = names_in(node) & loop.inner_names if names_in(holder).isdisjoint(loop.inner_names) else None
            if varying == set():
                with self._before(loop):
                    return self._checked(holder, axis, node, floor)
            if varying == {loop.index} and floor is not None and floor >= 0:
                values = self.variables.values
                current, values[loop.index] = values[loop.index], loop.highest
                with self._before(loop):
                    self._checked(holder, axis, node, floor)
                values[loop.index] = current
                return self._writer.number(self.value(node), INT)
            if varying and getattr(node, "id", None) in loop.countdowns and isinstance(self.value(holder), NativeTape):
                with self._before(loop):
                    left = self.value(node)
                    self._writer.require((loop.count <= left) & (left <= self.value(holder).count))
                return self.value(node)
        for around in self._loops:
            around.checks += 1
        return self._checked(holder, axis, node, floor)

    def _checked(self, holder: Any, axis: int, node: Any, floor: int | None) -> Scalar:
        held, index = self.value(holder), self._writer.number(self.value(node), INT)
        length = held.count if isinstance(held, NativeTape) else held.shape[axis]
        if (floor is None or floor < 0) and isinstance(held, Array):
            index = self._writer.where(index < 0, index + length, index)
        self._writer.require(index.is_below(length))
        return index

    def _subscript(self, node: ast.Subscript) -> Any:
        held = self.value(node.value)
        if isinstance(held, tuple):
            return held[self.value(node.slice)]
        if isinstance(held, NativeTape):
            return self.variables.entry(held, self._index(node.value, 0, node.slice))
        if not is_view(node):
            return self._load(*self._element(node))
        parts: list = []
        for part in index_parts(node):
            axis = sum(each is not None for each in parts)
            is_position = not isinstance(part, ast.Slice) and getattr(part, "value", 0) is not None
            parts.append(self._index(node.value, axis, part) if is_position else self.value(part))
        return held.view(self._writer, parts)

    # Other expressions

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        return self.variables.read(node.id)

    def _tuple(self, node: ast.Tuple) -> tuple:
        return tuple(map(self.value, node.elts))

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*map(self.value, (node.lower, node.upper, node.step)))

    def _attribute(self, node: Any) -> Any:
        if node.attr in ("inf", "nan"):
            return getattr(math, node.attr)
        shape = [self._writer.number(length) for length in self.value(node.value).shape]
        return tuple(shape) if node.attr == "shape" else functools.reduce(operator.mul, shape)

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        return (
            ~self._test(node.operand)
            if isinstance(node.op, ast.Not)
            else _OPERATORS[type(node.op)](self.value(node.operand))
        )

    def _apply(self, function: Any, left: Any, right: Any) -> Any:
        return function(left if isinstance(right, Scalar) else self._writer.number(left), right)

    def _binop(self, node: ast.BinOp) -> Any:
        left, right = self.value(node.left), self.value(node.right)
        if isinstance(node.op, ast.Pow):
            return elementary.power(self._writer, left, right)
        return self._arithmetic(node, left, right)

    def _arithmetic(self, node: Any, left: Any, right: Any, flags: tuple[str, ...] = ()) -> Any:
        if type(node.op) not in _SYMBOLS:
            return self._apply(_OPERATORS[type(node.op)], left, right)
        flags = _LIBERTIES.get(type(node.op), ()) if self._is_relaxed[node.lineno] else flags
        return self._writer.arithmetic(_SYMBOLS[type(node.op)], left, right, flags)

    def _compare(self, node: ast.Compare) -> Any:
        values = list(map(self.value, [node.left, *node.comparators]))
        tests = [self._apply(_OPERATORS[type(op)], *values[k : k + 2]) for k, op in enumerate(node.ops)]
        return functools.reduce(operator.and_, tests)

    def _ifexp(self, node: ast.IfExp) -> Scalar:
        return self._writer.where(self._test(node.test), self.value(node.body), self.value(node.orelse))

    def _call(self, node: Any) -> Any:
        name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
        if name in ("empty", "zeros"):
            shape = self.value(node.args[0])
            dtype = np.dtype(node.args[1].attr if node.args[1:] else float)
            lengths = list(shape) if isinstance(shape, tuple) else [shape]
            return self.variables.new_array(
                lengths, dtype, name == "zeros", self._target not in self._analysis.outliving
            )
        args = list(map(self.value, node.args))
        if name == "len":
            return self._writer.number(args[0].count if isinstance(args[0], NativeTape) else args[0].shape[0])
        if name == "reshape":
            return self.variables.reshaped(self.value(node.func.value), args)
        if name == "transpose":
            array = self.value(node.func.value)
            return replace(array, shape=[array.shape[k] for k in args], strides=[array.strides[k] for k in args])
        return elementary.call(self._writer, name, args, self._group is not None)


class _Distinct(ir.MDValue):
    """A `distinct` metadata node, which llvmlite lacks. LLVM identifies loops and access groups by such nodes."""

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


def _distinct(module: Any, operands: list) -> Any:
    return _Distinct(module, operands, str(len(module.metadata)))


def _keep_single(builder: Any, node: ast.stmt, loop: _Loop) -> None:
    """Forbid unswitching a long loop. LLVM would copy it for each invariant test, which takes minutes."""
    loops = sum(isinstance(each, ast.For) for each in ast.walk(node))
    if loops > _LOOPS_IN_A_LONG_LOOP or loop.checks > _CHECKS_IN_A_LONG_LOOP:
        marker = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.sideeffect")
        set.add(builder.call(marker, []).attributes, "noduplicate")


def _loop_hints(module: Any, group: Any) -> Any:
    hints = [["llvm.loop.unroll.disable"]]  # unrolling doubles the compile time, and gains little
    hints += [["llvm.loop.parallel_accesses", group]] if group is not None else []
    operands = [module.add_metadata(hint) for hint in hints]
    node = _distinct(module, operands)
    node.operands = (node, *operands)
    return node
