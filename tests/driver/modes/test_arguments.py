"""A gradient mirrors its argument, and shares memory with nothing."""

import collections
import dataclasses
import itertools
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tangent_diff import DifferentiationError, grad, value_and_grad

Pair = collections.namedtuple("Pair", "weight bias")
WEIGHTS = np.array([1.0, 2.0, 3.0])


@dataclasses.dataclass(frozen=True)
class Frozen:
    weight: np.ndarray
    bias: float


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: np.ndarray
    bias: float


class Plain:
    def __init__(self, weight, bias):
        self.weight, self.bias = weight, bias


def squares(x):
    return np.sum(x * x)


def test_nested_containers():
    def f(tree):
        return squares(tree["layers"][0][0]) + tree["layers"][1] * tree["scale"]

    gradient = grad(f)({"scale": 2.0, "layers": [(np.array([1.0, 3.0]),), 5.0]})
    assert list(gradient) == ["scale", "layers"]
    assert (type(gradient["layers"]), type(gradient["layers"][0])) == (list, tuple)
    assert (gradient["scale"], gradient["layers"][0][0].tolist(), gradient["layers"][1]) == (5.0, [2.0, 6.0], 2.0)


@pytest.mark.parametrize("cls", [Pair, Frozen, Slotted, Plain, types.SimpleNamespace])
def test_records(cls):
    gradient = grad(lambda p: squares(p.weight) * p.bias)(cls(weight=np.array([1.0, 2.0]), bias=3.0))
    assert (type(gradient), gradient.weight.tolist(), gradient.bias) == (cls, [6.0, 12.0], 5.0)


def test_an_ordered_dict_stays_one():
    gradient = grad(lambda p: p["b"] * p["a"])(collections.OrderedDict(b=2.0, a=3.0))
    assert (type(gradient), list(gradient.items())) == (collections.OrderedDict, [("b", 3.0), ("a", 2.0)])


def test_a_long_list():
    values = [float(k) for k in range(500)]
    assert grad(lambda xs: sum(x * x for x in xs))(values) == [2 * x for x in values]


def test_leaves_that_are_not_floats_get_none():
    tree = {"w": 2.0, "count": 3, "on": True, "name": "a", "nothing": None, "index": np.arange(2), "act": np.tanh}
    assert grad(lambda p: p["w"] * p["count"])(tree) == dict.fromkeys(tree) | {"w": 3.0}


def test_unused_leaves_get_zeros():
    _, matrix, scalar = grad(lambda p: p[0] ** 2)([1.0, np.ones((2, 3), np.float32), 4.0])
    assert_array_equal(matrix, np.zeros((2, 3), np.float32), strict=True)
    assert scalar == 0.0


def test_a_constant_function_has_a_zero_gradient():
    value, gradient = value_and_grad(lambda x: 3)(np.ones(2))
    assert (value, gradient.tolist()) == (3, [0.0, 0.0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.longdouble])
@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 1), (2, 3)])
def test_shape_and_dtype_are_the_arguments(shape, dtype):
    x = np.full(shape, 1.5, dtype)
    gradient = grad(lambda x: squares(x * np.float64(2)))(x)
    assert isinstance(gradient, np.ndarray)
    assert_array_equal(gradient, np.full(shape, 12, dtype), strict=True)


def test_scalars_keep_their_precision():
    assert isinstance(grad(squares)(1.5), float)
    assert type(grad(lambda x: np.sum(x * WEIGHTS))(np.float32(1.5))) is np.float32
    assert isinstance(grad(lambda x: np.sum(x * WEIGHTS.astype(np.float32)))(1.5), float)


def test_arguments_without_a_float_are_differentiated_as_float64():
    assert repr(float(grad(lambda x: 1 / x)(2))) == "-0.25"
    assert isinstance(grad(lambda x: x * x)(3), float)
    assert grad(lambda xs: xs[0] / xs[1])([1, 2]) == [0.5, -0.25]
    assert_array_equal(grad(lambda x: squares(x / 2))(np.arange(3)), np.array([0.0, 0.5, 1.0]), strict=True)


def test_an_integer_that_is_not_differentiated_stays_one():
    assert grad(lambda x, k: x[k] ** k)(np.array([1.0, 2.0, 3.0]), 2).tolist() == [0.0, 0.0, 6.0]


