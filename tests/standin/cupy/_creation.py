"""New arrays. None of these takes `like=` or `device=`."""

import numpy as np

from ._array import ndarray
from ._indexing import copyto
from ._lift import array, compute, lift

__all__ = """
    arange astype copy diag diag_indices diag_indices_from diagflat empty empty_like eye full full_like identity
    indices linspace logspace meshgrid ones ones_like tri tril tril_indices triu triu_indices vander zeros zeros_like
""".split()


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    if subok is not None:
        raise TypeError("subok is not supported yet")
    layout = np.empty_like(array(prototype)._host, dtype, order, shape=shape)
    return ndarray(layout.shape, layout.dtype, strides=layout.strides if layout.size else None)


def _filled(a, value):
    copyto(a, value, "unsafe")
    return a


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, ndarray) else np.array(fill_value).dtype
    return _filled(empty(shape, dtype, order), fill_value)


def full_like(a, fill_value, dtype=None, order="K", subok=None, shape=None):
    return _filled(empty_like(a, dtype, order, subok, shape), fill_value)


def zeros(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 0)


def zeros_like(a, dtype=None, order="K", subok=None, shape=None):
    return full_like(a, 0, dtype, order, subok, shape)


def ones(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 1)


def ones_like(a, dtype=None, order="K", subok=None, shape=None):
    return full_like(a, 1, dtype, order, subok, shape)


def arange(start, stop=None, step=1, dtype=None):
    return compute(np.arange, *((0, start) if stop is None else (start, stop)), step, dtype)


def astype(x, dtype, /, *, copy=True):
    return array(x).astype(dtype, copy=copy)


def _diag(v, k):
    return np.diag(v, k).copy()  # NumPy gives a view of a matrix


copy = lift(np.copy, "a: array, order='K'", order="K")
eye = lift(np.eye, "N, M=None, k=0, dtype=float, order='C'", order="K")
identity = lift(np.identity, "n, dtype=float")
tri = lift(np.tri, "N, M=None, k=0, dtype=float")
tril = lift(np.tril, "m: data, k=0")
triu = lift(np.triu, "m: data, k=0")
diag = lift(_diag, "v: data, k=0")
diagflat = lift(np.diagflat, "v: data, k=0")
vander = lift(np.vander, "x: data, N=None, increasing=False")
linspace = lift(np.linspace, "start: data, stop: data, num=50, endpoint=True, retstep=False, dtype=None, axis=0")
logspace = lift(np.logspace, "start: data, stop: data, num=50, endpoint=True, base=10.0, dtype=None, axis=0")
meshgrid = lift(np.meshgrid, "*xi: array, indexing='xy', copy=True, sparse=False")
indices = lift(np.indices, "dimensions, dtype=int")
diag_indices = lift(np.diag_indices, "n, ndim=2")
diag_indices_from = lift(np.diag_indices_from, "arr: array")
tril_indices = lift(np.tril_indices, "n, k=0, m=None", syncs=True)
triu_indices = lift(np.triu_indices, "n, k=0, m=None", syncs=True)
