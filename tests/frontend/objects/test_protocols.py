"""Python's protocols for making, reading and iterating objects."""

import collections
import dataclasses
import enum
import functools
import random
import typing
from collections.abc import Mapping, Sequence

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import grad, source

X = np.array([0.9, 1.3, 0.7, 0.4])
PROGRAMS = []


def program(f):
    PROGRAMS.append(f)
    return f


@dataclasses.dataclass
class Scaled:
    value: float
    gain: dataclasses.InitVar[float] = 2.0
    offset: dataclasses.InitVar[float] = 3.0

    def __post_init__(self, gain, offset):
        self.value = self.value * gain + offset**2


class Doubled(Scaled):
    def __init__(self, value):
        super().__init__(2 * value, offset=value)


@program
def init_only_fields_with_defaults(x):
    return Scaled(x[0], offset=x[1]).value * Doubled(x[2]).value


class Interval(collections.namedtuple("Interval", "low high")):
    def __new__(cls, low, high=None):
        return super().__new__(cls, low, low**2 if high is None else high)


class Cloned:
    def __new__(cls, value):
        made = super().__new__(cls)
        made.twice = 2 * value
        return made

    def __init__(self, value):
        self.value = value

    def clone(self):
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


@program
def classes_that_allocate(x):
    twin = Cloned(x[0]).clone()
    return Interval(x[1]).high * Interval._make(x[2:]).low * twin.value * twin.twice


@program
def attributes_of_an_object_of_unknown_class(x):
    chosen = [Cloned(value) for value in x][-1]
    chosen.__dict__["value"] = x[0] ** 2
    chosen.__dict__.update(twice=x[1])
    return chosen.value * chosen.twice


class Cache:
    def __init__(self, x):
        self.x = x

    @functools.cached_property
    def energy(self):
        return np.sum(self.x**2)

    @property
    def state(self):
        return self.x

    @state.deleter
    def state(self):
        self.x = np.sin(self.x)
        self.__dict__.pop("energy", None)

    def __getattr__(self, name):
        raise AttributeError(name)


@program
def a_cache_that_is_cleared(x):
    cache = Cache(x)
    first = cache.energy
    del cache.state
    return first * cache.energy * getattr(cache, "absent", x[0]) * (1 + hasattr(cache, "absent"))


class Squares(Sequence):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, k):
        return self.x[k] ** 2


class Settings(Mapping):
    def __init__(self, **named):
        self.named = named

    def __len__(self):
        return len(self.named)

    def __iter__(self):
        return iter(self.named)

    def __getitem__(self, key):
        return self.named[key]


class History(collections.UserList):
    pass


@program
def containers_on_library_bases(x):
    history, scopes = History([x[0]]), collections.ChainMap({"a": x[1]}, {"a": 0.0, "b": x[2]})
    history.append(dict(**Settings(a=x[3]))["a"])
    return history[0] * history[1] * scopes["a"] * scopes["b"] * sum(Settings(a=x[0], b=x[1]).values())


class Bare:
    __init__, __len__, __getitem__ = Squares.__init__, Squares.__len__, Squares.__getitem__


@program
def reversed_by_position(x):
    return sum(k * (a + b) for k, (a, b) in enumerate(zip(reversed(Squares(x)), reversed(Bare(x)), strict=False)))


@program
def one_iterator_zipped_with_itself(x):
    return sum(a * b**2 for a, b in zip(*[iter(x)] * 2, strict=False))


@program
def a_stored_generator_is_starred_once(x):
    values = (value**2 for value in x)
    next(values)
    return max(*values)


@program
def rows_into_columns(x):
    rows = [(value, x * value) for value in x]
    values, arrays = zip(*rows, strict=True)
    sums = [sum(column) for column in zip(*arrays, strict=False)]
    return np.dot(values, sums) * isinstance(values, tuple)


@program
def a_tuple_of_unknown_length_as_an_index(x):
    return np.outer(x, x)[tuple([k for k in range(len(x)) if x[k] > 0.8])]


@program
def keys_as_a_set(x):
    return x[0] ** 2 * len({"a": x[0], "b": x[1]}.keys() & {"a"})


class Axis(enum.IntEnum):
    X, Y, Z = 0, 1, 2


class Options(typing.TypedDict):
    rate: float


class Box(typing.Generic[typing.TypeVar("T")]):
    def __init__(self, value):
        self.value = value

    def __index__(self):
        return 3


@program
def enumerations_and_typing(x):
    box = Box[float](x[Axis.Y] * Axis.Z)
    return typing.cast(float, box.value) * Options(rate=x[box])["rate"] * x[Axis["X"] : len(Axis)].sum()


@program
def draws_of_the_random_module(x):
    rng, items = random.Random(0), list(x)
    rng.shuffle(items)
    return rng.gauss(x[0], x[1]) * rng.uniform(x[2], 2) * items[0] + rng.choice(items) * rng.sample(items, 2)[1]


@pytest.mark.parametrize("f", PROGRAMS)
def test_first_order(f):
    assert_gradient(f, X, order=1)


@pytest.mark.thorough
@pytest.mark.parametrize("f", PROGRAMS)
def test_second_order(f):
    assert_gradient(f, X)


def test_columns_are_typed():
    def f(x):
        values, squares = zip(*[(value, value**2) for value in x], strict=False)
        return np.dot(values, squares)

    assert np.allclose(grad(f)(X), 3 * X**2)
    assert "runtime.forward" not in source(grad(f), X)
