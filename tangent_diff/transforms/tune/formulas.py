"""Brings a backward pass into the forms of the textbooks, which are shorter and take fewer passes over the data."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from ...analysis.aliases import closure
from ...analysis.sizes import LARGE, shape_of
from ...ir.nodes import Op, Var, is_op, numeric_type, operations, type_of, uses, variables
from ...ir.primitive import RuleKind
from ...ir.types import Dim, is_fixed, spans
from ...rules.core import arithmetic, indexing, reductions, transcendental
from ...rules.core.arithmetic import add, divide, multiply, negative, subtract
from ..rewriter import Rewriter
from ..simplify.dead_code import remove_dead_code
from ..simplify.monomials import PRODUCTS, Monomial, emit_monomial, is_uniform, monomial, product_of

_CALL = 4096  # the cost of calling NumPy, in elements
_DEEPEST = 4


def _is_candidate(rw: Rewriter, op: Op) -> bool:
    found = numeric_type(op.result)
    return bool(op.derived and found.ndim and found.dtype.char in "fd") and not rw.is_mutable(op.args)


def _fits(value: Any, var: Var) -> bool:
    """Whether the value has the dtype and the shape of the variable."""
    have, want = numeric_type(value), numeric_type(var)
    return (have.dtype, have.ndim) == (want.dtype, want.ndim) and all(map(spans, have.shape, want.shape))


def _take_over(rw: Rewriter, op: Op, nodes: list, found: Any) -> bool:
    """Compute the operation's result by these nodes, if the last of them gives `found`."""
    if not (nodes and nodes[-1].result is found and _fits(found, op.result)):
        return False
    rw.nodes += nodes[:-1]
    rw.become(op, nodes[-1].primitive, *nodes[-1].args)
    return True


