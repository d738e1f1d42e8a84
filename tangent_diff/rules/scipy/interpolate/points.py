"""The query points of a curve in one variable, and where their axes go in the result."""

from typing import Any

import numpy as np

from ...arguments import require_real
from ...numpy.poly import as_points
from ...table import Input, constant

KNOTS, POINTS = (-2.0, -1.2, 0.1, 0.7, 2.0), Input((3,), -1.9, 1.9)  # for samples


def as_doubles(x: Any) -> Any:
    x = as_points(x)
    require_real(x)
    return np.asarray(x, float)


def within_period(x: Any, first: Any, last: Any, extrapolate: Any) -> Any:
    x = as_doubles(x)
    return np.asarray(first + (x - first) % (last - first)) if constant(extrapolate) == "periodic" else x


def placed(values: Any, x: Any, axis: int) -> Any:
    """`values`, whose leading axes are those of `x`, with those at `axis`."""
    axis = constant(axis)
    return (
        np.moveaxis(np.asarray(values), tuple(range(x.ndim)), tuple(range(axis, axis + x.ndim)))
        if axis
        else np.asarray(values)
    )
