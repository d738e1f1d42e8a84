"""Derivatives through `eigh` and `svd` at values that are equal, close or well apart."""

import numpy as np
import pytest
import scipy.linalg
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, export, grad, hessian, jacobian, jvp, vjp

RNG = np.random.default_rng(3)
Q, R = (np.linalg.qr(RNG.normal(size=(4, 4)))[0] for _ in range(2))
G, Y, X = RNG.normal(size=(4, 4)), RNG.normal(size=4), RNG.normal(size=(5, 4))
GAPS = [0.0, 1e-15, 1e-13, 1e-11, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.1]


def spectrum(gap):
    return np.array([1.0, 1.0 + gap, 1.0 + 3 * gap, 2.5])


def symmetric(gap):
    return Q @ np.diag(spectrum(gap)) @ Q.T


def eigh(a):
    return np.linalg.eigh((a + a.mT) / 2)


def scaled_columns(a):
    w, v = eigh(a)
    return np.sum((v * np.log(w)) @ v.T * G)


def with_a_diagonal_matrix(a):
    w, v = eigh(a)
    return np.sum(np.tanh(v @ np.diag(np.sqrt(w)) @ v.T) * G)


def whitening(a):
    w, v = eigh(a)
    return np.sum(np.sin(X @ v @ np.diag(1 / np.sqrt(w + 1e-5)) @ v.T))


def divided_columns(a):
    w, v = eigh(a)
    return np.sum(np.dot(v / w[None, :], v.transpose()) * G)


def scaled_rows(a):
    w, v = eigh(a)
    return np.sum(v @ (np.exp(-w).reshape(-1, 1) * v.T) * G)


def by_einsum(a):
    w, v = eigh(a)
    return np.sum(np.einsum("ij,j,kj->ik", v, w**3, v) * G)


def applied_to_a_vector(a):
    w, v = eigh(a)
    return np.sum(np.cos(v @ (np.exp(-0.3 * w) * (v.T @ Y))))


def gaussian_likelihood(a):
    w, v = eigh(a)
    z = v.T @ Y
    return 0.5 * np.sum(z**2 / (w + 0.1) + np.log(w + 0.1))


def as_a_dot_product(a):
    w, v = eigh(a)
    return (Y @ v) ** 2 @ (1 / w)


def factor_times_its_transpose(a):
    w, v = eigh(a)
    root = v * w**0.25
    return np.sum(root @ root.T * G)


def sorted_downwards(a):
    w, v = eigh(a)
    order = np.argsort(w)[::-1]
    w, v = w[order], v[:, order]
    return np.sum((v * np.maximum(w, 0.2) ** 2) @ v.T * G)


def thermal_state(a):
    w, v = eigh(a)
    p = np.exp(-w) / np.sum(np.exp(-w))
    return np.sum((v * p) @ v.T * G)


def with_a_parameter(a):
    w, v = eigh(a)
    return np.sum((v * w ** a[0, 1]) @ v.T * G)


def time_evolution(a):
    w, v = eigh(a + 0.0j)
    state = v @ (np.exp(-1j * w) * (v.conj().T @ Y))
    return np.sum(np.abs(state) ** 2 * np.arange(4.0))


def projector(a):
    v = eigh(a)[1]
    return np.sum(v[:, :3] @ v[:, :3].T * G)


def chosen_by_value(a):
    w, v = eigh(a)
    low = w < 2
    return np.sum((v[:, low] / w[low]) @ v[:, low].T * G)


def variance_in_a_subspace(a):
    return np.mean((X @ eigh(a)[1][:, :3]) ** 2)


def trace_in_a_subspace(a):
    basis = eigh(a)[1][:, :3]
    return np.trace(basis.T @ G @ basis)


def another_vector(a):
    return np.sum(eigh(a)[1][:, -1] ** 4 * Y)


