"""Finds the calls and loads that no derivative can reach. They run as written, and have no adjoint.

Activity takes all escaped memory for one variable. This walk tells, in order, when a derivative first gets into it.
"""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Collection
from typing import Any

from ... import runtime
from ...analysis.aliases import Aliases, closure, holds_array, item_type
from ...frontend.calls import purity
from ...frontend.calls.repeatable import holds_values, only_computes
from ...frontend.parsing.origins import is_library, module_name
from ...ir.nodes import Function, Loop, Node, Op, Var, is_op, variables
from ...ir.primitive import Aliasing, Effect, RuleKind
from ...ir.types import Numeric, Object
from ...rules.core import custom_rules, objects
from ...runtime.objects import unwrapped

_CALLS = (objects.call, objects.query)
_READS = (*_CALLS, objects.load, objects.expect)
_PLAIN_HELPERS = (runtime.call_method, runtime.attempt, runtime.apply, runtime.real_scalar, runtime.keys_of)
_PLAIN_HELPERS += (runtime.indexable, runtime.has_item, runtime.as_sequence)  # type: ignore[assignment]
_NAMES = "add sub mul truediv floordiv mod pow matmul".split()
_ARITHMETIC = tuple(getattr(operator, name) for name in _NAMES)
_IN_PLACE = tuple(getattr(operator, f"i{name}") for name in _NAMES)
_ON_ITEMS = (runtime.indexable, runtime.has_item, operator.getitem, *_IN_PLACE)  # these take iterators too


class _Leak(enum.IntEnum):
    """Where a derivative may be, outside the function's own values."""

    NOWHERE = 0
    CONTAINERS = 1  # in the user's lists, dicts and attributes, which a library's own values do not lead to
    ANYWHERE = 2


class Constancy:
    """A *sealed* value leads to none of the user's containers or code. A *fresh* one shares memory with no constant."""

    def __init__(self, function: Function, aliases: Aliases, seeds: Collection[Var]) -> None:
        self._aliases, self._seeds = aliases, seeds
        self._varied, self._leak = set(seeds), _Leak.NOWHERE
        self._shared: set[Var] = set()  # containers that have another name
        self._unsealed: set[Var] = set()
        self._is_mixed = False  # a container of the function's may hold one of the user's
        self._stale: set[Var] = set()  # objects that are not fresh
        self.constant: set[Op] = set()
        if not function.shared and (aliases.has_calls or aliases.has_loads):
            self._block(function.body)
        # These stay constant to the end, so what they give needs no shadow either.
        self.apart = {op for op in self.constant if op.primitive is not objects.call and self._is_out_of_reach(op)}

    def _is_sealed(self, operand: Any) -> bool:
        if type(operand) is Var:
            found = item_type(operand.type)
            cls = getattr(found, "cls", None)
            is_made = self._aliases.born.get(operand, -1) >= 0 and not (self._is_mixed or operand in self._unsealed)
            return isinstance(found, Numeric) or cls is str or holds_values(cls) or is_made
        if type(operand) in (tuple, list, dict):
            return all(map(self._is_sealed, operand.values() if type(operand) is dict else operand))
        is_code = callable(operand) or isinstance(operand, types.ModuleType)
        return not is_code or is_library(operand) or holds_values(operand)

    def _runs_no_user_code(self, op: Op) -> bool:
        if not self._is_sealed(op.args):
            return False
        return op.primitive not in _CALLS or _callee(op) in _ON_ITEMS or only_computes(*op.args) is not False

    def _is_out_of_reach(self, op: Op) -> bool:
        return self._leak is _Leak.NOWHERE or (self._leak is _Leak.CONTAINERS and self._runs_no_user_code(op))

    def _is_fresh(self, operand: Any) -> bool:
        if type(operand) is not Var:
            return True
        if isinstance(item_type(operand.type), Numeric):
            return not holds_array(operand)
        return self._aliases.born.get(operand, -1) >= 0 and operand not in self._stale

    def _keeps_to_itself(self, op: Op) -> bool:
        """Whether a call on varied operands leaves their derivative nowhere but in its result."""
        callee, args, kwargs = op.args
        if not self._runs_no_user_code(op):
            return False
        if _callee(op) in _IN_PLACE:
            return self._is_fresh(args[0])
        is_method = callee is runtime.call_method
        return purity.is_pure_method(args[1], kwargs) if is_method else only_computes(*op.args) is not False

    def _state(self) -> tuple:
        return self._leak, self._is_mixed, *map(len, (self._varied, self._shared, self._unsealed, self._stale))

    def _block(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node, Op):
                self._operation(node)
                continue
            before = None
            while before != (before := self._state()):
                self._transfer(node)
                for block in node.blocks:
                    self._block(block)
                self._transfer(node)
                before = before if isinstance(node, Loop) else self._state()

    def _transfer(self, node: Node) -> None:
        for source, target in node.transfers:
            self._shared.update(variables(source))
            self._vary([target] * (not self._varied.isdisjoint(variables(source))))
            self._unsealed.update([target] * (not self._is_sealed(source)))
            self._stale.update([target] * (not self._is_fresh(source)))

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
        is_plain = primitive in _READS or primitive is objects.new
        self._unsealed.update(() if is_plain and self._runs_no_user_code(op) else op.results)
        if primitive.effect is Effect.STORE and not self._is_sealed(op.args[1:]):
            self._is_mixed = True  # the container may have other names
        is_arithmetic = primitive in _CALLS and _callee(op) in (*_ARITHMETIC, *_IN_PLACE) and self._is_sealed(op.args)
        if not (is_arithmetic and (_callee(op) in _ARITHMETIC or self._is_fresh(op.args[1][0]))):
            self._stale.update(op.results)
        if not is_arithmetic and primitive.aliasing is Aliasing.ESCAPE and primitive is not objects.load:
            self._stale.update(operands)  # something may now view them
        if not is_varied:
            return
        if primitive.effect is Effect.WRITE:
            self._write(op.args[0])
        elif primitive.effect is Effect.STORE:
            self._store(op.args[0])
        elif primitive is objects.call and self._keeps_to_itself(op):
            self._vary(variables(op.args[1][:1]) if _callee(op) in _IN_PLACE else ())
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


def _callee(op: Op) -> Any:
    """The callee if it is a function, which can be compared with others."""
    return op.args[0] if isinstance(op.args[0], (types.FunctionType, types.BuiltinFunctionType)) else None


def _holders(op: Op) -> list[Var]:
    """The results of an operation without a derivative that may hold what it was given, as a list of keys does."""
    return [var for var in op.results if not isinstance(var.type, Numeric)]


def _is_bookkeeping(callee: Any, args: tuple) -> bool:
    """Whether a call is this package's own, such as a half of a split call."""
    callee, args = unwrapped(callee, args)
    is_plain = type(callee) is Var or any(callee is known for known in _PLAIN_HELPERS)
    return not is_plain and module_name(callee).startswith("tangent_diff")
