"""The interpreter's working state, and the signals that steer it."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from ..ir.builder import Builder
from ..ir.nodes import Node, Var, variables
from ..ir.primitive import Effect, Primitive
from ..ir.types import Numeric, Object
from ..rules import objects
from ..rules.shapes import dimension, size
from ..runtime.errors import DifferentiationError, Location
from .inputs import Inputs
from .scopes import Scope
from .source import Definition
from .values import MISSING, Range, Ref, State, is_constant, parts_of, rebuild

MAX_OPERATIONS = 400_000


class Unsupported(DifferentiationError):
    """Code that cannot be differentiated, but can still run as written."""


class Declined(Exception):
    """A rule does not cover this call."""


class NeedsRuntime(Exception):
    """A rule needs a type or a value that only run time has."""


class Unreachable(Exception):
    """The path being traced has raised."""


class Unroll(Exception):
    """Trace this loop again, unrolled."""


class Restart(Exception):
    """A bet made at this place was lost: compile again without it."""


@dataclass(eq=False)
class Frame:
    code: CodeType
    definition: Definition
    names: Scope
    scope: Any
    cells: dict[str, Ref]
    caller: Location | None
    internal: bool  # this package's own code: its lines and names are not shown
    parent: Frame | None = None  # of a comprehension
    depth: int = 0  # how many run-time branches and loops enclose the call
    skeleton: tuple = ()
    statement: str = ""
    first_argument: Any = MISSING
    loops: list[Any] = field(default_factory=list)
    on_yield: Callable[[Any], Any] | None = None


@dataclass(eq=False)
class ActiveLoop:
    can_unroll: Callable[[], bool]
    owned: set[Var] = field(default_factory=set)


class Mark(NamedTuple):
    state: State
    nodes: list[Node]
    count: int


class Context(abc.ABC):
    def __init__(self, builder: Builder, inputs: Inputs, lost_bets: set) -> None:
        self.builder = builder
        self.inputs = inputs
        self.lost_bets = lost_bets
        self.state = State()
        self.stack: list[Frame] = []
        self.loops: list[ActiveLoop] = []
        self.depth = 0
        self.effects = 0
        self.recursive_inlinings = 0
        self.unrolled: set = set()
        self.opened: dict[int, tuple[tuple, Ref]] = {}  # input tuples, by the identity of their items
        self.python_scalars = False  # inside the rule of a `math` function

    @abc.abstractmethod
    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def apply(self, callee: Any, args: tuple, kwargs: dict[str, Any]) -> Any: ...

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        self.effects += primitive.effect not in (Effect.PURE, Effect.LOAD)
        if len(self.builder.definitions) > MAX_OPERATIONS:
            raise DifferentiationError(
                f"the function expands to more than {MAX_OPERATIONS:,} operations",
                self.chain(),
                remedy="Keep long data in arrays, and loop over those instead of over lists.",
            )
        try:
            return self.builder.emit(primitive, *args, type_=type_)
        except (TypeError, ValueError, IndexError) as error:
            raise Declined(str(error)) from error

    def length(self, array: Any, axis: int | None) -> Any:
        """The length of an axis, or the size."""
        result = self.emit(size, array) if axis is None else self.emit(dimension, array, axis)
        return result.type.length if isinstance(result.type.length, int) else result

    def mark(self) -> Mark:
        return Mark(self.state.copy(), self.builder.nodes, len(self.builder.nodes))

    def rollback(self, mark: Mark) -> None:
        self.state = mark.state.copy()
        del mark.nodes[mark.count :]

    @contextlib.contextmanager
    def entered(self, frame: Frame) -> Iterator[Frame]:
        location = self.builder.location
        self.stack.append(frame)
        try:
            yield frame
        finally:
            self.stack.pop()
            self.builder.location = location

    # Errors

    def locate(self, node: Any) -> None:
        frame = self.frame
        if not frame.internal:
            text = frame.definition.unit.lines[node.lineno - 1]
            end = node.end_col_offset if node.end_lineno == node.lineno else len(text.encode())
            code = frame.code
            self.builder.location = Location(
                code.co_filename, node.lineno, code.co_name, text, (node.col_offset, end), frame.statement, frame.caller
            )

    def chain(self) -> list[Location]:
        return self.builder.location.chain() if self.builder.location else []

    def unsupported(self, what: str, remedy: str) -> NoReturn:
        raise Unsupported(f"{what} cannot be differentiated", self.chain(), remedy=remedy)

    def throw(self, cls: type[Exception], *args: Any) -> NoReturn:
        """Python would raise here, so the emitted code does."""
        self.emit(objects.throw, self.emit(objects.observe, cls, args, {}, type_=Object(cls)), None)
        raise Unreachable

    # Values at compile time

    def _on_entry(self, value: Any) -> tuple[str, Any] | None:
        """How the guard can compute a value, and what it is for the example."""
        if not isinstance(value, Var):
            return self.inputs.guard.literal(value), value
        if value in self.inputs.known:
            return self.inputs.known[value]
        if not isinstance(value.type, Numeric) or value.type.ndim:
            return None
        if value.type.length is not None and (length := self.inputs.length(value.type.length)):
            return length
        op = self.builder.definitions.get(value)
        if op is None or op.primitive.evaluate is None:
            return None
        parts = [self._on_entry(arg) for arg in op.args]
        known = [part for part in parts if part]
        if len(known) < len(parts):
            return None
        try:
            example = op.primitive.evaluate(*(example for _, example in known))
        except (ArithmeticError, ValueError):
            return None
        guard = self.inputs.guard
        call = f"{guard.constant(op.primitive.evaluate)}({', '.join(text for text, _ in known)})"
        self.inputs.known[value] = guard.bind(call), example
        return self.inputs.known[value]

    def peek(self, value: Any) -> Any:
        """What a value is for the example, if the guard could test it. Otherwise MISSING."""
        inexact = isinstance(value, Var) and isinstance(value.type, Numeric) and value.type.inexact
        found = None if inexact else self._on_entry(value)
        return MISSING if found is None else found[1]

    def specialise(self, value: Any) -> Any:
        """The constant that a value is, under a guard if need be. MISSING if only run time knows."""
        if is_constant(value):
            return value
        if isinstance(value, Var):
            example = self.peek(value)
            if example is not MISSING:
                text = (self._on_entry(value) or ("",))[0]
                self.inputs.guard.require(f"{text} == {self.inputs.guard.literal(example)}")
            return example
        if isinstance(value, (tuple, list, slice, Range)):
            parts = [self.specialise(part) for part in (value if isinstance(value, list) else parts_of(value) or ())]
            if not any(part is MISSING for part in parts):
                return (
                    range(*parts)
                    if isinstance(value, Range)
                    else parts
                    if isinstance(value, list)
                    else rebuild(value, parts)
                )
        return MISSING

    def wish_constant(self, value: Any) -> Any:
        """As `specialise`, but unroll a loop if that is what it takes."""
        found = self.specialise(value) if not isinstance(value, list) else self.specialise(tuple(value))
        if found is MISSING and self.loops:
            pending, seen = variables(value), set()
            while pending:
                var = pending.pop()
                op = self.builder.definitions.get(var)
                if var not in seen and op is not None and op.primitive.evaluate is not None:
                    pending += variables(op.args)
                seen.add(var)
            for loop in self.loops:
                if loop.owned & seen and loop.can_unroll():
                    raise Unroll(loop)
        return list(found) if isinstance(value, list) and found is not MISSING else found
