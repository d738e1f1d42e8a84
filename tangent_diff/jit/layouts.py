"""Chooses the order of axes, in memory and in loops, so that the innermost loop is long and contiguous."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

from ..analysis.aliases import Aliases, closure
from ..analysis.fusion import REDUCTIONS, Nest, aligned, scatter, space, take
from ..analysis.sizes import Sizes, shape_of
from ..ir.nodes import Function, Loop, Op, Var, map_operand, operations, uses, variables, walk
from ..ir.primitive import Aliasing
from ..ir.types import Dim
from ..rules.core import arithmetic, indexing, shapes
from .instructions import CALLBACKS

_SHORT, _LANES = 16, 8
_STRIDED, _ROW, _ROW_TOTAL = 10, 3, 5  # costs, in contiguous accesses
_MOST_INSIDE = 64  # terms of a sum that is taken inside the vectorised loop


def _is_position(part: Any) -> bool:
    return part is not None and not isinstance(part, slice)


class Layouts:
    """An array such as the N x 3 positions of particles is stored with its long axis contiguous."""

    def __init__(self, function: Function, aliases: Aliases, sizes: Sizes) -> None:
        self._sizes, self._aliases, self._inputs = sizes, aliases, set(function.params)
        self._picked: set[Dim] = set()  # the code takes rows along these, which must stay contiguous
        ordered: list[Var] = []
        for op in operations(function.body):
            if op.primitive in (indexing.view, take, scatter):
                parts = [part for part in op.args[1] if part is not None]
                is_picked = _is_position if op.primitive is indexing.view else variables
                self._picked.update(d for d, part in zip(shape_of(op.args[0]), parts, strict=True) if is_picked(part))
            elif op.primitive is shapes.reshaped:
                ordered += [op.args[0], op.result]
            elif op.primitive in CALLBACKS:
                ordered += [*(var for var in variables(op.args) if len(shape_of(var)) > 2), *op.results]
        self._in_c_order = closure(ordered, aliases.parents)
        # Arrays that meet each other should agree, unless their rows are so short that rearranging them pays.
        self._near_c_order = closure(self._in_c_order, self._meetings(function))
        self._copy_results(function)
        self._copy_inputs(function)

    def _meetings(self, function: Function) -> dict[Var, list[Var]]:
        links: dict[Var, list[Var]] = defaultdict(list)
        groups = [[var, *parents] for var, parents in self._aliases.parents.items()]
        groups += [variables((op.args, op.results)) for op in operations(function.body) if space(op)]
        for group in groups:
            most = max(map(self._sizes.elements, group))
            full = [var for var in group if 2 * self._sizes.elements(var) >= most]
            for var in full:
                links[var] += full
        return links

    def _copy_results(self, function: Function) -> None:
        """What leaves the kernel is in C order, as it would be from NumPy."""
        aliases, results = self._aliases, list(function.result)
        families = [closure([var], aliases.parents) for var in results]
        for k, (var, family) in enumerate(zip(results, families, strict=True)):
            is_alone = family.isdisjoint(self._inputs) and sum(not family.isdisjoint(each) for each in families) == 1
            if shape_of(var) and is_alone and self._is_permuted(var):
                results[k] = Var(var.type, var.name, var.named)
                function.body.append(Op(arithmetic.snapshot, (var,), [results[k]]))
                self._in_c_order.add(results[k])
            elif shape_of(var):
                self._in_c_order |= family
        function.result = tuple(results)

    def _copy_inputs(self, function: Function) -> None:
        """Rearrange an input once, if it is read many times."""
        aliases, sizes = self._aliases, self._sizes
        looped = set(uses([node for node in function.body if isinstance(node, Loop)]))
        looped.update(
            var
            for op in operations(function.body)
            for var in variables(op.args)
            if op.primitive.aliasing is not Aliasing.VIEW and sizes.largest(op) >= 4 * sizes.elements(var)
        )
        looped = closure(looped, aliases.parents)
        moved = {
            var: Var(var.type, var.name, var.named)
            for var in function.params
            if var in looped and self._is_permuted(var) and not (aliases.is_mutable(var) or var.optional)
        }
        for node in walk(function.body) if moved else ():
            node.rewrite_entry(lambda var: moved.get(var, var))
            node.rewrite_exit(lambda var: moved.get(var, var))
        function.result = map_operand(lambda var: moved.get(var, var), function.result)
        function.body[:0] = [Op(arithmetic.snapshot, (var,), [copy]) for var, copy in moved.items()]
        self._moved = moved

    def _is_permuted(self, var: Var) -> bool:
        return len(shape_of(var)) > 1 and self.of_new(var) != self._last(var)

    def _last(self, var: Var) -> int:
        shape = shape_of(var)
        return max((k for k, dim in enumerate(shape) if not self._sizes.is_unit(dim)), default=len(shape) - 1)

    def of_new(self, var: Var) -> int:
        """The axis that is contiguous in an array that the kernel allocates."""
        last, shape = self._last(var), shape_of(var)
        lengths = [0 if dim in self._picked else self._sizes.length(dim) for dim in shape]
        longest, short = max(reversed(range(len(shape))), key=lengths.__getitem__), self._sizes.length(shape[last])
        is_better = short < _SHORT and lengths[longest] >= max(_SHORT, 4 * short)
        is_better &= short % _LANES != 0 and (short <= _LANES // 2 or var not in self._near_c_order)
        return longest if is_better and var not in self._in_c_order else last

    def _contiguous(self, var: Var) -> int | None:
        """The axis that is likely to be contiguous."""
        op = self._aliases.definition.get(var)
        if var in self._inputs:
            return self.of_new(var) if var in self._moved else self._last(var)
        if op is None or op.primitive not in (indexing.view, shapes.transposed):
            return self.of_new(var)
        if (axis := self._contiguous(op.args[0])) is None:
            return None
        if op.primitive is shapes.transposed:
            return op.args[1].index(axis)
        place = [k for k, part in enumerate(op.args[1]) if part is not None][axis]
        return None if _is_position(op.args[1][place]) else sum(not _is_position(p) for p in op.args[1][:place])

    def order(self, nest: Nest, stored: list[Var]) -> tuple[list[int], int | None]:
        """The axes of a nest from the outermost loop inwards, and the one to vectorise."""
        sizes, ndim = self._sizes, len(nest.shape)
        lengths = {k: sizes.length(dim) for k, dim in enumerate(nest.shape) if not sizes.is_unit(dim)}
        if len(lengths) < 2 or any(op.primitive is scatter and not op.args[3] for op in nest.ops):
            return list(lengths), max(lengths, default=None)  # of repeated indices, the last must win
        inner = {var for op in nest.ops for var in op.results}
        written = [op.args[0] for op in nest.ops if not op.results and op.primitive is not scatter]
        arrays = {*(var for op in nest.ops for var in aligned(op) if var not in inner), *written, *stored}
        totals = [op for op in nest.ops if op.primitive in REDUCTIONS]
        indexed = sum(op.primitive in (take, scatter) for op in nest.ops)

        def cost(axis: int) -> float:
            step = len(nest.ops) / 2 + indexed * _STRIDED * (axis != ndim - 1)
            for var in arrays:
                own = axis - ndim + len(shape_of(var))
                if own >= 0 and not sizes.is_unit(shape_of(var)[own]):
                    step += 1 if self._contiguous(var) == own else _STRIDED
            row = _ROW + _ROW_TOTAL * sum(axis in op.axes for op in totals)
            return (step * math.ceil(lengths[axis] / _LANES) + row) / max(lengths[axis], 1)

        vector = min(reversed(lengths), key=cost)
        inside = [k for k in lengths if k != vector and totals and all(k in op.axes for op in totals)]
        is_narrow = lengths[vector] <= 4 * _LANES  # so its totals are better kept in registers than in memory
        is_long = math.prod(lengths[k] for k in inside) > _MOST_INSIDE
        if (is_long and not is_narrow) or any(vector in op.axes for op in totals):
            inside = []
        elif inside and not is_narrow:  # what the terms of one sum have loaded is at hand for those of the next
            inside[:0] = [k for k in lengths if k > vector and k not in inside and lengths[k] <= _SHORT]
        return [*(k for k in lengths if k != vector and k not in inside), vector, *inside], vector
