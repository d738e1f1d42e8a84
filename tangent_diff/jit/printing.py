"""Prints a kernel as Python, for people to read. Nothing is compiled from this text."""

from __future__ import annotations

import ast
import builtins
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..analysis.fusion import require
from ..analysis.sizes import shape_of
from ..codegen.namespace import Namespace
from ..codegen.syntax import Expr, Syntax
from ..ir.nodes import UNSET, DerivativeName, If, Loop, Node, Op, Var, map_operand, uses, variables
from ..ir.types import Numeric, Tape, Type
from ..rules.core import indexing, objects, shapes
from .instructions import (
    BOOL,
    CALLBACKS,
    COMPARISONS,
    FLOAT,
    INT,
    SYMBOLS,
    Program,
    allocate,
    compute,
    dtype_of,
    load,
    store,
)

# Python's precedence, from the loosest to the tightest.
_CHOICE, _NOT, _COMPARISON, _OR, _XOR, _AND, _SHIFT, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(12)
_LEVELS = {"|": _OR, "^": _XOR, "&": _AND, "<<": _SHIFT, ">>": _SHIFT, "+": _SUM, "-": _SUM, "**": _POWER}
_LEVELS |= dict.fromkeys(COMPARISONS.values(), _COMPARISON)
_BUILTINS = {BOOL: "bool", INT: "int", FLOAT: "float"}
_NESTED_WIDTH = 50


