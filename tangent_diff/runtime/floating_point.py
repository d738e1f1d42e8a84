"""NumPy's floating-point settings: whether errors raise, and how a backward pass is kept from warning."""

from __future__ import annotations

import contextvars
import sys
import warnings
from types import FrameType
from typing import Any

import numpy as np

from .errors import BACKWARD_LINES


def _settings_variable() -> contextvars.ContextVar:
    """NumPy keeps its settings in a context variable. Reading that is twenty times as fast as `np.geterr`."""

    def changed() -> contextvars.ContextVar:
        with np.errstate(all="ignore"):
            (variable,) = contextvars.copy_context()
        return variable

    return contextvars.Context().run(changed)


settings_variable = _settings_variable()
current_settings = settings_variable.get
# For guards to compare with: the settings, plain and filtered, and the warning filters. Last, the filtered settings.
last_unwatched: list[Any] = [(), None, None]


def is_watching(how: Any) -> bool:
    return how not in (None, "ignore", "warn")


def _warnings_raise() -> bool:
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module or line)):
            return action == "error"
    return False


class _ForwardWarnings:
    """Takes NumPy's floating-point reports, and passes on as warnings those that are not from a backward pass."""

    def write(self, message: str) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if frame.f_lineno in frame.f_globals.get(BACKWARD_LINES, ()):
                return
            frame = frame.f_back
        warnings.warn(message.removeprefix("Warning: ").strip(), RuntimeWarning, stacklevel=2)


_FILTER = _ForwardWarnings()


def errors_are_watched() -> bool:
    is_filtered = np.geterrcall() is _FILTER
    settings = {kind: "warn" if is_filtered and how == "log" else how for kind, how in np.geterr().items()}
    if any(map(is_watching, settings.values())) or ("warn" in settings.values() and _warnings_raise()):
        return True
    logged: Any = {kind: "log" for kind, how in settings.items() if how == "warn"}
    with np.errstate(call=_FILTER, **logged):
        filtered = current_settings()
    last_unwatched[:] = (current_settings(), filtered), list(warnings.filters), filtered
    return False


LARGEST_MAPPED = 2**62  # of the Python integers that a stack holds


def raise_as_in_python(function: Any, is_valid: Any, *operands: Any) -> None:
    """NumPy has computed `function` on whole arrays. Where the result is in doubt, Python's numbers may raise."""
    if np.all(is_valid):
        return
    is_valid, *operands = np.broadcast_arrays(is_valid, *operands)  # type: ignore[assignment]
    for numbers in zip(*(each[~is_valid].tolist() for each in operands), strict=True):
        if isinstance(found := function(*numbers), int) and abs(found) >= LARGEST_MAPPED:
            raise OverflowError(f"the integer {found} is too large for an array")
