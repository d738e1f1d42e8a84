"""Snapshots a hook's captured variables at `on_grad`, so that a called hook sees what an inlined one would."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...frontend.context import Context
from ...frontend.objects import heap
from ...frontend.values import CELL, MISSING, Closure, Contents, Partial, Ref, new_cell
from ...ir.nodes import UNSET
from ...runtime.calls.bytecode import rebound_by


def _closures(cx: Context, value: Any, found: list[Closure]) -> list[Closure]:
    if isinstance(value, Partial):
        _closures(cx, value.function, found)
    elif isinstance(value, Closure) and value not in found:
        found.append(value)
        for cell in value.cells:
            if heap.is_known(cx, cell, CELL):
                _closures(cx, heap.read(cx, cell, CELL), found)
    return found


def _with_own_defaults(cx: Context, closure: Closure) -> Closure:
    """An input function as a local closure, with its defaults read out."""
    if closure.source is None:
        return closure
    source, code = closure.source, closure.code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    count = code.co_argcount
    found = [cx.inputs.default(source, name, k - count if k < count else None) for k, name in enumerate(names)]
    defaults = tuple(value for value in found[:count] if value is not MISSING)
    named = tuple(pair for pair in zip(names[count:], found[count:], strict=True) if pair[1] is not MISSING)
    return replace(closure, defaults=defaults, keyword_defaults=named, source=None)


def frozen(cx: Context, hook: Any) -> Any:
    """The hook, with private copies of the cells that it does not assign to."""
    own = frozenset[str]().union(*(rebound_by(each.code) for each in _closures(cx, hook, [])))

    def copied(name: str, cell: Ref, outer: tuple) -> Ref:
        value = MISSING if name in own else heap.read(cx, cell, CELL)
        if value is MISSING or value is UNSET:
            return cell
        made = new_cell(name, ())
        cx.state.heap[made] = Contents({CELL: copy(value, outer)})
        return made

    def copy(value: Any, outer: tuple) -> Any:
        if isinstance(value, Partial):
            return replace(value, function=copy(value.function, outer))
        if not isinstance(value, Closure) or not value.cells or value in outer:
            return value
        if value.source and (outer or not cx.inputs.shared):  # no compiled caller can assign to its cells later
            return value
        pairs = zip(value.code.co_freevars, value.cells, strict=True)
        return replace(_with_own_defaults(cx, value), cells=tuple(copied(*pair, (*outer, value)) for pair in pairs))

    return copy(hook, ())
