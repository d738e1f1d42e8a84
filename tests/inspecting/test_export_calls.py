"""An exported function takes its arguments as the live derivative does, and gives its numbers or a TypeError."""

import collections
import functools
import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_equal

from tangent_diff import DifferentiationError, adjoint, export, grad, hvp, nn, value_and_grad

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture
def exported(tmp_path):
    def load(df, /, *args, **kwargs):
        export(df, path := tmp_path / "exported.py", *args, **kwargs)
        exec(compile(path.read_text(), path, "exec"), scope := {})
        return scope[df.__name__]

    return load


def loss(x, decay=1.0, shift=2.0):
    return decay * np.sum(x * x) + shift * x[0]


def test_parameters_keep_their_order_and_defaults(exported):
    d_f = exported(grad(loss), X, shift=5.0)
    assert str(inspect.signature(d_f)) == "(x, decay=1.0, shift=2.0)"
    assert d_f(X).tolist() == [3, -2, 4]
    assert d_f(X, 1.0, 7.0).tolist() == d_f(shift=7.0, x=X).tolist() == [8, -2, 4]
    with pytest.raises(TypeError, match="exported for .* with decay=1.0"):
        d_f(X, 7.0)


def kinds(a, /, b=2.0, *, c=3.0):
    return a * b**2 * c**3


def starred(a, *rest, c=3.0, **named):
    return a * c * sum((k + 2) * each**2 for k, each in enumerate([*rest, *named.values(), 1.0]))


def plain(a, b=2.0, c=3.0):
    return a * b**2 * c**3


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


