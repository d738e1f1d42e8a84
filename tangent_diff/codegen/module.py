"""Emits a function as a module's source, and compiles exactly that source."""

from __future__ import annotations

import ast
import copy
import itertools
import linecache
import textwrap
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..ir.cloning import instantiate
from ..ir.nodes import Function, Loop, Op, Var, free_variables, variables
from ..ir.primitive import Primitive
from ..ir.types import Object, describe
from ..rules.core import arithmetic, custom_rules, objects, shapes
from ..rules.core.custom_rules import is_marker
from ..runtime.errors import BACKWARD_LINES, LOCATIONS, PARTS, Location, annotate
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from ..transforms.split import spill
from .functions import callback_definition, definition, helper_definitions, subroutines_of
from .iterating import iterate_over_items, unpack_inputs
from .lowering import Lowered, lower
from .namespace import Namespace
from .naming import choose_names
from .printing import Row, comment
from .tapes import is_tape
from .watching import switch, watch
from .wrapping import wrapped

_SHAPE = Primitive("shape", lambda x: Object(tuple), lambda py, x: x.shape, hint="shape")
_MARKERS = [objects.enter, objects.hold, objects.recall, objects.recall_object, objects.remember]
_MARKERS += [custom_rules.attach, arithmetic.constant_copy]
_COUNTER = itertools.count(1)
_NOTE, _EXCEPTION = "<note>", "<Exception>"  # not identifiers, so no emitted name can shadow them


class Listing(str):
    """The text of a module, and what its lines and names stand for."""

    signature: str
    origins: dict[int, list[Location]]  # by line
    imports: dict[str, str]  # {module: its name here}
    constants: dict[str, Any]
    captures: dict[str, Var]
    function: Callable[..., Any]


@dataclass
class Module:
    text: Listing
    function: Callable[..., Any]  # takes the parameters, then `captures`
    captures: list[Var]


@dataclass
class Tuning:
    """What tuning adds to the module."""

    notes: list[str] = field(default_factory=list)
    definitions: dict[str, tuple[str, Callable[..., Any]]] = field(default_factory=dict)  # {name: (text, what runs)}
    large: dict[Var, bool] = field(default_factory=dict)  # the arrays to free early


Tuner = Callable[[Rewriter, Namespace], Tuning]


def _whole_shape(arg: Any, lengths: dict[Var, tuple]) -> Var | None:
    """The array `x`, if a tuple of lengths equals `x.shape`."""
    array = next((lengths[part][0] for part in arg if part in lengths), None) if type(arg) is tuple else None
    if array is None or len(arg) != array.type.ndim or len(arg) < 2:
        return None
    pairs = enumerate(zip(arg, array.type.shape, strict=True))
    return array if all(lengths.get(part) == (array, k) or part == dim for k, (part, dim) in pairs) else None


def _drop_markers(rw: Rewriter) -> None:
    """Remove the operations that matter only to differentiation. The function cannot be differentiated afterwards."""
    rw.function.recomputes = rw.has(objects.recall)
    for op in rw.walk() if rw.has(*_MARKERS) else ():
        if not isinstance(op, Op):
            continue
        if is_marker(op) or op.primitive is objects.hold:
            rw.put(op)
        elif op.primitive is custom_rules.attach:
            pairs = zip(op.args[0], op.results, strict=True)
            rw.put(op, *(Op(arithmetic.snapshot, (value,), [made], op.location, op.derived) for value, made in pairs))
        elif op.primitive in (objects.recall, objects.recall_object):
            rw.replace(op.result, op.args[0])
            rw.put(op)
        elif op.primitive in (arithmetic.constant_copy, objects.remember):
            rw.become(op, arithmetic.snapshot, *op.args)
    rw.commit()


