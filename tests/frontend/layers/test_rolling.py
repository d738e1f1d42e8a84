"""A loop over layers or heads that are alike stays a loop, and gives what the unrolled code gives."""

import copy
import re
import warnings

import numpy as np
import pytest
from differences import float_leaves
from layered import CASES, GPT, Attention, Dense, MultiHead, Net, Sliced, X, all_layers, dense, normal, pairs
from numpy.testing import assert_allclose

from tangent_diff import grad, source, tree, value_and_grad
from tangent_diff.driver.cache import forget_all
from tangent_diff.transforms.pipeline import settings

# These use single layers, change the list or its arrays, or leave the loop early.
UNROLLED = """activations breaks leaves unused neighbours stacked_rnn writes_weights with_acts grows
    is_last decayed missing helper_twice rk4 two_results gradient_penalty input_gradient joined_in_a_loop
    joined_in_a_branch stores_on_heads changed_settings""".split()


def calls(function, arguments, jit=False):
    """(the results of two calls, the arguments after them, the source)"""
    forget_all()
    derivative, arguments = value_and_grad(function, jit=jit), copy.deepcopy(arguments)
    return [derivative(*arguments), derivative(*arguments)], arguments, source(derivative)


def unrolled(function, arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "keeps_shape", False)
        found = calls(function, arguments)
    forget_all()
    return found


def assert_same(found, expected):
    tree.map(lambda first, second: None, found, expected)  # raises unless they are built alike
    found, expected = float_leaves(found), float_leaves(expected)
    assert found.keys() == expected.keys()
    for path, leaf in expected.items():
        assert (np.shape(found[path]), np.asarray(found[path]).dtype) == (np.shape(leaf), np.asarray(leaf).dtype)
        assert_allclose(found[path], leaf, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("magnify", "jit"),
    [(1, False), *(pytest.param(10_000, jit, marks=pytest.mark.thorough) for jit in (False, True))],
)
@pytest.mark.parametrize("name", CASES)
def test_results_and_effects_are_those_of_the_unrolled_code(name, magnify, jit, monkeypatch):
    function, make = CASES[name]
    *expected, flat = unrolled(function, arguments := make())
    monkeypatch.setattr(settings, "magnify", magnify)
    *found, text = calls(function, arguments, jit)
    assert_same(found, expected)
    if magnify == 1:
        assert bool(re.search(r"\[::-1\]|d_p\.append", text)) == (name not in UNROLLED)
    gradients = [leaf for leaf in float_leaves(found[0]).values() if isinstance(leaf, np.ndarray)]
    others = [leaf for leaf in float_leaves(found[1]).values() if isinstance(leaf, np.ndarray)]
    for k, gradient in enumerate(gradients):
        assert gradient.flags.writeable and not any(np.shares_memory(gradient, each) for each in gradients[:k] + others)


@pytest.mark.parametrize("attention", [Attention, MultiHead, Sliced])
def test_the_source_of_a_model_of_classes_is_the_same_at_any_depth(attention):
    shallow, deep = (source(grad(GPT.loss), GPT(attention, depth), X) for depth in (6, 60))
    assert shallow == deep and "for block in self.blocks:" in deep


def widened(layers):
    return pairs(4, 9, 5, 3, 2)


def with_a_narrow_layer(layers):
    return pairs(4, 6, 1, 3, 2)


def with_a_float32_layer(layers):
    return [*layers[:2], tuple(each.astype(np.float32) for each in layers[2]), layers[3]]


def with_a_scalar_bias(layers):
    return [layers[0], (layers[1][0], 0.5), *layers[2:]]


def with_a_list(layers):
    return [*layers[:3], list(layers[3])]


def with_a_broadcast_bias(layers):
    return [*layers[:2], (layers[2][0], normal(1)), layers[3]]


@pytest.mark.parametrize(
    "change",
    [widened, with_a_narrow_layer, with_a_float32_layer, with_a_scalar_bias, with_a_list, with_a_broadcast_bias],
)
def test_a_later_call_may_have_other_layers(change):
    layers = pairs(4, 6, 7, 3, 2)
    expected = unrolled(all_layers, (changed := change(layers), X))[0][0]
    derivative = value_and_grad(all_layers)
    derivative(layers, X)
    assert_same(derivative(changed, X), expected)


