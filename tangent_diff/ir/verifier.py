"""Checks the invariants that every pass must keep."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from .nodes import Function, Loop, Node, Op, Var, type_of, uses, variables, walk
from .primitive import Primitive, RuleKind
from .printer import show
from .types import Numeric, Tape, is_array_type


class InvalidIR(AssertionError):
    pass


@functools.cache
def _takes(primitive: Primitive, count: int) -> bool:
    try:
        primitive.signature.bind(*range(count))
    except TypeError:
        return False
    return not primitive.evaluate or not primitive.numeric or count == len(primitive.numeric)


def _fault(op: Op) -> str | None:
    if not _takes(op.primitive, len(op.args)):
        return "has the wrong number of operands"
    if op.primitive.derivative is RuleKind.ELEMENTWISE and is_array_type(have := op.result.type):
        if (want := op.primitive.infer(*op.args)).dtype != have.dtype:  # type: ignore[union-attr]
            return f"gives {want.dtype}, not the dtype of its result"
    return None


def fingerprint(function: Function) -> list:
    """Equal before and after a pass only if the pass has left the code as it was."""
    parts = [(node, getattr(node, "primitive", None), *node.results) for node in walk(function.body)]
    return [parts, uses(function.body), variables(function.result)]


def verify(function: Function, inputs: Iterable[Var]) -> None:
    """Each variable is defined once and used in scope, operations have their operands, and types agree."""
    visible = set(inputs)
    defined = set(visible)

    def fail(problem: str) -> None:
        raise InvalidIR(f"{problem} in\n{show(function)}")

    def use(operand: Any) -> None:
        for var in variables(operand):
            if var not in visible:
                fail(f"{var} is out of scope")

    def define(new: Sequence[Var]) -> None:
        for var in new:
            if var in defined:
                fail(f"{var} is defined twice")
            defined.add(var)
            visible.add(var)

    def check(nodes: list[Node], params: Sequence[Var], yields: Any) -> None:
        define(params)
        for node in nodes:
            use(node.entry_operands)
            for block, exits in zip(node.blocks, node.exit_operands, strict=True):
                check(block, node.params, exits)
            define(node.results)
            if isinstance(node, Op) and (problem := _fault(node)):
                fail(f"{node.primitive}{node.args} {problem}")
            iterated = [read.param for read in node.reads] if isinstance(node, Loop) else []
            for source, target in (pair for pair in node.transfers if pair[1] not in iterated):
                found = type_of(source)
                if isinstance(found, Numeric) and isinstance(target.type, Numeric) and found.ndim != target.type.ndim:
                    fail(f"{source} and {target} differ in rank")
                if is_array_type(found) and is_array_type(target.type) and found.dtype != target.type.dtype:  # type: ignore[union-attr]
                    fail(f"{source} and {target} differ in dtype")
            if isinstance(node, Loop) and not all(isinstance(r.tape.type, Tape) for r in node.records):
                fail("a loop records on something that is not a tape")
        use(yields)
        visible.difference_update(params, *(node.results for node in nodes))

    check(function.body, [], function.result)
