"""Operations, branches and loops.

An operand is a `Var`, a Python constant, or a tuple, list, dict or slice of operands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from ..runtime.errors import Location
from .primitive import Primitive
from .types import Numeric, Type, type_of_value


@dataclass(eq=False, slots=True)
class Var:
    type: Type
    name: str | None = None
    named: bool = False  # the name is meaningful to the user, so the variable keeps its own statement
    optional: bool = False  # some paths leave it unset
    may_be_zero: bool = False  # a Python number that NumPy divides by, so zero must not raise
    path: tuple = ()  # for a part of an input: the name of the input, and the keys that lead to the part
    became: Var | None = None  # what a pass has put in its place

    def __repr__(self) -> str:
        return f"%{self.name or ''}.{id(self) % 9973}"

    @property
    def latest(self) -> Var:
        var = self
        while var.became is not None:
            var = var.became
        return var

    def give_way(self, value: Any) -> None:
        if type(value) is Var and value.latest is not self:
            self.became = value


class DerivativeName(str):
    """The name of a derivative. It stays tied to the variables that it is the derivative of, which are named last."""

    prefix: str
    of: list[Var]
    is_part = False  # it may be only one of the terms of that derivative

    def __new__(cls, prefix: str, base: str, of: Iterable[Var]) -> DerivativeName:
        name = super().__new__(cls, prefix + base)
        name.prefix, name.of = prefix, list(of)
        return name

    def __reduce__(self) -> tuple:
        return str, (str(self),)


class _Unset:
    def __repr__(self) -> str:
        return "unset"


UNSET: Any = _Unset()
UNUSED = "<unused>"  # the name of a result that is only there to be unpacked


@dataclass(eq=False, slots=True)
class Op:
    primitive: Primitive
    args: tuple
    results: list[Var]
    location: Location | None = None
    derived: int = 0  # the derivative order of its backward pass, or 0; the optimiser may reassociate if nonzero
    unpacks: bool = False  # its results come as a tuple, even if there is only one
    tried: bool = False  # an `Attempt` catches what it raises, so it is never dropped or rewritten
    may_fail: bool = False  # the function may raise here, so it runs even if its result is not needed
    is_test: bool = False  # a comparison here comes from the user's code, not from a rule

    blocks = params = exit_operands = transfers = ()  # only branches and loops have these

    @property
    def result(self) -> Var:
        return self.results[0]

    @property
    def entry_operands(self) -> Any:
        return self.args

    @property
    def chain(self) -> list[Location]:
        """The calls that lead to it, for an error message."""
        return self.location.chain() if self.location else []

    @property
    def axes(self) -> tuple[int, ...]:
        """The operand that its primitive calls `axes`, or the one called `axis` as a tuple."""
        positions = self.primitive.positions
        return self.args[positions["axes"]] if "axes" in positions else (self.args[positions["axis"]],)

    @property
    def keepdims(self) -> bool:
        return self.args[self.primitive.positions["keepdims"]]

    def rewrite_entry(self, function: Callable[[Var], Any]) -> None:
        self.args = map_operand(function, self.args)

    def rewrite_exit(self, function: Callable[[Var], Any]) -> None:
        pass


@dataclass(eq=False, slots=True)
class Merge:
    then: Any
    otherwise: Any
    result: Var


@dataclass(frozen=True, slots=True)
class Attempt:
    """A condition that holds unless a tried operation at the head of `then` raises one of `classes`.

    Only the last tried operation has an effect, so together they are atomic.
    """

    classes: tuple[type, ...]


@dataclass(eq=False, slots=True)
class If:
    condition: Any
    then: list[Node]
    otherwise: list[Node]
    merges: list[Merge]
    location: Location | None = None

    params = ()

    @property
    def blocks(self) -> tuple[list[Node], ...]:
        return self.then, self.otherwise

    @property
    def results(self) -> list[Var]:
        return [m.result for m in self.merges]

    @property
    def entry_operands(self) -> Any:
        return self.condition

    @property
    def exit_operands(self) -> tuple:
        return [m.then for m in self.merges], [m.otherwise for m in self.merges]

    @property
    def transfers(self) -> list[tuple[Any, Var]]:
        return [(source, m.result) for m in self.merges for source in (m.then, m.otherwise)]

    def rewrite_entry(self, function: Callable[[Var], Any]) -> None:
        self.condition = map_operand(function, self.condition)

    def rewrite_exit(self, function: Callable[[Var], Any]) -> None:
        for merge in self.merges:
            merge.then, merge.otherwise = map_operand(function, (merge.then, merge.otherwise))


@dataclass(eq=False, slots=True)
class Carry:
    initial: Any
    param: Var
    next: Any
    result: Var


@dataclass(eq=False, slots=True)
class Record:
    """Each iteration appends `value` to `tape`."""

    value: Any
    tape: Var


@dataclass(eq=False, slots=True)
class Read:
    """Each iteration gets one entry of `tape`, from the last to the first."""

    tape: Any
    param: Any  # a variable; a tuple of them once tapes are packed for printing
    is_forward: bool = False  # only for printing: `tape` is any iterable, which is read in order


@dataclass(eq=False, slots=True)
class Loop:
    """Runs if `enter`, and again while `go_on`, until its range or its tapes are used up."""

    body: list[Node] = field(default_factory=list)
    bounds: tuple[Any, Any, Any] | None = None
    index: Var | None = None
    backward: bool = False
    enter: Any = True
    go_on: Any = True
    carries: list[Carry] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    location: Location | None = None
    is_rolled: bool = False  # it goes over layers or heads, and its code should not depend on their number

    @property
    def blocks(self) -> tuple[list[Node], ...]:
        return (self.body,)

    @property
    def params(self) -> list[Var]:
        return variables([self.index, *(c.param for c in self.carries), *(r.param for r in self.reads)])

    @property
    def results(self) -> list[Var]:
        return [*(c.result for c in self.carries), *(r.tape for r in self.records)]

    @property
    def entry_operands(self) -> Any:
        """What a node reads before any of its blocks runs."""
        return self.bounds, self.enter, [c.initial for c in self.carries], [r.tape for r in self.reads]

    @property
    def exit_operands(self) -> tuple:
        """What each of a node's blocks yields."""
        return ((self.go_on, [c.next for c in self.carries], [r.value for r in self.records]),)

    @property
    def transfers(self) -> list[tuple[Any, Var]]:
        """(source, target) for each value that a node hands from one variable to another."""
        found = [(source, to) for c in self.carries for source in (c.initial, c.next) for to in (c.param, c.result)]
        return found + [(r.value, r.tape) for r in self.records] + [(r.tape, r.param) for r in self.reads]

    def rewrite_entry(self, function: Callable[[Var], Any]) -> None:
        self.bounds, self.enter = map_operand(function, (self.bounds, self.enter))
        for carry in self.carries:
            carry.initial = map_operand(function, carry.initial)
        for read in self.reads:
            read.tape = map_operand(function, read.tape)

    def rewrite_exit(self, function: Callable[[Var], Any]) -> None:
        self.go_on = map_operand(function, self.go_on)
        for carry in self.carries:
            carry.next = map_operand(function, carry.next)
        for record in self.records:
            record.value = map_operand(function, record.value)


