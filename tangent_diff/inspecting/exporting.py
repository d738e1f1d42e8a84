"""Writes a derivative as a module that needs neither this package nor the user's code."""

from __future__ import annotations

import ast
import builtins
import os
import textwrap
import types
from typing import Any

from ..codegen.module import Listing
from ..codegen.namespace import Namespace, identifier
from ..codegen.wrapping import wrapped
from ..driver.cache import callee_key
from ..driver.compilation import compile_whole
from ..driver.derivative import Derivative
from ..driver.locking import compiling
from ..runtime.errors import DifferentiationError, running_chain
from ..runtime.files import replacing
from .conditions import Conditions
from .constants import Constants
from .helpers import PACKAGE, Helpers, NotPortable
from .parameters import Parameters
from .renaming import global_names, replaced
from .state import may_change
from .view import listing_of

_CHECK = '''\
def {check}({parameters}):
    """Rejects {what} that {name} was not compiled for."""

    def {require}(condition):
        if not condition:
            raise LookupError("the {subject} fails the test on the line above")

    try:
{tests}
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as {error}:
        raise TypeError(
{message}
        ) from {error}'''
_REMEDIES = {
    "makes a call": "Write recursion as a loop, and give @adjoint rules to functions that have none.",
    "takes a function": "Export the derivative of a function that passes it, such as `lambda x: f(x, helper)`.",
    "raises": "Give example arguments that the function accepts.",
    "needs the class": "Pass an object of that class as an argument. For a method, export it from the class.",
    "reads": "Pass the numbers that it holds as arguments.",
    "": "Move that step out of the function, or pickle the derivative instead.",
}


def without_jit(df: Any) -> Any:
    if not isinstance(df, Derivative):
        return df
    return Derivative(without_jit(df.primal), df._options._replace(jit=False))


