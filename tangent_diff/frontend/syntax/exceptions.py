"""`raise`, `assert` and `try`. Inside a `try`, each operation that may raise is an exit from its body."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

import gast

from ... import runtime
from ...ir.nodes import UNSET, Var
from ...rules.core import objects
from ...rules.python.managers import managing
from ...runtime.errors import DifferentiationError
from ..context import Context
from ..flow.control import branch, contained, negate, truth
from ..flow.raising import Classes
from ..objects import heap
from ..parsing.scopes import own_nodes
from ..signals import Declined, Raised, Unreachable
from ..values import MISSING, Thrown, is_constant
from . import handlers, names
from .expressions import condition, evaluate
from .statements import BROKE, RETURNED, SKIP, announce, flag, handles, run_block, set_flags

_SEE_REFUSALS = runtime.attempt.__code__, managing.__code__


def _is_plain(cls: Any) -> bool:
    """Whether `cls(*args)` is an exception that keeps its arguments and does nothing else."""
    is_exception = isinstance(cls, type) and issubclass(cls, BaseException)
    return is_exception and not any(hasattr(getattr(cls, name), "__code__") for name in ("__new__", "__init__"))


def throw(cx: Context, error: Any, cause: Any = None) -> NoReturn:
    def leave() -> NoReturn:
        raise Raised(cx.leaving(error))

    if _is_plain(error):
        error = Thrown(error, ())
    if isinstance(error, Thrown) and cause is None:
        if cx.regions and issubclass(error.cls, cx.regions[-1].classes):
            leave()
        cx.throw(error.cls, *(heap.literal(cx, arg) for arg in error.args))
    error = _made(cx, error)
    if cx.regions:
        if cause is not None:
            cx.builder.emit(objects.observe, setattr, (error, "__cause__", heap.box(cx, cause)), {})
        if cx.regions[-1].classes == (BaseException,):
            leave()
        branch(cx, cx.builder.emit(objects.is_instance, error, cx.regions[-1].classes), leave, lambda: None)
    cx.give_up(error, heap.box(cx, cause))


def _made(cx: Context, error: Any) -> Any:
    if _is_plain(error):
        error = Thrown(error, ())
    return heap.box(cx, cx.call(error) if isinstance(error, type) else error)


def _in_context(cx: Context, error: Any) -> Any:
    """Set `__context__` on an exception raised in a handler and caught here, since no `raise` is emitted for it."""
    if cx.regions and cx.handling and error is not cx.handling[-1] and not cx.frame.internal:
        error = _made(cx, error)
        cx.builder.emit(objects.observe, runtime.in_context, (error,), {})
    return error


@handles(gast.Raise)
def _raise(cx: Context, node: Any) -> None:
    made = node.exc
    if made is None:
        if not cx.handling:
            cx.unsupported("a bare `raise` outside a handler", "Name the exception.")
        error = cx.handling[-1]
    elif isinstance(made, gast.Call) and not made.keywords and not any(isinstance(a, gast.Starred) for a in made.args):
        cls, args = evaluate(cx, made.func), tuple(evaluate(cx, arg) for arg in made.args)
        if cls is NotImplementedError and cx.frame.internal:
            raise Declined(args[0] if isinstance(args[0], str) else "these arguments are not supported")
        error = Thrown(cls, args) if _is_plain(cls) else cx.apply(cls, args, {})
    else:
        error = evaluate(cx, made)
    cause = evaluate(cx, node.cause)
    if node.cause and cause is None:  # `from None`
        error = _made(cx, error)
        cx.builder.emit(objects.observe, setattr, (error, "__cause__", None), {})
    throw(cx, _in_context(cx, error), cause)


@handles(gast.Assert)
def _assert(cx: Context, node: Any) -> None:
    def fail() -> None:
        throw(cx, _in_context(cx, Thrown(AssertionError, (evaluate(cx, node.msg),) if node.msg else ())))

    if not sys.flags.optimize:
        branch(cx, negate(cx, condition(cx, node.test)), fail, lambda: None)


class _Outcome(NamedTuple):
    raised: Any
    error: Any


def _may_leave(statements: list) -> bool:
    """Whether these statements may be left other than at their end or by an exception."""
    exits = gast.Return, gast.Break, gast.Continue, gast.Yield, gast.YieldFrom
    return any(isinstance(each, exits) for each in own_nodes(statements))


def _attempt(cx: Context, classes: Classes, body: Callable[[], None], recovers: bool) -> _Outcome:
    with cx.catching(classes, recovers) as region:
        contained(cx, body)
    return _Outcome(cx.state.slots.pop(region.raised), cx.state.slots.pop(region.error))


@contextlib.contextmanager
def pinned(cx: Context, node: Any) -> Iterator[None]:
    frame = cx.frame
    frame.pinned.append(frame.names.live_on_error[node])
    try:
        yield
    finally:
        frame.pinned.pop()


def _classes(cx: Context, handler: Any) -> Classes | None:
    """What a handler catches, or None if that cannot be told before the body runs."""
    if handler.type is None:
        return (BaseException,)
    mark, found = cx.mark(), MISSING
    with contextlib.suppress(Raised, Unreachable):
        found = evaluate(cx, handler.type)
    cx.rollback(mark)
    classes = found if isinstance(found, tuple) else (found,)
    return classes if is_constant(classes) and all(isinstance(each, type) for each in classes) else None


def _pass_refusal_on(cx: Context, error: Any) -> None:
    """Re-raise `error` if it is a refusal: only a handler that names `DifferentiationError` may catch one."""
    if isinstance(error, Var):
        is_refusal = cx.builder.emit(objects.is_instance, error, (DifferentiationError,))
        branch(cx, is_refusal, lambda: throw(cx, error), lambda: None)


def _try_except(cx: Context, node: Any, live: frozenset[str]) -> None:
    frame = cx.frame
    caught = [_classes(cx, handler) for handler in node.handlers]
    # Without an enclosing `try`, only the classes that these handlers name are caught.
    is_exhaustive = not cx.regions and None not in caught

    def handle(k: int) -> None:
        if k == len(caught):
            throw(cx, outcome.error)
        handler, classes = node.handlers[k], caught[k]
        announce(cx, handler)
        if classes == (BaseException,) or (is_exhaustive and k == len(caught) - 1):
            matches: Any = True
        else:
            matches = truth(cx, cx.call(isinstance, outcome.error, classes or evaluate(cx, handler.type)))
        branch(cx, matches, lambda: handlers.handle(cx, outcome.error, partial(run, handler)), lambda: handle(k + 1))

    def dispatch() -> None:
        around = cx.regions[-1].classes if cx.regions else ()
        may_see = DifferentiationError in wanted or frame.code in _SEE_REFUSALS
        if issubclass(DifferentiationError, wanted + around) and not may_see:
            _pass_refusal_on(cx, outcome.error)
        handle(0)

    def run(handler: Any, error: Any) -> None:
        set_flags(cx, False, False, False)
        if handler.name:
            names.bind(cx, handler.name.id, error)
        cx.handling.append(error)
        try:
            run_block(cx, handler.body, live)
        finally:
            cx.handling.pop()
        if handler.name:
            names.bind(cx, handler.name.id, UNSET)

    with pinned(cx, node):
        wanted = tuple(cls for classes in caught for cls in classes or (BaseException,))
        recovers = any(not isinstance(each.body[-1], gast.Raise) or _may_leave(each.body) for each in node.handlers)
        outcome = _attempt(cx, wanted, lambda: run_block(cx, node.body, frame.names.live_in_else[node]), recovers)
    branch(cx, outcome.raised, dispatch, lambda: run_block(cx, node.orelse, live))


@handles(gast.Try)
def _try(cx: Context, node: Any) -> None:
    live = cx.frame.names.live_after[node]

    def body() -> None:
        _try_except(cx, node, live) if node.handlers else run_block(cx, node.body, live)

    if not node.finalbody:
        return body()
    with pinned(cx, node):
        outcome = _attempt(cx, (BaseException,), body, _may_leave(node.finalbody))
    flags = [flag(cx, name) for name in (SKIP, BROKE, RETURNED)]

    def carry_on() -> None:
        set_flags(cx, *flags)
        branch(cx, outcome.raised, lambda: throw(cx, outcome.error), lambda: None)

    def leave_early() -> None:
        branch(cx, outcome.raised, lambda: _pass_refusal_on(cx, outcome.error), lambda: None)

    # A pending `break` or `continue` still needs the variables of its loop.
    frame = cx.frame
    frame.pinned.append(frame.names.live_in_loop[frame.loops[-1]] if frame.loops and flags[0] is not False else live)
    try:
        set_flags(cx, False, False, False)
        handlers.handle(cx, outcome.error, lambda error: run_block(cx, node.finalbody, live), outcome.raised)
    finally:
        frame.pinned.pop()
    return branch(cx, flag(cx, SKIP), leave_early, carry_on)
