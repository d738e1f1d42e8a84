"""Traces branches and loops whose conditions only run time knows."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from ...analysis.sizes import shape_of
from ...ir.nodes import UNSET, Carry, If, Loop, Merge, Node, Var, numeric_type, operations, variables
from ...ir.types import BOOL, INT
from ...rules.core import indexing, logic, objects
from ...rules.core.signs import is_nonnegative
from ..calls import templates
from ..context import ActiveLoop, Context
from ..objects import heap
from ..signals import Raised, Retrace, Roll, Unreachable, Unroll
from ..values import (
    MISSING,
    Compound,
    DictView,
    Range,
    Ref,
    State,
    is_constant,
    is_numeric,
    is_stand_in,
    is_text,
    variables_in,
)
from . import facts
from .merging import Join, Phi, Side, Widening

MAX_UNROLLED = 32
_UNROLL_BUDGET = 40_000
_MAX_PASSES = 40
_FORECAST_EVERY = 512  # iterations

Body = Callable[[Any], Any]  # traces one iteration, and tells whether to go on


class _Peel(Retrace):
    """Trace the first iteration by itself: it changes the type of a variable."""


class _Once(Retrace):
    """Every path leaves the loop in its first iteration, so it is only a branch."""


def truth(cx: Context, value: Any) -> Any:
    """`bool(value)`, as a constant or a variable."""
    value = heap.box(cx, value) if is_stand_in(value) else value
    if isinstance(value, Var):
        if value in cx.inputs.known and (is_text(value) or logic.is_boolean(value)):
            return bool(cx.specialise(value))  # a flag or an option
        if is_numeric(value):
            return value if logic.is_boolean(value) else cx.emit(logic.truth, value)
        return cx.emit(objects.observe, bool, (value,), {}, type_=BOOL)
    if isinstance(value, Ref) and value.has_attributes:
        if hasattr(value.cls, "__bool__"):
            return truth(cx, cx.call(cx.call(getattr, value, "__bool__")))
        if not hasattr(value.cls, "__len__"):
            return True
    if isinstance(value, (Ref, Range, DictView)):
        return cx.call(operator.gt, cx.call(len, value), 0)
    return isinstance(value, Compound) or bool(value)


def negate(cx: Context, condition: Any) -> Any:
    return cx.emit(logic.negation, condition)


@contextlib.contextmanager
def _nested(cx: Context, nodes: list[Node]) -> Iterator[None]:
    cx.nesting += 1
    location = cx.builder.location
    try:
        with cx.builder.into(nodes):
            yield
    finally:
        cx.nesting -= 1
        cx.builder.location = location


def contained(cx: Context, trace: Callable[[], Any], if_raised: Any = UNSET, base: int | None = None) -> Any:
    """Run `trace`, then join the paths that raised in it with the one that did not. `resume` splits them again."""
    if not cx.regions:
        return trace()
    base, slot = len(cx.exits) if base is None else base, (object(), "<value>")
    home = cx.exits[base].outer if base < len(cx.exits) else cx.builder.nodes
    try:
        try:
            value = trace()
            cx.state.slots[slot] = value
        except Raised as raised:
            cx.state = raised.args[0]
            cx.state.slots[slot] = if_raised
        except Unreachable:
            if len(cx.exits) == base:
                raise
            before = cx.exits[-1].before
            cx.state = State({}, dict(before.heap), before.changed)
        while len(cx.exits) > base:
            last = cx.exits.pop()
            sides = [Side(cx.state, cx.builder.nodes), Side(last.state, last.nodes)]
            last.state.slots[slot] = if_raised
            cx.builder.nodes = last.outer
            _join(cx, last.node, sides[::-1] if last.nodes is last.node.then else sides, last.before, last.site)
    finally:
        cx.builder.nodes = home
        del cx.exits[base:]
    return cx.state.slots.pop(slot)


def resume(cx: Context) -> None:
    """Continue on the paths that have not raised."""
    region = cx.regions[-1] if cx.regions else None
    if region is None or (raised := cx.state.slots[region.raised]) is False:
        return
    state = cx.leaving(cx.state.slots[region.error])
    if raised is True:
        raise Raised(state)
    node = If(raised, [], [], [], cx.builder.location)
    cx.open_exit(node, node.then, state, cx.state.copy())
    cx.state = facts.assume(cx.state, facts.implied(cx, raised, False))
    _clear_error(cx)


def _clear_error(cx: Context) -> None:
    if cx.regions:
        cx.state.slots.update({cx.regions[-1].raised: False, cx.regions[-1].error: UNSET})


def _join(cx: Context, node: If, sides: list[Side], before: State, site: Any) -> None:
    join = Join(cx, sides[0], sides[1], site)
    join.before = before
    cx.state = join.run()
    node.merges = [Merge(*phi) for phi in join.phis]
    cx.joins.update(dict.fromkeys(node.results, node))


def branch(cx: Context, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Trace both sides, and return the join of what they return."""
    if not isinstance(condition, Var):
        return then() if condition else otherwise()
    before, slot = cx.state, (object(), "<value>")
    node = If(condition, [], [], [], cx.builder.location)
    sides: list[Side] = []
    known = [facts.implied(cx, condition, outcome) for outcome in (True, False)]
    for trace, nodes, constants in zip((then, otherwise), (node.then, node.otherwise), known, strict=True):
        for var, found in facts.narrowed(cx, condition, nodes is node.then).items():
            with cx.builder.into(nodes), cx.uncaught():
                constants[var] = templates.as_type(cx, var, found)
        cx.state = facts.assume(before, constants)
        with contextlib.suppress(Unreachable), _nested(cx, nodes):
            value = contained(cx, trace)
            cx.state.slots[slot] = value
            sides.append(Side(cx.state, nodes))
    raising = [side for side in sides if cx.regions and side.state.slots[cx.regions[-1].raised] is True]
    if len(sides) == 2 and len(raising) == 1:
        cx.open_exit(node, raising[0].nodes, raising[0].state, before)
        cx.state = next(side.state for side in sides if side is not raising[0])
        del raising[0].state.slots[slot]
    elif len(sides) == 2:
        for side, constants in zip(sides, known, strict=True):
            facts.retract(side.state, before, constants)
        _join(cx, node, sides, before, cx.site())
        cx.builder.nodes.append(node)
    else:  # a side that raises needs no join: the other simply follows the branch
        cx.builder.nodes.append(node)
        if not sides:
            raise Unreachable
        cx.builder.nodes.extend(sides[0].nodes)
        sides[0].nodes.clear()
        cx.state = sides[0].state
    value = cx.state.slots.pop(slot)
    resume(cx)
    return value


