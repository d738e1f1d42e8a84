"""Finds the pattern of a sparse derivative, colours it, and fills the matrix. It needs SciPy."""
