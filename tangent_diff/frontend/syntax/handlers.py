"""A handler is only a branch in the IR. Where code could tell, it is put in a real `except` block again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir.nodes import Op, Var, operations
from ...rules.core import objects
from ...rules.python.managers import managing
from ..context import Context, Raised, Unreachable
from ..flow.control import branch, contained, resume
from ..objects import heap
from ..values import Thrown

_RUN_OTHER_CODE = (objects.call, objects.query, objects.observe)


def _could_tell(op: Op, error: Any) -> bool:
    """Whether an operation may ask which exception is being handled, or raise one whose context that is."""
    if op.primitive is objects.throw:
        return op.args[0] is not (error.cls if isinstance(error, Thrown) else error)
    # An exception that exists only at compile time is not made for the sake of an index that might be wrong.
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
    """Trace `body(error)`, which runs while `error` is handled if the flag `raised` is set."""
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
