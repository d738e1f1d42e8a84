"""Maps NumPy and SciPy functions to their device equivalents, and CuPy's functions back to those with rules."""

import importlib
import inspect
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .. import runtime
from ..ir.primitive import Primitive
from ..runtime.numerics.scatters import ATOMIC_DTYPES
from .core.reductions import infer_reduced
from .table import Body


def _finite_top(a: Any, axis: Any) -> Any:
    top = np.max(a, axis, keepdims=True)
    return np.where(np.isfinite(top), top, 0.0)


def _logsumexp(a: Any, b: Any, axis: Any, keepdims: bool) -> Any:
    a = a if b is None else np.where(b == 0, -np.inf, a)
    top = _finite_top(a, axis)
    total = np.sum(np.exp(a - top) if b is None else b * np.exp(a - top), axis, keepdims=keepdims)
    return np.log(total) + (top if keepdims else np.reshape(top, np.shape(total)))


def _softmax(x: Any, axis: Any) -> Any:
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


def _log_softmax(x: Any, axis: Any) -> Any:
    shifted = x - _finite_top(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


_top = Primitive(
    "lane_top",
    lambda x, axis: infer_reduced(x, (axis,), True),
    lambda py, x, axis: py.runtime.lane_top(x, axis),
    hint="top",
)


def _below_top(x: Any, axis: int) -> Any:
    return x - np.maximum(_top(x, axis % x.ndim), np.finfo(x.dtype).min)


def _total(weights: Any, axis: int) -> Any:
    return np.maximum(weights.sum(axis, keepdims=True), 1.0)


def lanes_softmax(x: Any, axis: int) -> Any:
    weights = np.exp(_below_top(x, axis))
    return weights / _total(weights, axis)


def lanes_log_softmax(x: Any, axis: int) -> Any:
    shifted = _below_top(x, axis)
    return shifted - np.log(_total(np.exp(shifted), axis))


def rescaled(centred: Any, scale: Any, weight: Any, bias: Any, eps: Any, axes: Any) -> Any:
    scaled = centred * (scale if weight is None else scale * weight)
    return scaled if bias is None else scaled + bias


# Inlined replacements, since CuPy's versions synchronise. Each takes the operands of the calling primitive.
STEPS: dict[str, Body] = {
    "scipy.special.logsumexp": _logsumexp,
    "scipy.special.softmax": _softmax,
    "scipy.special.log_softmax": _log_softmax,
}
# Replacements that take the function's own arguments.
TWINS: dict[str, Body] = {
    "cupy.maximum.accumulate": runtime.device_running_max,
    "cupy.minimum.accumulate": runtime.device_running_min,
    "cupy.interp": runtime.device_interp,
    "cupy.linalg.solve": runtime.device_solve,
    "cupy.linalg.inv": runtime.device_inv,
    "cupy.linalg.cholesky": runtime.device_cholesky,
    "scipy.linalg.cholesky": runtime.device_triangular_factor,
    "scipy.linalg.lu_factor": runtime.device_lu_factor,
    "scipy.linalg.solve_triangular": runtime.device_solve_triangular,
}
_IN_CUPYX = ("scipy.special.", "scipy.fft.", "scipy.linalg.expm")
_NEED_THE_HOST = tuple(f"{runtime.__name__}.{name}" for name in ("passing_nans", "matrix_slope"))
_WITH_TWINS = "cupy cupy.linalg cupy.fft cupy.lib.stride_tricks cupyx.scipy.special cupyx.scipy.linalg cupyx.scipy.fft"
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat")


def _find(path: str) -> Any:
    found: Any = None
    for k, name in enumerate(parts := path.split(".")):
        try:
            found = getattr(found, name, None) or importlib.import_module(".".join(parts[: k + 1]))
        except ImportError:
            return None
    return found


def _takes(function: Any, count: int, keywords: Collection[str]) -> bool:
    if isinstance(function, sys.modules["cupy"].ufunc):
        return count >= function.nin and set(keywords) <= {"out", "dtype", "casting"}
    try:
        signature = inspect.signature(function)
    except ValueError:  # a compiled function has no signature
        return True
    try:
        return bool(signature.bind(*range(count), **dict.fromkeys(keywords)))
    except TypeError:
        return False


def device_path(path: str, count: int, keywords: Collection[str], dtypes: Sequence[np.dtype]) -> str | None:
    """The device function for this call, or None if it must run on the host. `dtypes` are those of its operands."""
    if path.startswith("numpy."):
        path = f"cupy.{path.partition('.')[2]}"
    if path in TWINS:
        return f"{runtime.__name__}.{TWINS[path].__name__}" if _takes(TWINS[path], count, keywords) else None
    if path == "cupy.add.at" and dtypes[0].name not in ATOMIC_DTYPES:
        return f"{runtime.__name__}.{runtime.add_into.__name__}"
    owner, _, name = path.rpartition(".")
    if path.startswith("scipy."):
        function = _find(path := f"cupyx.{path}") if path.startswith(_IN_CUPYX) else None
        is_complex = any(dtype.kind == "c" for dtype in dtypes)
        if owner == "scipy.special" and (is_complex or not isinstance(function, sys.modules["cupy"].ufunc)):
            return None
    elif path.startswith("cupy."):
        if name in _UFUNC_METHODS and owner != "cupy.add" and (owner != "cupy.multiply" or name == "reduceat"):
            return None
        function = _find(path)
    else:
        return None if path in _NEED_THE_HOST else path
    return path if function is not None and _takes(function, count, keywords) else None


def host_twin(function: Any) -> Any:
    """The NumPy or SciPy function whose rule applies to a CuPy function. Any other function is returned as it is."""
    cupy, name = sys.modules["cupy"], getattr(function, "__name__", "")
    if isinstance(owner := getattr(function, "__self__", None), cupy.ufunc):
        return getattr(host_twin(owner), name, function)
    for theirs in _WITH_TWINS.split():
        ours = theirs.removeprefix("cupyx.") if theirs.startswith("cupyx.") else theirs.replace("cupy", "numpy")
        for key, value in getattr(sys.modules.get(theirs), "__dict__", {}).items():
            if value is function and (twin := _find(f"{ours}.{key}")) is not None:
                return twin
    return function
