"""Emits a function as a module, and compiles that very text."""

from __future__ import annotations

import ast
import itertools
import linecache
import textwrap
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..ir.cloning import clone
from ..ir.nodes import Function, Node, Op, Var, blocks, free_variables, operations, substitute
from ..ir.primitive import Primitive
from ..ir.types import Object, describe
from ..rules import arithmetic, creation, indexing, objects, shapes, steering
from ..runtime.errors import LOCATIONS, PARTS, Location, annotate
from ..transforms.checkpoints import is_marker
from ..transforms.optimise import run_passes
from .lifetimes import free_early
from .lowering import lower
from .namespace import Namespace
from .naming import choose_names
from .printing import Printer, Row, comment
from .watching import switch, watch
from .wrapping import wrapped

_SHAPE = Primitive("shape", lambda x: Object(tuple), lambda py, x: x.shape, hint="shape")
_TAKE_SHAPES = {shapes.reshaped, shapes.broadcast, shapes.unbroadcast, indexing.last_writes}
_TAKE_SHAPES |= {creation.zeros, creation.ones, creation.empty, creation.filled}
_COUNTER = itertools.count(1)
_NOTE, _EXCEPTION = "<note>", "<Exception>"  # globals that no name in the text can hide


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
    imports: list[str] = field(default_factory=list)
    large: dict[Var, bool] = field(default_factory=dict)  # the arrays to free early


Tuner = Callable[[Function, Namespace], Tuning]


def _whole_shape(arg: Any, lengths: dict[Var, tuple]) -> Var | None:
    """The array whose shape a tuple of lengths is."""
    array = next((lengths[part][0] for part in arg if part in lengths), None) if type(arg) is tuple else None
    if array is None or len(arg) != array.type.ndim or len(arg) < 2:
        return None
    pairs = enumerate(zip(arg, array.type.shape, strict=True))
    return array if all(lengths.get(part) == (array, k) or part == dim for k, (part, dim) in pairs) else None


def _polish(nodes: list[Node], replaced: dict[Var, Any]) -> None:
    """Rewrites that are right only once nothing will be differentiated again."""
    polished: list[Node] = []
    for node in nodes:
        for block in blocks(node):
            _polish(block, replaced)
        if is_marker(node) or (isinstance(node, Op) and node.primitive is objects.hold):
            continue
        if isinstance(node, Op) and node.primitive is steering.attach:
            pairs = zip(node.args[0], node.results, strict=True)
            polished += [
                Op(arithmetic.snapshot, (value,), [copy], node.location, node.derived) for value, copy in pairs
            ]
            continue
        if isinstance(node, Op) and node.primitive in (objects.recall, objects.recall_object):
            replaced[node.result] = node.args[0]
            continue
        if isinstance(node, Op) and node.primitive in (arithmetic.constant_copy, objects.remember):
            node.primitive = arithmetic.snapshot
        polished.append(node)
    nodes[:] = polished


def _name_shapes(nodes: list[Node], lengths: dict[Var, tuple]) -> None:
    """Write `x.shape` for the tuple of its lengths."""
    named: list[Node] = []
    for node in nodes:
        for block in blocks(node):
            _name_shapes(block, lengths)
        if isinstance(node, Op) and node.primitive is shapes.dimension:
            lengths[node.result] = node.args
        elif isinstance(node, Op) and (node.primitive in _TAKE_SHAPES or node.primitive.takes_shape):
            k = next(k for k, arg in enumerate(node.args) if type(arg) is tuple)
            if array := _whole_shape(node.args[k], lengths):
                named.append(Op(_SHAPE, (array,), [shape := Var(Object(tuple))], node.location, node.derived))
                node.args = (*node.args[:k], shape, *node.args[k + 1 :])
        named.append(node)
    nodes[:] = named


