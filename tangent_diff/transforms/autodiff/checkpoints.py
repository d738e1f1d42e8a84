"""Checkpoints: blocks that the backward pass recomputes.

While a function is reversed, each block is outlined as one operation, so only its inputs are saved.
The adjoint of that operation is a copy of the block, followed by the copy's own backward pass.
"""

from __future__ import annotations

import contextlib
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ... import runtime
from ...analysis.aliases import Aliases, closure, holds_array
from ...ir.cloning import instantiate
from ...ir.nodes import (
    Function,
    If,
    Merge,
    Node,
    Op,
    Var,
    free_variables,
    is_op,
    operations,
    type_of,
    uses,
    variables,
    walk,
)
from ...ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ...ir.types import Numeric, Object, is_array_type
from ...rules.core import arithmetic, custom_rules, indexing, objects
from ...rules.core.custom_rules import is_marker
from ...runtime.errors import DifferentiationError
from ..rewriter import Rewriter
from ..simplify.dead_code import find_live, remove_dead_code
from .activity import Activity, is_inexact
from .adjoints import Adjoints
from .saving import twin

_HEAP = (objects.new, objects.load, objects.store, objects.append, objects.expect)
_MAKERS = (objects.new, objects.wrap, objects.make_function)
_CAPTURING = "a hook or rule that captures values from this block", "Give it only what is made outside."
_NOT_AGAIN = (objects.observe, objects.refuse, custom_rules.attach)
_QUESTIONS = (bool, len, hasattr, isinstance, operator.index, operator.contains, runtime.ranking)


@dataclass(eq=False)
class _Block:
    nodes: list[Node]  # the original nodes, with the enter and leave markers
    code: Function  # without side effects; it returns the outputs, then the arrays that it writes into
    written: list[Var]
    generators: list[Any]
    sources: list[list[Var]]  # for each result, the inputs that it may view
    overlapping: list[Var]  # outputs that may view one another
    stand_ins: list[Op] = field(default_factory=list)  # the block's array writes, restated after the outlined operation
    reports: list[Op] = field(default_factory=list)  # likewise its prints and logs, which may be read back


outline = Primitive(
    "checkpoint",
    lambda *operands: None,
    lambda *operands: None,
    RuleKind.MEMORY,
    effect=Effect.OBSERVE,
    aliasing=Aliasing.MAYBE_VIEW,
    sources=lambda operands, k: operands[-1].sources[k],
)


_DROPPED = Primitive("dropped", outline.infer, outline.spell, effect=Effect.LOAD)  # a side effect that is not repeated


def _refuse(op: Op, what: str, remedy: str) -> NoReturn:
    chain = op.chain
    raise DifferentiationError(f"{what} cannot be repeated by a checkpoint", chain, remedy=remedy)


def _generator(op: Op) -> Any:
    callee, args = op.args[:2]
    return args[0] if callee is runtime.call_method else getattr(callee, "__self__", None)


def _is_repeatable(op: Op) -> bool:
    """Whether an ordered operation can be rerun with the same result and no further side effect."""
    if op.primitive is not objects.observe:
        checks = objects.throw, objects.expect
        return op.primitive in (objects.draw, *checks, objects.enter, objects.leave, custom_rules.fork)
    callee, args, kwargs = op.args
    is_seeded = getattr(callee, "__name__", "") in ("default_rng", "RandomState") and any(a is not None for a in args)
    return is_seeded or any(callee is question for question in _QUESTIONS)


def _objects_made_from_outside(nodes: list[Node]) -> list[Node]:
    """Object constructions that use nothing from the block. They are hoisted, since a rerun would lose identity."""
    inside: set[Var] = set()
    found: list[Node] = []
    for node in nodes:
        is_maker = isinstance(node, Op) and node.primitive in _MAKERS
        if is_maker and inside.isdisjoint(uses([node])):
            found.append(node)
        else:
            inside.update(node.results)
    return found


