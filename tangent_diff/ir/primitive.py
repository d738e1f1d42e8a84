"""The record that describes one primitive operation."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
    """The operand types that a `Formula` accepts. Each value names the dtype that operands are cast to."""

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

    text: str = ""  # `{0}` and `{1}` are the operands; if empty, `pointwise` fills in a plain call
    operands: Operands = Operands.FLOATS
    is_slow: bool = False  # costs a call for each element, whereas NumPy may use SIMD
    on_cpu: bool = True
    on_gpu: bool = True
    is_compound: bool = False  # CuPy needs several launches for it
    domain: str = ""  # a test under which `math` does not raise; it is all that an unused result needs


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
    numeric: tuple[int, ...] = ()  # operands for which a list is accepted as an array
    core: int | None = None  # trailing axes that never broadcast; None for all
    stacks: int = 0  # it acts on this many trailing axes of its arrays, and alike for each index of those before
    solves: bool = False  # its second operand is a vector, or a matrix whose columns it treats alike
    creates: bool = False  # builds an array from no array operand, so it goes on the device in a device program
    moves: bool = False  # its transpose only rearranges elements, so it applies to masks too
    reaches: Callable[..., Any] | None = None  # (flags of the result, *operands) -> those of the operands, as a rule
    clears: Mapping[str, str] = field(
        default_factory=dict
    )  # {value whose NaNs its rule must not meet: whose flags tell}
    multilinear: bool = False  # each element of its result is a sum of products of one element of each array
    pins: Callable[..., Any] | None = None  # (result, *operands) -> where the result does not move with each operand
    piecewise_polynomial: bool = False  # so it has no pole, and gives nothing finite for an infinity that it uses
    spreads: bool = False  # its transpose accepts a cotangent that is not broadcast to full size
    takes_shape: bool = False  # its first operand that is a tuple may be spelled `x.shape`
    overlaps: bool = False  # elements of the resulting view may share an address
    singular: bool = False  # finite operands can give a value or partial that is not finite
    identifies: bool = False  # it depends on the identity of an array, not only on its elements
    total: bool = False  # it never raises on numbers, Python's included
    raises_at_poles: bool = False  # it raises on Python floats wherever its partial would divide by zero
    reads_shape: bool = False  # it does not look at the elements of its first operand
    reads_order: bool = False  # it depends on the order of a sparse matrix's stored values
    takes_objects: bool = False  # its operands are Python objects, so a class does not stand for a dtype
    takes_unset: bool = False  # an operand may be unset on some paths
    draws: bool = False  # it advances a random generator, and takes arrays on that generator's device
    prepares: bool = False  # it precomputes for a later operation, whose own operands carry the dependence
    on_complex: Complex | None = None  # by default, only primitives that move or add elements accept complex values
    sources: Callable[..., Any] | None = None  # (operands, k) -> those that result k may view, if not all
    operator: Callable[..., Any] | None = None  # the equivalent Python operator, which keeps Python scalars as such
    ufunc: Any = None  # NumPy's function that does the same, and takes `out`
    is_math: bool = False  # it is a function of `math`, which raises outside its domain
    math_twin: Primitive | None = None
    fill: int | None = None  # the constant that fills its result
    formula: Formula | None = None
    expansion: Callable[..., Any] | None = None  # an equivalent in plain loops, for a kernel's small arrays
    large_form: Callable[..., Any] | None = None  # an equivalent that is faster on large arrays
    plain_form: Callable[..., Any] | None = None  # (rewriter, op) -> rewrites it as a reader would spell it, if it can
    logarithm: Primitive | None = None  # gives the logarithm of its result, from the same operands
    careful_form: Primitive | None = None  # what a rule emits in its place in a careful pass
    fusible_form: Callable[..., Any] | None = None  # an equivalent that a CUDA kernel can fuse
    wraps: str = ""  # its result is an object whose only floats are its last operand, as this attribute
    hint: str = "z"  # what to call a result that the user did not name

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The signature of the operands, taken from `rule` or else from `spell`."""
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
