"""Decides whether the derivatives of a program are right.

Order 1 checks the gradient of `f`. Each higher order checks the gradient of a weighted sum of the previous
gradient, so every order is compared with differences of a function that has just been checked itself.
"""

import contextlib
import dataclasses
import re
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import tangent_diff
from tangent_diff.driver.cache import variants
from tangent_diff.frontend.syntax.outlining import forcing
from tangent_diff.transforms.pipeline import PASSES, settings

from . import batches
from .programs import loaded

POINTS = 3  # more points take more branches, and compile nothing new
STEP = 1e-4
SLOPE_TOLERANCE = 1e-6
SETTLED = 1e-8  # how well two estimates of a slope must agree for either to be trusted
ROUNDING_TOLERANCE = 1e-9
LARGEST_TAME_VALUE = 1e3
PLAIN_CPU_SECONDS, COMPILED_CPU_SECONDS = 0.5, 30.0


@dataclass(frozen=True)
class Plan:
    """Which derivatives to check."""

    order: int = 2
    with_value: bool = True  # without the value, more of the function is dead code
    disabled: tuple[str, ...] = (*PASSES,)  # the passes left out of the plain path
    forward_order: int = 0  # the highest order to check in forward mode too
    plain_order: int = 2  # the highest order to repeat on the plain path
    magnify: int = 1  # the optimised path is tuned as if arrays and loops were this much longer
    jit: bool = False  # of the optimised path
    verify: bool = True  # the IR after each pass, which takes a quarter of the time
    outlined: float = 0.0  # the share of statements that the optimised path leaves to run time
    batched: bool = False  # compare vmap with a loop, and columns with rows
    sparse: bool = False  # compare sparse Jacobians and Hessians with dense ones too


class Fault(Exception):
    """The compiler is at fault. Faults of one `kind` probably have one cause."""

    def __init__(self, kind: str, detail: str, order: int, on_plain_path: bool) -> None:
        super().__init__(f"{kind}\n{detail}")
        self.kind, self.order, self.on_plain_path = kind, order, on_plain_path


class Undecided(Exception):
    """The program is at fault: it raises, grows too large, or is not smooth at any of the points."""


class _Mismatch(Exception):
    """Carries what differs, and how."""


class OutOfTime(BaseException):
    """Not an `Exception`, which the code under test may catch."""


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise OutOfTime

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _slots(tree: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """(path, container, key) for each leaf. The path is Python that reads it."""
    is_object = not isinstance(tree, dict | list | tuple)
    container = vars(tree) if is_object else tree
    for key in container if isinstance(container, dict) else range(len(container)):
        child, below = container[key], f"{path}.{key}" if is_object else f"{path}[{key!r}]"
        if isinstance(child, dict | list | tuple) or type(child).__module__.startswith("program_"):
            yield from _slots(child, below)
        else:
            yield below, container, key


def _leaves(tree: Any) -> dict[str, np.ndarray]:
    found = {path: container[key] for path, container, key in _slots(tree)}
    return {path: np.array(x.random() if isinstance(x, np.random.Generator) else x) for path, x in found.items()}


@dataclass
class Point:
    """Arguments for a program, which are built anew for each call."""

    program: ModuleType
    seed: int

    def direction(self, number: int) -> dict[str, np.ndarray]:
        """Random numbers for each leaf of the gradient, the same at every point."""
        rng, args = np.random.default_rng(1000 + number), self.arguments()
        shapes = {path: x.shape for path, x in _leaves([args[k] for k in self.program.ARGNUMS]).items()}
        return {path: rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape) for path, shape in shapes.items()}

    def arguments(self, direction: dict[str, np.ndarray] | None = None, step: float = 0.0) -> list:
        args = self.program.arguments(np.random.default_rng(self.seed))
        if direction:
            active = [args[k] for k in self.program.ARGNUMS]
            for path, container, key in _slots(active):
                container[key] += step * direction[path] if direction[path].ndim else step * float(direction[path])
            for k, value in zip(self.program.ARGNUMS, active, strict=True):
                args[k] = value
        return args

    def call(self, function: Callable) -> tuple[Any, dict[str, np.ndarray]]:
        """The result, and all that the call may have changed."""
        args = self.arguments()
        result = function(*args)
        return result, _leaves({"args": args, "SCRATCH": getattr(self.program, "SCRATCH", 0.0)})

    def slope(self, function: Callable, direction: dict[str, np.ndarray]) -> float | None:
        """By central differences with Richardson's extrapolation. None near a kink, a jump or a blow-up."""

        def at(step: float) -> float:
            return float(function(*self.arguments(direction, step)))

        wide, middle, narrow = ((at(h) - at(-h)) / (2 * h) for h in (2 * STEP, STEP, STEP / 2))
        coarse, fine = (4 * middle - wide) / 3, (4 * narrow - middle) / 3
        is_tame = abs(at(0.0)) < LARGEST_TAME_VALUE and abs(fine) < LARGEST_TAME_VALUE
        return fine if is_tame and abs(coarse - fine) <= SETTLED * max(abs(fine), 1.0) else None


