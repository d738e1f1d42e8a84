"""The optimisers agree with PyTorch, keep their trees' form, and can be differentiated."""

import copy
import functools
import json
import pickle
from pathlib import Path

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import check_grads, grad, optim, tree

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())
PARAMS = {"w": np.array([0.5, -1.0, 2.0]), "b": 0.3, "z": np.array([1 - 0.5j])}
OPTIMISERS = [optim.sgd(0.1), optim.sgd(0.1, 0.9, 0.1), optim.adam(0.1, amsgrad=True), optim.adamw(0.1)]


def flat(params):
    w, b, z = (cupy.asnumpy(params[key]) for key in "wbz")
    return [*w, b, z[0].real, z[0].imag]


def run(opt, params, state, steps):
    """The gradient at step t is sin(p + t) / (1 + t), but `b` has none at steps 0 and 3."""
    for t in steps:
        gradient = tree.map(lambda p, t=t: np.sin(p + t) / (1 + t), params)
        params, state = opt.step(params, gradient | {"b": None} if t in (0, 3) else gradient, state)
    return params, state


@pytest.mark.parametrize("move", [np.asarray, cupy.asarray], ids=["host", "device"])
@pytest.mark.parametrize("name, options, expected", GOLDEN["steps"])
def test_steps_equal_pytorchs(name, options, expected, move):
    opt, params = getattr(optim, name)(**options), tree.map(move, PARAMS)
    cupy._standin.counters.reset()
    params, _ = run(opt, params, opt.init(params), range(6))
    assert cupy._standin.counters.snapshot() == (0, 0, 0)
    assert_allclose(flat(params), expected, rtol=1e-13)


@pytest.mark.parametrize("move", [np.asarray, cupy.asarray], ids=["host", "device"])
@pytest.mark.parametrize("limit, expected", GOLDEN["clips"])
def test_clipping_equals_pytorchs(limit, expected, move):
    gradient = tree.map(move, PARAMS)
    cupy._standin.counters.reset()
    clipped = optim.clip_by_global_norm(gradient, limit)
    assert cupy._standin.counters.syncs == 0
    assert_allclose(flat(clipped), expected, rtol=1e-13)


def test_clipping_a_gradient_whose_square_overflows():
    clipped = optim.clip_by_global_norm([np.float32([3e30, 4e30]), np.float16([6e4]), None], 5)
    assert_allclose(clipped[0], np.float32([3, 4]), rtol=1e-6, strict=True)
    assert clipped[1].dtype == np.float16 and clipped[2] is None
    assert optim.clip_by_global_norm({}, 1.0) == {}


def kinds(params):
    return tree.map(lambda leaf: (type(leaf), getattr(leaf, "dtype", None)), params)


@pytest.mark.parametrize("opt", OPTIMISERS)
def test_a_step_keeps_every_kind_of_leaf_and_changes_no_input(opt):
    params = [np.ones(2, np.float16), np.float32(1), np.array(1.0), 1.0, 1 + 1j, np.float16(1), 7, "relu", None]
    gradient = [np.ones(2), 1.0, 1.0, np.float32(1), 1 + 1j, np.float16(1), None, None, None]
    given = params, gradient, opt.init(params)
    before = copy.deepcopy(given)
    moved, state = opt.step(*given)
    assert kinds((moved, state)) == kinds((params, given[2]))
    assert (tree.ravel(moved)[0].real < 0.95).all() and moved[6:] == params[6:]
    tree.map(assert_array_equal, given, before)


def test_float16_parameters_have_float32_state():
    opt, params = optim.adam(0.25), np.ones(2, np.float16)
    moved, state = opt.step(params, np.float16([1e-4, 0]), opt.init(params))
    assert moved.tolist() == [0.75, 1] and state["exp_avg_sq"].dtype == np.float32


def scheduled(rate, momenta, dampening=0.0):
    x = np.zeros(1)
    state = optim.sgd(rate, momenta[0]).init(x)
    for k, momentum in enumerate(momenta):
        x, state = optim.sgd(rate, momentum, dampening=dampening).step(x, np.ones(1) + k, state)
    return x[0]


@pytest.mark.parametrize(
    "momenta, dampening, steps",
    [
        ((0.0, 0.0, 0.9, 0.9), 0.0, [1, 2, 3, 6.7]),
        ((0, 0, 0.9, 0.9), 0.5, [1, 2, 3, 4.7]),
        ((0, 0.0, 0.9), 0.0, [1, 2, 3]),
        ((0.9, 0.0, 0.9), 0.0, [1, 2, 3.9]),
        ((0.9, 0, 0.9), 0.5, [1, 2, 2.4]),
    ],
)
def test_a_momentum_of_zero_leaves_the_buffer_alone_as_in_pytorch(momenta, dampening, steps):
    assert scheduled(1.0, momenta, dampening) == pytest.approx(-sum(steps))
    assert grad(lambda rate: scheduled(rate, momenta, dampening))(1.0) == pytest.approx(-sum(steps))


def test_integers_are_trained_as_they_are_differentiated():
    opt, params = optim.sgd(0.25, 0.9), [1, np.arange(2)]
    moved, _ = opt.step(params, grad(lambda p: p[0] * np.sum(p[1]))(params), opt.init(params))
    assert moved[0] == 0.75 and moved[1].tolist() == [-0.25, 0.75]


def test_none_freezes_a_subtree():
    opt, params = optim.adamw(0.1), {"body": [np.ones(2)], "head": 1.0}
    moved, state = opt.step(params, {"head": 1.0, "body": None}, opt.init(params))
    assert moved["body"][0].tolist() == [1, 1] and (state["body"][0]["step"], state["head"]["step"]) == (0, 1)


