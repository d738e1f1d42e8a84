"""What referred to a node of a tree refers to the new node once the tree is rebuilt."""

import collections
import copy
import functools
import itertools
import logging
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, adjoint, grad, optim, parallel, tree

Pair = collections.namedtuple("Pair", "left right")


class Layer:
    def __init__(self, value):
        self.w = np.full(2, value)

    def total(self, x):
        return x * self.w.sum()


class Helper:
    def __init__(self, model):
        self.model, self.me = model, self

    def run(self, x):
        return self.model.total(x)


def recursive(model):
    def f(x, depth=1):
        return f(x, depth - 1) if depth else model.total(x)

    return f


def decorated(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x)

    return wrapper


def captured(value, use):
    return lambda x: use(value, x)


def call(link, x):
    return link(x)


# {name: (what the model stores, how to compute x * sum(w) with it)}
LINKS = {
    "method": (lambda m: m.total, call),
    "method of a layer": (lambda m: m.layers[1].total, call),
    "closure": (lambda m: lambda x: m.total(x), call),
    "closure over a weight": (lambda m: captured(m.w, lambda w, x: x * w.sum()), call),
    "closure over a list": (lambda m: captured(m.layers, lambda layers, x: layers[0].total(x)), call),
    "closure over another list": (lambda m: captured([*m.layers], lambda layers, x: layers[0].total(x)), call),
    "closure over a dict": (lambda m: captured({"w": m.w}, lambda held, x: x * held["w"].sum()), call),
    "default": (lambda m: lambda x, m=m: m.total(x), call),
    "keyword default": (lambda m: lambda x, *, w=m.w: x * w.sum(), call),
    "partial of a method": (lambda m: functools.partial(m.total), call),
    "partial over the model": (lambda m: functools.partial(Layer.total, m), call),
    "partial by keyword": (lambda m: functools.partial(lambda x, w: x * w.sum(), w=m.w), call),
    "list": (lambda m: [m.total, m.layers[0].total], lambda link, x: link[1](x)),
    "dict": (lambda m: {"f": m.total}, lambda link, x: link["f"](x)),
    "tuples": (lambda m: (Pair("f", m.total),), lambda link, x: link[0].right(x)),
    "method of an array": (lambda m: m.w.sum, lambda link, x: x * link()),
    "decorated": (lambda m: decorated(m.total), call),
    "recursive": (recursive, call),
    "parent": (lambda m: types.SimpleNamespace(parent=m), lambda link, x: link.parent.total(x)),
    "helper": (lambda m: Helper(m).run, call),
}
OUTSIDE_ONLY = {
    "weakref": (weakref.ref, lambda link, x: link().total(x)),
    "proxy": (weakref.proxy, lambda link, x: link.total(x)),
    "weak method": (lambda m: weakref.WeakMethod(m.total), lambda link, x: link()(x)),
    "derivative": (lambda m: grad(m.total), lambda link, x: x * link(x)),
    "cached": (lambda m: functools.lru_cache(8)(m.total), call),
    "factory": (lambda m: collections.defaultdict(lambda: m.total(1.0)), lambda link, x: x * link.default_factory()),
}


class Model(Layer):
    def __init__(self, value, link):
        super().__init__(value)
        self.layers = [Layer(value), Layer(value)]
        self.link = link(self)


def scaled(model, factor=5.0):
    return tree.map(lambda leaf: leaf * factor if isinstance(leaf, np.ndarray) else leaf, model)


def stepped(model):
    gradient = tree.map(lambda leaf: -4 * leaf if isinstance(leaf, np.ndarray) else None, model)
    opt = optim.sgd(1.0, momentum=0.9)
    return opt.step(model, gradient, opt.init(model))[0]


def unravelled(model):
    vector, unravel = tree.ravel(model)
    assert len(vector) == 6
    return unravel(5 * vector)


@pytest.mark.parametrize("name", LINKS | OUTSIDE_ONLY)
def test_a_rebuilt_model_computes_with_its_own_weights(name, tmp_path):
    link, use = (LINKS | OUTSIDE_ONLY)[name]
    model = Model(1.0, link)
    assert use(model.link, 3.0) == 6.0
    tree.save(tmp_path / "model.npz", Model(5.0, link))
    for new in (scaled(model), stepped(model), unravelled(model), tree.load(tmp_path / "model.npz", model)):
        assert use(new.link, 3.0) == 30.0
        assert use((again := scaled(new, 2.0)).link, 3.0) == 60.0 and again is not new
    assert use(model.link, 3.0) == 6.0


@pytest.mark.parametrize("made", ["outside", "inside"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.thorough] * bool(k % 3)) for k, name in enumerate(LINKS)]
)
def test_inside_a_derivative(name, made):
    link, use = LINKS[name]
    given = Model(1.0, link)

    def f(factor):
        return use(scaled(given if made == "outside" else Model(1.0, link), factor).link, 3.0)

    assert grad(f)(5.0) == 6.0


def ruled(model):
    function = captured(model, Layer.total)
    adjoint(function)(lambda d_out, out, x: d_out)
    return function


