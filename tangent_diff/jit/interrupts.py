"""Defers Ctrl-C, which breaks Numba during its imports, including those of its first compilation."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def deferring_interrupt() -> Iterator[None]:
    """A first Ctrl-C takes effect at the end of the block, and a second one at once."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    waiting: list[int] = []

    def defer(number: int, frame: FrameType | None) -> None:
        if waiting:
            handler(waiting.pop(), frame)
        else:
            waiting.append(number)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if waiting:
            handler(waiting.pop(), None)
