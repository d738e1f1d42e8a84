"""What a careful backward pass adds to a rule, so that no NaN comes from an element that the result does not need.

An element is *dropped* if a mask, an index, a branch or an overwrite leaves it out, and *pinned* if another operand
keeps the result from moving with it, as in `0 * x` and `x + inf`. Neither is *reached*, and its cotangent is zero
whatever it is multiplied by. A zero that arithmetic has made is reached: `sqrt(x) ** 2` has a NaN slope at 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...frontend.interpreter import expand_rule
from ...ir.builder import Builder
from ...ir.nodes import Op, Var, type_of, variables
from ...ir.primitive import Aliasing, Effect
from ...ir.types import Numeric
from ...rules.core import arithmetic, flags, logic, reductions
from ...rules.core.selection import select
from ...rules.table import Only
from .activity import Activity, is_inexact
from .terms import Algebra, Term, dtype_of, rank

_ABSORBING = (arithmetic.add, arithmetic.subtract, arithmetic.multiply)  # an infinity decides these, whatever it meets


@dataclass(frozen=True)
class Care:
    """Asks for a careful pass."""

    ends_finite: Any = None  # whether the program's result is finite; by default, the function's own is tested
    is_fixed: Callable[[Var], bool] | None = None  # the inputs that no outer derivative varies; None if there is none
    pins: bool = True  # false in a transposed pass, whose constants are the partials of the pass before
    order: int | None = 1  # how many derivatives are taken from here on, if that is known
    varying_pins: Any = True  # false if it is transposed and then differentiated, which would lose their NaN slopes

    def within(self, originals: dict[Var, Var]) -> Care:
        """The same for a copy of part of the function, whose parameters stand for these variables."""
        is_fixed = self.is_fixed
        return replace(self, is_fixed=is_fixed and (lambda var: is_fixed(originals.get(var, var))))


class Flagged(NamedTuple):
    """A rule's cotangent for one operand, before broadcast axes are summed."""

    value: Any
    reached: Any


def ends_finite(builder: Builder, result: Any) -> Any:
    tests = [expand_rule(builder, flags.all_finite, (var,)) for var in variables(result) if is_inexact(var)]
    return functools.reduce(functools.partial(builder.emit, logic.both), tests) if tests else True


def _is_float(value: Any) -> bool:
    return isinstance(found := type_of(value), Numeric) and found.inexact


def _each(found: Any) -> tuple:
    return found if type(found) is tuple else (found,)


