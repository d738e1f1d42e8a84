"""The lock that serialises compilations."""

import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import Any

from ..runtime.calls.dynamic import stack_room
from ..runtime.errors import drop_own_context

_LOCK = threading.RLock()
_STACK_FRAMES = 20_000


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    with _LOCK, stack_room(_STACK_FRAMES):
        collects = gc.isenabled()
        try:
            gc.disable()  # rescanning the growing IR would take a sixth of the compile time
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
