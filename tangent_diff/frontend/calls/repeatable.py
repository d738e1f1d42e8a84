"""Which calls that run as written change nothing, so that a lean run may make them and a second run repeat them.

Operands are actual objects at run time, or variables while compiling.
"""

from __future__ import annotations

import collections
import functools
import io
import mmap
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import runtime
from ...ir.nodes import Var, type_of
from ...ir.types import Numeric
from ...runtime.calls import hooks
from ...runtime.objects import unwrapped
from ..parsing.origins import is_library, module_name, qualified_name
from . import foreign, purity

# The functions and methods of these modules only compute, but for those that the tables below name.
_OF_VALUES = tuple(
    f"{name}."
    for name in """pandas xarray pint astropy.units numpy.ma numpy.polynomial scipy.spatial scipy.interpolate
    scipy.sparse.csgraph scipy.cluster.hierarchy re fractions decimal unicodedata textwrap struct _struct base64
    binascii""".split()
)
_ACTING = set(
    """add_points bar boxplot close compute define dendrogram dump eval extend fill harden_mask hist
    info insert insert_knot isetitem ito load load_definitions now pack_into partition pcolormesh persist pipe plot pop
    put resize sample shrink_mask soften_mask sort test today unshare_mask update utcnow""".split()
)
_ACTING_STARTS = (
    "set",
    "reset_option",
    "enable",
    "disable",
    "register",
    "add_enabled",
    "remove",
    "ito_",
    "open",
    "save",
)
_WRITING = set(
    """clipboard csv excel feather gbq hdf html json latex markdown netcdf orc parquet pickle sql stata string xml
    zarr""".split()
)
_MAKING_NEW = {"set_index", "set_axis", "set_names", "set_coords", "set_flags"}
_FUNCTIONS = set(
    """json.loads json.dumps ast.literal_eval tomllib.loads yaml.safe_load numpy.load numpy.loadtxt numpy.genfromtxt
    numpy.roots numpy.poly numpy.squeeze numpy.real_if_close numpy.linalg.eig numpy.linalg.eigvals
    scipy.optimize.linear_sum_assignment scipy.io.loadmat""".split()
)
_ON_ANY_DATA = (
    getattr,
    hasattr,
    len,
    type,
    callable,
    isinstance,
    operator.getitem,
    runtime.keys_of,
    runtime.real_scalar,
)
_BUILTINS = (list, tuple, dict, set, sum, min, max, any, all, divmod, pow, range, slice, runtime.as_sequence)
_OF_CONTAINERS = {"get", "keys", "values", "items", "index", "count", "copy", "union", "intersection", "difference"}
_NOT_DATA: tuple = (Iterator, io.IOBase, mmap.mmap, collections.defaultdict, functools.partial, types.MethodType)
_NOT_DATA += (np.vectorize, types.FunctionType, runtime.iterators.Stream, np.random.Generator, np.random.RandomState)
_CONTAINERS = (list, tuple, dict, set, frozenset)


def holds_values(cls: Any) -> bool:
    """Whether a class or function belongs to a library of values, such as pandas."""
    return f"{module_name(cls)}.".startswith(_OF_VALUES)


def _class(operand: Any) -> type | None:
    if type(operand) is not Var:
        return type(operand)
    return np.ndarray if isinstance(found := type_of(operand), Numeric) else getattr(found, "cls", None)


@functools.lru_cache(1024)
def _is_data(cls: type) -> bool:
    if issubclass(cls, _NOT_DATA) or module_name(cls).startswith("tangent_diff"):
        return False
    return is_library(cls) or holds_values(cls)


def _are_data(operands: Any, is_deep: bool, depth: int = 0) -> bool | None:
    """Whether a library that is given these can run none of the user's code. None if only run time can tell."""
    verdict: bool | None = True
    for each in operands:
        cls = _class(each)
        if cls is None or (is_deep and type(each) is Var and cls in _CONTAINERS):
            verdict = None
        elif callable(each) and not holds_values(cls):
            if not (is_library(each) and (isinstance(each, type) or foreign.is_pure_call(each, (), {}))):
                return False
        elif not _is_data(cls):
            return False
        elif is_deep and type(each) in _CONTAINERS:
            inner = depth < 8 and _are_data(each.values() if cls is dict else each, True, depth + 1)
            if inner is False:
                return False
            verdict = verdict and inner
    return verdict


def _is_harmless_name(name: str, kwargs: dict) -> bool:
    is_special = name.startswith("__") and name not in ("__call__", "__getitem__", "__array__")
    writes = name.startswith("to_") and name[3:] in _WRITING
    is_setter = name.startswith(_ACTING_STARTS) and name not in _MAKING_NEW
    changes = kwargs.get("inplace", False) is not False or kwargs.get("out") is not None
    return not (name in _ACTING or is_special or writes or is_setter or changes or name.startswith("read_sql"))


def _method_only_computes(cls: type, name: str, kwargs: dict) -> bool:
    if holds_values(cls):
        return _is_harmless_name(name, kwargs) and "plot" not in module_name(cls)
    if module_name(cls).startswith("scipy.stats"):
        return name in purity.OF_DISTRIBUTIONS
    if issubclass(cls, (np.ndarray, np.generic)):
        return purity.is_pure_method(name, kwargs)
    return cls in (str, bytes, int, float, complex, range) or (cls in _CONTAINERS and name in _OF_CONTAINERS)


def only_computes(callee: Any, args: tuple, kwargs: dict) -> bool | None:
    """None if that depends on a class that only run time knows."""
    callee, args = unwrapped(callee, args)
    if callee is hooks.surroundings:
        return True
    if type(callee) in (types.MethodType, types.BuiltinMethodType) and not isinstance(
        callee.__self__, (types.ModuleType, type, np.ufunc, type(None))
    ):
        callee, args = runtime.call_method, (callee.__self__, callee.__name__, *args)
    elif type(callee) is Var or (callable(callee) and not isinstance(callee, type) and holds_values(type(callee))):
        callee, args = runtime.call_method, (callee, "__call__", *args)
    if any(callee is known for known in (*_ON_ANY_DATA, runtime.indexable)):
        return _are_data(args[:1], False) and (callee is not operator.getitem or _are_data(args[1:], True))
    if callee is runtime.call_method:
        if (cls := _class(args[0])) is None or type(args[1]) is not str:
            return None
        is_known, args = _is_data(cls) and _method_only_computes(cls, args[1], kwargs), args[2:]
    elif holds_values(callee):
        is_known = _is_harmless_name(getattr(callee, "__name__", ""), kwargs)
    else:
        is_known = purity.is_pure_builtin(callee) or any(callee is known for known in _BUILTINS)
        is_known = is_known or foreign.is_pure_call(callee, args, kwargs) or qualified_name(callee) in _FUNCTIONS
    return is_known and _are_data((*args, *kwargs.values()), True)
