"""Forward mode. Each operation is followed by its tangents, so nothing is saved.

An array that is written has a twin, on which its views and writes are replayed. Any other tangent is a symbolic term.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ...analysis.aliases import item_type
from ...ir.nodes import (
    UNSET,
    Carry,
    DerivativeName,
    Function,
    If,
    Loop,
    Merge,
    Node,
    Op,
    Read,
    Record,
    Var,
    map_operand,
    numeric_type,
    operations,
    uses,
    variables,
    walk,
)
from ...ir.primitive import Aliasing, Complex, Effect, RuleKind
from ...ir.types import Kind, Numeric, Tape, Type, is_array_type
from ...rules.core import arithmetic, creation, custom_rules, indexing, products, shapes
from ...rules.numpy.einsum import contraction
from ...rules.table import Only
from ...runtime.errors import DifferentiationError
from .. import pipeline
from ..rewriter import Rewriter
from .activity import Activity
from .adjoints import RuleBuilder, expand, may_meet_pole, widened
from .proxies import proxies
from .reverse import reverse
from .terms import Algebra, Term, dtype_of, is_complex, rank, term_of
from .transposing import tangents_by_transposing

_POLYNOMIAL = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative, arithmetic.square)
_REARRANGING = (shapes.reshaped, shapes.raveled, shapes.unbroadcast)  # whatever the layout, they give the same elements


class NeedsTape(Exception):
    """Only the transpose of a backward pass can give these tangents."""


def _require(condition: Any) -> None:
    if not condition:
        raise NeedsTape


class Unit(NamedTuple):
    """The direction of one element of an array. Reading an element of it costs nothing."""

    place: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass
class Pushed:
    nodes: list[Node]  # the function's own, with the tangents among them
    tangents: list[tuple]  # for each direction, those of the results
    activity: Activity


def push_forward(function: Function, seeds: Sequence[Var], directions: list[dict[Var, Any]], device: bool) -> Pushed:
    """The function with its tangents along several directions, in which each seed that is left out is constant."""
    pipeline.run(Rewriter(function), pipeline.Stage.PREPARE)
    separate = dict.fromkeys(seeds)
    with proxies(function, separate, None, device, reverse):
        activity = Activity(function, separate)
        _require(not activity.heap_is_active and not any(map(custom_rules.is_collective, operations(function.body))))
        order = 1 + max((op.derived for op in operations(function.body)), default=0)
        builder = RuleBuilder(device=device, derived=order)
        inner = _inner_values(function, activity) if directions[1:] else set()
        engine, count = _Tangents(builder, activity, len(directions), inner), len(seeds)
        _require(all(node.results and node.results[0] in separate for node in function.body[:count]))
        builder.nodes += function.body[:count]
        engine.start(seeds, directions)
        engine.block(function.body[count:])
        builder.location = None
        tangents = [tuple(engine.whole(k, leaf, leaf) for leaf in function.result) for k in range(len(directions))]
    return Pushed(builder.nodes, tangents, activity)


def _is_smooth_step(node: Node) -> TypeGuard[Op]:
    if not isinstance(node, Op) or node.primitive.derivative is not RuleKind.ELEMENTWISE:
        return False
    types = [var.type for var in variables((node.args, node.results))]
    is_scalar = all(isinstance(t, Numeric) and t.kind is not Kind.ARRAY and t.dtype in (float, int) for t in types)
    return is_scalar and (node.primitive in _POLYNOMIAL or not node.primitive.piecewise_polynomial)


def _inner_values(function: Function, activity: Activity) -> set[Var]:
    """The scalars that are only a step within a formula."""
    counts, found = Counter(uses(function.body) + variables(function.result)), set[Var]()
    for block in (function.body, *(block for node in walk(function.body) for block in node.blocks)):
        steps = [op for op in block if _is_smooth_step(op) and activity.is_active(op.result)]
        found |= {op.result for op in steps if counts[op.result] == 1}.intersection(uses([*steps]))
    return found


class _Tangents:
    def __init__(self, builder: RuleBuilder, activity: Activity, count: int, inner: set[Var]) -> None:
        self._builder, self._emit, self._activity, self._aliases = builder, builder.emit, activity, activity.aliases
        self._algebra = Algebra(builder, lambda var: var, False)
        self._of: list[dict[Var, Term]] = [{} for _ in range(count)]  # a tangent that is left out is zero
        self._units: list[dict[Var, Unit]] = [{} for _ in range(count)]
        self._directions = range(count)
        self._inner = inner
        self._slopes: dict[Var, dict[Var, Term]] = {}  # of each inner value, in the variables of its formula

    def start(self, seeds: Sequence[Var], directions: list[dict[Var, Any]]) -> None:
        outside = [var for var in self._aliases.inputs if self._aliases.born[var] < 0]
        for var in filter(self._activity.is_active, dict.fromkeys([*seeds, *outside])):
            for k, direction in enumerate(directions):
                given = direction.get(var)
                if isinstance(given, Unit):
                    self._units[k].update({} if var in self._activity.region else {var: given})
                    given = self._unit(given, var)
                elif isinstance(given, Var) and numeric_type(given).kind is Kind.PYTHON:  # it may be one of NumPy's
                    given = self._emit(arithmetic.cast, given, dtype_of(given))
                self._define(k, var, None if given is None else term_of(given))

    def _unit(self, unit: Unit, like: Var) -> Any:
        if not unit.shape:
            return 1.0
        elements = np.zeros(unit.shape)
        elements[unit.place] = 1.0
        made = self._emit(creation.assembled, elements.tolist(), dtype_of(like))
        return self._emit(arithmetic.identity, made, type_=like.type)

    # Tangents

    def _name(self, k: int, var: Var) -> DerivativeName:
        return DerivativeName(f"t{k}_" if self._directions[1:] else "t_", var.name or "z", [var])

    def _define(self, k: int, var: Var, term: Term | None) -> None:
        if var in self._activity.region:
            _require(rank(var) and not var.optional)
            twin = self._algebra.full(term, var)
            term = Term(twin if term is None else self._emit(arithmetic.copy, twin, "C"))
        elif term is not None:
            term = self._algebra.in_dtype(term, dtype_of(var))
            term = self._algebra.collapsed(term) if var.named and term.value is not None else term
        if term is not None:
            self._keep(k, var, term)

    def _keep(self, k: int, var: Var, term: Term) -> None:
        self._of[k][var] = term
        made = self._builder.definitions.get(term.value) if isinstance(term.value, Var) else None
        if made and term.value.name is None and term.number == 1 and term.scale is None and not term.mask:
            term.value.name, term.value.named = self._name(k, var), var.named

    def _term(self, k: int, operand: Any) -> Term | None:
        return self._of[k].get(operand) if self._activity.is_active(operand) else None

    def _now(self, operand: Any) -> Any:
        """A term may be used long after its operands, so it must not see later writes."""
        is_mutable = self._aliases.is_mutable
        return map_operand(lambda var: self._emit(arithmetic.snapshot, var) if is_mutable(var) else var, operand)

    def _read(self, k: int, operand: Any) -> Term | None:
        term = self._term(k, operand)
        if term is None or term.value is None or not self._aliases.is_mutable(operand):
            return term
        return replace(term, value=self._emit(arithmetic.snapshot, term.value))

    def whole(self, k: int, operand: Any, like: Any) -> Any:
        """The tangent of an operand that flows into `like`, with all its elements."""
        if operand is UNSET:
            return UNSET
        term, is_variable = self._term(k, operand), isinstance(operand, Var)
        if is_variable and (isinstance(operand.type, Tape) or operand.optional and term):
            _require(term is not None)
            return term.value  # type: ignore[union-attr]
        dtype = numeric_type(like).dtype
        if not rank(operand):
            value = 0.0 if term is None else self._algebra.dense(term, dtype)
            return self._algebra.cast(value, dtype, strict=dtype != np.float64)
        if term is None:
            return self._algebra.zeros(operand, dtype)
        return self._algebra.cast(self._algebra.full(term, operand), dtype)

    # Operations

    def block(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._builder.location = node.location
            if isinstance(node, Op):
                self._builder.nodes.append(node)
                self._operation(node)
            elif isinstance(node, Loop):
                self._loop(node)
            else:
                self._branch(node)

    def _operation(self, op: Op) -> None:
        primitive, is_active = op.primitive, self._activity.is_active
        if primitive.effect is Effect.WRITE:
            return self._write(op) if is_active(op.args[0]) else None
        if not any(map(is_active, op.results)):
            return None
        _require(not op.tried and all(isinstance(var.type, Numeric) and not var.optional for var in op.results))
        if op.result in self._activity.region and op.result in self._aliases.parents:
            return self._view(op)
        if op.result in self._inner or not self._slopes.keys().isdisjoint(variables(op.args)):
            return self._scalar_formula(op)
        found: list[list[Term | None]] = [[None] * len(op.results) for _ in self._directions]
        if primitive.derivative is not RuleKind.ZERO and any(map(is_active, variables(op.args))):
            _require(primitive.derivative is not RuleKind.REFUSED)
            found = self._by_rule(op)
        for k, terms in enumerate(found):
            for var, term in zip(op.results, terms, strict=True):
                if is_active(var):
                    self._define(k, var, term)
        return None

    def _view(self, op: Op) -> None:
        _require(op.primitive.aliasing is Aliasing.VIEW)  # a twin may be laid out otherwise
        for k in self._directions:
            twin = self._of[k][op.args[0]].value
            self._keep(k, op.result, Term(self._emit(op.primitive, twin, *op.args[1:], type_=op.result.type)))

    def _write(self, op: Op) -> None:
        _require(op.primitive in (indexing.assign, indexing.accumulate) and not op.tried and not op.args[0].optional)
        target, index, value, *options = op.args
        for k in self._directions:
            if (term := self._term(k, value)) is not None or op.primitive is indexing.assign:
                tangent = 0.0 if term is None else self._algebra.dense(term, dtype_of(target))
                self._emit(op.primitive, self._of[k][target].value, index, tangent, *options)

    def _by_rule(self, op: Op) -> list[list[Term | None]]:
        primitive = op.primitive
        has_complex = any(map(is_complex, variables((op.args, op.results))))
        is_plain = not has_complex or primitive.on_complex is Complex.HOLOMORPHIC
        if primitive.derivative is RuleKind.ELEMENTWISE and is_plain:
            partials = self._partials(op)
            return [[self._combined(k, partials, op.result)] for k in self._directions]
        if primitive in (indexing.view, indexing.gather):
            return [[self._element(k, op)] for k in self._directions]
        if primitive in (products.matmul, contraction):
            return [[self._product(k, op)] for k in self._directions]
        if primitive.derivative is RuleKind.LINEAR and primitive.on_complex is not Complex.REFUSED:
            is_by_layout = primitive.aliasing is Aliasing.MAYBE_VIEW and primitive.core != 0
            if (not is_by_layout or primitive in _REARRANGING) and not any(
                map(self._activity.is_active, variables(op.args[1:]))
            ):
                return [[self._linear(k, op)] for k in self._directions]
        return self._by_transposing(op)

    def _partials(self, op: Op) -> list[tuple[Any, Any]]:
        values = self._now(op.result), *(widened(self._algebra, each, op.result) for each in self._now(op.args))
        found = expand(self._builder, op, values, may_meet_pole(op, Term()))
        pairs = zip(op.args, found if type(found) is tuple else (found,), strict=False)
        return [(operand, partial) for operand, partial in pairs if partial is not None]

    def _times(self, term: Term | None, partial: Any, out: Var) -> list[Term]:
        algebra = self._algebra
        if term is not None and isinstance(partial, Only):
            term, partial = algebra.masked(term, partial.mask), partial.value
        if term is None:
            return []
        return [algebra.in_dtype(algebra.times(self._widened(term, out), partial, rank(out)), dtype_of(out))]

    def _combined(self, k: int, partials: list[tuple[Any, Any]], out: Var) -> Term | None:
        terms = [term for operand, partial in partials for term in self._times(self._read(k, operand), partial, out)]
        return self._algebra.total(terms, dtype_of(out)) if terms else None

    def _scalar_formula(self, op: Op) -> None:
        """The directions share the slopes of a formula in its variables, and its inner values get no tangents."""
        out, paths = op.result, defaultdict[Var, list[Term]](list)
        for operand, partial in self._partials(op):
            if self._activity.is_active(operand):
                for var, slope in self._slopes.get(operand, {operand: Term()}).items():
                    paths[var] += self._times(slope, partial, out)
        slopes = {var: self._algebra.total(terms, dtype_of(out)) for var, terms in paths.items() if terms}
        if out in self._inner:
            self._slopes[out] = slopes
            return
        partials = [(var, self._algebra.dense(slope, dtype_of(out))) for var, slope in slopes.items()]
        for k in self._directions:
            self._define(k, out, self._combined(k, partials, out))

    def _widened(self, term: Term, out: Var) -> Term:
        is_real = not (is_complex(term.value) or is_complex(term.scale)) or is_complex(out)
        return self._algebra.in_dtype(term, dtype_of(out)) if is_real else term

    def _element(self, k: int, op: Op) -> Term | None:
        source, index = op.args
        unit = self._units[k].get(source)
        if unit and len(index) == len(unit.shape) and all(type(part) is int for part in index):
            is_same = all((part - own) % n == 0 for part, own, n in zip(index, unit.place, unit.shape, strict=True))
            return Term() if is_same else None
        term = self._term(k, source)
        if term is None or not (term.mask or rank(term.value)):
            return self._read(k, source)
        return self._linear(k, op)

    def _linear(self, k: int, op: Op) -> Term | None:
        first, out, algebra = op.args[0], op.result, self._algebra
        if not any(self._term(k, var) for var in variables(first)):
            return None
        if not isinstance(first, Var):
            return Term(self._emit(op.primitive, self._nested(k, first, out), *op.args[1:], type_=_plain(out.type)))
        is_view = op.primitive.aliasing is not Aliasing.FRESH
        term = self._term(k, first) if is_view or op.primitive.core != 0 else self._read(k, first)
        assert term is not None
        if op.primitive.core == 0:
            return term
        if term.mask or is_complex(term.scale) or dtype_of(first) != dtype_of(out):
            term = term_of(algebra.dense(term, dtype_of(first)))
        if term.value is None:
            term = replace(term, value=1.0)
        value = algebra.full(Term(term.value), first)
        if not rank(first) and is_array_type(first.type):
            value = self._emit(creation.assembled, value, dtype_of(first), type_=first.type)
        return replace(term, value=self._emit(op.primitive, value, *op.args[1:], type_=_plain(out.type)))

    def _nested(self, k: int, parts: Any, out: Var) -> Any:
        if isinstance(parts, (list, tuple)):
            return [self._nested(k, part, out) for part in parts]
        return self.whole(k, parts, out)

    def _product(self, k: int, op: Op) -> Term | None:
        terms = []
        for place, operand in enumerate(op.args):
            if (term := self._term(k, operand)) is not None:
                is_scaled = not term.mask and term.value is not None
                value = self._algebra.full(Term(term.value) if is_scaled else term, operand)
                args = (*op.args[:place], value, *op.args[place + 1 :])
                product = self._emit(op.primitive, *args, type_=_plain(op.result.type))
                terms.append(replace(term, value=product) if is_scaled else Term(product))
        return self._algebra.total(terms, dtype_of(op.result)) if terms else None

    def _by_transposing(self, op: Op) -> list[list[Term | None]]:
        operands = op.args[1:3] if op.primitive is custom_rules.attach else op.args
        active = [var for var in dict.fromkeys(variables(operands)) if self._activity.is_active(var)]
        _require(all(isinstance(var.type, Numeric) and not var.optional for var in active))
        _require(not custom_rules.is_deferred(op))
        wanted = [k for k in self._directions if any(self._term(k, var) for var in active)]
        given = [[self._now_whole(k, var) for var in active] for k in wanted]
        try:
            found = tangents_by_transposing(op, active, given, self._builder) if wanted else []
        except DifferentiationError:  # the whole backward pass can tell whether the refusal matters
            raise NeedsTape from None
        _require(found is not None)
        by_direction = dict(zip(wanted, found or (), strict=True))
        return [
            [None if value is None else term_of(value) for value in by_direction.get(k, [None] * len(op.results))]
            for k in self._directions
        ]

    def _now_whole(self, k: int, var: Var) -> Any:
        return self._algebra.full(self._read(k, var), var)

    # Branches and loops

    def _new(self, k: int, var: Var) -> Var:
        _require(isinstance(found := item_type(var.type), Numeric) and (found.ndim or var not in self._activity.region))
        tangent = Var(_plain(var.type, True), self._name(k, var), var.named, var.optional)
        self._of[k][var] = Term(tangent)
        return tangent

    def _handed(self, k: int, source: Any, target: Var) -> Any:
        return self.whole(k, source, Var(item_type(target.type)))

    def _branch(self, node: If) -> None:
        merges = [(k, m) for m in node.merges if self._activity.is_active(m.result) for k in self._directions]
        made = If(node.condition, [], [], list(node.merges), node.location)
        with self._builder.into(made.then):
            self.block(node.then)
            left = [self._handed(k, merge.then, merge.result) for k, merge in merges]
        with self._builder.into(made.otherwise):
            self.block(node.otherwise)
            right = [self._handed(k, merge.otherwise, merge.result) for k, merge in merges]
        made.merges += map(Merge, left, right, [self._new(k, merge.result) for k, merge in merges])
        self._builder.nodes.append(made)

    def _loop(self, node: Loop) -> None:
        is_active, made = self._activity.is_active, copy.copy(node)
        carries = [(k, c) for c in node.carries if is_active(c.param) or is_active(c.result) for k in self._directions]
        records = [(k, record) for record in node.records if is_active(record.tape) for k in self._directions]
        reads = [(k, read) for read in node.reads if is_active(read.param) for k in self._directions]
        initials = [self._handed(k, carry.initial, carry.param) for k, carry in carries]
        params = [self._new(k, carry.param) for k, carry in carries]
        made.reads = [*node.reads, *(Read(self._handed(k, r.tape, r.param), self._new(k, r.param)) for k, r in reads)]
        with self._builder.into([]) as made.body:
            self.block(node.body)
            nexts = [self._handed(k, carry.next, carry.param) for k, carry in carries]
            entries = [self._handed(k, record.value, record.tape) for k, record in records]
        results = [self._new(k, carry.result) for k, carry in carries]
        made.carries = [*node.carries, *map(Carry, initials, params, nexts, results)]
        made.records = [*node.records, *map(Record, entries, [self._new(k, record.tape) for k, record in records])]
        self._builder.nodes.append(made)


def _plain(found: Type, is_handed: bool = False) -> Type:
    """The type of a tangent. One that a branch or a loop hands on is never a 0-d array."""
    if isinstance(found, Tape):
        return Tape(_plain(found.item, is_handed))
    assert isinstance(found, Numeric)
    is_array = found.ndim or (found.kind is Kind.ARRAY and not is_handed)
    return Numeric(found.dtype, found.shape, Kind.ARRAY if is_array else Kind.SCALAR, found.device)
