"""Arrays as objects: their attributes, their raw memory, and arrays that hold others."""

import copy

import numpy as np
import pytest
from differences import assert_gradient
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, checkpoint, grad, jvp, source

X = np.array([0.3, 0.5, 0.2, 0.9])


def labels_if_possible(x):
    y, total = np.cos(x), np.sum(x)
    for each in (y, total, 2.0):
        try:
            each.name = "cosine"
        except AttributeError:
            total = total * x[0]
    return total * np.sum(y)


def writes_into_a_scalar_where(x):
    hue = np.where(x[0] > 0.1, x[0] - x[1], x[2])
    hue[hue < 0] += x[3]
    return hue**2


def toeplitz_by_strides(x):
    y = np.sin(x)
    return np.sum(as_strided(y[1:], (2, 3), (-y.itemsize, y.itemsize)) ** 3)


def rotates_pairs(x):
    y = x * 1.0
    pairs = y.view(complex)
    pairs *= np.exp(1j * x[:2])
    return np.sum(y * x)


def views_in_a_checkpoint(x):
    y = x * 2.0
    pairs = checkpoint(lambda z: z.view(complex))(y)
    y[0] = x[3] ** 2
    return np.sum(abs(pairs))


def sets_a_shape(x):
    y = alias = x * x
    y.shape = 2, 2
    return np.linalg.det(alias)


def copies_a_table(x):
    table = np.empty((1, 1), dtype=object)
    table[0, 0] = np.array(x)
    copied = copy.deepcopy(table)
    copied[0, 0][1] *= x[2]
    return np.polyval(copied[0, 0], 0.7) * table[0, 0][1]


def real_arguments_on_a_branch_cut(x):
    return np.sum(np.emath.arcsin(4 * x).imag + 2 * np.emath.arccos(-4 * x).imag)


class Universe:
    pass


def stores_in_the_instance_dict(x):
    universe = Universe()
    if x[0] > 1:
        universe.is_fast = True
    attributes = universe.__dict__
    attributes["rate"] = x[0]
    universe.age = universe.rate * x[1]
    vars(universe).update(rate=x[2])
    return attributes["age"] ** 2 * universe.rate * len(attributes)


@pytest.mark.parametrize(
    "loss",
    [
        labels_if_possible,
        writes_into_a_scalar_where,
        toeplitz_by_strides,
        rotates_pairs,
        views_in_a_checkpoint,
        sets_a_shape,
        pytest.param(copies_a_table, marks=pytest.mark.thorough),
        real_arguments_on_a_branch_cut,
        stores_in_the_instance_dict,
    ],
)
def test_every_mode(loss):
    assert_gradient(loss, X)
    assert_allclose(jvp(loss, (X,), (X,))[1], grad(loss)(X) @ X)


def test_a_scalar_where_that_is_only_read_stays_a_scalar():
    assert "np.array" not in source(grad(lambda x: np.where(x[0] > 0, x[1], x[2]) ** 2), X)


def reshapes_its_argument(x):
    x.shape = 2, 2
    return np.trace(x)


def reshapes_one_of_two(x):
    y = x * 2
    chosen = y if x[0] > 0 else x * 3
    y.shape = 2, 2
    return np.sum(chosen[0])


def flatten_in_place(y):
    y.shape = -1


def reshapes_what_the_caller_holds(x):
    y = np.outer(x, x)
    return np.sum((y, flatten_in_place(y))[0][0])


@pytest.mark.parametrize("loss", [reshapes_its_argument, reshapes_one_of_two, reshapes_what_the_caller_holds])
def test_a_shape_is_not_assigned_behind_another_name(loss):
    with pytest.raises(DifferentiationError, match="reshape"):
        grad(loss)(X.copy())


def test_a_shape_that_needs_a_copy_raises_as_in_numpy():
    def loss(x):
        y = np.outer(x, x).T
        y.shape = -1
        return y[1]

    with pytest.raises(AttributeError, match="in-place"):
        grad(loss)(X)


@pytest.mark.parametrize("is_written", [False, True])
def test_strides_may_not_leave_an_argument(is_written):
    def loss(x):
        if is_written:
            x *= 2
        return np.sum(as_strided(x, (3,), x.strides) ** 2)

    with pytest.raises(DifferentiationError, match="no element of its array"):
        grad(loss)(X.copy()[:2])


def test_the_bits_of_a_float_are_refused():
    with pytest.raises(DifferentiationError, match="view"):
        grad(lambda x: np.sum(x.view(np.int64).view(float)))(X)


def scalar_through_a_row(x):
    table = np.zeros((2, 2), object)
    table[1][0] = x[0]
    return table[1, 0] * 2.0


def spread_over_a_row(x):
    table = np.zeros((2, 4), object)
    table[1] = x
    return table[1, 0] * 2.0


def scaled_in_place(x):
    table = np.empty(1, object)
    table[0] = X
    table *= x[0]
    return np.sum(table[0])


@pytest.mark.parametrize("loss", [scalar_through_a_row, spread_over_a_row, scaled_in_place])
def test_what_an_array_of_objects_would_lose_is_refused(loss):
    with pytest.raises(DifferentiationError):
        grad(loss)(X)


class Frame:
    """Is no array, but passes for one."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return np.array(self.array, dtype, copy=np._CopyMode.IF_NEEDED)

    def sum(self, axis=None, out=None):
        return 2 * self.array[0, 0]


def passes_for_an_array(x):
    frame, y = Frame(x.reshape(2, 2)), np.zeros((2, 2))
    y[:] = frame
    y *= frame
    return np.linalg.det(frame) + np.sum((x[:2] @ frame).__rsub__(x[2:].dot(frame)) * np.sin(frame) * y)


class Signal(np.ndarray):
    def __new__(cls, values, labels):
        made = np.asarray(values).view(cls)
        made.labels = labels
        return made

    def __getitem__(self, key):
        return super().__getitem__(self.labels.index(key) if isinstance(key, str) else key)


def labels_a_view(x):
    y = np.sin(x)
    signal = Signal(y, list("abcd"))
    y[0] = x[1] * x[2]
    return float(np.mean((signal - 1) ** 2))


@pytest.mark.parametrize("loss", [passes_for_an_array, labels_a_view])
def test_other_kinds_of_array(loss):
    assert_gradient(loss, X)


def test_a_method_that_numpy_would_call_is_not_bypassed():
    with pytest.raises(DifferentiationError, match="numpy.sum"):
        grad(lambda x: np.sum(Frame(x.reshape(2, 2))))(X)


class Wary(np.ndarray):
    def __array_function__(self, function, types, args, kwargs):
        raise AssertionError(f"{function.__name__} was called on a subclass")

    def label(self):
        return 2


def test_a_call_without_a_rule_does_not_compute_with_a_subclass():
    assert_allclose(grad(lambda x: np.sum(x) * (x * 1.0).view(Wary).label())(X), 2.0)
