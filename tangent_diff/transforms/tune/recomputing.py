"""Chooses what a compiled loop tapes and what its reversal computes again, by a minimum cut of its body.

In machine code, a few steps of arithmetic cost less than writing their result to memory and reading it back.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple, cast

from ...analysis.sizes import shape_of
from ...ir.nodes import Loop, Node, Op, Record, Var, map_operand, numeric_type, operations, uses, variables
from ...ir.primitive import Effect, Operands
from ...ir.types import Numeric
from ...rules.core import arithmetic, indexing, shapes
from ...rules.core.selection import clamp, maximum, minimum, select
from ..rewriter import Rewriter
from .tapes import Route, carry_along, find_routes

# Cycles for each element. Other functions may round differently in a vector and outside one, so they are not repeated.
_TAPED, _COPIED, _ENTRY = 4.0, 1.0, 60.0
_FREE = (indexing.view, shapes.transposed, *shapes.MEASURES, arithmetic.snapshot)
_CHEAP = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative, arithmetic.square)
_COSTS = dict.fromkeys((*_CHEAP, arithmetic.absolute, arithmetic.cast, select, clamp, maximum, minimum), 0.4)
_COSTS |= {arithmetic.divide: 2.0, arithmetic.sqrt: 3.0, indexing.gather: 0.6, **dict.fromkeys(_FREE, 0.0)}
_SOURCE, _SINK = "computed in the forward loop", "needed in the backward loop"


def _reachable(capacity: dict[Hashable, dict[Hashable, float]]) -> set[Hashable]:
    """The source's side of a minimum cut, by the method of Edmonds and Karp."""
    while True:
        before: dict[Hashable, Hashable] = {_SOURCE: None}
        pending = deque[Hashable]([_SOURCE])
        while pending and _SINK not in before:
            for other, room in capacity[node := pending.popleft()].items():
                if room > 1e-9 and other not in before:
                    before[other] = node
                    pending.append(other)
        if _SINK not in before:
            return set(before)
        path, node = list[tuple](), _SINK
        while node is not _SOURCE:
            path.append((before[node], node))
            node = before[node]
        flow = min(capacity[one][other] for one, other in path)
        for one, other in path:
            capacity[one][other] -= flow
            capacity[other][one] = capacity[other].get(one, 0) + flow


class _Value(NamedTuple):
    """A variable. If it is overwritten later, `reader` is a node that sees these contents."""

    var: Var
    reader: Node | None = None