def in_a_loop(a):
    total = 0.0
    for k in range(len(a) - 2):
        w, v = eigh(a * (k + 1.0))
        total += np.sum((v * np.log(w)) @ v.T * G) + np.sum(np.linalg.eigvalsh(a * (k + 2.0)) ** 1.5)
    return total


def in_a_stack(a):
    w, v = eigh(np.stack([a, a @ a]))
    return np.sum((v * np.log(w)[:, None, :]) @ v.swapaxes(1, 2) * G) + np.einsum("bij,bj,bkj->", v, 1 / w, v)


def by_scipy(a):
    w, v = scipy.linalg.eigh(a)
    return np.sum(v @ np.diag(w**-0.5) @ v.T * G)


def with_matrices_that_are_diagonal(a):
    w, v = eigh(a)
    return np.sum((v @ np.linalg.inv(np.sqrt(np.diag(w))) @ v.T + v @ (np.eye(4) * np.log(w)) @ v.T) * G)


def clipped_in_place(a):
    w, v = eigh(a)
    w[w > 2] = 2
    return np.sum((v * np.sqrt(w)) @ v.T * G)


def entropy(a):
    w = np.linalg.eigvalsh(a)
    return -np.sum(w * np.log(w))


def invariants(a):
    p, q, r, s = np.linalg.eigvalsh(a)
    return p**1.3 + q**1.3 + r**1.3 + s**1.3 + (p * q * r * s - 1) ** 2


def spread(a):
    w = eigh(a)[0]
    return np.var(w) + np.prod(w) ** 0.5


def sum_of_the_lowest(a):
    return np.sum(np.linalg.eigvalsh(a)[:3] ** 2)


OF_SYMMETRIC = [
    *(scaled_columns, with_a_diagonal_matrix, whitening, divided_columns, scaled_rows, by_einsum, applied_to_a_vector),
    *(gaussian_likelihood, as_a_dot_product, factor_times_its_transpose, sorted_downwards, thermal_state),
    *(with_a_parameter, time_evolution, projector, chosen_by_value, variance_in_a_subspace, trace_in_a_subspace),
    *(another_vector, in_a_loop, in_a_stack, by_scipy, entropy, invariants, spread, sum_of_the_lowest),
    *(with_matrices_that_are_diagonal, clipped_in_place),
]


def weighted(x):
    return np.sum(x * np.cos(np.arange(x.size)).reshape(x.shape))


def polar_factor(a):
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return weighted(u @ vt)


