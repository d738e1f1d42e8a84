"""Finds at run time whether the two sides of a tie that has decided a branch differ in slope.

The forward pass adds up the differences at such ties, each with a weight of its own. If there was one, a second
backward pass takes the gradient of that sum. Its value is zero, and nothing needs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...frontend.interpreter import expand_rule
from ...ir.builder import Builder
from ...ir.cloning import clone
from ...ir.nodes import Carry, Function, If, Loop, Merge, Node, Op, Var, operations, type_of, variables, walk
from ...ir.primitive import Effect, Primitive
from ...ir.types import FLOAT64, INT, Numeric
from ...rules.core import arithmetic, custom_rules, logic, objects, ties
from ...runtime.errors import DifferentiationError, Location
from ...runtime.libraries import is_scipys
from ..autodiff.careful import Care
from ..autodiff.reverse import Backward, reverse
from .finding import Tie

# Keeps the sum and the bit mask of tied lines alive while the function is reversed for its own result.
_TALLY = Primitive("tally", lambda *operands: None, lambda py, *totals: None, effect=Effect.OBSERVE)
_CONVERGED = 2.0**-10  # the weight of a tie that ends a loop: small, since a converged iteration's slopes are inexact
_EXACT = 2.0**200  # the weight of an exact tie, for which any nonzero slope counts
_MOST_LINES = 60

State = dict[Any, Any]  # {tie: its sum of differences, until a branch uses it}, plus the keys below
_SUM, _COUNT, _LINES = "gaps", "ties", "tied"


@dataclass
class Probe:
    node: If
    slopes: list[Any]  # one for each seed, within the branch; None if the slope is not known
    shadow: Any
    tied: Any  # a bit for each of `places`
    places: tuple  # (file, line, function)
    is_known: bool = True


def _place(location: Location) -> tuple:
    """(file, line, function), repeated for the calls that lead from the user's code into SciPy's."""
    outer = _place(location.caller) if location.caller and is_scipys(location.file) else ()
    return *outer, location.file, location.line, location.function


class Tally:
    """Instruments the forward pass to accumulate the weighted differences at ties."""

    def __init__(self, function: Function, found: Sequence[Tie], device: bool) -> None:
        self._function, self._device = function, device
        self._tests = {tie.test: tie for tie in found}
        self._decided: dict[Node, list[tuple[Tie, bool]]] = {}
        for tie in found:
            for node, side in tie.decides:
                self._decided.setdefault(node, []).append((tie, side))
        lines = [_place(tie.test.location) for tie in found if tie.test.location]
        self._places = tuple(dict.fromkeys(lines))[:_MOST_LINES]
        self._builder, self._number = Builder(device=device), replace(FLOAT64, device=device)
        state = self._block(function.body, {**dict.fromkeys(found, 0.0), _SUM: 0.0, _COUNT: 0, _LINES: 0})
        self._tally = Op(_TALLY, (state[_SUM], state[_LINES]), [])
        function.body.append(self._tally)

    def _var(self, key: Any) -> Var:
        return Var(INT if key in (_COUNT, _LINES) else self._number, key if isinstance(key, str) else "gap")

    def _is_involved(self, node: Node) -> bool:
        return any(each in self._tests or each in self._decided for each in walk([node]))

    def _block(self, nodes: list[Node], state: State) -> State:
        with self._builder.into([]) as threaded:
            for node in nodes:
                if isinstance(node, Loop) and self._is_involved(node):
                    state = self._loop(node, state)
                    continue
                threaded.append(node)
                if isinstance(node, If) and self._is_involved(node):
                    state = self._branch(node, state)
                elif node in self._tests:
                    state = self._test(self._tests[node], state)  # type: ignore[index]
        nodes[:] = threaded
        return state

    def _joined(self, node: If, then: State, otherwise: State) -> State:
        merges = {
            key: Merge(then[key], otherwise[key], self._var(key)) for key in then if then[key] is not otherwise[key]
        }
        node.merges += merges.values()
        return then | {key: merge.result for key, merge in merges.items()}

    def _test(self, tie: Tie, state: State) -> State:
        emit, node = self._builder.emit, If(tie.test.result, [], [], [])
        self._builder.nodes.append(node)
        with self._builder.into(node.then if tie.outcome else node.otherwise):
            if all(isinstance(type_of(side), Numeric) for side in tie.sides):
                gap = expand_rule(self._builder, ties.gap, tie.sides)
            else:
                gap = emit(objects.query, ties.gap_between, tie.sides, {}, type_=self._number)
            weight = expand_rule(self._builder, ties.weight, (state[_COUNT],))
            total = emit(arithmetic.add, state[tie], emit(arithmetic.multiply, weight, gap))
            equal = state | {tie: total, _COUNT: emit(arithmetic.add, state[_COUNT], 1)}
        return self._joined(node, *(equal, state)[:: 1 if tie.outcome else -1])

    def _taken(self, node: Node, side: bool, state: State) -> State:
        emit, state = self._builder.emit, dict(state)
        for tie, tied_side in self._decided.get(node, ()):
            if tied_side is side:
                location = tie.test.location
                place = location and _place(location)
                weight = _EXACT if tie.is_exact else _CONVERGED if _ends_a_loop(node, self._function) else 1.0
                state[_SUM] = emit(arithmetic.add, state[_SUM], emit(arithmetic.multiply, weight, state[tie]))
                bit = 1 << (self._places.index(place) if place in self._places else _MOST_LINES)
                state[_LINES] = emit(logic.either, state[_LINES], bit) if len(self._places) > 1 else bit
            if len(tie.decides) == 1:
                state[tie] = 0.0
        return state

    def _branch(self, node: If, state: State) -> State:
        ends = []
        for side, nodes in ((True, node.then), (False, node.otherwise)):
            after = self._block(nodes, state)
            with self._builder.into(nodes):
                ends.append(self._taken(node, side, after))
        return self._joined(node, *ends)

    def _loop(self, node: Loop, state: State) -> State:
        carries = {key: Carry(value, self._var(key), None, self._var(key)) for key, value in state.items()}
        after = self._block(node.body, {key: carry.param for key, carry in carries.items()})
        changing = {key: carry for key, carry in carries.items() if after[key] is not carry.param}
        for key, carry in carries.items():
            carry.next = after[key]
        node.carries += carries.values()
        self._builder.nodes.append(node)
        state = state | {key: carry.result for key, carry in changing.items()}
        if node not in self._decided:
            return state
        self._builder.nodes.append(tied := If(self._builder.emit(logic.greater, state[_COUNT], 0), [], [], []))
        with self._builder.into(tied.then):
            return self._joined(tied, self._taken(node, False, state), state)

    def probe(self, seeds: Sequence[Var], main: Backward, care: Care | None, shadow: Var | None = None) -> Probe:
        """The second backward pass, once the function has been reversed for its result."""
        function, (total, tied) = self._function, self._tally.args
        function.body.remove(self._tally)
        builder = Builder(function.body)
        node = If(builder.emit(logic.not_equal, tied, 0), [], [], [])
        probed = replace(function, result=total)
        if not _can_be_reversed(probed, seeds, self._device):
            return Probe(node, [None] * len(seeds), None, tied, self._places, False)
        found = reverse(probed, seeds, 1.0, self._device, shadow, runs_hooks=False, again=main, care=care)
        node.then += found.nodes
        return Probe(node, found.gradients, found.shadow if found.may_refuse else None, tied, self._places)


def _ends_a_loop(node: Node, function: Function) -> bool:
    if isinstance(node, Loop):
        return True
    loops = [each for each in walk(function.body) if isinstance(each, Loop) and each.go_on is not True]
    return any(node in walk(loop.body) and any(map(_is_float, loop.carries)) for loop in loops)


def _is_float(carry: Carry) -> bool:
    return bool(variables(carry.next)) and getattr(carry.result.type, "inexact", True)


def _can_be_reversed(function: Function, seeds: Sequence[Var], device: bool) -> bool:
    """False if the probe needs other processes, or if a trial reversal meets a missing or nonlinear rule."""
    ops = operations(function.body)
    if any(map(custom_rules.is_collective, ops)):
        return False
    count = sum(isinstance(node, Op) and bool(node.results) and node.result in seeds for node in function.body)
    copy = clone(replace(function, result=(function.result, list(seeds) * bool(count))))
    try:
        reverse(replace(copy, result=copy.result[0]), copy.result[1] or seeds, 1.0, device, runs_hooks=False)
    except DifferentiationError:
        return False
    return True