@dataclass
class Expectation:
    """What plain calls of a scalar function give at one point."""

    point: Point
    value: float
    effects: dict[str, np.ndarray]
    direction: dict[str, np.ndarray]
    slope: float


def _expectations(function: Callable, points: list[Point]) -> list[Expectation]:
    found, direction = [], points[0].direction(0)
    for point in points:
        if (slope := point.slope(function, direction)) is not None:
            value, effects = point.call(function)
            if all(np.all(np.abs(x, dtype=float) < LARGEST_TAME_VALUE) for x in effects.values()):
                found.append(Expectation(point, float(value), effects, direction, slope))
    return found


def _require_same(what: str, got: dict[str, np.ndarray], want: dict[str, np.ndarray]) -> None:
    if got.keys() != want.keys():
        raise _Mismatch(what, f"got {list(got)}, want {list(want)}")
    for path, x in want.items():
        tolerance = ROUNDING_TOLERANCE * np.abs(x, dtype=float).max(initial=1.0)
        if got[path].shape != x.shape or not np.all(np.abs(got[path].astype(float) - x) <= tolerance):
            raise _Mismatch(what, f"{path}: got {got[path]}, want {x}")


def _require_slope(got: float, want: float) -> None:
    if not abs(got - want) <= SLOPE_TOLERANCE * max(abs(want), 1.0):
        raise _Mismatch("slope", f"got {got:.10g}, differences give {want:.10g}")


def _derive(function: Callable, program: ModuleType, plan: Plan) -> Callable:
    return (tangent_diff.value_and_grad if plan.with_value else tangent_diff.grad)(
        function, program.ARGNUMS, jit=plan.jit
    )


def _reverse_mode(function: Callable, want: Expectation, plan: Plan) -> tuple[Any, dict, dict, float]:
    result, effects = want.point.call(_derive(function, want.point.program, plan))
    value, gradient = result if plan.with_value else (want.value, result)
    leaves = _leaves(gradient)
    got, expected = ({path: (x.shape, x.dtype) for path, x in tree.items()} for tree in (leaves, want.direction))
    if got != expected:
        raise _Mismatch("structure", f"got {got}, want {expected}")
    return value, effects, leaves, sum(np.sum(leaves[path] * x) for path, x in want.direction.items())


def _forward_mode(function: Callable, want: Expectation, plan: Plan) -> tuple[Any, dict, dict, float]:
    argnums = want.point.program.ARGNUMS
    active = [want.point.arguments()[k] for k in argnums]
    for path, container, key in _slots(active):
        container[key] = want.direction[path] if isinstance(container[key], np.ndarray) else float(want.direction[path])
    given = dict(zip(argnums, active, strict=True))
    (value, slope), effects = want.point.call(
        lambda *args: tangent_diff.jvp(function, args, tuple(map(given.get, range(len(args)))), jit=plan.jit)
    )
    return value, effects, {"tangent": np.array(slope)}, float(slope)


# Each gives (value, side effects, leaves of the derivative, slope along the expected direction).
MODES = {"reverse": _reverse_mode, "forward": _forward_mode}


def _check_modes(function: Callable, expectations: list[Expectation], plan: Plan, order: int) -> dict[str, np.ndarray]:
    derivatives = {}
    for mode, differentiate in MODES.items():
        for want in expectations if mode == "reverse" or order <= plan.forward_order else ():
            value, effects, leaves, slope = differentiate(function, want, plan)
            where = f"{mode} mode, seed {want.point.seed}"
            try:
                _require_same("value", {"value": np.array(value)}, {"value": np.array(want.value)})
                _require_same("side effect", effects, want.effects)
                _require_slope(slope, want.slope)
            except _Mismatch as error:
                raise _Mismatch(error.args[0], f"{where}: {error.args[1]}") from None
            derivatives |= {f"{where}: {path}": x for path, x in leaves.items()}
    return derivatives


def _check_batches(program: ModuleType, points: list[Point], plan: Plan, order: int) -> None:
    for what, got, want in batches.comparisons(program, points, plan.jit, order):
        if all(np.all(np.abs(x, dtype=float) < LARGEST_TAME_VALUE) for x in _leaves(want).values()):
            _require_same(what, _leaves(got), _leaves(want))


def _check_sparse(program: ModuleType, points: list[Point], plan: Plan, order: int) -> None:
    """The Jacobian is that of the value and of all the arrays that the call may have written."""
    args = points[0].arguments()
    names = ", ".join(f"arg{k}" for k in range(len(args)))
    arrays = [k for k, each in enumerate(args) if isinstance(each, np.ndarray) and each.dtype == float]
    parts = ", ".join(f"np.ravel(arg{k})" for k in arrays)
    text = f"def f({names}):\n    value = program({names})\n    return np.concatenate([np.ravel(value), {parts}])\n"
    argnum = [k for k in arrays if k in program.ARGNUMS][-1 if order == 1 else 0]
    with loaded(text, np=np, program=program.f) as whole:
        derive, function = (tangent_diff.jacobian, whole.f) if order == 1 else (tangent_diff.hessian, program.f)
        for point in points:
            got, effects = point.call(derive(function, argnum, sparse=True, jit=plan.jit))
            want, wanted_effects = point.call(derive(function, argnum))
            _require_same("side effect", effects, wanted_effects)
            _require_same("sparse matrix", {"matrix": got.toarray()}, {"matrix": want.reshape(got.shape)})


