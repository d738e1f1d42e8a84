"""Evaluates expressions, and assigns to targets."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gast

from ... import runtime
from ...rules.python import builtin
from ...runtime.roles import Role
from ..calls import foreign
from ..context import Context, Frame
from ..flow import generators, iteration
from ..flow.control import Body, both, branch, negate, truth, variable
from ..objects import heap
from ..parsing import resumable, source
from ..parsing.scopes import names_in, scope_of
from ..values import MISSING, Closure, Lazy, Ref, TupleType, is_unknown
from . import names

BINARY = {
    gast.Add: "add",
    gast.Sub: "sub",
    gast.Mult: "mul",
    gast.Div: "truediv",
    gast.FloorDiv: "floordiv",
    gast.Mod: "mod",
    gast.Pow: "pow",
    gast.MatMult: "matmul",
    gast.BitAnd: "and",
    gast.BitOr: "or",
    gast.BitXor: "xor",
    gast.LShift: "lshift",
    gast.RShift: "rshift",
}
_COMPARISONS = {gast.Lt: "lt", gast.LtE: "le", gast.Gt: "gt", gast.GtE: "ge", gast.Eq: "eq", gast.NotEq: "ne"}
_UNARY = {gast.USub: operator.neg, gast.UAdd: operator.pos, gast.Invert: operator.invert, gast.Not: operator.not_}
_SHOWN_NAMES = ("jacobian", "unit")  # of this package's own variables
_HANDLERS: dict[type, Callable[[Context, Any], Any]] = {}


def _handles(*kinds: type) -> Callable[[Callable], Callable]:
    def register(handler: Callable) -> Callable:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def evaluate(cx: Context, node: Any) -> Any:
    if node is None or type(node) is gast.Constant:
        return node and node.value
    handler = _HANDLERS.get(type(node))
    if handler is None:
        cx.locate(node)
        cx.unsupported(f"a {type(node).__name__} expression", "Move it into a helper that needs no derivative.")
    return heap.opened(cx, handler(cx, node))


def condition(cx: Context, node: Any) -> Any:
    """The truth of an expression whose value is not wanted."""
    if not isinstance(node, gast.BoolOp):
        return truth(cx, evaluate(cx, node))

    def rest(values: list) -> Any:
        first = condition(cx, values[0])
        if len(values) == 1:
            return first
        if isinstance(node.op, gast.And):
            return both(cx, first, lambda: rest(values[1:]))
        return branch(cx, first, lambda: True, lambda: rest(values[1:]))

    return rest(node.values)


def _call_at(cx: Context, node: Any, callee: Any, *args: Any) -> Any:
    cx.locate(node)
    return cx.call(callee, *args)


def attribute_name(cx: Context, name: str) -> str:
    """Python renames `__private` inside a class."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    path = cx.frame.code.co_qualname.split(".")
    owners = [
        part for part, after in zip(path, path[1:], strict=False) if "<" not in part + after[:1] or after == "<lambda>"
    ]
    return f"_{owners[-1].lstrip('_')}{name}" if owners else name


@_handles(gast.Name)
def _name(cx: Context, node: Any) -> Any:
    return names.lookup(cx, node.id)


@_handles(gast.Attribute)
def _attribute(cx: Context, node: Any) -> Any:
    return _call_at(cx, node, getattr, evaluate(cx, node.value), attribute_name(cx, node.attr))


@_handles(gast.Subscript)
def _subscript(cx: Context, node: Any) -> Any:
    return _call_at(cx, node, operator.getitem, evaluate(cx, node.value), evaluate(cx, node.slice))


@_handles(gast.Slice)
def _slice(cx: Context, node: Any) -> Any:
    return slice(evaluate(cx, node.lower), evaluate(cx, node.upper), evaluate(cx, node.step))


@_handles(gast.BinOp)
def _binary(cx: Context, node: Any) -> Any:
    return _compare(cx, node, node.op, evaluate(cx, node.left), evaluate(cx, node.right))


