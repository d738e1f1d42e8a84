"""The interpreter's working state, and the exceptions that control tracing."""

from __future__ import annotations

import abc
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..ir.builder import Builder
from ..ir.nodes import UNSET, Attempt, If, Node, Op, Var, type_of, variables
from ..ir.primitive import Aliasing, Effect, Primitive
from ..ir.subroutines import Call
from ..ir.types import INT, Kind, Numeric, Speculation, possible_types
from ..rules.core import arithmetic, creation, logic, objects, reductions
from ..rules.core.shapes import dimension, size
from ..rules.python import builtin
from ..runtime.errors import Location
from ..runtime.roles import Role, role_of
from .flow.guesses import guess_of, propagate
from .flow.raising import READS, Classes, fails_for_some_values, fewest, may_raise, meeting_lengths, overlap
from .inputs import Inputs
from .layers.runs import Rolling
from .lengths import Lengths
from .objects.identity import Identities
from .parsing.scopes import Scope
from .parsing.source import Definition
from .signals import Declined, NeedsRuntime, OverBudget, Raised, Restart, TooLarge, Unreachable, Unroll, Unsupported
from .values import MISSING, Access, Range, Ref, State, Thrown, is_constant, parts_of, rebuild

MAX_OPERATIONS = 200_000
MAX_LOOP_NESTING, MAX_NESTING = 12, 80  # after inlining
_EXACT = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative)
_EQUALITIES = (logic.equal, logic.not_equal, logic.truth, reductions.any_of, reductions.all_of, objects.has_key)
_CALLS = (objects.call, objects.query, objects.foreign, objects.observe)
_TESTS = (bool, operator.eq, operator.ne, np.array_equal, np.array_equiv, np.equal, np.not_equal)
_REPEATED_STEPS = 6  # the depth of arithmetic that the guard may recompute


@dataclass(eq=False)
class Budget:
    end: int  # in terms of `Context.spent`
    forbids_calls: bool = False  # a call at run time exceeds it too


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
    owner: str = ""  # as in a `Location`
    call: int | None = None
    first_argument: Any = MISSING
    unpacked: Any = None  # the expression that is being assigned to a tuple of targets
    loops: list[Any] = field(default_factory=list)
    is_installed: bool = False  # a package's code, most of which does not run or needs no derivative
    surprises: int = 0  # the context's count when the frame was entered
    on_yield: Callable[[Any], Any] | None = None
    pinned: list[frozenset[str]] = field(default_factory=list)  # variables that are live if an exception is raised
    may_fall_off: bool = False  # a `with` may swallow an exception, so the body may end without `return`


@dataclass(eq=False)
class ActiveLoop:
    can_unroll: Callable[[], bool]
    owned: set[Var] = field(default_factory=set)
    index: Var | None = None
    may_roll: bool = False  # it could become a loop over a run of layers or heads; see `layers.loops`
    trips: int = 0  # if it is one
    known: set = field(default_factory=set)  # the runs that exist ahead of it
    items: dict[tuple[Any, bool], Any] = field(default_factory=dict)  # {(run, whether it is reversed): its item}
    ahead: list[Node] = field(default_factory=list)  # what those need before the loop


@dataclass(eq=False)
class TryBody:
    """The body of a `try`."""

    classes: Classes  # what this and the enclosing regions catch
    owners: set[Any]  # of the slots that outlive an exception
    recovers: bool  # here or further out, the function may go on after an exception, and so be reversed

    @property
    def raised(self) -> tuple[Any, str]:
        return self, "<raised>"

    @property
    def error(self) -> tuple[Any, str]:
        return self, "<error>"


@dataclass(eq=False)
class Exit:
    """A branch with one side that has raised. Tracing continues in the other side until a join closes the branch."""

    node: If
    nodes: list[Node]  # of the side that has raised
    state: State  # on that side
    before: State
    outer: list[Node]
    site: Any
    effects: int


class Mark(NamedTuple):
    state: State
    nodes: list[Node]
    length: int
    exits: int