def shrunk(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return weighted(u @ np.diag(np.maximum(s - 0.5, 0)) @ vt)


def ridge_inverse(a):
    u, s, vt = scipy.linalg.svd(a, full_matrices=False)
    return weighted((vt.T * (s / (s**2 + 0.1))) @ u.T)


def both_stretches(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return weighted((u * s) @ u.T) + weighted(vt.T @ (np.log(s)[:, None] * vt))


def low_rank(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return weighted((u[:, 1:] * s[1:]) @ vt[1:])


def leading_vectors(a):
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return weighted(u[:, 0] ** 4) + weighted(vt[0] ** 2)


def singular_sums(a):
    return np.linalg.norm(a, "nuc") + np.prod(np.linalg.svd(a, compute_uv=False))


OF_ANY = [polar_factor, shrunk, ridge_inverse, both_stretches, low_rank, leading_vectors, singular_sums]
TALL = np.linalg.qr(X)[0]
SHAPES = {
    "square": lambda gap: Q @ np.diag(spectrum(gap)) @ R,
    "tall": lambda gap: TALL @ np.diag(spectrum(gap)) @ R,
    "wide": lambda gap: Q @ np.diag(spectrum(gap)) @ TALL.T,
}


def assert_right(f, a):
    assert_gradient(f, a, order=1)
    direction = np.cos(np.arange(a.size)).reshape(a.shape)
    assert jvp(f, (a,), (direction,))[1] == pytest.approx(np.sum(grad(f)(a) * direction), rel=1e-7)


def assert_curvature(f, a):
    """Differences of the gradient, with a step that is far from the gaps."""
    d, direction = grad(f), np.sin(np.arange(1.0, a.size + 1)).reshape(a.shape)
    ahead, far = ((d(a + h * direction) - d(a - h * direction)) / (2 * h) for h in (1e-3, 2e-3))
    wanted = (4 * ahead - far) / 3
    found = grad(lambda a: np.sum(d(a) * direction))(a)
    assert_allclose(found, wanted, rtol=0, atol=2e-6 * np.abs(wanted).max())


def quick(functions, count):
    return [pytest.param(f, marks=[pytest.mark.thorough] * (k >= count)) for k, f in enumerate(functions)]


@pytest.mark.parametrize("f", OF_SYMMETRIC)
def test_eigh_at_any_gap(f):
    for gap in GAPS:
        assert_right(f, symmetric(gap))
    assert_right(f, np.diag(spectrum(0.0)))


@pytest.mark.parametrize("f", quick(OF_SYMMETRIC, 2))
def test_eigh_at_any_gap_to_second_order(f):
    for gap in GAPS:
        assert_curvature(f, symmetric(gap))
    assert_curvature(f, np.diag(spectrum(0.0)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("f", quick(OF_ANY, 2))
def test_svd_at_any_gap(f, shape):
    for gap in GAPS:
        assert_right(f, SHAPES[shape](gap))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("f", quick(OF_ANY, 1))
def test_svd_at_any_gap_to_second_order(f, shape):
    for gap in GAPS:
        assert_curvature(f, SHAPES[shape](gap))


def test_other_modes_agree():
    a = symmetric(0.0)
    assert_allclose(jacobian(scaled_columns, mode="forward")(a), grad(scaled_columns)(a), atol=1e-12)
    assert_allclose(vjp(scaled_columns, a)[1](1.0)[0], grad(scaled_columns)(a), atol=1e-12)
    assert_allclose(grad(scaled_columns, jit=True)(a), grad(scaled_columns)(a), atol=1e-12)
    inverse = np.linalg.inv(a)
    wanted = -(np.einsum("ik,jl->ijkl", inverse, inverse) + np.einsum("il,jk->ijkl", inverse, inverse)) / 2
    assert_allclose(hessian(lambda a: np.sum(np.log(eigh(a)[0])))(a), wanted, atol=1e-9)


def test_exported_module(tmp_path):
    export(grad(scaled_columns), tmp_path / "exported.py", symmetric(0.1))
    module = {}
    exec((tmp_path / "exported.py").read_text(), module)
    assert_allclose(module["d_scaled_columns"](symmetric(0.0)), grad(scaled_columns)(symmetric(0.0)), atol=1e-12)


def test_single_precision():
    a = symmetric(0.0)
    found = grad(scaled_columns)(a.astype(np.float32))
    assert found.dtype == np.float32
    assert_allclose(found, grad(scaled_columns)(a), atol=1e-4)


def test_matrix_that_is_zero_but_for_rounding():
    def f(a):
        w, v = eigh(a)
        return np.sum((v * np.log(1 + w)) @ v.T * G)

    for size in (0.0, 1e-17, 1e-12):
        assert_allclose(grad(f)(size * G), (G + G.T) / 2, atol=1e-9)


def test_rotation_between_flat_shapes():
    def aligned(h):
        u, _, vt = np.linalg.svd(h)
        return weighted(u @ np.diag([1.0, 1.0, np.sign(np.linalg.det(u @ vt))]) @ vt)

    turn = np.linalg.qr(G[:3, :3])[0]
    assert_right(aligned, turn @ np.diag([2.0, 2.0, 0.0]))
    assert_curvature(aligned, turn @ np.diag([2.0, 2.0, 0.0]))


def test_rotation_that_is_mended_in_place():
    def by_a_matrix(h):
        u, _, vt = np.linalg.svd(h)
        signs = np.eye(4)
        signs[-1, -1] = np.sign(np.linalg.det(u @ vt))
        return weighted(u @ signs @ vt)

    def by_a_branch(h):
        u, _, vt = np.linalg.svd(h)
        rotation = u @ vt
        if np.linalg.det(rotation) < 0:
            vt[-1] *= -1
            rotation = u @ vt
        return weighted(rotation)

    rotation = Q * [np.linalg.det(Q), 1, 1, 1]
    for f in (by_a_matrix, by_a_branch):
        assert_right(f, rotation)
        assert_right(f, rotation * [-1.0, 2.0, 3.0, 4.0])
        with pytest.raises(DifferentiationError, match="not unique"):
            grad(f)(rotation * [-1, 1, 1, 1])


def test_principal_components_of_too_few_rows():
    def explained(data):
        vt = np.linalg.svd(data - data.mean(axis=0), full_matrices=False)[2]
        return np.sum((X @ vt[:1].T) ** 2)

    assert_right(explained, np.array([X[0], X[0], X[1], X[1], X[1]]))


def one_of_the_vectors(a):
    return np.sum(eigh(a)[1][:, 0] ** 4 * Y)


def part_of_the_subspace(a):
    v = eigh(a)[1]
    return np.sum(v[:, :2] @ v[:, :2].T * G)


def written_into(a):
    w, v = eigh(a)
    w[:3] -= 1.0
    return np.sum((v * w) @ v.T * G)


def one_by_one(a):
    w, v = eigh(a)
    return sum(np.sin(w[k] - 1) * (v[:, k] @ Y) ** 2 for k in range(len(w)))


def of_a_pencil(a):
    return np.sum(scipy.linalg.eigh(a, np.eye(4))[1][:, 0] ** 4)


def of_eig(a):
    return np.sum(np.abs(np.linalg.eig(a)[1]) ** 4 * G)


@pytest.mark.parametrize("f", [one_of_the_vectors, part_of_the_subspace, written_into, one_by_one, of_a_pencil, of_eig])
def test_basis_that_is_not_unique_is_refused(f):
    for a in (np.diag(spectrum(0.0)), symmetric(0.0), symmetric(1e-12)):
        for derivative in (grad(f), lambda a: jvp(f, (a,), (G,))):
            with pytest.raises(DifferentiationError, match=r"(?s)not unique.*test_spectral.py.*stop_gradient"):
                derivative(a)
    assert_gradient(f, symmetric(0.3), order=1)


def test_form_that_is_not_recognised_is_right_or_refused():
    def recognised(a):
        w, v = eigh(a)
        return np.sum(np.sin(w - 1) * (Y @ v) ** 2)

    refused = []
    for gap in GAPS:
        try:
            assert_allclose(grad(one_by_one)(symmetric(gap)), grad(recognised)(symmetric(gap)), atol=1e-6)
        except DifferentiationError:
            refused.append(gap)
    assert refused == [gap for gap in GAPS if gap < 2e-9]


@pytest.mark.thorough
def test_third_derivative_is_right_or_refused():
    def twice(f):
        return grad(lambda a: np.sum(grad(f)(a) * G))

    assert_curvature(lambda a: np.sum(grad(entropy)(a) * G), symmetric(0.0))
    third = twice(lambda a: np.sum(grad(scaled_columns)(a) * G))
    assert np.isfinite(third(symmetric(0.3))).all()
    with pytest.raises(DifferentiationError, match="not unique"):
        third(symmetric(0.0))


def test_second_derivative_of_one_tied_value_is_refused():
    with pytest.raises(DifferentiationError, match="not unique"):
        hessian(lambda a: (np.linalg.eigvalsh(a)[0] - 1) ** 2)(np.diag(spectrum(0.0)))


def test_polar_factor_of_a_tall_matrix_without_full_rank_is_refused():
    with pytest.raises(DifferentiationError, match="singular value is 0"):
        grad(polar_factor)(TALL @ np.diag([2.0, 1.5, 1.0, 0.0]) @ R)
