"""Reads the entries of a matrix off a pullback that only moves, scales and adds, so that it needs no colours.

Elementwise steps are done on symbols. All others are replayed once on a graph, which gives the entries that each
coefficient goes to. That works if no path leads through two coefficients with such a step between them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...analysis.aliases import closure
from ...ir.builder import Builder
from ...ir.cloning import instantiate
from ...ir.nodes import Function, Node, Op, Var, numeric_type, operations, variables, walk
from ...ir.primitive import Aliasing, Effect
from ...ir.types import Numeric, is_array_type
from ...rules.core import creation, indexing, objects, products, reductions, shapes
from ...rules.core.arithmetic import multiply
from ...rules.core.custom_rules import Callback
from ...rules.table import has_unit_slope
from .. import pipeline
from ..autodiff.activity import Activity
from ..rewriter import Rewriter
from . import rules
from .keys import Untraceable, require
from .symbols import Symbols, is_stretched

_SUMS = (reductions.summed, shapes.unbroadcast)


class Coefficients(NamedTuple):
    nodes: list[Node]
    values: list[Any]
    find: Callback  # takes a graph and the key
    key: list[Var]


class _Reader(Symbols):
    def __init__(self, rw: Rewriter, seed: Var) -> None:
        super().__init__(rw, Activity(rw.function, {seed: None}))
        self._seed = seed
        self._totals: set[Var] = set()  # each element may be the sum of very many

    def operation(self, op: Op) -> None:
        primitive, given = op.primitive, list(filter(self.follows, variables(op.args)))
        require(all(numeric_type(var).dtype.kind == "f" for var in op.results if isinstance(var.type, Numeric)))
        if primitive in (indexing.assign, indexing.accumulate):
            return self._write(op)
        require(len(op.results) == 1 and isinstance(op.result.type, Numeric))
        if op.result is self._seed:
            nodes = self.tell("inputs", self.value(op.args[0]), like=Var(numeric_type(op.result)))
            return self.define(op.result, nodes)
        if primitive.fill == 0:
            return self.define(op.result, self.zeros(op))
        if (terms := self.elementwise(op)) is not None:
            if not self.is_memory(op.result):
                return self.keep(op.result, terms)
            return self.define(op.result, self.closed(terms, op.result.type, op.result))
        for var in given:
            self.flow[var].append(op.result)
        rule = rules.moved if has_unit_slope(primitive) else rules.rule_for(primitive)
        if primitive is products.matmul and not numeric_type(op.result).ndim:
            linear, by = op.args if self.follows(op.args[0]) else op.args[::-1]
            self._totals.add(op.result)
            terms = self.scaled(self.terms_of(linear), multiply, by)
            return self.define(op.result, self.ask("total", self.closed(terms, linear.type, op.result)))
        require(given and (primitive in _SUMS or rule in (rules.moved, rules.by_transpose)))
        is_picked = primitive is indexing.gather and indexing.may_repeat(op.args[1])
        is_spread = primitive.core == 0 and is_stretched(given[0].type, op.result.type)
        self.stretched.update(given if is_picked or is_spread else ())
        self._totals.update([op.result] * (primitive in _SUMS))
        return self.define(op.result, rule(self, op, *op.args))

    def _write(self, op: Op) -> None:
        target, index, value = op.args[:3]
        nodes = self.nodes(value) if self.follows(value) else 0
        self.flow[value if self.follows(value) else target].append(target)
        if op.primitive is indexing.assign:
            self.emit(indexing.assign, self.nodes(target), self.value(index), nodes)
        elif isinstance(nodes, Var):
            self.write("add_at", target, index, nodes)
        if self.follows(value) and is_stretched(value.type, indexing.infer_index(target, index)):
            self.stretched.add(value)

    def check(self, body: list[Node]) -> None:
        """Each entry must be linear in the coefficients, and have no more terms than a pass would take steps."""
        flow = self.flow
        for node in walk(body):
            pairs = [pair for pair in node.transfers if self.follows(pair[0]) and pair[1] not in self.sums]
            for source, target in pairs:
                flow[source].append(target)
            self._totals.update(carry.result for carry in getattr(node, "carries", ()) if self.follows(carry.result))
        for var, parents in self.aliases.parents.items():
            for parent in parents if self.is_memory(var) else ():
                flow[var].append(parent)
        varying = [var for var, terms in self.sums.items() if any(factor.var for factor in terms.values())]
        scaled = {port.source for var in varying for port, factor in self.sums[var].items() if factor.var}
        require(scaled.isdisjoint(closure(varying, flow)) and self.stretched.isdisjoint(closure(self._totals, flow)))


def _only_computes(op: Op) -> bool:
    is_silencer = op.primitive in (objects.enter, objects.leave) and op.args[0] is np.errstate
    return is_silencer or (
        op.primitive.effect in (Effect.PURE, Effect.WRITE) and op.primitive.aliasing is not Aliasing.ESCAPE
    )


def coefficients_of(pullback: Function, result: Any, name: str) -> Coefficients | None:
    """For a pullback with one parameter, which is the cotangent of `result`, and one gradient."""
    found, first = numeric_type(result), Builder(derived=1)
    if not isinstance(result, Var) or found.dtype.kind != "f":
        return None
    lengths = tuple(first.emit(shapes.dimension, result, axis) for axis in range(found.ndim))
    seed = first.emit(creation.zeros, lengths, found.dtype, type_=found.array(found.shape))
    code = instantiate(pullback, [seed if is_array_type(found) else first.emit(indexing.gather, seed, ())])
    pipeline.tidy(rw := Rewriter(Function(code.body, code.result[0])), "dead_code folding dead_code")
    function = Function(first.nodes + rw.function.body, rw.function.result)
    if not all(map(_only_computes, operations(function.body))):
        return None
    try:
        reader = _Reader(Rewriter(function), seed)
        reader.block()
        outputs = reader.nodes(function.result)
        reader.check(function.body)
    except Untraceable:
        return None
    return Coefficients(function.body, reader.values, *reader.finished(outputs, name))
