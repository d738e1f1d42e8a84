"""Runs long scalar loops on Python's floats, which are three times as fast as NumPy's, with NumPy's results.

The two differ in when they raise and in dtype promotion. Where that matters, the float is converted back.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...analysis.aliases import item_type
from ...analysis.sizes import shape_of
from ...ir.nodes import Function, Loop, Node, Op, Var, map_operand, numeric_type, operations, type_of, variables, walk
from ...ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ...ir.types import FLOAT64, Kind, Numeric
from ...rules.core import arithmetic, creation, indexing, logic, objects
from ...rules.core.arithmetic import cast, divide, multiply, power
from ...rules.core.selection import select
from ..rewriter import Rewriter

_MANY_TRIPS = 32
_ALIKE = (divide, cast, select, logic.negation, logic.logical_not, logic.truth)  # besides the total operators

_FLOATS = Primitive("floats", lambda x: x.type, lambda py, x: py.runtime.floats(x), aliasing=Aliasing.VIEW)
_AS_FLOAT = Primitive("float", lambda x: x.type, lambda py, x: py.builtin("float")(x))
_NONZERO = Primitive("nonzero", lambda x, same: FLOAT64, lambda py, x, same: py.either(x, py.module(np).float64(same)))


def _is_wide(operand: Any) -> bool:
    """Whether it is a scalar that promotes to the same dtype with a Python float as with `np.float64`."""
    found = type_of(operand)
    if not isinstance(found, Numeric) or found.kind is Kind.ARRAY or found.device:
        return isinstance(operand, np.dtype) and operand == np.float64
    return found.dtype == np.float64 or found.dtype.kind in "bi"


def _is_double(operand: Any) -> bool:
    found = type_of(operand)
    return isinstance(found, Numeric) and found.dtype == np.float64 and not found.device


def _is_element_access(op: Op) -> bool:
    if op.primitive not in (indexing.gather, indexing.assign, indexing.accumulate) or op.args[3:]:
        return False
    array, index = op.args[:2]
    is_full = len(index) == len(shape_of(array)) > 0
    is_full = is_full and all(_is_wide(part) and numeric_type(part).dtype.kind == "i" for part in index)
    return is_full and _is_double(array) and not array.optional and all(map(_is_wide, op.args[2:]))


def _passes_on(op: Op) -> bool:
    """Whether the operation can run on Python scalars, giving the same value as a Python scalar."""
    primitive = op.primitive
    is_product = primitive is power and type(op.args[1]) is int and 2 <= op.args[1] <= 4
    if not (is_product or primitive in _ALIKE or (primitive.total and primitive.operator)) or op.tried:
        return False
    return all(map(_is_wide, (*op.args, op.result))) and (
        primitive.derivative is RuleKind.ZERO or _is_double(op.result)
    )


def _takes_either(op: Op) -> bool:
    """Whether the result's value and type are the same for a Python float as for `np.float64`."""
    primitive = op.primitive
    if primitive.effect is Effect.WRITE or primitive is creation.assembled:
        return _is_double(op.args[0] if primitive.effect is Effect.WRITE else op.result)
    if primitive.is_math or primitive in (arithmetic.to_float, arithmetic.to_int, _AS_FLOAT):
        return True
    is_function = len(op.args) == 1 and primitive.ufunc and not primitive.operator
    return primitive.derivative is RuleKind.ELEMENTWISE and any(
        _is_double(x) and (is_function or shape_of(x)) for x in op.args
    )


