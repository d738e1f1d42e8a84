"""Traces the function that is being differentiated, and builds its backward pass."""

from __future__ import annotations

import contextlib
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ... import runtime
from ...analysis.aliases import closure
from ...analysis.dependence import reached_from
from ...analysis.sizes import Sizes
from ...frontend.context import Context
from ...frontend.flow.control import contained, resume
from ...frontend.layers.runs import ROLLING
from ...frontend.objects import heap
from ...frontend.signals import Restart, Unreachable
from ...frontend.values import MISSING, Ref, parts_of
from ...ir.builder import Builder
from ...ir.cloning import clone
from ...ir.nodes import (
    UNSET,
    Function,
    Node,
    Op,
    Var,
    is_op,
    map_operand,
    numeric_type,
    operations,
    substitute,
    type_of,
    uses,
    variables,
)
from ...ir.types import Numeric, Object, Speculation, is_array_type
from ...rules.core import arithmetic, creation, custom_rules, flags, indexing, logic, objects
from ...transforms import pipeline
from ...transforms.autodiff.activity import is_inexact
from ...transforms.autodiff.careful import Care, ends_finite
from ...transforms.autodiff.forward import NeedsTape, Pushed, push_forward
from ...transforms.autodiff.reverse import Backward, reverse
from ...transforms.batching.regions import batch
from ...transforms.batching.varying import Unbatchable
from ...transforms.helpers import extract_helpers
from ...transforms.rewriter import Rewriter
from ...transforms.ties.finding import find_ties
from ..tuning import first_call
from .arguments import Seeds, parameter_names
from .layers import Layers
from .lending import Loan
from .ties import Ties, first_step, is_setting

_INDICES = Object(slice), Object(tuple), Object(list)


