"""Reductions, scans and statistics. None takes `where=` or `initial=`, and a full one gives a 0-d array."""

import numpy as np

from ._lift import lift

__all__ = """
    all amax amin any average bincount corrcoef count_nonzero cov cumprod cumsum diff gradient histogram max mean
    median min nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar percentile prod ptp
    quantile std sum trapezoid var
""".split()

_PLAIN = "a: array, axis=None, out=None, keepdims=False"
_TYPED = "a: array, axis=None, dtype=None, out=None, keepdims=False"
_SPREAD = "a: array, axis=None, dtype=None, out=None, ddof=0, keepdims=False"
_SCAN = "a: array, axis=None, dtype=None, out=None"
_MEDIAN = "a: array, axis=None, out=None, overwrite_input=False, keepdims=False"
_QUANTILE = "a: array, q: data, axis=None, out=None, overwrite_input=False, method='linear', keepdims=False"

all, any, ptp = (lift(f, _PLAIN) for f in [np.all, np.any, np.ptp])
max, min, amax, amin = (lift(f, _PLAIN) for f in [np.max, np.min, np.amax, np.amin])
nanmax, nanmin = (lift(f, _PLAIN, syncs=True) for f in [np.nanmax, np.nanmin])  # they look for all-NaN slices
sum, prod, mean = (lift(f, _TYPED) for f in [np.sum, np.prod, np.mean])
nansum, nanprod, nanmean = (lift(f, _TYPED) for f in [np.nansum, np.nanprod, np.nanmean])
std, var, nanstd, nanvar = (lift(f, _SPREAD) for f in [np.std, np.var, np.nanstd, np.nanvar])
cumsum, cumprod, nancumsum, nancumprod = (lift(f, _SCAN) for f in [np.cumsum, np.cumprod, np.nancumsum, np.nancumprod])
median, nanmedian = (lift(f, _MEDIAN) for f in [np.median, np.nanmedian])
quantile, percentile = (lift(f, _QUANTILE) for f in [np.quantile, np.percentile])

count_nonzero = lift(np.count_nonzero, "a: array, axis=None")
average = lift(np.average, "a: data, axis=None, weights: data = None, returned=False, *, keepdims=False")
cov = lift(np.cov, "a: array, y: array = None, rowvar=True, bias=False, ddof=None")
corrcoef = lift(np.corrcoef, "a: array, y: array = None, rowvar=True")
bincount = lift(np.bincount, "x: array, weights: array = None, minlength=None", syncs=True)
histogram = lift(
    np.histogram, "x: array, bins: data = 10, range=None, density=False, weights: array = None", syncs=True
)
diff = lift(np.diff, "a: data, n=1, axis=-1, prepend: data = None, append: data = None")
gradient = lift(np.gradient, "f: data, *varargs: data, axis=None, edge_order=1")
trapezoid = lift(np.trapezoid, "y: array, x: array = None, dx: operand = 1.0, axis=-1")
