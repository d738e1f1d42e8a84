"""Objects of libraries, such as sparse matrices, whose methods and operators have rules."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from ..ir.nodes import variables
from ..ir.primitive import Derivative
from ..ir.types import FLOAT64, Guess, Kind, Numeric, sample
from ..rules import arithmetic, creation, objects
from ..rules.objects import MEMBERS, PROPERTIES, StandIn, Wager
from . import foreign, heap, numerics, templates
from .context import Context, Declined, NeedsRuntime, Restart
from .values import MISSING, Bet, Ref, Source, class_in_sight, is_stand_in, is_unknown

_THEIR_RULES = ("tangent_diff.rules.scipy_", objects.__name__)


def is_known_to_rules(value: Any) -> bool:
    return class_in_sight(value) in MEMBERS


def has_method(value: Any, name: str) -> bool:
    return name in MEMBERS.get(class_in_sight(value), ())


def has_property(value: Any, name: str) -> bool:
    return name in PROPERTIES.get(class_in_sight(value), ())


def is_in_their_rules(cx: Context) -> bool:
    """Whether the code being traced knows of stand-ins. All other code must see the library's own object."""
    return bool(cx.stack) and cx.frame.internal and cx.frame.scope["__name__"].startswith(_THEIR_RULES)


def _is_out_of_date(cx: Context, value: Any) -> bool:
    return is_stand_in(value) and not heap.contents(cx, value).complete


def call(cx: Context, name: str, args: tuple, kwargs: dict, written: tuple) -> Any:
    """Apply the rule for a member of `args[0]`. `written` is the (callee, args) that stands for it in plain code."""
    if _is_out_of_date(cx, args[0]):
        return foreign.at_runtime(cx, written[0], written[1], kwargs)
    cls = class_in_sight(args[0])
    return numerics.apply_rule(cx, MEMBERS[cls].get(name) or PROPERTIES[cls][name], None, args, kwargs, written)


def operate(cx: Context, function: Any, *operands: Any) -> Any:
    """An operator, or MISSING if neither operand has a rule for it."""
    name = function.__name__.rstrip("_")
    if has_method(operands[0], f"__{name}__"):
        return call(cx, f"__{name}__", operands, {}, (function, operands))
    if len(operands) == 2 and has_method(operands[1], f"__r{name}__"):
        return call(cx, f"__r{name}__", operands[::-1], {}, (function, operands))
    return MISSING


def as_branch(cx: Context, value: Any) -> tuple[Ref, Ref] | None:
    """(what names the object, a stand-in that holds its leaves), if it is a branch of a tree."""
    if class_in_sight(value) not in objects.AS_BRANCH:
        return None
    made = cx.call(objects.AS_BRANCH[class_in_sight(value)], value)
    return (value if is_stand_in(value) else cx.inputs.attributes_of(_source(cx, value))), made


def settle_wagers(cx: Context) -> None:
    """Start again if a derivative has passed through an operation that was taken for constant."""
    lost = list({bet: None for wager, bet in cx.wagers.items() if wager.is_lost})
    if lost:
        cx.lost_bets.update(lost[1:])
        raise Restart(lost[0])


# What rules ask of the front end


def _source(cx: Context, value: Any) -> Source:
    source = cx.inputs.source_of(value)
    if source is None:
        raise NeedsRuntime
    return source


def _held_by(cx: Context, value: Any, name: str) -> Any:
    holder = cx.inputs.attributes_of(_source(cx, value))
    if not heap.is_known(cx, holder, name):
        raise NeedsRuntime
    found = heap.opened(cx, heap.read(cx, holder, name))
    if found is MISSING:
        raise Declined(f"it has no attribute {name!r}")
    return found


def _probe(cx: Context, function: Any, value: Any) -> Any:
    source, guard = _source(cx, value), cx.inputs.guard
    found = function(source.example)
    guard.require(f"{guard.constant(function)}({source.expression}) == {guard.literal(found)}")
    return found


def _attribute_at_run_time(cx: Context, value: Any, name: str, *new: Any) -> Any:
    if not new:
        return cx.emit(objects.load, heap.box(cx, value), name, True)
    if not is_stand_in(value):
        return heap.write(cx, cx.inputs.attributes_of(_source(cx, value)), name, new[0])
    cx.emit(objects.store, heap.box(cx, value), name, True, heap.box(cx, new[0]))
    return heap.unknown_code_ran(cx)


