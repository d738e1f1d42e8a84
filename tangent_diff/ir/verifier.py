"""Checks the invariants that every pass must keep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .nodes import (
    Function,
    Loop,
    Node,
    Var,
    block_params,
    blocks,
    entry_operands,
    exit_operands,
    results,
    transfers,
    type_of,
    variables,
)
from .printer import show
from .types import Numeric, Tape


class InvalidIR(AssertionError):
    pass


def verify(function: Function, inputs: Iterable[Var]) -> None:
    """Each variable is defined once and used in scope, and ranks agree across branches and loops."""
    visible = set(inputs)
    defined = set(visible)

    def fail(problem: str) -> None:
        raise InvalidIR(f"{problem} in\n{show(function)}")

    def use(operand: Any) -> None:
        for var in variables(operand):
            if var not in visible:
                fail(f"{var} is out of scope")

    def define(new: list[Var]) -> None:
        for var in new:
            if var in defined:
                fail(f"{var} is defined twice")
            defined.add(var)
            visible.add(var)

    def check(nodes: list[Node], params: list[Var], yields: Any) -> None:
        define(params)
        for node in nodes:
            use(entry_operands(node))
            for block, exits in zip(blocks(node), exit_operands(node), strict=True):
                check(block, block_params(node), exits)
            define(results(node))
            for source, target in transfers(node):
                found = type_of(source)
                if isinstance(found, Numeric) and isinstance(target.type, Numeric) and found.ndim != target.type.ndim:
                    fail(f"{source} and {target} differ in rank")
            if isinstance(node, Loop) and not all(isinstance(r.tape.type, Tape) for r in node.records):
                fail("a loop records on something that is not a tape")
        use(yields)
        visible.difference_update(params, *map(results, nodes))

    check(function.body, [], function.result)
