"""Ordinary programs in which a derivative could quietly do something else than the function does."""

import functools
import io
import math
import pickle
import tempfile
from pathlib import Path

import numpy as np
from case import Case

from tangent_diff import on_grad

SCRATCH = tempfile.TemporaryDirectory()
ARRAY_FILE, PICKLE_FILE = (str(Path(SCRATCH.name) / name) for name in ("a.npy", "b.pkl"))
X, W, ZEROS = [0.3, 0.7, 1.2], np.array([1.0, 2.0, 3.0]), np.zeros(3)


def at(*values):
    return lambda rng: tuple(np.array(v, dtype=float) if isinstance(v, list) else v for v in values)


# The type of a power of Python numbers depends on their values.


def weights_by_decade(x):
    weights = np.array([10**-k for k in range(len(x))])
    return np.sum(weights * x**2)


def cell_widths_from_a_level(x, level):
    widths = np.full(len(x), 2**-level)
    return np.sum(widths * np.sin(x))


def underdamped_gain(x, damping, frequency):
    pole = (damping**2 - frequency**2) ** 0.5
    return np.sum(np.abs(1 + pole * x))


def taylor_series_with_factorials(x, order):
    factorials = np.array([math.factorial(k) for k in range(order)], float)
    return np.sum(x[0] ** np.arange(order) / factorials)


def shape_of_an_empty_history(x, steps):
    history = []
    for k in range(steps):
        history.append(np.array([x[0] * k, x[1]]))
    table = np.array(history)
    return np.sum(x**2) if table.ndim == 1 else np.sum(table)


# Numbers of two types meet, and the program can tell.


def count_or_fraction(x, mode):
    keep = 0.5 if mode > 0 else 2
    if isinstance(keep, float):
        keep = int(keep * len(x))
    return np.sum(x[:keep] ** 2)


def tiny_floor_beside_float32(x, steps):
    level = 1e-50
    for i in range(steps):
        level = level + x[i]
    return x[1] * (level > 0)


# Arithmetic that changes nothing still copies.


def copy_by_multiplication(x):
    copied = x * 1
    return np.sum(x**2) * (3.0 if np.shares_memory(copied, x) else 2.0)


# Other references to a differentiated object.


class ChosenForward:
    def __init__(self, linear):
        self.w = np.array([1.0, 2.0, 3.0])
        self.forward = self.affine if linear else self.squashed

    def affine(self, x):
        return self.w * x

    def squashed(self, x):
        return np.tanh(self.w * x)


def model_that_stores_its_own_method(model, x):
    return np.sum(model.forward(x) ** 2)


class Layer:
    def __init__(self):
        self.w = np.array([1.0, 2.0, 3.0])
        self.out = np.zeros(3)


class Monitor:
    def __init__(self, layer):
        self.layer = layer

    def activity(self):
        return np.sum(self.layer.out**2)


def layer_and_monitor(rng):
    layer = Layer()
    return layer, Monitor(layer)


def activation_read_through_a_second_argument(layer, monitor):
    layer.out = 2.0 * layer.w
    return monitor.activity()


# Values that are written and read back.


def staged_through_a_npy_file(x):
    np.save(ARRAY_FILE, 2.0 * x)
    return np.sum(np.load(ARRAY_FILE) * x)


def staged_through_a_pickle_file(x):
    with open(PICKLE_FILE, "wb") as file:
        pickle.dump(np.sin(x), file)
    with open(PICKLE_FILE, "rb") as file:
        return np.sum(pickle.load(file) ** 2)


def printed_into_a_text_buffer(x):
    buffer = io.StringIO()
    print(x[0], file=buffer)
    return float(buffer.getvalue()) * x[1]


# A cached function that is given a constant float.


@functools.cache
def random_features(length_scale):
    return np.random.default_rng().normal(size=3) / length_scale


def fixed_random_features(w):
    return np.sum(np.cos(random_features(0.5) * w))


# A hook that cannot be inlined.

SEEN = []


def hooks_that_also_log(x):
    for depth in range(3):

        def scale(d):
            SEEN.append(depth)
            return d * (depth + 1)

        x = on_grad(2.0 * x, scale)
    return np.sum(x)


# Tests on types and on exact equality.


def callable_test_of_an_array(x):
    if hasattr(x, "__call__"):
        return np.sum(x)
    return np.sum(x**2)


def limit_written_as_a_special_case(t):
    if t[0] == t[1]:
        return t[0]
    return (t[0] - t[1]) / np.log(t[0] / t[1])


