"""Finds the calls and loads that no derivative can reach. They run as written, and have no adjoint.

Activity takes all escaped memory for one variable. This walk tells, in order, when a derivative first gets into it.
"""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import Any

from ... import runtime
from ...analysis.aliases import Aliases, closure, holds_array, item_type
from ...frontend.calls.repeatable import holds_values
from ...frontend.parsing.origins import is_library, module_name
from ...ir.nodes import Function, Loop, Node, Op, Var, is_op, variables
from ...ir.primitive import Effect, RuleKind
from ...ir.types import Numeric, Object
from ...rules.core import custom_rules, objects

_CALLS = (objects.call, objects.query)
_READS = (*_CALLS, objects.load, objects.expect)
_PLAIN_HELPERS = (runtime.call_method, runtime.attempt, runtime.apply, runtime.real_scalar, runtime.keys_of)
_PLAIN_HELPERS += (runtime.indexable, runtime.has_item, runtime.as_sequence)  # type: ignore[assignment]


class _Leak(enum.IntEnum):
    """Where a derivative may be, outside the function's own values."""

    NOWHERE = 0
    CONTAINERS = 1  # in the user's lists, dicts and attributes, which a library's own values do not lead to
    ANYWHERE = 2


class Constancy:
    def __init__(self, function: Function, aliases: Aliases, seeds: Collection[Var]) -> None:
        self._aliases, self._seeds = aliases, seeds
        self._varied, self._leak = set(seeds), _Leak.NOWHERE
        self._shared: set[Var] = set()  # containers that have another name
        self._sealed: dict[Var, bool] = {}  # whether a variable leads to none of the user's containers
        self.constant: set[Op] = set()
        if not function.shared and (aliases.has_calls or aliases.has_loads):
            self._block(function.body)
        # These stay constant to the end, so what they give needs no shadow either.
        self.apart = {op for op in self.constant if op.primitive is not objects.call and self._is_out_of_reach(op)}

    def _is_sealed(self, operand: Any) -> bool:
        if type(operand) is Var:
            found = item_type(operand.type)
            cls = getattr(found, "cls", None)
            return self._sealed.get(operand, isinstance(found, Numeric) or cls is str or holds_values(cls))
        if type(operand) in (tuple, list, dict):
            return all(map(self._is_sealed, operand.values() if type(operand) is dict else operand))
        return not callable(operand) or is_library(operand) or holds_values(operand)

    def _is_out_of_reach(self, op: Op) -> bool:
        is_sealed = self._leak is _Leak.CONTAINERS and op.primitive is not objects.call and self._is_sealed(op.args)
        return self._leak is _Leak.NOWHERE or is_sealed

    def _block(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node, Op):
                self._operation(node)
                continue
            before = None
            while before != (now := (len(self._varied), len(self._shared), self._leak)):
                self._transfer(node)
                for block in node.blocks:
                    self._block(block)
                self._transfer(node)
                before = now if isinstance(node, Loop) else (len(self._varied), len(self._shared), self._leak)

    def _transfer(self, node: Node) -> None:
        for source, target in node.transfers:
            self._shared.update(variables(source))
            self._vary([target] * (not self._varied.isdisjoint(variables(source))))

    def _vary(self, results: Any) -> None:
        self._varied.update(var for var in results if getattr(item_type(var.type), "inexact", True))

    def _leaks(self, leak: _Leak) -> None:
        self._leak = max(self._leak, leak)

    def _is_varied(self, var: Var) -> bool:
        if var in self._varied:
            return True
        if holds_array(var):
            return self._leak is _Leak.ANYWHERE and self._aliases.is_exposed(var)
        return self._leak > _Leak.NOWHERE and isinstance(item_type(var.type), Object) and not self._is_sealed(var)

    def _operation(self, op: Op) -> None:
        primitive, operands = op.primitive, variables(op.args)
        is_varied = any(map(self._is_varied, operands)) or custom_rules.is_collective(op)
        if primitive is not objects.load:
            self._shared.update(operands[1:] if primitive.effect is Effect.STORE else operands)
        if primitive in _READS:
            is_ours = primitive in _CALLS and _is_bookkeeping(op.args[0], op.args[1])
            is_varied = is_varied or is_ours or not self._is_out_of_reach(op)
            self.constant.discard(op) if is_varied else self.constant.add(op)
        if primitive in _READS or primitive is objects.new:
            is_sealed = not is_varied and primitive is not objects.call and self._is_sealed(op.args)
            self._sealed.update({var: True for var in op.results if is_sealed})
        if primitive.effect is Effect.STORE and not self._is_sealed(op.args[1:]):
            self._sealed[op.args[0]] = False
        if not is_varied:
            return
        if primitive.effect is Effect.WRITE:
            self._write(op.args[0])
        elif primitive.effect is Effect.STORE:
            self._store(op.args[0])
        elif primitive.effect is Effect.CALL or primitive is objects.report or self._sends(op):
            self._leaks(_Leak.ANYWHERE)
        self._vary(op.results if primitive.derivative is not RuleKind.ZERO else _holders(op))

    def _sends(self, op: Op) -> bool:
        """Whether a call that writes no memory may yet put a derivative in a file, or where a rule's function can."""
        if op.primitive is objects.observe:
            return op.args[0] is runtime.call_untouched
        is_text = any(var.type == Object(str) and var in self._varied for var in variables(op.args))
        return op.primitive is objects.query and (is_text or op.args[0] is runtime.call_untouched)

    def _write(self, target: Var) -> None:
        aliases = self._aliases
        family = closure(closure([target], aliases.parents), aliases.children)
        self._vary(family)
        if any(var in aliases.escaping or var in aliases.loaded or var in aliases.inputs for var in family):
            self._leaks(_Leak.ANYWHERE)
        elif any(var in self._seeds for var in family):  # the caller's array has other names
            self._leaks(_Leak.ANYWHERE)

    def _store(self, target: Any) -> None:
        made = self._aliases.definition.get(target)
        self._vary(variables(target))
        if is_op(made, objects.new):
            self._leaks(_Leak.ANYWHERE if target in self._shared else _Leak.NOWHERE)
        else:
            is_input = made is None and self._aliases.born.get(target, -1) < 0
            self._leaks(_Leak.CONTAINERS if is_input else _Leak.ANYWHERE)


def _holders(op: Op) -> list[Var]:
    """The results of an operation without a derivative that may hold what it was given, as a list of keys does."""
    return [var for var in op.results if not isinstance(var.type, Numeric)]


def _is_bookkeeping(callee: Any, args: tuple) -> bool:
    """Whether a call is this package's own, such as a half of a split call."""
    if callee is runtime.attempt:
        return _is_bookkeeping(args[1], args[2:])
    is_plain = type(callee) is Var or any(callee is known for known in _PLAIN_HELPERS)
    return not is_plain and module_name(callee).startswith("tangent_diff")
