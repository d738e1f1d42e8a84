"""Inlines functions that are written in Python."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import re
import types
from typing import Any

import gast

from ...ir.nodes import UNSET, Var
from ...ir.subroutines import Call
from ...ir.types import Speculation
from ...runtime.calls.channels import is_installed
from ...runtime.errors import Location, running_chain
from ...runtime.roles import Role, role_of
from ..context import MAX_OPERATIONS, Budget, Context, Frame
from ..flow import generators, iteration
from ..flow.control import Body, branch
from ..flow.variation import may_vary
from ..objects import heap
from ..parsing import source
from ..parsing.regions import End
from ..parsing.scopes import always_exits, walk
from ..signals import Declined, OverBudget, Restart, Unsupported
from ..syntax import names
from ..syntax.expressions import condition, evaluate
from ..syntax.statements import FLAGS, RESULT, RETURNED, announce, flag, leave, run_block, set_flags
from ..values import (
    CELL,
    EVERYTHING,
    MISSING,
    Bound,
    Closure,
    Compound,
    Contents,
    Ref,
    is_unknown,
    new_cell,
    variables_in,
)
from . import foreign

_MAX_NESTING = 48  # activations of one function
_MAX_RECURSIVE_INLININGS, _MOST_ON_NUMBERS = 2000, 128  # the second for a recursion that no container steers
_OWN_BUDGET, _INSTALLED_BUDGET = 4000, 200  # operations and calls, for a call that needs no derivative
_BASE_CASES_BUDGET = 60
_LONGEST_NAME = 16


def own_closure(cx: Context, function: types.FunctionType) -> Closure:
    """A closure for one of this package's functions. Nothing that it refers to changes, so nothing is guarded."""
    cells = tuple(new_cell(name, ()) for name in function.__code__.co_freevars)
    for cell, held in zip(cells, function.__closure__ or (), strict=True):
        cx.state.heap[cell] = Contents({CELL: held.cell_contents})
    keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
    return Closure(function.__code__, function.__globals__, cells, function.__defaults__ or (), keyword_defaults)


def _default(cx: Context, closure: Closure, name: str, position: int | None) -> Any:
    if closure.source is not None:
        return cx.inputs.default(closure.source, name, position)
    if position is None:
        return dict(closure.keyword_defaults).get(name, MISSING)
    return closure.defaults[position] if -position <= len(closure.defaults) else MISSING


def bind_arguments(cx: Context, closure: Closure, args: tuple, kwargs: dict) -> dict[str, Any]:
    code = closure.code
    count, extra = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    positional, named = code.co_varnames[:count], code.co_varnames[code.co_posonlyargcount : extra]
    takes_rest, takes_keywords = (code.co_flags & bit for bit in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))

    def fail(problem: str) -> None:
        if isinstance(closure.scope, dict) and Role.RULE in role_of(closure.scope["__name__"]):
            raise Declined(f"its rule {problem}")
        cx.throw(TypeError, f"{code.co_qualname}() {problem}")

    if len(args) > count and not takes_rest:
        fail(f"takes {count} positional argument{'s' * (count != 1)} but {len(args)} were given")
    values, others = dict(zip(positional, args, strict=False)), dict[str, Any]()
    for key, value in kwargs.items():
        if key in named and key in values:
            fail(f"got multiple values for argument {key!r}")
        if key not in named and not takes_keywords:
            fail(f"got an unexpected keyword argument {key!r}")
        (values if key in named else others)[key] = value
    for k, name in enumerate(code.co_varnames[:extra]):
        if name not in values:
            values[name] = _default(cx, closure, name, k - count if k < count else None)
            if values[name] is MISSING:
                fail(f"missing a required argument: {name!r}")
    if takes_rest:
        values[code.co_varnames[extra]] = tuple(args[count:])
    if takes_keywords:
        values[code.co_varnames[extra + bool(takes_rest)]] = heap.new(cx, dict, others)
    return values


def _recurses(cx: Context, closure: Closure, skeleton: tuple, args: tuple) -> bool:
    code = closure.code
    active = list(dict.fromkeys([f for f in cx.stack if f.code is code and f.parent is None]))
    if not active:
        return False
    cx.recursive_inlinings += not isinstance(closure.scope, dict)
    outer = [frame for frame in active if frame.depth < cx.depth]
    same = any(
        len(f.skeleton) == len(skeleton) and all(a is b for a, b in zip(f.skeleton, skeleton, strict=True))
        for f in outer
    )
    if isinstance(closure.scope, dict):
        return len(active) > _MAX_NESTING
    if Speculation(code) in cx.failed:
        return True
    follows_data = any(isinstance(each, (Ref, tuple)) for each in args)
    if cx.is_lazy and not follows_data and cx.recursive_inlinings > _MOST_ON_NUMBERS and len(active) > 1:
        raise Restart(Speculation(code))  # it branches, so calls are quicker to compile and as quick to run
    too_many = len(active) > _MAX_NESTING or (len(active) > 1 and cx.recursive_inlinings > _MAX_RECURSIVE_INLININGS)
    return same or too_many or any(map(is_unknown, args)) or len({frame.depth for frame in outer}) > 3


