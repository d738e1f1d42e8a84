"""SciPy shares the values of some sparse matrices, and sorts others in place. That is followed or refused."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from differences import assert_gradient

from tangent_diff import DifferentiationError, grad

K, B = np.array([0.5, 2.0, 1.5]), np.array([1.0, -2.0])
SORTED, UNSORTED = (0, 1, 1), (1, 0, 1)


def matrix(values, columns=SORTED):
    return sp.csr_matrix((values, np.array(columns), np.array([0, 2, 3])), (2, 2))


SHARING = {
    "tocoo": lambda A: A.tocoo(),
    "constructor": lambda A: sp.coo_matrix(A),
    "other family": lambda A: sp.csr_array(A),
    "reshape": lambda A: A.reshape(2, 2),
}


@pytest.mark.parametrize("name", SHARING)
def test_write_that_a_shared_matrix_sees(name):
    def f(k, convert, scale):
        A = matrix(k + 1)
        other = convert(A)
        if scale is not None:
            A.data[0] *= scale
        return np.sum((other @ B) ** 2) + np.sum(A @ B)

    assert_gradient(lambda k: f(k, SHARING[name], None), K, order=1)
    assert_gradient(lambda k: f(k, lambda A: SHARING[name](A.copy()), 3.0), K, order=1)
    assert_gradient(lambda k: f(k, SHARING[name], 3.0), K, order=1)


def test_data_of_a_converted_matrix_can_be_read():
    def f(k):
        A = sp.diags(k).tocsr()
        return A.tocoo().data @ (A @ k)

    assert_gradient(f, K)


SORTING = {
    "spsolve": lambda A: spla.spsolve(A, B)[0],
    "elementwise": lambda A: (abs(A) @ B)[0],
    "sum": lambda A: A.sum(),
}


def reads_data(k, use, columns):
    A = matrix(k + 1, columns)
    return use(A) * A.data[0]


def holds_data(k, use, columns):
    A = matrix(k + 1, columns)
    data = A.data
    return use(A) * data[0]


def holds_the_array(k, use, columns):
    values = k + 1
    return use(matrix(values, columns)) * values[0]


@pytest.mark.parametrize("name", SORTING)
@pytest.mark.parametrize(
    "f", [reads_data, *(pytest.param(f, marks=pytest.mark.thorough) for f in (holds_data, holds_the_array))]
)
def test_values_that_scipy_would_have_moved_are_refused(f, name):
    assert_gradient(lambda k: f(k, SORTING[name], SORTED), K, order=1)
    with pytest.raises(DifferentiationError, match=rf"(?s)sorts this sparse matrix.*in {f.__name__}"):
        grad(f)(K, SORTING[name], UNSORTED)


@pytest.mark.parametrize("name", SORTING)
def test_unsorted_matrix_serves_where_the_order_does_not_show(name):
    def f(k):
        A = matrix(k + 1, UNSORTED)
        A.data *= k
        first = A.data[0] * SORTING[name](A) + np.sum(A @ B)
        A.sum_duplicates()
        return first * SORTING[name](A) * A.data[0]

    assert_gradient(f, K, order=1)
