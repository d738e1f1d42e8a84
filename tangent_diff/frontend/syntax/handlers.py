"""A handler is only a branch in the IR. If its code could observe that, it is put in a real `except` block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir.nodes import Op, Var, operations
from ...rules.core import objects
from ...rules.python.managers import managing
from ..context import Context
from ..flow.control import branch, contained, resume
from ..objects import heap
from ..signals import Raised, Unreachable
from ..values import Thrown

_RUN_OTHER_CODE = (objects.call, objects.query, objects.observe)


def _could_tell(op: Op, error: Any) -> bool:
    """Whether `op` may inspect the exception being handled, or raise one that has it as context."""
    if op.primitive is objects.throw:
        return op.args[0] is not (error.cls if isinstance(error, Thrown) else error)
    # A compile-time exception is not materialised just because an operation might fail.
    return op.primitive in _RUN_OTHER_CODE or (isinstance(error, Var) and (op.tried or op.may_fail))


def _in_except_block(cx: Context, error: Any, body: Callable[[Any], Any]) -> None:
    with cx.uncaught():
        error = heap.box(cx, error)
    cx.builder.emit(objects.enter, None, (error,), objects.HANDLER)
    try:
        contained(cx, lambda: body(error))
    except Unreachable:
        cx.builder.emit(objects.leave, None, (), objects.HANDLER)
        raise
    cx.builder.emit(objects.leave, None, (), objects.HANDLER)
    resume(cx)


def handle(cx: Context, error: Any, body: Callable[[Any], Any], raised: Any = True) -> None:
    """Trace `body(error)`, with `error` as the exception being handled wherever `raised` is true."""
    if raised is False or (cx.frame.internal and cx.frame.code is not managing.__code__):
        body(error)
        return
    mark, ending = cx.mark(), None
    try:
        body(error)
    except (Raised, Unreachable) as signal:
        ending = signal
    if any(_could_tell(op, error) for op in operations(mark.nodes[mark.length :])):
        cx.rollback(mark)
        branch(cx, raised, lambda: _in_except_block(cx, error, body), lambda: body(error))
    elif ending is not None:
        raise ending
