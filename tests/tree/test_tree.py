"""`map`, `leaves` and `ravel` see the trees that gradients mirror, outside and inside a derivative."""

import collections
import dataclasses
import pickle
import types

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import check_grads, grad, hessian, tree

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    w: np.ndarray
    width: int


class Model:
    def __init__(self):
        self.layers = [Layer(np.float32([[1, 2], [3, 4]]).T, 2)]
        self.activation = np.tanh

    def __call__(self, x):
        return self.activation(x @ self.layers[0].w)


def everything():
    return {
        "model": Model(),
        (1, "a"): Pair(0.5, np.array(-1.5)),
        "ordered": collections.OrderedDict(b=np.float32(2), a=None),
        "others": (collections.deque([0.25]), types.SimpleNamespace(name="x", mask=np.array([True])), [], {}),
    }


def outline(node):
    """The classes and keys of a tree, found without the code under test."""
    if isinstance(node, dict):
        return type(node), [(key, outline(child)) for key, child in node.items()]
    if isinstance(node, (list, tuple, collections.deque)):
        return type(node), list(map(outline, node))
    if isinstance(node, (Model, types.SimpleNamespace, Layer)):
        return type(node), outline({"w": node.w, "width": node.width} if isinstance(node, Layer) else vars(node))
    return None


def half_square(params):
    return 0.5 * np.sum(tree.ravel(params)[0] ** 2)


def test_a_mapped_tree_is_built_as_a_gradient_is():
    params = everything()
    gradient = grad(half_square)(params)
    assert outline(tree.map(lambda leaf: 0, params)) == outline(gradient) == outline(params)
    assert tree.ravel(gradient)[0].tolist() == tree.ravel(params)[0].tolist() == [1, 3, 2, 4, 0.5, -1.5, 2, 0.25]
    assert (len(tree.leaves(params)), len(tree.leaves(gradient))) == (9, 5)


def test_a_leaf_without_a_gradient_is_kept():
    params = everything()
    moved = tree.map(lambda p, d: p - 0.5 * d, params, grad(half_square)(params))
    assert (moved["model"].layers[0].width, moved["model"].activation, moved[1, "a"].left) == (2, np.tanh, 0.25)
    assert tree.map(max, [None, 1, [2], 3], [5, None, None, 4]) == [None, 1, [2], 4]


def test_dicts_are_matched_by_key():
    assert tree.map(lambda a, b, c: a - b * c, {"x": 1, "y": 2}, {"y": 20, "x": 10}, {"x": 1, "y": 1}) == {
        "x": -9,
        "y": -18,
    }


@pytest.mark.parametrize(
    "other, message",
    [
        ({"a": [1]}, r"rest\[0\]\['a'\] has the entries \[0\], but should have \[0, 1\]"),
        ({"b": [1, 2]}, r"rest\[0\] has the entries \['b'\], but should have \['a'\]"),
        ({"a": np.ones(2)}, r"rest\[0\]\['a'\] is a ndarray, but should be a list"),
        ({"a": [1, [2]]}, r"rest\[0\]\['a'\]\[1\] is a list, but should be a leaf"),
    ],
)
def test_a_mismatch_names_its_place(other, message):
    with pytest.raises(ValueError, match=message):
        tree.map(max, {"a": [1, 2]}, other)


class Settings(dict):
    pass


@pytest.mark.parametrize("function", [tree.leaves, tree.ravel, lambda given: tree.map(abs, given)])
def test_what_is_not_a_tree_is_an_error(function):
    model = Model()
    model.layers.append(model)
    with pytest.raises(ValueError, match=r"holds itself, at \.layers\[1\]"):
        function(model)
    settings = Settings(w=1.0)
    assert grad(half_square)([settings, settings]) == [{"w": 1}] * 2
    settings.name = "would be lost"
    with pytest.raises(TypeError, match="a Settings that has attributes beside its items"):
        function(settings)


def test_unravel_restores_kinds_and_shares_no_memory():
    params = everything()
    vector, unravel = tree.ravel(params)
    again = pickle.loads(pickle.dumps(unravel))(vector)
    vector[:] = 0
    assert outline(again) == outline(params)
    assert tree.map(type, again)[1, "a"] == (float, np.ndarray)
    tree.map(lambda a, b: assert_array_equal(a, b, strict=True), again, params)
    with pytest.raises(ValueError, match=r"shape \(7,\), but the tree needs \(8,\)"):
        unravel(vector[1:])


def test_ravel_of_unusual_trees():
    assert tree.ravel([np.float32(1), np.ones(2, np.float32)])[0].dtype == np.float32
    assert tree.ravel({"a": None})[0].shape == (0,)
    assert tree.ravel([1, 2])[1]([0.5, 1.5]) == [0.5, 1.5]
    vector, unravel = tree.ravel([1.0, 2j])
    assert unravel(2 * vector) == [2.0, 4j]


def mixed(params):
    vector, unravel = tree.ravel(tree.map(lambda a, b: np.sin(a) * b, params, params))
    back = unravel(vector * vector[::-1])
    return sum(np.sum(leaf**2) for leaf in tree.leaves(back))


PARAMS = {"layers": [Pair(np.array([[0.3, -0.7]]), 0.4)], "spare": None, "scale": np.array([1.2, 0.1])}


def test_inside_a_derivative():
    check_grads(mixed, (PARAMS,), order=2)


def test_unravel_from_outside_a_derivative():
    vector, unravel = tree.ravel(PARAMS)
    assert_allclose(hessian(lambda v: half_square(unravel(v)))(vector), np.eye(5))


def grown(x, depth):
    return x if depth == 0 else {"inner": grown(x * x, depth - 1), "none": None}


def test_a_structure_that_only_run_time_knows():
    def f(x, scale):
        made = tree.map(lambda leaf: leaf * scale, grown(x, int(x[0])))
        return np.sum(tree.ravel(made)[0]) + np.sum(tree.leaves(made)[0])

    x = np.array([1.5, 2.0])
    d_x, d_scale = grad(f, (0, 1))(x, 3.0)
    assert_allclose(d_x, 12 * x)
    assert_allclose(d_scale, 2 * np.sum(x * x))


def test_on_the_device(tests_of_results):
    params = tree.map(cupy.asarray, PARAMS)
    cupy._standin.counters.reset()
    vector, unravel = tree.ravel(params)
    again, gradient = unravel(vector), grad(mixed)(params)
    assert cupy._standin.counters.syncs == len(tests_of_results)
    tree.map(lambda found, expected: assert_allclose(found.get(), expected), again, PARAMS)
    tree.map(lambda found, expected: assert_allclose(found.get(), expected), gradient, grad(mixed)(PARAMS))
    vector, unravel = tree.ravel([0.5, np.ones(1), cupy.ones(1)])
    assert list(map(type, [vector, *unravel(vector)])) == [cupy.ndarray, float, np.ndarray, cupy.ndarray]
    assert type(unravel(vector.get())[2]) is cupy.ndarray
