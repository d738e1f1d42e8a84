"""Turns the IR into readable Python over NumPy or CuPy."""
