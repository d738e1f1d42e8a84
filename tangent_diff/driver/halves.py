"""Compiled functions that other emitted code calls."""

from __future__ import annotations

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..codegen.device import fit_only
from ..codegen.module import emit
from ..frontend.values import Compiled
from ..ir.nodes import Function
from ..runtime.dynamic import stack_room
from ..runtime.errors import drop_own_context
from ..transforms.split import split

_LOCK = threading.RLock()
_STACK_FRAMES = 20_000


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    with _LOCK, stack_room(_STACK_FRAMES):
        collects = gc.isenabled()
        try:
            gc.disable()  # it would scan the growing IR again and again, for a sixth of the time
            yield
        finally:
            if collects:
                gc.enable()


class compiling:
    """One compilation at a time, with room for the interpreter's recursion."""

    def __enter__(self) -> None:
        self._held = _exclusively()
        self._held.__enter__()

    # Not a generator: contextlib would put the traceback back.
    def __exit__(self, cls: Any, error: BaseException | None, traceback: Any) -> None:
        self._held.__exit__(None, None, None)
        if error is not None:
            drop_own_context(error)
        if isinstance(error, KeyboardInterrupt):
            error.__traceback__ = None  # hundreds of the compiler's frames


@dataclass(eq=False, repr=False)
class Half(Compiled):
    """A function that other emitted code calls, and that can be split to differentiate that call."""

    function: Function
    count: int  # how many of its parameters are the caller's arguments
    padding: int  # how many of the caller's operands come before those
    device: bool

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        with compiling():
            compiled: Any = emit(self.function, {}, tune=fit_only if self.device else None).function
        compiled.half = self
        return compiled

    @functools.cached_property
    def forward(self) -> Half:
        with compiling():
            halves = split(self.function, self.count, self.padding, self.device)
        halves.link[0] = Half(halves.backward, 3, 1, self.device).run
        return Half(halves.forward, self.count, self.padding + 1, self.device)

    def __call__(self, *args: Any) -> Any:
        return self.run(*args)
