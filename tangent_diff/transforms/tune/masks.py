"""Emits branch-free code for masks on large arrays. On a random mask, `np.where` is eight times slower."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import Loop, Op, Var, numeric_type, type_of
from ...ir.primitive import Aliasing, Primitive
from ...ir.types import is_array_type
from ...rules.core import arithmetic, logic
from ...rules.core.selection import clamp, select
from ..rewriter import Rewriter

_LARGE, _STEP = 8192, 4096  # elements; `np.heaviside` is quicker only below the second
_LARGEST, _MOST_FACTORS = 1e38, 6  # finite in float32
_BELOW, _ABOVE = (logic.less, logic.less_equal), (logic.greater, logic.greater_equal)


def _helper(name: str, **options: Any) -> Primitive:
    return Primitive(name, select.infer, lambda py, *operands: py.runtime.member(name)(*operands), **options)


_SELECT = _helper("select")
_CLIPPED = Primitive("clipped", arithmetic.multiply.infer, lambda py, *operands: py.runtime.clipped(*operands))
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


def _powers(rw: Rewriter, value: Any, power: int, found: Counter, depth: int = 0) -> float:
    """Count the factors of a product or quotient into `found`, and return its constant factor."""
    if not isinstance(value, Var):
        return float(value) ** power if type(value) in (int, float) and 0 < abs(value) < _LARGEST else math.nan
    op = rw.made_by(value, arithmetic.multiply, arithmetic.divide) if depth < _MOST_FACTORS else None
    if op is None or (shape_of(value) and not op.derived):
        found[value] += power
        return 1.0
    second = -power if op.primitive is arithmetic.divide else power
    return _powers(rw, op.args[0], power, found, depth + 1) * _powers(rw, op.args[1], second, found, depth + 1)


def _with_factor(rw: Rewriter, product: Any, old: Var, new: Var, depth: int = 0) -> Any:
    op = (
        rw.made_by(product, arithmetic.multiply, arithmetic.divide)
        if product is not old and shape_of(product)
        else None
    )
    if op is None or not op.derived or depth >= _MOST_FACTORS:
        return new if product is old else product
    return rw.emit(op.primitive, *(_with_factor(rw, each, old, new, depth + 1) for each in op.args))


def _clipped(rw: Rewriter, mask: Var, sides: list[Any]) -> Any:
    """`k * clip(r, -c, c)`, if the sides are `k * r` where `abs(r) < c`, and `k * c * sign(r)` beyond."""
    if (test := rw.made_by(mask, *_BELOW, *_ABOVE)) is None:
        return None
    is_first = bool(shape_of(test.args[0]))
    (size, bound), (inner, outer) = (
        test.args[:: 1 if is_first else -1],
        sides[:: 1 if is_first == (test.primitive in _BELOW) else -1],
    )
    if shape_of(bound) or not (found := rw.operands(size, arithmetic.absolute)):
        return None
    r, own, quotient = found[0], Counter[Var](), Counter[Var]()
    _powers(rw, inner, 1, own)
    number = _powers(rw, outer, 1, quotient) * _powers(rw, inner, -1, quotient) * _powers(rw, bound, -1, quotient)
    left = {
        (var if rw.operands(var, arithmetic.sign) != (r,) else None): power for var, power in quotient.items() if power
    }
    if not (math.isclose(number, 1, rel_tol=1e-15) and own[r] == 1 and left == {None: 1, r: -1}):
        return None
    is_positive = not isinstance(bound, Var) and bound > 0
    return _with_factor(
        rw, inner, r, rw.emit(clamp, r, -float(bound), float(bound)) if is_positive else rw.emit(_CLIPPED, r, bound)
    )


def _select(rw: Rewriter, op: Op, factors: dict[tuple, Var]) -> None:
    mask, *sides = op.args
    if op.derived and (clipped := _clipped(rw, mask, sides)) and clipped.type == op.result.type:
        last: Any = rw.nodes.pop()
        return rw.become(op, last.primitive, *last.args)
    slopes = [_ratio(rw, sides[1 - k], sides[k]) for k in range(2)] if not rw.is_mutable(mask) else []
    rw.become(op, _SELECT, *op.args)
    for k, slope in enumerate(slopes):
        if slope is not None:  # select between two scalar factors and multiply, so the adjoint can reuse the select
            choices = (numeric_type(op.result).dtype.type(1), slope)[:: -1 if k else 1]
            if (key := (mask, *choices)) not in factors:
                factors[key] = rw.emit(_SELECT, mask, *choices)
                factors[key].name = "factor"
            rw.become(op, arithmetic.multiply, factors[key], sides[k])


def _is_sum_of_products(rw: Rewriter, value: Any) -> bool:
    """A value that a loop carries is judged by what the loop hands on."""
    carries = [carry for node in rw.around if isinstance(node, Loop) for carry in node.carries]
    made = rw.made_by(next((carry.next for carry in carries if carry.param is value), value))
    return made is not None and made.primitive.multilinear


def _as_step(rw: Rewriter, op: Op) -> None:
    """The slope of `np.maximum(x, 0)` is `np.heaviside(x, 0.5)`, which is slow on large arrays.

    A product with it would let a NaN through the mask. So the factor must be a constant, or else a sum of products
    whose NaN a careful pass would repair.
    """
    test, (zero, kept) = rw.operands(op.args[0], logic.less), op.args[1:]
    if not (test and all(type(each) in (int, float) and each == 0 for each in (test[1], zero))):
        return
    factor, share = rw.operands(kept, arithmetic.multiply) or (None, kept)
    equal = rw.operands(_ties(rw, share), logic.equal)
    if type_of(test[0]) != op.result.type or not any(each is test[0] for each in equal):
        return
    if not any(type(each) in (int, float) and each == 0 for each in equal):
        return
    if factor is None:
        rw.become(op, arithmetic.heaviside, test[0], 0.5)
    elif _is_sum_of_products(rw, factor) and rw.first_call and rw.first_call.is_tested:
        rw.become(op, arithmetic.multiply, factor, rw.emit(arithmetic.heaviside, test[0], 0.5))


def spell_masks(rw: Rewriter) -> None:
    for op in rw.find(select):
        found = numeric_type(op.result)
        if op.derived and found.dtype.char in "fd" and not found.device and rw.sizes.elements(op.result) < _STEP:
            _as_step(rw, op)
    for op in rw.find(select, arithmetic.multiply) if rw.sizes.most >= _LARGE else ():
        found = numeric_type(op.result)
        if rw.sizes.elements(op.result) < _LARGE or found.dtype.char not in "fd" or found.device:
            continue
        if op.primitive is select and shape_of(op.args[0]) and (op.derived or not rw.is_mutable(op.result)):
            _select(rw, op, rw.notes)
        elif op.primitive is not select and (ties := _ties(rw, op.args[1])) and type_of(op.args[0]) == found:
            if not (rw.aliases.has_identity(op.result) or rw.is_mutable(op.args[0])):
                rw.become(op, _HALVED, ties, op.args[0])
