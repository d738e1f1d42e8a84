"""Tells which containers a replay can build for itself: the function's own lists, tuples, dicts and shadows."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ...analysis.aliases import closure, item_type
from ...ir.nodes import Function, Op, Var, is_op, operations, variables, walk
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import Object
from ...rules.core import flags, objects
from ..autodiff.activity import Activity, is_inexact
from .keys import require

CHANGES = (objects.store, objects.append, objects.remove, objects.clear)
PARTS = (objects.load, objects.shadow_of, flags.flags_of, objects.recall_object)


def _is_object(var: Var) -> bool:
    return isinstance(item_type(var.type), Object)


def _makes_one(op: Op) -> bool:
    if is_op(op, objects.new):
        return getattr(op.result.type, "cls", None) in (list, tuple, dict)
    return op.primitive is objects.new_shadows


def _handed_objects(function: Function) -> list[tuple[Var, Var]]:
    pairs = [pair for node in walk(function.body) for pair in node.transfers if _is_object(pair[1])]
    return [(var, target) for source, target in pairs for var in variables(source)]


def _own(function: Function) -> set[Var]:
    ops, edges = operations(function.body), defaultdict[Var, list[Var]](list)
    parts = [(var, op.result) for op in ops if op.primitive in PARTS for var in variables(op.args[0])]
    for source, target in (*_handed_objects(function), *parts):
        edges[source] += [target] * _is_object(target)
    return closure([op.result for op in ops if _makes_one(op)], edges)


def _held(op: Op) -> list[Var]:
    """What an operation puts into a container, or looks up the shadow of."""
    if is_op(op, objects.new):
        return variables(op.args[1])
    return variables(op.args[-1]) if is_op(op, objects.store, objects.append, objects.shadow_of) else []


def _require_sealed(function: Function, activity: Activity, own: set[Var]) -> None:
    """No derivative may go into another object, if any floats come out of one."""

    def is_active(var: Var) -> bool:
        return is_inexact(var) and activity.is_active(var)

    handed, ops = _handed_objects(function), operations(function.body)
    require(all((source in own) == (target in own) for source, target in handed))
    gives, takes, others = any(is_active(source) for source, _ in handed), False, list[Var]()
    loaded = [op.result for op in ops if is_op(op, objects.load) and not own.isdisjoint(variables(op.args[0]))]
    for op in ops:
        primitive, operands = op.primitive, variables(op.args)
        require(primitive not in (objects.call, objects.query) or op in activity.constant)
        if _makes_one(op) or (primitive in CHANGES + PARTS and not own.isdisjoint(variables(op.args[0]))):
            held = [var for var in _held(op) if _is_object(var) and var not in own]
            require(not (held and primitive is objects.shadow_of))
            others += held
        elif primitive.aliasing is Aliasing.ESCAPE:
            require(primitive.effect is not Effect.CALL or own.isdisjoint(operands))
            gives |= any(var in own or is_active(var) for var in operands)
            takes |= any(map(is_active, op.results))
        elif primitive.derivative is RuleKind.REFUSED:
            require(not any(map(_is_object, operands)))
        elif primitive.derivative is not RuleKind.ZERO:
            require(own.isdisjoint(operands))
    require(not (gives and takes) and not (others and any(map(_is_object, loaded))))
    may_be_floats = any(getattr(var.type, "cls", None) in (None, np.ndarray) for var in others)
    require(not (may_be_floats and any(map(is_active, loaded))))


def _require_apart(function: Function, activity: Activity, own: set[Var]) -> None:
    """Arrays from outside may share memory, so one that is written must have been checked not to."""
    aliases, ops = activity.aliases, operations(function.body)
    targets = [op.args[0] for op in aliases.writes if op.primitive.effect is Effect.WRITE]
    written = closure(filter(activity.is_active, targets), aliases.parents)
    foreign = {var for var in aliases.loaded if own.isdisjoint(variables(aliases.definition[var].args[:1]))}
    outside = foreign.union(filter(is_inexact, aliases.inputs))
    require(written.isdisjoint(outside if activity.inputs_escape else foreign))
    if any(is_op(aliases.definition.get(var), objects.load) for var in written):
        stored = [var for op in ops if op.primitive is not objects.shadow_of for var in _held(op)]
        require(outside.isdisjoint(closure(stored, aliases.parents)))


def own_containers(function: Function, activity: Activity) -> set[Var]:
    """Raises `Untraceable` if a derivative may pass through any other object, or through a call."""
    own = _own(function) if activity.heap_is_active else set()
    if activity.heap_is_active:
        _require_sealed(function, activity, own)
    _require_apart(function, activity, own)
    return own
