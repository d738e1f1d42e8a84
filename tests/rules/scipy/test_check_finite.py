"""Where SciPy raises for an infinity or a NaN, so does the derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from tangent_diff import adjoint, grad, jvp, value_and_grad

A, B = 4 * np.eye(3) + 0.5, np.array([1.0, 2.0, 3.0])
SPOILT = A + np.diag([np.inf, 0, 0])
COMMON = [lambda a, **options: linalg.solve(a, B, **options), linalg.inv, linalg.det]
OTHERS = [
    lambda a: linalg.solve(A, b=[a[0, 0], 1.0, 2.0]),
    lambda a: linalg.solve(a, B, assume_a="pos"),
    lambda a: linalg.solve_toeplitz((B, a[0]), B),
    lambda a: linalg.cholesky_banded(a, lower=True),
    lambda a: linalg.eigh_tridiagonal(a[0], B[1:])[0],
    lambda a: linalg.eigvalsh_tridiagonal(B, a[0, :2]),
    lambda a: linalg.eig(a)[0].real,
    lambda a: linalg.eigvals(a).real,
    lambda a: linalg.qr(a)[1],
    lambda a: linalg.rq(a)[0],
    lambda a: linalg.lstsq(A, a[0])[0],
    linalg.eigvals_banded,
    linalg.svdvals,
    linalg.pinv,
    linalg.pinvh,
    linalg.norm,
]


@pytest.mark.parametrize("call", [*COMMON, *(pytest.param(each, marks=pytest.mark.thorough) for each in OTHERS)])
def test_infinity_raises_as_in_the_plain_call(call):
    def loss(a):
        return np.sum(call(a))

    for run in (loss, grad(loss), lambda a: jvp(loss, (a,), (A,))):
        with pytest.raises(ValueError, match="infs or NaNs"):
            run(SPOILT)


def test_operand_is_checked_though_the_gradient_does_not_need_it():
    with pytest.raises(ValueError, match="infs or NaNs"):
        grad(lambda b: linalg.solve(A, b).sum())(SPOILT[0])


def test_check_can_be_turned_off():
    value, gradient = value_and_grad(lambda b: linalg.solve(A, b, check_finite=False).sum())(B * np.nan)
    assert np.isnan(value)
    assert_allclose(gradient, np.full(3, 1 / 5.5))


def test_handler_gets_the_error():
    def loss(a):
        try:
            return linalg.det(a)
        except ValueError:
            return 2 * a[1, 1]

    assert_allclose(grad(loss)(SPOILT), np.diag([0, 2, 0]))


def test_rule_that_solves_for_its_cotangent_stays_linear():
    def solve(b):
        return np.linalg.solve(A, b)

    adjoint(solve)(lambda d, out, b: linalg.solve(A.T, d))
    assert_allclose(jvp(solve, (B,), (B,))[1], np.linalg.solve(A, B))
