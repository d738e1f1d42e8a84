"""Arithmetic that no short NumPy expression does right, or quickly."""
