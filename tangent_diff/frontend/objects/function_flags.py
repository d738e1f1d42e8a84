"""Constant attributes of local functions, such as `terminal` on an event of `solve_ivp`."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from ..context import Context
from ..values import Closure, Partial, parts_of, rebuild


def _renewed(value: Any, old: Any, new: Any) -> Any:
    parts = parts_of(value) or ()
    found = [_renewed(part, old, new) for part in parts]
    return new if value is old else value if all(map(operator.is_, found, parts)) else rebuild(value, found)


def assign(cx: Context, function: Any, name: str, value: Any) -> bool:
    """Put a function with the attribute in the place of `function`. False if other code may hold that."""
    is_local = isinstance(function, (Closure, Partial)) and not cx.inputs.gives(function)
    if not is_local or type(value := cx.specialise(value)) not in (bool, int, float):
        return False
    made, state = replace(function, attributes=tuple((dict(function.attributes) | {name: value}).items())), cx.state
    changed = {
        ref: replace(held, items=items)
        for ref, held in state.heap.items()
        if (items := {key: _renewed(item, function, made) for key, item in held.items.items()})
        and any(items[key] is not item for key, item in held.items.items())
    }
    if any(ref.source is not None or held.real is not None for ref, held in changed.items()):
        return False
    state.heap.update(changed)
    state.slots.update({slot: _renewed(item, function, made) for slot, item in state.slots.items()})
    return True