class _Export:
    def __init__(self, df: Derivative, args: tuple, kwargs: dict, is_bound: bool) -> None:
        with compiling():
            program = compile_whole(df, df.__name__, args, kwargs, df._program(args, kwargs).whole)
        self._df, self._guard, self._name = df, program.guard, identifier(df.__name__)
        self._listing: Listing = listing_of(program)
        self._definitions = [node for node in ast.parse(self._listing).body if isinstance(node, ast.FunctionDef)]
        self._function = self._definitions[-1]  # the others are the callbacks of solvers
        self._nodes = [node for each in self._definitions for node in ast.walk(each)]
        self._globals = [node for each in self._definitions for node in global_names(each)]
        self._mentioned = {node.id for node in ast.walk(self._function) if isinstance(node, ast.Name)}
        inputs = [each.arg for each in self._function.args.args]
        self._inputs = dict(zip([*range(len(args)), *kwargs], inputs, strict=True))  # their names in the body
        self._receiver = {inputs[0]: args[0]} if is_bound else {}
        callee = types.MethodType(df, args[0]) if is_bound else df
        self._parameters = Parameters(callee, inputs[is_bound : len(args)], list(kwargs))
        self._namespace = namespace = Namespace()
        self._renamed = self._reserve_names()
        self._helpers = Helpers(namespace)
        self._conditions = Conditions(program.guard, df.primal, args, kwargs)
        self._constants = Constants(namespace, self._helpers, self._attributes_read())
        self._from_check: dict[str, str] = {}  # {variable of the body: what the check returns for it}
        self._held: dict[str, Any] = {}  # {variable of the body: the value that the module has a copy of}

    def _reserve_names(self) -> dict[str, str]:
        """New names for the globals that a parameter would hide, or that would hide a built-in from the helpers."""
        namespace, public = self._namespace, {self._name, *self._parameters.names}
        given = [*self._listing.captures, *self._listing.constants]
        libraries = {module: name for module, name in self._listing.imports.items() if not module.startswith(PACKAGE)}
        namespace.taken |= {*self._mentioned, *public, *self._inputs.values(), *libraries.values()}
        namespace.taken |= {node.id for node in self._nodes if isinstance(node, ast.Name)}
        namespace.taken |= {node.arg for node in self._nodes if isinstance(node, ast.arg)}
        given += [each.name for each in self._definitions[:-1]]
        names = [name for name in (*given, *libraries.values()) if name in public or hasattr(builtins, name)]
        renamed = {name: namespace.reserve(f"{name}_") for name in names}
        namespace.taken -= set(dir(builtins))
        namespace.imports |= {module: renamed.get(name, name) for module, name in libraries.items()}
        for name in (node.id for node in self._globals):
            if name in public and name not in renamed and hasattr(builtins, name):
                renamed[name] = f"{ast.unparse(namespace.module('builtins'))}.{name}"
        return renamed

    def _attributes_read(self) -> set[str] | None:
        """The attribute names that the function uses, or None if it may also use objects in other ways."""
        read = {node.attr for node in self._nodes if isinstance(node, ast.Attribute)}
        return None if read & {"call_method", "apply", "attempt", "manage"} or "getattr(" in self._listing else read

    def _refuse(self, reason: NotPortable, line: int | None = None) -> DifferentiationError:
        origins = self._listing.origins.get(line or 0)
        return DifferentiationError(
            f"{self._df.__name__} cannot be exported: it {reason}",
            origins[0].chain() if origins else running_chain(),
            remedy=next(remedy for start, remedy in _REMEDIES.items() if str(reason).startswith(start)),
        )

    def _define(self, name: str) -> None:
        conditions, own = self._conditions, self._renamed.get(name, name)
        if name in self._listing.captures:
            local = self._guard.captures[self._listing.captures[name]][0]
            if local in conditions.varying:
                self._from_check[own] = conditions.varying[local]
                return
            value = conditions.values[local]
        else:
            value = self._listing.constants[name]
        if isinstance(value, type) and value in conditions.classes:
            self._from_check[own] = conditions.classes[value]
        else:
            self._constants.define(own, value)
            self._held[name] = value

    def _resolve_names(self) -> dict[Any, str]:
        """Define the function's globals in the module, and return the replacements to make in its text."""
        ours = {name: module for module, name in self._listing.imports.items() if module.startswith(PACKAGE)}
        members = {node.value: node for node in self._nodes if isinstance(node, ast.Attribute)}
        changes, failures = dict[Any, str](), list[tuple[NotPortable, int]]()
        undefined = {*self._listing.captures, *self._listing.constants}
        changes |= {each: self._renamed[each.name] for each in self._definitions[:-1] if each.name in self._renamed}
        for node in self._globals:
            try:
                if node.id in ours:
                    changes[members[node]] = self._helpers.member(ours[node.id], members[node].attr)
                elif node.id in undefined:
                    undefined.remove(node.id)
                    self._define(node.id)
            except NotPortable as reason:
                failures.append((reason, node.lineno))
            if node.id in self._renamed and node.id not in ours:
                changes[node] = self._renamed[node.id]
        if failures:  # report a run-time call first, since it causes the other failures
            raise self._refuse(*min(failures, key=lambda failure: not str(failure[0]).startswith("makes a call")))
        return changes

    def _take_arguments(self) -> None:
        parameters = self._parameters
        parameters.write(self._namespace, self._constants)
        public = dict(zip(parameters.checked, parameters.names, strict=True))
        places = {k + len(self._receiver) if isinstance(k, int) else k: text for k, text in parameters.places.items()}
        self._conditions.write(places, self._constants, self._helpers)
        for key, text in places.items():
            if public.get(text) != self._inputs[key] and self._inputs[key] in self._mentioned:
                self._from_check[self._inputs[key]] = text
        for name in self._mentioned.intersection(self._receiver):
            self._held[name] = self._receiver[name]
            self._from_check[name] = self._constants.spell(self._receiver[name], "receiver")

    def _check(self, name: str, what: str, parameters: list[str], lines: list[str], message: str) -> str:
        error, require = self._check_names
        return _CHECK.format(
            check=name,
            what=what,
            subject=what.removesuffix("s"),
            name=self._name,
            parameters=", ".join(parameters),
            error=error,
            require=require,
            tests="\n".join(part for line in lines or ["pass"] for part in wrapped(f"        {line}")),
            message="\n".join(f"            {part!r}" for part in textwrap.wrap(message, 84, drop_whitespace=False)),
        )

    def _checks(self, signature: str, state_tests: list[str]) -> tuple[list[str], list[str]]:
        """The functions that check a call, and the statements that call them."""
        parameters, reserve = self._parameters, self._namespace.reserve
        self._check_names = _, require = reserve("error"), reserve("require")
        lines = [f"{require}({test})" for test in (*parameters.tests, *self._conditions.tests)]
        lines += [f"return {', '.join(self._from_check.values())}"] * bool(self._from_check)
        message = f"this module was exported for {signature}. Export it again for other arguments."
        checks = [self._check(name := reserve("check_arguments"), "arguments", parameters.checked, lines, message)]
        targets = f"{', '.join(self._from_check)} = " if self._from_check else ""
        calls = [f"{targets}{name}({', '.join(parameters.names)})"]
        if state_tests:
            message = (
                "this module was exported for other state: a call has changed a list, dict or object that it keeps. "
                "Call the derivative until that has settled, and export it again."
            )
            lines = [f"{require}({test})" for test in state_tests]
            checks.append(self._check(name := reserve("check_state"), "state", [], lines, message))
            calls.append(f"{name}()")
        return checks, calls

    def text(self, notes: list[str]) -> str:
        if raised := next((node for node in self._function.body if isinstance(node, ast.Raise)), None):
            raise self._refuse(NotPortable(f"raises {ast.unparse(raised)[6:]} for such arguments"), raised.lineno)
        try:
            self._take_arguments()
            lines = replaced(self._listing.rstrip("\n").split("\n"), self._resolve_names())
            state_tests = self._conditions.of_state() if may_change(self._function, self._held) else []
        except NotPortable as reason:
            raise self._refuse(reason) from None
        signature = self._name + self._listing.signature.removeprefix(self._function.name)
        signature += f" with {', '.join(self._parameters.fixed)}" * bool(self._parameters.fixed)
        checks, calls = self._checks(signature, state_tests)
        start = next(k for k in range(self._function.lineno - 1, len(lines)) if lines[k].endswith("):")) + 1
        head = [f"def {self._name}({self._parameters.text()}):", *(f"    {call}" for call in calls)]
        function = [*(part for line in head for part in wrapped(line)), *lines[start:]]
        about = [f"{self._df.__doc__} Generated code.", "", signature, *notes]
        header = [f"# {part}".rstrip() for line in about for part in textwrap.wrap(line, 98) or [""]]
        future = ["from __future__ import annotations", ""] * bool(self._helpers.definitions)
        constants = [part for statement in self._constants.statements for part in wrapped(statement)]
        parts = [
            "\n".join([*header, *future, *self._namespace.import_lines([*self._helpers.imports])]),
            *self._helpers.definitions,
            "\n".join(constants),
            *("\n".join(lines[each.lineno - 1 : each.end_lineno]) for each in self._definitions[:-1]),
            *checks,
            "\n".join(function),
        ]
        return "\n\n\n".join(filter(None, parts)) + "\n"


def write(path: str | os.PathLike[str], df: Derivative, args: tuple, kwargs: dict, is_bound: bool) -> None:
    """With `is_bound`, the first argument is the object of a method, and the module keeps it."""
    plain = without_jit(df)
    notes = ["This is the NumPy form of a derivative that was made with jit=True."] * (
        callee_key(plain) != callee_key(df)
    )
    text = _Export(plain, args, kwargs, is_bound).text(notes)
    with replacing(os.path.realpath(path)) as file:
        file.write(text.encode())
