"""Tells the user's code, which is inlined, from that of libraries, which has rules or runs as it is."""

from __future__ import annotations

import sys
import types
from typing import Any

from ...runtime import Generator
from ...runtime.calls.numba_functions import dispatcher_of
from ...runtime.roles import Role, role_of

_LIBRARIES = {"numpy", "scipy", "cupy", "cupyx", "matplotlib", "tqdm", "pandas", "torch", "jax", "tangent_diff"}
_LIBRARIES |= {"numba", "llvmlite", "xarray"}
_HARMLESS = {"__doc__", "__init__", "__repr__", "__hash__"}
_INLINED = {"colorsys"}  # of the standard library
_CONTAINER_BASES = {"UserList", "UserDict", "ChainMap"}
_FOLLOWED_CLASSES = ("gaussian_kde", "_Simple")  # of SciPy: their instances are traced like the user's
_STANDARD = sys.stdlib_module_names - _INLINED
_STANDARD_HOME = (types.__file__ or "").rpartition("types.py")[0]


def module_name(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__"))  # `__module__` follows functools.wraps
    return str(getattr(value, "__module__", None) or type(value).__module__)


def package(value: Any) -> str:
    return module_name(value).partition(".")[0]


def is_library(value: Any) -> bool:
    """Whether a module, function or class belongs to Python or to a numerical library."""
    name = "numba" if dispatcher_of(value) else package(value)  # it takes the module of its source
    if name == "collections" and _is_written_in_python(value):
        return False
    if name == "scipy" and isinstance(value, type) and module_name(value).startswith("scipy.stats"):
        return not (value.__name__.startswith(_FOLLOWED_CLASSES) or "__dataclass_fields__" in vars(value))
    if name in _STANDARD:  # unless a module of the user's has taken the name
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        return file is None or file.startswith(_STANDARD_HOME)
    return name in _LIBRARIES


def _is_written_in_python(value: Any) -> bool:
    """Whether `value` is a container base class for users to extend, such as `UserList`, or a method of one."""
    if not isinstance(value, (type, types.FunctionType)):
        return False
    return module_name(value) == "collections.abc" or value.__qualname__.partition(".")[0] in _CONTAINER_BASES


def is_internal(value: Any) -> bool:
    return Role.INLINED in role_of(module_name(value))


def is_plain_class(cls: type) -> bool:
    """Whether instances are nothing but their attributes."""
    if cls in (types.SimpleNamespace, Generator) or (cls.__name__ == "Namespace" and cls.__module__ == "argparse"):
        return True
    if (
        cls is object
        or cls.__getattribute__ is not object.__getattribute__
        or (is_library(cls) and cls.__module__ != "types")
    ):
        return False
    made_in_python = all(base.__flags__ & 1 << 9 and not base.__flags__ & 1 << 8 for base in cls.__mro__[:-1])
    return made_in_python and not any(package(base) in ("enum", "logging", "threading") for base in cls.__mro__)


def is_plain_collection(cls: type) -> bool:
    """Whether `cls` is a user subclass of list or dict that overrides none of its item methods."""
    base = next((each for each in (list, dict) if issubclass(cls, each)), None)
    if base is None or not all(each in (base, object) or not is_library(each) for each in cls.__mro__):
        return False
    own = {name for each in cls.__mro__ if each not in (base, object) for name in vars(each)}
    return cls is not base and own.isdisjoint({*vars(base), "__missing__", "__del__"} - _HARMLESS)


def qualified_name(value: Any) -> str:
    """The name that a user would call a function by."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or type(value).__name__
    owner = getattr(value, "__self__", None)
    if type(owner).__name__ == "ufunc":
        return f"{qualified_name(owner)}.{value.__name__}"
    parts = (value.__module__ if hasattr(value, "__wrapped__") and is_library(value) else module_name(value)).split(".")
    for module in (*(".".join(parts[:k]) for k in range(1, len(parts) + 1)), "scipy.special"):
        if getattr(sys.modules.get(module.lstrip("_")), "__dict__", {}).get(name) is value:
            return name if module in ("builtins", "__main__") else f"{module.lstrip('_')}.{name}"
    return name


ADJOINTS: dict[Any, tuple[Any, Any]] = {}  # {key: (callable, its custom rule)}


def adjoint_key(callee: Any) -> Any:
    """A key for `ADJOINTS`. A bound method is a new object at each access, so its receiver and name are used."""
    if isinstance(callee, (types.MethodType, types.BuiltinMethodType)):
        return id(callee.__self__), callee.__name__
    return id(callee)


def rule_for(callee: Any) -> Any:
    return ADJOINTS.get(adjoint_key(callee), (None, None))[1]
