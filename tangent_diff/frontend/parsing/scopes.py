"""Scope analysis: which names a function binds, which of them closures capture, and where each is live."""

from __future__ import annotations

import functools
from ast import AST
from collections.abc import Iterable, Iterator
from typing import Any

import gast

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
EXITS = (gast.Return, gast.Break, gast.Continue)
YIELDS = (gast.Yield, gast.YieldFrom)
_CONSUMERS = {"sum", "max", "min", "any", "all", "list", "tuple", "sorted", "dict"}


def children(node: Any) -> list[Any]:
    """As `iter_child_nodes`, several times faster, and without the nodes that only name a context."""
    found = []
    for name in node._fields:
        value = getattr(node, name, None)
        if type(value) is list:
            for item in value:
                if isinstance(item, AST):
                    found.append(item)
        elif name != "ctx" and isinstance(value, AST):
            found.append(value)
    return found


def walk(root: Any) -> list[Any]:
    found = [root]
    for node in found:
        found += children(node)
    return found


def own_nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """The nodes under `roots`, without the bodies of inner functions and classes."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, (*FUNCTIONS, gast.ClassDef)):
            pending += children(node)


def names_in(*roots: Any) -> set[str]:
    return {node.id for root in roots if root for node in walk(root) if isinstance(node, gast.Name)}


def sees_frame(nodes: Iterable[Any]) -> bool:
    """Whether one of these nodes may read any local variable, without naming it."""
    calls = [(getattr(node.func, "id", ""), len(node.args)) for node in nodes if isinstance(node, gast.Call)]
    return any(call in (("locals", 0), ("vars", 0), ("dir", 0), ("eval", 1), ("exec", 1)) for call in calls)


def parameters(arguments: Any) -> list[str]:
    found = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return [name.id for name in found if name]


def always_exits(statements: list) -> bool:
    last = statements[-1] if statements else None
    return isinstance(last, EXITS) or (
        isinstance(last, gast.If) and always_exits(last.body) and always_exits(last.orelse)
    )


def may_finish(statements: list) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, gast.If):
        return may_finish(last.body) or may_finish(last.orelse)
    if isinstance(last, gast.With):
        return may_finish(last.body)
    if isinstance(last, gast.Try):
        blocks = [last.body + last.orelse if may_finish(last.body) else last.body, *(h.body for h in last.handlers)]
        return any(map(may_finish, blocks)) and may_finish(last.finalbody)
    if isinstance(last, gast.Match):
        final = last.cases[-1]
        catches_all = isinstance(final.pattern, gast.MatchAs) and not (final.pattern.pattern or final.guard)
        return not catches_all or any(may_finish(case.body) for case in last.cases)
    if isinstance(last, (gast.For, gast.While)):
        endless = isinstance(getattr(last, "test", None), gast.Constant) and last.test.value
        breaks = any(isinstance(node, gast.Break) for node in own_nodes(last.body))
        return breaks or (not endless and may_finish(last.orelse))
    return not isinstance(last, (gast.Return, gast.Raise))


class Scope:
    """The names of a function or a comprehension."""

    def __init__(self, node: Any) -> None:
        self.is_function = isinstance(node, FUNCTIONS)
        roots = (node.body if isinstance(node.body, list) else [node.body]) if self.is_function else None
        nodes = list(own_nodes(children(node) if roots is None else roots))
        self.is_generator = self.is_function and any(isinstance(n, YIELDS) for n in nodes)
        self.globals = {name for n in nodes if isinstance(n, gast.Global) for name in n.names}
        if self.is_function:
            outer = self.globals | {name for n in nodes if isinstance(n, gast.Nonlocal) for name in n.names}
            self.locals = (set(parameters(node.args)) | bound_by(nodes)) - outer
        else:
            self.locals = names_in(*(generator.target for generator in node.generators))
        # A generator expression that is consumed on the spot cannot outlive its variables.
        calls = [n for n in nodes if isinstance(n, gast.Call) and getattr(n.func, "id", None) in _CONSUMERS]
        consumed = {call.args[0] for call in calls if call.args}
        inner = [
            n for n in nodes if isinstance(n, (*FUNCTIONS, gast.ClassDef, gast.GeneratorExp)) and n not in consumed
        ]
        self.captured = self.locals & {name for n in inner for name in _free(n)}
        self.sees_frame = sees_frame(nodes)
        self.may_fall_off = False
        self.may_be_unbound: set[str] = set()  # may be read while unbound, judging by the syntax
        self.live_after: dict[Any, frozenset[str]] = {}  # for each statement
        self.live_in_loop: dict[Any, frozenset[str]] = {}  # at a loop's head or at any of its exits
        self.live_at_yields: set[str] = set()
        self.live_on_error: dict[Any, frozenset[str]] = {}  # wherever a `try` or `with` is left early
        self.live_in_else: dict[Any, frozenset[str]] = {}  # where the body of a `try` ends
        guarded = [n.body for n in nodes if isinstance(n, gast.Try) and n.handlers]
        # If fused, a generator that yields inside `try` would catch its consumer's exceptions, and one that uses the
        # value of a `yield` would miss what is sent.
        statements = {n.value for n in nodes if isinstance(n, gast.Expr)}
        self.must_pause = any(isinstance(n, YIELDS) for body in guarded for n in own_nodes(body))
        self.must_pause |= any(isinstance(n, YIELDS) and n not in statements for n in nodes)
        if self.is_function and isinstance(node.body, list):
            read_first = self._live(node.body, set(), frozenset()) - set(parameters(node.args))
            deleted = names_in(*(n for n in nodes if isinstance(getattr(n, "ctx", None), gast.Del)))
            self.may_be_unbound = self.locals & (read_first | deleted)
            self.may_fall_off = may_finish(node.body)

    @property
    def kept_while_paused(self) -> set[str]:
        """The variables of a generator that must outlive a step."""
        if not self.is_function or self.live_on_error:
            return self.locals
        return self.locals & (self.live_at_yields | self.captured)

    def _live(self, statements: list, live: set[str], at_exit: frozenset[str]) -> set[str]:
        live = set(live)
        for node in reversed(statements):
            if isinstance(getattr(node, "value", None), YIELDS):
                self.live_at_yields |= live
            self.live_after[node] = frozenset(live).union(self.live_after.get(node, ()))  # `finally` is seen twice
            if isinstance(node, gast.If):
                live = (
                    self._live(node.body, live, at_exit) | self._live(node.orelse, live, at_exit) | names_in(node.test)
                )
            elif isinstance(node, (gast.For, gast.While)):
                test, target = getattr(node, "test", None), getattr(node, "target", None)
                head = live | self._live(node.orelse, live, at_exit) | names_in(test)
                head |= (self._live(node.body, head, frozenset(head)) - _killed(target)) | (
                    names_in(target) - _killed(target)
                )
                self._live(node.body, head, frozenset(head))
                self.live_in_loop[node] = frozenset(head).union(self.live_in_loop.get(node, ()))
                live = head | names_in(getattr(node, "iter", None))
            elif isinstance(node, gast.Assign):
                killed = {name for target in node.targets for name in _killed(target)}
                reads = (n for target in node.targets for n in walk(target) if isinstance(n, gast.Name))
                live -= killed
                live |= names_in(node.value) | {n.id for n in reads if isinstance(n.ctx, gast.Load)}
            elif isinstance(node, EXITS):
                live = names_in(node) if isinstance(node, gast.Return) else set(at_exit)
            elif isinstance(node, gast.Try):
                live = self._live_in_try(node, live, at_exit)
            elif isinstance(node, gast.With):
                self.live_on_error[node] = frozenset(live)
                live |= self._live(node.body, live, at_exit) | names_in(*node.items)
            elif isinstance(node, gast.Match):
                cases = [self._live(c.body, live, at_exit) | names_in(c.pattern, c.guard) for c in node.cases]
                live = live.union(names_in(node.subject), *cases)
            else:
                live |= names_in(node)
        return live

    def _live_in_try(self, node: Any, after: set[str], at_exit: frozenset[str]) -> set[str]:
        on_error: set[str] = set()
        if node.finalbody:
            after = self._live(node.finalbody, after, at_exit)
            on_error = self._live(node.finalbody, set(), at_exit)
        for handler in node.handlers:
            on_error |= self._live(handler.body, after, at_exit) | names_in(handler.type)
        self.live_on_error[node] = frozenset(on_error)
        self.live_in_else[node] = frozenset(self._live(node.orelse, after, at_exit))
        return self._live(node.body, set(self.live_in_else[node]), at_exit) | on_error


@functools.lru_cache(maxsize=1024)
def scope_of(comprehension: Any) -> Scope:
    return Scope(comprehension)


def _free(node: Any) -> set[str]:
    declared = {name for n in walk(node) if isinstance(n, gast.Nonlocal) for name in n.names}
    return (names_in(node) | declared) - (Scope(node).locals if isinstance(node, FUNCTIONS) else set())


def bound_by(nodes: list) -> set[str]:
    hidden = {name for n in nodes if isinstance(n, gast.comprehension) for name in walk(n.target)}
    found = {n.id for n in nodes if isinstance(n, gast.Name) and not isinstance(n.ctx, gast.Load) and n not in hidden}
    found |= {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, gast.alias)}
    named = (gast.FunctionDef, gast.ClassDef, gast.MatchAs, gast.MatchStar)
    found |= {n.name for n in nodes if isinstance(n, named) and n.name}
    return found | {n.rest for n in nodes if isinstance(n, gast.MatchMapping) and n.rest}


def _killed(target: Any) -> set[str]:
    if isinstance(target, (gast.Tuple, gast.List)):
        return {name for part in target.elts for name in _killed(part)}
    return {target.id} if isinstance(target, gast.Name) else set()
