"""Lengths that do not agree raise NumPy's error, and the traceback leads to the user's statement."""

import inspect
import traceback

import numpy as np
import pytest

from tangent_diff import adjoint, grad, hvp, value_and_grad, vjp

X, Y, W = np.ones(3), np.ones(4), np.ones((2, 4))


def product(x):
    h = np.tanh(x)
    z = W @ h  # wrong
    return np.sum(z**2)


def broadcast(x):
    h = np.tanh(x)
    z = h + Y  # wrong
    return np.sum(z**2)


def residual(x):
    z = np.exp(x) - Y  # wrong
    return np.mean(z * z)


def linear(x):
    z = x * Y  # wrong
    return np.sum(z)


def reshape(x):
    z = np.sin(x).reshape(2, 2)  # wrong
    return np.sum(z * z)


def concatenate(x):
    z = np.concatenate([W, np.outer(x, x)])  # wrong
    return np.sum(z * z)


def stack(x):
    z = np.stack([x * x, Y])  # wrong
    return np.sum(z * z)


def einsum(x):
    z = np.einsum("ij,j->i", W, x)  # wrong
    return np.sum(z * z)


def assignment(x):
    z = np.zeros(4)
    z[:] = x * x  # wrong
    return np.sum(z * z)


def in_a_loop(x):
    total = 0.0
    for k in range(len(Y)):
        h = x * Y[k]
        z = W @ h  # wrong
        total += np.sum(z * z)
    return total


def past_the_end(x):
    total = 0.0
    for k in range(len(Y)):
        v = x[k]  # wrong
        total += v * v * Y[k]
    return total


def layer(w, h):
    return np.dot(w, h)  # wrong


def in_a_helper(x):
    z = layer(W, np.tanh(x))
    return np.sum(z * z)


def descend(x, depth):
    if depth < np.sum(x):
        return descend(x, depth + 1)
    return x * Y  # wrong


def in_a_recursion(x):
    return np.sum(descend(x, 0) ** 2)


def of_constants(x):
    z = np.ones((2, 4)) @ np.ones(3)  # wrong
    return np.sum(z) * np.sum(x * x)


def of_ranks(x):
    z = x[0, 1]  # wrong
    return z * z


def no_such_axis(x):
    z = np.sum(x * x, axis=1)  # wrong
    return np.sum(z)


def through_a_list(x):
    parts = []
    while len(parts) < x[0] + 1:
        parts.append(x * len(parts))
    z = parts[-1] @ Y  # wrong
    return z * z


def in_one_expression(x):
    h = np.tanh(x)
    z = W @ h  # wrong
    y = z + 1.0
    return y[0]


def scaled(x):
    return 2 * x


def affine(h):
    return W @ h  # wrong


def in_a_helper_within_an_expression(x):
    z = np.tanh(affine(x) + 1.0)
    return np.sum(z * z)


MISTAKES = [product, broadcast, residual, linear, reshape, concatenate, stack, einsum, assignment, in_a_loop]
MISTAKES += [past_the_end, in_a_helper, in_a_recursion, of_constants, of_ranks, no_such_axis, through_a_list]
MISTAKES += [in_one_expression, in_a_helper_within_an_expression]
HOLDERS = {in_a_helper: layer, in_a_recursion: descend, in_a_helper_within_an_expression: affine}
KINDS = [
    pytest.param(grad, id="grad"),
    pytest.param(value_and_grad, id="value_and_grad"),
    pytest.param(lambda f: lambda x: hvp(f)(x, x), id="hvp", marks=pytest.mark.thorough),
    pytest.param(lambda f: grad(f, jit=True), id="jit", marks=pytest.mark.thorough),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("f", MISTAKES)
def test_the_note_ends_with_the_offending_statement(f, kind, request):
    if "jit" in request.node.name:
        pytest.importorskip("llvmlite")
    with pytest.raises((ValueError, IndexError)) as plain:
        f(X)
    with pytest.raises(plain.type) as caught:
        kind(f)(X)
    wrong = next(line.strip() for line in inspect.getsourcelines(HOLDERS.get(f, f))[0] if "# wrong" in line)
    assert caught.value.__notes__[-1].splitlines()[-1].strip() == wrong
    assert caught.value.__context__ is None
    emitted = [each for each in traceback.extract_tb(caught.tb) if each.filename.startswith("<generated")]
    assert "Shadows" not in emitted[-1].line
    for frame, line in traceback.walk_tb(caught.tb):  # IPython reads the frame's line if a file is long
        assert frame.f_lineno == line or not frame.f_code.co_filename.startswith("<generated")


def test_a_pullback_gets_the_note_too():
    @adjoint(scaled)
    def rule(d_out, out, x):
        return d_out * Y  # wrong

    with pytest.raises(ValueError, match="broadcast") as caught:
        vjp(lambda x: scaled(x), X)[1](X)
    assert caught.value.__notes__[-1].endswith("# wrong")
