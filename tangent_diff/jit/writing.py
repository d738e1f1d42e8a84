"""Writes a region of the IR as a kernel: a Python function of explicit loops, with a type for each parameter."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..analysis.fusion import WRITES, Nest, fuse, require
from ..analysis.sizes import Sizes, shape_of
from ..codegen.tapes import pack_tapes
from ..ir.nodes import UNSET, Function, If, Loop, Node, Op, Var, numeric_type, operations, uses, variables
from ..ir.types import Numeric, Tape
from ..rules.core import creation, indexing, objects, shapes
from ..rules.core.arithmetic import add, multiply, subtract
from ..transforms.rewriter import Rewriter
from ..transforms.tune.buffers import measure_earlier
from .formulas import BOOL, FLOAT, INT, formula, precondition, raises_unless_finite
from .layout import annotation
from .loops import NestWriter, store
from .text import Text

_NESTED_WIDTH = 50
_SMALL_CONSTANT = 1 << 16


def _may_reassociate(op: Op) -> bool:
    rounds = op.primitive is indexing.accumulate or bool(op.primitive.formula and op.primitive.formula.reassociates)
    return rounds and any(getattr(var.type, "inexact", False) for var in variables(op.args))


class _Writer:
    def __init__(self, function: Function, sizes: Sizes) -> None:
        measure_earlier(rw := Rewriter(function))
        self._aliases, self._sizes = rw.aliases, sizes
        self._plans = {id(block): fuse(block, self._aliases, sizes) for block in rw.blocks()}
        if not any(isinstance(var.type, Tape) for var in (*function.params, *function.result)):
            pack_tapes(function.body)
        self.text = Text(Counter(uses(function.body) + variables(function.result)))
        self._counts: set[Var] = set()  # integers of the size of a length, which cannot overflow

    def block(self, nodes: list[Node], yields: Any = ()) -> None:
        plan = self._plans[id(nodes)]
        planned = {op for step in plan for op in (step.ops if isinstance(step, Nest) else [step])}
        added = [node for node in nodes if node not in planned]  # by the packing of tapes
        tests = [step.condition for step in plan if isinstance(step, If)]
        direct = set(variables(([step.args for step in plan if isinstance(step, Op)], tests, yields)))
        for step in [*added, *plan]:
            ops = step.ops if isinstance(step, Nest) else operations([step])
            if rounding := list(filter(_may_reassociate, ops)):
                self.text.set_relaxed(all(op.derived for op in rounding))
            if isinstance(step, Nest):
                NestWriter(step, self.text, self._sizes).write()
            elif isinstance(step, Op):
                self._operation(step, direct)
            elif isinstance(step, If):
                self._branch(step)
            else:
                self._loop(step)

    # Operations

    def _subscript(self, array: Var, index: tuple) -> str:
        def part(given: Any) -> str:
            if not isinstance(given, slice):
                return "None" if given is None else self.text.value(given, INT)
            bounds = ["" if bound is None else part(bound) for bound in (given.start, given.stop, given.step)]
            return ":".join(bounds if bounds[2] else bounds[:2])

        return f"{self.text.names[array]}[{', '.join(map(part, index))}]"

    def _placeholder(self, var: Var) -> str:
        found = numeric_type(var)
        lengths = ["0"] * found.ndim
        return self.text.allocation("empty", lengths, found.dtype) if lengths else self.text.value(0, found.dtype)

    def _expression(self, op: Op) -> str | None:
        text, primitive, args = self.text, op.primitive, op.args
        if primitive in (indexing.view, indexing.gather):
            return self._subscript(*args)
        if primitive in (creation.zeros, creation.empty):
            return text.allocation(primitive.name, list(map(text.length, args[0])), numeric_type(op.result).dtype)
        if primitive in (shapes.transposed, shapes.reshaped):
            method = "transpose" if primitive is shapes.transposed else "reshape"
            return f"{text.names[args[0]]}.{method}({', '.join(map(text.length, args[1]))})"
        if primitive in shapes.MEASURES:
            return text.length(args) if primitive is shapes.dimension else f"{text.names[args[0]]}.size"
        if primitive is objects.recall_object:
            return text.names[args[0]]
        return self._placeholder(op.result) if primitive is objects.unset else None

    def _is_count(self, operand: Any) -> bool:
        if not isinstance(operand, Var):
            return type(operand) is int and abs(operand) < _SMALL_CONSTANT
        return operand in self._counts or getattr(operand.type, "length", None) is not None

    def _operation(self, op: Op, direct: set[Var]) -> None:
        text, spell = self.text, self.text.names.__getitem__
        if op.primitive is require and op.args[1:]:
            return text.require_equal(*map(text.length, op.args))
        if op.primitive is require:
            return text.add(f"assert {text.value(op.args[0], BOOL)}")
        if op.primitive is shapes.dimension and not op.result.named:
            text.names[op.result] = text.length(op.args)
            return None
        if op.primitive in WRITES:
            return text.add(store(self._subscript(*op.args[:2]), op, op.primitive is indexing.accumulate, spell))
        var, value = op.result, self._expression(op)
        if not text.counts[var] and op.primitive.formula and op.primitive.formula.domain:
            return text.add(f"assert {op.primitive.formula.domain.format(text.value(op.args[0], FLOAT))}")
        is_plain = op.primitive is indexing.gather and not self._aliases.is_mutable(op.args[0])
        if value is None:
            is_sum, constants = op.primitive in (add, subtract), [arg for arg in op.args if not isinstance(arg, Var)]
            is_step = is_sum and any(map(self._is_count, constants))
            is_count = all(map(self._is_count, op.args)) and (is_sum or (op.primitive is multiply and constants))
            if condition := precondition(op, spell, not (is_step or is_count)):
                text.add(f"assert {condition}")
            value, is_plain = formula(op, spell) or "", not raises_unless_finite(op)
            self._counts.update([var] if is_count else [])
            if (is_count or (is_step and var.type.dtype == INT)) and len(value) <= _NESTED_WIDTH:  # type: ignore[union-attr]
                text.names[var] = f"({value})"  # inline an index, so that its bounds check can be hoisted
                return None
        if is_plain and text.counts[var] == 1 and var in direct and not var.named and len(value) <= _NESTED_WIDTH:
            text.names[var] = f"({value})"
            return None
        text.add(f"{text.define(var, op.primitive.hint)} = {value}")
        if self._expression(op) is None and not is_plain:
            text.add(f"assert math.isfinite({text.names[var]})")

    # Branches and loops

    def _source(self, operand: Any, target: Var) -> str:
        if isinstance(target.type, Numeric) and not shape_of(target):
            return self._placeholder(target) if operand is UNSET else self.text.value(operand, target.type.dtype)
        return self._placeholder(target) if operand is UNSET else self.text.names[operand]

    def _branch(self, node: If) -> None:
        text = self.text
        names = [text.define(merge.result) for merge in node.merges]
        headers = f"if {text.value(node.condition, BOOL)}", "else"
        for header, block, sources in zip(headers, node.blocks, node.exit_operands, strict=True):
            with text.suite(header):
                self.block(block, sources)
                for name, merge, source in zip(names, node.merges, sources, strict=True):
                    is_skipped = source is UNSET and merge.then is not merge.otherwise
                    text.add(f"{name} = {None if is_skipped else self._source(source, merge.result)}")

    def _header(self, node: Loop) -> str:
        text = self.text
        if node.bounds is None:
            return (
                f"for {text.fresh('_')} in range(len({text.names[node.reads[0].tape]}))" if node.reads else "while True"
            )
        assert node.index is not None
        start, stop, step = (text.value(bound, INT) for bound in node.bounds)
        counting = (
            f"range({', '.join([start, stop, step] if step != '1' else [start, stop] if start != '0' else [stop])})"
        )
        self._counts.add(node.index)
        return f"for {text.define(node.index, 'i')} in {f'reversed({counting})' if node.backward else counting}"

    def _loop(self, node: Loop) -> None:
        text = self.text
        for record in node.records:
            text.add(f"{text.define(record.tape, 'tape')} = []")
        for carry in node.carries:
            source = self._source(carry.initial, carry.result)
            carry.result.name = carry.result.name or carry.param.name
            text.names[carry.param] = text.define(carry.result)
            text.add(f"{text.names[carry.result]} = {source}")
        if node.enter is True:
            return self._iterations(node)
        with text.suite(f"if {text.value(node.enter, BOOL)}"):
            return self._iterations(node)

    def _iterations(self, node: Loop) -> None:
        text = self.text
        if node.reads:
            text.add(f"{(left := text.fresh('left'))} = len({text.names[node.reads[0].tape]})")
        with text.suite(self._header(node)):
            for k, read in enumerate(node.reads):
                if not k:
                    text.add(f"{left} -= 1")
                fields = read.param if type(read.param) is tuple else [read.param]
                names = [text.define(var) if var is not None else text.fresh("_") for var in fields]
                text.add(f"{', '.join(names)} = {text.names[read.tape]}[{left}]")
            self.block(node.body, [carry.next for carry in node.carries])
            for record in node.records:
                values = record.value if type(record.value) is tuple else [record.value]
                entry = [text.names[v] if isinstance(v, Var) else "0" if v is UNSET else text.value(v) for v in values]
                text.add(f"{text.names[record.tape]}.append(({', '.join(entry)}))")
            if node.go_on is not True:
                text.add(f"{(go_on := text.fresh('go_on'))} = {text.value(node.go_on, BOOL)}")
            moves = {text.names[c.result]: self._source(c.next, c.result) for c in node.carries if c.next is not UNSET}
            if moves:
                text.add(f"{', '.join(moves)} = {', '.join(moves.values())}")
            if node.go_on is not True:
                with text.suite(f"if not {go_on}"):
                    text.add("break")


def write_kernel(function: Function, sizes: Sizes, given: list[Var]) -> str:
    """Consumes `function`. The results in `given` are written into arrays that come after the parameters."""
    returns = ", ".join(annotation(var.type) for var in function.result) or "()"
    writer = _Writer(function, sizes)
    text = writer.text
    parameters = [
        f"{text.define(var, 'x' if var in function.params else 'out')}: {annotation(var.type)!r}"
        for var in (*function.params, *given)
    ]
    with text.suite(f"def {function.name}({', '.join(parameters)}) -> 'tuple[{returns}]'"):
        writer.block(function.body)
        text.add(f"return ({', '.join(text.names[var] for var in function.result)})")
    return text.finish()
