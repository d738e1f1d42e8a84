"""The text that `source` returns is a module: it runs under `exec`, and can be differentiated in turn."""

import re
import traceback

import numpy as np
import pytest
import showcase
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import grad, source

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")

OFFSETS = np.array([0.1, 0.2, 0.3])


def executed(derivative, *args, **known):
    """The function that the source defines, given only the names that its header lists."""
    text = source(derivative, *args)
    header = " ".join(line for line in text.partition("\n\n")[0].splitlines() if line.startswith("#"))
    scope = {name: known[name] for name in re.findall(r"(\w+): ", header.partition("# Reads")[2])}
    exec(text, scope)
    return scope[derivative.__name__]


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@pytest.mark.parametrize("function", showcase.FUNCTIONS)
def test_the_derivative_is_right(function):
    assert_gradient(function, *showcase.arguments(function), argnums=(0, 1))


@pytest.mark.parametrize("function", showcase.FUNCTIONS)
def test_the_text_gives_the_same_numbers(function):
    derivative = grad(function, (0, 1))
    got = executed(derivative, *showcase.arguments(function))(*showcase.arguments(function))
    for mine, theirs in zip(got, derivative(*showcase.arguments(function)), strict=True):
        assert_array_equal(mine, theirs)


@pytest.mark.parametrize("function", showcase.FUNCTIONS)
def test_the_text_can_be_differentiated(function):
    d_function = executed(grad(function, (0, 1)), *showcase.arguments(function))

    def size_of_gradient(*args):
        first, second = d_function(*args)
        return np.sum(first**2) + np.sum(second**2)

    assert_gradient(size_of_gradient, *showcase.arguments(function), argnums=(0, 1), order=1)


def test_the_text_of_a_second_derivative_runs():
    second = grad(grad(lambda x: x**2 * np.sin(x)))
    assert_allclose(executed(second, 0.5)(0.7), (2 - 0.7**2) * np.sin(0.7) + 4 * 0.7 * np.cos(0.7))


def test_the_header_lists_the_signature_the_globals_and_the_captures():
    scale = 2.0

    def f(x):
        return np.sum((scale * x + OFFSETS) ** 2)

    x = np.ones(3)
    text = source(grad(f), x)
    assert text.startswith("# d_f(x: float64[:])\n")
    assert "OFFSETS: float64[:] (global)" in text
    assert "scale: float (capture)" in text
    assert_allclose(executed(grad(f), x, OFFSETS=-OFFSETS, scale=3.0)(x), 6 * (3 * x - OFFSETS))


def test_the_text_of_a_recursive_function_runs_and_can_be_differentiated():
    d_power = executed(grad(power), 1.5, 4, power=power)
    assert_allclose(d_power(1.5, 4), 4 * 1.5**3)
    assert_allclose(grad(d_power)(1.5, 4), 12 * 1.5**2)


def test_the_text_is_the_code_that_runs():
    def f(x, k):
        return x[k] ** 2

    derivative = grad(f)
    with pytest.raises(IndexError) as caught:
        derivative(np.ones(3), 5)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert frame.name == "d_f"
    assert source(derivative).splitlines()[frame.lineno - 1].strip() == frame.line


def test_the_users_names_may_collide_with_generated_ones():
    def f(d_x, x, tape):
        z = d_x * x
        for runtime in range(3):
            z = np.sin(z * tape + runtime)
        d_z = d_f = z * x
        return np.sum(d_z * d_f)

    assert_gradient(f, np.array([0.3, 0.6]), np.array([1.1, -0.4]), 0.7, argnums=(0, 1, 2))
