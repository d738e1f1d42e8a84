"""Outer products that go to one cotangent become one matrix product, and the gradient stays the same."""

import tracemalloc

import numpy as np
import pytest
from paths import assert_same_calls

from tangent_diff import grad, on_grad, source
from tangent_diff.driver.cache import variants
from tangent_diff.transforms.pipeline import settings

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(200, 100)) / 14, RNG.normal(size=200)


def normal_residual(A, b, steps):
    r = A.T @ (A @ np.sin(A[0]) - b)
    return r @ r


def beside_other_terms(A, b, steps):
    x = np.tanh(b @ A)
    z = A.T @ (b - A @ x)
    return z @ z + np.sum(A**3) - np.sum(np.cos(A))


def with_signs(A, b, steps):
    return np.sum(np.sin(b @ A)) - np.sum(A * np.outer(b, b[:100])) - np.sum(np.exp(A)) + np.sum((b * b @ A) ** 2)


def landweber(A, b, steps):
    x = np.ones(A.shape[1])
    for _ in range(steps):
        x = x - 0.1 * (A.T @ (A @ x - b))
    return x @ x


def transposed_once(A, b, steps):
    x, At = np.ones(A.shape[1]), A.T
    for _ in range(steps):
        x = x + 0.1 * (At @ (b - A @ x))
    return x @ x


def under_a_test(A, b, steps):
    x = A.T @ b
    for k in range(steps):
        if x[k] > 0:
            x = np.tanh((A @ x) @ A)
    return x @ x


def nested(A, b, steps):
    for _ in range(steps):
        for _ in range(3):
            b = np.tanh(A @ (b @ A))
        b = b + A[:, 0]
    return b @ b


def changes_its_matrix(A, b, steps):
    """The cotangent is read between the updates."""
    A = A.copy()
    for k in range(steps):
        b = np.tanh(A @ (b @ A))
        A[k] *= b[k]
    return np.sum(A @ (b @ A))


def changes_its_vector(A, b, steps):
    x, total = np.ones(A.shape[1]), 0.0
    for k in range(steps):
        x[k] = np.sin(b @ (A @ x))
        total += np.sum(np.tanh(A @ x))
    return total


def hooked(A, b, steps):
    A = on_grad(A, lambda d: np.clip(d, -0.1, 0.1))
    return landweber(A, b, steps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "f, products",
    [
        (normal_residual, 1),
        (beside_other_terms, 1),
        (with_signs, 1),
        (landweber, 1),
        (transposed_once, 1),
        (under_a_test, 1),
        (nested, 1),
        (changes_its_matrix, None),
        (changes_its_vector, None),
        (hooked, 1),
    ],
)
def test_the_gradient_is_unchanged(f, products, dtype, monkeypatch):
    args = A.astype(dtype), B.astype(dtype)
    variants.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(settings, "disabled", {"outer_products"})
        assert "outer_sum" not in source(plain := grad(f, (0, 1)), *args, 6)
    variants.cache_clear()
    gathered = grad(f, (0, 1))
    for steps in (6, 1, 0):
        assert_same_calls(gathered, plain, *args, steps)
    if products and dtype is np.float64:
        assert source(gathered).count("runtime.outer_sum(") == products


@pytest.mark.parametrize(
    "f, is_gathered",
    [
        (landweber, True),
        (transposed_once, True),
        (under_a_test, False),
        (nested, False),
        (changes_its_matrix, False),
        (changes_its_vector, False),
    ],
)
def test_a_kernel_leaves_a_large_matrix_to_one_product(f, is_gathered):
    args, compiled = (np.tile(A, (2, 4)) / 3, np.tile(B, 2)), grad(f, (0, 1), jit=True)
    for steps in (6, 1, 0):
        assert_same_calls(compiled, grad(f, (0, 1)), *args, steps)
    assert ("runtime.chained(" in source(compiled)) == is_gathered and "not compiled" not in source(compiled)


def test_the_gradient_is_the_only_large_array():
    gradient = grad(landweber)
    gradient(large := np.tile(A, (3, 6)) / 4, b := np.tile(B, 3), 5)
    tracemalloc.start()
    gradient(large, b, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * large.nbytes
