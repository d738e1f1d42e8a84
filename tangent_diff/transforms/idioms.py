"""Rewrites common expressions into forms whose derivatives stay finite. Each result keeps its variable."""

from __future__ import annotations

from typing import Any

from ..ir.nodes import Function, Node, Op, Var, blocks, numeric_type, variables
from ..ir.primitive import Primitive
from ..ir.types import Kind
from ..rules import arithmetic, complex_numbers, indexing, products, reductions, transcendental
from ..rules.arithmetic import add, divide, multiply, negative
from .aliases import Aliases

_MOST_TERMS = 8


def _is(operand: Any, number: float) -> bool:
    return type(operand) in (int, float) and operand == number


class _Stabiliser:
    def __init__(self, function: Function) -> None:
        self._aliases = Aliases(function)

    def _args(self, operand: Any, *primitives: Primitive) -> tuple | None:
        """The operands of the operation that gave a value, if they still hold what they held."""
        op = self._aliases.definition.get(operand) if isinstance(operand, Var) else None
        if op is None or op.primitive not in primitives:
            return None
        return None if any(map(self._aliases.is_mutable, variables((operand, op.args)))) else op.args

    def _exponent(self, denominator: Any) -> Any:
        """`z`, if the denominator is `1 + exp(z)`."""
        parts = self._args(denominator, add) or ()
        for one, power in (parts, parts[::-1]) if parts else ():
            if _is(one, 1) and (found := self._args(power, transcendental.exp)):
                return found[0] if numeric_type(found[0]).inexact else None
        return None

    def _are_one(self, first: Any, second: Any) -> bool:
        """Whether these are one value, perhaps read twice."""
        one, other = (self._args(each, indexing.view, indexing.gather) for each in (first, second))
        return first is second or (one is not None and one == other)

    def _squared(self, op: Op) -> Any:
        """The operand that an operation squares, if it does."""
        is_power = op.primitive is arithmetic.power and _is(op.args[1], 2)
        is_dot = op.primitive is products.matmul and not numeric_type(op.result).ndim
        is_product = (op.primitive is multiply or is_dot) and self._are_one(*op.args)
        return op.args[0] if is_power or is_product or op.primitive is arithmetic.square else None

    def _is_sum_of_squares(self, operand: Any, depth: int = 0) -> bool:
        op = self._aliases.definition.get(operand) if isinstance(operand, Var) else None
        if op is None or depth > _MOST_TERMS or self._aliases.is_mutable(operand):
            return False
        if op.primitive in (add, reductions.summed):
            return all(self._is_sum_of_squares(part, depth + 1) for part in op.args[: 1 + (op.primitive is add)])
        return self._squared(op) is not None and numeric_type(operand).dtype.kind == "f"

    def _under_root(self, operand: Any) -> tuple | None:
        """The sum of squares of which this is the root."""
        if (found := self._args(operand, arithmetic.sqrt)) and self._is_sum_of_squares(found[0]):
            return found if numeric_type(found[0]) == numeric_type(operand) else None
        return self._args(operand, reductions.root_of_squares)

    def _rewrite(self, op: Op) -> list[Node]:
        def step(primitive: Primitive, *args: Any) -> Var:
            added.append(Op(primitive, args, [result := Var(primitive.infer(*args))], op.location, op.derived))
            return result

        added: list[Node] = []
        if op.primitive is divide and (z := self._exponent(op.args[1])) is not None:
            x = (self._args(z, negative) or (None,))[0] or step(negative, z)
            if _is(op.args[0], 1):
                op.primitive, op.args = transcendental.logistic, (x,)
            else:
                op.primitive, op.args = multiply, (op.args[0], step(transcendental.logistic, x))
        inverts = op.primitive is arithmetic.reciprocal or (op.primitive is arithmetic.power and _is(op.args[1], -1))
        if inverts and (z := self._exponent(op.args[0])) is not None:
            op.primitive, op.args = (
                transcendental.logistic,
                ((self._args(z, negative) or (None,))[0] or step(negative, z),),
            )
        if self._squared(op) is not None and op.primitive is not products.matmul:
            if found := self._under_root(op.args[0]):
                is_array = numeric_type(op.result).kind is Kind.ARRAY
                op.primitive, op.args = (arithmetic.copy, (found[0], "K")) if is_array else (arithmetic.identity, found)
            elif (found := self._args(op.args[0], arithmetic.absolute)) and numeric_type(found[0]).inexact:
                is_complex = numeric_type(found[0]).dtype.kind == "c"
                op.primitive, op.args = (
                    (complex_numbers.squared_modulus, found) if is_complex else (arithmetic.power, (*found, 2))
                )
        for scaled, root in (op.args, op.args[::-1]) if op.primitive is multiply else ():
            # `-0.5 * r * r` is read as `(-0.5 * r) * r`.
            factors = self._args(scaled, multiply) or (-1.0, *(self._args(scaled, negative) or [None]))
            if any(factor is root for factor in factors) and (found := self._under_root(root)):
                op.args = factors[factors[0] is root], found[0]
                break
        return added

    def block(self, nodes: list[Node]) -> None:
        rewritten: list[Node] = []
        for node in nodes:
            for block in blocks(node):
                self.block(block)
            rewritten += [*(self._rewrite(node) if isinstance(node, Op) and not node.tried else ()), node]
        nodes[:] = rewritten


def stabilise(function: Function) -> None:
    """`a / (1 + exp(z))` becomes a logistic function, and `norm(x) ** 2` and `abs(z) ** 2` sums of squares."""
    _Stabiliser(function).block(function.body)
