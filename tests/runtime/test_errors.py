"""Bad input gives one clear error: what, where, why, and a remedy that works."""

import traceback
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, ndimage, signal, sparse

import tangent_diff
from tangent_diff import DifferentiationError, grad, value_and_grad

PACKAGE = Path(tangent_diff.__file__).parent
MODEL = """
    import numpy as np
    from scipy.integrate import nquad
    from tangent_diff import stop_gradient

    def density(t):
        return np.exp(-t * t)

    def mass(upper):
        area = nquad(density, [(0, upper)])[0]
        return area

    def loss(scale, theta):
        penalty = theta**2
        return scale * mass(2 * theta) + penalty

    def held(scale, theta):
        return scale * mass(stop_gradient(2 * theta)) + theta**2

    def vector(x):
        return 2 * x
"""


@pytest.fixture
def model(write_module):
    return write_module(MODEL)


def refusal(call, *args, **kwargs):
    with pytest.raises(DifferentiationError) as caught:
        call(*args, **kwargs)
    return caught.value


def assert_no_internal_traceback(error):
    """At most the frame that raises is the package's own, and no other exception is shown."""
    inside = [frame for frame in traceback.extract_tb(error.__traceback__) if PACKAGE in Path(frame.filename).parents]
    assert len(inside) <= 1, [f"{frame.filename}:{frame.name}" for frame in inside]
    assert "".join(traceback.format_exception(error)).count("Traceback (most recent call last)") == 1


def test_a_function_without_a_rule(model):
    error = refusal(grad(model.loss, 1), 1.0, 0.5)
    *place, why, remedy = str(error).splitlines()
    assert place == [
        "no derivative is known for scipy.integrate.nquad",
        f'  File "{model.__file__}", line 14, in loss',
        "    return scale * mass(2 * theta) + penalty",
        "                   ^^^^^^^^^^^^^^^",
        f'  File "{model.__file__}", line 9, in mass',
        "    area = nquad(density, [(0, upper)])[0]",
        "           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
    ]
    assert "depends on the argument `theta`" in why
    assert "reaches the result" in why
    assert "stop_gradient" in remedy


def test_the_remedy_works(model):
    assert grad(model.held, 1)(1.0, 0.5) == 1.0


def test_a_function_without_a_rule_is_fine_if_no_derivative_needs_it(model):
    assert grad(model.loss, 0)(1.0, 0.5) == model.mass(1.0)


def test_a_result_that_is_only_reported_needs_no_rule():
    def f(x):
        return x * x, integrate.nquad(np.cos, [(0, x)])[0]

    assert grad(f, has_aux=True)(0.5) == (1.0, pytest.approx(np.sin(0.5)))


def test_a_refusal_is_repeated_and_spoils_no_later_call():
    @grad
    def f(x):
        return integrate.nquad(np.cos, [(0, x)])[0] if x > 0 else x * x

    assert str(refusal(f, 1.0)) == str(refusal(f, 2.0))
    assert f(-1.0) == -2.0


def through_text(x):
    return float(str(x[0])) * x[1]


def through_bytes(x):
    return np.sum(np.frombuffer(x.tobytes()))


def through_compiled_code(x):
    return np.sum(ndimage.grey_opening(x, 2))


def through_an_output_argument(x):
    out = np.zeros(3)
    ndimage.gaussian_filter(x, 1.0, output=out)
    return np.sum(out)


def through_eval(x):
    return np.sum(eval("x * x"))


def with_an_unknown_keyword(x):
    return np.sum(np.multiply(x, x, signature="dd->d"))


REFUSED = [
    through_text,
    through_bytes,
    through_compiled_code,
    through_an_output_argument,
    through_eval,
    with_an_unknown_keyword,
]


@pytest.mark.parametrize("function", REFUSED)
def test_there_is_never_a_silent_zero(function):
    message = str(refusal(grad(function), np.array([1.0, 2.0, 4.0])))
    assert f'File "{__file__}", line' in message
    assert f"in {function.__name__}\n" in message


@pytest.mark.parametrize("function", REFUSED)
def test_a_refusal_shows_no_internal_traceback(function):
    assert_no_internal_traceback(refusal(grad(function), np.array([1.0, 2.0, 4.0])))


def test_an_unknown_keyword_is_named():
    problem = str(refusal(grad(with_an_unknown_keyword), np.ones(3))).splitlines()[0]
    assert "numpy.multiply" in problem
    assert "keyword 'signature'" in problem


def test_the_chain_passes_through_recursion():
    def descend(x, n):
        return integrate.nquad(np.cos, [(0, x)])[0] if n == 0 else 2 * descend(x, n - 1)

    def top(x, n):
        return descend(x, n)

    message = str(refusal(grad(top), 0.5, 3))
    assert message.index("in top\n") < message.rindex("in descend\n")


def test_a_result_that_is_not_a_scalar_names_the_function_and_the_alternatives(model):
    error = refusal(grad(model.vector), np.ones(3))
    assert isinstance(error, TypeError)
    for part in ("float64[:]", f'"{model.__file__}", line 19, in vector', "jacobian", "elementwise_grad", "has_aux"):
        assert part in str(error)
    assert_no_internal_traceback(error)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda x: None, "returns None"),
        (lambda x: (x[0], x[1]), "returns a tuple"),
        (lambda x: {"loss": x[0]}, "returns a dict"),
        (lambda x: "done", "returns a str"),
        (lambda x: x[0] * 1j, "complex"),
        (lambda x: x[x > 0], "returns an array"),
        (lambda x: x[:0], "returns an array"),
    ],
)
def test_results_that_are_not_real_scalars(function, what):
    error = refusal(value_and_grad(function), np.ones(3))
    assert what in str(error).splitlines()[0]
    assert_no_internal_traceback(error)


