"""Traces one call, on actual arguments, into a function and the guard under which it is valid."""

from __future__ import annotations

import contextlib
import enum
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..analysis.aliases import Aliases, closure, holds_array
from ..frontend.flow.control import branch, truth
from ..frontend.flow.feedback import Feedback, NeedsGeneral, Profile
from ..frontend.flow.raising import meeting_lengths
from ..frontend.inputs import Inputs
from ..frontend.interpreter import Driver, Interpreter, Lessons
from ..frontend.layers.columns import guard_identities
from ..frontend.layers.runs import ROLLING
from ..frontend.objects import heap
from ..frontend.signals import Declined, NeedsDevice, NeedsRuntime, Restart, Unreachable, Unsupported, Widened
from ..frontend.values import Access, Derived
from ..frontend.widening import History, Widening
from ..ir.builder import Builder
from ..ir.guard import Guard
from ..ir.nodes import Function, Op, Var, free_variables
from ..rules.core import indexing, objects
from ..rules.optional import load_optional_rules
from ..runtime import floating_point
from ..runtime.errors import DifferentiationError, Location, bare
from ..runtime.tiers import is_finite
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from .custom_rules.calls import call_with_rule
from .modes.arguments import parameter_names
from .modes.differentiation import differentiate
from .modes.linear import NeedsCare

DRIVER = Driver(differentiate, call_with_rule)


class Tier(enum.Enum):
    LEAN = "backward passes have only the selects that an expert would write"
    CAREFUL = "they flag the elements that they reach"
    BOTH = "the one, and then the other if its result is not finite"


@dataclass
class Trace:
    function: Function
    inputs: Inputs
    places: dict[Var, str]  # the guard's expression for each parameter and capture
    kinds: dict[Var, str]  # the description of each capture, for the user
    dropped: list[Op]
    watches_errors: bool  # the caller has NumPy's floating-point errors raised
    is_mismatched: bool  # the example is known to raise because of mismatched lengths
    first_step: Location | None
    is_exact: bool  # the careful tier could not improve on it
    has_inner_results: bool
    tier: Tier
    feedback: Feedback
    obstacle: Unsupported | None = None

    def simplify(self, rw: Rewriter) -> None:
        """Simplify, and move the length checks of the dropped operations into the guard."""
        pipeline.run(rw, pipeline.Stage.SIMPLIFY)
        for op in (*self.dropped, *rw.removed):
            for pair in () if op.derived else meeting_lengths(op):
                self.inputs.are_equal(*pair)


def _guard_error_settings(guard: Guard) -> bool:
    ask, last = guard.constant(floating_point.errors_are_watched), guard.constant(floating_point.last_unwatched)
    settings, module = guard.constant(floating_point.current_settings), guard.constant(vars(warnings))
    is_watched = floating_point.errors_are_watched()
    as_before = f"{settings}() in {last}[0] and {module}['filters'] == {last}[1]"
    guard.require(f"{ask}()" if is_watched else f"{as_before} or not {ask}()")
    return is_watched


def _in_both_tiers(cx: Interpreter, call: Callable[[], Any], values: list) -> Any:
    """For a call that changes nothing but the elements of its arguments."""
    before = {each: cx.emit(objects.remember, each) for each in values if isinstance(each, Var) and holds_array(each)}
    lean, aliases = call(), Aliases(Function(cx.builder.nodes, None))
    written = closure([op.args[0] for op in aliases.writes], aliases.parents)

    def again() -> Any:
        for array in filter(written.__contains__, before):
            cx.emit(indexing.assign, array, indexing.WHOLE, before[array])
        cx.is_careful = True
        return call()

    return branch(cx, truth(cx, cx.call(is_finite, lean)), lambda: lean, again)


@dataclass(frozen=True)
class Request:
    """How to trace a call."""

    wrap: Callable[[Any], Derived] | None = None  # gives the derivative of the callee; None for a call at run time
    jit: bool = False
    tier: Tier = Tier.LEAN
    profile: Profile | None = None
    speculates: bool = False
    history: History | None = None


@contextlib.contextmanager
def _unrolled_on_failure(cx: Interpreter) -> Iterator[None]:
    """What cannot be compiled with loops over layers may well be once they are unrolled."""
    try:
        yield
    except (Unreachable, Declined, NeedsRuntime, NeedsGeneral, DifferentiationError):
        if not (cx.rolling.is_pending or cx.rolling.runs):
            raise
        raise Restart(ROLLING) from None


