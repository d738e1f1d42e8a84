"""Functions and attributes that no source text defines."""

import sys
import types

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import DifferentiationError, grad

X = np.array([0.3, 0.5, 0.2])


def power(x, exponent=2, *others, scale=1.0, **options):
    return scale * np.sum(x**exponent) * options.get("gain", 1.0) + sum(others)


def caller(function, /, *args, **kwargs):
    return 2 * function(*args, **kwargs)


def generated(text, file="<generated>"):
    scope = {"power": power, "caller": caller, "holder": types.SimpleNamespace(power=power), "np": np}
    exec(compile(text, file, "exec"), scope)
    return scope["wrapper"]


@pytest.mark.parametrize(
    "text",
    [
        "def wrapper(x, n=3, *, scale): return power(x, n, scale=scale)",
        "def wrapper(*args, **kwargs):\n    'A docstring.'\n    return power(*args, **kwargs)",
        "def wrapper(x, /, *rest, scale=1.0, **named): return caller(power, x, 3, *rest, scale=scale, **named)",
        "def wrapper(x, scale): return holder.power(x=np.sin(x), scale=scale, gain=0.5)",
        "wrapper = (lambda inner: lambda x, scale: inner(x, scale=scale))(power)",
        "\n\ndef make(f):\n    def made(x, **k):\n        return f(x, **k)\n    return made\nwrapper = make(power)",
    ],
)
def test_a_generated_function_that_forwards(text):
    wrapper = generated(text, __file__)
    assert_gradient(lambda x: wrapper(x, scale=x[0]), X, order=1)


def test_a_forwarder_at_second_order_and_with_another_target():
    wrapper = generated("def wrapper(x): return power(x)")
    assert_gradient(wrapper, X)
    derivative = grad(wrapper)
    assert derivative(3.0) == 6.0
    wrapper.__globals__["power"] = np.exp
    assert derivative(0.0) == 1.0


@pytest.mark.parametrize(
    "body", ["power(x, named.pop('n', 2))", "power(x, len(rest))", "power(x) if x else x", "power(x, *rest[1:])"]
)
@pytest.mark.parametrize("file", ["<generated>", __file__], ids=["nowhere", "borrowed"])
def test_other_generated_functions_have_no_source(body, file):
    wrapper = generated(f"def wrapper(x, *rest, **named): return {body}", file)
    with pytest.raises(DifferentiationError, match="source of wrapper cannot be found"):
        grad(wrapper)(2.0, 1, 3, n=3)


def test_records_of_the_interpreter():
    def f(x):
        info = sys.float_info if x[0] > 0 else sys.float_info
        is_new = sys.version_info >= (3, 8) and sys.version_info[:1] == (3,) and sys.version_info.major == 3
        return np.sum(np.log(x + info.min + info[3])) * is_new * len(str(sys.float_info.dig)) * len(str(info)[:3])

    assert_gradient(f, X)


def test_attributes_of_a_lazy_module():
    lazy, values = types.ModuleType("lazy"), {"gain": 2.0, "power": power}

    def find(name):
        if name not in values:
            raise AttributeError(name)
        return values[name]

    def f(x):
        return lazy.gain * lazy.power(x) * getattr(lazy, "other", 3.0) * (1 + hasattr(lazy, "absent"))

    lazy.__getattr__ = find
    assert_gradient(f, X)
    derivative = grad(f)
    assert derivative(1.0) == 12.0
    values["other"] = 1.0
    assert derivative(1.0) == 4.0
    lazy.gain = 5.0
    assert derivative(1.0) == 10.0


def test_classes_that_only_run_time_knows():
    def f(x):
        module = __import__("numbers")
        return x**3 if isinstance(x, (module.Integral, (module.Rational,))) else x**2 * isinstance(x, (module.Real,))

    assert (grad(f)(3.0), grad(grad(f))(3.0)) == (6.0, 2.0)