@pytest.mark.parametrize(
    "f",
    [
        pytest.param(lambda x, y: np.sum(x + y), id="one cotangent for both"),
        pytest.param(lambda x, y: np.sum(np.sin(x + y)), id="one computed cotangent for both"),
        pytest.param(lambda x, y: x @ y, id="each is the other"),
        pytest.param(lambda x, y: np.sum(x * WEIGHTS), id="a global"),
        pytest.param(lambda x, y: np.sum(np.sin(np.concatenate([x, y]))), id="parts of one buffer"),
        pytest.param(lambda x, y: 1.0, id="zeros"),
    ],
)
def test_gradients_are_fresh_and_writable(f):
    x, y, derivative = np.ones(3), np.ones(3), grad(f, (0, 1))
    gradients = [*derivative(x, y), *derivative(x, y)]
    for first, second in itertools.combinations([*gradients, x, y, WEIGHTS], 2):
        assert not np.shares_memory(first, second)
    for gradient in gradients:
        gradient[:] = [1.0, 2.0, 3.0]
        assert gradient.tolist() == [1.0, 2.0, 3.0]


def test_a_gradient_is_apart_from_the_aux():
    def f(x):
        y = np.exp(x)
        return np.sum(y), y

    assert not np.shares_memory(*grad(f, has_aux=True)(np.ones(3)))


def test_one_array_passed_twice_gets_a_gradient_for_each_place():
    x = np.array([1.0, 2.0])
    first, second = grad(lambda a, b: np.sum(a * b * b), (0, 1))(x, x)
    assert (first.tolist(), second.tolist()) == ([1.0, 4.0], [2.0, 8.0])


def test_an_argument_is_not_confused_with_a_global_that_holds_it():
    assert_array_equal(grad(lambda x: x @ WEIGHTS)(WEIGHTS), WEIGHTS)


def test_read_only_and_strided_arguments():
    assert grad(squares)(np.broadcast_to(np.array([1.0, 2.0]), (2, 2))).tolist() == [[2.0, 4.0]] * 2
    assert grad(squares)(np.arange(6.0)[::-2]).tolist() == [10.0, 6.0, 2.0]


def test_arguments_end_as_one_call_leaves_them():
    def f(state, log):
        state["x"] *= 2
        state["steps"] += 1
        log.append("step")
        return squares(state["x"])

    x, log = np.array([1.0, 2.0]), []
    state = {"x": x, "steps": 0}
    assert grad(f)(state, log)["x"].tolist() == [8.0, 16.0]
    assert state["x"] is x
    assert (x.tolist(), state["steps"], log) == ([2.0, 4.0], 1, ["step"])


def test_a_written_argument_that_overlaps_another_is_refused():
    def f(a, b):
        a[1] = a[0] ** 2
        return np.sum(a * b)

    x = np.ones(4)
    with pytest.raises(DifferentiationError, match="overlap|share"):
        grad(f)(x[:3], x[1:])


def test_a_list_that_holds_itself():
    items = [3.0]
    items.append(items)
    gradient = grad(lambda xs: xs[0] * xs[1][1][0])(items)
    assert gradient[0] == 6.0
    assert gradient[1] is gradient


def test_a_dict_that_holds_itself():
    tree = {"w": 3.0}
    tree["self"] = tree
    gradient = grad(lambda p: p["w"] * p["self"]["w"])(tree)
    assert gradient["w"] == 6.0
    assert gradient["self"] is gradient
    assert grad(lambda x, p: x * p["self"]["self"]["w"])(1.0, tree) == 3.0


def test_objects_that_point_at_each_other():
    parent = Plain(2.0, None)
    parent.bias = Plain(5.0, parent)
    gradient = grad(lambda p: p.bias.weight * p.bias.bias.weight)(parent)
    assert (gradient.weight, gradient.bias.weight) == (5.0, 2.0)
    assert gradient.bias.bias is gradient


def test_a_list_that_the_function_puts_into_itself():
    def f(x):
        items = [x]
        items.append(items)
        return items[1][1][0] * x

    assert grad(grad(f))(3.0) == 2.0
