"""Finds the ties whose side of a branch lacks a dependence that the other side has."""

from __future__ import annotations

import operator
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ir.nodes import UNSET, Function, If, Loop, Node, Op, Var, operations, type_of, variables
from ...ir.primitive import Effect
from ...ir.types import UNKNOWN, Numeric, Object
from ...rules.core import arithmetic, logic, objects, reductions
from ...rules.core.signs import is_nonnegative
from ...runtime import call_method, with_constants
from ...runtime.libraries import is_scipys
from ...runtime.ties import Digest
from ..autodiff.activity import Activity
from .dependence import Dependence

_NEGATIONS = (logic.negation, logic.logical_not, logic.invert)
_ZERO_ALIKE = {arithmetic.absolute, arithmetic.fabs, arithmetic.sqrt, reductions.root_of_squares}
_ZERO_ALIKE |= {each.math_twin for each in _ZERO_ALIKE if each.math_twin} | {arithmetic.to_float}
_FINDS_EQUAL: dict[Any, bool] = {operator.eq: True, operator.ne: False, np.array_equal: True, np.array_equiv: True}
_FINDS_EQUAL |= {np.equal: True, np.not_equal: False}
_GIVES_NUMBERS = (operator.getitem, getattr, operator.add, operator.sub, operator.mul, operator.truediv, float)


@dataclass(eq=False)
class Tie:
    test: Op
    sides: tuple[Any, Any]
    outcome: bool  # of the test, where they are equal
    is_exact: bool = False  # its slope cannot be rounding error from cancellation
    decides: list[tuple[If | Loop, bool]] = field(default_factory=list)  # with the side that equality takes


def _may_be_float(operand: Any) -> bool:
    found = type_of(operand)
    return (
        found.inexact if isinstance(found, Numeric) else found in (UNKNOWN, Object(tuple), Object(str), Object(Digest))
    )


def _comparison(op: Op | None, made: dict[Var, Op]) -> tuple[Any, Any, bool] | None:
    """(left, right, the result where they are equal), if the operation tests that."""
    if op is None or op.derived or not op.args:
        return None
    primitive, args = op.primitive, op.args

    def of_operand(operand: Any) -> Any:
        """The truth of a mask is that of its comparison, and a number is true unless it is zero."""
        if not isinstance(operand, Var):
            return None
        inner = made.get(operand)
        if (found := _comparison(inner, made)) or not _may_be_float(operand):
            return found
        is_called = inner is not None and inner.primitive in (objects.call, objects.query)
        return None if inner and is_called and inner.args[0] not in _GIVES_NUMBERS else (operand, 0, False)

    if primitive in (logic.equal, logic.not_equal):
        return (args[0], args[1], primitive is logic.equal) if op.is_test else None
    if primitive in (reductions.any_of, reductions.all_of) or (primitive is logic.truth and op.is_test):
        return of_operand(args[0])
    if primitive is objects.expect:
        return _comparison(made.get(args[0]), made)
    if primitive is objects.has_key:
        return (args[0], 0, True) if op.is_test else None
    if primitive not in (objects.call, objects.query, objects.foreign, objects.observe) or type(args[1]) is not tuple:
        return None
    callee, operands = (args[1][1], args[1][2:]) if args[0] is with_constants else args[:2]
    outcome = next((found for known, found in _FINDS_EQUAL.items() if callee is known), None)
    if outcome is not None and len(operands) > 1:
        is_word = any(each is None or isinstance(each, str) for each in operands[:2])
        return None if is_word else (operands[0], operands[1], outcome)
    is_reduction = callee is call_method and operands[1] in ("any", "all")
    return of_operand(operands[0]) if is_reduction or any(callee is each for each in (bool, np.any, np.all)) else None


def _without_slope(left: Any, right: Any, made: dict[Var, Op]) -> Any:
    """The compared values, simplified. None if a nonnegative value such as a square, flat at 0, is compared with 0."""
    left, right = (left, right) if isinstance(left, Var) else (right, left)
    if isinstance(right, Var) or not isinstance(type_of(right), Numeric) or right != 0:
        return left, right
    while (op := made.get(left)) is not None and op.primitive in _ZERO_ALIKE and isinstance(op.args[0], Var):
        left = op.args[0]
    return None if is_nonnegative(left, made.get) else (left, right)


def _candidates(function: Function) -> dict[Var, Tie]:
    ops = operations(function.body)
    made, found = {var: op for op in ops for var in op.results}, {}
    for op in ops:
        if len(op.results) == 1 and logic.is_boolean(Var(op.result.type)) or _is_device_flag(op):
            if (compared := _comparison(op, made)) and any(map(_may_be_float, variables(compared[:2]))):
                if sides := _without_slope(*compared[:2], made):
                    found[op.result] = Tie(op, sides, compared[2])
    return found


def _is_device_flag(op: Op) -> bool:
    found = op.result.type if len(op.results) == 1 else None
    return isinstance(found, Numeric) and found.device and found.dtype.kind == "b" and not found.ndim


