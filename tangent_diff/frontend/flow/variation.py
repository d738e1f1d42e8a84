"""Estimates, while tracing, whether a value depends on a differentiated argument.

The estimate only decides what is worth compiling. If it is too low, a derivative is refused, and never lost.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from ...ir.nodes import Var, variables
from ...ir.primitive import Aliasing, RuleKind
from ...ir.types import Numeric, Object, is_array_type
from ...runtime.calls import reach
from ...runtime.calls.channels import is_installed
from ..context import Context
from ..values import Access, Closure, Ref, parts_of

_MOST_VISITED = 400  # past this, a value is taken to vary


def _holders(source: Access) -> Iterator[Access]:
    found: Access | None = source
    while found is not None:
        yield found
        found = found.holder


def _package_of(source: Access) -> str | None:
    """The installed package through whose globals or classes an input is reached, if any."""
    root = [*_holders(source)][-1].example
    scope = vars(sys.modules.get(root.__module__, sys)) if isinstance(root, type) else root
    if _is_namespace(scope) and isinstance(file := scope.get("__file__"), str) and is_installed(file):
        return str(scope.get("__name__")).partition(".")[0]
    return None


def is_of_a_package(source: Access) -> bool:
    """Whether it is such an input, and so is taken for a constant."""
    return (name := _package_of(source)) is not None and name not in reach.packages.written


def _input_varies(cx: Context, source: Access) -> bool:
    holders = set(_holders(source))
    if not holders.isdisjoint(cx.tainted):
        return True
    return cx.inputs.shared and holders.isdisjoint(cx.constant_inputs) and not is_of_a_package(source)


def _sources(cx: Context, var: Var) -> list | None:
    """The values that `var` is made from, or None if it varies for all that is known."""
    if var.type == Object(str) or (isinstance(var.type, Numeric) and not var.type.inexact):
        return []
    if var in cx.identities.leaves or var in cx.tainted:
        return None
    if (source := cx.inputs.fetched.get(var)) is not None:
        return None if _input_varies(cx, source) else []
    if var in cx.joins:
        return next([merge.then, merge.otherwise] for merge in cx.joins[var].merges if merge.result is var)
    if (op := cx.builder.definitions.get(var)) is None:
        return None
    is_constant = op.primitive.derivative is RuleKind.ZERO and isinstance(var.type, Numeric)
    return [] if is_constant else variables(op.args)


def _held(cx: Context, ref: Ref) -> list | None:
    held = cx.state.heap.get(ref)
    if ref.rebindable is not None and ref.cls is dict:  # a module's globals
        return None if ref.source and cx.inputs.shared and not is_of_a_package(ref.source) else []
    if ref.source is not None:
        is_varied = _input_varies(cx, ref.source) or cx.identities.others(ref)
        return None if is_varied else [*(held.items.values() if held else ())]
    if held is not None and not held.complete and isinstance(held.element, Numeric) and not held.element.inexact:
        return []
    return None if held is None else [*held.items.values(), None if held.complete else held.real]


def may_vary(cx: Context, value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if not isinstance(value, (Var, Ref)):
            pending += parts_of(value) or ()
        elif value not in seen:
            seen.add(value)
            found = _sources(cx, value) if isinstance(value, Var) else _held(cx, value)
            if found is None or len(seen) > _MOST_VISITED:
                return True
            pending += found
    return False


def may_be_at_a_tie(cx: Context) -> bool:
    """Whether varied values may have been tested for equality. Finding a tie takes both sides of its branch."""
    while cx.equalities and not may_vary(cx, cx.equalities[-1]):
        cx.equalities.pop()
    return bool(cx.equalities)


def taint(cx: Context, value: Any, is_stored: bool = False) -> None:
    """Note that a derivative may now be in the memory that `value` leads to, and so in whatever holds that."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, Ref) and value.source is None:
            held = cx.state.heap.get(value)
            pending += [held.real] if held else ()
        elif isinstance(value, Var) and value not in cx.tainted:
            if is_array_type(value.type) or not isinstance(value.type, Numeric):
                cx.tainted.add(value)
                op = cx.builder.definitions.get(value)
                pending += variables(op.args) if op and op.primitive.aliasing is not Aliasing.FRESH else ()
        elif not isinstance(value, (Var, Ref, Closure)):
            pending += parts_of(value) or ()
        is_memory = isinstance(value, Var) and value in cx.tainted
        source = value.source if isinstance(value, Ref) else cx.inputs.fetched.get(value) if is_memory else None
        if source is not None:
            if is_stored and (name := _package_of(source)):
                reach.packages.may_hold_derivatives = True
                reach.packages.written.add(name)
            cx.tainted.update(each for each in _holders(source) if not _is_namespace(each.example))


def _is_namespace(value: Any) -> bool:
    return isinstance(value, type) or (type(value) is dict and "__builtins__" in value)
