"""`grad`, `value_and_grad`, `stop_gradient` and `source`, in each way that they can be written."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import tangent_diff
from tangent_diff import DifferentiationError, grad, source, stop_gradient, value_and_grad


def product(a, b, c=5.0, *, d=7.0):
    return a * b * c * d


def with_report(x):
    y = x * x
    return np.sum(y), {"squares": y, "label": "report"}


def test_the_first_argument_is_the_default():
    assert grad(product)(2.0, 3.0) == 105.0
    assert value_and_grad(product)(2.0, 3.0) == (210.0, 105.0)


@pytest.mark.parametrize(
    ("argnums", "wanted"),
    [(1, 70.0), (-1, 42.0), (np.int64(2), 42.0), ((0,), (105.0,)), ((2, 0), (42.0, 105.0)), ([0, 1], (105.0, 70.0))],
)
def test_argnums(argnums, wanted):
    assert grad(product, argnums)(2.0, 3.0, 5.0) == wanted


def test_argnums_finds_an_argument_that_is_passed_by_keyword():
    assert grad(product, 1)(2.0, b=3.0) == 70.0
    assert grad(product)(b=3.0, a=2.0) == 105.0


def test_argnames():
    assert grad(product, argnames="b")(2.0, 3.0) == 70.0
    assert grad(product, argnames="d")(2.0, 3.0, d=1.0) == 30.0
    assert grad(product, argnames=("d", "a"))(2.0, b=3.0, d=1.0) == (30.0, 15.0)


def test_variadic_functions():
    def f(*terms, **weights):
        return weights["scale"] * terms[0] * terms[2]

    assert grad(f, (0, 1, 2))(2.0, 3.0, 4.0, scale=10.0) == (40.0, 0.0, 20.0)
    assert grad(f, argnames="scale")(2.0, 3.0, 4.0, scale=10.0) == 8.0


def test_has_aux():
    x = np.array([1.0, 2.0])
    gradient, aux = grad(with_report, has_aux=True)(x)
    assert (gradient.tolist(), aux["squares"].tolist(), aux["label"]) == ([2.0, 4.0], [1.0, 4.0], "report")
    (value, aux), (gradient,) = value_and_grad(with_report, (0,), has_aux=True)(x)
    assert (value, gradient.tolist(), aux["squares"].tolist()) == (5.0, [2.0, 4.0], [1.0, 4.0])


def test_decorators():
    @grad
    def bare(x, y):
        return x * y

    @grad(argnums=(0, 1))
    def with_options(x, y):
        return x * y

    @value_and_grad(argnames="y", has_aux=True)
    def with_value(x, y):
        return x * y, x + y

    assert bare(2.0, 3.0) == 3.0
    assert with_options(2.0, 3.0) == (3.0, 2.0)
    assert with_value(2.0, 3.0) == ((6.0, 5.0), 2.0)


def test_stacked_decorators():
    @grad
    @grad
    @grad
    def third(x):
        return x**5

    @value_and_grad(argnums=1)
    @grad
    def mixed(x, y):
        return x**2 * y**3

    assert third(2.0) == 240.0
    assert mixed(3.0, 2.0) == (48.0, 72.0)


def test_a_decorator_under_grad_is_differentiated_too():
    def tripled(f):
        @functools.wraps(f)
        def wrapper(*args):
            return 3 * f(*args)

        return wrapper

    @grad
    @tripled
    def square(x):
        return x * x

    assert square(2.0) == 12.0


def test_callables_other_than_functions():
    class Scaled:
        def __call__(self, x):
            return 4 * x * x

    assert grad(np.sin)(0.5) == np.cos(0.5)
    assert grad(functools.partial(product, 2.0, d=1.0))(3.0) == 10.0
    assert grad(Scaled())(3.0) == 24.0


def test_nested_derivatives_keep_their_perturbations_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1.0
    assert grad(lambda x: x * grad(lambda y: x * y)(1.0))(3.0) == 6.0


def test_value_and_grad_fits_scipy():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    assert_allclose(minimize(value_and_grad(rosenbrock), np.zeros(4), jac=True).x, 1.0, atol=1e-5)


def test_side_effects_happen_once(capsys):
    seen = []

    def f(x):
        print("called with", x)
        seen.append(len(seen))
        return x**3

    assert grad(grad(f))(2.0) == 12.0
    assert (capsys.readouterr().out, seen) == ("called with 2.0\n", [0])


def test_stop_gradient_holds_a_value_constant():
    assert value_and_grad(lambda x: x * stop_gradient(x))(3.0) == (9.0, 3.0)
    assert grad(grad(lambda x: x * x * stop_gradient(x)))(3.0) == 6.0


def test_stop_gradient_takes_a_tree():
    def f(params):
        held = stop_gradient(params)
        return np.sum(params["w"] * held["w"]) + held["rest"][0] ** 2

    gradient = grad(f)({"w": np.array([1.0, 2.0]), "rest": [3.0]})
    assert (gradient["w"].tolist(), gradient["rest"]) == ([1.0, 2.0], [0.0])


def test_stop_gradient_is_the_identity_outside_a_derivative():
    tree = {"w": np.ones(2)}
    assert stop_gradient(tree) is tree


def test_source_for_given_arguments_does_not_call_the_function(capsys):
    def f(x, scale=1.0):
        print("ran")
        return np.sum(scale * x * x)

    assert source(grad(f), np.ones((2, 1), np.float32)).startswith("# d_f(x: float32[:, 1])\n")
    assert source(grad(f), 1.0, scale=2).startswith("# d_f(x: float, scale: int)\n")
    assert capsys.readouterr().out == ""


def test_source_without_arguments_is_the_latest_compiled():
    @grad
    def f(x):
        return np.sum(np.exp(x))

    f(np.ones(3))
    f(np.ones(3, np.float32))
    assert source(f).startswith("# d_f(x: float32[:])\n")


def test_source_before_any_call_tries_matrices_then_vectors_then_scalars():
    def of_matrix(x):
        return np.sum(x @ x)

    def of_vector(x):
        return x @ x

    def of_scalar(x):
        return x * x

    headers = [source(grad(f)).partition("\n")[0] for f in (of_matrix, of_vector, of_scalar)]
    assert headers == ["# d_of_matrix(x: float64[:, :])", "# d_of_vector(x: float64[:])", "# d_of_scalar(x: float)"]


def test_source_asks_for_arguments_that_it_cannot_guess():
    with pytest.raises(DifferentiationError, match=r"source\(df, \*args\)"):
        source(grad(lambda params: np.sum(params["w"])))


def test_source_of_a_plain_function_says_what_to_write():
    with pytest.raises(DifferentiationError, match=r"source\(grad\(f\)"):
        source(product)


def test_submodules_are_attributes():
    assert_array_equal(tangent_diff.nn.relu(np.array([-1.0, 2.0])), [0.0, 2.0])
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        tangent_diff.missing  # noqa: B018
