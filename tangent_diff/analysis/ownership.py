"""Finds the arrays that a loop carries as their only owner, so that a copy of one could take its place unseen."""

from __future__ import annotations

from collections import Counter

from ..ir.nodes import Carry, Function, Loop, Node, Op, Var, variables, walk
from ..ir.primitive import Aliasing, Effect
from ..ir.types import is_array_type
from .aliases import Aliases


class Ownership:
    def __init__(self, function: Function, aliases: Aliases, visible: set[Var]) -> None:
        """Other code can reach the variables in `visible`."""
        self._aliases, nodes = aliases, walk(function.body)
        self._homes: dict[Var, list[Node]] = dict.fromkeys(variables([n.results for n in function.body]), function.body)
        for node in nodes:
            for block in node.blocks:
                self._homes |= dict.fromkeys([*node.params, *variables([each.results for each in block])], block)
        self._seen = visible | aliases.escaping
        self._seen.update(
            var for op in nodes if isinstance(op, Op) and op.primitive.identifies for var in variables(op.args)
        )
        self._handed = Counter(variables([source for node in nodes for source, _ in node.transfers]))
        self._returned = set(variables(function.result))
        self.carries = {
            carry: node
            for node in nodes
            if isinstance(node, Loop)
            for carry in node.carries
            if is_array_type(carry.param.type) and not carry.param.optional
        }
        while True:
            self.owners = {var for carry in self.carries for var in (carry.param, carry.result)}
            kept = {carry: loop for carry, loop in self.carries.items() if self._is_owned(carry, loop)}
            if len(kept) == len(self.carries):
                break
            self.carries = kept

    def views(self, var: Var) -> list[Var]:
        """The variable, and the views that operations make of it."""
        made = self._aliases.definition
        return [
            var,
            *(view for child in self._aliases.children.get(var, ()) if child in made for view in self.views(child)),
        ]

    def is_last_use(self, var: Var, block: list[Node], position: int, handovers: int = 0) -> bool:
        """Whether `var` is the only name of its array in `block`, and nothing looks at that after `position`."""
        aliases, made = self._aliases, self._aliases.definition.get(var)
        is_fresh = made and made.primitive.aliasing is Aliasing.FRESH and made.primitive.effect is Effect.PURE
        if not (is_fresh or var in self.owners) or self._homes.get(var) is not block:
            return False
        views = self.views(var)
        if not self._seen.isdisjoint(views) or not self._returned.isdisjoint(views):
            return False
        is_exact = all(aliases.definition[view].primitive.aliasing is Aliasing.VIEW for view in views[1:])
        # A carry hands its source to its parameter and to its result.
        is_alone = sum(self._handed[view] for view in views) == 2 * handovers
        return is_exact and is_alone and all(aliases.last_use.get(view, -1) <= position for view in views)

    def _is_owned(self, carry: Carry, loop: Loop) -> bool:
        if not (isinstance(carry.initial, Var) and isinstance(carry.next, Var)):
            return False
        start = self._aliases.position[loop]
        enters = self.is_last_use(carry.initial, self._homes[carry.result], start, 1)
        return enters and self.is_last_use(carry.next, loop.body, 1 << 62, 1)
