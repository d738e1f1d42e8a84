"""A differentiated object is that object."""

import dataclasses
import functools
import json
import threading
import weakref

import numpy as np
import pytest

from tangent_diff import DifferentiationError, grad, hvp, jvp, value_and_grad, vjp

W = np.array([1.0, 2.0, 3.0])
DEPTH = np.array([6])


def at_run_time(function, depth=DEPTH):
    """A recursion whose depth is data is resolved at run time."""
    return function() if depth[0] == 0 else at_run_time(function, depth - 1)


def inlined(function):
    return function()


both_ways = pytest.mark.parametrize("through", [inlined, at_run_time])


class Head:
    def __init__(self, owner):
        self.owner = owner

    def __call__(self, x):
        return self.owner.w * self.owner.gain * x


def affine(model, x):
    return model.w * model.gain * x


BINDINGS = {
    "method": lambda self: self.affine,
    "lambda": lambda self: lambda x: self.w * self.gain * x,
    "default": lambda self: lambda x, model=self: model.w * model.gain * x,
    "partial": lambda self: functools.partial(affine, self),
    "leaf": lambda self: (lambda w: lambda x: w * self.gain * x)(self.w),
    "back reference": Head,
    "method of a part": lambda self: Head(self).__call__,
}


class Model:
    affine = affine

    def __init__(self, binding="method"):
        self.w, self.gain, self.calls = W.copy(), 1.0, 0
        self.forward = BINDINGS[binding](self)


@dataclasses.dataclass
class Record:
    w: np.ndarray
    gain: float = 1.0
    affine = affine


@both_ways
@pytest.mark.parametrize("binding", BINDINGS)
def test_what_a_model_holds_sees_its_weights(binding, through):
    model = Model(binding)
    forward = model.forward
    gradient = grad(lambda model: through(lambda: np.sum(model.forward(2.0) ** 2)))(model)
    assert gradient.w == pytest.approx(8 * W) and gradient.gain == pytest.approx(8 * W @ W)
    assert model.forward is forward


@both_ways
@pytest.mark.parametrize("binding", ["method", "lambda", "default", "partial", "leaf"])
def test_so_does_what_a_record_holds(binding, through):
    record = Record(W.copy())
    record.forward = forward = BINDINGS[binding](record)
    gradient = grad(lambda record: through(lambda: np.sum(record.forward(2.0) ** 2)))(record)
    assert gradient.w == pytest.approx(8 * W) and record.forward is forward


def test_a_model_that_is_made_inside_the_function():
    def outer(scale):
        model = Model()
        model.w = scale * W
        return np.sum(grad(lambda model: np.sum(model.forward(2.0) ** 2))(model).w)

    assert value_and_grad(outer)(1.0) == pytest.approx((48.0, 48.0))


@both_ways
def test_the_other_modes(through):
    def loss(model):
        return through(lambda: np.sum(model.forward(2.0) ** 2))

    direction = Model()
    direction.gain = 0.0
    assert jvp(loss, (Model(),), (direction,))[1] == pytest.approx(8 * W @ W)
    assert hvp(loss)(Model(), direction).w == pytest.approx(8 * W)
    assert vjp(loss, Model())[1](1.0)[0].w == pytest.approx(8 * W)


def test_a_weak_reference():
    model = Model()
    model.itself = weakref.ref(model)
    try:
        assert grad(lambda model: np.sum(model.itself().w ** 2))(model).w == pytest.approx(2 * W)
    except DifferentiationError as error:
        assert "test_identity.py" in str(error)


@both_ways
def test_a_second_reference_to_a_model_is_the_model(through):
    def loss(model, head):
        model.w = 2.0 * model.w
        return through(lambda: np.sum(head(1.0) ** 2))

    model, derivative = Model(), grad(loss)
    assert derivative(model, Head(model)).w == pytest.approx(8 * W) and model.w == pytest.approx(2 * W)
    assert not derivative(Model(), Head(Model())).w.any()


@both_ways
@pytest.mark.parametrize("make", [Model, lambda: Record(W.copy())])
def test_an_object_that_is_passed_twice_is_two_arguments(make, through):
    model = make()
    assert grad(lambda model, target: through(lambda: model.w @ target.w))(model, model).w == pytest.approx(W)


@both_ways
def test_the_first_values_of_plain_data_are_constant_through_another_name(through):
    start = {"w": W.copy()}
    assert grad(lambda params: through(lambda: params["w"] @ start["w"]))(start)["w"] == pytest.approx(W)


@both_ways
def test_tied_weights_keep_their_own_gradients(through):
    model = Model()
    model.tied = model.w
    gradient = grad(lambda model: through(lambda: np.sum(model.forward(1.0) + 3 * model.tied)))(model)
    assert gradient.w.tolist() == [1, 1, 1] and gradient.tied.tolist() == [3, 3, 3]


