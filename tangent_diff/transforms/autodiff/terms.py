"""Symbolic cotangents, whose constant factors, broadcasts and masks are applied as late as possible."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ir.builder import Builder
from ...ir.nodes import Var, numeric_type, type_of
from ...ir.types import Dim, Kind, Numeric, Shape, is_array_type, maybe_one, spans
from ...rules.core import arithmetic, creation, indexing, logic, objects, reductions, shapes
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ...rules.core.complex_numbers import conjugated, real_part
from ...rules.core.selection import select

Mask = tuple[tuple[Var, bool], ...]  # a conjunction of (condition, the truth value that it must have)


@dataclass(frozen=True)
class Term:
    """`number * scale * value`, broadcast to its variable's shape, where `mask` holds. A factor of None is 1."""

    value: Any = None
    number: float = 1.0
    scale: Any = None
    mask: Mask = ()
    clean: bool = False  # `value` is already zero outside the mask


def rank(operand: Any) -> int:
    return getattr(type_of(operand), "ndim", 0)


def dtype_of(var: Var) -> np.dtype:
    return getattr(var.type, "dtype", np.dtype(float))


def is_complex(operand: Any) -> bool:
    return getattr(type_of(operand), "dtype", np.dtype(float)).kind == "c"


def term_of(operand: Any) -> Term:
    return Term(operand) if isinstance(operand, Var) or is_complex(operand) else Term(number=float(operand))


def _spread(operand: Any) -> int:
    return sum(dim != 1 for dim in numeric_type(operand).shape)


def covers(have: Dim, want: Dim) -> bool:
    return want == 1 or spans(have, want)


