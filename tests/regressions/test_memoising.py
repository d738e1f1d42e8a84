"""A result that is found under a key made from differentiated values lacks its derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import DifferentiationError, grad

X = np.array([1.0, 2.0])
CACHE = {}


def by_membership(key, x):
    if key in CACHE:
        return np.sum(CACHE[key])
    CACHE[key] = squares = x**2
    return np.sum(squares)


def by_get(key, x):
    if (found := CACHE.get(key)) is None:
        found = CACHE[key] = np.sum(x**2)
    return found


def by_exception(key, x):
    try:
        return np.sum(CACHE[key])
    except KeyError:
        CACHE[key] = squares = x**2
        return np.sum(squares)


def at_run_time(key, x):
    return [by_membership, None][int(x[0] < 0)](key, x)


@pytest.mark.parametrize("look_up", [by_membership, by_get, by_exception, at_run_time])
@pytest.mark.parametrize("key_of", [tuple, lambda x: hash((x.tobytes(), 1))], ids=["tuple", "hash"])
def test_a_hit_is_refused_and_a_miss_is_right(look_up, key_of):
    def loss(x):
        return look_up(key_of(x), x)

    CACHE.clear()
    assert_allclose(grad(loss)(X), 2 * X)
    with pytest.raises(DifferentiationError, match="exactly equal|Switch that cache off|tobytes"):
        grad(loss)(X)
