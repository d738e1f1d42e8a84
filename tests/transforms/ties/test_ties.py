"""Branches on the exact equality of differentiated floats."""

import dataclasses
import json
import math
import warnings

import numpy as np
import pytest

from tangent_diff import (
    DifferentiationError,
    checkpoint,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    source,
    stop_gradient,
    value_and_grad,
    vjp,
)

X = np.array([0.3, 0.5, 0.2])
SPARSE = np.array([0.0, 1.0, 0.0])


def annuity(rate):
    if rate == 0:
        return 10.0
    return (1 - (1 + rate) ** -10) / rate


def annuity_by_truth(rate):
    return (1 - (1 + rate) ** -10) / rate if rate else 10.0


def annuity_by_flag(rate):
    is_flat = abs(rate) == 0
    value = 10.0
    if not is_flat:
        value = (1 - (1 + rate) ** -10) / rate
    return value


def annuity_by_membership(rate):
    return 10.0 if rate in (0, -1) else (1 - (1 + rate) ** -10) / rate


def annuity_by_match(rate):
    match rate:
        case 0:
            return 10.0
    return (1 - (1 + rate) ** -10) / rate


def annuity_in_a_recursion(rate, depth=None):
    depth = int(json.loads("2")) if depth is None else depth
    return annuity(rate) if depth == 0 else annuity_in_a_recursion(rate, depth - 1)


def annuity_of_unknown_type(rate):
    return annuity(rate * json.loads("1.0"))


def annuity_in_a_checkpoint(rate):
    return checkpoint(annuity)(rate)


def box_cox(power):
    return math.log(3.0) if power == 0 or power > 100 else (3.0**power - 1) / power


@pytest.mark.parametrize(
    "function",
    [
        annuity,
        annuity_by_truth,
        annuity_by_flag,
        annuity_by_membership,
        annuity_by_match,
        annuity_in_a_recursion,
        annuity_of_unknown_type,
        annuity_in_a_checkpoint,
        box_cox,
    ],
)
def test_a_limit_is_refused_at_its_point_and_only_there(function):
    derivative = grad(function)
    assert derivative(0.1) == pytest.approx((function(0.1 + 1e-6) - function(0.1 - 1e-6)) / 2e-6, rel=1e-6)
    with pytest.raises(DifferentiationError, match=r"(?s)exactly equal.*test_ties.py.*stop_gradient"):
        derivative(0.0)


def skipping(w):
    total = 0.0
    for i in range(len(w)):
        if w[i] != 0:
            total += w[i] * X[i]
    return total


def skipping_with_continue(w):
    total = np.sum(w**2)
    for weight, x in zip(w, X, strict=True):
        if weight == 0:
            continue
        total += weight * x
    return total


def skipping_in_a_comprehension(w):
    return sum([weight * 2.0 for weight in w if weight])


def skipping_a_write(w):
    out = np.zeros(3)
    for i in range(3):
        if w[i] != 0.0:
            out[i] = np.sin(w[i])
    return out @ X


def product_after_any(w):
    if any(each == 0 for each in w[:2]):
        return 0.0
    return w[0] * w[1]


def product_after_a_mask(w):
    if (w[:2] == 0).any():
        return 0.0
    return w[0] * w[1]


def nothing_to_do(w):
    return np.sum(np.sin(w[::2])) if w[::2].any() else 0.0


def mean_of_equal_ends(w):
    ends = 2.0 * w + 30.0
    return ends[0] if ends[0] == ends[2] else (ends[0] - ends[2]) / np.log(ends[0] / ends[2])


def each_pair_twice(w):
    total = 0.0
    for i in range(3):
        for j in range(3):
            total += w[i] if w[i] == w[j] else (w[i] + w[j]) / 2
    return total


def solved_from_the_start(w):
    root = 0.0
    while root**3 + root - w[0] != 0:
        root -= (root**3 + root - w[0]) / (3 * root**2 + 1)
    return root


def tiny_charge(w):
    charge = w[0] * 1.6e-19
    return 0.0 if charge == 0 else charge * 1e19


ARRAY_FUNCTIONS = [
    skipping,
    skipping_with_continue,
    skipping_in_a_comprehension,
    skipping_a_write,
    product_after_any,
    product_after_a_mask,
    nothing_to_do,
    mean_of_equal_ends,
    each_pair_twice,
    solved_from_the_start,
    tiny_charge,
]


