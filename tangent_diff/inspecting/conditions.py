"""The part of a guard that tests the arguments, as code for an exported module.

Whatever else the guard reads is evaluated now, and so is fixed in the module, unless the function itself changes it.
"""

from __future__ import annotations

import ast
import copy
import inspect
import operator
import re
import types
from typing import Any

import numpy as np

from ..frontend.parsing.origins import ADJOINTS, is_library, is_plain_class, package, rule_for
from ..ir.guard import Guard
from ..runtime.objects import attributes
from .constants import Constants, is_literal, is_record
from .helpers import PACKAGE, Helpers, NotPortable

_OPERATORS = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.floordiv: "//", operator.mod: "%"}
_OPERATORS |= {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}
_OPERATORS |= {operator.eq: "==", operator.ne: "!="}


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Conditions:
    def __init__(self, guard: Guard, callee: Any, args: tuple, kwargs: dict) -> None:
        self._guard = guard
        self.values: dict[str, Any] = {**guard.constants, "callee": callee, "args": args, "kwargs": kwargs}
        for local, text in guard.steps:
            if local:
                exec(f"{local} = {text}", self.values)
        self.varying: dict[str, str] = {}  # {local of the guard: how to get it from the arguments}
        self.classes: dict[type, str] = {}  # {user class: how the module gets it from the arguments}
        self.tests: list[str] = []

    def write(self, places: dict[int | str, str], constants: Constants, helpers: Helpers) -> None:
        """`places` tells how to get each argument, by its position or keyword. Any other is a constant."""
        self._constants, self._helpers = constants, helpers
        for local, text in self._guard.steps:
            node = _parse(text)
            if text == "args":
                names = re.findall(r"\w+", local or "")
                self.varying |= {name: places[k] for k, name in enumerate(names) if k in places}
            elif isinstance(node, ast.Subscript) and text.startswith("kwargs[") and local:
                self.varying[local] = places[ast.literal_eval(node.slice)]
            elif self._varies(node) and not self._mentions_rules(node):
                self._step(local, node)
            elif local and (member := re.fullmatch(r"k\d+\.__dict__\['(\w+)'\]", text)):
                self._class_attribute(member[1], self.values[local])

    def _class_attribute(self, name: str, value: Any) -> None:
        """Require an argument's class to have the same value for a class attribute that was compiled in."""
        for cls, found in self.classes.items() if is_literal(value) else ():
            if inspect.getattr_static(cls, name, self) is value:
                self._require(f"repr(getattr({found}, {name!r}, {value!r})) == {repr(value)!r}")

    def of_state(self) -> list[str]:
        """The tests of the module's own containers, which an earlier call may have changed."""
        state = copy.copy(self)
        state.varying, state.tests = {}, []
        for name, value in self._guard.constants.items():
            state._watch(name, value)
        for local, text in self._guard.steps:
            node = _parse(text)
            if self._varies(node) or local in self.varying or text == "args":
                continue
            if state._varies(node) and not self._mentions_rules(node):
                state._state_step(local, node)
            if local in self.values and local not in state.varying:
                state._watch(local, self.values[local])
        return state.tests

    def _watch(self, local: str, value: Any) -> None:
        if isinstance(value, (list, dict, set)) or is_plain_class(type(value)):
            if name := self._constants.name_of(value):
                self.varying[local] = name

    def _is_stand_in(self, name: str) -> bool:
        """Whether a local holds an object that is exported with only the attributes that the function uses."""
        return name in self.varying and is_plain_class(type(self.values.get(name)))

    def _state_step(self, local: str | None, node: Any) -> None:
        keeps = self._constants.keeps
        match node:
            case ast.Compare(ast.Call(ast.Name("type"), [ast.Name(name)])) if name in self.varying:
                value = self.values[name]
                if self._is_stand_in(name) or (isinstance(value, tuple) and type(value) is not tuple):
                    found, own = self.varying[name], self._constants.name_of(value)
                    if isinstance(value, tuple):
                        return self._require(f"type({found}).__name__ == {type(value).__name__!r}")
                    return self._require(f"{found} is {own}") if found != own else None
            case ast.Attribute(ast.Name(name), attribute) if self._is_stand_in(name):
                if local and keeps(attribute):
                    self.varying[local] = self._text(node)
                return None
            case ast.Compare(ast.Constant(str(key)), [ast.NotIn()], [holder]) if owner := self._stand_in_of(holder):
                return self._require(f"not hasattr({self.varying[owner]}, {key!r})") if keeps(key) else None
            case ast.Compare(ast.List([ast.Starred(holder)])) if owner := self._stand_in_of(holder):
                kept = list(filter(keeps, attributes(self.values[owner])))
                return self._require(f"[*vars({self.varying[owner]})] == {kept}")
        if not self._stand_in_of(node):
            self._step(local, node)
            if local in self.varying and any(local == held for held, _ in self._guard.captures.values()):
                own = self._constants.name_of(value := self.values[local])  # the function has it as a constant
                self._require(f"{self.varying[local]} {f'is {own}' if own else f'== {self._known(value)}'}")

    def _stand_in_of(self, node: ast.AST) -> str | None:
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        return next(filter(self._is_stand_in, names), None)

    def _varies(self, node: ast.AST) -> bool:
        return any(isinstance(each, ast.Name) and each.id in self.varying for each in ast.walk(node))

    def _mentions_rules(self, node: ast.AST) -> bool:
        known = [self.values.get(each.id) for each in ast.walk(node) if isinstance(each, ast.Name)]
        return any(each is ADJOINTS or each is rule_for for each in known)

    def _value(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self.values)

    def _require(self, test: str) -> None:
        self.tests += [test] * (test not in self.tests)

    def _step(self, local: str | None, node: Any) -> None:
        match node:
            case ast.Compare(ast.Call(ast.Name("type")) as left, [ast.Is()], [ast.Name(name)]):
                if not is_library(cls := self.values[name]):
                    found = self.classes.setdefault(cls, self._text(left))
                    same = f"{found}.__name__ == {cls.__name__!r}"
                    if is_record(cls):  # they are read by position
                        same += f" and {found}._fields == {cls._fields}"
                    return self._require(same if found == self._text(left) else f"{self._text(left)} is {found}")
            case ast.BoolOp(ast.Or(), [ast.Compare(_, [ast.Is()], _), equal]):  # the quick test of a dtype
                node = equal
        text = self._text(node)
        if local is None:
            self._require(text)
        elif local.startswith("["):
            parts = re.findall(r"\w+", local)
            self._require(f"{text.removesuffix('.shape')}.ndim == {len(parts)}")
            self.varying |= {part: f"{text}[{k}]" for k, part in enumerate(parts)}
        else:
            self.varying[local] = text

    def _text(self, node: ast.expr) -> str:
        return ast.unparse(self._translated(copy.deepcopy(node)))

    def _translated(self, node: Any) -> Any:
        if isinstance(node, ast.Name) and node.id in self.varying:
            return _parse(self.varying[node.id])
        if isinstance(node, ast.Name) and node.id in self.values:
            return _parse(self._known(self.values[node.id]))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in self.values:
            return self._call(node)
        if isinstance(node, ast.Attribute) and node.attr in ("__code__", "__func__"):
            raise NotPortable("takes a function as an argument")
        for field, held in ast.iter_fields(node):
            if isinstance(held, (list, ast.AST)):
                new = [self._translated(each) for each in held] if isinstance(held, list) else self._translated(held)
                setattr(node, field, new)
        return node

    def _known(self, value: Any) -> str:
        if type(value) is list:
            return f"[{', '.join(map(self._known, value))}]"
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return repr(value.name)
        if value is types.FunctionType or value is types.MethodType:
            raise NotPortable("takes a function as an argument")
        if isinstance(value, types.FunctionType) and package(value) == PACKAGE:
            return self._helpers.formula(value)
        return self._constants.spell(value, "expected")

    def _call(self, node: Any) -> ast.expr:
        function, operands = self.values[node.func.id], list(map(self._text, node.args))
        if isinstance(function, types.BuiltinFunctionType) and function in _OPERATORS:
            return _parse(f"({operands[0]}) {_OPERATORS[function]} ({operands[1]})")
        try:
            return _parse(f"{self._known(function)}({', '.join(operands)})")
        except NotPortable:  # use the example's result, and require the example's operands
            for text, value in zip(operands, map(self._value, node.args), strict=True):
                self._require(f"({text}) == {self._known(value)}")
            return _parse(self._known(self._value(node)))
