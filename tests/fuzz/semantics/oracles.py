"""Compares a derivative with plain calls, with differences, and with a fresh compilation."""

import contextlib
import inspect
import re
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import tangent_diff
from tangent_diff.driver.cache import forget_all

from ..oracles import COMPILED_CPU_SECONDS, Fault, OutOfTime, Undecided, compiler_without, cpu_limit, kind_of
from ..programs import loaded
from .calls import Call, Outcome, with_held_reads
from .inputs import HOLDING
from .snapshots import Snapshot, difference, snapshot

# The refusals that are no fault: {name: (what the message says, what the program must contain)}.
REFUSALS = {
    "a negative float to a fractional power": (r"negative.*power|power.*negative", r"\*\*|pow\("),
    "run time changes a shared container": (r"second reference", r"same_|SHARED|twin|monitor|CURRENT"),
    "an array of integers wider than 64 bits": (
        r"64 bits|known for operator",
        r"10 \*\* 20|10\*\*20|2\*\*63|np\.full\(",
    ),
    "a question about the memory of a copied input": (r"asks which arrays share", r"same_x"),
    "an empty list of arrays": (r"empty", r"np\.array\("),
}


@dataclass(frozen=True)
class Plan:
    """Which derivatives to check, and on what."""

    calls: tuple[dict[str, str], ...]  # the settings of each call to one derivative
    modes: tuple[str, ...] = ("value_and_grad", "grad")  # or "jvp"
    order: int = 1
    jit: bool = False


class Refused(Exception):
    """One of `REFUSALS`."""


@dataclass
class _Subject:
    """A function to differentiate, and the one whose differences give its derivative."""

    text: str
    program: ModuleType
    function: Callable
    reference: tuple[Callable, ModuleType]
    has_aux: bool
    order: int = 1
    names: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.names = list(inspect.signature(self.function).parameters)

    def moving(self, mode: str) -> tuple[str, ...]:
        names = [self.names[k] for k in self.program.ARGNUMS]
        return tuple(name for name in names if mode != "jvp" or name in ("x", "t"))


def _derive(subject: _Subject, mode: str, jit: bool) -> Callable[[Call], Outcome]:
    """Each outcome's result is a dict with some of "value", "aux", and "gradient" or "tangent"."""
    function, has_aux = subject.function, subject.has_aux
    if mode != "jvp":
        derivative = getattr(tangent_diff, mode)(function, subject.program.ARGNUMS, has_aux=has_aux, jit=jit)

    def split(out: Any) -> dict:
        return dict(zip(("value", "aux"), out if has_aux else [out], strict=False))

    def differentiate(call: Call, *args: Any) -> dict:
        if mode == "jvp":
            tangents = [call.direction.get(name) for name in subject.names]
            out, tangent = tangent_diff.jvp(function, args, tuple(tangents), jit=jit)
            return split(out) | {"tangent": split(tangent)["value"]}
        out = derivative(*args)
        if mode == "value_and_grad":
            return split(out[0]) | {"gradient": out[1]}
        return {"gradient": out[0], "aux": out[1]} if has_aux else {"gradient": out}

    return lambda call: call.run(lambda *args: differentiate(call, *args))