@pytest.mark.parametrize("function", ARRAY_FUNCTIONS)
def test_a_shortcut_is_refused_where_it_is_taken(function):
    with pytest.raises(DifferentiationError, match="exactly equal"):
        grad(function)(SPARSE)
    point = np.array([2.0, 0.5, 0.2])
    expected = [(function(point + 1e-6 * e) - function(point - 1e-6 * e)) / 2e-6 for e in np.eye(3)[1:]]
    assert grad(function)(point)[1:] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    "mode",
    [
        lambda w: grad(skipping, jit=True)(w),
        lambda w: jvp(skipping, (w,), (np.ones(3),)),
        lambda w: vjp(skipping, w),
        lambda w: jacobian(skipping, mode="forward")(w),
        lambda w: hessian(skipping)(w),
        lambda w: hvp(skipping)(w, X),
        lambda w: grad(lambda w: np.sum(grad(skipping)(w) ** 2))(w),
    ],
)
def test_every_mode_refuses(mode):
    with pytest.raises(DifferentiationError, match="exactly equal"):
        mode(SPARSE)
    mode(X)


def test_a_direction_along_which_the_tie_holds_is_not_refused():
    assert jvp(skipping, (SPARSE,), (np.array([0.0, 2.0, 0.0]),))[1] == pytest.approx(1.0)


def test_the_error_names_only_the_line_that_has_tied():
    def two_tests(w):
        first = 0.0 if w[1] == 0 else w[1]
        second = 0.0 if w[0] == 0 else w[0]
        return first + second

    with pytest.raises(DifferentiationError) as caught:
        grad(two_tests)(SPARSE)
    assert "second = " in str(caught.value) and "first = " not in str(caught.value)


def test_stop_gradient_says_that_the_path_is_meant():
    def pruned(w):
        return sum(w[i] * X[i] for i in range(len(w)) if stop_gradient(w[i]) != 0)

    assert grad(pruned)(SPARSE).tolist() == [0, 0.5, 0]


class ByArrayEqual:
    point = None

    def __call__(self, x):
        if self.point is None or not np.array_equal(x, self.point):
            self.point, self.value = x.copy(), np.sum(np.sin(x))
        return self.value


class ByAll(ByArrayEqual):
    def __call__(self, x):
        if self.point is None or not np.all(x == self.point):
            self.point, self.value = x.copy(), np.sum(np.sin(x))
        return self.value


class ByTuple(dict):
    def __call__(self, x):
        key = (x[0], x[1], x[2])
        if key not in self:
            self[key] = np.sum(np.sin(x))
        return self[key]


class ByBytes(dict):
    def __call__(self, x):
        key = x.tobytes()
        if key not in self:
            self[key] = np.sum(np.sin(x))
        return self[key]


@pytest.mark.parametrize("cls", [ByArrayEqual, ByAll, ByTuple, ByBytes])
def test_an_objective_that_remembers_its_last_point(cls):
    objective = cls()
    objective(X)
    with pytest.raises(DifferentiationError, match="exactly equal"):
        grad(lambda x: objective(x))(X)


# Ordinary guards


def normalised(x):
    spread = np.std(x)
    return np.sum(x) if spread == 0 else np.sum(x / spread)


def without_the_largest(x):
    best = x.max()
    return sum(value**2 for value in x if value != best)


def off_the_diagonal(x):
    total = 0.0
    for a in 1.7 * x:
        for b in 1.7 * x:
            if a - b == 0:
                continue
            total += (a - b) ** 2
    return total


def first_order_branch(x):
    return 1 + x[0] / 2 if x[0] == 0 else np.expm1(x[0]) / x[0]


def newton(x):
    root = 1.0
    for _ in range(100):
        better = (root + x[1] / root) / 2
        if better == root:
            break
        root = better
    return root


def both_must_hold(x):
    return 0.0 if x[0] == 0 and x[1] == 0 else x[0] * x[1] + x[0]


def only_validated(x):
    if x[1] == 0:
        raise ValueError("no")
    return x[0] / x[1]


