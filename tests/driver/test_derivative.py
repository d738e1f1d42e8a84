"""A derivative is an ordinary callable: it has a name, binds as a method, pickles and serves threads."""

import copy
import inspect
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import grad, source, value_and_grad

MODEL = """
    from tangent_diff import grad, value_and_grad

    def cube(x, scale=1.0):
        return scale * x**3

    by_scale = value_and_grad(cube, argnames="scale")

    @grad
    def decorated(x):
        return x**3

    @grad
    @grad
    def stacked(x):
        return x**3

    class Spring:
        stiffness = 3.0

        @grad(argnums=1)
        def force(self, x):
            return self.stiffness * x**2 / 2
"""


def energy(x, stiffness=2.0, *, rest=0.0):
    return stiffness * (x - rest) ** 2 / 2


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    def energy(self, x):
        return self.stiffness * x**2 / 2

    force = grad(energy, argnums=1)
    sensitivity = grad(energy)


def test_names():
    assert [f.__name__ for f in (grad(energy), value_and_grad(energy))] == ["d_energy"] * 2
    assert grad(grad(energy)).__name__ == "d_d_energy"
    assert grad(lambda x: x).__name__ == "d_lambda"
    assert Spring.force.__qualname__ == "Spring.d_energy"
    assert grad(energy).__module__ == __name__
    assert repr(grad(grad(energy, 1))) == "grad(grad(energy, argnums=1), argnums=0)"


def test_it_has_the_functions_signature():
    assert inspect.signature(grad(grad(energy))) == inspect.signature(energy)


def test_primal_is_the_function():
    first = grad(energy)
    assert first.primal is energy
    assert grad(first).primal is first


def test_it_binds_as_a_method():
    assert [Spring(stiffness).force(2.0) for stiffness in (3.0, 5.0)] == [6.0, 10.0]
    assert Spring.force(Spring(3.0), 2.0) == 6.0
    assert grad(Spring(3.0).force)(2.0) == 3.0
    assert "def d_energy(self, x):" in source(Spring(3.0).force, 2.0)


def test_a_method_can_be_differentiated_by_its_instance():
    gradient = Spring(3.0).sensitivity(2.0)
    assert (type(gradient), vars(gradient)) == (Spring, {"stiffness": 2.0})


def test_the_derivative_of_a_bound_method_follows_its_instance():
    spring = Spring(3.0)
    force = grad(spring.energy)
    assert force(2.0) == 6.0
    spring.stiffness = 5.0
    assert force(2.0) == 10.0


@pytest.mark.parametrize("duplicate", [lambda f: pickle.loads(pickle.dumps(f)), copy.deepcopy], ids=["pickle", "copy"])
@pytest.mark.parametrize(
    ("choose", "wanted"),
    [
        pytest.param(lambda model: grad(model.cube), 12.0, id="called"),
        pytest.param(lambda model: grad(grad(model.cube)), 12.0, id="called twice"),
        pytest.param(lambda model: value_and_grad(model.cube, (0,)), (8.0, (12.0,)), id="options"),
        pytest.param(lambda model: model.decorated, 12.0, id="decorated"),
        pytest.param(lambda model: model.stacked, 12.0, id="stacked"),
        pytest.param(lambda model: model.stacked.primal, 12.0, id="inner of stacked"),
        pytest.param(lambda model: grad(model.stacked), 6.0, id="derivative of stacked"),
        pytest.param(lambda model: value_and_grad(model.decorated.primal), (8.0, 12.0), id="under a decorator"),
        pytest.param(lambda model: model.Spring().force, 6.0, id="method"),
    ],
)
def test_it_pickles_and_copies(write_module, duplicate, choose, wanted):
    derivative = choose(write_module(MODEL))
    assert derivative(2.0) == wanted
    assert duplicate(derivative)(2.0) == wanted


def test_pickling_keeps_argnames(write_module):
    assert pickle.loads(pickle.dumps(write_module(MODEL).by_scale))(2.0, scale=3.0) == (24.0, 8.0)


def straight(x):
    return np.sum(x**3)


def writing(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = x[i] ** 3
    return np.sum(y)


def recursive(x):
    return x[0] ** 3 + (recursive(x[1:]) if len(x) > 1 else 0.0)


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_switching")
@pytest.mark.parametrize("function", [straight, writing, recursive])
def test_eight_threads_make_the_first_call_at_once(function):
    derivative, start, limit = grad(function), threading.Barrier(8), sys.getrecursionlimit()

    def work(k):
        points = [np.linspace(k, k + step, 4 + k, dtype=[np.float64, np.float32][k % 2]) for step in range(1, 20)]
        start.wait(timeout=60)
        return [(x, derivative(x)) for x in points]

    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(work, range(8)):
            for x, gradient in results:
                assert gradient.dtype == x.dtype
                assert_allclose(gradient, 3 * x**2, rtol=1e-6)
    assert sys.getrecursionlimit() == limit
