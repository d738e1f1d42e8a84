"""The coefficients of the bilinear maps on quaternions. Each row is for the product of two components."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np


def parity(i: int, j: int, k: int) -> int:
    return (i - j) * (j - k) * (k - i) // 2


def _tables() -> tuple[Any, Any]:
    product = np.zeros((4, 4, 4))
    product[3], product[:, 3] = np.eye(4), np.eye(4)
    product[:3, :3, 3] = -np.eye(3)
    for i, j, k in itertools.permutations(range(3)):
        product[i, j, k] = parity(i, j, k)
    turned = np.einsum("ajm,mbi,b->abij", product[:, :3], product[:, :, :3], [-1, -1, -1, 1])  # q v conj(q)
    return product.reshape(16, 4), (0.5 * (turned + turned.swapaxes(0, 1))).reshape(16, 9)


PRODUCT, MATRIX = _tables()