class Cached:
    def __init__(self):
        self.w = np.array([1.0, 2.0])

    @functools.cached_property
    def square(self):
        return self.w**2


def test_a_step_does_not_copy_a_stale_cached_property():
    opt, model = optim.sgd(0.25), Cached()
    assert model.square.tolist() == [1, 4]
    moved, _ = opt.step(model, grad(lambda m: np.sum(m.square))(model), opt.init(model))
    assert moved.square.tolist() == [0.25, 1]


@pytest.mark.parametrize("opt", OPTIMISERS)
def test_a_resumed_run_equals_an_unbroken_one(opt, tmp_path):
    start = PARAMS, opt.init(PARAMS)
    tree.save(tmp_path / "run.npz", run(opt, *start, range(3)))
    resumed = run(pickle.loads(pickle.dumps(opt)), *tree.load(tmp_path / "run.npz", start), range(3, 6))
    tree.map(functools.partial(assert_array_equal, strict=True), resumed, run(opt, *start, range(6)))


def loss(params):
    return np.sum(np.cos(params["w"][:2])) * params["b"]  # w[2] has a gradient of zero


def trained(opt, params):
    state = opt.init(params)
    for _ in range(3):
        params, state = opt.step(params, optim.clip_by_global_norm(grad(loss)(params), 0.9), state)
    return loss(params) + params["w"][2] ** 2


def by_sgd(settings, params):
    return trained(optim.sgd(settings[0], settings[1], settings[2]), params)


def by_adam(settings, params):
    return trained(optim.adamw(settings[0], (settings[1], 0.9), 1e-2, settings[2]), params)


START = {"w": np.array([0.5, -1.0, 2.0]), "b": 0.3, "width": 3, "spare": None}


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("f", [by_sgd, by_adam])
def test_a_run_can_be_differentiated_in_its_settings_and_its_start(f, order):
    check_grads(f, (np.array([0.1, 0.8, 0.05]), START), argnums=(0, 1), order=order)


def test_a_setting_of_zero_has_a_derivative():
    at, steps = np.array([0.1, 0.0, 0.0]), 1e-7 * np.eye(3)
    expected = [(by_sgd(at + step, START) - by_sgd(at, START)) / 1e-7 for step in steps]
    assert_allclose(grad(by_sgd)(at, START), expected, rtol=1e-5)


def test_an_optimiser_from_outside_on_the_device():
    opt = optim.adam(0.1, eps=1e-2)
    expected = grad(trained, 1)(opt, START)
    found = grad(trained, 1)(opt, START | {"w": cupy.asarray(START["w"]), "b": cupy.asarray(0.3)})
    assert_allclose(found["w"].get(), expected["w"])


@pytest.mark.parametrize(
    "make, error, message",
    [
        (lambda: optim.sgd(-1), ValueError, "rate must be at least 0"),
        (lambda: optim.sgd(float("nan")), ValueError, "rate must be at least 0"),
        (lambda: optim.sgd(PARAMS), TypeError, "rate must be a real number, not a dict"),
        (lambda: optim.sgd(0.1, nesterov=True), ValueError, "nesterov needs a momentum"),
        (lambda: optim.adam(betas=0.9), TypeError, "betas must be a pair"),
        (lambda: optim.adam(betas=(0.9, 1)), ValueError, r"betas\[1\] must be below 1"),
        (lambda: optim.clip_by_global_norm(PARAMS, -1), ValueError, "max_norm must be at least 0"),
    ],
)
def test_bad_settings(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    "gradient, state, error, message",
    [
        (PARAMS | {"w": np.ones(1)}, None, ValueError, r"gradient\['w'\] has shape \(1,\), but should have shape \(3,"),
        (PARAMS | {"w": [1.0, 2.0, 3.0]}, None, TypeError, r"gradient\['w'\] should be a real number or array"),
        ({"w": PARAMS["w"]}, None, ValueError, r"gradient has the entries \['w'\], but should have \['w', 'b', 'z'\]"),
        ((0.5, PARAMS), None, ValueError, "gradient is a tuple, but should be a dict"),
        (PARAMS, optim.sgd(0.1, 0.9).init(PARAMS), ValueError, r"state\['w'\] is not from this optimiser"),
        (PARAMS, optim.adam().init(PARAMS | {"w": np.ones(1)}), ValueError, "made for a parameter of another shape"),
    ],
)
def test_bad_steps(gradient, state, error, message):
    opt = optim.adam()
    with pytest.raises(error, match=message):
        opt.step(PARAMS, gradient, state or opt.init(PARAMS))


@pytest.mark.parametrize("opt", [*OPTIMISERS, optim.sgd(0.1, 0.9, nesterov=True), optim.sgd(0.1, 0.0), optim.adam(0.1)])
@pytest.mark.parametrize("orders", ["CC", "FF", "CF", "FC"])
def test_a_step_in_blocks_equals_a_whole_one(opt, orders, monkeypatch):
    x, d_x = (np.asarray(np.sin(k + np.arange(77.0)).reshape(11, 7), order=order) for k, order in enumerate(orders))

    def two_steps():
        first = opt.step(x, d_x, opt.init(x))
        before = copy.deepcopy(first)
        second = opt.step(first[0], x, first[1])
        tree.map(assert_array_equal, first, before)
        return second

    whole = two_steps()
    monkeypatch.setattr(optim.blocks, "BLOCK_BYTES", 128)
    tree.map(functools.partial(assert_array_equal, strict=True), two_steps(), whole)
