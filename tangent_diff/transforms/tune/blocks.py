"""Runs a long chain of elementwise operations on one block of rows at a time, so that its temporaries stay in cache."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from ...analysis.fusion import Nest, fuse, is_mapped
from ...analysis.sizes import shape_of
from ...ir.builder import Builder
from ...ir.cloning import instantiate
from ...ir.nodes import Carry, Function, Loop, Node, Op, Var, free_variables, numeric_type, variables
from ...ir.types import INT, Length, maybe_one
from ...rules.core import arithmetic, creation, indexing, logic, reductions, shapes
from ..rewriter import Rewriter
from .buffers import measure_earlier

BLOCK = 1 << 15  # elements
_FEWEST_BLOCKS = 16
_OPERATIONS_PER_RESULT = 4  # each result costs one more copy


class _Blocker:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self.aliases, self._sizes, self._counts = rw, rw.aliases, rw.sizes, rw.counts

    def is_candidate(self, op: Op) -> bool:
        if op.primitive is reductions.summed:
            return not (op.tried or shape_of(op.result)) and self._is_huge(op.args[0])
        if not is_mapped(op) or op.tried or op.primitive is creation.filled:
            return False
        return self._is_huge(op.result) and (op.derived > 0 or not self.aliases.is_mutable(op.result))

    def _is_huge(self, array: Var) -> bool:
        shape, elements = shape_of(array), self._sizes.elements(array)
        return (
            elements >= _FEWEST_BLOCKS * BLOCK
            and elements <= BLOCK * self._sizes.length(shape[0])
            and not numeric_type(array).device
        )

    def rewrite(self, nest: Nest) -> list[Node]:
        inside, ndim = Counter(variables([op.args for op in nest.ops])), len(nest.shape)
        outputs = [op.result for op in nest.ops if self._counts[op.result] > inside[op.result]]
        inputs = free_variables(list(nest.ops))
        cut = [var for var in inputs if len(shape_of(var)) == ndim and shape_of(var)[0] != 1]
        model = next((var for var in cut if shape_of(var) == nest.shape), None)
        is_sure = not any(maybe_one(dim) for op in nest.ops for var in variables(op.args) for dim in shape_of(var))
        is_alike = all(shape_of(var) in (nest.shape, ()) for var in outputs)
        if len(nest.ops) < _OPERATIONS_PER_RESULT * max(sum(bool(shape_of(var)) for var in outputs), 2) or not (
            model and is_sure and is_alike
        ):
            return list(nest.ops)
        builder = self._rw
        builder.nodes, builder.location, builder.derived = [], nest.ops[0].location, nest.ops[0].derived
        rows = builder.emit(shapes.dimension, model, 0)
        for other in {shape_of(var)[0]: var for var in cut if shape_of(var)[0] != nest.shape[0]}.values():
            differs = builder.emit(logic.not_equal, builder.emit(shapes.dimension, other, 0), rows)
            builder.raise_if(differs, ValueError, "operands could not be broadcast together")
        lengths = (rows, *(builder.emit(shapes.dimension, model, axis) for axis in range(1, ndim)))
        for var in filter(shape_of, outputs):
            builder.nodes.append(
                Op(creation.empty, (lengths, numeric_type(var).dtype), [var], builder.location, builder.derived)
            )
        step = BLOCK * self._sizes.length(nest.shape[0]) // self._sizes.elements(model)
        loop = Loop([], (0, rows, step), Var(INT, "start", True), location=builder.location)
        self._fill(loop, Function(list(nest.ops), outputs, inputs), cut, step)
        return [*builder.nodes, loop]

    def _fill(self, loop: Loop, chain: Function, cut: list[Var], step: int) -> None:
        builder, length = Builder(loop.body, derived=chain.body[0].derived), Length(object(), False)  # type: ignore[union-attr]
        builder.location = loop.location
        self._sizes.assume(length, step)
        index = (slice(loop.index, stop := builder.emit(arithmetic.add, loop.index, step)),)
        stop.name = "stop"

        def shortened(var: Var) -> Any:
            return replace(numeric_type(var), shape=(length, *shape_of(var)[1:]))

        parts = {var: builder.emit(indexing.view, var, index, type_=shortened(var)) for var in cut}
        for var, part in parts.items():
            part.name = f"{var.name or 'z'}_block"
        code = instantiate(chain, [parts.get(var, var) for var in chain.params])
        for var in variables([op.results for op in code.body]):  # type: ignore[union-attr]
            var.type = shortened(var) if shape_of(var) else var.type
        builder.nodes += code.body
        builder.location, builder.derived = code.body[-1].location, code.body[-1].derived  # type: ignore[union-attr]
        for whole, part in zip(chain.result, code.result, strict=True):
            part.name, part.named = None, False
            if shape_of(whole):
                builder.emit(indexing.assign, whole, index, part)
            else:
                total = Var(whole.type, whole.name, whole.named)
                loop.carries.append(
                    Carry(numeric_type(whole).dtype.type(0), total, builder.emit(arithmetic.add, total, part), whole)
                )


def run_in_blocks(rw: Rewriter) -> None:
    if rw.sizes.most >= _FEWEST_BLOCKS * BLOCK:
        measure_earlier(rw)
        blocker = _Blocker(rw)
        steps = fuse(rw.function.body, rw.aliases, rw.sizes, blocker.is_candidate)
        groups = [blocker.rewrite(step) if isinstance(step, Nest) else [step] for step in steps]
        if any(
            isinstance(step, Nest) and isinstance(nodes[-1], Loop) for step, nodes in zip(steps, groups, strict=True)
        ):
            rw.update(rw.function.body, [node for nodes in groups for node in nodes])