class ForwardPass:
    """One traced call, with seeds in the differentiated arguments. Its code is emitted at the call site."""

    runs_once = True

    def __init__(
        self, cx: Context, primal: Any, args: tuple, kwargs: dict, widens: bool = False, keeps_shape: bool = False
    ) -> None:
        """With `keeps_shape`, the derivative is final, and keeps the program's loops over layers and its helpers."""
        self._cx, self.primal, self._mark = cx, primal, cx.mark()
        self._count, self._names = len(args), dict(enumerate(parameter_names(cx, primal)))
        self.given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        self._keeps_shape, rolls = keeps_shape, keeps_shape and ROLLING not in cx.failed
        cx.rolling.owner = self if rolls else cx.rolling.owner
        self.arguments = Seeds(cx, widens, rolls)
        self._layers, self.of_runs = Layers(cx, self.arguments), dict[Any, Any]()
        self._doubtful: dict[Speculation, list[Var]] = {}
        self._start = 0
        self.directions: dict[Var, Any] = {}  # in forward mode, the tangents of the seeds
        self.undetermined: set[Var] = set()  # seeds of settings (Python float attributes) whose gradient is None
        self.also_kept: list[Any] = []  # computed after the function, and needed after its backward pass
        self._varied: set[Any] = set()
        self._inputs_are_fixed = not (cx.effects or cx.loops or cx.inputs.shared)  # no derivative was written into one

    @property
    def seeds(self) -> list[Var]:
        return list(self.arguments.seeds)

    def name(self, place: Any) -> str:
        return place if isinstance(place, str) else self._names.get(place, f"arg_{place}")

    def vary(self, place: Any, converts: bool | None = None) -> bool:
        """Differentiate an argument. False, with nothing traced, if only run time knows its structure.

        `converts` is given if the user did not select the argument. When true, its integers are converted to floats on
        the speculation that none is a count or an index.
        """
        cx, known, speculation = self._cx, self.seeds, Speculation(self._cx.site(("converts", place)))
        is_tried = bool(converts) and speculation not in cx.failed
        with cx.uncaught():
            made = self.arguments.make(
                self.given[place], self.name(place), converts is None or is_tried, converts is None
            )
        if made is MISSING:
            cx.rollback(self._mark)
            return False
        self._varied.update([place] * (made is not self.given[place]))
        self.given[place] = made
        if is_tried:
            self._doubtful[speculation] = [
                seed for seed in self.seeds[len(known) :] if self.arguments.is_converted(seed)
            ]
        return True

    def run(self, finish: Callable[[Any], Any]) -> Any:
        """Trace the call and return `finish(result)`. Paths that raised stay merged in until `close`."""
        cx, nodes, seeds = self._cx, self._mark.nodes, self.arguments.seeds
        # Code emitted before this point reads the original arguments, not their seeds.
        earlier = Function([node for node in nodes[self._mark.length :] if seeds.keys().isdisjoint(node.results)], None)
        substitute(earlier, {seed: op.args[0] for seed, op in seeds.items()})
        nodes[self._mark.length :] = earlier.body
        self._start = len(nodes)
        nodes += seeds.values()
        with cx.uncaught():
            self.arguments.fill_long_lists()
        args = tuple(self.given[k] for k in range(self._count))
        kwargs = {key: value for key, value in self.given.items() if isinstance(key, str)}
        cx.transforming.append(self)
        others = [value for place, value in self.given.items() if place not in self._varied]
        self.loan = Loan(cx, self.arguments, [self.primal, *others])
        self.loan.open()
        cx.cleanups.append(self.arguments.refill_long_lists)
        try:
            outcome = contained(cx, lambda: finish(cx.apply(self.primal, args, kwargs)))
        except Unreachable:
            self.replace_nodes(self.loan.watch(self.nodes, len(seeds)))
            raise
        finally:
            cx.transforming.pop()
            cx.cleanups.pop()
            self.loan.end()
            self._check_speculations(nodes[self._start :])
        nodes[self._start + len(seeds) : self._start + len(seeds)] = self.loan.holds(self.nodes)
        if outcome is UNSET:
            self.close()
        return outcome

    def _check_speculations(self, nodes: list[Node]) -> None:
        for speculation, seeds in self._doubtful.items():
            reached = reached_from(nodes, seeds, lambda var: is_inexact(var) or var.type in _INDICES)
            if any(_wants_integers(op) and reached.intersection(variables(op.args)) for op in operations(nodes)):
                raise Restart(speculation)

    def _reachable(self, kept: Any) -> list[Var]:
        """The variables that the code after this call can reach."""
        state, before = self._cx.state, self._mark.state.heap
        pending = [kept, *self.also_kept, *self.given.values(), *state.slots.values()]
        pending += [ref for ref in state.heap if ref in before or ref.source is not None]
        found: dict[Any, None] = {}
        while pending:
            value = pending.pop()
            if not isinstance(value, (Var, Ref)):
                pending += parts_of(value) or ()
            elif value not in found and getattr(value, "run", None) is None:
                found[value] = None
                if isinstance(value, Ref):
                    held = heap.contents(self._cx, value)
                    pending += [held.real, value.option, *held.items.values()]
        return [value for value in found if isinstance(value, Var)]

    def _tidied(self, function: Function, kept: Any) -> list[Node]:
        """Simplify a function that contains a backward pass. Returns code that redefines its original variables."""
        if not any(op.derived for op in operations(function.body)):
            return []
        count = len(self.arguments.seeds)
        defined = {var for node in function.body[count:] for var in node.results}
        wanted = [var for var in self._reachable(kept) if var in defined]
        copy = clone(Function(function.body[count:], (function.result, wanted)))
        pipeline.run(rw := Rewriter(copy), pipeline.Stage.SIMPLIFY)
        self._cx.dropped += rw.removed
        function.body[count:], function.result = copy.body, copy.result[0]
        return [
            Op(arithmetic.identity if isinstance(old.type, Numeric) else objects.recall_object, (new,), [old])
            for new, old in zip(copy.result[1], wanted, strict=True)
        ]

    def _with_plain_loops(self, result: Any, kept: Any) -> Rewriter:
        cx, nodes = self._cx, self._mark.nodes
        function = Function(nodes[self._start :], result)
        self.arguments.check_logs(function.body)
        rw = Rewriter(function, first_call(cx.inputs, cx.jit))
        rw.reachable = self._reachable(kept) if rw.has_loops or rw.has_writes else ()
        if rw.has_loops:
            rw.sizes = Sizes(Function(nodes, result), rw.first_call)
            pipeline.run(rw, pipeline.Stage.LOOPS)
        if rw.has_writes:
            pipeline.run(rw, pipeline.Stage.WRITES)
        return rw

    def push(
        self, result: tuple, directions: list[dict[Var, Any]], kept: Any, stacks: dict[Var, Var] | None = None
    ) -> list[tuple] | None:
        """Put tangents among the function's operations, and return those of the result in each direction.

        A tangent that is in `stacks` stands for many, and so do those that follow from it. None if it takes a tape.
        """
        cx = self._cx
        if cx.is_careful or cx.watches_errors or not pipeline.settings.pushes_forward:
            return None
        function = self._with_plain_loops(result, kept).function
        renamed, pushed = self._tidied(function, kept), None
        with contextlib.suppress(NeedsTape, Unbatchable):
            if not find_ties(function, self.seeds):
                pushed = self._stacked(
                    push_forward(function, self.seeds, directions, cx.builder.device), directions, stacks or {}
                )
        if pushed is not None and cx.is_quiet:
            pushed.nodes[len(self.seeds) :] = _silenced(pushed.nodes[len(self.seeds) :])
        self.replace_nodes([*(pushed.nodes if pushed else function.body), *renamed])
        if pushed is None:
            return None
        cx.is_exact, cx.has_inner_results = False, cx.has_inner_results or bool(cx.transforming)
        if cx.stack or cx.inputs.shared:
            cx.builder.emit(flags.require_finite, *variables(pushed.tangents))
        self.protect_inputs(pushed)
        return pushed.tangents

    def _stacked(self, pushed: Pushed, directions: list[dict[Var, Any]], stacks: dict[Var, Var]) -> Pushed:
        for k, direction in enumerate(directions):
            if mapped := {var: stacks[var] for var in variables(direction) if var in stacks}:
                builder = Builder(device=self._cx.builder.device)
                found = batch(Function(pushed.nodes, pushed.tangents), mapped, builder)
                pushed.nodes, pushed.tangents[k] = builder.nodes, tuple(map(found.whole, pushed.tangents[k]))
        return pushed

    def reverse(
        self,
        result: Any,
        d_result: Any,
        kept: Any,
        runs_hooks: bool = True,
        is_later: bool = False,
        is_final: bool = False,
        reached: Any = True,
    ) -> Backward:
        """Build the backward pass, for the caller to insert. `kept` holds the values that the caller uses afterwards.

        With `is_final`, the gradients go straight to the user.
        """
        cx, nodes = self._cx, self._mark.nodes
        rw = self._with_plain_loops(result, kept)
        function = rw.function
        is_rolled = cx.rolling.owner is self and cx.rolling.is_pending
        if is_rolled:
            self._layers.finish(rw)
        seeds = [*self.seeds, *self._layers.seeds]
        if is_rolled and find_ties(function, seeds):
            raise Restart(ROLLING)
        renamed = self._tidied(function, kept)
        reachable = [*self._reachable(kept), *variables([op.args for op in operations(renamed)])] if is_later else None
        settings = {
            seed for seed in self.seeds if not self.directions and is_setting(cx, self.arguments.originals[seed])
        }
        ties = Ties(cx, function, self.seeds, settings)
        if self._keeps_shape and cx.calls and not (cx.jit or ties.are_possible):
            whole = [*nodes[: self._start], *function.body]
            estimates, dropped = extract_helpers(rw, whole, cx.calls, seeds, self._reachable(kept))
            cx.inputs.estimates |= estimates
            cx.dropped += dropped
        care, device = self._care(function, is_later) if cx.is_careful else None, cx.builder.device
        if care is not None and care.is_fixed is not None and not runs_hooks:
            care = replace(care, varying_pins=False)
        found = reverse(
            function,
            seeds,
            d_result,
            device,
            runs_hooks=runs_hooks,
            reachable=reachable,
            care=care,
            reached=reached,
        )
        if is_rolled and found.may_refuse:
            raise Restart(ROLLING)
        cx.is_exact &= found.is_exact
        self.undetermined, spared = ties.undetermined, settings if is_final else set()
        if is_final and not cx.feedback.has_left_out:
            cx.first_step = first_step(function, seeds, found.activity)
        ties.check(function, found, care, self.directions, is_final)
        nodes[self._start :] = function.body + renamed
        with cx.builder.into(found.nodes):
            if is_rolled:
                self.of_runs = self._layers.gradients(found, self.fresh, cx.rolling.runs)
                cx.rolling.is_pending = False
            self.conclude(found, runs_hooks)
            if found.may_refuse and runs_hooks:
                pairs = zip(self.seeds, found.gradients, strict=True)
                named = [(seed.name, gradient) for seed, gradient in pairs if seed not in spared | self.undetermined]
                cx.builder.emit(objects.check_gradients, found.shadow, named)
            found.gradients = [
                ties.spared(seed, gradient, found) if seed in spared else self.fresh(gradient, seed)
                for seed, gradient in zip(self.seeds, found.gradients, strict=True)
            ]
        return found

    def reverse_carefully(self, result: Any, d_result: Any, kept: Any, lean: Backward) -> Backward | None:
        """A careful pass to run later, after a lean one. None unless both are plain arithmetic, which can run twice."""
        function, cx = Function(self.nodes, result), self._cx
        ops = operations(function.body)
        if lean.may_refuse or any(
            op.derived or op.primitive is custom_rules.attach or custom_rules.is_collective(op) for op in ops
        ):
            return None
        care, reachable = self._care(function, is_later=True), self._reachable(kept)
        found = reverse(function, self.seeds, d_result, cx.builder.device, reachable=reachable, again=lean, care=care)
        self.replace_nodes(function.body)
        found.nodes[:] = _silenced(found.nodes)
        with cx.builder.into(found.nodes):
            found.gradients = list(map(self.fresh, found.gradients, self.seeds))
        return None if found.may_refuse else found

    def _care(self, function: Function, is_later: bool) -> Care:
        cx = self._cx
        # By the time that a pullback runs, the caller may have written into the result.
        is_finite = ends_finite(Builder(function.body, cx.builder.device), function.result) if is_later else None
        if not (cx.transforming or cx.inputs.shared):
            return Care(is_finite)
        order = None if cx.inputs.shared else 1 + sum(isinstance(each, ForwardPass) for each in cx.transforming)
        return Care(is_finite, lambda var: self._inputs_are_fixed and var in cx.inputs.sources, order=order)

    def conclude(self, found: Backward, is_used: bool) -> None:
        """Keep a backward pass from warning, and the function around it from acting on a spoilt gradient."""
        cx = self._cx
        if cx.watches_errors or cx.is_careful or (cx.is_quiet and not found.is_exact):
            found.nodes[:] = _silenced(found.nodes)
        cx.has_inner_results |= bool(cx.transforming)
        if is_used and (cx.stack or cx.inputs.shared) and not (cx.is_careful or found.is_exact):
            cx.builder.emit(flags.require_finite, *variables(found.gradients))

    def fresh(self, value: Any, like: Var) -> Any:
        """The derivative `value` in the form of `like`, sharing memory with nothing."""
        if self._cx.may_widen and not self._cx.builder.device and numeric_type(like).dtype != np.float64:
            whole = self._cx.builder.emit(creation.assembled, value, numeric_type(like).dtype)
            return whole if is_array_type(like.type) else self._cx.builder.emit(indexing.gather, whole, ())
        if not is_array_type(like.type):
            return value
        if isinstance(value, Var) and is_array_type(value.type):
            return self._cx.builder.emit(arithmetic.snapshot, value)
        return self._cx.builder.emit(creation.assembled, value, None, type_=like.type)

    def protect_inputs(self, found: Backward | Pushed) -> None:
        """Keep differentiated arrays from aliasing other inputs, and write changes to detached copies back."""
        activity, first, seeds = found.activity, Builder(), self.arguments.seeds
        arrays = {seed: op.args[0] for seed, op in seeds.items() if is_array_type(seed.type)}
        last_uses, born = activity.aliases.last_use, activity.aliases.born
        start = max((born[seed] for seed in seeds), default=0)
        others = [var for var in activity.aliases.inputs if is_inexact(var) and last_uses.get(var, -1) > start]
        # `v is x` names the original of a seed, but does not read it.
        tests = [op for op in operations(self.nodes) if op.primitive is logic.same_object or _confirms(op)]
        read = Counter(uses(self.nodes)) - Counter(uses([*tests, *seeds.values(), *_only_recorded(self.nodes)]))
        sources = {**arrays, **{var: var for var in others if var in read or var not in arrays.values()}}
        queries = [op for op in operations(self.nodes) if is_op(op, objects.about_memory) and variables(op.args)[1:]]
        direct = [op for op in queries if sources.keys() >= {*variables(op.args)}]
        asked = closure(variables([op.args for op in queries if op not in direct]), activity.aliases.parents)
        for var, array in sources.items():
            is_written = var in activity.written
            is_detached = var in seeds and (activity.inputs_escape or activity.region.get(var) in activity.by_address)
            if var in self.loan.held or not (is_written or is_detached):
                continue
            rivals = [each for other, each in sources.items() if other is not var]
            if is_detached:
                seeds[var].primitive = objects.detach
                if rivals and (var in asked or not asked.isdisjoint(activity.aliases.loaded)):
                    first.emit(objects.observe, runtime.require_unrelated, (array, *rivals), {}, type_=())
                if is_written or activity.inputs_escape:
                    self.loan.detached += [(array, var)] * (is_written or activity.aliases.has_calls)
                    before = first.emit(objects.remember, array)
                    self._cx.builder.emit(objects.write_back, array, indexing.WHOLE, var, before, *rivals)
            elif is_written and not activity.inputs_escape:
                # A write that carries no derivative matters only to the differentiated arrays.
                rivals = rivals if var in seeds or activity.is_varied(var) else list(arrays.values())
                if rivals:
                    first.emit(objects.observe, runtime.require_separate, (array, *rivals), {}, type_=())
        for op in direct:  # the inputs themselves can answer for their copies
            op.args = map_operand(sources.__getitem__, op.args)
        self._mark.nodes[self._start : self._start] = first.nodes
        self._start += len(first.nodes)

    @property
    def nodes(self) -> list[Node]:
        return self._mark.nodes[self._start :]

    def replace_nodes(self, nodes: list[Node]) -> None:
        self._mark.nodes[self._start :] = nodes

    def close(self) -> None:
        nodes = self.nodes
        count = 1 + max((k for k, node in enumerate(nodes) if self.arguments.seeds.keys() & node.results), default=-1)
        self.replace_nodes(self.loan.watch(nodes, count))
        with self._cx.uncaught():
            self.loan.hand_back()
        resume(self._cx)


