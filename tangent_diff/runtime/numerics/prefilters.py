"""The filter that turns the samples of an image into the coefficients of a spline, and its transpose."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

_SHORT = 64  # on a shorter axis, SciPy's start of the recursion is too inexact for the filter to be symmetric


def prefiltered(image: Any, order: int, axis: int, mode: str, is_transposed: bool) -> Any:
    along, count = importlib.import_module("scipy.ndimage").spline_filter1d, image.shape[axis]
    if not is_transposed:
        return along(image, order, axis, mode=mode)
    image = np.moveaxis(image, axis, -1)
    if count < _SHORT:
        return np.moveaxis(image @ along(np.eye(count), order, 0, mode=mode), -1, axis)
    shares = np.ones(count)
    if mode in ("mirror", "constant", "grid-constant", "wrap"):  # these repeat every sample but the two at the ends
        shares[[0, -1]] = 0.5
    return np.moveaxis(shares * along(image / shares, order, mode=mode), -1, axis)
