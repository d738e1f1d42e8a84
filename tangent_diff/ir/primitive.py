"""The record that describes one primitive operation."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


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


class RuleKind(enum.Enum):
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


class Operands(enum.Enum):
    """Which operands a formula takes, and the dtype that they are brought to."""

    FLOATS = "that of the result, a float"
    NUMBERS = "that of the result, a float or a 64-bit integer"
    BITS = "that of the result, a boolean or a 64-bit integer"
    COMPARED = "their common one"
    TESTED = "a float"
    TRUTH = "a boolean"
    CONVERTED = "only the first, to that of the result"
    ROUNDED = "a double, for an integer result"


class Formula(NamedTuple):
    """How a kernel computes one element of an elementwise primitive."""

    text: str = ""  # with `{0}` and `{1}` for the operands; `pointwise` makes a plain call of an empty one
    operands: Operands = Operands.FLOATS
    is_slow: bool = False  # each element costs a call, where NumPy may take several at once
    on_cpu: bool = True
    on_gpu: bool = True
    is_compound: bool = False  # CuPy needs several launches for it
    reassociates: bool = False  # fast-math would change its rounding


@dataclass(eq=False, repr=False)
class Primitive:
    name: str
    infer: Callable[..., Any]  # operands -> the result's type, a tuple of types, or None
    spell: Callable[..., Any]  # (syntax, operands) -> the code to emit
    derivative: RuleKind = RuleKind.ZERO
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
    total: bool = False  # it raises for no numbers, Python's included
    raises_at_poles: bool = False  # on Python's floats, wherever its partial would divide by zero
    reads_shape: bool = False  # it does not look at the elements of its first operand
    reads_order: bool = False  # it can tell how the stored values of a sparse matrix are sorted
    takes_objects: bool = False  # its operands are Python objects, so a class does not stand for a dtype
    takes_unset: bool = False  # an operand may be unset on some paths
    draws: bool = False  # it advances a random generator, and takes arrays on the generator's side
    prepares: bool = False  # it does the work of a later operation, whose own operands tell what that depends on
    on_complex: Complex | None = None  # by default, only what moves or adds elements takes them
    sources: Callable[..., Any] | None = None  # (operands, k) -> those that result k may view, if not all
    operator: Callable[..., Any] | None = None  # Python's operator that spells it, so Python scalars stay such
    ufunc: Any = None  # NumPy's function that does the same, and takes `out`
    is_math: bool = False  # it is a function of `math`, which raises outside its domain
    math_twin: Primitive | None = None
    fill: int | None = None  # the number that its result is full of
    formula: Formula | None = None
    expansion: Callable[..., Any] | None = None  # the same in plain loops, for a kernel's small arrays
    large_form: Callable[..., Any] | None = None  # the same in steps that are quicker on large arrays
    fusible_form: Callable[..., Any] | None = None  # the same in steps that a CUDA kernel can fuse
    hint: str = "z"  # what to call a result that the user did not name

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """Its operands, as its rule or else its spelling names them."""
        skipped = {RuleKind.LINEAR: 1, RuleKind.GENERAL: 2}.get(self.derivative)
        parameters = list(inspect.signature(self.rule if self.rule and skipped else self.spell).parameters.values())
        return inspect.Signature(
            [each for k, each in enumerate(parameters) if k >= (skipped or 1) or each.kind == each.VAR_POSITIONAL]
        )

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {name: k for k, name in enumerate(self.signature.parameters)}

    def __call__(self, *operands: Any) -> Any:
        raise TypeError(f"the primitive {self.name} can be called only in rules")

    def __repr__(self) -> str:
        return self.name
