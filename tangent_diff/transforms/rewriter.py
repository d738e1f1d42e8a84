"""The interface of every pass: traversal, matching, and analyses that are cached until the function changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from ..analysis.aliases import Aliases
from ..analysis.sizes import FirstCall, Sizes
from ..ir.builder import Builder
from ..ir.nodes import Function, If, Loop, Node, Op, Var, substitute, uses, variables, walk
from ..ir.primitive import Effect, Primitive
from ..rules.core import objects

_ANALYSES = ("aliases", "counts", "ops", "definition", "primitives", "every_node", "has_writes")


class Rewriter(Builder):
    """Edits a function. Analyses are computed on first use, and are not refreshed until `commit`."""

    def __init__(
        self,
        function: Function,
        first_call: FirstCall | None = None,
        separate: Collection[Var] = (),
        groups: Mapping | None = None,
    ) -> None:
        super().__init__()
        self.function, self.first_call, self._separate = function, first_call, separate
        self._groups = groups
        self.reachable: Collection[Var] = ()  # variables that code after the function can reach
        self.around: list[If | Loop] = []  # the branches and loops around the walk's current node, outermost first
        self.notes: dict[Any, Any] = {}  # a pass's scratch state for the walk's current block
        self.removed: list[Op] = []  # operations removed as dead code
        self.settled: set[str] = set()  # the passes that have run since the last change
        self.has_changed, self.version = False, 0
        self._replaced: dict[Var, Any] = {}
        self._instead: dict[Node, tuple[Node, ...]] = {}

    # Analyses

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.function, self._separate, self._groups)

    @cached_property
    def counts(self) -> Counter[Var]:
        return Counter(uses(self.function.body) + variables(self.function.result))

    @cached_property
    def every_node(self) -> list[Node]:
        return walk(self.function.body)

    @cached_property
    def ops(self) -> list[Op]:
        return [node for node in self.every_node if type(node) is Op]

    @cached_property
    def definition(self) -> dict[Var, Op]:
        return {var: op for op in self.ops for var in op.results}

    @cached_property
    def primitives(self) -> set[Primitive]:
        return {op.primitive for op in self.ops}

    @cached_property
    def sizes(self) -> Sizes:
        """Size estimates. They need not be exact, so `commit` keeps them."""
        return Sizes(self.function, self.first_call)

    @cached_property
    def has_writes(self) -> bool:
        return any(each.effect in (Effect.WRITE, Effect.CALL) for each in self.primitives)

    @property
    def has_loops(self) -> bool:
        return any(type(node) is Loop for node in self.every_node)

    def has(self, *primitives: Primitive) -> bool:
        return not self.primitives.isdisjoint(primitives)

    # Matching

    def is_mutable(self, *operands: Any) -> bool:
        return self.has_writes and any(map(self.aliases.is_mutable, variables(operands)))

    def made_by(self, value: Any, *primitives: Primitive) -> Op | None:
        """The operation that gave a value, if it is one of these and no write can change it or its operands."""
        op = self.definitions.get(value) or self.definition.get(value) if type(value) is Var else None
        if op is None or (primitives and op.primitive not in primitives):
            return None
        return None if self.is_mutable(value, op.args) else op

    def operands(self, value: Any, *primitives: Primitive) -> tuple:
        """The operands of the operation that `made_by` finds, or `()`."""
        return op.args if (op := self.made_by(value, *primitives)) else ()

    # Traversal

    def walk(self, block: list[Node] | None = None, descends: bool = True) -> Iterator[Node]:
        """Yield each node after its children. Nodes that the caller emits are inserted before the current one."""
        if block is None:
            block = self.function.body
        notes: dict[Any, Any] = {}
        with self.into([]) as rebuilt:
            for node in block:
                if descends and not isinstance(node, Op):
                    self.around.append(node)
                    for inner in node.blocks:
                        yield from self.walk(inner)
                    self.around.pop()
                self.location, self.derived, self.notes = node.location, getattr(node, "derived", 0), notes
                yield node
                rebuilt += self._instead.pop(node, (node,))
        self.update(block, rebuilt)

    def find(self, *primitives: Primitive) -> Iterator[Op]:
        """A walk that yields only operations of these primitives, except those whose errors a `try` catches."""
        for node in self.walk() if self.has(*primitives) else ():
            if isinstance(node, Op) and node.primitive in primitives and not node.tried:
                yield node

    def blocks(self) -> list[list[Node]]:
        """Each block, after those inside it."""
        return [*(block for node in reversed(self.every_node) for block in node.blocks), self.function.body]

    # Changes

    def changed(self) -> None:
        self.has_changed = True

    def update(self, block: list, nodes: list) -> None:
        if nodes != block:
            block[:], self.has_changed = nodes, True

    def become(self, op: Op, primitive: Primitive, *args: Any) -> None:
        """Compute the same results in another way."""
        op.primitive, op.args, self.has_changed = primitive, args, True

    def put(self, node: Node, *nodes: Node) -> None:
        """Replace the walk's current node with `nodes`, which may be empty."""
        self._instead[node] = nodes

    def replace(self, var: Var, value: Any) -> None:
        """Use `value` wherever `var` is used, once the pass is over."""
        self._replaced[var], self.has_changed = value, True
        var.give_way(value)

    def final(self, var: Var) -> Any:
        while type(var) is Var and var in self._replaced:
            var = self._replaced[var]
        return var

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        """Emit a check that a replaced operation would have made."""
        throw = Op(objects.throw, (error, None, (message,)), [], self.location)
        self.nodes.append(If(condition, [throw], [], [], self.location))

    def commit(self, substitutes: bool = True) -> None:
        """End a pass or a round: apply the pending replacements, and invalidate the analyses."""
        if self.has_changed:
            substitute(self.function, self._replaced if substitutes else {})
            self._replaced, self.definitions, self.settled, self.has_changed = {}, {}, set(), False
            self.version += 1
            for name in _ANALYSES:
                vars(self).pop(name, None)