class Context(abc.ABC):
    layouts: Any  # a `Layouts`
    feedback: Any  # a `Feedback`
    is_alone = False  # a rule is being expanded outside any traced program

    def __init__(self, builder: Builder, inputs: Inputs, failed: set, jit: bool) -> None:
        self.builder = builder
        self.inputs = inputs
        self.failed = failed  # the speculations that earlier attempts have proved wrong
        self.jit = jit
        self.identities, self.lengths = Identities(inputs), Lengths(inputs)
        inputs.on_entry = self.on_entry
        self.rolling = Rolling({})
        self.state = State()
        self.stack: list[Frame] = []
        self.loops: list[ActiveLoop] = []
        self.joins: dict[Var, If] = {}  # the branch that each merged variable comes from
        self.sources: dict[Var, tuple] = {}  # {joined number whose class varies by path: its incoming values}
        self.once_run: dict[Var, Any] = {}  # {flag that each iteration of a loop sets: whether the loop runs}
        self.tainted: set[Var | Access] = set()  # memory that a derivative may have been put in
        self.constant_inputs: set[Access] = set()  # of a call at run time, by its caller's estimate
        self.counters: set[Var] = set()  # indices of loops that are never negative
        self.watches_errors = False  # NumPy's floating-point errors may raise here
        self.is_careful = False  # backward passes flag the elements that they reach
        self.is_exact = True  # no careful pass could improve on the lean ones so far
        self.is_quiet = False  # lean backward passes, like careful ones, must switch off NumPy's warnings themselves
        self.has_inner_results = False  # a derivative is part of the function's value
        self.first_step: Location | None = None  # the comparison or rounding that makes the gradient zero
        self.may_widen = False  # a Python number is typed as a narrow float, but NumPy may take it as float64
        self.is_mismatched = False  # the lengths of the example do not agree somewhere
        self.regions: list[TryBody] = []
        self.is_own_work = False  # the operations are the compiler's, and cannot fail
        self.exits: list[Exit] = []
        self.handling: list[Any] = []  # the exceptions whose handlers are running
        self.nesting = 0
        self.effects = 0
        self.transforming: list[Any] = []  # the derivatives and custom rules that are being expanded
        self.cleanups: list[Callable[[], Any]] = []  # to run before an uncaught exception propagates
        self.dropped: list[Op] = []  # removed from inner derivatives; the guard takes over their length checks
        self.inlined = self.recursive_inlinings = 0
        self.calls: list[Call] = []  # of the user's helpers, if the derivative keeps them as functions
        self.keeps_shape = False  # the program is a lean one, which a person may read
        self.is_lazy = False  # what is costly to compile may be left to run time
        self.surprises = 0  # calls at run time whose result has no known type, or that may have changed anything
        self.equalities: list[Any] = []  # the operands of tests for exact equality, not yet looked at
        self.budgets: list[Budget] = []
        self.side_costs: dict[Any, int] = {}
        self.speculated: dict[Speculation, int] = {}  # {that an iterator is fused: `inlined` at the time}
        self.unrolled: set = set()
        self.turns: list[int] = []  # of the unrolled loops around the code being traced
        self.observed: list[Ref] = []  # containers that came from run time, and so may be any other
        self.opened: dict[int, tuple[tuple, Ref]] = {}  # {id of an opened tuple: (that tuple, its input)}
        self.unchecked: list[Speculation] = []  # that an operation needs no derivative; its adjoint refutes them
        self.failure: tuple[Any, Location | None] = None, None  # the latest exception, and where it was raised
        self.python_scalars = False  # inside the rule of a `math` function

    @abc.abstractmethod
    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def apply(self, callee: Any, args: tuple, kwargs: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def apply_constant(self, callee: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Call a constant callable, ignoring any custom rule for it."""

    @abc.abstractmethod
    def note_write(self, target: Any, value: Any) -> None:
        """Keep the estimate of what varies up to date."""

    @abc.abstractmethod
    def apply_body(self, rule: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Inline the body of a rule."""

    @abc.abstractmethod
    def roll(self, indices: range, body: Callable[[Any], Any], token: Any, sequences: tuple = ()) -> bool:
        """Trace a loop over layers or heads as a loop. False, with nothing traced, if it has to be unrolled."""

    @property
    def may_roll(self) -> bool:
        """Whether the user's own code is being traced, for a derivative that keeps such loops."""
        return self.transforming == [self.rolling.owner] and bool(self.stack) and not self.frame.internal

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    @property
    def role(self) -> Role:
        """The role of the code being traced. User code has none."""
        return role_of(self.frame.scope["__name__"]) if self.stack and self.frame.internal else Role(0)

    @property
    def depth(self) -> int:
        """How many run-time branches and loops enclose the code being traced."""
        return self.nesting + sum(not isinstance(each.node.condition, Attempt) for each in self.exits)

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        self.check_limits()
        if primitive.effect is Effect.WRITE:
            self._require_writable(args[0])
        if primitive.effect in (Effect.WRITE, Effect.STORE) and not self.builder.derived:
            self.note_write(args[0], args[1:])
        if primitive is creation.filled:
            self._require_one_kind(args[0])
        if primitive is creation.assembled and args[1] is None and not self.builder.derived:
            self._require_narrow(args[0])
        self.lengths.before(primitive, args)
        nodes, count = self.builder.nodes, len(self.builder.nodes)
        try:
            result = self.builder.emit(primitive, *args, type_=type_)
        except (TypeError, ValueError, IndexError) as error:
            raise Declined(str(error)) from error
        self.lengths.after(primitive, args, result)
        if not self.builder.derived and len(nodes) > count and isinstance(op := nodes[-1], Op):
            propagate(op)
            op.is_test = bool(self.stack) and (not self.frame.internal or self.frame.scope is vars(builtin))
            if primitive in _EQUALITIES or primitive in _CALLS and any(args[0] is each for each in _TESTS):
                self.equalities.append((*variables(args),))
            if self.regions and overlap(may_raise(op), self.regions[-1].classes):
                self.try_last(op)
            elif not self.is_own_work and (self.builder.location is not None or self.inputs.shared):
                self._keep_errors(op)
        self.effects += primitive.effect not in (Effect.PURE, Effect.LOAD)
        return result

    def _keep_errors(self, op: Op) -> None:
        """Keep the errors that `op` may raise, even if its result turns out to be unused."""
        is_step_of_rule = bool(self.stack) and self.frame.internal
        op.may_fail = fails_for_some_values(op, self.builder.definitions.get, self.counters, is_step_of_rule)
        for pair in meeting_lengths(op):  # if `op` is dropped, the guard checks the pairs that agree
            first, second = map(self.inputs.length, pair)
            op.may_fail |= not (first and second and first[1] == second[1])
            self.is_mismatched |= bool(first and second and first[1] != second[1] and not self.depth)
        if self.watches_errors and op.primitive.effect is Effect.PURE and op.primitive.aliasing is Aliasing.FRESH:
            if op.results and any(getattr(var.type, "dtype", bool) != bool for var in op.results):  # noqa: E721
                self.builder.emit(objects.evaluated, op.result)

    def cannot_fail(self, value: Any) -> Any:
        """Mark the read that defines `value` as unable to fail, because its check is made elsewhere."""
        if isinstance(value, Var) and (op := self.builder.definitions.get(value)) and op.primitive in READS:
            op.may_fail = False
        return value

    def exactly(self, *values: Any) -> None:
        """The program observes the class of these numbers, so restart without any speculation on it."""
        speculations = [
            speculation
            for value in values
            if (guess := guess_of(value))
            for speculation in guess.speculations - self.failed
        ]
        if speculations and not self.builder.derived:
            raise Restart(*speculations)

    def _require_narrow(self, nested: Any) -> None:
        """Guard that input integers fit in int64. NumPy makes unsigned or object arrays of wider ones."""
        for part in nested if isinstance(nested, (list, tuple)) else ():
            self._require_narrow(part)
        is_given = type(nested) is int or (type_of(nested) == INT and nested in self.inputs.sources)
        if is_given and (found := self.on_entry(nested)):
            is_narrow = abs(found[1]) < 2**63
            if isinstance(nested, Var):
                self.inputs.guard.require(f"abs({found[0]}) {'<' if is_narrow else '>='} 2**63")
            if not is_narrow:
                raise NeedsRuntime

    def _require_one_kind(self, value: Any) -> None:
        if guess_of(value) and any(each.dtype.kind != value.type.dtype.kind for each in possible_types(value.type)):
            self.exactly(value)

    def _require_writable(self, array: Any) -> None:
        self._require_one_kind(array)  # an array of integers would round what it is given
        op = self.builder.definitions.get(array)
        while op is not None and op.primitive.aliasing is Aliasing.VIEW:
            op = self.builder.definitions.get(op.args[0])
        if op is not None and op.primitive in objects.READ_ONLY:
            self.unsupported(*objects.READ_ONLY[op.primitive])

    @property
    def room(self) -> int:
        """How many more operations and calls the size limit allows."""
        return MAX_OPERATIONS - self.spent

    @property
    def spent(self) -> int:
        return len(self.builder.definitions) + self.inlined

    @contextlib.contextmanager
    def budget(self, size: int, forbids_calls: bool = False) -> Iterator[Budget]:
        self.budgets.append(budget := Budget(self.spent + size, forbids_calls))
        try:
            yield budget
        finally:
            self.budgets.pop()

    def check_limits(self, coming: int = 0) -> None:
        for budget in self.budgets:
            if self.spent > budget.end:
                raise OverBudget(budget)
        if coming > self.room:
            problem = f"the function expands to more than {MAX_OPERATIONS:,} operations and calls"
            remedy = "Keep long data in arrays, and loop over those instead of over lists."
        elif len(self.loops) > MAX_LOOP_NESTING or self.nesting > MAX_NESTING:
            problem = f"more than {MAX_LOOP_NESTING} loops, or {MAX_NESTING} branches and loops, are nested here"
            remedy = "Merge some of the loops, or choose among the branches with an index into a table."
        else:
            return
        raise TooLarge(problem, self.chain()[-6:], remedy=remedy)

    def site(self, token: Any = None) -> tuple:
        """A key for the current place in the program that is the same in every compilation attempt."""
        return self.builder.location, tuple(frame.code for frame in self.stack), token

    def length(self, array: Any, axis: int | None) -> Any:
        """The length of an axis, or the size."""
        result = self.emit(size, array) if axis is None else self.emit(dimension, array, axis)
        return result.type.length if isinstance(result.type.length, int) else result

    def mark(self) -> Mark:
        return Mark(self.state.copy(), self.builder.nodes, len(self.builder.nodes), len(self.exits))

    def rollback(self, mark: Mark) -> None:
        self.state, self.builder.nodes = mark.state.copy(), mark.nodes
        del mark.nodes[mark.length :], self.exits[mark.exits :]

    @contextlib.contextmanager
    def entered(self, frame: Frame) -> Iterator[Frame]:
        location = self.builder.location
        self.stack.append(frame)
        try:
            yield frame
        except Exception as error:
            if error is not self.failure[0]:
                self.failure = error, self.builder.location
            raise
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
                code.co_filename,
                node.lineno,
                code.co_name.lstrip("."),
                text,
                (node.col_offset, end),
                frame.statement,
                frame.caller,
                owner=frame.owner,
                call=frame.call,
            )

    def chain(self) -> list[Location]:
        return self.builder.location.chain() if self.builder.location else []

    def chain_of(self, error: Exception) -> list[Location]:
        """The chain as it was before `error` unwound the frames."""
        location = self.failure[1] if error is self.failure[0] else None
        return location.chain() if location else self.chain()

    def unsupported(self, what: str, remedy: str) -> NoReturn:
        raise Unsupported(f"{what} cannot be differentiated", self.chain(), remedy=remedy)

    def throw(self, cls: type[Exception], *args: Any) -> NoReturn:
        """Python would raise here, so the emitted code does."""
        if self.regions and issubclass(cls, self.regions[-1].classes):
            raise Raised(self.leaving(Thrown(cls, args)))
        self.give_up(cls, None, args)

    def give_up(self, *operands: Any) -> NoReturn:
        """Emit a `raise` that nothing here catches."""
        cleanups, self.cleanups = self.cleanups, []
        try:
            with self.uncaught():
                for cleanup in reversed(cleanups):
                    cleanup()
        finally:
            self.cleanups = cleanups
        self.emit(objects.throw, *operands)
        raise Unreachable

    # Exceptions that are caught

    @contextlib.contextmanager
    def catching(self, classes: Classes, recovers: bool = True) -> Iterator[TryBody]:
        outer = self.regions[-1].classes if self.regions else ()
        owners = {*self.stack, *(owner for owner, _ in self.state.slots if not isinstance(owner, Frame))}
        recovers |= bool(self.regions) and self.regions[-1].recovers
        self.regions.append(region := TryBody(fewest(classes + outer), owners, recovers))
        self.state.slots.update({region.raised: False, region.error: UNSET})
        try:
            yield region
        finally:
            self.regions.pop()

    @contextlib.contextmanager
    def uncaught(self) -> Iterator[None]:
        """Trace operations of the compiler's own, which the user's `try` blocks do not catch."""
        outer = self.regions, self.is_own_work
        self.regions, self.is_own_work = [], True
        try:
            yield
        finally:
            self.regions, self.is_own_work = outer

    def leaving(self, error: Any) -> State:
        """The state in which an exception that is raised here reaches the innermost `try`."""

        def survives(owner: Any, name: str) -> bool:
            if not isinstance(owner, Frame) or not owner.pinned or name.startswith("<"):
                return owner in region.owners
            return owner in region.owners and (owner is not top or any(name in names for names in owner.pinned))

        region = self.regions[-1]
        top = next(frame for frame in reversed(self.stack) if frame in region.owners)
        slots = {slot: value for slot, value in self.state.slots.items() if survives(*slot)}
        return State(slots | {region.raised: True, region.error: error}, dict(self.state.heap), self.state.changed)

    def open_exit(self, node: If, raising: list[Node], state: State, before: State) -> None:
        """Append a branch whose side `raising` ends in `state`, and go on in its other side."""
        self.builder.nodes.append(node)
        self.exits.append(Exit(node, raising, state, before, self.builder.nodes, self.site(), self.effects))
        self.builder.nodes = node.otherwise if raising is node.then else node.then

    def try_last(self, op: Op) -> None:
        op.tried, region, last = True, self.regions[-1], self.exits[-1] if self.exits else None
        if last is not None and isinstance(last.node.condition, Attempt) and last.node.then is self.builder.nodes:
            state = self.leaving(last.state.slots.get(region.error))
            pairs: list[Any] = [(state.slots, last.state.slots), (state.heap, last.state.heap)]
            same = all(a.keys() == b.keys() and all(a[key] is b[key] for key in a) for a, b in pairs)
            if same and last.effects == self.effects and all(isinstance(node, Op) for node in last.node.then):
                return  # no effect since the last attempt, so one `try` serves both
        node = If(Attempt(region.classes), [self.builder.nodes.pop()], [], [], self.builder.location)
        with self.builder.into(node.otherwise):
            error = self.builder.emit(objects.caught)
        self.open_exit(node, node.otherwise, self.leaving(error), self.state.copy())

    # Values at compile time

    def on_entry(self, value: Any) -> tuple[str, Any] | None:
        """(the guard's expression for `value`, its example), or None if the guard cannot compute it."""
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
        parts = [self.on_entry(arg) for arg in op.args]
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

    def python_number_on_entry(self, value: Any, depth: int = 0) -> tuple[str, Any] | None:
        """As `on_entry`, but also for a few steps of arithmetic on differentiated Python numbers."""
        op = self.builder.definitions.get(value) if isinstance(value, Var) else None
        if (found := self.on_entry(value)) or op is None or depth > _REPEATED_STEPS:
            return found
        if op.primitive is arithmetic.identity:
            return self.python_number_on_entry(op.args[0], depth)
        if op.primitive not in _EXACT or op.primitive.evaluate is None or value.type.kind is not Kind.PYTHON:
            return None
        parts = [part for arg in op.args if (part := self.python_number_on_entry(arg, depth + 1))]
        if len(parts) < len(op.args):
            return None
        call = f"{self.inputs.guard.constant(op.primitive.evaluate)}({', '.join(text for text, _ in parts)})"
        return call, op.primitive.evaluate(*(example for _, example in parts))

    def peek(self, value: Any) -> Any:
        """The example of a non-float value that the guard can compute, or MISSING. Does not specialise on it."""
        inexact = isinstance(value, Var) and isinstance(value.type, Numeric) and value.type.inexact
        found = None if inexact else self.on_entry(value)
        return MISSING if found is None else found[1]

    def specialise(self, value: Any) -> Any:
        """`value` as a constant, adding a guard if needed. MISSING if only run time knows it."""
        if is_constant(value):
            return value
        if isinstance(value, Var):
            example = self.peek(value)
            if example is not MISSING:
                text = (self.on_entry(value) or ("",))[0]
                self.inputs.guard.require(f"{text} == {self.inputs.guard.literal(example)}")
            return example
        if isinstance(value, (tuple, list, slice, Range)):
            parts = [self.specialise(part) for part in (value if isinstance(value, list) else parts_of(value) or ())]
            if not any(part is MISSING for part in parts):
                make = list if isinstance(value, list) else functools.partial(rebuild, value)
                return range(*parts) if isinstance(value, Range) else make(parts)
        return MISSING

    def wish_constant(self, value: Any) -> Any:
        """As `specialise`, but unrolls an enclosing loop if that could make the value constant."""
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