def other_activation(net):
    net.layers[1].act = "tanh"


def one_layer_twice(net):
    net.layers = (net.layers[0], net.layers[0], *net.layers[2:])


def other_class(net):
    class Doubled(Dense):
        def forward(self, x):
            return 2 * Dense.forward(self, x)

    net.layers[1].__class__ = Doubled


def method_of_its_own(net):
    net.layers[2].forward = np.sin


@pytest.mark.parametrize("change", [other_activation, one_layer_twice, other_class, method_of_its_own])
def test_a_change_to_one_layer_is_seen(change):
    net, derivative = Net(*(Dense(4, 4) for _ in range(4))), value_and_grad(Net.loss)
    changed = copy.deepcopy(net)
    change(changed)
    expected = unrolled(Net.loss, (changed, X))[0][0]
    derivative(net, X)
    assert_same(derivative(changed, X), expected)


def test_the_gradients_of_two_loops_are_added_in_the_form_of_the_layers():
    def loss(layers, x):
        for layer in layers:
            x = np.sin(x * layer.w) * layer.scale
        for layer in layers:
            x = x * layer.scale + layer.w
        return np.sum(x**2)

    class Layer:
        def __init__(self):
            self.w, self.scale, self.dtype = normal(4), np.array(0.5), np.float64

    layers = [Layer() for _ in range(3)]
    found, _, text = calls(loss, (layers, X))
    assert_same(found, unrolled(loss, (layers, X))[0])
    assert "add_trees" in text and type(found[0][1][0].scale) is np.ndarray


def test_layers_with_growing_histories_are_not_compiled_for_at_each_call():
    def loss(layers, x):
        for layer in layers:
            x = np.tanh(x @ layer["w"])
            layer["history"].append(float(x.sum()))
        return np.sum(x)

    layers, derivative = [{"w": normal(4, 4), "history": []} for _ in range(2)], grad(loss)
    with warnings.catch_warnings(action="error"):  # of many compilations
        first, *_, last = [derivative(layers, X) for _ in range(20)]
    assert_allclose(last[0]["w"], first[0]["w"])
    assert len(layers[1]["history"]) == 20


SECOND = {}


def with_a_second_reference(net, x):
    return net.loss(x) + np.sum(SECOND["layer"].W ** 2)


def test_a_layer_keeps_its_derivative_under_a_second_reference():
    net, derivative = dense(), grad(with_a_second_reference)
    plain = grad(Net.loss)(copy.deepcopy(net), X).layers[1].W
    SECOND["layer"] = Dense(6, 7)
    assert_allclose(derivative(copy.deepcopy(net), X).layers[1].W, plain)
    SECOND["layer"] = net.layers[1]
    assert_allclose(derivative(net, X).layers[1].W, plain + 2 * net.layers[1].W)


def test_a_closure_over_the_weights_of_a_layer_keeps_their_derivative():
    net = dense()
    plain, W = grad(Net.loss)(copy.deepcopy(net), X).layers[1].W, net.layers[1].W
    net.penalty = lambda: np.sum(W**2)
    assert_allclose(grad(lambda net: net.loss(X) + net.penalty())(net).layers[1].W, plain + 2 * W)


def test_a_careful_run_starts_from_the_layers_as_they_were():
    function, make = CASES["missing_rows"]
    net, x = make()
    twin = copy.deepcopy(net)
    value, gradient = value_and_grad(function)(net, x)
    assert value == function(twin, x) and np.isfinite(gradient.layers[0].W).all()
    assert [layer.calls for layer in net.layers] == [1] * 4
    assert net.layers[1].rng.random() == twin.layers[1].rng.random()


def test_a_layer_of_the_wrong_width_raises_as_in_the_function():
    layers = pairs(4, 6, 7, 3)
    layers[1] = normal(5, 7), normal(7)
    with pytest.raises(ValueError, match="mismatch") as raised:
        grad(all_layers)(layers, X)
    assert "x = np.tanh(x @ W + b)" in raised.value.__notes__[0]


def test_the_cotangent_of_large_data_is_left_out(monkeypatch):
    monkeypatch.setattr(settings, "magnify", 10_000)
    forget_all()
    assert re.search(r"if k:\n(.*#.*\n)? +d_x = ", source(grad(all_layers), pairs(4, 6, 7), X))
    forget_all()
