"""Hands sums of products to BLAS or `einsum`, which need no temporary and are not slowed by a short last axis."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np

from ...analysis.sizes import shape_of
from ...frontend.interpreter import expand_rule
from ...ir.nodes import Loop, Op, Var, is_op, numeric_type, variables
from ...ir.primitive import Primitive
from ...ir.types import Numeric, maybe_one
from ...rules.core import arithmetic, creation, indexing, products, reductions, shapes
from ...rules.core.shapes import index_with
from ..rewriter import Rewriter

LARGE, _SHORT = 4096, 32  # elements in all, and along an axis
_LONGEST_IN_FLOAT32 = 1 << 15  # NumPy adds a longer run pairwise, which keeps more digits
MANY_TRIPS = 16


def _untyped(name: str, spell: Any) -> Primitive:
    return Primitive(name, lambda *operands: None, spell, hint="total" if name in ("vecdot", "einsum") else "z")


_DOT = _untyped("dot", lambda py, x, y: x.dot(y))
_VDOT = _untyped("vecdot", lambda py, x, y: py.np.vdot(x, y))
_VECDOT = _untyped("vecdot", lambda py, x, y: py.np.vecdot(x, y))
_EINSUM = _untyped("einsum", lambda py, *operands: py.np.einsum(*operands))
_ROWS_TIMES = _untyped("rows_times", lambda py, x, y: py.runtime.rows_times(x, y))


def is_blas(*operands: Any) -> bool:
    types = [getattr(operand, "type", None) for operand in operands]
    is_real = all(
        isinstance(each, Numeric) and each.dtype.char in "fd" and each.ndim and not each.device for each in types
    )
    return is_real and len({each.dtype for each in types}) == 1  # type: ignore[union-attr]


def cannot_broadcast(first: tuple, second: tuple) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(
        a == b or not any(d == 1 or maybe_one(d) for d in (a, b)) for a, b in pairs
    )


class _Contractor:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self._sizes = rw, rw.sizes

    def run(self) -> None:
        for node in self._rw.walk():
            if is_op(node, reductions.summed, products.matmul):
                trips = math.prod(self._sizes.trips(each) for each in self._rw.around if isinstance(each, Loop))
                if node.primitive is reductions.summed and not node.tried:
                    self._sum(node, trips)
                elif node.primitive is products.matmul and is_blas(*node.args):
                    self._product(node, trips)

    def _product(self, op: Op, trips: int) -> None:
        left, right = map(shape_of, op.args)
        if len(left) > 2 and len(right) == 2 and self._sizes.elements(op.args[1]) >= LARGE:
            self._rw.become(op, _ROWS_TIMES, *op.args)
        elif len(left) > 2 and self._is_small_and_turned(op.args[1], op.args[0]):
            self._rw.become(op, op.primitive, op.args[0], self._rw.emit(arithmetic.copy, op.args[1], "C"))
        elif max(len(left), len(right)) <= 2 and trips >= MANY_TRIPS and self._sizes.largest(op) <= LARGE:
            self._rw.become(op, _DOT, *op.args)  # `x.dot(y)` has half the call overhead

    def _is_small_and_turned(self, matrices: Var, other: Var) -> bool:
        """Whether to copy small transposed matrices: BLAS is fastest on those if their rows are contiguous."""
        op, elements = self._rw.definition.get(matrices), self._sizes.elements(matrices)
        is_turned = op is not None and op.primitive is shapes.transposed and op.args[0] not in self._rw.aliases.parents
        return is_turned and self._sizes.elements(other) >= max(_SHORT * elements, LARGE)

    def _factors(self, operand: Var) -> tuple | None:
        """The factors of `operand`, if it is a product that has no other use."""
        op = self._rw.made_by(operand, arithmetic.square, arithmetic.power, arithmetic.multiply)
        if op is None or self._rw.counts[operand] > 1 or op not in self._rw.nodes[-8:] or op.tried:
            return None
        is_square = op.primitive is arithmetic.square or (
            op.primitive is arithmetic.power and type(op.args[1]) is int and op.args[1] == 2
        )
        factors = (op.args[0],) * 2 if is_square else op.args if op.primitive is arithmetic.multiply else None
        return factors if factors and is_blas(*factors) and cannot_broadcast(*map(shape_of, factors)) else None

    def _sum(self, op: Op, trips: int) -> None:
        array, axes, keepdims = op.args
        if not is_blas(array) or not axes or (self._sizes.elements(array) < LARGE and trips < MANY_TRIPS):
            return
        lengths, found = list(map(self._sizes.length, shape_of(array))), numeric_type(array)
        last, factors = found.ndim - 1, self._factors(array)
        if found.dtype != np.float64 and last in axes and np.prod([lengths[k] for k in axes]) > _LONGEST_IN_FLOAT32:
            return
        if factors and len(axes) == found.ndim and (found.ndim == 1 or shape_of(factors[0]) == shape_of(factors[1])):
            primitive, args = _DOT if found.ndim == 1 else _VDOT, factors
        elif self._sizes.elements(array) < LARGE:
            return
        elif factors and axes == (last,) and lengths[last] >= _SHORT:
            primitive, args = _VECDOT, factors
        elif factors:
            letters = string.ascii_lowercase[8 : 8 + found.ndim]
            kept = "".join(letter for k, letter in enumerate(letters) if k not in axes)
            primitive, args = _EINSUM, (f"{letters},{letters}->{kept}", *factors)
        elif found.ndim > 1 and lengths[last] < {(last,): 16 * _SHORT, (last - 1,): _SHORT}.get(axes, 0):
            ones = self._rw.emit(creation.ones, (self._rw.emit(shapes.dimension, array, axes[0]),), found.dtype)
            primitive, args = products.matmul, (array, ones) if axes == (last,) else (ones, array)
        else:
            return
        if keepdims and len(axes) < found.ndim:
            total = self._rw.emit(primitive, *args, type_=reductions.infer_reduced(array, axes, False))
            self._rw.become(op, indexing.view, total, index_with(found.ndim, axes, None))
        elif not keepdims:
            self._rw.become(op, primitive, *args)


def contract(rw: Rewriter) -> None:
    for op in rw.find(*(each for each in rw.primitives if each.large_form)):
        # The result may get another memory layout, which a write through a reshaped array would show.
        is_large = is_blas(*variables(op.args)) and rw.sizes.largest(op) >= LARGE
        if op.primitive.large_form and is_large and not op.derived and not rw.aliases.has_identity(op.result):
            rw.replace(op.result, found := expand_rule(rw, op.primitive.large_form, op.args))
            found.name, found.named = op.result.name, op.result.named
            rw.put(op)
    rw.commit()
    if rw.has(reductions.summed, products.matmul):
        _Contractor(rw).run()
