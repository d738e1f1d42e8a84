"""Takes lengths from arrays that are needed anyway, so that none is computed or saved for its shape alone."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ...ir.nodes import Loop, Node, Op, Var, free_variables, is_op, numeric_type, variables
from ...ir.primitive import RuleKind
from ...ir.types import is_array_type, is_fixed
from ...rules.core import arithmetic, objects, shapes
from ..rewriter import Rewriter
from .dead_code import find_live


class _Resolver:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self._live = rw, find_live(rw, ignores_lengths=True)

    def _offer(self, sources: dict, candidates: Iterable[Var]) -> None:
        for var in candidates:
            if is_array_type(var.type) and not var.optional:
                shape = numeric_type(var).shape
                # Prefer a source that the user named: it reads better, and is kept anyway.
                if all(map(is_fixed, shape)) and (shape not in sources or var.named > sources[shape].named):
                    sources[shape] = var
                for axis, dim in enumerate(shape):
                    if is_fixed(dim):
                        sources.setdefault(dim, (var, axis))

    def _same_shaped(self, var: Var) -> Var:
        """An earlier array with this shape, found by walking back through elementwise operations."""
        while not (var in self._live and var.named):
            op, shape = self._rw.definition.get(var), numeric_type(var).shape
            operands = variables(op.args) if op and op.primitive.derivative is RuleKind.ELEMENTWISE else ()
            found = [each for each in operands if getattr(each.type, "shape", None) == shape]
            if not found:
                break
            var = found[0]
        return var

    def _resolve(self, op: Op, sources: dict, ahead: set) -> None:
        rw, live, array = self._rw, self._live, self._same_shaped(op.args[0])
        shape = numeric_type(array).shape
        if shape in sources and (array not in live or (sources[shape].named and not array.named)):
            array = sources[shape]
        dims = shape if op.primitive is shapes.size else (shape[op.axes[0]],)
        is_invariant = all(dim in ahead for dim in dims) and array not in ahead  # so that it can leave the loop
        is_kept = (array in live or array is sources.get(shape)) and not is_invariant
        if is_kept or not all(isinstance(d, int) or d in sources for d in dims):
            if array is not op.args[0]:
                rw.become(op, op.primitive, array, *op.args[1:])
            return
        factors = [dim if isinstance(dim, int) else rw.emit(shapes.dimension, *sources[dim]) for dim in dims]
        rw.replace(op.result, found := functools.reduce(functools.partial(rw.emit, arithmetic.multiply), factors))
        rw.put(op)
        if isinstance(found, Var):
            found.name, found.named = op.result.name, op.result.named

    def block(self, nodes: list[Node], sources: dict, params: Iterable[Var], ahead: set) -> None:
        """`ahead` has the arrays and lengths that exist before the innermost loop around the block."""
        self._offer(sources, params)
        for node in self._rw.walk(nodes, descends=False):
            if isinstance(node, Op) and node.primitive in shapes.MEASURES:
                self._resolve(node, sources, ahead)
            for block in node.blocks:
                before = {*sources, *free_variables(block, (), node.params)} if isinstance(node, Loop) else ahead
                self.block(block, dict(sources), [var for var in node.params if var in self._live], before)
            is_input = is_op(node, objects.field)
            self._offer(sources, [var for var in node.results if is_input or var in self._live])


def resolve_lengths(rw: Rewriter) -> None:
    if rw.has(*shapes.MEASURES):
        _Resolver(rw).block(rw.function.body, {}, [*rw.function.params, *free_variables(rw.function.body)], set())
