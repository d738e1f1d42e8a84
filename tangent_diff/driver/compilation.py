"""Compiles a derivative for one signature."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..codegen.entry import MISS, Entry, make_entry, make_method, retire
from ..codegen.module import emit
from ..frontend.values import Derived, Transformed
from ..ir.guard import Guard
from ..ir.nodes import is_op
from ..rules.core import objects
from ..runtime.errors import Location
from ..transforms.rewriter import Rewriter
from .tracing import trace
from .tuning import first_call, tune


@dataclass
class Program:
    text: str
    guard: Guard
    entry: Entry
    make_method: Callable[[], Callable[..., Any]]
    is_plausible: bool  # nothing in it is known to raise, or had to be left to run time
    first_step: Location | None  # the comparison or rounding that makes the whole gradient zero, if any

    @functools.cached_property
    def _probe(self) -> Entry:
        return make_entry(self.guard, [], lambda: None)

    @functools.cached_property
    def method(self) -> Callable[..., Any]:
        return self.make_method()

    def retire(self) -> None:
        if "method" in vars(self):
            retire(self.method)

    def accepts(self, primal: Any, args: tuple, kwargs: dict) -> bool:
        return self._probe(primal, args, kwargs) is not MISS


def _wants_jit(callee: Any) -> bool:
    """A derivative of a compiled derivative is compiled too."""
    return isinstance(callee, Transformed) and (callee._options.jit or _wants_jit(callee.primal))


def compile_derivative(derivative: Transformed, name: str, args: tuple, kwargs: dict) -> Program:
    cls, options = type(derivative), derivative._options
    jit = _wants_jit(derivative)
    traced = trace(derivative.primal, args, kwargs, lambda primal: Derived(cls, primal, options), jit)
    if traced.obstacle is not None:
        raise traced.obstacle
    function = traced.function
    function.name = name
    traced.simplify(rw := Rewriter(function, first_call(traced.inputs, jit)))
    is_plausible = not traced.is_mismatched and not any(is_op(n, objects.throw, objects.call) for n in function.body)
    # Tuning moves and merges arithmetic, so it would change which floating-point errors are raised.
    module = emit(rw, traced.kinds, tune if not traced.watches_errors or traced.inputs.prologue.device else None)
    inputs = [traced.places[var] for var in (*function.params, *module.captures)]
    parts = traced.inputs.guard, inputs, module.function
    method = functools.partial(make_method, *parts)
    return Program(module.text, parts[0], make_entry(*parts), method, is_plausible, traced.first_step)
