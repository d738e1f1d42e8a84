"""Derivatives as linear maps: `vjp`, and the transpose of its pullback.

A backward pass is linear in its cotangents, so reversing it gives the tangents of the result from what the function has
saved. That serves the programs that forward mode does not take, and many directions after one run.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ...analysis.sizes import Sizes
from ...frontend.calls import templates
from ...frontend.context import Context
from ...frontend.flow import iteration
from ...frontend.objects import heap
from ...frontend.signals import Retrace
from ...frontend.values import MISSING, Closure, Derived, Partial, Template, is_unknown
from ...ir.builder import Builder
from ...ir.cloning import clone, instantiate
from ...ir.nodes import Function, Node, Op, Var, free_variables, is_op, numeric_type, operations
from ...ir.types import INT, Numeric, Object, Tape, fresh_length
from ...rules.core import flags, logic, objects
from ...runtime.calls import hooks
from ...runtime.errors import Location, NotAScalar, running_chain
from ...transforms import pipeline
from ...transforms.autodiff.careful import Care
from ...transforms.autodiff.reverse import Backward, reverse
from ...transforms.autodiff.transposing import variable_like
from ...transforms.rewriter import Rewriter
from ...transforms.split import spill
from ..split_calls import Half
from ..tuning import first_call
from . import assembly, blocks, trees
from .forward_pass import ForwardPass
from .tree_calls import known_floats

_RUN_TIME_CALLS = objects.call, objects.query
NO_ROWS = (
    "the Jacobian of a complex result takes forward mode, which cannot run a hook or this custom rule",
    "Return the real and imaginary parts apart.",
)


class NeedsCare(Retrace):
    """Trace again, with careful passes only."""


@dataclass
class Result:
    out: Any  # as the function returned it
    tree: Any  # a copy of its containers, with floats for the leaves that have a derivative
    leaves: tuple
    is_flat: bool  # only run time knows the tree, so one vector stands for all its leaves
    aux: tuple = ()  # with `has_aux`, the one value that is passed through

    @property
    def kept(self) -> tuple:
        return self.out, self.tree, self.leaves, self.aux


def bad_result(cx: Context, primal: Any, what: str, remedy: str = "") -> NoReturn:
    chain = cx.chain() or running_chain()
    if isinstance(primal, Closure):
        chain = [*chain, Location.of_line(primal.code.co_filename, primal.code.co_firstlineno, primal.code.co_name)]
    raise NotAScalar(f"the function returns {what}", chain, remedy=remedy)


def split_aux(cx: Context, primal: Any, result: Any) -> list:
    items = heap.items(cx, result)
    if not is_unknown(result) and (items is None or len(items) != 2):
        bad_result(cx, primal, "something other than a pair", "With has_aux=True, return (value, aux).")
    return iteration.unpack(cx, result, 2, None)


def traced_result(cx: Context, forward: ForwardPass, has_aux: bool = False) -> Result:
    def finish(out: Any) -> tuple:
        out, *aux = split_aux(cx, forward.primal, out) if has_aux else (out,)
        tree = cx.call(trees.real_result, out)
        if (leaves := known_floats(cx, tree)) is not None:
            return out, tree, leaves, False, tuple(aux)
        vector = Numeric(np.dtype(float), (fresh_length(),), device=cx.builder.device)
        with cx.uncaught():
            return out, tree, (templates.as_type(cx, cx.call(trees.joined, tree), vector),), True, tuple(aux)

    return Result(*forward.run(finish))


def _seeded(cx: Context, directions: list[Var], are_constant: bool) -> tuple[list[Node], Any]:
    """The flags of the directions of a linear map, and their code. A zero that may have a slope counts as reached."""
    cx.is_exact &= not are_constant
    if not (cx.is_careful and are_constant):
        return [], True
    builder = Builder(device=cx.builder.device, derived=1)
    return builder.nodes, tuple(builder.emit(flags.is_seeded, each) for each in directions)


def pullback_of(
    cx: Context, forward: ForwardPass, result: Result, takes_units: bool = False, **options: bool
) -> tuple[Function, Backward]:
    """The pullback, whose parameters are the cotangents."""
    cotangents, kept = [variable_like(leaf, "d_out") for leaf in result.leaves], result.kept
    nodes, reached = _seeded(cx, cotangents, takes_units)
    found = forward.reverse(result.leaves, tuple(cotangents), kept, reached=reached, **options)
    return Function(nodes + found.nodes, tuple(found.gradients), cotangents), found


def transposed(cx: Context, forward: ForwardPass, pullback: Function, result: Result, are_constant: bool) -> Function:
    """The map from the seeds' tangents to the result's. Emits the pullback on zeros, for the values that it needs."""
    zeros = templates.typed_items(cx, tuple(cx.call(trees.zeros_like, leaf) for leaf in result.leaves), pullback.params)
    params = [variable_like(var, "out") for var in pullback.params]
    first = instantiate(pullback, params)
    for op in first.body:
        if is_op(op, flags.is_seeded):  # these zeros stand for any cotangent
            op.primitive, op.args = logic.equal, (op.args[0], 0)
    pipeline.tidy(Rewriter(first), "dead_code folding dead_code")  # duplicates would be transposed twice
    tangents = [variable_like(seed, f"v_{seed.name}") for seed in forward.seeds]
    nodes, reached = _seeded(cx, tangents, are_constant)
    care = Care(True, pins=False) if cx.is_careful else None
    options = {"runs_hooks": False, "is_transposing": True, "reached": reached}
    found = reverse(first, params, tuple(tangents), cx.builder.device, care=care, **options)
    found.nodes[:0], found.is_exact = nodes, False
    cx.builder.nodes += [Op(objects.recall, (zero,), [param]) for zero, param in zip(zeros, params, strict=True)]
    cx.builder.nodes += first.body
    with cx.builder.into(found.nodes):
        forward.conclude(found, is_used=True)
        if found.may_refuse:
            cx.builder.emit(
                objects.check_gradients, found.shadow, [(forward.seeds[0].name, g) for g in found.gradients]
            )
        return Function(found.nodes, tuple(map(forward.fresh, found.gradients, params)), tangents)


def _for_kernels(cx: Context, tiers: list[Function]) -> tuple[Function, Sizes] | None:
    # An array on a kernel's tape comes back as a new object, in which shadows would not recognise its memory.
    if cx.watches_errors or any(op.primitive is objects.shadow_of for each in tiers for op in operations(each.body)):
        return None
    copy = clone(tiers[0])
    return copy, Sizes(Function([*cx.builder.nodes, *copy.body], None), first_call(cx.inputs, True))


def as_code(
    cx: Context, template: Function, for_kernels: tuple[Function, Sizes] | None = None
) -> tuple[Template, tuple]:
    """A linear map as a value, and the variables that it reads."""
    saved, device = free_variables(template.body, template.result, template.params), cx.builder.device

    @functools.cache
    def compiled() -> Half:
        half = Half(_standalone(template, saved, Object(list))[0], 2, 1, device)
        if for_kernels is not None:
            function, originals = _standalone(for_kernels[0], saved, None)
            half.tuned = function, for_kernels[1].as_first_call(originals)
        return half

    return Template(Function(template.body, template.result, saved + template.params), compiled), tuple(saved)


def _standalone(template: Function, saved: list[Var], for_tapes: Object | None) -> tuple[Function, dict[Var, Var]]:
    """The map as a function of two tuples, and the variable that each of its inputs stands for."""
    params, builder = [Var(Object(tuple), name, True) for name in ("saved", "d_outs")], Builder()
    originals = {}
    for holder, given in zip(params, (saved, template.params), strict=True):
        for k, old in enumerate(given):
            found = for_tapes if for_tapes and isinstance(old.type, Tape) else old.type
            new = builder.emit(objects.load, holder, k, False, type_=found)
            new.name, new.optional, originals[new] = old.name, old.optional, old
    code = instantiate(Function(template.body, template.result, list(originals.values())), originals)
    builder.nodes += code.body
    result = builder.emit(objects.new, tuple, dict(enumerate(code.result)))
    pipeline.run(
        Rewriter(function := Function(builder.nodes, result, params, "pullback", True)), pipeline.Stage.SIMPLIFY
    )
    return function, originals


def spill_tapes(forward: ForwardPass, *templates: Function) -> None:
    nodes = forward.nodes
    spill(nodes, *(template.body for template in templates))
    forward.replace_nodes(nodes)


def on_stacks(cx: Context, linear_map: Function, stacks: tuple, likes: tuple) -> tuple:
    """Apply a linear map to seeds that are stacked on a leading axis. `likes` have the shapes of its results."""
    found = blocks.on_all(cx, linear_map, stacks, likes)
    return found or cx.call(assembly.applied_to_each, *as_code(cx, linear_map), stacks, likes)


def positions_of(forward: ForwardPass, places: list, is_single: bool = False) -> Any:
    """The differentiated arguments as trees of positions among the seeds."""
    positions = {seed: k for k, seed in enumerate(forward.seeds) if seed not in forward.undetermined}
    each = tuple(forward.arguments.mirrored(forward.given[place], positions, {}) for place in places)
    return each[0] if is_single else each


def vjp(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    forward, places = ForwardPass(cx, derived.primal, args, kwargs), list(range(len(args)))
    if not all(forward.vary(place, may_be_real(cx, args[place])) for place in places):
        return MISSING
    result = traced_result(cx, forward, derived.options.has_aux)
    is_nested = bool(cx.transforming or cx.stack or cx.inputs.shared)
    is_final = not (cx.is_careful or is_nested)
    cx.is_quiet |= is_final
    pullback, found = pullback_of(cx, forward, result, is_later=True)
    pullbacks = [pullback]
    if is_final and not cx.is_exact:  # it runs after this call is over, so it must bring its own careful tier
        cotangents = [variable_like(leaf, "d_out") for leaf in result.leaves]
        second = forward.reverse_carefully(
            result.leaves, tuple(cotangents), (result.out, result.tree, result.aux), found
        )
        if second is None:
            raise NeedsCare
        pullbacks.append(Function(second.nodes, tuple(second.gradients), cotangents))
        cx.is_exact = True
    forward.protect_inputs(found)
    for_kernels = _for_kernels(cx, pullbacks) if cx.jit and not (is_nested or cx.builder.device) else None
    if for_kernels is None:
        spill_tapes(forward, *pullbacks)
    else:  # the forward pass keeps its tapes, which serve as lists too
        spill(*(each.body for each in pullbacks))
    inputs = positions_of(forward, places)
    forward.close()
    tiers = tuple(as_code(cx, each, for_kernels if each is pullback else None) for each in pullbacks)
    pull = Partial(trees.pull, (tiers, result.tree, result.is_flat, inputs), ())
    return result.out, pull, *map(forward.loan.as_given, result.aux)


def may_be_real(cx: Context, tree: Any) -> bool:
    """Whether the integers in an argument that the user did not select may be treated as floats."""
    return known_floats(cx, tree) is not None and not any(
        numeric_type(leaf).dtype.kind == "b" for leaf in cx.call(trees.numbers, tree)
    )


def meets_hooks(cx: Context, forward: ForwardPass) -> Any:
    before = Op(objects.observe, (hooks.reverse_only_calls, (), {}), [Var(INT, "hooked")], cx.builder.location)
    nodes, count = forward.nodes, len(forward.seeds)
    forward.replace_nodes([*nodes[:count], before, *nodes[count:]])
    now = cx.emit(objects.observe, hooks.reverse_only_calls, (), {}, type_=INT)
    forward.also_kept.append(met_one := cx.call(operator.ne, now, before.result))
    return met_one
