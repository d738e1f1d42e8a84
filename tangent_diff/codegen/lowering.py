"""Turns SSA into statements, and nests values that are used once back into expressions."""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir import subroutines
from ..ir.nodes import (
    UNSET,
    Attempt,
    DerivativeName,
    Function,
    If,
    Loop,
    Node,
    Op,
    Record,
    Var,
    free_variables,
    is_op,
    map_operand,
    operations,
    uses,
    variables,
    walk,
)
from ..ir.primitive import Effect
from ..ir.types import BOOL, is_array_type
from ..rules.core import indexing, objects, rows
from ..transforms.rewriter import Rewriter
from .hints import name_results
from .namespace import Namespace
from .statements import Assign, Branch, Leave, Line, Origin, Repeat, Statement, Try, Unpack, With
from .syntax import Expr, Syntax, name_of, negated
from .tapes import pack_tapes

_NESTED_WIDTH, _LINE_WIDTH = 60, 88
_DEEPEST_LITERAL = 8
_LITERALS = (objects.new, rows.chain)
_QUIET = (Effect.PURE, Effect.LOAD)


@dataclass
class _Pending:
    """A single-use expression, held back to be nested into its use."""

    node: ast.expr
    origin: Origin
    width: int
    reads_memory: bool
    depth: int  # of the literals in it
    position: int = field(default_factory=itertools.count().__next__)


_PASSED = Line(ast.Pass())  # marks where the `try` body ends in a block


def _line(op: Op) -> Any:
    return op.location and op.location.statement


