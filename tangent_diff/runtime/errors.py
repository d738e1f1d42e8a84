"""Places in the user's code, and the error that points to them."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import re
import sys
from dataclasses import dataclass, field, replace
from types import FrameType, TracebackType

from .libraries import called_function, is_scipys

LOCATIONS = "__locations__"  # global of an emitted module: {emitted line: the user's Location}
PARTS = "__parts__"  # likewise: {emitted line that mixes several statements: its Parts}
BACKWARD_LINES = "__backward_lines__"  # likewise: the emitted lines that belong to a backward pass
_NOTE = "The generated code came from:"
_NOTED_CALLS = 8
_NOT_THE_USERS = ("tangent_diff.", "<derivative", "runpy.", "contextlib.", "functools.", "numpy.", "scipy.")
_CUPY_REFUSAL = re.compile(
    "Implicit conversion to a NumPy|Unsupported type <|__array_function__: .*cupy|unhashable type: 'ndarray'"
    "|NotImplemented from __array_ufunc__"
)
_NUMBA_REFUSAL = re.compile("Cannot determine Numba type of <class 'cupy|No matching definition for .*pyobject")


@dataclass(unsafe_hash=True, slots=True)  # immutable in practice; a frozen dataclass is slower to construct
class Location:
    """An expression of the user's, the statement that holds it, and the call that led there."""

    file: str
    line: int
    function: str
    text: str = ""
    columns: tuple[int, int] | None = None  # UTF-8 offsets into `text`
    statement: str = ""
    caller: Location | None = None
    repeats: Location | None = field(default=None, compare=False)  # in a backward pass: the expression recomputed
    owner: str = field(default="", compare=False)  # for a method: the class of `self`, and a dot
    call: int | None = field(default=None, compare=False)  # numbers the inlined calls of one compilation

    @staticmethod
    def of_line(file: str, line: int, function: str) -> Location:
        return Location(file, line, function, linecache.getline(file, line).rstrip())

    def chain(self) -> list[Location]:
        """The calls that lead here, outermost first."""
        found: list[Location] = []
        location: Location | None = self
        while location is not None:
            found.append(location)
            location = location.caller
        return found[::-1]

    def render(self) -> str:
        lines = [f'  File "{self.file}", line {self.line}, in {self.function}']
        if self.text.strip():
            lines.append(f"    {self.text.strip()}")
            if self.columns:
                start, end = (len(self.text.encode()[:k].decode(errors="ignore")) for k in self.columns)
                indent = len(self.text) - len(self.text.lstrip())
                lines.append(" " * (4 + start - indent) + "^" * max(end - start, 1))
        return "\n".join(lines)


Parts = tuple[tuple[str, Location], ...]  # emitted expressions, each with the place that it came from


class DifferentiationError(Exception):
    """The derivative cannot be computed. The message says where, why, and what to do."""

    __module__ = "tangent_diff"

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("tangent_diff."):  # subclasses are shown under the public name
            cls.__module__, cls.__qualname__ = "tangent_diff", "DifferentiationError"

    def __reduce__(self) -> tuple:
        return DifferentiationError, (self._problem, self._chain or self._made_at, self._why, self._remedy)

    def __init__(self, problem: str, chain: list[Location] | None = None, why: str = "", remedy: str = "") -> None:
        super().__init__(problem)
        self._problem, self._chain, self._why, self._remedy = problem, chain or [], why, remedy
        self._made_at = [] if chain and not is_scipys(chain[0].file) else running_chain()  # so that a user's line shows

    def __str__(self) -> str:
        problem, chain, notes = self._problem, self._chain or self._made_at, [self._why, self._remedy]
        if called := called_function(chain):
            notes = [f"In its source, {problem}.", self._why, NO_RULE_REMEDY]
            problem, chain = (
                f"no derivative is known for {called[1]}",
                [*(chain[: called[0]] or self._made_at[:1]), chain[-1]],
            )
        return "\n".join([problem, *(location.render() for location in chain), *(f"  {n}" for n in notes if n)])


class NotAScalar(DifferentiationError, TypeError):
    """The function's result is not what `grad` can take."""

    def __init__(self, problem: str, chain: list[Location] | None = None, why: str = "", remedy: str = "") -> None:
        super().__init__(problem, chain or running_chain(), why, remedy or _SCALAR_REMEDY)


_SCALAR_REMEDY = (
    "A gradient needs a result that is one real number. Reduce it with np.sum or np.mean, or use jacobian or "
    "elementwise_grad. Return anything else as a second result, with has_aux=True."
)


class BadArgument(DifferentiationError, TypeError, ValueError):
    """The argument to differentiate is missing, or is not made of real numbers."""


class MissingExtra(DifferentiationError, ImportError):
    """An optional library is needed."""


