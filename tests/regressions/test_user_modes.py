"""Modes, hooks and checkpoints applied to everyday programs."""

import io
import tracemalloc

import numpy as np
import pytest
import tqdm
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import (
    DifferentiationError,
    check_grads,
    checkpoint,
    checkpointed,
    grad,
    hessian,
    hvp,
    on_grad,
    stop_gradient,
    vjp,
)

X = np.array([0.3, -0.7, 0.5, 0.9])


def test_hessian_of_a_vector_function_has_a_matrix_per_output():
    wanted = np.zeros((2, 4, 4))
    wanted[0, 0, 1] = wanted[0, 1, 0] = 1.0
    wanted[1, 2, 2] = 6 * X[2]
    assert_allclose(hessian(lambda x: np.array([x[0] * x[1], x[2] ** 3]))(X), wanted)


def test_vjp_keeps_indices_and_counts_whole():
    def f(x, labels, steps):
        for _ in range(steps):
            x = 2 * x
        return x[labels]

    _, pullback = vjp(f, X, np.array([0, 2]), 3)
    assert_allclose(pullback(1.0)[0], [8, 0, 8, 0])


def test_stop_gradient_freezes_what_a_closure_captures():
    def f(x):
        target = stop_gradient(lambda scale: scale * x)
        return target(1.0) @ x

    assert_allclose(grad(f)(X), X)


def test_checkpointed_loop_shows_a_progress_bar():
    def f(x):
        for _ in checkpointed(tqdm.trange(5, file=io.StringIO())):
            x = np.sin(x)
        return np.sum(x)

    assert_gradient(f, X, order=1)


def test_hook_inside_a_checkpoint_runs_once():
    seen = []
    block = checkpoint(lambda y: np.sin(on_grad(y, seen.append)))
    grad(lambda x: np.sum(block(x)))(X)
    assert_allclose(seen, [np.cos(X)])


def test_call_that_only_validates_still_raises():
    def f(x):
        np.linalg.cholesky(np.diag(x))
        return x @ x

    with pytest.raises(np.linalg.LinAlgError):
        grad(f)(X)


def test_model_called_through_stop_gradient_keeps_its_state():
    class Teacher:
        def __init__(self):
            self.w, self.calls = X.copy(), 0

        def __call__(self, x):
            self.calls += 1
            return self.w @ x

    teacher = Teacher()
    assert_allclose(grad(lambda x, model: stop_gradient(model)(x))(X, teacher), X)
    assert teacher.calls == 1


def test_checkpointed_refuses_a_generator_instead_of_draining_it():
    def batches():
        buffer = np.zeros(4)
        for k in range(5):
            buffer[:] = k
            yield buffer

    def f(x):
        for batch in checkpointed(batches()):
            x = np.sin(x * batch) + x
        return np.sum(x)

    with pytest.raises(DifferentiationError, match="read twice"):
        grad(f)(X)


def test_checkpointed_loop_saves_memory_in_a_hessian_product():
    def f(u):
        for _ in checkpointed(range(900)):
            u = u + 0.1 * np.sin(u)
        return u @ u

    x, product = np.ones(2000), hvp(f)
    product(x, x)
    tracemalloc.start()
    try:
        product(x, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 600 * x.nbytes


def test_check_grads_repeats_the_draws_of_a_callable_object():
    class Dropout:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, x):
            return x * (self.rng.random(x.shape) > 0.3)

    check_grads(Dropout(), (X,))
