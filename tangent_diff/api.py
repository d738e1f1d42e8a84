"""The public functions."""

from __future__ import annotations

import functools
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .codegen.watching import switch
from .driver.cache import forget_all
from .driver.compilation import Program, compile_derivative
from .driver.custom_rules import calls, wrappers
from .driver.derivative import Derivative
from .driver.locking import compiling
from .driver.options import make_options
from .driver.reentry import run_forward, run_if_pure
from .frontend.calls import foreign, numerics
from .frontend.calls.intrinsics import hold_constant, map_tree
from .frontend.calls.operators import INTRINSICS, intrinsic
from .frontend.context import Context
from .frontend.flow import iteration
from .frontend.objects import heap
from .frontend.parsing.origins import ADJOINTS, adjoint_key
from .frontend.parsing.texts import EMITTED
from .frontend.values import MISSING, Derived, Partial
from .runtime.calls import dynamic
from .runtime.errors import BadArgument, DifferentiationError, bare

T = TypeVar("T")
P = ParamSpec("P")
Function = Callable[..., Any]
ArgNums = int | Sequence[int]
ArgNames = str | Sequence[str] | None
_NO_FUNCTION: Any = object()

# Hints for keywords that other libraries have.
_INSTEAD = dict.fromkeys(("wrt", "argnum"), "Choose arguments with argnums, as in grad(f, argnums=(0, 1)).")
_INSTEAD |= dict.fromkeys(("static_argnums", "static_argnames"), "Leave it out: no argument needs to be static.")
_INSTEAD |= {"verbose": "Write print(source(df)).", "preserve_result": "Use value_and_grad."}

dynamic.run_forward, dynamic.run_if_pure = run_forward, run_if_pure


def _guiding(public: Callable[P, T]) -> Callable[P, T]:
    """Wrap a public function so that a call that does not fit its signature gets a usage hint."""
    signature = inspect.signature(public)

    @functools.wraps(public)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return public(*args, **kwargs)
        except BadArgument as error:
            raise bare(error) from None
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            problem = str(error)
        options = ", ".join(f"{each.name}={each.default!r}" for each in list(signature.parameters.values())[1:])
        usage = f"Write {public.__name__}(f, {options})(x)."
        usage += " For several arguments, argnums is a tuple." * ("argnums" in signature.parameters)
        raise BadArgument(problem, remedy=next(filter(None, map(_INSTEAD.get, kwargs)), usage))

    return call


def _require_callable(f: Any, remedy: str) -> None:
    if not callable(f):
        raise BadArgument(f"expected a function, got a {type(f).__name__}", remedy=remedy)


def _derive(public: Callable[..., Any], f: Any, **given: Any) -> Callable[..., Any]:
    name = public.__name__
    options = make_options(name, **given)
    if f is _NO_FUNCTION:
        return functools.partial(public, **given)
    usage = f"{name}(f, ...)" if name in ("vjp", "jvp") else f"{name}(f)(x), or as a decorator, @{name}"
    _require_callable(f, f"Write {usage}.")
    return Derivative(f, options)


@_guiding
def grad(
    f: Function = _NO_FUNCTION,
    argnums: ArgNums = 0,
    *,
    argnames: ArgNames = None,
    has_aux: bool = False,
    jit: bool = False,
) -> Function:
    """Return a function with `f`'s signature that gives the gradient of `f`'s real, scalar result.

    `argnums` or `argnames` chooses the argument; a tuple of them gives a tuple of gradients.
    Each gradient is built like its argument. With `has_aux`, `f` returns `(value, aux)` and the
    derivative `(gradient, aux)`. Works as `@grad` and `@grad(argnums=...)`, and on its own results.
    """
    return _derive(grad, f, argnums=argnums, argnames=argnames, has_aux=has_aux, jit=jit)