def constant_is_zero(x, mask=SPARSE):
    return sum(x[i] for i in range(3) if mask[i] != 0)


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (normalised, np.ones(3), [1, 1, 1]),
        (without_the_largest, X, [0.6, 0, 0.4]),
        (off_the_diagonal, X, 1.7**2 * 12 * (X - X.mean())),
        (first_order_branch, SPARSE, [0.5, 0, 0]),
        (newton, X, [0, 0.5 / math.sqrt(0.5), 0]),
        (both_must_hold, SPARSE, [2, 0, 0]),
        (only_validated, SPARSE, [1, 0, 0]),
        (constant_is_zero, X, [0, 1, 0]),
    ],
)
def test_an_ordinary_guard_is_no_obstacle(function, point, expected):
    assert grad(function)(point) == pytest.approx(expected)


def test_a_guard_on_a_length_adds_no_code():
    def unit(v):
        length = np.linalg.norm(v)
        return 0.0 if length == 0 else v[0] / length

    assert "check_ties" not in source(grad(unit), X)


# Settings


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    leak: float = 0.0

    def loss(self):
        h = self.w * 2.0
        if self.leak != 0:
            h = h + self.leak
        return np.sum(h**2)

    def loss_at_depth(self, depth):
        return self.loss() if depth[0] == 0 else self.loss_at_depth(depth - 1)


class Plain:
    loss, loss_at_depth = Layer.loss, Layer.loss_at_depth

    def __init__(self, w, leak=0.0):
        self.w, self.leak = w, leak


@pytest.mark.parametrize("cls", [Layer, Plain])
@pytest.mark.parametrize("loss", [lambda layer: layer.loss(), lambda layer: layer.loss_at_depth(np.array([9]))])
def test_a_setting_at_its_tested_value_gets_none(cls, loss):
    derivative = grad(loss)
    for _ in range(2):
        off, on = derivative(cls(X)), derivative(cls(X, 0.5))
        assert off.leak is None and off.w == pytest.approx(8 * X)
        assert on.leak == pytest.approx(np.sum(4 * X + 1)) and on.w == pytest.approx(8 * X + 2)


def test_a_setting_in_the_other_modes():
    assert vjp(Layer.loss, Layer(X))[1](1.0)[0].leak is None
    assert jvp(Layer.loss, (Layer(X),), (Layer(X, 0.0),))[1] == pytest.approx(8 * X @ X)
    assert hvp(Layer.loss)(Layer(X), Layer(X, 0.0)).w == pytest.approx(8 * X)
    with pytest.raises(DifferentiationError, match="exactly equal"):
        jvp(Layer.loss, (Layer(X),), (Layer(X, 1.0),))


# Steps


def accuracy(w):
    return np.mean((w * X > 0.1) == (SPARSE > 0))


def bisection(w):
    low, high = 0.0, 4.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**2 < w[0] else (low, middle)
    return low


def rounded(w):
    return np.sum(np.round(w * 10) * X)


def by_argmax(w):
    return X[np.argmax(w)]


@pytest.mark.parametrize("function", [accuracy, bisection, rounded, by_argmax])
def test_a_gradient_that_steps_make_zero_is_explained_once(function):
    with warnings.catch_warnings(record=True, action="always") as seen:
        for point in (X, X, X.astype(np.float32)):
            assert not value_and_grad(function)(point)[1].any()
    assert len(seen) == 1 and seen[0].filename == __file__
    assert "comparisons or rounding" in str(seen[0].message) and f"in {function.__name__}" in str(seen[0].message)


@pytest.mark.parametrize(
    "derivative",
    [
        grad(lambda w: 2.0 * len(w)),
        grad(lambda w: np.sum(stop_gradient(w))),
        grad(lambda w: np.sum(w * (w > 9))),
        grad(lambda w: np.sum(grad(lambda w: np.sum(np.abs(w)))(w))),
    ],
)
def test_other_zeros_need_no_word(derivative):
    with warnings.catch_warnings(record=True, action="always") as seen:
        assert not derivative(X).any()
    assert not seen


LEVELS = {"floor": 1.0}


def test_second_order_of_a_search_that_may_meet_a_tie():
    def loss(x):
        y = x[0] ** 3 * json.loads("3.0")
        json.dumps(LEVELS)
        LEVELS[json.loads('"last"')] = y
        return x[1] if y * 2 in LEVELS.values() else y * y

    inner = grad(loss)
    np.testing.assert_allclose(grad(lambda x: np.sum(inner(x)))(np.array([0.5, 1.0])), [270 * 0.5**4, 0.0])