def _confirms(op: Op) -> bool:
    return op.primitive is objects.observe and op.args[0] is runtime.require_held


def _only_recorded(nodes: list[Node]) -> list[Node]:
    """The containers that are built only for `Copies` to hand changes back to. The function never reads them."""
    ops, counts = operations(nodes), Counter(uses(nodes))
    calls = [op.args[1] for op in ops if is_op(op, objects.observe) and op.args[0] is runtime.call_method]
    recorded = Counter(variables([args[2:] for args in calls if type_of(args[0]) == Object(runtime.Copies)]))
    found: list[Node] = []
    for op in reversed(ops):
        if is_op(op, objects.new) and 0 < recorded[op.result] == counts[op.result]:
            found.append(op)
            recorded.update(variables(op.args))
    return found


def _silenced(nodes: list[Node]) -> list[Node]:
    silence = np.errstate, (), {"all": "ignore"}
    return [Op(objects.enter, silence, []), *nodes, Op(objects.leave, silence, [])]


def _wants_integers(op: Op) -> bool:
    """Whether `op` may stem from converting an integer to a float: a call without a rule, or `operator.index`."""
    is_conversion = op.primitive is objects.observe and op.args[0] is operator.index
    return is_conversion or op.primitive in (objects.call, objects.query, objects.foreign)