def both(cx: Context, first: Any, second: Callable[[], Any]) -> Any:
    return branch(cx, first, second, lambda: False)


def _stays_nonnegative(cx: Context, start: Any, stop: Any, step: Any) -> bool:
    if isinstance(step, Var):
        return False
    lowest = start if step > 0 else stop if isinstance(stop, Var) else stop + 1
    return is_nonnegative(lowest, cx.builder.definitions.get, cx.counters)


def trace_loop(cx: Context, loop: Loop, body: Body, site: Any, on_loss: Callable[[Join], None]) -> None:
    """Trace the body until the types at its head stop changing."""
    entry, widening = Side(cx.state, cx.builder.nodes), Widening()
    head, outline, params = entry.state, list[Any](), list[Phi]()
    for _ in range(_MAX_PASSES):
        loop.body, loop.index = [], Var(INT, "k") if loop.bounds else None
        if loop.bounds and loop.index and _stays_nonnegative(cx, *loop.bounds):
            cx.counters.add(loop.index)
        cx.loops[-1].index = loop.index
        cx.loops[-1].owned = {phi.var for phi in params} | set(variables_in(loop.index))
        cx.state = head.copy()
        _clear_error(cx)
        try:
            with _nested(cx, loop.body):
                loop.go_on = contained(cx, lambda: body(loop.index), if_raised=False)
        except Unreachable:
            cx.state, loop.go_on = head.copy(), False
        if loop.go_on is False and not outline and not params:
            raise _Once(cx.loops[-1])
        join = Join(cx, entry, Side(cx.state, loop.body), site, widening)
        head = join.run()
        on_loss(join)
        if join.outline == outline and not join.made_real:
            pairs = zip(params, join.phis, strict=True)
            loop.carries = [Carry(phi.left, param.var, phi.right, phi.var) for param, phi in pairs]
            cx.state = head
            cx.builder.nodes.append(loop)
            return
        outline, params = join.outline, join.phis
    cx.unsupported("a loop whose variables never settle on a type", "Give each variable one type before the loop.")


def _run(
    cx: Context, loop: Loop, body: Body, site: Any, can_unroll: Callable[[], bool], on_loss: Any, may_roll: bool = False
) -> type | None:
    """Trace a loop and return None, or roll back and return the signal that says how to trace it instead."""
    mark, active = cx.mark(), ActiveLoop(can_unroll, may_roll=may_roll)
    cx.loops.append(active)
    try:
        trace_loop(cx, loop, body, site, lambda join: on_loss(join, active))
    except Retrace as signal:
        if signal.args[:1] != (active,):
            raise
        cx.rollback(mark)
        return type(signal)
    finally:
        cx.loops.pop()
    resume(cx)
    return None