def _weighted_gradient(function: Callable, point: Point, order: int, plan: Plan) -> contextlib.AbstractContextManager:
    """A module whose `f` is a scalar function of the gradient of `function`."""
    weights = point.direction(order)
    names = ", ".join(f"arg{k}" for k in range(len(point.arguments())))
    terms = " + ".join(f"np.sum(gradient{path} * weights[{k}])" for k, path in enumerate(weights))
    target = "_, gradient" if plan.with_value else "gradient"
    text = f"def f({names}):\n    {target} = derivative{order}({names})\n    return {terms}\n"
    derivative = {f"derivative{order}": _derive(function, point.program, plan)}
    return loaded(text, np=np, weights=tuple(weights.values()), **derivative)


def kind_of(error: BaseException) -> str:
    if isinstance(error, _Mismatch):
        return f"wrong {error.args[0]}"
    if isinstance(error, OutOfTime):
        return "too slow"
    message = re.sub(r"`[^`]*`|'[^']*'|\S*\d\S*", "_", str(error).partition("\n")[0])[:70]
    if isinstance(error, tangent_diff.DifferentiationError):
        return f"refused: {message}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = frame.name if Path(tangent_diff.__file__).parent in Path(frame.filename).parents else "emitted code"
    return f"crashed in {place}: {type(error).__name__}: {message}"


@contextlib.contextmanager
def _blaming_the_compiler(order: int, on_plain_path: bool) -> Iterator[None]:
    try:
        with cpu_limit(COMPILED_CPU_SECONDS):
            yield
    except (Exception, OutOfTime) as error:
        frames = 0 if isinstance(error, tangent_diff.DifferentiationError) else -4
        detail = (
            error.args[1] if isinstance(error, _Mismatch) else "".join(traceback.format_exception(error, limit=frames))
        )
        where = f"order {order}, {'plain' if on_plain_path else 'optimised'} path"
        raise Fault(kind_of(error), f"{where}, {detail}", order, on_plain_path) from error


@contextlib.contextmanager
def compiler_without(
    passes: tuple[str, ...], magnify: int, verify: bool = True, outlined: float = 0.0
) -> Iterator[None]:
    before = settings.disabled, settings.verify, settings.magnify
    settings.disabled, settings.verify, settings.magnify = set(passes), verify, magnify
    forcing.share = outlined
    variants.cache_clear()  # equal code objects share compiled code, even when defined afresh
    try:
        yield
    finally:
        settings.disabled, settings.verify, settings.magnify = before
        forcing.share = 0.0
        variants.cache_clear()


def _check_path(text: str, plan: Plan, disabled: tuple[str, ...], known: list) -> None:
    """`known` holds (expectations, derivatives) by order. The first path fills it, and the second must agree."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(compiler_without(disabled, plan.magnify, plan.verify, 0.0 if disabled else plan.outlined))
        program = stack.enter_context(loaded(text))
        function, points = program.f, [Point(program, seed) for seed in range(POINTS)]
        for order in range(1, (min(len(known), plan.plain_order) if disabled else plan.order) + 1):
            if order > 1:
                function = stack.enter_context(_weighted_gradient(function, points[0], order, plan)).f
            if disabled:
                expectations, optimised = known[order - 1]
                for want in expectations:
                    want.point = points[want.point.seed]
                with _blaming_the_compiler(order, True):
                    _require_same("between paths", _check_modes(function, expectations, plan, order), optimised)
                continue
            if order == 1:
                expectations = _plain_expectations(function, points)
            with _blaming_the_compiler(order, False):
                if order > 1:
                    expectations = _expectations(function, [want.point for want in expectations])
                if not expectations:
                    return
                known.append((expectations, _check_modes(function, expectations, plan, order)))
                if plan.batched and order <= 2:
                    _check_batches(program, [want.point for want in expectations], plan, order)
                if plan.sparse and order <= 2:
                    _check_sparse(program, [want.point for want in expectations], plan, order)


def _plain_expectations(function: Callable, points: list[Point]) -> list[Expectation]:
    try:
        with cpu_limit(PLAIN_CPU_SECONDS):
            expectations = _expectations(function, points)
    except (Exception, OutOfTime) as error:
        raise Undecided(f"raises {type(error).__name__}") from error
    if not expectations:
        raise Undecided("not tame")
    return expectations


def check(text: str, plan: Plan) -> int:
    """Raises `Fault` or `Undecided`, or gives the highest order that differences could decide."""
    known: list = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _check_path(text, plan, (), known)
        if plan.disabled and plan.plain_order:
            _check_path(text, dataclasses.replace(plan, jit=False), plan.disabled, known)
    return len(known)
