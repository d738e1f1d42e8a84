"""`try`, `raise` and `with`: the backward pass reverses what finished."""

import contextlib
import io
import math
import threading
import warnings

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import DifferentiationError, grad, source

X = np.array([0.9, -1.3, 0.7])


class Early(Exception):
    pass


class Carrying(Exception):
    def __init__(self, value):
        self.value = value


def math_error_in_a_loop(x):
    total = 1.0
    for v in x:
        try:
            total = total * v
            total += math.log(v) * math.sqrt(v)
        except ValueError:
            total = total - v * v
    return total


def division_by_zero(x):
    try:
        y = float(x[0]) / float(x[1] - x[1])
    except ZeroDivisionError:
        y = x[2] * x[0]
    return y * y


def index_out_of_range(x):
    total = 0.0
    for i in range(6):
        try:
            total += x[i] * x[i + 1]
        except IndexError:
            break
    return total * i


def returns_from_both(x):
    def safe(v):
        try:
            return math.sqrt(v)
        except (ValueError, TypeError):
            return v * v

    return safe(x[0]) * safe(x[1])


def several_handlers(x):
    total = 1.0
    for k, v in enumerate(x):
        try:
            if k == 0:
                raise KeyError("first")
            total *= math.sqrt(v)
        except LookupError:
            total += v**3
        except ArithmeticError:
            total = 0.0
        except Exception as error:
            total += v * v * len(type(error).__name__)
    return total


def nested_and_raised_again(x):
    y = np.sin(x)
    try:
        for i in range(3):
            try:
                y[i] *= x[0]
                y[i] += math.log(x[i])
            except ValueError:
                y[0] *= y[1]
                raise
            finally:
                y[2] *= x[2]
    except ValueError:
        y = y * x
    return y @ x


def finally_with_break_and_continue(x):
    total = 1.0
    for v in x:
        try:
            if v < 0:
                continue
            if v < 0.8:
                break
            total *= v
        finally:
            total = np.sin(total) + v
    return total


def finally_overrides_the_result(x):
    try:
        return math.log(x[1])
    finally:
        return x[0] * x[2]  # noqa: B012


def exception_carries_a_value(x):
    try:
        raise Early(x[0] * x[1])
    except Early as error:
        return error.args[0] * x[2]


def half_done(y, depth):
    y[depth] *= y[depth - 1]
    if depth == 2:
        raise Early
    return half_done(y, depth + int(y[0] < 100))


def recursion_raises_after_writing(x):
    y = np.sin(x)
    try:
        half_done(y, 0)
    except Early:
        y = y * y
    return y @ x


def singular_matrix(x):
    matrix = np.outer(np.ones(3), x)
    matrix[1] = 0.0
    try:
        return np.sum(np.linalg.solve(matrix, x))
    except np.linalg.LinAlgError:
        return np.sum(matrix**3)


def floating_point_error(x):
    try:
        with np.errstate(invalid="raise"):
            y = np.log(x)
    except FloatingPointError:
        y = x * x
    return y @ x


def many_exits(x):
    y = x[0]
    try:
        y = y + math.sqrt(y)
        y = y + math.sqrt(y)
        y = y + math.sqrt(y)
        y = y + math.sqrt(y)
        y = y + math.sqrt(y)
        y = y + math.sqrt(y)
        y = y * math.sqrt(x[1])
        y = y + math.sqrt(y)
    except ValueError:
        y = y * x[2]
    return y


def inner(v):
    return math.log(v) * v * v


def derivative_inside_try(x):
    total = 0.0
    for v in x:
        try:
            total += grad(inner)(v) * v
        except ValueError:
            total *= v
    return total


def failed_assertion(x):
    total = 0.0
    for v in x:
        try:
            assert v > 0, f"{v} is negative"
        except AssertionError:
            v = v * v
        total += np.sin(v)
    return total


def missing_key_at_run_time(x):
    table = {}
    for k in (0, 1, 0):
        key = int(abs(x[k]))
        try:
            table[key] *= x[k]
        except KeyError:
            table[key] = x[k] * x[2]
    return table[0] * table[1]


