"""Helpers for code that runs on CuPy arrays."""

from __future__ import annotations

import importlib
import math
import sys
from typing import Any

import numpy as np

from .arrays import on_device

# With fused multiply-adds, `x * x - y * y` could be negative where x == y, and two kernels could disagree on a value.
KERNEL_OPTIONS = ("--fmad=false",)
_THREADS = 1 << 18  # enough to fill the largest GPUs


def _split(parameters: str) -> list[list[str]]:
    return [part.split() for part in parameters.split(",") if part]


class SummingKernel:
    """An elementwise kernel that also adds up values over the first `axes` axes, in the same pass.

    It returns its outputs, then an array of partial sums for each of `sums`, with the summed axes kept. Each thread
    adds up its own share of the rows, so the order is fixed. A `ReductionKernel` would use only a few blocks.
    """

    def __init__(
        self, inputs: str, outputs: str, sums: str, body: str, name: str, axes: int, preamble: str = ""
    ) -> None:
        self._inputs, self._outputs, self._sums = _split(inputs), _split(outputs), _split(sums)
        self._body, self._name, self._axes, self._preamble = body, name, axes, preamble
        self._kernels: dict[tuple[bool, ...], Any] = {}

    def _kernel(self, are_arrays: tuple[bool, ...]) -> Any:
        inputs = list(zip(self._inputs, are_arrays, strict=True))
        given = [f"raw {dtype} _all_{name}" if is_array else f"{dtype} {name}" for (dtype, name), is_array in inputs]
        lines = [
            *(f"auto {name} = _all_{name}[i];\n{name} = 0;" for _, name in self._sums),
            "for (ptrdiff_t _k = i; _k < _count; _k += _ind.size()) {",
            *(f"const auto {name} = _all_{name}[_k];" for (_, name), is_array in inputs if is_array),
            *(f"auto &{name} = _all_{name}[_k];" for _, name in self._outputs),
            self._body,
            "}",
            *(f"_all_{name}[i] = {name};" for _, name in self._sums),
        ]
        return sys.modules["cupy"].ElementwiseKernel(
            ", ".join([*given, "int64 _count"]),
            ", ".join(f"raw {dtype} _all_{name}" for dtype, name in (*self._outputs, *self._sums)),
            "\n".join(lines),
            self._name,
            preamble=self._preamble,
            options=KERNEL_OPTIONS,
        )

    def __call__(self, *args: Any) -> Any:
        cupy, are_arrays = sys.modules["cupy"], tuple(map(on_device, args))
        shapes = {arg.shape for arg in args if on_device(arg)}
        shape = next(iter(shapes)) if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        rows, kept = math.prod(shape[: self._axes]), shape[self._axes :]
        width = math.prod(kept)
        shares = min(rows, max(_THREADS // max(width, 1), 1))
        results = [cupy.empty(shape, dtype) for dtype, _ in self._outputs]
        results += [cupy.empty((shares, *[1] * (self._axes - 1), *kept), dtype) for dtype, _ in self._sums]
        if rows and width:
            if are_arrays not in self._kernels:
                self._kernels[are_arrays] = self._kernel(are_arrays)
            given = [cupy.broadcast_to(arg, shape) if on_device(arg) and arg.shape != shape else arg for arg in args]
            self._kernels[are_arrays](*given, rows * width, *results, size=shares * width)
        return results if len(results) > 1 else results[0]


def as_argument(scalar: Any, dtype: Any) -> Any:
    """Cast a device scalar for a kernel, which converts Python numbers but requires the exact dtype of arrays."""
    return scalar.astype(dtype, copy=False) if on_device(scalar) else scalar


def lane_top(x: Any, axis: int) -> Any:
    """The largest entry along an axis, or `x` if it is empty."""
    return x.max(axis, keepdims=True) if x.size else x


def _scanned(combine: Any, x: Any, axis: int) -> Any:
    """An inclusive scan along an axis, in log2(n) steps."""
    result, reach = x.copy(), 1
    lanes = result.swapaxes(0, axis)
    while reach < len(lanes):
        lanes[reach:] = combine(lanes[:-reach], lanes[reach:])
        reach *= 2
    return result


def device_running_max(x: Any, axis: int = 0) -> Any:
    """`np.maximum.accumulate`."""
    return _scanned(np.maximum, x, axis)


def device_running_min(x: Any, axis: int = 0) -> Any:
    """`np.minimum.accumulate`."""
    return _scanned(np.minimum, x, axis)


def device_interp(x: Any, xp: Any, fp: Any) -> Any:
    """`np.interp`. CuPy's takes only a contiguous array for `x`."""
    cupy = sys.modules["cupy"]
    return cupy.interp(cupy.asarray(x, order="C"), xp, fp)


# CuPy returns garbage when a solver fails, unless `errstate` makes it synchronise and check.


def _checked(name: str, *args: Any) -> Any:
    with importlib.import_module("cupyx").errstate(linalg="raise"):
        return getattr(sys.modules["cupy"].linalg, name)(*args)


def device_solve(a: Any, b: Any) -> Any:
    """`np.linalg.solve`. CuPy's does not broadcast stacks of matrices."""
    if b.ndim > 1 and a.shape[:-2] != b.shape[:-2]:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(each, stack + each.shape[-2:]) for each in (a, b))
    return _checked("solve", a, b)


def device_inv(a: Any) -> Any:
    """`np.linalg.inv`."""
    return _checked("inv", a)


def device_cholesky(a: Any, *, upper: bool = False) -> Any:
    """`np.linalg.cholesky`."""
    return _checked("cholesky", a.swapaxes(-1, -2)).swapaxes(-1, -2) if upper else _checked("cholesky", a)


def _require_finite(*arrays: Any) -> None:
    """CuPy's own `check_finite` skips complex arrays."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("array must not contain infs or NaNs")


def device_lu_factor(a: Any) -> Any:
    """`scipy.linalg.lu_factor`."""
    _require_finite(a)
    return importlib.import_module("cupyx.scipy.linalg").lu_factor(a, check_finite=False)


def device_triangular_factor(a: Any, lower: bool = False, check_finite: bool = True) -> Any:
    """`scipy.linalg.cholesky`."""
    if check_finite:
        _require_finite(a)
    return device_cholesky(a, upper=not lower)


def device_solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, check_finite: bool = True
) -> Any:
    """`scipy.linalg.solve_triangular`. The test for singularity synchronises, so it needs `check_finite`."""
    if check_finite:
        _require_finite(a, b)
    if check_finite and not unit_diagonal and not a.diagonal().all():
        raise np.linalg.LinAlgError("singular matrix: there is a zero on the diagonal")
    return importlib.import_module("cupyx.scipy.linalg").solve_triangular(a, b, trans, lower, unit_diagonal)