def _early_watches(nodes: list[Node]) -> list[Node]:
    """Watches to set before the block, since those in the recomputed copy would start too late to see a change."""
    made = {var: node for node in walk(nodes) for var in (*node.results, *node.params)}
    found: list[Node] = []
    for op in operations(nodes):
        if op.primitive in (custom_rules.watch, custom_rules.watch_writer):
            needed = closure(variables(op.args), {var: uses([node]) for var, node in made.items()})
            makers = list(dict.fromkeys(node for var, node in made.items() if var in needed))
            if not all(isinstance(node, Op) and node.primitive in _MAKERS for node in makers):
                _refuse(op, *_CAPTURING)
            early = instantiate(Function(makers, op.args), ())
            found += [*early.body, Op(op.primitive, early.result, op.results, op.location)]
            op.results = [twin(op.result)]  # if the hook may write, the copy must still save what it reads
    return found


class _Outliner:
    def __init__(self, function: Function, seeds: Collection[Var]) -> None:
        self._activity = Activity(function, seeds)
        self._aliases = self._activity.aliases
        self._uses = Counter(uses(function.body) + variables(function.result))
        self._heap_changes = function.shared or any(
            op.primitive.effect in (Effect.STORE, Effect.CALL) for op in operations(function.body)
        )

    def block(self, nodes: list[Node]) -> None:
        kept: list[Node] = []
        depth = start = 0
        for k, node in enumerate(nodes):
            if is_marker(node):
                start = start if depth else k
                depth += 1 if is_op(node, objects.enter) else -1
                kept += [] if depth else self._outline(nodes[start : k + 1])
            elif not depth:
                for inner in node.blocks:
                    self.block(inner)
                kept.append(node)
        nodes[:] = kept

    def _without_effects(self, nodes: list[Node]) -> None:
        """Mark side effects that must not repeat as dropped. `_check` refuses if one's result is still needed."""
        for node in nodes:
            for inner in node.blocks:
                self._without_effects(inner)
            if is_op(node, objects.call, objects.query):
                _refuse(node, "a call that is resolved at run time", "Move it out of the checkpointed code.")
            if isinstance(node, Op) and custom_rules.is_collective(node):
                _refuse(node, "an exchange with other processes", "Move it out of the checkpointed code.")
            if isinstance(node, Op) and node.primitive in _HEAP and self._activity.heap_is_active:
                remedy = (
                    "Keep the values in an array that is made beforehand, or move this out of the checkpointed code."
                )
                _refuse(node, "a use of a list, dict or object that carries a derivative", remedy)
            if isinstance(node, Op) and node.primitive.effect in (Effect.STORE, Effect.OBSERVE):
                if not _is_repeatable(node) and not node.tried:
                    node.primitive = _DROPPED

    def _views_of_written(self, inputs: list[Var], written: set[Var]) -> list[Node]:
        """The operations that make input views of written arrays. The copy repeats them, to see its own writes."""
        found: dict[Op, None] = {}

        def add(var: Var) -> None:
            if self._activity.is_exact_view(var) and not written.isdisjoint(closure([var], self._aliases.parents)):
                op = self._aliases.definition[var]
                add(op.args[0])
                found[op] = None

        for var in inputs:
            add(var)
        return list(found)

    def _outline(self, nodes: list[Node]) -> list[Node]:
        hoisted = _objects_made_from_outside(nodes)
        nodes = [node for node in nodes if node not in hoisted]
        hoisted += _early_watches(nodes)
        body, inside = nodes[1:-1], Counter(uses(nodes))
        outputs = [var for node in body for var in node.results if self._uses[var] > inside[var]]
        targets = [op.args[0] for op in operations(body) if op.primitive.effect is Effect.WRITE]
        body = self._views_of_written(free_variables(body), closure(targets, self._aliases.parents)) + body
        inner = Aliases(Function(body, outputs))
        written = [
            var for var in inner.inputs if var in closure(targets, inner.parents) and var not in inner.definition
        ]
        code = instantiate(Function(body, [*filter(is_inexact, outputs), *written]), ())
        self._without_effects(code.body)
        remove_dead_code(Rewriter(code))
        self._check(code)
        code.params = free_variables(code.body, code.result)
        drawn = [_generator(op) for op in operations(code.body) if op.primitive is objects.draw]
        drawn += [each for op in operations(code.body) if op.primitive is custom_rules.fork for each in op.args]
        generators = [each for each in dict.fromkeys(drawn) if not isinstance(each, Var) or each in code.params]
        ancestors = [closure([var], inner.parents) for var in outputs]
        sources = [[var for var in code.params if var in found] for found in ancestors] + [[] for _ in written]
        owners = Counter(
            root for var in filter(holds_array, outputs) for root in inner.roots(var) if isinstance(root, Var)
        )
        overlapping = [var for var in outputs if any(owners[root] > 1 for root in inner.roots(var))]
        block = _Block(nodes, code, written, generators, sources, overlapping)
        after = [twin(var) for var in written]
        block.stand_ins = [
            Op(indexing.assign, (var, indexing.WHOLE, new), [], nodes[0].location)
            for var, new in zip(written, after, strict=True)
        ]
        block.reports = self._reports(body)
        whole = Op(outline, (*code.params, block), outputs + after, nodes[0].location)
        return [*hoisted, whole, *block.stand_ins, *block.reports]

    def _reports(self, body: list[Node]) -> list[Op]:
        """For each print or log of a differentiated value, one that reports the block's inputs to the same stream."""
        activity, inputs, found = self._activity, free_variables(body), []
        for op in operations(body) if activity.reads_back and activity.heap_is_active else ():
            if op.primitive is objects.report and any(map(activity.is_varied, variables(op.args))):
                callee, args, kwargs = op.args
                place = args[:2] if callee is runtime.call_method else (), {"file": kwargs.get("file")}
                if not set(variables(place)) <= set(inputs):
                    _refuse(op, "a write to a stream that is looked up here", "Pass the stream in as a variable.")
                found.append(Op(objects.report, (callee, (*place[0], *inputs), place[1]), [], op.location))
        return found

    def _check(self, code: Function) -> None:
        for op in operations(code.body):
            if op.primitive is _DROPPED or (op.tried and op.primitive.effect is Effect.STORE):
                _refuse(op, "a side effect whose result is used", "Move it out of the checkpointed code.")
            if op.primitive is objects.new and not issubclass(op.args[0], tuple):
                _refuse(op, *_CAPTURING)
            if op.primitive in (objects.load, objects.length, objects.has_key):
                if self._heap_changes or any(map(self._aliases.is_mutable, op.results)):
                    _refuse(op, "a read of a list, dict or object that changes", "Pass the value in as a variable.")
            if op.primitive is objects.draw and _generator(op) is None:
                _refuse(op, "this random draw", "Draw from a np.random.Generator.")