def _header(
    signature: str, captures: dict[str, Var], kinds: dict[Var, str], constants: dict, notes: list[str]
) -> list[str]:
    read = [f"{name}: {describe(var.type)} ({kinds[var]})" for name, var in captures.items()]
    read += [f"{key}: {type(value).__name__} (object)" for key, value in constants.items()]
    lines = [signature, *([f"Reads {', '.join(read)}"] if read else []), *notes]
    return [comment(part) for line in lines for part in textwrap.wrap(line, 98, subsequent_indent="    ")]


def emit(original: Function, kinds: dict[Var, str], tune: Tuner | None = None) -> Module:
    """`kinds` tells, for each input that is not a parameter, what it is to the user."""
    function, namespace = clone(original), Namespace()
    replaced: dict[Var, Any] = {}
    function.recomputes = any(op.primitive is objects.recall for op in operations(function.body))
    _polish(function.body, replaced)
    substitute(function, replaced)
    run_passes(function, ["dead_code", "copies"])
    captures = free_variables(function.body, function.result, function.params)
    inputs = {var: namespace.reserve(var.name or "value") for var in (*function.params, *captures)}
    name = namespace.reserve(function.name)
    tuning = tune(function, namespace) if tune and not switch.is_on else Tuning()
    _name_shapes(function.body, {})
    run_passes(function, ["dead_code"])
    if switch.is_on:
        watch(function, checks_result=not function.shared or function.name == "pullback")
    statements, twins = lower(function, namespace)
    names = choose_names(statements, twins, inputs, set(captures), namespace.taken)
    statements = free_early(statements, names, tuning.large) if tuning.large else statements
    body = Printer(names).block(statements, outermost=True)
    imports = namespace.import_lines(tuning.imports)
    signature = f"{name}({', '.join(f'{inputs[var]}: {describe(var.type)}' for var in function.params)})"
    named = {inputs[var]: var for var in captures}
    top = [*_header(signature, named, kinds, namespace.constants, tuning.notes), *imports, "", *[""] * bool(imports)]
    top += [line for text, _ in tuning.definitions.values() for line in (*text.splitlines(), "", "")]
    own = [Row(f"def {name}({', '.join(inputs[var] for var in function.params)}):"), *map(Row.indented, body)]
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
        PARTS: {k: r.parts for k, r in enumerate(rows, 1) if r.parts},
    }
    scope |= namespace.constants
    text.function = _compile(text, name, list(named), scope, notes=function.name == "pullback")
    scope |= {key: run for key, (_, run) in tuning.definitions.items()}
    return Module(text, text.function, captures)


def _noting(body: list[ast.stmt]) -> ast.stmt:
    """The body in a `try` that adds the user's line to an exception. For a pullback, which no derivative calls."""
    call = ast.Call(ast.Name(_NOTE, ast.Load()), [], [])
    handler = ast.ExceptHandler(ast.Name(_EXCEPTION, ast.Load()), None, [ast.Expr(call), ast.Raise()])
    for node in ast.walk(handler):
        ast.copy_location(node, body[-1])
    return ast.copy_location(ast.Try(body, [handler], [], []), body[0])


def _compile(text: str, name: str, captures: list[str], scope: dict[str, Any], notes: bool) -> Callable[..., Any]:
    """The text reads captures as globals. They differ from call to call, so here they become parameters."""
    filename = f"<generated {name} {next(_COUNTER)}>"  # line_profiler knows this prefix
    tree: Any = ast.parse(text)
    definition = tree.body[-1]
    definition.args.args += [ast.copy_location(ast.arg(capture), definition) for capture in captures]
    body = definition.body
    definition.body = [_noting(body)] if notes else body
    try:
        code = compile(tree, filename, "exec", dont_inherit=True)
    except SyntaxError:  # the loops nest as deeply as Python allows
        definition.body = body
        code = compile(tree, filename, "exec", dont_inherit=True)
    exec(code, scope)
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    weakref.finalize(scope[name], linecache.cache.pop, filename, None)
    return scope[name]
