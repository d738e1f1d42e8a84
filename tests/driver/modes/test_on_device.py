"""Every mode gives on CuPy arrays what it gives on NumPy's, and leaves it on the device."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import (
    adjoint,
    checkpointed,
    elementwise_grad,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    laplacian,
    on_grad,
    vjp,
    vmap,
)

X = np.array([0.9, -1.3, 0.7])


def curve(x):
    return np.tanh(x) * x[::-1]


def energy(x):
    return np.sum(curve(x) ** 2)


def rounded(x):
    return np.floor(x)


adjoint(rounded)(lambda d_out, out, x: 2 * d_out)


def steered(x):
    rng = np.random.default_rng(0)
    for _ in checkpointed(range(4)):
        x = np.sin(x * rng.normal(size=3)) + rounded(on_grad(x, lambda d: -d))
    return x @ x


def stepped(x):
    u = np.outer(x, np.arange(1.0, 5.0))
    for _ in range(30):
        u[1:] = np.tanh(u[:-1] + 0.3 * u[1:])
    return u


def branching(row):
    return np.sqrt(row[0]) * row[np.argmax(row)] if row[0] > 0 else row @ row


CALLS = {
    "vmap": lambda x, jit: vmap(grad(energy), jit=jit)(x[:, None] * x),
    "gradient of vmap": lambda x, jit: grad(lambda x: vmap(energy)(x[:, None] * x).sum(), jit=jit)(x),
    "columns of a loop": lambda x, jit: jacobian(stepped, jit=jit)(x),
    "laplacian": lambda x, jit: laplacian(energy, jit=jit)(x),
    "vjp": lambda x, jit: vjp(curve, x, jit=jit)[1](x)[0],
    "vjp of a scalar cotangent": lambda x, jit: vjp(curve, x, jit=jit)[1](2.0)[0],
    "vjp of a scalar": lambda x, jit: vjp(energy, x, jit=jit)[1](1.0)[0],
    "jvp": lambda x, jit: jvp(curve, (x,), (x,), jit=jit)[1],
    "rows": lambda x, jit: jacobian(curve, mode="reverse", jit=jit)(x),
    "columns": lambda x, jit: jacobian(curve, mode="forward", jit=jit)(x),
    "hessian": lambda x, jit: hessian(energy, jit=jit)(x),
    "hvp": lambda x, jit: hvp(energy, jit=jit)(x, x),
    "third order": lambda x, jit: grad(lambda y: np.sum(hvp(energy)(y, y) ** 2), jit=jit)(x),
    "elementwise": lambda x, jit: elementwise_grad(curve, jit=jit)(x),
    "rules, hooks and checkpoints": lambda x, jit: grad(steered, jit=jit)(x),
}


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_same_result(name, jit):
    found = CALLS[name](cupy.asarray(X), jit)
    assert isinstance(found, cupy.ndarray)
    assert_allclose(cupy.asnumpy(found), CALLS[name](X, False))


@pytest.mark.parametrize("name", CALLS)
def test_nothing_comes_back_to_the_host_but_whether_gradients_are_finite(name, tests_of_results):
    counters, x = pytest.importorskip("cupy._standin").counters, cupy.asarray(X)
    counters.reset()
    CALLS[name](x, False)
    assert (counters.downloads, counters.syncs) == (len(tests_of_results),) * 2


@pytest.mark.parametrize("jit", [False, True])
def test_examples_that_branch_differently(jit):
    rows = np.outer(X, X[::-1])
    found = vmap(branching, jit=jit)(cupy.asarray(rows))
    assert_allclose(cupy.asnumpy(found), [branching(row) for row in rows])