def _restore(nodes: list[Node], spent: set[Node]) -> None:
    restored: list[Node] = []
    for node in nodes:
        if is_op(node, outline):
            block = node.args[-1]
            spent.update(block.stand_ins, block.reports)
            restored += block.nodes
            restored += [Op(arithmetic.identity, (write.args[0],), [write.args[2]]) for write in block.stand_ins]
        elif node not in spent:
            for inner in node.blocks:
                _restore(inner, spent)
            restored.append(node)
    nodes[:] = restored


@contextlib.contextmanager
def outlined(function: Function, seeds: Collection[Var]) -> Iterator[None]:
    is_needed = any(map(is_marker, operations(function.body)))
    if is_needed:
        _Outliner(function, seeds).block(function.body)
    yield
    if is_needed:
        _restore(function.body, set())


def _cotangent(op: Op, k: int, adjoints: Adjoints) -> tuple | None:
    """The cotangent of result `k`, and its flags. It is zero if the result views an input, whose shadow holds it."""
    var, cotangents, builder = op.results[k], adjoints.cotangents, adjoints.builder
    if not adjoints.activity.is_active(var):
        return None
    if var not in adjoints.activity.region or var not in adjoints.aliases.parents:
        if (term := cotangents.take(var)) is None:
            return None
        return (adjoints.algebra.full(term, var), not adjoints.care or adjoints.algebra.flags(term, var))
    found, reached = cotangents.buffer(var), adjoints.algebra.condition(cotangents.whole(var).mask)
    for source in op.args[-1].sources[k]:
        is_view = builder.emit(objects.shares_memory, *adjoints.saver.fetch((var, source)))
        node = If(is_view, [], [], [], op.location)
        with builder.into(node.then):
            node.merges.append(Merge(adjoints.algebra.zeros(var), found, found := twin(found)))
        builder.nodes.append(node)
    return found, reached


