"""Code in a handler sees the exception that is handled, and clean-up runs whatever is raised."""

import contextlib
import logging
import math
import sys
import traceback

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import grad, hvp
from tangent_diff.driver import reentry

X = np.array([0.9, -1.3, 0.7])
LOG = logging.getLogger("handlers")
seen = []


def outcome(f, *args):
    """What a call records and logs, and the chain of exceptions that it ends with."""
    seen.clear()
    try:
        f(*args)
    except BaseException as error:
        while error is not None:
            seen.append((type(error), error.__suppress_context__))
            error = error.__context__
    return list(seen)


def look():
    seen.append(type(sys.exception()))


def look_deep(x, depth):
    if depth < x[0]:
        return look_deep(x, depth + 1) * x[2]
    look()
    return x[1]


def asks(x):
    try:
        y = math.log(x[1])
    except ValueError as error:
        cls, value, trace = sys.exc_info()
        seen.append((cls, value is error, trace is not None))
        seen.append(traceback.format_exc().splitlines()[-1])
        y = x[0] * x[1]
    look()
    return y * y


def asks_about_its_own(x):
    try:
        if x[1] < 0:
            raise KeyError("negative")
        y = x[1]
    except KeyError as error:
        seen.append(sys.exception() is error)
        look()
        y = x[0] * x[1]
    return y * y


def carries_a_float(x):
    try:
        raise ArithmeticError(x[0] * x[1])
    except ArithmeticError as error:
        look()
        return error.args[0] * x[2]


def asks_in_a_recursion(x):
    try:
        return x[5]
    except IndexError:
        return look_deep(x, 0) * x[0]


def nested_in_a_loop(x):
    total = 1.0
    for v in x:
        try:
            total = total * math.sqrt(v)
        except ValueError:
            try:
                total = total * x[7]
            except IndexError as inner:
                look()
                seen.append(type(inner.__context__))
            look()
            total = total * v
            continue
        look()
    return total


def caught_again(x):
    try:
        try:
            y = math.log(x[1])
        except ValueError:
            raise KeyError("other")  # noqa: B904
    except KeyError as error:
        seen.append(type(error.__context__))
        y = x[0] * x[2]
    return y * y


class Recording:
    def __enter__(self):
        return self

    def __exit__(self, cls, error, trace):
        seen.append((cls, trace is not None and trace is error.__traceback__))
        look()
        return cls is not None and issubclass(cls, Exception)


def managed(x):
    y = x[0] * x[2]
    with Recording():
        y = math.log(x[1])
    with Recording():
        raise KeyError
    with Recording():
        y = y * x[1]
    return y


@contextlib.contextmanager
def reporting():
    try:
        yield
    except ValueError:
        look()


def managed_by_a_generator(x):
    y = x[0] * x[2]
    with reporting():
        y = math.log(x[1])
    return y


RECOVERING = [asks, asks_about_its_own, carries_a_float, asks_in_a_recursion, nested_in_a_loop, caught_again]
RECOVERING += [managed, managed_by_a_generator]


@pytest.mark.parametrize("f", RECOVERING)
def test_a_handler_sees_its_exception(f):
    assert outcome(grad(f), X) == outcome(f, X) != []
    assert_gradient(f, X)


@pytest.mark.thorough
@pytest.mark.parametrize("f", RECOVERING)
def test_a_handler_sees_its_exception_at_second_order(f):
    assert outcome(hvp(f), X, X) == outcome(f, X)


def raises_another(x):
    try:
        return math.log(x[1])
    except ValueError:
        raise KeyError("other")  # noqa: B904


def raises_from_none(x):
    try:
        return math.log(x[1])
    except ValueError:
        raise KeyError("other") from None


def fails_in_the_handler(x):
    try:
        return math.log(x[1])
    except ValueError:
        return x[9]


def fails_in_finally(x):
    try:
        y = math.log(x[1])
    finally:
        look()
        int("no")
    return y


def raises_through_finally(x):
    try:
        return raises_another(x)
    finally:
        look()


@pytest.mark.parametrize(
    "f", [raises_another, raises_from_none, fails_in_the_handler, fails_in_finally, raises_through_finally]
)
def test_what_a_handler_raises_has_its_context(f):
    assert outcome(grad(f), X) == outcome(f, X) != []


def logs(x):
    try:
        y = math.log(x[1])
    except ValueError:
        logging.exception("at %s", x[1])
        LOG.exception("at %s", x[1])
        LOG.warning("failed", exc_info=True)
        traceback.print_exc()
        y = x[0] * x[1]
    return y * y


def test_logging_and_printing(caplog, capsys):
    np.testing.assert_allclose(grad(logs)(X), [2 * X[0] * X[1] ** 2, 2 * X[0] ** 2 * X[1], 0])
    assert [record.exc_info[0] for record in caplog.records] == [ValueError] * 3
    assert capsys.readouterr().err.splitlines()[-1].startswith("ValueError")


def stop(x, cls):
    raise cls


def stop_deep(x, cls, depth=0):
    return stop_deep(x, cls, depth + 1) * x[2] if depth < x[0] else stop(x, cls)


def stop_without_source(x, cls):
    return eval("lambda x, cls: stop(x, cls)")(x, cls)


def stop_in_arithmetic(x, cls):
    with np.errstate(divide="call", call=lambda *what: stop(x, cls)):
        return np.sum(x / np.zeros(3))


def stop_by_exit(x, cls):
    sys.exit(3)
    return x[0]


@pytest.mark.parametrize("cls", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("how", [stop, stop_deep, stop_without_source, stop_in_arithmetic, stop_by_exit])
def test_clean_up_runs_for_what_is_no_error(how, cls):
    def f(x):
        try:
            with Recording():
                for _ in x:
                    y = how(x * x, cls)
        finally:
            seen.append("finally")
        return y

    assert outcome(grad(f), X) == outcome(f, X)
    assert "finally" in seen


def test_clean_up_runs_if_the_compilation_of_a_call_is_interrupted(monkeypatch):
    def f(x):
        try:
            return look_deep(x, 0)
        finally:
            seen.append("finally")

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(reentry, "_resolve", interrupt)
        assert outcome(grad(f), X) == ["finally", (KeyboardInterrupt, False)]
    assert_gradient(f, X)
