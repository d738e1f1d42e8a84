"""Questions about an array that its description answers, without its values."""

import numpy as np

from ._array import ndarray
from ._lift import array

__all__ = """
    can_cast iscomplexobj isrealobj may_share_memory ndim result_type shape shares_memory size
""".split()


def _described(x):
    return x._host if isinstance(x, ndarray) else x


def shape(a):
    return np.shape(_described(a))


def ndim(a):
    return np.ndim(_described(a))


def size(a, axis=None):
    return np.size(array(a)._host, axis)


def iscomplexobj(x):
    return np.iscomplexobj(_described(x))


def isrealobj(x):
    return np.isrealobj(_described(x))


def result_type(*arrays_and_dtypes):
    return np.result_type(*map(_described, arrays_and_dtypes))


def can_cast(from_, to, casting="safe"):
    return np.can_cast(_described(from_), to, casting)


def may_share_memory(a, b):
    """CuPy says no wherever the allocations start at different addresses."""
    return array(a).data.mem.ptr == array(b).data.mem.ptr and np.may_share_memory(array(a)._host, array(b)._host)


def shares_memory(a, b):
    return np.shares_memory(array(a)._host, array(b)._host)