def _name_shapes(rw: Rewriter) -> None:
    """Write `x.shape` for the tuple of its lengths."""
    lengths = {op.result: op.args for op in rw.ops if op.primitive is shapes.dimension}
    for op in rw.find(*(each for each in rw.primitives if each.takes_shape)) if lengths else ():
        k = next(k for k, arg in enumerate(op.args) if type(arg) is tuple)
        if array := _whole_shape(op.args[k], lengths):
            rw.become(op, op.primitive, *op.args[:k], rw.emit(_SHAPE, array), *op.args[k + 1 :])
    rw.commit()


def _header(
    signature: str, captures: dict[str, Var], kinds: dict[Var, str], constants: dict, notes: list[str]
) -> list[str]:
    read = [f"{name}: {describe(var.type)} ({kinds[var]})" for name, var in captures.items()]
    read += [f"{key}: {type(value).__name__} (object)" for key, value in constants.items()]
    lines = [signature, *([f"Reads {', '.join(read)}"] if read else []), *notes]
    return [comment(part) for line in lines for part in textwrap.wrap(line, 98, subsequent_indent="    ")]


def _lends_tapes(rw: Rewriter) -> bool:
    """Whether a tape that no kernel has taken passes between `vjp` and its pullback."""
    stored = variables([op.args for op in rw.ops if op.primitive is objects.new])
    lent = {var for var in stored if is_tape(var)} - {var for op in rw.ops for var in op.results}
    lent.difference_update(*(node.results for node in rw.every_node if isinstance(node, Loop) and node.is_rolled))
    return bool(lent) or any(op.primitive is objects.load and is_tape(op.result) for op in rw.ops)


def _lower(rw: Rewriter, namespace: Namespace, tune: Tuner | None) -> tuple[Lowered, Tuning]:
    tuning = tune(rw, namespace) if tune and not switch.is_on else Tuning()
    if _lends_tapes(rw):
        spill(rw.function.body)
        rw.changed()
        rw.commit()
    _name_shapes(rw)
    pipeline.tidy(rw, "dead_code")
    iterate_over_items(rw)
    pipeline.tidy(rw, "dead_code")
    unpack_inputs(rw)
    if switch.is_on:
        watch(function := rw.function, checks_result=not function.shared or function.name == "pullback")
        rw = Rewriter(function)
    return lower(rw, namespace), tuning


def _lower_callbacks(outer: Rewriter, namespace: Namespace, tune: Tuner | None, whole: Tuning) -> list[tuple]:
    """(name, parameters, code, large arrays) of each callback that the module uses, or that one of those uses."""
    found: list[tuple] = []
    while len(found) < len(namespace.callbacks):
        callback, name = list(namespace.callbacks.items())[len(found)]
        params = list(map(copy.copy, callback.function.params))
        code = instantiate(callback.function, params)
        first_call = outer.first_call and outer.first_call._replace(is_tested=False, is_callback=True)
        rw = Rewriter(Function(code.body, code.result, params, name), first_call)
        _drop_markers(rw)
        pipeline.run(rw, *[pipeline.Stage.SIMPLIFY] * (not callback.is_final))
        lowered, tuning = _lower(rw, namespace, None if callback.is_final else tune)
        whole.definitions |= tuning.definitions
        whole.notes += tuning.notes
        found.append((name, params, lowered, tuning.large))
    return found


