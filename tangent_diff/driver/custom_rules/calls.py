"""Traces `@adjoint`, `on_grad` and `checkpointed` inside a differentiated function."""

from __future__ import annotations

import inspect
import operator
import types
from dataclasses import replace
from typing import Any

import numpy as np

from ... import runtime
from ...analysis.aliases import Aliases
from ...analysis.dependence import may_be_linear
from ...frontend.calls import foreign, templates
from ...frontend.calls.intrinsics import map_tree
from ...frontend.calls.operators import intrinsic
from ...frontend.context import Context
from ...frontend.flow import control, iteration
from ...frontend.flow.control import Body
from ...frontend.objects import heap
from ...frontend.objects.classes import class_of
from ...frontend.parsing.origins import is_library, qualified_name, rule_for
from ...frontend.signals import NeedsRuntime, Unreachable, Unsupported
from ...frontend.syntax import managers, names
from ...frontend.values import CELL, MISSING, Closure, Compound, Progress, Range, Ref, is_numeric, is_text, parts_of
from ...ir.nodes import Function, Node, Var, free_variables, numeric_type, operations, variables
from ...ir.primitive import Effect
from ...ir.types import BOOL, FLOAT, UNKNOWN
from ...rules.core import arithmetic, custom_rules, objects, shapes
from ...runtime.calls.hooks import writes_to_argument
from ...runtime.errors import DifferentiationError
from ...runtime.sparse_cotangents import values_of
from ...transforms.autodiff.activity import is_inexact
from ..modes import trees
from ..modes.tree_calls import known_floats
from . import captures, wrappers

_NOT_FOLLOWED = (objects.call, objects.query)


def _writes_outside(nodes: list[Node], own: Any = ()) -> bool:
    aliases = Aliases(Function(nodes, None), own)
    return any(op.primitive.effect is Effect.WRITE and aliases.is_exposed(op.args[0]) for op in aliases.writes)