class Algebra:
    """Emits arithmetic on terms. `fetch` makes a variable of the forward pass available to the backward pass."""

    def __init__(self, builder: Builder, fetch: Callable[[Var], Any], is_careful: bool) -> None:
        self.builder, self.emit, self._fetch, self.is_careful = builder, builder.emit, fetch, is_careful

    # Shapes

    def length(self, var: Var, axis: int) -> Any:
        dim = numeric_type(var).shape[axis]
        return dim if isinstance(dim, int) else self.emit(shapes.dimension, self._fetch(var), axis)

    def lengths(self, var: Var) -> tuple:
        return tuple(self.length(var, axis) for axis in range(rank(var)))

    def zeros(self, var: Var, dtype: Any = None) -> Any:
        if not is_array_type(var.type):
            return self.cast(0.0, dtype_of(var), strict=dtype_of(var) != np.float64)
        if var.optional:
            zeros = self.emit(objects.zeros_if_bound, self._fetch(var))
            zeros.optional = True
            return zeros
        found = replace(numeric_type(var), dtype=np.dtype(dtype or dtype_of(var)))
        return self._create(creation.zeros, (self.lengths(var), found.dtype), found)

    def _create(self, primitive: Any, args: tuple, found: Numeric) -> Any:
        device, self.builder.device = self.builder.device, self.builder.device and found.device
        try:
            return self.emit(primitive, *args, type_=found)
        finally:
            self.builder.device = device

    def retyped(self, value: Any, shape: Shape) -> Any:
        """The value, retyped with a shape that it is known to have."""
        if not isinstance(value, Var) or not rank(value):
            return value
        found = numeric_type(value)
        if all(
            have == want or (spans(have, want) and not maybe_one(want))
            for have, want in zip(found.shape, shape, strict=False)
        ):
            return value
        return self.emit(arithmetic.identity, value, type_=replace(found, shape=shape))

    def stretched(self, value: Any, var: Var) -> Any:
        have, found = numeric_type(value).shape, numeric_type(var)
        if len(have) == found.ndim and all(map(covers, have, found.shape)):
            return value
        given = numeric_type(value).dtype
        dtype = given if given.kind == "b" or rank(value) else found.dtype
        found = replace(found, dtype=dtype, device=found.device or numeric_type(value).device)
        if len(have) == found.ndim and all(covers(h, w) or h != 1 for h, w in zip(have, found.shape, strict=True)):
            return self.emit(shapes.broadcast, value, self.lengths(var), True, type_=found)
        return self._create(creation.filled, (value, self.lengths(var), dtype), found)

    def padded(self, value: Any, ndim: int) -> Any:
        return self.emit(indexing.view, value, (None,) * (ndim - rank(value))) if 0 < rank(value) < ndim else value

    def cast(self, value: Any, dtype: np.dtype, strict: bool = False) -> Any:
        """Unless `strict`, a Python float stays one: it takes the dtype of whatever it meets."""
        value = self.emit(real_part, value) if dtype.kind != "c" and is_complex(value) else value
        found = numeric_type(value)
        is_weak = found.kind is Kind.PYTHON and found.inexact and not strict
        return value if is_weak or found.dtype == dtype else self.emit(arithmetic.cast, value, dtype)

    def in_dtype(self, term: Term, dtype: np.dtype) -> Term:
        """The term as a cotangent of this dtype. A real variable takes the real part."""
        if dtype.kind != "c" and is_complex(term.scale) and term.value is not None:
            term = replace(term, value=self.emit(multiply, term.scale, term.value), scale=None)
        precision = np.finfo(dtype).dtype
        types = [numeric_type(part) for part in (term.value, term.scale) if part is not None]
        if precision == np.float16 and any(each.kind is not Kind.PYTHON and each.dtype != precision for each in types):
            term = self.collapsed(term)  # the product may fit where its factors do not, as under a loss scale
        value, scale = (
            part if part is None else self.cast(part, dtype if is_complex(part) else precision)
            for part in (term.value, term.scale)
        )
        return term if value is term.value and scale is term.scale else replace(term, value=value, scale=scale)

    # Products

    def conjugate(self, value: Any) -> Any:
        """Conjugate a value. Real factors stay outside the conjugation, so that `times` can split them off."""
        if type(value) in (tuple, list):
            return type(value)(map(self.conjugate, value))
        if not is_complex(value):
            return value
        op = self.builder.definitions.get(value) if isinstance(value, Var) else None
        if op is not None and op.primitive is conjugated:
            return op.args[0]
        if op is not None and op.primitive in (negative, multiply, divide):
            if sum(isinstance(arg, Var) and is_complex(arg) for arg in op.args) < 2:
                return self.emit(op.primitive, *map(self.conjugate, op.args))
        return self.emit(conjugated, value)

    def times(self, term: Term, factor: Any, ndim: int, inverse: bool = False) -> Term:
        """The term multiplied, or divided, by a partial of an operation whose result has `ndim` axes."""
        if not isinstance(factor, Var) and not is_complex(factor):
            if math.isfinite(factor) and factor != 0:
                return replace(term, number=term.number / float(factor) if inverse else term.number * float(factor))
            factor = np.float64(factor) if inverse else float(factor)
        op = self.builder.definitions.get(factor) if isinstance(factor, Var) else None
        if op is not None and not inverse:
            if op.primitive is negative:
                return self.times(replace(term, number=-term.number), op.args[0], ndim)
            if op.primitive is multiply and not all(isinstance(a, Var) and rank(a) == ndim for a in op.args):
                return self.times(self.times(term, op.args[0], ndim), op.args[1], ndim)
            if op.primitive is divide and term.value is None:
                return self.times(self.times(term, op.args[0], ndim), op.args[1], ndim, inverse=True)
            if op.primitive is divide:  # dividing first lets both operands of a quotient share the step
                return self.times(self.times(term, op.args[1], ndim, inverse=True), op.args[0], ndim)
        term = self._lowered(term) if ndim else term
        field = "scale" if ndim and not rank(factor) else "value"
        if field == "value" and term.value is not None and 0 < _spread(term.value) < _spread(factor):
            term = self.collapsed(term)  # constant factors cost less before the value is broadcast
        held = getattr(term, field)
        if held is None and inverse:
            return replace(term, **{field: self.emit(divide, term.number, factor)}, number=1.0, clean=False)
        product = factor if held is None else self.emit(divide if inverse else multiply, held, factor)
        return replace(term, **{field: product}, clean=False)

    def _lowered(self, term: Term) -> Term:
        """Move a scalar `value` into `scale`, so that scalars are multiplied together before any array."""
        if term.value is None or rank(term.value):
            return term
        return replace(
            term, value=None, scale=term.value if term.scale is None else self.emit(multiply, term.scale, term.value)
        )

    def product(self, term: Term) -> Any:
        """The term's elements, without regard to its mask."""
        result: Any = term.number
        for factor in (term.scale, term.value):
            if factor is not None:
                sign = None if isinstance(result, Var) else result
                result = (
                    factor
                    if sign == 1
                    else self.emit(negative, factor)
                    if sign == -1
                    else self.emit(multiply, result, factor)
                )
        return result

    def collapsed(self, term: Term) -> Term:
        return replace(term_of(self.product(term)), mask=term.mask, clean=term.clean)

    # Masks

    def masked(self, term: Term, condition: Any) -> Term | None:
        if not isinstance(condition, Var):
            return term if condition else None
        wanted = True
        while (op := self.builder.definitions.get(condition)) is not None and op.primitive is logic.logical_not:
            if not indexing.is_mask(op.args[0]):
                break
            condition, wanted = op.args[0], not wanted
        if (condition, wanted) in term.mask:
            return term
        if (condition, not wanted) in term.mask:
            return None
        mask = (*term.mask, (condition, wanted))
        if self.is_careful and term.mask:  # every step may add a condition, and a long list would be spelled often
            mask = ((self.condition(mask), True),)
        return replace(term, mask=mask, clean=False)

    def flags(self, term: Term | None, var: Var) -> Any:
        """Which elements of `var` the term reaches, in its shape."""
        reached = term is not None and self.condition(term.mask)
        return self.stretched(reached, var) if rank(var) else reached

    def flagged(self, value: Any, reached: Any) -> Term | None:
        """The term for a cotangent that is zero wherever it is not reached."""
        if not isinstance(reached, Var):
            return term_of(value) if reached else None
        return replace(term_of(value), mask=((reached, True),), clean=True)

    def condition(self, mask: Mask) -> Any:
        parts = [var if wanted else self.emit(logic.logical_not, var) for var, wanted in mask]
        return functools.reduce(functools.partial(self.emit, logic.both), parts) if parts else True

    def _select(self, condition: Any, then: Any, otherwise: Any, dtype: np.dtype) -> Any:
        if all(numeric_type(side).kind is Kind.PYTHON for side in (then, otherwise)):
            then = self.cast(then, dtype, strict=True)
        return self.emit(select, condition, then, otherwise)

    def dense(self, term: Term, dtype: np.dtype) -> Any:
        """The term's elements, with zeros outside its mask."""
        value = self.cast(self.product(term), dtype)
        return self._select(self.condition(term.mask), value, 0.0, dtype) if term.mask and not term.clean else value

    def full(self, term: Term | None, var: Var) -> Any:
        """The cotangent of `var`, in its shape and dtype."""
        if term is None:
            return self.zeros(var)
        value = self.dense(term, dtype_of(var))
        if rank(var):
            return self.stretched(value, var)
        return self.cast(value, dtype_of(var), strict=True)

    def mapped(self, term: Term, function: Callable[[Any], Any]) -> Term:
        """Apply a rearrangement to the arrays in a term's value and mask. Scalars are unchanged."""
        value = function(term.value) if term.value is not None and rank(term.value) else term.value
        return replace(
            term, value=value, mask=tuple((function(v) if rank(v) else v, wanted) for v, wanted in term.mask)
        )

    # Sums

    def _add(self, terms: list[Term]) -> Term:
        first = terms[0]
        if len(terms) == 1:
            return first
        clean = all(term.clean for term in terms)
        shared = all((abs(t.number), t.scale) == (abs(first.number), first.scale) for t in terms) and first.number != 0
        number, scale = (abs(first.number), first.scale) if shared else (1.0, None)
        terms = [replace(t, number=t.number / number, scale=None) for t in terms] if shared else terms
        if all(t.number < 0 for t in terms):
            number, terms = -number, [replace(t, number=-t.number) for t in terms]
        lead = next(k for k, t in enumerate(terms) if not t.number < 0)
        total = self.product(terms[lead])
        for term in terms[:lead] + terms[lead + 1 :]:
            total = self.emit(
                subtract if term.number < 0 else add, total, self.product(replace(term, number=abs(term.number)))
            )
        found = term_of(total)
        return Term(found.value, found.number * number, scale, first.mask, clean)

    def _join_complements(self, groups: list[Term], dtype: np.dtype) -> list[Term]:
        """Merge one pair of terms whose masks differ only in the sign of one condition into a `where`."""
        for k, one in enumerate(groups):
            for other in groups[:k]:
                differing = set(one.mask) ^ set(other.mask)
                if len(differing) == 2 and len({var for var, _ in differing}) == 1:
                    var = next(iter(differing))[0]
                    sides = (one, other) if (var, True) in one.mask else (other, one)
                    scale = one.scale if one.scale is other.scale else None
                    values = [self.product(side if scale is None else replace(side, scale=None)) for side in sides]
                    mask = tuple(part for part in one.mask if part[0] is not var)
                    joined = Term(self._select(var, values[0], values[1], dtype), 1.0, scale, mask)
                    return [term for term in groups if term is not one and term is not other] + [joined]
        return groups

    def total(self, terms: list[Term], dtype: np.dtype) -> Term:
        while True:
            groups: dict[frozenset, list[Term]] = {}
            for term in terms:
                groups.setdefault(frozenset(term.mask), []).append(term)
            summed = [self._add(group) for group in groups.values()]
            terms = self._join_complements(summed, dtype)
            if terms is summed:
                break
        if len(terms) == 1:
            return terms[0]
        total = self._add([term_of(self.dense(term, dtype)) if term.mask else term for term in terms])
        if not all(term.mask for term in terms):
            return total
        union = functools.reduce(functools.partial(self.emit, logic.either), [self.condition(t.mask) for t in terms])
        return replace(total, mask=((union, True),), clean=True)

    def unbroadcast(self, term: Term, source: Var, target: Var) -> Term:
        """Turn a term for `source` into one for its broadcast operand `target`, by summing the broadcast axes."""
        have, want = numeric_type(source).shape, getattr(target.type, "shape", ())
        extra, dtype = len(have) - len(want), dtype_of(source)
        if extra < 0:  # an assigned value may have leading axes of length 1

            def reshaped(value: Any) -> Any:
                found = replace(numeric_type(target), dtype=dtype_of(value))
                return self.emit(shapes.reshaped, self.stretched(value, source), self.lengths(target), type_=found)

            mask = ((reshaped(self.condition(term.mask)), True),) if self.is_careful and term.mask else ()
            return Term(reshaped(self.full(term, source)), mask=mask, clean=True)
        axes = [k for k, dim in enumerate(have) if k < extra or (want[k - extra] == 1 and dim != 1)]
        unsure = any(maybe_one(dim) and have[extra + k] not in (dim, 1) for k, dim in enumerate(want))
        if not axes and not unsure:
            return term
        plain = (
            replace(term, number=1.0, scale=None)
            if term.value is not None and (term.scale is None or not term.mask)
            else term
        )
        value = self.dense(plain, dtype)
        reached = self.condition(term.mask) if self.is_careful else True
        if unsure:
            value = self._unbroadcast_later(value, source, target)
            if reached is not True:
                reached = self.emit(logic.not_equal, self._unbroadcast_later(reached, source, target), 0)
            counts: list[int] = []
        else:
            value, counts = self._reduce(reductions.summed, value, source, axes, extra)
            reached = self._reduce(reductions.any_of, reached, source, axes, extra)[0]
        result = term_of(value) if plain is term else replace(term, value=value, mask=())
        for axis in counts:
            result = self.times(result, self.length(source, axis), len(want))
        result = self.collapsed(result) if not want and result.scale is not None else result
        return replace(result, mask=((reached, True),), clean=True) if isinstance(reached, Var) else result

    def _unbroadcast_later(self, value: Any, source: Var, target: Var) -> Any:
        value = self.stretched(value, source)
        found = replace(numeric_type(value), shape=numeric_type(target).shape)
        return self.emit(shapes.unbroadcast, value, self.lengths(target), type_=found)

    def _reduce(self, primitive: Any, value: Any, source: Var, axes: list[int], extra: int) -> tuple[Any, list[int]]:
        """Reduce over `axes` of `source`. Also returns the axes skipped because `value` is constant along them."""
        wanted = numeric_type(source).shape
        shape = (1,) * (len(wanted) - rank(value)) + numeric_type(value).shape
        if any(shape[k] != 1 and not covers(shape[k], wanted[k]) for k in axes):
            value, shape = self.stretched(value, source), wanted
        offset = len(wanted) - rank(value)
        leading = tuple(range(max(extra - offset, 0)))
        inner = tuple(k - offset - len(leading) for k in axes if k >= extra and shape[k] != 1)
        value = self.emit(primitive, value, leading, False) if leading else value
        value = self.emit(primitive, value, inner, True) if inner else value
        return value, [k for k in axes if shape[k] == 1 and wanted[k] != 1]
