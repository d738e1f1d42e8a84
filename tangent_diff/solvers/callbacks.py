"""Traces a solver's callback into a function with explicit operands, and emits the calls that take it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from .. import runtime
from ..analysis.aliases import Aliases, closure
from ..frontend.calls import foreign, numerics, templates
from ..frontend.calls.operators import INTRINSICS, settled
from ..frontend.context import Context
from ..frontend.objects import heap
from ..frontend.objects.classes import class_of
from ..frontend.parsing.origins import qualified_name
from ..frontend.signals import Declined, NeedsRuntime, Unreachable, Unsupported
from ..frontend.values import Closure, Compound, Partial, Range, Ref, is_stand_in
from ..ir.cloning import instantiate
from ..ir.nodes import Function, Node, Op, Var, free_variables, is_op, numeric_type, operations, variables, walk
from ..ir.primitive import Aliasing, Effect, Primitive
from ..ir.types import Dim, Length, Numeric, Object, fresh_length
from ..rules.core import custom_rules, flags, objects
from ..rules.core.custom_rules import Callback
from ..rules.core.shapes import as_dim
from ..rules.labelled.kinds import Kind, kind_of_class
from ..rules.table import inspects, is_array, is_complex, is_numeric
from ..runtime.errors import NO_RULE_REMEDY, DifferentiationError
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter


def of_compiler(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Make `handler(cx, ...)` a function that the solvers' rules call without `cx`."""

    def marker(*args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{handler.__name__} can be called only in rules")

    INTRINSICS[marker] = handler
    return marker


class _NotClosed(Exception):
    """A callback does more than compute from its arguments and the numbers that it captures."""


_CHANGES = (
    "its callback changes something that it did not make",
    "The derivative calls it again. Have it copy what it writes into, and count or log elsewhere.",
)
_NOT_FOLLOWED = (
    "its callback makes a call, or reads a container, that is resolved only at run time",
    "Move that step out of the callback, and keep the data that it reads in arrays.",
)
_HOOKED = "its callback has a hook or exchanges data with other processes", "Do that outside the callback."
_FAILS = "its callback raises an exception", NO_RULE_REMEDY


def solver(*functions: Any, like: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a rule for these solvers. It takes the solver, and then the arguments of the call as keywords.

    `like` has the solver's signature, if that does not show its own.
    """

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        for function in functions:
            INTRINSICS[function] = functools.partial(_call, function, like or function, rule)
        return rule

    return register


def _by_name(function: Any, args: tuple, kwargs: dict) -> dict[str, Any]:
    signature = inspect.signature(function)
    try:
        named = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise Declined(str(error)) from None
    rest = [name for name, each in signature.parameters.items() if each.kind is each.VAR_KEYWORD and name in named]
    return {**(named.pop(rest[0]) if rest else {}), **named}


def _call(function: Any, like: Any, rule: Any, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    """Apply the rule. If it does not apply, leave the call to run time, which knows more, or else refuse there."""
    mark, chain = cx.mark(), cx.chain()
    try:
        named = {name: settled(cx, value) for name, value in _by_name(like, args, kwargs).items()}
        if cx.builder.device:
            raise Declined("it takes no CuPy arrays")
        if numerics.holds_unknown(cx, tuple(named.values())):
            raise NeedsRuntime
        return cx.apply(rule, (function,), named)
    except NeedsRuntime:
        problem, remedy = "the type of an argument is known only at run time", "Pass numbers and arrays."
    except Declined as reason:
        problem, remedy = str(reason), NO_RULE_REMEDY
    except _NotClosed as reason:
        (problem, remedy), chain = reason.args[0], reason.args[1] or chain
    except DifferentiationError as error:  # it matters only if a derivative passes through
        if is_in_rule(cx):
            raise
        problem, remedy, chain = error._problem, error._remedy, error._chain or chain
    cx.rollback(mark)
    if cx.inputs.shared and all(frame.internal for frame in cx.stack):
        problem = f"no derivative is known for this call of {qualified_name(function)}: {problem}"
        raise Unsupported(problem, chain, remedy=remedy)
    return foreign.at_runtime(cx, function, args, kwargs)


def is_in_rule(cx: Context) -> bool:
    """Whether a deferred rule is being traced, and so none of the user's source."""
    return hasattr(cx, "is_active")


@contextlib.contextmanager
def _apart(cx: Context, nodes: list[Node]) -> Iterator[None]:
    """Trace code that runs elsewhere: whole, without speculation, and outside the function's `try` blocks."""
    settings = {"state": cx.state.copy(), "regions": [], "cleanups": [], "is_lazy": False, "keeps_shape": False}
    # No second run can correct a derivative that a solver has consumed.
    settings |= {"is_careful": cx.is_careful or not is_in_rule(cx), "transforming": [*cx.transforming, Callback]}
    outer = {name: getattr(cx, name) for name in settings}
    vars(cx).update(settings)
    cx.nesting += 1
    try:
        with cx.builder.into(nodes):
            yield
    finally:
        cx.nesting -= 1
        vars(cx).update(outer)


def _obstacle(op: Op, aliases: Aliases, outside: set[Var]) -> tuple[str, str] | None:
    primitive = op.primitive
    if primitive in (objects.call, objects.query):
        return _NOT_FOLLOWED
    if primitive.draws or (primitive.effect is Effect.WRITE and outside & closure([op.args[0]], aliases.parents)):
        return _CHANGES
    if primitive.effect is Effect.STORE and not (isinstance(op.args[0], Var) and op.args[0] not in outside):
        return _CHANGES
    is_read = primitive.aliasing is Aliasing.ESCAPE or primitive.effect is Effect.LOAD
    if is_read and primitive not in (objects.wrap, objects.text, objects.format_call):
        if any(isinstance(var.type, Object) and var.type.cls is not str for var in outside & {*variables(op.args)}):
            return _NOT_FOLLOWED
    is_hook = primitive is custom_rules.attach and op.args[-1].is_hook
    return _HOOKED if is_hook or custom_rules.is_collective(op) else None


def _require_closed(code: Function, before: dict, after: dict) -> None:
    aliases, outside = Aliases(code), set(free_variables(code.body))
    for op in operations(code.body):
        if obstacle := _obstacle(op, aliases, outside):
            raise _NotClosed(obstacle, op.chain)
    for ref, held in before.items():
        items = after.get(ref, held).items
        if items.keys() != held.items.keys() or any(items[key] is not item for key, item in held.items.items()):
            raise _NotClosed(_CHANGES, None)


def without(nodes: list[Node], *primitives: Primitive) -> None:
    for block in (nodes, *(block for node in walk(nodes) for block in node.blocks)):
        block[:] = [node for node in block if not (is_op(node, *primitives) and not node.results)]


def closed(code: Function, name: str) -> Partial:
    """A block as a callable value, with its free variables as operands."""
    captured = free_variables(code.body, code.result, code.params)
    params = [Var(var.type, var.name, True, var.optional, path=var.path) for var in (*captured, *code.params)]
    own = instantiate(Function(code.body, code.result, captured + code.params), params)
    return Partial(_inlined, (Callback(Function(own.body, own.result, params, name)), tuple(captured)), ())


@of_compiler
def traced(cx: Context, name: str, function: Closure, *like: Any) -> Partial:
    """`function` as a callback that takes arguments with the types of `like`."""
    pairs = zip(like, function.code.co_varnames, strict=False)
    params = [Var(replace(numeric_type(each), length=None, guess=None), label, True) for each, label in pairs]
    code, before = Function([], None, params), cx.state.heap
    with _apart(cx, code.body):
        try:
            code.result = heap.literal(cx, cx.apply(function, tuple(params), {}))
        except Unreachable:
            raise _NotClosed(_FAILS, None) from None
        except (Declined, NeedsRuntime):
            _require_closed(code, {}, {})  # a result of unknown type may be the cause
            raise
        after = cx.state.heap
    if is_in_rule(cx):
        without(code.body, flags.require_finite)
        for op in operations(code.body):
            op.may_fail = False
        pipeline.run(Rewriter(code), pipeline.Stage.SIMPLIFY)
    else:
        _require_closed(code, before, after)
    return closed(code, name)


def _dimensions(found: Any) -> list[Dim]:
    return [dim for dim in (*found.shape, found.length) if dim is not None] if isinstance(found, Numeric) else []


def _renew_lengths(code: Function, params: list[Var]) -> None:
    """A length that depends on the data differs from one call of a callback to the next."""
    renamed: dict[Any, Any] = {dim: dim for var in params for dim in _dimensions(var.type)}

    def renewed(dim: Any) -> Any:
        is_own = isinstance(dim, Length) and not dim.fixed
        return renamed.setdefault(dim, fresh_length(dim.maybe_one)) if is_own else dim

    for var in (var for node in walk(code.body) for var in (*node.results, *node.params)):
        if _dimensions(found := var.type):
            var.type = replace(found, shape=tuple(map(renewed, found.shape)), length=renewed(found.length))  # type: ignore[type-var, union-attr]


@of_compiler
def _inlined(cx: Context, callback: Callback, captured: tuple, *args: Any) -> Any:
    params = callback.function.params
    given = [templates.as_type(cx, arg, var.type) for arg, var in zip(args, params[len(captured) :], strict=True)]
    code = instantiate(callback.function, [*captured, *given])
    without(code.body, objects.report)  # the solver's own calls have printed
    _renew_lengths(code, params)
    cx.builder.nodes += code.body
    cx.builder.definitions.update({var: op for op in operations(code.body) for var in op.results})
    return code.result


@inspects
def is_callback(value: Any) -> bool:
    return isinstance(value, Partial) and value.function is _inlined and isinstance(value.args[0], Callback)


@inspects
def result_type(callback: Partial) -> Numeric:
    return replace(numeric_type(callback.args[0].function.result), length=None, guess=None)


@inspects
def rank_of(callback: Partial) -> int:
    return result_type(callback).ndim


@inspects
def type_like(value: Any) -> Numeric:
    return replace(numeric_type(value), length=None, guess=None)


@inspects
def array_type(dtype: Any, *lengths: Any) -> Numeric:
    """A length of None is one that only run time knows."""
    return Numeric(np.dtype(dtype), tuple(fresh_length() if each is None else as_dim(each) for each in lengths))


@inspects
def any_array(ndim: int) -> Var:
    """Stands for an argument of a callback that is an array of floats."""
    return Var(Numeric(np.dtype(float), tuple(Length(object(), True, True) for _ in range(ndim))))


def _operand(cx: Context, value: Any) -> Any:
    if is_callback(value):
        return value.args[0], *value.args[1]
    if isinstance(value, Range):
        return heap.literal(cx, value)
    if isinstance(value, Ref) and value.cls in (list, tuple, dict) and (keys := heap.keys(cx, value, None)) is not None:
        parts = [_operand(cx, heap.read(cx, value, key)) for key in keys]
        return dict(zip(keys, parts, strict=True)) if value.cls is dict else value.cls(parts)
    if isinstance(value, tuple):
        return tuple(_operand(cx, part) for part in value)
    if isinstance(value, (Ref, Compound)):
        raise Declined(f"its rule takes no {(class_of(value) or object).__name__} in this place")
    return value


def _spelled(py: Any, operand: Any) -> Any:
    if type(operand) is tuple and operand and isinstance(operand[0], Callback):
        function = py.callback(operand[0])
        return py.value(functools.partial)(function, *operand[1:]) if operand[1:] else function
    if type(operand) is dict:
        return {key: _spelled(py, part) for key, part in operand.items()}
    return type(operand)(_spelled(py, part) for part in operand) if type(operand) in (tuple, list) else operand


def _spell_call(py: Any, function: Any, args: tuple, kwargs: dict) -> Any:
    return objects.discrete.spell(py, function, _spelled(py, args), _spelled(py, kwargs))


_solve = Primitive("solve", lambda *operands: None, _spell_call, hint="found", takes_objects=True, prepares=True)
_check = replace(_solve, effect=Effect.OBSERVE)


@of_compiler
def run(cx: Context, found: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that only computes, and has no derivative. `found` has the types of its results; () for a check."""
    operands = function, _operand(cx, args), {name: _operand(cx, value) for name, value in kwargs.items()}
    return cx.emit(_solve if found else _check, *operands, type_=found)


@of_compiler
def run_as_written(cx: Context, found: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The program's own call of a solver, which may raise or warn even if its result is not needed."""
    result = INTRINSICS[run](cx, found, function, *args, **kwargs)
    cx.builder.definitions[variables(result)[0]].may_fail = True
    return result


@of_compiler
def is_compiled(cx: Context, callback: Partial) -> bool:
    """Whether an iteration over this callback should be inlined, so that it becomes a kernel."""
    prints = any(op.primitive is objects.report for op in operations(callback.args[0].function.body))
    return cx.jit and not (cx.regions or prints)


@of_compiler
def is_careful(cx: Context) -> bool:
    return cx.is_careful


@of_compiler
def fail(cx: Context, problem: str, remedy: str) -> NoReturn:
    """Refuse on the path that is being traced, when it runs."""
    cx.give_up(runtime.refuse, None, (problem, remedy))


@of_compiler
def refuse(cx: Context, problem: str, remedy: str) -> NoReturn:
    raise DifferentiationError(problem, cx.chain(), remedy=remedy)


@of_compiler
def is_function(cx: Context, value: Any) -> bool:
    """`callable`, for an option that is otherwise a flag, a word or a number."""
    if is_numeric(value) or is_stand_in(value) or isinstance(value, tuple):
        return False
    if isinstance(value, (Ref, Var)):
        return any("__call__" in vars(base) for base in (class_of(value) or object).__mro__)
    return isinstance(value, Compound) or callable(value)


def spread(args: Any) -> tuple:
    """The extra arguments of a callback. SciPy takes anything but a tuple for a single one."""
    return args if isinstance(args, tuple) else (args,)


@of_compiler
def as_array(cx: Context, value: Any) -> Any:
    """`np.asarray`, with a known type. A Series is taken for real numbers."""
    if kind_of_class(class_of(value) or object) in (Kind.SERIES, Kind.INDEX):
        vector = Numeric(np.dtype(float), (fresh_length(),))
        return templates.as_type(cx, cx.call(np.asarray, value, np.float64), vector)
    if not is_numeric(array := cx.call(np.asarray, value)):
        raise NeedsRuntime
    return array


def as_floats(value: Any) -> Any:
    array = as_array(value)
    if array.dtype.kind == "c":
        raise NotImplementedError("its rule takes real numbers")
    return np.asarray(array, np.float64)


def as_float(value: Any) -> Any:
    """A real number, or an array with one element, as a NumPy scalar."""
    if is_numeric(value) and not is_array(value) and not is_complex(value):
        return np.float64(value)
    return as_floats(value).reshape(())[()]
