"""`cupyx.scipy.linalg`."""

import numpy as _np
from cupy._lift import lift as _lift
from scipy import linalg as _linalg


def _solve_triangular(a, b, **options):
    """cuBLAS divides by a zero on the diagonal."""
    try:
        return _linalg.solve_triangular(a, b, check_finite=False, **options)
    except _np.linalg.LinAlgError:
        return b * _np.nan


def _lu_factor(a, overwrite_a=False, check_finite=True):
    """CuPy checks only real arrays."""
    return _linalg.lu_factor(a, overwrite_a, check_finite and a.dtype.kind == "f")


solve_triangular = _lift(_solve_triangular, "a: array, b: array, trans=0, lower=False, unit_diagonal=False")
lu_factor = _lift(_lu_factor, "a: array, overwrite_a=False, check_finite=True", syncs=True)
expm = _lift(_linalg.expm, "a: array", syncs=True)
