"""Devices, and their memory: allocations, and pointers into them."""

import operator
import types

import numpy as np

from ._standin import counters as _counters

_POOL_UNIT = 512


class Device:
    """There are two to choose from, but they share one memory."""

    _current = 0

    def __init__(self, device=None):
        self.id = Device._current if device is None else int(device)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def use(self):
        if not 0 <= self.id < runtime.getDeviceCount():
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        Device._current = self.id
        return self

    def __enter__(self):
        self._outer = Device()
        return self.use()

    def __exit__(self, *error):
        self._outer.use()

    def synchronize(self):
        _counters.syncs += 1


class Stream:
    def synchronize(self):
        _counters.syncs += 1


def get_current_stream():
    return Stream()


runtime = types.SimpleNamespace(getDeviceCount=lambda: 2)


class Memory:
    """One allocation. As in CuPy's pool, the size is rounded up and an empty one is at address 0."""

    def __init__(self, size):
        self.device_id = Device._current
        self.size = -(-size // _POOL_UNIT) * _POOL_UNIT
        # All ones is NaN in every float type, so a read of unwritten memory shows.
        self._bytes = np.full(self.size, 0xFF, np.uint8)
        self.ptr = self._bytes.ctypes.data if self.size else 0


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr or not offset, "an empty allocation has no interior"
        self.mem, self.device_id = mem, mem.device_id
        self.ptr = mem.ptr + offset

    def __int__(self):
        return self.ptr

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + operator.index(offset))

    __radd__ = __add__

    def __sub__(self, offset):
        return self + -offset


def alloc(size):
    return MemoryPointer(Memory(size), 0)


class _DLPackMemory:
    """Memory on loan. It starts at the first element, and CuPy 14.2 sizes it by the sum of the lengths."""

    def __init__(self, array):
        self.device_id, self.ptr, self.size = array.data.device_id, array.data.ptr, array.itemsize * sum(array.shape)
        self._bytes = array.data.mem._bytes


_DLPackMemory.__name__ = "DLPackMemory"
