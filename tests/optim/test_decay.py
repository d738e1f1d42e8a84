"""Weight decay where the gradient is zero: a weight with no slope yet decays, and an unused array does not."""

import functools

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import check_grads, grad, optim, tree

pytestmark = pytest.mark.filterwarnings("error")

X = np.array([[1.0, -2.0], [0.5, 1.0], [-1.0, 0.25]])
A = np.array([[0.5], [-1.0]])
OPT = optim.adamw(0.1, weight_decay=0.5)
DECAYED = (1 - 0.1 * 0.5) * A


class Factors:
    """As in LoRA: `a` has no slope while `b` is zero."""

    def __init__(self, a=A):
        self.a, self.b, self.rank = a, np.zeros((1, 2)), 1


def adapted(layer, x):
    return x + x @ layer.a @ layer.b


class Direct(Factors):
    def forward(self, x):
        return x + x @ self.a @ self.b if self.rank > 0 else x


class Inherited(Direct):
    def forward(self, x):
        return super().forward(x)


class ByProperty(Factors):
    @property
    def change(self):
        return self.product()

    def product(self):
        return self.a @ self.b

    def forward(self, x):
        return x + x @ self.change


class ByFunction(Factors):
    def forward(self, x):
        return adapted(self, x)


class ByName(Factors):
    def forward(self, x):
        return x + functools.reduce(np.matmul, [getattr(self, name) for name in "ab"], x)


class Plain(Factors):
    """Only other code reads the factors."""

    @staticmethod
    def squash(x):
        return np.tanh(x)

    def forward(self, x):
        return self.squash(x)


class Parent:
    def __init__(self):
        self.layers = [Plain()]

    def forward(self, x):
        for layer in self.layers:
            x = x + x @ layer.a @ layer.b
        return x


def loss(model):
    return np.sum(model.forward(X) ** 2)


def outside_loss(model):
    return np.sum(adapted(model, X) ** 2)


def stepped(model, f=loss, opt=OPT, **options):
    return opt.step(model, grad(f)(model), opt.init(model, **options))


@pytest.mark.parametrize("cls", [Direct, Inherited, ByProperty, ByFunction, ByName, Parent])
def test_a_weight_with_no_slope_yet_decays(cls):
    assert_allclose(tree.leaves(stepped(cls())[0])[0], DECAYED, rtol=1e-15)


@pytest.mark.parametrize("cls, train", [(Factors, None), (Plain, ["a", "b"]), (Plain, ["*", "a"])])
def test_a_weight_that_a_function_reads_decays(cls, train):
    assert_allclose(stepped(cls(), outside_loss, train=train)[0].a, DECAYED, rtol=1e-15)


@pytest.mark.parametrize(
    "opt, first",
    [
        (OPT, DECAYED),
        (optim.sgd(0.1, momentum=0.9, weight_decay=0.5), DECAYED),
        (optim.adam(0.1, weight_decay=0.5), A - 0.1 * 0.5 * A / (0.5 * abs(A) + 1e-8)),
    ],
)
def test_a_layer_is_trained_as_the_dict_of_its_weights_is(opt, first):
    model, plain = Direct(), {"a": A, "b": np.zeros((1, 2))}
    state, plain_state = opt.init(model), opt.init(plain)
    for k in range(3):
        gradient = optim.clip_by_global_norm(tree.map(lambda leaf: leaf, grad(loss)(model)), 1.0, state)
        model, state = opt.step(model, gradient, state)
        plain, plain_state = opt.step(plain, {"a": gradient.a, "b": gradient.b}, plain_state)
        assert_allclose(model.a, plain["a"] if k else first, rtol=1e-14)


def with_spares(a=A):
    model = Direct(a)
    model.table, model.head = a + 1, Direct(a + 2)
    model.head.b = None
    return model


def test_what_no_forward_method_reads_does_not_decay_and_warns(tmp_path):
    model = with_spares()
    state = OPT.init(model)
    for _ in range(2):
        with pytest.warns(UserWarning, match="gets no weight decay") as caught:
            model, state = OPT.step(model, grad(loss)(model), state)
        assert [str(each.message).split()[0] for each in caught] == ["params.table", "params.head.a"]
        assert caught[0].filename == __file__
        tree.save(tmp_path / "state.npz", state)
        state = tree.load(tmp_path / "state.npz", OPT.init(model))
    assert_array_equal([model.table, model.head.a], [A + 1, A + 2])


def test_there_is_no_warning_if_nothing_is_in_doubt():
    assert_array_equal(stepped(with_spares(), freeze=["table", "head"])[0].table, A + 1)
    assert_array_equal(stepped(with_spares(), opt=optim.adamw(weight_decay=0.0))[0].table, A + 1)


def test_a_slope_shows_that_an_unread_array_is_a_weight():
    model = Plain()
    model.b = model.b + 1
    gradient, opt = grad(outside_loss)(model), optim.sgd(0.1, weight_decay=0.5)
    assert_allclose(opt.step(model, gradient, opt.init(model))[0].a, DECAYED - 0.1 * gradient.a, rtol=1e-14)


def test_a_tie_is_a_weight_if_one_of_its_places_is_read():
    spare = Plain()
    spare.b = None
    assert_allclose(stepped([spare, Direct()], lambda model: loss(model[1]), tie=True)[0][0].a, DECAYED, rtol=1e-15)


def test_a_differentiated_step_decays_the_same_leaves():
    def f(rate, a):
        model, _ = stepped(with_spares(a), opt=optim.sgd(rate, weight_decay=0.5))
        return np.sum(model.a**2) + np.sum(model.table**2)

    assert grad(f)(0.1, A) == pytest.approx(-np.sum(DECAYED * A), rel=1e-14)
    with pytest.warns(UserWarning, match="gets no weight decay"):  # from the plain calls
        check_grads(f, (0.1, A), argnums=(0, 1), order=1)


def test_on_the_device():
    model = tree.map(lambda leaf: cupy.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, with_spares())
    model, _ = OPT.step(model, tree.map(lambda leaf: 0 * leaf, model), OPT.init(model))
    assert_allclose([cupy.asnumpy(model.a), cupy.asnumpy(model.table)], [DECAYED, A + 1], rtol=1e-15)
