"""Linear algebra where the samples in the table do not reach: singular matrices, unread triangles, refusals."""

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad, source


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_the_determinant_is_twice_differentiable_at_any_rank(rank):
    a = np.diag([2.0, -1.0, 3.0, 0.0] * (np.arange(4) < rank))[[1, 3, 0, 2]]
    assert_gradient(lambda a: np.sin(np.linalg.det(a) + 0.3), a)


def test_one_singular_matrix_in_a_stack():
    a = np.stack([normal(3, 3), np.arange(9.0).reshape(3, 3) % 3])
    assert_gradient(lambda a: np.sum(np.sin(np.linalg.det(a))), a)


def test_the_third_derivative_of_the_determinant():
    assert_gradient(lambda a: np.linalg.det(a), normal(4, 4), order=3)


@pytest.mark.parametrize("function", [np.linalg.cholesky, np.linalg.eigvalsh, np.diag, np.trace, np.tril])
def test_entries_that_are_not_read_put_no_nan_in_the_gradient(function):
    a = np.array([[9.0, -1.0], [1.0, 16.0]])
    with np.errstate(invalid="ignore"):
        gradient = grad(lambda a: np.sum(function(np.sqrt(a))))(a)
    assert np.isfinite(gradient).all()
    assert gradient[0, 1] == 0


def test_eigenvalues_may_repeat():
    assert_allclose(grad(lambda a: np.sum(np.linalg.eigh(a)[0] ** 2))(np.eye(3)), 2 * np.eye(3))


def test_a_factor_may_be_written_to():
    def clipped(a):
        w, v = np.linalg.eigh(a)
        w[w < 0] = 0.1
        v *= v
        return np.sum(np.sin(v * w))

    assert_gradient(clipped, normal(3, 3))


def test_the_null_vector_of_a_wide_matrix():
    assert_gradient(lambda a: np.linalg.svd(a)[2][-1] ** 2 @ np.arange(4.0), normal(3, 4))


def test_an_arbitrary_completion_of_a_basis_is_refused():
    with pytest.raises(DifferentiationError, match="full_matrices=False"):
        grad(lambda a: np.linalg.svd(a)[0][0, -1])(normal(5, 2))


def test_the_pseudoinverse_at_a_deficient_rank():
    def loss(left, right):
        return np.sum(np.sin(np.linalg.pinv(left @ right, rcond=1e-12)))

    assert_gradient(loss, normal(4, 2), normal(2, 3) + 1, argnums=(0, 1))


def test_least_squares_that_drop_singular_values_raise():
    a = normal(5, 3) * [1.0, 1.0, 0.01]
    with pytest.raises(np.linalg.LinAlgError, match="pinv"):
        grad(lambda a: np.sum(np.linalg.lstsq(a, np.ones(5), rcond=0.1)[0]))(a)


@pytest.mark.parametrize("lengths", [(2, 4), (4, 2), (4, 4), (2, 2)])
def test_einsum_stretches_an_axis_that_turns_out_to_have_length_one(lengths):
    def loss(x, y):
        return np.sum(np.sin(np.einsum("ij,j->i", x[:, 1:], y[1:])))

    assert_gradient(loss, normal(3, lengths[0]), normal(lengths[1]), argnums=(0, 1))


def test_a_write_through_the_diagonal_that_einsum_gives():
    def loss(a, x):
        b = a * a
        np.einsum("ii->i", b)[:] *= x
        return np.sum(np.sin(b))

    assert_gradient(loss, normal(3, 3), normal(3), argnums=(0, 1))


def test_the_pullback_of_a_batched_einsum_is_a_matrix_product():
    text = source(grad(lambda q, k: np.sum(np.einsum("bqd,bkd->bqk", q, k) ** 2)), normal(2, 3, 4), normal(2, 3, 4))
    assert [line.count("np.einsum(") for line in text.splitlines() if "#" not in line].count(1) == 1
    assert " @ k" in text
