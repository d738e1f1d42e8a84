"""The API with which primitives emit their code. It builds syntax trees, so user text is never parsed as code."""

from __future__ import annotations

import ast
import functools
import keyword
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..frontend.parsing.scopes import walk
from ..ir.nodes import UNSET, Var, type_of, variables
from ..ir.primitive import Aliasing
from ..ir.types import Type
from .namespace import Namespace, identifier

_BINARY: dict[Any, ast.operator] = {
    operator.add: ast.Add(),
    operator.sub: ast.Sub(),
    operator.mul: ast.Mult(),
    operator.truediv: ast.Div(),
    operator.floordiv: ast.FloorDiv(),
    operator.mod: ast.Mod(),
    operator.pow: ast.Pow(),
    operator.matmul: ast.MatMult(),
    operator.and_: ast.BitAnd(),
    operator.or_: ast.BitOr(),
    operator.xor: ast.BitXor(),
    operator.lshift: ast.LShift(),
    operator.rshift: ast.RShift(),
}
_COMPARISONS: dict[Any, ast.cmpop] = {
    operator.lt: ast.Lt(),
    operator.le: ast.LtE(),
    operator.gt: ast.Gt(),
    operator.ge: ast.GtE(),
    operator.eq: ast.Eq(),
    operator.ne: ast.NotEq(),
    operator.is_: ast.Is(),
}
_UNARY: dict[Any, ast.unaryop] = {
    operator.neg: ast.USub(),
    operator.pos: ast.UAdd(),
    operator.invert: ast.Invert(),
    operator.not_: ast.Not(),
}


class Name(ast.Name):
    """An IR variable whose final name is not chosen yet. `ast.unparse` dispatches on this class's name."""

    var: Var


def name_of(var: Var) -> Name:
    node = Name(var.name or "z", ast.Load())
    node.var = var
    return node


def variables_of(node: ast.AST | None) -> list[Var]:
    return [each.var for each in walk(node) if type(each) is Name] if node else []


def negated(test: ast.expr) -> ast.expr:
    return (
        test.operand if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else ast.UnaryOp(ast.Not(), test)
    )


def _forward(function: Callable, reflected: bool = False) -> Callable:
    return lambda self, *other: self._py.operator(function, *((*other, self) if reflected else (self, *other)))