class _Comparison:
    """The oracles for one call."""

    def __init__(self, subject: _Subject, call: Call, where: str) -> None:
        self.subject, self.call, self.where = subject, call, where
        self.tolerance = 1e-4 if re.search("float32|float16|complex64", f"{subject.text}{call.settings}") else 1e-9
        self.plain = call.run(subject.function)
        error, result = self.plain.error, self.plain.result
        if error is None:
            self.want = dict(zip(("value", "aux"), result if subject.has_aux else [result], strict=False))
            if not isinstance(self.want["value"], float | np.floating):
                raise Undecided("no real result")
        elif type(error) is NameError and "free variable" not in str(error):
            raise Undecided("invalid")
        self.slope = None if error else call.slope(*subject.reference)

    def fault(self, kind: str, detail: str) -> Fault:
        return Fault(kind, f"{self.where}: {detail}", self.subject.order, False)

    def require_same(self, what: str, got: Snapshot, want: Snapshot) -> None:
        if found := difference(got, want, self.tolerance):
            aspect, detail = found
            raise self.fault(f"wrong {what}" if aspect == "contents" else f"wrong {aspect} of {what}", detail)

    def require_same_error(self, error: Exception | None) -> None:
        want = self.plain.error
        if type(error) is type(want):
            return
        if error is None:
            raise self.fault(f"lost {type(want).__name__}", f"a plain call raises {want!r}")
        if isinstance(error, tangent_diff.DifferentiationError):
            for name, (message, construct) in REFUSALS.items():
                if re.search(message, str(error).partition("\n")[0]) and re.search(
                    construct, f"{self.subject.text}{self.call.settings}"
                ):
                    raise Refused(name)
            if want is None and np.isnan(self.want["value"]):  # any NaN may be the one that stands for a refusal
                raise Undecided("the value is not a number")
            raise self.fault(kind_of(error), str(error))
        detail = "".join(traceback.format_exception(error, limit=-4))
        if want is not None:
            raise self.fault(f"raises {type(error).__name__} for {type(want).__name__}", f"want {want!r}\n{detail}")
        if isinstance(error, FloatingPointError) and self.slope is None:
            raise Undecided("the derivative may not be finite")
        raise self.fault(kind_of(error), detail)

    def derivatives(self, result: dict) -> dict[str, Any]:
        if "tangent" in result:
            return {"tangent": result["tangent"]}
        scope = dict(zip(self.call.moving, result["gradient"], strict=True))
        arguments = dict(zip(self.subject.names, self.call.arguments(), strict=True))
        found = {}
        for path in self.call.direction:
            try:
                found[path] = eval(path, {}, scope)
            except (AttributeError, LookupError, TypeError) as error:
                raise self.fault("wrong structure", f"the gradient has no {path}") from error
            got, want = np.asarray(found[path]), np.asarray(eval(path, {}, arguments))
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                raise self.fault("wrong structure", f"{path}: got {got!r} for {want!r}")
        return found

    def against_plain(self, got: Outcome) -> None:
        self.require_same_error(got.error)
        if got.error is not None:
            self.require_same("side effect before an exception", got.effects, self.plain.effects)
            return
        pairs = {
            what: (snapshot(got.result[what]), snapshot(self.want[what])) for what in self.want.keys() & got.result
        }
        for what in sorted(pairs, reverse=True):
            self.require_same(what, *pairs[what])
        self.require_same("side effect", got.effects, self.plain.effects)
        derivatives = self.derivatives(got.result)
        if self.slope is not None:
            slope = sum(np.sum(x * self.call.direction.get(path, 1.0)) for path, x in derivatives.items())
            if not abs(slope - self.slope[0]) <= self.slope[1]:
                kind = "wrong slope" if np.isfinite(slope) else "slope is not finite"
                raise self.fault(kind, f"got {slope:.10g}, differences give {self.slope[0]:.10g}")

    def against_fresh(self, got: Outcome, fresh: Outcome) -> None:
        def seen(outcome: Outcome) -> Snapshot:
            if outcome.error is not None:
                return snapshot({"error": type(outcome.error).__name__}) | outcome.effects
            result = outcome.result | {"gradient": self.derivatives(outcome.result)}
            return outcome.effects | snapshot({"error": "none"} | result)

        def key(outcome: Outcome) -> str:
            return type(outcome.error).__name__ if outcome.error else "a result"

        if key(got) != key(fresh):
            raise self.fault("depends on earlier calls", f"got {key(got)}, a fresh compilation gives {key(fresh)}")
        if found := difference(seen(got), seen(fresh), self.tolerance):
            raise self.fault("depends on earlier calls", f"{found[1]} as a fresh compilation gives")


def _check_mode(subject: _Subject, mode: str, plan: Plan) -> bool:
    """Whether differences could decide any call."""
    calls = [Call(subject.program, settings, subject.moving(mode)) for settings in plan.calls]
    where = f"order {subject.order}, {mode}, call"
    comparisons = [_Comparison(subject, call, f"{where} {k}") for k, call in enumerate(calls)]
    kept = _derive(subject, mode, plan.jit)
    outcomes = [kept(call) for call in calls]
    refusal = None
    for k, (comparison, got) in enumerate(zip(comparisons, outcomes, strict=True)):
        if k:
            forget_all()
            comparison.against_fresh(got, _derive(subject, mode, plan.jit)(comparison.call))
        try:
            comparison.against_plain(got)
        except Refused as refused:
            refusal = refused
    if refusal:
        raise refusal
    return any(comparison.slope is not None for comparison in comparisons)


@contextlib.contextmanager
def _of_the_gradient(subject: _Subject) -> Iterator[_Subject]:
    """A scalar function of the gradient, which is checked as any other."""
    names, target = ", ".join(subject.names), "gradient, _" if subject.has_aux else "gradient"
    text = f"def f({names}):\n    {target} = derivative({names})\n    return np.sum(np.sin(gradient[0]))\n"
    derivative = tangent_diff.grad(subject.function, subject.program.ARGNUMS, has_aux=subject.has_aux)
    with loaded(text, np=np, derivative=derivative) as module:
        yield _Subject(subject.text, subject.program, module.f, (module.f, subject.program), False, 2)


def check(text: str, plan: Plan) -> int:
    """Raises `Fault`, `Refused` or `Undecided`, or gives the highest order that differences could decide."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(compiler_without((), 1))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(contextlib.chdir(folder))
        program = reference = stack.enter_context(loaded(text, FOLDER=Path(folder)))
        if holds := not HOLDING.isdisjoint(re.findall(r"\w+", text)):
            reference = stack.enter_context(loaded(with_held_reads(text)))
        has_aux = re.search(r"return \(.*, seen\)", text) is not None
        subject = _Subject(text, program, program.f, (reference.f, reference), has_aux)
        try:
            with cpu_limit(COMPILED_CPU_SECONDS):
                if not any([_check_mode(subject, mode, plan) for mode in plan.modes]):
                    return 0
                if plan.order == 1 or holds:  # differences of a gradient cannot hold a second reference constant
                    return 1
                return 1 + _check_mode(stack.enter_context(_of_the_gradient(subject)), plan.modes[0], plan)
        except OutOfTime as error:
            raise Fault(kind_of(error), f"over {COMPILED_CPU_SECONDS} s", 1, False) from None