@_handles(gast.UnaryOp)
def _unary(cx: Context, node: Any) -> Any:
    return _call_at(cx, node, _UNARY[type(node.op)], evaluate(cx, node.operand))


@_handles(gast.BoolOp)
def _boolean(cx: Context, node: Any) -> Any:
    def rest(values: list) -> Any:
        first = evaluate(cx, values[0])
        if len(values) == 1:
            return first
        sides = (lambda: rest(values[1:])), (lambda: first)
        return branch(cx, truth(cx, first), *(sides if isinstance(node.op, gast.And) else sides[::-1]))

    return rest(node.values)


def _compare(cx: Context, node: Any, op: Any, left: Any, right: Any) -> Any:
    name = BINARY.get(type(op)) or _COMPARISONS.get(type(op))
    if name:
        return _call_at(cx, node, getattr(operator, f"__{name}__"), left, right)
    is_identity = isinstance(op, (gast.Is, gast.IsNot))
    found = _call_at(cx, node, *((operator.is_, left, right) if is_identity else (operator.contains, right, left)))
    return negate(cx, truth(cx, found)) if isinstance(op, (gast.IsNot, gast.NotIn)) else found


@_handles(gast.Compare)
def _comparison(cx: Context, node: Any) -> Any:
    left = evaluate(cx, node.left)
    if type(node.ops[0]) in BINARY:  # a long chain that `source` has flattened
        for op, operand in zip(node.ops, node.comparators, strict=True):
            left = _compare(cx, node, op, left, evaluate(cx, operand))
        return left

    def rest(left: Any, k: int) -> Any:
        right = evaluate(cx, node.comparators[k])
        result = _compare(cx, node, node.ops[k], left, right)
        return result if k + 1 == len(node.ops) else both(cx, truth(cx, result), lambda: rest(right, k + 1))

    return rest(left, 0)


@_handles(gast.IfExp)
def _conditional(cx: Context, node: Any) -> Any:
    test = condition(cx, node.test)
    cx.locate(node)
    return branch(cx, test, lambda: evaluate(cx, node.body), lambda: evaluate(cx, node.orelse))


@_handles(gast.NamedExpr)
def _walrus(cx: Context, node: Any) -> Any:
    value = evaluate(cx, node.value)
    assign(cx, node.target, value)
    return value


def _groups(cx: Context, nodes: list) -> tuple[list, bool]:
    """(the values with `*` expanded, True), or (the iterables to chain, False) if some length is unknown."""
    groups: list[Any] = []
    for node in nodes:
        if not isinstance(node, gast.Starred):
            groups.append((evaluate(cx, node),))
            continue
        value = evaluate(cx, node.value)
        is_used_up = isinstance(value, Lazy) or (isinstance(value, Ref) and not value.is_sequence)
        value = cx.call(list, value) if is_used_up else value
        known = iteration.known_items(cx, value)
        groups.append(value if known is None else tuple(known))
    if all(isinstance(group, tuple) for group in groups):
        return [item for group in groups for item in group], True
    return groups, False


@_handles(gast.Tuple, gast.List)
def _display(cx: Context, node: Any) -> Any:
    values, expanded = _groups(cx, node.elts)
    if expanded:
        return tuple(values) if isinstance(node, gast.Tuple) else heap.new(cx, list, values)
    result = heap.new(cx, list, [])
    for group in values:
        cx.call(builtin.extend, result, group)
    return cx.call(tuple, result) if isinstance(node, gast.Tuple) else result


@_handles(gast.Set)
def _set(cx: Context, node: Any) -> Any:
    return _call_at(cx, node, set, _display(cx, node))


@_handles(gast.Dict)
def _dict(cx: Context, node: Any) -> Any:
    result = heap.new(cx, dict, {})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            cx.call(builtin.update, result, evaluate(cx, value))
        else:
            cx.call(operator.setitem, result, evaluate(cx, key), evaluate(cx, value))
    return result