def test_an_array_of_size_one_will_do():
    assert grad(lambda x: np.sum(x * x, keepdims=True))(np.ones((2, 1))).tolist() == [[2.0], [2.0]]
    assert grad(lambda x: 3 * x[x > 0])(np.array([-1.0, 1.0])).tolist() == [0.0, 3.0]


def test_has_aux_needs_a_pair():
    assert "return (value, aux)" in str(refusal(grad(lambda x: x * x, has_aux=True), 1.0))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"argnums": 1.0}, "must be an integer"),
        ({"argnums": True}, "must be an integer"),
        ({"argnums": None}, "must be an integer"),
        ({"argnums": "x"}, "use argnames"),
        ({"argnums": ()}, "at least one"),
        ({"argnums": (0, 0)}, "none twice"),
        ({"argnames": 1}, "must be a string"),
        ({"argnums": 1, "argnames": "x"}, "not both"),
        ({"has_aux": "yes"}, "True or False"),
    ],
)
def test_bad_options_are_refused_at_once(options, advice):
    assert advice in str(refusal(grad, lambda x, y: x * y, **options))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"argnums": 2}, "argnums asks for argument 2, but the call has 2 positional arguments"),
        ({"argnums": -3}, "argnums asks for argument -3"),
        ({"argnums": (0, -2)}, "names one argument twice"),
        ({"argnames": "z"}, "argnames asks for argument 'z'"),
    ],
)
def test_options_that_do_not_fit_the_call(options, advice):
    error = refusal(grad(lambda x, y: x * y, **options), 1.0, 2.0)
    assert advice in str(error)
    assert_no_internal_traceback(error)


def test_a_value_in_place_of_the_function():
    assert "grad(f)(x)" in str(refusal(grad, np.sin(1.0)))


def test_the_point_in_place_of_argnums():
    assert "argnums must be an integer" in str(refusal(grad, np.sum, np.ones(3)))


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("text", "is not a number"),
        (None, "is not a number"),
        ({1.0, 2.0}, "set"),
        (np.ma.masked_array([1.0]), "drops the mask"),
        ({"w": sparse.lil_array((2, 2))}, "np.asarray"),
    ],
)
def test_arguments_that_cannot_be_differentiated(argument, advice):
    error = refusal(grad(lambda x: 1.0), argument)
    assert "the argument `x`" in str(error)
    assert advice in str(error)
    assert_no_internal_traceback(error)


def affine(x, slope=2.0):
    return slope * x


@pytest.mark.parametrize(
    ("args", "kwargs", "complaint"),
    [
        ((1.0, 2.0, 3.0), {}, r"affine\(\) takes .*2 positional arguments but 3 were given"),
        ((1.0,), {"bias": 3.0}, r"affine\(\) got an unexpected keyword argument 'bias'"),
        ((1.0,), {"x": 3.0}, r"affine\(\) got multiple values for argument 'x'"),
    ],
)
def test_a_stray_argument_is_a_type_error_as_in_python(args, kwargs, complaint):
    for function in (affine, grad(affine)):
        with pytest.raises(TypeError, match=complaint):
            function(*args, **kwargs)


def test_a_missing_argument_is_a_type_error():
    with pytest.raises(TypeError, match="missing .*'y'"):
        grad(lambda x, y: x * y)(1.0)
    with pytest.raises(TypeError, match="the call has 0 positional arguments"):
        grad(affine)()


class Diverged(Exception):
    pass


def test_the_functions_own_exceptions_pass_through():
    @grad
    def f(x):
        assert x != 0, "x must not be zero"
        if x > 10:
            raise Diverged("too large", x)
        return x * x

    assert f(1.0) == 2.0
    with pytest.raises(Diverged) as caught:
        f(11.0)
    assert caught.value.args == ("too large", 11.0)
    with pytest.raises(AssertionError, match="x must not be zero"):
        f(0.0)


@pytest.mark.parametrize(
    ("function", "exception"),
    [
        (lambda x: x[7], IndexError),
        (lambda x: x[0, 0], IndexError),
        (lambda x: np.sum(x @ np.ones(4)), ValueError),
        (lambda x: np.sum(x.reshape(2, 2)), ValueError),
        (lambda x: np.sum(x, axis=1), np.exceptions.AxisError),
        (lambda x: x.total(), AttributeError),
        (lambda x: {"a": x}["b"], KeyError),
        (lambda x: x[0] + "1", TypeError),
        (lambda x: np.sum(x, axes=0), TypeError),
        (lambda x: x[0] if x > 0 else 0.0, ValueError),
    ],
)
def test_the_functions_own_mistakes_raise_what_they_would_without_grad(function, exception):
    for each in (function, grad(function)):
        with pytest.raises(exception) as caught:
            each(np.ones(3))
        assert not isinstance(caught.value, DifferentiationError)


def test_a_library_function_given_to_grad_names_the_call():
    assert __file__ in str(refusal(grad(signal.medfilt), np.ones(3)))
