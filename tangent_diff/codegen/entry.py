"""Compiles a guard into a derivative's entry point."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..ir.guard import Guard
from ..runtime.errors import DifferentiationError, annotate, bare

MISS: Any = object()
Entry = Callable[[Any, tuple, dict], Any]
_LOCAL = re.compile(r"\bv\d+(?:_\d+)?\b")
_FAILURES = "(ArithmeticError, AttributeError, LookupError, TypeError, ValueError)"


def _compile(lines: list[str], guard: Guard, run: Callable[..., Any]) -> Callable[..., Any]:
    scope = {"__name__": __name__, **guard.constants, "MISS": MISS, "run": run, "is_retired": False}
    scope |= {"DifferentiationError": DifferentiationError, "annotate": annotate, "bare": bare}
    exec(compile("\n".join(lines), "<tangent_diff guard>", "exec", dont_inherit=True), scope)
    return scope["entry"]


def plain_call(inputs: list[str]) -> list[str]:
    return [f"return run({', '.join(inputs)})"]


def make_entry(guard: Guard, body: list[str], run: Callable[..., Any]) -> Entry:
    """`entry(callee, args, kwargs)` runs `body`, which calls `run`, if the guard holds. If not, it gives MISS."""
    steps = [f"{local} = {text}" if local else f"if not ({text}): return MISS" for local, text in guard.steps]
    lines = [
        "def entry(callee, args, kwargs):",
        "    try:",
        *(f"        {step}" for step in steps),
        f"    except {_FAILURES}:",
        "        return MISS",
        *(f"    {line}" for line in body),
    ]
    return _compile(lines, guard, run)


def make_method(guard: Guard, body: list[str], run: Callable[..., Any]) -> Callable[..., Any]:
    """Like `make_entry`, but as a method, which saves a call. The function must have passed the guard before.

    If the guard fails, or after `retire`, the method falls back to the derivative's `_dispatch`.
    """
    settled = ("type(callee) is ", "callee.__globals__ is ")
    kept = [(local, text) for local, text in guard.steps if not text.startswith(settled)]
    steps = [f"{local} = {text}" if local else f"if not ({text}): raise LookupError" for local, text in kept]
    lines = [
        "def entry(self, /, *args, **kwargs):",
        "    try:",
        "        if is_retired: raise LookupError",
        "        callee = self.primal",
        *(f"        {step}" for step in steps),
        f"    except {_FAILURES}:",
        "        pass",
        "    else:",
        "        try:",
        *(f"            {line}" for line in body),
        "        except DifferentiationError as error:",
        "            raise bare(error)",
        "        except Exception:",
        "            annotate()",
        "            raise",
        "    return self._dispatch(*args, **kwargs)",
    ]
    return _compile(lines, guard, run)


def retire(method: Callable[..., Any]) -> None:
    method.__globals__["is_retired"] = True


def what_changed(guard: Guard, callee: Any, args: tuple, kwargs: dict) -> str | None:
    """The user's name for the input at which a guard fails, if it has one."""
    scope, bound = {**guard.constants, "callee": callee, "args": args, "kwargs": kwargs}, dict[str, str]()
    for local, text in guard.steps:
        try:
            exec(f"{local} = {text}" if local else f"if not ({text}): raise LookupError", scope)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            names = _LOCAL.findall(text)
            for name in names:
                if name in guard.labels:
                    return guard.labels[name]
                names += _LOCAL.findall(bound.get(name, ""))
            return None
        bound |= dict.fromkeys(_LOCAL.findall(local or ""), text)
    return None
