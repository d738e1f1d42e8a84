"""Finds what a compiled function changes outside itself, and whether that can be undone so that it can run again."""

from __future__ import annotations

import logging
import operator
import types
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import runtime
from ..analysis.aliases import closure
from ..analysis.sizes import LARGE
from ..frontend.calls.repeatable import holds_values, only_computes
from ..frontend.inputs import Inputs
from ..frontend.parsing.origins import is_internal, is_library, module_name, package
from ..frontend.values import Access
from ..ir.nodes import Op, Var, is_op, map_operand, operations, type_of, variables
from ..ir.primitive import Aliasing, Effect, RuleKind
from ..ir.types import Numeric, Object, is_array_type
from ..rules.core import custom_rules, objects
from ..rules.numpy.random import GENERATORS, generator_of
from ..runtime import tiers
from ..runtime.calls import hooks
from ..runtime.objects import unwrapped
from ..transforms.rewriter import Rewriter

_QUESTIONS = (bool, len, list, set, hasattr, isinstance, operator.index, operator.contains, logging.getLogger)
_MARKERS = (runtime.keys_of, hooks.surroundings, runtime.forward, runtime.backward)
_COPIES = 32  # an array that is this much larger than the work costs more to copy than a careful pass does


class _Irreversible(Exception):
    pass


@dataclass
class Changes:
    keepers: dict[str, None] = field(default_factory=dict)  # expressions in the guard's terms; each gives an undo
    reports: bool = False  # it prints or logs, which a second run must leave out
    is_of_arguments: bool = True  # it changes nothing but the elements of arrays that are arguments
    doubtful: list[Op] = field(default_factory=list)  # calls that run time must check for effects


def _is_check(op: Op) -> bool:
    """Whether an ordered call changes nothing, but for objects of the runtime's own."""
    callee, args = op.args[:2]
    if callee is runtime.call_method:
        return type_of(args[0]) in (Object(runtime.Copies), Object(runtime.Watch))
    if callee is setattr or any(callee is known for known in _QUESTIONS):
        return callee is not setattr or args[1] == "__cause__"
    if getattr(callee, "__name__", "") in ("default_rng", "RandomState", "Random"):
        return any(each is not None for each in args)  # with a seed
    return module_name(callee).startswith("tangent_diff.runtime") and callee is not runtime.call_untouched


def _class(operand: Any) -> Any:
    return getattr(type_of(operand), "cls", None)


def _may_be_followed(callee: Any, args: tuple) -> bool:
    """Whether a call may be of the user's own code, which tells what it changes when it is compiled."""
    callee, args = unwrapped(callee, args)
    is_generic = callee is runtime.call_method or package(callee) in ("builtins", "_operator")
    owner = args[0] if is_generic and args else callee
    cls = _class(owner) if isinstance(owner, Var) or is_generic else owner
    return cls in (None, types.FunctionType, list, tuple, dict) or not is_library(cls) or is_internal(cls)