def _require_no_members(cx: Interpreter, result: Any) -> None:
    """Placeholders have no value at run time."""
    if cx.rolling.is_pending or any(map(cx.rolling.run_of, free_variables(cx.builder.nodes, result))):
        raise Restart(ROLLING)
    guard_identities(cx)


def _attempt(callee: Any, args: tuple, kwargs: dict, request: Request, lessons: Lessons) -> Trace:
    load_optional_rules()
    wrap, tier = request.wrap, request.tier
    shared, device = wrap is None, lessons.device
    inputs = Inputs(Builder(device=device), shared)
    guard, builder = inputs.guard, Builder(device=device)
    builder.definitions = inputs.prologue.definitions
    cx = Interpreter(builder, inputs, DRIVER, lessons, request.jit)
    cx.feedback = Feedback(cx, request.profile, request.speculates)
    widening = Widening(request.history or History())
    # Rules and the seeding of arguments need the structure, and would only ask run time for it again.
    inputs.is_generic = lambda *fact: any(not frame.internal for frame in cx.stack) and widening.is_generic(*fact)
    inputs.keeps_changing = widening.is_generic
    cx.is_lazy = shared or request.profile is not None
    locals_ = guard.unpack("args", len(args))
    guard.require(f"[*kwargs] == {list(kwargs)!r}" if kwargs else "not kwargs")
    root = (
        inputs.parameter("callee", callee, "callee")
        if shared
        else inputs.capture("callee", callee, "f", "the function")
    )
    function = inputs.value(root)
    called = function if wrap is None else wrap(function)
    names = dict(enumerate(parameter_names(cx, called)))
    sources: list[Access] = [inputs.parameter(locals_[k], arg, names.get(k, f"arg_{k}")) for k, arg in enumerate(args)]
    sources += [inputs.parameter(f"kwargs[{key!r}]", arg, key) for key, arg in kwargs.items()]
    values = [inputs.value(source) for source in sources]
    watches_errors = cx.watches_errors = _guard_error_settings(guard)
    cx.keeps_shape, cx.rolling.cuts = (
        tier is Tier.LEAN and request.profile is not None and pipeline.settings.keeps_shape,
        lessons.cuts,
    )
    result = obstacle = None
    try:
        cx.is_careful, cx.is_quiet = tier is Tier.CAREFUL, tier is Tier.BOTH
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        call = functools.partial(cx.apply, called, tuple(values[: len(args)]), named)
        with _unrolled_on_failure(cx):
            found = _in_both_tiers(cx, call, values) if tier is Tier.BOTH else call()
            heap.require_inputs_current(cx)
            result = heap.box(cx, found)
        if cx.rolling.members:
            _require_no_members(cx, result)
    except Unreachable:
        pass
    except (Declined, NeedsRuntime) as reason:
        why = str(reason) or "a type or value that it needs is known only at run time"
        obstacle = Unsupported(f"this cannot be differentiated: {why}", cx.chain_of(reason), remedy=_SIMPLIFY)
    except DifferentiationError as error:
        error._chain = error._chain or cx.chain_of(error)
        if not isinstance(error, Unsupported):
            raise
        obstacle = error
        bare(obstacle)  # it is cached, so it must not hold frames
    except RecursionError as error:
        raise DifferentiationError("the function nests too deeply", cx.chain_of(error)[:3], remedy=_SIMPLIFY) from None
    inputs.guard_identities()
    widening.commit()
    places = {source.var: source.expression for source in ([root] if shared else []) + sources}
    traced = Function(inputs.prologue.nodes + builder.nodes, result, list(places), shared=shared)
    places |= {var: local for var, (local, _) in guard.captures.items()}
    kinds = {var: kind for var, (_, kind) in guard.captures.items()}
    notes = watches_errors, cx.is_mismatched, cx.first_step, cx.is_exact, cx.has_inner_results, tier
    return Trace(traced, inputs, places, kinds, cx.dropped, *notes, cx.feedback, obstacle)


_SIMPLIFY = "Write this step with simpler NumPy operations."


def trace(callee: Any, args: tuple, kwargs: dict, request: Request = Request()) -> Trace:  # noqa: B008
    """Trace a derivative or a call at run time. Restarts until the speculations that a trace can test hold."""
    lessons = Lessons()
    while True:
        try:
            return _attempt(callee, args, kwargs, request, lessons)
        except NeedsDevice:
            lessons.device = True
        except Widened:
            pass
        except NeedsCare:
            request = replace(request, tier=Tier.CAREFUL, speculates=False)
        except Restart as restart:
            if restart.args and lessons.failed.issuperset(restart.args):
                raise AssertionError("a speculation that had failed was made again") from None
            lessons.failed.update(restart.args)
