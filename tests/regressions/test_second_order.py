"""Small programs, reduced from random ones, that only a second derivative tells apart."""

import numpy as np
from differences import assert_gradient

X = np.array([0.3, -0.7, 0.5, 0.9])
W = np.array([0.9, -0.4, 0.6, 1.3])


def test_result_of_a_loop_is_added_into_a_zero_dimensional_view():
    def f(x, work):
        cell = work[1, ...]
        cell += sum(x)
        return x @ work

    assert_gradient(f, X, W)


def test_value_of_unknown_type_is_added_into_a_zero_dimensional_array():
    def f(x):
        cell = np.array(x[2])
        table = dict(a=x, cell=cell)
        cell += table.setdefault(np.argmin(x), np.sum(x))
        return np.sin(table["cell"])

    assert_gradient(f, X)


def test_swapped_buffer_is_multiplied_by_itself():
    def f(x, work):
        a, b = x, work
        previous = None
        for _ in range(4):
            if previous is not None:
                a *= previous
            a, b = b, a
            previous = a
        return a[1]

    assert_gradient(f, X, W)


def test_early_return_leaves_a_variable_unbound():
    def f(x):
        rows = list(np.outer(x, x))
        for first in rows[0]:
            return np.sin(rows[0]) @ rows[-1] + np.sin(first)
        return np.sin(rows[0]) @ rows[-1]

    assert_gradient(f, X)


def test_early_return_reads_a_zero_dimensional_array_that_is_written_later():
    def f(x):
        i = 0
        cell = np.array(x[2])
        while i < 2:
            i += 1
            if cell > -5:
                return np.sin(cell)
        cell *= cell
        return x[0]

    assert_gradient(f, X)