class _Finder:
    def __init__(self, rw: Rewriter, inputs: Inputs) -> None:
        self._rw, self._inputs, self.changes = rw, inputs, Changes()
        self._sources = {source.var: source for source in inputs.accesses if source.is_fetched} | inputs.columns
        self._origins: dict[Var, list[Var]] = defaultdict(
            list, {var: [*each] for var, each in rw.aliases.parents.items()}
        )
        for node in rw.every_node:
            for source, target in node.transfers:
                self._origins[target] += variables(source)
        # What other code gets, or a container holds, may come back from any load.
        self._escaped = [
            root
            for op in rw.ops
            if op.primitive.aliasing is Aliasing.ESCAPE and op.primitive is not objects.shadow_of
            for var in variables(op.args[1:] if op.primitive.effect is Effect.STORE else op.args)
            for root in self._roots(var)
            if self._is_outside(root)
        ]
        lent = [
            op
            for op in rw.ops
            if op.primitive is objects.observe
            and type_of(op.args[1][0] if op.args[1] else None) == Object(runtime.Copies)
        ]
        self._copied = set(variables([op.args for op in lent]))
        rules = [op.args[-1].pullback for op in rw.ops if op.primitive is custom_rules.attach]
        self._backward_is_own = not any(op.primitive is objects.load for rule in rules for op in operations(rule.body))

    def _roots(self, var: Var) -> list[Var]:
        return [each for each in closure([var], self._origins) if not self._origins.get(each)]

    def _is_outside(self, var: Var) -> bool:
        is_number = isinstance(var.type, Numeric) and not is_array_type(var.type)
        return not is_number and (var in self._sources or var not in self._rw.definition)

    def _reached(self, target: Any) -> list[Access]:
        """The inputs that a variable may be, or view."""
        if not isinstance(target, Var):
            return [Access(self._inputs.guard.constant(target), target, "", Var)]
        found: list[Var] = []
        for root in self._roots(target):
            op = self._rw.definition.get(root)
            if self._is_outside(root):
                found.append(root)
            elif op and op.primitive is objects.new and root in self._copied:  # it is handed back to an input
                raise _Irreversible
            elif (
                op
                and op.primitive in (objects.load, objects.expect, objects.call, objects.query)
                and not (op.derived and self._backward_is_own)
            ):
                if not all(is_array_type(each.type) for each in self._escaped):
                    raise _Irreversible
                found += self._escaped if is_array_type(target.type) else ()
        if not all(var in self._sources for var in found):
            raise _Irreversible
        return [self._sources[var] for var in found]

    def _keep(self, keeper: Callable[..., Any], source: Access, *key: Any) -> None:
        guard = self._inputs.guard
        self.changes.is_of_arguments &= keeper is tiers.keep_elements and source.var in self._rw.function.params
        call = [guard.constant(keeper), source.expression, *map(guard.literal, key)]
        call[:0] = [guard.constant(tiers.keep_each)] * (source in self._inputs.columns.values())
        self.changes.keepers[f"{call[0]}({', '.join(call[1:])})"] = None

    def _store(self, op: Op, source: Access) -> None:
        example = source.example
        is_one_entry = op.primitive is objects.store and not variables(op.args[1])
        if is_one_entry and op.args[2] and not isinstance(example, types.CellType):
            self._keep(tiers.keep_attribute, source, op.args[1])
        elif isinstance(example, types.CellType) and runtime.objects.entries(example):
            self._keep(tiers.keep_attribute, source, "cell_contents")
        elif is_one_entry and type(example) is dict:
            self._keep(tiers.keep_entry, source, op.args[1])
        elif type(example) is list and op.primitive is objects.append:
            self._keep(tiers.keep_length, source)
        elif type(example) in (list, dict, deque, defaultdict):
            self._keep(tiers.keep_contents, source)
        else:
            raise _Irreversible

    def _draw(self, op: Op) -> None:
        for source in self._reached(generator_of(op)):
            if type(source.example) not in GENERATORS:
                raise _Irreversible
            self._keep(tiers.keep_state, source)

    def visit(self, op: Op) -> None:
        primitive = op.primitive
        if primitive.effect is Effect.WRITE:
            for source in self._reached(op.args[0]):
                if source.example.size > _COPIES * max(self._rw.sizes.most, LARGE):  # such as a replay buffer
                    raise _Irreversible
                self._keep(tiers.keep_elements, source)
        elif primitive.effect is Effect.STORE:
            for source in self._reached(op.args[0]):
                self._store(op, source)
        elif primitive.draws:
            self._draw(op)
        elif primitive is objects.report and not op.results:
            self.changes.reports = True
        elif not self._is_repeatable(op):
            raise _Irreversible

    def _made_by(self, value: Any) -> Op | None:
        op = self._rw.definition.get(value) if isinstance(value, Var) else None
        return self._made_by(op.args[0]) if is_op(op, objects.expect) else op

    def _spelled_out(self, var: Var) -> Any:
        """A container that is made for one call, as a literal."""
        op = self._rw.definition.get(var)
        if not (is_op(op, objects.new) and op.args[0] in (list, tuple, dict) and self._rw.counts[var] == 1):
            return var
        items = map_operand(self._spelled_out, op.args[1])
        return items if op.args[0] is dict else list(items.values())

    def _only_computes(self, callee: Any, args: tuple, kwargs: dict) -> bool | None:
        callee, args = unwrapped(callee, args)
        made = self._made_by(args[0]) if args else None
        if is_op(made, objects.query):  # a second run makes this iterator anew
            maker = made.args[1][0] if made.args[0] is runtime.forward else made.args[0]
            if maker is runtime.indexable and (callee is runtime.has_item or callee is operator.getitem):
                return True
            if callee is runtime.indexable and maker is runtime.call_method and holds_values(_class(made.args[1][0])):
                return True
        return only_computes(callee, *map_operand(self._spelled_out, (args, kwargs)))

    def _is_repeatable(self, op: Op) -> bool:
        primitive = op.primitive
        if primitive in (objects.call, objects.query):  # a split call answers for itself, when it is resolved
            is_split = self._rw.function.shared or any(op.args[0] is known for known in _MARKERS)  # or about to be
            verdict = is_split or self._only_computes(*op.args)
            if not verdict and primitive is objects.query and (verdict is None or _may_be_followed(*op.args[:2])):
                self.changes.doubtful.append(op)
                return True
            return bool(verdict)
        if primitive is objects.observe:
            return _is_check(op)
        if primitive in (objects.enter, objects.leave):
            return op.args[0] in (None, np.errstate, runtime.recomputed) or op.args[2] == objects.HANDLER
        return primitive in (custom_rules.fork, objects.refuse, objects.expect) or not (
            op.results or primitive.derivative is RuleKind.COLLECTIVE
        )


def find_changes(rw: Rewriter, inputs: Inputs) -> Changes | None:
    """None if the function may do something that cannot be undone."""
    acting = [
        op
        for op in rw.ops
        if op.primitive.effect not in (Effect.PURE, Effect.LOAD) and op.primitive is not objects.hold
    ]
    if not acting:
        return Changes()
    finder = _Finder(rw, inputs)
    try:
        for op in acting:
            finder.visit(op)
    except _Irreversible:
        return None
    return finder.changes
