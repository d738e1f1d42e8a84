"""The textbook's formulas appear for everyday spellings, and are right."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from differences import assert_gradient
from scipy import special
from scipy.sparse.linalg import spsolve

from tangent_diff import elementwise_grad, grad, source, value_and_grad

RNG = np.random.default_rng(0)
Z, W, LABELS = RNG.normal(size=(5, 3)), RNG.normal(size=(5, 3)), np.array([0, 1, 2, 1, 0])
A = sp.csr_array(3 * np.eye(5) + np.eye(5, k=1))


def code(derivative, *args):
    lines = source(derivative, *args).partition("\ndef ")[2].splitlines()[1:]
    return "\n".join(line for line in lines if not line.strip().startswith("#"))


def softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def gathered(z, y):
    return -np.mean(np.log(softmax(z)[np.arange(len(y)), y]))


def log_softmax(z, y):
    s = z - z.max(axis=1, keepdims=True)
    return -(s - np.log(np.exp(s).sum(axis=1, keepdims=True)))[np.arange(len(y)), y].mean()


def log_sum(z, y):
    return np.mean(special.logsumexp(z, axis=1) - z[np.arange(len(z)), y])


def in_place(z, y):
    z = 2 * z
    z -= z.max(axis=1, keepdims=True)
    p = np.exp(z)
    p /= p.sum(axis=1, keepdims=True)
    return -np.sum(np.log(p[range(len(z)), y])) / len(z)


def of_scipy(z, y):
    return -np.log(special.softmax(z, axis=1)[np.arange(len(z)), y]).sum()


def single(z, y):
    return -np.log(softmax(z.sum(axis=0))[y[0]])


@pytest.mark.parametrize("f", [gathered, log_softmax, log_sum, in_place, of_scipy, single])
@pytest.mark.parametrize("kind", [grad, value_and_grad])
def test_cross_entropy_subtracts_one(f, kind):
    text = code(kind(f), Z, LABELS)
    assert "] -= 1.0" in text and not any(word in text for word in ("zeros", "add.at", "+ -", "arange(0"))
    assert_gradient(f, Z, LABELS, order=1)


def test_cross_entropy_of_fewer_labels_than_rows():
    derivative = grad(gathered)
    for count in (5, 3, 5):
        expected = np.zeros_like(Z)
        expected[:count] = (softmax(Z) - np.eye(3)[LABELS])[:count] / count
        np.testing.assert_allclose(derivative(Z, LABELS[:count]), expected)


def test_cross_entropy_of_repeated_rows():
    assert_gradient(lambda z, y: -np.mean(np.log(softmax(z)[y, y])), Z, LABELS, order=1)


def attended(z, w):
    return np.sum(w * softmax(z))


def normalised(x, w):
    mu, var = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    xhat = (x - mu) / np.sqrt(var + 1e-5)
    return np.sum(w * xhat)


def one_hot(z, Y):
    return -np.sum(Y * np.log(softmax(z))) / len(z)


def weighted(z, w):
    return -(w[:, 0] * np.log(softmax(z)[np.arange(len(z)), LABELS])).sum()


def binary(z, y):
    p = 1 / (1 + np.exp(-z))
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


def binary_of_scipy(z, y):
    p = special.expit(z)
    return np.sum(-y * np.log(p) - (1 - y) * np.log1p(-p))


def hinge(w, X):
    total = 0.0
    for i in range(len(X)):
        margin = X[i] @ w
        if margin < 0.5:
            total += (1 - margin) ** 2
    return total


def layers(z, w):
    return np.sum(np.sin(np.maximum(z @ w.T, 0) @ w))


def residual(x, b):
    return np.sum((A @ x - b) ** 2)


FORMS = [
    (attended, (Z, W), "* (w - (w * ", "1.0"),
    (normalised, (Z, W), "* xhat).mean(axis=1, keepdims=True)", ".sum("),
    (one_hot, (Z, W), " - Y) / ", "1.0"),
    (weighted, (Z, W), "[:, None]", "zeros"),
    (binary, (Z, W), "(p - y) / ", "1 - "),
    (binary_of_scipy, (Z, W), "p - y", "1 - "),
    (hinge, (W[0], Z), "\n            d_w ", "else"),
    (layers, (Z, W), "np.heaviside(", "where"),
    (lambda z, w: np.sum(w / (1 + np.exp(z))), (Z, W), "np.exp(z)", "--"),
    (residual, (Z[:, 0], W[:, 0]), "A.T @ ", "unbroadcast"),
    (lambda x, b: np.sum(np.sin(A.T @ x + x.T @ A @ x[:, 0])), (Z, W), "A @ ", "indptr"),
    (lambda x, b: np.sum(spsolve(A, x) ** 2), (Z[:, 0], W), "adjoint=True", "indptr"),
]


@pytest.mark.parametrize("f, args, present, absent", FORMS)
def test_a_form(f, args, present, absent):
    text = code(grad(f), *args)
    assert present in text and absent not in text
    assert_gradient(f, *args, order=1)


def test_the_slope_of_a_saturated_sigmoid():
    with np.errstate(all="ignore"):
        assert grad(binary)(np.array([50.0, -800.0]), np.array([0.0, 1.0])).tolist() == [0.5, -0.5]


@pytest.mark.parametrize("relu", [lambda x: np.maximum(0, x), lambda x: np.maximum(x, 0.0)])
def test_a_relu_shares_its_tie(relu):
    x = np.array([-1.0, 0.0, 2.0], np.float32)
    found = elementwise_grad(relu)(x)
    assert found.tolist() == [0, 0.5, 1] and found.dtype == x.dtype
    assert "np.heaviside(x, 0.5)" in code(elementwise_grad(relu), x)


def test_a_relu_drops_an_infinite_cotangent():
    x, w = np.array([-1.0, 2.0]), np.array([[np.inf, 1.0], [3.0, 1.0]])
    with np.errstate(all="ignore"):
        assert grad(lambda x: np.sum(np.maximum(x, 0) @ w))(x).tolist() == [0, 4]
        assert grad(lambda x: np.sum(np.maximum(x @ np.eye(2), 0) @ w))(x).tolist() == [0, 4]


def test_a_second_derivative_reuses_the_exponential():
    def tanh(x):
        y = np.exp(-2 * x)
        return (1 - y) / (1 + y)

    assert code(grad(grad(tanh)), 0.3).count("np.exp") == 1
    assert grad(grad(tanh))(0.3) == pytest.approx(-2 * np.tanh(0.3) / np.cosh(0.3) ** 2)


def test_a_sparse_matrix_that_changes_is_not_used_as_it_ends():
    def f(x, matrix):
        y = matrix @ x
        matrix.data[:] = 1.0
        return np.sum(y * (matrix @ x))

    assert_gradient(f, Z[:, 0], A.copy(), order=1)


def test_an_element_is_not_added_to_an_array_from_outside_its_loop():
    def f(x):
        total, v = 0.0, 3 * np.floor(x)
        for i in range(len(x)):
            u = np.sin(x * i)
            total += np.sum(u * v) + (2 * u)[i]
        return total

    x = Z[:, 0]
    expected = sum(i * np.cos(x * i) * (3 * np.floor(x) + 2 * np.eye(5)[i]) for i in range(5))
    np.testing.assert_allclose(grad(f)(x), expected)


def test_a_term_is_not_subtracted_twice():
    def network(w, x):
        return np.tanh(np.tanh(x @ w) @ w)

    def f(w, x):
        return np.sum(elementwise_grad(elementwise_grad(network, 1), 1)(w, x) ** 2)

    assert not re.search(r"(- \w+) \1\b", code(grad(f), W[:3] / 3, Z))
    assert_gradient(f, W[:3] / 3, Z, order=1)
