"""Compiles a guard into the function through which a derivative is entered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir.guard import Guard

MISS: Any = object()
Entry = Callable[[Any, tuple, dict], Any]


def make_entry(guard: Guard, inputs: list[str], run: Callable[..., Any]) -> Entry:
    """`entry(callee, args, kwargs)` gives `run(*inputs)` if the guard holds, and MISS if not."""
    steps = [f"{local} = {text}" if local else f"if not ({text}): return MISS" for local, text in guard.steps]
    lines = [
        "def entry(callee, args, kwargs):",
        "    try:",
        *(f"        {step}" for step in steps),
        "    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):",
        "        return MISS",
        f"    return run({', '.join(inputs)})",
    ]
    scope = {"__name__": __name__, **guard.constants, "MISS": MISS, "run": run}
    exec(compile("\n".join(lines), "<tangent_diff guard>", "exec", dont_inherit=True), scope)
    return scope["entry"]
