"""Emits the adjoint of one operation: from its rule, or from built-in handlers for memory and calls."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ... import runtime
from ...frontend.interpreter import expand_rule
from ...ir.builder import TO_DEVICE, TO_HOST, Builder
from ...ir.nodes import If, Op, Var, numeric_type, type_of, variables
from ...ir.primitive import Complex, Effect, Primitive, RuleKind
from ...ir.subroutines import BACKWARD, FORWARD, INVOKE
from ...ir.types import Kind, Numeric, Object, is_array_type, is_fixed
from ...rules.core import arithmetic, complex_numbers, indexing, objects, products, shapes
from ...rules.core.selection import select
from ...rules.table import Only, same_type
from ...runtime.errors import NO_RULE_REMEDY, DifferentiationError, needed_because, running_chain
from ...runtime.shadows import KEYS, RESULT
from .activity import Activity, is_inexact, may_be_scalar
from .careful import Care, Careful, Flagged
from .cotangents import Cotangents
from .saving import Saver
from .terms import Algebra, Term, dtype_of, is_complex, rank, term_of

_HOLDERS = (objects.shadow_of, objects.make_function, objects.wrap)
_WHOLE_AXES = (slice(None), slice(None, None, -1))


def _takes_its_operands(op: Op) -> bool:
    primitive = op.primitive
    if primitive.on_complex is not None and primitive.on_complex is not Complex.REFUSED:
        return True
    if primitive.derivative is RuleKind.MEMORY:
        return True
    moves_elements = primitive.on_complex is None and primitive.derivative is RuleKind.LINEAR
    return not any(map(is_complex, variables(op.args[1:] if moves_elements else (op.args, op.results))))


def may_meet_pole(op: Op, term: Term) -> bool:
    """Whether a divisor may be zero although the forward pass has not raised. A count of selected elements may be."""
    count = getattr(type_of(op.args[-1]), "length", None)
    return bool(term.mask) or (count is not None and not is_fixed(count)) or getattr(op.args[-1], "may_be_zero", False)


def _lists_text_keys(op: Op) -> bool:
    """Whether it lists a dict's keys. They count as constants, unless a call parses numbers from them."""
    is_listing = op.primitive is objects.observe and op.args[0] is list
    return is_listing and issubclass(getattr(type_of(op.args[1][0]), "cls", None) or object, dict)


class RuleBuilder(Builder):
    """Casts Python floats to NumPy's at a possible pole, so that a derivative gives inf instead of raising."""

    guard_poles = is_careful = False

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        primitive = self.is_careful and primitive.careful_form or primitive
        if self.guard_poles and primitive in (arithmetic.divide, arithmetic.power):
            k = int(primitive is arithmetic.divide)
            has_pole = k or isinstance(args[1], Var) or args[1] < 0
            is_python = numeric_type(args[k]).kind is Kind.PYTHON
            if has_pole and isinstance(args[k], Var) and is_python and not any(map(rank, args)):
                args = (
                    *args[:k],
                    super().emit(arithmetic.cast, args[k], np.result_type(dtype_of(args[k]), float)),
                    *args[k + 1 :],
                )
        return super().emit(primitive, *args, type_=type_)


def expand(builder: RuleBuilder, op: Op, args: tuple, is_masked: bool = False) -> Any:
    """Inline the rule of an operation."""
    primitive = op.primitive
    assert primitive.rule is not None
    has_raised = primitive.raises_at_poles and bool(primitive.is_math or primitive.operator) and not is_masked
    builder.guard_poles = primitive.singular and not has_raised
    try:
        return expand_rule(builder, primitive.rule, args, primitive.is_math)
    finally:
        builder.guard_poles = False


def widened(algebra: Algebra, operand: Any, out: Var) -> Any:
    """An operand in the precision of the result, in which its partials are computed."""
    found = type_of(operand)
    is_weak = not isinstance(found, Numeric) or found.kind is Kind.PYTHON or found.dtype.kind == "b"
    if is_weak or (is_complex(operand) and not is_complex(out)):
        return operand
    return algebra.cast(operand, dtype_of(out) if is_complex(operand) else np.finfo(dtype_of(out)).dtype)


