"""Products, contractions and convolutions."""

import numpy as np

from ._lift import lift

__all__ = """
    convolve correlate cross dot einsum inner kron matmul outer polyval tensordot trace vdot
""".split()

matmul = lift(np.matmul, "x1: array, x2: array, /, out=None, *, dtype=None")
dot = lift(np.dot, "a: array, b: array, out=None")
outer = lift(np.outer, "a: array, b: array, out=None")
vdot, inner = (lift(f, "a: array, b: array") for f in [np.vdot, np.inner])
kron = lift(np.kron, "a: operand, b: operand")
tensordot = lift(np.tensordot, "a: array, b: array, axes=2")
einsum = lift(np.einsum, "subscripts, /, *operands: data, dtype=None, optimize=False")
cross = lift(np.cross, "a: data, b: data, axisa=-1, axisb=-1, axisc=-1, axis=None")
trace = lift(np.trace, "a: array, offset=0, axis1=0, axis2=1, dtype=None, out=None")
convolve = lift(np.convolve, "a: array, v: array, mode='full'")
correlate = lift(np.correlate, "a: array, v: array, mode='valid'")
polyval = lift(np.polyval, "p: array, x: data")
