"""Floating-point tests for guards: whether errors raise, and whether an input holds an infinity."""

from __future__ import annotations

import contextvars
import math
import warnings
from typing import Any

import numpy as np


def _settings_variable() -> contextvars.ContextVar:
    """NumPy keeps its settings in a context variable. Reading that is twenty times as fast as `np.geterr`."""

    def changed() -> contextvars.ContextVar:
        with np.errstate(all="ignore"):
            (variable,) = contextvars.copy_context()
        return variable

    return contextvars.Context().run(changed)


current_settings = _settings_variable().get
last_unwatched: list[Any] = [None, None]  # the settings and the warning filters, for guards to compare with


def is_watching(how: Any) -> bool:
    return how not in (None, "ignore", "warn")


def _warnings_raise() -> bool:
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module or line)):
            return action == "error"
    return False


def has_infinity(value: np.ndarray) -> bool:
    is_short = value.ndim == 1 and len(value) < 32
    total = sum(value.tolist()) if is_short else np.vdot(value, value) if value.flags.c_contiguous else math.nan
    return not math.isfinite(total) and bool(np.isinf(value).any())


def errors_are_watched() -> bool:
    settings = np.geterr().values()
    if any(map(is_watching, settings)) or ("warn" in settings and _warnings_raise()):
        return True
    last_unwatched[:] = current_settings(), list(warnings.filters)
    return False
