"""Elementwise functions that are not ufuncs in NumPy."""

import numpy as np

from ._lift import array, arrays, compute, lift, operand
from ._standin import counters

__all__ = """
    allclose angle around array_equal clip fix i0 imag interp isclose iscomplex isneginf isposinf isreal nan_to_num
    real round select sinc unwrap where
""".split()


def where(condition, x=None, y=None):
    if (x is None) != (y is None):
        raise ValueError("Must provide both 'x' and 'y' or neither.")
    if x is None:
        counters.syncs += 1
        return compute(np.nonzero, array(condition))
    # CuPy calls `condition.astype`, which a Python bool lacks.
    condition = condition if isinstance(condition, np.generic) else array(condition)
    return compute(np.where, condition, operand(x), operand(y))


def select(condlist, choicelist, default=0):
    if not np.isscalar(default):
        raise TypeError("default only accepts scalar values")
    return compute(np.select, arrays(condlist), arrays(choicelist), default)


def _interp(x, xp, fp, **options):
    if not x.flags.c_contiguous:
        raise NotImplementedError("Non-C-contiguous x is currently not supported")
    return np.interp(x, xp, fp, **options)


clip = lift(np.clip, "a: array, a_min: operand, a_max: operand, out=None")
round = around = lift(np.round, "a: data, decimals=0, out=None")
fix = lift(np.trunc, "x: operand, /")
i0 = lift(np.i0, "x: operand, /")
sinc = lift(np.sinc, "x: operand, /")
real = lift(np.real, "val: data")
imag = lift(np.imag, "val: data")
angle = lift(np.angle, "z: operand, deg=False")
unwrap = lift(np.unwrap, "p: data, discont=None, axis=-1, *, period=6.283185307179586")
nan_to_num = lift(np.nan_to_num, "x: operand, copy=True, nan=0.0, posinf=None, neginf=None")
interp = lift(_interp, "x: array, xp: array, fp: array, left: data = None, right: data = None, period=None")
iscomplex = lift(np.iscomplex, "x: array")
isreal = lift(np.isreal, "x: array")
isneginf = lift(np.isneginf, "x: operand, out=None")
isposinf = lift(np.isposinf, "x: operand, out=None")
isclose = lift(np.isclose, "a: data, b: data, rtol=1e-05, atol=1e-08, equal_nan=False")
allclose = lift(np.allclose, "a: data, b: data, rtol=1e-05, atol=1e-08, equal_nan=False")
array_equal = lift(np.array_equal, "a1: array, a2: array, equal_nan=False")