def _kind(operand: Any) -> str:
    return operand.type.dtype.kind if isinstance(operand, Var) and isinstance(operand.type, Numeric) else ""


class _Search:
    """Follows each tie through the booleans derived from it, to the branches that test them."""

    def __init__(self, ties: dict[Var, Tie], dependence: Dependence, activity: Activity) -> None:
        self._dependence, self._activity = dependence, activity
        self._flags: dict[Var, set[tuple[Tie, bool]]] = {var: {(tie, tie.outcome)} for var, tie in ties.items()}

    def _of(self, operand: Any) -> set[tuple[Tie, bool]]:
        return self._flags.get(operand, set()) if isinstance(operand, Var) else set()

    def block(self, nodes: list[Node], carried: set[Var]) -> None:
        for node in nodes:
            if isinstance(node, If):
                self._branch(node, carried)
            elif isinstance(node, Loop):
                self._loop(node, carried | {carry.param for carry in node.carries})
            elif node.results and node.result not in self._flags:
                if node.primitive in (*_NEGATIONS, logic.truth, logic.both, logic.either, arithmetic.identity):
                    flips = node.primitive in _NEGATIONS
                    self._flags[node.result] = {(t, on != flips) for arg in node.args for t, on in self._of(arg)}

    def _effects(self, nodes: list[Node]) -> list:
        """The values that a block writes into active arrays or containers."""
        is_active, found = self._activity.is_active, []
        for op in operations(nodes):
            if op.primitive.effect is Effect.WRITE and is_active(op.args[0]):
                found.append(op.args[2])
            elif op.primitive.effect is Effect.STORE and self._activity.heap_is_active:
                found.append(op.args[1:])
        return found

    def _branch(self, node: If, carried: set[Var]) -> None:
        self.block(node.then, carried)
        self.block(node.otherwise, carried)
        tested, pairs = self._of(node.condition), []
        if tested:
            given = [(m.then, m.otherwise) for m in node.merges if self._activity.is_active(m.result)]
            one_sided = [pair for pair in given if any(side is UNSET for side in pair)]
            rest = [
                [self._effects(side), [pair[k] for pair in one_sided]]
                for k, side in enumerate((node.then, node.otherwise))
            ]
            pairs = [*(pair for pair in given if not any(side is UNSET for side in pair)), tuple(rest)]
        for tie, side in tested:
            # SciPy's special cases were not written for their slopes, and the user cannot correct them.
            is_doubtful = tie.test.location is not None and is_scipys(tie.test.location.file) and bool(variables(pairs))
            # If `cache.get(key)` gives None, the caller goes on to compute from the key.
            missed = tie.sides[0] if tie.test.primitive is objects.has_key else None
            ends = [(pair[not side], missed if pair[side] is None else pair[side]) for pair in pairs]
            is_doubtful |= any(_kind(taken) == "f" and _kind(other) == "c" for taken, other in ends)  # it drops `.imag`
            if is_doubtful or any(self._dependence.is_left_out(tie.sides, *pair, carried) for pair in ends):
                tie.decides.append((node, side))
        for merge in node.merges:
            found = self._of(merge.then) | self._of(merge.otherwise)
            for tie, side in tested:
                own, other = (merge.then, merge.otherwise)[:: 1 if side else -1]
                if type(own) is bool and own is not other:
                    found.add((tie, own))
                elif type(other) is bool and isinstance(own, Var):
                    found.add((tie, not other))
            self._flags[merge.result] = found

    def _loop(self, node: Loop, carried: set[Var]) -> None:
        self.block(node.body, carried)
        for carry in node.carries:
            self._flags[carry.result] = self._of(carry.initial) | self._of(carry.next)
        is_while = node.bounds is None and isinstance(node.enter, Var)
        if is_while and any(self._activity.is_active(carry.result) for carry in node.carries):
            # Equality ends the loop, so it leaves out whatever more iterations would have done.
            for tie in {tie for tie, side in self._of(node.enter) | self._of(node.go_on) if not side}:
                tie.decides.append((node, False))


def find_ties(function: Function, seeds: Collection[Var]) -> list[tuple[Tie, set[Var]]]:
    """The ties that decide a branch or loop, each with the inputs that its two sides are computed from."""
    if not (ties := _candidates(function)):
        return []
    activity = Activity(function, seeds)
    ties = {var: tie for var, tie in ties.items() if any(map(activity.is_varied, variables(tie.sides)))}
    if not ties:
        return []
    dependence = Dependence(function, activity.aliases, activity, seeds)
    are_double = all(getattr(seed.type, "dtype", float) == np.float64 for seed in seeds)
    for tie in ties.values():
        tie.is_exact = are_double and dependence.is_chain(tie.sides)
    _Search(ties, dependence, activity).block(function.body, set())
    return [(tie, dependence.roots(tie.sides)) for tie in ties.values() if tie.decides]