class _Converter:
    def __init__(self, rw: Rewriter) -> None:
        self._rw, self._sizes = rw, rw.sizes
        self.pythonic: set[Var] = set()  # typed as NumPy's scalars, but perhaps Python's
        self._elements: set[Var] = set()  # surely Python's

    def _trips(self, nodes: list[Node]) -> int:
        """How often the innermost of these loops runs."""
        counts = {node: self._sizes.trips(node) if isinstance(node, Loop) else 1 for node in nodes if node.blocks}
        return max((count * self._trips(block) for node, count in counts.items() for block in node.blocks), default=1)

    def enter(self, nodes: list[Node]) -> None:
        for node in self._rw.walk(nodes, descends=False):
            if isinstance(node, Loop) and self._trips([node]) >= _MANY_TRIPS:
                self._enter_loop(node)
            for block in node.blocks:
                self.enter(block)

    def _enter_loop(self, loop: Loop) -> None:
        inner = {var for node in walk([loop]) for var in (*node.results, *node.params)}
        made: dict[Var, Var] = {}

        def twin(var: Any, primitive: Primitive) -> Any:
            if var not in made:
                self.pythonic.add(made.setdefault(var, self._rw.emit(primitive, var)))
                made[var].name, made[var].named = var.name and var.name + "_items" * bool(shape_of(var)), var.named
            return made[var]

        def as_float(var: Var) -> Any:
            is_outside = var not in inner and var not in self.pythonic and not var.optional
            return twin(var, _AS_FLOAT) if is_outside and var.type == FLOAT64 else var

        for op in operations(loop.body):
            if _is_element_access(op) and op.args[0] not in inner and op.args[0] not in self.pythonic:
                op.args = (twin(op.args[0], _FLOATS), *op.args[1:])
                self.pythonic.update(op.results)
                self._elements.update(op.results)
            elif _passes_on(op):
                op.args = map_operand(as_float, op.args)
        passed_on = variables([op.args for op in operations(loop.body) if _passes_on(op)])
        for carry in loop.carries:
            if carry.param.type == FLOAT64 and carry.param in passed_on:
                carry.initial = as_float(carry.initial) if isinstance(carry.initial, Var) else _plain(carry.initial)
                self.pythonic.add(carry.param)

    def spread(self, function: Function) -> None:
        self.pythonic = {var for var in self.pythonic if not shape_of(var)}
        count = 0
        while count < len(self.pythonic):
            count = len(self.pythonic)
            for node in walk(function.body):
                self.pythonic.update(t for s, t in node.transfers if isinstance(s, Var) and s in self.pythonic)
                if isinstance(node, Op) and not self.pythonic.isdisjoint(variables(node.args)) and _passes_on(node):
                    self.pythonic.add(node.result)

    def as_numpy(self, operand: Any, may_be_unset: bool = True) -> Any:
        def one(var: Var) -> Any:
            is_numpy = getattr(var.type, "kind", None) is Kind.SCALAR and not (var.optional and may_be_unset)
            return self._rw.emit(cast, var, numeric_type(var).dtype) if is_numpy and var in self.pythonic else var

        return map_operand(one, operand)

    def guard(self) -> None:
        rw = self._rw
        for op in rw.walk():
            if not isinstance(op, Op) or self.pythonic.isdisjoint(variables(op.args)):
                continue
            if op.primitive is arithmetic.to_float and op.args[0] in self._elements:
                rw.replace(op.result, op.args[0])
                rw.put(op)
            elif _passes_on(op):
                self._as_python(op)
            elif not _takes_either(op):
                op.args = self.as_numpy(op.args, op.primitive.aliasing is Aliasing.ESCAPE)

    def _as_python(self, op: Op) -> None:
        if op.primitive is cast and _is_double(op.args[0]):
            op.primitive, op.args = _AS_FLOAT, op.args[:1]
        op.args = tuple(map(_plain, op.args))
        if op.primitive is power:
            base, exponent = op.args
            squared = self._rw.emit(multiply, base, base) if exponent > 2 else base
            op.primitive, op.args = multiply, (squared, squared if exponent == 4 else base)
        elif op.primitive is divide and getattr(op.result.type, "kind", None) is Kind.SCALAR:
            top, bottom = op.args
            safe = self._rw.emit(_NONZERO, bottom, bottom) if isinstance(bottom, Var) else bottom or np.float64(bottom)
            op.args = top, safe


def _plain(operand: Any) -> Any:
    return float(operand) if type(operand) is np.float64 else operand


def use_python_floats(rw: Rewriter) -> None:
    # A cotangent in a slot may be complex, and `try` and `with` may watch for floating-point errors.
    if not rw.has_loops or rw.has(objects.shadow_of, objects.call, objects.enter) or any(op.tried for op in rw.ops):
        return
    handed = [(s, t) for node in rw.every_node for s, t in node.transfers if isinstance(s, Var)]
    if any(isinstance(item_type(s.type), Numeric) and not isinstance(item_type(t.type), Numeric) for s, t in handed):
        return
    converter = _Converter(rw)
    converter.enter(rw.function.body)
    if converter.pythonic:
        rw.changed()
        converter.spread(rw.function)
        converter.guard()
        with rw.into(rw.function.body):
            rw.location, rw.derived = None, 0
            rw.function.result = converter.as_numpy(rw.function.result)