def _by_position(rule: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Make positional the keywords that match the rule's next parameters, so that they get cotangents."""
    try:
        parameters = list(inspect.signature(rule).parameters.values())[2 + len(args) :]
    except (TypeError, ValueError):
        parameters = []
    kwargs = dict(kwargs)
    for each in parameters:
        if each.kind is not each.POSITIONAL_OR_KEYWORD or each.name not in kwargs:
            break
        args += (kwargs.pop(each.name),)
    return args, kwargs


def call_with_rule(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    rule, name = rule_for(callee), qualified_name(callee)
    out, read = _value(cx, callee, name, args, kwargs)
    args, kwargs = _by_position(rule, args, kwargs)
    rule = cx.inputs.value(cx.inputs.root(rule, getattr(rule, "__name__", "rule")))
    return _with_rule(cx, rule, name, out, args, heap.new(cx, dict, kwargs), tuple(read))


def _value(cx: Context, callee: Any, name: str, args: tuple, kwargs: dict) -> tuple[Any, list[Var]]:
    """The call's result, with no derivative, and the variables that it was computed from."""
    mark, plain, nodes = cx.mark(), cx.inputs.without_rule(callee), cx.builder.nodes
    if not cx.regions and callee not in cx.transforming:
        cx.transforming.append(callee)
        try:
            out = (cx.apply_constant if plain is callee else cx.apply)(plain, args, kwargs)
        except Unsupported:
            out = MISSING
        finally:
            cx.transforming.pop()
        body = nodes[mark.length :]
        is_followed = not any(
            op.primitive in _NOT_FOLLOWED or custom_rules.is_collective(op) or custom_rules.is_deferred(op)
            for op in operations(body)
        )
        if out is not MISSING and is_followed:
            if _writes_outside(body):
                raise writes_to_argument(name, cx.chain())
            if (leaves := known_floats(cx, out)) is not None:
                return out, free_variables(body, leaves)
        cx.rollback(mark)
    if plain is not callee and not isinstance(plain, Var):
        callee = heap.box(cx, plain)
    if _holds_nothing(callee) and all(each is None or is_numeric(each) for each in (*args, *kwargs.values())):
        boxed = (callee, *(heap.box(cx, arg) for arg in args)), {key: heap.box(cx, arg) for key, arg in kwargs.items()}
        out = cx.emit(objects.observe, runtime.call_untouched, *boxed, type_=UNKNOWN)
        heap.unknown_code_ran(cx)
        return out, []
    with cx.uncaught():
        around = templates.as_type(cx, _at_run_time(cx, runtime.surroundings, (callee, *args), kwargs, False), FLOAT)
    return _at_run_time(cx, runtime.call_untouched, (callee, *args), kwargs, True), [around]


def _holds_nothing(callee: Any) -> bool:
    """Whether `callee` is a C function or a library function without a closure, which reach only their arguments."""
    if isinstance(callee, types.BuiltinFunctionType):
        return isinstance(callee.__self__, (types.ModuleType, type(None)))
    if isinstance(callee, types.FunctionType):
        return is_library(callee) and not callee.__closure__
    return isinstance(callee, np.ufunc) and "vectorized" not in callee.__name__ or type(callee).__name__ == "_FuncPtr"


def _at_run_time(cx: Context, function: Any, args: tuple, kwargs: dict, writes: bool) -> Any:
    return cx.call(wrappers.at_run_time, function, args, heap.new(cx, dict, kwargs), writes)


@intrinsic(wrappers.unfollowed)
def _unfollowed(cx: Context, function: Any, args: tuple, kwargs: Ref, writes: bool) -> Any:
    return foreign.at_runtime(cx, function, args, heap.contents(cx, kwargs).items, writes)


@intrinsic(trees.is_matrix)
def _is_matrix(cx: Context, tree: Any) -> bool:
    if (cls := class_of(tree)) is None:
        raise NeedsRuntime
    return trees.is_matrix_class(cls)


@intrinsic(wrappers.with_rule)
def _with_rule(cx: Context, rule: Any, name: Any, out: Any, args: Any, kwargs: Any, read: Any) -> Any:
    name, args, read = cx.specialise(name), heap.opened(cx, args), heap.opened(cx, read)
    result = attach(cx, wrappers.pull_by_rule, rule, name, out, args, kwargs, read)
    if result is MISSING:
        with cx.uncaught():
            return _at_run_time(cx, wrappers.with_rule, (rule, name, out, args, kwargs, read), {}, False)
    return result


def attach(cx: Context, pull: Any, rule: Any, name: str, out: Any, args: tuple, kwargs: Any, read: Any = ()) -> Any:
    """A copy of `out` whose cotangent goes through `pull`. MISSING if only run time knows the types."""
    values, inputs, named = (known_floats(cx, tree) for tree in (out, args, kwargs))
    if values is None or inputs is None or named is None:
        return MISSING
    is_hook, mark = pull is wrappers.pull_by_hook, cx.mark()
    try:
        with cx.uncaught():
            _require_dense(cx, out, name, is_hook)
            own, by_name = (_values_of_matrices(cx, tree) for tree in (args, kwargs))
            given = cx.call(trees.mapped, wrappers.as_rule_sees, args) if own else args
            sparse = _values_of_matrices(cx, given)
    except NeedsRuntime:
        cx.rollback(mark)
        return MISSING
    if not is_hook:
        _require_plain(cx, out, name)
    if not values:
        return out
    if not is_hook:
        read = [var for var in (*read, *_captured(cx, (args, kwargs), set())) if var not in own]
    args, inputs, named = given, (*inputs, *sparse), (*named, *by_name)
    wanted = [*(Var(numeric_type(each)) for each in inputs), *(Var(BOOL) for _ in sparse)]
    cotangents, outs = ([Var(replace(numeric_type(v), length=None), name) for v in values] for name in ("d_out", "out"))
    with cx.uncaught():
        pullback, is_linear = _trace_pullback(cx, pull, (rule, name, kwargs), (out, cotangents, outs), args, wanted)
        saved = free_variables(pullback.body, pullback.result, cotangents + outs)
        pullback.params = cotangents + outs + saved
        others = [*variables(named), *(var for var in read if is_inexact(var) and var not in inputs)]
        custom = custom_rules.CustomRule(name, pullback, is_hook, is_linear, len(sparse))
        copies = cx.emit(custom_rules.attach, values, inputs, others, saved, custom)
    left = list(copies)[::-1]
    return _with_leaves(cx, out, left, is_hook)


def _values_of_matrices(cx: Context, tree: Any) -> tuple:
    return tuple(cx.call(values_of, each) for each in cx.call(trees.matrices, tree))


def _require_dense(cx: Context, out: Any, name: str, is_hook: bool) -> None:
    """The cotangent of a sparse matrix may lie outside its pattern."""
    if cx.call(trees.matrices, out):
        problem = (
            "on_grad is given a sparse matrix" if is_hook else f"{name} has a custom rule, but returns a sparse matrix"
        )
        remedy = "Do that for its `data`, and build the matrix afterwards."
        raise DifferentiationError(problem, cx.chain(), remedy=remedy)


def _require_plain(cx: Context, out: Any, name: str) -> None:
    """A float inside an object that is not a tree would get no derivative."""
    leaves: list[Any] = []
    map_tree(cx, leaves.append, out, {})
    for leaf in leaves:
        if isinstance(leaf, (Var, Compound)) and not (is_numeric(leaf) or is_text(leaf)):
            problem = f"{name} has a custom rule, but returns a {(class_of(leaf) or object).__name__}"
            remedy = "Give the rule to a function that returns numbers, arrays, or tuples, lists and dicts of them."
            raise DifferentiationError(problem, cx.chain(), remedy=remedy)


def _captured(cx: Context, value: Any, seen: set[Ref], is_inside: bool = False) -> list[Var]:
    """The floats captured by the callables in `value`. A custom rule cannot give them cotangents."""
    if isinstance(value, Var):
        return [value] if is_inside and is_inexact(value) else []
    if not isinstance(value, Ref):
        parts = (value.cells, value.defaults) if isinstance(value, Closure) else parts_of(value) or ()
        return [var for part in parts for var in _captured(cx, part, seen, is_inside or isinstance(value, Compound))]
    if value in seen:
        return []
    seen.add(value)
    keys = [CELL] if value.cls is types.CellType else heap.keys(cx, value) or []
    return _captured(cx, tuple(heap.read(cx, value, key) for key in keys), seen, is_inside)


def _with_leaves(cx: Context, like: Any, left: list, stands_for_it: bool = False) -> Any:
    """`like`, with its floats taken from the end of `left`."""
    if not cx.call(trees.is_branch, like):
        return left.pop() if cx.call(trees.is_float, like) else like
    children = heap.contents(cx, cx.call(trees.entries, like)).items
    entries = {key: _with_leaves(cx, child, left, stands_for_it) for key, child in children.items()}
    made = cx.call(trees.rebuilt, like, heap.new(cx, dict, entries))
    if stands_for_it and isinstance(made, Ref):
        heap.pair(like, made)
    return made


def _trace_pullback(
    cx: Context, pull: Any, first: tuple, result: tuple, args: tuple, wanted: list[Var]
) -> tuple[Function, bool]:
    """The rule's pullback as IR, and whether it may be linear in the cotangent.

    A rule that writes no outside memory and makes no run-time call is inlined. Any other is called in the backward
    pass. Either way it sees its captured variables as they are at this point of the forward pass.
    """
    out, cotangents, outs = result
    rule = first[0]

    def operands() -> tuple:
        own = [cx.emit(arithmetic.snapshot, var) for var in cotangents]  # the rule may write into them
        return cx.call(trees.with_floats, out, tuple(own)), _with_leaves(cx, out, outs[::-1]), args

    before, nodes, is_linear, may_write = cx.state, list[Node](), True, True
    if not any(rule is each for each in cx.transforming):
        cx.state = before.copy()
        cx.transforming.append(rule)
        try:
            with cx.builder.into(nodes):
                found = cx.call(pull, *first, *operands())
                found = templates.typed_items(cx, found, wanted)
            is_linear = may_be_linear(Function(nodes, list(filter(is_inexact, variables(found)))), cotangents)
            is_quiet = all(cx.state.heap.get(ref) is held for ref, held in before.heap.items())
            is_quiet &= not any(op.primitive.effect is Effect.STORE for op in operations(nodes))
            may_write = any(op.primitive in _NOT_FOLLOWED for op in operations(nodes)) or _writes_outside(nodes)
            if is_quiet and cx.state.changed == before.changed and not may_write:
                return Function(nodes, found), is_linear
        except Unreachable:
            return Function(nodes, [False if var.type == BOOL else None for var in wanted]), True
        except Unsupported:
            pass
        finally:
            cx.transforming.pop()
            cx.state = before
    is_hook = pull is wrappers.pull_by_hook
    boxed, nodes = [heap.box(cx, part) for part in (captures.frozen(cx, rule) if is_hook else rule, *first[1:])], []
    what = "the hook" if is_hook else f"the rule for {first[1]}"
    watch = cx.emit(custom_rules.watch_writer if may_write else custom_rules.watch, boxed[0], what)
    before, cx.state = cx.state, cx.state.copy()
    with cx.builder.into(nodes):
        cx.emit(objects.observe, runtime.call_method, (watch, "check"), {}, type_=())
        d_out, out, args = operands()
        given = [heap.box(cx, part) for part in (d_out, out, cx.call(trees.mapped, trees.same, args))]
        found = cx.emit(objects.call, pull, (*boxed, *given), {})
        found = templates.typed_items(cx, found, wanted)
    cx.state = before
    return Function(nodes, found), is_linear


def in_stretches(cx: Context, body: Body, iterable: Any) -> None:
    """Trace a loop as about sqrt(n) stretches of sqrt(n) iterations, saving only the state between stretches."""
    marker: Any = runtime.recomputed, (), {}
    if isinstance(iterable, Progress):
        bar = iterable.bar

        def ticking(item: Any) -> Any:
            go_on = body(item)
            cx.call(cx.call(getattr, bar, "update"))
            return go_on

        in_stretches(cx, ticking, iterable.iterable)
        return cx.call(cx.call(getattr, bar, "close"))
    if not iteration.is_indexed(iterable):
        if not iteration.is_fixed_in_advance(iterable):
            problem = "checkpointed needs items that can be read twice, such as a range, an array or a list"
            raise DifferentiationError(problem, cx.chain(), remedy="Loop over checkpointed(range(n)), and index.")
        iterable = cx.call(list, iterable)
    items = iteration.sequence(cx, iterable)
    if items.unroll:  # a short list, such as of layers: each item is one stretch

        def once(k: int) -> Any:
            return managers.as_written(cx, marker, lambda: body(items.get(k)), False)

        return control.unrolled(cx, lambda k: iteration.has(cx, items, k), once)
    length = cx.call(len, iterable) if items.length is None else items.length
    stride = cx.call(operator.add, cx.emit(shapes.whole_root, length), 1)
    count = cx.call(operator.floordiv, cx.call(operator.sub, cx.call(operator.add, length, stride), 1), stride)

    def stretch(number: Any) -> Any:
        start = cx.call(operator.mul, number, stride) if number != 0 else 0
        bounds = Range(start, cx.call(min, cx.call(operator.add, start, stride), length), 1)
        names.label(bounds.start, "start", shown=True)
        names.label(bounds.stop, "stop", shown=True)
        with control.variable(cx, "go_on", True) as going:

            def step(k: Any) -> Any:
                go_on = body(items.get(k))
                cx.state.slots[going] = go_on
                return go_on

            managers.as_written(cx, marker, lambda: control.counted(cx, bounds, step, "within a stretch", runs=True))
            return cx.state.slots[going]

    for var, name in ((stride, "stride"), (count, "stretches")):
        names.label(var, name, shown=True)
    return control.counted(cx, Range(0, count, 1), stretch, "over the stretches")
