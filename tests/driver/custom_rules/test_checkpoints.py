"""`checkpoint` and `checkpointed`."""

import tracemalloc

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, checkpoint, checkpointed, grad, jvp, source, value_and_grad

X = np.array([0.9, -1.3, 0.7, 0.4])


@checkpoint
def block(h, w):
    return np.tanh(np.sin(h * w) + h)


def blocks(x):
    return np.sum(block(block(x, x[0]), 2.0))


def simulation(x):
    u, total = x, 0.0
    for t in checkpointed(range(7)):
        u = u + 0.1 * np.sin(u * x[t % 4])
        total += u[0] * t
    return total + u @ u


def in_place(x):
    u = np.sin(x)
    inner = u[1:-1]
    for _ in checkpointed(range(6)):
        inner += 0.1 * u[:-2] ** 2 * x[0]
        u[0] *= u[2]
    return u @ x


def swapped_buffers(x):
    u, v = np.sin(x), np.zeros(4)
    first = u
    for _ in checkpointed(range(7)):
        v[:] = np.cos(u) * x + 0.1 * v
        u, v = v, u
    return u @ v + first @ x


def trajectory(x):
    out, u = np.zeros((6, 4)), x
    for t in checkpointed(range(6)):
        u = np.sin(u) * x
        out[t] = u
    return np.sum(out**2)


def early_exits(x):
    total = 0.0
    for k, v in enumerate(checkpointed(np.concatenate([x, x, x]))):
        if v < 0:
            continue
        total = np.sin(total) + v * k
        if k > 6:
            break
    for v in checkpointed(x):
        if v < 0:
            return total * v
    return total


def type_changes(x):
    total = 0.0
    for t in checkpointed(range(5)):
        total = np.sin(total + x * t)
    return np.sum(total)


def layers_and_nesting(x):
    h = x
    for w in checkpointed([x[0], x * x]):
        for _ in checkpointed(range(3)):
            h = block(h, w)
    return np.sum(checkpoint(lambda: h * x)())


def returns_a_view(x):
    y = np.sin(x)
    head, product = checkpoint(lambda y: (y[:2], y * y))(y)
    head *= product[2:]
    return y @ x


PROGRAMS = [blocks, simulation, in_place, swapped_buffers, trajectory, early_exits, type_changes]
PROGRAMS += [layers_and_nesting, returns_a_view]


@pytest.mark.parametrize("program", PROGRAMS)
def test_both_modes_and_second_order(program):
    assert_gradient(program, X)
    assert_allclose(jvp(program, (X,), (X,))[1], grad(program)(X) @ X)


def blocks_after_a_loop(x):
    for k in range(len(x)):
        x = x * x[k]
    return blocks(x)


@pytest.mark.parametrize("f", [blocks, blocks_after_a_loop])
def test_block_is_computed_again(f):
    lines = source(value_and_grad(f), X).splitlines()
    assert sum("np.tanh(" in line for line in lines if "#" not in line) == 4


@pytest.mark.parametrize("steps", [0, 1, 10])
@pytest.mark.parametrize("make", [np.random.default_rng, lambda seed: np.random.seed(seed) or np.random])
def test_draws_are_replayed(steps, make):
    def noisy(x, rng, wrap):
        for _ in wrap(range(steps)):
            x = np.sin(x * rng.normal(size=4)) + x * (rng.random() < 0.5)
        return np.sum(x)

    def curvature(x, rng, wrap):
        return np.sum(grad(noisy)(x, rng, wrap) ** 2)

    for f in (noisy, curvature):
        wanted = grad(f)(X, rng := make(0), lambda items: items), rng.random()
        found = grad(f)(X, rng := make(0), checkpointed), rng.random()
        assert_allclose(found[0], wanted[0])
        assert found[1] == wanted[1]


def test_other_side_effects_happen_once(capsys):
    def f(x, log, state):
        for t in checkpointed(range(5)):
            x = np.sin(x)
            print(t)
            log.append(t)
            state[0] += 1
        return x

    log, state = [], np.zeros(1)
    assert grad(f)(0.0, log, state) == 1.0
    assert (capsys.readouterr().out.split(), log, state[0]) == (list("01234"), [0, 1, 2, 3, 4], 5)


def test_effect_that_cannot_be_repeated_is_refused():
    def f(x, batches):
        for _ in checkpointed(range(3)):
            x = x * next(batches)
        return x

    with pytest.raises(DifferentiationError, match="cannot be repeated by a checkpoint"):
        grad(f)(1.0, iter([2.0, 3.0, 4.0]))


def test_outside_a_derivative_both_are_plain():
    assert list(checkpointed(range(3))) == [0, 1, 2]
    assert block(0.0, 1.0) == 0.0 and block.__name__ == "block"


def test_memory_grows_as_the_square_root():
    def f(u, steps):
        for _ in checkpointed(range(steps)):
            u = u + 0.01 * np.sin(u)
        return u @ u

    slope, u = grad(f), np.ones(2000)
    slope(u, 4)
    tracemalloc.start()
    slope(u, 900)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * u.nbytes
