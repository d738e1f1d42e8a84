"""A hook means the same inside a checkpoint as outside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, checkpoint, checkpointed, grad, on_grad

X = np.array([0.5, 2.0, -1.5])
SCALE, WEIGHTS, SEEN = np.ones(3), np.ones(3), []


@pytest.fixture(autouse=True)
def fresh_state():
    SCALE[:], WEIGHTS[:] = 2.0, 3.0
    SEEN.clear()


def scaling(d):
    SEEN.append(1)
    return d * SCALE


def clearing(d):
    WEIGHTS[:] = 0.0


def once(hook, x):
    return checkpoint(lambda h: on_grad(h * WEIGHTS, hook))(x)


def in_a_loop(hook, x):
    for _ in checkpointed(range(int(abs(x[0]) > 0) * 4)):
        x = on_grad(x * WEIGHTS, hook)
    return x


def test_change_to_what_a_called_hook_reads_is_refused():
    def f(x):
        y = once(scaling, x)
        SCALE[:] = 5.0
        return y.sum()

    with pytest.raises(DifferentiationError, match="reads `SCALE`, which has changed"):
        grad(f)(X)


def test_called_hook_runs_once():
    assert_allclose(grad(lambda x: once(scaling, x).sum())(X), np.full(3, 6.0))
    assert len(SEEN) == 1


def test_hook_may_write_into_an_input():
    assert_allclose(grad(lambda x: once(clearing, x * WEIGHTS).sum())(X), np.full(3, 9.0))
    assert not WEIGHTS.any()


def test_called_hook_in_a_checkpointed_loop_is_refused():
    with pytest.raises(DifferentiationError, match="cannot be repeated by a checkpoint"):
        grad(lambda x: in_a_loop(scaling, x).sum())(X)


@pytest.mark.parametrize(("block", "steps"), [(once, 1), (in_a_loop, 4)])
def test_inlined_hook_reads_what_was_there(block, steps):
    def f(x):
        y = block(lambda d: d * SCALE, x)
        SCALE[:] = 5.0
        return y.sum()

    assert_allclose(grad(f)(X), np.full(3, 6.0**steps))
