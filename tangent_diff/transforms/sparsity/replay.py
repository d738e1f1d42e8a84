"""Replays a function's loops, branches and moves, with the nodes of a graph in the place of its floats."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.aliases import holds_array
from ...ir.nodes import (
    UNSET,
    Attempt,
    Carry,
    Function,
    If,
    Loop,
    Merge,
    Node,
    Op,
    Read,
    Record,
    Var,
    type_of,
    variables,
    walk,
)
from ...ir.primitive import Aliasing, Effect, Primitive
from ...ir.types import BOOL, Kind, Numeric, Object, Tape, Type, is_array_type, spans
from ...rules.core import creation, indexing
from ...rules.core.custom_rules import Callback
from .. import pipeline
from ..autodiff.activity import Activity, is_inexact
from ..rewriter import Rewriter
from .keys import Keys, Scope, Untraceable

NODE = np.dtype(np.int64)
SCALAR = Numeric(NODE, (), Kind.SCALAR)


def _typed_by_caller(*operands: Any) -> None:
    return None


def _spell_method(py: Any, graph: Any, name: str, *args: Any) -> Any:
    return graph.member(name)(*args)


def _spell_write(py: Any, target: Any, index: tuple, graph: Any, name: str, *args: Any) -> Any:
    parts = py.np.s_[index] if slice in map(type, index) else py.index(index)
    return graph.member(name)(target, parts, *args)


_ASK = Primitive("graph", _typed_by_caller, _spell_method, hint="nodes")
_TELL = replace(_ASK, effect=Effect.OBSERVE)
_VIEW = replace(_ASK, aliasing=Aliasing.MAYBE_VIEW)
_WRITE = Primitive("graph_write", _typed_by_caller, _spell_write, effect=Effect.WRITE, takes_unset=True)


def node_type(found: Type) -> Type:
    if isinstance(found, Tape):
        return Tape(node_type(found.item))
    if not isinstance(found, Numeric):
        return found
    return Numeric(NODE, found.shape, Kind.ARRAY) if found.kind is Kind.ARRAY else SCALAR


class Replay(Keys):
    """A subclass says what an operation does to the nodes."""

    def __init__(self, function: Function, activity: Activity) -> None:
        super().__init__(function, activity.aliases)
        self.activity, self.graph = activity, Var(Object(), "graph", True)

    def follows(self, operand: Any) -> bool:
        return isinstance(operand, Var) and is_inexact(operand) and self.activity.is_active(operand)

    def is_memory(self, operand: Any) -> bool:
        """Whether its nodes need an array of their own."""
        return any(var in self.activity.region or self.aliases.is_mutable(var) for var in variables(operand))

    def operation(self, op: Op) -> None:
        raise NotImplementedError

    def finished(self, result: Any, name: str) -> tuple[Callback, list]:
        """The replay as a function of a graph and a key, and the key."""
        function = Function(self.top.nodes, result, [], name)
        pipeline.tidy(rw := Rewriter(function), "dead_code")
        used = [var for var in self.passed if rw.counts[var]]
        function.params = [self.graph, *used]
        return Callback(function, is_final=True), [self.passed[var] for var in used]

    # What rules use

    def ask(self, name: str, *args: Any, like: Any = 0) -> Any:
        """Call a method of the graph, whose result has the shape of `like`."""
        return self.emit(_ASK, self.graph, name, *args, type_=node_type(type_of(like)))

    def tell(self, name: str, *args: Any, like: Any = None) -> Any:
        """The same for a call that must keep its place."""
        return self.emit(_TELL, self.graph, name, *args, type_=() if like is None else node_type(type_of(like)))

    def ask_for_view(self, name: str, *args: Any, like: Var) -> Any:
        return self.emit(_VIEW, self.graph, name, *args, type_=node_type(like.type))

    def write(self, name: str, target: Var, index: tuple, *args: Any) -> None:
        self.emit(_WRITE, self.nodes(target), self.value(index), self.graph, name, *args)

    def nothing(self, like: Any) -> Any:
        """Nodes that depend on no input."""
        if not isinstance(found := type_of(like), Numeric):
            if isinstance(found, Tape):
                raise Untraceable
            return None
        if found.kind is not Kind.ARRAY:
            return 0
        if getattr(like, "optional", False):
            raise Untraceable
        return self.emit(creation.zeros, self.shape(like), NODE, type_=node_type(found))

    def zeros(self, op: Op) -> Any:
        """Those of a new array that is filled with a constant."""
        shape = self.shape(op.args[0]) if op.primitive.reads_shape else self.value(op.args[0])
        return self.emit(creation.zeros, shape, NODE, type_=node_type(op.result.type))

    def nodes(self, operand: Any) -> Any:
        if type(operand) in (list, tuple):
            return type(operand)(map(self.nodes, operand))
        if operand is UNSET:
            return UNSET
        if not self.follows(operand):
            return self.nothing(operand)
        if operand not in self.twins:
            if operand in self.homes:
                raise Untraceable
            with self.inside(self.top):  # memory from outside, which may be written
                self.twins[operand] = self.nothing(operand)
        return self.twins[operand]

    def spread(self, nodes: Any, like: Var) -> Any:
        """The nodes, broadcast to the shape of `like`."""
        have, want = type_of(nodes), like.type
        assert isinstance(have, Numeric) and isinstance(want, Numeric)
        if not is_array_type(want):
            return self.emit(indexing.gather, nodes, ()) if is_array_type(have) else nodes
        if is_array_type(have) and have.ndim == want.ndim and all(map(spans, have.shape, want.shape)):
            return nodes
        return self.emit(creation.filled, nodes, self.shape(like), NODE, type_=node_type(want))

    def moved(self, op: Op) -> Any:
        """Replay an operation that only rearranges the elements of its first operand."""
        rest = [NODE if isinstance(each, np.dtype) else each for each in self.value(op.args[1:])]
        return self.emit(op.primitive, self.nodes(op.args[0]), *rest, type_=node_type(op.result.type))

    def define(self, var: Var, nodes: Any) -> None:
        self.twins[var] = nodes
        if isinstance(nodes, Var) and nodes.name is None:
            nodes.name, nodes.named = var.name and str(var.name), var.named

    # Control flow

    def _twin(self, var: Var) -> Var:
        self.twins[var] = Var(node_type(var.type), var.name and str(var.name), var.named, var.optional)
        return self.twins[var]

    def _matters(self, node: Node) -> bool:
        if any(map(self.follows, node.results)):
            return True
        changes = [op for op in walk([node]) if isinstance(op, Op) and op.primitive.effect is not Effect.PURE]
        return any(op.primitive.effect in (Effect.WRITE, Effect.STORE) and self.follows(op.args[0]) for op in changes)

    def block(self) -> None:
        for node in filter(self._matters, self.steps()):
            if isinstance(node, Op):
                self.operation(node)
            elif isinstance(node, If):
                self._branch(node)
            else:
                self._loop(node)

    def handed_on(self, source: Any, target: Var) -> Any:
        """The nodes for a value that a branch or a loop passes to another variable."""
        if isinstance(target.type, Numeric) and not holds_array(target) and any(map(holds_array, variables(source))):
            return self.spread(self.nodes(source), target)
        return self.nodes(source)

    def _branch(self, node: If) -> None:
        merges, outer = [each for each in node.merges if self.follows(each.result)], self.scope
        if isinstance(node.condition, Attempt):
            node.merges.append(Merge(True, False, finished := Var(BOOL, "finished")))
            mirror = If(self.recorded(finished, outer), [], [], [])
        else:
            mirror = If(self.value(node.condition), [], [], [])
        sides = []
        for block, nodes in zip(node.blocks, mirror.blocks, strict=True):
            with self.inside(Scope(block, nodes, node, outer)):
                self.block()
                sides.append([self.handed_on(m.then if block is node.then else m.otherwise, m.result) for m in merges])
        mirror.merges = list(map(Merge, sides[0], sides[1], [self._twin(each.result) for each in merges]))
        outer.nodes.append(mirror)

    def read(self, read: Read, scope: Scope) -> None:
        assert scope.loop is not None
        scope.loop.reads.append(Read(self.nodes(read.tape), self._twin(read.param), read.is_forward))

    def record(self, record: Record, scope: Scope) -> None:
        assert scope.loop is not None
        scope.loop.records.append(Record(self.nodes(record.value), self._twin(record.tape)))

    def _loop(self, node: Loop) -> None:
        outer, mirror = self.scope, Loop(backward=node.backward)
        mirror.bounds, mirror.enter = self.value((node.bounds, node.enter))
        carries = [each for each in node.carries if self.follows(each.param) or self.follows(each.result)]
        initials = [self.handed_on(each.initial, each.param) for each in carries]
        records = [each for each in node.records if self.follows(each.tape)]
        scope = Scope(node.body, mirror.body, node, outer, mirror)
        if node.index is not None:
            mirror.index = scope.known[node.index] = replace(node.index, became=None)
        for read in [each for each in node.reads if self.follows(each.param)]:
            self.read(read, scope)
        params = [self._twin(each.param) for each in carries]
        with self.inside(scope):
            self.block()
            ends = [self.handed_on(each.next, each.param) for each in carries]
            for record in records:
                self.record(record, scope)
            mirror.go_on = self.value(node.go_on)
            self.close_loop()
            if node.reads and node.bounds is None and not mirror.reads:  # its tapes count its iterations
                self.recorded(0, scope)
        results = [self._twin(each.result) for each in carries]
        mirror.carries += map(Carry, initials, params, ends, results)
        outer.nodes.append(mirror)
