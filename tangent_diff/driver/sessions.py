"""What derivatives need to work in interactive sessions, whose functions other processes cannot import."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

from ..frontend.parsing import source
from ..frontend.values import Transformed


def pickles_by_value() -> bool:
    """Whether cloudpickle (used by joblib and Dask) has called `__reduce__`. Only the call stack shows that."""
    frame = inspect.currentframe()
    while frame is not None and (name := str(frame.f_globals.get("__name__"))).startswith("tangent_diff."):
        frame = frame.f_back
    return frame is not None and "cloudpickle" in name


def _functions(value: Any, seen: set[int]) -> Iterator[types.FunctionType]:
    """The functions of `__main__` that a call of `value` may reach."""
    if id(value) in seen:
        return
    seen.add(id(value))
    reached: list[Any] = []
    if isinstance(value, types.FunctionType):
        reached += [*(value.__defaults__ or ()), *(value.__closure__ or ())]
        if value.__globals__.get("__name__") == "__main__":
            yield value
            names = {name for code in (value.__code__, *source.descendants(value.__code__)) for name in code.co_names}
            reached += [value.__globals__.get(name) for name in sorted(names)]
            # Arguments may be instances of any class in `__main__`.
            reached += [each for each in list(value.__globals__.values()) if isinstance(each, type)]
    elif isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):
            reached.append(value.cell_contents)
    elif isinstance(value, (list, tuple, dict)):
        reached += filter(callable, value.values() if isinstance(value, dict) else value)
    elif isinstance(value, (Transformed, types.MethodType, functools.partial, staticmethod, classmethod, property)):
        reached += [getattr(value, name, None) for name in ("primal", "__func__", "__self__", "func", "args", "fget")]
    elif (value if isinstance(value, type) else type(value)).__module__ == "__main__":
        reached += [type(value), *getattr(value, "__bases__", ()), *getattr(value, "__dict__", {}).values()]
    for each in reached:
        yield from _functions(each, seen)


def texts_of(function: Any) -> list[tuple[types.CodeType, str]]:
    """The source that must travel with a function that is pickled by value."""
    found, shared = [], dict[str, str]()
    for each in _functions(function, set()):
        with contextlib.suppress(source.NoSource):
            text = "\n".join(source.find(each.__code__, each.__globals__).unit.lines)
            found.append((each.__code__, shared.setdefault(text, text)))
    return found


@functools.lru_cache(maxsize=128)
def _unit(text: str) -> source.Unit:
    with warnings.catch_warnings(action="ignore"):
        return source.Unit(text, compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))


def adopt(texts: list[tuple[types.CodeType, str]]) -> None:
    for code, text in texts:
        source.register(code, _unit(text))


def follow_autoreload() -> None:
    """Make IPython's %autoreload, which updates old functions in place, also update those under `@grad`."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if isinstance(rules, list) and (_are_derivatives, _update) not in rules:
        rules.append((_are_derivatives, _update))


def _are_derivatives(old: Any, new: Any) -> bool:
    return isinstance(old, Transformed) and isinstance(new, Transformed)


def _update(old: Any, new: Any) -> None:
    sys.modules["IPython.extensions.autoreload"].update_generic(old.primal, new.primal)
    old._choose(new._options)
