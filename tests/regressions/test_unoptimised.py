"""Programs whose derivative must be right without the passes that would tidy their hard parts away."""

from typing import NamedTuple

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff.driver.cache import variants
from tangent_diff.transforms.pipeline import settings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # unoptimised code keeps unused partials

X = np.array([0.3, -0.7, 0.5, 0.9])
W = np.array([0.9, -0.4, 0.6, 1.3])


@pytest.fixture(autouse=True, params=["folding", "copies", "dead_code folding lengths copies"])
def passes_off(request, monkeypatch):
    """Compiled code does not record the settings that made it, so none may cross a switch."""
    monkeypatch.setattr(settings, "disabled", set(request.param.split()))
    variants.cache_clear()
    yield
    variants.cache_clear()


def test_match_capture_is_unbound_on_the_path_taken():
    def f(x, work):
        k = int(work[0])
        match (k, x):
            case [1, v]:
                rows = [v, work]
                rows[0][k] = 0.5
            case [_, _]:
                pass
        return np.sum(x**2)

    assert_gradient(f, X, W)
    assert_gradient(f, X, W[::-1].copy())


def test_loop_carries_an_unbound_capture_that_a_closure_reads():
    def f(x, other):
        i = 0
        while i < 2:
            i += 1
            match (x[0], other > 0.137):
                case [1, v]:

                    def read():
                        return v  # noqa: B023

                case [_, _]:
                    pass
        return x[0]

    assert_gradient(f, X, W, argnums=(0, 1))


class Pair(NamedTuple):
    first: np.ndarray
    second: float


def running_products(values):
    product = 1.0
    for value in values:
        product = np.sin(product * value + 0.5)
        yield product


def test_next_with_a_float_default_is_written_into_an_array():
    def f(x):
        v = np.sin(x)
        u = np.sin(v)
        rows = list(np.outer(x, u))
        first = u[0]
        pair = Pair(second=first, first=v)
        stream = running_products(u)
        for _ in rows[:3]:
            if v[0] < 0.137:
                pair.first[2] = next(stream, 0.5)
            else:
                x **= 2
        return np.sum(x) + np.sin(v) @ W + first + np.sin(pair.first) @ W * pair.second

    assert_gradient(f, X)
    assert_gradient(f, -X)
