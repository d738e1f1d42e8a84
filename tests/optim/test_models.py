"""Models made of layers: what is trained, what is tied, and what the forward pass stores."""

import copy
import dataclasses
import re
from pathlib import Path

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import check_grads, grad, optim, tree

pytestmark = pytest.mark.filterwarnings("ignore:.*gets no weight decay")  # see test_decay.py

X = np.array([[1.0, -2.0], [0.5, 1.0], [-1.0, 0.25], [2.0, 1.5]])
W = np.array([[0.5, -1.0], [0.25, 2.0]])
OPT = optim.adamw(0.1, weight_decay=0.5)


class Dense:
    def __init__(self, w):
        self.w = w

    def forward(self, x):
        return np.tanh(x @ self.w)


class Norm:
    def __init__(self):
        self.gain, self.eps = np.ones(2), 1e-5

    def forward(self, x):
        return self.gain * x / np.sqrt(x.var(axis=0) + self.eps)


class Dropout:
    def __init__(self):
        self.p = np.float64(0.2)

    def forward(self, x):
        return x / (1 - self.p)


class Sequential:
    def __init__(self, *layers):
        self.layers = list(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x


def loss(model, x):
    return np.sum((model.forward(x) - 0.3 * x) ** 2)


def trained(model, state, f=loss, sizes=(4, 4, 3), opt=OPT):
    for n in sizes:
        model, state = opt.step(model, grad(f)(model, X[:n]), state)
    return model, state


def reference(f, **options):
    """The same run on one plain array."""
    return trained(W, OPT.init(W), f, **options)[0]


def one_dense(w, x):
    return loss(Dense(w), x)


def net():
    return Sequential(Dense(W.copy()), Norm(), Dropout(), Dense(W + 1))


def moved(before, after):
    """The positions of the leaves that have changed."""
    return [k for k, (a, b) in enumerate(zip(tree.leaves(before), tree.leaves(after), strict=True)) if np.any(a != b)]


def test_numbers_beside_arrays_must_be_declared():
    with pytest.raises(ValueError, match=r"params\.layers\[1\]\.eps, params\.layers\[2\]\.p") as error:
        OPT.init(net())
    assert "freeze=['eps', 'p']" in str(error.value)
    with pytest.raises(ValueError, match=r"freeze=\['eps', 'p'\]"):
        OPT.init(net(), train="layers")


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"freeze": ["eps", "p"]}, [0, 1, 4]),
        ({"freeze": float}, [0, 1, 4]),
        ({"freeze": [Norm, Dropout]}, [0, 4]),
        ({"freeze": {float, "layers.0"}}, [1, 4]),
        ({"freeze": (float, ".layers[3].w")}, [0, 1]),
        ({"train": "layers[3]"}, [4]),
        ({"train": "layers.*.w"}, [0, 4]),
        ({"train": "ga*"}, [1]),
        ({"train": Dense, "freeze": "0"}, [4]),
        ({"train": ["*", "p"], "freeze": "eps"}, [0, 1, 3, 4]),
    ],
)
def test_patterns_choose_what_is_trained(options, expected):
    model = net()
    assert moved(model, trained(model, OPT.init(model, **options))[0]) == expected


def test_keys_with_dots_and_accents_can_be_named():
    params = {"h.0.w": W, "h.1.w": W + 1, "größe": W + 2}
    assert [each is None for each in OPT.init(params, freeze=["h.1", "größe"]).values()] == [False, True, True]


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"freeze": [float, "epsilon"]}, ValueError, r"freeze='epsilon' matches none of the floats: params\.layers"),
        ({"train": "head"}, ValueError, "train='head' matches none"),
        ({"train": ".w"}, ValueError, "matches none"),
        ({"freeze": dict}, ValueError, "freeze=dict matches none"),
        ({"freeze": "layers"}, ValueError, "nothing is left to train"),
        ({"freeze": 3}, TypeError, "freeze takes names, paths and classes, not 3"),
        ({"freeze": float, "tie": True}, ValueError, "tie=True finds no array at two paths"),
        ({"freeze": float, "tie": "gain"}, ValueError, "should name two or more leaves"),
        ({"freeze": float, "tie": ("0.w", "3.w")}, ValueError, r"\.w are tied, but differ"),
    ],
)
def test_bad_declarations(options, error, message):
    with pytest.raises(error, match=message):
        OPT.init(net(), **options)


@dataclasses.dataclass
class Spring:
    stiffness: float
    shape: np.ndarray


class Pendulum:
    def __init__(self):
        self.length, self.mass = 1.0, 2.0


@dataclasses.dataclass
class Scale(Spring):
    def __call__(self, x):
        return self.stiffness * x


