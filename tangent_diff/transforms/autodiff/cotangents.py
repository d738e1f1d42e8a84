"""Accumulates cotangents: as terms of a sum, in buffers, or in shadows that are looked up at run time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.aliases import Aliases, closure
from ...ir.nodes import DerivativeName, Op, Var, type_of
from ...ir.types import FLOAT64, Numeric, Object, is_array_type
from ...rules.core import arithmetic, complex_numbers, indexing, logic, objects
from ...rules.core.flags import flags_of
from ...rules.core.indexing import WHOLE
from ...runtime.shadows import Slots
from .activity import Activity, may_be_scalar
from .saving import Saver
from .terms import Algebra, Term, dtype_of, is_complex, rank

# The real and imaginary parts of an element share one "reached" flag, so overwriting one part must not clear it.
_PARTS = (complex_numbers.real_part, complex_numbers.imaginary_part)


def _prefix(order: int) -> str:
    return f"d{order if order > 1 else ''}_"


class Cotangents:
    def __init__(self, algebra: Algebra, saver: Saver, aliases: Aliases, activity: Activity, shadow: Var) -> None:
        self._algebra, self._saver, self._aliases, self._activity = algebra, saver, aliases, activity
        self._builder, self._emit = algebra.builder, algebra.emit
        self.shadow = shadow
        self._flag_shadow = self._emit(flags_of, shadow) if algebra.is_careful else None
        self.is_transposing = False
        self.scalar_type = replace(FLOAT64, device=self._builder.device)
        self._last_added: dict[Var, Any] = {}
        self._buffers: dict[Var, Var] = {}
        self._reached: dict[Var, Var | None] = {}  # for each buffer, flags of the elements that have a cotangent

    def name(self, var: Var) -> DerivativeName:
        op = self._aliases.definition.get(var)
        base = var.name or (op.primitive.hint if op and op.primitive.hint in ("item", "part", "result") else "z")
        order = self._builder.derived
        if self.is_transposing:  # the cotangent of `d_x` is then the tangent of `x`
            of = var.name.of if isinstance(var.name, DerivativeName) else [var]
            return DerivativeName("t_", base.removeprefix(_prefix(order - 1)), of)
        return DerivativeName(_prefix(order), base, [var])

    def label(self, value: Any, var: Var) -> Any:
        """Name a cotangent after its variable, unless it comes from elsewhere or is named already."""
        op = self._builder.definitions.get(value) if isinstance(value, Var) else None
        if op is None:
            return value
        name, is_shown = self.name(var), var.named or (bool(var.path) and is_array_type(var.type))
        if isinstance(value.name, DerivativeName) and value.name.prefix == name.prefix:
            value.name.of += name.of
            name.of, value.name.is_part = value.name.of, False
        if not value.named and (value.name is None or is_shown):
            value.name, value.named = name, is_shown
        return value

    # Buffers

    def _made(self, var: Var, table: dict, make_root: Callable[[], Any]) -> Any:
        """Create a buffer on first use, in the block that reverses `var`'s definition, so it outlives inner loops."""
        if var not in table:
            with self._builder.into(self._saver.home(var).backward):
                if self._activity.is_exact_view(var):
                    op = self._aliases.definition[var]
                    whole = self.buffer(op.args[0]) if table is self._buffers else self.reached(op.args[0])
                    is_same = whole is None or (table is self._reached and op.primitive in _PARTS)
                    table[var] = whole if is_same else self._emit(op.primitive, whole, *self._saver.fetch(op.args[1:]))
                else:
                    table[var] = make_root()
        return table[var]

    def is_by_address(self, var: Var) -> bool:
        return var in self._activity.region and self._activity.region[var] in self._activity.by_address

    def buffer(self, var: Var) -> Var:
        def make() -> Any:
            if self.is_by_address(var):
                return self._emit(objects.shadow_of, self.shadow, self._saver.fetch(var), type_=var.type)
            return self._algebra.zeros(var)

        found = self._made(var, self._buffers, make)
        if found.name is None:
            found.name, found.named = self.name(var), var.named
        return found

    def reached(self, var: Var) -> Var | None:
        """In a careful pass, the flags of a buffer. They are booleans, or else numbers that are not 0 where set."""

        def make() -> Any:
            if self._flag_shadow is None:
                return None
            if self.is_by_address(var):
                flags = self._emit(objects.shadow_of, self._flag_shadow, self._saver.fetch(var), type_=var.type)
            else:
                flags = self._algebra.zeros(var, bool)
            flags.name = f"{var.name or 'z'}_used"
            return flags

        return self._made(var, self._reached, make)

    def add_at(self, var: Var, index: tuple, term: Term) -> None:
        """Add to part of an array's cotangent."""
        value, target = self._algebra.dense(term, dtype_of(var)), self.buffer(var)
        overlaps = self._activity.region.get(var) in self._activity.overlapping and not var.optional
        options = [True] if overlaps and self._may_overlap(var) else []
        self._emit(indexing.accumulate, target, index, value, *options)
        if (flags := self.reached(var)) is not None:
            mask = self._algebra.condition(term.mask)
            if is_complex(flags):  # each part may be read alone
                mask = self._emit(arithmetic.multiply, mask, 1 + 1j)
            if mask is True and not var.optional:
                self._emit(indexing.assign, flags, index, True)
            else:
                mask = mask if indexing.is_mask(flags) else self._algebra.cast(mask, dtype_of(flags))
                self._emit(indexing.accumulate, flags, index, mask, *options)

    def _is_set(self, flags: Any, value: Any) -> Any:
        """Flags as booleans. The runtime sets none where it leaves the NaN of a refusal."""
        if indexing.is_mask(flags):
            return flags
        return self._emit(logic.either, *(self._emit(logic.not_equal, each, 0) for each in (flags, value)))

    def whole(self, var: Var) -> Term:
        """The buffer of a variable, as a term."""
        value, flags = self.buffer(var), self.reached(var)
        if flags is None:
            return Term(value)
        reached = self._emit(logic.not_equal, flags, 0) if var.optional else self._is_set(flags, value)
        reached.optional = var.optional
        return Term(value, mask=((reached, True),), clean=True)

    def _may_overlap(self, var: Var) -> bool:
        op = self._aliases.definition.get(var)
        if self._activity.is_exact_view(var) and op is not None:
            return self._may_overlap(op.args[0])
        return var in self._aliases.parents or var in self._aliases.loaded or var in self._aliases.inputs

    def take_at(self, var: Var, index: tuple) -> tuple[Term, Var]:
        """A copy of part of an array's cotangent, as a term and as the variable that holds it."""

        def read(source: Var) -> Any:
            if index == WHOLE:
                return self._emit(arithmetic.snapshot, source)
            part = self._emit(primitive := indexing.read(index, source), source, index)
            return self._emit(arithmetic.snapshot, part) if primitive is indexing.view else part

        value, flags = read(self.buffer(var)), self.reached(var)
        return Term(value, mask=((self._is_set(read(flags), value), True),) if flags else (), clean=True), value

    def clear_at(self, var: Var, index: tuple) -> None:
        self._emit(indexing.assign, self.buffer(var), index, 0.0)
        made = map(self._aliases.definition.get, closure([var], self._aliases.parents))
        if (flags := self.reached(var)) is not None and not any(op and op.primitive in _PARTS for op in made):
            self._emit(indexing.assign, flags, index, False)

    # Terms

    def add(self, var: Any, term: Term | None) -> None:
        if term is None or not self._activity.is_active(var):
            return
        if is_array_type(var.type) and (var in self._activity.region or self._saver.home(var) is not self._saver.scope):
            self.add_at(var, WHOLE, term)
        elif is_array_type(var.type) or may_be_scalar(var):
            if may_be_scalar(var) and is_array_type(type_of(term.value)) and not rank(term.value):
                term = replace(term, value=self._emit(indexing.gather, term.value, ()))
            if not isinstance(var.type, Numeric) and (is_complex(term.value) or is_complex(term.scale)):
                term = Term(self.as_slot(term, var))
            term = self._algebra.in_dtype(term, dtype_of(var))
            self._saver.scope.terms[var].append(term)
            self._last_added[var] = self._builder.location

    def as_slot(self, term: Term, var: Var) -> Any:
        """A scalar's cotangent as containers and run-time calls store it: in double precision, real or complex."""
        if not any(map(is_complex, (var, term.value, term.scale))):
            return self._algebra.dense(term, np.dtype(float))
        value = self._algebra.dense(term, np.dtype(complex))
        return self._emit(complex_numbers.as_slot, value, self._saver.fetch(var))

    def add_from_slot(self, var: Any, value: Any, reached: Any = True) -> None:
        if self._activity.is_active(var):
            value = self._emit(complex_numbers.from_slot, value) if is_complex(var) else value
            self.add(var, self._algebra.flagged(value, reached))

    def total(self, var: Var, terms: list[Term] | None) -> Term | None:
        """Sum the terms. The emitted code gets the source location of the last one added."""
        if not terms:
            return None
        here, self._builder.location = self._builder.location, self._last_added.get(var)
        term = self._algebra.total(terms, dtype_of(var))
        if var.named and term.value is not None:
            term = self._algebra.collapsed(term)
        self._builder.location = here
        return term

    def take(self, var: Var) -> Term | None:
        """The whole cotangent of a variable, at the point where the forward pass defined it."""
        terms = self._saver.scope.terms.pop(var, None)
        term = self.total(var, terms)
        is_view = self._activity.is_exact_view(var) or (var in self._activity.region and var in self._aliases.parents)
        if not is_view and (var in self._buffers or self.is_by_address(var)):
            if term is not None:
                self.add_at(var, WHOLE, term)
            return self.whole(var)
        if term is not None and term.number == 1 and term.scale is None and (term.clean or not term.mask):
            self.label(term.value, var)
        return term

    # Slots

    def slots(self, container: Any) -> Var:
        found = self._emit(objects.shadow_of, self.shadow, self._saver.fetch(container), type_=Object(Slots))
        if isinstance(container, Var):
            found.name = self.name(container)
        return found

    def slot(self, slots: Var, key: Any) -> Var:
        return self._emit(objects.load, slots, key, False, type_=self.scalar_type)

    def add_to_slot(self, container: Any, key: Any, term: Term, var: Var) -> None:
        slots = self.slots(container)
        total = self._emit(arithmetic.add, self.slot(slots, key), self.as_slot(term, var))
        self._emit(objects.store, slots, key, False, total)
        if self._flag_shadow is not None:
            reached = self._algebra.condition(term.mask)
            reached = reached is True or self._emit(logic.either, self.flag(container, key, 0.0), reached)
            self.set_flag(container, key, reached)

    def _flag_slots(self, container: Any) -> Var:
        return self._emit(objects.shadow_of, self._flag_shadow, self._saver.fetch(container), type_=Object(Slots))

    def flag(self, container: Any, key: Any, value: Any) -> Any:
        """Whether the slot that holds the cotangent `value` is reached."""
        return self._flag_shadow is None or self._is_set(self.slot(self._flag_slots(container), key), value)

    def set_flag(self, container: Any, key: Any, reached: Any) -> None:
        if self._flag_shadow is not None:
            number = self._algebra.cast(reached, np.dtype(float))
            self._emit(objects.store, self._flag_slots(container), key, False, number)

    def take_slot(self, container: Any, key: Any, value: Any, clear: bool = True) -> None:
        """Hand a slot's cotangent to the value that was stored in it."""
        if is_array_type(getattr(value, "type", None)):  # type: ignore[arg-type]
            return
        slots = self.slots(container)
        self.add_from_slot(value, held := self.slot(slots, key), self.flag(container, key, held))
        if clear:
            self._emit(objects.store, slots, key, False, 0.0)
            self.set_flag(container, key, False)

    def unless_shared(self, op: Op) -> Any:
        """Emit a run-time test of whether a possible view is in fact a copy."""
        fetched = self._saver.fetch((op.result, op.args[0]))
        return self._emit(logic.negation, self._emit(objects.shares_memory, *fetched))
