"""Writes LLVM's text. Arithmetic is computed once, and in the outermost loop that has its operands."""

from __future__ import annotations

import contextlib
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..instructions import BOOL, INT

POINTER, BYTE, INT32 = np.dtype(object), np.dtype(np.uint8), np.dtype(np.int32)
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "&": "and", "|": "or", "^": "xor", "<<": "shl"}
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "|": 0, "<<": 0, ">>": 0}


@functools.cache
def type_text(dtype: np.dtype | None, lanes: int = 1) -> str:
    if dtype is None:
        return "void"
    if lanes > 1:
        return f"<{lanes} x {type_text(dtype)}>"
    return {"O": "ptr", "b": "i1", "f": "double" if dtype.itemsize == 8 else "float"}.get(
        dtype.kind, f"i{8 * dtype.itemsize}"
    )


def _suffix(dtype: np.dtype, lanes: int) -> str:
    name = "p0" if dtype.kind == "O" else f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_text(dtype)
    return f"v{lanes}{name}" if lanes > 1 else name


def _binary(symbol: str) -> tuple[Any, Any]:
    return (
        lambda self, other: self.code.arithmetic(symbol, self, other),
        lambda self, other: self.code.arithmetic(symbol, other, self),
    )


def _comparison(symbol: str) -> Any:
    return lambda self, other: self.code.compare(symbol, self, other)


