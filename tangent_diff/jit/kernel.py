"""Calls a kernel, and falls back to NumPy whenever the kernel bails out.

It bails out on an index that is out of range, an unexpected broadcast, and anything else for which Python
would raise. Its writes are then undone, so that the call has exactly the effects and errors of the plain code.
"""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir.nodes import Var, numeric_type
from ..ir.types import Kind, Tape
from ..runtime.arrays import address
from ..transforms.pipeline import settings
from .formulas import is_plain
from .interrupts import deferring_interrupt
from .layout import Window, decode_tape

_ELEMENTS_PER_THREAD = 1 << 17


@dataclass
class _Recorded:
    """A tape as a kernel wrote it."""

    memory: np.ndarray
    type: Tape

    def as_list(self) -> list:
        return decode_tape(address(self.memory), len(self.memory), self.type.item, self.memory)


@functools.cache
def _pool() -> futures.Executor:
    return futures.ThreadPoolExecutor(_thread_count(), "tangent_diff")


def _start(function: Callable[..., Any], args: list) -> Callable[[], Any]:
    """Submit a call, and return a function that waits for it. If no thread can start, that function runs the call."""
    pool = None
    try:
        return (pool := _pool()).submit(function, *args).result
    except RuntimeError:
        if pool is not None:
            pool.shutdown()  # it may have queued the call, and must not run it later
        return functools.partial(function, *args)


@functools.cache
def _thread_count() -> int:
    import numba

    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@dataclass(eq=False)
class Kernel:
    text: str
    params: list[Var]
    results: list[Var]
    make_plain: Callable[[], Callable[..., Any]]
    written: list[int] = field(default_factory=list)  # positions of the arguments that it writes into
    copy_limit: float = np.inf  # past this many elements, saving the written arrays for undo costs more than NumPy
    sharing: dict[int, list[int]] = field(default_factory=dict)  # {result: the arguments and results that it may view}
    given: list[int] = field(default_factory=list)  # results that the caller allocates and passes as extra arguments
    split: list[int] = field(default_factory=list)  # the arguments whose first axis can be divided among threads

    def __post_init__(self) -> None:
        self._types = [var.type for var in self.params]
        self._special = [k for k, var in enumerate(self.params) if var.optional or not is_plain(var.type)]
        self._converters = [(k, convert) for k, var in enumerate(self.results) if (convert := _converter(var))]
        self._refused: set[tuple] = set()

    @functools.cached_property
    def _native(self) -> Callable[..., Any]:
        with deferring_interrupt():
            from .native.entry import compile_kernel

            return compile_kernel(self.text)

    @functools.cached_property
    def _plain(self) -> Callable[..., Any]:
        return self.make_plain()

    def run(self, *args: Any) -> Any:
        found = self._with_undo(args) if self.written or self.copy_limit < 0 else self._attempt(args)
        if found is None:
            found = self._plain(*(a.as_list() if type(a) is _Recorded else a for a in args[: len(self.params)]))
        elif self._converters or self.sharing or self.given:
            found = self._converted(list(found), args)
        return found[0] if len(found) == 1 else found

    def _with_undo(self, args: tuple) -> Any:
        # An argument that the path taken left unset is not an array, and neither is its shadow.
        arrays = [args[k] for k in self.written if isinstance(args[k], np.ndarray)]
        if sum(array.size for array in arrays) > self.copy_limit or not all(array.flags.writeable for array in arrays):
            return None
        before = [array.copy() for array in arrays]
        found = self._attempt(args)
        for array, old in zip(arrays, before, strict=True) if found is None else ():
            array[...] = old
        return found

    def _attempt(self, args: Any) -> Any:
        if self._special:
            args = list(args)
            for k in self._special:
                args[k] = _as_argument(args[k], self._types[k])
                if isinstance(args[k], list):  # NumPy wrote this tape
                    return None
        if self._refused and _outline(args) in self._refused:
            return None
        try:
            return self._in_parts(args) if self.split else self._native(*args)
        except Exception as error:  # machine code never raises, so it has not run
            if not _is_refusal(error):
                _report(error)
            self._refused.add(_outline(args))
            return None
        except KeyboardInterrupt as interrupt:  # the first call compiles: hide Numba's long traceback
            interrupt.__traceback__ = interrupt.__context__ = None
            raise

    def _in_parts(self, args: tuple) -> Any:
        rows = len(args[self.split[0]])
        count = min(_thread_count(), rows, max(args[k].size for k in self.split) // _ELEMENTS_PER_THREAD)
        if count < 2 or any(len(args[k]) != rows for k in self.split):
            return self._native(*args)
        cuts = [slice(rows * k // count, rows * (k + 1) // count) for k in range(count)]
        shares = [[arg[cut] if k in self.split else arg for k, arg in enumerate(args)] for cut in cuts]
        others = [_start(self._native, share) for share in shares[1:]]
        parts = [self._native(*shares[0]), *(wait() for wait in others)]
        if None in parts:
            return None
        whole = dict(zip(self.given, args[len(self.params) :], strict=True))
        return [whole[k] if k in whole else sum(part[k] for part in parts) for k in range(len(self.results))]

    def _converted(self, found: list, args: tuple) -> list:
        for k, convert in self._converters:
            found[k] = convert(found[k])
        for k, position in enumerate(self.given, len(self.params)):
            found[position] = args[k]
        for k, candidates in self.sharing.items():
            owners = (each for j in candidates if isinstance(each := (*args, *found)[j], np.ndarray))
            owner = next((each for each in owners if np.may_share_memory(each, found[k])), None)
            if owner is not None:  # shadows find a view's owner through `base`
                interface = found[k].__array_interface__
                is_same = interface == owner.__array_interface__
                found[k] = owner if is_same else np.asarray(Window(interface, owner, found[k]))
        return found


def _is_refusal(error: Exception) -> bool:
    """Whether Numba has rejected an argument for its type, as it does a huge integer."""
    import numba

    return isinstance(error, (numba.TypingError, OverflowError))


def _report(error: Exception) -> None:
    """Warn that compilation failed. Kernels use Numba's internals, which any release may change."""
    import numba

    if settings.verify:  # the fault may be this compiler's own
        raise error
    message = f"Numba {numba.__version__} could not compile a kernel, so NumPy runs in its place ({error!r})"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _outline(args: Any) -> tuple:
    return tuple(type(arg) is int and abs(arg) >> 63 or type(arg) for arg in args)


def _converter(var: Var) -> Callable[[Any], Any] | None:
    if isinstance(var.type, Tape):
        return functools.partial(_Recorded, type=var.type)
    return numeric_type(var).dtype.type if numeric_type(var).kind is Kind.SCALAR else None


def _as_argument(value: Any, found: Any) -> Any:
    if not (isinstance(found, Tape) or is_plain(found)):
        return False
    if value is None:  # the path that was taken left it unset
        return np.empty(0, np.uint8) if isinstance(found, Tape) else np.zeros((0,) * found.ndim, found.dtype)[()]
    return value.memory if type(value) is _Recorded else value