def zeros_skipped_for_speed(w, x):
    total = 0.0
    for i in range(len(w)):
        if w[i] != 0:
            total += w[i] * x[i]
    return total


def guarded_length(v):
    length = np.sqrt(np.sum(v**2))
    return 0.0 if length == 0 else length


def turn_with_a_first_order_branch(r, x):
    square = np.sum(r**2)
    if square == 0:
        return np.sum((x + np.cross(r, x)) * np.arange(3.0))
    angle = np.sqrt(square)
    axis = r / angle
    turned = x * np.cos(angle) + np.cross(axis, x) * np.sin(angle) + axis * (axis @ x) * (1 - np.cos(angle))
    return np.sum(turned * np.arange(3.0))


def pairs_without_the_diagonal(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            r = np.linalg.norm(x[i] - x[j])
            if r == 0:
                continue
            total += 1 / r
    return total


def all_but_the_largest(x):
    best, total = x.max(), 0.0
    for value in x:
        if value == best:
            continue
        total += value**2
    return total


def gaussian_bump_at_its_centre(x, centre):
    r = np.linalg.norm((x - centre) / 0.7)
    return np.exp(-r * r)


def product_with_a_shortcut(factors):
    total = 1.0
    for factor in factors:
        if factor == 0:
            return 0.0
        total *= factor
    return total


class Remembering:
    def __init__(self):
        self.point, self.model = None, None

    def __call__(self, x):
        if self.point is None or not np.array_equal(x, self.point):
            self.point, self.model = x.copy(), np.sin(x)
        return np.sum(self.model**2)


REMEMBERING = Remembering()


def objective_remembers_its_last_point(x):
    return REMEMBERING(x)


def after_a_plain_call(rng):
    """An optimiser asks for the value, and then for the gradient at the same point."""
    x = rng.normal(size=3)
    REMEMBERING(x)
    return (x,)


CASES = [
    Case(weights_by_decade, at(X)),
    Case(cell_widths_from_a_level, at(X, 3)),
    Case(underdamped_gain, at(X, 1.0, 2.0), may_refuse=True),
    Case(taylor_series_with_factorials, at(X, 25)),
    Case(shape_of_an_empty_history, at(X, 0), may_refuse=True),
    Case(count_or_fraction, at(X, 0), may_refuse=True),
    Case(tiny_floor_beside_float32, lambda rng: (np.array(X, np.float32), 0), expect=(np.array([0.0, 1.0, 0.0]),)),
    Case(copy_by_multiplication, at(X)),
    Case(model_that_stores_its_own_method, lambda rng: (ChosenForward(True), 2.0), expect=({"w": 8 * W},)),
    Case(
        activation_read_through_a_second_argument,
        layer_and_monitor,
        expect=({"w": 8 * W, "out": ZEROS},),
        may_refuse=True,
    ),
    Case(staged_through_a_npy_file, at(X), may_refuse=True),
    Case(staged_through_a_pickle_file, at(X), may_refuse=True),
    Case(printed_into_a_text_buffer, at(X), may_refuse=True),
    Case(fixed_random_features, at(X)),
    Case(hooks_that_also_log, at(X), expect=(np.full(3, 48.0),), may_refuse=True),
    Case(callable_test_of_an_array, at([0.3, 0.5, 0.2])),
    Case(limit_written_as_a_special_case, at([30.0, 30.0]), expect=(np.array([0.5, 0.5]),), may_refuse=True),
    Case(zeros_skipped_for_speed, at([0.0, 1.0, 0.0], [0.3, 0.5, 0.2]), may_refuse=True),
    Case(guarded_length, at([0.0, 0.0]), expect=(np.zeros(2),)),
    Case(
        turn_with_a_first_order_branch,
        at([0.0, 0.0, 0.0], [1.0, 2.0, 4.0]),
        expect=(np.cross([1.0, 2.0, 4.0], np.arange(3.0)),),
    ),
    Case(pairs_without_the_diagonal, lambda rng: (rng.normal(size=(4, 2)),)),
    Case(all_but_the_largest, at([0.3, 0.9, 0.2])),
    Case(gaussian_bump_at_its_centre, at([0.5, -1.0], [0.5, -1.0])),
    Case(product_with_a_shortcut, at([1.5, 0.0, 2.0]), may_refuse=True),
    Case(objective_remembers_its_last_point, after_a_plain_call, may_refuse=True),
]
