"""Derivatives as linear maps: `vjp`, and `jvp`, Jacobians and Hessians from it.

A backward pass is linear in its cotangents, so reversing it gives the forward-mode pass. The first
backward pass is then dead code, and the optimiser removes it.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ... import runtime
from ...analysis.sizes import Sizes
from ...frontend.calls import templates
from ...frontend.context import Context
from ...frontend.flow.control import branch
from ...frontend.objects import heap
from ...frontend.signals import Retrace
from ...frontend.values import MISSING, Derived, Partial, Template, is_unknown
from ...ir.builder import Builder
from ...ir.cloning import clone, instantiate
from ...ir.nodes import Function, Node, Op, Var, free_variables, is_op, numeric_type, operations
from ...ir.types import INT, Numeric, Object, Tape, fresh_length, is_array_type
from ...rules.core import custom_rules, flags, logic, objects
from ...runtime.calls import hooks
from ...transforms import pipeline
from ...transforms.autodiff.careful import Care
from ...transforms.autodiff.custom_rules import needs_rows
from ...transforms.autodiff.reverse import Backward, reverse
from ...transforms.autodiff.terms import is_complex
from ...transforms.rewriter import Rewriter
from ...transforms.split import spill
from ..options import make_options
from ..split_calls import Half
from ..tuning import first_call
from . import trees
from .arguments import locate, refuse
from .forward_pass import ForwardPass
from .tree_calls import known_floats

_RUN_TIME_CALLS = objects.call, objects.query
_NO_ROWS = (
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


def traced_result(cx: Context, forward: ForwardPass) -> Result:
    def finish(out: Any) -> tuple:
        tree = cx.call(trees.real_result, out)
        if (leaves := known_floats(cx, tree)) is not None:
            return out, tree, leaves, False
        vector = Numeric(np.dtype(float), (fresh_length(),), device=cx.builder.device)
        with cx.uncaught():
            return out, tree, (templates.as_type(cx, cx.call(trees.joined, tree), vector),), True

    return Result(*forward.run(finish))


def _like(value: Any, name: str) -> Var:
    return Var(replace(numeric_type(value), length=None), name, True)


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
    cotangents, kept = [_like(leaf, "d_out") for leaf in result.leaves], (result.out, result.tree, result.leaves)
    nodes, reached = _seeded(cx, cotangents, takes_units)
    found = forward.reverse(result.leaves, tuple(cotangents), kept, reached=reached, **options)
    return Function(nodes + found.nodes, tuple(found.gradients), cotangents), found


def transposed(cx: Context, forward: ForwardPass, pullback: Function, result: Result, are_constant: bool) -> Function:
    """The map from the seeds' tangents to the result's. Emits the pullback on zeros, for the values that it needs."""
    zeros = templates.typed_items(cx, tuple(cx.call(trees.zeros_like, leaf) for leaf in result.leaves), pullback.params)
    params = [_like(var, "out") for var in pullback.params]
    first = instantiate(pullback, params)
    for op in first.body:
        if is_op(op, flags.is_seeded):  # these zeros stand for any cotangent
            op.primitive, op.args = logic.equal, (op.args[0], 0)
    pipeline.tidy(Rewriter(first), "dead_code folding dead_code")  # duplicates would be transposed twice
    tangents = [_like(seed, f"v_{seed.name}") for seed in forward.seeds]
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


def _as_code(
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


def _spill(forward: ForwardPass, *templates: Function) -> None:
    nodes = forward.nodes
    spill(nodes, *(template.body for template in templates))
    forward.replace_nodes(nodes)


def on_stacks(cx: Context, linear_map: Function, stacks: tuple, likes: tuple) -> tuple:
    """Apply a linear map to seeds that are stacked on a leading axis. `likes` have the shapes of its results."""
    return cx.call(trees.applied_to_each, *_as_code(cx, linear_map), stacks, likes)


def _positions(forward: ForwardPass, places: list, is_single: bool = False) -> Any:
    """The differentiated arguments as trees of positions among the seeds."""
    positions = {seed: k for k, seed in enumerate(forward.seeds) if seed not in forward.undetermined}
    each = tuple(forward.arguments.mirrored(forward.given[place], positions, {}) for place in places)
    return each[0] if is_single else each


def vjp(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    forward, places = ForwardPass(cx, derived.primal, args, kwargs), list(range(len(args)))
    if not all(forward.vary(place, _may_be_real(cx, args[place])) for place in places):
        return MISSING
    result = traced_result(cx, forward)
    is_nested = bool(cx.transforming or cx.stack or cx.inputs.shared)
    is_final = not (cx.is_careful or is_nested)
    cx.is_quiet |= is_final
    pullback, found = pullback_of(cx, forward, result, is_later=True)
    pullbacks = [pullback]
    if is_final and not cx.is_exact:  # it runs after this call is over, so it must bring its own careful tier
        cotangents = [_like(leaf, "d_out") for leaf in result.leaves]
        second = forward.reverse_carefully(result.leaves, tuple(cotangents), (result.out, result.tree), found)
        if second is None:
            raise NeedsCare
        pullbacks.append(Function(second.nodes, tuple(second.gradients), cotangents))
        cx.is_exact = True
    forward.protect_inputs(found)
    for_kernels = _for_kernels(cx, pullbacks) if cx.jit and not (is_nested or cx.builder.device) else None
    if for_kernels is None:
        _spill(forward, *pullbacks)
    else:  # the forward pass keeps its tapes, which serve as lists too
        spill(*(each.body for each in pullbacks))
    inputs = _positions(forward, places)
    forward.close()
    tiers = tuple(_as_code(cx, each, for_kernels if each is pullback else None) for each in pullbacks)
    return result.out, Partial(trees.pull, (tiers, result.tree, result.is_flat, inputs), ())


def _may_be_real(cx: Context, tree: Any) -> bool:
    """Whether the integers in an argument that the user did not select may be treated as floats."""
    return known_floats(cx, tree) is not None and not any(
        numeric_type(leaf).dtype.kind == "b" for leaf in cx.call(trees.numbers, tree)
    )


def _push(cx: Context, primal: Any, args: tuple, kwargs: dict, tangents: dict[int, Any]) -> Any:
    """`jvp`, with tangents by position."""
    forward = ForwardPass(cx, primal, args, kwargs)
    has_floats = any(known_floats(cx, args[place]) != () for place in tangents)
    for place, tangent in tangents.items():
        converts = not has_floats or known_floats(cx, tangent) != ()
        if not forward.vary(place, converts and _may_be_real(cx, args[place])):
            return MISSING
    given = forward.directions
    with cx.uncaught():
        for place, tangent in tangents.items():
            like = cx.call(trees.floats, forward.given[place])
            what = f"the tangent of `{forward.name(place)}`"
            leaves = cx.call(trees.matched, forward.given[place], tangent, what, False)
            # The function may write into an array that is also a tangent.
            given.update(
                zip(like, map(forward.fresh, templates.typed_items(cx, leaves, list(like)), like), strict=True)
            )
    result = traced_result(cx, forward)
    pullback, found = pullback_of(cx, forward, result, runs_hooks=False)
    with cx.uncaught():
        pushforward = transposed(cx, forward, pullback, result, not (cx.transforming or cx.inputs.shared))
        leaves = cx.call(*_as_code(cx, pushforward), tuple(given[seed] for seed in forward.seeds))
        forward.protect_inputs(found)
        if result.is_flat:
            tangent = cx.call(trees.unflattened, result.tree, 0, leaves)
        else:
            tangent = cx.call(trees.with_floats, result.tree, leaves)
    forward.close()
    return result.out, tangent


def jvp(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    if any(map(is_unknown, args)):
        return MISSING
    primals, tangents = (heap.items(cx, each, None) for each in args)
    if primals is None or tangents is None or len(primals) != len(tangents):
        problem = "jvp takes a tuple of arguments, and a tuple with a tangent for each"
        refuse(cx, problem, "Write jvp(f, (x,), (v,)). A tangent of None holds its argument constant.")
    return _push(cx, derived.primal, tuple(primals), {}, {k: v for k, v in enumerate(tangents) if v is not None})


def hvp(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    if len(args) < 2:
        refuse(cx, "a Hessian-vector product takes the point and the vector", "Write hvp(f)(x, v, *rest).")
    gradient = Derived(derived.cls, derived.primal, make_options("grad"))
    found = _push(cx, gradient, (args[0], *args[2:]), kwargs, {0: args[1]})
    return found if found is MISSING else found[1]


def hessian(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    first = Derived(derived.cls, derived.primal, derived.options._replace(kind="jacobian", mode="reverse"))
    return jacobian(cx, Derived(derived.cls, first, derived.options._replace(mode="forward")), args, kwargs, False)


def _size(cx: Context, leaves: Any) -> Any:
    return functools.reduce(functools.partial(cx.call, operator.add), [cx.call(np.size, leaf) for leaf in leaves], 0)


def _meets_hooks(cx: Context, forward: ForwardPass) -> Any:
    before = Op(objects.observe, (hooks.reverse_only_calls, (), {}), [Var(INT, "hooked")], cx.builder.location)
    nodes, count = forward.nodes, len(forward.seeds)
    forward.replace_nodes([*nodes[:count], before, *nodes[count:]])
    now = cx.emit(objects.observe, hooks.reverse_only_calls, (), {}, type_=INT)
    return cx.call(operator.ne, now, before.result)


def jacobian(cx: Context, derived: Derived, args: tuple, kwargs: dict, runs_hooks: bool = True) -> Any:
    """Hooks run only in a backward pass, so with hooks the Jacobian is built by rows, whatever the mode."""
    options, forward = derived.options, ForwardPass(cx, derived.primal, args, kwargs)
    places = locate(cx, derived.primal, options.targets, args, kwargs)
    if not all(map(forward.vary, places)):
        return MISSING
    result = traced_result(cx, forward)
    with cx.uncaught():
        by_rows = options.mode == "reverse"
        if options.mode == "auto":
            with cx.builder.into([]):  # only the guard is kept; if it cannot decide, use rows
                by_rows = (
                    cx.specialise(cx.call(operator.le, _size(cx, result.leaves), _size(cx, forward.seeds))) is not False
                )
        # Unit vectors span only real spaces, so a complex side decides the mode.
        takes_complex, gives_complex = (any(map(is_complex, side)) for side in (forward.seeds, result.leaves))
        if takes_complex and gives_complex:
            refuse(cx, *trees.NO_JACOBIAN)
        is_nested = bool(cx.transforming or cx.inputs.shared)
        is_hooked = runs_hooks and needs_rows(forward.nodes)
        may_be_hooked = runs_hooks and any(op.primitive in _RUN_TIME_CALLS for op in operations(forward.nodes))
        if is_hooked and gives_complex:
            refuse(cx, *_NO_ROWS)
        by_rows = takes_complex or (not gives_complex and (by_rows or is_hooked or (may_be_hooked and is_nested)))
        is_open = may_be_hooked and not by_rows  # only run time can tell whether its calls meet a hook
        met_one = is_open and _meets_hooks(cx, forward)
        # A hook that is called may write into what the next row reads.
        is_later = any(op.primitive is custom_rules.watch_writer for op in operations(forward.nodes))
        pullback, found = pullback_of(cx, forward, result, True, runs_hooks=by_rows or is_open, is_later=is_later)

        def probed(by_rows: bool) -> Any:
            linear_map = pullback if by_rows else transposed(cx, forward, pullback, result, True)
            loops = any(is_array_type(var.type) for var in linear_map.params)
            if loops and is_nested:  # it will be reversed, and a tape cannot gather over rows
                _spill(forward, linear_map)
            code = _as_code(cx, linear_map)
            return cx.call(trees.jacobian_blocks, *code, result.leaves, tuple(forward.seeds), by_rows)

        if is_open and not gives_complex:
            blocks = branch(cx, met_one, lambda: probed(True), lambda: probed(False))
        else:
            branch(cx, met_one, lambda: cx.emit(objects.observe, runtime.refuse, _NO_ROWS, {}, type_=()), lambda: ())
            blocks = probed(by_rows)
        forward.protect_inputs(found)
        inputs = _positions(forward, places, options.is_single)
        if result.is_flat:
            whole = cx.call(trees.unflattened, result.tree, inputs, blocks[0])
        else:
            whole = cx.call(trees.with_floats, result.tree, tuple(cx.call(trees.filled, inputs, row) for row in blocks))
    forward.close()
    return whole