Node = Op | If | Loop
_NESTED = frozenset((tuple, list, dict, slice))


@dataclass(eq=False)
class Function:
    """A block of code. Variables that it uses and does not define are its inputs."""

    body: list[Node]
    result: Any
    params: list[Var] = field(default_factory=list)
    name: str = ""
    shared: bool = False  # called from other emitted code, so any memory in or out has escaped
    recomputes: bool = False  # checkpoints have been expanded into duplicate operations, which must not be merged


def one_sided(value: Any, result: Var, is_then: bool) -> Merge:
    """A merge for a value that only one side of a branch defines."""
    return Merge(value, UNSET, result) if is_then else Merge(UNSET, value, result)


def is_op(node: Node | None, *primitives: Primitive) -> TypeGuard[Op]:
    return type(node) is Op and node.primitive in primitives


def type_of(operand: Any) -> Type:
    return operand.type if isinstance(operand, Var) else type_of_value(operand)


def numeric_type(operand: Any) -> Numeric:
    found = type_of(operand)
    if not isinstance(found, Numeric):
        raise TypeError(f"expected a number or an array, got {getattr(found, 'cls', None) or 'an object'}")
    return found


def variables(operand: Any) -> list[Var]:
    kind = type(operand)
    if kind is Var:
        return [operand]
    if kind not in _NESTED:
        return []
    found = []
    for part in (
        operand.values() if kind is dict else (operand.start, operand.stop, operand.step) if kind is slice else operand
    ):
        if (kind := type(part)) is Var:
            found.append(part)
        elif kind in _NESTED:
            found += variables(part)
    return found


def map_operand(function: Callable[[Var], Any], operand: Any) -> Any:
    kind = type(operand)
    if kind is Var:
        return function(operand)
    if kind is tuple or kind is list:
        return kind([function(part) if type(part) is Var else map_operand(function, part) for part in operand])
    if kind is dict:
        return {key: map_operand(function, part) for key, part in operand.items()}
    if kind is slice:
        return slice(*map_operand(function, (operand.start, operand.stop, operand.step)))
    return operand


def walk(nodes: list[Node]) -> list[Node]:
    found: list[Node] = []
    for node in nodes:
        found.append(node)
        if type(node) is If:
            found += walk(node.then) + walk(node.otherwise)
        elif type(node) is Loop:
            found += walk(node.body)
    return found


def operations(nodes: list[Node]) -> list[Op]:
    return [node for node in walk(nodes) if type(node) is Op]


def uses(nodes: list[Node]) -> list[Var]:
    return variables([n.args if type(n) is Op else (n.entry_operands, n.exit_operands) for n in walk(nodes)])


def free_variables(nodes: list[Node], yields: Any = (), params: Iterable[Var] = ()) -> list[Var]:
    """What a block, and the operands that it yields, use from outside."""
    defined = {var for node in walk(nodes) for var in (*node.results, *node.params)}.union(params)
    return [var for var in dict.fromkeys([*uses(nodes), *variables(yields)]) if var not in defined]


def substitute(function: Function, replacements: dict[Var, Any]) -> None:
    def final(var: Var) -> Any:
        found: Any = var
        while type(found) is Var and found in replacements:
            found = replacements[found]
        return found

    for var, value in replacements.items():
        var.give_way(value)
    if replacements:
        for node in walk(function.body):
            node.rewrite_entry(final)
            node.rewrite_exit(final)
        function.result = map_operand(final, function.result)
