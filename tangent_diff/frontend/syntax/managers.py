"""`with`. A manager is traced as a generator whose `yield` runs the body, unless it never swallows exceptions."""

from __future__ import annotations

import contextlib
import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from ... import runtime
from ...ir.nodes import Var
from ...rules.core import objects
from ...rules.python.managers import giving, managing, suppressing
from ...runtime.floating_point import is_watching
from ..calls import foreign, functions
from ..calls.operators import INTRINSICS
from ..context import Context
from ..flow.control import contained, resume, variable
from ..objects import heap
from ..objects.classes import class_of
from ..signals import Unreachable
from ..values import Closure, Manager, Partial, Progress
from .exceptions import pinned
from .expressions import assign, evaluate
from .statements import BROKE, RETURNED, SKIP, flag, handles, run_block, set_flags

_LEAVING = SKIP, BROKE, RETURNED
_SETTINGS = (np.errstate, np.printoptions, warnings.catch_warnings, runtime.recomputed)
_RESOURCES = (io.IOBase, type(threading.Lock()), type(threading.RLock()), np.errstate, runtime.Copies)
_AS_GENERATORS = {contextlib.suppress: suppressing, contextlib.nullcontext: giving}


def _deferred(maker: Any) -> Callable[..., Any]:
    def make(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        if maker is runtime.manage and not isinstance(getattr(args[0], "function", args[0]), Closure):
            return foreign.as_written(cx, maker, args, kwargs)
        return Manager(maker, args, tuple(kwargs.items()))

    return make


INTRINSICS.update({maker: _deferred(maker) for maker in (*_SETTINGS, *_AS_GENERATORS, runtime.manage)})
INTRINSICS[contextlib.contextmanager] = lambda cx, function: Partial(runtime.manage, (function,), ())


def as_written(cx: Context, call: tuple[Any, tuple, dict], body: Callable[[], Any], if_raised: Any = None) -> Any:
    """Trace the body inside a `with` statement of the emitted code. `call` makes its manager."""

    def leave() -> None:
        cx.emit(objects.leave, call[0], (), {k: v for k, v in call[2].items() if isinstance(v, str)})

    cx.emit(objects.enter, *call)
    was_watching = cx.watches_errors
    is_errstate = call[0] is np.errstate or (call[0] is None and class_of(call[1][0]) is np.errstate)
    cx.watches_errors |= is_errstate and (call[0] is None or any(map(is_watching, call[2].values())))
    try:
        value = contained(cx, body, if_raised)
    except Unreachable:
        leave()
        raise
    finally:
        cx.watches_errors = was_watching if is_errstate or call[0] is warnings.catch_warnings else cx.watches_errors
    leave()
    resume(cx)
    return value


def _through_generator(cx: Context, generator: Any, args: tuple, kwargs: dict, body: Callable[[Any], Any]) -> None:
    """Trace a `with` through a generator. A `return` or `break` in the body waits until the manager finishes."""
    frame = cx.frame
    with contextlib.ExitStack() as stack:
        finished, *waiting = (stack.enter_context(variable(cx, name, False)) for name in ("finished", *_LEAVING))

        def hand_over(value: Any) -> bool:
            body(value)
            cx.state.slots.update({slot: flag(cx, name) for slot, name in zip(waiting, _LEAVING, strict=True)})
            cx.state.slots[finished] = True
            set_flags(cx, False, False, False)
            return True

        functions.run_manager(cx, generator, args, kwargs, hand_over)
        frame.may_fall_off |= cx.state.slots[finished] is not True
        set_flags(cx, *(cx.state.slots[slot] for slot in waiting))


def _enter(cx: Context, manager: Any, is_named: bool, body: Callable[[Any], Any]) -> None:
    resource = manager.bar if isinstance(manager, Progress) else manager
    cls = class_of(resource) or object
    if isinstance(resource, Var) and (issubclass(cls, _RESOURCES) or foreign.is_progress_bar(cls)):
        if not is_named or issubclass(cls, io.IOBase) or foreign.is_progress_bar(cls):
            return as_written(cx, (None, (resource,), {}), lambda: body(manager))
    if isinstance(manager, Manager):
        maker, args, kwargs = manager.maker, manager.args, dict(manager.keywords)
        if maker is runtime.manage:
            return _through_generator(cx, args[0], args[1:], kwargs, body)
        if maker in _AS_GENERATORS:
            return _through_generator(cx, _AS_GENERATORS[maker], args, kwargs, body)
        if not is_named:
            literals = tuple(heap.literal(cx, a) for a in args), {k: heap.literal(cx, v) for k, v in kwargs.items()}
            return as_written(cx, (maker, *literals), lambda: body(None))
        manager = heap.box(cx, manager)
    return _through_generator(cx, managing, (manager,), {}, body)


@handles(gast.With)
def _with(cx: Context, node: Any, k: int = 0) -> None:
    if k == len(node.items):
        return run_block(cx, node.body, cx.frame.names.live_after[node])
    item = node.items[k]

    def body(value: Any) -> None:
        if item.optional_vars:
            assign(cx, item.optional_vars, value)
        _with(cx, node, k + 1)

    with pinned(cx, node):
        return _enter(cx, evaluate(cx, item.context_expr), bool(item.optional_vars), body)