def test_physical_parameters_need_no_declaration():
    for params in (Spring(1.0, np.ones(2)), {"k": 1.0, "w": np.ones(2)}, Pendulum()):
        assert moved(params, OPT.step(params, tree.map(np.zeros_like, params), OPT.init(params))[0]) == [0, 1]
        assert moved(params, OPT.step(params, params, OPT.init(params))[0]) == [0, 1]
    with pytest.raises(ValueError, match="stiffness"):
        OPT.init(Scale(1.0, np.ones(2)))


class Recording(Dense):
    def __init__(self, w):
        super().__init__(w)
        self.x, self.last, self.history, self.cache = None, 0.0, [], {}
        self.mean, self.var = np.ones(2), np.ones(2)

    def forward(self, x):
        self.x, self.alias = x, self.w
        self.out = y = super().forward(x)
        self.cache["both"] = (x, y)
        self._track(y)
        return y

    def _track(self, y):
        self.mean = 0.5 * self.mean + 0.5
        self.var *= 1.0
        self.last = float(y.sum())
        self.history.append(y.sum())


@pytest.mark.parametrize("sizes", [(4, 4, 4), (4, 4, 3)])
@pytest.mark.parametrize("has_run", [False, True])
def test_what_forward_stores_is_left_alone(has_run, sizes):
    model = Recording(W.copy())
    if has_run:
        model.forward(X)
    state = OPT.init(model)
    for n in sizes:
        gradient = grad(loss)(model, X[:n])
        before = copy.deepcopy((model, gradient, state))
        new, new_state = OPT.step(model, gradient, state)
        tree.map(assert_array_equal, (model, gradient, state), before)
        assert moved(model, new) == [0]
        model, state = new, new_state
    assert_allclose(model.w, reference(one_dense, sizes=sizes), rtol=1e-13)
    assert len(model.history) == 3 + has_run


def test_one_layer_stores_what_the_last_returned():
    model = Sequential(Recording(W.copy()), Recording(W + 1))
    model.forward(X)
    assert model.layers[0].out is model.layers[1].x
    plain = Sequential(Dense(W), Dense(W + 1))
    found, expected = trained(model, OPT.init(model))[0], trained(plain, OPT.init(plain))[0]
    assert_allclose([layer.w for layer in found.layers], [layer.w for layer in expected.layers], rtol=1e-13)


def storing_outside(model, x):
    model.x, model.first = x, x[0] * 1.0
    model.rows = [row * 1.0 for row in x[:2]] if len(x) == 4 else None
    return loss(model, x)


@pytest.mark.parametrize("has_run", [False, True])
def test_what_a_function_stores_on_a_layer_is_left_alone(has_run):
    model, sizes = Dense(W.copy()), (4, 3, 4, 4, 3)
    if has_run:
        storing_outside(model, X)
    model, _ = trained(model, OPT.init(model), storing_outside, sizes)
    assert_allclose(model.w, reference(one_dense, sizes=sizes), rtol=1e-13)
    assert_array_equal(model.x, X[:3])
    assert_array_equal(model.first, X[0])


class Recurrent(Dense):
    def __init__(self, w):
        self.w, self.h = w, np.ones(2)

    def forward(self, x):
        y = np.tanh(x @ self.w + self.h)
        self.h = y[-1]
        return y


def test_a_carried_state_has_a_gradient_but_is_trained_only_by_name():
    for options, expected in [({}, [0]), ({"train": "*"}, [0]), ({"train": ["w", "h"]}, [0, 1])]:
        model = Recurrent(W)
        state = OPT.init(model, **options)
        assert moved(model, OPT.step(model, grad(loss)(model, X), state)[0]) == expected


class Lazy(Dense):
    def __init__(self):
        self.w = None

    def forward(self, x):
        if self.w is None:
            self.w = W[: x.shape[1]].copy()
        return super().forward(x)


class Built(Lazy):
    def build(self, x):
        if self.w is not None:
            return
        self.w = W[: x.shape[1]].copy()

    def forward(self, x):
        self.build(x)
        return np.tanh(x @ self.w)

    def backward(self, d_w, rate):
        self.w -= rate * d_w


class Pruned(Dense):
    def __init__(self):
        self.w = W.copy()

    def forward(self, x):
        kept = self.w * np.ones(2)
        self.w = kept
        return super().forward(x)


@pytest.mark.parametrize("cls", [Lazy, Built, Pruned])
def test_weights_that_forward_makes_or_constrains_are_trained(cls):
    model = cls()
    model.forward(X)
    assert_allclose(trained(model, OPT.init(model))[0].w, reference(one_dense), rtol=1e-13)


def test_a_model_that_has_no_weights_yet_is_an_error():
    with pytest.raises(ValueError, match="nothing to train"):
        OPT.init(Lazy())


def tied(link=lambda w: w):
    w = W.copy()
    return Sequential(Dense(w), Dense(link(w)))


