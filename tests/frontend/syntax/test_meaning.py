"""A derivative keeps the meaning that Python gives the function: its classes, its exceptions and its errors."""

import functools
import math
import os
import types
import typing
import warnings

import numpy as np
import pytest

from tangent_diff import DifferentiationError, check_grads, grad, hvp, jvp, source, value_and_grad

X = np.array([0.3, 0.7, 1.2])


def by_decade(x):
    return np.sum(np.array([10**-k for k in range(len(x))]) * x**2)


def by_level(x, level):
    return np.sum(np.full(len(x), 2**-level) * np.sin(x))


def by_shifted_level(x):
    widths = np.array([2 ** (1 - k) for k in range(len(x))])
    widths[0] = x[0]
    return np.sum(widths * x)


def underdamped(x, damping):
    return np.sum(np.abs(1 + (damping**2 - 4.0) ** 0.5 * x))


def with_factorials(x, order):
    return np.sum(x[0] ** np.arange(order) / np.array([math.factorial(k) for k in range(order)], float))


def count_or_fraction(x, mode):
    keep = 0.5 if mode > 0 else 2
    if isinstance(keep, float):
        keep = int(keep * len(x))
    return np.sum(x[:keep] ** 2)


def integers_round_what_is_written(x, mode):
    table = np.full(3, 0.5 if mode > 0 else 2)
    table[0] = 10 * x[1]
    return np.sum(table * x)


def made_a_float_first(x, mode):
    table = np.full(3, float(0.5 if mode > 0 else 2) * 1.0)
    table[0] = 10 * x[1]
    return np.sum(table * x)


def total_of_nothing(x, count):
    total = 0
    for i in range(count):
        total += x[i]
    return np.sum(x**2) * (3.0 if type(total) is int else total)


def copied_by_arithmetic(x):
    shared = [np.shares_memory(copy, x) or copy is x for copy in (x * 1, x + 0.0, -(-x), x**1)]  # noqa: B002
    return np.sum(x**2) * (2 + sum(shared))


@pytest.mark.parametrize(
    ("function", "rest"),
    [
        (by_decade, [()]),
        (by_level, [(3,), (-1,), (0,)]),
        (by_shifted_level, [()]),
        (underdamped, [(1.0,), (3.0,)]),
        (with_factorials, [(25,)]),
        (count_or_fraction, [(0,), (1,)]),
        (integers_round_what_is_written, [(0,), (1,)]),
        (made_a_float_first, [(0,), (1,)]),
        (total_of_nothing, [(2,), (0,)]),
        (copied_by_arithmetic, [()]),
    ],
)
def test_numbers_keep_their_class(function, rest):
    point = X + 0.01
    for args in rest:
        assert value_and_grad(function)(point, *args)[0] == pytest.approx(function(point, *args))
        check_grads(function, (point, *args))


@pytest.mark.parametrize("jit", [False, True])
def test_a_tiny_number_beside_float32(jit):
    def loss(x, steps):
        level = 1e-50
        for i in range(steps):
            level = level + x[i]
        return x[1] * (level > 0)

    assert grad(loss, jit=jit)(X.astype(np.float32), 0).tolist() == [0, 1, 0]


def test_a_gradient_keeps_its_dtype_where_python_gave_the_number():
    def loss(x, count):
        total = 0.5
        for i in range(count):
            total = total + x[i]
        return np.sum(np.exp(total) * x)

    assert grad(loss)(X.astype(np.float32), 0).dtype == np.float32


def test_a_gradient_keeps_its_dtype_beside_numpys_integers_in_a_list():
    def loss(x, count):
        values = [np.uint8(3), np.float32(1.5)]
        for _ in range(count):
            values.append(np.True_)
        return np.sum((values[0] * x) ** 2)

    gradient = grad(loss)(np.ones(2, np.float32), 1)
    assert (gradient.dtype, gradient.tolist()) == (np.float32, [18, 18])


def test_pythons_floats_in_a_list_stay_pythons():
    def loss(x, rate, small):
        values = [rate, 0.5]
        for each in x:
            values.append(each)
        return np.sum(x), (values[1], values[1] * small)

    (_, (half, scaled)), _ = value_and_grad(loss, has_aux=True)(X, np.float64(2), np.ones(2, np.float32))
    assert (type(half), scaled.dtype) == (float, np.float32)


def test_filling_with_a_wide_integer_is_refused():
    d_loss = grad(lambda x, k: np.sum(x * np.full(3, 10**k)))
    assert d_loss(X, 2).tolist() == [100, 100, 100]
    with pytest.raises(DifferentiationError, match="more than 64 bits"):
        d_loss(X, 20)


