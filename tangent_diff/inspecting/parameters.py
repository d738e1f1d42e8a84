"""The parameters of an exported function. They bind each accepted call as the live derivative does."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from ..codegen.namespace import Namespace
from ..driver.derivative import Derivative
from ..frontend.parsing import source
from ..frontend.parsing.origins import is_internal, is_library, rule_for
from ..runtime.objects import make_function
from .constants import Constants, is_literal
from .helpers import NotPortable

_STARRED: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
_NEEDED = object()  # the default of a differentiated parameter, which a call must pass


class _Unknown(Exception):
    """The true signature is unknown, so it may matter whether an argument is passed by position or by keyword."""


def _taking(signature: Signature) -> Callable[..., Any]:
    def function() -> None: ...

    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _passes_on(wrapper: Any) -> bool:
    """Whether a decorator's function does nothing with its arguments but hand them to the one that it wraps."""
    code = wrapper.__code__
    if code.co_argcount or code.co_kwonlyargcount or not hasattr(wrapper, "__wrapped__"):
        return False
    try:
        node = source.find(code, wrapper.__globals__).unit.node_of(code)
        cells = zip(code.co_freevars, wrapper.__closure__ or (), strict=True)
        names = [name for name, cell in cells if cell.cell_contents is wrapper.__wrapped__]
    except (source.NoSource, ValueError):
        return False
    if not (names and node.args.vararg and node.args.kwarg):
        return False
    own = node.args.vararg.arg, node.args.kwarg.arg
    call = ast.dump(ast.parse(f"{names[0]}(*{own[0]}, **{own[1]})", mode="eval").body)
    calls = sum(isinstance(each, ast.Call) and ast.dump(each) == call for each in ast.walk(node))
    return sum(isinstance(each, ast.Name) and each.id in own for each in ast.walk(node)) == 2 * calls


def _of_derivative(df: Derivative) -> Signature:
    parameters, targets = list(_signature(df.primal).parameters.values()), df._options.targets
    if any(isinstance(target, int) and target < 0 for target in targets):  # counted from the last positional argument
        raise _Unknown
    for k, each in enumerate(parameters):
        if (k in targets or each.name in targets) and each.default is not each.empty:
            parameters[k] = each.replace(default=_NEEDED)
    if df._options.kind == "hvp":
        if not parameters or parameters[0].kind > Parameter.POSITIONAL_OR_KEYWORD:
            raise _Unknown
        vector = "v"
        while any(each.name == vector for each in parameters):
            vector += "_"
        parameters[:1] = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in (parameters[0].name, vector)]
    return Signature(parameters)


def _signature(callee: Any) -> Signature:
    """The signature of the code itself. `inspect.signature` would trust `__wrapped__` and `__signature__`."""
    if rule_for(callee) is not None:
        raise _Unknown
    if isinstance(callee, Derivative):
        return _of_derivative(callee)
    if isinstance(callee, types.MethodType):
        return inspect.signature(types.MethodType(_taking(_signature(callee.__func__)), callee.__self__))
    if type(callee) is functools.partial:
        return inspect.signature(functools.partial(_taking(_signature(callee.func)), *callee.args, **callee.keywords))
    if isinstance(callee, types.FunctionType):
        if _passes_on(callee):
            return _signature(inspect.getattr_static(callee, "__wrapped__"))
        if is_library(callee) and not is_internal(callee):
            raise _Unknown
        cells = callee.__closure__ or ()
        return inspect.signature(make_function(callee.__code__, {}, cells, callee.__defaults__, callee.__kwdefaults__))
    if isinstance(method := inspect.getattr_static(type(callee), "__call__", None), types.FunctionType):
        return _signature(types.MethodType(method, callee))
    raise _Unknown


class Parameters:
    def __init__(self, callee: Any, names: list[str], keywords: list[str]) -> None:
        """`names` and `keywords` describe the example call. `names` are used if `callee` has no known signature."""
        positions, named = range(len(names)), {key: key for key in keywords}
        try:
            self._signature = _signature(callee)
            self._given = self._signature.bind(*positions, **named).arguments
        except (_Unknown, TypeError, ValueError):  # only calls that are written like the example
            rest = "kwargs" + "_" * max(len(name) for name in names) if "kwargs" in names else "kwargs"
            parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
            self._signature = Signature(parameters + [Parameter(rest, Parameter.VAR_KEYWORD)] * bool(keywords))
            self._given = dict(zip(names, positions, strict=True)) | {rest: named}
        self.names = list(self._signature.parameters)
        self.checked: list[str] = []  # their names in the function that checks them
        self.places: dict[int | str, str] = {}  # how that function gets each argument of the example
        self.tests: list[str] = []
        self.fixed: list[str] = []  # the defaults that are compiled in
        self._defaults: dict[str, str] = {}

    def write(self, namespace: Namespace, constants: Constants) -> None:
        for name, parameter in self._signature.parameters.items():
            self.checked.append(local := namespace.reserve(f"{name}_") if hasattr(builtins, name) else name)
            given = self._given.get(name, ())
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self.tests.append(f"len({local}) == {len(given)}")
                self.places |= {position: f"{local}[{k}]" for k, position in enumerate(given)}
            elif parameter.kind is Parameter.VAR_KEYWORD:
                self.tests.append(f"[*{local}] == {[*given]}")
                self.places |= {key: f"{local}[{key!r}]" for key in given}
            elif name in self._given:
                self.places[given] = local
                if parameter.default is not parameter.empty:
                    self._defaults[name] = self._optional(parameter, local, constants)
            elif is_literal(parameter.default):
                self._defaults[name] = text = repr(parameter.default)
                self.tests.append(f"repr({local}) == {text!r}")
                self.fixed.append(f"{name}={text}")
            else:
                self._defaults[name] = constants.omitted
                self.tests.append(f"{local} is {constants.omitted}")
                self.fixed.append(f"the default of {name}")

    def _optional(self, parameter: Parameter, local: str, constants: Constants) -> str:
        """The default of a parameter that the example passes. It is then tested as any argument is."""
        if parameter.default is not _NEEDED:
            with contextlib.suppress(NotPortable):
                return constants.spell(parameter.default, f"default_{parameter.name}")
        self.tests.append(f"{local} is not {constants.omitted}")
        return constants.omitted

    def text(self) -> str:
        parts, previous = [], None
        for name, parameter in self._signature.parameters.items():
            kind = parameter.kind
            parts += ["/"] * (previous is Parameter.POSITIONAL_ONLY and kind is not previous)
            parts += ["*"] * (kind is Parameter.KEYWORD_ONLY and previous not in (kind, Parameter.VAR_POSITIONAL))
            parts.append(f"{name}={self._defaults[name]}" if name in self._defaults else _STARRED.get(kind, "") + name)
            previous = kind
        return ", ".join(parts + ["/"] * (previous is Parameter.POSITIONAL_ONLY))
