"""Turns the inlined calls of a helper back into calls, of one forward and one backward function.

Any stretch of code that only computes can be taken out like this, so what the front end says of calls decides only
how the derivative reads.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..analysis.aliases import closure
from ..analysis.sizes import LARGE, Sizes, shape_of
from ..ir.builder import Builder
from ..ir.cloning import clone
from ..ir.nodes import (
    DerivativeName,
    Function,
    Loop,
    Node,
    Op,
    Var,
    free_variables,
    is_op,
    map_operand,
    numeric_type,
    operations,
    uses,
    variables,
    walk,
)
from ..ir.primitive import Aliasing, Effect, RuleKind
from ..ir.subroutines import INVOKE, TURN, Call, Subroutine
from ..ir.types import Dim, Length, Numeric, Tape, is_array_type, is_fixed, maybe_one
from ..rules.core import arithmetic, creation, indexing, objects, products, rows, selection, transcendental
from ..rules.core.custom_rules import is_marker
from ..runtime.errors import DifferentiationError, Location
from . import pipeline
from .autodiff.activity import Activity, is_inexact
from .autodiff.reverse import reverse
from .rewriter import Rewriter
from .simplify.folding import key_of

_LEAST_STEPS = 6  # array operations; a smaller helper reads as well inline, and its call would cost as much as its work
_SCALAR_STEP = 0.15  # the same, in terms of those
_MOST_PARAMETERS = 8  # of a helper that is called from only one place, where a function saves no lines
_SHORT_VECTOR = 6


@dataclass(eq=False)
class _Instance:
    call: Call
    block: list[Node]
    nodes: list[Node]
    loops: list[Loop]  # around it
    code: Function  # a copy without dead code, whose parameters are the inputs themselves
    outputs: list[Var]


def _steps(nodes: list[Node]) -> float:
    working = [
        op
        for op in operations(nodes)
        if (op.primitive.aliasing is Aliasing.FRESH or op.primitive is INVOKE) and any(map(is_inexact, op.results))
    ]
    return sum(1 if any(map(shape_of, variables((op.args, op.results)))) else _SCALAR_STEP for op in working)


def _only_computes(op: Op) -> bool:
    primitive = op.primitive
    if op.tried or is_marker(op) or primitive.derivative in (RuleKind.REFUSED, RuleKind.COLLECTIVE):
        return False
    if primitive is objects.throw:
        return True
    return primitive.effect in (Effect.PURE, Effect.WRITE) and primitive.aliasing is not Aliasing.ESCAPE


def _defined(function: Function) -> list[Var]:
    return [*function.params, *(var for node in walk(function.body) for var in (*node.params, *node.results))]


def _outline(function: Function) -> Hashable:
    """Equal for functions that differ only in their lengths."""
    numbers = {var: k for k, var in enumerate(_defined(function))}

    def kind(found: Any) -> Hashable:
        if not isinstance(found, Numeric):
            return kind(found.item) if isinstance(found, Tape) else found
        return found.dtype, found.kind, found.device, found.guess, *((d == 1, maybe_one(d)) for d in found.shape)

    def operands(operand: Any) -> Hashable:
        return key_of(map_operand(lambda var: ("%", numbers[var]), operand))

    steps = [
        (getattr(node, "primitive", None), *map(len, node.blocks), operands((node.entry_operands, node.exit_operands)))
        for node in walk(function.body)
    ]
    return *steps, *((kind(var.type), var.may_be_zero, var.optional) for var in numbers), operands(function.result)


def _within(location: Location | None, call: Call) -> Location | None:
    """A place in a helper, without the calls that lead to the helper. Those are on the stack when it runs."""
    if location is None or location is call.site:
        return None
    return replace(location, caller=_within(location.caller, call))


def _parameter_name(variants: tuple[Var, ...], instances: list[_Instance]) -> str | None:
    if name := next(
        (each.call.parameters[v] for each, v in zip(instances, variants, strict=True) if v in each.call.parameters),
        None,
    ):
        return name
    tails = zip(*(var.path[::-1] for var in variants), strict=False)
    shared = [keys[0] for keys in itertools.takewhile(lambda keys: len(set(keys)) == 1, tails)]
    return next((key for key in shared if type(key) is str), variants[0].name)


class _Extractor:
    def __init__(
        self, function: Function, calls: list[Call], seeds: Collection[Var], kept: list[Var], sizes: Sizes
    ) -> None:
        self._function, self._calls, self._kept, self._sizes = function, calls, kept, sizes
        self._activity = Activity(function, dict.fromkeys(seeds))
        self._seeds = set(seeds)
        self.estimates: dict[Dim, int] = {}
        self.dropped: list[Op] = []

    def run(self, levels: list[set[int]], device: bool) -> None:
        activity = self._activity
        if activity.heap_is_active or activity.aliases.has_calls or activity.aliases.has_loads:
            return
        for level in levels:
            self._counts = Counter([*uses(self._function.body), *variables(self._function.result), *self._kept])
            self._at_a_pole = self._before_poles()
            groups: dict[Hashable, list[_Instance]] = defaultdict(list)
            for instance in self._instances(self._function.body, level, []):
                groups[instance.call.code, _outline(instance.code), self._costly_gradients(instance)].append(instance)
            for instances in groups.values():
                if self._is_worth_a_function(instances):
                    self._extract(instances, device)

    def _before_poles(self) -> set[Var]:
        """Values under a logarithm or a select. The slopes of those stay finite only if they are reversed together."""
        ops = operations(self._function.body)
        passing = (indexing.gather, indexing.view, arithmetic.identity)
        sources = {op.result: op.args[:1] for op in ops if op.primitive in passing}
        guarded = [
            op.args[op.primitive is selection.select :]
            for op in ops
            if op.primitive in (transcendental.log, selection.select)
        ]
        return closure(variables(guarded), sources)

    def _instances(self, block: list[Node], level: set[int], loops: list[Loop]) -> Iterator[_Instance]:
        def owner(node: Node) -> int | None:
            is_head = is_op(node, rows.row, rows.piece) or not self._seeds.isdisjoint(node.results)
            return None if is_head else next((number for number in _calls_of(node) if number in level), None)

        spans = [(number, list(nodes)) for number, nodes in itertools.groupby(block, owner)]
        counts = Counter(number for number, _ in spans)
        for number, nodes in spans:
            if number is None:
                for node in nodes:
                    for inner in node.blocks:
                        yield from self._instances(inner, level, [*loops, node] if isinstance(node, Loop) else loops)
            elif counts[number] == 1 and _steps(nodes) >= _LEAST_STEPS:
                if instance := self._instance(self._calls[number], block, nodes, loops):
                    yield instance

    def _instance(self, call: Call, block: list[Node], nodes: list[Node], loops: list[Loop]) -> _Instance | None:
        activity, inside = self._activity, Counter(uses(nodes))
        outputs = [
            var for node in nodes for var in node.results if self._counts[var] > inside[var] or var in call.results
        ]
        outputs.sort(key=lambda var: [*call.results, var].index(var))
        if not any(map(activity.is_active, outputs)) or not self._at_a_pole.isdisjoint(outputs):
            return None
        pipeline.run_pass(rw := Rewriter(code := clone(Function(nodes, tuple(outputs), name=call.name))), "dead_code")
        code.params = sorted(free_variables(code.body), key=lambda var: [*call.parameters, var].index(var))
        for var in (*code.params, *outputs):
            if (
                not isinstance(var.type, Numeric)
                or var.optional
                or activity.aliases.is_mutable(var)
                or var in activity.region
            ):
                return None
        if not all(map(_only_computes, rw.ops)) or _steps(code.body) < _LEAST_STEPS:
            return None
        if not all(loop.is_rolled for loop in loops) and any(map(self._gains_in_a_loop, rw.ops)):
            return None
        return _Instance(call, block, nodes, loops, code, outputs)

    def _gains_in_a_loop(self, op: Op) -> bool:
        """Whether tuning a loop around it would do more than spare a call: stack its outer products, or use floats."""
        if op.primitive is products.matmul and any(len(shape_of(each)) == 1 for each in op.args):
            return True
        is_short = op.primitive is creation.assembled and self._sizes.elements(op.result) <= _SHORT_VECTOR
        return is_short or (op.primitive.is_math and self._activity.is_varied(op.result))

    def _costly_gradients(self, instance: _Instance) -> tuple | None:
        """Calls share a backward function even if some need fewer of its results, unless those cost much."""
        ops = operations(instance.code.body)
        if any(op.primitive is INVOKE or (op.primitive.multilinear and self._sizes.largest(op) >= LARGE) for op in ops):
            return tuple(self._activity.is_active(var) for var in instance.code.params)
        return None

    def _is_worth_a_function(self, instances: list[_Instance]) -> bool:
        first = instances[0]
        if len(instances) > 1:
            return True
        return any(loop.is_rolled for loop in first.loops) and len(first.code.params) <= _MOST_PARAMETERS

    def _common(self, dims: tuple) -> Any:
        """A length that equals another only if it does so in every call."""
        if None in dims:
            return None
        either = Length(("either", *dims), any(map(maybe_one, dims)), all(map(is_fixed, dims)))
        found = dims[0] if len(set(dims)) == 1 else either
        for dim in dims:
            self.estimates[dim] = self._sizes.length(dim)
            self.estimates[found] = max(self.estimates.get(found, 0), self.estimates[dim])
        return found

    def _general(self, types: tuple) -> Any:
        if isinstance(types[0], Tape):
            return Tape(self._general(tuple(each.item for each in types)))
        if not isinstance(types[0], Numeric):
            return types[0]
        shape = tuple(map(self._common, zip(*(each.shape for each in types), strict=True)))
        return replace(types[0], shape=shape, length=self._common(tuple(each.length for each in types)))

    def _template(self, instances: list[_Instance]) -> Function:
        """The code of the first call, with types and names that fit them all."""
        first, variants = instances[0], list(zip(*(_defined(each.code) for each in instances), strict=True))
        whole = clone(Function([Op(TURN, (), first.code.params), *first.code.body], first.code.result))
        function = Function(whole.body[1:], whole.result, whole.body[0].results, first.call.name)
        for var, alike in zip(_defined(function), variants, strict=True):
            var.type = self._general(tuple(each.type for each in alike))
        for var, alike in zip(function.params, variants, strict=False):
            is_fixed_leaf = (
                var.path and all(each.path == var.path for each in alike) and alike[0] not in first.call.parameters
            )
            var.name, var.named, var.path = _parameter_name(alike, instances), True, var.path if is_fixed_leaf else ()
        spare = (
            "result" if any(var.name == "out" for var in _defined(function) if var not in function.result) else "out"
        )
        for var, original in zip(function.result, first.outputs, strict=True):
            if original in first.call.results and var not in function.params:
                var.name, var.named = first.call.results[original] or spare, bool(first.call.results[original])
        for node in walk(function.body):
            node.location = _within(node.location, first.call)
        return function

    def _subroutine(self, instances: list[_Instance], device: bool) -> Subroutine | None:
        """None if a step has no derivative, since only the whole program can tell whether that matters."""
        function, is_active = self._template(instances), self._activity.is_active
        given = [
            k
            for k, alike in enumerate(zip(*(each.outputs for each in instances), strict=True))
            if any(map(is_active, alike))
        ]
        varied = zip(function.params, zip(*(each.code.params for each in instances), strict=True), strict=True)
        seeds = [var for var, alike in varied if any(map(is_active, alike))]
        outputs = function.result
        function.result = tuple(outputs[k] for k in given)
        cotangents = tuple(
            Var(
                _cotangent_type(var),
                DerivativeName("d_", var.name or "out", [Var(var.type, var.name, True), var]),
                True,
            )
            for var in function.result
        )
        try:
            found = reverse(function, seeds, cotangents, device)
        except DifferentiationError:
            return None
        if found.may_refuse:
            return None
        function.body += [Op(TURN, (outputs,), list(cotangents)), *found.nodes]
        builder = Builder(function.body, device, derived=1)
        gradients = {seed: d for seed, d in zip(seeds, found.gradients, strict=True) if found.activity.is_active(seed)}
        fresh = [
            builder.emit(arithmetic.snapshot, d) if is_array_type(seed.type) and shape_of(d) else d
            for seed, d in gradients.items()
        ]
        function.result = tuple(fresh) if fresh[1:] else fresh[0]
        pipeline.run(Rewriter(function), pipeline.Stage.SIMPLIFY)
        return Subroutine(function, given, [function.params.index(seed) for seed in gradients])

    def _extract(self, instances: list[_Instance], device: bool) -> None:
        if (subroutine := self._subroutine(instances, device)) is None:
            return
        for each in instances:
            ops, start = operations(each.nodes), each.block.index(each.nodes[0])
            call = Op(INVOKE, (subroutine, *each.code.params), each.outputs, each.call.site)
            call.may_fail = any(op.may_fail or op.primitive is objects.throw for op in ops)
            each.block[start : start + len(each.nodes)] = [call]
            self.dropped += ops
            for var in each.outputs:
                if each.call.results.get(var) == var.name or not var.named:
                    var.name, var.named = f"{each.call.name}_out", False


def _cotangent_type(var: Var) -> Numeric:
    found = numeric_type(var)
    return copy.copy(found) if found.ndim else found.shaped(())


def _calls_of(node: Node) -> Iterator[int]:
    """The inlined calls that a node is in, innermost first."""
    location = node.location
    while location is not None:
        yield from () if location.call is None else (location.call,)
        location = location.caller


def _levels(function: Function, calls: list[Call]) -> list[set[int]]:
    """The calls that may be worth a function, grouped so that each comes after those that it makes."""
    sizes, heights = Counter[int](), dict[int, int]()
    for op in operations(function.body):
        for height, number in enumerate(_calls_of(op)):
            sizes[number] += 1
            heights[number] = max(heights.get(number, 0), height)
    large = [number for number in sizes if sizes[number] >= _LEAST_STEPS]
    uses_of = Counter(calls[number].code for number in large)
    has_runs = any(isinstance(node, Loop) and node.is_rolled for node in walk(function.body))
    levels: dict[int, set[int]] = defaultdict(set)
    for number in large:
        if has_runs or uses_of[calls[number].code] > 1:
            levels[heights[number]].add(number)
    return [levels[height] for height in sorted(levels)]


def extract_helpers(
    rw: Rewriter, whole: list[Node], calls: list[Call], seeds: list[Var], kept: list[Var]
) -> tuple[dict[Dim, int], list[Op]]:
    """Returns the estimates of the lengths that have gone out of sight, and the operations that have."""
    assert rw.first_call is not None
    if not (levels := _levels(rw.function, calls)) or any(op.derived for op in rw.ops):
        return {}, []
    extractor = _Extractor(rw.function, calls, seeds, kept, Sizes(Function(whole, None), rw.first_call))
    extractor.run(levels, rw.first_call.device)
    return extractor.estimates, extractor.dropped
