"""The difference between two tied values. It is zero, and only its slope is wanted."""

from typing import Any

import numpy as np

from ...runtime.ties import Digest, unreadable
from ..arguments import result_dtype
from ..table import is_complex, is_numeric
from .arithmetic import constant_copy


def weight(count: Any) -> Any:
    """A small whole weight, so that equal slopes cancel exactly. It varies, so that those of two ties do not cancel."""
    return 1.0 + count * count % 61


def gap(left: Any, right: Any) -> Any:
    difference = (left - right) / np.maximum(np.abs(constant_copy(left)), 1.0)
    if is_complex(difference):
        difference = np.real(difference) + 3.0 * np.imag(difference)
    if np.ndim(difference):
        weights = weight(np.arange(difference.size) % 61).reshape(difference.shape)
        difference = np.sum(np.where(left == right, weights * difference, 0.0))
    return np.float64(difference)


def gap_between(left: Any, right: Any) -> Any:
    """`gap` for values of any class. A key that was found in a dict is compared with 0."""
    if isinstance(left, (list, tuple)):
        others = right if isinstance(right, (list, tuple)) else [0] * len(left)
        gaps = [weight(k) * gap_between(left[k], others[k]) for k in range(len(left))]
        return np.float64(sum(gaps, 0.0))
    if isinstance(left, (str, bytes, Digest)):
        return unreadable(left)
    if not (is_numeric(left) and is_numeric(right)) or result_dtype(left, right).kind not in "fc":
        return np.float64(0.0)
    difference = left - right
    return np.float64(
        np.sum(np.real(difference) * weight(np.arange(np.size(difference))).reshape(np.shape(difference)))
    )
