"""Numerical routines that no short NumPy expression does correctly, or quickly."""
