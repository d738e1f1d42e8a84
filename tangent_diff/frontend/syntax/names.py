"""Reading, binding and forgetting variables."""

from __future__ import annotations

import builtins
from collections.abc import Collection
from typing import Any

from ...ir.nodes import UNSET, Var
from ..context import Context, Frame
from ..flow.control import branch
from ..objects import heap
from ..values import CELL, MISSING, Contents, Ref, new_cell

_NO_VALUE = "where it is not associated with a value"


def open_cells(cx: Context, frame: Frame) -> None:
    """Give a new frame the cells for its variables that closures capture, and flags for those that may be unbound."""
    for name in sorted(frame.names.captured):
        cell = frame.cells[name] = new_cell(name, frame.definition.unit.rebound)
        cx.state.heap[cell] = Contents({CELL: UNSET})
    for name in () if frame.internal else sorted(frame.names.may_be_unbound - frame.definition.unit.rebound):
        cx.state.slots[set_flag(frame, name)] = False


def _owner(frame: Frame, name: str) -> Frame:
    while frame.parent is not None and name not in frame.names.locals:
        frame = frame.parent
    return frame


def cell_of(cx: Context, name: str) -> Ref:
    return _owner(cx.frame, name).cells[name]


def as_cell(cx: Context, name: str) -> Ref | None:
    """A variable's cell, or a new cell with its value if no closure captures it. None for a global."""
    frame = _owner(cx.frame, name)
    if name in frame.cells or name not in frame.names.locals:
        return frame.cells.get(name)
    cell = new_cell(name, ())
    cx.state.heap[cell] = Contents({CELL: cx.state.slots.get((frame, name), UNSET)})
    return cell


def lookup(cx: Context, name: str) -> Any:
    frame = _owner(cx.frame, name)
    if name in frame.cells:
        if frame.cells[name].source is None and frame.cells[name] not in cx.state.heap and cx.inputs.local_cells:
            cx.unsupported("a class that outlives the branch or loop that made it", "Define it outside the function.")
        value = heap.read(cx, frame.cells[name], CELL)
    elif name in frame.names.locals:
        value = cx.state.slots.get((frame, name), MISSING)
    else:
        value = frame.scope.get(name, MISSING) if frame.internal else heap.read(cx, frame.scope, name)
        if value is MISSING and not hasattr(builtins, name):
            cx.throw(NameError, f"name {name!r} is not defined")
        return getattr(builtins, name) if value is MISSING else value

    def unbound() -> None:
        if name in frame.names.locals:
            cx.throw(UnboundLocalError, f"cannot access local variable {name!r} {_NO_VALUE}")
        cx.throw(NameError, f"cannot access free variable {name!r} {_NO_VALUE} in enclosing scope")

    if value is MISSING or value is UNSET:
        unbound()
    is_set = cx.state.slots.get(flag := set_flag(frame, name))
    if isinstance(is_set, Var):
        if is_set in cx.once_run and cx.peek(cx.once_run[is_set]) in (True,):
            cx.specialise(cx.once_run[is_set])
        else:
            branch(cx, is_set, lambda: None, unbound)
        cx.state.slots[flag] = True
    return value


def set_flag(frame: Frame, name: str) -> tuple[Any, str]:
    """The slot of the flag that tells whether a possibly unbound variable is bound."""
    return frame.cells.get(name, frame), f"<{name}_is_set>"


def label(value: Any, name: str, shown: bool) -> None:
    """Let the emitted code use the name that a value is first given."""
    if isinstance(value, Var) and not value.named and (shown or value.name is None):
        value.name, value.named = name, shown
    elif isinstance(value, Ref) and value.label is None and shown:
        value.label = name


def bind(cx: Context, name: str, value: Any, frame: Frame | None = None) -> None:
    frame = _owner(frame or cx.frame, name)
    if set_flag(frame, name) in cx.state.slots:
        cx.state.slots[set_flag(frame, name)] = value is not UNSET
    if name in frame.cells:
        heap.write(cx, frame.cells[name], CELL, value)
    elif name in frame.names.locals:
        cx.state.slots[frame, name] = value
    else:
        heap.write(cx, frame.scope, name, value)


def keep_only(cx: Context, frame: Frame, live: Collection[str] | None) -> None:
    """Drop variables that are never read again, so that their types need not be joined."""
    if live is not None and not frame.names.sees_frame:
        for name in frame.names.locals:
            if name not in live and not any(name in pinned for pinned in frame.pinned):
                cx.state.slots.pop((frame, name), None)