@pytest.mark.parametrize("tie", [True, ("0.w", "1.w"), [(".layers[0].w", ".layers[1].w")], "w"])
@pytest.mark.parametrize("link", [lambda w: w, lambda w: w.T], ids=["same", "transposed"])
def test_tied_weights_are_one_parameter(link, tie, tmp_path):
    model = tied(link)
    tree.save(tmp_path / "run.npz", trained(model, OPT.init(model, tie=tie), sizes=[4]))
    loaded = tree.load(tmp_path / "run.npz", (model, OPT.init(model, tie=tie)))
    for found, state in (loaded, trained(*loaded, sizes=[4, 3])):
        first, second = (layer.w for layer in found.layers)
        assert second is first if link(W) is W else np.shares_memory(first, second)
        assert len(tree.leaves(state)) == 3
    assert_allclose(first, reference(lambda w, x: loss(Sequential(Dense(w), Dense(link(w))), x)), rtol=1e-13)


def test_one_array_at_two_paths_must_be_declared():
    with pytest.raises(ValueError, match=re.escape("""tie=True), or tie=[("['in']", "['out']")]""")):
        OPT.init({"in": W, "out": W})
    with pytest.raises(ValueError, match=r"params\.layers\[0\]\.w and params\.layers\[1\]\.w"):
        OPT.init(tied(np.transpose))
    with pytest.raises(ValueError, match="cannot be tied"):
        OPT.init(tied(np.flipud), tie=True)
    assert len(tree.leaves(OPT.init(tied(), tie=False))) == 6
    assert len(tree.leaves(OPT.init([W[:, 0], W[:, 1]]))) == 6


def test_a_tie_is_frozen_as_a_whole_and_a_frozen_array_may_be_shared():
    params = {"a": W, "b": W, "c": W + 1}
    for options in ({"freeze": "a", "tie": True}, {"freeze": ["a", "b"]}):
        assert moved(params, OPT.step(params, params, OPT.init(params, **options))[0]) == [2]
    assert moved(params, OPT.step(params, params, OPT.init(params, train="b", tie=True))[0]) == [0, 1]


def test_a_tie_takes_the_gradients_that_there_are():
    opt, params = optim.sgd(1.0), [W, W.copy()]
    state = opt.init(params, tie=("0", "1"))
    for gradient, expected in [([W, W], -W), ([None, W], 0 * W), ([None, None], W)]:
        first, second = opt.step(params, gradient, state)[0]
        assert first is second and first.tolist() == expected.tolist()


def test_a_layer_at_two_paths_stays_one(tmp_path):
    layer = Dense(W.copy())
    layer.settings = {"width": 2}
    model = Sequential(layer, Sequential(layer))
    tree.save(tmp_path / "run.npz", trained(model, OPT.init(model), sizes=[4]))
    model, _ = trained(*tree.load(tmp_path / "run.npz", (model, OPT.init(model))), sizes=[4, 3])
    assert model.layers[0] is model.layers[1].layers[0]
    assert_allclose(model.layers[0].w, reference(lambda w, x: loss(Sequential(Dense(w), Dense(w)), x)), rtol=1e-13)


def test_a_trained_model_loads_into_a_new_one(tmp_path):
    model, new = Recurrent(W), Recurrent(W)
    model, _ = trained(model, OPT.init(model))
    tree.save(tmp_path / "model.npz", model)
    new.h = None
    assert_array_equal(tree.load(tmp_path / "model.npz", new).h, model.h)


def test_arrays_that_differ_in_the_file_are_loaded_apart(tmp_path):
    tree.save(tmp_path / "two.npz", [W, W + 1])
    assert_array_equal(tree.load(tmp_path / "two.npz", [W, W]), [W, W + 1])


def released():
    """The model whose run, after one step by release 0.1.0, is in version_1.npz."""
    return Sequential(*tied().layers, Norm(), Recurrent(W + 1))


def test_a_run_saved_by_the_first_release_resumes():
    like = released(), OPT.init(released(), train="*", tie=False)
    model, state = tree.load(Path(__file__).with_name("version_1.npz"), like)
    assert model.layers[0].w is not model.layers[1].w
    state = tree.map(lambda new, old: old, OPT.init(model, freeze=float), state)
    after, state = trained(model, state, sizes=[4])
    assert state.layers[0].w["step"] == 2 and after.layers[2].eps == model.layers[2].eps


def test_clipping_counts_what_is_trained_and_a_tie_once():
    model = Sequential(*tied().layers, Norm())
    gradient = tree.map(lambda leaf: 0 * leaf + 1, model)
    clipped = optim.clip_by_global_norm(gradient, 1.0, OPT.init(model, freeze=float, tie=True))
    assert_allclose(clipped.layers[2].gain, 1 / (18**0.5 + 1e-6), rtol=1e-13)
    with pytest.raises(ValueError, match=r"gradient\.layers\[2\]\.eps may belong to a setting"):
        optim.clip_by_global_norm(gradient, 1.0)


