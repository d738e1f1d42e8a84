"""`cupy.ndarray`: a strided window on device memory."""

import functools
import math
import operator

import numpy as np

import cupy

from . import cuda
from ._standin import counters

SCALARS = (bool, int, float, complex, np.bool_, np.number)


class Flags:
    """CuPy has no `writeable` flag: every array can be written, even a broadcast one."""

    def __init__(self, array):
        self.c_contiguous = array._host.flags.c_contiguous
        self.f_contiguous = array._host.flags.f_contiguous
        self.forc = self.c_contiguous or self.f_contiguous
        self.fnc = self.f_contiguous and not self.c_contiguous
        self.owndata = array.base is None

    def __getitem__(self, name):
        return {"C_CONTIGUOUS": self.c_contiguous, "F_CONTIGUOUS": self.f_contiguous, "OWNDATA": self.owndata}[name]


def _attribute(name):
    return property(lambda self: getattr(self._host, name))


def _method(name):
    """A method with the same parameters as the function of that name."""
    return lambda self, *args, **kwargs: getattr(cupy, name)(self, *args, **kwargs)


def _binary(ufunc):
    def forward(self, other):
        return NotImplemented if getattr(other, "__array_ufunc__", True) is None else ufunc(self, other)

    return forward


def _arithmetic(ufunc):
    """The plain, reflected and in-place forms of an operator."""
    return _binary(ufunc), lambda self, other: ufunc(other, self), lambda self, other: ufunc(self, other, out=self)


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_host", "base", "data")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape, dtype = tuple(shape) if np.iterable(shape) else (shape,), np.dtype(dtype)
        if dtype.kind not in "biufc" or dtype.char in "gG":
            raise ValueError(f"Unsupported dtype {dtype}")
        size = math.prod(map(operator.index, shape))
        self.data = cuda.alloc(size * dtype.itemsize) if memptr is None else memptr
        self.base = None
        # NumPy checks that the window lies inside the allocation, where a GPU would corrupt memory.
        memory = self.data.mem
        offset = self.data.ptr - memory._bytes.ctypes.data if memory.ptr else 0
        self._host = np.ndarray(shape, dtype, memory._bytes, offset, strides, order)

    shape, dtype, strides = _attribute("shape"), _attribute("dtype"), _attribute("strides")
    ndim, size = _attribute("ndim"), _attribute("size")
    itemsize, nbytes = _attribute("itemsize"), _attribute("nbytes")
    flags = property(Flags)
    device = property(lambda self: cuda.Device(self.data.device_id))

    # ---- dispatch from NumPy

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        outputs = kwargs.get("out", ())
        if len(outputs) > 1:
            raise ValueError("The 'out' parameter must have exactly one array value")
        if outputs:
            kwargs["out"] = outputs[0]
        function = cupy._ufuncs.counterpart(ufunc)
        # This covers the index of `np.add.at` too, so a tuple or slice there needs `cupy.add.at`.
        if function is None or not all(isinstance(x, (*SCALARS, ndarray, np.ndarray)) for x in inputs + outputs):
            return NotImplemented
        if ufunc.__name__ in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
            inputs = [x.item() if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        return getattr(function, method)(*inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        try:
            function = functools.reduce(getattr, [*func.__module__.split(".")[1:], func.__name__], cupy)
        except AttributeError:
            return NotImplemented
        if function is func or not all(issubclass(kind, (ndarray, np.ndarray)) for kind in types):
            return NotImplemented
        return function(*args, **kwargs)

    # ---- transfers

    @property
    def __cuda_array_interface__(self):
        """The address is really the host's, so any MPI can play one that is CUDA-aware."""
        strides = None if self.flags.c_contiguous else self.strides
        data = (self.data.ptr if self.size else 0, False)
        return {"shape": self.shape, "typestr": self.dtype.str, "strides": strides, "data": data, "version": 3}

    def get(self, stream=None, order="C"):
        counters.downloads += 1
        counters.syncs += 1
        return self._host.copy(order)

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of {self.dtype} can be set to this array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        counters.uploads += 1
        self._host[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    # There is no `__index__`: a device integer cannot index a list or bound a range.
    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __bool__(self):
        return bool(self.get())

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return cupy.array, (self.get(order="A"),)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    # ---- indexing

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        return cupy._indexing.load(self, key)

    def __setitem__(self, key, value):
        cupy._indexing.store(self, key, value)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar array cannot be used for fill")
        counters.launches += 1
        self._host[...] = value._host if isinstance(value, ndarray) else value

    # ---- operators

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = _arithmetic(np.divmod)[:2]
    __matmul__, __rmatmul__ = _arithmetic(np.matmul)[:2]  # `a @= b` rebinds
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("invert")

    def __eq__(self, other):
        if other is None or type(other).__eq__ is object.__eq__:
            return cupy.zeros(self.shape, bool)
        return np.equal(self, other)

    def __ne__(self, other):
        return ~(self == other)

    # ---- methods

    all, any = _method("all"), _method("any")
    max, min, ptp = _method("max"), _method("min"), _method("ptp")
    sum, prod, trace = _method("sum"), _method("prod"), _method("trace")
    mean, std, var = _method("mean"), _method("std"), _method("var")
    cumsum, cumprod = _method("cumsum"), _method("cumprod")
    argsort, argpartition = _method("argsort"), _method("argpartition")
    nonzero, searchsorted = _method("nonzero"), _method("searchsorted")
    take, put, choose, repeat = _method("take"), _method("put"), _method("choose"), _method("repeat")
    ravel, squeeze, swapaxes = _method("ravel"), _method("squeeze"), _method("swapaxes")
    diagonal, dot, round = _method("diagonal"), _method("dot"), _method("round")
    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))
    real = property(_method("real"), lambda self, value: cupy.copyto(self.real, value))
    imag = property(_method("imag"), lambda self, value: cupy.copyto(self.imag, value))

    def argmax(self, axis=None, out=None, dtype=None, keepdims=False):
        return cupy.argmax(self, axis, dtype, out, keepdims)

    def argmin(self, axis=None, out=None, dtype=None, keepdims=False):
        return cupy.argmin(self, axis, dtype, out, keepdims)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        return cupy.array(self, dtype, copy or None, order)

    def clip(self, min=None, max=None, out=None):
        return cupy.clip(self, min, max, out)

    def compress(self, condition, axis=None, out=None):
        return cupy.compress(condition, self, axis, out)

    def conj(self):
        return cupy.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def copy(self, order="C"):
        return cupy.copy(self, order)

    def flatten(self, order="C"):
        counters.launches += 1
        return allocate(self._host.flatten(order))

    def reshape(self, *shape, order="C"):
        return cupy.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes):
        return window(self, self._host.transpose(*axes))

    def view(self, dtype=None):
        return window(self, self._host.view(self.dtype if dtype is None else dtype))

    def sort(self, axis=-1, kind=None):
        self[...] = cupy.sort(self, axis, kind)

    def partition(self, kth, axis=-1):
        self[...] = cupy.partition(self, kth, axis)


def allocate(values, order="C"):
    """A new device array of these values. Kernels write C order, whatever the order of their operands."""
    values = np.asarray(values)
    strides = np.empty_like(values, order=order).strides if values.size else None
    array = ndarray(values.shape, values.dtype, strides=strides)
    array._host[...] = values
    return array


def window(parent, view):
    """The device view of `parent` that matches a NumPy view of its storage."""
    offset = view.ctypes.data - parent._host.ctypes.data if view.size else 0
    array = ndarray(view.shape, view.dtype, parent.data + offset, view.strides if view.size else None)
    array.base = parent if parent.base is None else parent.base
    return array