def _note_call(cx: Context, frame: Frame, values: dict[str, Any]) -> Call | None:
    name, receiver = frame.code.co_name, frame.first_argument
    if frame.code.co_varnames[:1] == ("self",) and isinstance(receiver, Ref):
        frame.owner = f"{receiver.cls.__name__}."
        owner = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", receiver.cls.__name__).lower()
        name = owner if name in ("__call__", "forward", "apply") else name
    if not (cx.keeps_shape and frame.caller and name.isidentifier()):
        return None
    parameters = {value: key for key, value in reversed(values.items()) if isinstance(value, Var)}
    frame.call = len(cx.calls)
    cx.calls.append(Call(name.strip("_") or "helper", frame.code, frame.caller, dict(reversed(parameters.items()))))
    return cx.calls[-1]


def _name_result(frame: Frame, result: Any, values: dict[str, Any]) -> None:
    """Call `sigmoid(f)` `sigmoid_f`, unless the user gives it a name."""
    if isinstance(result, Var) and result.name is None and not frame.internal and frame.caller and len(values) == 1:
        (given,) = values.values()
        if (
            isinstance(given, Var)
            and given.named
            and len(name := f"{frame.code.co_name}_{given.name}") <= _LONGEST_NAME
        ):
            result.name = name if name.isidentifier() else None


def _run(
    cx: Context,
    closure: Closure,
    values: dict[str, Any],
    skeleton: tuple,
    on_yield: Body | None = None,
    body: Any = None,
) -> Any:
    definition = _definition(cx, closure)
    cells = dict(zip(closure.code.co_freevars, closure.cells, strict=True))
    internal = isinstance(closure.scope, dict)
    frame = Frame(closure.code, definition, definition.scope, closure.scope, cells, cx.builder.location, internal)
    frame.is_installed = not internal and is_installed(closure.code.co_filename)
    frame.surprises = cx.surprises
    frame.depth, frame.skeleton, frame.on_yield = cx.depth, skeleton, on_yield
    frame.first_argument = values[closure.code.co_varnames[0]] if closure.code.co_argcount else MISSING
    call = None if internal else _note_call(cx, frame, values)
    cx.inlined += not internal
    cx.check_limits()
    with cx.entered(frame):
        names.open_cells(cx, frame)
        for name, value in values.items():
            if not internal:
                names.label(value, name, shown=False)
            names.bind(cx, name, value)
        node = definition.node
        if isinstance(node, gast.Lambda):
            frame.statement = definition.quote(node)
            result = evaluate(cx, node.body)
        else:
            set_flags(cx, False, False, False)
            cx.state.slots[frame, RESULT] = UNSET
            body() if body else run_block(cx, node.body, ())
            result = None if on_yield or flag(cx, RESULT) is UNSET else flag(cx, RESULT)
            if result is not None and (definition.scope.may_fall_off or frame.may_fall_off):
                result = branch(cx, flag(cx, RETURNED), lambda: flag(cx, RESULT), lambda: None)
        _name_result(frame, result, values)
        if call is not None:
            call.results = {var: var.name if var.named else None for var in variables_in(result)}
        for name in (*FLAGS, *frame.names.locals):
            cx.state.slots.pop((frame, name), None)
        for name in frame.names.may_be_unbound:
            cx.state.slots.pop(names.set_flag(frame, name), None)
    return result


def _definition(cx: Context, closure: Closure) -> source.Definition:
    code, scope = closure.code, closure.scope
    try:
        definition = source.find(code, scope if isinstance(scope, dict) else scope.source.example)
    except source.NoSource as error:
        place = Location(code.co_filename, code.co_firstlineno, code.co_name)
        chain = cx.chain() or ([] if cx.inputs.shared else running_chain())  # a call at run time adds its own
        raise Unsupported(error.args[0], [*chain, place], remedy=error.args[1]) from None
    if isinstance(definition.node, gast.AsyncFunctionDef):
        cx.unsupported("an async function", "Differentiate an ordinary function.")
    return definition


def _run_generator(cx: Context, body: Body, closure: Closure, arguments: tuple) -> None:
    consumer = cx.frame

    def hand_over(item: Any) -> Any:
        with cx.entered(consumer):
            return body(item)

    _run(cx, closure, dict(arguments), (), hand_over)


def run_manager(cx: Context, generator: Any, args: tuple, kwargs: dict, body: Body) -> None:
    """Run a generator as a context manager: an exception from `body` is raised at its `yield`."""
    while isinstance(generator, Bound):
        generator, args = generator.function, (generator.receiver, *args)
    closure = generator if isinstance(generator, Closure) else own_closure(cx, generator)
    _run_generator(cx, body, closure, tuple(bind_arguments(cx, closure, args, kwargs).items()))


