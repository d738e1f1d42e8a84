"""Reserves room in the C heap for the temporaries of derivatives."""

from __future__ import annotations

import ctypes
import functools
import sys

from ..analysis.sizes import HEAP_BLOCK, HEAP_ROOM


@functools.cache
def reserve_room() -> None:
    """Leave a gap in glibc's heap, so that temporaries are not returned to the system after each call.

    Faulting them in again can cost more than the arithmetic. glibc keeps a gap below a live block, and allocates from
    it first. Raising its thresholds instead would let it keep any amount of what the rest of the program frees.
    """
    if sys.platform != "linux" or not hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        return
    library.malloc.argtypes, library.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    library.free.argtypes, library.free.restype = [ctypes.c_void_p], None
    blocks = [0] * (HEAP_ROOM // HEAP_BLOCK)  # preallocated: a growing list would be allocated among the blocks
    for k in range(len(blocks)):
        blocks[k] = library.malloc(HEAP_BLOCK) or 0
    highest = max(blocks)
    for block in blocks:
        if block != highest:
            library.free(block)
