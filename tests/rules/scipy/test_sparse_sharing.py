"""SciPy lets matrices and arrays share values. A program that can tell is right, or refused."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad, value_and_grad

X = np.array([0.5, 2.0, 3.0])
thorough = pytest.mark.thorough


def diagonal(values):
    return sp.csr_array((values, np.arange(3), np.arange(4)), shape=(3, 3))


def unsorted(values):
    return sp.csr_array((values, np.array([2, 1, 0]), np.array([0, 3, 3, 3])), shape=(3, 3))


def at_run_time(f, A, depth):
    return f(A) if depth < 1 else at_run_time(f, A, depth - 1)


def through_the_transpose(x):
    A = diagonal(x * 1)
    B = A.T
    A[0, 0] = x[1] ** 2
    return (B @ x).sum()


def through_a_conversion(x):
    A = diagonal(x * 1)
    B = A.tocoo(copy=False)
    A.setdiag(x**2)
    return (B @ x).sum()


def into_the_argument(x):
    diagonal(x)[0, 0] = 5.0
    return x[1]


def in_the_next_iteration(x):
    A, B, total = diagonal(x * 1), diagonal(x * 2), 0.0
    for k in range(int(x[2])):
        A[k, k] = x[k] ** 2
        total = total + (B @ x).sum()
        B = A.T
    return total


def by_sorting(x):
    values = x * 1
    unsorted(values).sort_indices()
    return values @ x


def by_dropping_zeros(x):
    values = x * np.arange(3)
    diagonal(values).eliminate_zeros()
    return values @ x


def by_sorting_at_run_time(x):
    values = x * 1
    total = at_run_time(lambda A: A.sum(), unsorted(values), x[1])
    return values @ x + total


def after_tidying(x):
    values = x * 1
    A = diagonal(values)
    A.sum_duplicates()
    values *= x
    return (A @ x).sum()


def by_diagonals_from_a_call(x):
    A = sp.diags_array(x)
    B = at_run_time(sp.dia_array, A, x[1])
    A.data *= x[0]
    return (B @ x).sum()


@pytest.mark.parametrize(
    "f",
    [
        through_the_transpose,
        through_a_conversion,
        into_the_argument,
        in_the_next_iteration,
        by_sorting,
        by_dropping_zeros,
        after_tidying,
        pytest.param(by_sorting_at_run_time, marks=thorough),
        pytest.param(by_diagonals_from_a_call, marks=thorough),
    ],
)
def test_write_into_shared_values_is_refused(f):
    with pytest.raises(DifferentiationError, match=rf"(?s)sparse matrix.*in {f.__name__}"):
        grad(f)(X.copy())


def test_assignment_that_nothing_else_sees():
    def f(x):
        A = diagonal(x * 1)
        before = (A.T @ x).sum()
        for k in range(int(x[2])):
            if x[k] > 1:
                A[k, k] = x[k] ** 2
        return before + (A @ x).sum()

    assert_allclose(grad(f)(X), [2, 16, 33])


def test_tidying_that_moves_nothing():
    def f(x):
        A = diagonal(x)
        A.sum_duplicates()
        A.eliminate_zeros()
        return (A @ x).sum()

    assert_allclose(grad(f)(X), 2 * X)


@pytest.mark.parametrize(
    "convert",
    [
        lambda A: A.tocoo(copy=False),
        pytest.param(sp.csr_matrix, marks=thorough),
        pytest.param(sp.coo_array, marks=thorough),
        pytest.param(lambda A: A.reshape(1, 9), marks=thorough),
    ],
)
@pytest.mark.parametrize("x", [X, pytest.param(X * [1, 1, 0], marks=thorough)])
def test_conversion_at_run_time_shares_the_values(convert, x):
    def f(x):
        A = sp.csr_array(np.diag(x))
        B = at_run_time(convert, A, x[1])
        A *= x[0]
        return B.toarray().ravel() @ np.arange(1.0, 10.0)

    value, gradient = value_and_grad(f)(x)
    assert value == pytest.approx(f(x))
    assert_allclose(gradient, [2 * x[0] + 5 * x[1] + 9 * x[2], 5 * x[0], 9 * x[0]])