@pytest.mark.parametrize("has_state", [False, True])
def test_clipping_leaves_out_what_forward_stores(has_state):
    model = Sequential(Recurrent(W), Recording(W + 1))
    state = OPT.init(model)
    model.forward(X)
    clipped = optim.clip_by_global_norm(grad(loss)(model, X[:3]), 1e-2, state if has_state else None)
    assert np.linalg.norm([layer.w for layer in clipped.layers]) == pytest.approx(1e-2, rel=1e-4)


def ones(model):
    return tree.map(np.ones_like, model)


TWO = Sequential(Dense(W), Dense(W + 1))


@pytest.mark.parametrize(
    "gradient, state, message",
    [
        (ones(Sequential(Dense(W))), OPT.init(TWO), r"gradient\.layers has the entries \[0\], but should have"),
        (ones(Sequential(*TWO.layers, Dense(W))), OPT.init(TWO), r"gradient\.layers has the entries \[0, 1, 2\]"),
        (ones(Sequential(Dense(W), Norm())), OPT.init(TWO), r"gradient\.layers\[1\] has the entries \['gain'"),
        (ones(Sequential(Dense(W), Dense(X))), OPT.init(TWO), r"gradient\.layers\[1\]\.w has shape \(4, 2\)"),
        ((1.0, ones(TWO)), OPT.init(TWO), "gradient is a tuple, but should be a Sequential"),
        (ones(TWO), optim.sgd().init(TWO), r"state\.layers\[0\]\.w is not from this optimiser"),
        (ones(TWO), OPT.init(Sequential(Dense(W))), r"state\.layers has the entries \[0\]"),
        (ones(TWO), OPT.init(Sequential(*TWO.layers, Dense(X))), r"state\.layers has the entries \[0, 1, 2\]"),
        (ones(TWO), OPT.init(Sequential(Dense(W), Dense(X))), "made for a parameter of another shape"),
        (ones(TWO), OPT.init(Sequential(Dense(W), Norm()), freeze=float), r"state\.layers\[1\] was made for a Norm"),
        (ones(TWO), OPT.init({"w": W}), "state was made for a dict"),
        (ones(TWO), None, "state is None"),
    ],
)
def test_the_gradient_or_state_of_another_model_is_an_error(gradient, state, message):
    with pytest.raises(ValueError, match=message):
        OPT.step(TWO, gradient, state)


def after_training(rate, model, **options):
    opt = optim.adamw(rate, eps=1e-2, weight_decay=0.5)
    state = opt.init(model, **options)
    for n in (4, 3):
        model, state = opt.step(model, optim.clip_by_global_norm(grad(loss)(model, X[:n]), 1.0, state), state)
    return loss(model, X)


def with_tie(rate, w):
    return after_training(rate, Sequential(Dense(w), Norm(), Recording(w)), freeze=float, tie=True)


def with_one_layer_twice(rate, w):
    layer = Dense(w)
    return after_training(rate, Sequential(layer, layer))


@pytest.mark.parametrize("f", [pytest.param(with_tie, marks=pytest.mark.thorough), with_one_layer_twice])
def test_training_a_model_can_be_differentiated(f):
    check_grads(f, (0.1, W), argnums=(0, 1), order=1)


@pytest.mark.thorough
def test_a_derivative_notices_which_inputs_are_tied():
    def f(rate, model):
        return after_training(rate, model, tie=True)

    df = grad(f)
    layer = Dense(W)
    for model in (tied(), tied(np.transpose), Sequential(layer, Sequential(layer))):
        assert df(0.1, model) == pytest.approx((f(0.1 + 1e-6, model) - f(0.1 - 1e-6, model)) / 2e-6, rel=1e-6)
    with pytest.raises(ValueError, match="One array is at several paths"):
        grad(after_training)(0.1, tied())


def test_a_model_on_the_device():
    def run(move):
        w = move(W)
        model = Sequential(Dense(w), Dense(w.T), Dense(move(W + 1)))
        model.buffer, model.eps = move(np.ones(2)), 1e-5
        gradient, state = grad(loss)(model, move(X)), OPT.init(model, freeze=float, tie=True)
        cupy._standin.counters.reset()
        model, _ = OPT.step(model, optim.clip_by_global_norm(gradient, 1.0, state), state)
        assert cupy._standin.counters.snapshot() == (0, 0, 0)
        return [cupy.asnumpy(leaf) for leaf in tree.leaves(model)]

    tree.map(assert_allclose, found := run(cupy.asarray), run(np.asarray))
    assert found[3].tolist() == [1, 1]
