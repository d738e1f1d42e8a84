"""Turns a function into one that finds its sparsity pattern. It needs SciPy."""
