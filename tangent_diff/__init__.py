"""Source-to-source differentiation of Python, NumPy and CuPy code."""

import importlib
from types import ModuleType

from .api import grad, source, stop_gradient, value_and_grad
from .runtime.errors import DifferentiationError

__all__ = ["DifferentiationError", "grad", "source", "stop_gradient", "value_and_grad"]


def __getattr__(name: str) -> ModuleType:
    if name == "nn":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
