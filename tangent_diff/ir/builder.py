"""Appends typed operations to a block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.errors import Location
from .nodes import Node, Op, Var, map_operand, type_of, variables
from .primitive import Aliasing, Effect, Primitive, RuleKind
from .types import Numeric, is_array_type

TO_DEVICE = Primitive(
    "to_device", lambda x: replace(x.type, device=True), lambda py, x: py.cupy.asarray(x), RuleKind.MEMORY
)
TO_HOST = Primitive(
    "to_host",
    lambda x: replace(x.type, device=False),
    lambda py, x: py.cupy.asnumpy(x) if is_array_type(x.type) else py.cupy.asnumpy(x)[()],
    RuleKind.MEMORY,
)
NOT_FOLDED: Any = object()


def on_device(var: Var) -> bool:
    return isinstance(var.type, Numeric) and var.type.device


def fold(primitive: Primitive, args: tuple) -> Any:
    """The constant that an operation on constants gives, or NOT_FOLDED."""
    if primitive.evaluate is None or Var in map(type, args) or variables(args):
        return NOT_FOLDED
    try:
        with np.errstate(all="raise"):
            value = primitive.evaluate(*args)
    except (ArithmeticError, ValueError, TypeError):
        return NOT_FOLDED  # it raises or warns when it runs, as in the user's code
    return NOT_FOLDED if isinstance(value, np.ndarray) else value


class Builder:
    def __init__(self, nodes: list[Node] | None = None, device: bool = False, derived: int = 0) -> None:
        self.nodes: list[Node] = [] if nodes is None else nodes
        self.device = device
        self.derived = derived
        self.location: Location | None = None
        self.definitions: dict[Var, Op] = {}

    @contextlib.contextmanager
    def into(self, nodes: list[Node]) -> Iterator[list[Node]]:
        outer, self.nodes = self.nodes, nodes
        try:
            yield nodes
        finally:
            self.nodes = outer

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        """Append an operation and return its result: a variable, a constant, a tuple of them or None."""
        constant = fold(primitive, args)
        if constant is not NOT_FOLDED:
            return constant
        if (
            self.device
            and primitive.effect in (Effect.PURE, Effect.WRITE)
            and primitive.aliasing is not Aliasing.ESCAPE
        ):
            args = self._gather(primitive, args)
        found = primitive.infer(*args) if type_ is None else type_
        if self.device and primitive.creates:
            found = replace(found, device=True)
        types = () if found is None else found if isinstance(found, tuple) else (found,)
        op = Op(primitive, args, [Var(each) for each in types], self.location, self.derived, isinstance(found, tuple))
        self.nodes.append(op)
        for result in op.results:
            self.definitions[result] = op
        return tuple(op.results) if isinstance(found, tuple) else op.result if types else None

    def _gather(self, primitive: Primitive, args: tuple) -> tuple:
        if primitive.effect is Effect.WRITE and not on_device(args[0]):
            return map_operand(lambda var: self.emit(TO_HOST, var) if on_device(var) else var, args)
        if primitive is TO_DEVICE or not (primitive.creates or any(map(on_device, variables(args)))):
            return args

        def upload(var: Var) -> Any:
            return self.emit(TO_DEVICE, var) if is_array_type(type_of(var)) and not on_device(var) else var

        return map_operand(upload, args)
