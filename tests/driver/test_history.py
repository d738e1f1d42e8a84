"""Earlier calls never change a result."""

import abc

import numpy as np
import pytest

from tangent_diff import grad

X = np.array([0.3, 0.7, 1.2])


def test_a_censored_row_in_a_later_batch():
    derivative = grad(lambda rate, upper: np.sum(np.log(1 - np.exp(-rate * upper))))
    expected = derivative(1.5, np.array([1.0, 2.0]))
    assert derivative(1.5, np.array([1.0, 2.0, np.inf])) == pytest.approx(expected)


@pytest.mark.parametrize("length", [3, 100])
def test_an_option_that_is_ruled_out_in_a_later_call(length):
    derivative = grad(lambda t, scores: np.log(np.sum(np.exp(scores / t))))
    scores = np.linspace(0, 1, length)
    expected = derivative(2.0, scores)
    assert derivative(2.0, np.append(scores, -np.inf)) == pytest.approx(expected)


def test_a_short_series_after_a_long_one():
    def relative_to_baseline(x):
        total = 0.0
        for i in range(5, len(x)):
            total += x[i] * x[4]
        return total + np.sum(x)

    derivative = grad(relative_to_baseline)
    derivative(np.ones(40))
    assert derivative(np.ones(3)).tolist() == [1, 1, 1]


def layers():
    class Base:
        gain = 1.0

        def __call__(self, x):
            return self.gain * x**2

    class Derived(Base):
        pass

    return Base, Derived


@pytest.mark.parametrize(
    "edit",
    [
        lambda base, derived: setattr(derived, "__call__", lambda self, x: x**3),  # noqa: B010
        lambda base, derived: setattr(derived, "__bool__", lambda self: False),  # noqa: B010
        lambda base, derived: setattr(base, "__len__", lambda self: 0),  # noqa: B010
        lambda base, derived: setattr(derived, "gain", property(lambda self: 5.0)),  # noqa: B010
        lambda base, derived: setattr(derived, "__bases__", (type("Other", (base,), {"gain": 4.0}),)),  # noqa: B010
    ],
)
def test_a_class_that_is_edited_between_calls(edit):
    def loss(x, layer):
        return np.sum(layer(x)) if layer else np.sum(x)

    base, derived = layers()
    derivative = grad(loss)
    assert derivative(X, derived()) == pytest.approx(2 * X)
    edit(base, derived)
    expected = [(loss(X + 1e-6 * e, derived()) - loss(X - 1e-6 * e, derived())) / 2e-6 for e in np.eye(3)]
    assert derivative(X, derived()) == pytest.approx(expected) and expected != pytest.approx(2 * X)


def test_a_class_that_is_registered_between_calls():
    class Doubled(abc.ABC):  # noqa: B024
        pass

    _, derived = layers()
    derivative = grad(lambda x, layer: 2 * x if isinstance(layer, Doubled) else x)
    assert derivative(1.0, derived()) == 1
    Doubled.register(derived)
    assert derivative(1.0, derived()) == 2
