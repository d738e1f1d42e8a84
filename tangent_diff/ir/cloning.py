"""Copies functions, for passes that must leave the original as it is."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from .nodes import Carry, DerivativeName, Function, Loop, Merge, Node, Op, Read, Record, Var, map_operand, walk
from .primitive import Primitive

_PARAMETERS = Primitive("parameters", lambda: None, lambda py: None)


def clone(function: Function) -> Function:
    """A copy with new nodes and variables. Parameters and free variables are shared with the original."""
    renamed = {var: copy.copy(var) for node in walk(function.body) for var in (*node.results, *node.params)}

    def rename(var: Var) -> Var:
        return renamed.get(var, var)

    for var in renamed.values():
        var.became = None
        if type(name := var.name) is DerivativeName:
            var.name = DerivativeName(name.prefix, name[len(name.prefix) :], [rename(each.latest) for each in name.of])

    def duplicate(original: Node) -> Node:
        node = copy.copy(original)
        if isinstance(node, Op):
            node.results = map_operand(rename, node.results)
        elif isinstance(node, Loop):
            node.body, node.index = list(map(duplicate, node.body)), map_operand(rename, node.index)
            node.carries = [Carry(c.initial, rename(c.param), c.next, rename(c.result)) for c in node.carries]
            node.records = [Record(r.value, rename(r.tape)) for r in node.records]
            node.reads = [Read(r.tape, rename(r.param), r.is_forward) for r in node.reads]
        else:
            node.then, node.otherwise = list(map(duplicate, node.then)), list(map(duplicate, node.otherwise))
            node.merges = [Merge(m.then, m.otherwise, rename(m.result)) for m in node.merges]
        node.rewrite_entry(rename)
        node.rewrite_exit(rename)
        return node

    body = list(map(duplicate, function.body))
    return Function(body, map_operand(rename, function.result), list(function.params), function.name, function.shared)


def instantiate(template: Function, args: Iterable[Any]) -> Function:
    """A copy of a function's body with `args` substituted for its parameters."""
    function, values = clone(template), dict(zip(template.params, args, strict=True))
    for node in walk(function.body):
        node.rewrite_entry(lambda var: values.get(var, var))
        node.rewrite_exit(lambda var: values.get(var, var))
    return Function(function.body, map_operand(lambda var: values.get(var, var), function.result))


def detached(function: Function) -> Function:
    """A copy that shares no variable with the original."""
    found = clone(Function([Op(_PARAMETERS, (), function.params), *function.body], function.result))
    return Function(found.body[1:], found.result, found.body[0].results, function.name)
