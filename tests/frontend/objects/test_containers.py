"""Lists and dicts whose size only run time knows keep the types of what they hold."""

import functools
import operator
import statistics
from collections import defaultdict, namedtuple

import cupy
import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import grad, source

X = np.array([0.9, -1.3, 0.7, 0.4])
Step = namedtuple("Step", "name value state")


def list_of_tuples(x):
    pairs = list(zip(x, np.outer(x, x), strict=True))
    return sum(a * np.sin(row).sum() for a, row in reversed(pairs))


def list_of_records(x):
    steps = [Step("first", x[0], (0, x))]
    for k, value in enumerate(x):
        steps.append(Step("later", value * steps[-1].value, (k, x * value)))
    return sum(step.value * step.state[1][step.state[0]] for step in steps if step.name != "first")


def dict_with_computed_keys(x):
    table = defaultdict(float)
    for i in range(len(x)):
        for j in range(len(x)):
            table[i % 2, j % 3] += x[i] * np.sin(x[j])
    table[5, 5] = x[0] ** 2
    return sum((i + 2 * j) * value**2 for (i, j), value in table.items())


def dict_from_keys(x):
    levels = dict.fromkeys("ab", x[0])
    levels["b"] *= x[1]
    return levels["a"] * levels["b"]


def flat_as_an_array(x):
    grid = np.zeros((2, 3))
    grid.flat = x
    return np.dot(grid.T.flat, np.sin(grid.flat))


class Dual:
    def __init__(self, value):
        self.value = value

    def __mul__(self, other):
        return Dual(np.sin(self.value) * other.value)

    def __array__(self, dtype=None, copy=None):
        return self.value


def reduced_objects(x):
    return np.asarray(functools.reduce(operator.mul, (Dual(x * value) for value in x))).sum()


def sets_of_indices(x):
    pairs, seen = {(i, j % 3) for i in range(len(x)) for j in range(i)}, set()
    for i, j in sorted(pairs):
        if j not in seen:
            seen.add(i)
    return sum(x[i] * np.sin(x[j]) for i, j in pairs) * sum(x[k] for k in seen)


def root(value):
    if value < 0:
        return None
    return np.sqrt(value)


def numbers_or_none(x):
    return sum([found * value for value in x if (found := root(value)) is not None])


def summary(x):
    return statistics.fmean(x, [1, 2, 3, 4]) * statistics.stdev(v**2 for v in x) * statistics.median(x)


@pytest.mark.parametrize(
    "f",
    [
        list_of_tuples,
        list_of_records,
        dict_with_computed_keys,
        dict_from_keys,
        flat_as_an_array,
        reduced_objects,
        sets_of_indices,
        numbers_or_none,
        summary,
    ],
)
def test_nothing_is_left_to_run_time(f):
    assert_gradient(f, X)
    assert "runtime.forward" not in source(grad(f), X)


def test_mixed_values_keep_their_classes():
    def f(x):
        table = {}
        for k in range(len(x)):
            table[k], table[k + 10] = k, x[k]
        return sum(value**2 for value in table.values() if not isinstance(value, int))

    assert_gradient(f, X, order=1)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_dict_that_grows_while_it_is_iterated(is_known):
    def f(x):
        table = {0: x[0]} if is_known else dict(enumerate(x))
        for key, value in table.items():
            table[key + 10] = value
        return table[10]

    with pytest.raises(RuntimeError, match="changed size during iteration"):
        grad(f)(X)


def test_a_missing_key_raises_key_error():
    def f(x):
        table = {k: x[k] for k in range(len(x)) if x[k] > 5}
        try:
            return table[len(x)]
        except KeyError:
            return x[0] ** 2

    assert_gradient(f, X, order=1)


def test_an_array_of_objects_does_not_stand_for_one_of_numbers():
    def g(x):
        return [x, None][int(x[0] > 5)][0]

    grad(lambda x, table: table[0] * x[0])(X, np.array([1.0, None]))
    assert_gradient(g, X, order=1)


def test_draws_on_the_device_are_typed():
    def f(x, rng):
        return np.sum(x * rng.random(x.shape) * rng.standard_normal(len(x)))

    twin, derivative = cupy.random.default_rng(0), grad(f)
    wanted = twin.random(4) * twin.standard_normal(4)
    assert cupy.allclose(derivative(cupy.asarray(X), cupy.random.default_rng(0)), wanted)
    assert "runtime.forward" not in source(derivative)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_mean_over_no_rows():
    derivative = grad(lambda w, rows: np.mean(rows @ w))
    assert derivative(np.ones(2), np.ones((3, 2))).tolist() == [1.0, 1.0]
    assert derivative(np.ones(2), np.ones((0, 2))).tolist() == [0.0, 0.0]
