"""Which library functions are known to do nothing but compute their result.

Only those may be called while compiling, on constants or on made-up values, and dropped where they are unused.
"""

from __future__ import annotations

import enum
import inspect
import operator
import sys
import types
from typing import Any

import numpy as np

from ... import runtime
from ...rules import exclusions
from ...rules.table import METHODS, RULES
from ...runtime.arrays import on_device
from ...runtime.iterators import Stream
from ..parsing.origins import is_library, module_name, package, qualified_name
from ..values import parts_of

BUILTINS = (abs, ord, chr, round, str, repr, format, bin, hex, complex, frozenset, sorted, issubclass, int, float, bool)
_OPERATORS = """abs add and_ concat contains eq floordiv ge getitem gt index invert le lshift lt matmul mod mul ne neg
    not_ or_ pos pow rshift sub truediv truth xor"""
_PURE_OPERATORS = tuple(getattr(operator, name) for name in _OPERATORS.split())
_READERS = (operator.getitem, len, list, tuple, runtime.indexable, runtime.has_item, runtime.as_sequence, np.nditer)
_IMMUTABLE = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, np.finfo, np.iinfo, frozenset, type)

# Every public function of these modules only computes, unless `_ACTING` or a parameter in `_ACTS` says otherwise.
_MODULES = """math cmath numpy.linalg numpy.fft numpy.polynomial.chebyshev numpy.polynomial.hermite
    numpy.polynomial.hermite_e numpy.polynomial.laguerre numpy.polynomial.legendre numpy.polynomial.polynomial
    scipy.constants scipy.fft scipy.integrate scipy.linalg scipy.ndimage scipy.signal scipy.signal.windows
    scipy.spatial.distance scipy.special scipy.stats""".split()
_ACTING = """at byteswap copyto datetime64 dump fill fill_diagonal getfield nditer partition place put put_along_axis
    putmask register_backend resize seed set_backend set_global_backend set_state set_workers get_workers seterr geterr
    errstate setfield setflags shuffle skip_backend test tofile view""".split()
_ACTS = {"out", "output", "copy", "inplace", "distances", "indices"}  # parameters that may make a call write memory
_DRAWS = {"rng", "seed", "random_state", "disp", "show", "plot", "qrng"}  # may draw or print, even by default
# The values decide whether the result is complex, or how many axes it has.
_TYPED_BY_VALUE = """eig eigvals fractional_matrix_power funm logm min_scalar_type poly real_if_close roots schur signm
    sqrtm residue residuez invres invresz tf2zpk ss2zpk sos2zpk zpk2tf zpk2ss unique_roots squeeze""".split()


def is_immutable(value: Any) -> bool:
    parts = parts_of(value) if type(value) in (tuple, slice) else None
    return value is Ellipsis or isinstance(value, _IMMUTABLE) if parts is None else all(map(is_immutable, parts))


def is_inert(value: Any) -> bool:
    """Whether a constant is plain data, so that a pure function of it runs no user code."""
    if isinstance(value, (tuple, frozenset, slice)):
        return all(map(is_inert, parts_of(value) or (value if isinstance(value, frozenset) else ())))
    if not (is_immutable(value) or isinstance(value, (range, enum.Enum))):
        return False
    return not any(
        isinstance(member, types.FunctionType)
        and name.startswith("__")
        and name != "__new__"
        and not is_library(member)
        for base in type(value).__mro__
        if not is_library(base)
        for name, member in vars(base).items()
    )


def is_pure_builtin(callee: Any) -> bool:
    return any(callee is known for known in (*BUILTINS, *_PURE_OPERATORS))


def may_write(name: str, kwargs: dict) -> bool:
    """Whether the name or keywords of a numerical function show that it may have side effects."""
    return name in _ACTING or any(key in _ACTS or "overwrite" in key for key in kwargs)


def only_inspects(callee: Any, args: tuple) -> bool:
    """For actual objects: whether this is a call of `inspect`, or a look at an object that writes into nothing."""
    owner = args[0] if callee is runtime.call_method else getattr(callee, "__self__", callee)
    is_inspect = "inspect" in (module_name(callee), module_name(type(owner)))
    return is_inspect or any(callee is known for known in (hash, dir, runtime.digest, runtime.ties.unreadable))


def only_moves_items(callee: Any, args: tuple) -> bool:
    """For actual objects: whether this reads from an array, or stores a whole array as one item of an object array."""
    if args and type(args[0].iterator if type(args[0]) is Stream else args[0]) in (np.nditer, np.flatiter):
        return any(callee is known for known in (*_READERS, next))
    if not args or type(args[0]) is not np.ndarray:
        return False
    if callee is runtime.call_method:
        return args[1] == "view"
    if callee is not operator.setitem:
        return any(callee is known for known in _READERS)
    table, key, item = args
    index = key if type(key) is tuple else (key,)
    is_one_item = len(index) == table.ndim > 0 and all(isinstance(k, (int, np.integer)) for k in index)
    return is_one_item and table.dtype.kind == "O" and (type(item) is np.ndarray or on_device(item)) and item.ndim > 0


def is_pure_method(name: str, kwargs: dict) -> bool:
    """The same as `is_pure`, for a method of an array."""
    is_listed = name in METHODS or f"ndarray.{name}" in exclusions.COMPUTING
    return is_listed and name != "sort" and not may_write(name, kwargs)


def is_pure(callee: Any, args: tuple, kwargs: dict) -> bool:
    """Whether this call of a numerical function only computes a result, whose type follows from those of `args`."""
    if package(callee) not in ("numpy", "scipy", "math", "cmath") and not _is_compiled_ufunc(callee):
        return False
    name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    if may_write(name, kwargs) or name in _TYPED_BY_VALUE or name.endswith("roots") or "scimath" in module_name(callee):
        return False
    if isinstance(callee, np.ufunc):
        return _is_compiled_ufunc(callee) and len(args) <= callee.nin
    if isinstance(owner, np.ufunc):
        return _is_compiled_ufunc(owner) and len(args) <= 3
    has_rule = type(callee).__hash__ is not None and callee in RULES and name != "rvs"
    is_public = any(getattr(sys.modules.get(module), "__dict__", {}).get(name) is callee for module in _MODULES)
    is_density = module_name(type(owner)).startswith("scipy.stats") and name in OF_DISTRIBUTIONS
    if not (has_rule or is_public or is_density or qualified_name(callee) in exclusions.COMPUTING):
        return False
    try:
        parameters = list(inspect.signature(callee).parameters)
    except (TypeError, ValueError):
        return True
    return _DRAWS.isdisjoint(parameters) and not may_write("", dict.fromkeys(parameters[1 : len(args)]))


OF_DISTRIBUTIONS = """pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf mean median var std entropy interval moment
    stats support""".split()


def _is_compiled_ufunc(callee: Any) -> bool:
    """Whether `callee` is a ufunc of NumPy or SciPy. One made by `np.frompyfunc` or Numba runs user code."""
    homes = (getattr(sys.modules.get(module), "__dict__", {}) for module in ("numpy", "scipy.special"))
    function = callee if isinstance(callee, np.ufunc) else getattr(callee, "__self__", None)
    return isinstance(function, np.ufunc) and any(home.get(function.__name__) is function for home in homes)