def meddling(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return kwargs.get("b", 1.0) * function(*args, **kwargs)

    return wrapper


def ruled(a, b=2.0, c=3.0):
    return a * b * c


@adjoint(ruled)
def _(d_out, out, a, b=2.0, c=3.0):
    return 10 * b * d_out, a * d_out, c * d_out


class Model:
    def __init__(self):
        self.w = 1.5

    def energy(self, a, b=2.0, c=3.0):
        return self.w * plain(a, b, c)

    __call__ = energy
    slope = grad(energy, 1)
    by_weights = grad(energy)


def calls():
    """Each way to pass up to three numbers, by position or by the keywords a, b and c."""
    for values in [(5.0, 2.0, 3.0), (5.0, 7.0, 11.0)]:
        for count in range(4):
            for keys in (keys for n in range(4 - count) for keys in itertools.permutations("abc", n)):
                yield values[:count], {key: values["abc".index(key)] for key in keys}


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except TypeError:
        return None


# (derivative, whether it is known that positions and keywords mean the same)
DERIVATIVES = {
    "kinds": (grad(kinds), True),
    "starred": (grad(starred), False),
    "from the end": (grad(plain, -1), False),
    "optional and differentiated": (grad(plain, 1), True),
    "meddling": (grad(meddling(plain)), False),
    "bound derivative": (Model().slope, True),
    "by name": (grad(plain, argnames="c"), True),
    "nested": (grad(grad(plain, 1), 2), True),
    "hvp": (hvp(lambda a, c=3.0: a**3 * c), True),
    "method": (grad(Model().energy), True),
    "object": (grad(Model()), True),
    "partial": (grad(functools.partial(plain, b=4.0)), True),
    "partial by position": (grad(functools.partial(lambda z, a, b=2.0, c=3.0: z * plain(a, b, c), 4.0)), True),
    "passing": (grad(passing(plain)), True),
    "errstate": (grad(np.errstate(all="ignore")(plain)), True),
    "rule": (grad(ruled), False),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.thorough] * (k > 5)) for k, name in enumerate(DERIVATIVES)]
)
def test_every_way_to_call(exported, name):
    df, is_known = DERIVATIVES[name]
    live = [(args, kwargs, outcome(df, args, kwargs)) for args, kwargs in calls()]
    valid = [call for call in live if call[2] is not None]
    for args, kwargs, wanted in valid[: len(valid) // 2 : 2]:
        d_f = exported(df, *args, **kwargs)
        assert d_f(*args, **kwargs) == wanted
        for other_args, other_kwargs, expected in live:
            found = outcome(d_f, other_args, other_kwargs)
            is_complete = len(args) + len(kwargs) == 3
            assert found == expected or (found is None and not (is_known and is_complete)), (other_args, other_kwargs)


NAMES = "type np len isinstance TypeError LookupError require error check_arguments builtins runtime d_f z d_x"
NAMES += " item args kwargs v0_0 k0 repr range OMITTED object float softmax self"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_parameter_may_have_any_name(exported, write_module, name):
    model = write_module(f"""
        import numpy
        from tangent_diff import nn

        def helper(x, terms):
            total = numpy.sum(nn.softmax(x) * numpy.sin(x))
            for k in range(len(x)):
                total += float(x[k]) * terms[1]
            return total

        def f(x, terms, {name}=2.0, other=numpy.ones(3), *more):
            return {name} * helper(x * other, terms)
    """)
    df, terms = grad(model.f), [1.0, 3.0]
    assert_equal(exported(df, X, terms, 4.0)(X, terms, **{name: 5.0}), df(X, terms, 5.0))
    assert_equal((d_f := exported(df, X, terms))(X, terms), df(X, terms))
    with pytest.raises(TypeError, match="exported for"):
        d_f(X, terms, 5.0)


def test_globals_may_have_the_names_of_the_derivative_and_of_builtins(exported):
    d_model, pair = np.arange(3.0), collections.namedtuple("type", "w")(X)

    def model(x):
        return np.sum(nn.softmax(x) * d_model * pair.w)

    assert_equal(exported(grad(model), X)(X), grad(model)(X))


def test_defaults_that_are_not_literals(exported):
    def f(x, weights=X, activation=np.tanh):
        return np.sum(activation(weights * x))

    assert_equal(exported(grad(f), X, 2 * X)(X), grad(f)(X))
    for kwargs in ({"weights": 2 * X}, {"activation": np.sin}):
        with pytest.raises(TypeError, match="the default of weights, the default of activation"):
            exported(grad(f), X)(X, **kwargs)


def test_keywords_that_are_not_names(exported):
    df, named = grad(lambda x, /, **named: x * named["a b"] * named["x"] ** 2), {"a b": 2.0, "x": 3.0}
    assert exported(df, 1.0, **named)(1.0, **named) == 18.0


def test_a_gradient_of_the_object_of_a_method_needs_its_class(exported):
    with pytest.raises(DifferentiationError, match=r"(?s)needs the class .*Model.*export it from the class"):
        exported(Model().by_weights, 1.0)
    assert exported(Model.by_weights, Model(), 1.0)(Model(), 2.0).w == 216.0


class Filter:
    def __init__(self):
        self.last, self.calls, self.history, self.cache, self.window = None, 0, [1.0], {}, range(1)
        self.weights, self.name = [np.ones(3), np.arange(3.0)], "filter"

    def counts(self, x):
        self.calls += 1
        return np.sum(x * self.calls * self.weights[1])

    def remembers(self, x):
        scale = 1.0 if self.last is None else self.last
        self.last = 3.0
        return np.sum(scale * x)

    def gains(self, x):
        scale = 3.0 if hasattr(self, "seen") else 1.0
        self.seen = True
        return np.sum(scale * x)

    def grows(self, x):
        total = np.sum(x) * sum(self.history)
        self.history.append(2.0)
        return total

    def caches(self, x):
        self.cache["n"] = self.cache["n"] + 1.0 if "n" in self.cache else 1.0
        return np.sum(x) * self.cache["n"]

    def widens(self, x):
        total = sum(x[k] for k in self.window)
        self.window = range(2)
        return total

    def reshapes(self, x):
        total = np.sum(x * self.weights[0])
        self.weights[0] = np.ones((2, 3))
        return total


@pytest.mark.parametrize("method", ["remembers", "gains", "grows", "caches", "widens", "reshapes"])
def test_state_that_changes_in_kind_is_rejected(exported, method):
    df = value_and_grad(getattr(Filter(), method))
    d_f = exported(df, X)
    assert_equal(d_f(X), df(X))
    with pytest.raises(TypeError, match="exported for other state"):
        d_f(X)


@pytest.mark.parametrize("method", ["counts", "remembers", "gains", "caches", "widens", "reshapes"])
def test_state_that_has_settled_goes_on(exported, method):
    df = value_and_grad(getattr(Filter(), method))
    df(X)
    d_f = exported(df, X)
    assert_equal([d_f(X) for _ in range(3)], [df(X) for _ in range(3)])


def test_a_mutable_default_is_state(exported):
    def f(x, seen={}):  # noqa: B006
        scale = seen.get("scale", 1.0)
        seen["scale"] = 2.0
        return scale * x

    assert (d_f := exported(grad(f), 1.0))(1.0) == 1.0
    with pytest.raises(TypeError, match="exported for other state"):
        d_f(1.0)


def test_state_that_is_only_read_is_not_tested(exported, tmp_path):
    held = Filter()
    assert_equal(exported(grad(lambda x: np.sum(x * held.weights[1])), X)(X), [0, 1, 2])
    assert "check_state" not in (tmp_path / "exported.py").read_text()


def test_a_namedtuple_with_its_fields_in_another_order(exported):
    first, second = collections.namedtuple("Point", "a b"), collections.namedtuple("Point", "b a")
    d_f = exported(grad(lambda x, point: x * point.a), 1.0, first(2.0, 3.0))
    assert d_f(1.0, first(4.0, 5.0)) == 4.0
    with pytest.raises(TypeError, match="exported for"):
        d_f(1.0, second(4.0, 5.0))


def test_generators_that_share_their_bits(exported):
    first = np.random.default_rng(1)
    second = np.random.Generator(first.bit_generator)
    df = grad(lambda x: x * (first.normal() - second.normal()))
    assert exported(df, 1.0)(1.0) == df(1.0) != 0


def test_a_constant_keeps_its_order_in_memory(exported):
    table = np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1)
    assert exported(grad(lambda x: np.sum(x * table.ravel("K")[3:6])), X)(X).tolist() == [3, 4, 5]


def test_a_setting_in_the_class_of_an_argument(exported):
    class Layer:
        training = True

    d_f = exported(grad(lambda x, layer: 2 * x if layer.training else x), 1.0, Layer())
    assert d_f(1.0, Layer()) == d_f(1.0, type("Layer", (), {})()) == 2.0
    Layer.training = False
    with pytest.raises(TypeError, match="exported for"):
        d_f(1.0, Layer())