class _Cut:
    def __init__(self, rw: Rewriter, routes: list[Route], blocks: dict[Any, list[list[Node]]]) -> None:
        self._rw, self._routes, self._blocks = rw, routes, blocks
        self._route = routes[0]
        self._forward, self._backward = (cast(Loop, step.node) for step in (self._route[0], self._route[-1]))
        self._made = {var: node for node in self._forward.body if isinstance(node, Op) for var in node.results}
        self._inner = {*self._forward.params, *(var for node in self._forward.body for var in node.results)}
        self._capacity: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)
        self._recipes: dict[_Value, tuple[Op, dict[Var, _Value]]] = {}
        self._readers: dict[Hashable, Node] = {}
        self._brought: dict[_Value, Var] = {}
        self._writes = [
            (k, rw.aliases.hit_by(op))
            for k, node in enumerate(self._forward.body)
            for op in operations([node])
            if op.primitive.effect is Effect.WRITE
        ]

    def _seen_by(self, var: Var, op: Op) -> _Value:
        aliases = self._rw.aliases
        if not aliases.written_after(var, op):
            return _Value(var)
        place, storage = self._forward.body.index(op), aliases.storage(var)
        version = sum(k < place and not hit.isdisjoint(storage) for k, hit in self._writes)
        reader = self._readers[var, version] = self._readers.get((var, version), op)
        return _Value(var, reader)

    def _cost(self, op: Op | None) -> float:
        """For each element, of computing the result again."""
        if op is None or op.tried or not all(isinstance(var.type, Numeric) for var in variables((op.args, op.results))):
            return math.inf
        found, formula = numeric_type(op.result), op.primitive.formula
        if op.primitive in (indexing.view, shapes.transposed):
            return 0.0
        if op.primitive in shapes.MEASURES and op.args[0] in self._inner:
            return math.inf
        if self._rw.aliases.has_identity(op.result) or (not found.ndim and found.dtype.kind == "b"):
            return math.inf
        if op.primitive is arithmetic.power and type(op.args[1]) in (int, float) and op.args[1] in (2, 3, 4):
            return 0.8
        if op.primitive is indexing.gather and found.ndim:
            return math.inf
        is_test = formula is not None and formula.operands in (Operands.COMPARED, Operands.TRUTH, Operands.BITS)
        return 0.4 if is_test else _COSTS.get(op.primitive, math.inf)

    def _outer_route(self, var: Var) -> Route | None:
        """How a value from outside gets to the backward loop: by no step, or by a route of an enclosing loop."""
        home = self._blocks.get(var, [self._rw.function.body])[-1]
        if any(home is block for block in self._blocks[self._backward]):
            return ()
        for k, (node, link) in enumerate(self._route):
            if k and type(link) is Record and node.blocks[0] is home:
                depths = [
                    sum({"Record": 1, "Read": -1}.get(type(s.link).__name__, 0) for s in self._route[k:end])
                    for end in range(k + 1, len(self._route) + 1)
                ]
                return self._route[k : k + 1 + depths.index(0)]
        return None

    def _is_index(self, var: Var) -> bool:
        return var is self._forward.index and self._backward.index is not None

    def _add(self, value: _Value) -> None:
        if (value, "in") in self._capacity:
            return
        var, sizes = value.var, self._rw.sizes
        elements, is_given = sizes.elements(var), var not in self._inner and self._outer_route(var) is not None
        size = elements * numeric_type(var).dtype.itemsize / 8
        saving = (_TAPED + _COPIED * (value.reader is not None)) * size + _ENTRY * bool(shape_of(var))
        op = self._made.get(var)
        cost = self._cost(op) * elements if elements else math.inf
        if value.reader is None and (is_given or self._is_index(var)):
            saving = 0.0
        elif op is not None and cost == 0 and op.primitive is not arithmetic.snapshot and shape_of(var):
            # A view keeps all of its array alive.
            saving = saving if value.reader or op.args[0] not in self._inner else max(saving, 1e6 * elements)
        self._capacity[value, "in"][value, "out"] = saving
        self._capacity[_SOURCE][value, "in"] = cost
        if op is not None and cost < math.inf:
            is_view = op.primitive in (indexing.view, shapes.transposed)
            reader: Any = value.reader if is_view else None if op.primitive in shapes.MEASURES else op
            operands = {
                each: _Value(each) if reader is None else self._seen_by(each, reader) for each in variables(op.args)
            }
            self._recipes[value] = op, operands
            for operand in operands.values():
                self._add(operand)
                self._capacity[operand, "out"][value, "in"] = math.inf

    def _bring(self, value: _Value, kept: set[Hashable], nodes: list[Node]) -> Var:
        """The value in the backward loop."""
        if value in self._brought:
            return self._brought[value]
        var, reader = value
        if (value, "in") not in kept:
            op, operands = self._recipes[value]
            given = {each: self._bring(operand, kept, nodes) for each, operand in operands.items()}
            found = given[op.args[0]] if op.primitive is arithmetic.snapshot else replace(var, became=None)
            if op.primitive is not arithmetic.snapshot:
                nodes.append(replace(op, args=map_operand(given.__getitem__, op.args), results=[found], may_fail=False))
        elif reader is not None:
            self._forward.body.insert(
                self._place(value), Op(arithmetic.snapshot, (var,), [copy := Var(var.type, var.name)])
            )
            found = carry_along(self._route, copy)
        elif self._is_index(var):
            found = cast(Var, self._backward.index)
        else:
            route = None if var in self._inner else self._outer_route(var)
            found = carry_along(self._route if route is None else route, var)
        return self._brought.setdefault(value, found)

    def _place(self, value: _Value) -> int:
        return self._forward.body.index(cast(Node, value.reader))

    def run(self) -> None:
        needed = {route[-1].link.param: _Value(route[0].link.value) for route in self._routes}
        for value in needed.values():
            self._add(value)
            self._capacity[value, "out"][_SINK] = math.inf
        kept, body = _reachable(self._capacity), self._backward.body
        self._brought = {value: param for param, value in needed.items() if (value, "in") in kept}
        pending = {param: value for param, value in needed.items() if (value, "in") not in kept}
        rebuilt: list[Node] = []
        for node in [*body, None]:
            for param in uses([node]) if node else variables(self._backward.exit_operands):
                if param in pending:
                    self._rw.replace(param, self._bring(pending.pop(param), kept, rebuilt))
            rebuilt += [node] if node else []
        self._rw.update(body, rebuilt)


def _enclosing(rw: Rewriter) -> dict[Any, list[list[Node]]]:
    """The blocks around each node and each variable, outermost first."""
    found: dict[Any, list[list[Node]]] = {}

    def visit(block: list[Node], around: list[list[Node]]) -> None:
        for node in block:
            found.update(dict.fromkeys([node, *node.results], around))
            for inner in node.blocks:
                found.update(dict.fromkeys(node.params, [*around, inner]))
                visit(inner, [*around, inner])

    visit(rw.function.body, [rw.function.body])
    return found


def _depth(route: Route) -> int:
    return sum(type(step.link) is Record for step in route)


def recompute(rw: Rewriter, is_compiled: Callable[[Loop], bool], tidy: Callable[[], Any]) -> None:
    """Inner loops go first, since what they compute again may need values from the loops around them."""
    for depth in range(max(map(_depth, find_routes(rw)), default=0), 0, -1):
        pairs: dict[tuple, list[Route]] = defaultdict(list)
        for route in find_routes(rw):
            value, param = route[0].link.value, route[-1].link.param
            is_plain = isinstance(value, Var) and isinstance(value.type, Numeric) and not value.optional
            if _depth(route) == depth and is_plain and is_compiled(route[0].node) and is_compiled(route[-1].node):  # type: ignore[arg-type]
                if not rw.aliases.is_mutable(param):
                    pairs[tuple(step.node for step in route)].append(route)
        blocks = _enclosing(rw) if pairs else {}
        for routes in pairs.values():
            _Cut(rw, routes, blocks).run()
        tidy()
