"""Leaves statements to run time, as a call that is compiled for the actual types when it needs a derivative.

That is done for a statement that would be refused, a side of a branch that is over budget, and a loop that starts from
a value of unknown type.
"""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import gast

from ...ir.nodes import UNSET, Var
from ...ir.types import INT
from ...rules.core import objects
from ...runtime.errors import DifferentiationError
from ..calls import foreign, templates
from ..context import Context
from ..flow.control import branch
from ..flow.variation import may_be_at_a_tie, may_vary
from ..parsing import regions, source
from ..parsing.regions import End
from ..parsing.scopes import always_exits, bound_by, may_finish, names_in, own_nodes, sees_frame, walk
from ..signals import SIGNALS, OverBudget, Unreachable, Unsupported
from ..values import CELL, Closure, is_unknown
from . import names
from .expressions import attribute_name

Live = Collection[str] | None
Leave = Callable[[End, Any], None]  # ends the statements by `return`, `break` or `continue`

# In operations. Sides are free until together they pass the first figure; each later one may take the second.
_ALL_SIDES, _ONE_SIDE = {False: 600, True: 200}, 100  # by whether the code is installed
_STEPS = (gast.Call, gast.BinOp, gast.If, gast.For, gast.While, gast.Try, gast.With, gast.Subscript)
_PLAIN_ITERATORS = ("range", "enumerate", "zip", "reversed")


@dataclass
class Forcing:
    """Lets the fuzzer outline statements at random."""

    share: float = 0.0

    def picks(self, node: Any) -> bool:
        return random.Random(hash((node.lineno, node.col_offset, node.end_col_offset))).random() < self.share


forcing = Forcing()


def _is_region(cx: Context, node: Any) -> bool:
    """Whether this statement is all that the function being compiled was made for."""
    body = [each for each in cx.frame.definition.node.body if not isinstance(each, (gast.Global, gast.Nonlocal))]
    is_made = cx.frame.code.co_name.startswith(".")
    return is_made and (source.span(node) == source.span(body[0]) if len(body) <= 2 else False)


def _live_after(cx: Context, statements: list) -> Live:
    scope, loops = cx.frame.names, cx.frame.loops
    after = None if scope.sees_frame else scope.live_after.get(statements[-1])
    return None if after is None else after.union(scope.live_in_loop[loops[-1]] if loops else (), *cx.frame.pinned)


def _outline(cx: Context, statements: list, site: Any, leave: Leave) -> bool:
    """Emit the statements as a call. False, with nothing traced, if they cannot be moved."""
    frame, slots, live = cx.frame, cx.state.slots, _live_after(cx, statements)
    assigned = bound_by(list(own_nodes(statements))) - frame.names.globals
    used, is_simple = names_in(*statements) | assigned, len(statements) == 1 and not hasattr(statements[0], "body")
    if "super" in used:
        used |= {"__class__", *frame.code.co_varnames[:1]}
    if sees_frame(own_nodes(statements)):
        used |= {*frame.cells, *(name for name in frame.names.locals if slots.get((frame, name), UNSET) is not UNSET)}
    cells = tuple(sorted(used & frame.cells.keys()))
    order = {name: k for k, name in enumerate(frame.code.co_varnames)}  # as `locals()` lists them
    own = sorted(used & frame.names.locals - frame.cells.keys(), key=lambda name: (order.get(name, 0), name))
    unsure = {name for name in used if isinstance(slots.get(names.set_flag(frame, name)), Var)}
    inputs = tuple(name for name in own if slots.get((frame, name), UNSET) is not UNSET and name not in unsure)
    outputs = tuple(name for name in own if name in assigned and (live is None or name in live))
    if any(name in assigned and not frame.cells[name].volatile(CELL) or name in unsure for name in cells):
        return False
    if not {*own} <= {*inputs, *assigned}:  # an unbound variable would turn into a global
        return False
    if not is_simple and any(assigned & pinned for pinned in frame.pinned):  # a handler would miss their new values
        return False
    goes_on = may_finish(statements) and not always_exits(statements)
    private = attribute_name(cx, "__x").removesuffix("__x")
    region = regions.outlined(frame.definition, frame.code, (*statements,), inputs, outputs, cells, private, goes_on)
    is_hidden = bool(unsure) and sees_frame(own_nodes(statements))
    if region is None or is_hidden or not region.may_be_unbound.isdisjoint([*unsure, *outputs, *inputs]):
        return False
    function = Closure(region.code, frame.scope, tuple(frame.cells[name] for name in region.code.co_freevars))
    mark = cx.mark()
    cx.locate(statements[0])
    try:
        result = foreign.at_runtime(cx, function, tuple(slots[frame, name] for name in inputs), {}, site=site)
    except Unsupported:  # a variable cannot leave compiled code
        cx.rollback(mark)
        return False

    def item(k: int) -> Any:
        with cx.uncaught():
            return (
                cx.emit(objects.load, result, k, False) if is_unknown(result) else cx.call(operator.getitem, result, k)
            )

    def finish(ends: tuple[End, ...]) -> None:
        if len(ends) > 1:
            is_first = cx.call(operator.eq, templates.as_type(cx, item(0), INT), int(ends[0]))
            return branch(cx, is_first, lambda: finish(ends[:1]), lambda: finish(ends[1:]))
        for k, name in enumerate(outputs if ends[0] is not End.RETURN else (), 2):
            names.label(value := item(k), name, shown=True)
            names.bind(cx, name, value)
        return leave(ends[0], item(1) if ends[0] is End.RETURN else None)

    if not region.ends:  # it always raises
        cx.throw(AssertionError, "unreachable")
    finish(region.ends)
    return True


