"""Statements that are left to run time mean what they do in place."""

import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad, hessian, source
from tangent_diff.driver.cache import forget_all
from tangent_diff.frontend.syntax.outlining import forcing

X = np.array([0.5, 2.0])


def test_a_refusal_is_raised_only_by_code_that_runs():
    def loss(x):
        if x[0] > 1:
            return eval("np.sum(x**3)")
        return np.sum(x**2)

    derivative = grad(loss)
    for _ in range(3):
        assert_allclose(derivative(X), 2 * X)
        with pytest.raises(DifferentiationError, match=r"(?s)eval\(\) cannot be.*return eval"):
            derivative(X + 1)


def test_a_refused_statement_that_needs_no_derivative_runs_as_written(capsys):
    def loss(x):
        if x[0] > 1:
            if "WARNED" not in globals():
                print("clipped")
        return np.sum(x**2)

    derivative = grad(loss)
    for x in (X, X + 1, X + 1, X):
        assert_allclose(derivative(x), 2 * x)
    assert capsys.readouterr().out == "clipped\n" * 2


def test_locals_shows_every_variable():
    def loss(x, width=3):
        unused = 2.0  # noqa: F841
        label = "{width} {unused}".format(**locals())
        return x**2 * len(label)

    with pytest.raises(DifferentiationError):
        grad(lambda x: eval("x[0]"))(X)
    assert grad(loss)(0.5) == 5


KEPT = 0.0


def test_a_derivative_that_such_a_statement_reads_through_globals_is_refused():
    def read():
        return globals()["KEPT"]

    def loss(x):
        global KEPT
        KEPT = x[0]
        return read() * x[1]

    with pytest.raises(DifferentiationError):
        grad(loss)(X)


@pytest.mark.thorough
def test_of_many_long_sides_only_those_that_run_are_compiled():
    tables = tuple(tuple((1 / (1 + k + r), k % 4) for k in range(40)) for r in range(12))

    def loss(x):
        for bound, terms in enumerate(tables):
            if x[1] < bound:
                return sum(weight * x[0] ** power for weight, power in terms)
        raise ValueError("out of range")

    derivative = grad(loss)
    for bound in (1, 11, 11, 11, 7, 1):
        slope = sum(weight * power * 0.5 ** (power - 1) for weight, power in tables[bound])
        assert_allclose(derivative(np.array([0.5, bound - 0.5])), [slope, 0])
    with pytest.raises(ValueError, match="out of range"):
        derivative(np.array([0.5, 20.0]))
    assert "not_compiled" in source(derivative, X)


class Private:
    def __init__(self):
        self.__gain = 2.0

    def loss(self, x):
        total, seen = 0.0, []
        for k in range(5):
            if k == 1:
                continue
            try:
                total += self.__gain * x[k] ** 2
            except IndexError:
                break
            seen.append(lambda total=total: total)
        else:
            return 0.0
        if total > 100:
            return total
        return total + seen[0]() * x[1]


def scales_its_argument(grid, layers):
    layers[0] *= grid
    return np.sum(np.stack(layers) ** 3)


@pytest.fixture(params=[0.3, 0.6, 1.0])
def forced(request, monkeypatch):
    monkeypatch.setattr(forcing, "share", request.param)
    forget_all()
    yield
    forget_all()


def test_exits_handlers_and_private_names(forced):
    derivative = grad(Private().loss)
    for _ in range(3):
        assert_allclose(derivative(X), [2 + 2 * X[1], 0.5])


@pytest.mark.thorough
def test_second_order(forced):
    assert_allclose(hessian(Private().loss)(X), [[4 + 4 * X[1], 2], [2, 0]])


@pytest.mark.thorough
def test_second_order_of_a_write_into_a_list(forced):
    inner = grad(scales_its_argument, 1)
    found = grad(lambda layers: np.sum(inner(X, layers)[0]))([np.ones(2), np.ones(2)])
    assert_allclose(found, [6 * X**3, [0, 0]])


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Installs a text as a package."""

    def install(text):
        (folder := tmp_path / "site-packages").mkdir()
        (folder / "outside.py").write_text(textwrap.dedent(text))
        monkeypatch.syspath_prepend(folder)
        return __import__("outside")

    yield install
    sys.modules.pop("outside", None)


def test_a_package_is_compiled_only_where_it_carries_a_derivative(package):
    outside = package("""
        import json, os
        CALLS = []

        def lookup(name):
            CALLS.append(name)
            exec("pass")
            return json.loads(os.environ.get("NO_SUCH_SETTING", '{"gain": 3.0}'))[name]

        def model(x, name="gain"):
            gain = lookup(name)
            if isinstance(gain, str):
                gain = eval(gain)
            return gain * sum(x**2)
        """)
    derivative = grad(lambda x: outside.model(x))
    for _ in range(4):
        assert_allclose(derivative(X), 6 * X)
    assert outside.CALLS == ["gain"] * 4


def test_a_derivative_that_a_package_keeps_in_a_global_is_not_lost(package):
    outside = package("""
        import json
        STATE = {"level": 0.0}

        def set_level(level):
            STATE["level"] = level

        def deep():
            return STATE["level"] * json.loads("2.0")

        def compute():
            return deep() ** 2

        def run(level):
            json.loads("1")
            set_level(level)
            return compute() + 0.0 * len(STATE)
        """)
    derivative = grad(lambda x: outside.run(x[0]) + x[1])
    for _ in range(3):
        assert_allclose(derivative(X), [8 * X[0], 1])


def set_in_finally(x):
    scale = 1.0
    try:
        np.cumsum(np.sin(x[0]), out=x[1])
    finally:
        scale = x[0][0] * scale
    return scale * x[1][1]


def test_a_variable_that_finally_sets_and_a_write_into_a_list(forced):
    found = grad(set_in_finally)([X.copy(), X.copy()])
    assert_allclose(found, [X[0] * np.cos(X) + [np.sin(X).sum(), 0], [0, 0]])


def test_a_secant_iteration_of_a_package_may_end_on_an_exact_zero(package):
    outside = package("""
        import json

        def secant(f, before, x):
            for _ in range(50):
                old, value = f(before), f(x)
                if value == 0.0:
                    return x
                before, x = x, x - value * (x - before) / (value - old)
            raise ArithmeticError

        def solve(a, b):
            return secant(lambda x: json.loads("1.0") * a * x - b, 1.0, 2.0)
        """)

    def root(x):
        return outside.solve(x[0], x[1])

    assert_allclose(grad(root)(X), [-8.0, 2.0])
    assert_allclose(grad(lambda x: grad(root)(x)[0])(X), [32.0, -4.0])