def _generator(cx: Context, closure: Closure, values: dict[str, Any]) -> Any:
    definition = _definition(cx, closure)
    fused = None if definition.scope.must_pause else iteration.lazy(cx, _run_generator, closure, (*values.items(),))
    cells = dict(zip(closure.code.co_freevars, closure.cells, strict=True))
    return fused or generators.start(cx, definition, definition.node, closure.code, closure.scope, cells, values)


def _entered(cx: Context, closure: Closure, args: tuple, kwargs: dict, skeleton: tuple) -> Any:
    values = bind_arguments(cx, closure, args, kwargs)
    if _definition(cx, closure).scope.is_generator:
        return _generator(cx, closure, values)
    return _run(cx, closure, values, skeleton)


def _base_cases(definition: source.Definition) -> list:
    """The `if` statements at the head of a function that return, and do not recur."""
    node = definition.node
    if isinstance(node, gast.Lambda) or definition.scope.is_generator or definition.scope.captured:
        return []

    def is_base_case(each: Any) -> bool:
        if not (isinstance(each, gast.If) and always_exits(each.body)):
            return False
        parts = [part for root in (each.test, *each.body) for part in walk(root)]
        return not any(node.name in (getattr(part, "id", None), getattr(part, "attr", None)) for part in parts)

    body = node.body[1:] if gast.get_docstring(node) else node.body
    found = list(itertools.takewhile(is_base_case, body))
    return found[: next((k + 1 for k, each in enumerate(found) if each.orelse), None)]


def _recursive_call(cx: Context, closure: Closure, args: tuple, kwargs: dict) -> Any:
    """A call at run time. Its base cases are tested in line, since they are half of all calls in a tree."""
    call = functools.partial(foreign.at_runtime, cx, closure, args, kwargs)
    if isinstance(closure.scope, dict) or cx.regions or any(map(is_unknown, (*args, *kwargs.values()))):
        return call()
    mark, location, budget = cx.mark(), cx.builder.location, Budget(0)

    def rest(cases: list) -> None:
        if not cases:
            budget.end, budget.forbids_calls = MAX_OPERATIONS, False
            cx.builder.location = location
            return leave(cx, End.RETURN, call())
        announce(cx, cases[0])
        effects, test = cx.effects, condition(cx, cases[0].test)
        if cx.effects != effects:  # the call would make the test again
            raise OverBudget(budget)
        return branch(cx, test, lambda: run_block(cx, cases[0].body, ()), lambda: rest(cases[1:]))

    if cases := _base_cases(_definition(cx, closure)):
        try:
            with cx.budget(_BASE_CASES_BUDGET, forbids_calls=True) as budget:
                return _run(cx, closure, bind_arguments(cx, closure, args, kwargs), (), body=lambda: rest(cases))
        except (Unsupported, OverBudget) as obstacle:
            if isinstance(obstacle, OverBudget) and obstacle.args[0] is not budget:
                raise
            cx.rollback(mark)
    return call()


def _budget(cx: Context, closure: Closure, operands: tuple) -> contextlib.AbstractContextManager:
    """A call that needs no derivative is entered only while that is cheap, since all that it buys is types."""
    if not cx.is_lazy or may_vary(cx, (closure, *operands)):
        return contextlib.nullcontext()
    is_foreign = is_installed(closure.code.co_filename)
    return cx.budget(_INSTALLED_BUDGET if is_foreign else _OWN_BUDGET, forbids_calls=is_foreign)


def inline(cx: Context, closure: Closure, args: tuple, kwargs: dict) -> Any:
    skeleton = (
        *closure.cells,
        *(a for a in args if isinstance(a, (Compound, Ref)) and getattr(a, "has_attributes", True)),
    )
    if _recurses(cx, closure, skeleton, args):
        return _recursive_call(cx, closure, args, kwargs)
    if isinstance(closure.scope, dict) or all(frame.internal for frame in cx.stack):
        return _entered(cx, closure, args, kwargs, skeleton)
    is_blind = EVERYTHING in cx.state.changed or any(map(is_unknown, (*args, *kwargs.values())))
    if (
        cx.is_lazy
        and is_blind
        and is_installed(closure.code.co_filename)
        and not closure.code.co_flags & inspect.CO_GENERATOR
    ):
        return foreign.at_runtime(cx, closure, args, kwargs)  # with the actual types, most of its tests fold away
    mark, start, budget = cx.mark(), cx.inlined, None
    while True:
        try:
            with _budget(cx, closure, (*args, *kwargs.values())) as budget:
                return _entered(cx, closure, args, kwargs, skeleton)
        except Restart as restart:  # if the speculations were made within this call, only it is traced again
            if not restart.args or any(cx.speculated.get(each, start) <= start for each in restart.args):
                raise
            cx.failed.update(restart.args)
            for each in restart.args:
                del cx.speculated[each]
            cx.rollback(mark)
        except (Unsupported, OverBudget) as obstacle:
            if isinstance(obstacle, OverBudget) and obstacle.args[0] is not budget:
                raise
            # If its derivative is needed after all, that call is compiled, or refused, when it runs.
            cx.rollback(mark)
            return foreign.at_runtime(cx, closure, args, kwargs, is_followed=isinstance(obstacle, Unsupported))