def test_asking_whether_a_copied_input_shares_memory():
    def power(x, depth):
        return x if depth == 0 else x * power(x, depth - 1)

    d_loss = grad(lambda x, other, depth: np.sum(power(x, depth)) * (1 + np.shares_memory(x, other)))
    assert d_loss(X, X.copy(), 1) == pytest.approx(2 * X)
    assert d_loss(X, X[:], 1) == pytest.approx(4 * X)
    d_loss = grad(lambda x, other, depth: np.sum(power(x, depth)) * (1 + np.shares_memory(x[1:], other)))
    assert d_loss(X, X.copy(), 9) == pytest.approx(10 * X**9)
    with pytest.raises(DifferentiationError, match="share memory"):
        d_loss(X, X[:], 9)


def test_a_python_number_over_an_imaginary_one():
    assert grad(lambda x, n: np.sum(x) * (n / 2j).imag)(X, 1).tolist() == [-0.5] * 3


def test_a_whole_view_is_another_object():
    assert grad(lambda x: np.sum(x) * (2 if x.T is x else 1))(X).tolist() == [1, 1, 1]
    assert grad(lambda x: np.sum(x) * (2 if x[:] is x else 1))(X).tolist() == [1, 1, 1]


def test_filling_with_a_number_whose_class_depends_on_the_path():
    d_loss = grad(lambda x, k: (np.sum(x), np.full(1, 2j if k < 0 else 2)), has_aux=True)
    assert [d_loss(X, k)[1].dtype for k in (1, -1)] == [np.int64, np.complex128]


def test_comparing_with_an_input_that_is_written():
    def echo(value, depth):
        return value if depth == 0 else echo(value, depth - 1)

    def loss(x, depth):
        x *= 0.5
        return np.sum(x) * (1 + (echo(x, depth) is x))

    assert grad(loss)(X.copy(), 2).tolist() == [1, 1, 1]


def test_a_kernel_checks_an_index_whose_elements_are_not_used():
    def loss(x, n):
        total = np.sum(np.sin(x))
        x *= 0.5
        x[np.array([0, n + 1])]
        return total

    assert grad(loss, jit=True)(X.copy(), 1) == pytest.approx(np.cos(X))
    with pytest.raises(IndexError):
        grad(loss, jit=True)(X.copy(), 2)


SHARED = {}


def test_an_entry_that_an_alias_replaces_is_noticed_after_another_has_changed():
    global SHARED  # so that a call at run time could rebind it

    def count(depth):
        return np.sum(SHARED["w"]) if depth == 0 else 1 + count(depth - 1)

    def loss(state, depth):
        steps = count(depth) + 0 * os.getpid()  # a call that is not known to change nothing
        state["calls"] += 1
        SHARED["w"] = 2 * np.ones(3)
        return steps * np.sum(state["w"] ** 2)

    SHARED = dict(w=np.ones(3), calls=0)
    with pytest.raises(DifferentiationError, match="second reference"):
        grad(loss)(SHARED, 9)


def test_a_root_that_only_run_time_finds_complex_is_refused():
    def loss(x):
        return sum(abs((float(each) - 1.0) ** 0.5) for each in x)

    assert grad(loss)(X + 1) == pytest.approx(0.5 / np.sqrt(X))
    with pytest.raises(DifferentiationError, match=r"(?s)negative Python float.*test_meaning.py"):
        grad(loss)(X)


def test_a_root_of_squares_needs_no_check():
    assert "refuse" not in source(grad(lambda a, b: (math.sin(a) ** 2 + b * b) ** 0.5), 1.0, 2.0)


def test_an_empty_history():
    def loss(x, steps):
        table = np.array([x * k for k in range(steps)])
        return np.sum(x**2) if table.ndim == 1 else np.sum(table)

    assert grad(loss)(X, 3).tolist() == [3, 3, 3]
    with pytest.raises(DifferentiationError, match="empty"):
        grad(loss)(X, 0)
    assert grad(lambda x, n: np.sum(np.array([x[k] for k in range(n)])) + x[0])(X, 0).tolist() == [1, 0, 0]


@typing.runtime_checkable
class Shaped(typing.Protocol):
    shape: tuple


QUESTIONS = [
    lambda value: hasattr(value, "__call__"),  # noqa: B004
    lambda value: hasattr(value, "__name__"),
    lambda value: hasattr(value, "__dict__"),
    lambda value: hasattr(value, "mro"),
    lambda value: getattr(value, "__qualname__", None) is None,
    lambda value: callable(value),
    lambda value: isinstance(value, Shaped),
    lambda value: isinstance(value, (functools.partial, types.GeneratorType, zip)),
]
SUBJECTS = [
    lambda x: x,
    lambda x: float(x[0]),
    lambda x: [x],
    lambda x: (x, 1),
    lambda x: {"x": x},
    lambda x: functools.partial(np.add, 1.0),
    lambda x: zip(x, x, strict=False),
]