@_handles(gast.JoinedStr)
def _fstring(cx: Context, node: Any) -> Any:
    parts = [
        part.value
        if isinstance(part, gast.Constant)
        else (
            evaluate(cx, part.value),
            chr(part.conversion) if part.conversion > 0 else "",
            evaluate(cx, part.format_spec) or "",
        )
        for part in node.values
    ]
    return foreign.text(cx, parts)


@_handles(gast.Call)
def _call(cx: Context, node: Any) -> Any:
    receiver = evaluate(cx, node.func.value) if isinstance(node.func, gast.Attribute) else MISSING
    prefix: tuple = ()
    if is_unknown(receiver):  # look the method up and call it in one step
        callee, prefix = runtime.call_method, (receiver, attribute_name(cx, node.func.attr))
    elif receiver is not MISSING:
        callee = _call_at(cx, node.func, getattr, receiver, attribute_name(cx, node.func.attr))
    else:
        callee = evaluate(cx, node.func)
    args, expanded = _groups(cx, node.args)
    kwargs: dict[str, Any] = {}
    mappings = []
    for keyword in node.keywords:
        value = evaluate(cx, keyword.value)
        if not keyword.arg and isinstance(value, Ref) and not issubclass(value.cls, dict):
            value = cx.call(dict, value)
        keys = [keyword.arg] if keyword.arg else heap.keys(cx, value) if isinstance(value, Ref) else None
        if keys is None:
            mappings.append(value)
        elif repeated := kwargs.keys() & keys:
            cx.throw(TypeError, f"got multiple values for keyword argument {repeated.pop()!r}")
        else:
            kwargs.update({key: value if keyword.arg else heap.read(cx, value, key) for key in keys})
    cx.locate(node)
    if expanded and not mappings:
        return cx.apply(callee, (*prefix, *args), kwargs)
    if (
        callee is zip
        and not expanded
        and len(args) == 1
        and {each.arg for each in node.keywords} <= {"strict"}
        and _is_lenient(cx, args[0], kwargs)
    ):
        return _transposed(cx, args[0], node is cx.frame.unpacked)
    groups = (prefix, tuple(args)) if expanded else (prefix, *args)
    return foreign.at_runtime(cx, runtime.apply, (callee, groups, (heap.new(cx, dict, kwargs), *mappings)), {})


def _is_lenient(cx: Context, rows: Any, keywords: dict) -> bool:
    """Whether `zip` cannot raise for the lengths of these rows."""
    is_even = isinstance(rows, Ref) and isinstance(heap.element_type(cx, rows), TupleType)
    return is_even or keywords.get("strict", False) is False


def _transposed(cx: Context, rows: Any, is_unpacked: bool) -> Any:
    row = heap.element_type(cx, rows) if isinstance(rows, Ref) else None
    if is_unpacked and isinstance(row, TupleType):
        return cx.call(builtin.unpacked_columns, rows, tuple(range(len(row.parts))))
    return cx.call(builtin.each, cx.call(list, cx.call(builtin.columns, rows)))  # zip takes the rows at once


@_handles(gast.Lambda)
def make_closure(cx: Context, node: Any) -> Closure:
    frame, arguments = cx.frame, node.args
    try:
        code = frame.definition.inner_code(frame.code, node)
    except source.NoSource as error:
        cx.locate(node)
        cx.unsupported("this function", error.args[1])
    source.inherit(code, frame.definition)
    defaults = tuple(evaluate(cx, default) for default in arguments.defaults)
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    keyword_defaults = tuple((name.id, evaluate(cx, default)) for name, default in pairs if default)
    cells = tuple(names.cell_of(cx, name) for name in code.co_freevars)
    return Closure(code, frame.scope, cells, defaults, keyword_defaults)