@pytest.mark.parametrize("name", ["weakref", "cached"])
def test_what_a_derivative_cannot_follow_is_refused(name):
    model = Model(1.0, OUTSIDE_ONLY[name][0])
    with pytest.raises(DifferentiationError, match=r"rebuilding a tree whose \.link refers to it"):
        grad(lambda factor: scaled(model, factor).total(3.0))(5.0)


def test_a_derivative_notices_where_a_method_is_bound():
    df = grad(lambda factor, model: factor * scaled(model, factor).link(1.0))
    own, other = Model(1.0, LINKS["method"][0]), Model(1.0, LINKS["method"][0])
    other.link = own.link
    assert [df(5.0, model) for model in (other, own, other)] == [2.0, 20.0, 2.0]


def test_a_collective():
    new = parallel.broadcast(Model(1.0, LINKS["method"][0]))
    assert new.link.__self__ is new


def test_training_through_a_parent():
    model, opt = Model(1.0, LINKS["parent"][0]), optim.adam(0.5)
    state = opt.init(model)
    for _ in range(2):
        model, state = opt.step(model, grad(lambda m: m.link.parent.total(1.0))(model), state)
    assert model.link.parent is model
    assert_allclose(model.w, 0, atol=1e-7)


def test_what_does_not_lead_to_the_tree_is_kept():
    seen, other = [], Layer(1.0)
    kept = [other.total, lambda x: seen.append(x), functools.partial(np.clip, a_min=0.0), logging.getLogger(), np.tanh]
    model = Model(1.0, lambda m: [*kept, lambda x: seen.append(m.total(x))])
    new = scaled(model)
    assert all(a is b for a, b in zip(new.link, kept, strict=False))
    new.link[-1](1.0)
    assert seen == [10.0]


def test_what_was_one_object_stays_one():
    def closures(model):
        held = model

        def forget():
            nonlocal held
            held = None

        functions = (get := lambda: held), forget, get, lambda: functions
        return functions

    new = scaled(Model(1.0, closures))
    assert new.link[0]() is new and new.link[0] is new.link[2] and new.link[3]() is new.link
    new.link[1]()
    assert new.link[0]() is None


def test_a_model_that_appears_twice_becomes_two():
    factors = itertools.count(1)
    model = Model(1.0, LINKS["closure"][0])
    first, second = tree.map(lambda leaf: leaf if callable(leaf) else leaf * next(factors), [model, model])
    assert (first.link(1.0), second.link(1.0)) == (2.0, 8.0)


def test_a_method_that_fn_has_copied():
    new = tree.map(copy.copy, Model(1.0, LINKS["method"][0]))
    assert new.link.__self__ is new


def test_a_captured_generator_is_the_loaded_one(tmp_path):
    def noisy(seed):
        rng = np.random.default_rng(seed)
        return {"rng": rng, "draw": rng.normal, "uniform": lambda: rng.random()}

    tree.save(tmp_path / "noisy.npz", noisy(1))
    loaded, wanted = tree.load(tmp_path / "noisy.npz", noisy(2)), noisy(1)
    assert (loaded["draw"](), loaded["uniform"]()) == (wanted["draw"](), wanted["uniform"]())


def doubled(given):
    return tree.map(lambda leaf: leaf if callable(leaf) else 2 * leaf, given)


def test_a_python_number_is_followed_by_its_name():
    scale = 3.0
    functions = {
        "cell": lambda x: scale * x,
        "default": lambda x, scale=scale: scale * x,
        "partial": functools.partial(lambda x, scale: scale * x, scale=scale),
        "unrelated": functools.partial(lambda x, limit: limit * x, limit=3.0),
    }
    new = doubled({"scale": scale, **functions})
    assert [new[name](1.0) for name in functions] == [6.0, 6.0, 6.0, 3.0]
    assert new["unrelated"] is functions["unrelated"]
    with pytest.raises(ValueError, match="whose `scale` may be its `gain`"):
        doubled({"gain": scale, "cell": functions["cell"]})


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (lambda m: captured(m.w[::-1], np.dot), r"\.link holds an array that shares memory with \.w"),
        (lambda m: itertools.cycle(m.layers), r"\.link refers to the tree through a"),
        (lambda m: (layer.w for layer in m.layers), r"\.link refers to the tree through a"),
        (lambda m: np.vectorize(m.total), "through a vectorize"),
        (lambda m: {m.layers[0]}, "through a set"),
        (ruled, "through a function with a custom rule"),
        (lambda m: weakref.WeakValueDictionary(first=m.layers[0]), r"\.link refers to the tree through a"),
        (lambda m: {m.layers[0]: "frozen"}, r"\.link has a part of the tree for a key"),
    ],
)
def test_what_cannot_be_made_anew_is_an_error(link, message):
    model = Model(1.0, link)
    with pytest.raises(ValueError, match=message):
        scaled(model)
    with pytest.raises(ValueError, match=message):
        grad(lambda factor: scaled(model, factor).total(3.0))(5.0)
