"""Translates a kernel's operations, for one iteration of a loop or for several at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...analysis.fusion import require
from ...ir.nodes import Op, Var, numeric_type
from ...ir.types import Kind, Numeric
from ...rules.core import complex_numbers, indexing, objects, shapes
from ..instructions import CALLBACKS, INT, Callback, Program, allocate, compute, disjoint, dtype_of, load, store
from ..records import ArrayOf, Layout
from . import accesses, numbers
from .accesses import Place
from .arrays import Array, checked_size, new_array, packed_strides, placeholder
from .assembly import POINTER, Assembly, Scope, Value
from .boxing import Boxing
from .support import fill


class Ramp(NamedTuple):
    """An integer that changes by `step` from each lane to the next, and from `first` to `last` over the whole loop."""

    now: Value
    step: Any
    first: Value
    last: Value


@dataclass
class Lanes:
    """The iterations that run at once. `guards` must hold for the loop to run in this way."""

    count: int = 1
    mask: Any = None
    outside: Scope | None = None
    guards: list[Value] = field(default_factory=list)


def usual_layout(found: Any) -> Layout:
    """The layout of a value in C order."""
    if not isinstance(found, Numeric):
        return POINTER
    if not found.ndim:
        return found.dtype
    last = max((k for k, dim in enumerate(found.shape) if dim != 1), default=0)
    strides = tuple(found.dtype.itemsize if k == last else None for k in range(found.ndim))
    return ArrayOf(found.dtype, tuple(dim if type(dim) is int else None for dim in found.shape), strides)


class Operations:
    def __init__(self, code: Assembly, program: Program, boxing: Boxing, bind: Callable[[Callback], Any]) -> None:
        self.code, self.program, self._boxing, self._bind = code, program, boxing, bind
        self.values: dict[Var, Any] = {}
        self.lanes, self.numbers = Lanes(), numbers.Numbers(code, self.require, self._in_use)
        self._sites: dict[tuple, Value] = {}
        self._ways: dict[Any, Callable[..., Any]] = {
            compute: self._compute,
            require: lambda op, condition: self.require(self.number(condition)),
            load: self._load,
            store: self._store,
            allocate: self._allocate,
            disjoint: self._disjoint,
            shapes.dimension: lambda op, array, axis: self.values[array].shape[axis],
            shapes.transposed: lambda op, array, axes: self.values[array].transposed(axes),
            shapes.reshaped: self._reshape,
            indexing.view: self._view,
            complex_numbers.real_part: self._part,
            complex_numbers.imaginary_part: self._part,
            objects.unset: lambda op: placeholder(code, usual_layout(op.result.type)),
        }

    def run(self, op: Op) -> None:
        self.code.may_fuse = bool(op.derived)
        if op.primitive in CALLBACKS:
            given, wanted = op.args[0].function.params, [usual_layout(var.type) for var in op.results]
            values = [self.get(arg, var) for arg, var in zip(op.args[1:], given, strict=True)]
            found = self._boxing.call(self._bind(op.args[0]), values, [var.type for var in given], wanted)
        else:
            found = [self._ways[op.primitive](op, *op.args)]
        for var, value in zip(op.results, found, strict=False):
            self.define(var, value)

    def define(self, var: Var, value: Any) -> None:
        if isinstance(value, Array) and isinstance(var.type, Numeric):  # the type may know more lengths
            pairs = zip(var.type.shape, value.shape, strict=True)
            value = replace(value, shape=[self.code.value(dim) if type(dim) is int else n for dim, n in pairs])
        self.values[var] = value

    # Operands

    def get(self, operand: Any, like: Var | None = None) -> Any:
        if not isinstance(operand, Var):
            return numbers.constant(self.code, operand, dtype_of(operand if like is None else like))
        return self.values[operand]

    def number(self, operand: Any, like: Var | None = None) -> Any:
        return self.spread(self.get(operand, like))

    def spread(self, value: Any) -> Any:
        if type(value) is not Ramp:
            return value
        return self.code.numbers(range(self.lanes.count)) * value.step + value.now

    def require(self, holds: Any) -> None:
        if (holds := self.code.value(holds)).lanes > 1:
            holds = ~self.code.any(~holds if self.lanes.mask is None else ~holds & self.lanes.mask)
        self.code.require(holds)

    def _in_use(self) -> Any:
        return True if self.lanes.mask is None else self.lanes.mask

    def _is_invariant(self, *values: Any) -> bool:
        outside = self.lanes.outside
        scopes = [self.code.value(each).scope for each in values]
        return outside is not None and all(scope is None or scope.depth <= outside.depth for scope in scopes)

    # Arithmetic

    def _compute(self, op: Op, name: str, *args: Any) -> Any:
        found = numeric_type(op.result)
        is_exact = found.kind is Kind.PYTHON and found.dtype == INT
        values = [arg if name == "power" and type(arg) is int else self.get(arg) for arg in args]
        if Ramp in map(type, values) and (ramp := self.on_ramps(name, *values, is_exact=is_exact)) is not None:
            return ramp
        values = list(map(self.spread, values))
        if name == "cast":
            return numbers.cast(self.code, values[0], found.dtype)
        return self.numbers.apply(name, *values, is_exact=is_exact)

    def on_ramps(self, name: str, *values: Any, is_exact: bool = False) -> Ramp | None:
        others = [each for each in values if type(each) is not Ramp]
        if name not in ("add", "subtract", "negative", *["multiply"] * len(others)) or not self._is_invariant(*others):
            return None
        assert self.lanes.outside is not None
        fixed = [
            each if type(each) is Ramp else Ramp(each, each if name == "multiply" else 0, each, each) for each in values
        ]
        now, *rest = zip(*fixed, strict=True)
        with self.code.inside(self.lanes.outside):
            ends = [self.numbers.apply(name, *each, is_exact=is_exact and k > 0) for k, each in enumerate(rest)]
        return Ramp(self.numbers.apply(name, *now), *ends)

    # Elements

    def _checked(self, index: Any, length: Value) -> Any:
        """An index that is in range, and counted from the start."""
        code, outside = self.code, self.lanes.outside
        if type(index) is Ramp and outside is not None and self._is_invariant(length):
            with code.inside(outside):
                self.lanes.guards += [code.compare("<", end, length, is_unsigned=True) for end in index[2:]]
            return index
        index = self.spread(index)
        if (is_negative := index < 0).number is not False:
            index = code.where(is_negative, index + length, index)
        self.require(code.compare("<", index, length, is_unsigned=True))
        return index

    def place(self, array: Array, index: list) -> Place:
        starts = [
            0 if type(part) is Value and part.lanes > 1 else part.now if type(part) is Ramp else part for part in index
        ]
        pairs = list(zip(index, array.strides, strict=True))
        step = sum(part.step * stride for part, stride in pairs if type(part) is Ramp)
        spread = [part * stride for part, stride in pairs if type(part) is Value and part.lanes > 1]
        spread = [self.code.widened(each, self.lanes.count) for each in spread]
        return Place(array.address(starts), self.lanes.count, step, sum(spread) if spread else None, self.lanes.mask)

    def _place(self, array: Var, index: tuple, checked: tuple) -> Place:
        held, parts = self.values[array], list(map(self.get, index))
        return self.place(held, [self._checked(p, held.shape[k]) if k in checked else p for k, p in enumerate(parts)])

    def _load(self, op: Op, array: Var, index: tuple, checked: tuple, condition: Any = True) -> Any:
        code, place, dtype, holds = (
            self.code,
            self._place(array, index, checked),
            dtype_of(array),
            self.number(condition),
        )
        if holds.number:
            return accesses.load(place, dtype)
        if place.lanes > 1 and not place.is_single:
            return accesses.load(place._replace(mask=place.flags & holds), dtype)
        zero = numbers.parts(numbers.constant(code, 0, dtype))
        return numbers.from_parts(
            code.branch(holds, lambda: numbers.parts(accesses.read(place.start, dtype)), lambda: zero)
        )

    def _store(self, op: Op, array: Var, index: tuple, checked: tuple, value: Any, adds: bool) -> None:
        place, number = self._place(array, index, checked), self.number(value, array)
        if not adds:
            return accesses.store(place, dtype_of(array), number)
        slopes = [part.step.number for part in map(self.get, index) if type(part) is Ramp]
        return accesses.add(place, dtype_of(array), number, any(slopes))

    # Arrays

    def _allocate(self, op: Op, lengths: tuple, is_zeroed: bool, contiguous: int) -> Array:
        code, var, dtype = self.code, op.result, dtype_of(op.result)
        shape = [self.number(length) for length in lengths]
        if var not in self.program.temporaries:
            site = code.scope.procedure, self.program.sites[var]
            with code.inside(code.scope.procedure.prologue):
                slot = self._sites[site] = self._sites[site] if site in self._sites else code.slots(2)
            return new_array(slot, shape, dtype, contiguous, is_zeroed=is_zeroed)
        size = checked_size(shape, dtype.itemsize)
        if size.number is not None:
            strides = packed_strides(shape, dtype, contiguous)
            array = Array(code.constant(0, POINTER), code.stack(size.number), shape, strides, dtype)
        else:
            with code.inside(code.home(size, *shape)):
                array = new_array(code.slots(2), shape, dtype, contiguous, size=size)
        if is_zeroed:
            fill(array.data, size)
        return array

    def _disjoint(self, op: Op, *arrays: Var) -> Value:
        (low, high), (other_low, other_high) = (self.values[var].extent for var in arrays)
        return (high <= other_low) | (other_high <= low)

    def _view(self, op: Op, array: Var, index: tuple) -> Array:
        held, parts = self.values[array], list[Any]()
        for part in index:
            if isinstance(part, slice):
                start, stop = (None if end is None else self.get(end) for end in (part.start, part.stop))
                parts.append(slice(start, stop, part.step))
            else:
                axis = sum(each is not None for each in parts)
                parts.append(None if part is None else self._checked(self.get(part), held.shape[axis]))
        return held.view(parts)

    def _part(self, op: Op, array: Var) -> Array:
        held, dtype = self.values[array], dtype_of(op.result)
        return replace(
            held, data=held.data + dtype.itemsize * (op.primitive is not complex_numbers.real_part), dtype=dtype
        )

    def _reshape(self, op: Op, array: Var, lengths: tuple) -> Array:
        """A view if the array is in C order, and else a copy, which is never written."""
        code, held = self.code, self.values[array]
        shape: list = [None if type(length) is int and length == -1 else self.get(length) for length in lengths]
        known = checked_size([code.value(1), *(each for each in shape if each is not None)], 1)
        if any(each is None for each in shape):
            code.require(known != 0)
            share = code.pure(INT, "udiv {0.typed}, {1.text}", held.size, code.larger(known, 1)).at_least(0)
            shape, known = [share if each is None else each for each in shape], known * share
        code.require(known == held.size)

        def copied() -> list[Value]:
            copy = new_array(code.slots(2), held.shape, held.dtype, len(held.shape) - 1)
            each_element(held, lambda at: accesses.write(copy.address(at), accesses.read(held.address(at), held.dtype)))
            return [copy.owner, copy.data]

        is_packed, same = held.is_in_c_order, [held.owner, held.data]
        owner, data = same if is_packed.number else code.branch(is_packed, lambda: same, copied)
        return Array(owner, data, shape, packed_strides(shape, held.dtype, len(shape) - 1), held.dtype)


def each_element(array: Array, visit: Callable[[list[Value]], Any], *index: Value) -> None:
    if len(index) == len(array.shape):
        return visit(list(index))
    return array.code.count(array.shape[len(index)], functools.partial(each_element, array, visit, *index))
