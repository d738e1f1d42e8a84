"""Spells the masks of large arrays without branches. On a random mask, `np.where` is eight times slower."""

from __future__ import annotations

from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import Op, Var, numeric_type, type_of
from ...ir.primitive import Aliasing, Primitive
from ...ir.types import is_array_type
from ...rules.core import arithmetic
from ...rules.core.selection import select
from ..rewriter import Rewriter

_LARGE = 8192  # elements


def _helper(name: str, **options: Any) -> Primitive:
    return Primitive(name, select.infer, lambda py, *operands: py.runtime.member(name)(*operands), **options)


_SELECT = _helper("select")
_HALVED = _helper("halved_where", aliasing=Aliasing.MAYBE_VIEW)


def _ties(rw: Rewriter, share: Any) -> Var | None:
    """`ties`, if the operand is `1 - 0.5 * ties`, as the slope of `np.maximum` is."""
    for primitive, number in ((arithmetic.subtract, 1.0), (arithmetic.multiply, 0.5), (arithmetic.cast, None)):
        op = rw.definition.get(share) if isinstance(share, Var) else None
        if op is None or op.primitive is not primitive or (number and op.args[0] != number) or not op.derived:
            return None
        share = op.args[1 if number else 0]
    return share if numeric_type(share).dtype.kind == "b" and shape_of(share) else None


def _ratio(rw: Rewriter, scaled: Any, array: Any) -> Any:
    """`c`, if the first operand is the scalar `c` times the second."""
    factors = rw.operands(scaled, arithmetic.multiply) if shape_of(array) else ()
    if not any(factor is array for factor in factors) or scaled.type.dtype != array.type.dtype:
        return None
    return None if is_array_type(type_of(other := factors[factors[0] is array])) else other


def _select(rw: Rewriter, op: Op, factors: dict[tuple, Var]) -> None:
    mask, *sides = op.args
    slopes = [_ratio(rw, sides[1 - k], sides[k]) for k in range(2)] if not rw.is_mutable(mask) else []
    rw.become(op, _SELECT, *op.args)
    for k, slope in enumerate(slopes):
        if slope is not None:  # it is a product with one of two numbers, which the adjoint can use again
            choices = (numeric_type(op.result).dtype.type(1), slope)[:: -1 if k else 1]
            if (key := (mask, *choices)) not in factors:
                factors[key] = rw.emit(_SELECT, mask, *choices)
                factors[key].name = "factor"
            rw.become(op, arithmetic.multiply, factors[key], sides[k])


def spell_large_masks(rw: Rewriter) -> None:
    for op in rw.find(select, arithmetic.multiply) if rw.sizes.most >= _LARGE else ():
        found = numeric_type(op.result)
        if rw.sizes.elements(op.result) < _LARGE or found.dtype.char not in "fd" or found.device:
            continue
        if op.primitive is select and shape_of(op.args[0]) and (op.derived or not rw.is_mutable(op.result)):
            _select(rw, op, rw.notes)
        elif op.primitive is not select and (ties := _ties(rw, op.args[1])) and type_of(op.args[0]) == found:
            if not (rw.aliases.has_identity(op.result) or rw.is_mutable(op.args[0])):
                rw.become(op, _HALVED, ties, op.args[0])