@_guiding
def value_and_grad(
    f: Function = _NO_FUNCTION,
    argnums: ArgNums = 0,
    *,
    argnames: ArgNames = None,
    has_aux: bool = False,
    jit: bool = False,
) -> Function:
    """As `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _derive(value_and_grad, f, argnums=argnums, argnames=argnames, has_aux=has_aux, jit=jit)


@_guiding
def elementwise_grad(f: Function = _NO_FUNCTION, argnums: ArgNums = 0, *, jit: bool = False) -> Function:
    """Return a function that gives the gradient of the sum of `f`'s output."""
    return _derive(elementwise_grad, f, argnums=argnums, jit=jit)


@_guiding
def jacobian(
    f: Function = _NO_FUNCTION,
    argnums: ArgNums = 0,
    *,
    mode: str = "auto",
    sparse: bool = False,
    has_aux: bool = False,
    jit: bool = False,
) -> Function:
    """Return a function that gives `f`'s Jacobian, of shape `out.shape + in.shape`. `f` runs once.

    `mode` is "reverse" (by rows), "forward" (by columns) or "auto" (whichever are fewer). For trees,
    the result is built like `f`'s output, and each of its leaves like the argument. With `sparse`, it
    is a SciPy `csr_array` of shape `(out.size, in.size)`. With `has_aux`, it comes as `(jacobian, aux)`.
    """
    return _derive(jacobian, f, argnums=argnums, mode=mode, sparse=sparse, has_aux=has_aux, jit=jit)


@_guiding
def hessian(
    f: Function = _NO_FUNCTION, argnums: ArgNums = 0, *, sparse: bool = False, has_aux: bool = False, jit: bool = False
) -> Function:
    """Return a function that gives the Hessian of `f`, of shape `out.shape + in.shape + in.shape`.

    `sparse` and `has_aux` are as for `jacobian`.
    """
    return _derive(hessian, f, argnums=argnums, sparse=sparse, has_aux=has_aux, jit=jit)