def _fork(op: Op, adjoints: Adjoints, code: Function) -> dict[Any, Var]:
    """Give the recomputed copy random generators in the state that the user's had when the block began."""
    generators, saver = op.args[-1].generators, adjoints.saver
    types = tuple(Object(getattr(type_of(each), "cls", None)) for each in generators)
    kept = [saver.adopt(Var(found, "rng")) for found in types]
    saver.insert_before(op, Op(custom_rules.fork, tuple(generators), kept, op.location, unpacks=True))
    forks = dict(zip(generators, adjoints.emit(custom_rules.fork, *saver.fetch(kept), type_=types), strict=True))
    for inner in operations(code.body):
        if inner.primitive is objects.draw and inner.args[0] is not runtime.call_method:
            callee, args, *rest = inner.args
            inner.args = runtime.call_method, (forks[callee.__self__], callee.__name__, *args), *rest
        elif inner.primitive is custom_rules.fork:
            inner.args = tuple(each if isinstance(each, Var) else forks[each] for each in inner.args)
    return forks


def replay(op: Op, adjoints: Adjoints, reverse: Callable[..., Any]) -> None:
    block, builder, activity = op.args[-1], adjoints.builder, adjoints.activity
    if any(var in activity.region for var in block.overlapping):
        _refuse(op, "a write into results that share memory", "Return copies from the checkpointed code.")
    wanted = [k for k, var in enumerate(op.results) if is_inexact(var) or k >= len(op.results) - len(block.written)]
    given = {k: d for k, j in enumerate(wanted) if (d := _cotangent(op, j, adjoints)) is not None}
    if not given:
        return
    originals = block.code.params
    params = [twin(var) for var in originals]
    code = instantiate(block.code, params)
    code.result = tuple(code.result[k] for k in given)
    forks = _fork(op, adjoints, code) if block.generators else {}
    seeds = [new for old, new in zip(originals, params, strict=True) if activity.is_active(old) and is_inexact(old)]
    d_results, reached = zip(*given.values(), strict=True)
    care = adjoints.care and adjoints.care.within(dict(zip(params, originals, strict=True)))
    hooks = adjoints.runs_hooks is not False
    found = reverse(code, seeds, d_results, builder.device, runs_hooks=hooks, care=care, reached=reached)
    whole = Function(code.body + found.nodes, found.gradients)
    read = _values_read(whole, params)
    arrays = [adjoints.saver.fetch(var) for var in originals if is_array_type(var.type) and is_inexact(var)]
    for written in adjoints.saver.fetch(block.written) if len(arrays) > 1 else ():
        others = (array for array in arrays if array is not written)
        adjoints.emit(objects.observe, runtime.require_separate, (written, *others), {}, type_=())
    pairs = list(zip(originals, params, strict=True))
    values = [
        forks.get(old) or (adjoints.saver.value(old, op) if new in read else adjoints.saver.fetch(old))
        for old, new in pairs
    ]
    # Checkpoint the copy and its backward pass too, so that higher orders also save memory.
    is_plain = not any(
        each.primitive.aliasing is Aliasing.ESCAPE or each.primitive in _NOT_AGAIN for each in operations(whole.body)
    )
    entering = []
    for (old, new), value in zip(pairs, values, strict=True):
        is_apart = old in block.written or found.activity.region.get(new) in found.activity.by_address
        if not isinstance(old.type, Numeric):  # a generator must be an input of the new block
            builder.nodes.append(Op(objects.recall_object, (value,), [new], op.location))
        else:
            primitive = objects.detach if is_apart and is_array_type(old.type) else objects.recall
            entering.append(Op(primitive, (value,), [new], op.location))
    if is_plain:
        builder.emit(objects.enter, runtime.recomputed, (), {})
    builder.nodes += entering
    builder.nodes += whole.body
    if is_plain:
        builder.emit(objects.leave, runtime.recomputed, (), {})
    if found.may_refuse:
        adjoints.emit(
            objects.check_gradients, found.shadow, [(s.name, g) for s, g in zip(seeds, found.gradients, strict=True)]
        )
    gradients = dict(zip(seeds, map(adjoints.algebra.flagged, found.gradients, found.reached), strict=True))
    for old, new in zip(originals, params, strict=True):
        if new in gradients:
            adjoints.cotangents.add(old, gradients[new])


def _values_read(function: Function, params: list[Var]) -> set[Var]:
    """The parameters whose elements matter. An array that is only filled in need not be saved."""
    private = [Op(objects.detach, (Var(var.type),), [var]) for var in params if is_array_type(var.type)]
    live = find_live(Rewriter(Function(private + function.body, function.result)), ignores_lengths=True)
    return {var for var in params if var in live}