def test_a_change_is_seen_under_both_names():
    def loss(state, alias):
        state["out"] = 2.0 * state["w"]
        alias["twice"] = 2.0 * alias["out"]
        return np.sum(state.get("twice", 0.0))

    state, derivative = {"w": W}, value_and_grad(loss)
    value, gradient = derivative(state, state)
    assert value == 24 and gradient["w"].tolist() == [4, 4, 4] and list(state) == ["w", "out", "twice"]
    assert derivative({"w": W}, {"out": W})[0] == 0


@both_ways
def test_identity_and_membership(through):
    model = Model()
    registry, names = [Model(), model], {model: "mine"}

    def loss(given):
        found = through(lambda: (given is model, given in registry, names[given], id(given), given.w is model.w))
        return np.sum(given.w), (found, given)

    found, returned = grad(loss, has_aux=True)(model)[1]
    assert found == (True, True, "mine", id(model), True) and returned is model


def test_identity_of_plain_data():
    params = {"w": W}
    answers = grad(lambda p, x: (np.sum(p["w"] * x), (p is params, p["w"] is x)), (0, 1), has_aux=True)(params, W)[1]
    assert answers == (True, True)


@both_ways
@pytest.mark.parametrize("make", [lambda: vars(Record(W)) | {"calls": 0, "log": []}, Model])
def test_changes_survive_an_exception(make, through):
    def count(state):
        if isinstance(state, dict):
            state["calls"] += 1
            state["log"].append("called")
        else:
            state.calls += 1

    def loss(state, matrix):
        through(lambda: count(state))
        return np.sum(np.linalg.solve(matrix, state["w"] if isinstance(state, dict) else state.w))

    state = make()
    with pytest.raises(np.linalg.LinAlgError):
        grad(loss)(state, np.zeros((3, 3)))
    assert (state["calls"], state["log"]) == (1, ["called"]) if isinstance(state, dict) else state.calls == 1


def test_a_write_into_an_array_survives_an_exception():
    def loss(x):
        x[0] = 5.0
        return np.sum(x) * json.loads("not a number")

    with pytest.raises(json.JSONDecodeError):
        grad(loss)(x := W.copy())
    assert x.tolist() == [5, 2, 3]


def test_run_time_changes_a_model_through_its_own_reference():
    model = Model()

    def step():
        model.gain, model.calls = 3.0 * model.gain, model.calls + 1

    def loss(given):
        at_run_time(step)
        return np.sum(given.w) * given.gain * given.calls

    value, gradient = value_and_grad(loss)(model)
    assert (value, gradient.gain, gradient.w.tolist()) == (18, 18, [3, 3, 3])


@pytest.mark.parametrize("changes_the_alias", [False, True])
def test_plain_data_that_run_time_changes_under_one_of_two_names_is_refused(changes_the_alias):
    state = {"w": W, "gain": 1.0}

    def triple(each):
        each["gain"] = 3.0

    def loss(given):
        at_run_time((lambda: triple(state)) if changes_the_alias else (lambda: triple(given)))
        return np.sum(given["w"]) * given["gain"] * state["gain"]

    with pytest.raises(DifferentiationError, match="second reference"):
        grad(loss)(state)


def test_threads_share_a_model():
    model, found = Model(), []
    derivative = grad(lambda model: at_run_time(lambda: np.sum(model.forward(2.0) ** 2)))
    derivative(model)
    threads = [threading.Thread(target=lambda: found.extend(derivative(model).w for _ in range(30))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.array(found) == pytest.approx(np.tile(8 * W, (90, 1)))


def test_a_loop_replaces_an_entry_between_calls_of_unknown_code():
    def loss(state, steps):
        for _ in range(steps):
            json.dumps([1])
            at_run_time(lambda: None)
            state["w"] = 2.0 * state["w"]
        return np.sum(state["w"])

    state = {"w": W.copy()}
    assert grad(loss)(state, 2)["w"].tolist() == [4, 4, 4]
    assert state["w"].tolist() == (4 * W).tolist()


@pytest.mark.parametrize("is_local", [False, True])
def test_an_inner_derivative_hands_back_what_run_time_changed(is_local):
    def count(state):
        state["calls"] += 1

    def inner(x, state):
        count(state)
        at_run_time(lambda: count(state))
        return x**2

    def outer(x, state):
        state = {"w": x * W, "calls": 0} if is_local else state
        return grad(inner, (0, 1))(x, state)[0] * state["calls"]

    state = {"w": W.copy(), "calls": 0}
    value, (slope, _) = value_and_grad(outer, (0, 1))(3.0, state)
    assert (value, slope, state["calls"]) == (12, 4, 0 if is_local else 2)