class Careful:
    def __init__(self, care: Care, algebra: Algebra, activity: Activity, expand: Callable[[Op, tuple], Any]) -> None:
        self._care, self._algebra, self._emit, self._expand = care, algebra, algebra.emit, expand
        self._is_active, self._aliases = activity.is_active, activity.aliases
        self._is_fixed = functools.cache(self._find_fixed)

    def _step(self, body: Callable[..., Any], *args: Any) -> Any:
        return expand_rule(self._algebra.builder, body, args)

    def _both(self, first: Any, second: Any) -> Any:
        for one, other in ((first, second), (second, first)):
            if not isinstance(one, Var):
                return other if one else False
        return self._emit(logic.both, first, second)

    def _find_fixed(self, var: Var) -> bool:
        """Whether no derivative of any order varies it. A zero that one does vary still has a slope."""
        if not is_inexact(var) or (self._care.is_fixed is None and not self._is_active(var)):
            return isinstance(var.type, Numeric)
        if self._care.is_fixed is None or self._is_active(var) or self._aliases.is_mutable(var):
            return False
        op = self._aliases.definition.get(var)
        if op is None:
            return self._care.is_fixed(var)
        is_plain = op.primitive.effect is Effect.PURE and op.primitive.aliasing is not Aliasing.ESCAPE
        return is_plain and all(map(self._is_fixed, variables(op.args)))

    def _without(self, term: Term | None, pinned: Any) -> Term | None:
        return term and self._algebra.masked(term, self._emit(logic.logical_not, pinned))

    # Elementwise rules

    def times(self, op: Op, k: int, values: tuple, partial: Any, term: Term) -> Term | None:
        """The term for operand `k`, without its pinned elements. `values` are the result and the operands."""
        algebra, out, own = self._algebra, values[0], values[k + 1]
        found: Any = algebra.times(term, partial, rank(op.result))
        if not self._care.pins or op.primitive is select or not isinstance(type_of(out), Numeric):
            return found
        others = [j for j, each in enumerate(op.args) if j != k and isinstance(type_of(each), Numeric)]
        varying = [j for j in others if isinstance(op.args[j], Var) and not self._is_fixed(op.args[j])]
        if varying and self._care.varying_pins is False:
            return found
        pins = [
            self._step(flags.pinned_by_infinity, out, 1.0 if op.primitive in _ABSORBING else own, other, partial)
            for other in (values[j + 1] for j in others)
            if _is_float(other) and (isinstance(other, Var) or np.isinf(other))
        ]
        if op.primitive.pins and (by_value := _each(self._step(op.primitive.pins, *values))[k]) is not None:
            if varying:  # a product with such a zero still has a slope, so only one that is spoilt is replaced
                by_value = self._both(
                    by_value, self._emit(logic.logical_not, self._emit(logic.is_finite, algebra.product(found)))
                )
            pins.append(by_value)
        if not (pins := [each for each in pins if isinstance(each, Var) or each]):
            return found
        pinned = self._both(
            functools.reduce(functools.partial(self._emit, logic.either), pins),
            self._step(flags.holds, out, self._care.ends_finite),
        )
        # An operand with a derivative pins only where its own term would show a pole behind it.
        if any(self._is_active(op.args[j]) for j in others):
            pinned = self._both(pinned, self._step(flags.is_ordinary, own))
        if not varying or self._care.is_fixed is None:
            return self._without(found, pinned)
        # An outer derivative must find out whether the pin moves.
        pinned = self._both(pinned, self._care.varying_pins)
        held = self._step(flags.unless_spoilt, algebra.product(term), False, 0.0)
        for j in varying:
            held = self._emit(arithmetic.multiply, held, self._emit(flags.pinned_partial, values[j + 1]))
        return Term(self._emit(select, pinned, held, algebra.product(found)), mask=found.mask)

    # Other rules

    def _restricted(self, found: Any, reached: Any) -> Any:
        if isinstance(found, list):
            return [self._restricted(each, reached) for each in found]
        if found is None or reached is True:
            return found
        if isinstance(found, Only):
            return Only(self._both(found.mask, reached), found.value)
        return Flagged(found, reached)

    def _any(self, term: Term) -> Any:
        reached = self._algebra.condition(term.mask)
        return self._emit(reductions.any_of, reached, tuple(range(rank(reached))), False) if rank(reached) else reached

    def transposed(self, op: Op, term: Term, found: Any, args: tuple) -> Any:
        """Flag a linear rule's result. The elements that it reaches are those to which it would spread a NaN."""
        if op.primitive.moves or not isinstance(found, (Var, Only)):
            return self._restricted(found, self._any(term))
        if (reaches := op.primitive.reaches) is not None:
            return self._restricted(found, self._step(reaches, self._algebra.flags(term, op.result), *args))
        probe = self._expand(op, (self._algebra.full(Term(number=math.nan, mask=term.mask), op.result), *args))
        return self._restricted(found, self._emit(logic.is_nan, probe.value if isinstance(probe, Only) else probe))

    def pull_back(self, op: Op, term: Term, d: Any, values: tuple) -> tuple:
        """A general rule's cotangents, flagged. `values` are the result and the operands."""
        primitive = op.primitive
        if primitive.multilinear:
            return self._contracted(op, term, d, values)
        reached = [self._any(term)] * len(values)  # of the result, then of each operand
        if primitive.reaches is not None:
            reached[0] = self._algebra.flags(term, op.result)
            for k, each in enumerate(_each(self._step(primitive.reaches, reached[0], *values[1:])), 1):
                reached[k] = reached[k] if each is None else each
            places = {"out": 0} | {name: k + 1 for name, k in primitive.positions.items()}
            cleared = {places[name]: reached[places[by]] for name, by in primitive.clears.items() if term.mask}
            values = tuple(
                self._step(flags.unless_spoilt, x, cleared[k], 1.0) if k in cleared else x for k, x in enumerate(values)
            )
        return tuple(map(self._restricted, _each(self._expand(op, (d, *values))), reached[1:]))

    def _contracted(self, op: Op, term: Term, d: Any, values: tuple) -> tuple:
        """Leave out of each sum the products that are not reached, and those in which a zero meets an infinity."""
        emit, algebra, (out, *operands) = self._emit, self._algebra, values
        active = [k for k, each in enumerate(op.args) if self._is_active(each)]
        if self._care.pins and len(active) < len(variables(op.args)):  # a constant's infinity, as in `X @ w`
            is_constant = self._both(
                self._care.ends_finite, ends_finite(algebra.builder, [operands[k] for k in active])
            )
            term = self._without(term, self._both(emit(logic.is_infinite, out), is_constant)) or term
            d = algebra.full(term, op.result)
        plain = _each(self._expand(op, (d, *values)))
        factors = [k for k, each in enumerate(operands) if plain[k:] and plain[k] is not None and each is not None]
        live = algebra.flags(term, op.result)

        def with_factors(first: Any, change: Callable[[int, Any], Any]) -> tuple:
            changed = [change(k, each) if k in factors else each for k, each in enumerate(operands)]
            return _each(self._expand(op, (first, out, *changed)))

        @functools.cache
        def counts(skipped: tuple, only_finite: bool) -> tuple:
            """The number of products in each sum, but for those in which a `skipped` factor is 0."""

            def ones(mask: Any, like: Any) -> Any:
                mask = self._both(mask, emit(logic.is_finite, like)) if only_finite else mask
                return algebra.stretched(algebra.cast(mask, np.dtype(float), strict=True), like)

            def is_counted(k: int, x: Any) -> Any:
                is_zero = k in skipped and self._both(emit(logic.equal, x, 0), k in fixed or self._care.varying_pins)
                return emit(logic.logical_not, is_zero)

            return with_factors(ones(live, d), lambda k, x: ones(is_counted(k, x), x))

        def spoilt(skipped: tuple, k: int) -> Any:
            return emit(
                logic.greater, emit(arithmetic.subtract, counts(skipped, False)[k], counts(skipped, True)[k]), 0.5
            )

        zeros = tuple(factors) if self._care.pins else ()
        fixed = tuple(k for k in zeros if all(map(self._is_fixed, variables(op.args[k]))))
        reached = {k: emit(logic.greater, counts(fixed, False)[k], 0.5) for k in active if k in factors}

        def cleared(k: int, x: Any) -> Any:
            if not _is_float(x):
                return x
            is_kept = emit(logic.is_finite, x)
            if k in reached:  # so that a higher derivative leaves it out too
                anywhere = algebra.unbroadcast(Term(mask=((reached[k], True),)), reached[k], x).mask
                is_kept = self._both(is_kept, algebra.condition(anywhere))
            return emit(select, is_kept, x, 0.0)

        finite = with_factors(self._step(flags.unless_spoilt, d, False, 0.0), cleared)

        def pinned_by(j: int) -> tuple:
            """Zeros for the products in which factor `j` pins a spoilt cotangent. Their slope in it is NaN."""

            def ones(mask: Any, like: Any) -> Any:
                return algebra.stretched(algebra.cast(mask, dtype_of(op.result), strict=True), like)

            pins = emit(select, emit(logic.equal, operands[j], 0), emit(flags.pinned_partial, operands[j]), 0.0)
            is_bad = emit(logic.logical_not, emit(logic.is_finite, d))
            return with_factors(ones(is_bad, d), lambda k, x: pins if k == j else ones(True, x))

        # An outer derivative must find out whether the pins move.
        moving = {j: pinned_by(j) for j in zeros if self._care.is_fixed and j not in fixed and set(reached) - {j}}
        found: list[Any] = [None] * len(plain)
        for k in reached:
            is_spoilt = spoilt(zeros, k)
            if zeros and len(active) > 1:  # where both factors are 0, neither would show a pole behind it
                by_constants = spoilt(tuple(j for j in zeros if j not in active), k)
                is_spoilt = emit(logic.either, is_spoilt, self._both(by_constants, emit(logic.equal, operands[k], 0)))
            kept = functools.reduce(
                functools.partial(emit, arithmetic.add), [moving[j][k] for j in moving if j != k], finite[k]
            )
            found[k] = Flagged(emit(select, is_spoilt, plain[k], kept), reached[k])
        return tuple(found)
