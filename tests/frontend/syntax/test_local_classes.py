"""Classes that are defined inside the differentiated function."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import DifferentiationError, grad

X = np.array([0.9, -1.3, 0.7])


def step(x):
    return np.sin(x)


def methods_see_later_bindings(x):
    class Spring:
        damping = 0.1

        def __init__(self, position):
            self.position, self.speed = position, 0.0

        def step(self, dt=0.1):
            self.speed -= dt * (stiffness * step(self.position) + self.damping * self.speed)
            self.position += dt * self.speed

    spring, stiffness = Spring(step(x[0])), x[1]
    for value in x:
        stiffness = stiffness * value
        spring.step()
    return spring.position


def records(x):
    @dataclasses.dataclass(frozen=True)
    class Body:
        mass: float
        parts: list = dataclasses.field(default_factory=list)

        @property
        def weight(self):
            return self.mass * x[2] + sum(self.parts)

    class Pair(NamedTuple):
        first: Body
        second: float = 2.0

    Point = collections.namedtuple("Point", ["u", "v"])
    pair = Pair(Body(x[0]))
    pair.first.parts.append(Point(x[1], x[0] ** 2).v)
    return pair.first.weight * pair.second


def instances_in_a_long_list(x):
    class Base:
        def __init__(self, value):
            self.value = value

    class Number(Base):
        def __init__(self, value):
            super().__init__(np.cos(value))

        def __mul__(self, other):
            return Number(self.value * other.value)

        __rmul__ = __mul__

    numbers = [Number(value) for value in x]
    return (numbers[0] * numbers[-1]).value


def scaler(factor):
    class Scaler:
        def __call__(self, value):
            return factor * value

    return Scaler()


def one_class_for_each_call(x):
    first, second = scaler(x[0]), scaler(x[1])
    return first(second(x[2]) + 1)


@pytest.mark.parametrize("f", [methods_see_later_bindings, records, instances_in_a_long_list, one_class_for_each_call])
def test_a_local_class(f):
    assert_gradient(f, X)


def computed_attribute(x):
    class Model:
        gain = x[0]

    return Model.gain


def counts_its_instances(x):
    class Model:
        made = 0

    Model.made += 1
    return Model.made * x[0]


def captures_and_leaves(x):
    class Model:
        def value(self):
            return x[0]

    return [Model() for _ in x][-1].value()


@pytest.mark.parametrize("f", [computed_attribute, counts_its_instances, captures_and_leaves])
def test_what_one_class_for_all_calls_cannot_do_is_refused(f):
    with pytest.raises(DifferentiationError, match="class|attribute"):
        grad(f)(X)
