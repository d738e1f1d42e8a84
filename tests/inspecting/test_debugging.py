"""Tracebacks, `debug_nans`, and the tools that step through generated lines."""

import dataclasses
import io
import pdb
import pickle
import traceback

import numpy as np
import pytest
import showcase
from numpy.testing import assert_allclose

from tangent_diff import debug_nans, grad, hvp, jacobian, on_grad, source, value_and_grad, vjp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pick(x, k):
    return x[k]


def picked(x, k):
    y = np.sin(x)
    return pick(y, k) ** 2


def descend(x, k, n):
    return pick(x, k) if n == 0 else 2 * descend(x, k, n - 1)


def test_a_traceback_has_the_generated_line_and_the_users():
    derivative = grad(picked)
    for _ in range(3):  # later calls take a shorter way in
        derivative(np.ones(3), 1)
        with pytest.raises(IndexError) as caught:
            derivative(np.ones(3), 5)
        last = traceback.extract_tb(caught.tb)[-1]
        assert "y[k]" in last.line and last.line in source(derivative)
        assert caught.value.__notes__ == [
            "The generated code came from:\n"
            f'  File "{__file__}", line {picked.__code__.co_firstlineno + 2}, in picked\n    return pick(y, k) ** 2\n'
            f'  File "{__file__}", line {pick.__code__.co_firstlineno + 1}, in pick\n    return x[k]'
        ]
        assert pickle.loads(pickle.dumps(caught.value)).__notes__ == caught.value.__notes__


def test_recursion_gives_one_short_note():
    with pytest.raises(IndexError) as caught:
        grad(descend)(np.ones(3), 5, 40)
    [note] = caught.value.__notes__
    assert note.endswith("return x[k]") and len(note.splitlines()) < 10


def test_a_pullback_has_a_note_too():
    pullback = vjp(lambda x: on_grad(x, lambda d: np.linalg.inv(np.outer(d, d))[0]), np.zeros(2))[1]
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)came from.*np.linalg.inv"):
        pullback(1.0)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def test_an_exception_that_takes_no_note_passes_through():
    error = Frozen(3)

    def f(x):
        if x > 0:
            raise error
        return x

    with pytest.raises(Frozen) as caught:
        grad(f)(1.0)
    assert caught.value is error and caught.value.__context__ is None


def debugger(*commands):
    return pdb.Pdb(stdin=io.StringIO("\n".join(commands)), stdout=io.StringIO(), readrc=False, nosigint=True)


def test_pdb_lists_the_generated_lines_and_prints_their_variables():
    with pytest.raises(IndexError) as caught:
        grad(picked)(np.zeros(3), 5)
    session = debugger("list", "p y, k", "quit")
    session.reset()
    session.interaction(None, caught.tb)
    shown = session.stdout.getvalue()
    assert "y = np.sin(x)" in shown and "(array([0., 0., 0.]), 5)" in shown


def test_a_line_profiler_counts_the_generated_lines():
    line_profiler = pytest.importorskip("line_profiler")
    derivative, args = grad(showcase.relax), (np.ones(5), 0.1, 7)
    profiler = line_profiler.LineProfiler(source(derivative, *args).function)
    profiler.runcall(derivative, *args)
    profiler.print_stats(stream=(report := io.StringIO()))
    assert [line.split()[1] for line in report.getvalue().splitlines() if "tape.append" in line] == ["7"]


def distance(x):
    squares = np.sum(x * (x + 2))
    length = np.sqrt(squares)
    return 3 * length + np.sum(x)


def entropy(x):
    logs = np.log(x - 1)
    return np.sum(np.sin(logs))


def stepped(x):
    u = np.zeros(len(x))
    for i in range(len(x)):
        u[i] = x[i] ** 0.5
        u[i] += 2 * u[i - 1]
    return np.sum(u)


def nested(x, n=2):
    return distance(x) if len(x) <= 1 else x[0] + nested(x[1:])


def after_a_mask(x):
    kept = np.where(x > 0, np.log(x), 0)
    angles = np.arcsin(x + 1)
    return np.sum(kept + angles)


@pytest.mark.parametrize(
    ("call", "message", "statement"),
    [
        (grad(distance), "inf is in the derivative", "length = np.sqrt(squares)"),
        (value_and_grad(distance, jit=True), "inf is in the derivative", "length = np.sqrt(squares)"),
        (jacobian(distance), "inf is in the derivative", "length = np.sqrt(squares)"),
        (lambda x: vjp(distance, x)[1](1.0), "inf is in the derivative", "length = np.sqrt(squares)"),
        (lambda x: hvp(distance)(x, x + 1), "is in the derivative", "length = np.sqrt(squares)"),
        (grad(entropy), "nan is in the value", "logs = np.log(x - 1)"),
        (grad(stepped), "inf is in the derivative", "u[i] = x[i] ** 0.5"),
        (grad(nested), "inf is in the derivative", "length = np.sqrt(squares)"),
        (grad(after_a_mask), "inf is in the derivative", "angles = np.arcsin(x + 1)"),
        (lambda x: grad(entropy)(x + np.nan), "was given a nan", "logs = np.log(x - 1)"),
    ],
)
def test_debug_nans_names_the_statement(call, message, statement):
    with debug_nans(), pytest.raises(FloatingPointError, match=message) as caught:
        call(np.zeros(3))
    assert str(caught.value).endswith(statement)


@pytest.mark.parametrize("function", showcase.FUNCTIONS)
def test_debug_nans_changes_no_number_and_lets_masked_ones_pass(function):
    wanted = grad(function)(*showcase.arguments(function))
    with debug_nans():
        assert_allclose(grad(function)(*showcase.arguments(function)), wanted)


def test_debug_nans_leaves_a_nan_in_aux_alone():
    with debug_nans():
        assert grad(lambda x: (x * x, np.log(-x)), has_aux=True)(2.0)[0] == 4.0


def test_debug_nans_ends_with_its_block():
    derivative, x = grad(distance), np.zeros(3)
    assert all(np.isinf(derivative(x)).all() for _ in range(3))
    with pytest.raises(FloatingPointError), debug_nans():
        with debug_nans(False):
            assert np.isinf(derivative(x)).all()
        derivative(x)
    assert np.isinf(derivative(x)).all() and "nans" not in source(derivative)
