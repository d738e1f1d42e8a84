"""Expands a call of a derivative into IR: the function's own operations, then their adjoints."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

from .. import runtime
from ..frontend import foreign, heap, iteration
from ..frontend.classes import class_of
from ..frontend.context import Context
from ..frontend.control import branch, contained, resume, truth
from ..frontend.operators import intrinsic
from ..frontend.values import MISSING, Closure, Derived, is_numeric, is_unknown
from ..ir.builder import Builder
from ..ir.nodes import UNSET, Function, Op, Var, numeric_type
from ..ir.types import describe, is_array_type, maybe_one
from ..rules import arithmetic, indexing, objects, shapes
from ..runtime.errors import Location, NotAScalar, running_chain
from ..transforms.activity import is_inexact
from ..transforms.reverse import Backward, reverse
from .arguments import StandIns, locate, parameter_names


def _bad_result(cx: Context, primal: Any, what: str, remedy: str = "") -> NoReturn:
    chain = cx.chain() or running_chain()
    if isinstance(primal, Closure):
        chain = [*chain, Location.of_line(primal.code.co_filename, primal.code.co_firstlineno, primal.code.co_name)]
    raise NotAScalar(f"the function returns {what}", chain, remedy=remedy)


@intrinsic(runtime.real_scalar)
def _as_scalar(cx: Context, value: Any, primal: Any = None) -> Any:
    if is_unknown(value):
        return cx.emit(objects.query, runtime.real_scalar, (value,), {})
    if not is_numeric(value):
        _bad_result(cx, primal, "None" if value is None else f"a {(class_of(value) or object).__name__}")
    found = numeric_type(value)
    if found.dtype.kind == "c" or not all(dim == 1 or maybe_one(dim) for dim in found.shape):
        _bad_result(cx, primal, f"{'an array' if found.ndim else 'a number'} of type {describe(found)}")
    if found.ndim:
        is_larger = truth(cx, cx.call(operator.ne, cx.length(value, None), 1))
        branch(cx, is_larger, lambda: cx.throw(NotAScalar, "the function returns an array"), lambda: None)
        value = cx.emit(shapes.reshaped, value, ())
    return cx.emit(indexing.gather, value, ()) if is_array_type(numeric_type(value)) else value


def _split_aux(cx: Context, derived: Derived, result: Any) -> list:
    items = heap.items(cx, result)
    if not is_unknown(result) and (items is None or len(items) != 2):
        _bad_result(cx, derived.primal, "something other than a pair", "With has_aux=True, return (value, aux).")
    return iteration.unpack(cx, result, 2, None)


def _protect_inputs(cx: Context, seeds: dict[Var, Op], found: Backward) -> list:
    """Keep each differentiated array apart from the other inputs. Returns what must run first."""
    activity, first = found.activity, Builder()
    arrays = {seed: op.args[0] for seed, op in seeds.items() if is_array_type(seed.type)}
    last_uses, born = found.aliases.last_use, found.aliases.born
    start = max((born[seed] for seed in seeds), default=0)
    others = [var for var in found.aliases.inputs if is_inexact(var) and last_uses.get(var, -1) > start]
    sources = {**arrays, **{var: var for var in others}}
    for var, array in sources.items():
        rivals = [each for other, each in sources.items() if other is not var]
        is_written = var in activity.written
        if var in seeds and (activity.inputs_escape or activity.region.get(var) in activity.by_address):
            seeds[var].primitive = objects.detach
            if is_written or activity.inputs_escape:
                before = first.emit(arithmetic.constant_copy, array)
                cx.emit(objects.write_back, array, indexing.WHOLE, var, before, *rivals)
        elif is_written and not activity.inputs_escape:
            # A write that carries no derivative matters only to the differentiated arrays.
            rivals = rivals if var in seeds or activity.is_varied(var) else list(arrays.values())
            if rivals:
                first.emit(objects.observe, runtime.require_separate, (array, *rivals), {}, type_=())
    return first.nodes


def differentiate(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    options, stand_ins, mark = derived.options, StandIns(cx), cx.mark()
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    names = dict(enumerate(parameter_names(cx, derived.primal)))
    places = locate(cx, derived.primal, options.targets, args, kwargs)
    for place in places:
        name = place if isinstance(place, str) else names.get(place, f"arg_{place}")
        with cx.uncaught():
            given[place] = stand_ins.make(given[place], name)
        if given[place] is MISSING:
            cx.rollback(mark)
            return foreign.at_runtime(cx, derived, args, kwargs)
    nodes, seeding = cx.builder.nodes, list(stand_ins.seeds.values())
    nodes[mark.length :] = [
        node
        for node in nodes[mark.length :]
        if not (isinstance(node, Op) and node.results and node.result in stand_ins.seeds)
    ]
    start = len(nodes)
    nodes += seeding

    def run() -> tuple:
        result = cx.apply(
            derived.primal, tuple(given[k] for k in range(len(args))), {key: given[key] for key in kwargs}
        )
        value, aux = _split_aux(cx, derived, result) if options.has_aux else (result, None)
        return value, aux, _as_scalar(cx, value, derived.primal)

    outcome = contained(cx, run)
    with cx.uncaught():
        if outcome is not UNSET:
            value, aux, scalar = outcome
            forward = Function(nodes[start:], scalar)
            found = reverse(forward, list(stand_ins.seeds), 1.0, cx.builder.device)
            nodes[start:] = forward.body + found.nodes
            gradients = dict(zip(stand_ins.seeds, found.gradients, strict=True))
            if found.may_refuse:
                cx.emit(
                    objects.check_gradients, found.shadow, [(s.name, gradient) for s, gradient in gradients.items()]
                )
            trees = tuple(stand_ins.gradient(given[place], gradients, {}) for place in places)
            nodes[start:start] = _protect_inputs(cx, stand_ins.seeds, found)
        stand_ins.hand_back()
    resume(cx)
    gradient = trees[0] if options.is_single else trees
    if options.with_value:
        return ((value, aux) if options.has_aux else value), gradient
    return (gradient, aux) if options.has_aux else gradient
