"""`scipy.interpolate`. The objects are SciPy's own, and the derivatives of their arrays are found by address."""