class Adjoints:
    def __init__(
        self, builder: RuleBuilder, saver: Saver, activity: Activity, shadow: Var | None, hooks: bool, care: Care | None
    ) -> None:
        self.builder, self.emit, self.saver, self.care = builder, builder.emit, saver, care
        self.aliases, self.activity = aliases, activity = activity.aliases, activity
        # The backward half of a split function reads at run time, from its caller's shadows, whether hooks run.
        self.runs_hooks = hooks and (shadow is None or builder.emit(objects.runs_hooks, shadow))
        options = (
            [hooks, care.ends_finite, *[False] * (care.varying_pins is False)] if care else [] if hooks else [False]
        )
        shadow = shadow or builder.emit(objects.new_shadows, *options)
        self.algebra = Algebra(builder, saver.fetch, care is not None)
        self._careful = care and Careful(care, self.algebra, activity, self._expand)
        self.cotangents = Cotangents(self.algebra, saver, aliases, activity, shadow)
        self.may_refuse = False  # a gradient may hold a NaN that encodes a deferred refusal
        self.split_calls: dict[Op, Var] = {}
        self.is_exact = False  # a lean pass that no NaN can spoil
        self.is_probe = False  # this is the tie check's backward pass, which runs only after a tie
        self._on_heap: dict[Primitive, Callable[[Op], None]] = {
            objects.new: self._new,
            objects.load: self._load,
            objects.expect: self._expect,
            objects.store: self._store,
            objects.hold: self._store,
            objects.append: self._append,
            objects.call: self._call,
            objects.query: self._call,
            objects.report: self._report,
            objects.text: self._no_rule,
            objects.format_call: self._no_rule,
        }

    def reverse(self, op: Op) -> None:
        primitive, is_active = op.primitive, self.activity.is_active
        if primitive in (objects.enter, objects.leave):
            self._mirror_errstate(op)
        elif primitive in self._on_heap:
            if self.activity.heap_is_active and op not in self.activity.constant:
                self._on_heap[primitive](op)
        elif _lists_text_keys(op) and self.activity.heap_is_active and self.activity.reads_back:
            op.primitive, op.args = objects.query, (runtime.keys_of, *op.args[1:])
            self._call(op)
        elif primitive.effect is Effect.WRITE:
            if is_active(op.args[0]):
                self._write(op)
            self.saver.undo(op)
        elif primitive.derivative is RuleKind.COLLECTIVE:
            self._collective(op)
        elif primitive is INVOKE:
            self._invoke(op)
        elif primitive.derivative is RuleKind.ZERO or not any(map(is_active, op.results)):
            return
        elif not any(map(is_active, variables(op.args))) or primitive in _HOLDERS:
            return
        elif primitive.derivative is RuleKind.REFUSED:
            self._no_rule(op)
        elif op.result in self.activity.region and op.result in self.aliases.parents:
            self._possible_view(op)
        elif (term := self.cotangents.take(op.result)) is not None:
            self._pull_back(op, term)

    def _mirror_errstate(self, op: Op) -> None:
        manager, _, settings = op.args
        ignored = {key: how for key, how in settings.items() if how == "ignore"} if manager is np.errstate else {}
        if ignored:
            self.emit(objects.enter if op.primitive is objects.leave else objects.leave, manager, (), ignored)

    def _pull_back(self, op: Op, term: Term) -> None:
        if self.activity.has_no_effects and not self.is_probe and self._fails_alike(op, term):
            op.may_fail = False
        if not _takes_its_operands(op):
            problem = f"the derivative of {op.primitive.name} is known for real numbers only"
            remedy = "Apply it to the real and imaginary parts, or give it a rule with @adjoint."
            self.refuse(op, problem, remedy, [(op.result, term)], variables(op.args))
        elif op.primitive.derivative is RuleKind.ELEMENTWISE:
            self._elementwise(op, term)
        elif op.primitive.derivative is not RuleKind.MEMORY:
            self._by_rule(op, term)
        elif op.primitive in (TO_DEVICE, TO_HOST):
            value = self.algebra.full(term, op.result)
            moves = numeric_type(value).device != numeric_type(op.args[0]).device and rank(value)
            back = TO_HOST if op.primitive is TO_DEVICE else TO_DEVICE
            reached = self.algebra.flags(term, op.result) if self.care and term.mask else True
            value, reached = (self.emit(back, each) if moves and rank(each) else each for each in (value, reached))
            self.cotangents.add(op.args[0], self.algebra.flagged(value, reached))
        else:
            self._read(op, term)

    def _fails_alike(self, op: Op, term: Term) -> bool:
        """Whether the adjoint raises whenever the operation would, so that an unused operation can be dropped."""
        if op.primitive.derivative is not RuleKind.ELEMENTWISE:
            return op.primitive is not products.matmul
        return op.primitive is arithmetic.divide and not (rank(op.result) or may_meet_pole(op, term))

    def _possible_view(self, op: Op) -> None:
        """A view shares its parent's shadow, so only a copy has an adjoint."""
        if self.activity.is_exact_view(op.result) or op.primitive is shapes.broadcast:
            return
        node = If(self.cotangents.unless_shared(op), [], [], [], op.location)
        term = self.cotangents.whole(op.result)
        self.cotangents.buffer(op.args[0])
        with self.saver.reversing([], node.then):
            self._pull_back(op, term)
        self.builder.nodes.append(node)

    # Rules

    def _expand(self, op: Op, args: tuple, is_masked: bool = False) -> Any:
        return expand(self.builder, op, args, is_masked)

    def _add_broadcast(self, operand: Any, term: Term | None, source: Var) -> None:
        if term is not None and self.activity.is_active(operand):
            self.cotangents.add(operand, self.algebra.unbroadcast(term, source, operand))

    def _elementwise(self, op: Op, term: Term) -> None:
        out, algebra = op.result, self.algebra
        values = self.saver.value(out, op), *(widened(algebra, each, out) for each in self.saver.value(op.args, op))
        partials = self._expand(op, values, may_meet_pole(op, term))
        partials = partials if type(partials) is tuple else (partials,)
        wanted = [k for k, p in enumerate(partials) if p is not None and self.activity.is_active(op.args[k])]
        if sum(rank(op.args[k]) > 0 for k in wanted) > 1 and term.value is not None and op.primitive is not select:
            term = algebra.collapsed(term) if abs(term.number) != 1 or term.scale is not None else term
        for k in wanted:
            partial = partials[k]
            part = algebra.masked(term, partial.mask) if isinstance(partial, Only) else term
            if part is not None:
                factor = partial.value if isinstance(partial, Only) else partial
                factor = algebra.conjugate(factor) if op.primitive.on_complex is Complex.HOLOMORPHIC else factor
                part = (
                    self._careful.times(op, k, values, factor, part)
                    if self._careful
                    else algebra.times(part, factor, rank(out))
                )
                self._add_broadcast(op.args[k], part, out)

    def _by_rule(self, op: Op, term: Term) -> None:
        primitive, out, algebra = op.primitive, op.result, self.algebra
        if primitive.core == 0:
            return self._add_broadcast(op.args[0], term, out)
        if primitive.derivative is RuleKind.GENERAL:
            d = self.cotangents.label(algebra.full(term, out), out)
            values = self.saver.value(out, op), *self.saver.value(op.args, op)
            values = algebra.conjugate(values) if primitive.on_complex is Complex.HOLOMORPHIC else values
            found = self._careful.pull_back(op, term, d, values) if self._careful else self._expand(op, (d, *values))
            for operand, value in zip(op.args, found if type(found) is tuple else (found,), strict=False):
                self._add_exact(op, operand, value)
            return None
        args = self.saver.fetch(op.args)  # a transpose looks only at shapes
        if primitive.spreads:
            moved = algebra.mapped(term, lambda part: self._expand(op, (algebra.padded(part, rank(out)), *args)))
            return self.cotangents.add(op.args[0], moved)
        mask = None
        if primitive.moves and term.mask and rank(out):
            mask = self._expand(op, (algebra.flags(term, out), *args))
        d = algebra.full(replace(term, mask=()) if mask is not None else term, out)
        found = self._expand(op, (self.cotangents.label(d, out), *args))
        found = self._careful.transposed(op, term, found, args) if self._careful and mask is None else found
        return self._add_exact(op, op.args[0], found, mask, term.clean)

    def _collective(self, op: Op) -> None:
        """Every process must take part, so the adjoint runs even on zeros and for inactive operands."""
        places = [k for k, result in enumerate(op.results) if is_inexact(result)]
        if not places:
            return
        outs = [op.results[k] for k in places]
        given = tuple(self.cotangents.label(self.algebra.full(self.cotangents.take(out), out), out) for out in outs)
        assert op.primitive.rule is not None
        for k, value in zip(places, op.primitive.rule(self.emit, given, *self.saver.fetch(op.args)), strict=True):
            self._add_exact(op, op.args[0][k], value)

    def _invoke(self, op: Op) -> None:
        subroutine, *operands = op.args
        terms = {op.results[k]: self.cotangents.take(op.results[k]) for k in subroutine.given}
        saved = self.saver.adopt(Var(Object(tuple), "saved"))
        op.primitive, op.results = FORWARD, [*op.results, saved]
        if not any(terms.values()):
            return
        given = [self.cotangents.label(self.algebra.full(term, out), out) for out, term in terms.items()]
        wanted = [operands[k] for k in subroutine.wanted]
        types = tuple(same_type(var) if var.type.ndim else var.type.shaped(()) for var in wanted)
        found = self.emit(BACKWARD, subroutine, self.saver.fetch(saved), *given, type_=types if types[1:] else types[0])
        for var, value in zip(wanted, found if types[1:] else [found], strict=True):
            value.name = name = self.cotangents.name(var)
            name.is_part = True
            self.cotangents.add(var, Term(value))

    def _add_exact(self, op: Op, operand: Any, value: Any, mask: Any = None, clean: bool = False) -> None:
        """Add what a rule gave for an operand, or for a list of them."""
        algebra = self.algebra
        if isinstance(operand, (list, tuple)) and isinstance(value, list):
            for k, part in enumerate(operand):
                self._add_exact(op, part, value[k], mask and mask[k], clean)
        elif value is None or not self.activity.is_active(operand):
            return
        elif isinstance(value, Only):
            self.cotangents.add(operand, algebra.masked(term_of(value.value), value.mask))
        elif isinstance(value, Flagged):
            self._add_exact(op, operand, value.value, value.reached)
        else:
            want = numeric_type(operand).shape
            core = min(len(want), math.inf if op.primitive.core is None else op.primitive.core)
            shape = numeric_type(value).shape[: rank(value) - int(core)] + want[len(want) - int(core) :]
            value = algebra.retyped(value, shape)
            term = term_of(value)
            if mask is not None:
                have = numeric_type(mask).shape
                known = [1 if dim == 1 else wanted for dim, wanted in zip(have[::-1], shape[::-1], strict=False)]
                term = Term(value, mask=((algebra.retyped(mask, tuple(known[::-1])), True),), clean=clean)
            self._add_broadcast(
                operand, term, Var(replace(numeric_type(value), shape=shape)) if not rank(value) else value
            )

    # Arrays

    def _read(self, op: Op, term: Term) -> None:
        source, index = op.args
        if not rank(source):
            return self._add_broadcast(source, term, op.result)
        if variables(index) or not all(
            p is None or p is Ellipsis or (type(p) is slice and p in _WHOLE_AXES) for p in index
        ):
            return self.cotangents.add_at(source, self.saver.value(index, op), term)
        # Every element is read once, so the cotangent is a view too.
        back = tuple(0 if part is None else part for part in index)
        moved = self.algebra.mapped(
            term, lambda v: self.emit(indexing.view, self.algebra.padded(v, rank(op.result)), back)
        )
        return self.cotangents.add(source, moved)

    def _write(self, op: Op) -> None:
        target, index, value = op.args[0], self.saver.value(op.args[1], op), op.args[2]
        overwrites = op.primitive is not indexing.accumulate
        taken = self.cotangents.take_at(target, index) if self.activity.is_active(value) else None
        if overwrites:
            self.cotangents.clear_at(target, index)
        if taken is not None:
            term: Term | None = taken[0]
            if overwrites and indexing.may_repeat(index):
                term = self.algebra.masked(
                    taken[0], self.emit(indexing.last_writes, self.algebra.lengths(target), index)
                )
            self._add_broadcast(value, term, taken[1])

    # Containers and calls

    def _key(self, op: Op) -> Any:
        container, key, is_attribute = op.args[:3]
        is_mapping = issubclass(getattr(type_of(container), "cls", None) or object, dict)
        if not (is_attribute or is_mapping or isinstance(key, str) or (isinstance(key, int) and key >= 0)):
            key = self.saver.beside(op, objects.slot_key, container, key, result=Var(type_of(key)))
        return self.saver.fetch(key)

    def _new(self, op: Op) -> None:
        for key, value in op.args[1].items():
            if isinstance(value, Var) and may_be_scalar(value) and self.activity.is_active(value):
                self.cotangents.take_slot(op.result, key, value, clear=False)

    def _load(self, op: Op) -> None:
        if may_be_scalar(op.result) and (term := self.cotangents.take(op.result)) is not None:
            self.cotangents.add_to_slot(op.args[0], self._key(op), term, op.result)

    def _expect(self, op: Op) -> None:
        if may_be_scalar(op.result) and (term := self.cotangents.take(op.result)) is not None:
            self.cotangents.add_from_slot(op.args[0], self.cotangents.as_slot(term, op.result), self._flag_of(term))

    def _store(self, op: Op) -> None:
        container, key = op.args[:2]
        self.cotangents.take_slot(container, self._key(op), op.args[3])
        if isinstance(key, Var) and may_be_scalar(key) and self.activity.is_active(key):
            if key.type != Object(str) or self.activity.reads_back:
                self.cotangents.take_slot(container, KEYS, key, clear=False)

    def _append(self, op: Op) -> None:
        if not is_array_type(type_of(op.args[1])):
            key = self.saver.fetch(self.saver.beside(op, objects.length, op.args[0]))
            self.cotangents.take_slot(op.args[0], key, op.args[1])

    def _call(self, op: Op) -> None:
        callee, args, kwargs = op.args
        d_out: Any
        if op in self.split_calls:  # split by an earlier backward pass: reuse what it saves
            callee, *args = args
            saved, d_out = self.split_calls[op], self.cotangents.slot(self.cotangents.slots(op.result), 0)
            reached = self.cotangents.flag(op.result, 0, d_out)
        else:
            result, pair = op.result, self.saver.adopt(Var(Object(tuple), "pair"))
            term = self.cotangents.take(result)
            op.args, op.results = (runtime.forward, (callee, *args), kwargs), [pair]
            self.saver.beside(op, objects.load, pair, 0, False, after=True, result=result)
            saved = self.saver.beside(op, objects.load, pair, 1, False, after=True, result=Var(Object(tuple), "saved"))
            d_out, self.split_calls[op] = 0.0 if term is None else self.cotangents.as_slot(term, result), saved
            reached = self._flag_of(term)
        found = self._call_back(saved, d_out, reached)
        found.name = "d_args"
        for k, operand in enumerate((callee, *args, *kwargs.values())):
            if isinstance(operand, Var) and may_be_scalar(operand) and self.activity.is_active(operand):
                value = self.cotangents.slot(found, k)
                self.cotangents.add_from_slot(operand, value, self.cotangents.flag(saved, k, value))

    def _flag_of(self, term: Term | None) -> Any:
        return term is not None and (self.care is None or self.algebra.condition(term.mask))

    def _call_back(self, saved: Var, d_out: Any, reached: Any) -> Var:
        """Emit the backward half of a call. The flags of its scalars pass as those of the saved state."""
        self.cotangents.set_flag(saved, RESULT, reached)
        inputs, self.may_refuse = (self.cotangents.shadow, self.saver.fetch(saved), d_out), True
        return self.emit(objects.call, runtime.backward, inputs, {}, type_=Object(tuple))

    def _report(self, op: Op) -> None:
        """Emit a refusal for when a differentiated value is printed or logged, and a call reads it back."""
        callee, args, kwargs = op.args
        is_method = callee is runtime.call_method
        told = variables((args[2:] if is_method else args, [each for key, each in kwargs.items() if key != "file"]))
        if self.activity.reads_back and any(map(self._may_carry_a_derivative, told)):
            self._as_opaque(op, runtime.reported, (callee, args[0] if is_method else kwargs.get("file")), 0.0)

    def _as_opaque(self, op: Op, recorder: Any, args: tuple, d_out: Any) -> None:
        """Reverse an operation as a call without a rule. `recorder(*args)` gives the state to save."""
        saved = self.saver.beside(
            op, objects.observe, recorder, args, {}, after=True, result=Var(Object(tuple), "saved")
        )
        self._call_back(saved, d_out, True)

    def _may_carry_a_derivative(self, var: Var) -> bool:
        op = self.aliases.definition.get(var)
        if op is not None and op.primitive in (objects.text, objects.format_call):
            return any(map(self._may_carry_a_derivative, variables(op.args)))
        return self.activity.is_varied(var)

    # Refusals

    def _refusal(self, op: Op, problem: str, remedy: str) -> DifferentiationError:
        seed = self.activity.seed_behind(op.args)
        why = needed_because(seed.name) if seed is not None and seed.name else ""
        if self.cotangents.is_transposing:
            why = "Forward mode transposes a custom rule, so each step of the rule needs a derivative too."
        return DifferentiationError(problem, op.location.chain() if op.location else running_chain(), why, remedy)

    def _no_rule(self, op: Op) -> None:
        is_text = op.primitive.derivative is not RuleKind.REFUSED
        problem = "text that is made from a number has no derivative" if is_text else op.args[-1]
        problem = op.args[2] if op.primitive is objects.refuse else problem
        if not any(map(self.activity.is_active, variables(op.args))):
            return
        terms = [
            (var, Term(self.cotangents.buffer(var)) if var in self.activity.region else self.cotangents.take(var))
            for var in op.results
            if self.activity.is_active(var)
        ]
        self.refuse(op, problem, NO_RULE_REMEDY, terms, variables(op.args))
        holders = [var for var in variables(op.args) if isinstance(var.type, Object) and var.type.cls is not str]
        for var, term in terms if is_text and holders else ():
            if term is not None:
                self._as_opaque(op, runtime.spelled, (problem, *holders), self.cotangents.as_slot(term, var))

    def refuse(self, op: Op, problem: str, remedy: str, terms: list[tuple[Var, Any]], operands: list[Var]) -> None:
        """Refuse to propagate `terms` to `operands`: at once if they surely matter, or else through a marked NaN."""
        scope, is_certain = self.saver.scope, not self.activity.heap_is_active
        while scope.parent is not None:
            scope, is_certain = scope.parent, is_certain and scope.mirror is not None
        for var, term in terms:
            if term is None:
                continue
            if is_certain:
                raise self._refusal(op, problem, remedy)
            # Only run time can tell whether this matters.
            self.may_refuse = True
            text = (problem,) if remedy is NO_RULE_REMEDY else (problem, remedy)
            poison = self.emit(objects.refuse, self.cotangents.shadow, self.algebra.dense(term, dtype_of(var)), *text)
            for operand in operands:
                both_parts = self.emit(complex_numbers.from_slot, poison) if is_complex(operand) else poison
                self.cotangents.add(operand, Term(both_parts))