class Scaled:
    def __init__(self, state, swallow):
        self.state, self.swallow = state, swallow

    def __enter__(self):
        self.state *= 2.0
        return self.state[0]

    def __exit__(self, kind, error, traceback):
        self.state[1] *= self.state[2]
        return self.swallow and kind is ValueError


def class_as_manager(x):
    y = np.sin(x)
    for v in x:
        with Scaled(y, True) as first:
            y[2] += first * math.sqrt(v)
    return y @ x


def return_inside_with(x):
    with Scaled(np.sin(x), False) as first:
        if first > 0:
            return first * x[1]
        return first


@contextlib.contextmanager
def restored(array, index):
    old = array[index]
    try:
        yield array
    except ValueError:
        array[0] *= old
    finally:
        array[index] = old * old


def generator_as_manager(x):
    y = np.sin(x)
    for i in range(3):
        with restored(y, i) as same:
            same[i] = 0.0
            if i == 2:
                break
            same[2] += math.sqrt(x[i])
    return y @ x


LOCK = threading.Lock()


def managers_of_libraries(x):
    with LOCK, warnings.catch_warnings(), contextlib.nullcontext(2.0) as two, contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        y = np.sin(x) * two
    return y @ x


PROGRAMS = [
    math_error_in_a_loop,
    division_by_zero,
    index_out_of_range,
    returns_from_both,
    several_handlers,
    nested_and_raised_again,
    finally_with_break_and_continue,
    finally_overrides_the_result,
    exception_carries_a_value,
    recursion_raises_after_writing,
    singular_matrix,
    floating_point_error,
    many_exits,
    derivative_inside_try,
    failed_assertion,
    missing_key_at_run_time,
    class_as_manager,
    return_inside_with,
    generator_as_manager,
    managers_of_libraries,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient(program):
    assert_gradient(program, X)


def test_uncaught_exception_runs_finally_once_and_passes_through():
    def f(x, log):
        try:
            return math.log(x)
        finally:
            log.append("closed")

    log = []
    with pytest.raises(ValueError, match="math domain error|positive"):
        grad(f)(-1.0, log)
    assert log == ["closed"]


def test_value_inside_an_exception_object_is_refused():
    def f(x):
        try:
            raise Carrying(x * x)
        except Carrying as error:
            return error.value

    with pytest.raises(DifferentiationError):
        grad(f)(2.0)


def test_handler_does_not_swallow_a_refusal():
    def f(x):
        try:
            return np.sum(np.frombuffer(x.tobytes()))
        except Exception:
            return 0.0

    with pytest.raises(DifferentiationError):
        grad(f)(X)


def test_errstate_stays_a_with_and_covers_the_backward_pass():
    def f(x):
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.sum(np.where(x > 0, np.sqrt(x) * np.log(x), 0.0))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert grad(f)(np.array([-1.0, 0.0, 1.0])).tolist() == [0.0, 0.0, 1.0]
    assert "with np.errstate(" in source(grad(f)) and "try" not in source(grad(f))


def test_changes_to_a_differentiated_object_outlast_its_raise():
    def f(model):
        model["calls"] += 1
        model["last"] = 2 * model["w"]
        if model["w"] > 1:
            raise FloatingPointError("diverged")
        return model["w"] ** 2

    model = {"w": 3.0, "calls": 0}
    with pytest.raises(FloatingPointError):
        grad(f)(model)
    assert model == {"w": 3.0, "calls": 1, "last": 6.0}
    assert grad(f)({"w": 0.5, "calls": 0}) == {"w": 1.0, "calls": None}


def test_errstate_as_a_decorator():
    @np.errstate(all="ignore")
    def f(scale, x):
        return scale * np.sum(np.where(x > 0, np.log(x), 0.0))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert grad(f, argnames="x")(2.0, np.array([0.0, 4.0])).tolist() == [0.0, 0.5]


def test_a_starred_call_at_run_time_in_a_try():
    def loss(x):
        try:
            return np.sum(np.multiply(*[(x,), (x, np.sin(x))][int(x[0] > 0)]))
        except ValueError:
            return 0.0

    assert_gradient(loss, np.array([0.3, 0.5]))
