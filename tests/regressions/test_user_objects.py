"""Objects that keep their numbers and their state in less usual places."""

import enum
import functools
import types

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import grad

X = np.array([0.3, -0.7, 0.5, 0.9])


def test_cached_property_is_differentiated_on_every_call():
    class Kernel:
        def __init__(self, w):
            self.w = w

        @functools.cached_property
        def norm(self):
            return self.w @ self.w

    kernel, df = Kernel(X), grad(lambda k: k.norm)
    for _ in range(2):
        assert_allclose(df(kernel).w, 2 * X)


def test_members_of_an_enum_are_called():
    class Activation(enum.Enum):
        SIN = 1
        SQUARE = 2

        def __call__(self, x):
            return np.sin(x) if self is Activation.SIN else x * x

    assert_gradient(lambda x: sum(np.sum(activation(x)) for activation in Activation), X)


def test_frozen_attrs_class_holds_a_scalar():
    attrs = pytest.importorskip("attrs")

    @attrs.frozen
    class Point:
        x: float

    assert_gradient(lambda x: Point(x[0]).x ** 2, X)


def test_array_is_written_through_its_special_methods():
    def f(x):
        a = np.zeros(4)
        a.__setitem__(slice(None), x)
        a.__imul__(x)
        return a @ x

    assert_gradient(f, X)


def test_dict_with_attribute_access_is_a_value_and_a_parameter():
    class AttributeDict(dict):
        __getattr__ = dict.__getitem__

    def loss(params):
        return params.w @ params["w"]

    assert_allclose(grad(lambda x: loss(AttributeDict(w=x)))(X), 2 * X)
    assert_allclose(grad(loss)(AttributeDict(w=X)).w, 2 * X)


def test_descriptor_stores_and_transforms_a_value():
    class Positive:
        def __get__(self, instance, owner=None):
            return np.exp(instance.raw)

        def __set__(self, instance, value):
            instance.raw = value

    class Kernel:
        scale = Positive()

    def f(x):
        kernel = Kernel()
        kernel.scale = x
        return kernel.scale @ x

    assert_gradient(f, X)


def test_function_counts_its_calls_on_itself():
    def f(x):
        f.calls += 1
        return x @ x

    f.calls = 0
    assert_allclose(grad(f)(X), 2 * X)
    assert f.calls == 1


def test_model_counts_its_calls_on_its_class():
    class Model:
        calls = 0

        def __call__(self, x):
            Model.calls += 1
            return x @ x

    assert_allclose(grad(Model())(X), 2 * X)
    assert Model.calls == 1


def test_set_of_names_in_a_model_gets_none():
    gradient = grad(lambda model: model.w @ model.w)(types.SimpleNamespace(w=X, frozen={"bias"}))
    assert_allclose(gradient.w, 2 * X)
    assert gradient.frozen is None


def test_long_linked_list_is_a_parameter():
    def total(node):
        result = 0.0
        while node is not None:
            result, node = result + node.value**2, node.next
        return result

    chain = None
    for k in range(200):
        chain = types.SimpleNamespace(value=float(k), next=chain)
    gradient = grad(total)(chain)
    assert (gradient.value, gradient.next.value) == (398.0, 396.0)
