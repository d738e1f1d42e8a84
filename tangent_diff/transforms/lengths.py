"""Takes lengths from arrays that are needed anyway, so that none is computed or saved for its shape alone."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from ..ir.builder import Builder
from ..ir.nodes import Function, Node, Op, Var, block_params, blocks, free_variables, numeric_type, results, substitute
from ..ir.primitive import Derivative
from ..ir.types import is_array_type, is_fixed
from ..rules import arithmetic, shapes
from .dead_code import find_live

_MEASURES = (shapes.dimension, shapes.size)


class _Resolver:
    def __init__(self, function: Function) -> None:
        self._live = find_live(function, ignored=_MEASURES)
        self._definitions: dict[Var, Op] = {}
        self.replaced: dict[Var, Any] = {}

    def _offer(self, sources: ChainMap, candidates: Iterable[Var]) -> None:
        for var in candidates:
            if is_array_type(var.type) and not var.optional:
                shape = numeric_type(var).shape
                # Of two sources, a name that the user knows reads better and is kept anyway.
                if all(map(is_fixed, shape)) and (shape not in sources or var.named > sources[shape].named):
                    sources[shape] = var
                for axis, dim in enumerate(shape):
                    if is_fixed(dim):
                        sources.setdefault(dim, (var, axis))

    def _same_shaped(self, var: Var) -> Var:
        """An earlier array with this shape, found by walking back through elementwise operations."""
        while not (var in self._live and var.named):
            op = self._definitions.get(var)
            is_elementwise = op is not None and op.primitive.derivative is Derivative.ELEMENTWISE
            shape = numeric_type(var).shape
            found = (
                [a for a in op.args if getattr(getattr(a, "type", None), "shape", None) == shape]
                if op and is_elementwise
                else []
            )
            if not found:
                break
            var = found[0]
        return var

    def _resolve(self, op: Op, sources: ChainMap, builder: Builder) -> Any:
        array = self._same_shaped(op.args[0])
        shape = numeric_type(array).shape
        if (
            not (array in self._live and array.named)
            and shape in sources
            and (array not in self._live or sources[shape].named)
        ):
            array = sources[shape]
        dims = shape if op.primitive is shapes.size else (shape[op.args[1]],)
        if (
            array in self._live
            or array is sources.get(shape)
            or not all(isinstance(d, int) or d in sources for d in dims)
        ):
            return builder.emit(op.primitive, array, *op.args[1:], type_=op.result.type)
        factors = [dim if isinstance(dim, int) else builder.emit(shapes.dimension, *sources[dim]) for dim in dims]
        return functools.reduce(functools.partial(builder.emit, arithmetic.multiply), factors)

    def block(self, nodes: list[Node], sources: ChainMap, params: Iterable[Var]) -> None:
        self._offer(sources, params)
        builder = Builder()
        for node in nodes:
            if isinstance(node, Op) and node.primitive in _MEASURES:
                builder.location, builder.derived = node.location, node.derived
                found = self.replaced[node.result] = self._resolve(node, sources, builder)
                if isinstance(found, Var):
                    found.name, found.named = node.result.name, node.result.named
                continue
            for block in blocks(node):
                self.block(block, sources.new_child(), [var for var in block_params(node) if var in self._live])
            if isinstance(node, Op):
                self._definitions.update(dict.fromkeys(node.results, node))
            builder.nodes.append(node)
            is_input = isinstance(node, Op) and node.primitive.name == "field"
            self._offer(sources, [var for var in results(node) if is_input or var in self._live])
        nodes[:] = builder.nodes


def resolve_lengths(function: Function) -> None:
    resolver = _Resolver(function)
    resolver.block(function.body, ChainMap(), [*function.params, *free_variables(function.body)])
    substitute(function, resolver.replaced)
