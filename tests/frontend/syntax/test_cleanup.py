"""A refusal at run time runs the function's cleanup, and nothing there swallows it."""

import contextlib
import threading

import numpy as np
import pytest
import scipy.linalg
from differences import assert_gradient

from tangent_diff import DifferentiationError, adjoint, grad, source

X = np.array([0.5, 2.0])
LOCK = threading.Lock()


def complex_root(x):
    return np.sum(scipy.linalg.sqrtm(np.diag(-x)))


def doubled(x):
    x *= 2
    return x.sum()


adjoint(doubled)(lambda d, out, x: 2 * d * np.ones_like(x))


def at_run_time(f, x, depth):
    return f(x) if depth < x[0] else at_run_time(f, x, depth - 1)


REFUSED = [
    (complex_root, "is complex"),
    (lambda x: at_run_time(complex_root, x, 2), "is complex"),
    (lambda x: at_run_time(doubled, x * 1, 2), "writes into an array"),
]


class Holding:
    def __enter__(self):
        LOCK.acquire()

    def __exit__(self, *details):
        LOCK.release()
        return True


class Translating(Holding):
    def __exit__(self, *details):
        LOCK.release()
        raise KeyError("failed")


@contextlib.contextmanager
def holding():
    LOCK.acquire()
    try:
        yield
    except Exception:
        pass
    finally:
        LOCK.release()


def with_finally(f, x):
    LOCK.acquire()
    try:
        return f(x)
    except Exception:
        return 0.0
    finally:
        LOCK.release()


def returning_from_finally(f, x):
    LOCK.acquire()
    try:
        f(x)
    finally:
        LOCK.release()
        return x[0]  # noqa: B012


def with_handler_alone(f, x):
    try:
        return f(x)
    except Exception:
        return 0.0


def under(manager):
    def run(f, x):
        with contextlib.suppress(KeyError), manager():
            return f(x)
        return 0.0

    return run


CLEANING = [with_finally, with_handler_alone, under(Holding), under(holding)]
# These never use the result, so a call on constants just runs. The refusal has to come from code that is inlined.
DISCARDING = [returning_from_finally, under(Translating)]


@pytest.mark.parametrize(
    ("around", "f", "problem"),
    [(around, *each) for around in CLEANING for each in REFUSED] + [(around, *REFUSED[0]) for around in DISCARDING],
)
def test_refusal_runs_the_cleanup_and_goes_on(around, f, problem):
    try:
        with pytest.raises(DifferentiationError, match=problem):
            grad(lambda x: around(f, x))(X)
        assert not LOCK.locked()
    finally:
        if LOCK.locked():
            LOCK.release()


def test_handler_does_not_swallow_a_check_of_what_was_assumed():
    def f(x, n):
        try:
            return np.sum(np.array([x * k for k in range(n)])) + x[0]
        except Exception:
            return 0.5 * x[0]

    assert np.array_equal(grad(f)(X, 3), [4, 3])
    with pytest.raises(DifferentiationError, match="list of arrays that is empty"):
        grad(f)(X, 0)


def test_a_call_at_run_time_catches_for_itself_only_if_the_function_may_go_on():
    log = []

    def doubled(y):
        y *= y
        if y[0] > 1:
            raise KeyError("too large")
        return y

    def cleans_up(x):
        y = x * 1.0
        try:
            return np.sum([doubled, None][int(x[0] < 0)](y) * x)
        except KeyError as error:
            raise ValueError("translated") from error
        finally:
            log.append(len(y))

    def goes_on(x):
        y = x * 1.0
        try:
            try:
                [doubled, None][int(x[0] < 0)](y)
            finally:
                log.append(0)
        except KeyError:
            pass
        return np.sum(y * x)

    small, large = np.array([0.3, 0.5]), np.array([3.0, 0.5])
    assert_gradient(cleans_up, small)
    assert_gradient(goes_on, large)
    assert "runtime.attempt" not in source(grad(cleans_up), small)
    log.clear()
    with pytest.raises(ValueError, match="translated") as raised:
        grad(cleans_up)(large)
    assert (log, type(raised.value.__cause__)) == ([2], KeyError)
