"""Idioms of installed packages."""

import collections.abc
import copy
import json
import sys
import types

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.stats
from case import Case


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


POINT = at([0.3, 0.5, 0.2])


def smallest_float(x):
    return np.sum(np.log(x + sys.float_info.min))


LAZY = types.ModuleType("lazy")
LAZY.__getattr__ = {"gain": 2.0}.__getitem__


def attribute_of_a_lazy_module(x):
    return LAZY.gain * np.sum(x**2)


def write_into_a_scalar_where(x):
    a = np.asarray(x[0])
    hue = np.where(a > 0.1, a - x[1], x[2])
    hue[np.asarray(hue < 0)] += 1
    return hue**2


def label_if_possible(x):
    y = np.cos(x)
    try:
        y.name = "cosine"
    except AttributeError:
        pass
    return np.sum(y)


def classes_from_a_loaded_module(x):
    module = __import__("fractions")
    return 0.0 if isinstance(x, (module.Fraction, module.Decimal)) else np.sum(x**2)


def warn_once(x):
    if x[0] > 35:
        if "WARNED" not in globals():
            print("clipped")
    return np.sum(x**2)


def scalar_mask(x):
    a, b = np.broadcast_arrays(x[0], x[1])
    positive = 0.0 < b
    return np.sum(a[positive] * b[positive])


def array_protocol(x):
    return np.sum(x.__array__() ** 2)


def table_of_polynomials(x):
    table = np.empty((1, 1), dtype=object)
    table[0, 0] = np.array(x)
    return np.polyval(copy.deepcopy(table)[0, 0], 0.7)


def arcsine_that_may_be_complex(x):
    return np.sum(np.real(np.emath.arcsin(x)))


def square(x):
    return np.sum(x**2)


SCOPE = {"square": square}
exec(compile("def wrapper(x):\n    return square(x)\n", __file__, "exec"), SCOPE)
WRAPPER = SCOPE["wrapper"]


def wrapper_made_by_exec(x):
    return WRAPPER(x)


class Universe:
    pass


def store_in_the_instance_dict(x):
    universe = Universe()
    if x[0] > 1:
        universe.is_fast = True
    universe.__dict__["rate"] = x[0]
    return universe.rate**2


class Labelled(np.ndarray):
    pass


WEIGHTS = np.array([1.0, 2.0, 3.0]).view(Labelled)


def data_in_a_labelled_array(x):
    return float(np.sum(WEIGHTS * np.exp(x)))


def scipy_function_written_in_python(x):
    return scipy.optimize.rosen(x)


def covariance_allowed_to_be_singular(x):
    return scipy.stats.multivariate_normal.logpdf(x, None, np.diag(x), True)


class Recipe:
    def __init__(self, text):
        self.tree = json.loads(text)

    def __iter__(self):
        return self.walk(self.tree)

    def walk(self, node):
        if isinstance(node, str):
            yield node
        elif isinstance(node, tuple):
            yield from self.walk(list(node))
        elif isinstance(node, dict):
            for _ in range(node["times"]):
                yield from self.walk(node["of"])
        else:
            for child in node:
                yield from self.walk(child)


def recursive_generator_method(x):
    total = 0.0
    for symbol in Recipe('[{"of": "H", "times": 2}, "O"]'):
        total = total + len(symbol) * np.sum(x**2)
    return total


class AnyCase(collections.abc.Mapping):
    def __init__(self, **entries):
        self.entries = entries

    def __iter__(self):
        yield from self.entries

    def __len__(self):
        return len(self.entries)

    def lowered(self):
        yield from (key.lower() for key in self.entries)

    def __getitem__(self, key):
        return self.entries[dict(zip(self.lowered(), self.keys()))[key.lower()]]


GAINS = AnyCase(Red=0.2, Green=0.7, Blue=0.1)


def lookups_that_restart_the_compiler(x):
    for _ in (1, 2, 3, 4, 5, 6):
        x = np.sin(x) * GAINS["red"] + np.cos(x) * GAINS["GREEN"] + x * GAINS["Blue"]
    return np.sum(x)


def region(x, terms):
    total = 0.0
    for weight, i, j in terms:
        total = total + weight * x[0] ** i * x[1] ** j
    return total


REGIONS = tuple(tuple((1 / (1 + k + r), k % 7, k % 5) for k in range(40)) for r in range(12))


def one_of_many_long_formulas(x):
    for bound, terms in enumerate(REGIONS):
        if x[2] < bound + 1:
            return region(x, terms)
    raise ValueError("out of range")


CASES = [
    Case(smallest_float, POINT),
    Case(attribute_of_a_lazy_module, POINT),
    Case(write_into_a_scalar_where, POINT),
    Case(label_if_possible, POINT),
    Case(classes_from_a_loaded_module, POINT),
    Case(warn_once, POINT),
    Case(scalar_mask, POINT),
    Case(array_protocol, POINT),
    Case(table_of_polynomials, POINT),
    Case(arcsine_that_may_be_complex, POINT),
    Case(wrapper_made_by_exec, POINT),
    Case(store_in_the_instance_dict, POINT),
    Case(data_in_a_labelled_array, POINT),
    Case(scipy_function_written_in_python, POINT),
    Case(covariance_allowed_to_be_singular, POINT),
    Case(recursive_generator_method, POINT),
    Case(lookups_that_restart_the_compiler, POINT),
    Case(one_of_many_long_formulas, POINT),
]
