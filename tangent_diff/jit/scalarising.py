"""Lowers a region of expanded operations to the kernel IR."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from ..analysis.aliases import Aliases, closure
from ..analysis.fusion import REDUCTIONS, WRITES, Nest, aligned, fuse, is_mapped, require, sink_scalars
from ..analysis.sizes import Sizes, shape_of
from ..codegen.tapes import pack_tapes
from ..ir.builder import Builder
from ..ir.nodes import (
    UNSET,
    Function,
    If,
    Loop,
    Node,
    Op,
    Var,
    is_op,
    map_operand,
    numeric_type,
    substitute,
    type_of,
    uses,
    variables,
)
from ..ir.types import Numeric, Tape
from ..rules.core import arithmetic, creation, indexing, objects, shapes
from ..transforms.rewriter import Rewriter
from ..transforms.simplify.dead_code import remove_dead_code
from ..transforms.simplify.folding import key_of
from .formulas import checked_formula
from .instructions import BOOL, CALLBACKS, INT, Instructions, Program, allocate, dtype_of, load, scalar, store
from .layouts import Layouts
from .nests import NestLowering
from .scheduling import schedule
from .stencils import gather_stencils

_SMALL = 2048  # bytes of an array that is allocated once, outside the loops around it


def _length(code: Builder, made: Mapping[Var, Op], sizes: Sizes, array: Var, axis: int, known: dict) -> Any:
    """A length of an elementwise result, from those of its operands, so that it need not be stored to be measured."""
    op, shape = made.get(array), shape_of(array)
    if op is None or not is_mapped(op) or type(shape[axis]) is int:
        return shape[axis] if type(shape[axis]) is int else code.emit(shapes.dimension, array, axis)
    if op.primitive is creation.filled:
        return op.args[1][axis]
    if (array, axis) not in known:
        sources = [(var, k) for var in aligned(op) if (k := axis - len(shape) + len(shape_of(var))) >= 0]
        sources = [(var, k) for var, k in sources if shape_of(var)[k] != 1]
        sources = [(var, k) for var, k in sources if shape_of(var)[k] == shape[axis]][:1] or sources
        sources.sort(key=lambda source: sizes.is_unit(shape_of(source[0])[source[1]]))
        first, *others = (_length(code, made, sizes, *source, known) for source in sources)
        for (var, k), other in zip(sources[1:], others, strict=True):
            code.emit(require, other, 1 if sizes.is_unit(shape_of(var)[k]) else first)
        known[array, axis] = first
    return known[array, axis]


def _prepare(rw: Rewriter, block: list[Node], sizes: Sizes, known: dict) -> None:
    """Resolve lengths, and give equal views one variable, so that operations on them can fuse."""
    made = rw.definition
    for node in rw.walk(block, descends=False):
        for inner in node.blocks:
            _prepare(rw, inner, sizes, dict(known))
        if is_op(node, indexing.view):
            found = known.setdefault(key_of(map_operand(rw.final, node.args)), node.result)
            made[found].may_fail |= node.may_fail
        elif is_op(node, *shapes.MEASURES):
            axes = node.args[1:] or range(len(shape_of(node.args[0])))
            lengths = [_length(rw, made, sizes, node.args[0], axis, known) for axis in axes]
            found = functools.reduce(functools.partial(rw.emit, arithmetic.multiply), lengths)
        else:
            continue
        if found is not node.result:
            rw.replace(node.result, found)
            rw.put(node)


class _Scalariser:
    def __init__(self, function: Function, groups: Mapping[Var, Hashable], sizes: Sizes) -> None:
        self._layouts = Layouts(function, Aliases(function, groups=groups), sizes)
        self._aliases, self._sizes = Aliases(function, groups=groups), sizes
        self._counts = Counter(uses(function.body) + variables(function.result))
        self.program, self.values = Program(function, [type_of(each) for each in function.result]), dict[Var, Any]()
        self._delayed: set[Var] = set()
        self.vector_loops: set[Loop] = set()  # the loop of each nest that is to be vectorised
        self.ordered: set[Loop] = set()  # loops of nests that write into arrays whose elements may overlap

    def block(self, nodes: list[Node]) -> None:
        code = Instructions()
        for step in fuse(sink_scalars(nodes, self._follows_a_sum), self._aliases, self._sizes):
            if isinstance(step, Nest):
                self._nest(step, code.nodes)
                continue
            code.location, code.derived = step.location, getattr(step, "derived", 0)
            if isinstance(step, Op):
                self._operation(code, step)
            else:
                self._region(code, step)
        nodes[:] = code.nodes

    def _follows_a_sum(self, op: Op) -> bool:
        made = self._aliases.definition
        is_later = any(var in self._delayed or is_op(made.get(var), *REDUCTIONS) for var in variables(op.args))
        if is_later := is_later and op.primitive.formula is not None and not any(map(shape_of, variables(op.args))):
            self._delayed.add(op.result)
        return is_later

    def _nest(self, nest: Nest, nodes: list[Node]) -> None:
        lowering = NestLowering(nest, nodes, self._counts, self._sizes, self._layouts)
        lowering.lower(self.program)
        for var, value in lowering.scalars.items():
            self._define(var, value)
        self.vector_loops.update(loop for axis, loop in lowering.loops.items() if axis == lowering.vector_axis)
        if any(op.primitive in WRITES and op.args[3:] for op in nest.ops):
            self.ordered.update(lowering.loops.values())

    def _define(self, var: Var, value: Any) -> None:
        if isinstance(value, Var) and not value.named and value not in self._aliases.born:
            value.name, value.named = var.name or value.name, var.named
        self.values[var] = value

    def _integers(self, code: Instructions, operand: Any) -> Any:
        if type(operand) in (tuple, slice):
            parts = operand if type(operand) is tuple else (operand.start, operand.stop, operand.step)
            found = [self._integers(code, part) for part in parts]
            return tuple(found) if type(operand) is tuple else slice(*found)
        return code.cast(operand, INT) if isinstance(operand, Var) else None if operand is None else int(operand)

    def _place(self, code: Instructions, array: Var, index: tuple) -> tuple[Var, tuple, tuple]:
        """An element of a row is one of the whole array."""
        row = self._aliases.definition.get(array)
        if row is not None and row.primitive is indexing.view and None not in row.args[1]:
            if all(part == slice(None) for part in row.args[1] if isinstance(part, slice)):
                parts = iter(index)
                return self._place(
                    code, row.args[0], tuple(next(parts) if type(p) is slice else p for p in row.args[1])
                )
        return array, self._integers(code, index), tuple(range(len(index)))

    def _check_row(self, code: Instructions, array: Var, index: tuple) -> None:
        """The view itself may be dropped, once its elements are read from the whole array."""
        for axis, part in enumerate(part for part in index if part is not None):
            if not isinstance(part, slice):
                length, place = code.emit(shapes.dimension, array, axis), code.cast(part, INT)
                ends = (
                    code.apply("less", place, length),
                    code.apply("less_equal", code.apply("negative", length), place),
                )
                code.emit(require, code.apply("bitwise_and", *ends))

    def _operation(self, code: Instructions, op: Op) -> None:
        primitive, args = op.primitive, op.args
        if primitive is require:
            holds = code.apply("equal", *(code.cast(arg, INT) for arg in args)) if args[1:] else args[0]
            code.emit(require, code.cast(holds, BOOL))
        elif primitive in WRITES:
            value = code.cast(args[2], dtype_of(args[0]))
            code.emit(store, *self._place(code, *args[:2]), value, primitive is indexing.accumulate)
        elif primitive is indexing.gather:
            code.emit(load, *self._place(code, *args), type_=scalar(dtype_of(op.result)))
            code.nodes[-1].results = op.results  # type: ignore[misc]
        elif primitive in (creation.zeros, creation.empty):
            args = self._integers(code, args[0]), primitive is creation.zeros, self._layouts.of_new(op.result)
            code.nodes.append(Op(allocate, args, op.results, op.location))
        elif primitive in (indexing.view, shapes.reshaped):
            index = self._integers(code, args[1])
            if primitive is indexing.view and (op.may_fail or not self._counts[op.result]):
                self._check_row(code, args[0], index)
            code.nodes.append(Op(primitive, (args[0], index), op.results, op.location))
        elif primitive in (shapes.dimension, objects.unset, *CALLBACKS) or shape_of(op.result):
            code.nodes.append(op)
        else:
            value = checked_formula(code, op, lambda var: var, self._counts[op.result] > 0)
            if value is not None:
                self._define(op.result, value)
                if isinstance(value, Var) and value in code.definitions:
                    value.name = value.name or primitive.hint

    def _region(self, code: Instructions, node: If | Loop) -> None:
        def handed(nodes: list[Node], source: Any, target: Var) -> Any:
            if source is UNSET or not isinstance(target.type, Numeric) or shape_of(target):
                return source
            with code.into(nodes):
                return code.cast(source, dtype_of(target))

        for block in node.blocks:
            self.block(block)
        if isinstance(node, If):
            node.condition = code.cast(node.condition, BOOL)
            for merge in node.merges:
                merge.then = handed(node.then, merge.then, merge.result)
                merge.otherwise = handed(node.otherwise, merge.otherwise, merge.result)
        else:
            self.program.trips[node] = self._sizes.trips(node)
            node.bounds = self._integers(code, node.bounds)
            node.enter = node.enter is True or code.cast(node.enter, BOOL)
            node.go_on = node.go_on is True or handed(node.body, node.go_on, Var(scalar(BOOL)))
            for carry in node.carries:
                carry.initial = handed(code.nodes, carry.initial, carry.result)
                carry.next = handed(node.body, carry.next, carry.result)
        code.nodes.append(node)


def _assign_sites(program: Program, aliases: Aliases, sizes: Sizes, nodes: list[Node]) -> None:
    """Let arrays that are never alive together take turns in one block of memory."""
    busy: list[tuple[int, int, int]] = []  # (the last use, bytes, site)
    free: dict[int, list[int]] = defaultdict(list)
    for node in nodes:
        for block in node.blocks:
            _assign_sites(program, aliases, sizes, block)
        if not isinstance(node, Op) or node.primitive is not allocate:
            continue
        var, now = node.result, aliases.position[node]
        size = sizes.elements(var) * numeric_type(var).dtype.itemsize
        if size <= _SMALL and var not in program.kept:
            program.temporaries.add(var)
            continue
        for each in [each for each in busy if each[0] < now]:
            busy.remove(each)
            free[each[1]].append(each[2])
        may_share = var not in program.kept or nodes is program.function.body
        program.sites[var] = free[size].pop() if free[size] and may_share else len(program.sites)
        if var not in program.kept:
            end = max(aliases.last_use.get(each, now) for each in closure([var], aliases.children))
            busy.append((end, size, program.sites[var]))


def scalarise(function: Function, groups: Mapping[Var, Hashable], sizes: Sizes) -> Program:
    """Consumes `function`. Parameters in different `groups` share no memory."""
    rw = Rewriter(function, groups=groups)
    _prepare(rw, function.body, sizes, {})
    rw.commit()
    remove_dead_code(rw)
    gather_stencils(rw, sizes)
    _prepare(rw, function.body, sizes, {})
    rw.commit()
    remove_dead_code(rw)
    sizes.update(function)
    (scalariser := _Scalariser(function, groups, sizes)).block(function.body)
    substitute(function, scalariser.values)
    program, rw = scalariser.program, Rewriter(function)
    for op in rw.ops:
        op.may_fail = (
            bool(op.args[2]) if op.primitive is load else op.primitive in (shapes.reshaped, allocate, *CALLBACKS)
        )
    remove_dead_code(rw)
    schedule(program, Aliases(function, groups=groups), sizes, scalariser.vector_loops, scalariser.ordered)
    aliases = Aliases(function, groups=groups)
    handed_on = [source for node in Rewriter(function).every_node for source, _ in node.transfers]
    lent = [op.args for op in rw.ops if op.primitive in CALLBACKS]
    program.kept = closure(variables((handed_on, lent, function.result)), aliases.parents)
    _assign_sites(program, aliases, sizes, function.body)
    if not any(isinstance(var.type, Tape) for var in variables((function.params, function.result))):
        pack_tapes(function.body)
    return program
