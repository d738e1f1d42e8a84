"""Expands `vmap`. It means a loop over the examples, and is batched wherever the order of those cannot be told."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...frontend.calls import foreign, templates
from ...frontend.calls.operators import intrinsic
from ...frontend.context import Context, Mark
from ...frontend.objects import heap
from ...frontend.signals import Declined, NeedsRuntime, Unreachable
from ...frontend.values import MISSING, Derived, is_numeric
from ...ir.nodes import Function, Var, free_variables, numeric_type
from ...ir.types import INT, UNKNOWN
from ...rules.core import indexing, objects
from ...runtime.errors import BadArgument, DifferentiationError
from ...transforms import pipeline
from ...transforms.rewriter import Rewriter
from ..tuning import first_call
from . import blocks, examples, trees
from .arguments import parameter_names, refuse

_MAPPING = "the body of a vmap"


@intrinsic(examples.reject)
def _reject(cx: Context, problem: Any, remedy: Any) -> None:
    if isinstance(problem, str) and not cx.depth:
        refuse(cx, problem, remedy)
    cx.emit(objects.observe, examples.reject, (problem, remedy), {}, type_=())
    cx.throw(AssertionError)  # not reached


def _stacks(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> tuple:
    """The mapped arrays, with the examples first, and all typed as equally long."""
    axes, names = derived.options.in_axes, dict(enumerate(parameter_names(cx, derived.primal)))
    if isinstance(axes, tuple) and [key for key, _ in axes] != list(range(len(args))):
        problem = f"in_axes has {len(axes)} entries, but the call has {len(args)} positional arguments"
        refuse(cx, problem, "Give one for each, in a tuple. Keyword arguments are mapped along their first axis.")
    given = [
        (arg, axes[k][1] if isinstance(axes, tuple) else axes, names.get(k, f"arg_{k}")) for k, arg in enumerate(args)
    ]
    given += [(arg, 0, key) for key, arg in kwargs.items()]
    named = [pair for arg, own, name in given for pair in cx.call(examples.mapped_arrays, arg, own, f"`{name}`")]
    if not named:
        refuse(cx, "in_axes maps no array", "Give an axis for at least one argument.")
    (first_name, first), stacks = named[0], []
    for name, stack in named:
        lengths = cx.length(stack, 0), cx.length(first, 0)
        if stack is not first and cx.specialise(cx.call(operator.eq, *lengths)) is not True:
            operands = name, lengths[0], first_name, lengths[1]
            cx.emit(objects.observe, examples.require_same_length, operands, {}, type_=())
        found = numeric_type(stack)
        stacks.append(templates.as_type(cx, stack, replace(found, shape=(first.type.shape[0], *found.shape[1:]))))
    return tuple(stacks)


@contextlib.contextmanager
def _inside_body(cx: Context) -> Iterator[None]:
    cx.transforming.append(_MAPPING)
    try:
        yield
    finally:
        cx.transforming.pop()


def _may_be_differentiated(cx: Context) -> bool:
    return cx.inputs.shared or any(each is not _MAPPING for each in cx.transforming)


def _is_unchanged(cx: Context, mark: Mark) -> bool:
    """Whether the containers that exist only in the compiler hold what they did. Others change through operations."""
    for ref, before in mark.state.heap.items():
        now = cx.state.heap.get(ref, before)
        if ref.source is None and before.real is None and now is not before:
            if now.items.keys() != before.items.keys() or any(now.items[k] is not v for k, v in before.items.items()):
                return False
    return cx.state.changed == mark.state.changed


def _batched(cx: Context, call: tuple, stacks: tuple) -> tuple[Any, Any]:
    """The tree of stacked results, or MISSING; and the loop to use in that case."""
    mark, index = cx.mark(), Var(INT)
    with cx.builder.into([]):
        items = tuple(cx.emit(indexing.read((index,), stack), stack, (index,)) for stack in stacks)
    try:
        with _inside_body(cx), cx.builder.into([]) as body:
            result = cx.call(examples.call_on, call, items)
            leaves = cx.call(trees.numbers, result)
    except (NeedsRuntime, Unreachable):
        cx.rollback(mark)
        return MISSING, None
    loop = examples.loop_for_array if is_numeric(result) else examples.loop_for_tree
    function = Function(body, tuple(leaves), list(items))
    if leaves and _is_unchanged(cx, mark) and index not in free_variables(body, leaves):
        rw = Rewriter(function, first_call(cx.inputs, True))
        if rw.has_loops:
            pipeline.run(rw, pipeline.Stage.LOOPS)
        traced, cx.state = cx.state, mark.state.copy()
        if found := blocks.on_all(cx, function, stacks, has_rules=_may_be_differentiated(cx)):
            cx.state, known = traced, set(traced.heap)
            tree = cx.call(examples.with_numbers, result, found)
            # What the body has read stays unknown to the code after it, which cannot see the body's variables.
            made = {ref: held for ref, held in cx.state.heap.items() if ref not in known and ref.source is None}
            cx.state = mark.state.copy()
            cx.state.heap.update(made)
            return tree, loop
    cx.rollback(mark)
    return MISSING, loop


def _traced(cx: Context, call: tuple, stacks: tuple, out_axes: Any) -> Any:
    mark, regions, cx.regions = cx.mark(), cx.regions, []
    try:
        tree, loop = _batched(cx, call, stacks)
    finally:
        cx.regions = regions
    if regions and tree is not MISSING:  # a handler would have to know which example raised
        cx.rollback(mark)
        tree = MISSING
    if tree is MISSING and loop is not None:
        try:
            with _inside_body(cx):
                tree = cx.call(loop, call, stacks)
        except NeedsRuntime:
            cx.rollback(mark)
    if tree is MISSING:
        with _inside_body(cx):
            results = cx.call(examples.loop_for_anything, call, stacks)
        return foreign.at_runtime(cx, examples.stack_trees, (results, out_axes), {}, writes=False)
    mark = cx.mark()
    try:
        with cx.uncaught():
            return cx.call(examples.placed, tree, out_axes)
    except NeedsRuntime:
        cx.rollback(mark)
        return foreign.at_runtime(cx, examples.placed, (tree, out_axes), {}, writes=False)


def vmap(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    options, mark = derived.options, cx.mark()
    try:
        with cx.uncaught():
            stacks = _stacks(cx, derived, args, kwargs)
            call = cx.call(examples.prepared_call, derived.primal, args, heap.new(cx, dict, kwargs), options.in_axes)
    except NeedsRuntime:
        cx.rollback(mark)
        return MISSING
    mark = cx.mark()
    try:
        return _traced(cx, call, stacks, options.out_axes)
    except (DifferentiationError, Declined, NeedsRuntime) as error:
        if isinstance(error, BadArgument) or _may_be_differentiated(cx):
            raise
    cx.rollback(mark)  # with no derivative to take, what cannot be compiled can still be called
    operands = heap.box(cx, call), heap.box(cx, stacks), options.out_axes
    found = cx.emit(objects.observe, examples.plain_loop, operands, {}, type_=UNKNOWN)
    heap.unknown_code_ran(cx)
    return found
