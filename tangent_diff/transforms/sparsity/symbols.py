"""Does the elementwise steps of a linear map on symbols: a value is a sum of *ports* times coefficients.

A port is what some other step has given. Only the coefficients are computed, and the replay is told where they lie.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...analysis.aliases import holds_array
from ...ir.builder import Builder
from ...ir.nodes import If, Loop, Merge, Op, Read, Record, Var, numeric_type, variables
from ...ir.primitive import Aliasing
from ...ir.types import FLOAT64, Kind, Numeric, Tape, broadcast_shapes, is_array_type
from ...rules.core import arithmetic, creation, indexing, shapes
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ...rules.core.selection import select
from ...rules.table import has_unit_slope
from ..autodiff.activity import Activity
from ..rewriter import Rewriter
from .keys import Scope, require
from .replay import NODE, SCALAR, Replay

_GROWTH, _FREE_STEPS = 5, 100  # the coefficients may take this many steps for each of the pullback, and these more


@dataclass(eq=False)
class _Port:
    source: Var  # in the pullback
    nodes: Any


class _Factor(NamedTuple):
    number: float
    var: Any = None


_Sum = dict[_Port, _Factor]


@dataclass
class _Table:
    """Holds the scalar coefficients of a loop, a row for each."""

    made: Op
    labels: Var
    height: int = 0


def is_stretched(have: Any, want: Any) -> bool:
    shapes = (getattr(each, "shape", ())[::-1] for each in (have, want))
    return any(own == 1 != dim for own, dim in itertools.zip_longest(*shapes, fillvalue=1))


class Symbols(Replay):
    def __init__(self, rw: Rewriter, activity: Activity) -> None:
        super().__init__(rw.function, activity)
        self._counts, self._steps_left = rw.counts, _FREE_STEPS + _GROWTH * len(rw.ops)
        self._reads = [read.tape for node in rw.every_node if isinstance(node, Loop) for read in node.reads]
        self.sums: dict[Var, _Sum] = {}  # for a tape, its ports and coefficients are tapes too
        self._ports: dict[Var, _Port] = {}
        self._tables: dict[Scope, _Table] = {}
        self.values: list[Any] = []  # the coefficients, and tables of them
        self.flow: dict[Var, list[Var]] = defaultdict(list)  # where each value goes
        self.stretched: set[Var] = set()  # each element may go to very many

    # Sums of ports

    def _compute(self, primitive: Any, *args: Any) -> Any:
        if (step := (primitive, *args)) in self.scope.known:
            return self.scope.known[step]
        self._steps_left -= 1
        require(self._steps_left > 0)
        return self.scope.known.setdefault(step, self.insert(primitive, *args, derived=1))

    def terms_of(self, operand: Any) -> _Sum:
        if not self.follows(operand):
            return {}  # the map is linear, so this is a zero
        if operand in self.sums:
            return self.sums[operand]
        if self.is_memory(operand):
            return {_Port(operand, self.emit(arithmetic.copy, self.nodes(operand), "K")): _Factor(1.0)}
        return {self._ports.setdefault(operand, _Port(operand, self.nodes(operand))): _Factor(1.0)}

    def _plain(self, factor: _Factor) -> Any:
        if factor.var is None:
            return factor.number
        if abs(factor.number) == 1:
            return factor.var if factor.number == 1 else self._compute(negative, factor.var)
        return self._compute(multiply, factor.number, factor.var)

    def _added(self, first: _Sum, second: _Sum) -> _Sum:
        found = dict(first)
        for port, factor in second.items():
            if (other := found.get(port)) is None:
                found[port] = factor
            elif other.var is factor.var:
                found[port] = _Factor(other.number + factor.number, factor.var)
            elif abs(other.number) == abs(factor.number) and None not in (other.var, factor.var):
                primitive = add if other.number == factor.number else subtract
                found[port] = _Factor(other.number, self._compute(primitive, other.var, factor.var))
            else:
                other, factor = sorted((other, factor), key=lambda each: each.number < 0)
                parts = self._plain(other), self._plain(_Factor(abs(factor.number), factor.var))
                found[port] = _Factor(1.0, self._compute(add if factor.number >= 0 else subtract, *parts))
        return found

    def scaled(self, terms: _Sum, primitive: Any, by: Any) -> _Sum:
        if not isinstance(by, Var):
            require(np.ndim(by) == 0 and np.isrealobj(by) and np.isfinite(by) and (by or primitive is multiply))
            ratio = float(by) if primitive is multiply else 1 / float(by)
            return {port: _Factor(number * ratio, var) for port, (number, var) in terms.items()}
        require(not self.follows(by) and not self.aliases.is_mutable(by) and numeric_type(by).dtype.kind != "c")
        if numeric_type(by).kind is Kind.PYTHON or numeric_type(by).dtype != FLOAT64.dtype:
            by = self._compute(arithmetic.cast, by, FLOAT64.dtype)  # a Python float would raise at a pole

        def times(var: Any) -> Any:
            return by if var is None and primitive is multiply else self._compute(primitive, var or 1.0, by)

        return {port: _Factor(number, times(var)) for port, (number, var) in terms.items()}

    def elementwise(self, op: Op) -> _Sum | None:
        primitive, args = op.primitive, op.args
        if primitive in (add, subtract):
            second = self.terms_of(args[1])
            return self._added(
                self.terms_of(args[0]), second if primitive is add else self.scaled(second, multiply, -1)
            )
        if primitive is negative:
            return self.scaled(self.terms_of(args[0]), multiply, -1)
        if primitive in (multiply, divide):
            linear, by = args if self.follows(args[0]) or primitive is divide else args[::-1]
            return self.scaled(self.terms_of(linear), primitive, by)
        if primitive is select:
            require(not self.aliases.is_mutable(args[0]) if isinstance(args[0], Var) else False)
            first, second = self.terms_of(args[1]), self.terms_of(args[2])
            sides = {
                port: [self._plain(each.get(port, _Factor(0.0))) for each in (first, second)] for port in first | second
            }
            return {port: _Factor(1.0, self._compute(select, args[0], *pair)) for port, pair in sides.items()}
        is_view = primitive.aliasing is Aliasing.VIEW and self.is_memory(op.result)
        return self.terms_of(args[0]) if has_unit_slope(primitive) and not is_view else None

    def keep(self, var: Var, terms: _Sum) -> None:
        self.sums[var] = terms
        for port in terms:
            self.flow[port.source].append(var)
            self.stretched.update([port.source] * is_stretched(port.source.type, var.type))

    # From sums to nodes

    def _lifted(self, var: Var, scope: Scope) -> Var:
        """The positions of a coefficient that is made outside any loop."""
        found = numeric_type(var)
        while isinstance(owner := scope.owner, If) and scope.parent:
            is_then, merged = scope.block is owner.then, Var(found)
            other = Builder(owner.otherwise if is_then else owner.then)
            unused = other.emit(creation.zeros, (0,) * found.ndim, found.dtype) if is_array_type(found) else 0.0
            owner.merges.append(Merge(var, unused, merged) if is_then else Merge(unused, var, merged))
            var, scope = merged, scope.parent
        self.values.append(var)
        with self.inside(self.top):
            return self.ask("coefficient", len(self.values) - 1, like=var if found.ndim else 0)

    def _new_table(self, outer: Scope, ranges: list[tuple]) -> _Table:
        require(all(self.homes.get(bound) in {None, *_around(outer)} for bound in variables(ranges)))
        with self.inside(outer):
            counts = [self.insert(shapes.larger, self.insert(subtract, stop, start), 0) for start, stop, _ in ranges]
            table = self.insert(creation.empty, (Var(SCALAR), *counts), FLOAT64.dtype)  # its height comes later
        table.name, table.named = "coefficients", True
        made = next(node for node in outer.block if isinstance(node, Op) and table in node.results)
        return _Table(made, self._lifted(table, outer))

    def _in_table(self, var: Var, scopes: list[Scope]) -> Var:
        """The position of a coefficient that is made in these loops."""
        loops: list[Any] = [scope.owner for scope in scopes]
        require(not holds_array(var) and all(loop.index and loop.bounds[2] == 1 for loop in loops))
        if scopes[-1] not in self._tables:
            assert scopes[0].parent is not None
            self._tables[scopes[-1]] = self._new_table(scopes[0].parent, [loop.bounds for loop in loops])
        table = self._tables[scopes[-1]]
        made, row, table.height = table.made, table.height, table.height + 1
        made.args = (table.height, *made.args[0][1:]), made.args[1]
        made.result.type = creation.empty.infer(*made.args)

        def place(emit: Any, pairs: list) -> tuple:
            return row, *(index if start == 0 else emit(subtract, index, start) for index, start in pairs)

        pairs = [(loop.index, loop.bounds[0]) for loop in loops]
        self.insert(indexing.assign, made.result, place(self.insert, pairs), var, derived=1)
        return self.emit(indexing.gather, table.labels, place(self.emit, self.value(pairs)))

    def _label(self, var: Var) -> Var:
        with self.inside(home := self.home(var)):
            if (self, var) not in home.known:
                loops = [scope for scope in _around(home)[::-1] if isinstance(scope.owner, Loop)]
                home.known[self, var] = self._in_table(var, loops) if loops else self._lifted(var, home)
        return home.known[self, var]

    def _combined(self, terms: _Sum, like: Var, is_fresh: bool = False) -> Any:
        parts = [(port.nodes, number, *([self._label(var)] if var else ())) for port, (number, var) in terms.items()]
        if len(parts) == 1 and parts[0][1:] == (1.0,) and not is_fresh:
            return self.spread(parts[0][0], like)
        types = [numeric_type(var) for var in variables(parts)]
        shape = broadcast_shapes(*(each.shape for each in types))
        whole = Var(Numeric(NODE, shape)) if any(map(is_array_type, types)) else 0
        return self.spread(self.ask("combined", *parts, like=whole) if parts else 0, like)

    def closed(self, terms: _Sum, found: Any, user: Var) -> Any:
        """New nodes for a sum that has no variable of its own."""
        self.keep(var := Var(found), terms)
        self.flow[var].append(user)
        return self._combined(terms, var, True)

    def nodes(self, operand: Any) -> Any:
        if isinstance(operand, Var) and operand in self.sums and operand not in self.twins:
            require(not operand.optional)
            with self.inside(self.home(operand)):
                self.define(operand, self._combined(self.sums[operand], operand))
        return super().nodes(operand)

    # Tapes

    def record(self, record: Record, scope: Scope) -> None:
        """A tape that is only read keeps its sums as symbols."""
        is_plain = isinstance(record.value, Var) and record.value in self.sums and not holds_array(record.value)
        if not (is_plain and self._counts[record.tape] == self._reads.count(record.tape)):
            return super().record(record, scope)
        assert isinstance(scope.owner, Loop) and scope.loop
        terms = {}
        for port, (number, var) in self.sums[record.value].items():
            if port not in scope.known:
                scope.loop.records.append(Record(port.nodes, tape := Var(Tape(SCALAR), "tape")))
                scope.known[port] = _Port(port.source, tape)
            if var is not None and (Tape, var) not in scope.known:
                scope.owner.records.append(Record(var, tape := Var(Tape(var.type), "tape")))
                scope.known[Tape, var] = tape
            terms[scope.known[port]] = _Factor(number, var and scope.known[Tape, var])
        self.sums[record.tape] = terms
        return None

    def read(self, read: Read, scope: Scope) -> None:
        if read.tape not in self.sums:
            return super().read(read, scope)
        assert isinstance(scope.owner, Loop) and scope.loop
        terms = {}
        for port, (number, tape) in self.sums[read.tape].items():
            if port not in scope.known:
                scope.known[port] = _Port(port.source, Var(SCALAR, "nodes"))
                scope.loop.reads.append(Read(port.nodes, scope.known[port].nodes))
            if tape is not None and (Read, tape) not in scope.known:
                scope.known[Read, tape] = Var(tape.type.item, "slope")
                scope.owner.reads.append(Read(tape, scope.known[Read, tape]))
            terms[scope.known[port]] = _Factor(number, tape and scope.known[Read, tape])
        return self.keep(read.param, terms)


def _around(scope: Scope | None) -> list[Scope]:
    """This scope and those around it, from the inside out."""
    return [scope, *_around(scope.parent)] if scope else []