def _with_option(cx: Context, stand_in: Ref, *option: Any) -> Any:
    if option:
        stand_in.option = option[0]
    return stand_in.option


def _stays_in_sight(cx: Context, cls: type) -> None:
    if Bet(cls) in cx.lost_bets:
        raise Declined("the object is stored, printed or passed to code that is not compiled")


def _out_of_sight(cx: Context, cls: type) -> None:
    raise Restart(Bet(cls))


def _follows_from_a_seed(cx: Context, values: tuple) -> bool:
    """A quick look, which misses what passes through memory. It only saves a bet that would be lost."""
    seeds = {seed for each in cx.transforming for seed in getattr(each, "seeds", ())}
    pending, seen = variables(values), set()
    while pending and pending[-1] not in seeds:
        var = pending.pop()
        if var not in seen and isinstance(var.type, Numeric) and var.type.inexact and var in cx.builder.definitions:
            seen.add(var)
            op = cx.builder.definitions[var]
            pending += variables(op.args) if op.primitive.derivative is not Derivative.ZERO else []
    return bool(pending)


def _bet_on_constant(cx: Context, *values: Any) -> Wager | None:
    bet = Bet(cx.site(Wager))
    if cx.inputs.shared or bet in cx.lost_bets or _follows_from_a_seed(cx, values):
        return None
    cx.wagers[wager := Wager()] = bet
    return wager


def _observed(cx: Context, result: Any, function: Any, *args: Any) -> Any:
    operands = tuple(heap.literal(cx, arg) for arg in args)
    return cx.emit(objects.observe, function, operands, {}, type_=() if result is None else result) or None


def _specimen(cx: Context, items: Any) -> Any:
    with cx.uncaught():
        found = heap.element_type(cx, items)
        if isinstance(found, Numeric) and found.kind is not Kind.ARRAY:
            return cx.emit(arithmetic.identity, sample(found), type_=found)
        return cx.call(operator.getitem, items, 0)


def _as_floats_if_empty(cx: Context, array: Any) -> Any:
    """NumPy cannot tell the type of no items, and takes them for doubles."""
    found, bet = array.type, Bet(cx.site(objects.as_floats_if_empty))
    if found.dtype == FLOAT64.dtype or found.device:
        return array
    if bet in cx.lost_bets:
        raise NeedsRuntime
    result = cx.emit(creation.unless_empty, array)
    others, bets = (found.guess.others, found.guess.bets) if found.guess else (frozenset(), frozenset())
    result.type = replace(found, guess=Guess(others | {Numeric(FLOAT64.dtype)}, bets | {bet}))
    return result


def read(cx: Context, stand_in: Ref, name: str) -> Any:
    """An attribute that the stand-in itself has, for rules to read."""
    if _is_out_of_date(cx, stand_in) or is_unknown(found := heap.read(cx, stand_in, name)):
        raise NeedsRuntime
    return found


HELPERS: dict[Any, Any] = {
    objects.specimen: _specimen,
    objects.as_floats_if_empty: _as_floats_if_empty,
    objects.held_by: _held_by,
    objects.probe: _probe,
    objects.is_private: lambda cx, value: is_stand_in(value) and not heap.exists(cx, value),
    objects.is_nested_call: lambda cx: cx.inputs.shared,
    objects.observed: _observed,
    objects.at_run_time: lambda cx, function, *args: foreign.at_runtime(cx, function, args, {}),
    objects.attribute_at_run_time: _attribute_at_run_time,
    objects.fields_of: lambda cx, stand_in: heap.new(cx, dict, heap.contents(cx, stand_in).items),
    objects.wrapped: lambda cx, maker, *parts: cx.emit(objects.wrap, maker, *(heap.literal(cx, p) for p in parts)),
    objects.typed: templates.as_type,
    objects.with_option: _with_option,
    objects.stays_in_sight: _stays_in_sight,
    objects.out_of_sight: _out_of_sight,
    objects.bet_on_constant: _bet_on_constant,
    StandIn.__init__: lambda cx, instance, **attributes: heap.replace_all(cx, instance, attributes),
}