def sparsity(df: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Return the pattern of the Jacobian or Hessian `df` at these arguments, as a boolean SciPy `csr_array`."""
    usage = "sparsity(jacobian(f, sparse=True), *args)"
    df, args = _unbound(usage, df, args, kwargs)
    if df._options.kind not in ("jacobian", "hessian"):
        raise BadArgument(f"sparsity takes a Jacobian or a Hessian, not {df!r}", remedy=f"Write {usage}.")
    return Derivative(df.primal, df._options._replace(sparse="pattern"))(*args, **kwargs)


@_guiding
def hvp(f: Function = _NO_FUNCTION, *, jit: bool = False) -> Function:
    """Return a function `(x, v, *rest)` that gives the Hessian of `f(x, *rest)` in `x`, times `v`."""
    return _derive(hvp, f, jit=jit)


@_guiding
def laplacian(f: Function = _NO_FUNCTION, argnums: ArgNums = 0, *, jit: bool = False) -> Function:
    """Return a function that gives the trace of the Hessian of the scalar function `f`, over all chosen arguments."""
    return _derive(laplacian, f, argnums=argnums, jit=jit)


@_guiding
def vmap(f: Function = _NO_FUNCTION, in_axes: Any = 0, out_axes: Any = 0, *, jit: bool = False) -> Function:
    """Return a function that calls `f` for each index along an axis of its arguments, and stacks the results.

    `in_axes` is an axis for all positional arguments, or a tuple with one for each: an integer, None for an
    argument that all examples share, or a tree of those. `out_axes` says where the examples go in the result.
    It means a loop, so `f` may branch, write, print and draw. Where it can, it runs on all examples at once.
    """
    return _derive(vmap, f, in_axes=in_axes, out_axes=out_axes, jit=jit)


def vjp(f: Function, /, *args: Any, has_aux: bool = False, jit: bool = False) -> tuple:
    """Return `f(*args)` and its pullback, which maps a cotangent of the output to a tuple of one per argument.

    The cotangent is built like the output, or is a scalar. The pullback can be called again, and is
    unaffected by later writes to the arguments. With `has_aux`, `f` returns `(out, aux)`, and `aux` comes last.
    """
    if not args and callable(f):
        raise BadArgument("vjp takes the function and its arguments", remedy="Write out, pullback = vjp(f, x).")
    return _derive(vjp, f, has_aux=has_aux, jit=jit)(*args)


def jvp(
    f: Function, args: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False, jit: bool = False
) -> tuple:
    """Return `f(*args)` and its derivative along `tangents`. A tangent of None holds its argument constant.

    With `has_aux`, `f` returns `(out, aux)`, and `aux` comes last.
    """
    return _derive(jvp, f, has_aux=has_aux, jit=jit)(args, tangents)


def adjoint(f: Function) -> Callable[[T], T]:
    """Decorate `rule(d_out, out, *args)` to make it the derivative of `f`, which may be any callable.

    The rule returns the cotangent of the argument, or a tuple of one per argument (None for none).
    It must be linear in `d_out`. Derivatives that were already compiled use it from their next call.
    """
    _require_callable(f, "Write @adjoint(f) above the rule.")

    def register(rule: T) -> T:
        _require_callable(rule, "Write @adjoint(f) above the rule.")
        with compiling():
            ADJOINTS[adjoint_key(f)] = f, rule
            forget_all()
        return rule

    return register


def on_grad(x: T, hook: Callable[[Any], Any]) -> T:
    """Return `x`. Going backward, `hook(d_x)` is called, and a result other than None replaces `d_x`."""
    return x


def checkpoint(f: Function) -> Function:
    """Return `f`, such that a backward pass computes its values again, with the same random draws."""
    _require_callable(f, "Write checkpoint(f)(x), or as a decorator, @checkpoint.")
    return wrappers.recomputing(f)


def checkpointed(iterable: Iterable[T]) -> Iterable[T]:
    """Return `iterable`. A loop over it keeps O(sqrt n) states for the backward pass, and recomputes the rest."""
    return iterable


def stop_gradient(x: T) -> T:
    """Return `x`, a number, an array or a tree of them, as a constant: no derivative passes through."""
    return x


def source(df: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Return the module that the derivative `df` runs for arguments like these.

    Without arguments: the latest one compiled, or else one for float64 matrices, vectors or scalars.
    A notebook shows the text highlighted, beside the function, and links the lines of the two.
    """
    from .inspecting.view import Source

    df, args = _unbound("source(grad(f), *args)", df, args, kwargs)
    if args or kwargs:
        try:
            program = df._program(args, kwargs)
        except DifferentiationError as error:
            raise bare(error) from None
    else:
        program = df._programs.all[0] if df._programs.all else _guess(df, "source(df, *args)")[0]
    if program.text not in EMITTED:
        EMITTED.append(program.text)
    return Source._of(program)


def export(df: Callable[..., Any], path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
    """Write the derivative `df`, for arguments like these, as a module that runs without this package.

    Helpers, and the present values of the globals that it reads, are written into the module. Its function
    raises TypeError for arguments that it was not compiled for. `path` is replaced whole or not at all.
    With `jit=True` it is the NumPy form that is written. Without arguments they are guessed, as by `source`.
    """
    from .inspecting import exporting

    receiver = (df.__self__,) if inspect.ismethod(df) else ()
    df, args = _unbound('export(grad(f), "d_f.py", *args)', df, args, kwargs)
    if not isinstance(path, (str, os.PathLike)):
        raise BadArgument(
            f"export takes a path, not a value of type {type(path).__name__}",
            remedy='Write export(df, "d_f.py", *args).',
        )
    if not (args or kwargs):
        args = receiver + _guess(exporting.without_jit(df), "export(df, path, *args)")[1][len(receiver) :]
    try:
        exporting.write(path, df, args, kwargs, bool(receiver))
    except DifferentiationError as error:
        raise bare(error) from None


class debug_nans:
    """`with debug_nans():` makes a derivative that is not finite raise FloatingPointError, naming the statement.

    That is the first statement whose nan or inf reaches the result. Derivatives are compiled again, with a check
    after each operation and without `jit`. The switch holds for all threads.
    """

    _was_entered = True

    def __init__(self, enabled: bool = True) -> None:
        self._enabled, self._before, self._was_entered = bool(enabled), list[bool](), False

    def __enter__(self) -> None:
        self._was_entered = True
        self._before.append(switch.is_on)
        self._turn(self._enabled)

    def __exit__(self, *error: object) -> None:
        self._turn(self._before.pop())

    def __del__(self) -> None:
        if not self._was_entered:
            warnings.warn("debug_nans() alone does nothing. Write `with debug_nans():`.", stacklevel=2)

    @staticmethod
    def _turn(is_on: bool) -> None:
        with compiling():
            if switch.is_on != is_on:
                switch.turn(is_on)
                forget_all()


def _unbound(usage: str, df: Any, args: tuple, kwargs: dict) -> tuple[Derivative, tuple]:
    if inspect.ismethod(df) and isinstance(df.__func__, Derivative):
        return df.__func__, (df.__self__, *args) if args or kwargs else ()
    if not isinstance(df, Derivative):
        name = usage.partition("(")[0]
        raise BadArgument(
            f"{name} takes a derivative, not a value of type {type(df).__name__}", remedy=f"Write {usage}."
        )
    return df, args


def _guess(df: Derivative, usage: str) -> tuple[Program, tuple]:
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
            return program, (example,) * count
    if len(failures) == 3 and not isinstance(failures[0], TypeError):
        raise bare(failures[0])
    raise BadArgument(f"cannot guess the arguments of {df.__name__}", remedy=f"Give examples: {usage}.")


def _inside(public: Callable[..., Any]) -> None:
    """Register how the compiler handles a call of `public` inside a differentiated function."""
    signature = inspect.signature(public)

    @intrinsic(public)
    def derive(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            cx.throw(TypeError, f"{public.__name__}(): {error}")
        if "f" not in given:
            return Partial(public, (), tuple(given.items()))
        f, operands = given.pop("f"), [given.pop(key) for key in ("args", "tangents") if key in given]
        known = {key: cx.wish_constant(heap.literal(cx, value)) for key, value in given.items()}
        if any(value is MISSING for value in known.values()):
            return foreign.at_runtime(cx, public, args, kwargs)
        derived = Derived(Derivative, f, make_options(public.__name__, **known))
        if public is vjp:
            return cx.apply(derived, operands[0] if operands else (), {})
        return cx.call(derived, *operands) if public is jvp else derived


for _public in (grad, value_and_grad, elementwise_grad, jacobian, hessian, laplacian, hvp, vjp, jvp, vmap):
    _inside(_public)


@intrinsic(stop_gradient)
def _stop_gradient_inside(cx: Context, x: Any) -> Any:
    held = hold_constant(cx, x)
    return foreign.at_runtime(cx, stop_gradient, (x,), {}, writes=False) if held is MISSING else held


@intrinsic(on_grad)
def _on_grad_inside(cx: Context, x: Any, hook: Any) -> Any:
    def require_plain(leaf: Any) -> None:
        if numerics.is_labelled(leaf):
            problem = f"on_grad takes no {leaf.type.cls.__name__}"
            raise DifferentiationError(problem, cx.chain(), remedy="Give it a plain array, as from np.asarray.")

    map_tree(cx, require_plain, x, {})
    hooked = calls.attach(cx, wrappers.pull_by_hook, hook, "on_grad", x, (x,), heap.new(cx, dict, {}))
    return foreign.at_runtime(cx, on_grad, (x, hook), {}, writes=False) if hooked is MISSING else hooked


@intrinsic(checkpointed)
def _checkpointed_inside(cx: Context, iterable: Any) -> Any:
    loop = iteration.lazy(cx, calls.in_stretches, iterable)
    if loop is None:
        raise DifferentiationError(
            "checkpointed() must be consumed by one loop",
            cx.chain(),
            remedy="Write `for t in checkpointed(range(n)):`.",
        )
    return loop


@intrinsic(adjoint)
def _adjoint_inside(cx: Context, f: Any) -> Any:
    raise DifferentiationError(
        "a rule cannot be registered inside a differentiated function", cx.chain(), remedy="Use @adjoint outside it."
    )


INTRINSICS[checkpoint] = lambda cx, f: cx.call(wrappers.recomputing, f)
