"""Expands an operation into the few primitives that kernels support, or says why it stays in NumPy."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import runtime
from ..analysis.aliases import Aliases, closure
from ..analysis.fusion import REDUCTIONS, WRITES, AxisIndex, counter, require, scatter, take
from ..analysis.sizes import Sizes, shape_of
from ..frontend.interpreter import expand_rule
from ..frontend.signals import Declined
from ..ir.builder import Builder
from ..ir.cloning import detached
from ..ir.nodes import Function, If, Node, Op, Var, is_op, numeric_type, operations, type_of, variables
from ..ir.primitive import Aliasing, Effect, Primitive
from ..ir.types import Object, is_array_type
from ..rules.core import (
    arithmetic,
    complex_numbers,
    creation,
    expansions,
    indexing,
    joining,
    logic,
    objects,
    products,
    reductions,
    shapes,
)
from ..rules.core.indexing import WHOLE
from ..rules.core.selection import maximum, minimum, select
from ..rules.numpy.random import GENERATORS, generator_of
from ..rules.table import RULES
from ..runtime.numerics.scatters import MOST_REPEATS
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from .formulas import calls_library, is_plain, is_plain_operand, is_pointwise
from .instructions import FLOAT, INT, Callback, call_numpy, draw_by_numpy, view_by_numpy

_LIBRARY_ELEMENTS = 2048  # from this size, NumPy's own loop over sines or powers is faster
_FORM_ELEMENTS, _TERMS_PER_ELEMENT = 1024, 12  # past these, LAPACK and BLAS are faster
_SHORT = 16  # BLAS is slow on products in which two of the three lengths are at most this
_MATRIX_STEPS = 1 << 16  # multiplications in a product, from which BLAS wins
_TOTALS_PER_TERM = 256  # past this, NumPy is faster, since it keeps totals only for the rows in use


_COPIED_PARTS = {
    each: replace(each, aliasing=Aliasing.FRESH) for each in (complex_numbers.real_part, complex_numbers.imaginary_part)
}


class StaysInNumPy(Exception):
    """An operation cannot be compiled. The message completes the sentence "it was not compiled, because"."""


def _is_position(part: Any) -> bool:
    return is_plain_operand(part) and numeric_type(part).dtype.kind in "iu"


def _spelled_out(index: tuple, ndim: int) -> tuple:
    """The index with a part for every axis."""
    missing = (slice(None),) * (ndim - sum(part is not None and part is not Ellipsis for part in index))
    if not any(part is Ellipsis for part in index):
        return index + missing
    return tuple(each for part in index for each in (missing if part is Ellipsis else (part,)))


class Expander:
    def __init__(self, aliases: Aliases, sizes: Sizes) -> None:
        self._aliases, self._sizes, self._builder = aliases, sizes, Builder()
        self._emit = self._builder.emit
        self._ways: dict[Primitive, Callable[[Op], None]] = {
            **dict.fromkeys((indexing.view, indexing.gather), self._read),
            **dict.fromkeys(WRITES, self._write),
            **dict.fromkeys(REDUCTIONS, self._reduction),
            **dict.fromkeys((shapes.dimension, shapes.size, shapes.transposed, objects.unset), self._keep),
            **dict.fromkeys((creation.zeros, creation.empty), self._keep),
            **dict.fromkeys((shapes.reshaped, shapes.raveled), self._reshape),
            **dict.fromkeys((shapes.broadcast, shapes.unbroadcast), self._stretch),
            **dict.fromkeys((objects.enter, objects.leave), self._errstate),
            creation.ones: lambda op: self._as(op, creation.filled, 1, *op.args),
            reductions.root_of_squares: lambda op: self._as(op, arithmetic.sqrt, *op.args),
            objects.zeros_if_bound: lambda op: self._as(
                op, creation.zeros, self._lengths(*op.args), numeric_type(op.result).dtype
            ),
            **dict.fromkeys((shapes.smaller, shapes.larger), self._extreme),
            creation.counting: self._range,
            creation.assembled: self._assembled,
            joining.joined: self._joined,
            shapes.rolled: self._rolled,
            products.matmul: self._product,
            objects.throw: lambda op: self._emit(require, False),
            objects.evaluated: lambda op: None,
            objects.observe: self._check,
            objects.discrete: self._rounded,
            arithmetic.identity: self._same,
            **dict.fromkeys(_COPIED_PARTS, self._part),
        }

    def expand(self, op: Op, in_loop: bool) -> list[Node]:
        """The kernel primitives that replace `op`. They define the same result variables."""
        nodes = self._builder.nodes = []
        self._builder.location, self._builder.derived = op.location, op.derived
        if op.tried:
            raise StaysInNumPy("it catches exceptions")
        is_opaque = op.primitive in (objects.throw, objects.evaluated, objects.enter, objects.leave)
        for var in () if is_opaque else variables((op.args, op.results)):
            if not is_plain(var.type) and not (isinstance(var.type, Object) and var not in op.results):
                raise StaysInNumPy(_describe(op, var))
        if any(map(self._shows_its_layout, op.results)):
            raise StaysInNumPy("it writes through a reshaped array, which depends on the memory layout")
        try:
            if odd := next((var for var in variables(op.args) if not (is_opaque or is_plain(var.type))), None):
                raise StaysInNumPy(_describe(op, odd))
            self._natively(op, in_loop)
        except StaysInNumPy:
            if (primitive := self._callback(op)) is None:
                raise
            inputs = list(dict.fromkeys(variables(op.args)))
            callback = Callback(detached(Function([op], tuple(op.results), inputs, "call")))
            nodes = [Op(primitive, (callback, *inputs), list(op.results), op.location, op.derived)]
        for each in operations(nodes):
            each.may_fail |= op.may_fail and each.results == op.results
        return nodes

    def _callback(self, op: Op) -> Primitive | None:
        """How a kernel can call NumPy for an operation, if a second run would not show that it has."""
        primitive = op.primitive
        if not op.results or primitive.identifies or primitive.takes_unset:
            return None
        if primitive.draws:
            source = generator_of(op)
            is_known = getattr(type_of(source), "cls", None) in GENERATORS
            return draw_by_numpy if is_known and not any(map(self._aliases.is_mutable, variables(op.args))) else None
        if primitive.effect is not Effect.PURE or primitive.aliasing in (Aliasing.ESCAPE, Aliasing.INPUT):
            return None
        if primitive.aliasing is Aliasing.FRESH:
            return call_numpy
        return view_by_numpy if all(map(self._may_be_a_copy, op.results)) else None

    def _may_be_a_copy(self, view: Var) -> bool:
        aliases = self._aliases
        if not aliases.is_mutable(view):
            return True
        family = closure([view], aliases.children)
        is_written = any(op.args[0] in family for op in aliases.writes if op.primitive.effect is Effect.WRITE)
        is_seen = not family.isdisjoint(aliases.escaping | aliases.returned)
        last = max(aliases.last_use.get(var, -1) for var in family)
        return not (
            is_written or is_seen or aliases.written_between(view, min(map(aliases.born.__getitem__, family)), last + 1)
        )

    def _natively(self, op: Op, in_loop: bool) -> None:
        if op.primitive in self._ways:
            try:
                self._ways[op.primitive](op)
            except ValueError:  # NumPy has the better message
                raise StaysInNumPy("its lengths do not agree") from None
        elif op.primitive.fill is not None:  # shaped like its operand
            self._as(op, creation.filled, op.primitive.fill, self._lengths(op.args[0]), numeric_type(op.result).dtype)
        elif form := op.primitive.expansion:
            self._by_form(op, form, in_loop)
        elif not is_pointwise(op):
            raise StaysInNumPy(_describe(op))
        elif calls_library(op) and self._sizes.largest(op) >= _LIBRARY_ELEMENTS:
            raise StaysInNumPy(f"NumPy's `{op.primitive.name}` is faster on large arrays")
        else:
            self._keep(op)

    def _by_form(self, op: Op, form: Callable[..., Any], in_loop: bool) -> None:
        terms = self._terms(op) if form is expansions.contraction else 0
        is_small = in_loop and max(self._sizes.largest(op), terms) <= _FORM_ELEMENTS
        if not is_small and (
            form in expansions.FOR_SMALL_ARRAYS or terms > _TERMS_PER_ELEMENT * self._sizes.largest(op)
        ):
            raise StaysInNumPy(f"NumPy's `{op.primitive.name.strip('_')}` is as fast here")
        if op.primitive.aliasing is not Aliasing.FRESH and not self._may_be_a_copy(op.result):
            raise StaysInNumPy("it views an array that is written")
        try:
            self._as(op, arithmetic.cast, self._inlined(form, *op.args), numeric_type(op.result).dtype)
        except Declined:
            raise StaysInNumPy(_describe(op)) from None

    def _terms(self, contraction: Op) -> int:
        pairs = zip(contraction.args[0], contraction.args[3:], strict=True)
        lengths = {letter: dim for term, each in pairs for letter, dim in zip(term, shape_of(each), strict=True)}
        return math.prod(map(self._sizes.length, lengths.values()))

    def _inlined(self, form: Callable[..., Any], *args: Any) -> Any:
        builder = Builder(derived=self._builder.derived)
        builder.location = self._builder.location
        function = Function(builder.nodes, expand_rule(builder, form, args))
        pipeline.tidy(rw := Rewriter(function), "dead_code")
        expander = Expander(rw.aliases, self._sizes)
        for node in rw.walk():
            if isinstance(node, Op):
                rw.put(node, *expander.expand(node, True))
        self._builder.nodes += function.body
        return function.result

    def _shows_its_layout(self, var: Var) -> bool:
        """Whether a write could reveal that a kernel's arrays are in C order, where NumPy's follow their operands."""
        aliases = self._aliases
        if len(shape_of(var)) < 2 or not aliases.is_mutable(var) or var in aliases.parents:
            return False
        if aliases.definition[var].primitive in (creation.zeros, creation.empty, creation.ones, creation.filled):
            return False
        made = [aliases.definition.get(each) for each in closure([var], aliases.children)]
        return aliases.has_calls or any(op and op.primitive.aliasing is Aliasing.MAYBE_VIEW for op in made)

    def _keep(self, op: Op) -> None:
        self._as(op, op.primitive, *op.args)

    def _as(self, op: Op, primitive: Primitive, *args: Any) -> None:
        self._builder.nodes.append(Op(primitive, args, list(op.results), op.location, op.derived))

    def _same(self, op: Op) -> None:
        if rank := len(shape_of(op.result)):
            return self._as(op, indexing.view, op.args[0], (slice(None),) * rank)
        return self._as(op, arithmetic.cast, op.args[0], numeric_type(op.result).dtype)

    def _part(self, op: Op) -> None:
        is_view = shape_of(op.result) and not self._may_be_a_copy(op.result)
        self._as(op, op.primitive if is_view else _COPIED_PARTS[op.primitive], *op.args)

    def _rounded(self, op: Op) -> None:
        callee, args, options = op.args
        if callee not in (round, np.round, np.around) or options or len(args) > 1:
            raise StaysInNumPy(_describe(op))
        if not isinstance(args[0], Var) or numeric_type(args[0]).dtype.kind != "f":
            raise StaysInNumPy(_describe(op))
        self._as(op, arithmetic.cast, self._emit(RULES[np.rint], args[0]), numeric_type(op.result).dtype)  # type: ignore[arg-type]

    def _extreme(self, op: Op) -> None:
        """The builtin `min` or `max` of integers."""
        primitive = minimum if op.primitive is shapes.smaller else maximum
        self._as(op, primitive, self._folded(primitive, op.args[:-1]), op.args[-1])

    def _lengths(self, array: Any) -> tuple:
        return tuple(self._emit(shapes.dimension, array, axis) for axis in range(len(shape_of(array))))

    def _require_equal(self, first: Any, second: Any) -> None:
        self._emit(require, first, second)

    def _view(self, array: Any, index: tuple) -> Any:
        index = _spelled_out(index, len(shape_of(array)))
        is_whole = not variables(index) and all(part == slice(None) for part in index)
        return array if is_whole else self._emit(indexing.view, array, index)

    def _store(self, primitive: Primitive, target: Var, index: tuple, value: Any, *options: Any) -> None:
        index = _spelled_out(index, len(shape_of(target)))
        if all(map(_is_position, index)):
            self._emit(primitive, target, index, value)
        else:
            self._emit(primitive, self._view(target, index), WHOLE, value, *options)

    # Indexing

    def _basic(self, array: Any, index: tuple) -> tuple:
        for part in index:
            if isinstance(part, slice):
                bounds = [bound for bound in (part.start, part.stop) if bound is not None]
                if isinstance(part.step, Var) or part.step == 0 or not all(map(_is_position, bounds)):
                    raise StaysInNumPy("the step of a slice is not a constant")
            elif not (
                part is None or part is Ellipsis or _is_position(part) or (indexing.is_mask(part) and shape_of(part))
            ):
                raise StaysInNumPy("it has an unusual index")
        if not is_array_type(type_of(array)):
            raise StaysInNumPy("it indexes a scalar")
        marked: list = []  # with (a mask, one of its axes) for each axis that it covers
        for part in index:
            marked += [(part, k) for k in range(len(shape_of(part)))] if indexing.is_mask(part) else [part]
        found, axes, places = list(_spelled_out(tuple(marked), len(shape_of(array)))), itertools.count(), ()
        for place, part in enumerate(found):
            axis = None if part is None else next(axes)
            if type(part) is tuple:
                mask, k = part
                self._require_equal(self._emit(shapes.dimension, mask, k), self._emit(shapes.dimension, array, axis))
                places = self._inlined(expansions.set_places, mask) if k == 0 else places
                found[place] = places[k]
        return tuple(found)

    def _advanced(self, array: Any, index: tuple) -> tuple[Any, tuple]:
        """An equivalent (view, index) for advanced indexing, in which each part is an `AxisIndex` or broadcasts."""
        places = [k for k, part in enumerate(index) if part is not None and not isinstance(part, slice)]
        if places != list(range(places[0], places[-1] + 1)):
            raise StaysInNumPy("its index arrays are not next to each other")
        source = self._view(array, tuple(slice(None) if k in places else part for k, part in enumerate(index)))
        width, after = max(len(shape_of(index[k])) for k in places), len(index) - places[-1] - 1
        lifted = [self._view(index[k], (..., *[None] * after)) if shape_of(index[k]) else index[k] for k in places]
        last = places[0] + width
        return source, (*map(AxisIndex, range(places[0])), *lifted, *map(AxisIndex, range(last, last + after)))

    def _read(self, op: Op) -> None:
        index = self._basic(*op.args)
        if indexing.is_basic(index):
            return self._as(op, op.primitive, op.args[0], index)
        return self._as(op, take, *self._advanced(op.args[0], index))

    def _write(self, op: Op) -> None:
        aliases, (target, index, value) = self._aliases, op.args[:3]
        have, want = numeric_type(value), numeric_type(target).dtype
        adds = op.primitive is indexing.accumulate
        fits = want.kind == "c" or (want.kind == "f" and have.dtype.kind != "c")
        fits = fits or (np.can_cast(have.dtype, want) and (want == INT or want.kind == "b" or not adds))
        if not (fits and is_plain_operand(value)) or have.ndim > indexing.infer_index(target, index).ndim:
            raise StaysInNumPy("a stored value needs converting")
        made = [aliases.definition.get(each) for each in closure([target], aliases.parents)]
        if any(each and each.primitive.overlaps for each in made):
            raise StaysInNumPy("it writes into a view whose elements overlap")
        masks = [part for part in variables(index) if indexing.is_mask(part) and part is not target]
        if want.kind == "b" and any(aliases.may_overlap(mask, target) for mask in masks):
            raise StaysInNumPy("its mask may view the array that it writes")  # NumPy reads it as it goes
        is_masked = len(index) == 1 and indexing.is_mask(index[0])
        if is_masked and len(shape_of(index[0])) == len(shape_of(target)) and not have.ndim:
            for pair in zip(self._lengths(target), self._lengths(index[0]), strict=True):
                self._require_equal(*pair)
            stored = self._emit(logic.either if want.kind == "b" else arithmetic.add, target, value) if adds else value
            return self._store(indexing.assign, target, WHOLE, self._emit(select, index[0], stored, target))

        def apart(operand: Any) -> Any:
            overlaps = isinstance(operand, Var) and not aliases.storage(operand).isdisjoint(aliases.hit_by(op))
            return self._emit(arithmetic.snapshot, operand) if overlaps else operand

        index = self._basic(target, index)
        if indexing.is_basic(index):
            return self._store(op.primitive, target, index, apart(value), *op.args[3:])
        index = tuple(map(apart, index))
        if adds and indexing.may_lose_terms(op):
            return self._add_accurately(op, index, apart(value))
        return self._scatter(target, index, apart(value), adds)

    def _scatter(self, target: Var, index: tuple, value: Any, adds: bool) -> None:
        self._emit(scatter, *self._advanced(target, index), value, adds, indexing.infer_index(target, index))

    def _add_accurately(self, op: Op, index: tuple, value: Any) -> None:
        """Few terms go straight into a float32 cotangent. Many are added up in float64 first."""
        target, outer = op.args[0], self._builder.nodes
        axes = itertools.zip_longest(*(self._lengths(var)[::-1] for var in variables(index)), fillvalue=1)
        terms = self._folded(arithmetic.multiply, [self._folded(maximum, lengths) for lengths in axes])
        is_many = self._emit(logic.less, MOST_REPEATS[numeric_type(target).dtype], terms)
        outer.append(branch := If(is_many, [], [], []))
        many, few = branch.blocks
        self._builder.nodes = many
        parts = [part for part in index if part is not None]
        indexed = [self._emit(shapes.dimension, target, k) for k, part in enumerate(parts) if type(part) is not slice]
        most = self._emit(arithmetic.multiply, terms, _TOTALS_PER_TERM)
        self._emit(require, self._emit(logic.less, self._folded(arithmetic.multiply, indexed), most))
        self._scatter(totals := self._emit(creation.zeros, self._lengths(target), FLOAT), index, value, True)
        self._store(indexing.accumulate, target, WHOLE, totals, *op.args[3:])
        self._builder.nodes = few
        self._scatter(target, index, value, True)
        self._builder.nodes = outer

    def _folded(self, primitive: Primitive, operands: Iterable) -> Any:
        return functools.reduce(functools.partial(self._emit, primitive), operands)

    # Shapes

    def _reshape(self, op: Op) -> None:
        source, aliases = op.args[0], self._aliases
        made = aliases.definition.get(source)
        is_packed = made is not None and made.primitive in (creation.zeros, creation.empty)
        is_packed |= is_op(made, arithmetic.copy, arithmetic.snapshot) and made.args[1:] in ((), ("C",))
        if not shape_of(source) or not (is_packed or self._may_be_a_copy(op.result)):
            raise StaysInNumPy("it reshapes an array that is written")
        self._as(op, shapes.reshaped, source, op.args[1] if op.args[1:] else (-1,))

    def _stretch(self, op: Op) -> None:
        """Expand a broadcast or an unbroadcast into sums and a copy, or into a view if it usually changes nothing."""
        source, lengths = op.args[:2]
        have, want = shape_of(source), shape_of(op.result)
        if not self._may_be_a_copy(op.result):
            if list(map(self._sizes.is_unit, have)) != list(map(self._sizes.is_unit, want)) or not have:
                raise StaysInNumPy("it broadcasts an array that is written")
            for pair in zip(self._lengths(source), lengths, strict=True):
                self._require_equal(*pair)
            return self._same(op)
        if op.primitive is shapes.unbroadcast:
            extra = len(have) - len(want)
            source = self._emit(reductions.summed, source, tuple(range(extra)), False) if extra else source
            axes = tuple(k for k, dim in enumerate(want) if self._sizes.is_unit(dim))
            source = self._emit(reductions.summed, source, axes, True) if axes else source
        return self._as(op, creation.filled, source, lengths, numeric_type(op.result).dtype)

    def _range(self, op: Op) -> None:
        if len(op.args) > 2 or numeric_type(op.result).dtype != INT or not all(map(_is_position, op.args)):
            raise StaysInNumPy(_describe(op))
        count = self._emit(maximum, self._emit(arithmetic.subtract, *op.args[::-1]) if op.args[1:] else op.args[0], 0)
        if not op.args[1:]:
            return self._as(op, counter, count)
        return self._as(op, arithmetic.add, self._emit(counter, count, type_=op.result.type), op.args[0])

    def _assembled(self, op: Op) -> None:
        def leaves(nested: Any, index: tuple) -> list[tuple[tuple, Any]]:
            if not isinstance(nested, (list, tuple)):
                return [(index, nested)]
            return [leaf for k, part in enumerate(nested) for leaf in leaves(part, (*index, k))]

        found, result = leaves(op.args[0], ()), numeric_type(op.result)
        is_safe = all(result.inexact or np.can_cast(numeric_type(leaf).dtype, result.dtype) for _, leaf in found)
        if not (found and is_safe and all(is_plain_operand(leaf) for _, leaf in found)):
            raise StaysInNumPy(_describe(op))
        lengths = (*result.shape[: len(found[0][0])], *self._lengths(found[0][1]))
        self._as(op, creation.empty, lengths, result.dtype)
        for index, leaf in found:
            for pair in zip(self._lengths(leaf), lengths[len(index) :], strict=True):
                self._require_equal(*pair)
            self._store(indexing.assign, op.result, index, leaf)

    def _joined(self, op: Op) -> None:
        parts, axis = op.args
        lengths = [self._lengths(part) for part in parts]
        ends = [0]
        for each in lengths:
            ends.append(self._emit(arithmetic.add, ends[-1], each[axis]))
        self._as(
            op, creation.empty, (*lengths[0][:axis], ends[-1], *lengths[0][axis + 1 :]), numeric_type(op.result).dtype
        )
        for k, part in enumerate(parts):
            for j in set(range(len(lengths[0]))) - {axis} if k else ():
                self._require_equal(lengths[k][j], lengths[0][j])
            self._store(indexing.assign, op.result, (*[slice(None)] * axis, slice(ends[k], ends[k + 1])), part)

    def _rolled(self, op: Op) -> None:
        source, shifts, axes = op.args
        ndim = len(shape_of(source))
        shifts, axes = (
            each if type(each) is tuple else (each,) for each in (shifts, 0 if axes is None and ndim == 1 else axes)
        )
        are_plain = all(_is_position(shift) and not shape_of(shift) for shift in shifts) and len(shifts) == len(axes)
        if not (
            are_plain and all(type(axis) is int for axis in axes) and len({k % ndim for k in axes}) == len(axes) < 4
        ):
            raise StaysInNumPy(_describe(op))
        lengths, moves = self._lengths(source), [[(slice(None), slice(None))]] * ndim
        for shift, axis in zip(shifts, axes, strict=True):
            moved = self._emit(arithmetic.remainder, shift, lengths[axis])
            rest = self._emit(arithmetic.subtract, lengths[axis], moved)
            moves[axis] = [(slice(moved, None), slice(rest)), (slice(moved), slice(rest, None))]
        self._as(op, creation.empty, lengths, numeric_type(op.result).dtype)
        for pairs in itertools.product(*moves):
            there, here = zip(*pairs, strict=True)
            self._store(indexing.assign, op.result, there, self._view(source, here))

    # Sums

    def _reduction(self, op: Op) -> None:
        dtype = numeric_type(op.result).dtype
        is_extreme = REDUCTIONS[op.primitive] in ("max", "min")
        if not shape_of(op.args[0]) or dtype.kind == ("c" if is_extreme else "u"):
            raise StaysInNumPy(_describe(op))
        self._keep(op)

    def _is_transposed(self, array: Var) -> bool:
        made = self._aliases.definition.get(array)
        return made is not None and made.primitive is shapes.transposed and made.axes[-1] != len(made.axes) - 1

    def _swapped(self, array: Var) -> Any:
        ndim = len(shape_of(array))
        return self._emit(shapes.transposed, array, (*range(ndim - 2), ndim - 1, ndim - 2))

    def _product(self, op: Op) -> None:
        """Expand a matrix product into a sum of products, ordered to read the right operand contiguously."""
        left, right = op.args
        ranks = len(shape_of(left)), len(shape_of(right))
        if not numeric_type(op.result).inexact:
            raise StaysInNumPy(_describe(op))
        inner = self._emit(shapes.dimension, left, ranks[0] - 1)
        self._require_equal(inner, self._emit(shapes.dimension, right, max(ranks[1] - 2, 0)))
        steps = self._sizes.elements(op.result) * self._sizes.length(shape_of(left)[-1])
        sides = [(left, ranks[0] - 2), (left, ranks[0] - 1), (right, ranks[1] - 1)] if min(ranks) > 1 else []
        short = sorted(sides, key=lambda side: self._sizes.length(shape_of(side[0])[side[1]]))[:2]
        is_thin = short and self._sizes.length(shape_of(short[1][0])[short[1][1]]) <= _SHORT
        if steps > _MATRIX_STEPS * (1 if sides else 16) and not is_thin:
            raise StaysInNumPy("BLAS is faster on large matrices")
        if sides:  # check the size at run time, since a later call may have larger matrices
            count = self._folded(arithmetic.multiply, [self._emit(shapes.dimension, *side) for side in short])
            self._emit(require, self._emit(logic.less, count, 4 * math.isqrt(_MATRIX_STEPS) ** 2))
        if ranks[1] == 1 and ranks[0] > 1:
            left, right, ranks = right, self._swapped(left) if self._is_transposed(left) else left, (1, ranks[0])
            along_last = not self._is_transposed(op.args[0])
        else:
            along_last = ranks[1] == 1 or self._is_transposed(right)
            right = self._swapped(right) if along_last and ranks[1] > 1 else right
        whole = slice(None)
        if ranks[0] > 1:
            left = self._view(left, (..., whole, None, whole) if along_last else (..., None))
            right = self._view(right, (..., None, whole, whole))
        elif not along_last:
            left = self._view(left, (..., None))
        terms = self._emit(arithmetic.multiply, left, right)
        self._as(op, reductions.summed, terms, (len(shape_of(terms)) - (1 if along_last else 2),), False)

    # Statements

    def _errstate(self, op: Op) -> None:
        if not is_silencer(op):
            raise StaysInNumPy("it has a `with` statement")

    def _check(self, op: Op) -> None:
        if op.args[0] in (runtime.require_rows, runtime.refuse_complex_power, runtime.refuse_wide_integer):
            self._emit(require, self._emit(logic.greater, *op.args[1], 0) if op.args[1] else False)
            return
        if op.args[0] is not runtime.check_length or op.args[1][2:] not in ((), (False,)):
            raise StaysInNumPy(_describe(op))
        self._require_equal(*op.args[1][:2])


def is_silencer(op: Op) -> bool:
    """Whether a `with` statement only turns NumPy's warnings off. A kernel gives none."""
    manager, args, settings = op.args
    return manager is np.errstate and not args and all(how == "ignore" for how in settings.values())


def _describe(op: Op, odd: Var | None = None) -> str:
    callee = op.args[0] if op.args and callable(op.args[0]) and op.primitive is not objects.new else None
    if callee is not None:
        return f"it calls {getattr(callee, '__name__', 'a function')}"
    if odd is not None and hasattr(odd.type, "dtype"):
        found = numeric_type(odd)
        return "it has 0-d arrays" if is_plain(found.shaped(())) else f"it has {found.dtype} values"
    return "it handles Python objects" if odd is not None else f"`{op.primitive.name.strip('_')}` has no compiled form"
