"""The public functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .driver.compilation import compile_derivative
from .driver.derivative import Derivative
from .driver.options import make_options
from .driver.reentry import run_forward
from .driver.tracing import compiling
from .frontend import foreign, heap
from .frontend.context import Context
from .frontend.intrinsics import hold_constant
from .frontend.operators import INTRINSICS
from .frontend.source import EMITTED
from .frontend.values import MISSING, Derived, Partial
from .runtime import dynamic
from .runtime.errors import BadArgument, DifferentiationError

T = TypeVar("T")
ArgNums = int | Sequence[int]
ArgNames = str | Sequence[str] | None
_NO_FUNCTION: Any = object()

dynamic.run_forward = run_forward


def _derive(f: Any, argnums: ArgNums, argnames: ArgNames, has_aux: bool, with_value: bool) -> Callable[..., Any]:
    options = make_options(argnums, argnames, has_aux, with_value)
    if f is _NO_FUNCTION:
        return functools.partial(
            value_and_grad if with_value else grad, argnums=argnums, argnames=argnames, has_aux=has_aux
        )
    if not callable(f):
        raise BadArgument(
            f"expected a function to differentiate, got a {type(f).__name__}",
            remedy="Write grad(f)(x), or as a decorator, @grad or @grad(argnums=...).",
        )
    return Derivative(f, options)


def grad(
    f: Callable[..., Any] = _NO_FUNCTION, argnums: ArgNums = 0, *, argnames: ArgNames = None, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function with `f`'s signature that gives the gradient of `f`'s real, scalar result.

    `argnums` or `argnames` chooses the argument; a tuple of them gives a tuple of gradients.
    Each gradient is built like its argument. With `has_aux`, `f` returns `(value, aux)` and the
    derivative `(gradient, aux)`. Works as `@grad` and `@grad(argnums=...)`, and on its own results.
    """
    return _derive(f, argnums, argnames, has_aux, False)


def value_and_grad(
    f: Callable[..., Any] = _NO_FUNCTION, argnums: ArgNums = 0, *, argnames: ArgNames = None, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _derive(f, argnums, argnames, has_aux, True)


def stop_gradient(x: T) -> T:
    """Return `x`, a number, an array or a tree of them, as a constant: no derivative passes through."""
    return x


def source(df: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Return the module that the derivative `df` runs for arguments like these.

    Without arguments: the latest one compiled, or else one for float64 matrices, vectors or scalars.
    """
    if inspect.ismethod(df) and isinstance(df.__func__, Derivative):
        df, args = df.__func__, (df.__self__, *args) if args or kwargs else ()
    if not isinstance(df, Derivative):
        raise BadArgument(
            f"source takes a derivative, not a {type(df).__name__}", remedy="Write source(grad(f), *args)."
        )
    if args or kwargs:
        text = df._program(args, kwargs).text
    else:
        text = df._programs.all[0].text if df._programs.all else _guess_source(df)
    if text not in EMITTED:
        EMITTED.append(text)
    return text


def _guess_source(df: Derivative) -> str:
    parameters = inspect.signature(df).parameters.values()
    count = max(sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters), 1)
    failures = []
    for example in (np.ones((3, 3)), np.ones(3), 1.0):
        try:
            with compiling():
                program = compile_derivative(df, df.__name__, (example,) * count, {})
        except DifferentiationError as error:
            failures.append(error)
            continue
        if program.is_plausible:
            return program.text
    if len(failures) == 3 and not isinstance(failures[0], TypeError):
        raise failures[0].with_traceback(None)
    raise BadArgument(f"cannot guess the arguments of {df.__name__}", remedy="Give examples: source(df, *args).")


def _inside(function: Any, with_value: bool) -> Callable[..., Any]:
    """`grad` as it is called inside a differentiated function."""

    def derive(cx: Context, f: Any = MISSING, argnums: Any = 0, *, argnames: Any = None, has_aux: Any = False) -> Any:
        given = {"argnums": argnums, "argnames": argnames, "has_aux": has_aux}
        if f is MISSING:
            return Partial(function, (), tuple(given.items()))
        known = [cx.wish_constant(heap.literal(cx, value)) for value in given.values()]
        if any(value is MISSING for value in known):
            return foreign.at_runtime(cx, function, (f,), given)
        return Derived(Derivative, f, make_options(known[0], known[1], known[2], with_value))

    return derive


def _stop_gradient_inside(cx: Context, x: Any) -> Any:
    held = hold_constant(cx, x)
    return foreign.at_runtime(cx, stop_gradient, (x,), {}, writes=False) if held is MISSING else held


INTRINSICS[grad], INTRINSICS[value_and_grad] = _inside(grad, False), _inside(value_and_grad, True)
INTRINSICS[stop_gradient] = _stop_gradient_inside
