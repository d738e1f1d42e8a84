"""Objects of libraries, such as sparse matrices, whose methods and operators have rules."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from ...ir.nodes import variables
from ...ir.primitive import RuleKind
from ...ir.types import FLOAT64, Guess, Kind, Numeric, Speculation, sample
from ...rules.core import arithmetic, creation, indexing, objects, shapes
from ...rules.core.objects import MEMBERS, PROPERTIES, StandIn
from ..calls import foreign, numerics, templates
from ..context import Context
from ..flow.guesses import guess_of
from ..signals import Declined, NeedsRuntime, Restart
from ..values import MISSING, Access, Ref, class_in_sight, is_stand_in, is_unknown
from . import heap


def is_known_to_rules(value: Any) -> bool:
    return class_in_sight(value) in MEMBERS


def has_method(value: Any, name: str) -> bool:
    return name in MEMBERS.get(class_in_sight(value), ())


def has_property(value: Any, name: str) -> bool:
    return name in PROPERTIES.get(class_in_sight(value), ())


def _is_out_of_date(cx: Context, value: Any) -> bool:
    return is_stand_in(value) and not heap.contents(cx, value).complete


def call(cx: Context, name: str, args: tuple, kwargs: dict, written: tuple) -> Any:
    """Apply the rule for a member of `args[0]`. `written` is the equivalent (callee, args) in plain Python."""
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
    """(the object's `Ref`, a stand-in that holds its leaves), or None if it is not a branch of a tree."""
    if class_in_sight(value) not in objects.AS_BRANCH:
        return None
    made = cx.call(objects.AS_BRANCH[class_in_sight(value)], value)
    return (value if is_stand_in(value) else cx.inputs.attributes_of(_source(cx, value))), made


def check_speculations(cx: Context) -> None:
    """Restart if a derivative has passed through an operation that was speculated to be constant."""
    if refuted := [each for each in cx.unchecked if each.is_refuted]:
        raise Restart(*refuted)


# The implementations of the helpers that rules call


def _source(cx: Context, value: Any) -> Access:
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
    if Speculation(cls) in cx.failed:
        raise Declined("the object is stored, printed or passed to code that is not compiled")


def _out_of_sight(cx: Context, cls: type) -> None:
    raise Restart(Speculation(cls))


def _follows_from_a_seed(cx: Context, values: tuple) -> bool:
    """Whether `values` depend on a seed, ignoring memory. It only avoids a speculation that would fail."""
    seeds = {seed for each in cx.transforming for seed in getattr(each, "seeds", ())}
    pending, seen = variables(values), set()
    while pending and pending[-1] not in seeds:
        var = pending.pop()
        if var not in seen and isinstance(var.type, Numeric) and var.type.inexact and var in cx.builder.definitions:
            seen.add(var)
            op = cx.builder.definitions[var]
            pending += variables(op.args) if op.primitive.derivative is not RuleKind.ZERO else []
    return bool(pending)


def _speculate_constant(cx: Context, *values: Any) -> Speculation | None:
    speculation = Speculation(cx.site(objects.speculate_constant))
    if cx.inputs.shared or speculation in cx.failed or _follows_from_a_seed(cx, values):
        return None
    cx.unchecked.append(speculation)
    return speculation


def _observed(cx: Context, result: Any, function: Any, *args: Any) -> Any:
    operands = tuple(heap.literal(cx, arg) for arg in args)
    return cx.emit(objects.observe, function, operands, {}, type_=() if result is None else result) or None


def _specimen(cx: Context, items: Any) -> Any:
    with cx.uncaught():
        found = heap.element_type(cx, items)
        if isinstance(found, Numeric) and found.kind is not Kind.ARRAY:
            return cx.emit(arithmetic.identity, sample(found), type_=found)
        return cx.call(operator.getitem, items, 0)


def _typed_by_items(cx: Context, array: Any, item: Any) -> Any:
    """Type an array built from a list: it has the items' dtype, but is float64 if the list is empty."""
    found, speculation = array.type, Speculation(cx.site(objects.typed_by_items))
    guess = guess_of(item) or Guess(frozenset(), frozenset())
    others = {replace(each, kind=Kind.ARRAY) for each in guess.others if each.dtype != found.dtype}
    if found.dtype != FLOAT64.dtype and found.ndim == 1 and not found.device:
        if speculation in cx.failed:
            raise NeedsRuntime
        array, others = cx.emit(creation.unless_empty, array), others | {Numeric(FLOAT64.dtype)}
    array.type = replace(found, guess=Guess(frozenset(others), guess.speculations | {speculation}) if others else None)
    return array


def _viewed_by(cx: Context, array: Any) -> Any:
    cx.on_entry(array)  # the answer depends on more than the type, so the rule must not be replayed
    op = cx.builder.definitions.get(array)
    is_part = op is not None and op.primitive in (indexing.view, shapes.transposed)
    return _viewed_by(cx, op.args[0]) if op and is_part else array


def read(cx: Context, stand_in: Ref, name: str) -> Any:
    """An attribute that the stand-in itself has, for rules to read."""
    if _is_out_of_date(cx, stand_in) or is_unknown(found := heap.read(cx, stand_in, name)):
        raise NeedsRuntime
    return found


HELPERS: dict[Any, Any] = {
    objects.specimen: _specimen,
    objects.typed_by_items: _typed_by_items,
    objects.viewed_by: _viewed_by,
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
    objects.speculate_constant: _speculate_constant,
    StandIn.__init__: lambda cx, instance, **attributes: heap.replace_all(cx, instance, attributes),
}