class Expr:
    """An expression builder: operators, calls and attributes on it give larger expressions."""

    __slots__ = ("_node", "_py", "_var")
    __iter__ = __array_ufunc__ = None

    def __init__(self, py: Syntax, node: ast.expr, var: Var | None = None) -> None:
        self._py, self._node, self._var = py, node, var

    def member(self, name: str) -> Expr:
        return Expr(self._py, ast.Attribute(self._node, name))

    def __getattr__(self, name: str) -> Expr:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.member(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Expr:
        node = self._py.node
        if all(map(_is_name, kwargs)):
            keywords = [ast.keyword(key, node(value)) for key, value in kwargs.items()]
        else:
            keywords = [ast.keyword(None, node(kwargs))]
        return Expr(self._py, ast.Call(self._node, list(map(node, args)), keywords))

    def __getitem__(self, index: Any) -> Expr:
        def part(value: Any) -> ast.expr:
            if type(value) is not slice:
                return self._py.node(value)
            return ast.Slice(*(None if b is None else self._py.node(b) for b in (value.start, value.stop, value.step)))

        parts = list(map(part, index if type(index) is tuple else (index,)))
        return Expr(self._py, ast.Subscript(self._node, parts[0] if len(parts) == 1 else ast.Tuple(parts)))

    __add__, __radd__ = _forward(operator.add), _forward(operator.add, True)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _forward(operator.truediv, True)
    __matmul__, __neg__, __invert__ = _forward(operator.matmul), _forward(operator.neg), _forward(operator.invert)


def _is_name(text: Any) -> bool:
    return isinstance(text, str) and identifier(text) == text and not keyword.iskeyword(text)


class Syntax:
    def __init__(self, namespace: Namespace, is_mutable: Callable[[Var], bool], free: set[Var]) -> None:
        self._namespace, self._is_mutable, self._free = namespace, is_mutable, free
        self.views: set[Var] = set()
        self.op: Any = None  # the operation being spelled

    # What is being spelled

    @property
    def _keeps_objects(self) -> bool:
        """Whether a dtype operand must stay a dtype object. NumPy's functions accept the shorter scalar class."""
        return self.op is None or self.op.primitive.aliasing is Aliasing.ESCAPE or self.op.primitive.takes_objects

    @property
    def operands(self) -> tuple:
        return self.op.args

    @property
    def result(self) -> Type:
        return self.op.result.type

    def type(self, operand: Any) -> Type:
        return operand._var.type if isinstance(operand, Expr) and operand._var else type_of(operand)

    def mutable(self, operand: Any) -> bool:
        return isinstance(operand, Expr) and operand._var is not None and self._is_mutable(operand._var)

    # Names

    @property
    def np(self) -> Expr:
        """NumPy, or CuPy for an operation on the device."""
        on_device = any(getattr(var.type, "device", False) for var in self.op.results or variables(self.op.args))
        return Expr(self, self._namespace.module("cupy" if on_device else "numpy"))

    @property
    def cupy(self) -> Expr:
        return Expr(self, self._namespace.module("cupy"))

    @property
    def runtime(self) -> Expr:
        return Expr(self, self._namespace.module("tangent_diff.runtime"))

    @functools.cached_property
    def caught(self) -> Expr:
        """Python unbinds this name after each `except` clause, so no variable may share it."""
        return Expr(self, ast.Name(self._namespace.reserve("caught")))

    def module(self, module: types.ModuleType) -> Expr:
        return Expr(self, self._namespace.module(module.__name__))

    def defined(self, name: str) -> Expr:
        """A function that is defined earlier in the emitted module."""
        return Expr(self, ast.Name(name))

    def callback(self, callback: Any) -> Expr:
        if callback not in self._namespace.callbacks:
            self._namespace.callbacks[callback] = self._namespace.reserve(callback.function.name)
        return self.defined(self._namespace.callbacks[callback])

    def builtin(self, name: str) -> Expr:
        return Expr(self, self._namespace.builtin(name))

    # Values

    def value(self, value: Any) -> Expr:
        return value if isinstance(value, Expr) else Expr(self, self.node(value))

    def node(self, value: Any) -> Any:
        kind = type(value)
        if kind is Expr:
            return value._node
        if kind in (int, float):
            return self._number(value)
        if value is None or value is UNSET or value is Ellipsis or kind in (bool, str, bytes):
            return ast.Constant(None if value is UNSET else value)
        if kind in (tuple, list):
            return (ast.Tuple if kind is tuple else ast.List)(list(map(self.node, value)))
        if kind is dict:
            return ast.Dict(list(map(self.node, value)), list(map(self.node, value.values())))
        if kind in (slice, range):
            return self.builtin(kind.__name__)(value.start, value.stop, value.step)._node
        if kind is complex and value.real == 0 and math.isfinite(value.imag) and value.imag:
            size = complex(0, abs(value.imag))
            # In the user's own code, the sign of the zero picks a side of a branch cut.
            if getattr(self.op, "derived", 0) or repr(value) == repr(-size if value.imag < 0 else size):
                return ast.UnaryOp(ast.USub(), ast.Constant(size)) if value.imag < 0 else ast.Constant(size)
        if kind is complex:
            return self.builtin("complex")(value.real, value.imag)._node
        if isinstance(value, np.dtype) and value.isbuiltin == 1 and value.kind in "biufc":
            scalar = self._namespace.reference(bool if value.kind == "b" else value.type)
            return self.module(np).dtype(Expr(self, scalar))._node if self._keeps_objects else scalar
        if isinstance(value, np.generic) and value.dtype.kind in "biufc" and type(value.item()) is not kind:
            return self.value(kind)(value.item())._node
        return self._namespace.reference(value)

    def _number(self, value: float) -> ast.expr:
        if value != value:
            return self.module(np).nan._node
        if value < 0 or (value == 0 and math.copysign(1, value) < 0):
            return ast.UnaryOp(ast.USub(), self._number(-value))
        if type(value) is float and (turns := value / math.pi) in (0.5, 1, 2, 4) and turns * math.pi == value:
            pi = self.module(np).pi._node
            if turns < 1:
                return ast.BinOp(pi, ast.Div(), ast.Constant(2))
            return pi if turns == 1 else ast.BinOp(ast.Constant(int(turns)), ast.Mult(), pi)
        return self.module(np).inf._node if value == math.inf else ast.Constant(value)

    def index(self, index: tuple) -> Any:
        return index[0] if len(index) == 1 else index

    def lengths(self, shape: Any) -> Any:
        return shape[0] if type(shape) is tuple and len(shape) == 1 else shape

    def is_shape(self, shape: Any) -> bool:
        """Whether the lengths come as one expression."""
        return isinstance(shape, Expr)

    # Expressions

    def is_operator(self, function: Any) -> bool:
        is_builtin = isinstance(function, types.BuiltinFunctionType)
        return is_builtin and any(function in table for table in (_BINARY, _COMPARISONS, _UNARY, [operator.getitem]))

    def operator(self, function: Any, *operands: Any) -> Expr:
        if function is operator.getitem:
            return self.value(operands[0])[(operands[1],)]
        first, last = self.node(operands[0]), self.node(operands[-1])
        if function is operator.contains:
            return Expr(self, ast.Compare(last, [ast.In()], [first]))
        if function in _COMPARISONS:
            return Expr(self, ast.Compare(first, [_COMPARISONS[function]], [last]))
        if function is operator.neg and isinstance(first, ast.UnaryOp) and isinstance(first.op, ast.USub):
            if getattr(self.op, "derived", 0):  # the user's `-(-x)` is a copy
                return Expr(self, first.operand)
        if function in _UNARY:
            return Expr(self, ast.UnaryOp(_UNARY[function], first))
        return (
            Expr(self, ast.BinOp(first, _BINARY[function], last))
            if function in _BINARY
            else self.value(function)(*operands)
        )

    def starred(self, items: Any) -> Expr:
        return Expr(self, ast.Starred(self.node(items)))

    def either(self, first: Any, second: Any) -> Expr:
        return Expr(self, ast.BoolOp(ast.Or(), [self.node(first), self.node(second)]))

    def conditional(self, test: Any, then: Any, otherwise: Any) -> Expr:
        return Expr(self, ast.IfExp(self.node(test), self.node(then), self.node(otherwise)))

    def attribute(self, owner: Any, name: Any) -> Expr:
        return self.value(owner).member(name) if _is_name(name) else self.builtin("getattr")(owner, name)

    def fstring(self, parts: list) -> Expr:
        """An f-string if it is simple. Otherwise joined `format` calls, since Python 3.11 limits quotes in braces."""
        convert = {"r": "repr", "s": "str", "a": "ascii"}
        pieces = [
            part
            if isinstance(part, str)
            else self.builtin("format")(self.builtin(convert[part[1]])(part[0]) if part[1] else part[0], part[2])
            for part in parts
        ]
        is_plain = all(
            isinstance(p, str)
            or (
                isinstance(self.node(p[0]), Name)
                and isinstance(p[2], str)
                and p[2].isascii()
                and not {*"'\"\\{}\n\r\0"} & {*p[2]}
            )
            for p in parts
        )
        if not is_plain:
            return self.value("").join(pieces)
        values: list[ast.expr] = [
            ast.Constant(p)
            if isinstance(p, str)
            else ast.FormattedValue(
                self.node(p[0]), ord(p[1]) if p[1] else -1, ast.JoinedStr([ast.Constant(p[2])]) if p[2] else None
            )
            for p in parts
        ]
        return Expr(self, ast.JoinedStr(values))

    # Statements

    def assign(self, place: Expr, value: Any) -> ast.stmt:
        target = place._node
        if isinstance(target, ast.Call):  # an attribute whose name is not an identifier
            return ast.Expr(ast.Call(self._namespace.builtin("setattr"), [*target.args, self.node(value)], []))
        return ast.Assign([target], self.node(value), lineno=0)

    def augment(self, place: Expr, function: Any, value: Any) -> ast.stmt:
        target, amount = place._node, self.node(value)
        is_whole = place._var is not None
        # `+=` also stores, so the place must be a local name, or a subscript of an array.
        if is_whole and not (isinstance(target, Name) and target.var not in self._free):
            target = target if place._var in self.views and isinstance(target, ast.Subscript) else place[...]._node
        if function is operator.add and isinstance(amount, ast.UnaryOp) and isinstance(amount.op, ast.USub):
            function, amount = operator.sub, amount.operand
        return ast.AugAssign(target, _BINARY[function], amount)  # type: ignore[arg-type]

    def throw(self, error: Any, cause: Any) -> ast.stmt:
        return ast.Raise(self.node(error), None if cause is None else self.node(cause))
