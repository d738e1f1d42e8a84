"""Constant folding, algebraic identities, common subexpressions, and branches that are already decided."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...ir.builder import NOT_FOLDED, fold
from ...ir.nodes import (
    UNSET,
    Attempt,
    Carry,
    If,
    Loop,
    Node,
    Op,
    Var,
    is_op,
    map_operand,
    numeric_type,
    operations,
    type_of,
    variables,
)
from ...ir.primitive import Aliasing, Effect, Primitive
from ...ir.types import BOOL, FLOAT64, Kind, Numeric, is_array_type
from ...rules.core import arithmetic, indexing, logic, objects, shapes
from ..rewriter import Rewriter
from .identities import IDENTITIES

_CHANGES_ARRAYS = (Effect.WRITE, Effect.CALL)
_NARROW = set(map(np.dtype, "efF"))
_ARITHMETIC = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.divide)


def _is_array_of_doubles(operand: Any) -> bool:
    return type(operand) is Var and is_array_type(operand.type) and numeric_type(operand).dtype == np.float64


def key_of(operand: Any) -> Hashable:
    """Equal only for operands that are interchangeable, unlike 1 and 1.0, or 0.0 and -0.0."""
    kind: Any = type(operand)
    if kind is Var:
        return operand
    if kind in (tuple, list):
        return kind, *map(key_of, operand)
    if kind in (slice, dict):
        return kind, key_of(list(operand.items()) if kind is dict else [operand.start, operand.stop, operand.step])
    is_plain = isinstance(type_of(operand), Numeric) or isinstance(operand, str) or kind.__module__ == "numpy.dtypes"
    return kind, repr(operand) if is_plain else id(operand)


def _can_stand_for(operand: Any, var: Var) -> bool:
    have, want = type_of(operand), var.type
    if not (isinstance(have, Numeric) and isinstance(want, Numeric)):
        return False
    is_scalar = have.kind is Kind.PYTHON and want.kind is Kind.SCALAR and want.dtype.kind == "b"
    if have.guess and not want.guess:  # the operand's class is uncertain, and the operation fixes it
        return False
    same_side = have.device == want.device or want.kind is not Kind.ARRAY
    return (have.dtype, have.ndim) == (want.dtype, want.ndim) and (have.kind is want.kind or is_scalar) and same_side


class _Folder:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self.final, self.operands = rw, rw.final, rw.operands
        self._aliases, self._definition = rw.aliases, rw.definition
        self._compared = set(variables([op.args for op in rw.ops if op.primitive is logic.same_object]))
        self._known: dict[Hashable, Any] = {}
        self._epoch = 0  # advances whenever an array may be written
        self._nodes: list[Node] = []
        self._current: Op
        self.has_more = False  # a carried value became constant while its loop was folded, so run again

    def _replace(self, var: Var, operand: Any) -> None:
        self._rw.replace(var, operand)
        if isinstance(operand, Var) and not operand.named and operand in self._definition:
            if var.named or operand.name is None:
                operand.name, operand.named = var.name, var.named

    def _forward(self, var: Var, operand: Any) -> None:
        """Replace a merged or carried variable whose only source is `operand`."""
        if operand is UNSET:
            self._nodes.append(Op(objects.unset, (), [unset := Var(var.type, var.name, optional=True)]))
            operand = unset
        elif type(operand) is float and var.type == FLOAT64 and not numeric_type(var).guess:
            dtypes = {getattr(each.type, "dtype", None) for each in self._definition}
            operand = np.float64(operand) if dtypes & _NARROW else operand  # Python's float would not widen those
        self._replace(var, operand)

    def emit(self, primitive: Primitive, *args: Any) -> Any:
        op = Op(primitive, args, [Var(primitive.infer(*args))], self._current.location, self._current.derived)
        self._definition[op.result] = op
        self._operation(op)
        return self.final(op.result)

    def block(self, nodes: list[Node], condition: Any = None, outcome: bool = True) -> None:
        """Fold a block, given its branch condition. Facts learnt inside it are discarded at its end."""
        outer, self._nodes, count = self._nodes, [], len(self._known)
        if isinstance(condition, Var):
            self._known[condition] = outcome
        self._visit(nodes)
        self._rw.update(nodes, self._nodes)
        self._nodes = outer
        while len(self._known) > count:
            self._known.popitem()

    def _visit(self, nodes: list[Node]) -> None:
        for node in nodes:
            if self._rw.has_changed:
                node.rewrite_entry(self.final)
            if isinstance(node, Op):
                self._operation(node)
            elif isinstance(node, If):
                self._branch(node)
            else:
                self._loop(node)

    def _operation(self, op: Op) -> None:
        primitive, aliases = op.primitive, self._aliases
        self._epoch += primitive.effect in _CHANGES_ARRAYS
        if primitive is indexing.accumulate and self._nodes and self._repeats(self._nodes[-1], op):
            self._nodes.pop()
            self._current = op
            op.args = (*op.args[:2], self.emit(arithmetic.multiply, 2.0, op.args[2]), *op.args[3:])
            self._epoch += 1
        is_pure = primitive.effect is Effect.PURE and primitive.aliasing is not Aliasing.ESCAPE
        if not is_pure or op.tried or len(op.results) != 1:
            return self._nodes.append(op)
        constant = fold(primitive, op.args)
        if constant is not NOT_FOLDED or primitive is arithmetic.identity:
            return self._replace(op.result, op.args[0] if constant is NOT_FOLDED else constant)
        if primitive in _ARITHMETIC and any(map(_is_array_of_doubles, op.args)):
            op.args = tuple(float(x) if type(x) is np.float64 else x for x in op.args)  # the dtype stays float64
        is_view = primitive.aliasing is Aliasing.VIEW
        if op.result not in self._compared if is_view else not aliases.has_identity(op.result):
            self._current = op
            found = IDENTITIES[primitive](self, op) if primitive in IDENTITIES else None
            if found is not None and _can_stand_for(found, op.result):
                if self._is_steady(found, op):
                    return self._replace(op.result, found)
                if not is_view and op.derived:
                    return self._replace(op.result, self.emit(arithmetic.snapshot, found))
            timeless = is_view or primitive in shapes.MEASURES
            epoch: Hashable = self._epoch if not timeless and any(map(aliases.is_mutable, variables(op.args))) else None
            if primitive.creates:  # do not merge a cotangent's zeros with an equal array of the user's
                epoch = op.derived if epoch is None else (op.derived, epoch)
            commutes = primitive in (arithmetic.add, arithmetic.multiply)
            operands = frozenset(map(key_of, op.args)) if commutes else key_of(op.args)
            earlier = self._known.setdefault((primitive, operands, epoch), op.result)
            if earlier is not op.result and not (self._rw.function.recomputes and is_array_type(op.result.type)):
                return self._replace(op.result, earlier)
        return self._nodes.append(op)

    def _repeats(self, earlier: Node, update: Op) -> bool:
        """Whether a cotangent gets the same amount twice, as from `x @ x`."""
        if not (is_op(earlier, update.primitive) and update.derived and earlier.derived):
            return False
        target, _, amount = update.args[:3]
        if type(amount) is not Var or not numeric_type(amount).inexact or key_of(earlier.args) != key_of(update.args):
            return False
        return self._aliases.storage(amount).isdisjoint(self._aliases.storage(target))

    def _is_steady(self, found: Any, op: Op) -> bool:
        """Whether no later write can make `found` differ from the operation's result."""
        if not isinstance(found, Var) or op.primitive.aliasing is Aliasing.VIEW:
            return True
        return not self._aliases.is_mutable(found)

    def _tested(self, condition: Any) -> Any:
        inner = self.operands(condition, logic.truth)
        return inner[0] if inner and logic.is_boolean(inner[0]) else condition

    def _branch(self, node: If) -> None:
        before, node.condition = node.condition, self._tested(node.condition)
        while inner := self.operands(node.condition, logic.negation):
            node.condition, node.then, node.otherwise = self._tested(inner[0]), node.otherwise, node.then
            for merge in node.merges:
                merge.then, merge.otherwise = merge.otherwise, merge.then
        self._rw.has_changed |= node.condition is not before
        is_test = isinstance(node.condition, Var)
        decided = self._known.get(node.condition) if is_test else bool(node.condition)
        if isinstance(node.condition, Attempt):
            decided = None
        if decided is not None:
            self._visit(node.then if decided else node.otherwise)
            for merge in node.merges:
                self._forward(merge.result, merge.then if decided else merge.otherwise)
            return
        self.block(node.then, node.condition, True)
        self.block(node.otherwise, node.condition, False)
        node.rewrite_exit(self.final)
        self._nodes.append(node)
        kept: dict[Hashable, Any] = {}
        inside = {var for each in (*node.then, *node.otherwise) for var in each.results}
        for merge in node.merges:
            then, otherwise, test = merge.then, merge.otherwise, node.condition
            present = [side for side in (then, otherwise) if side is not UNSET]
            if len(set(map(key_of, present))) == 1 and inside.isdisjoint(variables(present)):
                self._replace(merge.result, present[0])
            elif is_test and (then is True or then is test) and (otherwise is False or otherwise is test):
                self._current = Op(logic.truth, (), [], node.location)
                is_python = type_of(node.condition) == BOOL or merge.result.type != BOOL
                self._replace(merge.result, node.condition if is_python else self.emit(logic.truth, node.condition))
            elif is_test and then is False and otherwise is True:
                self._current = Op(logic.negation, (), [], node.location)
                self._replace(merge.result, self.emit(logic.negation, node.condition))
            elif (first := kept.setdefault((key_of((then, otherwise)), merge.result.type), merge)) is not merge:
                self._replace(merge.result, first.result)
        node.merges = list(kept.values())

    def _is_constant(self, carry: Carry) -> bool:
        return carry.next is carry.param or key_of(map_operand(self.final, carry.next)) == key_of(carry.initial)

    def _loop(self, node: Loop) -> None:
        for carry in node.carries:
            if self._is_constant(carry):
                self._forward(carry.param, carry.initial)
                self._forward(carry.result, carry.param)
        node.carries = [carry for carry in node.carries if self.final(carry.param) is carry.param]
        node.reads = self._distinct(node.reads, "tape", "param")
        self._epoch += any(op.primitive.effect in _CHANGES_ARRAYS for op in operations(node.body))
        self.block(node.body)
        node.rewrite_exit(self.final)
        self.has_more |= any(map(self._is_constant, node.carries))
        tests = self._tested(node.enter), self._tested(node.go_on)
        self._rw.has_changed |= tests != (node.enter, node.go_on)
        node.enter, node.go_on = tests
        node.records = self._distinct(node.records, "value", "tape")
        self._nodes.append(node)

    def _distinct(self, entries: list, source: str, target: str) -> list:
        kept: dict[Hashable, Any] = {}
        for entry in entries:
            if (first := kept.setdefault(key_of(getattr(entry, source)), entry)) is not entry:
                self._rw.replace(getattr(entry, target), getattr(first, target))
        return list(kept.values())


def fold_operations(rw: Rewriter) -> None:
    (folder := _Folder(rw)).block(rw.function.body)
    rw.function.result = map_operand(rw.final, rw.function.result)
    rw.commit(substitutes=False)  # the folder has substituted as it went
    if folder.has_more:
        fold_operations(rw)