def emit(rw: Rewriter, kinds: dict[Var, str], tune: Tuner | None = None) -> Module:
    """Emit and compile the function, consuming it. `kinds` describes each captured input for the header comment."""
    function, namespace = rw.function, Namespace()
    _drop_markers(rw)
    pipeline.tidy(rw, "dead_code copies")
    captures = free_variables(function.body, function.result, function.params)
    inputs = {var: namespace.reserve(var.name or "value") for var in (*function.params, *captures)}
    name = namespace.reserve(function.name)
    subroutines = dict.fromkeys(subroutines_of(function))
    for each in subroutines:
        stem = namespace.reserve_stem(each.function.name, "_forward", "_backward")
        each.names = f"{stem}_forward", f"{stem}_backward"
    lowered, tuning = _lower(rw, namespace, tune)
    for each in subroutines:
        _drop_markers(Rewriter(each.function))
    helpers = {each: _lower(Rewriter(each.function, rw.first_call), namespace, tune) for each in subroutines}
    callbacks = _lower_callbacks(rw, namespace, tune, tuning)
    names = choose_names(lowered.statements, lowered.twins, lowered.carried, inputs, set(captures), namespace.taken)
    shared = namespace.taken - {inputs[var] for var in function.params}
    own = [
        row for each, (code, tuned) in helpers.items() for row in helper_definitions(each, code, shared, tuned.large)
    ]
    own += [row for *parts, large in callbacks for row in callback_definition(*parts, shared, large)]  # type: ignore[call-arg]
    own += definition(name, function.params, lowered.statements, names | inputs, tuning.large)
    imports = namespace.import_lines()
    signature = f"{name}({', '.join(f'{inputs[var]}: {describe(var.type)}' for var in function.params)})"
    named = {inputs[var]: var for var in captures}
    top = [*_header(signature, named, kinds, namespace.constants, tuning.notes), *imports, "", *[""] * bool(imports)]
    top += [line for text, _ in tuning.definitions.values() for line in (*text.splitlines(), "", "")]
    rows = [
        *map(Row, top),
        *(Row(part, row.location, row.quoted, row.parts) for row in own for part in wrapped(row.text)),
    ]
    text = Listing("".join(f"{row.text}\n" for row in rows))
    text.signature, text.imports, text.constants, text.captures = (
        signature,
        namespace.imports,
        namespace.constants,
        named,
    )
    text.origins = {k: found for k, row in enumerate(rows, 1) if (found := [*filter(None, (row.location, row.quoted))])}
    scope: dict[str, Any] = {
        "__name__": "<derivative>",
        _NOTE: annotate,
        _EXCEPTION: Exception,
        LOCATIONS: {k: r.location for k, r in enumerate(rows, 1) if r.location},
        BACKWARD_LINES: {k for k, row in enumerate(rows, 1) if row.quoted},
        PARTS: {k: r.parts for k, r in enumerate(rows, 1) if r.parts},
    }
    scope |= namespace.constants
    text.function = _compile(text, name, list(named), scope, notes=function.name == "pullback")
    scope |= {key: run for key, (_, run) in tuning.definitions.items()}
    return Module(text, text.function, captures)


def _noting(body: list[ast.stmt]) -> ast.stmt:
    """Wrap the body in a `try` that annotates exceptions with the user's line. A pullback has no caller to do that."""
    call = ast.Call(ast.Name(_NOTE, ast.Load()), [], [])
    handler = ast.ExceptHandler(ast.Name(_EXCEPTION, ast.Load()), None, [ast.Expr(call), ast.Raise()])
    for node in ast.walk(handler):
        ast.copy_location(node, body[-1])
    return ast.copy_location(ast.Try(body, [handler], [], []), body[0])


def _compile(text: str, name: str, captures: list[str], scope: dict[str, Any], notes: bool) -> Callable[..., Any]:
    """Compile the text, turning captures from globals into parameters, since they differ from call to call."""
    filename = f"<generated {name} {next(_COUNTER)}>"  # line_profiler knows this prefix
    tree: Any = ast.parse(text)
    main = tree.body[-1]
    main.args.args += [ast.copy_location(ast.arg(capture), main) for capture in captures]
    body = main.body
    main.body = [_noting(body)] if notes else body
    try:
        code = compile(tree, filename, "exec", dont_inherit=True)
    except SyntaxError:  # the loops nest as deeply as Python allows
        main.body = body
        code = compile(tree, filename, "exec", dont_inherit=True)
    exec(code, scope)
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    weakref.finalize(scope[name], linecache.cache.pop, filename, None)
    return scope[name]
