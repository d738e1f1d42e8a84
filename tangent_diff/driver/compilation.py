"""Compiles a derivative for one signature."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..codegen.entry import MISS, Entry, make_entry, make_method, plain_call, retire
from ..codegen.module import emit
from ..codegen.watching import switch
from ..frontend.values import Derived, Transformed
from ..ir.guard import Guard
from ..ir.nodes import is_op
from ..rules.core import objects
from ..runtime import tiers
from ..runtime.errors import DifferentiationError, Location, running_chain
from ..transforms.pipeline import settings
from ..transforms.rewriter import Rewriter
from .cache import Variants
from .lean_calls import plan_lean_call
from .locking import compiling
from .options import Options
from .tracing import Tier, trace
from .tuning import first_call, tune


@dataclass
class Program:
    text: str
    guard: Guard
    entry: Entry
    make_method: Callable[[], Callable[..., Any]]
    is_plausible: bool  # nothing in it is known to raise, or had to be left to run time
    first_step: Location | None  # the comparison or rounding that makes the whole gradient zero, if any
    whole: Tier  # the tier whose text does all that this program does, with nothing to fall back on

    @functools.cached_property
    def _probe(self) -> Entry:
        return make_entry(self.guard, plain_call([]), lambda: None)

    @functools.cached_property
    def method(self) -> Callable[..., Any]:
        return self.make_method()

    def retire(self) -> None:
        if "method" in vars(self):
            retire(self.method)

    def accepts(self, primal: Any, args: tuple, kwargs: dict) -> bool:
        return self._probe(primal, args, kwargs) is not MISS


class _Recipe(NamedTuple):
    cls: type
    options: Options
    name: str
    jit: bool


def _wants_jit(callee: Any) -> bool:
    """A derivative of a compiled derivative is compiled too."""
    return isinstance(callee, Transformed) and (callee._options.jit or _wants_jit(callee.primal))


class _CarefulTier:
    """The careful programs behind a lean one. Each is compiled when it is first needed."""

    def __init__(self, recipe: _Recipe, watches_errors: bool) -> None:
        self._recipe, self._watches_errors, self._programs = recipe, watches_errors, Variants[Program]()

    def __call__(self, callee: Any, args: tuple, kwargs: dict, undo: tuple, lean_result: Any) -> Any:
        for step in undo:
            step()
        has_warned = lean_result is not tiers.FAILED and not self._watches_errors
        with np.errstate(all="ignore") if has_warned else contextlib.nullcontext():
            for program in self._programs.all:
                if (result := program.entry(callee, args, kwargs)) is not MISS:
                    return result
            with compiling():
                program = _compile(self._recipe, callee, args, kwargs, Tier.CAREFUL, is_second=True)
            self._programs.add(program)
            if (result := program.entry(callee, args, kwargs)) is MISS:
                raise inputs_changed()
            return result


def inputs_changed() -> DifferentiationError:
    problem = "the function's inputs changed while it was being compiled"
    return DifferentiationError(problem, running_chain(), remedy="Call it again.")


def _drop_reports(rw: Rewriter) -> None:
    """The lean run has printed already. One that makes calls may end early, and so never prints."""
    for op in rw.find(objects.report) if not rw.has(objects.call, objects.query) else ():
        rw.put(op)


def _compile(recipe: _Recipe, primal: Any, args: tuple, kwargs: dict, tier: Tier, is_second: bool = False) -> Program:
    traced = trace(primal, args, kwargs, lambda f: Derived(recipe.cls, f, recipe.options), recipe.jit, tier)
    if traced.obstacle is not None:
        raise traced.obstacle
    function, guard, tier = traced.function, traced.inputs.guard, traced.tier
    function.name = recipe.name
    rw = Rewriter(function, first_call(traced.inputs, recipe.jit))
    if is_second:
        _drop_reports(rw)
    traced.simplify(rw)
    is_plausible = not traced.is_mismatched and not any(is_op(n, objects.throw, objects.call) for n in function.body)
    makes_calls, is_tested = rw.has(objects.call, objects.query), tier is Tier.LEAN and not traced.is_exact
    if (plan := plan_lean_call(rw, traced, recipe.options) if is_tested else None) is None and is_tested:
        return _compile(recipe, primal, args, kwargs, Tier.CAREFUL)
    # Tuning moves and merges arithmetic, so it would change which floating-point errors are raised.
    module = emit(rw, traced.kinds, tune if not traced.watches_errors or traced.inputs.prologue.device else None)
    inputs = [traced.places[var] for var in (*function.params, *module.captures)]
    body, run = plain_call(inputs), module.function
    if plan is not None:
        body, tier = plan.lines(inputs, _CarefulTier(recipe, traced.watches_errors)), plan.whole
        run = tiers.LeanRun(run) if plan.gives_up else run
    elif tier is Tier.CAREFUL and makes_calls:
        run = functools.partial(tiers.run_carefully, run)
    method = functools.partial(make_method, guard, body, run)
    return Program(module.text, guard, make_entry(guard, body, run), method, is_plausible, traced.first_step, tier)


def compile_derivative(
    derivative: Transformed, name: str, args: tuple, kwargs: dict, tier: Tier = Tier.LEAN
) -> Program:
    """A program that could not be run a second time is careful from the start."""
    recipe = _Recipe(type(derivative), derivative._options, name, _wants_jit(derivative))
    tier = Tier.CAREFUL if switch.is_on or settings.careful else tier
    return _compile(recipe, derivative.primal, args, kwargs, tier)
