"""Executes statements. `return`, `break` and `continue` set flags that guard what follows."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import operator
import sys
from collections.abc import Callable, Collection
from typing import Any

import gast

from ...ir.nodes import UNSET, Var, type_of
from ...ir.primitive import Effect
from ...ir.types import is_array_type
from ...rules.core import indexing, objects
from ..calls import foreign, operators
from ..context import Context
from ..flow import iteration
from ..flow.control import both, branch, contained, negate, repeat, resume
from ..parsing.regions import End
from ..parsing.scopes import always_exits
from ..values import is_numeric, variables_in
from . import names, outlining
from .expressions import BINARY, assign, attribute_name, condition, evaluate, make_closure

SKIP, BROKE, RETURNED, RESULT = FLAGS = "<skip>", "<stop>", "<returned>", "<result>"
Live = Collection[str] | None
_HANDLERS: dict[type, Callable[[Context, Any], Any]] = {}
_REMEDIES = {"TryStar": "Use a plain `except`."}
_QUIET_PACKAGES = set(
    """numpy scipy cupy cupyx tangent_diff bisect cmath collections contextlib copy dataclasses enum functools heapq
    itertools math numbers operator random statistics typing""".split()
)
_FLAT_PAST = 16  # beyond this nesting, each statement after an early exit gets its own branch, to limit depth
_OPEN_EXITS = 4  # each indents the emitted code by one level


def handles(*kinds: type) -> Callable[[Callable], Callable]:
    def register(handler: Callable) -> Callable:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def flag(cx: Context, name: str) -> Any:
    return cx.state.slots[cx.frame, name]


def set_flags(cx: Context, skip: Any, broke: Any, returned: Any) -> None:
    frame = cx.frame
    cx.state.slots.update({(frame, SKIP): skip, (frame, BROKE): broke, (frame, RETURNED): returned})


def _prune(cx: Context, live: Live) -> None:
    frame = cx.frame
    if flag(cx, RETURNED) is True:
        live = ()
    elif live is not None and flag(cx, SKIP) is not False and frame.loops:
        live = {*live, *frame.names.live_in_loop[frame.loops[-1]]}
    names.keep_only(cx, frame, live)


def announce(cx: Context, node: Any) -> None:
    if not cx.frame.internal:
        cx.frame.statement = cx.frame.definition.quote(node)
        cx.locate(node)


def run_block(cx: Context, statements: list, live: Live) -> None:
    """`live` holds the variables that may be read after the block."""
    base = len(cx.exits)
    for k, node in enumerate(statements):
        if len(cx.exits) > base + _OPEN_EXITS:
            contained(cx, lambda: None, base=base)
            resume(cx)
        if flag(cx, SKIP) is True:
            break
        if flag(cx, SKIP) is not False:
            is_last = cx.nesting < _FLAT_PAST or k + 1 == len(statements)
            after = live if is_last else cx.frame.names.live_after.get(node)

            def proceed(rest: list = statements[k : None if is_last else k + 1], after: Live = after) -> None:
                set_flags(cx, False, False, False)
                run_block(cx, rest, after)

            branch(cx, flag(cx, SKIP), functools.partial(run_block, cx, [], live), proceed)
            if is_last:
                break
            continue
        announce(cx, node)
        if cx.surprises != cx.frame.surprises and outlining.rest(cx, statements[k:], functools.partial(leave, cx)):
            break
        run = functools.partial(_statement, cx, statements, k, live)
        if run() if cx.frame.internal else outlining.statement(cx, node, run, functools.partial(leave, cx)):
            break
    _prune(cx, live)


def _statement(cx: Context, statements: list, k: int, live: Live) -> bool:
    """Trace one statement. Returns whether it has absorbed those after it."""
    if isinstance(node := statements[k], gast.If):
        return _if(cx, node, statements[k + 1 :], live)
    if type(node) not in _HANDLERS:
        kind = type(node).__name__
        remedy = _REMEDIES.get(kind, "Move it out of the differentiated function.")
        cx.unsupported(f"a `{kind.lower().removesuffix('def')}` statement", remedy)
    _HANDLERS[type(node)](cx, node)
    return False


def leave(cx: Context, end: End, value: Any = None) -> None:
    if end is End.RETURN:
        cx.state.slots[cx.frame, RESULT] = value
    set_flags(cx, end is not End.NEXT, end in (End.RETURN, End.BREAK), end is End.RETURN)


def _if(cx: Context, node: Any, rest: list, live: Live) -> bool:
    """Trace an `if`. Returns whether `rest` was absorbed into the side that does not exit the block."""
    test = condition(cx, node.test)
    if cx.frame.internal and isinstance(node.body[0], gast.Raise) and cx.peek(test) is False:
        test = bool(cx.specialise(test))  # move this package's own checks into the guard
    sides = [node.body, node.orelse]
    exits = [always_exits(side) for side in sides]
    absorbs = isinstance(test, Var) and exits[0] != exits[1] and cx.nesting < _FLAT_PAST
    after = live if absorbs else cx.frame.names.live_after[node]

    def run_side(k: int) -> None:
        goes_on = absorbs and not exits[k]
        trace = functools.partial(run_block, cx, sides[k], None if goes_on else after)
        if not isinstance(test, Var):
            return trace()
        outlining.side(cx, sides[k], trace, functools.partial(leave, cx))
        return run_block(cx, rest if goes_on else [], after)

    cx.locate(node)
    branch(cx, test, lambda: run_side(0), lambda: run_side(1))
    return absorbs


def _loop(cx: Context, node: Any, run: Callable[[Callable[[], Any]], None]) -> None:
    frame = cx.frame
    live = frame.names.live_in_loop[node]

    def iterate() -> Any:
        set_flags(cx, False, False, False)
        frame.loops.append(node)
        try:
            run_block(cx, node.body, live)
        finally:
            frame.loops.pop()
        cx.state.slots[frame, SKIP] = False
        announce(cx, node)
        return negate(cx, flag(cx, BROKE))

    _prune(cx, live)
    cx.locate(node)
    run(iterate)
    broke, returned = flag(cx, BROKE), flag(cx, RETURNED)
    set_flags(cx, returned, returned, returned)
    if node.orelse:
        after = frame.names.live_after[node]

        def finish() -> None:
            set_flags(cx, False, False, False)
            run_block(cx, node.orelse, after)

        branch(cx, broke, lambda: run_block(cx, [], after), finish)


@handles(gast.For)
def _for(cx: Context, node: Any) -> None:
    iterable, frame = evaluate(cx, node.iter), cx.frame

    def run(iterate: Callable[[], Any]) -> None:
        def body(item: Any) -> Any:
            with cx.entered(frame):  # a generator calls this from its own frame
                assign(cx, node.target, item)
                return iterate()

        iteration.for_each(cx, iterable, body, node)

    _loop(cx, node, run)


@handles(gast.While)
def _while(cx: Context, node: Any) -> None:
    enter = condition(cx, node.test)
    # In `while first or ...`, the first iteration is peeled.
    starts_apart = enter is True and isinstance(node.test, gast.BoolOp) and isinstance(node.test.op, gast.Or)

    def run(iterate: Callable[[], Any]) -> None:
        def step() -> Any:
            return both(cx, iterate(), lambda: condition(cx, node.test))

        repeat(cx, step() if starts_apart else enter, step, node)

    _loop(cx, node, run)


@handles(gast.Return)
def _return(cx: Context, node: Any) -> None:
    leave(cx, End.RETURN, evaluate(cx, node.value))


_HANDLERS[gast.Break] = lambda cx, node: leave(cx, End.BREAK)
_HANDLERS[gast.Continue] = lambda cx, node: leave(cx, End.CONTINUE)
_HANDLERS.update(dict.fromkeys((gast.Pass, gast.Global, gast.Nonlocal), lambda cx, node: None))


@handles(gast.Expr)
def _expression(cx: Context, node: Any) -> None:
    if not isinstance(node.value, (gast.Yield, gast.YieldFrom)):
        for var in variables_in(evaluate(cx, node.value))[:1]:
            op = cx.builder.definitions.get(var)
            if (
                op
                and op.primitive.effect is Effect.PURE
                and op in cx.builder.nodes[-1:]
                and isinstance(node.value, gast.Call)
            ):
                cx.emit(objects.evaluated, var)  # a call whose result is discarded is kept, as it may raise
        return
    consume, frame, value = cx.frame.on_yield, cx.frame, evaluate(cx, node.value.value)
    assert consume is not None

    def hand_over(item: Any) -> Any:
        go_on = consume(item)
        with cx.entered(frame):
            stop = negate(cx, go_on)  # the consumer has left its loop
            set_flags(cx, stop, stop, stop)
        return go_on

    if isinstance(node.value, gast.Yield):
        hand_over(value)
    else:
        iteration.for_each(cx, value, hand_over, node)


@handles(gast.Assign, gast.AnnAssign)
def _assign(cx: Context, node: Any) -> None:
    if node.value is not None:
        is_unpacked = isinstance(node, gast.Assign) and isinstance(node.targets[0], (gast.Tuple, gast.List))
        cx.frame.unpacked = node.value if is_unpacked and len(node.targets) == 1 else None
        value = evaluate(cx, node.value)
        for target in getattr(node, "targets", None) or [node.target]:
            assign(cx, target, value)


@handles(gast.AugAssign)
def _update(cx: Context, node: Any) -> None:
    target, name = node.target, BINARY[type(node.op)]
    function = getattr(operator, f"i{name}")
    if isinstance(target, gast.Name):
        operands = evaluate(cx, target), evaluate(cx, node.value)
        cx.locate(node)
        return assign(cx, target, cx.call(function, *operands))
    owner = evaluate(cx, target.value)
    is_item = isinstance(target, gast.Subscript)
    key = evaluate(cx, target.slice) if is_item else attribute_name(cx, target.attr)
    old = cx.call(operator.getitem if is_item else getattr, owner, key)
    effects, value = cx.effects, evaluate(cx, node.value)
    cx.locate(node)
    in_array = is_item and is_array_type(type_of(owner)) and is_numeric(old)
    read = cx.builder.definitions[old] if in_array else None
    if read is not None and read.args[0] is owner and effects == cx.effects:
        if operators.add_in_place(cx, getattr(operator, f"__{name}__"), owner, read.args[1], value):
            cx.cannot_fail(old)
            return None
    new = cx.call(function, old, value)
    if not (read is not None and read.primitive is indexing.view and new is old):
        cx.call(operator.setitem if is_item else setattr, owner, key, new)


@handles(gast.Delete)
def _delete(cx: Context, node: Any) -> None:
    for target in node.targets:
        if isinstance(target, gast.Subscript):
            cx.call(operator.delitem, evaluate(cx, target.value), evaluate(cx, target.slice))
        elif isinstance(target, gast.Name) and target.id in cx.frame.names.locals:
            names.bind(cx, target.id, UNSET)
        elif isinstance(target, gast.Attribute):
            cx.call(delattr, evaluate(cx, target.value), attribute_name(cx, target.attr))
        else:
            cx.unsupported("this `del`", "Assign None instead.")


@handles(gast.FunctionDef)
def _define(cx: Context, node: Any) -> None:
    decorators = [evaluate(cx, decorator) for decorator in node.decorator_list]
    function = make_closure(cx, node)
    for decorator in reversed(decorators):
        function = cx.call(decorator, function)
    names.bind(cx, node.name, function)


def _is_at_hand(cx: Context, name: str) -> bool:
    """Whether a module can be imported while compiling: it is a known library, or is loaded already."""
    guard = cx.inputs.guard
    if name.partition(".")[0] in _QUIET_PACKAGES:
        return True
    found = sys.modules.get(name)
    guard.require(f"{guard.constant(sys.modules)}.get({guard.literal(name)}) is {guard.literal(found)}")
    return found is not None


def _imported(cx: Context, name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        cx.throw(type(error), str(error))


@handles(gast.Import)
def _import(cx: Context, node: Any) -> None:
    for alias in node.names:
        top = alias.name.partition(".")[0]
        if _is_at_hand(cx, alias.name):
            module = _imported(cx, alias.name)
            module = module if alias.asname else sys.modules[top]
        else:
            module = foreign.at_runtime(cx, importlib.import_module if alias.asname else __import__, (alias.name,), {})
        names.bind(cx, alias.asname or top, module)


@handles(gast.ImportFrom)
def _import_from(cx: Context, node: Any) -> None:
    scope = cx.frame.scope if cx.frame.internal else cx.frame.scope.source.example
    name = importlib.util.resolve_name("." * (node.level or 0) + (node.module or ""), scope.get("__package__"))
    for alias in node.names:
        module = _imported(cx, name) if _is_at_hand(cx, name) else None
        if module is not None and alias.name not in vars(module):
            if not _is_at_hand(cx, f"{name}.{alias.name}"):
                module = None
            elif not hasattr(module, alias.name):
                _imported(cx, f"{name}.{alias.name}")
        if module is None:
            module = foreign.at_runtime(cx, __import__, (name, None, None, (alias.name,)), {})
        names.bind(cx, alias.asname or alias.name, cx.call(getattr, module, alias.name))
