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
    on_grad,
    vjp,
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


CALLS = {
    "vjp": lambda x: vjp(curve, x)[1](x)[0],
    "vjp of a scalar cotangent": lambda x: vjp(curve, x)[1](2.0)[0],
    "vjp of a scalar": lambda x: vjp(energy, x)[1](1.0)[0],
    "jvp": lambda x: jvp(curve, (x,), (x,))[1],
    "rows": jacobian(curve, mode="reverse"),
    "columns": jacobian(curve, mode="forward"),
    "hessian": hessian(energy),
    "hvp": lambda x: hvp(energy)(x, x),
    "elementwise": elementwise_grad(curve),
    "rules, hooks and checkpoints": grad(steered),
}


@pytest.mark.parametrize("name", CALLS)
def test_same_result(name):
    found = CALLS[name](cupy.asarray(X))
    assert isinstance(found, cupy.ndarray)
    assert_allclose(cupy.asnumpy(found), CALLS[name](X))
