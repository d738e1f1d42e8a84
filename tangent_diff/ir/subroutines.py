"""A helper of the user's that the derivative keeps as a pair of functions, and the operations that call those."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ..runtime.errors import Location
from .nodes import Function, Var
from .primitive import Aliasing, Effect, Primitive, RuleKind


@dataclass(eq=False)
class Call:
    """One inlined call."""

    name: str
    code: CodeType
    site: Location
    parameters: dict[Var, str]
    results: dict[Var, str | None] = field(default_factory=dict)  # with the names that the helper gave them


@dataclass(eq=False)
class Subroutine:
    """Its function has the forward pass, a `TURN`, and the backward pass. Only the printed code is cut in two."""

    function: Function
    given: list[int]  # the results whose cotangents the backward function takes
    wanted: list[int]  # the parameters whose cotangents it returns
    names: tuple[str, str] = ("", "")  # of the two functions, once the module has chosen them


def _typed_by_caller(*operands: Any) -> None:
    return None


def _spell_forward(py: Any, subroutine: Subroutine, *args: Any) -> Any:
    return py.defined(subroutine.names[0])(*args)


def _spell_backward(py: Any, subroutine: Subroutine, saved: Any, *cotangents: Any) -> Any:
    return py.defined(subroutine.names[1])(*cotangents, py.starred(saved))


def _spell_results(py: Any, *operands: Any) -> Any:
    return _spell_forward(py, *operands)[slice(-1) if py.op.results[1:] else 0]


INVOKE = Primitive("invoke", _typed_by_caller, _spell_results, RuleKind.MEMORY, aliasing=Aliasing.MAYBE_VIEW)
# What `INVOKE` becomes when it is reversed. Its last result is what it saves, which may hold any of the others.
FORWARD = Primitive("forward", _typed_by_caller, _spell_forward, aliasing=Aliasing.ESCAPE)
BACKWARD = Primitive("backward", _typed_by_caller, _spell_backward)
TURN = Primitive("turn", _typed_by_caller, lambda py, results: results, effect=Effect.OBSERVE, aliasing=Aliasing.ESCAPE)
