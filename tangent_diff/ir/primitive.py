"""The record that describes one primitive operation."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Effect(enum.Enum):
    PURE = "depends on its operands alone"
    LOAD = "reads a container"
    WRITE = "writes into the array that is its first operand"
    STORE = "changes a container"
    OBSERVE = "must run, in order, but changes none of the program's memory"
    CALL = "may read and change whatever has escaped"


class Aliasing(enum.Enum):
    FRESH = "the result shares memory with nothing"
    VIEW = "an array result is the same window on the first operand whatever its layout"
    MAYBE_VIEW = "an array result may share memory with the array operands"
    INPUT = "the result is part of an input, fetched on entry"
    ESCAPE = "the operands escape, and the result may be anything that has escaped"


class Derivative(enum.Enum):
    ELEMENTWISE = "rule(out, *operands) gives a partial for each operand"
    LINEAR = "rule(d, *operands) gives the cotangent of the first operand, perhaps unstretched"
    GENERAL = "rule(d, out, *operands) gives a cotangent for each operand"
    COLLECTIVE = "rule(emit, cotangents, *operands) gives those of the first operand's items; other processes take part"
    MEMORY = "the engine has the adjoint"
    ZERO = "the result has no derivative"
    REFUSED = "none is known"


class Complex(enum.Enum):
    """What a rule does with complex operands. The cotangent of `x + iy` is `d_x + i d_y`."""

    REFUSED = "it is right for real ones only"
    HOLOMORPHIC = "it is the real formula, and the engine conjugates"
    ADJOINT = "it conjugates for itself"


@dataclass(eq=False, repr=False)
class Primitive:
    name: str
    infer: Callable[..., Any]  # operands -> the result's type, a tuple of types, or None
    spell: Callable[..., Any]  # (syntax, operands) -> the code to emit
    derivative: Derivative = Derivative.ZERO
    rule: Callable[..., Any] | None = None
    effect: Effect = Effect.PURE
    aliasing: Aliasing = Aliasing.FRESH
    evaluate: Callable[..., Any] | None = None  # folds constant operands
    static: tuple[int, ...] = ()  # operands whose values must be known at compile time
    numeric: tuple[int, ...] = ()  # operands that a list may stand in for
    core: int | None = None  # trailing axes that never broadcast; None for all
    creates: bool = False  # builds an array from nothing, so follows the arguments to the device
    moves: bool = False  # its transpose only moves elements about, so it can move a mask too
    reaches: Callable[..., Any] | None = None  # (mask of the result, *operands) -> the mask of the first operand
    spreads: bool = False  # its transpose takes a cotangent that is not stretched to full size
    takes_shape: bool = False  # its first operand that is a tuple may be spelled `x.shape`
    overlaps: bool = False  # elements of the view that it gives may share an address
    singular: bool = False  # finite operands can give a value or partial that is not finite
    identifies: bool = False  # it tells one array from another that has the same elements
    prepares: bool = False  # it does the work of a later operation, whose own operands tell what that depends on
    on_complex: Complex | None = None  # by default, only what moves or adds elements takes them
    sources: Callable[..., Any] | None = None  # (operands, k) -> those that result k may view, if not all
    hint: str = "z"  # what to call a result that the user did not name

    def __call__(self, *operands: Any) -> Any:
        raise TypeError(f"the primitive {self.name} can be called only in rules")

    def __repr__(self) -> str:
        return self.name