class Means:
    """Recognises a sum that is divided by its count, under any symbol for that length."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._class_of = functools.cache(lambda length: closure([length], self._equal))

    @functools.cached_property
    def _equal(self) -> dict[Dim, set[Dim]]:
        found: dict[Dim, set[Dim]] = defaultdict(set)
        for op in self._rw.function.body:
            if isinstance(op, Op) and op.primitive.derivative is RuleKind.ELEMENTWISE:
                for var in variables(op.args):
                    for have, want in zip(shape_of(var)[::-1], shape_of(op.result)[::-1], strict=False):
                        if have != want and spans(have, want):
                            found[have].add(want)
                            found[want].add(have)
        return found

    def sum_of(self, total: Any, count: Any) -> Op | None:
        """The sum, if dividing it by `count` gives a mean along one axis."""
        length = count if type(count) is int else getattr(type_of(count), "length", None)
        op = self._rw.made_by(total, reductions.summed) if length and is_fixed(length) else None
        if op is None or len(op.axes) != 1:
            return None
        dim = shape_of(op.args[0])[op.axes[0]]
        return op if dim == length or dim in self._class_of(length) else None


def _is_constant_along(operand: Any, total: Op) -> bool:
    ndim = len(shape_of(total.args[0]))
    shape = (1,) * (ndim - len(shape_of(operand))) + shape_of(operand)
    return len(shape) == ndim and all(shape[axis] == 1 for axis in total.axes)


def _without_factor(rw: Rewriter, value: Any, factor: Any, base: Callable[[Any], Any], depth: int = 0) -> Any:
    """The value without a factor that each of its terms has, or None. `base` takes it off a term that shows it."""
    if (found := base(value)) is not None:
        return found
    op = rw.made_by(value, add, subtract, reductions.summed, *PRODUCTS) if depth <= _DEEPEST else None
    if op is None or not op.derived or (depth and rw.counts[value] > 1):
        return None
    if op.primitive is reductions.summed and shape_of(factor) and not (op.keepdims and _is_constant_along(factor, op)):
        return None
    if op.primitive in (add, subtract):
        parts = [_without_factor(rw, each, factor, base, depth + 1) for each in op.args]
        return None if any(part is None for part in parts) else rw.emit(op.primitive, *parts)
    for k in range(1 + (op.primitive is multiply)):
        if (part := _without_factor(rw, op.args[k], factor, base, depth + 1)) is not None:
            return rw.emit(op.primitive, *op.args[:k], part, *op.args[k + 1 :])
    return None


class _Products:
    def __init__(self, rw: Rewriter, means: Means) -> None:
        self._rw, self._means = rw, means
        self._outermost: dict[Any, Op] = {}  # the function's own quotients, by numerator
        self._added = {var for op in rw.ops if op.derived and op.primitive is add for var in variables(op.args)}

    def _quotient(self, top: Any) -> Op | None:
        return self._rw.notes.get(top) or self._outermost.get(top)

    def _undivided(self, total: Any, divisor: Var) -> Any:
        def numerator(value: Any) -> Any:
            parts = self._rw.operands(value, divide)
            return parts[0] if parts and parts[1] is divisor and _fits(parts[0], value) else None

        is_sum = self._rw.made_by(total, add, subtract) and self._rw.counts[total] == 1
        return _without_factor(self._rw, total, divisor, numerator) if is_sum else None

    def _with_quotients(self, term: Monomial) -> Monomial:
        """Use `p` for `e / s`, where the function has computed it. The division may be inside a sum."""
        for top in term.factors(1):
            if (known := self._quotient(top)) is None:
                continue
            swap, bottom = Monomial(1.0, {known.result: 1, top: -1}), known.args[1]
            if term.powers.get(bottom, 0) < 0:
                term = term.times(swap).times(Monomial(1.0, {bottom: 1}))
                continue
            for var in term.factors(1):
                with self._rw.into([]) as nodes:
                    found = self._undivided(var, bottom)
                if found is not None and nodes:
                    self._rw.nodes += nodes  # each takes the place of a like step, and a division is saved
                    saved = [*operations(nodes), known]
                    term = term.times(swap).times(Monomial(1.0, {var: -1, found: 1}, saved))
                    break
        return term

    def _with_means(self, term: Monomial) -> Monomial:
        for count in term.factors(-1):
            for total in term.factors(1):
                if term.powers.get(count, 0) < 0 and self._means.sum_of(total, count):
                    mean = self._rw.emit(divide, total, count)
                    term = term.times(Monomial(1.0, {total: -1, count: 1, mean: 1}))
        return term

    def _cost(self, ops: list[Op]) -> int:
        """A difference is free, since it only replaces another."""
        sizes = self._rw.sizes
        return sum(
            _CALL + sizes.elements(op.result) * (1 + (op.primitive is divide))
            for op in ops
            if op.primitive is not subtract
        )

    def _rewrite(self, op: Op) -> None:
        rw, term = self._rw, product_of(self._rw, op)
        if (len(term.steps) < 2 and not any(map(self._quotient, term.powers))) or not is_uniform(term, op.result):
            return
        is_subtracted = term.number < 0 and op.result in self._added and rw.counts[op.result] == 1
        with rw.into([]) as nodes:
            term = self._with_quotients(term)
            found = emit_monomial(rw, self._with_means(term).times(Monomial(-1.0 if is_subtracted else 1.0)))
            cost = self._cost(operations(nodes))
            found = found if nodes or is_subtracted else rw.emit(arithmetic.snapshot, found)
            found = rw.emit(negative, found) if is_subtracted else found
        if cost < self._cost(term.steps):
            _take_over(rw, op, nodes, found)

    def run(self) -> None:
        rw = self._rw
        inner = {var for op in rw.ops if op.derived and op.primitive in PRODUCTS for var in variables(op.args)}
        for op in rw.find(add, *PRODUCTS):
            if op.primitive is add:
                for first, second in (op.args, op.args[::-1]) if op.derived else ():
                    if op.primitive is add and (turned := rw.operands(second, negative)):
                        rw.become(op, subtract, first, *turned)
            elif not op.derived and op.primitive is divide and all(map(shape_of, op.args)) and rw.made_by(op.result):
                if len(variables(op.args)) == 2 and numeric_type(op.args[0]).dtype == numeric_type(op.result).dtype:
                    (rw.notes if rw.around else self._outermost)[op.args[0]] = op
            elif _is_candidate(rw, op) and (op.result not in inner or rw.counts[op.result] > 1):
                self._rewrite(op)


def _sums_deviations(rw: Rewriter, means: Means, total: Op) -> bool:
    """Whether it sums `x - mean(x)` over the axes of the mean, with a factor that is constant along them."""
    term = monomial(rw, total.args[0])
    varying = [var for var in term.powers if not _is_constant_along(var, total)]
    if len(varying) != 1 or term.powers[varying[0]] != 1 or not (parts := rw.operands(varying[0], subtract)):
        return False
    mean = means.sum_of(*found) if (found := rw.operands(parts[1], divide)) else None
    if mean is None or mean.args[0] is not parts[0] or not _fits(parts[0], total.args[0]):
        return False
    return mean.axes == total.axes and (mean.keepdims or mean.axes == tuple(range(len(mean.axes))))


def _without_zero(rw: Rewriter, means: Means, op: Op) -> None:
    """Drop the sum of deviations from a sum that has them as a term too, and so keeps any NaN of theirs."""

    def has_term(value: Any, wanted: Var, depth: int = 0) -> bool:
        parts = rw.operands(value, add, subtract) if depth < _DEEPEST else ()
        return value is wanted or any(has_term(part, wanted, depth + 1) for part in parts)

    rest, last = op.args
    for var in monomial(rw, last).factors(1):
        if (total := rw.made_by(var, reductions.summed)) and has_term(rest, total.args[0]):
            if _sums_deviations(rw, means, total) and _fits(rest, op.result) and not rw.aliases.has_identity(rest):
                return rw.become(op, arithmetic.snapshot, rest)
    return None


def _expanded(rw: Rewriter, value: Any, depth: int = 0) -> Counter[tuple]:
    """The coefficients of a polynomial, by the variables of each term."""
    if type(value) in (int, float):
        return Counter({(): value})
    op = rw.made_by(value, add, subtract, multiply, negative) if depth < _DEEPEST else None
    if op is None or numeric_type(value).dtype.kind != "f" or (value.named and not op.derived):
        return Counter({(value,): 1})
    found: Counter[tuple] = Counter()
    parts = [_expanded(rw, each, depth + 1) for each in op.args]
    if op.primitive is multiply:
        for one, a in parts[0].items():
            for other, b in parts[1].items():
                found[tuple(sorted(one + other, key=id))] += a * b
        return found
    found.update(parts[0] if len(parts) > 1 else {})
    (found.update if op.primitive is add else found.subtract)(parts[-1])
    return found


def _as_difference(rw: Rewriter, op: Op) -> None:
    """A sum of two products that expands to `a - b`, as `a * (1 - b) - (1 - a) * b` does."""
    if not all(rw.made_by(each, multiply) for each in op.args):
        return
    terms = _expanded(rw, op.result)
    left = {weight: key for key, weight in terms.items() if weight}
    if sum(map(bool, terms.values())) == 2 and left.keys() == {1, -1} and len(left[1]) == len(left[-1]) == 1:
        if {var for key in terms for var in key} == {*left[1], *left[-1]}:  # none is lost, and no NaN with it
            with rw.into([]) as nodes:
                found = rw.emit(subtract, *left[1], *left[-1])
            _take_over(rw, op, nodes, found)


def _as_double(rw: Rewriter, op: Op) -> None:
    """`a - b - b` becomes `a - 2 * b`. Such terms are often found to be equal only after sums have been collected."""
    inner, term = rw.made_by(op.args[0], op.primitive), op.args[1]
    if inner and inner.derived and inner.args[1] is term and rw.counts[inner.result] == 1:
        if isinstance(term, Var) and numeric_type(term).dtype == numeric_type(op.result).dtype:
            rw.become(op, op.primitive, inner.args[0], rw.emit(multiply, 2.0, term))


def _scale_sum(rw: Rewriter, op: Op) -> None:
    """A sum whose terms all come from one scaled array is scaled instead, as in `(p * y.sum() - y) / n`."""
    for scaled in variables(op.args):
        if rw.counts[scaled] < 2:
            continue
        term, seen = monomial(rw, scaled), list[Var]()
        arrays = [var for var in term.powers if shape_of(var)]
        if len(arrays) != 1 or term.powers[array := arrays[0]] != 1:
            continue
        if array is scaled or not (_fits(array, scaled) and is_uniform(term, op.result)):
            continue
        with rw.into([]) as nodes:
            base = functools.partial(_counted, scaled, array, seen)
            if (total := _without_factor(rw, op.result, 1.0, base)) is None or len(seen) < rw.counts[scaled]:
                continue
            found = emit_monomial(rw, term.times(Monomial(1.0, {array: -1, total: 1})))
        if _take_over(rw, op, nodes, found):
            return


def _counted(old: Var, new: Var, seen: list, value: Any) -> Var | None:
    seen += [value] * (value is old)
    return new if value is old else None


def _reuse_exponentials(rw: Rewriter) -> None:
    """The exponential of a log-softmax is the softmax, if the function has computed that."""
    known = [op for op in rw.function.body if isinstance(op, Op) and op.primitive.logarithm and rw.made_by(op.result)]
    for op in rw.find(transcendental.exp) if known else ():
        made = rw.made_by(op.args[0]) if op.derived else None
        for each in known if made else ():
            if made and (each.primitive.logarithm, each.args) == (made.primitive, made.args):
                if rw.aliases.position[each] < rw.aliases.position[op]:
                    rw.become(op, arithmetic.snapshot, each.result)


def _scale_last(rw: Rewriter, update: Op) -> None:
    """`d = c * p` and then `d[index] -= c` become `d = p`, `d[index] -= 1` and `d * c`. It may cost one more pass."""
    target, index, amount, *options = update.args
    made = rw.definition.get(target)
    if not (update.derived and is_op(made, *PRODUCTS) and _is_candidate(rw, made)) or shape_of(amount):
        return
    if made not in rw.nodes or target in uses(rw.nodes[rw.nodes.index(made) :]) or rw.sizes.elements(target) >= LARGE:
        return
    scale, whole = monomial(rw, amount).times(Monomial(-1.0)), product_of(rw, made)
    rest = whole.times(scale, -1)
    if rest.number != 1 or not all(map(shape_of, rest.powers)) or (scale.number == 1 and not scale.powers):
        return
    if target in whole.powers or not is_uniform(whole, target) or rw.is_mutable(list(whole.powers), amount):
        return
    with rw.into([]) as nodes:
        array = emit_monomial(rw, rest)
        if not _fits(array, target):
            return
        array = array if nodes else rw.emit(arithmetic.snapshot, array)
        rw.emit(indexing.accumulate, array, index, -1.0, *options)
        found = emit_monomial(rw, scale.times(Monomial(1.0, {array: 1})))
    if _fits(found, target):
        array.name, array.named = target.name, target.named
        operations(nodes)[-1].results, target.named = [target], False
        rw.nodes.remove(made)
        rw.put(update, *nodes)


def _tidy(rw: Rewriter) -> None:
    """Dead operations would count as uses."""
    if rw.has_changed:
        rw.commit()
        remove_dead_code(rw)


def shorten_formulas(rw: Rewriter) -> None:
    means = Means(rw)
    _reuse_exponentials(rw)
    for op in rw.find(add, subtract):
        if op.derived and numeric_type(op.result).dtype.char in "fd":
            _as_difference(rw, op)
            _as_double(rw, op)
            if _is_candidate(rw, op):
                _without_zero(rw, means, op)
    _tidy(rw)
    for op in rw.find(indexing.accumulate):
        _scale_last(rw, op)
    _tidy(rw)
    _Products(rw, means).run()
    _tidy(rw)
    for op in rw.find(add, subtract):
        if _is_candidate(rw, op):
            _scale_sum(rw, op)
