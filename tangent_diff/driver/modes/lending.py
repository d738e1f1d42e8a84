"""Preserves the identity of a differentiated argument for code that the compiler does not follow.

A model (see `is_model`) is lent: such code gets the object itself, and its arrays' derivatives are found by address.
Plain data may alias an input that is not differentiated, so the code gets copies, whose changes are written back.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ... import runtime
from ...frontend.context import Context
from ...frontend.flow.control import branch
from ...frontend.objects import heap
from ...frontend.objects.identity import is_model, object_key, origin
from ...frontend.signals import Restart
from ...frontend.values import MISSING, Access, Closure, Ref, is_stand_in, parts_of, rebuild
from ...ir.builder import Builder
from ...ir.nodes import Node, Op, Var, operations, variables
from ...ir.primitive import Effect
from ...ir.types import BOOL, Object, Speculation, is_array_type
from ...rules.core import objects
from ...runtime.calls.copies import are_apart
from ...transforms.autodiff.activity import is_inexact
from .arguments import Seeds


class Loan:
    def __init__(self, cx: Context, seeds: Seeds, others: list) -> None:
        """`others` are the function and the arguments that are not differentiated."""
        self._cx, self._seeds, self._others = cx, seeds, others
        self._copies = Var(Object(runtime.Copies), "copies", True)
        self._speculation = Speculation(cx.site((Loan, len(cx.transforming))))
        self.held: dict[Var, Access] = {}  # the seeds that a model holds
        self.detached: list[tuple[Var, Var]] = []  # (array, its copy)
        self._seeded = [ref for ref in seeds.initial if not is_stand_in(ref)]
        self._fixed = {each for each in others if isinstance(each, Ref)} - cx.identities.held_fixed

    def open(self) -> None:
        cx, seeds = self._cx, self._seeds
        is_outermost = not (cx.inputs.shared or cx.stack)
        self._models = [ref for ref in self._seeded if is_outermost and is_model(ref.cls)]
        cx.identities.models.update(self._models)
        for ref in self._seeded:
            ref.original, ref.copies = seeds.originals[ref], self._copies
            cx.identities.add(ref)
        for ref in self._models:
            if self._speculation not in cx.failed and seeds.originals[ref].copies is None:
                self._lend(ref)
        cx.identities.held_fixed |= self._fixed
        cx.identities.leaves |= {seed: seeds.originals[seed] for seed in seeds.seeds}
        self._leaves = cx.identities.outward(tuple(seeds.seeds), with_leaves=True)
        self._leads = [each for each in map(self._lead, self._others) if each is not None]

    def _lead(self, value: Any) -> Any:
        """The inputs through which `value` may reach an alias of a differentiated argument, or None."""
        source = getattr(value, "source", None) if isinstance(value, (Closure, Ref)) else None
        found = [each for part in (() if source else parts_of(value) or ()) if (each := self._lead(part)) is not None]
        return source or (found or None)

    def _lend(self, value: Any) -> None:
        if isinstance(value, Ref) and value.copies is self._copies:
            value.copies = None
            self._lend(tuple(self._seeds.initial[value].values()))
        elif isinstance(value, Var) and value in self._seeds.seeds:
            leaf = self._cx.identities.outward(self._seeds.originals[value], with_leaves=True)
            self.held[value] = self._cx.inputs.sources[leaf]
        for part in value if isinstance(value, tuple) else ():
            self._lend(part)

    def holds(self, nodes: list[Node]) -> list[Node]:
        """Code that registers where the model holds its seeds, if anything in `nodes` can look them up."""
        cx, lent = self._cx, [ref for ref in self._seeded if ref.copies is None]
        calls = any(op.primitive in (objects.call, objects.query) for op in operations(nodes))
        if not lent or not (calls or any(ref.is_needed for ref in lent)):
            self.held = {}
            return []
        names = [origin(each) for each in (*lent, *self._others) if isinstance(each, Ref)]
        names = [each for each in names if each.source is not None and each.cls in {ref.cls for ref in lent}]
        for each in names:
            cx.inputs.compare(each.source)  # type: ignore[arg-type]
        is_twice = len(set(map(object_key, names))) < len(names)
        if is_twice or not self._seeds.is_plain or not self._are_apart():
            raise Restart(self._speculation)
        builder = Builder()
        for seed, source in self.held.items():
            assert source.parent is not None
            builder.emit(objects.hold, source.parent.var, *source.place, seed)
        return builder.nodes

    def _are_apart(self) -> bool:
        """Guard that no other input overlaps a lent array, since an address must identify one seed."""
        inputs, guard = self._cx.inputs, self._cx.inputs.guard
        own = [source for seed, source in self.held.items() if is_array_type(seed.type)]
        others = [source for var, source in inputs.sources.items() if is_array_type(var.type) and is_inexact(var)]
        seeded = {inputs.source_of(leaf) for leaf in self._leaves}  # the leaves of plain data are copied
        others = [source for source in others if source not in seeded and not self._is_within_model(source)]
        lists = ", ".join(f"[{', '.join(source.expression for source in each)}]" for each in (own, others))
        guard.require(f"{guard.constant(are_apart)}({lists})")
        return are_apart([source.example for source in own], [source.example for source in others])

    def _is_within_model(self, source: Access) -> bool:
        """Whether `source` is one of the model's own arrays, reached through an alias or a closure."""
        parents = {id(each.parent.example) for each in self.held.values() if each.parent}
        return source in self._seeds.relinked or (source.parent is not None and id(source.parent.example) in parents)

    def watch(self, nodes: list[Node], count: int) -> list[Node]:
        """Wrap `nodes`, after the `count` that make the seeds, in a manager that writes changes back if they raise."""
        ops, copied = operations(nodes), [ref for ref in self._seeded if ref.is_needed and ref.copies is self._copies]
        calls = any(op.primitive.effect is Effect.CALL or op.primitive is objects.query for op in ops)
        models = tuple(origin(ref).source.var for ref in self._models if calls and ref.copies)  # type: ignore[union-attr]
        is_watched = self.detached or models or (copied and (calls or any(ref.is_changed for ref in copied)))
        self._is_watched = bool(is_watched)
        if not is_watched:
            _drop_additions(nodes, self._copies)
            return nodes
        leads = _variables(self._leads) if (copied or models) and calls else ()
        made = Op(objects.observe, (runtime.Copies, (tuple(self.detached), models, *leads), {}), [self._copies])
        manager: Any = None, (self._copies,), {}
        return [*nodes[:count], made, Op(objects.enter, manager, []), *nodes[count:], Op(objects.leave, manager, [])]

    def _restored(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return rebuild(value, list(map(self._restored, value)))
        return self._seeds.originals.get(value, value) if isinstance(value, (Var, Ref)) else value

    def as_given(self, value: Any) -> Any:
        """A result, with seeded containers replaced by the caller's originals."""
        if isinstance(value, tuple):
            return rebuild(value, list(map(self.as_given, value)))
        return self._restored(value) if isinstance(value, Ref) and not self._seeds.has_converted else value

    def _has_seed(self, value: Any) -> bool:
        return any(var in self._seeds.seeds for var in variables(value))

    def end(self) -> None:
        """Stop treating the seeded containers and leaves as aliases of their originals."""
        cx = self._cx
        for ref in self._seeded:
            cx.identities.remove(ref)
        cx.identities.held_fixed -= self._fixed
        for seed in self._seeds.seeds:
            del cx.identities.leaves[seed]

    def hand_back(self) -> None:
        """Apply the changes made to copies to the originals, and replace stored seeds with the caller's values."""
        cx, is_lost = self._cx, False
        self._seeds.refill_long_lists()
        for ref, initial in self._seeds.initial.items():
            held, original = heap.contents(cx, ref), self._seeds.originals[ref]
            is_copy = is_stand_in(ref) or (ref.copies is not None and held.real is not None)
            if held.outdated and ref.twins:
                heap.read(cx, ref, None)  # raises a refusal, since the caller could read the stale contents
            # A join may hold the seed or a new array. Only run time can tell whether to restore the caller's own.
            joined = [
                item for item in held.items.values() if isinstance(item, Var) and item not in cx.builder.definitions
            ]
            is_unsure = (
                is_copy
                and not is_stand_in(ref)
                and any(is_array_type(item.type) for item in joined if item not in cx.inputs.sources)
            )
            if not held.complete or held.outdated or (is_unsure and ref.is_changed):
                is_lost |= is_copy
                continue
            changed = {key: item for key, item in held.items.items() if item is not initial.get(key, MISSING)}
            changed = {key: item for key, item in changed.items() if is_copy or self._has_seed(item)}
            if list(held.items) != list(initial) and not ref.has_attributes and (is_copy or changed):
                entries = {key: self._restored(item) for key, item in held.items.items()}
                heap.replace_all(cx, original, entries.values() if ref.is_sequence else entries)
            else:
                for key, item in changed.items():
                    heap.write(cx, original, key, self._restored(item))
        for ref in self._seeded:  # from here on, a seeded container in a result is the caller's own object
            ref.copies = None
            cx.state.heap[ref] = replace(heap.contents(cx, ref), real=None, doubted=frozenset())
        if is_lost and self._is_watched:

            def copy_back() -> None:
                cx.emit(objects.call, runtime.call_method, (self._copies, "hand_back"), {})
                heap.unknown_code_ran(cx)

            has_changed = cx.emit(objects.observe, runtime.call_method, (self._copies, "any_changed"), {}, type_=BOOL)
            branch(cx, has_changed, copy_back, lambda: None)


def _variables(leads: list) -> tuple:
    return tuple(var for each in leads for var in (_variables(each) if isinstance(each, list) else [each.var]))


def _drop_additions(nodes: list[Node], copies: Var) -> None:
    for node in nodes:
        for block in node.blocks:
            _drop_additions(block, copies)
    nodes[:] = [node for node in nodes if not (isinstance(node, Op) and copies in variables(node.args))]