def _inputs(cx: Context, node: Any) -> tuple:
    frame = cx.frame
    return tuple(frame.cells.get(name) or cx.state.slots.get((frame, name)) for name in sorted(names_in(node)))


def _starts_unknown(cx: Context, node: Any) -> bool:
    """Whether this is a loop that would resolve its operations at run time, turn after turn."""
    if isinstance(node, gast.For):
        is_plain = isinstance(node.iter, gast.Call) and getattr(node.iter.func, "id", "") in _PLAIN_ITERATORS
        if not (is_plain or isinstance(node.iter, gast.Name)):
            return False
    return isinstance(node, (gast.For, gast.While)) and not cx.loops and any(map(is_unknown, _inputs(cx, node)))


def _as_refusal(cx: Context, error: Exception) -> DifferentiationError | None:
    """The refusal that may be left to run time, if `error` is one."""
    if type(error) in (DifferentiationError, Unsupported):
        return error  # type: ignore[return-value]
    if isinstance(error, (*SIGNALS, DifferentiationError)) or not cx.frame.is_installed:
        return None
    # An installed package may hold anything, and most of it needs no derivative.
    remedy = "Give the function that leads here a rule with @adjoint, or hold its inputs constant with stop_gradient."
    return Unsupported(f"the compiler failed on this statement ({error!r})", cx.chain_of(error), remedy=remedy)


def statement(cx: Context, node: Any, trace: Callable[[], Any], leave: Leave) -> Any:
    """`trace()`, or None if the statement is left to run time."""
    frame = cx.frame
    site = functools.partial(cx.feedback.site, "statement")
    is_wanted = forcing.share and forcing.picks(node) or cx.is_lazy and _starts_unknown(cx, node)
    if is_wanted and not _is_region(cx, node) and _outline(cx, [node], site(), leave):
        return None
    mark, location, text = cx.mark(), cx.builder.location, frame.statement
    try:
        return trace()
    except Exception as error:
        if (refusal := _as_refusal(cx, error)) is None:
            raise
        refusal._chain = refusal._chain or cx.chain_of(error)
    place = next((each for each in reversed(refusal._chain) if each.caller == frame.caller), None)
    if place is not None and not node.lineno <= place.line <= node.end_lineno:  # it is in what follows an `if`
        raise refusal
    cx.rollback(mark)
    cx.builder.location, frame.statement = location, text
    is_conditional, is_first = cx.depth > len(cx.loops), not any(not each.internal for each in cx.stack[:-1])
    is_certain = is_first and not (is_conditional or cx.inputs.shared) and (may_vary(cx, _inputs(cx, node)))
    if isinstance(refusal, Unsupported) and not (is_certain or _is_region(cx, node)):
        cx.feedback.skip_if_cold(site(), is_unlikely=is_conditional)
        if _outline(cx, [node], site(), leave):
            return None
    if (
        not is_conditional
        or may_be_at_a_tie(cx)
        or (isinstance(refusal, Unsupported) and not (is_first and not cx.inputs.shared))
    ):
        raise refusal  # for the caller, which may run the whole function as written
    cx.builder.location = refusal._chain[-1] if refusal._chain else location
    cx.builder.emit(objects.throw, DifferentiationError, None, (refusal._problem, None, refusal._why, refusal._remedy))
    raise Unreachable


def rest(cx: Context, statements: list, leave: Leave) -> bool:
    """Leave a package's statements to run time, which knows again the types that a call before them has hidden."""
    if not (cx.is_lazy and cx.frame.is_installed) or (len(statements) == 1 and _is_region(cx, statements[0])):
        return False
    nodes = [node for root in statements for node in walk(root)]
    # Only the whole loop shows that the slope of a residual which has reached exactly 0 has converged too.
    if cx.frame.loops and any(isinstance(node, (gast.Eq, gast.NotEq)) for node in nodes):
        if any(isinstance(node, (gast.Return, gast.Break)) for node in nodes):
            return False
    steps = sum(isinstance(node, _STEPS) for node in nodes)
    return steps > 1 and _outline(cx, statements, cx.feedback.site("rest"), leave)


def side(cx: Context, statements: list, trace: Callable[[], None], leave: Leave) -> None:
    """Trace one side of a branch, unless it is long and is not known to run."""
    if cx.frame.internal or not (statements and cx.is_lazy):
        return trace()
    site, spent = cx.feedback.site(statements[0]), cx.spent
    if cx.feedback.has_run(site):
        return trace()
    cx.feedback.skip_if_cold(site)
    left = _ALL_SIDES[cx.frame.is_installed] - sum(cost for each, cost in cx.side_costs.items() if each != site)
    if left <= 0 or cx.frame.is_installed:
        mark = cx.mark()
        try:
            with cx.budget(max(left, 0) + _ONE_SIDE) as budget:
                return trace()
        except OverBudget as signal:
            if signal.args[0] is not budget:
                raise
        finally:
            cx.side_costs[site] = cx.spent - spent
        cx.rollback(mark)
        cx.feedback.has_lazy_side = True
        if _outline(cx, statements, site, leave):
            return None
    trace()
    cx.side_costs[site] = cx.spent - spent if cx.spent - spent > _ONE_SIDE else 0
    return None
