"""Attributes that are reached by other means than a dot."""

import functools
import inspect

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import grad, jvp

X = np.array([0.3, 0.5, 0.2])


class Fit:
    def __init__(self, x):
        self.residuals, self.scale = np.sin(x), x[0] * x[1]

    def score(self):
        return self.scale * np.sum(self.residuals**2)


class Wrapper:
    def __init__(self, fit, weight):
        self._fit, self.weight = fit, weight

    def __getattribute__(self, name):
        try:
            found = object.__getattribute__(self, name)
        except AttributeError:
            return getattr(object.__getattribute__(self, "_fit"), name)
        return 2 * found if name == "weight" else found

    @property
    def weighted(self):
        return self.weight * self.scale


class Lenient(Wrapper):
    def __getattr__(self, name):
        return self.weight**2


def through_a_wrapper(x):
    wrapper = Wrapper(Fit(x), x[2])
    wrapper.weight *= x[0]
    return wrapper.score() * wrapper.weighted + wrapper.residuals[1]


def through_both_hooks(x):
    wrapper = Lenient(Fit(x), x[2])
    return wrapper.anything * wrapper.scale


def stores_at_a_computed_name(x):
    fit = Fit(x)
    fit.__dict__["ab"[int(x[0] > 0)]] = x[2]
    return fit.b * fit.score()


def reads_an_earlier_dict(x):
    attributes = vars(fit := Fit(x))
    fit.scale = x[2] ** 2
    return attributes["scale"] * fit.score()


class Named:
    def __init__(self, name):
        self.__name__ = name


NAMED = Named("global")


def has_a_name_of_its_own(x):
    return np.sum(x**2) * len(NAMED.__name__ + Named("local").__name__)


class Frozen:
    """A descriptor that shares its name with an item of the instance's dict."""

    def __get__(self, instance, owner):
        return 2 * instance.__dict__["rate"]

    def __set__(self, instance, value):
        raise AttributeError("cannot assign to it")


class Process:
    rate = Frozen()

    def __init__(self, rate):
        self.__dict__["rate"] = rate


def stores_past_a_descriptor(x):
    return Process(x[0] * x[1]).rate ** 2


def inspects_its_argument(x):
    y = np.sin(x)
    inspect.signature(stores_past_a_descriptor).bind(y)
    return np.sum(y * x) * (inspect.getattr_static(y, "columns", None) is None)


def looks_up_a_method(x):
    return np.sum(x**2) * (hasattr(Fit(x).score, "__name__") + hasattr(lambda: 0, "__annotations__"))


@pytest.mark.parametrize(
    "loss",
    [
        through_a_wrapper,
        pytest.param(through_both_hooks, marks=pytest.mark.thorough),
        has_a_name_of_its_own,
        stores_at_a_computed_name,
        reads_an_earlier_dict,
        stores_past_a_descriptor,
        inspects_its_argument,
        looks_up_a_method,
    ],
)
def test_every_mode(loss):
    assert_gradient(loss, X)
    assert_allclose(jvp(loss, (X,), (X,))[1], grad(loss)(X) @ X)


class Disc:
    def __init__(self, radius):
        self.radius = radius

    @functools.cached_property
    def area(self):
        return self.radius**2


def test_a_guard_does_not_fill_a_cached_property():
    def loss(x):
        disc = [Disc(x[0]), None][int(x[0] < 0)]
        return disc.area * disc.area

    derivative = grad(loss)
    for scale in (1.0, 2.0, 3.0):
        assert_allclose(derivative(scale * X), [4 * (scale * X[0]) ** 3, 0, 0])