@pytest.mark.parametrize("subject", SUBJECTS)
def test_reflection_answers_as_python_does(subject):
    def loss(x):
        return np.sum(x), [question(subject(x)) for question in QUESTIONS]

    assert grad(loss, has_aux=True)(X)[1] == loss(X)[1]


# Exceptions


def unused_factor(x, bad):
    _ = np.linalg.cholesky(np.eye(2) * (1 - 2 * bad))
    return np.sum(x**2)


def constant_term(x, bad):
    return np.sum(x**2) + np.sum(np.linalg.inv(np.eye(2) * (1 - bad)))


def last_logarithm(x, bad):
    return math.log(x[0] - bad)


def unused_quotient(x, bad):
    _ = 1.0 / (1 - bad)
    return np.sum(x)


def unused_byte(x, bad):
    _ = np.uint8(3) + 1000 * bad
    return np.sum(x)


def unused_element(x, bad):
    _ = x[2 + bad]
    return np.sum(x)


def unused_sum_in_a_loop(x, bad):
    for _ in range(2):
        _ = x[x > 0] + x[bad:]
    return np.sum(x)


def unset_by_any_branch(x, bad):
    if bad == 0:
        scale = 3.0
    elif bad == 2:
        scale = 3.0
    return np.sum(scale * x)


def unset_by_an_empty_loop(x, bad):
    for _ in range(1 - bad):
        scale = 3.0
    return np.sum(scale * x)


def unset_in_a_closure(x, bad):
    if x[0] > bad:
        scale = 3.0
    return np.sum((lambda: scale)() * x)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (unused_factor, np.linalg.LinAlgError),
        (constant_term, np.linalg.LinAlgError),
        (last_logarithm, ValueError),
        (unused_quotient, ZeroDivisionError),
        (unused_byte, OverflowError),
        (unused_element, IndexError),
        (unused_sum_in_a_loop, ValueError),
        (unset_by_any_branch, UnboundLocalError),
        (unset_by_an_empty_loop, UnboundLocalError),
        (unset_in_a_closure, NameError),
    ],
)
@pytest.mark.parametrize(
    "mode",
    [
        lambda f, bad: grad(f)(X, bad),
        lambda f, bad: hvp(f)(X, X, bad),
        lambda f, bad: jvp(f, (X, bad), (X, None)),
        pytest.param(lambda f, bad: grad(f, jit=True)(X, bad), marks=pytest.mark.thorough),
    ],
)
def test_what_the_function_raises_is_raised(function, error, mode):
    mode(function, 0)
    with pytest.raises(error) as caught:
        mode(function, 1)
    assert type(caught.value) is error


def test_an_exception_comes_before_the_side_effects_that_follow_it():
    def loss(x, k, log):
        picked = x[k]
        log.append("after")
        return picked

    with pytest.raises(IndexError):
        grad(loss)(X, 5, log := [])
    assert log == []


def test_numpy_divides_by_a_python_zero():
    with np.errstate(all="ignore"):
        assert grad(lambda x, n: np.sum(x / n))(X, 0).tolist() == [np.inf] * 3


def diverging(x):
    state = x[0]
    for _ in range(100):
        state = state * state + x[1]
    return np.minimum(state, 5.0)


@pytest.mark.parametrize("jit", [False, True])
def test_the_callers_errstate_holds_whatever_came_before(jit):
    derivative = grad(diverging, jit=jit)
    for _ in range(2):
        with np.errstate(all="ignore"):
            derivative(X)
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            derivative(X)
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="overflow"):
            derivative(X)


def test_work_that_only_the_value_needs_raises_too():
    def own_errstate(x):
        with np.errstate(invalid="raise"):
            return np.sum(np.log(x))

    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        grad(lambda x: np.sum(np.log(x)))(-X)
    with pytest.raises(FloatingPointError):
        grad(own_errstate)(-X)


def test_the_backward_pass_does_not_trip_the_callers_errstate():
    def safe_root(x):
        return np.sum(np.where(x > 0, np.sqrt(np.maximum(x, 0)), 0))

    x = np.array([-1.0, 0.0, 4.0])
    with np.errstate(all="raise"):
        assert grad(safe_root)(x).tolist() == [0, 0, 0.25]
        assert jvp(safe_root, (x,), (np.ones(3),))[1] == 0.25
        assert hvp(safe_root)(x, np.ones(3)).tolist() == [0, 0, -1 / 32]
