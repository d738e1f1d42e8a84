"""Network code that works on strides and views."""

import numpy as np
from case import Case
from numpy.lib.stride_tricks import as_strided


def normal(*shapes):
    return lambda rng: tuple(rng.normal(size=shape) for shape in shapes)


def im2col_by_strides(w, x):
    h = x * w
    return np.sum(as_strided(h, (len(h) - 2, 3), h.strides * 2) ** 3)


def vectorize_as_vmap(w, x):
    return np.sum(np.vectorize(lambda row: np.tanh(row @ w), signature="(n)->()")(x))


def rotary_embedding(q):
    z = (q * 1.0).view(np.complex128) * np.exp(1j * np.arange(2))
    return np.sum(z.real * z.imag)


CASES = [
    Case(im2col_by_strides, normal(6, 6)),
    Case(vectorize_as_vmap, normal(3, (5, 3))),
    Case(rotary_embedding, normal((3, 4))),
]
