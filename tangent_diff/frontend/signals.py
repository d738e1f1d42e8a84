"""The exceptions that control tracing."""

from ..runtime.errors import DifferentiationError


class NeedsDevice(Exception):
    """A CuPy array turned up among the inputs: compile again for the device."""


class Unsupported(DifferentiationError):
    """Code that cannot be differentiated, but can still run as written."""


class Declined(Exception):
    """A rule does not cover this call."""


class NeedsRuntime(Exception):
    """A rule needs a type or a value that only run time has."""


class Unreachable(Exception):
    """The path being traced has raised."""


class Raised(Exception):
    """The path being traced has raised an exception that an enclosing `try` catches. Carries the `State`."""


class Restart(Exception):
    """Compile again without the speculations in `args`. With none, a type has been learned."""


class OverBudget(Exception):
    """The region whose budget is in `args` costs too much to compile."""


class TooLarge(DifferentiationError):
    """The program is past a size limit."""


class Retrace(Exception):
    """Trace the loop in `args`, or the whole call, in another way."""


class Unroll(Retrace):
    """Unroll it."""


class Roll(Retrace):
    """It steps through layers or heads that are alike."""


class Widened(Exception):
    """More of the inputs have become generic: trace again."""


SIGNALS = (
    Declined,
    NeedsRuntime,
    Unreachable,
    Raised,
    Retrace,
    Restart,
    OverBudget,
    NeedsDevice,
    Widened,
    RecursionError,
)