def unrolled(cx: Context, has: Callable[[int], Any], body: Body) -> None:
    """Trace iteration after iteration. After a run-time exit, each is guarded by a flag."""
    go_on: Any = True
    position, least = 0, cx.room
    while go_on is not False:
        room = cx.room
        if position and not position % _FORECAST_EVERY and least > 0 and go_on is True:
            mark = cx.mark()
            cx.check_limits(room + 1 if has(position + room // least) is True else 0)  # fail early if it cannot fit
            cx.rollback(mark)
        present = both(cx, go_on, functools.partial(has, position))
        if present is False:
            return
        cx.turns.append(position)
        try:
            go_on = both(cx, present, functools.partial(body, position))
        finally:
            cx.turns.pop()
        go_on = go_on if isinstance(go_on, Var) else bool(go_on)
        position, least = position + 1, min(least, room - cx.room)


def _is_over_heads(cx: Context, bounds: Range, body: list[Node]) -> bool:
    """Whether a loop that fills a list does enough, in few enough steps, to be worth compiling for their number."""
    ops = operations(body)
    if cx.jit or not any(op.primitive.multilinear and len(shape_of(op.result)) > 1 for op in ops):
        return False
    if any(numeric_type(var).length is not None for var in variables_in(bounds)):  # such as the length of a sequence
        return False
    slices = [part for op in ops if op.primitive is indexing.view for part in op.args[1] if type(part) is slice]
    return is_constant(bounds.parts()) or bool(variables(slices)) or any(each.trips for each in cx.loops)


def counted(cx: Context, bounds: Range, body: Body, token: Any, may_peel: bool = True, runs: Any = None) -> None:
    """`for i in range(...)`. `runs` is True if the range is known not to be empty."""
    site = cx.site(token)
    start, stop, step = bounds.parts()

    def can_unroll() -> bool:
        examples = [cx.peek(part) for part in bounds.parts()]
        known = not any(example is MISSING for example in examples) and examples[2] != 0
        return known and len(range(*examples)) <= MAX_UNROLLED and len(cx.builder.definitions) < _UNROLL_BUDGET

    def on_loss(join: Join, active: ActiveLoop) -> None:
        if (
            join.lost_type
            and may_peel
            and is_constant(step)
            and runs is not None
            and cx.peek(runs) not in (MISSING, False)
        ):
            raise _Peel(active)
        if join.lost_shape and active.may_roll and can_unroll() and _is_over_heads(cx, bounds, join.right.nodes):
            raise Roll(active)
        if (join.lost_type or join.lost_shape) and is_constant(bounds.parts()) and can_unroll():
            raise Unroll(active)

    if runs is None and is_constant(step):
        runs = cx.call(operator.lt if step > 0 else operator.gt, start, stop)
    if runs is False:
        return
    how: type | None = Unroll
    if site not in cx.unrolled or not can_unroll():
        loop = Loop(bounds=(start, stop, step), location=cx.builder.location)
        may_roll = cx.may_roll and not any(cx.peek(part) is MISSING for part in bounds.parts())
        how = _run(cx, loop, body, site, can_unroll, on_loss, may_roll)
        if how is Roll:
            if cx.roll(cx.specialise(bounds), body, token):
                return
            how = _run(cx, loop := Loop(bounds=loop.bounds, location=loop.location), body, site, can_unroll, on_loss)
        cx.once_run.update({carry.result: runs for carry in loop.carries if carry.next is True and runs is not None})
    if how is Unroll:
        cx.unrolled.add(site)
        indices = cx.specialise(bounds)
        unrolled(cx, lambda k: k < len(indices), lambda k: body(indices[k]))
    elif how is _Once:
        is_entered = cx.call(operator.gt, cx.call(len, bounds), 0) if runs is None else runs
        branch(cx, truth(cx, is_entered), lambda: body(start), lambda: False)
    elif how is _Peel:
        cx.specialise(runs)
        rest = Range(cx.call(operator.add, start, step), stop, step)
        branch(cx, body(start), lambda: counted(cx, rest, body, token, may_peel=False), lambda: None)


def repeat(cx: Context, enter: Any, body: Callable[[], Any], token: Any, may_peel: bool = True) -> None:
    """`while`, given its first test; the body returns the next."""

    def on_loss(join: Join, active: ActiveLoop) -> None:
        if join.lost_type and may_peel and not isinstance(enter, Var):
            raise _Peel(active)

    if isinstance(enter, Var) or enter:
        loop = Loop(enter=enter, location=cx.builder.location)
        how = _run(cx, loop, lambda _: body(), cx.site(token), lambda: False, on_loss)
        cx.once_run.update({carry.result: enter for carry in loop.carries if carry.next is True})
        if how is _Once:
            both(cx, enter, body)
        elif how is _Peel:
            repeat(cx, body(), body, token, may_peel=False)


@contextlib.contextmanager
def variable(cx: Context, name: str, value: Any = UNSET) -> Iterator[tuple[Any, str]]:
    """A temporary state slot for the interpreter, which is joined like any variable."""
    slot = (object(), f"<{name}>")
    cx.state.slots[slot] = value
    try:
        yield slot
    finally:
        cx.state.slots.pop(slot, None)
