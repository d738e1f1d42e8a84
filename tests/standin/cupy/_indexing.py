"""Loads and stores through an index, and the functions built on them."""

import numpy as np

from ._array import allocate, ndarray, window
from ._lift import array, compute, lift, operand
from ._standin import counters
from ._transfer import asarray

__all__ = """
    choose compress copyto diagonal extract fill_diagonal ix_ put put_along_axis putmask ravel_multi_index take
    take_along_axis unravel_index
""".split()


def _resolve(a, key):
    """Return the NumPy index that does what `key` does on a GPU, and whether it has arrays."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, (list, tuple, range)):
            part = asarray(part, None if len(part) else int)
        if isinstance(part, (bool, np.bool_)) or (hasattr(part, "__array__") and not np.isscalar(part)):
            part = asarray(part)._host
        elif isinstance(part, slice):
            part = slice(*(int(x) if isinstance(x, ndarray) else x for x in (part.start, part.stop, part.step)))
        parts.append(part)
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)  # so that a full integer index gives a view

    def width(part):
        if isinstance(part, np.ndarray) and part.dtype == bool:
            return part.ndim
        return int(part is not None and part is not Ellipsis)

    axis, skipped = 0, a.ndim - sum(map(width, parts))
    if skipped < 0:
        raise IndexError("too many indices for array")
    for i, part in enumerate(parts):
        if isinstance(part, np.ndarray) and part.dtype == bool:
            counters.syncs += 1
        elif isinstance(part, np.ndarray) and part.dtype.kind in "iu" and a.shape[axis]:
            parts[i] = np.asarray(part.astype(np.intp) % a.shape[axis])
        axis += skipped if part is Ellipsis else width(part)
    return tuple(parts), any(isinstance(part, np.ndarray) for part in parts)


def load(a, key):
    key, advanced = _resolve(a, key)
    counters.launches += advanced
    return allocate(a._host[key]) if advanced else window(a, a._host[key])


def store(a, key, value):
    key, advanced = _resolve(a, key)
    counters.launches += advanced or isinstance(value, ndarray)
    if advanced:
        positions = np.arange(a.size).reshape(a.shape)[key]
        values = np.broadcast_to(asarray(value, a.dtype)._host, positions.shape)
        # Any repeat may win on a GPU. The first does here, so that relying on NumPy's last one fails.
        a._host.flat[positions.ravel()[::-1]] = values.flatten()[::-1]
    elif isinstance(value, ndarray):
        target = a._host[key]
        target[...] = np.broadcast_to(value._host, target.shape)  # unlike NumPy, it drops no leading axis
    else:
        window(a, a._host[key]).fill(value)


def scatter(ufunc, dtypes, a, key, value):
    """`ufunc.at`, which is atomic and so exists only for `dtypes`."""
    key, advanced = _resolve(array(a), key)
    if not advanced:
        target = window(a, a._host[key])
        compute(ufunc, target, operand(value), target)
    elif a.dtype.name in dtypes:
        counters.launches += 1
        ufunc.at(a._host, key, asarray(value, a.dtype)._host)
    else:
        raise TypeError(f"cupy.{ufunc.__name__}.at only supports {', '.join(dtypes)} as data type")


def _along_axis(a, indices, axis):
    if array(indices).ndim != array(a).ndim:
        raise ValueError("`indices` and `a` must have the same number of dimensions")
    key = [allocate(grid) for grid in np.indices(a.shape, sparse=True)]
    key[axis] = indices
    return tuple(key)


def take_along_axis(a, indices, axis):
    if axis is None:
        a, axis = array(a).ravel(), 0
    return a[_along_axis(a, indices, axis)]


def put_along_axis(arr, indices, values, axis):
    if axis is None:
        put(arr, indices, values)
    else:
        arr[_along_axis(arr, indices, axis)] = values


def copyto(dst, src, casting="same_kind", where=None):
    if isinstance(src, np.ndarray):
        if src.size != 1:
            raise ValueError("non-scalar numpy.ndarray cannot be used for copyto")
        src = src.ravel()[0]
    compute(np.copyto, array(dst), operand(src), casting, True if where is None else operand(where))


def _take(a, indices, axis=None, out=None):
    return np.take(a, indices, axis, out, mode="wrap")


def _put(a, ind, v, mode):
    np.put(a, np.ravel(ind)[::-1], np.resize(v, np.size(ind))[::-1], mode)


def ix_(*args):
    return compute(np.ix_, *map(asarray, args))


take = lift(_take, "a: array, indices: data, axis=None, out=None")
put = lift(_put, "a: array, ind: data, v: data, mode='wrap'")
putmask = lift(np.putmask, "a: array, mask: array, values: operand")
choose = lift(np.choose, "a: array, choices: array, out=None, mode='raise'")
compress = lift(np.compress, "condition: data, a: array, axis=None, out=None", syncs=True)
extract = lift(np.extract, "condition: array, a: array", syncs=True)
diagonal = lift(np.diagonal, "a: array, offset=0, axis1=0, axis2=1")
fill_diagonal = lift(np.fill_diagonal, "a: array, val: operand, wrap=False")
unravel_index = lift(np.unravel_index, "indices: array, dims, order='C'", syncs=True)
ravel_multi_index = lift(np.ravel_multi_index, "multi_index: arrays, dims, mode='wrap', order='C'")
