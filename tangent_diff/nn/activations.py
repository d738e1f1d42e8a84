"""Activation functions."""

from typing import Any

import numpy as np


def relu(x: Any) -> Any:
    """`x` where it is positive, and 0 elsewhere. The slope at 0 is 0, and NaN stays NaN."""
    return np.where(x <= 0, 0, x)


def prelu(x: Any, weight: Any, dim: int = 1) -> Any:
    """`x` where it is positive, and `weight * x` elsewhere.

    `weight` is one number, or has one entry for each index of the axis `dim`.
    """
    if np.ndim(weight) > 1:
        raise ValueError("prelu: weight must be a number or a vector")
    if np.ndim(weight) == 1 and len(weight) == 1:
        weight = weight[0]
    elif np.ndim(weight) == 1:
        if not -np.ndim(x) <= dim < np.ndim(x) or x.shape[dim] != len(weight):
            raise ValueError("prelu: weight must have one entry, or one for each index of the axis dim")
        weight = weight[(slice(None),) + (None,) * (x.ndim - 1 - dim % x.ndim)]
    return np.where(x > 0, x, weight * x)