def _comprehend(cx: Context, node: Any, outer: Frame, first: Any, emit: Callable[[], Any]) -> None:
    frame = replace(outer, names=scope_of(node), cells={}, parent=outer, loops=[], pinned=[])
    names.open_cells(cx, frame)

    def level(k: int, iterable: Any) -> Any:
        generator = node.generators[k]
        if generator.is_async:
            cx.unsupported("an async comprehension", "Await the data before the function is called.")

        def proceed(tests: list) -> Any:
            if tests:
                return branch(cx, condition(cx, tests[0]), lambda: proceed(tests[1:]), lambda: True)
            return emit() if k + 1 == len(node.generators) else level(k + 1, evaluate(cx, node.generators[k + 1].iter))

        def body(item: Any) -> Any:
            with cx.entered(frame):
                assign(cx, generator.target, item)
                go_on = cx.state.slots[going] = proceed(generator.ifs)
                names.keep_only(cx, frame, {n for g in node.generators[:k] for n in names_in(g.target)})
            return go_on

        with variable(cx, "go_on", True) as going:
            iteration.for_each(cx, iterable, body, generator)
            return cx.state.slots[going]

    with cx.entered(frame):
        level(0, first)


@_handles(gast.ListComp, gast.SetComp, gast.DictComp)
def _comprehension(cx: Context, node: Any) -> Any:
    first = evaluate(cx, node.generators[0].iter)
    result = heap.new(cx, dict if isinstance(node, gast.DictComp) else list, ())

    def emit() -> bool:
        if isinstance(node, gast.DictComp):
            cx.call(operator.setitem, result, evaluate(cx, node.key), evaluate(cx, node.value))
        else:
            heap.append(cx, result, evaluate(cx, node.elt))
        return True

    cx.locate(node)
    _comprehend(cx, node, cx.frame, first, emit)
    return cx.call(set, result) if isinstance(node, gast.SetComp) else result


def _run_generator_expression(cx: Context, body: Body, node: Any, frame: Frame, first: Any) -> None:
    consumer = list(cx.stack)

    def emit() -> Any:
        item = evaluate(cx, node.elt)
        with cx.entered(consumer[-1]):
            return body(item)

    _comprehend(cx, node, frame, first, emit)


@_handles(gast.GeneratorExp)
def _generator_expression(cx: Context, node: Any) -> Any:
    frame, first = cx.frame, evaluate(cx, node.generators[0].iter)
    cx.locate(node)
    fused = iteration.lazy(cx, _run_generator_expression, node, frame, first, token=source.span(node))
    if fused is not None:
        return fused
    cells = {name: cell for name in names_in(node) if (cell := names.as_cell(cx, name)) is not None}
    return generators.start(cx, frame.definition, node, frame.code, frame.scope, cells, {resumable.FIRST: first})


def assign(cx: Context, target: Any, value: Any) -> None:
    if isinstance(target, gast.Name):
        if not cx.frame.internal or target.id in _SHOWN_NAMES or Role.KEEPS_NAMES in cx.role:
            names.label(value, target.id, shown=not cx.frame.internal and target.id != "_")
        names.bind(cx, target.id, value)
    elif isinstance(target, gast.Attribute):
        owner = evaluate(cx, target.value)
        names.label(value, target.attr, shown=not cx.frame.internal)
        _call_at(cx, target, setattr, owner, attribute_name(cx, target.attr), value)
    elif isinstance(target, gast.Subscript):
        _call_at(cx, target, operator.setitem, evaluate(cx, target.value), evaluate(cx, target.slice), value)
    else:
        star = next((k for k, part in enumerate(target.elts) if isinstance(part, gast.Starred)), None)
        items = iteration.unpack(cx, heap.opened(cx, value), len(target.elts), star)
        for part, item in zip(target.elts, items, strict=True):
            assign(cx, part.value if isinstance(part, gast.Starred) else part, item)
