"""Loads a library's rules lazily, at the first compilation after the program imports it, to keep imports quick."""

import importlib
import pkgutil
import sys

# A library's rules are at its own module path under `rules`; the standard library's are under `rules.python`.
_LIBRARIES = """numpy numpy.fft numpy.polynomial numpy.random scipy.fft scipy.integrate scipy.interpolate scipy.linalg
    scipy.ndimage scipy.signal scipy.sparse scipy.sparse.linalg scipy.spatial scipy.special scipy.stats""".split()
_PATHS = {"core": "builtins", "python": "builtins", "python.random": "random", "python.statistics": "statistics"}
_PATHS |= {name: name for name in _LIBRARIES}
_waiting = {f"{__package__}.{path}": library for path, library in _PATHS.items()}


def load_with(library: str, module: str) -> None:
    """Have a module of a later layer imported once the program has imported `library`."""
    _waiting[module] = library


def _load(module: str) -> None:
    for part in pkgutil.iter_modules(getattr(importlib.import_module(module), "__path__", []), f"{module}."):
        if part.name.removeprefix(f"{__package__}.") not in _PATHS:
            _load(part.name)


def load_optional_rules() -> None:
    """Register the rules of each library that the program has imported by now."""
    if not sys.modules.keys().isdisjoint(_waiting.values()):
        for path in [path for path, library in tuple(_waiting.items()) if library in sys.modules]:
            _load(path)
            _waiting.pop(path, None)
