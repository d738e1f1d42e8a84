"""The stack that stands for each varying value, and the steps that every batched form is made of."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.builder import Builder
from ...ir.nodes import UNSET, Var, numeric_type, type_of
from ...ir.primitive import Primitive
from ...ir.types import Dim, Kind, Numeric, Shape, Tape, Type
from ...rules.core import arithmetic, creation, indexing, logic, shapes
from .varying import Unbatchable, Variation, require

ALL = slice(None)
_TO_PYTHON = {"f": arithmetic.to_float, "i": arithmetic.to_int, "b": logic.truth}


def rank(operand: Any) -> int:
    return len(shape_of(operand))


class Stacks:
    def __init__(self, builder: Builder, variation: Variation, count: Any, dim: Dim) -> None:
        """`count` is the number of examples, and `dim` its symbol."""
        self.builder, self.emit, self.variation, self.count, self.dim = builder, builder.emit, variation, count, dim
        self.of: dict[Var, Var] = {}
        self.identities: set[Var] = set()  # stacks that are the identity matrix
        self.bits: dict[Var, int] = {}  # a bound on the size of Python integers, which do not wrap as NumPy's do
        self._lengths: dict[Dim, tuple[Var, int | None]] = {}  # where each length that is in scope can be read

    def inner(self, count: Any = None, dim: Dim | None = None) -> Stacks:
        """For a block inside the current one, which may run on some of the examples only."""
        found = copy.copy(self)
        found._lengths = dict(self._lengths)
        if dim is not None:
            found.count, found.dim, found.of = count, dim, {}
        return found

    # Types and lengths

    def type_for(self, found: Type) -> Type:
        if isinstance(found, Tape):
            return Tape(self.type_for(found.item))
        require(isinstance(found, Numeric) and found.device == self.builder.device)
        assert isinstance(found, Numeric)
        return Numeric(found.dtype, (self.dim, *found.shape), Kind.ARRAY, found.device)

    def new(self, var: Var) -> Var:
        """A stack that a branch or a loop defines."""
        self.of[var] = Var(self.type_for(var.type), var.name, var.named, var.optional)
        return self.of[var]

    def keep(self, var: Var, stack: Var) -> None:
        if stack.name is None:
            stack.name, stack.named = var.name, var.named
        self.of[var] = stack

    def note(self, var: Var) -> None:
        """Make the lengths of a variable in scope available."""
        held = self.of.get(var, var)
        if isinstance(var.type, Numeric) and not held.optional:
            if var.type.length is not None and held is var:
                self._lengths.setdefault(var.type.length, (var, None))
            for axis, dim in enumerate(var.type.shape):
                self._lengths.setdefault(dim, (held, axis + (held is not var)))

    def has_known_shape(self, var: Var) -> bool:
        """Whether its shape can be read ahead of it, and so is the same for all examples."""
        return all(isinstance(dim, int) or dim in self._lengths for dim in shape_of(var))

    def lengths(self, shape: Shape) -> tuple:
        def length(dim: Dim) -> Any:
            if isinstance(dim, int):
                return dim
            var, axis = self._lengths[dim]
            return var if axis is None else self.emit(shapes.dimension, var, axis)

        return tuple(map(length, shape))

    def example_shape(self, operand: Any) -> tuple:
        held = self.of.get(operand, operand) if isinstance(operand, Var) else operand
        return tuple(
            dim if isinstance(dim, int) else self.emit(shapes.dimension, held, axis + (held is not operand))
            for axis, dim in enumerate(shape_of(operand))
        )

    # Operands

    def varies(self, operand: Any) -> bool:
        return self.variation.varies(operand)

    def stack(self, var: Var) -> Var:
        if var not in self.of:
            raise Unbatchable
        return self.of[var]

    def like(self, var: Var, primitive: Primitive, *args: Any) -> Var:
        """Emit an operation that gives the stack of `var`."""
        return self.emit(primitive, *args, type_=self.type_for(var.type))

    def padded(self, operand: Any, ndim: int) -> Any:
        """The operand, such that it broadcasts against a stack of examples with `ndim` axes."""
        if not (isinstance(operand, Var) and self.varies(operand)):
            return operand
        stack, missing = self.stack(operand), ndim - rank(operand)
        return self.emit(indexing.view, stack, (ALL, *[None] * missing)) if missing > 0 else stack

    def repeated(self, operand: Any, dtype: Any = None, is_written: bool = False) -> Var:
        """The same value for every example."""
        found = numeric_type(operand)
        require(not getattr(operand, "optional", False))
        wanted = Numeric(dtype or found.dtype, (self.dim, *found.shape), Kind.ARRAY, self.builder.device)
        shape = (self.count, *self.example_shape(operand))
        if found.ndim and wanted.dtype == found.dtype and not is_written:
            return self.emit(shapes.broadcast, operand, shape, type_=wanted)
        return self.emit(creation.filled, operand, shape, wanted.dtype, type_=wanted)

    def whole(self, operand: Any, like: Var | None = None) -> Any:
        """The operand with an entry for each example. With `like`, in its dtype."""
        if operand is UNSET:
            return operand
        dtype = getattr(like.type, "dtype", None) if like else None
        if not (isinstance(operand, Var) and self.varies(operand)):
            require(isinstance(type_of(operand), Numeric))
            return self.repeated(operand, dtype)
        return self.cast(self.stack(operand), dtype) if dtype else self.stack(operand)

    def cast(self, stack: Var, dtype: Any) -> Var:
        return stack if numeric_type(stack).dtype == dtype else self.emit(arithmetic.cast, stack, dtype)

    def moved(self, stack: Var, order: list[int]) -> Var:
        return stack if order == sorted(order) else self.emit(shapes.transposed, stack, tuple(order))

    def buffer(self, var: Var, primitive: Primitive) -> Var:
        """A new stack for `var`, whose shape must be known."""
        found = numeric_type(var)
        made = self.like(var, primitive, (self.count, *self.lengths(found.shape)), found.dtype)
        made.name, made.named = var.name, var.named
        return made

    def example(self, var: Var, k: Any) -> Var:
        """One example's value, with the type that it had."""
        stack, found = self.stack(var), var.type
        require(isinstance(found, Numeric) and not stack.optional)
        assert isinstance(found, Numeric)
        found = replace(found, length=None, guess=None)
        if found.kind is Kind.ARRAY:
            item = self.emit(indexing.view, stack, (k,) if found.ndim else (k, ...), type_=found)
        else:
            item = self.emit(indexing.gather, stack, (k,))
            if found.kind is Kind.PYTHON:
                require(found.dtype.kind in _TO_PYTHON)
                item = self.emit(_TO_PYTHON[found.dtype.kind], item)
        return item
