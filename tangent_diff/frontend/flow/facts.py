"""Path-sensitive facts: what the outcome of a test implies about flags and counters set on the same paths."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.nodes import UNSET, Var, type_of
from ...ir.types import BOOL, INT, UNKNOWN, Numeric, Type
from ...rules.core import logic
from ..context import Context
from ..objects.elements import generalise, with_fresh_lengths
from ..values import State

_DEPTH = 8


def implied(cx: Context, condition: Any, outcome: bool, depth: int = 0) -> dict[Var, Any]:
    """The variables that are constant where `condition` has this outcome, with their values."""
    op = cx.builder.definitions.get(condition) if isinstance(condition, Var) else None
    if op is not None and op.primitive is logic.negation:
        return implied(cx, op.args[0], not outcome, depth)
    node = cx.joins.get(condition) if isinstance(condition, Var) and depth < _DEPTH else None
    if node is None:
        return {}
    tested = next(merge for merge in node.merges if merge.result is condition)
    sources = {"then": tested.then, "otherwise": tested.otherwise}
    sides = [side for side, value in sources.items() if value is not UNSET and value is not (not outcome)]
    if len(sides) != 1:
        return {}
    found = implied(cx, node.condition, sides[0] == "then", depth + 1) | implied(
        cx, sources[sides[0]], outcome, depth + 1
    )
    for merge in node.merges:
        value = getattr(merge, sides[0])
        value = found.get(value) if isinstance(value, Var) else value
        if (type(value), merge.result.type) in ((bool, BOOL), (int, INT)):
            found[merge.result] = value
    return found


def narrowed(cx: Context, condition: Any, outcome: bool) -> dict[Var, Type]:
    """The numeric type of a value that is a number or None, where a test has ruled out None."""
    op = cx.builder.definitions.get(condition) if isinstance(condition, Var) else None
    if op is not None and op.primitive is logic.negation:
        return narrowed(cx, op.args[0], not outcome)
    if op is None or op.primitive is not logic.same_object or op.args[1] is not None or outcome:
        return {}
    types, pending = list[Type](), [op.args[0]]
    while pending and len(types) + len(pending) < _DEPTH:
        value = pending.pop()
        if isinstance(value, Var) and value.type == UNKNOWN and value in cx.joins:
            merge = next(merge for merge in cx.joins[value].merges if merge.result is value)
            pending += [side for side in (merge.then, merge.otherwise) if side is not None and side is not UNSET]
        else:
            types.append(type_of(value))
    is_alike = not pending and len({generalise(each) for each in types}) == 1 and isinstance(types[0], Numeric)
    return {op.args[0]: with_fresh_lengths(generalise(types[0]))} if is_alike and not cx.builder.device else {}


def assume(state: State, facts: dict[Var, Any]) -> State:
    """A copy of the state with the variables in `facts` replaced by their constants."""
    found = state.copy()
    if facts:
        found.slots = _replaced(state.slots, facts)
        for ref, held in state.heap.items():
            if any(isinstance(item, Var) and item in facts for item in held.items.values()):
                found.heap[ref] = replace(held, items=_replaced(held.items, facts))
    return found


def _replaced(values: dict, facts: dict[Var, Any]) -> dict:
    return {key: facts.get(value, value) if isinstance(value, Var) else value for key, value in values.items()}


def retract(state: State, before: State, facts: dict[Var, Any]) -> None:
    """Undo `assume` for the entries that have not changed since, so that a join needs no new variables for them."""

    def restored(now: dict, then: dict) -> dict:
        pairs = ((key, value, then.get(key)) for key, value in now.items())
        return {key: old if isinstance(old, Var) and facts.get(old, old) is new else new for key, new, old in pairs}

    if facts:
        state.slots = restored(state.slots, before.slots)
        for ref, held in state.heap.items():
            if ref in before.heap and held is not before.heap[ref]:
                held, old = replace(held, items=restored(held.items, before.heap[ref].items)), before.heap[ref]
                is_same = replace(held, items={}) == replace(old, items={}) and held.items.keys() == old.items.keys()
                state.heap[ref] = old if is_same and all(held.items[k] is old.items[k] for k in old.items) else held