class _Lowering:
    def __init__(self, rw: Rewriter, namespace: Namespace, free: set[Var]) -> None:
        function = rw.function
        self._is_mutable = rw.aliases.is_mutable if rw.has_writes else lambda var: False
        self.twins = pack_tapes(function.body)
        self._py = Syntax(namespace, self._is_mutable, free)
        self._counts = Counter(uses(function.body) + variables(function.result))
        self._needs_placeholder = self._passed_on(function)
        carries = [carry for node in walk(function.body) if isinstance(node, Loop) for carry in node.carries]
        self._needs_placeholder.update(carry.result for carry in carries if self._counts[carry.param])
        self._returned, self._is_shown = function.result, not function.shared
        self._vague: set[Var] = set()
        self.turn: Unpack | None = None
        self._differentiated = self._with_shown_cotangents(function) if self._is_shown else set()
        self._last = self._only_returned(function)
        self.carried = [(carry.param, carry.result) for carry in carries]
        self._out: list[Statement] = []
        self._pending: dict[Var, _Pending] = {}

    @staticmethod
    def _passed_on(function: Function) -> set[Var]:
        """Variables that are read even when unset, and so need a placeholder value."""
        found = set(variables(function.result))
        for node in walk(function.body):
            if not isinstance(node, Op) or node.primitive.takes_unset:
                found.update(variables((node.entry_operands, node.exit_operands)))
        return found

    def _with_shown_cotangents(self, function: Function) -> set[Var]:
        """Unnamed arrays that need a name all the same, for their cotangents to be named after."""
        found = set()
        for var, count in self._counts.items():
            if (
                count > 1
                and isinstance(var.name, DerivativeName)
                and var.name.prefix == "d_"
                and is_array_type(var.type)
            ):
                computed = [each.latest for each in var.name.of if self._counts[each.latest]]
                if computed and not any(each.named or self._counts[each] > 1 for each in computed):
                    found.add(computed[0])
        return found.difference(variables([op.args for op in function.body if is_op(op, subroutines.TURN)]))

    def _only_returned(self, function: Function) -> set[Var]:
        """The gradients that are computed last, and so can stand in the `return` under their own comment."""
        wanted, found = set(variables(function.result)), list[Op]()
        for op in reversed(function.body):
            if not (isinstance(op, Op) and len(op.results) == 1 and self._counts[op.result] == 1):
                break
            if op.result not in wanted or (op.result.named and not isinstance(op.result.name, DerivativeName)):
                break
            if op.result.named and found and _line(found[0]) != _line(op):
                break
            found += [op] * op.result.named
            wanted.update(var for var in variables(op.args) if op.primitive is objects.new or not var.named)
        return {op.result for op in found}

    def _expr(self, operand: Any) -> Any:
        return map_operand(
            lambda v: Expr(self._py, self._pending[v].node if v in self._pending else name_of(v), v), operand
        )

    def _take(self, operand: Any, origin: Origin | None = None) -> ast.expr:
        node = self._py.node(self._expr(operand))
        self._consume(operand, origin or Origin())
        return node

    def _consume(self, operand: Any, origin: Origin) -> bool:
        """Move nested expressions from the pending set into `origin`. Returns whether any of them reads memory."""
        found = [self._pending.pop(var) for var in variables(operand) if var in self._pending]
        nested = sorted(found, key=lambda each: each.position)
        quoted = next((each.origin.adjoint_of for each in nested if each.origin.adjoint_of), None)
        origin.adjoint_of = quoted or origin.adjoint_of
        origin.parts += [part for each in nested for part in each.origin.parts]
        origin.order = max([origin.order, *(each.origin.order for each in nested)])
        origin.location = origin.location or next((each.origin.location for each in nested), None)
        return any(each.reads_memory for each in nested)

    def _flush(self, chosen: Any) -> None:
        for var in list(chosen):
            found = self._pending.pop(var)
            self._out.append(Assign([(var, found.node)], found.origin))

    def _before_effects(self) -> None:
        self._flush(var for var, found in self._pending.items() if found.reads_memory)

    def block(self, nodes: list[Node], yields: Any, finish: Any, records: Sequence[Record] = ()) -> list[Statement]:
        """Lower a block. `finish` appends the statements that pass on its `yields`."""
        outer = self._out, self._pending
        self._out, self._pending = [], {}
        direct = set(variables(([node.entry_operands for node in nodes], yields)))
        made = {var for node in nodes for var in node.results} if records else set()
        awaited = {record: made.intersection(variables(record.value)) for record in records}
        direct -= {var for record in records if len(record.value) > 1 for var in awaited[record]}
        direct |= {var for record in records if len(record.value) == 1 for var in awaited[record]}
        last = nodes[-1] if nodes else None
        last_tried = next((node for node in reversed(nodes) if isinstance(node, Op) and node.tried), None)
        entered: list[tuple[With, list[Statement]]] = []
        for node in [None, *nodes]:
            if is_op(node, objects.enter, objects.leave):
                self._with(node, entered)
            elif isinstance(node, Op):
                self._operation(node, direct)
            elif node is not None:
                self._region(node)
            if node is not None and node is last_tried:
                self._flush(self._pending)
                self._out.append(_PASSED)
            for record in list(awaited):  # append to a tape early, so that these variables' names can be reused
                awaited[record].difference_update(node.results if node else ())
                is_filled_later = record.tape.named and any(map(self._is_mutable, variables(record.value)))
                if not awaited[record] and (not is_filled_later or node is last):
                    self._append(record)
                    del awaited[record]
        finish()
        self._flush(self._pending)
        done, (self._out, self._pending) = self._out, outer
        return done

    def _append(self, record: Record) -> None:
        entry, origin = record.value[0] if len(record.value) == 1 else record.value, Origin()
        call = self._py.node(self._expr(record.tape).append(self._expr(entry)))
        self._consume(entry, origin)
        self._out.append(Line(ast.Expr(call), origin))

    def _with(self, op: Op, entered: list[tuple[With, list[Statement]]]) -> None:
        if op.primitive is objects.enter:
            statement = With(self._spell(op), [], Origin(op.location), op.args[2] == objects.HANDLER)
            self._consume(op.args, statement.origin)
            self._flush(self._pending)
            entered.append((statement, self._out))
            self._out = statement.body
            return
        self._flush(self._pending)
        statement, self._out = entered.pop()
        if statement.body or not (op.args[0] is np.errstate or statement.is_handler):
            self._out.append(statement)

    def _spell(self, op: Op) -> Any:
        self._py.op = op
        spelled = op.primitive.spell(self._py, *self._expr(op.args))
        node, self._py.op = spelled if isinstance(spelled, ast.stmt) else self._py.node(spelled), None
        return node

    def _may_nest(self, var: Var) -> bool:
        return (not var.named or var in self._last) and var not in self._differentiated

    def _width(self, op: Op, node: ast.AST) -> int:
        """The printed width of `node`, or 0 if no decision about nesting depends on it."""
        if not self._is_shown:  # printing is slow, and an estimate does
            return 16 + sum(self._pending[var].width for var in variables(op.args) if var in self._pending)
        may_nest = len(op.results) == 1 and self._counts[op.result] == 1 and self._may_nest(op.result)
        return len(ast.unparse(node)) if may_nest or not self._pending.keys().isdisjoint(variables(op.args)) else 0

    def _operation(self, op: Op, direct: set[Var]) -> None:
        node = self._spell(op)
        depth = 1 + max((self._pending[v].depth for v in variables(op.args) if v in self._pending), default=0)
        is_literal = op.primitive in _LITERALS and depth <= _DEEPEST_LITERAL  # printed with an item a line, if need be
        while (width := self._width(op, node)) > _LINE_WIDTH and (
            nested := [v for v in variables(op.args) if v in self._pending and (v in self._last or not is_literal)]
        ):
            longest = max(nested, key=lambda var: self._pending[var].width)
            if self._pending[longest].width < 24 and longest not in self._last:
                break
            self._flush([longest])
            node = self._spell(op)
        origin = Origin(op.location, op.location if op.derived else None, op.derived)
        if op.location and (written := op.location.repeats if op.derived else op.location):
            origin.parts.append((node, written))
        reads_memory = self._consume(op.args, origin) or op.primitive.effect is Effect.LOAD or op.may_fail
        if op.primitive is subroutines.BACKWARD:
            origin.adjoint_of = op.location
        if op.primitive.effect not in _QUIET:
            self._before_effects()
        if op.primitive is objects.evaluated and isinstance(node, ast.Name):
            return None
        if op.primitive is subroutines.TURN:
            self.turn = Unpack(op.results, node, origin)
            return self._out.append(self.turn)
        if isinstance(node, ast.stmt) or not any(self._counts[var] for var in op.results):
            return self._out.append(Line(node if isinstance(node, ast.stmt) else ast.Expr(node), origin))
        name_results(op, node, self._vague)
        if len(op.results) > 1 or op.unpacks:
            return self._out.append(Unpack(op.results, node, origin))
        var = op.result
        if op.primitive is indexing.view:
            self._py.views.add(var)
        if (
            op.primitive.effect in _QUIET
            and op.primitive is not objects.caught
            and self._counts[var] == 1
            and var in direct
            and self._may_nest(var)
            and (width <= _NESTED_WIDTH or var is self._returned or is_literal)
        ):
            reads_memory = reads_memory or any(map(self._is_mutable, variables(op.args)))
            self._pending[var] = _Pending(node, origin, width, reads_memory, depth * (op.primitive in _LITERALS))
            return None
        return self._out.append(Assign([(var, node)], origin))

    def _move(self, pairs: list[tuple[Var, Any]]) -> None:
        origin, origins = Origin(), []
        moves: list[tuple[Var, ast.expr | None]] = []
        for target, source in pairs:
            is_skipped = source is UNSET and target not in self._needs_placeholder
            moves.append((target, None if is_skipped else self._take(source, origin := Origin())))
            origins.append(origin)
        origin = next((each for each in origins if each.location), origin)
        origin.parts = [part for each in origins for part in each.parts]
        self._out.append(Assign(moves, origin, is_move=True))

    def _region(self, node: If | Loop) -> None:
        if any(op.primitive.effect not in _QUIET for block in node.blocks for op in operations(block)):
            entering = set(variables(node.entry_operands))
            self._flush(var for var, found in self._pending.items() if found.reads_memory and var not in entering)
        origin = Origin(node.location)
        if isinstance(node, Loop):
            return self._loop(node, origin)
        test = None if isinstance(node.condition, Attempt) else self._take(node.condition)
        sides = [
            self.block(
                nodes, sources, lambda sources=sources: self._move(list(zip(node.results, sources, strict=True)))
            )
            for nodes, sources in zip(node.blocks, node.exit_operands, strict=True)
        ]
        if test is not None:
            return self._out.append(Branch(test, sides[0], sides[1], origin))
        cut = next(k for k, statement in enumerate(sides[0]) if statement is _PASSED)
        is_bound = any(op.primitive is objects.caught for op in operations(node.otherwise))
        classes, name = self._py.index(node.condition.classes), self._py.node(self._py.caught) if is_bound else None
        return self._out.append(
            Try(sides[0][:cut], self._py.node(classes), name, sides[1], sides[0][cut + 1 :], origin)
        )

    def _iterated(self, node: Loop) -> tuple[ast.expr, ast.expr]:
        """The target and the iterable of a `for`."""
        py, targets, sources, is_from_zero = self._py, [], [], False
        if node.bounds is not None and (self._counts[node.index] or not node.reads):  # type: ignore[index]
            start, stop, step = node.bounds
            bounds = (
                node.bounds
                if isinstance(step, Var) or step != 1
                else (start, stop)
                if isinstance(start, Var) or start
                else (stop,)
            )
            is_from_zero = len(bounds) == 1 and not node.backward
            counting = py.builtin("range")(*self._expr(bounds))
            targets.append(node.index if self._counts[node.index] else None)  # type: ignore[index]
            sources.append(py.builtin("reversed")(counting) if node.backward else counting)
        self._consume(node.bounds, Origin())
        for read in node.reads:
            targets.append(read.param[0] if len(read.param) == 1 else read.param)
            sources.append(self._expr(read.tape) if read.is_forward else py.builtin("reversed")(self._expr(read.tape)))
            self._consume(read.tape, Origin())

        def pattern(target: Any) -> ast.expr:
            if isinstance(target, (tuple, list)):
                return ast.Tuple(list(map(pattern, target)))
            return name_of(target) if target is not None and self._counts[target] else ast.Name("_")

        if len(sources) > 1 and is_from_zero and node.reads[0].is_forward:
            inner = (targets[1], sources[1]) if len(sources) == 2 else (targets[1:], py.builtin("zip")(*sources[1:]))
            return pattern([targets[0], inner[0]]), py.node(py.builtin("enumerate")(inner[1]))
        if len(sources) == 1:
            return pattern(targets[0]), py.node(sources[0])
        return pattern(targets), py.node(py.builtin("zip")(*sources))

    def _loop(self, node: Loop, origin: Origin) -> None:
        if node.records:
            self._out.append(Assign([(record.tape, ast.List([])) for record in node.records]))
        self._move([(carry.result, carry.initial) for carry in node.carries])
        is_counted = node.bounds is not None or bool(node.reads)
        flag = Var(BOOL, "go_on") if node.enter is not True else None
        if flag is not None:
            self._out.append(Assign([(flag, self._take(node.enter))], origin))
        target, source = self._iterated(node) if is_counted else (None, name_of(flag) if flag else ast.Constant(True))

        def finish() -> None:
            self._move([(carry.result, carry.next) for carry in node.carries])
            if flag is not None and not is_counted:
                self._out.append(Assign([(flag, self._take(node.go_on))], origin))
            elif isinstance(node.go_on, Var) or not node.go_on:
                self._out.append(Leave(negated(self._take(node.go_on))))

        yields = node.go_on, [carry.next for carry in node.carries]
        body = self.block(node.body, yields, finish, node.records)
        start = Assign([(c.param, name_of(c.result)) for c in node.carries if self._counts[c.param]], is_move=True)
        loop = Repeat(target, source, [start, *body], origin)
        self._out.append(Branch(name_of(flag), [loop], [], origin) if flag and is_counted else loop)

    def finish(self, result: Any) -> None:
        origin = Origin()
        self._out.append(Line(ast.Return(self._take(result, origin)), origin))


@dataclass
class Lowered:
    statements: list[Statement]
    twins: list[tuple[Var, Var]]  # these should share a name
    carried: list[tuple[Var, Var]]  # (a carried variable at the head of its loop, the same after it)
    turn: Unpack | None  # in a subroutine: where its results leave, and their cotangents come in


def lower(rw: Rewriter, namespace: Namespace) -> Lowered:
    """Consumes the function. Captures become globals."""
    function = rw.function
    free = set(free_variables(function.body, function.result, function.params))
    lowering = _Lowering(rw, namespace, free)
    statements = lowering.block(function.body, function.result, lambda: lowering.finish(function.result))
    return Lowered(statements, lowering.twins, lowering.carried, lowering.turn)
