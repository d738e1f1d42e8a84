"""Decides what each kernel computes.

Nests say which operations can share a pass over memory. A kernel also recomputes a value where that moves fewer bytes
than storing and loading it: on a GPU, arithmetic is nearly free.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ...analysis.aliases import Aliases, closure
from ...analysis.fusion import Nest, fuse
from ...analysis.sizes import shape_of
from ...ir.builder import on_device
from ...ir.nodes import Node, Op, Var, free_variables, numeric_type, type_of, variables
from ...ir.primitive import Aliasing, Effect
from ...ir.types import Dim, Numeric, is_array_type, maybe_one
from ...rules.core import arithmetic, reductions
from ...transforms.rewriter import Rewriter
from ..formulas import converts, has_formula, is_plain_operand
from .c_code import C_TYPES

_MOST_REPEATED = 24  # the most operations that a kernel recomputes for one value
_MOST_ARGUMENTS = 32  # CUDA allows 4 KiB of arguments, and an array needs 16 bytes for each axis and 16 more


@dataclass
class Launch:
    """One kernel launch. Every value that it stores or sums has the broadcast shape of its inputs."""

    stored: list[Var]
    sums: list[Op]
    ops: list[Op] = field(default_factory=list)
    inputs: list[Var] = field(default_factory=list)

    @property
    def wanted(self) -> list[Var]:
        return [*self.stored, *(op.args[0] for op in self.sums)]


def _has_c_type(operand: object) -> bool:
    found = type_of(operand)
    is_known = isinstance(found, Numeric) and found.dtype in C_TYPES and found.dtype.isnative
    return is_known and (isinstance(operand, Var) or is_plain_operand(operand))


def is_pointwise(op: Op) -> bool:
    primitive = op.primitive
    if len(op.results) != 1 or op.tried or (primitive.effect, primitive.aliasing) != (Effect.PURE, Aliasing.FRESH):
        return False
    if primitive is arithmetic.copy and op.args[1] != "C":
        return False
    numbers = op.args[:1] if converts(op) else [arg for arg in op.args if arg is not None]
    return on_device(op.result) and all(map(_has_c_type, (op.result, *numbers))) and has_formula(op, on_gpu=True)


def _is_sum(op: Op) -> bool:
    """Whether it is a fusible sum. Other reductions are left to CuPy, which handles their empty cases."""
    if op.primitive is not reductions.summed or not op.axes:
        return False
    return on_device(op.result) and _has_c_type(op.result) and _has_c_type(op.args[0])


def is_in_device_memory(var: Var, aliases: Aliases) -> bool:
    """Whether the value is surely on the device. A scalar out of a branch or loop may be a Python number."""
    pending, seen = [var] * on_device(var), {var}
    while pending:
        if is_array_type((var := pending.pop()).type):
            return True
        op = aliases.definition.get(var)
        sources = {each for each in variables(op.args) if on_device(each)} - seen if op else set()
        pending += sources
        seen |= sources
    return False


class Planner:
    def __init__(self, rw: Rewriter) -> None:
        function, self.aliases, self._sizes = rw.function, rw.aliases, rw.sizes
        self._stored = set(variables(function.result))
        self._made: dict[Var, Op] = {}  # the pointwise operations of the current block
        self.plans: list[tuple[list[Node], list[Node | Launch]]] = []
        self._plan(function.body)

    def _plan(self, nodes: list[Node]) -> None:
        ops = [node for node in nodes if isinstance(node, Op)]
        ops = [] if any(op.tried for op in ops) else ops
        made = {op.result: op for op in ops if is_pointwise(op) and is_in_device_memory(op.result, self.aliases)}
        wanted = {*made.values(), *filter(_is_sum, ops)}
        self._stored.update(var for node in nodes if node not in wanted for var in free_variables([node]))
        self._made = made
        steps: list[Node | Launch] = []
        for step in reversed(fuse(nodes, self.aliases, self._sizes, wanted.__contains__)):
            if isinstance(step, Nest) or step in wanted:
                steps += reversed(self._passes(step.ops if isinstance(step, Nest) else [step]))  # type: ignore[list-item]
            else:
                steps.append(step)
        self.plans.append((nodes, steps[::-1]))
        for node in nodes:
            self._stored.update(variables(node.exit_operands))
            for block in node.blocks:
                self._plan(block)

    def _passes(self, ops: list[Op]) -> list[Node | Launch]:
        """Split a nest into launches. Sums over axis 0 fuse with the stores; any other gets a reduction kernel."""
        own = {op.result for op in ops if op.result in self._made}
        sums = [op for op in ops if op.result not in own and op.result in self._stored]
        same_shape = _shape_classes(ops)
        groups: dict[tuple, Launch] = {}
        for op in ops:
            if op.result in own and op.result in self._stored:
                groups.setdefault(same_shape(op.result), Launch([], [])).stored.append(op.result)
            elif op in sums and 0 in op.axes:
                groups.setdefault(same_shape(op.args[0]), Launch([], [])).sums.append(op)
        outputs = {var for each in groups.values() for var in each.stored}
        rows = [Launch([], [op]) for op in sums if 0 not in op.axes]
        passes = [self._filled(each, own) for each in groups.values()]
        passes += [self._filled(each, own - outputs) for each in rows]
        if any(len(each.inputs) + len(each.wanted) > _MOST_ARGUMENTS for each in passes) and len(ops) > 1:
            later = self._passes(ops[len(ops) // 2 :])
            return [*self._passes(ops[: len(ops) // 2]), *later]
        self._stored.update(var for each in passes for var in each.inputs)
        return [step for each in passes for step in _unless_trivial(each)]

    def _filled(self, found: Launch, own: set[Var]) -> Launch:
        inner, inputs = self._sources(found.wanted, own.__contains__)
        for var in list(inputs):
            if self._may_repeat(var):
                known = {*inner, *inputs} - {var}
                more, leaves = self._sources([var], lambda each: each not in known and self._may_repeat(each))  # noqa: B023
                leaves = [each for each in leaves if each not in known]
                saves_a_launch = self._sizes.elements(var) < self._sizes.elements(found.wanted[0])
                is_cheaper = saves_a_launch or sum(map(self._traffic, leaves)) < self._traffic(var)
                if is_cheaper and len(more) <= _MOST_REPEATED:
                    inner, inputs = [*inner, *more], [*(each for each in inputs if each is not var), *leaves]
        found.ops = sorted((self._made[var] for var in inner), key=self.aliases.position.__getitem__)
        used = [*variables([op.args for op in found.ops]), *found.wanted]
        found.inputs = [var for var in dict.fromkeys(used) if var in inputs]
        return found

    def _sources(self, wanted: Iterable[Var], is_inner: Callable[[Var], bool]) -> tuple[list[Var], list[Var]]:
        """Trace back from `wanted`. Returns (the variables to compute, the inputs that they need)."""
        inner, leaves, pending = dict[Var, None](), dict[Var, None](), list(wanted)
        while pending:
            var = pending.pop()
            if var not in inner and is_inner(var):
                inner[var] = None
                pending += variables(self._made[var].args)
            elif var not in inner:
                leaves[var] = None
        return list(inner), list(leaves)

    def _may_repeat(self, var: Var) -> bool:
        if var not in self._made or var in self._stored:
            return False
        return not any(map(self.aliases.is_mutable, variables((var, self._made[var].args))))

    def _traffic(self, var: Var) -> int:
        """The bytes of memory traffic that taking `var` as an input costs."""
        trips = 0 if not on_device(var) else 2 if var in self._made and var not in self._stored else 1
        return trips * self._sizes.elements(var) * numeric_type(var).dtype.itemsize


def _unless_trivial(found: Launch) -> list[Node | Launch]:
    """Keep the plain operations if CuPy needs only one launch for them anyway."""
    is_one_launch = not found.ops or (len(found.ops) == 1 and not found.sums and not _is_compound(found.ops[0]))
    return [*found.ops, *found.sums] if is_one_launch else [found]


def _is_compound(op: Op) -> bool:
    return bool(op.primitive.formula and op.primitive.formula.is_compound)


def _shape_classes(ops: list[Op]) -> Callable[[Var], tuple]:
    """A key function that is equal for equal shapes. Lengths that are broadcast together are equal, unless one is 1."""
    equal: dict[Dim, set[Dim]] = {}
    for op in ops:
        for var in variables(op.args) if op.primitive is not reductions.summed else ():
            for have, want in zip(shape_of(var)[::-1], shape_of(op.result)[::-1], strict=False):
                if have != 1 and not maybe_one(have):
                    equal.setdefault(have, set()).add(want)
                    equal.setdefault(want, set()).add(have)
    return lambda var: tuple(frozenset(closure([dim], equal)) for dim in shape_of(var))
