"""Draws of the `random` module with differentiated parameters. Each consumes the same numbers as the original."""

import math
import random
from typing import Any

import numpy as np

from ..table import POSITIVE, Input, case, composite, is_constant


def _method(name: str, count: int) -> Any:
    example = case(lambda *args: getattr(random.Random(0), name)(*args), *[Input((), *POSITIVE)] * count)
    return composite(getattr(random.Random, name), arrays=0, samples=[example])


def _require_varied(*parameters: Any) -> None:
    if all([is_constant(each) for each in parameters]):
        raise NotImplementedError("it is a plain draw")


@_method("uniform", 2)
def uniform(rng: Any, a: Any, b: Any) -> Any:
    return a + (b - a) * rng.random()


@_method("gauss", 2)
def gauss(rng: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    _require_varied(mu, sigma)
    return mu + rng.gauss(0.0, 1.0) * sigma


@_method("normalvariate", 2)
def normal(rng: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    _require_varied(mu, sigma)
    return mu + rng.normalvariate(0.0, 1.0) * sigma


@_method("lognormvariate", 2)
def lognormal(rng: Any, mu: Any, sigma: Any) -> Any:
    return math.exp(rng.normalvariate(mu, sigma))


@_method("expovariate", 1)
def exponential(rng: Any, lambd: Any = 1.0) -> Any:
    return -math.log(1.0 - rng.random()) / lambd


@composite(random.Random.choice, arrays=-1, samples=[case(lambda x: random.Random(0).choice(list(x)), (3,))])
def choice(rng: Any, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[rng.randrange(len(seq))]


def _shuffled(x: Any) -> Any:
    random.Random(0).shuffle(items := list(x))
    return np.array(items)


@composite(random.Random.shuffle, arrays=-1, samples=[case(_shuffled, (4,))])
def shuffle(rng: Any, x: Any) -> None:
    for k in range(len(x) - 1, 0, -1):
        other = rng.randrange(k + 1)
        x[k], x[other] = x[other], x[k]


@composite(random.Random.sample, arrays=-1, samples=[case(lambda x: sum(random.Random(0).sample(list(x), 2)), (4,))])
def sample(rng: Any, population: Any, k: Any) -> Any:
    if isinstance(population, range):
        raise NotImplementedError("it is a plain draw")
    places = np.empty(k, int)  # so that the compiler knows their type
    places[:] = rng.sample(range(len(population)), k)
    return [population[int(place)] for place in places]
