"""Earlier calls never change a result."""

import abc

import numpy as np
import pytest

from tangent_diff import grad, source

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


class Logged:
    def __init__(self):
        self.w, self.history = np.ones(3), []

    def loss(self, x):
        self.history.append((len(x), value := np.sum((self.w * x) ** 2)))
        return value

    def smoothed(self, x):
        previous = self.history[-1][1] if self.history else 0.0
        return self.loss(x) + 3 * previous


def test_a_history_on_a_model_stops_compiling():
    model, derivative, texts = Logged(), grad(Logged.loss), set()
    for k in range(100):
        gradient = derivative(model, X)
        assert gradient.history == [(None, 0.0)] * k and gradient.w == pytest.approx(2 * X**2)
        texts.add(str(source(derivative)))
    assert len(texts) <= 3 and model.history == [(3, np.sum(X**2))] * 100


def test_a_history_that_is_read_keeps_its_derivative():
    model, derivative = Logged(), grad(Logged.smoothed)
    for k in range(6):
        assert derivative(model, X).history == [*[(None, 0.0)] * (k - 1), (None, 3.0)][:k]
