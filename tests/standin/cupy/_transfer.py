"""Moving data between host and device."""

import numpy as np

import cupy

from . import cuda
from ._array import allocate, ndarray, window
from ._standin import counters

__all__ = """
    array asanyarray asarray ascontiguousarray asfortranarray asnumpy from_dlpack get_array_module
""".split()


def _only_device_arrays(obj):
    if isinstance(obj, (list, tuple)):
        return bool(obj) and all(map(_only_device_arrays, obj))
    return isinstance(obj, ndarray)


def _storage(obj):
    return obj._host if isinstance(obj, ndarray) else [_storage(item) for item in obj]


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0):
    """A list of device arrays is joined on the device. One that mixes them with numbers raises TypeError."""
    if subok:
        raise NotImplementedError
    if not _only_device_arrays(obj):
        values = np.array(obj, dtype, order=order, ndmin=ndmin)
        counters.uploads += 1
        return allocate(values, "K")
    values = np.array(_storage(obj), dtype, copy=copy or None, order=order, ndmin=ndmin)
    if isinstance(obj, ndarray):
        if values is obj._host:
            return obj
        if np.may_share_memory(values, obj._host):
            return window(obj, values)
    counters.launches += 1
    return allocate(values, "K")


def asarray(a, dtype=None, order=None, *, copy=None):
    return array(a, dtype, copy, order or "K")


asanyarray = asarray


def ascontiguousarray(a, dtype=None):
    return array(_require_device(a), dtype, None, "C", ndmin=1)


def asfortranarray(a, dtype=None):
    return array(_require_device(a), dtype, None, "F", ndmin=1)


def _require_device(a):
    if not isinstance(a, ndarray):
        raise TypeError(f"expected a cupy.ndarray, not {type(a)}")
    return a


def asnumpy(a, stream=None, order="C"):
    return a.get(stream, order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def get_array_module(*args):
    return cupy if any(isinstance(arg, ndarray) for arg in args) else np


def from_dlpack(x, /):
    return ndarray(x.shape, x.dtype, cuda.MemoryPointer(cuda._DLPackMemory(x), 0), x.strides)
