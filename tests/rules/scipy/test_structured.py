"""Factorisations of several blocks, and solvers that must keep to a matrix's structure."""

import tracemalloc

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose
from scipy import linalg

from tangent_diff import grad


def normal(*shape, dtype=float):
    parts = np.random.default_rng(0).normal(size=(2, *shape))
    return parts[0] + 1j * parts[1] if dtype is complex else parts[0]


def score(x):
    return np.sum(np.sin(x + np.arange(x.shape[-1])).real)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape, upper", [((70, 70), False), ((2, 33, 33), True)])
def test_cholesky_of_several_blocks(shape, upper, dtype):
    a = normal(*shape, dtype=dtype) / 8
    assert_gradient(lambda a: score(np.linalg.cholesky(a, upper=upper)), a @ a.conj().mT + np.eye(shape[-1]))


@pytest.mark.parametrize("shape, dtype", [((70, 70), float), ((70, 40), complex), ((40, 70), float)])
def test_lu_of_several_blocks(shape, dtype):
    a = (normal(*shape, dtype=dtype) / 8 + 2 * np.eye(*shape))[::-1].copy()
    assert_gradient(lambda a: score(linalg.lu_factor(a)[0]), a)


def bands_of(width, count, lower):
    bands = normal(width, count) / 4
    bands[0 if lower else -1] += 3
    return bands


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("width", [1, 4])
def test_a_narrow_band_is_factorised_as_scipy_does(width, lower):
    def f(bands):
        return score(linalg.cholesky_banded(bands, lower=lower))

    assert_gradient(f, bands_of(width, 70, lower), order=1)


def banded(x):
    return score(linalg.cho_solve_banded((linalg.cholesky_banded(x), False), x[0]))


def toeplitz(x):
    return score(linalg.solve_toeplitz(x[-1] * 0.5 ** np.arange(x.shape[1]) ** 2, x[0]))


@pytest.mark.parametrize("f", [banded, toeplitz])
def test_no_dense_matrix_is_made(f):
    x, gradient = bands_of(3, 2000, False), grad(f)
    gradient(x)
    tracemalloc.start()
    gradient(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * x.nbytes


def test_levinsons_method_fails_where_it_does_in_scipy():
    with pytest.raises(np.linalg.LinAlgError):
        grad(lambda c: np.sum(linalg.solve_toeplitz(c, np.ones(2))))(np.array([0.0, 1.0]))


def test_a_small_factorisation_in_a_compiled_loop():
    def f(a):
        total = 0.0
        for k in range(20):
            total += np.sum(np.linalg.cholesky(a + k * np.eye(3)) ** 3)
        return total

    a = normal(3, 3) / 4 + 2 * np.eye(3)
    assert_allclose(grad(f, jit=True)(a), grad(f)(a), rtol=1e-12)