class Value:
    """A number, a pointer or a vector of numbers. `scope` is None for a constant, and `low` is a lower bound."""

    __slots__ = ("code", "text", "dtype", "lanes", "scope", "low", "number")

    def __init__(self, code: Assembly, text: str, dtype: np.dtype, lanes: int, scope: Scope | None) -> None:
        self.code, self.text, self.dtype, self.lanes, self.scope = code, text, dtype, lanes, scope
        self.low: int | None = None
        self.number: Any = None

    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __and__, __rand__ = _binary("&")
    __or__, __ror__ = _binary("|")
    __xor__, __rxor__ = _binary("^")
    __lshift__, __rlshift__ = _binary("<<")
    __rshift__, __rrshift__ = _binary(">>")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, _PREDICATES)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("a number in machine code has no value yet")

    def __neg__(self) -> Value:
        return self.code.pure(self.dtype, "fneg {0.typed}", self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype == BOOL else -1)

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self) if self.dtype.kind == "f" else self.code.where(self < 0, -self, self)

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells its type."""
        return _suffix(self.dtype, self.lanes)

    def at_least(self, low: int | None) -> Value:
        if low is not None and (self.low is None or low > self.low):
            self.low = low
        return self

    def cast(self, dtype: np.dtype) -> Value:
        have, want, code = self.dtype, dtype, self.code
        if have == want or self.number is not None:
            return self if have == want else code.constant(self.number, want, self.lanes)
        if want == BOOL:
            return self != 0
        sign = "s" if "i" in (have.kind, want.kind if have.kind == "f" else "") else "u"
        if "O" in (have.kind, want.kind):
            name = "ptrtoint" if have.kind == "O" else "inttoptr"
        elif have.kind == "f":
            name = f"fpto{sign}i" if want.kind != "f" else "fpext" if want.itemsize == 8 else "fptrunc"
        elif want.kind == "f":
            name = f"{sign}itofp"
        elif have == BOOL or have.itemsize < want.itemsize:
            name = "sext" if sign == "s" else "zext"
        else:
            name = "trunc" if have.itemsize > want.itemsize else "bitcast"
        found = code.pure(want, f"{name} {{0.typed}} to {type_text(want, self.lanes)}", self)
        return code.pure(want, "freeze {0.typed}", found) if name.startswith("fpto") else found

    def view(self, dtype: np.dtype) -> Value:
        return self.code.pure(dtype, f"bitcast {{0.typed}} to {type_text(dtype, self.lanes)}", self)


@dataclass(eq=False)
class Scope:
    """A stretch of code. Those inside it join its lines once they are whole, so code can still go ahead of them."""

    procedure: Procedure
    parent: Scope | None
    runs: Any = None  # for a loop: whether its body runs. None if nothing may leave the scope
    lines: list[str] = field(default_factory=list)
    known: dict[str, Any] = field(default_factory=dict)
    checks: list[Value] = field(default_factory=list)  # those that have not been branched on yet

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0


class Procedure:
    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.stack: list[str] = []
        self.prologue = Scope(self, None)
        self.captured: dict[Value, Value] = {}  # {a value of the caller's: its copy here}
        self.environment: Any = None  # where the caller puts those
        self.slots: Any = None  # an array of the references that it releases at its end
        self.slot_count = 0

    def name(self) -> str:
        return f"%v{next(self.numbers)}"


class Assembly:
    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}  # {text without the name: name}
        self.declarations: dict[str, str] = {}
        self.scope: Scope = Procedure().prologue
        self.may_fuse = False  # a product and a sum may round once
        self.may_bail_out = False  # something other than an allocation is checked after the kernel's prologue

    # Values

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                number = float(dtype.type(number))
            text = f"0x{struct.unpack('<Q', struct.pack('<d', number))[0]:016X}"
        else:
            number = bool(number) if dtype == BOOL else int(number)
            text = "null" if dtype.kind == "O" else str(number).lower()
        found = Value(self, f"splat ({type_text(dtype)} {text})" if lanes > 1 else text, dtype, lanes, None)
        found.number, found.low = number, number if dtype.kind == "i" else None
        return found

    def numbers(self, numbers: Sequence[int], dtype: np.dtype = INT) -> Value:
        return Value(self, f"<{', '.join(f'{type_text(dtype)} {n}' for n in numbers)}>", dtype, len(numbers), None)

    def symbol(self, name: str, declaration: str = "external global i8") -> Value:
        self.declarations.setdefault(name, f"@{name} = {declaration}")
        return Value(self, f"@{name}", POINTER, 1, None)

    def value(self, operand: Any, dtype: np.dtype | None = None) -> Value:
        """The operand, as the current procedure sees it."""
        if type(operand) is not Value:
            return self.constant(operand, np.asarray(operand).dtype if dtype is None else dtype)
        procedure = self.scope.procedure
        if operand.scope is None or operand.scope.procedure is procedure:
            return operand
        if operand not in procedure.captured:
            with self.inside(procedure.prologue):
                place = procedure.environment + 8 * len(procedure.captured)
                procedure.captured[operand] = self.load(place, operand.dtype).at_least(operand.low)
        return procedure.captured[operand]

    def widened(self, operand: Any, lanes: int) -> Value:
        value = self.value(operand)
        if value.lanes == lanes or value.number is not None:
            return value if value.lanes == lanes else self.constant(value.number, value.dtype, lanes)
        kind = type_text(value.dtype, lanes)
        first = self.pure(value.dtype, f"insertelement {kind} poison, {{0.typed}}, i32 0", value, lanes=lanes)
        return self.shuffle([0] * lanes, first).at_least(value.low)

    def shuffle(self, places: Sequence[int], first: Value, second: Value | None = None) -> Value:
        order, other = self.numbers(places, INT32).typed, "{0.type} poison" if second is None else "{1.typed}"
        operands = [first] if second is None else [first, second]
        return self.pure(first.dtype, f"shufflevector {{0.typed}}, {other}, {order}", *operands, lanes=len(places))

    def lane(self, vector: Value, place: Any) -> Value:
        if vector.lanes == 1:
            return vector
        return self.pure(vector.dtype, "extractelement {0.typed}, {1.typed}", vector, place, lanes=1)

    def alike(self, *operands: Any) -> list[Value]:
        """The operands with one dtype and one width. Python's numbers take the dtype of the others."""
        values = [each for each in operands if type(each) is Value]
        dtype = values[0].dtype if values else np.result_type(*operands)
        lanes = max((each.lanes for each in values), default=1)
        found = [self.widened(self.value(each, dtype), lanes) for each in operands]
        assert all(each.dtype == dtype for each in found), [each.dtype for each in found]
        return found

    # Instructions

    def home(self, *operands: Any) -> Scope:
        """The outermost scope that has these values, and to which code may move from here."""
        scopes = [self.value(each).scope for each in operands if type(each) is Value]
        depth, scope = max((each.depth for each in scopes if each), default=0), self.scope
        while scope.depth > depth and scope.runs is not None and scope.parent is not None:
            scope = scope.parent
        return scope

    def pure(self, dtype: np.dtype, template: str, *operands: Any, lanes: int = 0) -> Value:
        """An instruction that is harmless on any operands."""
        values = [self.value(each) for each in operands]
        text, scope = template.format(*values), self.scope
        around: Scope | None = scope
        while around is not None:
            if (found := around.known.get(text)) is not None and found.dtype == dtype:
                return found
            around = around.parent
        scope = self.home(*values)
        found = scope.known[text] = Value(self, scope.procedure.name(), dtype, lanes or values[0].lanes, scope)
        scope.lines.append(f"{found.text} = {text}")
        return found

    def effect(self, dtype: np.dtype | None, template: str, *operands: Any, lanes: int = 1) -> Any:
        """An instruction that stays here, after the checks so far."""
        text, scope = template.format(*map(self.value, operands)), self.scope
        self._branch_on_checks(scope)
        found = None if dtype is None else Value(self, scope.procedure.name(), dtype, lanes, scope)
        scope.lines.append(text if found is None else f"{found.text} = {text}")
        return found

    def arithmetic(self, symbol: str, left: Any, right: Any) -> Any:
        if type(left) is Value and left.dtype.kind == "O":
            offset = self.value(right, INT)
            if offset.number == 0:
                return left
            return self.pure(POINTER, "getelementptr i8, {0.typed}, {1.typed}", left, offset, lanes=offset.lanes)
        a, b = self.alike(left, right)
        if a.dtype.kind == "f":
            flags = "contract " * (self.may_fuse and symbol != "/")
            return self.pure(a.dtype, f"f{_ARITHMETIC[symbol]} {flags}{{0.typed}}, {{1.text}}", a, b)
        if symbol in "+*&|" and a.number is not None:
            a, b = b, a
        if b.number is not None and (short := self._with_constant(symbol, a, b)) is not None:
            return short
        name = _ARITHMETIC.get(symbol) or ("ashr" if a.dtype.kind == "i" else "lshr")
        return self.pure(a.dtype, f"{name} {{0.typed}}, {{1.text}}", a, b)

    def _with_constant(self, symbol: str, a: Value, b: Value) -> Value | None:
        if b.number == (True if symbol == "&" and b.dtype == BOOL else _NEUTRAL.get(symbol)):
            return a
        if a.number is not None and symbol in "+-*":
            exact = {"+": a.number + b.number, "-": a.number - b.number, "*": a.number * b.number}[symbol]
            return self.constant(exact, a.dtype, a.lanes) if a.dtype == INT and abs(exact) < 1 << 63 else None
        is_absorbed = b.number == 0 if symbol in "*&" else symbol == "|" and b.number is True
        return b if is_absorbed else None

    def compare(self, symbol: str, left: Any, right: Any, is_unsigned: bool = False) -> Value:
        a, b = self.alike(left, right)
        name = _PREDICATES[symbol]
        if a.dtype.kind == "f":
            return self.pure(BOOL, f"fcmp {'u' if name == 'ne' else 'o'}{name} {{0.typed}}, {{1.text}}", a, b)
        if a.text == b.text or (a.number is not None and b.number is not None and not is_unsigned):
            return self.constant(getattr(int(a.number or 0), f"__{name}__")(int(b.number or 0)), BOOL, a.lanes)
        if (
            b.number is not None
            and a.low is not None
            and not is_unsigned
            and a.low >= b.number + (name in ("gt", "le"))
        ):
            if name not in ("eq", "ne"):
                return self.constant(name in ("gt", "ge"), BOOL, a.lanes)
        sign = "" if name in ("eq", "ne") else "s" if a.dtype.kind == "i" and not is_unsigned else "u"
        return self.pure(BOOL, f"icmp {sign}{name} {{0.typed}}, {{1.text}}", a, b)

    def where(self, condition: Any, then: Any, otherwise: Any) -> Value:
        test, (a, b) = self.value(condition, BOOL), self.alike(then, otherwise)
        if test.number is not None or a is b:
            return a if test.number else b
        a, b = (self.widened(each, max(test.lanes, a.lanes)) for each in (a, b))
        found = self.pure(a.dtype, "select {2.typed}, {0.typed}, {1.typed}", a, b, test)
        return found if a.low is None or b.low is None else found.at_least(min(a.low, b.low))

    def larger(self, left: Any, right: Any) -> Value:
        a, b = self.alike(left, right)
        if b.number is not None and a.low is not None and a.low >= b.number:
            return a
        return self.where(a > b, a, b).at_least(a.low).at_least(b.low)

    def smaller(self, left: Any, right: Any) -> Value:
        a, b = self.alike(left, right)
        return self.where(a < b, a, b)

    def call(self, name: str, dtype: np.dtype | None, *args: Any, is_pure: bool = False, lanes: int = 1) -> Any:
        values, result = list(map(self.value, args)), type_text(dtype, lanes)
        self.declarations.setdefault(name, f"declare {result} @{name}({', '.join(each.type for each in values)})")
        template = f"call {result} @{name}({', '.join(f'{{{k}.typed}}' for k in range(len(values)))})"
        if is_pure and dtype is not None:
            return self.pure(dtype, template, *values, lanes=lanes)
        return self.effect(dtype, template, *values, lanes=lanes)

    def intrinsic(self, name: str, *operands: Any) -> Value:
        args = self.alike(*operands)
        return self.call(f"llvm.{name}.{args[0].suffix}", args[0].dtype, *args, is_pure=True, lanes=args[0].lanes)

    def any(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        return self.call(f"llvm.vector.reduce.or.{mask.suffix}", BOOL, mask, is_pure=True)

    # Memory

    def load(self, address: Value, dtype: np.dtype, lanes: int = 1) -> Value:
        return self.effect(dtype, f"load {type_text(dtype, lanes)}, {{0.typed}}, align 1", address, lanes=lanes)

    def store(self, address: Value, value: Any) -> None:
        self.effect(None, "store {0.typed}, {1.typed}, align 1", value, address)

    def stack(self, size: Any) -> Value:
        """Room on the stack. `size` is in bytes, or a placeholder for a size that is known later."""
        procedure = self.scope.procedure
        procedure.stack.append(f"{(name := procedure.name())} = alloca [{size} x i8], align 16")
        return Value(self, name, POINTER, 1, procedure.prologue)

    def slots(self, count: int) -> Value:
        """Places for references, which start empty and are released at the procedure's end."""
        procedure = self.scope.procedure
        procedure.slot_count += count
        return procedure.slots + 8 * (procedure.slot_count - count)

    # Control

    def require(self, condition: Any, is_allocation: bool = False) -> None:
        """Bail out unless this holds. That is always safe, so a check may run early."""
        holds = self.value(condition, BOOL)
        if holds.number:
            return
        scope, home = self.scope, self.home(holds)
        while scope is not home and scope.depth > self.home(holds).depth and scope.parent is not None:
            holds, scope = holds | ~self.value(scope.runs, BOOL), scope.parent
        around: Scope | None = self.scope
        while around is not None and f"checked {holds.text}" not in around.known:
            around = around.parent
        if around is None:
            scope.known[f"checked {holds.text}"] = holds
            scope.checks.append(holds)
            self.may_bail_out |= not is_allocation and (scope.depth > 0 or scope.procedure.environment is not None)

    def _branch_on_checks(self, scope: Scope) -> None:
        if not scope.checks:
            return
        checks, scope.checks, procedure = scope.checks, [], scope.procedure
        holds = checks[0].text
        for other in checks[1:]:
            scope.lines.append(f"{(both := procedure.name())} = and i1 {holds}, {other.text}")
            holds = both
        passed, failure = procedure.name(), "%failed" if scope.parent else "%refused"
        scope.lines += [f"br i1 {holds}, label {passed}, label {failure}, !prof !0", f"{passed[1:]}:"]

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    def nested(self, runs: Any = None) -> Scope:
        return Scope(self.scope.procedure, self.scope, runs)

    def lines(self, scope: Scope) -> list[str]:
        self._branch_on_checks(scope)
        return scope.lines

    def _labels(self, count: int) -> list[str]:
        return [self.scope.procedure.name()[1:] for _ in range(count)]

    def _joined(self, sides: Sequence[Sequence[Value]], labels: Sequence[str], scope: Scope) -> tuple[list, list[str]]:
        """Phi nodes for values that come from these blocks."""
        found = [Value(self, scope.procedure.name(), each.dtype, each.lanes, scope) for each in sides[0]]
        return found, [_phi(value, [side[k] for side in sides], labels) for k, value in enumerate(found)]

    def join(self, condition: Any, scopes: Sequence[Scope], sides: Sequence[Sequence[Value]] = ((), ())) -> list[Value]:
        """Branch to one of two finished scopes, and merge their values."""
        (*starts, end), ends, test = self._labels(3), self._labels(2), self.value(condition, BOOL)
        lines = self.lines(self.scope)
        lines.append(f"br i1 {test.text}, label %{starts[0]}, label %{starts[1]}")
        for start, scope, last in zip(starts, scopes, ends, strict=True):
            lines += [f"{start}:", *self.lines(scope), f"br label %{last}", f"{last}:", f"br label %{end}"]
        found, phis = self._joined(sides, ends, self.scope)
        lines += [f"{end}:", *phis]
        return found

    def branch(self, condition: Any, *sides: Callable[[], Sequence[Any]]) -> list[Value]:
        scopes, values = [self.nested(), self.nested()], []
        for scope, side in zip(scopes, sides, strict=True):
            with self.inside(scope):
                values.append([self.value(each) for each in side()])
        return self.join(condition, scopes, values)

    @contextlib.contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        with self.inside(self.nested()) as scope:
            yield
        self.join(condition, [scope, self.nested()])

    def repeat(
        self, runs: Any, initial: Sequence[Any], body: Callable[[list[Value]], tuple], also: Sequence[Any] = ()
    ) -> list[Value]:
        """`body(values)` gives (whether to go on, the next values). It may add conditions of entry to `also`."""
        first, scope = [self.value(each) for each in initial], self.nested(self.value(runs, BOOL))
        params = [Value(self, scope.procedure.name(), each.dtype, each.lanes, scope) for each in first]
        with self.inside(scope):
            go_on, following = body(params)
            go_on, following = self.value(go_on, BOOL), list(map(self.value, following))
        enters = functools.reduce(lambda one, other: one & other, also, scope.runs)
        before, start, last, end = self._labels(4)
        found, phis = self._joined([first, following], [before, last], self.scope)
        lines = self.lines(self.scope)
        lines += [
            f"br label %{before}",
            f"{before}:",
            f"br i1 {enters.text}, label %{start}, label %{end}",
            f"{start}:",
        ]
        lines += [_phi(param, pair, (before, last)) for param, *pair in zip(params, first, following, strict=True)]
        lines += [*self.lines(scope), f"br label %{last}", f"{last}:"]
        lines += [f"br i1 {go_on.text}, label %{start}, label %{end}", f"{end}:", *phis]
        return found

    def count(self, stop: Any, body: Callable[[Value], Any], start: Any = 0, step: Any = 1) -> None:
        def turn(values: list[Value]) -> tuple:
            body(values[0])
            return values[0] + step < stop, [values[0] + step]

        self.repeat(self.value(start, INT) < stop, [start], turn)

    def leave(self, value: Any = None) -> None:
        """Return from the procedure."""
        self.effect(None, *(("ret void",) if value is None else ("ret {0.typed}", value)))
        self.scope.lines.append(f"{self._labels(1)[0]}:")

    # Procedures

    def begin(self, *dtypes: np.dtype) -> tuple[Procedure, list[Value]]:
        procedure = Procedure()
        with self.inside(procedure.prologue):
            procedure.slots = self.stack("<slots>")
        return procedure, [Value(self, f"%p{k}", dtype, 1, procedure.prologue) for k, dtype in enumerate(dtypes)]

    def define(self, name: str, dtype: Any, params: list[Value], procedure: Procedure, lines: list[str]) -> str:
        """Add a procedure to the module. One without a name is private, and equal ones are merged."""
        size = 8 * procedure.slot_count
        self.declarations.setdefault("llvm.memset.p0.i64", "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        clear = f"call void @llvm.memset.p0.i64({procedure.slots.typed}, i8 0, i64 {size}, i1 false)"
        body = "\n".join(["\n".join(procedure.stack).replace("<slots>", str(size)), clear, *lines, "unreachable"])
        head = f"{'internal ' * (not name)}{type_text(dtype)} @<name>({', '.join(each.typed for each in params)})"
        text = f"define {head} #0 {{\n{body}\n}}" + f" ; {name}" * bool(name)
        name = self.definitions.setdefault(text, name or f"part_{len(self.definitions)}")
        self.declarations[name] = ""
        return name

    def text(self) -> str:
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        functions = [text.replace("<name>", name, 1) for text, name in self.definitions.items()]
        ending = [f"attributes #0 = {{ {attributes} }}", '!0 = !{!"branch_weights", i32 10000, i32 1}']
        return "\n".join([*self.declarations.values(), *functions, *ending])


def _phi(result: Value, sources: Sequence[Value], labels: Sequence[str]) -> str:
    assert all(each.type == result.type for each in sources), [each.type for each in sources]
    pairs = ", ".join(f"[{each.text}, %{label}]" for each, label in zip(sources, labels, strict=True))
    return f"{result.text} = phi {result.type} {pairs}"
