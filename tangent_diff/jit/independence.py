"""Tests whether the iterations of a kernel's loop can run in any order, or at once."""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from ..analysis.aliases import Aliases, closure
from ..analysis.sizes import shape_of
from ..ir.nodes import Carry, Loop, Node, Op, Var, operations, uses, variables, walk
from ..ir.types import INT as PYTHON_INT
from ..ir.types import Numeric
from ..rules.core import indexing, shapes
from .instructions import (
    BOOL,
    CALLBACKS,
    INT,
    Instructions,
    Schedule,
    compute,
    disjoint,
    dtype_of,
    is_instruction,
    load,
    scalar,
    store,
)

_ASSOCIATIVE = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or")
_MOST_GUARDS = 24


class _Dependent(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _Dependent


class Access(NamedTuple):
    op: Op
    array: Var  # the one that it is made through, once the views inside the loop are undone
    parts: tuple  # of its index; None for an axis of which it may touch any element

    @property
    def adds(self) -> bool:
        return self.op.primitive is store and self.op.args[4]


class LoopBody:
    """What a loop's body defines and accesses."""

    def __init__(self, loop: Loop, aliases: Aliases) -> None:
        self.loop, self._aliases, self.may_overlap = loop, aliases, aliases.may_overlap
        self._inner = {var for node in walk([loop]) for var in (*node.params, *node.results)}
        self._forms: dict[Var, Counter | None] = {}
        ops = [op for op in operations(loop.body) if op.primitive in (load, store)]
        accesses = [self._access(op, *op.args[:2]) for op in ops]
        self.accesses = [each for each in accesses if not closure([each.array], aliases.parents) <= self._inner]

    def _access(self, op: Op, array: Var, index: tuple) -> Access:
        made = self._aliases.definition.get(array) if array in self._inner else None
        if made is not None and made.primitive is shapes.transposed:
            return self._access(op, made.args[0], tuple(index[made.args[1].index(k)] for k in range(len(index))))
        if made is None or made.primitive is not indexing.view:
            return Access(op, array, index)
        parts, whole = iter(index), []
        for part in made.args[1]:
            own = next(parts) if part is None or isinstance(part, slice) else part
            whole += [] if part is None else [own if not isinstance(part, slice) or part == slice(None) else None]
        return self._access(op, made.args[0], tuple(whole))

    def is_outside(self, array: Var) -> bool:
        return array not in self._inner

    def form(self, operand: Any) -> Counter | None:
        """An integer as a sum of multiples of the loop's index, of 1, and of terms that the loop does not change."""
        if not isinstance(operand, Var):
            return None if operand is None else Counter({1: int(operand)})
        if operand is self.loop.index or operand not in self._inner:
            return Counter({operand: 1})
        if operand not in self._forms:
            self._forms[operand] = self._computed(self._aliases.definition.get(operand))
        return self._forms[operand]

    def _computed(self, op: Op | None) -> Counter | None:
        if op is not None and op.primitive is shapes.dimension and self.is_outside(op.args[0]):
            return Counter({op.args: 1})
        if op is None or op.primitive is not compute or any(dtype_of(arg) != INT for arg in op.args[1:]):
            return None
        name, forms = op.args[0], [found for arg in op.args[1:] if (found := self.form(arg)) is not None]
        if len(forms) < len(op.args) - 1:
            return None
        if name in ("add", "subtract"):
            total = Counter(forms[0])
            (total.update if name == "add" else total.subtract)(forms[1])
            return total
        for one, other in itertools.permutations(forms) if name == "multiply" else ():
            if one.keys() == {1}:
                return Counter({term: count * one[1] for term, count in other.items()})
        return None if any(form[self.loop.index] for form in forms) else Counter({(name, *map(_key, forms)): 1})

    def is_invariant(self, operand: Any) -> bool:
        return (form := self.form(operand)) is not None and not form[self.loop.index]

    def ahead(self, code: Instructions, operand: Any, index: Any = 0) -> Any:
        """Compute an integer before the loop, for this value of its index. In an invariant, that cancels."""
        if not isinstance(operand, Var) or operand not in self._inner:
            return operand
        if operand is self.loop.index:
            return code.cast(index, INT)
        op = self._aliases.definition[operand]
        return code.emit(op.primitive, *(self.ahead(code, arg, index) for arg in op.args), type_=operand.type)


def _key(form: Counter) -> Hashable:
    return frozenset(pair for pair in form.items() if pair[1])


def _reduction(loop: Loop, carry: Carry) -> str:
    """The instruction, if each iteration only combines the carried value with others."""
    _require(isinstance(carry.param.type, Numeric) and not shape_of(carry.param))
    nodes, web, names = walk(loop.body), {carry.param}, set()

    def is_in(operand: Any) -> bool:
        return isinstance(operand, Var) and operand in web

    for _ in range(2):  # the second round sees what inner loops carry
        for node in nodes:
            web.update(target for source, target in node.transfers if is_in(source))
            if isinstance(node, Op) and any(map(is_in, node.args)):
                _require(node.primitive is compute and sum(map(is_in, node.args)) == 1)
                is_wide = node.result.type == PYTHON_INT and len(variables(node.args)) > 1
                _require(not is_wide)  # each step of Python's integers is checked for overflow
                names.add("add" if node.args[0] == "subtract" and is_in(node.args[1]) else node.args[0])
                web.add(node.result)
    _require(is_in(carry.next) and len(names) <= 1 and names <= {*_ASSOCIATIVE})
    handed = [(source, target) for node in nodes for source, target in node.transfers if target in web]
    _require(all(is_in(source) and isinstance(target.type, Numeric) for source, target in handed))
    steering = [(n.bounds, n.enter, n.go_on) if isinstance(n, Loop) else getattr(n, "condition", ()) for n in nodes]
    others = [each.next for each in loop.carries if each is not carry], [each.value for each in loop.records]
    _require(web.isdisjoint(variables((steering, others))) and not any(map(shape_of, web)))
    name = names.pop() if names else "add"
    # A partial product can overflow where the whole does not.
    _require(name != "multiply" and (dtype_of(carry.param) != BOOL or name.startswith("bitwise")))
    _require(name != "bitwise_and" or dtype_of(carry.param) == BOOL)
    return name


class _Test:
    def __init__(self, body: LoopBody, code: Instructions, is_nest: bool) -> None:
        self._body, self._code, self._is_nest = body, code, is_nest
        self._guards: dict[Hashable, Any] = {}
        self.sums: list[Var] = []

    def _is_own(self, one: Access, other: Access) -> bool:
        """Whether the two touch an element only in the same iteration."""
        body, code = self._body, self._code
        pairs = [(k, body.form(a), body.form(b)) for k, (a, b) in enumerate(zip(one.parts, other.parts, strict=True))]
        known = [(k, first, second) for k, first, second in pairs if first is not None and second is not None]
        for axis, first, second in known:
            if (slope := first[body.loop.index]) and _key(first) == _key(second):
                if not self._is_nest:  # a negative index must not meet a positive one
                    self._guard((one.array, axis, abs(slope)), self._fits, one.array, axis, abs(slope))
                return True
        for axis, first, second in known:
            if not (first[body.loop.index] or second[body.loop.index]) and _key(first) != _key(second):
                ends = [code.cast(body.ahead(code, each.parts[axis]), INT) for each in (one, other)]
                self._guard(
                    (one.array, axis, frozenset(map(_key, (first, second)))), self._differ, one.array, axis, *ends
                )
                return True
        return False

    def _guard(self, key: Hashable, make: Any, *args: Any) -> None:
        if key not in self._guards:
            self._guards[key] = make(*args)

    def _fits(self, array: Var, axis: int, slope: int) -> Any:
        code, bounds = self._code, self._body.loop.bounds
        assert bounds is not None
        span = code.apply("abs", code.apply("subtract", *(code.cast(bound, INT) for bound in bounds[:2])))
        reach = code.apply("multiply", code.apply("subtract", span, 1), slope)
        return code.apply("less", reach, code.emit(shapes.dimension, array, axis))

    def _differ(self, array: Var, axis: int, one: Any, other: Any) -> Any:
        code = self._code
        gap = code.apply("abs", code.apply("subtract", one, other))
        is_near = code.apply("less", gap, code.emit(shapes.dimension, array, axis))
        return code.apply("bitwise_and", code.apply("greater", gap, 0), is_near)

    def run(self) -> Any:
        body, by_array = self._body, defaultdict(list)
        for access in body.accesses:
            by_array[access.array].append(access)
        for array, accesses in by_array.items():
            writes = [each for each in accesses if each.op.primitive is store]
            if not writes:
                continue
            _require(body.is_outside(array))
            if not all(self._is_own(write, other) for write in writes for other in accesses):
                _require(all(each.adds for each in accesses))
                self.sums.append(array)
            for other in () if self._is_nest else by_array:
                if other is not array and body.may_overlap(array, other):
                    _require(body.is_outside(other))
                    apart = functools.partial(self._code.emit, disjoint, array, other, type_=scalar(BOOL))
                    self._guard(frozenset((array, other)), apart)
        _require(len(self._guards) <= _MOST_GUARDS)
        join = functools.partial(self._code.apply, "bitwise_and")
        return functools.reduce(join, self._guards.values()) if self._guards else True


def independence(body: LoopBody, is_nest: bool) -> tuple[Schedule, list[Node]] | None:
    """The loop's schedule and the code of its guard, or None. In a nest, different arrays do not overlap."""
    loop, code = body.loop, Instructions()
    is_counted = loop.bounds is not None and loop.enter is True and loop.go_on is True
    if not is_counted or any(op.primitive in CALLBACKS for op in operations(loop.body)):
        return None
    try:
        reductions = {carry: _reduction(loop, carry) for carry in loop.carries}
        guard = (test := _Test(body, code, is_nest)).run()
    except _Dependent:
        return None
    return Schedule(guard, reductions, test.sums), code.nodes


def is_uneven(loop: Loop) -> bool:
    """Whether the length of an inner loop may depend on the index, as over the pairs of a triangle."""
    varying = {loop.index}
    for node in walk(loop.body):
        if isinstance(node, Loop) and not varying.isdisjoint(variables(node.bounds)):
            return True
        if isinstance(node, Op) and not varying.isdisjoint(uses([node])):
            is_slice = node.primitive is indexing.view and any(
                isinstance(part, slice) and not varying.isdisjoint(variables(part)) for part in node.args[1]
            )
            if is_slice or is_instruction(node, "add", "subtract") or node.primitive is shapes.dimension:
                varying.update(node.results)
    return False
