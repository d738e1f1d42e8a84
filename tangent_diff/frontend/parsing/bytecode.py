"""Tells whether a text compiles to exactly the code that runs."""

from __future__ import annotations

import ast
import dis
import inspect
import sys
import warnings
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType
from typing import Any

_KINDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_KINDS |= inspect.CO_ASYNC_GENERATOR
_NOP = dis.opmap["NOP"]


def descendants(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from descendants(constant)


def compiled(source: str | ast.Module, flags: int) -> CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(source, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _constant(value: Any) -> Any:
    """A comparison key for a constant, which tells 0 from 0.0 and -0.0, and is equal for NaNs."""
    if isinstance(value, CodeType):
        return _essence(value)
    if isinstance(value, (tuple, frozenset)):
        return type(value), type(value)(map(_constant, value))
    return type(value), repr(value) if isinstance(value, (float, complex, slice)) else value


def _essence(code: CodeType) -> Hashable:
    """A comparison key for code: its behaviour and source positions, without its docstring."""
    steps, constants = code.co_code, code.co_consts
    while steps[-2] == _NOP:  # line_profiler pads code to tell copies apart
        steps = steps[:-2]
    if constants and isinstance(constants[0], str):
        if not any(step.opcode in dis.hasconst and step.arg == 0 for step in dis.get_instructions(code)):
            constants = (None, *constants[1:])
    return (
        (code.co_name, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KINDS),
        (code.co_varnames, code.co_cellvars, code.co_freevars, code.co_names),
        (steps, code.co_exceptiontable, _constant(constants)),
        (code.co_firstlineno, tuple(code.co_positions())[: len(steps) // 2]),
    )


def is_among(code: CodeType, others: list[CodeType]) -> bool:
    return code in others or (bool(others) and _essence(code) in map(_essence, others))


def has_rewritten_asserts(code: CodeType) -> bool:
    return any("@pytest_ar" in each.co_names for each in (code, *descendants(code)))


def rewrite_asserts(tree: ast.Module, text: str, scope: dict) -> None:
    """Apply pytest's assertion rewriting. It adds names that no source text can contain."""
    if rewriter := sys.modules.get("_pytest.assertion.rewrite"):
        rewriter.rewrite_asserts(tree, text.encode(), None, getattr(scope.get("__loader__"), "config", None))


def pieces(tree: ast.Module, code: CodeType) -> Iterator[ast.Module]:
    """The statements that may define `code`, each as its own module, for tools that compile them one at a time.

    Python compiles `np.sin(x)` differently where it can see that `np` was imported.
    """
    for statement in tree.body:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        if first <= code.co_firstlineno <= (statement.end_lineno or first):
            yield ast.Module([statement], [])
            if code.co_filename == "<magic-timeit>":  # it makes the cell the body of a function
                function: Any = ast.parse(f"def inner({', '.join(code.co_freevars)}): pass").body[0]
                function.body = [statement]
                yield ast.Module([function], [])


def rebound_names(code: CodeType, scope: dict) -> set[str]:
    """The names that code without source may rebind, itself or through other functions of its module."""
    members = [
        each for held in list(scope.values()) for each in (vars(held).values() if type(held) is type else [held])
    ]
    codes = [code, *(each.__code__ for each in members if type(each) is FunctionType and each.__globals__ is scope)]
    return {*code.co_freevars, *(name for each in codes for name in _stored_globals(each))}


def _stored_globals(code: CodeType) -> Iterator[str]:
    for each in (code, *descendants(code)):
        if dis.opmap["STORE_GLOBAL"] in each.co_code[::2]:  # far quicker than disassembling
            yield from (step.argval for step in dis.get_instructions(each) if step.opname == "STORE_GLOBAL")
