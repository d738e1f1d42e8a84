"""Reverse mode. The forward pass is kept as it is, and gains only the saves that the backward pass needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...analysis.aliases import Aliases, item_type
from ...ir.nodes import (
    Attempt,
    Carry,
    Function,
    If,
    Loop,
    Merge,
    Node,
    Op,
    Read,
    Record,
    Var,
    free_variables,
    is_op,
    numeric_type,
    one_sided,
    operations,
)
from ...ir.types import BOOL, Kind, Numeric, Tape, Type, is_array_type, is_fixed
from ...rules.core import custom_rules, flags, objects, rows
from ...rules.core.indexing import is_mask
from ...runtime.ties import check_ties
from .. import pipeline
from ..rewriter import Rewriter
from . import checkpoints
from .activity import Activity, may_be_scalar
from .adjoints import Adjoints, RuleBuilder
from .careful import Care, ends_finite
from .custom_rules import pull_back_by_rule
from .exactness import is_exact
from .proxies import proxies
from .saving import BlockPair, Saver
from .sharing import check_copies
from .terms import Term, is_complex, rank, term_of


@dataclass
class Backward:
    nodes: list[Node]
    gradients: list[Any]  # one for each seed
    reached: list[Any]  # their flags
    shadow: Var
    may_refuse: bool
    aliases: Aliases
    activity: Activity
    split_calls: dict[Op, Var]  # {run-time call: the variable that holds its saved state}
    in_loops: dict[Var, tuple[Any, Loop]]  # {seed at the head of a loop: (its gradient, the loop that computes that)}
    is_exact: bool  # a lean pass that a careful one could not improve on


def reverse(
    function: Function,
    seeds: Sequence[Var],
    d_result: Any,
    device: bool,
    shadow: Var | None = None,
    *,
    runs_hooks: bool = True,
    is_transposing: bool = False,
    reachable: Iterable[Var] | None = None,
    again: Backward | None = None,
    care: Care | None = None,
    reached: Any = True,
) -> Backward:
    """Build the backward pass of `function`, whose result, or tuple of results, has the cotangent `d_result`.

    With `reachable`, other code runs between the two passes, and can reach those variables.
    `again` is an earlier backward pass of the same function, for another result, whose saved calls are reused.
    In a careful pass, `reached` has the flags of `d_result`.
    """
    if again is None:
        pipeline.run(Rewriter(function), pipeline.Stage.PREPARE)
    separate = dict.fromkeys(seeds)
    with checkpoints.outlined(function, separate), proxies(function, separate, care, device, reverse):
        activity = Activity(function, separate)
        aliases, exact = activity.aliases, care is None and is_exact(function, activity)
        check_copies(function, aliases)
        if reachable is not None:
            aliases.overwrite_at_the_end([*reachable, *seeds])
        order = 1 + max((op.derived for op in operations(function.body)), default=0)
        builder = RuleBuilder(device=device, derived=order)
        builder.is_careful = care is not None
        if care is not None and care.ends_finite is None:
            is_finite = builder.emit(flags.ends_finite, shadow) if shadow else ends_finite(builder, function.result)
            care = replace(care, ends_finite=is_finite)
        adjoints = Adjoints(builder, Saver(builder, aliases), activity, shadow, runs_hooks, care)
        algebra, cotangents = adjoints.algebra, adjoints.cotangents
        if again is not None:
            adjoints.split_calls, adjoints.is_probe = again.split_calls, True
        cotangents.is_transposing, adjoints.is_exact = is_transposing, exact
        results, given = (function.result, d_result) if type(d_result) is tuple else ([function.result], [d_result])
        with adjoints.saver.reversing(function.body, builder.nodes):
            for k, (result, d) in enumerate(zip(results, given, strict=True)):
                if shadow is not None and function.shared:
                    cotangents.add_from_slot(result, d, reached)
                else:
                    cotangents.add(result, algebra.flagged(d, reached[k] if type(reached) is tuple else reached))
            (regions := _Regions(adjoints, separate)).block(function.body)
            seeds = [seed for seed in seeds if seed not in regions.in_loops]
            builder.location = None
            terms, taken = [], []
            for seed in seeds:
                terms.append(cotangents.take(seed))
                taken.append(algebra.full(terms[-1], seed))
            marks = [care is None or algebra.flags(*pair) for pair in zip(terms, seeds, strict=True)]
    gradients = list(map(cotangents.label, taken, seeds))
    parts = cotangents.shadow, adjoints.may_refuse, aliases, activity, adjoints.split_calls, regions.in_loops, exact
    return Backward(builder.nodes, gradients, marks, *parts)


def _checks_ties(node: If) -> bool:
    """Whether it is the probe of an inner derivative. That adds to no result, and reads tapes on one side only."""
    return any(is_op(each, objects.observe) and each.args[0] is check_ties for each in node.then)


class _Regions:
    """Reverses branches and loops. Scalar cotangents are threaded through them; arrays use buffers."""

    def __init__(self, adjoints: Adjoints, seeds: dict[Var, None]) -> None:
        self._adjoints, self._seeds = adjoints, seeds
        self._builder, self._saver, self._algebra = adjoints.builder, adjoints.saver, adjoints.algebra
        self._cotangents, self._activity = adjoints.cotangents, adjoints.activity
        self.in_loops: dict[Var, tuple[Any, Loop]] = {}

    def block(self, nodes: list[Node]) -> None:
        for node in reversed(nodes):
            if isinstance(node, Op) and node.results and (node.result in self._seeds or node.primitive is rows.piece):
                continue
            self._builder.location = node.location
            if is_op(node, checkpoints.outline):
                checkpoints.replay(node, self._adjoints, reverse)
            elif is_op(node, custom_rules.attach):
                pull_back_by_rule(node, self._adjoints)
            elif is_op(node, rows.join):
                self._cut(node)
            elif isinstance(node, Op):
                self._adjoints.reverse(node)
            elif isinstance(node, Loop):
                with self._saver.undoing(node):
                    self._loop(node)
            elif not _checks_ties(node):
                self._branch(node)

    def _is_value(self, var: Any) -> bool:
        """Whether the variable has a cotangent of its own."""
        if not self._activity.is_active(var) or var in self._activity.region:
            return False
        return isinstance(item_type(var.type), Numeric) or may_be_scalar(Var(item_type(var.type)))

    def _type(self, found: Type) -> Type:
        """The type of a cotangent."""
        if isinstance(found, Tape):
            return Tape(self._type(found.item))
        if is_array_type(found):
            return found
        return Numeric(
            getattr(found, "dtype", self._cotangents.scalar_type.dtype), (), Kind.SCALAR, self._builder.device
        )

    def _new(self, var: Var, like: Any = None) -> Var:
        found = like.type if isinstance(like, Var) and is_array_type(like.type) and rank(var) else var.type
        return Var(self._type(found), self._cotangents.name(var), var.named, var.optional)

    def _new_flags(self, cotangent: Var) -> Var:
        found = replace(numeric_type(cotangent), dtype=BOOL.dtype) if rank(cotangent) else BOOL
        return Var(replace(found, device=getattr(cotangent.type, "device", False)), "used")

    def _take(self, var: Var) -> Any:
        """A term, or for a tape the list of the tapes that add up to its cotangent."""
        return self._saver.scope.terms.pop(var, []) if isinstance(var.type, Tape) else self._cotangents.take(var)

    def _give(self, source: Any, target: Var, found: Any) -> None:
        """Pass the cotangent of a merge, carry or tape (`target`) back to the `source` that flowed into it."""
        if not self._activity.is_active(source) or not found:
            return
        if isinstance(target.type, Tape):
            self._saver.scope.terms[source] += found
        elif rank(target):
            dims = dict(zip(numeric_type(target).shape, numeric_type(source).shape, strict=True))

            def retyped(value: Var) -> Any:
                return self._algebra.retyped(value, tuple(dims.get(dim, dim) for dim in numeric_type(value).shape))

            self._cotangents.add(source, self._algebra.mapped(found, retyped))
        elif is_complex(source) and not isinstance(target.type, Numeric) and not is_array_type(source.type):
            reached = not self._algebra.is_careful or self._algebra.condition(found.mask)
            self._cotangents.add_from_slot(source, self._cotangents.as_slot(found, target), reached)
        elif is_array_type(target.type) or not is_array_type(source.type):
            self._cotangents.add(source, found)

    def _threaded(self, node: If | Loop) -> list[Var]:
        inner: list[Node] = node.body if isinstance(node, Loop) else node.then + node.otherwise
        used = free_variables(inner, node.exit_operands, node.params)
        return [var for var in used if may_be_scalar(var) and self._is_value(var)]

    def _running_total(self, scope: BlockPair, var: Var) -> Term | None:
        return self._cotangents.total(var, scope.terms.pop(var, None))

    def _branch(self, node: If) -> None:
        algebra, outer = self._algebra, self._saver.scope
        merges = [(merge, self._take(merge.result)) for merge in node.merges if self._is_value(merge.result)]
        threaded = {var: self._running_total(outer, var) for var in self._threaded(node)}
        before = {
            var: term and (algebra.full(term, var), algebra.condition(term.mask)) for var, term in threaded.items()
        }
        condition = node.condition
        if isinstance(condition, Attempt):
            node.merges.append(Merge(True, False, condition := self._saver.adopt(Var(BOOL, "finished"))))
        mirror = If(self._saver.fetch(condition), [], [], [], node.location)
        ends = []
        for forward, backward in ((node.then, mirror.then), (node.otherwise, mirror.otherwise)):
            with self._saver.reversing(forward, backward, node) as scope:
                for var, term in threaded.items():
                    if term is not None:
                        scope.terms[var].append(replace(term_of(before[var][0]), mask=term.mask, clean=True))  # type: ignore[index]
                for merge, found in merges:
                    self._give(merge.then if forward is node.then else merge.otherwise, merge.result, found)
                self.block(forward)
                totals = [self._running_total(scope, var) for var in threaded]
                ends.append(
                    [
                        (algebra.full(t, v), t is not None and algebra.condition(t.mask))
                        for v, t in zip(threaded, totals, strict=True)
                    ]
                )
                for tape in [var for var in scope.terms if isinstance(var.type, Tape)]:
                    for part in scope.terms[tape]:
                        merged = Var(part.type, part.name, optional=True)
                        mirror.merges.append(one_sided(part, merged, forward is node.then))
                        outer.terms[tape].append(merged)
        for var, (left, right) in zip(threaded, zip(*ends, strict=True), strict=True):
            if left[1] is False and right[1] is False:
                continue
            mirror.merges.append(Merge(left[0], right[0], total := self._new(var)))
            term = Term(total)
            if algebra.is_careful and not (left[1] is True and right[1] is True):
                mirror.merges.append(Merge(left[1], right[1], reached := self._new_flags(total)))
                term = Term(total, mask=((reached, True),), clean=True)
            outer.terms[var].append(term)
        self._builder.nodes.append(mirror)

    def _loop(self, node: Loop) -> None:
        algebra, outer = self._algebra, self._saver.scope
        mirror = Loop(location=node.location, is_rolled=node.is_rolled)
        carried = [
            c
            for c in node.carries
            if c.result not in self._activity.region and (self._is_value(c.param) or self._is_value(c.result))
        ]
        threaded = self._threaded(node)
        flags: dict[Carry, Carry] = {}  # in a careful pass, each cotangent that is carried has its flags beside it

        def start(term: Term | None, var: Var, param: Var, result: Var) -> None:
            mirror.carries.append(back := Carry(algebra.full(term, var), param, None, result))
            if algebra.is_careful and not (var.optional or param.optional):
                flags[back] = Carry(algebra.flags(term, var), self._new_flags(param), None, self._new_flags(result))

        def inside(back: Carry) -> Any:
            return algebra.flagged(back.param, back not in flags or flags[back].param)

        def after(back: Carry) -> Any:
            return algebra.flagged(back.result, back not in flags or flags[back].result)

        for carry in carried:
            param, result = self._new(carry.param, carry.next), self._new(carry.result, carry.initial)
            start(self._cotangents.take(carry.result), carry.result, param, result)
        for var in threaded:
            start(self._running_total(outer, var), var, self._new(var), self._new(var))
        recorded = [(record, self._take(record.tape)) for record in node.records if self._is_value(record.tape)]
        reads = [read for read in node.reads if self._is_value(read.param)]
        with self._saver.reversing(node.body, mirror.body, node, mirror) as scope:
            self._count_back(node, mirror, scope)
            for var, carry in zip(threaded, mirror.carries[len(carried) :], strict=True):
                scope.terms[var].append(inside(carry))
            for carry, back in zip(carried, mirror.carries, strict=False):
                self._give(carry.next, carry.param, inside(back))
            for record, tapes in recorded:
                self._read_back(record.value, tapes, mirror)
            self.block(node.body)
            self._builder.location = node.location
            for var, back in zip([c.param for c in carried] + threaded, mirror.carries, strict=True):
                term = self._running_total(scope, var) if var in threaded else self._cotangents.take(var)
                back.next = algebra.full(term, var)
                if back in flags:
                    flags[back].next = algebra.flags(term, var)
            gathered = self._gather(node, mirror)
            for read in reads:
                for entry in self._entries(read.param):
                    mirror.records.append(
                        Record(entry, tape := Var(Tape(self._entry_type(read.param, entry)), "d_tape"))
                    )
                    outer.terms[read.tape].append(tape)
        self._builder.nodes.append(mirror)
        for op, tape in reversed(gathered):
            (whole, _, axis, _), emit = op.args, self._builder.emit
            d = emit(rows.join, emit(rows.flip, tape), axis, type_=replace(numeric_type(whole), length=None))
            self._cotangents.add(whole, Term(d))
        for carry, back in zip(carried, mirror.carries, strict=False):
            self._give(carry.initial, carry.result, after(back))
        for var, back in zip(threaded, mirror.carries[len(carried) :], strict=True):
            outer.terms[var].append(after(back))
        mirror.carries += flags.values()

    def _gather(self, node: Loop, mirror: Loop) -> list[tuple[Op, Var]]:
        """Finish the cotangents of a loop's own layer or head. Returns the tape of those of each piece of an array."""
        gathered = []
        for op in node.body:
            if not (isinstance(op, Op) and op.results and (op.result in self._seeds or op.primitive is rows.piece)):
                continue
            if (term := self._cotangents.take(op.result)) is None and op.primitive is rows.piece:
                continue
            d = self._cotangents.label(self._algebra.full(term, op.result), op.result)
            if op.primitive is rows.piece:
                mirror.records.append(
                    Record(
                        d,
                        tape := Var(
                            Tape(d.type), self._cotangents.name(Var(d.type, f"{op.result.name or 'part'}s", True))
                        ),
                    )
                )
                gathered.append((op, tape))
            else:
                self.in_loops[op.result] = d, mirror
        return gathered

    def _cut(self, op: Op) -> None:
        """The adjoint of joining what a loop has appended."""
        (tape, axis), emit = op.args, self._builder.emit
        if self._activity.is_active(tape) and (term := self._cotangents.take(op.result)) is not None:
            d = self._cotangents.label(self._algebra.full(term, op.result), op.result)
            loop: Any = next(node for node in self._saver.home(tape).forward if tape in node.results)
            is_even = axis is None or is_fixed(tape.type.item.shape[axis])
            parts = emit(rows.cut, d, loop.bounds[1] if is_even else self._saver.fetch(tape), axis, type_=tape.type)
            parts.name = self._cotangents.name(tape)
            self._saver.scope.terms[tape].append(parts)

    def _entries(self, var: Var) -> list:
        """The values to record as a tape entry's cotangent, followed by their mask if it must be kept."""
        found = self._take(var)
        if not isinstance(found, Term):
            return found or []
        keeps_mask = found.mask and self._algebra.is_careful
        return [self._algebra.full(found, var), *([self._algebra.condition(found.mask)] if keeps_mask else [])]

    def _entry_type(self, var: Var, entry: Any) -> Type:
        return entry.type if isinstance(var.type, Tape) or is_mask(entry) else self._type(var.type)

    def _read_back(self, value: Var, tapes: list[Var], mirror: Loop) -> None:
        terms: list[Any] = []
        for tape in tapes:
            assert isinstance(tape.type, Tape)
            is_flag = is_mask(Var(tape.type.item))
            is_plain = not is_flag and not isinstance(value.type, Tape)
            entry = self._new(value) if is_plain else Var(tape.type.item, "used" if is_flag else "d_tape")
            mirror.reads.append(Read(tape, entry))
            if is_flag:
                terms[-1] = replace(terms[-1], mask=((entry, True),), clean=True)
            else:
                terms.append(Term(entry) if is_plain else [entry])
        for term in terms:
            self._give(value, value, term)

    def _count_back(self, node: Loop, mirror: Loop, scope: BlockPair) -> None:
        """Set the backward loop's trip count: from the range if the loop cannot exit early, or else from a tape."""
        if node.bounds is not None and node.index is not None and node.go_on is True and node.enter is True:
            mirror.bounds, mirror.backward = self._saver.fetch(node.bounds), not node.backward
            mirror.index = scope.saved[node.index] = Var(node.index.type, node.index.name, node.index.named)
        elif node.index is not None:
            self._saver.fetch(node.index)
        else:
            self._saver.taped(scope, 0)
