"""Recovers the text of a generated function that only passes its arguments on, as `decorator` and `makefun` make."""

from __future__ import annotations

import dis
import inspect
import types
from typing import Any

from . import bytecode

# Steps that cannot branch, loop or import, so the code can be run on symbols.
_PLAIN_STEPS = ("LOAD_", "BUILD_", "CALL", "LIST_", "DICT_", "PRECALL", "KW_NAMES", "PUSH_NULL", "RETURN_VALUE")
_FILLERS = ("RESUME", "COPY_FREE_VARS", "EXTENDED_ARG", "NOP")


class _Symbol:
    """A value that spells what is done to it."""

    def __init__(self, text: str) -> None:
        self.__text = text

    def __repr__(self) -> str:
        return self.__text

    def __getattr__(self, name: str) -> _Symbol:
        return _Symbol(f"{self}.{name}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> _Symbol:
        named = [repr(value) if key == "**" else f"{key}={value!r}" for key, value in kwargs.items()]
        return _Symbol(f"{self}({', '.join([*map(repr, args), *named])})")


def _steps(code: types.CodeType) -> list[tuple[str, str]]:
    """Python may look a method up in one step or in two, so that difference is left out."""
    steps = [each for each in dis.get_instructions(code) if each.opname not in (*_FILLERS, "PUSH_NULL")]
    return [(each.opname.replace("METHOD", "ATTR"), _operand(code, each)) for each in steps]


def _operand(code: types.CodeType, step: dis.Instruction) -> str:
    return repr(code.co_consts[step.arg] if step.opname == "KW_NAMES" and step.arg is not None else step.argval)


def _text(code: types.CodeType) -> str:
    cells = tuple(types.CellType(_Symbol(name)) for name in code.co_freevars)
    scope = {name: _Symbol(name) for name in code.co_names}
    function = types.FunctionType(code, {**scope, "__builtins__": {}}, "forward", None, cells)
    signature, args, kwargs = inspect.signature(function), [], {}
    for name, each in signature.parameters.items():
        if each.kind is each.VAR_KEYWORD:
            kwargs["**"] = _Symbol(f"**{name}")
        elif each.kind is each.KEYWORD_ONLY:
            kwargs[name] = _Symbol(name)
        else:
            args.append(_Symbol("*" * (each.kind is each.VAR_POSITIONAL) + name))
    definition = f"def forward{signature}: return {function(*args, **kwargs)!r}"
    padding = "\n" * (code.co_firstlineno - 1)  # so that errors show the line that the code claims
    return f"def outer({', '.join(code.co_freevars)}):\n{padding[1:]} {definition}" if cells else padding + definition


def recover(code: types.CodeType) -> tuple[str, types.CodeType, types.CodeType] | None:
    """(a text that compiles to the same steps, its module's code, its function's code), or None."""
    steps = _steps(code)
    if not all(name.startswith(_PLAIN_STEPS) for name, _ in steps):
        return None
    try:
        module = bytecode.compiled(text := _text(code), 0)
    except Exception:  # it does more with its arguments than the symbols can spell
        return None
    *_, made = bytecode.descendants(module)
    return (text, module, made) if _steps(made) == steps else None