def _emitted_chain(frame: FrameType | None) -> list[Location]:
    chain: list[Location] = []
    while frame is not None:
        if location := frame.f_globals.get(LOCATIONS, {}).get(frame.f_lineno):
            chain[:0] = location.chain()
        frame = frame.f_back
    return chain


def running_chain() -> list[Location]:
    """The user's lines behind the emitted code on the stack, outermost first. Without any, the caller's line."""
    frame: FrameType | None = sys._getframe(1)
    if (chain := _emitted_chain(frame)) and not is_scipys(chain[0].file):
        return chain
    while frame is not None and _is_ours(frame):
        frame = frame.f_back
    return (
        [Location.of_line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name), *chain] if frame else chain
    )


def _is_ours(frame: FrameType) -> bool:
    name = getattr(frame.f_globals.get("__spec__"), "name", None) or frame.f_globals.get("__name__")
    return f"{name}.".startswith(_NOT_THE_USERS)


def render(chain: list[Location]) -> str:
    """Format a chain as a traceback does, omitting the middle of a deep one."""
    lines = [text for text, _ in itertools.groupby(replace(each, columns=None).render() for each in chain)]
    if len(lines) > _NOTED_CALLS:
        lines[_NOTED_CALLS // 2 : -_NOTED_CALLS // 2] = ["  ..."]
    return "\n".join(lines)


def _holds_device_arrays(frame: FrameType) -> bool:
    return any(type(value).__module__.startswith("cupy") for value in frame.f_locals.values())


def _why_not_on_the_device(error: BaseException) -> str:
    """What to tell the user if the error is a library's refusal of a device array. Otherwise it is empty."""
    if _NUMBA_REFUSAL.search(str(error)):
        return "Numba compiles it for the host."
    return str(error) if type(error) is TypeError and _CUPY_REFUSAL.search(str(error)) else ""


def _place(entry: TracebackType) -> Location | None:
    """Where the emitted expression that raised came from."""
    scope, code = entry.tb_frame.f_globals, entry.tb_frame.f_code
    location = scope.get(LOCATIONS, {}).get(entry.tb_lineno)
    if parts := scope.get(PARTS, {}).get(entry.tb_lineno):
        first, last, start, end = next(itertools.islice(code.co_positions(), entry.tb_lasti // 2, None))
        if first and last and start is not None and end is not None:
            lines = [linecache.getline(code.co_filename, k).encode() for k in range(first, last + 1)]
            lines[-1] = lines[-1][:end]
            failed = re.sub(r"\W", "", b"".join(lines)[start:].decode())  # wrapping adds brackets and commas
            holders = [part for part in parts if failed and failed in re.sub(r"\W", "", part[0])]
            return min(holders, key=lambda part: len(part[0]))[1] if holders else location
    return location


def _note_origin(error: BaseException) -> BadArgument | None:
    """Add a note with the user's lines. Returns what to raise instead, if anything."""
    if any(str(note).startswith(_NOTE) for note in getattr(error, "__notes__", ())):
        return None
    places: dict[FrameType, Location] = {}
    entry = error.__traceback__
    while entry is not None:
        if place := _place(entry):
            places[entry.tb_frame] = place  # after a re-raise, the frame's deeper entry is the original
        entry = entry.tb_next
    if not places:
        return None
    chain = _emitted_chain(next(iter(places)).f_back) + [each for at in places.values() for each in at.chain()]
    if _holds_device_arrays([*places][-1]) and (why := _why_not_on_the_device(error)):
        remedy = "Use what CuPy has, or pass cupy.asnumpy(x), or int(i) for a key."
        return BadArgument("this call does not take CuPy arrays", chain, why, remedy)
    error.add_note(f"{_NOTE}\n{render(chain)}")
    return None


def annotate() -> None:
    """Add the user's lines to the current exception. Call it outside emitted code, whose line a handler would move."""
    error, refusal = sys.exception(), None
    if error is not None and not isinstance(error, DifferentiationError):
        with contextlib.suppress(Exception):  # it may refuse attributes, or the stack may be full
            refusal = _note_origin(error)
    if refusal is not None:
        raise refusal from error


def bare(error: DifferentiationError) -> DifferentiationError:
    """Strip an error's traceback and context, since the compiler's own frames and exceptions tell the user nothing."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def drop_own_context(error: BaseException) -> None:
    """Unlink the exceptions that this package was handling when `error` was raised."""
    link: BaseException | None = error
    while link is not None:
        context = link.__context__
        if context is not None and context.__traceback__ is not None and context is not link.__cause__:
            if str(context.__traceback__.tb_frame.f_globals.get("__name__")).startswith("tangent_diff."):
                link.__context__ = context.__context__
                continue
        link = context


def needed_because(argument: str) -> str:
    return f"Its input depends on the argument `{argument}`, and its output reaches the result."


NO_RULE_REMEDY = "Give it a rule with @adjoint, or pass its inputs through stop_gradient to hold it constant."
