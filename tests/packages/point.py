"""Marks a function as one of the calls to check."""

import numpy as np


def at(*values):
    """Give the function the point to differentiate it at: one array, or its elements."""

    def mark(function):
        function.point = np.array(values[0] if len(values) == 1 and np.ndim(values[0]) else values, float)
        return function

    return mark
