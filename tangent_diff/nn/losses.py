"""Losses. Each gives one value for each element."""

from typing import Any

import numpy as np


def huber(x: Any, target: Any, delta: Any = 1.0, scale: Any = 1.0) -> Any:
    """`scale * d**2 / 2` where `|d| < delta`, and the tangent of that beyond, with `d = x - target`."""
    error = x - target
    size = np.abs(error)
    return scale * np.where(size < delta, 0.5 * error**2, delta * (size - 0.5 * delta))
