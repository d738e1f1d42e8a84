"""Compiler support for the network operations. Outside a derivative, each helper here is plain Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .. import runtime
from ..frontend.calls import foreign, functions, numerics
from ..frontend.calls.operators import intrinsic
from ..frontend.context import Context
from ..frontend.signals import Declined, NeedsRuntime
from ..frontend.values import MISSING
from ..ir.nodes import Var, numeric_type, variables
from ..ir.primitive import Effect, Primitive, RuleKind
from ..ir.types import Dim, Length
from ..rules.arguments import refused
from ..runtime.arrays import namespace
from ..runtime.nn.validation import ArgumentAxis, symbols
from ..transforms.autodiff.activity import is_inexact

F = TypeVar("F", bound=Callable[..., Any])


def operation(function: F) -> F:
    """Mark a public operation. It is inlined as a whole, or not at all.

    If a type or an option is known only at run time, it is compiled then. If it rejects an argument while it is being
    compiled, it runs as written, and so raises what it raises outside a derivative.
    """

    @intrinsic(function)
    def call(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        if numerics.holds_unknown(cx, (*args, *kwargs.values())):
            return foreign.at_runtime(cx, function, args, kwargs)
        mark = cx.mark()
        try:
            return functions.inline(cx, functions.own_closure(cx, function), args, kwargs)  # type: ignore[arg-type]
        except NeedsRuntime:
            cx.rollback(mark)
            return foreign.at_runtime(cx, function, args, kwargs)
        except Declined as reason:
            cx.rollback(mark)
            return foreign.as_written(cx, function, args, kwargs, str(reason))

    return function


def array_module(x: Any) -> Any:
    """The array library of `x`: NumPy or CuPy."""
    return namespace(x)


@intrinsic(array_module)
def _array_module(cx: Context, x: Any) -> Any:
    return np  # in a device program, the compiler creates these arrays on the device


def _checking(function: Callable[..., None], **options: Any) -> Primitive:
    def spell(py: Any, *operands: Any) -> Any:
        while operands[-1] is None and function is runtime.check_indices:
            operands = operands[:-1]
        return py.value(function)(*operands)

    return Primitive(function.__name__, lambda *operands: None, spell, effect=Effect.OBSERVE, **options)


_check_shapes = _checking(runtime.check_shapes)
_check_indices = _checking(runtime.check_indices, static=(0, 3, 4))


@intrinsic(runtime.check_indices)
def _emit_index_check(cx: Context, what: Any, indices: Any, array: Any, axis: Any, ignored: Any = None) -> None:
    cx.call(_check_indices, what, indices, array, axis, ignored)


def _prove_equal(cx: Context, symbol: str, places: list[ArgumentAxis], shapes: list) -> bool:
    """Add guard tests that all axes of a symbol have one length. False if the guard cannot see them all."""
    terms = dict.fromkeys((shapes[place.argument][place.axis], place.multiple) for place in places)
    terms |= {(int(symbol), 1): None} if symbol.isdigit() else {}
    if len(terms) == 1 and places[0].multiple == 1:
        return True
    known = [(*found, multiple) for dim, multiple in terms if (found := cx.inputs.length(dim))]
    texts = [text if multiple == 1 else f"{text} // {multiple}" for text, _, multiple in known]
    tests = [f"{text} % {multiple} == 0" for text, _, multiple in known if multiple != 1]
    tests += [f"{first} == {second}" for first, second in itertools.pairwise(texts)]
    if any(length != multiple * (known[0][1] // known[0][2]) for _, length, multiple in known):
        cx.inputs.guard.require(f"not ({' and '.join(tests)})")
        raise Declined("the shapes do not fit")
    cx.inputs.guard.require(*tests)
    return len(known) == len(terms)


@intrinsic(runtime.check_shapes)
def _prove_shapes(cx: Context, signature: Any, *arrays: Any) -> None:
    """Check the shapes in the guard where possible, so that no check is emitted."""
    signature = numerics.constant(cx, signature)
    arrays = tuple(None if each is None else numerics.as_number(cx, each) for each in arrays)
    shapes = [None if each is None else numeric_type(each).shape for each in arrays]
    found = symbols(signature, tuple(None if shape is None else len(shape) for shape in shapes))
    if found is None:
        raise Declined("an argument has the wrong number of axes")
    if not all([_prove_equal(cx, symbol, places, shapes) for symbol, places in found.items()]):
        cx.emit(_check_shapes, signature, *arrays)


def derived_length(formula: Callable[..., int], *operands: Any) -> Dim:
    """The length that `formula` gives for these lengths and constants."""
    symbolic = [each for each in operands if isinstance(each, Length)]
    return Length((formula, *operands), True, all(each.fixed for each in symbolic)) if symbolic else formula(*operands)


def with_known_lengths(y: Any, x: Any) -> Any:
    """Return `y`, a result of `x`. The guard computes its lengths, and tests which equal 1 or those of `x`."""
    return y


def _settle(cx: Context, dim: Dim, source: Dim) -> Dim:
    if isinstance(dim, int) or not (isinstance(dim.key, tuple) and callable(dim.key[0])):
        return dim
    guard, (formula, *operands) = cx.inputs.guard, dim.key
    parts = [cx.inputs.length(each) if isinstance(each, Length) else (guard.literal(each), each) for each in operands]
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return dim
    settled, length = replace(dim, maybe_one=False), formula(*(example for _, example in known))
    if settled in cx.inputs.known:
        return settled
    text = guard.bind(f"{guard.constant(formula)}({', '.join(text for text, _ in known)})")
    for same in (1, source):
        if (found := cx.inputs.length(same)) and found[1] == length:
            guard.require(f"{text} == {found[0]}")
            return same
    guard.require(f"{text} != 1")
    cx.inputs.known[settled] = text, length
    return settled


@intrinsic(with_known_lengths)
def _with_known_lengths(cx: Context, y: Var, x: Var) -> Var:
    pairs = zip(numeric_type(y).shape, numeric_type(x).shape, strict=True)
    y.type = numeric_type(y).array(_settle(cx, dim, source) for dim, source in pairs)
    return y


def exactly(value: Any) -> Any:
    """Return `value`, numbers that decide a shape or a formula. The compiler specialises on them, even floats."""
    return value


@intrinsic(exactly)
def _exactly(cx: Context, value: Any) -> Any:
    value = numerics.operand(cx, value)
    if isinstance(value, (tuple, list)):
        return tuple(_exactly(cx, each) for each in value)
    if isinstance(value, Var) and value in cx.inputs.known and getattr(value.type, "inexact", False):
        cx.inputs.pin(*cx.inputs.known[value])
        return cx.inputs.known[value][1]
    return numerics.constant(cx, value)


_chosen = Primitive(
    "chosen_by",
    lambda y, option: numeric_type(y),
    lambda py, y, option: y.copy(),
    RuleKind.ELEMENTWISE,
    lambda out, y, option: (1.0, 1.0),
)


def chosen_by(y: Any, option: Any, name: str) -> Any:
    """Return `y`, computed from `exactly(option)`. Refuse a derivative in the option, which would wrongly be 0."""
    return y


@intrinsic(chosen_by)
def _chosen_by(cx: Context, y: Var, option: Any, name: str) -> Var:
    for var in filter(is_inexact, variables(numerics.operand(cx, option))):
        y = cx.emit(_chosen, y, cx.call(refused, var, f"no derivative is known in {name}"))
    return y


def decided(condition: Any) -> Any:
    """A test of an option. The compiler specialises on its outcome where it can, and so emits no branch."""
    return condition


@intrinsic(decided)
def _decided(cx: Context, condition: Any) -> Any:
    outcome = cx.specialise(condition)
    return condition if outcome is MISSING else bool(outcome)
