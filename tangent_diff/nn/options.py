"""Reading the options of network operations. Under a derivative most of this runs while compiling."""

from typing import Any

import numpy as np

from ..driver.modes.trees import dtype_of
from ..rules.table import static
from .compiling import decided


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


@static
def choice(name: str, argument: str, value: Any, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name}: {argument} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


@static
def integer(name: str, argument: str, value: Any, least: int | None) -> int:
    if not is_integer(value) or (least is not None and value < least):
        bound = "" if least is None else f" of at least {least}"
        raise ValueError(f"{name}: {argument} must be an integer{bound}, not {value!r}")
    return int(value)


@static
def integers(name: str, argument: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """One integer for each of `rank` axes."""
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,) * rank
    if len(values) != rank or not all(is_integer(each) and each >= least for each in values):
        raise ValueError(f"{name}: {argument} must be an integer of at least {least}, or {rank} of them, not {value!r}")
    return tuple(map(int, values))


@static
def compact(values: tuple) -> Any:
    """Collapse equal numbers to one, which reads better in emitted source."""
    return values[0] if len(set(values)) == 1 and not isinstance(values[0], tuple) else values


def axis_of(name: str, x: Any, dim: Any, argument: str = "x") -> int:
    """`dim` as an axis of `x` that is not negative."""
    dim = integer(name, "dim", dim, None)
    if not -np.ndim(x) <= dim < np.ndim(x):
        raise ValueError(f"{name}: dim={dim} is not an axis of {argument}, which has shape {np.shape(x)}")
    return dim % np.ndim(x)


@static
def pattern(ndim: int, axis: int | None = None, symbol: str | None = None) -> str:
    """Names for `ndim` axes, for `check_shapes`. The one at `axis` is called `symbol`, or left out if that is None."""
    return ", ".join(filter(None, [symbol if k == axis else f"D{k}" for k in range(ndim)]))


@static
def all_axes_but(ndim: int, axis: int) -> tuple[int, ...]:
    return tuple(k for k in range(ndim) if k != axis)


def weak(value: Any) -> Any:
    """Convert a NumPy scalar such as `1 / np.sqrt(n)` to a Python float, which does not promote float32."""
    return float(value) if isinstance(value, (np.float64, np.integer)) else value


def probability(name: str, argument: str, value: Any) -> Any:
    value = weak(value)
    if not (decided(value >= 0) and decided(value <= 1)):
        raise ValueError(f"{name}: {argument} must be between 0 and 1, not {value}")
    return value


def like(values: Any, x: Any) -> Any:
    """Cast an integer target to the dtype of `x`, so that it does not promote float32."""
    if np.ndim(values) and values.dtype.kind in "biu" and dtype_of(x).kind == "f":
        return values.astype(dtype_of(x))
    return weak(values)
