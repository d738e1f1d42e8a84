"""Compiles a derivative for one signature."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..codegen.entry import MISS, Entry, make_entry, make_method, plain_call, retire
from ..codegen.module import emit
from ..codegen.watching import switch
from ..frontend.flow.feedback import NeedsGeneral
from ..frontend.values import Derived, Transformed
from ..frontend.widening import History
from ..ir.guard import Guard
from ..ir.nodes import is_op
from ..rules.core import objects
from ..runtime import tiers
from ..runtime.errors import DifferentiationError, Location, running_chain
from ..transforms.pipeline import settings
from ..transforms.rewriter import Rewriter
from .cache import Variants, callee_key, variants
from .lean_calls import plan_lean_call
from .locking import compiling
from .options import Options
from .profiling import Profiler
from .tracing import Request, Tier, Trace, trace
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
    recipe: _Recipe | None = None
    revision: int = 0  # of the profile that it was compiled with

    @property
    def is_outdated(self) -> bool:
        return bool(self.recipe and self.recipe.profiler and self.recipe.profiler.revision != self.revision)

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
    history: History | None
    profiler: Profiler | None
    general: dict[bool, Variants[Program]]  # careful programs that do not speculate, by `is_quiet`


def _wants_jit(callee: Any) -> bool:
    """A derivative of a compiled derivative is compiled too."""
    return isinstance(callee, Transformed) and (callee._options.jit or _wants_jit(callee.primal))


class _CarefulTier:
    """The careful programs behind a lean one. Each is compiled when it is first needed."""

    def __init__(self, recipe: _Recipe, traced: Trace, has_reports: bool) -> None:
        self._recipe, self._watches_errors, self._has_reports = recipe, traced.watches_errors, has_reports
        self._has_speculated, self._typed = traced.feedback.has_speculated, Variants[Program]()

    def __call__(self, callee: Any, args: tuple, kwargs: dict, undo: tuple, lean_result: Any) -> Any:
        for step in undo:
            step()
        has_ended = lean_result is not tiers.FAILED and lean_result is not tiers.MISSED
        is_quiet = self._has_reports and lean_result is not tiers.MISSED
        speculates = has_ended and self._has_speculated  # the lean run has just passed the same tests
        programs = self._typed if speculates else self._recipe.general[is_quiet]
        with np.errstate(all="ignore") if has_ended and not self._watches_errors else contextlib.nullcontext():
            for program in programs.all:
                if (result := program.entry(callee, args, kwargs)) is not MISS:
                    return result
            with compiling():
                program = _compile(self._recipe, callee, args, kwargs, Tier.CAREFUL, speculates, is_quiet)
            programs.add(program)
            if (result := program.entry(callee, args, kwargs)) is MISS:
                raise inputs_changed()
            return result


def inputs_changed() -> DifferentiationError:
    problem = "the function's inputs changed while it was being compiled"
    return DifferentiationError(problem, running_chain(), remedy="Call it again.")


def _general(recipe: _Recipe, primal: Any, args: tuple, kwargs: dict) -> Program:
    """The careful program, for a function that could not be run a second time."""
    for program in recipe.general[False].all:
        if program.accepts(primal, args, kwargs):
            return replace(program)
    recipe.general[False].add(program := _compile(recipe, primal, args, kwargs, Tier.CAREFUL))
    return replace(program)


def _compile(
    recipe: _Recipe,
    primal: Any,
    args: tuple,
    kwargs: dict,
    tier: Tier,
    speculates: bool = False,
    is_quiet: bool = False,
) -> Program:
    """With `is_quiet`, a lean run has made the program's prints already."""
    profiler = recipe.profiler
    wrap = functools.partial(Derived, recipe.cls, options=recipe.options)
    request = Request(wrap, recipe.jit, tier, profiler.profile if profiler else None, speculates, recipe.history)
    try:
        traced = trace(primal, args, kwargs, request)
    except NeedsGeneral:
        return _general(recipe, primal, args, kwargs)
    if traced.obstacle is not None:
        raise traced.obstacle
    function, guard, tier = traced.function, traced.inputs.guard, traced.tier
    function.name = recipe.name
    rw = Rewriter(function, first := first_call(traced.inputs, recipe.jit))
    for op in rw.find(objects.report) if is_quiet else ():
        rw.put(op)
    traced.simplify(rw)
    is_plausible = not traced.is_mismatched and not any(
        is_op(node, objects.throw, objects.call, objects.query) for node in function.body
    )
    makes_calls = rw.has(objects.call, objects.query)
    is_tested = tier is Tier.LEAN and (traced.feedback.has_speculated or not traced.is_exact)
    if (plan := plan_lean_call(rw, traced, recipe.options) if is_tested else None) is None and is_tested:
        return _general(recipe, primal, args, kwargs)
    rw.first_call = first._replace(is_tested=is_tested and not (traced.is_exact or traced.has_inner_results))
    # Tuning moves and merges arithmetic, so it would change which floating-point errors are raised.
    module = emit(rw, traced.kinds, tune if not traced.watches_errors or traced.inputs.prologue.device else None)
    inputs = [traced.places[var] for var in (*function.params, *module.captures)]
    body, run = plain_call(inputs), module.function
    if plan is not None:
        body, tier = plan.lines(inputs, _CarefulTier(recipe, traced, plan.changes.reports)), plan.whole
        run = tiers.LeanRun(run) if plan.gives_up else run
    elif tier is Tier.CAREFUL and (makes_calls or speculates):
        run = functools.partial(tiers.run_carefully, run)
    run = profiler.watching(run, traced.feedback) if profiler else run
    method = functools.partial(make_method, guard, body, run)
    return Program(module.text, guard, make_entry(guard, body, run), method, is_plausible, traced.first_step, tier)


def compile_derivative(
    derivative: Transformed, name: str, args: tuple, kwargs: dict, outdated: Program | None = None
) -> Program:
    """`outdated` is an earlier program for these arguments, whose runs have shown more about their types."""
    recipe = outdated and outdated.recipe or _recipe(derivative, name, Profiler())
    assert recipe.profiler is not None
    is_careful, revision = switch.is_on or settings.careful, recipe.profiler.revision
    if is_careful:
        program = _compile(recipe._replace(profiler=None), derivative.primal, args, kwargs, Tier.CAREFUL)
    else:
        try:
            program = _compile(recipe, derivative.primal, args, kwargs, Tier.LEAN, speculates=True)
        except DifferentiationError:
            if outdated is None:
                raise
            program = replace(outdated)  # what has run before must not be refused for being better known
    program.recipe, program.revision = recipe, revision
    recipe.profiler.on_revision = program.retire
    return program


def compile_whole(derivative: Transformed, name: str, args: tuple, kwargs: dict, tier: Tier) -> Program:
    """A program whose text stands alone: it speculates on nothing that only a run can test."""
    tier = Tier.CAREFUL if switch.is_on or settings.careful else tier
    return _compile(_recipe(derivative, name, None), derivative.primal, args, kwargs, tier)


def _recipe(derivative: Transformed, name: str, profiler: Profiler | None) -> _Recipe:
    history = variants(callee_key(derivative)).history if profiler else None
    general = defaultdict[bool, Variants[Program]](Variants)
    return _Recipe(type(derivative), derivative._options, name, _wants_jit(derivative), history, profiler, general)
