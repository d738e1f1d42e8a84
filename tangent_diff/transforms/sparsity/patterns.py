"""Makes the function that finds which elements of an argument each element of a result depends on."""

from __future__ import annotations

from typing import Any

from ...analysis.dependence import reached_from
from ...ir.nodes import Function, Op, Var, operations, type_of, variables
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import Numeric, Tape, is_array_type
from ...rules.core import arithmetic, creation, custom_rules, indexing, objects, shapes
from ..autodiff.activity import Activity
from ..autodiff.terms import is_complex
from . import rules
from .containers import CHANGES, PARTS, own_containers
from .for_scipy import load_rules
from .keys import Untraceable
from .replay import Replay, node_type


class _Pattern(Replay):
    def __init__(self, function: Function, seed: Var, activity: Activity, own: set[Var]) -> None:
        super().__init__(function, activity)
        self._seed, self._own = seed, own
        # The real and the imaginary part share a node, so a write into one must keep what the other depends on.
        self._keeps_overwritten = any(
            is_complex(var) and var in activity.region for op in operations(function.body) for var in op.results
        )

    def follows(self, operand: Any) -> bool:
        return isinstance(operand, Var) and (operand is self._seed or operand in self._own or super().follows(operand))

    def start(self) -> Any:
        seed = self._seed
        return self.spread(self.tell("inputs", self.shape(seed), like=Var(seed.type.array(seed.type.shape))), seed)  # type: ignore[union-attr]

    def operation(self, op: Op) -> None:
        primitive, results = op.primitive, list(filter(self.follows, op.results))
        if self._seed in op.results:
            self.define(self._seed, self.start())
        elif primitive.effect is Effect.WRITE:
            self._write(op)
        elif primitive is objects.unset:
            self.define(op.result, self.emit(primitive, type_=node_type(op.result.type)))
            self.twins[op.result].optional = True
        elif primitive is objects.zeros_if_bound and self.follows(op.args[0]):
            self.define(op.result, self.moved(op))
            self.twins[op.result].optional = op.result.optional
        elif not self._own.isdisjoint([*op.results, *variables(op.args[:1] if primitive in CHANGES + PARTS else ())]):
            self._container(op)
        elif any(isinstance(var.type, Tape) for var in variables((op.args, op.results))):
            raise Untraceable
        elif primitive is custom_rules.attach:
            self._custom(op)
        elif primitive.derivative is RuleKind.COLLECTIVE:
            raise Untraceable
        elif primitive.derivative is RuleKind.ZERO or not any(map(self.follows, variables(op.args))):
            for var in results:
                self._constant(op, var)
        else:
            for var in results:
                self.define(var, self._by_rule(op, var))

    def _constant(self, op: Op, var: Var) -> None:
        if any(map(self.follows, self.aliases.parents.get(var, ()))):
            raise Untraceable
        self.define(var, self.nothing(var) if op.primitive.fill is None else self.zeros(op))

    def _by_rule(self, op: Op, var: Var) -> Any:
        primitive, rule = op.primitive, rules.rule_for(op.primitive)
        found = rule(self, op, *op.args)
        if rule is not rules.moved:
            found = self.spread(found, var)
        if not is_array_type(var.type) or primitive.aliasing is Aliasing.VIEW and rule is not rules.dense:
            return found
        if primitive.aliasing is Aliasing.FRESH:
            is_shared = any(found is self.twins.get(each) for each in variables(op.args))
            is_copied = is_shared and self.is_memory((var, op.args))
            return self.emit(arithmetic.copy, found, "K") if is_copied else found
        if not self.is_memory(var) or not is_array_type(type_of(op.args[0])):
            return found
        if rule is rules.dense:
            raise Untraceable
        if primitive.overlaps or self._always_views(op):
            return found
        is_view = self.after(objects.shares_memory, var, op.args[0])
        return self.ask_for_view("view_if", is_view, found, self.nodes(op.args[0]), like=var)

    def _always_views(self, op: Op) -> bool:
        """Whether it reshapes an array that is contiguous, both as floats and as nodes."""
        made = self.aliases.definition.get(op.args[0])
        is_new = made is not None and made.primitive in (creation.zeros, creation.ones, creation.empty)
        return is_new and op.primitive in (shapes.reshaped, shapes.raveled)

    def _write(self, op: Op) -> None:
        target, index, value = op.args[:3]
        nodes = self.nodes(value) if self.follows(value) else 0
        if op.primitive is indexing.assign and not self._keeps_overwritten:
            self.emit(indexing.assign, self.nodes(target), self.value(index), nodes)
        elif op.primitive not in (indexing.assign, indexing.accumulate, objects.write_back):
            raise Untraceable
        elif isinstance(nodes, Var):
            self.write("add_at", target, index, nodes)

    def _container(self, op: Op) -> None:
        def held(value: Any) -> Any:
            is_float = isinstance(found := type_of(value), Numeric) and found.inexact
            return self.nodes(value) if is_float or self.follows(value) else 0

        primitive, args = op.primitive, op.args
        if primitive is objects.new:
            args = op.result.type.cls, {key: held(value) for key, value in args[1].items()}  # type: ignore[union-attr]
        elif primitive is objects.new_shadows:
            args = False, True
        elif primitive in (objects.store, objects.append, objects.shadow_of):
            args = self.nodes(args[0]), *self.value(args[1:-1]), held(args[-1])
        elif primitive in CHANGES + PARTS:
            args = self.nodes(args[0]), *self.value(args[1:])
        else:
            raise Untraceable
        made = self.emit(primitive, *args, type_=node_type(op.result.type) if op.results else None)
        if op.results:
            made.optional = op.result.optional
            self.define(op.result, made)

    def _custom(self, op: Op) -> None:
        _, inputs, others, _, rule = op.args
        for k, var in enumerate(op.results):
            if not self.follows(var):
                continue
            if rule.is_hook:
                found = self.nodes(inputs[k])
            elif len(op.results) == 1 and is_array_type(var.type) and _is_elementwise(rule):
                own = [self.nodes(each) for each in inputs if self.follows(each)]
                parts = [self.ask_for_view("alike", each, self.shape(var), like=var) for each in own]
                found = rules.union(self, [*parts, rules.dense(self, op, others)])
            else:
                found = rules.dense(self, op, inputs, others)
            self.define(var, self.emit(arithmetic.copy, self.spread(found, var), "K"))


def _is_elementwise(rule: custom_rules.CustomRule) -> bool:
    """Whether a rule with one cotangent takes that through elementwise steps alone."""
    body = rule.pullback.body
    if rule.derive is not None or rule.matrices:
        return False
    reached = reached_from(body, rule.pullback.params[:1])
    steps = [op for op in operations(body) if not op.primitive.reads_shape and reached.intersection(variables(op.args))]
    return all(op.primitive.derivative is RuleKind.ELEMENTWISE for op in steps)


def pattern_function(function: Function, seed: Var, name: str, is_dense: bool) -> tuple[custom_rules.Callback, list]:
    """A function of a graph and a key, and that key, which `function` is changed to record."""
    load_rules()
    activity = Activity(function, {seed: None})
    if not is_dense:
        try:
            replay = _Pattern(function, seed, activity, own_containers(function, activity))
            replay.block()
            return replay.finished(replay.nodes(function.result), name)
        except Untraceable:
            pass  # what it has recorded so far is dead code
    replay = _Pattern(function, seed, activity, set())
    everything, result = replay.ask("total", replay.start()), function.result
    return replay.finished(replay.spread(everything, result) if isinstance(result, Var) else 0, name)
