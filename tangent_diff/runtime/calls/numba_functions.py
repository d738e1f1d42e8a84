"""Checks that a function which Numba compiled does what its Python source did."""

from __future__ import annotations

import contextlib
import io
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ..errors import DifferentiationError, running_chain
from .bytecode import names_in

_NUMBERS = (int, float, complex, np.number, np.bool_, np.ndarray)
_FROZEN: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def dispatcher_of(value: Any, any_kind: bool = False) -> Any:
    """What holds the source and the machine code of a function under `njit` or `vectorize`. Otherwise None.

    With `any_kind`, also under `guvectorize`, whose source is not followed.
    """
    if (module := sys.modules.get("numba.core.registry")) and type(value) is module.CPUDispatcher:
        return value
    if any_kind and (module := sys.modules.get("numba.np.ufunc.gufunc")) and type(value) is module.GUFunc:
        return value.gufunc_builder.nb_func
    is_ufunc = (module := sys.modules.get("numba.np.ufunc.dufunc")) and type(value) is module.DUFunc
    return value._dispatcher if is_ufunc else None


def _outer_values(function: types.FunctionType) -> dict[str, Any]:
    names, scope = names_in(function.__code__), function.__globals__
    found = {name: scope[name] for name in names if name in scope}
    found |= zip(function.__code__.co_freevars, [c.cell_contents for c in function.__closure__ or ()], strict=True)
    for owner, module in list(found.items()):
        if isinstance(module, types.ModuleType) and module is not np:
            found |= {f"{owner}.{name}": vars(module)[name] for name in names if name in vars(module)}
    return found


def _frozen(dispatcher: Any, now: dict[str, Any]) -> dict[str, Any]:
    """The outer values in the machine code. Numba records some; the rest are taken as they are first seen here."""
    if dispatcher not in _FROZEN:
        found = _FROZEN[dispatcher] = {k: np.copy(v) if isinstance(v, np.ndarray) else v for k, v in now.items()}
        for overload in dispatcher.overloads.values():
            for block in getattr(overload.type_annotation, "blocks", {}).values():
                reads = [each.value for each in block.body if type(each).__name__ == "Assign"]
                for read in (each for each in reads if type(each).__name__ in ("Global", "FreeVar")):
                    if read.name in now and not _is_same(read.value, now[read.name]):
                        found[read.name] = read.value
    return _FROZEN[dispatcher]


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if one is not other and isinstance(one, _NUMBERS) and isinstance(other, _NUMBERS):
        return np.shape(one) == np.shape(other) and np.asarray(one).tobytes() == np.asarray(other).tobytes()
    return one is other or (type(one) is str and one == other)


def _require_current(dispatcher: Any, seen: set) -> None:
    seen.add(dispatcher)
    now, name = _outer_values(dispatcher.py_func), dispatcher.py_func.__name__
    for key, value in _frozen(dispatcher, now).items():
        if key in now and not _is_same(value, now[key]):
            _refuse(
                f"`{key}` has changed since Numba compiled {name}, which still uses the old value",
                f"Pass it as an argument, or define {name} again.",
            )
        if (inner := dispatcher_of(value)) is not None and inner not in seen:
            _require_current(inner, seen)


def _leaves(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, (tuple, list)):
        yield from (leaf for part in value for leaf in _leaves(part))
    elif isinstance(value, _NUMBERS) and (leaf := np.asarray(value)).dtype.kind in "biufc":
        yield leaf


def _largest(array: np.ndarray) -> float:
    return float(np.max(np.abs(array), where=np.isfinite(array), initial=0))


def _agree(found: list[np.ndarray], wanted: list[np.ndarray], inputs: list[np.ndarray]) -> bool:
    """Whether they are equal up to rounding: Numba sums in another order, and widens float32 at other steps."""
    if [each.shape for each in found] != [each.shape for each in wanted]:
        return False
    for one, other in zip(found, wanted, strict=True):
        if not (one == other).all():
            floats = [each for each in (one, other, *inputs) if each.dtype.kind in "fc"]
            if one.dtype.kind not in "fc" or other.dtype.kind not in "fc":
                return False
            eps = max(float(np.finfo(each.dtype).eps) for each in floats)
            if not np.allclose(one, other, eps**0.5, eps**0.75 * max(map(_largest, floats)), equal_nan=True):
                return False
    return True


def _refuse(problem: str, remedy: str, why: str = "") -> NoReturn:
    raise DifferentiationError(problem, running_chain(), why, remedy)


def require_as_compiled(compiled: Any, args: tuple, result: Any, after: tuple = (), prints: bool = False) -> None:
    """Refuse unless `compiled(*args)` gives `result`, and leaves its arguments like `after`, if that is given."""
    with contextlib.redirect_stdout(io.StringIO()) if prints else contextlib.nullcontext(), np.errstate(all="ignore"):
        wanted = compiled(*args)
        _require_current(dispatcher_of(compiled), set())
        if _agree([*_leaves((result, after))], [*_leaves((wanted, after and args))], [*_leaves(args)]):
            return
    _refuse(
        f"{compiled.__name__} gives another result under Numba than in Python",
        f"Call {compiled.__name__}.py_func to differentiate what Python gives, or give it a rule with @adjoint.",
        "Numba freezes the globals that it reads, wraps integers at 64 bits, and casts to the types that it is given.",
    )
