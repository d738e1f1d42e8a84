"""Adds up the values and gradients of the parts of a batch."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import tree
from ..driver.modes.trees import dtype_of
from ..runtime.arrays import namespace, on_device
from .collectives import all_reduce
from .inlined import with_numbers


class Sums:
    """Float16 gradients are added in float32, and values in float64."""

    def __init__(self) -> None:
        self._value: Any = np.float64(0)
        self._like: Any = None
        self._leaves: list = []
        self._is_half: list[bool] = []

    def add(self, gradient: Any, value: Any, weight: float) -> None:
        """Add one part. The gradient is already weighted, and its arrays may be modified in place."""
        leaves = tree.leaves(gradient)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller looks for an overflow in the sums
            if weight:
                self._value = self._value + np.float64(weight) * value
            if self._leaves:
                self._leaves = list(map(operator.iadd, self._leaves, leaves))
                return
        self._like, self._is_half = tree.map(lambda leaf: 0, gradient), [dtype_of(x) == np.float16 for x in leaves]
        self._leaves = self._halves_as(np.float32, leaves)

    def _halves_as(self, dtype: Any, leaves: list) -> list:
        return [leaf.astype(dtype) if is_half else leaf for leaf, is_half in zip(leaves, self._is_half, strict=True)]

    def of_all_ranks(self, comm: Any, value_dtype: np.dtype, stays_wide: bool) -> tuple[Any, Any]:
        """A gradient that has yet to be unscaled `stays_wide`, since float16 could not hold the result."""
        value, leaves = all_reduce((self._value, self._leaves), comm) if comm.size > 1 else (self._value, self._leaves)
        leaves = leaves if stays_wide else self._halves_as(np.float16, leaves)
        xp = next((namespace(leaf) for leaf in leaves if on_device(leaf)), namespace(value))
        return xp.asarray(value, value_dtype)[()], with_numbers(self._like, tuple(leaves))