class _Code(NamedTuple):
    text: str
    level: int = _ATOM
    uncast: _Code | None = None  # an integer, which arithmetic with a float converts by itself

    def within(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def _annotation(found: Type) -> str:
    if not isinstance(found, Numeric):
        return f"list[{_annotation(found.item)}]" if isinstance(found, Tape) else "object"
    return found.dtype.name + (f"[{', '.join(':' * found.ndim)}]" if found.ndim else "")


class _Printer:
    def __init__(self, program: Program, module: Namespace) -> None:
        function, self._program, self._module = program.function, program, module
        guards = [each.guard for each in program.schedules.values()]
        self._counts = Counter(uses(function.body) + variables(function.result))
        self._hidden = set(variables(guards))  # they only choose between equal forms of a loop
        self._codes: dict[Var, _Code] = {}
        self._names = Namespace()
        self._names.taken |= {*dir(builtins), *module.imports.values(), *module.constants, "np", "math"}
        self._counters: list[str] = []
        self._checked: list[set[str]] = []
        self.lines: list[str] = []
        self._depth = 0

    def add(self, line: str) -> None:
        self.lines.append("    " * len(self._checked) + line)

    def _member(self, module: str, name: str) -> str:
        return f"{ast.unparse(self._module.module(module))}.{name}"

    def define(self, var: Var, hint: str = "z") -> str:
        name: str = var.name or hint
        if isinstance(name, DerivativeName):
            known = (self._codes[each.latest].text for each in name.of if each.latest in self._codes)
            name = name.prefix + next(filter(str.isidentifier, known), name[len(name.prefix) :])
        self._codes[var] = _Code(self._names.reserve(name))
        return self._codes[var].text

    def code(self, operand: Any, is_weak: bool = False) -> _Code:
        if isinstance(operand, Var):
            return self._codes[operand]
        number = operand.item() if isinstance(operand, np.generic) else operand
        if type(number) is float and not math.isfinite(number):
            text = "-" * (number < 0) + self._member("numpy", "nan" if number != number else "inf")
        else:
            text = str(operand) if type(number) is float else repr(number).replace("inf", "1e999")
        if is_weak or dtype_of(operand) in (*_BUILTINS, complex):
            return _Code(text, _UNARY if text.startswith("-") else _ATOM)
        return _Code(f"{self._member('numpy', dtype_of(operand).name)}({text})")

    def listed(self, operands: Any) -> str:
        return ", ".join(self.code(each).text for each in operands)

    # Operations

    def _instruction(self, op: Op, name: str, *args: Any) -> _Code:
        codes = [self.code(arg, bool(variables(args[name == "where" :]))) for arg in args]
        first, last, dtype = codes[0], codes[-1], dtype_of(op.result)
        if name == "cast":
            function = _BUILTINS.get(dtype) or self._member("numpy", dtype.name)
            return _Code(
                f"{function}({first.text})", uncast=first if (dtype_of(args[0]), dtype) == (INT, FLOAT) else None
            )
        if name == "where":
            return _Code(f"{codes[1].within(_NOT)} if {first.within(_NOT)} else {last.text}", _CHOICE)
        if name in ("negative", "logical_not"):
            return (
                _Code(f"-{first.within(_POWER)}", _UNARY)
                if name == "negative"
                else _Code(f"not {first.within(_ATOM)}", _NOT)
            )
        if name in ("real", "imag"):
            return _Code(f"{first.within(_ATOM)}.{name}")
        if name in SYMBOLS:
            level, is_mixed = _LEVELS.get(SYMBOLS[name], _PRODUCT), (first.uncast is None) != (last.uncast is None)
            first, last = (each.uncast or each if is_mixed else each for each in codes)
            left = first.within(level + (level in (_POWER, _COMPARISON)))
            return _Code(f"{left} {SYMBOLS[name]} {last.within(level + 1)}", level)
        function = name if name == "abs" else self._member("numpy" if hasattr(np, name) else "math", name)
        return _Code(f"{function}({', '.join(each.text for each in codes)})")

    def _subscript(self, array: Var, index: tuple) -> str:
        def part(given: Any) -> str:
            if not isinstance(given, slice):
                return "None" if given is None else self.code(given).text
            bounds = ["" if bound is None else part(bound) for bound in (given.start, given.stop, given.step)]
            return ":".join(bounds if bounds[2] else bounds[:2])

        return f"{self._codes[array].text}[{', '.join(map(part, index))}]"

    def _allocation(self, name: str, lengths: Any, dtype: np.dtype) -> str:
        shape = self.listed(lengths) if len(lengths) == 1 else f"({self.listed(lengths)})"
        kind = "" if dtype == FLOAT else f", {self._member('numpy', dtype.name)}"
        return f"{self._member('numpy', name)}({shape}{kind})"

    def _expression(self, op: Op) -> _Code:
        primitive, args = op.primitive, op.args
        if primitive is compute:
            return self._instruction(op, *args)
        if primitive is allocate:
            return _Code(self._allocation("zeros" if args[1] else "empty", args[0], dtype_of(op.result)))
        if primitive is objects.unset:
            return _Code("None")
        if primitive is load and args[3:]:
            return _Code(f"{self._subscript(*args[:2])} if {self.code(args[3]).within(_NOT)} else 0.0", _CHOICE)
        if primitive in (load, indexing.view):
            return _Code(self._subscript(*args[:2]))
        array = self._codes[args[0]].text
        if primitive is shapes.dimension:
            return _Code(f"len({array})" if len(shape_of(args[0])) == 1 else f"{array}.shape[{args[1]}]")
        if primitive in (shapes.transposed, shapes.reshaped):
            return _Code(
                f"{array}.{'transpose' if primitive is shapes.transposed else 'reshape'}({self.listed(args[1])})"
            )
        return _Code(array if primitive is objects.recall_object else f"{array}.{primitive.name}")

    def _callback(self, op: Op) -> None:
        function, syntax = op.args[0].function, Syntax(self._module, lambda var: False, set())
        given, (syntax.op,) = dict(zip(function.params, op.args[1:], strict=True)), function.body

        def operand(var: Var) -> Expr:
            return Expr(syntax, ast.Name(self.code(given[var]).within(_ATOM)), var)

        text = ast.unparse(syntax.node(syntax.op.primitive.spell(syntax, *map_operand(operand, syntax.op.args))))
        names = ", ".join(self.define(var, syntax.op.primitive.hint) for var in op.results)
        self.add(f"{names}{',' * (syntax.op.unpacks and len(op.results) == 1)} = {text}  # by NumPy")

    def _operation(self, op: Op, nested: set[Var]) -> None:
        if op.primitive is require:
            if (text := self.code(op.args[0]).text) != "True" and not any(text in each for each in self._checked):
                self._checked[-1].add(text)
                self.add(f"assert {text}")
        elif op.primitive is store:
            value, symbol = (
                self.code(op.args[3], True),
                "" if not op.args[4] else "|" if dtype_of(op.args[0]) == BOOL else "+",
            )
            is_negated = symbol == "+" and value.level == _UNARY
            self.add(f"{self._subscript(*op.args[:2])} {'-' if is_negated else symbol}= {value.text[is_negated:]}")
        elif op.primitive in CALLBACKS:
            self._callback(op)
        else:
            code, var = self._expression(op), op.result
            is_short = op.primitive is shapes.dimension or (var in nested and len(code.text) <= _NESTED_WIDTH)
            if is_short and not var.named:
                self._codes[var] = code
            else:
                self.add(f"{self.define(var, op.primitive.hint)} = {code.text}")

    def _nested(self, nodes: list[Node], yields: Any) -> set[Var]:
        """The values that can be written inside their one use, since nothing is stored in between."""
        found, waiting = set[Var](), set[Var]()
        for node in nodes:
            found |= waiting.intersection(variables(node.entry_operands))
            if not isinstance(node, Op) or node.primitive in (store, *CALLBACKS):
                waiting = set()
            elif node.primitive in (compute, load) and self._counts[node.result] == 1:
                waiting.add(node.result)
        return found | waiting.intersection(variables(yields))

    def block(self, nodes: list[Node], yields: Any, ending: Any = lambda: None) -> None:
        self._checked.append(set())
        count, nested, shown = len(self.lines), self._nested(nodes, yields), []
        for node in reversed(nodes):
            if isinstance(node, Op) and node.results and node.result in self._hidden and self._counts[node.result] <= 0:
                self._counts.subtract(used := variables(node.args))
                self._hidden.update(var for var in used if not shape_of(var))
            else:
                shown.append(node)
        for node in reversed(shown):
            if isinstance(node, Op):
                self._operation(node, nested)
            elif isinstance(node, If):
                self._branch(node)
            else:
                self._loop(node)
        ending()
        if len(self.lines) == count:
            self.lines.pop() if self.lines[-1].endswith("else:") else self.add("pass")
        self._checked.pop()

    # Branches and loops

    def _assign(self, pairs: list[tuple[str, Any]]) -> None:
        moves = {name: "None" if source is UNSET else self.code(source).text for name, source in pairs}
        moves = {name: text for name, text in moves.items() if name != text}
        if moves:
            self.add(f"{', '.join(moves)} = {', '.join(moves.values())}")

    def _branch(self, node: If) -> None:
        names = [self.define(merge.result) for merge in node.merges]
        headers = f"if {self.code(node.condition).text}:", "else:"
        for header, block, sources in zip(headers, node.blocks, node.exit_operands, strict=True):
            self.add(header)
            self.block(block, sources, lambda given=sources: self._assign(list(zip(names, given, strict=True))))

    def _header(self, loop: Loop) -> str:
        tapes = [f"reversed({self._codes[read.tape].text})" for read in loop.reads]
        entries = [read.param if type(read.param) is tuple else [read.param] for read in loop.reads]
        targets = [", ".join("_" if var is None else self.define(var) for var in fields) for fields in entries]
        if loop.bounds is not None and loop.index is not None:
            start, stop, step = (self.code(bound).text for bound in loop.bounds)
            counting = f"range({', '.join([start, stop, step] if step != '1' else [start, stop][start == '0' :])})"
            if loop in self._program.nests or loop.index.name is None:
                while len(self._counters) <= self._depth:
                    self._counters.append(
                        self._names.reserve(next((c for c in "ijklmpqr" if c not in self._names.taken), "i"))
                    )
                self._codes[loop.index] = _Code(self._counters[self._depth])
            else:
                self.define(loop.index)
            tapes, targets = (
                [f"reversed({counting})" if loop.backward else counting, *tapes],
                [self._codes[loop.index].text, *targets],
            )
        if len(tapes) < 2:
            return f"for {targets[0]} in {tapes[0]}:" if tapes else "while True:"
        return f"for {', '.join(f'({each})' if ',' in each else each for each in targets)} in zip({', '.join(tapes)}):"

    def _loop(self, loop: Loop) -> None:
        for record in loop.records:
            self.add(f"{self.define(record.tape, 'tape')} = []")
        for carry in loop.carries:
            carry.result.name = carry.result.name or carry.param.name
            self._assign([(self.define(carry.result), carry.initial)])
            self._codes[carry.param] = self._codes[carry.result]
        if loop.enter is not True:
            self.add(f"if {self.code(loop.enter).text}:")
            self._checked.append(set())
        found = self._program.schedules.get(loop)
        how = " and ".join(["vectors"] * bool(found and found.lanes) + ["threads"] * bool(found and found.work))
        self.add(self._header(loop) + f"  # in {how}" * bool(how))
        self._depth += 1
        self.block(loop.body, [carry.next for carry in loop.carries], lambda: self._end_iteration(loop))
        self._depth -= 1
        if loop.enter is not True:
            self._checked.pop()

    def _end_iteration(self, loop: Loop) -> None:
        for record in loop.records:
            values = record.value if type(record.value) is tuple else [record.value]
            entry = self.listed(0 if each is UNSET else each for each in values)
            self.add(f"{self._codes[record.tape].text}.append({f'({entry})' if values[1:] else entry})")
        if loop.go_on is not True:
            self.add(f"{(go_on := self._names.reserve('go_on'))} = {self.code(loop.go_on).text}")
        self._assign([(self._codes[c.result].text, c.next) for c in loop.carries if c.next is not UNSET])
        if loop.go_on is not True:
            self.add(f"if not {go_on}:")
            self.add("    break")


def kernel_text(program: Program, name: str, module: Namespace) -> str:
    function, printer = program.function, _Printer(program, module)
    parameters = [f"{printer.define(var, 'x')}: {_annotation(var.type)!r}" for var in function.params]
    printer.add(f"def {name}({', '.join(parameters)}):")
    printer.block(
        function.body, function.result, lambda: printer.add(f"return {printer.listed(function.result) or '()'}")
    )
    return "\n".join(printer.lines)
