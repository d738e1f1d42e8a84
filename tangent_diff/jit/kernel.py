"""Calls a kernel, and falls back to NumPy whenever the kernel bails out.

It bails out on an index that is out of range, an unexpected broadcast, and anything else for which Python
would raise. Its writes and draws are then undone, so that the call has the effects and errors of the plain code.
"""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..ir.nodes import Function, Var
from ..ir.types import Numeric, Tape
from ..runtime import tiers
from ..runtime.arrays import overlaps_itself
from ..transforms.pipeline import settings
from .formulas import is_plain
from .instructions import Callback, Program
from .native import entry
from .native.operations import usual_layout
from .records import ArrayOf, Layout, Recorded

_MOST_VARIANTS = 6  # layouts of the arguments that get code of their own


def thread_count() -> int:
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if (given := os.environ.get(name, "")).isdigit():
            return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _layout(var: Var, value: Any, is_general: bool) -> Layout | None:
    """Code is specialised on which axis of each array is contiguous. None if the kernel cannot take the value."""
    if isinstance(var.type, Tape):
        return value.layout if type(value) is Recorded else None
    usual = usual_layout(var.type if is_plain(var.type) else None)
    if not isinstance(usual, ArrayOf):
        return usual
    if not isinstance(value, np.ndarray) or value.ndim != len(usual.shape):
        return None
    axes = [k for k, stride in enumerate(value.strides) if stride == value.itemsize and value.shape[k] > 1]
    if not is_general and (value.size < 2 or any(usual.strides[k] for k in axes)):
        return usual
    return replace(
        usual, strides=tuple(value.itemsize if [k] == axes[-1:] and not is_general else None for k in range(value.ndim))
    )


def _calling(function: Callable[..., Any], results: list[Var]) -> Callable[..., Any]:
    """A callback as machine code calls it. If it raises, NumPy's form of the whole kernel will raise again."""
    dtypes = [var.type.dtype if isinstance(var.type, Numeric) and var.type.ndim else None for var in results]

    def call(*args: Any) -> tuple | None:
        try:
            found = function(*args)
        except Exception:
            return None
        pairs = zip(found if dtypes[1:] else [found], dtypes, strict=True)
        return tuple([each if dtype is None else np.asarray(each, dtype, "C") for each, dtype in pairs])

    return call


@dataclass(eq=False)
class Kernel:
    program: Program
    plain: Function
    in_numpy: Callable[[Function], Callable[..., Any]]  # compiles a function as NumPy code
    written: list[int] = field(default_factory=list)  # positions of the arguments that it writes into
    generators: list[Any] = field(default_factory=list)  # those that it draws from, or their positions
    copy_limit: float = np.inf  # past this many elements, saving the written arrays for undo costs more than NumPy

    def __post_init__(self) -> None:
        self._params = self.plain.params
        self._special = [k for k, var in enumerate(self._params) if var.optional or isinstance(var.type, Tape)]
        self._tapes = [k for k, var in enumerate(self.plain.result) if isinstance(var.type, Tape)]
        self._variants: dict[tuple, entry.Native | None] = {}
        self._quick: Callable[..., Any] | None = None  # the latest variant, if a call needs nothing done around it
        self._is_single = len(self.plain.result) == 1

    @functools.cached_property
    def _plain(self) -> Callable[..., Any]:
        return self.in_numpy(self.plain)

    def run(self, *args: Any) -> Any:
        found = NotImplemented if self._quick is None else self._quick(*args)
        if found is NotImplemented:
            found = self._attempt(args)
        if found is None:
            return self._plain(*(arg.items if type(arg) is Recorded else arg for arg in args))
        return found[0] if self._is_single else found

    def _bind(self, callback: Callback) -> Callable[..., Any]:
        return _calling(self.in_numpy(callback.function), list(callback.function.result))

    def _variant(self, args: Any) -> entry.Native | None:
        for is_general in (False, True):
            key: tuple = tuple([_layout(var, arg, is_general) for var, arg in zip(self._params, args, strict=True)])
            if key in self._variants or len(self._variants) < _MOST_VARIANTS:
                break
        if key not in self._variants and not any(each is None for each in key):
            try:
                self._variants[key] = entry.compile_kernel(
                    self.program, key, functools.cache(self._bind), thread_count()
                )
            except KeyboardInterrupt as interrupt:
                interrupt.__traceback__ = interrupt.__context__ = None  # the compiler's frames tell the user nothing
                raise
            except Exception as error:
                if settings.verify:
                    raise
                self._variants[key] = None
                message = f"A kernel could not be compiled, so NumPy runs in its place ({error!r})"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        return self._variants.get(key)

    def _attempt(self, args: Any) -> tuple | None:
        if self._special:
            args = list(args)
            for k in self._special:
                args[k] = _unset(self._params[k]) if args[k] is None else args[k]
        if self.copy_limit < 0 or (native := self._variant(args)) is None:
            return None
        if not (self._special or self._tapes or self.written or self.generators):
            self._quick = native.call
        arrays = [args[k] for k in self.written]
        if not all(array.flags.writeable and not overlaps_itself(array) for array in arrays):
            return None
        undo = [tiers.keep_state(args[each] if type(each) is int else each) for each in self.generators]
        if native.may_bail_out:
            if sum(array.size for array in arrays) > self.copy_limit:
                return None
            undo += [functools.partial(np.copyto, array, array.copy()) for array in arrays]
        found = native.call(*[arg.table if type(arg) is Recorded else arg for arg in args] if self._special else args)
        if found is None and not native.may_bail_out:
            raise MemoryError("a kernel could not allocate an array")
        if found is None or found is NotImplemented:
            for step in undo:
                step()
            return None
        if self._tapes:
            found = list(found)
            for k in self._tapes:
                if found[k] is not None or not self.plain.result[k].optional:
                    found[k] = _recorded(found[k], native.results[k], self.plain.result[k].type)
        return tuple(found)


def _recorded(table: Any, layout: Any, found: Tape) -> Recorded:
    return Recorded(np.empty((len(layout.rows), 0), np.int64) if table is None else table, layout, found)


def _unset(var: Var) -> Any:
    """A stand-in for an argument that the path taken left unset."""
    if not isinstance(var.type, Numeric):
        return None
    return np.zeros([dim if type(dim) is int else 0 for dim in var.type.shape], var.type.dtype)[()]
